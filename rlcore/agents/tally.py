"""What an agent's updates have been like."""

import math

from rlcore.protocol import State
from rlcore.support import checks

STRETCH = 500
"""The recent figures cover the last one or two stretches of so many updates."""


class Tally:
    """Running totals over all updates, in the reward's units."""

    __slots__ = ("_marks", "error", "loss", "updates", "value")

    def __init__(self) -> None:
        self.updates = 0
        self.loss = self.value = self.error = 0.0
        self._marks = [self._totals()] * 2

    def _totals(self) -> list[float]:
        return [self.updates, self.loss, self.value, self.error]

    def add(self, loss: float, value: float, error: float) -> None:
        """Count an update: its loss, the value that it started from, and its error's size."""
        self.updates += 1
        self.loss += loss
        self.value += value
        self.error += error
        if not self.updates % STRETCH:
            self.mark()

    def mark(self) -> None:
        """Begin a new stretch."""
        self._marks = [self._marks[1], self._totals()]

    def recent(self) -> dict[str, float]:
        """Return the means of the latest updates, or NaN if there were none."""
        count, *sums = (
            now - then for now, then in zip(self._totals(), self._marks[0], strict=True)
        )
        means = [total / count if count else math.nan for total in sums]
        return dict(zip(("loss", "mean_value", "error"), means, strict=True))

    def state_dict(self) -> State:
        """Return the totals: at the start of the last two stretches, and now."""
        return {"totals": [*self._marks, self._totals()]}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        *self._marks, totals = checks.array("totals", state["totals"], (3, 4)).tolist()
        self.updates = checks.integer("updates", totals[0], 0)
        self.loss, self.value, self.error = totals[1:]
