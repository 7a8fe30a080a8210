"""Choosing among actions while training."""

import math
from collections.abc import Callable, Sequence

from rlcore.protocol import Array


def random_action(count: int, mask: Array | None, uniform: float) -> int:
    """Turn a random number in [0, 1) into an allowed action, all equally likely."""
    if mask is None:
        return int(uniform * count)
    allowed = mask.nonzero()[0]
    return int(allowed[int(uniform * len(allowed))])


def best_action(
    values: Sequence[float], mask: Array | None, random: Callable[[], float] | None
) -> int:
    """Return the allowed action with the highest value. Of tied ones, a random one or the first."""
    if mask is not None:
        values = [v if ok else -math.inf for v, ok in zip(values, mask.tolist(), strict=True)]
    best = max(values)
    if random is None or values.count(best) == 1:
        return values.index(best)
    tied = [action for action, value in enumerate(values) if value == best]
    return tied[int(random() * len(tied))]
