"""Double, dueling, prioritized, distributional and noisy DQNs."""

import copy
from itertools import product

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from worlds import TableWorld, Walk, dqn, same_state, train

import rlcore
from rlcore import DQN, Categorical, Prioritized, Quantile, planning, rules
from rlcore.agents.deep.pytorch import learner as torch_learner
from rlcore.agents.deep.pytorch.model import choose_device
from rlcore.agents.deep.pytorch.modules import NoisyLinear

SPACES = Walk.observation_space, Walk.action_space
HERE = np.float32([0.1, 0.2])
ONE = spaces.Discrete(1)
FALLING = rlcore.InverseSchedule(0.02, 0, scale=100)

# The best action of state 1 is always masked there, and state 0 leads to it.
CHAIN = [
    [[(1.0, 1, 1.0, False)], [(1.0, 0, -1.0, True)], [(1.0, 0, 0.5, True)]],
    [[(1.0, 0, 2.0, True)], [(1.0, 0, 0.0, False)], [(1.0, 0, 9.0, True)]],
]
CHAIN_MASKS = [1, 1, 1], [1, 1, 0]


def walk_the_chain(agent, steps):
    state = 0
    for _ in range(steps):
        action = agent.act(state, mask=CHAIN_MASKS[state])
        ((_, after, reward, ends),) = CHAIN[state][action]
        masks = {"mask": CHAIN_MASKS[state], "next_mask": CHAIN_MASKS[after]}
        agent.observe(state, action, reward, after, ends, False, **masks)
        state = after


@pytest.mark.parametrize(
    ("double", "dueling", "prioritized", "noisy", "distribution"),
    list(product(*[(False, True)] * 4, (None, "categorical", "quantile"))),
)
def test_every_combination_learns_a_masked_chain_and_resumes_exactly(
    double, dueling, prioritized, noisy, distribution, tmp_path
):
    parts = {"double": double, "dueling": dueling, "prioritized": prioritized, "noisy": noisy}
    quick = {"hidden": (16,), "learning_rate": FALLING, "target_rate": 0.2, "train_every": 1}
    make = dqn(distribution=distribution, gamma=0.5, n_step=3, epsilon=0.7, **parts, **quick)
    agent = make(spaces.Discrete(2), spaces.Discrete(3))
    assert agent.backend == "fused"
    walk_the_chain(agent, 320)
    learnt = [agent.q_values(state, mask=CHAIN_MASKS[state]) for state in (0, 1)]
    np.testing.assert_allclose(learnt, [[2, -1, 0.5], [2, 1, -np.inf]], atol=0.25 if noisy else 0.1)

    rlcore.save(agent, tmp_path / "agent")
    twin = rlcore.load(tmp_path / "agent")
    for each in (agent, twin):
        walk_the_chain(each, 4)
    assert same_state(agent, twin)


def test_priorities_do_not_make_a_rare_outcome_look_common():
    """With the paper's beta, the value would be about three times as high."""
    agent = dqn(prioritized=True, learning_rate=FALLING, batch_size=64, train_every=1)(ONE, ONE)
    for step in range(2000):
        agent.observe(0, agent.act(0), 20.0 * (step % 20 == 0), 0, True, False)
    assert agent.q_values(0)[0] == pytest.approx(1, abs=0.2)


def test_only_the_textbooks_noisy_agent_does_without_epsilon():
    assert DQN.classic(*SPACES, noisy=True).epsilon == 0
    assert DQN.rainbow(*SPACES).settings["epsilon"] == DQN(*SPACES).settings["epsilon"]


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_double_q_removes_the_overestimate_of_a_noisy_bandit(backend):
    """State 0 leads to 10 arms that are all worth 0, whose estimates a high rate keeps noisy."""

    def first_value(double):
        keywords = {"gamma": 1, "learning_rate": 0.1, "target_every": 300, "hidden": ()}
        make = dqn(DQN.classic, backend=backend, double=double, buffer_size=16, **keywords)
        agent, generator = make(spaces.Discrete(2), spaces.Discrete(10)), np.random.default_rng(0)
        estimates = []
        for _ in range(800):
            agent.observe(0, 0, 0, 1, False, False)
            agent.observe(1, generator.integers(10), generator.normal(), 0, True, False)
            estimates.append(agent.q_values(0)[0])
        return np.mean(estimates[200:])

    plain, double = first_value(False), first_value(True)
    assert plain > 1
    assert abs(double) < plain / 2


