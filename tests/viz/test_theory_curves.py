"""A theoretical curve is the model's exact mean, and is absent where it would not be."""

import numpy as np
import pytest

import fvagents as fv
from fvagents import InputError, viz
from tests.viz.drawn import axes, legend, marked, note

N, REPLICATES, END = 6, 1500, 0.8
TWO = fv.FiniteAlleles({"a": 0.8, "b": 0.2})
APART = {"initial": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], "genealogy": "tree"}


@pytest.mark.parametrize(
    ("column", "theta", "settings"),
    [
        ("heterozygosity", 1, {"initial": {0.5: N}}),
        ("heterozygosity", 1, {"initial": {0.5: N}, "policy": fv.Urn(0.5)}),
        ("heterozygosity", 1, APART | {"policy": fv.LookDown(insert=False)}),
        ("heterozygosity", 3, {"initial": {"b": N}, "mutation": TWO, "collect": ["frequencies"]}),
        ("heterozygosity", 0, {"initial": {0: 3, 1: 3}, "mutation": fv.Stepwise()}),
        ("heterozygosity", 3, {"mutation": fv.Stepwise()}),
        ("heterozygosity", 1, {"policy": fv.Urn(0.5, "markov")}),
        ("k", 1, {"policy": fv.Urn(0.5)}),
        ("k", 2, {"mutation": TWO}),
        ("tree_height", 1, {"genealogy": "tree", "collect": ["tree_height"]}),
        ("tree_length", 1, {"genealogy": "tree", "collect": ["tree_length"], "policy": fv.Urn()}),
        ("lines_of_descent", 2, {"genealogy": "tree", "collect": ["lines_of_descent"]}),
        ("founders_left", 2, APART | {"collect": ["founders_left"]}),
    ],
)
def test_the_curve_is_the_mean_of_many_runs(column, theta, settings):
    runs = [fv.Population(N, theta, dt=END, rng=seed, **settings).run(END) for seed in range(REPLICATES)]
    ends = np.array([pop.datacollector.model_vars[column][-1] for pop in runs])
    ax = viz.statistic(runs[0], column, ax=axes())
    (path,), (curve,) = marked(ax, "path"), marked(ax, "theory")
    assert path.get_ydata().tolist() == runs[0].history[column].tolist() and curve.get_xdata()[-1] == END
    assert curve.get_ydata()[-1] == pytest.approx(ends.mean(), abs=4 * ends.std() / REPLICATES**0.5)


class Own(fv.Policy):
    def choose(self, population, rng):
        return 0, 1


@pytest.mark.parametrize(
    "settings",
    [
        {"selection": fv.Fertility(lambda x: x, bounds=(0, 1))},
        {"policy": fv.Urn(0.5, "semi-markov")},
        {"policy": Own()},
        {"mutation": fv.FiniteAlleles([0.25] * 4), "recombination": fv.Recombination.two_locus(1)},
        {"mutation": fv.MatrixMutation([[0.5, 0.5], [0.1, 0.9]])},
    ],
)
def test_no_theory_where_it_is_not_the_law(settings):
    pop = fv.Population(N, 1, rng=1, **settings).run(1)
    drawn = [viz.statistic(pop, ax=axes()), viz.statistic(pop, "k", ax=axes()), viz.spectrum(pop, ax=axes())]
    assert [marked(ax, "theory") for ax in drawn] == [[], [], []] and "not this model's law" in note(drawn[2])


def test_only_the_equilibrium_is_drawn_where_the_way_to_it_is_unknown():
    ordered = fv.Population(N, 1, policy=fv.LookDown(shuffle=False), initial={0.1: 1, 0.2: 5}, rng=1).run(1)
    released = fv.Population(N, 1, selection=fv.Fertility(lambda x: x, bounds=(0, 1)), rng=1).run(1)
    released.selection = None
    warmed, edited = fv.Population(N, 3, rng=1).run(1), fv.Population(N, 1, rng=1)
    warmed.theta, edited.individuals[0].type = 1, 0.5
    for pop in (ordered, released.run(2), warmed.run(2), edited.run(2)):
        assert legend(viz.statistic(pop, ax=axes()))[1] == "mean at equilibrium, 0.5"
    assert marked(viz.statistic(ordered, theory=False, ax=axes()), "theory") == []


def test_a_column_that_only_shares_a_collectors_name_gets_no_theory():
    pop = fv.Population(N, 1, collect={"tree_height": lambda pop: 7.0}, rng=1).run(1)
    assert marked(viz.statistic(pop, "tree_height", ax=axes()), "theory") == []
    with pytest.raises(InputError, match=r'genealogy="tree", collect=\["tree_length"\]'):
        viz.statistic(pop, "tree_length")
    with pytest.raises(InputError, match="did you mean 'heterozygosity'"):
        viz.statistic(pop, "heterozygocity")


