"""The explorer's four plots."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fvagents.agents.population import Population
from fvagents.viz import bands, curves, demes, graphs, laws, site_spectra, spectra, style, trees
from fvagents.viz.figures import Panel
from fvagents.viz.subject import Subject

# In inches: a tile and its margins.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 5.0, 3.2, 0.82, 0.2, 0.6, 0.56


def of(subject: Subject, neutral: Population | None) -> list[Figure]:
    """The frequencies, the tree, a plot that suits the model, and the heterozygosity.

    Args:
        subject: The run so far.
        neutral: Under selection, the same population without it. It is run on as far as it is needed.
    """
    return [
        _tile(partial(bands.frequencies, subject)),
        _tile(partial(trees.tree, subject)),
        _tile(_third(subject, neutral)),
        _tile(partial(_heterozygosity, subject, neutral)),
    ]


def _third(subject: Subject, neutral: Population | None) -> Panel:
    model = subject.model
    if subject.has_graph_to_draw:
        return partial(graphs.on_graph, subject)
    if model.size_varies or len(model.demes) > 1:
        return partial(demes.sizes if model.size_varies else demes.frequency_by_deme, subject)
    if model.mutation.has_effects:
        column = next(name for name in subject.columns if subject.collector_of(name) == "mean_log_fitness")
        return partial(curves.statistic, subject, column)
    if any(subject.collected("site_spectrum") or ()):
        return partial(site_spectra.site_frequency_spectrum, subject)
    if subject.has_few_types and neutral is not None:
        return partial(curves.statistic, subject, "mean_fitness")
    law = None if neutral is None or neutral.model.changes else laws.partition_law(Subject(neutral))
    return partial(spectra.spectrum, subject, model=law)


def _heterozygosity(subject: Subject, neutral: Population | None, ax: Axes) -> None:
    """Under selection it has the exact neutral mean beside it, or one neutral run where no such mean is known."""
    curves.statistic(subject, theory=neutral is None, ax=ax)
    if neutral is None:
        return
    mean = laws.Mean() if neutral.model.changes else laws.mean_of(Subject(neutral), "heterozygosity")
    times = (subject.times[-1] or subject.dt) * np.linspace(0, 1, 60) ** 3
    if mean.over_time is not None:
        values, name = mean.over_time(times), "neutral mean, given the start"
    elif mean.at_equilibrium is not None:
        values, name = np.full(len(times), mean.at_equilibrium), "neutral mean at equilibrium"
    else:
        other = Subject(neutral.run(until=subject.times[-1]))
        rows, name = other.rows(), "one neutral run from the same start"
        times, values = other.times[rows], np.array(other.columns["heterozygosity"])[rows]
    (line,) = ax.plot(times * subject.pace, values, gid="neutral", **style.THEORY)
    style.key_above(ax, [(ax.lines[0], "this run"), (line, name)])


def _tile(panel: Panel) -> Figure:
    figure = Figure((_WIDTH, _HEIGHT), dpi=125)
    figure.set_layout_engine("none")
    extent = 1 - (_LEFT + _RIGHT) / _WIDTH, 1 - (_TOP + _BOTTOM) / _HEIGHT
    panel(ax=figure.add_axes((_LEFT / _WIDTH, _BOTTOM / _HEIGHT, *extent)))
    return figure
