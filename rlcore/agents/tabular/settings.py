"""What decides how a table learns."""

from dataclasses import dataclass

from rlcore.schedules import InverseSchedule, Setting, check_setting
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


@dataclass(kw_only=True)
class TableSettings:
    """`QTable`'s keywords, checked."""

    rule: str
    learning_rate: Setting
    gamma: float
    epsilon: Setting
    n_step: int
    trace_decay: float
    planning_steps: int
    initial_value: float

    def __post_init__(self) -> None:
        checks.choice("rule", self.rule, RULES)
        self.learning_rate = check_setting("learning_rate", self.learning_rate, 1, visits=True)
        self.gamma = checks.number("gamma", self.gamma, 0, 1)
        self.epsilon = check_setting("epsilon", self.epsilon, 1)
        self.n_step = checks.integer("n_step", self.n_step)
        self.trace_decay = checks.number("trace_decay", self.trace_decay, 0, 1)
        self.planning_steps = checks.integer("planning_steps", self.planning_steps, 0)
        self.initial_value = checks.number("initial_value", self.initial_value)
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
