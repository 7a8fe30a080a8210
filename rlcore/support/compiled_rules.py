"""Teaches Numba the rules. A module of kernels takes `rules` from here, and calls them as usual.

In a kernel, `values` is one row, and a mask is None, as long as the row, or empty to allow all.
"""

import math
from typing import Any

from numba.extending import overload, register_jitable

from rlcore import rules

__all__ = ["rules"]


@register_jitable  # type: ignore[untyped-decorator]
def _allows(mask: Any, action: int) -> Any:
    if mask is None:
        return True
    return len(mask) == 0 or mask[action] != 0


def _best_action(values: Any, mask: Any = None) -> int:
    best, choice = -math.inf, 0
    for action in range(len(values)):
        if _allows(mask, action) and values[action] > best:
            best, choice = values[action], action
    return choice


def _best_value(values: Any, mask: Any = None) -> Any:
    action = rules.best_action(values, mask)
    return values[action] if _allows(mask, action) else 0.0


def _mean_value(values: Any, mask: Any = None) -> float:
    total, count = 0.0, 0
    for action in range(len(values)):
        if _allows(mask, action):
            total, count = total + values[action], count + 1
    return total / max(count, 1)


def _value_of(values: Any, action: Any) -> Any:
    return values[action]


# The reductions over a row become loops, which allocate nothing. The rest compile as they are.
for _loop in (_best_action, _best_value, _mean_value, _value_of):
    overload(getattr(rules, _loop.__name__[1:]), strict=False)(lambda *_, loop=_loop, **__: loop)
for _name in (
    "discount",
    "double_q_value",
    "expected_value",
    "importance_weights",
    "move_towards",
    "n_step_return",
    "priority",
    "q_learning_target",
    "td_target",
):
    register_jitable(getattr(rules, _name))
