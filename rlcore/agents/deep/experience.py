"""What a DQN has been through, and the minibatches that it makes of that."""

import math

import numpy as np

from rlcore.agents.deep.calibration import Calibration
from rlcore.agents.deep.learner import Learner
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import Minibatch
from rlcore.replay.priorities import Priorities
from rlcore.replay.ring import Ring
from rlcore.replay.sampler import Sampler
from rlcore.spaces.transitions import Reader, Transition, Transitions
from rlcore.support import checks

_ERRORS, _SHARE_OF_VALUE = 3.0, 0.7
"""A clear gap is above both. Cutting at smaller ones leaves returns too short to learn from."""
_GAP_RATE = 0.02


class Experience:
    """The replay, with the scaling and the cuts that turn its steps into samples."""

    def __init__(self, settings: Settings, reader: Reader, generator: np.random.Generator) -> None:
        self._has_terminated = False
        self.ring = Ring(reader, settings.buffer_size, "buffer_size", generator)
        part = settings.prioritized
        priorities = part and Priorities(part, self.ring, settings.unbiased)
        self.sampler = Sampler(self.ring, priorities, np.float32)
        self.sampler.resize(settings.batch_size)
        self._follow(settings)
        self.scaling = Scaling(settings, reader.observations)
        self._rewards = self.scaling.rewards
        self._calibration = Calibration(settings, reader.observations, self.scaling, self.ring)
        self._clear_gap = 0.0

    def adopt(self, settings: Settings) -> None:
        """Follow changed settings. The ring must have allowed a new γ."""
        self.sampler.resize(settings.batch_size)
        self.sampler.forget_values()
        if settings.gamma != self._settings.gamma:
            self.ring.rediscount(settings.gamma)
        self._follow(settings)

    def _follow(self, settings: Settings) -> None:
        self._settings = settings
        self.sampler.favour_recent(settings.recent)
        self._values_move = settings.target_rate or settings.double or settings.standardise
        narrowing = 1 - settings.advantage
        self._refund = 0.0 if self._has_terminated else settings.refund * narrowing
        self.haste = settings.haste if self._has_terminated else 1

    def _note_termination(self) -> None:
        """Noise in the gaps raises every value but an ending's, which would then be shunned."""
        self._has_terminated = True
        self._follow(self._settings)

    def add(self, latest: Array, step: Transition, joins: bool) -> None:
        """Store a step. Unless it `joins`, no return runs on through it."""
        if self._settings.standardise and latest[0] < 0:
            self._calibration.drift.note_start(self.ring.added)
        self.ring.add(latest, step, joins)
        if not (step[3] or self._has_terminated):
            self._note_termination()
        if self._settings.limit_rewards:
            self._rewards.track(step[2])

    def add_batch(self, latest: Array, steps: Transitions, joins: Array) -> None:
        """`add` a step for each of several copies."""
        for row in np.flatnonzero(latest[steps.copy] < 0) if self._settings.standardise else ():
            self._calibration.drift.note_start(self.ring.added + int(row))
        self._store(latest, steps, joins, True)

    def add_logged(self, latest: Array, steps: Transitions, joins: Array, is_new: bool) -> None:
        """Store a stretch of a log. Its order says nothing of drift, or of when rewards began."""
        self._store(latest, steps, joins, is_new)
        self._rewards.silent_steps = 0

    def _store(self, latest: Array, steps: Transitions, joins: Array, is_new: bool) -> None:
        self.ring.add_batch(latest, steps, joins)
        for reward in steps.reward.tolist() if is_new and self._settings.limit_rewards else ():
            self._rewards.track(reward)
        if not (self._has_terminated or steps.discount.all()):
            self._note_termination()

    def draw(self, learner: Learner, steps: int, episodes: int, n_step: int = 0) -> Minibatch:
        """Return the next minibatch, after bringing the scaling and the network up to date."""
        settings, rewards, sampler = self._settings, self._rewards, self.sampler
        if self.ring.added >= self._calibration.due:
            self._calibration.run(learner)
        if settings.reward_size and (factor := rewards.adapt_scale()) != 1:
            sampler.forget_values()
            if learner.updates and settings.hidden is not None:
                learner.scale_outputs(factor)  # keeps the values (van Hasselt et al. 2016)
        elif self._values_move:
            sampler.forget_values()
        # A return also ends before an action that was greedy once, but is now clearly worse.
        tolerance = self._clear_gap if settings.cut_returns else math.inf
        returns = n_step or settings.n_step, tolerance, rewards.limit, rewards.scale, self._refund
        batch = sampler.draw(steps, episodes, returns, rewards.silent_steps and self._oldest_step())
        if self._calibration.drift.is_found:
            self._calibration.drift.correct(batch.observations, self.ring.steps_in(sampler.ends))
        return batch

    def remember(self, value: float, error: float) -> None:
        """Keep what the learner found in the latest minibatch. Both are in the reward's units."""
        if self._settings.cut_returns:
            clear_gap = max(_ERRORS * error, _SHARE_OF_VALUE * abs(value))
            self._clear_gap += _GAP_RATE * (clear_gap - self._clear_gap)
        self.sampler.remember(self._rewards.scale)

    def _oldest_step(self) -> int:
        """After a long wait for the first reward, each new step retires one of that wait.

        If rewards only began late, those steps would contradict all later ones for ever.
        """
        longest, silent = self._settings.longest_silence, self._rewards.silent_steps
        if not longest or silent <= longest:
            return 0
        return max(0, min(silent - self._settings.n_step, self.ring.added - silent))

    def take_scaling(self, state: State) -> None:
        """Take from a state without rows all that gives a network's outputs their meaning."""
        self.scaling.load_state_dict(state["scaling"])
        self._calibration.take_seen(state["calibration"])
        self.sampler.forget_values()

    def state_dict(self, with_rows: bool) -> State:
        """Return views of everything, or of what is left without the stored steps."""
        return {
            "scaling": self.scaling.state_dict(with_rows),
            "calibration": self._calibration.state_dict(with_rows),
            "clear_gap": self._clear_gap,
            "has_terminated": self._has_terminated,
            "replay": self.ring.state_dict(with_rows),
            **self.sampler.state_dict(with_rows),
        }

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        self.ring.load_state_dict(state["replay"])
        self.sampler.load_state_dict(state)
        self.scaling.load_state_dict(state["scaling"])
        self._calibration.load_state_dict(state["calibration"])
        self._clear_gap = checks.number("clear_gap", state["clear_gap"], 0)
        self._has_terminated = checks.flag("has_terminated", state["has_terminated"])
        self._follow(self._settings)
