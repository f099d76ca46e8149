"""`fvagents run`, which takes one scenario into a run folder, and `fvagents models`, which lists the ready ones."""

import json
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from fvagents._support.errors import InputError
from fvagents._support.files import RUN_RECORD, folder_of, scenario_name
from fvagents._support.interrupts import interrupts, runs_at_once
from fvagents.cli import startup
from fvagents.cli.startup import AsJson, ScenarioName, Settings, counted, mean_text, tell
from fvagents.scenarios.files import find_scenario, read_entries, read_record, ready_scenarios

if TYPE_CHECKING:
    from fvagents.agents.population import Population
    from fvagents.storage.runs import Run

_CHECKPOINT_SECONDS = 60.0
# By default, checkpoints take at most this share of the time.
_CHECKPOINT_SHARE = 0.05
_ENDINGS = {
    "until": "Ran to",
    "fixation": "One type was fixed at",
    "reached": "The frequency was reached at",
    "out_of_reach": "The frequency got out of reach at",
}


def run(
    scenario: ScenarioName = None,
    settings: Settings = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder.  [default: runs/NAME]")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run that the folder holds.")] = False,
    resume: Annotated[bool, Option("--resume", help="Continue the run that the folder holds, if any.")] = False,
    checkpoint_every: Annotated[
        float | None,
        Option(metavar="SECONDS", help="The time between checkpoints.  [default: 60, or more if they are slow]"),
    ] = None,
    plot: Annotated[bool, Option(help="Leave a picture of the run, overview.png, in its folder.")] = True,
    as_json: AsJson = False,
) -> None:
    """Run a scenario, and write its results to a folder."""
    out = out and folder_of(out)
    if overwrite and resume:
        raise InputError("--overwrite starts afresh and --resume continues; give only one")
    if scenario is None and resume and out is not None and (out / RUN_RECORD).exists():
        scenario = str(out)
    if scenario is None and not settings:
        raise InputError("name a scenario, as in `fvagents run neutral`, or give its entries with --set")
    path = None if scenario is None else find_scenario(scenario)
    entries = read_entries(path, settings or (), tell if as_json else print)
    with startup.quick_imports():
        from fvagents._support import checks
        from fvagents.storage.runs import Run, writing_run

        if plot:
            from fvagents.viz.figures import pictures_of

    if checkpoint_every is not None:
        checks.number("--checkpoint-every", checkpoint_every, least=0)
    if entries.get("sweep"):
        tell("note: this is one run, without the [sweep] table; `fvagents sweep` runs that")
    is_repeat = path is not None and path.name == RUN_RECORD
    name = "run" if path is None else scenario_name(path) + "-again" * is_repeat
    folder = out or (path.parent if path and is_repeat and resume else Path("runs", name))
    if resume and entries.get("dt") is None and (folder / RUN_RECORD).is_file():
        entries["dt"] = read_record(folder / RUN_RECORD)["scenario"].get("dt")
    chosen = startup.single_scenario(entries, settings or ())
    pictures = pictures_of(chosen) if plot else {}
    with (
        startup.compiling_noted(),
        writing_run(folder, chosen, overwrite=overwrite, resume=resume, pictures=pictures) as writer,
    ):
        startup.note_versions(path)
        resumed = writer.resumed
        if not resumed and path and is_repeat and (mended := Run(path.parent, read_record(path)).mended):
            tell(f"note: this will not repeat that run, whose law has been mended: {mended}")
        if resumed and resumed.finished:
            tell(f"note: the run in {folder} is finished already")
            finished = resumed
        else:
            if resumed and chosen.sample is None and resumed.mended:
                tell(f"note: this run goes on under a law that has been mended: {resumed.mended}")
            writer.start()
            finished = _Supervisor(writer, checkpoint_every).run()
    for export, reason in finished.record.get("skipped", {}).items():
        tell(f"warning: {export} was not written: {reason}")
    files = [RUN_RECORD, *finished.record["files"]]
    if as_json:
        print(json.dumps(finished.summary | {"folder": str(folder), "files": files}, indent=2))
    else:
        print(_report_of_samples(finished) if chosen.sample else _report(finished.summary, chosen.stop))
        print(f"Results are in {folder}: {', '.join(files)}")


