"""Tabular agents."""

from rlcore.agents.tabular.qtable import QTable

__all__ = ["QTable"]
