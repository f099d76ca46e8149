"""Reading allele counts over time from a long or a wide table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, compress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.inference.series.headings import clock, genotypes, heading, time_scale
from fvagents.tables import MISSING, DataTable, as_names, lookalikes, quoted
from fvagents.tables.cells import Cells, Doubt, read_cells, read_text

_LACKING = MISSING.pattern + "|"
_RATIO = re.compile(r"(\d+) ?/ ?(\d+)")
_BASES = "ATCG"  # in the order of a sync file, whose last two numbers count N and deletions
_SYNC = re.compile(r"(\d{1,9}):(\d{1,9}):(\d{1,9}):(\d{1,9}):\d+:\d+")
_SUMS = re.compile(r"(?i)(grand )?(totals?|sum|all):?")


@dataclass(frozen=True, eq=False)
class AlleleSeries:
    """Allele counts over time, in the form that `fit_selection` takes.

    Attributes:
        generations: The times, rising. They are negative if the file counts backward.
        counts, sizes: Arrays of loci × times, or of loci × replicates × times. A missing sample has size 0.
        loci, replicates: Their names. A file without replicates has none.
        alleles: For a sync file, the base that is counted at each locus.
        source: How the file was read, in words.
        time_name, time_scale: The file's name for time, and how much of it a generation is, with its sign.
    """

    generations: np.ndarray
    counts: np.ndarray
    sizes: np.ndarray
    loci: list[str]
    source: str
    time_name: str
    time_scale: float
    replicates: list[str] = field(default_factory=list)
    alleles: list[str] = field(default_factory=list)


def read_series(
    file: str | PathLike[str],
    *,
    generation_time: float | None = None,
    ago: bool | None = None,
    time: str | None = None,
    times: Sequence[float] | None = None,
    count: Sequence[str] = (),
    size: str | int | None = None,
    locus: Sequence[str] = (),
    replicate: str | None = None,
    replicates: Sequence[str] | None = None,
    pool: bool = False,
    header: int | None = None,
    sheet: str | None = None,
) -> AlleleSeries:
    """Read allele counts over time from text, CSV, TSV, gzip, xlsx or a sync file. The headings tell the layout.

    A table has a row for each sample (time, count, size and perhaps locus), for each time (time, size and a column for
    each locus), or for each locus (a column or two for each time). A cell may also hold count and size, as "3/10".

    Args:
        file: The table.
        generation_time: The length of a generation, if the times are in years or another unit.
        ago: Whether the times count backward. By default a heading such as "years BP" says so.
        time: The heading of the times.
        times: The time of each column of counts, if the rows are loci and the headings do not give them.
        count: The headings of the counts.
        size: The heading of the sample sizes, in gene copies, or one size for all.
        locus: The headings of the columns that name the locus.
        replicate: The heading of the column that names the replicate.
        replicates: The replicate of each column of counts, if the rows are loci and the headings do not give them.
        header: The number of the header's row, or 0 if there is none.
        pool: Add up the rows of one locus and time, even if they differ in another column.
        sheet: A workbook's sheet.
    """
    given = {"time": time, "count": count, "size": size, "locus": locus, "replicate": replicate}
    try:
        path = Path(file).expanduser()
        cells = read_cells(path, read_text(path), sheet, "separate")
        times = None if times is None else checks.table("--times", times).tolist()
        table = _SeriesTable(cells, header, {role: as_names(names) for role, names in given.items()}, times)
        samples = table.by_time(pool, replicates) if table.columns["time"] else table.by_locus(as_names(replicates))
        return table.series(samples, generation_time, ago)
    except InputError as error:
        raise InputError(f"{file}: {error.question('--{} {}') if isinstance(error, Doubt) else error}") from None


class _SeriesTable(DataTable):
    """A table of allele counts. `columns` has those of each role, as the options or else the headings say."""

    def __init__(self, cells: Cells, header: int | None, given: dict[str, list[str]], times: list[float] | None):
        self._given = given
        self._times = times
        is_one_size = given["size"] and given["size"][0].isdecimal()
        self._size: Any = checks.whole("--size", int(given["size"].pop()), least=1) if is_one_size else np.nan
        # Cells such as 3/10 and 7:0:3:0:0:0 are numbers here. By their codes, these have the sizes and the bases.
        self._out_of = np.full(len(cells.texts), np.nan)
        self._bases = np.zeros((len(cells.texts), 4), np.int32)
        self._is_sync = np.zeros(len(cells.texts), bool)
        for code, text in enumerate(cells.texts):
            if ratio := _RATIO.fullmatch(text):
                cells.values[code], self._out_of[code] = map(float, ratio.groups())
            elif sync := _SYNC.fullmatch(text.replace(".", "0")):
                self._bases[code] = [*map(int, sync.groups())]
                self._is_sync[code] = True
        cells.is_number[self._is_sync | (self._out_of >= 0)] = True
        super().__init__(cells, header, chain(*given.values()))
        # A lone text cell among the rows is a locus without counts; only those at the end are remarks.
        is_lone = (self._filled[self.rows] == 1) & ~cells.is_number[self.codes].any(axis=1)
        self.select(~np.logical_and.accumulate(is_lone[::-1])[::-1] & ~self.matching(self.used[0], _SUMS.fullmatch))
        self.check_width()
        self._alleles: list[str] = []
        self._doses: dict[str, tuple[str, int]] = {}
        self._headings = [heading(name) for name in self.names]
        # Under a header, a column without a heading numbers the rows. One with no counts at all is a missing sample.
        self._named = [c for c, name in enumerate(self.names) if name and not name.startswith("Unnamed")] or self.used
        self._labels = [c for c in self.textual if not all(map(MISSING.fullmatch, self.labels(c)))]
        self.columns = {role: [*map(self.column, names)] for role, names in given.items()}
        others = sorted(set(self._named).difference(*self.columns.values()))
        self.columns |= {role: self._headed(others, role) for role in ("locus", "replicate") if not given[role]}
        clocks = self.columns["time"] or [c for c in self._headed(others, "time") if c not in self._labels]
        self.columns["time"] = [c for c in clocks if clock(self.names[c])[0] == "generations"] or clocks
        taken = (columns for role, columns in self.columns.items() if role != "count")
        self._free = sorted(set(self._named).difference(self._labels, *taken))  # These may hold counts or sizes.

    def _headed(self, columns: list[int], *roles: str) -> list[int]:
        return [c for c in columns if self._headings[c].role in roles]

    def is_header(self, texts: list[str]) -> bool:
        headings = [heading(text) for text in texts if re.search(r"[^\W\d]", text)]
        names_rows = any(x.role in ("time", "locus") or x.rest.lower() in ("id", "name") for x in headings)
        return names_rows or sum(x.number is not None for x in headings) > 1

    def heads_the_rest(self, row: int) -> bool:
        """A first row of numbers that rise or fall holds the times if it cannot hold counts, and else it may."""
        corner, last_corner = (self.cells.row(each)[self.used[0]] for each in (row, self.rows[-1]))
        if self.is_header([corner]):
            return True
        codes, last = self.cells.codes[[row, self.rows[-1]]][:, self.numeric]
        values = self.cells.values[codes]
        is_sample = self._given["time"] or (self._out_of[codes] >= 0).any() or re.search(r"\D\d", corner)
        if is_sample or set(np.sign(np.diff(values))) not in ({1}, {-1}):
            return False
        is_too_large = (values > self._size).any()
        if (self._out_of[last] >= 0).any() or (is_too_large and self._times in (None, values.tolist())):
            return True
        is_odd = is_too_large or values.tolist() == self._times or (np.diff(values) == 1).all()
        if self._times and (is_odd or re.search(r"\D\d", last_corner)):
            raise self.header_doubt(row)
        return False

    def by_time(self, pool: bool, replicates: Sequence[str] | None) -> tuple[Any, ...]:
        """The loci, replicates, times, counts and sizes, and the name of time, where rows are samples or times."""
        if self._times or replicates:
            raise InputError("--times and --replicates are for a table whose rows are loci; this has a column of times")
        if len(clocks := self.columns["time"]) > 1:
            raise InputError(f"the {self.title(*clocks)} could each be the time; pick one with --time")
        trios = genotypes([self.names[c] for c in self._free])
        likely = [c for c in self._free if self.names[c] in trios] or self._headed(self._free, "count")
        columns = self.columns["count"] or likely or self._headed(self._free, "", "locus", "replicate")
        names = [self.names[c] if trios else self._headings[c].rest or self.names[c] or str(c + 1) for c in columns]
        if not columns or len(set(names)) < len(names) or (self.columns["locus"] and columns[1:] and not trios):
            raise InputError(f"which of the {self.title(*columns or self._named)} has the counts? Pick it with --count")
        group, labels = self._grouped("loci", self.columns["locus"])
        self._loci = [f"{label} {name}" if len(names) > 1 else label for label in labels for name in names] or names
        time = self.numbers(clocks, counts=False, may_lack=_LACKING)
        counts, sizes = self._counts_and_sizes(columns)
        is_untimed = np.isnan(time) | (self._out_of[self.codes[:, clocks]] >= 0)
        self.refuse((is_untimed & ~np.isnan(counts)).any(axis=1), "has counts but no time, as one number")
        shares = np.nansum(counts, axis=1) / np.fmax(sizes[:, 0], 1)
        if len(columns) > 1 and not self.columns["count"] and set(shares) in ({1}, {0.5}) and not trios:
            remedy = "name one allele with --count, or head genotypes AA, Aa and aa; or give each locus with --count"
            raise InputError(f"the {self.title(*columns)} add up to the sample, as one locus's alleles do; {remedy}")
        replicate, self._replicates = self._grouped("replicates", [] if pool else self.columns["replicate"])
        # Rows of one locus, replicate and time that differ in another column may be different loci or populations.
        keys = pd.DataFrame(np.c_[group, replicate, time])
        read = {*columns, *clocks, *self.columns["size"], *self._headed(self._free, "size", "other")}
        for column in sorted(set(self._named) - read) if not pool and (repeats := keys.duplicated().sum()) else ():
            if keys.assign(other=self.codes[:, column]).duplicated().sum() < repeats:
                remedy = "give it with --locus if it tells loci apart, or with --replicate; or add them up with --pool"
                raise InputError(f"rows of the same time differ in {self.title(column)}; {remedy}")
        locus = group * len(columns) + np.arange(len(columns))
        return locus, replicate, time, counts, sizes, self.names[clocks[0]] or "time"

    def by_locus(self, replicates: list[str]) -> tuple[Any, ...]:
        """The same where rows are loci."""
        timed = [c for c in self._free if self._times or self._headings[c].number is not None]
        columns = [c for c in timed if self._headings[c].role not in ("size", "other")]
        naming = self.columns["locus"] or self._labels[:1]
        if synced := [c for c in self._free if self._is_sync[self.codes[:, c]].any()]:
            # Unless headings say otherwise, the chromosome, the position and the reference base come first.
            bases = self._headed(self._labels, "other") or self._labels
            reference = max(bases, key=lambda c: (c < synced[0], c), default=0)
            columns = [c for c in self._free if c in synced or (c > reference and c not in self.numeric)]
            if not self._given["locus"] and len(naming) < 2:
                naming = [c for c in self.used if c < reference and c not in synced][:2]
            positions = [c for c in naming[1:] if c in self.numeric]  # R writes 100000 as 1e+05.
            self.cells.texts[self.codes[:, positions]] = self.numbers(positions, counts=True).astype(int).astype(str)
        columns = self.columns["count"] or columns
        times = self._times_of(columns)
        if naming and not (synced or self._size > 0 or self._headed(self._free, "size")):
            has_sizes = self.matching(naming[0], lambda x: not re.search(r"\d", x) and heading(x)[:2] == ("size", ""))
            for index in np.flatnonzero(has_sizes)[:1]:
                self._size = self.numbers(columns, counts=True, may_lack=_LACKING)[index]
                self.notes.append(f"sizes in row {self.rows[index] + 1}")
                self.select(self.rows != self.rows[index])
        locus, self._loci = self._grouped("loci", naming)
        replicate, self._replicates = self._grouped("replicates", self.columns["replicate"])
        if not naming:
            self._loci = ["1"] if self._replicates else [str(row + 1) for row in self.rows.tolist()]
            locus = locus if self._replicates else np.arange(len(self.rows))[:, None]
        is_repeated = pd.DataFrame(np.c_[locus, replicate]).duplicated().to_numpy()
        self.refuse(is_repeated, "is one of several rows of a locus; part them with --locus")
        labels = replicates or [self._headings[c].replicate for c in columns]
        if synced and not any(labels) and len(set(times)) < len(times):
            # The columns of one time are replicates in turn, if each time has as many.
            is_balanced = len(set(map(times.count, times))) == 1
            labels = [f"R{times[: i + 1].count(time)}" for i, time in enumerate(times) if is_balanced]
        if len(labels) != len(columns) or any(labels) != all(labels):
            raise InputError(f"name the replicate of each of the {self.title(*columns)} with --replicates")
        if any(labels):
            self._replicates = [*dict.fromkeys(labels)]
            replicate = np.array([*map(self._replicates.index, labels)])
        first = self._headings[columns[0]].rest
        name = self.names[0] if self._headings[0].role == "time" else first if clock(first)[0] else ""
        counts, sizes = self._reads(columns, reference) if synced else self._counts_and_sizes(columns)
        return locus, replicate, np.array(times), counts, sizes, re.sub(r"[\d_.]+", " ", name).strip() or "time"

    def _times_of(self, columns: list[int]) -> list[float]:
        times = self._times or [time for c in columns if (time := self._headings[c].number) is not None]
        if self._times and len(times) != len(columns):
            remedy = "give one for each, and name any column that holds no counts with --locus"
            raise InputError(f"--times has {len(times)} times for the {len(columns)} {self.title(*columns)}; {remedy}")
        if len(times) < max(len(columns), 2):
            raise InputError(
                f"{'it has no header, so ' * (self.header is None)}no headings such as generation or F10 give times. "
                "If rows are samples, name their columns with --time, --count and --size. If they are loci, list each "
                f"column's time, as in --times 0,0,10,10, or give --header {self.rows[0] + 1} if that row holds them"
            )
        first = self.names[columns[0]]
        is_timed = self._times or clock(first)[0] or re.search(r"(?i)^[\d.]+$|(?<![a-z])(f|g|time)_? ?\d", first)
        if not is_timed and min(times) in (0, 1) and (np.diff(np.unique(times)) == 1).all():
            raise InputError(f"the {self.title(*columns)} seem to number the samples; list their times with --times")
        return times

    def _counts_and_sizes(self, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Either is NaN where it is missing. Without other sizes, each column is paired with one of its heading."""
        counts = self.numbers(columns, counts=True, may_lack=_LACKING)
        self.notes.append(f"counts in {self.title(*columns)}")
        self._doses = genotypes(self._loci)
        if self._doses:
            return counts, 2 * counts
        sizes = self._out_of[self.codes[:, columns]]
        sizes = np.where(np.isnan(sizes), self._size, sizes)
        self.notes += [f"sizes of {self._size}"] * isinstance(self._size, int)
        if (lacks := (np.isnan(sizes) & ~np.isnan(counts)).any(axis=0)).any():
            keys = [x.rest.lower() if x.number is None else (x.number, x.replicate) for x in self._headings]
            named = defaultdict(list)
            for column in set(self._free).difference(columns):
                named[self._headings[column].role, keys[column]].append(column)
            given = self.columns["size"]
            needy = [*compress(columns, lacks)]
            found = [given or named["size", keys[c]] or named["other", keys[c]] or named["size", ""] for c in needy]
            if lacking := [column for column, partners in zip(needy, found, strict=True) if len(partners) != 1]:
                remedy = "give their column, or one number of gene copies, with --size"
                raise InputError(f"no single column has the sample sizes for the {self.title(*lacking)}; {remedy}")
            partners = [*chain(*found)]
            is_other = np.isin(partners, self._headed(self._free, "other"))
            beside = self.numbers(partners, counts=True, may_lack=_LACKING) + np.where(is_other, counts[:, lacks], 0)
            sizes[:, lacks] = np.where(np.isnan(sizes[:, lacks]), beside, sizes[:, lacks])
            self.notes.append(f"sizes from {self.title(*dict.fromkeys(partners))}")
        self.refuse_cell(columns, counts > sizes, "is above the sample's size, in gene copies; see --count and --size")
        self.refuse_cell(columns, np.isnan(sizes) & (counts > 0), "is a count with no size")
        return counts, sizes

    def _reads(self, columns: list[int], reference: int) -> tuple[np.ndarray, np.ndarray]:
        """Of each locus's two commonest bases, the reads of one and of both. The reference is not the one counted."""
        codes = self.codes[:, columns]
        is_wrong = ~self._is_sync[codes] & ~self.matching(columns, re.compile(_LACKING).fullmatch)
        self.refuse_cell(columns, is_wrong, "is not six counts, as in 70:0:10:0:0:0")
        totals = np.column_stack([reads[codes].sum(axis=1) for reads in self._bases.T])
        places = np.array([_BASES.find(text.upper() or "N") for text in self.cells.texts[self.codes[:, reference]]])
        is_reference = np.arange(len(_BASES)) == places[:, None]
        major, minor = np.argsort(-totals - is_reference / 2, kind="stable").T[:2]
        counted, other = np.where(minor == places, [major, minor], [minor, major])
        counts = self._bases[codes, counted[:, None]].astype(float)
        self._alleles = np.where(counts.any(axis=1), np.array([*_BASES])[counted], "N").tolist()
        self.notes.append(f"sync counts in {self.title(*columns)}, of the non-reference or else the rarer base")
        return counts, counts + self._bases[codes, other[:, None]]

    def _grouped(self, what: str, columns: list[int]) -> tuple[np.ndarray, list[str]]:
        """A column of each row's group by these columns, numbered as they first appear; and the groups' names."""
        if not columns:
            return np.zeros((len(self.rows), 1), int), []
        self.notes.append(f"{what} in {self.title(*columns)}")
        self.refuse(~self.codes[:, columns].any(axis=1), f"has no name in {self.title(*columns)}")
        groups: dict[tuple[str, ...], int] = {}
        numbers = [groups.setdefault(tuple(names), len(groups)) for names in self.cells.texts[self.codes[:, columns]]]
        return np.array(numbers)[:, None], [":".join(names) for names in groups]

    def series(self, samples: tuple[Any, ...], generation_time: float | None, ago: bool | None) -> AlleleSeries:
        """Add up the samples, whose arrays broadcast, by locus, replicate and generation. Genotypes become alleles."""
        locus, replicate, time, counts, sizes, time_name = samples
        loci = self._loci
        if doses := self._doses:
            for name in (name for name in loci if name not in doses):
                raise InputError(f"{quoted(name)} stands among genotypes; list all three genotypes of each locus")
            counts = counts * np.array([doses[name][1] for name in loci])[locus]
            merged, loci = pd.factorize(np.array([doses[name][0] for name in loci], object))
            locus = merged[locus]
            self.notes.append("as genotypes, which give the allele of the last homozygote")
        listed = pd.unique(time[~np.isnan(time)])
        scale, units = time_scale(time_name, listed, generation_time, ago)
        generations = np.sort(listed / scale) + 0.0
        shape = len(loci), len(self._replicates) or 1, len(generations)
        checks.fits_in_memory("a table of loci by times", 60.0 * np.prod(shape), "round the times, or split the loci")
        is_present = (sizes > 0) & ~np.isnan(counts)
        places = (locus * shape[1] + replicate) * shape[2] + np.searchsorted(generations, time / scale)
        if doses:
            is_partial: Any = (np.isnan(counts) & ~np.isnan(time) & np.isin(places, places[is_present])).any(axis=1)
            self.refuse(is_partial, "lacks the count of one genotype; write 0, or leave out all of that sample's")
        counts, sizes = (
            np.bincount(places[is_present], values[is_present], np.prod(shape)).reshape(shape).astype(np.int64)
            for values in (counts, sizes)
        )
        sampled = dict(zip(loci, sizes.sum(axis=1) > 0, strict=True))
        for one, other in lookalikes(loci):
            if not (sampled[one] & sampled[other]).any():
                raise InputError(f"{one!r} and {other!r} look like one locus; spell them alike, or rename one")
        self.notes += [f"{shape[1]} replicates"] if self._replicates else []
        source = f"{', '.join(self.notes)}; {time_name!r} counts {units}"
        if np.count_nonzero(sizes) < is_present.sum() and not doses:
            source += "; samples of one time are added up"
        if not self._replicates:
            counts, sizes = counts[:, 0], sizes[:, 0]
        # Bytes that were not UTF-8 could not be written out again.
        loci = [name.encode(errors="backslashreplace").decode() for name in loci]
        return AlleleSeries(generations, counts, sizes, loci, source, time_name, scale, self._replicates, self._alleles)
