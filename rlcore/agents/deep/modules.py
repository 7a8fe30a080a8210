"""The built-in network as a torch module."""

from collections import OrderedDict

import torch
from torch import nn

from rlcore.agents.deep.learner import NORM_EPSILON, Weights


def multilayer_module(weights: Weights, layer_norm: bool) -> nn.Module:
    """Return a module that uses these arrays as its parameters, without copying them."""
    parts: OrderedDict[str, nn.Module] = OrderedDict()
    for layer in range(len(weights) // 2):
        outputs, inputs = weights[f"linear{layer}.weight"].shape
        if layer > 0:
            if layer_norm:
                parts[f"norm{layer}"] = nn.LayerNorm(inputs, NORM_EPSILON, elementwise_affine=False)
            parts[f"relu{layer}"] = nn.ReLU()
        # On the meta device, a layer draws nothing from torch's global generator.
        parts[f"linear{layer}"] = nn.Linear(inputs, outputs, device="meta")
    module = nn.Sequential(parts)
    module.load_state_dict({name: torch.from_numpy(a) for name, a in weights.items()}, assign=True)
    return module
