"""The settings of the two heads that learn a distribution of returns."""

from dataclasses import dataclass

import numpy as np

from rlcore.agents.deep.heads.categorical import Atoms
from rlcore.agents.deep.heads.head import HeadKeeper
from rlcore.agents.deep.heads.plain import PlainHead
from rlcore.agents.deep.heads.quantile import QuantileHead
from rlcore.rules import quantile_levels
from rlcore.support import checks


@dataclass(frozen=True, kw_only=True)
class Categorical:
    """Learn the probabilities of fixed returns: C51 (Bellemare et al. 2017).

    Args:
        n: The number of returns, or atoms.
        low: With `high`, spaces the atoms evenly, in the reward's own units. Without the two, the
            atoms lie closest around 0, and reach any return that the rewards so far allow.
        high: See `low`.
    """

    n: int = 51
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        vars(self).update(n=checks.integer("n", self.n, 2))
        if (self.low is None) != (self.high is None):
            raise ValueError("give both low and high, or neither")
        if self.low is not None:
            low, high = checks.number("low", self.low), checks.number("high", self.high)
            if low >= high:
                raise ValueError(f"low={low} must be below high={high}")
            vars(self).update(low=low, high=high)


@dataclass(frozen=True, kw_only=True)
class Quantile:
    """Learn the returns at fixed probabilities: QR-DQN (Dabney et al. 2018).

    Args:
        n: The number of quantiles.
        kappa: The loss is squared for errors below this, as the network sees them. That is
            smoother, but only 0 finds the true quantiles.
    """

    n: int = 32
    kappa: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(
            n=checks.integer("n", self.n), kappa=checks.number("kappa", self.kappa, 0)
        )


Distribution = Categorical | Quantile


def keep_head(distribution: Distribution | None, huber_threshold: float) -> HeadKeeper:
    """Return the keeper of the head that the settings name."""
    match distribution:
        case Categorical(n=n, low=low, high=high):
            return Atoms(n, low, high)
        case Quantile(n=n, kappa=kappa):
            return HeadKeeper(QuantileHead(quantile_levels(n), np.full(n, 1 / n), kappa or None))
    return HeadKeeper(PlainHead(huber_threshold))
