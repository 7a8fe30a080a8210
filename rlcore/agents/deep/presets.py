"""A DQN's presets, and how they adapt to its spaces and to the keywords given."""

from typing import Any

from rlcore.agents.deep.architecture import is_large, pictures, plan_convolutions
from rlcore.agents.deep.heads.settings import Categorical
from rlcore.agents.deep.settings import SMALL_CONTINUOUS_WORLDS, Settings, with_one_target
from rlcore.replay.ring import bytes_per_row
from rlcore.schedules import InverseSchedule, LinearSchedule
from rlcore.spaces import ActionCoder
from rlcore.spaces.levels import Levels
from rlcore.spaces.transitions import Reader

_DEFAULT_REPLAY_BYTES = 2**30
_MOST_JOINT, _MOST_JOINT_LEVELS = 100, 25
_TRIES = 100
_REFINED = 5  # levels: both bounds and the middle, and one in each gap
_PLAIN_NETWORK = {
    "layer_norm": False,
    "standardise": False,
    "zero_output": False,
}

CLASSIC: dict[str, Any] = {
    **_PLAIN_NETWORK,
    "hidden": (64, 64),
    "learning_rate": 5e-4,
    "gamma": 0.99,
    "epsilon": LinearSchedule(1.0, 0.05, duration=10_000),
    "batch_size": 128,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "train_every": 1,
    "n_step": 1,
    "target_every": 500,
    "target_rate": None,
    "curiosity": None,
    "reward_size": 0.0,
    "limit_rewards": False,
    "advantage": 0.0,
    "average_rate": 0.0,
    "cut_returns": False,
    "guarded": False,
    "unbiased": False,
    "longest_silence": 0,
    "rare_from": 0,
    "huber_threshold": 1.0,
}
_FACTORED = {
    "hidden": (128, 128),
    "gamma": 0.99,
    "n_step": 3,
    "cut_returns": False,  # some dimension nearly always explores
    "refund": True,
    "curiosity": None,
}
_MANY_JOINTS = {
    "learning_rate": InverseSchedule(1e-3, 0, scale=250_000),
    "haste": 5,
    "gamma": 0.993,  # with less, it pays to speed up until one falls
    "centred": True,
    "double": True,
    "dueling": True,
    "advantage": 0.8,  # one joint's level matters little beside the state's value
}
"""For a factored `Box` action, with the built-in network for vectors."""
_OWN_NETWORK = {"reward_size": 0.0, "advantage": 0.0, "gentle": True, "learning_starts": 1000}
"""Its outputs are returns, and it may already know some."""
_SMALL_IMAGES: dict[str, Any] = {
    "epsilon": LinearSchedule(1.0, 0.02, duration=20_000),
    "learning_starts": 1000,
    "hidden": (128,),
    "learning_rate": InverseSchedule(1e-3, 0, scale=100_000),
    "gamma": 0.99,
    "batch_size": 64,
    "train_every": 8,
}
_LARGE_IMAGES: dict[str, Any] = {
    **_SMALL_IMAGES,
    "hidden": (512,),
    "learning_rate": InverseSchedule(2.5e-4, 0, scale=1_000_000),
    "epsilon": LinearSchedule(1.0, 0.02, duration=100_000),
    "batch_size": 32,
    "train_every": 4,
}


def _for_actions(actions: ActionCoder) -> dict[str, Any]:
    scale = max(1000, _TRIES * min(max(actions.levels), 2**40) - 1000)  # each needs some tries
    least = 0.05 if actions.box_levels and actions.factored else 0.01
    values: dict[str, Any] = {"epsilon": InverseSchedule(1.0, least, scale=scale, per="both")}
    if actions.box_levels:
        values |= {"curiosity": SMALL_CONTINUOUS_WORLDS, "recent": len(actions.counts) > 1}
    return values | _FACTORED if actions.factored else values


def _between_coarse_levels(actions: ActionCoder) -> tuple[int, ...]:
    spans = (
        span
        for leaf, columns in zip(actions.leaves, actions.columns, strict=True)
        for span in actions.spans[columns]
        if isinstance(leaf, Levels) and span.stop - span.start == _REFINED
    )
    return tuple(level for span in spans for level in range(span.start + 1, span.stop, 2))


def resolve(
    preset: str, stated: dict[str, Any], reader: Reader, *, finds_policy: bool = True
) -> Settings:
    """Fill in the rest around the keywords given. Only those can conflict.

    A network that only judges another's policy goes without `_MANY_JOINTS`.
    """
    actions = ActionCoder(reader.actions.space, stated.get("levels"))
    most_joint = _MOST_JOINT_LEVELS if actions.box_levels else _MOST_JOINT
    stays_joint = "loss" in stated or ("network" in stated and not actions.box_levels)
    is_large_space = len(actions.counts) > 1 and actions.joint_count > most_joint
    factored = stated.get("factored", is_large_space and not stays_joint)
    refines = factored and preset != "classic" and "network" not in stated
    if refines and actions.box_levels and "levels" not in stated:
        actions = ActionCoder(actions.space, tuple(max(n, _REFINED) for n in actions.box_levels))
    stated = stated | {"levels": actions.box_levels, "factored": factored}
    reader = Reader(reader.observations.space, actions.space, 1, actions.box_levels, factored)
    values = dict(CLASSIC) if preset == "classic" else _for_actions(reader.actions)
    values["tied_levels"] = _between_coarse_levels(reader.actions) if refines else ()
    if images := pictures(reader.observations):
        changes = _LARGE_IMAGES if any(map(is_large, images)) else _SMALL_IMAGES
        values |= {"hidden": changes["hidden"]} if preset == "classic" else changes
        values["convolutions"] = tuple(map(plan_convolutions, images))
    elif refines and actions.box_levels and finds_policy:
        values |= _MANY_JOINTS
    if "network" in stated:
        values |= {**_PLAIN_NETWORK, "hidden": None, "convolutions": ()}
        if preset != "classic":
            values |= _OWN_NETWORK
    if images or "epsilon" in stated or stated.get("noisy"):
        values["curiosity"] = None
    if "learning_rate" in stated:
        values["haste"] = 1
    if stated.get("prioritized"):
        values["recent"] = False
    if stated.get("noisy") and preset == "classic":
        # The default keeps its ε: the loss shrinks the noise long before exploring is done.
        values["epsilon"] = 0.0
    if isinstance(stated.get("distribution"), Categorical):
        # Its outputs have no unit, and it is slow to follow the widened gaps from atom to atom.
        values |= {"reward_size": 0.0, "advantage": 0.0, "centred": False}

    values = vars(Settings()) | values
    at_most_size = ("batch_size", "n_step")
    fitting = _DEFAULT_REPLAY_BYTES // bytes_per_row(reader, masks=True, stacked=False)
    needed = max(stated.get(name, 1) for name in at_most_size)
    values["buffer_size"] = max(min(values["buffer_size"], fitting), needed)
    for name in at_most_size:
        values[name] = min(values[name], stated.get("buffer_size", values["buffer_size"]))
    return Settings(**values | with_one_target(stated))
