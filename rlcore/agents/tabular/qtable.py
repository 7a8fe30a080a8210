"""The tabular agent."""

from typing import Any

import numpy as np
from gymnasium import Space
from numpy import ndarray
from numpy.typing import ArrayLike

from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.exploration import best_action, random_action
from rlcore.agents.settings import document, takes
from rlcore.agents.tabular import format_1
from rlcore.agents.tabular.learner import Learner
from rlcore.agents.tabular.loading import kernel
from rlcore.agents.tabular.rows import TableRows
from rlcore.agents.tabular.settings import TableSettings, resolve
from rlcore.agents.tabular.steps import REFUSED
from rlcore.discretizers import Discretizer, TileCoder
from rlcore.protocol import Array, State
from rlcore.spaces.transitions import Trajectory, Transition, Transitions
from rlcore.spaces.values import numeric
from rlcore.support import checks
from rlcore.support.parts import describe

_BYTES = np.dtype(np.int8), np.dtype(bool)
_FROM_NUMPY: dict[type, type] = {np.int64: int, np.bool_: bool, np.float32: float}


class QTable(BuiltInAgent):
    """One value for each state and action.

    Args:
        observation_space: Any nesting of `Discrete`, `MultiDiscrete`, `MultiBinary`, `Tuple`
            and `Dict`; with a `discretizer`, also `Box`.
        action_space: Any nesting of those, and of a bounded `Box` with few dimensions.
    """

    __slots__ = ("_acting", "_observing", "_plain_states", "_quick_states", "_width")

    kind, declaration, _values_key = "QTable", TableSettings, "table"
    resolved: TableSettings
    from_format_1 = staticmethod(format_1.upgrade)

    @takes(TableSettings)
    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], **keywords: Any
    ) -> None:
        self._construct((observation_space, action_space), keywords, resolve)

    def _build(self) -> None:
        self._rows, self._width = TableRows(self.reader, self.discretizer), self.reader.actions.n
        learner = Learner(self.resolved, self._rows, self._width, self._random.random)
        if hasattr(self, "_learner"):  # a loaded state has brought other settings
            learner.take_streams(self._learner)
        learner.pendings.update(vars(self).pop("_rejoined", ()))
        self._learner: Learner = learner
        self._set_reserved(tally=learner.tally)
        self._open_shortcut(self.resolved)

    def _adopt(self, settings: TableSettings) -> None:
        self._learner.adopt(settings)
        self._open_shortcut(settings)

    def _open_shortcut(self, settings: TableSettings) -> None:
        """A small environment's step costs a few dozen calls, so plain ints get nearly none."""
        learner, self._plain_states = self._learner, 0
        needs_python = learner.has_own_functions or settings.curiosity
        if self._rows.is_plain and learner.pin and not needs_python:
            pin, random = learner.pin, self._random.random
            self._acting = random, learner.control, kernel("sole_best"), pin
            self._observing = learner.advance, pin
            self._plain_states = self._rows.count
        self._quick_states = self._plain_states * self._explores  # `act` must notice the first time
        learner.control.guarded = not self._explores

    def set_exploring(self, explores: bool) -> None:
        self._explores = explores
        self._open_shortcut(self.resolved)

    def note_log(self, steps: int, episodes: int) -> None:
        super().note_log(steps, episodes)
        self._learner.set_age(self._steps, self._episodes)

    def rows_of(self, observations: Array) -> Array:
        # The active rows of the table, for each encoded observation.
        return self._rows.find_all(observations).reshape(len(observations), -1)

    def write_rows(self, rows: Array, values: Array, counts: Array) -> None:
        # Set values that were worked out from so many steps each.
        self._learner.values.write(rows, values, counts)

    def take_values(self, source: "QTable") -> None:
        if not checks.equal(describe(source.discretizer), describe(self.discretizer)):
            raise ValueError("source has another discretizer than this agent")
        self._learner.values.take(source.learning_state(False))

    @property
    def table(self) -> Array:
        """The values, `(states, actions)`. What you write into it, or assign, counts as known.

        An assigned array may also have an axis for each number of the observation, such as
        `(*bins, actions)`. For `"double_q"` it is the mean of the two tables. With a `TileCoder`
        it has a row for each tile, and a state's values are the mean of its active rows.
        """
        return self._learner.values.table

    @table.setter
    def table(self, values: ArrayLike) -> None:
        table, given = self.table, numeric(values, "table")
        actions = self.reader.actions.counts.tolist()
        if given.shape in [(*self._rows.shape, *last) for last in ([self._width], actions)]:
            given = given.reshape(table.shape)
        table[...] = checks.finite_array("table", given, table.shape)
        self._learner.values.split[...] = 0
        self.set_exploring(True)  # no entry is untried, not even one that was assigned its 0

    @property
    def visited(self) -> Array:
        """Whether experience has updated each entry of `table`, even if by nothing."""
        return self._learner.values.notes["visited"].reshape(self.table.shape).copy()

    @property
    def known(self) -> Array:
        """Whether each entry of `table` was visited or assigned."""
        values = self._learner.values
        known: Array = values.notes["visited"] | values.notes["on_trust"] | values.assigned()
        return known.reshape(self.table.shape)

    @property
    def discretizer(self) -> Discretizer | TileCoder | None:
        """The discretizer that the agent was built with."""
        return self.resolved.discretizer

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> Any:
        """Choose an allowed action: ε-greedily, or with `greedy` the first argmax of `q_values`."""
        if (
            type(obs) is int
            and 0 <= obs < self._quick_states
            and (mask is None or (self._is_plain(mask) and 1 in mask.tobytes()))
        ):
            random, control, sole_best, pin = self._acting
            if not greedy and random() < control.epsilon:
                if mask is None:
                    return int(random() * self._width)
                return random_action(self._width, mask, random())
            action = sole_best(pin.address, obs, mask)
            if action < 0:
                return best_action(self.table[obs].tolist(), mask, None if greedy else random)
            return action
        if type(obs) is np.int64 and self._plain_states:
            return QTable.act(self, int(obs), greedy=greedy, mask=mask)
        return super().act(obs, greedy=greedy, mask=mask)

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
            and type(terminated) is type(truncated) is bool
            and (type(reward) is int or isinstance(reward, float))
            and (mask is next_mask is None or (self._is_plain(mask) and self._is_plain(next_mask)))
            and self._plain_states
        ):
            advance, pin = self._observing
            trajectory, ended = self._trajectory, terminated or truncated
            try:  # the kernel checks the numbers
                status = advance(
                    pin.address,
                    trajectory.pending[0].address,
                    obs,
                    action,
                    reward,
                    next_obs,
                    terminated,
                    ended,
                    mask,
                    next_mask,
                )
            except (OverflowError, TypeError):  # an int too large for it
                status = REFUSED
            if status != REFUSED:
                self._steps += 1
                trajectory.last_obs = None if ended else next_obs
                if ended:
                    self._episodes += 1
                if status:
                    self._learner.do_chores()
                return
        step = obs, action, reward, next_obs, terminated, truncated
        if self._plain_states and not _FROM_NUMPY.keys().isdisjoint(map(type, step)):
            plain = [_FROM_NUMPY[type(v)](v) if type(v) in _FROM_NUMPY else v for v in step]
            QTable.observe(self, *plain, mask=mask, next_mask=next_mask)
            return
        last_obs = self._trajectory.last_obs
        try:
            super().observe(*step, mask=mask, next_mask=next_mask)
        except Exception:  # as from a user's function, after the transition was read
            self._trajectory.last_obs = last_obs
            raise

    def _is_plain(self, mask: Any) -> bool:
        """Whether a kernel can read a mask as it is."""
        return type(mask) is ndarray and mask.dtype in _BYTES and mask.shape == (self._width,)

    def _learn(self, trajectory: Trajectory, transition: Transition) -> None:
        find = self._rows.find
        self._take(trajectory.pending[0], find(transition[0]), find(transition[4]), transition)

    def _learn_batch(self, trajectory: Trajectory, steps: Transitions) -> None:
        numbers = (steps.action.tolist(), steps.reward.tolist(), steps.discount.tolist())
        masks = ([None] * len(steps.obs) if m is None else m for m in (steps.mask, steps.next_mask))
        ended = steps.ended.tolist()
        transitions = zip(steps.obs, *numbers, steps.next_obs, ended, *masks, strict=True)
        found = (self._rows.find_all(rows).tolist() for rows in (steps.obs, steps.next_obs))
        for copy, *step in zip(steps.copy.tolist(), *found, transitions, strict=True):
            self._take(trajectory.pending[copy], *step)

    def _take(self, pending: Any, found: Any, next_found: Any, transition: Any) -> None:
        learner = self._learner
        was_compiled = learner.is_compiled
        learner.learn(pending, found, next_found, transition)
        self._steps += 1
        self._episodes += transition[5]
        if learner.has_own_functions:
            learner.plan()  # only now that the step is counted, as a user's rule may fail
        elif learner.is_compiled != was_compiled:
            self._open_shortcut(self.resolved)

    def new_trajectory(self, copies: int = 1) -> Trajectory:
        return Trajectory([self._learner.new_pending() for _ in range(copies)])

    def rejoin(self, trajectory: Trajectory) -> None:
        if hasattr(self, "_learner"):
            self._learner.pendings.update(trajectory.pending)
        else:  # the stream is one of the agent's own attributes
            vars(self).setdefault("_rejoined", []).extend(trajectory.pending)

    def preferences_of(self, state: Any, greedy: bool) -> list[float]:
        found, learner = self._rows.find(state), self._learner
        row = (
            learner.values.table[found]
            if type(found) is int
            else learner.action_values(found[None])[0]
        )
        values: list[float] = row.tolist()
        return values

    def preferences(self, rows: Array, greedy: bool) -> Array:
        return self._learner.action_values(self._rows.find_all(rows))

    def learning_state(self, replay: bool) -> State:
        return self._learner.state_dict(self._trajectory.pending[0])

    def load_learning_state(self, state: State) -> None:
        self._trajectory.pending = [self._learner.load_state_dict(state)]
        self._learner.set_age(self._steps, self._episodes)


document(QTable, TableSettings)
