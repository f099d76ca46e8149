"""A worker's job: a batch of runs, turned into tables."""

import math
import time
import traceback
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fvagents._support.checks import TooLarge
from fvagents._support.errors import InputError
from fvagents.agents.history import STANDARD_COLUMNS, agent_rows
from fvagents.agents.population import Population, check_run
from fvagents.samples.columns import joined
from fvagents.storage import tables
from fvagents.storage.runs import EXPORTED
from fvagents.sweeps.design import Design
from fvagents.sweeps.folder import AGENTS, ERRORS, RESULTS, TABLES, with_spans
from fvagents.sweeps.planning import RUN_COLUMNS, Point, SweepPlan, column_of, run_seed

Columns = dict[str, Any]

_POINTS_TRIED = 200


class PointRuns(NamedTuple):
    #: The point's place in the folder's record.
    place: int
    point: Point
    replicates: range


class Task(NamedTuple):
    runs: list[PointRuns]
    root_seed: int
    #: No run starts after this long, so a wrong guess of their cost does no harm.
    seconds: float
    #: Whether to hand back a run that is refused as too large, so that it can be tried with fewer workers.
    may_hand_back: bool = False


class Batch(NamedTuple):
    """What came of the first `count_done` runs of a task."""

    count_done: int
    failed: int
    seconds: float
    #: An Arrow stream, or nothing, for each of the folder's tables.
    streams: list[bytes]
    #: Whether the next run was handed back as too large.
    handed_back: bool = False
    #: The exports of samples, by their paths within the folder.
    files: Mapping[str, bytes] = {}


class _Outcome(NamedTuple):
    """One run's rows in one table. Every row has the values of `same`."""

    table: str
    runs: PointRuns
    replicate: int
    same: dict[str, Any]
    rows: Columns
    #: Consecutive samples share one outcome, with a row each.
    run_count: int = 1
    files: Mapping[str, bytes] = {}
    is_too_large: bool = False


def run_task(design: Design, task: Task) -> Batch:
    """Make the task's runs, or as many as its time allows."""
    start = time.perf_counter()
    count = 0
    handed_back = False
    outcomes: list[_Outcome] = []
    for made in _each_draw(design, task, start + task.seconds) if design.of_samples else _each_run(design, task):
        if handed_back := task.may_hand_back and made[0].is_too_large:
            break
        outcomes += made
        count += made[0].run_count
        if time.perf_counter() - start > task.seconds:
            break
    try:
        streams = _streams(outcomes)
    except (ValueError, TypeError, OverflowError):
        if design.of_samples:
            raise
        outcomes = _failing_what_cannot_be_stored(outcomes)
        streams = _streams(outcomes)
    failed = sum(outcome.table == ERRORS for outcome in outcomes)
    files = {path: content for outcome in outcomes for path, content in outcome.files.items()}
    return Batch(count, failed, time.perf_counter() - start, streams, handed_back, files)


def _each_run(design: Design, task: Task) -> Iterator[list[_Outcome]]:
    """For each run its results and any rows of its agents, or else its error."""
    for runs in task.runs:
        recipe = None
        for replicate in runs.replicates:
            seed = run_seed(task.root_seed, runs.point.key, replicate)
            try:
                recipe = recipe or design.at(runs.point.values)
                population = recipe.run(seed, design.every_step)
                history, agents = _rows_of(population, design.every_step, runs.point)
            except (Exception, SystemExit) as error:
                yield [_failure(runs, replicate, seed, error)]
                continue
            same = {"replicate": replicate, "seed": seed}
            ending = {"engine": population.engine, "stopped_by": population.stopped_by}
            made = [_Outcome(RESULTS, runs, replicate, same | ending, history)]
            if agents:
                made.append(_Outcome(AGENTS, runs, replicate, same, agents))
            if design.factory is None:
                # A model is a reference cycle. Breaking it frees the arrays now, and spares the garbage collector.
                population.__dict__.clear()
            yield made


def _sampling_at(design: Design, point: Point, seed: int) -> tuple[Any, Any]:
    study = design.study_at(point.values)
    _check_names(study.collected, RUN_COLUMNS, point)
    return study, study.sampler(seed)


def _each_draw(design: Design, task: Task, deadline: float) -> Iterator[list[_Outcome]]:
    """The results of consecutive samples, or the error of a single one."""
    for runs in task.runs:
        seed = run_seed(task.root_seed, runs.point.key)
        left = runs.replicates
        is_stateful = design.may_hold_state(runs.point.values)
        sampling = None
        count = 0
        took = 0.0
        # Up to here replicates are drawn singly, to find the one that failed among others.
        singly = left.stop if is_stateful else 0
        while left:
            try:
                last = count
                count = 1
                study, sampler = sampling = sampling or _sampling_at(design, runs.point, seed)
                start = time.perf_counter()
                if left.start >= singly:
                    count = min(len(left), study.next_count(last, took, deadline - start))
                drawn = study.draw(sampler, left.start, count)
                took = time.perf_counter() - start
                sampling = None if is_stateful else sampling
                if study.of_genealogy:
                    tables.to_arrow({name: drawn.columns[name] for name in study.of_genealogy})
            except (Exception, SystemExit) as error:
                sampling = None
                if count > 1:
                    singly = left.start + count
                    continue
                yield [_failure(runs, left.start, seed, error)]
            else:
                stem = f"{EXPORTED}/point-{runs.place}/"
                files = {stem + name: content for name, content in drawn.files.items()}
                rows = {"replicate": left.start + np.arange(count), "seed": np.full(count, seed)} | drawn.columns
                if files:
                    rows["files"] = [f"{stem}{replicate}" for replicate in left[:count]]
                yield [_Outcome(RESULTS, runs, left.start, {}, rows, count, files)]
            left = left[count:]


