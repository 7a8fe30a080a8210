"""What every loop needs to know about an environment and what it returns."""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rlcore.agents.agent import BuiltInAgent
from rlcore.protocol import Agent, State
from rlcore.spaces import ActionCoder, ObservationCoder

Env = gym.Env[Any, Any]
Envs = VectorEnv[Any, Any, Any]
_NOT_THE_TASK = ("render_mode", "num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
_OLD_RESET = re.compile(
    r"reset\(\) got an unexpected keyword|unpack \(expected 2|cannot unpack non-iterable"
)


def spaces_of(env: Env | Envs) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """Return the observation and action spaces of one copy."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def make_arguments(env: Env | Envs) -> dict[str, Any]:
    """Return the keywords of `gym.make` that shape the task."""
    given = {} if env.spec is None else env.spec.kwargs
    return {name: value for name, value in given.items() if name not in _NOT_THE_TASK}


def describe_env(env: Env | Envs) -> State:
    """Return the id, the time limit and the plain keywords that `gym.make` was given."""
    if env.spec is None:
        return {}
    keywords = {
        name: json.dumps(value, default=lambda other: type(other).__name__, skipkeys=True)
        for name, value in make_arguments(env).items()
    }
    return {**keywords, "id": env.spec.id, "max_episode_steps": env.spec.max_episode_steps}


def check_pair(agent: Any, env: Any) -> None:
    """Refuse what is no agent or no environment, and a built-in agent made for other spaces."""
    check_agent(agent)
    if not isinstance(env, gym.Env | VectorEnv):
        if any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__):
            raise _old_api("it comes from the package gym")
        raise TypeError(f"env must be a Gymnasium Env or VectorEnv, as from gym.make, not {env!r}")
    if isinstance(agent, BuiltInAgent):
        check_spaces(agent, *spaces_of(env), "env")


def check_agent(agent: Any) -> None:
    """Refuse what is no agent."""
    if isinstance(agent, type) or not isinstance(agent, Agent):
        raise TypeError(f"agent must be an object with act and observe methods, not {agent!r}")


def check_spaces(agent: BuiltInAgent, observations: Any, actions: Any, owner: str) -> None:
    """Refuse an agent that was made for other spaces than those of `owner`."""
    for name, coder, own, given in (
        ("observation_space", ObservationCoder, agent.observation_space, observations),
        ("action_space", ActionCoder, agent.action_space, actions),
    ):
        coder(given)
        if _layout(own, name) != _layout(given, name):
            raise ValueError(f"the agent's {name} is {own}, but {owner}'s is {given}")


def _layout(space: gym.Space[Any], name: str) -> list[Any]:
    """What must agree for an agent to use a space: no type, nor the bounds of what it observes."""
    coder = ObservationCoder(space)
    layout = [
        [leaf.shape for leaf in coder.leaves],
        coder.counts().tolist(),
        coder.starts().tolist(),
    ]
    bounds = (np.array([leaf.low, leaf.high], np.float32).tolist() for leaf in coder.leaves)
    return [*layout, *bounds] if name == "action_space" else layout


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


def same_value(obs: Any, other: Any) -> bool:
    """Whether two observations are equal. A file keeps no subclass of dict or tuple."""
    if isinstance(obs, dict):
        keys_agree = isinstance(other, dict) and obs.keys() == other.keys()
        return keys_agree and all(same_value(obs[key], other[key]) for key in obs)
    if isinstance(obs, tuple | list) and isinstance(other, tuple | list):
        return len(obs) == len(other) and all(map(same_value, obs, other))
    return bool(np.array_equal(obs, other))


def reward_value(reward: Any) -> float:
    """Return a reward of any accepted form as a float."""
    return float(reward if isinstance(reward, float) else np.asarray(reward).item())


def first_reset(env: Env | Envs, seed: int | None) -> tuple[Any, Any]:
    """Reset an environment that has yet to show which API it has."""
    if seed is not None and isinstance(env, VectorEnv):
        # Copy i is seeded with seed + i, and ALE takes only 31 bits.
        seed = seed * env.num_envs % (2**31 - env.num_envs)
    try:
        result = env.reset() if seed is None else env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        if _OLD_RESET.search(str(error)):
            raise _old_api(f"its reset failed with: {error}") from error
        raise
    if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1])):
        raise _old_api("its reset does not return (obs, info)")
    return result


def _is_info(value: Any) -> bool:
    is_list = isinstance(value, list) and all(isinstance(part, dict) for part in value)
    return is_list or isinstance(value, Mapping)


@contextmanager
def naming_old_api() -> Iterator[None]:
    """Explain a `step` that returns four values, whichever wrapper trips over them."""
    try:
        yield
    except ValueError as error:
        if "unpack (expected 5, got 4)" in str(error):
            raise _old_api("its step returns 4 values, not 5") from error
        raise


def _old_api(sign: str) -> TypeError:
    return TypeError(
        f"env seems to have the old Gym API: {sign}. Port it to Gymnasium, or install Shimmy and "
        "wrap it in shimmy.GymV21CompatibilityV0(env=env), or GymV26CompatibilityV0 for Gym 0.26"
    )
