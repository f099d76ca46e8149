"""What the commands share: options, a quick start, the console, signals, and the scenario of a single run."""

import codecs
import gc
import io
import signal
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fvagents._support.errors import InputError
from fvagents._support.files import RUN_RECORD, version_notes
from fvagents._support.resources import collection_paused
from fvagents.scenarios.files import parse_setting, read_record, with_settings

if TYPE_CHECKING:
    from fvagents.scenarios.scenario import Scenario

ScenarioName = Annotated[
    str | None,
    Argument(metavar="[SCENARIO]", help="A TOML file, a name from `fvagents models`, or an earlier run's folder."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Set an entry, as in n=500 or policy.alpha=0.5. May be repeated."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of the report.")]

_SPELLINGS = {"≤": "<=", "≥": ">=", "±": "+/-", "×": "x", "−": "-", "–": "-", "→": "->", "≈": "~", "∞": "inf"}


def tell(words: str) -> None:
    """Say something beside the command's output."""
    print(words, file=sys.stderr)


def note_versions(scenario: Path | None) -> None:
    """If the scenario is a run's record, name the libraries that have changed since."""
    if scenario is not None and scenario.name == RUN_RECORD:
        for note in version_notes(read_record(scenario).get("versions")):
            tell(f"note: {note}")


def spell_out_symbols() -> None:
    """Let a console that lacks a character, as those in cp1252 lack α, show its name instead of failing."""

    def spelt(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        sign = error.object[error.start]
        name = unicodedata.name(sign, "")
        plain = name.split()[-1].lower() if name.startswith("GREEK") else unicodedata.normalize("NFKC", sign)
        return _SPELLINGS.get(sign, plain).encode("ascii", "backslashreplace").decode(), error.start + 1

    codecs.register_error("fvagents-spelt", spelt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="fvagents-spelt")


@contextmanager
def quick_imports() -> Iterator[None]:
    """For heavy imports, whose objects all last: the garbage collector need not visit them, now or at exit."""
    with collection_paused():
        yield
        gc.freeze()


@contextmanager
def compiling_noted() -> Iterator[None]:
    """Say so, once, if Numba has to compile something that is not in its cache."""
    from numba.core import event

    class Note(event.Listener):
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                tell("Compiling the engine. This is done once, and kept for later runs.")

        def on_end(self, _: object) -> None:
            """Numba wants both methods."""

    with event.install_listener("numba:compile", Note()):
        yield


class Signals:
    """Ctrl-C and SIGTERM, both of which stop a command."""

    def __init__(self) -> None:
        #: The exit status that a shell gives the first signal.
        self.status = 128 + signal.SIGINT
        self.first_at: float | None = None

    def counts(self, number: int) -> bool:
        """`timeout` and batch systems send a signal twice in a row. A later Ctrl-C is a person who will not wait."""
        if self.first_at is not None:
            return number == signal.SIGINT and time.monotonic() > self.first_at + 1
        self.status = 128 + number
        self.first_at = time.monotonic()
        return True

    def _interrupt(self, number: int, _: object) -> None:
        if self.counts(number):
            raise KeyboardInterrupt

    @contextmanager
    def handled(self, handler: Callable[..., None] | None = None) -> Iterator[None]:
        """By default they raise KeyboardInterrupt."""
        handler = handler or self._interrupt
        before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, earlier in before.items():
                signal.signal(number, earlier)


def single_scenario(entries: dict[str, Any], settings: Iterable[str]) -> "Scenario":
    """The scenario without its [sweep] table. If it needs values from that table, it takes those of the first point."""
    from fvagents.scenarios.scenario import scenario_to_show

    alone = entries | {"sweep": None}
    try:
        return scenario_to_show(alone)
    except InputError:
        if not entries.get("sweep"):
            raise
    from fvagents.sweeps.planning import make_plan

    first = make_plan(entries, {}, written=True).points[0].values
    set_by_user = [f"{key}." for key, _ in map(parse_setting, settings)]
    taken = {key for key in first for own in set_by_user if own.startswith(f"{key}.") or f"{key}.".startswith(own)}
    swept = {key: value for key, value in first.items() if key not in taken}
    scenario = scenario_to_show(with_settings(alone, swept))
    listed = ", ".join(f"{key} = {value!r:.200}" for key, value in swept.items())
    tell(f"note: the scenario needs values from its [sweep] table, and takes the first: {listed}")
    return scenario


def mean_text(mean: float, error: float, count: int, runs: int) -> str:
    if not count:
        return "undefined"
    return f"{mean:.4g}{f' ± {error:.2g}' if error > 0 else ''}{f' (over {count:,})' if count < runs else ''}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
