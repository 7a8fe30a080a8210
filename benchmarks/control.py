"""Continuous and many-dimensional actions. About 70 CPU minutes.

Every score is kept in results/control.json.
"""

from collections.abc import Iterator
from functools import cache, partial
from statistics import fmean
from time import process_time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlcore
from benchmarks.common import Grid, print_table, run_benchmark
from benchmarks.tasks import score

_DAYS, _EPISODES = 100, 50


class Warehouse(gym.Env[Any, Any]):
    """Order 0 to 10 units of each product a day. What overfills the shared room costs extra."""

    def __init__(self, products: int) -> None:
        self.demand, self.room = np.linspace(2, 6, products), 6.0 * products
        self.observation_space = spaces.Box(0, np.inf, (products,))
        self.action_space = spaces.MultiDiscrete([11] * products)

    def _day(self, stock: Any, order: Any, generator: np.random.Generator) -> tuple[Any, Any]:
        stock = stock + order
        excess = np.maximum(stock.sum(-1) - self.room, 0)
        left = stock - generator.poisson(self.demand, stock.shape)
        cost = (order + 0.5 * np.maximum(left, 0) + 5 * np.maximum(-left, 0)).sum(-1) + excess
        return np.clip(left, 0, 30).astype(np.float32), cost

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.stock, self.days = np.zeros(len(self.demand), np.float32), 0
        return self.stock, {}

    def step(self, action: Any) -> Any:
        self.stock, cost = self._day(self.stock, action, self.np_random)
        self.days += 1
        return self.stock, -float(cost), False, self.days >= _DAYS, {}

    def cost(self, policy: Any) -> float:
        """Return the mean cost of a day, for demands that are the same for every policy."""
        stock, total = np.zeros((_EPISODES, len(self.demand)), np.float32), 0.0
        generator = np.random.default_rng(0)
        for _ in range(_DAYS):
            stock, cost = self._day(stock, policy(stock), generator)
            total += cost.mean()
        return total / _DAYS

    def shortfall(self, agent: Any) -> float:
        """Return the share by which the agent costs more than the best base-stock policy."""
        return self.cost(agent.predict) / _best_base_stock(len(self.demand)) - 1


@cache
def _best_base_stock(products: int) -> float:
    """Move one product's level at a time, or trade a unit between two, while that pays."""
    house = Warehouse(products)

    def cost(levels: Any) -> float:
        return house.cost(lambda stock: np.clip(levels - stock, 0, 10))

    units, levels = np.vstack([np.eye(products), np.zeros(products)]), house.demand.round() + 2
    while True:
        best = min((levels + more - less for more in units for less in units), key=cost)
        if cost(best) >= cost(levels):
            return cost(levels)
        levels = best


STEPS = {
    "Pendulum-v1": [10_000],
    "MountainCarContinuous-v0": [50_000],
    "LunarLanderContinuous-v3": [50_000, 200_000],
    "HalfCheetah-v5": [100_000, 300_000, 1_000_000],
    "Hopper-v5": [100_000, 300_000, 600_000, 1_000_000],
    "BipedalWalker-v3": [300_000, 1_000_000],
    "Walker2d-v5": [100_000, 300_000],
    "Ant-v5": [100_000, 300_000],
}


def marks(run: rlcore.Run) -> list[list[float]]:
    return [[round(mark[name], 1) for name in ("steps", "score", "seconds")] for mark in run.marks]


def step_cost(agent: rlcore.DQN, env: Any, seed: int) -> dict[str, float]:
    """Return the microseconds of an `act` and an `observe`, and the weights' number."""
    obs, began = env.observation_space.sample(), 0.0
    for step in range(6000):
        began = process_time() if step == 1000 else began
        agent.observe(obs, agent.act(obs), 1.0, -obs, True, False)
    weights = agent.state_dict()["learning"]["learner"]["online"].values()
    return {"score": (process_time() - began) / 5000 * 1e6, "weights": sum(w.size for w in weights)}


def with_dimensions(count: int) -> gym.Env[Any, Any]:
    env = gym.make("Pendulum-v1").unwrapped
    env.action_space = spaces.Box(-1, 1, (count,))
    return env


def grids(first: int) -> Iterator[Grid]:
    seeds, key, dqn = range(first, first + 3), "{env}/{seed}", {"": rlcore.DQN}
    for name, steps in STEPS.items():
        episodes = 10 if steps[-1] >= 300_000 else 100
        yield Grid(key, dqn, {name: name}, seeds, marks, steps=steps, test_episodes=episodes)
    house = {"warehouse": partial(Warehouse, 8)}
    yield Grid(key, dqn, house, seeds, marks, steps=200_000, score=score)
    forms = {
        name: partial(rlcore.DQN, factored=name == "factored") for name in ("joint", "factored")
    }
    houses = {f"{11**count} actions": partial(Warehouse, count) for count in (2, 3)}
    yield Grid("size/{env}/{agent}/{seed}", forms, houses, seeds, marks, steps=10_000, score=score)
    yield Grid(
        "cost/{env}",
        dqn,
        {f"{count} dimensions": partial(with_dimensions, count) for count in (4, 40)},
        [first],
        lambda run: {"microseconds": round(run.score), "weights": run.marks[0]["weights"]},
        train=lambda *_: None,
        score=step_cost,
    )


def report(records: dict[str, Any]) -> None:
    runs: dict[str, list[Any]] = {}
    for key, record in records.items():
        if key.startswith("cost/"):
            print(key, record)
        else:
            runs.setdefault(key.rpartition("/")[0], []).append(record)
    rows = [
        (
            name,
            f"{steps[0]:,.0f}",
            ", ".join(map(str, scores)),
            f"{fmean(scores):.1f}",
            f"{fmean(seconds):.0f}",
        )
        for name, seeds in runs.items()
        for steps, scores, seconds in (zip(*mark, strict=True) for mark in zip(*seeds, strict=True))
    ]
    print_table(("task", "steps", "each seed", "mean", "CPU seconds"), rows)


if __name__ == "__main__":
    run_benchmark("control", __doc__, grids, report)
