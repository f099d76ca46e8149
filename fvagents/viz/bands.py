"""A population over time: its types as bands, stacked or nested by descent, and a cloud of types or of a trait."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Patch
from numpy.lib.stride_tricks import sliding_window_view

from fvagents import collectors
from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.agents.population import Population
from fvagents.viz import style
from fvagents.viz.subject import MOST_TYPES, Paths, Plottable, Subject

# A band's colour, and its thickness at each time.
Band = tuple[str, np.ndarray]
_CLOUD_BINS = 120
_MOST_BINS = 2000
_FAINTEST = 1e-4


def frequencies(
    source: Plottable, *, types: int = MOST_TYPES, deme: Hashable | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the type frequencies over time, stacked. It needs `collect=["frequencies"]`.

    Under `Brownian` no type lasts, so it draws the wandering cloud: the density of the types, and their mean.
    Under `Effects` of one size, each class is numbered by the mutations that it carries.

    Args:
        source: A population, a run from `read_run`, or a run's folder.
        types: How many types get a band each, up to 500: those that were ever commonest. The rest share a grey one.
        deme: The deme to look in, which needs `collect=["frequencies_by_deme"]`. By default all are pooled.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> population = fv.Population(50, 2, dt=0.1, collect=["frequencies"], rng=1).run(until=1)
        >>> fv.viz.frequencies(population).get_title("left")
        'Type frequencies'
    """
    subject = Subject.of(source)
    most = checks.whole("types", types, least=1, most=500)
    where = f" in {style.name_of(deme)}" if deme is not None else ", all demes pooled" * (len(subject.model.demes) > 1)
    if subject.model._diffuses:
        return _cloud(ax, subject, deme, f"The cloud of types{where}")
    paths = subject.paths(most, deme)
    colours = subject.colours(paths)
    bands = [(colours[x], path) for x, path in zip(paths.types, paths.frequencies, strict=True)]
    (rest,) = paths.pooled(np.zeros(len(paths.every_type), int), 1)
    ax = _stack(ax, subject, paths, [*bands, (style.POOLED, rest)], f"Type frequencies{where}")
    if subject.class_width and len(paths.times) > 20:
        _number_classes(ax, subject, paths, colours)
    return ax


def _number_classes(ax: Axes, subject: Subject, paths: Paths, colours: dict[Any, str]) -> None:
    """Write each class's number where its band has most room, if that is enough."""
    edges = paths.frequencies.cumsum(axis=0)
    width = len(paths.times) // 25 + 1
    tops = sliding_window_view(edges, width, axis=1).min(axis=2)
    bottoms = sliding_window_view(edges - paths.frequencies, width, axis=1).max(axis=2)
    for x, top, bottom in zip(paths.types, tops, bottoms, strict=True):
        best = (top - bottom).argmax()
        if top[best] - bottom[best] > 0.04:
            place = paths.times[best : best + width].mean() * subject.pace, (top[best] + bottom[best]) / 2
            ink = style.ink_on(colours[x])
            ax.text(*place, str(subject._order(x)), color=ink, size=8, ha="center", va="center", gid="class")


