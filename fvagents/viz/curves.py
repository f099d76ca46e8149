"""A column of the history, and the spectrum, beside the exact means that are the model's law at this very n."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.forces.mutation import FiniteAlleles, InfiniteAlleles, Stepwise
from fvagents.measure import Measure
from fvagents.theory.partitions.ewens_pitman import EwensPitman
from fvagents.viz import style
from fvagents.viz.predictions import class_bars
from fvagents.viz.subject import MOST_TIMES, Plottable, Subject, listed_types

# By standard column or ready collector: the title, and the label of the y axis.
_WORDS = {
    "k": ("Number of types", "types present, K"),
    "heterozygosity": ("Heterozygosity", "chance that two individuals differ"),
    "mean_fitness": ("Mean fitness", "fitness"),
    "mean_log_fitness": ("Mean log fitness", "log fitness"),
    "mean_type": ("Mean type", "type"),
    "type_variance": ("Variance of the types", "variance"),
    "fst": ("Differentiation between demes", "Hudson's F_ST"),
    "sizes": ("Size", "individuals alive"),
    "tree_height": ("Tree height", "height (diffusion units)"),
    "tree_length": ("Tree length", "length (diffusion units)"),
    "founders_left": ("Founders left", "founders with living descendants"),
    "lines_of_descent": ("Lines of descent", "unmutated lines from t = 0"),
}
_MOST_CLASSES = 12
_MOST_AVERAGED = 300
_STANDARD = ("k", "heterozygosity", "mean_fitness")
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
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> population = fv.Population(50, 2, dt=0.1, rng=1).run(until=1)
        >>> fv.viz.statistic(population, "k").get_title("left")
        'Number of types'
    """
    subject = Subject.of(source)
    if column in _NEED_GENEALOGY and column not in subject.columns:
        raise subject.refusal(f"a plot of {column}", genealogy="tree", collect=[column])
    values = np.array(subject.columns[checks.choice("column", column, numeric_columns(subject))], float)
    mean = mean_of(subject, column) if checks.flag("theory", theory) else Mean()
    times = subject.times * subject.pace
    end = times[-1] if len(times) > 1 else times[0] + subject.dt * subject.pace
    rows = _extreme_rows(values)

    ax = style.prepared(ax)
    marker = "o" if len(times) <= 20 else ""
    (line,) = ax.plot(times[rows], values[rows], color=style.BLUE, linewidth=1.1, marker=marker, ms=4, gid="path")
    if mean.over_time is not None and len(times) > 1:
        grid = end * np.linspace(0, 1, 60) ** 3
        label = "exact mean, given the start"
        ax.plot(grid, mean.over_time(grid / subject.pace), gid="theory", label=label, **style.THEORY)
    elif mean.at_equilibrium is not None:
        label = f"mean at equilibrium, {mean.at_equilibrium:,.5g}"
        ax.plot([times[0], end], [mean.at_equilibrium] * 2, gid="theory", label=label, **style.THEORY)
    ax.set_xlim(times[0], end)
    known = subject.collector_of(column) or (column if column in _STANDARD else "")
    _scale(ax, known, max(subject.model.n, np.nanmax(values, initial=0)))
    missing = np.isnan(values).sum()
    notes = {
        f"Of {len(values):,} times, the local extremes are drawn.": len(rows) < len(values),
        f"Undefined at {missing:,} of {len(values):,} times.": missing,
        "All demes are pooled.": known in _STANDARD and len(subject.model.demes) > 1,
    }
    title, y = _WORDS.get(known, (style.name_of(column, 48),) * 2)
    key = [(line, "this run")] if ax.get_legend_handles_labels()[0] else []
    return style.labelled(ax, title, subject.time_label, y, notes, key)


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
    elif known and known not in ("mean_fitness", "mean_log_fitness", "mean_type"):
        ax.set_ylim(0, 1.1 * max(ax.get_ylim()[1], 1))
    if known in ("k", "founders_left", "lines_of_descent"):
        ax.locator_params("y", integer=True)
    style.in_full(ax.yaxis)


