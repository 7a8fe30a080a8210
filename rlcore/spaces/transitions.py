"""Checks and encodes what callers pass to `act` and `observe`, before any state changes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from numpy import float64

from rlcore import rules
from rlcore.protocol import Array
from rlcore.spaces import ActionCoder, ObservationCoder, mistakes
from rlcore.spaces.chunks import read_chunks
from rlcore.spaces.leaves import GridLeaf
from rlcore.spaces.masks import own_mask, read_choices, read_mask
from rlcore.spaces.values import numeric, shaped

LARGEST_REWARD = float(np.finfo(np.float32).max)
_CHUNK_ROWS, _CHUNK_NUMBERS = 8192, 2**21

Transition = tuple[Any, Any, float, float, Any, bool, Array | None, Array | None]
"""obs, action, reward, discount, next_obs, ended, mask, next_mask; unnamed, which is faster."""


class Transitions(NamedTuple):
    """Encoded transitions, each from the trajectory numbered in `copy`."""

    obs: Array
    action: Array
    reward: Array
    discount: Array
    next_obs: Array
    ended: Array
    mask: Array | None
    next_mask: Array | None
    copy: Array


@dataclass(slots=True)
class Trajectory:
    """Where one stream of experience stands, or those of a vector environment's copies."""

    pending: Any
    """What the agent keeps of each copy's latest steps."""
    last_obs: Any = None
    """The last encoded `next_obs`, in the middle of an episode."""


