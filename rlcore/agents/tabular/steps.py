"""Every tabular rule, as a window of steps that wait for their target.

`kernels.py` compiles these functions, and they give the same bits uncompiled.
"""

import math

from rlcore import rules
from rlcore.agents.tabular import entries
from rlcore.agents.tabular.records import (
    ACTION,
    CORRECTION,
    DISCOUNT,
    DOUBLE_Q,
    ENTRY,
    EXPECTED_SARSA,
    NEXT,
    NOW,
    OLDEST,
    OWN_RULE,
    PLACE,
    RATE,
    REWARD,
    ROWS,
    SARSA,
    TAIL,
    TRACE,
    Memory,
    Window,
)
from rlcore.protocol import Array
from rlcore.spaces.transitions import LARGEST_REWARD

SMALLEST_TRACE = 1e-8
SETTLED = 10
"""The count from which an entry's error tells of the whole table's drift."""
DONE, CHORES, REFUSED, NEEDS_SIDE = range(4)


def advance(
    memory: Memory,
    window: Window,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    ended: bool,
    mask: Array,
    next_mask: Array,
) -> int:
    """Take one step, unless it is invalid or lacks room. Tiles are already in place."""
    control, head, steps = memory.control[0], window.head[0], window.steps
    slots, traces = room_needed(window)
    fits = slots <= len(steps) and traces <= len(window.traces)
    inside = 0 <= state < control.states > next_state >= 0 and 0 <= action < control.width
    is_valid = abs(reward) <= LARGEST_REWARD and allows_any(mask) and allows_any(next_mask)
    if not (fits and inside and is_valid):
        return REFUSED
    if control.rule == DOUBLE_Q and not control.side:
        return NEEDS_SIDE
    if not control.tiled:
        steps[NOW, ROWS], steps[NEXT, ROWS] = state, next_state
    discount = rules.discount(control.gamma, terminated)
    control.rate = entries.curve_now(control.rates, control)
    steps[NOW, CORRECTION] = 0
    follows = not head.jumped and steps[TAIL, ROWS] == steps[NOW, ROWS]
    next_action = action if follows and control.rule == SARSA else -1
    ends = not follows or is_cut(memory, window, action, mask)
    most = control.n_step - 1
    # Settle before this step joins the window, and after. A second call would compile it twice.
    for has_joined in range(2):
        settle(memory, window, 0 if ends else most, next_action)
        if ends:
            head.live = 0
        if not has_joined:
            join(window, action, reward, discount, next_mask)
            ends, next_action, most = ended, -1, most + int(control.rule == SARSA)

    control.steps, control.episodes = control.steps + 1, control.episodes + int(ended)
    control.side = 0
    control.drift.terminations += discount == 0
    control.epsilon = entries.curve_now(control.epsilons, control)
    return CHORES if control.updates >= control.due else DONE


def room_needed(window: Window) -> tuple[int, int]:
    """Return the slots and traces for a step, which may update itself and all that wait."""
    head = window.head[0]
    updates = head.waiting + 1
    return OLDEST + updates, head.live + updates * (window.steps.shape[1] - ROWS)


def allows_any(mask: Array) -> bool:
    """Numba's own `any` allocates."""
    for choice in range(len(mask)):  # noqa: SIM110
        if mask[choice]:
            return True
    return False


def copy_step(steps: Array, source: int, slot: int) -> None:
    """Numba takes seconds to compile an assignment of rows."""
    for column in range(steps.shape[1]):
        steps[slot, column] = steps[source, column]


def join(window: Window, action: int, reward: float, discount: float, next_mask: Array) -> None:
    """Add the present step to those that wait."""
    head, steps = window.head[0], window.steps
    steps[NOW, ACTION], steps[NOW, DISCOUNT] = action, discount
    steps[NOW, REWARD] = reward + steps[NOW, CORRECTION]
    copy_step(steps, NOW, OLDEST + head.waiting)
    copy_step(steps, NEXT, TAIL)
    for choice in range(len(next_mask)):
        window.tail_mask[choice] = next_mask[choice] != 0
    head.waiting, head.tail_value = head.waiting + 1, head.next_value