def muller(source: Plottable, *, types: int = MOST_TYPES, ax: Axes | None = None) -> Axes:
    """Draw a Muller plot, in which each type's band opens within that of the type it came from.

    It needs a genealogy, `collect=["frequencies", "origins"]`, and types that arise only once.

    Args:
        source: A population, a run from `read_run`, or a run's folder.
        types: How many types get a band each, up to 500. The rest are grey, within their nearest ancestor that has one.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    subject = Subject.of(source)
    if not subject.model._types_nest:
        raise InputError("a Muller plot needs types that arise once, as under InfiniteAlleles; use viz.frequencies")
    if (origins := subject.collected("origins")) is None:
        raise subject.refusal("a Muller plot", genealogy="tree", collect=["frequencies", "origins"])
    paths = subject.paths(checks.whole("types", types, least=1, most=500))
    colours = subject.colours(paths)
    outside = len(paths.types)
    hosts = _nearest_shown(origins, paths.types)
    pooled = paths.pooled(np.array([hosts.get(x, outside) for x in paths.every_type]), outside + 1)
    host_of = np.array([hosts.get(x, outside) for x in paths.types])

    def within(host: int) -> list[Band]:
        bands: list[Band] = []
        for child in np.flatnonzero(host_of == host).tolist():
            half = colours[paths.types[child]], paths.frequencies[child] / 2
            bands += [half, *within(child), half]
        return [*bands, (style.POOLED, pooled[host])]

    return _stack(ax, subject, paths, within(outside), "Muller plot: each type opens within its parent")


def _nearest_shown(origins: list[dict[Any, Any]], shown: list[Any]) -> dict[Any, int]:
    """For each type with an origin, the place of its nearest ancestor that is shown, or else the place past those."""
    parents: dict[Any, Any] = {}
    for row in reversed(origins):
        parents.update(row)
    places = {x: place for place, x in enumerate(shown)}
    hosts: dict[Any, int] = {}
    for x in parents:
        line = {}
        while x in parents and x not in hosts:
            if x in line:
                raise InputError(f"type {x!r:.200} arose more than once, so it has no one origin; use viz.frequencies")
            line[x] = parents[x]
            x = parents[x]
        for child, parent in reversed(line.items()):
            hosts[child] = places.get(parent, hosts.get(parent, len(shown)))
    return hosts


def _stack(ax: Axes | None, subject: Subject, paths: Paths, bands: list[Band], title: str) -> Axes:
    """Draw the bands from the bottom up."""
    ax = style.prepared(ax)
    times = paths.times * subject.pace
    bands = [band for band in bands if band[1].any()]
    fills = [colour for colour, _ in bands]
    thickness = np.array([path for _, path in bands])
    if len(times) == 1:
        times = times[0] + np.array([0, subject.dt * subject.pace])
        thickness = thickness.repeat(2, axis=1)
    tops = thickness.cumsum(axis=0)
    outlines = []
    for top, path in zip(tops, thickness, strict=True):
        present = np.flatnonzero(path)
        edge = np.c_[times, top][max(present[0] - 1, 0) : present[-1] + 2]
        outlines.append(np.r_[edge, [[edge[-1, 0], 0], [edge[0, 0], 0]]])
    # Each is filled down to 0 and then covered by those below it, which leaves no seams.
    ax.add_collection(PolyCollection(outlines[::-1], facecolors=fills[::-1], linewidths=0, gid="bands"))
    highest = tops[np.array(fills) != style.POOLED].max()
    ax.set(xlim=(times[0], times[-1]), ylim=(0, 1.15 * highest if highest < 0.4 else 1))

    rest = len(paths.every_type) - len(paths.types)
    spanned = np.count_nonzero((paths.times[0] <= subject.times) & (subject.times <= paths.times[-1]))
    notes = {
        style.CLASSES: subject.class_width,
        f"Grey pools the {rest:,} rarest of {len(paths.every_type):,} types.": rest,
        "Colours repeat.": len(paths.types) > len(style.COLOURS),
        f"Drawn at {len(paths.times):,} of {len(subject.times):,} times.": len(paths.times) < spanned,
        "The axis is cut where only grey lies above.": highest < 0.4,
    }
    key = [(Patch(color=fill), name) for fill, name in subject.key(paths.types, subject.colours(paths))]
    return style.labelled(ax, title, subject.time_label, "frequency", notes, key)


def trait_distribution(source: Plottable, trait: str, *, bins: int = 100, ax: Axes | None = None) -> Axes:
    """Plot the distribution of a trait against time, darker where more of the population is.

    Args:
        source: A population that collects `collectors.measure_of(trait)`, or has the trait in `collect_agents`.
        trait: The name of a `Trait` that is one number.
        bins: The most intervals into which its range is cut, up to 2000.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    subject = Subject.of(source)
    population = subject.with_trait(trait)
    bins = checks.whole("bins", bins, least=1, most=_MOST_BINS)
    rows = subject.rows()
    values, counts = zip(*_values_and_counts(population, trait, rows), strict=True)
    low, high = style.finite_range(np.concatenate(values))
    is_whole = population._traits[trait].dtype.kind != "f"
    if is_whole:
        width = np.ceil((high - low + 1) / bins)
        edges = np.arange(low - 0.5, high + width, width)
    else:
        edges = np.histogram_bin_edges([low, high], bins)
    ax = _shade(ax, subject, rows, values, counts, edges)
    ax.locator_params("y", integer=is_whole)
    notes = {
        f"{len(rows):,} of {len(subject.times):,} times.": len(rows) < len(subject.times),
        "Values that are not finite are left out.": not all(np.isfinite(x).all() for x in values),
    }
    return style.labelled(ax, f"Distribution of {trait}", subject.time_label, trait, notes)


def _values_and_counts(population: Population, trait: str, rows: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    history = population.datacollector
    for column, reporter in history.model_reporters.items():
        if getattr(reporter, "_made_with", None) == (collectors.measure_of, {"trait": trait}):
            measures = [history.model_vars[column][row] for row in rows]
            return [(measure.types.astype(float), measure.counts) for measure in measures]
    if trait not in history.agent_reporters:
        raise InputError(f'this plot needs the trait at each step; give collect=[fv.collectors.measure_of("{trait}")]')
    table = population.agent_history
    steps = np.split(table[trait].to_numpy(float), np.flatnonzero(table["agent"] == 0)[1:])
    return [(steps[row], np.ones(len(steps[row]))) for row in rows]


def _cloud(ax: Axes | None, subject: Subject, deme: Hashable | None, title: str) -> Axes:
    rows, frequencies = subject.frequency_rows(deme)
    types = [np.fromiter(row, float) for row in frequencies]
    shares = [np.fromiter(row.values(), float) for row in frequencies]
    ax = _shade(ax, subject, rows, types, shares, np.histogram_bin_edges(np.concatenate(types), _CLOUD_BINS))
    means = [*map(np.dot, types, shares)]
    ax.plot(subject.times[rows] * subject.pace, means, color=style.COLOURS[1], linewidth=1, gid="mean")
    return style.labelled(ax, title, subject.time_label, "type", ["The line is the mean type."])


def _shade(ax: Axes | None, subject: Subject, rows: list[int], values: Any, counts: Any, edges: np.ndarray) -> Axes:
    """Shade the share between each two edges, from the values and their counts in these rows of the history."""
    shares = np.array([np.histogram(x, edges, weights=w / w.sum())[0] for x, w in zip(values, counts, strict=True)])
    times = subject.times[rows] * subject.pace
    end = times[-1] if times[-1] > times[0] else times[0] + subject.dt * subject.pace
    borders = np.r_[times[0], (times[1:] + times[:-1]) / 2, end]

    ax = style.prepared(ax)
    faintest = float(np.clip(shares[shares > 0].min(initial=1), _FAINTEST, 0.1))
    blues = ListedColormap(colormaps["Blues"](np.linspace(0.15, 1, 256)))
    mesh = ax.pcolormesh(borders, edges, shares.T, cmap=blues, norm=LogNorm(faintest, 1), rasterized=True, gid="shares")
    style.colour_bar(ax, mesh, "share of the population", format="%g").minorticks_off()
    return ax
