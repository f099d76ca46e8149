"""What a column's heading says that it holds."""

import re
from enum import Enum, auto


class Role(Enum):
    TYPE = auto()  # species, allele, OTU ID
    SITE = auto()  # plot, sample name
    COUNT = auto()  # count, abundance, number of reads
    SIZE = auto()  # j, times seen: the first column of a spectrum
    MULTIPLICITY = auto()  # n_j, number of species: its second column
    TOTAL = auto()
    OTHER = auto()  # id, year, weight: numbers that count nothing
    UNKNOWN = auto()


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_TYPES = _set("types taxa otus asvs alleles haplotypes genes words blocks clones clonotypes labels variants")
_TYPE = _TYPES | _set(
    "type species sp spp taxon otu asv feature allele haplotype genotype gene word token term lemma block "
    "clone clonotype label variant barcode sequence strain category genus locus"
)
_SITE = _set(
    "site sites plot plots sample samples station quadrat transect location locality population pop library "
    "document trap stand community"
)
_COUNT = _set("count counts n abundance abundances frequency freq number num no individuals reads copies occurrences")
_SIZE = _set("j r i k size times multiplicity")
_OTHER = _set(
    "id index row rank record year month day date time week hour depth elevation altitude lat latitude lon long "
    "longitude length weight mass height age area ph temperature temp percent percentage pct proportion share "
    "relative cumulative replicate rep unnamed notes note comment comments remarks richness individual specimen"
)
_FILLER = _set("of the id name names code seen observed scientific common latin")
_TOTAL = re.compile(r"(grand |row |column |sub-?)?(totals?|sum|summe|gesamt|totale|totaal|somme)\b.{0,20}", re.I)
_MISSING = re.compile(r"n/?a|n\.[ad]\.|nan|null|none|[-+]?inf(inity)?|[-–—?.]+|#[a-z/0]+[!?]|#n/a|[<>~≥≤] ?\d+", re.I)


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())


def role(heading: str) -> Role:
    """The role of a heading made wholly of familiar words; `site 3` and `OTU12` are names, and have none."""
    words = _words(heading)
    if re.fullmatch(r"[nmfNMF]([_(][jrik]\)?|[jk])|Nr", heading):
        return Role.MULTIPLICITY
    if heading in ("", "#") or "%" in heading or words[:1] == ["unnamed"]:
        return Role.OTHER
    core = set(words) - _FILLER
    if not core:
        return Role.TYPE if {"name", "names", "code"} & set(words) else Role.OTHER if "id" in words else Role.UNKNOWN
    if core <= _TYPE:
        return Role.TYPE
    if core <= _SITE | {"number", "no"} and core & _SITE:
        return Role.SITE
    if core & _TYPE and core <= _TYPE | _COUNT:
        counts_types = core & _TYPES or (words[0] in _COUNT and "species" in core)
        return Role.MULTIPLICITY if counts_types else Role.OTHER if words[-1] in ("no", "number") else Role.COUNT
    if core <= _COUNT:
        return Role.COUNT
    if core <= _SIZE | _COUNT | _TYPE and core & _SIZE and "allele" not in core:
        return Role.SIZE
    if is_total(heading):
        return Role.TOTAL
    is_other = core & _OTHER and len(core - _OTHER - _COUNT) <= 1 and not any(map(str.isdecimal, core))
    return Role.OTHER if is_other and (core <= _OTHER | _COUNT or words[-1] in _OTHER) else Role.UNKNOWN


def series_role(names: list[str]) -> Role:
    """Whether names such as `site 1`, `site 2` or `OTU_7`, `OTU_9` are those of sites or of types."""
    firsts = {next(iter(_words(name)), "") for name in names}
    if not firsts:
        return Role.UNKNOWN
    return Role.TYPE if firsts <= _TYPE else Role.SITE if firsts <= _SITE else Role.UNKNOWN


def is_total(label: str) -> bool:
    """Whether a label may head a sum of the other rows or columns."""
    return _TOTAL.fullmatch(label) is not None


def is_missing(text: str) -> bool:
    """Whether the text is what people and programs write for a number that they lack."""
    return _MISSING.fullmatch(text) is not None
