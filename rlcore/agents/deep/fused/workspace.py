"""The arrays and tasks for batches of one size, and the threads that work on them."""

import math
from collections.abc import Callable
from functools import cache
from itertools import accumulate, pairwise
from threading import Thread
from typing import Any

import numpy as np

from rlcore import rules
from rlcore.agents.deep.fused.arrays import aligned_zeros, padded
from rlcore.agents.deep.fused.inputs import standardise
from rlcore.agents.deep.fused.network import NOISE_SIZE
from rlcore.agents.deep.fused.optimiser import RATES_SIZE
from rlcore.agents.deep.fused.plan import Plan, record
from rlcore.agents.deep.fused.tasks import BACKWARD, FORWARD, IMPROVE, Shop, assist, run
from rlcore.agents.deep.fused.vectors import HALF, LANES
from rlcore.protocol import Array
from rlcore.support.compiled_pins import pinned

NO_RATES = 0.0, 0.0, 0.0
NONE_KNOWN = np.empty(0, np.float32)
_TASK_WEIGHTS = 8192  # whose gradient stays in the first-level cache
_FROM_PLAN = "counting", "features", "values", "panel_size", "depth", "first_dense"

PLACES = record(
    base="the start of the panel being worked on",
    extras="of its second part",
    lists="of its lists",
    count="of its samples",
    lanes="that are worked out. A batch needs finite numbers even in the spare ones",
    is_kept="whether it will be passed back",
    part="the start of the set of weights in use",
    seed="of the noise",
    is_noisy="whether there is any",
    slopes="the start of this thread's room for a panel's slopes",
    gradient="and for a task's gradient",
    spare="and for two lists",
    panels="of the batch; after those, each thread has a spare one",
    first_lists="the start of the first one's lists",
    lists_size="the step to the next one's",
    part_size="of a set of weights",
    **dict.fromkeys(_FROM_PLAN, "as in the plan"),
)
_TASK = record(
    kind="FORWARD, BACKWARD or IMPROVE",
    first="sample, or the offset of a row of weights",
    last="such offset",
    side="NOW or NEXT",
    part="the set of weights",
    is_noisy="whether the noise applies",
    panel="that keeps the values, or -1 for a spare one",
    slot="among the outputs",
    layer="to improve",
    is_rare="whether those rows have no momentum",
)


