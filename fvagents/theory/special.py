"""Rising factorials and their relatives, accurate where differences of log-gamma functions are not.

The compiled functions take and return single floats, and can be called from other compiled code.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from fvagents.compiled import jit

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
_LARGE = 20.0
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
        x, step = x + (k - 1) * step, -step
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
    """log (z+d)_m / (z)_m, for z > 0, z + d > 0 and m ≥ 0, with a small relative error however small it is."""
    if d == 0 or m == 0:
        return 0.0
    total = 0.0
    # The ratio is symmetric in d and m. It is the integral of `harmonic` over the shorter of the two.
    if d > m:
        d, m = m, d
    while z < _LARGE or z + d < _LARGE:
        change = d / z * (m / (z + d + m))
        total += math.log1p(change) if change > -0.5 else math.log((z + d) / z * ((z + m) / (z + d + m)))
        z += 1.0
    if abs(d) > 0.25 * z:
        return total + log_rising(z + m, d) - log_rising(z, d)
    for i in range(_NODES.size):
        total += 0.5 * d * _WEIGHTS[i] * harmonic(z + 0.5 * d * (1 + _NODES[i]), m)
    return total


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
