"""What every built-in agent promises, on every backend."""

import copy
import pickle
import random
import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces
from worlds import AGENTS, Walk, same_state, train

import rlcore

STATES, ACTIONS = spaces.Discrete(4, start=-1), spaces.Discrete(3, start=-1)
HERE, THERE = np.float32([0.1, 0.2]), np.float32([0.5, -0.5])


@pytest.fixture(params=AGENTS)
def make(request):
    return AGENTS[request.param]


@pytest.fixture
def walker(make):
    return lambda **keywords: make(Walk.observation_space, Walk.action_space, **keywords)


@pytest.fixture
def trained(walker):
    agent = walker()
    train(agent, Walk(masked=True), steps=61)
    return agent


def go_on(agent):
    """Continue the episode under way, so that pending steps matter, and then train."""
    last = agent.state_dict()["last_obs"]
    agent.observe(HERE if last is None else last, 1, 1.0, THERE, False, False)
    train(agent, Walk(), steps=40, seed=1)
    return agent


def test_targets_from_a_shuffled_log(make):
    """Time limits, terminations, masks, `start`, and breaks between unrelated transitions."""
    everything, not_first = [1, 1, 1], [0, 1, 1]
    log = [(-1, action, value, 0, True, False, None) for action, value in ((-1, 9), (0, 2), (1, 1))]
    log += [(0, action, 5, 0, True, True, [0, 0, 0]) for action in (-1, 0, 1)]
    log += [
        (1, -1, 1, 0, False, True, everything),
        (1, 0, 1, 0, True, False, None),
        (1, 1, 1, 0, True, True, None),
        (2, -1, 0, -1, False, True, not_first),
        (2, 0, 0, -1, False, True, None),
        (2, 1, 0, 0, False, False, None),
    ]
    rate = rlcore.InverseSchedule(0.03, 0, scale=100)
    agent = make(STATES, ACTIONS, gamma=0.9, epsilon=0)
    if isinstance(agent, rlcore.DQN):
        agent = make(STATES, ACTIONS, gamma=0.9, epsilon=0, learning_rate=rate)
    for pick in np.random.default_rng(0).integers(len(log), size=2500):
        agent.observe(*log[pick][:6], next_mask=log[pick][6])
    learnt = [agent.q_values(state) for state in (-1, 0, 1, 2)]
    np.testing.assert_allclose(
        learnt, [[9, 2, 1], [5, 5, 5], [5.5, 1, 1], [1.8, 8.1, 4.5]], atol=0.1
    )
    assert agent.q_values(-1, mask=not_first) == pytest.approx([-np.inf, 2, 1], abs=0.1)
    assert agent.act(-1, greedy=True) == -1
    assert agent.act(-1, mask=not_first) == 0


def test_returns_never_span_a_break_or_a_stream(make):
    agent = make(STATES, spaces.Discrete(1), gamma=1)
    other = agent.stream()
    for _ in range(250):
        agent.observe(-1, 0, 0, 0, False, False)
        other.observe(0, 0, 1, 2, True, False)
        agent.observe(1, 0, 3, 2, True, False)
    assert [agent.q_values(state)[0] for state in (-1, 0, 1)] == pytest.approx([1, 1, 3], abs=0.15)
    assert (agent.steps, agent.episodes) == (750, 500)


def test_exploration_is_uniform_over_allowed_actions(make):
    agent = make(STATES, ACTIONS, epsilon=1)
    actions = [agent.act(0, mask=np.int8([1, 0, 7])) for _ in range(400)]
    assert {type(action) for action in actions} == {int}
    assert actions.count(0) == 0
    assert 160 < actions.count(-1) < 240


def test_ties_break_at_random_only_in_training(make):
    agent = make(STATES, ACTIONS, epsilon=0)
    if isinstance(agent, rlcore.DQN):
        for parameter in agent.network.parameters():
            parameter.detach().zero_()
    assert {agent.act(0) for _ in range(60)} == {-1, 0, 1}
    assert {agent.act(0, greedy=True) for _ in range(20)} == {-1}


