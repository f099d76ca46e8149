"""How far the means of a `SelectiveSweep` are from the exact ones: `python -m benchmarks.sweep_accuracy [--scale X]`.

The judges are the exact sampler, for an allele of a given age, and whole populations, for a sweep given how it ends.
Ages are in generations, and the table is Markdown.
"""

import argparse
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import demes
import numpy as np
import pandas as pd

import fvagents as fv
from fvagents.engines.samples import allele_path

SIZE = 20
#: By replicate, the quantities whose means are compared: ours, and then the judge's.
Pair = tuple[pd.DataFrame, pd.DataFrame]


def genotypes(s: float, h: float) -> fv.Fitness:
    return fv.Fitness([[1, 1 + h * s], [1 + h * s, 1 + s]], diploid=True)


def _with_carriers(samples: fv.Samples, present: slice) -> pd.DataFrame:
    """The samplers condition on different demes and times. Both conditions hold if a present individual carries it."""
    table = samples.table[["tree_height", "tree_length"]].assign(carriers=samples.types.sum(axis=1))
    return table[samples.types[:, present].any(axis=1)]


def one_deme(count: int, n: int, s: float, h: float, age: int) -> Pair:
    ours = fv.sample(SIZE, n=n, sweep=fv.SelectiveSweep(s, h, began_ago=age), replicates=2 * count, rng=1)
    model = {"theta": 0, "mutation": fv.FiniteAlleles([1, 0]), "selection": genotypes(s, h), "surviving": 1}
    changes = [fv.At(0, introduce=1)]
    exact = fv.sample(SIZE, n=n, **model, changes=changes, until=fv.generations(age), replicates=count, rng=2)
    return _with_carriers(ours, slice(None)), _with_carriers(exact, slice(None))


def two_demes(count: int) -> Pair:
    """A split, a bottleneck, growth, migration, a pulse, selection by deme and an earlier sample."""
    builder = demes.Builder()
    builder.add_deme("old", epochs=[{"start_size": 300, "end_time": 60}])
    builder.add_deme("a", ancestors=["old"], epochs=[{"start_size": 400}])
    epochs = [{"start_size": 40, "end_time": 50}, {"start_size": 160, "end_size": 480}]
    builder.add_deme("b", ancestors=["old"], epochs=epochs)
    builder.add_migration(demes=["a", "b"], rate=4e-3)
    builder.add_pulse(sources=["b"], dest="a", proportions=[0.2], time=20)
    takes = [fv.Take(8, "a"), fv.Take(8, "b"), fv.Take(4, "b", fv.ago(30))]
    demography = fv.Demography(builder.resolve(), start=100)
    s = {"old": 0.15, "a": 0.03, "b": 0.15}
    sweep = fv.SelectiveSweep(s, 0.3, began_ago=100, deme="old")
    ours = fv.sample(takes, demography=demography, sweep=sweep, replicates=2 * count, rng=1)
    model = {"theta": 0, "mutation": fv.FiniteAlleles([1, 0]), "surviving": 1}
    model |= {"selection": {deme: genotypes(strength, 0.3) for deme, strength in s.items()}}
    changes = [fv.At(0, introduce=1, deme="old")]
    exact = fv.sample(takes, demography=demography, **model, changes=changes, replicates=count, rng=2)
    return _with_carriers(ours, slice(16)), _with_carriers(exact, slice(16))


def whole_populations(count: int, n: int, s: float, h: float) -> Pair:
    """Every birth of a hard sweep, and then a sample of the population in which it has just fixed."""
    ours = fv.sample(SIZE, n=n, sweep=fv.SelectiveSweep(s, h), replicates=4 * count, rng=1)
    rows = []
    for seed in range(count):
        model = {"selection": genotypes(s, h), "initial": {0: n - 1, 1: 1}, "genealogy": "tree"}
        population = fv.Population(n, 0, **model, rng=seed).run(stop="fixation", surviving=1)
        sample = population.genealogy.sample(SIZE, rng=seed)
        rows.append((population.generation, sample.tmrca(), sample.total_length()))
    columns = ["age", "tree_height", "tree_length"]
    return ours.table[columns], pd.DataFrame(rows, columns=columns)


def standing_variation(count: int) -> Pair:
    """A change to the same size makes us guide the allele and match its end. The judge makes every jump, unguided."""
    sweep = fv.SelectiveSweep(0.1, start_frequency=0.1, ended_ago=10, deme="a")
    model = {"n": {"a": 600, "b": 1000}, "migration": fv.per_generation(0.002), "sweep": sweep}
    ours = fv.sample({"a": SIZE}, **model, changes=[fv.At(fv.ago(50), n={"a": 600})], replicates=count, rng=1)
    with patch.object(allele_path, "FEW", np.inf):
        exact = fv.sample({"a": SIZE}, **model, replicates=2 * count, rng=2)
    columns = ["age", "tree_height", "tree_length"]
    return ours.table[columns], exact.table[columns]


#: Each comparison, with the replicates of its judge.
COMPARISONS: dict[str, tuple[Callable[[int], Pair], int]] = {
    "exact sampler: n = 2000, s = 0.1, 130 old": (partial(one_deme, n=2000, s=0.1, h=0.5, age=130), 400_000),
    "exact sampler: two demes that change": (two_demes, 200_000),
    "whole populations: n = 1000, s = 0.1": (partial(whole_populations, n=1000, s=0.1, h=0.5), 20_000),
    "whole populations: n = 500, s = 0.5, recessive": (partial(whole_populations, n=500, s=0.5, h=0), 20_000),
    "every jump: standing variation in two demes": (standing_variation, 30_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the replicates")
    scale = parser.parse_args().scale
    print("| Judge and model | Our mean less the judge's, in per cent, with its standard error |\n|---|---|")
    for name, (compare, count) in COMPARISONS.items():
        ours, exact = compare(round(scale * count))
        gaps = 100 * (ours.mean() / exact.mean() - 1)
        errors = 100 * np.hypot(ours.sem(), exact.sem()) / exact.mean()
        cells = [f"{column.removeprefix('tree_')} {gaps[column]:+.2f} ± {errors[column]:.2f}" for column in ours]
        print(f"| {name} | {', '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
