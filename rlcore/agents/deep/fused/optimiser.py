"""The gradient, Adam (Kingma and Ba 2015), and the weights that follow the online ones."""

from typing import Any

from rlcore.agents.deep.fused.network import Memory, list_live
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
from rlcore.agents.deep.learner import ADAM_BETAS, ADAM_EPSILON, NEGLIGIBLE
from rlcore.protocol import Array
from rlcore.support.compiled_rules import rules

ONLINE, TARGET, AVERAGE, FIRST_MOMENT, SECOND_MOMENT, GRADIENT = range(
    6
)  # the learner's PARTS, and one
STEP, CORRECTION, TARGET_RATE, AVERAGE_RATE = range(4)


def adam_rates(learning_rate: float, updates: int) -> tuple[float, float]:
    """Return the STEP and CORRECTION of Adam's step number `updates`."""
    return learning_rate / (1 - ADAM_BETAS[0] ** updates), (1 - ADAM_BETAS[1] ** updates) ** -0.5


@inner
def add_gradient(memory: Memory, layer: Any, task: Any) -> None:
    """Add a panel's share to the gradient of the task's rows of weights, after `backward`."""
    parameters, work, table, at = memory
    units, span = at.lists, (task.first, task.last)
    left = (work, at.base, units, at.counting)
    result = (parameters, GRADIENT * at.part_size + layer.weights, units + at.longest)
    rows = layer.rows + at.panel * layer.rows_step + task.term
    for place in range(layer.places):
        lists = layer.sources + place * layer.terms + task.term, rows
        live = list_live(memory, at.base, lists, task.terms, units, span)
        right = (work, at.extras + layer.turned + place * LANES * layer.width, layer.samples)
        multiply(table, left, right, result, (live, LANES, layer.width), True)


@inner
def apply_gradient(parameters: Array, size: int, first: int, last: int, rates: Array) -> None:
    """Step some weights, move the target and the average after them, and clear their gradient."""
    step, correction = fill_half(item(rates, STEP)), fill_half(item(rates, CORRECTION))
    target_rate, average_rate = item(rates, TARGET_RATE), item(rates, AVERAGE_RATE)
    first_rate, second_rate = fill_half(1 - ADAM_BETAS[0]), fill_half(1 - ADAM_BETAS[1])
    epsilon, negligible = fill_half(ADAM_EPSILON), fill_half(NEGLIGIBLE)
    for at in range(first, last, HALF):
        mean_at, square_at = FIRST_MOMENT * size + at, SECOND_MOMENT * size + at
        gradient = load_half(parameters, GRADIENT * size + at)
        store(parameters, GRADIENT * size + at, fill_half(0))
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
