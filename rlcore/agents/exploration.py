"""Choosing among actions while training."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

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


def choose_action(
    values: list[float],
    mask: Array | None,
    epsilon: float,
    random: Callable[[], float] | None,
    spans: list[slice] | None = None,
) -> Any:
    """Choose ε-greedily, or without `random` the first best. With `spans`, a level in each."""
    if spans is not None:
        masks = (None if mask is None else mask[span] for span in spans)
        pairs = zip(spans, masks, strict=True)
        return np.array(
            [choose_action(values[span], part, epsilon, random) for span, part in pairs]
        )
    if epsilon and random is not None and random() < epsilon:
        return random_action(len(values), mask, random())
    return best_action(values, mask, random)