def _extreme_rows(values: np.ndarray) -> np.ndarray:
    """All rows of a short history; of a long one, the least and the greatest of each short stretch."""
    width = len(values) // MOST_TIMES
    if width < 4:
        return np.arange(len(values))
    stretches = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    starts = np.arange(0, len(values), width)
    return np.unique(np.r_[0, starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1), len(values) - 1])


def spectrum(source: Plottable | Measure, *, model: EwensPitman | None = None, ax: Axes | None = None) -> Axes:
    """Plot the number of types that have j copies, summed over ever wider classes of j.

    If `frequencies` or `spectrum` was collected, the average over the history is drawn too.

    Args:
        source: A population, a measure, a run from `read_run`, or a run's folder.
        model: The model whose mean to draw. By default it is Ewens's or Pitman's formula, where that is the
            population's law at equilibrium.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> population = fv.Population(50, 2, rng=1).run(until=1)
        >>> fv.viz.spectrum(population).get_title("left")
        'Spectrum'
    """
    if model is not None and not (isinstance(model, EwensPitman) and np.ndim(model.alpha) == np.ndim(model.theta) == 0):
        raise InputError(f"model must be one EwensPitman(alpha, theta); got {model!r:.200}")
    subject = None if isinstance(source, Measure) else Subject.of(source)
    measure: Any = subject.measure if subject else source
    where = " if neutral" if subject and subject.model.selection is not None else ""
    if model is None and subject:
        model = partition_law(subject)
        where = " at equilibrium"
    ends = _class_ends(measure.n, int(measure.counts.max()))
    observed = np.bincount(ends.searchsorted(measure.counts), minlength=len(ends))

    ax = style.prepared(ax)
    if subject and not subject.size_varies:
        _draw_average(ax, subject, ends)
    if model is not None:
        formula = f"Pitman, α = {model.alpha:.4g}, " if model.alpha else "Ewens, "
        label = f"mean{where} ({formula}θ = {model.theta:.4g})"
        ax.plot(_expected(model, measure.n, ends), marker="_", gid="theory", label=label, **style.THEORY)
    key = [(class_bars(ax, ends.tolist(), observed), f"at {subject.moment()}" if subject else "observed")]
    notes = {"The Ewens-Pitman formula is not this model's law.": subject and model is None}
    return style.labelled(ax, "Spectrum", "copies of a type, j", "number of types", notes, key)


def _class_ends(n: int, largest: int) -> np.ndarray:
    """The largest j of each class: powers of 2, or of a larger base, to a little past the largest count; then n."""
    if n <= _MOST_CLASSES:
        return np.arange(1, n + 1)
    reach = min(n, 8 * largest)
    base = next((base for base, limit in ((2, 2**11), (4, 4**8), (10, 10**7)) if reach <= limit), 100)
    return np.array([base**power for power in range(_MOST_CLASSES) if base**power < reach] + [n])


def _expected(model: EwensPitman, n: int, ends: np.ndarray) -> np.ndarray:
    """Sums of E M_j. It is smooth away from j = 1 and j = n, so there it is interpolated, to about one part in 1e5."""
    steps = np.geomspace(1, n, 5000).round().astype(np.int64)
    sizes = np.unique(np.concatenate([steps, n + 1 - steps, ends]))
    means = model.expected_spectrum(n, sizes)
    gaps = np.diff(sizes)
    since_last = (means[:-1] * (gaps - 1) + means[1:] * (gaps + 1)) / 2
    return np.bincount(ends.searchsorted(sizes), np.append(means[0], since_last))


def _draw_average(ax: Axes, subject: Subject, ends: np.ndarray) -> None:
    """Draw the mean number of types in each class over evenly spaced rows, if the history has them."""
    spectra = subject.collected("spectrum")
    column = spectra or subject.collected("frequencies")
    if column and len(column) > 1:
        rows = [column[row] for row in subject.rows(_MOST_AVERAGED)]
        values = np.fromiter(chain.from_iterable(row.values() for row in rows), float)
        sizes = np.fromiter(chain.from_iterable(rows), float) if spectra else np.rint(values * ends[-1])
        means = np.bincount(ends.searchsorted(sizes), values if spectra else None, len(ends)) / len(rows)
        ax.plot(means, "o", color=style.BLUE, markersize=5, gid="average", label=f"average of {len(rows):,} times")


