"""What `DQN` asks of the code that trains its network, and what both kinds do alike."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.agents.deep.heads.layout import Layout
from rlcore.agents.deep.heads.settings import keep_head
from rlcore.agents.deep.settings import Settings
from rlcore.agents.deep.targets import HeadLoss, Objective, Term
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import Minibatch
from rlcore.support import checks

if TYPE_CHECKING:
    import torch

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
NORM_EPSILON = 1e-5
NEGLIGIBLE = 1e-30
"""Smaller Adam moments become 0, since denormal numbers slow some processors a hundredfold."""
PARTS = ("online", "target", "average", "first_moment", "second_moment")
_TIE_EVERY, _TIE_UNTIL = 8, 50_000  # updates
_CENTRE_EVERY, _CENTRE_RATE = 32, 0.06

Rates = tuple[float, float, float]
"""The learning rate, then how far the target and the average move towards the new weights."""


class Learner(ABC):
    """Holds the online, target and averaged weights, and the optimiser's state."""

    terms: tuple[Term, ...] = (HeadLoss(),)
    """Of the loss. Call `aim` after a change."""

    def __init__(self, settings: Settings, layout: Layout) -> None:
        self.layout, self.updates = layout, 0
        self.is_averaging = settings.average_rate > 0
        self._keeper = keep_head(settings.distribution, settings.huber_threshold)
        self.adopt(settings)

    def adopt(self, settings: Settings) -> None:
        """Follow a change of `batch_size`, `double` or another changeable setting, or raise."""
        self.settings = settings
        self.aim()

    def aim(self) -> None:
        """Build the `objective`, after a change of the settings or the head."""
        advantage, double = self.settings.advantage or None, self.settings.double or None
        self.objective = Objective(self.layout, self._keeper.head, self.terms, advantage, double)

    def cover(self, batch: Minibatch) -> None:
        """Let the head prepare for a batch."""
        if self._keeper.cover(batch.numbers):
            self.aim()

    @property
    @abstractmethod
    def network(self) -> "torch.nn.Module":
        """The module being trained."""

    @abstractmethod
    def values(self, rows: Array, averaged: bool, noise: int | None = None) -> Array:
        """Return each level's value, and change nothing. `noise` seeds any noisy layers."""

    @abstractmethod
    def outputs(self, row: Array, averaged: bool) -> Array:
        """Return one row's outputs, (levels, atoms)."""

    @abstractmethod
    def update(self, batch: Minibatch, rates: Rates) -> tuple[float, float, float]:
        """Take one step and fill in the batch's last numbers, or raise and change no weight.

        Return the loss, the mean value, and the mean size of the error of the (mean) value.
        """

    @abstractmethod
    def copy_to_target(self) -> None:
        """Make the target network equal to the online one."""

    @abstractmethod
    def opened(self) -> AbstractContextManager[dict[str, dict[str, Any]]]:
        """Lend the arrays of the `PARTS` by name, to be read or changed in place."""

    @abstractmethod
    def own(self, array: Array) -> Any:
        """Return an array as one of that kind."""

    @abstractmethod
    def plain(self, array: Any) -> Array:
        """Invert `own`."""

    def in_pieces(self, rows: Array, averaged: bool, noise: int | None, size: int) -> Array:
        """Return `values`, asking for so many rows at a time."""
        values = np.empty((len(rows), self.layout.levels), np.float32)
        for start in range(0, len(rows), size):
            seed = None if noise is None else noise + start
            piece = self.values(rows[start : start + size], averaged, seed)
            values = values.astype(piece.dtype, copy=False)
            values[start : start + size] = piece
        return values

    def distribution(self, row: Array, averaged: bool) -> tuple[Array, ...]:
        """Return one row's returns and their probabilities, each (levels, atoms)."""
        outputs = self.outputs(row, averaged).astype(np.float64)
        return tuple(map(np.array, np.broadcast_arrays(*self.objective.head.distribution(outputs))))

    def _layer_in_each_set(self, parts: State, layer: int) -> list[dict[str, Any]]:
        prefix = f"linear{layer}."
        return [
            {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
            for part, arrays in parts.items()
            if part in PARTS[:3]
        ]

    def _last_layers(self, parts: State) -> list[dict[str, Any]]:
        return self._layer_in_each_set(parts, len(self.settings.hidden or ()))

    def scale_outputs(self, factor: float) -> None:
        """Multiply the built-in network's last layer, in every set of weights."""
        with self.opened() as parts:
            for layer in self._last_layers(parts):
                for array in layer.values():
                    array *= factor

    def tie_levels(self) -> None:
        """After an early update, put the `tied_levels` back to the mean of their neighbours.

        So coarse levels come first (after Seyde et al. 2024). Given fine ones from the start, a
        walker may settle for the small actions that cost least, and never learn to walk.
        """
        if self.updates % _TIE_EVERY or self.updates > _TIE_UNTIL:
            return
        levels, atoms = self.settings.tied_levels, self.settings.atoms
        rows = self.own(np.add.outer(np.multiply(levels, atoms), range(atoms)).ravel())
        with self.opened() as parts:
            online = self._last_layers(parts)[0]
            for array in (online["weight"], online["bias"]):
                array[rows] = (array[rows - atoms] + array[rows + atoms]) / 2

    def centre_outputs(self, rows: Array) -> None:
        """Now and then, move the last layer's bias towards the mean value of these rows.

        The next updates take as much out of its weights. A level that they carry dwarfs the
        differences between states, and turns each change in a hidden unit into a large error.
        """
        if self.updates % _CENTRE_EVERY:
            return
        level = float(self.values(rows, False).mean())
        with self.opened() as parts:
            bias = self._last_layers(parts)[0]["bias"]
            bias += _CENTRE_RATE * (level - bias.mean())

    def shift_outputs(self, change: float) -> None:
        """Add to all of the built-in network's outputs, in every set of weights."""
        with self.opened() as parts:
            for layer in self._last_layers(parts):
                layer["bias"] += change

    def rescale_inputs(self, features: Array, factor: Array, shift: Array) -> None:
        """Keep the function when some features that were ``new * factor + shift`` become new.

        They count among the inputs of the built-in network's first dense layer.
        """
        columns, factor, shift = features.tolist(), self.own(factor), self.own(shift)
        with self.opened() as parts:
            for layer in self._layer_in_each_set(parts, 0):
                layer["bias"] += layer["weight"][:, columns] @ shift
                for name in layer.keys() & {"weight", "weight_noise"}:
                    layer[name][:, columns] *= factor

    def tie_inputs(self, first: int, seen: Array) -> None:
        """Give the one-hot features from `first` on that were never `seen` the others' mean."""
        known, unknown = (self.own(first + np.flatnonzero(part)) for part in (seen, ~seen))
        with self.opened() as parts:
            for layer in self._layer_in_each_set(parts, 0) if len(unknown) else ():
                layer["weight"][:, unknown] = layer["weight"][:, known].mean(1)[:, None]

    def _kept(self, parts: State) -> State:
        return {p: arrays for p, arrays in parts.items() if p != "average" or self.is_averaging}

    def state_dict(self) -> State:
        """Return all state, in a form that is the same for every learner."""
        with self.opened() as parts:
            state = {
                part: {name: self.plain(array) for name, array in arrays.items()}
                for part, arrays in self._kept(parts).items()
            }
        return {"updates": self.updates, **state, **self._keeper.state_dict()}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`, or raise and change nothing."""
        updates = checks.integer("updates", state["updates"], 0)
        checks.number("updates", updates, high=2**62)  # a kernel counts on from it
        with self.opened() as parts:
            pairs = [
                (array, self._checked(part, name, state[part][name], array))
                for part, arrays in self._kept(parts).items()
                for name, array in arrays.items()
            ]
            self._keeper.load_state_dict(state)
            for array, saved in pairs:
                array[...] = saved
        self.updates = updates
        if self._keeper.head is not self.objective.head:
            self.aim()

    def _checked(self, part: str, name: str, saved: Any, array: Any) -> Any:
        label, present = f"{name} of the {part} weights", self.plain(array)
        if np.size(saved) == 1 == present.size:  # files keep no difference between () and (1,)
            saved = np.reshape(saved, present.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            saved = checks.array(label, saved, present.shape).astype(present.dtype)
        # Your own module may keep an infinity, such as in the mask of an attention.
        if not (np.isfinite(saved) | (np.isinf(present) & (saved == present))).all():
            raise ValueError(f"{label} contains NaN or infinity")
        if part == "second_moment" and (saved < 0).any():
            raise ValueError(f"{label} must not be negative")
        return self.own(saved)


def diverged() -> ValueError:
    """Return the error for a loss or gradient that is not finite."""
    return ValueError(
        "the loss is not finite, so the update was not applied. Lower learning_rate, or check "
        "the network and the size of the rewards and observations"
    )
