"""Selective sweeps, against exact sums, the exact sampler, whole populations, msprime and SLiM."""

import json
import pickle

import demes
import msprime
import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm

import fvagents as fv
from fvagents import SelectiveSweep as Sweep
from fvagents.engines.samples import allele_path, sweep_sampler, sweep_tries
from fvagents.engines.samples.job import Job
from fvagents.samples.genomes import sampler_of
from tests.engines.samples.slim_bottleneck import features as features_of_slim

G = fv.generations
GENOME = fv.Genome(20_000, recombination=1e-6, mutation=1e-6)
SHAPE = ["age", "tree_height", "tree_length"]


def worst_gap(ours, theirs):
    """The largest difference of the columns' means, in standard errors."""
    ours, theirs = np.array(ours, float), np.array(theirs, float)
    return np.abs((ours.mean(0) - theirs.mean(0)) / np.hypot(stats.sem(ours), stats.sem(theirs))).max()


def worst_gap_from(values, means, errors):
    """As `worst_gap`, beside recorded means and their standard errors."""
    return np.abs((np.mean(values, axis=0) - means) / np.hypot(stats.sem(values), errors)).max()


def with_carriers(samples):
    """By replicate, its shape and the carriers in each half of the sample."""
    return np.c_[samples.table[SHAPE], samples.types.reshape(len(samples), 2, -1).sum(axis=2)]


def genotypes(s, h):
    return fv.Fitness([[1, 1 + h * s], [1 + h * s, 1 + s]], diploid=True)


def two_demes():
    builder = demes.Builder()
    builder.add_deme("old", epochs=[{"start_size": 75, "end_time": 60}])
    builder.add_deme("a", ancestors=["old"], epochs=[{"start_size": 100}])
    epochs = [{"start_size": 10, "end_time": 50}, {"start_size": 40, "end_size": 120}]
    builder.add_deme("b", ancestors=["old"], epochs=epochs)
    builder.add_migration(source="a", dest="b", rate=8e-3)
    builder.add_migration(source="b", dest="a", rate=2e-3)
    builder.add_pulse(sources=["b"], dest="a", proportions=[0.2], time=20)
    return builder.resolve()


def pair_times(sweep, genome, bases, count, **model):
    """By replicate, the age and then the generations until two meet at each base. No sequences are finished."""
    sampler = sampler_of(fv.Model(theta=0, **model), 2, None, None, 1, genome, sweep)
    rows = []
    for replicate in range(count):
        age, descent = sampler.rows(replicate, 1).of_sweep["age"], sampler.descent(replicate)
        roots = [descent.parent[(descent.left <= base) & (base < descent.right)][0] for base in bases]
        rows.append([*age, *descent.age[roots]])
    return np.array(rows)


# The path


def exact_age(n, s, h, end):
    """The mean time of a birth-death chain from one copy to the end, given that it gets there."""
    copies = np.arange(1, round(end * n))
    x, w = copies / n, np.array([1, 1 + h * s, 1 + s])
    alone, paired = np.diff(w) / np.maximum(w[1:], w[:-1])
    advantage = (1 - x) * alone + x * paired
    odds = np.append(0, np.log((1 - advantage) / (1 + advantage)).cumsum())
    below, above = np.logaddexp.accumulate(odds), np.logaddexp.accumulate(odds[::-1])[::-1]
    return np.exp(below[:-1] + above[1:] - below[-1] - odds[1:]) @ (2 / (copies * (1 - x) * (1 + advantage)))


@pytest.mark.parametrize(
    ("n", "s", "h", "end"),
    [(10**6, 0.5, 0.5, 1), (20_000, 0.002, 0.5, 1), (10**6, 0.05, 0, 0.5), (2000, 0.02, 2, 0.6), (200, -0.005, 0.5, 1)],
)
def test_the_mean_age_is_that_of_the_jump_chain(n, s, h, end):
    table = fv.sample(1, n=n, sweep=Sweep(s, h, end_frequency=end), replicates=10_000, rng=1).table
    exact = exact_age(n, s, h, end)
    assert abs(table["age"].mean() - exact) < 0.005 * exact + 2.5 * table["age"].sem()
    assert table["frequency"].unique().tolist() == [end]


