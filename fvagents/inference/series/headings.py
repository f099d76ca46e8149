"""What the headings of a table of allele counts over time say."""

import re
from typing import NamedTuple

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError

_GENERATIONS = {"generation", "generations", "gen", "gens"}
_THOUSANDS = {"kya", "ka", "kyr", "kbp"}
_BACKWARD = {"ago", "before", "bp", "ybp", "calbp", "bce", "bc", "age", "kya", "ka", "kbp"}
_YEARS = {"year", "years", "yr", "yrs", "ce", "ad", "date"} | _THOUSANDS | (_BACKWARD - {"ago", "before"})
_OTHER_UNITS = {unit + end for unit in ("hour", "day", "week", "month", "transfer", "passage") for end in ("", "s")}
_TIME = {"time", "times", "timepoint"} | _GENERATIONS | _YEARS | _OTHER_UNITS
_LOCUS = {"locus", "loci", "snp", "marker", "variant", "rsid", "gene", "chr", "chrom", "chromosome", "pos", "position"}
_REPLICATE = re.compile(r"(?i)(?<![a-z])(?:replicate|repl?|r)[ _.-]?(\d+)|(?<![a-z])(?:replicate|rep)[ _.-]([a-z])\b")
_GENOTYPE = re.compile(r"(?:(.*)[\W_])??(?:([A-Za-z]\d?)([A-Za-z]\d?)|([^\s/|_:]+)[/|]([^\s/|_:]+))(?:[\W_]counts?)?")
_ZYGOSITY = re.compile(r"(?i)(.*?)[\W_]*(?:(?:ref|alt)[\W_]?)?(hom|het)(?:[\W_]?\w+)?")
# The first of these that a heading has a word of is its role, so that "n_derived" is a count and "total_count" a size.
_ROLES = (
    ("count", {"derived", "alt", "mutant", "minor", "carriers", "focal", "ac"}),
    ("other", {"ancestral", "ref", "reference", "wild", "wildtype", "major", "other", "others"}),
    ("size", {"size", "sizes", "samplesize", "total", "depth", "coverage", "chromosomes", "n", "an", "dp"}),
    ("count", {"count", "counts", "copies"}),
)
_FILLERS = {"sample", "samples", "allele", "alleles", "read", "reads", "of", "number", "num", "no", "at", "in"}
_ROLE_WORDS = _FILLERS.union(*(words for _, words in _ROLES))
_NUMBER = re.compile(r"(?:(?<![^\s_(=])-)?\d+(?:\.\d+)?")


class Heading(NamedTuple):
    """A heading's `role`, if any, what else it says, and the one number in it if the rest is about counts and time."""

    role: str
    rest: str
    number: float | None
    replicate: str = ""


def heading(text: str) -> Heading:
    """Read a heading. The roles are time, locus, replicate, count, size and other, which counts the other allele."""
    if found := _REPLICATE.search(text):
        # Around a replicate and a generation, as in Dsim_F10_R1, other words are the experiment's name.
        bare = heading(f"{text[: found.start()]}_{text[found.end() :]}".strip("_. -"))
        timed = re.findall(r"(?i)(?<![a-z])(?:f|g|t|gen)_?(\d+)", bare.rest)
        if (number := float(timed[0]) if len(timed) == 1 else bare.number) is not None:
            return Heading(bare.role, bare.rest, number, f"R{(found[1] or found[2]).lstrip('0').upper() or 0}")
    words = _words(text)
    numbers = _NUMBER.findall(text)
    role = next((role for role, names in _ROLES if words & names), "")
    parts = [part for part in re.findall(r"[^\W_]+", text) if not (part.isalpha() and _words(part) <= _ROLE_WORDS)]
    rest = "_".join(parts) if role else text
    if len(numbers) == 1 and words <= _ROLE_WORDS | _TIME | _BACKWARD | set("dfgktx"):
        return Heading(role, rest, float(numbers[0]))
    if not numbers and (words & _TIME or words == {"t"}) and (not role or words & _GENERATIONS or words & _BACKWARD):
        role = "time"
    elif words & _LOCUS and words <= _LOCUS | {"id", "name"} and not numbers:
        role = "locus"
    elif words & {"replicate", "rep", "repl"} and len(words - {"id", "no", "number"}) == 1 and not numbers:
        role = "replicate"
    return Heading(role, rest, None)


