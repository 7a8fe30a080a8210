import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from worlds import random_mdp

from rlcore import planning, rules
from rlcore.support import compiled_rules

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


@given(rows, numbers, numbers)
def test_dueling_keeps_the_gaps_and_has_the_states_value_as_its_mean(advantages, value, shift):
    values = rules.dueling_values(value, advantages)
    assert values.mean() == pytest.approx(value, abs=1e-9)
    assert np.diff(values) == pytest.approx(np.diff(advantages), abs=1e-9)
    assert rules.dueling_values(value, advantages + shift) == pytest.approx(values, abs=1e-9)


@given(rows, shares)
def test_full_importance_weights_undo_the_priorities(errors, alpha):
    priorities = rules.priority(errors, alpha, 0.1)
    assert priorities == pytest.approx(rules.priority(-errors, alpha, 0.1))
    assert priorities * rules.importance_weights(priorities, 1) == pytest.approx(priorities.min())
    assert (rules.importance_weights(priorities, 0) == 1).all()


@pytest.mark.parametrize("array", [np.array, torch.tensor])
@given(rows, st.sets(st.integers(-120, 120), min_size=2, max_size=9), seeds)
def test_the_projection_keeps_mass_and_the_mean_inside_its_support(array, returns, atoms, seed):
    atoms = np.array(sorted(atoms), float)
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(len(returns)))
    projected = np.array(
        rules.categorical_projection(*map(array, (returns, probabilities, atoms))).tolist()
    )
    assert projected.min() >= 0
    assert projected.sum() == pytest.approx(1)
    assert projected @ atoms == pytest.approx(
        probabilities @ returns.clip(*atoms[[0, -1]]), abs=1e-9
    )


def test_a_return_goes_to_its_two_nearest_atoms_and_one_on_an_atom_is_not_lost():
    returns, atoms = np.array([[1.5, 1.0]]), np.array([0.0, 1, 3, 9])
    projected = rules.categorical_projection(returns, np.array([[0.5, 0.5]]), atoms)
    assert projected.tolist() == [[0, 0.875, 0.125, 0]]


@given(rows, st.integers(1, 5), seeds)
def test_the_quantile_loss_is_least_at_the_quantiles(samples, n, seed):
    levels = rules.quantile_levels(n)
    best = np.quantile(samples, levels, method="inverted_cdf")
    other = best + np.random.default_rng(seed).normal(size=n)
    least = rules.quantile_loss(best, samples, levels)
    assert least <= rules.quantile_loss(other, samples, levels) + 1e-9
    assert rules.quantile_loss(best, samples, levels, 1e-7) == pytest.approx(least, abs=1e-6)


@given(rows)
def test_factorised_noise_is_a_signed_root(normal):
    noise = rules.factorised_noise(normal)
    assert noise * abs(noise) == pytest.approx(normal)


@given(seeds, st.sampled_from([0, 0.3, 5]))
def test_each_slope_is_the_derivative_of_its_loss(seed, kappa):
    outputs, others = torch.from_numpy(np.random.default_rng(seed).normal(0, 2, (2, 3, 5)))
    levels, wanted = torch.tensor(rules.quantile_levels(5)), others.softmax(-1)
    pairs = outputs.requires_grad_(), others, levels, kappa
    divergence = torch.nn.functional.kl_div(outputs.log_softmax(-1), wanted, reduction="none")
    torch.testing.assert_close(rules.categorical_loss(outputs, wanted), divergence.sum(-1))
    for loss, slope in (
        (rules.huber_loss(outputs, kappa), rules.huber_slope(outputs, kappa)),
        (rules.quantile_loss(*pairs), rules.quantile_slope(*pairs)),
        (rules.categorical_loss(outputs, wanted), rules.softmax(outputs) - wanted),
    ):
        torch.testing.assert_close(torch.autograd.grad(loss.sum(), outputs)[0], slope)


def over_a_row(values, judge, mask):
    return (
        compiled_rules.rules.q_learning_target(1.0, rules.discount(0.5, False), values, mask),
        rules.double_q_value(values, judge, mask),
        rules.expected_value(values, 0.3, mask),
        rules.best_value(values),
        rules.n_step_return(values, judge)[0],
    )


in_a_kernel = numba.njit(over_a_row)


@given(rows, seeds, st.booleans())
def test_kernels_run_the_same_rules(values, seed, masked):
    judge, draws = np.random.default_rng(seed).normal(size=(2, len(values)))
    expected = over_a_row(values, judge, draws > 0 if masked else None)
    for mask in [draws > 0] if masked else [None, np.empty(0, bool)]:
        assert in_a_kernel(values, judge, mask) == pytest.approx(np.array(expected), abs=1e-9)