@pytest.mark.parametrize(
    "sweep", [Sweep(0.5, 1, end_frequency=0.6, ended_ago=30), Sweep(0.2, 0, start_frequency=0.1, mutation=2e-3)]
)
def test_steps_of_the_diffusion_agree_with_every_jump(sweep, monkeypatch):
    stepped = fv.sample(30, n=300, sweep=sweep, replicates=10_000, rng=1).table
    monkeypatch.setattr(allele_path, "FEW", np.inf)
    jumped = fv.sample(30, n=300, sweep=sweep, replicates=3000, rng=2).table
    assert worst_gap(stepped[[*SHAPE, "segregating_sites"]], jumped[[*SHAPE, "segregating_sites"]]) < 3.3


@pytest.mark.parametrize("most_fall", [30, 0], ids=["laid back", "whole path"])
def test_an_end_that_is_matched_has_the_law_of_one_that_is_shifted(most_fall, monkeypatch):
    """A change to the same size changes nothing, but for how the age is found."""
    monkeypatch.setattr(sweep_sampler, "_MOST_FALL", most_fall)
    sweep = Sweep(0.3, start_frequency=0.1, ended_ago=10)
    matched = fv.sample(5, n=100, sweep=sweep, changes=[fv.At(fv.ago(15), n=100)], replicates=600, rng=1).table
    shifted = fv.sample(5, n=100, sweep=sweep, replicates=10_000, rng=2).table
    assert worst_gap(matched[SHAPE], shifted[SHAPE]) < 3.3


def test_the_age_of_standing_variation_after_a_fall_in_size_is_that_of_the_jump_chain():
    old, new, start, back = 3000, 1000, 0.2, 150

    def chain(n):
        """The neutral rates among the numbers of copies below the start."""
        copies = np.arange(1, round(start * n))
        rates = copies * (n - copies) / (2 * n)
        return np.diag(rates[:-1], 1) + np.diag(rates[1:], -1) - np.diag(2 * rates)

    # By their copies: how many alleles a steady supply keeps, and the sum of their ages.
    stays = np.linalg.inv(-chain(old))
    k = round(start * new) - 1
    shrunk = stats.hypergeom.pmf(np.arange(1, k + 1), old, np.arange(1, len(stays) + 1)[:, None], new)
    at_change = np.r_[old * stays[0] @ shrunk, old * stays[0] @ stays @ shrunk, new]
    rates = np.zeros((2 * k + 1, 2 * k + 1))
    rates[:-1, :-1] = np.kron(np.eye(2), chain(new)) + np.eye(2 * k, k=k)
    rates[-1, 0] = 1
    # Selection takes it on from 20% to 25% in about a generation.
    alleles, ages = (at_change @ expm(rates * (back - 1)))[[k - 1, 2 * k - 1]]
    exact = ages / alleles + 1
    sweep = Sweep(1, start_frequency=start, end_frequency=0.25)
    drawn = fv.sample(1, n=old, changes=[fv.At(fv.ago(back), n=new)], sweep=sweep, replicates=5000, rng=1).table["age"]
    assert abs(drawn.mean() - exact) < 0.005 * exact + 2.5 * drawn.sem()


# From 250 to 1,500 replicates whose whole paths were matched, with `sweep_sampler._MOST_FALL` at zero. By the times of
# a bottleneck: the means of the shape, the chance that selection began before its end, and then their standard errors.
MATCHED = {
    (330, 200): ([504.6, 0.15, 0.9182, 0.072], [6.9, 0.00093, 0.0037, 0.0164]),
    (260, 130): ([496.3, 0.1362, 0.8316, 0.7], [10.1, 0.0016, 0.0055, 0.0173]),
}


