"""`Memory` and `Recall`: against a naive twin, and in each place where a user puts them."""

import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import Autoreset
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import rlcore
from rlcore import Memory, Recall

COLUMNS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
BOX, THREE = spaces.Box(-1, 2, (2,)), spaces.Discrete(3, start=-1)
SPACES = [
    BOX,
    THREE,
    spaces.Box(1, 5, (), np.float64),
    spaces.Box(0, 255, (2, 2), np.uint8),
    spaces.MultiBinary((2, 2)),
    spaces.MultiDiscrete([[2, 1], [3, 2]], start=[[1, 0], [-2, 0]]),
    spaces.Tuple([THREE, BOX]),
    spaces.Dict(a=spaces.Tuple([spaces.MultiBinary(2), BOX]), b=THREE),
]


class Noise(gym.Env):
    """Random observations and rewards, in episodes that end either way."""

    def __init__(self, observation_space=BOX, action_space=THREE):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = copy.deepcopy(action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        ends = (self.np_random.random(2) < 0.08).tolist()
        return self.observation_space.sample(), self.np_random.normal(0, 3), *ends, {}


class Masked(gym.Env):
    """Allows one action, which moves on each step, and fails on any other."""

    action_space = spaces.Discrete(3)

    def __init__(self, source):
        self.source, self.observation_space = source, spaces.Discrete(3)
        if source == "obs":
            self.observation_space = spaces.Dict(x=BOX, action_mask=spaces.MultiBinary(3))
        if source == "method":
            self.action_masks = lambda: self.mask

    def show(self):
        self.mask = np.eye(3, dtype=np.int8)[self.np_random.integers(3)]
        if self.source == "obs":
            return {"x": self.np_random.random(2, np.float32), "action_mask": self.mask}, {}
        return 0, {"action_mask": self.mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.mask[action]
        self.time += 1
        obs, info = self.show()
        return obs, 1.0, False, self.time == 4, info


class Cue(gym.Env):
    """Shows a cue a few steps in, and asks for it `wait` steps later."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def __init__(self, wait):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), -self.np_random.integers(1, 9)
        return 2, {}

    def step(self, action):
        asked, self.time = self.time == self.wait, self.time + 1
        reward = asked * (1.0 if action == self.cue else -1.0)
        return {0: self.cue, self.wait: 3}.get(self.time, 2), reward, bool(asked), False, {}


class Diary:
    """An agent that takes its first allowed action, and keeps what it observes."""

    def __init__(self):
        self.steps = []

    def act(self, obs, *, greedy=False, mask=None):
        return 0 if mask is None else int(np.argmax(mask))

    def observe(self, *step, mask=None, next_mask=None):
        self.steps.append(repr([np.asarray(x, float).tolist() for x in (*step, mask, next_mask)]))


def play(env, steps=60):
    """Return the columns of random play."""
    env.action_space.seed(0)
    obs, rows = env.reset(seed=1)[0], []
    for _ in range(steps):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        rows.append((obs, action, reward, next_obs, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else next_obs
    return dict(zip(COLUMNS, map(list, zip(*rows, strict=True)), strict=True))


def is_box(space):
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return np.concatenate([is_box(part) for part in parts])
    return np.full(spaces.flatdim(space), isinstance(space, spaces.Box))


def naive(env, log, lags, decays):
    """Yield the manual's equation for each `next_obs`, from all of its episode's records."""
    seen, taken = (partial(spaces.flatten, s) for s in (env.observation_space, env.action_space))
    records, moving = [], np.flatnonzero(is_box(env.observation_space))
    highs = spaces.flatten_space(env.observation_space).high[moving]
    for obs, action, reward, next_obs, *ends in zip(*log.values(), strict=True):
        records = records or [np.r_[seen(obs), 0.0 * taken(action), 0].astype(float)]
        records.append(np.r_[seen(next_obs), taken(action), np.arcsinh(reward)])
        parts = [records[max(len(records) - 1 - lag, 0)] for lag in range(lags + 1)]
        for decay in decays:
            weights = decay ** np.arange(len(records))[::-1]
            weights[1:] *= 1 - decay
            parts.append(weights @ records - records[-1])
        parts.append((records[-1] - records[-2])[moving])
        for value, high in zip(records[-1][moving], highs, strict=True):
            label = f"{int(value) if value in range(64) else 0:06b}"[::-1]
            parts.append(list(map(int, label[: int(high).bit_length()])) if high >= 2 else [])
        yield np.concatenate(parts)
        records = [] if any(ends) else records


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(SPACES),
    st.sampled_from(SPACES),
    st.integers(0, 5),
    st.lists(st.sampled_from([0.3, 0.9, 0.999, 1.0]), max_size=3),
)
def test_wrapper_server_and_log_follow_the_equation(observations, actions, lags, decays):
    bare = Noise(observations, actions)
    env = Memory(Noise(observations, actions), lags=lags, decays=decays)
    log, wrapped = play(bare), play(env)
    expected = list(naive(bare, log, lags, decays))
    np.testing.assert_allclose(wrapped["next_obs"], expected, atol=1e-4)
    assert all(map(env.observation_space.contains, wrapped["obs"] + wrapped["next_obs"]))

    recall = Recall(observations, actions, lags=lags, decays=decays)
    assert np.array_equal(recall.log(**log), (wrapped["obs"], wrapped["next_obs"]))
    assert np.array_equal(recall.start(log["obs"][0]), wrapped["obs"][0])
    served = map(recall.step, wrapped["obs"], log["action"], log["reward"], log["next_obs"])
    assert np.array_equal(list(served), wrapped["next_obs"])


def test_a_log_takes_frames_and_begins_anew_at_a_gap():
    recall, log = Recall(BOX, THREE), play(Noise())
    frame = pd.DataFrame(log)
    assert np.array_equal(recall.log(**frame), recall.log(**log))
    assert not frame.loc[:2, ["terminated", "truncated"]].any(axis=None)
    assert np.array_equal(recall.log(**frame.drop(1))[0][1], recall.start(log["obs"][2]))
    with pytest.raises(ValueError, match="Sort the log by episode"):
        recall.log(**frame.sample(frac=1, random_state=0))
    with pytest.raises(ValueError, match="reward has 59 rows, but obs has 60"):
        recall.log(**log | {"reward": log["reward"][1:]})
    with pytest.raises(ValueError, match="row 59 of action"):
        recall.log(**log | {"action": [*log["action"][1:], 2]})


def test_rewards_can_be_hidden():
    log, blind = play(Noise()), Recall(BOX, THREE, rewards=False)
    env, envs = Memory(Noise(), rewards=False), Memory(SyncVectorEnv([Noise]), rewards=False)
    wrapped = play(env)
    before, after = Recall(BOX, THREE).log(**log | {"reward": np.zeros(60)})
    assert wrapped["reward"] == log["reward"]
    assert np.array_equal(wrapped["next_obs"], after)
    assert np.array_equal(blind.log(**log | {"reward": None})[1], after)
    action = log["action"][0]
    assert np.array_equal(blind.step(before[0], action, None, log["next_obs"][0]), after[0])
    envs.reset(seed=1)
    assert np.array_equal(envs.step([action])[0], after[:1])


def test_many_actions_stay_apart_in_few_numbers():
    recall = Recall(BOX, spaces.Discrete(10**6), lags=0, decays=())
    first = recall.start([0, 0])
    assert len(first) == 2 + 20 + 1 + 2 + 4
    actions = [*range(70), 2**19, 10**6 - 1]
    assert len({recall.step(first, a, 0, [0, 0]).tobytes() for a in actions}) == len(actions)


def test_only_small_whole_numbers_are_spelled_in_bits():
    recall = Recall(spaces.Box(-np.inf, np.inf, (5,)), THREE)
    bits = recall.start([6, 63, 6.5, 65, -1])[-30:].reshape(5, 6)
    assert (bits @ 2 ** np.arange(6)).tolist() == [6, 63, 0, 0, 0]


def test_a_constant_stays_one_and_a_large_offset_costs_no_precision():
    recall = Recall(spaces.Box(-np.inf, np.inf, (2,), np.float64), THREE, lags=0)
    summary = recall.start([0.1, 1e12])
    for time in range(1, 50):
        summary = recall.step(summary, 0, 0, [0.1, 1e12 + time])
    assert summary[[6, 12, 18, 19]].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wild_values_stay_finite_and_end_with_their_episode(dtype):
    space, largest = spaces.Box(-np.inf, np.inf, (2,), dtype), np.finfo(dtype).max
    recall, log = Recall(space, THREE), play(Noise(space))
    clean = np.array(recall.log(**log))
    for row, sign in enumerate((1, -1)):
        log["next_obs"][row] = log["obs"][row + 1] = np.full(2, sign * largest)
        log["reward"][row] = sign * 1e300
    wild = np.array(recall.log(**log))
    second = np.logical_or(log["terminated"], log["truncated"]).argmax() + 1
    assert np.isfinite(wild).all()
    assert abs(wild[..., 5:36:6]).max() < 1400  # the rewards
    assert np.array_equal(wild[:, second:], clean[:, second:])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ((2, 0, [0, 0]), "action is 2"),
        ((0, np.nan, [0, 0]), "reward contains NaN"),
        ((0, [1, 2], [0, 0]), "reward has shape"),
        ((0, 0, [0, np.inf]), "next_obs contains NaN"),
        ((0, 0, [0, 0, 0]), "next_obs has shape"),
    ],
)
def test_bad_steps_are_named(step, message):
    recall = Recall(BOX, THREE)
    with pytest.raises(ValueError, match=message):
        recall.step(recall.start([0, 0]), *step)


def test_ordinary_values_work_like_clean_ones():
    recall = Recall(BOX, THREE, lags=2.0, decays=0.5)
    first = recall.start(np.float32([0, 1]))
    clean = recall.step(first, 1, 2.0, np.float32([1, 0]))
    assert np.array_equal(recall.step(first.tolist(), np.array([1.0]), [2], (1, 0)), clean)
    with pytest.raises(ValueError, match="summary has shape"):
        recall.step([0, 1], 1, 2.0, [1, 0])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Memory(Noise(spaces.Box(0, 255, (84, 84), np.uint8))), ValueError, "FrameStack"),
        (lambda: Memory(Noise(spaces.Discrete(10**12))), ValueError, "too large"),
        (lambda: Memory(Noise(BOX, spaces.Text(3))), TypeError, "action_space is a Text"),
        (lambda: Memory(Noise(), lags=-1), ValueError, "lags must be at least 0"),
        (lambda: Memory(Noise(), decays=(0.5, 100)), ValueError, "each of decays"),
        (lambda: Memory("CartPole-v1"), TypeError, "as from gym.make"),
        (lambda: Memory(Noise()).step(0), gym.error.ResetNeeded, "reset"),
        (lambda: Memory(SyncVectorEnv([Noise])).step([0]), gym.error.ResetNeeded, "reset"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.filterwarnings("ignore:.*(infinity|different from the unwrapped)")
def test_it_is_a_wrapper_as_gymnasium_knows_them():
    env = Memory(gym.make("FrozenLake-v1"), lags=1)
    check_env(env, skip_render_check=True)
    assert gym.make(env.spec).observation_space == env.observation_space
    env.reset(seed=0)[0][:] = 9  # what it hands out is not its state
    twin = pickle.loads(pickle.dumps(env))
    assert np.array_equal(summary := env.step(1)[0], twin.step(1)[0])
    assert summary.max() == 1


def test_an_environment_that_resets_itself_is_followed():
    inside, outside = Memory(Autoreset(Noise())), Autoreset(Memory(Noise()))
    assert np.array_equal(inside.reset(seed=0)[0], outside.reset(seed=0)[0])
    assert all(np.array_equal(inside.step(0)[0], outside.step(0)[0]) for _ in range(60))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "make",
    [partial(Noise, SPACES[-1]), *(partial(Masked, s) for s in ("info", "obs", "method"))],
    ids=["no mask", "info", "obs", "method"],
)
def test_a_wrapped_vector_is_a_vector_of_wrapped_copies(make, mode):
    whole, each = Diary(), Diary()
    for agent, envs in (
        (whole, Memory(SyncVectorEnv([make] * 3, autoreset_mode=mode, copy=False))),
        (each, SyncVectorEnv([lambda: Memory(make())] * 3, autoreset_mode=mode)),
    ):
        assert rlcore.train(agent, envs, steps=150, seed=0).episodes > 10
    assert whole.steps == each.steps


def test_masks_in_parts_reach_a_vector_environments_info():
    masks = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
    make = partial(Noise, spaces.Dict(action_mask=masks), spaces.MultiDiscrete([2, 3]))
    whole, each = Memory(SyncVectorEnv([make] * 2)), SyncVectorEnv([lambda: Memory(make())] * 2)
    assert repr(whole.reset(seed=0)[1]) == repr(each.reset(seed=0)[1])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "make",
    [
        lambda: Memory(gym.make_vec("CartPole-v1", 2)),
        lambda: gym.make_vec("CartPole-v1", 2, "sync", wrappers=[Memory]),
        lambda: AsyncVectorEnv([lambda: Memory(Masked("obs"))] * 2),
        lambda: Memory(Masked("obs")),
        lambda: Memory(Masked("info")),
        lambda: Memory(Masked("method")),
    ],
)
def test_a_dqn_trains_and_is_evaluated(make):
    envs = make()
    observations = getattr(envs, "single_observation_space", envs.observation_space)
    actions = getattr(envs, "single_action_space", envs.action_space)
    agent = rlcore.DQN(observations, actions, seed=0)
    assert rlcore.train(agent, envs, steps=200, seed=0).steps == 200
    assert rlcore.evaluate(agent, envs, episodes=2, seed=0).mean >= 4
    envs.close()


@pytest.mark.parametrize("actions", [BOX, SPACES[-1]])
def test_a_dqns_continuous_and_nested_actions_are_remembered(actions):
    envs = Memory(SyncVectorEnv([partial(Noise, THREE, actions)] * 2))
    agent = rlcore.VectorAgent(rlcore.DQN(envs.single_observation_space, actions, seed=0), envs)
    chosen = agent.act(*envs.reset(seed=1))
    flat = [spaces.flatten(actions, one) for one in iterate(envs.action_space, chosen)]
    assert np.array_equal(envs.step(chosen)[0][:, 3 : 3 + spaces.flatdim(actions)], flat)


def test_resuming_and_evaluating_leave_the_run_as_it_was(tmp_path):
    def run(steps, name, callback=False, **keywords):
        env = Memory(gym.make("CartPole-v1"), **keywords)
        agent = rlcore.DQN(env.observation_space, env.action_space, seed=0)
        callbacks = [rlcore.callbacks.Evaluate(env, every=50, episodes=1)] * callback
        path = tmp_path / name
        rlcore.train(agent, env, steps=steps, seed=0, checkpoint=path, callbacks=callbacks)
        return agent.q_values(env.reset(seed=1)[0]).tolist()

    straight = run(400, "straight")
    assert run(233, "cut") != straight
    assert run(400, "cut", lags=3, decays=[0.9, 0.99]) == straight
    assert run(400, "evaluated", callback=True) == straight
    with pytest.raises(ValueError, match=r"Memory\[0\]\.decays was"):
        run(500, "cut", decays=(0.8, 0.99))


def test_record(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = Memory(gym.make("CartPole-v1", render_mode="rgb_array"))
    rlcore.record(Diary(), env, tmp_path / "play.gif", seed=0)
    with Image.open(tmp_path / "play.gif") as film:
        assert film.n_frames > 3


def test_a_table_learns_from_it():
    env = Memory(Cue(wait=1), lags=1, decays=())
    edges = rlcore.Discretizer.fit(np.array(play(env, 200)["next_obs"]), bins=2)
    agent = rlcore.QTable(env.observation_space, env.action_space, discretizer=edges, seed=0)
    rlcore.train(agent, env, steps=20_000, seed=0)
    assert rlcore.evaluate(agent, env, episodes=20, seed=1).mean == 1


def test_the_default_keeps_a_cue_for_100_steps():
    env = Memory(Cue(wait=100))
    agent = rlcore.DQN(env.observation_space, env.action_space, seed=0)
    rlcore.train(agent, env, steps=15_000, seed=0)
    assert rlcore.evaluate(agent, env, episodes=20, seed=1).mean >= 0.9
