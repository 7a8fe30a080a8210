"""The table, and what is known of each of its entries."""

import mmap
from typing import Any

import numpy as np

from rlcore.agents.tabular.records import Drift, Note
from rlcore.protocol import Array, State
from rlcore.support import checks
from rlcore.support.memory import allocating, count_text

NOTE = np.dtype(Note)
_NOTED = ("seen", "count", "sign", "visited", "on_trust")


def lazy_zeros(count: int, dtype: Any) -> Array:
    """Return zeros that take memory only where written.

    NumPy asks for huge pages, so that each first visit to a large table would clear 2 MB.
    """
    try:
        pages = mmap.mmap(-1, max(count * np.dtype(dtype).itemsize, 1), access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError from error
    return np.frombuffer(pages, dtype, count)


class Values:
    """`table` is `(states, actions)`. `split` and `notes` are flat."""

    def __init__(self, states: int, actions: int, initial_value: float, double: bool) -> None:
        size = states * actions
        with allocating(
            size * (8 + 8 * double + NOTE.itemsize),
            f"A table of {count_text(states)} states by {count_text(actions)} actions "
            f"({count_text(size)} entries)",
            "Use fewer bins, a smaller observation_space or action_space, or a DQN",
        ):
            self.table = lazy_zeros(size, float).reshape(states, actions)
            self.split, self.notes = lazy_zeros(size * double, float), lazy_zeros(size, NOTE)
        if initial_value:
            self.table[...], self.notes["seen"] = initial_value, _rounded(np.array(initial_value))
        self._shortest_period = self._period = max(1000, size // 16)

    def set_double(self, double: bool) -> None:
        """Make two equal tables of one, or keep only the mean of two."""
        if double != bool(self.split.size):
            self.split = lazy_zeros(self.table.size * double, float)

    def assigned(self) -> Array:
        """Return, flat, which entries are not as learning left them."""
        differs: Array = _rounded(self.table.reshape(-1)) != self.notes["seen"]
        return differs

    def centre(self, drift: Drift, spares_unseen: bool) -> None:
        """Shift all entries towards the level at which their errors would average 0.

        Where episodes rarely terminate, updates close only 1 - γ of the gap to that level, and
        the least visited actions lag most, which decides the policy (Bertsekas 1995).
        """
        if drift.updates < self._period:
            return
        is_endless = drift.terminations <= 0.01 * drift.updates and drift.leak > 0
        if is_endless and drift.settled >= 0.7 * drift.updates:
            if drift.error * drift.error <= 9 * drift.square:  # within three standard errors of 0
                self._period *= 2
                return
            assigned = self.assigned()
            is_seen = self.notes["visited"].reshape(self.table.shape).any(1, keepdims=True)
            self.table += drift.error / drift.leak / 2 * (is_seen | (not spares_unseen))
            np.copyto(self.notes["seen"], _rounded(self.table.reshape(-1)), where=~assigned)
        drift.sums[:] = 0

    def write(self, rows: Array, values: Array, counts: Array) -> None:
        """Set some rows, as if each entry had learnt from at least so many steps."""
        notes = self.notes.reshape(self.table.shape)
        own, is_known = notes[rows], self.assigned().reshape(notes.shape)[rows]
        own["on_trust"] |= is_known & ~own["visited"]
        own["visited"] |= counts > 0
        own["count"], own["seen"] = (
            np.maximum(own["count"], counts.clip(0, 2**30)),
            _rounded(values),
        )
        notes[rows], self.table[rows] = own, values
        if self.split.size:
            self.split.reshape(notes.shape)[rows] = 0

    def take(self, state: State) -> None:
        """Copy the values of another's state, and how sure it is of them."""
        split = self.split.reshape(-1, self.table.shape[1])
        theirs = state["split"] if state["split"].size == split.size else np.zeros_like(split)
        self.load_state_dict({**state, "split": theirs, "period": 1})

    def state_dict(self) -> State:
        """Return the arrays themselves."""
        shape = self.table.shape
        notes = {name: self.notes[name].reshape(shape) for name in _NOTED}
        split = self.split.reshape(-1, shape[1])
        return {"table": self.table, "split": split, "notes": notes, "period": self._period}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`, or raise and change nothing."""
        ours = self.state_dict()
        pairs = [(ours[name], name, state[name]) for name in ("table", "split")]
        pairs += [(ours["notes"][name], name, state["notes"][name]) for name in _NOTED]
        for array, name, saved in pairs:
            checks.array(name, saved, array.shape)
        checks.indices("count", state["notes"]["count"], 2**31 - 1)
        checks.within("sign", state["notes"]["sign"], -1, 1)
        self._period = max(checks.integer("period", state["period"]), self._shortest_period)
        with np.errstate(over="ignore"):
            for array, _, saved in pairs:
                array[...] = saved


def _rounded(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)
