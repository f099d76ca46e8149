"""`fv.sample`: its table, its genealogies, its seeds and its bad input. Its laws are among the cases of `verify`."""

import json
import math
import pickle
import signal
import sys
import tracemalloc
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

import fvagents as fv
from fvagents._support import interrupts
from fvagents.engines.samples import survival
from fvagents.engines.samples.sampler import Sampler
from fvagents.theory import DemeChain
from fvagents.verification.statistics import against_chances, against_pmf, mean_residual

SIZES = {"a": 3000, "b": 1000, "c": 500}
DEMES = {"n": SIZES, "theta": 3, "migration": 2}
BILLION = {"n": 10**9, "theta": 0, "initial": {0: 10**9 - 1, 1: 1}}
FITTER = fv.Fertility([0, 5])
FILE = {
    "time_units": "generations",
    "demes": [
        {"name": "old", "epochs": [{"start_size": 500, "end_time": 200}]},
        {"name": "east", "ancestors": ["old"], "epochs": [{"start_size": 100, "end_size": 900}]},
        {"name": "west", "ancestors": ["old"], "epochs": [{"start_size": 300}]},
    ],
}


def renamed(old, rng):
    return f"{rng.integers(10**6)}{'+' * (old != 0)}"


CALLS = {
    "neutral": (12, {"n": 10**9, "theta": 4}),
    "demes": ({"c": 4, "a": 5, "b": 3}, DEMES | {"until": 0.2, "changes": [fv.At(0.1, introduce=7)]}),
    "pooled": (12, DEMES),
    "time": ([fv.Take(4, t=0.3), fv.Take(5, t=-0.2, deme="b"), fv.Take(3, t=0.1)], DEMES),
    "file": ([fv.Take(6, deme="east"), fv.Take(6, deme="old", t=-0.1)], {"demography": FILE, "theta": 2}),
    "sweepstakes": (12, {"n": 10**9, "theta": 4, "policy": fv.Sweepstakes(psi=0.5)}),
    "law": (12, {"n": 500, "theta": 4, "mutation": fv.InfiniteAlleles(stats.norm())}),
    "effects": (12, {"n": 500, "theta": 4, "until": 0.5, "mutation": fv.Effects(stats.expon(0, 0.1))}
        | {"selection": fv.Fertility(lambda x: min(9 * x, 5), bounds=(0, 5))}),
    "kernel": (12, {"n": 500, "theta": 4, "until": 0.5, "mutation": fv.KernelMutation(renamed)}
        | {"selection": fv.Fertility(lambda x: 30 * (str(x)[0] < "5"), bounds=(0, 30))}),
    "sweep": (12, {"n": 10**6, "theta": 2, "until": 0.1, "surviving": "new", "changes": [fv.At(0, introduce="new")]}
        | {"mutation": fv.FiniteAlleles({"old": 1, "new": 0}), "selection": fv.Fitness({"old": 1, "new": 1.0001})}),
}  # fmt: skip


def draw(name, replicates=6, **more):
    size, call = CALLS[name]
    return fv.sample(size, replicates=replicates, **{"rng": 1} | call | more)


def differ(one, other):
    pairs = combinations(one, 2) if one is other else ((x, y) for x in one for y in other)
    return np.mean([x != y for x, y in pairs])


