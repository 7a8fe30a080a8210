import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from worlds import random_mdp

from rlcore import planning, rules

numbers = st.floats(-100, 100)
shares = st.floats(0, 1)
rows = st.lists(numbers, min_size=1, max_size=5).map(np.array)
seeds = st.integers(0, 1000)


@given(numbers, numbers, shares)
def test_a_rate_moves_from_the_value_to_the_target(value, target, rate):
    assert rules.move_towards(value, target, 0) == value
    assert rules.move_towards(value, target, 1) == pytest.approx(target, abs=1e-9)
    mixed = (1 - rate) * value + rate * target
    assert rules.move_towards(value, target, rate) == pytest.approx(mixed, abs=1e-9)


@given(numbers, shares, rows)
def test_only_termination_ignores_the_next_state(reward, gamma, values):
    assert rules.q_learning_target(reward, rules.discount(gamma, True), values) == reward
    going_on = rules.q_learning_target(reward, rules.discount(gamma, False), values)
    assert going_on == reward + gamma * max(values)


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_masked_decoys_are_never_picked(array):
    values, mask = array([[9.0, 2.0, 1.0], [3.0, 4.0, 5.0]]), array([[0, 1, 1], [0, 0, 0]])
    assert rules.q_learning_target(0.0, 0.9, values, mask).tolist() == pytest.approx([1.8, 0])
    assert rules.expected_value(values, 0.5, mask).tolist() == [1.75, 0]
    assert rules.expected_value(values, 0.5).tolist() == [6.5, 4.5]
    judge = array([[7.0, 6.0, 8.0]])
    assert rules.double_q_value(values[:1], judge, mask[:1]).tolist() == [6]
    assert rules.double_q_value(values[:1], judge).tolist() == [7]


@given(st.lists(numbers, min_size=1, max_size=6), shares)
def test_n_step_equals_a_naive_sum(rewards, gamma):
    total, discount = rules.n_step_return(rewards, [gamma] * len(rewards))
    assert total == pytest.approx(sum(gamma**k * r for k, r in enumerate(rewards)), abs=1e-9)
    assert discount == pytest.approx(gamma ** len(rewards))


@given(numbers, st.floats(0.1, 10))
def test_huber_loss_is_torchs(error, threshold):
    errors = torch.tensor([error], dtype=torch.float64)
    expected = torch.nn.functional.huber_loss(errors, 0 * errors, delta=threshold).item()
    assert rules.huber_loss(error, threshold) == pytest.approx(expected)


@given(seeds, st.floats(0, 0.95))
def test_the_optimum_is_a_fixed_point_in_expectation(seed, gamma):
    mdp = random_mdp(seed)
    optimum = planning.value_iteration(mdp, gamma=gamma)
    for (state, action), value in np.ndenumerate(optimum):
        targets = [
            chance * rules.q_learning_target(reward, rules.discount(gamma, ends), optimum[after])
            for chance, after, reward, ends in mdp[state][action]
        ]
        assert sum(targets) == pytest.approx(value, abs=1e-9)


@given(seeds, shares)
def test_the_bellman_operator_contracts_by_gamma(seed, gamma):
    mdp, pair = random_mdp(seed), np.random.default_rng(seed).normal(0, 5, (2, 4, 2))
    first, second = (planning.bellman_backup(mdp, values, gamma=gamma) for values in pair)
    assert np.abs(first - second).max() <= gamma * np.abs(pair[0] - pair[1]).max() + 1e-12


@given(seeds, st.floats(0, 0.8))
def test_narrowing_recovers_the_optimum_from_advantage_learning(seed, factor):
    mdp, values = random_mdp(seed), np.zeros((4, 2))
    for _ in range(200):
        target = planning.bellman_backup(mdp, values, gamma=0.6)
        values = rules.advantage_learning_target(target, values, values.max(1)[:, None], factor)
    optimum = planning.value_iteration(mdp, gamma=0.6)
    np.testing.assert_allclose(rules.narrow_gaps(values, factor), optimum, atol=1e-5)
