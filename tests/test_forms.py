"""Observations, actions and masks as people hold them, alone and in batches."""

from collections import deque
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from worlds import AGENTS, box_spaces, grid_spaces, nestings, same_state

import rlcore
from rlcore.spaces import ActionCoder, ObservationCoder
from rlcore.spaces.batches import stack
from rlcore.spaces.chunks import read_chunks
from rlcore.spaces.masks import read_mask
from rlcore.spaces.transitions import Reader

PAIR, FIVE = spaces.Box(-9, 9, (2,)), spaces.Discrete(5, start=-1)
MIXED = spaces.Tuple([PAIR, FIVE])
NAMED = spaces.Dict(x=spaces.Box(-9, 9, (1,)), n=FIVE)
BOARD = spaces.Dict(place=spaces.Discrete(2), action_mask=spaces.MultiBinary(3))
THREE = spaces.Discrete(3)
FRAME = pd.DataFrame({"x": [0.5, 1.5], "note": ["a", "b"], "n": [3, -1]})


def objects(*items):
    return pd.Series(items, dtype=object).to_numpy()


def with_gradient(values):
    return torch.tensor(values, requires_grad=True) * 1


@pytest.fixture(params=["q_learning", "sarsa_traces", "dqn", "dqn_torch"])
def make(request):
    return AGENTS[request.param]


@pytest.mark.parametrize(
    ("space", "row", "forms"),
    [
        (spaces.Box(0, 9, (1,)), [2], [2, 2.0, np.float64(2), [[2]], Decimal(2)]),
        (spaces.Box(0, 9, ()), [2], [[2], np.array([[2.0]])]),
        (FIVE, [2], [1.0, np.float32(1), [[1]], objects(1), with_gradient(1.0), torch.tensor([1])]),
        (
            PAIR,
            [0.5, 1],
            [
                [[0.5], [1]],
                np.float32([[0.5, 1]]),
                objects(0.5, True),
                objects(np.array([0.5, 1])),
                with_gradient([0.5, 1]),
                [with_gradient(0.5), 1],
                torch.tensor([0.5, 1], dtype=torch.bfloat16),
                pd.Series([0.5, 1], index=[1, 0], dtype="Float64"),
                pd.DataFrame({"a": [0.5], "b": [True]}),
            ],
        ),
        (spaces.Box(0, 9, (2, 2)), [1, 2, 3, 4], [[[[1, 2], [3, 4]]], pd.Series([1, 2, 3, 4])]),
        (
            NAMED,
            [4, 0.5],
            [
                {"x": 0.5, "n": 3.0, "note": None},
                FRAME.iloc[0],
                FRAME[:1],
                next(FRAME.itertuples()),
            ],
        ),
        (
            spaces.Tuple([FIVE, FIVE]),
            [1, 2],
            [np.array([[0.0, 1]]), with_gradient([0.0, 1]), pd.Series([0, 1], index=[1, 0])],
        ),
        (MIXED, [1, 2, 4], [objects([1, 2], 3), [([1, 2], 3)], pd.Series([1, 2, 3.0])]),
    ],
)
def test_a_form_that_loses_nothing_is_read_like_the_clean_one(space, row, forms):
    coder = ObservationCoder(space)
    assert [coder.row(form, "obs").tolist() for form in forms] == [row] * len(forms)


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (FIVE, 1.5),
        (FIVE, with_gradient(1.5)),
        (FIVE, True),
        (FIVE, pd.NA),
        (PAIR, 1.0),
        (PAIR, objects(1, None)),
        (PAIR, objects(1, "2")),
        (PAIR, [1, [2, 3]]),
        (spaces.Box(0, 9, (2, 3)), np.zeros((3, 2))),
        (spaces.Box(0, 9, (2, 3)), np.zeros(6)),
        (NAMED, pd.Series([0.5, 3])),
        (MIXED, pd.Series([1, 2, 3, 4])),
    ],
)
def test_any_other_is_refused(space, value):
    with pytest.raises((ValueError, TypeError), match=r"^obs"):
        ObservationCoder(space).row(value, "obs")


