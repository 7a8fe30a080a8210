"""From encoded observations to what a torch module is given."""

from collections.abc import Callable

import numpy as np

from rlcore.agents.deep.scaling import Scaling
from rlcore.protocol import Array
from rlcore.spaces import ObservationCoder


class _Columns:
    """The features of some neighbouring columns: standardised, and with categories one-hot."""

    def __init__(self, span: slice, counts: Array, scaling: Scaling) -> None:
        self._span, self._scaling = span, scaling if scaling.scales(span) else None
        counts = counts[span]
        widths = np.maximum(counts, 1)
        places = np.cumsum(widths) - widths
        self._is_category, self._count = counts > 0, int(widths.sum())
        self._category_places, self._number_places = places[counts > 0], places[counts == 0]

    def features(self, rows: Array) -> Array:
        rows = rows[:, self._span]
        # torch can't share memory that is read-only, or that runs backwards.
        rows = np.require(rows, requirements=("C", "W"))
        features = rows if self._scaling is None else self._scaling.apply(rows, self._span)
        if len(self._category_places):
            numbers = features[:, ~self._is_category]
            ones = self._category_places + rows[:, self._is_category].astype(np.int64)
            features = np.zeros((len(rows), self._count), features.dtype)
            features[:, self._number_places] = numbers
            np.put_along_axis(features, ones, 1, axis=1)
        return features


def make_features(
    coder: ObservationCoder, scaling: Scaling, flat: bool
) -> Callable[[Array], tuple[Array, ...]]:
    """Return a function from rows to one `flat` array, or to one for each part of the space."""
    counts = coder.one_hot_counts()
    spans = [slice(None)] if flat else coder.columns
    shapes = [(coder.feature_count,)] if flat else [leaf.feature_shape for leaf in coder.leaves]
    parts = list(zip((_Columns(span, counts, scaling) for span in spans), shapes, strict=True))
    return lambda rows: tuple(
        columns.features(rows).reshape(len(rows), *shape) for columns, shape in parts
    )
