"""Which learner trains a network. Only the one chosen is imported."""

from typing import Any

import numpy as np

from rlcore.agents.deep.architecture import dense_inputs, initial_weights
from rlcore.agents.deep.heads.settings import Quantile
from rlcore.agents.deep.learner import Learner
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.spaces.transitions import Reader
from rlcore.support import checks
from rlcore.support.memory import require_memory


def choose_backend(backend: str, device: Any, settings: Settings) -> str:
    """Return `"fused"` wherever it applies, unless `"torch"` is asked for."""
    checks.choice("backend", backend, ("auto", "fused", "torch"))
    beyond_fused = {
        "your own network": settings.hidden is None,
        "a convolutional network": bool(settings.convolutions),
        "a distribution": settings.distribution is not None,
        "noisy layers": settings.noisy,
        f"on device={device!r}": str(device) not in ("auto", "cpu", "cpu:0"),
    }
    needs = [what for what, is_needed in beyond_fused.items() if is_needed]
    if backend == "fused" and needs:
        raise ValueError(f'backend="fused" can\'t train {" or ".join(needs)}; use backend="torch"')
    return "torch" if backend == "torch" or needs else "fused"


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
    if isinstance(settings.distribution, Quantile):
        count, pairs = settings.atoms, settings.batch_size * settings.atoms**2
        require_memory(3 * 4 * pairs, f"The loss of n={count:,} quantiles", "Lower n or batch_size")
    if settings.hidden is not None:
        outputs = (reader.actions.n + settings.dueling) * settings.atoms
        widths = (dense_inputs(coder, settings.convolutions), *settings.hidden, outputs)
        weights = initial_weights(widths, settings.zero_output, generator)
        if backend == "fused":
            from rlcore.agents.deep.fused.learner import FusedLearner

            return FusedLearner(settings, coder, scaling, weights)
        from rlcore.agents.deep.pytorch.modules import Encoder, built_in_network

        encoder = Encoder(coder, settings, generator) if settings.convolutions else None
        network = built_in_network(weights, settings, encoder)
    from rlcore.agents.deep.pytorch.learner import TorchLearner

    return TorchLearner(settings, reader, scaling, network, device, int(generator.integers(2**62)))
