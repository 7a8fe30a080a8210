"""Draws minibatches from a ring."""

import math
from contextlib import nullcontext

import numpy as np

from rlcore.protocol import Array, State
from rlcore.replay.kernels import CUT, Returns, gather, remember
from rlcore.replay.minibatch import ERROR, NOW, WEIGHT, Minibatch, empty_minibatch
from rlcore.replay.priorities import Priorities
from rlcore.replay.ring import Ring, Rows
from rlcore.schedules import current
from rlcore.support.compiled_pins import pinned
from rlcore.support.memory import allocating

WHOLE = math.inf, math.inf, 1.0, 0.0
"""After `n_step`, the `Returns` that are just the sums of the rewards."""
_SMALL = 2**20  # bytes; asking how much memory there is would cost more than drawing them


class Sampler:
    """Draws uniformly, by age or by priority, into one minibatch that it reuses."""

    def __init__(self, ring: Ring, priorities: Priorities | None, dtype: type) -> None:
        self._ring, self._dtype = ring, dtype
        self.priorities = priorities
        self._stamp, self._recent = 1, False
        self.resize(0)

    def __getstate__(self) -> State:
        """A copy must not call kernels that are pinned to this one's arrays."""
        return vars(self) | {"_rows": None, "_gather": None, "_remember": None}

    def resize(self, size: int) -> None:
        """Make room for minibatches of this size."""
        observations, steps, forbidden = self._ring.rows
        levels = forbidden.shape[2]
        row_bytes = 2 * (observations[0, 0].nbytes + levels) + 2 * steps.itemsize
        guard = allocating(size * row_bytes, f"A batch of {size:,}", "Lower batch_size")
        with guard if size * row_bytes > _SMALL else nullcontext():
            dimensions = steps["action"].shape[1]
            self._batch = empty_minibatch(size, observations, dimensions, levels, self._dtype)
            self._weights, self.ends = np.zeros(size), np.zeros((2, size), np.int64)
            """Where in the ring the latest minibatch's returns begin (NOW) and end (NEXT)."""
        self._rows: Rows | None = None

    @property
    def slots(self) -> Array:
        """Where in the ring the latest minibatch's first steps are."""
        slots: Array = self.ends[NOW]
        return slots

    def favour_recent(self, recent: bool) -> None:
        """Without priorities, draw newer steps more often, or all alike."""
        if recent != self._recent:
            self._recent, self._rows = recent, None

    def _pin(self) -> None:
        """Follow the ring's arrays, which are new after its first mask or a loaded state."""
        if self._batch.forbidden.shape[2] != self._ring.rows.forbidden.shape[2]:
            self.resize(len(self.slots))
        rows, ends, batch = self._ring.rows, self.ends, self._batch
        dice = self._ring.dice if self.priorities is None else self._ring.dice[:0]
        self._gather = pinned(
            gather, rows, ends, batch, dice, self._recent, later=(0, 0, 0, (1, *WHOLE))
        )
        self._remember = pinned(remember, rows.steps, ends, batch.numbers, later=(0, 0.0))
        self._rows = rows

    def draw(self, steps: int, episodes: int, returns: Returns, oldest: int = 0) -> Minibatch:
        """Return a minibatch of the steps numbered `oldest` or more, for an agent of this age."""
        ring, priorities = self._ring, self.priorities
        if ring.rows is not self._rows:
            self._pin()
        batch = self._batch
        if priorities is None:
            self._gather(ring.added, oldest, self._stamp, returns)
        else:
            beta = current(priorities.beta, steps, episodes)
            priorities.draw(self.slots, self._weights, beta, oldest)
            self._gather(ring.added, oldest, self._stamp, returns)
            batch.numbers[WEIGHT, : len(self.slots)] = self._weights
        if ring.frames is None:
            return batch
        rows = ring.frames.unpack(batch.observations.reshape(2 * len(self.slots), -1))
        return batch._replace(observations=rows.reshape(2, len(self.slots), -1))

    def remember(self, scale: float) -> None:
        """Keep what the learner wrote into the latest minibatch, whose rewards had this scale."""
        self._remember(self._stamp, scale)
        if self.priorities is not None:
            self.priorities.update(self.slots, self._batch.numbers[ERROR])

    def set_joins(self, joins: Array) -> None:
        """Decide anew whether returns run on through the latest minibatch's first steps."""
        self._ring.rows.steps["gap"][self.slots] = np.where(joins, 0, CUT)

    def forget_values(self) -> None:
        """Note that the next values in the ring are no longer the target network's."""
        self._stamp = self._stamp % (2**31 - 1) + 1

    def state_dict(self, with_rows: bool) -> State:
        """Return what there is to keep beside the ring."""
        return (
            {} if self.priorities is None else {"priorities": self.priorities.state_dict(with_rows)}
        )

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`, after the ring has done so."""
        self.forget_values()
        if self.priorities is not None:
            self.priorities.load_state_dict(state["priorities"])
