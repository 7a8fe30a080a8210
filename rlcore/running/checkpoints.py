"""A whole run in one file."""

import os
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from rlcore.agents.agent import BuiltInAgent
from rlcore.files.container import read, restoring, write
from rlcore.protocol import FilePath, State, Stateful
from rlcore.running.environment import Env, Envs, describe_env, spaces_of
from rlcore.running.history import History
from rlcore.spaces import describe_space
from rlcore.support import checks

PERIOD_SECONDS = 60.0
_WAIT_PER_WRITE = 25  # a slow write puts the next one off, so that writing stays under 4%


class Checkpoint:
    """Writes and restores the agent, the history, the callbacks and the episode under way."""

    def __init__(
        self,
        path: FilePath,
        agent: Any,
        env: Env | Envs,
        seed: int | None,
        callbacks: Sequence[Any],
        history: History,
        run: Stateful,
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
        self._built_in = type(agent).state_dict is BuiltInAgent.state_dict
        self._agent_seed = agent.settings["seed"] if isinstance(agent, BuiltInAgent) else None
        self._limits = limits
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
        self.due = 0.0
        self.steps = 0
        """How far the run in the file has come."""

    def open(self) -> None:
        """Restore the run in the file. With none, write one, so that a bad path fails now."""
        if not Path(self._path).exists():
            self.write()
            return
        contents = read(self._path)
        with restoring(self._path):
            if "run" not in contents:
                raise ValueError("it is a saved agent, not a checkpoint; use another path")
            run = contents["run"]
            checks.same(run["setup"], self._setup, "")
            if None not in (run["agent_seed"], self._agent_seed):
                checks.same(run["agent_seed"], self._agent_seed, "the agent's seed")
            self._agent.load_state_dict(contents["agent" if self._built_in else "own_agent"])
            for callback, state in zip(self._callbacks, run["callbacks"], strict=True):
                callback.load_state_dict(state)
            self._history._load(run["history"])
            self._history.stopped &= run["limits"] == self._limits
        self._run.load_state_dict(run["episode"])
        self.due, self.steps = monotonic() + PERIOD_SECONDS, self._history.steps

    def write(self) -> None:
        """Write the run as it stands."""
        began = monotonic()
        run = {
            "setup": self._setup,
            "agent_seed": self._agent_seed,
            "limits": self._limits,
            "history": self._history._state(),
            "callbacks": [callback.state_dict() for callback in self._callbacks],
            "episode": self._run.state_dict(),
        }
        contents: State = {"run": run}
        if self._built_in:
            contents["agent"] = self._agent.shared_state(replay=True)  # type: ignore[attr-defined]
        else:
            contents["own_agent"] = self._agent.state_dict()
        write(self._path, contents)
        self.steps = self._history.steps
        self.due = monotonic() + max(PERIOD_SECONDS, _WAIT_PER_WRITE * (monotonic() - began))


def _layer_kinds(agent: Any) -> list[str]:
    """Name torch's layers in a user's network; their shapes alone don't tell ReLU from Tanh."""
    network = agent.settings.get("network") if isinstance(agent, BuiltInAgent) else None
    kinds = [] if network is None else map(type, network.modules())
    return [kind.__name__ for kind in kinds if kind.__module__.startswith("torch.nn")]
