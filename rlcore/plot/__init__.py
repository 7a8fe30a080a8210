"""Functions that return Matplotlib figures. They need the `plot` extra, and no display."""

from rlcore.support.extras import needs

with needs("plot"):
    from rlcore.plot.returns import learning_curve, return_distribution_gif
    from rlcore.plot.tables import grid_policy, observation_histograms, table_heatmap

__all__ = [
    "grid_policy",
    "learning_curve",
    "observation_histograms",
    "return_distribution_gif",
    "table_heatmap",
]