def test_a_long_history_keeps_its_spikes():
    pop = fv.Population(4, 1, dt=1e-4, collect={"spike": lambda pop: float(pop.t == 0.4321)}, rng=1).run(1)
    ax = viz.statistic(pop, "spike", ax=axes())
    t, spike = marked(ax, "path")[0].get_data()
    assert len(t) < 2100 and t[spike == 1].tolist() == [0.4321] and (t[0], t[-1]) == (0, 1) and "10,001" in note(ax)


def test_the_spectrum_shows_the_counts_their_average_and_ewens_means():
    initial = {0.1: 1, 0.2: 1, 0.3: 3, 0.4: 4, 0.5: 11}
    pop = fv.Population(20, 1, initial=initial, collect=["spectrum"], rng=1)
    ax = viz.spectrum(pop, ax=axes())
    assert [bar.get_height() for bar in ax.patches] == [2, 0, 2, 0, 1, 0]
    assert [text.get_text().replace("\n", "") for text in ax.get_xticklabels()] == [
        "1",
        "2",
        "3–4",
        "5–8",
        "9–16",
        "17+",
    ]
    # At θ = 1 the mean of M_j is 1/j.
    classes = np.split(1 / np.arange(1, 21), [1, 2, 4, 8, 16])
    assert marked(ax, "theory")[0].get_ydata() == pytest.approx([part.sum() for part in classes])
    other = fv.Population(20, 1, initial=initial, collect=["frequencies"], rng=1)
    averages = [marked(viz.spectrum(each.run(5), ax=axes()), "average")[0].get_ydata() for each in (pop, other)]
    assert averages[0] == pytest.approx(averages[1]) and averages[0].sum() == pytest.approx(pop.history["k"].mean())


@pytest.mark.parametrize(("alpha", "theta"), [(0, 0.05), (0.5, -0.4), (0.3, 1000)])
def test_the_expected_spectrum_of_a_huge_sample_adds_up(alpha, theta):
    model, measure = fv.EwensPitman(alpha, theta), fv.Measure({"a": 10**9 - 5, "b": 5})
    (line,) = marked(viz.spectrum(measure, model=model, ax=axes()), "theory")
    assert line.get_ydata().sum() == pytest.approx(model.blocks(10**9).mean(), rel=1e-4)


def test_a_fits_counts_and_discovery_curve():
    fit = fv.EwensPitman.fit([5, 2, 1, 1, 1])
    ax = viz.fit_counts(fit, ax=axes())
    assert [bar.get_height() for bar in ax.patches] == [3, 1, 0, 0, 1]
    assert marked(ax, "theory")[0].get_ydata()[:4] == pytest.approx(fit.model.expected_spectrum(10, [1, 2, 3, 4]))

    ax, predicted = viz.discovery(fit, 90, ax=axes()), fit.new_types(90)
    seen = dict(zip(*marked(ax, "observed")[0].get_data(), strict=True))
    # Two of the ten are alike in 11 of 45 ways.
    assert [seen[1], seen[2], seen[10]] == pytest.approx([1, 2 - 11 / 45, 5])
    assert marked(ax, "predicted")[0].get_xydata()[[0, -1]].ravel() == pytest.approx(
        [10, 5, 100, 5 + predicted.estimate]
    )
    band = marked(ax, "band")[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 100, 1]) == {5 + predicted.low, 5 + predicted.high}

    ax = viz.discovery(fit, 10**6, of="chance", ax=axes())
    assert ax.get_xscale() == "log" and marked(ax, "predicted")[0].get_ydata()[-1] == fit.discovery(10**6).estimate
    with pytest.raises(InputError, match=r"EwensPitman\.fit"):
        viz.fit_counts([5, 2, 1])


def test_the_rate_functions():
    model = fv.EwensPitman(0.5, 1)
    x, rate = viz.rate_function(model, j=2, ax=axes()).lines[0].get_data()
    inner = x[1:-1]
    assert rate[1:-1] == pytest.approx((1 - inner) * np.log1p(-inner) - (2 - inner) * np.log(1 - inner / 2))
    ax = viz.log_mgf_limit(model, j=[1, 2], ax=axes())
    lam, limit = ax.lines[2].get_data()
    assert limit == pytest.approx(model.log_mgf_limit(lam, j=2)) and legend(ax)[2].startswith("M₂")
    with pytest.raises(InputError, match="alpha above 0"):
        viz.rate_function(fv.EwensPitman(0, 1))
