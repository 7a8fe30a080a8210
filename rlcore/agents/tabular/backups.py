"""Every tabular rule, as a window of steps that wait for their target."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlcore import rules
from rlcore.agents.tabular.dyna import Model, with_room
from rlcore.agents.tabular.kernels import ENTRY, PLACE, mean_rows, sweep_traces
from rlcore.agents.tabular.rows import TableRows
from rlcore.agents.tabular.settings import NO_NEWS, TableSettings
from rlcore.agents.tally import Tally
from rlcore.protocol import Array, State
from rlcore.spaces.transitions import Transition


@dataclass
class Pending:
    """What one trajectory has not finished with."""

    steps: list[tuple[Any, int, float, float]] = field(default_factory=list)
    """The rows, action, reward and discount of each step that waits for its target."""
    tail: tuple[Any, Any, Array | None] | None = None
    """The last `next_obs`, to compare with; its rows; its mask."""
    traces: Array = field(default_factory=lambda: np.zeros((0, 4)))
    live: int = 0


class Backups:
    """Updates `table` by any rule, with n-step returns or traces, and with planning."""

    def __init__(
        self,
        settings: TableSettings,
        rows: TableRows,
        arrays: tuple[Array, Array, Array],
        random: Callable[[], float],
    ) -> None:
        self.settings, self._rows, self._random = settings, rows, random
        self._table, self._split, self._visits = arrays
        self._model = Model(self._table.shape) if settings.planning_steps else None
        self._double, self._waits = settings.rule == "double_q", settings.rule == "sarsa"
        self._cuts = settings.trace_decay > 0 and not settings.on_policy
        self._epsilon = self._rate = 0.0
        self._tally: Tally | None = None

    def values(self, found: Any, table: Array | None = None) -> Array:
        """Return the action values in a row, or their mean over active tiles."""
        table = self._table if table is None else table
        if not self._rows.tiled:
            row: Array = table[found]
            return row
        mean = np.empty(table.shape[1])
        mean_rows(table, found, mean)
        return mean

    def learn(
        self,
        pending: Pending,
        transition: Transition,
        epsilon: float,
        rate: float,
        tally: Tally | None,
    ) -> None:
        """Take one step. `rate` is 1 if each entry has its own."""
        state, action, reward, discount, next_state, ended, mask, next_mask = transition
        settings, self._epsilon, self._rate, self._tally = self.settings, epsilon, rate, tally
        found, next_found = self._rows.find(state), self._rows.find(next_state)
        if pending.tail is not None and pending.tail[0] != _key(state):
            self._finish(pending)
        if self._waits and len(pending.steps) == settings.n_step:
            self._update_oldest(pending, 0, self.values(found).item(action))
        if self._cuts and pending.live:
            values = self.values(found)
            if values[action] < rules.best_value(values, mask):
                pending.live = 0  # Watkins's cut: what follows is not the greedy policy's return

        pending.steps.append((found, action, reward, discount))
        pending.tail = _key(next_state), next_found, next_mask
        if ended:
            self._finish(pending)
        elif not self._waits and len(pending.steps) == settings.n_step:
            self._update_oldest(pending, *self._bootstrap(next_found, next_mask))

        if self._model is not None:
            pair = found * self._table.shape[1] + action
            self._model.record(pair, reward, discount, next_found, next_mask)
            uniforms = np.array([self._random() for _ in range(settings.planning_steps)])
            self._model.plan(self._table, self._split, uniforms, epsilon * settings.on_policy, rate)

    def _finish(self, pending: Pending) -> None:
        """End a trajectory: no next action will come."""
        while pending.steps and pending.tail is not None:
            self._update_oldest(pending, *self._bootstrap(*pending.tail[1:]))
        pending.tail, pending.live = None, 0

    def _bootstrap(self, found: Any, mask: Array | None) -> tuple[int, float]:
        """Return the side to update, and a state's value as the rule sees it."""
        values = self.values(found)
        if self._double:
            side = 1 if self._random() < 0.5 else -1
            apart = side * self.values(found, self._split)
            return side, float(rules.double_q_value(values + apart, values - apart, mask))
        allowed = (values if mask is None else values[mask]).tolist()
        if not self.settings.on_policy:
            return 0, max(allowed)
        return 0, rules.move_towards(max(allowed), sum(allowed) / len(allowed), self._epsilon)

    def _update_oldest(self, pending: Pending, side: int, next_value: float) -> None:
        found, action, _, step_discount = pending.steps[0]
        _, _, rewards, discounts = zip(*pending.steps, strict=True)
        value = self.values(found).item(action)
        if side:
            value += side * self.values(found, self._split).item(action)
        error = rules.td_target(*rules.n_step_return(rewards, discounts), next_value) - value
        if not math.isfinite(error):
            raise ValueError("table holds NaN or infinity; lower learning_rate if it has diverged")
        del pending.steps[0]
        if self._tally is not None:
            self._tally.add(error * error / 2, value, abs(error))
        rows = found if self._rows.tiled else np.array([found])
        pending.traces = with_room(pending.traces, pending.live + len(rows))
        pending.live = sweep_traces(
            self._table,
            self._split,
            side,
            pending.traces,
            pending.live,
            rows,
            action,
            self._own_rates(found, action, error),
            self._rate * error,
            step_discount * self.settings.trace_decay,
        )

    def _own_rates(self, found: Any, action: int, error: float) -> Array:
        """Count a visit, and return the rate of each entry visited, or 1 if they share one."""
        schedule: Any = self.settings.learning_rate
        per_visit, tables = self.settings.per_visit, 1 + self._double
        if not self._rows.tiled:
            visit = max(self._visits.item(found, action), 0)
            self._visits[found, action] = visit + 1 if visit or error else NO_NEWS
            return np.array([schedule(visit // tables) if per_visit else 1.0])
        column = self._visits[:, action]
        visits = np.maximum(column[found], 0)
        column[found] = visits + 1 if error else np.where(visits, visits + 1, NO_NEWS)
        rates: Array = schedule.each(visits // tables) if per_visit else np.ones(len(found))
        return rates

    def state_dict(self, pending: Pending) -> State:
        """Return the model, and what the agent's own trajectory has pending."""
        model = None if self._model is None else self._model.state_dict()
        traces = pending.traces[: pending.live]
        return {"model": model, "steps": pending.steps, "tail": pending.tail, "traces": traces}

    def load_state_dict(self, state: State) -> Pending:
        """Invert `state_dict`, after checking all that the kernels will trust."""
        traces = np.array(state["traces"], float).reshape(-1, 4)
        pending = Pending(list(state["steps"]), state["tail"], traces, len(traces))
        found = [step[0] for step in pending.steps] + [pending.tail[1] if pending.tail else 0]
        states, width = self._table.shape
        for values, limit in (
            (np.hstack(found), states),
            (np.array([step[1] for step in pending.steps]), width),
            (traces[:, ENTRY], self._table.size),
            (traces[:, PLACE], np.size(found[-1])),
        ):
            if not ((values >= 0) & (values < limit)).all():
                raise ValueError("a pending step is from outside the table")
        if self._model is not None:
            self._model.load_state_dict(state["model"])
        return pending


def _key(state: Any) -> Any:
    """Return an encoded observation in a form that compares by value, as batched or not."""
    return state if type(state) is int else state.tolist()
