"""A table as its user handles it: assigning, configuring, own functions, files and threads."""

import copy
import sys
import threading
import weakref

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from worlds import AGENTS, TAXI, TableWorld, Walk, random_mdp, same_state, train

import rlcore
from rlcore import Discretizer, QTable, TileCoder, planning, rules

STATES, ACTIONS = spaces.Discrete(4), spaces.Discrete(2)
TABLES = ["q_learning", "double_q", "sarsa_traces", "expected_n_step", "dyna"]
PLANE = Walk.observation_space, Walk.action_space
GRID = {"bins": 3, "low": -1, "high": 1}


def world():
    return TableWorld(random_mdp(0), limit=8)


@pytest.mark.parametrize("way", ["assigned", "in place", "over learnt values", "start_from"])
@pytest.mark.parametrize("keywords", [{}, {"rule": "double_q"}, {"planning_steps": 3}], ids=str)
def test_an_optimal_table_survives_its_first_updates(way, keywords):
    env = gym.make("FrozenLake-v1")
    lake, both = env.unwrapped.P, (env.observation_space, env.action_space)
    best, successes = planning.value_iteration(lake, gamma=0.99), []
    for seed in range(5):
        agent = QTable(*both, seed=seed, **keywords)
        if way == "assigned":
            agent.table = best
        elif way == "start_from":
            source = QTable(*both)
            source.table = best
            agent.start_from(source)
        else:
            if way == "over learnt values":
                train(agent, env, steps=3000, seed=seed)
            for state, row in enumerate(best):
                agent.table[state] = row
        train(agent, env, steps=3000, seed=seed)
        assert not np.allclose(agent.table, best)
        successes.append(planning.evaluate_policy(lake, agent.table.argmax(1), horizon=100)[0])
    assert np.median(successes) > 0.72


@pytest.mark.parametrize(("assigned", "updates"), [(50, 40), (0, 1)])
def test_a_wrong_value_gives_way_and_the_initial_one_is_a_reset(assigned, updates):
    agent = QTable(STATES, ACTIONS)
    for reward in (0, 1) * 50:
        agent.observe(0, 0, reward, 1, True, False)
    agent.table[0, 0] = assigned
    for _ in range(updates):
        agent.observe(0, 0, 3, 1, True, False)
    assert agent.table[0, 0] == pytest.approx(3, abs=0.01)


def test_assigned_entries_are_known_but_not_visited():
    agent = QTable(STATES, ACTIONS, initial_value=0.1)
    agent.table[2, 1] = 5
    agent.observe(0, 0, 0.1, 1, True, False)
    assert np.argwhere(agent.known).tolist() == [[0, 0], [2, 1]]
    assert np.argwhere(agent.visited).tolist() == [[0, 0]]


def test_a_table_may_have_an_axis_for_each_number():
    values = np.arange(18.0).reshape(2, 3, 3)
    binned = QTable(*PLANE, discretizer=Discretizer(bins=[2, 3], low=-1, high=1))
    paired = QTable(spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), Walk.action_space)
    for agent, obs in ((binned, [0.5, -0.9]), (paired, (1, 0))):
        agent.table = values
        assert agent.q_values(obs).tolist() == values[1, 0].tolist()
        with pytest.raises(ValueError, match="shape"):
            agent.table = values.reshape(3, 2, 3)


def test_start_from_takes_values_and_refuses_other_bins():
    source, agent = AGENTS["double_q"](*PLANE), AGENTS["dyna"](*PLANE)
    train(source, Walk(), steps=50)
    agent.start_from(source)
    assert (agent.table == source.table).all()
    assert agent.steps == 0
    with pytest.raises(ValueError, match="discretizer"):
        QTable(*PLANE, discretizer=Discretizer(bins=3, low=-2, high=2)).start_from(source)


@pytest.mark.parametrize(
    "keywords",
    [
        {"rule": "double_q", "planning_steps": 2, "gamma": 0.5},
        {"rule": "sarsa", "n_step": 3, "epsilon": 0.3, "learning_rate": 0.2},
        {"rule": lambda values, epsilon, mask: values.min(), "trace_decay": 0.5},
        {"learning_rate": lambda steps: 1 / (1 + steps), "epsilon": lambda steps: 0.5},
    ],
)
def test_a_configured_table_learns_as_one_built_so(keywords):
    built = QTable(STATES, ACTIONS, seed=0, **keywords)
    changed = QTable(STATES, ACTIONS, seed=0, rule="expected_sarsa", planning_steps=1)
    changed.configure(**built.settings)
    for agent in (built, changed):
        train(agent, world(), steps=200)
    assert same_state(built.learning_state(True), changed.learning_state(True))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"gamma": 0.5}, [1 + 1 + 1, 2 + 2, 4]),
        ({"n_step": 1}, [1 + 2 + 10, 2 + 10, 4]),
        ({"n_step": 1, "rule": "sarsa"}, [1 + 2 + 7, 2 + 7, 4]),
        ({"n_step": 1, "rule": lambda values, *_: -values[1]}, [1 + 2 - 10, 2 - 10, 4]),
    ],
)
def test_pending_steps_of_every_stream_follow_new_settings(changes, expected):
    agent = QTable(STATES, ACTIONS, n_step=5, gamma=1, learning_rate=1)
    agent.table[2], stream = (7, 10), agent.stream()
    stream.observe(0, 0, 1, 1, False, False)
    stream.observe(1, 0, 2, 2, False, False)
    agent.configure(**changes)
    stream.observe(2, 0, 4, 3, True, False)
    assert agent.table[:3, 0].tolist() == expected


