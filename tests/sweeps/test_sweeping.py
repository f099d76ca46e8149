import csv
import dataclasses
import functools
import gc
import json
import math
import random
import runpy
import shutil
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from mesa.discrete_space import OrthogonalMooreGrid
from pandas.testing import assert_frame_equal
from scipy import stats

import fvagents as fv
from fvagents import InputError
from fvagents.storage.labels import label_of
from fvagents.sweeps import folder
from fvagents.sweeps.design import Design
from fvagents.sweeps.planning import SweepWarning

ROOT = Path(__file__).parents[2]
SMALL = {"n": 12, "theta": 1, "until": 1, "dt": 0.5}
TWO = SMALL | {"mutation": fv.FiniteAlleles([0.5, 0.5]), "selection": fv.Fertility([0, 1])}
sweep = functools.partial(fv.sweep, workers=1, seed=1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(path):
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


def test_each_row_is_the_run_of_its_seed():
    done = sweep(SMALL, {"theta": [0.5, 2], "n": [5, 300]}, replicates=3, record="steps", collect=["spectrum"], out="a")
    columns = ["theta", "n", "replicate", "seed", "engine", "stopped_by", "t", "k", "heterozygosity", "mean_fitness"]
    assert [*done.results] == [*pd.read_parquet("a/results")] == [*columns, "spectrum"]
    assert len(done.results) == 36 and done.results["seed"].nunique() == done.runs == 12 and done.finished
    for (theta, n, seed), rows in done.results.groupby(["theta", "n", "seed"]):
        alone = fv.Population(n, theta, dt=0.5, collect=["spectrum"], rng=seed).run(1)
        assert_frame_equal(rows[[*alone.history]].reset_index(drop=True), alone.history)
        assert set(rows["engine"]) == {alone.engine} and set(rows["stopped_by"]) == {"until"}
    last = sweep(SMALL, {"theta": [0.5, 2], "n": [5, 300]}, replicates=3, collect=["spectrum"])
    assert_frame_equal(last.results, done.results.query("t == 1").reset_index(drop=True))
    assert_frame_equal(last.summary(), done.summary())


TWO_TYPES = {"theta": 0, "initial": {0: 8, 1: 8}}


@pytest.mark.parametrize(
    "settings",
    [
        {"collect": ["tree_height", "tree_length"], "genealogy": "ancestors"},
        {"collect": ["steps"]},
        {"collect": {"drawn": lambda population: population.random.random()}},
        {"stop": lambda population: population.rng.random() < 0.3},
        {"collect_agents": ["unique_id"]},
        {"policy": fv.WrightFisher()},
        {"policy": fv.OnGraph(OrthogonalMooreGrid((4, 4), random=random.Random(1))), **TWO_TYPES},
        {"surviving": 1, **TWO_TYPES},
        {"stop": "fixation", "collect": {"share": fv.collectors.frequency(1)}, **TWO_TYPES},
        {"changes": [fv.At(0.3, n=5), fv.At(0.6, introduce=-1.0)], "genealogy": "full"},
    ],
)
def test_later_replicates_lack_nothing_of_mesas_that_they_need(settings):
    done = fv.sweep({"n": 16, "theta": 1, "until": 1, "dt": 0.25} | settings, replicates=30, seed=1, workers=1)
    replayed = pd.concat([done.replay(row).history.tail(1) for _, row in done.results.iterrows()], ignore_index=True)
    assert len(replayed) == 30
    assert_frame_equal(done.results[replayed.columns], replayed, check_dtype=False)


class Restless(fv.Individual):
    size = fv.Trait(1.0)

    def on_birth(self, parent):
        self.size += self.model.rng.normal()
        if self.model.rng.random() < 0.05:
            self.type = ("new", round(self.size))
        if self.model.rng.random() < 0.005:
            raise ValueError("in the middle of an event")


def meddles(population):
    population.theta = population.rng.random()
    population.selection = fv.Fitness(lambda x: 1 + (x == 1))
    return population.k == 1


FITTER = fv.Fitness([1, 1.5])
DEMES = {"n": {"a": 6, "b": 10}, "migration": 2}
TWO_SOURCES = nx.DiGraph([(0, 2), *((node, node + 1) for node in range(1, 15))])


@pytest.mark.parametrize(
    "settings",
    [
        {"selection": FITTER, "stop": "fixation"},
        {"selection": FITTER, "policy": fv.OnGraph("star", "birth-death")},
        {"selection": fv.Game([[3, 0], [4, 1]]), "policy": fv.OnGraph("ring", fv.Fermi(1))},
        {"policy": fv.OnGraph(TWO_SOURCES), "until": None, "stop": "fixation"},
        {"policy": fv.LookDown(), "theta": 1},
        {"policy": fv.Urn(0.5), "theta": 1},
        {"policy": fv.Sweepstakes(alpha=1.5)},
        {"policy": fv.WrightFisher()},
        {"selection": fv.Diploid([[0, 1], [1, 3]], paired=True)},
        {"initial": None, "theta": 1},
        {"n": 200, "initial": {0: 200}, "theta": 200, "engine": "leap"},
        {"changes": [fv.At(0, introduce="m"), fv.At(0.3, n=40), fv.At(0.6, theta=2)]},
        {"stop": fv.Reaches(1, 0.5, deme="a"), "selection": {"a": FITTER}, **DEMES},
        {**DEMES, "migration": 0, "initial": {0: 15, 2: 1}, "selection": {"a": fv.Fitness({0: 1, 1: 2})}},
        {"until": fv.generations(0)},
        {"until": 0.002, "changes": [fv.At(0.001, introduce=1.0)]},
        {"surviving": 1},
        {"stop": meddles},
        {"agent_class": Restless},
        {"genealogy": "tree", "theta": 1, "collect": ["origins"]},
    ],
)
@pytest.mark.parametrize("every_step", [False, True])
def test_nothing_passes_from_one_replicate_to_the_next(settings, every_step):
    def outcome(recipe, seed):
        try:
            population = recipe.run(seed, every_step)
        except ValueError as error:
            return str(error)
        rows = (population.history if every_step else population.history.tail(1)).to_dict("list")
        return repr(rows), population.types.tolist(), population.seed, population.engine, population.stopped_by

    design = Design({"n": 16, "until": 1, "dt": 0.25, "collect": ["frequencies"], **TWO_TYPES} | settings)
    shared = design.at({})
    for seed in range(20):
        assert outcome(shared, seed) == outcome(design.at({}), seed)


def test_small_replicates_share_an_engine():
    recipe = Design({"n": 16, "policy": fv.OnGraph("star"), "stop": "fixation", **TWO_TYPES}).at({})
    engines = [recipe.run(seed)._engine for seed in range(4)]
    assert engines[2] is engines[3]


def test_seeds_follow_from_the_values_alone():
    def seeds(*arguments, **options):
        return sweep(*arguments, replicates=2, **options).results["seed"].tolist()

    first = seeds(SMALL, {"theta": [1], "policy": [fv.Urn(0.5)]})
    assert first == seeds(SMALL, {"policy": [{"kind": "urn", "alpha": 0.5}], "theta": np.array([3.0, 1.0])})[2:]
    assert first == seeds(SMALL | {"n": 7}, points=[{"theta": 1.0, "policy": fv.Urn(0.5, "constant")}])
    assert not set(first) & set(seeds(SMALL, {"theta": [1], "policy": [fv.Urn(0.5)]}, seed=2))


def test_more_points_and_replicates_leave_the_old_rows():
    first = sweep(SMALL, {"theta": [1, 2]}, replicates=2, out="a", seed=None)
    old = first.results
    more = sweep(SMALL | {"policy": "moran"}, {"theta": [1.0, 2, 0.5]}, replicates=4, out="a", seed=None)
    assert (more.new_runs, more.seed) == (8, first.seed)
    assert_frame_equal(more.results, sweep(SMALL, {"theta": [1, 2, 0.5]}, replicates=4, seed=first.seed).results)
    assert_frame_equal(
        more.results.query("theta >= 1 and replicate < 2").reset_index(drop=True), old, check_dtype=False
    )
    assert sorted(pd.read_parquet("a/results")["theta"]) == [0.5] * 4 + [1] * 4 + [2] * 4
    before = contents("a")
    assert sweep(SMALL, {"theta": [2]}, out="a", seed=None).new_runs == 0 and contents("a") == before
    assert sweep(SMALL, seed=None).seed != first.seed


@dataclasses.dataclass(frozen=True)
class Slowed(fv.Policy):
    pace: float

    def rate(self, population):
        return self.pace

    def choose(self, population, rng):
        return tuple(rng.choice(population.n, 2, replace=False))


def height(x, top):
    return top * x


def sloped(top):
    return fv.Fertility(functools.partial(height, top=top), bounds=(0, 9))


@pytest.mark.parametrize(
    ("base", "key", "value", "expected"),
    [
        (TWO, "selection.sigma", [0, 9], fv.Fertility([0, 9])),
        (TWO, "selection.sigma.1", 9, fv.Fertility([0, 9])),
        (TWO, "selection", None, None),
        (TWO, "mutation.base", np.array([0.1, 0.9]), fv.FiniteAlleles([0.1, 0.9])),
        (TWO | {"initial": {0: 6, 1: 1}}, "initial.1", 6, {0: 6, 1: 6}),
        (SMALL | {"policy": fv.Urn(clock="markov")}, "policy.alpha", 0.5, fv.Urn(0.5, "markov")),
        (SMALL | {"policy": "urn"}, "policy.alpha", 0.5, fv.Urn(0.5)),
        (SMALL | {"policy": Slowed(1)}, "policy.pace", 30, Slowed(30)),
        (SMALL | {"selection": sloped(1)}, "selection.sigma.top", 9, sloped(9)),
        (
            SMALL | {"mutation": fv.InfiniteAlleles(stats.norm(1, 2))},
            "mutation.base.scale",
            5,
            fv.InfiniteAlleles(stats.norm(1, 5)),
        ),
    ],
)
def test_nested_settings_reach_the_model(base, key, value, expected):
    row = sweep(base, {key: [value]}, collect=["frequencies"], out="a").results.iloc[0]
    arguments = {name: item for name, item in base.items() if name != "until"} | {key.partition(".")[0]: expected}
    alone = fv.Population(**arguments, collect=["frequencies"], rng=row["seed"]).run(1)
    assert (row["frequencies"], row["mean_fitness"]) == (alone.history["frequencies"].iloc[-1], alone.mean_fitness)
    assert row[key] == label_of(value)
    assert sweep(base, {key: [value]}, collect=["frequencies"], out="a").new_runs == 0


def test_a_scenario_takes_python_objects_too():
    grid = {"policy": [fv.Moran(), "urn"], "selection.sigma.fitter": [3], "engine": ["events"]}
    done = sweep("fertility", grid, until=0.01, collect={"x": lambda population: population.selection.sigma["fitter"]})
    assert done.swept == ["policy", "selection.sigma.fitter", "swept_engine"]
    assert done.results[["policy", "x"]].to_numpy().tolist() == [["Moran()", 3], ["Urn()", 3]]


def test_labels():
    values = [fv.Fertility([0, 5.0]), (1.0, 2.5), stats.beta(2, b=3), (lambda s: lambda x: s * x)(2), math.inf, None]
    assert [*map(label_of, values)] == [
        *("Fertility(sigma=[0, 5])", "[1, 2.5]", "beta(a=2, b=3)", "<lambda>(s=2)", "Infinity", "none")
    ]
    assert label_of(np.arange(999)) != label_of(np.r_[:998, 0]) and len(label_of(np.arange(999))) <= 201
    assert label_of(nx.path_graph(4)) == label_of(nx.path_graph(4)) != label_of(nx.star_graph(3))


def test_a_graph_has_a_short_label_that_tells_it_from_all_others():
    path, weighted = nx.path_graph(400), nx.path_graph(400)
    weighted.edges[398, 399]["weight"] = 2
    renamed, shuffled = nx.relabel_nodes(path, {399: "end"}), nx.empty_graph(400)
    nx.add_path(shuffled, [*range(398), 399, 398])
    labels = [label_of(fv.OnGraph(graph)) for graph in (path, weighted, renamed, shuffled, nx.DiGraph(path.edges))]
    assert len(set(labels)) == 5 and labels[0] == label_of(fv.OnGraph(nx.path_graph(400)))
    assert labels[0] == "OnGraph(graph=<graph of 399 edges and 400 nodes #4d89b0a9d7e616f7>)"


def test_what_agents_leave_in_a_space_stays_within_their_run():
    class Grazer(fv.Individual):
        def __init__(self, model):
            super().__init__(model)
            model.policy.space.grass.data[0, 0] -= 1

    grid = OrthogonalMooreGrid((3, 3), torus=True, random=random.Random(1))
    grid.create_property_layer("grass", 100.0)
    settings = {"policy": fv.OnGraph(grid), "agent_class": Grazer, "n": 9, "theta": 1, "until": 0.1}
    done = sweep(settings, replicates=3, collect={"grass": lambda p: p.policy.space.grass.data[0, 0]})
    assert done.results["grass"].tolist() == [91, 91, 91]


def test_a_factory_gets_its_own_copy_of_an_array():
    def make(stock, rng):
        stock += 1
        return fv.Population(2, 1, collect={"stock": lambda _: stock[0]}, rng=rng)

    assert sweep(make, stock=np.zeros(1), until=0.1, replicates=3).results["stock"].tolist() == [1, 1, 1]


class Aged(fv.Individual):
    born = 0.0

    def on_birth(self, parent):
        self.born = self.model.t


def test_a_factory_with_agents_and_collectors():
    def make(size, rate, rng):
        return fv.Population(size, rate, agent_class=Aged, dt=0.5, collect={"n": lambda p: p.n}, rng=rng)

    options = {"rate": 2, "until": 1, "collect": {"top": lambda p: p.types.max()}, "collect_agents": ["born", "type"]}
    done = sweep(make, {"size": [3, 4]}, replicates=2, record="steps", **options)
    assert done.results["n"].equals(done.results["size"]) and len(done.agents) == 2 * 3 * 7
    assert done.agents.groupby(["size", "replicate", "t"])["type"].max().tolist() == done.results["top"].tolist()
    again = done.replay({"size": 4}, 1).agent_history
    assert_frame_equal(done.agents.query("size == 4 and replicate == 1")[[*again]].reset_index(drop=True), again)
    last = sweep(make, {"size": [3, 4]}, replicates=2, **options).agents
    assert_frame_equal(last, done.agents.query("t == 1").reset_index(drop=True))


def test_what_an_object_remembers_stays_within_its_run():
    class Counter:
        calls = 0

        def __call__(self, population):
            self.calls += 1
            return self.calls

    assert sweep(SMALL, replicates=3, collect={"calls": Counter()}).results["calls"].tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": 13}, "n = 12 and not 13"),
        ({"until": 2}, "until"),
        ({"seed": 2}, "seed"),
        ({"record": "steps"}, "record"),
        ({"selection": fv.Fertility([0, 2])}, r"sigma=\[0, 1\]"),
        ({"policy": fv.Urn()}, "policy"),
        ({"collect": ["spectrum"]}, "collect"),
        ({"grid": {"theta": [1], "dt": [1]}}, "swept settings"),
    ],
)
def test_another_sweep_is_not_mixed_in(change, message):
    sweep(TWO, {"theta": [1]}, out="a")
    before = contents("a")
    with pytest.raises(InputError, match=f"holds another sweep.*{message}"):
        sweep(TWO, **{"grid": {"theta": [1]}, "replicates": 2, "out": "a"} | change)
    assert contents("a") == before


