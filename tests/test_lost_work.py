"""Nothing that was learnt is lost, or silently swapped for something else."""

import copy
import datetime
import logging
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from test_checkpoints import SPACES, Stateful, run, same_run
from worlds import AGENTS, TableWorld, Walk, same_state, train

import rlcore
from rlcore.callbacks import CSVLog, Evaluate, TensorBoard
from rlcore.files.container import read, write
from rlcore.running.envs.statistics import Statistics


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


def arms():
    return TableWorld([[[(1.0, 0, float(reward), True)] for reward in range(4)]])


def favouring(arm):
    agent = rlcore.QTable(arms().observation_space, arms().action_space, learning_rate=0)
    agent.table[0, arm] = 1
    return agent


def keep_best(agent, env, path):
    train(agent, env, steps=1, callbacks=[Evaluate(env, every=1, episodes=1, keep_best=path)])


def test_a_later_run_has_to_beat_the_kept_agent(path):
    rlcore.save(favouring(1), path)  # which has no score
    for arm, kept in ((0, 1), (2, 2), (1, 2), (3, 3)):
        keep_best(favouring(arm), arms(), path)
        assert rlcore.load(path).act(0, greedy=True) == kept
    keep_best(favouring(0), wrappers.TransformReward(arms(), lambda reward: -reward), path)
    assert rlcore.load(path).act(0, greedy=True) == 0


def test_a_kept_network_of_the_users_is_scored_without_touching_the_new_one(path):
    def networked(arm):
        network = torch.nn.Linear(1, 4)
        with torch.no_grad():
            network.weight.zero_()
            network.bias.copy_(torch.eye(4)[arm])
        return rlcore.DQN(arms().observation_space, arms().action_space, network=network)

    keep_best(networked(2), arms(), path)
    before, worse = path.read_bytes(), networked(1)
    keep_best(worse, arms(), path)
    keep_best(favouring(1), arms(), path)
    assert (worse.act(0, greedy=True), path.read_bytes()) == (1, before)


def test_keep_best_spares_a_file_that_it_cannot_compare_with(path):
    for fill in (
        lambda: path.write_text("notes"),
        lambda: rlcore.save(AGENTS["dyna"](*SPACES), path),
    ):
        fill()
        before = path.read_bytes()
        with pytest.raises(ValueError, match="run"):
            keep_best(favouring(3), arms(), path)
        assert path.read_bytes() == before


@pytest.mark.parametrize("make", [partial(AGENTS["dqn"], *SPACES), Stateful])
def test_an_agent_ahead_of_the_file_is_refused(make, path):
    agent = make()
    for steps in (10, 10, 20):
        train(agent, Walk(), steps=steps, checkpoint=path)
    train(agent, Walk(), steps=30)
    before = copy.deepcopy(agent.state_dict())
    with pytest.raises(ValueError, match="ahead of it, at step 50 against 20"):
        train(agent, Walk(), steps=20, checkpoint=path)
    assert same_state(agent.state_dict(), before)


def test_resuming_and_finding_a_run_finished_are_said(path, caplog):
    with caplog.at_level(logging.WARNING):
        for steps in (10, 20, 20):
            run("q_learning", Walk(), steps=steps, checkpoint=path)
    resumed, finished = caplog.messages
    assert "is resumed (step 10," in resumed
    assert "already finished" in finished


class Faulty(Walk):
    """Fails once its log is so long."""

    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault

    def step(self, action):
        obs, reward, *rest = super().step(action)
        if len(self.log) == 34 and self.fault == "raise":
            raise RuntimeError("the simulator broke")
        return obs, np.nan if len(self.log) == 34 and self.fault else reward, *rest


