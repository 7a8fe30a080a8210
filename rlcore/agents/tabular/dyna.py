"""Dyna (Sutton 1990), with a model that counts outcomes and so is right under chance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rlcore import rules
from rlcore.agents.tabular import entries
from rlcore.agents.tabular.records import DOUBLE_Q, PER_VISIT, Memory, with_room
from rlcore.agents.tabular.values import lazy_zeros
from rlcore.protocol import Array, State
from rlcore.support import checks

PAIR, NEXT_STATE, DISCOUNT, COUNT, REWARDS, SIBLING = range(6)
"""An outcome. SIBLING is an earlier outcome of the same state and action, or -1."""
OUTCOMES, PAIRS, ZERO = range(3)
"""The sizes of a model, and a constant."""


class Seen(NamedTuple):
    """A model's arrays. `newest` has, for each entry, 1 more than its newest outcome, or 0."""

    sizes: Array
    outcomes: Array
    allowed: Array
    pairs: Array
    newest: Array


def remember(
    seen: Seen, pair: int, reward: float, discount: float, next_state: int, next_mask: Array
) -> bool:
    """Count an outcome of the table's flat entry `pair`, unless the model lacks room."""
    outcomes, outcome = seen.outcomes, int(seen.newest[pair]) - 1
    if seen.sizes[OUTCOMES] == len(outcomes):
        return False
    while outcome >= 0:
        same = (
            outcomes[outcome, NEXT_STATE] == next_state and outcomes[outcome, DISCOUNT] == discount
        )
        for choice in range(len(next_mask) if same else 0):
            same = same and seen.allowed[outcome, choice] == (next_mask[choice] != 0)
        if same:
            break
        outcome = int(outcomes[outcome, SIBLING])
    if outcome < 0:
        outcome = link(seen, pair)
        outcomes[outcome, NEXT_STATE], outcomes[outcome, DISCOUNT] = next_state, discount
        for choice in range(len(next_mask)):
            seen.allowed[outcome, choice] = next_mask[choice] != 0
    outcomes[outcome, COUNT] += 1
    outcomes[outcome, REWARDS] += reward
    return True


def link(seen: Seen, pair: int) -> Any:
    """Make the next row of `outcomes` the newest of a pair, and return it."""
    outcome = seen.sizes[OUTCOMES]
    if not seen.newest[pair]:
        seen.pairs[seen.sizes[PAIRS]] = pair
        seen.sizes[PAIRS] += 1
    seen.outcomes[outcome, PAIR], seen.outcomes[outcome, SIBLING] = pair, seen.newest[pair] - 1
    seen.newest[pair] = seen.sizes[OUTCOMES] = outcome + 1
    return outcome


def plan(
    memory: Memory, seen: Seen, uniforms: Array, own_rule: Callable[[Array, Array], float] | None
) -> None:
    """Back up one seen pair for each random number, through all its outcomes."""
    control, outcomes = memory.control[0], seen.outcomes
    for uniform in uniforms:
        place, half = divmod(int(uniform * 2 * seen.sizes[PAIRS]), 2)
        side = 1 - 2 * half if control.rule == DOUBLE_Q else 0
        pair, total, count = seen.pairs[place], 0.0, 0.0
        outcome = int(seen.newest[pair]) - 1
        while outcome >= 0:
            rows, mask = outcomes[outcome, NEXT_STATE : NEXT_STATE + 1], seen.allowed[outcome]
            weight = outcomes[outcome, COUNT] * outcomes[outcome, DISCOUNT]
            if weight == 0:
                next_value = 0.0
            elif own_rule is None:
                next_value = entries.state_value(memory, rows, mask, side)
            else:
                next_value = own_rule(rows, mask)
            total += rules.td_target(outcomes[outcome, REWARDS], weight, next_value)
            count += outcomes[outcome, COUNT]
            outcome = int(outcomes[outcome, SIBLING])
        first_row = seen.sizes[ZERO:]  # in which a flat entry serves as the action
        entries.notice(memory, first_row, pair)
        knows_more = count < min(memory.notes[pair].count, entries.TRUST)
        if not (knows_more and control.rates.per >= PER_VISIT):
            error = total / count - entries.value_in(memory, first_row, pair, side)
            entries.move(memory, pair, side, control.rate * error)


class Model:
    """Every outcome seen for each state and action. Its size does not grow with repeats."""

    def __init__(self, shape: tuple[int, ...], state: State | None = None, gamma: float = 1):
        states, width = shape
        outcomes, allowed = np.zeros((0, 6)), np.zeros((0, width), bool)
        if state is not None:
            count = len(state["outcomes"])
            outcomes = checks.finite_array("outcomes", state["outcomes"], (count, 6)).astype(float)
            allowed = checks.array("allowed", state["allowed"], (count, width)) != 0
            checks.indices("the model's entries", outcomes[:, PAIR], states * width)
            checks.indices("the model's states", outcomes[:, NEXT_STATE], states)
            checks.within("the model's discounts", outcomes[:, DISCOUNT], 0, gamma)
            checks.within("the model's counts", outcomes[:, COUNT], 1, np.inf)
        pairs, newest = np.zeros(len(outcomes), np.int64), lazy_zeros(states * width, np.int64)
        self.seen = Seen(np.zeros(3, np.int64), outcomes, allowed, pairs, newest)
        for pair in outcomes[:, PAIR].astype(int).tolist():
            link(self.seen, pair)

    def make_room(self) -> None:
        """Make sure that one more outcome fits."""
        sizes, *growing, newest = self.seen
        outcomes, allowed, pairs = (with_room(array, sizes[OUTCOMES] + 1) for array in growing)
        self.seen = Seen(sizes, outcomes, allowed, pairs, newest)

    @property
    def discounts(self) -> Array:
        """A view of all that are stored."""
        return self.seen.outcomes[: self.seen.sizes[OUTCOMES], DISCOUNT]

    def state_dict(self) -> State:
        """Return the outcomes in the order in which they were first seen."""
        count = self.seen.sizes[OUTCOMES]
        return {"outcomes": self.seen.outcomes[:count], "allowed": self.seen.allowed[:count]}
