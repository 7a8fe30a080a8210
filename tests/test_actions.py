"""Continuous, nested and factored actions."""

import copy
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from worlds import box_spaces, dqn, grid_spaces, nestings, same_state, train

import rlcore
from rlcore import DQN, QTable
from rlcore.agents.deep.scaling import LIMIT
from rlcore.spaces import ActionCoder

ONE, PLANE = spaces.Discrete(1), spaces.Box(-1, 1, (2,))
UNEQUAL = spaces.MultiDiscrete([2, 4, 3])
MIXED = spaces.Dict(push=spaces.Box(-2, 1, (2,)), gear=spaces.Discrete(3, start=1))
HERE = np.float32([0.1, 0.2])
backends = pytest.mark.parametrize("backend", ["fused", "torch"])


def values_of(space, **keywords):
    coder = ActionCoder(space, **keywords)
    return [coder.action(index).item() for index in range(coder.n)]


@given(st.floats(-9, 9), st.floats(0.1, 9), st.integers(2, 12))
def test_levels_hold_both_bounds_and_zero(low, width, count):
    space = spaces.Box(low, low + width, (1,), np.float64)
    values = values_of(space, levels=(count,))
    assert (len(values), values[0], values[-1]) == (count, low, low + width)
    assert values == sorted(values)
    assert 0 in values or count == 2 or not low < 0 < low + width


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 2**63 - 1, "int64"),
        (-(2**63), 2**63 - 1, "int64"),
        (2**62, 2**62 + 8, "int64"),
        (1, 2**64 - 1, "uint64"),
    ],
)
def test_the_levels_of_huge_whole_numbers_are_exact(low, high, dtype):
    coder = ActionCoder(spaces.Box(np.array([low], dtype), np.array([high], dtype), dtype=dtype))
    levels = coder.actions(np.arange(9))
    assert (levels.min().item(), levels.max().item()) == (low, high)
    assert coder.indices(levels, 9).tolist() == list(range(9))


def test_a_box_of_whole_numbers_gets_whole_levels():
    assert values_of(spaces.Box(-1, 3, (), np.int8)) == [-1, 0, 1, 2, 3]
    assert values_of(spaces.Box(0, 1000, (), np.int64), levels=(4,)) == [0, 333, 667, 1000]
    assert values_of(spaces.Box(2, 2, ())) == [2]


@pytest.mark.filterwarnings("ignore:.*Casting input x")  # Gymnasium, of its own scalars
@settings(max_examples=25)
@given(nestings(grid_spaces | box_spaces, max_leaves=3), st.booleans())
def test_any_action_space_acts_predicts_and_takes_any_of_its_actions(space, factored):
    factored = factored or ActionCoder(space).joint_count > 500
    agent = dqn(factored=factored, learning_starts=4)(PLANE, space)
    space.seed(0)
    for _ in range(4):
        for action in (agent.act(HERE), space.sample()):
            assert action in space
            agent.observe(HERE, action, np.sum(spaces.flatten(space, action)), HERE, True, False)
    best = agent.act(HERE, greedy=True)
    (first, _) = iterate(batch_space(space, 2), agent.predict([HERE, HERE]))
    assert (spaces.flatten(space, first) == spaces.flatten(space, best)).all()
    assert (agent.predict_values([HERE])[0] == agent.q_values(HERE)).all()


