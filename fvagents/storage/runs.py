"""Run folders: writing one as a run of a population or of samples goes on, resuming it, and reading it back."""

import re
import sys
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fvagents._support import checks, files
from fvagents._support.errors import InputError
from fvagents._support.files import CHECKPOINT, OVERVIEW, RUN_RECORD, UNFINISHED, folder_of
from fvagents._support.interrupts import Progress
from fvagents.agents.history import STANDARD_COLUMNS
from fvagents.agents.population import Population, simulation_of
from fvagents.measure import Measure
from fvagents.policies.graph.policy import OnGraph
from fvagents.samples.columns import joined
from fvagents.samples.results import Samples
from fvagents.samples.study import SUFFIXES, Drawn, check_installed
from fvagents.scenarios.files import RUN_FORMAT, read_record, type_orders
from fvagents.scenarios.scenario import Scenario
from fvagents.state.codes import as_array
from fvagents.storage.checkpoints import load
from fvagents.storage.labels import text_of
from fvagents.storage.mended_laws import LAWS, mended_rule, mended_rule_of_samples, predates_mends
from fvagents.storage.tables import read_table, write_table

HISTORY = "history.parquet"
AGENT_HISTORY = "agent_history.parquet"
MEASURE = "measure.parquet"
TREE_SAMPLE = "tree_sample.parquet"
NODES = "nodes.parquet"
DEMES = "demes.parquet"
EVENTS = "events.parquet"
SAMPLES = "samples.parquet"
SPECTRA = "spectra.parquet"
TYPES = "types.parquet"
EXPORTED = "exports"

# By the name in a scenario's `export`: the file, and what writes it.
_EXPORTS: dict[str, tuple[str, Callable[[Population, Path], object]]] = {
    "newick": ("tree.nwk", lambda population, path: population.genealogy.to_newick(path)),
    "graphml": ("tree.graphml", lambda population, path: population.genealogy.to_graphml(path)),
    "tskit": ("tree.trees", lambda population, path: population.genealogy.to_tskit(path)),
    "events": (EVENTS, lambda population, path: write_table(population.genealogy.events, path)),
    "checkpoint": (CHECKPOINT, Population.save),
}
_SECONDS_A_DRAW = 0.25