def test_quantiles_converge_on_a_known_distribution():
    agent = dqn(distribution=Quantile(n=4), learning_rate=FALLING, batch_size=64)(ONE, ONE)
    for reward in np.random.default_rng(0).permutation(np.linspace(0, 1, 3000) ** 2 * 80):
        agent.observe(0, 0, reward, 0, True, False)
    returns, probabilities = agent.return_distribution(0)
    assert returns[0] == pytest.approx(80 * np.array([1, 9, 25, 49]) / 64, abs=1.5)
    assert probabilities.tolist() == [[0.25] * 4]


def test_a_categorical_head_learns_known_probabilities_one_step_back():
    head = Categorical(n=5, low=0, high=4)
    make = dqn(DQN.classic, distribution=head, gamma=0.5, learning_rate=FALLING, target_every=20)
    agent = make(spaces.Discrete(2), ONE, batch_size=256)
    for step in range(400):
        agent.observe(0, 0, 1, 1, False, False)
        agent.observe(1, 0, 4 * (step % 4 == 0), 0, True, False)
    for state, expected in enumerate(([0, 0.75, 0, 0.25, 0], [0.75, 0, 0, 0, 0.25])):
        returns, probabilities = agent.return_distribution(state)
        assert returns[0] == pytest.approx([0, 1, 2, 3, 4], abs=1e-5)
        assert probabilities[0] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("unit", [1e-3, -1e3])
def test_a_categorical_head_finds_its_own_range(unit):
    mdp = [[[(1.0, 0, unit, False)], [(1.0, 0, 3 * unit, True)]]]
    make = dqn(distribution="categorical", gamma=0.9, learning_rate=FALLING, target_rate=0.3)
    agent = make(ONE, spaces.Discrete(2), train_every=1, n_step=1)  # no return goes stale
    assert not agent.q_values(0).any()
    train(agent, TableWorld(mdp), steps=700)
    exact = planning.value_iteration(mdp, gamma=0.9)[0]
    assert agent.q_values(0) == pytest.approx(exact, rel=0.03)
    returns, probabilities = agent.return_distribution(0)
    assert (returns * probabilities).sum(1) == pytest.approx(agent.q_values(0))


@pytest.mark.parametrize(("beta", "value"), [(1, 1), (0, 2.5)])
def test_only_importance_weights_keep_a_prioritized_value_true(beta, value):
    """Unweighted, the value v settles where 9 v² = (10 - v)²."""
    make = dqn(prioritized=Prioritized(alpha=1, beta=beta), learning_rate=FALLING, batch_size=64)
    agent = make(ONE, ONE)
    for step in range(4000):
        agent.observe(0, 0, 10 * (step % 10 == 0), 0, True, False)
    assert agent.q_values(0)[0] == pytest.approx(value, abs=0.15)


def test_a_noisy_layer_is_the_papers():
    layer, inputs = NoisyLinear(3, 2), torch.randn(4, 3)
    layer.weight_noise, layer.bias_noise = torch.full((2, 3), 0.3), torch.full((2,), 0.3)
    torch.manual_seed(0)
    before, after = rules.factorised_noise(torch.randn(4, 5)).split([3, 2], 1)
    weights = layer.weight + 0.3 * after[:, :, None] * before[:, None, :]
    expected = (weights @ inputs[:, :, None])[:, :, 0] + layer.bias + 0.3 * after
    torch.manual_seed(0)
    torch.testing.assert_close(layer(inputs), expected)
    torch.testing.assert_close(layer.eval()(inputs), inputs @ layer.weight.T + layer.bias)


def test_noise_explores_in_place_of_epsilon_and_fades_where_it_hurts():
    agent = dqn(noisy=True, epsilon=0, learning_rate=0.01)(ONE, spaces.Discrete(3))
    actions = []
    for _ in range(500):
        actions.append(agent.act(0))
        agent.observe(0, actions[-1], float(actions[-1] == 1), 0, True, False)
    assert set(actions[:20]) == {0, 1, 2}
    assert actions[-100:].count(1) > 95


def test_a_noisy_choice_is_greedy_and_so_cuts_no_return():
    agent = dqn(noisy=True, epsilon=0, gamma=1, n_step=3, learning_rate=1e-6)(
        ONE, spaces.Discrete(3)
    )
    for _ in range(300):
        agent.observe(0, agent.act(0), 1.0, 0, False, False)
    batch = agent.experience.sampler.draw(0, 0, (3, 1e30, np.inf, 1.0, 0.0), 30)
    assert np.median(batch.numbers[0, :16]) == 3


