"""The network's work as a list of tasks, which any number of threads take as they come.

What a task computes does not depend on who takes it. The caller never waits for a helper to
arrive, and a waiting thread gives up its core, so helpers cost nothing where cores are short.
"""

import os
from functools import partial
from typing import Any, NamedTuple

from numba import types

from rlcore.agents.deep.fused.inputs import write_features
from rlcore.agents.deep.fused.network import Memory, backward, forward
from rlcore.agents.deep.fused.optimiser import add_gradient, apply_gradient
from rlcore.agents.deep.fused.vectors import (
    LANES,
    data_of,
    fill,
    inner,
    item,
    kernel,
    load,
    primitive,
    store,
)
from rlcore.protocol import Array

FORWARD, BACKWARD, IMPROVE = range(3)
_DONE, _OPEN, _TAKEN = range(3)
_PATIENCE = 5000  # looks for work, about a millisecond, after which a helper ends
_give_way = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.intc()
)


class Shop(NamedTuple):
    """All that the tasks need. `workspace.py` builds it."""

    parameters: Array
    work: Array
    table: Array
    workers: Array
    layers: Array
    categories: Array
    tasks: Array
    states: Array
    """Of each task; and last, the seed of the noise."""
    inputs: Array
    picks: Array
    outputs: Array
    """(passes, then the slopes of the first; the last layer's units; atoms; samples)"""
    rates: Array
    """Those of `apply_gradient`; then for each panel, the bound that `backward` found."""


@primitive
def _exchange(_: Any, array: Any, at: Any, old: Any, new: Any) -> Any:
    """Atomically replace an element if it is `old`, and tell whether it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.gep(data_of(context, builder, array, arguments[0]), [arguments[1]])
        return builder.extract_value(builder.cmpxchg(place, *arguments[2:], "seq_cst"), 1)

    return types.boolean(array, types.intp, types.int64, types.int64), emit


@inner
def _enter(at: Any, panel: int) -> None:
    at.panel, at.base = panel, panel * at.panel_size
    at.extras = at.base + 2 * at.values


@inner
def _perform(shop: Shop, noise: Array | None, task: Any, worker: int) -> None:
    at, layers, work, outputs = shop.workers[worker], shop.layers, shop.work, shop.outputs
    memory, last = Memory(shop.parameters, work, shop.table, at), layers[at.depth - 1]
    if task.kind == IMPROVE:
        layer = layers[task.layer]
        for panel in range(at.panels):
            _enter(at, panel)
            add_gradient(memory, layer, task)
        first, end = layer.weights + task.first, layer.weights + task.last
        apply_gradient(shop.parameters, at.part_size, first, end, shop.rates)
        return
    _enter(at, task.panel if task.panel >= 0 else at.panels + worker)
    total, step = shop.picks[task.side, -1], outputs.shape[3]
    at.count = total - task.first if total - task.first < LANES else LANES
    at.part, at.is_noisy = task.part * at.part_size, task.is_noisy
    at.seed = (shop.states[-1] << 24) + (task.first << 50)
    own, result = task.slot * last.outputs * step, at.base + last.result
    if task.kind == BACKWARD:
        for unit in range(at.base + layers[0].result, at.base + at.values, LANES):
            store(work, at.values + unit, fill(0))
        for unit in range(last.outputs):
            slope = load(outputs, own + unit * step + task.first)
            store(work, result + at.values + unit * LANES, slope)
        store(shop.rates, len(shop.rates) - 1 - at.panel, backward(memory, layers, noise))
    elif at.count > 0:
        first = (task.side * shop.inputs.shape[1] + task.first) * shop.inputs.shape[2]
        rows = at.first_rows + at.panel * at.first_terms
        write_features(memory, shop.inputs, first, shop.categories, rows)
        forward(memory, layers, noise)
        for unit in range(last.outputs):
            source, row = result + unit * LANES, own + unit * step
            if total == shop.picks[0, -1]:
                store(outputs, row + task.first, load(work, source))
            else:
                for lane in range(at.count):
                    sample = shop.picks[task.side, task.first + lane]
                    store(outputs, row + sample, item(work, source + lane))


@kernel
def run(shop: Shop, noise: Array | None, first: int, last: int) -> float:
    """Get a range of independent tasks done, and return the sum of the panels' bounds."""
    for task in range(first, last):
        _exchange(shop.states, task, _DONE, _OPEN)
    for task in range(first, last):
        if _exchange(shop.states, task, _OPEN, _TAKEN):
            _perform(shop, noise, shop.tasks[task], len(shop.workers) - 1)
            _exchange(shop.states, task, _TAKEN, _DONE)
    for task in range(first, last):
        while not _exchange(shop.states, task, _DONE, _DONE):
            _give_way()
    bound = 0.0
    for panel in range(shop.workers[0].panels):
        bound += item(shop.rates, len(shop.rates) - 1 - panel)
    return bound


@partial(kernel, nogil=True)
def assist(shop: Shop, noise: Array | None, worker: int) -> None:
    """Take open tasks, from the end that the caller reaches last, until none come any more."""
    idle = 0
    while idle < _PATIENCE:
        idle += 1
        for task in range(len(shop.tasks) - 1, -1, -1):
            if item(shop.states, task) == _OPEN and _exchange(shop.states, task, _OPEN, _TAKEN):
                _perform(shop, noise, shop.tasks[task], worker)
                _exchange(shop.states, task, _TAKEN, _DONE)
                idle = 0
        _give_way()
