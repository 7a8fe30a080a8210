"""Which stored steps a DQN's next update learns from."""

import numpy as np

from rlcore.agents.deep.learner import Learner, Rates
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import State
from rlcore.replay.priorities import Priorities
from rlcore.replay.ring import Ring
from rlcore.schedules import current


class Sampler:
    """Draws batches uniformly."""

    def __init__(self, settings: Settings, ring: Ring) -> None:
        self._settings, self._ring = settings, ring
        self._slots = np.empty(settings.batch_size, np.int64)
        self.weights, self.errors = np.empty((2, settings.batch_size * bool(settings.prioritized)))

    def draw(self, silent: int, steps: int, episodes: int) -> None:
        """Choose a batch. The first reward came after `silent` steps."""
        self._ring.draw(self._slots, silent and self._oldest_step(silent))

    def teach(self, learner: Learner, rates: Rates) -> tuple[float, float]:
        """Update the learner from the batch, and return its loss and mean value."""
        rows, slots = self._ring.readable(self._slots)
        return learner.update(rows, slots, self.weights, self.errors, rates)

    def _oldest_step(self, silent: int) -> int:
        """After a long wait for the first reward, each new step retires one of that wait.

        If rewards only began late, those steps would contradict all later ones for ever.
        """
        if silent <= self._settings.longest_silence:
            return 0
        return max(0, min(silent - self._settings.n_step, self._ring.added - silent))

    def state_dict(self, with_rows: bool) -> State:
        """Return what there is to keep beside the ring."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`, after the ring has done so."""


class PrioritySampler(Sampler):
    """Draws batches by the errors that their steps last had."""

    def __init__(self, settings: Settings, ring: Ring, priorities: Priorities) -> None:
        super().__init__(settings, ring)
        self._priorities = priorities

    def draw(self, silent: int, steps: int, episodes: int) -> None:
        beta = current(self._priorities.settings.beta, steps, episodes)
        self._priorities.draw(self._slots, self.weights, beta, self._oldest_step(silent))

    def teach(self, learner: Learner, rates: Rates) -> tuple[float, float]:
        figures = super().teach(learner, rates)
        self._priorities.update(self._slots, self.errors)
        return figures

    def state_dict(self, with_rows: bool) -> State:
        return {"priorities": self._priorities.state_dict(with_rows)}

    def load_state_dict(self, state: State) -> None:
        self._priorities.load_state_dict(state["priorities"])


def make_sampler(settings: Settings, ring: Ring) -> Sampler:
    """Return the sampler that the settings name."""
    if settings.prioritized is None:
        return Sampler(settings, ring)
    return PrioritySampler(settings, ring, Priorities(settings.prioritized, ring))
