"""Generations, and changes at set times, from Python, scenarios, sweeps, checkpoints and plots."""

import json

import pytest
from matplotlib.figure import Figure

import fvagents as fv
from fvagents import At, generations, per_generation
from fvagents.model import changes as changes_module

TWO = fv.FiniteAlleles([0.5, 0.5])
SEASONS = [
    At(0, introduce=1),
    At(generations(10), selection=fv.Fertility([0, 4]), theta=per_generation(0.02), every=generations(20)),
    At(generations(20), selection=None, theta=0, every=0.4),
]


def test_rates_and_times_are_converted_by_the_size():
    recombination = fv.Recombination.two_locus(per_generation(0.01))
    pop = fv.Population(300, per_generation(0.001), mutation=fv.FiniteAlleles([0.25] * 4), recombination=recombination)
    assert (pop.theta, pop.recombination.rho) == (0.6, 3)
    pop.theta, pop.dt = per_generation(0.01), generations(70)
    assert pop.run(generations(210)).history.generation.tolist() == [0, 70, 140, 210]
    assert (pop.theta, pop.t, pop.generation) == (6, 0.7, 210)
    assert len(pop.run(generations(210)).history) == 4


def test_a_run_in_generations_takes_the_path_of_one_in_diffusion_units():
    one = fv.Population(100, per_generation(0.01), dt=generations(25), genealogy="tree", rng=1).run(generations(50))
    other = fv.Population(100, 2, dt=0.25, genealogy="tree", rng=1).run(0.5)
    assert one.history.drop(columns="generation").equals(other.history)
    assert one.genealogy.lines_of_descent(generations(40)) == other.genealogy.lines_of_descent(0.4)
    assert one.genealogy.origins(generations(40)) == other.genealogy.origins(0.4)


def test_a_subclass_keeps_its_own_generation():
    class Counting(fv.Population):
        generation = 7

    pop = Counting(10, 1, collect=["generation"], dt=generations(5)).run(1)
    assert pop.history.generation.tolist() == [7, 7, 7]
    assert fv.viz.statistic(pop, ax=Figure().subplots()).get_xlabel() != "generation"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (lambda: {"theta": generations(3)}, "theta is a rate"),
        (lambda: {"dt": per_generation(3)}, "dt is a time"),
        (lambda: {"dt": generations(0)}, "above 0"),
        (lambda: {"theta": per_generation(-1)}, "at least 0"),
        (lambda: {"changes": [At(1)]}, "changes nothing"),
        (lambda: {"changes": [At(-1, theta=1)]}, "at least 0"),
        (lambda: {"changes": [At(1, theta=1, every=0)]}, "above 0"),
        (lambda: {"changes": [At(1, selection=[0, 1])]}, "At's selection"),
        (lambda: {"changes": [(1, 2)]}, "must be a list such as"),
        (lambda: {"changes": [At(9, theta=-1)]}, r"At\(9.0, theta=-1.0\): theta must be at least 0"),
        (lambda: {"changes": [At(9, introduce=2)], "mutation": TWO}, "types are the whole numbers 0 to 1"),
        (lambda: {"changes": [At(9, selection=fv.Fertility([0, 1, 2]))], "mutation": TWO}, "covers 3 types"),
        (lambda: {"changes": [At(9, selection=fv.Fertility("x", bounds=(0, 1)))], "engine": "leap"}, "every event"),
    ],
)
def test_what_cannot_be_is_refused_before_the_run(settings, words):
    with pytest.raises(fv.InputError, match=words):
        fv.Population(**{"n": 10, "theta": 1} | settings())


def test_a_change_that_recurs_without_end_is_refused():
    with pytest.raises(fv.InputError, match="use a longer every"):
        fv.Population(10, 1, changes=[At(0, theta=1, every=1e-30)]).step()


def test_a_long_list_of_changes_is_converted_once(monkeypatch):
    calls, convert = [], changes_module.converted
    monkeypatch.setattr(changes_module, "converted", lambda *given: calls.append(1) or convert(*given))
    listed = [At(generations(g), theta=g) for g in range(200)]
    pop = fv.Population(10, 0, changes=listed, dt=50, rng=1).run(generations(199))
    assert (pop.theta, len(calls)) == (199, 200) and pop.model.arguments()["changes"] == tuple(listed)


