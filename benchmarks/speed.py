"""Speed, as ratios to other libraries and to the bare environment. Takes about 10 minutes.

Each figure is the median of three rounds, and a round runs everything that is compared, in turn,
on one core unless it says two.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import torch
from minatar.gym import register_envs
from sb3_contrib import QRDQN
from stable_baselines3 import DQN

import rlcore
from benchmarks.common import load_results, print_table, save_results, seconds, use_cores
from benchmarks.other_peers import EPSILON, Stepper, with_pfrl, with_tianshou
from benchmarks.peers import MINATAR, Peer

ROUNDS = 3
WARM_UP, DQN_STEPS, SLOW_STEPS = 1000, 10_000, 2000
THREE_PARTS = {"double": True, "dueling": True, "prioritized": True, "epsilon": EPSILON}
SHARED = {
    "learning_rate": 5e-4,
    "gamma": 0.99,
    "batch_size": 128,
    "buffer_size": 100_000,
    "learning_starts": WARM_UP,
}
PARTS = {
    "plain": {},
    "categorical": {"distribution": "categorical"},
    "quantile": {"distribution": "quantile"},
    "noisy": {"noisy": True},
}
GAME, GAME_BATCHES = "MinAtar/Breakout-v1", {"batch_size": 64, "learning_starts": WARM_UP}
FIRST_UPDATE = """
import gymnasium as gym, rlcore
env = gym.make("LunarLander-v3")
agent = rlcore.DQN(env.observation_space, env.action_space, learning_starts=2, seed=0)
rlcore.train(agent, env, steps=2, seed=0, progress=False)
"""


def on_two_cores(measure: Callable[..., float], seed: int) -> float:
    use_cores(2)
    speed = measure(256, seed, threads=2)
    use_cores(1)
    return speed


def default(name: str, seed: int, **keywords: Any) -> float:
    env = gym.make(name)
    agent = rlcore.DQN(env.observation_space, env.action_space, seed=seed, **keywords)
    train(agent, env, 2 * WARM_UP, seed)
    return DQN_STEPS / seconds(lambda: train(agent, env, DQN_STEPS, seed))


def game_peer(seed: int) -> float:
    """The default's layers and batches. It has no advantage learning, and so one pass fewer."""
    agent = Peer(seed=seed, **MINATAR | GAME_BATCHES, train_freq=8)
    agent.learn(gym.make(GAME), 2 * WARM_UP)
    return DQN_STEPS / seconds(lambda: agent.model.learn(DQN_STEPS, reset_num_timesteps=False))


def classic(width: int, seed: int, **changes: Any) -> tuple[rlcore.DQN, gym.Env[Any, Any]]:
    """Return `DQN.classic` and its environment, just before the first timed update."""
    env = gym.make("LunarLander-v3")
    spaces = env.observation_space, env.action_space
    keywords = {**SHARED, **changes}
    agent = rlcore.DQN.classic(*spaces, hidden=(width, width), seed=seed, **keywords)
    train(agent, env, keywords["learning_starts"] + 1, seed)
    return agent, env


def through_train(width: int, seed: int, steps: int = DQN_STEPS, **changes: Any) -> float:
    agent, env = classic(width, seed, **changes)
    return steps / seconds(lambda: train(agent, env, steps, seed))


def with_full_replay(width: int, seed: int) -> float:
    """In a large replay, fewer rows are drawn twice while the target network stands still."""
    agent, env = classic(width, seed, learning_starts=SHARED["buffer_size"])
    return 3000 / seconds(lambda: train(agent, env, 3000, seed))


def through_own_loop(width: int, seed: int) -> float:
    agent, env = classic(width, seed)
    return DQN_STEPS / seconds(lambda: own_loop(agent, env, DQN_STEPS, seed))


def train(agent: rlcore.Agent, env: gym.Env[Any, Any], steps: int, seed: int) -> None:
    rlcore.train(agent, env, steps=steps, seed=seed, progress=False)


