"""The Ewens-Watterson and Slatkin tests of neutrality.

Given n items of k types, Ewens's formula gives an ordered list of counts a chance proportional to 1 over their
product, whatever θ is. Both tests place the observed counts within that law.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax

from fvagents._support.checks import choice, whole
from fvagents._support.compiled import inline, jit
from fvagents._support.errors import InputError
from fvagents._support.interrupts import Progress
from fvagents.inference.likelihood import Pair, best_theta, falling_root
from fvagents.theory.numerics.law import generator
from fvagents.theory.numerics.special import log_sum_exp
from fvagents.theory.partitions.spectrum import Counts, Spectrum, as_sample

# Partitions that "auto" and "exact" will list; steps, each of one block, that sampling takes unasked and at most.
_QUICK_PARTITIONS, _MOST_PARTITIONS = 5e6, 2e8
_QUICK_STEPS, _MOST_STEPS = 1e8, 5e9
_TABLE_CELLS = 4_000_000
# A fit's tests must be quick. With more types than this, the saddlepoint is within about a fifth of the tail.
_FEW_TYPES = 40
_FIT_PARTITIONS = 100_000
_FIT_DRAWS = 10_000
_FIT_CELLS = 100_000


@dataclass(frozen=True)
class NeutralityTest:
    """One test. `p_value` is the chance, under neutrality, of counts at least as even as those observed.

    Small values mean too even, and large ones too uneven. `p_uneven` is the chance of counts at least as uneven;
    ties count in both. `standard_error` is the Monte Carlo error of `p_value`, and 0 when that is exact.
    """

    p_value: float
    p_uneven: float
    standard_error: float

    def __str__(self) -> str:
        if self.standard_error:
            return f"{self.p_value:.5f} +/- {self.standard_error:.2g}, upper tail {self.p_uneven:.3g}"
        return f"{self.p_value:.6g}, upper tail {self.p_uneven:.6g}"


@dataclass(frozen=True)
class Neutrality:
    """The results of `neutrality_tests`. Printing them gives a report.

    Attributes:
        slatkin: the test that ranks counts by their product.
        ewens_watterson: the test that ranks them by their homozygosity.
        homozygosity: F, the sum of the squared frequencies.
        expected_homozygosity: its mean under neutrality, given the numbers of items and types.
        draws: the number of Monte Carlo samples; 0 for an exact result.
    """

    slatkin: NeutralityTest
    ewens_watterson: NeutralityTest
    homozygosity: float
    expected_homozygosity: float
    draws: int

    def __str__(self) -> str:
        method = f"Monte Carlo, {self.draws:,} draws, +/- one standard error" if self.draws else "exact"
        return (
            f"Neutrality ({method})\n"
            f"  Slatkin          P_E = {self.slatkin}\n"
            f"  Ewens-Watterson  P_H = {self.ewens_watterson}"
            f"  (F = {self.homozygosity:.4g}, expected {self.expected_homozygosity:.4g})\n"
            "  Near 0, the counts are too even for neutrality; near 1, too uneven."
        )


def neutrality_tests(
    counts: Counts,
    *,
    method: str = "auto",
    draws: float | None = None,
    rng: int | np.random.Generator | None = None,
) -> Neutrality:
    """Test whether counts are too even or too uneven for neutrality, by Slatkin's and the Ewens-Watterson tests.

    Args:
        counts: the count of each type, as `fit` takes them.
        method: "exact", "monte-carlo", or "auto", which is exact where that is quick.
        draws: the number of Monte Carlo samples; by default 100,000, or fewer when there are thousands of types.
        rng: a seed or a generator for those samples.

    Returns:
        Both tests. A `p_value` near 0 means too even, and one near 1 too uneven.

    Example:
        >>> round(neutrality_tests([9, 2, 1, 1, 1, 1, 1]).slatkin.p_value, 6)
        0.989348
    """
    spectrum = as_sample(counts)
    choice("method", method, ("auto", "exact", "monte-carlo"))
    draws = None if draws is None else whole("draws", draws, least=1)
    n, k = spectrum.n, spectrum.k
    observed = _statistics(spectrum)
    limit = {"auto": _QUICK_PARTITIONS, "exact": _MOST_PARTITIONS, "monte-carlo": 1}[method]
    if _has_few_partitions(n, k, limit):
        draws = 0
        sums = _enumerate(n, k, observed)
    elif method == "exact":
        raise InputError(
            f"{n:,} items fall into {k:,} types in more than {_MOST_PARTITIONS:.0e} ways, too many to list; "
            "use method='monte-carlo'"
        )
    else:
        draws, sums = _monte_carlo(spectrum, observed, draws, _TABLE_CELLS, generator(rng))
    # The observed counts are one more draw, which keeps a Monte Carlo p-value valid and above 0.
    extra = 1 if draws else 0
    tails = np.minimum((sums[2:] + extra) / (sums[0] + extra), 1).tolist()
    slatkin, watterson = (
        NeutralityTest(even, uneven, math.sqrt(max(even * (1 - even), 1 / draws) / draws) if draws else 0.0)
        for even, uneven in (tails[:2], tails[2:])
    )
    return Neutrality(slatkin, watterson, (observed[1] + n) / n**2, float(sums[1] / sums[0] + n) / n**2, draws)


def slatkin_tail(spectrum: Spectrum, side: int) -> float:
    """Slatkin's chance of counts at least as even (side 1) or as uneven (side -1), in milliseconds at any size.

    The seed is fixed, so that this is a function of the counts.
    """
    n, k = spectrum.n, spectrum.k
    observed = _statistics(spectrum)
    place = 2 if side > 0 else 3
    if _has_few_partitions(n, k, _FIT_PARTITIONS):
        sums = _enumerate(n, k, observed)
        return min(float(sums[place] / sums[0]), 1.0)
    if k > _FEW_TYPES:
        return _saddlepoint_tail(n, k, observed[0], side)
    hits = float(_monte_carlo(spectrum, observed, _FIT_DRAWS, _FIT_CELLS, np.random.default_rng(0))[1][place])
    sampled = (hits + 1) / (_FIT_DRAWS + 1)
    return sampled if hits else min(sampled, _saddlepoint_tail(n, k, observed[0], side))


def _statistics(spectrum: Spectrum) -> Pair:
    """Σ log c and Σ c(c-1), over the counts c."""
    sizes = spectrum.sizes.astype(float)
    return float(np.log(sizes) @ spectrum.multiplicities), float((sizes**2 - sizes) @ spectrum.multiplicities)


def _saddlepoint_tail(n: int, k: int, logs: float, side: int) -> float:
    """The chance that Σ log c is at least `logs` (side 1) or at most that (side -1), by Skovgaard's (1987) formula.

    The counts are k independent ones with chances in proportion to 1/c, given that they sum to n.
    """
    largest = n - k + 1
    # Sizes above 300 go in classes, which must be narrower the more counts there are to add up their error.
    classes = np.geomspace(min(largest, 300), largest, 500 + int(100 * k**0.25)).round()
    edges = np.unique(np.r_[1 : min(largest, 300), classes, largest + 1])
    sizes = (edges[:-1] + edges[1:] - 1) / 2
    log_weights = np.log(np.diff(edges) / sizes)
    # The correction for continuity is half of what moving one item between two equal counts changes.
    count = max(n / k, 2) if side > 0 else 2
    half_step = max(-math.log1p(-1 / count**2), 1e-4) / 2
    gaps = np.array([(sizes - 1) * k / (n - k) - 1, np.log(sizes) - (logs - side * half_step) / k])
    # No counts are more even than equal ones, and none less so than one large count among singletons.
    if np.interp(0, gaps[0], gaps[1]) <= 0:
        return float(side < 0)
    if np.interp(0, gaps[0, [0, -1]], gaps[1, [0, -1]]) >= 0:
        return float(side > 0)

    def tilted(power: float) -> tuple[float, np.ndarray]:
        """The log total and the chances, for weights times c^power and the e^(rate c) that keeps the mean at n/k."""
        raised = log_weights + power * gaps[1]
        rate = falling_root(lambda rate: -softmax(raised + rate * gaps[0]) @ gaps[0], -power * (n - k) / n)
        return log_sum_exp(raised + rate * gaps[0]), softmax(raised + rate * gaps[0])

    power = falling_root(lambda power: -tilted(power)[1] @ gaps[1])
    null_height, null_chances = tilted(0)
    height, chances = tilted(power)
    root = math.copysign(math.sqrt(max(2 * k * (null_height - height), 0)), power)
    spread = np.linalg.det((gaps * chances) @ gaps.T) / (null_chances @ gaps[0] ** 2)
    if 0.05 < abs(root) < 40 and spread > 0:
        root += math.log(math.sinh(power * half_step) / half_step * math.sqrt(k * spread) / root) / root
    return float(ndtr(-side * root))


def _has_few_partitions(n: int, k: int, limit: float) -> bool:
    """Whether n has at most `limit` partitions into k parts, which are those of n - k into parts of at most k."""
    excess = n - k
    if k <= 2:
        return k == 1 or n // 2 <= limit
    if excess**2 / 12 > limit:
        return False
    ways = np.ones(excess + 1)
    for part in range(2, min(k, excess) + 1):
        for start in range(part):
            ways[start::part] = ways[start::part].cumsum()
        if ways[-1] > limit:
            return False
    return True


@inline
def _tally(sums: np.ndarray, weight: float, logs: float, pairs: float, observed: Pair) -> None:
    """Add a partition, given Σ log c and Σ c(c-1), to: the weight, the pairs, and the two tails of each test."""
    slack = 1e-12 * observed[0]
    sums[0] += weight
    sums[1] += weight * pairs
    sums[2] += weight * (logs >= observed[0] - slack)
    sums[3] += weight * (logs <= observed[0] + slack)
    sums[4] += weight * (pairs <= observed[1] * (1 + 1e-15))
    sums[5] += weight * (pairs >= observed[1] * (1 - 1e-15))


def _enumerate(n: int, k: int, observed: Pair) -> np.ndarray:
    """Tally every partition of n into k blocks."""
    sums = np.zeros(6)
    # The weights' sum is a little below the number of ordered lists. Scaled to e^300, it leaves room for any tail.
    log_lists = math.log(math.comb(n - 1, k - 1))
    _complete(sums, n - k, k, n + 1, 0, (300 - log_lists, 0.0, 0.0), observed)
    return sums


@jit
def _complete(
    sums: np.ndarray, left: int, slots: int, last: int, run: int, so_far: tuple[float, ...], observed: Pair
) -> None:
    """Tally the ways to share `left` items beyond one a block among the `slots` blocks that remain, largest first.

    The blocks before end in a `run` of the size `last`. `so_far` has their log weight, Σ log c and Σ c(c-1).
    """
    log_weight, logs, pairs = so_far
    if not left:
        _tally(sums, math.exp(log_weight), logs, pairs, observed)
        return
    for block in range(min(last, left + 1), (left - 1) // slots + 1, -1):
        repeats = run + 1 if block == last else 1
        # slots / repeats builds up the number of orders that the blocks can take.
        log_share = math.log(slots / (repeats * block))
        with_block = log_weight + log_share, logs + math.log(block), pairs + block * (block - 1.0)
        _complete(sums, left - (block - 1), slots - 1, block, repeats, with_block, observed)


def _monte_carlo(
    spectrum: Spectrum, observed: Pair, draws: int | None, cells: int, rng: np.random.Generator
) -> tuple[int, np.ndarray]:
    """Exact draws by Feller's coupling: place i is marked with chance θ/(θ+i-1), and the gaps are the counts.

    A table conditions the marks among the first `tabled` places on their number. Marks above those are drawn
    freely, and kept in proportion to the chance that the first places hold the rest of the k.
    """
    n, k = spectrum.n, spectrum.k
    theta = best_theta(spectrum, 0.0)
    narrow = min(k, n - k + 1)
    tabled = min(n, max(cells // narrow, math.isqrt(cells)))

    def variance(places: int) -> float:
        return theta * (math.log1p(places / theta) - places / (theta + places))

    steps = k * math.sqrt((variance(n) + 0.16) / (variance(tabled) + 0.16))
    if draws is None:
        draws = int(min(100_000, max(1000, round(_QUICK_STEPS / steps, -3))))
    if draws * steps > _MOST_STEPS:
        most = int(_MOST_STEPS / steps)
        remedy = f"ask for at most {most:,} draws" if most >= 100 else "the tests of `fit` have no such limit"
        raise InputError(f"{draws:,} draws of {k:,} types among {n:,} items would take too long; {remedy}")
    # Entry [j, d] is log(|s(j+d, j)| / (j+d-1)!), the weight of j marks among the first j+d places.
    table = np.zeros((min(k, tabled) + 1, min(n - k, tabled - 1) + 1))
    log_places = np.log(np.arange(1, sum(table.shape)))
    for j in range(2, len(table)):
        np.logaddexp.accumulate(table[j - 1] - log_places[j - 2 :][: table.shape[1]], out=table[j])
    marks = np.arange(max(1, tabled - (n - k)), min(k, tabled) + 1)
    log_chances = table[marks, tabled - marks] + marks * math.log(theta)
    keep = np.zeros(len(table))
    keep[marks] = np.exp(log_chances - log_chances.max())
    sums = np.zeros(6)
    batch = max(1, int(1e7 / steps))  # Between batches, Ctrl-C is heard.
    with Progress(draws, "draws") as report:
        for done in range(0, draws, batch):
            report(done)
            sums += _sample(n, k, theta, tabled, table, keep, min(batch, draws - done), observed, rng)
    return draws, sums


@jit
def _sample(
    n: int,
    k: int,
    theta: float,
    tabled: int,
    table: np.ndarray,
    keep: np.ndarray,
    draws: int,
    observed: Pair,
    rng: np.random.Generator,
) -> np.ndarray:
    sums = np.zeros(6)
    while sums[0] < draws:
        marks, logs, pairs = k, 0.0, 0.0
        place = float(tabled)
        lowest = n + 1.0
        previous = 0.0
        while place <= n and marks:
            # The chances fall, so skip ahead at the present one and thin.
            start = place
            place += 1 + np.floor(rng.standard_exponential() / math.log1p(theta / place))
            if place > n or rng.random() * (theta + place - 1) < theta + start:
                mark = min(place, n + 1.0)
                if previous:
                    logs += math.log(mark - previous)
                    pairs += (mark - previous) * (mark - previous - 1)
                else:
                    lowest = mark
                previous = mark
                marks -= place <= n
        if marks >= len(keep) or rng.random() >= keep[marks]:
            continue
        unmarked = tabled - marks
        above = lowest
        for mark_number in range(marks, 0, -1):
            level = table[mark_number, unmarked] - rng.standard_exponential()
            unmarked = _first_above(table, mark_number, unmarked, level)
            block = above - (mark_number + unmarked)
            above -= block
            if block > 1:
                logs += math.log(block)
                pairs += block * (block - 1)
        _tally(sums, 1.0, logs, pairs, observed)
    return sums


@inline
def _first_above(table: np.ndarray, row: int, high: int, level: float) -> int:
    """The first entry of a rising row, up to `high`, that reaches the level. It is mostly near `high`."""
    reach = 1
    while high >= reach and table[row, high - reach] >= level:
        high -= reach
        reach *= 4
    low = max(high - reach, -1)
    while high - low > 1:
        middle = (low + high) // 2
        if table[row, middle] >= level:
            high = middle
        else:
            low = middle
    return high