@pytest.mark.parametrize("name", CALLS)
def test_a_row_agrees_with_its_genealogy_and_with_tskit(name):
    samples = draw(name)
    for i in (4, 0, -1):
        genealogy, row, types = samples[i], samples.table.iloc[i], samples.types[i].tolist()
        spectrum, trees = samples.site_frequency_spectrum()[i], genealogy.to_tskit(infinite_sites=True)
        assert genealogy.types.tolist() == types and genealogy.demes.tolist() == samples.demes[i].tolist()
        assert genealogy.site_frequency_spectrum().tolist() == spectrum.tolist()
        assert trees.allele_frequency_spectrum(polarised=True, span_normalise=False) == pytest.approx(spectrum)
        assert trees.nodes_time[trees.samples()] == pytest.approx(samples.times.max() - samples.times)
        homes = samples.demes[i]
        parts = [samples.types[i][homes == deme] for deme in set(homes)]
        fst = math.nan
        if len(parts) > 1 and min(map(len, parts)) > 1 and len(set(types)) > 1:
            fst = 1 - np.mean([differ(x, x) for x in parts]) / np.mean([differ(*two) for two in combinations(parts, 2)])
        expected = {
            "k": len(set(types)),
            "heterozygosity": differ(types, types),
            "tree_height": trees.max_root_time,
            "tree_length": trees.first().total_branch_length,
            "segregating_sites": trees.segregating_sites(span_normalise=False),
            "diversity": trees.diversity(span_normalise=False),
            "tajimas_d": trees.Tajimas_D(),
            "fst": fst,
        }
        assert [*row.index] == [*expected] and row.to_dict() == pytest.approx(expected, nan_ok=True)
        assert (genealogy.tmrca(), genealogy.total_length()) == pytest.approx((row.tree_height, row.tree_length))
        assert genealogy.site_frequency_spectrum("branch").sum() == pytest.approx(row.tree_length)
        lines = genealogy.lineages_through_time()
        below_root = lines[lines.index >= genealogy.t - row.tree_height - 1e-12]
        assert below_root.to_numpy()[:-1] @ np.diff(below_root.index) == pytest.approx(row.tree_length)


@pytest.mark.parametrize("name", CALLS)
def test_a_replicate_depends_on_the_seed_and_its_number_alone(name):
    samples, (size, call) = draw(name, 20), CALLS[name]
    sampler = Sampler(samples.model, size, call.get("until"), call.get("surviving"), 1)
    for lack in (1, 2, 1):
        sampler.tracer.make_room(lack)
    sampler._follow_room()
    rows = sampler.rows(17, 3)
    assert sampler.engine.codebook.decode_all(rows.codes.ravel()).tolist() == samples.types[17:].ravel().tolist()
    assert rows.lengths.tolist() == samples.table["tree_length"][17:].tolist()
    assert len({*samples.table["tree_length"], *draw(name, 20, rng=2).table["tree_length"]}) == 40


def test_a_trace_that_outgrows_its_room_is_drawn_again_from_the_same_numbers(monkeypatch):
    roomy = draw("sweep")
    monkeypatch.setattr(Sampler, "_reserve_room", lambda self: None)
    assert draw("sweep").table.equals(roomy.table)


def test_neutral_samples_of_a_billion_follow_ewens_and_watterson():
    samples = fv.sample(10, n=10**9, theta=3, replicates=50_000, rng=1)
    chances = np.ones(1)
    for i in range(10):
        chances = np.convolve(chances, [i / (i + 3), 3 / (i + 3)])
    assert against_pmf(samples.table["k"], chances, "").p_value > 1e-3
    assert np.abs(mean_residual(samples.site_frequency_spectrum()[:, 1:-1], 3 / np.arange(1, 10))).max() < 4
    assert abs(mean_residual(samples.table["tree_height"], 2 * (1 - 1 / 10))) < 4