def own_loop(agent: rlcore.Agent, env: gym.Env[Any, Any], steps: int, seed: int) -> None:
    obs, _ = env.reset(seed=seed)
    for _ in range(steps):
        action = agent.act(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        agent.observe(obs, action, reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if terminated or truncated else next_obs


def peer(
    width: int, seed: int, steps: int = DQN_STEPS, threads: int = 1, kind: Any = DQN, **network: Any
) -> float:
    """The same network, updates, target period and ε."""
    agent = Peer(
        seed=seed,
        kind=kind,
        policy_kwargs={"net_arch": [width, width], **network},
        train_freq=1,
        gradient_steps=1,
        target_update_interval=500,
        exploration_fraction=10_000 / (WARM_UP + 1 + steps),
        exploration_final_eps=0.05,
        **SHARED,
    )
    torch.set_num_threads(threads)
    agent.learn(gym.make("LunarLander-v3"), WARM_UP + 10)
    return steps / seconds(lambda: agent.model.learn(steps, reset_num_timesteps=False))


def sbx_peer(seed: int) -> float:
    import sbx  # only now, so that JAX's threads keep to the one core

    return peer(64, seed, SLOW_STEPS, kind=sbx.DQN)


def other_peer(make: Callable[..., Stepper], seed: int) -> float:
    take = make(gym.make("LunarLander-v3"), seed, SHARED)
    take(WARM_UP + 10)
    return SLOW_STEPS / seconds(lambda: take(SLOW_STEPS))


def with_quantiles(n: int, steps: int) -> dict[str, Callable[[int], float]]:
    head = rlcore.Quantile(n=n, kappa=1)  # sb3-contrib's loss
    return {
        f"{n} quantiles, train": partial(through_train, 64, steps=steps, distribution=head),
        f"{n} quantiles, peer": partial(peer, 64, steps=steps, kind=QRDQN, n_quantiles=n),
    }


def process(code: str, seed: int, **variables: str) -> float:
    command = [sys.executable, "-W", "ignore", "-c", code]
    return seconds(lambda: subprocess.run(command, check=True, env={**os.environ, **variables}))


def first_process(seed: int) -> float:
    with tempfile.TemporaryDirectory() as empty_cache:
        return process(FIRST_UPDATE, seed, NUMBA_CACHE_DIR=empty_cache)


def shares(width: int) -> list[str]:
    """Split a run into the environment, the learner, and the rest."""
    agent, env = classic(width, seed=0)
    places = {"step": env, "reset": env, "update": agent.learner, "values": agent.learner}
    spent = dict.fromkeys(places, 0.0)

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            began = perf_counter()
            result = function(*arguments, **keywords)
            spent[name] += perf_counter() - began
            return result

        return wrapper

    with ExitStack() as patches:
        for name, owner in places.items():
            patches.enter_context(patch.object(owner, name, timed(name, getattr(owner, name))))
        total = seconds(lambda: train(agent, env, DQN_STEPS, 0))
    parts = [spent["step"] + spent["reset"], spent["update"] + spent["values"]]
    return [f"{part / total:.0%}" for part in (*parts, total - sum(parts))]


MEASURES: dict[str, Callable[[int], float]] = {
    "64, train": partial(through_train, 64),
    "64, own loop": partial(through_own_loop, 64),
    "64, peer": partial(peer, 64),
    "64, torch": partial(through_train, 64, backend="torch"),
    "256, train": partial(through_train, 256),
    "256, full": partial(with_full_replay, 256),
    "256, peer": partial(peer, 256),
    "256, two threads": partial(on_two_cores, through_train),
    "256, peer on two threads": partial(on_two_cores, peer),
    "64, SBX": sbx_peer,
    **{f"default, {n}": partial(default, "LunarLander-v3", **part) for n, part in PARTS.items()},
    "MinAtar, train": partial(default, GAME, train_every=8, **GAME_BATCHES),
    "MinAtar, peer": game_peer,
    "three parts, train": partial(through_train, 64, **THREE_PARTS),
    "three parts, Tianshou": partial(other_peer, with_tianshou),
    "three parts, PFRL": partial(other_peer, with_pfrl),
    **with_quantiles(32, SLOW_STEPS),
    **with_quantiles(200, 200),
    "import rlcore": partial(process, "import rlcore"),
    "import gymnasium": partial(process, "import gymnasium"),
    "first update": partial(process, FIRST_UPDATE),
    "import torch": partial(process, "import torch"),
    "first update, compiling": first_process,
}
RATES = (
    ("64×64, `train`", "64, train", "Stable-Baselines3", "64, peer"),
    ("64×64, `train`", "64, train", "SBX", "64, SBX"),
    ("64×64, own loop", "64, own loop", "`train`", "64, train"),
    ("256×256, `train`", "256, train", "Stable-Baselines3", "256, peer"),
    ("256×256, replay full", "256, full", "Stable-Baselines3", "256, peer"),
    ("256×256, two threads", "256, two threads", "Stable-Baselines3", "256, peer on two threads"),
    ("MinAtar, the default", "MinAtar, train", "Stable-Baselines3", "MinAtar, peer"),
    *((name, f"default, {name}", "the default", "default, plain") for name in list(PARTS)[1:]),
    ('64×64, `backend="torch"`', "64, torch", "Stable-Baselines3", "64, peer"),
    ("double, dueling, prioritized", "three parts, train", "Tianshou", "three parts, Tianshou"),
    ("double, dueling, prioritized", "three parts, train", "PFRL", "three parts, PFRL"),
    ("32 quantiles", "32 quantiles, train", "sb3-contrib", "32 quantiles, peer"),
    ("200 quantiles", "200 quantiles, train", "sb3-contrib", "200 quantiles, peer"),
)
START_UPS = (
    ("`import rlcore`", "import rlcore", "`import gymnasium`", "import gymnasium"),
    ("a DQN's first update", "first update", "`import torch`", "import torch"),
    ("the same, compiling first", "first update, compiling", "`import torch`", "import torch"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="measure only the figures with one of these words")
    words = parser.parse_args().words
    names = [name for name in MEASURES if any(word in name for word in words or [""])]
    use_cores(1)
    register_envs()
    process(FIRST_UPDATE, 0)  # fills the kernel cache
    rounds = [{name: MEASURES[name](seed) for name in names} for seed in range(ROUNDS)]
    records = load_results("speed")
    records |= {name: [round(figures[name], 3) for figures in rounds] for name in names}
    if not words:
        records["shares"] = {f"{width}×{width}": shares(width) for width in (64, 256)}
    save_results("speed", records)
    middle = {name: median(records[name]) for name in MEASURES}
    for unit, form, comparisons in (("steps/s", ",.0f", RATES), ("seconds", ".2f", START_UPS)):
        print_table(
            ("work", unit, "compared with", unit, "ratio"),
            [
                (
                    work,
                    format(middle[ours], form),
                    other,
                    format(middle[theirs], form),
                    f"{middle[ours] / middle[theirs]:.2f}",
                )
                for work, ours, other, theirs in comparisons
            ],
        )
    print_table(
        ("network", "environment", "learner", "the rest"),
        [(name, *parts) for name, parts in records["shares"].items()],
    )


if __name__ == "__main__":
    main()
