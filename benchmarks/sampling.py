"""The survey of samples and genomes, at settings that nothing was tuned for."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import fvagents as fv
from benchmarks.costs import CALL, CHECK, LINE
from benchmarks.harness import Feature
from benchmarks.structured import TWO, growth

Call = Callable[[], object]
SIZE, N = 70, 700_000
#: Checking a model and setting up its trace; and making, finishing and mutating one small tree sequence.
SET_UP, TREE_SEQUENCE = 200e-6, 700e-6


def drawing(size: Any = SIZE, **settings: Any) -> Call:
    given = {"theta": 7, "rng": 1} | ({} if "demography" in settings else {"n": N}) | settings
    return lambda: fv.sample(size, progress=False, **given).table


def features() -> Iterator[Feature]:
    yield from _samples()
    yield from _genomes()


def _samples() -> Iterator[Feature]:
    mutations = 7 * math.log(SIZE)
    sweep = {"theta": 0, "initial": {0: N - 1, 1: 1}, "until": 0.13, "surviving": 1}
    recessive = fv.Fitness([[1, 1 + 7 / N], [1 + 7 / N, 1 + 70 / N]])
    two = {"n": {"a": N // 2, "b": N // 2}, "migration": 7}
    # Each with what a replicate needs besides its merges, its mutations and its row.
    for name, more, settings in (
        ("neutral", 0, {}),
        ("a scipy base", mutations * LINE, {"mutation": fv.InfiniteAlleles(stats.norm())}),
        ("stepwise", 0, {"mutation": fv.Stepwise()}),
        ("a kernel", mutations * 2 * CALL, {"mutation": fv.KernelMutation(lambda x, rng: x + rng.random())}),
        ("sweepstakes", SIZE * LINE, {"policy": fv.Sweepstakes(alpha=1.3)}),
        ("two demes", mutations * LINE, two),
        ("a growing deme", 700 * LINE, {"demography": growth(700)}),
        ("a sweep", 4 * 70**2 * 0.13 * LINE, sweep | {"selection": fv.Fitness([1, 1 + 70 / N])}),
        ("a recessive sweep", 12 * 70**2 * 0.13 * LINE, sweep | {"selection": recessive}),
        ("a function", 4 * 7**2 * LINE + mutations * CALL, {"selection": fv.Fertility(abs, bounds=(0, 7)), "until": 1}),
    ):
        yield Feature(
            f"samples, by replicates: {name}",
            lambda count, settings=settings: drawing(replicates=count, **settings),
            (310, 3100),
            lambda count, more=more: SET_UP + count * ((3 * SIZE + mutations) * LINE + more),
        )
    yield Feature("one sample, by its size", partial(drawing, n=10**9), (70_000, 700_000), lambda size: size * 5 * LINE)
    yield Feature(
        "samples, by the number of calls",
        lambda calls: lambda: [drawing(rng=seed)() for seed in range(calls)],
        (31, 310),
        lambda calls: calls * 2 * SET_UP,
    )
    yield Feature(
        "70 samples, by the number of takes",
        lambda count: drawing([fv.Take(3, t=i / count) for i in range(count)], replicates=70),
        (130, 1300),
        lambda count: count * (CHECK + 70 * 9 * LINE),
    )
    yield Feature(
        "70 samples, by the number of demes",
        lambda count: drawing(
            dict.fromkeys(range(count), 3), n=dict.fromkeys(range(count), 700), migration=7 / count, replicates=70
        ),
        (130, 1300),
        lambda count: count * (CHECK + 70 * (9 + 7 * 2 * math.log(count)) * LINE),
    )

    def seasons(count: int) -> Call:
        changes = [fv.At(i / count, selection=fv.Fertility([0, 7 - 14 * i]), every=2 / count) for i in (0, 1)]
        return drawing(mutation=TWO, changes=changes, until=1, replicates=70)

    yield Feature("70 samples, by the number of seasons", seasons, (130, 1300), lambda x: x * (CALL + 70 * 2 * LINE))

    def genealogies(count: int) -> Call:
        samples = fv.sample(SIZE, n=N, theta=7, replicates=count, rng=1)
        return lambda: [genealogy.tmrca() for genealogy in samples]

    yield Feature("genealogies of samples", genealogies, (130, 1300), lambda count: 3 * CHECK * count)

    def from_a_prior(count: int) -> Call:
        prior = pd.DataFrame({"selection.w.1": 1 + np.random.default_rng(1).uniform(10, 70, count) / N})
        fixed = sweep | {"sample": SIZE, "n": N, "selection": fv.Fitness([1, 1])}
        return lambda: fv.sweep(fixed, points=prior, seed=1, workers=1, progress=False).results

    def replicated(count: int) -> Call:
        fixed = {"sample": SIZE, "n": N, "theta": 7, "mutation": TWO, "selection": fv.Fertility([0, 7]), "until": 1}
        return lambda: fv.sweep(fixed, replicates=count, seed=1, workers=1, progress=False).results

    yield Feature("sweep: samples under selection", replicated, (3100, 31_000), lambda count: count * 700 * LINE)
    yield Feature("sweep: samples from a prior", from_a_prior, (310, 3100), lambda count: count * SET_UP)


def _genomes() -> Iterator[Feature]:
    n, rate = 7000, 1.3e-8
    sweep = {"selection": fv.Fitness([1, 1.013]), "changes": [fv.At(0, introduce=1)], "surviving": 1}
    sweep |= {"initial": {0: n}, "until": fv.generations(1300)}

    def cost(length: int, size: int = SIZE) -> float:
        """msprime takes about a microsecond for each event, of which there are about ρ² at large ρ."""
        rho = 2 * n * rate * length
        return 7 * (TREE_SEQUENCE + 2 * CALL * (size + 2 * rho * math.log(size) + rho**2 / 10))

    def sequences(length: int, size: int = SIZE, **settings: Any) -> Call:
        return drawing(size, **{"theta": 0, "genome": fv.Genome(length, rate, rate), "replicates": 7} | settings)

    for name, settings in (
        ("neutral", {"n": n}),
        ("a sweep", {"n": n} | sweep),
        ("a growing deme", {"demography": growth(700, n // 2, n)}),
    ):
        yield Feature(
            f"7 genomes' table, by length: {name}", partial(sequences, **settings), (130_000, 1_300_000), cost
        )
    yield Feature(
        "7 genomes' table, by the sample's size",
        partial(sequences, 130_000, n=n, **sweep),
        (310, 3100),
        partial(cost, 130_000),
    )

    def exporting(name: str, length: int) -> Call:
        return getattr(fv.sample(SIZE, n=n, theta=0, genome=fv.Genome(length, rate, rate), rng=1)[0], name)

    for name, each in (
        ("to_vcf", 2 * n * rate * math.log(SIZE) * (CHECK / 4 + SIZE * LINE)),
        ("to_fasta", SIZE * 1e-9),
    ):
        yield Feature(
            f"{name}, by length", partial(exporting, name), (310_000, 3_100_000), lambda x, each=each: x * each
        )

    def of_a_population(size: int) -> Call:
        genealogy = fv.Population(size, 0, genealogy="tree", rng=1).genealogy
        return partial(genealogy.to_vcf, ploidy=2, genome=fv.Genome(70_000, mutation=7 / size / 70_000))

    yield Feature(
        "a population's VCF", of_a_population, (7000, 70_000), lambda x: x * (4 * CALL + 14 * math.log(x) * LINE)
    )