@pytest.mark.parametrize(("begins", "ends"), MATCHED)
def test_standing_variation_that_is_laid_back_has_the_law_of_one_that_is_matched(begins, ends):
    model = {"n": 1800, "changes": [fv.At(fv.ago(begins), n=600), fv.At(fv.ago(ends), n=1800)]}
    samples = fv.sample(10, **model, sweep=Sweep(0.12, start_frequency=0.25), replicates=200, rng=1)
    selected_since = np.array([(x.trajectory["frequency"] >= 0.25).idxmax() for x in samples])
    assert worst_gap_from(np.c_[samples.table[SHAPE], selected_since > ends], *MATCHED[begins, ends]) < 3.3


def test_standing_variation_that_a_spine_guides_has_the_law_of_one_that_is_shifted(monkeypatch):
    """In steady demes the window's width moves only the end, and a wide one takes fewer tries."""
    monkeypatch.setattr(sweep_sampler, "_WINDOW", 0.1)
    model = {"n": {"a": 60, "b": 120}, "migration": fv.per_generation(0.025)}
    model["sweep"] = Sweep(0.8, start_frequency=0.3, end_frequency=0.7, deme="a", ended_ago=3)
    guided = fv.sample(10, **model, changes=[fv.At(fv.ago(10), n={"a": 60})], replicates=1500, rng=1)
    shifted = fv.sample(10, **model, replicates=15_000, rng=2)
    assert guided._sampler._tries.has_spine
    assert worst_gap(with_carriers(guided), with_carriers(shifted)) < 3.3


def test_a_spine_follows_pulses_and_foundings(monkeypatch):
    builder = demes.Builder()
    epochs = [
        {"start_size": 40, "end_time": 45},
        {"start_size": 15, "end_time": 30},
        {"start_size": 30, "end_size": 50},
    ]
    builder.add_deme("a", epochs=epochs)
    builder.add_deme("b", ancestors=["a"], start_time=50, epochs=[{"start_size": 20}])
    builder.add_migration(source="a", dest="b", rate=0.01)
    for source, dest, share, time in [("a", "b", 0.4, 42), ("b", "a", 0.6, 36), ("b", "a", 0.5, 18)]:
        builder.add_pulse(sources=[source], dest=dest, proportions=[share], time=time)
    monkeypatch.setattr(sweep_sampler, "_WINDOW", 0.1)
    monkeypatch.setattr(sweep_sampler, "_LEAST_STAYING", 0.001)
    sweep = Sweep(0.6, start_frequency=0.3, end_frequency=0.8, deme="a", ended_ago=5)
    samples = fv.sample({"a": 5, "b": 5}, demography=builder.resolve(), sweep=sweep, replicates=1500, rng=1)
    # From 20,000 replicates without a spine, with `_LEAST_STAYING` at 2.
    unguided = [45.502, 1.7043, 5.469, 4.0273, 2.2573], [0.125, 0.0077, 0.0177, 0.0068, 0.0139]
    assert samples._sampler._tries.has_spine
    assert worst_gap_from(with_carriers(samples), *unguided) < 3.3


def test_a_spine_favours_no_onset_on_either_side_of_a_pulse(monkeypatch):
    builder = demes.Builder(defaults={"epoch": {"start_size": 30}})
    builder.add_deme("a")
    builder.add_deme("b", ancestors=["a"], start_time=12)
    builder.add_pulse(sources=["b"], dest="a", proportions=[0.7], time=11)
    monkeypatch.setattr(sweep_sampler, "_WINDOW", 0.1)
    sweep = Sweep(0.6, start_frequency=0.3, end_frequency=0.8, deme="a", ended_ago=2)
    samples = fv.sample({"a": 1}, demography=builder.resolve(), sweep=sweep, replicates=400, rng=1)
    onsets = np.array([(x.trajectory["a"] >= 0.3).idxmax() for x in samples])
    assert samples._sampler._tries.has_spine
    # From 8,000 replicates without a spine.
    assert worst_gap_from(onsets > 11, 0.531, 0.0056) < 3.3


