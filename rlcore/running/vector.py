"""Turns the steps of a vector environment into true transitions, in every autoreset mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from rlcore.agents.streams import Masks, copies_of
from rlcore.protocol import Agent, Array
from rlcore.running.environment import MASK, Envs, check_pair, snapshot
from rlcore.spaces.batches import stack

_SUSPECT_ENDINGS = 8


class VectorAgent:
    """An agent for your own loop over a vector environment, from one full `reset` on.

    It keeps a trajectory for each copy, finds masks and final observations in `info`, and skips
    steps that only reset a copy. A built-in agent takes all copies in one pass. It never steps
    or resets `env`.
    """

    def __init__(self, agent: Agent, env: Envs) -> None:
        check_pair(agent, env)
        if not isinstance(env, VectorEnv):
            raise TypeError(f"env must be a Gymnasium VectorEnv, not {env!r}")
        self._env = env
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._copies = copies_of(agent, env)
        self._all = np.arange(env.num_envs)
        self._live = self._all
        self._acted: tuple[Any, Any, Masks] | None = None
        self._next_masks: Masks = None
        self._suspects: set[bytes] | None = set()

    def act(self, obs: Any, info: dict[str, Any], *, greedy: bool = False) -> Any:
        """Return the actions for the latest `obs` and `info`, from `reset` or `step`."""
        obs = snapshot(obs)
        masks = self._masks(obs, info)
        if self._mode is AutoresetMode.DISABLED and self._next_masks is not None and masks:
            # A partial reset's info says nothing about the copies that go on.
            masks = [
                old if new is None else new
                for new, old in zip(masks, self._next_masks, strict=True)
            ]
        actions = self._copies.act(obs, masks, self._live, greedy)
        self._acted = obs, snapshot(actions), masks
        return actions

    def observe(
        self, next_obs: Any, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]
    ) -> None:
        """Learn from all that `env.step` returned for the actions of the last `act`."""
        self._observe(self._live, next_obs, reward, terminated, truncated, info)

    def _observe(
        self,
        copies: Array,
        next_obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: dict[str, Any],
    ) -> None:
        """Learn from some of the live copies, or from none, and note which ones ended."""
        if self._acted is None:
            raise ValueError("observe needs the actions of an act that comes just before it")
        obs, actions, masks = self._acted
        ended = np.logical_or(terminated, truncated)
        any_ended = ended.any()
        next_obs = snapshot(next_obs)
        self._next_masks = next_masks = self._masks(next_obs, info)
        if len(copies):
            if any_ended and self._mode is AutoresetMode.SAME_STEP:
                next_obs, next_masks = self._finals(next_obs, next_masks, ended, terminated, info)
            step = (obs, actions, reward, next_obs, terminated, truncated)
            self._copies.observe(step, masks, next_masks, copies)
        resets_next = any_ended and self._mode is AutoresetMode.NEXT_STEP
        self._live, self._acted = self._all[~ended] if resets_next else self._all, None

    def _masks(self, obs: Any, info: dict[str, Any]) -> Masks:
        if not isinstance(info, dict):
            raise TypeError("info must be a vector environment's dict; remove DictInfoToList")
        if MASK in info:
            present = info.get(f"_{MASK}", [True] * len(self._all))
            pairs = zip(snapshot(info[MASK]), present, strict=True)
            return [mask if there else None for mask, there in pairs]
        if isinstance(obs, dict) and MASK in obs:
            return list(iterate(self._env.observation_space[MASK], obs[MASK]))  # type: ignore[index]
        return None

    def _finals(
        self, obs: Any, masks: Masks, ended: Array, terminated: Array, info: dict[str, Any]
    ) -> tuple[Any, Masks]:
        """Put each ended copy's last observation and mask in place of the next episode's first."""
        space, count = self._env.single_observation_space, len(self._all)
        each = list(iterate(self._env.observation_space, obs))
        for copy in np.flatnonzero(ended):
            final = info["final_obs"][copy]
            if self._suspects is not None and not terminated[copy]:
                self._check_final(final, each[copy])
            each[copy] = final
        obs = stack(space, each)
        finals = self._masks(obs, info.get("final_info", {}))
        if masks is None and finals is None:
            return obs, None
        choices = zip(masks or [None] * count, finals or [None] * count, ended, strict=True)
        return obs, [final if over else mask for mask, final, over in choices]

    def _check_final(self, final: Any, first: Any) -> None:
        """Refuse final observations that `reset` has overwritten; nothing can recover them."""
        space = self._env.single_observation_space
        flat, restart = (np.asarray(gym.spaces.flatten(space, obs)) for obs in (final, first))
        if self._suspects is None or not np.array_equal(flat, restart):
            self._suspects = None
            return
        self._suspects.add(flat.tobytes())
        if len(self._suspects) >= _SUSPECT_ENDINGS:
            raise ValueError(
                'info["final_obs"] is always the next episode\'s first observation: the '
                "environment reuses one array, and reset overwrites it. Return a copy from step, "
                "or use the NEXT_STEP autoreset mode"
            )


def reset_ended(env: Envs, obs: Any, info: Any, terminated: Any, truncated: Any) -> Any:
    """Return the `obs` and `info` to act on, after resetting copies that won't reset themselves."""
    mode = env.metadata.get("autoreset_mode")
    if mode in (AutoresetMode.DISABLED, AutoresetMode.DISABLED.value):
        ended = np.logical_or(terminated, truncated)
        if ended.any():
            return env.reset(options={"reset_mask": ended})
    return obs, info


class _CopyLastStep(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return (
            snapshot(obs) if terminated or truncated else obs,
            reward,
            terminated,
            truncated,
            info,
        )


_in_training: set[int] = set()


def refuse_if_training(env: Envs) -> None:
    """Refuse to reset a vector environment whose episodes `train` is in the middle of."""
    if id(env.unwrapped) in _in_training:
        raise ValueError("env is in the middle of training; evaluate in a second environment")


@contextmanager
def training_in(env: Any) -> Iterator[None]:
    """Mark `env` as busy, and make a `SyncVectorEnv` copy `final_obs` before it resets."""
    inner = env.unwrapped
    copying = isinstance(inner, SyncVectorEnv) and inner.autoreset_mode is AutoresetMode.SAME_STEP
    if copying:
        inner.envs = [_CopyLastStep(copy) for copy in inner.envs]
    _in_training.add(id(inner))
    try:
        yield
    finally:
        _in_training.discard(id(inner))
        if copying:
            inner.envs = [wrapper.env for wrapper in inner.envs]
