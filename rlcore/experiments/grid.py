"""`experiment`: every agent in every environment with every seed."""

import logging
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal

from rlcore.experiments import arguments
from rlcore.experiments.arguments import Lengths
from rlcore.experiments.job import Job, carry_out
from rlcore.experiments.results import Results, Run
from rlcore.experiments.shipping import pack
from rlcore.experiments.workers import ClusterWatch, LocalWorkers
from rlcore.files.container import read, write
from rlcore.protocol import FilePath, State
from rlcore.running import History
from rlcore.running.progress import Meter
from rlcore.support import checks

_LOG = logging.getLogger("rlcore")
_Key = tuple[str, str, int]
"""The agent's label, the environment's, and the seed."""


def experiment(
    agents: Any,
    envs: Any,
    *,
    seeds: int | Iterable[int] = 5,
    steps: Lengths | Mapping[str, Lengths] | None = None,
    episodes: Lengths | Mapping[str, Lengths] | None = None,
    train: Callable[..., History | None] | None = None,
    score: Callable[..., Any] | None = None,
    test_episodes: int | None = None,
    folder: FilePath | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool | Literal["auto"] = "auto",
) -> Results:
    """Train and score every agent in every environment with every seed, in parallel.

    A run that fails is logged with its traceback and listed in the result. The others go on.

    Args:
        agents: A dict of functions by label, or a list, or one. Each is called as
            `make(observation_space, action_space, seed=seed)`, as `rlcore.DQN` can be.
        envs: Likewise, Gymnasium ids or functions that build an environment.
        seeds: The seeds, or how many from 0. Each seeds a run's agent and its environment.
        steps: How long to train. A list scores the same run at each length, and a dict gives each
            environment its own.
        episodes: The same, in episodes.
        train: In place of either, a function `(agent, env, seed)` that trains. It may return a
            `History`.
        score: A function `(agent, env, seed)` that returns a number, an `Evaluation`, or a dict
            of numbers with the key `"score"`. It gets a new environment, and the run's seed plus
            10,000.
        test_episodes: Without `score`, the score is the mean return of so many greedy episodes,
            by default 100.
        folder: Keeps each finished run, and reuses those that it holds for the same code and
            arguments. By default nothing is kept.
        workers: The number of local processes; by default one for each core.
        client: A Dask client, whose workers then make the runs.
        progress: As for `train`.
    """
    agents, envs = arguments.agent_factories(agents), arguments.env_factories(envs)
    seeds, meter = arguments.seed_list(seeds), Meter(progress)
    if sum(given is not None for given in (steps, episodes, train)) != 1:
        raise ValueError("give one of steps, episodes and train")
    if score is not None and test_episodes is not None:
        raise ValueError("give score or test_episodes, not both")
    if client is not None and workers is not None:
        raise ValueError("give workers (local processes) or client, not both")
    if client is not None and not hasattr(client, "get_executor"):
        raise TypeError(f"client must be a distributed.Client, not {client!r}")
    arguments.check_hook("train", train)
    arguments.check_hook("score", score)
    workers = workers if workers is None else checks.integer("workers", workers)
    test_episodes = 100 if test_episodes is None else checks.integer("test_episodes", test_episodes)
    unit, given = ("steps", steps) if episodes is None else ("episodes", episodes)
    lengths = {} if train else arguments.lengths_by_env(unit, given, envs)

    jobs: dict[_Key, bytes] = {}
    names: dict[_Key, str] = {}
    for env, agent in product(envs, agents):
        job = Job(
            make_agent=agents[agent],
            make_env=envs[env],
            unit=unit,
            lengths=lengths.get(env, ()),
            train=train,
            score=score,
            test_episodes=test_episodes,
        )
        name, packed = pack(job, f"{agent!r} in {env!r}")
        for seed in seeds:
            jobs[agent, env, seed], names[agent, env, seed] = packed, f"{name}-{seed}.safetensors"

    paths = {} if folder is None else {key: Path(folder, name) for key, name in names.items()}
    runs: dict[_Key, Run] = {}
    for key, path in paths.items():
        with suppress(FileNotFoundError, ValueError):  # a damaged run is made again
            runs[key] = _as_run(key, {**read(path)["experiment"], "reused": True})
    if runs:
        _LOG.warning("Reusing %d of %d runs, which were kept in %s", len(runs), len(jobs), folder)
    missing = {key: job for key, job in jobs.items() if key not in runs}
    if missing and folder is not None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()  # fails now, and not after the first run
    with closing(_outcomes(missing, workers, client, meter, len(runs))) as outcomes:
        for key, outcome in outcomes:
            if "refused" in outcome:
                raise TypeError(outcome["refused"])
            if "error" in outcome:
                _LOG.error("%s in %s failed with seed %d:\n%s", *key, outcome["error"])
            elif paths:
                write(paths[key], {"experiment": outcome, "labels": key})
            runs[key] = _as_run(key, outcome)
    return Results([runs[key] for key in jobs])


def _as_run(key: _Key, outcome: State) -> Run:
    history = History()
    if "history" in outcome:
        history.load_state_dict(outcome["history"])
    return Run(*key, **{**outcome, "history": history})


def _outcomes(
    jobs: dict[_Key, bytes], workers: int | None, client: Any, meter: Meter, kept: int
) -> Generator[tuple[_Key, State], None, None]:
    """Yield each run's outcome as it ends. Closing stops those that have not."""
    if not jobs:
        return
    pool = client.get_executor(pure=False) if client else LocalWorkers(workers, len(jobs))
    watch = ClusterWatch(client) if client else None
    pending: dict[Future[State], _Key] = {}
    failed, total = 0, kept + len(jobs)

    def show(final: bool) -> None:
        if meter.is_due(final):
            figures = [f"{failed} failed"] * bool(failed)
            meter.draw(total - len(pending), total, kept, "runs", figures, final)

    try:
        pending = {pool.submit(carry_out, job, key[2]): key for key, job in jobs.items()}
        while pending:
            show(False)
            done = wait(pending, 1, FIRST_COMPLETED).done
            if watch and watch.is_deserted(has_answered=bool(done)):
                for future in list(pending):
                    failed += 1
                    yield pending.pop(future), {"error": "The cluster lost all its workers"}
            for future in done:
                try:
                    outcome = future.result()
                except Exception as error:
                    outcome = {"error": f"{error}\nIts process died ({type(error).__name__})"}
                failed += "error" in outcome
                yield pending.pop(future), outcome
    finally:
        pool.shutdown(wait=False)
        show(True)
