"""The state of the Ewens-Pitman urn, and its exact samplers: by item, by block, by jumps, and by frequency counts.

`weight` is θ + kα, the urn's weight of a new block when there are k, and `room` is the number of blocks that
can still open, which is finite when α < 0.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from fvagents._support.checks import fits_in_memory, number, whole
from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.theory.numerics.special import harmonic, log_rising, log_rising_ratio, log_size_weight, precise

UNLIMITED = 2**62
MOST_ITEMS = 1e100
MOST_SAMPLED = 10**13  # above it, NumPy's binomial draws have a measurable bias
MOST_STEPS = 5e8  # of a sampler, at about 100 ns each
NO_BLOCKS = np.empty(0, np.int64)


def check_parameters(alpha: Any, theta: Any) -> tuple[float, float]:
    """The discount and the concentration, if they define a law."""
    alpha, theta = number("alpha", alpha, below=1), number("theta", theta, most=MOST_ITEMS)
    if 0 < abs(alpha) < 1 / MOST_ITEMS:
        raise InputError(f"alpha must be 0 or at least {1 / MOST_ITEMS:g} away from it; got {alpha!r}")
    if alpha >= 0 and theta <= -alpha:
        raise InputError(f"theta must be above -alpha = {0.0 - alpha:g}; got {theta!r}")
    if alpha < 0:
        species = theta / -alpha
        if not (0.5 < species < 1e15 and math.isclose(species, round(species), rel_tol=1e-12)):
            raise InputError(
                "with alpha below 0, theta must be -alpha times a whole number of species, from 1 to 1e15; "
                f"got theta/-alpha = {species:.15g}"
            )
    return alpha, theta


def item_count(name: str, value: Any, least: int = 0) -> int:
    """A whole number of items, small enough for its powers to be floats."""
    size = whole(name, value, least=least)
    if size > MOST_ITEMS:
        raise InputError(f"{name} must be at most {MOST_ITEMS:g}; got {value!r:.50}")
    return size


class UrnState(NamedTuple):
    """The urn after n ≥ 1 items in k blocks."""

    alpha: float
    theta: float
    n: int = 1
    k: int = 1

    @classmethod
    def given(cls, alpha: float, theta: float, n: Any, k: Any) -> "UrnState":
        """The state after a user's sample. No sample gives that after the first item, which is certain."""
        n = item_count("n", n)
        k = whole("k, the number of blocks among n items,", k, least=min(n, 1), most=n)
        state = cls(alpha, theta, max(n, 1), max(k, 1))
        if state.room < 0:
            raise InputError(f"k = {k} is more than the {state.room + k} species that theta/-alpha allows")
        return state

    @property
    def room(self) -> int:
        return round(self.theta / -self.alpha) - self.k if self.alpha < 0 else UNLIMITED

    @property
    def new(self) -> float:
        """θ + kα, the weight of a new block."""
        if self.alpha < 0:
            return self.room * -self.alpha
        return (self.theta + self.alpha) + (self.k - 1) * self.alpha

    @property
    def old(self) -> float:
        """n - kα, the weight of the present blocks."""
        return self.n - self.k + self.k * (1 - self.alpha)

    def context(self, n: int, power: int = 1, bits: int = 0) -> Any:
        """The `precise` context for chances among n items."""
        return precise(n + abs(self.theta), self.new, self.old, power=power, bits=bits)

    def precise_new(self, context: Any) -> Any:
        """`new` in an mpmath context; a whole multiple of α when α < 0."""
        return self.room * context.mpf(-self.alpha) if self.alpha < 0 else context.mpf(self.new)

    def precise_opens(self, context: Any, k: int) -> Any:
        """The product of the weights with which the next k blocks open."""
        if self.alpha == 0 or k == 0:
            return context.mpf(self.new) ** k
        step = context.mpf(abs(self.alpha))
        return step**k * (context.rf(self.new / step, k) if self.alpha > 0 else context.ff(self.room, k))

    def precise_totals(self, context: Any, m: int) -> Any:
        """(θ + n)_m, the product of the total weights at the next m draws."""
        return context.rf(self.precise_new(context) + self.n - self.k * context.mpf(self.alpha), m)

    def mean_new_blocks(self, m: int) -> float:
        """The mean number of blocks that m more draws open."""
        total = self.new + self.old
        if self.alpha == 0 or self.new == 0:
            return self.new * harmonic(total, float(m))
        return self.new / self.alpha * math.expm1(log_rising_ratio(total, self.alpha, float(m)))

    def discovery(self, m: int) -> float:
        """The chance that the draw after m more opens a block."""
        total = self.new + self.old
        if self.new == 0:
            return 0.0
        return self.new / total * math.exp(-log_rising_ratio(total + self.alpha, 1 - self.alpha, float(m)))


