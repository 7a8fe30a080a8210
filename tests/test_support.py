"""Writing files, the kernels' cache and the memory guard, on a machine that misbehaves."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import pytest
from gymnasium import spaces
from numba.core.caching import IndexDataCacheFile

import rlcore
from rlcore.support import memory, writing
from rlcore.support.compiling import compiled


def write_when_told(path, connection):
    with writing.replacing(path) as partial:
        partial.write_text("theirs")
        connection.send("half way")
        connection.recv()


@pytest.fixture
def other_writer(tmp_path):
    """A process that is in the middle of writing `file`."""
    context = get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=write_when_told, args=(tmp_path / "file", theirs), daemon=True)
    process.start()
    theirs.close()
    ours.recv()
    return process, ours


def write(path, text):
    with writing.replacing(path) as partial:
        partial.write_text(text)


def test_of_two_processes_that_write_one_path_the_last_wins(tmp_path, other_writer):
    process, connection = other_writer
    write(tmp_path / "file", "ours")
    connection.send("go on")
    process.join()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_threads_that_write_one_path_leave_a_whole_file(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [tmp_path / "file"] * 40, [letter * 9999 for letter in "abcd" * 10]))
    (text,) = (file.read_text() for file in tmp_path.iterdir())
    assert text == text[0] * 9999


def test_only_what_is_abandoned_is_cleared(tmp_path, other_writer):
    process, _ = other_writer
    process.kill()
    process.join()
    fresh, old = (tmp_path / f".rlcore-0-{process.pid}-{name}.partial" for name in "ab")
    fresh.mkdir()
    old.mkdir()
    os.utime(old, (0, 0))
    write(tmp_path / "file", "ours")
    assert set(tmp_path.iterdir()) == {fresh, tmp_path / "file"}


@pytest.mark.parametrize("name", ["a" * 243 + ".safetensors", "é" * 127, "a." + "b" * 253])
def test_the_longest_names_can_be_saved(tmp_path, name):
    rlcore.save(rlcore.QTable(spaces.Discrete(2), spaces.Discrete(3)), tmp_path / name)
    assert rlcore.load(tmp_path / name).table.shape == (2, 3)


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Builds one kernel as a new process would, with its cache in `tmp_path`."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def build():
        def double(x):
            return x + x

        return compiled(double)

    return build


def test_workers_that_race_never_get_each_others_code(new_kernel, tmp_path):
    new_kernel()(1.25)
    (index,) = tmp_path.rglob("*.nbi")
    first = index.read_bytes()
    index.unlink()  # the second worker looked before the first had written
    new_kernel()(1)
    index.write_bytes(first)
    for hits in (0, 1):
        kernel = new_kernel()
        assert kernel(1.25) == 2.5
        assert sum(kernel.stats.cache_hits.values()) == hits


STORE_A_LOG = """
import sys, numpy as np, rlcore
from gymnasium.spaces import Discrete, MultiDiscrete
from rlcore.replay.ring import no_latest_steps

for size in map(int, sys.argv[1:]):
    both, zeros = (Discrete(2), MultiDiscrete([3] * size)), np.zeros(9, int)
    columns = dict.fromkeys(["obs", "next_obs", "reward", "terminated", "truncated"], zeros)
    log = rlcore.Dataset(*both, action=np.full((9, size), 2), **columns)
    agent = rlcore.DQN(*both, factored=True)
    ring = agent.experience.ring
    ring.add_batch(no_latest_steps(1), log.encoded(agent.reader, slice(None)), zeros == 0)
    assert (ring.rows.steps["action"][:9] == 2).all()
"""


def test_kernels_that_two_programs_cached_for_other_records_stay_apart(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for sizes in ("2", "3", "23"):
        subprocess.run([sys.executable, "-c", STORE_A_LOG, *sizes], env=environment, check=True)


def test_a_full_disk_costs_only_the_cache(new_kernel, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail)
    assert new_kernel()(2) == 4


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_cache_that_was_cut_short_is_made_again(new_kernel, tmp_path, pattern):
    new_kernel()(1)
    next(tmp_path.rglob(pattern)).write_bytes(b"")
    kernels = new_kernel(), new_kernel()
    assert [kernel(2) for kernel in kernels] == [4, 4]
    assert kernels[1].stats.cache_hits


@pytest.mark.parametrize(
    ("line", "kind", "file", "unlimited"),
    [
        ("0::", "cgroup2 cgroup2 rw", "memory.max", "max"),
        ("4:cpu,memory:", "cgroup cgroup rw,cpu,memory", "memory.limit_in_bytes", 2**63 - 4096),
    ],
)
@pytest.mark.parametrize("root", ["/", "/pods/mine"])
@pytest.mark.parametrize("tightest", ["", "job", "job/step"])
def test_the_tightest_cgroup_above_the_process_counts(
    tmp_path, monkeypatch, line, kind, file, unlimited, root, tightest
):
    mount = tmp_path / "mount"
    for group in ("", "job", "job/step", "job/other"):
        (mount / group).mkdir()
        limit = {tightest: 5_000_000, "job/other": 1}.get(group, unlimited)
        (mount / group / file).write_text(f"{limit}\n")
    (tmp_path / "cgroup").write_text(f"9:pids:/job/other\n{line}{root.rstrip('/')}/job/step\n")
    (tmp_path / "mountinfo").write_text(f"4 3 0:3 {root} {mount} rw shared:1 - {kind}\n")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    assert memory.memory_limit() == 5_000_000
    with pytest.raises(MemoryError, match=r"there are 0\.005 GB"):
        rlcore.QTable(spaces.Discrete(10**6), spaces.Discrete(2))
