"""The settings of curiosity."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from rlcore.agents.settings import changeable
from rlcore.support import checks


@dataclass(frozen=True, kw_only=True)
class Curiosity:
    """Spend some episodes on the way to the actions that have been tried least.

    Args:
        share: The share of episodes, while something within reach is untried. It then falls.
        width: Continuous observations count as one cell within about so many standard deviations.
            With 0, only equal ones do.
        cells: Stop for good once so many different cells have been seen.
    """

    share: float = 0.5
    width: float = 1.0
    cells: int = 65_536

    def __post_init__(self) -> None:
        vars(self).update(
            share=checks.positive("share", self.share, 1),
            width=checks.number("width", self.width, 0),
            cells=checks.integer("cells", self.cells),
        )


def curiosity_setting(default: Curiosity | None) -> Any:
    """Declare the keyword, which both families have."""
    return changeable(
        default,
        partial(checks.part, kind=Curiosity),
        "`True` or a `Curiosity`, to explore towards what has not been tried, however many steps "
        "away.",
        parts=(Curiosity,),
        off=False,
        accepts=bool | Curiosity,
    )
