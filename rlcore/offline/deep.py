"""How a DQN learns from a log."""

import math

import numpy as np

from rlcore import rules
from rlcore.agents.deep.dqn import DQN
from rlcore.agents.deep.guard import Guard
from rlcore.agents.deep.heads.settings import Categorical
from rlcore.offline.dataset import Dataset
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import DISCOUNT, NEXT, NOW, REWARD
from rlcore.replay.ring import no_latest_steps
from rlcore.support import checks

_BLOCK, _BLOCK_NUMBERS = 1024, 2**21
_SAMPLES_PER_STEP = 2
"""Of a log that is too long for the replay, and passes through it."""
_PROBES, _PROBE_BATCHES = 1024, 8
_ERROR_RATE, _CENTERING = 0.3, 0.3
_CHECK_EVERY, _SETTLED = 1000, 0.02
_FEWEST, _SLOWING = 2000, 3000  # updates
_FEWEST_BACKUPS, _LONGEST_HORIZON = 100, 1000


class DeepStudent:
    """Puts the log into the agent's replay, and updates until the values have settled.

    Then the learning rate falls to 0, so that the last minibatches leave no noise. See `Student`.
    """

    round = 200

    def __init__(self, agent: DQN, dataset: Dataset, updates: int | None) -> None:
        self._agent, self._dataset, self._is_free = agent, dataset, updates is None
        settings, width = agent.resolved, agent.reader.observations.width
        self._block = min(_BLOCK, _BLOCK_NUMBERS // width + 1, settings.buffer_size // 4 + 1)
        self._blocks = np.arange(0, len(dataset), self._block)
        self._streams = len(dataset) > settings.buffer_size
        if self._streams:
            np.random.default_rng(0).shuffle(self._blocks)
        backup = 1 / (settings.target_rate or settings.train_every / (settings.target_every or 1))
        horizon = 1 / max(1 - settings.gamma, 1 / _LONGEST_HORIZON)
        self._fewest = max(_FEWEST, _SAMPLES_PER_STEP * len(dataset) // settings.batch_size)
        most = max(self._fewest, round(max(horizon, _FEWEST_BACKUPS) * backup))
        self._check_every = self.round * math.ceil(max(_CHECK_EVERY, 4 * backup) / self.round)
        self.total = most + _SLOWING if updates is None else updates
        rows = np.linspace(0, len(dataset) - 1, min(_PROBES, self._block), dtype=int)
        self._probes = dataset.encoded(agent.reader, rows)
        self._stored, self._level = 0, math.nan

    def prepare(self) -> None:
        agent, dataset, ring = self._agent, self._dataset, self._agent.experience.ring
        for first in self._blocks:  # whatever the agent can't read fails before it is changed
            dataset.encoded(agent.reader, slice(first, first + self._block))
        guard = agent.guard or Guard(agent.resolved, agent.reader, agent.experience)
        is_new, latest = dataset.fingerprint not in guard.logs, no_latest_steps(1)
        agent.note_log(len(dataset) * is_new, len(dataset.lengths) * is_new)
        if is_new or self._streams or ring.added > ring.capacity:
            for _ in self._blocks[: math.ceil(ring.capacity / self._block)]:
                self._store_block(latest)
            guard.habits.expect_news()
        guard.logs += [dataset.fingerprint] * is_new
        agent.set_guard(guard)  # which has all of the log drawn alike
        while not guard.habits.has_caught_up:
            guard.habits.learn(agent.experience.draw(agent.learner, 0, 0))
        guard.survey()
        agent.set_guard(guard)

    def _store_block(self, latest: Array) -> None:
        first = self._blocks[self._stored % len(self._blocks)]
        steps = self._dataset.encoded(self._agent.reader, slice(first, first + self._block))
        joins = np.zeros(len(steps.reward), bool)  # until the guard has looked at them
        self._agent.experience.add_logged(latest, steps, joins, self._stored < len(self._blocks))
        self._stored += 1

    def learn(self, done: int, count: int) -> None:
        agent = self._agent
        refill = math.ceil(_SAMPLES_PER_STEP * self._block / agent.resolved.batch_size)
        for update in range(done, done + count):
            if self._streams and not update % refill:
                self._store_block(no_latest_steps(1))
            if not update % self.round:
                self._measure_errors(centres=self.total - update > self.round)
            agent.rehearse(min((self.total - update) / min(_SLOWING, self.total / 2), 1))
            if self._is_free and not (update + 1) % self._check_every:
                self._check_level(update + 1)

    def _check_level(self, done: int) -> None:
        probes = self._probes
        values = self._agent.reader.actions.in_rows(self._agent.preferences(probes.obs, True))
        best = values.max(-1).mean(-1)
        before, self._level = self._level, float(best.mean())
        if abs(self._level - before) <= _SETTLED * abs(best).mean() and done >= self._fewest:
            self.total = min(self.total, done + _SLOWING)

    def _errors(self, n_step: int) -> tuple[Array, Array]:
        """Return the online network's errors and the discounts, in some minibatches."""
        agent, errors, discounts = self._agent, [], []
        learner, experience = agent.learner, agent.experience
        assert agent.guard is not None
        for _ in range(_PROBE_BATCHES):
            batch = agent.guard.restrict(experience.draw(learner, 0, 0, n_step), learner)
            now, after = (
                learner.layout.split(learner.values(batch.observations[end], False))
                for end in (NOW, NEXT)
            )
            best = rules.best_value(after, learner.layout.split(~batch.forbidden[NEXT])).mean(-1)
            reward, discount = batch.numbers[[REWARD, DISCOUNT], : len(best)]
            own = rules.value_of(now, batch.actions.T).mean(-1)
            errors.append(rules.td_target(reward, discount, best) - own)
            discounts.append(discount)
        return np.concatenate(errors), np.concatenate(discounts)

    def _measure_errors(self, centres: bool) -> None:
        """Tell the guard how large errors are and, in an endless task, take out their mean.

        There, each backup would close only 1 - γ of the gap to the values' true level.
        """
        agent, settings, guard = self._agent, self._agent.resolved, self._agent.guard
        assert guard is not None
        errors = self._errors(1)[0]
        error = float(abs(errors - errors.mean()).mean()) / agent.scaling.reward_scale
        guard.error = rules.move_towards(guard.error, error, _ERROR_RATE)
        is_endless = (self._probes.discount == 0).mean() < (1 - settings.gamma) / 5
        if (
            centres
            and is_endless
            and settings.hidden
            and not isinstance(settings.distribution, Categorical)
        ):
            errors, discounts = self._errors(settings.n_step)
            agent.learner.shift_outputs(_CENTERING * float(errors.mean() / (1 - discounts).mean()))

    def state_dict(self) -> State:
        return {"total": self.total * self._is_free, "stored": self._stored, "level": self._level}

    def load_state_dict(self, state: State) -> None:
        total = checks.integer("total", state["total"], 0)
        self.total = total if total and self._is_free else self.total
        self._stored, self._level = (
            checks.integer("stored", state["stored"], 0),
            float(state["level"]),
        )
