"""SARSA's safe path beside Q-learning's short one (Sutton and Barto 2018, example 6.6).

SARSA values the policy that it follows, random steps included, so it keeps away from the edge.
"""

import argparse
from pathlib import Path

import gymnasium as gym

import rlcore
from rlcore import plot

CLIFF_AND_GOAL = {**dict.fromkeys(range(37, 47), "cliff"), 47: "goal"}


def greedy_path(agent, env):
    """Return the states from the start to the goal, or the first 50 of a path that loops."""
    path, ended = [env.reset()[0]], False
    while not ended and len(path) < 50:
        state, _, ended, _, _ = env.step(agent.act(path[-1], greedy=True))
        path.append(state)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default="runs/cliff-walking")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    env, histories = gym.make("CliffWalking-v1"), {}
    for rule in ("q_learning", "sarsa"):
        agent = rlcore.QTable(
            env.observation_space,
            env.action_space,
            rule=rule,
            learning_rate=0.1,
            gamma=1,
            epsilon=0.1,
            seed=options.seed,
        )
        history = rlcore.train(agent, env, episodes=options.episodes, seed=options.seed)
        histories[rule], path = history, greedy_path(agent, env)
        exploring = history.returns[-500:].mean()
        print(f"{rule}: a greedy path of {len(path) - 1} steps; {exploring:.1f} while exploring")
        for row in range(0, 48, 12):
            cells = range(row, row + 12)
            print(*("o" if s in path else "x" if s in CLIFF_AND_GOAL else "." for s in cells))
        figure = plot.grid_policy(agent, (4, 12), "↑→↓←", marks=CLIFF_AND_GOAL)
        columns, rows = [state % 12 for state in path], [state // 12 for state in path]
        figure.axes[0].plot(columns, rows, color="tab:red", linewidth=8, alpha=0.5)
        figure.savefig(options.output / f"{rule}.png")

    curves = plot.learning_curve(histories, window=100)
    curves.axes[0].set_ylim(-100, 0)
    curves.savefig(options.output / "curves.png")


if __name__ == "__main__":
    main()
