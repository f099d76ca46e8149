"""Numbers of types by their numbers of copies, beside what the Ewens-Pitman model expects."""

from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from matplotlib.axes import Axes

from fvagents._support.errors import InputError
from fvagents.theory.partitions.ewens_pitman import EwensPitman
from fvagents.viz import style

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
    places = np.arange(len(ends))
    shown = [np.bincount(ends.searchsorted(measure.counts), minlength=len(ends))]
    bars = ax.bar(places, shown[0], color=style.PALE_BLUE)
    entries: list[tuple[Any, str]] = [
        (bars, "observed" if subject is None else f"at {subject.moment(subject.times[-1])}")
    ]
    if subject is not None and (average := _average(subject, ends)) is not None:
        shown.append(average[0])
        (dots,) = ax.plot(places, average[0], "o", color=style.BLUE, markersize=5, gid="average")
        entries.append((dots, f"average of {average[1]:,} times"))
    if model is not None:
        shown.append(_expected(model, measure.n, ends))
        (line,) = ax.plot(places, shown[-1], marker="_", gid="theory", **style.THEORY)
        formula = f"Pitman, α = {model.alpha:.4g}, " if model.alpha else "Ewens, "
        entries.append((line, f"mean{where} ({formula}θ = {model.theta:.4g})"))
    _finish(ax, ends.tolist(), np.concatenate(shown), entries)
    return style.labelled(ax, "Spectrum", "copies of a type, j", "number of types", notes)


def fit_counts(fit: "Fit", *, ax: Axes | None = None) -> Axes:
    """Plot the observed numbers of types by how often each was seen, beside those that a fit expects.

    Args:
        fit: A result of `EwensPitman.fit`.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    from fvagents.viz.predictions import checked_fit

    _, ends, observed, expected = zip(*checked_fit(fit).size_classes(), strict=True)
    ax = style.prepared(ax)
    places = np.arange(len(ends))
    bars = ax.bar(places, observed, color=style.PALE_BLUE)
    (line,) = ax.plot(places, expected, marker="o", markersize=4, gid="theory", **style.THEORY)
    entries = [(bars, "observed"), (line, f"expected (α = {fit.predictor.alpha:.4g}, θ = {fit.predictor.theta:,.5g})")]
    _finish(ax, [*ends], np.array(observed + expected), entries)
    notes = [f"{fit.n:,} items of {fit.k:,} types."]
    return style.labelled(ax, "Frequency counts", "times a type was seen", "number of types", notes)


def _finish(ax: Axes, ends: list[int], heights: np.ndarray, entries: list[tuple[Any, str]]) -> None:
    names = [
        f"{end}" if end == below + 1 else f"{below + 1:,}+" if end == ends[-1] else f"{below + 1:,}–\n{end:,}"
        for below, end in zip([0, *ends], ends, strict=False)
    ]
    ax.set_xticks(range(len(ends)), names, size=7 if len(ends) >= (12 if ends[-1] < 10**5 else 10) else 8)
    top = heights.max()
    if top > 40:
        ax.set_ylim(0.3, 1.5 * top)
        style.logarithmic(ax, "y")
    else:
        ax.set_ylim(0, 1.05 * top)
    style.key_above(ax, entries)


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
    frequencies = subject.collected("frequencies")
    rows = subject.rows(_MOST_ROWS)
    column = spectra or frequencies
    if len(rows) < 2 or not column or subject.size_varies:
        return None
    chosen = [column[row] for row in rows]
    values = np.fromiter(chain.from_iterable(row.values() for row in chosen), float)
    if spectra:
        sizes = np.fromiter(chain.from_iterable(chosen), float)
        numbers = values
    else:
        sizes = np.rint(values * ends[-1])
        numbers = None
    return np.bincount(ends.searchsorted(sizes), numbers, len(ends)) / len(rows), len(rows)