class Reader:
    """Reads observations as rows, actions as indices and the end of an episode as a discount."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        gamma: float = 1.0,
        levels: tuple[int, ...] | None = None,
        factored: bool = False,
    ) -> None:
        self.observations = ObservationCoder(observation_space)
        self.actions = ActionCoder(action_space, levels, factored)
        self.gamma = gamma
        self.encode: Callable[[Any, str], Any] = self.observations.row
        self._reads_indices = False
        self._is_dict = type(self.observations.tree) is dict
        from_zero = self.actions.scalar and self.actions.start == 0
        self._plain_actions = self.actions.n if from_zero else 0
        self._swaps = mistakes.Swaps(self.actions)
        self._numbers_per_row = self.observations.feature_count + self.actions.n

    def prefer_indices(self) -> bool:
        """Read a lone `Discrete` as an int in place of a row, and tell whether it is one."""
        leaf = self.observations.leaves[0]
        if isinstance(leaf, GridLeaf) and leaf.scalar and leaf.space is self.observations.space:
            self.encode, self._numbers_per_row = leaf.index, self.actions.n
            self._reads_indices = True
        return self._reads_indices

    def saved_obs(self, state: Any) -> Any:
        """Check a trajectory's `last_obs` from a file."""
        if state is None or (self._reads_indices and type(state) is int):
            return state
        shape = None if self._reads_indices else (self.observations.width,)
        if np.shape(state) != shape:
            raise ValueError("last_obs is no encoded observation")
        return numeric(state, "last_obs")

    def situation(self, obs: Any, mask: Any) -> tuple[Any, Array | None]:
        """Read what `act` was given: the observation, and the mask or else its own."""
        try:
            state = self.encode(obs, "obs")
        except (TypeError, ValueError) as error:
            raise mistakes.explain(error, obs) from None
        if mask is not None:
            return state, read_choices(self.actions, mask, "mask")
        if self._is_dict and (mask := own_mask(obs)) is not None:
            return state, read_choices(self.actions, mask, "obs['action_mask']")
        return state, None

    def batches(self, observations: Any, mask: Any) -> Iterator[tuple[Array, Array | None]]:
        """Read what `predict` was given, as rows and their masks, in chunks of a bounded size."""
        size = min(_CHUNK_ROWS, 1 + _CHUNK_NUMBERS // self._numbers_per_row)
        return read_chunks(self.observations, self.actions, observations, mask, size)

    def transition(
        self,
        trajectory: Trajectory,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        mask: Any,
        next_mask: Any,
    ) -> Transition:
        """Read what `observe` was given. Only a valid transition moves the trajectory on."""
        encode = self.encode
        try:
            state = encode(obs, "obs")
            is_index = type(action) is int and 0 <= action < self._plain_actions
            index = action if is_index else self.actions.index(action, "action")
            gain = float(reward) if type(reward) is float64 else reward
            if not (type(gain) is float and abs(gain) <= LARGEST_REWARD):
                gain = _reward(reward, "reward")
            next_state = encode(next_obs, "next_obs")
            terminal = terminated is not False and _flag(terminated, "terminated")
            ended = (truncated is not False and _flag(truncated, "truncated")) or terminal
        except (TypeError, ValueError) as error:
            given = (obs, action, reward, next_obs, terminated, truncated)
            readers = (encode, self.actions.index, _reward, encode, _flag, _flag)
            raise mistakes.explain(error, obs, mistakes.fit_reordered(readers, given)) from None
        if not is_index and type(reward) is not float:
            self._swaps.check(action, reward)
        if mask is not None or next_mask is not None or self._is_dict:
            mask, next_mask = self._both_masks(obs, mask, next_obs, next_mask)
            if next_mask is not None and not np.count_nonzero(next_mask):
                terminal, next_mask = _dead_end(ended), np.ones_like(next_mask)
        last = trajectory.last_obs
        if last is not state and last is not None and type(obs) is not int:
            mistakes.refuse_reused_array(self.observations, obs, next_obs, state, next_state, last)
        trajectory.last_obs = None if ended else next_state
        discount = 0.0 if terminal else self.gamma
        return state, index, gain, discount, next_state, ended, mask, next_mask

    def _both_masks(self, obs: Any, mask: Any, next_obs: Any, next_mask: Any) -> tuple[Any, Any]:
        name, next_name = "mask", "next_mask"
        if self._is_dict and mask is None:
            mask, name = own_mask(obs), "obs['action_mask']"
        if self._is_dict and next_mask is None:
            next_mask, next_name = own_mask(next_obs), "next_obs['action_mask']"
        return (
            None if mask is None else read_choices(self.actions, mask, name),
            None if next_mask is None else read_mask(self.actions, next_mask, next_name),
        )

    def masks(self, masks: Sequence[Any] | None, name: str, copies: Array) -> Array | None:
        """Read the masks of some copies, where None allows every action."""
        if masks is None:
            return None
        allowed = np.ones((len(copies), self.actions.n), bool)
        read = read_choices if name == "mask" else read_mask
        for row, copy in enumerate(copies.tolist()):
            if (mask := masks[copy]) is not None:
                allowed[row] = read(self.actions, mask, name)
        return allowed

    def transitions(
        self, count: int, step: Sequence[Any], masks: Any, next_masks: Any, copies: Array
    ) -> Transitions:
        """Read the rows `copies` of `observe`'s arguments, each batched `count` times."""
        obs, action, reward, next_obs, terminated, truncated = step
        batch = (count,)
        rows = slice(None) if len(copies) == count else copies
        gains = shaped(reward, "reward", batch)[rows].astype(np.float64)
        _reward(np.abs(gains).max(), "reward")
        terminal = shaped(terminated, "terminated", batch)[rows].astype(bool)
        ended = np.logical_or(terminal, shaped(truncated, "truncated", batch)[rows])
        next_mask = self.masks(next_masks, "next_mask", copies)
        if next_mask is not None:
            stuck = ~next_mask.any(axis=-1)
            terminal[stuck], next_mask[stuck] = _dead_end(ended[stuck].all()), True
        return Transitions(
            self.observations.rows(obs, "obs", batch)[rows],
            self.actions.indices(action, count)[rows],
            gains,
            rules.discount(self.gamma, terminal),
            self.observations.rows(next_obs, "next_obs", batch)[rows],
            ended,
            self.masks(masks, "mask", copies),
            next_mask,
            copies,
        )


def _dead_end(ended: Any) -> bool:
    """Return True: a state that allows no action has no future, however the episode ended."""
    if not ended:
        raise ValueError("next_mask allows no action, but the episode has not ended")
    return True


def _single(value: Any, name: str) -> float:
    array = numeric(value, name)
    if array.size != 1:
        raise ValueError(f"{name} must be a single value, but has shape {array.shape}")
    return float(array.item())


def _reward(value: Any, name: str) -> float:
    if isinstance(value, float):  # NumPy's own are slow to compare
        reward = float(value)
    else:
        reward = value if type(value) is int else _single(value, name)
    if not abs(reward) <= LARGEST_REWARD:
        raise ValueError(f"{name} must be finite (within ±{LARGEST_REWARD:.1e}), not {value}")
    return float(reward)


def _flag(value: Any, name: str) -> bool:
    if type(value) is not bool and type(value) is not np.bool_:
        value = _single(value, name)
        if value not in (0, 1):
            raise ValueError(f"{name} must be True or False, not {value:g}")
    return bool(value)
