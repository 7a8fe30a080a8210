"""Progress as a bar in a terminal or notebook, and as plain lines elsewhere."""

import shutil
import sys
from time import monotonic
from typing import Any

from rlcore.running.history import History

_BAR_SECONDS = 0.1
_LINE_SECONDS = 10.0
_RECENT_EPISODES = 20
_FIGURES = "{n:,}/{total:,} {unit}{postfix}, {remaining} left"


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Meter:
    """Draws a count towards a total, now and then."""

    def __init__(self, mode: Any) -> None:
        if mode != "auto" and not isinstance(mode, bool):
            raise ValueError(f'progress must be "auto", True or False, not {mode!r}')
        self._stream = sys.stdout if _in_notebook() else sys.stderr
        self._silent = mode is False or self._stream is None
        self._bar = not self._silent and (mode is True or _in_notebook() or self._stream.isatty())
        self.is_fancy = self._bar and "utf" in (getattr(self._stream, "encoding", "") or "").lower()
        self.start()

    def start(self) -> None:
        """Measure time from here."""
        self._began = self._shown = monotonic()

    @property
    def elapsed(self) -> float:
        """Seconds since `start`."""
        return max(monotonic() - self._began, 1e-9)

    def is_due(self, final: bool) -> bool:
        """Whether it is time to redraw the bar, or to write a line."""
        period = _BAR_SECONDS if self._bar else _LINE_SECONDS
        return not self._silent and (final or monotonic() - self._shown >= period)

    def draw(
        self, done: int, total: int, initial: int, unit: str, figures: list[str], final: bool
    ) -> None:
        """Show that so much is `done`, of which `initial` was before `start`."""
        from tqdm import tqdm

        self._shown, text = monotonic(), "nothing to do"
        columns = 100 if _in_notebook() else shutil.get_terminal_size().columns
        if total:  # only the formatter: a tqdm object would start a thread and take global locks
            text = tqdm.format_meter(
                done,
                total,
                self.elapsed,
                ncols=columns - 1 if self._bar else None,
                ascii=not self.is_fancy,
                unit=unit,
                bar_format="{percentage:3.0f}%|{bar}| " * self._bar + _FIGURES,
                postfix=", ".join(figures),
                initial=initial,
            )
        self._stream.write("\r" * self._bar + text + "\n" * (final or not self._bar))
        self._stream.flush()


class Progress:
    """Shows a run that ends at `steps` or `episodes`, whichever comes first."""

    def __init__(self, mode: Any, agent: Any, history: History, steps: float, episodes: float):
        self._agent, self._history, self._limits = agent, history, (steps, episodes)
        self._meter = Meter(mode)
        self.start()

    def start(self) -> None:
        """Measure speed from here, so that restored steps don't count."""
        self._meter.start()
        self._initial = (self._history.steps, self._history.episodes)

    def show(self, final: bool = False) -> None:
        """Redraw the bar, or write a line if it is time for one."""
        meter, history = self._meter, self._history
        if not meter.is_due(final):
            return
        figures = [f"{(history.steps - self._initial[0]) / meter.elapsed:,.0f} steps/s"]
        if history.episodes:
            figures.append(f"return {history.returns[-_RECENT_EPISODES:].mean():.4g}")
        if isinstance(epsilon := getattr(self._agent, "epsilon", None), float):
            figures.append(f"{'ε' if meter.is_fancy else 'epsilon'} {epsilon:.2f}")
        done = (history.steps, history.episodes)
        nearer = max((0, 1), key=lambda i: (done[i] / max(self._limits[i], 1), -self._limits[i]))
        total, unit = max(int(self._limits[nearer]), done[nearer]), ("steps", "episodes")[nearer]
        meter.draw(done[nearer], total, self._initial[nearer], unit, figures, final)
