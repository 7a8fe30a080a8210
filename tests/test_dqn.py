import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.vector import SyncVectorEnv
from torch import nn
from worlds import TableWorld, Walk, dqn, random_mdp, same_state, train

import rlcore
from rlcore import DQN, planning

SPACES = Walk.observation_space, Walk.action_space
HERE = np.float32([0.1, 0.2])
backends = pytest.mark.parametrize("backend", ["fused", "torch"])


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_default_finds_a_few_states_values_in_6000_steps(seed):
    mdp = random_mdp(seed, outcomes=1)
    env = TableWorld(mdp, limit=5)
    agent = DQN(env.observation_space, env.action_space, gamma=0.8, seed=seed)
    train(agent, env, steps=6000)
    exact = planning.value_iteration(mdp, gamma=0.8)
    learnt = [agent.q_values(state) for state in range(4)]
    np.testing.assert_allclose(learnt, exact, atol=0.03 * np.abs(exact).max())


def test_actions_that_are_never_allowed_do_not_disturb_the_values():
    agent = DQN(spaces.Discrete(2), spaces.Discrete(3), gamma=0.9, seed=0)
    masks = [1, 1, 0], [0, 1, 1]
    for _ in range(3000):
        first, second = (agent.act(state, mask=masks[state]) for state in (0, 1))
        agent.observe(0, first, -first, 1, False, False, mask=masks[0], next_mask=masks[1])
        agent.observe(1, second, -2 * second, 1, True, False, mask=masks[1])
    assert agent.q_values(0, mask=masks[0]) == pytest.approx([-1.8, -2.8, -np.inf], abs=0.03)
    assert agent.q_values(1, mask=masks[1]) == pytest.approx([-np.inf, -2, -4], abs=0.03)


def test_a_rare_reward_counts_at_its_mean():
    env = TableWorld([[[(0.05, 0, 100.0, True), (0.95, 0, 0.0, True)], [(1.0, 0, 3.0, True)]]])
    agent = DQN(env.observation_space, env.action_space, seed=0)
    train(agent, env, steps=6000)
    assert agent.q_values(0) == pytest.approx([5, 3], abs=0.9)


@backends
@pytest.mark.parametrize("unit", [1000, 0.001])
def test_units_do_not_matter(backend, unit):
    def change(obs):
        return np.append(obs.astype(float) * [unit, 1 / unit] + 500, 7)

    space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    odd = wrappers.TransformObservation(Walk(), change, space)
    odd = wrappers.TransformReward(odd, lambda reward: reward * unit)
    plain = wrappers.TransformObservation(Walk(), lambda obs: np.append(obs, 0.0), space)
    agents = [dqn(backend=backend, epsilon=1)(space, Walk.action_space) for _ in range(2)]
    for agent, env in zip(agents, (plain, odd), strict=True):
        train(agent, env, steps=120)
    expected = agents[0].q_values([*HERE, 0])
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(agents[1].q_values(change(HERE)) / unit, expected, atol=2e-3)


@pytest.mark.parametrize("prioritized", [False, True])
def test_it_explores_until_the_first_reward_and_then_learns_it(prioritized, tmp_path):
    agent = DQN(spaces.Discrete(1), spaces.Discrete(2), epsilon=0, prioritized=prioritized, seed=0)
    actions = []
    for _ in range(3000):
        actions.append(agent.act(0))
        agent.observe(0, actions[-1], 0.0, 0, True, False)
    assert 0.4 < np.mean(actions[-500:]) < 0.6
    for step in range(5000):
        agent.observe(0, step % 2, 1e-6 * (step % 2), 0, True, False)
    assert agent.q_values(0) == pytest.approx([0, 1e-6], abs=3e-8)
    rlcore.save(agent, tmp_path / "player", replay=False)
    assert (
        rlcore.load(tmp_path / "player").scaling.rewards.silent_steps == 0
    )  # none are left to retire


