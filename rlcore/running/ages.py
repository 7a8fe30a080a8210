"""How many steps an agent has had, so that a checkpoint never takes it back."""

import weakref
from contextlib import suppress
from numbers import Integral
from typing import Any

_counted: dict[int, int] = {}  # by id, as an agent need not be hashable


def age(agent: Any) -> int:
    """Return the agent's `steps`, or for one without them the steps that `train` has given it."""
    steps = getattr(agent, "steps", None)
    return int(steps) if isinstance(steps, Integral) else _counted.get(id(agent), 0)


def set_age(agent: Any, steps: int) -> None:
    """Count for an agent that does not."""
    if isinstance(getattr(agent, "steps", None), Integral):
        return
    with suppress(TypeError):  # one with slots can't be referred to weakly
        if id(agent) not in _counted:
            weakref.finalize(agent, _counted.pop, id(agent))
        _counted[id(agent)] = steps
