"""Making a command's start short, and explaining it when it is not."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """For heavy imports, whose objects all last: the garbage collector need not visit them, now or at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def compiling_noted() -> Iterator[None]:
    """Say so, once, if Numba has to compile something that is not in its cache."""
    from numba.core import event

    class Note(event.Listener):
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                print("Compiling the engine. This is done once, and kept for later runs.", file=sys.stderr)

        def on_end(self, _: object) -> None:
            """Numba wants both methods."""

    with event.install_listener("numba:compile", Note()):
        yield
