import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import TAXI, TableWorld, random_mdp, train

from rlcore import Discretizer, InverseSchedule, QTable, TileCoder, planning, rules

STATES, ACTIONS = spaces.Discrete(4), spaces.Discrete(2)
SEED = 0
"""The margins of the learning tests hold for others too."""
RULES = ["q_learning", "double_q", "sarsa", "expected_sarsa"]
states, shares, seeds = st.integers(0, 3), st.floats(0, 1), st.integers(0, 999)
steps = st.tuples(states, st.integers(0, 1), st.floats(-1, 1), states, st.booleans(), st.booleans())


def filled(seed, **keywords):
    agent = QTable(STATES, ACTIONS, seed=0, **keywords)
    agent.table = np.random.default_rng(seed).integers(-3, 4, (4, 2))
    return agent


@given(seeds, steps, shares, shares, st.sampled_from([int, np.int64]))
def test_one_step_moves_one_entry_by_the_rule(seed, step, rate, gamma, integer):
    obs, action, reward, next_obs, terminated, truncated = step
    agent = filled(seed, learning_rate=rate, gamma=gamma)
    expected = agent.table.copy()
    target = rules.q_learning_target(reward, rules.discount(gamma, terminated), expected[next_obs])
    expected[obs, action] = rules.move_towards(expected[obs, action], target, rate)
    agent.observe(integer(obs), action, reward, next_obs, terminated, truncated)
    np.testing.assert_array_equal(agent.table, expected)
    assert np.argwhere(agent.visited).tolist() == [[obs, action]]


@given(st.lists(steps, max_size=40), shares, st.sampled_from(RULES), st.integers(1, 3))
def test_values_stay_within_the_rewards_bounds(log, rate, rule, n_step):
    agent = QTable(STATES, ACTIONS, rule=rule, learning_rate=rate, gamma=0.5, n_step=n_step, seed=0)
    for step in log:
        agent.observe(*step)
    assert np.abs(agent.table[agent.visited]).max(initial=0) <= 2 * (rate > 0) + 1e-12


def segments(log):
    """Split a log at every end and every break."""
    parts = [[]]
    for step in log:
        if parts[-1] and (any(parts[-1][-1][4:]) or parts[-1][-1][3] != step[0]):
            parts.append([])
        parts[-1].append(step)
    return parts


def naive(table, log, rule, n_step, decay, rate=0.3, gamma=0.9, epsilon=0.2):
    """The textbook's algorithms, with a trace for every entry."""
    for part in segments(log):
        traces = np.zeros_like(table)
        for time, (obs, action, *_) in enumerate(part):
            window = part[time : time + n_step]
            after = table[window[-1][3]]
            if rule == "sarsa" and time + n_step < len(part):
                value = after[part[time + n_step][1]]
            else:
                value = rules.expected_value(after, epsilon * (rule != "q_learning"))
            target = sum(gamma**age * step[2] for age, step in enumerate(window))
            target += gamma ** len(window) * value * (not window[-1][4])
            if rule == "q_learning" and table[obs, action] < table[obs].max():
                traces[:] = 0
            traces[obs, action] = 1
            table += rate * (target - table[obs, action]) * traces
            traces *= gamma * decay
    return table


@settings(max_examples=150)
@given(
    seeds,
    st.sampled_from(["q_learning", "sarsa", "expected_sarsa"]),
    st.sampled_from([(1, 0), (2, 0), (4, 0), (1, 0.6), (1, 1)]),
)
def test_every_rule_equals_its_naive_twin(seed, rule, length):
    generator, log, obs = np.random.default_rng(seed), [], 0
    for time in range(30):
        action, next_obs = int(generator.integers(2)), int(generator.integers(4))
        terminated, truncated, jump = (generator.random(3) < 0.1).tolist()
        log.append((obs, action, generator.normal(), next_obs, terminated, truncated or time == 29))
        obs = int(generator.integers(4)) if jump else next_obs
    keywords = {"learning_rate": 0.3, "gamma": 0.9, "epsilon": 0.2, "rule": rule}
    agent = filled(seed, n_step=length[0], trace_decay=length[1], **keywords)
    expected = naive(agent.table.copy(), log, rule, *length)
    for step in log:
        agent.observe(*step)
    np.testing.assert_allclose(agent.table, expected, atol=1e-6)


