"""Replacing a file in one step, so that a kill or a full disk leaves the old one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlcore.protocol import FilePath


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Give a block a file with the same suffix to write, which then takes the place of `path`."""
    target = Path(path).resolve()
    # One name for each target, so that the next write clears what a killed one left.
    scratch = target.parent / f".{target.name}.partial"
    partial = scratch / f"{os.getpid()}{Path(path).suffix.lower()}"
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        partial.touch()
        mode = (target if target.is_file() else partial).stat().st_mode
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.chmod(mode)  # safetensors makes its files private
        partial.replace(target)
    except OSError as error:
        raise type(error)(f"can't write {os.fspath(path)}: {error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
