"""The order in which the kernels are called, to answer a question and to update."""

import numpy as np

from rlcore.agents.deep.fused import step
from rlcore.agents.deep.fused.optimiser import AVERAGE, ONLINE, TARGET
from rlcore.agents.deep.fused.plan import Plan, padded
from rlcore.agents.deep.fused.vectors import LANES
from rlcore.agents.deep.fused.workspace import NO_RATES, Workspace, aligned_zeros, bound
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
    # One number must be all there is to know of a next state, and the target alone decide it.
    remembers = settings.atoms == 1 and not settings.double
    goal = step.Goal(
        objective, settings.dueling or None, remembers or None, 1 / settings.batch_size
    )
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
        self._find_values = bound(step.find_values, self._goal, *arrays, later=(0,))

    def ask(self, rows: Array, scaling: Array, averaged: bool, noise: int | None) -> None:
        """Compute the outputs."""
        space, first = self._space, self._starts[averaged if noise is None else 2]
        space.read(rows[None], self._room, scaling)
        space.run(first, first + (len(rows) + LANES - 1) // LANES, noise or 0, NO_RATES)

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
        self._actions = aligned_zeros(layout.dimensions, width)
        self._allowed = aligned_zeros(2, layout.levels, width)
        self._goal, self._room = _prepare(objective, settings)
        self._numbers, self._is_masked = np.empty(0), True

    def _bind(self, numbers: Array) -> None:
        """Work on these numbers in place. A sampler gives the same array each time."""
        count, width = self._count, self._actions.shape[1]
        is_plain = numbers.dtype == np.float32 and numbers.flags.c_contiguous
        if not (is_plain and len(numbers) > GAP and numbers.shape[1] >= width):
            raise ValueError(f"the learner takes minibatches of {count} samples in float32")
        arrays = self._actions, self._allowed, numbers, aligned_zeros(3, width)
        sheet = step.Sheet(self._space.shop.outputs, *arrays)
        self._teach = bound(step.teach, self._goal, sheet, self._room, count)
        self._known = numbers[NEXT_VALUE] if self._goal.remembers else np.full(count, np.nan, "f4")
        self._numbers, self._own_actions = numbers, self._actions[:, :count]

    def run(
        self, batch: Minibatch, scaling: Array, rates: Rates, number: int
    ) -> tuple[float, float, float]:
        """Make the update with this number. See `Learner.update`."""
        observations, actions, forbidden, numbers = batch
        space, (forward, backward, improve, end) = self._space, self._starts
        if numbers is not self._numbers:
            self._bind(numbers)
        space.call_helpers()
        self._own_actions[...] = actions
        if forbidden.size or self._is_masked:
            self._is_masked = forbidden.size > 0
            self._allowed[..., : self._count] = ~forbidden.mT if self._is_masked else 1
        space.read(observations, self._known, scaling)
        space.run(forward, backward, number, rates)
        figures: tuple[float, float, float] = self._teach()
        if not space.run(backward, improve, number, rates) + figures[0] < _LARGEST:
            space.shop.outputs[...] = 0  # those of remembered samples are not written again
            raise diverged()
        space.run(improve, end, number, rates)
        return figures
