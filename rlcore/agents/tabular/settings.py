"""What decides how a table learns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

from rlcore.agents.curiosity import curiosity_setting
from rlcore.agents.settings import (
    Settings,
    changeable,
    count,
    levels_setting,
    optional,
    setting,
    share,
)
from rlcore.discretizers import Discretizer, TileCoder
from rlcore.schedules import InverseSchedule, Setting, check_setting
from rlcore.spaces import ActionCoder
from rlcore.spaces.transitions import Reader
from rlcore.support import checks

RULES = ("q_learning", "double_q", "sarsa", "expected_sarsa")
_ON_POLICY_RULES = RULES[2:]
_ON_POLICY = {"epsilon": InverseSchedule(1.0, 0.05, scale=50_000, power=2)}
"""These rules value the exploring policy, so it must turn greedy sooner."""
_DISCRETIZED = {
    "learning_rate": InverseSchedule(1.0, 0.1, scale=5, power=0.8, per="visit"),
    "epsilon": InverseSchedule(1.0, 0.02, scale=2000),
    "cut_returns": False,
}
"""What a bin or tile is worth depends on the policy: the rate keeps a floor, and ε falls soon."""
_TEXTBOOK = {"cut_returns": False, "centering": False}


class _Unstated(float):
    """The default `initial_value` in `agent.settings`. Passed on, it still counts as not given."""


def _check_initial(name: str, value: Any) -> float:
    return value if isinstance(value, _Unstated) else checks.number(name, value)


def _check_rule(name: str, value: Any) -> Any:
    if not callable(value):
        return checks.choice(name, value, RULES)
    try:
        signature(value).bind("next_values", "epsilon", "next_mask")
    except (TypeError, ValueError):
        raise TypeError(f"{name} must take (next_values, epsilon, next_mask)") from None
    return value


def _check_backups(name: str, value: Any) -> int:
    checks.number(name, value, 0, 10**7)  # each takes a random number, drawn ahead
    return count(name, value)


def _check_discretizer(name: str, value: Any) -> Any:
    if value is not None and type(value) not in (Discretizer, TileCoder):  # a file keeps no other
        raise TypeError(
            f"{name} must be a Discretizer or a TileCoder, not a {type(value).__name__}. For "
            "another mapping, wrap the environment"
        )
    return value


@dataclass(frozen=True, kw_only=True, eq=False)
class TableSettings(Settings):
    """`QTable`'s keywords."""

    rule: str | Callable[[Any, float, Any], float] = changeable(
        "q_learning",
        _check_rule,
        '`"q_learning"`, `"double_q"`, `"sarsa"`, `"expected_sarsa"`, or your own '
        "`f(next_values, epsilon, next_mask)`, which returns the next state's value.",
    )
    learning_rate: Setting = changeable(
        InverseSchedule(1.0, 0.0, scale=2, power=0.7, per="reversal"),
        partial(check_setting, high=1, visits=True),
        "In [0, 1]: a number or a schedule. By default each entry has its own, which falls as its "
        "errors change sign.",
    )
    gamma: float = changeable(0.99, share, "The discount, in [0, 1].")
    epsilon: Setting = changeable(
        InverseSchedule(1.0, 0.1, scale=100_000, power=2),
        partial(check_setting, high=1),
        "The chance of a random action: a number or a schedule.",
    )
    n_step: int = changeable(
        1, checks.integer, "The most rewards in a target before it bootstraps."
    )
    cut_returns: bool = changeable(
        True,
        checks.flag,
        "Whether an n-step return ends before an exploring action or a loop. On unless you give a "
        "`learning_rate`, a `discretizer` or your own rule.",
    )
    trace_decay: float = changeable(0.0, share, "λ of replacing eligibility traces, in [0, 1].")
    planning_steps: int = changeable(
        0, _check_backups, "Dyna's backups from a learnt model, after each transition."
    )
    centering: bool = changeable(
        True,
        checks.flag,
        "Whether, in long episodes, all values are shifted together towards their true level. On "
        "unless you give a `learning_rate` or your own rule.",
    )
    curiosity: Any = curiosity_setting(None)
    initial_value: float = setting(
        0.0,
        _check_initial,
        "What every entry starts at. If you give it, an untried action keeps that value even "
        "before the agent has explored for itself.",
    )
    discretizer: Discretizer | TileCoder | None = setting(
        None,
        _check_discretizer,
        "Maps the numbers of an observation, in order, to rows of the table.",
        parts=(Discretizer, TileCoder),
    )
    levels: Any = levels_setting()
    seed: int | None = setting(None, optional(count), "Seeds exploration and planning.")

    guarded: bool = setting(True, checks.flag)
    """Until the agent has explored for itself, keep untried actions below the tried ones."""
    factored = False  # a table has a column for each joint action

    def check_together(self) -> None:
        if self.n_step > 1 and self.trace_decay:
            raise ValueError("give n_step or trace_decay, not both: each sets the return's length")
        if self.planning_steps and isinstance(self.discretizer, TileCoder):
            raise ValueError("planning_steps needs single states to model, so not a TileCoder")

    def in_force(self) -> dict[str, Any]:
        return super().in_force() | ({"initial_value": _Unstated()} if self.guarded else {})

    @property
    def is_double(self) -> bool:
        """Whether there are two tables."""
        return self.rule == "double_q"

    @property
    def on_policy(self) -> bool:
        """Whether the values are those of the exploring policy."""
        return self.rule in _ON_POLICY_RULES

    @property
    def schedules(self) -> tuple[Any, Any]:
        """The learning rate and ε."""
        return self.learning_rate, self.epsilon

    @property
    def shapes_traces(self) -> tuple[Any, ...]:
        """All that live traces were built with."""
        per = getattr(self.learning_rate, "per", None)
        own_rates = self.learning_rate if per in ("visit", "reversal") else None
        return self.rule, self.gamma, self.trace_decay, own_rates


def resolve(preset: str, stated: dict[str, Any], reader: Reader) -> TableSettings:
    """Fill in the defaults around the keywords given."""
    rule, keywords = stated.get("rule"), dict[str, Any]()
    if rule in _ON_POLICY_RULES:
        keywords |= _ON_POLICY
    if "learning_rate" in stated or callable(rule):
        keywords |= _TEXTBOOK
    if (discretizer := stated.get("discretizer")) is not None:
        keywords |= _DISCRETIZED
        stated = stated | {"discretizer": discretizer.widened(reader.observations.width)}
    levels = ActionCoder(reader.actions.space, stated.get("levels")).box_levels
    initial = stated.get("initial_value", _Unstated())
    keywords |= stated | {"levels": levels, "initial_value": float(initial)}
    keywords["guarded"] = isinstance(initial, _Unstated)
    return TableSettings(**keywords)
