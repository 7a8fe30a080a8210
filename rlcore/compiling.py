"""The one way that kernels are compiled."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


@cache
def _source_digest() -> int:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


def compiled(function: Kernel) -> Kernel:
    """Compile on first use and cache on disk.

    Without `fastmath`: under it, freshly compiled and cached code round differently, and so a
    resumed run would drift from the original.
    """
    # Numba's cache misses a change to a callee or constant in another file, as in an upgrade.
    function.__qualname__ += f"_{_source_digest():08x}"
    jit = numba.njit(
        cache=True,
        error_model="numpy",
        no_cfunc_wrapper=True,
    )
    return cast(Kernel, jit(function))
