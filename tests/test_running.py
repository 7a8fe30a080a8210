import io
import signal
import subprocess
import sys
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from worlds import AGENTS, Recorder, Walk, train

import rlcore


def test_a_plain_agent_gets_every_transition_and_only_the_masks_there_are():
    for masked in (False, True):
        agent, env = Recorder(), Walk(masked=masked, reuse=True)
        history = train(agent, env, steps=50)
        assert agent.log == env.log
        ends = np.flatnonzero([any(step[4:6]) for step in env.log]) + 1
        episodes = np.split([step[2] for step in env.log], ends)[:-1]
        assert history.steps == len(env.log) == 50
        assert history.lengths.tolist() == [len(rewards) for rewards in episodes]
        assert history.returns == pytest.approx([rewards.sum() for rewards in episodes])


class MaskInside(gym.Wrapper):
    observation_space = spaces.Dict(place=Walk.observation_space, action_mask=spaces.MultiBinary(3))

    def reset(self, **keywords):
        obs, info = self.env.reset(**keywords)
        return {"place": obs, **info}, {}

    def step(self, action):
        obs, *outcome, info = self.env.step(action)
        return {"place": obs, **info}, *outcome, {}


@pytest.mark.parametrize("copies", [None, 3])
def test_a_mask_inside_the_observation_is_obeyed(copies):
    def make():
        return MaskInside(Walk(masked=True, reuse=True))  # which asserts that it is obeyed

    env = (
        make()
        if copies is None
        else gym.vector.SyncVectorEnv([make] * copies, autoreset_mode="SameStep")
    )
    agent = AGENTS["dqn"](MaskInside.observation_space, Walk.action_space)
    train(agent, env, steps=90)
    assert len(rlcore.evaluate(agent, env, episodes=9).returns) == 9
    assert agent.experience.ring.rows.forbidden[:90].sum() == 2 * 90


def test_the_first_limit_ends_the_run():
    assert train(Recorder(), Walk(), episodes=3, steps=1e4).episodes == 3
    assert train(Recorder(), Walk(), episodes=300, steps=7).steps == 7
    assert train(Recorder(), Walk(), steps=0).steps == 0
    for answer, episodes in ((True, 1), (np.True_, 1), (7, 3)):
        assert (
            train(Recorder(), Walk(), episodes=3, callbacks=[lambda *_, a=answer: a]).episodes
            == episodes
        )


def test_a_policy_that_never_ends_is_cut():
    env = gym.make("CliffWalking-v1")
    agent = rlcore.QTable(env.observation_space, env.action_space)
    agent.table[:, 3] = 1
    result = rlcore.evaluate(agent, env, episodes=2, max_steps=50)
    assert (result.mean, result.cut, result.lengths.tolist()) == (-50, 2, [50, 50])
    assert "2 cut" in str(result)
    assert rlcore.evaluate(agent, env, episodes=1).mean == -10_000
    assert rlcore.evaluate(agent, wrappers.TimeLimit(env, 50), episodes=1, max_steps=50).cut == 0


def test_the_interval_is_students():
    result = rlcore.Evaluation(np.array([1.0, 2.0, 3.0]), np.ones(3), 0)
    assert result.interval == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-4)


def test_a_seeded_evaluation_repeats_and_restores_the_environments_generator():
    env = Walk()
    env.reset(seed=5)
    before = env.np_random.bit_generator.state
    first, again = (rlcore.evaluate(Recorder(), env, episodes=4, seed=1).returns for _ in range(2))
    assert first.tolist() == again.tolist()
    assert len(set(first)) == 4
    assert env.np_random.bit_generator.state == before


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def test_progress_is_a_bar_in_a_terminal_and_lines_elsewhere(monkeypatch, capsys):
    agent = AGENTS["q_learning"](Walk.observation_space, Walk.action_space)
    train(agent, Walk(), steps=30, progress=False)
    assert capsys.readouterr() == ("", "")
    train(agent, Walk(), steps=30, progress="auto")
    (line,) = capsys.readouterr().err.splitlines()
    assert all(part in line for part in ("30/30 steps", "steps/s", "return", "epsilon", "left"))
    monkeypatch.setattr(sys, "stderr", Terminal())
    train(agent, Walk(), episodes=3, progress="auto")
    assert all(part in sys.stderr.getvalue() for part in ("\r100%|█", "3/3 episodes", "ε"))


