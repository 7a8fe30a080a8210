"""The order in which the kernels are called, to answer a question and to update."""

import numpy as np
from numpy import ascontiguousarray

from rlcore.agents.deep.fused.arrays import padded
from rlcore.agents.deep.fused.optimiser import AVERAGE, ONLINE, TARGET
from rlcore.agents.deep.fused.plan import Plan
from rlcore.agents.deep.fused.teacher import Teacher, Valuer
from rlcore.agents.deep.fused.vectors import LANES
from rlcore.agents.deep.fused.workspace import NO_RATES, NONE_KNOWN, Workspace
from rlcore.agents.deep.learner import Rates, diverged
from rlcore.agents.deep.settings import Settings
from rlcore.agents.deep.targets import Objective
from rlcore.protocol import Array
from rlcore.replay.minibatch import NEXT, NOW, Minibatch

_MOST_ROWS, _MOST_NUMBERS = 512, 2**17  # in the inputs or outputs of one question
_LARGEST = float(np.finfo(np.float32).max)


class Questions:
    """Passes up to `most` rows through the network. It shares only the weights with `Updates`."""

    def __init__(
        self,
        plan: Plan,
        parameters: Array,
        scaling: Array,
        objective: Objective,
        settings: Settings,
    ) -> None:
        widest = max(plan.columns, objective.layout.levels * settings.atoms)
        self.most = padded(min(_MOST_ROWS, _MOST_NUMBERS // widest + 1), LANES)
        space = Workspace(plan, parameters, self.most, learns=False)
        kinds = (
            (ONLINE, False),
            (AVERAGE if settings.average_rate else ONLINE, False),
            (ONLINE, True),
        )
        self._starts = space.schedule(*(space.forward(0, p, NOW, noisy) for p, noisy in kinds))
        self._read, self._run, self._dtype = space.reader(scaling), space.run, plan.dtype
        self.valuer = Valuer(objective, space.shop.outputs, self.most)

    def ask(self, rows: Array, averaged: bool, noise: int | None) -> Array:
        """See `Learner.values`. The `valuer` keeps the outputs."""
        count, first = len(rows), self._starts[averaged if noise is None else 2]
        self._read(NONE_KNOWN, ascontiguousarray(rows, self._dtype)[None])
        self._run(first, first + (count + LANES - 1) // LANES, noise or 0, NO_RATES)
        self.valuer.find(count)
        return self.valuer.values[:count].copy()


class Updates:
    """Learns from minibatches of the settings' size."""

    def __init__(
        self,
        plan: Plan,
        parameters: Array,
        scaling: Array,
        objective: Objective,
        settings: Settings,
    ) -> None:
        count, self._dtype, self._is_shared = settings.batch_size, plan.dtype, settings.threads > 1
        self._space = space = Workspace(plan, parameters, count, True, settings.threads)
        passes = space.forward(1, TARGET, NEXT)  # in the order of `Passes`
        passes += space.forward(2, TARGET, NOW) if objective.advantage else []
        passes += space.forward(3, ONLINE, NEXT) if objective.double else []
        passes += space.forward(0, ONLINE, NOW, is_noisy=True, keeps=True)
        self._starts = space.schedule(passes, space.backward(), space.improve())
        self._read, self._run = space.reader(scaling), space.run
        # One number must be all there is to know of a next state, and the target alone decide it.
        remembers = settings.atoms == 1 and not settings.double
        self._teacher = Teacher(objective, space.shop.outputs, count, remembers)
        self._batch: Minibatch | None = None

    def run(self, batch: Minibatch, rates: Rates, number: int) -> tuple[float, float, float]:
        """Make the update with this number. See `Learner.update`."""
        if batch is not self._batch:  # a sampler fills the same one each time
            self._teach, self._known = self._teacher.lesson(batch), self._teacher.known(batch)
            self._batch = batch
        if self._is_shared:
            self._space.call_helpers()
        run, (forward, backward, improve, end) = self._run, self._starts
        self._read(self._known, ascontiguousarray(batch.observations, self._dtype))
        run(forward, backward, number, rates)
        figures = self._teach()
        if not run(backward, improve, number, rates) + figures[0] < _LARGEST:
            self._space.shop.outputs[...] = 0  # those of remembered samples are not written again
            raise diverged()
        run(improve, end, number, rates)
        return figures
