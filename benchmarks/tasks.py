"""The learning benchmark's tasks, and how an agent is scored on each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

import rlcore
from rlcore import planning

Env = gym.Env[Any, Any]


@dataclass(frozen=True)
class Task:
    make: Callable[[], Env]
    budgets: tuple[int, ...]
    """When to score: after so many steps."""
    target: float | None = None
    """What every seed should reach."""


def _exact_return(env: Env, values_of: Callable[..., Any]) -> float:
    """Average over the start states, within the time limit, or else within 100 steps."""
    world: Any = env.unwrapped
    horizon = getattr(env.spec, "max_episode_steps", None) or 100
    return float(world.initial_state_distrib @ values_of(world.P, horizon=horizon))


def optimum(task: Task) -> float | None:
    """Return the most that any policy can expect, where the transition table is known."""
    env = task.make()
    if not hasattr(env.unwrapped, "P"):
        return None
    return _exact_return(env, lambda *a, **k: planning.value_iteration(*a, **k).max(axis=1))


def score(agent: rlcore.Agent, env: Env, seed: int, episodes: int = 100) -> float:
    """Return the greedy policy's exact return where the table is known, or else its mean."""
    env = getattr(env, "for_scoring", env)
    if hasattr(env, "shortfall"):
        return 100 * env.shortfall(agent)
    if isinstance(env, Corridor):
        return value_error(agent, env.unit)
    if not hasattr(env.unwrapped, "P"):
        return rlcore.evaluate(agent, env, episodes=episodes, seed=seed).mean
    mask_of = getattr(env.unwrapped, "action_mask", lambda state: None)  # as train finds it in info
    policy = [agent.act(s, greedy=True, mask=mask_of(s)) for s in range(len(env.unwrapped.P))]
    return _exact_return(env, partial(planning.evaluate_policy, policy=policy))


def compiled_dqn(*spaces: Any, seed: int) -> rlcore.DQN:
    """Load the kernels before the clock starts."""
    obs, warm = spaces[0].sample(), rlcore.DQN(*spaces, learning_starts=2, epsilon=0)
    for _ in range(2):
        warm.observe(obs, warm.act(obs), 0, obs, True, False)
    return rlcore.DQN(*spaces, seed=seed)


class Rooms(gym.Env[Any, Any]):
    """Two rooms joined by a door. The only reward is 1, in the far corner."""

    observation_space = spaces.Box(0, 15, (2,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.place = (0, 0)
        return np.array(self.place, np.float32), {}

    def step(self, action: int) -> Any:
        right, up = ((1, 0), (-1, 0), (0, 1), (0, -1))[action]
        x, y = (min(max(value, 0), 11) for value in (self.place[0] + right, self.place[1] + up))
        if x != 6 or y == 3:
            self.place = (x, y)
        arrived = self.place == (11, 11)
        return np.array(self.place, np.float32), float(arrived), arrived, False, {}


class Corridor(gym.Env[Any, Any]):
    """Five states. Each step costs 1, and going right from the last one ends the episode."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(2)
    transitions = tuple(
        ([(1.0, max(state - 1, 0), -1.0, False)], [(1.0, min(state + 1, 4), -1.0, state == 4)])
        for state in range(5)
    )

    def __init__(self, unit: float = 1) -> None:
        self.unit = unit

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.state = 0
        return 0, {}

    def step(self, action: int) -> Any:
        ((_, self.state, reward, terminated),) = self.transitions[self.state][action]
        return self.state, reward * self.unit, terminated, False, {}


def value_error(agent: Any, unit: float) -> float:
    """Return how far the agent's worst estimate in the `Corridor` is from the truth."""
    exact = planning.value_iteration(Corridor.transitions, gamma=agent.resolved.gamma)
    return float(np.abs([agent.q_values(state) / unit for state in range(5)] - exact).max())


class LateRewards(gym.RewardWrapper[Any, Any]):
    """Pays nothing for the first 5,000 steps."""

    steps = 0

    def reward(self, reward: Any) -> Any:
        self.steps += 1
        return reward * (self.steps > 5000)


def _cart(change: Callable[[Any], Any] = lambda obs: obs, reward_unit: float = 1) -> Env:
    env = gym.make("CartPole-v1")
    space = spaces.Box(-np.inf, np.inf, np.shape(change(np.zeros(4))), np.float64)
    env = wrappers.TransformObservation(env, lambda obs: change(obs.astype(float)), space)
    return wrappers.TransformReward(env, lambda reward: float(reward) * reward_unit)


def _pendulum() -> Env:
    return wrappers.DiscretizeAction(gym.make("Pendulum-v1"), bins=5)


def _named(env_id: str, *budgets: int, target: float | None = None) -> Task:
    return Task(partial(gym.make, env_id), budgets, target)


def _scored_in(make: Callable[[], Env], make_other: Callable[[], Env]) -> Env:
    env = make()
    env.for_scoring = make_other()
    return env


def _in_other_units(make: Callable[[], Env], plain_rewards: bool = False) -> Task:
    return Task(partial(_scored_in, make, _cart) if plain_rewards else make, (50_000,), 475)


def _odd_units(obs: Any) -> Any:
    return obs * (1e3, 1, 1e-3, 1)


ODD_CARTPOLE = Task(
    partial(_scored_in, partial(_cart, _odd_units, 1e-3), partial(_cart, _odd_units)),
    (30_000,),
    475,
)
DQN_TASKS = {
    "CartPole-v1": _named("CartPole-v1", 50_000, 200_000, target=475),
    "Acrobot-v1": _named("Acrobot-v1", 100_000, target=-100),
    "MountainCar-v0": _named("MountainCar-v0", 120_000, target=-110),
    "LunarLander-v3": _named("LunarLander-v3", 150_000, 300_000, target=200),
    "FrozenLake-v1": _named("FrozenLake-v1", 200_000, target=0.65),
}
OTHER_TASKS = {
    "CartPole, rewards × 1,000": _in_other_units(partial(_cart, reward_unit=1e3), True),
    "CartPole, rewards × 0.001": _in_other_units(partial(_cart, reward_unit=1e-3), True),
    "CartPole, no reward for 5,000 steps": _in_other_units(lambda: LateRewards(_cart()), True),
    "CartPole, position × 1,000, angle × 0.001": _in_other_units(partial(_cart, _odd_units)),
    "CartPole, shifted by 1,000, with a constant": _in_other_units(
        partial(_cart, lambda obs: np.append(obs + 1e3, 7))
    ),
    "Two rooms (sparse reward)": Task(lambda: wrappers.TimeLimit(Rooms(), 300), (60_000,), 1),
    "Pendulum-v1, 5 torques": Task(_pendulum, (40_000,)),
    "CliffWalking-v1": _named("CliffWalking-v1", 40_000),
}
