"""Scores under time limits and wrappers, and evaluating without touching the training."""

import csv
import random
import threading
from functools import partial

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from worlds import AGENTS, Recorder, Walk, same_state, train

import rlcore
from rlcore.callbacks import CSVLog, Evaluate
from rlcore.running.envs.layers import time_limit

gym.register_envs(ale_py)


class Endless(gym.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


def table_for(env):
    both = ("observation_space", "action_space")
    return rlcore.QTable(
        *(getattr(env, f"single_{n}", None) or getattr(env, n) for n in both), seed=0
    )


def limited():
    return wrappers.ClipReward(wrappers.TimeLimit(Endless(), 10_050), 0, 1)


@pytest.mark.parametrize(
    "make",
    [
        limited,
        lambda: SyncVectorEnv([limited]),
        lambda: gym.make_vec(
            gym.envs.registration.EnvSpec("E-v0", Endless), max_episode_steps=10_050
        ),
    ],
)
def test_an_evaluation_lasts_as_long_as_the_time_limit(make):
    result = rlcore.evaluate(table_for(make()), make(), episodes=1)
    assert (result.mean, result.cut) == (10_050, 0)


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: AsyncVectorEnv([limited]), 10_050),
        (lambda: gym.make_vec("CartPole-v1", 2, max_episode_steps=20_000), 20_000),
        (lambda: gym.make("ALE/Pong-v5", max_num_frames_per_episode=200_000), 200_000),
        (lambda: gym.make_vec("ALE/Pong-v5", 1), 108_000),
    ],
)
def test_other_time_limits_are_found(make, limit):
    env = make()
    assert time_limit(env) == limit
    env.close()


class Game(Endless):
    """Three lives of four steps, worth 25 each."""

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.time += 1
        return 0, 25.0, self.time == 12, False, {}


class LifeLoss(gym.Wrapper):
    is_over = True

    def reset(self, **keywords):
        return self.env.reset(**keywords) if self.is_over else (0, {})

    def step(self, action):
        obs, reward, self.is_over, truncated, info = self.env.step(action)
        return obs, min(reward, 1), self.unwrapped.time % 4 == 0, truncated, info


def lives():
    return LifeLoss(wrappers.RecordEpisodeStatistics(Game()))


def stopped_outside():
    return wrappers.TimeLimit(
        wrappers.ClipReward(wrappers.RecordEpisodeStatistics(Game()), 0, 1), 5
    )


def holders(make):
    vectors = [partial(SyncVectorEnv, [make] * 2, autoreset_mode=mode) for mode in AutoresetMode]
    return [make, *vectors, partial(AsyncVectorEnv, [make] * 2)]


@pytest.mark.parametrize("make", holders(lives))
def test_a_report_gives_the_games_score_and_end(make, tmp_path):
    env = make()
    agent = table_for(env)
    history = train(agent, env, episodes=4, callbacks=[CSVLog(tmp_path / "log")])
    assert (history.returns.tolist(), history.lengths.tolist()) == ([300] * 4, [12] * 4)
    assert agent.episodes == 12
    with (tmp_path / "log").open() as file:
        assert [row["return"] for row in csv.DictReader(file)] == ["300.0"] * 4
    result = rlcore.evaluate(agent, env, episodes=3)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([300] * 3, [12] * 3)
    env.close()


@pytest.mark.parametrize("make", holders(lives)[:-1])
def test_a_cut_game_has_its_own_score_and_the_next_starts_afresh(make):
    env = make()
    result = rlcore.evaluate(table_for(env), env, episodes=4, max_steps=6)
    assert (result.returns.tolist(), result.cut) == ([150] * 4, 4)
    assert train(table_for(env), env, episodes=1).lengths.tolist() == [12]


@pytest.mark.parametrize("make", holders(stopped_outside)[:2])
def test_an_end_outside_of_the_reporter_is_an_end(make):
    env = make()
    assert train(table_for(env), env, episodes=3).returns.tolist() == [125] * 3
    result = rlcore.evaluate(table_for(env), env, episodes=3)
    assert (result.returns.tolist(), result.cut) == ([125] * 3, 0)


def test_a_reporter_of_the_users_own():
    class Reporting(Game):
        def step(self, action):
            *outcome, _ = super().step(action)
            return *outcome, {"episode": {"r": 285}} if outcome[2] else {}

    env = LifeLoss(Reporting())
    assert rlcore.evaluate(table_for(env), env, episodes=5).returns.tolist() == [285] * 5


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environments_own_reports(mode):
    games = SyncVectorEnv([Game, lambda: wrappers.TimeLimit(Game(), 5)], autoreset_mode=mode)
    env = wrappers.vector.RecordEpisodeStatistics(games)
    if mode is not AutoresetMode.DISABLED:  # where the recorder loses steps, and is not believed
        env = wrappers.vector.ClipReward(env, 0, 1)
    history = train(table_for(env), env, episodes=5)
    assert history.returns.tolist() == (25 * history.lengths).tolist()


