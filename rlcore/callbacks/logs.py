"""Callbacks that write a line of figures for each episode."""

import csv
import os
import time
from pathlib import Path
from typing import Any

from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.tally import Tally
from rlcore.protocol import FilePath, State
from rlcore.running import History
from rlcore.support.extras import needs

_COLUMNS = ("episode", "step", "return", "length", "epsilon", "loss", "mean_q", "steps_per_second")


class _Figures:
    """Measures each episode, counting on over all runs. Leaves out what the agent lacks."""

    def __init__(self) -> None:
        self.episode = self.steps_before = 0

    def start(self, agent: Any, history: History) -> None:
        self._tally = agent.tally if isinstance(agent, BuiltInAgent) else Tally()
        self._mark(history)

    def _mark(self, history: History) -> None:
        tally = self._tally
        self._last = time.perf_counter(), history.steps, tally.updates, tally.loss, tally.value

    def measure(self, agent: Any, history: History) -> dict[str, float]:
        before = self._last
        self._mark(history)
        seconds, steps, updates, loss, value = (
            a - b for a, b in zip(self._last, before, strict=True)
        )
        self.episode += 1
        figures = {
            "episode": self.episode,
            "step": self.steps_before + history.steps,
            "return": history.returns.item(-1),
            "length": history.lengths.item(-1),
        }
        if isinstance(epsilon := getattr(agent, "epsilon", None), float):
            figures["epsilon"] = epsilon
        if updates:
            figures |= {"loss": loss / updates, "mean_q": value / updates}
        if steps and seconds:
            figures["steps_per_second"] = steps / seconds
        return figures


class CSVLog:
    """Append a row to a CSV file after each episode.

    The columns are `episode`, `step`, `return`, `length`, `epsilon`, `loss`, `mean_q` and
    `steps_per_second`. The loss and Q are means over the updates since the last row, and empty if
    there were none. A resumed run replaces the rows that it wrote after its checkpoint, unless
    another run has added to the file since.
    """

    def __init__(self, path: FilePath) -> None:
        self.path, self._figures = Path(path), _Figures()
        self._restored: tuple[int, bytes] | None = None

    def _size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def _before(self, size: int) -> bytes:
        """Return the last bytes before a position, by which to know the file again."""
        if not size:
            return b""
        with self.path.open("rb") as file:
            return file.read(size - file.seek(max(0, size - 200)))

    def _drop_repeats(self, size: int, before: bytes) -> None:
        """Cut what follows the checkpoint, if that is this run's next episodes and nothing else."""
        rows = self.path.read_bytes()[size:].splitlines()[0 if size else 1 :]
        numbered = enumerate(rows, self._figures.episode + 1)
        if self._before(size) == before and all(row.startswith(b"%d," % n) for n, row in numbered):
            os.truncate(self.path, size)

    def on_start(self, agent: Any, history: History) -> None:
        """Open the file."""
        if self._size():
            with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                if tuple(next(csv.reader(file), ())) != _COLUMNS:
                    raise ValueError(f"{self.path} exists, and is not a log of episodes")
            if self._restored is not None:
                self._drop_repeats(*self._restored)
        self._restored = None
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self.path.open("a", buffering=1, encoding="utf-8", newline="")
        self._writer = csv.DictWriter(self._file, _COLUMNS)
        if not self._size():
            self._writer.writeheader()
        self._figures.start(agent, history)

    def __call__(self, agent: Any, history: History) -> None:
        self._writer.writerow(self._figures.measure(agent, history))

    def on_end(self, agent: Any, history: History) -> None:
        """Close the file."""
        self._figures.steps_before += history.steps
        self._file.close()

    def state_dict(self) -> State:
        """Return how far the log has come."""
        end = self._size(), self._before(self._size())
        return {"counts": (self._figures.episode, self._figures.steps_before), "end": end}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        self._figures.episode, self._figures.steps_before = state["counts"]
        self._restored = state["end"]


class TensorBoard:
    """Log `CSVLog`'s figures as scalars over steps. Needs the `tensorboard` extra."""

    def __init__(self, folder: FilePath) -> None:
        with needs("tensorboard"):
            from tensorboard.compat.proto import event_pb2
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        self._events, self._open = event_pb2, EventFileWriter
        self._folder, self._figures = os.fspath(folder), _Figures()
        self._writer: Any = None

    def on_start(self, agent: Any, history: History) -> None:
        """Begin an event file."""
        self._writer = self._open(self._folder, max_queue_size=1000, flush_secs=5)
        if history.steps:  # makes TensorBoard drop what a killed run logged after its checkpoint
            restart = self._events.SessionLog(status=self._events.SessionLog.START)
            step = self._figures.steps_before + history.steps + 1
            self._writer.add_event(self._events.Event(step=step, session_log=restart))
        self._figures.start(agent, history)

    def __call__(self, agent: Any, history: History) -> None:
        figures = self._figures.measure(agent, history)
        event = self._events.Event(wall_time=time.time(), step=figures.pop("step"))
        del figures["episode"]
        for tag, value in figures.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._writer.add_event(event)

    def on_end(self, agent: Any, history: History) -> None:
        """Write what is queued."""
        self._figures.steps_before += history.steps
        self._writer.close()
        self._writer = None

    def state_dict(self) -> State:
        """Return how far the log has come, once it is on disk that far."""
        if self._writer is not None:
            self._writer.flush()
        return {"counts": (self._figures.episode, self._figures.steps_before)}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        self._figures.episode, self._figures.steps_before = state["counts"]
