"""Now and then, fits the scaling to the replay, and changes the network so that its values stay."""

import math
from functools import cached_property

import numpy as np

from rlcore.agents.deep.architecture import feature_ends
from rlcore.agents.deep.drift import Drift
from rlcore.agents.deep.learner import Learner
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import Settings
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import NEXT, NOW
from rlcore.replay.ring import Ring
from rlcore.spaces import ObservationCoder
from rlcore.support import checks

_SHORTEST_WAIT, _LONGEST_WAIT = 16, 2000
_OLDER_STEPS = 2000
_MOST_GROWTH = 2.0


class Calibration:
    """Keeps the inputs standardised, and what never occurred from disturbing the policy."""

    def __init__(
        self, settings: Settings, coder: ObservationCoder, scaling: Scaling, ring: Ring
    ) -> None:
        self._scaling, self._ring, self._is_on = scaling, ring, settings.standardise
        self._features = np.append(0, feature_ends(coder, settings.convolutions))
        self._counts = coder.one_hot_counts()
        self.drift = Drift(scaling, ring)
        self._schedule(0)

    @cached_property
    def _seen(self) -> dict[int, Array]:
        """For each categorical column, the categories that have occurred."""
        return {int(c): np.zeros(self._counts[c], bool) for c in self._counts.nonzero()[0]}

    def _schedule(self, done: int) -> None:
        self._done = done
        wait = min(max(done // 8, _SHORTEST_WAIT), _LONGEST_WAIT, self._ring.capacity)
        self.due = (done and done + wait) if self._is_on else math.inf
        """The replay's count of steps at which to `run` again."""

    def run(self, learner: Learner) -> None:
        """Look at every new step, and at a sample of the older ones."""
        ring, oldest = self._ring, self._ring.added - len(self._ring)
        first = max(self._done, oldest)
        older = np.linspace(oldest, first, min(_OLDER_STEPS, first - oldest), False, dtype=int)
        steps = np.concatenate([older, np.arange(first, ring.added)])
        self.drift.fit(steps)
        # A network that came trained has seen more of the world than a young replay has.
        is_young = ring.added < min(learner.updates, _OLDER_STEPS)
        move = self._scaling.fit(self.drift.as_of_now(steps), only_new=is_young)
        for column, seen in self._seen.items():
            for end in (NOW, NEXT):
                seen[ring.columns(steps, np.array([column]), end).astype(int)] = True
        if learner.updates:
            # Weights that grew without bound would drown the other columns, and stop learning.
            kept = _MOST_GROWTH / np.maximum(move.factor, _MOST_GROWTH)
            offset = np.clip(move.offset * kept, -10, 10)
            learner.rescale_inputs(self._features[move.columns], move.factor * kept, offset)
            for column, seen in self._seen.items():
                learner.tie_inputs(self._features[column], seen)
        self._schedule(ring.added)

    def state_dict(self, with_rows: bool) -> State:
        """Return how far it has looked, and what it found."""
        drift = self.drift.state_dict(with_rows)
        return {"done": self._done * with_rows, "seen": list(self._seen.values()), "drift": drift}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`, after the ring has done so."""
        self.take_seen(state)
        self.drift.load_state_dict(state["drift"])
        self._schedule(min(checks.integer("done", state["done"], 0), self._ring.added))

    def take_seen(self, state: State) -> None:
        """Take a state's categories. Where it does not list them, all may have occurred."""
        for number, seen in enumerate(self._seen.values()):
            seen[...] = True if state["seen"] is None else state["seen"][number]
