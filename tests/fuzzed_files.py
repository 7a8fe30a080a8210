"""Loads damaged copies of the released files, and of their successors, and trains what opens.

A process of its own, so that a kernel which strays out of bounds fails a test and not the run.
"""

import copy
import random
import sys
import warnings
from pathlib import Path

import numpy as np

import rlcore
from rlcore.files.container import read, write

NAMES = ("table-traces", "table-dyna", "table-tiles", "dqn", "dqn-parts", "dqn-images", "classic")
ODD_VALUES = (0, -1, 1, 7, 0.5, 2**31, 2**63, 10**30, np.nan, np.inf, None, "text", [], {}, True)


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def damaged(value, chance):
    if (
        not isinstance(value, np.ndarray)
        or not value.size
        or not value.ndim
        or chance.random() < 0.2
    ):
        return chance.choice(ODD_VALUES)
    if chance.random() < 0.3:
        return chance.choice([value[1:], value[..., 1:], value.ravel(), value[None]])
    value = value.astype(chance.choice([value.dtype, float]))
    with np.errstate(all="ignore"):
        value.flat[chance.randrange(value.size)] = np.float64(
            chance.choice(ODD_VALUES[:10])
        ).astype(value.dtype)
    return value


def use(agent):
    for step in range(12):
        obs = agent.observation_space.sample()
        agent.observe(obs, agent.act(obs), 1.0, copy.deepcopy(obs), step == 5, False)


def fuzz(folder, rounds):
    chance, path, opened = random.Random(0), Path(folder, "file"), 0
    for name in NAMES:
        released = Path(__file__).parent / "saved" / "format1" / f"{name}.safetensors"
        agent = rlcore.load(released)
        agent.configure(curiosity=rlcore.Curiosity(width=0))
        use(agent)
        states = read(released)["agent"], agent.state_dict()
        for _ in range(rounds):
            state = copy.deepcopy(chance.choice(states))
            owner, key = chance.choice(list(places(state)))
            owner[key] = damaged(owner[key], chance)
            print(name, key, repr(owner[key])[:60], flush=True)
            write(path, {"agent": state})
            try:
                agent = rlcore.load(path)
                agent.observation_space.seed(0)
                use(agent)
                opened += 1
            except (ValueError, MemoryError):
                pass
    assert 0 < opened < len(NAMES) * rounds / 2


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    fuzz(sys.argv[1], int(sys.argv[2]))