class _Supervisor:
    """Sees a run through, with a checkpoint now and then, and one after Ctrl-C or SIGTERM."""

    def __init__(self, writer: Any, every: float | None) -> None:
        self.writer = writer
        self.every = every
        self.signals = startup.Signals()
        self.has_advanced = False
        self.saved = writer.position()
        self.due = time.monotonic() + (_CHECKPOINT_SECONDS if every is None else every)

    def run(self) -> "Run":
        writer = self.writer
        scenario = writer.scenario
        start = time.monotonic()
        if writer.resumed:
            tell(f"Resuming {self.saved}.")
        with self.signals.handled():
            try:
                with ExitStack() as stack:
                    if scenario.sample is None:
                        stack.enter_context(self.signals.handled(self._stop_population))
                    if scenario.sample is None and sys.stderr.isatty():
                        stack.enter_context(_progress_bar(writer.population, scenario))
                    writer.run(self.after_step)
                # Exports can take long, and whatever ends them should not cost the run.
                if self.has_advanced and time.monotonic() - start > 10:
                    self.checkpoint()
                return writer.finish()
            except KeyboardInterrupt:
                self.stop()
                raise Exit(self.signals.status) from None
            except (InputError, MemoryError):
                if self.has_advanced:
                    writer.write_tables()
                raise

    def after_step(self) -> None:
        self.has_advanced = True
        self.writer.begin()
        if time.monotonic() >= self.due:
            self.checkpoint()
            if self.every is None and not sys.stderr.isatty():
                tell(f"Checkpoint {self.saved}.")

    def checkpoint(self) -> None:
        start = time.monotonic()
        self.writer.checkpoint()
        self.saved = self.writer.position()
        gap = max(_CHECKPOINT_SECONDS, (time.monotonic() - start) / _CHECKPOINT_SHARE)
        self.due = time.monotonic() + (gap if self.every is None else self.every)

    @runs_at_once
    def _stop_population(self, number: int, _: object) -> None:
        """Have the engine stop where the population is whole."""
        is_first = self.signals.first_at is None
        if not self.signals.counts(number):
            return
        if not is_first:
            raise SystemExit(128 + number)
        interrupts.request()
        if not self.has_advanced:
            # Nothing would be lost, and the first step may be busy compiling.
            raise KeyboardInterrupt

    def stop(self) -> None:
        if self.has_advanced:
            self.checkpoint()
            self.writer.write_tables()
        if self.writer.begun:
            command = shlex.join(["fvagents", "run", str(self.writer.folder), "--resume"])
            tell(f"Stopped {self.saved}. To continue: {command}")
        else:
            where = "before the first result" if self.writer.scenario.surviving is None else "in the search for a try"
            tell(f"Stopped {where}; nothing was written.")


@contextmanager
def _progress_bar(population: "Population", scenario: Any) -> Iterator[None]:
    """On stderr. Its own thread reads the time, so it moves within a long step too."""
    from rich import progress
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True)
    start = population.t
    until = None if scenario.until is None else scenario.model._time("until", scenario.until)
    clock = [progress.TimeRemainingColumn(), "left"] if until else [progress.TimeElapsedColumn(), "so far"]
    bar = progress.Progress("{task.description}", progress.BarColumn(), *clock, console=console)  # type: ignore[arg-type]
    task = bar.add_task("", total=until, completed=start)  # type: ignore[arg-type]

    def refreshed() -> progress.Progress:
        t = max(start, population.t)
        end = f" of {until:g}" if until else f", {population.k:,} types"
        bar.update(task, completed=t, description=f"t = {t:.4g}{end}")
        return bar

    with Live(console=console, get_renderable=refreshed, transient=True, refresh_per_second=5):
        yield


def _report(summary: dict[str, Any], stop: object) -> str:
    rest = dict(summary)
    unmet = " No type was fixed by then." if stop == "fixation" else " The frequency was not reached by then."
    unmet = unmet if stop is not None and rest["stopped_by"] == "until" else ""
    when = f"t = {rest.pop('t'):g}"
    if "generation" in rest:
        when = f"generation {rest.pop('generation'):,.7g} ({when})"
    head = (
        f"{_ENDINGS[rest.pop('stopped_by')]} {when} with n = {rest.pop('n'):,} and "
        f"theta = {rest.pop('theta'):g} (engine {rest.pop('engine')}, seed {rest.pop('seed')}).{unmet}"
    )
    width = max(map(len, rest))
    return "\n".join([head, *(f"  {name:{width}}  {_shown(value)}" for name, value in rest.items())])


def _shown(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def _report_of_samples(run: "Run") -> str:
    from fvagents.samples.genomes import is_of_a_window

    summary = run.record["summary"]
    table = run.table.select_dtypes("number")
    count = len(table)
    model = run.scenario.model
    when = f"t = {summary['t']:g}"
    if model.demography is not None or not isinstance(run.scenario.until, int | float | None):
        when = f"generation {summary['t'] * model.scale:,.7g} ({when})"
    given = "" if run.scenario.surviving is None else f", given that {run.scenario.surviving!r} is in the sample"
    forces = "a selective sweep" if run.scenario.selective_sweep else f"theta = {summary['theta']:g}"
    head = (
        f"Drew {counted(count, 'sample')} of {summary['sample']:,} at {when} with n = {summary['n']:,} and "
        f"{forces}{given} (seed {summary['seed']}).{' Means, with standard errors:' * (count > 1)}"
    )
    shown = {str(name): x for name, x in table.items() if name != "fst" or len(model.demes) > 1}
    shown = {name: column for name, column in shown.items() if not is_of_a_window(name)}
    width = max(map(len, shown))
    lines = (f"  {name:{width}}  {mean_text(x.mean(), x.sem(), x.count(), count)}" for name, x in shown.items())
    return "\n".join([head, *lines])


def models(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Print this one's TOML, as a start for your own.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the ready scenarios, or print one."""
    if name is not None:
        path = ready_scenarios().get(name) or find_scenario(name)
        print(json.dumps(read_entries(path), indent=2) if as_json else path.read_text(encoding="utf-8").rstrip())
        return
    entries = {ready: read_entries(path) for ready, path in ready_scenarios().items()}
    if as_json:
        print(json.dumps({ready: entry["description"] for ready, entry in entries.items()}, indent=2))
        return
    width = max(map(len, entries))
    for command in ("run", "sweep"):
        listed = [ready for ready, entry in entries.items() if ("sweep" in entry) == (command == "sweep")]
        print(f"fvagents {command} NAME")
        print("\n".join(f"  {ready:{width}}  {entries[ready]['description']}" for ready in listed))