@cache
def noise_table() -> Array:
    """Return noise from which a kernel reads a random stretch for each unit."""
    half = np.random.default_rng(0).standard_normal((NOISE_SIZE + LANES) // 2, np.float32)
    noise: Array = rules.factorised_noise(np.concatenate([half, -half]))
    return noise


def bytes_needed(plan: Plan, samples: int, threads: int) -> int:
    """Return about the size of a workspace."""
    panels, outputs = padded(samples, LANES) // LANES, math.prod(plan.outputs)
    floats = (panels + 2 * threads) * plan.panel_size + panels * LANES * 2 * (
        plan.columns + 3 * outputs
    )
    return 4 * floats


class Workspace:
    """Makes lists of tasks, takes them in `schedule`, and then can `run` any range of them."""

    def __init__(
        self, plan: Plan, parameters: Array, samples: int, learns: bool, threads: int = 1
    ) -> None:
        self._plan = plan
        self._starts = range(0, samples, LANES)
        panels, lists = len(self._starts) * learns, plan.panel_table
        table = np.concatenate([plan.table, *[lists] * (panels + threads)])
        self._rows = [self._rows_in_a_task(layer) for layer in plan.layers]
        own = plan.values + padded(max(self._rows * plan.layers["stride"]) * learns, LANES)
        shared, workers = (panels + threads) * plan.panel_size, np.zeros(threads, PLACES)
        for name, value in {
            "slopes": shared + own * np.arange(threads),
            "gradient": shared + own * np.arange(threads) + plan.values,
            "spare": len(table) + 2 * plan.longest * np.arange(threads),
            **{"panels": panels, "first_lists": len(plan.table), "lists_size": len(lists)},
            **{"part_size": plan.parameters, **{name: vars(plan)[name] for name in _FROM_PLAN}},
        }.items():
            workers[name] = value
        # With an odd number of cache lines in a row, a sample's units fall in different sets.
        outputs = 1 + 4 * learns, *plan.outputs, padded(samples, LANES) + HALF
        self.shop = Shop(
            parameters=parameters.reshape(-1),
            work=aligned_zeros(shared + own * threads),
            table=np.pad(table, (0, 2 * plan.longest * threads)),
            workers=workers,
            layers=plan.layers,
            categories=plan.categories,
            tasks=np.zeros(0, _TASK),
            states=np.zeros(1, np.int64),
            inputs=aligned_zeros(1 + learns, samples, plan.columns),
            picks=np.zeros((1 + learns, samples + 1), np.int64),
            outputs=aligned_zeros(*outputs),
            rates=np.zeros(RATES_SIZE + panels, np.float32),
        )
        self._noise = noise_table() if plan.depth < len(plan.layers) else None
        self._helpers: list[Thread] = [Thread()] * (threads - 1)

    def forward(
        self, slot: int, part: int, side: int, is_noisy: bool = False, keeps: bool = False
    ) -> list[Any]:
        """Return the tasks that pass one side's inputs through one set of weights."""
        return [
            (FORWARD, start, 0, side, part, is_noisy, panel if keeps else -1, slot, 0, 0)
            for panel, start in enumerate(self._starts)
        ]

    def backward(self) -> list[Any]:
        """Return the tasks that pass the slopes, which are the last outputs, back."""
        slot = len(self.shop.outputs) - 1
        return [(BACKWARD, at, 0, 0, 0, 1, at // LANES, slot, 0, 0) for at in self._starts]

    def improve(self) -> list[Any]:
        """Return the tasks that each find the gradient of some rows of weights, and apply it."""
        tasks = []
        for index, (rows, stride) in enumerate(self._plan.layers[["height", "stride"]].tolist()):
            rare = [
                end for span in self._plan.rare.get(index, ()) for end in (span.start, span.stop)
            ]
            for piece, (start, stop) in enumerate(pairwise([0, *rare, rows])):
                step = rows if piece % 2 else self._rows[index]
                for row in range(start, stop, step):
                    span = row * stride, min(row + step, stop) * stride
                    tasks.append((IMPROVE, *span, 0, 0, 0, 0, 0, index, piece % 2))
        return tasks

    @staticmethod
    def _rows_in_a_task(layer: Any) -> int:
        work = layer["height"] * layer["stride"] * min(layer["places"], 8)
        return padded(-(-layer["height"] // max(1, round(work / _TASK_WEIGHTS))), 8)

    def schedule(self, *stages: list[Any]) -> list[int]:
        """Take lists of independent tasks, and return where each starts and the last ends."""
        tasks = np.array([task for stage in stages for task in stage], _TASK)
        self.shop = self.shop._replace(tasks=tasks, states=np.zeros(len(tasks) + 1, np.int64))
        self.run = pinned(run, self.shop, self._noise, later=(0, 0, 0, NO_RATES))
        if self._helpers:
            self._assist = pinned(assist, self.shop, self._noise, later=(0,))
        return list(accumulate(map(len, stages), initial=0))

    def reader(self, scaling: Array) -> Callable[[Array, Array], None]:
        """Return `standardise`, for contiguous observations of the plan's type."""
        fixed = scaling, self._plan.dimming, self.shop.inputs, self.shop.picks
        later = NONE_KNOWN, np.empty((0, 0, 0), self._plan.dtype)
        return pinned(standardise, *fixed, later=later)

    def call_helpers(self) -> None:
        """Start the threads that have ended for lack of work, or were left behind by a fork."""
        for worker, helper in enumerate(self._helpers):
            if not helper.is_alive():
                self._helpers[worker] = Thread(target=self._assist, args=[worker], daemon=True)
                self._helpers[worker].start()
