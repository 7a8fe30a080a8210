"""Experience replay."""

from rlcore.replay.buffer import Batch, PrioritizedReplayBuffer, ReplayBuffer
from rlcore.replay.priorities import Prioritized

__all__ = ["Batch", "Prioritized", "PrioritizedReplayBuffer", "ReplayBuffer"]
