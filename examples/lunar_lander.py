"""Train an agent to land on the Moon, score it, save it and draw what it did."""

import argparse
from pathlib import Path

import gymnasium as gym
from lander_agents import NAMES, RECIPES, random_flights
from lander_score import score, train

import rlcore
from rlcore import plot


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--agent", choices=["dqn", "table"], default="dqn")
    add(
        "--mode",
        choices=["default", "published", "best"],
        help="the DQN's defaults, the write-up's settings, or rlcore's best",
    )
    add("--seed", type=int, default=0)
    add("--output", type=Path, help="the folder for the agent, logs and pictures")
    length = parser.add_mutually_exclusive_group().add_argument
    length("--steps", type=int, help="train for so many steps, in place of the mode's own length")
    length("--episodes", type=int, help="train for so many episodes")
    length("--full", action="store_true", help="the published table's 1,400,000 episodes")
    add("--test_episodes", type=int, default=100, help="the write-up scores over 10,000")
    add("--workers", type=int, default=2, help="processes for scoring")
    add("--resume", action="store_true", help="keep a checkpoint, and go on from it if it exists")
    options = parser.parse_args()
    options.mode = options.mode or ("default" if options.agent == "dqn" else "best")
    if (options.agent, options.mode) not in RECIPES:
        parser.error("--agent table has the modes published and best")
    if options.full and (options.agent, options.mode) != ("table", "published"):
        parser.error("--full goes with --agent table --mode published")
    if options.test_episodes < 1:
        parser.error("--test_episodes must be at least 1")
    return options


def main():
    options = read_options()
    output = options.output or Path("runs", f"lander-{options.agent}-{options.mode}-{options.seed}")
    make_agent, length = RECIPES[options.agent, options.mode]
    if options.full:
        length = {"episodes": 1_400_000}
    elif options.steps is not None or options.episodes is not None:
        length = {"steps": options.steps, "episodes": options.episodes}

    env = gym.make("LunarLander-v3")
    agent = make_agent(env, options.seed)
    history = train(
        (options.agent, options.mode),
        agent,
        env,
        options.seed,
        output,
        **length,
        callbacks=[rlcore.callbacks.TensorBoard(output / "tensorboard")],
        checkpoint=output / "checkpoint.safetensors" if options.resume else None,
    )
    rlcore.save(agent, output / "agent.safetensors")
    print(score(agent, options.test_episodes, 10_000 * (options.seed + 1), options.workers))

    if history.episodes:
        plot.learning_curve(history, levels={"solved": 200}).savefig(output / "curve.png")
        plot.return_distribution_gif(history, output / "returns.gif", frames=20)
    if options.agent == "table":
        plot.table_heatmap(agent).savefig(output / "table.png")
    if (options.agent, options.mode) == ("table", "published"):
        flights = random_flights(env, options.seed)
        figure = plot.observation_histograms(flights, agent.discretizer, names=NAMES)
        figure.savefig(output / "observations.png")
    stage = gym.make("LunarLander-v3", render_mode="rgb_array")
    rlcore.record(agent, stage, output / "landing.gif", seed=options.seed, every=2, scale=0.6)
    print(f"The agent, its TensorBoard log and its pictures are in {output}")


if __name__ == "__main__":
    main()
