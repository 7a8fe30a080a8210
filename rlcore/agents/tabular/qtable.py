"""The tabular agent."""

from itertools import compress
from math import inf
from struct import Struct
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.exploration import best_action
from rlcore.agents.settings import document, takes
from rlcore.agents.tabular import format_1
from rlcore.agents.tabular.rows import TableRows
from rlcore.agents.tabular.settings import (
    NO_NEWS,
    TableSettings,
    resolve,
)
from rlcore.discretizers import Discretizer, TileCoder
from rlcore.protocol import Array, State
from rlcore.schedules import current
from rlcore.spaces.transitions import LARGEST_REWARD, Trajectory, Transition, Transitions
from rlcore.support import checks
from rlcore.support.memory import allocating, count_text
from rlcore.support.parts import describe

if TYPE_CHECKING:
    from rlcore.agents.tabular.backups import Backups


class QTable(BuiltInAgent):
    """One value for each state and action.

    Args:
        observation_space: Any nesting of `Discrete`, `MultiDiscrete`, `MultiBinary`, `Tuple`
            and `Dict`; with a `discretizer`, also `Box`.
        action_space: A `Discrete`, `MultiDiscrete` or `MultiBinary`.
    """

    __slots__ = (
        "_backups",
        "_epsilon_per_step",
        "_gamma",
        "_plain_states",
        "_present_epsilon",
        "_row_reader",
        "_updating",
        "_width",
    )

    kind, declaration = "QTable", TableSettings
    resolved: TableSettings
    from_format_1 = staticmethod(format_1.upgrade)

    @takes(TableSettings)
    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], **keywords: Any
    ) -> None:
        self._construct((observation_space, action_space), keywords, resolve)

    def build(self) -> None:
        settings, reader = self.resolved, self.reader
        binned, planning_steps = settings.discretizer is not None, settings.planning_steps
        self._rows = rows = TableRows(reader.observations, settings.discretizer)
        if rows.tiled and planning_steps:
            raise ValueError("planning_steps needs single states to model, so not a TileCoder")
        self._is_index = not binned and reader.prefer_indices()
        self._width = reader.actions.n
        self._table, self._split, self._visits = arrays = _allocate(
            settings, rows.count, self._width
        )
        self._backups: Backups | None = None
        further = settings.n_step - 1, settings.trace_decay, planning_steps, rows.tiled
        if settings.rule != "q_learning" or any(further):
            from rlcore.agents.tabular import backups

            self._backups = backups.Backups(settings, rows, arrays, self._random.random)

        # A small environment's step costs a few dozen Python calls, so one-step Q-learning on
        # plain ints gets a path with nearly none, and reads the arrays without NumPy.
        is_plain = self._is_index and reader.actions.scalar
        from_zero = not reader.observations.starts().any() and reader.actions.start == 0
        self._plain_states = rows.count if is_plain and from_zero else 0
        entries: Any = self._table.reshape(-1).data
        self._row_reader = Struct(f"{self._width}d").unpack_from, entries, 8 * self._width
        self.adopt(settings)

    def adopt(self, settings: TableSettings) -> None:
        self._present_epsilon = current(settings.epsilon, self._steps, self._episodes)
        schedule: Any = settings.learning_rate
        self._updating: Any = (
            self._visits.reshape(-1).data,
            schedule.__call__ if settings.per_visit else None,
        )
        self._gamma = settings.gamma
        self._epsilon_per_step = getattr(settings.epsilon, "per", None) == "step"
        if self._backups is not None:
            self._backups.settings = settings

    def take_values(self, source: "QTable") -> None:
        checks.same(describe(source.discretizer), describe(self.discretizer), "discretizer")
        self._table[...], self._visits[...] = source.table, source.learning_state(False)["visits"]

    @property
    def table(self) -> Array:
        """The values, `(states, actions)`. Write into it, or assign an array of that shape.

        For `"double_q"` it is the mean of the two tables. With a `TileCoder` it has a row for
        each tile, and a state's values are the mean of its active rows.
        """
        return self._table

    @table.setter
    def table(self, values: ArrayLike) -> None:
        self._table[...] = checks.finite_array("table", values, self._table.shape)

    @property
    def visited(self) -> Array:
        """Whether experience has updated each entry of `table`, even if by nothing."""
        return self._visits != 0  # type: ignore[no-any-return]

    @property
    def discretizer(self) -> Discretizer | TileCoder | None:
        """The discretizer that the agent was built with."""
        return self._rows.discretizer

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> Any:
        """Choose an allowed action: ε-greedily, or with `greedy` the first argmax of `q_values`."""
        if type(obs) is not int or not 0 <= obs < self._plain_states or greedy or mask is not None:
            return super().act(obs, greedy=greedy, mask=mask)
        if self._random.random() < self._present_epsilon:
            return int(self._random.random() * self._width)
        read_row, entries, row_bytes = self._row_reader
        values = read_row(entries, obs * row_bytes)
        best, runner_up, choice, action = -inf, -inf, 0, 0
        for value in values:  # faster than max, index and count on a short row
            if value >= best:
                best, runner_up, choice = value, best, action
            action += 1  # noqa: SIM113
        return choice if best > runner_up else best_action(values, None, self._random.random)

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        mask: Any = None,
        next_mask: Any = None,
    ) -> None:
        """Learn from one transition. SARSA and n-step returns wait for the steps they need."""
        if (
            type(obs) is type(action) is type(next_obs) is int
            and 0 <= obs < self._plain_states > next_obs >= 0
            and 0 <= action < self._width
            and (type(reward) is int or type(reward) is float)
            and abs(reward) <= LARGEST_REWARD
            and type(terminated) is type(truncated) is bool
            and mask is next_mask is self._backups is None
        ):
            discount = 0.0 if terminated else self._gamma
            self._q_learn(obs, action, reward, discount, next_obs, terminated or truncated, None)
            return
        step = obs, action, reward, next_obs, terminated, truncated
        super().observe(*step, mask=mask, next_mask=next_mask)

    def _q_learn(
        self,
        state: int,
        action: int,
        reward: float,
        discount: float,
        next_state: int,
        ended: bool,
        next_mask: Array | None,
    ) -> None:
        """`rules.move_towards` the `rules.q_learning_target`, on plain numbers."""
        read_row, entries, row_bytes = self._row_reader
        visits, rate_at = self._updating
        next_values, best = read_row(entries, next_state * row_bytes), -inf
        for value in (
            next_values if next_mask is None else compress(next_values, next_mask.tolist())
        ):
            if value > best:  # faster than max on a short row
                best = value
        entry = state * self._width + action
        value = entries[entry]
        error = reward + discount * best - value
        if not -inf < error < inf:
            raise ValueError(f"table holds NaN or infinity in row {state} or {next_state}")
        if (visit := visits[entry]) > 0:
            visits[entry] = visit + 1
        else:
            visit, visits[entry] = 0, 1 if error else NO_NEWS
        if rate_at is None:
            rate = current(self.resolved.learning_rate, self._steps, self._episodes)
        else:
            rate = rate_at(visit)
        entries[entry] = value + rate * error
        self.tally.add(error * error / 2, value, abs(error))
        self._steps += 1
        if ended or self._epsilon_per_step:
            self._episodes += ended
            self._present_epsilon = current(self.resolved.epsilon, self._steps, self._episodes)

    def learn(self, trajectory: Trajectory, transition: Transition, copy: int = 0) -> None:
        state, action, reward, discount, next_state, ended, _, next_mask = transition
        if self._backups is None:
            state, next_state = self._rows.find(state), self._rows.find(next_state)
            self._q_learn(state, action, reward, discount, next_state, ended, next_mask)
            return
        settings = self.resolved
        rate = (
            1.0
            if settings.per_visit
            else current(settings.learning_rate, self._steps, self._episodes)
        )
        self._backups.learn(
            trajectory.pending[copy], transition, self._present_epsilon, rate, self.tally
        )
        self._steps += 1
        self._episodes += ended
        self._present_epsilon = self.epsilon

    def learn_batch(self, trajectory: Trajectory, steps: Transitions) -> None:
        obs, next_obs = (
            self._rows.find_all(rows).tolist() if self._is_index else rows
            for rows in (steps.obs, steps.next_obs)
        )
        numbers = (steps.action.tolist(), steps.reward.tolist(), steps.discount.tolist())
        masks = ([None] * len(obs) if m is None else m for m in (steps.mask, steps.next_mask))
        transitions: Any = zip(obs, *numbers, next_obs, steps.ended.tolist(), *masks, strict=True)
        for transition, copy in zip(transitions, steps.copy.tolist(), strict=True):
            self.learn(trajectory, transition, copy)

    def new_trajectory(self, copies: int = 1) -> Trajectory:
        if self._backups is None:
            return Trajectory(None)
        from rlcore.agents.tabular.backups import Pending

        return Trajectory([Pending() for _ in range(copies)])

    def preferences_of(self, state: Any, greedy: bool) -> list[float]:
        found = self._rows.find(state)
        values = self._table[found] if self._backups is None else self._backups.values(found)
        return values.tolist()  # type: ignore[no-any-return]

    def preferences(self, rows: Array, greedy: bool) -> Array:
        values: Array = self._table[self._rows.find_all(rows)]
        return values.mean(axis=1) if self._rows.tiled else values

    def learning_state(self, replay: bool) -> State:
        arrays = {"table": self._table, "split": self._split, "visits": self._visits}
        if self._backups is None:
            return arrays
        return {**arrays, "backups": self._backups.state_dict(self.trajectory.pending[0])}

    def load_learning_state(self, state: State) -> None:
        for name, array in (
            ("table", self._table),
            ("split", self._split),
            ("visits", self._visits),
        ):
            array[...] = checks.array(name, state[name], array.shape)
        if self._backups is not None:
            self.trajectory.pending = [self._backups.load_state_dict(state["backups"])]
        self._present_epsilon = self.epsilon


document(QTable, TableSettings)


def _allocate(settings: TableSettings, states: int, actions: int) -> tuple[Array, Array, Array]:
    """Return the table, double Q's split (empty for other rules) and the visits."""
    double = settings.rule == "double_q"
    with allocating(
        states * actions * 8 * (2 + double),
        f"A table of {count_text(states)} states by {count_text(actions)} actions "
        f"({count_text(states * actions)} entries)",
        "Use fewer bins, a smaller observation_space or action_space, or a DQN",
    ):
        table = np.zeros((states, actions))
        if settings.initial_value:
            table[...] = settings.initial_value
        split = np.zeros((states * double, actions))
        return table, split, np.zeros((states, actions), np.int64)