def test_counts_of_a_billion_are_sampled_in_little_memory():
    def call():
        return fv.sample(8, n=10**9, theta=0, initial={"x": 7 * 10**8, "y": 3 * 10**8}, replicates=20_000, rng=1)

    call()
    tracemalloc.start()
    samples, peak = call(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 200
    assert against_pmf((samples.types == "y").sum(axis=1), stats.binom(8, 0.3).pmf(range(9)), "").p_value > 1e-3
    assert samples.table["tree_height"].isna().all() and samples[0].founders_left() == 8


def test_a_whole_population_is_sampled_without_replacement():
    takes = [fv.Take(2, deme="b"), fv.Take(3, deme="a"), fv.Take(1, deme="b")]
    types = fv.sample(takes, n={"a": 3, "b": 3}, theta=0, initial=range(6), replicates=50, rng=1).types
    assert (np.sort(types[:, 2:5]) == [0, 1, 2]).all() and (np.sort(types[:, [0, 1, 5]]) == [3, 4, 5]).all()
    assert len(set(map(tuple, types))) > 10


def test_a_sample_at_a_change_comes_after_it():
    # The two times are rounded differently.
    changes, takes = [fv.At(0.1 + 0.2, n=40)], [fv.Take(40, t=0.3), fv.Take(2, t=0.4)]
    assert fv.sample(takes, n=10, theta=1, changes=changes).types.shape == (1, 42)


def test_a_sweep_in_a_billion_takes_few_tries_and_has_the_diffusions_frequency():
    samples = fv.sample(20, **BILLION, selection=fv.Fertility([0, 50]), until=0.07, surviving=1, replicates=4000, rng=1)
    assert samples._sampler.job.tries < 4 * 4000 and samples.types.any(axis=1).all()
    smaller = {"n": 10**4, "theta": 0, "initial": {0: 10**4 - 3, 1: 3}, "selection": fv.Fitness([1, 1.005])}
    others = fv.sample(20, **smaller, until=0.07, surviving=1, replicates=4000, rng=2)
    assert 0.2 < samples.types.mean() < 0.6
    assert stats.mannwhitneyu(samples.types.sum(axis=1), others.types.sum(axis=1)).pvalue > 1e-3


@pytest.mark.parametrize("selection", [fv.Fertility([0, 40]), fv.Diploid([[0, 20], [20, 40]])])
@pytest.mark.parametrize(("migration", "crash"), [(0.5, 0.05), (200, 0.05), (2, 0.19)])
def test_lines_keep_well_within_their_bound(selection, migration, crash):
    # Traced back out of a crash, the lines multiply freely at first. Later they settle, and the bound is near.
    changes = [fv.At(0.02, introduce=1, deme="b"), fv.At(crash, n={"b": 10**4}), fv.At(crash + 0.005, n={"b": 10**6})]
    model = {"n": {"a": 10**6, "b": 10**6}, "theta": 0, "initial": {0: 2 * 10**6}, "migration": migration}
    sampler = Sampler(fv.Model(**model, selection={"b": selection}, changes=changes), {"a": 20, "b": 20}, 0.2, 1, 1)
    lines = [sampler.rows(i, 1) and sampler.tracer.trace.lines_at_introduction for i in range(60)]
    assert np.mean(lines) + 7 * np.std(lines) < sampler.job.source_bound[0]
    assert crash < 0.1 or sampler.job.source_bound[0] < 4 * np.mean(lines)


@pytest.mark.parametrize("surviving", [None, 1])
def test_a_mutant_that_names_no_deme_comes_in_each_in_proportion_to_its_size(surviving):
    sizes, size, start = {"a": 10, "b": 30}, {"a": 2, "b": 3}, {"a": {0: 10}, "b": {0: 30}}
    chain, law = DemeChain(sizes, 0, base=[0.5, 0.5], migration=1), Counter()
    for deme, n in sizes.items():
        its_law = chain.at(0.2, start, [{"t": 0.1, "introduce": 1, "deme": deme}]).sample(size).of("counts")
        law.update({(a[1], b[1]): n * chance for (a, b), chance in its_law.items() if a[1] + b[1] or not surviving})
    model = {"n": sizes, "theta": 0, "migration": 1, "initial": start, "changes": [fv.At(0.1, introduce=1)]}
    types = fv.sample(size, **model, until=0.2, surviving=surviving, replicates=30_000, rng=1).types
    seen = zip(types[:, :2].sum(axis=1).tolist(), types[:, 2:].sum(axis=1).tolist(), strict=True)
    assert against_chances(seen, {x: mass / law.total() for x, mass in law.items()}, "").p_value > 1e-3


def test_a_sweep_under_sweepstakes_takes_few_tries():
    model = BILLION | {"policy": fv.Sweepstakes(alpha=1.7), "selection": fv.Fertility([0, 20])}
    assert fv.sample(20, **model, until=1, surviving=1, replicates=50, rng=1)._sampler.job.tries < 50 * 20


def test_a_function_is_asked_once_for_each_type():
    asked = []
    selection = fv.Fertility(lambda x: asked.append(x) or 50 * x, bounds=(0, 50))
    fv.sample(20, **BILLION, selection=selection, until=0.2, surviving=1, replicates=50, rng=1)
    assert sorted(asked) == [0, 1]


def test_types_that_no_sample_has_are_forgotten():
    mutation = fv.KernelMutation(lambda old, rng: (rng.random(),))
    samples = fv.sample(2, n=1000, theta=300, mutation=mutation, replicates=40, rng=1)
    assert len(samples._codebook.boxed) < 7000 and len({*samples.types.ravel()}) > 70
    assert samples[0].types.tolist() == samples.types[0].tolist()


def test_a_function_with_its_own_randomness_is_noticed():
    own = np.random.default_rng(1)
    samples = fv.sample(5, n=100, theta=5, mutation=fv.KernelMutation(lambda old, rng: own.random()), rng=1)
    with pytest.raises(fv.InputError, match="random numbers of their own"):
        samples[0]


def test_an_exception_in_a_function_leaves_the_samples_whole():
    faults = []

    def mutant(old, rng):
        if faults:
            raise faults.pop()
        return rng.random()

    samples = fv.sample(8, n=100, theta=5, mutation=fv.KernelMutation(mutant), replicates=3, rng=1)
    before = samples[1].to_newick()
    faults.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        samples[1]
    assert samples[1].to_newick() == before


def test_a_genealogy_without_a_population_answers_the_usual_queries():
    samples = draw("time")
    genealogy = samples[2]
    assert genealogy.sample([4, 5]).tree.time[:2].tolist() == [-0.2, -0.2]
    assert genealogy.sample(3).indices.tolist() == samples[2].sample(3).indices.tolist()
    assert genealogy.sample({"b": 2}).demes.tolist() == ["b", "b"]
    assert genealogy.families()["size"].sum() == 12 and genealogy.to_newick().count(",") == 11
    assert genealogy.tmrca(0, 1) <= genealogy.tmrca() and len(genealogy.graph) == len(genealogy.tree)
    record = json.loads(genealogy.to_tskit().provenance(0).record)["parameters"]
    assert (record["seed"], record["sample"]["replicate"], record["sample"]["size"][1]["deme"]) == (1, 2, "b")
    with pytest.raises(fv.InputError, match="not in this sample"):
        genealogy.lineage(12)


def test_samples_can_be_pickled_and_their_seed_gives_them_again():
    samples = draw("demes", rng=None)
    assert pickle.loads(pickle.dumps(samples))[3].to_newick() == samples[3].to_newick()
    assert draw("demes", rng=samples.seed).table.equals(samples.table) and len([*samples]) == 6


def test_a_sample_of_one():
    row = fv.sample(1, n=100, theta=5, until=1, rng=1).table.iloc[0]
    assert (row.k, row.tree_height, row.segregating_sites) == (1, 0, 0) and math.isnan(row.diversity)


def test_a_long_job_shows_progress_and_answers_a_signal(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    call = BILLION | {"selection": fv.Fertility([0, 1000]), "until": 0.02}
    fv.sample(5, **call)
    monkeypatch.setattr(interrupts, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            fv.sample(5, **call, replicates=100_000)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert "of 100,000 samples" in capsys.readouterr().err


@pytest.mark.parametrize(
    "start", [{"initial": {0: 999, 1: 1}}, {"initial": [0] * 1000, "changes": [fv.At(0.1, introduce=1)]}]
)
def test_a_harmful_mutant_is_sampled_early_and_refused_when_it_cannot_have_lasted(start):
    model = {"n": 1000, "theta": 0, "selection": fv.Fitness([1, 0.9]), "surviving": 1, "rng": 1} | start
    assert 1 in fv.sample(50, **model, until=0.101 if "changes" in start else 0.01).types
    with pytest.raises(fv.InputError, match="hopeless"):
        fv.sample(50, **model, until=1)


@pytest.mark.parametrize("mutation", [fv.Stepwise(), fv.KernelMutation(lambda old, rng: 0)])
def test_a_condition_that_is_never_met_is_given_up(mutation, monkeypatch):
    monkeypatch.setattr(survival, "PATIENCE", 10**5)
    with pytest.raises(fv.InputError, match="impossible or very rare"):
        fv.sample(5, n=100, theta=1, mutation=mutation, surviving=1000)


@pytest.mark.parametrize(
    ("size", "call", "words"),
    [
        ({"c": 501}, DEMES, "larger than the deme 'c', which has 500"),
        (11, {"until": 1, "changes": [fv.At(0.5, n=10)]}, "which has 10 individuals at t = 1"),
        ([fv.Take(60), fv.Take(60)], {}, "a sample of 120 is larger than the population"),
        ({"old": 5}, {"n": None, "demography": FILE}, "'old' does not exist at t = 0.2 .200 generations."),
        ([fv.Take(5, deme="east", t=-1)], {"n": None, "demography": FILE}, "it can be sampled from t = 0"),
        ({"d": 5}, DEMES, "'d'"),
        ([fv.Take(2), fv.Take(2, deme="a")], DEMES, "so all of them must"),
        ([fv.Take(2, t=1), fv.Take(2)], {}, "give a later until"),
        ([fv.Take(2, t=-1)], {"initial": {0: 100}}, "begins at t = 0"),
        (0, {}, "size must be a whole number"),
        ([3, 4], {}, "a list of Take"),
        (5, {"theta": 0, "until": 1e18}, "at most 1e"),
        (5, {"replicates": 0}, "replicates must be"),
        (50, {"replicates": 10**12}, "draw fewer"),
        (5, {"thetta": 1}, "did you mean 'theta'"),
        (5, BILLION | {"selection": fv.Fertility([0, 10**6]), "until": 1}, "4σ²T"),
        (5, BILLION | {"selection": fv.Fitness([1, 0]), "until": 1}, "do not fit"),
        (5, {"theta": 1e12}, "lower theta"),
        (5, {"policy": fv.Urn(alpha=0.5)}, "depends on the counts"),
        (5, {"policy": fv.LookDown(shuffle=False), "initial": range(100)}, "which level"),
        (5, {"changes": [fv.At(1, selection=fv.Fitness(abs))]}, "cannot be sampled without its population"),
        (5, {"changes": [fv.At(0, theta=0, selection=FITTER)]}, "give initial"),
        (5, {"initial": {0: 100}, "until": 1, "changes": [fv.At(0.5, theta=0, selection=FITTER)]}, "outside it"),
        (5, {"theta": 0, "initial": {2: 100}, "changes": [fv.At(0, selection=FITTER)]}, "initial has 2"),
        (5, {"surviving": 1, "until": 1, "changes": [fv.At(2, introduce=1)]}, "nothing brings it about"),
    ],
)  # fmt: skip
def test_bad_input_is_refused_with_what_would_do(size, call, words):
    with pytest.raises(fv.InputError, match=words):
        fv.sample(size, **{"n": 100, "theta": 1} | call)


def test_the_tmrca_of_early_individuals_counts_from_their_own_time():
    takes = [fv.Take(2, t=1), fv.Take(1, t=1.5), fv.Take(2, t=2)]
    samples = fv.sample(takes, n=1000, theta=1, replicates=20, rng=1)
    for whole in samples:
        depth = whole.tree.time - whole.tree.time[whole.mrca(0, 1)]
        pair = whole.sample([0, 1])
        assert whole.tmrca(0, 1) == whole.tmrca([0, 1]) == pair.tmrca() == pytest.approx(depth[0])
        assert pair.total_length() == pytest.approx(2 * depth[0])
        assert whole.tmrca(0) == whole.sample([0]).tmrca() == 0
        assert whole.tmrca(0, 2) == pytest.approx(1.5 - whole.tree.time[whole.mrca(0, 2)])
        assert whole.tmrca() == whole.tmrca(range(5)) == pytest.approx(2 - whole.tree.time[whole.mrca()])


# Joint spectra, and times before the present


@pytest.mark.parametrize(
    "model", [{"theta": 8}, {"sweep": fv.SelectiveSweep(0.1, mutation=0.003, end_frequency=0.5, deme="a")}]
)
def test_the_joint_spectrum_counts_the_mutations_on_each_tree(model):
    takes = [fv.Take(3, "c"), fv.Take(4, "a"), fv.Take(2, "c", fv.ago(10)), fv.Take(2, "b")]
    samples = fv.sample(takes, n={"a": 200, "b": 100, "c": 50}, migration=20, **model, replicates=30, rng=1)
    joint = samples.site_frequency_spectrum(by_deme=True)
    assert joint.shape == (30, 6, 5, 3) and joint.sum() > 60
    for spectrum, genealogy in zip(joint, samples, strict=True):
        expected, (enter, leave) = np.zeros_like(spectrum), genealogy.tree.tour()
        for node in genealogy.tree.change_node:
            below = genealogy.demes[(enter[node] <= enter[:11]) & (enter[:11] < leave[node])].tolist()
            expected[tuple(map(below.count, "cab"))] += len(below) < 11
        assert spectrum.tolist() == expected.tolist()


def test_ago_counts_back_from_until_or_from_a_demographys_present():
    def drawn(at, take, **settings):
        takes, changes = [fv.Take(2, t=take), fv.Take(3)], [fv.At(at, n=40)]
        samples = fv.sample(takes, theta=2, changes=changes, **settings, replicates=5, rng=1)
        return samples.times.tolist(), samples.table["tree_length"].tolist()

    ago, g = fv.ago, fv.generations
    assert drawn(ago(70), ago(20), n=100, until=1) == drawn(g(30), g(80), n=100, until=1)
    assert drawn(ago(70), ago(90), n=100) == drawn(0, g(-20), n=100, until=g(70))
    epochs = [{"start_size": 50, "end_time": 100}, {"start_size": 30}]
    file = {"demography": {"time_units": "generations", "demes": [{"name": "A", "epochs": epochs}]}}
    assert drawn(ago(70), ago(20), **file, until=ago(10)) == drawn(g(30), g(80), **file, until=g(90))
    population = fv.Population(**file, theta=0, changes=[fv.At(ago(70), n=40)], genealogy="tree").run(ago(60))
    assert (population.generation, population.n, population.genealogy.lines_of_descent(ago(0))) == (40, 40, 40)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fv.Population(10, 0, changes=[fv.At(fv.ago(5), n=4)]), "no present to count back from"),
        (lambda: fv.Population(10, 0, dt=fv.ago(5)), "dt is a length of time"),
        (lambda: fv.sample(2, n=10, theta=0, until=1, changes=[fv.At(fv.ago(11), n=4)]), "present at generation 10"),
        (lambda: fv.sample(2, n=10, theta=0, changes=[fv.At(fv.ago(5), n=4), fv.At(0, n=5)]), "so give until"),
        (lambda: fv.sample([fv.Take(1, t=fv.ago(5)), fv.Take(1, t=1)], n=10, theta=0), "give a later until"),
    ],
)
def test_ago_without_a_present_is_refused(call, message):
    with pytest.raises(fv.InputError, match=message):
        call()