def test_looking_changes_nothing(trained):
    before = trained.state_dict()
    for obs in np.random.default_rng(0).uniform(-1, 1, (20, 2)):
        assert trained.act(obs, greedy=True) == trained.q_values(obs).argmax()
    trained.q_values(HERE)[:] = 99
    rlcore.evaluate(trained, Walk(), episodes=2)
    assert same_state(trained.state_dict(), before)


GOOD = {
    "obs": HERE,
    "action": 0,
    "reward": 0.0,
    "next_obs": THERE,
    "terminated": False,
    "truncated": False,
}
BAD = [
    ("obs", np.float32([np.nan, 0])),
    ("obs", np.zeros(3, np.float32)),
    ("obs", None),
    ("next_obs", [0, np.inf]),
    ("action", 3),
    ("action", -1),
    ("action", 0.5),
    ("reward", np.nan),
    ("reward", -np.inf),
    ("reward", np.ones(2)),
    ("reward", "1"),
    ("terminated", 2),
    ("truncated", {}),
    ("mask", [0, 0, 0]),
    ("mask", [1, 1]),
    ("next_mask", [0, 0, 0]),
    ("next_mask", [0, -np.inf, 0]),
]


def test_bad_input_is_named_and_changes_nothing(trained):
    before = trained.state_dict()
    for name, value in BAD:
        with pytest.raises((ValueError, TypeError), match=f"^{name}"):
            trained.observe(**{**GOOD, name: value})
    with pytest.raises(ValueError, match="no action"):
        trained.act(HERE, mask=[0, 0, 0])
    with pytest.raises((ValueError, TypeError), match=r"obs, info = env\.reset"):
        trained.act(Walk().reset())
    for swapped in ((HERE, 0, THERE, 1.0, False, False), (HERE, 0.5, 0, THERE, False, False)):
        with pytest.raises((ValueError, TypeError), match="order of the arguments"):
            trained.observe(*swapped)
    assert same_state(trained.state_dict(), before)


@pytest.mark.parametrize("space", [STATES, spaces.Discrete(3)])
def test_integers_outside_a_discrete_space_are_refused(make, space):
    agent = make(space, spaces.Discrete(2))
    for obs in (int(space.start) - 1, 3):
        for call in ((obs, 0, 0, 0, False, False), (0, 0, 0, obs, False, False)):
            with pytest.raises(ValueError, match="obs"):
                agent.observe(*call)
        with pytest.raises(ValueError, match="obs"):
            agent.act(obs)
    for call, name in (
        ((0, 2, 0, 0, False, False), "action"),
        ((0, 0, np.nan, 0, True, False), "reward"),
    ):
        with pytest.raises(ValueError, match=name):
            agent.observe(*call)
    assert agent.steps == 0


def test_ordinary_values_work_like_clean_ones(walker):
    clean, ordinary = walker(), walker()
    for reward in [np.float32(2), np.array([2.0]), np.int64(2), torch.tensor(2.0), 2] * 5:
        clean.observe(HERE, 1, 2.0, THERE, True, False)
        ordinary.observe([0.1, 0.2], np.array(1), reward, THERE.astype(float), np.True_, 0)
    assert same_state(clean, ordinary)


def test_reused_arrays_are_copied_by_train_and_named_in_a_users_loop(walker):
    fresh, reused = walker(), walker()
    train(fresh, Walk(masked=True), steps=60)
    train(reused, Walk(masked=True, reuse=True), steps=60)
    assert same_state(fresh, reused)
    env, agent = Walk(reuse=True), walker()
    obs, _ = env.reset(seed=0)
    agent.observe(obs, 1, 0, env.step(1)[0], False, False)
    with pytest.raises(ValueError, match="same array"):
        agent.observe(obs, 1, 0, env.step(1)[0], False, False)
    assert agent.steps == 1


