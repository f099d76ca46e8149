"""Demes: the cost of an event, local adaptation beside SLiM and fwdpy11, and neutral trees beside msprime."""

from collections.abc import Iterator

import demes

import fvagents as fv
from benchmarks.harness import Ratio, seconds
from benchmarks.peers import SLIM_ENDS, SLIM_STARTS, fwdpy11_unit_of_time, peer, slim_clones

#: Local adaptation: the size of each of two demes, σ in the first and −σ in the second, and M.
SIZE, SIGMA, MIGRATION = 5000, 10, 10


def ratios() -> Iterator[Ratio]:
    for n in (10**4, 10**6):
        plain = _event(n, 0)
        for count in (2, 100):
            yield Ratio(
                f"an event among {count} demes / a plain one, n = {n:,}", _event(n, count), plain, "ns", at_most=2
            )
    ours = 1e3 * seconds(_local_adaptation, repeats=5) / 5
    yield Ratio("SLiM / local adaptation, a unit of time", 1e3 * _slim(), ours, "ms", at_least=2000)
    neutral = fwdpy11_unit_of_time(2 * SIZE, 2, MIGRATION)
    yield Ratio("fwdpy11 / local adaptation, a unit of time", 1e3 * neutral, ours, "ms", at_least=2000)
    for count in (2, 10):
        settings = {"n": dict.fromkeys(range(count), 10**5 // count), "migration": 1}
        yield _tree(f"10⁵ in {count} demes", settings, _msprime_islands(count))
    graph = out_of_africa()
    yield _tree("everyone alive under Gutenkunst's model", {"demography": graph}, _msprime_demography())
    few, many = (_through_changes(count) for count in (10, 10_000))
    yield Ratio("a leap of 10⁶ through 10,000 changes of size / through 10", many, few, "ms", at_most=2)


def _event(n: int, count: int) -> float:
    """The nanoseconds for one birth at θ = 1, and with demes at M = 1."""
    sizes = {"n": dict.fromkeys(range(count), n // count), "migration": 1} if count else {"n": n}
    population = fv.Population(**sizes, theta=1, dt=2e7 / n**2, engine="events", rng=1)
    return 1e9 * seconds(population.step, repeats=5) / (population.births / 6)


def _local_adaptation() -> fv.Population:
    half = {0: SIZE // 2, 1: SIZE // 2}
    return fv.Population(
        {"north": SIZE, "south": SIZE},
        0,
        migration=MIGRATION,
        selection={"north": fv.Fertility([0, SIGMA]), "south": fv.Fertility([0, -SIGMA])},
        initial={"north": half, "south": half},
        dt=0.1,
        genealogy="tree",
        rng=1,
    ).run(5)


def _tree(name: str, settings: dict[str, object], theirs: float) -> Ratio:
    def grow() -> object:
        population = fv.Population(**settings, theta=0, genealogy="tree", rng=1)
        return population.run(None if "demography" in settings else 0).genealogy.tree

    return Ratio(f"msprime / a tree of {name}", 1e3 * theirs, 1e3 * seconds(grow, repeats=5), "ms", at_least=20)


def _through_changes(count: int) -> float:
    epochs = [{"start_size": 400_000, "end_time": count}, {"end_size": 500_000}]
    graph = {"time_units": "generations", "demes": [{"name": "one", "epochs": epochs}]}
    settings = {"demography": fv.Demography(graph, start=800_000), "theta": 1, "initial": {0: 800_000}, "rng": 1}
    return 1e3 * seconds(lambda: fv.Population(**settings).run())


def out_of_africa() -> demes.Graph:
    """The model of Gutenkunst et al. (2009), PLoS Genetics 5, e1000695."""
    model = demes.Builder(time_units="years", generation_time=25)
    model.add_deme("ancestral", epochs=[{"start_size": 7300, "end_time": 220_000}])
    model.add_deme("AMH", ancestors=["ancestral"], epochs=[{"start_size": 12_300, "end_time": 140_000}])
    model.add_deme("OOA", ancestors=["AMH"], epochs=[{"start_size": 2100, "end_time": 21_200}])
    model.add_deme("YRI", ancestors=["AMH"], epochs=[{"start_size": 12_300}])
    model.add_deme("CEU", ancestors=["OOA"], epochs=[{"start_size": 1000, "end_size": 29_725}])
    model.add_deme("CHB", ancestors=["OOA"], epochs=[{"start_size": 510, "end_size": 54_090}])
    for *pair, rate in (("YRI", "OOA", 25e-5), ("YRI", "CEU", 3e-5), ("YRI", "CHB", 1.9e-5), ("CEU", "CHB", 9.6e-5)):
        model.add_migration(demes=pair, rate=rate)
    return model.resolve()


@peer
def _msprime_islands(count: int) -> float:
    import msprime

    demography = msprime.Demography.island_model([10**5 // count] * count, migration_rate=1 / (2 * 10**5))
    samples = dict.fromkeys(range(count), 10**5 // count)
    return seconds(lambda: msprime.sim_ancestry(samples, demography=demography, ploidy=1, random_seed=1), 2, False)


@peer
def _msprime_demography() -> float:
    import msprime

    demography, samples = msprime.Demography.from_demes(out_of_africa()), {"YRI": 12_300, "CEU": 29_725, "CHB": 54_090}
    return seconds(lambda: msprime.sim_ancestry(samples, demography=demography, random_seed=1), 2, False)


def _slim(generations: int = 500) -> float:
    """A unit of time, scaled up from these generations, start-up aside."""
    n = 2 * SIZE
    events = f"""
    1 early() {{ p1.setMigrationRates(p2, {MIGRATION / (2 * n)}); p2.setMigrationRates(p1, {MIGRATION / (2 * n)}); }}
    1 late() {{ sample(sim.subpopulations.haplosomes, {SIZE}).addNewDrawnMutation(m1, 0); {SLIM_STARTS} }}
    mutationEffect(m1, p2) {{ return {1 - SIGMA / n}; }}
    {generations + 1} late() {{ {SLIM_ENDS} }}"""
    return slim_clones(events, SIZE, SIGMA / n, tree=True, count=2) * n / generations
