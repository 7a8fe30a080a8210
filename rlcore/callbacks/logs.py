"""Callbacks that write a line of figures for each episode, and during long ones."""

import csv
import os
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.tally import Tally
from rlcore.protocol import FilePath, State
from rlcore.running import History
from rlcore.support import checks
from rlcore.support.extras import needs

_COLUMNS = ("episode", "step", "return", "length", "epsilon", "loss", "mean_q", "steps_per_second")
_LONGEST_SILENCE = 10_000  # steps


class _Log(ABC):
    """Measures each row, counting on over all runs. Leaves out what the agent lacks."""

    def __init__(self) -> None:
        self._episode = self._steps_before = 0
        self._row_step: int | None = None
        """Of the run's latest row."""

    @abstractmethod
    def _write(self, figures: dict[str, Any]) -> None: ...

    def on_start(self, agent: Any, history: History) -> None:
        """Measure from here."""
        self._tally = agent.tally if isinstance(agent, BuiltInAgent) else Tally()
        if self._row_step is None:
            self._row_step = history.steps
        self._mark(history)

    def _mark(self, history: History) -> None:
        tally = self._tally
        self._last = time.perf_counter(), history.steps, tally.updates, tally.loss, tally.value

    def _measure(self, agent: Any, history: History) -> dict[str, Any]:
        before = self._last
        self._mark(history)
        seconds, steps, updates, loss, value = (
            a - b for a, b in zip(self._last, before, strict=True)
        )
        self._row_step = history.steps
        figures: dict[str, Any] = {"step": self._steps_before + history.steps}
        if isinstance(epsilon := getattr(agent, "epsilon", None), float):
            figures["epsilon"] = epsilon
        if updates:
            figures |= {"loss": loss / updates, "mean_q": value / updates}
        if steps and seconds:
            figures["steps_per_second"] = steps / seconds
        return figures

    def __call__(self, agent: Any, history: History) -> None:
        self._episode += 1
        episode = {"return": history.returns.item(-1), "length": history.lengths.item(-1)}
        self._write({"episode": self._episode, **episode, **self._measure(agent, history)})

    def due_step(self, history: History, stride: int) -> float:
        return (self._row_step or 0) + max(_LONGEST_SILENCE - stride, 0) + 1

    def on_due_step(self, agent: Any, history: History) -> None:
        self._write(self._measure(agent, history))

    def on_end(self, agent: Any, history: History) -> None:
        """Let a later run count on from here."""
        self._steps_before += history.steps
        self._row_step = None

    def state_dict(self) -> State:
        """Return how far the log has come."""
        return {"counts": (self._episode, self._steps_before), "row_step": self._row_step}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        counts = (checks.integer("a log's count", count, 0) for count in state["counts"])
        self._episode, self._steps_before = counts
        step = state.get("row_step")
        self._row_step = None if step is None else checks.integer("a log's step", step, 0)


class CSVLog(_Log):
    """Append a row to a CSV file after each episode, and after 10,000 steps without one.

    The columns are `episode`, `step`, `return`, `length`, `epsilon`, `loss`, `mean_q` and
    `steps_per_second`. The loss and Q are means over the updates since the last row, and empty if
    there were none. A row that ends no episode has no `episode`, `return` or `length`. A resumed
    run replaces the rows that it wrote after its checkpoint, unless another run has added to the
    file since.
    """

    def __init__(self, path: FilePath) -> None:
        super().__init__()
        self.path = Path(path)
        self._restored: tuple[int, bytes] | None = None

    def _size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def _before(self, size: int) -> bytes:
        """Return the last bytes before a position, by which to know the file again."""
        if not size:
            return b""
        with self.path.open("rb") as file:
            return file.read(size - file.seek(max(0, size - 200)))

    def _drop_repeats(self, size: int, before: bytes, steps: int) -> None:
        """Cut what follows the checkpoint, if that is this run's next rows and nothing else."""
        episode, step = self._episode, self._steps_before + steps
        for row in self.path.read_bytes()[size:].splitlines()[0 if size else 1 :]:
            number, at, *_ = (*row.split(b","), b"")
            episode += bool(number)
            if number not in (b"", b"%d" % episode) or not at.isdigit() or int(at) < step:
                return
            step = int(at)
        if self._before(size) == before:
            os.truncate(self.path, size)

    def on_start(self, agent: Any, history: History) -> None:
        """Open the file."""
        if self._size():
            with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                if tuple(next(csv.reader(file), ())) != _COLUMNS:
                    raise ValueError(f"{self.path} exists, and is not a log of episodes")
            if self._restored is not None:
                self._drop_repeats(*self._restored, history.steps)
        self._restored = None
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self.path.open("a", buffering=1, encoding="utf-8", newline="")
        self._writer = csv.DictWriter(self._file, _COLUMNS)
        if not self._size():
            self._writer.writeheader()
        super().on_start(agent, history)

    def _write(self, figures: dict[str, Any]) -> None:
        self._writer.writerow(figures)

    def on_end(self, agent: Any, history: History) -> None:
        """Close the file."""
        super().on_end(agent, history)
        self._file.close()

    def state_dict(self) -> State:
        """Return how far the log has come."""
        return {**super().state_dict(), "end": (self._size(), self._before(self._size()))}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        super().load_state_dict(state)
        size, before = state["end"]
        self._restored = checks.integer("a log's size", size, 0), before


class TensorBoard(_Log):
    """Log `CSVLog`'s figures as scalars over steps. Needs the `tensorboard` extra."""

    def __init__(self, folder: FilePath) -> None:
        with needs("tensorboard"):
            from tensorboard.compat.proto import event_pb2
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        super().__init__()
        self._events, self._open, self._folder = event_pb2, EventFileWriter, os.fspath(folder)
        self._writer: Any = None
        self._is_restored = False

    def on_start(self, agent: Any, history: History) -> None:
        """Begin an event file."""
        self._writer = self._open(self._folder, max_queue_size=1000, flush_secs=5)
        self._first_step = self._steps_before + history.steps + 1
        super().on_start(agent, history)

    def _write(self, figures: dict[str, Any]) -> None:
        events = self._events
        if self._is_restored:
            # A START drops what a killed run logged after its checkpoint, but a reader ignores
            # the first that it meets.
            restart = events.SessionLog(status=events.SessionLog.START)
            for _ in range(2):
                self._writer.add_event(events.Event(step=self._first_step, session_log=restart))
            self._is_restored = False
        event = events.Event(wall_time=time.time(), step=figures.pop("step"))
        figures.pop("episode", None)
        for tag, value in figures.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._writer.add_event(event)

    def on_end(self, agent: Any, history: History) -> None:
        """Write what is queued."""
        super().on_end(agent, history)
        self._writer.close()
        self._writer, self._is_restored = None, False

    def state_dict(self) -> State:
        """Return how far the log has come, once it is on disk that far."""
        if self._writer is not None:
            self._writer.flush()
        return super().state_dict()

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        super().load_state_dict(state)
        self._is_restored = True
