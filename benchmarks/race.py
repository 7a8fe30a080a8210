"""Return against CPU time, beside Stable-Baselines3 and SBX with the settings of the Zoo.

About an hour. A peer runs on one seed for ten CPU minutes, or for the Zoo's steps if that is
sooner. The clock stands while an agent is scored. Every score is kept in results/race.json.
"""

from collections.abc import Iterator, Sequence
from importlib import import_module
from statistics import median
from time import process_time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import rlcore
from benchmarks.common import Grid, print_table, run_benchmark, save_picture, use_cores
from benchmarks.peers import ZOO_SAC, Peer, zoo_preset
from benchmarks.tasks import compiled_dqn
from rlcore import plot
from rlcore.experiments.job import SCORING_SEED

LANDER, SOLVED = "LunarLander-v3", 200
PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
PEER_SECONDS, FIRST_LOOK, LOOK_FACTOR = 600, 8, 1.54
NEARLY = 0.03  # a peer is not charged for the time that it spends on a plateau
STEPS, SCORE, SECONDS = range(3)


class Race(NamedTuple):
    looks: Sequence[int]
    """The steps after which rlcore is scored."""
    episodes: int
    seeds: int = 3


RACES = {
    LANDER: Race(range(5000, 80_001, 5000), 20, 5),
    "Pendulum-v1": Race(range(2000, 20_001, 1000), 20),
    "LunarLanderContinuous-v3": Race(range(10_000, 100_001, 10_000), 20),
    "HalfCheetah-v5": Race(range(20_000, 300_001, 20_000), 3),
}


def score(agent: Any, env: Any, seed: int) -> float:
    """Every agent gets the same episodes. A landing policy must also pass a longer test."""
    mean = rlcore.evaluate(agent, env, episodes=RACES[env.spec.id].episodes, seed=SCORING_SEED).mean
    if env.spec.id == LANDER and mean >= SOLVED:
        return rlcore.evaluate(agent, env, episodes=100, seed=SCORING_SEED).mean
    return mean


class PeerRun(NamedTuple):
    task: str
    peer: str
    seed: int

    def run(self, prefixes: Sequence[str], workers: int | None) -> dict[str, Any]:
        key = f"{self.task}/{self.peer}/{self.seed}"
        if not key.startswith(tuple(prefixes) or ""):
            return {}
        use_cores(1)  # before JAX starts its threads
        is_sac, library = self.task in ZOO_SAC, import_module(PEERS[self.peer])
        steps, keywords = ZOO_SAC[self.task] if is_sac else zoo_preset(self.task)
        agent = Peer(seed=self.seed, kind=library.SAC if is_sac else library.DQN, **keywords)
        curve, began = [], process_time()

        def look() -> None:
            nonlocal began
            spent = process_time() - began
            mean = score(agent, gym.make(self.task), self.seed)
            curve.append([agent.model.num_timesteps, round(mean, 1), round(spent, 1)])
            began = process_time() - spent

        def is_over() -> bool:
            spent = process_time() - began
            if FIRST_LOOK * LOOK_FACTOR ** len(curve) <= spent < 0.9 * PEER_SECONDS:
                look()
            return spent >= PEER_SECONDS

        agent.learn(gym.make(self.task), steps, until=is_over)
        look()
        use_cores(2)
        return {key: curve}


def curve_of(run: rlcore.Run) -> list[list[float]]:
    return [[m["steps"], round(m["score"], 1), round(m["seconds"], 2)] for m in run.marks]


def grids(first: int) -> Iterator[Any]:
    for task, race in RACES.items():
        seeds, ours = range(first, first + race.seeds), {"rlcore": compiled_dqn}
        key = "{env}/{agent}/{seed}"
        yield Grid(key, ours, {task: task}, seeds, curve_of, steps=race.looks, score=score)
        yield from (PeerRun(task, peer, first) for peer in PEERS)


def curves(records: dict[str, Any], task: str, name: str) -> list[Any]:
    return [curve for key, curve in records.items() if key.startswith(f"{task}/{name}/")]


def draw(records: dict[str, Any], tasks: list[str]) -> None:
    figure, rows = plot.canvas.new_figure(9, 6), -(-len(tasks) // 2)
    for axes, task in zip(figure.subplots(rows, 2).flat, tasks, strict=False):
        title = f"{task}, beside {'SAC' if task in ZOO_SAC else 'DQN'}"
        for number, name in enumerate(("rlcore", *PEERS)):
            for place, curve in enumerate(map(np.array, curves(records, task, name))):
                label = None if place else name
                axes.plot(curve[:, SECONDS], curve[:, SCORE], color=f"C{number}", label=label)
        axes.set(
            title=title, xscale="log", xlabel="CPU seconds of training", ylabel="greedy return"
        )
        axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    save_picture(figure, "race.png")


def first_at(goal: float, curve: list[Any]) -> Any:
    return next((look for look in curve if look[SCORE] >= goal), [np.inf] * 3)


def report(records: dict[str, Any]) -> None:
    rows = []
    for task in RACES:
        theirs = {name: found[0] for name in PEERS if (found := curves(records, task, name))}
        for name, curve in theirs.items():
            best = max(look[SCORE] for look in curve)
            goal = SOLVED if task == LANDER else round(best - NEARLY * abs(best), 1)
            steps, _, seconds = curve[-1] if task == LANDER else first_at(goal, curve)
            ours = [first_at(goal, own) for own in curves(records, task, "rlcore")]
            times = [look[SECONDS] for look in ours] or [np.inf]
            rows.append(
                (
                    *(task, name, best, goal, f"{steps:,}", seconds),
                    ", ".join(f"{look[STEPS]:,}" for look in ours),
                    ", ".join(map(str, times)),
                    f"{seconds / median(times):.1f}",
                )
            )
    titles = ("task", "peer", "its best", "goal", "its steps", "CPU s")
    print_table((*titles, "rlcore's steps to it", "CPU s", "times as soon"), rows)
    if rows:
        draw(records, list(dict.fromkeys(row[0] for row in rows)))


if __name__ == "__main__":
    run_benchmark("race", __doc__, grids, report)
