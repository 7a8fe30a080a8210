"""The contract between `DQN` and the code that trains its network."""

from typing import TYPE_CHECKING, Protocol

from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import Minibatch

if TYPE_CHECKING:
    import torch

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
NORM_EPSILON = 1e-5
NEGLIGIBLE = 1e-30
"""Smaller Adam moments become 0, since denormal numbers slow some processors a hundredfold."""

Rates = tuple[float, float, float]
"""The learning rate, then how far the target and the average move towards the new weights."""


class Learner(Protocol):
    """Holds the online, target and averaged weights, and the optimiser's state."""

    updates: int

    @property
    def network(self) -> "torch.nn.Module":
        """The module being trained."""

    def values(self, rows: Array, averaged: bool, noise: int | None = None) -> Array:
        """Return each action's value, and change nothing. `noise` seeds any noisy layers."""

    def update(self, batch: Minibatch, rates: Rates) -> tuple[float, float, float]:
        """Take one step and fill in the batch's last numbers, or raise `diverged`.

        Return the loss, the mean value, and the mean size of the error of the (mean) value.
        """

    def adopt(self, settings: Settings) -> None:
        """Follow a change of `batch_size`, `double` or another changeable setting, or raise."""

    def scale_outputs(self, factor: float) -> None:
        """Multiply the built-in network's last layer, in every set of weights."""

    def copy_to_target(self) -> None:
        """Make the target network equal to the online one."""

    def state_dict(self) -> State:
        """Return all state, in a form that is the same for every learner."""

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""


def diverged() -> ValueError:
    """Return the error for a loss or gradient that is not finite."""
    return ValueError(
        "the loss is not finite, so the update was not applied. Lower learning_rate, or check "
        "the network and the size of the rewards and observations"
    )
