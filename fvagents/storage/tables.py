"""Tables in Arrow and as files: Parquet whose columns may hold types, and CSV that a spreadsheet opens unharmed.

A column's *kind* is null, bool, int, float, text or json, or two of these, as in "text:float", for mappings. It is
found from the values, and can be widened when a sweep's later runs bring others.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fvagents._support.errors import InputError
from fvagents._support.files import write_whole
from fvagents.measure import Measure
from fvagents.model.plain import as_type
from fvagents.state.codes import WHOLE_LIMIT
from fvagents.storage.labels import text_of

Kinds = dict[str, str]

_TYPES = {"null": pa.null(), "bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "text": pa.string()}
_KINDS: list[tuple[Any, str]] = [
    (type(None), "null"),
    (bool | np.bool_, "bool"),
    (int | np.integer, "int"),
    (float | np.floating, "float"),
    (str, "text"),
    (Mapping | Measure, "map"),
    (object, "json"),
]
NUMBERS = ("bool", "int", "float")
_NULLABLE = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype()}
_FORMULA_STARTS = ("=", "+", "-", "@")
# A spreadsheet would round such a number. With underscores it is text there, and still a number to Python and TOML.
_TOO_LONG = 10**15


def wider(one: str, other: str) -> str:
    """The narrowest kind that holds the values of both."""
    if one == other or "null" in (one, other):
        return other if one == "null" else one
    if ":" in one and ":" in other:
        return ":".join(map(wider, one.split(":"), other.split(":")))
    return max(one, other, key=NUMBERS.index) if one in NUMBERS and other in NUMBERS else "json"


def widest(many: Iterable[Kinds]) -> Kinds:
    joined: Kinds = {}
    for kinds in many:
        joined |= {name: wider(joined.get(name, "null"), kind) for name, kind in kinds.items()}
    return joined


def kind_of(values: list[Any], nested: bool = False) -> str:
    found = {next(kind for types, kind in _KINDS if issubclass(of, types)) for of in set(map(type, values))}
    kind = reduce(wider, found, "null")
    if kind == "int" and not all(-(2**63) <= limit(filter(None, values), default=0) < 2**63 for limit in (min, max)):
        return "json"
    # As floats, two large whole numbers could become one.
    if kind == "float" and "int" in found and any(abs(x) >= WHOLE_LIMIT for x in values if isinstance(x, int)):
        return "json"
    if kind != "map":
        return kind
    return "json" if nested else ":".join(kind_of(part, nested=True) for part in _flattened(values)[1:])


def kinds_of(schema: Any) -> Kinds:
    return {field.name: field.metadata[b"kind"].decode() for field in schema}


def schema_of(kinds: Kinds) -> Any:
    return pa.schema([pa.field(name, _type(kind), metadata={"kind": kind}) for name, kind in kinds.items()])


def _type(kind: str) -> Any:
    if ":" not in kind:
        return _TYPES.get(kind, pa.string())
    keys, items = kind.split(":")
    return pa.map_(_type("int" if keys == "null" else keys), _type(items))


def to_arrow(columns: Mapping[str, Any]) -> Any:
    """A table of lists, or of arrays of whole numbers or floats."""
    kinds = {}
    arrays = []
    for name, values in columns.items():
        if isinstance(values, np.ndarray) and values.dtype.kind in "if":
            kinds[name] = "int" if values.dtype.kind == "i" else "float"
            arrays.append(pa.array(values, _type(kinds[name])))
        else:
            kinds[name] = kind_of(values := [*values])
            arrays.append(_encoded(values, kinds[name]))
    return pa.table(arrays, schema=schema_of(kinds))


def _encoded(values: list[Any], kind: str) -> Any:
    if ":" in kind:
        sizes, keys, items = _flattened(values)
        offsets = pa.array([*accumulate(sizes, initial=0)], pa.int32())
        key_kind, item_kind = kind.split(":")
        if None in keys:
            raise InputError("a collected mapping cannot have None as a key")
        arrays = _encoded(keys, "int" if key_kind == "null" else key_kind), _encoded(items, item_kind)
        return pa.MapArray.from_arrays(offsets, *arrays, mask=pa.array([value is None for value in values], pa.bool_()))
    if kind == "json":
        values = [None if x is None else json.dumps(x, ensure_ascii=False, default=_as_data) for x in values]
    elif kind in ("int", "float") and not set(map(type, values)) <= {plain := int if kind == "int" else float}:
        values = [None if value is None else plain(value) for value in values]
    return pa.array(values, _type(kind))


def _flattened(mappings: list[Any]) -> tuple[Iterable[int], list[Any], list[Any]]:
    """The size of each mapping, the keys of all, and their items."""
    rows = [value.to_dict() if isinstance(value, Measure) else value or {} for value in mappings]
    return map(len, rows), [*chain.from_iterable(rows)], [*chain.from_iterable(row.values() for row in rows)]


def _as_data(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"a collector must give numbers, text, lists, arrays or mappings of them; got {value!r:.200}")


def _decoded(array: Any, kind: str) -> list[Any]:
    """The values, with mappings as dicts, and with what was a list or an array as a tuple."""
    if isinstance(array, pa.ChunkedArray):
        return [*chain.from_iterable(_decoded(chunk, kind) for chunk in array.chunks if len(chunk))]
    if ":" in kind:
        # The keys and items are those of the whole array, of which this may be a slice.
        first, *_, last = ends = array.offsets.to_numpy()
        keys, items = map(_decoded, (array.keys[first:last], array.items[first:last]), kind.split(":"))
        pairs = zip(keys, items, strict=True)
        sizes = np.diff(ends).tolist()
        rows = [dict(islice(pairs, size)) for size in sizes]
        return [row if valid else None for row, valid in zip(rows, array.is_valid().to_pylist(), strict=True)]
    values = array.to_pylist() if array.null_count else array.to_numpy(zero_copy_only=False).tolist()
    if kind != "json":
        return values
    by_text = {text: as_type(json.loads(text)) for text in set(values) - {None}}
    return [*map(by_text.get, values)]


def conformed(table: Any, kinds: Kinds) -> Any:
    """The table with exactly these columns, each of a kind at least as wide as its own."""
    own = kinds_of(table.schema)
    arrays = []
    for name, kind in kinds.items():
        if own.get(name, "null") == "null":
            arrays.append(pa.nulls(len(table), _type(kind)))
        elif own[name] == kind or kind in NUMBERS:
            arrays.append(table[name].cast(_type(kind), safe=False))
        else:
            arrays.append(_encoded(_decoded(table[name], own[name]), kind))
    return pa.table(arrays, schema=schema_of(kinds))


def to_frame(table: Any, nullable: bool = False) -> pd.DataFrame:
    """The table in pandas. Whole numbers with gaps become floats, unless `nullable`."""
    columns = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        kind = (field.metadata or {}).get(b"kind", b"").decode()
        if kind == "json" or ":" in kind:
            columns[field.name] = pd.Series(_decoded(column, kind), dtype=object)
        else:
            mapper = _NULLABLE.get if nullable and column.null_count else None
            columns[field.name] = column.to_pandas(types_mapper=mapper)
    return pd.DataFrame(columns)


def side_by_side(parts: list[Any]) -> Any:
    fields = [field for part in parts for field in part.schema]
    return pa.table([column for part in parts for column in part.columns], schema=pa.schema(fields))


def write_table(columns: Mapping[str, Any] | pd.DataFrame, path: Path) -> None:
    """Write columns, each a list or an array, whole or not at all. An array that is not of objects keeps its type."""
    table = side_by_side([_column(name, values) for name, values in columns.items()])
    with write_whole(path) as temporary, temporary.open("wb") as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def _column(name: Any, values: Any) -> pa.Table:
    if isinstance(values, list) or values.dtype == object:
        return to_arrow({name: list(values)})
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.inferred_type != "string":
        # Demes' names may be tuples, or of mixed kinds.
        codes = values.cat.codes.to_numpy()
        return to_arrow({name: values.cat.categories.tolist()}).take(pa.array(codes, mask=codes < 0))
    return pa.table({name: pa.array(values)})


@contextmanager
def opened(path: Path, advice: str = "") -> Iterator[Any]:
    # Arrow's threads may let go of a Python file while Python exits, which aborts the process. Its own is safe.
    with pa.OSFile(os.fsencode(path)) as file:
        try:
            yield pq.ParquetFile(file, page_checksum_verification=True)
        except (pa.ArrowException, OSError, KeyError, TypeError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{path} is cut short or damaged ({str(error).strip():.200}){advice}") from None


def read_table(path: Path) -> pd.DataFrame:
    """What `write_table` wrote, with its dicts and types as they were. A type that was an array is a tuple."""
    with opened(path) as file:
        return to_frame(file.read(), nullable=True)


def write_csv(frames: Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write frames with the same columns as one table, whole or not at all."""
    # Without the byte order mark, Excel would not read the text as UTF-8.
    with write_whole(path) as temporary, temporary.open("w", encoding="utf-8-sig", newline="") as file:
        for number, frame in enumerate(frames):
            cells = pd.DataFrame({name: _cells(column) for name, column in frame.items()})
            header = number == 0 and [*map(_cell, frame.columns)]
            cells.to_csv(file, header=header, index=False, lineterminator="\r\n")


def _cells(column: pd.Series) -> pd.Series:
    if column.dtype.kind not in "biuf":
        return column.map(_cell)
    if column.dtype.kind in "iu" and (column.name == "seed" or (column.abs() >= _TOO_LONG).any()):
        return column.map("{:_}".format)
    return column


def _cell(value: Any) -> Any:
    if isinstance(value, int) and abs(value) >= _TOO_LONG:
        return f"{value:_}"
    if isinstance(value, dict | tuple):
        return text_of(value)
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value
