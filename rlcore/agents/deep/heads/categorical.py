"""The head of C51 (Bellemare et al. 2017), and the placing of its atoms."""

import math
from typing import Any, NamedTuple

import numpy as np

from rlcore import rules
from rlcore.agents.deep.heads.head import HeadKeeper, Samples
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import DISCOUNT, REWARD
from rlcore.support import checks

_LONGEST_HORIZON = 1000  # steps; stands in for 1 / (1 - γ) when γ is 1 or nearly so
_MARGIN = 2.0
_KNEE = 0.25  # of the largest reward
_TAIL_POWER = 2.0


class CategoricalHead(NamedTuple):
    """The outputs are the logits of fixed returns, the atoms. See `Head`."""

    atoms: Any
    prior: Any
    is_placed: float
    """1, or else 0 while every return so far is 0. Then there is nothing to learn."""

    def values(self, outputs: Any) -> Any:
        returns, probabilities = self.distribution(outputs)
        return (returns * probabilities).sum(-1)

    def distribution(self, outputs: Any) -> tuple[Any, Any]:
        return self.atoms * self.is_placed, rules.softmax(outputs + self.prior)

    def loss(self, outputs: Any, target: Any, samples: Samples) -> tuple[Any, Any]:
        logits, wanted = outputs + self.prior, rules.categorical_projection(*samples(), self.atoms)
        loss, slope = rules.categorical_loss(logits, wanted), rules.softmax(logits) - wanted
        return loss * self.is_placed, slope * self.is_placed

    def surprise(self, error: Any, loss: Any) -> Any:
        return loss


class Atoms(HeadKeeper):
    """Without a given range, the atoms are ``knee * sinh`` of even steps.

    Their reach follows from the rewards alone: one that followed the learnt values would raise
    those, and so itself.
    """

    def __init__(self, n: int, low: float | None, high: float | None) -> None:
        self._n = n
        self._given = None if low is None or high is None else np.linspace(low, high, n)
        self._place(0.0, 0.0)

    def _place(self, largest_reward: float, reach: float) -> None:
        self._largest_reward, self._reach = largest_reward, reach
        steps, knee = np.linspace(-1, 1, self._n), largest_reward * _KNEE
        if self._given is not None:
            self.head = CategoricalHead(self._given, 0 * steps, 1.0)
        elif knee and reach:
            steps *= math.asinh(reach / knee)
            # Far atoms start unlikely, or the little that is left on them would swamp the mean.
            prior = -_TAIL_POWER * np.log(np.cosh(steps))
            self.head = CategoricalHead(knee * np.sinh(steps), prior, 1.0)
        else:
            self.head = CategoricalHead(steps, 0 * steps, 0.0)

    def cover(self, numbers: Array) -> bool:
        if self._given is not None:
            return False
        sizes, discounts = np.abs(numbers[REWARD]), numbers[DISCOUNT]
        largest = float(sizes.max())
        reach = float((sizes / np.maximum(1 - discounts, 1 / _LONGEST_HORIZON)).max())
        if is_short := reach > self._reach or largest > _MARGIN * self._largest_reward:
            self._place(max(largest, self._largest_reward), max(reach * _MARGIN, self._reach))
        return is_short

    def state_dict(self) -> State:
        return {"largest_reward": self._largest_reward, "reach": self._reach}

    def load_state_dict(self, state: State) -> None:
        saved = {name: checks.number(name, state[name], 0, 3e38) for name in self.state_dict()}
        if saved != self.state_dict():
            self._place(**saved)
