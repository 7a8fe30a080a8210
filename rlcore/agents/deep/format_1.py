"""A DQN's state as format 1 has it, in today's form."""

import math
from typing import Any

from rlcore.agents.deep.presets import CLASSIC
from rlcore.agents.recipe import infer_recipe
from rlcore.protocol import State
from rlcore.replay import ring
from rlcore.replay.priorities import ANNEALED
from rlcore.support import checks
from rlcore.support.parts import describe

_OFF = {
    "double": False,
    "dueling": False,
    "noisy": False,
    "prioritized": None,
    "distribution": None,
}

_ADDED: State = {"gentle": False, "rare_from": 0, "factored": False, "guarded": False}
_ADDED |= {"refund": False, "tied_levels": (), "unbiased": False, "recent": False}
_ADDED |= {"haste": 1, "centred": False}
_ADDED |= dict.fromkeys(("curiosity", "levels", "loss", "seed"))


def _linear(duration: int) -> State:
    return {"kind": "linear", "start": 1, "end": 0.02, "per": "step", "duration": duration}


def _inverse(start: float, scale: int) -> State:
    return {"kind": "inverse", "start": start, "end": 0, "per": "step", "scale": scale, "power": 1}


_DEFAULT: dict[str, Any] = {
    "hidden": (64, 64),
    "learning_rate": _inverse(2e-3, 30_000),
    "gamma": 0.995,
    "epsilon": _linear(20_000),
    "batch_size": 128,
    "buffer_size": 1_000_000,
    "learning_starts": 1000,
    "train_every": 2,
    "n_step": 6,
    "target_every": None,
    "target_rate": 0.02,
}
_FOR_IMAGES: dict[str, list[Any]] = {
    "learning_rate": [_inverse(1e-3, 100_000), _inverse(2.5e-4, 1_000_000)],
    "gamma": [0.99],
    "epsilon": [_linear(100_000)],
    "batch_size": [64, 32],
    "train_every": [8, 4],
}


def _recipe(settings: State, replay: State) -> State:
    is_default = settings["cut_returns"]
    preset = _DEFAULT if is_default else {name: describe(CLASSIC[name]) for name in _DEFAULT}
    defaults = {name: [value] for name, value in (preset | _OFF).items()}
    defaults["hidden"].append(None)
    if settings["noisy"]:
        defaults["epsilon"] = [0]
    if "images" in replay:
        defaults["hidden"] += [(128,), (512,)]
        for name, values in _FOR_IMAGES.items():
            defaults[name] += values * is_default
    if settings["buffer_size"] % 100 and settings["buffer_size"] > 1000:  # what fitted 1 GiB
        del defaults["buffer_size"]
    for name in ("batch_size", "n_step"):
        defaults[name].append(settings["buffer_size"])
    recipe = infer_recipe("default" if is_default else "classic", settings, defaults)
    priorities = settings["prioritized"]
    if priorities and checks.equal(priorities["beta"], describe(ANNEALED)):  # its only default
        recipe["stated"]["prioritized"] = priorities | {"beta": None}
    return recipe


def _rewards(scaling: State, replay: State) -> State:
    """All that it has learnt from goes on counting in full."""
    count, squares, scale, silent = scaling["totals"].tolist()
    largest = float(abs(replay["reward"]).max(initial=0)) or math.sqrt(squares)
    sizes = [min(largest, math.sqrt(squares / 3))] * 3 if squares else []
    rest = max(squares - sum(size * size for size in sizes), 0)
    statistics = {"largest": sizes, "squares": rest, "scale": scale}
    return {"count": count, "silent_steps": silent, **statistics}


def upgrade(state: State) -> State:
    """Add what later formats keep, and rewrite what they keep in another way."""
    description, learning = state["description"], state["learning"]
    settings = {**_OFF, **_ADDED, "convolutions": (), **description["settings"]}
    for name in ("prioritized", "distribution"):
        if settings[name]:
            settings[name] = {"kind": settings[name][0], **settings[name][1]}
    for name in ("target_every", "target_rate"):
        settings[name] = settings[name] or None
    settings["limit_rewards"] = settings["cut_returns"]
    replay = ring.from_format_1(learning["replay"], settings["n_step"])
    no_drift = {"starts": [], "now": 0, "knots": [], "offsets": []}
    return {
        **state,
        "description": {"network": None, **description, "settings": settings},
        "recipe": _recipe(settings, replay),
        "explorer": None,
        "explores": True,
        "tally": {"totals": [[learning["learner"]["updates"], 0.0, 0.0, 0.0]] * 3},
        "learning": {
            **learning,
            "replay": replay,
            "latest": ring.no_latest_steps(1),
            "scaling": {**learning["scaling"], "rewards": _rewards(learning["scaling"], replay)},
            "calibration": {"done": 0, "seen": None, "drift": no_drift},
            "clear_gap": 0.0,
            "has_terminated": True,
            "guard": None,
        },
    }
