"""What a head is.

A head is a named tuple of arrays and numbers, whose methods use only the rules and arithmetic. So
the same code runs on NumPy's arrays, on torch's tensors and in the fused learner's kernels.
"""

from collections.abc import Callable
from typing import Any, Protocol

from rlcore.protocol import Array, State

Samples = Callable[[], tuple[Any, Any]]
"""Gives the target as a distribution: returns and their probabilities."""


class Head(Protocol):
    """Reads one action's outputs, which lie on the last axis."""

    def values(self, outputs: Any) -> Any:
        """Return the expected return."""

    def distribution(self, outputs: Any) -> tuple[Any, Any]:
        """Return the returns and their probabilities, which broadcast together."""

    def loss(self, outputs: Any, target: Any, samples: Samples) -> tuple[Any, Any]:
        """Return the loss and its slope by each output. `target` is the mean of the `samples`."""

    def surprise(self, error: Any, loss: Any) -> Any:
        """Return what gives a sample its priority."""


class HeadKeeper:
    """Holds a head. A subclass may replace it as the rewards become known."""

    def __init__(self, head: Head) -> None:
        self.head = head

    def cover(self, numbers: Array) -> bool:
        """Prepare to learn from a minibatch's numbers, and return whether that took a new head."""
        return False

    def state_dict(self) -> State:
        """Return what the head has learnt by itself."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
