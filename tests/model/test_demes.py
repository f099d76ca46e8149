"""Describing demes: plain data, demes files, and bad input."""

import json
import math
import subprocess
import sys

import demes
import networkx as nx
import numpy as np
import pytest

import fvagents as fv
from fvagents.model.structure import RESIZE
from fvagents.verification.catalogue import select
from fvagents.verification.runner import Verification

SIZES, TWO = {"north": 40, "south": 60}, fv.FiniteAlleles([0.5, 0.5])
SPLIT = """
time_units: years
generation_time: 25
demes:
- {name: old, epochs: [{start_size: 100, end_time: 1012.5}]}
- {name: east, ancestors: [old], epochs: [{start_size: 50, end_size: 400}]}
- {name: west, ancestors: [old], epochs: [{start_size: 300, end_size: 20, size_function: linear}]}
migrations:
- {source: east, dest: west, rate: 1e-2, start_time: 500}
"""
GRID = nx.grid_2d_graph(2, 2)
MODELS = [
    {"n": SIZES, "migration": fv.per_generation(0.01), "selection": {"north": fv.Fitness([1, 2]), "south": None}},
    {"n": SIZES, "migration": {("north", "south"): fv.per_generation(0.01)}, "initial": {0: 50, 1: 50}},
    {"n": {0: 2, 1: 2}, "initial": {0: {0: 2}, 1: [0, 1]}, "selection": {1: fv.Fertility([0, 1])}},
    {"n": {"kind": 2, "law": 1}, "initial": {"kind": [0, 1], "law": [1]}, "migration": {("kind", "law"): 1}},
    {"n": dict.fromkeys(GRID, 3), "migration": GRID, "changes": [fv.At(1, n={(0, 1): 2}, migration=GRID)]},
    {"n": SIZES, "migration": 1, "changes": [fv.At(1, n=9, selection=fv.Fitness([1, 2]), deme="south")]},
    {"demography": fv.Demography(demes.loads(SPLIT), ploidy=1, start=30)},
]


@pytest.mark.parametrize("settings", MODELS)
def test_models_go_through_json_and_run_alike(settings):
    model = fv.Model(**settings, theta=1, mutation=TWO)
    again = fv.Model.fromdict(json.loads(json.dumps(model.asdict(), allow_nan=False)))
    assert again == model and again.asdict() == model.asdict() and not model._neutral
    ends = [fv.Population(**x.arguments(), rng=1).run(2).types.tolist() for x in (model, again)]
    assert ends[0] == ends[1]


def test_models_differ_by_their_demes():
    assert fv.Model(SIZES, 1) not in (fv.Model(100, 1), fv.Model({"north": 60, "south": 40}, 1))


def test_sizes_follow_the_file_generation_by_generation():
    graph = demes.loads(SPLIT)
    pop = fv.Population(demography=graph, theta=0, dt=fv.generations(1), rng=1)
    assert (pop.model.n, pop.migration) == (200, {})
    for generation in range(1, 41):
        # The split is 40.5 generations ago, so whole steps end in the middles of the generations.
        pop.step()
        sizes = {name: round(2 * graph[name].size_at(25 * (40.5 - generation))) for name in ("east", "west")}
        assert {name: deme.n for name, deme in pop.demes.items()} == sizes
    assert pop.migration == {("east", "west"): 4} and pop.run().generation == 40.5


def test_one_leap_goes_through_thousands_of_changes():
    changes = [fv.At(i / 3000, n=10**5 + 10 * i) for i in range(1, 3000)]
    pop = fv.Population(10**5, 0, changes=changes, rng=1).run(1)
    assert (pop.n, pop.engine) == (129_990, "leap") and pop.births < 130_000


def test_coalescence_times_are_msprimes():
    msprime = pytest.importorskip("msprime")
    graph, seen, theirs = demes.loads(SPLIT.replace("linear", "exponential")), [], []
    demography = fv.Demography(graph, start=15)
    for seed in range(400):
        pop = fv.Population(demography=demography, theta=0, genealogy="tree", rng=seed).run()
        east, west = (pop.demes[name].indices for name in ("east", "west"))
        seen.append([pop.genealogy.tmrca(*pair) * pop.model.n for pair in (east[:2], west[:2], (east[0], west[0]))])
    debugger = msprime.Demography.from_demes(graph).debug()
    for lines in ({"east": 2}, {"west": 2}, {"east": 1, "west": 1}):
        theirs.append(debugger.coalescence_rate_trajectory(np.arange(1001) / 10, lines)[1][[200, 450, 1000]])
    apart = (np.array(seen)[:, :, None] > [20, 45, 100]).mean(axis=0)
    assert np.abs(apart - theirs).max() < 3.5 * math.sqrt(0.25 / 400)


