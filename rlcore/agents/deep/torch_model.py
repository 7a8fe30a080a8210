"""How a torch module is called: its input, its mode, and the global state around the call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.agents.deep.scaling import Scaling
from rlcore.protocol import Array
from rlcore.transitions import Reader

_PARAMETERS_WORTH_THREADS = 1_000_000


class Model:
    """Moves `network` to its device and checks that it maps features to a value per action.

    Only the user's own module (`custom`) can have modes, buffers or randomness, so the built-in
    one is spared their cost.
    """

    def __init__(
        self,
        network: nn.Module,
        reader: Reader,
        scaling: Scaling,
        device: Any,
        custom: bool,
        seed: int,
    ) -> None:
        if not isinstance(network, nn.Module):
            raise TypeError(f"network must be an instance of torch.nn.Module, not {network!r}")
        self._coder, self._scaling, self._custom = reader.observations, scaling, custom
        weights: list[Tensor] = [p for p in network.parameters() if p.is_floating_point()]
        weights.append(torch.empty(0))
        self.device = weights[0].device if str(device) == "auto" else _usable_device(device)
        self._dtype = weights[0].dtype
        counts = self._coder.one_hot_counts()
        places = np.cumsum(np.maximum(counts, 1)) - np.maximum(counts, 1)
        self._is_category = counts > 0
        self._category_places, self._number_places = places[counts > 0], places[counts == 0]
        self._one_thread = True
        network.to(self.device)
        with self.isolated(seed), torch.no_grad():  # this also initialises lazy layers
            self._probe(network, reader.actions.n)
        self._one_thread = sum(p.numel() for p in network.parameters()) < _PARAMETERS_WORTH_THREADS

    def _probe(self, network: nn.Module, actions: int) -> None:
        rows = np.zeros((2, self._coder.width), self._coder.dtype)
        try:
            output = network.eval()(self._features(rows))
        except Exception as error:
            shapes = [leaf.feature_shape for leaf in self._coder.leaves]
            raise ValueError(
                f"network failed on a batch of observations, each given as floats of shape "
                f"{shapes[0] if len(shapes) == 1 else shapes}: {error}"
            ) from error
        if not isinstance(output, Tensor) or output.shape != (2, actions):
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ValueError(
                f"network must return one value for each of the {actions} actions, so shape "
                f"{(2, actions)} for a batch of 2, but returned {found}"
            )

    def tensor(self, array: Array) -> Tensor:
        """Return an array as floats of the network's type, on its device."""
        return torch.from_numpy(array).to(self.device, self._dtype)

    def _features(self, rows: Array) -> Any:
        """Return the network's input for encoded observations: always new, as it may change it."""
        features = self._scaling.apply(rows)
        if len(self._category_places):
            numbers = features[:, ~self._is_category]
            ones = self._category_places + rows[:, self._is_category].astype(np.int64)
            features = np.zeros((len(rows), self._coder.feature_count), features.dtype)
            features[:, self._number_places] = numbers
            np.put_along_axis(features, ones, 1, axis=1)
        flat = self.tensor(features)
        return self._coder.nest_features(flat, Tensor.contiguous) if self._custom else flat

    def evaluate(self, module: nn.Module, rows: Array) -> Any:
        """Call a module in evaluation mode."""
        if module.training:
            module.eval()
        return module(self._features(rows)).reshape(len(rows), -1)

    def train(self, module: nn.Module, rows: Array) -> Any:
        """Call a module in training mode."""
        if self._custom:
            module.train()
        return module(self._features(rows)).reshape(len(rows), -1)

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
        generators = self._generators() if self._custom else []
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


def _usable_device(device: Any) -> torch.device:
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"device={device!r} can't be used: {error}") from None
