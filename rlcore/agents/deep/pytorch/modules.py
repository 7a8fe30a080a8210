"""The built-in networks as torch modules.

Layers are made on the meta device, where they draw nothing from torch's global generator.
"""

import math
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore import rules
from rlcore.agents.deep.architecture import Convolutions, Weights, fitted_layers, uniform_weights
from rlcore.agents.deep.learner import NORM_EPSILON
from rlcore.agents.deep.settings import Settings
from rlcore.spaces import ObservationCoder
from rlcore.spaces.images import Image

_INITIAL_NOISE = 0.5


class Dueling(nn.Module):
    """Reads its input as each action's advantage and then the state's value."""

    def __init__(self, atoms: int) -> None:
        super().__init__()
        self.atoms = atoms

    def forward(self, outputs: Tensor) -> Tensor:
        by_atom = torch.unflatten(outputs, -1, (-1, self.atoms)).transpose(-1, -2)
        values: Tensor = rules.dueling_values(by_atom[..., -1], by_atom[..., :-1])
        return values.transpose(-1, -2).flatten(-2)


class NoisyLinear(nn.Linear):
    """In training mode, adds learnt amounts of noise to its weights (Fortunato et al. 2018)."""

    def add_noise(self) -> None:
        """Create the amounts, once the weights are real."""
        amount = _INITIAL_NOISE / math.sqrt(self.in_features)
        self.weight_noise = nn.Parameter(torch.full_like(self.weight, amount))
        self.bias_noise = nn.Parameter(torch.full_like(self.bias, amount))

    def forward(self, input: Tensor) -> Tensor:
        plain = super().forward(input)
        if not self.training:
            return plain
        sizes = self.in_features, self.out_features
        # Noise shared by a batch would not average out, and would drown the gradient.
        normal = torch.randn(*input.shape[:-1], sum(sizes), dtype=input.dtype, device=input.device)
        before, after = rules.factorised_noise(normal).split(sizes, -1)
        noise = nn.functional.linear(input * before, self.weight_noise, self.bias_noise)
        return torch.addcmul(plain, noise, after)


class ImageEncoder(nn.Sequential):
    """Convolves a batch of images, given in their space's own shape and range."""

    def __init__(
        self, image: Image, plan: Convolutions, normalise: bool, generator: np.random.Generator
    ) -> None:
        parts: OrderedDict[str, nn.Module] = OrderedDict()
        for number, (shape, stride, _) in enumerate(fitted_layers(image, plan)):
            # With no bias, the normalised result is the same for an image of any brightness.
            layer = nn.Conv2d(
                shape[1], shape[0], shape[2:], stride, bias=not normalise, device="meta"
            )
            for name, old in list(layer.named_parameters()):
                drawn = uniform_weights(old.shape, math.prod(shape[1:]) ** -0.5, generator)
                setattr(layer, name, nn.Parameter(torch.from_numpy(drawn)))
            parts[f"conv{number}"] = layer
            if normalise:
                parts[f"norm{number}"] = nn.GroupNorm(1, shape[0], NORM_EPSILON, affine=False)
            parts[f"relu{number}"] = nn.ReLU()
        super().__init__(parts)
        self._shape = image.channels, image.height, image.width
        self._channels_last, self._brightest = image.channels_last, image.brightest

    def forward(self, input: Tensor) -> Tensor:
        pixels = input.movedim(-1, -3) if self._channels_last else input
        pixels = pixels.reshape(-1, *self._shape).contiguous()
        features: Tensor = super().forward(
            pixels if self._brightest == 1 else pixels / self._brightest
        )  # type: ignore[no-untyped-call]
        return features


class Encoder(nn.Module):
    """Joins the features of an observation's parts. It takes what a user's network takes."""

    def __init__(
        self, coder: ObservationCoder, settings: Settings, generator: np.random.Generator
    ) -> None:
        super().__init__()
        self._coder = coder
        encoders: dict[Any, Any] = {
            image.leaf: ImageEncoder(image, plan, settings.layer_norm, generator)
            for image, plan in zip(coder.images, settings.convolutions, strict=True)
        }
        self.parts = nn.ModuleList(encoders.get(leaf, nn.Identity()) for leaf in coder.leaves)

    def forward(self, obs: Any) -> Tensor:
        features = [
            encoder(part).reshape(part.shape[0], -1)
            for encoder, part in zip(self.parts, self._coder.parts(obs), strict=True)
        ]
        return features[0] if len(features) == 1 else torch.cat(features, 1)


def built_in_network(
    weights: Weights, settings: Settings, encoder: Encoder | None = None
) -> nn.Module:
    """Return a module whose dense layers use these arrays, without copying them."""
    parts: OrderedDict[str, nn.Module] = OrderedDict(
        {} if encoder is None else {"encoder": encoder}
    )
    for number in range(len(weights) // 2):
        weight, bias = (
            torch.from_numpy(weights[f"linear{number}.{n}"]) for n in ("weight", "bias")
        )
        outputs, inputs = weight.shape
        if number > 0:
            if settings.layer_norm:
                parts[f"norm{number}"] = nn.LayerNorm(
                    inputs, NORM_EPSILON, elementwise_affine=False
                )
            parts[f"relu{number}"] = nn.ReLU()
        layer = (NoisyLinear if settings.noisy else nn.Linear)(inputs, outputs, device="meta")
        layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
        if isinstance(layer, NoisyLinear):
            layer.add_noise()
        parts[f"linear{number}"] = layer
    if settings.dueling:
        parts["dueling"] = Dueling(settings.atoms)
    return nn.Sequential(parts)
