"""What fits expect: counts, new types and an allele's frequency; and the Ewens-Pitman model's large deviations."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import BarContainer

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.theory.partitions.ewens_pitman import EwensPitman
from fvagents.viz import style

if TYPE_CHECKING:
    from fvagents.inference.fitting import Fit
    from fvagents.inference.series.selection_fit import SelectionFit

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def _checked(fit: object) -> "Fit":
    from fvagents.inference.fitting import Fit

    if not isinstance(fit, Fit):
        raise InputError(f"fit must be what EwensPitman.fit(counts) returns; got {fit!r:.200}")
    return fit


def fit_counts(fit: "Fit", *, ax: Axes | None = None) -> Axes:
    """Plot the observed numbers of types by how often each was seen, beside those that a fit expects.

    Args:
        fit: A result of `EwensPitman.fit`.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    _, ends, observed, expected = zip(*_checked(fit).size_classes(), strict=True)
    ax = style.prepared(ax)
    label = f"expected (α = {fit.predictor.alpha:.4g}, θ = {fit.predictor.theta:,.5g})"
    ax.plot(expected, marker="o", markersize=4, gid="theory", label=label, **style.THEORY)
    key = [(class_bars(ax, [*ends], np.array(observed)), "observed")]
    notes = [f"{fit.n:,} items of {fit.k:,} types."]
    return style.labelled(ax, "Frequency counts", "times a type was seen", "number of types", notes, key)


def class_bars(ax: Axes, ends: list[int], heights: np.ndarray) -> BarContainer:
    """Draw a bar for the sizes up to each end, and fit the axes to them and to what is drawn already."""
    bars = ax.bar(range(len(ends)), heights, color=style.PALE_BLUE)
    names = [
        f"{end}" if end == below + 1 else f"{below + 1:,}+" if end == ends[-1] else f"{below + 1:,}–\n{end:,}"
        for below, end in zip([0, *ends], ends, strict=False)
    ]
    ax.set_xticks(range(len(ends)), names, size=7 if len(ends) >= (12 if ends[-1] < 10**5 else 10) else 8)
    if (top := ax.dataLim.y1) > 40:
        ax.set_ylim(0.3, 1.5 * top)
        style.logarithmic(ax, "y")
    else:
        ax.set_ylim(0, 1.05 * top)
    return bars


def discovery(fit: "Fit", m: int | None = None, *, of: str = "types", ax: Axes | None = None) -> Axes:
    """Draw what more draws will bring, with the fit's interval at each point as a band.

    Args:
        fit: what `EwensPitman.fit` returns.
        m: the most further draws; by default, twice as many as the sample has.
        of: "types" for the number of types against the number of items, or "chance" for the chance that the next
            draw is new.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    from fvagents.inference.prediction import MOST_DRAWS

    n = _checked(fit).n
    of_types = checks.choice("of", of, ("types", "chance")) == "types"
    m = checks.whole("m", 2 * n if m is None else m, least=1, most=MOST_DRAWS)
    is_far = m > 30 * n
    more = np.geomspace(n, n + m, 25) - n if is_far else m * np.linspace(0, 1, 21) ** 1.5
    more = np.unique(more.round().clip(0, m).astype(np.int64))
    predicted = (fit.new_types if of_types else fit.discovery)(more)
    mean, low, high = np.array([predicted.estimate, predicted.low, predicted.high]) + of_types * fit.k

    ax = style.prepared(ax)
    if of_types:
        sizes = np.unique(np.append(np.geomspace(1, n, 60), np.linspace(1, n, 60)).round())
        look: dict[str, Any] = {"markevery": [-1], "zorder": 3, "label": "the sample, and the mean of its subsamples"}
        ax.plot(sizes, fit.spectrum.rarefaction(sizes), "-o", color=style.INK, gid="observed", **look)
    ax.plot(n + more, mean, color=style.BLUE, linestyle="--", gid="predicted", label="predicted")
    interval = f"{100 * fit.level:g}% interval"
    ax.fill_between(n + more, low, high, color=style.PALE_BLUE, linewidth=0, gid="band", label=interval)
    style.in_full(ax.xaxis, ax.yaxis)
    if is_far:
        style.logarithmic(ax, "x")
    ax.set_ylim(bottom=0)
    title, y = ("Discovery curve", "number of types") if of_types else ("Chance of discovery", "chance of a new type")
    notes = ["The interval includes the uncertainty of α and θ."]
    return style.labelled(ax, title, "items drawn, the sample included", y, notes)


def rate_function(model: EwensPitman, j: int | Sequence[int] = (1, 2, 3), *, ax: Axes | None = None) -> Axes:
    """Draw the rate I(x) at which P(K_n ≥ xn) decays with n, and those of P(M_j ≥ xn).

    Args:
        model: an `EwensPitman` with α > 0.
        j: the sizes whose numbers of types M_j get a curve, beside that of all types K_n.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    lines = _lines_for(model, j)
    ax = style.prepared(ax)
    for size, look in lines:
        x = np.linspace(0, 1 / (size or 1), 101)
        ax.plot(x, model.rate(x, size), **look)
    notes = [f"α = {model.alpha:.4g}, any θ. P(at least xn types) decays like exp(−n I(x))."]
    return style.labelled(ax, "Rate functions", "types per item, x", "rate I(x)", notes)


