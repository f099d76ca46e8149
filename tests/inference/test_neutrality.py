import math
from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
import pytest

from fvagents import EwensPitman, InputError
from fvagents.inference import Spectrum, neutrality, neutrality_tests

XDH = [52, 9, 8, 4, 4, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1]  # Keith et al. (1985)


def tails(result):
    return [p for test in (result.slatkin, result.ewens_watterson) for p in (test.p_value, test.p_uneven)]


@pytest.mark.parametrize(
    ("counts", "slatkin", "watterson"),
    [
        ([9, 2, 1, 1, 1, 1, 1], 0.989348, 0.989348),
        ([4, 4, 3, 2, 1, 1, 1], 0.289639, 0.272995),
        (XDH, 0.990330, 0.990998),
    ],
)
def test_known_values(counts, slatkin, watterson):
    result = neutrality_tests(counts)
    assert [round(p, 6) for p in tails(result)[::2]] == [slatkin, watterson]
    assert result.draws == result.slatkin.standard_error == 0 and "exact" in str(result)


@pytest.mark.parametrize("counts", [[6, 2, 2, 1, 1], [4, 3, 2, 2, 1], [6, 6, 1], [9, 2, 2], [5, 5], [7], [1, 1, 1]])
def test_against_every_ordered_list_of_counts(counts):
    n, k = sum(counts), len(counts)
    lists = [[b - a for a, b in pairwise([0, *cuts, n])] for cuts in combinations(range(1, n), k - 1)]
    weights = np.array([Fraction(1, math.prod(one)) for one in lists])
    weights /= weights.sum()
    products, squares = np.prod(lists, axis=1) - math.prod(counts), np.square(lists).sum(axis=1)
    excess = squares - np.square(counts).sum()
    result = neutrality_tests(counts)
    events = (products >= 0, products <= 0, excess <= 0, excess >= 0)
    assert tails(result) == pytest.approx([float(weights[event].sum()) for event in events], rel=1e-12)
    assert result.expected_homozygosity == pytest.approx(float(weights @ squares) / n**2)


@pytest.mark.parametrize("table_cells", [4_000_000, 100, 4])
@pytest.mark.parametrize("counts", [[4, 4, 3, 2, 1, 1, 1], [300, 80, 9, 1], [4, 3, 2, 2, 2, 2, *[1] * 40]])
def test_monte_carlo_agrees_with_enumeration(counts, table_cells, monkeypatch):
    monkeypatch.setattr(neutrality, "_TABLE_CELLS", table_cells)
    exact, sampled = neutrality_tests(counts), neutrality_tests(counts, method="monte-carlo", rng=1)
    for p, q in zip(tails(exact), tails(sampled), strict=True):
        assert abs(p - q) < 4 * math.sqrt(p * (1 - p) / sampled.draws)
    p = exact.slatkin.p_value
    assert sampled.slatkin.standard_error == pytest.approx(math.sqrt(p * (1 - p) / sampled.draws), rel=0.05)
    assert sampled.expected_homozygosity == pytest.approx(exact.expected_homozygosity, rel=0.005)


def test_p_values_of_neutral_samples_are_uniform():
    from scipy.stats import kstest

    rng, model = np.random.default_rng(2), EwensPitman(0, 3)
    p_values = np.array([tails(neutrality_tests(model.sample(3000, rng), draws=400, rng=rng)) for _ in range(300)])
    assert kstest(p_values[:, 0], "uniform").pvalue > 0.01 and kstest(p_values[:, 2], "uniform").pvalue > 0.01


def test_few_repeats_among_very_many_types_are_exact():
    # Given k, the 40 repeats are all pairs but for a chance of (40·39·4/3)/k, to first order.
    result = neutrality_tests(Spectrum({1: 10**9, 2: 40}))
    assert 1 - result.slatkin.p_value == pytest.approx(40 * 39 * 4 / 3 / 1e9, rel=1e-3)


def test_what_would_take_too_long_is_refused():
    with pytest.raises(InputError, match="monte-carlo"):
        neutrality_tests([1000] * 20, method="exact")
    with pytest.raises(InputError, match=r"at most .* draws"):
        neutrality_tests([1000] * 20, draws=10**10)


@pytest.mark.parametrize(
    ("alpha", "theta", "n"), [(0, 2, 3000), (0.15, 10, 1000), (-0.2, 20, 1000), (0, 1000, 500), (0.1, 20, 10**6)]
)
def test_the_quick_tails_of_a_fit_agree_with_sampling(alpha, theta, n):
    spectrum = EwensPitman(alpha, theta).sample_spectrum(n, rng=1)
    sampled = neutrality_tests(spectrum, draws=20_000, rng=1).slatkin
    for side, p in ((1, sampled.p_value), (-1, sampled.p_uneven)):
        assert abs(neutrality.slatkin_tail(spectrum, side) - p) < 0.2 * p + 4 * sampled.standard_error


@pytest.mark.parametrize(
    ("sizes", "side"),
    [
        ({50: 20}, 1),
        ({50: 200}, 1),
        ({10**9: 100}, 1),
        ({2: 10**9}, 1),
        ({1: 10**9, 100: 1}, -1),
        ({1: 99, 10**11: 1}, -1),
    ],
)
def test_the_quick_tails_of_the_most_extreme_counts(sizes, side):
    assert neutrality.slatkin_tail(Spectrum(sizes), side) < 1e-40
    assert neutrality.slatkin_tail(Spectrum(sizes), -side) == 1


def test_an_exact_tail_keeps_its_digits_however_small():
    # One block of 31 is the only list of counts this uneven. It has k orders, and 30 pairs have nearly all the weight.
    k = 10**11
    expected = float(Fraction(k, 31) / Fraction(math.comb(k, 30), 2**30))
    assert neutrality_tests(Spectrum({1: k - 1, 31: 1})).slatkin.p_uneven == pytest.approx(expected, rel=1e-7, abs=0)
