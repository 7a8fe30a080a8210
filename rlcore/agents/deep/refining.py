"""Coarse levels first, and finer ones as learning goes on (after Seyde et al. 2024).

Given fine levels from the start, a walker settles for the small actions that cost least, and never
learns to walk. So at first a fine level keeps being put back to the mean of its neighbours. It then
wins only where the evidence for it is strong enough to be learnt anew each time.
"""

import numpy as np

from rlcore.agents.deep.learner import Learner

_EVERY, _UNTIL = 8, 125_000  # updates


def tie_levels(learner: Learner) -> None:
    """Call after each update of a built-in network that has `tied_levels`."""
    settings = learner.settings
    if learner.updates % _EVERY or learner.updates > _UNTIL:
        return
    atoms, last = settings.atoms, f"linear{len(settings.hidden or ())}."
    rows = learner.own(np.add.outer(np.multiply(settings.tied_levels, atoms), range(atoms)).ravel())
    with learner.opened() as parts:
        for array in (parts["online"][last + name] for name in ("weight", "bias")):
            array[rows] = (array[rows - atoms] + array[rows + atoms]) / 2
