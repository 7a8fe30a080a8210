"""Figures that belong to no window."""

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> Figure:
    """Return a figure that pyplot's global state knows nothing of."""
    figure = Figure(figsize=(width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def plain(text: object) -> str:
    """Keep Matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")
