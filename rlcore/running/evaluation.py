"""Scoring an agent's greedy policy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rlcore.protocol import Agent, Array
from rlcore.running.environment import (
    Env,
    Envs,
    check_pair,
    first_reset,
    naming_old_api,
    reward_value,
)
from rlcore.running.envs.layers import time_limit
from rlcore.running.envs.masks import MaskFinder
from rlcore.running.envs.scores import REPORT, Scorekeeper, VectorScores
from rlcore.running.envs.stage import stage
from rlcore.running.vector import Copies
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
    """Play greedy episodes. The agent is not changed, nor is a run of `train` that is under way.

    Where the environment reports `info["episode"]`, that gives an episode's end and return.
    Normalising wrappers keep their statistics.

    Args:
        agent: Anything with `act` and `observe`.
        env: An environment, or a vector environment whose copies then each play an equal share,
            so that short episodes are not favoured.
        episodes: The number of episodes.
        seed: Seeds these episodes. A single environment's generators are then put back.
        max_steps: Cut an episode after so many steps. The default is 10,000, or the
            environment's own time limit if that is longer.
    """
    check_pair(agent, env)
    episodes, seed = checks.integer("episodes", episodes), checks.seed(seed)
    if max_steps is None:
        max_steps = max(_DEFAULT_MAX_STEPS, time_limit(env))
    max_steps = checks.integer("max_steps", max_steps)
    with stage(env, seed is not None) as place, naming_old_api():
        keeper = Scorekeeper(place)
        play = _play_copies if isinstance(place, VectorEnv) else _play
        expected_reports = keeper.expects_reports
        played: list[_Episode] = []
        for episode in play(agent, place, keeper, episodes, seed, max_steps):
            if keeper.expects_reports and not expected_reports and played:
                # What came before the first report were only lives.
                played = list(play(agent, place, keeper, episodes, seed, max_steps))
                break
            played.append(episode)
            expected_reports = keeper.expects_reports
    returns, lengths, cut = zip(*played, strict=True)
    if not np.isfinite(returns).all():
        raise ValueError("env gave a reward that is NaN or infinite")
    return Evaluation(np.array(returns), np.array(lengths), sum(cut))


def _play(
    agent: Agent, env: Any, keeper: Scorekeeper, episodes: int, seed: int | None, max_steps: int
) -> Iterator[_Episode]:
    find_mask, was_cut = MaskFinder(env).find, True
    for _ in range(episodes):
        if was_cut:
            keeper.leave_game()
        (obs, info), seed, total, was_cut = first_reset(env, seed), None, 0.0, False
        for length in range(1, max_steps + 1):
            if (mask := find_mask(obs, info)) is None:
                action = agent.act(obs, greedy=True)
            else:
                action = agent.act(obs, greedy=True, mask=mask)
            obs, reward, terminated, truncated, info = env.step(action)
            total += reward_value(reward)
            if terminated or truncated:
                if (score := keeper.final(info.get(REPORT), total, length)) is not None:
                    break
                score, (obs, info) = keeper.so_far(total, length), env.reset()
                if not keeper.goes_on(length, truncated):
                    break
        else:
            score, was_cut = keeper.so_far(total, length), True
        yield score, length, was_cut


def _play_copies(
    agent: Agent, env: Any, keeper: Scorekeeper, episodes: int, seed: int | None, max_steps: int
) -> Iterator[_Episode]:
    count, nobody = env.num_envs, np.arange(0)
    owed = episodes // count + (np.arange(count) < episodes % count)
    # Not every vector environment can reset one copy, so a cut copy waits for a full reset.
    while owed.any():
        keeper.leave_game()
        player, scores = Copies(agent, env), VectorScores(keeper, count)
        latest, seed, counted = first_reset(env, seed), None, owed > 0
        while counted.any():
            obs, reward, terminated, truncated, info = env.step(player.act(*latest, greedy=True))
            live, ended = player.live, np.logical_or(terminated, truncated)
            player.observe(nobody, obs, reward, terminated, truncated, info)
            whole = scores.add(live, reward, ended, truncated, info)
            latest = player.reset_ended(obs, info, ended)
            whole += scores.settle(player.live)
            cut = scores.cut(np.flatnonzero(counted & (scores.lengths >= max_steps)))
            for was_cut, finished in ((False, whole), (True, cut)):
                for copy, score, length in finished:
                    if counted[copy]:
                        owed[copy] -= 1
                        counted[copy] = not was_cut and owed[copy] > 0
                        yield score, length, was_cut
