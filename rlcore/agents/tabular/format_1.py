"""A table's state as format 1 has it, in today's form."""

from typing import Any

import numpy as np

from rlcore.agents.recipe import infer_recipe
from rlcore.agents.tabular.entries import LARGEST_COUNT
from rlcore.agents.tabular.records import ROWS, Drift
from rlcore.protocol import State


def _inverse(end: float, scale: float, power: float, per: str) -> State:
    return {"kind": "inverse", "start": 1, "end": end, "per": per, "scale": scale, "power": power}


def upgrade(state: State) -> State:
    """Add what later formats keep."""
    settings = {**state["description"]["settings"], "seed": None}
    settings |= {"cut_returns": False, "centering": False, "curiosity": None, "levels": None}
    settings["guarded"] = False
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
        "explorer": None,
        "explores": True,
        "tally": {"totals": [[state["steps"], 0.0, 0.0, 0.0]] * 3},
        "learning": _learning(state["learning"], settings["initial_value"]),
    }


def _learning(state: State, initial_value: Any) -> State:
    """A count of -1 stood for an entry that was visited and never moved."""
    visited, backups = state["visits"] != 0, state.get("backups", {})
    notes = {
        "seen": np.where(visited, state["table"], initial_value),
        "count": state["visits"].clip(0, LARGEST_COUNT),
        "sign": np.zeros_like(visited),
        "visited": visited,
        "on_trust": np.zeros_like(visited),
    }
    return {
        "table": state["table"],
        "split": state["split"],
        "notes": notes,
        "period": 1,
        "drift": Drift().sums,
        "pending": _pending(backups, visited.shape[1]) if backups.get("tail") else None,
        "model": backups.get("model"),
    }


def _pending(backups: State, actions: int) -> State:
    numbers, rows, mask = backups["tail"]
    steps = [np.r_[step, 0, found] for found, *step in backups["steps"]]
    return {
        "steps": np.reshape(steps, (len(steps), ROWS + np.size(rows))),
        "traces": np.reshape(backups["traces"], (-1, 4)),
        "last_rows": np.ravel(rows),
        "last_mask": np.ones(actions, bool) if mask is None else mask,
        "last_numbers": numbers,
    }
