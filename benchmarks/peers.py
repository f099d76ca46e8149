"""The peers, each as its own users would write it. Every function returns seconds, or NaN if the peer is missing."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache, wraps

import demes
import mesa
import numpy as np

from benchmarks.harness import seconds


def peer(measure: Callable[..., float]) -> Callable[..., float]:
    @cache
    @wraps(measure)
    def if_installed(*args: object, **kwargs: object) -> float:
        try:
            return measure(*args, **kwargs)
        except ImportError:
            return math.nan

    return if_installed


class Carrier(mesa.Agent):
    def __init__(self, model: mesa.Model, allele: float) -> None:
        super().__init__(model)
        self.allele = allele


class MesaMoran(mesa.Model):
    """A list of agents, and for each event an exponential wait, two indices and one assignment."""

    def __init__(self, n: int = 1000, theta: float = 1.0, dt: float = 1.0, rng: int | None = None) -> None:
        super().__init__(rng=rng)
        self.n, self.theta, self.dt, self.t = n, theta, dt, 0.0
        self.everyone = [Carrier(self, 0.0) for _ in range(n)]
        self.datacollector = mesa.DataCollector({"k": lambda model: len({a.allele for a in model.everyone})})
        self.datacollector.collect(self)

    def step(self) -> None:
        n, everyone, end = self.n, self.everyone, self.t + self.dt
        wait, index, uniform = self.random.expovariate, self.random.randrange, self.random.random
        rate = n * (n - 1 + self.theta) / 2
        t = self.t + wait(rate)
        while t < end:
            victim, parent = index(n), index(n)
            # Drawing oneself has chance 1/n, which is the chance of a mutation at θ = 1.
            everyone[victim].allele = uniform() if victim == parent else everyone[parent].allele
            t += wait(rate)
        self.t = end
        self.datacollector.collect(self)


@peer
def mesa_event() -> float:
    model = MesaMoran(dt=0.4, rng=1)
    return seconds(model.step) / 200_000


@peer
def mesa_event_with_new_agents() -> float:
    """A Mesa model that creates and removes an agent at each event."""
    model, events = MesaMoran(rng=1), 50_000

    def run() -> None:
        everyone, index, wait = model.everyone, model.random.randrange, model.random.expovariate
        for _ in range(events):
            model.t += wait(5e5)
            victim, parent = index(1000), index(1000)
            child = Carrier(model, everyone[parent].allele)
            everyone[victim].remove()
            everyone[victim] = child

    return seconds(run) / events


@peer
def tskit_event() -> float:
    """A Python loop that appends to tskit tables, and simplifies now and then."""
    import random

    import tskit

    n, events, between = 1000, 100_000, 20_000

    def run() -> None:
        tables, rng, t = tskit.TableCollection(1.0), random.Random(1), 0.0
        living = [tables.nodes.add_row(time=0) for _ in range(n)]
        for _ in range(events // between):
            add_node, add_edge = tables.nodes.add_row, tables.edges.add_row
            for _ in range(between):
                t += rng.expovariate(5e5)
                victim, parent = rng.randrange(n), rng.randrange(n)
                child = add_node(time=-t)
                add_edge(0, 1, living[parent], child)
                living[victim] = child
            tables.sort()
            tables.simplify(living)
            living = list(range(n))

    return seconds(run, repeats=2) / events


@peer
def egttools_event() -> float:
    import egttools

    game = egttools.games.Matrix2PlayerGameHolder(2, np.array([[1.0, 3.0], [2.0, 1.0]]))
    process, events = egttools.numerical.PairwiseComparisonNumerical(1000, game, 100_000), 300_000
    return seconds(lambda: process.evolve(events, 1.0, 0.001, np.array([500, 500]))) / events


_SLIM_START = """
initialize() {{
    {tree}
    initializeChromosome(1, {length}, type="H");
    initializeMutationRate({u} / {length});
    initializeMutationType("m1", 1.0, "{law}", {s});
    {more}
    initializeGenomicElementType("g1", m1, 1.0);
    initializeGenomicElement(g1, 0, {length} - 1);
    initializeRecombinationRate(0);
}}
1 early() {{ for (deme in 1:{count}) sim.addSubpop(deme, {n}).setCloningRate(1.0); }}
"""
SLIM_STARTS, SLIM_ENDS = 'defineGlobal("START", clock("mono"));', 'catn("elapsed " + (clock("mono") - START));'


def slim_clones(
    events: str,
    n: int,
    s: float,
    u: float = 0.0,
    tree: bool = False,
    count: int = 1,
    law: str = "f",
    length: int = 1,
    more: str = "",
) -> float:
    """The time from `SLIM_STARTS` to `SLIM_ENDS` among these events, in `count` demes of n haploid clones."""
    if shutil.which("slim") is None:
        return math.nan
    recording = "initializeTreeSeq();" * tree
    start = _SLIM_START.format(tree=recording, length=length, u=u, law=law, s=s, more=more, count=count, n=n)
    run = subprocess.run(["slim", "-s", "1"], input=start + events, capture_output=True, text=True, check=True)
    return float(run.stdout.split("elapsed")[-1])


@peer
def slim_unit_of_time(n: int, sigma: float = 0.0, tree: bool = False) -> float:
    """n generations of SLiM's haploid Wright-Fisher model at θ = 1, scaled up from at most 2000, start-up aside."""
    generations = 2000 if n <= 1000 or not tree else 500
    events = f"1 early() {{ {SLIM_STARTS} }} {generations} late() {{ {SLIM_ENDS} }}"
    one_allele = 'm1.mutationStackPolicy = "l";'
    return min(slim_clones(events, n, sigma / n, 1 / (2 * n), tree, more=one_allele) for _ in "ab") * n / generations


