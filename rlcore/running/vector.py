"""Turns the steps of a vector environment into true transitions, in every autoreset mode."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rlcore.agents.streams import Masks, copies_of
from rlcore.protocol import Agent, Array
from rlcore.running.environment import Env, Envs, check_pair, snapshot
from rlcore.running.envs.endings import FinalObservations, autoreset_mode
from rlcore.running.envs.layers import layers
from rlcore.running.envs.masks import MaskFinder, VectorMaskFinder


class VectorAgent:
    """An agent for your own loop over a vector environment, from one full `reset` on.

    It keeps a trajectory for each copy, finds masks and final observations, and skips
    steps that only reset a copy. A built-in agent takes all copies in one pass. It never steps
    or resets `env`.
    """

    def __init__(self, agent: Agent, env: Envs) -> None:
        check_pair(agent, env)
        if not isinstance(env, VectorEnv):
            raise TypeError(f"env must be a Gymnasium VectorEnv, not {env!r}")
        self._copies = Copies(agent, env)

    def act(self, obs: Any, info: dict[str, Any], *, greedy: bool = False) -> Any:
        """Return the actions for the latest `obs` and `info`, from `reset` or `step`."""
        return self._copies.act(obs, info, greedy)

    def observe(
        self, next_obs: Any, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]
    ) -> None:
        """Learn from all that `env.step` returned for the actions of the last `act`."""
        self._copies.observe(self._copies.live, next_obs, reward, terminated, truncated, info)


class _LastStep(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps an episode's last observation and mask from the reset that follows at once."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._masks, self.last_mask = MaskFinder(env), None

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            obs = snapshot(obs)
            self.last_mask = self._masks.ask(terminated) if self._masks.has_method else None
        return obs, reward, terminated, truncated, info


class Copies:
    """`VectorAgent` for rlcore's own loops, which may learn from only some of the copies."""

    def __init__(self, agent: Agent, env: Envs) -> None:
        self._env, self._bare = env, layers(env)[-1]
        self._mode, self._finals = autoreset_mode(env), FinalObservations(env)
        self._keepers: list[_LastStep] = []
        if isinstance(self._bare, SyncVectorEnv) and self._mode is AutoresetMode.SAME_STEP:
            plain = [one.env if isinstance(one, _LastStep) else one for one in self._bare.envs]
            self._keepers = [_LastStep(one) for one in plain]
        self._agent, self._finder = copies_of(agent, env), VectorMaskFinder(env)
        self._all, self._nobody = np.arange(env.num_envs), np.zeros(env.num_envs, bool)
        self.live = self._all
        """The copies for which the next step is a transition, and not just a reset."""
        self._acted: tuple[Any, Any, Masks] | None = None
        self._next_masks: Masks = None
        self._asked: Masks = None

    def act(self, obs: Any, info: dict[str, Any], greedy: bool = False) -> Any:
        """See `VectorAgent`."""
        obs = snapshot(obs)
        masks = self._finder.given(obs, info)
        if masks is None and self._finder.has_method:
            masks = self._asked or self._finder.ask(self._nobody)
        elif self._mode is AutoresetMode.DISABLED and self._next_masks is not None and masks:
            # A partial reset's info says nothing about the copies that go on.
            pairs = zip(masks, self._next_masks, strict=True)
            masks = [old if new is None else new for new, old in pairs]
        actions = self._agent.act(obs, masks, self.live, greedy)
        self._acted, self._asked = (obs, snapshot(actions), masks), None
        if self._keepers and not greedy:
            self._bare.envs = self._keepers
        return actions

    def release(self) -> None:
        """Give the environment its own copies back, which `act` wraps for the coming step."""
        if self._keepers and self._bare.envs is self._keepers:
            self._bare.envs = [keeper.env for keeper in self._keepers]

    def observe(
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
        was_kept = bool(self._keepers) and self._bare.envs is self._keepers
        self.release()
        obs, actions, masks = self._acted
        ended, mode = np.logical_or(terminated, truncated), self._mode
        any_ended = np.count_nonzero(ended)  # sooner than any
        next_obs = snapshot(next_obs)
        next_masks = self._finder.given(next_obs, info)
        asks = next_masks is None and self._finder.has_method
        if asks:
            is_reset = mode is AutoresetMode.SAME_STEP
            next_masks = self._finder.ask(self._nobody if is_reset else terminated)
            self._asked = None if any_ended and mode is AutoresetMode.DISABLED else next_masks
        self._next_masks = next_masks
        if len(copies):
            if any_ended and mode is AutoresetMode.SAME_STEP:
                next_obs = self._finals.in_place(next_obs, ended, terminated, info)
                finals = self._finder.given(next_obs, info.get("final_info", {}))
                if asks:
                    finals = self._final_masks(was_kept, ended & ~np.asarray(terminated, bool))
                if next_masks is not None or finals is not None:
                    blank = [None] * len(ended)
                    choices = zip(next_masks or blank, finals or blank, ended, strict=True)
                    next_masks = [final if over else mask for mask, final, over in choices]
            step = (obs, actions, reward, next_obs, terminated, truncated)
            self._agent.observe(step, masks, next_masks, copies)
        resets_next = any_ended and mode is AutoresetMode.NEXT_STEP
        self.live, self._acted = self._all[~ended] if resets_next else self._all, None

    def reset_ended(self, obs: Any, info: Any, ended: Array) -> Any:
        """Return the `obs` and `info` to act on, after resetting copies that don't themselves."""
        if self._mode is AutoresetMode.DISABLED and ended.any():
            return self._env.reset(options={"reset_mask": ended})
        return obs, info

    def _final_masks(self, was_kept: bool, needed: Array) -> list[Any]:
        """Return what `action_masks()` said before the reset, which a truncated step needs."""
        masks = [k.last_mask for k in self._keepers] if was_kept else [None] * len(needed)
        if any(masks[copy] is None for copy in np.flatnonzero(needed)):
            raise ValueError(
                "a truncated copy was reset before action_masks() could give its last mask. Use "
                'the NEXT_STEP autoreset mode, or put the mask in info["action_mask"]'
            )
        return masks
