"""One panel's way through the network, and back. See `plan.py`."""

from typing import Any, NamedTuple

from rlcore.agents.deep.fused.products import multiply, transpose
from rlcore.agents.deep.fused.vectors import (
    LANES,
    any_nonzero,
    fill,
    inner,
    item,
    load,
    multiply_add,
    square_root,
    store,
    total_of,
    where_positive,
)
from rlcore.agents.deep.learner import NORM_EPSILON
from rlcore.protocol import Array

NOISE_SIZE = 2**14


class Memory(NamedTuple):
    """What a thread works on, with `at` as a `workspace.PLACES` record of its own."""

    parameters: Array
    work: Array
    table: Array
    at: Any


@inner
def list_live(memory: Memory, base: int, lists: Any, count: int, result: int, span: Any) -> int:
    """Copy two `lists`, of units and of offsets, but for units that are 0 in every sample.

    ReLU leaves many such. Offsets outside `span` are left out too. Return how many are left.
    """
    table, live = memory.table, 0
    for entry in range(count):
        unit, offset = item(table, lists[0] + entry), item(table, lists[1] + entry)
        store(table, result + live, unit)
        store(table, result + memory.at.longest + live, offset)
        is_wanted = (span[0] <= offset) & (offset < span[1])
        live += is_wanted & any_nonzero(load(memory.work, base + unit))
    return live


@inner
def _weigh(memory: Memory, layer: Any) -> None:
    parameters, work, table, at = memory
    base, units, rows = at.base, at.lists, at.lists + at.longest
    weights = at.part + layer.weights
    for place in range(layer.places):
        lists = layer.sources + place * layer.terms, layer.rows + at.panel * layer.rows_step
        live = list_live(memory, base, lists, layer.terms, units, (0, at.part_size))
        result = base + layer.result + place * LANES
        if at.count > 1:
            left, right = (parameters, weights, at.counting, rows), (work, base, units)
            target, sizes = (work, result, layer.units), (layer.outputs, live, LANES)
        else:  # the lanes are better spent on the outputs
            left, right = (work, base, at.counting, units), (parameters, weights, rows)
            target, sizes = (work, at.extras + layer.turned, at.counting), (1, live, layer.width)
        multiply(table, left, right, target, sizes, False)
        for output in range(layer.outputs * (at.count == 1)):
            total = fill(item(work, at.extras + layer.turned + output))
            store(work, result + output * layer.places * LANES, total)


@inner
def _noise(noise: Array, at: Any, unit: int) -> Any:
    """Return a stretch of the table of noise, the same in both passes."""
    mixed = (at.seed + unit) * 0x1E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 29)) * 0x3F58476D1CE4E5B9
    return load(noise, (mixed >> 32) % NOISE_SIZE)


@inner
def _shake(memory: Memory, layer: Any, twin: Any, noise: Array) -> None:
    _, work, table, at = memory
    for term in range(layer.terms - 1):
        source, shaken = item(table, layer.sources + term), item(table, twin.sources + term)
        store(work, at.base + shaken, load(work, at.base + source) * _noise(noise, at, shaken))
    _weigh(memory, twin)
    for unit in range(0, layer.outputs * LANES, LANES):
        own, plain = twin.result + unit, at.base + layer.result + unit
        shaken = multiply_add(load(work, at.base + own), _noise(noise, at, own), load(work, plain))
        store(work, plain, shaken)


