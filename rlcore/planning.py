"""Exact answers for an environment whose transition table is known.

`transitions[state][action]` lists `(probability, next_state, reward, terminated)`, as
`env.unwrapped.P` does in Gymnasium's toy-text environments. States and actions count from 0.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlcore import rules
from rlcore.protocol import Array
from rlcore.support import checks

__all__ = ["bellman_backup", "evaluate_policy", "value_iteration"]

_MOST_SWEEPS = 100_000


class _Model:
    """A transition table as flat arrays, with a place for each outcome."""

    def __init__(self, transitions: Any, gamma: float) -> None:
        try:
            self.shape = states, actions = len(transitions), len(transitions[0])
            outcomes = [
                (state * actions + action, *outcome)
                for state in range(states)
                for action in range(actions)
                for outcome in transitions[state][action]
            ]
            pair, self._chance, following, self._reward, ended = np.array(outcomes, float).T
        except (TypeError, LookupError, ValueError) as error:
            raise ValueError(
                "transitions[state][action] must list (probability, next_state, reward, "
                f"terminated) for every state and action, as env.unwrapped.P does ({error!r})"
            ) from None
        self._pair, self._next = pair.astype(int), following.astype(int)
        self._discount = rules.discount(checks.number("gamma", gamma, 0, 1), ended)
        checks.finite_array("the rewards of transitions", self._reward, self._reward.shape)
        if ((self._next < 0) | (self._next >= states)).any():
            raise ValueError(f"transitions leads to a state outside 0 to {states - 1}")
        _require_distributions("transitions", self._chance, self._expected(1))

    def _expected(self, outcome: Any) -> Array:
        size = self.shape[0] * self.shape[1]
        return np.bincount(self._pair, self._chance * outcome, size).reshape(self.shape)

    def backup(self, state_values: Array) -> Array:
        return self._expected(
            rules.td_target(self._reward, self._discount, state_values[self._next])
        )

    def solve(self, state_values_of: Any, horizon: int | None) -> Array:
        """Repeat the backup `horizon` times, or until the action values settle."""
        values = np.zeros(self.shape)
        sweeps = _MOST_SWEEPS if horizon is None else checks.integer("horizon", horizon, 0)
        for _ in range(sweeps):
            before, values = values, self.backup(state_values_of(values))
            if np.abs(values - before).max() <= 1e-15 * np.abs(values).max():
                return values
        if horizon is None:
            raise ValueError("the values don't settle; lower gamma, or give a horizon")
        return values


def _require_distributions(name: str, chances: Array, sums: Array) -> None:
    if (chances < 0).any() or not np.allclose(sums, 1):
        raise ValueError(f"the probabilities in {name} must be at least 0 and sum to 1")


def bellman_backup(transitions: Any, values: ArrayLike, *, gamma: float) -> Array:
    """Apply the Bellman optimality operator once to action values `(states, actions)`."""
    model = _Model(transitions, gamma)
    return model.backup(rules.best_value(checks.finite_array("values", values, model.shape)))


def value_iteration(transitions: Any, *, gamma: float = 1.0, horizon: int | None = None) -> Array:
    """Return the optimal action values, `(states, actions)` (Bellman 1957).

    With a `horizon`, they are the most that any policy collects in so many steps, even one that
    watches the clock.
    """
    return _Model(transitions, gamma).solve(rules.best_value, horizon)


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

    def state_values_of(values: Array) -> Array:
        expected: Array = (chances * values).sum(axis=1)
        return expected

    return state_values_of(model.solve(state_values_of, horizon))