def sample_sizes(
    alpha: float, theta: float, n: int, rng: np.random.Generator, given: np.ndarray = NO_BLOCKS
) -> np.ndarray:
    """The block sizes after n draws, in order of appearance. The draws may join blocks of `given` sizes."""
    if given.size:
        grown, theta, missed = _join(alpha, theta, n, rng, given)
        return np.concatenate([grown, sample_sizes(alpha, theta, missed, rng)]) if missed else grown
    first = UrnState(alpha, theta)
    check_blocks(first, n, "sample_spectrum(n) gives the frequency counts of far larger partitions")
    return _block_sizes(n, alpha, theta, first.room + 1, rng)


def _join(
    alpha: float, theta: float, n: int, rng: np.random.Generator, given: np.ndarray
) -> tuple[np.ndarray, float, int]:
    """The given blocks after n draws. The draws that miss them form a partition of their own: its θ, and its size."""
    state = UrnState.given(alpha, theta, int(given.sum()), given.size)
    _check_items(n)
    missed = int(rng.binomial(n, rng.beta(state.new, state.old))) if state.new else 0
    return given + rng.multinomial(n - missed, rng.dirichlet(given - alpha)), state.new, missed


def _check_items(n: int) -> None:
    if n > MOST_SAMPLED:
        raise InputError(
            f"a partition is drawn for at most {MOST_SAMPLED:.0e} items; got {n:.3g}. "
            "The laws blocks(n) and blocks_of_size(n, j) can be drawn from beyond that"
        )


def check_blocks(first: UrnState, n: int, alternative: str) -> None:
    """Refuse to visit every block of a partition that has too many."""
    _check_items(n)
    if n > 10**7:
        blocks = first.mean_new_blocks(n)
        what = f"a partition with about {blocks:.2g} blocks"
        fits_in_memory(what, 24 * blocks, alternative)
        if blocks > MOST_STEPS:
            raise InputError(f"{what} is above the limit of {MOST_STEPS:.0e} blocks; {alternative}")


def plan_spectrum(alpha: float, theta: float, n: int) -> tuple[float, int]:
    """The steps that drawing the frequency counts takes, and the size up to which blocks go in bulk."""
    if n > MOST_SAMPLED:
        return math.inf, 0
    blocks = 1 + UrnState(alpha, theta).mean_new_blocks(n - 1)
    if alpha < 0 or blocks < 1e4:
        return blocks, 0
    cut = math.ceil(min(blocks ** (1 / (2 + alpha)), n ** (1 / 3)))
    steps = 1e4 + cut**2 + 8 * large_block_proposals(n, alpha, max(theta, 1), cut)[0]
    return (steps, cut) if steps < blocks else (blocks, 0)


