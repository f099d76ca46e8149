"""The exponential of a banded generator, applied to many functions at once.

Taylor's series needs steps so short that drift hardly crosses a cell of the grid. Dense matrices double that step, and
suit small grids and many functions. Implicit steps may be long, and suit the fine grids of large samples.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import eval_laguerre, roots_laguerre

from fvagents._support.compiled import jit
from fvagents.inference.series.grid import REACH, WIDTH

# Taylor's series of this order is stable while a step times the generator's norm stays below 3.3.
_ORDER, _STRIDE = 8, 3.0
# The product of two entries above this is a normal number; subnormal ones are slow on many processors.
_NEGLIGIBLE = 1e-150
_MOST_BYTES = 1e9
# With w = 1/(1 - z/x), exp z = w Σ L_k(x)(1 - w)^k. Cut off at a root x of the next of these Laguerre polynomials, the
# sum gains an order. At this root it is also stable on the whole left half plane (Hairer and Wanner 1996, IV.6).
_POLE = float(roots_laguerre(_ORDER)[0][3])
_LAGUERRE = eval_laguerre(np.arange(_ORDER), _POLE)
# Rough nanoseconds for one point in each kind of step, and for one entry in a product with a matrix or with a vector.
_TAYLOR_NS, _IMPLICIT_NS, _MATRIX_NS, _VECTOR_NS = 16.0, 60.0, 0.03, 0.2


class Transitions(NamedTuple):
    """`matrices[k]` advances by `spans[k]`, which rise. What they leave is done in Taylor steps of at most `step`.

    If `implicit` is above 0, every gap is crossed in that many implicit steps instead.
    """

    band: np.ndarray
    step: float
    spans: np.ndarray
    matrices: np.ndarray
    implicit: int


class Plan(NamedTuple):
    """The Taylor step, how many of its doublings get a dense matrix, the implicit steps, and the rough time of all."""

    step: float
    doublings: int
    implicit: int
    seconds: float


def plan(band: np.ndarray, gaps: np.ndarray, functions: int, implicit: int) -> Plan:
    """The cheapest way to take so many functions across these gaps, each of which would need `implicit` long steps."""
    size, total = band.shape[1], float(gaps.sum())
    longest = _STRIDE / max(float(np.abs(band).sum(axis=0).max()), 1e-300)
    # A step that divides the least gap leaves no remainder when the times are regular.
    least = max(float(gaps.min()), total / len(gaps) / 64)
    step = least / 2.0 ** math.ceil(math.log2(least / min(longest, total)))
    steps, taylor = total / step, _TAYLOR_NS * size
    product = size**2 * max(_VECTOR_NS, _MATRIX_NS * functions)
    costs = [functions * taylor * max(steps, len(gaps))]
    for k in range(min(int(math.log2(max(gaps.max() / step, 0.5)) + 1.001), int(_MOST_BYTES / 8 / size**2))):
        costs.append(size * taylor + k * _MATRIX_NS * size**3 + product * (steps / 2**k + len(gaps) * k / 8))
    # The other ways are exact, and so are preferred unless they cost much more.
    if 2 * (cost := _IMPLICIT_NS * size * len(gaps) * (1 + functions * implicit)) < min(costs):
        return Plan(step, 0, implicit, cost * 1e-9)
    return Plan(step, costs.index(min(costs)), 0, min(costs) * 1e-9)


def transitions(band: np.ndarray, gaps: np.ndarray, functions: int, planned: Plan) -> Transitions:
    """Work out the matrices of a plan."""
    size, (step, doublings, implicit, _) = band.shape[1], planned
    spans, matrices = step * 2.0 ** np.arange(doublings), np.empty((doublings, size, size))
    for k in range(doublings):
        if k:
            np.matmul(matrices[k - 1], matrices[k - 1], out=matrices[k])
        else:
            matrices[0] = np.eye(size)
            _taylor(matrices[0], band, step, 1)
        matrices[k][np.abs(matrices[k]) < _NEGLIGIBLE] = 0
    moves = Transitions(band, step, spans, matrices, implicit)
    if doublings and functions > 2 * size:
        # With this many functions, each gap is worth a matrix of its own.
        others = np.setdiff1d(gaps, spans)
        if 0 < len(others) * 16 * size**2 < _MOST_BYTES:
            spans, whole = np.r_[spans, others], [advance(np.eye(size), gap, moves) for gap in others]
            order = np.argsort(spans)
            return moves._replace(spans=spans[order], matrices=np.concatenate([matrices, whole])[order])
    return moves


def transposed(band: np.ndarray) -> np.ndarray:
    """The band of the forward equation, which moves weights where the backward one moves functions."""
    return np.array([np.roll(band[WIDTH - 1 - k], REACH - k) for k in range(WIDTH)])


@jit
def advance(functions: np.ndarray, gap: float, moves: Transitions) -> np.ndarray:
    """Each row after the gap. The array given may be overwritten."""
    if moves.implicit:
        _implicit(functions, _factors(moves.band, gap / moves.implicit / _POLE), moves.implicit)
        return functions
    rounding = 1e-12 * gap
    for k in range(len(moves.spans) - 1, -1, -1):
        while gap > moves.spans[k] - rounding and gap > rounding:
            functions = np.dot(functions, moves.matrices[k])
            gap -= moves.spans[k]
    if gap > rounding:
        steps = math.ceil(gap / moves.step * (1 - 1e-9))
        _taylor(functions, moves.band, gap / steps, steps)
    return functions


@jit
def _taylor(functions: np.ndarray, band: np.ndarray, step: float, steps: int) -> None:
    size = band.shape[1]
    term, change = np.zeros(size + 2 * REACH), np.empty(size)
    for row in range(len(functions)):
        values = functions[row]
        for _ in range(steps):
            for i in range(size):
                term[i + REACH] = values[i] if abs(values[i]) > 1e-280 else 0.0
            for order in range(1, _ORDER + 1):
                for i in range(size):
                    total = 0.0
                    for k in range(WIDTH):
                        total += band[k, i] * term[i + k]
                    change[i] = total
                factor = step / order
                for i in range(size):
                    term[i + REACH] = factor * change[i]
                    values[i] += factor * change[i]


@jit
def _factors(band: np.ndarray, step: float) -> np.ndarray:
    """The LU factors of 1 - step × the generator, a row for each point. U's diagonal is inverted, and divided out."""
    size = band.shape[1]
    factors = np.zeros((size + REACH, WIDTH))
    for i in range(size):
        for k in range(WIDTH):
            factors[i, k] = (k == REACH) - step * band[k, i]
    for i in range(size):
        inverse = factors[i, REACH] = 1 / factors[i, REACH]
        for k in range(1, REACH + 1):
            factors[i, REACH + k] *= inverse
        for below in range(1, REACH + 1):
            entry = factors[i + below, REACH - below]
            for k in range(1, REACH + 1):
                factors[i + below, REACH - below + k] -= entry * factors[i, REACH + k]
            factors[i + below, REACH - below] = entry * inverse
    return factors[:size]


