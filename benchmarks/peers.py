"""Stable-Baselines3's agents, with its defaults and with the presets of its Zoo."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import rlcore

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
# From its hyperparams/sac.yml at commit 00128b5, where the last two have older versions.
ZOO_SAC: dict[str, tuple[int, dict[str, Any]]] = {
    "Pendulum-v1": (20_000, {"learning_rate": 1e-3}),
    "LunarLanderContinuous-v3": (
        500_000,
        {
            "learning_rate": lambda left: 7.3e-4 * left,
            "tau": 0.01,
            "learning_starts": 10_000,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
    ),
    "HalfCheetah-v5": (1_000_000, {"learning_starts": 10_000}),
}


def zoo_preset(env_id: str) -> tuple[int, dict[str, Any]]:
    """Return the number of steps and the keywords that the Zoo uses for a task."""
    steps, values = _ZOO[env_id]
    keywords = dict(zip(_ZOO_COLUMNS, values, strict=True))
    return steps, {**keywords, "policy_kwargs": {"net_arch": [256, 256]}}


class _MinAtarFeatures(BaseFeaturesExtractor):
    """The convolution of Young and Tian 2019, which rlcore's default for a small image has too."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 16 * 8 * 8)
        self.layers = nn.Sequential(nn.Conv2d(space.shape[-1], 16, 3), nn.ReLU(), nn.Flatten())

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.layers(obs.permute(0, 3, 1, 2))


# From examples/dqn.py of kenjyoung/MinAtar, with Stable-Baselines3's own Adam and update every 4
# steps. ε falls over 100,000 steps of the 10,000,000 that the run is said to have.
MINATAR = {
    "policy_kwargs": {"features_extractor_class": _MinAtarFeatures, "net_arch": [128]},
    "learning_rate": 2.5e-4,
    "batch_size": 32,
    "buffer_size": 100_000,
    "learning_starts": 5000,
    "target_update_interval": 1000,
    "exploration_fraction": 0.01,
    "exploration_final_eps": 0.1,
}


class Peer:
    """A Stable-Baselines3 agent on one core, which `rlcore.evaluate` can score."""

    def __init__(self, *spaces: Any, seed: int, kind: Any = DQN, **keywords: Any) -> None:
        torch.set_num_threads(1)
        self._kind, self._keywords = kind, {"seed": seed, "device": "cpu", **keywords}

    def learn(
        self, env: gym.Env[Any, Any], steps: int, until: Callable[[], bool] = bool, **keywords: Any
    ) -> rlcore.History:
        """Build the model, which holds its environment, and train it."""
        self.model = self._kind("MlpPolicy", env, **self._keywords, **keywords)
        self.model.learn(steps, callback=lambda *_: not until())
        history = rlcore.History()
        history.steps = self.model.num_timesteps
        return history

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> Any:
        action = self.model.predict(obs, deterministic=greedy)[0]
        return action if action.ndim else int(action)

    def observe(self, *transition: Any, **masks: Any) -> None:
        raise TypeError("Stable-Baselines3 learns only in its own loop, `model.learn`")
