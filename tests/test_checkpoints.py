import os
import random
import signal
import subprocess
import sys
import time
from functools import cache

import gymnasium as gym
import killable_run
import numpy as np
import pytest
import torch
from worlds import AGENTS, Recorder, Walk, same_state, train

import rlcore

SPACES = Walk.observation_space, Walk.action_space
STEPS = {"FrozenLake-v1": 60_000, "CartPole-v1": 9000, "LunarLander-v3": 6000}
posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def same_run(first, second):
    return same_state(first[0], second[0]) and same_state(
        first[1].state_dict(), second[1].state_dict()
    )


def run(name, env, **keywords):
    agent = AGENTS[name](*SPACES)
    return agent, train(agent, env, **keywords)


@pytest.mark.parametrize("name", AGENTS)
def test_extending_a_run_equals_running_it_at_once(name, tmp_path):
    for steps in (0, 3, 31, 31, 32, 70, 10):
        resumed = run(name, Walk(masked=True, reuse=True), steps=steps, checkpoint=tmp_path / "run")
    assert same_run(resumed, run(name, Walk(masked=True), steps=70))
    assert same_state(rlcore.load(tmp_path / "run"), resumed[0])


@pytest.mark.parametrize("method", ["step", "reset"])
@pytest.mark.parametrize("calls", [0, 1, 4])
def test_an_interrupt_raised_inside_the_environment(method, calls, tmp_path):
    env, countdown = Walk(), iter(range(calls, -1, -1))
    original = getattr(env, method)

    def failing(*arguments, **keywords):
        result = original(*arguments, **keywords)
        if next(countdown) == 0:
            raise KeyboardInterrupt
        return result

    setattr(env, method, failing)
    with pytest.raises(KeyboardInterrupt):
        run("dqn", env, steps=70, checkpoint=tmp_path / "run")
    assert rlcore.load(tmp_path / "run").steps == len(env.log) - (method == "step")
    resumed = run("dqn", Walk(), steps=70, checkpoint=tmp_path / "run")
    assert same_run(resumed, run("dqn", Walk(), steps=70))


def test_an_episode_that_cannot_be_replayed_starts_anew(tmp_path):
    class Drifting(gym.ObservationWrapper):
        offsets = iter([0, 0.01])

        def __init__(self):
            super().__init__(Walk(limit=99))
            self.offset = next(self.offsets)

        def observation(self, obs):
            return obs + self.offset

    run("dqn", Drifting(), steps=2, checkpoint=tmp_path / "run")
    agent, history = run("dqn", Drifting(), episodes=1, checkpoint=tmp_path / "run")
    assert agent.steps == history.steps == history.lengths[0] + 2


def start(*arguments):
    command = [sys.executable, killable_run.__file__, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes)


@cache
def uninterrupted(env_id):
    return killable_run.run(env_id, STEPS[env_id])


@posix
@pytest.mark.parametrize("env_id", STEPS)
def test_a_real_process_stopped_again_and_again_ends_the_same(env_id, tmp_path):
    path, chance, expected = tmp_path / "run", random.Random(env_id), uninterrupted(env_id)
    for stop in (signal.SIGINT, "while writing", signal.SIGTERM, signal.SIGKILL):
        with start(env_id, 10**9, path) as process:
            reached = int(process.stdout.readline())
            if stop == "while writing":
                while not any(tmp_path.glob("*.partial")):
                    assert process.poll() is None
            else:
                time.sleep(chance.uniform(0, 0.02))
            process.send_signal(signal.SIGKILL if stop == "while writing" else stop)
            output, errors = process.communicate()
        saved = rlcore.load(path).steps
        if stop in (signal.SIGINT, signal.SIGTERM):
            assert process.returncode == -stop
            assert ("KeyboardInterrupt" in errors) == (stop == signal.SIGINT)
            assert saved >= max([reached, *map(int, output.split())])
    if saved > STEPS[env_id]:  # a busy machine was late with a signal
        expected = killable_run.run(env_id, saved + 100)
    assert same_run(killable_run.run(env_id, expected[1].steps, path), expected)
    assert [file.name for file in tmp_path.iterdir()] == ["run"]


def test_freshly_compiled_and_cached_kernels_give_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    for name in ("fresh", "cached"):
        with start("CartPole-v1", 300, tmp_path / name) as process:
            process.communicate()
    assert same_state(rlcore.load(tmp_path / "fresh"), rlcore.load(tmp_path / "cached"))


