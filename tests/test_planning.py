import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import random_mdp

from rlcore import planning

LOOP = [[[(1.0, 0, 1.0, False)]]]


def test_frozen_lakes_known_figures():
    lake = gym.make("FrozenLake-v1").unwrapped.P
    assert planning.value_iteration(lake, horizon=100)[0].max() == pytest.approx(0.744, abs=5e-4)
    for gamma, success in ((0.99, 0.740), (0.95, 0.730)):
        policy = planning.value_iteration(lake, gamma=gamma).argmax(axis=1)
        exact = planning.evaluate_policy(lake, policy, horizon=100)[0]
        assert exact == pytest.approx(success, abs=5e-4)


@given(st.integers(0, 1000))
def test_policy_evaluation_solves_the_linear_system(seed):
    mdp, policy = random_mdp(seed), np.random.default_rng(seed).dirichlet([1, 1], 4)
    moves, rewards = np.zeros((4, 4)), np.zeros(4)
    for (state, action), weight in np.ndenumerate(policy):
        for chance, after, reward, ends in mdp[state][action]:
            rewards[state] += weight * chance * reward
            moves[state, after] += weight * chance * (not ends)
    expected = np.linalg.solve(np.eye(4) - 0.9 * moves, rewards)
    np.testing.assert_allclose(
        planning.evaluate_policy(mdp, policy, gamma=0.9), expected, atol=1e-9
    )


def test_a_gamma_near_1_settles():
    assert planning.value_iteration(LOOP, gamma=0.9998)[0, 0] == pytest.approx(5000)


def test_a_horizon_counts_steps():
    assert [planning.evaluate_policy(LOOP, [0], horizon=h)[0] for h in (0, 1, 7)] == [0, 1, 7]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: planning.value_iteration(LOOP), "don't settle"),
        (lambda: planning.value_iteration(gym.make("FrozenLake-v1")), "env.unwrapped.P"),
        (lambda: planning.value_iteration([[[(0.5, 0, 0.0, True)]]]), "sum to 1"),
        (lambda: planning.value_iteration([[[(1.0, 3, 0.0, True)]]]), "outside"),
        (lambda: planning.evaluate_policy(LOOP, [1], horizon=1), "policy"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
