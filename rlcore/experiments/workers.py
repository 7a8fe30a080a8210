"""Where runs are made, and what happens when such a process dies."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock
from time import monotonic
from typing import Any

from rlcore.support.extras import needs

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
PATIENCE = 30.0
"""The seconds that a cluster gets to replace its last worker."""


class LocalWorkers(Executor):
    """Each worker is a pool of its own: a shared pool fails all its jobs when one process dies.

    They are loky's, which never import the main script, so that needs no guard.
    """

    def __init__(self, workers: int | None, jobs: int) -> None:
        with needs("experiment"):
            from joblib import cpu_count
            from joblib.externals.loky import ProcessPoolExecutor

        count = min(workers or cpu_count(), jobs)
        self._new_pool: Callable[[], Any] = lambda: ProcessPoolExecutor(1, env=_ONE_THREAD)
        self._pools = [self._new_pool() for _ in range(count)]
        self._idle: SimpleQueue[int] = SimpleQueue()
        for number in range(count):
            self._idle.put(number)
        self._threads, self._changing, self._closed = ThreadPoolExecutor(count), Lock(), False

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        """Call a function in the next free process."""
        return self._threads.submit(self._call, function, arguments)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        number = self._idle.get()
        try:
            with self._changing:
                future = self._pools[number].submit(function, *arguments)
            return future.result()
        except BrokenProcessPool:
            with self._changing:
                if not self._closed:
                    self._pools[number] = self._new_pool()
            raise
        finally:
            self._idle.put(number)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Stop at once, whatever is under way."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._changing:
            self._closed = True
            for pool in self._pools:
                pool.shutdown(kill_workers=True)
        self._threads.shutdown()


class ClusterWatch:
    """Notices that a Dask cluster has lost its last worker; Dask would wait for ever."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._last_seen = monotonic() if client.nthreads() else None
        if self._last_seen is None:  # as while its jobs stand in a queue
            logging.getLogger("rlcore").warning("Waiting for the cluster's first worker")

    def is_deserted(self, has_answered: bool) -> bool:
        """Tell whether it has had workers, and none for some time."""
        with suppress(OSError):  # the scheduler is gone too
            if has_answered or self._client.nthreads():
                self._last_seen = monotonic()
        return self._last_seen is not None and monotonic() - self._last_seen > PATIENCE
