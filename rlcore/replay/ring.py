"""The arrays behind a replay buffer."""

from typing import NamedTuple

import numpy as np

from rlcore.protocol import Array, State
from rlcore.replay.frames import Frames, Packing, fewest_new_frames, pool_bytes
from rlcore.replay.kernels import append, append_each, step_type
from rlcore.replay.minibatch import NOW
from rlcore.spaces.transitions import Reader, Transition, Transitions
from rlcore.support import checks
from rlcore.support.memory import allocating, count_text

_SAVED_FIELDS = ("action", "reward", "discount", "link", "gap")


class Rows(NamedTuple):
    """Stored transitions. A row's parts lie together, so drawing it touches little memory."""

    observations: Array
    """(rows, NOW or NEXT, columns). In a ring, an image is the numbers of its frames."""
    steps: Array
    """(rows,), of `kernels.step_type`."""
    forbidden: Array
    """(rows, NOW or NEXT, actions), with no actions until the first mask is seen."""


def bytes_per_row(reader: Reader, masks: bool, stacked: bool) -> int:
    """Return the memory that one transition takes, if its images are `stacked` frames or not."""
    coder = reader.observations
    row = Packing(coder) if coder.images else coder
    pools = sum(pool_bytes(i, fewest_new_frames(i) if stacked else i.frames) for i in coder.images)
    return (
        2 * row.width * row.dtype.itemsize
        + step_type(len(reader.actions.levels)).itemsize
        + 2 * reader.actions.n * masks
        + pools
    )


def no_latest_steps(copies: int) -> Array:
    """Return room for the number of each copy's latest step, which is -1 between episodes."""
    return np.full(copies, -1)


