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
    "HalfCheetah-v5": Race(range(20_000, 200_001, 20_000), 3),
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


def draw(records: dict[str, Any]) -> None:
    figure = plot.canvas.new_figure(9, 3.2)
    tasks = {LANDER: "DQN", "LunarLanderContinuous-v3": "SAC", "HalfCheetah-v5": "SAC"}
    for axes, (task, kind) in zip(figure.subplots(1, len(tasks)), tasks.items(), strict=True):
        for number, name in enumerate(("rlcore", *PEERS)):
            for place, curve in enumerate(map(np.array, curves(records, task, name))):
                label = None if place else name + f" {kind}" * (name in PEERS)
                axes.plot(curve[:, SECONDS], curve[:, SCORE], color=f"C{number}", label=label)
        axes.set(title=task, xscale="log", xlabel="CPU seconds of training")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], -600))
        axes.legend(loc="lower right" if kind == "DQN" else "best", fontsize="x-small")
    figure.axes[0].set_ylabel("return of the greedy policy")
    save_picture(figure, "race.png")


def report(records: dict[str, Any]) -> None:
    rows = []
    for task in RACES:
        theirs = {name: found[0] for name in PEERS if (found := curves(records, task, name))}
        for name, curve in theirs.items():
            steps, best, seconds = max(curve, key=lambda look: look[SCORE])
            goal, allowed = (SOLVED, curve[-1][SECONDS]) if task == LANDER else (best, seconds)
            ours = [
                next((look for look in own if look[SCORE] >= goal), [np.inf] * 3)
                for own in curves(records, task, "rlcore")
            ]
            times = [look[SECONDS] for look in ours] or [np.inf]
            rows.append(
                (
                    *(task, name, best, f"{steps:,}", seconds, curve[-1], goal),
                    ", ".join(f"{look[STEPS]:,}" for look in ours),
                    ", ".join(map(str, times)),
                    f"{allowed / median(times):.1f}",
                )
            )
    titles = ("task", "peer", "its best", "steps", "CPU s", "its last look", "goal")
    print_table((*titles, "rlcore's steps to it", "CPU s", "times as soon"), rows)
    if len(rows) == len(RACES) * len(PEERS):
        draw(records)


if __name__ == "__main__":
    run_benchmark("race", __doc__, grids, report)
