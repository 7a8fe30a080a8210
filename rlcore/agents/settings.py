"""How a setting is declared: once, with its default, check and meaning, and whether it may change.

The constructor's signature and docstring, `configure`, saving and loading all read that.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Concatenate, ParamSpec, Self, cast

from gymnasium import Space

from rlcore.protocol import State
from rlcore.schedules import SCHEDULES, OwnSchedule
from rlcore.spaces.levels import check_levels
from rlcore.support import checks, parts

Check = Callable[[str, Any], Any]
"""Takes a name and a value, and returns the value to use or raises."""
Keywords = ParamSpec("Keywords")


@dataclass(frozen=True)
class Declared:
    """What there is to know of a setting beside its default."""

    check: Check
    meaning: str = ""
    """For the manual. Without one it is no keyword, but an ingredient of a preset."""
    changes: bool = False
    """Whether `configure` takes it."""
    parts: tuple[type, ...] = ()
    """The classes, other than schedules, that its value may have."""
    off: Any = None
    """What stands for None in `agent.settings`, where None would ask for the default."""
    saved: bool = True
    """False for what belongs to the machine or the program, and not to the agent."""
    accepts: Any = None
    """The type that a user may give, where the check turns that into another."""


def setting(default: Any, check: Check, meaning: str = "", **declared: Any) -> Any:
    """Declare a field of a `Settings` class."""
    metadata = {"declared": Declared(check, meaning, **declared)}
    return field(default_factory=lambda: default, metadata=metadata)


def changeable(default: Any, check: Check, meaning: str, **declared: Any) -> Any:
    """Declare a keyword that `configure` takes too."""
    return setting(default, check, meaning, changes=True, **declared)


def optional(check: Check) -> Check:
    """Let a check pass None, for a setting that may be off."""
    return lambda name, value: None if value is None else check(name, value)


def share(name: str, value: Any) -> float:
    """Return a number in [0, 1]."""
    return checks.number(name, value, 0, 1)


def count(name: str, value: Any) -> int:
    """Return a whole number from 0 on."""
    return checks.integer(name, value, 0)


def levels_setting() -> Any:
    """Declare the keyword, which both families have."""
    meaning = "For a `Box` action, the number of values to choose from: in all dimensions, or each."
    return setting(None, check_levels, meaning, accepts=int | Sequence[int])


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings:
    """The checked values of all settings of one kind of agent."""

    def __post_init__(self) -> None:
        for name, declared in self.declarations().items():
            vars(self)[name] = declared.check(name, getattr(self, name))
        self.check_together()

    def check_together(self) -> None:
        """Refuse values that are each fine, but conflict."""

    @classmethod
    def declarations(cls) -> dict[str, Declared]:
        """Return every setting's declaration, by its name."""
        return {each.name: each.metadata["declared"] for each in fields(cls)}

    @classmethod
    def keywords(cls) -> dict[str, Declared]:
        """Return the declarations of those that a user may give."""
        return {name: each for name, each in cls.declarations().items() if each.meaning}

    @classmethod
    def stated(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Check a caller's keywords one by one, and return those that are not None."""
        known = cls.keywords()
        for name in keywords.keys() - known.keys():
            raise TypeError(f"{name!r} is no setting of this agent, which has {', '.join(known)}")
        return {name: known[name].check(name, v) for name, v in keywords.items() if v is not None}

    def changed(self, **changes: Any) -> Self:
        """Return these settings with some others in place."""
        return replace(self, **changes)

    def implied_by(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that adapt to these changes, as they would in the constructor."""
        return {}

    def in_force(self) -> dict[str, Any]:
        """Return each keyword's value, in a form that the constructor takes."""
        values = {}
        for name, declared in self.keywords().items():
            value = getattr(self, name)
            value = value.function if isinstance(value, OwnSchedule) else value
            values[name] = declared.off if value is None else value
        return values

    def describe(self) -> State:
        """Return what a file keeps, as plain data."""
        saved = (name for name, declared in self.declarations().items() if declared.saved)
        return {name: parts.describe(getattr(self, name)) for name in saved}

    @classmethod
    def from_description(cls, description: State, given: Mapping[str, Any]) -> Self:
        """Invert `describe`. `given` has what no file holds: the user's functions, and the like."""
        values = dict(given)
        for name, value in description.items():
            if name not in given:
                values[name] = cls.value_from(name, value)
            elif not parts.has_function(value):
                cure = "; load it, and then call configure" * cls.declarations()[name].changes
                raise ValueError(f"it has its own {name}{cure}")
        return cls(**values)

    @classmethod
    def value_from(cls, name: str, description: Any) -> Any:
        """Return one setting from its description."""
        if parts.has_function(description):
            raise ValueError(f"it was saved with your own function; pass it again as {name}=")
        return parts.build(description, (*SCHEDULES, *cls.declarations()[name].parts))


def takes(
    declaration: Callable[Keywords, Settings],
) -> Callable[
    [Callable[..., None]], Callable[Concatenate[Any, Space[Any], Space[Any], Keywords], None]
]:
    """Show the declared keywords in place of a constructor's `**keywords`."""

    def sign(constructor: Any) -> Any:
        signature, settings = inspect.signature(constructor), cast(type[Settings], declaration)
        types, kind = {f.name: f.type for f in fields(settings)}, inspect.Parameter.KEYWORD_ONLY
        keywords = [
            inspect.Parameter(name, kind, default=None, annotation=declared.accepts or types[name])
            for name, declared in settings.keywords().items()
        ]
        constructor.__signature__ = signature.replace(
            parameters=[*list(signature.parameters.values())[:-1], *keywords]
        )
        return constructor

    return sign


def document(agent: type, declaration: type[Settings]) -> None:
    """Add the keywords to a class's docstring, and give it a read-only attribute for each."""
    for name, declared in declaration.keywords().items():
        text = f"{name}: {declared.meaning}" + " `configure` can change it." * declared.changes
        lines = textwrap.wrap(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        agent.__doc__ = "\n".join([inspect.cleandoc(agent.__doc__ or ""), *lines])
        own = getattr(agent, name, None)
        setattr(agent, name, _read_only(name, declared, own if isinstance(own, property) else None))


def refusal(name: str, declared: Declared) -> str:
    """Say what to do in place of assigning a setting."""
    if declared.changes:
        return f"{name} is a setting, and can't be assigned; call agent.configure({name}=...)"
    return f"{name} is a setting that not even configure can change; give it to the constructor"


def _read_only(name: str, declared: Declared, own: property | None) -> property:
    def read(agent: Any) -> Any:
        return vars(agent)[name] if name in vars(agent) else agent.settings[name]  # a subclass's

    def refuse(agent: Any, value: Any) -> None:
        raise AttributeError(refusal(name, declared))

    return own.setter(refuse) if own else property(read, refuse)
