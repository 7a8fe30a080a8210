"""The two learners, held to the rules and to each other."""

import copy
import multiprocessing
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numba.core.codegen import get_host_cpu_features
from torch import nn
from worlds import Walk, dqn, same_state, train

import rlcore
from rlcore import DQN, Categorical, Quantile, rules
from rlcore.agents.deep.architecture import pictures
from rlcore.agents.deep.backends import make_learner
from rlcore.agents.deep.fused import workspace
from rlcore.agents.deep.learner import PARTS
from rlcore.agents.deep.scaling import GAIN, SHIFT, Scaling
from rlcore.agents.deep.settings import SQUARED, Settings
from rlcore.replay.minibatch import (
    DISCOUNT,
    ERROR,
    GAP,
    NEXT_VALUE,
    REWARD,
    WEIGHT,
    empty_minibatch,
)
from rlcore.spaces import ObservationCoder

SPACES = Walk.observation_space, Walk.action_space
HERE = np.float32([0.1, 0.2])
BACKENDS = "fused", "torch alone"
STILL, MOVING = (0.0, 0.0, 0.0), (1e-3, 0.3, 0.1)
backends = pytest.mark.parametrize("backend", [*BACKENDS, "torch"])

PLANE = spaces.Box(-1, 1, (3,))
MIXED = spaces.Tuple([spaces.MultiDiscrete([3, 70]), spaces.Box(-1, 1, (19,)), spaces.Discrete(40)])
BOARD = spaces.Box(-1, 2, (6, 7), np.int8)
PICTURES = spaces.Tuple([BOARD, spaces.Discrete(50), spaces.Box(0, 255, (9, 8, 3), np.uint8)])
HEADS = None, Categorical(n=7), Quantile(n=5), Quantile(n=3, kappa=0.5)


def build(backend, space=PLANE, levels=(3,), **changes):
    """Return a learner in the middle of a run: no two of its sets of weights are alike."""
    coder, generator = ObservationCoder(space), np.random.default_rng(0)
    plans = (((5, 4, 2), (17, 3, 1)), ((3, 3, 1),))[: len(pictures(coder))]
    plain = {"hidden": (16,), "batch_size": 40, "zero_output": False, "convolutions": plans}
    plain["device"] = "cuda" if backend == "torch cuda" else "auto"
    chosen = replace(Settings(distribution=None), **plain | changes)
    scaling = Scaling(chosen, coder)
    scaling.table[[SHIFT, GAIN]] += (scaling.table[GAIN] == 0) * np.array([[0.1], [1.5]])
    learner = make_learner(backend.split()[0], chosen, coder, levels, scaling, generator)
    state, generator = learner.state_dict(), np.random.default_rng(1)
    for part in filter(state.__contains__, PARTS):
        for _, array in sorted(state[part].items()):
            spread = {"first_moment": 0, "second_moment": 1e-4}.get(part, 0.1)
            array += spread * (generator.random(array.shape) - 0.5 * (part != "second_moment"))
    learner.load_state_dict(state)
    if backend == "torch alone":  # as on a GPU, where tensors and not a kernel run the objective
        aim = learner.aim
        learner.aim = lambda: (aim(), setattr(learner, "_teacher", None))
        learner.aim()
    learner.coder, learner.level_counts, learner.scaling = coder, levels, scaling
    return learner


def rows_for(learner, count, seed=0):
    coder = learner.coder
    coder.space.seed(seed)
    return np.array([coder.row(coder.space.sample(), "obs") for _ in range(count)])


def batch_for(learner, seed=0, masked=True):
    count, levels = learner.settings.batch_size, learner.level_counts
    rows, generator = rows_for(learner, 2 * count, seed), np.random.default_rng(seed)
    batch = empty_minibatch(count, rows, len(levels), sum(levels) * masked, np.float32)
    batch.observations[:] = rows.reshape(2, count, -1)
    batch.actions[:] = generator.integers(levels, size=(count, len(levels))).T
    if masked:
        for side, sample, start, n in (
            (side, sample, start, n)
            for side, sample in np.ndindex(2, count)
            for start, n in zip(np.cumsum([0, *levels]), levels, strict=False)
        ):
            batch.forbidden[side, sample, start : start + n] = generator.permutation(n) > n // 2
    numbers = batch.numbers[:, :count]
    numbers[REWARD], numbers[WEIGHT] = generator.normal(size=count), generator.random(count)
    numbers[DISCOUNT], numbers[NEXT_VALUE] = generator.choice([0, 0.5, 0.9], count), np.nan
    return batch


