"""Where a network keeps its numbers.

A *panel* holds one vector of `LANES` samples for each unit: first the units' values, then what
else the backward pass needs. It has lists of its own in the table. Every layer is a convolution,
of which a dense one has one place. Its weights have a row for each input, and the bias as the row
of a unit that is always 1.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlcore.agents.deep.architecture import Weights, convolution_name, convolved, rare_features
from rlcore.agents.deep.fused.arrays import padded
from rlcore.agents.deep.fused.vectors import HALF, LANES
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array
from rlcore.spaces import ObservationCoder


def record(**fields: str) -> np.dtype[Any]:
    """Return a type with these integer fields. The values only say what they are."""
    return np.dtype([(name, np.int64) for name in fields], align=True)


LAYER = record(
    terms="inputs at each place",
    outputs="channels",
    places="positions in an image",
    width="outputs, padded to half vectors",
    weights="start among the parameters",
    height="rows of weights",
    stride="step between rows of weights",
    rows="panel's list: each term's row of weights",
    live="panel's lists, for each place: how many terms are not 0, their units, their rows",
    skips="whether it is worth keeping those up to date",
    sources="list: each term's unit, for one place after another",
    units="list: each output's unit, from the result's start",
    samples="list: each sample's start among the turned slopes",
    result="first unit",
    normal="start of the normalised sums, after the values, or -1",
    turned="start of the slopes with a row for each sample, likewise",
    has_bias="whether its last term is one",
    is_hidden="whether a ReLU follows",
    passes_back="whether an input has a slope",
    twin="the layer with the amounts of noise, or 0",
)
CATEGORY = record(
    column="of the observation",
    count="of categories",
    unit="first of up to LANES. Beyond that, they stand for the categories in the panel",
    term="of the first dense layer",
    row="of the first category's weights, as an offset",
)


class Plan:
    """Lays out the layers whose first `weights` are given. Offsets count floats."""

    def __init__(self, settings: Settings, coder: ObservationCoder, weights: Weights) -> None:
        self._settings, self._weights = settings, weights
        self._layers: list[dict[str, int]] = []
        self._blocks: dict[str, tuple[int, int, int]] = {}
        self._lists: list[Array] = []
        self._panel_lists: list[Array] = []
        self.first_dense = sum(map(len, settings.convolutions))
        self.parameters = self.values = self.extras = 0
        """The sizes of a set of weights, and of a panel's two parts."""
        self.columns, self.dtype = padded(coder.width, HALF), coder.dtype
        columns, self.dimming = self._units(self.columns), np.ones(coder.width)
        self.one, self.features = int(self._units(1)[0]), self.values
        units, rows, categories = self._features(coder, columns)
        dense = [f"linear{number}" for number in range(len(settings.hidden or ()) + 1)]
        for name in dense:
            units = self._layer(name, units[None], rows, name != dense[-1])
            rows = np.arange(len(units))
        self.depth, self.outputs = len(self._layers), (len(units) // settings.atoms, settings.atoms)
        for index, name in enumerate(dense if settings.noisy else (), self.first_dense):
            layer = self._layers[index]
            layer["twin"], shaken = len(self._layers), self._units(layer["terms"] - 1)[None]
            self._layer(name, shaken, np.arange(shaken.size), False, "_noise")
            self._layers[-1].update({key: layer[key] for key in ("rows", "skips", "passes_back")})

        first = self._layers[self.first_dense]
        self.rare = {self.first_dense: rare_features(settings, coder)}
        """The rows of weights without momentum, in each layer that may have any."""
        self.rare[first["twin"] or self.first_dense] = self.rare[self.first_dense]
        self.categories = np.array(categories, CATEGORY)
        self.categories["row"] *= first["stride"]
        self.longest = max(max(layer["terms"], layer["outputs"], LANES) for layer in self._layers)
        self.counting = self._list(np.arange(self.longest))
        self.table, self.panel_table = map(np.concatenate, (self._lists, self._panel_lists))
        self.panel_size = self.values + self.extras
        self._shapes, self._weights = {name: w.shape for name, w in weights.items()}, {}
        self.layers = np.array(
            [tuple(x[f] for f in LAYER.names or ()) for x in self._layers], LAYER
        )

    def _units(self, count: int) -> Array:
        self.values += count * LANES
        return np.arange(self.values - count * LANES, self.values, LANES)

    def _extra(self, size: int) -> int:
        self.extras += size
        return self.extras - size

    def _list(self, offsets: Array, of_panel: bool = False) -> int:
        lists = self._panel_lists if of_panel else self._lists
        lists.append(offsets.ravel())
        return sum(map(len, lists[:-1]))

    def _features(self, coder: ObservationCoder, columns: Array) -> tuple[Array, Array, list[Any]]:
        """Add the convolutions, and return the first dense layer's units, rows and categories."""
        plans = {i.leaf: (i, plan) for i, plan in convolved(coder, self._settings.convolutions)}
        counts = coder.one_hot_counts()
        units: list[int] = []
        rows: list[int] = []
        categories, row = [], 0
        for part, (leaf, span) in enumerate(zip(coder.leaves, coder.columns, strict=True)):
            own = columns[span]
            if leaf in plans:
                image, plan = plans[leaf]
                own, self.dimming[span] = image.channels_first(own), 1 / image.brightest
                for number, (_, _, stride) in enumerate(plan):
                    own = self._convolution(convolution_name(part, number), own, stride)
            elif counts[span].any():
                for column, count in enumerate(counts[span].tolist(), span.start):
                    own = self._units(min(count, LANES))
                    categories.append((column, count, own[0], len(units), row))
                    units += own.tolist()
                    rows += range(row, row + len(own))
                    row += count
                continue
            units += own.ravel().tolist()
            rows += range(row, row := row + own.size)
        return np.array(units), np.array(rows), categories

    def _convolution(self, name: str, image: Array, stride: int) -> Array:
        channels, *window = self._weights[f"{name}.weight"].shape
        patches = sliding_window_view(image, window)[0, ::stride, ::stride]
        sources = patches.reshape(-1, math.prod(window))
        units = self._layer(name, sources, np.arange(sources.shape[1]), True)
        return units.reshape(channels, *patches.shape[:2])

    def _layer(self, name: str, sources: Array, rows: Array, hidden: bool, kind: str = "") -> Array:
        """Add a layer with sources of shape (places, inputs), and return its units."""
        weight, bias = f"{name}.weight{kind}", f"{name}.bias{kind}"
        places, outputs = len(sources), len(self._weights[weight])
        inputs, width = self._weights[weight].size // outputs, padded(outputs, HALF)
        stride = width + HALF * (width % 128 == 0)  # or a column's weights would share cache sets
        self._blocks[weight] = self.parameters, inputs, stride
        if has_bias := bias in self._weights:
            self._blocks[bias] = self.parameters + inputs * stride, 1, stride
            sources, rows = np.c_[sources, [self.one] * places], np.append(rows, inputs)
        passes_back = np.isin([layer["result"] for layer in self._layers], sources).any()
        units, normalises = self._units(outputs * places), hidden and self._settings.layer_norm
        lists = np.c_[[len(rows)] * places, sources, [rows * stride] * places]
        layer = {
            **{"terms": len(rows), "outputs": outputs, "places": places, "width": width},
            **{"weights": self.parameters, "height": inputs + has_bias, "stride": stride},
            **{"has_bias": has_bias, "is_hidden": hidden, "passes_back": passes_back, "twin": 0},
            "rows": self._list(rows * stride, True),
            "live": self._list(lists, True),
            "skips": outputs > 8 or len(self._layers) <= self.first_dense,
            "sources": self._list(sources),
            "units": self._list(units[::places] - units[0]),
            "samples": self._list(np.arange(LANES) * width),
            "result": units[0],
            "normal": self._extra((len(units) + 1) * LANES) if normalises else -1,
            "turned": self._extra(places * LANES * width),
        }
        self._layers.append(layer)
        self.parameters += (inputs + has_bias) * stride
        return units

    def views(self, flat: Array) -> Weights:
        """Return a set of weights by name, in torch's shapes, without copying them."""
        views = {}
        for name, shape in self._shapes.items():
            start, rows, stride = self._blocks[name]
            block = flat[start : start + rows * stride].reshape(rows, stride)
            views[name] = block[:, : shape[0]].T.reshape(shape)
        return views
