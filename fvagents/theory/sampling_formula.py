"""The chance of a partition, and the frequency counts to expect."""

import math
from collections.abc import Mapping, ValuesView
from typing import Any, NamedTuple

import numpy as np

from fvagents.compiled import jit
from fvagents.errors import InputError
from fvagents.theory.masses import LARGEST_SIZE
from fvagents.theory.special import (
    log_beta_binomial,
    log_rising,
    log_size_weight,
    precise,
    precise_stepped,
)
from fvagents.theory.urn_state import UrnState


class Spectrum(NamedTuple):
    """The distinct block sizes in increasing order, and the number of blocks of each; both as floats."""

    sizes: np.ndarray
    repeats: np.ndarray
    n: int
    k: int

    @classmethod
    def of(cls, counts: Any) -> "Spectrum":
        """From block sizes, a mapping of size to number of blocks, or a measure. Zeros are dropped."""
        if isinstance(counts, Mapping):
            sizes, repeats = _whole_numbers(list(counts)), _whole_numbers(counts.values())
            order = np.argsort(sizes)
            sizes, repeats = sizes[order], repeats[order]
        else:
            sizes, repeats = np.unique(_whole_numbers(getattr(counts, "counts", counts)), return_counts=True)
        kept = (sizes > 0) & (repeats > 0)
        sizes, repeats = sizes[kept].astype(float), repeats[kept].astype(float)
        if sizes @ repeats > LARGEST_SIZE:
            raise InputError(f"counts must total at most {LARGEST_SIZE:.0e}; got {sizes @ repeats:.3g}")
        return cls(sizes, repeats, int(sizes @ repeats), int(repeats.sum()))


def _whole_numbers(values: Any) -> np.ndarray:
    wanted = "counts must be a list of block sizes, or a mapping of block size to number of blocks"
    try:
        array = np.asarray(list(values) if isinstance(values, ValuesView) else values)
    except ValueError:
        raise InputError(f"{wanted}; got {values!r:.100}") from None
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise InputError(f"{wanted}; got {values!r:.100}")
    if (bad := ~((array >= 0) & (array == np.floor(array)) & np.isfinite(array))).any():
        raise InputError(f"counts must be whole numbers of at least 0; got {array[bad][0]:g}")
    return array


def log_chance(alpha: float, theta: float, spectrum: Spectrum, labelled: bool) -> float:
    """The log chance of one set partition with these counts if `labelled`, and otherwise of them all."""
    sizes, repeats, n, k = spectrum
    first = UrnState(alpha, theta)
    if k - 1 > first.room:
        return -math.inf
    if n <= 1:
        return 0.0
    context = precise(n + abs(theta), first.new, first.old, power=2)
    new, old = first.precise_new(context), 1 - context.mpf(alpha)
    total = context.log(precise_stepped(context, new, alpha, k - 1) / context.rf(new + old, n - 1))
    if not labelled:
        total += context.loggamma(n + 1)
    # Only the largest block and the commonest sizes have terms large enough to cancel those above.
    large = (sizes == sizes[-1]) | (repeats > (math.inf if labelled else 100))
    for size, repeat in zip(sizes[large].tolist(), repeats[large].tolist(), strict=True):
        total += repeat * context.log(context.rf(old, size - 1))
        if not labelled:
            total -= repeat * context.loggamma(size + 1) + context.loggamma(repeat + 1)
    return float(total + _block_terms(alpha, sizes[~large], repeats[~large], labelled))


@jit
def _block_terms(alpha: float, sizes: np.ndarray, repeats: np.ndarray, labelled: bool) -> float:
    total = 0.0
    for i in range(sizes.size):
        if labelled:
            total += repeats[i] * log_rising(1 - alpha, sizes[i] - 1)
        else:
            total += repeats[i] * log_size_weight(alpha, sizes[i]) - math.lgamma(repeats[i] + 1)
    return total


FIRST_ITEM = Spectrum(np.ones(1), np.ones(1), 1, 1)


def expected_counts(alpha: float, theta: float, sample: Spectrum, m: int, j: np.ndarray) -> np.ndarray:
    """The mean number of blocks of each size j, after m draws beyond a sample that may be empty."""
    if not sample.n:
        if not m:
            return np.zeros(j.shape)
        sample, m = FIRST_ITEM, m - 1
    state = UrnState.given(alpha, theta, sample.n, sample.k)
    rest = UrnState(alpha, theta).new
    means = _expected(alpha, state.new, rest, float(m), sample.sizes, sample.repeats, j.astype(float).ravel())
    return means.reshape(j.shape)


@jit
def _expected(
    alpha: float, new: float, rest: float, m: float, sizes: np.ndarray, repeats: np.ndarray, j: np.ndarray
) -> np.ndarray:
    """Each block, present or new, gains a beta-binomial number of items. `rest` is θ + α."""
    n = (sizes * repeats).sum()
    means = np.zeros(j.size)
    for place in range(j.size):
        size = j[place]
        for i in range(np.searchsorted(sizes, size, side="right")):
            gain = size - sizes[i]
            log_share = log_beta_binomial(gain, m - gain, sizes[i] - alpha, rest + (n - sizes[i]))
            means[place] += repeats[i] * math.exp(log_share)
        opened = m / size * new / (rest + (n - alpha))
        means[place] += opened * math.exp(log_beta_binomial(size - 1, m - size, 1 - alpha, rest + n))
    return means
