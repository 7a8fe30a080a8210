"""Keeps the kernels' `Control` in step with the settings, and reads its totals."""

from dataclasses import asdict
from typing import Any

from rlcore.agents.tabular.records import LINEAR, OWN_RULE, Control, Curve
from rlcore.agents.tabular.settings import RULES, TableSettings
from rlcore.agents.tally import Tally
from rlcore.schedules import PER, SCHEDULES


def write_settings(control: Control, settings: TableSettings) -> None:
    """Copy all that a kernel reads."""
    control.rule = OWN_RULE if callable(settings.rule) else RULES.index(settings.rule)
    control.rates, control.epsilons = map(_curve, settings.schedules)
    control.n_step = min(settings.n_step, 2**62)
    for name in ("gamma", "trace_decay", "cut_returns", "initial_value"):
        setattr(control, name, getattr(settings, name))


def _curve(setting: Any) -> Curve:
    """A user's function is a constant, which is set before each step."""
    if type(setting) not in SCHEDULES:
        return Curve(start=setting if type(setting) is float else 0.0)
    fields = asdict(setting) | {"per": PER.index(setting.per)}
    return Curve(kind=LINEAR + SCHEDULES.index(type(setting)), **fields)


def _kept_in_control(name: str) -> Any:
    return property(
        lambda tally: getattr(tally.control, name),
        lambda tally, value: setattr(tally.control, name, value),
    )


class KernelTally(Tally):
    """A tally whose totals the kernels add to."""

    updates, loss, value, error = map(_kept_in_control, ("updates", "loss", "value", "error"))

    def __init__(self, control: Control) -> None:
        self.control = control
        super().__init__()
