"""Building an agent from its settings, and changing them."""

from collections.abc import Callable, Mapping
from random import Random
from types import MappingProxyType
from typing import Any, Self

from gymnasium import Space

from rlcore.agents.curiosity import Explorer
from rlcore.agents.family import Family
from rlcore.agents.recipe import Recipe
from rlcore.agents.settings import Settings
from rlcore.agents.tally import Tally
from rlcore.spaces.transitions import Reader
from rlcore.support import checks, parts

Resolve = Callable[[str, dict[str, Any], Reader], Settings]
"""Fills in the defaults around a preset's name and the keywords given."""
Preset = str | Settings | Callable[[dict[str, Any]], Settings]
"""A name, settings that are already resolved, or what makes them of the constructor's keywords."""


class Configurable(Family):
    """The part of a built-in agent that holds its settings."""

    __slots__ = ()
    _preset: Preset = "default"
    """Set before `__init__`, so that a subclass's constructor need not know of it."""

    def _construct(
        self, spaces: tuple[Space[Any], Space[Any]], keywords: dict[str, Any], resolve: Resolve
    ) -> None:
        stated, preset = self.declaration.stated(keywords), self._preset
        if isinstance(preset, str):
            self._start(spaces, resolve(preset, stated, Reader(*spaces)), Recipe(preset, {}))
            self._recipe.note(stated, self.resolved.describe(), 0)
        else:
            settings = preset if isinstance(preset, Settings) else preset(stated)
            self._start(spaces, settings, Recipe("default", {}))

    def _start(self, spaces: Any, settings: Any, recipe: Recipe) -> None:
        theirs = vars(self).keys() - {"_preset", *vars(self).get("_own", ())}
        reader = Reader(spaces[0], spaces[1], settings.gamma, settings.levels, settings.factored)
        self._set_reserved(resolved=settings, reader=reader, tally=Tally())
        self._recipe = recipe
        self._random = Random(settings.seed)  # for single numbers, much faster than NumPy's
        self._steps = self._episodes = 0
        self._explores = not settings.guarded
        self._repeating: dict[int, int] = {}
        """While a script repeats what its checkpoint is past: the present step, and the first's."""
        self._build()
        self._explorer = self._new_explorer(settings)
        self._trajectory = self.new_trajectory()
        self._own = {"_own", *vars(self)} - theirs
        """The attributes that a copy rebuilds. Any others are a subclass's, or the user's."""

    def _new_explorer(self, settings: Any) -> Explorer | None:
        part = settings.curiosity
        return None if part is None else Explorer(part, self.reader, self._random.random)

    @classmethod
    def from_preset(cls, preset: Preset, /, *spaces: Space[Any], **keywords: Any) -> Self:
        """Build an agent with other defaults than the constructor's."""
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
        implied = self.resolved.implied_by(stated)
        self._change(stated | {name: implied[name] for name in implied.keys() - keywords.keys()})

    def _change(self, changes: dict[str, Any]) -> None:
        before, settings = self.resolved.describe(), self.resolved.changed(**changes)
        self._adopt(settings)
        if settings.curiosity != self.resolved.curiosity:
            self._explorer = self._new_explorer(settings)
        self._set_reserved(resolved=settings)
        self.reader.gamma, after = settings.gamma, settings.describe()
        moved = [name for name in after if not checks.equal(before[name], after[name])]
        self._recipe.note([*changes, *moved], after, self._repeating.get(self._steps, self._steps))


def _is_same(new: Any, now: Any) -> bool:
    """Two functions may be described alike, and still differ."""
    description = parts.describe(new)
    return not parts.has_function(description) and checks.equal(description, parts.describe(now))