def try_out(plan: SweepPlan, root_seed: int) -> None:
    """Refuse a sweep none of whose points can even start, or whose factory ignores its seed."""
    refusals = []
    for point in plan.points[:: math.ceil(len(plan.points) / _POINTS_TRIED)] + plan.points[-1:]:
        seed = run_seed(root_seed, point.key)
        try:
            if plan.design.of_samples:
                _sampling_at(plan.design, point, seed)
                return
            recipe = plan.design.at(point.values)
            population = recipe.fresh().build(seed)
            _rows_of(population, False, point)
            if recipe.surviving is not None:
                check_run(population, recipe.until, recipe.stop, recipe.surviving)
            others = [] if population.seed == seed else [recipe.fresh().build(x).seed for x in (seed, seed + 1)]
        except InputError as error:
            refusals.append(f"at {point.key}: {error}" if point.labels else str(error))
            continue
        except (Exception, SystemExit):
            # The user's own errors are recorded run by run, with their tracebacks.
            return
        if others and not others[0] == population.seed != others[1]:
            raise InputError("the factory must pass its rng on, as in Population(..., rng=rng)")
        return
    raise InputError(refusals[0])


def lost_run(design: Design, task: Task) -> Batch:
    """The batch of a task of one run, which ends every worker that tries it."""
    (runs,) = task.runs
    seed = run_seed(task.root_seed, runs.point.key, 0 if design.of_samples else runs.replicates[0])
    error = ChildProcessError("this run ended its worker twice, perhaps for lack of memory")
    return Batch(1, 1, task.seconds, _streams([_failure(runs, runs.replicates[0], seed, error)]))


def _rows_of(population: Population, every_step: bool, point: Point) -> tuple[Columns, Columns]:
    collector = population.datacollector
    history = collector.model_vars if every_step else {name: rows[-1:] for name, rows in collector.model_vars.items()}
    agents: Columns = {}
    if collector.agent_reporters:
        _check_names(collector.agent_reporters, (*RUN_COLUMNS, "t", "agent"), point)
        agents = agent_rows(collector, len(history["t"]))
    _check_names([*history][len(STANDARD_COLUMNS) :], RUN_COLUMNS, point)
    return history, agents


def _check_names(names: Any, taken: tuple[str, ...], point: Point) -> None:
    for name in names:
        if name in taken or name in map(column_of, point.labels) or name in point.labels:
            raise InputError(f"a collector cannot be called {name!r}, which is a column of the sweep; rename it")


def _failure(runs: PointRuns, replicate: int, seed: int, error: BaseException) -> _Outcome:
    text = {"error": f"{type(error).__name__}: {error}", "traceback": "".join(traceback.format_exception(error))}
    rows = {name: [words.encode(errors="backslashreplace").decode()] for name, words in text.items()}
    is_too_large = isinstance(error, TooLarge | MemoryError)
    return _Outcome(ERRORS, runs, replicate, {"replicate": replicate, "seed": seed}, rows, is_too_large=is_too_large)


def _failing_what_cannot_be_stored(outcomes: list[_Outcome]) -> list[_Outcome]:
    failures = {}
    for outcome in outcomes:
        try:
            tables.to_arrow(outcome.rows)
        except (ValueError, TypeError, OverflowError) as error:
            seed = outcome.same["seed"]
            failures[seed] = _failure(outcome.runs, outcome.replicate, seed, error)
    return [outcome for outcome in outcomes if outcome.same["seed"] not in failures] + [*failures.values()]


def _streams(outcomes: list[_Outcome]) -> list[bytes]:
    return [_stream([outcome for outcome in outcomes if outcome.table == name]) for name in TABLES]


def _stream(outcomes: list[_Outcome]) -> bytes:
    if not outcomes:
        return b""
    sizes = [len(next(iter(outcome.rows.values()))) for outcome in outcomes]
    by_run = {
        column_of(setting): [outcome.runs.point.labels[setting] for outcome in outcomes]
        for setting in outcomes[0].runs.point.labels
    }
    by_run |= {name: [outcome.same[name] for outcome in outcomes] for name in outcomes[0].same}
    table = tables.to_arrow(by_run)
    if by_run and len(sizes) < sum(sizes):
        table = table.take(np.repeat(np.arange(len(sizes)), sizes))
    sized = [(outcome.rows, size) for outcome, size in zip(outcomes, sizes, strict=True)]
    names = dict.fromkeys(chain.from_iterable(outcome.rows for outcome in outcomes))
    rows = {name: joined([own[name] if name in own else [None] * size for own, size in sized]) for name in names}
    table = with_spans(tables.side_by_side([table, tables.to_arrow(rows)]), _spans(outcomes, sizes))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _spans(outcomes: list[_Outcome], sizes: list[int]) -> list[list[int]]:
    """For each stretch of consecutive replicates of one point: its place, first and stop replicate, and rows."""
    spans: list[list[int]] = []
    for outcome, size in zip(outcomes, sizes, strict=True):
        if not spans or spans[-1][0] != outcome.runs.place or spans[-1][2] != outcome.replicate:
            spans.append([outcome.runs.place, outcome.replicate, outcome.replicate, 0])
        spans[-1][2] += outcome.run_count
        spans[-1][3] += size
    return spans
