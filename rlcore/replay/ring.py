"""The arrays behind a replay buffer."""

from typing import NamedTuple

import numpy as np

from rlcore import checks
from rlcore.memory import allocating, count_text
from rlcore.protocol import Array, State
from rlcore.replay.kernels import ACTION, MEMO, append, append_each, draw
from rlcore.transitions import Reader, Transition, Transitions

_NO_MASK = np.zeros(0, bool)


class Rows(NamedTuple):
    """Stored transitions. A row's parts lie together, so drawing it touches little memory."""

    observations: Array
    """(rows, NOW or NEXT, columns)"""
    outcomes: Array
    """(rows, ACTION to MEMO_STAMP). The memo is a learner's; a change clears its stamp."""
    forbidden: Array
    """(rows, NOW or NEXT, actions), with no actions until the first mask is seen."""


def bytes_per_row(reader: Reader, masks: bool) -> int:
    """Return the memory that one transition takes."""
    coder = reader.observations
    return 2 * coder.width * coder.dtype.itemsize + 5 * 8 + 2 * reader.actions.n * masks


def no_open_steps(copies: int, n_step: int) -> Array:
    """Return room for the numbers of each copy's steps whose returns may still grow."""
    return np.full((copies, n_step - 1), -1)


class Ring:
    """Keeps the last `capacity` transitions. `argument` is the caller's name for the capacity."""

    def __init__(
        self, reader: Reader, capacity: int, argument: str, generator: np.random.Generator
    ) -> None:
        self._reader = reader
        self._argument = argument
        self.capacity = capacity
        self.added = 0
        self._key, self._drawn = int(generator.integers(2**63)), 0
        self.rows = self._allocate(masks=False)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def _allocate(self, masks: bool) -> Rows:
        coder, capacity = self._reader.observations, self.capacity
        with allocating(
            capacity * bytes_per_row(self._reader, masks),
            f"A replay of {self._argument}={count_text(capacity)} transitions",
            f"Lower {self._argument}",
        ):
            return Rows(
                np.zeros((capacity, 2, coder.width), coder.dtype),
                np.zeros((capacity, 5)),
                np.zeros((capacity, 2, self._reader.actions.n * masks), bool),
            )

    def add(self, open_steps: Array, step: Transition, joins: bool = True) -> None:
        """Store a step. Unless it `joins`, it does not extend the returns before it."""
        obs, action, reward, discount, next_obs, ended, mask, next_mask = step
        if mask is not None or next_mask is not None:
            self._make_room_for_masks()
        append(
            *self.rows,
            self.added,
            open_steps,
            0,
            joins,
            obs,
            action,
            reward,
            discount,
            next_obs,
            ended,
            _NO_MASK if mask is None else mask,
            _NO_MASK if next_mask is None else next_mask,
        )
        self.added += 1

    def add_batch(self, open_steps: Array, steps: Transitions, joins: Array) -> None:
        """`add` a step for each of several copies."""
        if steps.mask is not None or steps.next_mask is not None:
            self._make_room_for_masks()
        none = np.empty((len(joins), 0), bool)
        masks = (none if mask is None else mask for mask in (steps.mask, steps.next_mask))
        append_each(*self.rows, self.added, open_steps, steps.copy, joins, *steps[:6], *masks)
        self.added += len(joins)

    def _make_room_for_masks(self) -> None:
        if not self.rows.forbidden.size:
            self.rows = self.rows._replace(forbidden=self._allocate(masks=True).forbidden)

    def draw(self, slots: Array, oldest: int = 0) -> None:
        """Fill `slots` uniformly and with replacement, from the steps numbered `oldest` or more."""
        if oldest and oldest > self.added - self.capacity:
            draw(self._key, self._drawn, oldest, self.added - oldest, slots)
            slots %= self.capacity
        else:
            draw(self._key, self._drawn, 0, min(self.added, self.capacity), slots)
        self._drawn += len(slots)

    def state_dict(self, with_rows: bool) -> State:
        """Return views of the filled rows, or the state of an empty ring."""
        size = len(self) * with_rows
        filled = {name: array[:size] for name, array in _saved(self.rows).items()}
        return {"added": self.added * with_rows, "key": self._key, "drawn": self._drawn, **filled}

    def load_state_dict(self, state: State) -> None:
        """Take over rows, after checking all that the kernels will trust."""
        added = checks.integer("the replay's count", state["added"], 0)
        size = min(added, self.capacity)
        rows = self._allocate(masks=state["forbidden"].shape[-1] > 0)
        for name, array in _saved(rows).items():
            array[:size] = checks.finite_array(name, state[name], array[:size].shape)
        counts = self._reader.observations.counts()
        categories = rows.observations[:size, :, counts > 0]
        for values, limit in (
            (rows.outcomes[:size, ACTION], self._reader.actions.n),
            (categories, counts[counts > 0]),
        ):
            if ((values < 0) | (values >= limit)).any():
                raise ValueError("the replay holds values from outside its spaces")
        self._key, self._drawn = (checks.integer(name, state[name], 0) for name in ("key", "drawn"))
        self.rows, self.added = rows, added


def _saved(rows: Rows) -> dict[str, Array]:
    return rows._replace(outcomes=rows.outcomes[:, :MEMO])._asdict()
