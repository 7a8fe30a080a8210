"""Both published experiments, beside rlcore's agents. About two CPU hours.

Keeps every seed's score in results/reproductions.json, and draws the manual's pictures.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import gymnasium as gym
from common import Grid, print_table, run_benchmark

import rlcore
from rlcore import plot

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "examples"))
import frozen_lake
import lander_agents
import lander_score

PICTURES = ROOT / "docs" / "pictures"
TEST_EPISODES = 10_000
LAKE_SEEDS, LAKE_EPISODES, LAKE_EVERY = range(20), 10_000, 100
LANDERS = {
    ("table", "published"): range(1),
    ("dqn", "best"): range(3),
    ("table", "best"): range(3),
    ("dqn", "published"): range(5),
}


def save_picture(figure: Any, name: str) -> None:
    """Keep 64 colours, which makes the file a third of the size."""
    from PIL import Image

    PICTURES.mkdir(exist_ok=True)
    figure.canvas.draw()
    image = Image.frombuffer("RGBA", figure.canvas.get_width_height(), figure.canvas.buffer_rgba())
    image.convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(
        PICTURES / name, optimize=True
    )


def cross_lake(mode: str, seed: int) -> tuple[rlcore.History, list[float], rlcore.QTable]:
    env, exact = gym.make("FrozenLake-v1"), []
    keywords, _ = frozen_lake.MODES[mode]
    agent = rlcore.QTable(env.observation_space, env.action_space, seed=seed, **keywords)

    def watch(agent: rlcore.QTable, history: rlcore.History) -> None:
        if history.episodes % LAKE_EVERY == 0:
            exact.append(frozen_lake.exact_success(agent, env))

    options = {"episodes": LAKE_EPISODES, "seed": seed, "callbacks": [watch], "progress": False}
    return rlcore.train(agent, env, **options), exact, agent


def lakes() -> Any:
    runs = {mode: [cross_lake(mode, seed) for seed in LAKE_SEEDS] for mode in ("published", "best")}
    labels = {"published": "the blog's settings", "best": "rlcore's default"}
    levels = {"the optimum": frozen_lake.best_success(gym.make("FrozenLake-v1"))}
    histories = {labels[mode]: [run[0] for run in seeds] for mode, seeds in runs.items()}
    save_picture(plot.learning_curve(histories, window=50, levels=levels), "lake-training.png")

    figure = plot.canvas.new_figure(7, 3.2)
    episodes = range(LAKE_EVERY, LAKE_EPISODES + 1, LAKE_EVERY)
    panels = figure.subplots(1, 2, sharey=True)
    for number, (axes, (mode, seeds)) in enumerate(zip(panels, runs.items(), strict=True)):
        for _, exact, _ in seeds:
            axes.plot(episodes, exact, color=f"C{number}", linewidth=0.6, alpha=0.5)
        axes.axhline(levels["the optimum"], color="0.25", linestyle="--", linewidth=1)
        axes.set(title=labels[mode], xlabel="episodes")
    panels[0].set_ylabel("exact success of the greedy policy")
    save_picture(figure, "lake-greedy.png")
    save_picture(frozen_lake.draw_policy(runs["best"][0][2]), "lake-policy.png")
    return {
        f"{labels[mode]}, {count:,} episodes": [
            round(run[1][count // LAKE_EVERY - 1], 4) for run in seeds
        ]
        for mode, seeds in runs.items()
        for count in (1000, LAKE_EPISODES)
    }


def scored(agent: rlcore.Agent, seed: int) -> dict[str, Any]:
    result = lander_score.score(agent, TEST_EPISODES, 10_000 * (seed + 1))
    return {
        "return": round(result.evaluation.mean, 2),
        "interval": [round(end, 1) for end in result.evaluation.interval],
        "strict": result.strict,
        "loose": result.loose,
    }


def pilot() -> Any:
    return scored(lander_agents.HeuristicPilot(), seed=0)


def lander(kind: str, mode: str, seed: int) -> Any:
    env, began = gym.make("LunarLander-v3"), time.process_time()
    make_agent, length = lander_agents.RECIPES[kind, mode]
    agent = make_agent(env, seed)
    history = rlcore.train(agent, env, **length, seed=seed, progress=False)
    record = {"episodes": history.episodes, "steps": history.steps}
    record["minutes"] = round((time.process_time() - began) / 60, 1)
    if (kind, mode) == ("table", "published"):
        record["never visited"] = round(1 - agent.visited.mean(), 4)
        flights, names = lander_agents.random_flights(env, seed), lander_agents.NAMES
        figure = plot.observation_histograms(flights, agent.discretizer, names=names)
        save_picture(figure, "lander-bins.png")
        save_picture(plot.table_heatmap(agent), "lander-table.png")
        save_picture(plot.learning_curve(history, window=1000), "lander-table-curve.png")
    if (kind, mode, seed) == ("dqn", "published", 0):
        save_picture(plot.learning_curve(history, levels={"solved": 200}), "lander-dqn-curve.png")
        plot.return_distribution_gif(history, PICTURES / "lander-returns.gif", frames=16)
    if (kind, mode, seed) == ("dqn", "best", 0):
        stage = gym.make("LunarLander-v3", render_mode="rgb_array")
        rlcore.record(agent, stage, PICTURES / "lander.gif", episodes=2, seed=0, every=2, scale=0.6)
    return record | scored(agent, seed)


def jobs() -> Iterator[Job]:
    for (kind, mode), seeds in LANDERS.items():
        yield from ((f"lander/{mode} {kind}/{s}", partial(lander, kind, mode, s)) for s in seeds)
    yield "lander/heuristic pilot/0", pilot
    yield "lake", lakes


def report(records: dict[str, Any]) -> None:
    print_table(
        ("FrozenLake", "worst", "median", "best", "seeds at 0.70"),
        [
            (
                name,
                *(f"{f(runs):.3f}" for f in (min, median, max)),
                f"{sum(r >= 0.7 for r in runs)} of {len(runs)}",
            )
            for name, runs in records.get("lake", {}).items()
        ],
    )
    landers = {tuple(key.split("/")[1:]): run for key, run in records.items() if key != "lake"}
    print_table(
        (
            "agent",
            "seed",
            "episodes",
            "CPU minutes",
            "mean return",
            "correct landings",
            "by the hull",
        ),
        [
            (
                *key,
                f"{run.get('episodes', 0):,}",
                run.get("minutes", 0),
                "{:.1f} ({} to {})".format(run["return"], *run["interval"]),
                *(lander_score.share(run[test], TEST_EPISODES) for test in ("strict", "loose")),
            )
            for key, run in landers.items()
        ],
    )
    for name in dict.fromkeys(name for name, _ in landers):
        runs = [run for key, run in landers.items() if key[0] == name]
        mean, strict, loose = (fmean(run[f] for run in runs) for f in ("return", "strict", "loose"))
        print(f"{name}: {mean:.1f}, {strict / TEST_EPISODES:.1%}, {loose / TEST_EPISODES:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "prefixes", nargs="*", help='run only such jobs, as in lake or "lander/best"'
    )
    parser.add_argument("--report", action="store_true", help="only print the kept results")
    parser.add_argument("--workers", type=int, default=None, help="default: all cores")
    options = parser.parse_args()
    if not options.report:
        run_jobs("reproductions", jobs(), options.prefixes, options.workers)
    report(load_results("reproductions"))


if __name__ == "__main__":
    main()
