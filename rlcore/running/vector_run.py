"""Training in a vector environment."""

from collections.abc import Callable, Sized
from typing import Any

import numpy as np
from gymnasium.vector.utils import iterate

from rlcore.protocol import Agent, Array, State
from rlcore.running.environment import Envs, first_reset, same_value, snapshot
from rlcore.running.envs.scores import Finished, Scorekeeper, VectorScores
from rlcore.running.health import Experience
from rlcore.running.history import History
from rlcore.running.vector import Copies


class VectorRun:
    """Steps all copies together, and gives the agent exactly as many transitions as asked."""

    is_between_episodes = False

    def __init__(
        self, agent: Agent, env: Envs, seed: int | None, history: History, last_step: float
    ) -> None:
        self._copies, self._env, self._keeper = Copies(agent, env), env, Scorekeeper(env)
        self._seed, self._history, self._last_step = seed, history, last_step
        self._scores = VectorScores(self._keeper, env.num_envs)
        self._latest: Any = None
        self.experience = Experience(env.single_observation_space)
        self.agent_is_whole = True

    def advance(
        self, steps: int, episodes: float, signals: Sized, after_episode: Callable[[], bool] | None
    ) -> None:
        """See `SingleRun`. It may overshoot `steps`, but never the run's last step."""
        history, stop = self._history, False
        if self._latest is None:
            self._keeper.leave_game()
            self._latest = first_reset(self._env, self._seed)
            self.experience.first_obs = self._each(self._latest[0])[0]
        try:
            while history.steps < steps and history.episodes < episodes and not (stop or signals):
                for _, score, length in self._step(episodes - history.episodes):
                    history.add(score, length)
                    stop = bool(after_episode and after_episode()) or stop
        finally:
            self._copies.release()

    def _step(self, episodes_left: float) -> list[Finished]:
        agent, history, experience = self._copies, self._history, self.experience
        before = None if experience.moved else self._each(self._latest[0])
        obs, reward, terminated, truncated, info = self._env.step(agent.act(*self._latest))
        copies, ended = agent.live, np.logical_or(terminated, truncated)
        if history.steps + len(copies) > self._last_step:
            copies = copies[: int(self._last_step) - history.steps]
        finished = self._scores.add(copies, reward, ended, truncated, info)
        if len(finished) >= episodes_left:
            copies = copies[copies <= finished[int(episodes_left) - 1][0]]

        self.agent_is_whole = False
        agent.observe(copies, obs, reward, terminated, truncated, info)
        history.steps += len(copies)
        self.agent_is_whole = True
        rewards = sorted(reward.tolist())
        if rewards[0] < experience.lowest or rewards[-1] > experience.highest:
            experience.lowest = min(experience.lowest, rewards[0])
            experience.highest = max(experience.highest, rewards[-1])
        if before is not None:
            self._compare(before, obs, copies[~ended[copies]])
        self._latest = agent.reset_ended(obs, info, ended)
        finished += self._scores.settle(agent.live)
        return finished[: int(episodes_left)] if len(finished) > episodes_left else finished

    def _each(self, obs: Any) -> list[Any]:
        return list(iterate(self._env.observation_space, snapshot(obs)))

    def _compare(self, before: list[Any], obs: Any, copies: Array) -> None:
        after = self._each(obs)
        self.experience.moved = not all(same_value(before[i], after[i]) for i in copies)
        self.experience.still_steps += len(copies)

    def state_dict(self) -> State:
        """Return nothing: the episodes under way start anew."""
        return {}

    def check_state(self, state: State) -> None:
        """Accept any, as none is used."""

    def resume(self, state: State) -> bool:
        """Choose a new seed, so that the run does not see its first episodes again."""
        if self._seed is not None and self._history.steps:
            sequence = np.random.SeedSequence([self._seed, self._history.steps])
            self._seed = int(sequence.generate_state(1)[0])
        return False