@backends
def test_the_target_is_copied_on_its_own_period(backend):
    agent = dqn(DQN.classic, backend=backend, train_every=3, target_every=7)(*SPACES)
    copied_at = []
    for step in range(1, 43):
        before = copy.deepcopy(agent.learner.state_dict()["target"])
        agent.observe(HERE, 0, 1.0, HERE, True, False)
        if not same_state(before, agent.learner.state_dict()["target"]):
            copied_at.append(step)
    assert copied_at == [21, 28, 35, 42]
    assert agent.learner.updates == 8


@backends
def test_network_is_current_in_both_directions(backend):
    agent = dqn(DQN.classic, backend=backend)(*SPACES)
    network = agent.network
    train(agent, Walk(), steps=50)
    np.testing.assert_allclose(
        network(torch.from_numpy(HERE)).detach(), agent.q_values(HERE), atol=1e-6
    )
    twin = copy.deepcopy(agent)
    network.load_state_dict({name: 0 * value for name, value in network.state_dict().items()})
    assert not agent.q_values(HERE).any()
    assert twin.q_values(HERE).any()


@backends
def test_divergence_is_an_error_before_weights_are_spoilt(backend):
    agent = dqn(DQN.classic, backend=backend, learning_rate=1e18)(*SPACES)
    for _ in range(20):
        agent.observe(HERE, 0, 1.0, HERE, True, False)
    before = copy.deepcopy(agent.learner.state_dict())
    with pytest.raises(ValueError, match="loss is not finite"):
        agent.observe(HERE, 0, 1.0, HERE, True, False)
    assert same_state(agent.learner.state_dict(), before)


def noisy_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 3))


@pytest.mark.parametrize("make", [DQN, DQN.classic])
def test_dropout_and_batch_norm(make, tmp_path):
    agents = []
    for noise in (1, 2):
        network = noisy_network()
        start = copy.deepcopy(network).eval()(torch.from_numpy(HERE[None]))[0].detach()
        generator = torch.manual_seed(noise).get_state()
        agent = make(
            *SPACES, network=network, learning_starts=9, batch_size=8, target_every=10, seed=0
        )
        assert agent.network is network
        np.testing.assert_array_equal(agent.q_values(HERE), start)
        train(agent, Walk(), steps=40)
        assert (torch.get_rng_state() == generator).all()
        agents.append(agent)
    assert same_state(*agents)
    state = agent.learner.state_dict()
    assert state["online"]["1.running_mean"].any()
    assert same_state(state["online"], state["target"])
    assert (agent.q_values(HERE) == agent.q_values(HERE)).all()

    rlcore.save(agent, tmp_path / "agent")
    with pytest.raises(ValueError, match="network="):
        rlcore.load(tmp_path / "agent")
    with pytest.raises(ValueError, match="network"):
        rlcore.load(tmp_path / "agent", network=nn.Linear(2, 3))
    twins = [rlcore.load(tmp_path / "agent", network=noisy_network()), copy.deepcopy(agent)]
    for each in (agent, *twins):
        train(each, Walk(), steps=20)
    assert all(same_state(agent, twin) for twin in twins)


def test_a_users_network_learns_under_no_grad_and_keeps_frozen_layers():
    network = nn.Sequential(nn.Linear(2, 4).requires_grad_(False), nn.LazyLinear(3)).double()
    frozen = network[0].weight.clone()
    agent = DQN(*SPACES, network=network, learning_starts=5, seed=0)
    before = agent.q_values(HERE)
    with torch.no_grad():
        train(agent, Walk(), steps=20)
    assert (agent.q_values(HERE) != before).all()
    assert (network[0].weight == frozen).all()


