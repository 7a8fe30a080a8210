import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn
from worlds import dqn, same_state

import rlcore
from rlcore.spaces.batches import stack

FAR = spaces.Box(1e6, 1e6 + 1, (2,), np.float64)
MIXED = spaces.Dict(
    image=spaces.Box(0, 255, (8, 8, 3), np.uint8),
    rest=spaces.Tuple([FAR, spaces.MultiDiscrete([2, 3], start=[-1, 4]), spaces.MultiBinary(2)]),
)
STATES = spaces.Discrete(4, start=-1)
ALIKE = spaces.Dict(
    {"a": spaces.Dict(b=FAR), "a.b": STATES, "c": spaces.Box(0, 2, (6, 7), np.int8)}
)


def own_network(*spaces):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 4))
    return rlcore.DQN(*spaces, network=network, learning_starts=9, seed=0)


@pytest.mark.parametrize(
    ("make", "space", "actions", "names"),
    [
        (dqn(dueling=True), FAR, spaces.Discrete(4, start=3), ["obs"]),
        (dqn(distribution="quantile"), spaces.Tuple([STATES, FAR]), STATES, ["obs.0", "obs.1"]),
        (dqn(threads=2), ALIKE, STATES, ["obs['a']['b']", "obs['a.b']", "obs.c"]),
        (own_network, STATES, spaces.MultiBinary(2), ["obs", "mask"]),
        (
            dqn(rlcore.DQN.rainbow),
            MIXED,
            STATES,
            ["obs.image", "obs.rest.0", "obs.rest.1", "obs.rest.2", "mask"],
        ),
    ],
)
def test_onnxruntime_gives_the_agents_values_and_actions(make, space, actions, names, tmp_path):
    agent, generator = make(space, actions), np.random.default_rng(0)
    space.seed(0)
    for _ in range(80):
        obs = space.sample()
        agent.observe(obs, agent.act(obs), generator.normal(0, 500), space.sample(), False, False)
    before, masked = agent.state_dict(), "mask" in names
    rlcore.export_onnx(agent, tmp_path / "new" / "policy.onnx", mask=masked)
    assert same_state(agent.state_dict(), before)
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["policy.onnx"]

    session = onnxruntime.InferenceSession(tmp_path / "new" / "policy.onnx")
    assert [given.name for given in session.get_inputs()] == names
    for count in (1, 7):
        each = [space.sample() for _ in range(count)]
        masks = generator.permuted([[False, True, True, False]] * count, axis=1)
        inputs = [*agent.reader.observations.parts(stack(space, each)), masks]
        values, chosen = session.run(["q_values", "action"], dict(zip(names, inputs, strict=False)))
        for obs, mask, row, action in zip(each, masks, values, chosen, strict=True):
            mask = mask if masked else None
            np.testing.assert_allclose(row, agent.q_values(obs, mask=mask), rtol=1e-4, atol=1e-2)
            np.testing.assert_array_equal(action, agent.act(obs, greedy=True, mask=mask))


def test_only_a_dqn_is_exported(tmp_path):
    with pytest.raises(TypeError, match="must be a DQN"):
        rlcore.export_onnx(rlcore.QTable(STATES, STATES), tmp_path / "policy.onnx")


def test_the_action_obeys_a_mask_in_the_observation(tmp_path):
    agent = rlcore.DQN(spaces.Dict(action_mask=spaces.MultiBinary(4)), STATES)
    rlcore.export_onnx(agent, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (actions,) = session.run(["action"], {"obs.action_mask": np.eye(4, dtype=np.int8)})
    assert actions.tolist() == [-1, 0, 1, 2]
