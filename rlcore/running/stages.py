"""Lets a script that trains in stages, and changes its agent between them, run again."""

import logging

from rlcore.agents.agent import BuiltInAgent
from rlcore.protocol import State
from rlcore.running.history import History
from rlcore.support import checks

_log = logging.getLogger("rlcore")


class Stages:
    """How earlier calls on a checkpoint ended, if the settings changed afterwards."""

    def __init__(self, agent: BuiltInAgent, history: History, limits: tuple[float, float]) -> None:
        self._agent, self._history, self._limits = agent, history, limits
        self._ended: list[State] = []
        self._previous: State | None = None
        """The call before this one, until it is seen to be worth keeping."""

    def restore(self, state: State, run: State) -> None:
        """Restore the agent, after the history. A call that is long over gets its own settings."""
        history, stages = self._history, run.get("stages", [])
        self._ended = stages[:-1]
        stage: State | None = None
        if run["limits"] != self._limits:
            history.stopped = any(s["limits"] == self._limits and s["stopped"] for s in self._ended)
            if history.has_reached(*self._limits):
                stage = next((s["agent"] for s in stages if _is_over(s, self._limits)), {})
            elif stages and _is_over(stages[-1], run["limits"]):
                self._previous = {**stages[-1], "agent": dict(stages[-1]["agent"])}  # or damaged
        if self._agent.resume_checkpoint(state, stage):
            _log.warning("rlcore: the run is past this change of values, so it is not made again")

    def state_list(self) -> list[State]:
        """Return them, and last the present call as it stands."""
        history, agent, previous = self._history, self._agent.describe_stage(), self._previous
        if previous and not checks.equal({**previous["agent"], "steps": 0}, {**agent, "steps": 0}):
            self._ended, self._previous = [*self._ended, previous], None
        place = {"steps": history.steps, "episodes": history.episodes, "stopped": history.stopped}
        return [*self._ended, {"limits": self._limits, **place, "agent": agent}]


def _is_over(stage: State, limits: tuple[float, float]) -> bool:
    was_stopped = stage["stopped"] and stage["limits"] == limits
    return bool(was_stopped or stage["steps"] >= limits[0] or stage["episodes"] >= limits[1])
