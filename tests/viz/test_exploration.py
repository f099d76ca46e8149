"""The explorer's model, which needs no browser."""

import dataclasses
import threading
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import fvagents as fv
from fvagents.cli import app
from fvagents.scenarios.files import read_entries, ready_scenarios
from fvagents.viz import exploration
from fvagents.viz.controls import Controls
from fvagents.viz.exploration import Exploration
from fvagents.viz.server import controls_of
from fvagents.viz.variants import POLICIES
from tests.viz.drawn import explored, legend, marked

SMALL = ["n=60", "until=0.11"]
PLAYABLE = [name for name in ready_scenarios() if not {"sweep", "sample"} & read_entries(name).keys()]
COLUMNS = ["t", "k", "heterozygosity", "mean_fitness"]


def exploring(name, settings=(), tab=None, **changes):
    return explored(fv.Scenario.read(name, ["seed=1", *settings]), tab, **changes)


def played(model):
    while model.running:
        model.step()
    assert model.problem == ""
    return model.population


def run_by_command(folder, *arguments):
    CliRunner().invoke(app, ["run", *map(str, arguments), "--no-plot", "--out", str(folder)], catch_exceptions=False)
    return fv.read_run(folder)


def assert_same(population, run):
    assert population.history[COLUMNS].equals(run.history[COLUMNS]) and population.measure == run.measure


@pytest.mark.parametrize("name", PLAYABLE)
def test_untouched_controls_give_the_scenario_itself(name):
    model, scenario = exploring(name), fv.Scenario.read(name, ["seed=1"])
    model.step()
    plain = scenario.run(after_step=lambda population: setattr(population, "running", False))
    assert model.problem == "" and model.population.measure == plain.measure
    assert model.chosen.model.asdict() == scenario.model.asdict()


MOVES = [
    *[("neutral", SMALL, {"policy": policy}) for policy in POLICIES],
    *[
        ("neutral", SMALL, {"selection": selection, "strength": 3})
        for selection in ("Fertility", "Viability", "Diploid")
    ],
    ("neutral", SMALL, {"policy": "Urn", "alpha": 0.3, "theta": 5}),
    ("neutral", SMALL, {"seed": 2**70, "until": 0.05}),
    ("stepwise", SMALL, {"selection": "Fertility"}),
    ("brownian", ["until=0.1"], {"n": 50, "selection": "Fertility"}),
    ("viability", SMALL, {"factor": 0.5}),
    ("diploid-paired", ["until=0.05"], {"n": 50, "factor": 2}),
    ("lattice", ["until=0.01"], {"n": 49, "policy": "Graph, birth-death"}),
    ("clonal-interference", [], {"n": 100, "factor": 3, "theta": 0.01, "until": 22}),
    ("ratchet", [], {"n": 50, "selection": "None", "until": 50}),
    ("sickle-cell", [], {"n": 100, "factor": 0.5, "until": 5}),
    ("seasons", [], {"n": 100, "factor": 2, "until": 25}),
    ("local-adaptation", [], {"n": 50, "selection": "Viability", "until": 40}),
    *[("game", ["until=0.05"], {"n": 100, "engine": engine}) for engine in ("auto", "events", "leap")],
    *[("hard-sweep", [], {"n": 50, "seed": 2, "engine": engine}) for engine in ("auto", "events", "leap")],
    *[("bottleneck", ["dt.generations=70"], {"n": 200, "engine": engine}) for engine in ("events", "leap")],
    ("moran", ["dt=0.1", 'stop={kind="reaches", type="A", frequency=0.8}'], {"n": 20}),
]


def test_the_moves_cover_every_control():
    assert {name for *_, changes in MOVES for name in changes} | {"pace"} == set(Controls(fv.Scenario.read("neutral")))


@pytest.mark.parametrize(("name", "settings", "changes"), MOVES, ids=str)
def test_the_command_repeats_the_pages_run_from_its_file(tmp_path, name, settings, changes):
    model = exploring(name, settings, **changes)
    (tmp_path / model.file_name).write_text(model.toml, encoding="utf-8")
    assert_same(played(model), run_by_command(tmp_path / "run", tmp_path / model.file_name))


