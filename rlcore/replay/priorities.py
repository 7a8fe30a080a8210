"""Prioritized sampling (Schaul et al. 2016), from a sum tree."""

from dataclasses import dataclass

import numpy as np

from rlcore.protocol import Array, State
from rlcore.replay.kernels import roll
from rlcore.replay.ring import Ring
from rlcore.schedules import LinearSchedule, Setting, check_setting
from rlcore.support import checks
from rlcore.support.compiled_rules import rules
from rlcore.support.compiling import compiled

_FRACTIONS = 2**53
ANNEALED = LinearSchedule(0.4, 1.0, duration=50_000)


@dataclass(frozen=True, kw_only=True)
class Prioritized:
    """Draw a transition with a chance proportional to ``(|error| + floor) ** alpha``.

    Args:
        alpha: In [0, 1]. With 0, all transitions are equally likely.
        beta: How much of the resulting bias the importance weights undo, in [0, 1]: a number or a
            schedule. By default all of it, but in `DQN.classic` from 0.4 to 1 over 50,000 steps.
        floor: Keeps a transition without an error from never being drawn.
    """

    alpha: float = 0.6
    beta: Setting | None = None
    floor: float = 1e-3

    def __post_init__(self) -> None:
        vars(self).update(
            alpha=checks.number("alpha", self.alpha, 0, 1),
            beta=None if self.beta is None else check_setting("beta", self.beta, 1),
            floor=checks.positive("floor", self.floor),
        )


# Node 1 is the root, node i has the children 2i and 2i + 1, and the second half are the slots.


@compiled
def _set(tree: Array, slot: int, priority: float) -> None:
    """Sums are computed anew from their parts, so they never drift."""
    node = len(tree) // 2 + slot
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@compiled
def _set_steps(tree: Array, first: int, end: int, priority: float) -> None:
    capacity = len(tree) // 2
    for step in range(max(first, end - capacity), end):
        _set(tree, step % capacity, priority)


@compiled
def _set_errors(tree: Array, slots: Array, errors: Array, alpha: float, floor: float) -> float:
    highest = 0.0
    for i in range(len(slots)):
        priority = rules.priority(np.float64(errors[i]), alpha, floor)
        _set(tree, slots[i], priority)
        highest = max(highest, priority)
    return highest


@compiled
def _choose(tree: Array, beta: float, slots: Array, weights: Array) -> None:
    """Turn each random fraction in `slots` into a slot, from its own equal share of the total."""
    capacity = len(tree) // 2
    for i in range(len(slots)):
        rest, node = (i + slots[i] / _FRACTIONS) / len(slots) * tree[1], 1
        while node < capacity:
            left = tree[2 * node]
            goes_right = (rest >= left) & (tree[2 * node + 1] > 0)  # rounding can't find a void
            rest -= left * goes_right
            node = 2 * node + goes_right
        slots[i], weights[i] = node - capacity, tree[node]
    for i, weight in enumerate(rules.importance_weights(weights, beta)):
        weights[i] = weight


class Priorities:
    """Draws from a ring by priority. A new step has the highest priority so far."""

    def __init__(self, settings: Prioritized, ring: Ring, unbiased: bool = False) -> None:
        self.settings, self._ring, self._unbiased = settings, ring, unbiased
        usual: Setting = 1.0 if unbiased else ANNEALED
        self.beta = usual if settings.beta is None else settings.beta
        self._tree = np.zeros(2 * ring.capacity)
        self._highest = 1.0
        self._first = self._end = 0
        """The tree knows of the steps between these numbers."""

    def _catch_up(self, oldest: int) -> None:
        added, capacity = self._ring.added, self._ring.capacity
        if added > self._end:
            _set_steps(self._tree, self._end, added, self._highest)
        if oldest > self._first:
            _set_steps(self._tree, max(self._first, added - capacity), oldest, 0.0)
        self._first, self._end = max(self._first, oldest), added

    def draw(self, slots: Array, weights: Array, beta: float, oldest: int = 0) -> None:
        """Fill `slots` from the steps numbered `oldest` or more, and `weights` to go with them."""
        self._catch_up(oldest)
        roll(self._ring.dice, _FRACTIONS, slots)
        _choose(self._tree, beta, slots, weights)
        if self._unbiased:  # or the one rarest sample would set the size of a whole batch's step
            weights *= len(weights) / weights.sum()

    def update(self, slots: Array, errors: Array) -> None:
        """Give stored steps the priorities of their finite errors."""
        self._catch_up(0)
        highest = _set_errors(self._tree, slots, errors, self.settings.alpha, self.settings.floor)
        self._highest = max(self._highest, highest)

    def state_dict(self, with_rows: bool) -> State:
        """Return a view of the priorities, or the state for an empty ring."""
        first, end = self._first * with_rows, self._end * with_rows
        of_slots = self._tree[self._ring.capacity :][:end]
        return {"first": first, "end": end, "highest": self._highest, "of_slots": of_slots}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`, after the ring has done so."""
        first, end = (checks.integer(name, state[name], 0) for name in ("first", "end"))
        capacity, highest = self._ring.capacity, checks.positive("highest", state["highest"])
        of_slots = checks.finite_array("priorities", state["of_slots"], (min(end, capacity),))
        if end > self._ring.added or (of_slots < 0).any() or (end and not of_slots.any()):
            raise ValueError("the priorities do not fit the replay")
        self._tree = np.zeros(2 * capacity)
        _restore(self._tree, of_slots.astype(np.float64))
        self._first, self._end, self._highest = first, end, highest


@compiled
def _restore(tree: Array, of_slots: Array) -> None:
    for slot in range(len(of_slots)):
        _set(tree, slot, of_slots[slot])
