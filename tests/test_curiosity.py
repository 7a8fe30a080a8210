import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from worlds import Walk, dqn, same_state, table, train

import rlcore
from rlcore import DQN, Curiosity, QTable
from rlcore.agents.curiosity.chart import END, Chart
from rlcore.agents.curiosity.explorer import Explorer
from rlcore.spaces.transitions import Reader


class Lock(gym.Env):
    """Pays 1 for 20 right digits in a row. Each costs a little, and a wrong one ends it."""

    action_space = spaces.Discrete(3)
    code = np.random.default_rng(0).integers(3, size=20)

    def __init__(self, form="index"):
        self.form = form
        self.observation_space = {
            "index": spaces.Discrete(21),
            "fractions": spaces.Box(0, 1, (21,)),
            "image": spaces.Box(0, 1, (5, 5, 1), bool),
        }[form]

    def show(self):
        space = self.observation_space
        if self.form == "index":
            return self.place
        lit = np.arange(np.prod(space.shape)).reshape(space.shape) == self.place
        return lit if self.form == "image" else np.float32(0.7) * lit

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.show(), {}

    def step(self, action):
        is_right = bool(action == self.code[self.place])
        self.place += is_right
        is_open = self.place == 20
        return self.show(), is_open - 0.001 * is_right, is_open or not is_right, False, {}


@pytest.mark.parametrize(
    ("make", "form", "copies"),
    [
        (lambda *both: QTable(*both, curiosity=True, planning_steps=5, seed=0), "index", 1),
        (lambda *both: DQN(*both, seed=0), "index", 1),
        (lambda *both: DQN(*both, curiosity=True, seed=0), "fractions", 4),
    ],
)
def test_it_opens_a_lock_that_chance_never_would(make, form, copies):
    env = Lock(form)
    agent = make(env.observation_space, env.action_space)
    train(agent, SyncVectorEnv([lambda: Lock(form)] * copies) if copies > 1 else env, steps=15_000)
    assert rlcore.evaluate(agent, env, episodes=1).mean == pytest.approx(0.98)
    assert agent.q_values(env.reset()[0]).max() == pytest.approx(agent.gamma**19 - 0.02, abs=0.15)


@pytest.mark.parametrize("copies", [1, 3])
def test_it_comes_back_to_a_reward_that_counts_only_once_it_has_recurred(copies):
    agent = DQN(Lock().observation_space, Lock.action_space, learning_starts=10**6, seed=0)
    env = SyncVectorEnv([Lock] * copies) if copies > 1 else Lock()
    opened = np.flatnonzero(train(agent, env, steps=4000).returns > 0)
    assert len(opened) >= 3
    assert opened[2] - opened[0] < 30 * copies


def test_it_finds_the_way_from_images_and_without_it_nothing_does():
    def best_return(**keywords):
        env = Lock("image")
        agent = DQN(env.observation_space, env.action_space, learning_starts=10**6, **keywords)
        return train(agent, env, steps=3000).returns.max()

    assert best_return(curiosity=True) > 0.9 > best_return(curiosity=False)


def test_it_yields_once_everything_has_been_tried():
    agent = QTable(spaces.Discrete(1), spaces.Discrete(9), curiosity=True, epsilon=0, seed=0)
    actions = []
    for _ in range(3000):
        actions.append(agent.act(0, mask=np.arange(9) < 8))
        agent.observe(0, actions[-1], actions[-1], 0, True, False, mask=np.arange(9) < 8)
    assert set(actions[:60]) == set(range(8))
    assert actions[-1000:].count(7) > 985
    assert agent.q_values(0)[:8].tolist() == list(range(8))


def test_it_stops_in_a_world_too_large_for_it_and_gives_way_to_an_epsilon():
    agent = table(curiosity=Curiosity(width=0, cells=20))(Walk.observation_space, Walk.action_space)
    assert agent.diagnostics()["curious"]
    train(agent, Walk(), steps=30)
    assert agent.state_dict()["explorer"] is None
    assert not agent.diagnostics()["curious"]
    agent = DQN(Walk.observation_space, Walk.action_space)
    assert agent.curiosity
    agent.configure(epsilon=0)
    assert not agent.curiosity
    assert not DQN(Walk.observation_space, Walk.action_space, epsilon=0).curiosity


@pytest.mark.parametrize("make", [table(curiosity=True), dqn(curiosity=True)])
def test_it_resumes_exactly(make, tmp_path):
    def run(steps, **keywords):
        agent = make(Walk.observation_space, Walk.action_space)
        train(agent, Walk(masked=True), steps=steps, **keywords)
        return agent

    for steps in (100, 400, 500):
        resumed = run(steps, checkpoint=tmp_path / "run")
    assert same_state(resumed, run(500))


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 1), st.integers(1, 3)), max_size=40))
def test_the_plan_is_the_fixed_point_of_the_rule(steps):
    chart, counts, pull = Chart(2), np.zeros((4, 2, 4)), np.zeros(4)
    for name in range(3):
        chart.add(name, None)
    for cell, action, outcome in steps:
        outcome = END if outcome == 3 else outcome
        chart.record(cell, action, outcome)
        counts[cell, action, outcome] += 1
    chart.plan()
    tries = counts.sum(2)
    for _ in range(2000):
        pull = np.maximum(1 / (1 + tries), 0.99 * (counts @ pull) / tries.clip(1)).max(1)
        pull[END] = 0
    assert chart.pull[:4] == pytest.approx(pull, rel=0.1)


def test_a_try_lasts_until_the_bin_is_left_or_for_twenty_steps():
    reader = Reader(spaces.Box(-9, 9, (1,)), spaces.Discrete(5))
    explorer = Explorer(Curiosity(share=1), reader, random.Random(0).random)
    for place in np.random.default_rng(0).normal(size=(256, 1)).astype(np.float32):
        explorer.note((place, 0, 0.0, 1.0, place, True, None, None))
    here, actions = np.float32([0.1]), []
    explorer.note((here + 5, 0, 0.0, 1.0, here, False, None, None))
    for _ in range(100):
        actions.append(explorer.choose(here, None))
        explorer.note((here, actions[-1], 0.0, 1.0, here, False, None, None))
    assert sorted(actions[::20]) == [0, 1, 2, 3, 4]
    assert actions == np.repeat(actions[::20], 20).tolist()
