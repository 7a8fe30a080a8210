"""Everything that decides how a DQN learns: the two presets, and how keywords change them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from rlcore import checks
from rlcore.replay.ring import bytes_per_row
from rlcore.schedules import (
    InverseSchedule,
    LinearSchedule,
    Setting,
    check_setting,
)
from rlcore.transitions import Reader

_DEFAULT_REPLAY_BYTES = 2**30
SQUARED = 1e30
"""A Huber threshold that is never reached. A real one plays down rare failures."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`DQN`'s keywords, then the ingredients that only an ablation switches."""

    hidden: tuple[int, ...] | None
    """None with the user's own network."""
    learning_rate: Setting
    gamma: float
    epsilon: Setting
    batch_size: int
    buffer_size: int
    learning_starts: int
    train_every: int
    n_step: int
    target_every: int = 0
    target_rate: float = 0.0

    layer_norm: bool = False
    """Normalise each hidden layer before its ReLU (Ba et al. 2016; Gallici et al. 2025)."""
    standardise: bool = False
    """Give each `Box` column mean 0 and deviation 1."""
    reward_size: float = 0.0
    """Scale rewards to this root mean square, unless it is 0."""
    advantage: float = 0.0
    """The factor of advantage learning (Bellemare et al. 2016)."""
    average_rate: float = 0.0
    """Play greedily from a moving average of the weights (Polyak and Juditsky 1992)."""
    cut_returns: bool = False
    """End an n-step return before an action that is not greedy (Watkins 1989)."""
    zero_output: bool = False
    """Start with all values tied at 0, so that actions stay random until a reward is seen."""
    longest_silence: int = 0
    """Retire the steps before the first reward if there were more than this, unless it is 0."""
    huber_threshold: float = 1.0
    """Where the loss turns from squared to linear."""


CLASSIC = Settings(
    hidden=(64, 64),
    learning_rate=5e-4,
    gamma=0.99,
    epsilon=LinearSchedule(1.0, 0.05, duration=10_000),
    batch_size=128,
    buffer_size=100_000,
    learning_starts=1000,
    train_every=1,
    n_step=1,
    target_every=500,
)

DEFAULT = Settings(
    hidden=(64, 64),
    learning_rate=InverseSchedule(2e-3, 0, scale=30_000),
    gamma=0.995,
    epsilon=LinearSchedule(1.0, 0.02, duration=20_000),
    batch_size=128,
    buffer_size=1_000_000,
    learning_starts=1000,
    train_every=2,
    n_step=6,
    target_rate=0.02,
    layer_norm=True,
    standardise=True,
    reward_size=0.3,
    advantage=0.5,
    average_rate=0.002,
    cut_returns=True,
    zero_output=True,
    longest_silence=1000,
    huber_threshold=SQUARED,
)


def _check_hidden(name: str, widths: Any) -> tuple[int, ...]:
    if not isinstance(widths, Iterable) or isinstance(widths, str):
        raise TypeError(f"{name} must be a tuple of widths, such as (64, 64), not {widths!r}")
    return tuple(checks.integer(f"each width in {name}", width) for width in widths)


_CHECKS: dict[str, Any] = {
    "hidden": _check_hidden,
    "learning_rate": check_setting,
    "gamma": lambda name, value: checks.number(name, value, 0, 1),
    "epsilon": lambda name, value: check_setting(name, value, 1),
    "batch_size": checks.integer,
    "buffer_size": checks.integer,
    "learning_starts": lambda name, value: checks.integer(name, value, 0),
    "train_every": checks.integer,
    "n_step": checks.integer,
    "target_every": checks.integer,
    "target_rate": lambda name, value: checks.positive(name, value, 1),
}


def resolve(
    preset: Settings, keywords: dict[str, Any], reader: Reader, own_network: bool
) -> Settings:
    """Apply the keywords that are not None. The rest adapt; a stated conflict is refused."""
    given = {name: _CHECKS[name](name, v) for name, v in keywords.items() if v is not None}
    if "target_every" in given and "target_rate" in given:
        raise ValueError("give target_every (a copied target) or target_rate (a moving one)")
    if "target_every" in given or "target_rate" in given:
        preset = replace(preset, target_every=0, target_rate=0.0)
    if own_network:
        if "hidden" in given:
            raise ValueError("give hidden (the built-in network's widths) or network, not both")
        preset = replace(
            preset, hidden=None, layer_norm=False, standardise=False, zero_output=False
        )

    at_most_size = ("batch_size", "n_step")
    fitting = _DEFAULT_REPLAY_BYTES // bytes_per_row(reader, masks=True)
    needed = max(given.get(name, 1) for name in at_most_size)
    size = given.setdefault("buffer_size", max(min(preset.buffer_size, fitting), needed))
    for name in at_most_size:
        if given.setdefault(name, min(getattr(preset, name), size)) > size:
            raise ValueError(f"{name}={given[name]} is larger than buffer_size={size}")
    return replace(preset, **given)
