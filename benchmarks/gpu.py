"""Atari's network on a GPU, beside Stable-Baselines3's. It takes about 2 minutes."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv

import rlcore
from benchmarks.common import print_table, save_results, seconds
from examples.atari import make_game

ROUNDS, WARM_UP, STEPS, COPIES = 3, 1200, 2400, 8
SHARED = {"buffer_size": 20_000, "batch_size": 32, "learning_starts": 1000}
EPSILON = 0.02  # as for most of a long run, where nearly each action asks the network


class Frames(gym.Env[Any, Any]):
    """Pong's spaces and frames at no cost, which leaves the agent's own time."""

    def __init__(self) -> None:
        game = make_game("Pong")
        self.observation_space, self.action_space = game.observation_space, game.action_space
        game.reset(seed=0)
        self._frames, self._step = [game.step(step % 6)[0] for step in range(400)], 0

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        self._step = 0
        return self._frames[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._step += 1
        ended = self._step == len(self._frames) - 1
        return self._frames[self._step], float(self._step % 50 == 0), ended, False, {}


Make = Callable[[], gym.Env[Any, Any]]


def rate(take: Callable[[int], Any]) -> float:
    def finish(steps: int) -> None:
        take(steps)
        torch.cuda.synchronize()

    finish(WARM_UP)
    return STEPS / seconds(partial(finish, STEPS))


def ours(make: Make, copies: int, seed: int, kind: Any = rlcore.DQN) -> float:
    one = make()
    env = gym.vector.SyncVectorEnv([make] * copies) if copies > 1 else one
    agent = kind(one.observation_space, one.action_space, epsilon=EPSILON, seed=seed, **SHARED)
    return rate(lambda steps: rlcore.train(agent, env, steps=steps, seed=seed, progress=False))


def peer(make: Make, copies: int, seed: int) -> float:
    """The same layers and batches, and an update for every four transitions."""
    model = DQN(
        "CnnPolicy",
        DummyVecEnv([make] * copies),
        train_freq=max(4 // copies, 1),
        gradient_steps=max(copies // 4, 1),
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        seed=seed,
        **SHARED,
    )
    return rate(lambda steps: model.learn(steps, reset_num_timesteps=False))


def bare(make: Make, seed: int) -> float:
    env = make()
    env.reset(seed=seed)

    def take(steps: int) -> None:
        for step in range(steps):
            if any(env.step(step % 6)[2:4]):
                env.reset()

    return rate(take)


PONG = partial(make_game, "Pong")
CASES = {
    "Pong": (PONG, 1),
    "free frames": (Frames, 1),
    f"{COPIES} copies of free frames": (Frames, COPIES),
}
MEASURES: dict[str, Callable[[int], float]] = {
    **{f"{name}, rlcore": partial(ours, *case) for name, case in CASES.items()},
    **{f"{name}, peer": partial(peer, *case) for name, case in CASES.items()},
    "free frames, Rainbow": partial(ours, Frames, 1, kind=rlcore.DQN.rainbow),
    "Pong, bare": partial(bare, PONG),
}


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU")
    rounds = [{name: measure(seed) for name, measure in MEASURES.items()} for seed in range(ROUNDS)]
    records = {name: [round(figures[name]) for figures in rounds] for name in MEASURES}
    save_results("gpu", {"GPU": torch.cuda.get_device_name(), **records})
    print_table(("work", "steps/s"), [(name, median(each)) for name, each in records.items()])


if __name__ == "__main__":
    main()
