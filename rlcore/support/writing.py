"""Replacing a file in one step, so that a kill or a full disk leaves the old one."""

import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rlcore.protocol import FilePath

_ABANDONED_AFTER = 24 * 3600


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Give a block a file with the same suffix to write, which then takes the place of `path`.

    Each write has a folder of its own, so of several at once the last to finish wins, whole.
    """
    target = Path(path).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(target.parent)
        prefix = f".rlcore-{_machine()}-{os.getpid()}-"
        with TemporaryDirectory(".partial", prefix, target.parent, True) as scratch:
            partial = Path(scratch, f"_{Path(path).suffix.lower()}")
            partial.touch()
            mode = (target if target.is_file() else partial).stat().st_mode
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.chmod(mode)  # safetensors makes its files private
            partial.replace(target)
    except OSError as error:
        raise type(error)(f"can't write {os.fspath(path)}: {error}") from error


def _machine() -> int:
    """Tell apart the hosts and containers that may share a folder, but no process numbers."""
    return zlib.crc32(f"{platform.node()} {Path('/proc/self/ns/pid').resolve().name}".encode())


def _clear_abandoned(folder: Path) -> None:
    """Remove what killed writers left. Of another machine's writer, only its age can tell."""
    for scratch in folder.glob(".rlcore-*.partial"):
        import psutil

        writer = re.match(rf"\.rlcore-{_machine()}-(\d+)-", scratch.name)
        with suppress(FileNotFoundError):  # its writer has just finished
            is_old = time.time() - scratch.stat().st_mtime > _ABANDONED_AFTER
            if is_old or (writer and not psutil.pid_exists(int(writer[1]))):
                shutil.rmtree(scratch, ignore_errors=True)
