"""How steps are written into the ring, and how n-step returns grow there.

A step is stored at once, as a one-step transition. Each later step of its trajectory extends it
in place until it spans `n_step`. So every stored row is a valid target at every moment, and
neither a break in the trajectory nor the end of an episode leaves anything to flush.
"""

import numpy as np

from rlcore.protocol import Array
from rlcore.support.compiling import compiled

NOW, NEXT = 0, 1
ACTION, REWARD, DISCOUNT, MEMO, MEMO_STAMP = range(5)


@compiled
def append(
    observations: Array,
    outcomes: Array,
    forbidden: Array,
    added: int,
    open_steps: Array,
    copy: int,
    joins: bool,
    obs: Array,
    action: int,
    reward: float,
    discount: float,
    next_obs: Array,
    ended: bool,
    mask: Array,
    next_mask: Array,
) -> None:
    """Write step number `added`. An empty mask allows every action."""
    capacity, _, width = observations.shape
    window = open_steps[copy]  # newest first
    oldest = max(0, added + 1 - capacity)
    continues = joins and len(window) > 0 and window[0] >= oldest
    if continues:
        last = window[0] % capacity
        for column in range(width):
            continues &= observations[last, NEXT, column] == obs[column]

    slot = added % capacity
    outcomes[slot, ACTION], outcomes[slot, REWARD], outcomes[slot, DISCOUNT] = action, 0, 1
    for column in range(width):
        observations[slot, NOW, column] = obs[column]
    for choice in range(forbidden.shape[2]):
        forbidden[slot, NOW, choice] = len(mask) > 0 and not mask[choice]

    step = added
    for age in range(len(window) + 1):
        if step >= oldest:
            slot = step % capacity
            outcomes[slot, REWARD] += outcomes[slot, DISCOUNT] * reward
            outcomes[slot, DISCOUNT] *= discount
            outcomes[slot, MEMO_STAMP] = 0
            for column in range(width):
                observations[slot, NEXT, column] = next_obs[column]
            for choice in range(forbidden.shape[2]):
                forbidden[slot, NEXT, choice] = len(next_mask) > 0 and not next_mask[choice]
        if age < len(window):
            older = window[age] if continues else -1
            window[age] = -1 if ended else step
            step = older


@compiled
def append_each(
    observations: Array,
    outcomes: Array,
    forbidden: Array,
    added: int,
    open_steps: Array,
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
        place = (added + i, open_steps, copy[i], joins[i])
        append(observations, outcomes, forbidden, *place, *step, mask[i], next_mask[i])


@compiled
def draw(key: int, drawn: int, start: int, size: int, slots: Array) -> None:
    """Fill `slots` with `start` plus random numbers below `size`, going on from number `drawn`.

    SplitMix64 (Steele et al. 2014). A call to NumPy's generators would cost a tenth of an update.
    """
    for i in range(len(slots)):
        bits = np.uint64(key) + np.uint64(drawn + i + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        slots[i] = start + int(np.int64(bits >> np.uint64(11)) * 2.0**-53 * size)
