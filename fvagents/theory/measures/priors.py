"""The Dirichlet and Pitman-Yor processes, their posteriors, and the process of posteriors (Ruggiero 2007)."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.theory.measures.atoms import as_atoms, keys_of, merged, tallies
from fvagents.theory.measures.random_measure import RandomMeasure
from fvagents.theory.measures.remainder import Base, BaseLike, Drawable, Remainder
from fvagents.theory.measures.weights import Cut, dirichlet, parameters, poisson_dirichlet
from fvagents.theory.numerics.law import Seed, generator
from fvagents.theory.partitions.spectrum import wholes

if TYPE_CHECKING:
    from fvagents.agents.population import Population


class PitmanYorProcess:
    """The law of the random measure Σ p_i δ(Y_i), with GEM(α, θ) weights and independent atoms from a base law.

    Args:
        alpha: The discount, from 0 to below 1.
        theta: The concentration, above -α.
        base: None for uniform on [0, 1], a scipy.stats law, a function(rng, size), a list of chances for the types
            0, 1, ..., a mapping or Series of chances by name, or a measure.

    Attributes:
        seen: The distinct values that a posterior is given.
        counts: How often each was seen.

    Example:
        >>> from fvagents import theory
        >>> posterior = theory.PitmanYorProcess(0.5, 1).posterior([0.2, 0.7, 0.2, 0.2])
        >>> posterior.predictive().mass_left  # the chance that the next value is new
        0.4
        >>> len(posterior.draw(rng=1, size=3))
        3
    """

    def __init__(self, alpha: float, theta: float, base: BaseLike = None) -> None:
        self.alpha, self.theta = parameters(alpha, theta)
        self._base = Base(base)
        self.seen, self.counts = np.empty(0), np.empty(0, np.int64)

    def __repr__(self) -> str:
        given = f" given {self.counts.sum()} observations" if len(self.counts) else ""
        return f"<{type(self).__name__} alpha={self.alpha:g}, theta={self.theta:g}{given}>"

    def posterior(self, data: Iterable[Any] | Drawable, counts: ArrayLike | None = None) -> Self:
        """A new process: this one given more observations. At α > 0 the base law must have no atoms.

        Args:
            data: The values observed; or their counts, as a mapping, a `value_counts()` or a population's measure.
            counts: How often each value in a list was observed; by default once.
        """
        if self.alpha and self._base.has_atoms:
            raise InputError("a posterior at alpha > 0 needs a base law without atoms, such as None")
        values, times = _observations(data, counts)
        updated = copy.copy(self)
        updated.seen, totals = merged([self.seen, values], [self.counts, times])
        updated.counts = totals.astype(np.int64)
        if self._base.finite and (unknown := set(keys_of(updated.seen)) - set(keys_of(self._base.finite.atoms))):
            raise InputError(f"data holds {unknown.pop()!r}, which is not one of the base law's types")
        return updated

    def predictive(self) -> RandomMeasure:
        """The law of the next observation, which is the mean of the random measure.

        Returns:
            With finite chances for a base, a measure that lists every type. Otherwise its atoms are the values seen,
            and its `mass_left` is the chance of a fresh draw from the base law.
        """
        shares = self._shapes() / self._shapes().sum() if len(self.counts) else np.ones(1)
        if finite := self._base.finite:
            return RandomMeasure(*merged([finite.atoms, self.seen], [shares[-1] * finite.weights, shares[:-1]]))
        return RandomMeasure(self.seen, shares[:-1], float(shares[-1]), Remainder(self._base))

    @overload
    def draw(
        self, rng: Seed = None, *, tolerance: float | None = None, max_atoms: int | None = None, size: None = None
    ) -> RandomMeasure: ...

    @overload
    def draw(
        self, rng: Seed = None, *, tolerance: float | None = None, max_atoms: int | None = None, size: int
    ) -> list[RandomMeasure]: ...

    def draw(
        self, rng: Seed = None, *, tolerance: float | None = None, max_atoms: int | None = None, size: int | None = None
    ) -> RandomMeasure | list[RandomMeasure]:
        """Draw a measure. It lists finitely many atoms, and its methods count the mass left as well.

        By default a draw at α = 0 leaves at most 1e-12. At α > 0 the mass left falls only like m^(1 - 1/α) after m
        atoms, and a draw lists 10,000, or as many more as it takes to carry 99% of the variance of an integral.

        Args:
            rng: A seed, a NumPy Generator or None.
            tolerance: The most mass that may be left. It is met, or the draw is refused.
            max_atoms: The most atoms to list, besides the values seen; at most 1e8.
            size: The number of independent measures.

        Returns:
            A measure or, with `size`, a list of them.
        """
        count = 1 if size is None else checks.whole("size", size)
        rng = generator(rng)
        theta = self.theta + self.alpha * len(self.counts)
        listed = self._base.finite if not self.alpha and theta else None
        cut = Cut.checked(self.alpha, 1.0 if listed else theta, tolerance, max_atoms)
        measures: list[RandomMeasure] = []
        for _ in range(count):
            shares = self._shares(rng)
            if listed:
                atoms = listed.atoms
                weights = shares[-1] * dirichlet(theta * listed.weights, rng)
                left = 0.0
            else:
                weights, left = cut.sticks(self.alpha, theta, float(shares[-1]), rng)
                atoms = self._base.sample(rng, len(weights))
            remainder = Remainder(self._base, self.alpha, theta + self.alpha * len(weights))
            measures.append(RandomMeasure(*merged([self.seen, atoms], [shares[:-1], weights]), left, remainder))
            if len(measures) == 1 < count:
                each = 500.0 + measures[0].atoms.nbytes + measures[0].weights.nbytes
                checks.fits_in_memory(f"{count:,} measures", count * each, "draw them in batches")
        return measures[0] if size is None else measures

    def sample(self, n: int, rng: Seed = None) -> np.ndarray:
        """Draw further observations, all from one draw of the measure. They come from the urn, so nothing is cut.

        Args:
            n: The number of observations.
            rng: A seed, a NumPy Generator or None.

        Returns:
            The values, one a row.
        """
        n = checks.whole("n", n)
        rng = generator(rng)
        checks.fits_in_memory(f"{n:,} observations", 48.0 * n, "ask for fewer")
        remainder = Remainder(self._base, self.alpha, self.theta + self.alpha * len(self.counts))
        if not len(self.counts):
            return remainder.sample(rng, n)
        shares = self._shares(rng)
        return RandomMeasure(self.seen, shares[:-1], float(shares[-1]), remainder).sample(n, rng)

    def _shapes(self) -> np.ndarray:
        return np.append(self.counts - self.alpha, self.theta + self.alpha * len(self.counts))

    def _shares(self, rng: np.random.Generator) -> np.ndarray:
        """The weights of the values seen, and last that of all others."""
        return dirichlet(self._shapes(), rng) if len(self.counts) else np.ones(1)


class DirichletProcess(PitmanYorProcess):
    """The Dirichlet process DP(θ, ν), whose masses on a partition A_1, ..., A_m are Dirichlet(θν(A_1), ..., θν(A_m)).

    Args:
        theta: The concentration, at least 0.
        base: The base law ν, in any form that `PitmanYorProcess` takes.

    Example:
        >>> from fvagents import theory
        >>> theory.DirichletProcess(2, {"A": 0.5, "a": 0.5}).posterior(["A", "A"]).predictive().to_dict()
        {'A': 0.75, 'a': 0.25}
    """

    def __init__(self, theta: float, base: BaseLike = None) -> None:
        super().__init__(0.0, theta, base)


def gamma_subordinator(theta: float, k: int, rng: Seed = None) -> RandomMeasure:
    """Draw the largest jumps of a gamma subordinator on [0, θ].

    Args:
        theta: The length of the interval, above 0.
        k: The number of jumps to list.
        rng: A seed, a NumPy Generator or None.

    Returns:
        A measure with the jumps as weights, largest first, and their times as atoms. Its `mass_left` is the sum of
        the smaller jumps, which it spreads evenly over the interval, so its whole mass is Gamma(θ).
    """
    theta = checks.number("theta", theta, above=0)
    rng = generator(rng)
    # The total is independent of the jumps' shares in it.
    total = rng.standard_gamma(theta)
    shares, left = poisson_dirichlet(0, theta, k, rng)
    base = Base(None, width=theta)
    return RandomMeasure(base.sample(rng, len(shares)), total * shares, total * left, Remainder(base))


def _observations(data: Any, counts: Any) -> tuple[np.ndarray, np.ndarray]:
    """The values observed, and how often each was."""
    if isinstance(data, RandomMeasure):
        raise InputError("data must be observations, and a random measure has no counts; give measure.sample(n)")
    if counts is None and (tally := tallies(data)) is not None:
        times = wholes("counts", [count for _, count in tally.items()])
        values, times = as_atoms(list(tally.keys()))[times > 0], times[times > 0]
    else:
        values = as_atoms(data)
        # Two columns of one table go by row. Otherwise counts with labels go by value.
        if hasattr(counts, "keys") and not hasattr(data, "keys") and set(counts.keys()) == set(keys_of(values)):
            counts = [counts[value] for value in keys_of(values)]
        times = np.ones(len(values), np.int64) if counts is None else wholes("counts", counts)
    if len(times) != len(values) or not times.all():
        raise InputError(f"counts must be {len(values)} whole numbers of at least 1; got {counts!r:.200}")
    if values.dtype.kind in "fO" and (values != values).any():
        raise InputError("data holds NaN; drop the missing values")
    return values, times


@dataclass(frozen=True)
class PosteriorProcess:
    """A collector that reads F(t) = a Σ ω_i(t) δ(x_i(t)) + (1 - a) H from a neutral population at α = 0.

    a ~ Beta(n, θ) and H ~ DP(θ, ν) are fixed by the population's seed, and the flat Dirichlet weights ω by its seed and
    time, so all such collectors on one population read the same F(t). In a stationary population F(t) is exactly
    DP(θ, ν), whatever n is.

    Args:
        f: A function of a type, to read ∫ f dF(t). Without one the reading is F(t) itself, a `RandomMeasure`.

    Example:
        >>> import fvagents as fv
        >>> pop = fv.Population(50, 2.0, collect={"F": fv.theory.PosteriorProcess(lambda x: x < 0.3)}, rng=1)
        >>> bool(pop.run(until=1).history["F"].between(0, 1).all())
        True
    """

    f: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if not (self.f is None or callable(self.f)):
            raise InputError(f"f must be a function of a type, or None; got {self.f!r}")

    def __call__(self, pop: "Population") -> Any:
        """The reading of a population at its present time."""
        neutral = pop.selection is None and getattr(pop, "recombination", None) is None
        alpha = getattr(pop.policy, "alpha", 0.0)
        if alpha or not neutral or not pop.mutation._parent_independent:
            raise InputError(
                "the process of posteriors needs alpha = 0, parent-independent mutation, "
                "and neither selection nor recombination"
            )
        lasting = pop.stream("posterior")
        measure = pop.measure
        seen, unseen = dirichlet(np.array([pop.n, pop.theta], dtype=float), lasting)
        prior = DirichletProcess(pop.theta, cast(Any, pop.mutation)._sample).draw(lasting)
        weights = dirichlet(np.asarray(measure.counts, dtype=float), pop.stream(float(pop.t)))
        atoms = [as_atoms(measure.types)]
        shares = [seen * weights]
        if unseen:
            atoms.append(prior.atoms)
            shares.append(unseen * prior.weights)
        posterior = RandomMeasure(*merged(atoms, shares), float(unseen * prior.mass_left), prior.remainder)
        return posterior if self.f is None else posterior.integrate(self.f)