CODE = """
import numpy as np, fvagents as fv
TABLE, UNUSED = np.array([1, 2]), 7
def helper(x): return x + TABLE[0]
class Mine(fv.Individual):
    def on_birth(self, parent): self.mark = 3
def collect(population): return helper(population.k) * 4
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [("* 4", "* 5", 1), ("x +", "x -", 1), ("[1,", "[0,", 1), ("= 3", "= 4", 1), ("7", "8  # note\n\n", 0)],
)
def test_changed_code_is_noticed(old, new, counts):
    def run(code, **options):
        exec(code, names := {"__name__": "__main__"})
        return sweep(SMALL, collect=[names["collect"]], agent_class=names["Mine"], out="a", **options)

    run(CODE)
    if counts:
        with pytest.raises(InputError, match="other code in"):
            run(CODE.replace(old, new), replicates=2)
    assert run(CODE.replace(old, new), replicates=2, allow_changed_code=counts).new_runs == 1


def test_a_name_keeps_its_meaning():
    assert sweep(SMALL, {"theta": {"low": 1, "high": 9}}, out="a").points["theta"].tolist() == ["low", "high"]
    assert fv.read_sweep("a").replay({"theta": "high"}).theta == 9
    with pytest.raises(InputError, match='theta called "high"'):
        sweep(SMALL, {"theta": {"high": 8}}, out="a")


def test_failed_runs_are_recorded_and_tried_again():
    def fragile(population):
        if population.seed % 3 == 0 and Path("broken").exists():
            raise RuntimeError("no luck")
        return object() if population.seed % 3 == 1 and Path("broken").exists() else 1

    run = functools.partial(sweep, SMALL, replicates=12, collect=[fragile])
    whole = run({"theta": [1]}).results
    Path("broken").touch()
    with pytest.warns(SweepWarning, match="of 24 runs failed"):
        done = run({"theta": [1, -1]}, out="a")
    assert done.results["seed"].tolist() == [seed for seed in whole["seed"] if seed % 3 == 2] and not done.finished
    assert done.summary()[["runs", "failed"]].to_numpy().tolist() == [[done.runs, 12 - done.runs], [0, 12]]
    assert done.errors.query("theta == -1")["error"].str.contains("theta must be at least 0").all()
    assert done.errors["error"].str.contains("a collector must give").sum() == (whole["seed"] % 3 == 1).sum() > 0
    unlucky = done.errors.query("error == 'RuntimeError: no luck'").iloc[0]
    assert "in fragile" in unlucky["traceback"]
    with pytest.raises(RuntimeError, match="no luck"):
        done.replay(unlucky)
    Path("broken").unlink()
    stale, mended = fv.read_sweep("a"), run({"theta": [1]}, out="a")
    with pytest.raises(InputError, match="has changed since"):
        _ = stale.errors
    assert_frame_equal(mended.results, whole)
    assert mended.finished and mended.summary()["theta"].tolist() == mended.points["theta"].tolist() == [1]
    assert mended.errors.empty and mended.new_runs == 12 - done.runs


@pytest.mark.parametrize(
    "values",
    [
        [None, 1, 2.5],
        [None, "text"],
        [True, False],
        [np.int32(1), np.float32(0.5), "text", (1, 2)],
        [2**70, 1],
        [None, {}, {1: 2}, {0.5: 0.5}, {"A": 1}, {(1, 2): None}],
        [{"A": 1}, 3],
    ],
)
def test_columns_widen_as_later_runs_need(values):
    for count in range(len(values)):
        done = sweep(SMALL, {"theta": [count]}, collect={"x": lambda p: values[int(p.theta)]}, out="a")
        assert len(pd.read_parquet("a/results")) == count + 1
    schemas = [pq.read_schema(part) for part in Path("a/results").iterdir()]
    assert len(schemas) == len(values) and all(schema.equals(schemas[0]) for schema in schemas)
    assert [None if x != x else x for x in done.results["x"]] == values


def test_summary_and_order_across_many_files_and_row_groups(monkeypatch):
    monkeypatch.setattr(folder, "_GROUP_BYTES", 500)
    monkeypatch.setattr(folder, "_CHUNK_ROWS", 40)
    collect = {"odd": lambda p: p.k if p.seed % 2 else None, "one": lambda p: p.k == 1}
    for replicates in (5, 20, 60):
        done = sweep(SMALL, {"theta": [1, 3.5]}, replicates=replicates, record="steps", collect=collect, out="a")
    raw = pd.read_parquet("a/results").sort_values(["theta", "replicate", "t"], ignore_index=True)
    assert_frame_equal(done.results, raw)
    for summary, rows, keys in [
        (done.summary([0.25]), raw.query("t == 1"), ["theta"]),
        (done.summary([0.25], over_time=True), raw, ["theta", "t"]),
    ]:
        for (_, line), (key, group) in zip(summary.iterrows(), rows.groupby(keys), strict=True):
            assert tuple(line[keys]) == key and line["runs"] == 60
            for name in ("k", "odd", "one"):
                x = group[name].dropna().to_numpy(float)
                expected = [x.mean(), x.std(ddof=1) / len(x) ** 0.5, np.quantile(x, 0.25), len(x)]
                assert [line[f"{name}_{part}"] for part in ("mean", "se", "q25", "count")] == pytest.approx(expected)
    done.to_csv("a.csv")
    assert_frame_equal(pd.read_csv("a.csv", thousands="_"), raw)


def test_long_whole_numbers_survive_a_spreadsheet():
    done = sweep(SMALL, replicates=20, seed=None, collect={"large": lambda p: 2**60 + 1, "huge": lambda p: 2**70})
    done.to_csv("a.csv")
    cells = pd.read_csv("a.csv", dtype=str)
    assert not cells[["seed", "large", "huge"]].map(str.isdecimal).any(axis=None) and done.seed < 10**15
    assert [*map(int, cells["seed"])] == done.results["seed"].tolist() and int(cells["large"][0]) == 2**60 + 1


def test_text_stays_text_in_a_spreadsheet():
    done = sweep(SMALL, {"theta": {"=1+1": 1}}, collect={"@x": lambda p: '-a,"é"\rb', "y": lambda p: -1})
    for table in ("summary", "results"):
        done.to_csv("a.csv", table)
        with open("a.csv", encoding="utf-8-sig", newline="") as file:
            (row,) = csv.DictReader(file)
        assert row["theta"] == "'=1+1"
    assert (row["'@x"], row["y"]) == ('\'-a,"é"\rb', "-1")


@pytest.mark.parametrize(
    ("n", "until", "engine"), [(6, 1, "events"), (2000, 1, "leap"), (2000, 1.000001, "events+leap")]
)
def test_replay_pins_the_engine(n, until, engine):
    settings = TWO | {"n": n, "until": until, "collect": {"x": fv.collectors.frequency(1)}}
    row = sweep(settings, {"policy": [fv.Moran(), fv.Urn()]}, replicates=2, out="a").results.iloc[3]
    stored = fv.read_sweep("a")
    again = stored.replay(row, genealogy="tree")
    assert (again.engine, again.seed, again.measure.frequency(1)) == (engine, row["seed"], row["x"])
    assert again.genealogy.tmrca() > 0 and stored.replay({"policy": fv.Urn()}, 1).measure == again.measure
    for changes in ({"genealogy": "full"}, {"agent_class": Aged}, {"dt": 0.25}):
        if engine == "events":
            assert stored.replay(row, **changes).measure == again.measure
        else:
            with pytest.raises(InputError, match="another path"):
                stored.replay(row, **changes)


WEST, EAST = (0, 0), (0, 1)
TUPLE_DEMES = TWO | {"n": {WEST: 4, EAST: 4}, "migration": 1, "selection": {WEST: fv.Fitness([1, 2]), EAST: None}}


@pytest.mark.parametrize(
    "settings",
    [
        TUPLE_DEMES,
        TUPLE_DEMES | {"grid": {"selection": [{WEST: fv.Fitness([1, 3])}, {EAST: fv.Fitness([1, 3])}]}},
        TUPLE_DEMES | {"n": {0: 4, 1: 4}, "selection": {np.int64(1): fv.Fitness([1, 2])}},
        SMALL | {"initial": range(12)},
        SMALL | {"initial": pd.Series([*"aab"] * 4).value_counts()},
        SMALL | {"initial": pd.Series([0, 2] * 6)},
    ],
)
def test_a_folder_replays_and_extends_any_settings_that_hold_no_code(settings, tmp_path):
    done = fv.sweep(**settings, workers=1, seed=1, out=tmp_path)
    row = done.results.iloc[-1]
    assert fv.read_sweep(tmp_path).replay(row).history.equals(done.replay(row).history)
    assert fv.sweep(**settings, workers=1, seed=1, out=tmp_path, replicates=2).runs == 2 * len(done.points)


def island(area, rng):
    return fv.Population(n=5 * area, theta=area / 2, rng=rng)


def island_that_has_run(area, rng):
    return island(area, rng).run(1)


@pytest.mark.parametrize(("factory", "end"), [(island, {"until": 1}), (island_that_has_run, {})])
def test_a_factorys_run_is_replayed_with_watchers_that_it_does_not_take(factory, end):
    class Watched(fv.Individual):
        pass

    done = fv.sweep(factory, {"area": [1, 2]}, **end, workers=1, seed=1)
    row = done.results.iloc[1]
    again = done.replay(row, genealogy="tree", dt=0.25, collect=["frequencies"], agent_class=Watched)
    assert again.genealogy.types.tolist() == done.replay(row).types.tolist()
    assert len(again.history.frequencies) == 5 and again.agent_types == [Watched]
    assert island(1, 1).dt == 1


def test_a_refused_replay_names_what_needs_single_events():
    with pytest.raises(InputError, match=r'leapt, but genealogy="full" records every event\. The other'):
        sweep(SMALL | {"engine": "leap"}).replay(genealogy="full")


def test_replay_passes_nothing_else_off():
    class Meddler(fv.Individual):
        def on_birth(self, parent):
            self.type = 0.5

    done = sweep(SMALL, {"theta": [30]}, collect={"x": lambda p: 1}, out="a")
    for call, message in [
        (lambda: done.replay({"theta": 30}, agent_class=Meddler), "not that run"),
        (lambda: done.replay({"theta": 30}, engine="leap"), "another path"),
        (lambda: done.replay({"theta": 30}, n=5), "each change"),
        (lambda: done.replay({"theta": 30}, 1), "replicates 0 to 0"),
        (lambda: done.replay(0), "point must map"),
        (lambda: done.replay({"theta": 3}), "no point"),
        (lambda: fv.read_sweep("a").replay({"theta": 30}), "code of yours"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"thetta": [1]}}, "did you mean 'theta'"),
        ({"grid": {"selection.sigmas": [[0, 1]]}}, "did you mean 'sigma'"),
        ({"grid": {"policy": ["urn", "moron"]}}, "did you mean 'moran'"),
        ({"points": [{"policy": "urn"}, {"policy": "moron"}]}, "did you mean 'moran'"),
        ({"grid": {"theta": 1}}, "needs a list"),
        ({"grid": {"theta": []}}, "needs a list"),
        ({"grid": {"theta": [1, 1.0]}}, "comes twice"),
        ({"grid": {"stop": [lambda p: 1, lambda p: 2]}}, "need names"),
        ({"grid": {"seed": [1]}}, "cannot be set or swept"),
        ({"grid": {"theta": [-1, -2]}}, "at theta = -1: theta must be"),
        ({"grid": {"theta": range(10**9)}}, "coarser grid"),
        ({"points": [{"n": 3}, {"theta": 1}]}, "same settings"),
        ({"points": [{"n": 3}], "grid": {"n": [4]}}, "both"),
        ({"until": None}, "needs an end"),
        ({"replicates": 0}, "replicates"),
        ({"record": "all"}, "record"),
        ({"workers": 0}, "workers"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "only one"),
        ({"collect": {"seed": lambda p: 1}}, "cannot be called 'seed'"),
        ({"grid": {"engine": ["auto"]}, "collect": {"swept_engine": "spectrum"}}, "cannot be called"),
        ({"model": "sweep-types", "theta": 7}, "theta is swept"),
        ({"out": 3}, "by its path"),
        ({"model": 3}, "model must be"),
        ({"model": lambda: 3}, "must take rng"),
        ({"model": lambda rng: 3}, "must return a Population"),
        ({"model": lambda rng: fv.Population(5, 1), "until": 1}, "pass its rng on"),
        ({"model": lambda rng: fv.Population(5, 1, rng=7), "until": 1}, "pass its rng on"),
    ],
)
def test_a_refused_sweep_leaves_no_folder(options, message):
    with pytest.raises(InputError, match=message):
        sweep(**{"model": TWO, "out": "a/b"} | options)
    assert not [*Path().iterdir()]


def test_the_journal_of_a_removed_sweep_is_not_mixed_in(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(folder.Writer, "publish", lambda _: None)
        sweep(SMALL, out="a")
    # This is what `rm -r a/*` leaves after a kill.
    Path("a/sweep.json").unlink()
    Path("a/results").rmdir()
    with pytest.raises(InputError, match="journal-000001 is in the way"):
        sweep(SMALL | {"n": 5}, out="a")


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    sweep(SMALL, out="~/a")
    assert fv.read_sweep("~/a").runs == 1 and [*Path().iterdir()] == [Path("home")]


def test_large_whole_types_stay_apart_beside_floats():
    mapping = {2**60: 1, 2**60 + 1: 2, 0.5: 3}
    assert sweep(SMALL, collect={"x": lambda p: mapping}).results["x"][0] == mapping


def test_a_sweep_without_a_folder_cleans_up():
    done = sweep(SMALL)
    path = done.folder
    assert path.exists() and "1 runs" in repr(done)
    del done
    gc.collect()
    assert not path.exists()


@pytest.mark.parametrize(("name", "replicates"), [("fixation", 1500), ("types", 300), ("diffusion", 1500)])
def test_worked_sweeps_agree_with_theory(name, replicates):
    table = runpy.run_path(str(ROOT / "models" / f"sweep_{name}.py"))["compare"](workers=1, replicates=replicates)
    # Over all twenty points, a right simulator passes this limit with chance 0.999.
    limit = stats.norm.isf(0.001 / 2 / 20)
    assert ((table["simulated"] - table["exact"]).abs() < limit * table["se"]).all()
    assert np.ptp(table["exact"]) > limit * table["se"].max()


def test_the_stored_sweep_is_read_replayed_and_extended():
    script = runpy.run_path(str(ROOT / "tests/fixtures/format-1/make_sweep.py"))
    stored, anew = fv.read_sweep(script["FOLDER"]), script["make"]("anew")
    assert stored.finished and json.loads((stored.folder / "sweep.json").read_text())["format"] == 1
    assert_frame_equal(stored.results, anew.results)
    assert_frame_equal(stored.agents, anew.agents)
    assert (
        stored.replay(stored.results.iloc[-1]).history["frequencies"].iloc[-1] == anew.results["frequencies"].iloc[-1]
    )
    shutil.copytree(stored.folder, "copy")
    with warnings.catch_warnings(action="ignore", category=SweepWarning):
        assert script["make"]("copy", replicates=3).new_runs == 4


@pytest.mark.parametrize(
    ("fitness", "key", "mean"),
    [
        (fv.Fitness([1, 1]), "selection.w.1", 2),
        (fv.Fitness([[1, 1], [1, 1]]), "selection.w.1.1", 1.5),
        (fv.Fitness({(0, 0): 1, (0, 1): 1, (1, 1): 1}, diploid=True), "selection.w.0/1", 2),
        (fv.Fitness({(0, 0): 1, (0, 1): 1, (1, 1): 1}, diploid=True), "selection.w.1.0", 2),
    ],
)
def test_a_sweep_reaches_into_relative_fitnesses(fitness, key, mean):
    done = fv.sweep(n=10, theta=0, initial={0: 5, 1: 5}, selection=fitness, until=0, grid={key: [1, 3]}, workers=1)
    assert done.results.mean_fitness.tolist() == [1, mean]


def test_the_runs_of_a_point_share_a_model_unless_it_holds_a_functions_answers():
    models, strength = [], [0]

    def note(population):
        models.append(population.model)
        strength[0] += 1
        return population.mean_fitness

    settings = {"n": 10, "theta": 0, "mutation": fv.FiniteAlleles([0.5, 0.5]), "initial": {0: 10}, "until": 0}
    sweep(settings, selection=fv.Fitness([1, 2]), replicates=200, collect={"w": note})
    assert len({*map(id, models)}) < 50
    done = sweep(settings, selection=fv.Fitness(lambda _: strength[0]), replicates=200, collect={"w": note})
    assert done.results["w"].diff().tolist()[1:] == [1] * 199


class Beetle(fv.Individual):
    size = fv.Trait(1.0)
    genes = fv.Trait([0, 1])
    growth = 0.0

    def on_birth(self, parent):
        self.size += self.growth


class Ring(fv.Policy):
    reach = 1

    def __init__(self, parent):
        self.parent = parent

    def choose(self, population, rng):
        return self.parent, self.parent + self.reach


def test_the_parameters_of_agents_and_policies_are_swept_stored_and_replayed(tmp_path):
    collect = [fv.collectors.mean("size"), fv.collectors.measure_of("size"), fv.collectors.measure_of("genes")]
    grid = {"agent_class.growth": [2, 6], "policy.reach": [0, 2]}
    model = {"n": 4, "theta": 0, "until": 3, "agent_class": Beetle.using(size=5), "policy": Ring(1), "grid": grid}
    done = fv.sweep(**model, collect=collect, collect_agents=["size", "genes"], seed=1, workers=1, out=tmp_path)
    stored = fv.read_sweep(tmp_path)
    assert stored.results["mean_size"].tolist() == [5, 5.5, 5, 6.5]
    assert stored.results.iloc[3][["measure_of_size", "measure_of_genes"]].tolist() == [{5: 3, 11: 1}, {(0, 1): 4}]
    assert stored.agents.iloc[-1][["size", "genes"]].tolist() == [11, (0, 1)]
    again = done.replay(done.results.iloc[3], genealogy="ancestors")
    assert again.genealogy.ancestors(3)["size"].tolist() == [5, 11]
    with pytest.raises(fv.InputError, match="holds another sweep"):
        fv.sweep(**model | {"agent_class": Beetle}, collect=collect, collect_agents=["size", "genes"], out=tmp_path)


def test_classes_that_differ_in_their_parameters_have_labels_of_their_own():
    grid = {"agent_class": [Beetle, Beetle.using(growth=2)], "policy": [Ring.using(reach=2)(1)]}
    results = fv.sweep(n=4, theta=0, until=1, grid=grid, seed=1, workers=1).results
    assert results["agent_class"].tolist() == ["Beetle", "Beetle.using(growth=2)"]
    assert results["policy"][0] == "Ring.using(reach=2)(parent=1)"


def test_a_parameter_that_a_policy_read_when_it_was_made_is_not_swept():
    class Ready(Ring):
        def __init__(self):
            self.prepare()

        def prepare(self):
            self.parent = self.reach

    with pytest.raises(fv.InputError, match="make its class a dataclass"):
        fv.sweep(n=4, theta=0, until=1, policy=Ready(), grid={"policy.reach": [0, 1]}, workers=1)
