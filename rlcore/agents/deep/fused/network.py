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
    magnitude,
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
def enter(at: Any, panel: int) -> None:
    """Turn to a panel."""
    at.base, at.lists = panel * at.panel_size, at.first_lists + panel * at.lists_size
    at.extras = at.base + at.values


@inner
def _list_live(memory: Memory, base: int, lists: Any, count: int, result: int) -> int:
    """Copy two `lists` of `count` units and offsets, but for units that are 0 in every sample.

    ReLU leaves many such. Return how many are left.
    """
    live = 0
    for entry in range(count):
        unit = item(memory.table, lists[0] + entry)
        store(memory.table, result + live, unit)
        store(memory.table, result + count + live, item(memory.table, lists[1] + entry))
        live += any_nonzero(load(memory.work, base + unit))
    return live


@inner
def live_terms(at: Any, layer: Any, place: int) -> tuple[int, int]:
    """Return where the panel lists a place's live units, after their number, and their rows."""
    units = at.lists + layer.live + place * (2 * layer.terms + 1) + 1
    return units, units + layer.terms


@inner
def _weigh(memory: Memory, layer: Any) -> None:
    parameters, work, table, at = memory
    base, weights, step = at.base, at.part + layer.weights, layer.places * LANES
    for place in range(layer.places):
        units, rows = live_terms(at, layer, place)
        if layer.skips:
            lists = layer.sources + place * layer.terms, at.lists + layer.rows
            store(table, units - 1, _list_live(memory, base, lists, layer.terms, units))
        result, live = base + layer.result + place * LANES, item(table, units - 1)
        if at.count > 1:
            left, right = (parameters, weights, at.counting, rows), (work, base, units)
            target, sizes = (work, result, layer.units), (layer.outputs, live, at.lanes)
        else:  # the lanes are better spent on the outputs
            left, right = (work, base, at.counting, units), (parameters, weights, rows)
            target, sizes = (work, at.slopes, at.counting), (1, live, layer.width)
        multiply(table, left, right, target, sizes, False)
        for output in range(layer.outputs * (at.count == 1)):
            store(work, result + output * step, fill(item(work, target[1] + output)))


@inner
def _noise(noise: Array, seed: int) -> Any:
    """Return the stretch of the table of noise that a unit has in both passes."""
    mixed = seed * 0x1E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 29)) * 0x3F58476D1CE4E5B9
    return load(noise, (mixed >> 32) % NOISE_SIZE)


@inner
def _shake(memory: Memory, layer: Any, twin: Any, noise: Array) -> None:
    _, work, table, at = memory
    base, seed, sources, first = at.base, at.seed, layer.sources, item(table, twin.sources)
    for term in range(layer.terms - 1):
        own, plain = first + term * LANES, load(work, base + item(table, sources + term))
        store(work, base + own, plain * _noise(noise, seed + own))
    _weigh(memory, twin)
    first, result = twin.result, base + layer.result
    for unit in range(0, layer.outputs * LANES, LANES):
        shaken = load(work, base + first + unit) * _noise(noise, seed + first + unit)
        store(work, result + unit, load(work, result + unit) + shaken)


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
            normal, share = at.extras + layer.normal, fill(LANES / size)
            # Measured from one of them, the sums' mean is small beside their spread.
            origin, mean, square = load(work, first), fill(0), fill(0)
            for unit in range(first, first + size, LANES):
                change = load(work, unit) - origin
                mean, square = mean + change, multiply_add(change, change, square)
            mean = mean * share
            spread = magnitude(square * share - mean * mean) + fill(NORM_EPSILON)
            gain, mean, is_kept = fill(1) / square_root(spread), mean + origin, at.is_kept
            store(work, normal + size, gain)
            for unit in range(0, size, LANES):
                standard = (load(work, first + unit) - mean) * gain
                store(work, first + unit, where_positive(standard, standard))
                if is_kept:
                    store(work, normal + unit, standard)
        elif layer.is_hidden:
            for unit in range(first, first + size, LANES):
                store(work, unit, where_positive(load(work, unit), load(work, unit)))


@inner
def _pass_back(memory: Memory, layer: Any) -> None:
    """Turn a layer's slopes for its gradient, and pass them on to those of its live inputs."""
    parameters, work, table, at = memory
    for place in range(layer.places):
        own = at.slopes + layer.result + place * LANES
        turned = (work, at.extras + layer.turned + place * LANES * layer.width, layer.width)
        transpose((work, own, layer.places * LANES), turned, layer.outputs, layer.width, LANES)
        if layer.passes_back:
            units, rows = live_terms(at, layer, place)
            terms = _list_live(memory, own, (layer.units, at.counting), layer.outputs, at.spare)
            left = (parameters, layer.weights, rows, at.spare + layer.outputs)
            right, result = (work, own, at.spare), (work, at.slopes, units)
            sizes = (item(table, units - 1) - layer.has_bias, terms, LANES)
            multiply(table, left, right, result, sizes, layer.places > 1)


@inner
def _shake_back(memory: Memory, layer: Any, twin: Any, noise: Array) -> None:
    _, work, table, at = memory
    slopes, seed, first, result = at.slopes, at.seed, twin.result, layer.result
    for unit in range(0, layer.outputs * LANES, LANES):
        slope = load(work, slopes + result + unit) * _noise(noise, seed + first + unit)
        store(work, slopes + first + unit, slope)
    _pass_back(memory, twin)
    sources, first = layer.sources, item(table, twin.sources)
    for term in range((layer.terms - 1) * layer.passes_back):
        own, plain = first + term * LANES, slopes + item(table, sources + term)
        store(work, plain, load(work, plain) + load(work, slopes + own) * _noise(noise, seed + own))


@inner
def backward(memory: Memory, layers: Array, noise: Array | None) -> float:
    """Find every unit's slope from the last layer's. They lie in the thread's own place.

    Return a bound on the squares of the panel's gradient.
    """
    work, at = memory.work, memory.at
    values = slopes = fill(0)
    for index in range(at.depth - 1, -1, -1):
        layer = layers[index]
        first, size = at.base + layer.result, layer.outputs * layer.places * LANES
        slope, normal = at.slopes + layer.result, at.extras + layer.normal
        is_hidden, is_normalised = layer.is_hidden, layer.normal >= 0
        mean = tilt = fill(0)
        for unit in range(0, size, LANES):
            value, passed = load(work, first + unit), load(work, slope + unit)
            if is_hidden:
                passed, values = where_positive(value, passed), multiply_add(value, value, values)
                store(work, slope + unit, passed)
            slopes = multiply_add(passed, passed, slopes)
            if is_normalised:  # where a slope passed, the value is the normalised sum
                mean, tilt = mean + passed, multiply_add(passed, value, tilt)
        if is_normalised:
            share, gain = fill(LANES / size), load(work, normal + size)
            mean, tilt = mean * share, tilt * share
            for unit in range(0, size, LANES):
                change = load(work, slope + unit) - mean - load(work, normal + unit) * tilt
                store(work, slope + unit, change * gain)
        if layer.places > 1 and layer.passes_back:  # its places overlap, and so add up
            for unit in range(at.slopes + layers[index - 1].result, slope, LANES):
                store(work, unit, fill(0))
        _pass_back(memory, layer)
        if noise is not None and layer.twin:
            _shake_back(memory, layer, layers[layer.twin], noise)
    for unit in range(at.base, at.base + at.features, LANES):
        values = multiply_add(load(work, unit), load(work, unit), values)
    return float(total_of(values)) * float(total_of(slopes))
