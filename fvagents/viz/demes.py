"""Sizes and frequencies by deme."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex

from fvagents._support.errors import InputError
from fvagents.model.demes import SteppingStones
from fvagents.model.structure import RESIZE
from fvagents.viz import style
from fvagents.viz.subject import Plottable, Subject

# Okabe and Ito's scheme, so that a deme is not taken for a type.
_COLOURS = ("#E69F00", "#0072B2", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
_MOST_NAMES = 8
_CLINE_TIMES = 9
SHADED = "Demes go from dark to light in their order."

# By deme: times in diffusion units, and the value from each on. It is NaN while the deme does not exist.
Curves = dict[Hashable, tuple[np.ndarray, np.ndarray]]


def sizes(source: Plottable, *, ax: Axes | None = None) -> Axes:
    """Plot the size of each deme, or of the one population, against time.

    A demography's sizes are drawn exactly. Those set by `At` or by hand need `collect=["sizes"]`, and are drawn at
    the times of the history.

    Args:
        source: A population, a run from `read_run`, or a run's folder.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> pop = fv.Population(100, 2, changes=[fv.At(0.5, n=10)], dt=0.1, collect=["sizes"], rng=1).run(1)
        >>> fv.viz.sizes(pop).get_title("left")
        'Size'
    """
    subject = Subject.of(source)
    if not knows_sizes(subject):
        raise subject.refusal("a plot of the sizes", collect=["sizes"])
    curves = _model_sizes(subject) if _follows_structure(subject) else _collected_sizes(subject)
    ax = style.prepared(ax)
    values = np.concatenate([y for _, y in curves.values()])
    least = np.nanmin(values)
    most = np.nanmax(values)
    if most > 30 * least:
        ax.set_ylim(least / 1.5, most * 1.5)
        style.logarithmic(ax, "y")
    else:
        ax.set_ylim(0, 1.1 * most)
        style.in_full(ax.yaxis)
    ax.yaxis.labelpad = 1
    # Each size holds until the next.
    steps = {deme: (t.repeat(2)[1:], y.repeat(2)[:-1]) for deme, (t, y) in curves.items()}
    return _draw(ax, subject, steps, "Sizes of the demes" if len(curves) > 1 else "Size", "individuals alive")


def frequency_by_deme(source: Plottable, of_type: Hashable | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot one type's frequency against time, with a line for each deme. It needs `collect=["frequencies_by_deme"]`.

    Args:
        source: A population, a run from `read_run`, or a run's folder.
        of_type: The type. By default it is the one whose frequency differs most between demes, over the run.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> start = {"north": {"a": 50}, "south": {"b": 50}}
        >>> pop = fv.Population({"north": 50, "south": 50}, 0, migration=5, initial=start, dt=0.1,
        ...                     collect=["frequencies_by_deme"], rng=1).run(1)
        >>> fv.viz.frequency_by_deme(pop, "a").get_title("left")
        'Frequency of a, by deme'
    """
    subject = Subject.of(source)
    rows = subject.rows()
    of_type, shares = _frequencies(subject, of_type, rows)
    ax = style.prepared(ax)
    curves = {deme: (subject.times[rows], shares[number]) for deme, number in subject.model.demes.items()}
    ax.set_ylim(-0.01, 1.01)
    return _draw(ax, subject, curves, f"Frequency of {style.name_of(of_type)}, by deme", "frequency", len(rows) <= 20)


