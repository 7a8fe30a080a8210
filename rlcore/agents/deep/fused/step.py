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
    prefetch,
    store,
)
from rlcore.protocol import Array
from rlcore.replay.kernels import ACTION, DISCOUNT, MEMO, MEMO_STAMP, NEXT, NOW, REWARD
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
def _best_action(work: Array, first: int, actions: int, forbidden: Array, slot: int) -> int:
    """Return the first action with the highest output among those that `slot` allows next."""
    best, choice = np.float32(-np.inf), 0
    for action in range(actions):
        value = item(work, first + action * LANES)
        is_better = value > best and (forbidden.shape[2] == 0 or not forbidden[slot, NEXT, action])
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
    outcomes: Array,
    forbidden: Array,
    slots: Array,
    weights: Array,
    errors: Array,
    double: bool,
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
    actions = layers[-1, OUTPUTS] - dueling
    model = (layers, normalise, dueling, one_hot, scaling, work, rows)
    for slot in slots:  # a large replay is far from the cache
        prefetch(outcomes, slot * outcomes.shape[1])
        prefetch(outcomes, slot * outcomes.shape[1] + MEMO_STAMP)
        prefetch(rows, 2 * slot * rows.shape[1])
        prefetch(rows, 2 * (slot + 1) * rows.shape[1] - 1)

    # A row remembers its next state's value while the target network alone decides it, unchanged.
    picks, stale = np.empty(count, np.int64), 0
    for slot in slots:
        picks[stale] = 2 * slot + NEXT
        stale += double or outcomes[slot, MEMO_STAMP] != target_stamp
    _run(parameters[ONLINE if double else TARGET], *model, picks[:stale])
    choices = np.empty(stale, np.int64)
    for sample in range(stale):
        first = result + _place(work, sample, 0)
        choices[sample] = _best_action(work, first, actions, forbidden, picks[sample] // 2)
    if double:
        _run(parameters[TARGET], *model, picks)
    for sample in range(stale):
        slot, first = picks[sample] // 2, result + _place(work, sample, 0)
        chosen = np.float64(item(work, first + choices[sample] * LANES))
        if advantage:
            chosen += advantage * (_highest(work, first, actions) - chosen)
        outcomes[slot, MEMO] = chosen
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
            best = _highest(work, result + _place(work, sample, 0), actions)
            widening = advantage * (best - taken)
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
        weight = 1.0
        if len(weights):
            weight, errors[sample] = weights[sample], error
        loss += weight * inner * (error - inner / 2)
        flat[delta + place] = weight * inner / count
    if dueling:
        split_streams(layers, work)

    gradient = parameters[GRADIENT]
    backward(parameters[ONLINE], layers, normalise, work, gradient)
    size = fill(loss / LANES)
    for at in range(0, len(gradient), LANES):
        size = multiply_add(load(gradient, at), load(gradient, at), size)
    if not math.isfinite(four_sums(size, size, size, size)[0]):
        return math.nan, math.nan
    apply_gradient(parameters, updates, learning_rate, target_rate, average_rate)
    return loss / count, values / count