@contextmanager
def the_same_noise():
    """The two learners draw their noise in different ways, so here every draw is the same."""
    table = np.full_like(workspace.noise_table(), -0.7)
    with (
        patch.object(workspace, "noise_table", lambda: table),
        patch.object(torch, "randn", lambda *size, **where: torch.full(size, -0.49, **where)),
    ):
        yield


def assert_twins(backends=BACKENDS, updates=3, **keywords):
    with the_same_noise():
        learners = [build(backend, **keywords) for backend in backends]
        for seed in range(updates):
            batches = [batch_for(learner, seed, masked=seed != 1) for learner in learners]
            figures = [x.update(batch, MOVING) for x, batch in zip(learners, batches, strict=True)]
            if "torch cuda" not in backends:  # whose figures come later
                np.testing.assert_allclose(*figures, rtol=1e-3, atol=1e-5)
            count = batches[0].actions.shape[1]
            results = (batch.numbers[[ERROR, GAP], :count] for batch in batches)
            np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-4)
        for count, question in product((1, 35), ((False,), (True,), (False, 3))):
            values = (learner.values(rows_for(learner, count), *question) for learner in learners)
            np.testing.assert_allclose(*values, rtol=1e-3, atol=1e-4)
    fused, twin = (learner.state_dict() for learner in learners)
    assert fused.keys() == twin.keys()
    for part in filter(fused.__contains__, PARTS):
        assert fused[part].keys() == twin[part].keys()
        for name, array in fused[part].items():
            tolerance = 2e-3 * np.abs(array).max() + 1e-8 if "moment" in part else 2e-5
            np.testing.assert_allclose(array, twin[part][name], atol=tolerance, err_msg=name)


networks = st.fixed_dictionaries(
    {
        "space": st.sampled_from([PLANE, MIXED, BOARD, PICTURES]),
        "levels": st.sampled_from([(1,), (3,), (41,)]),
        "hidden": st.lists(st.sampled_from([3, 5, 16, 37, 130]), max_size=3).map(tuple),
        "batch_size": st.sampled_from([1, 7, 33, 50]),
        "layer_norm": st.booleans(),
        "average_rate": st.sampled_from([0, 0.1]),
        "huber_threshold": st.sampled_from([0.2, SQUARED]),
        "noisy": st.booleans(),
    }
)


@given(networks)
@example({"space": MIXED, "hidden": (256, 128), "noisy": True})
def test_the_learners_agree_on_any_network(network):
    assert_twins(**network)


@pytest.mark.parametrize("distribution", HEADS)
@pytest.mark.parametrize(
    ("levels", "advantage", "double", "dueling"),
    [
        ((4,), 0.5, False, False),
        ((4,), 0, True, True),
        ((3, 1, 5), 0.5, True, True),
        ((2, 4), 0, False, False),
    ],
)
def test_the_learners_agree_on_any_objective(distribution, levels, advantage, double, dueling):
    parts = {"advantage": advantage, "double": double, "dueling": dueling}
    assert_twins(levels=levels, distribution=distribution, **parts)


@pytest.mark.skipif("+avx512f" not in get_host_cpu_features(), reason="there is only one width")
def test_the_kernels_hold_at_the_narrower_width_too():
    features = get_host_cpu_features().replace("+avx512", "-avx512").replace("+evex", "-evex")
    code = """
import test_learners as t, rlcore.agents.deep.fused.vectors as vectors
assert vectors.LANES == 16
parts = dict(noisy=True, double=True, dueling=True, distribution=t.HEADS[1])
t.assert_twins(space=t.PICTURES, hidden=(37, 130), batch_size=33, levels=(3, 5), **parts)
t.assert_twins(space=t.MIXED, hidden=(5,), layer_norm=False, levels=(3, 5), **parts)
"""
    variables = {"NUMBA_CPU_FEATURES": features, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | variables)