@dataclass(frozen=True)
class Run:
    """The results of one `fvagents run`. Get one from `read_run`.

    Its tables are read from the folder when they are first used. A run of samples has `table`, `individuals`, `types`,
    `site_frequency_spectrum` and `samples` in place of a population's.

    Attributes:
        folder: The folder that holds the results.
        record: The contents of the folder's run.json.
    """

    folder: Path
    record: dict[str, Any]

    @cached_property
    def scenario(self) -> Scenario:
        """The scenario that was run, with its seed and every default filled in."""
        return Scenario.of(self.record["scenario"])

    @property
    def finished(self) -> bool:
        """Whether the run came to its end. If not, `fvagents run FOLDER --resume` continues it."""
        return self.record.get("finished") is True

    @cached_property
    def mended(self) -> str | None:
        """What a later release has mended in the law of this run, so that its seed now gives another; or None."""
        if not predates_mends(self.record):
            return None
        if self.scenario.sample is None:
            return mended_rule(self.scenario.model, self.scenario.collect)
        return mended_rule_of_samples(self.scenario._study())

    @property
    def summary(self) -> dict[str, float | int | str | None]:
        """The state at the end of the run, or at the last checkpoint of an unfinished one.

        It has `n` (the number alive), `theta`, `seed`, `engine`, `stopped_by`, and the numbers in the last row of the
        history. A collector that has one of those five names is listed as `collected_n`, `collected_theta` and so on.
        For samples it has `n`, `theta`, `seed`, `sample`, `t`, `replicates`, and each column's mean, as in `k_mean`.
        """
        return self.record["summary"]

    @cached_property
    def history(self) -> pd.DataFrame:
        """One row for each step: `t` in diffusion units, `k`, `heterozygosity`, `mean_fitness` and the collectors."""
        return self._table(HISTORY)

    @cached_property
    def agent_history(self) -> pd.DataFrame:
        """One row for each agent and step, with the columns of the scenario's `collect_agents`."""
        return self._table(AGENT_HISTORY)

    @cached_property
    def events(self) -> pd.DataFrame:
        """One row for each event, as in `population.genealogy.events`. The scenario must export `"events"`."""
        return self._table(EVENTS)

    @cached_property
    def tree_sample(self) -> pd.DataFrame:
        """One row for each node of the sampled tree that overview.png shows. The scenario needs a genealogy."""
        return self._table(TREE_SAMPLE)

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """Under `OnGraph`, one row for each `node`, with its `type` at the end of the run."""
        return self._table(NODES)

    @cached_property
    def measure(self) -> Measure:
        """The types at the end of the run, with their counts."""
        table = self._table(MEASURE)
        return Measure(dict(zip(table["type"].tolist(), table["count"].tolist(), strict=True)))

    @cached_property
    def demes(self) -> dict[Hashable, Measure]:
        """The measure of each deme that exists at the end of the run, by name. It is empty for one population."""
        counts: dict[Hashable, dict[Hashable, int]] = {}
        if self.scenario.model.demes:
            table = self._table(DEMES)
            for deme, of_type, count in zip(*(table[name].tolist() for name in table), strict=True):
                counts.setdefault(deme, {})[of_type] = count
        return {deme: Measure(of_deme) for deme, of_deme in counts.items()}

    @cached_property
    def table(self) -> pd.DataFrame:
        """For samples, one row for each replicate: the columns of `Samples.table`, and the collectors."""
        return self._of_samples(SAMPLES).set_index("replicate")

    @cached_property
    def individuals(self) -> pd.DataFrame:
        """For samples, one row for each `replicate` and `individual`, with its time `t`, any `deme`, and its `type`."""
        return self._of_samples(TYPES)

    @property
    def types(self) -> np.ndarray:
        """For samples, the individuals' types, with a row for each replicate."""
        return self.individuals["type"].to_numpy().reshape(-1, self.summary["sample"])

    def site_frequency_spectrum(self, by_deme: bool = False) -> np.ndarray:
        """For samples, a row for each replicate, whose entry j counts the mutations that j of the sample carry.

        Args:
            by_deme: Whether to give the joint spectra of `Samples`. They are not stored, so they are drawn again.
        """
        if by_deme:
            return self.samples.site_frequency_spectrum(by_deme)
        sites = self._of_samples(SPECTRA)
        spectra = np.zeros((len(self.table), self.record["summary"]["sample"] + 1), np.int64)
        spectra[sites["replicate"], sites["carriers"]] = sites["sites"]
        return spectra

    @cached_property
    def samples(self) -> Samples:
        """The `Samples`, drawn again from the seed. `samples[i]` is the genealogy of replicate i."""
        if self.mended:
            raise InputError(
                f"the samples in {self.folder} cannot be drawn again, since their law has been mended: {self.mended}. "
                "Their table, types and spectra are stored, and `scenario.samples()` draws new ones"
            )
        return self.scenario.samples()

    def _of_samples(self, name: str) -> pd.DataFrame:
        if self.scenario.sample is None:
            raise InputError(f"{self.folder} holds the run of a population, not samples; see its history and measure")
        table = self._table(name)
        # A kill may have come between the tables and the record.
        return table.iloc[: table["replicate"].searchsorted(self.summary["replicates"])]

    def _table(self, name: str) -> pd.DataFrame:
        if name not in (SAMPLES, SPECTRA, TYPES) and self.scenario.sample is not None:
            raise InputError(f"{self.folder} holds samples, which have no {name}; see their table and types")
        if (self.folder / name).is_file():
            return read_table(self.folder / name)
        if name not in self.record["files"]:
            raise InputError(f"{self.folder} has no {name}, because its scenario did not ask for it")
        unfinished = f"; the run is unfinished, so use `fvagents run {self.folder} --resume`"
        raise InputError(f"{self.folder} has no {name}{'' if self.finished else unfinished}")


def read_run(folder: str | PathLike[str]) -> Run:
    """Open the results of a run, finished or not. Nothing is run or written.

    Args:
        folder: The folder that `fvagents run` wrote, or its run.json.

    Returns:
        The `Run`, with its `summary`, `history`, final `measure` and `scenario`.

    Example:
        After `fvagents run neutral --out runs/first` in a shell:

        >>> import fvagents as fv
        >>> run = fv.read_run("runs/first")  # doctest: +SKIP
        >>> run.history.plot(x="t", y="heterozygosity")  # doctest: +SKIP
    """
    path = folder_of(folder)
    if not (path / RUN_RECORD).is_file():
        raise InputError(f"{path} is not a run folder: it has no {RUN_RECORD}")
    record = read_record(path / RUN_RECORD)
    for key, kind in {"files": list, "summary": dict, "versions": dict}.items():
        if not isinstance(record.get(key), kind):
            raise InputError(f"{path / RUN_RECORD} is damaged: it has no {key}")
    return Run(path, record)


