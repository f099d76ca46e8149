"""What a scenario or a sweep asks of samples: the design, the columns to collect and the files to export."""

import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from fvagents import collectors
from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.engines.samples import takes
from fvagents.engines.samples.sampler import Rows, Sampler
from fvagents.forces.genome import Genome, checked
from fvagents.genealogy.queries import Genealogy
from fvagents.genealogy.sequences import hashable
from fvagents.measure import Measure
from fvagents.model import demes, plain, units
from fvagents.model.demes import number_of
from fvagents.model.description import Model
from fvagents.model.selective_sweep import SelectiveSweep
from fvagents.samples import columns, genomes
from fvagents.samples.columns import NAMES, Drawn
from fvagents.samples.results import genealogy_of, variants_of
from fvagents.state.codes import key_of

#: By the name in `export`, the ending of each replicate's file.
SUFFIXES = {"newick": ".nwk", "graphml": ".graphml", "tskit": ".trees", "vcf": ".vcf", "fasta": ".fasta", "ms": ".ms"}
#: The settings of a study besides the model's.
KEYS = ("sample", "until", "surviving", "selective_sweep", "genome", "windows", "collect", "export", "ploidy")
#: The settings of a population's run that samples have no use for: each one's default, and the reason.
UNUSED = {
    "dt": (1.0, "samples have no steps, and earlier ones are listed, as in sample = [{ size = 20, t = 0.5 }, ...]"),
    "stop": (None, "a sample is traced back from a set time, which is until"),
    "engine": ("auto", "samples have an engine of their own"),
    "genealogy": (None, 'every sample has its genealogy, which export = ["tskit"] writes'),
    "collect_agents": (None, "samples have no agents"),
    "agent_class": (None, "samples have no agents"),
}
#: Each window has its own columns in a table.
MOST_WINDOWS = 1000