class Mean(NamedTuple):
    """A statistic's mean: at equilibrium, or as a function of time given the start."""

    at_equilibrium: float | None = None
    over_time: Callable[[np.ndarray], np.ndarray] | None = None


def partition_law(subject: Subject) -> EwensPitman | None:
    """The law of the partition into types at equilibrium, where that is Ewens's or Pitman's."""
    model = subject.model
    if not (subject.is_steady and model._neutral and isinstance(model.mutation, InfiniteAlleles)):
        return None
    has_law = model._scheduler._clock != "semi-markov" if model._alpha else model.theta > 0
    return EwensPitman(model._alpha, model.theta) if has_law else None


def mean_of(subject: Subject, column: str) -> Mean:
    """What is known of the mean of a column of the history."""
    model = subject.model
    collector = subject.collector_of(column)
    start = subject.columns[column][0]
    is_timed = not subject.intervened and model._exchangeable
    if not (model._neutral and subject.is_steady):
        return Mean()
    if collector == "tree_height" and not model._alpha:
        return Mean(2 * (1 - 1 / model.n))
    if collector == "tree_length" and not model._alpha:
        return Mean(2 * float(np.sum(1 / np.arange(1, model.n))))
    if model._diffuses and collector == "type_variance":
        end = model.mutation._variance_in(model.scale)  # type: ignore[attr-defined]
        return Mean(end, (lambda t: end + (start - end) * np.exp(-t)) if is_timed else None)
    if model._diffuses:
        return Mean()
    if column == "heterozygosity":
        return _heterozygosity(subject, start, is_timed)
    if column == "k":
        return Mean(_types(subject))
    starts_apart = start == model.n and not subject.intervened
    if collector in ("lines_of_descent", "founders_left") and starts_apart and not model._alpha:
        return Mean(over_time=partial(_lines, model.theta if collector == "lines_of_descent" else 0.0, model.n))
    return Mean()


def _heterozygosity(subject: Subject, start: float, is_timed: bool) -> Mean:
    model = subject.model
    theta = model.theta
    lag = 0.0
    if partition_law(subject):
        end = (theta + model._alpha) / (1 + theta)
        is_timed = is_timed and (not model._alpha or model._scheduler._clock == "constant")
    elif model._alpha:
        return Mean()
    elif theta == 0:
        end = 0.0
    elif isinstance(model.mutation, FiniteAlleles):
        chances = model.mutation._chances
        alike = float(chances @ chances)
        end = theta * (1 - alike) / (1 + theta)
        if not (frequencies := subject.collected("frequencies")):
            return Mean(end)
        # A mutant matches another individual with a chance that relaxes from `matching` to `alike` at rate θ/2.
        matching = float(chances @ [frequencies[0].get(x, 0.0) for x in listed_types(model)])
        lag = theta * (alike - matching) / (1 + theta / 2)
    else:
        # Ohta and Kimura's formula.
        return Mean(1 - (1 + 2 * theta) ** -0.5 if isinstance(model.mutation, Stepwise) else None)

    def over_time(t: np.ndarray) -> np.ndarray:
        return end + lag * np.exp(-theta * t / 2) + (start - end - lag) * np.exp(-(1 + theta) * t)

    return Mean(end, over_time if is_timed else None)


def _types(subject: Subject) -> float | None:
    model = subject.model
    if law := partition_law(subject):
        return float(law.blocks(model.n).mean())
    if not (isinstance(model.mutation, FiniteAlleles) and model.theta):
        return None
    from scipy.special import betaln

    # A type is absent with a beta-binomial chance.
    others = model.theta * (1 - model.mutation._chances).clip(0)
    return float(-np.expm1(betaln(model.theta, model.n) - betaln(others, model.n)).sum())


def _lines(theta: float, n: int, times: np.ndarray) -> np.ndarray:
    from fvagents.theory.diffusion.lines_of_descent import LinesOfDescent

    return np.array([LinesOfDescent(theta, t, start=n).mean() if t else n for t in times.tolist()])
