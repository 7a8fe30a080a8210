import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from worlds import AGENTS, Recorder, Walk, same_state, train

import rlcore

modes = pytest.mark.parametrize("mode", AutoresetMode)


def walks(mode, kind=SyncVectorEnv, **keywords):
    makers = [partial(Walk, limit=limit, **keywords) for limit in (2, 5, 9)]
    return kind(makers, autoreset_mode=mode, **({"copy": False} if keywords.get("reuse") else {}))


class Streaming(Recorder):
    def __init__(self):
        self.streams = []

    def stream(self):
        self.streams.append(Recorder())
        return self.streams[-1]


@modes
@pytest.mark.parametrize(
    ("kind", "reuse"), [(SyncVectorEnv, False), (SyncVectorEnv, True), (AsyncVectorEnv, False)]
)
@pytest.mark.parametrize("masked", [False, True])
def test_each_stream_gets_its_copys_true_transitions(mode, kind, reuse, masked):
    agent, env = Streaming(), walks(mode, kind, masked=masked, reuse=reuse)
    history = train(agent, env, steps=100)
    truths = env.get_attr("log")
    env.close()
    assert sum(len(stream.log) for stream in agent.streams) == history.steps == 100
    for stream, truth in zip(agent.streams, truths, strict=True):
        assert stream.log in (truth, truth[:-1])
    ends = [step for stream in agent.streams for step in stream.log if any(step[4:6])]
    assert history.episodes == len(ends)


@modes
@pytest.mark.parametrize("name", AGENTS)
def test_a_batch_learns_as_separate_streams_would(mode, name):
    class Unbatched:
        def __init__(self, agent):
            self.act, self.observe, self.stream = agent.act, agent.observe, agent.stream

    # Updates come between a batch's transitions, so only what is stored first can be compared.
    # A batch seeds its noise once, and its copies all take curiosity's turns together.
    storing = {"learning_starts": 10**6, "n_step": 3, "noisy": False, "curiosity": False}
    keywords = storing if "dqn" in name or "classic" in name else {}
    agents = [AGENTS[name](Walk.observation_space, Walk.action_space, **keywords) for _ in range(2)]
    train(agents[0], walks(mode, masked=True), steps=100)
    train(Unbatched(agents[1]), walks(mode, masked=True), steps=100)
    assert agents[0].steps == 100
    assert same_state(*agents)


@pytest.mark.parametrize("copies", [1, 7])
def test_native_cartpoles_update_as_often_as_one(copies):
    env = gym.make_vec("CartPole-v1", copies)
    agent = AGENTS["dqn"](
        env.single_observation_space, env.single_action_space, train_every=3, n_step=3
    )
    history = train(agent, env, steps=500)
    assert agent.learner.updates == len(range(21, 501, 3))
    assert history.returns.tolist() == history.lengths.tolist()
    observations, steps, _ = (array[:500] for array in agent.experience.ring.rows)
    assert np.abs(observations[:, 0, 2]).max() < 0.21  # no step starts from a fallen pole
    linked = np.flatnonzero(steps["link"])
    assert len(linked) >= 500 - history.episodes - copies
    assert (observations[linked, 1] == observations[linked + steps["link"][linked], 0]).all()
    assert train(agent, env, episodes=5).episodes == 5


@modes
def test_a_users_own_vector_loop_equals_train(mode):
    trained, looped = (AGENTS["dqn"](Walk.observation_space, Walk.action_space) for _ in range(2))
    env = walks(mode, masked=True)
    copies = rlcore.VectorAgent(looped, env)
    obs, info = env.reset(seed=0)
    for _ in range(30):
        obs, reward, terminated, truncated, info = env.step(copies.act(obs, info))
        copies.observe(obs, reward, terminated, truncated, info)
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            obs, info = env.reset(options={"reset_mask": terminated | truncated})
    train(trained, walks(mode, masked=True), steps=looped.steps)
    assert same_state(trained, looped)


class Countdown(gym.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1, start=4)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, 1.0, self.time == self.length, False, {}


