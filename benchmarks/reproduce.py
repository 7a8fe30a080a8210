"""Both published experiments, beside rlcore's agents. About two CPU hours.

Keeps every seed's score in results/reproductions.json, and draws the manual's pictures.
"""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym

import rlcore
from benchmarks.common import PICTURES, Grid, print_table, run_benchmark, save_picture
from examples import frozen_lake, lander_agents, lander_score
from rlcore import plot
from rlcore.experiments.job import SCORING_SEED

TEST_EPISODES = 2000
LANDER = "LunarLander-v3"
LAKES = {"the blog's settings": "published", "rlcore's default": "best"}
LAKE_SEEDS, LAKE_EPISODES = 20, range(100, 10_001, 100)
LANDERS = {
    ("table", "published"): range(1),
    ("dqn", "best"): range(3),
    ("table", "best"): range(3),
    ("dqn", "published"): range(10, 15),
}


def draw_lakes(runs: dict[str, list[rlcore.Run]]) -> None:
    levels = {"the optimum": frozen_lake.best_success(gym.make("FrozenLake-v1"))}
    histories = {label: [run.history for run in seeds] for label, seeds in runs.items()}
    save_picture(plot.learning_curve(histories, window=50, levels=levels), "lake-training.png")

    figure = plot.canvas.new_figure(7, 3.2)
    panels = figure.subplots(1, 2, sharey=True)
    for number, (axes, (label, seeds)) in enumerate(zip(panels, runs.items(), strict=True)):
        for run in seeds:
            exact = [mark["score"] for mark in run.marks]
            axes.plot(LAKE_EPISODES, exact, color=f"C{number}", linewidth=0.6, alpha=0.5)
        axes.axhline(levels["the optimum"], color="0.25", linestyle="--", linewidth=1)
        axes.set(title=label, xlabel="episodes")
    panels[0].set_ylabel("exact success of the greedy policy")
    save_picture(figure, "lake-greedy.png")


def exact_success(agent: rlcore.QTable, env: gym.Env[Any, Any], seed: int) -> float:
    is_default = agent.resolved.gamma != frozen_lake.MODES["published"][0]["gamma"]
    if is_default and (seed, agent.episodes) == (SCORING_SEED, LAKE_EPISODES[-1]):
        save_picture(frozen_lake.draw_policy(agent), "lake-policy.png")
    return frozen_lake.exact_success(agent, env)


def landings(agent: rlcore.Agent, env: Any, seed: int) -> dict[str, float]:
    result = lander_score.score(agent, TEST_EPISODES, 10_000 * (seed - SCORING_SEED + 1))
    low, high = result.evaluation.interval
    figures = {"low": low, "high": high, "strict": result.strict, "loose": result.loose}
    if isinstance(agent, rlcore.QTable):
        figures["never visited"] = 1 - agent.visited.mean()
    return {"score": result.evaluation.mean, **figures}


def lander_record(run: rlcore.Run) -> dict[str, Any]:
    (mark,) = run.marks
    return {
        "episodes": mark["episodes"],
        "steps": mark["steps"],
        "minutes": round(mark["seconds"] / 60, 1),
        **{name: round(mark[name], 4) for name in mark.keys() & {"never visited"}},
        "tests": TEST_EPISODES,
        "return": round(run.score, 2),
        "interval": [round(mark[end], 1) for end in ("low", "high")],
        **{test: int(mark[test]) for test in ("strict", "loose")},
    }


def make_lander(kind: str, mode: str, *spaces: Any, seed: int) -> rlcore.Agent:
    return lander_agents.RECIPES[kind, mode][0](gym.make(LANDER), seed)