def test_steps_agree_with_every_jump_where_selection_begins_while_another_deme_steps(monkeypatch):
    model = {"n": {"a": 150, "b": 250}, "migration": fv.per_generation(0.02)}
    sweep = Sweep(0.4, start_frequency=0.3, end_frequency=0.7, deme="a", end_deme="b")
    stepped = fv.sample(10, **model, sweep=sweep, replicates=3000, rng=1).table
    monkeypatch.setattr(allele_path, "FEW", np.inf)
    jumped = fv.sample(10, **model, sweep=sweep, replicates=1500, rng=2).table
    assert worst_gap(stepped[SHAPE], jumped[SHAPE]) < 3.3


def test_mutants_arise_in_proportion_to_the_size():
    """The ages of sweeps that end at one time, from the chain of counts with a steady supply of mutants."""
    small, large, s, back = 8, 24, 0.6, 15.0

    def chain(n):
        copies = np.arange(n + 1)
        advantage = (1 - copies / n) * (s / 2) / (1 + s / 2) + copies / n * (s / 2) / (1 + s)
        up, down = (copies * (n - copies) / (2 * n) * (1 + sign * advantage) for sign in (1, -1))
        return np.diag(up[:-1], 1) + np.diag(down[1:], -1) - np.diag(up + down)

    def ending(generations):
        """By the number of copies, the rate of fixing just so much later."""
        return (expm(chain(large) * generations) @ chain(large))[:, -1]

    grown = [stats.binom.pmf(np.arange(large + 1) - c, large - small, c / small) for c in range(small + 1)]
    ages, after = np.arange(0.125, 150, 0.25), grown @ ending(back)
    density = [large * ending(x)[1] if x < back else small * expm(chain(small) * (x - back))[1] @ after for x in ages]
    changes = [fv.At(fv.ago(back + 1e-9), n=large)]
    drawn = fv.sample(1, n=small, sweep=Sweep(s), changes=changes, replicates=2500, rng=1).table["age"]
    assert abs(drawn.mean() - np.average(ages, weights=density)) < 0.004 * drawn.mean() + 3 * drawn.sem()
    share = np.average(ages < back, weights=density)
    assert stats.binomtest((drawn < back).sum(), len(drawn), share).pvalue > 1e-3


# Whole populations and the exact sampler

# From 3,000 to 6,000 forward simulations of all 1,000, by a program that shares no code with this package: the mean
# age, and the chance that two meet since the origin at 0, 20 and 100 kb from the site; then their standard errors.
WHOLE = {
    Sweep(0.1): ([217.9, 1, 0.8032, 0.4251], [0.5, 1e-9, 0.0026, 0.0024]),
    Sweep(0.1, 0, ended_ago=100): ([394.0, 1, 0.7659, 0.4552], [1.1, 1e-9, 0.0029, 0.0025]),
    Sweep(0.1, start_frequency=0.2): ([358.2, 1, 0.7611, 0.4316], [2.4, 1e-9, 0.0039, 0.0033]),
    Sweep(0.1, 1, end_frequency=0.5): ([73.4, 0.2713, 0.2471, 0.1783], [0.2, 0.0007, 0.0009, 0.0009]),
}


@pytest.mark.parametrize("sweep", WHOLE, ids=["hard", "recessive", "standing", "partial"])
def test_hitch_hiking_is_that_of_whole_populations(sweep):
    times = pair_times(sweep, fv.Genome(100_001, 1e-7, site=0), [0, 20_000, 100_000], 3000, n=1000)
    assert worst_gap_from(np.c_[times[:, 0], times[:, 1:] <= times[:, :1]], *WHOLE[sweep]) < 3.3


def test_a_bottleneck_shortens_the_sweep_as_under_wright_fisher():
    changes = [fv.At(fv.ago(400), n=800), fv.At(fv.ago(200), n=8000)]
    ages = fv.sample(1, n=8000, changes=changes, sweep=Sweep(0.04, ended_ago=100), replicates=200, rng=1).table["age"]
    # Wright-Fisher populations gave 694.5 ± 2.9, and 743 without the bottleneck.
    assert abs(ages.mean() - 694.5) < 3 * np.hypot(ages.sem(), 2.9)