@pytest.mark.parametrize(
    "settings",
    [
        ["engine=leap", "dt=0.02", "until=0.1"],
        ["engine=events"],
        ["genealogy=full"],
        ["until=2.01"],
        ["theta=0", "initial={a=100, b=100}", "stop=fixation", "until=none"],
        ["theta=0", "initial={a=199, b=1}", "surviving=b", "dt=0.1", "until=0.5"],
        ["policy=look-down", 'collect_agents=["level"]'],
        ['collect={frequencies="spectrum"}'],
    ],
    ids=" ".join,
)
def test_a_run_folder_is_replayed_to_its_end(tmp_path, settings):
    run = run_by_command(
        tmp_path / "run", *(f"--set={x}" for x in ["n=200", "theta=2", "seed=1", "until=3", *settings])
    )
    model = exploring(run.folder)
    assert_same(played(model), run)
    assert model.status().endswith("run has ended.")


def test_moving_n_in_a_game_is_setting_n():
    by_hand = fv.Scenario.read("game", ["seed=1", "n=100", "initial={hawk=5, dove=95}", "until=0.2"])
    assert_same(played(exploring("game", n=100, until=0.2)), by_hand.run())


def test_controls_change_what_they_name():
    assert exploring("fertility", n=200).population.measure.to_dict() == {"wild": 190, "fitter": 10}
    assert exploring("fertility", n=4).population.measure.to_dict() == {"wild": 3, "fitter": 1}
    assert exploring("diploid", factor=2).population.selection == fv.Diploid([[0, 20], [20, 0]])
    assert exploring("viability", factor=0.5).population.selection._evaluate(0.0) == -5
    assert exploring("game", n=100, factor=2).population.selection.intensity == 0.1
    assert exploring("seasons", factor=2).population.selection._evaluate("summer") == pytest.approx(1.21)
    assert exploring("seasons", selection="None").chosen.model.changes == ()
    assert exploring("clonal-interference", n=100, factor=3).population.mutation.s.mean() == pytest.approx(0.03)
    ratchet = exploring("ratchet", n=100, factor=0.5).population
    assert (ratchet.theta, ratchet.mutation) == (pytest.approx(2 * 100 * 0.05), fv.Effects(0.01, harmful=True))
    assert exploring("neutral", alpha=0.5).toml == exploring("neutral").toml


@pytest.mark.parametrize(("selection", "fitness"), [("Fertility", {1, 1.2}), ("Viability", {1 / 1.2, 1})])
def test_ready_selection_favours_the_later_type(selection, fitness):
    pop = exploring("moran", n=100, selection=selection, strength=10).population
    assert {agent.type: agent.fitness for agent in pop.agents} == pytest.approx({"A": min(fitness), "a": max(fitness)})


def test_users_text_stays_text_in_the_file():
    text = '"""\nseed = 2\n[policy]\\ <b>é</b> \x1b'
    start = {text: 3, "a.b": 3}
    scenario = fv.Scenario.of({"description": text, "n": 6, "theta": 0, "initial": start, "seed": 1})
    model = explored(Controls(scenario, "-x; rm $HOME/'é"))
    entries = tomllib.loads(model.toml)
    assert (entries["description"], entries["initial"], entries["seed"], entries["until"]) == (text, start, 1, 250)
    assert model.file_name.startswith("x-rm-HOME-") and model.file_name != exploring("neutral").file_name


def test_an_address_keeps_every_control():
    controls = Controls(fv.Scenario.read("fertility", ["seed=1"]))
    first = controls.first
    last = {name: next(x for x in c.options[::-1] if x != c.first) for name, c in controls.items() if c.options}
    for choices in (last | {"seed": 10**20 + 1, "until": 0.125}, first | {"until": None}):
        assert controls.from_query(controls.as_query(choices)) == (choices, [])
    wrong = "n=1000000000&seed=-1&until=nan&policy=x&colour=red&theta=5"
    assert controls.from_query(wrong) == (first | {"theta": 5}, ["n", "seed", "until", "policy", "colour"])


def test_numbers_may_be_typed_as_the_page_writes_them():
    controls = Controls(fv.Scenario.read("ratchet"))
    typed = {"1,000": 1000, " 12,345.5 ": 12345.5, "1 000 000": 10**6, "2e3": 2000, "007": 7, "": None}
    assert {text: controls["until"].read(text) for text in typed} == typed
    assert controls["seed"].read("1,000") == 1000
    # A decimal comma must not be taken for a separator of thousands.
    for name, text in [("until", "1,5"), ("until", "0,500"), ("until", "inf"), ("seed", "1.5"), ("seed", "")]:
        with pytest.raises(ValueError, match="Type a"):
            controls[name].read(text)


