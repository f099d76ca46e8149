"""Parquet tables whose columns may hold types, or mappings of types.

Types that are all numbers or all text are stored as such. Others (tuples, arrays, a mixture) are stored as JSON
text, in a column whose metadata says so.
"""

import json
from collections.abc import Mapping
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fvagents.engine.codes import WHOLE_LIMIT
from fvagents.errors import InputError
from fvagents.experiments.scenario_parts import as_type
from fvagents.files import write_whole

_AS_JSON = {b"types": b"json"}
_NULLABLE = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype()}


def write_table(columns: Mapping[str, Any] | pd.DataFrame, path: Path) -> None:
    """Write columns, each a list or an array, whole or not at all. A column of dicts becomes a Parquet map."""
    fields, arrays = [], []
    for name, values in columns.items():
        is_mapping = isinstance(values, list) and isinstance(values[0], dict)
        array, as_json = _as_arrow([*chain.from_iterable(values)] if is_mapping else values)
        if is_mapping:
            offsets = pa.array([*accumulate(map(len, values), initial=0)], pa.int32())
            array = pa.MapArray.from_arrays(offsets, array, pa.array([*chain.from_iterable(map(dict.values, values))]))
        fields.append(pa.field(name, array.type, metadata=_AS_JSON if as_json else None))
        arrays.append(array)
    table = pa.Table.from_arrays(arrays, schema=pa.schema(fields))
    with write_whole(path) as temporary, temporary.open("wb") as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def _as_arrow(values: Any) -> tuple[Any, bool]:
    """The array, and whether it is JSON text."""
    if not isinstance(values, list) and values.dtype != object:
        return pa.array(values), False
    values = list(values)
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str} or kinds <= {float, np.float64} or kinds == {bool}:
        return pa.array(values), False
    if kinds <= {int, float} and all(abs(value) < WHOLE_LIMIT for value in values if value):
        return pa.array(values), False
    return pa.array([json.dumps(value, ensure_ascii=False, default=lambda x: x.tolist()) for value in values]), True


def read_table(path: Path) -> pd.DataFrame:
    """What `write_table` wrote, with its dicts and types as they were. A type that was an array is a tuple."""
    with path.open("rb") as file:
        try:
            table = pq.ParquetFile(file, page_checksum_verification=True).read()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is cut short or damaged ({error})") from None
    columns = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_map(field.type):
            maps = column.combine_chunks()
            keys, items, ends = _values(maps.keys, field), _values(maps.items, None), maps.offsets.to_pylist()
            spans = map(slice, ends, ends[1:])
            columns[field.name] = pd.Series([dict(zip(keys[span], items[span], strict=True)) for span in spans])
        elif field.metadata == _AS_JSON:
            columns[field.name] = pd.Series(_values(column, field), dtype=object)
        else:
            columns[field.name] = column.to_pandas(types_mapper=_NULLABLE.get if column.null_count else None)
    return pd.DataFrame(columns)


def _values(array: Any, field: Any) -> list[Any]:
    values = array.to_numpy(zero_copy_only=False).tolist()
    if field is None or field.metadata != _AS_JSON:
        return values
    by_text = {text: as_type(json.loads(text)) for text in set(values)}
    return [by_text[text] for text in values]
