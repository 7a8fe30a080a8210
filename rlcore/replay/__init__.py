"""Experience replay."""

from rlcore.replay.buffer import Batch, ReplayBuffer

__all__ = ["Batch", "ReplayBuffer"]