@pytest.mark.parametrize(("terminated", "target"), [(False, 4), (True, 2)])
def test_a_short_episodes_n_step_target(terminated, target):
    agent = QTable(STATES, ACTIONS, learning_rate=1, gamma=0.5, n_step=3)
    agent.table[2] = 8, 3
    agent.observe(0, 0, 1, 1, False, False)
    agent.observe(1, 1, 2, 2, terminated, True)
    assert agent.table[0, 0] == target


@pytest.mark.parametrize("rule", ["q_learning", "expected_sarsa"])
def test_visits_count_from_the_first_that_moves_an_entry(rule):
    agent = QTable(
        STATES, ACTIONS, rule=rule, learning_rate=InverseSchedule(1, 0, scale=1, per="visit")
    )
    for reward in (0, 0, 0, 6, 6, 0):
        agent.observe(0, 0, reward, 1, True, False)
    assert agent.table[0, 0] == 4


def test_a_rate_per_reversal_falls_only_when_the_error_changes_sign():
    rate = InverseSchedule(0.5, 0, scale=1, per="reversal")
    agent, values = QTable(STATES, ACTIONS, learning_rate=rate), []
    for reward in (8, 8, 2, 1, 10):
        agent.observe(0, 0, reward, 1, True, False)
        values.append(agent.table[0, 0])
    assert values == [4, 6, 5, 4, 5]


@pytest.mark.parametrize(
    ("rule", "state", "action", "target"),
    [
        ("q_learning", 1, 0, 1 + 100),
        ("q_learning", 1, 1, 1 + 8),  # explores
        ("q_learning", 0, 0, 1),  # loops
        ("sarsa", 1, 1, 1 + 7),
        ("expected_sarsa", 1, 0, 1 + 100 + (7 - 8)),
    ],
)
def test_a_cut_return(rule, state, action, target):
    keywords = {"learning_rate": 1, "gamma": 1, "epsilon": 0.5, "cut_returns": True}
    agent = QTable(STATES, ACTIONS, rule=rule, n_step=3, **keywords)
    agent.table[1] = 8, 4
    agent.observe(0, 1, 1, state, False, False)
    agent.observe(state, action, 100, 2, True, False)
    assert agent.table[0, 1] == target
    assert agent.table[state, action] == 100


def test_a_return_may_be_as_long_as_any_episode():
    agent = QTable(spaces.Discrete(300), ACTIONS, n_step=10**30, gamma=1)
    for state in range(299):
        agent.observe(state, 0, 1, state + 1, state == 298, False)
    assert agent.table[:, 0].tolist() == list(range(299, -1, -1))


def test_double_q_judges_one_tables_choice_by_the_other():
    outcomes = set()
    for seed in range(8):
        agent = QTable(STATES, ACTIONS, rule="double_q", learning_rate=1, gamma=1, seed=seed)
        split = agent.learning_state(False)["split"]
        agent.table[1], split[1] = (5, 4), (3, -2)  # the tables are (8, 2) and (2, 6)
        agent.observe(0, 0, 0, 1, False, False)
        outcomes.add((agent.table[0, 0] + split[0, 0], agent.table[0, 0] - split[0, 0]))
    assert outcomes == {(2, 0), (0, 2)}


@pytest.mark.parametrize(
    "keywords",
    [
        *({"rule": rule} for rule in RULES),
        *({"rule": rule, "trace_decay": 0.5} for rule in RULES),
        *({"rule": rule, "planning_steps": 4} for rule in RULES),
        {"rule": "sarsa", "n_step": 3},
        *({"rule": rule, "n_step": 3, "cut_returns": True} for rule in RULES),
    ],
    ids=str,
)
def test_convergence_to_the_exact_values(keywords):
    mdp = random_mdp(0)
    rate = InverseSchedule(1, 0, scale=3, per="visit")
    agent = QTable(STATES, ACTIONS, gamma=0.6, epsilon=1, learning_rate=rate, seed=SEED, **keywords)
    train(agent, TableWorld(mdp, limit=8), steps=40_000, seed=SEED)
    exact = planning.value_iteration(mdp, gamma=0.6)
    if "sarsa" in keywords["rule"]:  # the values of the exploring policy, which is uniform here
        values = planning.evaluate_policy(mdp, np.full((4, 2), 0.5), gamma=0.6)
        exact = planning.bellman_backup(mdp, np.c_[values, values], gamma=0.6)
    np.testing.assert_allclose(agent.table, exact, atol=0.08)


def test_planning_weighs_outcomes_by_their_frequency():
    agent = QTable(STATES, ACTIONS, planning_steps=30, gamma=1, seed=0)
    agent.observe(0, 0, 0, 1, False, False)
    for reward, after in ((0, 2), (0, 2), (0, 2), (8, 3)):
        agent.observe(1, 0, reward, after, True, False)
    assert agent.table[:2, 0].tolist() == [2, 2]


