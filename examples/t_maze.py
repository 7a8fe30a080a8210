"""A sign at the start of a corridor says which way to turn at its end (after Bakker 2001).

Without memory, the best that an agent can do there is to guess, for a mean return of 0.
"""

import argparse

import gymnasium as gym

import rlcore

LEFT, RIGHT, CORRIDOR, JUNCTION = range(4)


class TMaze(gym.Env):
    """The agent moves on by itself. Only its action at the junction counts: +1 or -1."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.place = int(self.np_random.integers(2)), 0
        return self.sign, {}

    def step(self, action):
        if self.place == self.length:
            return JUNCTION, 1.0 if action == self.sign else -1.0, True, False, {}
        self.place += 1
        return JUNCTION if self.place == self.length else CORRIDOR, 0.0, False, False, {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    mazes = {"without": TMaze(options.length), "with": rlcore.Memory(TMaze(options.length))}
    for name, env in mazes.items():
        agent = rlcore.DQN(env.observation_space, env.action_space, seed=options.seed)
        rlcore.train(agent, env, episodes=options.episodes, seed=options.seed)
        print(f"{name} Memory: {rlcore.evaluate(agent, env, seed=options.seed + 1)}")


if __name__ == "__main__":
    main()
