"""Time and memory as runs grow, share a machine, or use many copies. About 8 minutes.

Each measurement has a process of its own. Keep the machine quiet.
"""

import argparse
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

import rlcore
from benchmarks.common import load_results, save_results


def megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def microseconds(agent: rlcore.Agent, env: Any, steps: int) -> float:
    began = perf_counter()
    rlcore.train(agent, env, steps=steps, seed=0, progress=False)
    return (perf_counter() - began) / steps * 1e6


def filled(stored: int) -> tuple[rlcore.DQN, Any]:
    """Return a default DQN that has collected so much, and has only just begun to learn."""
    env, copies = gym.make("CartPole-v1"), gym.make_vec("CartPole-v1", 256)
    agent = rlcore.DQN(env.observation_space, env.action_space, learning_starts=stored, seed=0)
    microseconds(agent, copies, stored + 100)
    return agent, env


def replay_growth() -> dict[str, Any]:
    filled(1000)
    figures = {}
    agents = {}
    for stored in (100_000, 1_000_000):
        before = megabytes()
        agents[stored] = agent, _ = filled(stored)
        needed = sum(array[:stored].nbytes for array in agent.experience.ring.rows) / 1e6
        figures[f"MB at {stored:,} transitions, and the arrays' own"] = megabytes() - before, needed
    rounds = [[microseconds(*run, 5000) for run in agents.values()] for _ in range(3)]
    figures["µs a step at 100,000 and 1,000,000"] = tuple(np.median(rounds, axis=0))
    with tempfile.TemporaryDirectory() as folder:
        began = perf_counter()
        rlcore.save(agent, Path(folder, "agent"))
        figures["% of a minute to write 1,000,000"] = (perf_counter() - began) / 60 * 100
    return figures


def long_table() -> dict[str, Any]:
    env = gym.make("FrozenLake-v1")
    agent = rlcore.QTable(env.observation_space, env.action_space, seed=0)
    marks = [(perf_counter(), 0, megabytes())]

    def mark(agent: rlcore.Agent, history: rlcore.History) -> None:
        if history.steps >= len(marks) * 1_000_000:
            marks.append((perf_counter(), history.steps, megabytes()))

    history = rlcore.train(agent, env, steps=10_000_100, seed=0, callbacks=[mark], progress=False)
    seconds, steps, growth = np.diff(marks, axis=0).T
    return {
        "µs a step in a table's first and tenth million": tuple((seconds / steps * 1e6)[[0, -1]]),
        "MB gained over 10 million, and the history's own": (
            growth.sum(),
            history.episodes * 16e-6,
        ),
    }


def checkpointing() -> dict[str, Any]:
    """The worst case: steps so cheap that noting their actions shows."""

    def seconds(checkpoint: Path | None) -> float:
        env, began = gym.make("FrozenLake-v1"), perf_counter()
        agent = rlcore.QTable(env.observation_space, env.action_space, seed=0)
        rlcore.train(agent, env, steps=300_000, seed=0, checkpoint=checkpoint, progress=False)
        return perf_counter() - began

    with tempfile.TemporaryDirectory() as folder:
        ratios = [seconds(Path(folder, str(turn))) / seconds(None) for turn in range(3)]
    return {"% that a checkpoint adds to a table's run": 100 * (median(ratios) - 1)}


def collecting() -> dict[str, Any]:
    def rate(env: Any, steps: int) -> float:
        one = gym.make("CartPole-v1")
        agent = rlcore.DQN(one.observation_space, one.action_space, learning_starts=10**9, seed=0)
        microseconds(agent, env, 100)
        return 1e6 / microseconds(agent, env, steps)

    envs = {
        "16 native CartPoles": (gym.make_vec("CartPole-v1", 16), 160_000),
        "1 native CartPole": (gym.make_vec("CartPole-v1", 1), 10_000),
        "1 plain CartPole": (gym.make("CartPole-v1"), 50_000),
    }
    rounds = [{name: rate(*run) for name, run in envs.items()} for _ in range(3)]
    return {f"steps/s collected from {name}": median(r[name] for r in rounds) for name in envs}


