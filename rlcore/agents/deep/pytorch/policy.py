"""A DQN's greedy play as one torch module, from raw observations, for an exporter to trace."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore import rules
from rlcore.agents.deep.dqn import DQN
from rlcore.agents.deep.guard import Guard
from rlcore.agents.deep.learner import Learner
from rlcore.agents.deep.pytorch.learner import TorchLearner
from rlcore.agents.deep.scaling import GAIN, LIMIT, SHIFT, Scaling
from rlcore.agents.deep.targets import with_arrays
from rlcore.protocol import Array
from rlcore.spaces import ActionCoder, ObservationCoder
from rlcore.spaces.leaves import GridLeaf, Leaf
from rlcore.spaces.masks import MASK

_OWN_MASK = f"obs[{MASK!r}]"


class _Features(nn.Module):
    """What the agent does to one part of an observation before its network sees it."""

    def __init__(self, scaling: Scaling, leaf: Leaf, span: slice) -> None:
        super().__init__()
        self._is_scaled = scaling.scales(span)
        self._is_one_hot = isinstance(leaf, GridLeaf) and leaf.one_hot
        self._shape = leaf.feature_shape
        if self._is_scaled:
            rows = torch.from_numpy(scaling.table[:, span])
            self.shift, self.gain, self.limit = (
                nn.Buffer(rows[i].clone()) for i in (SHIFT, GAIN, LIMIT)
            )
        elif isinstance(leaf, GridLeaf):
            values = [
                np.arange(low, high + 1) for low, high in zip(leaf.low, leaf.high, strict=True)
            ]
            self.owner = nn.Buffer(torch.from_numpy(np.repeat(np.arange(leaf.size), leaf.counts)))
            self.category = nn.Buffer(torch.from_numpy(np.concatenate(values)))

    def forward(self, part: Tensor) -> Tensor:
        flat = part.reshape(part.shape[0], -1)
        if self._is_scaled:
            flat = ((flat.double() - self.shift) * self.gain).clamp(-self.limit, self.limit)
        elif self._is_one_hot:
            flat = flat.long()[:, self.owner] == self.category
        return flat.reshape(part.shape[0], *self._shape)


class _Values(nn.Module):
    """A learner's values, (batch, dimensions, ranks), from the parts of raw observations."""

    def __init__(
        self, learner: Learner, scaling: Scaling, coder: ObservationCoder, averaged: bool
    ) -> None:
        super().__init__()
        assert isinstance(learner, TorchLearner)
        self._model, self.objective, self._coder = learner.model, learner.on_device, coder
        pairs = zip(coder.leaves, coder.columns, strict=True)
        self.features = nn.ModuleList(_Features(scaling, leaf, span) for leaf, span in pairs)
        self.network = learner.player(averaged)

    def forward(self, inputs: list[Tensor]) -> Any:
        model, count = self._model, inputs[0].shape[0]
        parts = [f(part).to(model.dtype) for f, part in zip(self.features, inputs, strict=True)]
        if model.flat:
            obs = torch.cat([part.reshape(count, -1) for part in parts], 1)
        else:
            obs = self._coder.nest(iter(parts))
        return self.objective.values(model.outputs(self.network, obs, count))


class _Guarded(nn.Module):
    """Ranks returns as `Guard.rank` does."""

    def __init__(self, guard: Guard, coder: ObservationCoder) -> None:
        super().__init__()
        self.logits = _Values(guard.habits.learner, guard.habits.scaling, coder, True)
        self._standard, self._unit = guard.standard, guard.unit
        arrays = guard.crowding, guard.habits.scaling.columns, *guard.categories, coder.starts()
        self._arrays = with_arrays(arrays, torch.tensor)

    def forward(self, returns: Tensor, inputs: list[Tensor]) -> Any:
        (crowding, numbers, categories, firsts, starts), crowd = self._arrays, None
        if crowding is not None:
            rows = (
                torch.cat([part.reshape(part.shape[0], -1).double() for part in inputs], 1) - starts
            )
            crowd = crowding(rows[:, numbers], rows[:, categories].long() + firsts).float()
        present = self.logits.objective.layout.present
        return self._standard.weigh(self.logits(inputs), crowd, present).rank(returns, self._unit)


class _Actions(nn.Module):
    """Turns values into the best action, with an output for each part of the action space."""

    def __init__(self, actions: ActionCoder) -> None:
        super().__init__()
        self._coder = actions
        self.counts, self.strides = (
            nn.Buffer(torch.from_numpy(a)) for a in (actions.counts, actions.strides)
        )
        levels = np.minimum(np.arange(actions.counts.max())[:, None], actions.counts - 1)
        for number, (leaf, span) in enumerate(zip(actions.leaves, actions.columns, strict=True)):
            values = leaf.restore(levels[:, span]).reshape(len(levels), -1)
            self.register_buffer(f"values{number}", torch.from_numpy(values))

    def forward(self, values: Tensor) -> list[Tensor]:
        best, coder = values.argmax(-1), self._coder
        digits = best if coder.factored else best // self.strides % self.counts
        return [
            self.get_buffer(f"values{number}").gather(0, digits[:, span]).reshape(-1, *leaf.shape)
            for number, (leaf, span) in enumerate(zip(coder.leaves, coder.columns, strict=True))
        ]


class Policy(nn.Module):
    """`q_values` and `act(greedy=True)` for a batch, of an agent on the torch backend."""

    def __init__(self, agent: DQN) -> None:
        super().__init__()
        learner, actions = agent.learner, agent.reader.actions
        self._coder, self._factored = agent.reader.observations, actions.factored
        self.values = _Values(learner, agent.scaling, self._coder, agent.is_averaged)
        self.guarded = _Guarded(agent.guard, self._coder) if agent.guard else None
        self.actions = _Actions(actions)
        self.present = nn.Buffer(torch.from_numpy(actions.present).int())
        self._advantage = agent.advantage * bool(learner.updates)
        self._reward_scale = agent.scaling.reward_scale
        names = self._coder.names()
        self._own_mask = [place for place, name in enumerate(names) if name.startswith(_OWN_MASK)]
        size = sum(self._coder.leaves[place].size for place in self._own_mask)
        self.needed = nn.Buffer(torch.from_numpy(_entries_needed(actions, size)))
        self._is_ternary = size == len(actions.counts) != actions.n

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        count, split = inputs[0].shape[0], self.values.objective.layout.split
        parts = inputs[: len(self._coder.leaves)]
        values, mask = self.values(parts), self.present
        if len(inputs) > len(parts):
            mask = mask * split(inputs[-1].int())
        if self._own_mask:
            own = torch.cat([inputs[place].reshape(count, -1) for place in self._own_mask], 1)
            own = torch.stack([own != 1, own != 0], -1).flatten(1) if self._is_ternary else own != 0
            mask = mask * split(own.int()[:, self.needed].amin(-1))
        returns = rules.narrow_gaps(values, self._advantage) / self._reward_scale
        if self.guarded is not None:
            values = returns = self.guarded(returns, parts)
        if self._factored:
            returns = rules.level_returns(returns, mask.expand(count, -1, -1))
        else:
            returns = rules.masked(returns, mask)[:, 0]
        return returns, *self.actions(rules.masked(values, mask))


def _entries_needed(actions: ActionCoder, size: int) -> Array:
    """Return, for each of the agent's values, the entries of a mask of this size that allow it."""
    if actions.factored or size in (0, actions.n):
        return np.arange(actions.n)[:, None]
    digits = np.arange(actions.n)[:, None] // actions.strides % actions.counts
    entries: Array = digits + actions.counts.cumsum() - actions.counts
    return entries
