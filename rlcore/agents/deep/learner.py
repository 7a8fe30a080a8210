"""The contract between `DQN` and the code that trains its network."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Protocol

import numpy as np

from rlcore.memory import allocating, count_text
from rlcore.protocol import Array, State
from rlcore.replay.ring import Rows

if TYPE_CHECKING:
    import torch

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
NORM_EPSILON = 1e-5
NEGLIGIBLE = 1e-30
"""Smaller Adam moments become 0, since denormal numbers slow some processors a hundredfold."""

Weights = dict[str, Array]
"""Arrays under the names that the network's `state_dict` has for them."""
Rates = tuple[float, float, float]
"""The learning rate, then how far the target and the average move towards the new weights."""


class Learner(Protocol):
    """Holds the online, target and averaged weights, and the optimiser's state."""

    updates: int

    @property
    def network(self) -> "torch.nn.Module":
        """The module being trained."""

    def values(self, rows: Array, averaged: bool) -> Array:
        """Return the network's outputs for encoded observations, and change nothing."""

    def update(self, replay: Rows, slots: Array, rates: Rates) -> tuple[float, float]:
        """Take one step and return the batch's loss and mean value, or raise `diverged`."""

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


def initial_weights(
    widths: tuple[int, ...], zero_output: bool, generator: np.random.Generator
) -> Weights:
    """Draw a multilayer network's weights from the distribution that `torch.nn.Linear` uses."""
    count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
    what = (
        f"A network with {count_text(widths[0])} inputs, hidden={widths[1:-1]} and "
        f"{count_text(widths[-1])} actions"
    )
    weights = {}
    copies = 8  # online, target, average, two moments, the gradient, and two while building
    with allocating(count * 4 * copies, what, "Shrink observation_space, action_space or hidden"):
        for layer, (inputs, outputs) in enumerate(pairwise(widths)):
            bound = 0 if zero_output and layer == len(widths) - 2 else 1 / math.sqrt(inputs)
            for name, shape in (("weight", (outputs, inputs)), ("bias", (outputs,))):
                uniform = generator.random(shape, np.float32)
                weights[f"linear{layer}.{name}"] = (2 * uniform - 1) * np.float32(bound)
    return weights