def outputs_of(learner, part, rows):
    """Return a set of weights' outputs, (rows, levels, atoms), from a module with a gradient."""
    network = copy.deepcopy(learner.network)
    network.load_state_dict({k: torch.tensor(v) for k, v in learner.state_dict()[part].items()})
    features = torch.tensor(learner.scaling.apply(rows, slice(None))).float()
    return network(features).reshape(len(rows), -1, learner.settings.atoms), network


@backends
@pytest.mark.parametrize(("advantage", "double"), [(0.5, False), (0, True)])
def test_dimensions_learn_as_the_joint_actions_would_with_the_mean_of_their_values(
    backend, advantage, double
):
    levels = (3, 1, 5) if double else (2, 4)
    parts = {"advantage": advantage, "double": double, "dueling": double, "huber_threshold": 0.5}
    learner = build(backend, levels=levels, **parts)
    batch = batch_for(learner)
    joint = np.array(list(np.ndindex(levels))) + np.cumsum([0, *levels[:-1]])

    def values(part, side):
        outputs, network = outputs_of(learner, part, batch.observations[side])
        return outputs[:, joint, 0].mean(-1), network

    mask, next_mask = torch.tensor(~batch.forbidden[..., joint].any(-1))
    reward, discount, weight = torch.tensor(batch.numbers[:NEXT_VALUE, :40])
    taken = range(40), np.ravel_multi_index(batch.actions, levels)
    next_values = rules.narrow_gaps(values("target", 1)[0], advantage)
    target = rules.q_learning_target(reward, discount, next_values, next_mask)
    if double:
        next_value = rules.double_q_value(values("online", 1)[0], next_values, next_mask)
        target = rules.td_target(reward, discount, next_value)
    old, (online, network) = values("target", 0)[0], values("online", 0)
    target = rules.advantage_learning_target(target, old[taken], old.amax(1), advantage).detach()
    loss = (
        nn.functional.huber_loss(online[taken], target, reduction="none", delta=0.5) @ weight / 40
    )
    loss.backward()

    figures, errors = learner.update(batch, STILL), (online[taken] - target).detach()
    assert figures[::2] == pytest.approx((loss.item(), errors.abs().mean().item()), rel=1e-4)
    gaps = (rules.best_value(online, mask) - online[taken]).detach()
    np.testing.assert_allclose(batch.numbers[[ERROR, GAP], :40], [errors, gaps], atol=1e-5)
    for name, moment in learner.state_dict()["first_moment"].items():
        np.testing.assert_allclose(10 * moment, network.get_parameter(name).grad, atol=1e-5)


@backends
@pytest.mark.parametrize("distribution", HEADS[1:])
def test_a_distribution_learns_by_the_papers_loss(backend, distribution):
    learner = build(
        backend, levels=(4,), distribution=distribution, advantage=0, double=True, dueling=True
    )
    batch, each = batch_for(learner, masked=False), range(40)
    learner.cover(batch)
    head, (now, after) = learner.objective.head, batch.observations
    reward, discount, weight = torch.tensor(batch.numbers[:NEXT_VALUE, :40, None])
    (online, network), chooser = (
        outputs_of(learner, "online", now),
        outputs_of(learner, "online", after)[0],
    )
    outputs, judge = (
        online[each, batch.actions[0]],
        outputs_of(learner, "target", after)[0].detach(),
    )
    if isinstance(distribution, Categorical):
        atoms, prior = (torch.tensor(part).float() for part in head[:2])
        following = judge[each, ((chooser + prior).softmax(-1) @ atoms).argmax(-1)] + prior
        wanted = rules.categorical_projection(
            reward + discount * atoms, following.softmax(-1), atoms
        )
        losses = nn.functional.kl_div(
            (outputs + prior).log_softmax(-1), wanted, reduction="none"
        ).sum(1)
    else:
        samples = reward + discount * judge[each, chooser.mean(-1).argmax(-1)]
        losses = rules.quantile_loss(
            outputs, samples, torch.tensor(head.levels), distribution.kappa
        )
    loss = (losses * weight[:, 0]).mean()
    loss.backward()
    assert learner.update(batch, STILL)[0] == pytest.approx(loss.item(), rel=1e-4)
    np.testing.assert_allclose(batch.numbers[ERROR, :40], losses.detach(), atol=1e-5)
    for name, moment in learner.state_dict()["first_moment"].items():
        np.testing.assert_allclose(10 * moment, network.get_parameter(name).grad, atol=1e-5)


