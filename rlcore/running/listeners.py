"""Calling the callbacks: after each episode, and at the steps that some of them ask for."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rlcore.running.environment import Env, Envs
from rlcore.running.envs.generators import generator_preserved
from rlcore.running.history import History

Callback = Callable[[Any, History], bool | None]


@runtime_checkable
class Timed(Protocol):
    """A callback that can't wait for an episode's end."""

    def due_step(self, history: History, stride: int) -> float:
        """Return when to call `on_due_step`, in a run that takes up to `stride` steps at once."""

    def on_due_step(self, agent: Any, history: History) -> bool | None:
        """Like the call after an episode."""


class Listeners:
    """The callbacks of one run."""

    def __init__(
        self, callbacks: Any, agent: Any, env: Env | Envs | None, history: History
    ) -> None:
        self.all = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        if not all(map(callable, self.all)):
            raise TypeError(f"callbacks must be a list of functions, not {callbacks!r}")
        self._timed = [callback for callback in self.all if isinstance(callback, Timed)]
        self._agent, self._history = agent, history
        self._env: Any = env
        self._stride = sys.maxsize if env is None else getattr(env.unwrapped, "num_envs", 1)

    @contextmanager
    def started(self) -> Iterator[None]:
        """Call each `on_start` before a block, and each `on_end` after it."""
        with ExitStack() as endings:
            for callback in self.all:
                if hasattr(callback, "on_start"):
                    callback.on_start(self._agent, self._history)
                if hasattr(callback, "on_end"):
                    endings.callback(callback.on_end, self._agent, self._history)
            yield

    def after_episode(self) -> bool:
        """Call them all, and return whether one has ended the run."""
        with generator_preserved(self._env):  # a callback may play in the same environment
            self._call(self.all)
        return self._history.stopped

    def after_round(self) -> None:
        """In a run without episodes, call those that have no steps of their own."""
        self._call([callback for callback in self.all if callback not in self._timed])

    def next_step(self) -> float:
        """Return the step at which to pause for `after_pause`."""
        steps = (timed.due_step(self._history, self._stride) for timed in self._timed)
        return max(min(steps, default=math.inf), self._history.steps + 1)

    def after_pause(self) -> None:
        """Call those whose step has come."""
        history, stride = self._history, self._stride
        self._call(
            [t.on_due_step for t in self._timed if t.due_step(history, stride) <= history.steps]
        )

    def _call(self, callbacks: list[Any]) -> None:
        """If one fails, the others still get their turn, as a resumed run won't repeat it."""
        failures = []
        for callback in callbacks:
            try:
                answer = callback(self._agent, self._history)  # anything, from a careless lambda
            except Exception as error:
                failures.append(error)
            else:
                self._history.stopped |= answer is True or answer is np.True_
        if failures:
            raise failures[0]
