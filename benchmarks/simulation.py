"""Every way to run and read a population, at sizes that nothing was tuned for."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

import fvagents as fv
from benchmarks.costs import CALL, EVENT, ITEM, LINE, NEW_TYPE, STEP
from benchmarks.harness import Feature

FIVE = fv.FiniteAlleles([0.2] * 5)
STRENGTHS = np.array([0, 7, -3, 2, 5])
PAIRS = abs(STRENGTHS - STRENGTHS[:, None])
POLICIES = {
    "Moran": fv.Moran(),
    "insertion": fv.LookDown(),
    "replacement": fv.LookDown(insert=False),
    "urn": fv.Urn(),
    **{f"{clock} urn": fv.Urn(0.3, clock) for clock in ("constant", "markov", "semi-markov")},
}
# Each with the Python calls that it needs in a unit of time, for one individual.
FORCES: dict[str, tuple[float, dict[str, Any]]] = {
    "infinite alleles": (0, {}),
    "a scipy base": (0, {"mutation": fv.InfiniteAlleles(stats.norm())}),
    "finite alleles": (0, {"mutation": FIVE}),
    "matrix": (0, {"mutation": fv.MatrixMutation(np.full((5, 5), 0.2))}),
    "stepwise": (0, {"mutation": fv.Stepwise()}),
    "kernel": (3, {"mutation": fv.KernelMutation(lambda x, rng: x + rng.random())}),
    "fertility": (0, {"mutation": FIVE, "selection": fv.Fertility(STRENGTHS)}),
    "viability function": (1, {"selection": fv.Viability(lambda x: 7 * x, bounds=(0, 7))}),
    "frequency dependence": (
        21,
        {"selection": fv.Viability(lambda x, mu: 7 * mu.frequency(x), bounds=(0, 7), frequency_dependent=True)},
    ),
    "diploid": (0, {"mutation": FIVE, "selection": fv.Diploid(PAIRS)}),
    "diploid function": (14, {"selection": fv.Diploid(lambda x, y: 7 * x * y, bounds=(0, 7))}),
    "pairs": (0, {"mutation": FIVE, "selection": fv.Diploid(PAIRS, paired=True)}),
    "game": (0, {"mutation": FIVE, "selection": fv.Game(PAIRS / 10, 0.3)}),
    "two loci": (0, {"mutation": fv.FiniteAlleles([0.25] * 4), "recombination": fv.Recombination.two_locus(3)}),
}


class Marked(fv.Individual):
    def __init__(self, model: fv.Population) -> None:
        super().__init__(model)
        self.size = model.random.random()


class Mutable(Marked):
    def on_mutation(self, old_type: Any) -> None:
        self.size = self.model.random.random()


class Ring(fv.Policy):
    def choose(self, population: fv.Population, rng: np.random.Generator) -> tuple[int, int]:
        parent = int(rng.random() * population.n)
        return parent, (parent + 1) % population.n


def stepping(n: int, theta: float = 3.0, **settings: Any) -> Callable[[], object]:
    return fv.Population(n, theta, rng=1, **settings).step


def event_cost(n: int, calls: float, policy: fv.Policy) -> float:
    each = EVENT + (n / 3 * 0.04e-9 if policy == fv.LookDown() else 0)
    alpha = policy.alpha if isinstance(policy, fv.Urn) else 0
    new_types = n / 2 * (3 + alpha * 10 * n**alpha)
    return n * n / 2 * each + new_types * NEW_TYPE + n * calls * CALL


def features() -> Iterator[Feature]:
    for policy_name, policy in POLICIES.items():
        for force_name, (calls, forces) in FORCES.items():
            try:
                fv.Population(10, 3, policy=policy, **forces)
            except fv.InputError:
                continue
            prepare = partial(stepping, policy=policy, engine="events", **forces)
            cost = partial(event_cost, calls=calls, policy=policy)
            yield Feature(f"events: {policy_name}, {force_name}", prepare, (730, 2310), cost)
    for name, (_, forces) in FORCES.items():
        if name not in ("frequency dependence", "pairs", "game"):
            prepare = partial(stepping, engine="leap", dt=0.7, **forces)
            yield Feature(f"leap: {name}", prepare, (31_000, 310_000), lambda n: n * LINE)
    by_level = partial(stepping, policy=fv.LookDown(), engine="leap")
    yield Feature("leap: look-down", by_level, (31_000, 310_000), lambda n: n * LINE)
    yield from _extremes()
    yield from _agents()
    yield from _readings()


def _extremes() -> Iterator[Feature]:
    def strongly_selected(sigma: int) -> Callable[[], object]:
        return stepping(10**5, mutation=FIVE, selection=fv.Fertility([0, 0, 0, 0, sigma]))

    def many_types(k: int) -> Callable[[], object]:
        return stepping(7000, k, mutation=fv.FiniteAlleles(np.full(k, 1 / k)), selection=fv.Fertility(np.arange(k) % 7))

    def tiny_steps(n: int, **settings: Any) -> Callable[[], object]:
        population = fv.Population(n, 3, dt=20 / n**2, rng=1, **settings)
        return lambda: population.run(population.t + 1000 * population.dt)

    yield Feature("strong selection, by σ", strongly_selected, (170, 540), lambda sigma: 2 * sigma**2 * NEW_TYPE)
    yield Feature("finite types, by their number", many_types, (900, 9000), lambda k: 5 * k * NEW_TYPE + 7000 * LINE)
    yield Feature("large θ, by θ", lambda theta: stepping(7000, theta), (3000, 30_000), lambda t: 9 * t * NEW_TYPE)
    for name, settings in {
        "neutral": {},
        "with a tree": {"genealogy": "tree"},
        "a table": FORCES["fertility"][1],
        "a function": FORCES["viability function"][1],
    }.items():
        yield Feature(
            f"1000 tiny steps, {name}", partial(tiny_steps, **settings), (7000, 70_000), lambda n: 1000 * STEP
        )
    for name, initial in {"default": lambda n: None, "counts": lambda n: {0: n - 5, 1: 5}, "a list": range}.items():
        yield Feature(
            f"start: {name}",
            lambda n, initial=initial: partial(fv.Population, n, 3, initial=initial(n)),
            (31_000, 310_000),
            lambda n, name=name: n * (ITEM if name == "a list" else LINE),
        )
    pitman = partial(partial, fv.Population, theta=3, policy=fv.Urn(0.6))
    yield Feature("start: Pitman", pitman, (31_000, 310_000), lambda n: n * LINE)


def _agents() -> Iterator[Feature]:
    def with_agents(read: Callable[[Any], object], **settings: Any) -> Callable[[int], Callable[[], object]]:
        return lambda n: partial(read, fv.Population(n, 3, rng=1, **settings).agents)

    sizes = (3100, 31_000)
    yield Feature("making agents", lambda n: lambda: fv.Population(n, 3).agents, sizes, lambda n: n * 4 * CALL)
    for name, settings in {
        "type": {},
        "fitness": FORCES["diploid"][1],
        "level": {"policy": fv.LookDown()},
        "mate": FORCES["pairs"][1],
        "pair_weight": FORCES["pairs"][1],
    }.items():
        prepare = with_agents(lambda agents, name=name: agents.get(name), **settings)
        yield Feature(f"agent.{name}", prepare, sizes, lambda n: n * CALL)
    retype = with_agents(lambda agents: [setattr(agent, "type", agent.random.random()) for agent in agents])
    yield Feature("setting agent.type", retype, sizes, lambda n: n * 3 * CALL)
    by_size = fv.Fertility("size", bounds=(0, 1))
    for name, calls, settings in (
        ("inherited attributes", 1, {"agent_class": Marked}),
        ("fitness by attribute", 3, {"agent_class": Marked, "selection": by_size}),
    ):
        cost = partial(event_cost, calls=calls, policy=fv.Moran())
        yield Feature(name, partial(stepping, **settings), (730, 2310), cost)
    # Before each call everyone's attributes are brought up to date, so most births cost a copy of them.
    yield Feature("on_mutation", partial(stepping, agent_class=Mutable), (730, 2310), lambda n: n * n / 2 * 2 * ITEM)
    yield Feature("own policy", partial(stepping, policy=Ring()), (73, 231), lambda n: n * n / 2 * 3 * CALL)
    collecting = partial(stepping, collect_agents=["type", "fitness"])
    yield Feature("collect_agents", collecting, sizes, lambda n: n * 2 * CALL)


def _readings() -> Iterator[Feature]:
    """Each at θ = n/10, which gives about n/4 types."""

    def reading(read: Callable[[fv.Population, fv.Measure], object]) -> Callable[[int], Callable[[], object]]:
        def prepare(n: int) -> Callable[[], object]:
            population, other = (fv.Population(n, n / 10, rng=seed) for seed in (1, 2))
            return partial(read, population, other.measure)

        return prepare

    readings: dict[str, tuple[float, Callable[[fv.Population, fv.Measure], object]]] = {
        "types": (EVENT, lambda pop, _: pop.types),
        "measure": (EVENT, lambda pop, _: pop.measure),
        "frequencies collector": (ITEM, lambda pop, _: fv.collectors.frequencies(pop)),
        "spectrum collector": (EVENT, lambda pop, _: fv.collectors.spectrum(pop)),
        "integrate": (ITEM, lambda pop, _: pop.measure.integrate(math.sqrt)),
        "moment": (3 * ITEM, lambda pop, _: pop.measure.moment(math.sqrt, 3)),
        "deepcopy": (ITEM, lambda pop, _: copy.deepcopy(pop)),
    }
    for metric in ("total-variation", "wasserstein", "prohorov"):
        readings[metric] = (2 * ITEM, lambda pop, other, metric=metric: pop.measure.distance(other, metric))
    for name, (each, read) in readings.items():
        yield Feature(name, reading(read), (7000, 70_000), lambda n, each=each: n * each)
