"""How steps are written into the ring, and how a minibatch's returns are gathered from it.

A row is one step, as it happened, with a link to the next step of its trajectory. Returns are
summed when they are drawn, so their length, and where they are cut, follow the agent of that time.
"""

import math
from typing import Any

import numpy as np

from rlcore.protocol import Array
from rlcore.replay.minibatch import (
    DISCOUNT,
    GAP,
    NEXT,
    NEXT_VALUE,
    NOW,
    REWARD,
    WEIGHT,
)
from rlcore.replay.rows import copy_row, level_of, prefetch_row
from rlcore.support.compiled_pins import unpin
from rlcore.support.compiling import kernel

_AHEAD = 12  # samples, for which rows are fetched in advance: a replay is far from the cache
CUT = np.finfo(np.float32).max
"""The gap of a step whose action was not meant to be the best. It stays."""
Returns = tuple[int, float, float, float, float]
"""n_step, tolerance, limit, scale, refund; unnamed, which is faster.

A return ends before an action whose gap is above `tolerance`, and gets `refund` times the gap of
one that it runs through. Each reward counts up to ±`limit`, and the sum is multiplied by `scale`.
"""


def step_type(dimensions: int) -> np.dtype[np.void]:
    """Return the fields of a step, beside its observations and masks."""
    return np.dtype(
        [
            ("reward", np.float64),
            ("discount", np.float64),
            ("link", np.int32),  # how many steps later its trajectory goes on, or 0
            ("gap", np.float32),  # how much worse than the best its action last looked
            ("next_value", np.float32),  # a learner's memo, valid while `stamp` is the present one
            ("stamp", np.int32),
            ("action", np.int64, (dimensions,)),
        ],
        align=True,
    )


@kernel
def append(
    observations: Array,
    steps: Array,
    forbidden: Array,
    added: int,
    latest: Array,
    copy: int,
    joins: bool,
    obs: Array,
    action: Any,
    reward: float,
    discount: float,
    next_obs: Array,
    ended: bool,
    mask: Array | None,
    next_mask: Array | None,
) -> None:
    """Write step number `added`, after the `latest` of its copy. A mask may be None or empty."""
    capacity, _, width = observations.shape
    if max(0, added + 1 - capacity) <= latest[copy] < added:
        before, continues = latest[copy] % capacity, True
        for column in range(width):
            continues &= observations[before, NEXT, column] == obs[column]
        steps[before]["link"] = (added - latest[copy]) * continues
    latest[copy] = -1 if ended else added

    slot = added % capacity
    step = steps[slot]
    step.reward, step.discount, step.link = reward, discount, 0
    step.gap, step.stamp = 0 if joins else CUT, 0
    for dimension in range(len(step.action)):
        step.action[dimension] = level_of(action, dimension)
    for column in range(width):
        observations[slot, NOW, column] = obs[column]
        observations[slot, NEXT, column] = next_obs[column]
    for choice in range(forbidden.shape[2]):
        forbidden[slot, NOW, choice] = forbidden[slot, NEXT, choice] = False
    if mask is not None:
        for choice in range(len(mask)):
            forbidden[slot, NOW, choice] = not mask[choice]
    if next_mask is not None:
        for choice in range(len(next_mask)):
            forbidden[slot, NEXT, choice] = not next_mask[choice]


@kernel
def append_each(
    observations: Array,
    steps: Array,
    forbidden: Array,
    added: int,
    latest: Array,
    copy: Array,
    joins: Array,
    obs: Array,
    action: Array,
    reward: Array,
    discount: Array,
    next_obs: Array,
    ended: Array,
    mask: Array,
    next_mask: Array,
) -> None:
    """`append` each row of a batch."""
    for i in range(len(copy)):
        step = (obs[i], action[i], reward[i], discount[i], next_obs[i], ended[i])
        place = (added + i, latest, copy[i], joins[i])
        append(observations, steps, forbidden, *place, *step, mask[i], next_mask[i])


@kernel
def roll(dice: Array, size: int, numbers: Array, recent: bool = False) -> None:
    """Fill `numbers` with random ones below `size`. The `dice` are a key, and a count of rolls.

    If `recent`, the distance from the top is the cube of a uniform share.

    SplitMix64 (Steele et al. 2014). A call to NumPy's generators would cost a tenth of an update.
    """
    key, rolled = np.uint64(dice[0]), dice[1]
    for i in range(len(numbers)):
        bits = key + np.uint64(rolled + i + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        share = np.int64(bits >> np.uint64(11)) * 2.0**-53
        numbers[i] = size - 1 - int(share * share * share * size) if recent else int(share * size)
    dice[1] += len(numbers)


@kernel
def gather(fixed: Any, added: int, oldest: int, stamp: int, returns: Returns) -> None:
    """Fill a `Minibatch` with the returns from `slots[NOW]`, and `slots[NEXT]` with their ends.

    With dice, it first draws those from the steps between `oldest` and `added`. See `roll`.
    """
    (observations, steps, forbidden), slots, batch, dice, recent = unpin(fixed)
    rows, actions, masks, numbers = batch
    n_step, tolerance, limit, scale, refund = returns
    capacity = len(steps)
    if len(dice):
        first = max(oldest, added - capacity) if recent or oldest > added - capacity else 0
        roll(dice, min(added - first, capacity), slots[NOW], recent)
        for sample in range(slots.shape[1] if first else 0):
            slots[NOW, sample] = (first + slots[NOW, sample]) % capacity
    count = slots.shape[1]
    for sample in range(-_AHEAD, count):
        if sample + _AHEAD < count:
            coming = slots[NOW, sample + _AHEAD]
            for later in range(min(n_step, _AHEAD)):
                prefetch_row(steps, coming + later)
            prefetch_row(observations, 2 * coming + NOW)
        if sample < 0:
            continue
        last = first = slots[NOW, sample]
        total, discount = 0.0, 1.0
        for length in range(1, n_step + 1):
            step = steps[last]
            total += discount * min(max(step.reward, -limit), limit)
            discount *= step.discount
            following = last + step.link - capacity * (last + step.link >= capacity)
            if length == n_step or not step.link:
                break
            gap = steps[following].gap
            if gap > tolerance or gap == CUT:
                break
            last, total = following, total + discount * refund * gap
        prefetch_row(observations, 2 * last + NEXT)
        slots[NEXT, sample] = last
        numbers[REWARD, sample], numbers[DISCOUNT, sample] = total * scale, discount
        numbers[WEIGHT, sample] = 1
        is_known = steps[last].stamp == stamp
        numbers[NEXT_VALUE, sample] = steps[last].next_value if is_known else math.nan
        for dimension in range(len(actions)):
            actions[dimension, sample] = steps[first].action[dimension]
    for end in (NOW, NEXT):
        for sample in range(slots.shape[1]):
            place, row = end * slots.shape[1] + sample, 2 * slots[end, sample] + end
            copy_row(rows, place, observations, row)
            if forbidden.shape[2]:
                copy_row(masks, place, forbidden, row)


@kernel
def remember(fixed: Any, stamp: int, scale: float) -> None:
    """Keep what a learner wrote into the minibatch that `gather` filled."""
    steps, slots, numbers = unpin(fixed)
    for sample in range(slots.shape[1]):
        first, last = steps[slots[NOW, sample]], steps[slots[NEXT, sample]]
        if first.gap < CUT and numbers[GAP, sample] / scale < CUT:  # so it is not NaN
            first.gap = numbers[GAP, sample] / scale
        last.next_value, last.stamp = numbers[NEXT_VALUE, sample], stamp
