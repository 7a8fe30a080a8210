"""The gradient, Adam (Kingma and Ba 2015), and the weights that follow the online ones."""

from typing import Any

from rlcore.agents.deep.fused.network import Memory, live_terms
from rlcore.agents.deep.fused.products import multiply
from rlcore.agents.deep.fused.vectors import (
    HALF,
    LANES,
    fill_half,
    inner,
    item,
    load_half,
    magnitude,
    square_root,
    store,
    where_positive,
)
from rlcore.agents.deep.learner import ADAM_BETAS, ADAM_EPSILON, NEGLIGIBLE, PARTS, Rates
from rlcore.protocol import Array
from rlcore.support.compiled_rules import rules

ONLINE, TARGET, AVERAGE, FIRST_MOMENT, SECOND_MOMENT = range(len(PARTS))
STEP, CORRECTION, TARGET_RATE, AVERAGE_RATE = range(4)


@inner
def set_rates(result: Array, rates: Rates, number: int) -> None:
    """Write the rates of the update with this number."""
    store(result, STEP, rates[0] / (1 - ADAM_BETAS[0] ** float(number)))
    store(result, CORRECTION, (1 - ADAM_BETAS[1] ** float(number)) ** -0.5)
    store(result, TARGET_RATE, rates[1])
    store(result, AVERAGE_RATE, rates[2])


@inner
def _count_below(table: Array, start: int, count: int, limit: int) -> int:
    low = 0
    while low < count:
        middle = (low + count) >> 1
        low, count = (middle + 1, count) if item(table, start + middle) < limit else (low, middle)
    return low


@inner
def live_among(memory: Memory, layer: Any, place: int, task: Any) -> tuple[int, int, int]:
    """Return the lists of a place's live units and rows, and their length, within a task's."""
    units, rows = live_terms(memory.at, layer, place)
    count = item(memory.table, units - 1)
    first = _count_below(memory.table, rows, count, task.first)
    return units + first, rows + first, _count_below(memory.table, rows, count, task.last) - first


@inner
def add_gradient(memory: Memory, layer: Any, task: Any, result: Array, start: int) -> None:
    """Add a panel's share to the gradient of the task's rows of weights, after `backward`."""
    _, work, table, at = memory
    for place in range(layer.places):
        units, rows, count = live_among(memory, layer, place, task)
        left = (work, at.base, units, at.counting)
        right = (work, at.extras + layer.turned + place * LANES * layer.width, layer.samples)
        multiply(table, left, right, (result, start, rows), (count, LANES, layer.width), True)


@inner
def apply_gradient(memory: Memory, first: int, last: int, rates: Array) -> None:
    """Step some weights, move the target and the average after them, and clear their gradient."""
    parameters, work, size = memory.parameters, memory.work, memory.at.part_size
    own_gradient = memory.at.gradient - first
    step, correction = fill_half(item(rates, STEP)), fill_half(item(rates, CORRECTION))
    target_rate, average_rate = item(rates, TARGET_RATE), item(rates, AVERAGE_RATE)
    first_rate, second_rate = fill_half(1 - ADAM_BETAS[0]), fill_half(1 - ADAM_BETAS[1])
    epsilon, negligible = fill_half(ADAM_EPSILON), fill_half(NEGLIGIBLE)
    for at in range(first, last, HALF):
        mean_at, square_at = FIRST_MOMENT * size + at, SECOND_MOMENT * size + at
        gradient = load_half(work, own_gradient + at)
        store(work, own_gradient + at, fill_half(0))
        mean = rules.move_towards(load_half(parameters, mean_at), gradient, first_rate)
        square = load_half(parameters, square_at)
        square = rules.move_towards(square, gradient * gradient, second_rate)
        store(parameters, mean_at, where_positive(magnitude(mean) - negligible, mean))
        store(parameters, square_at, where_positive(square - negligible, square))
        change = step * mean / (square_root(square) * correction + epsilon)
        online = load_half(parameters, at) - change
        store(parameters, at, online)
        for part, rate in ((TARGET, target_rate), (AVERAGE, average_rate)):
            if rate > 0:
                own = load_half(parameters, part * size + at)
                store(
                    parameters, part * size + at, rules.move_towards(own, online, fill_half(rate))
                )
