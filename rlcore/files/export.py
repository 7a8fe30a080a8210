"""A DQN's greedy policy as an ONNX model."""

import copy
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlcore.agents.deep.dqn import DQN
from rlcore.protocol import FilePath
from rlcore.spaces.nesting import take_apart
from rlcore.support import checks
from rlcore.support.extras import needs
from rlcore.support.writing import replacing


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of torchvision not being installed."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _dotted(names: list[str]) -> list[str]:
    """Write `obs['a'][0]` as `obs.a.0`. Names that would then collide stay as they are."""
    short = [re.sub(r"\[(['\"]?)(.*?)\1\]", r".\2", name) for name in names]
    return [new if short.count(new) == 1 else old for old, new in zip(names, short, strict=True)]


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
    import torch

    from rlcore.agents.deep.pytorch.policy import Policy

    network = copy.deepcopy(agent.resolved.network)
    place = {"network": network, "backend": "torch", "device": "cpu", "threads": 1}
    twin = DQN.from_state(agent.shared_state(False), **agent.not_in_files() | place)
    coder = agent.reader.observations
    tree = agent.reader.actions.tree
    names, actions = (
        _dotted(coder.names()),
        _dotted([n for _, n in take_apart(tree, tree, "action")]),
    )
    # torch takes an example's size of 0 or 1 as fixed.
    inputs: list[Any] = coder.parts(coder.restore(np.zeros((3, coder.width), coder.dtype)))
    if checks.flag("mask", mask):
        names, inputs = [*names, "mask"], [*inputs, np.ones((3, agent.reader.actions.n), bool)]
    batch = torch.export.Dim("batch")
    with _quietly():
        program = torch.onnx.export(
            Policy(twin).eval(),
            (list(map(torch.from_numpy, inputs)),),
            input_names=names,
            output_names=["q_values", *actions],
            dynamic_shapes=([{0: batch}] * len(inputs),),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    with replacing(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