def test_changes_come_at_their_times_whatever_dt_is():
    runs = [
        fv.Population(50, 0, mutation=TWO, changes=SEASONS, dt=dt, engine="events", genealogy="full", rng=2).run(1.3)
        for dt in (0.07, generations(10), 5)
    ]
    assert all(pop.genealogy.events.equals(runs[0].genealogy.events) for pop in runs)
    mutated = runs[0].genealogy.events.query("event == 'mutation'").t
    assert len(mutated) > 10 and (mutated % 0.4 > 0.2).all() and not runs[0]._intervened


def test_a_row_comes_after_the_changes_of_its_instant_which_keep_their_order():
    changes = [At(0.1, theta=1, every=0.1), At(generations(21), theta=2), At(0.3, introduce="late")]
    pop = fv.Population(70, 0, changes=changes, dt=generations(7), collect=["theta", "frequencies"], rng=1).run(0.5)
    assert pop.history.theta.tolist() == [0, 1, 1, 2, 1, 1]
    assert pop.history.frequencies[3]["late"] == 1 / 70


def test_introduce_picks_a_uniform_individual():
    pop, chosen = fv.Population(4, 0, initial=[0] * 4, rng=1), []
    for mutant in range(1, 401):
        pop.introduce(mutant)
        chosen.append(pop.types.tolist().index(mutant))
    assert pop._intervened and all(65 < chosen.count(agent) < 135 for agent in range(4))


def test_a_checkpoint_goes_on_through_changes_and_those_made_by_hand(tmp_path):
    def strength(x):
        return 3.0 * x

    changes = [*SEASONS, At(0.25, selection=fv.Fertility(strength, bounds=(0, 3)))]
    pop = fv.Population(50, 1, mutation=TWO, changes=changes, dt=0.15, rng=2).run(0.3)
    pop.theta = 7
    pop.save(tmp_path / "pop.npz")
    with pytest.raises(fv.InputError, match=r"changes= \(with strength\)"):
        fv.load(tmp_path / "pop.npz")
    again = fv.load(tmp_path / "pop.npz", changes=changes)
    assert (again.theta, again.selection) == (7, changes[-1].selection)
    assert again.run(2).history.equals(pop.run(2).history)


def test_provenance_holds_the_model_of_time_0_and_the_condition():
    pytest.importorskip("tskit")
    pop = fv.Population(50, 1, mutation=TWO, changes=SEASONS, genealogy="tree", rng=2).run(0.3, surviving=1)
    record = json.loads(pop.genealogy.to_tskit().provenance(0).record)["parameters"]
    model = fv.Model.fromdict({name: record[name] for name in pop.model.asdict()})
    assert pop.theta == 2 and model == fv.Model(50, 1, mutation=TWO, changes=SEASONS)
    assert record["surviving"] == [{"type": 1, "until": 0.3, "stop": None}]


def test_a_scenario_keeps_its_units_when_n_is_changed():
    settings = ["theta.per_generation=0.01", "until={generations=40}", "changes=[{t={generations=20}, theta=0}]"]
    scenario = fv.Scenario.read("neutral", ["n=100", *settings]).changed({"n": 40})
    assert (scenario.theta, scenario.model.changes[0].t, scenario.run().t) == (0.8, 0.5, 1)
    assert fv.Scenario.of(json.loads(json.dumps(scenario.entries()))) == scenario


def test_a_sweep_takes_units_and_changes_and_replays_them_from_its_folder(tmp_path):
    settings = {"theta": per_generation(0.01), "changes": [At(generations(5), introduce="new")], "collect": ["theta"]}
    grid = {"n": [20, 40], "until": [generations(5), generations(10)], "changes.0.t.generations": [2, 5]}
    results = fv.sweep(**settings, grid=grid, out=tmp_path, workers=1, seed=1).results
    assert (results.theta == 0.02 * results.n).all()
    assert (results.until.astype(str) == "generations(" + results.generation.astype(int).astype(str) + ")").all()
    again = fv.read_sweep(tmp_path).replay({"n": 40, "until": generations(5), "changes.0.t.generations": 5})
    assert again.measure.count("new") == 1


