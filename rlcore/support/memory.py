"""Refuse what can't fit. Zeroed arrays take memory only when written, so NumPy would fail late."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> int:
    """Return the bytes of memory that the machine, or the container, has."""
    import psutil

    limits = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if Path(path).exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])


def count_text(count: int) -> str:
    """Write a count that may be far beyond any float."""
    return f"{count:,}" if count < 10**24 else f"{Decimal(count):.2e}"


def _problem(size: int, what: str) -> str:
    return f"{what} needs {Decimal(size) / 10**9:,.3g} GB of memory"


def require_memory(size: int, what: str, advice: str) -> None:
    """Refuse what needs more bytes than there are."""
    if size > (limit := memory_limit()):
        raise MemoryError(f"{_problem(size, what)}, and there are {limit / 1e9:.3g} GB. {advice}")


@contextmanager
def allocating(size: int, what: str, advice: str) -> Iterator[None]:
    """Guard a block that allocates `size` bytes, and explain a failure."""
    require_memory(size, what, advice)
    try:
        yield
    except MemoryError:
        problem = _problem(size, what)
        raise MemoryError(f"{problem}, more than this process may use. {advice}") from None
