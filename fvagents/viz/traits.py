"""A trait's distribution over time, its path along a line of descent, and its colours on a tree."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm, ListedColormap, LogNorm, Normalize

from fvagents import collectors
from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.agents.population import Population
from fvagents.genealogy.queries import Genealogy
from fvagents.genealogy.view import Agent
from fvagents.viz import style
from fvagents.viz.subject import Plottable, Subject

_MOST_BINS = 2000
_MOST_LINES = 100
_FAINTEST = 1e-4


def trait_distribution(source: Plottable, trait: str, *, bins: int = 100, ax: Axes | None = None) -> Axes:
    """Plot the distribution of a trait against time, darker where more of the population is.

    Args:
        source: A population that collects `collectors.measure_of(trait)`, or has the trait in `collect_agents`.
        trait: The name of a `Trait` that is one number.
        bins: The most intervals into which its range is cut, up to 2000.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    subject = Subject.of(source)
    population = population_with(subject, trait)
    bins = checks.whole("bins", bins, least=1, most=_MOST_BINS)
    rows = subject.rows()
    values, counts = zip(*_values_and_counts(population, trait, rows), strict=True)
    low, high = _range_of(np.concatenate(values))
    is_whole = population._traits[trait].dtype.kind != "f"
    if is_whole:
        width = np.ceil((high - low + 1) / bins)
        edges = np.arange(low - 0.5, high + width, width)
    else:
        edges = np.histogram_bin_edges([low, high], bins)
    ax = shade(ax, subject, rows, values, counts, edges)
    ax.locator_params("y", integer=is_whole)
    notes = {
        f"{len(rows):,} of {len(subject.times):,} times.": len(rows) < len(subject.times),
        "Values that are not finite are left out.": not all(np.isfinite(x).all() for x in values),
    }
    return style.labelled(ax, f"Distribution of {trait}", subject.time_label, trait, notes)


def shade(ax: Axes | None, subject: Subject, rows: list[int], values: Any, counts: Any, edges: np.ndarray) -> Axes:
    """Shade the share between each two edges, from the values and their counts in these rows of the history."""
    shares = np.array([np.histogram(x, edges, weights=w / w.sum())[0] for x, w in zip(values, counts, strict=True)])
    times = subject.times[rows] * subject.pace
    end = times[-1] if times[-1] > times[0] else times[0] + subject.dt * subject.pace
    borders = np.r_[times[0], (times[1:] + times[:-1]) / 2, end]

    ax = style.prepared(ax)
    faintest = float(np.clip(shares[shares > 0].min(initial=1), _FAINTEST, 0.1))
    blues = ListedColormap(colormaps["Blues"](np.linspace(0.15, 1, 256)))
    mesh = ax.pcolormesh(borders, edges, shares.T, cmap=blues, norm=LogNorm(faintest, 1), rasterized=True, gid="shares")
    bar = _colour_bar(ax, mesh, "share of the population")
    style.in_full(bar.ax.yaxis)
    bar.minorticks_off()
    return ax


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


