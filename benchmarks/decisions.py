"""Small tasks of the kind that users bring, each scored exactly against its best policy."""

from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.stats import poisson

from rlcore import planning

Outcome = tuple[float, Any, float]
"""A chance, the next state (None ends the episode) and the reward."""


class Process(gym.Env[Any, Any], ABC):
    """A finite decision process that starts in its first state, and is cut after `limit` steps."""

    states: list[Any]
    limit = 200

    @abstractmethod
    def outcomes(self, state: Any, action: int) -> Iterator[Outcome]: ...

    def show(self, state: Any) -> Any:
        return np.array(state, np.float32).reshape(self.observation_space.shape)

    @cached_property
    def table(self) -> list[Any]:
        numbers = {None: 0} | {state: number for number, state in enumerate(self.states)}
        return [
            [
                [
                    (p, numbers[to], float(r), to is None)
                    for p, to, r in self.outcomes(state, action)
                ]
                for action in range(self.action_space.n)
            ]
            for state in self.states
        ]

    @cached_property
    def _thresholds(self) -> list[Any]:
        return [[list(accumulate(o[0] for o in each))[:-1] for each in row] for row in self.table]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state = self.time = 0
        return self.show(self.states[0]), {}

    def step(self, action: int) -> Any:
        pick = bisect(self._thresholds[self.state][action], self.np_random.random())
        _, self.state, reward, terminated = self.table[self.state][action][pick]
        self.time += 1
        return self.show(self.states[self.state]), reward, terminated, self.time >= self.limit, {}

    def shortfall(self, agent: Any) -> float:
        """Return the share by which the greedy policy's return is below the best one's."""
        best = planning.value_iteration(self.table, horizon=10 * self.limit).argmax(1)
        policy = [agent.act(self.show(state), greedy=True) for state in self.states]
        most, ours = (
            planning.evaluate_policy(self.table, each, horizon=self.limit)[0]
            for each in (best, policy)
        )
        return float((most - ours) / abs(most))


def _poisson(mean: float, most: int) -> list[float]:
    return [*poisson.pmf(range(most), mean), poisson.sf(most - 1, mean)]


class Inventory(Process):
    """Order up to 15 units each day. Ordering, holding and lost sales all cost."""

    states = list(range(31))  # noqa: RUF012
    observation_space = spaces.Box(0, 30, (1,))
    action_space = spaces.Discrete(16)
    demand = _poisson(5, 15)

    def outcomes(self, state: int, action: int) -> Iterator[Outcome]:
        stock = min(state + action, 30)
        for wanted, chance in enumerate(self.demand):
            left, lost = max(stock - wanted, 0), max(wanted - stock, 0)
            yield chance, left, -(6 * (action > 0) + action + 0.5 * left + 6 * lost)


class Admission(Process):
    """Admit or refuse each customer, who pays 1, 2, 4 or 8. Those who wait cost."""

    states = [(waiting, fee) for waiting in range(21) for fee in (1, 2, 4, 8)]  # noqa: RUF012
    observation_space = spaces.Box(0, 20, (2,))
    action_space = spaces.Discrete(2)

    def outcomes(self, state: tuple[int, int], action: int) -> Iterator[Outcome]:
        waiting, fee = state
        admitted = action and waiting < 20
        for served, chance in ((1, 0.45), (0, 0.55)):
            after = max(waiting + admitted - served, 0)
            for next_fee in (1, 2, 4, 8):
                yield chance / 4, (after, next_fee), fee * admitted - 0.25 * after


class Catalogue(gym.Env[Any, Any]):
    """Offer each visitor one of 1,000 items. Its worth is linear in their tastes, plus noise."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(1000)
    items = np.random.default_rng(0).normal(0, 0.5, (1000, 5))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.tastes = self.np_random.standard_normal(4, np.float32)
        return self.tastes, {}

    def step(self, action: int) -> Any:
        worth = self.items[action, :4] @ self.tastes + self.items[action, 4]
        return self.tastes, worth + self.np_random.normal(0, 0.5), True, False, {}

    def shortfall(self, agent: Any) -> float:
        """See `Process`. It is the mean over 1,000 fixed visitors."""
        tastes = np.random.default_rng(1).standard_normal((1000, 4), np.float32)
        worth = tastes @ self.items[:, :4].T + self.items[:, 4]
        chosen = [agent.act(each, greedy=True) for each in tastes]
        return float(1 - worth[range(1000), chosen].mean() / worth.max(1).mean())


# The tasks above took part in tuning the defaults. Those below did not.


class Pricing(Process):
    """Sell 15 seats in 30 days. The dearer they are, the fewer come, and late buyers pay more."""

    states = [(seats, days) for days in range(30, 0, -1) for seats in range(15, 0, -1)]  # noqa: RUF012
    observation_space = spaces.Box(0, 30, (2,))
    action_space = spaces.Discrete(10)

    def outcomes(self, state: tuple[int, int], action: int) -> Iterator[Outcome]:
        (seats, days), price = state, 40 + 20 * action
        buyers = 3 * np.exp(-price / (110 - 2 * days))
        for sold, chance in enumerate(_poisson(buyers, min(seats, 5))):
            goes_on = seats > sold and days > 1
            yield chance, (seats - sold, days - 1) if goes_on else None, price * sold


class Replacement(Process):
    """A worn machine earns less, and may break. Run it, service it, or buy a new one."""

    states = list(range(20))  # noqa: RUF012
    observation_space = spaces.Discrete(20)
    action_space = spaces.Discrete(3)

    def show(self, state: int) -> int:
        return state

    def outcomes(self, state: int, action: int) -> Iterator[Outcome]:
        wear, cost = ((state, 0), (max(state - 4, 0), 150), (0, 400))[action]
        breaks, earnings = 0.0005 * wear**2, 100 - 3 * wear - cost
        yield breaks, 0, earnings - 1500
        for more, chance in enumerate((0.5, 0.35, 0.15)):
            yield (1 - breaks) * chance, min(wear + more, 19), earnings


class Maze(Process):
    """Each step costs 1 until the exit. One step in ten slips to a random side."""

    plan = (
        "....#......",
        ".##.#.####.",
        ".#..#....#.",
        ".#.####.##.",
        ".#......#..",
        ".######.#.#",
        "....#...#..",
        "###.#.####.",
        "....#.#....",
        ".####.#.###",
        "......#....",
    )
    states = [(y, x) for y, row in enumerate(plan) for x, cell in enumerate(row) if cell == "."]  # noqa: RUF012
    observation_space = spaces.Box(0, 10, (2,))
    action_space = spaces.Discrete(4)

    def outcomes(self, state: tuple[int, int], action: int) -> Iterator[Outcome]:
        for way, (down, right) in enumerate(((0, 1), (1, 0), (0, -1), (-1, 0))):
            place = state[0] + down, state[1] + right
            place = place if place in self.states else state
            yield 0.025 + 0.9 * (way == action), None if place == (10, 10) else place, -1
