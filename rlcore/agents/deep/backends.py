"""Which learner trains a network. Only the one chosen is imported."""

from typing import Any

import numpy as np

from rlcore import checks
from rlcore.agents.deep.learner import Learner, initial_weights
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.transitions import Reader


def choose_backend(backend: str, device: Any, network: Any) -> str:
    """Return `"fused"` for the built-in network on the CPU, unless `"torch"` is asked for."""
    checks.choice("backend", backend, ("auto", "fused", "torch"))
    on_cpu = str(device) in ("auto", "cpu", "cpu:0")
    if backend == "fused" and network is not None:
        raise ValueError('backend="fused" can\'t train your own network; use backend="torch"')
    if backend == "fused" and not on_cpu:
        raise ValueError(f'backend="fused" runs on the CPU, not on device={device!r}')
    return "fused" if backend != "torch" and network is None and on_cpu else "torch"


def make_learner(
    backend: str,
    device: Any,
    settings: Settings,
    reader: Reader,
    scaling: Scaling,
    network: Any,
    generator: np.random.Generator,
) -> Learner:
    """Build a learner. For one seed, both kinds start from the same weights."""
    coder = reader.observations
    if settings.hidden is not None:
        widths = (coder.feature_count, *settings.hidden, reader.actions.n)
        weights = initial_weights(widths, settings.zero_output, generator)
        if backend == "fused":
            from rlcore.agents.deep.fused.learner import FusedLearner

            return FusedLearner(settings, coder, scaling, weights)
        from rlcore.agents.deep.modules import multilayer_module

        network = multilayer_module(weights, settings.layer_norm)
    from rlcore.agents.deep.torch_learner import TorchLearner

    return TorchLearner(settings, reader, scaling, network, device, int(generator.integers(2**62)))
