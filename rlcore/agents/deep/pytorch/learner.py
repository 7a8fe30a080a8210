"""The torch learner: trains any module on any device."""

import copy
import math
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore import rules
from rlcore.agents.deep.learner import Rates, diverged
from rlcore.agents.deep.pytorch.heads import DistributionHead, make_head
from rlcore.agents.deep.pytorch.model import Model, tensors_of
from rlcore.agents.deep.pytorch.optimiser import Adam
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import DISCOUNT, ERROR, GAP, NEXT, NOW, REWARD, WEIGHT, Minibatch
from rlcore.spaces.transitions import Reader
from rlcore.support import checks

_READ_EVERY = 100  # updates between two looks at an accelerator's loss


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
        self.model = Model(network, settings, reader, scaling, device, seed)
        self.head = make_head(settings, self.model.tensor)
        self.network = network
        self._target = copy.deepcopy(network)
        self._average = copy.deepcopy(network) if settings.average_rate else None
        self._adam = Adam(network)
        modules = (m for m in (network, self._target, self._average) if m is not None)
        self._parameters = {id(module): list(module.parameters()) for module in modules}
        self._queues = self.model.device.type != "cpu"
        self._unread: list[Tensor] = []
        self._latest = 0.0, 0.0, 0.0
        self.updates = 0

    def player(self, averaged: bool) -> nn.Module:
        """Return the module with the averaged weights, or with the latest."""
        return self._average if averaged and self._average is not None else self.network

    def values(self, rows: Array, averaged: bool, noise: int | None = None) -> Array:
        """See `Learner`."""
        call = self.model.evaluate if noise is None else self.model.train
        with self.model.isolated(self.updates if noise is None else noise), torch.no_grad():
            return _to_numpy(self.head.values(call(self.player(averaged), rows)))

    def distribution(self, rows: Array, averaged: bool) -> tuple[Array, ...]:
        """Return the returns and their probabilities, each (rows, actions, atoms)."""
        assert isinstance(self.head, DistributionHead)
        with self.model.isolated(self.updates), torch.no_grad():
            parts = self.head.distribution(self.model.evaluate(self.player(averaged), rows))
        return np.broadcast_arrays(*map(_to_numpy, parts))

    def adopt(self, settings: Settings) -> None:
        """See `Learner`."""
        self._settings = settings

    def update(self, batch: Minibatch, rates: Rates) -> tuple[float, float, float]:
        """See `Learner`."""
        learning_rate, target_rate, average_rate = rates
        trained = self._adam.trained()
        numbers = batch.numbers[:, : batch.actions.shape[1]]
        # The CPU's generator reads only a seed's low 32 bits.
        seed = self.updates * 0x9E3779B1 + zlib.crc32(batch.actions.data)
        with self.model.isolated(seed), torch.inference_mode(False):
            buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers(self.network)]
            with torch.enable_grad():
                losses, misses, gaps, figures = self._losses(batch)
                loss = (losses * self.model.tensor(numbers[WEIGHT])).mean()
            gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
            with torch.no_grad():
                norms = torch.stack([torch.linalg.vector_norm(part) for part in gradients])
                size = norms.dot(norms) + loss
                skip = self._guard(size, buffers)
                self._adam.step(trained, gradients, learning_rate, self.updates, skip)
                self._follow(self._target, target_rate)
                self._follow(self._average, average_rate)
        self.updates += 1
        numbers[GAP] = math.nan  # unknown: reading it would make the host wait for a device
        if self._settings.prioritized or not self._queues:
            numbers[[ERROR, GAP]] = _to_numpy(torch.stack([misses, gaps]).nan_to_num(0, 0, 0))
        return self._report(torch.stack([loss.detach(), *figures]), size)

    def _losses(self, batch: Minibatch) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Return each sample's loss, error and gap, and the mean value and error."""
        model, head, settings = self.model, self.head, self._settings
        observations, actions, forbidden, numbers = batch
        obs, next_obs = observations
        rewards, discounts = numbers[[REWARD, DISCOUNT], : len(obs)]
        head.cover(rewards, discounts)
        reward, discount = model.tensor(rewards), model.tensor(discounts)
        action = model.send(actions[0])
        mask, next_mask = (
            model.send(~forbidden[e]) if forbidden.size else None for e in (NOW, NEXT)
        )

        with torch.no_grad():
            if settings.advantage:  # which needs both ends of each step: one pass is faster
                both = model.evaluate(self._target, observations.reshape(2 * len(obs), -1))
                now_outputs, next_outputs = both[: len(obs)], both[len(obs) :]
            else:
                next_outputs = model.evaluate(self._target, next_obs)
            next_values = chooser = head.values(next_outputs)
            if settings.advantage and (settings.double or next_mask is not None):
                next_values = rules.narrow_gaps(next_values, settings.advantage)
            if settings.double:
                chooser = head.values(model.evaluate(self.network, next_obs))
                next_value = rules.double_q_value(chooser, next_values, next_mask)
            else:
                next_value = rules.best_value(next_values, next_mask)
            plain = target = rules.td_target(reward, discount, next_value)
            if settings.advantage:
                values = head.values(now_outputs)
                taken, best = _of(values, action), rules.best_value(values)
                target = rules.advantage_learning_target(target, taken, best, settings.advantage)

        def of_next_action() -> Tensor:
            return _of(next_outputs, rules.masked(chooser, next_mask).argmax(-1))

        outputs = model.train(self.network, obs)
        losses, errors = head.loss(_of(outputs, action), target, discount, of_next_action)
        values = head.values(outputs.detach())
        misses = _of(values, action) - target
        gaps = rules.best_value(values, mask) - _of(values, action)
        return losses, errors, gaps, [(misses + plain).mean(), misses.abs().mean()]

    def _guard(self, size: Tensor, buffers: list[tuple[Tensor, Tensor]]) -> Tensor | None:
        """If `size` is not finite, undo the forward pass, and raise or tell the device to skip."""
        if not self._queues and math.isfinite(size):
            return None
        finite = size.isfinite()
        for buffer, before in buffers:
            buffer.copy_(buffer.where(finite, before))
        if not self._queues:
            raise diverged()
        return (~finite).float()

    def _report(self, figures: Tensor, size: Tensor) -> tuple[float, float, float]:
        """An accelerator runs behind, so its figures are the means of an earlier stretch."""
        if not self._queues:
            loss, value, error = figures.tolist()
            return loss, value, error
        self._unread.append(torch.cat([figures, size[None]]))
        if len(self._unread) == _READ_EVERY:
            unread, self._unread = torch.stack(self._unread), []
            loss, value, error, mean_size = unread.mean(0).tolist()
            if not math.isfinite(mean_size):
                raise diverged()
            self._latest = loss, value, error
        return self._latest

    def _follow(self, follower: nn.Module | None, rate: float) -> None:
        if follower is None or not rate:
            return
        pairs = (self._parameters[id(module)] for module in (follower, self.network))
        for own, online in zip(*pairs, strict=True):
            own.lerp_(online, rate) if own.is_floating_point() else own.copy_(online)
        buffers = self.model.buffers
        for own_buffer, buffer in zip(buffers(follower), buffers(self.network), strict=True):
            own_buffer.copy_(buffer)

    def scale_outputs(self, factor: float) -> None:
        """See `Learner`."""
        for module in (self.network, self._target, self._average):
            if module is not None:
                last = [layer for layer in module.children() if isinstance(layer, nn.Linear)][-1]
                for parameter in last.parameters():
                    parameter.detach().mul_(factor)

    def copy_to_target(self) -> None:
        """See `Learner`."""
        with self.model.isolated(0), torch.no_grad():
            self._follow(self._target, 1.0)

    def _parts(self) -> dict[str, dict[str, Tensor]]:
        modules = {"online": self.network, "target": self._target, "average": self._average}
        parts = {name: tensors_of(m) for name, m in modules.items() if m is not None}
        return {**parts, "first_moment": self._adam.first, "second_moment": self._adam.second}

    def state_dict(self) -> State:
        """See `Learner`."""
        parts = {
            part: {name: _to_numpy(tensor) for name, tensor in tensors.items()}
            for part, tensors in self._parts().items()
        }
        return {"updates": self.updates, **parts, **self.head.state_dict()}

    def load_state_dict(self, state: State) -> None:
        """See `Learner`."""
        for part, tensors in self._parts().items():
            for name, tensor in tensors.items():
                tensor.copy_(torch.tensor(state[part][name]).reshape(tensor.shape))
        self.head.load_state_dict(state)
        self.updates = checks.integer("updates", state["updates"], 0)


def _of(outputs: Tensor, actions: Tensor) -> Tensor:
    """Return each sample's outputs for its own action."""
    if outputs.ndim == 2:
        return outputs.gather(1, actions[:, None])[:, 0]
    return outputs.gather(1, actions[:, None, None].expand(-1, 1, outputs.shape[2]))[:, 0]


def _to_numpy(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