def test_demes_migration_a_pulse_and_an_earlier_sample_are_as_in_the_exact_sampler():
    takes = [fv.Take(4, "a"), fv.Take(4, "b"), fv.Take(3, "b", fv.ago(30))]
    demography, s = fv.Demography(two_demes(), start=80), {"old": 0.2, "a": 0.03, "b": 0.2}
    ours = fv.sample(
        takes, demography=demography, sweep=Sweep(s, 0.3, began_ago=80, deme="old"), replicates=4000, rng=1
    )
    model = {"selection": {deme: genotypes(x, 0.3) for deme, x in s.items()}, "mutation": fv.FiniteAlleles([1, 0])}
    model |= {"theta": 0, "changes": [fv.At(0, introduce=1, deme="old")], "surviving": 1}
    exact = fv.sample(takes, demography=demography, **model, replicates=2000, rng=2)

    def features(x):
        by_take = np.add.reduceat(x.types, [0, 4, 8], axis=1)
        return np.c_[by_take, x.table[SHAPE[1:]]][x.types[:, :8].any(axis=1)]

    assert worst_gap(features(ours), features(exact)) < 3.3


def test_recurrent_mutation_and_strong_migration_are_as_in_the_exact_sampler():
    model, u = {"n": {"a": 120, "b": 60, "c": 40}, "migration": fv.per_generation(0.1), "until": G(40)}, 1e-3
    ours = fv.sample(6, **model, sweep=Sweep(0.3, began_ago=40, mutation=u, deme="a"), replicates=3000, rng=1)
    changes = [fv.At(0, introduce=1, deme="a"), fv.At(0, theta=fv.per_generation(u))]
    model |= {"theta": 0, "mutation": fv.FiniteAlleles([0, 1]), "initial": {0: 220}, "selection": genotypes(0.3, 0.5)}
    exact = fv.sample(6, **model, changes=changes, replicates=3000, rng=2)

    def features(x):
        return np.c_[x.types.sum(axis=1), x.table["segregating_sites"]][(x.types * (x.demes == "a")).any(axis=1)]

    assert worst_gap(features(ours), features(exact)) < 3.3


# Peers


def test_a_genic_sweep_is_that_of_msprime():
    n, s, length, windows = 10_000, 0.02, 60_000, [0, 10_000, 25_000, 35_000, 60_000]
    sweep = msprime.SweepGenicSelection(position=30_000, start_frequency=1 / n, end_frequency=1 - 1 / n, s=s, dt=1e-5)
    settings = {"population_size": n / 2, "sequence_length": length, "recombination_rate": 4e-8, "random_seed": 1}
    theirs = msprime.sim_ancestry(5, model=[sweep, "hudson"], num_replicates=500, **settings)
    ours = fv.sample(10, n=n, sweep=Sweep(s), genome=fv.Genome(length, 4e-8), replicates=500, rng=1)

    def summary(trees):
        spectrum = trees.allele_frequency_spectrum(mode="branch", polarised=True)
        return [*trees.diversity(windows=windows, mode="branch"), spectrum[1], spectrum[9], trees.num_trees]

    assert worst_gap([summary(x.to_tskit()) for x in ours], [*map(summary, theirs)]) < 3.3


# From `slim_bottleneck.py 500` with SLiM 5.2: the two demes' frequencies, its features, and then their standard errors.
SLIM = (
    [0.8481, 0.9701, 0.9529, 0.8316, 0.8524, 0.683, 0.7197, 0.4867, 0.6412, 0.3884],
    [0.0123, 0.0036, 0.0053, 0.0122, 0.0091, 0.0133, 0.0103, 0.0119, 0.0101, 0.01],
)


def test_a_recessive_sweep_through_a_bottleneck_in_one_of_two_demes_is_that_of_slim():
    model = {"n": {"a": 400, "b": 400}, "migration": fv.per_generation(0.002), "genome": fv.Genome(10**5, 2e-7, site=0)}
    model["changes"] = [fv.At(fv.ago(300), n={"b": 100}), fv.At(fv.ago(200), n={"b": 400})]
    sweep = Sweep(0.05, 0, began_ago=400, end_frequency=(0.5, 1), deme="b")
    rows = [
        [*x.trajectory.iloc[-1], *features_of_slim(x.to_tskit(), range(10), range(10, 20))]
        for x in fv.sample({"a": 10, "b": 10}, **model, sweep=sweep, replicates=500, rng=1)
    ]
    assert worst_gap_from(rows, *SLIM) < 3.3