def test_a_row_of_a_csv_teaches_the_same(make):
    clean, dirty = make(FIVE, THREE), make(FIVE, THREE)
    for step in np.random.default_rng(0).integers(0, [3, 3, 3, 3, 2, 2], (40, 6)).tolist():
        clean.observe(*step)
        dirty.observe(*pd.Series(step, dtype=float))
    assert same_state(clean, dirty)
    assert clean.q_values(1).any()


def test_a_swapped_reward_of_one_is_noticed_and_a_float_action_is_not_suspected(make):
    agent, obs = make(PAIR, THREE, epsilon=1), [0, 0]
    for _ in range(60):
        agent.observe(obs, float(agent.act(obs)), 1, obs, True, False)
    agent.act(obs, mask=[1, 0, 0])
    for _ in range(20):
        agent.observe(obs, 1.0, 0, obs, True, False)
    with pytest.raises(ValueError, match="order of the arguments"):
        list(agent.observe(obs, 1.0, agent.act(obs), obs, True, False) for _ in range(40))  # noqa: C400


def test_a_reused_tensor_is_noticed():
    agent, obs = rlcore.ReplayBuffer(PAIR, THREE, capacity=9), torch.zeros(2)
    agent.add(obs, 0, 0, obs.add_(1), False, False)
    with pytest.raises(ValueError, match="same array"):
        agent.add(obs, 0, 0, obs.add_(1), False, False)


def joint(space, mask):
    return read_mask(ActionCoder(space), mask, "mask").astype(int).tolist()


MASKS = [
    (THREE, [1, 0, 1], [[[1, 0, 1]], objects(True, 0, 1.0), with_gradient([1.0, 0, 2])]),
    (
        spaces.MultiDiscrete([2, 3]),
        [0, 0, 0, 1, 0, 1],
        [
            (np.int8([0, 1]), np.int8([1, 0, 1])),
            objects([0, 1], [1, 0, 1]),
            [0, 1, 1, 0, 1],
            [[0, 1, 1, 0, 1]],
            torch.tensor([0, 0, 0, 1, 0, 1]),
        ],
    ),
    (
        spaces.MultiDiscrete([2, 2]),
        [0, 0, 1, 1],
        [[0, 0, 1, 1], (0, 0, 1, 1), ([0, 1], [1, 1]), [[0, 1], [1, 1]], np.int8([[0, 1], [1, 1]])],
    ),
    (spaces.MultiBinary(2), [0, 0, 1, 1], [[1, 2], [0, 0, 1, 1], ([0, 1], [1, 1])]),
    (spaces.MultiBinary(3), [0, 0, 0, 0, 1, 0, 1, 0], [[1, 2, 0], [0, 1, 1, 1, 1, 0]]),
]


@pytest.mark.parametrize(("space", "expected", "forms"), MASKS)
def test_masks_of_any_form_alone_for_each_row_and_for_all(space, expected, forms):
    for form in forms:
        assert joint(space, form) == expected
        for count in range(1, 7):
            for mask in (form, [form] * count):
                assert read(FIVE, [0] * count, mask, space)[1] == [expected] * count


@pytest.mark.parametrize("mask", [([1, 1, 1], [1, 1]), [1] * 4, ([1, 1],) * 3, np.ones((2, 3)), 1])
def test_a_mask_that_fits_no_form_is_refused(mask):
    with pytest.raises(ValueError, match=r"^mask has"):
        joint(spaces.MultiDiscrete([2, 3]), mask)


def board(place, *mask):
    return {"place": place, "action_mask": np.int8(mask)}


