"""Scores a LunarLander agent by its return and by its correct landings, also while it trains."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

import gymnasium as gym
import numpy as np
from scipy.stats import binomtest

import rlcore

_EPISODES_PER_SEED = 500


class LandingJudge(gym.Wrapper):
    """Notes whether each episode ends on both legs, with both between the flags.

    That is the write-up's test, `loose`. `strict` also wants the lander to have come to rest.
    """

    def __init__(self, env):
        super().__init__(env)
        self.strict, self.loose = [], []

    def step(self, action):
        result = _, _, terminated, truncated, _ = self.env.step(action)
        if terminated or truncated:
            world = self.env.unwrapped
            # Ask the physics: the observation's leg flags drop when one of several contacts ends.
            stands = all(self._touches_ground(leg) and self._over_pad(leg) for leg in world.legs)
            self.loose.append(stands and not world.game_over)
            self.strict.append(self.loose[-1] and not world.lander.awake)
        return result

    def _touches_ground(self, body):
        ground = self.env.unwrapped.moon
        return any(edge.contact.touching and edge.other == ground for edge in body.contacts)

    def _over_pad(self, body):
        return self.env.unwrapped.helipad_x1 <= body.position.x <= self.env.unwrapped.helipad_x2


class LandingsOnly(LandingJudge):
    """Pays 1 for a correct landing, and nothing else. It is for validation, not for training."""

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, float(terminated and self.strict[-1]), terminated, truncated, info


def share(landings, episodes):
    """Write a number of landings as a share, with Wilson's 95% interval."""
    low, high = binomtest(landings, episodes).proportion_ci(method="wilson")
    return f"{landings / episodes:.1%} ({low:.1%} to {high:.1%})"


@dataclass
class Score:
    evaluation: rlcore.Evaluation
    strict: int
    loose: int

    def __str__(self):
        episodes = len(self.evaluation.returns)
        return (
            f"{self.evaluation}\ncorrect landings: {share(self.strict, episodes)}; "
            f"at rest or not, as the write-up has it: {share(self.loose, episodes)}"
        )


def _play(agent, episodes, seed):
    judge = LandingJudge(gym.make("LunarLander-v3"))
    played = rlcore.evaluate(agent, judge, episodes=episodes, seed=seed)
    return played.returns, played.lengths, sum(judge.strict), sum(judge.loose)


def score(agent, episodes, seed, workers=1):
    """Play greedy episodes. The result is the same with any number of workers."""
    starts = range(0, episodes, _EPISODES_PER_SEED)
    shares = [min(_EPISODES_PER_SEED, episodes - start) for start in starts]
    jobs = [agent] * len(shares), shares, [seed + start for start in starts]
    if workers == 1 or len(shares) == 1:
        parts = list(map(_play, *jobs))
    else:
        with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
            parts = list(pool.map(_play, *jobs))
    returns, lengths, strict, loose = zip(*parts, strict=True)
    evaluation = rlcore.Evaluation(np.concatenate(returns), np.concatenate(lengths), cut=0)
    return Score(evaluation, sum(strict), sum(loose))


# Where the best values so far are kept: what they are judged by, and how often.
VALIDATIONS = {
    ("dqn", "published"): (gym.Wrapper, {"every": 5000, "episodes": 30}),
    ("table", "best"): (LandingsOnly, {"every": 100_000, "episodes": 100}),
}
VALIDATION_SEED = 1_000_000  # far from those of training and testing


def train(recipe, agent, env, seed, folder, callbacks=(), **keywords):
    """Train an agent. If the recipe has validation, leave it with its best values."""
    best = folder / "validated.safetensors"
    if validation := VALIDATIONS.get(recipe):
        judge, looks = validation
        arena, own_seed = judge(gym.make("LunarLander-v3")), VALIDATION_SEED + seed
        keeper = rlcore.callbacks.Evaluate(arena, **looks, seed=own_seed, keep_best=best)
        callbacks = [*callbacks, keeper]
    history = rlcore.train(agent, env, seed=seed, callbacks=callbacks, **keywords)
    if validation and keeper.means:
        agent.start_from(rlcore.load(best))
    return history
