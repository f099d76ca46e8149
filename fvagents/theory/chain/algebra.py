"""Linear algebra of finite Markov chains that never subtracts, so that tiny chances keep their digits.

Chains are given by their sparse generators. Linear systems are solved by the elimination of Grassmann, Taksar
and Heyman (1985), within the band that a Cuthill-McKee ordering leaves.
"""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.special import gammaln

from fvagents._support import checks
from fvagents._support.compiled import jit
from fvagents._support.errors import InputError

MOST_OPERATIONS = 2e11


def matrix_of(
    sources: Collection[Any], columns: dict[Any, int], moves: Callable[[Any], Iterable[tuple[Any, float]]]
) -> sparse.csr_array:
    """A row for each source, with the rate or chance of each of its moves in the column of that move's target."""
    ends = [0]
    targets = []
    rates = []
    for source in sources:
        for target, rate in moves(source):
            targets.append(columns[target])
            rates.append(rate)
        ends.append(len(rates))
    return sparse.csr_array((rates, targets, ends), shape=(len(sources), len(columns)), dtype=float)


def generator_of(rates: sparse.sparray) -> sparse.csr_array:
    """The generator with these rates between distinct states; those on the diagonal are dropped."""
    between = sparse.csr_array(sparse.triu(rates, 1) + sparse.tril(rates, -1))
    between.eliminate_zeros()
    return sparse.csr_array(between - sparse.diags_array(between.sum(axis=1)))


def evolved(generator: sparse.csr_array, start: np.ndarray, t: float) -> np.ndarray:
    """The law at time t from a start, or from each row of starts: a Poisson number of steps of a stochastic matrix."""
    size = start.shape[-1]
    rate = float(-generator.diagonal().min())
    if not rate * t:
        return start
    step = sparse.eye_array(size, format="csr") + generator / rate
    np.maximum(step.data, 0, out=step.data)
    halvings = max(0, math.ceil(math.log2(rate) + math.log2(t)))
    # A dense product does about thirty operations in the time of one sparse one.
    by_steps = start.size / size * rate * t * step.nnz * 4
    by_squaring = (halvings + 1) * size**3 / 8 + 200 * size * step.nnz
    _afford(min(by_steps, by_squaring), f"the law at t = {t:g}", "use a smaller n or t, or stationary()")
    if by_steps <= by_squaring:
        return _after_poisson_steps(step, start, rate * t)
    kernel = _after_poisson_steps(step, np.eye(size), math.ldexp(t, -halvings) * rate)
    for _ in range(halvings):
        kernel[kernel < 1e-150] = 0  # subnormal products are slow
        kernel = kernel @ kernel
        kernel /= kernel.sum(axis=1, keepdims=True)
    return start @ kernel


def closed_classes(generator: sparse.csr_array) -> list[np.ndarray]:
    """The sets of communicating states that the chain never leaves."""
    count, labels = csgraph.connected_components(generator, connection="strong")
    sources, targets = (labels[states] for states in generator.nonzero())
    return [np.flatnonzero(labels == c) for c in np.setdiff1d(np.arange(count), sources[sources != targets])]


def stationary_law(generator: sparse.csr_array) -> np.ndarray:
    """The one stationary law."""
    classes = closed_classes(generator)
    if len(classes) > 1:
        raise InputError(
            f"this chain has no single stationary law: it can end in {len(classes)} separate sets of states; "
            "use theta > 0, or ask for at(t, initial) or fixation(initial)"
        )
    states = classes[0]
    logs = Elimination(generator[states][:, states], np.zeros(len(states))).log_times(None)
    law = np.zeros(generator.shape[0])
    law[states] = np.exp(logs - logs.max())
    return law / law.sum()


