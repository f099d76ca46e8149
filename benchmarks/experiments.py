"""The survey of relative fitness, changes, stops, sweepstakes and graphs, at settings that nothing was tuned for."""

import math
import random
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from mesa.discrete_space import OrthogonalMooreGrid
from scipy import stats

import fvagents as fv
from benchmarks.costs import CALL, CHECK, EVENT, ITEM, LINE, NEW_TYPE, STEP, by_events, by_leaps, whole_run
from benchmarks.harness import Feature
from benchmarks.structured import TWO, demes_of

Call = Callable[[], object]
#: Building a small population, and ending its run.
RUN = 150e-6


def features() -> Iterator[Feature]:
    for group in (_fitness, _changes, _stops, _sweepstakes, _graphs):
        yield from group()


def _fitness() -> Iterator[Feature]:
    u, span = 0.013, 700

    def uniform(rng: np.random.Generator, size: int) -> np.ndarray:
        return rng.random(size) / 70

    law, muller = stats.gamma(0.3, scale=0.03), ["frequencies", "origins", "mean_log_fitness"]
    # Each with the calls of Python that a mutation needs.
    for name, calls, settings in (
        ("one harm", 0, {"mutation": fv.Effects(0.03, harmful=True)}),
        ("a gamma law", 0, {"mutation": fv.Effects(law, harmful=True)}),
        ("a function", 0, {"mutation": fv.Effects(uniform)}),
        ("the tree", 0, {"mutation": fv.Effects(law), "genealogy": "tree"}),
        ("epistasis", 1, {"mutation": fv.Effects(law, harmful=True), "selection": fv.Fitness(lambda x: 1 / (1 - x))}),
        ("a Muller plot's rows", 1, {"mutation": fv.Effects(law), "genealogy": "tree", "collect": muller}),
    ):
        yield Feature(
            f"`Effects` with {name}",
            lambda n, x=settings: whole_run(span, n=n, theta=fv.per_generation(u), dt=fv.generations(31), **x),
            (3100, 31_000),
            lambda n, calls=calls: by_events(n, span) + n * span * u * (NEW_TYPE + calls * CALL),
        )

    def with_types(k: int, rank: int) -> Call:
        w = np.random.default_rng(1).uniform(0.8, 1, (k,) * rank)
        mutation = fv.FiniteAlleles(np.full(k, 1 / k))
        return whole_run(span, n=7000, theta=31, mutation=mutation, selection=fv.Fitness(w + w.T))

    for name, rank in (("a `Fitness` table", 1), ("a diploid `Fitness` table", 2)):
        yield Feature(
            f"{name}, by its types",
            partial(with_types, rank=rank),
            (70, 700),
            lambda k, rank=rank: by_events(7000, span) + k**rank * LINE,
        )
    yield Feature(
        "a diploid `Fitness` function",
        lambda n: whole_run(span, n=n, theta=7, selection=fv.Fitness(lambda x, y: 1 + (x != y) / 31, diploid=True)),
        (700, 7000),
        lambda n: by_events(n, span) * ITEM / EVENT,
    )
    yield Feature(
        "`RateMutation`, by its types",
        lambda k: lambda: fv.Population(7000, mutation=fv.RateMutation((1 - np.eye(k)) / k), rng=1).run(1),
        (70, 700),
        lambda k: by_leaps(7000, 7000) + k * k * LINE + k**3 * 1e-10,
    )


def _changes() -> Iterator[Feature]:
    def changing(changes: list[fv.At], count: int, **settings: Any) -> Call:
        return whole_run(7 * count, **{"n": 700, "theta": 1, "mutation": TWO, "changes": changes} | settings)

    def at(i: int, **settings: Any) -> fv.At:
        return fv.At(fv.generations(7 * i), **settings)

    year = fv.generations(14)
    seasons = [at(i, selection=fv.Fitness([1, 1.1 - 0.2 * i]), every=year) for i in (0, 1)]
    for name, each, prepare in (
        ("two seasons", CHECK, lambda count: changing(seasons, count)),
        ("seasons in 7 demes", CHECK, lambda count: changing(seasons, count, **demes_of(7, 100))),
        ("a repeated mutant", CHECK, lambda count: changing([at(1, introduce=1, every=fv.generations(7))], count)),
        (
            "a new fitness each time",
            3 * CHECK,
            lambda count: changing(
                [at(i, selection=fv.Fitness([1, 1 + math.sin(i) / 9])) for i in range(count)], count
            ),
        ),
    ):
        yield Feature(
            f"changes, by their number: {name}",
            prepare,
            (310, 3100),
            lambda x, each=each: x * (each + by_events(700, 7)),
        )


