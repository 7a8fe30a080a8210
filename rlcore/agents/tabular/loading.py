"""The way to the kernels, which loads Numba only when it is first taken."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any


def has_kernels() -> bool:
    """Whether this process has paid for them already."""
    return f"{__package__}.kernels" in sys.modules


@cache
def kernel(name: str) -> Callable[..., Any]:
    """Return one of those in `kernels.py`."""
    from rlcore.agents.tabular import kernels

    return kernels.kernel(name)
