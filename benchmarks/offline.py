"""Policies fitted to logs, estimates from logs, d3rlpy on the same logs, and a very long log."""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.envs.box2d.lunar_lander import heuristic

import rlcore
from benchmarks.common import load_results, print_table, save_results
from benchmarks.decisions import Inventory, Process
from rlcore import planning

GAMMA = 0.99
PEER_PATIENCE, PEER_ROUND = 20, 2000
"""A peer gets so many times rlcore's seconds, and is scored after each so many updates."""


class Rule:
    """A fixed policy, as an agent."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> int:
        return int(self._function(obs))

    def observe(self, *step: Any, **masks: Any) -> None: ...


def order_up_to(level: int, below: int = 31) -> Rule:
    return Rule(lambda obs: np.clip(level - obs[0], 0, 15) * (obs[0] < below))


LANDER = partial(gym.make, "LunarLander-v3")
PILOT, FIRST = Rule(partial(heuristic, LANDER().unwrapped)), Rule(lambda obs: 0)
LOGS = {  # the environment, the rule, the rows and the share of random actions
    "lander, noisy": (LANDER, PILOT, 50_000, 0.4),
    "lander": (LANDER, PILOT, 30_000, 0),
    "inventory, noisy": (Inventory, order_up_to(18), 10_000, 0.2),
    "inventory": (Inventory, order_up_to(18), 10_000, 0),
    "car, noisy": (
        partial(gym.make, "MountainCar-v0"),
        Rule(lambda o: 2 * (o[1] > 0)),
        30_000,
        0.2,
    ),
    "pole, random": (partial(gym.make, "CartPole-v1"), FIRST, 50_000, 1),
    "taxi, random": (partial(gym.make, "Taxi-v4"), FIRST, 100_000, 1),
}
RUNNERS = "Hopper-v5", "Walker2d-v5"
PAIRS = {  # a log and a policy, or None for the one fitted to another log of that kind
    "covered": {
        "inventory, its rule": ("inventory", order_up_to(18)),
        "inventory, noisy, its rule": ("inventory, noisy", order_up_to(18)),
        "inventory, noisy, a leaner rule": ("inventory, noisy", order_up_to(14)),
        "inventory, noisy, rarer orders": ("inventory, noisy", order_up_to(22, 11)),
        "inventory, noisy, fitted": ("inventory, noisy", None),
        "lander, its pilot": ("lander", PILOT),
        "lander, fitted": ("lander", None),
        "lander, noisy, its pilot": ("lander, noisy", PILOT),
        "car, noisy, its rule": ("car, noisy", LOGS["car, noisy"][1]),
        "car, noisy, fitted": ("car, noisy", None),
        "pole, random, a balancer": ("pole, random", Rule(lambda o: o[2] + 0.5 * o[3] > 0)),
        "taxi, random, fitted": ("taxi, random", None),
    },
    "uncovered": {
        "inventory, a leaner rule": ("inventory", order_up_to(14)),
        "inventory, no orders": ("inventory", FIRST),
        "lander, no engines": ("lander", FIRST),
        "lander, the main engine": ("lander", Rule(lambda obs: 2)),
        "taxi, random, a forbidden pick-up": ("taxi, random", Rule(lambda obs: 4)),
    },
}


@cache
def log_of(name: str, seed: int) -> rlcore.Dataset:
    make, rule, rows, epsilon = LOGS[name]
    return rlcore.Dataset.collect(rule, make(), steps=rows, epsilon=epsilon, seed=seed)


@cache
def compile_kernels() -> None:
    log = rlcore.Dataset.collect(FIRST, Inventory(), steps=200)
    rlcore.fit(rlcore.DQN(log.observation_space, log.action_space), log, updates=1, progress=False)


@cache
def fitted(name: str, seed: int) -> tuple[Any, float]:
    """Return the agent, and its CPU seconds."""
    log = log_of(name, seed)
    family = rlcore.QTable if name.startswith("taxi") else rlcore.DQN
    spaces = log.observation_space, log.action_space
    compile_kernels()
    began, agent = time.process_time(), family(*spaces, seed=seed)
    rlcore.fit(agent, log, progress=False)
    return agent, time.process_time() - began


def exact(agent: Any, env: Process, **keywords: Any) -> float:
    policy = [agent.act(env.show(state), greedy=True) for state in env.states]
    return float(planning.evaluate_policy(env.table, policy, **keywords)[0])


def score(agent: Any, name: str, episodes: int = 50) -> float:
    env = LOGS[name][0]()
    if isinstance(env, Process):
        return round(exact(agent, env, horizon=env.limit), 1)
    return round(rlcore.evaluate(agent, env, episodes=episodes, seed=1000).mean, 2)


def fits(seeds: range) -> Iterator[tuple[str, Any]]:
    for name, (_, rule, _, epsilon) in LOGS.items():
        agents, seconds = zip(*(fitted(name, seed) for seed in seeds), strict=True)
        yield (
            name,
            {
                "log": round(np.mean([log_of(name, seed).returns.mean() for seed in seeds]), 1),
                "rule": score(rule, name) if epsilon < 1 else None,
                "fitted": [score(agent, name) for agent in agents],
                "seconds": round(np.mean(seconds), 1),
            },
        )


def runners(seeds: range) -> Iterator[tuple[str, Any]]:
    """Fit the logs of a trained agent with many joints. Each seed has its own pilot."""
    for name in RUNNERS:
        env = gym.make(name)
        spaces = env.observation_space, env.action_space
        pilots = [rlcore.DQN(*spaces, seed=seed) for seed in seeds]
        for seed, pilot in zip(seeds, pilots, strict=True):
            rlcore.train(pilot, env, steps=100_000, seed=seed, progress=False)
        for epsilon in (0, 0.1):
            record: dict[str, list[int]] = {"log": [], "fitted": []}
            for seed, pilot in zip(seeds, pilots, strict=True):
                log = rlcore.Dataset.collect(pilot, env, steps=30_000, epsilon=epsilon, seed=seed)
                agent = rlcore.DQN(*spaces, seed=seed)
                rlcore.fit(agent, log, progress=False)
                result = rlcore.evaluate(agent, env, episodes=20, seed=1000)
                record["log"].append(round(log.returns.mean()))
                record["fitted"].append(round(result.mean))
            yield f"{name}, {epsilon:.0%} random", record


def true_return(agent: Any, name: str) -> float:
    env = LOGS[name][0]()
    if isinstance(env, Process):
        return exact(agent, env, gamma=GAMMA)
    endless = gym.make(env.spec.id, max_episode_steps=1000)  # an estimate goes past a time limit
    count = 5000 if isinstance(env.observation_space, gym.spaces.Discrete) else 300
    log = rlcore.Dataset.collect(agent, endless, episodes=count, seed=1000)
    episodes = np.split(log.reward, log.lengths.cumsum()[:-1])
    return float(np.mean([rewards @ GAMMA ** np.arange(len(rewards)) for rewards in episodes]))


def estimates(seeds: range) -> Iterator[tuple[str, Any]]:
    for kind, pairs in PAIRS.items():
        for label, (name, rule) in pairs.items():
            agent = rule or fitted(name, seeds[1])[0]
            found = rlcore.evaluate_offline(agent, log_of(name, seeds[0]), seed=0, gamma=GAMMA)
            numbers = np.round([found.mean, *found.interval], 2).tolist()
            yield (
                f"{kind}: {label}",
                {
                    "truth": round(true_return(agent, name), 2) if kind == "covered" else None,
                    "estimate and interval": numbers if found.reliable else None,
                    "coverage": round(found.coverage, 2),
                },
            )


def peer_curve(kind: str, name: str, seed: int, ours: tuple[float, float]) -> list[Any]:
    """Return d3rlpy's CPU seconds and score after each round, until it has matched `ours`."""
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    log, scalers = log_of(name, seed), d3rlpy.preprocessing
    columns = log.obs, log.action, log.reward, log.terminated, log.truncated
    data = d3rlpy.dataset.MDPDataset(*columns, action_size=int(log.action_space.n))
    peer = getattr(d3rlpy.algos, f"Discrete{kind}Config")(
        batch_size=128,
        learning_rate=1e-3,
        target_update_interval=100,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
        observation_scaler=scalers.StandardObservationScaler(),
        reward_scaler=scalers.MultiplyRewardScaler(1 / float(log.reward.std())),
    ).create()
    options = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    policy, curve = Rule(lambda obs: peer.predict(obs[None])[0]), [(0.0, 0.0)]
    began = time.process_time()
    for _ in peer.fitter(data, 10**6, PEER_ROUND, **options):
        seconds = curve[-1][0] + time.process_time() - began
        curve.append((round(seconds, 1), score(policy, name, episodes=10)))
        if seconds > PEER_PATIENCE * ours[0] or curve[-1][1] >= ours[1]:
            break
        began = time.process_time()
    return curve[1:]


