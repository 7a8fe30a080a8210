"""Gives a run the global state that it needs in a worker, and puts back what was there."""

import multiprocessing
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np


@contextmanager
def own_globals(seed: int) -> Iterator[None]:
    """Seed the global generators, from which a user's network or environment may draw."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.manual_seed(seed)
            torch.set_num_threads(1)
        yield


@contextmanager
def entered(table: dict[str, Any], entries: dict[str, Any]) -> Iterator[None]:
    """Lend a global table some entries. Unlike `mock.patch.dict`, keep those added meanwhile."""
    before = {name: table[name] for name in entries.keys() & table.keys()}
    table.update(entries)
    try:
        yield
    finally:
        for name in entries:
            table.pop(name, None)
        table.update(before)


@contextmanager
def allowing_children() -> Iterator[None]:
    """Let a run start processes, as an `AsyncVectorEnv` does.

    Dask's workers are daemons, which may have none, and loky's way to start one can't share memory.
    A fork also inherits the run's modules and registered environments.
    """
    process = multiprocessing.current_process()
    daemon, method = process.daemon, multiprocessing.get_start_method(allow_none=True)
    process.daemon = False
    multiprocessing.set_start_method("fork" if sys.platform == "linux" else "spawn", force=True)
    try:
        yield
    finally:
        process.daemon = daemon
        multiprocessing.set_start_method(method, force=True)
