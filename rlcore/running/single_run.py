"""Training in one environment, and finding the way back into an interrupted episode."""

from collections.abc import Callable, Sized
from typing import Any

import numpy as np

from rlcore.protocol import Agent, State
from rlcore.running.environment import (
    MASK,
    Env,
    find_mask,
    generator_state,
    reward_value,
    set_generator_state,
    snapshot,
)
from rlcore.running.history import History


class SingleRun:
    """Steps one environment.

    Environments can't be saved, so a `resumable` run keeps the generator's state from the start
    of the episode and the actions since, and replays them.
    """

    def __init__(
        self, agent: Agent, env: Env, seed: int | None, history: History, resumable: bool
    ) -> None:
        self._agent, self._env, self._history = agent, env, history
        self._resumable = resumable and seed is not None
        self._reset_seed = seed
        self._generator_state: Any = None
        self._actions: list[Any] = []
        """One more than `_length` while an action is chosen but not yet taken."""
        self._obs: Any = None
        self._mask: Any = None
        self._total, self._length = 0.0, 0
        self.agent_is_whole = True

    def advance(
        self, steps: int, episodes: float, signals: Sized, after_episode: Callable[[], bool] | None
    ) -> None:
        """Run until a total is reached, a signal waits, or `after_episode` returns True."""
        env, history, actions, resumable = self._env, self._history, self._actions, self._resumable
        act, observe, step = self._agent.act, self._agent.observe, env.step
        obs, mask, total, began = self._obs, self._mask, self._total, history.steps - self._length
        done, in_agent = history.steps, False
        try:
            while done < steps and not signals:
                if obs is None:
                    obs, mask = self._reset()
                if resumable and len(actions) > done - began:
                    action = actions[-1]
                else:
                    in_agent = True
                    action = act(obs) if mask is None else act(obs, mask=mask)
                    if resumable:
                        actions.append(action if type(action) is int else snapshot(action))
                    in_agent = False
                next_obs, reward, terminated, truncated, info = step(action)
                if type(next_obs) is not int:
                    next_obs = snapshot(next_obs)

                in_agent = True
                if mask is None and MASK not in info:
                    observe(obs, action, reward, next_obs, terminated, truncated)
                else:
                    transition = (obs, action, reward, next_obs, terminated, truncated)
                    next_mask = find_mask(next_obs, info)
                    observe(*transition, mask=mask, next_mask=next_mask)
                    mask = next_mask
                total += reward if type(reward) is int else reward_value(reward)
                obs, done = next_obs, done + 1
                if terminated or truncated:
                    history._add(total, done - began)
                    obs, total, began, history.steps = None, 0.0, done, done
                    if resumable:
                        actions.clear()
                        self._generator_state = generator_state(env)
                    in_agent = False
                    if (after_episode and after_episode()) or history.episodes >= episodes:
                        return
                in_agent = False
        finally:
            self._obs, self._mask, self._total, self._length = obs, mask, total, done - began
            history.steps, self.agent_is_whole = done, not in_agent

    def _reset(self) -> tuple[Any, Any]:
        if self._reset_seed is None:
            obs, info = self._env.reset()
        else:
            obs, info = self._env.reset(seed=self._reset_seed)
            self._reset_seed = None
        if type(obs) is int and MASK not in info:
            return obs, None
        obs = snapshot(obs)
        return obs, find_mask(obs, info)

    def state_dict(self) -> State:
        """Return where the episode under way stands."""
        if not self._resumable:
            return {}
        return {
            "generator": self._generator_state,
            "actions": self._actions,
            "length": self._length,
            "total": self._total,
            "obs": self._obs,
        }

    def load_state_dict(self, state: State) -> None:
        """Return to that point if the environment gets there again, or else start an episode."""
        if not state:
            return
        if state["generator"] is not None:
            self._reset()
            self._generator_state = state["generator"]
            set_generator_state(self._env, self._generator_state)
        if state["obs"] is None:
            return
        obs, mask = self._reset()
        total, ended = 0.0, False
        for action in state["actions"][: state["length"]]:
            obs, reward, terminated, truncated, info = self._env.step(action)
            total, mask = total + reward_value(reward), find_mask(obs, info)
            if ended := terminated or truncated:
                break
        if not ended and total == state["total"] and _same(obs, state["obs"]):
            self._obs, self._mask, self._actions = snapshot(obs), snapshot(mask), state["actions"]
            self._total, self._length = total, state["length"]
        else:
            self._generator_state = generator_state(self._env)


def _same(obs: Any, saved: Any) -> bool:
    if isinstance(obs, dict):  # a file keeps no subclass of dict or tuple
        return obs.keys() == saved.keys() and all(_same(obs[key], saved[key]) for key in obs)
    if isinstance(obs, tuple | list):
        return len(obs) == len(saved) and all(map(_same, obs, saved))
    return bool(np.array_equal(obs, saved))
