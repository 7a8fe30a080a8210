"""What a table sees, and what it holds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from rlcore.agents.tabular import QTable
from rlcore.discretizers import Discretizer
from rlcore.plot.canvas import new_figure, plain
from rlcore.support import checks

_PIXELS = 400  # along each side of a heat map, so that the figure has room for each


def observation_histograms(
    samples: ArrayLike,
    discretizer: Discretizer | None = None,
    *,
    names: Sequence[str] | None = None,
) -> Figure:
    """Plot a histogram of each dimension of some observations, with the bin edges on it."""
    array = np.atleast_1d(samples)
    if not array.size:
        raise ValueError("samples is empty")
    columns = checks.finite_array("samples", array, array.shape).reshape(len(array), -1).T
    count = len(columns)
    if discretizer is not None and not isinstance(discretizer, Discretizer):
        raise TypeError(f"discretizer must be a Discretizer, not {discretizer!r}")
    edges: Any = [[]] * count if discretizer is None else discretizer.edges
    titles = [f"dimension {number}" for number in range(count)] if names is None else names
    for name, given in (("discretizer", edges), ("names", titles)):
        if len(given) != count:
            raise ValueError(f"{name} has {len(given)} dimensions, but samples has {count}")
    across = min(count, 4)
    down = math.ceil(count / across)
    figure = new_figure(2.4 * across + 0.4, 2 * down)
    for place, (column, inner, title) in enumerate(zip(columns, edges, titles, strict=True)):
        axes = figure.add_subplot(down, across, place + 1, title=plain(title), yticks=[])
        axes.hist(column.astype(float), bins=60, histtype="stepfilled")
        for edge in inner:
            axes.axvline(edge, color="tab:red", linewidth=0.7)
    return figure


def table_heatmap(agent: QTable) -> Figure:
    """Plot a table's values, with entries neither visited nor assigned in grey.

    A long table is folded like lines of text, and a pixel is then the mean of the visited entries
    in it.
    """
    if not isinstance(agent, QTable):
        raise TypeError(f"agent must be a QTable, not a {type(agent).__name__}")
    table, visited = agent.table, agent.known
    figure = new_figure(6.5, 5)
    axes = figure.add_subplot()
    if len(table) <= _PIXELS:
        picture: Any = np.ma.masked_array(table, ~visited)
        axes.set(xlabel="action", ylabel="state")
        axes.locator_params(integer=True)
    else:
        side = min(_PIXELS, math.ceil(math.sqrt(table.size)))
        per_pixel = math.ceil(table.size / side**2)
        pixels = np.flatnonzero(visited) // per_pixel
        size = math.ceil(table.size / per_pixel / side) * side
        counts = np.ma.masked_equal(np.bincount(pixels, minlength=size), 0)
        picture = (np.bincount(pixels, table[visited], size) / counts).reshape(-1, side)
        axes.set(xticks=[], yticks=[], xlabel=f"entries in reading order, {per_pixel:,} to a pixel")
    colours = colormaps["viridis"].with_extremes(bad="0.92")
    image = axes.imshow(picture, cmap=colours, aspect="auto", interpolation="nearest")
    figure.colorbar(image, label="value")
    axes.set_title(f"{1 - visited.mean():.1%} of {table.size:,} entries never visited")
    return figure


def grid_policy(
    agent: Any,
    shape: tuple[int, int],
    arrows: Sequence[str],
    *,
    marks: dict[int, str] | None = None,
) -> Figure:
    """Plot each state's value and greedy action on a grid whose states count row by row.

    Args:
        agent: An agent with `q_values`, or action values `(states, actions)`. With masks, pass
            the masked values, as `q_values(state, mask=...)` returns them.
        shape: The grid's rows and columns.
        arrows: A symbol for each action, such as `"←↓→↑"` on FrozenLake.
        marks: Text to show in place of both, for states such as holes and goals.
    """
    rows, columns = (checks.integer("shape", side) for side in shape)
    states = rows * columns
    if hasattr(agent, "q_values"):
        space = agent.observation_space
        if not isinstance(space, Discrete) or space.n != states:
            raise ValueError(f"shape {shape} needs {states} states in a Discrete, not {space}")
        agent = [agent.q_values(space.start + state) for state in range(states)]
    values = checks.array("the values, for shape and arrows,", agent, (states, len(arrows)))
    marks = marks or {}
    best: Any = np.ma.masked_array(values.max(axis=1), [state in marks for state in range(states)])
    figure = new_figure(0.75 * columns + 1.6, 0.75 * rows + 0.3)
    axes = figure.add_subplot(xticks=[], yticks=[])
    image = axes.imshow(best.reshape(shape), cmap=colormaps["viridis"].with_extremes(bad="0.85"))
    figure.colorbar(image, label="value")
    for state in range(states):
        if state in marks:
            text, colour = plain(marks[state]), "black"
        else:
            text = f"{plain(arrows[values[state].argmax()])}\n{best[state]:.3g}"
            colour = "black" if best[state] > 0.4 * best.min() + 0.6 * best.max() else "white"
        axes.text(state % columns, state // columns, text, ha="center", va="center", color=colour)
    return figure
