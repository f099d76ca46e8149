"""A record of numbers and arrays that Python and compiled code share.

Compiled code gets the record's address, so a call costs the same however many arrays there are. There an array
is a bare pointer: it can be indexed, but has no length and no slices.
"""

import ctypes
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba.core import types
from numba.core.datamodel import models
from numba.extending import intrinsic, register_model

Bytes = Annotated[np.ndarray, np.int8]
Indices = Annotated[np.ndarray, np.int32]
Codes = Annotated[np.ndarray, np.int64]
Words = Annotated[np.ndarray, np.uint64]
Reals = Annotated[np.ndarray, np.float64]
#: The addresses of a `plug_in` and of the record that it is called with.
Hook = Annotated[tuple[int, int], "hook"]

_PLAIN_FIELDS = {
    int: (ctypes.c_int64, types.int64),
    float: (ctypes.c_double, types.float64),
    tuple[int, int]: (ctypes.c_int64 * 2, types.UniTuple(types.int64, 2)),
}
_address_of = ctypes.addressof
_first_byte: Any = ctypes.c_char.from_buffer

SHARED = "shared with backups"


@dataclass(frozen=True)
class Stored:
    """Marks a field that snapshots hold, and says which values are valid.

    A name here is that of another field, of the same record or of the state.
    """

    #: For an array, where the entries in use end. Without it the whole array is in use, and keeps its length.
    end: str | None = None
    first: str | None = None
    #: The range of an index. Without `below`, any value is valid.
    least: int = 0
    below: int | str | None = None


class _ArrayField:
    """Keeps an array alive in the instance, where reads find it, and its address in the record."""

    def __init__(self, name: str, dtype: type) -> None:
        self.name = name
        self.pointer = f"_{name}_pointer"
        self.dtype = np.dtype(dtype)

    def __set__(self, record: "Struct", array: np.ndarray) -> None:
        assert array.dtype == self.dtype, self.name
        setattr(record, self.pointer, _address_of(_first_byte(array)))
        record.__dict__[self.name] = array


class Struct(ctypes.Structure):
    """Base of shared records. A subclass annotates its fields, and is passed to `lay_out`."""

    arrays: ClassVar[set[str]]
    stored: ClassVar[dict[str, Stored]]
    shared: ClassVar[set[str]]
    #: The shared arrays that are pruned in place, which a backup must then copy first.
    pruned: ClassVar[tuple[str, ...]] = ()
    #: What a snapshot puts before the names of the stored fields.
    prefix: ClassVar[str] = ""

    address = property(ctypes.addressof)

    def has(self, name: str) -> bool:
        """Whether the named array has been given."""
        return name in self.__dict__

    def grow(self, names: tuple[str, ...], size: int) -> None:
        """Lengthen the named arrays, keeping what they hold. Memory may run out, so raise their room only after."""
        for name in names:
            old = getattr(self, name)
            new = np.zeros(max(size, len(old)), old.dtype)
            new[: len(old)] = old
            setattr(self, name, new)

    def assign(self, other: Self, shared: Collection[str]) -> None:
        """Become a copy of another record, staying at this address. The `shared` arrays are not copied."""
        ctypes.memmove(self.address, other.address, ctypes.sizeof(self))
        self.__dict__.clear()
        self.__dict__.update(vars(other))
        self.detach(vars(other).keys() - shared)

    def detach(self, names: Iterable[str]) -> None:
        """Replace the named arrays by copies."""
        for name in names:
            setattr(self, name, getattr(self, name).copy())


def lay_out(record_class: type[Struct]) -> Any:
    """Give the class its fields. Returns the compiled function that finds such a record at an address."""
    c_fields: list[Any] = []
    layout = []
    size = 0
    record_class.arrays = set()
    record_class.stored = {}
    record_class.shared = set()
    for name, hint in get_type_hints(record_class, include_extras=True).items():
        if get_origin(hint) is ClassVar:
            continue
        kind, *marks = get_args(hint) or [hint]
        record_class.stored.update((name, mark) for mark in marks if isinstance(mark, Stored))
        if SHARED in marks:
            record_class.shared.add(name)
        if kind in _PLAIN_FIELDS:
            c_type, numba_type = _PLAIN_FIELDS[kind]
            c_fields.append((name, c_type))
        else:
            field = _ArrayField(name, marks[0])
            setattr(record_class, name, field)
            record_class.arrays.add(name)
            c_fields.append((field.pointer, ctypes.c_uint64))
            numba_type = types.CPointer(numba.from_dtype(field.dtype))
        layout.append((name, {"type": numba_type, "offset": size, "alignment": 8}))
        size += ctypes.sizeof(c_fields[-1][1])
    record_class._fields_ = c_fields
    record = _PointerRecord(layout, size, aligned=True)

    @intrinsic
    def record_at(typing_context: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(record))

        return record(types.int64), emit

    return record_at


class _PointerRecord(types.Record):
    """A record that may hold pointers, and whose fields are not spelt out in every symbol's name."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return "Struct", (self.size,)


register_model(_PointerRecord)(models.RecordModel)