@backends
def test_a_factored_agents_values_are_returns(backend):
    """The dimensions' rewards add up, and a state of worth 2 comes after."""
    pay = [np.array(row) for row in ([0, 1], [0, 0.5, 2, -1], [1, 0, -2])]
    rate = rlcore.InverseSchedule(0.02, 0, scale=100)
    make = dqn(factored=True, backend=backend, gamma=0.5, learning_rate=rate, epsilon=0.7)
    agent = make(spaces.Discrete(2), UNEQUAL, batch_size=32, train_every=1, target_rate=0.2)
    for _ in range(400):
        action = agent.act(0)
        agent.observe(0, action, sum(map(np.take, pay, action)), 1, False, False)
        agent.observe(1, agent.act(1), 2, 1, True, False)
    expected = [[4, 5, -np.inf, -np.inf], [3, 3.5, 5, 2], [5, 4, 2, -np.inf]]
    np.testing.assert_allclose(agent.q_values(0), expected, atol=0.2)
    assert agent.act(0, greedy=True).tolist() == [1, 2, 0]
    apart = ([1, 1], [1, 1, 0, 1], [0, 1, 1])
    for mask in (apart, np.concatenate(apart), [[1, 1, 0, 0], [1, 1, 0, 1], [0, 1, 1, 0]]):
        mask = np.array(mask) if isinstance(mask, list) else mask
        assert agent.act(0, greedy=True, mask=mask).tolist() == [1, 1, 1]
        assert agent.q_values(0, mask=mask).max(1) == pytest.approx([2.5] * 3, abs=0.3)
        assert all(agent.act(0, mask=mask)[1] != 2 for _ in range(30))


@backends
def test_exploring_does_not_lower_a_factored_agents_values_in_an_endless_task(backend):
    """Plain three-step returns would give about 3.2."""
    rate = rlcore.InverseSchedule(0.02, 0, scale=100)
    make = dqn(factored=True, backend=backend, gamma=0.5, learning_rate=rate, epsilon=1)
    agent = make(ONE, spaces.MultiBinary(2), batch_size=32, train_every=1, target_rate=0.2)
    for _ in range(600):
        action = agent.act(0)
        agent.observe(0, action, action.sum(), 0, False, False)
    np.testing.assert_allclose(agent.q_values(0), [[3, 4], [3, 4]], atol=0.2)


@backends
@pytest.mark.parametrize("distribution", [False, rlcore.Quantile(n=3)])
def test_fine_levels_are_put_back_between_their_neighbours(backend, distribution):
    agent = dqn(backend=backend, distribution=distribution, train_every=1)(ONE, MIXED)
    assert agent.settings["levels"] == (5, 5)
    while agent.diagnostics()["updates"] < 16:
        action = agent.act(0)
        agent.observe(0, action, np.cos(9 * action["push"]).sum(), 0, True, False)
    outputs = agent.learner.outputs(np.zeros(1, agent.reader.observations.dtype), False)
    for coarse, fine in ((outputs[at : at + 5 : 2], outputs[at + 1 : at + 5 : 2]) for at in (3, 8)):
        np.testing.assert_allclose(fine, (coarse[:-1] + coarse[1:]) / 2, atol=1e-5)
    assert not np.allclose(outputs[1], (outputs[0] + outputs[2]) / 2, atol=1e-5)  # the gears


def ages_drawn(agent, batches=200):
    """Return each drawn step's age, as a share of the replay."""
    experience, ages = agent.experience, []
    for _ in range(batches):
        experience.draw(agent.learner, 0, 0)
        ages += list(experience.ring.added - 1 - experience.ring.steps_in(experience.sampler.slots))
    return np.array(ages) / len(experience.ring)


@pytest.mark.parametrize("steps", [80, 215])
def test_half_of_a_batch_is_from_the_newest_eighth_and_no_step_is_left_out(steps):
    agent = DQN(ONE, spaces.Box(-1, 1, (2,)), buffer_size=80, learning_starts=10**6, seed=0)
    for _ in range(steps):
        agent.observe(0, agent.act(0), 1, 0, True, False)
    ages = ages_drawn(agent)
    assert (ages < 1 / 8).mean() == pytest.approx(1 / 2, abs=0.02)
    assert len(set(ages)) == 80
    agent.configure(recent=False)
    assert (ages_drawn(agent) < 1 / 8).mean() == pytest.approx(1 / 8, abs=0.02)


def test_the_end_of_a_log_counts_no_more_than_its_start():
    agent = dqn(train_every=1)(ONE, spaces.Box(-1, 1, (2,)))
    for _ in range(80):
        agent.observe(0, [0, 0], 1, 0, True, False)
    assert agent.settings["recent"]
    assert (ages_drawn(agent) < 1 / 8).mean() == pytest.approx(1 / 8, abs=0.03)