@contextmanager
def writing_run(
    folder: Path, scenario: Scenario, *, overwrite: bool = False, resume: bool = False, pictures: Any = ()
) -> Iterator["PopulationWriter | SampleWriter"]:
    """Hold a folder for one run. `pictures` maps the names of more files to the functions that write them."""
    with files.held(folder, "run") as check_still_held:
        earlier = read_run(folder) if (folder / RUN_RECORD).exists() else None
        if earlier and resume:
            scenario = _same_scenario(earlier, scenario)
        elif earlier and not overwrite:
            go_on = "" if earlier.finished else "--resume to continue it, "
            raise InputError(
                f"{folder} holds a run already; use {go_on}--overwrite to replace it, or --out DIR for another folder"
            )
        kind = PopulationWriter if scenario.sample is None else SampleWriter
        resumed = earlier if resume else None
        writer = kind(folder, scenario, resumed, dict(pictures), check_still_held, begun=resumed is not None)
        for name in sorted({*writer.files, CHECKPOINT, OVERVIEW} - _files_of(earlier)):
            if (folder / name).exists():
                raise InputError(f"{folder / name} is in the way, and no run wrote it; move it, or use another --out")
        for name in (RUN_RECORD, CHECKPOINT, *writer.files):
            for leftover in folder.glob(f".*{name}.*{UNFINISHED}"):
                leftover.unlink()
        yield writer


@dataclass
class RunWriter:
    """Nothing is written or removed before the first result, so a run that cannot start leaves the folder as it was."""

    folder: Path
    scenario: Scenario
    resumed: Run | None
    #: What writes each export and picture, by the name of its file.
    extras: dict[str, Any]
    check_still_held: Callable[[], None]
    begun: bool
    files: list[str] = field(init=False)
    #: The edition of the laws under which the run began.
    laws: int = LAWS

    def summary(self) -> dict[str, Any]:
        raise NotImplementedError

    def begin(self) -> None:
        """Remove an earlier run's files and write this run's record. Later calls only check the lock."""
        self.check_still_held()
        if not self.begun:
            if (self.folder / RUN_RECORD).exists():
                _clear(read_run(self.folder))
            self._write_record()
            self.begun = True

    def _write_extras(self, source: Population | Run) -> dict[str, str]:
        """Those that are refused, as too large, are left out. Returns the reason for each."""
        skipped = {}
        for name, write in self.extras.items():
            try:
                write(source, self.folder / name)
            except InputError as error:
                skipped[name] = str(error)
                self.files.remove(name)
        return skipped

    def _write_record(self, finished: bool = False, **more: Any) -> Run:
        summary = self.summary()
        scenario = self.scenario.entries() | {"seed": summary["seed"]}
        record = {"format": RUN_FORMAT, "scenario": scenario, **type_orders(scenario), "seed": summary["seed"]}
        # Later steps of an unfinished run may yet take the other engine.
        record |= {"engine": summary.get("engine") if finished else None, "versions": files.library_versions()}
        record |= {"laws": self.laws, "summary": summary, "files": self.files, "finished": finished, **more}
        files.write_json(self.folder / RUN_RECORD, record)
        return Run(self.folder, record)