@jit
def _implicit(functions: np.ndarray, factors: np.ndarray, steps: int) -> None:
    term, solved = np.empty(len(factors)), np.empty(len(factors))
    for row in range(len(functions)):
        values = functions[row]
        for _ in range(steps):
            _solve(factors, values, term)
            for i in range(len(term)):
                values[i] = term[i]
            for order in range(1, _ORDER):
                _solve(factors, term, solved)
                for i in range(len(term)):
                    term[i] -= solved[i]
                    values[i] += _LAGUERRE[order] * term[i]
        for i in range(len(term)):
            values[i] = values[i] if abs(values[i]) > 1e-260 else 0.0


@jit
def _solve(factors: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
    """Substitute forward and back. Each point waits for the last, so the six latest are kept out of memory."""
    a = b = c = d = e = f = 0.0
    for i in range(len(given)):
        row = factors[i]
        # The tiny constant keeps the tails from becoming subnormal.
        new = given[i] + 1e-280 - row[0] * a - row[1] * b - row[2] * c - row[3] * d - row[4] * e - row[5] * f
        a, b, c, d, e, f, solved[i] = b, c, d, e, f, new, new
    a = b = c = d = e = f = 0.0
    for i in range(len(given) - 1, -1, -1):
        row = factors[i]
        new = solved[i] * row[6] - row[12] * a - row[11] * b - row[10] * c - row[9] * d - row[8] * e - row[7] * f
        a, b, c, d, e, f, solved[i] = b, c, d, e, f, new, new