def line_of_descent(source: Plottable, trait: str, *agents: Agent, ax: Axes | None = None) -> Axes:
    """Plot the trait with which each of an agent's ancestors was born, from its founder until now.

    Args:
        source: A population with `genealogy="ancestors"` or `"full"`.
        trait: The name of a `Trait` that is one number.
        *agents: Up to 100 agents or their indices. By default one is drawn, which depends on the seed alone.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    subject = Subject.of(source)
    population = population_with(subject, trait)
    genealogy = subject.population("a plot of a line of descent", "ancestors").genealogy
    places = genealogy._nodes_of(agents[0] if len(agents) == 1 else agents, least=0).tolist()
    checks.whole("the number of agents", len(places), most=_MOST_LINES)
    places = places or [int(population.stream("plot").integers(population.n))]
    pedigree = genealogy._needed_pedigree("this plot")
    ax = style.prepared(ax)
    are_named = 1 < len(places) <= len(style.COLOURS)
    for number, place in enumerate(places):
        line = pedigree.line(place)
        values = line[trait].astype(float)
        is_new = np.r_[True, values[1:] != values[:-1]]
        x = np.r_[line["@born"][is_new], population.t] * subject.pace
        y = np.r_[values[is_new], values[-1]]
        look: Any = {"color": style.COLOURS[number], "label": f"agent {place}"} if are_named else {"color": style.BLUE}
        ax.plot(x, y, drawstyle="steps-post", linewidth=1.1, gid="line", **look)
    ax.set_xlim(0, (population.t or subject.dt) * subject.pace)
    whose = f"agent {places[0]} and its {style.counted(len(line) - 1, 'ancestor')}"
    note = f"At the birth of {whose if len(places) == 1 else f'{len(places)} agents and their ancestors'}."
    title = "Line of descent" if len(places) == 1 else "Lines of descent"
    return style.labelled(ax, title, subject.time_label, trait, [note])


def population_with(subject: Subject, trait: str) -> Population:
    """The population, whose agents must have this trait as one number."""
    population = subject.source
    if not isinstance(population, Population):
        raise InputError(f"a scenario's agents have no traits, so {population.folder} has no {trait!r:.200}")
    if population._traits[trait].ndim > 1:
        raise InputError(f"the trait {trait} is an array; keep the number that you want to plot in a Trait of its own")
    return population


def paint_branches(ax: Axes, genealogy: Genealogy, trait: str, places: np.ndarray, pace: float, width: float) -> float:
    """Draw a sample's tree from its common ancestor on, in the colours of the traits at birth. Returns its start."""
    tree = genealogy.tree
    pedigree = genealogy._needed_pedigree("a tree that is coloured by a trait")
    table = pedigree.table
    entries = pedigree.entries_of(tree).tolist()
    parents = table["@entry"].tolist()
    born = table["@born"].tolist()
    # The entry −1 is of the time before the founders, which has no traits.
    values = [*table[trait].astype(float).tolist(), np.nan]
    root = tree.common_ancestor(np.arange(tree.n))
    lines = []
    shades = []
    for node in np.flatnonzero(tree.parent[: root or len(tree)] >= 0).tolist():
        above, place, entry = tree.parent[node], places[node], entries[node]
        fork, end = tree.time[above], tree.time[node]
        while entry >= 0 and entry != entries[above] and born[entry] > fork:
            if values[parents[entry]] != values[entry]:
                lines.append([(born[entry] * pace, place), (end * pace, place)])
                shades.append(values[entry])
                end = born[entry]
            entry = parents[entry]
        lines.append([(fork * pace, places[above]), (fork * pace, place), (end * pace, place)])
        shades.append(values[entry])
    leaves = [values[entry] for entry in entries[: tree.n]]
    low, high = _range_of(np.array(shades + leaves))
    # The palest end of viridis would not show on white.
    colours = ListedColormap(colormaps["viridis"](np.linspace(0, 0.93, 256))).with_extremes(bad=style.POOLED_LINE)
    norm = Normalize(low, high) if low < high else Normalize(low - 0.5, high + 0.5)
    ticks = None
    if table[trait].dtype.kind != "f" and high - low < len(style.COLOURS):
        ticks = np.arange(low, high + 1)
        colours = ListedColormap(style.COLOURS[: len(ticks)]).with_extremes(bad=style.POOLED_LINE)
        norm = BoundaryNorm(np.r_[ticks, high + 1] - 0.5, len(ticks))
    look: dict[str, Any] = {"cmap": colours, "norm": norm}
    branches = LineCollection(lines, array=np.ma.masked_invalid(shades), linewidths=width, gid="branches", **look)
    ax.add_collection(branches)
    ends = tree.time[: tree.n] * pace, places[: tree.n]
    ax.scatter(*ends, (2.5 * width) ** 2, leaves, marker="s", linewidths=0, zorder=3, gid="leaves", **look)
    _colour_bar(ax, branches, f"{trait} at birth", ticks=ticks)
    return tree.time[root] if root else tree.time.min()


def _range_of(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)


def _colour_bar(ax: Axes, drawn: Any, label: str, **options: Any) -> Any:
    bar = ax.figure.colorbar(drawn, ax=ax, pad=0.02, aspect=30, **options)
    bar.set_label(label, **style.PLAIN)
    bar.outline.set_visible(False)
    return bar
