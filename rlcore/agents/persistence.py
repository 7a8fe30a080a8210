"""An agent's whole state: copying and restoring it."""

import copy
from typing import Any, Self

import numpy as np

from rlcore.agents.configuring import Configurable
from rlcore.agents.rebuilding import Rebuilding
from rlcore.agents.recipe import Recipe
from rlcore.agents.settings import Settings
from rlcore.protocol import State
from rlcore.spaces import build_space, describe_space
from rlcore.support import checks, parts

_SPACES = ("observation_space", "action_space")


class Persistent(Configurable):
    """The part of a built-in agent that files and copies need."""

    __slots__ = ()
    _stage: State | None = None
    """Set around `load_state_dict`, so that a subclass's need not know of it."""

    def state_dict(self) -> State:
        """Return a copy of the whole learning state."""
        return copy.deepcopy(self.shared_state(replay=True))

    def shared_state(self, replay: bool) -> State:
        """Return the state without copying its arrays."""
        return {
            "description": self.describe(),
            "recipe": vars(self._recipe),
            "steps": self._steps,
            "episodes": self._episodes,
            "random": np.array(self._random.getstate()[1], np.uint32),
            "last_obs": self._trajectory.last_obs,
            "tally": self.tally.state_dict(),
            "explorer": self._explorer and self._explorer.state_dict(),
            "explores": self._explores,
            "learning": self.learning_state(replay),
        }

    def describe(self) -> State:
        """Return the agent's kind, spaces and settings as plain data."""
        spaces = {name: describe_space(getattr(self, name)) for name in _SPACES}
        settings = self.resolved.describe()
        return {
            "kind": self.kind,
            **spaces,
            "network": self.describe_network(),
            "settings": settings,
        }

    def load_state_dict(self, state: State) -> None:
        """Continue from the state of an agent that was built with the same spaces and keywords.

        Its settings come with it, except any that `configure` has changed here since.
        """
        state, stage = self._require_own(state), self._stage
        theirs, saved = state["description"]["settings"], Recipe(**copy.deepcopy(state["recipe"]))
        changes, changed_at = self._to_keep(stage or {"settings": {}, "changed": saved.changed})
        changes = {
            n: v for n, v in changes.items() if not checks.equal(parts.describe(v), theirs[n])
        }
        if stage and not theirs["gamma"]:  # stored steps can't follow one that rises from 0
            changes.pop("gamma", None)
        settings = self._saved_settings(theirs, saved, changes)
        if checks.equal({**theirs, "seed": 0}, {**self.resolved.describe(), "seed": 0}):
            self._set_reserved(resolved=settings)  # and whoever holds the table or network keeps it
        else:
            self._start((self.observation_space, self.action_space), settings, saved)
        self._restore(state)
        if changes:
            self._change(changes)
        if stage:
            self._recipe.changed = changed_at

    def _require_own(self, state: State) -> State:
        """Refuse another agent's state, and return it in today's form."""
        ours = self.describe()
        checks.same(state["description"]["kind"], self.kind, "kind")
        state = self.upgraded(state)
        theirs = state["description"]
        for name in (*_SPACES, "network"):
            checks.same(theirs[name], ours[name], name)
        self._recipe.require_same(ours["settings"], Recipe(**state["recipe"]), theirs["settings"])
        return state

    def _to_keep(self, stage: State) -> tuple[dict[str, Any], dict[str, int]]:
        """Return a stage's settings with any newer ones of this agent, and when each changed."""
        functions = [name for name, value in stage["settings"].items() if parts.has_function(value)]
        own = {*functions, *self._recipe.newer_than(stage["changed"])}
        values = {
            name: self.declaration.value_from(name, value)
            for name, value in stage["settings"].items()
            if name not in own
        }
        changed_at = {name: step for name, step in stage["changed"].items() if name not in own}
        changed_at |= {name: step for name, step in self._recipe.changed.items() if name in own}
        return values | {name: getattr(self.resolved, name) for name in own}, changed_at

    def _saved_settings(self, theirs: State, saved: Recipe, changes: dict[str, Any]) -> Settings:
        """Join a file's settings with what only this agent has."""
        given = {name: _about_to_change for name in changes if parts.has_function(theirs[name])}
        for name, value in self.not_in_files().items():
            is_newer = saved.changed.get(name, 0) > self._recipe.changed.get(name, 0)
            was_replaced = is_newer and not checks.equal(parts.describe(value), theirs[name])
            if name not in theirs or (parts.has_function(theirs[name]) and not was_replaced):
                given.setdefault(name, value)
        return self.declaration.from_description(theirs, given)

    def _rebuild(self, settings: Settings) -> None:
        """Take settings that can't change in place, but leave the state's shape as it is."""
        state = self.shared_state(replay=True)
        self._start((self.observation_space, self.action_space), settings, self._recipe)
        self._restore(state)

    def not_in_files(self) -> dict[str, Any]:
        """Return the keywords that a copy needs beside the state, such as a user's functions."""
        saved = self.resolved.describe()
        return {
            name: getattr(self.resolved, name)
            for name in self.declaration.keywords()
            if name not in saved or parts.has_function(saved[name])
        }

    def _restore(self, state: State) -> None:
        self._recipe = Recipe(**copy.deepcopy(state["recipe"]))
        self._steps, self._repeating = checks.integer("steps", state["steps"], 0), {}
        self._episodes = checks.integer("episodes", state["episodes"], 0)
        self._random.setstate((3, tuple(state["random"].tolist()), None))
        self.tally.load_state_dict(state["tally"])
        self._explorer = state["explorer"] and self._new_explorer(self.resolved)
        if self._explorer is not None:
            self._explorer.load_state_dict(state["explorer"])
        self._trajectory.last_obs = self.reader.saved_obs(state["last_obs"])
        self.load_learning_state(state["learning"])
        self.set_exploring(checks.flag("explores", state["explores"]))

    @classmethod
    def upgraded(cls, state: State) -> State:
        """Return a state of any released format in today's form."""
        return state if "recipe" in state else cls.from_format_1(state)

    @classmethod
    def from_state(cls, state: State, **keywords: Any) -> Self:
        """Rebuild a saved agent. A subclass's constructor gets the keywords that it needs."""
        state = cls.upgraded(state)
        description = state["description"]
        spaces = (build_space(description[name]) for name in _SPACES)
        rebuilding = Rebuilding(cls, description["settings"], keywords)
        agent = cls.from_preset(rebuilding.settings, *spaces, **rebuilding.arguments)
        agent._load_whole(state)  # noqa: SLF001  # the class's own
        return agent

    def _load_whole(self, state: State) -> None:
        self._recipe = Recipe(**state["recipe"])
        try:
            self.load_state_dict(state)
        except KeyError as error:
            plain = self.shared_state(False).keys()
            if not (self.state_dict().keys() - plain - state.keys()) & set(error.args):
                raise
            if state.keys() - plain:
                cause = f"another class saved it, without the {error} of a {type(self).__name__}"
                raise ValueError(cause) from None
            Persistent.load_state_dict(self, state)  # the subclass's own state starts afresh

    def __getstate__(self) -> tuple[State, dict[str, Any], dict[str, Any]]:
        # Copying the attributes would cut the ties between arrays and their views.
        added = {name: value for name, value in vars(self).items() if name not in self._own}
        return self.shared_state(replay=True), self.not_in_files(), added

    def __setstate__(self, pieces: tuple[State, dict[str, Any], dict[str, Any]]) -> None:
        state, given, added = self.upgraded(pieces[0]), *pieces[1:]
        description = state["description"]
        settings = self.declaration.from_description(description["settings"], given)
        self._start([build_space(description[n]) for n in _SPACES], settings, Recipe("", {}))
        self._restore(state)
        vars(self).update(added)


def _about_to_change(*_: Any) -> float:
    """Holds the place of a saved function while the rest of the state is loaded."""
    return 0.0
