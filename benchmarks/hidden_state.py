"""What `Memory` gains where state is hidden, and costs where none is. About 6 CPU minutes.

The default DQN trains until 100 greedy episodes reach a goal, and is then scored on 100 new ones.
The hidden-state tasks are POPGym's (Morad et al. 2023), whose best return is 1.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from time import process_time
from typing import Any, NamedTuple

import gymnasium as gym
import popgym  # noqa: F401  registers its ids
from gymnasium.wrappers import FrameStackObservation

import rlcore
from benchmarks.common import Grid, print_table, run_benchmark
from benchmarks.tasks import compiled_dqn


class Task(NamedTuple):
    id: str
    goal: float
    every: int
    """Steps between looks at the greedy policy."""
    most: int
    seeds: int


POPGYM = (
    "PositionOnlyCartPoleEasy",
    "PositionOnlyCartPoleHard",
    "RepeatFirstEasy",
    "RepeatPreviousEasy",
)
TASKS = {
    **{name: Task(f"popgym-{name}-v0", 0.95, 2000, 50_000, 3) for name in POPGYM},
    "CartPole": Task("CartPole-v1", 475, 1000, 50_000, 10),
    "LunarLander": Task("LunarLander-v3", 200, 5000, 200_000, 5),
}


def make(task: Task, kind: str) -> gym.Env[Any, Any]:
    env = gym.make(task.id)
    return rlcore.Memory(env) if kind == "memory" else env


def until_solved(task: Task, kind: str, agent: rlcore.DQN, env: Any, seed: int) -> rlcore.History:
    arena, looks, goal, size = make(task, kind), 0, task.goal, abs(task.goal)

    def is_solved(agent: rlcore.DQN, history: rlcore.History) -> bool:
        nonlocal looks
        if history.steps // task.every == looks:
            return False
        looks = history.steps // task.every
        # The short looks only spare the long one when there is no hope.
        return all(
            rlcore.evaluate(agent, arena, episodes=episodes, seed=seed + 1000).mean >= least
            for episodes, least in ((2, goal - size / 2), (10, goal - size / 10), (100, goal))
        )

    return rlcore.train(
        agent, env, steps=task.most, seed=seed, callbacks=[is_solved], progress=False
    )


def outcome(run: rlcore.Run) -> Any:
    mark = run.marks[-1]
    return {"score": round(run.score, 3), "steps": mark["steps"], "s": round(mark["seconds"], 1)}


class StepCost:
    """The CPU microseconds of a CartPole step, bare and inside each wrapper."""

    def run(self, prefixes: Sequence[str], workers: int | None) -> dict[str, Any]:
        if not "cost".startswith(tuple(prefixes) or ""):
            return {}
        envs = {name: gym.make("CartPole-v1") for name in ("bare", "memory", "stack of 4")}
        envs["memory"] = rlcore.Memory(envs["memory"])
        envs["stack of 4"] = FrameStackObservation(envs["stack of 4"], 4)
        rounds = [{name: self._time(env) for name, env in envs.items()} for _ in range(10)]
        return {"cost": {name: round(min(each[name] for each in rounds), 1) for name in envs}}

    @staticmethod
    def _time(env: gym.Env[Any, Any], steps: int = 5000) -> float:
        env.reset(seed=0)
        began = process_time()
        for step in range(steps):
            if any(env.step(step % 2)[2:4]):
                env.reset()
        return (process_time() - began) / steps * 1e6


def grids(first: int) -> Iterator[Any]:
    yield StepCost()
    for name, task in TASKS.items():
        for kind in ("memory", "plain"):
            yield Grid(
                f"{name}/{kind}/{{seed}}",
                {"": compiled_dqn},
                {f"{name}, {kind}": partial(make, task, kind)},
                range(first, first + task.seeds),
                outcome,
                train=partial(until_solved, task, kind),
            )


def column(records: dict[str, Any], task: str, kind: str, field: str) -> list[float]:
    return [run[field] for key, run in records.items() if key.startswith(f"{task}/{kind}/")]


def report(records: dict[str, Any]) -> None:
    def listed(values: list[float], form: str) -> str:
        return "; ".join(format(value, form) for value in values)

    fields = (("plain", "score", ".2f"), ("memory", "score", ".2f"))
    fields += (("memory", "steps", ","), ("memory", "s", ".1f"))
    print_table(
        ("task", "return without", "with Memory", "steps", "CPU s"),
        [
            (n, *(listed(column(records, n, kind, f), form) for kind, f, form in fields))
            for n in POPGYM
        ],
    )
    rows = []
    for name in [name for name in TASKS if name not in POPGYM]:
        plain, memory = (column(records, name, kind, "steps") for kind in ("plain", "memory"))
        if plain and memory:
            means = (f"{fmean(steps):,.0f}" for steps in (plain, memory))
            rows.append((name, len(memory), *means, f"{fmean(memory) / fmean(plain):.2f}"))
    print_table(("task", "seeds", "mean steps without", "with Memory", "ratio"), rows)
    print(f"µs for a CartPole step: {records.get('cost')}")


if __name__ == "__main__":
    run_benchmark("hidden-state", __doc__, grids, report)
