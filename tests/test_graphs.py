"""The updates that CUDA replays, on a stand-in that runs on the CPU. See also `test_gpu.py`."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from test_learners import HEADS, MIXED, PICTURES, batch_for, build, rows_for
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from worlds import same_state

from rlcore.agents.deep.pytorch.graphs import Graphs


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it repeats operations on the same memory, with the same plain numbers."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.has_run = [], False

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a value is read back"
        results = operation(*arguments, **keywords or {})
        if not operation.is_view:
            self.operations.append((operation, arguments, keywords or {}, results))
        return results

    def replay(self):
        Tape.replays += self.has_run
        for operation, arguments, keywords, results in self.operations * self.has_run:
            fresh = operation(*arguments, **keywords)
            for kept, new in zip(tree_leaves(results), tree_leaves(fresh), strict=True):
                if kept is not new:
                    kept.data.copy_(new)
        self.has_run = True  # unlike a graph, it ran while it was recorded


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setattr(Tape, "replays", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Tape)
    monkeypatch.setattr(torch.cuda, "graph", lambda tape, **_: tape)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "Stream", object)


def twins(**keywords):
    """Return a learner that replays, and one that doesn't."""
    learners = [build("torch alone", refund=True, **keywords) for _ in range(2)]
    for learner in learners:
        learner._queues = True
    replaying, aim = learners[0], learners[0].aim

    def aim_with_graphs():
        aim()
        send, weights = replaying.model.send, list(replaying.network.parameters())
        replaying._graphs = Graphs(lambda array: send(array.copy()), weights)

    replaying.aim = aim_with_graphs
    replaying.aim()
    return learners


def go_on_alike(learners, updates):
    for update in range(updates):
        seed, rates = learners[0].updates, (2.0 ** -(9 + update % 3), 2.0**-update, 0.125)
        batches = [batch_for(learner, seed, masked=update % 4 > 0) for learner in learners]
        for learner, batch in zip(learners, batches, strict=True):
            learner.update(batch, rates)
        np.testing.assert_array_equal(*(batch.numbers for batch in batches))
        rows = rows_for(learners[0], 2, seed)
        for question in ((False,), (True,), (False, seed)):
            np.testing.assert_array_equal(*(x.values(rows, *question) for x in learners))
    assert same_state(*learners)


@pytest.mark.parametrize(
    "keywords",
    [
        *({"distribution": head, "noisy": True} for head in HEADS[:3]),
        {"levels": (3, 1, 5), "double": True, "dueling": True},
        {"space": MIXED, "rare_from": 70},
        {"space": PICTURES},
    ],
)
def test_a_replay_follows_each_new_batch_rate_and_seed(keywords):
    go_on_alike(twins(**keywords), 14)
    assert Tape.replays > 10


def test_a_replay_follows_a_loaded_state_and_a_frozen_or_replaced_weight():
    learners = twins()
    earlier = copy.deepcopy(learners[0].state_dict())
    go_on_alike(learners, 8)
    for learner in learners:
        learner.load_state_dict(earlier)
    go_on_alike(learners, 8)
    for learner in learners:
        learner.network.linear0.requires_grad_(False)
    go_on_alike(learners, 8)
    for learner in learners:
        learner.network.linear1.bias.data = learner.network.linear1.bias + 1
    go_on_alike(learners, 8)
