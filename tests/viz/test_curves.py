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


def test_the_variance_of_diffusing_types_relaxes_to_its_mean():
    settings = {"mutation": fv.Brownian(1), "initial": {0.0: N}, "collect": ["type_variance"], "dt": END}
    runs = [fv.Population(N, rng=seed, **settings).run(END) for seed in range(REPLICATES)]
    ends = np.array([pop.datacollector.model_vars["type_variance"][-1] for pop in runs])
    (curve,) = marked(viz.statistic(runs[0], "type_variance", ax=axes()), "theory")
    assert curve.get_ydata()[-1] == pytest.approx(ends.mean(), abs=4 * ends.std() / REPLICATES**0.5)


def test_many_lines_of_descent_get_a_log_scale():
    pop = fv.Population(80, 2, genealogy="tree", collect=["lines_of_descent"], dt=0.1, rng=1).run(0.3)
    ax = viz.statistic(pop, "lines_of_descent", ax=axes())
    assert ax.get_yscale() == "log" and ax.get_ylim()[0] == pytest.approx(0.5)
