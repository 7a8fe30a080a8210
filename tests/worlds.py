"""Tiny environments and agents for the tests."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from hypothesis import strategies as st

import rlcore

TAXI = "Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3"  # in the oldest Gymnasium


def dqn(make=rlcore.DQN, **fixed):
    def build(observation_space, action_space, **keywords):
        small = {"hidden": (16, 16), "batch_size": 16, "learning_starts": 20, "buffer_size": 5000}
        return make(observation_space, action_space, **{"seed": 0, **small, **fixed, **keywords})

    return build


def table(**fixed):
    def build(observation_space, action_space, **keywords):
        if isinstance(observation_space, spaces.Box):
            size = int(np.prod(observation_space.shape))
            grid = {"bins": [3] * size, "low": -1, "high": 1}
            tiled = fixed.get("trace_decay")
            keywords["discretizer"] = (rlcore.TileCoder if tiled else rlcore.Discretizer)(**grid)
        return rlcore.QTable(observation_space, action_space, **{"seed": 0, **fixed, **keywords})

    return build


AGENTS = {
    "q_learning": table(),
    "double_q": table(rule="double_q"),
    "sarsa_traces": table(rule="sarsa", trace_decay=0.7),
    "expected_n_step": table(rule="expected_sarsa", n_step=3),
    "dyna": table(planning_steps=3),
    "dqn": dqn(),
    "dqn_torch": dqn(backend="torch"),
    "classic": dqn(rlcore.DQN.classic, target_every=25),
    "classic_torch": dqn(rlcore.DQN.classic, target_every=25, backend="torch"),
    "dqn_three_parts": dqn(double=True, dueling=True, prioritized=True),
    "dqn_rainbow": dqn(rlcore.DQN.rainbow, learning_rate=0.02),
}
if torch.cuda.is_available():
    AGENTS["dqn_cuda"] = dqn(device="cuda")
    AGENTS["rainbow_cuda"] = dqn(rlcore.DQN.rainbow, learning_rate=0.02, device="cuda")


def same_state(first, second):
    """Whether two agents, or two states, are equal in every bit."""
    if hasattr(first, "state_dict"):
        return same_state(first.state_dict(), second.state_dict())
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same_state(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(same_state, first, second))
    return np.array_equal(first, second)


class Walk(gym.Env):
    """A noisy walk that may end either way. It can reuse its arrays, and mask its actions."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, reuse=False, masked=False, limit=9):
        self.reuse, self.masked, self.limit = reuse, masked, limit
        self.place, self.mask = np.zeros(2, np.float32), np.ones(3, np.int8)
        self.log = []

    def _show(self):
        self.mask[:] = 1
        if self.masked:
            self.mask[self.np_random.integers(3)] = 0
        share = (lambda array: array) if self.reuse else np.copy
        return share(self.place), {"action_mask": share(self.mask)} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:], self.time = self.np_random.uniform(-0.3, 0.3, 2), 0
        return self._show()

    def step(self, action):
        assert self.mask[action], "a forbidden action"
        before, mask = self.place.tolist(), self.mask.tolist()
        self.place += self.np_random.normal(0.2 * (action - 1), 0.2, 2).astype(np.float32)
        self.time += 1
        obs, info = self._show()
        outcome = float(self.place[0]), bool(abs(self.place[0]) > 0.9), self.time >= self.limit
        masks = (mask, self.mask.tolist()) if self.masked else (None, None)
        self.log.append((before, int(action), outcome[0], obs.tolist(), *outcome[1:], *masks))
        return obs, *outcome, info


class TableWorld(gym.Env):
    """Plays a transition table from a random state, with a time limit."""

    def __init__(self, transitions, limit=20):
        self.P, self.limit = transitions, limit
        self.observation_space = spaces.Discrete(len(transitions))
        self.action_space = spaces.Discrete(len(transitions[0]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(len(self.P))), 0
        return self.state, {}

    def step(self, action):
        chance = self.np_random.random()
        for probability, *outcome in self.P[self.state][action]:  # noqa: B007
            if (chance := chance - probability) < 0:
                break
        self.state, reward, terminated = outcome
        self.time += 1
        return self.state, reward, terminated, self.time >= self.limit, {}


def random_mdp(seed, states=4, actions=2, outcomes=2):
    generator = np.random.default_rng(seed)

    def outcome(chance):
        ends = bool(generator.random() < 0.15)
        return chance, int(generator.integers(states)), generator.uniform(-1, 1), ends

    return [
        [list(map(outcome, generator.dirichlet([2] * outcomes))) for _ in range(actions)]
        for _ in range(states)
    ]


class Recorder:
    """A plain two-method agent that keeps what it is given."""

    def __init__(self):
        self.log = []

    def act(self, obs, *, greedy=False, mask=None):
        return 0 if mask is None else int(np.flatnonzero(mask)[0])

    def observe(self, obs, action, reward, next_obs, terminated, truncated, **masks):
        masks = [masks[name].tolist() if masks else None for name in ("mask", "next_mask")]
        step = (obs.tolist(), action, reward, next_obs.tolist(), terminated, truncated)
        self.log.append((*step, *masks))


def train(agent, env, **keywords):
    return rlcore.train(agent, env, **{"seed": 0, "progress": False, **keywords})


_shapes = st.lists(st.integers(1, 2), min_size=1, max_size=2).map(tuple)
grid_spaces = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3)),
    st.builds(
        lambda shape, count, start: spaces.MultiDiscrete(
            np.arange(np.prod(shape)).reshape(shape) % 2 + count, start=np.full(shape, start)
        ),
        _shapes,
        st.integers(1, 2),
        st.integers(-2, 2),
    ),
    st.builds(spaces.MultiBinary, _shapes),
)
box_spaces = st.builds(
    lambda shape, dtype: spaces.Box(0, 1 if dtype is np.bool_ else 100, shape, dtype),
    st.just(()) | _shapes,
    st.sampled_from([np.float32, np.float64, np.float16, np.int64, np.uint8, np.bool_]),
)


def nestings(leaves, max_leaves=4):
    def nest(parts):
        keyed = st.dictionaries(st.sampled_from("abcd"), parts, min_size=1, max_size=3)
        tuples = st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        return tuples | keyed.map(lambda items: spaces.Dict(list(items.items())))

    return st.recursive(leaves, nest, max_leaves=max_leaves)
