"""Selection from allele counts, against a birth-death chain, exact limits and simulated populations."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, optimize, stats

import fvagents as fv
from fvagents import InputError
from fvagents.inference import fit_selection
from fvagents.inference.series import likelihood, transitions

# Two coat-colour alleles in ancient horses (Ludwig et al. 2009), at five years a generation.
HORSE_TIMES = -np.array([20000, 13100, 3700, 2800, 1100, 500]) / 5
HORSE_COUNTS, HORSE_SIZES = [[0, 1, 15, 12, 15, 18], [0, 0, 1, 6, 13, 24]], [10, 22, 20, 20, 36, 38]
TIMES, COUNTS, SIZES = [0, 7.5, 20, 45], [2, 5, 4, 14], [20, 25, 12, 20]


def test_reference_likelihoods():
    fit = fit_selection(HORSE_TIMES, HORSE_COUNTS, HORSE_SIZES, n=5000, dominance=0.5)
    expected = np.array([[-19.492, -19.232, -23.782], [-21.237, -20.228, -21.882]])
    assert fit.log_likelihood_at([0, 0.002, 0.005]) == pytest.approx(expected, abs=0.002)


def chain(steps, s, n, h, mutation=(0, 0), initial=None):
    """The likelihood and the law at the second sample, by a birth-death chain whose error falls as 1/steps²."""
    x = np.linspace(0, 1, steps + 1)
    drift = s * x * (1 - x) * (1 if h is None else h + (1 - 2 * h) * x) + mutation[0] * (1 - x) - mutation[1] * x
    noise = x * (1 - x) / n * steps**2 / 2
    up, down = noise + drift * steps / 2, noise - drift * steps / 2
    up[0], down[0], up[-1], down[-1] = drift[0] * steps, 0, 0, -drift[-1] * steps
    rates = np.diag(up[:-1], 1) + np.diag(down[1:], -1) - np.diag(up + down)
    seen = [stats.binom.pmf(count, size, x) for count, size in zip(COUNTS, SIZES, strict=True)]
    moves = [linalg.expm(rates * gap) for gap in np.diff(TIMES)]
    start = np.r_[0.5, np.ones(steps - 1), 0.5] / steps if initial is None else np.isclose(x, initial)
    joint = (start * seen[0]) @ moves[0] * seen[1] * (moves[1] @ (seen[2] * (moves[2] @ seen[3])))
    return math.log(joint.sum()), x, joint / joint.sum()


@pytest.mark.parametrize(
    ("s", "n", "h", "options"),
    [
        (0.05, 200, None, {}),
        (-0.05, 60, 0.1, {}),
        (0.1, 100, 2.5, {"initial": 0.15}),
        (0.02, 300, 1, {"mutation": (0.003, 0.01)}),
    ],
)
def test_the_likelihood_matches_a_birth_death_chain(s, n, h, options):
    coarse, fine = (chain(steps, s, n, h, **options)[0] for steps in (100, 200))
    found = fit_selection(TIMES, COUNTS, SIZES, n, h, **options).log_likelihood_at(s)
    assert found == pytest.approx(fine + (fine - coarse) / 3, abs=0.002)


def test_the_trajectory_matches_the_chain():
    fit = fit_selection(TIMES, COUNTS, SIZES, 200)
    _, x, law = chain(300, fit.s, 200, None)
    expected = [7.5, law @ x, *np.interp([0.025, 0.975], np.cumsum(law), x + 1 / 600)]
    assert fit.trajectory.iloc[1].tolist() == pytest.approx(expected, abs=0.001)
    assert fit.trajectory_at([3, 7.5, 60]).iloc[1].tolist() == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("counts", "size", "s"),
    [([3, 8, 19], 20_000, 0.02), ([0, 0, 1, 40, 99], 100, 0.1), ([100, 200, 400], 1000, 0), ([1, 50], 50, -0.01)],
    ids=["a rare allele in large samples", "a sweep from very few", "far in the tail", "against the data"],
)
def test_a_vast_population_follows_the_logistic_curve(counts, size, s):
    times = 50 * np.arange(len(counts))
    odds = np.linspace(-30, 10, 40_001)
    x = 1 / (1 + np.exp(-odds[:, None] - s * times))
    expected = integrate.trapezoid(stats.binom.pmf(counts, size, x).prod(axis=1) * x[:, 0] * (1 - x[:, 0]), odds)
    assert fit_selection(times, counts, size, 1e14).log_likelihood_at(s) == pytest.approx(math.log(expected), abs=0.01)


@pytest.fixture
def plans(monkeypatch):
    """The number of points and the plan, for each grid on which a likelihood is computed."""
    made = []

    def plan(band, *arguments):
        made.append((band.shape[1], transitions.plan(band, *arguments)))
        return made[-1][1]

    monkeypatch.setattr(likelihood, "plan", plan)
    return made


LARGE_TIMES, LARGE_COUNTS = 10 * np.arange(5), [2010, 2200, 3150, 3420, 4490]


@pytest.mark.parametrize(("n", "h", "options"), [(1000, None, {}), (200, 1.4, {"mutation": (1e-3, 1e-2)})])
def test_implicit_steps_agree_with_the_exact_ways(monkeypatch, plans, n, h, options):
    fit, values = fit_selection(LARGE_TIMES, LARGE_COUNTS, 10**4, n, h, **options), [-0.05, 0, 0.03, 0.1]
    plans.clear()
    logs, trajectory = fit.log_likelihood_at(values), fit.trajectory.to_numpy()
    assert sum(plan.implicit > 0 for _, plan in plans) >= 2 * len(values)
    monkeypatch.setattr(transitions, "_IMPLICIT_NS", math.inf)
    exact = fit_selection(LARGE_TIMES, LARGE_COUNTS, 10**4, n, h, **options)
    assert logs == pytest.approx(exact.log_likelihood_at(values), abs=1e-4)
    assert trajectory == pytest.approx(exact.trajectory.to_numpy(), abs=1e-5)


def test_large_samples_spend_no_fine_grids_on_sizes_that_they_rule_out(plans):
    fit = fit_selection(LARGE_TIMES, LARGE_COUNTS, 10**4)
    assert fit.n_interval[1] < 10**4
    assert len(plans) < 700
    assert max(points for points, _ in plans) < 2000


def test_the_estimate_interval_and_test_are_those_of_the_likelihood():
    fit = fit_selection(TIMES, COUNTS, SIZES, 200, level=0.9)
    best = optimize.minimize_scalar(lambda s: -fit.log_likelihood_at(s), (0, 0.1), tol=1e-4)
    assert (fit.s, fit.log_likelihood) == pytest.approx((best.x, -best.fun), abs=3e-4)
    assert fit.log_likelihood - fit.log_likelihood_at(fit.s_interval) == pytest.approx([1.353] * 2, abs=0.005)
    assert fit.p_value == pytest.approx(stats.chi2(1).sf(2 * (fit.log_likelihood - fit.log_likelihood_at(0))))
    mirrored = fit_selection(TIMES, np.subtract(SIZES, COUNTS), SIZES, 200, level=0.9)
    assert mirrored.s_interval == pytest.approx(-np.array(fit.s_interval[::-1]), abs=2e-4)


def test_dominance_is_recovered_from_its_curve():
    times = np.arange(0, 121, 15)
    path = integrate.odeint(lambda x, _: 0.1 * x * (1 - x) * (0.2 + 0.6 * x), 0.1, times)[:, 0]
    fit = fit_selection(times, np.rint(500 * path), 500, 10**5, "fit")
    assert (fit.s, fit.dominance) == pytest.approx((0.1, 0.2), rel=0.02)
    for h in fit.dominance_interval:
        held = fit_selection(times, np.rint(500 * path), 500, 10**5, h)
        assert fit.log_likelihood - held.log_likelihood == pytest.approx(1.92, abs=0.05)


@pytest.fixture(scope="module")
def simulated():
    """Counts among 100 at 600 loci with s = 0.02 and n = 500, every ten generations."""
    rng, counts = np.random.default_rng(1), np.empty((600, 7), int)
    for locus, row in enumerate(counts):
        start = int(rng.integers(100, 300))
        selection = fv.Fertility([0, 500 * 0.02])
        pop = fv.Population(500, 0, selection=selection, initial={0: 500 - start, 1: start}, dt=0.02, rng=locus)
        for time in range(7):
            pop.run(until=0.02 * time)
            row[time] = rng.binomial(100, np.mean(pop.types))
    return 10 * np.arange(7), counts, 100


def covered(interval, truth):
    return np.mean((interval[0] < truth) & (truth < interval[1]))


def test_intervals_for_s_cover_and_loci_do_not_disturb_each_other(simulated):
    times, counts, size = simulated
    fit = fit_selection(times, counts, size, 500)
    assert 0.925 < covered(fit.s_interval, 0.02) < 0.975
    alone = fit_selection(times, counts[17], size, 500)
    assert (fit[17].s, *fit[17].s_interval) == pytest.approx((alone.s, *alone.s_interval), abs=1e-5)
    assert fit[17].trajectory.to_numpy() == pytest.approx(alone.trajectory.to_numpy(), abs=1e-4)


def test_intervals_cover_when_each_locus_must_tell_its_own_n(simulated):
    times, counts, size = simulated
    fit = fit_selection(times, counts[:150], size, "each")
    # Profile intervals cover about 85% here.
    assert 0.91 < covered(fit.s_interval, 0.02) < 0.995
    assert 0.91 < covered(fit.n_interval, 500) < 0.995
    assert ((fit.p_value < 0.05) == (fit.s_interval[0] * fit.s_interval[1] > 0)).all()


def test_a_shared_n_is_not_misled_by_selection_at_every_locus(simulated):
    fit = fit_selection(*simulated)
    low, high = fit.n_interval
    assert 400 < low < 500 < high < 625
    assert "estimated from 600 loci" in str(fit)


def drifting(loci, times, rng):
    """Counts among 100 at neutral loci of a Wright-Fisher population of 300."""
    x, counts = rng.random(loci), []
    for generation in range(times[-1] + 1):
        if generation in times:
            counts.append(rng.binomial(100, x))
        x = rng.binomial(300, x) / 300
    return np.transpose(counts)


def test_three_times_are_enough_for_a_shared_n():
    fit = fit_selection([0, 30, 60], drifting(1500, [0, 30, 60], np.random.default_rng(3)), 100)
    assert fit.n == pytest.approx(300, rel=0.12)


def test_two_times_give_the_n_of_neutral_loci():
    fit = fit_selection([0, 20], drifting(400, [0, 20], np.random.default_rng(2)), 100)
    assert 200 < fit.n_interval[0] < 300 < fit.n_interval[1] < 450
    assert "neutral" in str(fit)
    assert "give n" in fit_selection([0, 20], [10, 30], 100).note


def test_loci_without_information_say_so():
    rows = {
        "absent": [0, 0, 0],
        "fixed": [10, 10, 10],
        "once": [5, None, None],
        "swept": [3, 10, 10],
        "late": [None, 2, 7],
    }
    fit = fit_selection([0, 10, 20], pd.DataFrame(rows, dtype=float).T, 10, 100)
    assert [note.startswith("no information") for note in fit.note] == [True, True, True, False, False]
    assert np.isnan([fit.s[:3], fit.p_value[:3]]).all()
    assert (fit["swept"].s, fit["swept"].s_interval[1]) == (math.inf, math.inf)
    assert fit["swept"].s_interval[0] > 0
    assert fit["late"].s_interval == pytest.approx(fit_selection([10, 20], [2, 7], 10, 100).s_interval, abs=1e-3)
    assert fit.trajectory["mean"].isna().sum() == 10
    assert "never seen" in str(fit) and "never seen" in str(fit[0])


def test_counts_that_the_model_cannot_explain_get_no_estimate(plans):
    fit = fit_selection([0, 1, 2], [100, 900, 100], 1000, 1e6)
    assert fit.note.startswith("no estimate") and np.isnan([fit.s, fit.p_value, fit.log_likelihood]).all()
    assert sum(points > 8000 for points, _ in plans) < 20


def test_samples_of_one_generation_are_pooled_in_any_order():
    fit = fit_selection([20, 0, 45, 7.5, 0], [4, 2, 14, 5, 0], [12, 15, 20, 25, 5], 200)
    assert fit.s == fit_selection(TIMES, COUNTS, SIZES, 200).s


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([30, 20, 0], [1, 2, 3], 10), "negate"),
        (([0, 0], [1, 2], 10), "two times"),
        (([0, 1], [1, 12], 10), "12 of 10 at generation 1"),
        (([0, 1], [0.1, 0.5], 10), "whole numbers"),
        (([0, 1, 2], [[1, 2]] * 3, 10), "loci × times"),
        (([0, 1], [1, 2], [10] * 3), "sizes must"),
        (([0, 1], [1, 2], 10**9), "at most"),
        (([0, 1], [1, 2], 10, 1), "n must"),
        (([0, 1], [1, 2], 10, 100, "additive"), "dominance"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_selection(*arguments)
