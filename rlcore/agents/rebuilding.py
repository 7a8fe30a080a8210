"""Calling a constructor, which may be a subclass's, for an agent that was saved."""

from inspect import Parameter, signature
from typing import Any

from rlcore.agents.settings import Settings
from rlcore.protocol import State
from rlcore.support import checks, parts


class Rebuilding:
    """Joins a file's settings, the caller's keywords and what the constructor supplies itself."""

    def __init__(self, cls: Any, saved: State, keywords: dict[str, Any]) -> None:
        self._declaration, self._saved = cls.declaration, saved
        known = cls.declaration.keywords()
        self.arguments = {name: value for name, value in keywords.items() if name not in known}
        """The constructor's keywords."""
        self._given = {name: v for name, v in keywords.items() if name in known and _is_set(v)}
        is_built_in = cls.__init__.__module__.startswith("rlcore.")
        named = {} if is_built_in else signature(cls.__init__).parameters
        for name in named.keys() & known.keys():
            if name in self._given:
                self.arguments[name] = self._given[name]
            elif named[name].default is Parameter.empty:
                self.arguments[name] = self._required(name, keywords)

    def _required(self, name: str, keywords: dict[str, Any]) -> Any:
        if name in self._saved:
            value = self._declaration.value_from(name, self._saved[name])
            return self._declaration.keywords()[name].off if value is None else value
        if name not in keywords:
            raise ValueError(f"the constructor needs {name}, which no file holds; pass {name}=")
        return keywords[name]

    def settings(self, stated: dict[str, Any]) -> Settings:
        """Return the settings, once the constructor has passed on its own keywords."""
        supplied = {name: value for name, value in stated.items() if self._takes(name, value)}
        direct = {n: v for n, v in self._given.items() if not self._is_passed_on(n, stated)}
        given = supplied | self._declaration.stated(direct)
        settings: Settings = self._declaration.from_description(self._saved, given)
        return settings

    def _is_passed_on(self, name: str, stated: dict[str, Any]) -> bool:
        """Whether a keyword is for the constructor alone, which may mean something else by it."""
        is_plain = name in self._saved and not parts.has_function(self._saved[name])
        return name in self.arguments and (is_plain or name in stated)

    def _takes(self, name: str, value: Any) -> bool:
        """Whether the constructor's value counts. One that then conflicts is refused."""
        if name not in self._saved:
            return True
        ours, theirs = parts.describe(value), self._saved[name]
        if parts.has_function(theirs):  # `configure` may have replaced the constructor's
            return name in self._given or checks.equal(ours, theirs)
        if name in self._given:
            return not checks.equal(ours, theirs)
        return parts.has_function(ours) and not self._declaration.keywords()[name].changes


def _is_set(value: Any) -> bool:
    return value is not None and not (isinstance(value, str) and value == "auto")