@dataclass
class PopulationWriter(RunWriter):
    def __post_init__(self) -> None:
        if self.scenario.until is None and self.scenario.stop is None:
            raise InputError('a run needs an end: give until, as in --set until=10, or stop = "fixation"')
        check_installed(self.scenario.export)
        self.extras = dict(_EXPORTS[name] for name in self.scenario.export) | self.extras
        if isinstance(self.scenario.model.policy, OnGraph):
            self.extras = {NODES: _write_nodes} | self.extras
        if self.scenario.model.demes:
            self.extras = {DEMES: _write_demes} | self.extras
        self.files = [HISTORY, *[AGENT_HISTORY] * bool(self.scenario.collect_agents), MEASURE, *self.extras]

    def start(self) -> None:
        """From the last checkpoint if there is one to resume from, and otherwise from time 0."""
        if not (self.resumed and (self.folder / CHECKPOINT).exists()):
            self.population = self.scenario.population()
            return
        try:
            self.population = load(self.folder / CHECKPOINT, mutation=self.scenario.arguments()["mutation"])
        except InputError as error:
            raise InputError(f"{error}. Without that file, --resume starts the same run again from time 0") from None
        if (self.population.seed, simulation_of(self.population).model.n) != (self.scenario.seed, self.scenario.n):
            raise InputError(f"{self.folder / CHECKPOINT} belongs to another run; move it away")
        self.laws = self.resumed.record.get("laws", 1)

    def position(self) -> str:
        return f"at t = {self.population.t:g}"

    def run(self, after_step: Callable[[], None]) -> None:
        if self.population.stopped_by not in ("fixation", "reached", "out_of_reach"):
            self.scenario.run(self.population, lambda _: after_step())

    def checkpoint(self) -> None:
        self.begin()
        self.population.save(self.folder / CHECKPOINT)
        self._write_record()

    def write_tables(self) -> None:
        self.begin()
        write_table(self.population.datacollector.model_vars, self.folder / HISTORY)
        if self.scenario.collect_agents:
            write_table(self.population.agent_history, self.folder / AGENT_HISTORY)

    def finish(self) -> Run:
        self.write_tables()
        measure = self.population.measure
        write_table({"type": measure.types, "count": measure.counts}, self.folder / MEASURE)
        skipped = self._write_extras(self.population)
        # With the checkpoint, a skipped export can still be made in another way.
        if skipped and CHECKPOINT not in self.extras:
            self.population.save(self.folder / CHECKPOINT)
            self.files.append(CHECKPOINT)
        if CHECKPOINT not in self.files:
            (self.folder / CHECKPOINT).unlink(missing_ok=True)
        return self._write_record(finished=True, skipped=skipped)

    def summary(self) -> dict[str, Any]:
        names = ("n", "theta", "seed", "engine", "stopped_by", "t", "k", "heterozygosity")
        summary = {name: getattr(self.population, name) for name in names}
        last_row = {name: column[-1] for name, column in self.population.datacollector.model_vars.items()}
        numbers = {name: _finite(value) for name, value in last_row.items() if isinstance(value, int | float)}
        for name, value in numbers.items():
            # The command's JSON adds the folder and the files.
            is_taken = name not in STANDARD_COLUMNS and name in (*summary, "folder", "files")
            while is_taken:
                name = f"collected_{name}"
                is_taken = name in numbers
            summary.setdefault(name, value)
        return summary


@dataclass
class SampleWriter(RunWriter):
    """Its tables are its checkpoint. The record is written last, and says how many of their rows count."""

    def __post_init__(self) -> None:
        self.study = study = self.scenario._study()
        self.files = [SAMPLES, SPECTRA, TYPES, *[EXPORTED] * bool(study.export), *self.extras]
        total, size = self.scenario.replicates, study.size
        checks.fits_in_memory(f"{total:,} samples of {size:,}", 80 * total * size, "fvagents sweep has no such limit")
        self._sampler = study.sampler(checks.seed_from(self.scenario.seed))
        self._parts: list[Drawn] = []
        self._written = pd.DataFrame()

    @property
    def count(self) -> int:
        return sum(len(part.spectra) for part in self._parts)

    def start(self) -> None:
        """From the replicates that the folder holds, if it is to be resumed."""
        if not (run := self.resumed) or not run.summary.get("replicates"):
            return
        if run.mended and run.record["summary"]["replicates"] < self.scenario.replicates:
            raise InputError(
                f"{self.folder} holds samples whose law has since been mended: {run.mended}. Adding to them would mix "
                f"two models. To draw all anew, use `fvagents run {self.folder}`; fv.read_run still opens the old ones"
            )
        self.laws = run.record.get("laws", 1) if run.mended else LAWS
        try:
            columns = {str(name): x.tolist() if x.dtype == object else x.to_numpy() for name, x in run.table.items()}
            places = run.individuals["deme"].map(self.study.model.demes) if self.study.model.demes else 0
            demes = np.zeros(run.types.size, np.int32) + np.asarray(places, np.int32)
            self._parts = [Drawn(columns, run.site_frequency_spectrum(), run.types, demes.reshape(run.types.shape), {})]
        except InputError as error:
            raise InputError(f"{error}. With --overwrite, the same run starts again") from None

    def position(self) -> str:
        return f"after {self.count:,} samples"

    def run(self, after_step: Callable[[], None]) -> None:
        first = done = self.count
        count = 0
        took = 0.0
        with Progress(self.scenario.replicates - first, "samples") as report:
            while (left := self.scenario.replicates - done) > 0:
                count = min(left, self.study.next_count(count, took, _SECONDS_A_DRAW))
                start = time.monotonic()
                drawn = self.study.draw(self._sampler, done, count)
                self.begin()
                files.write_files(self.folder / EXPORTED, drawn.files)
                self._parts.append(drawn._replace(files={}))
                took = time.monotonic() - start
                done += count
                report(done - first)
                after_step()

    def checkpoint(self) -> Run:
        self.check_still_held()
        if len(self._written) < self.count:
            self._write_samples()
        return self._write_record()

    write_tables = checkpoint

    def _write_samples(self) -> None:
        columns = {name: joined([part.columns[name] for part in self._parts]) for name in self._parts[0].columns}
        spectra, types, demes = (joined([part[place] for part in self._parts]) for place in (1, 2, 3))
        self._parts = [Drawn(columns, spectra, types, demes, {})]
        count, size = types.shape
        write_table({"replicate": np.arange(count)} | columns, self.folder / SAMPLES)
        replicate, carriers = spectra.nonzero()
        sites = {"replicate": replicate, "carriers": carriers, "sites": spectra[replicate, carriers]}
        write_table(sites, self.folder / SPECTRA)
        people: dict[str, Any] = {
            "replicate": np.arange(count).repeat(size),
            "individual": np.tile(np.arange(size, dtype=np.int32), count),
            "t": np.tile(self._sampler.times, count),
        }
        if names := self.study.model._deme_names:
            named = pd.Index(as_array(names), tupleize_cols=False)
            people["deme"] = pd.Series(pd.Categorical.from_codes(demes.ravel(), named))
        write_table(people | {"type": types.ravel()}, self.folder / TYPES)
        arrays = {name: x for name, x in columns.items() if isinstance(x, np.ndarray) and x.dtype != object}
        self._written = pd.DataFrame(arrays)

    def finish(self) -> Run:
        return self._write_record(finished=True, skipped=self._write_extras(self.checkpoint()))

    def summary(self) -> dict[str, Any]:
        model = self.study.model
        summary = {"n": model.n, "theta": model.theta, "seed": self._sampler.seed, "sample": self.study.size}
        summary |= {"t": float(self._sampler.times.max()), "replicates": len(self._written)}
        return summary | {f"{name}_mean": _finite(float(column.mean())) for name, column in self._written.items()}


