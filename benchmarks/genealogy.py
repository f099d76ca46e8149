"""Each query and export of a genealogy."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fvagents as fv
from benchmarks.harness import Feature
from fvagents.agents.population import simulation_of
from fvagents.genealogy.queries import Genealogy

Call = Callable[[], object]
Query = Callable[[Genealogy], object]
LARGE, SMALL = (70_000, 700_000), (7_000, 70_000)


def _to_file(export: Callable[[Genealogy, Path], object], genealogy: Genealogy) -> None:
    with tempfile.TemporaryDirectory() as folder:
        export(genealogy, Path(folder) / "export")


# The query, its sizes, and the nanoseconds that it should take for each individual, which has two nodes.
OF_A_TREE: dict[str, tuple[Query, tuple[int, int], float]] = {
    "tmrca": (Genealogy.tmrca, LARGE, 10),
    "total_length": (Genealogy.total_length, LARGE, 10),
    "founders_left": (Genealogy.founders_left, LARGE, 10),
    "lineages_through_time": (Genealogy.lineages_through_time, LARGE, 30),
    "lines_of_descent": (Genealogy.lines_of_descent, LARGE, 20),
    "site_frequency_spectrum": (Genealogy.site_frequency_spectrum, LARGE, 20),
    "branch spectrum": (lambda g: g.site_frequency_spectrum("branch"), LARGE, 40),
    "families": (Genealogy.families, LARGE, 20),
    "family_labels": (Genealogy.family_labels, LARGE, 20),
    "allele_age": (lambda g: g.allele_age(g.families()["type"].iloc[-1]), LARGE, 20),
    "origins": (Genealogy.origins, LARGE, 20),
    "tree": (lambda g: g.tree, LARGE, 60),
    "tree.tour": (lambda g: g.tree.tour(), LARGE, 100),
    "mrca": (lambda g: g.mrca(0, 1), LARGE, 60),
    "lineage": (lambda g: g.lineage(0), LARGE, 60),
    "sample(100)": (lambda g: g.sample(100), LARGE, 10),
    "sample(n/2)": (lambda g: g.sample(g.n // 2), LARGE, 50),
    "graph": (lambda g: g.graph, SMALL, 6000),
    "to_newick": (partial(_to_file, Genealogy.to_newick), SMALL, 2000),
    "to_graphml": (partial(_to_file, Genealogy.to_graphml), SMALL, 5000),
    "to_tskit": (partial(_to_file, Genealogy.to_tskit), LARGE, 600),
}
# The same for each event, which has two nodes.
OF_ALL_EVENTS: dict[str, tuple[Query, tuple[int, int], float]] = {
    "events": (lambda g: g.events, LARGE, 30),
    "graph": (lambda g: g.graph, SMALL, 6000),
    "to_graphml": (partial(_to_file, Genealogy.to_graphml), SMALL, 5000),
}


def features() -> Iterator[Feature]:
    for kind, build, queries in (("tree", _with_tree, OF_A_TREE), ("full", _with_events, OF_ALL_EVENTS)):
        for name, (query, sizes, cost) in queries.items():
            yield Feature(
                f"genealogy ({kind}): {name}", partial(_afresh, build, query), sizes, lambda n, c=cost: 1e-9 * c * n
            )
    yield Feature("genealogy (tree): remember", _remember, (700, 7_000), lambda agents: 1e-6 * agents)


def _with_tree(n: int) -> fv.Population:
    return fv.Population(n, 10, genealogy="tree", rng=1).run(1)


def _with_events(events: int) -> fv.Population:
    return fv.Population(100, 10, genealogy="full", rng=1).run(events / 5450)


def _afresh(build: Callable[[int], fv.Population], query: Query, size: int) -> Call:
    """A genealogy keeps its answers, so each call gets a new one."""
    population = build(size)
    return lambda: query(Genealogy(simulation_of(population).source, population))


def _remember(agents: int) -> Call:
    return partial(_with_tree(10 * agents).genealogy.remember, range(agents))
