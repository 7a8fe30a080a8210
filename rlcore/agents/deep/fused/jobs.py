"""The order in which the kernels are called, to answer a question and to update."""

import numpy as np

from rlcore.agents.deep.fused.arrays import padded
from rlcore.agents.deep.fused.optimiser import AVERAGE, ONLINE, TARGET
from rlcore.agents.deep.fused.plan import Plan
from rlcore.agents.deep.fused.teacher import Teacher, Valuer
from rlcore.agents.deep.fused.vectors import LANES
from rlcore.agents.deep.fused.workspace import NO_RATES, Workspace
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
        self, plan: Plan, parameters: Array, objective: Objective, settings: Settings
    ) -> None:
        widest = max(plan.columns, objective.layout.levels * settings.atoms)
        self.most = padded(min(_MOST_ROWS, _MOST_NUMBERS // widest + 1), LANES)
        self._space = space = Workspace(plan, parameters, self.most, learns=False)
        kinds = (ONLINE, False), (AVERAGE, False), (ONLINE, True)
        self._starts = space.schedule(*(space.forward(0, p, NOW, noisy) for p, noisy in kinds))
        self.valuer, self._nothing = (
            Valuer(objective, space.shop.outputs, self.most),
            np.empty(0, "f4"),
        )

    def ask(self, rows: Array, scaling: Array, averaged: bool, noise: int | None) -> None:
        """Compute the outputs, which the `valuer` reads."""
        space, first = self._space, self._starts[averaged if noise is None else 2]
        space.read(rows[None], self._nothing, scaling)
        space.run(first, first + (len(rows) + LANES - 1) // LANES, noise or 0, NO_RATES)


class Updates:
    """Learns from minibatches of the settings' size."""

    def __init__(
        self, plan: Plan, parameters: Array, objective: Objective, settings: Settings
    ) -> None:
        count = settings.batch_size
        self._space = space = Workspace(plan, parameters, count, True, settings.threads)
        passes = space.forward(1, TARGET, NEXT)  # in the order of `Passes`
        passes += space.forward(2, TARGET, NOW) if objective.advantage else []
        passes += space.forward(3, ONLINE, NEXT) if objective.double else []
        passes += space.forward(0, ONLINE, NOW, is_noisy=True, keeps=True)
        self._starts = space.schedule(passes, space.backward(), space.improve())
        # One number must be all there is to know of a next state, and the target alone decide it.
        remembers = settings.atoms == 1 and not settings.double
        self._teacher = Teacher(objective, space.shop.outputs, count, remembers)

    def run(
        self, batch: Minibatch, scaling: Array, rates: Rates, number: int
    ) -> tuple[float, float, float]:
        """Make the update with this number. See `Learner.update`."""
        space, (forward, backward, improve, end) = self._space, self._starts
        space.call_helpers()
        space.read(batch.observations, self._teacher.take(batch), scaling)
        space.run(forward, backward, number, rates)
        figures: tuple[float, float, float] = self._teacher.teach()
        if not space.run(backward, improve, number, rates) + figures[0] < _LARGEST:
            space.shop.outputs[...] = 0  # those of remembered samples are not written again
            raise diverged()
        space.run(improve, end, number, rates)
        return figures
