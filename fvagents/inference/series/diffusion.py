"""The Wright-Fisher diffusion's backward equation on a grid of frequencies.

In the angle u, with x = sin²(u/2), drift and sampling are equally wide everywhere. A smooth function of x is even in u
about both ends, so centred differences of order 12 reach the ends by reflection. They are local, which keeps small
chances accurate in proportion, where a spectral method would lose them to rounding.

Strong selection and rare alleles need finer steps near the ends. So the grid is even in y, with
du/dy ∝ √(focus² + sin²u), which makes u one of Jacobi's elliptic functions.

Time passes in one of three ways. Taylor's series needs steps so short that drift hardly crosses a cell of the grid.
Dense matrices double that step, and suit small grids and many functions. Implicit steps may be long, and suit the fine
grids of large samples.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import beta, comb, ellipj, ellipk, ellipkinc, eval_laguerre, roots_laguerre

from fvagents._support.compiled import jit

REACH = 6  # neighbours on each side of a point
WIDTH = 2 * REACH + 1
_OFFSETS = np.arange(-REACH, REACH + 1)
# The stencils of the two derivatives, and of the term that turns the first upwind, so that ripples die out.
_SIGNED = (-1.0) ** (_OFFSETS + 1) * comb(2 * REACH, REACH + _OFFSETS).round() / math.comb(2 * REACH, REACH)
_INVERSE = np.divide(1, _OFFSETS, out=np.zeros(WIDTH), where=_OFFSETS != 0)
_FIRST = _SIGNED * _INVERSE
_SECOND = 2 * _SIGNED * _INVERSE**2
_SECOND[REACH] = -_SECOND.sum()
_UPWIND = _SIGNED / REACH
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


class Forces(NamedTuple):
    """What moves the frequency, for each generation. A haploid's `dominance` is None.

    A frequency that is not known starts with the shape of a beta law, whose two parameters are `start`.
    """

    s: float
    n: float
    dominance: float | None
    mutation: tuple[float, float]
    start: tuple[float, float]


class FrequencyGrid:
    """The frequencies `x` from 0 to 1 in `steps` steps, which crowd towards the ends as `focus` falls below 1."""

    def __init__(self, steps: int, focus: float) -> None:
        self.steps = steps
        self._m = 1 / (1 + focus**2)
        self._h = 2 * ellipk(self._m) / steps
        u, slope = self._angles(np.arange(steps + 1))
        self.x = np.sin(u / 2) ** 2
        self.x[-1] = 1
        sin = np.r_[0, np.sin(u[1:-1]), 0]
        cos = np.cos(u)
        inverse_sin = np.r_[0, 1 / sin[1:-1], 0]
        first, second, damping = (self._band(stencil) for stencil in (_FIRST, _SECOND, _UPWIND))
        step = slope * self._h
        curve = second / step**2
        self._drift = (curve - (self._m * sin * cos / slope**2 + cos * inverse_sin) * first / step) / 2
        self._drift[:, [0, -1]] = 0
        self._first, self._damping = first * sin / (2 * step), damping * sin / (2 * step)
        by_x = 2 * inverse_sin * first / step
        self._gain, self._loss = by_x * self.x[::-1], -by_x * self.x
        self._gain[:, 0], self._loss[:, -1] = 2 * curve[:, 0], 2 * curve[:, -1]
        self.beta_weights = lru_cache(100)(self._beta_weights)

    def generator(self, forces: Forces) -> np.ndarray:
        """The generator for one generation: entry [k, i] multiplies the value at point i + k - REACH."""
        s, n, h, (gain, loss), _ = forces
        push = s if h is None else s * (h + (1 - 2 * h) * self.x)
        band = self._drift / n + push * self._first + np.abs(push) * self._damping
        return band + gain * self._gain + loss * self._loss if gain or loss else band

    def weights_at(self, frequencies: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """The weights that sum a function over these frequencies, each with its mass."""
        sin = 2 * np.sqrt(frequencies * (1 - frequencies))
        cos = 1 - 2 * frequencies
        return self._spread(ellipkinc(np.arctan2(sin, math.sqrt(1 - self._m) * cos), self._m) / self._h, masses)

    def _beta_weights(self, a: float, b: float) -> np.ndarray:
        """The weights that integrate a function against x^(a - 1)·(1 - x)^(b - 1), scaled to be 1 at x = ½."""
        nodes, masses = np.polynomial.legendre.leggauss(REACH)
        places = np.arange(self.steps)[:, None] + (nodes + 1) / 2
        u, slope = self._angles(places)
        density = np.sin(u / 2) ** (2 * a - 1) * np.cos(u / 2) ** (2 * b - 1)
        weights = self._spread(places.ravel(), (masses * density * slope * self._h / 2).ravel())
        # The nodes miss the mass that small parameters put next to the ends. With it, straight lines are exact.
        weights[0] += beta(a, b + 1) - weights @ self.x[::-1]
        weights[-1] += beta(a + 1, b) - weights @ self.x
        return weights * 2 ** (a + b - 2)

    def _angles(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """u and du/dy, at places that are counted in steps."""
        sn, cn, _, _ = ellipj(np.minimum(places, self.steps - places) * self._h, self._m)
        u = np.arctan2(math.sqrt(1 - self._m) * sn, cn)
        return np.where(2 * places > self.steps, np.pi - u, u), np.sqrt(1 - self._m + self._m * np.sin(u) ** 2)

    def _reflected(self, points: np.ndarray) -> np.ndarray:
        return self.steps - np.abs(self.steps - np.abs(points))

    def _band(self, stencil: np.ndarray) -> np.ndarray:
        band = np.zeros((WIDTH, self.steps + 1))
        points = np.arange(self.steps + 1)
        for offset, weight in zip(_OFFSETS, stencil, strict=True):
            band[self._reflected(points + offset) - points + REACH, points] += weight
        return band

    def _spread(self, places: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """Masses between the points as weights on the points, by Lagrange's interpolation."""
        nearest = np.rint(places).astype(int)
        shares = np.empty((len(places), WIDTH))
        for k, offset in enumerate(_OFFSETS):
            others = np.delete(_OFFSETS, k)
            shares[:, k] = masses * np.prod(((places - nearest)[:, None] - others) / (offset - others), axis=1)
        return np.bincount(self._reflected(nearest[:, None] + _OFFSETS).ravel(), shares.ravel(), self.steps + 1)


