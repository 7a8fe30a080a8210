"""What a network's outputs for an action mean, and how they learn from a target.

The target's mean is the same for every head. A distribution adds the discounted spread of the next
state's, so double Q, masks and advantage learning need to know nothing of it.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rlcore import rules
from rlcore.agents.deep.heads.settings import Categorical, Quantile
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array, State
from rlcore.support import checks

_LONGEST_HORIZON = 1000  # steps; stands in for 1 / (1 - γ) when γ is 1 or nearly so
_MARGIN = 2.0
_KNEE = 0.25  # of the largest reward
_TAIL_POWER = 2.0

ToTensor = Callable[[Array], Tensor]


class PlainHead:
    """One output, the value."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold

    def cover(self, rewards: Array, discounts: Array) -> None:
        """Prepare to learn from a batch."""

    def values(self, outputs: Tensor) -> Tensor:
        """Return the expected return for each action's outputs."""
        return outputs

    def loss(
        self, outputs: Tensor, target: Tensor, discount: Tensor, next_outputs: Callable[[], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return each sample's loss, and the error that gives its priority."""
        loss = nn.functional.huber_loss(outputs, target, reduction="none", delta=self._threshold)
        return loss, outputs.detach() - target

    def state_dict(self) -> State:
        """Return what the head has learnt by itself."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""


class DistributionHead(PlainHead):
    """Several outputs, which describe a distribution."""

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the returns and their probabilities, which broadcast together."""
        raise NotImplementedError

    def _targets(self, target: Tensor, discount: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        returns, probabilities = self.distribution(outputs)
        spread = returns - self.values(outputs)[:, None]
        return rules.td_target(target[:, None], discount[:, None], spread), probabilities


class QuantileHead(DistributionHead):
    """The outputs are equally likely returns."""

    def __init__(self, settings: Quantile, tensor: ToTensor) -> None:
        self._kappa = settings.kappa
        self._levels = tensor(rules.quantile_levels(settings.n))
        self._probabilities = tensor(np.full(settings.n, 1 / settings.n))

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, self._probabilities

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def loss(
        self, outputs: Tensor, target: Tensor, discount: Tensor, next_outputs: Callable[[], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """`rules.quantile_loss`, with its slope by hand: autograd is slow over all the pairs."""
        samples, _ = self._targets(target, discount, next_outputs())
        excess = outputs.detach()[:, :, None] - samples[:, None, :]
        slope = (excess / self._kappa).clamp_(-1, 1) if self._kappa else excess.sign()
        size = torch.add(excess, slope, alpha=-self._kappa / 2) if self._kappa else excess
        # An excess weighs 1 - level and a shortfall level, which is 1/2 ± (1/2 - level).
        slope = slope.abs().mul_(0.5 - self._levels[:, None]).add_(slope, alpha=0.5)
        loss = size.mul_(slope).mean((1, 2))
        return loss + ((outputs - outputs.detach()) * slope.mean(2)).mean(1), loss


class CategoricalHead(DistributionHead):
    """The outputs are the logits of fixed returns, the atoms.

    Without a given range, the atoms are ``knee * sinh`` of even steps. Their reach follows from
    the rewards alone: one that followed the learnt values would raise those, and so itself.
    """

    def __init__(self, settings: Categorical, tensor: ToTensor) -> None:
        self._settings, self._tensor = settings, tensor
        self._place(0.0, 0.0)

    def _place(self, largest_reward: float, reach: float) -> None:
        self._largest_reward, self._reach = largest_reward, reach
        settings, prior = self._settings, np.zeros(self._settings.n)
        if settings.low is not None and settings.high is not None:
            atoms = np.linspace(settings.low, settings.high, settings.n)
        else:
            knee = largest_reward * _KNEE
            steps = np.linspace(-1, 1, settings.n) * (math.asinh(reach / knee) if knee else 0)
            # Far atoms start unlikely, or the little that is left on them would swamp the mean.
            atoms, prior = knee * np.sinh(steps), -_TAIL_POWER * np.log(np.cosh(steps))
        self._is_placed = bool(atoms.any())
        self._atoms, self._prior = self._tensor(atoms), self._tensor(prior)

    def cover(self, rewards: Array, discounts: Array) -> None:
        if self._settings.low is None:
            sizes = np.abs(rewards)
            largest = float(sizes.max())
            horizons = 1 / np.maximum(1 - discounts, 1 / _LONGEST_HORIZON)
            reach = float((sizes * horizons).max())
            if reach > self._reach or largest > _MARGIN * self._largest_reward:
                self._place(max(largest, self._largest_reward), max(reach * _MARGIN, self._reach))

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._atoms, (outputs + self._prior).softmax(-1)

    def values(self, outputs: Tensor) -> Tensor:
        return self.distribution(outputs)[1] @ self._atoms

    def loss(
        self, outputs: Tensor, target: Tensor, discount: Tensor, next_outputs: Callable[[], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The Kullback-Leibler divergence from the projected target."""
        if self._is_placed:
            returns, probabilities = self._targets(target, discount, next_outputs())
            wanted = self._project(returns, probabilities)
            logarithms = (outputs + self._prior).log_softmax(-1)
            loss = (wanted * (wanted.clamp(1e-30).log() - logarithms)).sum(-1)
        else:  # every return so far is 0, and so is every atom
            loss = outputs.sum(-1) * 0
        return loss, loss.detach()

    def _project(self, returns: Tensor, probabilities: Tensor) -> Tensor:
        """`rules.categorical_projection`, by a search in place of every pair."""
        atoms = self._atoms
        below = torch.searchsorted(atoms[1:-1], returns)
        passed = ((returns - atoms.take(below)) / atoms.diff().take(below)).clamp_(0, 1)
        rising = passed.mul_(probabilities)
        projected = torch.zeros_like(probabilities).scatter_add_(1, below, probabilities - rising)
        return projected.scatter_add_(1, below + 1, rising)

    def state_dict(self) -> State:
        return {"largest_reward": self._largest_reward, "reach": self._reach}

    def load_state_dict(self, state: State) -> None:
        self._place(*(checks.number(name, state[name], 0) for name in self.state_dict()))


def make_head(settings: Settings, tensor: ToTensor) -> PlainHead:
    """Return the head that the settings name."""
    if isinstance(settings.distribution, Categorical):
        return CategoricalHead(settings.distribution, tensor)
    if isinstance(settings.distribution, Quantile):
        return QuantileHead(settings.distribution, tensor)
    return PlainHead(settings.huber_threshold)
