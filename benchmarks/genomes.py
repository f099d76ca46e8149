"""A hard sweep with a genome, as finished and mutated tree sequences, beside msprime's sweep and SLiM."""

import math
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import fvagents as fv
from benchmarks.harness import Ratio, seconds

N, SIGMA, RATE, SIZE = 20_000, 200, 1e-8, 100
SPAN = 2.5 * math.log(2 * SIGMA) / SIGMA

# A lost mutant is placed again at once, which spares SLiM the reading of a saved state.
_SLIM = """
initialize() {{
    initializeTreeSeq(timeUnit="generations");
    initializeMutationRate(0);
    initializeMutationType("m1", 0.5, "f", {s});
    m1.convertToSubstitution = F;
    initializeGenomicElementType("g1", m1, 1);
    initializeGenomicElement(g1, 0, {length} - 1);
    initializeRecombinationRate({rate});
}}
1 early() {{ sim.addSubpop("p1", {diploids}); }}
1: late() {{
    if (sim.mutations.size() == 0) {{
        sample(p1.haplosomes, 1).addNewDrawnMutation(m1, {site});
        sim.setValue("last", community.tick + {generations});
    }}
    if (community.tick == sim.getValue("last")) {{
        sim.treeSeqOutput("{path}");
        sim.simulationFinished();
    }}
}}
1000000 late() {{}}
"""


def ratios() -> Iterator[Ratio]:
    short, long = _each(10**5, 200), _each(10**6, 30)
    name = "a sweep with a genome of"
    yield Ratio(f"msprime / {name} 100 kb", _msprime(10**5, 200), short, "ms", at_least=1)
    yield Ratio(f"SLiM / {name} 100 kb", _slim(10**5), short, "ms", at_least=1000)
    yield Ratio(f"{name} 1 Mb / msprime", long, _msprime(10**6, 30), "ms", at_most=2)


def _samples(length: int, replicates: int) -> fv.Samples:
    sweep = {"selection": fv.Fitness([1, 1 + SIGMA / N]), "initial": {0: N}, "changes": [fv.At(0, introduce=1)]}
    genome = fv.Genome(length, RATE, RATE)
    return fv.sample(SIZE, n=N, theta=0, **sweep, until=SPAN, surviving=1, genome=genome, replicates=replicates, rng=1)


def _each(length: int, replicates: int) -> float:
    """The milliseconds for one finished tree sequence."""
    return 1e3 * seconds(lambda: [x.to_tskit() for x in _samples(length, replicates)], repeats=2) / replicates


def _msprime(length: int, replicates: int) -> float:
    """At its advised step. Its s is that of a homozygote."""
    import msprime

    sweep = msprime.SweepGenicSelection(
        position=length // 2, start_frequency=1 / N, end_frequency=1 - 1 / N, s=2 * SIGMA / N, dt=1 / (20 * N)
    )
    settings = {"population_size": N // 2, "sequence_length": length, "recombination_rate": RATE, "random_seed": 1}

    def draw() -> None:
        models = [sweep, msprime.StandardCoalescent()]
        for trees in msprime.sim_ancestry(SIZE // 2, model=models, num_replicates=replicates, **settings):
            msprime.sim_mutations(trees, RATE, random_seed=1)

    return 1e3 * seconds(draw, repeats=2, warm=False) / replicates


def _slim(length: int) -> float:
    """One replicate of the forward part alone, without the past or the mutations."""
    if shutil.which("slim") is None:
        return math.nan
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"length": length, "site": length // 2, "diploids": N // 2, "generations": round(SPAN * N)}
        script = _SLIM.format(s=2 * SIGMA / N, rate=RATE, path=Path(folder, "sweep.trees").as_posix(), **sizes)
        start = time.perf_counter()
        subprocess.run(["slim", "-s", "1"], input=script, capture_output=True, text=True, check=True)
        return 1e3 * (time.perf_counter() - start)