def test_rainbow_is_a_combination_whose_parts_can_be_changed():
    parts = {"double": True, "dueling": True, "prioritized": True, "noisy": True}
    assert same_state(
        DQN.rainbow(*SPACES, seed=0), DQN(*SPACES, distribution="categorical", seed=0, **parts)
    )
    assert DQN.rainbow(*SPACES).backend == "fused"
    assert not DQN.rainbow(*SPACES, noisy=False).settings["noisy"]


def test_a_users_network_takes_any_head():
    network = nn.Linear(2, 4 * 5)
    agent = DQN.rainbow(*SPACES, network=network, distribution=Quantile(n=5), learning_starts=9)
    outputs = network(torch.from_numpy(HERE)).detach().numpy().reshape(4, 5).mean(1)
    before = agent.q_values(HERE)
    assert before == pytest.approx(rules.dueling_values(outputs[3], outputs[:3]), abs=1e-6)
    train(agent, Walk(), steps=20)
    assert (agent.q_values(HERE) != before).all()


@pytest.mark.parametrize("distribution", [None, "categorical", "quantile"])
def test_an_update_reads_nothing_back_from_another_device(distribution):
    """A meta tensor has no values, so reading one fails, and so does mixing it with the CPU's."""
    parts = {"double": True, "dueling": True, "noisy": True, "distribution": distribution}
    image = spaces.Dict(image=spaces.Box(0, 255, (2, 8, 8), np.uint8), place=spaces.Discrete(3))
    agent = dqn(device="meta", learning_starts=2, train_every=2, n_step=1, **parts)(
        image, spaces.Discrete(2)
    )
    asks_nothing = agent.resolved.changed(cut_returns=False, guarded=False)
    agent = DQN.from_preset(asks_nothing, image, spaces.Discrete(2))
    for _ in range(6):
        agent.observe(image.sample(), 0, 1, image.sample(), False, False, next_mask=[0, 1])
    assert agent.learner.updates == 3


def test_a_device_that_runs_behind_skips_a_bad_update_and_reports_it_later(monkeypatch):
    monkeypatch.setattr(torch_learner, "_READ_EVERY", 5)
    agent = dqn(DQN.classic, backend="torch", learning_rate=1e18)(*SPACES)
    agent.learner._queues = True
    for _ in range(20):
        agent.observe(HERE, 0, 1.0, HERE, True, False)
    before = copy.deepcopy(agent.learner.state_dict()["online"])
    for _ in range(3):
        agent.observe(HERE, 0, 1.0, HERE, True, False)
    with pytest.raises(ValueError, match="loss is not finite"):
        agent.observe(HERE, 0, 1.0, HERE, True, False)
    assert same_state(agent.learner.state_dict()["online"], before)


def test_only_a_large_network_is_moved_to_cuda(monkeypatch):
    small, large = torch.zeros(10), torch.zeros(10**6)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", lambda _, device: type("", (), {"device": device}))
    assert choose_device("auto", [small]).type == "cpu"
    assert choose_device("auto", [small, large]) == "cuda"
    assert choose_device("cpu", [large]) == "cpu"


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: DQN(*SPACES, double="yes"), "double"),
        (lambda: DQN(*SPACES, prioritized=0.6), r"prioritized must be .* Prioritized"),
        (lambda: DQN(*SPACES, distribution="c51"), 'distribution must be False, "categorical"'),
        (lambda: DQN(*SPACES, loss=max, backend="fused"), "fused.*own loss"),
        (lambda: DQN(*SPACES, threads=2, backend="torch"), "threads=2 is for the fused"),
        (lambda: DQN(*SPACES, noisy=True, network=nn.Linear(2, 3)), "noisy .* or network"),
        (lambda: DQN(*SPACES, dueling=True, network=nn.Linear(2, 3)), r"\(2, 4\)"),
        (lambda: DQN(*SPACES, distribution="quantile", network=nn.Linear(2, 3)), r"\(2, 96\)"),
        (lambda: DQN(*SPACES, distribution=Quantile(n=10**6)), "n=1,000,000.*GB"),
        (lambda: DQN(*SPACES).return_distribution(HERE), "distribution="),
        (lambda: Prioritized(alpha=2), "alpha"),
        (lambda: Prioritized(floor=0), "floor"),
        (lambda: Categorical(low=0), "low and high"),
        (lambda: Categorical(low=1, high=1), "below"),
        (lambda: Quantile(n=0), "n must"),
    ],
)
def test_bad_settings(build, cause):
    with pytest.raises((ValueError, TypeError, MemoryError), match=cause):
        build()
