"""The death process against its alternating series in high precision, and against the exact chain."""

import math
import pickle

import mpmath
import numpy as np
import pytest
from scipy import stats

from fvagents._support.errors import InputError
from fvagents.theory import ExactChain, LinesOfDescent


def log_series(n, theta, t, start=None):
    with mpmath.workdps(60 + int(1 / t if start is None else 2 * start + 200)):
        theta, t = mpmath.mpf(theta), mpmath.mpf(t)
        total, first = mpmath.mpf(n == 0), max(n, 1)
        for m in range(first, start + 1 if start else first + 40 + int(5 / t)):
            term = (-1) ** (m - n) * (theta + 2 * m - 1) * mpmath.rf(theta + n, m - 1)
            term *= mpmath.exp(-m * (m + theta - 1) * t / 2) / mpmath.factorial(n) / mpmath.factorial(m - n)
            total += term * (mpmath.ff(start, m) / mpmath.rf(start + theta, m) if start else 1)
        return float(mpmath.log(total))


@pytest.mark.parametrize(
    ("theta", "t", "n", "chance"),
    [
        (1, 1, 0, 0.0360547563351249),
        (0, 0.5, 3, 0.186657343694554),
        (2.5, 0.1, 20, 0.143020577571883),
        (1, 0.02, 100, 0.0689878714681881),
    ],
)
def test_reference_values(theta, t, n, chance):
    assert LinesOfDescent(theta, t).pmf(n) == pytest.approx(chance, rel=1e-11)


@pytest.mark.parametrize("theta", [0, 1e-9, 1, 2.5, 300])
@pytest.mark.parametrize(("t", "start"), [(0.05, None), (0.7, None), (30, None), (1e-6, 30), (0.1, 24), (2, 26)])
def test_chances_match_the_series_far_into_both_tails(theta, t, start):
    n = [n for n in (0, 1, 2, 5, 23, 24, 41, 300) if (n or theta) and n <= (start or n)]
    expected = [log_series(one, theta, t, start) for one in n]
    assert LinesOfDescent(theta, t, start).logpmf(n) == pytest.approx(expected, rel=1e-11, abs=1e-10)


@pytest.mark.parametrize(
    ("theta", "t", "start"),
    [
        (2, 1e-3, None),
        (0, 1e-7, None),
        (1e4, 1e-4, None),
        (1, 0.3, 10**12),
        (3, 1e-9, 10**9),
        (1, 1e-12, 10**7),
    ],
)
def test_falling_moments_decay_exponentially(theta, t, start):
    def ratio(k):
        return k * (k - 1.0) / ((k + theta) * (k + theta + 1))

    law = LinesOfDescent(theta, t, start)
    assert law.expect(np.ones_like) == pytest.approx(1, abs=1e-9)
    assert law.expect(ratio) == pytest.approx(math.exp(-(1 + theta) * t) * (ratio(start) if start else 1), rel=1e-9)
    assert law.mean() == pytest.approx(law.expect(), rel=1e-9)
    assert law.var() == pytest.approx(law.expect(lambda k: (k - law.mean()) ** 2), rel=1e-8)


def test_short_times_are_nearly_normal():
    law = LinesOfDescent(1, 1e-12)
    assert law.stats() == pytest.approx((2e12, 2e12 / 3), rel=1e-6)
    assert law.cdf(2e12 + law.std()) == pytest.approx(stats.norm.cdf(1), abs=1e-5)


def test_it_counts_the_founders_with_unmutated_descendants():
    chain = ExactChain(7, 1.5, classes=[1, 0]).at(0.4, [(1, label) for label in range(7)])
    expected = list(chain.of(lambda state: state.classes.count(1)).values())
    assert LinesOfDescent(1.5, 0.4, start=7).pmf(range(8)) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("t", [1e-4, 0.3])
def test_draws_tails_and_generating_function(t):
    law = LinesOfDescent(2, t)
    edges = np.unique(law.ppf(np.linspace(0.02, 0.98, 25)))
    seen = np.bincount(np.searchsorted(edges, law.rvs(50_000, rng=1)))
    assert stats.chisquare(seen, 50_000 * np.diff(np.r_[0, law.cdf(edges), 1])).pvalue > 1e-3
    assert law.log_mgf(0.01) == pytest.approx(math.log(law.expect(lambda k: np.exp(0.01 * k))), rel=1e-9)
    far = int(3 * law.mean())
    assert law.logsf(far) == pytest.approx(np.logaddexp.reduce(law.logpmf(far + np.arange(1, 200))), rel=1e-10)


def test_edges_arrays_and_pickling():
    assert LinesOfDescent(1, 0, start=5).stats() == (5, 0)
    assert LinesOfDescent(0, 1, start=0).pmf(0) == 1
    assert LinesOfDescent(0, 1).support() == (1, math.inf)
    assert LinesOfDescent(0, 1).pmf(1e30) == 0
    assert LinesOfDescent(1, [1, 0.02]).pmf([0, 100]) == pytest.approx([0.0360547563351249, 0.0689878714681881])
    law = LinesOfDescent(1, 0.5)
    assert law.mean() == pickle.loads(pickle.dumps(law)).mean()


@pytest.mark.parametrize("arguments", [(-1, 1), (1, 0), (1, 1e-20), (1, math.nan), (1, 1, 2.5)])
def test_bad_values_are_refused(arguments):
    with pytest.raises(InputError):
        LinesOfDescent(*arguments)


@pytest.mark.parametrize(("theta", "t"), [(0, 1.5), (2.5, 0.05), (40, 0.2)])
def test_single_draws_follow_the_law(theta, t):
    law, rng = LinesOfDescent(theta, t, start=math.inf), np.random.default_rng(1)
    draws = np.array([law.rvs(rng=rng) for _ in range(2000)])
    assert stats.kstest(law.cdf(draws) - rng.random(2000) * law.pmf(draws), "uniform").pvalue > 1e-3
