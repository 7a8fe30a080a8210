"""What the default DQN does with wild values, new columns, drift and a policy that changes."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import rlcore
from rlcore import DQN
from rlcore.agents.deep.scaling import robust_moments

ONE, TWO = spaces.Discrete(1), spaces.Discrete(2)
LINE, PLANE = (spaces.Box(-np.inf, np.inf, (size,)) for size in (1, 2))
PROBES = np.linspace(-1, 1, 20)


def guess_the_sign(agent, steps, show=lambda x, step: [x], glitch=None, seed=0):
    """Action 1 pays x, and action 0 pays -x."""
    for step, x in enumerate(np.random.default_rng(seed).uniform(-1, 1, steps)):
        obs = show(x, step)
        action = agent.act(obs)
        obs, reward = (glitch or (lambda *given: given[1:]))(step, obs, x if action else -x)
        agent.observe(obs, action, reward, obs, True, False)
    return agent


def miss(agent, show=lambda x, step: [x]):
    """The mean error of the best action's value, which is |x|."""
    values = np.array([agent.q_values(show(x, agent.steps)) for x in PROBES])
    return np.abs(values[range(20), (PROBES > 0).astype(int)] - np.abs(PROBES)).mean()


@given(st.integers(0, 99), st.sampled_from([1e-20, 1, 1e20]), st.sampled_from([1e3, -1e12]))
def test_the_moments_are_those_of_the_bulk(seed, unit, sentinel):
    clean = np.random.default_rng(seed).normal(3, 2, 200) * unit
    flag, constant = np.arange(220) == 5, np.full(220, 7.0)
    mean, deviation = robust_moments(np.array([[*clean, *[sentinel * unit] * 20], flag, constant]))
    assert (mean[0], deviation[0]) == pytest.approx((clean.mean(), clean.std()))
    assert deviation[1:].tolist() == [pytest.approx(1 / 3), 0]


@pytest.mark.parametrize("rare", [1, 3, 50])
def test_a_sentinel_does_not_blind_a_flag(rare):
    flag = (np.arange(128) < rare).astype(float)
    spoilt = np.append(flag[:-1], -9999)
    means, deviations = robust_moments(np.array([flag, spoilt]))
    assert (means[1], deviations[1]) == pytest.approx((means[0], deviations[0]), rel=0.02)


@pytest.mark.parametrize("when", [0, 500])
@pytest.mark.parametrize("distribution", [False, "categorical"])
def test_one_wild_reward_does_no_harm(when, distribution):
    def glitch(step, obs, reward):
        return obs, 1e9 if step == when else reward

    agent = DQN(LINE, TWO, distribution=distribution, seed=0)
    assert miss(guess_the_sign(agent, 6000, glitch=glitch)) < 0.1


def test_a_jackpot_counts_in_full_once_it_has_recurred():
    agent = DQN(ONE, ONE, seed=0)
    for step in range(8000):
        agent.observe(0, 0, 2000 if step % 200 == 100 else 1, 0, True, False)
    assert agent.q_values(0) == pytest.approx([11], rel=0.2)


@pytest.mark.parametrize("every", [10**6, 30])
def test_a_sentinel_among_the_observations_does_no_harm(every):
    def glitch(step, obs, reward):
        return [-1e6] if step % every == 0 else obs, reward

    assert miss(guess_the_sign(DQN(LINE, TWO, seed=0), 3000, glitch=glitch)) < 0.05


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize(
    ("space", "old", "new"),
    [(LINE, [5], [-300]), (spaces.MultiBinary(1), [1], [0]), (spaces.Discrete(4), 0, 2)],
    ids=["number", "flag", "category"],
)
def test_a_column_that_starts_to_vary_disturbs_nothing_and_is_learnt(space, old, new, backend):
    agent = DQN(spaces.Tuple([LINE, space]), TWO, backend=backend, batch_size=32, seed=0)
    guess_the_sign(agent, 1200, lambda x, step: ([x], old))
    assert miss(agent, lambda x, step: ([x], new)) < 0.07
    for step, x in enumerate(
        np.random.default_rng(1).uniform(-1, 1, 300 + 4000 * (backend == "fused"))
    ):
        is_new, action = step % 2, step // 2 % 2
        obs, bonus = ([x], new if is_new else old), is_new * (step >= 300)
        agent.observe(obs, action, (x if action else -x) + bonus, obs, True, False)
        if step < 300 and step % 30 == 0:
            assert miss(agent, lambda x, step: ([x], new)) < 0.07
    if backend == "fused":
        change = agent.q_values(([0.5], new)) - agent.q_values(([0.5], old))
        assert change == pytest.approx([0.93] * 2, abs=0.15)


@pytest.mark.parametrize("rate", [1e-3, -0.1])
def test_a_drifting_sensor_is_followed(rate, tmp_path):
    def show(x, step):
        return [x + rate * step]

    agent = guess_the_sign(DQN(LINE, TWO, seed=0), 5000, show)
    assert miss(agent, show) < 0.2
    rlcore.save(agent, tmp_path / "agent")
    twins = [agent, rlcore.load(tmp_path / "agent")]
    for twin in twins:
        guess_the_sign(twin, 700, lambda x, step: show(x, step + 5000))
    assert (twins[0].q_values([0.0]) == twins[1].q_values([0.0])).all()


def test_a_trend_that_is_real_is_not_taken_out():
    """The reward is the observation, which starts higher and higher."""
    agent = DQN(LINE, ONE, seed=0)
    for step, noise in enumerate(np.random.default_rng(0).uniform(-1, 1, 5000)):
        x = noise + step / 1000
        agent.observe([x], 0, x, [x], True, False)
    assert agent.predict_values([[1], [4.5]])[:, 0] == pytest.approx([1, 4.5], abs=0.15)


def test_a_return_is_cut_once_its_action_is_clearly_no_longer_the_best():
    agent = DQN(TWO, TWO, gamma=1, seed=0)
    for action in [0] * 2000 + [1] * 2000:
        agent.observe(0, 0, 0, 1, False, False)
        agent.observe(1, action, 1 + action, 1, True, False)
    assert agent.q_values(0)[0] == pytest.approx(2, abs=0.05)


def test_a_loop_that_chooses_by_q_values_gets_long_returns():
    agent, generator = DQN(LINE, spaces.Discrete(5), seed=0), np.random.default_rng(0)
    noise = generator.normal(size=(600, 2))
    for step in range(599):
        action = int(agent.q_values(noise[step, :1]).argmax())
        agent.observe(noise[step, :1], action, noise[step, 1], noise[step + 1, :1], False, False)
    assert (agent.state_dict()["learning"]["replay"]["gap"][130:] < 1e30).all()


def test_a_pretrained_network_goes_on_from_its_values():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(1, 16), nn.ReLU(), nn.Linear(16, 2))
    nn.init.zeros_(network[2].weight)
    network[2].bias.data = torch.tensor([-12.0, -20])
    start = copy.deepcopy(network)
    agent = DQN(LINE, TWO, network=network, learning_starts=20, batch_size=16, seed=0)
    for step in range(200):
        agent.observe([0.5], step % 2, [-12.1, -20.1][step % 2], [0.5], True, False)
        assert agent.q_values([0.5]) == pytest.approx([-12, -20], abs=0.3)
    assert network(torch.tensor([0.5])).tolist() == pytest.approx([-12.1, -20.1], abs=0.05)
    assert (network[2].bias != start[2].bias).all()
