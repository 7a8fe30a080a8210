"""`settings`, `configure`, `diagnostics`, `start_from` and a user's functions."""

import copy
import inspect
import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from released_scripts import own_network
from test_released import SAVED
from worlds import AGENTS, Walk, dqn, same_state, table, train

import rlcore
from rlcore import DQN, QTable

SPACES = Walk.observation_space, Walk.action_space
ONE, HERE = spaces.Discrete(1), np.float32([0.1, 0.2])
FAMILIES = {"table": table(), "fused": dqn(), "torch": dqn(backend="torch")}
families = pytest.mark.parametrize("make", FAMILIES.values(), ids=FAMILIES)


def trained(make, steps=60, **keywords):
    agent = make(*SPACES, **keywords)
    train(agent, Walk(), steps=steps)
    return agent


@pytest.mark.parametrize("name", [name for name in AGENTS if not name.startswith("classic")])
def test_settings_has_every_keyword_and_builds_the_same_agent(name):
    agent = AGENTS[name](*SPACES)
    keywords = list(inspect.signature(type(agent)).parameters)[2:]
    assert list(agent.settings) == keywords
    assert all(f"{keyword}:" in type(agent).__doc__ for keyword in keywords)
    twin = type(agent)(*SPACES, **agent.settings)
    assert same_state(agent.describe(), twin.describe())
    agent.configure(**agent.settings)
    with pytest.raises(TypeError):
        agent.settings["gamma"] = 0


@families
def test_assigning_a_setting_points_to_configure(make):
    agent = make(*SPACES, gamma=0.5)
    for name in agent.settings:
        changes = agent.declaration.keywords()[name].changes
        with pytest.raises(AttributeError, match=rf"configure\({name}=" if changes else "construc"):
            setattr(agent, name, 0)
    assert agent.gamma == 0.5


@families
def test_a_change_takes_effect_and_is_saved(make, tmp_path):
    agent = trained(make)
    agent.configure(learning_rate=0, epsilon=0.25)
    rlcore.save(agent, tmp_path / "agent")
    loaded = rlcore.load(tmp_path / "agent")
    assert (loaded.settings["learning_rate"], loaded.epsilon) == (0, 0.25)
    weights = (lambda a: a.table) if make is FAMILIES["table"] else (lambda a: a.network[2:])
    before = copy.deepcopy(weights(loaded))
    for _ in range(4):
        loaded.observe(HERE, 0, 0.1, -HERE, True, False)
    assert same_state(weights(loaded), before)


@families
def test_a_refused_change_changes_nothing(make):
    agent = trained(make)
    before, fixed = agent.state_dict(), "hidden" if isinstance(agent, DQN) else "initial_value"
    for name, value in (("gamma", 2), ("gama", 1), ("epsilon", None), (fixed, (3,)), ("seed", 5)):
        with pytest.raises((ValueError, TypeError), match=name):
            agent.configure(**{"n_step": 2, name: value})
    assert same_state(agent.state_dict(), before)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_stored_steps_follow_a_new_gamma_length_and_batch(backend):
    rate = rlcore.InverseSchedule(0.03, 0, scale=100)
    agent = dqn(backend=backend, gamma=0.9, learning_rate=rate)(spaces.Discrete(2), ONE)
    for episode in range(300):
        if episode == 150:
            agent.configure(gamma=0.2, n_step=1, batch_size=40, target_every=5, double=True)
        agent.observe(0, 0, 1, 1, False, False)
        agent.observe(1, 0, 5, 1, True, False)
    assert agent.q_values(0) == pytest.approx([2], abs=0.1)
    assert agent.settings["target_rate"] is None


def test_gamma_cannot_change_over_the_summed_returns_of_format_1(tmp_path):
    agent = rlcore.load(SAVED / "format1/dqn.safetensors")
    with pytest.raises(ValueError, match="gamma can't change"):
        agent.configure(gamma=0.5)
    rlcore.save(agent, tmp_path / "player", replay=False)
    rlcore.load(tmp_path / "player").configure(gamma=0.5)


@families
def test_a_checkpoint_takes_the_latest_change(make, tmp_path):
    def slow_down(agent, history):
        if history.episodes == 2:
            agent.configure(epsilon=0.5)

    keywords = {"checkpoint": tmp_path / "run", "callbacks": [slow_down]}
    for steps in (40, 50):
        train(agent := make(*SPACES), Walk(), steps=steps, **keywords)
        assert agent.epsilon == 0.5
    agent = rlcore.load(tmp_path / "run")
    agent.configure(epsilon=0.25)
    train(agent, Walk(), steps=60, **keywords)
    assert (agent.steps, rlcore.load(tmp_path / "run").epsilon) == (60, 0.25)
    other = make(*SPACES)
    other.configure(gamma=0.5)  # before any step, as good as the constructor's
    with pytest.raises(ValueError, match="gamma"):
        train(other, Walk(), steps=70, **keywords)


@pytest.mark.parametrize("name", ["gamma", "epsilon", "buffer_size"])
def test_a_script_that_leaves_out_a_released_checkpoints_keyword_is_refused(name):
    state = rlcore.load(SAVED / "format1/dqn-torch.safetensors").state_dict()
    stated = {"hidden": (4,), "learning_starts": 20, "buffer_size": 50, "gamma": 0.9}
    DQN(*SPACES, **stated).load_state_dict(state)
    with pytest.raises(ValueError, match=name):
        DQN(*SPACES, **{**stated, name: 0.5 if name == "epsilon" else None}).load_state_dict(state)


