"""Holding Ctrl-C back until the population is in a whole state."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums that cost more than a small step
import threading
from types import FrameType
from typing import Any

# These change the state in several statements, and come to a `check` soon.
_UNINTERRUPTIBLE = ("fvagents.engine", "fvagents.genealogy.recording", "fvagents.population", "fvagents.roster")


class Interrupts:
    """Within `with`, Ctrl-C is held until `check` or the end. A second one breaks into a user's function at once."""

    def __init__(self) -> None:
        self.pending = False
        self._depth = 0
        self._holding = False

    def __enter__(self) -> "Interrupts":
        self._depth += 1
        if self._depth == 1 and threading.current_thread() is threading.main_thread():
            self._holding = _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
            if self._holding:
                _signal.signal(_signal.SIGINT, self._hold)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            if self._holding:
                self._holding = False
                _signal.signal(_signal.SIGINT, _signal.default_int_handler)
            if error_type is None:
                self.check()
            self.pending = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Interrupts, ()

    @property
    def in_use(self) -> bool:
        return self._depth > 0

    def check(self) -> None:
        if self.pending:
            self.pending = False
            raise KeyboardInterrupt

    def _hold(self, _: int, frame: FrameType | None) -> None:
        if frame is not None and not frame.f_globals.get("__name__", "").startswith(_UNINTERRUPTIBLE):
            self.check()
        self.pending = True