def log_mgf_limit(model: EwensPitman, j: int | Sequence[int] = (1, 2, 3), *, ax: Axes | None = None) -> Axes:
    """Draw Λ(λ) = lim (1/n) log E exp(λK_n), and the same of M_j: the Legendre transforms of the rates.

    Args:
        model: an `EwensPitman` with α > 0.
        j: the sizes whose numbers of types M_j get a curve, beside that of all types K_n.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    lines = _lines_for(model, j)
    ax = style.prepared(ax)
    lam = np.linspace(-1, 4, 101)
    for size, look in lines:
        ax.plot(lam, model.log_mgf_limit(lam, size), **look)
    notes = [f"α = {model.alpha:.4g}, any θ."]
    return style.labelled(ax, "Limits of the log moment generating functions", "λ", "Λ(λ)", notes)


def _lines_for(model: object, j: int | Sequence[int]) -> list[tuple[int | None, dict[str, Any]]]:
    """Each size, after None for all types, with the look of its line."""
    if not isinstance(model, EwensPitman) or np.ndim(model.alpha) or np.ndim(model.theta) or model.alpha <= 0:
        raise InputError(f"large deviations at speed n need one EwensPitman with alpha above 0; got {model!r:.200}")
    sizes = [checks.whole("j", size, least=1) for size in np.ravel(j).tolist()]
    checks.whole("the number of values of j", len(sizes), most=len(style.COLOURS))
    lines: list[Any] = [(None, {"color": style.INK, "lw": 1.8, "label": "K: all types"})]
    for size, colour in zip(dict.fromkeys(sizes), style.COLOURS[1:] + style.COLOURS[:1], strict=False):
        label = f"M{str(size).translate(_SUBSCRIPTS)}: types of size {size}"
        lines.append((size, {"color": colour, "lw": 1.8, "label": label}))
    return lines


def trajectory(
    fit: "SelectionFit", *, time_name: str = "generation", time_scale: float = 1.0, ax: Axes | None = None
) -> Axes:
    """Draw the smoothed frequency of an allele and its interval, in each replicate, over those of the samples.

    Args:
        fit: The result of `fit_selection` for one locus. Of many, pick one with `fit[i]`.
        time_name: The label of the time axis.
        time_scale: Its units in a generation; negative if it counts backward. Time always runs to the right.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    if not hasattr(fit, "trajectory_at") or len(fit) != 1:
        raise InputError("trajectory draws a result of fit_selection for one locus; of many, pick one with fit[i]")
    if not checks.number("time_scale", time_scale):
        raise InputError("time_scale must not be 0")
    ax = style.prepared(ax)
    samples = fit.samples
    row = fit.table.iloc[0]
    times = samples["generation"].to_numpy()
    sizes = samples["size"].to_numpy()
    look: dict[str, Any] = {"alpha": 0.55, "lw": 0, "zorder": 3, "clip_on": False, "label": "samples"}
    ax.scatter(time_scale * times, samples["count"] / sizes, 6 + 70 * sizes / sizes.max(initial=1), style.INK, **look)
    notes = [f"{row['note'][:1].upper()}{row['note'][1:]}."] if row["note"] else []
    if not math.isnan(row["s"]):
        first = min(times.min(), fit.trajectory["generation"].min())
        moments = np.union1d(np.linspace(first, times.max(), 120), times)
        paths = fit.trajectory_at(moments)[["mean", "low", "high"]].to_numpy().reshape(-1, len(moments), 3)
        interval = f"{100 * fit.level:g}% interval"
        for mean, *ends in paths.swapaxes(1, 2):
            ax.plot(time_scale * moments, mean, color=style.BLUE, label="mean")
            ax.fill_between(time_scale * moments, *ends, fc=style.PALE_BLUE, alpha=len(paths) ** -0.5, label=interval)
        notes.append(f"s = {row['s']:.3g} ({row['s_low']:.3g} to {row['s_high']:.3g}), n = {row['n']:,.0f}.")
    top = ax.get_ylim()[1]
    ax.set_ylim(0, 1.2 * top if top < 0.5 and samples["count"].any() else 1)
    ax.xaxis.set_inverted(time_scale < 0)
    style.in_full(ax.xaxis)
    name = fit.table.index[0]
    title = style.name_of(name, 48) if isinstance(name, str) else "The allele over time"
    return style.labelled(ax, title, style.name_of(time_name, 60), "frequency", notes)
