"""The file itself: one safetensors file, with a version, written atomically."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from rlcore.files.tree import flatten, unflatten
from rlcore.protocol import Array, FilePath, State
from rlcore.support.writing import replacing

FORMAT_VERSION = 2
_STRUCTURE = "structure"


def write(path: FilePath, contents: State) -> None:
    """Replace the file with `contents`, or fail and leave it as it was."""
    arrays: dict[str, Array] = {}
    structure = {name: flatten(part, name, arrays) for name, part in contents.items()}
    arrays[_STRUCTURE] = np.frombuffer(json.dumps(structure).encode(), np.uint8)
    with replacing(path) as partial:
        try:
            save_file(arrays, partial, {"format": "rlcore", "format_version": str(FORMAT_VERSION)})
        except SafetensorError as error:
            raise OSError(error) from error


def read(path: FilePath) -> State:
    """Return a file's contents. Nothing in it is executed."""
    name = os.fspath(path)
    with open(name, "rb"):  # noqa: PTH123  # Python's own errors name the file as it was given
        pass
    try:
        with safe_open(name, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "rlcore":
                raise ValueError(f"{name} is a safetensors file, but not one that rlcore saved")
            known = [str(number + 1) for number in range(FORMAT_VERSION)]
            if (version := metadata.get("format_version")) not in known:
                raise ValueError(
                    f"{name} has format version {version}, and this rlcore reads up to "
                    f"{FORMAT_VERSION}. Install a newer rlcore"
                )
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{name} is cut short, or is not an rlcore file ({error})") from None
    with restoring(path):
        contents: State = unflatten(json.loads(arrays[_STRUCTURE].tobytes()), arrays)
    return contents


@contextmanager
def restoring(path: FilePath) -> Iterator[None]:
    """Name the file in any complaint about its contents."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"can't restore from {os.fspath(path)}: {error}") from error
    # An older Gymnasium's spaces check their arguments with assert.
    except (LookupError, AttributeError, RecursionError, AssertionError) as error:
        raise ValueError(f"{os.fspath(path)} is damaged ({error!r})") from error
