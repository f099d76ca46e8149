"""The Numba decorators that all compiled code uses."""

import os
import pickle
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from fvagents._support.resources import private_folder

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_RESULTS = {int: numba.int64, float: numba.float64, None: numba.void}
_IMPORT = re.compile(r"^from (fvagents[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def jit(function: Function) -> Function:
    """Compile on the first call, and keep the result on disk if there is a safe place for it."""
    return _cached(function)


def kernel(function: Function) -> Function:
    """As `jit`, for code that allocates nothing. It counts no references, so passing arrays is free."""
    return _cached(function, _nrt=False)


class PlugIn:
    """A kernel that other kernels call by its address. Its arguments are integers, and the first is a record's address.

    It is compiled only when a hook is made of it, so a rule costs no time for models that do not use it.
    """

    def __init__(self, function: Callable[..., float | None]) -> None:
        self._function = function
        self._dispatcher: Any = _cached(function, _nrt=False, no_cpython_wrapper=True)

    @cached_property
    def address(self) -> int:
        result = _RESULTS[self._function.__annotations__["return"]]
        return native_address(self._dispatcher, result(*[numba.int64] * self._function.__code__.co_argcount))

    def on(self, record: Any) -> tuple[int, int]:
        """The hook that calls it with this record."""
        return self.address, record.address


plug_in = PlugIn


def native_address(dispatcher: Any, signature: Any) -> int:
    """Compile a function, and find it in memory. It is called as Numba's own are, so it can raise an exception."""
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature.args]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def piece(function: Function) -> Function:
    """A part of a kernel, which only compiled code calls."""
    return _internal(function)


def inline(function: Function) -> Function:
    """A small `piece` of a hot loop, which is copied into its callers."""
    return _internal(function, forceinline=True)


def specialised(function: Function) -> Function:
    """An `inline` function that is compiled for each constant integer that it is given.

    Otherwise it is optimised for all of them at once before it is copied, which leaves a loop with many cases slower.
    """
    return _internal(function, kept=(numba.types.IntegerLiteral,), forceinline=True)


def _internal(function: Function, kept: tuple[type, ...] = (), **options: Any) -> Function:
    dispatcher = numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(
        function
    )
    # Numba would compile it again for every constant argument and every width of integer.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template(
        tuple(kind if isinstance(kind, kept) else _widened(kind) for kind in args), kws
    )
    return cast(Function, dispatcher)


def _widened(kind: Any) -> Any:
    kind = numba.types.unliteral(kind)
    return numba.int64 if isinstance(kind, numba.types.Integer) and kind.signed else kind


def _cached(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(error_model="numpy", **{"no_cfunc_wrapper": True} | options)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = _disk_cache(function) or dispatcher._cache
    return cast(Function, dispatcher)


class _LabelledFiles(IndexDataCacheFile):
    """Processes that compile at once can give two variants one file's name. So each file says what it holds."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        stored = super().load(key)
        return stored[1] if stored and stored[0] == (self._source_stamp, key) else None


class _DiskCache(FunctionCache):
    """Numba's cache, for which a full disk or a damaged file only means compiling again."""

    def __init__(self, function: Callable[..., Any], private: Path | None = None) -> None:
        super().__init__(function)
        self._private = private
        # Numba's own stamp watches one file, and would miss a change in a function that this one calls.
        self._cache_file = _LabelledFiles(self._cache_path, self._impl.filename_base, source_stamp(function.__module__))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context) if self._is_trusted() else None
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if self._is_trusted():
                super().save_overload(sig, data)

    def _is_trusted(self) -> bool:
        # Temporary files get cleared, after which someone else could take the folder's name.
        return self._private is None or self._private == private_folder()


def _disk_cache(function: Callable[..., Any]) -> _DiskCache | None:
    """A cache in NUMBA_CACHE_DIR, beside the source, in the user's home or in a private folder, if one will do."""
    source_folder = os.path.dirname(function.__code__.co_filename)
    # For a user whose home is unknown, Numba would trust a folder named "~" in the current one.
    if numba.config.CACHE_DIR or os.path.isabs(os.path.expanduser("~")) or os.access(source_folder, os.W_OK):
        with suppress(RuntimeError):
            return _DiskCache(function)
    if (folder := private_folder()) is None:
        return None
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder / "numba")
    try:
        return _DiskCache(function, folder)
    except RuntimeError:
        return None
    finally:
        numba.config.CACHE_DIR = usual


@cache
def source_stamp(module: str) -> tuple[int, ...]:
    """Checksums of a module's source and of every module of the package that it imports, however deeply."""
    seen = set()
    waiting = [module]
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
