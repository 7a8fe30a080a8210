"""An environment's random streams: keeping them, and putting them back."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rlcore.running.environment import Env, Envs
from rlcore.running.envs.layers import layers

_GENERATORS = np.random.Generator | np.random.RandomState | random.Random
_STICKY = "last_action"  # sticky actions may repeat it in the next episode
_DEPTH = 2  # an environment, its simulator, and that one's game


def generator_state(generator: Any) -> Any:
    """Return the state of a generator of NumPy's, new or old, or of Python's."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    """Invert `generator_state`."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


def check_generator_state(state: Any) -> None:
    """Refuse a saved state that NumPy would refuse."""
    kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
    try:
        if isinstance(state, dict):
            kinds[state["bit_generator"]]().state = state
        else:
            np.random.RandomState().set_state(state)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"the state of env's generator is damaged ({error!r})") from error


@contextmanager
def generator_preserved(env: Env | Envs) -> Iterator[None]:
    """Leave a single environment's `np_random` where it was. Cheap enough for each episode."""
    if isinstance(env, VectorEnv):
        yield
        return
    generator = env.np_random
    state = generator_state(generator)
    try:
        yield
    finally:
        if env.np_random is not generator:
            env.np_random = generator
        set_generator_state(generator, state)


@contextmanager
def globals_preserved() -> Iterator[None]:
    """Leave Python's and NumPy's global streams where they were; environments draw from them."""
    states = [(module, generator_state(module)) for module in (random, np.random)]
    try:
        yield
    finally:
        for module, state in states:
            set_generator_state(module, state)


@contextmanager
def chance_preserved(env: Env) -> Iterator[None]:
    """Leave all of a single environment's streams where they were, also a simulator's own."""
    with generator_preserved(env), ExitStack() as undo:
        for layer in layers(env):
            for owner, name, value in _attributes(layer, _DEPTH):
                if isinstance(value, _GENERATORS):
                    undo.callback(set_generator_state, value, generator_state(value))
                if isinstance(value, _GENERATORS) or name == _STICKY:
                    undo.callback(owner.__setitem__, name, value)
        if console := getattr(env.unwrapped, "ale", None):
            undo.callback(console.restoreState, console.cloneState(include_rng=True))
        yield


def _attributes(holder: Any, depth: int) -> Iterator[tuple[dict[str, Any], str, Any]]:
    owner = getattr(holder, "__dict__", None)
    if isinstance(owner, dict):
        for name, value in owner.items():
            yield owner, name, value
            if depth and not isinstance(value, gym.Env | type(gym)):
                yield from _attributes(value, depth - 1)