@pytest.mark.parametrize("fault", ["raise", "nan"])
def test_a_failing_environment_leaves_a_checkpoint(fault, path):
    with pytest.raises((RuntimeError, ValueError), match=r"broke|reward"):
        run("dqn", Faulty(fault), steps=70, checkpoint=path)
    assert rlcore.load(path).steps == 33
    assert same_run(run("dqn", Faulty(), steps=70, checkpoint=path), run("dqn", Walk(), steps=70))


@pytest.mark.filterwarnings("ignore:.*ERROR")
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_failing_copy_leaves_a_checkpoint(kind, path):
    env = kind([lambda: wrappers.NormalizeObservation(Faulty("raise"))])
    agent = AGENTS["dqn"](*SPACES)
    with pytest.raises(RuntimeError, match="broke"):
        train(agent, env, steps=70, checkpoint=path)
    env.close(**({"terminate": True} if kind is AsyncVectorEnv else {}))
    assert rlcore.load(path).steps == 33
    assert read(path)["statistics"]["obs_rms"][0]["count"] > 16


def test_a_failing_callback_leaves_a_checkpoint_and_a_whole_log(path):
    def call(bad_episode):
        callbacks = [lambda _, history: 1 / (history.episodes - bad_episode), CSVLog(f"{path}.csv")]
        return run("dqn", Walk(), episodes=6, checkpoint=path, callbacks=callbacks)

    with pytest.raises(ZeroDivisionError):
        call(3)
    assert rlcore.load(path).episodes == 3
    assert same_run(call(0), run("dqn", Walk(), episodes=6))
    assert len(Path(f"{path}.csv").read_text().splitlines()) == 7


def test_an_agent_that_fails_halfway_is_not_written(path):
    class Breaking(Stateful):
        def observe(self, *step):
            super().observe(*step)
            assert len(self.log) < 9

    with pytest.raises(AssertionError):
        train(Breaking(), Walk(), steps=20, checkpoint=path)
    assert read(path)["own_agent"] == {"log": []}


class Knob:
    def __init__(self, value):
        self.value, self.itself = value, self


def scaled(factor):
    return lambda reward: reward * factor


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.float32(0.33), np.float32(1)),
        (np.zeros(5000), np.eye(1, 5000, 2500)[0]),
        (torch.zeros(2), torch.ones(2)),
        ({"a", "b"}, {"a", "c"}),
        ({(0, 1): 2}, {(0, 1): 3}),
        (Path("a.csv"), Path("b.csv")),
        (datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)),
        (range(2), range(3)),
        (Knob(1), Knob(2)),
        (gym.spaces.Discrete(2), gym.spaces.Discrete(3)),
        (scaled(1), scaled(2)),
        (lambda x: x + 2, lambda x: x * 2),
        (partial(max, 1), partial(max, 2)),
        (np.sin, np.cos),
    ],
)
def test_any_argument_tells_runs_apart(first, second, path):
    def call(value):
        env = gym.make(
            EnvSpec("Walk-v0", lambda knob: Walk(), disable_env_checker=True), knob=value
        )
        return run("q_learning", env, steps=3, checkpoint=path)

    call(first)
    call(copy.deepcopy(first))
    with pytest.raises(ValueError, match=r"knob|function"):
        call(second)


@pytest.mark.parametrize("kind", [None, SyncVectorEnv, AsyncVectorEnv])
def test_wrappers_tell_runs_apart(kind, path):
    def call(wrap):
        env = wrap(Walk()) if kind is None else kind([lambda: wrap(Walk())])
        try:
            return run("q_learning", env, steps=3, checkpoint=path)
        finally:
            env.close()

    call(partial(wrappers.TimeLimit, max_episode_steps=5))
    call(lambda env: wrappers.TimeLimit(wrappers.OrderEnforcing(env), 5))
    for wrap, difference in (
        (partial(wrappers.TimeLimit, max_episode_steps=6), "time_limit"),
        (lambda env: wrappers.TimeLimit(wrappers.ClipReward(env, 0, 1), 5), "ClipReward"),
    ):
        with pytest.raises(ValueError, match=difference):
            call(wrap)


