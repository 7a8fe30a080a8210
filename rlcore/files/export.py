"""A DQN's greedy policy as an ONNX model."""

import copy
import re
import warnings
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rlcore import checks, rules
from rlcore.agents.deep.dqn import DQN
from rlcore.agents.deep.scaling import GAIN, LIMIT, SHIFT
from rlcore.agents.deep.torch_learner import TorchLearner
from rlcore.extras import needs
from rlcore.protocol import FilePath
from rlcore.spaces.leaves import GridLeaf, Leaf
from rlcore.writing import replacing


class _Features(nn.Module):
    """What the agent does to one part of an observation before its network sees it."""

    def __init__(self, agent: DQN, leaf: Leaf, span: slice) -> None:
        super().__init__()
        self._is_scaled = agent._scaling.scales(span)
        self._is_one_hot = isinstance(leaf, GridLeaf) and leaf.one_hot
        self._shape = leaf.feature_shape
        if self._is_scaled:
            rows = torch.from_numpy(agent._scaling.table[:, span])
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


class _Policy(nn.Module):
    """`q_values` and `act(greedy=True)` for a batch, of an agent on the torch backend."""

    def __init__(self, agent: DQN) -> None:
        super().__init__()
        learner, reader = cast(TorchLearner, agent._learner), agent._reader
        self._model, self._head, self._coder = learner.model, learner.head, reader.observations
        pairs = zip(self._coder.leaves, self._coder.columns, strict=True)
        self.features = nn.ModuleList(_Features(agent, leaf, span) for leaf, span in pairs)
        self.network = learner.player(agent._is_averaged)
        self.actions = nn.Buffer(torch.tensor(reader.actions.actions(np.arange(reader.actions.n))))
        self._advantage = agent._settings.advantage * bool(learner.updates)
        self._reward_scale = agent._scaling.reward_scale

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
        return rules.masked(returns, mask), self.actions[rules.masked(values, mask).argmax(-1)]


def export_onnx(agent: DQN, path: FilePath, *, mask: bool = False) -> None:
    """Write a DQN's greedy policy, with the scaling of its inputs, as one ONNX file.

    The input `obs` is a batch of raw observations in their space's type. A `Dict` or `Tuple` has
    an input for each part, such as `obs.image` or `obs.0`. With `mask`, there is also a `mask` of
    bools. The outputs are `q_values` and `action`, as the agent gives them.
    """
    if not isinstance(agent, DQN):
        raise TypeError(f"agent must be a DQN, not a {type(agent).__name__}")
    with needs("onnx"):
        import onnxscript  # noqa: F401  # torch's exporter builds on it

    network = copy.deepcopy(agent._options()["network"])
    twin = DQN._from_state(agent._state(False), network=network, backend="torch", device="cpu")
    coder = agent._reader.observations
    names = [re.sub(r"\[(['\"]?)(.*?)\1\]", r".\2", name) for name in coder.names()]
    # torch takes an example's size of 0 or 1 as fixed.
    inputs: list[Any] = coder.parts(coder.restore(np.zeros((3, coder.width), coder.dtype)))
    if checks.flag("mask", mask):
        names, inputs = [*names, "mask"], [*inputs, np.ones((3, agent._reader.actions.n), bool)]
    batch = torch.export.Dim("batch")
    with warnings.catch_warnings(action="ignore"):  # about torch's own internals
        program = torch.onnx.export(
            _Policy(twin).eval(),
            (list(map(torch.from_numpy, inputs)),),
            input_names=names,
            output_names=["q_values", "action"],
            dynamic_shapes=([{0: batch}] * len(inputs),),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    with replacing(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
