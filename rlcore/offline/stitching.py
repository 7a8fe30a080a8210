"""Follows a policy through a log, and corrects a critic by its errors on the way.

Where the log took the policy's action, the way follows the log. Elsewhere it jumps to the nearest
steps that did (Fonteneau et al. 2013). The estimate is right if either the critic or that way is,
so it is doubly robust (Kallus and Uehara 2022).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.special import stdtrit

from rlcore.offline.columns import distinct
from rlcore.offline.critic import Critic
from rlcore.protocol import Array

_NEIGHBOURS = 8
_APART = 1e6  # between points whose actions or categories differ
_MOST_STEPS, _NEGLIGIBLE = 10_000, 1e-4
_OFTEN = 20
_FEWEST_BLOCKS = 20
_LEAP = 0.5  # how much of what the critic alone adds to the estimate may be wrong


class Estimate(NamedTuple):
    """`spread` is the deviation of the log's returns."""

    mean: float
    margin: float
    logged: float
    spread: float
    coverage: float


class _Ways:
    """The steps of a log that stand in for each choice. Equal steps form one pair."""

    def __init__(self, critic: Critic, taken: Array, chosen: Array) -> None:
        self._discount, count = critic.steps.discount, len(taken)
        rows, actions = np.vstack([critic.steps.obs, critic.states]), np.vstack([taken, chosen])
        states = distinct(rows)[1]
        firsts, pairs = distinct(np.column_stack([states, actions]))
        self.pair, self._wanted = pairs[:count], pairs[count:]
        self.sizes = np.bincount(self.pair, minlength=len(firsts))
        self.is_exact = self.sizes[self._wanted] > 0
        self.visits = np.bincount(states[:count], minlength=len(rows))[states[count:]]
        """How often the log was in each of the critic's states."""
        points, categories = critic.points(rows[firsts])
        points[:, 0] = _APART * distinct(np.column_stack([categories, actions[firsts]]))[1]
        logged, others = np.flatnonzero(self.sizes), np.flatnonzero(self.sizes == 0)
        tree = KDTree(points[logged])
        distances, places = tree.query(
            points[others], _NEIGHBOURS, eps=0.5, distance_upper_bound=_APART / 2
        )
        is_near = np.isfinite(distances)
        shares = (is_near / is_near.sum(1, keepdims=True).clip(1))[is_near]
        sources = np.append(logged, others[is_near.nonzero()[0]])
        ends = np.append(logged, logged[places[is_near]])
        parts = np.append(np.ones(len(logged)), shares), (ends, sources)
        self._jumps = csr_array(parts, shape=(len(firsts), len(firsts)))
        self.is_lost = ~np.isin(self._wanted, sources)

    def follow(self, begin: Array, stops: Array) -> tuple[Array, Array, float]:
        """Return the discounted visits to each step and each choice, and what never ends."""
        count, size = len(self.pair), len(self.sizes)
        weights = self._discount * ~stops[:count] / self.sizes[self.pair]
        moves = self._jumps @ csr_array((weights, (self._wanted[:count], self.pair)), (size, size))
        now = self._jumps @ np.bincount(self._wanted, begin * ~stops, size)
        total = np.zeros(size)
        for _ in range(_MOST_STEPS):
            total += now
            if (now := moves @ now).sum() < _NEGLIGIBLE:
                break
        steps = total[self.pair] / self.sizes[self.pair]
        choices = begin.copy()
        choices[:count] += steps * self._discount
        return steps, choices, float(now.sum())


def estimate(critic: Critic) -> Estimate:
    """Estimate the policy's return and the log's own."""
    steps, count = critic.steps, len(critic.taken)
    ways, is_supported = _Ways(critic, critic.taken, critic.chosen), critic.is_supported()
    is_covered = ways.is_exact | (is_supported & ~ways.is_lost)
    # After an action that a well-known state never saw, all the rest is unknown.
    stops = ways.is_lost | (~is_covered & (ways.visits >= _OFTEN))
    begin = np.append(np.zeros(count), np.full(len(critic.starts), 1 / len(critic.starts)))
    weights, choices, endless = ways.follow(begin, stops)
    known = max(1 - choices[stops].sum() - endless, 0)
    coverage = known * choices[is_covered].sum() / max(choices[~stops].sum(), 1e-30)

    values = critic.values(critic.states, critic.chosen)
    errors = steps.reward + steps.discount * values[:count] - critic.values(steps.obs, critic.taken)
    correction = (weights * errors).sum()
    margin = _margin(critic, ways, weights, errors, values[count:])
    is_clear = abs(correction) > margin / 2  # shrunk, as by James and Stein (1961)
    mean = values[count:].mean() + (correction - margin**2 / 4 / correction if is_clear else 0)
    margin += _LEAP * abs(mean - (weights * steps.reward).sum())
    return Estimate(float(mean), float(margin), *_logged(critic), float(coverage))


def _margin(critic: Critic, ways: _Ways, weights: Array, errors: Array, firsts: Array) -> float:
    """Return half the 95% interval, from each episode's part in the estimate."""
    sizes, lengths = ways.sizes[ways.pair], critic.lengths
    among_equals = errors - np.bincount(ways.pair, errors)[ways.pair] / sizes
    overall = (weights * errors).sum() / max(weights.sum(), 1e-30)
    noise = np.where(
        sizes > 1, among_equals * np.sqrt(sizes / (sizes - 1).clip(1)), errors - overall
    )
    parts = weights * noise
    parts[critic.starts] += (firsts - firsts.mean()) / len(firsts)
    edges = critic.starts
    if len(lengths) < _FEWEST_BLOCKS:  # errors are nearly independent, so stretches will do
        edges = np.union1d(edges, np.linspace(0, len(parts), _FEWEST_BLOCKS, False, dtype=int))
    if (blocks := len(edges)) < 2:
        return math.inf
    squares = (np.add.reduceat(parts, edges) ** 2).sum()
    return float(stdtrit(blocks - 1, 0.975) * math.sqrt(squares * blocks / (blocks - 1)))


def _logged(critic: Critic) -> tuple[float, float]:
    """Return the mean and deviation of the log's returns. A truncated one goes on as others did."""
    steps, lengths, starts = critic.steps, critic.lengths, critic.starts
    weights = steps.discount.max() ** (np.arange(len(steps.reward)) - np.repeat(starts, lengths))
    returns, lasts = np.add.reduceat(weights * steps.reward, starts), starts + lengths - 1
    begin = np.zeros(len(critic.states))
    begin[lasts] = weights[lasts] * steps.discount[lasts] / len(lasts)
    ways = _Ways(critic, 0 * critic.taken, 0 * critic.chosen)
    tails = (ways.follow(begin, ways.is_lost)[0] * steps.reward).sum()
    return float(returns.mean() + tails), float(returns.std())
