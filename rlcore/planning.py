"""Exact answers for an environment whose transition table is known.

`transitions[state][action]` lists `(probability, next_state, reward, terminated)`, as
`env.unwrapped.P` does in Gymnasium's toy-text environments. States and actions count from 0.
"""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlcore import rules
from rlcore.protocol import Array
from rlcore.support import checks

__all__ = ["bellman_backup", "evaluate_policy", "value_iteration"]

_MOST_SWEEPS, _LARGEST_FADING_GAMMA = 100_000, 0.99999


class _Model:
    """A transition table as flat arrays, with a place for each outcome."""

    def __init__(self, transitions: Any, gamma: float) -> None:
        try:
            self.shape = states, actions = len(transitions), len(transitions[0])
            # Action by action, as NumPy is slow to take the maximum of many short rows.
            lists = [list(transitions[s][a]) for a in range(actions) for s in range(states)]
            outcomes = list(chain.from_iterable(lists))
            chance, following, reward, ended = np.array(outcomes, float).T
        except (TypeError, LookupError, ValueError) as error:
            raise ValueError(
                "transitions[state][action] must list (probability, next_state, reward, "
                f"terminated) for every state and action, as env.unwrapped.P does ({error!r})"
            ) from None
        self._gamma = checks.number("gamma", gamma, 0, 1)
        checks.finite_array("the rewards of transitions", reward, reward.shape)
        if not ((following >= 0) & (following < states) & (following == following.round())).all():
            raise ValueError(f"transitions leads to a state outside 0 to {states - 1}")
        self._pair = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        _require_distributions("transitions", chance, np.bincount(self._pair, chance, len(lists)))
        self._reward = np.bincount(self._pair, chance * reward, len(lists))
        self._next = following.astype(int)
        self._weight = chance * rules.discount(self._gamma, ended)

    def follow(self, policy: Array) -> None:
        """Leave one action in each state, which does what the policy does."""
        states, chances = self.shape[0], policy.T.ravel()
        weight = self._weight * chances[self._pair]
        kept = weight != 0
        self._pair, self._next = self._pair[kept] % states, self._next[kept]
        self._reward = (self._reward * chances).reshape(-1, states).sum(axis=0)
        self._weight, self.shape = weight[kept], (states, 1)

    def backup(self, values: Array) -> Array:
        later = self._weight * rules.best_value(values).take(self._next)
        backed_up: Array = self._reward + np.bincount(self._pair, later, len(self._reward))
        return backed_up.reshape(self.shape, order="F")

    def solve(self, horizon: int | None) -> Array:
        """Repeat the backup `horizon` times, or until the action values settle."""
        fades = self._gamma <= _LARGEST_FADING_GAMMA
        if horizon is not None:
            sweeps = checks.integer("horizon", horizon, 0)
        else:  # by then, γ to that power is below any rounding
            sweeps = int(40 / (1 - self._gamma)) if fades else _MOST_SWEEPS
        values = np.zeros(self.shape)
        for sweep in range(sweeps):
            before, values = values, self.backup(values)
            if sweep % 8 == 7 and np.abs(values - before).max() <= 1e-15 * np.abs(values).max():
                return values
        if horizon is None and not fades:
            raise ValueError("the values don't settle; lower gamma, or give a horizon")
        return values


def _require_distributions(name: str, chances: Array, sums: Array) -> None:
    if (chances < 0).any() or not np.allclose(sums, 1):
        raise ValueError(f"the probabilities in {name} must be at least 0 and sum to 1")


def bellman_backup(transitions: Any, values: ArrayLike, *, gamma: float) -> Array:
    """Apply the Bellman optimality operator once to action values `(states, actions)`."""
    model = _Model(transitions, gamma)
    return model.backup(checks.finite_array("values", values, model.shape)).copy()


def value_iteration(transitions: Any, *, gamma: float = 1.0, horizon: int | None = None) -> Array:
    """Return the optimal action values, `(states, actions)` (Bellman 1957).

    With a `horizon`, they are the most that any policy collects in so many steps, even one that
    watches the clock.
    """
    return _Model(transitions, gamma).solve(horizon).copy()


def evaluate_policy(
    transitions: Any, policy: ArrayLike, *, gamma: float = 1.0, horizon: int | None = None
) -> Array:
    """Return a policy's expected return from each state, within `horizon` steps if given.

    `policy` has an action for each state, or probabilities `(states, actions)`.
    """
    model, chances = _Model(transitions, gamma), np.asarray(policy)
    if chances.ndim == 1:
        actions = checks.finite_array("policy", chances, model.shape[:1])
        chances = actions[:, None] == np.arange(model.shape[1])
        if not chances.any(axis=1).all():
            raise ValueError(f"policy has an action outside 0 to {model.shape[1] - 1}")
    chances = checks.finite_array("policy", chances, model.shape)
    _require_distributions("policy", chances, chances.sum(axis=1))
    model.follow(chances)
    return model.solve(horizon)[:, 0]
