"""What a user asked for, as opposed to what the defaults filled in.

Defaults differ between releases, so this is what tells whether a saved state is an agent's own.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rlcore.protocol import State
from rlcore.support import checks


@dataclass
class Recipe:
    """The name of a preset, and the descriptions of the keywords given with it."""

    preset: str
    stated: State
    changed: dict[str, int] = field(default_factory=dict)
    """The step at which `configure` last changed a setting."""

    def note(self, names: Iterable[str], settings: State, step: int) -> None:
        """Record keywords. Before the first step, they count as the constructor's."""
        for name in (name for name in names if name in settings and name != "seed"):
            if step:
                self.changed[name] = step
            else:
                self.stated[name] = settings[name]

    def require_same(self, settings: State, saved: "Recipe", saved_settings: State) -> None:
        """Refuse a saved agent that differs in anything that was asked for, of either."""
        checks.same(saved.preset, self.preset, "the preset")
        for name in {**self.stated, **saved.stated}:
            ours = settings[name], self.stated.get(name, settings[name])
            theirs = saved_settings[name], saved.stated.get(name, saved_settings[name])
            if not any(checks.equal(one, other) for one in ours for other in theirs):
                checks.same(theirs[0], ours[0], f"settings.{name}")

    def newer_than(self, saved: dict[str, int]) -> list[str]:
        """Return the changes that a saved agent's `changed` has not overtaken."""
        return [name for name, step in self.changed.items() if step >= saved.get(name, 0)]


def infer_recipe(preset: str, settings: State, defaults: dict[str, list[object]]) -> State:
    """Format 1 has no recipe. Whatever was not one of its defaults must have been asked for."""
    stated = {
        name: settings[name]
        for name, values in defaults.items()
        if not any(checks.equal(settings[name], value) for value in values)
    }
    return vars(Recipe(preset, stated))
