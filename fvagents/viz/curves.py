"""One column of the history against time, beside its exact mean."""

from numbers import Real

import numpy as np
from matplotlib.axes import Axes

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.viz import laws, style
from fvagents.viz.subject import MOST_TIMES, Plottable, Subject

# By standard column or ready collector: the title, and the label of the y axis.
_WORDS = {
    "k": ("Number of types", "types present, K"),
    "heterozygosity": ("Heterozygosity", "chance that two individuals differ"),
    "mean_fitness": ("Mean fitness", "fitness"),
    "mean_log_fitness": ("Mean log fitness", "log fitness"),
    "fst": ("Differentiation between demes", "Hudson's F_ST"),
    "sizes": ("Size", "individuals alive"),
    "tree_height": ("Tree height", "height (diffusion units)"),
    "tree_length": ("Tree length", "length (diffusion units)"),
    "founders_left": ("Founders left", "founders with living descendants"),
    "lines_of_descent": ("Lines of descent", "unmutated lines from t = 0"),
}
_NEED_GENEALOGY = ("tree_height", "tree_length", "founders_left", "lines_of_descent")


def statistic(
    source: Plottable, column: str = "heterozygosity", *, theory: bool = True, ax: Axes | None = None
) -> Axes:
    """Plot a numeric column of the history against time.

    Args:
        source: A population, a run from `read_run`, or a run's folder.
        column: The column's name.
        theory: Whether to draw the model's exact mean too, where one is known: as a curve from the start if possible,
            and otherwise as the level at equilibrium.
        ax: The axes to draw on. By default a new pyplot figure is made.

    Returns:
        The axes.

    Example:
        >>> import fvagents as fv
        >>> from matplotlib.figure import Figure
        >>> population = fv.Population(50, 2, dt=0.1, rng=1).run(until=1)
        >>> fv.viz.statistic(population, "k", ax=Figure().subplots()).get_title("left")
        'Number of types'
    """
    subject = Subject.of(source)
    if column in _NEED_GENEALOGY and column not in subject.columns:
        raise InputError(subject.advice(f"a plot of {column}", genealogy="tree", collect=[column]))
    values = np.array(subject.columns[checks.choice("column", column, numeric_columns(subject))], float)
    mean = laws.mean_of(subject, column) if checks.flag("theory", theory) else laws.Mean()
    ax, times, notes = style.prepared(ax), subject.times * subject.pace, []
    dt = subject.dt * subject.pace
    rows = _extreme_rows(values)
    if len(rows) < len(values):
        notes.append(f"Of {len(values):,} times, the local extremes are drawn.")
    if missing := int(np.isnan(values).sum()):
        notes.append(f"Undefined at {missing:,} of {len(values):,} times.")
    marker = "o" if len(times) <= 20 else ""
    (line,) = ax.plot(times[rows], values[rows], color=style.BLUE, linewidth=1.1, marker=marker, ms=4, gid="path")
    exact = None
    if mean.over_time is not None and len(times) > 1:
        grid = times[-1] * np.linspace(0, 1, 60) ** 3
        exact = (
            ax.plot(grid, mean.over_time(grid / subject.pace), gid="theory", **style.THEORY)[0],
            "exact mean, given the start",
        )
    elif mean.at_equilibrium is not None:
        level = [mean.at_equilibrium] * 2
        (flat,) = ax.plot([times[0], max(times[-1], dt)], level, gid="theory", **style.THEORY)
        exact = flat, f"mean at equilibrium, {mean.at_equilibrium:,.5g}"
    ax.set_xlim(times[0], times[-1] if len(times) > 1 else times[0] + dt)
    known = subject.collector_of(column) or (column if column in ("k", "heterozygosity", "mean_fitness") else "")
    _scale(ax, known, max(subject.model.n, np.nanmax(values, initial=0)))
    if known in ("k", "heterozygosity", "mean_fitness") and len(subject.model.demes) > 1:
        notes.append("All demes are pooled.")
    if exact is not None:
        style.key_above(ax, [(line, "this run"), exact])
    title, y = _WORDS.get(known, (style.name_of(column, 48),) * 2)
    return style.labelled(ax, title, subject.time_label, y, notes)


def numeric_columns(subject: Subject) -> list[str]:
    """The columns, other than the time, that hold numbers."""
    times = ("t",) if subject.pace == 1 else ("t", "generation")
    return [
        name
        for name, values in subject.columns.items()
        if name not in times and all(issubclass(kind, Real | np.bool_ | type(None)) for kind in set(map(type, values)))
    ]


def _scale(ax: Axes, known: str, n: float) -> None:
    if known in ("founders_left", "lines_of_descent") and ax.get_ylim()[1] > 50:
        ax.set_ylim(0.5, 1.5 * n)
        style.logarithmic(ax, "y")
        return
    if known == "heterozygosity":
        ax.set_ylim(0, 1.02)
    elif known == "fst":
        ax.set_ylim(min(ax.get_ylim()[0], 0), 1.1 * max(ax.get_ylim()[1], 0.01))
    elif known and known not in ("mean_fitness", "mean_log_fitness"):
        ax.set_ylim(0, 1.1 * max(ax.get_ylim()[1], 1))
    if known in ("k", "founders_left", "lines_of_descent"):
        ax.locator_params("y", integer=True)
    style.in_full(ax.yaxis)


def _extreme_rows(values: np.ndarray) -> np.ndarray:
    """All rows of a short history; of a long one, the least and the greatest of each short stretch."""
    width = len(values) // MOST_TIMES
    if width < 4:
        return np.arange(len(values))
    starts = np.arange(0, len(values) - width + 1, width)
    stretches = values[: starts[-1] + width].reshape(-1, width)
    ends = [0], np.arange(starts[-1] + width - 1, len(values))
    return np.unique(np.concatenate([starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1), *ends]))
