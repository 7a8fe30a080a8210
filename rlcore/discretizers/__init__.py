"""Continuous observations as rows of a table."""

from rlcore.discretizers.grid import Discretizer
from rlcore.discretizers.tiles import TileCoder

__all__ = ["Discretizer", "TileCoder"]
