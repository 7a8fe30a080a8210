"""Value-based reinforcement learning for Gymnasium, from Q-tables to DQN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlcore import callbacks, planning, rules
from rlcore.agents.curiosity import Curiosity
from rlcore.agents.tabular import QTable
from rlcore.discretizers import Discretizer, TileCoder
from rlcore.files import load, save
from rlcore.offline import Dataset, OfflineEvaluation, evaluate_offline, fit
from rlcore.protocol import Agent
from rlcore.running import (
    Evaluation,
    History,
    LearningWarning,
    VectorAgent,
    evaluate,
    load_statistics,
    record,
    train,
)
from rlcore.schedules import ExponentialSchedule, InverseSchedule, LinearSchedule

if TYPE_CHECKING:
    from rlcore import plot as plot
    from rlcore.agents.deep.dqn import DQN
    from rlcore.agents.deep.heads.settings import Categorical, Quantile
    from rlcore.experiments import Estimate, Results, Run, experiment
    from rlcore.files.export import export_onnx
    from rlcore.recall import Memory, Recall
    from rlcore.replay import Batch, Prioritized, PrioritizedReplayBuffer, ReplayBuffer

__all__ = [
    "DQN",
    "Agent",
    "Batch",
    "Categorical",
    "Curiosity",
    "Dataset",
    "Discretizer",
    "Estimate",
    "Evaluation",
    "ExponentialSchedule",
    "History",
    "InverseSchedule",
    "LearningWarning",
    "LinearSchedule",
    "Memory",
    "OfflineEvaluation",
    "Prioritized",
    "PrioritizedReplayBuffer",
    "QTable",
    "Quantile",
    "Recall",
    "ReplayBuffer",
    "Results",
    "Run",
    "TileCoder",
    "VectorAgent",
    "callbacks",
    "evaluate",
    "evaluate_offline",
    "experiment",
    "export_onnx",
    "fit",
    "load",
    "load_statistics",
    "planning",
    "record",
    "rules",
    "save",
    "train",
]

# These load Numba or cloudpickle, which a tabular program does without.
_LAZY = {
    "DQN": "agents.deep.dqn",
    "export_onnx": "files.export",
    **dict.fromkeys(("Estimate", "Results", "Run", "experiment"), "experiments"),
    **dict.fromkeys(("Memory", "Recall"), "recall"),
    **dict.fromkeys(("Categorical", "Quantile"), "agents.deep.heads.settings"),
    **dict.fromkeys(("Batch", "Prioritized", "PrioritizedReplayBuffer", "ReplayBuffer"), "replay"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "plot":
            return import_module("rlcore.plot")
        if name not in _LAZY:
            raise AttributeError(f"module 'rlcore' has no attribute {name!r}")
        return getattr(import_module(f"rlcore.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
