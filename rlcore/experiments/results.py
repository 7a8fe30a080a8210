"""What an experiment found."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.experiments import statistics
from rlcore.experiments.statistics import Estimate
from rlcore.protocol import Array, State
from rlcore.running import History
from rlcore.support import checks

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Run:
    """One agent in one environment with one seed."""

    agent: str
    env: str
    seed: int
    marks: list[dict[str, float]] = field(default_factory=list)
    """Each scoring's `score`, and the `steps`, `episodes` and CPU `seconds` of training.
    After an `Evaluation`, also its `cut`."""
    history: History = field(default_factory=History)
    """The training episodes."""
    settings: State = field(default_factory=dict, repr=False)
    """The environment, the lengths, and a built-in agent's resolved settings."""
    versions: dict[str, str] = field(default_factory=dict, repr=False)
    """Python's version and the packages', where the run was made."""
    error: str | None = None
    """The traceback, if the run failed."""
    cut: int = 0
    """How many episodes of the final `Evaluation` were cut, having no end of their own."""
    reused: bool = False
    """Whether it was read from `folder`, where an earlier call had kept it."""

    @property
    def score(self) -> float:
        """The final score, or NaN if the run failed."""
        return self.marks[-1]["score"] if self.marks else math.nan


class Results:
    """The runs of an experiment. Prints as a table.

    Statistics are over the final scores of the runs that did not fail, with 95% intervals. Without
    `env`, they pool all environments, whose scores should then be `normalised`.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = list(runs)
        """Every `Run`, by environment, agent and seed."""
        self._agents = list(dict.fromkeys(run.agent for run in runs))
        self._envs = list(dict.fromkeys(run.env for run in runs))
        self._is_normalised = False

    @property
    def failures(self) -> list[Run]:
        """The runs that failed, each with its `error`."""
        return [run for run in self.runs if run.error]

    @property
    def reused(self) -> int:
        """How many of the runs an earlier call had made."""
        return sum(run.reused for run in self.runs)

    def _finished(self, agent: str, env: str) -> list[Run]:
        return [run for run in self.runs if (run.agent, run.env) == (agent, env) and not run.error]

    def scores(self, agent: str, env: str) -> Array:
        """Return the final scores, in the order of the seeds."""
        checks.choice("agent", agent, self._agents)
        checks.choice("env", env, self._envs)
        return np.array([run.score for run in self._finished(agent, env)])

    def _tasks(self, agent: str, env: str | None) -> list[Array]:
        tasks = {name: self.scores(agent, name) for name in (self._envs if env is None else [env])}
        for name, scores in tasks.items():
            if not len(scores):
                raise ValueError(f"every run of {agent!r} in {name!r} failed; see failures")
        return list(tasks.values())

    def mean(self, agent: str, env: str | None = None) -> Estimate:
        """Return the mean score."""
        return statistics.mean(self._tasks(agent, env))

    def iqm(self, agent: str, env: str | None = None) -> Estimate:
        """Return the interquartile mean, which a few lucky or lost runs don't move."""
        return statistics.interquartile_mean(self._tasks(agent, env))

    def probability_of_improvement(
        self, agent: str, other: str, env: str | None = None
    ) -> Estimate:
        """Return the chance that a run of `agent` beats one of `other`. A tie counts as half."""
        tasks = self._tasks(agent, env), self._tasks(other, env)
        return statistics.probability_of_improvement(*tasks)

    def normalised(self, ranges: Mapping[str, tuple[float, float]]) -> "Results":
        """Return these results with each environment's `(low, high)` scores mapped to 0 and 1."""
        for env in self._envs:
            if env not in ranges or ranges[env][0] == ranges[env][1]:
                raise ValueError(f"ranges needs two different scores for {env!r}")

        def rescaled(run: Run) -> Run:
            low, high = (checks.number(f"the range of {run.env!r}", end) for end in ranges[run.env])
            marks = [{**m, "score": (m["score"] - low) / (high - low)} for m in run.marks]
            return replace(run, marks=marks)

        results = Results(list(map(rescaled, self.runs)))
        results._is_normalised = True
        return results

    def records(self) -> list[dict[str, Any]]:
        """Return a flat dict for each scoring and each failed run, as `pandas.DataFrame` takes."""
        failed = [{"score": math.nan}]
        return [
            {"agent": run.agent, "env": run.env, "seed": run.seed, **mark, "error": run.error}
            for run in self.runs
            for mark in run.marks or failed
        ]

    def plot(self, *, window: int = 50) -> "Figure":
        """Draw each environment's learning curves, and below them the final scores."""
        from rlcore.plot import comparison

        panels: dict[str, dict[str, comparison.Entry]] = {env: {} for env in self._envs}
        for env, entries in panels.items():
            for agent in self._agents:
                if runs := self._finished(agent, env):
                    histories = [run.history for run in runs if run.history.episodes]
                    entries[agent] = histories, self.scores(agent, env), self.iqm(agent, env)
        return comparison.compare(panels, self._agents, window)

    def _row(self, agent: str, env: str | None) -> list[str]:
        runs = [run for run in self.runs if run.agent == agent and env in (None, run.env)]
        done = [run for run in runs if not run.error]
        count = str(len(runs)) if done == runs else f"{len(done)} of {len(runs)}"
        figures = ["", "", ""]
        if {run.env for run in done} == {run.env for run in runs}:
            seconds = np.median([run.marks[-1]["seconds"] for run in done])
            figures = [str(self.mean(agent, env)), str(self.iqm(agent, env)), f"{seconds:,.1f}"]
        return ["all" if env is None else env, agent, count, *figures]

    def __repr__(self) -> str:
        pooled = [None] * (self._is_normalised and len(self._envs) > 1)
        rows = [["env", "agent", "runs", "mean", "interquartile mean", "CPU seconds"]]
        rows += [self._row(agent, env) for env in (*self._envs, *pooled) for agent in self._agents]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        for env, agent in product(self._envs, self._agents):
            if cut := sum(run.cut for run in self._finished(agent, env)):
                lines.append(f"cut: {agent} in {env}, {cut:,} test episodes that had not ended")
        lines += [
            f"failed: {run.agent} in {run.env}, seed {run.seed}: {run.error.splitlines()[-1]}"
            for run in self.runs
            if run.error
        ]
        return "\n".join(lines)
