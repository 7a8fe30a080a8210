"""Logs, from columns, frames, Minari and play."""

import io
import tracemalloc

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from worlds import TAXI

import rlcore
from rlcore import Dataset

BOX, THREE = spaces.Box(0, 9, (1,)), spaces.Discrete(3)
NAMES = {
    "obs": "x",
    "action": "a",
    "reward": "r",
    "episode": "id",
    "order": "t",
    "terminated": "end",
}
FIELDS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")


def frame():
    text = "id,t,x,a,r,end\nb,1,5,1,50,0\na,1,2,2,20,1\nb,0,4,0,40,0\na,0,1,1,10,0\nb,2,6,2,60,0"
    return pd.read_csv(io.StringIO(text))


def rows(log):
    return np.column_stack([getattr(log, name) for name in FIELDS]).tolist()


EXPECTED = [[4, 0, 40, 5, 0, 0], [5, 1, 50, 6, 0, 1], [1, 1, 10, 2, 0, 0], [2, 2, 20, 2, 1, 0]]


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        lambda f: f.astype({"a": float, "end": bool}),
        lambda f: f.convert_dtypes(),
        lambda f: f.astype("category"),
        lambda f: f.astype(str).map(" {} ".format),
        lambda f: f.assign(end=["FALSE", " True", "no", "f", "0"]),
        lambda f: f.assign(t=pd.to_datetime(f.t, unit="D")),
        lambda f: f.assign(t=pd.to_datetime(f.t, unit="D").astype(str)),
        lambda f: f.assign(t=(f.t + 9).astype(str)),
        lambda f: f.assign(x=[np.array([x]) for x in f.x]),
        lambda f: f.assign(a=[1, 2, 0, 1, None], r=[50, 20, 40, 10, None], end=[0, 1, 0, 0, None]),
        lambda f: f.set_index(["id", "t"]),
        lambda f: f.rename(columns={"x": " X"}).reindex(range(7)),
    ],
)
def test_a_frame_reads_the_same_however_it_was_typed(change):
    log = Dataset.from_frame(change(frame()), BOX, THREE, **NAMES)
    assert rows(log) == EXPECTED
    assert (log.returns.tolist(), log.lengths.tolist()) == ([90, 30], [2, 2])


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("x", None, "column 'x' in row 13 is missing"),
        ("id", None, "column 'id' in row 13 is missing"),
        ("r", np.inf, "column 'r' in row 13 is inf"),
        ("r", "1,5", "column 'r' in row 13 is '1,5'.*decimal="),
        ("a", 3, "column 'a' in row 13 is 3.*not in Discrete"),
        ("a", -1, "column 'a' in row 13 is -1"),
        ("a", 0.5, "column 'a' in row 13 is 0.5"),
        ("end", 2, "column 'end' in row 13 is 2.*true or false"),
        ("t", 1, "column 't' in row 13 repeats column 't' in row 11"),
    ],
)
def test_a_bad_cell_is_named(column, value, message):
    bad = frame().set_axis(range(10, 15)).astype({column: object})
    bad.loc[13, column] = value
    for form in (bad, bad.infer_objects()):
        with pytest.raises(ValueError, match=message):
            Dataset.from_frame(form, BOX, THREE, **NAMES)


def test_an_unknown_column_is_named():
    with pytest.raises(ValueError, match="'gain', given as reward, is no column"):
        Dataset.from_frame(frame(), BOX, THREE, **NAMES | {"reward": "gain"})


@given(
    st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.booleans()), max_size=12), st.randoms()
)
def test_a_frame_equals_a_loop_over_its_rows(steps, random):
    steps = [(0, True, False), *steps]
    table = [(i, t, t, 0, t, end, cut) for t, (i, end, cut) in enumerate(steps)]
    expected = []
    for i, t, _, _, _, end, cut in table:
        later = [row[1] for row in table if row[0] == i and row[1] > t]
        if end or (later and not cut):
            expected.append([t, 0, t, t if end else later[0], end])
    random.shuffle(table)
    shuffled = pd.DataFrame(table, columns=["id", "t", "x", "a", "r", "end", "cut"])
    log = Dataset.from_frame(shuffled, BOX, THREE, **NAMES, truncated="cut")
    assert sorted(row[:5] for row in rows(log)) == expected