@families
def test_a_schedule_may_be_any_function_of_the_steps(make, tmp_path):
    def epsilon(steps):
        return np.float32(1 / (1 + steps)) if steps < 70 else np.nan

    agent = trained(make, epsilon=epsilon)
    assert (agent.epsilon, agent.settings["epsilon"]) == (pytest.approx(1 / 61), epsilon)
    rlcore.save(agent, tmp_path / "agent")
    with pytest.raises(ValueError, match="pass it again as epsilon="):
        rlcore.load(tmp_path / "agent")
    assert same_state(rlcore.load(tmp_path / "agent", epsilon=epsilon), copy.deepcopy(agent))
    with pytest.raises(ValueError, match="epsilon"):
        make(*SPACES, epsilon=lambda steps: 0.5).load_state_dict(agent.state_dict())
    with pytest.raises(ValueError, match="epsilon at step 70 must be finite"):
        train(agent, Walk(), steps=20)
    agent.configure(epsilon=0.1)
    assert train(agent, Walk(), steps=20).steps == 20
    with pytest.raises(TypeError, match="learning_rate"):
        make(*SPACES, learning_rate=lambda steps: [1, 2])


@families
@pytest.mark.parametrize("unit", [1, 1000])
def test_diagnostics_are_in_the_rewards_units(make, unit):
    agent = make(ONE, ONE, learning_rate=0.01)
    assert agent.diagnostics()["updates"] == 0
    for step in range(2100):
        agent.observe(0, 0, unit * (4 + (-1) ** step), 0, True, False)
    found = agent.diagnostics()
    assert found["updates"] == (2100 if isinstance(agent, QTable) else 1041)
    figures = found["mean_value"] / unit, found["error"] / unit, found["loss"] / unit**2
    assert figures == pytest.approx((4, 1, 0.5), abs=0.1)


@families
def test_a_new_agent_starts_from_a_trained_one(make):
    source, agent = trained(make), make(*SPACES, seed=1, gamma=0.5)
    agent.start_from(source)
    obs = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    assert (agent.predict_values(obs) == source.predict_values(obs)).all()
    assert (agent.steps, agent.gamma) == (0, 0.5)
    before = source.state_dict()
    train(agent, Walk(), steps=30)
    assert same_state(source.state_dict(), before)


def test_an_agent_starts_from_one_whose_release_had_other_units(tmp_path):
    source = rlcore.load(SAVED / "format1/dqn-network.safetensors", network=own_network())
    agent = trained(DQN, 5, network=own_network(), learning_starts=9, batch_size=8)
    agent.start_from(source)
    assert (agent.q_values(HERE) == source.q_values(HERE)).all()
    assert train(agent, Walk(), steps=20).steps + 5 == agent.steps
    rlcore.save(agent, tmp_path / "agent")
    assert same_state(rlcore.load(tmp_path / "agent", network=own_network()), agent)


def test_a_new_epsilon_ends_the_default_curiosity_unless_that_is_given_too():
    agent = trained(dqn())
    before = agent.state_dict()
    agent.configure(epsilon=0.1, curiosity=agent.curiosity)
    assert same_state(agent.state_dict()["explorer"], before["explorer"])
    agent.load_state_dict(before)
    assert (agent.epsilon, agent.diagnostics()["curious"]) == (0.1, True)
    agent.configure(epsilon=0.2)
    assert (agent.curiosity, agent.diagnostics()["curious"]) == (False, False)


def test_starting_from_another_kind_of_agent_is_refused():
    agent = dqn()(*SPACES)
    for source, cause in (
        (dqn(hidden=(3,))(*SPACES), "hidden"),
        (dqn(DQN.classic)(*SPACES), "DQN.classic"),
        (DQN(*SPACES, network=own_network()), "network of your own"),
        (dqn()(ONE, SPACES[1]), "observation_space"),
        (table()(*SPACES), "DQN"),
    ):
        with pytest.raises((ValueError, TypeError), match=cause):
            agent.start_from(source)


def with_batch_norm(*both):
    torch.manual_seed(0)
    layers = (
        torch.nn.Linear(2, 8),
        torch.nn.BatchNorm1d(8),
        torch.nn.Dropout(),
        torch.nn.Linear(8, 3),
    )
    return DQN(*both, network=torch.nn.Sequential(*layers), learning_starts=9, batch_size=8, seed=0)


@pytest.mark.parametrize("make", [dqn(), dqn(noisy=True, backend="torch"), with_batch_norm])
def test_questions_from_another_thread_change_nothing(make):
    alone, agent, done, answers = trained(make, 150), make(*SPACES), threading.Event(), []

    def ask():
        while not done.wait(1e-4):
            answers.append(agent.act(HERE, greedy=True))

    asker = threading.Thread(target=ask)
    asker.start()
    try:
        train(agent, Walk(), steps=150, callbacks=[lambda *_: done.wait(2e-3)])
    finally:
        done.set()
        asker.join()
    assert answers
    assert same_state(agent, alone)
