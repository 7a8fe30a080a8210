"""Estimating a policy's return from a log."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore.agents.settings import share
from rlcore.offline.dataset import Dataset, check_dataset
from rlcore.protocol import Agent
from rlcore.running.environment import check_agent
from rlcore.support import checks

_USUAL_GAMMA = 0.99
_MOST_ROWS = 200_000
_LEAST_COVERAGE = 0.9
_WIDEST = 0.3  # of the size of the returns


@dataclass(frozen=True, eq=False, repr=False)
class OfflineEvaluation:
    """What `evaluate_offline` found. Returns are discounted, and go on past a truncation."""

    mean: float
    """The greedy policy's return from the log's first states, or NaN if it is not `reliable`."""
    interval: tuple[float, float]
    """A 95% interval for it, unbounded if it is not `reliable`."""
    logged: float
    """The same return for the decisions in the log."""
    coverage: float
    """The share of the policy's choices, on its own way, that the log supports."""
    reliable: bool
    """False where the log can't tell."""
    gamma: float
    """The discount."""

    def __repr__(self) -> str:
        text = (
            f"the log's own is {self.logged:.5g}, and it covers {self.coverage:.0%} of the choices"
        )
        if not self.reliable:
            why = "" if self.coverage < _LEAST_COVERAGE else ", but too thinly"
            return f"the log can't tell this policy's return; {text}{why}"
        low, high = self.interval
        return f"discounted return {self.mean:.5g} (95% interval {low:.5g} to {high:.5g}); {text}"


def evaluate_offline(
    agent: Agent, dataset: Dataset, *, seed: int | None = None, gamma: float | None = None
) -> OfflineEvaluation:
    """Estimate the greedy policy's return from a log. The agent is not changed.

    A log flatters a policy that was fitted to it, so keep some episodes back with `Dataset.split`.

    Args:
        agent: Anything with `act` and `observe`.
        dataset: The log. Of more than 200,000 rows, a sample of the episodes is used.
        seed: Seeds the estimate.
        gamma: The discount. By default it is `agent.gamma`, or 0.99 if there is none.
    """
    from rlcore.offline.critic import Critic
    from rlcore.offline.stitching import estimate

    check_agent(agent)
    check_dataset(dataset)
    gamma = share("gamma", getattr(agent, "gamma", _USUAL_GAMMA) if gamma is None else gamma)
    seed = checks.seed(seed)
    critic = Critic(agent, _sample(dataset, seed), gamma, seed)
    mean, margin, logged, spread, coverage = estimate(critic)
    size = max(abs(mean), abs(logged), spread)
    if coverage >= _LEAST_COVERAGE and margin <= _WIDEST * size:
        return OfflineEvaluation(
            mean, (mean - margin, mean + margin), logged, coverage, True, gamma
        )
    return OfflineEvaluation(math.nan, (-math.inf, math.inf), logged, coverage, False, gamma)


def _sample(dataset: Dataset, seed: int | None) -> Any:
    if len(dataset) <= _MOST_ROWS:
        return dataset
    lengths = dataset.lengths
    order = np.random.default_rng(seed).permutation(len(lengths))
    order = order[: np.searchsorted(lengths[order].cumsum(), _MOST_ROWS) + 1]
    starts = lengths.cumsum() - lengths
    rows = np.concatenate([starts[each] + np.arange(lengths[each]) for each in order])
    return dataset.part(rows[:_MOST_ROWS])