@modes
def test_evaluation_does_not_favour_short_episodes_and_cuts_long_ones(mode):
    env = SyncVectorEnv([partial(Countdown, n) for n in (1, 20, None)], autoreset_mode=mode)
    agent = rlcore.QTable(Countdown.observation_space, Countdown.action_space)
    result = rlcore.evaluate(agent, env, episodes=7, max_steps=30)
    assert sorted(result.returns) == sorted(result.lengths) == [1, 1, 1, 20, 20, 30, 30]
    assert result.cut == 2
    assert len(rlcore.evaluate(agent, env, episodes=2).returns) == 2


class Scattered(gym.Env):
    observation_space = spaces.Tuple(
        [spaces.Discrete(2, start=3), spaces.Dict(a=spaces.MultiBinary(2))]
    )
    action_space = spaces.MultiDiscrete([2, 3], start=[-1, 0])

    def reset(self, *, seed=None, options=None):
        return (4, {"a": np.int8([0, 1])}), {"action_mask": (np.int8([1, 0]), np.int8([0, 1, 1]))}

    def step(self, action):
        assert action.tolist() in ([-1, 1], [-1, 2])
        return (3, {"a": np.int8([1, 1])}), float(action[1]), True, False, {}


@modes
def test_nested_spaces_and_masks_for_each_dimension(mode):
    agent = rlcore.QTable(Scattered.observation_space, Scattered.action_space, seed=0)
    env = SyncVectorEnv([Scattered] * 2, autoreset_mode=mode)
    train(agent, env, steps=20)
    assert agent.q_values(Scattered().reset()[0]).tolist() == [0, 1, 2, 0, 0, 0]
    assert rlcore.evaluate(agent, env, episodes=3).mean == 2


def test_an_overwritten_final_observation_is_refused():
    env = walks(AutoresetMode.SAME_STEP, AsyncVectorEnv, reuse=True)
    with pytest.raises(ValueError, match="reuses one array"):
        train(Recorder(), env, steps=100)
    env.close()


def test_a_bad_batch_leaves_the_agent_as_it_was():
    agent, env = AGENTS["dqn"](Walk.observation_space, Walk.action_space), walks("NextStep")
    copies = rlcore.VectorAgent(agent, env)
    obs, reward, *rest = env.step(copies.act(*env.reset(seed=0)))
    before = copy.deepcopy(agent)
    with pytest.raises(ValueError, match="reward"):
        copies.observe(obs, reward * [1, np.nan, 1], *rest)
    with pytest.raises(ValueError, match="next_obs"):
        copies.observe(obs + np.inf, reward, *rest)
    assert same_state(agent, before)


def test_a_list_of_infos_is_refused():
    with pytest.raises(TypeError, match="DictInfoToList"):
        train(Recorder(), gym.wrappers.vector.DictInfoToList(walks("NextStep")), steps=1)


def test_evaluating_in_the_vector_environment_being_trained_is_refused():
    env = walks("NextStep")
    with pytest.raises(ValueError, match="second environment"):
        train(Recorder(), env, steps=50, callbacks=[rlcore.callbacks.Evaluate(env, every=1)])


class Asked(gym.Wrapper):
    """Moves the mask from `info` to sb3-contrib's method."""

    def reset(self, **keywords):
        return self.env.reset(**keywords)[0], {}

    def step(self, action):
        *outcome, _ = self.env.step(action)
        return *outcome, {}

    def action_masks(self):
        return self.unwrapped.mask


def asked_walk(limit):
    return gym.wrappers.ClipReward(Asked(Walk(limit=limit, masked=True)), -9, 9)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        (None, None),
        *((SyncVectorEnv, mode) for mode in AutoresetMode),
        (AsyncVectorEnv, "NextStep"),
        (AsyncVectorEnv, "Disabled"),
    ],
)
def test_the_action_masks_method_works_as_masks_in_info_do(kind, mode):
    agents = [AGENTS["dqn"](Walk.observation_space, Walk.action_space) for _ in range(2)]
    scores = []
    for agent, make in zip(agents, (asked_walk, partial(Walk, masked=True)), strict=True):
        makers = [partial(make, limit=limit) for limit in (2, 9)]
        env = makers[1]() if kind is None else kind(makers, autoreset_mode=mode)
        train(agent, env, steps=80)
        scores.append(rlcore.evaluate(agent, env, episodes=4, seed=0).returns.tolist())
        env.close()
    assert same_state(*agents)
    assert scores[0] == scores[1]


