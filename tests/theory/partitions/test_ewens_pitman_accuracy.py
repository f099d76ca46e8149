"""Extreme parameters and far tails, against textbook formulas evaluated in many digits."""

import math

import mpmath
import numpy as np
import pytest
from scipy.special import logsumexp

from fvagents import EwensPitman, Spectrum

mp = mpmath.mp.clone()
mp.dps = 150

EXTREMES = [
    (0.0, 1e-8),
    (0.0, 1e7),
    (1e-10, 3.0),
    (1e-10, -0.9e-10),
    (0.3, 1e4),
    (0.5, 0.0),
    (0.5, -0.5 + 1e-13),
    (0.7, 1e10),
    (0.95, -0.5),
    (0.999999, 1.0),
    (0.999999, -0.999998),
    (-1.0, 1e4),
    (-64.0, 6.4e7),
]


def close(expected, rel=1e-9):
    return pytest.approx(np.array(expected, dtype=float).tolist(), rel=rel, abs=0)


def exact(alpha, theta):
    return mp.mpf(alpha or 1e-45), mp.mpf(theta)


def stepped(x, step, k):
    return mp.fprod(x + i * step for i in range(k))


def falling_moment(alpha, theta, n, j, r):
    if r == 0 or r * j > n:
        return mp.mpf(r == 0)
    size_weight = mp.rf(1 - alpha, j - 1) / mp.factorial(j)
    rest = mp.rf(theta + r * alpha, n - r * j) / mp.rf(theta + 1, n - 1)
    return size_weight**r * mp.ff(n, r * j) * alpha ** (r - 1) * mp.rf(theta / alpha + 1, r - 1) * rest


@pytest.mark.parametrize(("alpha", "theta"), EXTREMES)
@pytest.mark.parametrize(("m", "n", "k"), [(10**9, 1, 1), (1, 10**9, 5), (30, 500, 500), (10**9, 10**9, 9000)])
def test_new_blocks(alpha, theta, m, n, k):
    model = EwensPitman(alpha, theta)
    law = model.new_blocks(m, n=n, k=k)
    alpha, theta = exact(alpha, theta)
    a, b, c = k + theta / alpha, n - k * alpha, theta + n
    first, second = (mp.rf(c + r * alpha, m) / mp.rf(c, m) for r in (1, 2))
    assert law.mean() == close(a * (first - 1), 1e-12)
    assert law.var() == close(a * (a + 1) * second - a * first - (a * first) ** 2, 1e-11)
    discovery = a * alpha / c * mp.rf(c + alpha, m) / mp.rf(c + 1, m)
    assert model.discovery(m, n=n, k=k) == close(discovery, 1e-11)
    for x in range(min(m, 2) + 1):
        terms = ((-1) ** i * math.comb(x, i) * mp.rf(b - i * alpha, m) for i in range(x + 1))
        assert law.logpmf(x) == close(mp.log(mp.rf(a, x) / mp.factorial(x) * mp.fsum(terms) / mp.rf(c, m)))


@pytest.mark.parametrize(("alpha", "theta"), EXTREMES)
def test_frequency_counts(alpha, theta):
    model = EwensPitman(alpha, theta)
    for n, j in [(10**9, 1), (10**9, 7), (10**9, 3 * 10**8), (10**9, 10**9), (40, 1), (40, 39)]:
        first, second = (falling_moment(*exact(alpha, theta), n, j, r) for r in (1, 2))
        law = model.blocks_of_size(n, j)
        assert (law.mean(), law.var()) == close([first, second + first - first**2], 1e-10)


@pytest.mark.parametrize(("alpha", "theta"), EXTREMES)
def test_sampling_formula(alpha, theta):
    model = EwensPitman(alpha, theta)
    alpha, theta = exact(alpha, theta)
    for counts in [{10**9: 1}, {1: 700}, {1: 300, 2: 50, 9: 2, 10**8: 3, 10**9: 1}, {1: 1, 10**9: 1}]:
        n, k = sum(j * m for j, m in counts.items()), sum(counts.values())
        chance = stepped(theta + alpha, alpha, k - 1) / mp.rf(theta + 1, n - 1)
        chance *= mp.fprod(mp.rf(1 - alpha, j - 1) ** m for j, m in counts.items())
        ways = mp.factorial(n) / mp.fprod(mp.factorial(j) ** m * mp.factorial(m) for j, m in counts.items())
        sample = Spectrum(counts)
        assert (model.log_eppf(sample), model.logpmf(sample)) == close([mp.log(chance), mp.log(chance * ways)])


