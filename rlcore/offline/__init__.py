"""Learning from a log of past decisions, and estimating a policy's worth from one."""

from rlcore.offline.dataset import Dataset
from rlcore.offline.evaluation import OfflineEvaluation, evaluate_offline
from rlcore.offline.fitting import fit

__all__ = ["Dataset", "OfflineEvaluation", "evaluate_offline", "fit"]
