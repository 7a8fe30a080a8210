"""Small tasks that never end and only cost, each given by its transition table."""

from bisect import bisect
from itertools import accumulate, product
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.stats import poisson


class Endless(gym.Env[Any, Any]):
    """Plays a transition table from state 0."""

    def __init__(self, transitions: Any) -> None:
        self.P, self.initial_state_distrib = transitions, np.eye(len(transitions))[0]
        self.observation_space = spaces.Discrete(len(transitions))
        self.action_space = spaces.Discrete(len(transitions[0]))
        self._sums = [[list(accumulate(o[0] for o in os))[:-1] for os in row] for row in self.P]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action: int) -> Any:
        drawn = bisect(self._sums[self.state][action], self.np_random.random())
        _, self.state, reward, _ = self.P[self.state][action][drawn]
        return self.state, reward, False, False, {}


def inventory(room: int = 20, largest_order: int = 10, demand: float = 4.0) -> Endless:
    """An order costs 5, and 0.5 a unit. A unit costs 0.2 to keep for a day, and 4 if it lacks."""
    chances = poisson.pmf(range(int(4 * demand)), demand)

    def outcomes(stock: int, order: int) -> Any:
        shelf = min(stock + order, room)
        for wanted, chance in enumerate(chances / chances.sum()):
            left, lacking = max(shelf - wanted, 0), max(wanted - shelf, 0)
            yield chance, left, -(5 * (order > 0) + 0.5 * order + 0.2 * left + 4 * lacking), False

    return Endless(
        [[list(outcomes(s, order)) for order in range(largest_order + 1)] for s in range(room + 1)]
    )


def queue(room: int = 30) -> Endless:
    """Serve at one of three speeds. Waiting costs 0.3 a job, and a job turned away 20."""

    def outcomes(jobs: int, speed: float, price: float) -> Any:
        for comes, goes in product((0, 1), repeat=2):
            chance = (0.4 if comes else 0.6) * (speed if goes else 1 - speed)
            after = max(jobs - goes, 0) + comes
            yield chance, min(after, room), -(price + 0.3 * jobs + 20 * (after > room)), False

    servers = (0.2, 0), (0.5, 1), (0.8, 3)
    return Endless([[list(outcomes(jobs, *s)) for s in servers] for jobs in range(room + 1)])


def machine(grades: int = 12) -> Endless:
    """Run a machine that wears, and costs more the more it has; or repair it; or replace it."""

    def choices(wear: int) -> Any:
        run = [(p, min(wear + more, grades - 1), -1 - wear, False) for more, p in enumerate(odds)]
        return run, [(1.0, max(wear - 3, 0), -15, False)], [(1.0, 0, -30, False)]

    odds = 0.7, 0.2, 0.1
    return Endless([choices(wear) for wear in range(grades)])
