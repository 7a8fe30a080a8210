"""The objective of `targets.py` as kernels. Each combination of its parts is compiled apart."""

from typing import Any, NamedTuple

from rlcore.agents.deep.fused.tracing import over_samples
from rlcore.agents.deep.fused.vectors import kernel
from rlcore.agents.deep.targets import Objective, Passes, Steps
from rlcore.protocol import Array
from rlcore.replay.minibatch import DISCOUNT, ERROR, GAP, NEXT, NEXT_VALUE, NOW, REWARD, WEIGHT


class Goal(NamedTuple):
    """What is the same for all samples."""

    objective: Objective
    dueling: bool | None
    remembers: bool | None
    """Whether a NEXT_VALUE that is given counts."""
    share: float
    """What each sample counts for in a batch."""


class Sheet(NamedTuple):
    """The numbers of an update, with the samples on the last axis."""

    outputs: Any
    """(the `Passes` and then the slopes, the last layer's outputs for each atom, atoms)"""
    actions: Any
    allowed: Any
    numbers: Any
    """As in a `Minibatch`."""
    figures: Any
    """The loss, the value and the size of the error."""


def combined(goal: Goal, outputs: Any) -> Any:
    """Return the outputs for each level, from the last layer's."""
    layout = goal.objective.layout
    return layout.combine(outputs[..., :-1, :], outputs[..., -1, :]) if goal.dueling else outputs


@over_samples
def _teach(goal: Goal, sheet: Sheet) -> None:
    objective, numbers = goal.objective, sheet.numbers
    is_run = True, True, objective.advantage, objective.double
    passes = Passes(*(run and combined(goal, sheet.outputs[i]) for i, run in enumerate(is_run)))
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
def teach(goal: Goal, sheet: Sheet, room: Array, count: int) -> tuple[float, float, float]:
    """Fill in the sheet from its outputs, and return the means of its figures."""
    _teach(goal, sheet, room, count)
    loss = value = error = 0.0
    for sample in range(count):
        loss += sheet.figures[0, sample]
        value += sheet.figures[1, sample]
        error += sheet.figures[2, sample]
    return loss / count, value / count, error / count


@over_samples
def _find_values(goal: Goal, arrays: Any) -> None:
    outputs, values = arrays
    values[...] = goal.objective.head.values(combined(goal, outputs[0]))


@kernel
def find_values(goal: Goal, outputs: Array, values: Array, room: Array, count: int) -> None:
    """Write each level's value, from the outputs of the first pass."""
    _find_values(goal, (outputs, values), room, count)
