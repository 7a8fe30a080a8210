"""Stable-Baselines3's DQN, with its defaults and with the presets of its Zoo."""

from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN

# From hyperparams/dqn.yml of DLR-RM/rl-baselines3-zoo at commit 22e3ff2.
_ZOO_COLUMNS = (
    "learning_rate",
    "batch_size",
    "buffer_size",
    "learning_starts",
    "gamma",
    "target_update_interval",
    "train_freq",
    "gradient_steps",
    "exploration_fraction",
    "exploration_final_eps",
)
_ZOO = {
    "CartPole-v1": (50_000, (2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04)),
    "Acrobot-v1": (100_000, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1)),
    "MountainCar-v0": (120_000, (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07)),
    "LunarLander-v3": (100_000, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1)),
}


def zoo_preset(env_id: str) -> tuple[int, dict[str, Any]]:
    """Return the number of steps and the keywords that the Zoo uses for a task."""
    steps, values = _ZOO[env_id]
    keywords = dict(zip(_ZOO_COLUMNS, values, strict=True))
    return steps, {**keywords, "policy_kwargs": {"net_arch": [256, 256]}}


class Peer:
    """A Stable-Baselines3 DQN on one core, which `rlcore.evaluate` can score."""

    def __init__(self, env_id: str, seed: int, **keywords: Any) -> None:
        torch.set_num_threads(1)
        self.model = DQN("MlpPolicy", gym.make(env_id), seed=seed, device="cpu", **keywords)

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> int:
        return int(self.model.predict(obs, deterministic=greedy)[0])

    def observe(self, *transition: Any, **masks: Any) -> None:
        raise TypeError("Stable-Baselines3 learns only in its own loop, `model.learn`")
