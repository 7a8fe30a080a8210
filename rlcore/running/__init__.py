"""Loops that run an agent in an environment."""

from rlcore.running.evaluation import Evaluation, evaluate
from rlcore.running.history import History
from rlcore.running.recording import record
from rlcore.running.training import train
from rlcore.running.vector import VectorAgent

__all__ = ["Evaluation", "History", "VectorAgent", "evaluate", "record", "train"]
