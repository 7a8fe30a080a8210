"""The order in which the kernels are called, to answer a question and to update."""

import math

import numpy as np

from rlcore.agents.deep.fused import step
from rlcore.agents.deep.fused.optimiser import AVERAGE, ONLINE, TARGET, adam_rates
from rlcore.agents.deep.fused.plan import Plan, padded
from rlcore.agents.deep.fused.vectors import LANES
from rlcore.agents.deep.fused.workspace import Workspace, aligned_zeros, bound
from rlcore.agents.deep.learner import Rates, diverged
from rlcore.agents.deep.settings import Settings
from rlcore.agents.deep.targets import Objective, with_arrays
from rlcore.protocol import Array
from rlcore.replay.minibatch import GAP, NEXT, NEXT_VALUE, NOW, Minibatch

_MOST_ROWS, _MOST_NUMBERS = 512, 2**17  # in the inputs or outputs of one question
_LARGEST = float(np.finfo(np.float32).max)


def _prepare(objective: Objective, settings: Settings) -> tuple[step.Goal, Array]:
    """Return an objective as its kernels take it, and room for their intermediate results."""
    layout = objective.layout
    room = 8 * layout.levels * settings.atoms + 32 * layout.dimensions * (settings.atoms + 2)
    objective = with_arrays(objective, lambda a: a.astype("f4") if a.dtype.kind == "f" else a)
    goal = step.Goal(objective, settings.dueling or None, 1 / settings.batch_size)
    return goal, aligned_zeros((room + 24 * layout.levels * (settings.atoms > 1)) * LANES)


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
        self._goal, self._room = _prepare(objective, settings)
        self._values = aligned_zeros(objective.layout.levels, self.most)
        arrays = space.shop.outputs, self._values, self._room
        self._find_values = bound(step.find_values, self._goal, *arrays, integers=1)

    def ask(self, rows: Array, scaling: Array, averaged: bool, noise: int | None) -> None:
        """Compute the outputs."""
        space, first = self._space, self._starts[averaged if noise is None else 2]
        space.read(rows[None], self._room, scaling)
        if noise is not None:
            space.seed_noise(noise)
        space.run(first, first + (len(rows) + LANES - 1) // LANES)

    def values(self, count: int) -> Array:
        """Return the values of the rows just asked about."""
        self._find_values(count)
        return self._values[:, :count].T.copy()

    def first_outputs(self) -> Array:
        """Return the outputs of the first of them."""
        return np.array(step.combined(self._goal, self._space.shop.outputs[0, :, :, 0]))


class Updates:
    """Learns from minibatches of the settings' size."""

    def __init__(
        self, plan: Plan, parameters: Array, objective: Objective, settings: Settings
    ) -> None:
        self._count = count = settings.batch_size
        self._space = space = Workspace(plan, parameters, count, True, settings.threads)
        passes = space.forward(1, TARGET, NEXT)  # in the order of `Passes`
        passes += space.forward(2, TARGET, NOW) if objective.advantage else []
        passes += space.forward(3, ONLINE, NEXT) if objective.double else []
        passes += space.forward(0, ONLINE, NOW, is_noisy=True, keeps=True)
        self._starts = space.schedule(passes, space.backward(), space.improve())

        layout, width = objective.layout, padded(count, LANES)
        allowed = aligned_zeros(2, layout.levels, width)
        actions, numbers, figures = (
            aligned_zeros(n, width) for n in (layout.dimensions, GAP + 1, 3)
        )
        sheet = step.Sheet(space.shop.outputs, actions, allowed, numbers, figures)
        goal, room = _prepare(objective, settings)
        self._teach = bound(step.teach, goal, sheet, room, count)
        self._actions, self._numbers = actions[:, :count], numbers[:, :count]
        self._allowed, self._is_masked = allowed[..., :count].mT, True
        self._known, self._rates = numbers[NEXT_VALUE], space.shop.rates[:4]
        # One number must be all there is to know of a next state, and the target alone decide it.
        self._remembers = settings.atoms == 1 and not settings.double

    def run(
        self, batch: Minibatch, scaling: Array, rates: Rates, number: int
    ) -> tuple[float, float, float]:
        """Make the update with this number. See `Learner.update`."""
        space, numbers = self._space, batch.numbers[:, : self._count]
        forward, backward, improve, end = self._starts
        space.call_helpers()
        self._actions[...], self._numbers[...] = batch.actions, numbers
        if batch.forbidden.size or self._is_masked:
            self._is_masked = batch.forbidden.size > 0
            self._allowed[...] = ~batch.forbidden if self._is_masked else 1
        if not self._remembers:
            self._numbers[NEXT_VALUE] = math.nan
        space.read(batch.observations, self._known, scaling)
        space.seed_noise(number)
        space.run(forward, backward)
        figures: tuple[float, float, float] = self._teach()
        if not space.run(backward, improve) + figures[0] < _LARGEST:
            space.shop.outputs[...] = 0  # those of remembered samples are not written again
            raise diverged()
        self._rates[:] = *adam_rates(rates[0], number), rates[1], rates[2]
        space.run(improve, end)
        numbers[...] = self._numbers
        return figures
