"""Frees learning from the units of observations, and from wild values among them."""

import math
from typing import NamedTuple

import numpy as np

from rlcore.agents.deep.architecture import convolved
from rlcore.agents.deep.rewards import Rewards
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array, State
from rlcore.spaces import ObservationCoder
from rlcore.support import checks

SHIFT, GAIN, LIMIT = range(3)
_DEVIATIONS = 10.0
_BULK = 0.8  # the share of a column's unusual values that tell how far it reaches
_WILD = 30.0  # times that reach
_MOST_SENTINELS = 0.25  # as a share of the rows
_RAREST = 3.0  # the feature of a rare flag
_TOLERANCE = 1.25
_SHIFT_TOLERANCE = 0.25  # deviations


class Move(NamedTuple):
    """Some columns' old features were ``new * factor + offset``."""

    columns: Array
    factor: Array
    offset: Array


class Scaling:
    """A column's feature is ``clip((value - shift) * gain, ±limit)``; `table` holds the three.

    A column that has never varied has gain 0.
    """

    def __init__(self, settings: Settings, coder: ObservationCoder) -> None:
        self.rewards = Rewards(settings.reward_size)
        scaled = (coder.one_hot_counts() == 0) & settings.standardise
        for image, _ in convolved(coder, settings.convolutions):
            scaled[image.columns] = False
        self.columns = np.flatnonzero(scaled)
        self.table = np.zeros((3, coder.width))
        self.table[GAIN] = ~scaled
        self.table[LIMIT] = np.where(scaled, _DEVIATIONS, math.inf)

    @property
    def reward_scale(self) -> float:
        """What rewards are multiplied by."""
        return self.rewards.scale

    def scales(self, span: slice) -> bool:
        """Whether any of these columns is standardised."""
        return bool(np.isfinite(self.table[LIMIT, span]).any())

    def apply(self, rows: Array, span: slice) -> Array:
        """Return some columns of rows with those of a `Box` standardised, as a new array."""
        shift, gain, limit = self.table[:, span]
        clipped: Array = np.minimum(np.maximum((rows - shift) * gain, -limit), limit)
        return clipped

    def fit(self, values: Array, only_new: bool) -> Move:
        """Follow a sample of the standardised columns, `(columns, rows)`, where it has moved on."""
        mean, deviation = robust_moments(values)
        shift, gain, _ = self.table[:, self.columns]
        spread = deviation * gain
        is_close = (spread > 1 / _TOLERANCE) & (spread < _TOLERANCE)
        moves = (deviation > 0) & ~(is_close & (abs(mean - shift) * gain < _SHIFT_TOLERANCE))
        moves &= (gain == 0) | (not only_new)
        columns = self.columns[moves]
        self.table[SHIFT, columns], self.table[GAIN, columns] = mean[moves], 1 / deviation[moves]
        return Move(columns, spread[moves], ((mean - shift) * gain)[moves])

    def state_dict(self, with_rows: bool = True) -> State:
        """Return the statistics."""
        rewards = self.rewards.state_dict(with_rows)
        return {"shift": self.table[SHIFT], "gain": self.table[GAIN], "rewards": rewards}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        for row, name in ((SHIFT, "shift"), (GAIN, "gain")):
            self.table[row] = checks.finite_array(name, state[name], self.table[row].shape)
        self.rewards.load_state_dict(state["rewards"])


def robust_moments(values: Array) -> tuple[Array, Array]:
    """Return each row's mean and deviation, without the values far beyond its bulk."""
    count, rows = values.shape[1], np.arange(len(values))
    median = np.sort(values)[:, count // 2]
    centred = values - median[:, None]
    distance = abs(centred)
    unusual = np.count_nonzero(distance, axis=1)  # so that a rare flag is not wild
    reach = np.sort(distance)[rows, count - 1 - ((1 - _BULK) * unusual + 0.3).astype(int)]
    # Beside a rare flag or amount, one sentinel can be most of what is unusual.
    is_furthest = distance == distance.max(1, keepdims=True)
    rest = np.where(is_furthest, 0, distance).max(1)
    is_sentinel = (rest > 0) & (is_furthest.mean(1) <= _MOST_SENTINELS) & (reach > _WILD * rest)
    reach = np.where(is_sentinel, rest, reach)
    tame = distance <= _WILD * reach[:, None]
    centred = centred / np.where(reach > 0, reach, 1)[:, None] * tame  # no square overflows
    mean, squares = (power.sum(1) / tame.sum(1) for power in (centred, centred * centred))
    deviation = np.sqrt(np.maximum(squares - mean * mean, _RAREST**-2))
    return median + mean * reach, deviation * reach
