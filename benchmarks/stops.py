"""Runs to fixation and surviving sweeps, against the event engine and SLiM."""

import time
from collections.abc import Callable, Iterator

import fvagents as fv
from benchmarks.harness import Ratio, seconds
from benchmarks.peers import slim_sweep


def sweeping(n: int, advantage: float, mutants: int = 1, **settings: object) -> fv.Population:
    selection, initial = fv.Fitness([1, 1 + advantage]), {0: n - mutants, 1: mutants}
    return fv.Population(n, 0, selection=selection, initial=initial, genealogy="tree", **settings)


def mean_cost(run: Callable[[int], fv.Population], seeds: int) -> tuple[float, float]:
    """The mean seconds of a run, its construction included, and its mean length in diffusion units."""
    start = time.perf_counter()
    lengths = [run(seed).t for seed in range(seeds)]
    return (time.perf_counter() - start) / seeds, sum(lengths) / seeds


def by_events(population: fv.Population, length: float) -> float:
    """The seconds that the event engine needs for a run of this length, scaled up from 5·10⁷ events."""
    span = 1e8 / population.n**2
    return seconds(lambda: population.run(population.t + span), repeats=2) * length / span


def ratios() -> Iterator[Ratio]:
    sweeping(5000, 0.02, rng=0).run(stop="fixation", surviving=1)

    n, half = 100_000, {0: 50_000, 1: 50_000}
    cost, length = mean_cost(lambda seed: fv.Population(n, 0, initial=half, rng=seed).run(stop="fixation"), 10)
    events = by_events(fv.Population(n, 0, initial=half, engine="events", rng=1), length)
    yield Ratio("events / leaps, neutral fixation from a half, n = 10⁵", events, cost, "s", 10)

    cost, _ = mean_cost(lambda seed: sweeping(10_000, 0.01, rng=seed).run(stop="fixation", surviving=1), 30)
    yield Ratio("SLiM / a surviving sweep, n = 10⁴, s = 0.01", slim_sweep(10_000, 0.01) * 1e3, cost * 1e3, "ms", 100)

    n = 1_000_000
    cost, length = mean_cost(lambda seed: sweeping(n, 0.001, rng=seed).run(stop="fixation", surviving=1), 3)
    events = by_events(sweeping(n, 0.001, n // 2, engine="events", rng=1), length)
    yield Ratio("events, less their restarts / a surviving sweep, n = 10⁶, s = 0.001", events, cost, "s", 8)
