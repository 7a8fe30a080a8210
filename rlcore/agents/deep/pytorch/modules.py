"""The built-in networks as torch modules.

Layers are made on the meta device, where they draw nothing from torch's global generator.
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from rlcore import rules
from rlcore.agents.deep.architecture import Convolutions, Weights, convolved, fitted_layers
from rlcore.agents.deep.heads.layout import Layout
from rlcore.agents.deep.learner import NORM_EPSILON
from rlcore.agents.deep.settings import Settings
from rlcore.spaces import ObservationCoder
from rlcore.spaces.images import Image


class Dueling(nn.Module):
    """Reads its input as each level's advantage and then the state's value."""

    def __init__(self, layout: Layout, atoms: int) -> None:
        super().__init__()
        self.layout, self._atoms = layout, atoms

    def forward(self, outputs: Tensor) -> Tensor:
        layout, outputs = self.layout, torch.unflatten(outputs, -1, (-1, self._atoms))
        if layout.dimensions > 1:
            layout = Layout(*(torch.as_tensor(part, device=outputs.device) for part in layout))
        values: Tensor = layout.combine(outputs[..., :-1, :], outputs[..., -1, :])
        return values.flatten(-2)


class NoisyLinear(nn.Linear):
    """In training mode, adds learnt amounts of noise to its weights (Fortunato et al. 2018)."""

    weight_noise: Tensor
    bias_noise: Tensor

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

    def __init__(self, image: Image, plan: Convolutions, normalise: bool) -> None:
        parts: OrderedDict[str, nn.Module] = OrderedDict()
        for number, (shape, stride, _) in enumerate(fitted_layers(image, plan)):
            layer = nn.Conv2d(shape[1], shape[0], shape[2:], stride, bias=False, device="meta")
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

    def __init__(self, coder: ObservationCoder, settings: Settings) -> None:
        super().__init__()
        self._coder = coder
        encoders: dict[Any, Any] = {
            image.leaf: ImageEncoder(image, plan, settings.layer_norm)
            for image, plan in convolved(coder, settings.convolutions)
        }
        self.parts = nn.ModuleList(encoders.get(leaf, nn.Identity()) for leaf in coder.leaves)

    def forward(self, obs: Any) -> Tensor:
        features = [
            encoder(part).reshape(part.shape[0], -1)
            for encoder, part in zip(self.parts, self._coder.parts(obs), strict=True)
        ]
        return features[0] if len(features) == 1 else torch.cat(features, 1)


def built_in_network(
    weights: Weights, settings: Settings, coder: ObservationCoder, layout: Layout
) -> nn.Module:
    """Return a module in evaluation mode that uses these arrays, without copying them."""
    parts: OrderedDict[str, nn.Module] = OrderedDict()
    if settings.convolutions:
        parts["encoder"] = Encoder(coder, settings)
    for number in range(len(settings.hidden or ()) + 1):
        outputs, inputs = weights[f"linear{number}.weight"].shape
        if number > 0:
            if settings.layer_norm:
                parts[f"norm{number}"] = nn.LayerNorm(
                    inputs, NORM_EPSILON, elementwise_affine=False
                )
            parts[f"relu{number}"] = nn.ReLU()
        kind = NoisyLinear if settings.noisy else nn.Linear
        parts[f"linear{number}"] = kind(inputs, outputs, device="meta")
    if settings.dueling:
        parts["dueling"] = Dueling(layout, settings.atoms)
    network = nn.Sequential(parts)
    for name, array in weights.items():
        layer, own = name.rsplit(".", 1)
        setattr(network.get_submodule(layer), own, nn.Parameter(torch.from_numpy(array)))
    return network.eval()
