"""One learning step, and the values for acting: the compiled twin of the torch learner."""

import math

import numpy as np

from rlcore.agents.deep.fused.inputs import write_features
from rlcore.agents.deep.fused.network import DELTA, OUTPUTS, RESULT, backward, forward
from rlcore.agents.deep.fused.optimiser import GRADIENT, ONLINE, TARGET, apply_gradient
from rlcore.agents.deep.fused.vectors import (
    LANES,
    fill,
    four_sums,
    item,
    load,
    multiply_add,
    prefetch,
    store,
)
from rlcore.compiling import compiled
from rlcore.protocol import Array
from rlcore.replay.kernels import ACTION, DISCOUNT, MEMO, MEMO_STAMP, NEXT, NOW, REWARD


@compiled
def _run(
    weights: Array,
    layers: Array,
    normalise: bool,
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


@compiled
def _place(work: Array, sample: int, action: int) -> int:
    """Return the offset of a sample's output from the start of the outputs."""
    return int(sample // LANES * work.shape[1] + action * LANES + sample % LANES)


@compiled
def _best(
    work: Array, layers: Array, sample: int, forbidden: Array, slot: int
) -> tuple[float, float]:
    """Return a sample's highest output, and its highest that `slot`'s next mask allows."""
    first = layers[-1, RESULT] + _place(work, sample, 0)
    best = best_allowed = np.float32(-np.inf)
    for action in range(layers[-1, OUTPUTS]):
        value = item(work, first + action * LANES)
        best = np.maximum(best, value)
        if forbidden.shape[2] == 0 or not forbidden[slot, NEXT, action]:
            best_allowed = np.maximum(best_allowed, value)
    return float(best), float(best_allowed)


@compiled
def compute_values(
    weights: Array,
    layers: Array,
    normalise: bool,
    one_hot: Array,
    scaling: Array,
    work: Array,
    rows: Array,
    values: Array,
) -> None:
    """Write the network's outputs for each row."""
    _run(weights, layers, normalise, one_hot, scaling, work, rows, np.arange(len(rows)))
    for sample in range(len(rows)):
        for action in range(values.shape[1]):
            values[sample, action] = item(work, layers[-1, RESULT] + _place(work, sample, action))


@compiled
def update(
    parameters: Array,
    layers: Array,
    normalise: bool,
    one_hot: Array,
    scaling: Array,
    work: Array,
    observations: Array,
    outcomes: Array,
    forbidden: Array,
    slots: Array,
    target_stamp: int,
    reward_scale: float,
    advantage: float,
    threshold: float,
    updates: int,
    learning_rate: float,
    target_rate: float,
    average_rate: float,
) -> tuple[float, float]:
    """Learn from a batch and return its loss and mean value, or change no weight and return NaN."""
    rows = observations.reshape((-1, observations.shape[2]))
    result, delta, count = layers[-1, RESULT], layers[-1, DELTA], len(slots)
    model = (layers, normalise, one_hot, scaling, work, rows)
    for slot in slots:  # a large replay is far from the cache
        prefetch(outcomes, slot * outcomes.shape[1])
        prefetch(outcomes, slot * outcomes.shape[1] + MEMO_STAMP)
        prefetch(rows, 2 * slot * rows.shape[1])
        prefetch(rows, 2 * (slot + 1) * rows.shape[1] - 1)

    # A row remembers its next state's value for as long as the target network stands still.
    picks, stale = np.empty(count, np.int64), 0
    for slot in slots:
        picks[stale] = 2 * slot + NEXT
        stale += outcomes[slot, MEMO_STAMP] != target_stamp
    _run(parameters[TARGET], *model, picks[:stale])
    for sample in range(stale):
        slot = picks[sample] // 2
        best, best_allowed = _best(work, layers, sample, forbidden, slot)
        outcomes[slot, MEMO] = best_allowed + advantage * (best - best_allowed)
        outcomes[slot, MEMO_STAMP] = target_stamp

    targets, values = np.empty(count), 0.0
    for sample, slot in enumerate(slots):
        reward = outcomes[slot, REWARD] * reward_scale
        targets[sample] = reward + outcomes[slot, DISCOUNT] * outcomes[slot, MEMO]
        picks[sample] = 2 * slot + NOW
    if advantage:
        _run(parameters[TARGET], *model, picks)
        for sample, slot in enumerate(slots):
            taken = item(work, result + _place(work, sample, int(outcomes[slot, ACTION])))
            widening = advantage * (_best(work, layers, sample, forbidden, slot)[0] - taken)
            targets[sample] -= widening
            values += widening

    _run(parameters[ONLINE], *model, picks)
    for panel in range(len(work)):
        for action in range(layers[-1, OUTPUTS]):
            store(work, panel * work.shape[1] + delta + action * LANES, fill(0))
    loss, flat = 0.0, work.reshape(-1)
    for sample, slot in enumerate(slots):
        place = _place(work, sample, int(outcomes[slot, ACTION]))
        error = flat[result + place] - targets[sample]
        values += flat[result + place]
        inner = min(max(error, -threshold), threshold)
        loss += inner * (error - inner / 2)
        flat[delta + place] = inner / count

    gradient = parameters[GRADIENT]
    backward(parameters[ONLINE], layers, normalise, work, gradient)
    size = fill(loss / LANES)
    for at in range(0, len(gradient), LANES):
        size = multiply_add(load(gradient, at), load(gradient, at), size)
    if not math.isfinite(four_sums(size, size, size, size)[0]):
        return math.nan, math.nan
    apply_gradient(parameters, updates, learning_rate, target_rate, average_rate)
    return loss / count, values / count
