"""How tables learn, and how fast they run. About six CPU minutes.

Figures are kept in results/tables.json, under `default`, `variants`, `taxi`, `costs` or `speed`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from statistics import fmean, median
from time import process_time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlcore
from benchmarks import costs
from benchmarks.common import Grid, print_table, run_benchmark
from benchmarks.tasks import Env, score
from rlcore import Discretizer, QTable, TileCoder, planning

VARIANTS: dict[str, dict[str, Any]] = {
    "Q-learning": {},
    "double Q": {"rule": "double_q"},
    "SARSA": {"rule": "sarsa"},
    "expected SARSA": {"rule": "expected_sarsa"},
    "n_step=3": {"n_step": 3},
    "trace_decay=0.8": {"trace_decay": 0.8},
    "planning_steps=10": {"planning_steps": 10},
}
RULES = ("q_learning", "double_q", "sarsa", "expected_sarsa")
LONG = {
    "FrozenLake-v1": 10_000,
    "FrozenLake8x8-v1": 30_000,
    "Taxi-v4": 10_000,
    "CliffWalking-v1": 1000,
}
SHORT = {"FrozenLake-v1": 3000, "Taxi-v4": 500}
COSTS = {"inventory": costs.inventory, "queue": costs.queue, "machine": costs.machine}
CAR = {"bins": 8, "low": (-1.2, -0.07), "high": (0.6, 0.07)}
INPUTS = {
    "FrozenLake": ("FrozenLake-v1", {}),
    "Taxi, with masks": ("Taxi-v4", {}),
    "Blackjack, a Tuple": ("Blackjack-v1", {}),
    "MountainCar, bins": ("MountainCar-v0", {"discretizer": Discretizer(**CAR)}),
    "MountainCar, tiles": ("MountainCar-v0", {"discretizer": TileCoder(**CAR)}),
}
STEPS = 100_000


def seconds(work: Callable[[], Any]) -> float:
    began = process_time()
    work()
    return process_time() - began


def train(env: Env, seed: int, steps: int = STEPS, **keywords: Any) -> None:
    agent = QTable(env.observation_space, env.action_space, seed=seed, **keywords)
    rlcore.train(agent, env, steps=steps, seed=seed, progress=False)


def share_of_bare(env_id: str, keywords: dict[str, Any], seed: int) -> float:
    """Compare with stepping the environment through the very actions that the table takes."""

    def replay() -> None:
        env.reset(seed=seed)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    env, actions = gym.make(env_id), []
    run = partial(train, seed=seed, steps=STEPS if env_id == "FrozenLake-v1" else STEPS // 5)
    run(gym.wrappers.TransformAction(env, lambda a: actions.append(a) or a, None), **keywords)
    return seconds(replay) / seconds(lambda: run(env, **keywords))


def against_q_learning(keywords: dict[str, Any], seed: int) -> float:
    run = partial(train, gym.make("FrozenLake-v1"), seed, STEPS // 2)
    run(**keywords, epsilon=1)  # loads the kernels
    return seconds(lambda: run(**keywords)) / seconds(run)


def first_steps(states: int, seed: int) -> float:
    """Return the µs of a step at the start, where any state may follow any other."""
    agent = QTable(spaces.Discrete(states), spaces.Discrete(4), seed=seed)
    path = np.random.default_rng(seed).integers(states, size=20_001).tolist()

    def walk() -> None:
        for obs, next_obs in pairwise(path):
            agent.observe(obs, agent.act(obs), 1, next_obs, False, False)

    return seconds(walk) / 20_000 * 1e6


def predict_against_loop(discretizer: Any, seed: int) -> float:
    agent = QTable(spaces.Box(-2, 2, (2,)), spaces.Discrete(3), discretizer=discretizer)
    rows = np.random.default_rng(seed).uniform(CAR["low"], CAR["high"], (STEPS, 2)).astype("f")
    agent.predict(rows[:1])
    return seconds(lambda: list(map(agent.q_values, rows))) / seconds(lambda: agent.predict(rows))


class Speed:
    """Stands in for a `Grid`. Each figure is measured three times."""

    def run(self, prefixes: Sequence[str], workers: int | None) -> dict[str, Any]:
        measures: dict[str, Callable[[int], float]] = {}
        for name, (env_id, keywords) in INPUTS.items():
            measures[f"share of the bare speed/{name}"] = partial(share_of_bare, env_id, keywords)
        for name, keywords in list(VARIANTS.items())[1:]:
            measures[f"time against Q-learning's/{name}"] = partial(against_q_learning, keywords)
        for states in (10**6, 10**7):
            measures[f"µs for each first step/{states:,} states"] = partial(first_steps, states)
        for kind in (Discretizer, TileCoder):
            measures[f"predict against a loop/{kind.__name__}"] = partial(
                predict_against_loop, kind(**CAR)
            )
        return {
            key: [round(measure(seed), 3) for seed in range(3)]
            for name, measure in measures.items()
            if (key := f"speed/{name}").startswith(tuple(prefixes) or "")
        }


def excess_cost(agent: QTable, env: Any, seed: int) -> float:
    """Return by what % the greedy policy's cost over 1,000 steps is above the least possible."""
    least = planning.value_iteration(env.P, horizon=1000)[0].max()
    cost = planning.evaluate_policy(env.P, agent.table.argmax(axis=1), horizon=1000)[0]
    return 100 * (cost / least - 1)


def final(run: rlcore.Run) -> dict[str, float]:
    return {name: round(run.marks[-1][name], 4) for name in ("score", "seconds")}


def grids(first: int) -> Iterator[Any]:
    variants = {name: partial(QTable, **keywords) for name, keywords in VARIANTS.items()}
    lengths = {f"{r}, {n}": partial(QTable, rule=r, n_step=n) for r in RULES for n in (1, 4, 32)}
    for key, agents, episodes, count in (
        ("default/{env}/{seed}", {"": QTable}, LONG, 10),
        ("variants/{env}/{agent}/{seed}", variants, SHORT, 3),
        ("taxi/{agent}/{seed}", lengths, {"Taxi-v4": 3000}, 3),
    ):
        envs, seeds = {name: name for name in episodes}, range(first, first + count)
        yield Grid(key, agents, envs, seeds, final, episodes=episodes, score=score)
    agents = {"default": QTable, "centering=False": partial(QTable, centering=False)}
    key, five = "costs/{env}/{agent}/{seed}", range(first, first + 5)
    yield Grid(key, agents, COSTS, five, final, steps=300_000, score=excess_cost)
    yield Speed()


def report(records: dict[str, Any]) -> None:
    groups: dict[str, list[Any]] = {}
    for key, run in records.items():
        if not key.startswith("speed/"):
            groups.setdefault(key.rpartition("/")[0], []).append(run)
    rows = []
    for name, runs in groups.items():
        scores = [run["score"] for run in runs]
        figures = min(scores), fmean(scores), max(scores), median(run["seconds"] for run in runs)
        rows.append((name, *(f"{figure:.3g}" for figure in figures)))
    print_table(("runs", "lowest", "mean", "highest", "CPU seconds"), rows)
    speeds = [(k, f"{median(v):.3g}") for k, v in records.items() if k.startswith("speed/")]
    print_table(("figure", "median"), speeds)


if __name__ == "__main__":
    run_benchmark("tables", __doc__, grids, report)
