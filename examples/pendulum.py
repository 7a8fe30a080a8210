"""Swing up a pendulum with continuous torque, and film it."""

import argparse
from pathlib import Path

import gymnasium as gym

import rlcore


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1", help="any task with Box actions")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("runs/pendulum"))
    options = parser.parse_args()

    env = gym.make(options.env)
    agent = rlcore.DQN(env.observation_space, env.action_space, seed=options.seed)
    print("levels in each dimension:", agent.settings["levels"])
    rlcore.train(agent, env, steps=options.steps, seed=options.seed)
    print(rlcore.evaluate(agent, env, episodes=20, seed=options.seed + 1))

    stage, film = gym.make(options.env, render_mode="rgb_array"), options.output / "play.gif"
    rlcore.record(agent, stage, film, seed=options.seed + 1, max_steps=120, every=2, scale=0.4)
    print("film:", film)


if __name__ == "__main__":
    main()
