"""Each part of the DQN family, and MinAtar beside Stable-Baselines3.

About two CPU hours. Every score is kept in results/variants.json.
"""

from functools import partial
from statistics import fmean
from time import process_time
from typing import Any

import gymnasium as gym
from minatar.gym import register_envs

import rlcore
from benchmarks.common import Grid, print_table, run_benchmark
from benchmarks.peers import MINATAR, Peer
from rlcore import DQN

VARIANTS = {
    "the default": DQN,
    "double": partial(DQN, double=True),
    "dueling": partial(DQN, dueling=True),
    "prioritized": partial(DQN, prioritized=True),
    "all three": partial(DQN, double=True, dueling=True, prioritized=True),
    "categorical": partial(DQN, distribution="categorical"),
    "quantile": partial(DQN, distribution="quantile"),
    "noisy": partial(DQN, noisy=True),
    "rainbow": DQN.rainbow,
}
STEPS = {"CartPole-v1": 20_000, "LunarLander-v3": 80_000}
GAMES = {name: f"MinAtar/{name}-v1" for name in ("Breakout", "SpaceInvaders")}
PLAYERS = {"rlcore": DQN, "Stable-Baselines3": partial(Peer, **MINATAR)}
GAME_SECONDS = 300


def against_the_clock(
    seconds: int, agent: Any, env: gym.Env[Any, Any], seed: int
) -> rlcore.History:
    end = process_time() + seconds
    if isinstance(agent, Peer):
        return agent.learn(env, 10_000_000, until=lambda: process_time() >= end)
    watch = [lambda *_: process_time() >= end]
    return rlcore.train(agent, env, steps=10**8, seed=seed, callbacks=watch, progress=False)


def final(run: rlcore.Run) -> dict[str, float]:
    return {name: round(run.marks[-1][name], 3) for name in ("score", "steps", "seconds")}


def grids(first: int) -> list[Grid]:
    register_envs()
    seeds, envs = range(first, first + 3), {name: name for name in STEPS}
    return [
        Grid(
            "parts/{agent}/{env}/{seed}",
            VARIANTS,
            envs,
            seeds,
            final,
            steps=STEPS,
            test_episodes=50,
        ),
        Grid(
            "minatar/{agent}/{env}/{seed}",
            PLAYERS,
            GAMES,
            seeds,
            final,
            train=partial(against_the_clock, GAME_SECONDS),
        ),
    ]


def short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def report(records: dict[str, Any]) -> None:
    def cells(prefix: str, cost: str) -> tuple[str, str]:
        runs = [run for key, run in records.items() if key.startswith(f"{prefix}/")]
        scores = ", ".join(short(run["score"]) for run in runs)
        return scores, short(fmean(run[cost] for run in runs)) if runs else ""

    for part, agents, envs, cost in (
        ("parts", VARIANTS, STEPS, "seconds"),
        ("minatar", PLAYERS, GAMES, "steps"),
    ):
        print_table(
            ("agent", *(title for env in envs for title in (env, cost))),
            [(a, *(c for env in envs for c in cells(f"{part}/{a}/{env}", cost))) for a in agents],
        )


if __name__ == "__main__":
    run_benchmark("variants", __doc__, grids, report)