def test_a_long_neutral_genome_with_a_map_is_that_of_msprime():
    rates = msprime.RateMap(position=[0, 100_000, 120_000, 200_000], rate=[1e-6, 1.5e-4, 0])
    genome = fv.Genome(200_000, rates)
    ours = fv.sample({"a": 4, "b": 2}, demography=fv.Demography(two_demes(), ploidy=4), genome=genome, rng=1)
    assert isinstance(ours._sampler, sweep_sampler.SweepSampler) and not ours.types.any()
    ours = fv.Samples(ours._sampler, 15)
    settings = {"recombination_rate": rates, "ploidy": 4, "num_replicates": 15, "random_seed": 1}
    sets = [msprime.SampleSet(4, "a", ploidy=1), msprime.SampleSet(2, "b", ploidy=1)]
    theirs = msprime.sim_ancestry(sets, demography=msprime.Demography.from_demes(two_demes()), **settings)

    def summary(trees):
        breaks = trees.breakpoints(as_array=True)[1:-1]
        assert breaks.max() < 120_000
        return [*np.histogram(breaks, [0, 100_000, 120_000])[0], trees.divergence([[0, 1], [4, 5]], mode="branch")]

    assert worst_gap([summary(x.to_tskit()) for x in ours], [*map(summary, theirs)]) < 3.3


# The results


def test_priors_are_not_tilted_and_each_replicate_has_its_own_draws():
    sweep = Sweep(stats.loguniform(0.002, 0.5), end_frequency=stats.uniform(0.2, 0.6))
    table = fv.sample(2, n=1000, sweep=sweep, replicates=2100, rng=1).table
    assert [*table][-4:] == ["s", "end_frequency", "age", "frequency"] and table["s"].is_unique
    assert stats.kstest(table["s"], sweep.s.cdf).pvalue > 1e-3
    assert (table["frequency"] == np.ceil(1000 * table["end_frequency"]) / 1000).all()
    expected = [exact_age(1000, row.s, 0.5, row.frequency) for row in table.itertuples()]
    assert (table["age"] / expected).mean() == pytest.approx(1, abs=3.3 * (table["age"] / expected).sem())
    assert fv.sample(2, n=1000, sweep=sweep, replicates=3, rng=1).table.equals(table[:3])


@pytest.mark.parametrize("genome", [None, GENOME])
def test_the_table_the_trees_and_the_trajectory_tell_one_story(genome):
    sweep = Sweep({"b": stats.uniform(0.2, 0.2)}, end_frequency=0.7, ended_ago=5, deme="b")
    takes = [fv.Take(5, "b"), fv.Take(4, "a"), fv.Take(3, "b", fv.ago(10))]
    samples = fv.sample(takes, demography=two_demes(), sweep=sweep, genome=genome, replicates=4, rng=1)
    for genealogy, row, types in zip(samples, samples.table.itertuples(), samples.types, strict=True):
        path = genealogy.trajectory
        assert (path.index[0], path.index[-1]) == (row.age, 0) and path["b"].iloc[-1] == pytest.approx(row.frequency)
        assert (path["b"] >= 0.7 - 1e-9).idxmax() == pytest.approx(5, abs=0.01 * row.age)
        assert path["old"].isna().all() and path["a"].iloc[0] == 0 < path["b"].iloc[0]
        assert genealogy.types.tolist() == types.tolist() and "".join(genealogy.demes) == "bbbbbaaaabbb"
        assert genealogy.allele_age(1) * 150 == pytest.approx(row.age)
        if genome is None:
            assert (genealogy.tmrca(), genealogy.total_length()) == pytest.approx((row.tree_height, row.tree_length))
            continue
        trees = genealogy.to_tskit()
        site = next(trees.variants(left=genome.position, isolated_as_missing=False))
        assert site.genotypes.tolist() == types.tolist() and site.site.mutations[0].time == pytest.approx(row.age)
        assert trees.at(genome.position).tmrca(0, 9) == pytest.approx(150 * genealogy.tmrca(0, 9))
        assert json.loads(trees.provenance(0).record)["parameters"]["sample"]["drawn"]["s_b"] == row.s_b
    again = pickle.loads(pickle.dumps(samples))
    assert again.table.equals(samples.table) and again[3].trajectory.equals(path)


