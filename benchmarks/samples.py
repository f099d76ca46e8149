"""Samples without the population, beside msprime and SLiM."""

import math
from collections.abc import Callable, Iterator

import fvagents as fv
from benchmarks.demes import out_of_africa
from benchmarks.harness import Ratio, seconds
from benchmarks.peers import peer, slim_sweep

HUMANS = {"YRI": 34, "CEU": 34, "CHB": 32}


def each(draw: Callable[[int], object], replicates: int, repeats: int = 3) -> float:
    """The milliseconds for one of so many replicates, with the set-up shared among them."""
    draw(1)
    return 1e3 * seconds(lambda: draw(replicates), repeats, warm=False) / replicates


def spectra(n: int, replicates: int) -> object:
    return fv.sample(50, n=n, theta=10, replicates=replicates, rng=1).site_frequency_spectrum()


def sweeps(n: int, sigma: float, replicates: int) -> fv.Samples:
    model = {"n": n, "theta": 0, "selection": fv.Fertility([0, sigma]), "initial": {0: n - 1, 1: 1}}
    return fv.sample(100, **model, until=2.5 * math.log(2 * sigma) / sigma, surviving=1, replicates=replicates, rng=1)


def sweep_time(n: int, sigma: float) -> float:
    return each(lambda count: sweeps(n, sigma, count), round(200_000 / sigma))


def ratios() -> Iterator[Ratio]:
    neutral = {n: each(lambda count, n=n: spectra(n, count), 50_000) for n in (10**4, 10**9)}
    yield Ratio("msprime / a spectrum of 50 at θ = 10", _msprime_spectrum(), neutral[10**4], "ms", at_least=50)
    graph = out_of_africa()
    humans = each(lambda count: fv.sample(HUMANS, demography=graph, theta=0, replicates=count, rng=1), 10_000)
    yield Ratio("msprime / a sample of 100 under Gutenkunst's model", _msprime_humans(), humans, "ms", at_least=4)
    ours = {case: sweep_time(*case) for case in ((10**4, 100), (10**6, 100), (10**6, 1000), (10**6, 10**4))}
    for (n, sigma), target in zip(ours, (5, 200, 5, 1), strict=True):
        name = f"msprime / a sweep at σ = {sigma:,}, n = {n:,}"
        yield Ratio(name, _msprime_sweep(n, sigma, 1 / (20 * n)), ours[n, sigma], "ms", at_least=target)
    for sigma in (100, 1000, 10**4):
        name = f"msprime at a step of 10⁻⁶ / a sweep at σ = {sigma:,}"
        yield Ratio(name, _msprime_sweep(10**6, sigma, 1e-6), ours[10**6, sigma], "ms", at_least=1)
    slim = 1e3 * slim_sweep(10**4, 0.01)
    yield Ratio("SLiM / a sweep at σ = 100, n = 10,000", slim, ours[10**4, 100], "ms", at_least=10_000)
    yield Ratio("a spectrum: n = 10⁹ / n = 10⁴", neutral[10**9], neutral[10**4], "ms", at_most=1.5)
    yield Ratio("a sweep at σ = 100: n = 10⁹ / n = 10⁴", sweep_time(10**9, 100), ours[10**4, 100], "ms", at_most=1.5)


@peer
def _msprime_spectrum() -> float:
    import msprime

    def draw(count: int) -> None:
        for seed, trees in enumerate(msprime.sim_ancestry(50, ploidy=1, num_replicates=count, random_seed=1), 1):
            mutated = msprime.sim_mutations(trees, rate=5, discrete_genome=False, random_seed=seed)
            mutated.allele_frequency_spectrum(polarised=True, span_normalise=False)

    return each(draw, 300)


@peer
def _msprime_humans() -> float:
    import msprime

    settings = {"demography": msprime.Demography.from_demes(out_of_africa()), "random_seed": 1}
    samples = {name: size // 2 for name, size in HUMANS.items()}
    return each(lambda count: [*msprime.sim_ancestry(samples, num_replicates=count, **settings)], 500)


@peer
def _msprime_sweep(n: int, sigma: float, step: float) -> float:
    """Its n/2 diploids have the fitnesses 1, 1 + s/2 and 1 + s. It takes one locus, and finishes the tree."""
    import msprime

    frequencies = {"start_frequency": 1 / n, "end_frequency": 1 - 1 / n}
    sweep = msprime.SweepGenicSelection(position=0.5, s=2 * sigma / n, dt=step, **frequencies)
    settings = {"population_size": n / 2, "model": [sweep, "hudson"], "sequence_length": 1, "random_seed": 1}
    count = max(3, min(200, round(1e6 * sigma * step)))
    return each(lambda count: [*msprime.sim_ancestry(50, num_replicates=count, **settings)], count, repeats=2)
