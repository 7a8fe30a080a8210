"""Spaces as plain data, for files and for comparing."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore.protocol import State
from rlcore.spaces.nesting import sorted_keys


def describe_space(space: Space[Any]) -> State:
    """Return what `build_space` needs to make an equal space."""
    if isinstance(space, spaces.Dict):
        parts = {key: describe_space(space[key]) for key in sorted_keys(space)}
        return {"kind": "Dict", "spaces": parts}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "spaces": [describe_space(part) for part in space.spaces]}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": np.asarray(space.low), "high": np.asarray(space.high)}
    if isinstance(space, spaces.Discrete):
        dtype = str(space.dtype)
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    return {"kind": type(space).__name__}


def build_space(description: State) -> Space[Any]:
    """Invert `describe_space`."""
    match description:
        case {"kind": "Dict", "spaces": parts}:
            return spaces.Dict({key: build_space(part) for key, part in parts.items()})
        case {"kind": "Tuple", "spaces": parts}:
            return spaces.Tuple([build_space(part) for part in parts])
        case {"kind": "Box", "low": low, "high": high}:
            return spaces.Box(low, high, low.shape, low.dtype)
        case {"kind": "Discrete", "n": n, "start": start, "dtype": dtype}:
            return spaces.Discrete(n, start=start, dtype=np.dtype(dtype).type)
        case {"kind": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, nvec.dtype, start=start)
        case {"kind": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
    raise ValueError(f"unknown space {description}")
