import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rlcore import Discretizer, QTable, TileCoder

finite = st.floats(allow_nan=False, allow_infinity=False)


def test_edges_belong_to_the_bin_above_and_outliers_to_the_outer_bins():
    cells = Discretizer(bins=4, low=0, high=1)
    assert [cells([value]) for value in (-5, 0, 0.25, 1, 7)] == [0, 0, 1, 3, 3]
    assert [Discretizer(bins=10, low=-1, high=1)(value) for value in (-0.2, 0.6)] == [4, 8]
    assert [Discretizer(edges=[[0, 10], []])([value, 3]) for value in (-1, 0, 11)] == [0, 1, 2]


@given(finite, finite, finite, st.integers(1, 9))
def test_it_is_total_and_monotone(first, second, other, bins):
    cells = Discretizer(bins=[bins, 3], low=-2, high=[1, 5])
    low, high = sorted([first, second])
    assert 0 <= cells([low, other]) <= cells([high, other]) < cells.n == bins * 3
    assert cells([other, low]) <= cells([other, high])


def test_every_cell_has_its_own_number():
    cells = Discretizer(bins=[2, 3], low=0, high=[2, 3])
    assert [cells(np.add(place, 0.5)) for place in np.ndindex(2, 3)] == list(range(6))


def test_from_space():
    with pytest.raises(ValueError, match=r"dimensions \[1, 3\]"):
        Discretizer.from_space(gym.make("CartPole-v1").observation_space, bins=4)
    box = spaces.Box(np.float32([0, 2]), np.float32([1, 2]))
    mixed = spaces.Dict(kind=spaces.Discrete(3, start=-1), place=box)
    cells = Discretizer.from_space(mixed, bins=4)
    assert cells.bins == (3, 4, 1)
    agent = QTable(mixed, spaces.Discrete(1), discretizer=cells)
    agent.table[:, 0] = range(12)
    assert agent.q_values({"kind": 0, "place": [0.6, 2]}) == [6]


@given(st.lists(st.sampled_from([0, 0, 0, 1]) | st.floats(-9, 9), min_size=1), st.integers(1, 6))
def test_fit_leaves_no_bin_empty(column, bins):
    cells = Discretizer.fit(np.array(column)[:, None], bins=bins)
    assert {cells([value]) for value in column} == set(range(cells.n))
    assert min(len(set(column)), bins, 2) <= cells.n <= bins


def test_fit_gives_a_common_value_its_own_bin():
    samples = np.r_[np.arange(-50, 51), np.zeros(899)]
    assert np.bincount(list(map(Discretizer.fit(samples, bins=8), samples))).tolist() == [
        50,
        900,
        50,
    ]


@pytest.mark.parametrize(("kind", "rows"), [(Discretizer, 4**3), (TileCoder, 8 * 5**3)])
def test_single_numbers_serve_every_dimension_of_a_table(kind, rows):
    agent = QTable(
        spaces.Box(0, 1, (3,)), spaces.Discrete(1), discretizer=kind(bins=4, low=0, high=1)
    )
    assert agent.table.shape == (rows, 1)


def test_fit_shares_samples_evenly():
    samples = np.random.default_rng(0).exponential(size=1000)
    assert np.bincount(list(map(Discretizer.fit(samples, bins=4), samples))).tolist() == [250] * 4


@given(st.tuples(finite, finite, finite))
def test_tiles_are_distinct_and_in_range(obs):
    coder = TileCoder(bins=[2, 3, 4], low=-1, high=1, tilings=4, groups=[[0, 1], [2]])
    tiles = coder(obs)
    assert len(set(tiles)) == 8
    assert 0 <= tiles.min() <= tiles.max() < coder.n


def test_tiles_shared_fall_with_distance_and_faster_off_the_diagonal():
    line = TileCoder(bins=4, low=0, high=4, tilings=8)
    assert [sum(line([1.01]) == line([1.01 + d])) for d in (0, 0.25, 0.5, 1)] == [8, 6, 4, 0]
    plane = TileCoder(bins=[4, 4], low=0, high=4, tilings=8)
    assert sum(plane([1.01, 1.01]) == plane([1.51, 1.51])) < 4


def test_one_bin_keeps_a_flags_values_apart():
    flag = TileCoder(bins=1, low=0, high=1)
    assert not set(flag([0])) & set(flag([1]))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Discretizer(bins=0, low=0, high=1), "bins"),
        (lambda: Discretizer(bins=2, low=1, high=1), "low"),
        (lambda: Discretizer(bins=2, low=-np.inf, high=1), "low"),
        (lambda: Discretizer(bins=[2, 2], low=[0, 0, 0], high=1), "length"),
        (lambda: Discretizer(bins=2, edges=[[0]]), "edges"),
        (lambda: Discretizer(edges=[[1, 0]]), "rising"),
        (lambda: Discretizer(bins=2, low=0, high=1)([np.nan]), "NaN"),
        (lambda: Discretizer(bins=2, low=0, high=1)([0, 0]), "obs"),
        (lambda: Discretizer.fit([], bins=2), "samples"),
        (lambda: TileCoder(bins=2, low=0, high=1, groups=[[1]]), "groups"),
        (lambda: TileCoder(bins=2, low=0, high=1, groups=[0]), "groups"),
        (lambda: TileCoder(bins=[50] * 20, low=0, high=1), "GB"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises((ValueError, TypeError, MemoryError), match=cause):
        make()
