"""The torch learner: trains any module on any device."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rlcore import checks, rules
from rlcore.agents.deep.learner import ADAM_BETAS, ADAM_EPSILON, NEGLIGIBLE, Rates, diverged
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.agents.deep.torch_model import Model, tensors_of
from rlcore.protocol import Array, State
from rlcore.replay.kernels import ACTION, DISCOUNT, NEXT, NOW, REWARD
from rlcore.replay.ring import Rows
from rlcore.transitions import Reader

_FLUSH_EVERY = 100  # updates; too few for a moment to decay from NEGLIGIBLE to denormal


class TorchLearner:
    """See `Learner`."""

    def __init__(
        self,
        settings: Settings,
        reader: Reader,
        scaling: Scaling,
        network: nn.Module,
        device: Any,
        seed: int,
    ) -> None:
        self._settings, self._scaling = settings, scaling
        self._model = Model(network, reader, scaling, device, settings.hidden is None, seed)
        self.network = network
        self._target = copy.deepcopy(network)
        self._average = copy.deepcopy(network) if settings.average_rate else None
        # Frozen parameters get moments too: the user may thaw them.
        self._parameters = {n: p for n, p in network.named_parameters() if p.is_floating_point()}
        if not self._parameters:
            raise ValueError("network has no parameters to train")
        self._first, self._second = (
            {name: torch.zeros_like(p) for name, p in self._parameters.items()} for _ in range(2)
        )
        self._adam_steps: dict[str, Tensor] = {}
        self.updates = 0

    def values(self, rows: Array, averaged: bool) -> Array:
        """See `Learner`."""
        module = self._average if averaged and self._average is not None else self.network
        with self._model.isolated(self.updates), torch.no_grad():
            return _to_numpy(self._model.evaluate(module, rows))

    def update(self, replay: Rows, slots: Array, rates: Rates) -> tuple[float, float]:
        """See `Learner`."""
        learning_rate, target_rate, average_rate = rates
        trained = {name: p for name, p in self._parameters.items() if p.requires_grad}
        if not trained:
            raise ValueError("network can't learn, because all its parameters are frozen")
        seed = self.updates << 32 | int(slots.sum()) % 2**32
        with self._model.isolated(seed), self._guard(), torch.inference_mode(False):
            with torch.enable_grad():
                loss, value = self._loss(replay, slots)
            gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
            size = torch.cat([gradient.reshape(-1) for gradient in gradients]).square().sum()
            if not math.isfinite(size + loss.detach()):
                raise diverged()
            with torch.no_grad():
                self._step(trained, gradients, learning_rate)
                self._follow(self._target, target_rate)
                self._follow(self._average, average_rate)
        return loss.item(), value.item()

    def _loss(self, replay: Rows, slots: Array) -> tuple[Tensor, Tensor]:
        model, settings = self._model, self._settings
        observations, outcomes, forbidden = (array.take(slots, axis=0) for array in replay)
        obs, next_obs = observations[:, NOW], observations[:, NEXT]
        action = torch.from_numpy(outcomes[:, ACTION, None].astype(np.int64)).to(model.device)
        reward = model.tensor(outcomes[:, REWARD] * self._scaling.reward_scale)
        discount = model.tensor(outcomes[:, DISCOUNT])
        next_mask = None
        if forbidden.size:
            next_mask = torch.from_numpy(~forbidden[:, NEXT]).to(model.device)

        with torch.no_grad():
            next_values = model.evaluate(self._target, next_obs)
            if settings.advantage and next_mask is not None:  # the best of all needs no narrowing
                next_values = rules.narrow_gaps(next_values, settings.advantage)
            plain = target = rules.q_learning_target(reward, discount, next_values, next_mask)
            if settings.advantage:
                values = model.evaluate(self._target, obs)
                taken, best = values.gather(1, action)[:, 0], rules.best_value(values)
                target = rules.advantage_learning_target(target, taken, best, settings.advantage)
        value = model.train(self.network, obs).gather(1, action)[:, 0]
        loss = nn.functional.huber_loss(value, target, delta=settings.huber_threshold)
        return loss, (value.detach() + plain - target).mean()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Undo what a failed update's forward pass did to buffers such as BatchNorm's."""
        kept = [(buffer, buffer.clone()) for buffer in self._model.buffers(self.network)]
        try:
            yield
        except ValueError:
            for buffer, before in kept:
                buffer.copy_(before)
            raise

    def _step(self, trained: dict[str, Any], gradients: tuple[Tensor, ...], rate: float) -> None:
        first, second = (
            [moments[name] for name in trained] for moments in (self._first, self._second)
        )
        if self._adam_steps.keys() != trained.keys():
            count = float(min(self.updates, 2**24))  # where counting in float32 stops
            self._adam_steps = {
                n: torch.tensor(count, dtype=torch.float32, device=p.device)
                for n, p in trained.items()
            }
        adam(
            list(trained.values()),
            list(map(_laid_out_like, trained.values(), gradients)),
            first,
            second,
            [],
            list(self._adam_steps.values()),
            fused=True,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=rate,
            weight_decay=0.0,
            eps=ADAM_EPSILON,
            maximize=False,
        )
        self.updates += 1
        if self.updates % _FLUSH_EVERY == 0:
            for moment in first + second:
                moment.masked_fill_(moment.abs() <= NEGLIGIBLE, 0)

    def _follow(self, follower: nn.Module | None, rate: float) -> None:
        if follower is None or not rate:
            return
        for own, online in zip(follower.parameters(), self.network.parameters(), strict=True):
            own.lerp_(online, rate) if own.is_floating_point() else own.copy_(online)
        buffers = self._model.buffers
        for own_buffer, buffer in zip(buffers(follower), buffers(self.network), strict=True):
            own_buffer.copy_(buffer)

    def scale_outputs(self, factor: float) -> None:
        """See `Learner`."""
        for module in (self.network, self._target, self._average):
            if module is not None:
                for parameter in list(module.parameters())[-2:]:
                    parameter.detach().mul_(factor)

    def copy_to_target(self) -> None:
        """See `Learner`."""
        with self._model.isolated(0), torch.no_grad():
            self._follow(self._target, 1.0)

    def _parts(self) -> dict[str, dict[str, Tensor]]:
        modules = {"online": self.network, "target": self._target, "average": self._average}
        parts = {name: tensors_of(m) for name, m in modules.items() if m is not None}
        return {**parts, "first_moment": self._first, "second_moment": self._second}

    def state_dict(self) -> State:
        """See `Learner`."""
        parts = {
            part: {name: _to_numpy(tensor) for name, tensor in tensors.items()}
            for part, tensors in self._parts().items()
        }
        return {"updates": self.updates, **parts}

    def load_state_dict(self, state: State) -> None:
        """See `Learner`."""
        for part, tensors in self._parts().items():
            for name, tensor in tensors.items():
                tensor.copy_(torch.tensor(state[part][name]).reshape(tensor.shape))
        self.updates = checks.integer("updates", state["updates"], 0)
        self._adam_steps = {}


def _to_numpy(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused Adam kernel walks memory, so both must be in the same order there."""
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)
