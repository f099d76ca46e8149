"""The Ewens-Pitman model of random partitions."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

import fvagents
from fvagents._support.checks import fits_in_memory
from fvagents._support.errors import InputError
from fvagents.theory.numerics.law import Seed, elementwise, generator, is_single, laws, numbers, together
from fvagents.theory.numerics.masses import DiscreteLaw
from fvagents.theory.numerics.special import log_size_weight
from fvagents.theory.partitions import diversity, spectrum, urn
from fvagents.theory.partitions.blocks_of_size import BlocksOfSize, falling_moment_given_blocks
from fvagents.theory.partitions.blocks_of_size_given import BlocksOfSizeGiven
from fvagents.theory.partitions.diversity import Diversity
from fvagents.theory.partitions.new_blocks import NewBlocks
from fvagents.theory.partitions.spectrum import Counts, Spectrum, as_counts, as_spectrum, expected_counts
from fvagents.theory.partitions.urn import UrnState, check_parameters, item_count

if TYPE_CHECKING:
    from fvagents.inference.fitting import Fit


@dataclass(frozen=True, init=False)
class EwensPitman:
    """The law of a random partition of items into blocks, such as genes into alleles or animals into species.

    After n items in k blocks, the next joins a given block of size j with chance (j - α)/(θ + n), and opens a block
    with chance (θ + kα)/(θ + n). K_n is the number of blocks among n items, and M_j the number of size j.

    A sample's `counts` are a list of block sizes, a mapping of names to counts, a `Spectrum` or a population's measure.
    Other arguments, α and θ among them, may be arrays, which broadcast; only the samplers need single values. The laws
    that the methods return have the methods of frozen scipy.stats laws.

    Args:
        alpha: The discount, below 1. At 0 this is Ewens's model.
        theta: The concentration, above -α. With α < 0 it must be -α times a whole number of species.

    Example:
        >>> import fvagents as fv
        >>> new = fv.EwensPitman(0.612, 741).new_blocks(2586, n=2586, k=1825)
        >>> round(new.mean()), [int(end) for end in new.interval(0.95)]
        (1281, [1222, 1340])
    """

    alpha: Any
    theta: Any

    def __init__(self, alpha: ArrayLike, theta: ArrayLike) -> None:
        if is_single(alpha, theta):
            alpha, theta = elementwise(check_parameters, alpha, theta)
        else:
            alpha, theta = numbers("alpha", alpha), numbers("theta", theta)
            alpha.flags.writeable = theta.flags.writeable = False
            alphas, thetas = together(alpha, theta)
            usual = ((alpha == 0) | (alpha > 1e-20)) & (alpha < 1) & (thetas > -alpha) & (theta < 1e20)
            elementwise(check_parameters, alphas[~usual], thetas[~usual], kind=object)
        vars(self).update(alpha=alpha, theta=theta)

    @staticmethod
    def fit(counts: Counts, **options: Any) -> "Fit":
        """Estimate α and θ from counts by maximum likelihood.

        Args:
            counts: The block sizes, a mapping of names to counts, a `Spectrum` or a population's measure.
            **options: Those of `fvagents.inference.fit`, such as the intervals' `level`.

        Returns:
            A `Fit`, which prints as a report and predicts what more draws will bring.
        """
        return fvagents.inference.fit(counts, **options)

    def log_eppf(self, counts: Counts) -> Any:
        """The log chance of one given set partition with these block sizes: the log likelihood.

        Args:
            counts: The block sizes, a mapping of names to counts, a `Spectrum` or a population's measure.
        """
        return self._log_chance(counts, labelled=True)

    def logpmf(self, counts: Counts) -> Any:
        """The log chance of these frequency counts, whichever items share a block: the sampling formula.

        Args:
            counts: The block sizes, a mapping of names to counts, a `Spectrum` or a population's measure.
        """
        return self._log_chance(counts, labelled=False)

    def pmf(self, counts: Counts) -> Any:
        """The chance of these frequency counts.

        Args:
            counts: The block sizes, a mapping of names to counts, a `Spectrum` or a population's measure.
        """
        return np.exp(self.logpmf(counts))

    def blocks(self, n: ArrayLike) -> NewBlocks:
        """The law of K_n, the number of blocks among n items.

        Args:
            n: The number of items.
        """
        return laws(lambda alpha, theta, n: _new_blocks(alpha, theta, item_count("n", n), 0, 0), *self._parameters, n)

    def new_blocks(self, m: ArrayLike, n: ArrayLike = 0, k: ArrayLike = 0) -> NewBlocks:
        """The law of the number of blocks that further draws open.

        Args:
            m: The number of further draws.
            n: The number of items seen so far.
            k: The number of blocks among them.
        """
        return laws(_new_blocks, *self._parameters, m, n, k)

    def blocks_of_size(self, n: ArrayLike, j: ArrayLike, given: Counts = ()) -> DiscreteLaw:
        """The law of M_j, the number of blocks that hold exactly j items.

        Args:
            n: The number of items or, with `given`, of further draws.
            j: The size of a block, at least 1.
            given: The counts of a sample that the draws join. Its own blocks count too, if they end at size j.

        Example:
            >>> import fvagents as fv
            >>> singletons = fv.EwensPitman(0.5, 1).blocks_of_size(1, j=1, given=[3, 1])
            >>> singletons.pmf([0, 1, 2]).round(6).tolist()
            [0.1, 0.5, 0.4]
        """
        return laws(partial(_blocks_of_size, as_spectrum(given)), *self._parameters, n, j)

    def expected_spectrum(self, n: ArrayLike, j: ArrayLike, given: Counts = ()) -> Any:
        """The mean of `blocks_of_size(n, j, given)`, which is quick for a whole array of sizes j.

        Args:
            n: The number of items or, with `given`, of further draws.
            j: The size of a block, or an array of sizes.
            given: The counts of a sample that the draws join.
        """
        sample = as_spectrum(given)
        sizes = numbers("j", j)
        for size in sizes[~((sizes >= 1) & (sizes <= urn.MOST_ITEMS) & (sizes == np.floor(sizes)))][:1]:
            item_count("j", float(size), least=1)

        def expected(alpha: float, theta: float, n: Any, j: Any = sizes) -> Any:
            return expected_counts(alpha, theta, sample, item_count("n", n), np.asarray(j))[()]

        if is_single(*self._parameters, n):
            return elementwise(expected, *self._parameters, n)
        return elementwise(expected, *self._parameters, n, sizes)

    def spectrum_given_blocks(self, n: ArrayLike, j: ArrayLike, k: ArrayLike, order: ArrayLike = 1) -> Any:
        """The mean of M_j given that n items form k blocks, or its falling moment of a higher order. It is free of θ.

        Args:
            n: The number of items.
            j: The size of a block.
            k: The number of blocks.
            order: The r of E M_j(M_j - 1)...(M_j - r + 1), up to 100.
        """
        return elementwise(falling_moment_given_blocks, *self._parameters, n, j, k, order)

    def discovery(
        self, m: ArrayLike = 0, n: ArrayLike = 0, k: ArrayLike = 0, *, j: ArrayLike = 0, given: Counts = ()
    ) -> Any:
        """The chance that a later draw is of a new type, or of a type that has by then been seen j times.

        Args:
            m: The number of further draws before it. With 0 it is the very next draw.
            n: The number of items seen so far.
            k: The number of blocks among them.
            j: How often its type has been seen before it, in the sample and the m draws. With 0 it opens a block.
            given: The counts of the sample, in place of n and k. They are needed for j above 0.
        """
        sample = as_spectrum(given)
        sizes = numbers("j", j)
        if np.any(n) and (sample.n or sizes.any()):
            raise InputError("give the sample as given=counts, without n and k; j above 0 needs all of its counts")
        new = elementwise(_discovery, *self._parameters, m, *((sample.n, sample.k) if sample.n else (n, k)))
        if not sizes.any():
            return new if is_single(j) else together(np.asarray(new), sizes)[0].copy()
        # Before the first draw there is no block to join, whatever θ is.
        items = sample.n + numbers("m", m)
        blocks = self.expected_spectrum(m, np.where(sizes == 0, 1, sizes), sample)
        return np.where(sizes == 0, new, blocks * (sizes - self.alpha) / (self.theta + np.maximum(items, 1)))[()]

    def rarefaction(self, m: ArrayLike, given: Counts) -> Any:
        """The mean number of blocks among the first m items, given a sample in random order.

        Up to the sample's size this is `Spectrum.rarefaction`, which is free of α and θ. Beyond, it is a prediction.

        Args:
            m: The number of items in all, fewer or more than the sample has.
            given: The counts of the sample.
        """
        sample = as_spectrum(given)
        items = numbers("m", m)
        further = np.maximum(items - sample.n, 0)
        if is_single(*self._parameters) and sample.n:
            # A curve may have very many points, and a law for each would cost far more than its mean.
            state = UrnState.given(*self._parameters, sample.n, sample.k)
            beyond = elementwise(lambda m: state.mean_new_blocks(item_count("m", m)) if m else 0.0, further)
        else:
            beyond = self.new_blocks(further, sample.n, sample.k).mean()
        return sample.rarefaction(np.minimum(items, sample.n)) + beyond

    def unseen_mass(self, n: ArrayLike, k: ArrayLike) -> Any:
        """The scipy.stats beta law of the total frequency of the types missing from n items in k blocks.

        Args:
            n: The number of items seen so far.
            k: The number of blocks among them.
        """
        return self._frequency_law(n, k, seen=False)

    def coverage(self, n: ArrayLike, k: ArrayLike) -> Any:
        """The scipy.stats beta law of the total frequency of the k types found among n items.

        Args:
            n: The number of items seen so far.
            k: The number of blocks among them.
        """
        return self._frequency_law(n, k, seen=True)

    def diversity(self, n: ArrayLike = 0, k: ArrayLike = 0) -> Diversity:
        """The law of the limit of (blocks that m more draws open)/m^α, for α > 0: S with no sample, and Z given one.

        Args:
            n: The number of items seen so far.
            k: The number of blocks among them.
        """
        return laws(_diversity, *self._parameters, n, k)

    def blocks_of_size_limit(self, j: ArrayLike, n: ArrayLike = 0, k: ArrayLike = 0) -> Any:
        """The law of the limit of M_j/m^α over m more draws: a multiple of the diversity, or Poisson(θ/j) at α = 0.

        Args:
            j: The size of a block.
            n: The number of items seen so far.
            k: The number of blocks among them.
        """
        if np.all(self.alpha == 0):
            from scipy.stats import poisson

            return poisson(elementwise(_poisson_mean, *self._parameters, n, k, j))
        return laws(_diversity, *self._parameters, n, k, j)

    def log_mgf_limit(self, lam: ArrayLike, j: ArrayLike | None = None) -> Any:
        """Λ(lam) = lim (1/n) log E exp(lam K_n) or, given j, the same for M_j. It is free of θ.

        Args:
            lam: The argument λ, a number or an array.
            j: A block size, for M_j in place of K_n.
        """
        return self._large_deviation(diversity.log_mgf_limit, numbers("lam", lam), j)

    def rate(self, x: ArrayLike, j: ArrayLike | None = None) -> Any:
        """I(x) = -lim (1/n) log P(K_n ≥ xn) for 0 ≤ x ≤ 1 or, given j, the same for M_j. It is free of θ.

        Args:
            x: The number of blocks as a share of the number of items.
            j: A block size, for M_j in place of K_n.
        """
        return self._large_deviation(diversity.rate, numbers("x", x), j)

    def sample(self, n: int, rng: Seed = None, *, given: Counts = ()) -> np.ndarray:
        """Draw a partition, in about as many steps as it has blocks.

        Args:
            n: The number of items or, with `given`, of further draws.
            rng: A seed, a NumPy Generator or None.
            given: The counts of a sample that the draws join.

        Returns:
            The block sizes, in order of appearance. The sample's blocks come first, in the order given.
        """
        return urn.sample_sizes(*self._single(), item_count("n", n), generator(rng), _block_sizes(given))

    def sample_spectrum(self, n: int, rng: Seed = None, *, given: Counts = ()) -> Spectrum:
        """Draw a partition as a `Spectrum`, in at most about n^(2/3) steps, or one for each block if α < 0.

        Args:
            n: The number of items or, with `given`, of further draws.
            rng: A seed, a NumPy Generator or None.
            given: The counts of a sample that the draws join.
        """
        return Spectrum(urn.sample_spectrum(*self._single(), item_count("n", n), generator(rng), _block_sizes(given)))

    def sample_labels(self, n: int, rng: Seed = None) -> np.ndarray:
        """Draw items from the urn, one by one.

        Args:
            n: The number of items.
            rng: A seed, a NumPy Generator or None.

        Returns:
            The block of each item. Blocks are numbered from 0 as they open.
        """
        first = UrnState(*self._single())
        n = item_count("n", n)
        fits_in_memory(f"the labels of {n:,} items", 16 * n, "sample(n) gives the block sizes alone")
        return urn.urn_labels(n, first.alpha, first.theta, first.room + 1, generator(rng))

    def sample_discoveries(self, m: int, rng: Seed = None, *, n: int = 0, k: int = 0) -> np.ndarray:
        """Draw the moments at which blocks open, in a step for each.

        Args:
            m: The number of further draws.
            rng: A seed, a NumPy Generator or None.
            n: The number of items seen so far.
            k: The number of blocks among them.

        Returns:
            The draws that open a block, counted from 1.
        """
        state = UrnState.given(*self._single(), n, k)
        m = item_count("m", m)
        urn.check_blocks(state, m, "new_blocks(m).rvs() gives their number alone")
        certain = int(n == 0 and m > 0)
        later = urn.opening_draws(m - certain, state.alpha, state.new, state.old, state.room, generator(rng))
        return np.r_[np.ones(certain, np.int64), later + certain]

    @property
    def _parameters(self) -> tuple[Any, Any]:
        return self.alpha, self.theta

    def _single(self) -> tuple[float, float]:
        if not is_single(*self._parameters):
            raise InputError("a partition is drawn at one alpha and one theta; got arrays")
        return self._parameters

    def _log_chance(self, counts: Counts, labelled: bool) -> Any:
        chance: Any = spectrum.log_chance if is_single(*self._parameters) else spectrum.log_chances
        return chance(*self._parameters, as_spectrum(counts), labelled)

    def _frequency_law(self, n: ArrayLike, k: ArrayLike, seen: bool) -> Any:
        from scipy.stats import beta

        def shape(alpha: float, theta: float, n: Any, k: Any, of_seen: bool) -> float:
            state = UrnState.given(alpha, theta, item_count("n", n, least=1), k)
            if not state.room:
                raise InputError(f"all {k} species have been seen, so the coverage is exactly 1")
            return state.old if of_seen else state.new

        return beta(*(elementwise(shape, *self._parameters, n, k, of_seen) for of_seen in (seen, not seen)))

    def _large_deviation(self, function: Any, point: np.ndarray, j: Any) -> Any:
        def at(alpha: float, _: float, point: float, j: Any) -> float:
            return function(alpha, point, None if j is None else item_count("j", j, least=1))

        return elementwise(at, *self._parameters, point, j)


def _block_sizes(given: Counts) -> np.ndarray:
    if isinstance(given, tuple) and not given:  # The default is common, and reading it would cost more than a draw.
        return urn.NO_BLOCKS
    counts = as_counts(given)
    return counts[counts > 0]


def _new_blocks(alpha: float, theta: float, m: Any, n: Any, k: Any) -> NewBlocks:
    state = UrnState.given(alpha, theta, n, k)
    m = item_count("m", m)
    certain = int(n == 0 and m > 0)
    return NewBlocks(state, m - certain, certain)


def _blocks_of_size(sample: Spectrum, alpha: float, theta: float, n: Any, j: Any) -> DiscreteLaw:
    n, j = item_count("n", n), item_count("j", j, least=1)
    return BlocksOfSizeGiven(alpha, theta, sample, n, j) if sample.n else BlocksOfSize(UrnState(alpha, theta), n, j)


def _discovery(alpha: float, theta: float, m: Any, n: Any, k: Any) -> float:
    state = UrnState.given(alpha, theta, n, k)
    m = item_count("m", m)
    return state.discovery(m - int(n == 0)) if n or m else 1.0


def _poisson_mean(alpha: float, theta: float, n: Any, k: Any, j: Any) -> float:
    return UrnState.given(alpha, theta, n, k).new / item_count("j", j, least=1)


def _diversity(alpha: float, theta: float, n: Any, k: Any, j: Any = None) -> Diversity:
    if alpha <= 0:
        limit = "K_n/log n tends to theta" if alpha == 0 else "K_n tends to the number of species"
        raise InputError(f"this limit needs alpha above 0; at alpha = {alpha:g}, {limit}")
    scale = 1.0 if j is None else alpha * math.exp(log_size_weight(alpha, float(item_count("j", j, least=1))))
    return Diversity(UrnState.given(alpha, theta, n, k), scale)