def test_priorities_take_the_place_of_recent_steps():
    assert not DQN.rainbow(ONE, MIXED).settings["recent"]
    with pytest.raises(ValueError, match="recent or prioritized"):
        DQN(ONE, MIXED, recent=True, prioritized=True)


def test_a_termination_hastens_the_default_rate_but_not_a_chosen_one():
    def next_rate(agent, terminated):
        with patch.object(agent.learner, "update", return_value=(0, 0, 0)) as update:
            agent.observe(0, agent.act(0), 1, 0, terminated, False)
        return update.call_args.args[1][0]

    make, own = dqn(learning_starts=1, train_every=1), rlcore.InverseSchedule(1, 0, scale=1)
    agent = make(ONE, MIXED)
    usual = agent.settings["learning_rate"]
    assert [next_rate(agent, ends) for ends in (False, True)] == [usual(1), usual(10)]
    assert next_rate(copy.deepcopy(agent), False) == usual(15)
    agent.configure(learning_rate=own)
    assert next_rate(agent, True) == own(3)
    assert next_rate(make(ONE, MIXED, learning_rate=own), True) == own(1)


@backends
def test_the_bias_comes_to_carry_the_level_of_the_values_and_leaves_them_right(backend):
    agent = dqn(train_every=1, gamma=0.9, target_rate=0.5)(ONE, MIXED, backend=backend)
    for _ in range(2000):
        agent.observe(0, agent.act(0), 7, 0, False, False)
    bias = agent.learner.state_dict()["online"]["linear2.bias"] / agent.scaling.reward_scale
    assert agent.q_values(0).max(-1) == pytest.approx(70, rel=0.03)
    assert bias[-1] == pytest.approx(70, rel=0.15)


def test_a_fine_level_that_clearly_pays_is_found_early():
    agent, aim = DQN(ONE, spaces.Box(-1, 1, (3,)), seed=0), [0.5, -1, -0.5]
    for _ in range(1500):
        action = agent.act(0)
        agent.observe(0, action, -((action - aim) ** 2).sum(), 0, True, False)
    assert agent.act(0, greedy=True).tolist() == aim


def test_an_action_between_levels_counts_as_the_nearest():
    agent = QTable(ONE, spaces.Box(-1, 1, (1,)), levels=3, learning_rate=1)
    for action, reward in (([0.6], 3), (np.float64(-0.4), 2), ([-1], 1)):
        agent.observe(0, action, reward, 0, True, False)
    assert agent.q_values(0).tolist() == [1, 2, 3]
    assert agent.act(0, greedy=True).tolist() == [1]


def test_masks_nest_as_the_space_does():
    for factored in (False, True):
        agent = DQN(ONE, MIXED, factored=factored, epsilon=1, levels=(2, 3), seed=0)
        chosen = [agent.act(0, mask={"gear": [0, 1, 0], "push": None}) for _ in range(60)]
        assert {action["gear"] for action in chosen} == {2}
        assert len({tuple(action["push"]) for action in chosen}) == 6


def test_large_spaces_are_factored_unless_the_network_is_the_users():
    large = spaces.MultiDiscrete([11] * 3)
    assert DQN(ONE, UNEQUAL).q_values(0).shape == (24,)
    assert DQN(ONE, large).q_values(0).shape == (3, 11)
    assert DQN(ONE, large, factored=False).q_values(0).shape == (1331,)
    assert DQN(ONE, large, network=nn.Linear(1, 1331)).q_values(0).shape == (1331,)
    assert DQN(ONE, large, network=nn.Linear(1, 33), factored=True).q_values(0).shape == (3, 11)
    assert DQN(ONE, spaces.Box(-1, 1, (40,))).q_values(0).shape == (40, 5)


class Target(gym.Env):
    observation_space, action_space = PLANE, MIXED

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        assert action in MIXED
        self.time += 1
        obs, reward = self.np_random.uniform(-1, 1, 2).astype(np.float32), -action["push"].sum()
        return obs, float(reward + action["gear"]), False, self.time >= 7, {}


