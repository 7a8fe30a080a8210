"""Refuse what can't fit. Zeroed arrays take memory only when written, so NumPy would fail late."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path

_PROCESS = Path("/proc/self")


def memory_limit() -> int:
    """Return the bytes of memory that the machine has, or that the process's cgroups allow."""
    import psutil

    limits = [psutil.virtual_memory().total]
    with suppress(OSError):  # only Linux has cgroups
        for file in _limit_files():
            with suppress(OSError, ValueError):  # no file, or "max": this group sets no limit
                limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """Yield where the process's own cgroup and each one above it may keep a limit."""
    lines = (_PROCESS / "cgroup").read_text(errors="replace").splitlines()
    entries = (line.split(":", 2) for line in lines)
    groups = {name: Path(group) for _, names, group in entries for name in names.split(",")}
    for mount in (_PROCESS / "mountinfo").read_text(errors="replace").splitlines():
        _, _, _, root, folder, *_, kind, _, options = mount.split(" ")
        if kind == "cgroup2":
            group, file = groups.get(""), "memory.max"
        elif kind == "cgroup" and "memory" in options.split(","):
            group, file = groups.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        # In a container, the mount shows only the groups from `root` down.
        for level in (group, *group.parents) if group else ():
            if level.is_relative_to(root):
                yield Path(folder, level.relative_to(root), file)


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
