"""Which observations count as the same place."""

import zlib
from typing import Any

import numpy as np

from rlcore.protocol import Array, State
from rlcore.spaces import ObservationCoder
from rlcore.support import checks

_FIRST_LOOK = 256


class Cells:
    """Names an observation's cell. Columns with fractions are cut into bins, once some are seen."""

    def __init__(self, coder: ObservationCoder, width: float) -> None:
        self._coder, self._width = coder, width
        self._first_rows: list[Array] = []
        self._widths = np.zeros(0)
        """Each column's, or none if every column is taken as it is."""
        self.is_ready = not width or coder.dtype.kind != "f"

    @property
    def are_bins(self) -> bool:
        """Whether a cell holds unequal observations."""
        return len(self._widths) > 0

    def look_at(self, row: Array) -> None:
        """Take one of the first observations, which tell how wide the bins are."""
        self._first_rows.append(row)
        if len(self._first_rows) == _FIRST_LOOK:
            rows = np.array(self._first_rows, np.float64)
            low, high = np.percentile(rows, [16, 84], axis=0)
            spread = np.where(high > low, (high - low) / 2, rows.std(0))
            is_fine = (rows % 1).any(0) & (spread > 0)
            self._widths = np.where(is_fine, self._width * spread, 1.0)[
                : rows.shape[1] * is_fine.any()
            ]
            self._first_rows, self.is_ready = [], True

    def name(self, state: Any) -> int:
        """Return a checksum of the cell. Two cells that share one only explore a little worse."""
        if type(state) is int:  # as a table reads a lone Discrete
            state = np.array([state], self._coder.dtype)
        if self.are_bins:
            state = np.floor(state / self._widths + 0.5)
        return zlib.crc32(state.tobytes())

    def state_dict(self) -> State:
        """Return the bins, or what has been seen on the way to them."""
        rows = np.array(self._first_rows, self._coder.dtype).reshape(-1, self._coder.width)
        return {"first_rows": rows, "widths": self._widths, "is_ready": self.is_ready}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        width, rows = self._coder.width, state["first_rows"][: _FIRST_LOOK - 1]
        self._first_rows = list(checks.finite_array("first_rows", rows, (len(rows), width)))
        shape = (width * bool(len(state["widths"])),)
        self._widths = checks.finite_array("widths", state["widths"], shape)
        self.is_ready = checks.flag("is_ready", state["is_ready"])