@pytest.mark.parametrize("distribution", HEADS[:3])
def test_dimensions_find_rewards_that_add_up(distribution):
    learner = build("fused", spaces.Discrete(1), (2, 4), distribution=distribution, advantage=0)
    batch, generator = batch_for(learner, masked=False), np.random.default_rng(0)
    batch.numbers[DISCOUNT], batch.numbers[WEIGHT, :40] = 0, 1
    for update in range(1500):
        batch.actions[:] = generator.integers((2, 4), size=(40, 2)).T
        batch.numbers[REWARD, :40] = batch.actions[0] - 0.3 * batch.actions[1]
        learner.update(batch, (0.02 / (1 + update / 100), 1.0, 0.0))
    first, second = np.split(learner.values(batch.observations[0, :1], False)[0], [2])
    expected = np.arange(2)[:, None] - 0.3 * np.arange(4)
    np.testing.assert_allclose((first[:, None] + second) / 2, expected, atol=0.05)


def test_the_fused_gradient_is_that_of_the_noisy_loss():
    learner = build("fused", noisy=True, advantage=0, double=True, dueling=True, levels=(4,))
    start, batch = learner.state_dict(), batch_for(learner)
    batch.numbers[DISCOUNT] = 0
    learner.update(batch, STILL)
    for name, moment in learner.state_dict()["first_moment"].items():
        step, losses = 3e-3 * moment / np.linalg.norm(moment), []
        for sign in (1, -1):
            online = start["online"] | {name: start["online"][name] + sign * step}
            learner.load_state_dict(start | {"online": online})
            losses.append(learner.update(batch, STILL)[0])
        assert losses[0] - losses[1] == pytest.approx(20 * (moment * step).sum(), rel=0.05)


def test_both_kinds_of_noise_are_as_large_and_differ_between_rows():
    learners = [build(backend, hidden=(), noisy=True) for backend in BACKENDS]
    rows = rows_for(learners[0], 1).repeat(5000, 0)
    fused, twin = (learner.values(rows, False, 1) for learner in learners)
    np.testing.assert_allclose(fused.mean(0), twin.mean(0), atol=0.05)
    np.testing.assert_allclose(np.cov(fused.T), np.cov(twin.T), atol=0.15 * twin.var(0).max())
    singles = np.concatenate([learners[0].values(rows[:1], False, seed) for seed in range(5000)])
    np.testing.assert_allclose(np.cov(singles.T), np.cov(twin.T), atol=0.15 * twin.var(0).max())


def test_a_remembered_next_value_is_used_and_the_others_are_filled_in():
    learner = build("fused", levels=(4,), batch_size=70)
    whole, partly = batch_for(learner), batch_for(learner)
    learner.update(whole, STILL)
    partly.numbers[NEXT_VALUE, ::3] = whole.numbers[NEXT_VALUE, ::3]
    partly.observations[1, ::3] = 0
    learner.update(partly, STILL)
    np.testing.assert_array_equal(partly.numbers, whole.numbers)


