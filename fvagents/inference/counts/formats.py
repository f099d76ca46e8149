"""The reader for each format: tables, FASTA, Genepop and the folders of runs."""

import re
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fvagents._support.checks import choice
from fvagents._support.errors import InputError
from fvagents.inference.counts import cells, layout, shapes
from fvagents.inference.counts.readings import Doubt, Found, Options, Reader

# FASTQ, PHYLIP, VCF, NEXUS, MEGA, Clustal, Arlequin, JSON and XML would pass for lists of labels.
_OTHER = r"(?i)@.*\n[A-Z.]+\n\+|\d+ +\d+ *\n.{1,30}[ACGTUN?-]{10}|##fileformat=VCF|#nexus|#mega|CLUSTAL "
_OTHER += r'|(#.*\n+)*\[Profile\]|\[?\s*\{\s*"|<\?xml|<!DOCTYPE|<html'
_FASTA = re.compile(r"\s*([^>\s].*\n\s*){0,5}?>.*\n\s*(;.*\n\s*)*[A-Za-z*?.-][A-Za-z*?. -]*(\n|$)")
_POP = re.compile(r"(?<=\n)[ \t]*pop\b[^,\n]*\n(?=\s*(?:[^\n]*,\s*\d\d+(?!\S)))", re.IGNORECASE)


def reader_of(file: Path) -> Reader:
    """The function that reads a file under any options, parsing it once. Text formats are known by their content."""
    if file.is_dir() or file.name == "measure.parquet":
        return lambda options: _read_run(file / "measure.parquet" if file.is_dir() else file, options)
    if not file.exists():
        raise InputError("there is no such file or folder")
    text = "" if file.suffix.lower() in cells.WORKBOOKS else cells.read_text(file)
    if re.match(_OTHER, start := text[:100_000].lstrip()):
        raise InputError(f"the format that begins {start[:20]!r} is not read; save it as CSV, xlsx, FASTA or Genepop")
    if _FASTA.match(start) and (start[0] in ">;#" or start.count("\n>") > start.count("\n") / 50):
        return _fasta(text)
    split = cache(partial(cells.read_cells, file))

    def read(options: Options) -> Found:
        # Under --shape labels alone, a line is one label even if it has spaces.
        is_line = options.shape == "labels" and not options.column and "by spaces" in split(options.sheet, True).form
        return shapes.read_table(layout.Table(split(options.sheet, not is_line), options))

    return _genepop(text) if _POP.search(text, 0, 20_000_000) else read


def _allow(options: Options, what: str, *names: str) -> None:
    if others := [name for name in options.given() if name not in names]:
        raise InputError(f"--{others[0]} does not apply to {what}")


def _fasta(text: str) -> Reader:
    records, sizes = Counter[str](), Counter[str]()
    for record in re.split(r"\n[ \t]*>", "\n" + text)[1:]:
        name, _, lines = record.partition("\n")
        sequence = "".join(re.sub(r"\n[;#].*", "", "\n" + lines).split()).upper()
        if not re.fullmatch(r"[A-Z*?.-]+", sequence):
            raise InputError(f"the sequence {name.strip()!r:.60} is empty, or holds signs other than letters and gaps")
        records[sequence] += 1
        sizes[sequence] += int(size[1]) if (size := re.search(r"[; ]size=(\d{1,12})\b", name)) else 1
    is_clean = len(set(map(len, records))) == 1 and not any(re.search("[^ACGTU]", sequence) for sequence in records)
    note = "" if is_clean else " Sequences that differ in length, in gaps or in ambiguous bases are different types."

    def read(options: Options) -> Found:
        _allow(options, "FASTA files", "shape")
        if choice("--shape for FASTA", options.shape, ("labels", "labelled", None)) is None and sizes != records:
            raise Doubt("the sequences' names give sizes", {"shape": "labelled"}, {"shape": "labels"})
        counts, how = (sizes, "by its size") if options.shape == "labelled" else (records, "once")
        return np.array(list(counts.values())), f"FASTA haplotypes, with each sequence counted {how}.{note}"

    return read