class Elimination:
    """A set of states, factorised once. `exits` gives the rate at which each state leaves the set."""

    def __init__(self, generator: sparse.csr_array, exits: np.ndarray) -> None:
        pattern = sparse.csr_array(abs(generator) + abs(generator.T))
        self._order = csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True)
        rates = generator[self._order][:, self._order].tocoo()
        size = len(exits)
        width = int(np.abs(rates.row - rates.col).max(initial=0))
        what = f"solving for {size:,} states"
        _afford(size * width**2, what, "use a smaller n or fewer types")
        checks.fits_in_memory(what, 16 * size * width, "use a smaller n or fewer types")
        self._band = np.zeros((size, 2 * width + 1))
        self._band[rates.row, rates.col - rates.row + width] = rates.data
        self._pivots = _eliminate(self._band, exits[self._order])

    def log_times(self, start: np.ndarray | None) -> np.ndarray:
        """The log of the mean time spent in each state; with no start and no exits, up to a constant."""
        entries = np.zeros(len(self._order)) if start is None else start[self._order]
        logs = np.empty(len(entries))
        logs[self._order] = _substitute(self._band, self._pivots, entries, start is None)
        return logs


def _afford(operations: float, what: str, alternative: str) -> None:
    if operations > MOST_OPERATIONS:
        raise InputError(
            f"{what} would take about {operations:.0e} operations, and the limit is {MOST_OPERATIONS:.0e}; "
            f"{alternative}"
        )


def _after_poisson_steps(step: sparse.csr_array, start: np.ndarray, mean: float) -> np.ndarray:
    steps = np.arange(int(mean + 12 * math.sqrt(mean) + 40))
    weights = np.exp(steps * math.log(mean) - mean - gammaln(steps + 1))
    weights /= weights.sum()
    rows = np.ascontiguousarray(start).reshape(-1, start.shape[-1])
    return np.reshape([_mixed_steps(step.indptr, step.indices, step.data, row, weights) for row in rows], start.shape)


@jit
def _mixed_steps(
    starts: np.ndarray, targets: np.ndarray, chances: np.ndarray, start: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    law = start.copy()
    following = np.zeros(len(start))
    mixture = np.zeros(len(start))
    for weight in weights:
        for state in range(len(law)):
            mass = law[state]
            law[state] = 0.0
            if mass > 1e-290:  # subnormal products are slow
                mixture[state] += weight * mass
                for entry in range(starts[state], starts[state + 1]):
                    following[targets[entry]] += mass * chances[entry]
        law, following = following, law
    return mixture


@jit
def _eliminate(band: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """Remove the states in turn, sending the flow through each straight on. Gives their rates of leaving."""
    size = len(band)
    width = band.shape[1] // 2
    pivots = np.empty(size)
    for k in range(size):
        onward = band[k, width + 1 :]
        pivots[k] = exits[k] + onward.sum()
        reach = width
        while reach and not onward[reach - 1]:
            reach -= 1
        for gap in range(1, min(width, size - 1 - k) + 1):
            if band[k + gap, width - gap]:
                share = band[k + gap, width - gap] / pivots[k]
                exits[k + gap] += share * exits[k]
                row = band[k + gap, width - gap + 1 :]
                for j in range(reach):
                    row[j] += share * onward[j]
    return pivots


@jit
def _substitute(band: np.ndarray, pivots: np.ndarray, entries: np.ndarray, closed: bool) -> np.ndarray:
    size = len(band)
    width = band.shape[1] // 2
    for k in range(size):
        for gap in range(1, min(width, size - 1 - k) + 1):
            entries[k + gap] += entries[k] * band[k, width + gap] / pivots[k]
    # Logarithms carry the solution across valleys deeper than the range of a float.
    logs = np.zeros(size)
    for k in range(size - 1 - closed, -1, -1):
        inflow = np.log(entries[k])
        for gap in range(1, min(width, size - 1 - k) + 1):
            if band[k + gap, width - gap]:
                inflow = np.logaddexp(inflow, logs[k + gap] + np.log(band[k + gap, width - gap]))
        logs[k] = inflow - np.log(pivots[k])
    return logs
