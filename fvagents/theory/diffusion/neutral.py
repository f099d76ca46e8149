"""The neutral diffusions: Fleming-Viot, Wright-Fisher, and that of two parameters (Petrov 2009).

Paths use the transition law of Ethier and Griffiths (1993), so they have no discretisation error: draw the
number of lines of descent, give them types from the present measure, and draw from the Dirichlet process
given those types. Mutation is parent-independent, and times are in diffusion units.

So too the urn's partition keeps as many of its individuals, chosen at random, as there are lines of descent, and
Pitman's urn adds the rest. At n = ∞ that is a draw from the Pitman-Yor process given those individuals (Griffiths,
Ruggiero, Spanò and Zhou 2025). It holds for the sizes alone: it does not say which earlier block a block is.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import gammaln, xlogy

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.interrupts import Progress
from fvagents.theory.chain.algebra import evolved, generator_of
from fvagents.theory.diffusion.lines_of_descent import LinesDownToOne, LinesOfDescent, lines_by_step
from fvagents.theory.measures.atoms import keys_of, weighted_atoms
from fvagents.theory.measures.priors import DirichletProcess
from fvagents.theory.measures.random_measure import RandomMeasure, as_measure
from fvagents.theory.measures.remainder import BaseLike, Chances, Drawable
from fvagents.theory.measures.weights import TOLERANCE, Cut, dirichlet, parameters
from fvagents.theory.numerics.law import Seed, elementwise, generator, numbers
from fvagents.theory.numerics.special import log_convolved, log_sum_exp
from fvagents.theory.partitions.spectrum import Counts
from fvagents.theory.partitions.urn import UrnState, sample_sizes

_lines = lru_cache(maxsize=64)(LinesOfDescent)
_lines_down_to_one = lru_cache(maxsize=64)(LinesDownToOne)


def fleming_viot_path(
    theta: float,
    times: ArrayLike,
    *,
    base: BaseLike = None,
    initial: Chances | None = None,
    tolerance: float = TOLERANCE,
    size: int | None = None,
    rng: Seed = None,
) -> list[Any]:
    """Draw a path of the neutral Fleming-Viot diffusion, with no discretisation error.

    Args:
        theta: The scaled mutation rate, at least 0.
        times: Times from 0 up, in increasing order, in diffusion units.
        base: The law of a mutant's type, in any form that `DirichletProcess` takes.
        initial: The measure at time 0: a population's measure, a `RandomMeasure`, a mapping of types to frequencies, or
            a list of frequencies of the types 0, 1, .... By default the path is stationary.
        tolerance: The most mass that a measure may leave unlisted. That mass has offspring too, so the path is exact.
        size: The number of independent paths.
        rng: A seed, a NumPy Generator or None.

    Returns:
        A list with the `RandomMeasure` at each time or, with `size`, a list of such lists.

    Example:
        >>> import fvagents as fv
        >>> pop = fv.Population(100, 2, rng=1)
        >>> now, later = fv.theory.fleming_viot_path(2, [0, 0.1], initial=pop.measure, rng=1)
        >>> round(now.distance(pop.measure), 9)
        0.0
    """
    prior = DirichletProcess(theta, base)
    rng = generator(rng)
    count = 1 if size is None else checks.whole("size", size, least=1)
    tolerance = checks.number("tolerance", tolerance, above=0, below=1)
    each = 500 - 16 * min(prior.theta, 1e7) * math.log(tolerance)
    checks.fits_in_memory("the paths", count * np.size(times) * each, "ask for fewer")
    if initial is None:
        starts = prior.draw(rng, tolerance=tolerance, size=count)
    else:
        starts = [as_measure("initial", initial)] * count
        prior.posterior(starts[0].atoms)  # refuses types that a finite base lacks
    paths: list[list[RandomMeasure]] = []
    for measure, steps in zip(starts, lines_by_step(partial(_lines, prior.theta), times, count, rng).T, strict=True):
        paths.append([])
        for lines in steps:
            if lines >= 0:
                counts = rng.multinomial(lines, np.append(measure.weights, measure.mass_left))
                present = np.flatnonzero(counts[:-1])
                given = prior.posterior(measure.atoms[present], counts[present])
                if counts[-1]:
                    given = given.posterior(measure.sample_remainder(counts[-1], rng))
                measure = given.draw(rng, tolerance=tolerance)
            paths[-1].append(measure)
    return paths[0] if size is None else paths


def wright_fisher_paths(
    theta: float,
    base: Chances,
    times: ArrayLike,
    *,
    initial: Chances | Sequence[Chances] | None = None,
    size: int | None = None,
    rng: Seed = None,
) -> np.ndarray:
    """Draw paths of the neutral Wright-Fisher diffusion on finitely many types, with no discretisation error.

    Args:
        theta: The scaled mutation rate, at least 0.
        base: The chances of a mutant's type: a list for the types 0, 1, ..., or a mapping or Series by name.
        times: Times from 0 up, in increasing order, in diffusion units.
        initial: The frequencies at time 0, in the form of `base` or as a measure. For a start for each path, give a
            list of those, or a table with a row for each path. By default the paths are stationary.
        size: The number of independent paths; by default one, or one for each start.
        rng: A seed, a NumPy Generator or None.

    Returns:
        The frequencies, with the axes path, time and type. Without `size` or several starts there is no path axis.

    Example:
        >>> from fvagents import theory
        >>> starts = [[0.1, 0.9], [0.5, 0.5], [1, 0]]
        >>> theory.wright_fisher_paths(1, [0.5, 0.5], [0.1, 0.2, 0.3, 0.4], initial=starts, rng=1).shape
        (3, 4, 2)
    """
    theta = checks.number("theta", theta, least=0)
    rng = generator(rng)
    atoms, chances = weighted_atoms("base", base)
    starts = None if initial is None else frequency_rows("initial", initial, keys_of(atoms))
    if starts is not None and starts.ndim == 2:
        if size not in (None, len(starts)):
            raise InputError(f"size is {size!r}, but initial has {len(starts)} starts; leave size out")
        size = len(starts)
    count = 1 if size is None else checks.whole("size", size, least=1)
    checks.fits_in_memory("the paths", 8.0 * count * (np.size(times) + 6) * (len(atoms) + 4), "ask for fewer")
    shapes = np.tile(theta * chances, (count, 1))
    if starts is None:
        frequencies = dirichlet(shapes, rng) if theta else rng.multinomial(1, chances, count) * 1.0
    else:
        frequencies = np.broadcast_to(starts, shapes.shape)
    steps = lines_by_step(partial(_lines, theta), times, count, rng)
    paths = np.empty((count, len(steps), len(atoms)))
    for i, lines in enumerate(steps):
        if lines[0] >= 0:
            frequencies = dirichlet(shapes + rng.multinomial(lines, frequencies), rng)
        paths[:, i] = frequencies
    return paths[0] if size is None else paths


def transition_density(
    theta: float, base: Chances, t: float, *, initial: Chances, at: Chances | Sequence[Chances], log: bool = False
) -> Any:
    """The density of the neutral Wright-Fisher diffusion's frequencies after a time.

    It is a density of all frequencies but the last. If mutation cannot bring a type back, it leaves out the chance that
    the type is lost.

    Args:
        theta: The scaled mutation rate, at least 0.
        base: The chances of a mutant's type: a list for the types 0, 1, ..., or a mapping or Series by name.
        t: The time, in diffusion units, from 1e-4 up.
        initial: The frequencies at time 0, in the form of `base` or as a measure.
        at: The frequencies at time t, in the same form; or a list or table of them, with a row for each.
        log: Whether to give the logarithm.

    Returns:
        A number, or one for each row of `at`.

    Example:
        >>> from fvagents import theory
        >>> round(float(theory.transition_density(2, [0.5, 0.5], 50, initial=[0.9, 0.1], at=[0.3, 0.7])), 6)  # uniform
        1.0
    """
    law = LinesOfDescent(theta, checks.number("t", t, least=1e-4))
    atoms, chances = weighted_atoms("base", base)
    shapes = law.theta * chances
    start = _frequencies("initial", initial, keys_of(atoms))
    points = frequency_rows("at", at, keys_of(atoms))
    lines = np.arange(law.isf(1e-40) + len(shapes) + 10)
    by_level = law.logpmf(lines) + gammaln(lines + 1) + gammaln(np.maximum(law.theta + lines, 1e-300))
    given = shapes[:, None] + lines
    by_type = xlogy(lines, start[:, None]) - gammaln(lines + 1) - gammaln(given)
    logs = np.empty(points.shape[:-1])
    with Progress(logs.size, "points") as report:
        for i, point in enumerate(points.reshape(-1, len(shapes))):
            # The sum over the ways to share m lines among the types is a convolution.
            terms = by_type + (given - 1) * np.log(np.maximum(point, 1e-300))[:, None]
            logs.flat[i] = log_sum_exp(by_level + reduce(lambda left, right: log_convolved(left, right, 0), terms))
            report(i + 1)
    logs[((points == 0) & (shapes > 0) & (shapes < 1)).any(axis=-1)] = np.inf
    return (logs if checks.flag("log", log) else np.exp(logs))[()]


def diffusion_moment(
    order: ArrayLike, t: ArrayLike, *, theta: ArrayLike, p: ArrayLike, x: ArrayLike, n: int | None = None
) -> Any:
    """The exact moment E X(t)^order of the frequency X of a set of types. The arguments broadcast.

    Args:
        order: A whole number up to 2000.
        t: The time, in diffusion units. It may be infinite.
        theta: The scaled mutation rate.
        p: The mass that the base law gives the set.
        x: The frequency at time 0.
        n: A population size, to get the chance that `order` distinct individuals of n all lie in the set.

    Example:
        >>> from fvagents import theory
        >>> round(theory.diffusion_moment(1, 2.0, theta=1, p=0, x=1), 4)  # exp(-θt/2)
        0.3679
    """
    return elementwise(_moment, order, t, theta, p, x, n)


def _moment(order: Any, t: Any, theta: Any, p: Any, x: Any, n: Any) -> float:
    theta = checks.number("theta", theta, least=0)
    p = checks.number("p", p, least=0, most=1)
    x = checks.number("x", x, least=0, most=1)
    n = None if n is None else checks.whole("n", n, least=2)
    order = checks.whole("order", order, most=min(n or math.inf, 2000))
    r = np.arange(order, dtype=float)
    if n and abs(x * n - round(x * n)) > 1e-9 * n:
        raise InputError(f"x must be a whole number of individuals divided by n = {n}; got {x!r}")
    if t == math.inf:
        return float(np.prod((theta * p + r) / (theta + r))) if theta else x ** min(order, 1)
    at_start = np.cumprod(np.maximum(round(x * n) - r, 0) / (n - r) if n else np.full(order, x))
    law = evolved(_falling_lines(order, theta, p), np.eye(1, order + 2, order + 1)[0], checks.number("t", t, least=0))
    return float(law[1] + law[2:] @ at_start)


@lru_cache(maxsize=16)
def _falling_lines(order: int, theta: float, p: float) -> Any:
    """A generator whose row 1 + k is k lines. They fall to k − 1, or to row 0 by a mutation out of the set."""
    r = np.arange(order, dtype=float)
    rows = np.arange(2, order + 2)
    rates = np.r_[(r + 1) * (r + theta * p), (r + 1) * theta * (1 - p)] / 2
    falls = sparse.csr_array((rates, (np.r_[rows, rows], np.r_[rows - 1, 0 * rows])), shape=(order + 2,) * 2)
    return generator_of(falls)


def frequency_rows(name: str, given: Any, types: list[Any]) -> np.ndarray:
    """One list of frequencies, or a row for each of several, with a column for each type."""
    if hasattr(given, "columns"):
        labels = list(given.columns)
    elif isinstance(given, np.ndarray) and given.ndim == 2:
        labels = list(range(given.shape[1]))
    elif isinstance(given, list | tuple) and given and not np.isscalar(given[0]):
        return np.array([_frequencies(f"{name}[{i}]", row, types) for i, row in enumerate(given)])
    else:
        return _frequencies(name, given, types)
    rows = numbers(name, given)
    for i in np.flatnonzero(~((rows >= 0).all(axis=1) & (np.abs(rows.sum(axis=1) - 1) <= 1e-9))):
        checks.chances(f"row {i} of {name}", rows[i])
    return _in_columns(name, labels, rows / rows.sum(axis=1, keepdims=True), types)


def _frequencies(name: str, start: Any, types: list[Any]) -> np.ndarray:
    if isinstance(start, RandomMeasure) and start.remainder and start.remainder.base.finite:
        start = start.to_dict()
    atoms, frequencies = weighted_atoms(name, start)
    return _in_columns(name, keys_of(atoms), frequencies, types)


def _in_columns(name: str, labels: list[Any], frequencies: np.ndarray, types: list[Any]) -> np.ndarray:
    columns = {x: column for column, x in enumerate(types)}
    if not set(labels) <= columns.keys():
        # An earlier result has no labels, and has the types in the order of the base.
        if labels != list(range(len(types))) or set(labels) & columns.keys():
            raise InputError(f"{name} has the types {labels!r:.200}, but base has {types!r:.200}")
        return frequencies
    table = np.zeros((*frequencies.shape[:-1], len(types)))
    table[..., [columns[x] for x in labels]] = frequencies
    return table


def partition_path(
    alpha: float,
    theta: float,
    times: ArrayLike,
    n: int | None = None,
    initial: Counts | Drawable | None = None,
    size: int | None = None,
    rng: Seed = None,
    *,
    tolerance: float | None = None,
) -> list[Any]:
    """Draw the block sizes of the neutral urn at given times, exactly and without visiting its events.

    The law is that of `Population(n, theta, policy=Urn(alpha))`. Blocks are ranked afresh at each time, so a place in
    the list does not follow one type. A step costs about as much as there are blocks.

    Args:
        alpha: The discount, from 0 to below 1.
        theta: The scaled mutation rate, above -α.
        times: Times from 0 up, in increasing order, in diffusion units.
        n: The number of individuals, up to 1e12. Without it the path is the limit as n grows.
        initial: The state at time 0: block sizes, frequencies, or a measure of either kind. With `n`, sizes must sum to
            n, and frequencies are sampled n times. What frequencies lack of 1 is spread over infinitely many blocks. By
            default the path starts from equilibrium.
        size: The number of independent paths.
        rng: A seed, a NumPy Generator or None.
        tolerance: Without `n`, the most that the frequencies listed may lack of 1. It is met or refused. By default
            they are cut as in `PitmanYorProcess.draw`. The blocks left out still have offspring, so the path is exact.

    Returns:
        A list with an array for each time: the block sizes or, without `n`, the frequencies, largest first. With
        `size`, a list of such lists.

    Example:
        >>> from fvagents import theory
        >>> path = theory.partition_path(0.5, 1, [0, 0.1], n=10**9, initial=[10**9], rng=1)
        >>> len(path[0]), len(path[1]) > 1000, int(path[1].sum())
        (1, True, 1000000000)
    """
    alpha, theta = parameters(alpha, theta)
    rng = generator(rng)
    checks.number("theta", theta, most=1e6)
    n = None if n is None or n == math.inf else checks.whole("n", n, least=1, most=10**12)
    count = 1 if size is None else checks.whole("size", size, least=1)
    start = _start(initial, n)
    if n is not None:
        blocks = 1 + UrnState(alpha, theta).mean_new_blocks(n - 1)
        advice = "leave n out, for the largest frequencies"
    else:
        cut = Cut.checked(alpha, theta, tolerance, None)
        blocks = -theta * math.log(cut.tolerance) if cut.strict else cut.most
        advice = "give a larger tolerance"
    needed = (8.0 * blocks + 200) * (count * np.size(times) + 4)
    checks.fits_in_memory(f"partitions of about {blocks:.2g} blocks", needed, f"ask for fewer, or {advice}")
    paths = []
    for steps in lines_by_step(lambda t: _lines_down_to_one(theta, t, n), times, count, rng).T.tolist():
        if n is None:
            paths.append(_limit_path(alpha, theta, start, steps, cut, rng))
        else:
            paths.append(_finite_path(alpha, theta, n, start, steps, rng))
    return paths[0] if size is None else paths


class _Frequencies(NamedTuple):
    """Listed frequencies, and a mass left that is spread by a Pitman-Yor process; at an infinite θ, over singletons."""

    weights: np.ndarray
    mass_left: float
    alpha: float
    theta: float

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """The block sizes of n draws."""
        unlisted = rng.binomial(n, min(self.mass_left, 1))
        counts = rng.multinomial(n - unlisted, self.weights / self.weights.sum()) if unlisted < n else np.zeros(0, int)
        if unlisted and self.theta < math.inf:
            return np.concatenate([counts[counts > 0], sample_sizes(self.alpha, self.theta, unlisted, rng)])
        checks.fits_in_memory(f"{unlisted:,} blocks of one", 48.0 * unlisted, "give initial frequencies that sum to 1")
        return np.concatenate([counts[counts > 0], np.ones(unlisted, np.int64)])


def _start(initial: Any, n: int | None) -> np.ndarray | _Frequencies | None:
    """Block sizes that sum to n, or frequencies."""
    if initial is None:
        return None
    if isinstance(initial, RandomMeasure):
        weights = np.array([*as_measure("initial", initial).to_dict().values()])
        spread = initial.remainder[1:] if initial.remainder else (0.0, math.inf)
    else:
        values = list(initial.values()) if isinstance(initial, Mapping) else getattr(initial, "counts", initial)
        weights = checks.table("initial", values)
        spread = (0.0, math.inf)
    if weights.min(initial=0) < 0:
        raise InputError(f"initial must hold block sizes or frequencies of at least 0; got {weights.min():g}")
    if (total := weights.sum()) > 1 + 1e-9:
        if (weights != np.floor(weights)).any():
            raise InputError(f"initial must hold whole block sizes, or frequencies; its fractions sum to {total:.12g}")
        if n is not None:
            if total != n:
                raise InputError(f"the block sizes in initial must sum to n = {n:,}; they sum to {total:,.0f}")
            return weights[weights > 0].astype(np.int64)
        weights = weights / total
        total = 1.0
    return _Frequencies(weights[weights > 0], 1 - total if total < 1 - 1e-9 else 0.0, *spread)


def _finite_path(
    alpha: float, theta: float, n: int, start: Any, steps: list[int], rng: np.random.Generator
) -> list[np.ndarray]:
    if start is None:
        sizes = sample_sizes(alpha, theta, n, rng)
    else:
        sizes = start.sample(n, rng) if isinstance(start, _Frequencies) else start
    path = []
    for lines in steps:
        if 0 < lines < n:
            kept = _subsample(sizes, lines, rng)
            sizes = sample_sizes(alpha, theta, n - lines, rng, given=kept[kept > 0])
        path.append(-np.sort(-sizes))
    return path


def _subsample(sizes: np.ndarray, m: int, rng: np.random.Generator) -> np.ndarray:
    """How many of each block are among m individuals chosen without replacement, which NumPy does only below 1e9."""

    def choose(sizes: np.ndarray, m: int) -> np.ndarray:
        ends = np.cumsum(sizes)
        chosen = rng.choice(ends[-1], m, replace=False, shuffle=False)
        return np.bincount(ends.searchsorted(chosen, side="right"), minlength=len(sizes))

    if m <= len(sizes):
        return choose(sizes, m)
    # Keeping each with a fixed chance gives a uniform subset of nearly the right size, which a few more correct.
    kept = rng.binomial(sizes, m / sizes.sum())
    surplus = int(kept.sum()) - m
    return kept - choose(kept, surplus) if surplus >= 0 else kept + choose(sizes - kept, -surplus)


def _limit_path(
    alpha: float, theta: float, start: Any, steps: list[int], cut: Cut, rng: np.random.Generator
) -> list[np.ndarray]:
    def posterior(counts: np.ndarray) -> _Frequencies:
        unseen = theta + alpha * len(counts)
        shares = dirichlet(np.append(counts - alpha, unseen), rng) if len(counts) else np.ones(1)
        weights, left = cut.sticks(alpha, unseen, float(shares[-1]), rng)
        return _Frequencies(np.append(shares[:-1], weights), left, alpha, unseen + alpha * len(weights))

    state = posterior(np.zeros(0)) if start is None else start
    path = []
    for lines in steps:
        if lines > 0:
            state = posterior(state.sample(lines, rng))
        path.append(-np.sort(-state.weights[state.weights > 0]))
    return path
