"""What every loop needs to know about an environment and what it returns."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rlcore.agents.agent import BuiltInAgent
from rlcore.protocol import Agent, State
from rlcore.spaces import ActionCoder, ObservationCoder

MASK = "action_mask"
Env = gym.Env[Any, Any]
Envs = VectorEnv[Any, Any, Any]


def spaces_of(env: Env | Envs) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """Return the observation and action spaces of one copy."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def describe_env(env: Env | Envs) -> State:
    """Return the id, the time limit and the plain keywords that `gym.make` was given."""
    if env.spec is None:
        return {}
    ignored = ("render_mode", "num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
    keywords = {
        name: json.dumps(value, default=lambda other: type(other).__name__, skipkeys=True)
        for name, value in env.spec.kwargs.items()
        if name not in ignored
    }
    return {**keywords, "id": env.spec.id, "max_episode_steps": env.spec.max_episode_steps}


def check_pair(agent: Any, env: Any) -> None:
    """Refuse what is no agent or no environment, and a built-in agent made for other spaces."""
    if isinstance(agent, type) or not isinstance(agent, Agent):
        raise TypeError(f"agent must be an object with act and observe methods, not {agent!r}")
    if not isinstance(env, gym.Env | VectorEnv):
        raise TypeError(f"env must be a Gymnasium Env or VectorEnv, as from gym.make, not {env!r}")
    if isinstance(agent, BuiltInAgent):
        observations, actions = spaces_of(env)
        for name, coder, own, given in (
            ("observation_space", ObservationCoder, agent.observation_space, observations),
            ("action_space", ActionCoder, agent.action_space, actions),
        ):
            coder(given)
            if _layout(own) != _layout(given):
                raise ValueError(f"the agent's {name} is {own}, but env's is {given}")


def _layout(space: gym.Space[Any]) -> list[Any]:
    """What must agree for an agent to read a space: not a `Box`'s bounds, nor a type."""
    coder = ObservationCoder(space)
    return [[leaf.shape for leaf in coder.leaves], coder.counts().tolist(), coder.starts().tolist()]


def snapshot(value: Any) -> Any:
    """Return a value that the environment can't change by reusing its arrays."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if kind is int or kind is float or value is None or isinstance(value, np.generic):
        return value
    if kind is dict:
        return {key: snapshot(part) for key, part in value.items()}
    return tuple(map(snapshot, value)) if kind is tuple else copy.deepcopy(value)


def find_mask(obs: Any, info: dict[str, Any]) -> Any:
    """Return a copy of the action mask that comes with an observation, or None."""
    if MASK in info:
        return snapshot(info[MASK])
    return obs.get(MASK) if isinstance(obs, dict) else None


def reward_value(reward: Any) -> float:
    """Return a reward of any accepted form as a float."""
    return float(reward if isinstance(reward, float) else np.asarray(reward).item())


def generator_state(env: Env) -> Any:
    """Return the state of an environment's generator, which may be NumPy's older kind."""
    generator: Any = env.np_random
    is_older = isinstance(generator, np.random.RandomState)
    return generator.get_state() if is_older else generator.bit_generator.state


def set_generator_state(env: Env, state: Any) -> None:
    """Invert `generator_state`."""
    generator: Any = env.np_random
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


@contextmanager
def generator_preserved(env: Env | Envs) -> Iterator[None]:
    """Leave a single environment's random stream where it was."""
    if isinstance(env, VectorEnv):
        yield
        return
    generator, state = env.np_random, generator_state(env)
    try:
        yield
    finally:
        if env.np_random is not generator:
            env.np_random = generator
        set_generator_state(env, state)
