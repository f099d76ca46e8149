"""`fvagents.sweep`: finding the runs that a folder lacks, and seeing them through."""

import shutil
import tempfile
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from fvagents._support import checks, files
from fvagents._support.errors import InputError
from fvagents._support.files import OVERVIEW, SWEEP_RECORD
from fvagents._support.resources import available_cores, job_memory
from fvagents.agents.population import Population
from fvagents.model import units
from fvagents.scenarios.scenario import Scenario
from fvagents.storage.runs import EXPORTED
from fvagents.storage.tables import kind_of
from fvagents.sweeps.batches import Batch, PointRuns, Task, lost_run, try_out
from fvagents.sweeps.cluster import dask_workers
from fvagents.sweeps.design import Design
from fvagents.sweeps.folder import RESULTS, TABLES, Span, Writer, forget_unfinished_runs, journal_names, recover
from fvagents.sweeps.planning import SweepPlan, SweepWarning, key_of, make_plan
from fvagents.sweeps.record import Record, StoredSweep, new_record, read_record
from fvagents.sweeps.results import Sweep
from fvagents.sweeps.workers import Workers, local_workers, pickled, this_process

if TYPE_CHECKING:
    from distributed import Client
    from distributed.deploy import Cluster

MOST_WORKERS = 1024
SUMMARY = "summary.csv"
# A run of fewer events is over in about a second, so trying it before starting workers costs little.
_FEW_EVENTS = 1e8
# An idle worker takes about half of this.
_BYTES_A_WORKER = 5e8


def sweep(
    model: Scenario | str | PathLike[str] | Mapping[str, object] | Callable[..., Population] | None = None,
    grid: Mapping[str, Iterable[object]] | None = None,
    *,
    points: Iterable[Mapping[str, object]] | pd.DataFrame | None = None,
    replicates: int | None = None,
    record: Literal["last", "steps"] | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: "str | Client | Cluster | None" = None,
    progress: bool | None = None,
    allow_changed_code: bool = False,
    **settings: object,
) -> Sweep:
    """Run a model several times at each of many settings, in parallel.

    A point is one combination of the swept settings. If the folder `out` already holds some of the runs, only the
    others are made, so the same call resumes a sweep that was stopped.

    Args:
        model: A `Scenario`, its file or its ready name; a mapping of `Population`'s arguments; a factory, which is
            called with the settings and `rng` and returns a `Population`; or None, if `settings` say it all.
        grid: The values of each swept setting, all combinations of which are run. A setting may be nested, as in
            `"selection.sigma"`. Values given as a mapping are known in the results by their keys.
        points: Settings that vary together, as a list of mappings or a table. Each is combined with the whole grid.
        replicates: The number of runs at each point. The default is 1.
        record: `"last"`, the default, for one row a run, or `"steps"` for its whole history.
        seed: The root seed. Without one the folder's is used, or one is drawn.
        out: The folder. Without one the results last as long as the returned object.
        workers: The number of local processes; 1 is this process. By default there is one for each of the job's
            cores, unless the sweep is short. They share the job's memory.
        scheduler: The address of a Dask scheduler, or a Dask client or cluster.
        progress: Whether to show a progress bar. By default it is shown in a terminal or a notebook.
        allow_changed_code: Resume even if your functions or classes have changed, or hold something that cannot be
            compared with what the folder was made with.
        settings: What all runs share: `until`, `stop` and `surviving`, as `Population.run` takes them, and the
            arguments of `Population` or of the factory. With `sample`, which is `fv.sample`'s `size`, each run is one
            sample; `selective_sweep`, `genome`, `windows`, `export` and `ploidy` may then be given too.

    Returns:
        The `Sweep`, with all runs that the folder holds. A run that raises an error is listed in its `errors`, and
        gives a warning.

    Example:
        >>> import fvagents as fv
        >>> done = fv.sweep(n=50, until=2, grid={"theta": [0.5, 2]}, replicates=20, seed=1)
        >>> done.summary()[["theta", "runs"]]
           theta  runs
        0    0.5    20
        1    2.0    20
    """
    plan = make_plan(model, settings, grid, points, replicates, record, seed)
    folder = files.folder_of(tempfile.mkdtemp(prefix="fvagents-sweep-") if out is None else out)
    with ExitStack() as cleanup:
        if out is None:
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        done = carry_out(plan, folder, workers, scheduler, progress, allow_changed_code)
        weakref.finalize(done, cleanup.pop_all().close)
    if done.failed:
        warnings.warn(f"{done._failure_note()}; see .errors", SweepWarning, stacklevel=2)
    return done


