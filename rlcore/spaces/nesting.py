"""Takes the values of `Tuple` and `Dict` spaces apart, and puts them together."""

import reprlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from rlcore.spaces.leaves import GRID_SPACES, BoxLeaf, GridLeaf, Leaf
from rlcore.spaces.values import is_pandas, numeric

Tree: TypeAlias = "Leaf | dict[Any, Tree] | tuple[Tree, ...]"
"""A space's leaves, nested as the space is."""


def sorted_keys(space: spaces.Dict) -> list[Any]:
    """Return the keys in an order that does not depend on how the space was written."""
    return sorted(space.spaces, key=lambda key: (isinstance(key, str), key))


def tree_of(space: Any, name: str) -> Tree:
    """Return the tree of a space, or refuse the part that is of no known kind."""
    if isinstance(space, spaces.Dict):
        return {key: tree_of(space[key], f"{name}[{key!r}]") for key in sorted_keys(space)}
    if isinstance(space, spaces.Tuple):
        return tuple(tree_of(part, f"{name}[{place}]") for place, part in enumerate(space.spaces))
    if isinstance(space, spaces.Box):
        return BoxLeaf(space)
    if isinstance(space, GRID_SPACES):
        return GridLeaf(space)
    raise TypeError(
        f"{name} is a {type(space).__name__}. It must be one of Gymnasium's Discrete, "
        "MultiDiscrete, MultiBinary and Box spaces, or a Tuple or Dict of them"
    )


def leaves_of(tree: Tree) -> list[Leaf]:
    """Return the leaves in order."""
    return [leaf for leaf, _ in take_apart(tree, tree, "")]


def take_apart(tree: Tree, value: Any, name: str) -> list[tuple[Any, str]]:
    """Return the value and the name of each leaf. Keys that the space lacks are passed over."""
    parts = []
    if type(tree) is dict:
        value = keyed(tree, value, name)
        for key, branch in tree.items():
            parts += take_apart(branch, value[key], f"{name}[{key!r}]")
    elif type(tree) is tuple:
        for place, part in enumerate(listed(tree, value, name)):
            parts += take_apart(tree[place], part, f"{name}[{place}]")
    else:
        parts.append((value, name))
    return parts


def put_together(tree: Tree, parts: Iterator[Any]) -> Any:
    """Invert `take_apart`."""
    if type(tree) is dict:
        return {key: put_together(branch, parts) for key, branch in tree.items()}
    if type(tree) is tuple:
        return tuple(put_together(branch, parts) for branch in tree)
    return next(parts)


def keyed(tree: dict[Any, Tree], value: Any, name: str) -> Any:
    """Return the value of a `Dict` space as something with its keys, and with `get`."""
    if hasattr(value, "_asdict"):  # a row of DataFrame.itertuples
        value = value._asdict()
    if not hasattr(value, "keys"):
        raise TypeError(f"{name} must be a dict with keys {list(tree)}, not {reprlib.repr(value)}")
    for key in tree:
        if key not in value:
            keys = reprlib.repr(list(value.keys()))
            raise ValueError(f"{name} lacks its space's key {key!r}; it has {keys}")
    return value


def listed(tree: tuple[Tree, ...], value: Any, name: str) -> Any:
    """Return the parts of the value of a `Tuple` space."""
    if type(value) is tuple and len(value) == len(tree):
        return value
    if isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0:
        items = np.asarray(value) if is_pandas(value) else value
        if len(items) == len(tree):
            return items
        if len(items) == 1:
            return listed(tree, items[0], name)
        if is_pandas(value) and value.ndim == 1:
            return from_columns(tree, numeric(value, name), name)
    raise ValueError(f"{name} must be a tuple of {len(tree)}, not {reprlib.repr(value)}")


def from_columns(tree: Tree, numbers: Any, name: str) -> Any:
    """Return the value whose numbers lie in order along the last axis."""
    leaves = leaves_of(tree)
    *ends, width = np.cumsum([leaf.size for leaf in leaves]).tolist()
    if numbers.shape[-1] != width:
        raise ValueError(f"{name} has {numbers.shape[-1]} numbers, but its space has {width}")
    pairs = zip(np.split(numbers, ends, axis=-1), leaves, strict=True)
    return put_together(tree, (part.reshape(part.shape[:-1] + leaf.shape) for part, leaf in pairs))
