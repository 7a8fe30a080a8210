"""The arrays behind a replay buffer."""

from typing import NamedTuple

import numpy as np

from rlcore.protocol import Array, State
from rlcore.replay.frames import Frames, Packing, fewest_new_frames, pool_bytes
from rlcore.replay.kernels import ACTION, MEMO, append, append_each, draw
from rlcore.spaces.transitions import Reader, Transition, Transitions
from rlcore.support import checks
from rlcore.support.memory import allocating, count_text

_NO_MASK = np.zeros(0, bool)


class Rows(NamedTuple):
    """Stored transitions. A row's parts lie together, so drawing it touches little memory."""

    observations: Array
    """(rows, NOW or NEXT, columns). In a ring, an image is the numbers of its frames."""
    outcomes: Array
    """(rows, ACTION to MEMO_STAMP). The memo is a learner's; a change clears its stamp."""
    forbidden: Array
    """(rows, NOW or NEXT, actions), with no actions until the first mask is seen."""


def bytes_per_row(reader: Reader, masks: bool, stacked: bool) -> int:
    """Return the memory that one transition takes, if its images are `stacked` frames or not."""
    coder = reader.observations
    row = Packing(coder) if coder.images else coder
    pools = sum(pool_bytes(i, fewest_new_frames(i) if stacked else i.frames) for i in coder.images)
    return 2 * row.width * row.dtype.itemsize + 5 * 8 + 2 * reader.actions.n * masks + pools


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
        coder = reader.observations
        self._frames = Frames(coder, capacity, argument) if coder.images else None

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def _allocate(self, masks: bool) -> Rows:
        coder, capacity = self._reader.observations, self.capacity
        row = Packing(coder) if coder.images else coder
        with allocating(
            capacity * bytes_per_row(self._reader, masks, stacked=True),
            f"A replay of {self._argument}={count_text(capacity)} transitions",
            f"Lower {self._argument}",
        ):
            return Rows(
                np.zeros((capacity, 2, row.width), row.dtype),
                np.zeros((capacity, 5)),
                np.zeros((capacity, 2, self._reader.actions.n * masks), bool),
            )

    def add(self, open_steps: Array, step: Transition, joins: bool = True) -> None:
        """Store a step. Unless it `joins`, it does not extend the returns before it."""
        obs, action, reward, discount, next_obs, ended, mask, next_mask = step
        if mask is not None or next_mask is not None:
            self._make_room_for_masks()
        if self._frames is not None:
            obs, next_obs = self._frames.pack(np.array([obs, next_obs]), self._stored())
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
        if self._frames is not None:
            packed = self._frames.pack(np.concatenate([steps.obs, steps.next_obs]), self._stored())
            steps = steps._replace(obs=packed[: len(joins)], next_obs=packed[len(joins) :])
        none = np.empty((len(joins), 0), bool)
        masks = (none if mask is None else mask for mask in (steps.mask, steps.next_mask))
        append_each(*self.rows, self.added, open_steps, steps.copy, joins, *steps[:6], *masks)
        self.added += len(joins)

    def _stored(self) -> Array:
        return self.rows.observations[: self.added]

    def _make_room_for_masks(self) -> None:
        if not self.rows.forbidden.size:
            self.rows = self.rows._replace(forbidden=self._allocate(masks=True).forbidden)

    def draw(self, slots: Array, oldest: int = 0) -> None:
        """Fill `slots` uniformly and with replacement, from the steps numbered `oldest` or more."""
        if oldest and oldest > self.added - self.capacity:
            self.randomise(slots, oldest, self.added - oldest)
            slots %= self.capacity
        else:
            self.randomise(slots, 0, min(self.added, self.capacity))

    def randomise(self, numbers: Array, start: int, size: int) -> None:
        """Fill `numbers` with `start` plus random ones below `size`."""
        draw(self._key, self._drawn, start, size, numbers)
        self._drawn += len(numbers)

    def readable(self, slots: Array) -> tuple[Rows, Array]:
        """Return rows with whole observations, and where among them `slots` lie."""
        if self._frames is None:
            return self.rows, slots
        packed, outcomes, forbidden = (array.take(slots, axis=0) for array in self.rows)
        rows = self._frames.unpack(packed.reshape(2 * len(slots), -1))
        return Rows(rows.reshape(len(slots), 2, -1), outcomes, forbidden), np.arange(len(slots))

    def state_dict(self, with_rows: bool) -> State:
        """Return views of the filled rows, or the state of an empty ring."""
        size = len(self) * with_rows
        filled: State = {name: array[:size] for name, array in _saved(self.rows).items()}
        if self._frames is not None:
            filled["images"] = self._frames.state_dict(with_rows)
        return {"added": self.added * with_rows, "key": self._key, "drawn": self._drawn, **filled}

    def load_state_dict(self, state: State) -> None:
        """Take over rows, after checking all that the kernels will trust."""
        added = checks.integer("the replay's count", state["added"], 0)
        size = min(added, self.capacity)
        rows = self._allocate(masks=state["forbidden"].shape[-1] > 0)
        for name, array in _saved(rows).items():
            array[:size] = checks.finite_array(name, state[name], array[:size].shape)
        counts = self._reader.observations.counts()
        if self._frames is not None:
            counts = counts[self._frames.others]
        categories = rows.observations[:size, :, np.flatnonzero(counts)]
        for values, limit in (
            (rows.outcomes[:size, ACTION], self._reader.actions.n),
            (categories, counts[counts > 0]),
        ):
            if ((values < 0) | (values >= limit)).any():
                raise ValueError("the replay holds values from outside its spaces")
        if self._frames is not None:
            self._frames.load_state_dict(state["images"], rows.observations[:size])
        self._key, self._drawn = (checks.integer(name, state[name], 0) for name in ("key", "drawn"))
        self.rows, self.added = rows, added


def _saved(rows: Rows) -> dict[str, Array]:
    return rows._replace(outcomes=rows.outcomes[:, :MEMO])._asdict()
