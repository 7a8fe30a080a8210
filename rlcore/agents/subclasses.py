"""Keeps the names in a user's subclass from clashing with those that rlcore relies on."""

from functools import cache, lru_cache
from inspect import get_annotations
from typing import Any

from rlcore.agents.settings import refusal

_OVERRIDABLE = {
    *("act", "observe", "q_values", "predict", "predict_values", "return_distribution", "stream"),
    *("configure", "diagnostics", "start_from", "state_dict", "load_state_dict"),
    *("classic", "rainbow", "table", "steps", "episodes", "observation_space", "action_space"),
}
_LIVE_SETTINGS = {"network", "backend", "discretizer"}
"""Fixed settings that rlcore itself reads as attributes."""


def protect(cls: Any) -> None:
    """Refuse a subclass that defines such a name, and have its instances refuse to assign one."""
    family = _family_of(cls)
    if family is cls:
        return
    for owner in cls.__mro__[: cls.__mro__.index(family)]:
        for name in sorted(_reserved(family) & vars(owner).keys()):
            raise TypeError(f"{owner.__name__} defines {name}, {_advice(family)}")
    if cls.__setattr__ is object.__setattr__:
        cls.__setattr__ = _assign  # not on the built-in classes, whose steps it would slow


def _assign(agent: Any, name: str, value: Any) -> None:
    if name[:1] != "_":
        cls: Any = type(agent)
        family = _family_of(cls)
        if name in _reserved(family):
            raise AttributeError(f"{cls.__name__} assigns {name}, {_advice(family)}")
        declared = _keywords(family).get(name)
        if declared and getattr(cls, name) is getattr(family, name):
            if declared.changes or name in _LIVE_SETTINGS:
                advice = "For an attribute of your own, choose another name"
                raise AttributeError(f"{refusal(name, declared)}. {advice}")
            vars(agent)[name] = value  # such as the latest `loss`; the setting stays as it is
            return
    object.__setattr__(agent, name, value)


@lru_cache
def _family_of(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__.startswith("rlcore."))


@cache
def _keywords(family: Any) -> Any:
    return family.declaration.keywords()


@cache
def _reserved(family: Any) -> set[str]:
    declared = (name for cls in family.__mro__ for name in get_annotations(cls))
    public = {name for name in (*dir(family), *declared) if not name.startswith("_")}
    return public - _OVERRIDABLE - set(_keywords(family))


def _advice(family: Any) -> str:
    return f"which {family.kind} needs for itself; give yours another name"
