"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Guard imports, and answer a missing one with the command that installs it."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f'{error}. Install the "{extra}" extra: in a clone of rlcore, pip install ".[{extra}]"'
        ) from error
