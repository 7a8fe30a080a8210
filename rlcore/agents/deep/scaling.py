"""Running statistics that free learning from the units of observations and rewards."""

import math

import numpy as np

from rlcore.agents.deep.architecture import convolved
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array, State
from rlcore.spaces import ObservationCoder
from rlcore.support import checks
from rlcore.support.compiling import compiled

SHIFT, GAIN, LIMIT, SQUARES = range(4)
_DEVIATIONS = 10.0
_TOLERANCE = 1.1
_COUNT, _REWARD_SQUARES, _REWARD_SCALE, _SILENT_STEPS = range(4)


class Scaling:
    """A column's feature is ``clip((value - shift) * gain, ±limit)``; `table` holds the three."""

    def __init__(self, settings: Settings, coder: ObservationCoder) -> None:
        self._reward_size = settings.reward_size
        scaled = (coder.counts() == 0) & settings.standardise
        for image, _ in convolved(coder, settings.convolutions):
            scaled[image.columns] = False
        self._columns = np.flatnonzero(scaled)
        self.table = np.zeros((4, coder.width))
        self.table[GAIN] = ~scaled
        self.table[LIMIT] = np.where(scaled, _DEVIATIONS, math.inf)
        self.active = bool(settings.reward_size or settings.longest_silence or len(self._columns))
        self._totals = np.array([0.0, 0.0, 1.0, 0.0])

    @property
    def reward_scale(self) -> float:
        """What rewards are multiplied by."""
        scale: float = self._totals.item(_REWARD_SCALE)
        return scale

    @property
    def silent_steps(self) -> int:
        """How many of the replay's steps came before the first reward."""
        return int(self._totals.item(_SILENT_STEPS))

    def adapt_reward_scale(self) -> float:
        """Move `reward_scale` if the rewards so far have left it behind, and return the factor."""
        count, squares, scale, _ = self._totals.tolist()
        if not (self._reward_size and squares):
            return 1.0
        factor: float = self._reward_size * math.sqrt(count) / math.sqrt(squares) / scale
        # The first move is unconditional, so that the run is the same in any unit of reward.
        if scale != 1 and 1 / _TOLERANCE < factor < _TOLERANCE:
            return 1.0
        self._totals[_REWARD_SCALE] *= factor
        return factor

    def scales(self, span: slice) -> bool:
        """Whether any of these columns is standardised."""
        return bool(np.isfinite(self.table[LIMIT, span]).any())

    def apply(self, rows: Array, span: slice) -> Array:
        """Return some columns of rows with those of a `Box` standardised, as a new array."""
        shift, gain, limit, _ = self.table[:, span]
        clipped: Array = np.minimum(np.maximum((rows - shift) * gain, -limit), limit)
        return clipped

    def track(self, rows: Array, rewards: Array) -> None:
        """Take new steps into account."""
        _track(self.table, self._totals, self._columns, rows, rewards)

    def state_dict(self, with_rows: bool = True) -> State:
        """Return the statistics. Without the replay's rows, no silent ones are left to retire."""
        totals = self._totals if with_rows else self._totals * (np.arange(4) != _SILENT_STEPS)
        rows = {"shift": self.table[SHIFT], "gain": self.table[GAIN]}
        return {**rows, "squares": self.table[SQUARES], "totals": totals}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        for name, array in self.state_dict().items():
            array[...] = checks.array(name, state[name], array.shape)


@compiled
def _track(table: Array, totals: Array, columns: Array, rows: Array, rewards: Array) -> None:
    for i in range(len(rows)):
        totals[_COUNT] += 1
        totals[_REWARD_SQUARES] += rewards[i] * rewards[i]
        totals[_SILENT_STEPS] += totals[_REWARD_SQUARES] == 0
        for column in columns:  # Welford's update, exact for a constant column
            deviation = rows[i, column] - table[SHIFT, column]
            table[SHIFT, column] += deviation / totals[_COUNT]
            table[SQUARES, column] += deviation * deviation * (1 - 1 / totals[_COUNT])
    for column in columns:
        squares = table[SQUARES, column]
        table[GAIN, column] = math.sqrt(totals[_COUNT]) / math.sqrt(squares) if squares > 0 else 0
