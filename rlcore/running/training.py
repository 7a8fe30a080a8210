"""`train`: the loop of `act` and `observe`, with conveniences."""

import math
import signal
import traceback
from collections.abc import Iterable
from time import monotonic
from typing import Any, Literal

from gymnasium.vector import VectorEnv

from rlcore.agents.agent import BuiltInAgent
from rlcore.protocol import Agent, FilePath
from rlcore.running.ages import age, set_age
from rlcore.running.checkpoints import Checkpoint
from rlcore.running.environment import Env, Envs, check_pair, naming_old_api
from rlcore.running.envs.stage import training_in
from rlcore.running.health import Health
from rlcore.running.history import History
from rlcore.running.interrupts import Interrupts
from rlcore.running.listeners import Callback, Listeners
from rlcore.running.progress import Progress
from rlcore.running.single_run import SingleRun
from rlcore.running.vector_run import VectorRun
from rlcore.support import checks

_STRETCH_SECONDS = 0.1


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

    Ctrl-C takes effect after the step under way, so the agent stays whole. A run that can't have
    learnt ends with a `LearningWarning`.

    Args:
        agent: Anything with `act` and `observe`.
        env: An environment or a vector environment. It is reset first.
        steps: The number of transitions to give to the agent.
        episodes: The number of episodes to finish.
        seed: Seeds the environment. The agent has its own seed.
        callbacks: Each is called as `callback(agent, history)` after every episode, and ends the
            run by returning `True`. Its `on_start` and `on_end`, if it has them, get the same two.
        checkpoint: A file that gets the run about once a minute, at its end, and on an exception,
            Ctrl-C or SIGTERM. The same call again restores it into `agent` and finishes it.
        progress: `"auto"` shows a bar in a terminal or notebook, and a plain line every ten
            seconds elsewhere. `True` always shows the bar, and `False` nothing.
    """
    check_pair(agent, env)
    if steps is None and episodes is None:
        raise ValueError("give steps or episodes, so that the run has an end")
    last_step = math.inf if steps is None else checks.integer("steps", steps, 0)
    last_episode = math.inf if episodes is None else checks.integer("episodes", episodes, 0)
    seed = checks.seed(seed)

    history, interrupts = History(), Interrupts()
    listeners = Listeners(callbacks, agent, env, history)
    display = Progress(progress, agent, history, last_step, last_episode)
    run = make_run(agent, env, seed, history, last_step, resumable=checkpoint is not None)
    file, limits = None, (last_step, last_episode)
    if checkpoint is not None:
        file = Checkpoint(checkpoint, agent, env, seed, listeners.all, history, run, limits)

    def advance(stretch: int) -> None:
        before, age_before = history.steps, age(agent)
        pause = int(min(before + stretch, last_step, listeners.next_step()))
        hook = listeners.after_episode if listeners.all else None
        try:
            run.advance(pause, last_episode, interrupts.pending, hook)
        except Exception as error:
            is_untouched = age(agent) - age_before == history.steps - before
            run.agent_is_whole |= is_untouched and _is_refusal(agent, error)
            raise
        finally:
            run.experience.steps += history.steps - before
            set_age(agent, age_before + history.steps - before)
        if history.steps > before:
            health.note_values()
        listeners.after_pause()

    signals = (signal.SIGINT,) if file is None else (signal.SIGINT, signal.SIGTERM)
    training = training_in(env, lambda: run.is_between_episodes)
    with interrupts.holding(signals), training, naming_old_api():
        if file is not None:
            file.open()
        with listeners.started():
            health, stretch = Health(agent, run.experience), 1
            display.start()
            try:
                while not history.has_reached(*limits):
                    # Reading the clock at every step would slow a small environment down.
                    began, before = monotonic(), history.steps
                    with interrupts.stepping():
                        advance(stretch)
                    was_quick = monotonic() - began < _STRETCH_SECONDS
                    taken = max(history.steps - before, 1)
                    stretch = min(stretch, taken) * 2 if was_quick else (stretch + 1) // 2
                    signalled = bool(interrupts.pending)
                    if file:
                        file.keep_up(at_once=signalled or history.has_reached(*limits))
                    if signalled:
                        interrupts.deliver()
                    display.show()
            except BaseException as error:
                if file and run.agent_is_whole:
                    file.rescue(error)
                raise
            finally:
                display.show(final=True)
    health.warn(age(agent))
    return history


def _is_refusal(agent: Any, error: Exception) -> bool:
    """Whether a built-in agent has refused what the environment gave, which leaves it whole."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return isinstance(agent, BuiltInAgent) and any(m.startswith("rlcore.spaces") for m in modules)


def make_run(
    agent: Agent, env: Env | Envs, seed: int | None, history: History, steps: float, resumable: bool
) -> SingleRun | VectorRun:
    """Return the loop for this kind of environment, which will take at most `steps`."""
    if isinstance(env, VectorEnv):
        return VectorRun(agent, env, seed, history, steps)
    return SingleRun(agent, env, seed, history, resumable)