@pytest.mark.parametrize("noisy", [False, True])
def test_rare_categories_step_without_momentum_and_their_followers_catch_up(noisy):
    keywords = {"space": MIXED, "hidden": (20,), "batch_size": 7, "rare_from": 70, "noisy": noisy}
    rare, states = np.s_[:, 3:73], []
    for backend in BACKENDS:
        learner = build(backend, **keywords)
        start, batch = copy.deepcopy(learner.state_dict()), batch_for(learner)
        with the_same_noise():
            for update in range(64):
                batch.numbers[WEIGHT] *= update == 0
                learner.update(batch, (1e-3 * (update < 9), 0.1, 0.02))
                if update == 0:
                    stepped = learner.state_dict()["online"]["linear0.weight"].copy()
        states.append(learner.state_dict())
        moved = (stepped != start["online"]["linear0.weight"])[rare].any(0)
        assert set(np.flatnonzero(moved)) == set(batch.observations[0, :, 1])
        assert (states[-1]["online"]["linear0.weight"] == stepped)[rare].all()
    for part, name in product(PARTS, ["linear0.weight", "linear0.weight_noise"][: 1 + noisy]):
        tolerance = {"rtol": 0.04} if "moment" in part else {"atol": 1e-4}
        np.testing.assert_allclose(*(state[part][name][rare] for state in states), **tolerance)


def test_remembered_targets_follow_the_ring_and_the_target():
    make = dqn(DQN.classic, buffer_size=16, n_step=3, target_every=7, epsilon=1)
    agents = [make(*SPACES, backend=backend) for backend in ("fused", "torch")]
    for agent in agents:
        train(agent, Walk(masked=True), steps=80)
    np.testing.assert_allclose(*(agent.q_values(HERE) for agent in agents), atol=1e-5)


@settings(max_examples=10)
@given(networks, st.sampled_from(HEADS[:3]))
def test_a_row_has_the_same_bits_alone_and_in_any_batch(network, distribution):
    learner = build("fused", **network, distribution=distribution)
    rows = rows_for(learner, 45)
    alone = np.concatenate([learner.values(row[None], True) for row in rows])
    many = learner.values(np.tile(rows, (13, 1)), True)
    np.testing.assert_array_equal(many, np.tile(alone, (13, 1)))


def test_a_category_beyond_its_space_writes_to_no_other_weights():
    learner = build("fused", MIXED)
    batch, before = batch_for(learner), learner.state_dict()["online"]["linear0.weight"]
    batch.observations[..., 1] = np.resize([1e9, -1e9], 40)
    learner.update(batch, MOVING)
    moved = (learner.state_dict()["online"]["linear0.weight"] != before)[:, 3:73].any(0)
    assert np.flatnonzero(moved).tolist() == [0, 69]