def _files_of(run: Run | None) -> set[str]:
    """A record is not trusted to name any file but those that a run can write."""
    if run is None:
        return set()
    tables = HISTORY, AGENT_HISTORY, MEASURE, NODES, DEMES, TREE_SAMPLE, SAMPLES, SPECTRA, TYPES
    ours = (*tables, EXPORTED, *(name for name, _ in _EXPORTS.values()))
    listed = [*run.record["files"], *([] if run.finished else [CHECKPOINT])]
    # `fvagents plot` may have added the overview.
    return {OVERVIEW, *(name for name in ours if name in listed)}


def _clear(run: Run) -> None:
    """Remove what a run wrote. Anything else that was put in its folder stays."""
    names = _files_of(run)
    summary = run.summary | ({"replicates": 0} if SAMPLES in names else {})
    files.write_json(run.folder / RUN_RECORD, run.record | {"finished": False, "summary": summary})
    for name in names - {EXPORTED}:
        (run.folder / name).unlink(missing_ok=True)
    if EXPORTED in names:
        endings = "|".join(map(re.escape, SUFFIXES.values()))
        for path in (run.folder / EXPORTED).glob("*"):
            if re.fullmatch(rf"\d+({endings})|\..*{re.escape(UNFINISHED)}", path.name):
                path.unlink()
        with suppress(OSError):
            (run.folder / EXPORTED).rmdir()


def _write_nodes(population: Population, path: Path) -> None:
    assert isinstance(population.policy, OnGraph)
    write_table({"node": [*population.policy.edges(population.n).nodes], "type": population.types}, path)


def _write_demes(population: Population, path: Path) -> None:
    rows: list[Any] = []
    for name, deme in population.demes.items():
        rows += zip(repeat(name), deme.measure.types.tolist(), deme.measure.counts.tolist())
    write_table(pd.DataFrame(rows, columns=["deme", "type", "count"], dtype=object), path)


def _same_scenario(earlier: Run, scenario: Scenario) -> Scenario:
    """The recorded scenario, if the given one is the same but for leaving the seed open or pinning the engine."""
    recorded, given = ({"sample": None} | one.entries() for one in (earlier.scenario, scenario))
    implied = {"seed": None, "engine": earlier.record.get("engine")}
    for key, value in recorded.items():
        # As text, the order of a table counts.
        same = key in ("description", "sweep") or text_of(given[key]) == text_of(value)
        if not same and not (key in implied and given[key] == implied[key]):
            raise InputError(
                f"{earlier.folder} holds another run, with {key} = {value!r:.200} and not {given[key]!r:.200}; "
                f"continue it with `fvagents run {earlier.folder} --resume`, or use another --out"
            )
    return earlier.scenario


def _finite(number: float) -> float | None:
    return number if abs(number) <= sys.float_info.max else None
