"""Curiosity on MiniGrid (Chevalier-Boisvert et al. 2023) and deep sea, and where none is needed.

About 40 CPU minutes. Every score is kept in results/far-rewards.json.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product, starmap
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper

import rlcore
from benchmarks import behaviour
from benchmarks.common import Grid, print_table, run_benchmark
from benchmarks.hidden_state import Task, column, outcome, until_solved
from benchmarks.variants import against_the_clock

MAZES = {"DoorKey-8x8": 300, "FourRooms": 120}
"""The CPU seconds of training."""
SEAS, SIZES = ("deep_sea", "deep_sea_stochastic"), (20, 30)
EASY = {
    "CartPole": Task("CartPole-v1", 475, 1000, 50_000, 10),
    "Acrobot": Task("Acrobot-v1", -100, 2000, 100_000, 5),
    "MountainCar": Task("MountainCar-v0", -110, 2000, 120_000, 5),
    "LunarLander": Task("LunarLander-v3", 200, 5000, 200_000, 5),
    "FrozenLake": Task("FrozenLake-v1", 0.65, 2000, 200_000, 5),
}
AGENTS = {"plain": rlcore.DQN, "curious": partial(rlcore.DQN, curiosity=True)}


def maze(name: str) -> gym.Env[Any, Any]:
    return ImgObsWrapper(gym.make(f"MiniGrid-{name}-v0"))


class DeepSea(NamedTuple):
    """The episodes until bsuite counts a size as solved, or None."""

    experiment: str
    size: int
    seed: int

    def run(self, prefixes: Sequence[str], workers: int | None) -> dict[str, Any]:
        key = f"{self.experiment}/{self.size}/{self.seed}"
        if not key.startswith(tuple(prefixes) or ""):
            return {}
        rows = behaviour.play(f"{self.experiment}/{(self.size - 10) // 2}", self.seed, True)
        return {key: rows[-1]["episode"] if behaviour.score(self.experiment, rows) else None}


def grids(first: int) -> Iterator[Any]:
    key = "{env}/{agent}/{seed}"
    for name, task in EASY.items():
        seeds, train = range(first, first + task.seeds), partial(until_solved, task, "plain")
        yield Grid(key, AGENTS, {name: task.id}, seeds, outcome, train=train)
    for name, seconds in MAZES.items():
        curious, train = {"curious": AGENTS["curious"]}, partial(against_the_clock, seconds)
        for seed in range(first, first + 3):
            yield Grid(key, curious, {name: partial(maze, name)}, [seed], outcome, train=train)
    yield from starmap(DeepSea, product(SEAS, SIZES, range(first, first + 3)))


def report(records: dict[str, Any]) -> None:
    print_table(
        ("maze", "return", "steps", "CPU s"),
        [
            (n, *(column(records, n, "curious", field) for field in ("score", "steps", "s")))
            for n in MAZES
        ],
    )
    seas = [(key, episodes) for key, episodes in records.items() if key.startswith(SEAS)]
    print_table(("deep sea/size/seed", "episodes until solved"), seas)
    rows = []
    for name in EASY:
        plain, curious = (column(records, name, agent, "steps") for agent in AGENTS)
        if plain and curious:
            means = (f"{fmean(steps):,.0f}" for steps in (plain, curious))
            rows.append((name, *means, f"{fmean(curious) / fmean(plain):.2f}", max(curious)))
    print_table(("task", "mean steps without", "with curiosity", "ratio", "most with"), rows)


if __name__ == "__main__":
    run_benchmark("far-rewards", __doc__, grids, report)