def test_a_demes_file_is_a_scenario_whose_record_needs_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inputs").mkdir()
    (path := tmp_path / "inputs" / "split.YAML").write_text(SPLIT, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "inputs" / "own.toml").write_text('demography = "split.YAML"\ntheta = 2')
    assert fv.Scenario.read("inputs/own.toml").until == 40.5 / 200
    assert fv.Scenario.read("inputs/own.toml").changed({"demography.ploidy": 1}).population().run().t == 40.5 / 100
    run = [sys.executable, "-m", "fvagents", "run"]
    subprocess.run([*run, path, "--set", "theta=2", "--set", "demography.ploidy=1", "--out", "first"], check=True)
    path.unlink()
    first, again = fv.read_run("first").history, fv.Scenario.read("first").population().run().history
    assert first.t.iloc[-1] == 40.5 / 100 and first.heterozygosity.equals(again.heterozygosity)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": {"north": 0, "south": 5}}, r"n\['north'\] must be a whole number from 1"),
        ({"n": {}}, "number of demes"),
        ({"n": {"north": 1}}, "total of n"),
        ({"migration": -1}, "migration must be a finite number, at least 0"),
        ({"migration": {("north", "south"): math.nan}}, r"migration\['north', 'south'\]"),
        ({"migration": {("north", "suoth"): 1}}, "did you mean 'south'"),
        ({"migration": {("north", "north"): 1}}, "two different demes"),
        ({"migration": np.ones((2, 2))}, "one rate, .* a mapping"),
        ({"migration": None}, "needs a common ancestor"),
        ({"migration": 1e12}, "past migrations"),
        ({"n": 100}, "migration needs demes"),
        ({"selection": {"east": fv.Fertility([0, 1])}}, "selection names the deme 'east'"),
        ({"selection": {"north": 1.1}}, "mapping of demes to such"),
        ({"selection": {"north": fv.Fertility([0, 1, 2])}}, "covers 3 types"),
        ({"selection": fv.Diploid([[0, 1], [1, 0]], paired=True)}, "pairs are not defined with demes"),
        ({"policy": fv.LookDown()}, "Moran policy only"),
        ({"n": 100, "migration": None, "policy": fv.Urn(), "changes": [fv.At(1, n=5)]}, "Moran policy only"),
        (
            {"n": 100, "migration": None, "policy": fv.Urn(), "changes": [fv.At(1, theta=2), fv.At(2, n=5)]},
            "^changes of size are defined",
        ),
        ({"initial": {"north": {0: 40}}}, "for 'south' too"),
        ({"initial": {"north": {0: 40}, "south": {0: 40}}}, "deme 'south': the counts in initial must sum to n = 60"),
        ({"changes": [fv.At(1, n=50)]}, "needs its deme"),
        ({"changes": [fv.At(1, n={"north": 0})]}, "from 1 to"),
        ({"changes": [fv.At(1, introduce=1, deme="east")]}, "names the deme 'east'"),
        ({"changes": [fv.At(1, n={"north": 10**9, "south": 10**9})], "genealogy": "tree"}, "a peak size of"),
        ({"demography": demes.loads(SPLIT)}, "stands for n and migration"),
    ],
)
def test_bad_input_is_refused_before_the_run(settings, message):
    with pytest.raises(fv.InputError, match=message):
        fv.Population(**{"n": SIZES, "theta": 1, "mutation": TWO, "migration": 1} | settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a valid demes model"),
        ("demes: [", "not a valid demes model"),
        ("!!python/object/apply:builtins.len [[1]]", "not a valid demes model"),
        (SPLIT.replace("[old]", "[odl]"), "odl"),
        (SPLIT.replace("end_size: 400", "end_size: 400, selfing_rate: 0.5"), "selfing"),
        (SPLIT.replace("end_size: 400", "end_size: 0.01"), "'east' reaches the size"),
        (SPLIT.replace("1012.5", "1e12"), "the limit is"),
    ],
)
def test_a_broken_demes_file_gets_one_message(text, message, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(fv.InputError, match=message):
        fv.Population(demography=tmp_path / "bad.yaml", theta=1)


def test_a_lattice_of_demes_keeps_each_route_in_its_order():
    lattice = nx.relabel_nodes(nx.grid_2d_graph(7, 7), lambda place: "d{}_{}".format(*place))
    content = {
        "time_units": "generations",
        "demes": [{"name": name, "epochs": [{"start_size": 10}]} for name in lattice],
        "migrations": [{"demes": list(pair), "rate": 0.01} for pair in lattice.edges],
    }
    model = fv.Model(demography=content, theta=1)
    again = fv.Model.fromdict(json.loads(json.dumps(model.asdict(), allow_nan=False)))
    assert again == model and again.demography.graph.migrations == model.demography.graph.migrations
    assert len(again.demography.graph.migrations) == 2 * len(lattice.edges)


def test_a_sample_may_come_from_more_individuals_than_a_population_holds():
    epochs = [{"start_size": 5000, "end_time": 100}, {"end_size": 6e8}]
    boom = {"time_units": "generations", "demes": [{"name": "town", "epochs": epochs}]}
    # Hardly any pair meets during the growth, so it meets 100 generations and then one unit of time ago.
    samples = fv.sample(2, demography=boom, theta=2, replicates=20_000, rng=1)
    assert samples.site_frequency_spectrum().sum(axis=1).mean() == pytest.approx(2 * 1.01, abs=0.07)
    # Whatever the migration, a pair from one of two equal demes differs at theta sites.
    samples = fv.sample({"a": 2}, n={"a": 2**32 + 1, "b": 2**32 + 1}, migration=4, theta=2, replicates=20_000, rng=1)
    assert samples.site_frequency_spectrum().sum(axis=1).mean() == pytest.approx(2, abs=0.08)
    types = fv.sample(5, n=10**12, theta=0, initial={0: 7 * 10**11, 1: 3 * 10**11}, replicates=20_000, rng=1).types
    assert types.mean() == pytest.approx(0.3, abs=0.005)


def test_what_does_not_exist_at_that_time_is_refused():
    graph = demes.loads(SPLIT)
    with pytest.raises(fv.InputError, match="cannot read"):
        fv.Demography("missing.yaml")
    with pytest.raises(fv.InputError, match="exists only from"):
        fv.Population(demography=graph, theta=0, changes=[fv.At(0.1, introduce=1, deme="old")])
    pop = fv.Population(demography=graph, theta=0)
    for call in (lambda: pop.resize({"old": 5}), lambda: pop.introduce(1, "old"), lambda: pop.demes["old"]):
        with pytest.raises(fv.InputError, match="does not exist at t = 0"):
            call()
    assert "old" not in pop.demes and (pop.model._structure.changes["kind"] == RESIZE).sum() > 70


@pytest.mark.parametrize("engine", ["events", "leap"])
@pytest.mark.parametrize(
    ("name", "spoilt"),
    [
        ("neutral", {"migration": {("B", "A"): 3.0, ("A", "B"): 0.8}}),
        ("fertility", {"selection": fv.Fertility([7 * 6 / 4, -2 * 6 / 4])}),
        ("bottleneck", {"changes": [fv.At(0.1, n=3), fv.At(0.2, n=9), fv.At(0.27, n=12), fv.At(0.3, n=5)]}),
    ],
)
def test_the_cases_catch_a_spoilt_rule(engine, name, spoilt, monkeypatch):
    """Routes the wrong way round, σ over the deme's size in place of n, and a bottleneck that is one too wide."""
    build = fv.Population
    monkeypatch.setattr(fv, "Population", lambda **settings: build(**settings | spoilt))
    (case,) = select([f"demes/{engine}/{name}"])
    assert case.run(seed=1).p_value < Verification(select([]), seed=1).threshold


@pytest.mark.parametrize(
    ("name", "selection"),
    [
        ("local-fitness", {"A": fv.Fitness([1, 0]), "B": fv.Fitness([1, 4]), "C": fv.Fitness([1, 4])}),
        ("local-fitness", {"A": fv.Fitness([1, 0.7]), "B": fv.Fitness([1, 4])}),
        ("local-genotypes", {"A": fv.Fitness([0.3, 0]), "B": fv.Fitness()}),
    ],
)
def test_the_cases_catch_a_spoilt_fitness_by_deme(name, selection, monkeypatch):
    """A neighbour's selection in the neutral deme, a lethal that is not, and genotypes without their partners."""
    test_the_cases_catch_a_spoilt_rule("events", name, {"selection": selection}, monkeypatch)


def test_fitness_by_deme_asks_once_a_step_and_has_one_path_however_it_is_watched(tmp_path):
    asked = []

    class Watched(fv.Individual):
        def on_birth(self, parent):
            pass

    def local(optimum):
        return fv.Fitness(lambda x: asked.append((optimum, x)) or 0.5 ** abs(x - optimum))

    def run(dt=1, **settings):
        model = {"n": {"a": 60, "b": 40, "c": 20}, "theta": 0, "migration": 9, "initial": {0: 40, 1: 40, 2: 40}}
        return fv.Population(**model, selection={"a": local(0), "b": local(2)}, dt=dt, rng=1, **settings).run(1)

    plain = run()
    # Of the 6 fitnesses, each is new in at most one contest, which asks for two. Both rows ask for them too.
    assert plain.births > 5000 and len(asked) <= 6 * 2 + 6 * 2
    for other in (run(dt=0.013), run(genealogy="full"), run(agent_class=Watched)):
        assert other.types.tolist() == plain.types.tolist() and other.births == plain.births
    tables = {"a": fv.Fitness([[1, 2], [2, 0]]), "b": fv.Fitness([1, 0.5])}
    first = fv.Population({"a": 60, "b": 40}, 0, migration=9, selection=tables, initial={0: 50, 1: 50}, dt=0.013, rng=1)
    first.run(0.13).save(tmp_path / "half.npz")
    assert fv.load(tmp_path / "half.npz").run(0.26).types.tolist() == first.run(0.26).types.tolist()


@pytest.mark.parametrize("start", [None, 100, 40.5, 40, 39.5, 20, 0])
def test_a_demographys_scale_is_its_size_just_before_time_0(start):
    demography = fv.Demography(demes.loads(SPLIT), start=start)
    assert demography.n == demography._structure.at(0).sizes.sum()
