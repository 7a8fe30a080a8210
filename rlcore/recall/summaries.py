"""The summary of an episode so far, without an environment."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore.protocol import Array
from rlcore.recall import kernels
from rlcore.recall.steps import StepReader
from rlcore.spaces.leaves import BoxLeaf
from rlcore.support import checks
from rlcore.support.memory import allocating

LAGS, DECAYS = 3, (0.9, 0.99)
_MOST_NUMBERS = 2**14


class Recall:
    """What `Memory` computes, for serving a policy or preparing a log.

    It keeps nothing between calls: each summary follows from the one before, so one `Recall`
    serves any number of episodes at once.

    Args:
        observation_space: That of the environment inside `Memory`.
        action_space: Likewise.
        lags: See `Memory`.
        decays: See `Memory`.
        rewards: See `Memory`. If False, any `reward` is passed over, and may be None.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        lags: int = LAGS,
        decays: Iterable[float] | float = DECAYS,
        rewards: bool = True,
    ) -> None:
        lags = checks.integer("lags", lags, 0)
        listed: Any = decays if np.iterable(decays) and not isinstance(decays, str) else [decays]
        decays = tuple(checks.positive("each of decays", decay, 1) for decay in listed)
        rewards = checks.flag("rewards", rewards)
        self.keywords: dict[str, Any] = {"lags": lags, "decays": decays, "rewards": rewards}
        """The keywords in force, with which to build the same memory again."""
        self.reader = reader = StepReader(observation_space, action_space, rewards)
        self._first = reader.codes, lags, reader.width, reader.digits
        self._plan = reader.codes, lags, np.array(decays, np.float64), reader.moving, reader.digits
        records = 1 + lags + len(decays)
        self._size = records * reader.width + len(reader.moving) + len(reader.digits)
        if self._size > _MOST_NUMBERS:
            raise ValueError(
                f"observation_space is too large to remember: with the action and reward it makes "
                f"{reader.width:,} numbers a step, and a summary of {self._size:,}, where the "
                f"most is {_MOST_NUMBERS:,}. For images, use "
                "gymnasium.wrappers.FrameStackObservation instead. Otherwise keep what matters "
                "with TransformObservation or FilterObservation, or give fewer lags and decays"
            )
        leaves = (*reader.observations.leaves, *reader.actions.leaves)
        types = (leaf.dtype for leaf in leaves if isinstance(leaf, BoxLeaf))
        is_narrow = np.result_type(np.float32, *types) == np.float32
        self._dtype: Any = np.float32 if is_narrow else np.float64
        self.observation_space = self._space(lags, len(decays))
        """The `Box` of the summaries, from which to build an agent."""
        self._summaries = BoxLeaf(self.observation_space)

    def _space(self, lags: int, averages: int) -> spaces.Box:
        low, high = self.reader.bounds()
        with np.errstate(over="ignore"):
            reach = high - low
            gaps = np.concatenate([*[reach] * averages, reach[self.reader.moving]])
            ones = np.ones(len(self.reader.digits))
            low = np.concatenate([*[low] * (1 + lags), -gaps, 0 * ones]).astype(self._dtype)
            high = np.concatenate([*[high] * (1 + lags), gaps, ones]).astype(self._dtype)
        return spaces.Box(low, high, dtype=self._dtype)

    def start(self, obs: Any) -> Array:
        """Return the summary of an episode that begins with `obs`."""
        values = self.reader.observations.row(obs, "obs").astype(np.float64)
        summary = np.empty(self._size, self._dtype)
        kernels.begin(values, *self._first, summary)
        return summary

    def step(self, summary: Any, action: Any, reward: Any, next_obs: Any) -> Array:
        """Return the summary that follows `summary`, after `action` led to the other two."""
        values = self.reader.complete(self.reader.with_action(action), reward, next_obs)
        return self.advance(self._summaries.read(summary, "summary").copy(), values)

    def log(
        self, *, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any
    ) -> tuple[Array, Array]:
        """Return the summaries that stand for a log's `obs` and `next_obs`.

        Each keyword is a column with a row for each step, in any form that `predict` takes. Rows
        must be in the order of their episodes. One also begins where `obs` is not the last
        `next_obs`.
        """
        rows, values, follows = self.reader.log(
            obs, action, reward, next_obs, terminated, truncated
        )
        size = 2 * len(rows) * self._size * np.dtype(self._dtype).itemsize
        with allocating(size, f"A log of {len(rows):,} summaries", "Give fewer lags and decays"):
            summaries = np.empty((len(rows), self._size), self._dtype)
            self.begin_rows(summaries, rows, ~follows)
            return summaries, self.advance_rows(summaries, values, follows)

    # For rlcore's own use; without docstrings, the reference leaves them out.

    def advance(self, summary: Array, values: Array) -> Array:
        after = np.empty(self._size, self._dtype)
        kernels.advance(summary, values, *self._plan, after)
        return after

    def begin_rows(self, summaries: Array, rows: Array, begins: Array) -> None:
        kernels.begin_rows(rows.astype(np.float64), begins, *self._first, summaries)

    def advance_rows(self, summaries: Array, values: Array, follows: Array) -> Array:
        after = np.empty_like(summaries)
        kernels.advance_rows(summaries, values, follows, *self._plan, after)
        return after
