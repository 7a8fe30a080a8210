"""The fused learner: owns the arrays that the kernels work on."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rlcore.agents.deep.architecture import Weights
from rlcore.agents.deep.fused import step
from rlcore.agents.deep.fused.network import WEIGHTS, plan_layers
from rlcore.agents.deep.fused.optimiser import AVERAGE, GRADIENT, ONLINE, PARTS, TARGET
from rlcore.agents.deep.fused.vectors import LANES
from rlcore.agents.deep.learner import Rates, diverged
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import Minibatch
from rlcore.spaces import ObservationCoder
from rlcore.support import checks
from rlcore.support.memory import allocating

if TYPE_CHECKING:
    import torch

_CACHE_LINE = 64


def _aligned_zeros(rows: int, columns: int) -> Array:
    raw = np.zeros(rows * columns + _CACHE_LINE, np.float32)
    skip = -raw.ctypes.data % _CACHE_LINE // raw.itemsize
    return raw[skip : skip + rows * columns].reshape(rows, columns)


class FusedLearner:
    """Trains a multilayer network on the CPU, without torch."""

    def __init__(
        self, settings: Settings, coder: ObservationCoder, scaling: Scaling, weights: Weights
    ) -> None:
        self._settings = settings
        self._scaling = scaling
        self._shapes = {name: array.shape for name, array in weights.items()}
        outputs = [len(bias) for bias in list(weights.values())[1::2]]
        self._actions = outputs[-1] - settings.dueling
        self._layers, self._panel_size = plan_layers((coder.feature_count, *outputs))
        self._model = (
            self._layers,
            settings.layer_norm,
            settings.dueling,
            coder.one_hot_counts(),
            scaling.table,
        )
        flat = np.concatenate([array.ravel() for array in weights.values()])
        self._parameters = _aligned_zeros(GRADIENT + 1, -(-len(flat) // LANES) * LANES)
        self._parameters[: AVERAGE + 1, : len(flat)] = flat
        self._online, self._average = self._parameters[ONLINE], self._parameters[AVERAGE]
        self._work = self._panels(settings.batch_size, "batch_size")
        self._acting = self._panels(1, "hidden")
        self.updates = 0

    def _panels(self, samples: int, argument: str) -> Array:
        panels = -(-samples // LANES)
        size = panels * self._panel_size * 4
        with allocating(size, f"A batch of {samples:,}", f"Lower {argument}"):
            return _aligned_zeros(panels, self._panel_size)

    def _views(self, part: int) -> Weights:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        pieces = np.split(self._parameters[part, : ends[-1]], ends[:-1])
        named = zip(self._shapes.items(), pieces, strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in named}

    @cached_property
    def network(self) -> "torch.nn.Module":
        """A module whose parameters share their memory with the weights being trained."""
        from rlcore.agents.deep.pytorch.modules import built_in_network

        return built_in_network(self._views(ONLINE), self._settings)

    def values(self, rows: Array, averaged: bool, noise: int | None = None) -> Array:
        """See `Learner`."""
        count = len(rows)
        if count > len(self._acting) * LANES:
            self._acting = self._panels(count, "the number of copies")
        values = np.empty((count, self._actions), np.float32)
        weights = self._average if averaged else self._online
        step.compute_values(weights, *self._model, self._acting, rows, values)
        return values

    def update(self, batch: Minibatch, rates: Rates) -> tuple[float, float, float]:
        """See `Learner`."""
        settings = self._settings
        figures = step.update(
            self._parameters,
            *self._model,
            self._work,
            *batch,
            settings.double,
            settings.advantage,
            settings.huber_threshold,
            self.updates + 1,
            *rates,
        )
        if not math.isfinite(figures[0]):
            raise diverged()
        self.updates += 1
        return figures

    def adopt(self, settings: Settings) -> None:
        """See `Learner`."""
        self._work, self._settings = self._panels(settings.batch_size, "batch_size"), settings

    def scale_outputs(self, factor: float) -> None:
        """See `Learner`."""
        self._parameters[: AVERAGE + 1, self._layers[-1, WEIGHTS] :] *= factor

    def copy_to_target(self) -> None:
        """See `Learner`."""
        self._parameters[TARGET] = self._online

    def state_dict(self) -> State:
        """See `Learner`."""
        parts = {name: self._views(part) for part, name in enumerate(PARTS)}
        if not self._settings.average_rate:
            del parts["average"]
        return {"updates": self.updates, **parts}

    def load_state_dict(self, state: State) -> None:
        """See `Learner`."""
        for part, views in self.state_dict().items():
            if part != "updates":
                for name, view in views.items():
                    view[...] = checks.array(name, state[part][name], view.shape)
        self.updates = checks.integer("updates", state["updates"], 0)