def genotypes(names: list[str]) -> dict[str, tuple[str, int]]:
    """For names that go together like AA, Aa and aa: the locus, and the copies of the last homozygote's allele."""
    by_locus: dict[str, dict[str, set[str]]] = {}
    for name in names:
        if found := _ZYGOSITY.fullmatch(name):
            by_locus.setdefault(found[1], {})[name] = {name} if found[2].lower() == "hom" else set()
        elif found := _GENOTYPE.fullmatch(name):
            by_locus.setdefault(found[1] or "", {})[name] = set(filter(None, found.groups()[1:]))
    doses: dict[str, tuple[str, int]] = {}
    for locus, alleles in by_locus.items():
        homozygotes = [name for name in alleles if len(alleles[name]) == 1]
        known = set().union(*(alleles[name] for name in homozygotes))
        heterozygotes = [name for name in alleles if name not in homozygotes and len(alleles[name] - known) < 2]
        if len(homozygotes) == len(known) > 1 and any(alleles[name] <= known for name in heterozygotes):
            mixed = [alleles[name] for name in heterozygotes if alleles[name]]
            if mixed[1:] and any(sum(map(one.isdisjoint, mixed)) == len(mixed) - 1 for one in mixed):
                raise InputError("the genotypes may be of several loci; put a locus's name before each, as in x_AA")
            (counted,) = alleles[homozygotes[-1]]
            label = counted if locus.lower() in {"", *_ROLE_WORDS} else locus
            doses |= {name: (label, 2 * (name == homozygotes[-1])) for name in homozygotes}
            doses |= {name: (label, int(counted in alleles[name] or not alleles[name])) for name in heterozygotes}
    return doses


def clock(text: str) -> tuple[str, float, bool]:
    """The unit that a heading names, if any; how many of them its 1 stands for; and whether it counts backward."""
    words = _words(text)
    others = [f"{word.removesuffix('s')}s" for word in sorted(words & _OTHER_UNITS)]
    unit = "generations" if words & _GENERATIONS else others[0] if others else "years" if words & _YEARS else ""
    return unit, 1000.0 if words & _THOUSANDS else 1.0, bool(words & _BACKWARD)


def time_scale(name: str, times: np.ndarray, generation_time: float | None, ago: bool | None) -> tuple[float, str]:
    """How much of the file's time a generation is, with its sign; and its direction and unit in words."""
    unit, factor, backward = clock(name)
    if generation_time is None and unit not in ("", "generations"):
        raise InputError(f"the times are in {unit}; give the {unit} in a generation with --generation-time")
    if generation_time is not None and unit == "generations":
        raise InputError(f"the times in {name!r} are generations already; drop --generation-time")
    length = 1.0 if generation_time is None else checks.number("--generation-time", generation_time, above=0)
    if len(times) < 2:
        raise InputError("the samples must come from at least two times")
    is_odd = times.max() <= 0 if backward else (np.diff(times) < 0).all() and times.min() >= 0
    if ago is None and is_odd:
        remedy = "give --ago if the largest is the oldest, or --forward if it is the latest"
        raise InputError(f"the times in {name!r} {'count back, but are negative' if backward else 'fall'}; {remedy}")
    sign = -1 if (backward if ago is None else ago) else 1
    units = "generations" if generation_time is None else f"{unit or 'units'}, {length:g} to a generation"
    return sign * length / factor, f"{'backward' if sign < 0 else 'forward'} in {units}"


def _words(text: str) -> set[str]:
    text = re.sub(r"\b([A-Za-z])\.(?=[A-Za-z]\b)", r"\1", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text))
    return set(re.findall(r"[^\W\d_]+", text.lower()))
