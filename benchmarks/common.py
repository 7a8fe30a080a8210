"""What the benchmarks share: the user's loop, running jobs, and keeping and printing results."""

import json
import platform
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import gymnasium as gym

import rlcore

RESULTS = Path(__file__).parent / "results"
Job = tuple[str, Callable[[], Any]]


class Loop:
    """The README's hand-written loop, which can pause for scoring."""

    def __init__(self, agent: rlcore.Agent, env: gym.Env[Any, Any], seed: int) -> None:
        self.agent, self.env, self.obs = agent, env, env.reset(seed=seed)[0]
        self.steps = self.episodes = 0

    def run_until(self, steps: int = sys.maxsize, episodes: int = sys.maxsize) -> None:
        agent, env, obs = self.agent, self.env, self.obs
        for done in range(self.steps + 1, steps + 1):  # noqa: B007
            action = agent.act(obs)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            agent.observe(obs, action, reward, next_obs, terminated, truncated)
            obs = next_obs
            if terminated or truncated:
                obs, _ = env.reset()
                self.episodes += 1
                if self.episodes >= episodes:
                    break
        self.obs, self.steps = obs, done


def run_jobs(name: str, jobs: Iterable[Job], prefixes: Sequence[str], workers: int | None) -> None:
    """Run the jobs whose keys start with a prefix, or all, and keep each result as it comes."""
    chosen = [job for job in jobs if job[0].startswith(tuple(prefixes) or "")]
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        keys = {pool.submit(run): key for key, run in chosen}
        for future in as_completed(keys):
            print(keys[future], future.result(), file=sys.stderr)
            records = {**load_results(name), keys[future]: future.result()}
            save_results(name, dict(sorted(records.items())))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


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