def test_the_summary_names_the_model_and_its_end():
    assert exploring("neutral", SMALL, policy="Urn, Markov clock", alpha=0.3, selection="Fertility").summary == (
        "n = 60, θ = 2: Urn (α = 0.3, markov clock), InfiniteAlleles, Fertility selection; seed 1. "
        "It runs until t = 0.11."
    )
    assert exploring("hard-sweep", n=50, factor=2).summary == (
        "n = 50, θ = 0: Moran, FiniteAlleles, Fitness; 1 timed change; seed 1. It runs until one type is fixed, "
        "given that “favoured” survives."
    )


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("stepwise", {"policy": "Urn"}, "(InfiniteAlleles or FiniteAlleles). Set Policy to “Moran”"),
        ("game", {"policy": "Urn"}, "not defined in the urn. Set Policy to “Moran”, or Selection to “None”"),
        ("viability", {"n": 10}, "= -10 gives the negative weight -1. Set n to 1,000, or Selection to “None”"),
        ("urn", {"policy": "Graph, death-birth", "n": 10, "engine": "leap"}, "Engine to “auto”"),
        ("neutral", {"until": None}, "run needs a finite until, or a stop rule. Set End time to 5"),
    ],
)
def test_a_refusal_names_the_controls_that_mend_it(name, changes, words):
    model = exploring(name, **changes)
    model.step()
    assert model.population is None and model.toml == "" and model.problem.endswith(words)


def test_a_search_shows_itself_leaves_the_page_free_and_ends_with_a_reset():
    redrawn = threading.Event()
    tab = {"patience": 0.01, "redraw": redrawn.set}
    model = exploring("hard-sweep", ["changes.0.t=0"], tab, n=1000, theta=100, factor=10)
    pictures = model.pictures()
    model.step()
    assert redrawn.wait(120) and model.running and model.pictures() == pictures
    assert model.status().startswith("Searching for a run in which “favoured” survives: ")
    Exploration(model._tab)
    model._worker.join(30)
    assert not model._worker.is_alive()


def test_a_step_changes_every_picture():
    model = exploring("neutral", n=50)
    before = model.pictures()
    model.step()
    assert all(new != old for (_, new), (_, old) in zip(model.pictures(), before, strict=True))
    assert model.status() == f"At t = 0.02: {model.population.k} types."


@pytest.mark.parametrize(
    ("name", "place", "title"),
    [
        ("neutral", 2, "Spectrum"),
        ("sickle-cell", 2, "Mean fitness"),
        ("ratchet", 2, "Mean log fitness"),
        ("cline", 2, "Cline of"),
        ("clonal-interference", 0, "Muller plot"),
    ],
)
def test_the_plots_suit_the_model(name, place, title):
    assert exploring(name, n=100).tiles()[place].axes[0].get_title("left").startswith(title)


def test_a_replay_ends_in_the_same_pictures_whichever_were_drawn_on_the_way():
    watched, left = (exploring("neutral", ["dt=0.1"], n=100, theta=5, until=2) for _ in range(2))
    for _ in range(3):
        watched.tiles()
        for _ in range(4):
            watched.step()
    played(watched)
    played(left)
    assert watched.pictures() == left.pictures()


@pytest.mark.parametrize(
    ("name", "left_out"), [("sickle-cell", "Spectrum"), ("seasons", "Number of types"), ("ratchet", "Mean fitness")]
)
def test_an_overview_has_no_plot_that_says_nothing_new(name, left_out):
    figure = fv.viz.overview(fv.Scenario.read(name, ["seed=1", "until.generations=40"]).run())
    assert left_out not in [ax.get_title("left") for ax in figure.axes]


def test_an_overview_names_the_changes_and_the_condition():
    (heading,) = fv.viz.overview(played(exploring("hard-sweep", n=50))).texts
    assert heading.get_text().endswith("; 1 timed change; conditioned on survival; seed 1")


def test_the_neutral_line_is_the_exact_mean_or_a_neutral_run():
    played(model := exploring("fertility", n=100, theta=0, until=0.5))
    ax = model.tiles()[3].axes[0]
    t, mean = marked(ax, "neutral")[0].get_data()
    assert legend(ax) == ["this run", "neutral mean, given the start"] and t[-1] == 0.5
    assert mean == pytest.approx(2 * 5 * 95 / (100 * 99) * np.exp(-t))

    played(model := exploring("local-adaptation", n=200, until=50))
    ax = model.tiles()[3].axes[0]
    neutral = played(exploring("local-adaptation", n=200, until=50, selection="None"))
    assert legend(ax) == ["this run", "one neutral run from the same start"]
    assert marked(ax, "neutral")[0].get_ydata().tolist() == neutral.history.heterozygosity.tolist()