def cline(source: Plottable, of_type: Hashable | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot one type's frequency against the position of its deme, at the last time and at some earlier ones.

    The demes lie in their order, as a chain of `SteppingStones` does. It needs `collect=["frequencies_by_deme"]`.

    Args:
        source: A population, a run from `read_run`, or a run's folder.
        of_type: The type. By default it is the one whose frequency differs most between demes, over the run.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    subject = Subject.of(source)
    of_type, shares = _frequencies(subject, of_type, subject.rows(_CLINE_TIMES))
    ax = style.prepared(ax)
    earlier = ax.plot(shares, color=style.PALE_BLUE, linewidth=0.9, gid="earlier")
    (last,) = ax.plot(shares[:, -1], "-o", color=style.BLUE, linewidth=2, markersize=4, clip_on=False, gid="cline")
    ax.set_ylim(-0.01, 1.01)
    style.name_ticks(ax.xaxis, subject.model._deme_names)
    named = [(last, f"at {subject.moment()}"), (earlier[0], "earlier")][: len(earlier)]
    return style.labelled(ax, f"Cline of {style.name_of(of_type)}", "position (deme)", "frequency", key=named)


def _frequencies(subject: Subject, of_type: Hashable | None, rows: list[int]) -> tuple[Hashable, np.ndarray]:
    """The type, and its frequency by deme and row, which is NaN while a deme does not exist."""
    column = subject.frequencies_by_deme()
    if of_type is None:
        of_type = _most_uneven([column[row] for row in subject.rows(20)])
    elif not any(x == of_type for row in column for _, x in row):
        raise InputError(f"the type {of_type!r:.200} is in no deme at any time of the history")
    shares = np.full((len(subject.model.demes), len(rows)), np.nan)
    for place, row in enumerate(rows):
        for deme in {deme for deme, _ in column[row]}:
            shares[subject.model.demes[deme], place] = column[row].get((deme, of_type), 0.0)
    return of_type, shares


def is_chain(subject: Subject) -> bool:
    """Whether three or more demes lie along a line."""
    stones = subject.model.arguments()["migration"]
    return isinstance(stones, SteppingStones) and stones.rows == 1 and len(subject.model.demes) > 2


def knows_sizes(subject: Subject) -> bool:
    """Whether `sizes` has the data that it needs."""
    return _follows_structure(subject) or subject.collected("sizes") is not None


def colours_of(subject: Subject) -> dict[Any, str]:
    """Each deme's colour. Many demes are shaded in their order, so that neighbours in a chain look alike."""
    names = subject.model._deme_names
    if len(names) <= len(_COLOURS):
        return dict(zip(names, _COLOURS, strict=False))
    return dict(zip(names, map(to_hex, colormaps["viridis"](np.linspace(0, 0.92, len(names)))), strict=True))


def key(names: Sequence[Hashable], colours: dict[Any, str]) -> list[tuple[str, str]]:
    """Colours and names for a legend. Of many demes it names the first, a middle one and the last."""
    named = names if len(names) <= _MOST_NAMES else [names[0], names[len(names) // 2], names[-1]]
    return [(colours[name], style.name_of(name)) for name in named]


def _follows_structure(subject: Subject) -> bool:
    """Whether no size was set by `At` or by hand."""
    is_set = subject.intervened or any(change.n is not None for change in subject.model.changes)
    return not (subject.size_varies and is_set)


def _model_sizes(subject: Subject) -> Curves:
    structure = subject.model._at_start
    end = subject.times[-1]
    changes = structure.changes[(structure.changes["kind"] == RESIZE) & (structure.changes["time"] <= end)]
    curves: Curves = {}
    for number, deme in enumerate(subject.model._deme_names or [None]):
        own = changes[changes["deme"] == number]
        # Of several sizes at one instant, the last holds.
        steps = {0.0: structure.sizes[number]} | dict(zip(own["time"].tolist(), own["value"].tolist(), strict=True))
        values = [size or np.nan for size in steps.values()]
        curves[deme] = np.array([*steps, end]), np.array([*values, values[-1]], float)
    return curves


def _collected_sizes(subject: Subject) -> Curves:
    column = subject.collected("sizes") or []
    if not subject.model.demes:
        return {None: (subject.times, np.array(column, float))}
    return {deme: (subject.times, np.array([row.get(deme) for row in column], float)) for deme in subject.model.demes}


def _most_uneven(rows: list[dict[tuple[Hashable, Any], float]]) -> Any:
    """The type whose variance between demes has the greatest sum. Of two that mirror each other it is the later."""
    spread: dict[Any, float] = {}
    for row in rows:
        codes, types = pd.factorize(np.fromiter((x for _, x in row), object))
        shares = np.fromiter(row.values(), float)
        demes = len({deme for deme, _ in row})
        variances = np.bincount(codes, shares**2) / demes - (np.bincount(codes, shares) / demes) ** 2
        for x, variance in zip(types.tolist(), variances.tolist(), strict=True):
            spread[x] = spread.get(x, 0.0) + variance
    return max(reversed(spread), key=lambda x: round(spread[x], 9))


def _draw(ax: Axes, subject: Subject, curves: Curves, title: str, y_label: str, dots: bool = False) -> Axes:
    """Draw a line for each deme that exists at some time."""
    colours = colours_of(subject) or {None: style.BLUE}
    lines = {deme: np.c_[t * subject.pace, y] for deme, (t, y) in curves.items() if not np.isnan(y).all()}
    shades = [colours[deme] for deme in lines]
    ax.add_collection(LineCollection([*lines.values()], colors=shades, linewidths=1.3, gid="demes"))
    if dots:
        x, y = np.concatenate([*lines.values()]).T
        ax.scatter(x, y, 14, np.repeat(shades, len(x) // len(lines)), linewidths=0, clip_on=False)
    ax.set_xlim(subject.times[0] * subject.pace, (subject.times[-1] or subject.dt) * subject.pace)
    named = key([*lines], colours) if subject.model.demes else []
    return style.labelled(ax, title, subject.time_label, y_label, {SHADED: len(lines) > _MOST_NAMES}, named)
