"""Agents and runs on disk."""

from rlcore.files.agents import load, save

__all__ = ["load", "save"]
