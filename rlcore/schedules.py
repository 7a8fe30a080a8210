"""Settings that vary over a run."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from rlcore.protocol import State
from rlcore.support import checks
from rlcore.support.parts import describe_function

PER = ("step", "episode", "both", "visit", "reversal")
EPISODE_STEPS = 10
"""What an episode's end counts as, with per="both"."""


@dataclass(frozen=True)
class _Span:
    start: float
    end: float
    _: KW_ONLY
    per: str = "step"

    def __post_init__(self) -> None:
        checks.choice("per", self.per, PER)
        self._set(start=checks.number("start", self.start), end=checks.number("end", self.end))

    def _set(self, **values: float) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _require_descent(self) -> None:
        if self.end > self.start:
            raise ValueError(f"end={self.end} is above start={self.start}, but this schedule falls")


@dataclass(frozen=True, kw_only=True)
class LinearSchedule(_Span):
    """A straight line from `start` to `end` over `duration`, and `end` from then on.

    `schedule(t)` is the value after `t` of what `per` names: `"step"`, `"episode"`, or `"both"`
    (steps, and ten more for each episode). A table's learning rate may also be per `"visit"`
    (updates of the same entry, from the first that moved it) or `"reversal"` (those whose error
    had the opposite sign to the one before; Kesten 1958).
    """

    duration: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(duration=checks.positive("duration", self.duration))

    def __call__(self, t: float) -> float:
        if t >= self.duration:
            return self.end
        return self.start + (self.end - self.start) * t / self.duration


@dataclass(frozen=True, kw_only=True)
class ExponentialSchedule(_Span):
    """``max(end, start * decay**t)``, with `per` as in `LinearSchedule`."""

    decay: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_descent()
        self._set(decay=checks.positive("decay", self.decay, 1))

    def __call__(self, t: float) -> float:
        value: float = self.start * self.decay**t
        return value if value > self.end else self.end


@dataclass(frozen=True, kw_only=True)
class InverseSchedule(_Span):
    """``max(end, start * (scale / (scale + t))**power)``, with `per` as in `LinearSchedule`.

    It falls slowly enough to suit a run of any length.
    """

    scale: float
    power: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_descent()
        self._set(
            scale=checks.positive("scale", self.scale), power=checks.positive("power", self.power)
        )

    def __call__(self, t: float) -> float:
        value: float = self.start * (self.scale / (self.scale + t)) ** self.power
        return value if value > self.end else self.end


class OwnSchedule:
    """A user's function of the step count, whose every answer is checked."""

    per = "step"

    def __init__(self, function: Callable[[int], float], name: str, high: float) -> None:
        self.function, self._name, self._high = function, name, high

    def __call__(self, t: int) -> float:
        value: Any = self.function(t)
        value = value.item() if np.shape(value) == () and hasattr(value, "item") else value
        return checks.number(f"{self._name} at step {t:,}", value, 0, self._high)

    def describe(self) -> State:
        """See `parts.describe`."""
        return describe_function(self.function)


SCHEDULES = (LinearSchedule, ExponentialSchedule, InverseSchedule)
Setting = float | Callable[[int], float]
"""A number, one of the schedules above, or any function of the step count."""


def check_setting(name: str, value: Any, high: float = math.inf, visits: bool = False) -> Setting:
    """Return a number or schedule that stays in [0, high]."""
    if type(value) in SCHEDULES:
        checks.number(f"the start of {name}", value.start, 0, high)
        checks.number(f"the end of {name}", value.end, 0, high)
        if value.per in ("visit", "reversal") and not visits:
            raise ValueError(
                f"{name} can't use per={value.per!r}, which is for a table's learning_rate"
            )
    elif not callable(value):
        return checks.number(name, value, 0, high)
    elif not isinstance(value, OwnSchedule):
        if getattr(value, "per", "step") != "step":
            raise ValueError(f"{name} is your own function, which is given the count of steps only")
        try:
            (value := OwnSchedule(value, name, high))(0)
        except TypeError as error:
            raise TypeError(f"{name} must turn a step count into a number: {error}") from error
    schedule: Setting = value
    return schedule


def current(setting: Any, steps: int, episodes: int) -> float:
    """Return a checked setting's value for an agent of this age."""
    if type(setting) is float:
        return setting
    if setting.per != "step":
        steps = episodes if setting.per == "episode" else steps + EPISODE_STEPS * episodes
    value: float = setting(steps)
    return value
