"""The masks of `Tuple` and `Dict` actions, from every source."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from worlds import train

from rlcore import QTable

TWO = Discrete(2)
LAST, FIRST, MIDDLE = np.int8([0, 1]), np.int8([1, 0]), np.int8([0, 1, 0])
CASES = {  # a space, its mask, that mask laid end to end, and the one action that it allows
    "dict": (Dict(a=TWO, b=Discrete(3)), {"a": LAST, "b": MIDDLE}, "01010", {"a": 1, "b": 1}),
    "tuple": (Tuple((TWO, Discrete(3))), (LAST, MIDDLE), "01010", (1, 1)),
    "square": (Tuple((TWO, TWO)), (LAST, FIRST), "0110", (1, 0)),
    "open": (Dict(a=TWO, b=Discrete(1)), {"a": LAST, "b": None}, "011", {"a": 1, "b": 0}),
    "nested": (
        Tuple((Tuple((TWO, MultiBinary(2))), Dict(c=MultiDiscrete([2, 3])))),
        ((LAST, FIRST), {"c": (LAST, MIDDLE)}),
        "01011001010",
        ((1, [1, 0]), {"c": [1, 1]}),
    ),
}
cases = pytest.mark.parametrize("case", CASES)


class Strict(gym.Env):
    observation_space = TWO

    def __init__(self, case, source):
        self.action_space, mask, flat, self.allowed = CASES[case]
        self.info = {"action_mask": mask} if source == "info" else {}
        if source in ("method", "flat"):
            self.action_masks = lambda: mask if source == "method" else list(map(int, flat))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, dict(self.info)

    def step(self, action):
        space, self.time = self.action_space, self.time + 1
        assert (flatten(space, action) == flatten(space, self.allowed)).all()
        return 1, 1.0, False, self.time > 2, dict(self.info)


def batched(mask, count):
    if isinstance(mask, dict):
        return {key: batched(part, count) for key, part in mask.items()}
    if isinstance(mask, tuple):
        return tuple(batched(part, count) for part in mask)
    return None if mask is None else np.stack([mask] * count)


@cases
@pytest.mark.parametrize("source", ["info", "method", "flat"])
def test_only_the_allowed_action_is_played_and_learnt(case, source):
    copies = [lambda: Strict(case, source)] * 2
    for env in (copies[0](), *(SyncVectorEnv(copies, autoreset_mode=m) for m in AutoresetMode)):
        agent = QTable(TWO, CASES[case][0], seed=0)
        train(agent, env, steps=20)
        assert agent.visited.sum(1).tolist() == [1, 1]


@pytest.mark.parametrize("case", ["dict", "tuple", "square"])
def test_a_vector_environments_own_method_may_batch_each_part(case):
    env = VectorWrapper(SyncVectorEnv([lambda: Strict(case, None)] * 2))
    env.action_masks = lambda: batched(CASES[case][1], 2)
    assert train(QTable(TWO, CASES[case][0]), env, steps=20).steps == 20


@cases
@pytest.mark.parametrize("count", [1, 2, 3])
def test_predict_takes_them_for_all_rows_or_for_each(case, count):
    space, mask, *_ = CASES[case]
    agent, env = QTable(TWO, space), SyncVectorEnv([lambda: Strict(case, "info")] * count)
    for form in (mask, [mask] * count, batched(mask, count), env.reset()[1]["action_mask"]):
        assert (agent.predict_values([0] * count, mask=form) == agent.q_values(0, mask=mask)).all()
    with pytest.raises(ValueError, match="rows"):
        agent.predict([0] * count, mask=batched(mask, 5))
