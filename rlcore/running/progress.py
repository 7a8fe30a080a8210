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


class Progress:
    """Shows a run that ends at `steps` or `episodes`, whichever comes first."""

    def __init__(self, mode: Any, agent: Any, history: History, steps: float, episodes: float):
        if mode != "auto" and not isinstance(mode, bool):
            raise ValueError(f'progress must be "auto", True or False, not {mode!r}')
        self._agent, self._history, self._limits = agent, history, (steps, episodes)
        self._stream = sys.stdout if _in_notebook() else sys.stderr
        self._silent = mode is False or self._stream is None
        self._bar = not self._silent and (mode is True or _in_notebook() or self._stream.isatty())
        self.start()

    def start(self) -> None:
        """Measure speed from here, so that restored steps don't count."""
        self._began = self._shown = monotonic()
        self._initial = (self._history.steps, self._history.episodes)

    def show(self, final: bool = False) -> None:
        """Redraw the bar, or write a line if it is time for one."""
        period = _BAR_SECONDS if self._bar else _LINE_SECONDS
        if self._silent or not (final or monotonic() - self._shown >= period):
            return
        self._shown = monotonic()
        if self._bar:
            columns = 100 if _in_notebook() else shutil.get_terminal_size().columns
            text = self._text("{percentage:3.0f}%|{bar}| " + _FIGURES, columns - 1)
            self._stream.write(f"\r{text}\n" if final else f"\r{text}")
        else:
            self._stream.write(self._text(_FIGURES, None) + "\n")
        self._stream.flush()

    def _text(self, layout: str, columns: int | None) -> str:
        from tqdm import tqdm

        history, elapsed = self._history, max(self._shown - self._began, 1e-9)
        unicode = "utf" in (getattr(self._stream, "encoding", None) or "").lower()
        figures = [f"{(history.steps - self._initial[0]) / elapsed:,.0f} steps/s"]
        if history.episodes:
            figures.append(f"return {history.returns[-_RECENT_EPISODES:].mean():.4g}")
        if isinstance(epsilon := getattr(self._agent, "epsilon", None), float):
            figures.append(f"{'ε' if unicode and self._bar else 'epsilon'} {epsilon:.2f}")
        done = (history.steps, history.episodes)
        nearer = max((0, 1), key=lambda i: (done[i] / max(self._limits[i], 1), -self._limits[i]))
        total = max(int(self._limits[nearer]), done[nearer])
        if total == 0:
            return "nothing to do"
        # Only the formatter: a tqdm object would start a thread and take global locks.
        return tqdm.format_meter(
            done[nearer],
            total,
            elapsed,
            ncols=columns,
            ascii=not unicode,
            unit=("steps", "episodes")[nearer],
            bar_format=layout,
            postfix=", ".join(figures),
            initial=self._initial[nearer],
        )
