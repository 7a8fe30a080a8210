"""Loops that run an agent in an environment."""

from rlcore.running.envs.statistics import load_statistics
from rlcore.running.evaluation import Evaluation, evaluate
from rlcore.running.health import LearningWarning
from rlcore.running.history import History
from rlcore.running.recording import record
from rlcore.running.training import train
from rlcore.running.vector import VectorAgent

__all__ = [
    "Evaluation",
    "History",
    "LearningWarning",
    "VectorAgent",
    "evaluate",
    "load_statistics",
    "record",
    "train",
]