def test_ctrl_c_waits_for_the_step_to_be_whole():
    class Interrupted(Recorder):
        def observe(self, *step):
            if len(self.log) == 4:
                signal.raise_signal(signal.SIGINT)
            super().observe(*step)

    agent = Interrupted()
    with pytest.raises(KeyboardInterrupt):
        train(agent, Walk(), steps=50)
    assert len(agent.log) == 5
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_ctrl_c_breaks_off_a_step_that_hangs(monkeypatch):
    monkeypatch.setattr("rlcore.running.interrupts._IMPATIENCE_SECONDS", 0.05)

    class Hanging(Walk):
        def step(self, action):
            for _ in range(40):
                signal.raise_signal(signal.SIGINT)
                threading.Event().wait(0.05)
            raise AssertionError("never broken off")

    with pytest.raises(KeyboardInterrupt) as caught:
        train(Recorder(), Hanging(), steps=5)
    assert caught.value.__context__ is None


def test_training_outside_the_main_thread(tmp_path):
    agent = AGENTS["dqn"](Walk.observation_space, Walk.action_space)
    keywords = {"steps": 40, "checkpoint": tmp_path / "run"}
    thread = threading.Thread(target=train, args=(agent, Walk()), kwargs=keywords)
    thread.start()
    thread.join()
    assert rlcore.load(tmp_path / "run").steps == 40


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: train(Recorder(), Walk()), "steps or episodes"),
        (lambda: train(Recorder(), Walk(), steps=-1), "steps"),
        (lambda: train(Recorder(), "CartPole-v1", steps=1), "env"),
        (lambda: train(Walk(), Recorder(), steps=1), "agent"),
        (lambda: train(Recorder(), Walk(), steps=1, progress="yes"), "progress"),
        (lambda: train(Recorder(), Walk(), steps=1, callbacks=[1]), "callbacks"),
        (lambda: rlcore.evaluate(Recorder(), Walk(), episodes=0), "episodes"),
        (
            lambda: train(
                AGENTS["dqn"](Walk.observation_space, spaces.Discrete(2)), Walk(), steps=1
            ),
            "action_space",
        ),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


def test_heavy_libraries_load_only_when_needed(tmp_path):
    program = """
import sys, gymnasium as gym, rlcore
env = gym.make("FrozenLake-v1")
for name, expected in (("QTable", []), ("DQN", ["numba"])):
    agent = getattr(rlcore, name)(env.observation_space, env.action_space)
    rlcore.train(agent, env, steps=1010, checkpoint=name)
    print(rlcore.evaluate(rlcore.load(name), env, episodes=2))
    assert [*sys.modules.keys() & {"numba", "torch", "matplotlib", "tensorboard"}] == expected
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


class OldReset(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class Unseeded(Walk):
    def reset(self):
        return super().reset()[0]


class OldStep(Walk):
    def step(self, action):
        obs, reward, terminated, _, info = super().step(action)
        return obs, reward, terminated, info


@pytest.mark.parametrize(
    "make",
    [
        OldReset,
        Unseeded,
        OldStep,
        lambda: wrappers.TimeLimit(OldStep(), 5),
        lambda: gym.vector.SyncVectorEnv([OldStep]),
        type("Env", (), {"__module__": "gym.core"}),
    ],
)
def test_the_old_gym_api_is_named(make):
    for call in (partial(train, steps=5), partial(rlcore.evaluate, seed=0)):
        with pytest.raises(TypeError, match=r"old Gym API.*Shimmy"):
            call(Recorder(), make())