def test_an_observations_own_mask_counts_unless_another_is_given(make):
    told, untold = make(BOARD, THREE, epsilon=1), make(BOARD, THREE, epsilon=1)
    first, second = board(0, 0, 1, 1), board(1, 1, 0, 0)
    for step in range(30):
        for obs, action, after, ends in ((first, 1, second, 0), (second, step % 3, first, 1)):
            masks = {"mask": obs["action_mask"], "next_mask": after["action_mask"]}
            told.observe(obs, action, action, after, ends, False, **masks)
            untold.observe(obs, action, action, after, ends, False)
    assert same_state(told, untold)
    assert {untold.act(first) for _ in range(40)} == {1, 2}
    assert untold.act(second, greedy=True) == 0
    assert np.isinf(untold.q_values(first)).tolist() == [True, False, False]
    assert untold.act(first, mask=[1, 0, 0]) == 0
    with pytest.raises(ValueError, match=r"obs\['action_mask'\] allows no action"):
        untold.act(board(0, 0, 0, 0))


@pytest.mark.parametrize("kind", [rlcore.ReplayBuffer, rlcore.PrioritizedReplayBuffer])
def test_a_buffer_keeps_an_observations_own_mask(kind):
    buffer = kind(BOARD, THREE, capacity=1)
    buffer.add(board(0, 1, 1, 0), 0, 0, board(1, 0, 1, 0), False, True)
    assert buffer.sample(1).next_mask.tolist() == [[False, True, False]]


def read(space, observations, mask=None, actions=THREE):
    """The rows and masks of a batch, read four at a time."""
    coders = ObservationCoder(space), ActionCoder(actions)
    rows, masks = [], []
    for some_rows, some_masks in read_chunks(*coders, observations, mask, 4):
        rows += some_rows.tolist()
        masks += [] if some_masks is None else some_masks.tolist()
    return rows, masks


@given(nestings(grid_spaces | box_spaces), grid_spaces, st.integers(0, 9))
def test_a_batch_is_read_as_each_of_its_rows(space, actions, count):
    space.seed(0)
    reader, values = Reader(space, actions), [space.sample() for _ in range(count)]
    masks = np.random.default_rng(0).random((count, reader.actions.n)) < 0.5
    masks[:, 0] = True
    expected = [reader.situation(value, None)[0].tolist() for value in values], masks.tolist()
    batches = [values, deque(values), objects(*values), pd.Series(values, dtype=object)]
    for batch in batches + [stack(space, values) for _ in values[:1]]:
        assert read(space, batch, masks, actions) == expected


@pytest.mark.parametrize("dtype", ["int8", "float64", "Int64", "Float32", "category", "object"])
def test_columns_of_any_type(dtype):
    frame = pd.DataFrame({"n": [3, 0, 1] * 2, "x": [True, False, True] * 2}, index=range(6, 0, -1))
    for flags in (bool, "boolean"):
        frame = frame.astype({"n": dtype, "x": flags})
        for space, start in ((PAIR, 0), (NAMED, 1), (spaces.Tuple([FIVE, THREE]), 1)):
            assert read(space, frame)[0] == [[3 + start, 1], [start, 0], [1 + start, 1]] * 2
        assert read(THREE, frame.x)[0] == [[1], [0], [1]] * 2
        assert read(FIVE, frame.n)[0] == [[4], [1], [2]] * 2


def test_columns_by_name_in_order_or_with_arrays_in_their_cells():
    assert read(NAMED, FRAME)[0] == [[4, 0.5], [0, 1.5]]
    cells = pd.DataFrame({"a": [[1, 2], [3, 4]], "b": [0, 1]})
    flat = pd.DataFrame([[1, 2, 0], [3, 4, 1]])
    levels = flat.set_axis(pd.MultiIndex.from_tuples(["ax", "ay", "bz"]), axis=1)
    named = spaces.Dict(a=PAIR, b=FIVE)
    for space, frame in ((MIXED, cells), (MIXED, flat), (named, cells), (named, levels)):
        assert read(space, frame)[0] == [[1, 2, 1], [3, 4, 2]]
    assert read(PAIR, [[1, 2], np.array([[3, 4]]), with_gradient([5.0, 6])])[0][1:] == [
        [3, 4],
        [5, 6],
    ]


