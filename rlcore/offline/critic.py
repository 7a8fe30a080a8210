"""Fitted Q evaluation (Le et al. 2019): a network that learns the values of a fixed policy."""

from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from rlcore import rules
from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.deep.dqn import DQN
from rlcore.agents.deep.habits import Habits
from rlcore.agents.deep.presets import resolve
from rlcore.offline.columns import chunks, nested
from rlcore.offline.dataset import Dataset
from rlcore.protocol import Array
from rlcore.replay.ring import no_latest_steps
from rlcore.running.environment import check_spaces
from rlcore.spaces.transitions import Reader

_UPDATES = 6000
_LENIENCE = 1.0  # in the logarithm of a chance: a fitted policy goes right up to the limit
_DIMENSIONS = 16
_FINE_LEVELS = 33
"""Of a `Box` action. Among an agent's own few, distant actions would pass for its choice."""


class Critic:
    """The policy's choices in a log, and what a network makes of them.

    The `states` are those in which it has to choose: after each step, and then at each start.
    """

    def __init__(self, agent: Any, dataset: Dataset, gamma: float, seed: int | None) -> None:
        spaces = dataset.observation_space, dataset.action_space
        stated: dict[str, Any] = {
            "gamma": gamma,
            "seed": seed,
            "buffer_size": max(len(dataset), 128),
        }
        if isinstance(agent, BuiltInAgent):
            check_spaces(agent, *spaces, "dataset")
            stated |= {"levels": agent.resolved.levels, "factored": agent.resolved.factored}
        reader = Reader(*spaces, gamma, stated.get("levels"), stated.get("factored", False))
        if levels := reader.actions.box_levels:
            stated["levels"] = tuple(max(count, _FINE_LEVELS) for count in levels)
            stated.pop("factored", None)
        usual = resolve("default", stated, reader, finds_policy=False)
        self._network = network = DQN.from_preset(
            usual.changed(advantage=0.0, cut_returns=True, refund=False, recent=False), *spaces
        )
        self._dataset, self._reader, self.lengths = dataset, network.reader, dataset.lengths
        taken = network.reader.actions.read(dataset.column("action"), "action", (len(dataset),))
        self.steps = steps = dataset.encoded(reader, slice(None))._replace(action=taken)
        self.starts, count = self.lengths.cumsum() - self.lengths, len(dataset)
        self.states = np.concatenate([steps.next_obs, steps.obs[self.starts]])
        self.taken, live = steps.action.reshape(count, -1), np.flatnonzero(steps.discount)
        self.chosen = np.zeros((len(self.states), self.taken.shape[1]), np.int64)
        self.chosen[live] = self._choices(agent, "next_obs", "next_mask", live)
        self.chosen[count:] = self._choices(agent, "obs", "mask", self.starts)

        now = np.roll(self.chosen[:count], 1, axis=0)
        now[self.starts] = self.chosen[count:]
        layout, experience = network.learner.layout, network.experience
        mask, next_mask = (
            layout.join(a[..., None] == layout.ranks) for a in (now, self.chosen[:count])
        )
        only_chosen = steps._replace(mask=mask, next_mask=next_mask)
        experience.add_logged(no_latest_steps(1), only_chosen, (now == self.taken).all(1), True)
        self._habits = Habits(network.resolved, network.reader, experience.ring)
        while not self._habits.has_caught_up:
            self._habits.learn(experience.draw(network.learner, 0, 0))
        for update in range(_UPDATES):
            network.rehearse(min(2 - 2 * update / _UPDATES, 1))

    def _choices(self, agent: Any, name: str, mask_name: str, rows: Array) -> Array:
        actions, dataset = self._reader.actions, self._dataset
        chosen = np.zeros((len(rows), self.taken.shape[1]), np.int64)
        if isinstance(agent, BuiltInAgent) and agent.act.__module__.startswith("rlcore."):
            observations, masks = getattr(self.steps, name), getattr(self.steps, mask_name)
            for span in chunks(len(rows), observations.shape[1] + actions.n):
                own = observations[rows[span]].astype(agent.reader.observations.dtype)
                found = agent.act_batch(own, None if masks is None else masks[rows[span]], True)
                found = actions.indices(agent.reader.actions.actions(found), len(own))
                chosen[span] = found.reshape(len(own), -1)
            return chosen
        masks, space = dataset.column(mask_name, rows), batch_space(dataset.observation_space, 1)
        for place, obs in enumerate(iterate(space, dataset.column(name, rows))):
            given = {} if masks is None else {"mask": nested(lambda m, at=place: m[at], masks)}
            chosen[place] = actions.index(agent.act(obs, greedy=True, **given), "agent's action")
        return chosen

    def values(self, rows: Array, actions: Array) -> Array:
        """Return the policy's return after these actions in these observations."""
        values = np.empty(len(rows))
        for span in chunks(len(rows), self._reader.actions.n):
            each = self._network.learner.layout.split(self._network.preferences(rows[span], True))
            values[span] = rules.value_of(each, actions[span]).mean(-1)
        return values

    def is_supported(self) -> Array:
        """Return whether the log takes each chosen action in states like that one."""
        supported = np.empty(len(self.states), bool)
        for span in chunks(len(supported), self._reader.actions.n):
            logits = self._habits.logits(self.states[span])
            odds = rules.value_of(logits, self.chosen[span]) - logits.max(-1)
            supported[span] = (odds >= self._habits.limit - _LENIENCE).all(-1)
        return supported

    def points(self, rows: Array) -> tuple[Array, Array]:
        """Return a few coordinates in which like states are close, and the categorical columns."""
        is_category = self._reader.observations.one_hot_counts() > 0
        width = int(np.count_nonzero(~is_category))
        mixing = np.random.default_rng(0).normal(size=(width, _DIMENSIONS))
        points = np.zeros((len(rows), min(width, _DIMENSIONS) + 1))
        for span in chunks(len(rows), rows.shape[1]):
            scaled = self._habits.scaling.apply(rows[span], slice(None))[:, ~is_category]
            points[span, 1:] = scaled if width <= _DIMENSIONS else scaled @ mixing
        return points, rows[:, is_category]