def _genepop(text: str) -> Reader:
    head, *populations = _POP.split(text)
    people: list[tuple[str, str, list[str]]] = []
    for number, population in enumerate(populations, 1):
        for name, comma, genotypes in (line.rpartition(",") for line in population.splitlines()):
            people += [(f"pop={number}", name.strip(), [])] if comma else []
            if genotypes.strip().lower() not in ("", "pop"):
                people[-1][2].append(genotypes)  # An individual's genotypes may run on over lines.
    # The title takes the first line that is not blank, unless the loci need that line.
    lines = [line for line in head.splitlines() if line.strip()]
    loci, more = ([name.strip() for line in lines[i:] for name in line.split(",") if name.strip()] for i in (1, 0))
    loci = more if len(more) == len(_calls(people[0][2])) and not head.partition("\n")[0].strip() else loci
    for _, name, lines in people:
        calls = _calls(lines)
        if len(calls) != len(loci) or not re.fullmatch(r"( (\d{2,4}|\d{6}))+", " " + " ".join(calls)):
            need = f"a genotype of 2, 3, 4 or 6 digits for each of the {len(loci)} loci below the title"
            raise InputError(f"the Genepop individual {name!r:.40} needs {need}; it has {' '.join(calls)!r:.100}")

    def read(options: Options) -> Found:
        _allow(options, "Genepop files", "column", "where")
        if len(wanted := set(options.column or loci)) > 1:
            raise Doubt("its loci cannot be pooled", *({"column": [name]} for name in loci if not options.column))
        locus = loci.index(choice("--column", wanted.pop(), loci))
        kept = {choice("--where", where.lower(), dict.fromkeys(pop for pop, *_ in people)) for where in options.where}
        calls = [_calls(lines, locus + 1)[locus] for pop, _, lines in people if pop in kept or not kept]
        halves = ([call] if len(call) < 4 else [call[: len(call) // 2], call[len(call) // 2 :]] for call in calls)
        counts = Counter(int(allele) for half in halves for allele in half)
        how = f"the alleles of Genepop locus {loci[locus]!r}, in {', '.join(sorted(kept)) or 'all populations'}."
        how += f" Left out {absent:,} missing alleles." if (absent := counts.pop(0, 0)) else ""
        return np.array(list(counts.values()), dtype=int), how

    return read


def _calls(lines: list[str], first: int = -1) -> list[str]:
    """An individual's genotypes, or so many and then the rest. Kept apart, they would take far more memory."""
    return " ".join(lines).split(maxsplit=first)


def _read_run(file: Path, options: Options) -> Found:
    by_deme = file.with_name("demes.parquet")
    if not (options.column and by_deme.is_file()):
        _allow(options, "a run, which has one set of counts")
        pooled = ", with all demes pooled; --column DEME reads one" if by_deme.is_file() else ""
        fault = "it has no measure.parquet with whole counts; name a file of counts, or a finished run"
        return _parquet(file, ["count"], fault)["count"].to_numpy(), f"the final population of a run{pooled}."
    _allow(options, "a run with demes", "column")
    table = _parquet(by_deme, ["deme", "type", "count"], f"its {by_deme.name} is cut short or damaged")
    names = table["deme"].astype(str).str.strip('"')  # Names of mixed kinds are stored as JSON.
    demes = [choice("--column, in a run with demes,", deme, [*names.unique()]) for deme in options.column]
    counts = table[names.isin(demes)].groupby("type", dropna=False)["count"].sum()
    return counts.to_numpy(), f"the final population of a run, in {' and '.join(demes)}."


def _parquet(file: Path, columns: list[str], fault: str) -> Any:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_table(file, columns=columns).to_pandas(ignore_metadata=True)
    except (pyarrow.ArrowException, FileNotFoundError):
        raise InputError(fault) from None
