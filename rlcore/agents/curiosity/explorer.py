"""Takes over some of an agent's episodes. It never touches the agent's values."""

from collections.abc import Callable
from typing import Any

from rlcore.agents.curiosity.cells import Cells
from rlcore.agents.curiosity.chart import END, Chart
from rlcore.agents.curiosity.settings import Curiosity
from rlcore.agents.exploration import choose_action
from rlcore.protocol import Array, State
from rlcore.spaces.transitions import Reader, Transition, Transitions
from rlcore.support import checks

_MOST_PAIRS = 2**20  # of a cell and an action; 28 bytes each
_LONGEST_TURN = 200  # steps, for episodes that go on and on
_STEPS_PER_STAY = 20  # so many steps within one bin count as one try
_ENTRIES_PER_STEP = 3000  # of planning; a few microseconds


class Explorer:
    """Charts every step, and in its turns leads the way from any cell that it knows."""

    def __init__(self, settings: Curiosity, reader: Reader, random: Callable[[], float]) -> None:
        self._share, self._random = settings.share, random
        self._most_cells = min(settings.cells, _MOST_PAIRS // reader.actions.n)
        self._cells = Cells(reader.observations, settings.width)
        self._chart = Chart(reader.actions.n)
        self._spans = reader.actions.spans if reader.actions.factored else None
        self.has_stopped = self.is_leading = False
        self._turn = 0
        """The steps until it is decided anew who leads; 0 at the next action."""
        self._plan_wait = self._stay = self._name = 0

    def choose(self, state: Any, mask: Array | None) -> Any:
        """Return the action that pulls most, or None to leave the choice to the agent."""
        if self._turn and not self.is_leading:
            return None
        self._name = self._cells.name(state)
        cell = self._chart.numbers.get(self._name)
        if not self._turn:
            self._begin_turn(cell)
        if cell is None or not self.is_leading:
            return None
        return choose_action(self._chart.pulls(cell), mask, 0, self._break_tie, self._spans)

    def _break_tie(self) -> float:
        """Crossing a bin takes several steps, so there a tie goes the same way each time."""
        return self._name / 2**32 if self._cells.are_bins else self._random()

    def _begin_turn(self, cell: int | None) -> None:
        """The cube makes it yield soon once all within reach has been tried a few times."""
        chart, chance = self._chart, self._random() / self._share
        if self._plan_wait <= 0 and cell is not None and chance < float(chart.pull[cell]) ** 2:
            self._plan_wait = chart.plan() // _ENTRIES_PER_STEP
        pull = 1.0 if cell is None else float(chart.pull[cell])
        self.is_leading, self._turn = chance < pull**3, _LONGEST_TURN

    def note(self, step: Transition, counts_time: bool = True) -> None:
        """Chart a step, whoever chose its action."""
        state, action, _, discount, next_state, ended, mask, next_mask = step
        cells, chart = self._cells, self._chart
        if counts_time:
            self._turn = 0 if ended else max(self._turn - 1, 0)
        if not cells.is_ready:
            cells.look_at(state)
            return
        self._plan_wait -= self._plan_wait > 0
        name = cells.name(state)
        cell = chart.numbers.get(name) or chart.add(name, mask)
        name = cells.name(next_state)
        if ended:  # a cell that is only ever reached as time runs out has nothing to try
            outcome = chart.numbers.get(name, END) if discount else END
        else:
            outcome = chart.numbers.get(name) or chart.add(name, next_mask)
        stays = outcome == cell and cells.are_bins
        if counts_time:
            self._stay = (self._stay % _STEPS_PER_STAY + 1) * stays
        if stays and self._stay < _STEPS_PER_STAY:
            return  # the try is not over
        for choice in self._choices(action):
            chart.record(cell, choice, outcome)
        self.has_stopped = len(chart.numbers) > self._most_cells

    def _choices(self, action: Any) -> list[int]:
        """Each level of each dimension is a thing to try."""
        if self._spans is None:
            return [action]
        return [
            span.start + level for span, level in zip(self._spans, action.tolist(), strict=True)
        ]

    def come_back(self, state: Any, action: Any) -> None:
        """Try an action again, whose reward the agent won't believe until it has recurred."""
        if cell := self._chart.numbers.get(self._cells.name(state)):
            for choice in self._choices(action):
                self._chart.reopen(cell, choice)
            self._chart.plan()

    def note_batch(self, steps: Transitions) -> None:
        """Chart a step of each of several copies. All take turns with the first."""
        for row, copy in enumerate(steps.copy.tolist()):
            step: Any = [None if part is None else part[row] for part in steps[:-1]]
            self.note(step, copy == 0)

    def state_dict(self) -> State:
        """Return the whole state, sharing its arrays."""
        counts = {"turn": self._turn, "plan_wait": self._plan_wait, "stay": self._stay}
        parts = {"cells": self._cells.state_dict(), "chart": self._chart.state_dict()}
        return {"is_leading": self.is_leading, **counts, **parts}

    def load_state_dict(self, state: State) -> None:
        """Invert `state_dict`."""
        self._cells.load_state_dict(state["cells"])
        self._chart.load_state_dict(state["chart"])
        self.is_leading = checks.flag("is_leading", state["is_leading"])
        self._turn, self._plan_wait, self._stay = (
            checks.integer(n, state[n], 0) for n in ("turn", "plan_wait", "stay")
        )
