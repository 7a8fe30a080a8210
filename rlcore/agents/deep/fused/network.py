"""The forward and backward passes of a multilayer network, and where they keep their numbers."""

from itertools import pairwise

import numpy as np

from rlcore.agents.deep.fused.products import correlate, multiply
from rlcore.agents.deep.fused.vectors import (
    LANES,
    fill,
    four_sums,
    item,
    load,
    multiply_add,
    square_root,
    store,
    where_positive,
)
from rlcore.agents.deep.learner import NORM_EPSILON
from rlcore.protocol import Array
from rlcore.support.compiling import compiled

INPUTS, OUTPUTS, WEIGHTS, SOURCE, RESULT, DELTA, NORMAL = range(7)


def plan_layers(widths: tuple[int, ...]) -> tuple[Array, int]:
    """Return a table with a row for each layer, and the size of a panel.

    A row holds the layer's numbers of inputs and outputs; where its weights start among the
    parameters (the biases follow); and where in a panel its input, its output, the output's
    gradient and its normalised sums lie. A panel starts with the features.
    """
    layers, weights, source, free = [], 0, 0, widths[0]
    for inputs, outputs in pairwise(widths):
        places = (source, free, free + outputs, free + 2 * outputs)
        layers.append((inputs, outputs, weights, *(unit * LANES for unit in places)))
        weights += (inputs + 1) * outputs
        source, free = free, free + 3 * outputs + 1
    # With an odd size, the same unit of different panels falls in different cache sets.
    return np.array(layers), (free | 1) * LANES


@compiled
def forward(weights: Array, layers: Array, normalise: bool, work: Array) -> None:
    """Compute every layer's output in every panel, from the features at its start."""
    live = np.empty(work.shape[1] // LANES, np.int64)
    for layer in range(len(layers)):
        inputs, outputs, start, source, result, _, normal = layers[layer]
        bias = start + inputs * outputs
        hidden = layer < len(layers) - 1
        for panel in range(len(work)):
            base = panel * work.shape[1]
            out = base + result
            multiply(weights, start, outputs, inputs, inputs, 1, work, base + source, out, live)
            total = fill(0)
            for unit in range(outputs):
                sums = load(work, out + unit * LANES) + fill(item(weights, bias + unit))
                total = total + sums
                if hidden and not normalise:
                    sums = where_positive(sums, sums)
                store(work, out + unit * LANES, sums)
            if hidden and normalise:
                mean, spread = total / fill(outputs), fill(0)
                for unit in range(outputs):
                    centred = load(work, out + unit * LANES) - mean
                    spread = multiply_add(centred, centred, spread)
                gain = fill(1) / square_root(spread / fill(outputs) + fill(NORM_EPSILON))
                store(work, base + normal + outputs * LANES, gain)
                for unit in range(outputs):
                    standard = (load(work, out + unit * LANES) - mean) * gain
                    store(work, base + normal + unit * LANES, standard)
                    store(work, out + unit * LANES, where_positive(standard, standard))


@compiled
def backward(weights: Array, layers: Array, normalise: bool, work: Array, gradient: Array) -> None:
    """Turn the gradient of the last layer's output into that of the weights, after `forward`."""
    panels, panel_size = work.shape
    live = np.empty(panel_size // LANES, np.int64)
    for layer in range(len(layers) - 1, -1, -1):
        inputs, outputs, start, source, _, delta, _ = layers[layer]
        correlate(work, delta, outputs, source, inputs, gradient, start, live)
        for unit in range(outputs):
            total = fill(0)
            for panel in range(panels):
                total = total + load(work, panel * panel_size + delta + unit * LANES)
            gradient[start + inputs * outputs + unit] = four_sums(total, total, total, total)[0]
        if layer == 0:
            break
        _, _, _, _, _, delta_below, normal_below = layers[layer - 1]
        for panel in range(panels):
            base = panel * panel_size
            below, normal = base + delta_below, base + normal_below
            multiply(weights, start, inputs, 1, outputs, inputs, work, base + delta, below, live)
            total = slope = fill(0)
            for at in range(0, inputs * LANES, LANES):
                passed = where_positive(load(work, base + source + at), load(work, below + at))
                store(work, below + at, passed)
                if normalise:
                    total = total + passed
                    slope = multiply_add(passed, load(work, normal + at), slope)
            if normalise:
                total, slope = total / fill(inputs), slope / fill(inputs)
                gain = load(work, normal + inputs * LANES)
                for at in range(0, inputs * LANES, LANES):
                    change = load(work, below + at) - total - load(work, normal + at) * slope
                    store(work, below + at, change * gain)


@compiled
def combine_streams(layers: Array, work: Array) -> None:
    """Turn a dueling head's advantages into values. Its last output is the state's value."""
    actions = layers[-1, OUTPUTS] - 1
    for panel in range(len(work)):
        first, total = panel * work.shape[1] + layers[-1, RESULT], fill(0)
        for at in range(first, first + actions * LANES, LANES):
            total = total + load(work, at)
        offset = load(work, first + actions * LANES) - total / fill(actions)
        for at in range(first, first + actions * LANES, LANES):
            store(work, at, load(work, at) + offset)


@compiled
def split_streams(layers: Array, work: Array) -> None:
    """Turn the gradient of the values into that of the outputs before `combine_streams`."""
    actions = layers[-1, OUTPUTS] - 1
    for panel in range(len(work)):
        first, total = panel * work.shape[1] + layers[-1, DELTA], fill(0)
        for at in range(first, first + actions * LANES, LANES):
            total = total + load(work, at)
        store(work, first + actions * LANES, total)
        for at in range(first, first + actions * LANES, LANES):
            store(work, at, load(work, at) - total / fill(actions))