def test_layers_can_be_frozen_and_thawed_at_any_time(tmp_path):
    network = nn.Linear(2, 3)
    network.weight.requires_grad_(False)
    agent, start = DQN(*SPACES, network=network, learning_starts=5), network.weight.clone()
    train(agent, Walk(), steps=10)
    rlcore.save(agent, tmp_path / "agent")
    for module in (nn.Linear(2, 3), nn.Linear(2, 3).requires_grad_(False)):
        assert same_state(rlcore.load(tmp_path / "agent", network=module), agent)
    network.weight.requires_grad_(True)
    network.bias.requires_grad_(False)
    bias = network.bias.clone()
    with torch.inference_mode():
        train(agent, Walk(), steps=10)
    assert (network.weight != start).any()
    assert (network.bias == bias).all()


def test_a_network_may_change_its_input_and_squeeze_its_output():
    class Careless(nn.Linear):
        def forward(self, obs):
            return super().forward(obs.mul_(3)).squeeze()

    class Careful(nn.Linear):
        def forward(self, obs):
            return super().forward(obs * 3)

    agents = []
    for kind in (Careless, Careful):
        torch.manual_seed(0)
        agents.append(DQN(*SPACES, network=kind(2, 3), learning_starts=5, seed=0))
        train(agents[-1], Walk(), steps=20)
    assert same_state(*agents)


def test_a_subclass_is_built_called_and_copied():
    class Counting(DQN):
        def __init__(self, *spaces, **keywords):
            super().__init__(*spaces, **keywords)
            self._calls = 0

        def act(self, obs, **keywords):
            self._calls += 1
            return super().act(obs, **keywords)

    agent = Counting.classic(*SPACES)
    train(agent, SyncVectorEnv([Walk] * 2), steps=2)
    assert copy.deepcopy(agent)._calls == 2


def test_backends_follow_a_fixed_rule_and_files_cross_over(tmp_path):
    assert DQN(*SPACES, network=nn.Linear(2, 3)).backend == "torch"
    for saved, other in (("fused", "torch"), ("torch", "fused")):
        agent = dqn(backend="auto" if saved == "fused" else saved, epsilon=1)(*SPACES)
        train(agent, Walk(), steps=40)
        rlcore.save(agent, tmp_path / "agent")
        assert rlcore.load(tmp_path / "agent").backend == agent.backend == saved
        moved = rlcore.load(tmp_path / "agent", backend=other)
        assert moved.backend == other
        for each in (agent, moved):
            train(each, Walk(), steps=10)
        np.testing.assert_allclose(moved.q_values(HERE), agent.q_values(HERE), atol=1e-4)


def test_defaults_adapt_to_what_is_given():
    assert DQN(*SPACES, buffer_size=50).resolved.batch_size == 50
    pixels = spaces.Box(0, 255, (210, 160, 3), np.uint8)
    agent = DQN(pixels, spaces.Discrete(2), hidden=(4,))
    assert 2**29 < agent.resolved.buffer_size * 210 * 160 * 3 <= 2**30


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"batch_size": 64, "buffer_size": 32}, "batch_size=64 is larger than buffer_size=32"),
        ({"buffer_size": 10**13}, "buffer_size=.*GB"),
        ({"hidden": 64}, "hidden"),
        ({"hidden": (64, 0)}, "hidden"),
        ({"hidden": (10**7, 10**7)}, "hidden=.*GB"),
        ({"hidden": (8,), "network": nn.Linear(2, 3)}, "hidden .* or network"),
        ({"network": nn.Linear(2, 4)}, "3 actions"),
        ({"network": nn.Linear(5, 3)}, r"shape \(2,\)"),
        ({"network": nn.Linear}, "network must be an instance"),
        ({"network": nn.Linear(2, 3), "backend": "fused"}, "backend"),
        ({"device": "cuda", "backend": "fused"}, "device"),
        ({"device": "cuda:99"}, "device"),
        ({"backend": "jax"}, "backend"),
        ({"target_every": 9, "target_rate": 0.1}, "target_every"),
        ({"train_every": 0}, "train_every"),
    ],
)
def test_bad_settings(keywords, cause):
    with pytest.raises((ValueError, TypeError, MemoryError), match=cause):
        DQN(*SPACES, **keywords)
