"""Progress on stderr, for any wait of over two seconds."""

import sys
import threading
import time
from typing import Any

from tqdm import tqdm

_LONGEST_INTERVAL_S = 60.0


class _Bar(tqdm):
    # tqdm's own watcher thread would outlive the bar, and its lock lives in /dev/shm.
    monitor_interval = 0


_Bar.set_lock(threading.RLock())


class _Lines(_Bar):
    """For a log: whole lines, ever more rarely."""

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        if msg != "":
            self.fp.write(f"{msg or self}\n")
            self.fp.flush()
            self.mininterval = min(2 * self.mininterval, _LONGEST_INTERVAL_S)
        return False  # or tqdm would follow it with a carriage return

    def clear(self, nolock: bool = False) -> None:
        pass


def _is_screen() -> bool:
    """A notebook's stream is no terminal, and draws a line again as one does."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or bool(sys.stderr and sys.stderr.isatty())


def _interval_s() -> float:
    return 0.2 if _is_screen() else 5.0


def bar(label: str, total: int | None, unit: str, **options: Any) -> tqdm:
    """A bar that appears after two seconds."""
    options = {"delay": 2.0, "mininterval": _interval_s(), **options}
    spaced = unit if unit == "B" else f" {unit}"
    if not _is_screen():
        options = {"ncols": 0, **options}  # figures without the drawing
    kind = _Bar if _is_screen() else _Lines
    return kind(desc=label, total=total, unit=spaced, unit_scale=True, leave=False, **options)


class Display:
    """Shows whichever task of the engine a caller is waiting for."""

    def __init__(self) -> None:
        self._label: str | None = None
        self._bar: tqdm | None = None
        self._shown_at = 0.0

    def show(self, label: str, unit: str, done: int, total: int, seconds: float) -> None:
        if self._bar is not None:
            if self._bar.disable:  # by TQDM_DISABLE, which leaves it without most attributes
                return
            interval_s = self._bar.mininterval if label == self._label else _interval_s()
            if time.monotonic() - self._shown_at < interval_s:
                return
        if self._bar is None or label != self._label:
            self.close()
            plain = {} if total else {"bar_format": "{desc} [{elapsed}]"}
            self._label, self._bar = label, bar(label, None, unit, delay=1e-9, **plain)
        self._bar.total, self._bar.n = max(total, done) or None, done
        # The rate and the estimate count from the task's own start.
        self._bar.start_t = self._bar.last_print_t = time.time() - seconds
        self._bar.delay = 0
        self._bar.refresh()
        self._shown_at = time.monotonic()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