@inner
def forward(memory: Memory, layers: Array, noise: Array | None) -> None:
    """Compute every layer's output, from the features at the panel's start."""
    work, at = memory.work, memory.at
    for index in range(at.depth):
        layer = layers[index]
        _weigh(memory, layer)
        if noise is not None and at.is_noisy and layer.twin:
            _shake(memory, layer, layers[layer.twin], noise)
        first, size = at.base + layer.result, layer.outputs * layer.places * LANES
        if layer.normal >= 0:
            normal, units = at.extras + layer.normal, fill(size // LANES)
            mean = spread = fill(0)
            for unit in range(0, size, LANES):
                mean = mean + load(work, first + unit)
            mean = mean / units
            for unit in range(0, size, LANES):
                centred = load(work, first + unit) - mean
                spread = multiply_add(centred, centred, spread)
            gain = fill(1) / square_root(spread / units + fill(NORM_EPSILON))
            store(work, normal + size, gain)
            for unit in range(0, size, LANES):
                standard = (load(work, first + unit) - mean) * gain
                store(work, normal + unit, standard)
                store(work, first + unit, where_positive(standard, standard))
        elif layer.is_hidden:
            for unit in range(first, first + size, LANES):
                store(work, unit, where_positive(load(work, unit), load(work, unit)))


@inner
def _pass_back(memory: Memory, layer: Any) -> None:
    """Turn a layer's slopes for its gradient, and add their share to those of its inputs."""
    parameters, work, table, at = memory
    slopes, everywhere = at.base + at.values, (0, at.part_size)
    inputs, outputs = at.lists, at.lists + 2 * at.longest
    for place in range(layer.places):
        own = slopes + layer.result + place * LANES
        turned = (work, at.extras + layer.turned + place * LANES * layer.width, layer.width)
        transpose((work, own, layer.places * LANES), turned, layer.outputs, layer.width, LANES)
        if layer.passes_back:
            lists = layer.sources + place * layer.terms, layer.rows + at.panel * layer.rows_step
            rows = list_live(memory, at.base, lists, layer.terms, inputs, everywhere)
            lists = layer.units, at.counting
            terms = list_live(memory, own, lists, layer.outputs, outputs, everywhere)
            left = (parameters, layer.weights, inputs + at.longest, outputs + at.longest)
            right, result = (work, own, outputs), (work, slopes, inputs)
            multiply(table, left, right, result, (rows, terms, LANES), True)


@inner
def _shake_back(memory: Memory, layer: Any, twin: Any, noise: Array) -> None:
    _, work, table, at = memory
    slopes = at.base + at.values
    for unit in range(0, layer.outputs * LANES, LANES):
        slope = load(work, slopes + layer.result + unit) * _noise(noise, at, twin.result + unit)
        store(work, slopes + twin.result + unit, slope)
    _pass_back(memory, twin)
    for term in range((layer.terms - 1) * layer.passes_back):
        plain, own = slopes + item(table, layer.sources + term), item(table, twin.sources + term)
        slope = multiply_add(load(work, slopes + own), _noise(noise, at, own), load(work, plain))
        store(work, plain, slope)


@inner
def backward(memory: Memory, layers: Array, noise: Array | None) -> float:
    """Find every unit's slope from the last layer's, where the others start as 0.

    Return a bound on the squares of the panel's gradient.
    """
    work, at = memory.work, memory.at
    values = slopes = fill(0)
    for index in range(at.depth - 1, -1, -1):
        layer = layers[index]
        first, size = at.base + layer.result, layer.outputs * layer.places * LANES
        slope, normal = first + at.values, at.extras + layer.normal
        mean = tilt = fill(0)
        for unit in range(0, size, LANES):
            passed = load(work, slope + unit)
            if layer.is_hidden:
                passed = where_positive(load(work, first + unit), passed)
                store(work, slope + unit, passed)
            slopes = multiply_add(passed, passed, slopes)
            if layer.normal >= 0:
                mean, tilt = mean + passed, multiply_add(passed, load(work, normal + unit), tilt)
        if layer.normal >= 0:
            units, gain = fill(size // LANES), load(work, normal + size)
            mean, tilt = mean / units, tilt / units
            for unit in range(0, size, LANES):
                change = load(work, slope + unit) - mean - load(work, normal + unit) * tilt
                store(work, slope + unit, change * gain)
        _pass_back(memory, layer)
        if noise is not None and layer.twin:
            _shake_back(memory, layer, layers[layer.twin], noise)
    for unit in range(at.base, at.base + at.values, LANES):
        values = multiply_add(load(work, unit), load(work, unit), values)
    return float(total_of(values)) * float(total_of(slopes))