@backends
@pytest.mark.parametrize("make", [DQN, DQN.rainbow])
def test_factored_heads_train_in_vectors_and_resume_exactly(backend, make, tmp_path):
    def run(steps, **keywords):
        agent = dqn(make, factored=True, backend=backend, curiosity=True)(PLANE, MIXED)
        train(agent, Target(), steps=steps, **keywords)
        return agent

    run(31, checkpoint=tmp_path / "run")
    agent = run(50, checkpoint=tmp_path / "run")
    assert same_state(agent, run(50))
    assert train(agent, SyncVectorEnv([Target] * 3), steps=30).steps == 30
    if make != DQN:
        returns, probabilities = agent.return_distribution(HERE)
        means = (np.where(probabilities > 0, returns, 0) * probabilities).sum(-1)
        known = np.isfinite(agent.q_values(HERE))
        assert means[known] == pytest.approx(agent.q_values(HERE)[known], abs=1e-4)


def test_a_script_that_changes_a_runners_rate_can_be_extended(tmp_path):
    def script(steps, name):
        agent, env = dqn()(PLANE, MIXED), Target()
        train(agent, env, steps=30, checkpoint=tmp_path / name)
        agent.configure(learning_rate=rlcore.InverseSchedule(0.01, 0, scale=10))
        train(agent, env, steps=steps, checkpoint=tmp_path / name)
        return agent

    script(40, "extended")
    assert same_state(script(55, "extended"), script(55, "whole"))


def test_a_runners_values_level_off_far_from_its_data():
    """Values that grow with the distance feed on themselves in a log, and diverge."""
    agent = dqn()(PLANE, MIXED)
    train(agent, Target(), steps=60)
    agent.scaling.table[LIMIT] = np.inf
    near, far = (agent.q_values(HERE * distance)[0, :3] for distance in (1e4, 1e6))
    np.testing.assert_allclose(near, far, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("factored", [False, True])
def test_an_exported_policy_gives_real_actions(factored, tmp_path):
    agent = dqn(factored=factored)(PLANE, MIXED)
    train(agent, Target(), steps=60)
    rlcore.export_onnx(agent, tmp_path / "policy.onnx")
    obs = np.random.default_rng(0).uniform(-1, 1, (5, 2)).astype(np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    values, gear, push = session.run(["q_values", "action.gear", "action.push"], {"obs": obs})
    np.testing.assert_allclose(values, agent.predict_values(obs), atol=1e-4)
    assert same_state({"gear": gear, "push": push}, agent.predict(obs))


def observing(space, action, **keywords):
    DQN(ONE, space, factored=True).observe(0, action, 0, 0, False, False, **keywords)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: DQN(ONE, spaces.Box(np.float32([0, -np.inf]), 1)), r"unbounded.*\[1\]"),
        (lambda: DQN(ONE, PLANE, levels=(3, 3, 3)), "levels has 3 entries"),
        (lambda: DQN(ONE, PLANE, levels=1), "levels must be at least 2"),
        (lambda: DQN(ONE, UNEQUAL, levels=3), "levels is for a Box"),
        (lambda: DQN(ONE, UNEQUAL, factored=True, loss=print), "loss.*factored"),
        (lambda: DQN(ONE, spaces.Box(-1, 1, (40,)), factored=False), "GB"),
        (lambda: QTable(ONE, spaces.Box(-1, 1, (40,))), "GB"),
        (lambda: observing(PLANE, [0, 1.5]), r"action is 1\.5 in dimension 1"),
        (lambda: observing(UNEQUAL, [0, 0, 0], mask=np.ones(24)), "factored=False"),
        (lambda: observing(UNEQUAL, [0, 0, 0], mask=[0, 0, *[1] * 7]), "no action"),
        (
            lambda: train(DQN(PLANE, spaces.Dict(push=PLANE, gear=MIXED["gear"])), Target()),
            "action_space",
        ),
        (lambda: rlcore.ReplayBuffer(ONE, PLANE, capacity=9), "Box"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises((ValueError, TypeError, MemoryError), match=cause):
        call()
