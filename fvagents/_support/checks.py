"""Checks of users' values. Each returns the value normalised, or raises an error that names the field."""

import gc
import inspect
import math
import re
import secrets
from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from fvagents._support import resources
from fvagents._support.errors import InputError

Seed: TypeAlias = int | np.random.Generator | np.random.BitGenerator | np.random.SeedSequence | None


class TooLarge(InputError):
    """A job was refused because it would not fit in memory."""


def number(
    name: str,
    value: Any,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
    below: float = math.inf,
) -> float:
    """A finite real number within the given limits."""
    is_real = type(value) in (float, int) or (isinstance(value, Real) and not isinstance(value, bool))
    if is_real and least <= value <= most and above < value < below and abs(value) < 1e308:
        return float(value)
    limits = {"at least": least, "above": above, "at most": most, "below": below}
    wanted = " and ".join(f"{word} {limit + 0:g}" for word, limit in limits.items() if math.isfinite(limit))
    raise InputError(f"{name} must be a finite number{', ' if wanted else ''}{wanted}; got {value!r}")


def whole(name: str, value: Any, *, least: int = 0, most: float = math.inf) -> int:
    """A whole number within the given limits; 1e6 counts as one."""
    is_whole = isinstance(value, int | np.integer) or (isinstance(value, float) and value.is_integer())
    if is_whole and not isinstance(value, bool) and least <= value <= most:
        return int(value)
    wanted = f"from {least} to {int(most):,}" if math.isfinite(most) else f"of at least {least}"
    raise InputError(f"{name} must be a whole number {wanted}; got {value!r}")


def flag(name: str, value: Any) -> bool:
    """True or false, and nothing that merely behaves so."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false; got {value!r}")
    return bool(value)


def choice(name: str, value: Any, options: Collection[Any]) -> Any:
    """One of the options."""
    for option in options:
        if value is option or (isinstance(value, str) and value == option):
            return value
    wanted = ", ".join(map(repr, options))
    raise InputError(f"{name} must be one of {wanted}; got {value!r:.200}{suggestion(value, options)}")


def suggestion(value: Any, options: Collection[Any]) -> str:
    """Words that offer the option nearest to a misspelt value, if one is near."""
    near = get_close_matches(str(value).lower(), [str(option) for option in options], n=1)
    return f" (did you mean {near[0]!r}?)" if near else ""


def takes(given: Callable[..., Any], count: int) -> bool:
    """Whether a function can be called with so many arguments, as far as it says."""
    # A signature costs a tenth of a small run, and the usual cases need none.
    if type(given) is partial and not given.keywords:
        return takes(given.func, len(given.args) + count)
    if inspect.isfunction(given) and given.__code__.co_argcount == count and not given.__code__.co_kwonlyargcount:
        return True
    try:
        inspect.signature(given, follow_wrapped=False).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # a built-in that does not say
        pass
    return True


def function(name: str, given: Any, *parameters: str) -> Any:
    """A function that can be called with arguments of these meanings."""
    if callable(given) and takes(given, len(parameters)):
        return given
    got = f"function{inspect.signature(given, follow_wrapped=False)}" if callable(given) else repr(given)
    raise InputError(f"{name} must be a function({', '.join(parameters)}); got {got:.200}")


def called_on_type(name: str, given: Callable[..., Any], of_type: Any, *more: Any, is_fitness: bool = True) -> Any:
    """Call a user's function of a type. If it was written for agents, or for another kind of type, say so."""
    try:
        return given(of_type, *more)
    except (TypeError, AttributeError, LookupError) as error:
        is_not_listed = isinstance(error, KeyError) and [*map(repr, error.args)] == [repr(of_type)]
        if not (is_not_listed or re.search(rf"\b{type(of_type).__name__}\b", str(error))):
            raise
        remedies = []
        if is_fitness and isinstance(error, AttributeError):
            remedies.append(
                f'It is given a type, not an agent; to select by an attribute, name it, as in Fitness("{error.name}")'
            )
        elif isinstance(of_type, Real):
            source = (
                'Types count from 0 unless they are named, as in FiniteAlleles({"a": 0.5, "b": 0.5})'
                if isinstance(of_type, Integral)
                else "InfiniteAlleles, which is the default, makes types that are real numbers"
            )
            remedies.append(
                f"Let it take that type, or have other types. {source}; for other types give initial, "
                "with theta=0 or a mutation model that makes only those"
            )
        cause = f"{name} failed on the type {of_type!r:.200} ({type(error).__name__}: {error})"
        raise InputError(". ".join([cause, *remedies])) from error


def table(name: str, values: Any, dimensions: int = 1) -> np.ndarray:
    """A read-only list, or square matrix, of finite numbers."""
    wanted = "a list of numbers" if dimensions == 1 else "a square table of numbers"
    try:
        array = np.array(values)
    except ValueError:
        raise InputError(f"{name} must be {wanted}; its rows differ in length") from None
    if array.dtype.kind not in "iuf" or array.ndim != dimensions or not array.size or len(set(array.shape)) > 1:
        raise InputError(f"{name} must be {wanted}; got {values!r:.200}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers; got {array[~np.isfinite(array)][0]}")
    array = array.astype(float)
    array.flags.writeable = False
    return array


def chances(name: str, values: Any, dimensions: int = 1) -> np.ndarray:
    """Chances that sum to 1, or a square matrix whose rows do."""
    array = table(name, values, dimensions)
    if array.min() < 0:
        raise InputError(f"{name} must hold chances of at least 0; got {array.min():g}")
    sums = np.atleast_1d(array.sum(axis=-1))
    worst = int(np.abs(sums - 1).argmax())
    if abs(sums[worst] - 1) > 1e-9:
        where = name if dimensions == 1 else f"row {worst} of {name}"
        raise InputError(f"{where} must sum to 1; it sums to {sums[worst]:.12g}")
    return array


def fits_in_memory(what: str, size: float, alternative: str) -> None:
    """Refuse a job of `size` bytes that this process cannot hold."""
    # Small jobs are checked very often, and the check would cost more than they do.
    if size < 1e5 or size <= memory_limit():
        return
    # Under ulimit, populations that were dropped but not yet freed count too.
    gc.collect()
    if size > (limit := memory_limit()):
        raise TooLarge(
            f"{what} would need about {_gigabytes(size)}, and the limit is {_gigabytes(limit)}, "
            f"three quarters of {resources.usable_memory().set_by}; {alternative}"
        )


def memory_limit() -> float:
    """The bytes that one job may take."""
    return resources.usable_memory().bytes


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e9:.2g} GB"


def seed_from(rng: Seed) -> int:
    """The whole number that stands for a user's `rng`. Without one it is drawn."""
    if rng is None:
        # A spreadsheet keeps 15 digits.
        return secrets.randbelow(10**15)
    if isinstance(rng, np.random.Generator | np.random.BitGenerator | np.random.SeedSequence):
        return int(np.random.default_rng(rng).integers(2**53))
    return whole("rng, unless it is a NumPy generator,", rng)
