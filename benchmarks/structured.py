"""The survey of demes and changing sizes, at settings that nothing was tuned for."""

import math
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import networkx as nx

import fvagents as fv
from benchmarks.costs import CALL, CHECK, EVENT, ITEM, LINE, STEP, by_events, by_leaps, whole_run
from benchmarks.harness import Feature

Call = Callable[[], object]
TWO = fv.FiniteAlleles([0.5, 0.5])
SIZE, COUNTS = 70, (130, 1300)


def demes_of(count: int, size: int = SIZE, **settings: Any) -> dict[str, Any]:
    """The settings of so many islands, which start with two types in equal numbers."""
    half, to_each = count * size // 2, fv.per_generation(0.013 / (count - 1))
    given = {"theta": 3, "mutation": TWO, "migration": to_each, "initial": {0: half, 1: count * size - half}}
    return {"n": dict.fromkeys(range(count), size)} | given | settings


def growth(generations: int, first: int = 700, last: int = 3100) -> dict[str, Any]:
    """A demes graph in which one deme splits into two, of which one grows."""
    old = {"name": "old", "epochs": [{"start_size": first, "end_time": generations}]}
    east = {"name": "east", "ancestors": ["old"], "epochs": [{"start_size": first}]}
    west = {"name": "west", "ancestors": ["old"], "epochs": [{"start_size": first // 7, "end_size": last}]}
    routes = [{"demes": ["east", "west"], "rate": 3e-4}]
    return {"time_units": "generations", "demes": [old, east, west], "migrations": routes}


def features() -> Iterator[Feature]:
    yield from _runs()
    yield from _readings()
    yield from _sizes()


def _runs() -> Iterator[Feature]:
    def cost(count: int, s: float = 0.0, each: float = 0.0) -> float:
        return by_leaps(SIZE * count, 700, s + 1 / SIZE, 0.013) + count * each

    chain = {"migration": fv.SteppingStones(fv.per_generation(0.013))}

    def gradient(count: int) -> dict[int, fv.Fitness]:
        return {deme: fv.Fitness([1, 0.97 + 0.06 * deme / count]) for deme in range(count)}

    for name, each, s, more in (
        ("islands", CALL, 0, lambda count: {}),
        ("stepping stones", CHECK, 0, lambda count: chain),
        ("routes from a graph", CHECK, 0, lambda count: {"migration": nx.cycle_graph(count)}),
        ("a fitness for each", 3 * CHECK, 0.03, lambda count: {"selection": gradient(count)}),
        ("a start for each", CHECK, 0, lambda count: {"initial": {deme: {deme % 2: SIZE} for deme in range(count)}}),
        ("with the tree", CALL, 0, lambda count: {"genealogy": "tree"}),
    ):
        yield Feature(
            f"demes, by their number: {name}",
            lambda count, more=more: whole_run(700, **demes_of(count, **more(count))),
            COUNTS,
            partial(cost, s=s, each=each),
        )
    # A line moves about m·n times before all have merged, and on a chain about count² times.
    for name, routes, moves in (
        ("islands", {}, lambda count: 2 * 0.013 * SIZE * count * math.log(SIZE * count)),
        ("a chain", chain, lambda count: count**2 + 4 * 0.013 * SIZE * count * math.log(SIZE * count)),
    ):
        yield Feature(
            f"demes, by their number: the default start on {name}",
            lambda count, routes=routes: whole_run(0, **demes_of(count, initial=None, **routes)),
            COUNTS,
            lambda count, moves=moves: CHECK * count + LINE * (SIZE * count + moves(count)),
        )
    for name, rules in {
        "weak `Fitness`": (fv.Fitness([1, 1.003]), fv.Fitness([1, 0.997])),
        "strong `Fitness`": (fv.Fitness([1, 1.7]), fv.Fitness([1, 0.3])),
        "diploid `Fitness`": (fv.Fitness([[0.7, 1], [1, 0.2]]), fv.Fitness([[1, 0.9], [0.9, 0.1]])),
        "`Fitness` functions": (fv.Fitness(lambda x: 1 + x / 20), fv.Fitness(lambda x: 1 - x / 20)),
    }.items():
        yield Feature(
            f"two demes, {name} in each",
            lambda size, rules=rules: whole_run(
                700, **demes_of(2, size, selection=dict(enumerate(rules)), engine="events")
            ),
            (3100, 31_000),
            lambda size: by_events(2 * size, 700),
        )
    harms = {"theta": fv.per_generation(0.03), "mutation": fv.Effects(0.013, harmful=True), "initial": None}
    yield Feature(
        "seven demes under `Effects`",
        lambda size: whole_run(700, **demes_of(7, size, **harms)),
        (700, 7000),
        lambda size: by_events(7 * size, 700) + 7 * size * 700 * 0.03 * 3 * LINE,
    )


def _readings() -> Iterator[Feature]:
    def collecting(name: str, count: int) -> Call:
        return whole_run(70, **demes_of(count, collect=[name], dt=fv.generations(1)))

    for name, each in (("sizes", ITEM), ("fst", SIZE * EVENT), ("frequencies_by_deme", 4 * ITEM + SIZE * EVENT)):
        yield Feature(
            f"demes, by their number: 70 rows of {name}",
            partial(collecting, name),
            COUNTS,
            lambda count, each=each: 70 * (STEP + count * each) + by_events(SIZE * count, 70),
        )

    def reading(read: Callable[[fv.Population], object], count: int) -> Call:
        return partial(read, fv.Population(**demes_of(count, genealogy="tree", initial=None), rng=1))

    def through_a_file(population: fv.Population) -> object:
        with tempfile.TemporaryDirectory() as folder:
            population.save(f"{folder}/demes.npz")
            return fv.load(f"{folder}/demes.npz")

    readings: dict[str, tuple[float, Callable[[fv.Population], object]]] = {
        "a step and each one's measure": (CHECK, lambda pop: [x.measure for x in pop.run(pop.t + 1e-9).demes.values()]),
        "a sample of 2 from each": (CHECK, lambda pop: pop.genealogy.sample(dict.fromkeys(pop.demes, 2)).tree),
        "to_tskit": (SIZE * CALL + CHECK, lambda pop: pop.genealogy.to_tskit()),
        "save and load": (SIZE * 4 * ITEM + CHECK, through_a_file),
    }
    for name, (each, read) in readings.items():
        yield Feature(f"demes, by their number: {name}", partial(reading, read), COUNTS, lambda x, each=each: x * each)


def _sizes() -> Iterator[Feature]:
    def resizing(n: int, with_agents: bool) -> Call:
        population = fv.Population(n, 3, rng=1)
        if with_agents:
            len(population.agents)
        return lambda: (population.resize(n // 7), population.resize(n))

    yield Feature("resize and back", partial(resizing, with_agents=False), (70_000, 700_000), lambda n: 3 * n * LINE)
    yield Feature("resize, with agents", partial(resizing, with_agents=True), (7000, 70_000), lambda n: 8 * n * CALL)

    def listed(count: int) -> Call:
        changes = [fv.At(fv.generations(3 * i), n=700 + 300 * (i % 2)) for i in range(count)]
        return whole_run(3 * count, n=700, theta=3, changes=changes)

    yield Feature("a list of changes of size", listed, (310, 3100), lambda count: count * CHECK)
    for name, settings, cost in (
        ("in one leap", {}, lambda span: span * 5 * CALL + by_leaps(7600, span)),
        ("by events", {"engine": "events"}, lambda span: span * STEP + by_events(3400, span)),
        ("in 100 steps", None, lambda span: span * 5 * CALL + by_leaps(3400, span, steps=100)),
    ):
        yield Feature(
            f"growth over so many generations, {name}",
            lambda span, settings=settings: whole_run(
                demography=growth(span), theta=3, **{"dt": fv.generations(span / 100)} if settings is None else settings
            ),
            (700, 7000),
            cost,
        )
