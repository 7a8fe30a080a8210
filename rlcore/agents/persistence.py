"""An agent's settings and whole state: building, changing, copying and restoring them."""

import copy
from collections.abc import Callable, Mapping
from random import Random
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from gymnasium import Space

from rlcore.agents.curiosity import Explorer
from rlcore.agents.family import Family
from rlcore.agents.recipe import Recipe
from rlcore.agents.settings import Settings
from rlcore.agents.tally import Tally
from rlcore.protocol import State
from rlcore.spaces import build_space, describe_space
from rlcore.spaces.transitions import Reader
from rlcore.support import checks, parts

Resolve = Callable[[str, dict[str, Any], Reader], Settings]
"""Fills in the defaults around a preset's name and the keywords given."""
_SPACES = ("observation_space", "action_space")


class Persistent(Family):
    """The half of a built-in agent that neither acts nor learns."""

    __slots__ = ()
    _preset: str | Settings = "default"
    """Set before `__init__`, so that a subclass's constructor need not know of it."""

    def _construct(
        self, spaces: tuple[Space[Any], Space[Any]], keywords: dict[str, Any], resolve: Resolve
    ) -> None:
        stated, preset = self.declaration.stated(keywords), self._preset
        if isinstance(preset, str):
            self._start(spaces, resolve(preset, stated, Reader(*spaces)), Recipe(preset, {}))
            self._recipe.note(stated, self.resolved.describe(), 0)
        else:
            self._start(spaces, preset, Recipe("default", {}))

    def _start(self, spaces: Any, settings: Any, recipe: Recipe) -> None:
        theirs = vars(self).keys() - {"_preset", *vars(self).get("_own", ())}
        self.resolved, self._recipe = settings, recipe
        self.reader = Reader(
            spaces[0], spaces[1], settings.gamma, settings.levels, settings.factored
        )
        self._random = Random(settings.seed)  # for single numbers, much faster than NumPy's
        self._steps = self._episodes = 0
        self.tally, self.explores = Tally(), not settings.guarded
        self.build()
        self.explorer = self._new_explorer(settings)
        self.trajectory = self.new_trajectory()
        self._own = {"_own", *vars(self)} - theirs
        """The attributes that a copy rebuilds. Any others are a subclass's, or the user's."""

    def _new_explorer(self, settings: Any) -> Explorer | None:
        part = settings.curiosity
        return None if part is None else Explorer(part, self.reader, self._random.random)

    @classmethod
    def from_preset(cls, preset: str | Settings, *spaces: Space[Any], **keywords: Any) -> Self:
        """Build an agent from a preset's name, or with settings that are already resolved."""
        agent = cls.__new__(cls)
        agent._preset = preset  # noqa: SLF001  # the class's own
        cls.__init__(agent, *spaces, **keywords)
        return agent

    @property
    def observation_space(self) -> Space[Any]:
        """The space that the agent was built for."""
        return self.reader.observations.space

    @property
    def action_space(self) -> Space[Any]:
        """The space that the agent was built for."""
        return self.reader.actions.space

    @property
    def settings(self) -> Mapping[str, Any]:
        """Each constructor keyword's value in force. It is read-only; see `configure`."""
        return MappingProxyType(self.resolved.in_force())

    def configure(self, **keywords: Any) -> None:
        """Change settings from the next step on: all that are given or, after an error, none.

        Values are checked as the constructor checks them, and saved with the agent. A schedule
        goes on from the agent's present count of steps or episodes.
        """
        stated, before = self.declaration.stated(keywords), self.settings
        for name, value in keywords.items():
            now, new = getattr(self.resolved, name), stated.get(name)
            if value is before[name] or (value is not None and _is_same(new, now)):
                stated.pop(name, None)
            elif not self.declaration.keywords()[name].changes:
                raise ValueError(f"{name} can't change once the agent is built; build a new one")
            elif value is None:
                raise ValueError(f"{name} is None; configure needs the value itself")
        self._change(self.resolved.changed(**stated), stated, self._steps)

    def _change(self, settings: Any, stated: Any, step: int) -> None:
        before = self.resolved.describe()
        self.adopt(settings)
        if settings.curiosity != self.resolved.curiosity:
            self.explorer = self._new_explorer(settings)
        self.resolved, self.reader.gamma, after = settings, settings.gamma, settings.describe()
        moved = [name for name in after if not checks.equal(before[name], after[name])]
        self._recipe.note([*stated, *moved], after, step)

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
            "last_obs": self.trajectory.last_obs,
            "tally": self.tally.state_dict(),
            "explorer": self.explorer and self.explorer.state_dict(),
            "explores": self.explores,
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
        ours = self.describe()
        checks.same(state["description"]["kind"], self.kind, "kind")
        state = self.upgraded(state)
        theirs, saved = state["description"], Recipe(**copy.deepcopy(state["recipe"]))
        for name in (*_SPACES, "network"):
            checks.same(theirs[name], ours[name], name)
        self._recipe.require_same(ours["settings"], saved, theirs["settings"])
        changes = {
            name: getattr(self.resolved, name)
            for name in self._recipe.newer_than(saved)
            if not checks.equal(ours["settings"][name], theirs["settings"][name])
        }
        settings = self._saved_settings(theirs["settings"])
        if checks.equal({**theirs["settings"], "seed": 0}, {**ours["settings"], "seed": 0}):
            self.resolved = settings  # and whoever holds the table or network keeps it
        else:
            self._start((self.observation_space, self.action_space), settings, saved)
        self._restore(state)
        if changes:
            self._change(self.resolved.changed(**changes), changes, self._steps)

    def _saved_settings(self, description: State) -> Settings:
        """Join a file's settings with what only this agent has."""
        given = {
            name: value
            for name, value in self.not_in_files().items()
            if name not in description or parts.has_function(description[name])
        }
        return self.declaration.from_description(description, given)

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
        self._steps = checks.integer("steps", state["steps"], 0)
        self._episodes = checks.integer("episodes", state["episodes"], 0)
        self._random.setstate((3, tuple(state["random"].tolist()), None))
        self.tally.load_state_dict(state["tally"])
        self.explorer = state["explorer"] and self._new_explorer(self.resolved)
        if self.explorer is not None:
            self.explorer.load_state_dict(state["explorer"])
        self.trajectory.last_obs = self.reader.saved_obs(state["last_obs"])
        self.load_learning_state(state["learning"])
        self.set_exploring(checks.flag("explores", state["explores"]))

    @classmethod
    def upgraded(cls, state: State) -> State:
        """Return a state of any released format in today's form."""
        return state if "recipe" in state else cls.from_format_1(state)

    @classmethod
    def from_state(cls, state: State, **keywords: Any) -> Self:
        """Rebuild a saved agent. Keywords that are no settings go to a subclass's constructor."""
        state, known = cls.upgraded(state), cls.declaration.keywords()
        description = state["description"]
        given = cls.declaration.stated({n: v for n, v in keywords.items() if n in known})
        settings = cls.declaration.from_description(description["settings"], given)
        others = {name: value for name, value in keywords.items() if name not in known}
        agent = cls.from_preset(settings, *(build_space(description[n]) for n in _SPACES), **others)
        agent._recipe = Recipe(**state["recipe"])  # noqa: SLF001  # the class's own
        agent.load_state_dict(state)
        return agent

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


def _is_same(new: Any, now: Any) -> bool:
    """Two functions may be described alike, and still differ."""
    description = parts.describe(new)
    return not parts.has_function(description) and checks.equal(description, parts.describe(now))
