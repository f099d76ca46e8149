"""The forms of `initial`, the types at time 0."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.model import demes, plain

Initial: TypeAlias = Mapping[Any, Any] | Sequence[Hashable] | np.ndarray | pd.Series | None

#: Stands for a start that was given, and is no longer known.
UNRECORDED = "unrecorded"


def checked(initial: Any, n: int) -> Initial:
    """None, `UNRECORDED`, a dict of counts, or n types in a sequence that cannot be changed."""
    if initial is None or (isinstance(initial, str) and initial == UNRECORDED):
        return initial
    if isinstance(initial, pd.Series) and _holds_counts(initial, n):
        initial = initial.to_dict()
    if isinstance(initial, Mapping):
        counts = {x: checks.whole(f"initial[{x!r}]", count) for x, count in initial.items()}
        if sum(counts.values()) != n:
            raise InputError(f"the counts in initial must sum to n = {n}; they sum to {sum(counts.values())}")
        return counts
    if hasattr(initial, "__array__") and np.ndim(initial) > 0:
        initial = np.array(initial)
        initial.flags.writeable = False
    elif isinstance(initial, str | bytes) or not isinstance(initial, Sequence):
        raise InputError(f"initial must be None, a mapping of types to counts, or n types; got {initial!r:.200}")
    if len(initial) != n:
        raise InputError(f"initial must list n = {n} types; it lists {len(initial)}")
    return initial if isinstance(initial, np.ndarray) else tuple(initial)


def is_by_deme(initial: Any) -> bool:
    """Whether this maps demes to their starts, and not types to counts."""
    values = initial.values() if isinstance(initial, Mapping) else ()
    return any(isinstance(x, Mapping | list | tuple | range) or getattr(x, "ndim", 0) > 0 for x in values)


def checked_by_deme(initial: Any, numbers: Mapping[Hashable, int], sizes: np.ndarray) -> dict[Any, Any]:
    """The start of each deme that exists at time 0, in the demes' order."""
    for name in initial:
        if not sizes[demes.number_of(name, numbers, "initial")]:
            raise InputError(f"initial names the deme {name!r}, which does not exist at the start")
    starts: dict[Any, Any] = {}
    for name, size in zip(numbers, sizes.tolist(), strict=True):
        if not size:
            continue
        if isinstance(initial.get(name), str | None):
            raise InputError(f"initial goes by deme, so it needs counts by type or a list of types for {name!r} too")
        with plain.within(f"deme {name!r}"):
            starts[name] = checked(initial[name], size)
    return starts


def length_of(initial: Any) -> int:
    """How many types or counts it lists."""
    if is_by_deme(initial):
        return sum(map(len, initial.values()))
    return 0 if initial is None else len(initial)


def _holds_counts(series: pd.Series, n: int) -> bool:
    """A Series of numbers counts the types in its index, unless that index merely numbers n individuals."""
    index = series.index
    if series.dtype.kind not in "iuf":
        return False
    if len(series) == n and index.dtype.kind in "iu" and series.name not in ("count", "proportion"):
        if series.sum() == n and series.min() >= 0 and index.is_unique and not isinstance(index, pd.RangeIndex):
            raise InputError("initial may be counts by type, or n types; give initial.to_dict() or initial.to_numpy()")
        return False
    if not index.is_unique or series.sum() != n:
        raise InputError(
            f"initial is read as counts by type, which must name each type once and sum to n = {n}; they sum to "
            f"{series.sum():g}. If its values are the individuals' types, give initial.to_numpy()"
        )
    return True


def read(field: str, entry: Any, own: Any = None) -> Any:
    """A table of counts by type, or a list of types, in which a list stands for a tuple; or a table of such by deme."""
    parts = entry.items() if isinstance(entry, dict) else ()
    if demes.is_listed(entry) or any(plain.is_plain_key(key) and isinstance(x, dict | list) for key, x in parts):
        return demes.read_by_deme(field, entry, own, read)
    return [*map(plain.as_type, entry)] if isinstance(entry, list) else plain.read(field, entry, own)


def write(initial: Any) -> Any:
    if is_by_deme(initial):
        # A numbered deme's counts, {0 = {5 = 10}}, would read as those of the type 0.5.
        return demes.write_by_deme(initial, write, listed=not all(isinstance(name, str) for name in initial))
    if not isinstance(initial, tuple | np.ndarray):
        return plain.write(initial)
    types = initial.tolist() if isinstance(initial, np.ndarray) and initial.ndim == 1 else [*initial]
    return [*map(plain.write, types)] if all(map(plain.is_plain_type, types)) else plain.packed(initial)
