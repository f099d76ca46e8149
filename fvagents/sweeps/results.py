"""A sweep's results: its tables, summary and CSV export, and the replay of one run."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fvagents._support import checks
from fvagents._support.errors import CannotLeap, InputError
from fvagents._support.files import folder_of
from fvagents.agents.history import STANDARD_COLUMNS
from fvagents.agents.population import Population
from fvagents.genealogy.queries import Genealogy
from fvagents.samples.columns import NAMES
from fvagents.samples.results import genealogy_of
from fvagents.storage.labels import label_of
from fvagents.storage.mended_laws import predates_mends
from fvagents.storage.tables import NUMBERS, to_frame, write_csv
from fvagents.sweeps import summaries
from fvagents.sweeps.design import Design
from fvagents.sweeps.folder import AGENTS, ERRORS, RESULTS, TABLES, SweepTable
from fvagents.sweeps.planning import RUN_COLUMNS, SweepPlan, key_of, run_seed
from fvagents.sweeps.record import Record, read_record, stored_design, stored_values

# These watch a run without changing its path on a given engine. So does dt, under "events".
_WATCHERS = ("genealogy", "collect", "collect_agents", "agent_class", "dt", "engine")
_OWN_COLUMNS = {
    RESULTS: (*RUN_COLUMNS, *STANDARD_COLUMNS),
    AGENTS: ("replicate", "seed", "t", "agent"),
    ERRORS: ("replicate", "seed", "error", "traceback"),
}


class Sweep:
    """The results of a sweep. Get one from `sweep` or `read_sweep`.

    Its tables are read from the folder when they are first used.

    Attributes:
        folder: The folder that holds the results.
        record: The contents of the folder's sweep.json.
        new_runs: The number of runs, failed ones included, made by the call that returned this object.

    Example:
        >>> import fvagents as fv
        >>> done = fv.sweep(n=20, until=1, grid={"theta": [1, 4]}, replicates=5, seed=1)
        >>> done.swept, done.runs, done.finished
        (['theta'], 10, True)
        >>> done.results[["theta", "replicate", "k"]].shape
        (10, 3)
    """

    def __init__(self, folder: Path, record: Record, plan: SweepPlan | None = None, new_runs: int = 0) -> None:
        self.folder = folder
        self.record = record
        self.new_runs = new_runs
        self._design = plan.design if plan else None
        self._values = {point.key: point.values for point in plan.points} if plan else {}
        self._of_samples = record.get("samples", False)
        self._tables = {name: SweepTable(folder.absolute(), name) for name in TABLES}

    @property
    def seed(self) -> int:
        """The root seed, from which the seed of every run follows."""
        return self.record["seed"]

    @property
    def swept(self) -> list[str]:
        """The names of the columns that hold the swept settings."""
        return [*self.record["swept"].values()]

    @property
    def runs(self) -> int:
        """The number of runs in the results."""
        return self._tables[RESULTS].runs

    @property
    def failed(self) -> int:
        """The number of runs that raised an error when the sweep was last run."""
        return self._tables[ERRORS].runs

    @property
    def finished(self) -> bool:
        """Whether all runs of all `points` are in the results, so that none has failed or is still to be made."""
        return self.runs == sum(point["replicates"] for point in self.record["points"])

    @cached_property
    def points(self) -> pd.DataFrame:
        """One row for each point, with a column for each swept setting."""
        return self._labels.reset_index(drop=True)

    @cached_property
    def _labels(self) -> pd.DataFrame:
        """The points by their places in the record, without those that were given up."""
        points = {place: point["values"] for place, point in enumerate(self.record["points"]) if point["replicates"]}
        labels = {name: [point[key] for point in points.values()] for key, name in self.record["swept"].items()}
        return pd.DataFrame(labels, index=[*points])

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row for each run and recorded time, in order of point, replicate and time."""
        return self._frame(RESULTS)

    @cached_property
    def agents(self) -> pd.DataFrame:
        """One row for each run, recorded time and agent, with the columns of `collect_agents`."""
        if self._of_samples:
            raise InputError("this sweep drew samples, which have no agents; replay one to get its genealogy")
        if self.runs and not self._tables[AGENTS].spans:
            raise InputError("this sweep collected nothing from its agents; run one with collect_agents=[...]")
        return self._frame(AGENTS)

    @cached_property
    def errors(self) -> pd.DataFrame:
        """One row for each failed run: its point, `replicate`, `seed`, `error` and `traceback`."""
        return self._frame(ERRORS)

    def _own_columns(self, name: str) -> tuple[str, ...]:
        return ("replicate", "seed", *NAMES) if self._of_samples and name == RESULTS else _OWN_COLUMNS[name]

    def _frame(self, name: str) -> pd.DataFrame:
        table = self._tables[name]
        if not table.spans:
            return pd.DataFrame(columns=[*self.swept, *self._own_columns(name)])
        advice = f"use summary() or to_csv(), or read a part of {self.folder / name} with pandas.read_parquet"
        checks.fits_in_memory(f"a table of {table.rows:,} rows", 24 * table.rows * len(table.kinds), advice)
        return to_frame(pa.concat_tables(table.chunks()))

    def _failure_note(self) -> str:
        table = self._tables[ERRORS]
        span = table.spans[0]
        where = key_of(self.record["points"][span.place]["values"] | {"replicate": span.first})
        error = next(table.chunks(["error"], [span]))["error"][0]
        return f"{self.failed:,} of {self.failed + self.runs:,} runs failed, first at {where}: {error}"

    def summary(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95), *, over_time: bool = False) -> pd.DataFrame:
        """Means, standard errors and quantiles over the runs of each point.

        Args:
            quantiles: The levels of the quantiles, each from 0 to 1.
            over_time: Give a row for each point and step, which needs `record="steps"`. A run that has stopped counts
                at later times with its last values. By default there is a row for each point, from the end of each run.

        Returns:
            A table with the swept settings and these columns.

            - `runs` and `failed`: the numbers of runs in the results, and of runs that raised an error.
            - `stopped_by_until`, `stopped_by_fixation` and so on: how many runs ended in each way. Over time, `t` and
              `running` take their place; `running` counts the runs that have not yet met their stop rule.
            - For each numeric column x: `x_mean`, its standard error `x_se`, quantiles such as `x_q5`, and `x_count`.
              The statistics are over the `x_count` runs in which x is defined, however these ended. So `t_mean` is
              the mean time to fixation only if `stopped_by_fixation` equals `runs`.

        Example:
            >>> import fvagents as fv
            >>> done = fv.sweep(n=20, theta=0, initial={0: 10, 1: 10}, stop="fixation", replicates=8, seed=1)
            >>> done.summary()[["runs", "stopped_by_fixation", "k_mean"]]
               runs  stopped_by_fixation  k_mean
            0     8                    8     1.0
        """
        levels = [checks.number("each quantile", level, least=0, most=1) for level in np.ravel(quantiles).tolist()]
        table = self._tables[RESULTS]
        failed = np.bincount(self._tables[ERRORS].place_of_each_run(), minlength=len(self.record["points"]))
        left_out = (*self.swept, *RUN_COLUMNS, *["t"] * over_time)
        names = [name for name, kind in table.kinds.items() if kind in NUMBERS and name not in left_out]
        if over_time and self._of_samples:
            raise InputError("samples have no steps to summarise over time; sweep over until")
        if over_time:
            statistics = summaries.at_each_time(table, names, levels, self._number_at)
            if "generation" in names:
                summaries.add_generations(statistics, table, len(failed))
        else:
            statistics = summaries.at_the_end(table, names, levels, len(failed)).loc[self._labels.index]
        statistics.insert(statistics.columns.get_loc("runs") + 1, "failed", failed[statistics.index])
        labels = self._labels.loc[statistics.index].rename(columns=lambda x: f"swept_{x}" if x in statistics else x)
        return pd.concat([labels.reset_index(drop=True), statistics.reset_index(drop=True)], axis=1)

    def _number_at(self, place: int, setting: str) -> float | None:
        """A setting of `run` or of the clock at a point, if the record has it as a number."""
        default = 1.0 if setting == "dt" and "factory" not in self.record["fixed"] else None
        label = self.record["points"][place]["values"].get(setting, self.record["fixed"].get(setting, {}).get("is"))
        return label if isinstance(label, int | float) else default if label is None else None

    def to_csv(self, path: str | PathLike[str], table: str = "results") -> None:
        """Write a table as a CSV file that a spreadsheet opens unharmed.

        Text that a spreadsheet would take for a formula gets an apostrophe in front. Spreadsheets keep 15 digits, so
        seeds and longer whole numbers are written as in 1_234_567; `pandas.read_csv(path, thousands="_")` reads them.

        Args:
            path: The file to write. One that exists is replaced.
            table: `"results"`, `"agents"`, `"errors"` or `"summary"`.
        """
        if checks.choice("table", table, (*TABLES, "summary")) == "summary":
            write_csv([self.summary()], path)
        elif self._tables[table].spans:
            write_csv(map(to_frame, self._tables[table].chunks()), path)
        else:
            write_csv([getattr(self, table)], path)

    def replay(
        self, point: Mapping[str, object] | pd.Series | None = None, replicate: int | None = None, **changes: object
    ) -> Population | Genealogy:
        """Make one run again in this process, to look at it more closely. A failed run raises its error again.

        Args:
            point: The values of the swept settings by name, or a row of `results` or `errors`.
            replicate: The run's number at that point, from 0. By default it is the row's own, or else 0.
            changes: Settings that only watch the run: `genealogy`, `collect`, `collect_agents`, `agent_class`, and
                `dt` if the run took the `"events"` engine.

        Returns:
            The population at the end of that run; for a sweep of samples, that sample's `Genealogy`.

        Example:
            >>> import fvagents as fv
            >>> done = fv.sweep(n=20, until=1, grid={"theta": [1, 4]}, replicates=5, seed=1)
            >>> row = done.results.iloc[7]
            >>> bool(done.replay(row, genealogy="tree").k == row["k"])
            True
        """
        if point is not None and not hasattr(point, "keys"):
            raise InputError(f"point must map settings to values, or be a row, as results.iloc[0]; got {point!r:.200}")
        given: dict[str, Any] = {} if point is None else dict(point)
        replicate = checks.whole("replicate", given.get("replicate", 0) if replicate is None else replicate)
        place = self._find(given)
        labels = self.record["points"][place]["values"]
        if replicate >= (count := self.record["points"][place]["replicates"]):
            raise InputError(f"this point has replicates 0 to {count - 1}; got {replicate}")
        if changes and self._of_samples:
            raise InputError(f"a sample is replayed as its genealogy, so {min(changes)} cannot be changed")
        for name in changes:
            checks.choice("each change in a replay", name, _WATCHERS)
        design = self._design or stored_design(self.record)
        values = self._values.get(key_of(labels), stored_values(self.record, labels))
        if design is None or values is None:
            raise InputError(
                "this run has code of yours, which a folder does not hold; call fvagents.sweep again as before, "
                "which makes no finished run again, and replay from what it returns"
            )
        design.check_keys(values)
        seed = run_seed(self.seed, key_of(labels), 0 if self._of_samples else replicate)
        row = self._last_row(place, replicate)
        if row is not None and predates_mends(self.record) and (mended := design.mended_at(values, seed)):
            raise InputError(
                f"this run cannot be made again, since its law has been mended: {mended}. Sweep into another folder, "
                "and replay from that"
            )
        if self._of_samples:
            study = design.study_at(values)
            sampler = study.sampler(seed)
            again = study.draw(sampler, replicate, 1).columns
            if row is not None:
                _check_repeated(again, row, NAMES)
            return genealogy_of(sampler, replicate)[0]
        if row is None:
            return design.replay(values, changes, seed)
        engine = row["engine"]
        if changes.get("engine", engine) != engine or ("dt" in changes and engine != "events"):
            raise InputError(f"this run took the {engine} engine, and that change would give another path")
        if design.factory is None and engine in ("events", "leap"):
            changes["engine"] = engine
        advice = 'The other engine would give another path; for such replays, sweep with engine="events"'
        try:
            population = design.replay(values, changes, seed)
        except CannotLeap as error:
            raise InputError(f"this run leapt, but {error.args[0]}. {advice}") from None
        if population.engine != engine:
            raise InputError(f"this run took the {engine} engine, and the replay needs {population.engine}. {advice}")
        _check_repeated(population.datacollector.model_vars, row, STANDARD_COLUMNS)
        return population

    def _find(self, given: dict[str, Any]) -> int:
        labels = {}
        design = self._design or Design({}, written=self.record["scenario"])
        for setting, name in self.record["swept"].items():
            if name not in given and setting not in given:
                raise InputError(f"a point of this sweep needs {', '.join(self.swept)}; {name} is missing")
            labels[setting] = given[name if name in given else setting]
        as_given = {setting: label_of(value) for setting, value in labels.items()}
        as_meant = {setting: label_of(design.meaning_so_far(setting, value)) for setting, value in labels.items()}
        for candidate in (as_given, as_meant):
            if (place := self._places.get(key_of(candidate))) is not None:
                return place
        raise InputError(f"this sweep has no point {key_of(as_given):.300}; its .points lists them")

    @cached_property
    def _places(self) -> dict[str, int]:
        return {key_of(self.record["points"][place]["values"]): place for place in self._labels.index}

    def _last_row(self, place: int, replicate: int) -> dict[str, Any] | None:
        table = self._tables[RESULTS]
        for span in table.spans:
            if span.place == place and span.first <= replicate < span.stop:
                ends = next(table.chunks(self._own_columns(RESULTS), [span], ends=True))
                return ends.slice(replicate - span.first, 1).to_pylist()[0]
        return None

    def __repr__(self) -> str:
        over = f" over {', '.join(self.swept)}" if self.swept else ""
        counts = f"{len(self.points):,} points, {self.runs:,} runs, {self.failed:,} failed"
        return f"<Sweep{over}: {counts}; seed {self.seed}; in {self.folder}>"


def _check_repeated(again: Mapping[str, Any], row: Mapping[str, float], names: Sequence[str]) -> None:
    for name in names:
        now = again[name][-1]
        if not (math.isclose(now, row[name], rel_tol=1e-12) or (math.isnan(now) and math.isnan(row[name]))):
            raise InputError(
                f"the replay is not that run: it ends with {name} = {now} and not {row[name]}. Your code may draw "
                "random numbers of its own or act on the population, or a library's version may have changed"
            )


def read_sweep(folder: str | PathLike[str]) -> Sweep:
    """Open the results of a sweep, finished or not. Nothing is run or written.

    Args:
        folder: The folder that `sweep(..., out=folder)` or `fvagents sweep` wrote.

    Returns:
        The `Sweep`, with the runs that the folder holds now.

    Example:
        >>> import tempfile
        >>> import fvagents as fv
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = fv.sweep(n=20, theta=1, until=1, replicates=3, out=folder)
        ...     fv.read_sweep(folder).runs
        3
    """
    path = folder_of(folder)
    return Sweep(path, read_record(path))
