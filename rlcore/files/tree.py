"""Nested state as JSON, with its arrays set aside under their paths."""

import math
import sys
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore.protocol import Array

_SEQUENCES: dict[str, type] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}


def flatten(value: Any, path: str, arrays: dict[str, Array]) -> Any:
    """Return `value` as JSON data. What JSON lacks becomes an object with one `$` key."""

    def each(items: Any) -> list[Any]:
        return [flatten(item, f"{path}/{number}", arrays) for number, item in enumerate(items)]

    def set_aside(array: Array) -> str:
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            raise TypeError(f"{path} holds {array.dtype} values, which can't be saved")
        name = path if path not in arrays else f"{path}#{len(arrays)}"
        arrays[name] = np.asarray(array, order="C")
        return name

    torch = sys.modules.get("torch")
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, np.generic):
        return {"$scalar": [value.dtype.name, flatten(value.item(), path, arrays)]}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, np.ndarray):
        return {"$array": set_aside(value)}
    if torch is not None and isinstance(value, torch.Tensor):
        return {"$tensor": set_aside(value.numpy(force=True))}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, Mapping):
        items = {key: flatten(item, f"{path}/{key}", arrays) for key, item in value.items()}
        if all(isinstance(key, str) and not key.startswith("$") for key in items):
            return items
        return {"$dict": list(zip(each(items), items.values(), strict=True))}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, deque):
        return {"$deque": [each(value), value.maxlen]}
    for tag, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            return {tag: each(value)}
    raise TypeError(
        f"{path} is a {type(value).__name__}, which can't be saved. A state holds numbers, "
        "text, arrays and tensors, in dicts, lists, tuples and sets"
    )


def unflatten(data: Any, arrays: Mapping[str, Array]) -> Any:
    """Invert `flatten`."""
    match data:
        case list():
            return [unflatten(item, arrays) for item in data]
        case {"$array": name}:
            return arrays[name]
        case {"$tensor": name}:
            import torch

            return torch.from_numpy(arrays[name])
        case {"$scalar": [dtype, value]}:
            return np.dtype(dtype).type(unflatten(value, arrays))
        case {"$float": text}:
            return float(text)
        case {"$bytes": text}:
            return bytes.fromhex(text)
        case {"$dict": pairs}:
            return dict(unflatten(pairs, arrays))
        case {"$deque": [items, longest]}:
            return deque(unflatten(items, arrays), longest)
        case dict():
            for tag, kind in _SEQUENCES.items():
                if tag in data:
                    return kind(unflatten(data[tag], arrays))
            return {key: unflatten(item, arrays) for key, item in data.items()}
    return data