def carry_out(
    plan: SweepPlan, folder: Path, workers: int | None, scheduler: Any, progress: bool | None, allow_changed_code: bool
) -> Sweep:
    """Make the runs of a plan that the folder lacks."""
    if workers is not None:
        workers = checks.whole("workers", workers, least=1, most=MOST_WORKERS)
        if scheduler is not None:
            raise InputError("workers are local processes, and a scheduler has its own; give only one of the two")
    record, modules = new_record(plan)
    design = plan.design
    shipped = b"" if workers == 1 else pickled(design, modules)
    with ExitStack() as stack:
        check_still_held = stack.enter_context(files.held(folder, "sweep"))
        record, missing = _open_folder(folder, plan, record, allow_changed_code)
        made = _count_runs(missing)
        uses_dask = made and scheduler is not None
        cluster = stack.enter_context(dask_workers(scheduler, shipped, modules)) if uses_dask else None
        forget_unfinished_runs(folder)
        files.write_json(folder / SWEEP_RECORD, record)
        labels = {name: [point["values"][key] for point in record["points"]] for key, name in record["swept"].items()}
        writer = Writer(folder, {name: kind_of(values) for name, values in labels.items()}, check_still_held)

        def receive(batch: Batch) -> None:
            files.write_files(folder, batch.files)
            writer.add(batch.streams)
            advance(batch)

        dispatcher = _Dispatcher(design, missing, record["seed"], receive)
        count = min(workers or _default_workers(), made)
        try:
            with _progress_bar(len(plan.points) * plan.replicates, made, progress) as advance:
                if cluster is not None:
                    dispatcher.run(cluster)
                elif workers == 1 or (workers is None and count == 1):
                    dispatcher.run(this_process(design))
                elif workers is None and _runs_are_short(design, missing):
                    dispatcher.run(this_process(design), enough=dispatcher.is_worth_workers)
                while dispatcher.left:
                    count = min(count, dispatcher.left)
                    ours_only = record["stored"] is not None and not modules
                    with local_workers(shipped, modules, count, ours_only) as pool:
                        dispatcher.run(pool)
                    # Any runs that are left need a larger share of the memory.
                    count //= 2
        finally:
            # On a full disk this fails too, and the journal waits for the next call.
            writer.publish()
        return Sweep(folder, record, plan, made)


def _open_folder(folder: Path, plan: SweepPlan, new: Record, allow_changes: bool) -> tuple[Record, list[PointRuns]]:
    """The record that the folder is to have, and the runs of the plan that it lacks."""
    earlier = read_record(folder) if (folder / SWEEP_RECORD).exists() else None
    if new["seed"] is None:
        new["seed"] = earlier["seed"] if earlier else checks.seed_from(None)
    if earlier:
        recover(folder)
        stored = StoredSweep(folder, earlier, plan, allow_changes)
        # With no results there is nothing to mix up, so a sweep whose every run failed can be mended in place.
        if done := stored.tables[RESULTS].spans:
            record = stored.merged(new)
            missing = _missing_runs(plan, record, done)
            return stored.under_present_laws(record) if missing else record, missing
    else:
        for name in (*TABLES, SUMMARY, OVERVIEW, *[EXPORTED] * plan.design.of_samples, *journal_names(folder)):
            if (folder / name).exists():
                raise InputError(f"{folder / name} is in the way, with no {SWEEP_RECORD} beside it; use another folder")
    try_out(plan, new["seed"])
    return new, _missing_runs(plan, new, [])


def _missing_runs(plan: SweepPlan, record: Record, done: list[Span]) -> list[PointRuns]:
    places = {key_of(point["values"]): place for place, point in enumerate(record["points"])}
    points = {places[point.key]: point for point in plan.points}
    reached = dict.fromkeys(points, 0)
    gaps = []
    for span in done:
        if span.place in points:
            gaps.append((span.place, range(reached[span.place], min(span.first, plan.replicates))))
            reached[span.place] = span.stop
    gaps += [(place, range(first, plan.replicates)) for place, first in reached.items()]
    return [PointRuns(place, points[place], replicates) for place, replicates in gaps if replicates]


def _count_runs(many: Iterable[PointRuns]) -> int:
    return sum(len(runs.replicates) for runs in many)


def _take(waiting: deque[PointRuns], count: int) -> list[PointRuns]:
    taken = []
    while count and waiting:
        runs = waiting.popleft()
        if rest := runs.replicates[count:]:
            waiting.appendleft(runs._replace(replicates=rest))
        taken.append(runs._replace(replicates=runs.replicates[:count]))
        count -= len(taken[-1].replicates)
    return taken


