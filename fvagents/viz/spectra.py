"""Numbers of types by their numbers of copies, beside what the Ewens-Pitman model expects."""

from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import BarContainer

from fvagents._support.errors import InputError
from fvagents.theory.partitions.ewens_pitman import EwensPitman
from fvagents.viz import style
from fvagents.viz.predictions import checked_fit

if TYPE_CHECKING:
    from fvagents.inference.fitting import Fit
    from fvagents.measure import Measure
    from fvagents.viz.subject import Plottable, Subject

_MOST_CLASSES = 12
_MOST_ROWS = 300


def spectrum(source: "Plottable | Measure", *, model: EwensPitman | None = None, ax: Axes | None = None) -> Axes:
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
    from fvagents.measure import Measure
    from fvagents.viz import curves
    from fvagents.viz.subject import Subject

    if model is not None and not (isinstance(model, EwensPitman) and np.ndim(model.alpha) == np.ndim(model.theta) == 0):
        raise InputError(f"model must be one EwensPitman(alpha, theta); got {model!r:.200}")
    subject = None if isinstance(source, Measure) else Subject.of(source)
    measure = subject.measure if subject is not None else cast(Measure, source)
    where = ""
    notes = []
    if model is None and subject is not None:
        model = curves.partition_law(subject)
        where = " at equilibrium"
        notes = [] if model else ["The Ewens-Pitman formula is not this model's law."]
    elif subject is not None and subject.model.selection is not None:
        where = " if neutral"
    ends = _class_ends(measure.n, int(measure.counts.max()))

    ax = style.prepared(ax)
    observed = np.bincount(ends.searchsorted(measure.counts), minlength=len(ends))
    if subject is not None and (average := _average(subject, ends)) is not None:
        ax.plot(
            average[0], "o", color=style.BLUE, markersize=5, gid="average", label=f"average of {average[1]:,} times"
        )
    if model is not None:
        formula = f"Pitman, α = {model.alpha:.4g}, " if model.alpha else "Ewens, "
        label = f"mean{where} ({formula}θ = {model.theta:.4g})"
        ax.plot(_expected(model, measure.n, ends), marker="_", gid="theory", label=label, **style.THEORY)
    key = [(_bars(ax, ends.tolist(), observed), f"at {subject.moment(subject.times[-1])}" if subject else "observed")]
    return style.labelled(ax, "Spectrum", "copies of a type, j", "number of types", notes, key)


def fit_counts(fit: "Fit", *, ax: Axes | None = None) -> Axes:
    """Plot the observed numbers of types by how often each was seen, beside those that a fit expects.

    Args:
        fit: A result of `EwensPitman.fit`.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    _, ends, observed, expected = zip(*checked_fit(fit).size_classes(), strict=True)
    ax = style.prepared(ax)
    label = f"expected (α = {fit.predictor.alpha:.4g}, θ = {fit.predictor.theta:,.5g})"
    ax.plot(expected, marker="o", markersize=4, gid="theory", label=label, **style.THEORY)
    key = [(_bars(ax, [*ends], np.array(observed)), "observed")]
    notes = [f"{fit.n:,} items of {fit.k:,} types."]
    return style.labelled(ax, "Frequency counts", "times a type was seen", "number of types", notes, key)


def _bars(ax: Axes, ends: list[int], heights: np.ndarray) -> BarContainer:
    """Draw a bar for each class, and fit the axes to them and to what is drawn already."""
    bars = ax.bar(range(len(ends)), heights, color=style.PALE_BLUE)
    names = [
        f"{end}" if end == below + 1 else f"{below + 1:,}+" if end == ends[-1] else f"{below + 1:,}–\n{end:,}"
        for below, end in zip([0, *ends], ends, strict=False)
    ]
    ax.set_xticks(range(len(ends)), names, size=7 if len(ends) >= (12 if ends[-1] < 10**5 else 10) else 8)
    if (top := ax.dataLim.y1) > 40:
        style.logarithmic(ax, "y", (0.3, 1.5 * top))
    else:
        ax.set_ylim(0, 1.05 * top)
    return bars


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


def _average(subject: "Subject", ends: np.ndarray) -> tuple[np.ndarray, int] | None:
    """The mean number of types in each class over evenly spaced rows, and the number of those rows."""
    spectra = subject.collected("spectrum")
    column = spectra or subject.collected("frequencies")
    rows = subject.rows(_MOST_ROWS)
    if len(rows) < 2 or not column or subject.size_varies:
        return None
    chosen = [column[row] for row in rows]
    values = np.fromiter(chain.from_iterable(row.values() for row in chosen), float)
    sizes = np.fromiter(chain.from_iterable(chosen), float) if spectra else np.rint(values * ends[-1])
    return np.bincount(ends.searchsorted(sizes), values if spectra else None, len(ends)) / len(rows), len(rows)
