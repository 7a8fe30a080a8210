"""The tabular agent."""

from itertools import compress
from math import inf
from struct import Struct
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from rlcore import rules
from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.exploration import best_action
from rlcore.agents.tabular.rows import TableRows, build_discretizer, describe_discretizer
from rlcore.agents.tabular.settings import (
    NO_NEWS,
    TableSettings,
    default_epsilon,
    default_learning_rate,
)
from rlcore.discretizers import Discretizer, TileCoder
from rlcore.protocol import Array, State
from rlcore.schedules import Setting, build_settings, current, describe_settings
from rlcore.spaces.transitions import LARGEST_REWARD, Reader, Trajectory, Transition, Transitions
from rlcore.support import checks
from rlcore.support.memory import allocating, count_text

if TYPE_CHECKING:
    from rlcore.agents.tabular.backups import Backups


class QTable(BuiltInAgent):
    """One value for each state and action.

    Args:
        observation_space: Any nesting of `Discrete`, `MultiDiscrete`, `MultiBinary`, `Tuple`
            and `Dict`; with a `discretizer`, also `Box`.
        action_space: A `Discrete`, `MultiDiscrete` or `MultiBinary`.
        rule: `"q_learning"`, `"double_q"`, `"sarsa"` or `"expected_sarsa"`.
        learning_rate: In [0, 1]: a number or a schedule. By default it falls for each entry
            with the visits to that entry.
        gamma: The discount, in [0, 1].
        epsilon: The chance of a random action: a number or a schedule.
        n_step: The most rewards in a target before it bootstraps.
        trace_decay: λ of replacing eligibility traces, in [0, 1].
        planning_steps: Dyna's backups from a learnt model, after each transition.
        initial_value: What every entry starts at.
        discretizer: Maps the numbers of an observation, in order, to rows of the table.
        seed: Seeds exploration and planning.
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

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        rule: str = "q_learning",
        learning_rate: Setting | None = None,
        gamma: float = 0.99,
        epsilon: Setting | None = None,
        n_step: int = 1,
        trace_decay: float = 0.0,
        planning_steps: int = 0,
        initial_value: float = 0.0,
        discretizer: Discretizer | TileCoder | None = None,
        seed: int | None = None,
    ) -> None:
        binned = discretizer is not None
        self._settings = settings = TableSettings(
            rule=rule,
            learning_rate=default_learning_rate(binned) if learning_rate is None else learning_rate,
            gamma=gamma,
            epsilon=default_epsilon(binned) if epsilon is None else epsilon,
            n_step=n_step,
            trace_decay=trace_decay,
            planning_steps=planning_steps,
            initial_value=initial_value,
        )
        reader = Reader(observation_space, action_space, settings.gamma)
        self._rows = rows = TableRows(reader.observations, discretizer)
        if rows.tiled and planning_steps:
            raise ValueError("planning_steps needs single states to model, so not a TileCoder")
        self._is_index = not binned and reader.prefer_indices()
        self._width = reader.actions.n
        self._table, self._split, self._visits = arrays = _allocate(
            settings, rows.count, self._width
        )
        self._backups: Backups | None = None
        super().__init__(reader, settings.epsilon, seed)
        if (rule, n_step, trace_decay, planning_steps, rows.tiled) != (
            "q_learning",
            1,
            0,
            0,
            False,
        ):
            from rlcore.agents.tabular import backups

            self._backups = backups.Backups(settings, rows, arrays, self._random.random)
        self._trajectory = self.new_trajectory()

        # A small environment's step costs a few dozen Python calls, so one-step Q-learning on
        # plain ints gets a path with nearly none, and reads the arrays without NumPy.
        is_plain = self._is_index and reader.actions.scalar
        from_zero = not reader.observations.starts().any() and reader.actions.start == 0
        self._plain_states = rows.count if is_plain and from_zero else 0
        entries: Any = self._table.reshape(-1).data
        self._row_reader = Struct(f"{self._width}d").unpack_from, entries, 8 * self._width
        schedule: Any = settings.learning_rate
        self._updating: Any = (
            self._visits.reshape(-1).data,
            schedule.__call__ if settings.per_visit else None,
        )
        self._gamma = settings.gamma
        self._epsilon_per_step = getattr(settings.epsilon, "per", None) == "step"
        self._present_epsilon = self.epsilon
        self._finish_building()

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
        transition = self.reader.transition(
            self._trajectory, obs, action, reward, next_obs, terminated, truncated, mask, next_mask
        )
        self.learn(self._trajectory, transition)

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
            rate = current(self._settings.learning_rate, self._steps, self._episodes)
        else:
            rate = rate_at(visit)
        entries[entry] = value + rate * error
        if self._tally is not None:
            self._tally.add(error * error / 2, value)
        self._steps += 1
        if ended or self._epsilon_per_step:
            self._episodes += ended
            self._present_epsilon = current(self._epsilon, self._steps, self._episodes)

    def learn(self, trajectory: Trajectory, transition: Transition, copy: int = 0) -> None:
        state, action, reward, discount, next_state, ended, _, next_mask = transition
        if self._backups is None:
            state, next_state = self._rows.find(state), self._rows.find(next_state)
            self._q_learn(state, action, reward, discount, next_state, ended, next_mask)
            return
        settings = self._settings
        rate = (
            1.0
            if settings.per_visit
            else current(settings.learning_rate, self._steps, self._episodes)
        )
        self._backups.learn(
            trajectory.pending[copy], transition, self._present_epsilon, rate, self._tally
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

    def _preferences(self, state: Any, greedy: bool) -> list[float]:
        found = self._rows.find(state)
        values = self._table[found] if self._backups is None else self._backups.values(found)
        return values.tolist()  # type: ignore[no-any-return]

    def _q_values(self, state: Any, mask: Array | None) -> Array:
        values: Array = rules.masked(np.array(self._preferences(state, True)), mask)
        return values

    def _batch_preferences(self, rows: Array, greedy: bool) -> Array:
        values: Array = self._table[self._rows.find_all(rows)]
        return values.mean(axis=1) if self._rows.tiled else values

    def describe_learning(self) -> State:
        discretizer = describe_discretizer(self.discretizer)
        settings = {**describe_settings(self._settings), "discretizer": discretizer}
        return {"kind": "QTable", "settings": settings}

    def _learning_state(self, replay: bool) -> State:
        arrays = {"table": self._table, "split": self._split, "visits": self._visits}
        if self._backups is None:
            return arrays
        return {**arrays, "backups": self._backups.state_dict(self._trajectory.pending[0])}

    def _load_learning(self, state: State) -> None:
        for name, array in (
            ("table", self._table),
            ("split", self._split),
            ("visits", self._visits),
        ):
            array[...] = checks.array(name, state[name], array.shape)
        if self._backups is not None:
            self._trajectory.pending = [self._backups.load_state_dict(state["backups"])]
        self._present_epsilon = self.epsilon

    def _rebuild(self, spaces: list[Space[Any]], state: State, **options: Any) -> None:
        keywords = dict(state["description"]["settings"])
        discretizer = build_discretizer(keywords.pop("discretizer"))
        QTable.__init__(self, *spaces, **build_settings(keywords), discretizer=discretizer)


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
