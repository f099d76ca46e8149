"""`fvagents sweep`: a scenario at many points, into a sweep's folder."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fvagents._support.errors import InputError
from fvagents._support.files import folder_of, scenario_name
from fvagents.cli.startup import AsJson, Settings, Signals, compiling_noted, counted, mean_text, quick_imports, tell
from fvagents.scenarios.files import find_scenario, parse_setting, read_entries

if TYPE_CHECKING:
    import pandas as pd

    from fvagents.sweeps.results import Sweep

_MOST_ROWS_SHOWN = 40


def sweep(
    scenario: Annotated[
        str | None,
        Argument(metavar="[SCENARIO]", help="A TOML file with a [sweep] table, or a name from `fvagents models`."),
    ] = None,
    settings: Settings = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The sweep's folder.  [default: runs/sweep-NAME]")] = None,
    replicates: Annotated[
        int | None, Option(metavar="N", help="The runs at each point, in place of the scenario's.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="The number of local processes.  [default: all cores]")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write the results as CSV.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a scenario at many points. The same command again runs only what is missing.

    The exit status is 1 if any run failed.
    """
    if scenario is None and not settings:
        raise InputError("name a scenario, as in `fvagents sweep sweep-fixation`, or give its entries with --set")
    path = None if scenario is None else find_scenario(scenario)
    entries = read_entries(path, settings or (), tell)
    if not entries.get("sweep") and replicates is None and not (entries.get("sample") and entries.get("replicates")):
        raise InputError(
            "the scenario has no [sweep] table; add one, or use --set 'sweep.theta=[1, 2]' or --replicates"
        )
    with quick_imports():
        from fvagents.storage.tables import write_csv
        from fvagents.sweeps.planning import make_plan, refuse_swept
        from fvagents.sweeps.sweeping import SUMMARY, carry_out

    name = "sweep" if path is None else scenario_name(path)
    folder = folder_of(out or Path("runs", name if name.startswith("sweep") else f"sweep-{name}"))
    changes = dict(map(parse_setting, settings or ()))
    if csv is not None:
        _check_csv(csv := csv.expanduser(), folder / SUMMARY)
    replicates = changes.get("replicates") if replicates is None else replicates
    signals = Signals()
    try:
        with signals.handled(), compiling_noted(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            plan = make_plan(entries, {}, replicates=replicates, written=True)
            refuse_swept(changes, plan.points)
            done = carry_out(plan, folder, workers, scheduler, progress=None, allow_changed_code=False)
    except KeyboardInterrupt:
        tell(f"Stopped. The finished runs are in {folder}, and the same command makes the rest.")
        raise Exit(signals.status) from None
    summary = done.summary()
    write_csv([summary], folder / SUMMARY)
    if csv is not None:
        done.to_csv(csv)
    where = f"Results are in {folder / 'results'}, and the whole summary in {folder / SUMMARY}."
    print(_as_json(done, summary) if as_json else f"{_report(done, summary)}\n{where}")
    if done.failed:
        tell(f"error: {done._failure_note()}\nAll errors are in {folder / 'errors'}.")
        raise Exit(1)


def _check_csv(csv: Path, summary: Path) -> None:
    """Before the work. The file is replaced at each call, so a slip must not name a scenario or the sweep's own."""
    if csv.suffix.lower() != ".csv" or csv.is_dir() or csv.resolve() == summary.resolve():
        raise InputError(f"--csv needs a file whose name ends in .csv, other than {summary}; got {csv}")
    if not csv.parent.is_dir() and csv.resolve().parent not in summary.resolve().parents:
        raise InputError(f"--csv names a file in {csv.parent}, which is not a folder")


def _as_json(done: "Sweep", summary: "pd.DataFrame") -> str:
    counts = {name: getattr(done, name) for name in ("seed", "swept", "runs", "new_runs", "failed")}
    finite = summary.replace([float("inf"), -float("inf")], float("nan"))
    points = finite.astype(object).where(finite.notna(), None).to_dict("records")
    return json.dumps({"folder": str(done.folder)} | counts | {"summary": points}, indent=2)


def _report(done: "Sweep", summary: "pd.DataFrame") -> str:
    import pandas as pd

    from fvagents.samples.genomes import is_of_a_window
    from fvagents.sweeps.summaries import cut_short_note, endings_in, has_stop_rule

    settings = summary.iloc[:, : len(done.swept)]
    statistics = summary.iloc[:, len(done.swept) :]
    runs = statistics["runs"]
    shown = [settings, runs, *[statistics["failed"]] * bool(done.failed)]
    endings = endings_in(statistics)
    if endings != ["until"] or has_stop_rule(done.record):
        shown += [statistics[f"stopped_by_{ending}"] for ending in endings]
    notes = [note] if (note := cut_short_note(done.record, summary)) else []
    for name in [column.removesuffix("_mean") for column in statistics if column.endswith("_mean")]:
        means, errors, counts = (statistics[f"{name}_{part}"] for part in ("mean", "se", "count"))
        if done._of_samples and (is_of_a_window(name) or (name == "fst" and not counts.any())):
            continue
        # The time and the fitness are often the same in every run, and then say nothing.
        if name not in ("t", "generation", "mean_fitness") or means.nunique() > 1 or errors.max() > 0:
            heading = f"{name}_mean" if name in ("runs", "failed") else name
            shown.append(pd.Series(map(mean_text, means, errors, counts, runs), name=heading))
            if (counts < runs).any():
                notes.append(f"{name} is undefined in some runs, and its mean is over only the others.")
    head = (
        f"{counted(done.runs, 'sample' if done._of_samples else 'run')} at {counted(len(summary), 'point')} "
        f"({done.new_runs - done.failed:,} made now), with seed {done.seed}. "
        f"Means{' at the end of a run' * (not done._of_samples)}, with standard errors:"
    )
    return "\n".join([head, pd.concat(shown, axis=1).to_string(index=False, max_rows=_MOST_ROWS_SHOWN), *notes])
