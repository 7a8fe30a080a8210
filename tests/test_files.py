import json
import pickle
import subprocess
import sys
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from worlds import AGENTS, Walk, same_state, train

import rlcore
from rlcore.files.container import read, write
from rlcore.files.tree import flatten, unflatten

KEPT = Path(__file__).parent / "saved"


@pytest.fixture
def saved(tmp_path):
    agent = AGENTS["dqn"](Walk.observation_space, Walk.action_space)
    train(agent, Walk(), steps=300)
    rlcore.save(agent, tmp_path / "agent")
    return tmp_path / "agent"


@pytest.mark.parametrize(("name", "values"), json.loads((KEPT / "values.json").read_text()).items())
def test_files_of_every_released_format_open_and_go_on(name, values):
    agent = rlcore.load(KEPT / name)
    assert agent.steps == 61
    assert agent.q_values([0.1, 0.2]) == pytest.approx(values["saved"], abs=1e-5)
    for step in range(20):
        agent.observe([0.1, 0.2], step % 3, 1.0, [0.1, 0.2], False, step % 7 == 6)
    margin = 0.02 if name == "format1-dqn.safetensors" else 1e-3  # its scaling is fitted anew
    assert agent.q_values([0.1, 0.2]) == pytest.approx(values["continued"], abs=margin)


def test_a_released_checkpoint_opens_with_its_run():
    path = KEPT / "format1-checkpoint.safetensors"
    assert same_state(rlcore.load(path), rlcore.load(KEPT / "format1-dqn.safetensors"))
    assert read(path)["run"]["history"]["steps"] == 61


plain = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
)
keys = (
    st.text()
    | st.sampled_from(["$array", "$tuple", "a/b"])
    | st.integers()
    | st.tuples(st.integers())
)
trees = st.recursive(
    plain | st.sets(st.integers()),
    lambda parts: st.lists(parts) | st.lists(parts).map(tuple) | st.dictionaries(keys, parts),
    max_leaves=8,
)


@given(trees)
def test_plain_state_survives_json(tree):
    assert unflatten(json.loads(json.dumps(flatten(tree, "", {}), allow_nan=False)), {}) == tree


def test_arrays_tensors_and_scalars_keep_their_types(tmp_path):
    turned = np.arange(6).reshape(2, 3).T
    state = {
        "a": {"b": turned},
        "a/b": np.array(1.5),
        "t": torch.ones(2),
        "q": deque([np.float32(2)], 3),
    }
    write(tmp_path / "file", {"own": state})
    restored = read(tmp_path / "file")["own"]
    assert repr(restored) == repr(state)
    with pytest.raises(TypeError, match="own/when is a complex"):
        write(tmp_path / "file", {"own": {"when": 1j}})


def test_a_path_is_used_as_given_and_a_link_is_followed(saved, tmp_path):
    agent, path = rlcore.load(saved), tmp_path / "new folder" / "lånder.v2"
    rlcore.save(agent, str(path), replay=False)
    assert [file.name for file in path.parent.iterdir()] == ["lånder.v2"]
    assert path.stat().st_size < saved.stat().st_size - 300 * 16
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "link").symlink_to(path)
    rlcore.save(agent, tmp_path / "link")
    assert same_state(rlcore.load(path), agent)


def test_whatever_a_user_wrote_into_a_table_comes_back(tmp_path):
    agent = AGENTS["q_learning"](Walk.observation_space, Walk.action_space)
    agent.table[:, 0] = -np.inf
    rlcore.save(agent, tmp_path / "agent")
    assert same_state(rlcore.load(tmp_path / "agent"), agent)


def test_a_full_disk_keeps_the_last_good_file(saved):
    resource = pytest.importorskip("resource")
    agent, before = rlcore.load(saved), saved.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"can't write .*agent"):
            rlcore.save(agent, saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_cut_foreign_pickled_and_newer_files_are_refused(saved, tmp_path):
    path, whole = tmp_path / "bad", saved.read_bytes()
    for content in (b"", whole[:50], whole[:-1], b"text", pickle.dumps(Trap(tmp_path / "ran"))):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="bad is cut short, or is not an rlcore file"):
            rlcore.load(path)
    assert not (tmp_path / "ran").exists()
    with safe_open(saved, "numpy") as file:
        metadata = file.metadata()
    for tensors, labels, cause in (
        (load_file(saved), None, "not one that rlcore saved"),
        (load_file(saved), {**metadata, "format_version": "3"}, "version 3.*newer rlcore"),
        ({"x": np.zeros(1)}, metadata, "damaged"),
    ):
        save_file(tensors, path, labels)
        with pytest.raises(ValueError, match=cause):
            rlcore.load(path)
    with pytest.raises(FileNotFoundError, match="missing"):
        rlcore.load(tmp_path / "missing")


def test_a_replay_that_points_outside_its_spaces_is_refused(saved):
    contents = read(saved)
    contents["agent"]["learning"]["replay"]["action"][0, 0] = 3
    write(saved, contents)
    with pytest.raises(ValueError, match="outside its spaces"):
        rlcore.load(saved)


@pytest.mark.parametrize(
    ("name", "value"), [("buffer_size", 0), ("gamma", 5), ("n_step", -1), ("hidden", "wide")]
)
def test_a_files_settings_pass_the_constructors_checks(saved, name, value):
    contents = read(saved)
    contents["agent"]["description"]["settings"][name] = value
    write(saved, contents)
    with pytest.raises(ValueError, match=name):
        rlcore.load(saved)


@pytest.mark.parametrize(("field", "value"), [("discount", 7), ("discount", -1), ("link", 300)])
def test_an_impossible_stored_step_is_refused(saved, field, value):
    contents = read(saved)
    contents["agent"]["learning"]["replay"][field][0] = value
    write(saved, contents)
    with pytest.raises(ValueError, match=field):
        rlcore.load(saved)


def test_no_damage_to_a_file_gets_past_a_clear_error(tmp_path):
    command = [sys.executable, KEPT.parent / "fuzzed_files.py", tmp_path, "120"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout[-200:] + result.stderr
