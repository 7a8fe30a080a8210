"""Training in a vector environment."""

from collections.abc import Callable, Sized
from typing import Any

import numpy as np

from rlcore.protocol import Agent, State
from rlcore.running.environment import Envs
from rlcore.running.history import History
from rlcore.running.vector import VectorAgent, reset_ended


class VectorRun:
    """Steps all copies together, and gives the agent exactly as many transitions as asked."""

    def __init__(
        self, agent: Agent, env: Envs, seed: int | None, history: History, last_step: float
    ) -> None:
        self._agent, self._env = VectorAgent(agent, env), env
        self._seed, self._history, self._last_step = seed, history, last_step
        self._totals, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, np.int64)
        self._latest: Any = None
        self.agent_is_whole = True

    def advance(
        self, steps: int, episodes: float, signals: Sized, after_episode: Callable[[], bool] | None
    ) -> None:
        """See `SingleRun`. It may overshoot `steps`, but never the run's last step."""
        agent, env, history = self._agent, self._env, self._history
        if self._latest is None:
            self._latest = env.reset(seed=self._seed)
        stop = False
        while history.steps < steps and history.episodes < episodes and not (stop or signals):
            obs, reward, terminated, truncated, info = env.step(agent.act(*self._latest))
            copies = agent._live
            if history.steps + len(copies) > self._last_step:
                copies = copies[: int(self._last_step) - history.steps]
            finished = copies[np.logical_or(terminated, truncated)[copies]].tolist()
            if history.episodes + len(finished) >= episodes:
                finished = finished[: int(episodes) - history.episodes]
                copies = copies[copies <= finished[-1]]

            self.agent_is_whole = False
            agent._observe(copies, obs, reward, terminated, truncated, info)
            history.steps += len(copies)
            rows = slice(None) if len(copies) == env.num_envs else copies
            self._totals[rows] += reward[rows]
            self._lengths[rows] += 1
            self.agent_is_whole = True
            for copy in finished:
                history._add(self._totals[copy], self._lengths[copy])
                self._totals[copy] = self._lengths[copy] = 0
                stop = bool(after_episode and after_episode()) or stop
            self._latest = reset_ended(env, obs, info, terminated, truncated)

    def state_dict(self) -> State:
        """Return nothing: the episodes under way start anew."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Choose a new seed, so that the run does not see its first episodes again."""
        if self._seed is not None and self._history.steps:
            sequence = np.random.SeedSequence([self._seed, self._history.steps])
            self._seed = int(sequence.generate_state(1)[0])