def test_plots_are_in_generations():
    pop = fv.Population(50, 1, dt=generations(10), genealogy="tree", collect=["frequencies"], rng=1).run(1)
    for plot in (fv.viz.statistic, fv.viz.frequencies, fv.viz.tree):
        ax = plot(pop, ax=Figure().subplots())
        assert ax.get_xlabel() == "generation" and 50 <= ax.get_xlim()[1] < 60
    done = fv.sweep(n=20, theta=1, dt=generations(5), until=1, record="steps", replicates=2, workers=1)
    ax = fv.viz.sweep_lines(done, ax=Figure().subplots())
    assert ax.get_xlabel() == "generation" and ax.lines[0].get_xdata().tolist() == [0, 5, 10, 15, 20]


@pytest.mark.parametrize(
    ("changes", "surviving", "holds"),
    [
        ([At(0, introduce=1)], None, True),
        ([At(2, theta=5)], None, True),
        ([At(0.5, theta=5)], None, False),
        ([At(0.5, introduce=1)], None, False),
        ([At(0, introduce=1)], 1, False),
    ],
)
def test_a_theory_line_is_drawn_only_while_it_holds(changes, surviving, holds):
    pop = fv.Population(20, 1, changes=changes, dt=0.25, rng=1).run(1, surviving=surviving)
    lines = fv.viz.statistic(pop, ax=Figure().subplots()).lines
    assert any(line.get_gid() == "theory" for line in lines) == holds


def test_a_table_of_fitnesses_has_a_default_start_without_mutation():
    model = {"n": 100, "theta": 0, "selection": fv.Fitness([1, 1.1]), "changes": [fv.At(0, introduce=1)]}
    population = fv.Population(**model, genealogy="tree", rng=1)
    assert population.measure.to_dict() == {0: 99, 1: 1} and population.genealogy.tmrca() > 0
    assert fv.sample(100, **model, until=0, replicates=3, rng=1).types.sum(axis=1).tolist() == [1, 1, 1]


@pytest.mark.parametrize("later", [{"changes": [fv.At(0.1, n=10)]}, {"selection": fv.Fitness([1, 2])}])
def test_a_sample_that_comes_before_its_model_acts_says_so(later, recwarn):
    fv.sample(5, n=100, theta=0, until=0, **later)
    assert not recwarn
    with pytest.warns(UserWarning, match="without until the sample is of time 0"):
        fv.sample(5, n=100, theta=0, **later)


NAMED = fv.Fitness({"A": 1, "B": 1.1})
AB = {"n": 10, "theta": 0, "initial": {"A": 5, "B": 5}}
TWO_DEMES = AB | {"n": {"x": 5, "y": 5}, "initial": {"x": {"A": 5}, "y": {"B": 5}}}


@pytest.mark.parametrize("build", [fv.Population, lambda **model: fv.sample(2, **model, until=1)])
@pytest.mark.parametrize(
    ("model", "missing"),
    [
        (AB | {"selection": NAMED, "changes": [At(0.3, introduce="C")]}, "type 'C'"),
        (AB | {"changes": [At(0.3, introduce="C"), At(0.5, selection=fv.Fertility({"A": 0, "B": 1}))]}, "type 'C'"),
        (AB | {"changes": [At(0.3, selection=fv.Fitness({"AA": 1}, diploid=True))]}, "type 'B'"),
        (AB | {"changes": [At(0.1, selection=NAMED, every=0.5), At(0.3, selection=None, introduce="C")]}, "type 'C'"),
        (AB | {"selection": NAMED, "changes": [At(0.3, theta=1)]}, "new types"),
        (AB | {"initial": [0, 2] * 5, "changes": [At(0.3, selection=fv.Fitness([1, 2]))]}, "(type )?2"),
        (TWO_DEMES | {"selection": {"x": fv.Fitness({"A": 1})}, "changes": [At(0.3, migration=1)]}, "type 'B'"),
    ],
)
def test_a_type_that_a_selection_will_not_know_is_refused_before_the_run(build, model, missing):
    with pytest.raises(fv.InputError, match=f"(no entry for the|initial has) {missing}"):
        build(**model)


