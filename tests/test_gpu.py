"""CUDA, held to the CPU. With a GPU, the tests of all `AGENTS` run on it too."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from test_learners import HEADS, MIXED, PICTURES, assert_twins, huber
from torch import nn
from worlds import Walk, dqn, same_state, train

import rlcore
from rlcore import DQN

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
SPACES = Walk.observation_space, Walk.action_space
HERE = np.float32([0.1, 0.2])
FRAMES = spaces.Box(0, 255, (4, 84, 84), np.uint8)


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def assert_like_fused(**keywords):
    assert_twins(("fused", "torch cuda"), updates=12, **keywords)


@pytest.mark.parametrize("distribution", HEADS)
@pytest.mark.parametrize("levels", [(4,), (3, 1, 5)])
@pytest.mark.parametrize("parts", [False, True])
def test_any_objective_learns_as_on_the_cpu(distribution, levels, parts):
    parts = dict.fromkeys(("double", "dueling", "noisy"), parts)
    assert_like_fused(levels=levels, distribution=distribution, refund=True, **parts)


@pytest.mark.parametrize("space", [MIXED, PICTURES])
def test_any_observation_learns_as_on_the_cpu(space):
    assert_like_fused(space=space, refund=True)


def test_changes_between_updates_count_as_on_the_cpu():
    agents = [dqn(DQN.classic, epsilon=1)(*SPACES, device=device) for device in ("cpu", "cuda")]
    for agent in agents:
        train(agent, Walk(), steps=40)
        earlier = copy.deepcopy(agent.state_dict())
        for changes in ({"learning_rate": 0.01}, {"batch_size": 9}, {"target_rate": 0.5}):
            agent.configure(**changes)
            train(agent, Walk(), steps=10)
        train(agent, Walk(masked=True), steps=10)
        agent.load_state_dict(earlier)
        train(agent, Walk(), steps=10)
    np.testing.assert_allclose(*(agent.q_values(HERE) for agent in agents), atol=1e-4)


def test_a_layer_may_be_frozen_or_replaced_at_any_time():
    agent = dqn(DQN.classic)(*SPACES, device="cuda")
    train(agent, Walk(), steps=40)
    first, last = agent.network.linear0.requires_grad_(False), agent.network.linear2
    frozen, last.bias.data = first.weight.clone(), last.bias.data + 100
    assert (agent.q_values(HERE) > 90).all()
    before = last.bias.clone()
    train(agent, Walk(), steps=10)
    assert torch.equal(first.weight, frozen)
    assert not torch.equal(last.bias, before)


def test_a_bad_update_is_skipped_and_reported():
    agent = dqn(DQN.classic)(*SPACES, device="cuda", learning_rate=1e18)
    with pytest.raises(ValueError, match="loss is not finite"):
        train(agent, Walk(), steps=200)
    assert all(weight.isfinite().all() for weight in agent.network.parameters())


def test_noise_is_new_at_each_step_and_leaves_torchs_generator_alone():
    agent, before = dqn(DQN.classic, noisy=True)(*SPACES, device="cuda"), torch.cuda.get_rng_state()
    train(agent, Walk(), steps=40)
    values = [tuple(agent.learner.values(HERE[None], False, seed % 5)[0]) for seed in range(10)]
    assert values[:5] == values[5:]
    assert len(set(values)) == 5
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_your_own_network_and_loss_learn_there():
    network = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 3))
    agent = DQN(*SPACES, network=network, loss=huber, device="cuda", learning_starts=9, seed=0)
    before = agent.q_values(HERE)
    train(agent, Walk(), steps=40)
    assert network[1].running_mean.is_cuda
    assert network[1].running_mean.any()
    assert (agent.q_values(HERE) != before).all()


def test_large_images_go_there_unasked_and_the_file_opens_anywhere(tmp_path):
    agent = DQN(FRAMES, spaces.Discrete(3), buffer_size=100, learning_starts=8, seed=0)
    FRAMES.seed(0)
    frames = np.array([FRAMES.sample() for _ in range(40)])
    for step, frame in enumerate(frames):
        agent.observe(frame, agent.act(frame), step % 3, frame, True, False)
    assert agent.network.linear0.weight.is_cuda
    rlcore.save(agent, tmp_path / "agent")
    for where in ({"device": "cpu"}, {"backend": "fused"}, {}):
        loaded = rlcore.load(tmp_path / "agent", **where)
        assert same_state(loaded.learner, agent.learner)
        np.testing.assert_allclose(*(x.predict_values(frames) for x in (loaded, agent)), atol=1e-3)


@pytest.mark.filterwarnings("ignore")  # the exporter's own
def test_an_exported_policy_runs_without_the_gpu(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    agent = dqn(dueling=True)(*SPACES, device="cuda")
    train(agent, Walk(), steps=40)
    rlcore.export_onnx(agent, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (values,) = session.run(["q_values"], {"obs": HERE[None]})
    np.testing.assert_allclose(values[0], agent.q_values(HERE), atol=1e-4)
    assert agent.network.linear0.weight.is_cuda