def test_a_users_loop_gets_the_last_masks_and_its_copies_back():
    env = SyncVectorEnv([partial(asked_walk, 2)], autoreset_mode="SameStep")
    agent, (inner,) = Recorder(), env.envs
    copies, (obs, info) = rlcore.VectorAgent(agent, env), env.reset(seed=0)
    for _ in range(9):
        obs, *outcome, info = env.step(copies.act(obs, info))
        copies.observe(obs, *outcome, info)
    assert (agent.log, env.envs) == (inner.unwrapped.log, [inner])


def test_a_last_mask_that_is_gone_is_refused():
    env = AsyncVectorEnv([partial(asked_walk, 2)], autoreset_mode="SameStep")
    with pytest.raises(ValueError, match="NEXT_STEP"):
        train(Recorder(), env, steps=9)
    env.close()


class Choice(gym.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, mask):
        self.action_space, self.mask, self.taken = action_space, mask, set()

    def reset(self, *, seed=None, options=None):
        self.is_over = False
        return 0, {}

    def step(self, action):
        self.taken.add(tuple(np.ravel(action).tolist()))
        self.is_over = True
        return 0, 0.0, True, False, {}

    def action_masks(self):
        assert not self.is_over, "sb3-contrib never asks here"
        return self.mask


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (spaces.Discrete(3), [True, False, True], {(0,), (2,)}),
        (spaces.MultiDiscrete([2, 2]), [True, False, True, True], {(0, 0), (0, 1)}),
        (spaces.MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1]), {(1, 0), (1, 2)}),
        (spaces.MultiDiscrete([2, 3]), ([0, 1], [1, 0, 1]), {(1, 0), (1, 2)}),
        (spaces.MultiDiscrete([[2], [3]]), [0, 1, 1, 0, 1], {(1, 0), (1, 2)}),
        (spaces.MultiBinary(2), [0, 1, 1, 1], {(1, 0), (1, 1)}),
        (spaces.MultiBinary(3), [1, 0, 0, 1, 1, 1], {(0, 1, 0), (0, 1, 1)}),
    ],
)
def test_the_methods_flat_mask_is_each_dimensions_in_turn(space, mask, allowed, vector):
    env = Choice(space, mask)
    agent = rlcore.QTable(env.observation_space, space, epsilon=1, seed=0)
    holder = SyncVectorEnv([lambda: env]) if vector else env
    train(agent, holder, steps=40)
    rlcore.evaluate(agent, holder, episodes=2)
    assert env.taken == allowed


def test_neighbouring_seeds_share_no_copys_stream():
    def starts(seed):
        env = SyncVectorEnv([Walk] * 3)
        train(Recorder(), env, steps=3, seed=seed)
        rlcore.evaluate(Recorder(), env, episodes=3, seed=seed)
        return {tuple(log[0][0]) for log in env.get_attr("log")} | {
            tuple(log[1][0]) for log in env.get_attr("log")
        }

    assert len(starts(0) | starts(1) | starts(2)) == 9


def test_ataris_own_vector_environment_resumes_and_keeps_its_mode(tmp_path):
    from ale_py.vector_env import AtariVectorEnv

    class Idle(Recorder):
        observe = load_state_dict = lambda *_: None
        state_dict = dict

    env = AtariVectorEnv("pong", 2, max_num_frames_per_episode=60, noop_max=0, num_threads=1)
    AtariVectorEnv("pong", 1, autoreset_mode="SameStep", num_threads=1)  # shares the metadata
    for steps in range(2, 16, 2):
        train(Idle(), env, steps=steps, seed=2**32 - 1, checkpoint=tmp_path / "run")
    assert len(set(train(Idle(), env, episodes=4).lengths)) == 1


def test_a_film_obeys_the_action_masks_method(tmp_path):
    env = Choice(spaces.Discrete(3), [0, 0, 1])
    env.render_mode, env.render = "rgb_array", lambda: np.zeros((16, 16, 3), np.uint8)
    rlcore.record(rlcore.QTable(env.observation_space, env.action_space), env, tmp_path / "a.gif")
    assert env.taken == {(2,)}