def test_a_frame_supplies_spaces_labels_and_masks():
    table = frame().assign(
        a=["hold", "sell", "buy", "hold", "buy"], shop=list("ynynn"), town=list("ABABA"), ok=1, no=0
    )
    log = Dataset.from_frame(table, **NAMES, mask=["ok", "ok", "no"])
    assert (log.observation_space, log.action_space) == (spaces.Box(1, 6, (1,)), THREE)
    assert (log.labels, log.action.tolist()) == ({"a": ["buy", "hold", "sell"]}, [0, 1, 1, 2])
    assert log.next_mask.tolist() == [[1, 1, 0]] * 4
    mixed = Dataset.from_frame(table, **NAMES | {"obs": ["x", "town"]})
    assert mixed.observation_space["town"] == spaces.Discrete(2)
    assert (mixed.obs["x"].ravel().tolist(), mixed.obs["town"].tolist()) == (
        [4, 5, 1, 2],
        [0, 0, 1, 1],
    )


def test_next_observations_may_be_columns():
    log = Dataset.from_frame(frame().assign(y=[6, 3, 5, 2, 7]), **NAMES, next_obs="y")
    assert log.next_obs.ravel().tolist() == [5, 6, 7, 2, 3]
    assert log.truncated.tolist() == [0, 0, 1, 0, 0]


def test_columns_are_copied_checked_and_cut_at_breaks():
    columns = dict(zip(FIELDS, np.array(EXPECTED).T, strict=True)) | {"truncated": [0] * 4}
    log = Dataset(BOX, THREE, **columns)
    for name, value, message in [
        ("action", [0, 1, 5, 0], "row 2 of action"),
        ("reward", [0, np.nan, 0, 0], "row 1 of reward"),
        ("terminated", [0, 0, 0, 2], "row 3 of terminated"),
        ("next_obs", [1, 2], "next_obs has 2 rows, but obs has 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            Dataset(BOX, THREE, **columns | {name: value})
    with pytest.raises(ValueError, match=r"row 3 of action is 2.0, outside the bounds"):
        Dataset(BOX, spaces.Box(0, 1, (1,)), **columns)
    columns["obs"][:] = 0
    assert rows(log) == EXPECTED
    first, second = log.split(0.5, seed=0)
    assert sorted(rows(first) + rows(second)) == sorted(EXPECTED)


def test_a_long_frame_takes_at_most_three_times_its_bytes():
    count, generator = 400_000, np.random.default_rng(0)
    table = pd.DataFrame(generator.random((count, 4), np.float32), columns=list("wxyz"))
    table = table.assign(a=1, r=1.0, id=np.arange(count) % 100, t=np.arange(count), end=False)
    tracemalloc.start()
    Dataset.from_frame(table, **NAMES | {"obs": list("wxyz")})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * table.memory_usage().sum()


@pytest.mark.parametrize("make", [gym.make, lambda name: gym.make_vec(name, 3)])
def test_collecting_keeps_to_masks_repeats_and_teaches_nothing(make):
    env, single = make(TAXI), gym.make(TAXI)
    agent = rlcore.QTable(single.observation_space, single.action_space)
    log, again = (Dataset.collect(agent, env, steps=900, epsilon=0.7, seed=0) for _ in range(2))
    assert (len(log), agent.steps, rows(log)) == (900, 0, rows(again))
    assert log.mask[range(900), log.action].all()
    assert len(log.lengths) < 10
    assert set(log.action.tolist()) >= {0, 1, 2, 3}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_episodes_become_rows(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        EpisodeBuffer(
            observations=np.float32(seen)[:, None],
            actions=np.array(actions),
            rewards=rewards,
            terminations=[False, ends],
            truncations=[False, False],
        )
        for seen, actions, rewards, ends in [
            ([4, 5, 6], [0, 1], [40, 50], False),
            ([1, 2, 2], [1, 2], [10, 20], True),
        ]
    ]
    minari.create_dataset_from_buffers(
        "own-v0", episodes, observation_space=BOX, action_space=THREE
    )
    assert rows(Dataset.from_minari(minari.load_dataset("own-v0"))) == EXPECTED
