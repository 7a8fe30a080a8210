"""A quarter of bsuite (Osband et al. 2020): every fourth setting of all experiments but MNIST's.

About 45 CPU minutes. The scores come from bsuite's own analysis code. `--first-seed 101` takes
other settings too, for tuning.
"""

from collections.abc import Iterator
from importlib import import_module
from statistics import fmean
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pandas as pd
from bsuite import bsuite, sweep
from bsuite.logging.logging_utils import join_metadata
from bsuite.utils.wrappers import Logging

import rlcore
from benchmarks.common import print_table, run_benchmark

EXPERIMENTS = [name for name in bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT if "mnist" not in name]
MEMORY = ("memory_len", "memory_size")
EXPLORATION = ("deep_sea", "deep_sea_stochastic", "cartpole_swingup")
GROWING = ("deep_sea", "memory", "umbrella")
"""Once a size of these fails, the larger ones count as failed too."""


class Experiment(gym.Env[Any, Any]):
    """One setting, which keeps the rows that bsuite logs."""

    def __init__(self, name: str, seed: int) -> None:
        keywords = dict(sweep.SETTINGS[name])
        make = bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT[name.split("/")[0]]
        inner = make(**keywords | ({"seed": seed} if "seed" in keywords else {}))
        if hasattr(raw := getattr(inner, "raw_env", inner), "_rng") and "seed" not in keywords:
            raw._rng = np.random.RandomState(seed)  # these settings take no seed
        self.rows: list[dict[str, Any]] = []
        self.name, self._env = name, Logging(inner, self)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, inner.observation_spec().shape)
        self.action_space = gym.spaces.Discrete(inner.action_spec().num_values)

    def write(self, row: dict[str, Any]) -> None:
        self.rows.append({**row, "bsuite_id": self.name})

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._env.reset().observation, {}

    def step(self, action: int) -> Any:
        step = self._env.step(action)
        return step.observation, step.reward, step.last(), False, {}


def score(experiment: str, rows: list[dict[str, Any]]) -> float:
    analysis: Any = import_module(f"bsuite.experiments.{experiment}.analysis")
    frame = join_metadata(pd.DataFrame(rows)).dropna(axis=1, how="all")
    # bsuite still calls a method that pandas 2 has dropped.
    with patch.object(pd.Series, "append", lambda *both: pd.concat(both), create=True):
        return float(analysis.score(frame))


def is_decided(name: str, rows: list[dict[str, Any]]) -> bool:
    """Whether no further episode could change a setting's score, which is all or nothing."""
    last = rows[-1] if rows else {"episode": 0}
    if name.startswith("deep_sea") and last["episode"] >= 100:
        return last["total_bad_episodes"] / last["episode"] < (0.8 if "stoch" in name else 0.9)
    if name.startswith("memory") and rows:
        return last["episode"] - last["total_perfect"] >= 3750
    return name.startswith("umbrella") and last.get("total_regret", 0) >= 5000


def play(name: str, seed: int, with_parts: bool) -> list[dict[str, Any]]:
    """Return the rows that the analysis reads: the last, or all for a deep sea."""
    experiment, world = name.split("/")[0], Experiment(name, seed)
    env = rlcore.Memory(world) if with_parts and experiment in MEMORY else world
    parts = {"curiosity": True} if with_parts and experiment in EXPLORATION else {}
    agent = rlcore.DQN(env.observation_space, env.action_space, seed=seed, **parts)
    stop = [lambda *_: is_decided(name, world.rows)]
    rlcore.train(agent, env, episodes=sweep.EPISODES[name], callbacks=stop, progress=False)
    return world.rows if experiment.startswith("deep_sea") else world.rows[-1:]


class Sweep:
    """The chosen settings of one experiment, as `run_benchmark` takes them."""

    def __init__(self, experiment: str, first: int, with_parts: bool) -> None:
        self._key = f"{'parts' if with_parts else 'default'}/{experiment}"
        self._arguments = experiment, first, with_parts

    def run(self, prefixes: list[str], workers: int | None) -> dict[str, Any]:
        experiment, first, with_parts = self._arguments
        if not f"{self._key}/".startswith(tuple(prefixes) or ""):
            return {}
        names = [name for name in sweep.SWEEP if name.split("/")[0] == experiment][first % 4 :: 4]
        rows, each = [], dict.fromkeys(names, 0.0)
        for seed, name in enumerate(names, first):
            rows += (own := play(name, seed, with_parts))
            each[name] = round(score(experiment, own), 3)
            if experiment.startswith(GROWING) and not each[name]:
                break
        total = fmean(each.values()) if experiment.startswith(GROWING) else score(experiment, rows)
        print(self._key, round(total, 3), each, flush=True)
        return {self._key: {"score": round(total, 3), "settings": each}}


def sweeps(first: int) -> Iterator[Any]:
    yield from (Sweep(name, first, False) for name in EXPERIMENTS)
    yield from (Sweep(name, first, True) for name in (*MEMORY, *EXPLORATION))


def report(records: dict[str, Any]) -> None:
    default = {name: records.get(f"default/{name}", {}).get("score") for name in EXPERIMENTS}
    parts = {n: records.get(f"parts/{n}", {}).get("score", default[n]) for n in EXPERIMENTS}
    rows = [(name, default[name], parts[name]) for name in EXPERIMENTS]
    if None not in default.values():
        rows.append(("mean", *(f"{fmean(scores.values()):.3f}" for scores in (default, parts))))
    print_table(("experiment", "the default", "with Memory or curiosity"), rows)


if __name__ == "__main__":
    run_benchmark("behaviour", __doc__, sweeps, report)
