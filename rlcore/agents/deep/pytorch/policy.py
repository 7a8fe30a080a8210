"""A DQN's greedy play as one torch module, from raw observations, for an exporter to trace."""

import numpy as np
import torch
from torch import Tensor, nn

from rlcore import rules
from rlcore.agents.deep.dqn import DQN
from rlcore.agents.deep.pytorch.learner import TorchLearner
from rlcore.agents.deep.scaling import GAIN, LIMIT, SHIFT
from rlcore.spaces.leaves import GridLeaf, Leaf


class _Features(nn.Module):
    """What the agent does to one part of an observation before its network sees it."""

    def __init__(self, agent: DQN, leaf: Leaf, span: slice) -> None:
        super().__init__()
        self._is_scaled = agent.scaling.scales(span)
        self._is_one_hot = isinstance(leaf, GridLeaf) and leaf.one_hot
        self._shape = leaf.feature_shape
        if self._is_scaled:
            rows = torch.from_numpy(agent.scaling.table[:, span])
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


class Policy(nn.Module):
    """`q_values` and `act(greedy=True)` for a batch, of an agent on the torch backend."""

    def __init__(self, agent: DQN) -> None:
        super().__init__()
        learner, reader = agent.learner, agent.reader
        assert isinstance(learner, TorchLearner)
        self._model, self._head, self._coder = (
            learner.model,
            learner.on_device.head,
            reader.observations,
        )
        pairs = zip(self._coder.leaves, self._coder.columns, strict=True)
        self.features = nn.ModuleList(_Features(agent, leaf, span) for leaf, span in pairs)
        self.network = learner.player(agent.is_averaged)
        self.actions = nn.Buffer(torch.tensor(reader.actions.actions(np.arange(reader.actions.n))))
        self._advantage = agent.resolved.advantage * bool(learner.updates)
        self._reward_scale = agent.scaling.reward_scale
        parts = list(
            zip(self._coder.names(), (leaf.shape for leaf in self._coder.leaves), strict=True)
        )
        own_mask = "obs['action_mask']", (reader.actions.n,)
        self._mask_place = parts.index(own_mask) if own_mask in parts else None

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        model, count = self._model, inputs[0].shape[0]
        parts = [f(part).to(model.dtype) for f, part in zip(self.features, inputs, strict=False)]
        if model.flat:
            obs = torch.cat([part.reshape(count, -1) for part in parts], 1)
        else:
            obs = self._coder.nest(iter(parts))
        mask = inputs[-1].int() if len(inputs) > len(parts) else None
        values = self._head.values(model.outputs(self.network, obs, count))
        returns = rules.narrow_gaps(values, self._advantage) / self._reward_scale
        if self._mask_place is not None:  # as evaluate does, never choose what obs itself forbids
            values = rules.masked(values, inputs[self._mask_place].float())
        return rules.masked(returns, mask), self.actions[rules.masked(values, mask).argmax(-1)]
