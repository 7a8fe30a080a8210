"""Summaries of an episode so far, for tasks that hide part of their state."""

from rlcore.recall.summaries import Recall
from rlcore.recall.wrappers import Memory

__all__ = ["Memory", "Recall"]
