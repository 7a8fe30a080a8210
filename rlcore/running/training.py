"""`train`: the loop of `act` and `observe`, with conveniences."""

import math
import signal
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from time import monotonic
from typing import Any, Literal

import numpy as np
from gymnasium.vector import VectorEnv

from rlcore.protocol import Agent, FilePath
from rlcore.running.checkpoints import Checkpoint
from rlcore.running.environment import Env, Envs, check_pair, generator_preserved
from rlcore.running.history import History
from rlcore.running.interrupts import Interrupts
from rlcore.running.progress import Progress
from rlcore.running.single_run import SingleRun
from rlcore.running.vector import training_in
from rlcore.running.vector_run import VectorRun
from rlcore.support import checks

_STRETCH_SECONDS = 0.1

Callback = Callable[[Any, History], bool | None]


def train(
    agent: Agent,
    env: Env | Envs,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    callbacks: Iterable[Callback] = (),
    checkpoint: FilePath | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> History:
    """Let the agent act and learn until `steps` or `episodes`, whichever comes first.

    Ctrl-C takes effect after the step under way, so the agent stays whole.

    Args:
        agent: Anything with `act` and `observe`.
        env: An environment or a vector environment. It is reset first.
        steps: The number of transitions to give to the agent.
        episodes: The number of episodes to finish.
        seed: Seeds the environment. The agent has its own seed.
        callbacks: Each is called as `callback(agent, history)` after every episode, and ends the
            run by returning `True`. Its `on_start` and `on_end`, if it has them, get the same two.
        checkpoint: A file that gets the run about once a minute, at its end, and on Ctrl-C or
            SIGTERM. The same call again restores it into `agent` and finishes it.
        progress: `"auto"` shows a bar in a terminal or notebook, and a plain line every ten
            seconds elsewhere. `True` always shows the bar, and `False` nothing.
    """
    check_pair(agent, env)
    if steps is None and episodes is None:
        raise ValueError("give steps or episodes, so that the run has an end")
    last_step = math.inf if steps is None else checks.integer("steps", steps, 0)
    last_episode = math.inf if episodes is None else checks.integer("episodes", episodes, 0)
    seed = checks.seed(seed)
    listeners = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, listeners)):
        raise TypeError(f"callbacks must be a list of functions, not {callbacks!r}")

    history, interrupts = History(), Interrupts()
    display = Progress(progress, agent, history, last_step, last_episode)
    run = make_run(agent, env, seed, history, last_step, resumable=checkpoint is not None)
    file = None
    if checkpoint is not None:
        file = Checkpoint(
            checkpoint, agent, env, seed, listeners, history, run, (last_step, last_episode)
        )

    def after_episode() -> bool:
        with generator_preserved(env):  # a callback may evaluate in the same environment
            for listener in listeners:
                answer = listener(agent, history)  # a lambda may return anything by accident
                history.stopped |= isinstance(answer, bool | np.bool_) and bool(answer)
        return history.stopped

    def unfinished() -> bool:
        return history.steps < last_step and history.episodes < last_episode and not history.stopped

    signals = (signal.SIGINT,) if file is None else (signal.SIGINT, signal.SIGTERM)
    with interrupts.holding(signals), training_in(env), ExitStack() as endings:
        if file is not None:
            file.open()
        for listener in listeners:
            if hasattr(listener, "on_start"):
                listener.on_start(agent, history)
            if hasattr(listener, "on_end"):
                endings.callback(listener.on_end, agent, history)
        display.start()
        stretch, hook = 1, after_episode if listeners else None
        try:
            while unfinished():
                # Reading the clock at every step would show in the speed of a small environment.
                began, pause = monotonic(), int(min(history.steps + stretch, last_step))
                with interrupts.stepping():
                    run.advance(pause, last_episode, interrupts.pending, hook)
                was_quick = monotonic() - began < _STRETCH_SECONDS
                stretch = stretch * 2 if was_quick else (stretch + 1) // 2
                signalled = bool(interrupts.pending)
                if file and (signalled or monotonic() >= file.due or not unfinished()):
                    file.write()
                if signalled:
                    interrupts.deliver()
                display.show()
        except BaseException as error:
            # A terminal's Ctrl-C also kills an AsyncVectorEnv's workers, and so the step fails.
            interrupted = interrupts.pending or isinstance(error, KeyboardInterrupt)
            if file and interrupted and run.agent_is_whole and file.steps != history.steps:
                file.write()
            raise
        finally:
            display.show(final=True)
    return history


def make_run(
    agent: Agent, env: Env | Envs, seed: int | None, history: History, steps: float, resumable: bool
) -> SingleRun | VectorRun:
    """Return the loop for this kind of environment, which will take at most `steps`."""
    if isinstance(env, VectorEnv):
        return VectorRun(agent, env, seed, history, steps)
    return SingleRun(agent, env, seed, history, resumable)
