"""Plots, each drawn all the way to a PNG. The time of a whole `fvagents run` is among the commands' ratios."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import networkx as nx
import numpy as np

import fvagents as fv
from benchmarks.harness import Feature, Ratio, seconds
from benchmarks.structured import demes_of
from fvagents import viz
from fvagents.viz import figures

# What matplotlib takes for one pair of axes with ticks, labels and a legend, and its PNG.
_PANEL = 0.04


def _drawn(plot: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], object]:
    return lambda: figures.as_png(figures.sheet([partial(plot, *arguments, **options)]))


@cache
def _with_tree(n: int) -> fv.Population:
    return fv.Population(n, 5, genealogy="tree", rng=1)


@cache
def _with_types(k: int) -> fv.Population:
    """About k types at each of 30 times."""
    collect = ["frequencies", "origins"]
    return fv.Population(10 * k, k / 3.6, dt=0.5 / k, genealogy="tree", collect=collect, rng=1).run(14.5 / k)


@cache
def _with_rows(rows: int) -> fv.Population:
    return fv.Population(30, 2, dt=0.01, collect=["frequencies"], rng=1).run(rows / 100)


@cache
def _fit(n: int) -> Any:
    return fv.EwensPitman.fit(fv.EwensPitman(0.5, 10).sample(n, rng=1))


@cache
def _sweep(points: int) -> Any:
    grid = {"theta": np.linspace(1, 9, points // 5), "n": [4, 6, 8, 10, 12]}
    return fv.sweep(None, grid, replicates=5, until=1, seed=1, workers=1)


@cache
def _with_demes(count: int) -> fv.Population:
    settings = demes_of(count, genealogy="tree", initial=None, collect=["sizes", "frequencies_by_deme"])
    return fv.Population(**settings, dt=fv.generations(1), rng=1).run(fv.generations(70))


@cache
def _on_a_graph(n: int, is_grid: bool = True) -> fv.Population:
    graph = "grid" if is_grid else nx.barabasi_albert_graph(n, 2, seed=1)
    return fv.Population(n, 7, policy=fv.OnGraph(graph), rng=1)


@cache
def _samples(count: int, genome: fv.Genome | None = None) -> fv.Samples:
    return fv.sample(31, n=7000, theta=7 * (genome is None), genome=genome, replicates=count, rng=1, progress=False)


def ratios() -> Iterator[Ratio]:
    for name, plot, make, large, small in [
        ("the tree of 1e5 leaves / of 100", viz.tree, _with_tree, 10**5, 100),
        ("frequencies of 3000 types / of 30", viz.frequencies, _with_types, 3000, 30),
    ]:
        yield Ratio(name, seconds(_drawn(plot, make(large))), seconds(_drawn(plot, make(small))), "s", at_most=3)


def _feature(
    name: str, plot: Any, make: Callable[[int], Any], sizes: tuple[int, int], each: float, **options: Any
) -> Feature:
    return Feature(name, lambda size: _drawn(plot, make(size), **options), sizes, lambda size: _PANEL + each * size)


def features() -> Iterator[Feature]:
    # An entry of a dict costs about 100 ns to read, a branch 5 µs to draw, and an arrow 1 ms.
    yield _feature("plot frequencies of k types", viz.frequencies, _with_types, (700, 7000), 30 * 1e-7)
    yield _feature("a Muller plot of k types", viz.muller, _with_types, (700, 7000), 30 * 3e-7)
    yield _feature("plot the spectrum of k types", viz.spectrum, _with_types, (700, 7000), 30 * 1e-7)
    yield _feature("plot frequencies over many rows", viz.frequencies, _with_rows, (7000, 70_000), 1e-7)
    yield _feature("plot a statistic over many rows", viz.statistic, _with_rows, (7000, 70_000), 5e-7)
    yield _feature("plot a sample of a tree of n", viz.tree, _with_tree, (70_000, 700_000), 5e-8)
    yield _feature("plot a whole tree of n", viz.tree, _with_tree, (7000, 70_000), 1e-5, leaves=10**5)
    yield _feature("plot a fit's counts", viz.fit_counts, _fit, (70_000, 700_000), 0)
    yield _feature("plot a discovery curve", viz.discovery, _fit, (70_000, 700_000), 0)
    yield _feature("plot a sweep's lines", viz.sweep_lines, _sweep, (70, 700), 1e-5)
    yield _feature("plot a sweep's heat map", viz.sweep_heat_map, _sweep, (70, 700), 1e-5)
    yield _feature("plot the sizes of so many demes", viz.sizes, _with_demes, (70, 700), 70 * 1e-7)
    yield _feature("plot a frequency in so many demes", viz.frequency_by_deme, _with_demes, (70, 700), 140 * 1e-7)
    yield _feature("plot a tree of so many demes", viz.tree, _with_demes, (70, 700), 70 * 5e-8)
    yield _feature("plot a grid of n", viz.on_graph, _on_a_graph, (83**2, 263**2), 1e-7)
    yield _feature("plot a networkx graph of n", viz.on_graph, partial(_on_a_graph, is_grid=False), (310, 3100), 1e-4)
    yield _feature("plot samples' spectrum", viz.site_frequency_spectrum, _samples, (13_000, 130_000), 1e-7)
    yield _feature("plot samples' Tajima's D", viz.distribution, _samples, (13_000, 130_000), 1e-7, column="tajimas_d")
    with_genomes = partial(_samples, genome=fv.Genome(130_000, 1e-8, 1e-8))
    yield _feature("plot diversity along so many genomes", viz.diversity, with_genomes, (31, 310), 1e-3)
    levels = cache(lambda: fv.Population(12, 2, policy=fv.LookDown(), genealogy="full", rng=1).run(10))
    yield Feature(
        "the look-down diagram of so many events",
        lambda events: _drawn(viz.look_down, levels(), events=events),
        (30, 300),
        lambda events: _PANEL + 1e-3 * events,
    )
    for plot in (viz.rate_function, viz.log_mgf_limit):
        yield Feature(
            f"plot {plot.__name__} for so many sizes",
            partial(lambda plot, sizes: _drawn(plot, fv.EwensPitman(0.4, 1), range(1, sizes + 1)), plot),
            (1, 9),
            lambda sizes: _PANEL + 2e-3 * sizes,
        )
