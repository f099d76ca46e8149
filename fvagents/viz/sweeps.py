"""A sweep's means against its settings. Points are never averaged with one another."""

import textwrap
from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import stdtrit

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.agents.history import STANDARD_COLUMNS
from fvagents.storage.labels import label_of
from fvagents.sweeps.results import Sweep, read_sweep
from fvagents.sweeps.summaries import cut_short_note
from fvagents.viz import style
from fvagents.viz.samples import place_of

_BANDS = {"mean": "Bands: 95% confidence for the mean.", "runs": "Bands: the middle 90% of runs."}
_NAMES = {
    "theta": "θ",
    "policy.alpha": "α",
    "k": "number of types, K",
    "mean_fitness": "mean fitness",
    "t": "time at the end (diffusion units)",
    "generation": "generation at the end",
}
_MOST_WRITTEN_CELLS = 64
_MOST_JOINED = 100
_MOST_DOTS = 10_000


def sweep_lines(
    sweep: Sweep | str | PathLike[str],
    column: str = "heterozygosity",
    *,
    x: str | None = None,
    where: Mapping[str, Any] | None = None,
    band: str = "mean",
    theory: Callable[[dict[str, Any]], float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a column's mean at the end of a run against one setting, with a line for each value of the others.

    Single runs at over 100 values, as from a prior, are drawn as a cloud of dots.

    Args:
        sweep: What `fvagents.sweep` returns, or a sweep's folder.
        column: A numeric column of the results.
        x: A swept setting; by default, the numeric one with the most values. `"t"` plots against time, which needs
            `record="steps"`; a run that has stopped then keeps its last value.
        where: Swept settings to hold fixed, as in `{"n": 100}`.
        band: `"mean"` for a 95% confidence band, or `"runs"` for the middle 90% of the runs.
        theory: A function to draw beside the means. It is given a point's settings by name, with `t` if that is `x`.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    sweep = _checked(sweep)
    band_note = _BANDS[checks.choice("band", band, _BANDS)]
    if theory is not None and not callable(theory):
        raise InputError(f"theory must be a function of a point's settings; got {theory!r:.200}")
    has_steps = sweep.record["record"] == "steps"
    over_time = (x in ("t", "generation") and x not in sweep.swept) or (x is None and not sweep.swept and has_steps)
    if over_time and not has_steps:
        raise InputError('a plot against time needs every step; sweep with record="steps"')
    table, remarks = _table(sweep, column, where, over_time)
    swept = _settings(table, sweep)
    if over_time:
        x = "generation" if "generation" in table else "t"
    elif x is not None or swept:
        x = checks.choice("x", x or _by_variety(table, swept)[0], [*swept, "t"])
    if not over_time and x and _is_cloud(table, x):
        return _cloud(style.prepared(ax), table, x, column, theory, swept, remarks)
    notes = [*_runs_in_means(table, column), band_note, *remarks]
    others = _free_of(table, swept, [x] if x else [])
    groups = [*table.groupby(others, sort=False)] if others else [((), table)]
    if len(groups) > len(style.COLOURS):
        notes.append(f"{len(style.COLOURS)} of {len(groups):,} lines; choose others with where=.")
        groups = [groups[place] for place in np.linspace(0, len(groups) - 1, len(style.COLOURS)).round().astype(int)]

    ax = style.prepared(ax)
    entries = []
    values = table[x] if x else pd.Series("all runs", table.index)
    categories = None if _is_numeric(values) else pd.Index(values.unique())
    for place, ((key, rows), colour) in enumerate(zip(groups, style.COLOURS, strict=False)):
        if categories is None:
            rows = rows.sort_values(x)
            at = rows[x].to_numpy(float)
        else:
            at = categories.get_indexer(values[rows.index]) + 0.5 * (place - (len(groups) - 1) / 2) / len(groups)
        mean = rows[f"{column}_mean"]
        reach = stdtrit((rows[f"{column}_count"] - 1).clip(1), 0.975) * rows[f"{column}_se"]
        low, high = (mean - reach, mean + reach) if band == "mean" else (rows[f"{column}_q5"], rows[f"{column}_q95"])
        is_curve = categories is None and len(rows) > 1
        look: dict[str, Any] = {"marker": "o" if len(rows) <= 30 else "", "linestyle": "-" if is_curve else ""}
        (line,) = ax.plot(at, mean, color=colour, markersize=4, gid="mean", **look)
        if is_curve:
            ax.fill_between(at, low, high, color=colour, alpha=0.25 if len(groups) < 5 else 0.12, lw=0, gid="band")
        else:
            ax.vlines(at, low, high, color=colour, gid="band")
        if theory is not None:
            points = rows[[*swept, *["t"] * over_time]].to_dict("records") or [{}]
            look = style.THEORY | ({} if is_curve else {"linestyle": "", "marker": "_", "markersize": 14})
            ax.plot(at, [theory(point) for point in points], gid="theory", **look)
        entries += [(line, textwrap.fill(", ".join(style.name_of(value, 48) for value in key), 28))] if others else []
    if categories is not None:
        style.name_ticks(ax.xaxis, categories)
        ax.set_xlim(-0.5, len(categories) - 0.5)
    elif not over_time and _is_geometric(np.unique(values.to_numpy(float))):
        style.logarithmic(ax, "x")
        if values.nunique() <= 6:
            ax.set_xticks(values.unique())
    style.in_full(ax.yaxis)
    x_label = (style.TIME if x == "t" else style.GENERATIONS) if over_time else _name(x or "")
    style.labelled(ax, _title(sweep, column, over_time), x_label, _name(column), notes)
    if theory is not None:
        entries.append((Line2D([], [], **style.THEORY), "theory"))
    if entries:
        style.legend(ax, entries, ", ".join(map(_name, others)), bbox_to_anchor=(1, 1))
    return ax


def sweep_heat_map(
    sweep: Sweep | str | PathLike[str],
    column: str = "heterozygosity",
    *,
    x: str | None = None,
    y: str | None = None,
    where: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Show a column's mean at the end of a run over two swept settings. A point with no runs is blank.

    Args:
        sweep: What `fvagents.sweep` returns, or a sweep's folder.
        column: A numeric column of the results.
        x: The setting across; by default, the numeric one with the most values.
        y: The setting upwards; by default, the next such.
        where: Swept settings to hold fixed, as in `{"n": 100}`. Any other is held at its first value.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    sweep = _checked(sweep)
    if len(sweep.swept) < 2:
        raise InputError(f"a heat map needs two swept settings, and this sweep has {sweep.swept}; use sweep_lines")
    table, remarks = _table(sweep, column, where, False)
    notes = [*_runs_in_means(table, column), *remarks]
    swept = _settings(table, sweep)
    ranked = _by_variety(table, swept)
    x = checks.choice("x", x or next(name for name in ranked if name != y), swept)
    ranked.remove(x)
    y = checks.choice("y", y or (_free_of(table, ranked, [x]) or ranked)[0], ranked)
    while free := _free_of(table, swept, [x, y]):
        first = table[free[0]].iloc[0]
        table = table[table[free[0]] == first]
        notes.append(f"At {_name(free[0])} = {style.name_of(first)}.")
    across, up = (pd.Index(np.unique(table[key]) if _is_numeric(table[key]) else table[key].unique()) for key in (x, y))
    checks.whole("the number of cells of a heat map", len(across) * len(up), most=10**7)
    cells = np.full((len(up), len(across)), np.nan)
    cells[up.get_indexer(table[y]), across.get_indexer(table[x])] = table[f"{column}_mean"]

    ax = style.prepared(ax)
    image = ax.imshow(cells, cmap="viridis", origin="lower", aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax).set_label(_name(column), **style.PLAIN)
    if cells.size <= _MOST_WRITTEN_CELLS and max(cells.shape) <= 10:
        for row, place in np.argwhere(np.isfinite(cells)):
            ink = style.ink_on(image.cmap(image.norm(cells[row, place])))
            text = f"{cells[row, place]:,.0f}" if 999 < abs(cells[row, place]) < 1e6 else f"{cells[row, place]:.3g}"
            ax.text(place, row, text, color=ink, ha="center", va="center", size=9, gid="cell")
    style.name_ticks(ax.xaxis, across)
    style.name_ticks(ax.yaxis, up)
    return style.labelled(ax, _title(sweep, column, False), _name(x), _name(y), notes)


def panels_of(sweep: Sweep) -> list[style.Panel]:
    """The plots that suit a sweep: of the user's own columns first, and of none that never varies."""
    summary = _checked(sweep).summary(())
    swept = _settings(summary, sweep)
    names = sorted(_columns(summary, sweep), key=lambda name: (name in STANDARD_COLUMNS, name in ("t", "mean_fitness")))
    if sweep._of_samples:
        names.sort(key=place_of)
    if "generation" in names:
        names = [name for name in names if name not in ("t", "generation")] + ["generation"]
    varying = [name for name in names if summary[f"{name}_mean"].nunique() > 1 or summary[f"{name}_se"].max() > 0]
    has_steps = sweep.record["record"] == "steps"
    plots: list[style.Panel] = [sweep_lines] if swept or not has_steps else []
    if swept and _is_cloud(summary, _by_variety(summary, swept)[0]):
        plots = [partial(sweep_lines, x=x) for x in swept if _is_cloud(summary, x)]
    elif swept and _free_of(summary, swept, _by_variety(summary, swept)[:1]):
        plots.append(sweep_heat_map)
    panels: list[style.Panel] = []
    for name in varying or ["k"]:
        panels += [partial(plot, sweep, name) for plot in plots]
        panels += [partial(sweep_lines, sweep, name, x="t")] if has_steps and name not in ("t", "generation") else []
    return panels


def _is_cloud(table: pd.DataFrame, x: str) -> bool:
    """Whether these are single runs at many values, as when the points are drawn from a prior."""
    return table["runs"].max() == 1 and _is_numeric(table[x]) and table[x].nunique() > _MOST_JOINED


def _cloud(ax: Axes, table: pd.DataFrame, x: str, column: str, theory: Any, swept: list[str], notes: list[str]) -> Axes:
    defined = table[table[f"{column}_count"] > 0]
    shown = defined.iloc[:: 1 + len(defined) // (_MOST_DOTS + 1)]
    if undefined := int(table["runs"].sum()) - len(defined):
        notes = [f"It is undefined in {undefined:,} more.", *notes]
    look: dict[str, Any] = {"markersize": 3, "markeredgewidth": 0, "alpha": min(1, 25 / (1 + len(shown)) ** 0.5)}
    ax.plot(shown[x], shown[f"{column}_mean"], "o", color=style.BLUE, rasterized=True, gid="runs", **look)
    if theory is not None:
        expected = [theory(point) for point in shown[swept].to_dict("records")]
        ax.plot(shown[x], expected, ".", color=style.INK, markersize=1.5, gid="theory")
    style.in_full(ax.yaxis)
    counted = f"A dot for each of {len(shown):,} runs{f', out of {len(defined):,}' * (len(shown) < len(defined))}."
    return style.labelled(ax, f"{style.name_of(column)} in each run", _name(x), _name(column), [counted, *notes])


def _checked(sweep: Any) -> Sweep:
    sweep = read_sweep(sweep) if isinstance(sweep, str | PathLike) else sweep
    if not isinstance(sweep, Sweep):
        raise InputError(f"this plot needs what fvagents.sweep returns, or a sweep's folder; got {sweep!r:.200}")
    if not sweep.runs:
        raise InputError(f"{sweep.folder} holds no finished run to draw; run the sweep again, or see its errors")
    return sweep


def _columns(summary: pd.DataFrame, sweep: Sweep) -> list[str]:
    return [name.removesuffix("_mean") for name in summary.columns[len(sweep.swept) :] if name.endswith("_mean")]


def _settings(summary: pd.DataFrame, sweep: Sweep) -> list[str]:
    """The summary's columns of the swept settings, where one that is named like a statistic has a prefix."""
    return [*summary.columns[: len(sweep.swept)]]


def _table(sweep: Sweep, column: str, where: Any, over_time: bool) -> tuple[pd.DataFrame, list[str]]:
    """The chosen rows of the summary, and notes on what they leave out."""
    table = sweep.summary((0.05, 0.95), over_time=over_time)
    checks.choice("column", column, _columns(table, sweep))
    if not isinstance(where, Mapping | None):
        raise InputError(f"where must map swept settings to values; got {where!r:.200}")
    notes = []
    for name, value in (where or {}).items():
        values = table[checks.choice("each key of where", name, _settings(table, sweep))]
        if not (is_chosen := values == label_of(value)).any():
            raise InputError(f"no point has {name} = {value!r:.200}; the values are {values.unique().tolist()!r:.300}")
        table = table[is_chosen]
        notes.append(f"At {_name(name)} = {style.name_of(label_of(value))}.")
    if over_time and (table["running"] < table["runs"]).any():
        notes.append("A run that has stopped keeps its last value.")
    if not over_time and (note := cut_short_note(sweep.record, table)):
        notes.append(note)
    if not sweep.finished:
        notes.append(f"{sweep.failed:,} failed runs are left out." if sweep.failed else "The sweep is unfinished.")
    return table, notes


def _runs_in_means(table: pd.DataFrame, column: str) -> list[str]:
    runs = table["runs"]
    least = f"{runs.min():,} to " if runs.min() < runs.max() else ""
    notes = [f"{least}{style.counted(int(runs.max()), 'run')} a point."]
    if ((counts := table[f"{column}_count"]) < runs).any():
        notes.append(f"Means are over only the runs in which it is defined, as few as {counts.min():,}.")
    return notes


def _by_variety(table: pd.DataFrame, settings: list[str]) -> list[str]:
    """The settings, with those first that make the best axis: numbers with many values."""
    variety = table[settings].nunique()
    return sorted(settings, key=lambda name: (variety[name] < 2, not _is_numeric(table[name]), -variety[name]))


def _free_of(table: pd.DataFrame, settings: list[str], known: list[str]) -> list[str]:
    """The settings that are needed besides the known ones to tell the rows apart."""
    free: list[str] = []
    for name in settings:
        given = [*known, *free]
        if name not in given and table.groupby(given or np.zeros(len(table)), sort=False)[name].nunique().max() > 1:
            free.append(name)
    return free


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def _is_geometric(values: np.ndarray) -> bool:
    """Whether these increasing values span a wide range, and lie more evenly on a log scale."""
    if len(values) < 3 or values[0] <= 0 or values[-1] < 10 * values[0]:
        return False
    on_log, on_line = (np.diff(scaled).max() / np.ptp(scaled) for scaled in (np.log(values), values))
    return bool(on_log < on_line)


def _name(column: str) -> str:
    return _NAMES.get(column) or style.name_of(column, 40)


def _title(sweep: Sweep, column: str, over_time: bool) -> str:
    if sweep._of_samples:
        return f"Mean of {style.name_of(column)} over samples"
    return f"Mean of {style.name_of(column)} {'over time' if over_time else 'at the end of a run'}"
