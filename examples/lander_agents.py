"""The agents of `lunar_lander.py`: the published ones and rlcore's own.

The published ones are from Filip Pavlove's "LunarLander (Deep) Q-learning".
"""

from itertools import combinations

import gymnasium as gym
import numpy as np

import rlcore

NAMES = ("x", "y", "x speed", "y speed", "angle", "spin", "left leg", "right leg")


def random_flights(env, seed, episodes=300):
    """Return the observations of random play."""
    generator, seen = np.random.default_rng(seed), []
    for episode in range(episodes):
        env.reset(seed=None if episode else seed)
        ended = False
        while not ended:
            obs, _, terminated, truncated, _ = env.step(int(generator.integers(4)))
            seen.append(obs)
            ended = terminated or truncated
    return np.array(seen)


def default_dqn(env, seed):
    return rlcore.DQN(env.observation_space, env.action_space, seed=seed)


def best_dqn(env, seed):
    return rlcore.DQN(
        env.observation_space,
        env.action_space,
        hidden=(128, 128),
        distribution="categorical",
        gamma=0.99,
        train_every=4,
        seed=seed,
    )


HIGH_EPSILON_EPISODES = 100
PUBLISHED_EPISODES = HIGH_EPSILON_EPISODES + 875


def published_dqn(env, seed):
    """The write-up fixes the first four settings, and leaves the others open."""
    return rlcore.DQN.classic(
        env.observation_space,
        env.action_space,
        hidden=(64, 64),
        buffer_size=10_000,
        gamma=0.99,
        batch_size=128,
        learning_rate=rlcore.LinearSchedule(1e-3, 5e-5, duration=PUBLISHED_EPISODES, per="episode"),
        epsilon=rlcore.LinearSchedule(1, 0.02, duration=2 * HIGH_EPSILON_EPISODES, per="episode"),
        train_every=2,
        target_rate=0.01,
        seed=seed,
    )


def published_table(env, seed):
    """The write-up's bins. It gives no bounds, learning rate or ε, so those are ours."""
    low, high = np.percentile(random_flights(env, seed), [0.5, 99.5], axis=0)
    low[6:], high[6:] = 0, 1
    return rlcore.QTable(
        env.observation_space,
        env.action_space,
        discretizer=rlcore.Discretizer(bins=(12, 10, 5, 5, 6, 5, 2, 2), low=low, high=high),
        learning_rate=0.1,
        epsilon=rlcore.InverseSchedule(1, 0.05, scale=2000, per="episode"),
        seed=seed,
    )


TILE_STEPS = 2_000_000


def best_table(env, seed):
    """Tiles over every three of the six continuous dimensions, each crossed with the legs."""
    tiles = rlcore.TileCoder(
        bins=(5, 4, 4, 4, 4, 4, 1, 1),
        low=(-0.3, 0, -0.3, -0.5, -0.2, -0.2, 0, 0),
        high=(0.3, 0.6, 0.3, 0.2, 0.2, 0.2, 1, 1),
        tilings=3,
        groups=[(*triple, 6, 7) for triple in combinations(range(6), 3)],
    )
    return MirroredTable(
        env.observation_space,
        env.action_space,
        discretizer=tiles,
        rule="sarsa",
        gamma=0.999,  # or the way back to the pad is not worth the wait
        trace_decay=0.85,
        initial_value=100,  # optimism, or it settles for the first slow descent that works
        learning_rate=rlcore.LinearSchedule(0.25, 0.005, duration=2 * TILE_STEPS),
        epsilon=rlcore.LinearSchedule(0.1, 0.01, duration=2 * TILE_STEPS),
        seed=seed,
    )


class MirroredTable(rlcore.QTable):
    """Learns from each step twice: as it was, and with left and right swapped."""

    def __init__(self, *spaces, **keywords):
        super().__init__(*spaces, **keywords)
        self.image = self.stream()

    def observe(self, obs, action, reward, next_obs, *ends, is_image=False):
        super().observe(obs, action, reward, next_obs, *ends)
        if not is_image:
            step = mirror(obs), (0, 3, 2, 1)[action], reward, mirror(next_obs), *ends
            self.image.observe(*step, is_image=True)


MIRROR_ORDER, MIRROR_SIGNS = np.r_[:6, 7, 6], np.float32([-1, 1, -1, 1, -1, -1, 1, 1])


def mirror(obs):
    return obs[MIRROR_ORDER] * MIRROR_SIGNS


class HeuristicPilot:
    """Gymnasium's hand-written controller, to compare with."""

    def __init__(self):
        self._env = gym.make("LunarLander-v3")

    def act(self, obs, *, greedy=False, mask=None):
        return int(gym.envs.box2d.lunar_lander.heuristic(self._env, obs))

    def observe(self, *transition, **masks):
        """It does not learn."""


# For each agent and mode: how to make it, and how long to train it.
RECIPES = {
    ("dqn", "default"): (default_dqn, {"steps": 300_000}),
    ("dqn", "best"): (best_dqn, {"steps": 2_400_000}),
    ("dqn", "published"): (published_dqn, {"episodes": PUBLISHED_EPISODES}),
    ("table", "best"): (best_table, {"steps": TILE_STEPS}),
    ("table", "published"): (published_table, {"episodes": 206_000}),
}
