"""One run, as a worker carries it out."""

import math
import platform
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, metadata
from time import process_time
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlcore.agents.agent import BuiltInAgent
from rlcore.experiments.handles import StaleHandleError, unpack
from rlcore.experiments.isolation import allowing_children, entered, own_globals
from rlcore.protocol import State
from rlcore.running import Evaluation, History, evaluate
from rlcore.running.environment import check_pair, describe_env, spaces_of
from rlcore.running.envs.stage import training_in
from rlcore.running.training import make_run
from rlcore.support import checks
from rlcore.support.source import source_digest

SCORING_SEED = 10_000
_ALWAYS_RECORDED = ("rlcore", "gymnasium", "numba", "numpy", "torch")
_COLUMNS = ("agent", "env", "seed", "steps", "episodes", "seconds", "error")
_GLOBALS_IN_USE = threading.Lock()  # a Dask worker may have several threads
_distributions = cache(metadata.packages_distributions)


def versions(packages: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python, of rlcore and what it builds on, and of other `packages`."""
    others = set(packages) - {*_ALWAYS_RECORDED, *sys.stdlib_module_names}
    names = {name for package in others for name in _distributions().get(package, ())}
    found = {name: metadata.version(name) for name in sorted({*_ALWAYS_RECORDED, *names})}
    return {"python": platform.python_version(), **found, "rlcore's source": source_digest()}


@dataclass(frozen=True, kw_only=True)
class Job:
    """Trains an agent, and scores it at each of the `lengths`, which count the `unit`."""

    make_agent: Callable[..., Any]
    make_env: Callable[[], Any]
    unit: str
    lengths: tuple[int, ...]
    train: Callable[..., History | None] | None
    score: Callable[..., Any] | None
    test_episodes: int
    specs: dict[str, EnvSpec] = field(default_factory=dict)
    packages: set[str] = field(default_factory=set)
    modules: dict[str, ModuleType] = field(default_factory=dict)

    def run(self, seed: int) -> State:
        """Return the fields of a `Run`."""
        for spec in self.specs.values():
            if isinstance(spec.entry_point, str):  # first, as a package may register the same ids
                import_module(re.split("[.:]", spec.entry_point)[0])
        with entered(gym.registry, self.specs), entered(sys.modules, self.modules):
            return self._build_and_run(seed)

    def _build_and_run(self, seed: int) -> State:
        had_torch = "torch" in sys.modules
        with own_globals(seed), closing(self._new_env()) as env, training_in(env):
            agent = self.make_agent(*spaces_of(env), seed=seed)
            check_pair(agent, env)
            if had_torch or "torch" not in sys.modules:
                return self._train_and_score(agent, env, seed)
        return self._build_and_run(seed)  # a factory has just imported torch, which was not seeded

    def _new_env(self) -> Any:
        env = self.make_env()
        if not isinstance(env, gym.Env | VectorEnv):
            raise TypeError(f"a function in envs must return a Gymnasium environment, not {env!r}")
        return env

    def _train_and_score(self, agent: Any, env: Any, seed: int) -> State:
        marks, seconds, began, history = [], 0.0, process_time(), History()
        for history in self._stretches(agent, env, seed):
            seconds += process_time() - began
            progress = {"steps": history.steps, "episodes": history.episodes, "seconds": seconds}
            answer = self._answer(agent, SCORING_SEED + seed)
            marks.append(progress | _figures(answer))
            began = process_time()
        settings = {"env": describe_env(env), self.unit: self.lengths}
        if isinstance(agent, BuiltInAgent):
            settings["agent"] = {"kind": agent.kind, "settings": agent.resolved.describe()}
        return {
            "marks": marks,
            "cut": answer.cut if isinstance(answer, Evaluation) else 0,
            "history": history.state_dict(),
            "settings": settings,
            "versions": versions(self.packages),
        }

    def _stretches(self, agent: Any, env: Any, seed: int) -> Iterator[History]:
        """Pause at each length, without ending the episode under way."""
        if self.train is not None:
            history = self.train(agent, env, seed)
            yield history if isinstance(history, History) else History()
            return
        history, by_steps, last = History(), self.unit == "steps", self.lengths[-1]
        run = make_run(agent, env, seed, history, last if by_steps else math.inf, False)
        for length in self.lengths:
            if by_steps:
                run.advance(length, math.inf, (), None)
            elif history.episodes < length:  # several copies may end in one step
                run.advance(sys.maxsize, last, (), lambda: history.episodes >= length)  # noqa: B023
            yield history

    def _answer(self, agent: Any, seed: int) -> Any:
        with closing(self._new_env()) as env, own_globals(seed):
            if self.score is None:
                return evaluate(agent, env, episodes=self.test_episodes, seed=seed)
            return self.score(agent, env, seed)


def _figures(answer: Any) -> dict[str, float]:
    if isinstance(answer, Evaluation):
        return {"score": answer.mean, "cut": answer.cut}
    figures = answer if isinstance(answer, Mapping) else {"score": answer}
    if "score" not in figures:
        raise ValueError('score must return a number, or a dict of them with the key "score"')
    return {
        f"score.{name}" if name in _COLUMNS else name: checks.number(f"the {name}", value)
        for name, value in figures.items()
    }


def carry_out(job: bytes, seed: int) -> State:
    """Run a pickled `Job` from the calling process. A failure is a result too."""
    try:
        with _GLOBALS_IN_USE, allowing_children():
            outcome: State = unpack(job).run(seed)
    except StaleHandleError as error:
        return {"refused": str(error)}
    except (Exception, SystemExit):
        return {"error": traceback.format_exc().rstrip()}
    return outcome
