import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from worlds import dqn, same_state, train

import rlcore
from rlcore import DQN, ReplayBuffer
from rlcore.files.container import read, write
from rlcore.spaces.batches import stack

TWO = spaces.Discrete(2)


def pixels(*shape, dtype=np.uint8):
    return spaces.Box(0, 1 if dtype is bool else 255, shape, dtype)


def convolutions(agent):
    return [layer for layer in agent.network.modules() if isinstance(layer, torch.nn.Conv2d)]


def frames_held(replay):
    return sum(pool["alive"].sum() for pool in replay.state_dict(True)["images"])


class Static(gym.Env):
    """Frames that never recur."""

    observation_space, action_space = pixels(9, 8), TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        frame = self.np_random.integers(256, size=(9, 8), dtype=np.uint8)
        return frame, float(action), self.np_random.random() < 0.05, False, {}


def stacked():
    return wrappers.FrameStackObservation(Static(), 4)


@pytest.mark.parametrize(
    ("space", "channels"),
    [
        (pixels(4, 84, 84), 4),
        (pixels(84, 84, 4), 4),
        (pixels(210, 160, 3), 3),
        (pixels(84, 84), 1),
        (pixels(2, 40, 30, 3), 6),
        (pixels(2, 3, 40, 30), 6),
        (pixels(10, 10, 10, dtype=bool), 10),
        (pixels(20, 7, 7), 20),
        (pixels(5, 300, 1), 1),
        (pixels(1, 64, 64, dtype=np.float32), 1),
        (spaces.Box(0, 1, (6, 7, 2), np.int8), 2),
        (spaces.Box(-6, 6, (8, 8), int), 1),
        (spaces.MultiBinary((3, 9, 9)), 3),
    ],
)
def test_an_image_gets_a_network_that_fits(space, channels):
    agent = DQN.classic(space, TWO, buffer_size=4, learning_starts=1, seed=0)
    assert convolutions(agent)[0].in_channels == channels
    assert agent.network.linear0.in_features <= 64 * 144
    obs = space.sample()
    agent.observe(obs, 0, 1, obs, False, False)
    expected = agent.network(torch.from_numpy(obs)[None].float())[0].detach()
    np.testing.assert_allclose(agent.q_values(obs), expected, atol=1e-5)


def test_what_is_no_image_or_board_gets_a_multilayer_network():
    counts = spaces.Box(0, 100, (6, 7), int)
    for space in (
        pixels(128),
        pixels(4, 128),
        pixels(3, 3, 2),
        pixels(8, 8, 3, dtype=np.float32),
        counts,
    ):
        assert not convolutions(DQN(space, TWO, buffer_size=9))


def test_only_large_images_are_left_to_torch():
    def backend(*shape, **keywords):
        return DQN(pixels(*shape), TWO, buffer_size=9, hidden=(4,), **keywords).backend

    assert [backend(10, 10, 4), backend(4, 84, 84)] == ["fused", "torch"]
    assert backend(4, 84, 84, backend="fused") == backend(4, 84, 84, threads=2) == "fused"


def test_channels_first_and_last_learn_the_same():
    first, last = (dqn()(pixels(*shape), TWO) for shape in ((4, 9, 8), (9, 8, 4)))
    train(first, stacked(), steps=40)
    turned = wrappers.TransformObservation(
        stacked(), lambda o: o.transpose(1, 2, 0), pixels(9, 8, 4)
    )
    train(last, turned, steps=40)
    assert same_state(first.learner.state_dict(), last.learner.state_dict())


@pytest.mark.parametrize(("dtype", "lit"), [(bool, 1), (np.uint8, 255), (np.uint8, 3)])
def test_it_learns_from_an_image_and_a_vector_together(dtype, lit):
    space = spaces.Dict(image=pixels(6, 6, 2, dtype=dtype), number=spaces.Box(500, 501, (1,)))
    agent = dqn(train_every=1, learning_rate=3e-3)(space, spaces.Discrete(1))
    cases = []
    for side, number in np.ndindex(2, 2):
        image = np.zeros((6, 6, 2), dtype)
        image[2, 1 + 3 * side, 1] = lit
        cases.append(({"image": image, "number": [500 + number]}, 2 * side + number))
    for obs, reward in cases * 100:
        agent.observe(obs, 0, reward, obs, True, False)
    assert [agent.q_values(obs)[0] for obs, _ in cases] == pytest.approx([0, 1, 2, 3], abs=0.2)


