"""What headings and labels hint at. A hint chooses among the readings that the cells allow, and no more."""

import re
from functools import lru_cache
from typing import Literal

#: What a heading says that its column holds. An item is an isolate or a cell. A size and a multiplicity are a
#: spectrum's j and n_j. Other numbers, such as an id, a year or a weight, count nothing.
Role = Literal["type", "item", "site", "count", "total", "size", "multiplicity", "other", "unknown"]


def _set(words: str) -> set[str]:
    return set(words.split())


_TYPES = _set("types taxa otus asvs alleles haplotypes genes words blocks clones clonotypes labels variants")
MANY = _TYPES | {"sequences", "tokens"}  # above numbers, these may mean how many as well as which
_TYPE = _TYPES | _set("type species sp spp taxon otu asv feature allele haplotype genotype gene word token term lemma")
_TYPE |= _set("block clone clonotype label variant sequence strain category genus locus st haplogroup junction cdr3")
_SITE = _set("site sites plot plots sample samples station quadrat transect location locality population pop library")
_SITE |= _set("document trap stand community")
_ITEM = _set("individual ind indiv specimen isolate cell barcode animal patient subject accession read")
_COUNT = _set("count counts n abundance abundances frequency freq number num no individuals reads copies occurrences")
_SCALED = _set("percent percentage pct proportion share relative cumulative mean average median")
_OTHER = _SCALED | _set(
    "id index row rank record year month day date time week hour depth elevation altitude lat latitude lon long "
    "longitude length weight mass height age area ph temperature temp replicate rep unnamed notes note comment tag "
    "comments remarks richness moisture humidity salinity rainfall precipitation conductivity slope aspect distance "
    "diameter dbh biomass cover easting northing start end position visit treatment effort duration taxid"
)
_FILLER = _set("of the id name names code seen observed scientific common latin nt aa")
# A role, the words of which a heading needs one for it, and those that may stand beside them. The first to fit holds.
_ROLES: list[tuple[Role, set[str], set[str]]] = [
    ("item", _ITEM, set()),
    ("type", _TYPE, set()),
    ("site", _SITE, {"number", "no"}),
    ("count", _COUNT | {"umis"}, set()),
    ("count", {"count", "counts", "abundance"}, _COUNT | _ITEM | _set("organism record total umi duplicate consensus")),
    ("size", _set("j r i k size times multiplicity"), _COUNT | _TYPE - {"allele"}),
]
TOTAL = re.compile(r"(grand |row |column |sub-?)?(totals?|sum|summe|gesamt|totale|totaal|somme)\b.{0,20}", re.I)
SUMMARY = re.compile(r"(?i:.*richness|(total|\w+\.? of) (species|types|taxa|individuals))|Mean|Average|Median|__.+")
_UNIT = re.compile(r"\s*[(\[][^)\]]*[)\]]$|[ _.](m|cm|mm|km|m2|ha|g|mg|kg|bp|ppt|ppm|min)$")
_LATIN = re.compile(r"[A-Z][a-z]+[ ._]([a-z]{2,}(a|ae|i|is|us|um|ns|es|x|or)|spp?\.?)|[ACGT]{20,}")


def _words(heading: str) -> list[str]:
    return re.findall(r"cdr3|[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())


@lru_cache(2**17)
def role(heading: str) -> Role:
    """The role of a heading made wholly of familiar words; `site 3` and `OTU12` are names, and have none."""
    words = _words(heading)
    core = set(words) - _FILLER
    if re.fullmatch(r"[nmfNMF]([_( ][jrikJRIK]\)?|[jk])|Nr", heading):
        return "multiplicity"
    if heading in ("", "#") or "%" in heading or words[:1] == ["unnamed"]:
        return "other"
    if not core:
        return "type" if {"name", "names", "code"} & set(words) else "other" if "id" in words else "unknown"
    for found, needed, allowed in _ROLES:
        if core & needed and core - needed <= allowed:
            return "item" if words == ["sequence", "id"] else found
    if core <= _TYPE | _COUNT:
        counts_types = core & _TYPES or (words[0] in _COUNT and "species" in core)
        return "multiplicity" if counts_types else "other" if words[-1] in ("no", "number") else "count"
    if TOTAL.fullmatch(heading):
        return "total"
    *_, last = "", *(words := _words(_UNIT.sub("", heading)))
    others = set(words) - _FILLER - _OTHER - _ITEM - _COUNT
    is_measured = not others or (last in _OTHER | {"code"} and len(others) <= 2)
    is_measured = bool(core & _SCALED) if last in ("count", "counts") else is_measured
    return "other" if is_measured and not any(map(str.isdecimal, words)) else "unknown"


def series_role(names: list[str]) -> Role:
    """Whether names such as `site 1`, `2019`, `OTU_7` or `Quercus alba` are those of sites or of types."""
    # Epithets differ, where "North area" and "South area" do not.
    epithets = {_words(name)[-1] for name in names if _LATIN.fullmatch(name)}
    if all(_TYPE.intersection(_words(name)[:1]) for name in names) or len(epithets) >= max(3, len(names) / 2):
        return "type" if names else "unknown"
    are_sites = all(re.fullmatch(r"(19|20)\d\d", name) or _SITE & set(_words(name)) for name in names)
    return "site" if are_sites else "unknown"


def style(name: str) -> str:
    """What names in one series share: `OTU_12` is A9, `Quercus alba` is Aa_, and `oak` is a."""
    case = "A" if name.isupper() else "Aa" if name[:1].isupper() else "a" if name.upper() != name else ""
    return case + ("9" if re.search(r"\d", name) else "_" if re.search(r"\w[ ._]\w", name) else "")
