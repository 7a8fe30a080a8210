"""Where each action lies among a network's outputs."""

from typing import Any, NamedTuple

import numpy as np

from rlcore import rules


class Layout(NamedTuple):
    """Outputs are (..., levels, atoms), with the levels of one dimension after those of another.

    An action is (..., dimensions), a level in each. Its value is the mean of their values (Seyde
    et al. 2023), so each dimension's best level is found alone. A joint action is one dimension.
    """

    ranks: Any
    """0, 1, 2, ... up to the most levels that a dimension has."""
    places: Any
    """(dimensions, ranks): where each level lies. A spare rank repeats the first level."""
    present: Any
    """(dimensions, ranks): 0 for a spare rank."""
    owners: Any
    """Each level's dimension."""
    level_ranks: Any
    """Each level's rank. With one dimension, all but `ranks` are None."""

    @property
    def dimensions(self) -> int:
        """How many there are."""
        return 1 if self.places is None else len(self.places)

    @property
    def levels(self) -> int:
        """How many there are in all dimensions."""
        return len(self.ranks if self.places is None else self.owners)

    def split(self, flat: Any) -> Any:
        """Turn (..., levels) into (..., dimensions, ranks)."""
        return flat[..., None, :] if self.places is None else flat[..., self.places]

    def join(self, split: Any) -> Any:
        """Invert `split`."""
        if self.places is None:
            return split[..., 0, :]
        return split[..., self.owners, self.level_ranks]

    def take(self, outputs: Any, action: Any) -> Any:
        """Return an action's outputs, (..., dimensions, atoms)."""
        return rules.value_of(self.split(outputs.mT), action[..., None, :]).mT

    def put(self, taken: Any, action: Any) -> Any:
        """Return outputs that are 0, but for those that `take` would return."""
        is_taken = action[..., None, :, None] == self.ranks
        return self.join(taken.mT[..., None] * is_taken).mT

    def combine(self, advantages: Any, state: Any) -> Any:
        """Return a dueling head's outputs. The state's are (..., atoms), for all dimensions."""
        split = self.split(advantages.mT)
        return self.join(rules.dueling_values(state[..., None], split, self.present)).mT


def make_layout(levels: tuple[int, ...]) -> Layout:
    """Return the layout of an action with so many levels in each dimension."""
    ranks = np.arange(max(levels))
    if len(levels) == 1:
        return Layout(ranks, None, None, None, None)
    present = ranks < np.array(levels)[:, None]
    places = np.cumsum([0, *levels[:-1]])[:, None] + ranks * present
    owners, level_ranks = (np.array(part) for part in present.nonzero())
    return Layout(ranks, places, present.astype(np.float32), owners, level_ranks)
