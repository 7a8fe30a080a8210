"""Scoring an agent's greedy policy."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from gymnasium.vector import VectorEnv

from rlcore.protocol import Agent, Array
from rlcore.running.environment import (
    Env,
    Envs,
    check_pair,
    find_mask,
    generator_preserved,
    reward_value,
)
from rlcore.running.vector import VectorAgent, refuse_if_training, reset_ended
from rlcore.support import checks

_DEFAULT_MAX_STEPS = 10_000
_Episode = tuple[float, int, bool]
"""Its return, its length, and whether `max_steps` cut it."""


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The greedy episodes of `evaluate`. Prints as the mean return with its interval."""

    returns: Array
    """Each episode's sum of rewards."""
    lengths: Array
    """Each episode's number of steps."""
    cut: int
    """How many episodes `max_steps` ended."""

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% confidence interval for the mean; unbounded after a single episode."""
        from scipy.special import stdtrit

        count = len(self.returns)
        if count < 2:
            return -math.inf, math.inf
        margin = float(stdtrit(count - 1, 0.975) * self.returns.std(ddof=1) / math.sqrt(count))
        return self.mean - margin, self.mean + margin

    def __repr__(self) -> str:
        low, high = self.interval
        text = f"mean return {self.mean:.5g} (95% interval {low:.5g} to {high:.5g})"
        text += f" over {len(self.returns):,} episodes"
        return f"{text}, {self.cut:,} cut by max_steps" if self.cut else text


def evaluate(
    agent: Agent,
    env: Env | Envs,
    *,
    episodes: int = 100,
    seed: int | None = None,
    max_steps: int | None = None,
) -> Evaluation:
    """Play greedy episodes. The agent is not changed.

    Args:
        agent: Anything with `act` and `observe`.
        env: An environment, or a vector environment whose copies then each play an equal share,
            so that short episodes are not favoured.
        episodes: The number of episodes.
        seed: Seeds these episodes. A single environment's generator is then put back as it was.
        max_steps: Cut an episode after so many steps. The default is 10,000, or the
            environment's own time limit if that is longer.
    """
    check_pair(agent, env)
    episodes, seed = checks.integer("episodes", episodes), checks.seed(seed)
    if max_steps is None:
        max_steps = max(_DEFAULT_MAX_STEPS, getattr(env.spec, "max_episode_steps", None) or 0)
    max_steps = checks.integer("max_steps", max_steps)
    with nullcontext() if seed is None else generator_preserved(env):
        if isinstance(env, VectorEnv):
            played = list(_play_copies(agent, env, episodes, seed, max_steps))
        else:
            played = [_play(agent, env, None if i else seed, max_steps) for i in range(episodes)]
    returns, lengths, cut = zip(*played, strict=True)
    if not np.isfinite(returns).all():
        raise ValueError("env gave a reward that is NaN or infinite")
    return Evaluation(np.array(returns), np.array(lengths), sum(cut))


def _play(agent: Agent, env: Env, seed: int | None, max_steps: int) -> _Episode:
    obs, info = env.reset(seed=seed)
    total = 0.0
    for length in range(1, max_steps + 1):
        if (mask := find_mask(obs, info)) is None:
            action = agent.act(obs, greedy=True)
        else:
            action = agent.act(obs, greedy=True, mask=mask)
        obs, reward, terminated, truncated, info = env.step(action)
        total += reward_value(reward)
        if terminated or truncated:
            return total, length, False
    return total, max_steps, True


def _play_copies(
    agent: Agent, env: Envs, episodes: int, seed: int | None, max_steps: int
) -> Iterator[_Episode]:
    refuse_if_training(env)
    count, nobody = env.num_envs, np.arange(0)
    owed = episodes // count + (np.arange(count) < episodes % count)
    # Not every vector environment can reset one copy, so a cut copy waits for a full reset.
    while owed.any():
        player, latest, seed = VectorAgent(agent, env), env.reset(seed=seed), None
        totals, lengths, counted = np.zeros(count), np.zeros(count, np.int64), owed > 0
        while counted.any():
            actions = player.act(*latest, greedy=True)
            obs, reward, terminated, truncated, info = env.step(actions)
            totals[player._live] += reward[player._live]
            lengths[player._live] += 1
            player._observe(nobody, obs, reward, terminated, truncated, info)
            ended = np.logical_or(terminated, truncated)
            for copy in np.flatnonzero(counted & (ended | (lengths >= max_steps))):
                yield float(totals[copy]), int(lengths[copy]), not ended[copy]
                owed[copy] -= 1
                totals[copy], lengths[copy], counted[copy] = 0, 0, ended[copy] and owed[copy] > 0
            latest = reset_ended(env, obs, info, terminated, truncated)
