"""The sizes and first weights of the built-in networks, without torch."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from rlcore.protocol import Array
from rlcore.spaces import ObservationCoder
from rlcore.spaces.images import Image, as_board
from rlcore.support.memory import allocating, count_text

if TYPE_CHECKING:
    from rlcore.agents.deep.settings import Settings

Weights = dict[str, Array]
"""Arrays under the names that the network's `state_dict` has for them."""
Convolutions = tuple[tuple[int, int, int], ...]
"""Each layer's channels, kernel size and stride."""

_ATARI: Convolutions = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
_MINATAR: Convolutions = ((16, 3, 1),)  # Young and Tian 2019
_MOST_PLACES = 144
_NOISE = 0.5  # Fortunato et al. 2018


def is_large(image: Image) -> bool:
    """Whether an image gets the Atari network."""
    return min(image.height, image.width) >= 60


def plan_convolutions(image: Image) -> Convolutions:
    """Return a published network, after as many halvings as leave the dense layer a small input."""
    plan = _ATARI if is_large(image) else _MINATAR
    while list(fitted_layers(image, plan))[-1][2] > _MOST_PLACES:
        plan = (*plan[:-1], (64 if is_large(image) else 16, 4, 2), plan[-1])
    return plan


def fitted_layers(
    image: Image, plan: Convolutions
) -> Iterator[tuple[tuple[int, int, int, int], int, int]]:
    """Yield each layer's shape of weights, its stride, and the number of places in its output."""
    inputs, height, width = image.channels, image.height, image.width
    for channels, kernel, stride in plan:
        rows, columns = min(kernel, height), min(kernel, width)
        height, width = (height - rows) // stride + 1, (width - columns) // stride + 1
        yield (channels, inputs, rows, columns), stride, height * width
        inputs = channels


def pictures(coder: ObservationCoder) -> list[Image]:
    """Return what gets convolutions: the images, and then the boards."""
    return [*coder.images, *filter(None, map(as_board, coder.leaves, coder.columns))]


def convolved(
    coder: ObservationCoder, plans: Sequence[Convolutions]
) -> list[tuple[Image, Convolutions]]:
    """Return the pictures with their layers. A saved agent may have plans for fewer."""
    pairs = list(zip(pictures(coder), plans, strict=False))
    if len(pairs) < len(plans) or any({*map(len, plan)} != {3} for plan in plans):
        raise ValueError(f"convolutions={plans} does not fit observation_space")
    return pairs


def feature_ends(coder: ObservationCoder, plans: Sequence[Convolutions]) -> Array:
    """Return where each column's features end, among the inputs of the first dense layer."""
    counts = np.maximum(coder.one_hot_counts(), 1)
    for image, plan in convolved(coder, plans):
        *_, (shape, _, places) = fitted_layers(image, plan)
        counts[image.columns] = 0
        counts[image.columns.start] = shape[0] * places
    return np.cumsum(counts)


def rare_features(settings: "Settings", coder: ObservationCoder) -> list[slice]:
    """Return the one-hot features that learn without momentum. See `Settings.rare_from`."""
    if settings.hidden is None or not settings.rare_from:
        return []
    counts, ends = coder.one_hot_counts(), feature_ends(coder, settings.convolutions)
    columns = np.flatnonzero(counts >= settings.rare_from)
    return [slice(int(ends[c] - counts[c]), int(ends[c])) for c in columns]


def convolution_name(part: int, layer: int) -> str:
    """Return where the network has a layer for the observation's leaf with this number."""
    return f"encoder.parts.{part}.conv{layer}"


def _uniform(shape: Sequence[int], bound: float, generator: np.random.Generator) -> Array:
    weights: Array = (2 * generator.random(tuple(shape), np.float32) - 1) * np.float32(bound)
    return weights


def initial_weights(
    settings: "Settings", coder: ObservationCoder, levels: int, generator: np.random.Generator
) -> Weights:
    """Draw the weights from the distribution that torch's layers use."""
    shapes: dict[str, tuple[int, ...]] = {
        convolution_name(coder.leaves.index(image.leaf), number): shape
        for image, plan in convolved(coder, settings.convolutions)
        for number, (shape, _, _) in enumerate(fitted_layers(image, plan))
    }
    features = coder.feature_count  # which may be too large for NumPy
    features = int(feature_ends(coder, settings.convolutions)[-1]) if shapes else features
    widths = features, *(settings.hidden or ()), (levels + settings.dueling) * settings.atoms
    dense = {f"linear{number}": pair[::-1] for number, pair in enumerate(pairwise(widths))}
    count = sum(map(math.prod, (dense | shapes).values())) * (1 + settings.noisy)
    what = (
        f"A network with {count_text(widths[0])} inputs, hidden={widths[1:-1]} and "
        f"{count_text(widths[-1])} outputs"
    )
    weights = {}
    copies = 8  # online, target, average, two moments, the gradient, and two while building
    with allocating(count * 4 * copies, what, "Shrink observation_space, action_space or hidden"):
        for layer, size in (dense | shapes).items():
            spread = math.prod(size[1:]) ** -0.5
            bound = 0 if settings.zero_output and layer == [*dense][-1] else spread
            # With no bias, a normalised convolution is the same for an image of any brightness.
            has_bias = layer in dense or not settings.layer_norm
            for name, own in [("weight", size), ("bias", size[:1])][: 1 + has_bias]:
                weights[f"{layer}.{name}"] = _uniform(own, bound, generator)
                if settings.noisy and layer in dense:
                    weights[f"{layer}.{name}_noise"] = np.full(own, _NOISE * spread, np.float32)
    return weights
