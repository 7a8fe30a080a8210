"""Learn to cross slippery FrozenLake with a Q-table, as CSY's blog post "Q-Learning" does."""

import argparse
import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import rlcore
from rlcore import planning, plot

# For each mode: the agent's keywords, and the number of episodes.
MODES = {
    "best": ({}, 10_000),
    "published": (
        {
            "learning_rate": 0.1,
            "gamma": 0.95,
            "epsilon": rlcore.ExponentialSchedule(1.0, 0.01, decay=0.999, per="episode"),
        },
        1000,
    ),
}


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mode", choices=MODES, default="best", help="rlcore's defaults, or the blog's settings")
    add("--episodes", type=int, help="default: 1000 as published, else 10000; 0 loads the table")
    add("--render", action="store_true", help="play; loads the table, if --episodes is not given")
    add("--render_episodes", type=int, default=5)
    add("--model_path", type=Path, default="q_table.npy", help="where the table is saved or loaded")
    add("--seed", type=int, default=0)
    add("--output", type=Path, default="runs/frozen-lake", help="the folder for the pictures")
    return parser.parse_args()


def report(agent, history):
    if history.episodes % 100 == 0:
        mean = history.returns[-100:].mean()
        print(f"episode {history.episodes}: mean reward {mean:.2f}, epsilon {agent.epsilon:.3f}")


def exact_success(agent, env):
    """Return the greedy policy's chance to reach the goal within the time limit."""
    policy, limit = agent.table.argmax(axis=1), env.spec.max_episode_steps
    return planning.evaluate_policy(env.unwrapped.P, policy, horizon=limit)[0]


def best_success(env):
    return planning.value_iteration(env.unwrapped.P, horizon=env.spec.max_episode_steps)[0].max()


def draw_policy(agent):
    marks = {5: "hole", 7: "hole", 11: "hole", 12: "hole", 15: "goal"}
    return plot.grid_policy(agent, (4, 4), "←↓→↑", marks=marks)


def play(agent, options):
    """Always film the episodes, and also show them if there is a screen."""
    episodes = {"episodes": options.render_episodes, "seed": options.seed}
    stage = gym.make("FrozenLake-v1", render_mode="rgb_array")
    played = rlcore.record(agent, stage, options.output / "play.gif", **episodes)
    print(f"Rewards in {options.output / 'play.gif'}: {played.returns.tolist()}")
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        with gym.make("FrozenLake-v1", render_mode="human") as window:
            rlcore.evaluate(agent, window, **episodes)


def main():
    options = read_options()
    keywords, episodes = MODES[options.mode]
    if options.episodes is not None:
        episodes = options.episodes
    elif options.render and options.model_path.exists():
        episodes = 0

    env = gym.make("FrozenLake-v1")
    print(f"{env.observation_space.n} states, {env.action_space.n} actions")
    agent = rlcore.QTable(env.observation_space, env.action_space, seed=options.seed, **keywords)
    options.output.mkdir(parents=True, exist_ok=True)
    if episodes == 0:
        try:
            agent.table = np.load(options.model_path, allow_pickle=False)
        except (OSError, EOFError, ValueError, TypeError) as error:
            sys.exit(f"Can't load a table from {options.model_path}: {error}")
    else:
        history = rlcore.train(
            agent, env, episodes=episodes, seed=options.seed, callbacks=[report], progress=False
        )
        options.model_path.parent.mkdir(parents=True, exist_ok=True)
        with options.model_path.open("wb") as file:  # given a name, NumPy would add ".npy"
            np.save(file, agent.table)
        rlcore.save(agent, options.output / "agent.safetensors")
        plot.learning_curve(history, window=50).savefig(options.output / "curve.png")

    print(rlcore.evaluate(agent, env, episodes=1000, seed=options.seed + 1))
    print(f"Exact chance of success: {exact_success(agent, env):.3f}")
    print(f"No policy beats {best_success(env):.3f}")
    draw_policy(agent).savefig(options.output / "policy.png")
    if options.render:
        play(agent, options)


if __name__ == "__main__":
    main()