def normalised():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(Walk()))


def test_a_normalised_run_resumes_exactly(path):
    for steps in (0, 3, 31, 32, 70):
        resumed = run("dqn", normalised(), steps=steps, checkpoint=path)
    assert same_run(resumed, run("dqn", normalised(), steps=70))


@pytest.mark.parametrize(
    "make",
    [
        normalised,
        lambda: SyncVectorEnv([normalised] * 2),
        lambda: AsyncVectorEnv([normalised] * 2),
        lambda: wrappers.vector.NormalizeReward(
            wrappers.vector.NormalizeObservation(SyncVectorEnv([Walk] * 2))
        ),
    ],
)
def test_statistics_come_back_from_a_checkpoint(make, path):
    first, again, single = make(), make(), normalised()
    for env in (first, again):
        agent, _ = run("dqn", env, steps=40, seed=None, checkpoint=path)
        rlcore.evaluate(agent, env, episodes=2)
    expected = Statistics(first).state_dict()
    assert min(expected[name][0]["count"] for name in ("obs_rms", "return_rms")) > 15
    assert same_state(Statistics(again).state_dict(), expected)
    rlcore.load_statistics(path, single)
    assert same_state(vars(single.env.obs_rms), expected["obs_rms"][0])
    first.close()
    again.close()


def test_a_kept_agent_plays_its_score_with_its_statistics(path):
    env = normalised().env
    scores = Evaluate(env, every=50, episodes=5, keep_best=path)
    run("dqn", env, steps=200, callbacks=[scores])
    fresh = normalised().env
    rlcore.load_statistics(path, fresh)
    assert rlcore.evaluate(rlcore.load(path), fresh, episodes=5, seed=0).mean == max(scores.means)
    with pytest.raises(ValueError, match="NormalizeObservation, which env lacks"):
        rlcore.load_statistics(path, Walk())


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def test_a_damaged_run_gets_a_clear_error(path):
    def call(steps):
        callbacks = [Evaluate(Walk(), every=9, episodes=1), CSVLog(f"{path}.csv")]
        return run("q_learning", normalised(), steps=steps, checkpoint=path, callbacks=callbacks)

    call(13)
    contents, refused = read(path), set()
    for holder, key in [*places(contents["run"]), *places(contents["statistics"])]:
        sound = holder[key]
        for damage in (None, "text", -7):
            holder[key] = damage
            write(path, contents)
            try:
                call(14)
            except ValueError as error:
                assert str(path) in str(error)  # noqa: PT017
                refused.add(key)
        holder[key] = sound
    assert refused >= {"history", "lengths", "steps", "actions", "generator", "counts", "var"}


def test_a_first_resume_purges_what_tensorboard_had_after_the_checkpoint(path, tmp_path):
    def call(episodes):
        callbacks = [TensorBoard(tmp_path / "board"), lambda *_: files.append(path.read_bytes())]
        return run("q_learning", Walk(), episodes=episodes, checkpoint=path, callbacks=callbacks)[1]

    files = []
    call(6)
    path.write_bytes(files[0])  # as if killed before its second write
    history = call(5)
    shown = EventAccumulator(str(tmp_path / "board")).Reload().Tensors("return")
    assert [event.step for event in shown] == history.lengths.cumsum().tolist()


def test_a_resumed_log_has_each_row_of_a_long_episode_once(path, monkeypatch):
    monkeypatch.setattr("rlcore.callbacks.logs._LONGEST_SILENCE", 4)

    def call(steps):
        run("q_learning", Walk(), steps=steps, checkpoint=path, callbacks=[CSVLog(f"{path}.csv")])
        return [row.split(",")[:2] for row in Path(f"{path}.csv").read_text().splitlines()]

    call(6)
    earlier = path.read_bytes()
    whole = call(40)
    path.write_bytes(earlier)
    assert call(40) == whole
    assert ["", "4"] in whole
