"""Selection from allele counts, against a birth-death chain, exact limits and simulated populations."""

import math
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, optimize, stats

import fvagents as fv
from benchmarks import calibration
from fvagents import InputError
from fvagents._support import interrupts
from fvagents.inference import fit_selection
from fvagents.inference.series import diffusion, likelihood, selection

# Two coat-colour alleles in ancient horses (Ludwig et al. 2009), at five years a generation.
HORSE_TIMES = -np.array([20000, 13100, 3700, 2800, 1100, 500]) / 5
HORSE_COUNTS, HORSE_SIZES = [[0, 1, 15, 12, 15, 18], [0, 0, 1, 6, 13, 24]], [10, 22, 20, 20, 36, 38]
TIMES, COUNTS, SIZES = [0, 7.5, 20, 45], [2, 5, 4, 14], [20, 25, 12, 20]


def test_reference_likelihoods():
    fit = fit_selection(HORSE_TIMES, HORSE_COUNTS, HORSE_SIZES, n=5000, dominance=0.5, initial="uniform")
    expected = np.array([[-19.492, -19.232, -23.782], [-21.237, -20.228, -21.882]])
    assert fit.log_likelihood_at([0, 0.002, 0.005]) == pytest.approx(expected, abs=0.002)


def chain(steps, s, n, h=None, mutation=(0, 0), initial=None, pool=None, counts=(COUNTS,)):
    """The likelihood and the law at the second sample, by a birth-death chain whose error is a series in 1/steps.

    The rows of counts share their start, and the law is that of the first. n maps generations to sizes.
    """
    x = np.linspace(0, 1, steps + 1)
    n = n if isinstance(n, dict) else {0: n}
    gain, loss = (max(rate, 1e-13) for rate in mutation)

    def rates(s, n):
        drift = s * x * (1 - x) * (1 if h is None else h + (1 - 2 * h) * x) + gain * (1 - x) - loss * x
        noise = x * (1 - x) / n * steps**2 / 2
        up, down = noise + drift * steps / 2, noise - drift * steps / 2
        up[0], down[0], up[-1], down[-1] = drift[0] * steps, 0, 0, -drift[-1] * steps
        return np.diag(up[:-1], 1) + np.diag(down[1:], -1) - np.diag(up + down)

    def move(begin, end):
        product = np.eye(steps + 1)
        for since, until in zip(n, [*n, math.inf][1:], strict=True):
            product = product @ linalg.expm(rates(s, n[since]) * max(min(until, end) - max(since, begin), 0))
        return product

    def seen(count, size):
        if pool is None:
            return stats.binom.pmf(count, size, x)
        copies = np.arange(pool + 1)
        return stats.binom.pmf(copies, pool, x[:, None]) @ stats.binom.pmf(count, size, copies / pool)

    if initial is None:  # the neutral chain's stationary law
        start = np.cumprod(np.r_[1, np.diag(rates(0, n[0]), 1) / np.diag(rates(0, n[0]), -1)])
        start /= start[steps // 2] * steps
    else:
        start = np.r_[0.5, np.ones(steps - 1), 0.5] / steps if initial == "uniform" else 1.0 * np.isclose(x, initial)
    moves = list(map(move, TIMES, TIMES[1:]))
    for row in counts[::-1]:
        first, second, third, fourth = map(seen, row, SIZES)
        later = second * (moves[1] @ (third * (moves[2] @ fourth)))
        joint = (start * first) @ moves[0] * later
        start = start * first * (moves[0] @ later)
    return math.log(joint.sum()), x, joint / joint.sum()


@pytest.mark.parametrize(
    ("s", "n", "h", "options"),
    [
        (0.05, 200, None, {}),
        (0.05, 200, None, {"initial": "uniform"}),
        (0.1, 60, None, {"counts": [[0, 0, 2, 14]]}),
        (-0.1, 60, 0.3, {"counts": [[20, 25, 10, 6]]}),
        (-0.05, 60, 0.1, {}),
        (0.1, 100, 2.5, {"initial": 0.15}),
        (0.02, 300, 1, {"mutation": (0.003, 0.01), "initial": "uniform"}),
        (0.02, 100, None, {"mutation": (0.001, 0.002)}),
        (0.05, 200, None, {"pool": 12}),
        (0.05, 200, None, {"pool": 800}),
        (0.05, {0: 300, 5: 20, 7.5: 100, 30: 300}, None, {}),
        (0.05, 200, None, {"counts": [COUNTS, [0, 9, 7, 11], [1, 0, 0, 0]]}),
    ],
)
def test_the_likelihood_matches_a_birth_death_chain(s, n, h, options):
    coarse, middle, fine = (chain(steps, s, n, h, **options)[0] for steps in (60, 120, 240))
    settings = dict(options)
    fit = fit_selection(TIMES, [settings.pop("counts", [COUNTS])], SIZES, n, h, same_start=True, **settings)
    assert fit[0].log_likelihood_at(s) == pytest.approx((coarse - 6 * middle + 8 * fine) / 3, abs=0.002)


@pytest.mark.parametrize(
    ("n", "options"), [(200, {}), ({0: 300, 5: 40, 30: 300}, {"pool": 12, "counts": [COUNTS, [0, 9, 7, 11]]})]
)
def test_the_trajectory_matches_the_chain(n, options):
    fit = fit_selection(TIMES, [options.get("counts", [COUNTS])], SIZES, n, pool=options.get("pool"), same_start=True)[
        0
    ]
    _, x, law = chain(300, fit.s, n, **options)
    expected = [7.5, law @ x, *np.interp([0.025, 0.975], np.cumsum(law), x + 1 / 600)]
    assert fit.trajectory.iloc[1, -4:].tolist() == pytest.approx(expected, abs=0.001)
    assert fit.trajectory_at([3, 7.5, 60]).iloc[1, -4:].tolist() == pytest.approx(expected, abs=0.001)


def test_the_likelihoods_of_replicates_add():
    rows = [COUNTS, [math.nan, 9, 7, 11], [0, 0, 0, 0], [math.nan] * 4, [0, 1, math.nan, 5]]
    pools = np.array([[10], [20], [30], [40], [50]])
    fit = fit_selection(TIMES, [rows], SIZES, 200, pool=pools)[0]
    alone = [fit_selection(TIMES, row, SIZES, 200, pool=pool) for row, pool in zip(rows, pools, strict=True)]
    values = [-0.02, 0, 0.07]
    assert fit.log_likelihood_at(values) == pytest.approx(
        sum(one.log_likelihood_at(values) for one in alone), abs=0.005
    )
    assert fit.trajectory.groupby("replicate")["mean"].count().tolist() == [4, 3, 4, 0, 4]
    assert fit.samples.groupby("replicate").size().to_dict() == {0: 4, 1: 3, 2: 4, 4: 3}
    assert pickle.loads(pickle.dumps(fit)).s == fit.s


def test_a_sample_of_the_founders_counts_once_however_often_it_is_copied():
    counts = calibration.Design("", 300, 0, replicates=3, generations=(0, 20)).counts(0, 20, np.random.default_rng(1))
    once, copied = counts.astype(float), counts.copy()
    once[:, 1:, 0] = math.nan
    copied[:, 1:, 0] = counts[:, :1, 0]
    expected = fit_selection([0, 20], once, 100, 300, same_start=True)
    assert fit_selection([0, 20], copied, 100, 300).table.equals(expected.table)
    assert "same_start=True" in str(fit_selection([0, 20], once, 100, 300))
    assert "one start" not in str(fit_selection([0, 20], counts, 100, 300))


def test_a_size_that_changes_may_be_listed_by_sample():
    fit = fit_selection(TIMES, COUNTS, SIZES, [100, 50, 400])
    assert fit.n == pytest.approx(45 / (7.5 / 100 + 12.5 / 50 + 25 / 400)) and "harmonic mean" in str(fit)
    for n in ({-9: 7, -3: 100, 7.5: 50, 20: 400, 45: 9}, pd.Series([100, 50, 400], TIMES[:3]), [100, 50, 400, 9]):
        assert fit_selection(TIMES, COUNTS, SIZES, n).s_interval == pytest.approx(fit.s_interval)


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
    fit = fit_selection(times, counts, size, 1e14, initial="uniform")
    assert fit.log_likelihood_at(s) == pytest.approx(math.log(expected), abs=0.01)
    expected = integrate.trapezoid(stats.binom.pmf(counts, size, x).prod(axis=1) / 4, odds)
    assert fit_selection(times, counts, size, 1e14).log_likelihood_at(s) == pytest.approx(math.log(expected), abs=0.01)


@pytest.fixture
def plans(monkeypatch):
    """The number of points and the plan, for each grid on which a likelihood is computed."""
    made, plain = [], diffusion.plan

    def plan(band, *arguments):
        made.append((band.shape[1], plain(band, *arguments)))
        return made[-1][1]

    monkeypatch.setattr(diffusion, "plan", plan)
    return made


LARGE_TIMES, LARGE_COUNTS = 10 * np.arange(5), [2010, 2200, 3150, 3420, 4490]


@pytest.mark.parametrize(("n", "h", "options"), [(1000, None, {}), (200, 1.4, {"mutation": (1e-3, 1e-2)})])
def test_implicit_steps_agree_with_the_exact_ways(monkeypatch, plans, n, h, options):
    fit, values = fit_selection(LARGE_TIMES, LARGE_COUNTS, 10**4, n, h, **options), [-0.05, 0, 0.03, 0.1]
    plans.clear()
    logs, trajectory = fit.log_likelihood_at(values), fit.trajectory.to_numpy()
    assert sum(plan.implicit > 0 for _, plan in plans) >= 2 * len(values)
    monkeypatch.setattr(diffusion, "_IMPLICIT_NS", math.inf)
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
    # One χ² law, with a little over one degree of freedom, gives both the test and the interval.
    ratio = 2 * (fit.log_likelihood - fit.log_likelihood_at(0))
    freedom = optimize.brentq(lambda freedom: stats.chi2(freedom).sf(ratio) - fit.p_value, 1, 1.2)
    drop = stats.chi2(freedom).ppf(0.9) / 2
    assert fit.log_likelihood - fit.log_likelihood_at(fit.s_interval) == pytest.approx([drop] * 2, abs=0.005)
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
    assert "both common at first" in " ".join(str(fit).split()) and "hardly" not in str(fit)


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


DESIGNS = {design.name: design for design in calibration.DESIGNS}


@pytest.mark.parametrize(
    ("name", "power"),
    [("n = 50, starts of ½", 0.3), ("starts of 3%, n = 600", 0.5), ("neutral spectrum, n = 600", 0.4)],
)
def test_a_neutral_scan_rejects_as_often_as_it_says_and_keeps_its_power(name, power):
    design = DESIGNS[name]
    neutral, selected = calibration.rates(design, 0, 8000), calibration.rates(design, design.s, 2000)
    assert 0.025 < neutral.at_5_percent < 0.06 and neutral.at_1_in_1000 < 0.002 and neutral.misfit < 0.06
    assert selected.at_5_percent > power and selected.covered > 0.93


def test_an_allele_that_arises_after_the_first_sample_is_covered():
    found = calibration.rates(DESIGNS["new mutants, n = 10⁴"], 0.02, 300)
    assert found.covered > 0.92 and found.at_5_percent > 0.95 and found.misfit < 0.06
    low, high = fit_selection([0, 2000, 3000, 3100, 3200, 3300], [0, 0, 0, 2, 30, 85], 100, n=10_000).s_interval
    assert 0.02 < low < 0.028 < high < 0.036


def test_a_test_and_its_interval_agree_when_the_dominance_is_estimated():
    fit = DESIGNS["dominance estimated, n = 1000"].fit(0.02, 60, seed=1)
    assert 10 < np.count_nonzero(fit.p_value < 0.05) < 50
    assert ((fit.p_value < 0.05) == (fit.s_interval[0] * fit.s_interval[1] > 0)).all()


def test_a_shared_n_is_misled_neither_by_rare_starts_nor_by_a_filter():
    design = calibration.Design("", 600, 0, calibration.spectrum, (0, 30), least_minor=0.05)
    low, high = design.fit(0, 8000, seed=1, n=None).n_interval
    assert 500 < low < 600 < high < 720


def test_counts_that_rise_and_fall_fail_the_test_of_fit():
    up_and_down = [10, 27, 55, 82, 55, 27, 10]
    fit = fit_selection(20 * np.arange(7), [up_and_down, [10, 15, 27, 36, 55, 70, 82]], 100, 5000)
    assert fit.fit_p_value[0] < 1e-10 and fit.fit_p_value[1] > 0.3
    assert "no constant s" in str(fit[0]) and "rejects 1 of 2" in str(fit) and not fit.note[1]
    assert math.isnan(fit_selection(20 * np.arange(7), up_and_down, 100).fit_p_value)


def test_the_report_says_when_n_is_hardly_known():
    assert "hardly tell n" in str(fit_selection(TIMES, COUNTS, SIZES))
    assert "hardly" not in str(fit_selection(TIMES, COUNTS, SIZES, 200))


def test_a_long_fit_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(interrupts, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fit_selection(TIMES, COUNTS, SIZES, 200)
    assert "likelihoods" in capsys.readouterr().err
    monkeypatch.setattr(selection, "_LOCI_A_SEARCH", 2)
    fit_selection(TIMES, [COUNTS] * 3, SIZES, 200)
    assert "of 3 loci" in capsys.readouterr().err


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


def test_a_first_sample_that_contradicts_the_start_is_a_constant_and_is_noted(plans):
    counts = [[68, 20, 26], [math.nan, 20, 26], [4, 20, 26], [800, 20, 26]]
    fit = fit_selection([0, 10, 20], counts, [[80] * 3] * 3 + [[800, 80, 80]], 300, initial=0.05)
    assert fit.s[:3] == pytest.approx(fit.s[1], abs=1e-4) and math.isnan(fit.s[3])
    constants = stats.binom.logpmf([68, 4], 80, 0.05)
    assert fit.log_likelihood[[0, 2]] - fit.log_likelihood[1] == pytest.approx(constants, abs=0.01)
    assert ["contradicts" in note for note in fit.note] == [True, False, False, True]
    assert max(points for points, _ in plans) < 200
    assert fit[0].trajectory.to_numpy() == pytest.approx(fit[1].trajectory.to_numpy(), abs=1e-3)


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
        (([0, 1], [[[1, 2], [1, 12]]], 10), "at replicate 1, generation 1"),
        (([0, 9], [1, 2], 10, {3: 100}), "it begins 3 generations later"),
        (([0, 9], [1, 2], 10, {0: 100, 3: 1}), "n at generation 3"),
        (([0, 9], [1, 2], 10, [100] * 9), "map generations to sizes"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_selection(*arguments)


@pytest.mark.parametrize("pool", [True, 1, 20.5, math.nan, [20] * 3])
def test_a_bad_pool_is_refused(pool):
    with pytest.raises(InputError, match="pool must"):
        fit_selection([0, 1], [1, 2], 10, 100, pool=pool)


def test_a_shared_size_is_one_number_and_a_locus_has_plain_values():
    rows = [COUNTS, [0, 0, 0, 0]]
    shared, each = fit_selection(TIMES, rows, SIZES), fit_selection(TIMES, rows, SIZES, "each")
    assert (shared.n, shared.n_interval) == (each.n[0], each[0].n_interval) and math.isnan(each.n[1])
    assert {type(value) for value in (shared.n, each[0].s, each[0].n, *each[0].s_interval)} == {float}
    assert (each[0].note, each.dominance, each.dominance_interval) == ("", None, None)


@pytest.mark.parametrize("cells", [0, 500])
def test_chances_that_are_too_many_to_keep_give_the_same_fit(monkeypatch, cells):
    expected = fit_selection(TIMES, COUNTS, SIZES, initial=0.1)
    monkeypatch.setattr(likelihood, "_MOST_CELLS_KEPT", cells)
    assert fit_selection(TIMES, COUNTS, SIZES, initial=0.1).s_interval == pytest.approx(expected.s_interval)
