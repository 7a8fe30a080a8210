"""The one way that kernels are compiled."""

import inspect
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


@cache
def _digest(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def compiled(function: Kernel) -> Kernel:
    """Compile on first use and cache on disk.

    Without `fastmath`: under it, freshly compiled and cached code round differently, and so a
    resumed run would drift from the original.
    """
    # Numba's cache misses a change in a callee's file, so the name carries the folder's digest.
    function.__qualname__ += f"_{_digest(Path(inspect.getfile(function)).parent):08x}"
    jit = numba.njit(
        cache=True,
        nogil=True,
        error_model="numpy",
        no_cfunc_wrapper=True,
    )
    return cast(Kernel, jit(function))