def test_an_allele_of_a_set_age_is_present_or_within_its_range():
    present = fv.sample(2, n=1000, sweep=Sweep(0.01, began_ago=50), replicates=300, rng=1).table
    assert present["frequency"].min() == 0.001 and present["age"].unique().tolist() == [50]
    # Only tries with a range are guided, here through a growth and a fall while the allele is rare.
    changes = [fv.At(G(8), n=900), fv.At(G(25), n=500)]
    model = {"n": 300, "changes": changes, "until": G(100)}
    free = fv.sample(2, **model, sweep=Sweep(0.1, 0.1, began_ago=100), replicates=20_000, rng=2).table
    sweep = Sweep(0.1, 0.1, began_ago=100, end_frequency=(0.2, 0.7))
    ranged = fv.sample(2, **model, sweep=sweep, replicates=3000, rng=3).table
    assert ranged["frequency"].between(0.2, 0.7).all()
    columns = ["frequency", "tree_height"]
    assert worst_gap(ranged[columns], free[free["frequency"].between(0.2, 0.7)][columns]) < 3.3


def test_an_allele_can_arise_in_one_deme_and_end_in_another():
    sweep = Sweep(0.1, end_frequency=0.9, deme="old", end_deme="a")
    table = fv.sample({"a": 2}, demography=two_demes(), sweep=sweep, replicates=5, rng=1).table
    assert table["age"].min() > 60 and table["frequency"].min() > 0.85


def test_an_allele_that_lasts_only_downstream_is_lost():
    """Nothing comes back from the sink, so the source's sweep is that of a deme by itself."""
    builder = demes.Builder(defaults={"epoch": {"start_size": 50}})
    builder.add_deme("source")
    builder.add_deme("sink")
    builder.add_migration(source="source", dest="sink", rate=0.02)
    beside = fv.sample(
        {"source": 2}, demography=builder.resolve(), sweep=Sweep(0.3, deme="source"), replicates=2000, rng=1
    )
    alone = fv.sample(2, n=100, sweep=Sweep(0.3), replicates=10_000, rng=2)
    assert worst_gap(beside.table[["age"]], alone.table[["age"]]) < 3.3


@pytest.mark.parametrize("start", [0, 0.2])
def test_a_try_that_fixes_only_in_a_sister_deme_is_passed_over(start):
    builder = demes.Builder(defaults={"epoch": {"start_size": 10}})
    builder.add_deme("old", epochs=[{"end_time": 15}])
    builder.add_deme("a", ancestors=["old"])
    builder.add_deme("b", ancestors=["old"])
    sweep = Sweep(0.3, start_frequency=start, deme="old", end_deme="a")
    samples = fv.sample({"a": 4}, demography=builder.resolve(), sweep=sweep, replicates=50, rng=1)
    assert samples.types.all() and samples.table["age"].min() > 15