@pytest.mark.parametrize("picture_seconds", [0.03, 0.7])
@pytest.mark.parametrize(("name", "pace", "seconds"), [("neutral", "20 seconds", 20), ("moran", "1 minute", 60)])
def test_play_ends_on_time_however_slow_the_pictures_are(monkeypatch, name, pace, seconds, picture_seconds):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(exploration, "time", clock)
    model = exploring(name, tab={"is_playing": lambda: True}, n=100, pace=pace)
    while model.running:
        model.step()
        clock.now += picture_seconds
    assert clock.now == pytest.approx(seconds, rel=0.08)
    assert_same(model.population, model.chosen.run())


@pytest.mark.parametrize(("then", "steps"), [("open", 1), ("closed", 0)])
def test_a_step_waits_while_the_page_is_away(then, steps):
    state = ["away"]
    model = exploring("neutral", tab={"state": lambda: state[0]})
    stepping = threading.Thread(target=model.step)
    stepping.start()
    stepping.join(0.3)
    waited, state[0] = stepping.is_alive(), then
    stepping.join()
    assert waited and model.population.t == steps * 0.02 and model.running == bool(steps)


def test_a_step_waits_while_another_thread_draws_the_page():
    drawing = threading.Lock()
    model = exploring("neutral", tab={"is_being_drawn": drawing.locked})
    model.step()
    stepping = threading.Thread(target=model.step)
    with drawing:
        stepping.start()
        stepping.join(0.3)
        assert model.population.t == 0.02
    stepping.join()
    assert model.population.t == 0.04


class Beetle(fv.Individual):
    size = fv.Trait(1.0)
    spots = fv.Trait(0)
    genes = fv.Trait([0, 1])
    spread = 0.1
    grows = False
    weights = (1.0, 2.0)

    def on_birth(self, parent):
        self.size += self.model.rng.normal(0, self.spread)

    def step(self):
        self.spots += self.grows

    @property
    def fitness(self):
        return self.weights[int(self.size > 1)]


@dataclasses.dataclass(frozen=True)
class Sometimes(fv.Policy):
    chance: float = 0.5
    victims = 10

    def choose(self, population, rng):
        return (rng.integers(population.n), rng.integers(self.victims)) if rng.random() < self.chance else None


def test_a_model_of_ones_own_has_a_control_for_each_parameter():
    controls = controls_of(Beetle, n=20, theta=0, policy=Sometimes(), until=fv.generations(6), rng=1)
    typed = {"spread": "0.3", "grows": "True", "weights": "1, 3", "size": "2", "spots": "1", "genes": "[1, 1]"}
    typed = {f"agent_class.{name}": text for name, text in (typed | {"step_every": "2"}).items()}
    typed |= {"policy.chance": "0.9", "policy.victims": "5"}
    assert {name for name in controls if "." in name} == typed.keys()
    moved = {name: controls[name].read(text) for name, text in typed.items()}
    assert controls.from_query(controls.as_query(controls.first | moved)) == (controls.first | moved, [])

    parameters = {"spread": 0.3, "grows": True, "weights": [1, 3], "size": 2, "spots": 1, "genes": [1, 1]}
    own = Beetle.using(**parameters, step_every=fv.generations(2))
    by_hand = fv.Population(20, 0, policy=Sometimes.using(victims=5)(0.9), agent_class=own, rng=1)
    model = explored(controls, **moved)
    assert str(played(model).traits) == str(by_hand.run(fv.generations(6)).traits)
    assert model.toml == "" and len(model.population.history) == 7


def test_a_model_of_ones_own_shows_its_traits_and_columns():
    controls = controls_of(Beetle, n=20, theta=0, until=0.1, collect=[fv.collectors.mean("size")], rng=1)
    assert controls["trait"].options == ["size", "spots"]
    played(model := explored(controls, trait="spots"))
    titles = [title for title, _ in model.pictures()]
    assert titles == ["Distribution of spots", "Genealogy at t = 0.1", "mean_size", "Line of descent"]


def test_an_error_in_the_users_code_is_shown_on_the_page(capsys):
    model = explored(controls_of(Beetle, n=20, theta=0, until=1), **{"agent_class.spread": -1})
    while model.running:
        model.step()
    assert model.problem.startswith("ValueError: scale < 0. Try other values than spread = -1")
    assert "in on_birth" in capsys.readouterr().err
    with pytest.raises(fv.InputError, match="did you mean 'theta'"):
        fv.viz.explore(n=20, thetta=0)
