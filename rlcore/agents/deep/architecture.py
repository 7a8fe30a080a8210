"""The sizes and first weights of the built-in networks, without torch."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from rlcore.protocol import Array
from rlcore.spaces import ObservationCoder
from rlcore.spaces.images import Image
from rlcore.support.memory import allocating, count_text

Weights = dict[str, Array]
"""Arrays under the names that the network's `state_dict` has for them."""
Convolutions = tuple[tuple[int, int, int], ...]
"""Each layer's channels, kernel size and stride."""

_ATARI: Convolutions = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
_MINATAR: Convolutions = ((16, 3, 1),)  # Young and Tian 2019
_MOST_PLACES = 144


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


def dense_inputs(coder: ObservationCoder, plans: Sequence[Convolutions]) -> int:
    """Return the number of features that reach the first dense layer."""
    count = coder.feature_count
    for image, plan in zip(coder.images, plans, strict=False):
        *_, (shape, _, places) = fitted_layers(image, plan)
        count += shape[0] * places - image.leaf.size
    return count


def uniform_weights(shape: Sequence[int], bound: float, generator: np.random.Generator) -> Array:
    """Draw weights between ±bound."""
    weights: Array = (2 * generator.random(tuple(shape), np.float32) - 1) * np.float32(bound)
    return weights


def initial_weights(
    widths: tuple[int, ...], zero_output: bool, generator: np.random.Generator
) -> Weights:
    """Draw a multilayer network's weights from the distribution that `torch.nn.Linear` uses."""
    count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
    what = (
        f"A network with {count_text(widths[0])} inputs, hidden={widths[1:-1]} and "
        f"{count_text(widths[-1])} outputs"
    )
    weights = {}
    copies = 8  # online, target, average, two moments, the gradient, and two while building
    with allocating(count * 4 * copies, what, "Shrink observation_space, action_space or hidden"):
        for layer, (inputs, outputs) in enumerate(pairwise(widths)):
            bound = 0 if zero_output and layer == len(widths) - 2 else 1 / math.sqrt(inputs)
            for name, shape in (("weight", (outputs, inputs)), ("bias", (outputs,))):
                weights[f"linear{layer}.{name}"] = uniform_weights(shape, bound, generator)
    return weights
