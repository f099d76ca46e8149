"""A legend hides nothing, and stays within its picture."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import fvagents as fv
from tests.viz.drawn import axes, explored


def assert_legends_are_clear(figure):
    """Drawn without its legends, the figure is blank where they were."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    boxes = []
    for legend in filter(None, (ax.get_legend() for ax in figure.axes)):
        boxes.append(legend.get_window_extent().frozen())
        legend.set_visible(False)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    for box in boxes:
        assert figure.bbox.contains(box.x0, box.y0) and figure.bbox.contains(box.x1, box.y1)
        left, bottom, right, top = box.extents.round().astype(int)
        assert (pixels[bottom:top, left:right] == 255).all()


@pytest.mark.parametrize(
    ("name", "n"),
    [("neutral", 50), ("viability", 100), ("cline", 200), ("bottleneck", 200), ("sweepstakes", 50), ("lattice", 100)],
)
def test_in_the_explorer_and_the_overview(name, n):
    scenario = fv.Scenario.read(name, ["seed=1"])
    model = explored(scenario, n=n)
    for _ in range(25):
        model.step()
    for figure in [*model.tiles(), fv.viz.overview(model.population)]:
        assert_legends_are_clear(figure)


def test_with_many_long_names():
    base = {f"the allele with the long name {i}": 1 / 9 for i in range(9)}
    mutation = {"kind": "finite-alleles", "base": base}
    scenario = fv.Scenario.of({"n": 60, "theta": 50, "mutation": mutation, "seed": 1})
    for figure in explored(scenario).tiles():
        assert_legends_are_clear(figure)


def test_of_a_fit():
    assert_legends_are_clear(fv.viz.overview(fv.EwensPitman.fit(fv.EwensPitman(0.5, 10).sample(2000, rng=1))))


def test_a_legend_names_each_label_on_the_axes_once():
    ax = axes()
    ax.plot([0, 1], [0.2, 0.3], label="my data")
    for seed in range(2):
        fv.viz.statistic(fv.Population(10, 1, rng=seed).run(1), ax=ax)
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["this run", "my data", "exact mean, given the start"]
