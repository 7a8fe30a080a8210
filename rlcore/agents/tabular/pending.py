"""What one trajectory has not finished with."""

from typing import Any

import numpy as np

from rlcore.agents.tabular.records import (
    ACTION,
    DISCOUNT,
    ENTRY,
    OLDEST,
    PLACE,
    RATE,
    ROWS,
    TAIL,
    TRACE,
    Head,
    Window,
    shared,
    with_room,
)
from rlcore.agents.tabular.steps import room_needed
from rlcore.protocol import Array, State
from rlcore.support import checks
from rlcore.support.pins import Pin


class Pending:
    """The steps that wait for their target, and the traces."""

    __slots__ = ("__weakref__", "_pin", "address", "head", "last_numbers", "window")

    def __init__(self, active_rows: int, actions: int) -> None:
        self.clear(active_rows, actions)

    def clear(self, active_rows: int, actions: int) -> None:
        """Forget everything."""
        self.address, self.head = 0, Head()
        self.last_numbers: Any = None
        """With a discretizer, the last `next_obs`: a jump may stay within its bin."""
        steps = np.zeros((OLDEST, ROWS + active_rows))
        self.window = Window(shared(self.head), steps, np.zeros((0, 4)), np.ones(actions, bool))
        self.make_room()

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy must get its own address, or its steps would write to this one's memory."""
        return bytes(self.head), self.last_numbers, *self.window[1:]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.address, self.head, self.last_numbers = 0, Head.from_buffer_copy(state[0]), state[1]
        self.window = Window(shared(self.head), *state[2:])

    def make_room(self, pinned: bool = False) -> None:
        """Make sure that the next step fits and, if `pinned`, that `address` is the window's."""
        self.address = 0
        head, steps, traces, tail_mask = self.window
        slots, live = room_needed(self.window._replace(head=[self.head]))
        self.window = Window(head, with_room(steps, slots), with_room(traces, live), tail_mask)
        if pinned:
            self._pin = Pin(self.window)
            self.address = self._pin.address

    @property
    def discounts(self) -> Array:
        """A view of all that are stored."""
        return self.window.steps[OLDEST : OLDEST + self.head.waiting, DISCOUNT]

    def state_dict(self) -> State | None:
        """Return None if nothing is pending."""
        _, steps, traces, tail_mask = self.window
        if not (self.head.waiting or self.head.live):
            return None
        return {
            "steps": steps[OLDEST : OLDEST + self.head.waiting],
            "traces": traces[: self.head.live],
            "last_rows": steps[TAIL, ROWS:],
            "last_mask": tail_mask,
            "last_numbers": self.last_numbers,
        }

    def load_state_dict(self, state: State, shape: tuple[int, ...], gamma: float) -> None:
        """Fill a new one, after checking all that the kernels will trust."""
        (states, actions), columns = shape, self.window.steps.shape[1]
        steps = checks.finite_array("steps", state["steps"], (len(state["steps"]), columns))
        traces = checks.finite_array("traces", state["traces"], (len(state["traces"]), 4))
        last_rows = checks.array("last_rows", state["last_rows"], (columns - ROWS,))
        checks.indices("the pending rows", np.append(steps[:, ROWS:], last_rows), states)
        checks.indices("the pending actions", steps[:, ACTION], actions)
        checks.within("the pending discounts", steps[:, DISCOUNT], 0, gamma)
        checks.indices("the traced entries", traces[:, ENTRY], states * actions)
        checks.indices("the traces' places", traces[:, PLACE], columns - ROWS)
        checks.within("the traces and their rates", traces[:, [TRACE, RATE]], 0, 1)
        self.head.waiting, self.head.live = len(steps), len(traces)
        self.make_room()
        window, self.last_numbers = self.window, state["last_numbers"]
        window.steps[OLDEST : OLDEST + len(steps)], window.steps[TAIL, ROWS:] = steps, last_rows
        window.traces[: len(traces)] = traces
        window.tail_mask[...] = checks.array("last_mask", state["last_mask"], (actions,))
