"""Where episodes end and what they score, if a wrapper reports that in `info["episode"]`.

Wrappers outside of that one may clip the rewards, or signal an end at each lost life.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore.protocol import Array
from rlcore.running.environment import Env, Envs, reward_value
from rlcore.running.envs.layers import Attribute, copies_have, local_layers, of_copies

REPORT = "episode"
_MONITOR, _RECORDER = "get_episode_rewards", "return_queue"  # Stable-Baselines3's; Gymnasium's
Finished = tuple[int, float, int]
"""A copy, and its episode's return and length."""


class Scorekeeper:
    """Settles the episodes of an environment. A `total` and `length` are what the agent saw."""

    def __init__(self, env: Env | Envs) -> None:
        self._env, self._has_monitor = env, copies_have(env, _MONITOR)
        has_recorder = copies_have(env, _RECORDER) and copies_have(env, "_stats_key")
        has_recorder = has_recorder and of_copies(env, "_stats_key")[0] == REPORT
        self._can_ask = self._has_monitor or has_recorder
        self.expects_reports = self._can_ask
        """Any other reporter is known only from its first report on."""

    def leave_game(self) -> None:
        """Make the next `reset` begin a game, where a life-loss wrapper would go on with one."""
        if flags := Attribute(self._env, "was_real_done"):  # their usual name for it
            flags.set([True] * len(flags))
        elif self._can_ask and self._running(0)[1]:
            for layer in local_layers(self._env)[1:]:
                if hasattr(layer, _MONITOR) or hasattr(layer, _RECORDER):
                    layer.reset()

    def final(self, report: Any, total: float, length: int) -> float | None:
        """Return the score at a signalled end, or None if only `goes_on` can tell it is one."""
        if report is None or not isinstance(report, Mapping) or "r" not in report:
            return None if self.expects_reports else total
        self.expects_reports = True
        # A partial reset makes Gymnasium's vector recorder forget the other copies' steps.
        is_whole = reward_value(report.get("l", length)) >= length
        return reward_value(report["r"]) if is_whole else total

    def so_far(self, total: float, length: int, copy: int = 0) -> float:
        """Return the score of an episode that has no report."""
        score, steps = self._running(copy) if self._can_ask else (total, length)
        return score if steps >= length else total

    def goes_on(self, length: int, truncated: bool, copy: int = 0) -> bool:
        """Whether an episode has outlasted an end without a report, and the reset after it."""
        return self._running(copy)[1] >= length if self._can_ask else not truncated

    def _running(self, copy: int) -> tuple[float, int]:
        if self._has_monitor:
            rewards = of_copies(self._env, "rewards")[copy]
            return float(sum(rewards)), len(rewards)
        score, steps = (of_copies(self._env, f"episode_{x}")[copy] for x in ("returns", "lengths"))
        return reward_value(score), steps


class VectorScores:
    """The episodes under way in the copies of a vector environment, from a full reset on."""

    def __init__(self, keeper: Scorekeeper, count: int) -> None:
        self._keeper = keeper
        self._totals, self.lengths = np.zeros(count), np.zeros(count, np.int64)
        self._in_doubt: dict[int, tuple[float, bool]] = {}

    def add(
        self, copies: Array, reward: Array, ended: Array, truncated: Array, info: dict[str, Any]
    ) -> list[Finished]:
        """Count a step of some copies, and return the episodes that it certainly ends."""
        if len(copies) == len(self.lengths):
            self._totals += reward
            self.lengths += 1
        else:
            self._totals[copies] += reward[copies]
            self.lengths[copies] += 1
        ends = copies[ended[copies]].tolist()
        if not (self._keeper.expects_reports or REPORT in info or "final_info" in info):
            return [self._finish(copy, self._totals.item(copy)) for copy in ends]
        finished = []
        for copy in ends:
            report = _report(info, copy) or _report(info.get("final_info", {}), copy)
            score = self._keeper.final(report, self._totals.item(copy), self.lengths.item(copy))
            if score is None:
                self._in_doubt[copy] = self._so_far(copy), truncated[copy]
            else:
                finished.append(self._finish(copy, score))
        return finished

    def settle(self, live: Array) -> list[Finished]:
        """Return the episodes that ended without a report, once their copies have been reset."""
        finished = []
        for copy in filter(live.__contains__, tuple(self._in_doubt)):
            score, truncated = self._in_doubt.pop(copy)
            if not self._keeper.goes_on(self.lengths.item(copy), truncated, copy):
                finished.append(self._finish(copy, score))
        return finished

    def cut(self, copies: Array) -> list[Finished]:
        """End these copies' episodes where they stand, unless they may have just ended."""
        going = [copy for copy in copies.tolist() if copy not in self._in_doubt]
        return [self._finish(copy, self._so_far(copy)) for copy in going]

    def _so_far(self, copy: int) -> float:
        return self._keeper.so_far(self._totals.item(copy), self.lengths.item(copy), copy)

    def _finish(self, copy: int, score: float) -> Finished:
        length = self.lengths.item(copy)
        self._totals[copy] = self.lengths[copy] = 0
        return copy, score, length


def _report(info: dict[str, Any], copy: int) -> dict[str, Any] | None:
    reports, present = info.get(REPORT), info.get(f"_{REPORT}")
    if not isinstance(reports, dict) or (present is not None and not present[copy]):
        return None
    return {key: reports[key][copy] for key in ("r", "l") if key in reports}
