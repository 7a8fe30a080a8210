"""The programs that wrote `saved/formatN`, each from the first release that could run it.

To pin a new format, run this file with that release: `python released_scripts.py saved/formatN`.
"""

import json
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

import rlcore
from rlcore import DQN, QTable

STEPS, MORE_STEPS, LOGGED = 61, 90, 40
PLANE = spaces.Box(-1, 1, (2,))
IMAGE = spaces.Box(0, 255, (2, 6, 6), np.uint8)
BOARD = spaces.Box(0, 1, (6, 7, 2), np.int8)
MIXED = spaces.Dict(image=IMAGE, place=PLANE, room=spaces.Discrete(3, start=1))
THREE = spaces.Discrete(3)


class Dice(gym.Env):
    """Shows random observations of any space, and pays for small actions."""

    def __init__(self, observation_space, action_space=THREE, masked=False):
        self.observation_space, self.action_space = observation_space, action_space
        self.masked = masked

    def _show(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        mask = np.int8(np.arange(3) != self.np_random.integers(3))
        return self.observation_space.sample(), {"action_mask": mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show()

    def step(self, action):
        self.time += 1
        obs, info = self._show()
        reward = float(self.np_random.normal() - np.mean(action))
        return obs, reward, bool(self.np_random.random() < 0.05), self.time >= 9, info


class Team:
    """A user's own agent, which keeps the states of rlcore's parts in its own."""

    def __init__(self, *both, seed):
        self.parts = {
            "dqn": small(DQN)(*both, seed=seed),
            "plain": rlcore.ReplayBuffer(*both, capacity=40, n_step=3, seed=seed),
            "ranked": rlcore.PrioritizedReplayBuffer(*both, capacity=40, alpha=0.5, seed=seed),
        }
        self.q_values = self.parts["dqn"].q_values

    def act(self, obs, **keywords):
        return self.parts["dqn"].act(obs, **keywords)

    def observe(self, *step, **masks):
        self.parts["dqn"].observe(*step, **masks)
        self.parts["plain"].add(*step, **masks)
        self.parts["ranked"].add(*step, **masks)

    def state_dict(self):
        return {name: part.state_dict() for name, part in self.parts.items()}

    def load_state_dict(self, state):
        for name, part in self.parts.items():
            part.load_state_dict(state[name])


def own_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        nn = torch.nn
        return nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))


def with_own_network(*both, seed):
    return DQN(*both, network=own_network(), learning_starts=20, batch_size=8, seed=seed)


def small(make, **keywords):
    return partial(make, hidden=(4,), learning_starts=20, **keywords)


def fitted(make, make_env, *both, seed):
    agent = make(*both, seed=seed)
    log = rlcore.Dataset.collect(agent, make_env(), steps=LOGGED, epsilon=1, seed=seed)
    rlcore.fit(agent, log, updates=5, progress=False)
    return agent


grid = partial(Dice, spaces.Discrete(5))
plane, masked = partial(Dice, PLANE), partial(Dice, PLANE, masked=True)
bins = {"bins": 3, "low": -1, "high": 1}
SCRIPTS = {
    "table": (QTable, grid),
    "table-double": (partial(QTable, rule="double_q", initial_value=1), grid),
    "table-sarsa": (partial(QTable, rule="sarsa", n_step=3), partial(grid, masked=True)),
    "table-traces": (partial(QTable, rule="expected_sarsa", trace_decay=0.7), grid),
    "table-dyna": (partial(QTable, planning_steps=3, learning_rate=0.3), grid),
    "table-bins": (partial(QTable, discretizer=rlcore.Discretizer(**bins)), plane),
    "table-tiles": (
        partial(QTable, discretizer=rlcore.TileCoder(tilings=2, **bins), trace_decay=0.5),
        plane,
    ),
    "dqn-untouched": (DQN, plane),
    "dqn": (small(DQN), masked),
    "dqn-torch": (small(DQN, backend="torch", buffer_size=50, gamma=0.9), plane),
    "dqn-parts": (small(DQN, double=True, dueling=True, prioritized=True), masked),
    "dqn-categorical": (small(DQN, distribution="categorical"), plane),
    "dqn-quantile": (small(DQN, distribution=rlcore.Quantile(n=4)), plane),
    "dqn-noisy": (small(DQN, noisy=True), plane),
    "dqn-rainbow": (small(DQN.rainbow, distribution=rlcore.Categorical(n=5)), plane),
    "dqn-images": (small(DQN, buffer_size=100), partial(Dice, MIXED)),
    "dqn-flat-image": (small(DQN, buffer_size=100, backend="fused"), partial(Dice, IMAGE)),
    "dqn-board": (small(DQN), partial(Dice, BOARD)),
    "dqn-joint": (small(DQN), partial(Dice, PLANE, spaces.MultiDiscrete([6, 6, 6]))),
    "dqn-network": (with_own_network, plane),
    "classic": (small(DQN.classic, target_every=25), masked),
    "classic-torch": (small(DQN.classic, backend="torch", n_step=3), plane),
    "team": (Team, masked),
    "callbacks": (QTable, partial(gym.make, "FrozenLake-v1", success_rate=np.float32(0.5))),
    "wrapped": (small(DQN), lambda: gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))),
    "vector": (small(DQN), partial(gym.make_vec, "CartPole-v1", 2, vectorization_mode="sync")),
    "dqn-continuous": (small(DQN, levels=3), partial(Dice, PLANE, spaces.Box(-1, 1, (4,)))),
    "dqn-curious": (small(DQN, curiosity=True), grid),
    "dqn-memory": (small(DQN), lambda: rlcore.Memory(grid())),
    "dqn-fitted": (partial(fitted, small(DQN), plane), plane),
    "table-fitted": (partial(fitted, QTable, grid), grid),
}


def run(name, folder, steps):
    """Return the agent, its history, and its values for one observation."""
    make_agent, make_env = SCRIPTS[name]
    env, callbacks = make_env(), []
    single = env.envs[0] if isinstance(env, gym.vector.VectorEnv) else env
    agent = make_agent(single.observation_space, single.action_space, seed=0)
    if name == "callbacks":
        callbacks = [
            rlcore.callbacks.Evaluate(make_env(), every=20, episodes=2),
            rlcore.callbacks.CSVLog(Path(folder, "callbacks.csv")),
        ]
    keywords = {"checkpoint": Path(folder, f"{name}.safetensors"), "callbacks": callbacks}
    history = rlcore.train(agent, env, steps=steps, seed=0, progress=False, **keywords)
    single.observation_space.seed(0)
    return agent, history, agent.q_values(single.observation_space.sample()).ravel().tolist()


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    expected = {}
    for script in SCRIPTS:
        _, record, values = run(script, sys.argv[1], STEPS)
        with TemporaryDirectory() as scratch:
            extended = run(script, scratch, MORE_STEPS)[2]
        expected[script] = {"returns": list(record.returns), "saved": values, "extended": extended}
    Path(sys.argv[1], "expected.json").write_text(json.dumps(expected) + "\n")
