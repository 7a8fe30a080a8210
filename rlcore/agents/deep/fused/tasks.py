"""The network's work as a list of tasks, which any number of threads take as they come.

What a task computes does not depend on who takes it. The caller never waits for a helper to
arrive, and a waiting thread gives up its core, so helpers cost nothing where cores are short.
"""

import os
from functools import partial
from typing import Any, NamedTuple

from numba import types

from rlcore.agents.deep.fused.inputs import write_features
from rlcore.agents.deep.fused.network import Memory, backward, enter, forward
from rlcore.agents.deep.fused.optimiser import improve, set_rates
from rlcore.agents.deep.fused.vectors import (
    HALF,
    LANES,
    data_of,
    inner,
    item,
    load,
    primitive,
    store,
)
from rlcore.agents.deep.learner import Rates
from rlcore.protocol import Array
from rlcore.support.compiled_pins import unpin
from rlcore.support.compiling import kernel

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
    """Of each task; and last, the number that `run` was given."""
    inputs: Array
    picks: Array
    outputs: Array
    """(passes, then the slopes of the first; the last layer's units; atoms; samples)"""
    rates: Array
    """Those of `set_rates`; then for each panel, the bound that `backward` found."""


@primitive
def _exchange(_: Any, array: Any, at: Any, old: Any, new: Any) -> Any:
    """Atomically replace an element if it is `old`, and tell whether it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.gep(data_of(context, builder, array, arguments[0]), [arguments[1]])
        return builder.extract_value(builder.cmpxchg(place, *arguments[2:], "seq_cst"), 1)

    return types.boolean(array, types.intp, types.int64, types.int64), emit


@inner
def _perform(shop: Shop, noise: Array | None, task: Any, worker: int) -> None:
    at, layers, work, outputs = shop.workers[worker], shop.layers, shop.work, shop.outputs
    memory, last = Memory(shop.parameters, work, shop.table, at), layers[at.depth - 1]
    if task.kind == IMPROVE:
        improve(memory, layers[task.layer], task, shop.rates, shop.states[-1])
        return
    enter(at, task.panel if task.panel >= 0 else at.panels + worker)
    total, step = shop.picks[task.side, -1], outputs.shape[3]
    at.count = total - task.first if total - task.first < LANES else LANES
    at.part, at.is_noisy, at.is_kept = task.part * at.part_size, task.is_noisy, task.panel >= 0
    at.seed = (shop.states[-1] << 24) + (task.first << 50)
    own, result = task.slot * last.outputs * step, at.base + last.result
    if task.kind == BACKWARD:
        own, result = own + task.first, at.slopes + last.result
        for unit in range(last.outputs):
            store(work, result + unit * LANES, load(outputs, own + unit * step))
        store(shop.rates, len(shop.rates) - 1 - task.panel, backward(memory, layers, noise))
    elif at.count > 0:
        first = (task.side * shop.inputs.shape[1] + task.first) * shop.inputs.shape[2]
        write_features(memory, shop.inputs, first, shop.categories, layers[at.first_dense])
        is_whole = total == shop.picks[0, -1]
        at.lanes = HALF if at.count <= HALF and not (is_whole and at.panels) else LANES
        forward(memory, layers, noise)
        if is_whole:
            own += task.first
            for unit in range(last.outputs):
                store(outputs, own + unit * step, load(work, result + unit * LANES))
        else:  # the samples whose next value is known were left out
            for lane in range(at.count):
                sample = own + shop.picks[task.side, task.first + lane]
                for unit in range(last.outputs):
                    store(outputs, sample + unit * step, item(work, result + unit * LANES + lane))


@kernel
def run(fixed: Any, first: int, last: int, number: int, rates: Rates) -> float:
    """Get a range of independent tasks done, and return the sum of the panels' bounds.

    `fixed` are the shop and the table of noise. `number` counts the updates, and seeds the noise.
    """
    shop, noise = unpin(fixed)
    store(shop.states, len(shop.tasks), number)
    if shop.tasks[first].kind == IMPROVE:
        set_rates(shop.rates, rates, number)
    helpers = len(shop.workers) - 1
    shared = range(first, last if helpers else first)  # an atomic step waits for all earlier stores
    for task in shared:
        _exchange(shop.states, task, _DONE, _OPEN)
    for task in range(first, last):
        if not helpers or _exchange(shop.states, task, _OPEN, _TAKEN):
            _perform(shop, noise, shop.tasks[task], helpers)
            if helpers:
                _exchange(shop.states, task, _TAKEN, _DONE)
    for task in shared:
        while not _exchange(shop.states, task, _DONE, _DONE):
            _give_way()
    bound = 0.0
    for panel in range(shop.workers[0].panels):
        bound += item(shop.rates, len(shop.rates) - 1 - panel)
    return bound


@partial(kernel, nogil=True)
def assist(fixed: Any, worker: int) -> None:
    """Take open tasks, from the end that the caller reaches last, until none come any more."""
    (shop, noise), idle = unpin(fixed), 0
    while idle < _PATIENCE:
        idle += 1
        for task in range(len(shop.tasks) - 1, -1, -1):
            if item(shop.states, task) == _OPEN and _exchange(shop.states, task, _OPEN, _TAKEN):
                _perform(shop, noise, shop.tasks[task], worker)
                _exchange(shop.states, task, _TAKEN, _DONE)
                idle = 0
        _give_way()
