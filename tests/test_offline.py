"""Learning from logs alone, and estimating from them."""

import copy
import math

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import rlcore
from rlcore import DQN, Dataset, QTable, evaluate_offline, fit

SPACES = spaces.Discrete(2), spaces.Discrete(3)
BOTH = pytest.mark.parametrize("family", [QTable, DQN])


def log_of(actions, spaces=SPACES, **more):
    """Two states take turns. Action a costs 3 - a, so the best that was tried is the highest."""
    count = len(actions)
    time, reward = np.arange(count), np.reshape(actions, (count, -1)).mean(1) - 3
    columns = {"obs": time % 2, "action": actions, "reward": reward, "next_obs": 1 - time % 2}
    return Dataset(*spaces, **columns, terminated=0 * time, truncated=time % 20 == 19, **more)


LOG = log_of(np.random.default_rng(0).choice(2, 2000, p=[0.9, 0.1]))


def fitted(family, log=LOG, updates=None, **keywords):
    agent = family(log.observation_space, log.action_space, gamma=0.9, seed=0, **keywords)
    fit(agent, log, updates=updates, progress=False)
    return agent


class Always:
    gamma = 0.9

    def __init__(self, action):
        self.action = action

    def act(self, obs, *, greedy=False, mask=None):
        return self.action

    def observe(self, *step, **masks): ...


@pytest.mark.parametrize(
    ("family", "keywords"),
    [(QTable, {}), (QTable, {"rule": "double_q"}), (QTable, {"planning_steps": 2}), (DQN, {})],
)
@pytest.mark.parametrize("action", [0, 1])
def test_observing_alone_keeps_to_what_was_tried(family, keywords, action):
    agent = family(*SPACES, gamma=0.9, seed=0, **keywords)
    for step in range(4000):
        agent = copy.deepcopy(agent) if step == 500 else agent
        agent.observe(0, action, -1.0, 0, False, False)
    values = agent.q_values(0)
    assert agent.act(0, greedy=True) == values.argmax() == action
    assert values == pytest.approx(-10, abs=0.3)
    assert family is DQN or not agent.q_values(1).any()


@pytest.mark.parametrize(
    ("make", "explores"),
    [
        (QTable, True),
        (DQN, True),
        (DQN.classic, False),
        (lambda *s, **k: QTable(*s, **k, initial_value=0), False),
    ],
)
def test_the_textbook_holds_where_it_is_asked_for_or_the_agent_explores(make, explores):
    agent = make(*SPACES, gamma=0.9, seed=0)
    agent.act(0, greedy=not explores)
    for _ in range(3000):
        agent.observe(0, 0, -1.0, 0, False, False)
    assert agent.act(0, greedy=True) != 0


@pytest.mark.parametrize(
    ("family", "keywords"),
    [
        (QTable, {}),
        (QTable, {"discretizer": rlcore.TileCoder(bins=4, low=0, high=1)}),
        (DQN, {}),
        (DQN, {"buffer_size": 300, "prioritized": True}),
        (DQN, {"backend": "torch", "updates": 1600}),
    ],
)
def test_fit_finds_the_best_tried_action_and_its_return(family, keywords):
    agent = fitted(family, **keywords)
    values = agent.predict_values([0, 1])
    assert agent.predict([0, 1]).tolist() == [1, 1]
    assert values == pytest.approx(np.array([[-21, -20, -21]] * 2), abs=0.5)
    assert (values[:, 2] < values[:, 0]).all()
    assert (agent.steps, agent.episodes) == (2000, 100)


@BOTH
def test_fit_bootstraps_within_the_masks(family):
    masks = np.array([[1, 1, 1], [1, 0, 1]])[np.arange(2000) % 2]
    actions = np.random.default_rng(0).choice(2, 2000) * masks[:, 1]
    agent = fitted(family, log_of(actions, mask=masks, next_mask=masks[::-1]))
    assert agent.q_values(0)[1] == pytest.approx((-2 - 0.9 * 3) / 0.19, abs=0.5)


@BOTH
def test_fit_is_not_fooled_by_a_lucky_rare_action(family):
    rewards, actions = np.random.default_rng(0).normal(size=400), 1 * (np.arange(400) % 133 == 1)
    rewards[actions == 1], zeros = 0.5, np.zeros(400)
    columns = {"obs": zeros, "next_obs": zeros, "terminated": zeros + 1, "truncated": zeros}
    agent = fitted(family, Dataset(*SPACES, action=actions, reward=rewards, **columns))
    assert agent.act(0, greedy=True) == 0


def test_a_factored_fit_asks_far_more_to_leave_a_fixed_rule(tmp_path):
    obs, zeros = np.random.default_rng(0).normal(size=(3001, 8)), np.zeros(3000)
    both = spaces.Box(-9, 9, (8,)), spaces.MultiDiscrete([2, 5])
    columns = {"obs": obs[:-1], "next_obs": obs[1:], "terminated": zeros, "truncated": zeros}

    def asked(actions):
        log = Dataset(*both, action=actions, reward=obs[:-1, 0], **columns)
        rlcore.save(fitted(DQN, log, updates=1, factored=True), tmp_path / "agent")
        guard = rlcore.load(tmp_path / "agent").guard
        return guard.standard.conformity / guard.error

    rule, chance = 1 * (obs[:-1, :2] > 0), np.random.default_rng(1).integers([2, 5], size=(3000, 2))
    assert asked(rule) == pytest.approx(9 * asked(chance), rel=0.1)


