"""Callbacks for `train`."""

from rlcore.callbacks.logs import CSVLog, TensorBoard
from rlcore.callbacks.scores import Evaluate, StopAtScore

__all__ = ["CSVLog", "Evaluate", "StopAtScore", "TensorBoard"]
