"""Does the default agent learn on every seed? About 45 CPU minutes, and 55 more for "peers".

No agent is told the length of its run. The final agent is scored, greedily. Every score is kept in
results/learning.json.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from statistics import fmean, median
from typing import Any

import rlcore
from benchmarks import decisions
from benchmarks.common import Grid, print_table, run_benchmark
from benchmarks.dirty import DIRTY_TASKS, train_by_q_values
from benchmarks.peers import Peer, zoo_preset
from benchmarks.tasks import (
    DQN_TASKS,
    ODD_CARTPOLE,
    OTHER_TASKS,
    Corridor,
    Env,
    Task,
    optimum,
    score,
)
from rlcore.agents.deep.settings import Settings

LANDER = "LunarLander-v3"
CONTROL = [name for name in DQN_TASKS if name != "FrozenLake-v1"]
ABLATIONS: dict[str, dict[str, Any]] = {
    "the default": {},
    "Huber loss": {"huber_threshold": 1.0},
    "no advantage learning": {"advantage": 0.0},
    "no layer normalisation": {"layer_norm": False},
    "no standardised observations": {"standardise": False},
    "no reward scaling": {"reward_size": 0.0},
    "no averaged weights": {"average_rate": 0.0},
    "one-step returns": {"n_step": 1},
    "uncut returns": {"cut_returns": False},
    "random last layer": {"zero_output": False},
    "no curiosity": {"curiosity": None},
}
ABLATION_TASKS = {
    "CartPole in other units": replace(ODD_CARTPOLE, budgets=(20_000,)),
    "MountainCar": replace(DQN_TASKS["MountainCar-v0"], budgets=(30_000,)),
    "LunarLander": replace(DQN_TASKS[LANDER], budgets=(40_000,)),
    "FrozenLake": replace(DQN_TASKS["FrozenLake-v1"], budgets=(10_000,)),
    "Corridor's value error, rewards × 1,000": Task(partial(Corridor, 1000), (6000,)),
}
LATE, WILD = "CartPole, no reward for 5,000 steps", "Acrobot, a reward of 10,000 at step 500"
SPECIAL_ABLATIONS = {
    "the wait is never retired": ({"longest_silence": 0}, OTHER_TASKS[LATE]),
    "every reward counts in full": ({"limit_rewards": False}, DIRTY_TASKS[WILD]),
}
"""Parts that act on only one kind of task."""
DECISIONS = {
    task.__name__: Task(task, (steps,))
    for task, steps in (
        (decisions.Inventory, 50_000),
        (decisions.Admission, 50_000),
        (decisions.Catalogue, 40_000),
        (decisions.Pricing, 50_000),
        (decisions.Replacement, 50_000),
        (decisions.Maze, 50_000),
    )
}


def ablated(**changes: Any) -> Callable[..., rlcore.DQN]:
    return lambda *spaces, seed: rlcore.DQN.from_preset(Settings(seed=seed, **changes), *spaces)


def scores_and_time(run: rlcore.Run) -> Any:
    scores = [round(mark["score"], 4) for mark in run.marks]
    return {"scores": scores, "seconds": round(run.marks[-1]["seconds"], 1)}


def train_with_defaults(peer: Peer, env: Env, seed: int) -> rlcore.History:
    return peer.learn(env, DQN_TASKS[env.spec.id].budgets[0])


def train_as_the_zoo(peer: Peer, env: Env, seed: int) -> rlcore.History:
    steps, keywords = zoo_preset(env.spec.id)
    return peer.learn(env, steps, **keywords)


def on_tasks(key: str, agents: Any, tasks: Mapping[str, Task], seeds: range, keep: Any) -> Grid:
    envs = {name: task.make for name, task in tasks.items()}
    steps = {name: task.budgets for name, task in tasks.items()}
    return Grid(key, agents, envs, seeds, keep, score=score, steps=steps)


def grids(first: int) -> Iterator[Grid]:
    three, five, ten = (range(first, first + count) for count in (3, 5, 10))
    for_tuning = range(first + 200, first + 203)  # the ablation decides what the default keeps
    dqn, peer = {"": rlcore.DQN}, {"": Peer}
    variants = {name: ablated(**changes) for name, changes in ABLATIONS.items()}

    def final(run: rlcore.Run) -> float:
        return round(run.score, 4)

    yield on_tasks("dqn/{env}/{seed}", dqn, DQN_TASKS, ten, scores_and_time)
    early = {LANDER: replace(DQN_TASKS[LANDER], budgets=(150_000,))}
    yield on_tasks("more/{seed}", dqn, early, range(first + 10, first + 20), scores_and_time)
    yield on_tasks("other/{env}/{seed}", dqn, OTHER_TASKS | DIRTY_TASKS, three, scores_and_time)
    cartpole = {"": "CartPole-v1"}
    yield Grid("loop/{seed}", dqn, cartpole, three, final, train=train_by_q_values)
    yield on_tasks("decisions/{env}/{seed}", dqn, DECISIONS, five, final)
    yield on_tasks("ablation/{agent}/{env}/{seed}", variants, ABLATION_TASKS, for_tuning, final)
    for name, (changes, task) in SPECIAL_ABLATIONS.items():
        without = {name: ablated(**changes)}
        yield on_tasks("special/{agent}/{seed}", without, {"": task}, for_tuning, final)
    control = {name: name for name in CONTROL}
    for kind, train in (("zoo", train_as_the_zoo), ("defaults", train_with_defaults)):
        yield Grid(
            f"peers/{kind}/{{env}}/{{seed}}", peer, control, three, scores_and_time, train=train
        )


def report(records: dict[str, Any]) -> None:
    def under(prefix: str) -> list[Any]:
        return [value for key, value in records.items() if key.startswith(f"{prefix}/")]

    def listed(scores: list[float]) -> str:
        return ", ".join(f"{value:.4g}" if abs(value) < 10 else f"{value:.0f}" for value in scores)

    for part, tasks in (("dqn", DQN_TASKS), ("other", OTHER_TASKS | DIRTY_TASKS)):
        rows = []
        for name, task in tasks.items():
            runs = under(f"{part}/{name}")
            for place, budget in enumerate(task.budgets if runs else ()):
                scores = [run["scores"][place] for run in runs]
                best, target = optimum(task), task.target
                passed = (
                    "" if target is None else f"{sum(s >= target for s in scores)} of {len(runs)}"
                )
                figures = (min(scores), fmean(scores), max(scores), best, target)
                seconds = (
                    f"{median(run['seconds'] for run in runs):.0f}"
                    if budget == task.budgets[-1]
                    else ""
                )
                rows.append(
                    (
                        name,
                        f"{budget:,}",
                        *("" if f is None else f"{f:.4g}" for f in figures),
                        passed,
                        seconds,
                    )
                )
        print_table(
            ("task", "steps", "worst", "mean", "best", "optimum", "target", "seeds there", "CPU s"),
            rows,
        )

    landers = [run["scores"][0] for run in (*under(f"dqn/{LANDER}"), *under("more"))]
    print(f"LunarLander after 150,000 steps: {listed(landers)}")
    print(f"CartPole in a loop over q_values: {listed(under('loop'))}\n")
    print_table(
        ("task", "steps", "% below the best policy"),
        [
            (
                name,
                f"{task.budgets[0]:,}",
                ", ".join(f"{s:.1f}" for s in under(f"decisions/{name}")),
            )
            for name, task in DECISIONS.items()
        ],
    )
    print_table(
        ("task", "rlcore, mean", "Stable-Baselines3, defaults", "Zoo preset"),
        [
            (
                name,
                listed([fmean(run["scores"][0] for run in ours)]),
                *(
                    listed([r["scores"][0] for r in under(f"peers/{k}/{name}")])
                    for k in ("defaults", "zoo")
                ),
            )
            for name in CONTROL
            if (ours := under(f"dqn/{name}"))
        ],
    )
    print_table(
        ("variant", *(f"{name}, {task.budgets[0]:,}" for name, task in ABLATION_TASKS.items())),
        [(v, *(listed(under(f"ablation/{v}/{n}")) for n in ABLATION_TASKS)) for v in ABLATIONS],
    )
    for name in SPECIAL_ABLATIONS:
        print(f"If {name}: {listed(under(f'special/{name}'))}")


if __name__ == "__main__":
    run_benchmark("learning", __doc__, grids, report)
