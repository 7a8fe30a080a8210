"""What decides how a table learns."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from rlcore.agents.settings import Settings, count, optional, setting, share
from rlcore.discretizers import Discretizer, TileCoder
from rlcore.schedules import InverseSchedule, Setting, check_setting
from rlcore.spaces.transitions import Reader
from rlcore.support import checks

RULES = ("q_learning", "double_q", "sarsa", "expected_sarsa")
NO_NEWS = -1
"""The count of a visited entry that nothing has moved yet.

Visits before a sparse reward's value arrives would otherwise use up the entry's high rates.
"""


def default_learning_rate(approximate: bool) -> Setting:
    """A power between 1/2 and 1 converges fastest (Even-Dar and Mansour 2003).

    What a bin or tile is worth changes with the policy, so there the rate keeps a floor.
    """
    return InverseSchedule(1.0, 0.1 if approximate else 0.0, scale=5, power=0.8, per="visit")


def default_epsilon(approximate: bool) -> Setting:
    """Bins and tiles average over the states that the policy visits, so it turns greedy sooner."""
    if approximate:
        return InverseSchedule(1.0, 0.02, scale=20, per="episode")
    return InverseSchedule(1.0, 0.1, scale=2000, per="episode")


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

    rule: str = setting(
        "q_learning",
        partial(checks.choice, options=RULES),
        '`"q_learning"`, `"double_q"`, `"sarsa"` or `"expected_sarsa"`.',
    )
    learning_rate: Setting = setting(
        default_learning_rate(False),
        partial(check_setting, high=1, visits=True),
        "In [0, 1]: a number or a schedule. By default it falls for each entry with its visits.",
        changes=True,
    )
    gamma: float = setting(0.99, share, "The discount, in [0, 1].")
    epsilon: Setting = setting(
        default_epsilon(False),
        partial(check_setting, high=1),
        "The chance of a random action: a number or a schedule.",
        changes=True,
    )
    n_step: int = setting(1, checks.integer, "The most rewards in a target before it bootstraps.")
    trace_decay: float = setting(0.0, share, "λ of replacing eligibility traces, in [0, 1].")
    planning_steps: int = setting(
        0, count, "Dyna's backups from a learnt model, after each transition."
    )
    initial_value: float = setting(0.0, checks.number, "What every entry starts at.")
    discretizer: Discretizer | TileCoder | None = setting(
        None,
        _check_discretizer,
        "Maps the numbers of an observation, in order, to rows of the table.",
        parts=(Discretizer, TileCoder),
    )
    seed: int | None = setting(None, optional(count), "Seeds exploration and planning.")

    def check_together(self) -> None:
        if self.n_step > 1 and self.trace_decay:
            raise ValueError("give n_step or trace_decay, not both: each sets the return's length")

    @property
    def per_visit(self) -> bool:
        """Whether each entry has its own learning rate."""
        return getattr(self.learning_rate, "per", None) == "visit"

    @property
    def on_policy(self) -> bool:
        """Whether the values are those of the exploring policy."""
        return self.rule in ("sarsa", "expected_sarsa")


def resolve(preset: str, stated: dict[str, Any], reader: Reader) -> TableSettings:
    """Fill in the defaults around the keywords given."""
    if (discretizer := stated.get("discretizer")) is None:
        return TableSettings(**stated)
    defaults = {"learning_rate": default_learning_rate(True), "epsilon": default_epsilon(True)}
    widened = {"discretizer": discretizer.widened(reader.observations.width)}
    keywords: dict[str, Any] = defaults | stated | widened
    return TableSettings(**keywords)