def test_a_factored_fit_is_exported_as_it_plays(tmp_path):
    actions = np.random.default_rng(0).integers(0, 2, (2000, 2))
    observations = spaces.Box(0, 1, (1,))
    log = log_of(actions, (observations, spaces.MultiDiscrete([3, 4])))
    agent, obs = fitted(DQN, log, factored=True), np.float32([[0], [1]])
    assert agent.predict(obs).tolist() == [[1, 1]] * 2
    assert agent.q_values(obs[0]).max() == pytest.approx(-20, abs=0.5)
    rlcore.export_onnx(agent, tmp_path / "policy.onnx")
    values, action = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": obs})
    np.testing.assert_allclose(values, agent.predict_values(obs), atol=1e-3)
    assert action.tolist() == [[1, 1]] * 2


@pytest.mark.parametrize(("family", "keywords"), [(QTable, {}), (DQN, {"buffer_size": 500})])
def test_an_interrupted_fit_resumes_exactly(family, keywords, tmp_path):
    def run(**options):
        agent = family(*SPACES, seed=0, **keywords)
        return agent, fit(agent, LOG, updates=600, progress=False, **options)

    path = tmp_path / "fit"
    with pytest.raises(ZeroDivisionError):
        run(checkpoint=path, callbacks=[lambda agent, history: 1 / (history.steps - 200)])
    assert rlcore.load(path).diagnostics()["updates"] == 200
    (whole, _), (resumed, history) = run(), run(checkpoint=path)
    assert history.steps == 600
    np.testing.assert_equal(resumed.state_dict(), whole.state_dict())
    with pytest.raises(ValueError, match="fingerprint"):
        fit(family(*SPACES, seed=0, **keywords), LOG.split(0.5)[0], checkpoint=path)
    assert run(callbacks=[lambda agent, history: history.steps >= 200])[1].steps == 200


@BOTH
def test_a_fitted_agent_is_handed_on_and_goes_on_online(family, tmp_path):
    agent = fitted(family)
    rlcore.save(agent, tmp_path / "agent", replay=False)
    heir = family(*SPACES)
    heir.start_from(agent)
    for other in (heir, rlcore.load(tmp_path / "agent")):
        np.testing.assert_equal(other.predict_values([0, 1]), agent.predict_values([0, 1]))
    for step in range(21_000):
        action = agent.act(step % 2)
        agent.observe(step % 2, action, action - 3.0, 1 - step % 2, False, False)
        assert step % 50 or agent.act(0, greedy=True) > 0
    assert agent.q_values(0) == pytest.approx([-12, -11, -10], abs=0.5)
    assert getattr(agent, "guard", None) is None


def test_what_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="but dataset's is Discrete"):
        fit(QTable(SPACES[0], spaces.Discrete(4)), LOG)
    with pytest.raises(TypeError, match="must be a Dataset"):
        evaluate_offline(Always(0), [])
    with pytest.raises(TypeError, match="QTable or a DQN"):
        fit(Always(0), LOG)


def test_a_damaged_guard_is_refused():
    state = fitted(DQN, updates=1).state_dict()
    state["learning"]["guard"]["crowding"]["whitening"][0, 0] = math.nan
    with pytest.raises(ValueError, match="whitening"):
        DQN(*SPACES, gamma=0.9).load_state_dict(state)


def test_an_estimate_has_the_policys_value_and_the_logs():
    agent = fitted(QTable)
    before = agent.state_dict()
    for policy, truth in ((agent, -20), (Always(0), -30)):
        result = evaluate_offline(policy, LOG, seed=0)
        assert (result.reliable, result.coverage) == (True, pytest.approx(1, abs=1e-3))
        assert (result.mean, *result.interval) == pytest.approx([truth] * 3, abs=0.1)
        assert result.logged == pytest.approx(-29, abs=0.4)
    np.testing.assert_equal(agent.state_dict(), before)


def test_a_policy_outside_the_log_gets_no_number():
    result = evaluate_offline(Always(2), LOG, seed=0)
    assert (result.reliable, result.coverage, result.interval) == (False, 0, (-math.inf, math.inf))
    assert math.isnan(result.mean)
    assert "can't tell" in repr(result)


def test_distant_actions_of_a_box_do_not_pass_for_the_policys_own():
    box, nowhere = spaces.Box(-1, 1, (1,)), np.zeros(4000, int)

    def estimate(actions):
        steps = {"obs": nowhere, "action": actions, "reward": -10 * (actions[:, 0] - 0.3) ** 2}
        ends = {"next_obs": nowhere, "terminated": nowhere + 1, "truncated": nowhere}
        return evaluate_offline(agent, Dataset(SPACES[0], box, **steps, **ends), seed=0)

    agent = QTable(SPACES[0], box, levels=3)
    agent.table[0] = [0, 0, 1]
    uniform = np.random.default_rng(0).uniform(-1, 1, (4000, 1))
    assert estimate(uniform).mean == pytest.approx(-4.9, rel=0.1)  # its level's share has -2.2
    assert not estimate(0.7 * uniform).reliable
