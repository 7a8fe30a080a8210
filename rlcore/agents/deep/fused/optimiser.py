"""The gradient, Adam (Kingma and Ba 2015), and the weights that follow the online ones."""

from typing import Any

from rlcore.agents.deep.fused.network import Memory, enter, live_terms
from rlcore.agents.deep.fused.products import multiply
from rlcore.agents.deep.fused.vectors import (
    HALF,
    LANES,
    fill_half,
    inner,
    item,
    load_half,
    magnitude,
    multiply_add,
    square_root,
    store,
    where_positive,
)
from rlcore.agents.deep.learner import ADAM_BETAS, ADAM_EPSILON, NEGLIGIBLE, PARTS, Rates
from rlcore.protocol import Array
from rlcore.support.compiled_rules import rules

ONLINE, TARGET, AVERAGE, FIRST_MOMENT, SECOND_MOMENT = range(len(PARTS))
_STEP, _CORRECTION, _FIRST_RATE, _KEPT, _TARGET_RATE, _AVERAGE_RATE, _SET = range(7)
_ADAM, _TOUCH, _SWEEP, RATES_SIZE = range(0, 4 * _SET, _SET)
"""Where each set of rates starts.

Rows without momentum take a step when a batch touches them. What would happen to them in every
update, the decay of their second moment and the move of their followers, happens in a sweep.
"""
SWEEP_EVERY = 32


@inner
def set_rates(result: Array, rates: Rates, number: int) -> None:
    """Write the rates of the update with this number."""
    (learning, target, average), (first, second) = rates, ADAM_BETAS
    correction, period = (1 - second ** float(number)) ** -0.5, float(SWEEP_EVERY)
    adam = learning / (1 - first ** float(number)), correction, 1 - first, second, target, average
    touch = learning, correction, 1.0, 1.0, 0.0, 0.0
    sweep = 0.0, 1.0, 1.0, second**period, 1 - (1 - target) ** period, 1 - (1 - average) ** period
    for position, rate in enumerate(adam + touch + sweep):
        store(result, position, rate)


@inner
def _count_below(table: Array, start: int, count: int, limit: int) -> int:
    low = 0
    while low < count:
        middle = (low + count) >> 1
        low, count = (middle + 1, count) if item(table, start + middle) < limit else (low, middle)
    return low


@inner
def _live_among(memory: Memory, layer: Any, place: int, task: Any) -> tuple[int, int, int]:
    """Return the lists of a place's live units and rows, and their length, within a task's."""
    units, rows = live_terms(memory.at, layer, place)
    count = item(memory.table, units - 1)
    first = _count_below(memory.table, rows, count, task.first)
    return units + first, rows + first, _count_below(memory.table, rows, count, task.last) - first


@inner
def _add_gradient(memory: Memory, layer: Any, task: Any, result: Array, start: int) -> None:
    """Add a panel's share to the gradient of the task's rows of weights, after `backward`."""
    _, work, table, at = memory
    for place in range(layer.places):
        units, rows, count = _live_among(memory, layer, place, task)
        left = (work, at.base, units, at.counting)
        right = (work, at.extras + layer.turned + place * LANES * layer.width, layer.samples)
        multiply(table, left, right, (result, start, rows), (count, LANES, layer.width), True)


@inner
def _apply_gradient(memory: Memory, span: tuple[int, int], gradient: Any, rates: Any) -> None:
    """Step some weights, move the target and the average after them, and clear their gradient.

    The `gradient` and the `rates` are each an array and a start, the first that of weight 0.
    """
    parameters, size = memory.parameters, memory.at.part_size
    step = fill_half(item(rates[0], rates[1] + _STEP))
    correction = fill_half(item(rates[0], rates[1] + _CORRECTION))
    first_rate = fill_half(item(rates[0], rates[1] + _FIRST_RATE))
    kept, second_rate = fill_half(item(rates[0], rates[1] + _KEPT)), fill_half(1 - ADAM_BETAS[1])
    target_rate = item(rates[0], rates[1] + _TARGET_RATE)
    average_rate = item(rates[0], rates[1] + _AVERAGE_RATE)
    epsilon, negligible = fill_half(ADAM_EPSILON), fill_half(NEGLIGIBLE)
    for at in range(span[0], span[1], HALF):
        mean_at, square_at = FIRST_MOMENT * size + at, SECOND_MOMENT * size + at
        slope = load_half(gradient[0], gradient[1] + at)
        mean = rules.move_towards(load_half(parameters, mean_at), slope, first_rate)
        square = multiply_add(load_half(parameters, square_at), kept, second_rate * slope * slope)
        store(parameters, mean_at, where_positive(magnitude(mean) - negligible, mean))
        store(parameters, square_at, where_positive(square - negligible, square))
        store(gradient[0], gradient[1] + at, fill_half(0))
        change = step * mean / multiply_add(square_root(square), correction, epsilon)
        online = load_half(parameters, at) - change
        store(parameters, at, online)
        for own, rate in ((TARGET * size + at, target_rate), (AVERAGE * size + at, average_rate)):
            if rate > 0:
                moved = rules.move_towards(load_half(parameters, own), online, fill_half(rate))
                store(parameters, own, moved)


@inner
def improve(memory: Memory, layer: Any, task: Any, rates: Array, number: int) -> None:
    """Find the gradient of a task's rows of weights, and apply it."""
    at, first, last = memory.at, layer.weights + task.first, layer.weights + task.last
    gradient, kind = (memory.work, at.gradient - first), _ADAM
    if task.is_rare:  # their first moment is unused, and so has room for it
        gradient, kind = (memory.parameters, FIRST_MOMENT * at.part_size), _SWEEP
        rows, turn = (last - first) // layer.stride, number % SWEEP_EVERY
        last = first + rows * (turn + 1) // SWEEP_EVERY * layer.stride
        first += rows * turn // SWEEP_EVERY * layer.stride
    for panel in range(at.panels):
        enter(at, panel)
        _add_gradient(memory, layer, task, gradient[0], gradient[1] + layer.weights)
    for panel in range(at.panels * task.is_rare):
        enter(at, panel)
        _, rows, count = _live_among(memory, layer, 0, task)
        for entry in range(rows, rows + count):
            row = layer.weights + item(memory.table, entry)
            _apply_gradient(memory, (row, row + layer.width), gradient, (rates, _TOUCH))
    _apply_gradient(memory, (first, last), gradient, (rates, kind))