@posix
def test_a_terminals_ctrl_c_on_a_vector_run(tmp_path):
    with start("CartPole-v1", 10**9, tmp_path / "run", 2) as process:
        reached = [int(process.stdout.readline()) for _ in range(9)][-1]
        os.killpg(process.pid, signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == -signal.SIGINT
    saved = rlcore.load(tmp_path / "run")
    assert saved.steps >= reached
    restored, _ = killable_run.run("CartPole-v1", saved.steps, tmp_path / "run", 2)
    assert same_state(restored, saved)
    agent, history = killable_run.run("CartPole-v1", saved.steps + 99, tmp_path / "run", 2)
    assert agent.steps == history.steps == saved.steps + 99


def test_a_users_signal_handler_runs_after_the_checkpoint_and_training_goes_on(tmp_path):
    seen = []
    previous = signal.signal(
        signal.SIGTERM, lambda *_: seen.append(rlcore.load(tmp_path / "run").steps)
    )
    try:
        _, history = run(
            "q_learning",
            Walk(),
            episodes=3,
            checkpoint=tmp_path / "run",
            callbacks=[lambda *_: signal.raise_signal(signal.SIGTERM)],
        )
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert seen == history.lengths.cumsum().tolist()


class Stateful(Recorder):
    def state_dict(self):
        return {"log": self.log}

    def load_state_dict(self, state):
        self.log = state["log"]

    def __call__(self, agent, history):
        self.log.append(history.steps)
        return len(self.log) == 4


def test_a_users_agent_and_callback_take_part(tmp_path):
    with pytest.raises(TypeError, match="state_dict"):
        train(Recorder(), Walk(), steps=5, checkpoint=tmp_path / "run")
    whole, env = Stateful(), Walk()
    expected = train(Stateful(), env, steps=99, callbacks=[whole])
    for steps in (15, 99, 99):  # the callback stops the second, and so the third too
        agent, callback = Stateful(), Stateful()
        history = train(
            agent, Walk(), steps=steps, callbacks=[callback], checkpoint=tmp_path / "run"
        )
    assert (agent.log, callback.log) == (env.log, whole.log)
    assert history.stopped
    assert history.steps == expected.steps
    with pytest.raises(ValueError, match="your own kind of agent"):
        rlcore.load(tmp_path / "run")


def test_another_runs_checkpoint_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "run"
    run("dqn", Walk(), steps=30, checkpoint=path)
    before, wider = path.read_bytes(), Walk()
    wider.observation_space = gym.spaces.Box(-2, 2, (2,))
    for agent, env, seed, difference in (
        (AGENTS["dqn"](*SPACES, gamma=0.5), Walk(), 0, "gamma was 0.995 when saved, but is 0.5"),
        (AGENTS["dqn"](*SPACES, seed=1), Walk(), 0, "seed was 0 when saved, but is 1"),
        (AGENTS["dyna"](*SPACES), Walk(), 0, "DQN.*QTable"),
        (AGENTS["dqn"](*SPACES), wider, 0, "observation_space"),
        (AGENTS["dqn"](*SPACES), Walk(), 1, "seed"),
    ):
        with pytest.raises(ValueError, match=f"run.*{difference}"):
            train(agent, env, steps=60, seed=seed, checkpoint=path)
        assert (agent.steps, path.read_bytes()) == (0, before)
    rlcore.save(agent, path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        train(agent, Walk(), steps=5, checkpoint=path)


def test_another_environment_or_network_is_another_run(tmp_path):
    def lake(activation=torch.nn.ReLU, **keywords):
        env = gym.make("FrozenLake-v1", **keywords)
        network = torch.nn.Sequential(activation(), torch.nn.Linear(16, 4))
        agent = rlcore.DQN(env.observation_space, env.action_space, network=network)
        return train(agent, env, steps=3, checkpoint=tmp_path / "run")

    lake(is_slippery=False)
    assert lake(is_slippery=False, render_mode="ansi").steps == 3
    with pytest.raises(ValueError, match="is_slippery"):
        lake(is_slippery=True)
    with pytest.raises(ValueError, match=r"ReLU.*Tanh"):
        lake(torch.nn.Tanh, is_slippery=False)


def test_a_stopped_run_goes_on_when_its_length_changes(tmp_path):
    keywords = {"checkpoint": tmp_path / "run", "callbacks": [lambda *_: True]}
    assert [run("dqn", Walk(), steps=n, **keywords)[1].episodes for n in (90, 90, 99)] == [1, 1, 2]


def test_a_callback_may_not_write_over_the_checkpoint(tmp_path):
    keeper = rlcore.callbacks.Evaluate(Walk(), keep_best=str(tmp_path / "run"))
    with pytest.raises(ValueError, match="both write"):
        run("dqn", Walk(), steps=5, checkpoint=tmp_path / "run", callbacks=[keeper])


def test_an_environment_with_numpys_older_generator(tmp_path):
    class Older(Walk):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                self.np_random = np.random.RandomState(seed)
            return super().reset()

    run("q_learning", Older(), steps=25, checkpoint=tmp_path / "run")
    resumed = run("q_learning", Older(), steps=50, checkpoint=tmp_path / "run")
    assert same_run(resumed, run("q_learning", Older(), steps=50))
    assert len(rlcore.evaluate(resumed[0], Older(), episodes=2, seed=0).returns) == 2


def test_a_path_that_cannot_be_written_fails_before_training(tmp_path):
    (tmp_path / "file").touch()
    env = Walk()
    with pytest.raises(OSError, match="file/run"):
        run("dqn", env, steps=5, checkpoint=f"{tmp_path}/file/run")
    assert not env.log
