"""How the evidence for each action bears on the choice. It runs on NumPy's arrays or torch's."""

from typing import Any, NamedTuple

import numpy as np

from rlcore import rules

JUST_BELOW = 1e-3
_HIDDEN_NOISE = 3.0


class Evidence(NamedTuple):
    """What the data says of each level in some states, as (states, dimensions, ranks)."""

    odds: Any
    """The logarithm of how much less often it is taken than the usual one."""
    is_tried: Any
    doubt: Any
    """By how much its value may be too high, for lack of data."""
    handicap: Any
    """By how much it must look better than another to be chosen, less the other's."""

    def rank(self, values: Any, unit: float) -> Any:
        """Return values whose order is that of the choice. Those that are in it stay as they are.

        A level that looks better than the chosen one, but not by enough, comes below it. One that
        was never tried comes just below all others (Fujimoto et al. 2019).
        """
        if self.handicap is not None:
            scores = values - self.handicap
            score = rules.best_value(scores, self.is_tried)[..., None]
            top = rules.best_value(values, self.is_tried & (scores == score))[..., None]
            values = values * (values < top) + (top + (scores - score)) * (values >= top)
        lowest = -rules.best_value(-values, self.is_tried)[..., None]
        below = lowest - JUST_BELOW * (abs(lowest) + unit) * (2 - 1 / (1 - self.odds))
        return values * self.is_tried + below * ~self.is_tried


class Standard(NamedTuple):
    """How much evidence an action needs. The last two are in the reward's units."""

    limit: float
    """The `odds` below which it counts as never tried."""
    fewest: float = 0.0
    """The same for the number of steps that took it around there."""
    noise: float = 0.0
    """The doubt that is left after one such step."""
    conformity: float = 0.0
    """What an unusual action must gain besides."""

    def weigh(self, logits: Any, crowd: Any, present: Any) -> Evidence:
        """Take `Habits.logits`, and from a log its `Crowding`. `present` is the `Layout`'s."""
        odds = logits - rules.best_value(logits)[..., None]
        if crowd is None:
            return Evidence(odds, odds >= self.limit, None, None)
        ratio = odds.exp() if hasattr(odds, "exp") else np.exp(odds)
        total = (ratio if present is None else ratio * present).sum(-1)
        count = ratio * (crowd[:, None] / total)[..., None]
        is_tried = ((odds >= self.limit) & (count >= self.fewest)) | (odds == 0)
        # A step or two may also hide how noisy the outcome is there.
        steps = count.clip(1)
        doubt = self.noise * (steps**-0.5 + _HIDDEN_NOISE / (steps * steps))
        # An action's value is the mean of its dimensions', so each has gaps that much wider.
        handicap = (doubt + self.conformity * (1 - ratio)) * logits.shape[-2]
        return Evidence(odds, is_tried, doubt, handicap)
