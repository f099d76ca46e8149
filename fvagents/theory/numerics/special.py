"""Rising factorials and their relatives, accurate where differences of log-gamma functions are not.

The compiled functions take and return single floats, and can be called from other compiled code.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fvagents._support.compiled import jit, kernel

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
_LARGE = 20.0
_LEAST_LOG = -705.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


def log1mexp(x: Any) -> Any:
    """log(1 - exp(x)) for x ≤ 0, elementwise."""
    x = np.minimum(x, 0.0)
    with np.errstate(divide="ignore"):
        return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))[()]


def log_sum_exp(x: np.ndarray) -> float:
    """log Σ exp(x); minus infinity for no terms."""
    top = float(x.max(initial=-np.inf))
    return top + math.log(np.exp(x - top).sum()) if math.isfinite(top) else top


@jit
def log_convolved(first: np.ndarray, second: np.ndarray, start: int) -> np.ndarray:
    """The convolution of two sequences given by their logs, from `start` on, as far as they reach."""
    logs = np.full(len(first), -np.inf)
    for total in range(start, len(first)):
        top = -np.inf
        for i in range(total + 1):
            top = max(top, first[i] + second[total - i])
        terms = 0.0
        for i in range(total + 1):
            if first[i] + second[total - i] > top - 60:
                terms += math.exp(first[i] + second[total - i] - top)
        logs[total] = top + np.log(terms)
    return logs


@jit
def log_rising(z: float, d: float) -> float:
    """log (z)_d = log Γ(z+d) - log Γ(z), for z > 0 and z + d > 0."""
    total = 0.0
    while min(z, z + d) < _LARGE:
        total -= math.log1p(d / z) if abs(d) < 0.5 * z else math.log(z + d) - math.log(z)
        z += 1.0
    q = math.log1p(d / z) if abs(d) < 0.5 * z else math.log((z + d) / z)
    total += (z - 0.5) * q + d * (math.log(z + d) - 1)
    power = 1 / z
    for i in range(len(_STIRLING)):
        total += _STIRLING[i] * power * math.expm1(-(2 * i + 1) * q)
        power /= z * z
    return total


@jit
def log_stepped(x: float, step: float, k: float) -> float:
    """log of x(x+step)...(x+(k-1)step), whose k factors are all positive; the step has either sign."""
    if k == 0:
        return 0.0
    if step < 0:
        x = x + (k - 1) * step
        step = -step
    if step * k < 1e-17 * x:
        return k * math.log(x)
    return k * math.log(step) + log_rising(x / step, k)


@jit
def harmonic(z: float, m: float) -> float:
    """1/z + 1/(z+1) + ... + 1/(z+m-1) = ψ(z+m) - ψ(z), for z > 0 and m ≥ 0."""
    total = 0.0
    while z < _LARGE:
        total += m / (z + m) / z
        z += 1.0
    q = math.log1p(m / z)
    total += q - math.expm1(-q) / (2 * z)
    power = 1 / (z * z)
    for i in range(len(_STIRLING)):
        total -= (2 * i + 1) * _STIRLING[i] * power * math.expm1(-(2 * i + 2) * q)
        power /= z * z
    return total


@jit
def log_rising_ratio(z: float, d: float, m: float) -> float:
    """log (z+d)_m / (z)_m, for z > 0, z + d > 0 and m ≥ 0, accurate however small it is."""
    if d == 0 or m == 0:
        return 0.0
    sign = math.copysign(1.0, d)
    total = 0.0
    # The ratio is symmetric in d and m. Its log is the integral of `harmonic` over the shorter of the two.
    z, d, m = min(z, z + d), min(abs(d), m), max(abs(d), m)
    while z < _LARGE:
        total += math.log1p(d / z * (m / (z + d + m)))
        z += 1.0
    if d > 0.25 * z:
        return sign * (total + log_rising(z + m, d) - log_rising(z, d))
    for i in range(_NODES.size):
        total += 0.5 * d * _WEIGHTS[i] * harmonic(z + 0.5 * d * (1 + _NODES[i]), m)
    return sign * total


@kernel
def stirling_series(z: Any) -> Any:
    """log Γ(z) less Stirling's formula, for a large z that is real or complex."""
    w = 1 / (z * z)
    return (_STIRLING[0] + w * (_STIRLING[1] + w * (_STIRLING[2] + w * (_STIRLING[3] + w * _STIRLING[4])))) / z


@jit
def log_gamma_rest(z: float) -> float:
    """log Γ(z) - z log z + z, for z > 0."""
    if z < _LARGE:
        return math.lgamma(z) - z * math.log(z) + z
    return 0.5 * math.log(2 * math.pi / z) + stirling_series(z)


@jit
def deviance(x: float, mean: float, excess: float) -> float:
    """x log(x/mean) - excess, where the caller gives excess = x - mean without cancellation."""
    if x == 0:
        return mean
    ratio = excess / (x + mean)
    if abs(ratio) > 0.1:
        return x * math.log(x / mean) - excess
    total = excess * ratio
    power = 2 * x * ratio
    for i in range(3, 21, 2):
        power *= ratio * ratio
        total += power / i
    return total


@jit
def log_beta_binomial(x: float, y: float, p: float, q: float) -> float:
    """The log chance of x successes and y failures, in any order, at a Beta(p, q) chance of success."""
    if x < 0 or y < 0 or (q == 0 and y > 0):
        return -math.inf
    if q == 0 or x + y == 0:
        return 0.0
    # The large parts of the nine gamma functions add up to the deviance of a two-by-two table.
    whole = x + y + p + q
    good = (x + p) / whole
    bad = (y + q) / whole
    excess = (x * q - y * p) / whole
    total = -deviance(x, (x + y) * good, excess) - deviance(y, (x + y) * bad, -excess)
    total -= deviance(p, (p + q) * good, -excess) + deviance(q, (p + q) * bad, excess)
    total += log_gamma_rest(p + q) - log_gamma_rest(p) - log_gamma_rest(q)
    total += log_gamma_rest(p + x) + log_gamma_rest(q + y) - log_gamma_rest(whole)
    if x > 0 and y > 0:
        total += log_gamma_rest(x + y) - log_gamma_rest(x) - log_gamma_rest(y) + math.log(1 / x + 1 / y)
    return total


@jit
def log_size_weight(alpha: float, j: float) -> float:
    """log c_j = log (1-α)_{j-1} / j!, the weight of a block of size j in the sampling formula."""
    return log_rising_ratio(1.0, -alpha, j - 1) - math.log(j)


def positive_root(increasing: Callable[[float], float]) -> float:
    """The root of an increasing function, by bisection of its logarithm; 0 if it underflows."""
    low, high = _LEAST_LOG, 120.0
    for _ in range(63):
        middle = (low + high) / 2
        low, high = (low, middle) if increasing(math.exp(middle)) > 0 else (middle, high)
    return math.exp(high) if low > _LEAST_LOG else 0.0


def precise_size_weight(context: Any, alpha: float, j: int) -> Any:
    """c_j, as a number of an mpmath context."""
    return context.rf(1 - context.mpf(alpha), j - 1) / context.factorial(j)


def precise(*values: float, power: int = 1, bits: int = 0) -> Any:
    """An mpmath context in which sums of products of `power` such values may cancel without harm.

    It is apart from mpmath's global context, whose precision is the user's.
    """
    spread = sum(abs(math.frexp(value)[1]) for value in values)
    return _context(-(-(80 + bits + power * spread) // 32) * 32)


@cache
def _context(bits: int) -> Any:
    import mpmath

    context = mpmath.mp.clone()
    context.prec = bits
    return context
