"""Callbacks that watch the score."""

import copy
import logging
import math
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from rlcore.agents.agent import BuiltInAgent
from rlcore.files import load
from rlcore.files.agents import saved_form
from rlcore.files.container import read, write
from rlcore.protocol import FilePath, State
from rlcore.running import History, evaluate
from rlcore.running.environment import Env, Envs, check_pair
from rlcore.running.envs.stage import BusyError, refuse_if_training, stage, training_statistics
from rlcore.support import checks

_log = logging.getLogger("rlcore")


class Evaluate:
    """Score the greedy policy every so many steps, also in the middle of an episode.

    Args:
        env: Where to play. A single environment may be the one being trained in, which is
            then copied.
        every: Steps between evaluations.
        episodes: Episodes in each.
        seed: Each evaluation plays the episodes of this seed, so that scores compare.
        keep_best: A file that gets the best-scoring built-in agent so far, without its replay.
            An agent that is already there is scored too, and has to be beaten.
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
        self._steps_before, self._waits = 0, False
        self._best = -math.inf
        self._holder: tuple[Any, State | None] | None = None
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
        self._best, self._holder, self._waits = -math.inf, None, False
        if self.path is not None and Path(self.path).exists() and Path(self.path).stat().st_size:
            self._meet_holder(agent, self.path)

    def _meet_holder(self, agent: Any, path: FilePath) -> None:
        """Get ready to score the file's agent. Its own score may be from another test."""
        contents = read(path)
        own = {name: value for name, value in agent.not_in_files().items() if callable(value)}
        try:
            holder = load(path, **copy.deepcopy(own))
        except ValueError:
            if "score" not in contents:
                raise
            holder = None
        try:
            if holder is not None:
                check_pair(holder, self._env)
        except ValueError as error:
            raise ValueError(f"keep_best would write over {path}, in which {error}") from error
        if "score" in contents and type(holder) is not type(agent):  # which may act otherwise
            self._best = checks.number("its score", contents["score"])
        else:
            self._holder = holder, contents.get("statistics")

    def _next_step(self) -> int:
        latest = self.steps[-1] if self.steps else 0
        return (latest // self._every + 1) * self._every - self._steps_before

    def due_step(self, history: History, stride: int) -> float:
        return math.inf if self._waits else self._next_step()

    def on_due_step(self, agent: Any, history: History) -> bool:
        try:
            return self._evaluate(agent, history)
        except BusyError as error:
            _log.warning("rlcore: Evaluate waits for the ends of episodes, as %s", error)
            self._waits = True
            return False

    def __call__(self, agent: Any, history: History) -> bool:
        return history.steps >= self._next_step() and self._evaluate(agent, history)

    def _evaluate(self, agent: Any, history: History) -> bool:
        if self._holder is not None:
            self._best, self._holder = self._score(*self._holder), None
        mean = self._score(agent, None)
        if self.path is not None and mean > self._best:
            extras = {"score": mean, "statistics": training_statistics()}
            write(self.path, {"agent": saved_form(agent, replay=False), **extras})
            self._best = mean
        self.steps.append(self._steps_before + history.steps)
        self.means.append(mean)
        return mean >= self._stop_at

    def _score(self, agent: Any, statistics: State | None) -> float:
        if not statistics:
            return evaluate(agent, self._env, episodes=self._episodes, seed=self._seed).mean
        with stage(self._env, False, statistics) as place:
            return evaluate(agent, place, episodes=self._episodes, seed=self._seed).mean

    def on_end(self, agent: Any, history: History) -> None:
        """Let a later run count on from here."""
        self._steps_before += history.steps

    def state_dict(self) -> State:
        """Return the scores so far."""
        return {"steps": list(self.steps), "means": list(self.means), "before": self._steps_before}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        self.steps = [checks.integer("Evaluate's step", step, 0) for step in state["steps"]]
        self.means = checks.array("Evaluate's means", state["means"], (len(self.steps),)).tolist()
        self._steps_before = checks.integer("Evaluate's earlier steps", state["before"], 0)


class StopAtScore:
    """End the run when the last `window` training episodes average `score` or more."""

    def __init__(self, score: float, *, window: int = 100) -> None:
        self._score, self._window = checks.number("score", score), checks.integer("window", window)

    def __call__(self, agent: Any, history: History) -> bool:
        recent = history.returns[-self._window :]
        return len(recent) == self._window and bool(recent.mean() >= self._score)
