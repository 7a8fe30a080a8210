"""`fit`: learning from a log alone."""

import logging
import os
import signal
from collections.abc import Iterable
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Protocol

from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.tabular import QTable
from rlcore.files.agents import saved_form
from rlcore.files.container import read, restoring, write
from rlcore.offline.dataset import Dataset, check_dataset
from rlcore.protocol import FilePath, Stateful
from rlcore.running import checkpoints
from rlcore.running.environment import check_spaces
from rlcore.running.history import History
from rlcore.running.interrupts import Interrupts
from rlcore.running.listeners import Callback, Listeners
from rlcore.running.progress import Meter
from rlcore.support import checks

_log = logging.getLogger("rlcore")


class Student(Stateful, Protocol):
    """How a family of agents learns from a log."""

    round: int
    """The updates between two looks from outside."""
    total: int
    """The updates that it means to make. It may lower that as it learns."""

    def prepare(self) -> None:
        """Do what comes before the first update."""

    def learn(self, done: int, count: int) -> None:
        """Make more updates."""


class _Checkpoint:
    """The agent, with all else that the rest of a fit depends on."""

    def __init__(self, path: Any, agent: BuiltInAgent, dataset: Dataset, parts: list[Any]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be a path, not {path!r}")
        self._path, self._agent, self._parts, self._due = path, agent, parts, 0.0
        self._setup = {
            "the log's fingerprint": dataset.fingerprint,
            "callbacks": [type(part).__name__ for part in parts[2:]],
        }

    def restore(self) -> bool:
        """Return whether there was a file to go on from."""
        if not Path(self._path).exists():
            return False
        contents, agent = read(self._path), self._agent
        with restoring(self._path):
            if "fit" not in contents:
                raise ValueError("it is no checkpoint of fit; use another path")
            saved, state = contents["fit"], contents["agent"]
            checks.same(saved["setup"], self._setup, "")
            seeds = state["description"]["settings"]["seed"], agent.settings["seed"]
            if None not in seeds:
                checks.same(*seeds, "the agent's seed")
            if agent.steps > state["steps"] or agent.tally.updates > saved["updates"]:
                raise ValueError(
                    "the agent is ahead of it, and would lose what it has learnt since. To go on "
                    "from here, use another path; to go back to the file, pass a new agent"
                )
            for part, own in zip(self._parts, saved["parts"], strict=True):
                part.load_state_dict(own)
            agent.load_state_dict(state)
        self._due = monotonic() + checkpoints.PERIOD_SECONDS
        return True

    def keep_up(self, at_once: bool) -> None:
        """Write the file if it is time."""
        if at_once or monotonic() >= self._due:
            parts = [part.state_dict() for part in self._parts]
            saved = {"setup": self._setup, "updates": self._agent.tally.updates, "parts": parts}
            write(self._path, {"fit": saved, "agent": saved_form(self._agent, replay=True)})
            self._due = monotonic() + checkpoints.PERIOD_SECONDS


def fit(
    agent: BuiltInAgent,
    dataset: Dataset,
    *,
    updates: int | None = None,
    callbacks: Iterable[Callback] = (),
    checkpoint: FilePath | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> History:
    """Teach a `QTable` or `DQN` the best policy that a log gives evidence for.

    The log's rows count among the agent's `steps`, so `train` goes on from there. The `steps` of
    the history that is returned are the updates.

    Args:
        agent: An agent with the log's spaces.
        dataset: The log.
        updates: A DQN's minibatches, or a table's sweeps over the log. By default, as many as it
            takes for the values to settle.
        callbacks: As for `train`, but called after each round of updates.
        checkpoint: A file that gets the fit about once a minute, at its end, and on Ctrl-C, SIGTERM
            or an exception in a callback. The same call again restores it and finishes it.
        progress: As for `train`.
    """
    if not isinstance(agent, BuiltInAgent):
        raise TypeError(f"agent must be a QTable or a DQN, not a {type(agent).__name__}")
    check_dataset(dataset)
    check_spaces(agent, dataset.observation_space, dataset.action_space, "dataset")
    updates = None if updates is None else checks.integer("updates", updates)
    history, interrupts, meter = History(), Interrupts(), Meter(progress)
    listeners, student = (
        Listeners(callbacks, agent, None, history),
        _student(agent, dataset, updates),
    )
    parts = [history, student, *(each for each in listeners.all if isinstance(each, Stateful))]
    file = None if checkpoint is None else _Checkpoint(checkpoint, agent, dataset, parts)

    def show(final: bool) -> None:
        if meter.is_due(final):
            figures = [f"mean value {agent.diagnostics()['mean_value']:.4g}"]
            meter.draw(
                history.steps, max(student.total, history.steps), first, "updates", figures, final
            )

    if file and file.restore():
        _log.warning("rlcore: the fit in %s is restored (update %d)", checkpoint, history.steps)
    else:
        student.prepare()
    first = history.steps
    with interrupts.holding((signal.SIGINT, signal.SIGTERM)[: 1 + bool(file)]), listeners.started():
        meter.start()
        while history.steps < student.total and not history.stopped:
            pause = (history.steps // student.round + 1) * student.round
            count = int(min(pause, student.total, listeners.next_step())) - history.steps
            with interrupts.stepping():
                student.learn(history.steps, count)
            history.steps = min(history.steps + count, student.total)
            is_last = True
            try:
                listeners.after_round()
                listeners.after_pause()
                is_last = history.stopped or history.steps == student.total
            finally:
                if file:
                    file.keep_up(at_once=is_last or bool(interrupts.pending))
            if interrupts.pending:
                interrupts.deliver()
            show(final=is_last)
    return history


def _student(agent: Any, dataset: Dataset, updates: int | None) -> Student:
    if isinstance(agent, QTable):
        from rlcore.offline.tabular import TableStudent

        return TableStudent(agent, dataset, updates)
    from rlcore.offline.deep import DeepStudent

    return DeepStudent(agent, dataset, updates)
