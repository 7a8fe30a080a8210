"""`train` warns of a run that can't have learnt, and of no other."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.vector import SyncVectorEnv
from worlds import AGENTS, Recorder, TableWorld, Walk, train

import rlcore

SPACES = Walk.observation_space, Walk.action_space


def warned(agent, env, **keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rlcore.LearningWarning)
        train(agent, env, **keywords)
    assert len(caught) <= 1
    return str(caught[0].message) if caught else ""


def agent_for(name, env, **keywords):
    return AGENTS[name](env.observation_space, env.action_space, **keywords)


def unpaid():
    return wrappers.TransformReward(Walk(), lambda reward: 0.0)


class Stale(gym.Wrapper):
    def reset(self, **keywords):
        self.first, info = self.env.reset(**keywords)
        return self.first, info

    def step(self, action):
        return self.first, *self.env.step(action)[1:]


def stale():
    return Stale(gym.make("CartPole-v1"))


def test_no_update():
    agent = AGENTS["dqn"](*SPACES, learning_starts=100, train_every=4)
    assert warned(agent, Walk(), steps=0) == ""
    assert "no update was made" in (message := warned(agent, Walk(), steps=50))
    assert "learning_starts=100" in message
    assert warned(agent, Walk(), steps=70) == warned(agent, Walk(), steps=2) == ""


@pytest.mark.parametrize("copies", [None, 3])
@pytest.mark.parametrize("name", ["q_learning", "dqn", None])
@pytest.mark.parametrize(
    ("make", "sign"), [(unpaid, "every reward was 0"), (stale, "never changed")]
)
def test_a_broken_environment(make, sign, name, copies):
    agent = Recorder() if name is None else agent_for(name, make())
    assert sign in warned(agent, SyncVectorEnv([make] * copies) if copies else make(), steps=300)


def test_a_run_is_judged_as_a_whole(tmp_path):
    class PaysOnce(Walk):
        pay = iter([1.0])

        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, next(self.pay, 0.0), *rest

    for steps in (50, 200, 200):
        agent = AGENTS["q_learning"](*SPACES)
        assert warned(agent, PaysOnce(), steps=steps, checkpoint=tmp_path / "run") == ""
    assert warned(agent, PaysOnce(), steps=20) == ""
    assert "every reward" in warned(agent, PaysOnce(), steps=500)


def loop():
    return TableWorld([[[(1.0, 1, 1.0, False)]], [[(1.0, 0, 1.0, False)]]])


def test_values_that_diverge():
    agent = agent_for("classic", loop(), gamma=0.5, learning_rate=100)
    assert "outside the range of 0 to 2" in warned(agent, loop(), steps=100)


def test_values_that_the_user_set_are_no_divergence():
    slow = {"gamma": 0.5, "learning_rate": 1e-4}
    assigned, network = agent_for("q_learning", loop(), **slow), torch.nn.Linear(2, 1)
    assigned.table[1] = -900
    torch.nn.init.constant_(network.bias, 500)
    for agent in (
        assigned,
        agent_for("q_learning", loop(), initial_value=100, **slow),
        agent_for("q_learning", loop(), gamma=1, learning_rate=1),
        rlcore.DQN.classic(
            loop().observation_space,
            loop().action_space,
            network=network,
            learning_starts=9,
            **slow,
        ),
    ):
        assert warned(agent, loop(), steps=200) == warned(agent, loop(), steps=20) == ""


class Bandit(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, observation_space, ends):
        self.observation_space, self.ends = observation_space, ends
        self.obs = np.zeros(observation_space.shape, observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action), self.ends, False, {}


@pytest.mark.parametrize("name", ["q_learning", "sarsa_traces", "dqn", "classic"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("CartPole-v1"),
        lambda: gym.make("CliffWalking-v1"),
        lambda: Bandit(spaces.Box(0, 1, (1,)), ends=True),
        lambda: Bandit(spaces.Discrete(1), ends=False),
    ],
)
def test_healthy_runs_are_silent(make, name):
    assert warned(agent_for(name, make()), make(), steps=600) == ""
    assert warned(agent_for(name, make()), SyncVectorEnv([make] * 2), steps=200) == ""