def atari_replay() -> dict[str, Any]:
    """Random play of Breakout, whose frames often recur, and noise, whose frames never do."""
    import ale_py  # noqa: F401  # registers its games

    game = gym.wrappers.AtariPreprocessing(gym.make("ALE/Breakout-v5", frameskip=1))
    generator = np.random.default_rng(0)
    noise = gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"),
        lambda _: generator.integers(256, size=(84, 84), dtype=np.uint8),
        game.observation_space,
    )
    figures, agents = {}, []
    for name, env in (("Breakout", game), ("noise in episodes of 22 steps", noise)):
        env = gym.wrappers.FrameStackObservation(env, 4)
        spaces = env.observation_space, env.action_space
        agents.append(rlcore.DQN(*spaces, buffer_size=10**6, learning_starts=10**6, epsilon=1))
        microseconds(agents[-1], env, 10)
        before = megabytes()
        microseconds(agents[-1], env, 100_000)
        figures[f"MB for 100,000 transitions of {name}"] = megabytes() - before
    return figures


def parallel_experiment() -> dict[str, Any]:
    def seconds(workers: int) -> float:
        began = perf_counter()
        options = {"steps": 50_000, "test_episodes": 10, "folder": None, "progress": False}
        rlcore.experiment(rlcore.DQN, "CartPole-v1", seeds=8, workers=workers, **options)
        return perf_counter() - began

    filled(1000)  # compiles
    return {"seconds for 8 CartPole runs with one worker and with two": (seconds(1), seconds(2))}


def sharing(backend: str, barrier: Any) -> float:
    agent_steps = {"fused": 30_000, "torch": 4000}[backend]
    env = gym.make("LunarLander-v3")
    agent = rlcore.DQN(env.observation_space, env.action_space, backend=backend, seed=0)
    microseconds(agent, env, 1100)
    barrier.wait()
    return microseconds(agent, env, agent_steps)


def under_a_cap() -> dict[str, Any]:
    import rlcore.agents.deep.fused.learner  # loading a library takes address space too

    cap = psutil.Process().memory_info().vms + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    vector, few = gym.spaces.Box(0, 1, (8,)), gym.spaces.Discrete(4)
    oversized: dict[str, Callable[[], Any]] = {
        "table": lambda: rlcore.QTable(gym.spaces.Discrete(10**8), few),
        "action space": lambda: rlcore.DQN(vector, gym.spaces.MultiBinary(23), factored=False),
        "buffer": lambda: rlcore.DQN(vector, few, buffer_size=5 * 10**7),
    }
    figures = {}
    for name, build in oversized.items():
        began = perf_counter()
        try:
            build()
        except MemoryError:
            figures[f"ms to refuse an oversized {name} with 1 GiB left"] = (
                perf_counter() - began
            ) * 1e3
        else:
            raise AssertionError(f"an oversized {name} was accepted")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only these functions, such as atari_replay")
    context, records, names = get_context("spawn"), {}, parser.parse_args().names
    with (
        ProcessPoolExecutor(2, context, max_tasks_per_child=1) as pool,
        context.Manager() as manager,
    ):
        for measure in (
            replay_growth,
            long_table,
            checkpointing,
            collecting,
            under_a_cap,
            atari_replay,
            parallel_experiment,
        ):
            if measure.__name__ in names or not names:
                records |= pool.submit(measure).result()
        for backend in ("fused", "torch") if "sharing" in names or not names else ():
            alone, together = (
                max(pool.map(sharing, [backend] * count, [manager.Barrier(count)] * count))
                for count in (1, 2)
            )
            records[f"% of its speed that a {backend} run keeps beside another"] = (
                alone / together * 100
            )
    records = {name: np.round(value, 2).tolist() for name, value in records.items()}
    for name, value in records.items():
        print(f"{name}: {value}")
    save_results("scale", load_results("scale") | records)


if __name__ == "__main__":
    main()
