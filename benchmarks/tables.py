"""How tables learn, and how fast they run. Every figure is kept in results/tables.json."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean, median
from time import process_time
from typing import Any

import gymnasium as gym

import rlcore
from benchmarks.common import Grid, print_table, run_benchmark
from benchmarks.tasks import Env, score
from rlcore import QTable

VARIANTS = {
    "Q-learning": QTable,
    "double Q": partial(QTable, rule="double_q"),
    "SARSA": partial(QTable, rule="sarsa"),
    "expected SARSA": partial(QTable, rule="expected_sarsa"),
    "3-step Q-learning": partial(QTable, n_step=3),
    "Q(λ 0.8)": partial(QTable, trace_decay=0.8),
    "Dyna, 10 backups": partial(QTable, planning_steps=10),
}
LONG = {
    "FrozenLake-v1": 10_000,
    "FrozenLake8x8-v1": 30_000,
    "Taxi-v4": 10_000,
    "CliffWalking-v1": 1000,
}
SHORT = {"FrozenLake-v1": 3000, "Taxi-v4": 500}
STEPS = 200_000


def seconds(work: Callable[[], Any]) -> float:
    began = process_time()
    work()
    return process_time() - began


def share_of_bare(seed: int) -> float:
    """Compare with stepping the environment through the very actions that the table takes."""

    def train(env: Env) -> None:
        agent = QTable(env.observation_space, env.action_space, seed=seed)
        rlcore.train(agent, env, steps=STEPS, seed=seed, progress=False)

    def replay() -> None:
        env.reset(seed=seed)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    env, actions = gym.make("FrozenLake-v1"), []
    train(gym.wrappers.TransformAction(env, lambda a: actions.append(a) or a, None))
    return seconds(replay) / seconds(lambda: train(env))


class Speed:
    """Stands in for a `Grid`."""

    def run(self, prefixes: Sequence[str], workers: int | None) -> dict[str, Any]:
        wanted = "speed".startswith(tuple(prefixes) or "")
        return {"speed": [round(share_of_bare(seed), 3) for seed in range(3)]} if wanted else {}


def final(run: rlcore.Run) -> dict[str, float]:
    return {name: round(run.marks[-1][name], 4) for name in ("score", "seconds")}


def grids(first: int) -> Iterator[Any]:
    for key, agents, episodes, count in (
        ("default/{env}/{seed}", {"": QTable}, LONG, 10),
        ("variants/{agent}/{env}/{seed}", VARIANTS, SHORT, 3),
    ):
        envs, seeds = {name: name for name in episodes}, range(first, first + count)
        yield Grid(key, agents, envs, seeds, final, episodes=episodes, score=score)
    yield Speed()


def report(records: dict[str, Any]) -> None:
    def cells(prefix: str) -> list[str]:
        runs = [run for key, run in records.items() if key.startswith(f"{prefix}/")]
        scores = [run["score"] for run in runs]
        figures = min(scores), fmean(scores), median(run["seconds"] for run in runs)
        return [f"{figure:.3g}" for figure in figures]

    rows = [(env, *cells(f"default/{env}")) for env in LONG]
    rows += [(f"{a}, {env}", *cells(f"variants/{a}/{env}")) for env in SHORT for a in VARIANTS]
    print_table(("run", "worst", "mean", "CPU seconds"), rows)
    print("Q-learning's share of bare FrozenLake:", records.get("speed"))


if __name__ == "__main__":
    run_benchmark("tables", __doc__, grids, report)
