"""The objective of `targets.py` as kernels. Each combination of its parts is compiled apart."""

from typing import Any, NamedTuple

import numpy as np

from rlcore.agents.deep.fused.arrays import aligned_zeros, bound, padded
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
)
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
def _teach_all(goal: _Goal, sheet: _Sheet, room: Array, count: int) -> tuple[float, float, float]:
    """Fill in the sheet from its outputs, and return the means of its figures."""
    _teach(goal, sheet, room, count)
    loss = value = error = 0.0
    for sample in range(count):
        loss += sheet.figures[0, sample]
        value += sheet.figures[1, sample]
        error += sheet.figures[2, sample]
    return loss / count, value / count, error / count


@over_samples
def _find_values(goal: _Goal, arrays: Any) -> None:
    outputs, values = arrays
    values[...] = goal.objective.head.values(_combined(goal, outputs[0]))


@kernel
def _find_all_values(goal: _Goal, outputs: Array, values: Array, room: Array, count: int) -> None:
    """Write each level's value, from the outputs of the first pass."""
    _find_values(goal, (outputs, values), room, count)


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
        self._values = aligned_zeros(objective.layout.levels, self._width)
        self._find = bound(
            _find_all_values, self._goal, outputs, self._values, self._room, later=(0,)
        )

    def values(self, count: int) -> Array:
        """Return the first samples' values."""
        self._find(count)
        return self._values[:, :count].T.copy()

    def first_outputs(self) -> Array:
        """Return the first sample's outputs, (levels, atoms)."""
        return np.array(_combined(self._goal, self.outputs[0, :, :, 0]))


class Teacher(_Reader):
    """Turns the outputs of a minibatch's `Passes` into their slopes, which it writes last."""

    def __init__(self, objective: Objective, outputs: Array, count: int, remembers: bool) -> None:
        super().__init__(objective, outputs, count, remembers)
        self._actions = aligned_zeros(objective.layout.dimensions, self._width)
        self._allowed = aligned_zeros(2, objective.layout.levels, self._width)
        self._numbers, self._is_masked = np.empty(0), True
        self._own_actions, self._unknown = self._actions[:, :count], np.full(count, np.nan, "f4")

    def _bind(self, numbers: Array) -> None:
        """Work on these numbers in place. A sampler gives the same array each time."""
        is_plain = numbers.dtype == np.float32 and numbers.flags.c_contiguous
        if not (is_plain and len(numbers) > GAP and numbers.shape[1] >= self._width):
            raise ValueError(f"the learner takes minibatches of {self._count} samples in float32")
        figures = aligned_zeros(3, self._width)
        sheet = _Sheet(self.outputs, self._actions, self._allowed, numbers, figures)
        self.teach = bound(_teach_all, self._goal, sheet, self._room, self._count)
        """Fills in the slopes and the minibatch's numbers, and returns the update's figures."""
        self._known = numbers[NEXT_VALUE] if self._goal.remembers else self._unknown
        self._numbers = numbers

    def take(self, batch: Minibatch) -> Array:
        """Prepare to `teach`, and return the next values that need no pass, with NaN for others."""
        _, actions, forbidden, numbers = batch
        if numbers is not self._numbers:
            self._bind(numbers)
        self._own_actions[...] = actions
        if forbidden.size or self._is_masked:
            self._is_masked = forbidden.size > 0
            self._allowed[..., : self._count] = ~forbidden.mT if self._is_masked else 1
        return self._known