class Ring:
    """Keeps the last `capacity` transitions. `argument` is the caller's name for the capacity."""

    def __init__(
        self, reader: Reader, capacity: int, argument: str, generator: np.random.Generator
    ) -> None:
        self._reader = reader
        self._argument = argument
        self.capacity = capacity
        self.added = 0
        self._summed = 0
        """Steps below this number are from format 1, whose rows hold whole returns."""
        self.dice = np.array([generator.integers(2**63), 0])
        """See `kernels.roll`."""
        self.rows = self._allocate(masks=False)
        coder = reader.observations
        self.frames = Frames(coder, capacity, argument) if coder.images else None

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
                np.zeros(capacity, step_type(len(self._reader.actions.levels))),
                np.zeros((capacity, 2, self._reader.actions.n * masks), bool),
            )

    def add(self, latest: Array, step: Transition, joins: bool = True) -> None:
        """Store a step. Unless it `joins`, no return runs on through it."""
        if step[-2] is not None or step[-1] is not None:
            self._make_room_for_masks()
        if self.frames is not None:
            obs, next_obs = self.frames.pack(np.array([step[0], step[4]]), self._stored())
            step = obs, *step[1:4], next_obs, *step[5:]
        observations, steps, forbidden = self.rows
        append(observations, steps, forbidden, self.added, latest, 0, joins, *step)
        self.added += 1

    def add_batch(self, latest: Array, steps: Transitions, joins: Array) -> None:
        """`add` a step for each of several copies."""
        if steps.mask is not None or steps.next_mask is not None:
            self._make_room_for_masks()
        if self.frames is not None:
            packed = self.frames.pack(np.concatenate([steps.obs, steps.next_obs]), self._stored())
            steps = steps._replace(obs=packed[: len(joins)], next_obs=packed[len(joins) :])
        none = np.empty((len(joins), 0), bool)
        masks = (none if mask is None else mask for mask in (steps.mask, steps.next_mask))
        append_each(*self.rows, self.added, latest, steps.copy, joins, *steps[:6], *masks)
        self.added += len(joins)

    def _stored(self) -> Array:
        return self.rows.observations[: self.added]

    def _make_room_for_masks(self) -> None:
        if not self.rows.forbidden.size:
            self.rows = self.rows._replace(forbidden=self._allocate(masks=True).forbidden)

    def columns(self, steps: Array, columns: Array, end: int = NOW) -> Array:
        """Return some columns of the observations at one end of stored steps, (columns, steps)."""
        rows = self.rows.observations[steps % self.capacity, end]
        if self.frames is not None and np.isin(columns, self.frames.others).all():
            columns = np.searchsorted(self.frames.others, columns)
        elif self.frames is not None:
            rows = self.frames.unpack(rows)
        return np.ascontiguousarray(rows.T[columns])

    def steps_in(self, slots: Array) -> Array:
        """Return the numbers of the steps that some slots hold."""
        steps: Array = self.added - 1 - (self.added - 1 - slots) % self.capacity
        return steps

    def check_rediscount(self, gamma: float) -> None:
        """Refuse to leave this γ if the stored steps could not follow."""
        if self._summed > max(0, self.added - self.capacity) or (self.added and not gamma):
            raise ValueError(
                f"gamma can't change while the replay holds returns made with gamma={gamma}. Save "
                "with replay=False and load that, or use start_from"
            )

    def rediscount(self, gamma: float) -> None:
        """Give the stored steps another γ."""
        discounts = self.rows.steps["discount"][: self.added]
        discounts[discounts != 0] = gamma

    def state_dict(self, with_rows: bool) -> State:
        """Return views of the filled rows, or the state of an empty ring."""
        size = len(self) * with_rows
        filled: State = {name: array[:size] for name, array in _saved(self.rows).items()}
        if self.frames is not None:
            filled["images"] = self.frames.state_dict(with_rows)
        counts = {"added": self.added * with_rows, "summed": self._summed * with_rows}
        key, drawn = self.dice.tolist()
        return {**counts, "key": key, "drawn": drawn, **filled}

    def load_state_dict(self, state: State) -> None:
        """Take over rows, after checking all that the kernels will trust."""
        counts = [checks.integer(n, state[n], 0) for n in ("added", "summed", "key", "drawn")]
        if max(counts) >= 2**63 or max(counts[0], counts[3]) >= 2**62:
            raise ValueError("the replay's counts are too large")
        size = min(counts[0], self.capacity)
        rows = self._allocate(masks=state["forbidden"].shape[-1] > 0)
        for name, array in _saved(rows).items():
            with np.errstate(all="ignore"):  # what does not survive the cast is refused below
                array[:size] = checks.finite_array(name, state[name], array[:size].shape)
        self._check(rows.observations[:size], rows.steps[:size], counts[0])
        if self.frames is not None:
            self.frames.load_state_dict(state["images"], rows.observations[:size])
        self.rows, (self.added, self._summed), self.dice[:] = rows, counts[:2], counts[2:]

    def _check(self, observations: Array, steps: Array, added: int) -> None:
        counts = self._reader.observations.counts()
        if self.frames is not None:
            counts = counts[self.frames.others]
        later_steps = (added - 1 - np.arange(len(steps))) % self.capacity
        for what, values, highest in (
            (
                "an action from outside its spaces",
                steps["action"],
                np.array(self._reader.actions.levels) - 1,
            ),
            (
                "an observation from outside its spaces",
                observations[:, :, np.flatnonzero(counts)],
                counts[counts > 0] - 1,
            ),
            ("a discount above gamma, or below 0", steps["discount"], self._reader.gamma),
            ("a link to no stored step", steps["link"], later_steps),
            ("a reward that is too large", abs(steps["reward"]), 1e45),
        ):
            if not ((values >= 0) & (values <= highest)).all():
                raise ValueError(f"the replay holds {what}")


def _saved(rows: Rows) -> dict[str, Array]:
    fields = {name: rows.steps[name] for name in _SAVED_FIELDS}
    return {"observations": rows.observations, "forbidden": rows.forbidden, **fields}


def from_format_1(state: State, n_step: int) -> State:
    """Return a ring's state in today's form. Each old row is a valid step that links to none."""
    action, reward, discount = state["outcomes"].T
    steps = {"action": action[:, None], "reward": reward, "discount": discount}
    none = np.zeros(len(reward))
    return {**state, **steps, "link": none, "gap": none, "summed": state["added"] * (n_step > 1)}