def test_expected_counts_of_a_huge_sample():
    alpha, theta = exact(0.3, 5)
    counts, m = {1: 10, 10**8: 2, 4 * 10**8: 1}, 10**9
    c = theta + sum(i * repeats for i, repeats in counts.items())
    for j in 2, 266_670_000:
        old = mp.fsum(
            repeats * mp.binomial(m, j - i) * mp.rf(i - alpha, j - i) * mp.rf(c - i + alpha, m - j + i)
            for i, repeats in counts.items()
            if i <= j
        )
        new = mp.binomial(m, j) * mp.rf(1 - alpha, j - 1) * (theta + 13 * alpha) * mp.rf(c + alpha, m - j)
        assert EwensPitman(0.3, 5).expected_spectrum(m, j, given=Spectrum(counts)) == close((old + new) / mp.rf(c, m))


@pytest.mark.parametrize(("alpha", "theta"), EXTREMES)
def test_whole_law_of_blocks_against_the_chain(alpha, theta):
    n = 1300
    masses, k = np.zeros(1), np.arange(1, n + 1)
    for i in range(1, n):
        stay = masses + np.log((i - k[:i] + k[:i] * (1 - alpha)) / (theta + i))
        grow = masses + np.log((theta + k[:i] * alpha) / (theta + i))
        masses = np.logaddexp(np.r_[stay, -np.inf], np.r_[-np.inf, grow])
    law = EwensPitman(alpha, theta).blocks(n)
    assert law.logpmf(k) == pytest.approx(masses, rel=1e-12, abs=1e-10)
    assert law.logcdf(k) == pytest.approx(np.logaddexp.accumulate(masses), rel=1e-12, abs=1e-10)
    assert law.logsf(k - 1) == pytest.approx(np.logaddexp.accumulate(masses[::-1])[::-1], rel=1e-12, abs=1e-10)
    for lam in -20, -0.3, 0.01, 2, 300:
        assert law.log_mgf(lam) == close(logsumexp(masses + lam * k))
    assert law.log_mgf(1e-15) == close(1e-15 * law.mean())


@pytest.mark.parametrize(("alpha", "theta"), [(0.5, -0.25), (0.5, 1e9), (-1.0, 1e9)])
def test_a_billion_items_against_closed_forms(alpha, theta):
    """The generalised Stirling numbers are those of Bessel at α = 1/2 and of Lah at α = -1."""
    n = 10**9
    law = EwensPitman(alpha, theta).blocks(n)

    def log_mass(k):
        if alpha > 0:
            ways = mp.gamma(2 * n - k) / mp.gamma(k) / mp.gamma(n - k + 1) * mp.mpf(2) ** (k - 2 * n + 1)
            return mp.log(ways * mp.rf(2 * theta + 1, k - 1) / mp.rf(theta + 1, n - 1))
        ways = mp.binomial(n - 1, k - 1) * mp.factorial(n) / mp.factorial(k)
        return mp.log(ways * mp.ff(theta - 1, k - 1) / mp.rf(theta + 1, n - 1))

    k = [int(law.mean() + z * law.std()) for z in (-0.5, 0, 1, 7)]
    assert law.pmf(k) == close([mp.exp(log_mass(one)) for one in k])
    far = [1, 2, 10**7, n - 10**6, n - 400, n - 1, n]
    assert law.logpmf(far) == close([log_mass(one) for one in far], 1e-12)
    assert law.logsf(n - 401) == close(mp.log(mp.fsum(mp.exp(log_mass(n - i)) for i in (400, 399, 398, 397))))
    middle = np.arange(k[0] + 1, k[2] + 1)
    assert law.sf(k[0]) - law.sf(k[2]) == close(law.pmf(middle).sum())