@peer
def slim_sweep(n: int, advantage: float) -> float:
    """One sweep with its restarts and its tree. A lost mutant is placed again at once, which spares a saved state."""
    events = f"""
    1 early() {{ {SLIM_STARTS} }}
    1:1000000 late() {{
        if (size(sim.substitutions)) {{ {SLIM_ENDS} sim.simulationFinished(); }}
        else if (!size(sim.mutations)) sample(p1.haplosomes, 1).addNewDrawnMutation(m1, 0);
    }}"""
    return slim_clones(events, n, advantage, tree=True)


_FFPOPSIM = """
import time, numpy as np, FFPopSim
population = FFPopSim.haploid_highd({loci}, rng_seed=1)
population.carrying_capacity, population.outcrossing_rate, population.mutation_rate = {n}, 0, {u} / {loci}
population.set_wildtype({n})
# Its loci are ±1, so a coefficient is half an effect.
population.set_fitness_additive(np.random.default_rng(1).exponential(1, {loci}) * {mean} / 2)
population.evolve({first})
start = time.perf_counter()
population.evolve({last} - {first})
print("elapsed", time.perf_counter() - start)
"""


@peer
def slim_effects(n: int, u: float, mean: float, first: int, last: int) -> float:
    """One of these generations of SLiM's haploid clones, with exponential effects."""
    events = f"{first} late() {{ {SLIM_STARTS} }} {last} late() {{ {SLIM_ENDS} }}"
    dropping_fixed = "m1.convertToSubstitution = T;"
    return slim_clones(events, n, mean, u, law="e", length=10**6, more=dropping_fixed) / (last - first)


@peer
def ffpopsim_effects(n: int, u: float, mean: float, first: int, last: int) -> float:
    """The same in FFPopSim, on 1000 loci. It needs NumPy 1, so FFPOPSIM_PYTHON may name another interpreter."""
    program = _FFPOPSIM.format(n=n, u=u, mean=mean, first=first, last=last, loci=1000)
    python = os.environ.get("FFPOPSIM_PYTHON", sys.executable)
    run = subprocess.run([python, "-c", program], capture_output=True, text=True, check=False)
    return math.nan if run.returncode else float(run.stdout.split("elapsed")[-1]) / (last - first)


@peer
def fwdpy11_unit_of_time(n: int, count: int = 1, migration: float = 0.0) -> float:
    """n generations of n neutral genomes (n/2 diploids) in so many demes, with their tree, scaled up from 1000."""
    import fwdpy11

    generations, size, model = 1000, n // (2 * count), demes.Builder()
    names = [f"deme{number}" for number in range(count)]
    for name in names:
        model.add_deme(name, epochs=[{"start_size": size}])
    if migration:
        model.add_migration(demes=names, rate=migration / (2 * n))
    graph = model.resolve()

    def run() -> None:
        population = fwdpy11.DiploidPopulation([size] * count, 1.0)
        parameters = fwdpy11.ModelParams(
            nregions=[],
            sregions=[],
            recregions=[],
            rates=(0, 0, None),
            gvalue=fwdpy11.Multiplicative(2.0),
            demography=fwdpy11.ForwardDemesGraph.from_demes(graph, burnin=generations, burnin_is_exact=True),
            simlen=generations,
        )
        fwdpy11.evolvets(fwdpy11.GSLrng(1), population, parameters, 100, suppress_table_indexing=True)

    return seconds(run, repeats=2, warm=False) * n / generations


@peer
def msprime_tree(n: int) -> float:
    import msprime

    return seconds(lambda: msprime.sim_ancestry(n, ploidy=1, random_seed=1), 3 if n < 10**6 else 1, warm=False)
