"""A whole run in one file."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from rlcore.agents.agent import BuiltInAgent
from rlcore.files.container import read, restoring, write
from rlcore.protocol import FilePath, State, Stateful
from rlcore.running.ages import age, set_age
from rlcore.running.environment import Env, Envs, describe_env, spaces_of
from rlcore.running.envs.identity import check_identity, identify
from rlcore.running.envs.statistics import Statistics
from rlcore.running.history import History
from rlcore.running.single_run import SingleRun
from rlcore.running.stages import Stages
from rlcore.running.vector_run import VectorRun
from rlcore.spaces import describe_space
from rlcore.support import checks

PERIOD_SECONDS = 60.0
_WAIT_PER_WRITE = 25  # a slow write puts the next one off, so that writing stays under 4%
_log = logging.getLogger("rlcore")


class Checkpoint:
    """Writes and restores the agent, the history, the callbacks and the environment's part."""

    def __init__(
        self,
        path: FilePath,
        agent: Any,
        env: Env | Envs,
        seed: int | None,
        callbacks: Sequence[Any],
        history: History,
        run: SingleRun | VectorRun,
        limits: tuple[float, float],
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be a path, not {path!r}")
        if not isinstance(agent, Stateful):
            raise TypeError(
                f"checkpoint needs an agent with state_dict and load_state_dict methods, and "
                f"{type(agent).__name__} lacks them"
            )
        self._path, self._agent, self._history, self._run = path, agent, history, run
        self._callbacks = [callback for callback in callbacks if isinstance(callback, Stateful)]
        for callback in callbacks:
            other = getattr(callback, "path", None)
            if (
                isinstance(other, str | os.PathLike)
                and Path(other).resolve() == Path(path).resolve()
            ):
                raise ValueError(
                    f"checkpoint and {type(callback).__name__} would both write {path}"
                )
        self._built_in = getattr(type(agent), "state_dict", None) is BuiltInAgent.state_dict
        self._agent_seed = agent.settings["seed"] if isinstance(agent, BuiltInAgent) else None
        self._limits = limits
        self._stages = Stages(agent, history, limits) if isinstance(agent, BuiltInAgent) else None
        observations, actions = spaces_of(env)
        self._setup = {
            "agent": agent.describe()["kind"] if self._built_in else type(agent).__name__,  # type: ignore[attr-defined]
            "network": _layer_kinds(agent),
            "env": describe_env(env),
            "observation_space": describe_space(observations),
            "action_space": describe_space(actions),
            "seed": seed,
            "callbacks": [type(callback).__name__ for callback in self._callbacks],
        }
        self._identity, self._statistics = identify(env), Statistics(env)
        self._known_statistics: State = {}
        self._due, self._steps = 0.0, 0

    def open(self) -> None:
        """Restore the run in the file. With none, write one, so that a bad path fails now."""
        if not Path(self._path).exists():
            self.keep_up(at_once=True)
            return
        contents, history = read(self._path), self._history
        with restoring(self._path):
            self._restore(contents)
        if not self._run.resume(contents["run"]["episode"]):
            self._statistics.load_state_dict(contents.get("statistics", {}))
        self._known_statistics = self._statistics.state_dict()
        self._due, self._steps = monotonic() + PERIOD_SECONDS, history.steps
        is_over = history.has_reached(*self._limits)
        news = "is already finished, so nothing is trained" if is_over else "is resumed"
        place = f"step {history.steps:,}, episode {history.episodes:,}"
        _log.warning("rlcore: the run in %s %s (%s)", os.fspath(self._path), news, place)

    def _restore(self, contents: State) -> None:
        if "run" not in contents:
            raise ValueError("it is a saved agent, not a checkpoint; use another path")
        run, agent = contents["run"], self._agent
        checks.same(run["setup"], self._setup, "")
        if None not in (run["agent_seed"], self._agent_seed):
            checks.same(run["agent_seed"], self._agent_seed, "the agent's seed")
        state = contents["agent" if self._built_in else "own_agent"]
        if "environment" in run:
            check_identity(run["environment"], self._identity)
            self._run.experience.load_state_dict(run["experience"])
            saved_age = checks.integer("agent_steps", run["agent_steps"], 0)
        else:  # format 1, in which only a built-in agent has its steps
            saved_age = state["steps"] if self._built_in else age(agent)
        if age(agent) > saved_age:
            raise ValueError(
                f"the agent is ahead of it, at step {age(agent):,} against {saved_age:,}, and "
                "would lose what it has learnt since. To go on from here, use another path; to "
                "go back to the file, pass a new agent"
            )
        self._history.load_state_dict(run["history"])
        self._history.stopped &= run["limits"] == self._limits
        self._run.check_state(run["episode"])
        self._statistics.check_state(contents.get("statistics", {}))
        if len(run["callbacks"]) != len(self._callbacks):
            raise ValueError("it lacks the states of its callbacks")
        if self._stages:
            self._stages.restore(state, run)
        else:
            agent.load_state_dict(state)
        set_age(agent, saved_age)
        for callback, own in zip(self._callbacks, run["callbacks"], strict=True):
            callback.load_state_dict(own)

    def keep_up(self, at_once: bool) -> None:
        """Write the run if it is time. Call at every pause."""
        self._ask_statistics()
        if at_once or monotonic() >= self._due:
            self._write()

    def rescue(self, error: BaseException) -> None:
        """Write what the file lacks of a run that has failed, without hiding why it did."""
        if self._steps != self._history.steps:
            try:
                self.keep_up(at_once=True)
            except Exception as second:
                error.add_note(f"The checkpoint could not be written either: {second!r}")

    def _ask_statistics(self) -> None:
        # An error or a terminal's Ctrl-C kills an AsyncVectorEnv's workers, which then report it.
        with suppress(Exception, KeyboardInterrupt):
            self._known_statistics = self._statistics.state_dict()

    def _write(self) -> None:
        began = monotonic()
        run = {
            "setup": self._setup,
            "environment": self._identity,
            "agent_seed": self._agent_seed,
            "agent_steps": age(self._agent),
            "limits": self._limits,
            "stages": self._stages.state_list() if self._stages else [],
            "history": self._history.state_dict(),
            "experience": self._run.experience.state_dict(),
            "callbacks": [callback.state_dict() for callback in self._callbacks],
            "episode": self._run.state_dict(),
        }
        contents: State = {"run": run, "statistics": self._known_statistics}
        if self._built_in:
            contents["agent"] = self._agent.shared_state(replay=True)  # type: ignore[attr-defined]
        else:
            contents["own_agent"] = self._agent.state_dict()
        write(self._path, contents)
        self._steps = self._history.steps
        self._due = monotonic() + max(PERIOD_SECONDS, _WAIT_PER_WRITE * (monotonic() - began))


def _layer_kinds(agent: Any) -> list[str]:
    """Name torch's layers in a user's network; their shapes alone don't tell ReLU from Tanh."""
    network = agent.settings.get("network") if isinstance(agent, BuiltInAgent) else None
    kinds = [] if network is None else map(type, network.modules())
    return [kind.__name__ for kind in kinds if kind.__module__.startswith("torch.nn")]
