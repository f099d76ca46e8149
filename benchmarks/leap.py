"""The leap beside its peers, at θ = 1."""

from collections.abc import Iterator
from typing import Any

import fvagents as fv
from benchmarks import peers
from benchmarks.events import peak_bytes
from benchmarks.harness import Ratio, seconds

SELECTED: dict[str, Any] = {"mutation": fv.FiniteAlleles([0.5, 0.5]), "selection": fv.Fertility([0, 10])}


def unit_of_time(**settings: Any) -> float:
    return seconds(lambda: fv.Population(10**4, 1, dt=0.1, rng=1, **settings).run(10)) / 10


def large_run(n: int) -> float:
    def run() -> None:
        fv.Population(n, 1, genealogy="tree", rng=1, **SELECTED).run(10).genealogy.tmrca()

    return seconds(run, repeats=3 if n < 10**7 else 1, warm=False)


def ratios() -> Iterator[Ratio]:
    n = 10**4
    for name, sigma, settings in (("neutral", 0, {}), ("σ = 10", 10, SELECTED)):
        bare, tree = unit_of_time(**settings), unit_of_time(genealogy="tree", **settings)
        yield Ratio(f"SLiM / leap, {name}", peers.slim_unit_of_time(n, sigma) * 1e3, bare * 1e3, "ms", 500)
        slim = peers.slim_unit_of_time(n, sigma, tree=True)
        yield Ratio(f"SLiM / leap, {name}, with trees", slim * 1e3, tree * 1e3, "ms", 1000)
        yield Ratio(f"fwdpy11 / leap, {name}, with trees", peers.fwdpy11_unit_of_time(n) * 1e3, tree * 1e3, "ms", 1000)
    whole_tree = seconds(lambda: fv.Population(10**5, 1, genealogy="tree", rng=1).genealogy.tmrca(), repeats=5)
    yield Ratio("msprime / a neutral tree of 10⁵", peers.msprime_tree(10**5) * 1e3, whole_tree * 1e3, "ms", 10)
    yield Ratio("msprime's tree of 10⁶ / 10 units at σ = 10", peers.msprime_tree(10**6), large_run(10**6), "s", 3)
    more = 'genealogy="tree", mutation=fv.FiniteAlleles([0.5, 0.5]), selection=fv.Fertility([0, 10])'
    yield Ratio("peak memory of that run / 1 GB", peak_bytes(10**6, 10, 1, "auto", more)[1] / 1e6, 1e3, "MB", at_most=1)
    yield Ratio("that run: n = 10⁷ / n = 10⁵", large_run(10**7), large_run(10**5), "s", at_most=300)
