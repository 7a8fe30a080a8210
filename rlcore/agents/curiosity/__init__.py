"""Exploration that heads for what has been tried least, however many steps away."""

from rlcore.agents.curiosity.explorer import Explorer
from rlcore.agents.curiosity.settings import Curiosity, curiosity_setting

__all__ = ["Curiosity", "Explorer", "curiosity_setting"]