def global_state():
    numpy_state = np.random.get_state()  # noqa: NPY002
    generators = random.getstate(), numpy_state[1:3], torch.get_rng_state().numpy()
    return *generators, torch.get_num_threads(), len(warnings.filters)


def test_the_seed_alone_decides_and_global_state_is_untouched(walker):
    agents = []
    for noise, seed in enumerate((0, 0, 1)):
        random.seed(noise)
        np.random.seed(noise)  # noqa: NPY002
        torch.manual_seed(noise)
        before = global_state()
        agents.append(walker(seed=seed))
        train(agents[-1], Walk(), steps=50)
        assert same_state(global_state(), before)
    assert same_state(*agents[:2])
    assert (agents[0].q_values(HERE) != agents[2].q_values(HERE)).any()


def test_evaluating_on_the_way_does_not_change_the_run(walker):
    plain, watched, env = walker(), walker(), Walk()
    train(plain, Walk(), steps=80)
    train(watched, env, steps=80, callbacks=[rlcore.callbacks.Evaluate(env, every=20, episodes=2)])
    assert same_state(plain, watched)


def test_copies_and_files_continue_exactly_and_independently(trained, tmp_path):
    rlcore.save(trained, tmp_path / "agent")
    twins = [
        copy.deepcopy(trained),
        pickle.loads(pickle.dumps(trained)),
        rlcore.load(tmp_path / "agent"),
    ]
    before = trained.state_dict()
    for twin in twins:
        go_on(twin)
    assert same_state(trained.state_dict(), before)
    go_on(trained)
    assert all(same_state(trained, twin) for twin in twins)


def test_a_copied_stream_goes_on_with_the_copy_alone(make):
    agent = make(STATES, spaces.Discrete(1))
    stream = agent.stream()
    for state in (-1, 0):
        stream.observe(state, 0, 1, state + 1, False, False)
    copies = [copy.deepcopy((agent, stream)), pickle.loads(pickle.dumps((agent, stream)))]
    for _, each in [*copies, (agent, stream)]:
        for state in (1, -1, 0) * 10:
            each.observe(state, 0, state, (state + 2) % 3 - 1, state == 1, False)
    assert all(same_state(agent, twin) for twin, _ in copies)


@pytest.mark.parametrize("is_attribute", [False, True])
def test_a_copied_stream_follows_a_change_of_gamma(make, is_attribute):
    agent = make(STATES, spaces.Discrete(1))
    stream = agent.stream()
    agent.partner = stream if is_attribute else None
    for state in (-1, 0):
        stream.observe(state, 0, 1, state + 1, False, False)
    pairs = (agent, stream), copy.deepcopy((agent, stream))
    for owner, each in pairs:
        owner.configure(gamma=0.5)
        each.observe(1, 0, 1, 2, True, False)
    assert same_state(agent, pairs[1][0])


def test_a_file_for_play_plays_the_same_and_can_learn(trained, tmp_path):
    rlcore.save(trained, tmp_path / "agent", replay=False)
    player = rlcore.load(tmp_path / "agent")
    assert (player.q_values(HERE) == trained.q_values(HERE)).all()
    assert (go_on(player).q_values(HERE) != trained.q_values(HERE)).any()


def test_counters_are_read_only(trained):
    for name in ("steps", "episodes", "epsilon"):
        with pytest.raises(AttributeError):
            setattr(trained, name, 0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("gamma", 1.5),
        ("gamma", "0.9"),
        ("learning_rate", -0.1),
        ("learning_rate", np.nan),
        ("epsilon", rlcore.LinearSchedule(2, 0, duration=9)),
        ("epsilon", rlcore.LinearSchedule(1, 0, duration=9, per="visit")),
        ("epsilon", lambda t: 1.1),
        ("n_step", 0),
        ("n_step", 1.5),
        ("seed", -1),
    ],
)
def test_bad_settings_are_named(walker, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        walker(**{name: value})
