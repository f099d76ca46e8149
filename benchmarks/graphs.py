"""Life on a graph, beside the well-mixed engine and beside the same rule in a Python policy."""

import time
from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np

import fvagents as fv
from benchmarks.events import TWO, dearer, faster, per_birth
from benchmarks.harness import Ratio

UPDATES = ("death-birth", "birth-death")
PAYOFF, INTENSITY = [[9, -1], [10, 0]], 0.02
GAME = fv.Game(PAYOFF, INTENSITY)


class DeathBirthGame(fv.Policy):
    """The death-birth game as a user would write it, reading only the agents that it needs."""

    def __init__(self, graph: nx.Graph) -> None:
        self.neighbours = [list(graph[node]) for node in range(len(graph))]

    def choose(self, population: fv.Population, rng: np.random.Generator) -> tuple[int, int]:
        agents, victim = population.individuals, int(rng.random() * population.n)
        weights = []
        for parent in self.neighbours[victim]:
            row, nearby = PAYOFF[agents[parent].type], self.neighbours[parent]
            weights.append(1 - INTENSITY + INTENSITY * sum(row[agents[other].type] for other in nearby) / len(nearby))
        left = rng.random() * sum(weights)
        for parent, weight in zip(self.neighbours[victim], weights, strict=True):  # noqa: B007
            if (left := left - weight) < 0:
                break
        return parent, victim


def cost(n: int = 10**4, events: float = 1e6, **settings: Any) -> float:
    """Seconds a birth. There is a mutation to every 100 births, whatever n is."""
    return per_birth(n, n / 100, events, mutation=TWO, initial=np.arange(n) % 2, **settings)


def barren_hub(n: int) -> float:
    """Seconds a death on a star of defectors whose weights are all 0, so that no death is followed by a birth."""
    game = fv.Game([[0, 5], [0, 3]])
    population = fv.Population(n, 0, policy=fv.OnGraph("star"), selection=game, initial={0: n}, dt=2e6 / n**2, rng=1)
    population.step()
    start = time.perf_counter()
    population.step()
    return (time.perf_counter() - start) / 1e6


def ratios() -> Iterator[Ratio]:
    for name, selection in {
        "σ = 10": fv.Fertility([0, 10]),
        "w = 1.1": fv.Fitness([1, 1.1]),
        "w = 2": fv.Fitness([1, 2]),
        "w = 2 by a function": fv.Fitness(lambda x: 1 + x),
    }.items():
        mixed = cost(selection=selection)
        for update in UPDATES:
            grid = cost(selection=selection, policy=fv.OnGraph("grid", update))
            yield dearer(f"100 × 100 grid, {update}, {name} / well mixed", grid, mixed, 5)
    lattice = nx.convert_node_labels_to_integers(nx.grid_2d_graph(100, 100, periodic=True))
    game = cost(selection=GAME, policy=fv.OnGraph(lattice))
    yield faster("Python policy / death-birth game", cost(events=5000, policy=DeathBirthGame(lattice)), game, 50)
    for name, selection in {"w = 1.1": fv.Fitness([1, 1.1]), "game": GAME}.items():
        small, large = (cost(n, selection=selection, policy=fv.OnGraph("grid")) for n in (900, 90_000))
        yield dearer(f"grid, {name}: n = 90,000 / 900", large, small, 2)
    for update, name, selection in (
        ("death-birth", "game", GAME),
        ("birth-death", "game", GAME),
        ("birth-death", "w = 2", fv.Fitness([1, 2])),
    ):
        small, large = (cost(n, selection=selection, policy=fv.OnGraph("star", update)) for n in (101, 10_001))
        yield dearer(f"star, {update}, {name}: hub of 10⁴ / 100", large, small, 2)
    yield dearer("star, a game with weights of 0: hub of 10⁴ / 100", barren_hub(10_001), barren_hub(101), 2)
