"""Frees learning from the reward's unit, and from a wild reward."""

import math

from rlcore.protocol import State
from rlcore.support import checks

_TOLERANCE = 1.1
_LEEWAY = 30.0
_OCCURRENCES = 3


class Rewards:
    """Each reward counts up to ±`limit`, and is multiplied by `scale`.

    The limit is a multiple of the third largest size seen. So a glitch counts for little, and a
    jackpot counts in full, in every stored step, once it has recurred.
    """

    def __init__(self, size: float) -> None:
        self._size = size
        self._count = 0
        self._largest: list[float] = []
        """The largest sizes so far, falling. The others are in `_squares`."""
        self._squares = 0.0
        self.scale, self.limit = 1.0, math.inf
        self.silent_steps = 0
        """How many of the replay's steps came before the first reward."""

    def track(self, reward: float) -> None:
        """Take a new step into account."""
        self._count += 1
        size, largest = abs(reward), self._largest
        if not size:
            self.silent_steps += not largest
        elif len(largest) == _OCCURRENCES and size <= largest[-1]:
            self._squares += size * size
        else:
            largest[:] = sorted([*largest, size], reverse=True)
            if len(largest) > _OCCURRENCES:
                self._squares += largest.pop() ** 2
            self.limit = _LEEWAY * largest[-1]

    @property
    def unit(self) -> float:
        """The root mean square of the rewards as they count, or 0 before the first."""
        squares = self._squares
        for size in self._largest:
            squares += min(size, self.limit) ** 2
        return math.sqrt(squares / self._count) if squares else 0.0

    def adapt_scale(self) -> float:
        """Move `scale` if the rewards so far have left it behind, and return the factor."""
        if not (self._size and (unit := self.unit)):
            return 1.0
        factor = self._size / unit / self.scale
        # The first move is unconditional, so that the run is the same in any unit of reward.
        if self.scale != 1 and 1 / _TOLERANCE < factor < _TOLERANCE:
            return 1.0
        self.scale *= factor
        return factor

    def state_dict(self, with_rows: bool) -> State:
        """Return the statistics. Without the replay's rows, no silent ones are left to retire."""
        counts = {"count": self._count, "silent_steps": self.silent_steps * with_rows}
        return {**counts, "largest": self._largest, "squares": self._squares, "scale": self.scale}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        self._largest = [checks.positive("largest", size, 1e45) for size in state["largest"]]
        self._squares = checks.number("squares", state["squares"], 0)
        self._count = checks.integer("count", state["count"], bool(self._largest or self._squares))
        self.silent_steps = checks.integer("silent_steps", state["silent_steps"], 0)
        self.scale = checks.positive("scale", state["scale"])
        self.limit = _LEEWAY * min(self._largest, default=math.inf)
