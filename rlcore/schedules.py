"""Settings that vary over a run."""

import math
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

import numpy as np

from rlcore.protocol import Array, State
from rlcore.support import checks


@dataclass(frozen=True)
class _Span:
    start: float
    end: float
    _: KW_ONLY
    per: str = "step"

    def __post_init__(self) -> None:
        checks.choice("per", self.per, ("step", "episode", "visit"))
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

    `schedule(t)` is the value after `t` of what `per` names: `"step"`, `"episode"` or, for a
    table's learning rate, `"visit"` (updates of the same entry, from the first that moved it).
    """

    duration: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(duration=checks.positive("duration", self.duration))

    def __call__(self, t: float) -> float:
        if t >= self.duration:
            return self.end
        return self.start + (self.end - self.start) * t / self.duration

    def each(self, t: Array) -> Array:
        return np.asarray(np.interp(t, (0, self.duration), (self.start, self.end)))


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

    def each(self, t: Array) -> Array:
        return np.maximum(self.start * self.decay**t, self.end)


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

    def each(self, t: Array) -> Array:
        return np.maximum(self.start * (self.scale / (self.scale + t)) ** self.power, self.end)


Schedule = LinearSchedule | ExponentialSchedule | InverseSchedule
Setting = float | Schedule
_KINDS = {"linear": LinearSchedule, "exponential": ExponentialSchedule, "inverse": InverseSchedule}


def check_setting(name: str, value: Any, high: float = math.inf, visits: bool = False) -> Setting:
    """Return a number or schedule that stays in [0, high]."""
    if type(value) not in _KINDS.values():
        if callable(value):
            raise TypeError(f"{name} must be a number or one of rlcore's schedules, not {value!r}")
        return checks.number(name, value, 0, high)
    schedule: Schedule = value
    checks.number(f"the start of {name}", schedule.start, 0, high)
    checks.number(f"the end of {name}", schedule.end, 0, high)
    if schedule.per == "visit" and not visits:
        raise ValueError(f"{name} can't use per=\"visit\", which is for a QTable's learning_rate")
    return schedule


def current(setting: Setting, steps: int, episodes: int) -> float:
    """Return a setting's value for an agent of this age."""
    if isinstance(setting, _Span):
        return setting(steps if setting.per == "step" else episodes)
    return setting


def describe_settings(settings: Any) -> State:
    """Return a dataclass of settings, some of them schedules, as plain data."""
    kinds = {schedule: kind for kind, schedule in _KINDS.items()}
    return {
        name: {"kind": kinds[type(value)], **asdict(value)} if type(value) in kinds else value
        for name, value in vars(settings).items()
    }


def build_settings(description: State) -> dict[str, Any]:
    """Turn the result of `describe_settings` into keywords."""

    def schedule(kind: str, **keywords: Any) -> Any:
        return _KINDS[kind](**keywords)

    return {name: schedule(**v) if isinstance(v, dict) else v for name, v in description.items()}