def peers(seeds: range) -> Iterator[tuple[str, Any]]:
    for name in ("lander, noisy", "inventory, noisy"):
        agent, seconds = fitted(name, seeds[0])
        ours = round(seconds, 1), score(agent, name, episodes=10)
        theirs = {kind: peer_curve(kind, name, seeds[0], ours) for kind in ("CQL", "BCQ")}
        yield name, {"rlcore": [ours], **theirs}


def loading(_: range) -> Iterator[tuple[str, Any]]:
    count, generator, columns = 10**7, np.random.default_rng(0), list("abcdefgh")
    frame = pd.DataFrame(generator.random((count, 8), np.float32), columns=columns)
    frame = frame.assign(
        act=generator.integers(4, size=count), gain=1.0, id=np.arange(count) % 10**4
    )
    tracemalloc.start()
    began = time.process_time()
    rlcore.Dataset.from_frame(frame, obs=columns, action="act", reward="gain", episode="id")
    seconds, peak = time.process_time() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ratio = round(peak / frame.memory_usage().sum(), 2)
    yield "ten million interleaved rows", {"seconds": round(seconds, 1), "peak / bytes": ratio}


def main() -> None:
    parts = {part.__name__: part for part in (fits, runners, estimates, peers, loading)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--report", action="store_true", help="only print the kept results")
    parser.add_argument("--first-seed", type=int, default=0, help="tune on seeds from 100 on")
    options = parser.parse_args()
    first = options.first_seed
    file = f"tuning-offline-{first}" if first else "offline"
    for name in () if options.report else options.parts or parts:
        records = dict(parts[name](range(first, first + 3)))
        save_results(file, load_results(file) | {name: records})
    for name, records in load_results(file).items():
        header = [name, *next(iter(records.values()))]
        print_table(header, ([key, *record.values()] for key, record in records.items()))


if __name__ == "__main__":
    main()
