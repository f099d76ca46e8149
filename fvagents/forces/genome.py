"""The stretch of neutral bases around the site that carries the type."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import Quantity, Value, register

if TYPE_CHECKING:
    import msprime

MOST_BASES = 10**10
MOST_RATE = 0.01
_RATES = ("recombination", "mutation")


@register("genome", "genome")
@dataclass(frozen=True, eq=False)
class Genome(Value):
    """A stretch of bases around the selected site, which turns a genealogy into sequences.

    The selected site carries the individual's type. All other bases are neutral. It needs the `genomes` extra.

    Args:
        length: The number of bases.
        recombination: The rate of crossovers, for one base in one generation; or an `msprime.RateMap` of the same
            length, whose unknown rates count as 0.
        mutation: The rate of neutral mutations, for one base in one generation; or such a map.
        site: The position of the selected site, from 0 to `length - 1`. By default it is the middle.

    Example:
        >>> fv.Genome(100_000, recombination=1e-8, mutation=1e-8).position
        50000
    """

    length: int
    recombination: "float | msprime.RateMap" = 0.0
    mutation: "float | msprime.RateMap" = 0.0
    site: int | None = None

    def __post_init__(self) -> None:
        self._settle(length=checks.whole("a genome's length", self.length, least=1, most=MOST_BASES))
        for name in _RATES:
            self._settle(**{name: _rate(name, getattr(self, name), self.length)})
        if self.site is not None:
            self._settle(site=checks.whole("a genome's site", self.site, most=self.length - 1))

    @property
    def position(self) -> int:
        """The position of the selected site, counted from 0."""
        return self.length // 2 if self.site is None else self.site

    def _steps(self, name: Literal["recombination", "mutation"]) -> tuple[np.ndarray, np.ndarray]:
        """A rate along the genome: the positions at which it changes, from 0 to `length`, and its values between."""
        rate = getattr(self, name)
        if isinstance(rate, float):
            return np.array([0.0, self.length]), np.array([rate])
        return np.array(rate.position), np.nan_to_num(rate.rate)

    def _asdict(self) -> dict[str, Any]:
        """The settings, as data that JSON can hold. A map is a table of its `position` and its `rate`."""
        return self._settings() | {name: plain_rate(name, getattr(self, name)) for name in _RATES}

    def _key(self) -> tuple[Any, ...]:
        steps = (*self._steps("recombination"), *self._steps("mutation"))
        return Genome, self.site, *(column.tobytes() for column in steps)

    @classmethod
    def _fromdict(cls, entries: Mapping[str, Any]) -> Self:
        """The genome that `_asdict` wrote, or that a scenario's table describes."""
        if not isinstance(entries, Mapping) or "length" not in entries:
            raise InputError(
                f"a genome needs a length, as in {{ length = 100000, mutation = 1e-8 }}; got {entries!r:.200}"
            )
        settings = {key: entry for key, entry in entries.items() if key != "kind" or entry != "genome"}
        for key in settings:
            checks.choice("each key of a genome", key, ("length", "recombination", "mutation", "site"))
        return cls(**settings)


def _is_map(value: Any) -> bool:
    return "msprime" in sys.modules and isinstance(value, sys.modules["msprime"].RateMap)


def names_a_file(entry: Any) -> bool:
    """Whether a rate is given as a HapMap file."""
    if isinstance(entry, str):
        # A number in quotes is a mistake of another kind.
        return bool(entry.strip("0123456789.eE+-"))
    return isinstance(entry, Path) or (isinstance(entry, dict) and "file" in entry)


def plain_rate(name: str, value: Any) -> Any:
    """A map or a whole file of one as plain data. Anything else stays as it is."""
    if names_a_file(value) and not isinstance(value, dict):
        value = _read_map(name, value, 0)
    if _is_map(value):
        return {"position": value.position.tolist(), "rate": np.nan_to_num(value.rate).tolist()}
    return value


def _rate(name: str, value: Any, length: int) -> Any:
    # These rates are always for one generation, and users may say so as they do elsewhere.
    if isinstance(value, Quantity) and value.unit == "per_generation":
        value = value.amount
    elif isinstance(value, dict) and value.keys() == {"per_generation"}:
        value = value["per_generation"]
    elif isinstance(value, dict) or names_a_file(value):
        value = _read_map(name, value, length)
    what = f"a genome's {name}, for one base in one generation,"
    if not _is_map(value):
        return checks.number(what, value, least=0, most=MOST_RATE)
    if value.sequence_length != length:
        raise InputError(
            f"the map of {name} covers {value.sequence_length:,.10g} bases, but the genome has {length:,}; give that "
            "length, or take a part of a map: by its slice(left, right, trim=True), or of a file by "
            '{ file = "map.txt", start = left }'
        )
    checks.number(what, float(np.nan_to_num(value.rate).max()), most=MOST_RATE)
    return value


def _read_map(name: str, entry: Any, length: int) -> "msprime.RateMap":
    """The map of a HapMap file, or of `length` bases of it from a `start`, or of a table of positions and rates."""
    try:
        import msprime
    except ImportError:
        raise InputError('a map of rates needs msprime; in a clone, run: pip install ".[genomes]"') from None
    entry = entry if isinstance(entry, dict) else {"file": entry}
    if entry.keys() not in ({"position", "rate"}, {"file"}, {"file", "start"}):
        raise InputError(
            f"a genome's {name} must be a rate, a HapMap file, a table of its file and start, or one of position and "
            f"rate; got {entry!r:.200}"
        )
    source = f"the HapMap file {entry['file']!s:.200}" if "file" in entry else "the map"
    try:
        if "file" not in entry:
            return msprime.RateMap(**entry)
        path = Path(entry["file"]).expanduser()
        try:
            # msprime would take a first row of numbers for a header, and drop it.
            whole = msprime.RateMap.read_hapmap(path, has_header=False)
        except ValueError:
            whole = msprime.RateMap.read_hapmap(path)
    except OSError as error:
        raise InputError(f"a genome's {name} cannot be read from {source}: {error.strerror or error}") from None
    except (ValueError, TypeError, IndexError, EOFError, StopIteration) as error:
        hint = "; it needs columns of chromosome, position, cM/Mb and cM" * ("file" in entry)
        raise InputError(f"a genome's {name} cannot be read from {source}: {error!s:.200}{hint}") from None
    if "start" not in entry:
        return whole
    start = checks.whole(f"the start of {source}", entry["start"])
    if start + length > whole.sequence_length:
        raise InputError(f"{source} ends at {whole.sequence_length:,.0f}, before start + length = {start + length:,}")
    try:
        return whole.slice(start, start + length, trim=True)
    except ValueError:
        raise InputError(f"{source} has no rates from {start:,} to {start + length:,}; give a later start") from None


def checked(genome: Any) -> Genome | None:
    """What `genome=` takes."""
    if genome is not None and not isinstance(genome, Genome):
        raise InputError(f"genome must be a Genome, such as Genome(100_000, mutation=1e-8); got {genome!r:.200}")
    return genome