class _Dispatcher:
    """Sees runs through, on one pool or on several in turn."""

    def __init__(self, design: Design, runs: list[PointRuns], root_seed: int, receive: Callable[[Batch], None]) -> None:
        self._design = design
        self._waiting = deque(runs)
        self._root_seed = root_seed
        self._receive = receive
        #: The number of runs that are not finished.
        self.left = _count_runs(runs)
        self._size = 1
        self._seconds = self._seconds_a_run = 0.0
        # Parts of tasks that lost their worker. They are halved until the run at fault is alone.
        self._suspects: deque[list[PointRuns]] = deque()
        self._too_large: list[PointRuns] = []
        self._lost_once: set[tuple[int, int]] = set()

    def is_worth_workers(self) -> bool:
        """Whether it has become clear that the rest would be worth starting workers for."""
        return self._seconds > 1 and self.left * self._seconds_a_run > 3

    def run(self, pool: Workers, enough: Callable[[], bool] = lambda: False) -> None:
        """Make runs until `enough()`, or until only those are left that are too large for this pool's workers."""
        under_way: dict[Future[Any], Task] = {}
        sent = 0
        while under_way or ((self._suspects or self._waiting) and not enough()):
            room = pool.room()
            while len(under_way) < room and (self._suspects or self._waiting):
                # Smaller tasks towards the end let the workers finish together.
                size = max(1, min(self._size, (self.left - sent) // room))
                runs = self._suspects.popleft() if self._suspects else _take(self._waiting, size)
                task = Task(runs, self._root_seed, 2 * pool.seconds)
                under_way[pool.submit(task)] = task
                sent += _count_runs(runs)
            for future in wait(under_way, timeout=1, return_when=FIRST_COMPLETED).done:
                task = under_way.pop(future)
                sent -= _count_runs(task.runs)
                try:
                    self._finish(task, future.result(), pool.seconds)
                except pool.lost:
                    self._retry(task)
                except CancelledError:
                    raise ConnectionError("the scheduler dropped the sweep; run it again to resume") from None
        self._waiting += self._too_large
        self._too_large = []

    def _finish(self, task: Task, batch: Batch | str, seconds: float) -> None:
        if isinstance(batch, str):
            raise InputError(
                f"a worker cannot load the model ({batch}); it needs the same Python, fvagents and libraries"
            )
        self._receive(batch)
        self.left -= batch.count_done
        self._seconds += batch.seconds
        rest = deque(task.runs)
        _take(rest, batch.count_done)
        self._waiting.extendleft(reversed(rest))
        # The other runs of that point would most likely be refused too.
        while batch.handed_back and self._waiting and self._waiting[0].place == rest[0].place:
            self._too_large.append(self._waiting.popleft())
        if batch.count_done:
            self._seconds_a_run = max(batch.seconds, 1e-6) / batch.count_done
            self._size = max(1, min(int(seconds / self._seconds_a_run), 16 * batch.count_done))

    def _retry(self, task: Task) -> None:
        if (count := _count_runs(task.runs)) > 1:
            rest = deque(task.runs)
            self._suspects += [_take(rest, count // 2), [*rest]]
        elif (run := (task.runs[0].place, task.runs[0].replicates[0])) not in self._lost_once:
            self._lost_once.add(run)
            self._suspects.append(task.runs)
        else:
            self._finish(task, lost_run(self._design, task), 0)


def _default_workers() -> int:
    return max(1, min(available_cores(), int(job_memory().bytes // _BYTES_A_WORKER)))


def _runs_are_short(design: Design, missing: list[PointRuns]) -> bool:
    """Whether no single run can take long, as far as can be told without making it."""
    if design.of_samples:
        return True
    if design.factory is not None or "agent_class" in design.settings:
        return False
    try:
        for given in (design.settings | runs.point.values for runs in missing):
            until = units.time("until", design.meaning("until", given.get("until") or 10), given["n"])
            if given["n"] ** 2 * until >= _FEW_EVENTS:
                return False
    except (KeyError, TypeError, ZeroDivisionError, InputError):
        return False
    return True


@contextmanager
def _progress_bar(total: int, left: int, wanted: bool | None) -> Iterator[Callable[[Batch], None]]:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if wanted is None:
        wanted = console.is_terminal or (console.is_jupyter and find_spec("ipywidgets") is not None)
    parts = progress.BarColumn(), progress.MofNCompleteColumn(), "runs,", progress.TimeRemainingColumn(), "left"
    # It has no thread of its own, which would rule out forking.
    bar = progress.Progress(*parts, "{task.description}", console=console, auto_refresh=False, redirect_stdout=False)
    task = bar.add_task("", total=total, completed=total - left)
    failed = 0
    shown = 0.0

    def advance(batch: Batch) -> None:
        nonlocal failed, shown
        failed += batch.failed
        bar.update(task, advance=batch.count_done, description=f"[red]{failed:,} failed" if failed else "")
        if wanted and time.monotonic() > shown + 0.1:
            bar.refresh()
            shown = time.monotonic()

    with bar if wanted and left else ExitStack():
        yield advance
