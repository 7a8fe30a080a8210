"""Images kept once.

Each frame of an image goes into a pool that finds equal frames by their hash, and the replay's rows
hold only their numbers. So nothing needs to be told of stacks, streams or breaks in a trajectory.
"""

from itertools import pairwise

import numpy as np

from rlcore.protocol import Array, State
from rlcore.spaces import ObservationCoder
from rlcore.spaces.images import Image
from rlcore.support import checks
from rlcore.support.compiling import compiled
from rlcore.support.memory import allocating

_SPARE = 1 / 32  # room for dead frames, so that sweeping them is rare
_INDEX_BYTES = 24  # a frame's hash, and its share of the table


@compiled
def _hash(frame: Array) -> np.uint64:
    """Never 0, which marks a free place."""
    bits = np.uint64(0)
    for word in frame:
        bits = (bits ^ word ^ (bits >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)


@compiled
def _find(words: Array, hashes: Array, table: Array, frame: Array, bits: np.uint64) -> int:
    """Return the entry of `table` that has this frame's number plus 1, or the empty one for it."""
    entry = np.int64(bits >> np.uint64(24)) % len(table)
    while table[entry]:
        number = table[entry] - 1
        if hashes[number] == bits and (words[number] == frame).all():
            break
        entry = (entry + 1) % len(table)
    return int(entry)


@compiled
def _keep(
    words: Array, hashes: Array, table: Array, free: Array, frames: Array, numbers: Array
) -> int:
    """Number the frames, give new ones the first of the `free` places, and count those."""
    taken = 0
    for i in range(len(frames)):
        bits = _hash(frames[i])
        entry = _find(words, hashes, table, frames[i], bits)
        if not table[entry]:
            number = free[taken]
            for word in range(words.shape[1]):
                words[number, word] = frames[i, word]
            hashes[number], table[entry] = bits, number + 1
            taken += 1
        numbers[i] = table[entry] - 1
    return taken


@compiled
def _index(words: Array, hashes: Array, table: Array, live: Array) -> None:
    for number in live:
        hashes[number] = hashes[number] or _hash(words[number])
        table[_find(words, hashes, table, words[number], hashes[number])] = number + 1


def _frame_words(image: Image) -> int:
    return -(-image.leaf.size // image.frames * image.leaf.dtype.itemsize // 8)


def pool_bytes(image: Image, frames: float) -> int:
    """Return the memory that a pool needs to keep so many frames alive."""
    return int(frames * (1 + _SPARE) * (8 * _frame_words(image) + _INDEX_BYTES))


def fewest_new_frames(image: Image) -> int:
    """A step adds one frame of a stack, but all three colours."""
    return 3 if image.frames == 3 and len(image.leaf.shape) == 3 else 1


class _Pool:
    """The distinct frames of one image. It grows if they recur less than a stack's do."""

    def __init__(self, image: Image, capacity: int, argument: str) -> None:
        self.image, self._capacity, self._argument = image, capacity, argument
        self._size = image.leaf.size // image.frames
        self._words = np.zeros((0, _frame_words(image)), np.uint64)
        self._hashes = np.zeros(0, np.uint64)
        room = int(capacity * fewest_new_frames(image) * (1 + _SPARE)) + 4 * image.frames
        self._rebuild(np.zeros(0, bool), room)

    def _rebuild(self, alive: Array, room: int) -> None:
        """Keep the frames that are `alive` under their numbers, in a pool with so much room."""
        with allocating(
            pool_bytes(self.image, room / (1 + _SPARE)),
            f"A replay of {self._argument}={self._capacity:,} such images",
            f"Lower {self._argument}",
        ):
            words, hashes = self._words, np.zeros(room, np.uint64)
            table = np.zeros(2 * room, np.int32)
            if room >= len(
                words
            ):  # unused pages cost nothing, and save a copy if it grows a little
                words = np.zeros((room + room // 8 + 1, words.shape[1]), np.uint64)
                words[: len(alive)] = self._words[: len(alive)]
        hashes[: len(alive)] = self._hashes[: len(alive)] * alive
        _index(words, hashes, table, np.flatnonzero(alive))
        self._words, self._hashes, self._table = words, hashes, table
        self._free = np.flatnonzero(hashes == 0).astype(np.int32)

    def keep(self, pixels: Array, stored: Array) -> Array:
        """Return the numbers of each row's frames. Those in `stored` must stay."""
        count, frames = len(pixels), self.image.frames
        if len(self._free) < count * frames:
            self._sweep(stored, count * frames)
        words = np.zeros((count, frames, self._words.shape[1]), np.uint64)
        words.view(self.image.leaf.dtype)[..., : self._size] = self._by_frame(pixels)
        numbers = np.empty(count * frames, np.int32)
        pool = self._words, self._hashes, self._table, self._free
        self._free = self._free[_keep(*pool, words.reshape(len(numbers), -1), numbers) :]
        return numbers.reshape(count, frames)

    def _sweep(self, stored: Array, needed: int) -> None:
        room = len(self._hashes)
        alive = np.zeros(room, bool)
        alive[stored.astype(np.int32)] = True
        living = np.count_nonzero(alive)
        if room - living < needed + room * _SPARE / 2:
            when_full = living * self._capacity / max(len(stored), 1)
            room = max(int(when_full * (1 + _SPARE)) + needed, room)
        self._rebuild(alive, room)

    def _by_frame(self, pixels: Array) -> Array:
        """Return a view of flat images as (rows, frames, numbers)."""
        if self.image.interleaved:
            return pixels.reshape(len(pixels), self._size, -1).swapaxes(1, 2)
        return pixels.reshape(len(pixels), -1, self._size)

    def restore(self, numbers: Array, pixels: Array) -> None:
        """Invert `keep`, into `pixels`."""
        frames, target = self._words.view(self.image.leaf.dtype), self._by_frame(pixels)
        for frame, column in enumerate(numbers.astype(np.int64).T):
            target[:, frame] = frames[column, : self._size]

    def state_dict(self, with_rows: bool) -> State:
        """Return a view of the frames up to the last one in use."""
        used = self._hashes.nonzero()[0].max(initial=-1) + 1 if with_rows else 0
        frames = self._words[:used].view(self.image.leaf.dtype)
        return {"room": len(self._hashes), "alive": self._hashes[:used] != 0, "frames": frames}

    def load_state_dict(self, state: State, stored: Array) -> None:
        """Invert `state_dict`."""
        used, dtype = len(state["alive"]), self.image.leaf.dtype
        alive = checks.array("alive", state["alive"], (used,)).astype(bool)
        if not np.isin(stored, np.flatnonzero(alive)).all():
            raise ValueError("the replay names frames that it does not hold")
        shape = (used, self._words.shape[1] * 8 // dtype.itemsize)
        frames = np.ascontiguousarray(checks.array("frames", state["frames"], shape), dtype)
        room = checks.integer("room", state["room"], max(used, 1))
        self._words, self._hashes = frames.view(np.uint64), np.zeros(used, np.uint64)
        self._rebuild(alive, room)


class Packing:
    """Turns an observation into a short row: its other columns, then its frames' numbers."""

    def __init__(self, coder: ObservationCoder) -> None:
        self._coder = coder
        self.others = np.flatnonzero(~coder.in_images())
        images = [image.leaf for image in coder.images]
        dtypes = [leaf.dtype for leaf in coder.leaves if leaf not in images]
        self.dtype = np.result_type(np.int32, *dtypes)
        ends = len(self.others) + np.cumsum([0, *(image.frames for image in coder.images)])
        self.spans = [slice(*span) for span in pairwise(ends)]
        self.width = int(ends[-1])


class Frames(Packing):
    """The pools of all images in an observation."""

    def __init__(self, coder: ObservationCoder, capacity: int, argument: str) -> None:
        super().__init__(coder)
        pools = [_Pool(image, capacity, argument) for image in coder.images]
        self._pools = list(zip(pools, self.spans, strict=True))

    def pack(self, rows: Array, stored: Array) -> Array:
        """Return rows in their short form. `stored` has the short rows that are still in use."""
        packed = np.empty((len(rows), self.width), self.dtype)
        packed[:, : len(self.others)] = rows[:, self.others]
        for pool, span in self._pools:
            packed[:, span] = pool.keep(rows[:, pool.image.columns], stored[..., span])
        return packed

    def unpack(self, packed: Array) -> Array:
        """Invert `pack`."""
        rows = np.empty((len(packed), self._coder.width), self._coder.dtype)
        rows[:, self.others] = packed[:, : len(self.others)]
        for pool, span in self._pools:
            pool.restore(packed[:, span], rows[:, pool.image.columns])
        return rows

    def state_dict(self, with_rows: bool) -> list[State]:
        """Return each pool's state."""
        return [pool.state_dict(with_rows) for pool, _ in self._pools]

    def load_state_dict(self, states: list[State], stored: Array) -> None:
        """Invert `state_dict`."""
        for (pool, span), state in zip(self._pools, states, strict=True):
            pool.load_state_dict(state, stored[..., span])
