"""Checks the steps of an episode, and lays them out for the kernels."""

from math import isfinite
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore.protocol import Array
from rlcore.recall.kernels import LARGEST_LABEL
from rlcore.spaces import ObservationCoder
from rlcore.spaces.chunks import read_rows
from rlcore.spaces.leaves import BoxLeaf, GridLeaf

_MOST_ONE_HOT_ACTIONS = 64
_REWARD = BoxLeaf(spaces.Box(-np.inf, np.inf, (), np.float64))


class StepReader:
    """Reads a step as `values`: the observation's row, the action's row and the reward."""

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], rewards: bool
    ) -> None:
        self._rewards = rewards
        self.observations = ObservationCoder(observation_space)
        self.actions = ObservationCoder(action_space, "action_space")
        self._split = self.observations.width
        self._count = self._split + self.actions.width + 1
        self._obs_leaf, self._action_leaf = map(_lone_discrete, (self.observations, self.actions))

        seen, taken = self.observations.one_hot_counts(), self.actions.one_hot_counts()
        bits = np.array([int(count - 1).bit_length() for count in taken])
        taken = np.where(taken > _MOST_ONE_HOT_ACTIONS, -bits, taken)
        self.codes = np.concatenate([seen, taken, [0]], dtype=np.int64)
        self._widths = np.maximum(abs(self.codes), 1)
        self.width = sum(self._widths.tolist())
        """The number of features in a record."""
        self.moving = np.cumsum(self._widths)[np.flatnonzero(self.observations.counts() == 0)] - 1
        """The features that are numbers of the observation's `Box` parts."""
        self.digits = _digits(self.observations, self.moving)

    def bounds(self) -> tuple[Array, Array]:
        """Return each feature's lowest and highest value."""
        parts = [
            np.array([leaf.low, leaf.high], float)
            if isinstance(leaf, BoxLeaf)
            else _flags(leaf.size)
            for leaf in (*self.observations.leaves, *self.actions.leaves, _REWARD)
        ]
        low, high = np.hstack(parts)
        taken = slice(self._split, None)  # before an episode's first action, these are 0
        low[taken], high[taken] = np.minimum(low[taken], 0), np.maximum(high[taken], 0)
        return np.repeat(low, self._widths), np.repeat(high, self._widths)

    def with_action(self, action: Any) -> Array:
        """Return a step's values, for `complete` to fill in once the environment has stepped."""
        values = np.empty(self._count)
        if self._action_leaf:
            values[-2] = self._action_leaf.index(action, "action")
        else:
            values[self._split : -1] = self.actions.row(action, "action")
        return values

    def complete(self, values: Array, reward: Any, next_obs: Any) -> Array:
        """Add what an action led to."""
        if self._obs_leaf:
            values[0] = self._obs_leaf.index(next_obs, "next_obs")
        else:
            values[: self._split] = self.observations.row(next_obs, "next_obs")
        reward = reward if self._rewards else 0.0
        is_plain = isinstance(reward, (float, int, np.floating)) and isfinite(reward)
        values[-1] = reward if is_plain else _REWARD.read(reward, "reward")[0]
        return values

    def batch(self, action_rows: Array, reward: Any, next_rows: Array) -> Array:
        """Return the values of many steps, from the coders' rows."""
        batch = (len(next_rows),)
        rewards = _REWARD.read(reward if self._rewards else np.zeros(batch), "reward", batch)
        return np.concatenate([next_rows, action_rows, rewards], axis=1, dtype=np.float64)

    def log(
        self, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any
    ) -> tuple[Array, Array, Array]:
        """Return a log's rows of `obs`, its values, and whether each row follows the one above."""
        rows = read_rows(self.observations, obs, "obs")

        def column(coder: ObservationCoder, given: Any, name: str) -> Array:
            if len(read := read_rows(coder, given, name)) != len(rows):
                raise ValueError(f"{name} has {len(read):,} rows, but obs has {len(rows):,}")
            return read

        next_rows = column(self.observations, next_obs, "next_obs")
        rewards = self._rewards and column(ObservationCoder(_REWARD.space), reward, "reward")
        values = self.batch(column(self.actions, action, "action"), rewards, next_rows)
        flag = ObservationCoder(spaces.Discrete(2))
        ends = column(flag, terminated, "terminated") | column(flag, truncated, "truncated")
        goes_on, follows = ends[:-1, 0] == 0, np.zeros(len(rows), bool)
        follows[1:] = goes_on & (rows[1:] == next_rows[:-1]).all(1)
        if goes_on.sum() > 2 * follows.sum() + 1:
            raise ValueError(
                "in most rows, obs is not the next_obs of the row above, though no episode ended "
                "there. Sort the log by episode, and then by time"
            )
        return rows, values, follows


def _digits(coder: ObservationCoder, moving: Array) -> Array:
    """Return a feature and a bit for each binary digit of a label that a `Box` could hold."""
    boxes = (leaf.high for leaf in coder.leaves if isinstance(leaf, BoxLeaf))
    high = np.concatenate([[], *boxes])[:, None]
    is_needed = (high >= 2) & (high >= 2 ** np.arange(LARGEST_LABEL.bit_length()))
    numbers, bits = is_needed.nonzero()
    return np.stack([moving[numbers], bits], axis=1)


def _lone_discrete(coder: ObservationCoder) -> GridLeaf | None:
    return coder.tree if isinstance(coder.tree, GridLeaf) and coder.tree.scalar else None


def _flags(count: int) -> Array:
    return np.array([np.zeros(count), np.ones(count)])