@pytest.mark.parametrize(("alpha", "theta"), EXTREMES)
def test_huge_laws_have_their_moments(alpha, theta):
    """The masses and the moments come by separate ways, and the generating function joins them."""
    model = EwensPitman(alpha, theta)
    for law in model.blocks(10**9), model.blocks_of_size(10**7, 2):
        lam = 1e-6 / (law.support()[1] if law.mean() < 2 else law.mean() + 100 * law.std())
        assert law.log_mgf(lam) == close(lam * law.mean() + lam**2 * law.var() / 2)


@pytest.mark.parametrize(("alpha", "theta"), [(0, 2), (0.5, -0.25), (0.5, 0), (0.999999, 1), (0.3, 1e5), (-1, 999)])
@pytest.mark.parametrize(("n", "j"), [(701, 1), (300, 2), (2500, 20)])
def test_law_of_a_count_against_inclusion_and_exclusion(alpha, theta, n, j):
    law = EwensPitman(alpha, theta).blocks_of_size(n, j)
    with mp.workdps(1500 if j == 1 else 400):
        alpha, theta = mp.mpf(alpha), mp.mpf(theta)
        size_weight = mp.fprod((i - alpha) / (i + 1) for i in range(1, j))
        # These are E C(M, i), with each rising factorial as a product of whole numbers.
        moments, factor = [mp.one], 1 / stepped(theta + 1, 1, n - 1)
        for i in range(1, n // j + 1):
            factor *= size_weight * math.perm(n - (i - 1) * j, j) / i * (theta + (i - 1) * alpha if i > 1 else 1)
            top, bottom = float(alpha).as_integer_ratio()
            scale = 4 * bottom
            start = int(theta * scale) + 4 * i * top
            rest = math.prod(range(start, start + scale * (n - i * j), scale))
            moments.append(mp.ldexp(factor * rest, -(n - i * j) * (scale.bit_length() - 1)))
        for r in 0, 1, 4, 19, n // j - 101, n // j - 3:
            mass = mp.fsum((-1) ** (i - r) * math.comb(i, r) * moments[i] for i in range(r, n // j + 1))
            assert law.logpmf(r) == pytest.approx(float(mp.log(mass)), rel=1e-12, abs=1e-9)


@pytest.mark.parametrize("theta", [-0.5 + 1e-9, -0.25, 0, 3, 1e4])
def test_diversity_at_one_half(theta):
    """There S²/4 is a gamma variable."""
    law, shape = EwensPitman(0.5, theta).diversity(), mp.mpf(theta + 0.5)
    x = law.mean() + law.std() * np.array([-0.4, 0, 1, 9]) if theta > 1 else np.array([1e-200, 1e-3, 1, 40, 1e4])
    g = [mp.mpf(one) ** 2 / 4 for one in x]
    assert law.logpdf(x) == close([(shape - 0.5) * mp.log(y) - y - mp.loggamma(shape) for y in g])
    assert law.cdf(x) == close([mp.gammainc(shape, 0, y, regularized=True) for y in g])
    upper = [mp.gammainc(shape, y, mp.inf, regularized=True) for y in g]
    assert law.logsf(x) == pytest.approx([float(mp.log(tail)) for tail in upper], rel=1e-9, abs=1e-140)


@pytest.mark.parametrize(("alpha", "theta"), [(1e-10, 1e-10), (0.05, -0.04), (0.9, 2), (0.999999, -0.5)])
@pytest.mark.parametrize(("n", "k"), [(1, 1), (20, 7)])
def test_diversity_against_its_series(alpha, theta, n, k):
    law = EwensPitman(alpha, theta).diversity(n, k)
    alpha, theta = exact(alpha, theta)
    a = k + theta / alpha
    terms = [(-1) ** i * mp.rgamma(n - (k + i) * alpha) / mp.factorial(i) for i in range(170)]
    for x in map(mp.mpf, (1e-30, 0.01, 0.7)):
        factor = mp.gamma(theta + n) / mp.gamma(a) * x**a
        assert law.pdf(float(x)) == close(factor / x * mp.fsum(term * x**i for i, term in enumerate(terms)))
        assert law.cdf(float(x)) == close(factor * mp.fsum(term * x**i / (a + i) for i, term in enumerate(terms)))


@pytest.mark.parametrize(("alpha", "theta"), [(1e-10, 3), (0.7, 1e10), (0.999999, 50)])
def test_diversity_has_its_moments_and_quantiles(alpha, theta):
    for law in EwensPitman(alpha, theta).diversity(), EwensPitman(alpha, theta).diversity(10**9, 10**6):
        mean = law.mean()
        assert law.expect() == close(mean, 1e-8 if alpha > 0.99 else 1e-10)
        q = np.array([1e-100, 1e-9, 0.3, 0.9])
        # One rounding of x moves the chance by about this much when the law is very narrow.
        tolerance = max(1e-9, 2e-13 * mean / (law.isf(0.25) - law.ppf(0.25)))
        assert law.cdf(law.ppf(q)) == close(q, tolerance)
        assert law.sf(law.isf(q)) == close(q, tolerance)


@pytest.mark.parametrize("alpha", [1e-10, 0.05, 0.5, 0.95, 0.999999])
@pytest.mark.parametrize("sigma", [1e-12, 1e-3, 0.7, 9, 200])
def test_large_deviations_along_their_curves(alpha, sigma):
    model, alpha, s = EwensPitman(alpha, 1), mp.mpf(alpha), mp.exp(-mp.mpf(sigma))
    lam = -mp.log(1 - s**alpha)
    x = s ** (1 - alpha) * (1 - s**alpha) / (alpha * (1 - s))
    # The slope of a rate is λ, which accounts for rounding x to a float.
    assert model.rate(float(x)) == close(mp.log(1 - s) + lam * float(x))
    assert model.log_mgf_limit(float(lam)) == close(-mp.log(1 - s))
    for j in 1, 4:
        lam = mp.log(1 + (1 - s) ** alpha * mp.factorial(j) / (alpha * mp.rf(1 - alpha, j - 1) * s**j))
        y = 1 / ((1 - mp.exp(-lam)) * (j + alpha * s / (1 - s)))
        assert model.rate(float(y), j) == close(lam * float(y) - sigma)
        assert model.log_mgf_limit(float(lam), j) == close(sigma + y * (float(lam) - lam))


@pytest.mark.parametrize("j", [1, 1000, 10**6])
@pytest.mark.parametrize("lam", [601, 5000, 1e9])
def test_the_limit_of_the_generating_function_at_a_large_argument(j, lam):
    """With many items in a block, the root σ stays small however large λ is."""
    sigma = mp.mpf(EwensPitman(0.5, 1).log_mgf_limit(lam, j))
    odds = mp.sqrt(-mp.expm1(-sigma)) * mp.exp(j * sigma) * mp.factorial(j) / (0.5 * mp.rf(0.5, j - 1))
    assert lam == close(mp.log1p(odds), 1e-12)


@pytest.mark.parametrize("j", [None, 2])
def test_exact_laws_approach_the_large_deviation_limits(j):
    model, n = EwensPitman(0.5, 1), 10**9
    law = model.blocks(n) if j is None else model.blocks_of_size(n, j)
    assert -law.logsf(0.2 * n) / n == close(model.rate(0.2, j), 1e-5)
    assert law.log_mgf(1.5) / n == close(model.log_mgf_limit(1.5, j), 1e-5)


def test_exact_laws_approach_the_fluctuation_limits():
    model, m = EwensPitman(0.4, -0.1), 10**15
    x = np.array([0.3, 1, 2])
    for law, limit in [
        (model.blocks(m), model.diversity()),
        (model.new_blocks(m, n=20, k=5), model.diversity(20, 5)),
        (model.blocks_of_size(m, 1), model.blocks_of_size_limit(1)),
    ]:
        assert law.cdf(x * m**0.4) == pytest.approx(limit.cdf(x), abs=1e-5)
    ewens = EwensPitman(0, 5)
    assert ewens.blocks_of_size(m, 2).pmf([0, 1, 9]) == close(ewens.blocks_of_size_limit(2).pmf([0, 1, 9]))
