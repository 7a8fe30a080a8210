"""Curiosity on MiniGrid (Chevalier-Boisvert et al. 2023), and where none is needed.

About 40 CPU minutes. Every score is kept in results/far-rewards.json.
"""

from collections.abc import Iterator
from functools import partial
from statistics import fmean
from time import process_time
from typing import Any

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper

import rlcore
from benchmarks.common import Grid, print_table, run_benchmark
from benchmarks.hidden_state import Task, outcome, until_solved

MAZES = {"DoorKey-8x8": (0.9, 300), "FourRooms": (0.4, 600)}
"""The return to reach, and the CPU seconds allowed."""
LOOK_EVERY = 25_000
EASY = {
    "CartPole": Task("CartPole-v1", 475, 1000, 50_000, 5),
    "Acrobot": Task("Acrobot-v1", -100, 2000, 100_000, 5),
    "MountainCar": Task("MountainCar-v0", -110, 2000, 120_000, 5),
    "LunarLander": Task("LunarLander-v3", 200, 5000, 200_000, 5),
    "FrozenLake": Task("FrozenLake-v1", 0.65, 2000, 200_000, 5),
}
AGENTS = {"plain": rlcore.DQN, "curious": partial(rlcore.DQN, curiosity=True)}


def maze(name: str) -> gym.Env[Any, Any]:
    return ImgObsWrapper(gym.make(f"MiniGrid-{name}-v0"))


def against_the_clock(name: str, agent: rlcore.DQN, env: Any, seed: int) -> rlcore.History:
    """Stop once 100 greedy episodes reach the goal. Looks count against the time."""
    (goal, seconds), began = MAZES[name], process_time()
    history, arena = rlcore.History(), maze(name)
    while process_time() - began < seconds:
        part = rlcore.train(agent, env, steps=LOOK_EVERY, seed=seed + agent.steps, progress=False)
        history.steps += part.steps
        looks = ((3, goal / 3), (20, 0.9 * goal), (100, goal))
        if all(rlcore.evaluate(agent, arena, episodes=n, seed=seed).mean >= g for n, g in looks):
            break
    return history


def grids(first: int) -> Iterator[Grid]:
    key = "{env}/{agent}/{seed}"
    for name, task in EASY.items():
        seeds, train = range(first, first + task.seeds), partial(until_solved, task, "plain")
        yield Grid(key, AGENTS, {name: task.id}, seeds, outcome, train=train)
    for name in MAZES:
        curious, train = {"curious": AGENTS["curious"]}, partial(against_the_clock, name)
        for seed in range(first, first + 3):
            yield Grid(key, curious, {name: partial(maze, name)}, [seed], outcome, train=train)


def report(records: dict[str, Any]) -> None:
    def column(name: str, agent: str, field: str) -> list[float]:
        return [run[field] for key, run in records.items() if key.startswith(f"{name}/{agent}/")]

    print_table(
        ("maze", "return", "steps", "CPU s"),
        [(n, *(column(n, "curious", field) for field in ("score", "steps", "s"))) for n in MAZES],
    )
    rows = []
    for name in EASY:
        plain, curious = (column(name, agent, "steps") for agent in AGENTS)
        if plain and curious:
            means = (f"{fmean(steps):,.0f}" for steps in (plain, curious))
            rows.append((name, *means, f"{fmean(curious) / fmean(plain):.2f}", max(curious)))
    print_table(("task", "mean steps without", "with curiosity", "ratio", "most with"), rows)


if __name__ == "__main__":
    run_benchmark("far-rewards", __doc__, grids, report)
