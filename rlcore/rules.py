"""The update rules, as pure functions.

Arguments are numbers, NumPy arrays or torch tensors. `values` has the actions on its last axis,
and the other arguments have its remaining axes. No rule sees an episode's end: that is in the
`discount`. The agents run these very functions, compiled or not.
"""

import math
import sys
from typing import Any

import numpy as np

__all__ = [
    "advantage_learning_target",
    "best_action",
    "best_value",
    "categorical_loss",
    "categorical_projection",
    "discount",
    "double_q_value",
    "dueling_values",
    "expected_value",
    "factorised_noise",
    "huber_loss",
    "huber_slope",
    "importance_weights",
    "level_returns",
    "masked",
    "mean_value",
    "move_towards",
    "n_step_return",
    "narrow_gaps",
    "priority",
    "q_learning_target",
    "quantile_levels",
    "quantile_loss",
    "quantile_slope",
    "softmax",
    "td_target",
    "value_of",
]


def _library(values: Any) -> Any:
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(values, torch.Tensor)
    return torch if is_tensor else getattr(values, "library", np)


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


def best_action(values: Any, mask: Any = None) -> Any:
    """Return the first of the allowed actions with the highest value."""
    return masked(values, mask).argmax(-1)


def mean_value(values: Any, mask: Any = None) -> Any:
    """Return the mean value of the allowed actions, or 0 where none is allowed."""
    if mask is None:
        return values.mean(-1)
    return _library(values).where(mask != 0, values, 0.0).sum(-1) / (mask != 0).sum(-1).clip(1)


def value_of(values: Any, action: Any) -> Any:
    """Return ``values[action]``, for each row with its own action."""
    library = _library(values)
    take = np.take_along_axis if library is np else library.take_along_dim
    return take(values, action[..., None], -1)[..., 0]


def q_learning_target(reward: Any, discount: Any, next_values: Any, next_mask: Any = None) -> Any:
    """Return ``reward + discount * max Q(next_obs, ·)`` over allowed actions (Watkins 1989)."""
    return td_target(reward, discount, best_value(next_values, next_mask))


def double_q_value(chooser: Any, judge: Any, mask: Any = None) -> Any:
    """Return ``judge[argmax chooser]`` over allowed actions (van Hasselt 2010)."""
    return value_of(judge, best_action(chooser, mask))


def expected_value(values: Any, epsilon: float, mask: Any = None) -> Any:
    """Return the mean value of an ε-greedy choice: expected SARSA's (van Seijen et al. 2009)."""
    return move_towards(best_value(values, mask), mean_value(values, mask), epsilon)


def n_step_return(rewards: Any, discounts: Any) -> tuple[Any, Any]:
    """Fold consecutive steps into one `(reward, discount)` (Sutton and Barto 2018, chapter 7)."""
    total, weight = 0.0, 1.0
    if len(rewards) != len(discounts):
        raise ValueError("rewards and discounts must be equally long")
    for step in range(len(rewards)):
        total, weight = total + weight * rewards[step], weight * discounts[step]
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


def level_returns(values: Any, mask: Any) -> Any:
    """Turn values (..., dimensions, levels), whose mean is a joint action's, into returns.

    Each is that of one level with the best allowed ones elsewhere (Seyde et al. 2023).
    """
    best = best_value(values, mask)[..., None]
    return masked(best.mean(-2)[..., None] + (values - best) / values.shape[-2], mask)


def huber_loss(error: Any, threshold: float = 1.0) -> Any:
    """Return ``error² / 2`` within the threshold, continued linearly beyond it (Huber 1964)."""
    inner = huber_slope(error, threshold)
    return inner * (error - inner / 2)


def huber_slope(error: Any, threshold: float = 1.0) -> Any:
    """Return the derivative of `huber_loss`."""
    return _library(error).clip(error, -threshold, threshold)


def dueling_values(state_value: Any, advantages: Any, mask: Any = None) -> Any:
    """Return ``V + A - mean(A)`` (Wang et al. 2016). The mean leaves out what is masked."""
    return advantages + (state_value - mean_value(advantages, mask))[..., None]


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
    passed = ((returns[..., None] - atoms[:-1]) * (1 / (atoms[1:] - atoms[:-1]))).clip(0, 1)
    above = (probabilities[..., None, :] @ passed)[..., 0, :]
    total = probabilities.sum(-1)[..., None]
    reaching = _library(returns).concatenate([total, above, 0 * total], -1)
    return (reaching[..., :-1] - reaching[..., 1:]).clip(0)


def softmax(logits: Any) -> Any:
    """Return probabilities in proportion to ``exp(logits)``, over the last axis."""
    odds = _library(logits).exp(logits - best_value(logits)[..., None])
    return odds * (1 / odds.sum(-1))[..., None]


def categorical_loss(logits: Any, wanted: Any) -> Any:
    """Return the Kullback-Leibler divergence of ``softmax(logits)`` from the `wanted` ones.

    Its derivative is ``softmax(logits) - wanted``.
    """
    library, shifted = _library(logits), logits - best_value(logits)[..., None]
    surprise = (wanted * (library.log(wanted.clip(1e-30)) - shifted)).sum(-1)
    return (surprise + library.log(library.exp(shifted).sum(-1))).clip(0)


def quantile_levels(n: int) -> Any:
    """Return the middles of `n` equal shares of probability (Dabney et al. 2018)."""
    return (np.arange(n) + 0.5) / n


def quantile_loss(quantiles: Any, samples: Any, levels: Any, kappa: float = 0.0) -> Any:
    """Return the mean over all pairs of ``|level - (sample < quantile)| * |sample - quantile|``.

    It is least for the samples' own quantiles. With `kappa`, the second factor is the Huber loss
    divided by `kappa` (Dabney et al. 2018).
    """
    errors, weights = _weighted_pairs(quantiles, samples, levels)
    sizes = huber_loss(errors, kappa) * (1 / kappa) if kappa else abs(errors)
    return (weights * sizes).mean(-1).mean(-1)


def quantile_slope(quantiles: Any, samples: Any, levels: Any, kappa: float = 0.0) -> Any:
    """Return the derivative of `quantile_loss` by each quantile."""
    errors, weights = _weighted_pairs(quantiles, samples, levels)
    slopes = huber_slope(errors, kappa) * (1 / kappa) if kappa else _library(errors).sign(errors)
    return -(weights * slopes).mean(-1) / quantiles.shape[-1]


def _weighted_pairs(quantiles: Any, samples: Any, levels: Any) -> tuple[Any, Any]:
    errors = samples[..., None, :] - quantiles[..., None]
    return errors, _library(errors).where(errors < 0, 1 - levels[:, None], levels[:, None])


def factorised_noise(normal: Any) -> Any:
    """Return ``sign(x) * sqrt(|x|)``. A weight's noise is its input's times its output's.

    From Fortunato et al. 2018.
    """
    library = _library(normal)
    return library.copysign(library.sqrt(abs(normal)), normal)