def sample_spectrum(
    alpha: float, theta: float, n: int, rng: np.random.Generator, given: np.ndarray = NO_BLOCKS
) -> Counter[int]:
    """The number of blocks of each size among those of `sample_sizes`, by the quicker of two ways."""
    if given.size:
        grown, theta, missed = _join(alpha, theta, n, rng, given)
        return _tally(grown) + sample_spectrum(alpha, theta, missed, rng)
    _check_items(n)
    steps, cut = plan_spectrum(alpha, theta, max(n, 1))
    if steps > MOST_STEPS:
        raise InputError(
            f"the counts of {n:.3g} items would take {steps:.1e} steps, and the limit is {MOST_STEPS:.0e}; "
            "take a smaller n, or draw from blocks(n) or blocks_of_size(n, j)"
        )
    return frequency_counts(n, alpha, theta, cut, rng) if cut else _tally(sample_sizes(alpha, theta, n, rng))


@jit
def urn_labels(n: int, alpha: float, theta: float, room: int, rng: np.random.Generator) -> np.ndarray:
    """The block of each of n items, with blocks numbered from 0 as they open."""
    labels = np.zeros(n, np.int64)
    # A block's weight, size - α, is 1 for each item that joined it and 1 - α for the one that opened it.
    joiners = np.empty(n, np.int64)
    k = 1
    for i in range(1, n):
        old = i - k + k * (1 - alpha)
        u = rng.random() * (theta + i if k < room else old)
        if u >= old and k < room:
            labels[i] = k
            k += 1
        else:
            block = joiners[int(u)] if u < i - k else min(int((u - (i - k)) / (1 - alpha)), k - 1)
            labels[i] = joiners[i - k] = block
    return labels


@jit
def _binomial(n: int, p: float, rng: np.random.Generator) -> int:
    """Numba's own draw rounds 1 - p before raising it to the n, which biases it at huge n and small np."""
    if n < 10**6 or n * p > 30:
        return rng.binomial(n, p)
    rate = -math.log1p(-p)
    found = -1
    tried = 0.0
    while tried <= n:
        tried += 1 + np.floor(rng.standard_exponential() / rate)
        found += 1
    return found


@jit
def _block_sizes(n: int, alpha: float, theta: float, room: int, rng: np.random.Generator) -> np.ndarray:
    """The sizes of the blocks in order of appearance, at one beta-binomial draw a block."""
    sizes = []
    k = 0
    while n > 0:
        k += 1
        sizes.append(n if k == room else 1 + _binomial(n - 1, rng.beta(1 - alpha, theta + k * alpha), rng))
        n -= sizes[-1]
    return np.array(sizes, np.int64)


@jit
def opening_draws(m: int, alpha: float, weight: float, old: float, room: int, rng: np.random.Generator) -> np.ndarray:
    """Which of m more draws, counted from 1, open a block. The present blocks weigh `old` in all."""
    draws = []
    drawn = 0.0
    for k in range(room):
        # The wait is geometric with a random chance, and infinite if that underflows.
        wait = rng.standard_exponential()
        chance = rng.beta(weight + k * alpha, old + (drawn - k) + k * (1 - alpha))
        drawn += 1 + np.floor(wait / -math.log1p(-chance))
        if not drawn <= m:
            break
        draws.append(int(drawn))
    return np.array(draws, np.int64)


@jit
def count_openings(
    count: int, m: int, alpha: float, weight: float, old: float, room: int, rng: np.random.Generator
) -> np.ndarray:
    """Independent draws of the number of blocks that m more draws open."""
    return np.array([opening_draws(m, alpha, weight, old, room, rng).size for _ in range(count)], np.int64)


def frequency_counts(n: int, alpha: float, theta: float, cut: int, rng: np.random.Generator) -> Counter[int]:
    """The number of blocks of each size, for α ≥ 0, without visiting the blocks of size up to `cut`.

    It draws a partition of a random number of items, whose counts are independent given a gamma variable,
    and removes items at random until n are left.
    """
    counts: Counter[int] = Counter()
    while theta < 1 and n > 0:
        size = 1 + int(rng.binomial(n - 1, rng.beta(1 - alpha, theta + alpha)))
        counts[size] += 1
        n -= size
        theta += alpha
    if n == 0:
        return counts
    sizes = np.arange(1, cut + 1)
    total = 0
    while total < n:
        small, large = _larger_partition(n, alpha, theta, sizes, rng)
        total = int(small @ sizes + large.sum())
    while total > n:
        thinned, kept = _thin(small, large, n / total, rng)
        if (left := int(thinned @ sizes + kept.sum())) >= n:
            small, large, total = thinned, kept, left
    counts.update(dict(zip(sizes[small > 0].tolist(), small[small > 0].tolist(), strict=True)))
    return counts + _tally(large)


