"""Checks and encodes what callers pass to `act` and `observe`, before any state changes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from rlcore import rules
from rlcore.protocol import Array
from rlcore.spaces import ActionCoder, ObservationCoder
from rlcore.spaces.leaves import GridLeaf, numeric, shaped

LARGEST_REWARD = float(np.finfo(np.float32).max)

Transition = tuple[Any, int, float, float, Any, bool, Array | None, Array | None]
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
        self, observation_space: Space[Any], action_space: Space[Any], gamma: float = 1.0
    ) -> None:
        self.observations = ObservationCoder(observation_space)
        self.actions = ActionCoder(action_space)
        self.gamma = gamma
        self.encode: Callable[[Any, str], Any] = self.observations.row

    def prefer_indices(self) -> bool:
        """Read a lone `Discrete` as an int in place of a row, and tell whether it is one."""
        leaf = self.observations.leaves[0]
        if isinstance(leaf, GridLeaf) and leaf.scalar and leaf.space is self.observations.space:
            self.encode = leaf.index
            return True
        return False

    def obs(self, obs: Any) -> Any:
        """Read what `act` was given."""
        try:
            return self.encode(obs, "obs")
        except (TypeError, ValueError) as error:
            raise _explain(error, obs) from None

    def batches(self, observations: Any, mask: Any) -> Iterator[tuple[Array, Array | None]]:
        """Read what `predict` was given, as rows and masks."""
        batch = (len(self.observations.parts(observations)[0]),)
        rows = self.observations.rows(observations, "observations", batch)
        yield rows, self.masks(mask, "mask", np.arange(len(rows)))

    def choices(self, mask: Any) -> Array:
        """Read the mask of a state in which an action must be chosen."""
        allowed = self.actions.mask(mask, "mask")
        if not np.count_nonzero(allowed):
            raise ValueError("mask allows no action, so there is none to choose")
        return allowed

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
            index = self.actions.index(action, "action")
            gain = _reward(reward, "reward")
            next_state = encode(next_obs, "next_obs")
            terminal = terminated is not False and _flag(terminated, "terminated")
            ended = (truncated is not False and _flag(truncated, "truncated")) or terminal
        except (TypeError, ValueError) as error:
            given = (obs, action, reward, next_obs, terminated, truncated)
            raise _explain(error, obs, self._fits_in_another_order(given)) from None
        if mask is not None:
            mask = self.choices(mask)
        if next_mask is not None:
            next_mask = self.actions.mask(next_mask, "next_mask")
            if not np.count_nonzero(next_mask):
                terminal, next_mask = _dead_end(ended), np.ones_like(next_mask)
        last = trajectory.last_obs
        if last is not state and last is not None and type(obs) is not int:
            self._refuse_reused_array(obs, next_obs, state, next_state, last)
        trajectory.last_obs = None if ended else next_state
        discount = 0.0 if terminal else self.gamma
        return state, index, gain, discount, next_state, ended, mask, next_mask

    def masks(self, masks: Sequence[Any] | None, name: str, copies: Array) -> Array | None:
        """Read the masks of some copies, where None allows every action."""
        if masks is None:
            return None
        allowed = np.ones((len(copies), self.actions.n), bool)
        for row, copy in enumerate(copies.tolist()):
            if (mask := masks[copy]) is not None:
                is_choice = name == "mask"
                allowed[row] = self.choices(mask) if is_choice else self.actions.mask(mask, name)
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
            self.actions.indices(action)[rows],
            gains,
            rules.discount(self.gamma, terminal),
            self.observations.rows(next_obs, "next_obs", batch)[rows],
            ended,
            self.masks(masks, "mask", copies),
            next_mask,
            copies,
        )

    def _fits_in_another_order(self, given: tuple[Any, ...]) -> bool:
        readers = (self.encode, self.actions.index, _reward, self.encode, _flag, _flag)
        fits = set()
        for place, read in enumerate(readers):
            for position, value in enumerate(given):
                with suppress(TypeError, ValueError):
                    read(value, "")
                    fits.add((place, position))
        return any(fits.issuperset(enumerate(order)) for order in permutations(range(len(given))))

    def _refuse_reused_array(
        self, obs: Any, next_obs: Any, state: Any, next_state: Any, last: Any
    ) -> None:
        if type(state) is int:
            state, next_state, last = np.array([[state], [next_state], [last]])
        if state.tobytes() == last.tobytes():
            return
        coder = self.observations
        parts = zip(coder.parts(obs), coder.parts(next_obs), coder.columns, strict=True)
        same_container = obs is next_obs and isinstance(obs, dict | list)
        # After an unannounced reset, parts with arrays of their own have jumped too.
        if all(
            (same_container or _shared(old, new)) and (state[span] == next_state[span]).all()
            for old, new, span in parts
            if state[span].tobytes() != last[span].tobytes()
        ):
            raise ValueError(
                "obs and next_obs are the same array: the environment reuses it, so its step "
                "overwrote obs. Copy each observation before the next env.step, as train does"
            )


def _shared(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return bool(np.may_share_memory(first, second))
    return first is second and isinstance(first, list)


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
    plain = type(value) is int or isinstance(value, float)
    reward = value if plain else _single(value, name)
    if not -LARGEST_REWARD <= reward <= LARGEST_REWARD:
        raise ValueError(f"{name} must be finite (within ±{LARGEST_REWARD:.1e}), not {value}")
    return float(reward)


def _flag(value: Any, name: str) -> bool:
    if type(value) is not bool and type(value) is not np.bool_:
        value = _single(value, name)
        if value not in (0, 1):
            raise ValueError(f"{name} must be True or False, not {value:g}")
    return bool(value)


def _explain(error: Exception, obs: Any, reordered: bool = False) -> Exception:
    """Add the likely mistake to a complaint about one argument."""
    message = str(error)
    from_reset = isinstance(obs, tuple) and len(obs) == 2 and isinstance(obs[1], dict)
    if from_reset and message.startswith("obs"):
        message += ". Is it all that env.reset() returned? Unpack that: obs, info = env.reset()"
    elif reordered:
        message += (
            ". Check the order of the arguments: "
            "observe(obs, action, reward, next_obs, terminated, truncated)"
        )
    return type(error)(message)
