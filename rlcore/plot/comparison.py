"""Agents side by side, for an experiment's result."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from rlcore.plot.canvas import new_figure, plain
from rlcore.plot.returns import draw_seeds
from rlcore.protocol import Array
from rlcore.running import History
from rlcore.support import checks

Entry = tuple[Sequence[History], Array, tuple[float, float, float]]
"""An agent's histories, its final scores, and their interquartile mean with its interval."""


def compare(
    panels: Mapping[str, Mapping[str, Entry]], agents: Sequence[str], window: int
) -> Figure:
    """Draw a column for each environment. An agent has the same colour in all."""
    heights = 3, 0.6 + 0.3 * len(agents)
    window = checks.integer("window", window)
    figure = new_figure(1.5 + 4.5 * len(panels), sum(heights) + 1)
    columns = figure.subplots(2, len(panels), squeeze=False, height_ratios=heights).T
    for (env, entries), (curves, scores) in zip(panels.items(), columns, strict=True):
        curves.set(title=plain(env), xlabel="steps", ylabel=f"mean return of {window} episodes")
        curves.locator_params("x", nbins=5)
        scores.set(
            xlabel="final scores, and their interquartile mean", ylim=(len(agents) - 0.5, -0.5)
        )
        scores.set_yticks(range(len(agents)), map(plain, agents))
        lines = {}
        for agent, (histories, finals, (middle, low, high)) in entries.items():
            row = agents.index(agent)
            colour = f"C{row}"
            if histories:
                lines[plain(agent)] = draw_seeds(curves, histories, window, "step", colour)
            if np.isfinite(low):
                scores.barh(row, high - low, 0.6, low, color=colour, alpha=0.3)
            scores.plot(finals, [row] * len(finals), ".", color=colour)
            scores.plot([middle] * 2, [row - 0.3, row + 0.3], color=colour)
        if lines:
            curves.legend(lines.values(), lines.keys(), fontsize="small")
        scores.use_sticky_edges = False
        for axes in (curves, scores):
            axes.grid(alpha=0.3)
    return figure