def is_cut(memory: Memory, window: Window, action: int, mask: Array) -> bool:
    """Whether returns and traces end before this step. If not, it may get a correction."""
    control, head, steps = memory.control[0], window.head[0], window.steps
    on_policy, rows = SARSA <= control.rule <= EXPECTED_SARSA, steps[NOW, ROWS:]
    has_return = head.waiting > 0 and control.n_step > 1 and control.cut_returns
    if not (has_return or (head.live > 0 and not on_policy)):
        return False
    values = memory.scratch[0]
    entries.read(memory, rows, 0, values)
    if values[action] < rules.best_value(values, mask):
        return True  # what follows is not the greedy policy's return (Watkins 1989)
    for slot in range(OLDEST, OLDEST + head.waiting):
        if control.exact and steps[slot, ROWS] == rows[0]:
            return True  # a loop shows only that the values which chose it are out of date
    if on_policy:  # allow for the actions not taken, as tree backup does (Precup et al. 2000)
        expected = rules.expected_value(values, control.epsilon, mask)
        steps[NOW, CORRECTION] = expected - values[action]
    return False


def settle(memory: Memory, window: Window, most: int, next_action: int) -> None:
    """Update the oldest steps until only `most` wait. `next_action` is SARSA's, or -1."""
    control, head, steps = memory.control[0], window.head[0], window.steps
    while head.waiting > most:
        side, end = control.side, OLDEST + head.waiting
        reward, discount = rules.n_step_return(
            steps[OLDEST:end, REWARD], steps[OLDEST:end, DISCOUNT]
        )
        if discount == 0:
            next_value = 0.0
        elif control.rule == OWN_RULE:
            next_value = head.tail_value
        elif next_action >= 0 and head.waiting >= control.n_step:
            next_value = entries.value_in(memory, steps[TAIL, ROWS:], next_action, side)
        else:
            next_value = entries.state_value(memory, steps[TAIL, ROWS:], window.tail_mask, side)
        target = rules.td_target(reward - steps[OLDEST, CORRECTION], discount, next_value)
        update_oldest(memory, window, side, target)
        control.drift.leak += 1 - discount
        head.waiting -= 1
        for slot in range(OLDEST, end - 1):
            copy_step(steps, slot + 1, slot)


def update_oldest(memory: Memory, window: Window, side: int, target: float) -> None:
    """Move the oldest step's entries towards a target, and with them those that are traced."""
    control, head, traces = memory.control[0], window.head[0], window.traces
    rows, action = window.steps[OLDEST, ROWS:], int(window.steps[OLDEST, ACTION])
    for place in range(len(rows)):  # first, as a new page that is read before written faults twice
        if control.guarded:
            entries.first_visit(memory, int(rows[place]) * control.width + action)
        memory.notes[int(rows[place]) * control.width + action].visited = True
    entries.notice(memory, rows, action)
    value = entries.value_in(memory, rows, action, side)
    error = target - value
    if not math.isfinite(error):
        head.waiting = head.live = control.side = 0
        raise ValueError("table holds NaN or infinity; lower learning_rate if it has diverged")

    for place in range(len(rows)):
        entry, new = int(rows[place]) * control.width + action, head.live + place
        traces[new, ENTRY], traces[new, PLACE], traces[new, TRACE] = entry, place, 1
        traces[new, RATE] = entries.visit(control, memory.notes[entry], error)
    control.updates += 1
    control.loss += error * error / 2
    control.value += value
    control.error += abs(error)
    drift = control.drift
    drift.updates += 1
    first_note = memory.notes[int(traces[head.live, ENTRY])]
    if first_note.count >= SETTLED and not first_note.on_trust and control.rate > 0:
        drift.settled += 1
        drift.error += error
        drift.square += error * error

    kept, decay = 0, window.steps[OLDEST, DISCOUNT] * control.trace_decay
    for trace in range(head.live + len(rows)):
        entry, place = int(traces[trace, ENTRY]), int(traces[trace, PLACE])
        if trace < head.live and entry == int(rows[place]) * control.width + action:
            continue  # replaced by the new trace
        size, rate = traces[trace, TRACE], traces[trace, RATE]
        entries.move(memory, entry, side, control.rate * error * size * rate)
        if size * decay >= SMALLEST_TRACE:
            traces[kept, ENTRY], traces[kept, PLACE] = entry, place
            traces[kept, TRACE], traces[kept, RATE] = size * decay, rate
            kept += 1
    head.live = kept
