"""A table's state as format 1 has it, in today's form."""

from typing import Any

from rlcore.agents.recipe import infer_recipe
from rlcore.protocol import State


def _inverse(end: float, scale: float, power: float, per: str) -> State:
    return {"kind": "inverse", "start": 1, "end": end, "per": per, "scale": scale, "power": power}


def upgrade(state: State) -> State:
    """Add what later formats keep."""
    settings = {**state["description"]["settings"], "seed": None}
    if binned := settings["discretizer"]:
        kind = "discretizer" if "edges" in binned else "tilecoder"
        settings["discretizer"] = {"kind": kind, **binned}
    defaults: dict[str, Any] = {
        "rule": "q_learning",
        "learning_rate": _inverse(0.1 if binned else 0, 5, 0.8, "visit"),
        "gamma": 0.99,
        "epsilon": _inverse(*(0.02, 20) if binned else (0.1, 2000), 1, "episode"),
        "n_step": 1,
        "trace_decay": 0,
        "planning_steps": 0,
        "initial_value": 0,
        "discretizer": None,
    }
    return {
        **state,
        "description": {**state["description"], "network": None, "settings": settings},
        "recipe": infer_recipe("default", settings, {n: [v] for n, v in defaults.items()}),
        "tally": {"totals": [[state["steps"], 0.0, 0.0, 0.0]] * 3},
    }
