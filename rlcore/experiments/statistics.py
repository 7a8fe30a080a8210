"""Estimates from a few runs on each of several tasks (Agarwal et al. 2021).

Each sample is one task's scores. SciPy resamples each on its own: the stratified bootstrap.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlcore.protocol import Array

_RESAMPLES = 10_000


class Estimate(NamedTuple):
    """A figure with its 95% interval, which is unbounded if some task has a single run."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})"


def mean(tasks: Sequence[Array]) -> Estimate:
    """The mean of the tasks' means."""
    return _estimate(tasks, lambda *parts: np.mean([part.mean(-1) for part in parts], axis=0))


def interquartile_mean(tasks: Sequence[Array]) -> Estimate:
    """The mean of all runs but the best and the worst quarter."""
    from scipy.stats import trim_mean

    return _estimate(tasks, lambda *parts: trim_mean(np.concatenate(parts, -1), 0.25, -1))


def probability_of_improvement(first: Sequence[Array], second: Sequence[Array]) -> Estimate:
    """The chance that a run of the first beats one of the second, with a tie counted as half."""
    from scipy.stats import binomtest

    pairs = list(zip(first, second, strict=True))
    chance = float(np.mean([(np.sign(a[:, None] - b).mean() + 1) / 2 for a, b in pairs]))
    if (fewest := min(map(len, (*first, *second)))) < 2:
        return Estimate(chance, -math.inf, math.inf)
    # It varies at most as a share of so many tosses does. A bootstrap is certain after five wins.
    tosses = fewest * len(pairs)
    low, high = (
        binomtest(whole(chance * tosses), tosses).proportion_ci(method="wilson")[end]
        for end, whole in enumerate((math.floor, math.ceil))
    )
    return Estimate(chance, float(low), float(high))


def _estimate(samples: Sequence[Array], statistic: Callable[..., Any]) -> Estimate:
    from scipy.stats import bootstrap, norm, t  # here, so that workers start without it

    value = float(statistic(*samples))
    if (fewest := min(map(len, samples))) < 2:
        return Estimate(value, -math.inf, math.inf)
    low, high = bootstrap(
        samples,
        lambda *parts, axis: statistic(*parts),
        n_resamples=_RESAMPLES,
        batch=500,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    # Resampling a few runs is too sure of their spread, by the factor that Student found.
    stretch = t.ppf(0.975, fewest - 1) / norm.ppf(0.975) * math.sqrt(fewest / (fewest - 1))
    return Estimate(value, *(float(value + stretch * (end - value)) for end in (low, high)))
