"""Reads the forms in which `experiment` takes its agents, environments, seeds and lengths."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from inspect import signature
from itertools import pairwise
from typing import Any

import gymnasium as gym

from rlcore.experiments.fingerprint import specs_by_name
from rlcore.support import checks

Lengths = int | Iterable[int]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _label(item: Any) -> str:
    named = item.func if isinstance(item, partial) else item
    return item if isinstance(item, str) else getattr(named, "__name__", type(item).__name__)


def _labelled(name: str, given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = [(str(label), item) for label, item in given.items()]
    else:
        pairs = [(_label(item), item) for item in _listed(given)]
    if not pairs:
        raise ValueError(f"{name} is empty")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"two of the {name} have the same name; give a dict with a label for each")
    return dict(pairs)


def agent_factories(agents: Any) -> dict[str, Callable[..., Any]]:
    """Return a function that builds each agent, by its label."""
    factories = _labelled("agents", agents)
    for label, factory in factories.items():
        if not callable(factory):
            raise TypeError(
                f"agents[{label!r}] must build a new agent from (observation_space, action_space, "
                f"seed=), as rlcore.DQN does, but is {factory!r}"
            )
    return factories


def env_factories(envs: Any) -> dict[str, Callable[[], Any]]:
    """Return a function that builds each environment, by its label."""
    factories = _labelled("envs", envs)
    for label, factory in factories.items():
        if isinstance(factory, str):
            module, _, name = factory.rpartition(":")
            try:
                if module:
                    import_module(module)
                if name not in specs_by_name():
                    gym.spec(name)  # raises, and suggests an id
                factories[label] = partial(gym.make, name)
            except (gym.error.Error, ImportError) as error:
                raise ValueError(f"envs has {factory!r}: {error}") from None
        elif not callable(factory):
            raise TypeError(
                f"envs[{label!r}] must be an id, or a function that builds a new environment, but "
                f"is {factory!r}"
            )
    return factories


def check_hook(name: str, function: Any) -> None:
    """Refuse now what could not be called after a run's training."""
    try:
        if function is not None:
            signature(function).bind("agent", "env", "seed")
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be a function of (agent, env, seed), not {function!r}"
        ) from None


def seed_list(seeds: Any) -> list[int]:
    """Return the seeds, or so many from 0."""
    if not isinstance(seeds, Iterable):
        return list(range(checks.integer("seeds", seeds)))
    numbers = [checks.integer("each of the seeds", seed, 0) for seed in seeds]
    if not numbers or len(set(numbers)) < len(numbers):
        raise ValueError(f"seeds must be one or more different numbers, not {numbers}")
    return numbers


def lengths_by_env(name: str, given: Any, envs: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Return when to score in each environment."""
    by_env = {str(k): v for k, v in given.items()} if isinstance(given, Mapping) else None
    if by_env is None:
        by_env = dict.fromkeys(envs, _listed(given))
    if by_env.keys() != set(envs):
        raise ValueError(f"{name} has the keys {list(by_env)}, but envs has {list(envs)}")
    lengths = {env: tuple(checks.integer(name, n) for n in _listed(v)) for env, v in by_env.items()}
    for numbers in lengths.values():
        if not numbers or any(first >= second for first, second in pairwise(numbers)):
            raise ValueError(f"{name} must be a number or a rising list of them, not {numbers}")
    return lengths