def test_traces_fade_out_so_their_cost_is_bounded():
    agent = QTable(spaces.Discrete(10**6), ACTIONS, rule="sarsa", trace_decay=0.5)
    for state in range(500):
        agent.observe(state, 0, 1, state + 1, False, False)
    assert 10 < len(agent.learning_state(False)["pending"]["traces"]) < 40


def test_tiles_share_the_learning_rate():
    tiles = TileCoder(bins=4, low=0, high=4)
    agent = QTable(spaces.Box(0, 4), ACTIONS, discretizer=tiles, learning_rate=0.5, initial_value=2)
    agent.observe([1.01], 0, 10, [3], True, False)
    assert [agent.q_values([x]).tolist() for x in (1.01, 1.51, 3)] == [[6, 2], [4, 2], [2, 2]]


def test_the_default_finds_the_short_path_along_the_cliff():
    env = gym.make("CliffWalking-v1")
    agent = QTable(env.observation_space, env.action_space, seed=SEED)
    train(agent, env, steps=60_000, seed=SEED)
    assert planning.evaluate_policy(env.unwrapped.P, agent.table.argmax(1), horizon=99)[36] == -13


@pytest.mark.parametrize(("rule", "n_step"), [("expected_sarsa", 1), ("sarsa", 20)])
def test_the_defaults_of_the_on_policy_rules_drive_the_taxi(rule, n_step):
    env = gym.make(TAXI)
    agent = QTable(env.observation_space, env.action_space, rule=rule, n_step=n_step, seed=SEED)
    train(agent, env, episodes=3000, seed=SEED)
    taxi = env.unwrapped
    policy = agent.predict(np.arange(500), mask=list(map(taxi.action_mask, range(500))))
    assert taxi.initial_state_distrib @ planning.evaluate_policy(taxi.P, policy, horizon=200) >= 7


def test_the_default_learns_an_endless_task_and_its_values():
    def days(shelf, order):
        for demand in range(5):
            cost = 5 * (order > 0) + 0.2 * shelf + 4 * max(demand - shelf, 0)
            yield 0.2, max(shelf - demand, 0), -cost, False

    inventory = [[list(days(min(s + order, 12), order)) for order in range(9)] for s in range(13)]
    env = TableWorld(inventory, limit=np.inf)
    agent = QTable(env.observation_space, env.action_space, seed=SEED)
    train(agent, env, steps=150_000, seed=SEED)
    best = planning.value_iteration(env.P, gamma=0.99)[0].max()
    assert agent.epsilon < 0.2
    assert planning.evaluate_policy(env.P, agent.table.argmax(1), gamma=0.99)[0] > 1.05 * best
    assert agent.table[0].max() == pytest.approx(best, rel=0.05)


def test_centering_closes_the_gap_to_the_true_level_only_by_default():
    agents = [QTable(STATES, ACTIONS, initial_value=0, centering=on) for on in (None, False)]
    for reward in np.random.default_rng(SEED).normal(-1, 3, 30_000).tolist():
        for agent in agents:
            agent.observe(0, 0, reward, 0, False, False)
            agent.table[0, 1] = -1000
    assert agents[0].table[0, 0] == pytest.approx(-100, abs=15)
    assert agents[0].table[3, 0] < -10
    assert agents[1].table[3, 0] == 0


def test_with_bins_too_epsilon_falls_in_an_endless_episode():
    agent = QTable(spaces.Box(0, 4), ACTIONS, discretizer=Discretizer(bins=4, low=0, high=4))
    obs = np.ones(1, np.float32)
    for _ in range(20_000):
        agent.observe(obs, 0, -1, obs, False, False)
    assert agent.epsilon < 0.1


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"rule": "q-learning"}, "rule"),
        ({"n_step": 2, "trace_decay": 0.5}, "n_step or trace_decay"),
        ({"planning_steps": 2, "discretizer": TileCoder(bins=2, low=0, high=4)}, "planning_steps"),
        ({"discretizer": TileCoder(bins=[2, 2], low=0, high=4)}, "2 dimensions"),
        ({"discretizer": round}, "discretizer"),
        ({"planning_steps": 10**30}, "planning_steps"),
        ({"learning_rate": 1.5}, "learning_rate"),
    ],
)
def test_bad_settings(keywords, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        QTable(STATES, ACTIONS, **keywords)
