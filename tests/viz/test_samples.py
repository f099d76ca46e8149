import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import fvagents as fv
from fvagents import InputError
from fvagents.cli import app
from fvagents.scenarios.scenario import Scenario
from fvagents.viz.controls import Controls


def drawn(plot, *arguments, gid, **options):
    ax = plot(*arguments, ax=Figure().subplots(), **options)
    return next(artist for artist in ax.get_children() if artist.get_gid() == gid)


def titles(figure):
    return [ax.get_title("left") for ax in figure.axes]


@pytest.mark.parametrize("mode", ["site", "branch"])
def test_a_neutral_spectrum_lies_on_its_line(mode):
    samples = fv.sample(6, n=10**6, theta=20, replicates=1000, rng=1)
    dots, line = (drawn(fv.viz.site_frequency_spectrum, samples, mode=mode, gid=gid) for gid in ("spectrum", "kingman"))
    assert dots.get_ydata() == pytest.approx(line.get_ydata(), rel=0.2)
    if mode == "site":
        pooled = samples.site_frequency_spectrum().sum(axis=0)[1:-1]
        assert dots.get_ydata() == pytest.approx(pooled / pooled.sum())


def test_a_histogram_of_counts_has_a_bar_for_each():
    samples = fv.sample(8, n=1000, theta=2, replicates=300, rng=1)
    shares, edges, _ = drawn(fv.viz.distribution, samples, "k", gid="bars").get_data()
    assert shares == pytest.approx(np.bincount(samples.table["k"])[(edges[:-1] + 0.5).astype(int)] / 300)
    assert shares.sum() == pytest.approx(1)
    with pytest.raises(InputError, match="undefined in every one"):
        fv.viz.distribution(samples, "fst")


@pytest.mark.parametrize("size", [1, 200, [fv.Take(3, t=0), fv.Take(4)]])
def test_any_samples_have_an_overview(size):
    samples = fv.sample(size, n=1000, theta=2, until=0.5, rng=1)
    assert "Genealogy at t = 0.5, replicate 0" in titles(fv.viz.overview(samples))


def test_the_ready_sweeps_leave_their_valleys():
    pytest.importorskip("msprime")

    def middle_and_ends(samples, deme=None):
        values = drawn(fv.viz.diversity, samples, deme=deme, mode="branch", gid="diversity").get_data().values
        return values[20], values[[0, -1]].mean()

    middle, ends = middle_and_ends(fv.Scenario.read("valley", ["seed=1", "replicates=20"]).samples())
    assert middle < 0.3 * ends
    samples = fv.Scenario.read("local-sweep", ["seed=1", "replicates=20"]).samples()
    (island, far), (mainland, _) = (middle_and_ends(samples, deme) for deme in ("island", "mainland"))
    assert island < 0.5 * far and island < 0.3 * mainland


def test_a_run_of_samples_is_drawn_and_drawn_again(tmp_path):
    pytest.importorskip("msprime")
    for words in (f"run local-sweep --set replicates=3 --out {tmp_path}", f"plot {tmp_path} --show tree --show fst"):
        assert CliRunner().invoke(app, words.split(), catch_exceptions=False).exit_code == 0
    assert (tmp_path / "overview.png").exists() and (tmp_path / "plot.png").exists()
    assert titles(fv.viz.overview(tmp_path))[1:3] == [
        "Diversity along the genome, in island",
        "Site-frequency spectrum",
    ]
    of_folder = drawn(fv.viz.diversity, tmp_path, gid="diversity")
    of_samples = drawn(fv.viz.diversity, fv.read_run(tmp_path).samples, gid="diversity")
    assert of_folder.get_data().values.tolist() == of_samples.get_data().values.tolist()
    with pytest.raises(InputError, match="holds samples"):
        fv.viz.muller(tmp_path)


def test_points_from_a_prior_are_a_cloud():
    points = [{"theta": 1 + i / 10, "n": 100 + i} for i in range(120)]
    done = fv.sweep(sample=5, points=points, seed=1, workers=1)
    dots = drawn(fv.viz.sweep_lines, done, "k", x="theta", gid="runs")
    assert dots.get_xydata().tolist() == done.results[["theta", "k"]].to_numpy().tolist()
    assert titles(fv.viz.overview(done))[0] == "diversity in each run"


def test_the_explorer_refuses_samples():
    with pytest.raises(InputError, match="draws only samples"):
        Controls(fv.Scenario.read("valley"))


def drawn_spectrum(source, **options):
    ax = fv.viz.site_frequency_spectrum(source, ax=Figure().subplots(), **options)
    return {line.get_gid(): line.get_xydata() for line in ax.lines}


def test_a_small_tree_is_drawn_as_it_is():
    pop = fv.Population(5, 200, genealogy="tree", rng=1)
    for mode in ("site", "branch"):
        spectrum, lines = pop.genealogy.site_frequency_spectrum(mode)[1:-1], drawn_spectrum(pop, mode=mode)
        np.testing.assert_allclose(np.nan_to_num(lines["spectrum"][:, 1]), spectrum / spectrum.sum())
    np.testing.assert_allclose(lines["kingman"], [[0.2, 0.48], [0.4, 0.24], [0.6, 0.16], [0.8, 0.12]])


@pytest.mark.parametrize("n", [2, 31, 32, 200])
def test_morans_trees_lie_on_kingmans_line(n):
    trees = [fv.Population(n, 0, genealogy="tree", rng=seed).genealogy for seed in range(500)]
    lines = drawn_spectrum(trees, mode="branch")
    assert (np.diff(lines["spectrum"][:, 0]) > 0).all()
    np.testing.assert_allclose(lines["spectrum"][:8], lines["kingman"][:8], rtol=0.2)


def test_the_ready_scenario_has_more_singletons_and_rises_again():
    scenario = Scenario.read("sweepstakes")
    lines = drawn_spectrum(fv.Population(**scenario.arguments(), rng=1).run(scenario.until))
    shares = lines["spectrum"][:, 1]
    assert shares[0] > 2 * lines["kingman"][0, 1] and shares[-3:].mean() > 3 * np.nanmin(shares)


def test_times_with_several_founders_are_left_out():
    pop = fv.Population(6, 9, initial=range(6), genealogy="tree", collect=["site_spectrum"], dt=20, rng=1).run(20)
    assert pop.history.site_spectrum[0] is None
    np.testing.assert_allclose(drawn_spectrum(pop)["spectrum"], drawn_spectrum(pop.genealogy)["spectrum"])


def test_a_tree_without_mutations_has_no_points():
    assert np.isnan(drawn_spectrum(fv.Population(6, 0, genealogy="tree"))["spectrum"][:, 1]).all()


def test_what_cannot_be_drawn_is_refused():
    genealogy = fv.Population(6, 1, genealogy="tree").genealogy
    for source, cause in [
        (fv.Population(6, 1), 'genealogy="tree"'),
        ([genealogy, genealogy.sample(3)], "one size"),
        ([], "one size"),
        (genealogy.sample(1), "at least two"),
    ]:
        with pytest.raises(fv.InputError, match=cause):
            drawn_spectrum(source)