def test_a_selection_need_not_know_a_type_that_cannot_meet_it():
    later = [At(0.2, selection=None), At(0.3, introduce="C")]
    assert fv.Population(**AB, selection=NAMED, changes=later).run(0.3).measure.count("C") == 1
    upstream = {"selection": {"x": fv.Fitness({"A": 1}), "y": NAMED}, "migration": {("x", "y"): 5}}
    assert fv.Population(**TWO_DEMES, **upstream).run(1).t == 1


def test_a_change_by_hand_that_a_later_change_cannot_follow_is_refused_before_the_run():
    pop = fv.Population(**AB, changes=[At(0.3, introduce="C")])
    pop.selection = NAMED
    with pytest.raises(fv.InputError, match="no entry for the type 'C'"):
        pop.run(1)
    assert pop.t == 0 and pop.run(0.2).t == 0.2


def test_a_later_selection_by_a_missing_attribute_is_refused_before_the_run():
    pop = fv.Population(**AB, changes=[At(0.3, selection=fv.Fitness("size"))])
    with pytest.raises(fv.InputError, match="names the attribute 'size'"):
        pop.run(1)
    assert pop.t == 0
    pop.agents.set("size", 2)
    assert pop.run(1).mean_fitness == 2


def test_a_change_by_hand_need_only_fit_the_model_in_force(tmp_path):
    pop = fv.Population(10, 0, initial=[0, 1] * 5, selection=fv.Fitness([1, 2]), changes=[At(0.1, selection=None)])
    pop.run(0.2).theta = 2
    pop.save(tmp_path / "saved.npz")
    assert fv.load(tmp_path / "saved.npz").run(1).history.equals(pop.run(1).history)


def test_samples_and_runs_to_a_stop_refuse_a_change_that_recurs_too_often():
    model = {"n": 10, "theta": 0, "initial": {0: 5, 1: 5}, "changes": [At(0.1, introduce=1, every=1e-12)]}
    with pytest.raises(fv.InputError, match="longer every"):
        fv.sample(2, **model, until=1)
    with pytest.raises(fv.InputError, match="longer every"):
        fv.Population(**model, dt=1e-5).run(stop="fixation")


def test_a_deme_of_a_demography_may_shrink_to_one_unless_it_is_left_alone():
    lives = {"lasting": 0, "ending": 10}
    demes = [{"name": name, "epochs": [{"start_size": 5, "end_time": end}]} for name, end in lives.items()]
    demography = fv.Demography({"time_units": "generations", "demes": demes}, start=20)
    model = {"demography": demography, "theta": 0, "initial": {0: 20}}
    pop = fv.Population(**model, changes=[At(0.1, n=1, deme="ending")]).run(0.2)
    assert (pop.demes["ending"].n, pop.run().n) == (1, 10)
    for shrink in (
        lambda: fv.Population(**model, changes=[At(0.1, n=1, deme="lasting")]),
        lambda: fv.Population(**model).resize({"lasting": 1}),
    ):
        with pytest.raises(fv.InputError, match="at least 2"):
            shrink()


def test_the_selections_of_many_demes_are_put_in_force_together(monkeypatch):
    models, check = [], fv.Model.__post_init__
    monkeypatch.setattr(fv.Model, "__post_init__", lambda model: models.append(1) or check(model))
    selections = {deme: fv.Fitness([1, 1 + deme / 100]) for deme in range(100)}
    changes = [At(0.001, selection=selection, deme=deme) for deme, selection in selections.items()]
    model = {"n": dict.fromkeys(selections, 2), "theta": 0, "initial": [0, 1] * 100, "changes": changes}
    assert fv.Population(**model).run(0.002).selection == selections
    fv.sample(2, **model, until=0.002)
    assert len(models) < 10


@pytest.mark.parametrize(("most", "end", "count", "stop"), [(2, 9, 2, 0.3), (2, 0.25, 2, 0.25), (99, 9, 7, 0.75)])
def test_a_leap_looks_ahead_at_a_limited_number_of_resizes(most, end, count, stop, monkeypatch):
    monkeypatch.setattr(changes_module, "_MOST_AHEAD", most)
    resizes, reached = changes_module.Timetable([At(0.1, n=3, every=0.1), At(0.75, theta=1)]).resizes_ahead(end)
    assert (len(resizes), reached) == (count, stop)
