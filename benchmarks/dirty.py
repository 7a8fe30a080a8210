"""Familiar tasks with the faults of real data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import rlcore
from benchmarks.tasks import Env, Task

Fault = Callable[[int, Any, float], tuple[Any, float]]
"""From the count of steps, an observation and a reward, to those that the agent gets."""


class Faulty(gym.Wrapper[Any, Any, Any, Any]):
    """Once `is_frozen`, it stays as it was at its last step."""

    def __init__(self, env_id: str, fault: Fault, steps: int = 0, is_frozen: bool = False) -> None:
        super().__init__(gym.make(env_id))
        self._fault, self._steps, self._is_frozen = fault, steps, is_frozen
        shape = fault(0, self.env.observation_space.sample(), 0)[0].shape
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape)

    def reset(self, **keywords: Any) -> Any:
        obs, info = self.env.reset(**keywords)
        return self._fault(self._steps, obs, 0)[0], info

    def step(self, action: int) -> Any:
        obs, reward, *rest = self.env.step(action)
        self._steps += not self._is_frozen
        return *self._fault(self._steps, obs, float(reward)), *rest


def wild_reward(step: int, obs: Any, reward: float) -> Any:
    return obs, 10_000.0 if step == 500 else reward


def wild_observation(step: int, obs: Any, reward: float) -> Any:
    return np.full_like(obs, 1e6) if step == 500 else obs, reward


def new_column(step: int, obs: Any, reward: float) -> Any:
    return np.append(obs, np.float32(step >= 50_000)), reward


def drift(rate: Any, step: int, obs: Any, reward: float) -> Any:
    return (obs + np.multiply(rate, step)).astype(np.float32), reward


def _faulty(env_id: str, fault: Fault, steps: int) -> Env:
    env: Any = Faulty(env_id, fault)
    env.for_scoring = Faulty(env_id, fault, steps, is_frozen=True)
    return env


def _task(env_id: str, fault: Fault, steps: int = 50_000, target: float = 475) -> Task:
    return Task(partial(_faulty, env_id, fault, steps), (steps,), target)


DIRTY_TASKS = {
    "Acrobot, a reward of 10,000 at step 500": _task("Acrobot-v1", wild_reward, 60_000, -100),
    "CartPole, an observation of 1,000,000 at step 500": _task("CartPole-v1", wild_observation),
    "CartPole, a constant column that has just changed": _task("CartPole-v1", new_column, 50_001),
    "CartPole, all sensors drift by 0.0001 a step": _task("CartPole-v1", partial(drift, 1e-4)),
    "CartPole, the angle drifts by 0.00002 a step": _task(
        "CartPole-v1", partial(drift, (0, 0, 2e-5, 0))
    ),
}


def train_by_q_values(agent: rlcore.DQN, env: Env, seed: int) -> None:
    """A user's loop that never calls `act`: the best of `q_values`, or one time in ten any."""
    generator, (obs, _) = np.random.default_rng(seed), env.reset(seed=seed)
    for _ in range(50_000):
        explores = generator.random() < 0.1
        action = generator.integers(2) if explores else agent.q_values(obs).argmax()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        agent.observe(obs, action, reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if terminated or truncated else next_obs