def _stops() -> Iterator[Feature]:
    def mutant(n: int, s: float, **settings: Any) -> dict[str, Any]:
        return {"n": n, "theta": 0, "selection": fv.Fitness([1, 1 + s]), "initial": {0: n - 1, 1: 1}} | settings

    def sweep_cost(n: int, s: float) -> float:
        span = 2 * math.log(2 * n * s) / s
        return 7 * (RUN + 3 * CHECK + by_leaps(n, span, s, steps=10))

    fixing = {"stop": "fixation", "surviving": 1, "seeds": 7}
    for name, s, settings in (
        ("fixation", 0.013, fixing),
        ("fixation, with the tree", 0.013, fixing | {"genealogy": "tree"}),
        ("a frequency of 0.7", 0.013, fixing | {"stop": fv.Reaches(1, 0.7)}),
        ("fixation, at s = 0.3", 0.3, fixing),
    ):
        yield Feature(
            f"7 surviving sweeps to {name}",
            lambda n, s=s, settings=settings: whole_run(**mutant(n, s, **settings)),
            (3100, 31_000),
            partial(sweep_cost, s=s),
        )
    yield Feature(
        "7 surviving sweeps to fixation, by events",
        lambda n: whole_run(**mutant(n, 0.013, engine="events", **fixing)),
        (3100, 31_000),
        lambda n: 7 * (RUN + 40 * (CHECK + by_events(n, 7)) + by_events(n, 2 * math.log(2 * n * 0.013) / 0.013)),
    )
    yield Feature(
        "7 surviving sweeps in two demes",
        lambda n: whole_run(**mutant(n, 0.013) | {"n": {"a": n // 2, "b": n // 2}}, migration=n / 70, **fixing),
        (3100, 31_000),
        partial(sweep_cost, s=0.013),
    )
    yield Feature(
        "7 neutral mutants that survive n/7 generations",
        lambda n: whole_run(n / 7, **mutant(n, 0), surviving=1, seeds=7),
        (31_000, 310_000),
        lambda n: 7 * (RUN + 3 * by_leaps(n, n / 7)),
    )
    yield Feature(
        "310 fates of a neutral mutant",
        lambda n: whole_run(**mutant(n, 0), stop="fixation", seeds=310),
        (700, 7000),
        lambda n: 310 * (RUN + by_events(n, 2 * math.log(n))),
    )

    def jumps(count: int) -> Call:
        population = fv.Population(700, 3, rng=1)
        return lambda: [population.run(events=count) for _ in range(70)]

    yield Feature("70 runs of so many events", jumps, (7000, 70_000), lambda count: 70 * (CHECK + count * EVENT))


def _sweepstakes() -> Iterator[Feature]:
    for law, policy, births in (
        ("α = 1.3", fv.Sweepstakes(alpha=1.3), lambda n: n**1.3),
        ("α = 0.7", fv.Sweepstakes(alpha=0.7), lambda n: 3 * n),
        ("ψ = 0.03", fv.Sweepstakes(psi=0.03), lambda n: n / 0.03),
    ):
        for name, sigma, settings in (
            ("a step with the tree", 0, {"genealogy": "tree"}),
            ("σ = 13", 13, {"selection": fv.Fertility([0, 13])}),
            ("events, with the tree", 0, {"genealogy": "tree", "engine": "events"}),
        ):
            yield Feature(
                f"sweepstakes, {law}: {name}",
                lambda n, x=settings, policy=policy: fv.Population(n, 3, policy=policy, mutation=TWO, rng=1, **x).step,
                (7000, 70_000),
                lambda n, births=births, sigma=sigma, x=settings: (
                    LINE * (births(n) if "engine" in x else n * (2 + sigma))
                ),
            )


def _graphs() -> Iterator[Feature]:
    grid = fv.OnGraph("grid")
    for family, sizes, moves in (
        ("grid", (83**2, 263**2), lambda n: n * math.log(n) ** 2),
        ("ring", (700, 2310), lambda n: n * n),
        ("star", (7000, 70_000), lambda n: n * math.log(n)),
    ):
        yield Feature(
            f"the default start on a {family} graph, with its tree",
            lambda n, family=family: whole_run(0, n=n, theta=3, policy=fv.OnGraph(family), genealogy="tree"),
            sizes,
            lambda n, moves=moves: RUN + LINE * moves(n),
        )

    def one_type(n: int, graph: Any) -> object:
        return fv.Population(n, 0, policy=fv.OnGraph(graph), initial={0: n}, rng=1)

    def from_a_file(n: int) -> Call:
        folder = tempfile.TemporaryDirectory()
        nx.write_edgelist(nx.circulant_graph(n, [1, 7]), Path(folder.name, "edges.txt"), data=False)
        return lambda: one_type(n, Path(folder.name, "edges.txt"))

    def in_a_space(n: int) -> Call:
        return partial(one_type, n, OrthogonalMooreGrid((n // 70, 70), torus=True, random=random.Random(1)))

    for name, each, prepare in (
        ("a networkx graph", 4 * CALL, lambda n: partial(one_type, n, nx.circulant_graph(n, [1, 7]))),
        ("an edge list", 8 * CALL, from_a_file),
        ("a Mesa grid", 16 * CALL, in_a_space),
    ):
        yield Feature(f"a population on {name}", prepare, (7000, 70_000), lambda n, each=each: n * each)

    def on_hubs(n: int, update: str) -> Call:
        policy, half = fv.OnGraph(nx.barabasi_albert_graph(n, 3, seed=1), update), {0: n // 2, 1: n // 2}
        return whole_run(700, n=n, theta=70, mutation=TWO, policy=policy, selection=game, initial=half)

    game, harms = fv.Game([[3, 0], [4, 1]], 0.1), fv.Effects(0.013, harmful=True)
    for update in ("death-birth", "birth-death"):
        policy = fv.OnGraph("grid", update)
        yield Feature(
            f"a game on a scale-free graph, {update}",
            partial(on_hubs, update=update),
            (700, 7000),
            lambda n: 4 * by_events(n, 700),
        )
        yield Feature(
            f"`Effects` on a grid, {update}",
            lambda n, policy=policy: whole_run(
                700, n=n, theta=fv.per_generation(0.013), mutation=harms, policy=policy, initial={0: n}
            ),
            (31**2, 97**2),
            lambda n: 4 * by_events(n, 700),
        )
    yield Feature(
        "310 fates of a mutant on a grid",
        lambda n: whole_run(
            n=n,
            theta=0,
            policy=grid,
            selection=fv.Fitness([1, 1.03]),
            initial={0: n - 1, 1: 1},
            stop="fixation",
            seeds=310,
        ),
        (13**2, 41**2),
        lambda n: 310 * (RUN + STEP + 2 * by_events(n, 4 * math.log(n) + 0.06 * 2 * math.log(n) / 0.03)),
    )
