"""Adam (Kingma and Ba 2015) for a module whose parameters may be frozen or thawed at any time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rlcore.agents.deep.learner import ADAM_BETAS, ADAM_EPSILON, NEGLIGIBLE

_FLUSH_EVERY = 100  # updates; too few for a moment to decay from NEGLIGIBLE to denormal


class Adam:
    """Calls torch's fused kernel directly: its optimiser class costs more than a small step."""

    def __init__(self, network: nn.Module, rare: list[slice]) -> None:
        """The first dense layer's weights for the `rare` features get no momentum."""
        self._parameters = {n: p for n, p in network.named_parameters() if p.is_floating_point()}
        if not self._parameters:
            raise ValueError("network has no parameters to train")
        self.first, self.second = (
            {name: torch.zeros_like(p) for name, p in self._parameters.items()} for _ in range(2)
        )
        last = list(self._parameters)[-1].rpartition(".")[0]
        self._last_layer = {name for name in self._parameters if name.rpartition(".")[0] == last}
        self._counts = {
            name: torch.zeros((), dtype=torch.float32, device=p.device)
            for name, p in self._parameters.items()
        }
        self._trained: dict[str, Tensor] = {}
        self._updates = 0
        weights = [name for name in self._parameters if name.startswith("linear0.weight")]
        self._rare = [(name, span) for name in weights for span in rare]

    def prepare(self, updates: int) -> None:
        """Get ready for the step after so many `updates`, of the parameters that are not frozen."""
        trained: dict[str, Tensor] = {n: p for n, p in self._parameters.items() if p.requires_grad}
        if not trained:
            raise ValueError("network can't learn, because all its parameters are frozen")
        if self._trained.keys() != trained.keys() or self._updates != updates:
            for count in self._counts.values():
                count.fill_(min(updates, 2**24))  # where counting in float32 stops
        self._trained, self._updates = trained, updates + 1
        if updates % _FLUSH_EVERY == 0:
            for moment in (*self.first.values(), *self.second.values()):
                moment.masked_fill_(moment.abs() <= NEGLIGIBLE, 0)

    def gradients(self, outputs: Tensor, slope: Tensor) -> Sequence[Tensor]:
        """Return those of the parameters that are trained."""
        trained = list(self._trained.values())
        return torch.autograd.grad(outputs, trained, slope, materialize_grads=True)

    def step(self, gradients: Sequence[Tensor], rates: Sequence[Any], skip: Tensor | None) -> None:
        """Take the step, unless the device finds that `skip` is true.

        The second of the `rates`, if there is one, is the last layer's.
        """
        trained = self._trained
        rare = [(name, span) for name, span in self._rare if name in trained]
        for name, span in rare:  # the moment that Adam's step turns into the gradient itself
            gradient = gradients[list(trained).index(name)][:, span]
            self.first[name][:, span] = gradient * (1 - ADAM_BETAS[0] ** self._counts[name])
        slopes = dict(zip(trained, map(_laid_out_like, trained.values(), gradients), strict=True))
        apart = set() if rates[1] is None else self._last_layer
        for rate, is_last in zip(rates, (False, True), strict=True):
            if rate is not None and (names := [n for n in trained if (n in apart) == is_last]):
                adam(
                    [trained[n] for n in names],
                    [slopes[n] for n in names],
                    [self.first[n] for n in names],
                    [self.second[n] for n in names],
                    [],
                    [self._counts[n] for n in names],
                    fused=True,
                    found_inf=None if skip is None else skip.float(),
                    amsgrad=False,
                    beta1=ADAM_BETAS[0],
                    beta2=ADAM_BETAS[1],
                    lr=rate,
                    weight_decay=0.0,
                    eps=ADAM_EPSILON,
                    maximize=False,
                )
        for name, span in rare:
            self.first[name][:, span] = 0


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused Adam kernel walks memory, so both must be in the same order there."""
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)
