"""Life on a graph against the exact chain, node by node, and against the known chances of fixation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import networkx as nx
import numpy as np

from fvagents.agents.population import Population
from fvagents.collectors import tree_height
from fvagents.forces.mutation import FiniteAlleles, KernelMutation
from fvagents.policies.graph import OnGraph
from fvagents.policies.graph_links import BIRTH_DEATH, DEATH_BIRTH, UPDATES
from fvagents.theory.chain.exact import ExactChain
from fvagents.verification import statistics
from fvagents.verification.case import Case, Finding
from fvagents.verification.experiments import law_at, transitions
from fvagents.verification.models import Alleles, Force, Model
from fvagents.verification.stock import ALLELES, TWO, UNIFORM, force


def _weighted(kind: type, edges: str) -> nx.Graph:
    """From words such as ab3, for an edge from a to b of weight 3."""
    return kind([(word[0], word[1], {"weight": float(word[2:])}) for word in edges.split()])


GRAPHS = {
    "irregular": nx.Graph([(0, 1), (1, 2), (2, 0), (2, 3)]),
    "weighted": _weighted(nx.Graph, "ab5 bc1 ca0.4 cd2 db0.2"),
    "directed": _weighted(nx.DiGraph, "ab2 ad1 bc3 ca1 cb0.5 dc4 cd0.2"),
    # Node a is never replaced, and d may replace itself.
    "rooted": _weighted(nx.DiGraph, "ab1 ac3 bc1 cb2 cd1 dd2 db1"),
    "star": nx.star_graph(3),
    "ring": nx.cycle_graph(4),
}
# Each node sends out a weight of 5 and takes in 5, so it is replaced as often as any other.
_ISOTHERMAL = _weighted(nx.DiGraph, "ab4 ac1 bc4 bd1 cd4 ca1 de5 ea4 eb1")

_LOGS = (2000.0, 2001.2, -math.inf)


def _next_log(old: float, rng: np.random.Generator) -> float:
    return _LOGS[rng.integers(3)]


_LOG_TYPES = Alleles(
    f"log fitnesses {_LOGS}",
    KernelMutation(_next_log),
    "matrix",
    np.full((3, 3), 1 / 3),
    _LOGS.index,
    _LOGS.__getitem__,
)


_LOG_TABLE = Alleles(
    f"log fitnesses {_LOGS[:2]}",
    FiniteAlleles(dict.fromkeys(_LOGS[:2], 0.5)),
    "base",
    (0.5, 0.5),
    _LOGS.index,
    _LOGS.__getitem__,
)


@dataclass(frozen=True)
class Placed(Model):
    """A model on a graph, whose states list the types node by node. The chain is given the networkx graph itself."""

    graph: Any = None
    update: str = DEATH_BIRTH

    @classmethod
    def on(cls, graph: nx.Graph, update: str, alleles: Alleles, selection: Force | None, theta: float = 2) -> "Placed":
        policy = OnGraph(graph, update)
        return cls(len(graph), theta, alleles, policy, selection, by_level=True, graph=graph, update=update)

    def chain(self, scaled: str = "", factor: float = 1.0) -> ExactChain:
        options: dict[str, Any] = {self.alleles.keyword: self.alleles.chances}
        if self.force:
            options |= self.force.chain_options(factor if scaled == "selection" else 1.0)
        theta = self.theta * (factor if scaled == "theta" else 1.0)
        return ExactChain(self.n, theta, policy=self.update, graph=self.graph, **options)

    def chain_start(self, codes: Sequence[int] | None) -> Any:
        return codes

    def state_of(self, population: Population) -> str:
        types = population.types.tolist()
        return self._name(tuple(map(self.alleles.kind_of, types)), types)


def cases() -> Iterator[Case]:
    game, sterile = force("game", TWO), Force("game", [[0, 3], [1, 0]])
    fitness = Force("fitness", [1, 2.5])
    rules = {
        "irregular/fertility": (TWO, force("fertility", TWO)),
        "irregular/fitness": (TWO, fitness),
        "weighted/neutral": (TWO, None),
        "weighted/lethal": (TWO, Force("fitness", [0, 1])),
        "weighted/fitness-function": (ALLELES["infinite"], Force("fitness", [1, 4], "function")),
        "weighted/log-table": (_LOG_TABLE, Force("fitness", [1, math.exp(1.2)], "logs")),
        "weighted/attribute": (TWO, replace(fitness, form="attribute")),
        "directed/game": (TWO, game),
        "directed/wide-fitness": (TWO, Force("fitness", [1, 12])),
        "directed/log-fitness": (_LOG_TYPES, Force("fitness", [1, math.exp(1.2), 0], "logs")),
        "directed/game-function": (ALLELES["kernel"], force("game", ALLELES["kernel"])),
        "rooted/fitness-function": (ALLELES["kernel"], Force("fitness", [1, 4, 0], "function")),
        "rooted/property": (TWO, replace(fitness, form="property")),
        "star/sterile-game": (TWO, sterile),
        "ring/frequency": (TWO, force("fertility", TWO, "frequency")),
    }
    for update, (name, (alleles, selection)) in product(UPDATES, rules.items()):
        model = Placed.on(GRAPHS[name.partition("/")[0]], update, alleles, selection)
        yield transitions(f"graphs/{update}/{name}", model)
    for update in UPDATES:
        models = [Placed.on(GRAPHS["directed"], update, TWO, selection) for selection in (fitness, None, sterile)]
        yield transitions(f"graphs/{update}/directed/interventions", *models, restart=10, size=3000)
    yield from _starts()
    yield from _fixation()


def _starts() -> Iterator[Case]:
    for update, graph, alleles in (
        (DEATH_BIRTH, "weighted", UNIFORM),
        (BIRTH_DEATH, "directed", TWO),
        (BIRTH_DEATH, "rooted", ALLELES["matrix"]),
    ):
        model = Placed.on(GRAPHS[graph], update, alleles, None, theta=0.8)
        yield law_at(f"graphs/{update}/{graph}/start", model, None, 0)

    model = Placed.on(GRAPHS["star"], BIRTH_DEATH, UNIFORM, None, theta=1)

    def experiment(size: int, rng: np.random.Generator) -> Finding:
        heights = [tree_height(model.population(None, rng, genealogy="tree")) for _ in range(size)]
        # Forward from all different types, the last but one is lost after just as long.
        passage = replace(model, theta=0).chain().until(lambda state: state.k == 1, range(model.n))
        grid = np.linspace(0, max(heights) ** 0.5, 40) ** 2
        chances = [passage.cdf(t) for t in grid]
        return statistics.against_cdf(heights, lambda t: np.interp(t, grid, chances), "height")

    law = "The default start's tree is as high as the exact chain's lines take to meet."
    yield Case("graphs/birth-death/star/start-tree", law, str(model), 600, experiment)


def _fixation() -> Iterator[Case]:
    fitter = Force("fitness", [1, 1.5])
    dilemma = Force("game", [[0, 10], [-1, 9]], options={"intensity": 0.05})
    for name, graph, update, selection in (
        ("star", nx.star_graph(7), BIRTH_DEATH, fitter),
        ("star", nx.star_graph(7), DEATH_BIRTH, fitter),
        ("ring", nx.cycle_graph(10), DEATH_BIRTH, dilemma),
    ):
        model = Placed.on(graph, update, TWO, selection, theta=0)
        yield _invasion(f"graphs/{update}/{name}/fixation", "the exact chain's chance", model, None)
    model = Placed.on(_ISOTHERMAL, BIRTH_DEATH, TWO, fitter, theta=0)
    words = "the well-mixed chance (1 − 1/r)/(1 − r⁻ⁿ), by the isothermal theorem"
    yield _invasion("graphs/birth-death/isothermal/fixation", words, model, (1 - 1 / 1.5) / (1 - 1.5**-model.n))


def _invasion(name: str, words: str, model: Placed, known: float | None) -> Case:
    start = {0: model.n - 1, 1: 1}

    def experiment(size: int, rng: np.random.Generator) -> Finding:
        chance = known or model.chain().fixation(start).probability[1]
        runs = (model.population(None, rng, initial=start, dt=1000).run(stop="fixation") for _ in range(size))
        outcomes = ("fixed" if run.types[0] else "lost" for run in runs)
        return statistics.against_chances(outcomes, {"fixed": chance, "lost": 1 - chance}, "outcome")

    return Case(name, f"One mutant on a random node fixes with {words}.", str(model), 1500, experiment)
