"""What the benchmarks share: running experiments, and keeping and printing results."""

import argparse
import json
import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

import rlcore

RESULTS = Path(__file__).parent / "results"
RUNS = Path(__file__).parents[1] / "runs" / "benchmarks"
PICTURES = Path(__file__).parents[1] / "docs" / "pictures"
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


class Grid:
    """A call to `rlcore.experiment`, and what to `keep` of each run under which `key`."""

    def __init__(
        self,
        key: str,
        agents: Mapping[str, Any],
        envs: Mapping[str, Any],
        seeds: Iterable[int],
        keep: Callable[[rlcore.Run], Any],
        **keywords: Any,
    ) -> None:
        self._axes, self._keep, self._keywords = (agents, envs, seeds), keep, keywords
        self._key = lambda agent, env, seed: key.format(agent=agent, env=env, seed=seed)

    def run(self, prefixes: Sequence[str], workers: int | None) -> dict[str, Any]:
        """Run the smallest grid that has all keys with one of the prefixes, or else all of it."""
        cells = [c for c in product(*self._axes) if self._key(*c).startswith(tuple(prefixes) or "")]
        if not cells:
            return {}
        agents, envs, seeds = (dict.fromkeys(axis) for axis in zip(*cells, strict=True))
        results = rlcore.experiment(
            {name: self._axes[0][name] for name in agents},
            {name: self._axes[1][name] for name in envs},
            seeds=seeds,
            folder=RUNS,
            workers=workers,
            **{
                name: {env: value[env] for env in envs} if isinstance(value, Mapping) else value
                for name, value in self._keywords.items()
            },
        )
        if results.failures:
            raise SystemExit(results)
        return {self._key(run.agent, run.env, run.seed): self._keep(run) for run in results.runs}


def run_benchmark(
    name: str,
    description: str,
    grids: Callable[[int], Iterable[Grid]],
    report: Callable[[dict[str, Any]], None],
) -> None:
    """Run the grids that the command line asks for, keep their records, and report on all."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("prefixes", nargs="*", help=f"run only the keys of results/{name}.json that start so")
    add("--report", action="store_true", help="only print the kept results")
    add("--first-seed", type=int, default=0, help="tune on seeds from 100 on")
    add("--workers", type=int, help="default: all cores")
    options = parser.parse_args()
    name = f"tuning-{name}-{options.first_seed}" if options.first_seed else name
    for grid in () if options.report else grids(options.first_seed):
        if records := grid.run(options.prefixes, options.workers):
            save_results(name, dict(sorted((load_results(name) | records).items())))
    report(load_results(name))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def save_picture(figure: Any, name: str) -> None:
    """Keep 64 colours, which makes the file a third of the size."""
    from PIL import Image

    PICTURES.mkdir(exist_ok=True)
    figure.canvas.draw()
    image = Image.frombuffer("RGBA", figure.canvas.get_width_height(), figure.canvas.buffer_rgba())
    image.convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(
        PICTURES / name, optimize=True
    )


def seconds(work: Callable[[], Any]) -> float:
    began = perf_counter()
    work()
    return perf_counter() - began


def use_cores(count: int) -> None:
    if CORES:
        os.sched_setaffinity(0, CORES[-count:])


def load_results(name: str) -> dict[str, Any]:
    """Return the records that `save_results` kept, if any."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text("utf-8"))["records"] if path.exists() else {}


def save_results(name: str, records: dict[str, Any]) -> None:
    """Keep records, one to a line, with the versions that made them."""
    packages = ("rlcore", "gymnasium", "numba", "numpy", "torch", "stable-baselines3")
    versions = {"python": platform.python_version(), **{p: version(p) for p in packages}}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in records.items())
    RESULTS.mkdir(exist_ok=True)
    text = f'{{"versions": {json.dumps(versions)},\n"records": {{\n{lines}\n}}}}\n'
    (RESULTS / f"{name}.json").write_text(text, "utf-8")
