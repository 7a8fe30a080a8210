"""Follows sensors that drift, by reading old steps as the sensors would show them now.

Where episodes begin does not depend on the policy, so a trend there hints at drift. But it may be a
real change, as in a curriculum. It counts as drift only if taking it out does not make the
stored steps harder to predict.
"""

import numpy as np

from rlcore.agents.deep.scaling import SHIFT, Scaling, robust_moments
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import NEXT, NOW
from rlcore.replay.ring import Ring
from rlcore.support import checks

_FEWEST_STARTS, _MOST_STARTS = 16, 512
_SEGMENTS = 8
_EVIDENCE = 4.0  # times what the Bayesian information criterion asks of each number fitted
_FEATURES = 96
_MOST_COLUMNS = 256
_SLACK = 0.05  # in the logarithm of a squared error


class Drift:
    """Each standardised column's offset, as a broken line over the replay's steps."""

    def __init__(self, scaling: Scaling, ring: Ring) -> None:
        self._scaling, self._ring = scaling, ring
        self._starts: list[int] = []
        """A sample of the steps that began an episode."""
        self._knots, self._offsets = np.zeros(0), np.zeros((0, len(scaling.columns)))
        self._now = 0
        """The step whose offsets the scaling's shift includes."""
        self.is_found = False

    def note_start(self, step: int) -> None:
        """Take note of an episode's first step."""
        starts = self._starts
        if not starts or (step - starts[-1]) * _MOST_STARTS >= 2 * (step - starts[0]):
            starts.append(step)
            if len(starts) >= _MOST_STARTS:
                del starts[1::2]

    def _ahead(self, steps: Array) -> Array:
        """Return how far the offsets have moved since some steps, (steps, columns)."""
        weights = _interpolation(np.append(steps, self._now), self._knots)
        moved: Array = (weights[-1] - weights[:-1]) @ self._offsets
        return moved

    def as_of_now(self, steps: Array) -> Array:
        """Return the standardised columns of stored steps, (columns, steps)."""
        values = self._ring.columns(steps, self._scaling.columns).astype(np.float64)
        return values + self._ahead(steps).T if self.is_found else values

    def follow(self) -> None:
        """Move the scaling's shift on to the latest step."""
        before, self._now = self._now, self._ring.added
        if self.is_found:
            self._scaling.table[SHIFT, self._scaling.columns] += self._ahead(np.array([before]))[0]

    def correct(self, observations: Array, steps: Array) -> None:
        """Bring a minibatch's observations, from these steps, to the present."""
        self.follow()
        for end in (NOW, NEXT):
            observations[end][:, self._scaling.columns] += self._ahead(steps[end] + end)

    def fit(self, steps: Array) -> None:
        """Decide anew whether there is drift, testing it on these steps."""
        self.follow()
        ring, columns = self._ring, self._scaling.columns
        self._starts = [step for step in self._starts if step >= ring.added - len(ring)]
        self.is_found, starts = False, np.array(self._starts)
        observations = ring.rows.observations
        if len(starts) < _FEWEST_STARTS or ring.frames or observations.dtype.kind != "f":
            return
        if len(columns) > _MOST_COLUMNS:
            return
        self._knots, self._offsets = _trends(starts, ring.columns(starts, columns).T)
        if self._offsets.any():
            as_stored = self._misfit(steps)
            self.is_found = True
            self.is_found = bool((self._misfit(steps) - as_stored).mean() < _SLACK)

    def _misfit(self, steps: Array) -> Array:
        """Return how badly a quick model predicts each step's change, reward and end."""
        stored = self._ring.rows.steps[steps % self._ring.capacity]
        before, after = (self._ring.columns(steps, self._scaling.columns, e) for e in (NOW, NEXT))
        inputs = _standardised(np.vstack([self.as_of_now(steps), stored["action"].T]))
        inputs = np.vstack([inputs, np.ones(len(steps))])
        mixing = np.random.default_rng(0).normal(size=(_FEATURES, len(inputs)))
        features = np.vstack([inputs, np.maximum(mixing @ inputs, 0) / len(inputs) ** 0.5])
        targets = _standardised(np.vstack([after - before, stored["reward"], stored["discount"]]))
        products = features @ features.T + np.eye(len(features))
        errors = targets - np.linalg.solve(products, features @ targets.T).T @ features
        misfit: Array = np.log((errors * errors).mean(1) + 1e-3)
        return misfit

    def state_dict(self, with_rows: bool) -> State:
        """Return the trends. They count the replay's steps, and so go with its rows."""
        found = len(self._knots) * (self.is_found and with_rows)
        trends = {"knots": self._knots[:found], "offsets": self._offsets[:found]}
        starts = np.array(self._starts * with_rows, np.int64)
        return {"starts": starts, "now": self._now * with_rows, **trends}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        count, columns = len(state["knots"]), len(self._scaling.columns)
        self._starts = [checks.integer("starts", step, 0) for step in state["starts"]]
        self._now, self.is_found = checks.integer("now", state["now"], 0), count > 1
        self._knots = checks.finite_array("knots", state["knots"], (count,))
        offsets = np.reshape(state["offsets"], (count, columns))
        self._offsets = checks.finite_array("offsets", offsets, (count, columns))


def _standardised(values: Array) -> Array:
    mean, deviation = robust_moments(values)
    scaled: Array = (values - mean[:, None]) / np.where(deviation > 0, deviation, 1)[:, None]
    return scaled.clip(-10, 10)


def _interpolation(steps: Array, knots: Array) -> Array:
    """Return each knot's weight in a broken line at each step. Its two ends go straight on."""
    left = (np.searchsorted(knots, steps) - 1).clip(0, len(knots) - 2)
    share = (steps - knots[left]) / (knots[left + 1] - knots[left])
    weights, rows = np.zeros((len(steps), len(knots))), np.arange(len(steps))
    weights[rows, left], weights[rows, left + 1] = 1 - share, share
    return weights


def _trends(steps: Array, values: Array) -> tuple[Array, Array]:
    """Return knots, and each column's offsets there: none, a straight line or a broken one."""
    count, values = len(steps), values - values[0].astype(np.float64)
    knots = np.quantile(steps, np.linspace(0, 1, 1 + min(_SEGMENTS, count // 8)))
    offsets, weights = np.zeros((len(knots), values.shape[1])), _interpolation(steps, knots)
    # A flag or a count that changes is news, not drift.
    varied = np.flatnonzero(np.count_nonzero(np.diff(np.sort(values.T)), axis=1) > count / 2)
    values = values[:, varied]
    best = count * np.log(values.var(0))
    for basis in (_interpolation(knots, knots[[0, -1]]), np.eye(len(knots))):
        line = basis @ np.linalg.lstsq(weights @ basis, values, rcond=None)[0]
        cost = count * np.log((values - weights @ line).var(0) + 1e-9 * values.var(0))
        cost += _EVIDENCE * np.log(count) * (basis.shape[1] - 1)
        offsets[:, varied[cost < best]], best = line[:, cost < best], np.minimum(cost, best)
    return knots, offsets
