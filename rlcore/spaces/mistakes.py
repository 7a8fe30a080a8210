"""Recognises the usual slips in a user's own loop, to name them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any

import numpy as np

from rlcore.spaces.actions import ActionCoder
from rlcore.spaces.observations import ObservationCoder

_ORDER = (
    "Check the order of the arguments: "
    + "observe(obs, action, reward, next_obs, terminated, truncated)"
)
_SUSPECT_STEPS = 8


def explain(error: Exception, obs: Any, reordered: bool = False) -> Exception:
    """Add the likely mistake to a complaint about one argument."""
    message = str(error)
    from_reset = isinstance(obs, tuple) and len(obs) == 2 and isinstance(obs[1], dict)
    if from_reset and message.startswith("obs"):
        message += ". Is it all that env.reset() returned? Unpack that: obs, info = env.reset()"
    elif reordered:
        message += f". {_ORDER}"
    return type(error)(message)


def fit_reordered(readers: Sequence[Callable[[Any, str], Any]], given: Sequence[Any]) -> bool:
    """Tell whether each reader takes one of the values, in some order."""
    fits = set()
    for place, read in enumerate(readers):
        for position, value in enumerate(given):
            with suppress(TypeError, ValueError):
                read(value, "")
                fits.add((place, position))
    return any(fits.issuperset(enumerate(order)) for order in permutations(range(len(given))))


class Swaps:
    """Notices a swapped action and reward where both fit, as a reward of 1.0 does."""

    def __init__(self, actions: ActionCoder) -> None:
        self._actions, self._suspects = actions, 0

    def check(self, action: Any, reward: Any) -> None:
        """Refuse a float action if step after step it is the reward that `act` had chosen."""
        actions = self._actions
        if isinstance(action, float | np.floating) and actions.latest is not None:
            chosen, actions.latest = actions.latest + actions.start, None
            if not isinstance(reward, int | np.integer) or reward != chosen:
                self._suspects = 0
            elif action != chosen:
                self._suspects += 1
                if self._suspects >= _SUSPECT_STEPS:
                    raise ValueError(f"reward is always the action that act chose. {_ORDER}")


def refuse_reused_array(
    coder: ObservationCoder, obs: Any, next_obs: Any, state: Any, next_state: Any, last: Any
) -> None:
    """Refuse an `obs` that differs from the `last` one because the step has overwritten it."""
    if type(state) is int:
        state, next_state, last = np.array([[state], [next_state], [last]])
    if state.tobytes() == last.tobytes():
        return
    parts = zip(coder.parts(obs), coder.parts(next_obs), coder.columns, strict=True)
    same_container = _shared(obs, next_obs)
    # After an unannounced reset, parts with arrays of their own have jumped too.
    if all(
        (same_container or _shared(old, new)) and (state[span] == next_state[span]).all()
        for old, new, span in parts
        if state[span].tobytes() != last[span].tobytes()
    ):
        raise ValueError(
            "obs and next_obs are the same array: the environment reuses it, so its step "
            "overwrote obs. Copy each observation before the next env.step, as train does"
        )


def _shared(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return bool(np.may_share_memory(first, second))
    return first is second and hasattr(first, "__setitem__")
