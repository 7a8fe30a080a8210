"""Does the default agent learn on every seed? About 85 CPU minutes, and 55 more with --peers.

Agents train in a hand-written loop, so they can't know the length of the run. The final agent is
scored, greedily. Every score is kept in results/learning.json.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from time import process_time
from typing import Any

import gymnasium as gym
from common import Job, Loop, load_results, print_table, run_jobs
from tasks import (
    DQN_TASKS,
    EVALUATION_SEED,
    ODD_CARTPOLE,
    OTHER_TASKS,
    TABLE_TASKS,
    Corridor,
    Task,
    optimum,
    score,
)

import rlcore
from rlcore.agents.deep.settings import DEFAULT

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import lander_score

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
}
SNAPSHOTS = ("the default", "no averaged weights", "no advantage learning", "Huber loss")
ABLATION_TASKS = {
    "CartPole": replace(DQN_TASKS["CartPole-v1"], budgets=(50_000,)),
    "MountainCar": replace(DQN_TASKS["MountainCar-v0"], budgets=(60_000,)),
    "LunarLander": replace(DQN_TASKS[LANDER], budgets=(100_000,)),
    "Corridor's value error": Task(Corridor, (6000,)),
    "Corridor's, rewards × 1,000": Task(partial(Corridor, 1000), (6000,)),
    "CartPole in other units": ODD_CARTPOLE,
    "FrozenLake": replace(DQN_TASKS["FrozenLake-v1"], budgets=(20_000,)),
}


def train_and_score(make_agent: Callable[..., Any], task: Task, unit: str, seed: int) -> Any:
    env = task.make()
    agent = make_agent(env.observation_space, env.action_space, seed=seed)
    loop, scores, seconds = Loop(agent, env, seed), [], 0.0
    for budget in task.budgets:
        began = process_time()
        loop.run_until(**{unit: budget})
        seconds += process_time() - began
        scores.append(round(score(agent, task, seed), 4))
    return {"scores": scores, "seconds": round(seconds, 1)}


def default_dqn(name: str, seed: int) -> Any:
    return train_and_score(rlcore.DQN, {**DQN_TASKS, **OTHER_TASKS}[name], "steps", seed)


def default_table(name: str, seed: int) -> Any:
    return train_and_score(rlcore.QTable, TABLE_TASKS[name], "episodes", seed)


def ablated(variant: str, name: str, seed: int) -> Any:
    make_agent = partial(rlcore.DQN._from_preset, replace(DEFAULT, **ABLATIONS[variant]))
    record = train_and_score(make_agent, ABLATION_TASKS[name], "steps", seed)
    return record["scores"][0]


def with_silence_kept(seed: int) -> Any:
    """This part only acts when the first reward is late, so it needs no row of the ablation."""
    make_agent = partial(rlcore.DQN._from_preset, replace(DEFAULT, longest_silence=0))
    task = OTHER_TASKS["CartPole, no reward for 5,000 steps"]
    return train_and_score(make_agent, task, "steps", seed)["scores"][0]


def snapshots(variant: str, seed: int) -> Any:
    """A final score hides a policy that flickers, so look every 2,000 steps."""
    env = gym.make("CartPole-v1")
    settings = replace(DEFAULT, **ABLATIONS[variant])
    agent = rlcore.DQN._from_preset(settings, env.observation_space, env.action_space, seed=seed)
    loop, scores = Loop(agent, env, seed), []
    for steps in range(32_000, 50_001, 2000):
        loop.run_until(steps=steps)
        scores.append(round(score(agent, DQN_TASKS["CartPole-v1"], seed, episodes=5)))
    return scores


def averaging(seed: int) -> Any:
    """Training never reads the average, so one run scores both sets of weights, in pairs."""
    env = gym.make(LANDER)
    agent = rlcore.DQN(env.observation_space, env.action_space, seed=seed)
    loop, settings, pairs = Loop(agent, env, seed), agent._settings, []
    for steps in range(60_000, 100_001, 10_000):
        loop.run_until(steps=steps)
        pairs.append([])
        for variant in (replace(settings, average_rate=0.0), settings):
            agent._settings = variant
            pairs[-1].append(round(score(agent, DQN_TASKS[LANDER], seed, episodes=20)))
    return pairs


def long_flight(seed: int) -> Any:
    env = gym.make(LANDER)
    agent = rlcore.DQN(env.observation_space, env.action_space, seed=seed)
    Loop(agent, env, seed).run_until(steps=1_000_000)
    result = lander_score.score(agent, 1000, EVALUATION_SEED * (seed + 1))
    return {"return": round(result.evaluation.mean, 2), "landings": result.strict / 1000}


def time_to_land(seed: int) -> Any:
    """CPU seconds of training until 100 greedy episodes first average 200."""
    env, task = gym.make(LANDER), DQN_TASKS[LANDER]
    spaces = env.observation_space, env.action_space
    Loop(rlcore.DQN(*spaces), env, seed).run_until(steps=1002)  # compiles or loads the kernels
    agent = rlcore.DQN(*spaces, seed=seed)
    loop, seconds = Loop(agent, env, seed), 0.0
    for steps in range(10_000, 300_001, 10_000):
        began = process_time()
        loop.run_until(steps=steps)
        seconds += process_time() - began
        # The short look only spares the long one when there is no hope.
        if score(agent, task, seed, episodes=8) >= 170 and score(agent, task, seed) >= 200:
            return {"steps": steps, "seconds": round(seconds, 2)}
    return {"steps": None, "seconds": 1e9}


def peer(kind: str, name: str, seed: int) -> Any:
    from peers import Peer, zoo_preset

    steps, keywords = zoo_preset(name) if kind == "zoo" else (DQN_TASKS[name].budgets[0], {})
    agent, began = Peer(name, seed, **keywords), process_time()
    agent.model.learn(steps)
    seconds = round(process_time() - began, 1)
    return {"scores": [round(score(agent, DQN_TASKS[name], seed), 4)], "seconds": seconds}


def jobs(first: int, peers: bool) -> Iterator[Job]:
    three, five, ten = (range(first, first + count) for count in (3, 5, 10))
    for_tuning = range(first + 200, first + 203)  # the ablation decides what the default keeps
    yield "time/peer", partial(peer, "zoo", LANDER, first)
    yield from ((f"time/ours/{seed}", partial(time_to_land, seed)) for seed in five)
    yield from ((f"long/{seed}", partial(long_flight, seed)) for seed in five)
    yield from ((f"silence/{seed}", partial(with_silence_kept, seed)) for seed in three)
    yield from ((f"averaging/{seed}", partial(averaging, seed)) for seed in for_tuning)
    for part, names, run, seeds in (
        ("snapshots", SNAPSHOTS, snapshots, range(first + 200, first + 206)),
        ("dqn", DQN_TASKS, default_dqn, ten),
        ("table", TABLE_TASKS, default_table, ten),
        ("other", OTHER_TASKS, default_dqn, three),
        *((f"ablation/{v}", ABLATION_TASKS, partial(ablated, v), for_tuning) for v in ABLATIONS),
        *((f"peers/{k}", CONTROL, partial(peer, k), three) for k in ("zoo", "defaults") if peers),
    ):
        yield from ((f"{part}/{n}/{s}", partial(run, n, s)) for n in names for s in seeds)


def report(records: dict[str, Any]) -> None:
    def under(prefix: str) -> list[Any]:
        return [value for key, value in records.items() if key.startswith(f"{prefix}/")]

    def listed(scores: list[float]) -> str:
        return ", ".join(f"{value:.4g}" if abs(value) < 10 else f"{value:.0f}" for value in scores)

    for part, tasks in (("dqn", DQN_TASKS), ("table", TABLE_TASKS), ("other", OTHER_TASKS)):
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
        unit = "episodes" if part == "table" else "steps"
        print_table(
            ("task", unit, "worst", "mean", "best", "optimum", "target", "seeds there", "CPU s"),
            rows,
        )

    print_table(
        ("LunarLander, 1,000,000 steps", "each seed", "mean"),
        [
            (name, listed(values), f"{fmean(values):.4g}")
            for name in ("return", "landings")
            if (values := [run[name] for run in under("long")])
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
    for variant in SNAPSHOTS:
        scores = [value for run in under(f"snapshots/{variant}") for value in run]
        print(f"{variant}: {sum(s < 475 for s in scores)} of {len(scores)} CartPole snapshots fail")
    print(f"CartPole with late rewards, if the wait is never retired: {listed(under('silence'))}")
    if pairs := [pair for run in under("averaging") for pair in run]:
        latest, averaged = (fmean(scores) for scores in zip(*pairs, strict=True))
        print(
            f"LunarLander snapshots: {latest:.0f} with the latest weights, {averaged:.0f} averaged"
        )
    if (times := [run["seconds"] for run in under("time/ours")]) and "time/peer" in records:
        theirs = records["time/peer"]["seconds"]
        print(f"CPU seconds to reach 200: {times}; the Zoo preset's run takes {theirs}")
        print(f"The median seed needs 1/{theirs / median(times):.1f} of that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="run only such jobs, as in dqn/Acrobot or time")
    parser.add_argument("--peers", action="store_true", help="rerun Stable-Baselines3's returns")
    parser.add_argument("--report", action="store_true", help="only print the kept results")
    parser.add_argument("--first-seed", type=int, default=0, help="tune on seeds from 100 on")
    parser.add_argument("--workers", type=int, default=None, help="default: all cores")
    options = parser.parse_args()
    name = "learning" if options.first_seed == 0 else f"tuning-{options.first_seed}"
    if not options.report:
        run_jobs(name, jobs(options.first_seed, options.peers), options.prefixes, options.workers)
    report(load_results(name))


if __name__ == "__main__":
    main()