def train_and_draw(kind: str, mode: str, agent: Any, env: Any, seed: int) -> rlcore.History:
    length = lander_agents.RECIPES[kind, mode][1]
    with TemporaryDirectory() as folder:
        place = (kind, mode), agent, env, seed, Path(folder)
        history = lander_score.train(*place, **length, progress=False)
    if seed != LANDERS[kind, mode][0]:
        return history
    if (kind, mode) == ("table", "published"):
        flights, names = lander_agents.random_flights(env, seed), lander_agents.NAMES
        figure = plot.observation_histograms(flights, agent.discretizer, names=names)
        save_picture(figure, "lander-bins.png")
        save_picture(plot.table_heatmap(agent), "lander-table.png")
        save_picture(plot.learning_curve(history, window=1000), "lander-table-curve.png")
    if (kind, mode) == ("dqn", "published"):
        save_picture(plot.learning_curve(history, levels={"solved": 200}), "lander-dqn-curve.png")
        plot.return_distribution_gif(history, PICTURES / "lander-returns.gif", frames=16)
    if (kind, mode) == ("dqn", "best"):
        stage = gym.make(LANDER, render_mode="rgb_array")
        rlcore.record(agent, stage, PICTURES / "lander.gif", episodes=2, seed=0, every=2, scale=0.6)
    return history


def grids(first: int) -> Iterator[Grid]:
    key, moon = "lander/{agent}/{seed}", {LANDER: LANDER}
    for (kind, mode), seeds in LANDERS.items():
        agent = {f"{mode} {kind}": partial(make_lander, kind, mode)}
        train, seeds = partial(train_and_draw, kind, mode), [first + seed for seed in seeds]
        yield Grid(key, agent, moon, seeds, lander_record, train=train, score=landings)
    pilot = {"heuristic pilot": lambda *spaces, seed: lander_agents.HeuristicPilot()}
    yield Grid(key, pilot, moon, [first], lander_record, train=lambda *_: None, score=landings)

    tables = {
        label: partial(rlcore.QTable, **frozen_lake.MODES[mode][0]) for label, mode in LAKES.items()
    }
    runs: dict[str, list[rlcore.Run]] = {label: [] for label in LAKES}

    def lake_record(run: rlcore.Run) -> dict[str, float]:
        runs[run.agent].append(run)
        if all(len(seeds) == LAKE_SEEDS for seeds in runs.values()):
            draw_lakes(runs)
        marks = {mark["episodes"]: mark["score"] for mark in run.marks}
        return {f"{count:,}": round(marks[count], 4) for count in (1000, 10_000)}

    seeds, lake = range(first, first + LAKE_SEEDS), {"": "FrozenLake-v1"}
    yield Grid(
        "lake/{agent}/{seed}",
        tables,
        lake,
        seeds,
        lake_record,
        episodes=LAKE_EPISODES,
        score=exact_success,
    )


def report(records: dict[str, Any]) -> None:
    lakes: dict[str, list[float]] = {}
    for key, run in records.items():
        for count, success in run.items() if key.startswith("lake/") else ():
            lakes.setdefault(f"{key.split('/')[1]}, {count} episodes", []).append(success)
    print_table(
        ("FrozenLake", "worst", "median", "best", "seeds at 0.70"),
        [
            (
                name,
                *(f"{f(runs):.3f}" for f in (min, median, max)),
                f"{sum(r >= 0.7 for r in runs)} of {len(runs)}",
            )
            for name, runs in lakes.items()
        ],
    )
    landers = {
        tuple(key.split("/")[1:]): run for key, run in records.items() if key.startswith("lander/")
    }
    print_table(
        (
            "agent",
            "seed",
            "episodes",
            "CPU minutes",
            "mean return",
            "correct landings",
            "at rest or not",
        ),
        [
            (
                *key,
                f"{run.get('episodes', 0):,}",
                run.get("minutes", 0),
                "{:.1f} ({} to {})".format(run["return"], *run["interval"]),
                *(
                    lander_score.share(run[t], run["tests"])
                    for t in ("strict", "loose")
                    if t in run
                ),
            )
            for key, run in landers.items()
        ],
    )
    for name in dict.fromkeys(name for name, _ in landers):
        runs = [run for key, run in landers.items() if key[0] == name]
        returns = [run["return"] for run in runs]
        strict = [run["strict"] / run["tests"] for run in runs]
        loose = [run.get("loose", math.nan) / run["tests"] for run in runs]
        for f in (fmean, median):
            print(f"{name}, {f.__name__}: {f(returns):.1f}, {f(strict):.1%}, {f(loose):.1%}")


if __name__ == "__main__":
    run_benchmark("reproductions", __doc__, grids, report)
