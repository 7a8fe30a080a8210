"""The fused learner: owns the weights that the kernels work on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rlcore.agents.deep.architecture import Weights
from rlcore.agents.deep.fused.arrays import aligned_zeros
from rlcore.agents.deep.fused.jobs import Questions, Updates
from rlcore.agents.deep.fused.mirror import Mirror
from rlcore.agents.deep.fused.optimiser import AVERAGE, ONLINE, TARGET
from rlcore.agents.deep.fused.plan import Plan
from rlcore.agents.deep.fused.workspace import bytes_needed
from rlcore.agents.deep.heads.layout import Layout
from rlcore.agents.deep.learner import PARTS, Learner, Rates
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array
from rlcore.replay.minibatch import Minibatch
from rlcore.spaces import ObservationCoder
from rlcore.support.memory import allocating, require_memory

if TYPE_CHECKING:
    import torch

Job = TypeVar("Job", Questions, Updates)


class FusedLearner(Learner):
    """Trains a built-in network on the CPU, without torch."""

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        coder: ObservationCoder,
        scaling: Scaling,
        weights: Weights,
    ) -> None:
        self._plan, self._scaling = Plan(settings, coder, weights), scaling
        size = 4 * len(PARTS) * self._plan.parameters
        with allocating(size, "The network", "Shrink observation_space, action_space or hidden"):
            self._parameters = aligned_zeros(len(PARTS), self._plan.parameters)
        self._sets = dict(zip(PARTS, map(self._plan.views, self._parameters), strict=True))
        for name, array in weights.items():
            self._sets["online"][name][...] = array
        self._parameters[[TARGET, AVERAGE]] = self._parameters[ONLINE]
        self._mirror = Mirror(self._sets["online"], settings, coder, layout)
        super().__init__(settings, layout)

    def adopt(self, settings: Settings) -> None:
        size = bytes_needed(self._plan, settings.batch_size, settings.threads)
        advice = "Lower batch_size, hidden or threads"
        require_memory(size, f"A batch of {settings.batch_size:,}", advice)
        super().adopt(settings)

    def aim(self) -> None:
        super().aim()
        self._questions: Questions | None = None
        self._updates: Updates | None = None

    def _job(self, kind: type[Job]) -> Job:
        arrays = self._parameters, self._scaling.table
        return kind(self._plan, *arrays, self.objective, self.settings)

    @property
    def network(self) -> "torch.nn.Module":
        return self._mirror.module()

    def values(self, rows: Array, averaged: bool, noise: int | None = None) -> Array:
        questions = self._questions
        if questions is None:
            questions = self._questions = self._job(Questions)
        if len(rows) > questions.most:
            return self.in_pieces(rows, averaged, noise, questions.most)
        if self._mirror.copies:
            self._mirror.take_changes()
        return questions.ask(rows, averaged, noise)

    def outputs(self, row: Array, averaged: bool) -> Array:
        self.values(row[None], averaged)
        assert self._questions is not None
        return self._questions.valuer.first_outputs()

    def update(self, batch: Minibatch, rates: Rates) -> tuple[float, float, float]:
        if self.settings.distribution:  # a call costs a hundredth of a small network's step
            self.cover(batch)
        updates, mirror = self._updates, self._mirror
        if updates is None:
            updates = self._updates = self._job(Updates)
        if mirror.copies:
            mirror.take_changes()
        figures = updates.run(batch, rates, self.updates + 1)
        if mirror.copies:
            mirror.show_changes()
        self.updates += 1
        return figures

    def copy_to_target(self) -> None:
        self._mirror.take_changes()
        self._parameters[TARGET] = self._parameters[ONLINE]

    @contextmanager
    def opened(self) -> Iterator[dict[str, Weights]]:
        self._mirror.take_changes()
        yield self._sets
        self._mirror.show_changes()

    def own(self, array: Array) -> Any:
        return array

    def plain(self, array: Any) -> Array:
        return np.array(array, order="C")
