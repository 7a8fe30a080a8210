"""How a table learns from a log: by value iteration on the outcomes in it."""

import math

import numpy as np
from scipy.sparse import csr_array

from rlcore import rules
from rlcore.agents.evidence import Evidence
from rlcore.agents.tabular import QTable
from rlcore.agents.tabular.entries import TINY
from rlcore.offline.columns import chunks, distinct
from rlcore.offline.dataset import Dataset
from rlcore.protocol import Array, State
from rlcore.support import checks

_STANDARD_ERRORS = 2.0
_PRIOR_STEPS = 2.0  # how much the whole log's noise counts in a state's own
_SETTLED, _HORIZONS, _LONGEST_HORIZON = 1e-9, 20, 1000
_TILE_HORIZONS = 5


class TableStudent:
    """Each sweep moves every tried entry to the mean of its targets. See `Student`.

    An action is chosen by its value less two standard errors, so that luck does not decide.
    """

    round = 50

    def __init__(self, agent: QTable, dataset: Dataset, updates: int | None) -> None:
        self._agent, self._dataset, self._is_free = agent, dataset, updates is None
        width, parts = agent.reader.actions.n, []
        for span in chunks(len(dataset), agent.reader.observations.width + width):
            steps = dataset.encoded(agent.reader, span)
            allowed = (
                np.ones((len(steps.obs), width), bool)
                if steps.next_mask is None
                else steps.next_mask
            )
            ends = agent.rows_of(steps.obs), agent.rows_of(steps.next_obs)
            keys = np.column_stack(
                [*ends, steps.action, steps.discount > 0, np.packbits(allowed, 1)]
            )
            parts.append(
                _merged(keys, np.stack([np.ones(len(keys)), steps.reward, steps.reward**2]))
            )
        keys, sums = _merged(np.vstack([k for k, _ in parts]), np.hstack([s for _, s in parts]))
        self._weight, self._reward = sums[0], sums[1] / sums[0]
        self._scatter = np.maximum(sums[2] - sums[1] * self._reward, 0)
        active = ends[0].shape[1]
        self._rows, places = np.unique(keys[:, : 2 * active], return_inverse=True)
        now, after = np.split(places.reshape(len(keys), -1), 2, axis=1)
        action, goes_on = keys[:, 2 * active : 2 * active + 2].T
        self._discount = rules.discount(agent.resolved.gamma, goes_on == 0)
        self._allowed = np.unpackbits(keys[:, 2 * active + 2 :].astype(np.uint8), 1, count=width)
        shape = len(self._rows), width
        self._entries = _means(now * width + action[:, None], math.prod(shape))
        self._next = _means(after, shape[0])
        self._counts = active * (self._weight @ self._entries).reshape(shape)
        self._values, self._noise = agent.table[self._rows], np.zeros(shape[0])
        self._is_tried = (self._counts > 0) | agent.known[self._rows]
        horizon = 1 / max(1 - agent.resolved.gamma, 1 / _LONGEST_HORIZON)
        self.total = updates or round(
            (_HORIZONS if active == 1 else _TILE_HORIZONS) * max(horizon, 10)
        )

    def prepare(self) -> None:
        self._agent.note_log(len(self._dataset), len(self._dataset.lengths))

    def _ranked(self) -> Array:
        """Return the values in the order of the choice. A row with nothing tried is at no gain."""
        is_known = self._is_tried.any(1)
        counts = self._counts.clip(1)  # a few steps may also hide how noisy a state is
        handicap = _STANDARD_ERRORS * (
            self._noise[:, None] / counts**0.5 + self._noise.max() / counts
        )
        evidence = Evidence(np.zeros(1), self._is_tried | ~is_known[:, None], None, handicap)
        ranked: Array = evidence.rank(self._values, TINY)
        usual = np.average(ranked.max(1), weights=self._counts.sum(1))
        ranked[~is_known] = min(usual, self._agent.resolved.initial_value)
        return ranked

    def _sweep(self) -> float:
        """Return the largest change."""
        next_value = rules.best_value(self._next @ self._ranked(), self._allowed)
        targets = rules.td_target(self._reward, self._discount, next_value)
        shape, weight, entries = self._values.shape, self._weight, self._entries
        own = entries @ self._values.ravel()
        change = ((weight * (targets - own)) @ entries) / (weight @ entries).clip(1e-30)
        self._values += change.reshape(shape)

        errors = targets - own
        squares = weight * (errors - entries @ change) ** 2 + self._scatter
        squares = ((squares @ entries) * (entries.nnz / len(weight))).reshape(shape).sum(1)
        spare = (self._counts - 1).clip(0).sum(1)
        overall = squares.sum() / max(spare.sum(), 1)
        self._noise = np.sqrt((squares + _PRIOR_STEPS * overall) / (spare + _PRIOR_STEPS))
        figures = np.stack([errors**2 / 2, own, abs(errors)])
        self._agent.tally.add(*np.average(figures, 1, weight).tolist())
        return float(abs(change).max())

    def learn(self, done: int, count: int) -> None:
        for sweep in range(done, done + count):
            if self._sweep() <= _SETTLED * abs(self._values).max() and self._is_free:
                self.total = sweep + 1
                break
        logged = self._counts.any(1)
        self._agent.write_rows(
            self._rows[logged], self._ranked()[logged], self._counts[logged].round()
        )

    def state_dict(self) -> State:
        total = self.total * self._is_free
        return {
            "total": total,
            "values": self._values,
            "noise": self._noise,
            "tried": self._is_tried,
        }

    def load_state_dict(self, state: State) -> None:
        total = checks.integer("total", state["total"], 0)
        self.total = total if total and self._is_free else self.total
        for name, array in list(self.state_dict().items())[1:]:
            array[...] = checks.finite_array(name, state[name], array.shape)


def _merged(keys: Array, numbers: Array) -> tuple[Array, Array]:
    """Return the different rows of `keys`, and the sums of each row of `numbers` for them."""
    firsts, places = distinct(keys)
    return keys[firsts], np.stack([np.bincount(places, row) for row in numbers])


def _means(places: Array, size: int) -> csr_array:
    """Return the matrix that averages the entries of a vector at each row of `places`."""
    count, each = places.shape
    parts = np.full(places.size, 1 / each), places.ravel(), np.arange(count + 1) * each
    return csr_array(parts, shape=(count, size))
