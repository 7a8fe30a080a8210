"""One learning step, and the values for acting: the compiled twin of the torch learner."""

import math

import numpy as np

from rlcore.agents.deep.fused.inputs import write_features
from rlcore.agents.deep.fused.network import (
    DELTA,
    OUTPUTS,
    RESULT,
    backward,
    combine_streams,
    forward,
    split_streams,
)
from rlcore.agents.deep.fused.optimiser import GRADIENT, ONLINE, TARGET, apply_gradient
from rlcore.agents.deep.fused.vectors import (
    LANES,
    fill,
    four_sums,
    item,
    load,
    multiply_add,
    store,
)
from rlcore.protocol import Array
from rlcore.replay.minibatch import DISCOUNT, ERROR, GAP, NEXT, NEXT_VALUE, NOW, REWARD, WEIGHT
from rlcore.support.compiling import compiled


@compiled
def _run(
    weights: Array,
    layers: Array,
    normalise: bool,
    dueling: bool,
    one_hot: Array,
    scaling: Array,
    work: Array,
    rows: Array,
    picks: Array,
) -> None:
    """Pass `rows[picks]` through the network."""
    used = work[: (len(picks) + LANES - 1) // LANES]
    write_features(rows, picks, one_hot, scaling, used)
    forward(weights, layers, normalise, used)
    if dueling:
        combine_streams(layers, used)


@compiled
def _place(work: Array, sample: int, action: int) -> int:
    """Return the offset of a sample's output from the start of the outputs."""
    return int(sample // LANES * work.shape[1] + action * LANES + sample % LANES)


@compiled
def _highest(work: Array, first: int, actions: int) -> float:
    """Return the highest of the outputs that start at `first`, or NaN if one is."""
    best = np.float32(-np.inf)
    for action in range(actions):
        best = np.maximum(best, item(work, first + action * LANES))
    return float(best)


@compiled
def _best_action(
    work: Array, first: int, actions: int, forbidden: Array, end: int, slot: int
) -> int:
    """Return the first action with the highest output among those that `slot` allows next."""
    best, choice = np.float32(-np.inf), 0
    for action in range(actions):
        value = item(work, first + action * LANES)
        is_better = value > best and (forbidden.shape[2] == 0 or not forbidden[end, slot, action])
        best, choice = (value, action) if is_better else (best, choice)
    return choice


@compiled
def compute_values(
    weights: Array,
    layers: Array,
    normalise: bool,
    dueling: bool,
    one_hot: Array,
    scaling: Array,
    work: Array,
    rows: Array,
    values: Array,
) -> None:
    """Write the network's outputs for each row."""
    _run(weights, layers, normalise, dueling, one_hot, scaling, work, rows, np.arange(len(rows)))
    for sample in range(len(rows)):
        for action in range(values.shape[1]):
            values[sample, action] = item(work, layers[-1, RESULT] + _place(work, sample, action))


@compiled
def update(
    parameters: Array,
    layers: Array,
    normalise: bool,
    dueling: bool,
    one_hot: Array,
    scaling: Array,
    work: Array,
    observations: Array,
    taken: Array,
    forbidden: Array,
    numbers: Array,
    double: bool,
    advantage: float,
    threshold: float,
    updates: int,
    learning_rate: float,
    target_rate: float,
    average_rate: float,
) -> tuple[float, float, float]:
    """Learn from a batch and return its loss and mean value, or change no weight and return NaN."""
    rows = observations.reshape((-1, observations.shape[2]))
    result, delta, count = layers[-1, RESULT], layers[-1, DELTA], observations.shape[1]
    actions = layers[-1, OUTPUTS] - dueling
    model = (layers, normalise, dueling, one_hot, scaling, work, rows)
    picks, stale = np.empty(count, np.int64), 0
    for sample in range(count):
        picks[stale] = count + sample
        stale += math.isnan(numbers[NEXT_VALUE, sample])
    _run(parameters[ONLINE if double else TARGET], *model, picks[:stale])
    choices = np.empty(stale, np.int64)
    for sample in range(stale):
        first = result + _place(work, sample, 0)
        choices[sample] = _best_action(work, first, actions, forbidden, NEXT, picks[sample] - count)
    if double:
        _run(parameters[TARGET], *model, picks[:stale])
    for sample in range(stale):
        first = result + _place(work, sample, 0)
        chosen = np.float64(item(work, first + choices[sample] * LANES))
        if advantage:
            chosen += advantage * (_highest(work, first, actions) - chosen)
        numbers[NEXT_VALUE, picks[sample] - count] = chosen

    targets, values = np.empty(count), 0.0
    for sample in range(count):
        future = numbers[DISCOUNT, sample] * numbers[NEXT_VALUE, sample]
        targets[sample], picks[sample] = numbers[REWARD, sample] + future, sample
    if advantage:
        _run(parameters[TARGET], *model, picks)
        for sample in range(count):
            own = item(work, result + _place(work, sample, taken[0, sample]))
            widening = advantage * (_highest(work, result + _place(work, sample, 0), actions) - own)
            targets[sample] -= widening
            values += widening

    _run(parameters[ONLINE], *model, picks)
    for panel in range(len(work)):
        for action in range(layers[-1, OUTPUTS]):
            store(work, panel * work.shape[1] + delta + action * LANES, fill(0))
    loss, errors, flat = 0.0, 0.0, work.reshape(-1)
    for sample in range(count):
        place, first = _place(work, sample, taken[0, sample]), result + _place(work, sample, 0)
        best = _best_action(work, first, actions, forbidden, NOW, sample)
        numbers[GAP, sample] = flat[first + best * LANES] - flat[result + place]
        numbers[ERROR, sample] = error = flat[result + place] - targets[sample]
        values += flat[result + place]
        errors += abs(error)
        inner = min(max(error, -threshold), threshold)
        loss += numbers[WEIGHT, sample] * inner * (error - inner / 2)
        flat[delta + place] = numbers[WEIGHT, sample] * inner / count
    if dueling:
        split_streams(layers, work)

    gradient = parameters[GRADIENT]
    backward(parameters[ONLINE], layers, normalise, work, gradient)
    size = fill(loss / LANES)
    for at in range(0, len(gradient), LANES):
        size = multiply_add(load(gradient, at), load(gradient, at), size)
    if not math.isfinite(four_sums(size, size, size, size)[0]):
        return math.nan, math.nan, math.nan
    apply_gradient(parameters, updates, learning_rate, target_rate, average_rate)
    return loss / count, values / count, errors / count
