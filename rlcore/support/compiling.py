"""The one way that kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

from rlcore.support.kernel_cache import KernelCache
from rlcore.support.source import source_digest

_KERNEL_SOURCES = (
    "agents/*/**/*.py",
    "replay/*.py",
    "discretizers/*.py",
    "rules.py",
    "schedules.py",
    "support/compil*.py",
    "support/kernel_cache.py",
    "support/pins.py",
)

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(function: Kernel, **options: bool) -> Kernel:
    """Compile on first use, with any further `options` of Numba's, and cache on disk.

    Without `fastmath`: under it, freshly compiled and cached code round differently, and so a
    resumed run would drift from the original.
    """
    # Numba's cache misses a change to a callee or constant in another file, as in an upgrade.
    function.__qualname__ += f"_{source_digest(*_KERNEL_SOURCES)}"
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache is writable
        # As enable_caching does, which takes no other class.
        dispatcher._cache = KernelCache(function)  # noqa: SLF001
    return cast(Kernel, dispatcher)


def kernel(function: Kernel, **options: bool) -> Kernel:
    """Compile a function that allocates nothing, and so need not count references to arrays."""
    return compiled(function, _nrt=False, **options)
