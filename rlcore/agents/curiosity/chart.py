"""What has been tried in each cell and where it led, and how near each cell is to something new.

An action's pull is ``max(1 / (1 + tries), 0.99 * expected pull of the next cell)``, and a cell's is
that of its best action. Unlike a sum of bonuses, that makes for the least tried action in reach.
"""

from typing import Any

import numpy as np

from rlcore.protocol import Array, State
from rlcore.support import checks

END = 0
"""The cell in which episodes end."""
_OUTCOMES = 3
_DECAY = 0.99
_MOST_SWEEPS = 200
_TOLERANCE = 0.01


class Chart:
    """Keeps the most frequent few outcomes of each action."""

    def __init__(self, actions: int) -> None:
        self.numbers: dict[int, int] = {}
        """Each cell's number, by its name."""
        self._arrays = {
            "tries": np.full((1, actions), np.inf, np.float32),
            "outcomes": np.zeros((1, actions, _OUTCOMES), np.int32),
            "counts": np.zeros((1, actions, _OUTCOMES), np.float32),
            "pull": np.zeros(1, np.float32),
        }
        self._unpack()

    def _unpack(self) -> None:
        self._tries, self._outcomes, self._counts, self.pull = self._arrays.values()
        # Single entries are found much faster without NumPy.
        self._entries: list[Any] = [array.reshape(-1).data for array in self._arrays.values()][:3]

    def add(self, name: int, mask: Array | None) -> int:
        """Chart a new cell, and return its number. What its mask forbids is no frontier."""
        cell = self.numbers[name] = len(self.numbers) + 1
        if cell == len(self.pull):
            self._arrays = {
                n: np.concatenate([a, np.zeros_like(a)]) for n, a in self._arrays.items()
            }
            self._unpack()
        self.pull[cell] = 1
        if mask is not None:
            self._tries[cell, ~mask] = np.inf
        return cell

    def record(self, cell: int, action: int, outcome: int) -> None:
        """Count a step. A new outcome takes the place of the rarest."""
        (tries, outcomes, counts), pair = self._entries, cell * self._tries.shape[1] + action
        tries[pair] = tries[pair] + 1 if tries[pair] < np.inf else 1.0
        place = pair * _OUTCOMES
        for other in range(place, place + _OUTCOMES):
            if outcomes[other] == outcome:
                place = other
                break
            if counts[other] < counts[place]:
                place = other
        counts[place] = counts[place] * (outcomes[place] == outcome) + 1
        outcomes[place] = outcome

    def reopen(self, cell: int, action: int) -> None:
        """Count an action as untried again."""
        self._tries[cell, action] = 0

    def pulls(self, cell: int) -> list[float]:
        """Return the pull of each of a cell's actions, and bring the cell's own up to date."""
        counts = self._counts[cell]
        onward = (counts * self.pull[self._outcomes[cell]]).sum(1) / np.maximum(counts.sum(1), 1)
        pulls: list[float] = np.maximum(1 / (1 + self._tries[cell]), _DECAY * onward).tolist()
        self.pull[cell] = max(pulls)
        return pulls

    def plan(self) -> int:
        """Compute every cell's pull anew, and return the number of entries that this took."""
        size = len(self.numbers) + 1
        outcomes, counts = (
            np.ascontiguousarray(a[:size].T) for a in (self._outcomes, self._counts)
        )
        chances = _DECAY * counts / np.maximum(counts.sum(0), 1)
        pull = (1 / (1 + self._tries[:size])).max(1)
        for sweep in range(1, _MOST_SWEEPS + 1):  # noqa: B007  # from below, so no loop feeds itself
            before, pull = pull, np.maximum(pull, (chances * pull.take(outcomes)).sum(0).max(0))
            if (pull <= before * (1 + _TOLERANCE)).all():
                break
        self.pull[:size] = pull
        return sweep * outcomes.size

    def state_dict(self) -> State:
        """Return views of what is charted."""
        charted = {name: array[: len(self.numbers) + 1] for name, array in self._arrays.items()}
        return {"names": np.array(list(self.numbers), np.uint32), **charted}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        numbers = {name: cell for cell, name in enumerate(state["names"].tolist(), 1)}
        arrays = {
            name: checks.array(name, state[name], (len(numbers) + 1, *own.shape[1:])).astype(
                own.dtype
            )
            for name, own in self._arrays.items()
        }
        if not all((a >= 0).all() for a in arrays.values()) or arrays["outcomes"].max() > len(
            numbers
        ):
            raise ValueError("curiosity's chart holds impossible counts or cells")
        self.numbers, self._arrays = numbers, arrays
        self._unpack()
