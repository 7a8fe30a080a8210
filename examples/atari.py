"""A DQN on an Atari game, with Gymnasium's own preprocessing.

A game takes millions of steps, so run it where there is a GPU. The same command again resumes it.
"""

import argparse
from pathlib import Path

import ale_py
import gymnasium as gym
from gymnasium.wrappers import (
    AtariPreprocessing,
    ClipReward,
    FrameStackObservation,
    RecordEpisodeStatistics,
)

import rlcore


def make_game(name, render_mode=None):
    """Grey 84×84 frames, one for every four of the console's, in stacks of four."""
    gym.register_envs(ale_py)
    console = gym.make(f"ALE/{name}-v5", frameskip=1, render_mode=render_mode)
    return FrameStackObservation(AtariPreprocessing(console), 4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Pong", help="as in ALE/Pong-v5")
    parser.add_argument("--rainbow", action="store_true", help="use DQN.rainbow")
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument(
        "--buffer_size", type=int, default=1_000_000, help="a million take under 8 GB"
    )
    parser.add_argument("--test_episodes", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="the folder for the checkpoint, log and film")
    options = parser.parse_args()
    kind, seed = "rainbow" if options.rainbow else "dqn", options.seed
    output = options.output or Path("runs", f"{options.game}-{kind}-{seed}")

    # The agent learns from clipped rewards. The recorder inside them reports the game's own score.
    env = ClipReward(RecordEpisodeStatistics(make_game(options.game)), -1, 1)
    make_agent = rlcore.DQN.rainbow if options.rainbow else rlcore.DQN
    spaces = env.observation_space, env.action_space
    agent = make_agent(*spaces, buffer_size=options.buffer_size, seed=seed)
    rlcore.train(
        agent,
        env,
        steps=options.steps,
        seed=seed,
        callbacks=[rlcore.callbacks.CSVLog(output / "episodes.csv")],
        checkpoint=output / "checkpoint.safetensors",
    )
    rlcore.save(agent, output / "agent.safetensors", replay=False)

    stage = make_game(options.game, render_mode="rgb_array")
    print(rlcore.evaluate(agent, stage, episodes=options.test_episodes, seed=10_000 + seed))
    rlcore.record(agent, stage, output / "play.mp4", seed=seed)
    print(f"The agent, its log and its film are in {output}")


if __name__ == "__main__":
    main()
