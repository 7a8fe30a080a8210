"""The objective of `targets.py` as kernels. Each combination of its parts is compiled apart."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlcore.agents.deep.fused.arrays import aligned_zeros, padded
from rlcore.agents.deep.fused.tracing import over_samples
from rlcore.agents.deep.fused.vectors import LANES
from rlcore.agents.deep.targets import Objective, Passes, Steps, with_arrays
from rlcore.protocol import Array
from rlcore.replay.minibatch import (
    DISCOUNT,
    ERROR,
    GAP,
    NEXT,
    NEXT_VALUE,
    NOW,
    REWARD,
    WEIGHT,
    Minibatch,
    empty_minibatch,
)
from rlcore.support.compiled_pins import pinned, unpin
from rlcore.support.compiling import kernel


class _Goal(NamedTuple):
    """What is the same for all samples."""

    objective: Objective
    dueling: bool | None
    remembers: bool | None
    """Whether a NEXT_VALUE that is given counts."""
    share: float
    """What each sample counts for in a batch."""


class _Sheet(NamedTuple):
    """The numbers of an update, with the samples on the last axis."""

    outputs: Any
    """(the `Passes` and then the slopes, the last layer's outputs for each atom, atoms)"""
    actions: Any
    allowed: Any
    numbers: Any
    """As in a `Minibatch`."""
    figures: Any
    """The loss, the value and the size of the error."""


def _combined(goal: _Goal, outputs: Any) -> Any:
    """Return the outputs for each level, from the last layer's."""
    layout = goal.objective.layout
    return layout.combine(outputs[..., :-1, :], outputs[..., -1, :]) if goal.dueling else outputs


@over_samples
def _teach(goal: _Goal, sheet: _Sheet) -> None:
    objective, numbers = goal.objective, sheet.numbers
    is_run = True, True, objective.advantage, objective.double
    passes = Passes(*(run and _combined(goal, sheet.outputs[i]) for i, run in enumerate(is_run)))
    happened = numbers[REWARD], numbers[DISCOUNT], numbers[WEIGHT]
    steps = Steps(sheet.actions, *happened, sheet.allowed[NOW], sheet.allowed[NEXT])
    next_value, next_action = objective.look_ahead(passes, steps)
    known = numbers[NEXT_VALUE]
    numbers[NEXT_VALUE] = (
        (known == known).where(known, next_value) if goal.remembers else next_value
    )
    verdict = objective.judge(passes, steps, numbers[NEXT_VALUE], next_action)
    numbers[ERROR], numbers[GAP] = verdict.surprise, verdict.gap
    for row, figure in enumerate((verdict.loss, verdict.value, abs(verdict.error))):
        sheet.figures[row] = figure
    slope = verdict.slope * goal.share
    if goal.dueling:  # the state's output reaches every level, and taking off a mean is symmetric
        slope = slope.computed()
        sheet.outputs[-1, -1] = slope.mT.sum(-1)
        sheet.outputs[-1, :-1] = objective.layout.combine(slope, 0 * slope[0])
    else:
        sheet.outputs[-1] = slope


@kernel
def _teach_all(
    fixed: Any, actions: Array, forbidden: Array, numbers: Array
) -> tuple[float, float, float]:
    """Fill in a minibatch's sheet from the outputs, and return the means of its figures."""
    goal, outputs, taken, allowed, figures, room = unpin(fixed)
    dimensions, count = actions.shape
    for dimension in range(dimensions):
        for sample in range(count):
            taken[dimension, sample] = actions[dimension, sample]
    for end in range(2 if forbidden.shape[2] else 0):
        for sample in range(count):
            for level in range(forbidden.shape[2]):
                allowed[end, level, sample] = not forbidden[end, sample, level]
    _teach(goal, _Sheet(outputs, taken, allowed, numbers, figures), room, count)
    loss = value = error = 0.0
    for sample in range(count):
        loss += figures[0, sample]
        value += figures[1, sample]
        error += figures[2, sample]
    return loss / count, value / count, error / count


@over_samples
def _find_values(goal: _Goal, arrays: Any) -> None:
    outputs, values = arrays
    values[...] = goal.objective.head.values(_combined(goal, outputs[0]))


@kernel
def _find_all_values(fixed: Any, count: int) -> None:
    """Write each sample's values, from the outputs of the first pass."""
    goal, outputs, columns, room, values = unpin(fixed)
    _find_values(goal, (outputs, columns), room, count)
    for sample in range(count):
        for level in range(len(columns)):
            values[sample, level] = columns[level, sample]


class _Reader:
    """Reads `outputs` of the shape (passes, the last layer's for each atom, atoms, samples)."""

    def __init__(
        self, objective: Objective, outputs: Array, count: int, remembers: bool = False
    ) -> None:
        layout, (_, rows, atoms, _) = objective.layout, outputs.shape
        objective = with_arrays(objective, lambda a: a.astype("f4") if a.dtype.kind == "f" else a)
        self._goal = _Goal(objective, rows > layout.levels or None, remembers or None, 1 / count)
        self.outputs, self._count, self._width = outputs, count, padded(count, LANES)
        # An objective keeps some arrays as large as the outputs, and many of one action's.
        room = 8 * layout.levels * (atoms + 4 * (atoms > 1)) + 32 * layout.dimensions * (atoms + 2)
        self._room = aligned_zeros(room * LANES)


class Valuer(_Reader):
    """Turns the outputs of up to `count` samples into values."""

    def __init__(self, objective: Objective, outputs: Array, count: int) -> None:
        super().__init__(objective, outputs, count)
        columns = aligned_zeros(objective.layout.levels, self._width)
        self.values = np.zeros((count, len(columns)), np.float32)
        fixed = self._goal, outputs, columns, self._room, self.values
        self.find = pinned(_find_all_values, *fixed, later=(0,))
        """Fills in the `values` of so many samples."""

    def first_outputs(self) -> Array:
        """Return the first sample's outputs, (levels, atoms)."""
        return np.array(_combined(self._goal, self.outputs[0, :, :, 0]))


class Teacher(_Reader):
    """Turns the outputs of a minibatch's `Passes` into their slopes, which it writes last."""

    def __init__(self, objective: Objective, outputs: Array, count: int, remembers: bool) -> None:
        super().__init__(objective, outputs, count, remembers)
        dimensions, levels = objective.layout.dimensions, objective.layout.levels
        taken, figures = (aligned_zeros(n, self._width) for n in (dimensions, 3))
        self._allowed = aligned_zeros(2, levels, self._width)
        self._unknown = np.full(count, np.nan, np.float32)
        self._model = empty_minibatch(count, np.empty(0), dimensions, levels, np.float32)
        fixed = self._goal, outputs, taken, self._allowed, figures, self._room
        self._teach = pinned(_teach_all, *fixed, later=self._model[1:])

    def lesson(self, batch: Minibatch) -> Callable[[], tuple[float, float, float]]:
        """Return a function that fills in the slopes and the numbers, and returns the figures.

        It works on the minibatch in place, until the next call.
        """
        for array, model in zip(batch[1:], self._model[1:], strict=True):
            is_unmasked = array is batch.forbidden and array.shape == (2, self._count, 0)
            is_alike = is_unmasked or array.shape == model.shape
            if not (is_alike and array.dtype == model.dtype and array.flags.c_contiguous):
                raise ValueError(
                    f"the learner takes {self._count} samples, as a sampler gives them"
                )
        if not batch.forbidden.size:
            self._allowed[...] = 1
        return partial(self._teach, *batch[1:])

    def known(self, batch: Minibatch) -> Array:
        """Return a view of the next values that need no pass, with NaN for the others."""
        return batch.numbers[NEXT_VALUE] if self._goal.remembers else self._unknown