def _tally(sizes: np.ndarray) -> Counter[int]:
    values, repeats = np.unique(sizes, return_counts=True)
    return Counter(dict(zip(values.tolist(), repeats.tolist(), strict=True)))


def large_block_proposals(n: int, alpha: float, theta: float, cut: int) -> tuple[float, bool]:
    """The mean number of blocks above `cut` to propose, and whether a power law wastes the fewest."""
    odds = 2 * n / theta
    first = theta * (1 + odds) ** alpha * math.exp(log_size_weight(alpha, cut + 1.0))
    first *= math.exp(-(cut + 1) * math.log1p(1 / odds))
    by_power = alpha * (1 + odds) > cut + 1
    return first * ((cut + 1) / alpha if by_power else 1 + odds), by_power


def _larger_partition(
    n: int, alpha: float, theta: float, sizes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A partition of about 2n items: the counts of the given small sizes, and the sizes of larger blocks.

    Blocks of size j are Poisson with a mean proportional to c_j exp(-decay j). The large ones are proposed
    by one of these two factors and kept by the other.
    """
    cut = sizes.size
    odds = 2 * n / theta
    decay = math.log1p(1 / odds)
    scale = rng.gamma(theta / alpha, alpha / theta) if alpha > 1e-40 * theta else 1.0
    weights = np.cumprod(1 - alpha / sizes) / (sizes - alpha)
    small = rng.poisson(scale * theta * (1 + odds) ** alpha * weights * np.exp(-decay * sizes))
    proposals, by_power = large_block_proposals(n, alpha, theta, cut)
    count = rng.poisson(scale * proposals)
    with np.errstate(divide="ignore", over="ignore"):
        rates = -np.log1p(-rng.beta(alpha, cut + 1 - alpha, count)) if by_power else decay
        extra = np.floor(rng.standard_exponential(count) / rates)
    cost = decay * extra if by_power else _log_weight_drops(alpha, cut + 1.0, extra)
    return small, cut + 1 + extra[rng.standard_exponential(count) > cost].astype(np.int64)


@jit
def _log_weight_drops(alpha: float, size: float, extra: np.ndarray) -> np.ndarray:
    """log c_size - log c_(size + extra)."""
    base = log_rising(size - alpha, 1 + alpha)
    return np.array([log_rising(size + more - alpha, 1 + alpha) - base for more in extra])


@jit
def _thin(
    counts: np.ndarray, large: np.ndarray, keep: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The counts of sizes 1, 2, ... and the large blocks, after each item is kept with the given chance."""
    thinned = np.zeros_like(counts)
    # tails[i] is the chance that a block of the present size loses i items or more. Beyond `most` it is negligible.
    tails = np.zeros(counts.size + 2)
    tails[0] = 1.0
    most = 0
    for size in range(1, counts.size + 1):
        if tails[most] > 1e-40:
            most += 1
        for lost in range(most, 0, -1):
            tails[lost] += (1 - keep) * (tails[lost - 1] - tails[lost])
        left = counts[size - 1]
        lost = 0
        while left > 0 and lost < size:
            losing_more = _binomial(left, tails[lost + 1] / tails[lost], rng)
            thinned[size - lost - 1] += left - losing_more
            left = losing_more
            lost += 1
    sizes = np.empty_like(large)
    for i in range(large.size):
        sizes[i] = _binomial(large[i], keep, rng)
    return thinned, sizes[sizes > 0]
