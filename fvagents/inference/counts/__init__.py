"""Reading files of counts: list the readings that a file allows, and take the only one or else show them all.

Each format has a reader, which takes options and returns counts, or raises a `Doubt` with the further options that
would settle it. Each reading comes from running the reader under the options shown for it, so advice cannot be wrong.
"""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from fvagents._support.checks import choice
from fvagents._support.errors import InputError
from fvagents.inference.counts.layout import Options
from fvagents.inference.counts.shapes import SHAPES, CountTable, Found
from fvagents.tables import as_names
from fvagents.tables.cells import Doubt, read_cells, read_text
from fvagents.theory.partitions.spectrum import Spectrum, as_sample

Names = str | int | Sequence[str | int] | None

_MOST_SHOWN = 16
# FASTQ, PHYLIP, VCF, NEXUS, MEGA, Clustal, Arlequin, JSON and XML would pass for lists of labels.
_OTHER = r"(?i)@.*\n[A-Z.]+\n\+|\d+ +\d+ *\n.{1,30}[ACGTUN?-]{10}|##fileformat=VCF|#nexus|#mega|CLUSTAL "
_OTHER += r'|(#.*\n+)*\[Profile\]|\[?\s*\{\s*"|<\?xml|<!DOCTYPE|<html'
_FASTA = re.compile(r"\s*([^>\s].*\n\s*){0,5}?>.*\n\s*(;.*\n\s*)*[A-Za-z*?.-][A-Za-z*?. -]*(\n|$)")
_POP = re.compile(r"(?i)(?<=\n)[ \t]*pop\b[^,\n]*\n(?=\s*(?:[^\n]*,\s*\d\d+(?!\S)))")
_LOCUS = r"[^\s,](?:[^\n,]*[^\s,])?"


class PossibleReading(NamedTuple):
    """One way to read a file: its `counts`, and the `options` of `read_counts` that give them."""

    counts: Spectrum
    options: Options

    def __str__(self) -> str:
        flags = shlex.join(w for key, names in self.options.items() for x in as_names(names) for w in (f"--{key}", x))
        flags = re.sub(r"(?<= )'([\w .=?*]+)'(?!\S)", r'"\1"', flags)  # Windows knows double quotes only.
        how = re.split(r"\. (?=[A-Z'])| \((?:separated|sheet)|\.$", self.counts.source)[0]
        return f"n = {self.counts.n:,}, k = {self.counts.k:,} as {how}:\n      {flags}"


class AmbiguousFile(InputError):
    """A file can be read in several ways. Each of the `readings` has `counts`, and the `options` that choose it."""

    readings: Sequence[PossibleReading] = ()


