"""The torch learner: trains any module on any device."""

import copy
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.agents.deep.architecture import rare_features
from rlcore.agents.deep.fused.arrays import aligned_zeros, padded
from rlcore.agents.deep.fused.teacher import Teacher
from rlcore.agents.deep.fused.vectors import LANES
from rlcore.agents.deep.heads.layout import Layout
from rlcore.agents.deep.learner import PARTS, Learner, Rates, diverged
from rlcore.agents.deep.pytorch.graphs import Graphs
from rlcore.agents.deep.pytorch.model import Model, tensors_of
from rlcore.agents.deep.pytorch.optimiser import Adam
from rlcore.agents.deep.pytorch.own_loss import OwnLoss
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import USUAL_REWARD, Settings
from rlcore.agents.deep.targets import Passes, Steps, with_arrays
from rlcore.protocol import Array
from rlcore.replay.minibatch import ERROR, GAP, NEXT, NEXT_VALUE, NOW, Minibatch
from rlcore.spaces import ObservationCoder

_WARM_UP, _LONG_WARM_UP = 200, 2000  # updates
_READ_EVERY = 100  # updates between two looks at an accelerator's loss
_MOST_ROWS, _MOST_NUMBERS = 4096, 2**22  # in the inputs or outputs of one question
_MOST_RECORDED = 512  # rows of a question; a graph keeps its memory

Features = tuple[Tensor, ...]


