"""The default DQN on a MinAtar game: 10×10 images, in a few minutes on one core."""

import argparse
import sys
from pathlib import Path

import gymnasium as gym

import rlcore
from rlcore import plot

GAMES = ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")


def register_games():
    # This file has the package's name, and would be imported in its place.
    sys.path[:] = [
        place for place in sys.path if Path(place).resolve() != Path(__file__).resolve().parent
    ]
    from minatar.gym import register_envs

    register_envs()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", choices=GAMES, default="Breakout")
    parser.add_argument("--rainbow", action="store_true", help="use DQN.rainbow")
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--test_episodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default="runs/minatar")
    options = parser.parse_args()

    register_games()
    name, output = f"MinAtar/{options.game}-v1", options.output
    env = gym.make(name)
    make_agent = rlcore.DQN.rainbow if options.rainbow else rlcore.DQN
    agent = make_agent(env.observation_space, env.action_space, seed=options.seed)
    history = rlcore.train(agent, env, steps=options.steps, seed=options.seed)
    rlcore.save(agent, output / "agent.safetensors")
    print(rlcore.evaluate(agent, env, episodes=options.test_episodes, seed=10_000 + options.seed))

    if history.episodes:
        plot.learning_curve(history, per="step", window=200).savefig(output / "curve.png")
    stage = gym.make(name, render_mode="rgb_array", disable_env_checker=True)
    rlcore.record(agent, stage, output / "play.gif", seed=options.seed, scale=20)
    print(f"The agent and its pictures are in {output}")


if __name__ == "__main__":
    main()
