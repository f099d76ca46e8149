"""The Numba decorators that all compiled code uses."""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from (fvagents[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def jit(function: Function) -> Function:
    """Compile on the first call, and keep the result on disk."""
    return _cached(function)


def kernel(function: Function) -> Function:
    """As `jit`, for code that allocates nothing. It counts no references, so passing arrays is free."""
    return _cached(function, _nrt=False)


def piece(function: Function) -> Function:
    """A part of a kernel, which only compiled code calls."""
    return _internal(function)


def inline(function: Function) -> Function:
    """A small `piece` of a hot loop, which is copied into its callers."""
    return _internal(function, forceinline=True)


def _internal(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(
        function
    )
    # Numba would compile it again for every constant argument and every width of integer.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(_widened, args)), kws)
    return cast(Function, dispatcher)


def _widened(kind: Any) -> Any:
    kind = numba.types.unliteral(kind)
    return numba.int64 if isinstance(kind, numba.types.Integer) and kind.signed else kind


def _cached(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(cache=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if not numba.config.DISABLE_JIT:
        # Numba's own stamp watches one file, and would miss a change in a function that this one calls.
        dispatcher._cache._cache_file._source_stamp = source_stamp(function.__module__)
    return cast(Function, dispatcher)


@cache
def source_stamp(module: str) -> tuple[int, ...]:
    """Checksums of a module's source and of every module of the package that it imports, however deeply."""
    seen, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            waiting += _read(name)[1]
    return tuple(_read(name)[0] for name in sorted(seen))


@cache
def _read(module: str) -> tuple[int, list[str]]:
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_text(encoding="utf-8") if path.is_file() else ""
    imported = []
    for package, names in _IMPORT.findall(source):
        imported += [package, *(f"{package}.{name}" for name in re.findall(r"\b[a-z_]+\b", names))]
    return zlib.crc32(source.encode()), imported