class TorchLearner(Learner):
    """See `Learner`."""

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        coder: ObservationCoder,
        scaling: Scaling,
        network: nn.Module,
        seed: int,
    ) -> None:
        self.model, self._network = Model(network, settings, layout, coder, scaling, seed), network
        self._target = copy.deepcopy(network).eval()
        self._average = copy.deepcopy(self._target) if settings.average_rate else None
        self._adam = Adam(network, rare_features(settings, coder))
        self._rewards = scaling.rewards
        modules = (m for m in (network, self._target, self._average) if m is not None)
        self._parameters = {id(module): list(module.parameters()) for module in modules}
        # Only CUDA's Adam is known to skip a step by itself. MPS's ignores `found_inf`.
        self._queues = self.model.device.type in ("cuda", "meta")
        self._unread: list[Tensor] = []
        self._latest = 0.0, 0.0, 0.0
        widest = max(coder.feature_count, layout.levels * settings.atoms)
        self._most = min(_MOST_ROWS, _MOST_NUMBERS // widest + 1)
        super().__init__(settings, layout)

    def aim(self) -> None:
        super().aim()
        objective, loss = self.objective, self.settings.loss
        if loss is not None:
            objective = objective._replace(terms=(OwnLoss(loss), *objective.terms[1:]))
        self.on_device = with_arrays(objective, self.own)
        """The objective, with tensors."""
        self._teacher = self._graphs = None
        # The user's own code may do anything, so only ours is recorded.
        if loss is None and self.model.device.type == "cuda" and self.settings.hidden is not None:
            self._graphs = Graphs(self.model.send, self._parameters[id(self._network)])
        if loss is None and self.model.device.type == "cpu" and self.model.dtype == torch.float32:
            # Its many small operations would cost more than a small network does.
            count, shape = self.settings.batch_size, (self.layout.levels, self.settings.atoms)
            outputs = aligned_zeros(len(Passes._fields) + 1, *shape, padded(count, LANES))
            self._teacher = Teacher(objective, outputs, count, remembers=False)

    @property
    def network(self) -> nn.Module:
        return self._network

    def player(self, averaged: bool) -> nn.Module:
        """Return the module with the averaged weights, or with the latest."""
        return self._average if averaged and self._average is not None else self._network

    def values(self, rows: Array, averaged: bool, noise: int | None = None) -> Array:
        if len(rows) > self._most:
            return self.in_pieces(rows, averaged, noise, self._most)
        with self._working(self.updates if noise is None else noise):
            run = self._run if len(rows) <= _MOST_RECORDED else self._run_once
            features = self.model.features(rows)
            return self.plain(run(self._values, features, averaged, noise is not None))

    def _values(self, features: Features, averaged: bool, noisy: bool) -> Any:
        return self.on_device.head.values(self.model.call(self.player(averaged), features, noisy))

    def outputs(self, row: Array, averaged: bool) -> Array:
        with self._working(self.updates):
            features = self.model.features(row[None])
            return self.plain(self._run_once(self.model.call, self.player(averaged), features)[0])

    @contextmanager
    def _working(self, seed: int) -> Iterator[None]:
        with self.model.isolated(seed), torch.inference_mode(False), torch.no_grad():
            yield

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return (self._graphs.call if self._graphs else self._run_once)(function, *arguments)

    def _run_once(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*with_arrays(arguments, self.model.send))

    def update(self, batch: Minibatch, rates: Rates) -> tuple[float, float, float]:
        (observations, actions, forbidden, numbers), count = batch, batch.actions.shape[1]
        learning = self._gently(rates[0]) if self.settings.gentle else (rates[0], None)
        paces: tuple[Any, ...] = *learning, rates[1] or None, rates[2] or None
        if self._graphs:  # where a number would stay as it was recorded
            paces = tuple(None if pace is None else np.array(pace, np.float32) for pace in paces)
        # The CPU's generator reads only a seed's low 32 bits.
        with self._working(self.updates * 0x9E3779B1 + zlib.crc32(actions.tobytes())):
            self.cover(batch)
            self._adam.prepare(self.updates)
            features = self.model.features(observations.reshape(2 * count, -1))
            if self._teacher is not None:
                given: Any = self._teacher.lesson(batch)
            else:
                given = actions.T, numbers[:NEXT_VALUE, :count], forbidden
            figures, results = self._run(self._learn, features, given, paces)
        if results is not None:
            numbers[GAP] = math.nan  # unknown: reading it would make the host wait for a device
            if self.settings.prioritized or self.settings.refund or not self._queues:
                numbers[ERROR : GAP + 1, :count] = self.plain(results)
        self.updates += 1
        return self._report(figures)

    def _learn(self, features: Features, given: Any, rates: Any) -> tuple[Tensor, Tensor | None]:
        """Return the update's figures and then its size, and each sample's ERROR and GAP."""
        buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers(self._network)]
        try:
            outputs, passes = self._passes(features)
            judge = self._judge if self._teacher is None else self._judge_by_kernel
            slope, figures, results = judge(passes, given)
            gradients = self._adam.gradients(outputs, slope)
            norms = torch.stack([torch.linalg.vector_norm(part) for part in gradients])
            size = norms.dot(norms) + figures[0]
            if not (self._queues or math.isfinite(size)):
                raise diverged()
        except BaseException:
            for buffer, before in buffers:
                buffer.copy_(before)
            raise
        skip = None
        if self._queues:
            skip = ~size.isfinite()
            for buffer, before in buffers:
                buffer.copy_(before.where(skip, buffer))
        self._adam.step(gradients, rates[:2], skip)
        self._follow(self._target, rates[2])
        self._follow(self._average, rates[3])
        return torch.cat([figures, size[None]]), results

    def _gently(self, rate: float) -> tuple[float, float]:
        """Return the rates of the body and of the last layer, for outputs that are not scaled.

        Under Adam, a last layer whose steps follow the reward's unit learns as if they were.
        """
        rate *= min(1, (self.updates + 1) / _WARM_UP)
        unit = self._rewards.unit / USUAL_REWARD or 1.0
        # With tiny rewards, it first needs time to get rid of its random outputs.
        warm_up = _WARM_UP if unit > 1 else _LONG_WARM_UP
        return rate, rate * unit ** min(1, self.updates / warm_up)

    def _passes(self, features: Features) -> tuple[Tensor, Passes]:
        """Return the online network's outputs with their gradient, and all passes without."""
        call, ends = self.model.call, list(zip(*(part.chunk(2) for part in features), strict=True))
        if self.objective.advantage:  # which needs both ends of each step: one pass is faster
            target, next_target = call(self._target, features).chunk(2)
        else:
            target, next_target = None, call(self._target, ends[NEXT])
        next_online = self.objective.double and call(self._network, ends[NEXT])
        with torch.enable_grad():
            outputs = call(self._network, ends[NOW], training=True)
        return outputs, Passes(outputs.detach(), next_target, target, next_online)

    def _judge(self, passes: Passes, given: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs' slopes, the update's figures, and each sample's ERROR and GAP."""
        (actions, numbers, forbidden), objective = given, self.on_device
        masks = ~forbidden if forbidden.numel() else (None, None)
        steps = Steps(actions, *numbers.to(self.model.dtype), *masks)
        verdict = objective.judge(passes, steps, *objective.look_ahead(passes, steps))
        figures = torch.stack([verdict.loss, verdict.value, verdict.error.abs()]).mean(1)
        results = torch.stack([verdict.surprise, verdict.gap]).nan_to_num(0, 0, 0)
        return verdict.slope / len(actions), figures, results

    def _judge_by_kernel(self, passes: Passes, lesson: Any) -> tuple[Tensor, Tensor, None]:
        """The same, but the lesson fills in the batch's numbers itself."""
        assert self._teacher is not None
        sheets = self._teacher.outputs[..., : len(passes.online)].transpose(0, 3, 1, 2)
        for sheet, outputs in zip(sheets, passes, strict=False):
            if outputs is not None:
                sheet[...] = self.plain(outputs)
        figures = torch.tensor(lesson())
        return torch.from_numpy(sheets[-1].copy()), figures, None

    def _report(self, figures: Tensor) -> tuple[float, float, float]:
        """An accelerator runs behind, so its figures are the means of an earlier stretch."""
        if not self._queues:
            loss, value, error, _ = figures.tolist()
            return loss, value, error
        self._unread.append(figures.clone())
        if len(self._unread) == _READ_EVERY:
            unread, self._unread = torch.stack(self._unread), []
            loss, value, error, mean_size = unread.mean(0).tolist()
            if not math.isfinite(mean_size):
                raise diverged()
            self._latest = loss, value, error
        return self._latest

    def _follow(self, follower: nn.Module | None, rate: Any) -> None:
        if follower is None or rate is None:
            return
        pairs = (self._parameters[id(module)] for module in (follower, self._network))
        for own, online in zip(*pairs, strict=True):
            own.lerp_(online, rate) if own.is_floating_point() else own.copy_(online)
        buffers = self.model.buffers
        for own_buffer, buffer in zip(buffers(follower), buffers(self._network), strict=True):
            own_buffer.copy_(buffer)

    def copy_to_target(self) -> None:
        with self.model.isolated(0), torch.no_grad():
            self._follow(self._target, 1.0)

    @contextmanager
    def opened(self) -> Iterator[dict[str, dict[str, Tensor]]]:
        modules = self._network, self._target, self._average
        parts = [{} if module is None else tensors_of(module) for module in modules]
        yield dict(zip(PARTS, [*parts, self._adam.first, self._adam.second], strict=True))

    def own(self, array: Array) -> Tensor:
        tensor = self.model.send(np.array(array))
        return tensor.to(self.model.dtype) if tensor.is_floating_point() else tensor

    def plain(self, array: Tensor) -> Array:
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
