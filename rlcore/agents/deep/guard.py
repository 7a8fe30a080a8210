"""Keeps a DQN to what its data supports, until it has explored for itself."""

import math

import numpy as np

from rlcore import rules
from rlcore.agents.deep.crowding import Crowding, category_places, load_crowding, survey
from rlcore.agents.deep.experience import Experience
from rlcore.agents.deep.habits import Habits
from rlcore.agents.deep.learner import Learner, Rates
from rlcore.agents.deep.settings import Settings
from rlcore.agents.evidence import Evidence, Standard
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import DISCOUNT, GAP, NEXT, NOW, REWARD, Minibatch
from rlcore.spaces.transitions import Reader
from rlcore.support import checks

_FEWEST = 0.7
_NOISE, _CONFORMITY, _SPARSE_CONFORMITY, _TOLERANCE = 2.0, 0.3, 4.0, 6.0  # times the usual error
_ALIKE = 0.7  # in the logarithm of a chance
_RECURRING, _SPARSE = 0.05, 0.2  # values of the sparseness
_UNIFORM, _VARIED = 0.07, 0.15  # values of the habits' variety
_CUT_EVERY = 4
_HANDOVER = 20_000, 100_000


class Guard:
    """Steers each target and choice towards the actions that were tried.

    For steps that were only observed, that is all. For a log that was fitted, it also weighs how
    often each action was tried, and once the agent explores, that caution fades step by step.
    """

    def __init__(self, settings: Settings, reader: Reader, experience: Experience) -> None:
        self._experience, self._coder = experience, reader.observations
        self.habits = Habits(settings, reader, experience.ring)
        self._layout, self.categories = self.habits.learner.layout, category_places(self._coder)
        self.crowding: Crowding | None = None
        """That of the logs, or None if none was fitted."""
        self.error = 0.0
        """The usual size of a one-step error in them."""
        self.logs: list[int] = []
        """Their fingerprints."""
        self._sparseness, self._variety, self._handover, self._explored = 0.0, 1.0, 0, 0

    def survey(self) -> None:
        """Become cautious, after the `habits` have learnt a log."""
        found = survey(self._experience.ring, self._coder, self.habits.scaling)
        self.crowding, self._sparseness = found
        self._variety = self.habits.variety() if self._layout.dimensions > 1 else 1.0
        self._handover = min(max(len(self._experience.ring), _HANDOVER[0]), _HANDOVER[1])
        self._explored = 0

    def is_outgrown(self, steps: int) -> bool:
        """Count steps of exploring, and return whether they are enough to drop the guard."""
        self._explored += steps
        return self._explored >= self._handover

    @property
    def standard(self) -> Standard:
        """What is asked of an action at present."""
        if self.crowding is None:
            return Standard(self.habits.limit)
        left = 1 - self._explored / self._handover
        error, sparse = self.error * left, min(self._sparseness / _SPARSE, 1) ** 2
        # Under a fixed rule, what looks like a choice is only the classifier's doubt. Each
        # dimension would turn it into an untried action, chosen by values that no step supports.
        fixed = max(_VARIED / max(self._variety, _UNIFORM), 1) ** 3
        conformity = _CONFORMITY + _SPARSE_CONFORMITY * sparse * fixed
        return Standard(self.habits.limit, _FEWEST * left, _NOISE * error, conformity * error)

    @property
    def unit(self) -> float:
        """The size of a reward."""
        return self._experience.scaling.rewards.unit or 1.0

    def evidence(self, rows: Array) -> Evidence:
        """Return it for some encoded observations."""
        crowd = None
        if self.crowding is not None:
            columns, firsts = self.categories
            categories = rows[:, columns].astype(np.int64) + firsts
            crowd = self.crowding(rows[:, self.habits.scaling.columns], categories)
        logits = np.asfortranarray(self.habits.logits(rows))  # which NumPy reduces much faster
        return self.standard.weigh(logits, crowd, self._layout.present)

    def rank(self, values: Array, rows: Array, advantage: float) -> Array:
        """Turn a network's values, in the reward's units, into returns that rank the actions."""
        returns = rules.narrow_gaps(self._layout.split(values), advantage)
        ranked = self.evidence(rows).rank(returns, self.unit)
        joined: Array = self._layout.join(ranked)
        return joined

    def _scores(self, batch: Minibatch, end: int, learner: Learner) -> tuple[Array, Evidence]:
        """Return what is highest for the actions that may be chosen at one end of the samples."""
        rows, layout = batch.observations[end], self._layout
        evidence, scores = self.evidence(rows), 0
        if self.crowding is not None:
            values = layout.split(learner.values(rows, False))
            scores = values / self._experience.scaling.reward_scale - evidence.handicap
        result = np.where(evidence.is_tried, scores, (evidence.odds - 1) * np.float64(1e100))
        if batch.forbidden.size:
            result[layout.split(batch.forbidden[end])] = -math.inf
        return result, evidence

    def update(
        self, learner: Learner, batch: Minibatch, rates: Rates
    ) -> tuple[float, float, float]:
        """Stand in for `Learner.update`."""
        self.habits.learn(batch)
        figures = learner.update(self.restrict(batch, learner), rates)
        if self.crowding is not None:
            batch.numbers[GAP] = math.nan  # the learner's knows of no handicap
            if not learner.updates % _CUT_EVERY:
                self._cut_returns(batch, learner)
        return figures

    def restrict(self, batch: Minibatch, learner: Learner) -> Minibatch:
        """Return a minibatch whose targets rest on tried actions, and allow for their doubt."""
        scores, evidence = self._scores(batch, NEXT, learner)
        count, numbers = len(scores), batch.numbers
        self._experience.sampler.forget_values()
        forbidden = np.zeros((2, count, self._layout.levels), bool)
        if self.crowding is None:
            allowed, now = scores == scores.max(-1)[..., None], self._scores(batch, NOW, learner)[0]
            forbidden[NOW] = self._layout.join(now < now.max(-1)[..., None])
        else:
            allowed = scores.argmax(-1)[..., None] == self._layout.ranks
            doubt = (evidence.doubt * allowed).sum((1, 2)) / self._layout.dimensions
            scale = self._experience.scaling.reward_scale
            numbers[REWARD, :count] -= numbers[DISCOUNT, :count] * doubt * scale
        forbidden[NEXT] = ~self._layout.join(allowed)
        return batch._replace(forbidden=forbidden)

    def _cut_returns(self, batch: Minibatch, learner: Learner) -> None:
        """Decide through which of a minibatch's steps a return may run on.

        Those are the ones that took the chosen action. Where states don't recur, so are those that
        took an equally usual and nearly as good one: a policy with no such slips would seek out the
        network's own errors.
        """
        scores, evidence = self._scores(batch, NOW, learner)
        best, taken = scores.argmax(-1), batch.actions.T
        gap, odds = (
            rules.value_of(each, best) - rules.value_of(each, taken)
            for each in (scores, evidence.odds)
        )
        tolerance = _TOLERANCE * self.error * min(self._sparseness / _RECURRING, 1)
        joins = (taken == best) | ((gap < tolerance) & (abs(odds) < _ALIKE))
        self._experience.sampler.set_joins(joins.all(-1))

    def state_dict(self, with_rows: bool) -> State:
        """Return all that it has learnt."""
        return {
            "habits": self.habits.state_dict(with_rows),
            "crowding": self.crowding and self.crowding._asdict(),
            "error": self.error,
            "logs": self.logs * with_rows,
            "sparseness": self._sparseness,
            "variety": self._variety,
            "handover": self._handover,
            "explored": self._explored,
        }

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`, after the ring has done so."""
        self.habits.load_state_dict(state["habits"])
        saved = state["crowding"]
        self.crowding = saved and load_crowding(saved, self._coder, self.habits.scaling)
        self.error = checks.number("error", state["error"], 0)
        self.logs = [checks.integer("a log's fingerprint", log, 0) for log in state["logs"]]
        self._sparseness = checks.number("sparseness", state["sparseness"], 0, 1)
        self._variety = checks.number("variety", state["variety"], 0, 1)
        self._explored = checks.integer("explored", state["explored"], 0)
        fewest = 0 if self.crowding is None else self._explored + 1
        self._handover = checks.integer("handover", state["handover"], fewest)


def in_force(settings: Settings, guard: Guard | None) -> Settings:
    """Return the settings to learn by, which differ for a log.

    Its highest value, from which advantage learning measures, is often a mirage. And its returns
    are another policy's unless they are cut. Its newest steps are no better than the others.
    """
    if guard and guard.crowding:
        return settings.changed(advantage=0.0, cut_returns=True, refund=False, recent=False)
    return settings.changed(recent=False) if guard else settings