def read_counts(
    path: str | PathLike[str],
    *,
    shape: str | None = None,
    column: Names = None,
    skip: Names = None,
    keep: Names = None,
    where: str | Sequence[str] | None = None,
    missing: Names = None,
    types: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
) -> Spectrum:
    """Read the counts of alleles, species or words from a file.

    Args:
        path: a table as text or xlsx, a FASTA, Genepop or mothur shared file, or a run folder. Text may be gzipped.
        shape: what a row holds: "counts" (a count), "labelled" (a label and its count), "spectrum" (a size and its
            number of types), "labels" (one item) or "table" (counts by site and type).
        column: the columns to read, by heading or by number from 1; in a table, the sites to pool.
        skip: columns, or rows by label or as "row 5", to leave out.
        keep: columns, rows or labels to count, however they look.
        where: conditions on the rows to read, such as "locus=A".
        missing: labels that stand for a missing value, and are left out.
        types: whether a table's types are its "rows" or its "columns".
        header: the number of the header's row, or 0 if there is none.
        sheet: the name of a workbook's sheet.

    Returns:
        The counts, with `n` items of `k` types. Their `source` says how the file was read.
        If it can be read in several ways, `AmbiguousFile` is raised, and lists each with the options that choose it.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"path must name a file or a run folder; got {path!r:.100}")
    choice("shape", shape, (*SHAPES, None))
    if choice("types", types, ("rows", "columns", None)) and shape not in (None, "table"):
        raise InputError(f"--types applies to tables, not to --shape {shape}")
    options: Options = {"sheet": sheet, "header": header, "shape": shape, "types": types}
    lists = {"column": column, "where": where, "skip": skip, "keep": keep, "missing": missing}
    try:
        return _settle(_reader_of(Path(path).expanduser()), options | {key: as_names(x) for key, x in lists.items()})
    except InputError as error:
        error.args = (f"{path}: {error}",)
        raise error from None


def _settle(read: Callable[[Options], Found], options: Options) -> Spectrum:
    """The counts that every reading gives, or else an error that shows the readings."""
    readings: list[PossibleReading] = []
    reasons: list[str] = []
    faults: list[str] = []
    queue = [options]
    for tried in takewhile(lambda _: len(readings) < _MOST_SHOWN, queue):
        try:
            counts, source = read(tried)
            readings.append(PossibleReading(Spectrum(as_sample(counts).to_dict(), source=source), _given(tried)))
        except InputError as error:
            choices = error.choices[: _MOST_SHOWN + 1] if isinstance(error, Doubt) else ()
            further = [extended for more in choices if (extended := _extended(tried, more)) not in queue]
            (reasons if further else faults).append(str(error))
            queue += further
    has_more = len(queue) > len(readings) + len(reasons) + len(faults)
    if not readings:
        raise InputError(faults[0])
    # A reading that fails may be the one that was meant, so its rivals are never taken unasked.
    agree = len(readings) > 1 and all(reading.counts.to_dict() == readings[0].counts.to_dict() for reading in readings)
    if not reasons or (agree and not faults and not has_more):
        return readings[0].counts
    lines = [f"{reasons[0]}. Give the options of the reading that is meant:", *map(str, readings)]
    lines += ["There are more readings of these kinds."] * has_more
    ambiguity = AmbiguousFile("\n  ".join(lines + [f"Another reading fails: {fault}" for fault in faults[:1]]))
    ambiguity.readings = readings
    raise ambiguity


def _extended(options: Options, more: Options) -> Options:
    """Lists of names are joined, and a name that is given again moves to the end."""
    lists = {key: new for key, new in more.items() if isinstance(new, list)}
    return options | more | {key: [x for x in options[key] if x not in new] + new for key, new in lists.items()}


def _given(options: Options) -> Options:
    return {key: value for key, value in options.items() if value not in (None, [])}


def _allow(options: Options, what: str, *names: str) -> None:
    if others := [name for name in _given(options) if name not in names]:
        raise InputError(f"--{others[0]} does not apply to {what}")


def _reader_of(file: Path) -> Callable[[Options], Found]:
    """The function that reads a file under any options. Text formats are known by their content."""
    if file.is_dir() or file.name == "measure.parquet":
        return partial(_read_run, file if file.is_dir() else file.parent)
    text = read_text(file)
    if re.match(_OTHER, start := text[:100_000].lstrip()):
        raise InputError(f"the format that begins {start[:20]!r} is not read; save it as CSV, xlsx, FASTA or Genepop")
    if _FASTA.match(start) and (start[0] in ">;#" or start.count("\n>") > start.count("\n") / 50):
        return partial(_read_fasta, text)
    if _POP.search(text, 0, 20_000_000):
        return partial(_read_genepop, _POP.split(text))
    split = cache(partial(read_cells, file, text))

    def read(options: Options) -> Found:
        # Under --shape labels alone, a line is one label even if it has spaces.
        spaces = "stay" if options["shape"] == "labels" and not options["column"] else "may separate"
        return CountTable(split(options["sheet"], spaces), options).read()

    return read


def _read_fasta(text: str, options: Options) -> Found:
    _allow(options, "FASTA files", "shape")
    records, sizes = Counter[str](), Counter[str]()
    for record in re.split(r"\n[ \t]*>", "\n" + text)[1:]:
        name, _, lines = record.partition("\n")
        sequence = "".join(re.sub(r"\n[;#].*", "", "\n" + lines).split()).upper()
        if not re.fullmatch(r"[A-Z*?.-]+", sequence):
            raise InputError(f"the sequence {name.strip()!r:.60} is empty, or holds signs other than letters and gaps")
        records[sequence] += 1
        sizes[sequence] += int(size[1]) if (size := re.search(r"[; ]size=(\d{1,12})\b", name)) else 1
    if choice("--shape for FASTA", options["shape"], ("labels", "labelled", None)) is None and sizes != records:
        raise Doubt("the sequences' names give sizes", {"shape": "labelled"}, {"shape": "labels"})
    counts, how = (sizes, "by its size") if options["shape"] == "labelled" else (records, "once")
    return list(counts.values()), f"FASTA haplotypes, each counted {how}. Gaps and Ns are letters too."


def _read_genepop(parts: list[str], options: Options) -> Found:
    """The `parts` are the title with the loci, and then each population."""
    _allow(options, "Genepop files", "column", "where")
    # An individual's genotypes may run on over lines.
    people = {f"pop={i}": re.findall(r"(.*),([^,]*)\n", part + "\n") for i, part in enumerate(parts[1:], 1)}
    # The title takes the first line that is not blank, unless the loci need that line.
    loci = re.findall(_LOCUS, parts[0])
    if parts[0].partition("\n")[0].strip() or len(loci) != len(re.findall(r"\d+", people["pop=1"][0][1])):
        loci = re.findall(_LOCUS, parts[0].strip().partition("\n")[2])
    wanted = set(options["column"] or loci)
    kept = {choice("--where", where.lower(), people) for where in options["where"]}
    locus = choice("--column", min(wanted, default=""), loci)
    counts = Counter[int]()
    for name, genotypes in (person for pop in people if pop in kept or not kept for person in people[pop]):
        calls = genotypes.lower().replace("pop", "").split()  # A population may be empty.
        if len(calls) != len(loci) or not re.fullmatch(r"\d{2,4}|\d{6}", call := calls[loci.index(locus)]):
            need = f"a genotype of 2, 3, 4 or 6 digits for each of the {len(loci)} loci below the title"
            raise InputError(f"the Genepop individual {name.strip()!r:.40} needs {need}; it has {genotypes!r:.100}")
        counts.update(map(int, [call] if len(call) < 4 else [call[: len(call) // 2], call[len(call) // 2 :]]))
    if len(wanted) > 1:
        raise Doubt("its loci cannot be pooled", *({"column": [name]} for name in loci if not options["column"]))
    how = f"the alleles of Genepop locus {locus!r}, in {', '.join(sorted(kept)) or 'all populations'}."
    how += f" Left out {absent:,} missing alleles." if (absent := counts.pop(0, 0)) else ""
    return list(counts.values()), how


def _read_run(folder: Path, options: Options) -> Found:
    import pyarrow.parquet

    has_demes = (folder / "demes.parquet").is_file()
    _allow(options, "a run with demes" if has_demes else "a run, which has one set of counts", *["column"] * has_demes)
    file, columns = ("demes.parquet", ["deme", "type"]) if options["column"] else ("measure.parquet", [])
    try:
        table = pyarrow.parquet.read_table(folder / file, columns=[*columns, "count"]).to_pandas(ignore_metadata=True)
    except (pyarrow.ArrowException, FileNotFoundError):
        raise InputError(f"it has no {file} with whole counts; name a file of counts, or a finished run") from None
    if not options["column"]:
        pooled = ", with all demes pooled; --column DEME reads one" if has_demes else ""
        return table["count"].to_numpy(), f"the final population of a run{pooled}."
    names = table["deme"].astype(str).str.strip('"')  # Names of mixed kinds are stored as JSON.
    demes = [choice("--column, in a run with demes,", deme, [*names.unique()]) for deme in options["column"]]
    counts = table[names.isin(demes)].groupby("type", dropna=False)["count"].sum()
    return counts.to_numpy(), f"the final population of a run, in {' and '.join(demes)}."
