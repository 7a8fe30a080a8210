"""Callbacks that watch the score."""

import math
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from rlcore.agents.agent import BuiltInAgent
from rlcore.files import save
from rlcore.protocol import FilePath, State
from rlcore.running import History, evaluate
from rlcore.running.environment import Env, Envs, check_pair
from rlcore.running.vector import refuse_if_training
from rlcore.support import checks


class Evaluate:
    """Score the greedy policy at the first end of an episode after every so many steps.

    Args:
        env: Where to play. A single environment may be the one being trained in.
        every: Steps between evaluations.
        episodes: Episodes in each.
        seed: Each evaluation plays the episodes of this seed, so that scores compare.
        keep_best: A file that gets the best-scoring built-in agent so far, without its replay.
        stop_at: End the run when the mean return reaches this.
    """

    def __init__(
        self,
        env: Env | Envs,
        *,
        every: int = 10_000,
        episodes: int = 20,
        seed: int | None = 0,
        keep_best: FilePath | None = None,
        stop_at: float | None = None,
    ) -> None:
        self._env, self._seed, self.path = env, checks.seed(seed), keep_best
        self._every = checks.integer("every", every)
        self._episodes = checks.integer("episodes", episodes)
        self._stop_at = math.inf if stop_at is None else checks.number("stop_at", stop_at)
        self._steps_before = 0
        self.steps: list[int] = []
        """When each evaluation took place, counted over all runs with this callback."""
        self.means: list[float] = []
        """The mean return of each."""

    def on_start(self, agent: Any, history: History) -> None:
        """Refuse now what would fail at the first evaluation."""
        check_pair(agent, self._env)
        if isinstance(self._env, VectorEnv):
            refuse_if_training(self._env)
        if self.path is not None and Path(self.path).is_dir():
            raise IsADirectoryError(f"keep_best must name a file, but {self.path} is a folder")
        if self.path is not None and not isinstance(agent, BuiltInAgent):
            raise TypeError(f"keep_best can save a QTable or a DQN, not a {type(agent).__name__}")

    def __call__(self, agent: Any, history: History) -> bool:
        step = self._steps_before + history.steps
        if step // self._every == (self.steps[-1] if self.steps else 0) // self._every:
            return False
        mean = evaluate(agent, self._env, episodes=self._episodes, seed=self._seed).mean
        if self.path is not None and mean > max(self.means, default=-math.inf):
            save(agent, self.path, replay=False)
        self.steps.append(step)
        self.means.append(mean)
        return mean >= self._stop_at

    def on_end(self, agent: Any, history: History) -> None:
        """Let a later run count on from here."""
        self._steps_before += history.steps

    def state_dict(self) -> State:
        """Return the scores so far."""
        return {"steps": list(self.steps), "means": list(self.means), "before": self._steps_before}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        self.steps, self.means = list(state["steps"]), list(state["means"])
        self._steps_before = state["before"]


class StopAtScore:
    """End the run when the last `window` training episodes average `score` or more."""

    def __init__(self, score: float, *, window: int = 100) -> None:
        self._score, self._window = checks.number("score", score), checks.integer("window", window)

    def __call__(self, agent: Any, history: History) -> bool:
        recent = history.returns[-self._window :]
        return len(recent) == self._window and bool(recent.mean() >= self._score)
