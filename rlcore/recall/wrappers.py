"""Environments whose observation is the summary of the episode so far."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from rlcore.protocol import Array
from rlcore.recall.summaries import DECAYS, LAGS, Recall
from rlcore.running.environment import Env, Envs, snapshot
from rlcore.running.envs.endings import FinalObservations, autoreset_mode
from rlcore.spaces.masks import MASK

Info = dict[str, Any]
_NOT_RESET = "call reset before step"


class Memory(gym.Wrapper[Array, Any, Any, Any], RecordConstructorArgs):
    """Replaces each observation with a flat `Box` that summarises the episode so far.

    It holds the present observation, the last few steps exactly, and fading averages of the
    observations, actions and rewards. A `Dict` observation's `"action_mask"` goes on in `info`.

    Args:
        env: An environment, or a vector environment in any autoreset mode.
        lags: How many steps before the present one to keep exactly.
        decays: For each average, what is left of a step's weight one step later, in (0, 1].
            So 0.99 reaches back about 100 steps, and 1 keeps the episode's first observation.
        rewards: False shows every reward as 0, for a policy that won't know them in use.
    """

    def __new__(cls, env: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(env, VectorEnv):
            return VectorMemory(env, *arguments, **keywords)
        return super().__new__(cls)

    def __init__(
        self,
        env: Env,
        *,
        lags: int = LAGS,
        decays: Iterable[float] | float = DECAYS,
        rewards: bool = True,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"env must be a Gymnasium Env or VectorEnv, as from gym.make, not {env!r}. "
                "Without one, use rlcore.Recall(observation_space, action_space)"
            )
        self.recall = Recall(
            env.observation_space, env.action_space, lags=lags, decays=decays, rewards=rewards
        )
        """The same memory as a `Recall`, for use without the environment."""
        RecordConstructorArgs.__init__(self, **self.recall.keywords)
        gym.Wrapper.__init__(self, env)
        self.observation_space = self.recall.observation_space
        self._summary: Array | None = None
        self._ended = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        self._summary = None
        obs, info = self.env.reset(seed=seed, options=options)
        self._summary, self._ended = self.recall.start(obs), False
        return self._summary.copy(), _with_mask(obs, info)

    def step(self, action: Any) -> tuple[Array, Any, bool, bool, Info]:
        recall, summary = self.recall, self._summary
        if summary is None:
            raise gym.error.ResetNeeded(_NOT_RESET)
        values = recall.reader.with_action(action)  # first, as env may clip it in place
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self._ended:  # env has reset itself
            summary = recall.start(obs)
        else:
            summary = recall.advance(summary, recall.reader.complete(values, reward, obs))
        self._summary, self._ended = summary, terminated or truncated
        return summary.copy(), reward, terminated, truncated, _with_mask(obs, info)


def _with_mask(obs: Any, info: Info) -> Info:
    if isinstance(obs, dict) and MASK in obs and MASK not in info:
        return {**info, MASK: snapshot(obs[MASK])}
    return info


class VectorMemory(VectorWrapper, RecordConstructorArgs):
    """What `Memory` makes of a vector environment."""

    def __init__(
        self,
        env: Envs,
        *,
        lags: int = LAGS,
        decays: Iterable[float] | float = DECAYS,
        rewards: bool = True,
    ) -> None:
        spaces = env.single_observation_space, env.single_action_space
        self.recall = Recall(*spaces, lags=lags, decays=decays, rewards=rewards)
        RecordConstructorArgs.__init__(self, **self.recall.keywords)
        VectorWrapper.__init__(self, env)
        self.single_observation_space = self.recall.observation_space
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self._mode, self._finals = autoreset_mode(env), FinalObservations(env)
        self._batch, self._nobody = (env.num_envs,), np.zeros(env.num_envs, bool)
        self._summaries: Array | None = None
        self._ended = self._nobody

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        chosen = (options or {}).get("reset_mask")  # first, as env takes it out
        obs, info = self.env.reset(seed=seed, options=options)
        if chosen is None or self._summaries is None:
            space, chosen = self.recall.observation_space, ~self._nobody
            self._summaries = np.empty(self._batch + space.shape, space.dtype)
        self.recall.begin_rows(self._summaries, self._rows(obs, "obs"), chosen)
        self._ended = self._ended & ~chosen
        return self._summaries.copy(), self._with_masks(obs, info)

    def step(self, actions: Any) -> tuple[Array, Any, Any, Any, Info]:
        recall, reader = self.recall, self.recall.reader
        if self._summaries is None:
            raise gym.error.ResetNeeded(_NOT_RESET)
        action_rows = reader.actions.rows(actions, "actions", self._batch)
        obs, reward, terminated, truncated, info = self.env.step(actions)
        ended = np.logical_or(terminated, truncated)
        has_finals = self._mode is AutoresetMode.SAME_STEP and ended.any()
        last_obs = self._finals.in_place(obs, ended, terminated, info) if has_finals else obs
        rows = self._rows(last_obs, "next_obs")
        values = reader.batch(action_rows, reward, rows)
        summaries = recall.advance_rows(self._summaries, values, self._nobody)
        if has_finals:
            info = {**info, "final_obs": np.full(self._batch, None)}
            info["final_info"] = self._with_masks(last_obs, info.get("final_info", {}), ended)
            for copy in np.flatnonzero(ended):
                info["final_obs"][copy] = summaries[copy].copy()
            recall.begin_rows(summaries, self._rows(obs, "obs"), ended)
        elif self._mode is AutoresetMode.NEXT_STEP and self._ended.any():
            recall.begin_rows(summaries, rows, self._ended)
        self._summaries, self._ended = summaries, ended
        return summaries.copy(), reward, terminated, truncated, self._with_masks(obs, info)

    def _rows(self, obs: Any, name: str) -> Array:
        return self.recall.reader.observations.rows(obs, name, self._batch)

    def _with_masks(self, obs: Any, info: Info, present: Array | None = None) -> Info:
        if not (isinstance(obs, dict) and MASK in obs and MASK not in info):
            return info
        masks = snapshot(obs[MASK])
        if not isinstance(masks, np.ndarray):  # a mask in parts, which `info` keeps as objects
            each = iterate(self.env.observation_space[MASK], masks)  # type: ignore[index]
            masks = np.fromiter(each, object, self.num_envs)
        return {**info, MASK: masks, f"_{MASK}": ~self._nobody if present is None else present}
