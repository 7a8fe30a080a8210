"""Many agents, environments and seeds in parallel, with statistics."""

from rlcore.experiments.grid import experiment
from rlcore.experiments.results import Results, Run
from rlcore.experiments.statistics import Estimate

__all__ = ["Estimate", "Results", "Run", "experiment"]