def test_a_model_follows_gamma_unless_it_was_built_without(tmp_path):
    agent = QTable(STATES, ACTIONS, planning_steps=40, gamma=1, seed=0)
    agent.observe(0, 0, 0, 1, False, False)
    agent.configure(gamma=0.25)
    rlcore.save(agent, tmp_path / "agent")
    agent = rlcore.load(tmp_path / "agent")
    agent.observe(1, 0, 8, 0, True, False)
    assert agent.table[:2, 0].tolist() == [2, 8]
    agent.configure(gamma=0)
    before = agent.state_dict()
    with pytest.raises(ValueError, match="gamma"):
        agent.configure(gamma=0.5, rule="double_q")
    assert same_state(agent.state_dict(), before)


@pytest.mark.parametrize(
    "changes",
    [{"initial_value": 1}, {"n_step": 2}, {"planning_steps": 1}, {"rule": lambda values: 0}],
)
def test_what_cannot_change_is_refused_by_name(changes):
    agent = AGENTS["sarsa_traces"](*PLANE)
    train(agent, Walk(), steps=20)
    before = agent.state_dict()
    with pytest.raises((ValueError, TypeError), match=next(iter(changes))):
        agent.configure(epsilon=0, **changes)
    assert same_state(agent.state_dict(), before)


@pytest.mark.parametrize(
    "keywords", [{}, {"planning_steps": 2}, {"discretizer": TileCoder(**GRID)}]
)
def test_an_own_rule_can_be_expected_sarsa(keywords, tmp_path):
    keywords = {"discretizer": Discretizer(**GRID), "learning_rate": 0.3, "seed": 0, **keywords}
    own = QTable(*PLANE, rule=rules.expected_value, epsilon=0.2, **keywords)
    built_in = QTable(*PLANE, rule="expected_sarsa", epsilon=0.2, **keywords)
    for agent in (own, built_in):
        train(agent, Walk(masked=True), steps=100)
    np.testing.assert_allclose(own.table, built_in.table, atol=1e-12)
    rlcore.save(own, tmp_path / "agent")
    with pytest.raises(ValueError, match="rule="):
        rlcore.load(tmp_path / "agent")
    assert same_state(rlcore.load(tmp_path / "agent", rule=rules.expected_value), own)


@pytest.mark.parametrize("answer", [np.nan, np.inf, np.ones(2), None, "1"])
@pytest.mark.parametrize("name", ["rule", "learning_rate", "epsilon"])
def test_a_bad_answer_is_named_and_changes_nothing(name, answer):
    answers = [0.5]
    keywords = {name: lambda *_: answers[-1], "n_step": 2, "planning_steps": 1, "seed": 0}
    agent = QTable(STATES, ACTIONS, **keywords)
    agent.observe(0, 0, 1, 1, False, False)
    before = agent.state_dict()
    answers.append(answer)
    with pytest.raises((ValueError, TypeError), match=name):
        agent.observe(1, 0, 1, 2, False, False)
    assert same_state(agent.state_dict(), before)
    answers.pop()
    agent.observe(1, 0, 1, 2, True, False)
    assert agent.steps == 2


@pytest.mark.parametrize("rule", ["q_learning", "double_q"])
def test_compiled_and_uncompiled_steps_give_the_same_bits(rule, monkeypatch):
    QTable(STATES, ACTIONS, rule="sarsa")
    compiled = QTable(STATES, ACTIONS, rule=rule, seed=0)
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "rlcore.agents.tabular.kernels")
        plain = QTable(STATES, ACTIONS, rule=rule, seed=0)
    assert (plain._learner.is_compiled, compiled._learner.is_compiled) == (False, True)
    for agent in (compiled, plain):
        agent.table[1] = 0.3
        train(agent, world(), steps=1600)
    assert plain._learner.is_compiled
    assert same_state(plain, compiled)


@pytest.mark.parametrize(
    "change",
    [
        {"obs": 2**70},
        {"next_obs": np.int64(4)},
        {"action": -1},
        {"reward": 10**400},
        {"mask": np.zeros(2, np.int8), "next_mask": np.ones(2, bool)},
        {"next_mask": np.zeros(2, np.int8), "mask": np.ones(2, bool)},
        {"next_mask": np.ones(3, np.int8), "mask": np.ones(2, bool)},
    ],
)
def test_the_shortcut_for_plain_numbers_refuses_what_the_long_way_does(change):
    agent = QTable(STATES, ACTIONS, rule="double_q", planning_steps=1)
    step = {"obs": 0, "action": 0, "reward": 1, "next_obs": 1, **change}
    before = agent.state_dict()
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(change))}"):
        agent.observe(**step, terminated=False, truncated=False)
    assert same_state(agent.state_dict(), before)