def test_the_smallest_and_the_whole():
    assert fv.sample(1, n=10**12, sweep=Sweep(0.01), rng=1).table["frequency"][0] == 1
    for size, n in ((1, 1000), (2, 2), (200, 200)):
        samples = fv.sample(size, n=n, sweep=Sweep(0.5, ended_ago=1), genome=GENOME, replicates=3, rng=1)
        assert samples.types.all() and {tree.num_roots for tree in samples[2].to_tskit().trees()} == {1}
        assert (samples.table["tree_height"] > 0).all() == (size > 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"s": -1}, "s must be a finite number, above -1"),
        ({"s": 0.5, "h": -3}, "heterozygote's fitness"),
        ({"s": 0.1, "ended_ago": 1, "began_ago": 2}, "ended_ago or its began_ago"),
        ({"s": 0.1, "end_frequency": (0.1, 0.2)}, "goes with began_ago"),
        ({"s": 0.1, "end_frequency": 0.5, "began_ago": 9}, "is a range"),
        ({"s": 0.1, "end_frequency": 0.5, "start_frequency": 0.5}, "must be below"),
        ({"s": stats.uniform}, "takes a scipy.stats law"),
        ({"s": 0.1, "ended_ago": stats.norm(10, 10), "deme": "a"}, "each draw of a sweep's ended_ago"),
        ({"s": 0.1}, "say in which deme"),
        ({"s": {"c": 0.1}, "deme": "a"}, "names the deme 'c'"),
        (
            {"s": 0.1, "deme": "a", "began_ago": 70},
            "'a' does not exist at began_ago = 70; it lives from 60 generations",
        ),
        ({"s": 0.1, "deme": "old"}, "'old' does not exist at ended_ago = 0; it lives until 60 generations ago"),
        ({"s": 0.01, "deme": "a", "ended_ago": 55}, "does not fit into the life of its deme"),
        ({"s": -0.5, "deme": "old", "ended_ago": 100}, "all but forbids that; give a larger s"),
        ({"s": 0.5, "deme": "a", "began_ago": 3, "end_frequency": (0.9, 1)}, "another began_ago"),
        ({"s": 0.5, "h": 5, "deme": "old", "ended_ago": 100}, "still at a frequency of 0.[3-8]"),
    ],
)
def test_bad_sweeps_are_refused(settings, message, monkeypatch):
    monkeypatch.setattr(sweep_sampler, "MOST_WORK", 10**7)
    monkeypatch.setattr(sweep_sampler, "_MOST_ENTRIES", 10**5)
    with pytest.raises(fv.InputError, match=message):
        fv.sample({"a": 2}, demography=two_demes(), sweep=Sweep(**settings), rng=1)


BOTH_SIDES = {"has_been_early": True, "has_been_late": True}


@pytest.mark.parametrize(
    ("seen", "work", "is_hopeless"),
    [
        ({}, 100, False),
        ({}, 101, True),
        ({"has_been_early": True}, 101, True),
        ({"has_been_late": True}, 101, True),
        # One path in 100 that end should hit the window, and 20 times as many may miss.
        (BOTH_SIDES | {"ends": 2000}, 10**9, False),
        (BOTH_SIDES | {"ends": 2001}, 3000, False),
        (BOTH_SIDES | {"ends": 2001}, 3001, True),
        (BOTH_SIDES | {"longest": 1001}, 0, True),
    ],
)
def test_a_search_is_given_up_soon_unless_paths_end_on_both_sides_of_the_window(seen, work, is_hopeless):
    tries = sweep_tries.Tries(earliest=-300, latest=-100, window=2, most_age=1000, work_before=5000, **seen)
    job = Job()
    job.work, job.patience = 5000 + work, 100
    assert sweep_tries._is_hopeless.py_func(tries, job) == is_hopeless


def test_a_slow_search_that_can_succeed_outlasts_its_patience(monkeypatch):
    monkeypatch.setattr(sweep_sampler, "MOST_WORK", 50_000)
    changes = [fv.At(fv.ago(330), n=600), fv.At(fv.ago(200), n=1800)]
    sampler = fv.sample(2, n=1800, changes=changes, sweep=Sweep(0.05), rng=1)._sampler
    assert sampler.job.work - sampler._tries.work_before > sweep_sampler.MOST_WORK


@pytest.mark.parametrize(
    "model",
    [{"theta": 1}, {"initial": {0: 100}}, {"selection": fv.Fitness(1)}, {"policy": fv.LookDown()}, {"surviving": 1}],
)
def test_a_sweep_takes_no_other_forces(model):
    with pytest.raises(fv.InputError, match=f"leave out {next(iter(model))}"):
        fv.sample(2, n=100, sweep=Sweep(0.1), **model)