def test_a_game_resumes_between_its_lives(tmp_path):
    for steps in (4, 6, 17, 24):
        history = train(table_for(Game), lives(), steps=steps, checkpoint=tmp_path / "run")
    assert (history.returns.tolist(), history.lengths.tolist()) == ([300] * 2, [12] * 2)


class Locked(Walk):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Careless(Walk):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + random.random(), *rest


def peeking():
    env = Walk()
    return wrappers.TransformReward(env, lambda reward: float(env.place[1]))


def minatar():
    from minatar.gym import BaseEnv

    return wrappers.FlattenObservation(BaseEnv("breakout", sticky_action_prob=0.5))


def atari():
    return gym.make("ALE/Breakout-v5", obs_type="ram", max_episode_steps=25)


def normalised(make=Walk):
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(make()))


@pytest.mark.parametrize(
    ("make", "is_on_time"),
    [
        *((make, True) for make in (normalised, Careless, minatar, atari)),
        (partial(gym.make, "LunarLander-v3", max_episode_steps=40), True),
        (partial(normalised, Locked), False),
        (peeking, True),
    ],
)
def test_evaluating_in_the_training_environment_changes_nothing(make, is_on_time):
    def run(watched):
        random.seed(0)
        env = make()
        agent = AGENTS["dqn"](env.observation_space, env.action_space)
        scores = Evaluate(env, every=31, episodes=1)
        own = [
            scores,
            lambda agent, history: (
                history.episodes == 2 and rlcore.evaluate(agent, env, episodes=1)
            ),
        ]
        train(agent, env, steps=80, callbacks=own if watched else [])
        return agent, scores.steps

    (plain, _), (watched, steps) = run(False), run(True)
    assert same_state(plain, watched)
    assert len(steps) == 2
    assert (steps == [31, 62]) == is_on_time


@pytest.mark.parametrize("make", [normalised, minatar, atari])
def test_a_seeded_evaluation_between_runs_changes_nothing(make):
    def run(watched):
        env = make()
        agent = AGENTS["dqn"](env.observation_space, env.action_space)
        for seed in (0, None, None):
            train(agent, env, episodes=2, seed=seed)
            if watched:
                rlcore.evaluate(agent, env, episodes=1, seed=5)
        return agent

    assert same_state(run(False), run(True))


def test_a_wrapper_around_the_training_environment_sees_the_evaluation():
    env = Walk()
    counter = wrappers.RecordEpisodeStatistics(env)
    agent = Recorder()
    train(agent, env, steps=20, callbacks=[Evaluate(counter, every=10, episodes=3)])
    assert (counter.episode_count, counter.env, env.log) == (6, env, agent.log)


def test_a_second_environment_is_normalised_as_the_training_is():
    class Watcher(Recorder):
        def act(self, obs, *, greedy=False, mask=None):
            if greedy:
                seen.append(obs.tolist())
            return 0

    seen, env, other = [], normalised(), normalised()
    train(Watcher(), env, steps=30, callbacks=[Evaluate(other, every=30, episodes=1)])
    moments = env.env.obs_rms
    raw = np.array([step[0] for step in other.unwrapped.log])
    assert seen == pytest.approx((raw - moments.mean) / np.sqrt(moments.var), abs=1e-4)
    assert other.env.obs_rms.count < 1


@pytest.mark.parametrize("copies", [None, 7])
def test_an_endless_episode_is_evaluated_and_logged_in_steps(copies, tmp_path):
    env = Endless() if copies is None else SyncVectorEnv([Endless] * copies)
    scores = Evaluate(wrappers.TimeLimit(Endless(), 3), every=7000, keep_best=tmp_path / "best")
    calls = []
    callbacks = [scores, CSVLog(tmp_path / "log"), lambda *_: calls.append(1)]
    train(table_for(env), env, steps=21_000, callbacks=callbacks)
    assert (scores.steps, calls) == ([7000, 14_000, 21_000], [])
    assert rlcore.load(tmp_path / "best").steps == 7000
    with (tmp_path / "log").open() as file:
        rows = [(int(row["step"]), row["return"]) for row in csv.DictReader(file)]
    assert rows == ([(10_000, ""), (20_000, "")] if copies is None else [(9996, ""), (19_992, "")])


def test_a_checkpoint_of_an_endless_episode_stops_growing(tmp_path, monkeypatch):
    monkeypatch.setattr("rlcore.running.single_run.LONGEST_REPLAY", 1000)
    sizes = []
    for steps in (1000, 1001, 9000):
        history = train(table_for(Endless), Endless(), steps=steps, checkpoint=tmp_path / "run")
        sizes.append((tmp_path / "run").stat().st_size)
    assert history.steps == 9000
    assert max(sizes[1:]) < sizes[0] - 2000
