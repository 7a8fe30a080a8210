"""How a DQN's keywords and spaces change a preset. The rest adapt; a stated conflict is refused."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from rlcore.agents.deep.architecture import is_large, plan_convolutions
from rlcore.agents.deep.heads.settings import Categorical, Distribution, Quantile
from rlcore.agents.deep.settings import DEFAULT, FOR_LARGE_IMAGES, FOR_SMALL_IMAGES, Settings
from rlcore.replay.priorities import Prioritized
from rlcore.replay.ring import bytes_per_row
from rlcore.schedules import check_setting
from rlcore.spaces.images import Image
from rlcore.spaces.transitions import Reader
from rlcore.support import checks

_DEFAULT_REPLAY_BYTES = 2**30


def _check_hidden(name: str, widths: Any) -> tuple[int, ...]:
    if not isinstance(widths, Iterable) or isinstance(widths, str):
        raise TypeError(f"{name} must be a tuple of widths, such as (64, 64), not {widths!r}")
    return tuple(checks.integer(f"each width in {name}", width) for width in widths)


def _check_prioritized(name: str, value: Any) -> Prioritized | None:
    if isinstance(value, Prioritized):
        return value
    try:
        return Prioritized() if checks.flag(name, value) else None
    except TypeError:
        raise TypeError(f"{name} must be True, False or Prioritized(...), not {value!r}") from None


def _check_distribution(name: str, value: Any) -> Distribution:
    match value:
        case Categorical() | Quantile():
            return value
        case "categorical":
            return Categorical()
        case "quantile":
            return Quantile()
    raise ValueError(
        f'{name} must be None, "categorical", "quantile", Categorical(...) or Quantile(...), '
        f"not {value!r}"
    )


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
    "double": checks.flag,
    "dueling": checks.flag,
    "prioritized": _check_prioritized,
    "distribution": _check_distribution,
    "noisy": checks.flag,
}


def resolve(
    preset: Settings, keywords: dict[str, Any], reader: Reader, own_network: bool, fused: bool
) -> Settings:
    """Apply the keywords that are not None. With `fused`, an image is a vector like any other."""
    given = {name: _CHECKS[name](name, v) for name, v in keywords.items() if v is not None}
    if reader.observations.images and not fused:
        preset = _for_images(preset, reader.observations.images)
    if "target_every" in given and "target_rate" in given:
        raise ValueError("give target_every (a copied target) or target_rate (a moving one)")
    if "target_every" in given or "target_rate" in given:
        preset = replace(preset, target_every=0, target_rate=0.0)
    if own_network:
        for name in ("hidden", "noisy"):
            if given.get(name, False) is not False:
                raise ValueError(f"give {name} (for the built-in network) or network, not both")
        plain: dict[str, Any] = dict.fromkeys(("layer_norm", "standardise", "zero_output"), False)
        preset = replace(preset, hidden=None, convolutions=(), **plain)
    if given.get("noisy"):
        preset = replace(preset, epsilon=0.0)
    if isinstance(given.get("distribution"), Categorical):
        # Its loss has no unit, and it is slow to follow the widened gaps from atom to atom.
        preset = replace(preset, reward_size=0.0, advantage=0.0)

    at_most_size = ("batch_size", "n_step")
    fitting = _DEFAULT_REPLAY_BYTES // bytes_per_row(reader, masks=True, stacked=False)
    needed = max(given.get(name, 1) for name in at_most_size)
    size = given.setdefault("buffer_size", max(min(preset.buffer_size, fitting), needed))
    for name in at_most_size:
        if given.setdefault(name, min(getattr(preset, name), size)) > size:
            raise ValueError(f"{name}={given[name]} is larger than buffer_size={size}")
    return replace(preset, **given)


def _for_images(preset: Settings, images: list[Image]) -> Settings:
    changes = FOR_LARGE_IMAGES if any(map(is_large, images)) else FOR_SMALL_IMAGES
    if preset != DEFAULT:
        changes = {"hidden": changes["hidden"]}
    return replace(preset, convolutions=tuple(map(plan_convolutions, images)), **changes)