class Study:
    """A model and the settings in `KEYS`, checked. The replicates are those of `fv.sample` from the same seed."""

    def __init__(
        self,
        model: Model,
        sample: takes.Size,
        until: units.Time | None = None,
        surviving: Hashable | None = None,
        genome: Genome | None = None,
        collect: Any = (),
        export: Any = (),
        ploidy: int = 1,
        selective_sweep: SelectiveSweep | None = None,
        windows: int | None = None,
    ) -> None:
        self.model = model
        self.takes = takes.listed(sample)
        self.size = sum(take.size for take in self.takes)
        self.until = until
        self.surviving = surviving
        self.genome = checked(genome)
        self.ploidy = checks.whole("ploidy", ploidy, least=1)
        self.sweep = genomes.checked_sweep(selective_sweep)
        self.windows = None if windows is None else checks.whole("windows", windows, least=1, most=MOST_WINDOWS)
        self._edges = None if windows is None else genomes.window_edges(self.genome, windows)
        self._of_arrays, self.of_genealogy, self.collected = _readers(collect, model)
        added = [*self.sweep._drawn, "age", "frequency"] if self.sweep else []
        added += [f"{name}_{window}" for name in genomes.WINDOW_COLUMNS for window in range(self.windows or 0)]
        if taken := {*added} & {*self.collected}:
            raise InputError(f"a collector cannot be called {min(taken)!r}, which samples have as a column; rename it")
        names = export if isinstance(export, list | tuple) else [export]
        self.export = [*dict.fromkeys(checks.choice("each export of samples", name, SUFFIXES) for name in names)]
        self._check_exports()
        self._needs_genealogies = bool(self.genome or self.export or self.of_genealogy)

    def _check_exports(self) -> None:
        if self.genome is None:
            needy = [f'export = ["{name}"]' for name in self.export if name in ("vcf", "fasta")]
            if needy := needy + ["ploidy"] * (self.ploidy > 1):
                raise InputError(f"{needy[0]} needs a genome, as in genome = {{ length = 100000, mutation = 1e-8 }}")
        check_installed(self.export)
        if self.ploidy > 1 and not {"tskit", "vcf"} & {*self.export}:
            raise InputError('ploidy groups the genomes of export = ["vcf"] or ["tskit"], and neither is asked for')
        if self.ploidy > 1 and len(self.model.demes) > 1 and any(take.deme is None for take in self.takes):
            raise InputError("an individual's genomes are of one deme, so with ploidy give sample as a table by deme")
        if odd := [take.size for take in self.takes if take.size % self.ploidy]:
            raise InputError(f"sample counts genomes, so it must be a multiple of ploidy = {self.ploidy}; got {odd[0]}")

    def sampler(self, seed: int) -> Sampler:
        """Making it checks the rest, and draws nothing."""
        return genomes.sampler_of(self.model, self.takes, self.until, self.surviving, seed, self.genome, self.sweep)

    def next_count(self, last: int, took: float, seconds: float) -> int:
        """How many replicates to draw in about so many seconds, if the `last` ones `took` so long. 0 begins."""
        if not last:
            return 1 if self._needs_genealogies or self.model._calls_python or self.sweep else 4
        return max(1, min(32 * last, int(last * seconds / max(took, 1e-9)), 2**21 // self.size))

    def draw(self, sampler: Sampler, first: int, count: int) -> Drawn:
        """So many replicates from the first on. No replicate depends on which others are drawn with it."""
        collected: dict[str, Any] = {name: [] for name in self.collected}
        files: dict[str, bytes] = {}
        sums = []

        def read(replicate: int) -> tuple[np.ndarray, Rows, Any]:
            genealogy, types, row = genealogy_of(sampler, replicate)
            variants: Any = variants_of(sampler, replicate, genealogy) if self.genome or "ms" in self.export else None
            if self._edges is not None:
                sums.append(variants.tally(np.zeros(self.size, np.int64), self._edges).sums)
            for name, function in self.of_genealogy.items():
                collected[name].append(function(genealogy))
            for name in self.export:
                files[f"{replicate}{SUFFIXES[name]}"] = self._exported(name, genealogy, variants, sampler.seed)
            return types, row, variants

        numbers = range(first, first + count)
        if self.genome is None:
            rows = sampler.rows(first, count)
            types = sampler.engine.codebook.decode_all(rows.codes.ravel()).reshape(count, -1)
            drawn = Drawn(columns.columns_of(rows), rows.spectra, types, rows.demes)
            for replicate in numbers if self._needs_genealogies else ():
                read(replicate)
        else:
            drawn = genomes.summaries(map(read, numbers), (count, self.size), self.model.scale)
        table = drawn.columns
        if self.windows:
            for name, column in genomes.window_columns(np.concatenate(sums), self.size).items():
                table |= {f"{name}_{window}": column[window :: self.windows] for window in range(self.windows)}
        collected |= {name: reader(drawn, sampler.times) for name, reader in self._of_arrays.items()}
        return drawn._replace(columns=table | collected, files=files)

    def _exported(self, name: str, genealogy: Genealogy, variants: genomes.Variants, seed: int) -> bytes:
        if name == "ms":
            return genomes.ms_header(self.size, 1, seed) + variants.ms_text()
        if name == "vcf":
            return str(genealogy.to_vcf(ploidy=self.ploidy)).encode()
        if name != "tskit":
            return getattr(genealogy, f"to_{name}")().encode()
        with tempfile.TemporaryFile() as file:
            genealogy.to_tskit(ploidy=self.ploidy).dump(file)
            file.seek(0)
            return file.read()


def check_installed(export: list[str]) -> None:
    """Refuse, before any work is done, an export whose library is missing."""
    if "tskit" in export and find_spec("tskit") is None:
        raise InputError('export = ["tskit"] needs tskit; in a clone, run: pip install ".[trees]"')


def refuse_unused(settings: Mapping[str, Any]) -> None:
    """Refuse the settings of a population's run, unless they are at their defaults."""
    given = [key for key in UNUSED if settings.get(key) not in (None, "none", [], (), UNUSED[key][0])]
    if given:
        reasons = "; ".join(f"{key} has no meaning, since {UNUSED[key][1]}" for key in given)
        options = " ".join(f"--set {key}=none" for key in given)
        raise InputError(f"with sample, {reasons}. Leave {'them' if given[1:] else 'it'} out, as by {options}")


def read_sample(field: str, entry: Any) -> takes.Size:
    """A number, a table by deme, or a list of tables with a `size` and perhaps a `deme` and a `t`."""
    size: Any = entry
    if isinstance(entry, dict):
        size = demes.read_sizes(field, entry, None)
    elif isinstance(entry, list) and all(isinstance(item, dict) and "size" in item for item in entry):
        size = [_read_take(f"{field}.{place}", item) for place, item in enumerate(entry)]
    elif not isinstance(entry, int | float):
        raise InputError(
            f"{field} must be a number, a table by deme, or a list such as [{{ size = 20, t = 0.5 }}, {{ size = 30 }}];"
            f" got {entry!r:.200}"
        )
    takes.listed(size)
    return size


def _read_take(field: str, entry: dict[str, Any]) -> takes.Take:
    for key in entry:
        checks.choice(f"each key of {field}", key, ("size", "deme", "t"))
    deme = plain.read_type(f"{field}.deme", entry.get("deme"))
    t = plain.read(f"{field}.t", entry.get("t"))
    return takes.Take(entry["size"], deme=deme, t=t)


def write_sample(size: Any) -> Any:
    """What `read_sample` reads."""
    listed = takes.listed(size)
    if hasattr(size, "items"):
        return demes.write_sizes({take.deme: take.size for take in listed})
    return takes.as_plain(listed) if isinstance(size, takes.Take | list | tuple) else listed[0].size


# The collectors that mean something for samples, read from many replicates at once and their columns' times


Readers = dict[str, Callable[..., Any]]


def _readers(collect: Any, model: Model) -> tuple[Readers, Readers, list[str]]:
    """By column, the functions of what was drawn and the user's functions of a genealogy; and the columns in order."""
    if not isinstance(collect, Mapping):
        listed = collect if isinstance(collect, list | tuple) else [collect]
        if not all(isinstance(name, str) for name in listed):
            raise InputError(f"collect must list names, or map columns to collectors; got {collect!r:.200}")
        collect = dict(zip(listed, listed, strict=True))
    of_arrays: Readers = {}
    of_genealogy: Readers = {}
    for column, collector in collect.items():
        made_with: tuple[Any, dict[str, Any]] = getattr(collector, "_made_with", (None, {}))
        maker, settings = made_with
        name = collector if isinstance(collector, str) else getattr(maker, "__name__", None)
        if column in NAMES and name == column and not settings:
            continue  # Every table has it.
        if not isinstance(column, str) or column in (*NAMES, "replicate", "seed", "files"):
            raise InputError(f"a collector cannot be called {column!r}, which samples have as a column; rename it")
        if name in _READY and not settings:
            of_arrays[column] = _READY[name]
        elif maker is collectors.frequency:
            model.mutation._check_named(settings["of_type"], "a collector")
            deme = number_of(settings["deme"], model.demes, "a collector") if "deme" in settings else None
            of_arrays[column] = partial(_frequency, settings["of_type"], deme)
        elif name is None and callable(collector):
            of_genealogy[column] = collector
        else:
            raise InputError(
                f"samples cannot collect {name or collector!r:.200}, since they have no population. Their table has "
                f"{', '.join(NAMES)}. They can also collect {', '.join(_READY)}, one type's frequency, and from Python "
                "a function of the genealogy"
            )
    return of_arrays, of_genealogy, [column for column in collect if column in of_arrays or column in of_genealogy]


def _frequency(of_type: Hashable, deme: int | None, drawn: Drawn, times: np.ndarray) -> np.ndarray:
    """In each replicate's latest take, of all or from one deme."""
    types = drawn.types
    times = np.broadcast_to(times, types.shape) if deme is None else np.where(drawn.demes == deme, times, np.nan)
    counted = times == np.fmax.reduce(times, axis=1, keepdims=True)
    if types.dtype != object and isinstance(of_type, int | float | np.number):
        carries = types == of_type
    else:
        wanted = key_of(of_type)
        carries = np.fromiter((key_of(x) == wanted for x in types.flat), bool, types.size).reshape(types.shape)
    with np.errstate(invalid="ignore"):
        return (carries & counted).sum(axis=1) / counted.sum(axis=1)


def _measures(drawn: Drawn, times: np.ndarray) -> list[Measure]:
    return [Measure(Counter(map(hashable, types.tolist()))) for types in drawn.types[:, times == times.max()]]


def _numbers(drawn: Drawn, times: np.ndarray) -> np.ndarray:
    return collectors._as_numbers(drawn.types[:, times == times.max()])


def _site_spectrum(drawn: Drawn, _: np.ndarray) -> list[dict[int, int]]:
    return [{j: sites for j, sites in enumerate(row) if sites} for row in drawn.spectra.tolist()]


_READY: Readers = {
    "frequencies": lambda *given: [{x: c / m.n for x, c in m.to_dict().items()} for m in _measures(*given)],
    "spectrum": lambda *given: [dict(measure.spectrum) for measure in _measures(*given)],
    "site_spectrum": _site_spectrum,
    "mean_type": lambda *given: _numbers(*given).mean(axis=1),
    "type_variance": lambda *given: pd.DataFrame(_numbers(*given)).var(axis=1).to_numpy(),
}
