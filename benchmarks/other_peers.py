"""Tianshou's and PFRL's double, dueling and prioritized DQN, each in its leanest loop.

Each function returns one that takes so many steps, with an update after each once learning starts.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import pfrl
import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, PrioritizedReplayBuffer
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn

from rlcore import rules

Stepper = Callable[[int], None]
EPSILON, TARGET_EVERY = 0.05, 500


class _Dueling(nn.Sequential):
    """The same layers as rlcore's."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        torch.set_num_threads(1)
        inputs, outputs = env.observation_space.shape[0], env.action_space.n + 1
        hidden = nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
        super().__init__(*hidden, nn.Linear(64, outputs))

    def values(self, obs: Any) -> torch.Tensor:
        outputs = super().forward(torch.as_tensor(obs))
        return rules.dueling_values(outputs[:, -1], outputs[:, :-1])


def with_pfrl(env: gym.Env[Any, Any], seed: int, settings: dict[str, Any]) -> Stepper:
    class Network(_Dueling):
        def forward(self, obs: Any) -> Any:
            return pfrl.action_value.DiscreteActionValue(self.values(obs))

    pfrl.utils.set_random_seed(seed)
    network = Network(env)
    agent = pfrl.agents.DoubleDQN(
        network,
        torch.optim.Adam(network.parameters(), settings["learning_rate"]),
        pfrl.replay_buffers.PrioritizedReplayBuffer(settings["buffer_size"]),
        settings["gamma"],
        pfrl.explorers.ConstantEpsilonGreedy(EPSILON, env.action_space.sample),
        replay_start_size=settings["learning_starts"],
        minibatch_size=settings["batch_size"],
        target_update_interval=TARGET_EVERY,
    )

    def take(steps: int) -> None:
        obs, _ = env.reset(seed=seed)
        for step in range(steps):
            obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
            agent.observe(obs, reward, terminated, truncated or step == steps - 1)
            if terminated or truncated:
                obs, _ = env.reset()

    return take


def with_tianshou(env: gym.Env[Any, Any], seed: int, settings: dict[str, Any]) -> Stepper:
    class Network(_Dueling):
        def forward(self, obs: Any, state: Any = None, info: Any = None) -> Any:
            return self.values(obs), state

    torch.manual_seed(seed)
    generator, network = np.random.default_rng(seed), Network(env)
    policy = DiscreteQLearningPolicy(model=network, action_space=env.action_space)
    algorithm = DQN(
        policy=policy,
        optim=AdamOptimizerFactory(lr=settings["learning_rate"]),
        gamma=settings["gamma"],
        target_update_freq=TARGET_EVERY,
        is_double=True,
    )
    buffer = PrioritizedReplayBuffer(settings["buffer_size"], alpha=0.6, beta=0.4)

    def take(steps: int) -> None:
        obs, _ = env.reset(seed=seed)
        for _ in range(steps):  # without its collector, which is slower
            with torch.no_grad():
                explores = generator.random() < EPSILON
                act = (
                    env.action_space.sample()
                    if explores
                    else int(network.values(obs[None]).argmax())
                )
            after, reward, terminated, truncated, _ = env.step(act)
            ends = {"terminated": terminated, "truncated": truncated}
            buffer.add(Batch(obs=obs, act=act, rew=reward, obs_next=after, info={}, **ends))
            obs = env.reset()[0] if terminated or truncated else after
            if len(buffer) >= settings["learning_starts"]:
                with policy_within_training_step(policy):
                    algorithm.update(buffer, settings["batch_size"])

    return take
