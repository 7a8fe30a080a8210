"""Runs the tabular kernels, and does what they leave to Python."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np

from rlcore import rules
from rlcore.agents.tabular import dyna, entries, records, steps
from rlcore.agents.tabular.control import KernelTally, write_settings
from rlcore.agents.tabular.loading import has_kernels, kernel
from rlcore.agents.tabular.pending import Pending
from rlcore.agents.tabular.records import NEXT, NOW, ROWS, TAIL, Control, Memory, for_python, shared
from rlcore.agents.tabular.rows import TableRows
from rlcore.agents.tabular.settings import TableSettings
from rlcore.agents.tabular.values import Values
from rlcore.agents.tally import STRETCH
from rlcore.protocol import Array, State
from rlcore.schedules import OwnSchedule
from rlcore.spaces.values import numeric
from rlcore.support import checks
from rlcore.support.pins import Pin

UNCOMPILED_UPDATES = 1500
"""So many updates take a fifth of the time that loading Numba would."""


class Learner:
    """Updates a table by any rule, with n-step returns or traces, and with planning."""

    def __init__(
        self, settings: TableSettings, rows: TableRows, actions: int, random: Callable[[], float]
    ) -> None:
        self.values = Values(rows.count, actions, settings.initial_value, settings.is_double)
        self.control = Control(states=rows.count, width=actions)
        self.control.exact, self.control.tiled = rows.discretizer is None, rows.tiled
        self.tally = KernelTally(self.control)
        self.is_compiled = has_kernels()
        self._settings, self._active_rows, self._random = settings, rows.active, random
        self._model: dyna.Model | None = None
        self.pendings: WeakSet[Pending] = WeakSet()
        self.adopt(settings)

    def new_pending(self) -> Pending:
        """Return room for one more trajectory."""
        pending = Pending(self._active_rows, self.control.width)
        self.pendings.add(pending)
        return pending

    def take_streams(self, other: "Learner") -> None:
        """Serve the trajectories of a learner that this one replaces."""
        for pending in other.pendings:
            pending.clear(self._active_rows, self.control.width)
        self.pendings |= other.pendings

    def adopt(self, settings: TableSettings) -> None:
        """Bring all that is stored in line with new settings, or raise and change nothing."""
        old, shape = self._settings, self.values.table.shape
        model = (self._model or dyna.Model(shape)) if settings.planning_steps else None
        stored = [each.discounts for each in (*self.pendings, model) if each is not None]
        if old.gamma == 0 < settings.gamma and any(map(len, stored)):
            raise ValueError(
                "gamma can't rise from 0 while pending steps or Dyna's model are stored: they "
                "don't tell which steps terminated"
            )
        self.values.set_double(settings.is_double)
        for discounts in stored:
            discounts[discounts != 0] = settings.gamma
        if settings.shapes_traces != old.shapes_traces:
            for pending in self.pendings:
                pending.head.live = 0
        self._settings, self._model, control = settings, model, self.control
        write_settings(control, settings)
        # Uncompiled, long loops would crawl, and NumPy's mean rounds differently.
        is_long = settings.n_step > 1 or settings.trace_decay or model or control.tiled
        self.is_compiled |= bool(is_long or control.width > 32 or settings.on_policy)
        self.set_age(control.steps, control.episodes)
        self._connect()

    def set_age(self, steps: int, episodes: int) -> None:
        """Set the counters, and what follows from them."""
        control = self.control
        control.steps, control.episodes = steps, episodes
        control.epsilon = entries.curve_now(control.epsilons, control)
        control.due = (control.updates // STRETCH + 1) * STRETCH

    def _connect(self) -> None:
        values, settings, width = self.values, self._settings, self.control.width
        arrays = values.table.reshape(-1), values.split, values.notes, np.zeros((2, width))
        self.memory = Memory(shared(self.control), *arrays, np.ones(width, bool))
        self.pin = Pin(self.memory) if self.is_compiled else None
        self._is_random = bool(self._model or settings.is_double)
        own = callable(settings.rule), *(type(s) is OwnSchedule for s in settings.schedules)
        self.has_own_functions = any(own)

    @property
    def advance(self) -> Callable[..., int]:
        """The compiled step, with its draws. Kept here, it would delay freeing the table."""
        return partial(self._at_random, kernel("advance")) if self._is_random else kernel("advance")

    def _in_python(self) -> Memory:
        notes = for_python(self.values.notes, records.Note)
        return self.memory._replace(control=[self.control], notes=notes)

    def _advance_in_python(self, _: None, window: records.Window, *step: Any) -> int:
        window = window._replace(head=for_python(window.head, records.Head))
        masks = (self.memory.everything if mask is None else mask for mask in step[-2:])
        with np.errstate(all="ignore"):
            return steps.advance(self._in_python(), window, *step[:-2], *masks)

    def _at_random(self, advance: Callable[..., int], *step: Any) -> int:
        """Draw only for a step that is taken, so that a refusal leaves the generator alone."""
        status = advance(*step)
        if status == steps.NEEDS_SIDE:
            self.control.side = 1 if self._random() < 0.5 else -1
            status = advance(*step)
        if (model := self._model) and status != steps.REFUSED:
            _, _, state, action, reward, next_state, terminated, _, _, next_mask = step
            next_mask = self.memory.everything if next_mask is None else next_mask
            pair = state * self.control.width + action
            discount = rules.discount(self.control.gamma, terminated)
            while not kernel("remember")(model.seen, pair, reward, discount, next_state, next_mask):
                model.make_room()
            if not self.has_own_functions:
                self.plan()
        return status

    def learn(self, pending: Pending, found: Any, next_found: Any, transition: Any) -> None:
        """Take a transition, whose observations are at these rows of the table."""
        state, action, reward, discount, next_state, ended, mask, next_mask = transition
        if self.has_own_functions:
            self._ask_own_functions(pending, next_found if discount else None, next_mask)
        if not self.control.exact:
            pending.head.jumped = state.tolist() != pending.last_numbers
            pending.last_numbers = next_state.tolist()
        if self.control.tiled:
            slots = pending.window.steps
            slots[NOW, ROWS:], slots[NEXT, ROWS:], found, next_found = found, next_found, 0, 0
        step = found, action, reward, next_found, not discount, ended, mask, next_mask
        while True:
            if self.pin:
                status = self.advance(self.pin.address, pending.address, *step)
            else:
                status = self._at_random(self._advance_in_python, None, pending.window, *step)
            if status != steps.REFUSED:
                break
            pending.make_room(pinned=self.is_compiled)
        if status == steps.CHORES:
            self.do_chores()

    def do_chores(self) -> None:
        """After each stretch of updates, look at the table as a whole."""
        control = self.control
        control.due = (control.updates // STRETCH + 1) * STRETCH
        self.tally.mark()
        if self._settings.centering and self._settings.gamma < 1:
            self.values.centre(control.drift, control.guarded)
        else:
            control.drift.sums[:] = 0
        if not self.is_compiled and control.updates >= UNCOMPILED_UPDATES:
            self.is_compiled = True
            self._connect()

    def action_values(self, found: Array) -> Array:
        """Return a new array of the values at a batch of rows, or of sets of tiles."""
        if not self.control.tiled:
            return self.values.table.take(found, axis=0)
        values = np.empty((len(found), self.control.width))
        kernel("tile_values")(self.memory, np.ascontiguousarray(found, np.int64), values)
        return values

    def _ask_own_functions(self, pending: Pending, next_found: Any, next_mask: Any) -> None:
        """Get their answers before anything changes, as they may fail."""
        control, window = self.control, pending.window
        curves = control.rates, control.epsilons
        for curve, schedule in zip(curves, self._settings.schedules, strict=True):
            if type(schedule) is OwnSchedule:
                curve.start = schedule(control.steps)
        control.epsilon = entries.curve_now(control.epsilons, control)
        if control.rule == records.OWN_RULE:
            if pending.head.waiting:
                pending.head.tail_value = self._own_value(
                    window.steps[TAIL, ROWS:], window.tail_mask
                )
            if next_found is not None:
                pending.head.next_value = self._own_value(next_found, next_mask)

    def plan(self) -> None:
        """Run a step's backups from the model, if there is one."""
        if self._model:
            uniforms = np.fromiter(iter(self._random, None), float, self._settings.planning_steps)
            if self.control.rule == records.OWN_RULE:
                dyna.plan(self._in_python(), self._model.seen, uniforms, self._own_value)
            else:
                kernel("plan")(self.memory, self._model.seen, uniforms, None)

    def _own_value(self, rows: Any, mask: Array | None) -> float:
        found, rule = np.array(rows, np.int64, ndmin=2), self._settings.rule
        values = self.action_values(found if self.control.tiled else found[0])[0]
        assert callable(rule)
        answer = rule(values, self.control.epsilon, None if mask is None else mask.copy())
        value = numeric(answer, "what rule returns")
        if value.size != 1:
            raise ValueError(f"rule must return one number, but returned the shape {value.shape}")
        return checks.number("what rule returns", float(value.item()))

    def state_dict(self, pending: Pending) -> State:
        """Return all that was learnt, and what the agent's own trajectory has pending."""
        return {
            **self.values.state_dict(),
            "drift": self.control.drift.sums,
            "pending": pending.state_dict(),
            "model": self._model and self._model.state_dict(),
        }

    def load_state_dict(self, state: State) -> Pending:
        """Invert `state_dict`, after checking all that the kernels will trust."""
        shape, gamma, pending = self.values.table.shape, self._settings.gamma, self.new_pending()
        if state["pending"] is not None:
            pending.load_state_dict(state["pending"], shape, gamma)
        model = self._model and dyna.Model(shape, state["model"], gamma)
        drift = checks.finite_array("drift", state["drift"], self.control.drift.sums.shape)
        self.values.load_state_dict(state)
        self.control.drift.sums[:], self._model = drift, model
        return pending