grid_of = lru_cache(maxsize=64)(FrequencyGrid)


class Transitions(NamedTuple):
    """`matrices[k]` advances by `spans[k]`, which rise. What they leave is done in Taylor steps of at most `step`.

    If `implicit` is above 0, every gap is crossed in that many implicit steps instead.
    """

    band: np.ndarray
    step: float
    spans: np.ndarray
    matrices: np.ndarray
    implicit: int

    def transposed(self) -> "Transitions":
        """These move weights forward, where the backward equation moves functions."""
        band = np.array([np.roll(self.band[WIDTH - 1 - k], REACH - k) for k in range(WIDTH)])
        return self._replace(band=band, matrices=self.matrices.swapaxes(1, 2).copy())


class Plan(NamedTuple):
    """The Taylor step, how many of its doublings get a dense matrix, the implicit steps, and the rough time of all."""

    step: float
    doublings: int
    implicit: int
    seconds: float


def moves_by_size(
    grid: FrequencyGrid, forces: Forces, gaps: dict[float, np.ndarray], functions: int, refinement: int, seconds: float
) -> dict[float, Transitions]:
    """The transitions across the gaps at each ratio of the population's size; none if they need more seconds."""
    moves = {}
    for ratio, crossed in gaps.items():
        now = forces._replace(n=forces.n * ratio)
        band = grid.generator(now)
        planned = plan(band, crossed, functions, _implicit_steps(now, crossed, refinement))
        seconds -= planned.seconds
        if seconds < 0:
            return {}
        moves[ratio] = _transitions(band, crossed, functions, planned)
    return moves


def _implicit_steps(forces: Forces, gaps: np.ndarray, refinement: int) -> int:
    """The implicit steps for a gap. They grow with each refinement, so that two grids also differ by their error."""
    gap = float(gaps.max())
    h = forces.dominance
    push = abs(forces.s) * (1 if h is None else max(abs(h), abs(1 - h)))
    # In a step, selection may move the frequency by a part of the spread that drift gives it over the whole gap.
    return math.ceil((6 + push * math.sqrt(forces.n * gap) / 2) * 1.5**refinement)


def plan(band: np.ndarray, gaps: np.ndarray, functions: int, implicit: int) -> Plan:
    """The cheapest way to take so many functions across these gaps, each of which would need `implicit` long steps."""
    size = band.shape[1]
    total = float(gaps.sum())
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


def _transitions(band: np.ndarray, gaps: np.ndarray, functions: int, planned: Plan) -> Transitions:
    size = band.shape[1]
    spans = planned.step * 2.0 ** np.arange(planned.doublings)
    matrices = np.empty((len(spans), size, size))
    for k, matrix in enumerate(matrices):
        if k:
            np.matmul(matrices[k - 1], matrices[k - 1], out=matrix)
        else:
            matrix[:] = np.eye(size)
            _taylor(matrix, band, planned.step, 1)
        matrix[np.abs(matrix) < _NEGLIGIBLE] = 0
    moves = Transitions(band, planned.step, spans, matrices, planned.implicit)
    # With this many functions, each gap is worth a matrix of its own.
    others = np.setdiff1d(gaps, spans) if len(spans) and functions > 2 * size else ()
    if not 0 < len(others) * 16 * size**2 < _MOST_BYTES:
        return moves
    spans = np.r_[spans, others]
    whole = [advance(np.eye(size), gap, moves) for gap in others]
    return moves._replace(spans=np.sort(spans), matrices=np.concatenate([matrices, whole])[np.argsort(spans)])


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
    term = np.zeros(size + 2 * REACH)
    change = np.empty(size)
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
