import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from worlds import AGENTS, box_spaces, dqn, grid_spaces, nestings, same_state

import rlcore
from rlcore.spaces import ActionCoder, ObservationCoder, build_space, describe_space
from rlcore.spaces.batches import stack

any_spaces = nestings(grid_spaces | box_spaces)


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


@given(any_spaces)
def test_rows_lose_nothing_alone_or_batched(space):
    coder, values = ObservationCoder(space), samples(space, 3)
    rows = coder.rows(stack(space, values), "obs", (3,))
    np.testing.assert_array_equal(rows, [coder.row(value, "obs") for value in values])
    assert data_equivalence(coder.restore(rows), stack(space, values), exact=True)


@given(any_spaces)
def test_descriptions_rebuild_the_space(space):
    assert build_space(describe_space(space)) == space


@given(grid_spaces)
def test_actions_are_numbered_one_to_one(space):
    coder = ActionCoder(space)
    actions = [coder.action(index) for index in range(coder.n)]
    assert all(action in space for action in actions)
    assert [coder.index(action, "action") for action in actions] == list(range(coder.n))
    assert coder.indices(stack(space, actions), coder.n).tolist() == list(range(coder.n))


def play(agent, count=12):
    observations = samples(agent.observation_space, count + 1)
    for step in range(count):
        action = agent.act(observations[step])
        assert action in agent.action_space
        agent.observe(observations[step], action, step, observations[step + 1], step == 5, False)
    return [agent.q_values(obs) for obs in observations]


@settings(max_examples=25)
@given(any_spaces, grid_spaces)
def test_both_learners_take_any_space_alike(observation_space, action_space):
    fused, twin = (
        play(dqn(backend=backend, learning_starts=4, epsilon=1)(observation_space, action_space))
        for backend in ("fused", "torch")
    )
    assert np.abs(fused).max() > 0
    np.testing.assert_allclose(fused, twin, atol=0.02)


@given(nestings(grid_spaces, max_leaves=2), grid_spaces)
def test_a_table_has_a_row_for_each_observation(observation_space, action_space):
    agent = rlcore.QTable(observation_space, action_space, seed=0)
    play(agent)
    agent.table[:, 0] = np.arange(len(agent.table))
    values = samples(observation_space, 20)
    distinct = {spaces.flatten(observation_space, value).tobytes() for value in values}
    assert len({agent.q_values(value)[0] for value in values}) == len(distinct)


def test_blackjack():
    env = gym.make("Blackjack-v1")
    assert rlcore.QTable(env.observation_space, env.action_space).table.shape == (704, 2)
    assert rlcore.DQN(env.observation_space, env.action_space).network[0].in_features == 45


def test_the_order_of_keys_does_not_matter():
    parts = [("b", spaces.Discrete(3)), ("a", spaces.Box(0, 1, (2,)))]
    rows = [
        ObservationCoder(spaces.Dict(order)).row(obs, "obs").tolist()
        for order in (parts, parts[::-1])
        for obs in ({"a": [0.5, 1], "b": 2}, {"b": 2, "a": [0.5, 1]})
    ]
    assert rows == [[0.5, 1, 2]] * 4


def test_a_users_network_gets_the_spaces_structure():
    seen = []

    class Spy(torch.nn.Linear):
        def forward(self, obs):
            seen.append(obs)
            return super().forward(obs["pair"][0])

    pair = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
    space = spaces.Dict(pair=pair, image=spaces.Box(0, 255, (2, 1), np.uint8))
    agent = rlcore.DQN(space, spaces.Discrete(2), network=Spy(3, 2))
    agent.q_values({"pair": (1, [1, 0]), "image": [[7], [255]]})
    assert seen[-1]["image"].tolist() == [[[7], [255]]]
    assert [part.tolist() for part in seen[-1]["pair"]] == [[[0, 0, 1]], [[1, 0]]]
    assert seen[-1]["image"].dtype == torch.float32
    assert seen[0]["image"].is_contiguous()


def test_a_constant_part_may_share_its_array_but_an_overwritten_one_may_not():
    line = spaces.Box(0, 9, (1,))
    buffer = rlcore.ReplayBuffer(spaces.Dict(goal=line, place=line), spaces.Discrete(1), capacity=9)
    for start in (1, 5):  # the second episode comes unannounced
        goal = np.float32([start])
        buffer.add({"goal": goal, "place": [start]}, 0, 0, {"goal": goal, "place": [2]}, 0, 0)
    goal += 1
    with pytest.raises(ValueError, match="same array"):
        buffer.add({"goal": goal, "place": [2]}, 0, 0, {"goal": goal, "place": [3]}, 0, 0)


@pytest.mark.parametrize("make", [rlcore.QTable, partial(rlcore.DQN, factored=False)])
@pytest.mark.parametrize(
    ("observations", "actions", "cause"),
    [
        (spaces.Dict(note=spaces.Text(3)), spaces.Discrete(2), r"space\['note'\] is a Text"),
        (spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2), "Sequence"),
        (spaces.Discrete(2), spaces.Box(0, np.inf), "action_space is unbounded"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Text(2)]), r"action_space\[0\] is a Text"),
        (spaces.Discrete(2), spaces.MultiBinary(2000), "GB"),
        (spaces.Discrete(2), spaces.MultiDiscrete([100] * 7), "GB.*action_space"),
        (spaces.Discrete(10**13), spaces.Discrete(2), "GB.*observation_space"),
    ],
)
def test_refused_spaces(make, observations, actions, cause):
    with pytest.raises((TypeError, ValueError, MemoryError), match=cause):
        make(observations, actions)


def test_a_table_needs_a_discretizer_for_a_box():
    with pytest.raises(ValueError, match="discretizer="):
        rlcore.QTable(spaces.Box(0, 1), spaces.Discrete(2))


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Box(0, 255, (1,), np.uint8), [300]),
        (spaces.Box(0, 9, (1,), np.int64), [0.5]),
        (spaces.Box(0, 1, (1,)), [1e300]),
        (spaces.Box(0, 1, (1,)), ["1"]),
        (spaces.MultiBinary(2), [0, 2]),
        (spaces.MultiDiscrete([3, 3]), [0, 1.5]),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}),
        (spaces.Tuple([spaces.Discrete(2)]), (0, 0)),
    ],
)
def test_a_value_is_never_bent_to_fit(space, value):
    agent = AGENTS["dqn"](space, spaces.Discrete(2))
    before = copy.deepcopy(agent)
    with pytest.raises((ValueError, TypeError), match="obs"):
        agent.act(value)
    assert same_state(agent, before)