def test_masks_for_each_row():
    boards = [board(0, 1, 0, 0), board(1, 0, 1, 1), board(1, 0, 0, 1)] * 2
    own = [obs["action_mask"].tolist() for obs in boards]
    only_place = spaces.Dict(place=BOARD["place"])
    for batch in (boards, stack(BOARD, boards), pd.DataFrame(boards)):
        assert read(BOARD, batch)[1] == read(only_place, batch)[1] == own
        assert read(BOARD, batch, [0, 1, 0])[1] == [[0, 1, 0]] * 6
    assert read(FIVE, [0] * 6, pd.DataFrame(own).astype("boolean"))[1] == own
    assert read(FIVE, [0, 0], [None, [0, 1, 0]])[1] == [[1, 1, 1], [0, 1, 0]]
    apart = np.int8([[0, 1], [1, 1]]), np.int8([[1, 1], [1, 0]])
    assert read(FIVE, [0, 0], apart, spaces.MultiDiscrete([2, 2]))[1] == [
        [0, 0, 1, 1],
        [1, 0, 1, 0],
    ]


def spoilt(good, bad):
    return [good] * 6 + [bad] + [good] * 2


@pytest.mark.parametrize(
    ("space", "batch", "mask", "message"),
    [
        (PAIR, np.array(spoilt([0, 0], [0, np.nan])), None, "row 6 of observations: .*NaN"),
        (PAIR, spoilt([0, 0], [0]), None, "row 6 .*shape"),
        (PAIR, pd.DataFrame(spoilt([0, 0], [0, None]), dtype="Int64"), None, "row 6 "),
        (FIVE, pd.Series(spoilt(0, 1.5)), None, r"row 6 .*1\.5"),
        (FIVE, spoilt(0, "1"), None, "row 6 "),
        (NAMED, spoilt({"x": 0, "n": 0}, {"x": 0}), None, "row 6 .*'n'"),
        (NAMED, {"x": [0] * 9, "n": spoilt(0, 4)}, None, r"row 6 .*obs\['n'\]"),
        (MIXED, spoilt(([0, 0], 0), None), None, "row 6 "),
        (BOARD, spoilt(board(0, 1, 1, 1), board(0, 0, 0, 0)), None, "row 6 .*allows no action"),
        (FIVE, [0] * 9, np.array(spoilt([1] * 3, [0] * 3)), "row 6 of mask: .*allows no action"),
        (FIVE, [0] * 9, np.ones((8, 3)), "mask has 8 rows, but observations has 9"),
        (FIVE, [0] * 9, [0, 0, 0], "^mask allows no action"),
        (NAMED, {"x": [0, 0], "n": [0]}, None, "has 2 rows, but .* has 1"),
        (NAMED, FRAME[["x"]], None, "lacks its space's key 'n'"),
        (PAIR, np.zeros(2), None, "Is it one observation"),
        (FIVE, 1, None, "Is it one observation"),
        (NAMED, {"x": [0], "n": 0}, None, "Is it one observation"),
    ],
)
def test_a_bad_batch_is_refused_with_its_first_bad_row(space, batch, mask, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(space, batch, mask)


def test_a_chunk_of_wide_rows_is_short():
    reader = Reader(spaces.Box(0, 255, (4, 84, 84), np.uint8), THREE)
    rows, _ = next(reader.batches(np.broadcast_to(np.uint8(0), (10**7, 4, 84, 84)), None))
    assert 16 <= len(rows) <= 128


def test_predict_gives_what_a_loop_gives(make):
    agent, generator = make(BOARD, spaces.Discrete(3, start=5)), np.random.default_rng(0)
    boards = [board(place, 1, *mask) for place, *mask in generator.integers(2, size=(40, 3))]
    for obs in boards:
        agent.observe(obs, agent.act(obs), generator.random(), obs, True, False)
    frame = pd.DataFrame(boards)
    assert agent.predict(frame).tolist() == [agent.act(obs, greedy=True) for obs in boards]
    values = [agent.q_values(obs) for obs in boards]
    np.testing.assert_allclose(agent.predict_values(frame), values, atol=1e-5)
    for empty in ([], frame[:0]):
        assert (agent.predict(empty).shape, agent.predict_values(empty).shape) == ((0,), (0, 3))
