"""How a torch module is called: its device, its mode, and the global state around the call."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.agents.deep.pytorch.inputs import make_inputs
from rlcore.agents.deep.pytorch.modules import Dueling
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array
from rlcore.spaces.transitions import Reader

_LARGE_NETWORK = 1_000_000
"""With so many parameters, arithmetic outweighs the cost of threads or of launching on a GPU."""


class Model:
    """Moves `network` to its device and checks that it maps features to outputs for each action.

    Only the user's own module can have buffers, and only that or a noisy one modes and randomness,
    so the others are spared their cost.
    """

    def __init__(
        self,
        network: nn.Module,
        settings: Settings,
        reader: Reader,
        scaling: Scaling,
        device: Any,
        seed: int,
    ) -> None:
        if not isinstance(network, nn.Module):
            raise TypeError(f"network must be an instance of torch.nn.Module, not {network!r}")
        self._custom = settings.hidden is None
        self._random = self._custom or settings.noisy
        self._dueling = Dueling(settings.atoms) if self._custom and settings.dueling else None
        self._shape = (reader.actions.n, *[settings.atoms] * bool(settings.distribution))
        weights: list[Tensor] = [p for p in network.parameters() if p.is_floating_point()]
        weights.append(torch.empty(0))
        self.device = choose_device(device, weights)
        self._on_cpu, self.dtype = self.device.type == "cpu", weights[0].dtype
        self.flat = not (self._custom or settings.convolutions)
        self._inputs = make_inputs(reader.observations, scaling, self.flat, self.tensor)
        self._one_thread = True
        network.to(self.device)
        if self._custom:
            with self.isolated(seed), torch.no_grad():  # this also initialises lazy layers
                self._probe(network, settings, reader)
        self._one_thread = sum(p.numel() for p in network.parameters()) < _LARGE_NETWORK

    def _probe(self, network: nn.Module, settings: Settings, reader: Reader) -> None:
        coder, actions = reader.observations, reader.actions.n
        try:
            output = network.eval()(self._inputs(np.zeros((2, coder.width), coder.dtype)))
        except Exception as error:
            shapes = [leaf.feature_shape for leaf in coder.leaves]
            raise ValueError(
                f"network failed on a batch of observations, each given as floats of shape "
                f"{shapes[0] if len(shapes) == 1 else shapes}: {error}"
            ) from error
        shape = (actions + settings.dueling, *self._shape[1:])
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if found not in ((2, math.prod(shape)), (2, *shape)):
            each = f"{settings.atoms} outputs" if settings.distribution else "one value"
            state = ", and then for the state (dueling)" if settings.dueling else ""
            raise ValueError(
                f"network must return {each} for each of the {actions} actions{state}, so shape "
                f"{(2, math.prod(shape))} for a batch of 2, but returned {found}"
            )

    def send(self, array: Array) -> Tensor:
        """Return an array on the device, without waiting for the work queued there."""
        tensor = torch.from_numpy(array)
        return (
            tensor
            if self._on_cpu
            else tensor.to(self.device, non_blocking=self.device.type == "cuda")
        )

    def tensor(self, array: Array) -> Tensor:
        """Return an array as floats of the network's type. Pixels travel as bytes."""
        if array.dtype == np.float64:  # which some devices lack
            array = array if self.dtype == torch.float64 else array.astype(np.float32)
        return self.send(array).to(self.dtype)

    def outputs(self, module: nn.Module, inputs: Any, count: int) -> Tensor:
        """Return (count, actions) values, or (count, actions, atoms) for a distribution."""
        outputs: Tensor = module(inputs)
        if self._dueling is not None:
            outputs = self._dueling(outputs.reshape(count, -1))
        return outputs.reshape(count, *self._shape)

    def evaluate(self, module: nn.Module, rows: Array) -> Tensor:
        """Call a module in evaluation mode."""
        if module.training:
            module.eval()
        return self.outputs(module, self._inputs(rows), len(rows))

    def train(self, module: nn.Module, rows: Array) -> Tensor:
        """Call a module in training mode."""
        if self._custom or (self._random and not module.training):
            module.train()
        return self.outputs(module, self._inputs(rows), len(rows))

    def buffers(self, module: nn.Module) -> list[Tensor]:
        """Return the tensors that a module changes without a gradient."""
        return list(module.buffers()) if self._custom else []

    @contextmanager
    def isolated(self, seed: int) -> Iterator[None]:
        """Borrow torch's thread count and generators, and give them back as they were.

        Threads slow a small network down, badly so when another process wants the same cores.
        """
        threads = torch.get_num_threads()
        borrow_threads = self._one_thread and threads > 1
        generators = self._generators() if self._random else []
        states = [generator.get_state() for generator in generators]
        try:
            if borrow_threads:
                torch.set_num_threads(1)
            for generator in generators:
                generator.manual_seed(seed % 2**63)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
            if borrow_threads:
                torch.set_num_threads(threads)

    def _generators(self) -> list[torch.Generator]:
        if self.device.type != "cuda":
            return [torch.default_generator]
        return [torch.default_generator, torch.cuda.default_generators[self.device.index]]


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Return a module's parameters and buffers by name, sharing their memory."""
    return {name: t.detach() for name, t in (*module.named_parameters(), *module.named_buffers())}


def choose_device(device: Any, weights: list[Tensor]) -> torch.device:
    """For `"auto"`, leave the weights where they are, unless they are many and CUDA is at hand."""
    if str(device) == "auto":
        count = sum(p.numel() for p in weights if not nn.parameter.is_lazy(p))
        if not (weights[0].is_cpu and count >= _LARGE_NETWORK and torch.cuda.is_available()):
            return weights[0].device
        device = "cuda"
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"device={device!r} can't be used: {error}") from None
