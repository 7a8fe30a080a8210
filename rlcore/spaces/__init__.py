"""The only code that knows one kind of Gymnasium space from another."""

from rlcore.spaces.actions import ActionCoder
from rlcore.spaces.description import build_space, describe_space
from rlcore.spaces.observations import ObservationCoder

__all__ = ["ActionCoder", "ObservationCoder", "build_space", "describe_space"]
