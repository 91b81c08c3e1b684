"""How a long job behaves as a process."""

import signal
import sys
from typing import Any


def exit_on_sigterm() -> Any:
    """Make SIGTERM unwind the stack and exit with the shell's usual status. Returns the handler that it replaces."""
    return signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def redraw_interval() -> float:
    """Seconds between a progress bar's redraws: a log file keeps every redrawn line."""
    return 0.1 if sys.stderr.isatty() else 10