def learn_with(threads, updates=60):
    learner = build(
        "fused", PICTURES, hidden=(130, 130), batch_size=100, noisy=True, threads=threads
    )
    batch = batch_for(learner)
    for _ in range(updates):
        learner.update(batch, MOVING)
    return learner, batch


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_result_does_not_depend_on_the_threads_and_a_fork_goes_on():
    before = set(threading.enumerate())
    (alone, batch), (learner, _) = learn_with(1), learn_with(3)
    assert same_state(alone, learner)
    alone.update(copy.deepcopy(batch), MOVING)
    expected, state = alone.state_dict(), learner.state_dict()

    def go_on():
        learner.load_state_dict(state)
        learner.update(copy.deepcopy(batch), MOVING)
        assert same_state(learner.state_dict(), expected)

    go_on()
    helpers = set(threading.enumerate()) - before
    if hasattr(os, "fork"):
        child = multiprocessing.get_context("fork").Process(target=go_on, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0
    for helper in helpers:
        helper.join(60)
        assert not helper.is_alive()


@backends
def test_the_function_stays_when_inputs_and_outputs_are_rescaled(backend):
    learner = build(backend, MIXED, noisy=True)
    rows, columns = rows_for(learner, 5), np.array([2, 5])
    before = [learner.values(rows, averaged) for averaged in (False, True)]
    learner.scaling.table[SHIFT, columns] += 1
    learner.scaling.table[GAIN, columns] /= 2
    learner.rescale_inputs(columns + 71, np.full(2, 2.0), np.full(2, 1.5))
    learner.scale_outputs(3)
    after = [learner.values(rows, averaged) for averaged in (False, True)]
    np.testing.assert_allclose(after, 3 * np.array(before), atol=1e-5)


@backends
@pytest.mark.parametrize(
    ("part", "spoil", "cause"),
    [
        ("average", lambda array: array * np.nan, "average weights contains NaN"),
        ("online", lambda array: array.astype(float) + 1e300, "infinity"),
        ("second_moment", lambda array: -1 - array, "negative"),
        ("target", lambda array: array.T, "shape"),
        ("first_moment", lambda array: array.astype(str), "numbers"),
    ],
)
def test_a_spoilt_state_is_refused_whole(backend, part, spoil, cause):
    learner = build(backend)
    before = copy.deepcopy(learner.state_dict())
    state = copy.deepcopy(before)
    state["online"]["linear0.bias"] += 1
    state[part]["linear1.weight"] = spoil(state[part]["linear1.weight"])
    with pytest.raises((ValueError, TypeError), match=cause):
        learner.load_state_dict(state)
    assert same_state(learner.state_dict(), before)


def test_the_fused_module_is_an_ordinary_one_while_any_of_it_is_held():
    agent = dqn(DQN.classic)(*SPACES)
    assert nn.utils.parameters_to_vector(agent.network.parameters()).any()
    agent.network.linear2.bias.data += 100
    assert (agent.q_values(HERE) > 90).all()
    weight = agent.network.linear0.weight
    train(agent, Walk(), steps=30)
    saved = agent.learner.state_dict()["online"]["linear0.weight"]
    np.testing.assert_array_equal(weight.detach(), saved)
    assert agent.network.linear0.weight.data_ptr() == weight.data_ptr()


def huber(values, action, target):
    return nn.functional.huber_loss(values[range(len(action)), action], target, reduction="none")


def test_your_own_loss_replaces_the_heads(tmp_path):
    make = dqn(DQN.classic, epsilon=1, prioritized=True, learning_rate=0.02)
    agents = [
        make(*SPACES, loss=loss) for loss in (None, huber, lambda v, a, t: (v - 5).square().sum(1))
    ]
    for agent in agents:
        train(agent, Walk(), steps=40)
    assert [agent.backend for agent in agents] == ["fused", "torch", "torch"]
    plain, same, other = (agent.q_values(HERE) for agent in agents)
    np.testing.assert_allclose(same, plain, atol=1e-3)
    assert (other > 3).all()
    rlcore.save(agents[1], tmp_path / "agent")
    assert same_state(rlcore.load(tmp_path / "agent", loss=huber), agents[1])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (lambda *batch: huber(*batch).mean(), r"loss must .* shape \(8,\), but returned \(\)"),
        (lambda *batch: None, "returned NoneType"),
        (lambda *batch: huber(*batch) * np.nan, "loss returned NaN"),
        (lambda *batch: (0 * huber(*batch)).sqrt(), "or its gradient did"),
        (lambda *batch: huber(*batch).detach(), "depends on `values`"),
    ],
)
def test_a_bad_loss_is_named_and_the_agent_stays_whole(bad, cause):
    losses, network = [bad], nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 3))
    keywords = {"network": network, "batch_size": 8, "learning_starts": 5, "seed": 0}
    agent = DQN.classic(*SPACES, loss=lambda *batch: losses[-1](*batch), **keywords)
    before = copy.deepcopy(agent.learner.state_dict())
    with pytest.raises(ValueError, match=cause):
        train(agent, Walk(), steps=9)
    assert same_state(agent.learner.state_dict(), before)
    losses.append(huber)
    train(agent, Walk(), steps=9)
    assert agent.learner.updates == 9


def test_what_is_frozen_stays_and_every_mode_is_left_as_it_was():
    frozen = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4, affine=False)).requires_grad_(False)
    norms = nn.BatchNorm1d(4).requires_grad_(False), nn.BatchNorm1d(4).eval(), nn.BatchNorm1d(4)
    network = nn.Sequential(frozen, *norms, nn.Linear(4, 3))
    modes = [module.training for module in network.modules()]
    agent = DQN(*SPACES, network=network, learning_starts=5, seed=0)
    train(agent, Walk(), steps=20)
    agent.q_values(HERE)
    assert [bool(norm.running_mean.any()) for norm in (frozen[1], *norms)] == [0, 0, 0, 1]
    assert [module.training for module in network.modules()] == modes