images = st.sampled_from([pixels(2, 5, 5), pixels(5, 5, 3, dtype=bool), pixels(2, 5, 5, 2)])
mixtures = st.builds(lambda *two: spaces.Tuple([*two, spaces.Box(0, 1, (2,)), TWO]), images, images)


@given(images | mixtures, st.integers(1, 9), st.integers(1, 3), st.integers(0, 99))
def test_the_pools_give_what_a_plain_replay_does(space, capacity, n_step, seed):
    space.seed(seed)
    generator, few = np.random.default_rng(seed), [space.sample() for _ in range(30)]
    plain, pooled = (
        ReplayBuffer(form, TWO, capacity=capacity, n_step=n_step, seed=0)
        for form in (spaces.Discrete(30), space)
    )
    state = 0
    for _ in range(40):
        state, after = generator.choice([state] * 4 + [7]), generator.integers(30)
        ends = bool(generator.random() < 0.1)
        plain.add(state, 0, 1, after, ends, False)
        pooled.add(copy.deepcopy(few[state]), 0, 1, few[after], ends, False)
        state = after
        expected, batch = plain.sample(5), pooled.sample(5)
        assert (batch.discount == expected.discount).all()
        for numbers, observations in (
            (expected.obs, batch.obs),
            (expected.next_obs, batch.next_obs),
        ):
            wanted = stack(space, [few[number] for number in numbers])
            assert data_equivalence(observations, wanted, exact=True)


@pytest.mark.parametrize("copies", [1, 3])
def test_each_frame_of_a_stack_is_stored_once_in_bounded_memory(copies):
    agent = dqn(learning_starts=10**6, buffer_size=600)(pixels(4, 9, 8), TWO)
    env = stacked() if copies == 1 else SyncVectorEnv([stacked] * copies)
    train(agent, env, steps=500)
    assert 500 < frames_held(agent.experience.ring) <= 500 + agent.episodes + copies
    train(agent, env, steps=3000, seed=9)
    assert agent.experience.ring.state_dict(True)["images"][0]["room"] < 1.17 * 600


def test_an_image_beside_floats_keeps_its_type():
    space = spaces.Dict(image=pixels(8, 8), speed=spaces.Box(0, 1, (2,), np.float64))
    buffer = ReplayBuffer(space, TWO, capacity=9)
    buffer.add(space.sample(), 0, 0, space.sample(), False, False)
    state = buffer._ring.state_dict(True)
    assert state["images"][0]["frames"].nbytes == 2 * 64
    assert state["observations"].shape == (1, 2, 3)


def test_memory_is_counted_by_frames(monkeypatch):
    monkeypatch.setattr(rlcore.support.memory, "memory_limit", lambda: 8 * 10**9)
    assert len(ReplayBuffer(pixels(4, 84, 84), TWO, capacity=10**6)) == 0
    with pytest.raises(MemoryError, match=r"capacity=1,000,000.* 2\d.\d GB"):
        ReplayBuffer(pixels(84, 84, 3), TWO, capacity=10**6)


def test_a_pixel_rainbow_resumes_exactly(tmp_path):
    agent = dqn(DQN.rainbow, buffer_size=30)(pixels(4, 9, 8), TWO)
    train(agent, stacked(), steps=70)
    rlcore.save(agent, tmp_path / "agent")
    rlcore.save(agent, tmp_path / "player", replay=False)
    twins = [rlcore.load(tmp_path / "agent"), copy.deepcopy(agent)]
    player, obs = rlcore.load(tmp_path / "player"), stacked().reset(seed=0)[0]
    assert (player.q_values(obs) == agent.q_values(obs)).all()
    for each in (agent, *twins, player):
        train(each, stacked(), steps=60, seed=1)
    assert all(same_state(agent, twin) for twin in twins)

    contents = read(tmp_path / "agent")
    contents["agent"]["learning"]["replay"]["observations"][0, 0, 0] = 10**6
    write(tmp_path / "agent", contents)
    with pytest.raises(ValueError, match="frames that it does not hold"):
        rlcore.load(tmp_path / "agent")
