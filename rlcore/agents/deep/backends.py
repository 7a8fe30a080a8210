"""Which learner trains a network. Only the one chosen is imported."""

import numpy as np

from rlcore.agents.deep.architecture import initial_weights, is_large
from rlcore.agents.deep.heads.layout import make_layout
from rlcore.agents.deep.learner import Learner
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.spaces import ObservationCoder
from rlcore.support.memory import require_memory

_EXACT = 2**24  # the kernels hold categories and actions as float32


def choose_backend(settings: Settings, coder: ObservationCoder, levels: tuple[int, ...]) -> str:
    """Return `"fused"` wherever it applies, but leave large images to torch and its devices."""
    beyond_fused = {
        "your own network": settings.hidden is None,
        "with your own loss": settings.loss is not None,
        f"on device={settings.device!r}": str(settings.device) not in ("auto", "cpu", "cpu:0"),
        f"with over {_EXACT:,} categories": max(*levels, coder.one_hot_counts().max()) > _EXACT,
    }
    needs = " or ".join(what for what, is_needed in beyond_fused.items() if is_needed)
    if settings.backend == "fused" and needs:
        raise ValueError(f'backend="fused" can\'t train {needs}; use backend="torch"')
    if settings.threads > 1 and (needs or settings.backend == "torch"):
        raise ValueError(
            f"threads={settings.threads} is for the fused backend, and this agent needs torch, "
            "whose threads `torch.set_num_threads` sets"
        )
    if settings.backend != "auto":
        return settings.backend
    has_large = settings.convolutions and any(map(is_large, coder.images))
    return "torch" if needs or (has_large and settings.threads == 1) else "fused"


def make_learner(
    backend: str,
    settings: Settings,
    coder: ObservationCoder,
    levels: tuple[int, ...],
    scaling: Scaling,
    generator: np.random.Generator,
) -> Learner:
    """Build a learner for actions with so many `levels` in each dimension.

    For one seed, both kinds start from the same weights.
    """
    atoms, network = settings.atoms, settings.network
    pairs = settings.batch_size * len(levels) * atoms**2
    require_memory(3 * 4 * pairs, f"The loss of n={atoms:,} returns", "Lower n or batch_size")
    if max(settings.tied_levels, default=-1) >= sum(levels) - 1:
        raise ValueError(f"tied_levels={settings.tied_levels} does not fit action_space")
    if network is None:
        weights = initial_weights(settings, coder, sum(levels), generator)
    layout = make_layout(levels)
    if backend == "fused":
        from rlcore.agents.deep.fused.learner import FusedLearner

        return FusedLearner(settings, layout, coder, scaling, weights)
    from rlcore.agents.deep.pytorch.learner import TorchLearner
    from rlcore.agents.deep.pytorch.modules import built_in_network

    network = built_in_network(weights, settings, coder, layout) if network is None else network
    return TorchLearner(settings, layout, coder, scaling, network, int(generator.integers(2**62)))
