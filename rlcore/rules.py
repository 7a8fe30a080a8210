"""The update rules, as pure functions.

Arguments are numbers, NumPy arrays or torch tensors. `values` has the actions on its last axis,
and the other arguments have its remaining axes. No rule sees an episode's end: that is in the
`discount`.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

__all__ = [
    "advantage_learning_target",
    "best_value",
    "categorical_projection",
    "discount",
    "double_q_value",
    "dueling_values",
    "expected_value",
    "factorised_noise",
    "huber_loss",
    "importance_weights",
    "masked",
    "move_towards",
    "n_step_return",
    "narrow_gaps",
    "priority",
    "q_learning_target",
    "quantile_levels",
    "quantile_loss",
    "td_target",
]


def _library(values: Any) -> Any:
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(values, torch.Tensor) else np


def discount(gamma: float, terminated: Any) -> Any:
    """Return the weight of the next state's value: 0 after termination, else γ.

    A time limit is no termination: the state after it still has its value (Pardo et al. 2018).
    """
    return gamma * (terminated == 0)


def td_target(reward: Any, discount: Any, next_value: Any) -> Any:
    """Return ``reward + discount * next_value`` (Sutton 1988)."""
    return reward + discount * next_value


def move_towards(value: Any, target: Any, rate: Any) -> Any:
    """Return ``(1 - rate) * value + rate * target``: a table's update, and a Polyak average."""
    return value + rate * (target - value)


def masked(values: Any, mask: Any = None) -> Any:
    """Return the values with -inf wherever the mask is zero."""
    return values if mask is None else _library(values).where(mask != 0, values, -math.inf)


def best_value(values: Any, mask: Any = None) -> Any:
    """Return the highest value of an allowed action, or 0 where none is allowed."""
    library = _library(values)
    best = library.amax(masked(values, mask), -1)
    return best if mask is None else library.where((mask != 0).any(-1), best, 0.0)


def q_learning_target(reward: Any, discount: Any, next_values: Any, next_mask: Any = None) -> Any:
    """Return ``reward + discount * max Q(next_obs, ·)`` over allowed actions (Watkins 1989)."""
    return td_target(reward, discount, best_value(next_values, next_mask))


def double_q_value(chooser: Any, judge: Any, mask: Any = None) -> Any:
    """Return ``judge[argmax chooser]`` over allowed actions (van Hasselt 2010)."""
    library = _library(judge)
    take = np.take_along_axis if library is np else library.take_along_dim
    return take(judge, masked(chooser, mask).argmax(-1)[..., None], -1)[..., 0]


def expected_value(values: Any, epsilon: float, mask: Any = None) -> Any:
    """Return the mean value of an ε-greedy choice: expected SARSA's (van Seijen et al. 2009)."""
    if mask is None:
        return move_towards(best_value(values), values.mean(-1), epsilon)
    allowed = mask != 0
    mean = _library(values).where(allowed, values, 0.0).sum(-1) / allowed.sum(-1).clip(1)
    return move_towards(best_value(values, mask), mean, epsilon)


def n_step_return(rewards: Sequence[Any], discounts: Sequence[Any]) -> tuple[Any, Any]:
    """Fold consecutive steps into one `(reward, discount)` (Sutton and Barto 2018, chapter 7)."""
    total, weight = 0.0, 1.0
    for reward, step_discount in zip(rewards, discounts, strict=True):
        total, weight = total + weight * reward, weight * step_discount
    return total, weight


def advantage_learning_target(target: Any, value: Any, best: Any, factor: float) -> Any:
    """Return ``target - factor * (best - value)`` (Bellemare et al. 2016).

    `value` belongs to the action taken and `best` to the best one in the same state. The best
    action keeps its value, and every gap to it grows by ``1 / (1 - factor)``.
    """
    return target - factor * (best - value)


def narrow_gaps(values: Any, factor: float) -> Any:
    """Turn values learnt by advantage learning back into returns.

    Gaps are measured from the best of all actions, allowed or not: a mask may differ between two
    visits to one observation, and the learnt values can't.
    """
    return move_towards(values, best_value(values)[..., None], factor)


def huber_loss(error: Any, threshold: float = 1.0) -> Any:
    """Return ``error² / 2`` within the threshold, continued linearly beyond it (Huber 1964)."""
    inner = _library(error).clip(error, -threshold, threshold)
    return inner * (error - inner / 2)


def dueling_values(state_value: Any, advantages: Any) -> Any:
    """Return ``V + A - mean(A)`` (Wang et al. 2016)."""
    return advantages + (state_value - advantages.mean(-1))[..., None]


def priority(error: Any, alpha: float, floor: float = 0.0) -> Any:
    """Return ``(|error| + floor) ** alpha``, the odds of a draw (Schaul et al. 2016)."""
    return (abs(error) + floor) ** alpha


def importance_weights(priorities: Any, beta: float) -> Any:
    """Return ``priority ** -beta`` for a batch, divided by the largest (Schaul et al. 2016)."""
    return (priorities.min() / priorities) ** beta


def categorical_projection(returns: Any, probabilities: Any, atoms: Any) -> Any:
    """Share each return's probability between its two nearest atoms (Bellemare et al. 2017).

    The returns are on the last axis. `atoms` rises, evenly or not; what lies outside goes to its
    ends. Within them, the mean stays the same.
    """
    library = _library(returns)
    passed = ((returns[..., None] - atoms[:-1]) / (atoms[1:] - atoms[:-1])).clip(0, 1)
    above = (probabilities[..., None, :] @ passed)[..., 0, :]
    total = probabilities.sum(-1)[..., None]
    return (-library.diff(library.concatenate([total, above, 0 * total], -1))).clip(0)


def quantile_levels(n: int) -> Any:
    """Return the middles of `n` equal shares of probability (Dabney et al. 2018)."""
    return (np.arange(n) + 0.5) / n


def quantile_loss(quantiles: Any, samples: Any, levels: Any, kappa: float = 0.0) -> Any:
    """Return the mean over all pairs of ``|level - (sample < quantile)| * |sample - quantile|``.

    It is least for the samples' own quantiles. With `kappa`, the second factor is the Huber loss
    divided by `kappa` (Dabney et al. 2018).
    """
    errors = samples[..., None, :] - quantiles[..., None]
    weights = _library(errors).where(errors < 0, 1 - levels[:, None], levels[:, None])
    return (weights * (huber_loss(errors, kappa) / kappa if kappa else abs(errors))).mean((-2, -1))


def factorised_noise(normal: Any) -> Any:
    """Return ``sign(x) * sqrt(|x|)``. A weight's noise is its input's times its output's.

    From Fortunato et al. 2018.
    """
    library = _library(normal)
    return library.copysign(library.sqrt(abs(normal)), normal)