def test_the_shortcut_acts_and_learns_as_the_long_way_does():
    env = gym.make(TAXI)
    agents = [QTable(env.observation_space, env.action_space, n_step=3, seed=0) for _ in "ab"]
    for agent, wrapped in zip(agents, (int, np.int32), strict=True):
        agent.configure(epsilon=0.3)
        train(agent, gym.wrappers.TransformObservation(env, wrapped, None), steps=500)
    assert same_state(*agents)


def arrays_in(state):
    for name, value in state.items():
        if isinstance(value, dict):
            yield from arrays_in(value)
        elif isinstance(value, np.ndarray) and value.size and name not in ("table", "split"):
            yield state, name


def in_the_middle_of_an_episode(name):
    agent = AGENTS[name](*PLANE)
    train(agent, Walk(masked=True), steps=40)
    for place in (0.1, 0.5):
        agent.observe([place, 0], 0, 1, [place + 0.4, 0], False, False)
    return agent


@pytest.mark.parametrize(
    ("name", "part", "array", "column", "value"),
    [
        ("dyna", "model", "outcomes", 0, 27),
        ("dyna", "model", "outcomes", 1, -1),
        ("dyna", "model", "outcomes", 2, 0.995),
        ("dyna", "model", "outcomes", 3, 0),
        ("expected_n_step", "pending", "steps", 0, 3),
        ("expected_n_step", "pending", "steps", 2, 7),
        ("expected_n_step", "pending", "steps", 4, 9),
        ("sarsa_traces", "pending", "traces", 0, np.nan),
        ("sarsa_traces", "pending", "traces", 1, 8),
        ("sarsa_traces", "pending", "traces", 2, 1.5),
        ("q_learning", "notes", "count", 0, -5),
    ],
)
def test_an_impossible_state_is_refused(name, part, array, column, value):
    state = in_the_middle_of_an_episode(name).state_dict()
    QTable.from_state(state)
    state["learning"][part][array][0, column] = value
    with pytest.raises(ValueError, match=r"must be|NaN"):
        QTable.from_state(state)


@pytest.mark.parametrize("name", TABLES)
def test_no_state_makes_a_step_reach_outside_its_arrays(name):
    """Uncompiled, an index past the end raises; the negative ones are refused above."""
    good, generator, refused = (
        in_the_middle_of_an_episode(name).state_dict(),
        np.random.default_rng(0),
        0,
    )
    for _ in range(60):
        state = copy.deepcopy(good)
        places = list(arrays_in(state["learning"]))
        holder, key = places[generator.integers(len(places))]
        damaged = holder[key].astype(float)
        damaged.flat[generator.integers(damaged.size)] = generator.choice(
            [-1, 2.5, 9, 1e18, np.nan]
        )
        holder[key] = [damaged, damaged, damaged[1:], damaged.T][generator.integers(4)]
        try:
            agent = QTable.from_state(state)
        except (ValueError, TypeError):
            refused += 1
            continue
        agent._learner.pin = None
        agent.observe([0.9, 0], 1, 1, [0, 0], True, False)
        assert np.isfinite(agent.table).all()
    assert 10 < refused < 60


@pytest.mark.parametrize("name", TABLES)
def test_questions_from_another_thread_leave_training_alone(name):
    alone, asked, done = AGENTS[name](*PLANE), AGENTS[name](*PLANE), threading.Event()
    batch, answers = np.random.default_rng(0).uniform(-1, 1, (4, 2)).astype(np.float32), []

    def ask():
        while not done.is_set():
            answers.append([asked.act(obs, greedy=True) for obs in batch] + [*asked.predict(batch)])

    train(alone, Walk(), steps=600)
    thread, interval = threading.Thread(target=ask), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        train(asked, Walk(), steps=600)
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert answers
    assert same_state(alone, asked)


@pytest.mark.parametrize("name", TABLES)
def test_a_batch_gets_the_values_of_its_rows(name):
    agent = AGENTS[name](*PLANE)
    agent.table = np.random.default_rng(0).normal(size=agent.table.shape)
    batch = np.r_[np.random.default_rng(1).uniform(-1.2, 1.2, (50, 2)), [[1 / 3, -1], [1, 1]]]
    assert agent.predict_values(batch).tolist() == [agent.q_values(obs).tolist() for obs in batch]


def test_diagnostics_cover_the_latest_updates():
    agent = QTable(STATES, ACTIONS, learning_rate=0, initial_value=1)
    for reward in [9] * 1000 + [-2] * 1000:
        agent.observe(0, 0, reward, 1, True, False)
    figures = [agent.diagnostics()[name] for name in ("updates", "loss", "mean_value", "error")]
    assert figures == [2000, 4.5, 1, 3]


def test_a_table_is_freed_with_its_agent():
    agent = QTable(STATES, ACTIONS, rule="double_q")
    table = weakref.ref(agent.table)
    del agent
    assert table() is None
