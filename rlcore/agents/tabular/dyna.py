"""Dyna (Sutton 1990), with a model that counts outcomes and so is right under chance."""

from typing import Any

import numpy as np

from rlcore.agents.tabular.kernels import COUNT, DISCOUNT, NEXT_STATE, PAIR, REWARDS, plan
from rlcore.protocol import Array, State


def with_room(array: Array, rows: int) -> Array:
    """Return the array, or a longer copy if it has fewer rows."""
    return array if rows <= len(array) else np.resize(array, (2 * rows, *array.shape[1:]))


class Model:
    """Every outcome seen for each state and action. Its size does not grow with repeats."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._states, self._width = shape
        self._clear()

    def _clear(self) -> None:
        self._pairs: dict[int, int] = {}
        self._known: dict[tuple[int, int, float, bytes], int] = {}
        self._newest = np.zeros(0, np.int64)
        self._outcomes, self._allowed = np.zeros((0, 6)), np.zeros((0, self._width), bool)
        self._everything = np.ones(self._width, bool)

    def record(
        self,
        pair: int,
        reward: float,
        discount: float,
        next_state: int,
        next_mask: Array | None,
        count: float = 1,
    ) -> None:
        """Count an outcome of the table's flat entry `pair`."""
        allowed = self._everything if next_mask is None else next_mask
        key = (pair, next_state, discount, allowed.tobytes())
        if (outcome := self._known.get(key)) is None:
            self._known[key] = outcome = len(self._known)
            is_new = pair not in self._pairs
            place = self._pairs.setdefault(pair, len(self._pairs))
            self._newest = with_room(self._newest, place + 1)
            self._outcomes = with_room(self._outcomes, outcome + 1)
            self._allowed = with_room(self._allowed, outcome + 1)
            sibling = -1 if is_new else self._newest[place]
            self._outcomes[outcome] = pair, next_state, discount, 0, 0, sibling
            self._allowed[outcome], self._newest[place] = allowed, outcome
        self._outcomes[outcome, COUNT] += count
        self._outcomes[outcome, REWARDS] += reward

    def plan(
        self, table: Array, split: Array, uniforms: Array, epsilon: float, rate: float
    ) -> None:
        """Back up one seen pair for each random number."""
        newest = self._newest[: len(self._pairs)]
        plan(table, split, newest, self._outcomes, self._allowed, uniforms, epsilon, rate)

    def state_dict(self) -> State:
        """Return the outcomes in the order in which they were first seen."""
        count = len(self._known)
        return {"outcomes": self._outcomes[:count], "allowed": self._allowed[:count]}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        self._clear()
        row: Any
        for row, allowed in zip(state["outcomes"].tolist(), state["allowed"], strict=True):
            pair, next_state = int(row[PAIR]), int(row[NEXT_STATE])
            if not (0 <= pair < self._states * self._width and 0 <= next_state < self._states):
                raise ValueError("the model has a state from outside the table")
            self.record(pair, row[REWARDS], row[DISCOUNT], next_state, allowed, row[COUNT])
