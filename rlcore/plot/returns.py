"""Returns over the course of training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rlcore.plot.canvas import new_figure, plain
from rlcore.protocol import Array, FilePath
from rlcore.running import History
from rlcore.support import checks
from rlcore.support.animation import animation

Runs = History | Sequence[History]
_POINTS = 1000


def _finished(history: Any) -> History:
    if not isinstance(history, History):
        raise TypeError(f"expected the History that train returns, not a {type(history).__name__}")
    if not history.episodes:
        raise ValueError("a history has no finished episode to plot")
    return history


def _smoothed(history: History, window: int, per: str) -> tuple[Array, Array]:
    ends = np.arange(1, history.episodes + 1)
    starts = np.maximum(ends - window, 0)
    sums = np.append(0, history.returns.cumsum())
    means = (sums[ends] - sums[starts]) / (ends - starts)
    return ends if per == "episode" else history.lengths.cumsum(), means


def draw_seeds(
    axes: Axes, seeds: Sequence[History], window: int, per: str, colour: str | None = None
) -> Line2D:
    """Draw the median of smoothed returns, in bands for the middle half and for all."""
    curves = [_smoothed(_finished(history), window, per) for history in seeds]
    shared = min((x for x, _ in curves), key=lambda x: x[-1])
    grid = shared[np.linspace(0, len(shared) - 1, min(len(shared), _POINTS)).astype(int)]
    aligned = [np.interp(grid, x, y) for x, y in curves]
    lowest, lower, median, upper, highest = np.percentile(aligned, [0, 25, 50, 75, 100], axis=0)
    (line,) = axes.plot(grid, median, linewidth=1.2, color=colour)
    if len(seeds) > 1:
        for band, opacity in (((lowest, highest), 0.12), ((lower, upper), 0.28)):
            axes.fill_between(grid, *band, color=line.get_color(), alpha=opacity, linewidth=0)
    return line


def learning_curve(
    runs: Runs | Mapping[str, Runs],
    *,
    window: int = 50,
    per: str = "episode",
    levels: Mapping[str, float] | None = None,
) -> Figure:
    """Plot the mean return of the last `window` episodes, `per` `"episode"` or `"step"`.

    `runs` is a history, a list of them (one for each seed), or a dict of either by label. Several
    seeds are drawn as their median, in bands for the middle half and for all, as far as the
    shortest run goes. `levels` adds labelled horizontal lines.
    """
    window, per = checks.integer("window", window), checks.choice("per", per, ("episode", "step"))
    figure = new_figure(7, 4)
    axes = figure.add_subplot(xlabel=f"{per}s", ylabel=f"mean return of {window} episodes")
    lines, labels = [], []
    for label, group in runs.items() if isinstance(runs, Mapping) else [(None, runs)]:
        seeds = list(group) if isinstance(group, Sequence) else [group]
        if not seeds:
            raise ValueError("runs has an empty list of histories")
        line = draw_seeds(axes, seeds, window, per)
        if label is not None:
            lines.append(line)
            labels.append(plain(label))
    for number, (label, level) in enumerate((levels or {}).items()):
        style = ("--", ":", "-.")[number % 3]
        lines.append(axes.axhline(level, color="0.25", linestyle=style, linewidth=1))
        labels.append(plain(label))
    if lines:
        axes.legend(lines, labels, loc="best")
    axes.grid(alpha=0.3)
    return figure


def return_distribution_gif(
    history: History, path: FilePath, *, window: int = 100, frames: int = 40
) -> Figure:
    """Animate the histogram of `window` returns as it slides over a run. Returns the last frame."""
    returns = _finished(history).returns
    window = min(checks.integer("window", window), len(returns))
    ends = np.linspace(window, len(returns), checks.integer("frames", frames)).round().astype(int)
    ends = np.unique(ends)
    low, high = np.percentile(returns, [0.5, 100])  # one disaster must not squeeze the rest
    edges = np.histogram_bin_edges([low, high], 40)
    counts = [np.histogram(returns[end - window : end].clip(low), edges)[0] for end in ends]
    figure = new_figure(5, 3)
    axes = figure.add_subplot(xlabel="return", ylabel="episodes", ylim=(0, np.max(counts) * 1.05))
    bars = axes.stairs(counts[0], edges, fill=True)
    mean_line = axes.axvline(low, color="0.25", linestyle="--", linewidth=1)
    canvas: Any = figure.canvas
    with animation(path, fps=5) as add_frame:
        for end, heights in zip(ends, counts, strict=True):
            mean = returns[end - window : end].mean()
            bars.set_data(heights)
            mean_line.set_xdata([mean, mean])
            axes.set_title(f"episodes {end - window + 1:,} to {end:,}: mean {mean:.4g}")
            canvas.draw()
            figure.set_layout_engine("none")  # or the axes would shake from frame to frame
            add_frame(np.asarray(canvas.buffer_rgba()))
    return figure
