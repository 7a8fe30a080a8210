"""The arguments that both discretizers take."""

import math
from typing import Any

from rlcore.protocol import Array
from rlcore.spaces.values import numeric
from rlcore.support import checks


def check_bins(bins: Any, dimensions: int) -> list[int]:
    """Return a number of bins for each dimension."""
    counts = [checks.integer("bins", count) for count in numeric(bins, "bins").ravel().tolist()]
    if len(counts) not in (1, dimensions):
        raise ValueError(f"bins has {len(counts)} entries, for {dimensions} dimensions")
    return counts * (dimensions // len(counts))


def check_grid(bins: Any, low: Any, high: Any) -> tuple[list[int], list[float], list[float]]:
    """Return all three with an entry for each dimension."""
    named = {"bins": bins, "low": low, "high": high}
    lists = [numeric(value, name).ravel().tolist() for name, value in named.items()]
    sizes = tuple(map(len, lists))
    dimensions = max(sizes)
    if 0 in sizes or set(sizes) - {1, dimensions}:
        raise ValueError(f"bins, low and high must have one length, or be single, not {sizes}")
    _, lows, highs = (values * (dimensions // len(values)) for values in lists)
    for dimension, (lowest, highest) in enumerate(zip(lows, highs, strict=True)):
        if checks.number("low", lowest) >= checks.number("high", highest):
            raise ValueError(f"low must be below high in dimension {dimension}")
    return check_bins(bins, dimensions), lows, highs


def check_obs(obs: Any, dimensions: int) -> Array:
    """Return an observation's numbers."""
    values = numeric(obs, "obs").ravel()
    if len(values) != dimensions:
        raise ValueError(f"obs has {len(values)} numbers, for {dimensions} dimensions")
    if not all(map(math.isfinite, values.tolist())):
        raise ValueError("obs contains NaN or infinity")
    return values
