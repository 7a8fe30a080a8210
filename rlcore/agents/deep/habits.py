"""Which actions an agent's data takes where."""

from typing import Any, NamedTuple

import numpy as np

from rlcore import rules
from rlcore.agents.deep.architecture import pictures, plan_convolutions
from rlcore.agents.deep.backends import choose_backend, make_learner
from rlcore.agents.deep.calibration import Calibration
from rlcore.agents.deep.heads.layout import Layout
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.agents.deep.targets import Lesson
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import NOW, WEIGHT, Minibatch
from rlcore.replay.ring import Ring
from rlcore.spaces.transitions import Reader
from rlcore.support import checks

_RATES = 3e-3, 0.0, 0.02
_FIRST_UPDATES, _STEPS_PER_UPDATE = 1500, 10
"""Training for longer would learn a random policy's draws by heart."""
_RAREST_SHARE, _STEP = 0.005, 0.02
_LEEWAY, _HIGHEST = 1.0, -1.0  # in the logarithm of a chance
_NEVER = 1e30
_PROBES = 1024


def _among_present(logits: Any, layout: Layout) -> Any:
    return logits if layout.present is None else logits - _NEVER * (1 - layout.present)


class Imitation(NamedTuple):
    """The cross-entropy of the action taken, with the outputs as logits. See `Term`."""

    def __call__(self, lesson: Lesson) -> tuple[Any, Any]:
        layout, logits = lesson.layout, _among_present(lesson.values, lesson.layout)
        taken = 1.0 * (lesson.steps.action[..., None] == layout.ranks)
        slope = layout.join(rules.softmax(logits) - taken)
        return rules.categorical_loss(logits, taken).mean(-1), slope[..., None]


class Habits:
    """A classifier of the actions in a ring, and the odds below which one counts as never tried.

    That `limit` lies just below the odds of nearly all actions that were taken. So it is strict for
    a fixed rule, and lets through the rare random actions of a noisy one.
    """

    def __init__(self, agent: Settings, reader: Reader, ring: Ring) -> None:
        coder, levels = reader.observations, reader.actions.levels
        convolutions = agent.convolutions or tuple(map(plan_convolutions, pictures(coder)))
        self._settings = settings = Settings(
            hidden=(64, 64),
            convolutions=convolutions,
            layer_norm=True,
            standardise=True,
            advantage=0.0,
            average_rate=_RATES[2],
            batch_size=agent.batch_size,
            backend=agent.backend,
            device=agent.device if convolutions or agent.backend == "torch" else "auto",
        )
        self.scaling, self._ring = Scaling(settings, coder), ring
        backend, generator = choose_backend(settings, coder, levels), np.random.default_rng(0)
        self.learner = make_learner(backend, settings, coder, levels, self.scaling, generator)
        self.learner.terms = (Imitation(),)
        self.learner.aim()
        self._calibration = Calibration(settings, coder, self.scaling, ring)
        self._numbers = np.zeros(0)
        self._rarest, self._owed, self._counted = -3.0, _FIRST_UPDATES, 0

    @property
    def limit(self) -> float:
        """The logarithm of the odds against the usual action."""
        return min(self._rarest - _LEEWAY, _HIGHEST)

    @property
    def has_caught_up(self) -> bool:
        """Whether it has learnt all that it will from the steps so far."""
        return not self._owed and self._ring.added < self._counted + _STEPS_PER_UPDATE

    def expect_news(self) -> None:
        """Learn for longer, as the steps that come may follow other habits."""
        self._owed = _FIRST_UPDATES

    def logits(self, rows: Array) -> Array:
        """Return (rows, dimensions, ranks)."""
        logits: Array = self.learner.layout.split(self.learner.values(rows, True))
        return logits

    def variety(self) -> float:
        """Return the mean chance of another level than the usual one, over the ring's steps."""
        ring, layout = self._ring, self.learner.layout
        steps = np.linspace(ring.added - len(ring), ring.added - 1, _PROBES, dtype=int)
        logits = self.logits(ring.columns(steps, np.arange(self.scaling.table.shape[1])).T)
        return 1 - float(rules.softmax(_among_present(logits, layout)).max(-1).mean())

    def learn(self, batch: Minibatch) -> None:
        """Learn from a minibatch of the ring, unless it `has_caught_up`."""
        if self.has_caught_up:
            return
        due = (self._ring.added - self._counted) // _STEPS_PER_UPDATE
        self._counted += due * _STEPS_PER_UPDATE
        self._owed = min(self._owed + due, 4 * _FIRST_UPDATES) - 1
        if self._ring.added >= self._calibration.due:
            self._calibration.run(self.learner)
        if (size := batch.actions.shape[1]) != self.learner.settings.batch_size:
            self.learner.adopt(self._settings.changed(batch_size=size))
        if self._numbers.shape != batch.numbers.shape:
            self._numbers = np.zeros_like(batch.numbers)
        self._numbers[...] = 0  # a NEXT_VALUE that is known needs no pass
        self._numbers[WEIGHT] = batch.numbers[WEIGHT]
        logits = self.logits(batch.observations[NOW])
        odds = rules.value_of(logits, batch.actions.T) - logits.max(-1)
        share = np.count_nonzero(odds < self._rarest) / odds.size
        self._rarest = min(self._rarest + _STEP * max(1 - share / _RAREST_SHARE, -10), 0)
        self.learner.update(batch._replace(numbers=self._numbers), _RATES)

    def state_dict(self, with_rows: bool) -> State:
        """Return all that it has learnt."""
        return {
            "learner": self.learner.state_dict(),
            "scaling": self.scaling.state_dict(),
            "calibration": self._calibration.state_dict(with_rows),
            "rarest": self._rarest,
            "owed": self._owed,
            "counted": self._counted * with_rows,
        }

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`, after the ring has done so."""
        self._rarest = checks.number("rarest", state["rarest"], high=0)
        self._owed = checks.integer("owed", state["owed"], 0)
        self._counted = min(checks.integer("counted", state["counted"], 0), self._ring.added)
        self.scaling.load_state_dict(state["scaling"])
        self._calibration.load_state_dict(state["calibration"])
        self.learner.load_state_dict(state["learner"])
