"""How a torch module is called: its device, its mode, and the global state around the call."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.agents.deep.heads.layout import Layout
from rlcore.agents.deep.pytorch.inputs import make_features
from rlcore.agents.deep.pytorch.modules import Dueling
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.agents.deep.targets import with_arrays
from rlcore.protocol import Array
from rlcore.spaces import ObservationCoder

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
        layout: Layout,
        coder: ObservationCoder,
        scaling: Scaling,
        seed: int,
    ) -> None:
        if not isinstance(network, nn.Module):
            raise TypeError(f"network must be an instance of torch.nn.Module, not {network!r}")
        self._custom = settings.hidden is None
        self._random = self._custom or settings.noisy
        dueling = self._custom and settings.dueling
        self._dueling = Dueling(layout, settings.atoms) if dueling else None
        self._shape = layout.levels, settings.atoms
        weights: list[Tensor] = [p for p in network.parameters() if p.is_floating_point()]
        weights.append(torch.empty(0))
        self.device = choose_device(settings.device, weights)
        self._on_cpu, self.dtype = self.device.type == "cpu", weights[0].dtype
        self.flat = not (self._custom or settings.convolutions)
        self._nest, self.features = coder.nest, make_features(coder, scaling, self.flat)
        self._generators: list[Any] = [torch.default_generator]
        if self.device.type not in ("cpu", "meta"):
            self._generators.append(_DeviceGenerator(self.device))
        self._one_thread = True
        network.to(self.device)
        for module in () if self._on_cpu else (*network.modules(), self._dueling):
            if isinstance(module, Dueling):
                module.layout = with_arrays(layout, self.send)
        if self._custom:
            with self.isolated(seed), torch.no_grad():  # this also initialises lazy layers
                self._probe(network, settings, coder)
        self._one_thread = sum(p.numel() for p in network.parameters()) < _LARGE_NETWORK

    def _probe(self, network: nn.Module, settings: Settings, coder: ObservationCoder) -> None:
        actions = self._shape[0]
        try:
            with _in_mode(network, training=False):
                features = self.features(np.zeros((2, coder.width), coder.dtype))
                output = network(self._inputs(with_arrays(features, self.send)))
        except Exception as error:
            shapes = [leaf.feature_shape for leaf in coder.leaves]
            raise ValueError(
                f"network failed on a batch of observations, each given as floats of shape "
                f"{shapes[0] if len(shapes) == 1 else shapes}: {error}"
            ) from error
        shape = actions + settings.dueling, settings.atoms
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
        if array.dtype == np.float64 and self.dtype != torch.float64:  # which some devices lack
            array = array.astype(np.float32)
        tensor = torch.from_numpy(array)
        return (
            tensor
            if self._on_cpu
            else tensor.to(self.device, non_blocking=self.device.type == "cuda")
        )

    def _inputs(self, features: Sequence[Tensor]) -> Any:
        """Pixels have travelled as bytes. Your own network gets a copy, which it may change."""
        parts = (part.to(self.dtype, copy=self._custom) for part in features)
        return next(parts) if self.flat else self._nest(parts)

    def outputs(self, module: nn.Module, inputs: Any, count: int) -> Tensor:
        """Return (count, levels, atoms)."""
        outputs: Tensor = module(inputs)
        if self._dueling is not None:
            outputs = self._dueling(outputs.reshape(count, -1))
        return outputs.reshape(count, *self._shape)

    def call(self, module: nn.Module, features: Sequence[Tensor], training: bool = False) -> Tensor:
        """Call a module in evaluation or training mode, and leave it in its own."""
        switches = self._custom or (self._random and (training or module.training))
        with _in_mode(module, training, not self._custom) if switches else nullcontext():
            return self.outputs(module, self._inputs(features), len(features[0]))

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
        generators = self._generators if self._random else []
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


class _DeviceGenerator:
    """An accelerator's default generator, which only CUDA's module lets one hold."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._module = device, torch.get_device_module(device)

    def get_state(self) -> Any:
        return self._module.get_rng_state(self._device)

    def set_state(self, state: Tensor) -> None:
        self._module.set_rng_state(state, self._device)

    def manual_seed(self, seed: int) -> None:
        self.set_state(torch.Generator(self._device).manual_seed(seed).get_state())


@contextmanager
def _in_mode(network: nn.Module, training: bool, wholly: bool = False) -> Iterator[None]:
    """Unless `wholly`, what the user has frozen or put in evaluation mode never trains."""
    modes = [(module, module.training) for module in network.modules()]
    if not training and not any(mode for _, mode in modes):
        yield
        return
    try:
        network.train(training)
        for module, mode in modes if training and not wholly else ():
            if not mode:
                module.training = False
            if {parameter.requires_grad for parameter in module.parameters()} == {False}:
                module.eval()
        yield
    finally:
        for module, mode in modes:
            if module.training != mode:
                module.training = mode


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
