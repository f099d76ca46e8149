"""The genealogy: as a tree, as a trait along lines of descent, and as the look-down's levels against time."""

from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from matplotlib.lines import Line2D

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.agents.population import Population
from fvagents.genealogy.graphs import rows_of
from fvagents.genealogy.queries import Genealogy
from fvagents.genealogy.tree import KIND_NAMES, Tree
from fvagents.genealogy.view import Agent
from fvagents.measure import as_key
from fvagents.policies.lookdown import LookDown
from fvagents.policies.sweepstakes import Sweepstakes
from fvagents.state.kinds import MIGRATION_NODE
from fvagents.storage.runs import TREE_SAMPLE, Run
from fvagents.viz import demes, style
from fvagents.viz.subject import Paths, Plottable, SampleSubject, Subject

LEAVES = 80
MOST_LEAVES = 10**5
_MOST_MARKS = 1000
# More would hide the changes of deme, or the forks.
_FEW_MARKS = 40
MARKERS = {"mutation": "o", "recombination": "D", "intervention": "s"}
_BRANCHES: dict[str, Any] = {"solid_capstyle": "butt", "snap": False, "gid": "branches"}
_MOST_LINES = 100
MOST_LEVELS = 50
MOST_EVENTS = 1000


def tree(
    source: Plottable | Genealogy,
    *,
    leaves: int | None = None,
    colour: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the genealogy from its common ancestor on, coloured by type, deme or trait, with its mutations.

    Under `Sweepstakes` a black bar marks each fork into three or more lines.

    Args:
        source: A population with a genealogy, a `genealogy.sample(...)`, a replicate of `fv.sample`, a run from
            `read_run`, or a run's folder.
        leaves: The most individuals to draw, 80 by default. Of more, a uniform sample is drawn, which depends on the
            seed alone. A run's folder keeps such a sample, and needs its checkpoint for any other number.
        colour: `"type"`, `"deme"`, or the name of a `Trait`, which needs `genealogy="ancestors"` or `"full"` and marks
            no mutations. By default it is the deme if there are several, and else the type.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> population = fv.Population(50, 2, genealogy="tree", rng=1).run(until=1)
        >>> fv.viz.tree(population, leaves=10).get_title("left")
        'Genealogy at t = 1'
    """
    most = LEAVES if leaves is None else checks.whole("leaves", leaves, least=1, most=MOST_LEAVES)
    given = source if isinstance(source, Genealogy) else None
    if given is not None and given._population is None:
        subject: Subject = SampleSubject(given)
    else:
        subject = Subject.of(source._population if isinstance(source, Genealogy) else source)
    run = getattr(subject, "source", None)
    names = [*run._traits] if isinstance(run, Population) else []
    colour = checks.choice("colour", colour, (None, "type", "deme", *names))
    if colour not in (None, "type", "deme"):
        subject.with_trait(colour)
        population = subject.population("a tree that is coloured by a trait", "ancestors")
        return _draw_trait(style.prepared(ax), subject, given or population.genealogy, colour, most)
    if colour == "deme" and not subject.model.demes:
        raise InputError('colour="deme" needs demes, and this model has none')
    by_deme = len(subject.model.demes) > 1 if colour is None else colour == "deme"
    if not subject.genealogy:
        raise subject.refusal("a plot of the tree", genealogy="tree")
    if isinstance(run, Run) and most == LEAVES and subject.holds(TREE_SAMPLE):
        return _draw(style.prepared(ax), subject, run.tree_sample, subject.measure.n, by_deme)
    genealogy = given or subject.population("this plot of the tree").genealogy
    return _draw(style.prepared(ax), subject, _points(_at_most(genealogy, most)), genealogy.n, by_deme)


def tree_sample(population: Population, most: int = LEAVES) -> pd.DataFrame:
    """The tree of at most so many individuals from their common ancestor on, as a table that can be stored and drawn.

    It has a row for each node and each change of type: its `kind` and time `t`, the `parent` row before it on the line
    (or −1), the `type` that holds from there on, and its `place` on the drawing's vertical axis.
    With demes there is a row for each migration too, and the `deme` that holds from each row on.
    """
    return _points(_at_most(population.genealogy, most))


def _at_most(genealogy: Genealogy, most: int) -> Genealogy:
    """Of more individuals, a sample that depends on the seed alone."""
    if genealogy.n <= most:
        return genealogy
    population = genealogy._population
    return genealogy.sample(most, rng=genealogy._provenance.seed if population is None else population.stream("plot"))


def _points(genealogy: Genealogy) -> pd.DataFrame:
    arrays = genealogy.tree
    parents = arrays.parent.tolist()
    rows = [*rows_of(np.arange(len(arrays)), arrays.time, arrays.kind, arrays.type_number, arrays.deme_number)]
    move_kinds = np.full(len(arrays.migration_node), MIGRATION_NODE)
    moves = rows_of(arrays.migration_node, arrays.migration_time, move_kinds, arrays.migration_dest)
    changes = rows_of(arrays.change_node, arrays.change_time, arrays.change_kind, arrays.change_type_number)
    # Each becomes a row between the node below it and that node's parent.
    for below, t, event, new in sorted([*moves, *changes], key=itemgetter(0, 1)):
        *_, of_type, deme = rows[parents[below]]
        rows.append((below, t, event, of_type, new) if event == MIGRATION_NODE else (below, t, event, new, deme))
        parents.append(parents[below])
        parents[below] = len(rows) - 1
    node, time, kind, type_number, deme_number = map(np.array, zip(*rows, strict=True))
    parent = np.array(parents)
    kept = np.ones(len(parent), bool)
    root = arrays.common_ancestor(np.flatnonzero(arrays.index >= 0))
    if root is not None and root >= arrays.n:
        kept = (node < root) | (np.arange(len(node)) == root)
        parent[root] = -1
    columns = {
        "parent": np.where(parent < 0, -1, kept.cumsum()[parent] - 1),
        "t": time,
        "place": _places(arrays)[node],
        "kind": np.array(KIND_NAMES, object)[kind],
        "type": _as_keys(arrays.distinct_types)[type_number],
    }
    if arrays.deme_names:
        columns["deme"] = np.fromiter(arrays.deme_names, object)[deme_number]
    return pd.DataFrame({name: pd.Series(values[kept], dtype=values.dtype) for name, values in columns.items()})


def _as_keys(types: np.ndarray) -> np.ndarray:
    return np.fromiter(map(as_key, types.tolist()), object)


def _places(arrays: Tree) -> np.ndarray:
    """Leaves lie at 0, 1, ... in an order that crosses no branches, and a node midway between its children."""
    enter, leave = arrays.tour()
    is_leaf = leave == enter + 1
    places = np.sort(enter[is_leaf]).searchsorted(enter).astype(float).tolist()
    sums = [0.0] * (len(arrays) + 1)
    children = [0] * (len(arrays) + 1)
    for node, parent in enumerate(arrays.parent.tolist()):
        if children[node]:
            places[node] = sums[node] / children[node]
        sums[parent] += places[node]
        children[parent] += 1
    return np.array(places)


def _draw(ax: Axes, subject: Subject, points: pd.DataFrame, everyone: int, by_deme: bool) -> Axes:
    parent, t, place, kind = (points[name].to_numpy() for name in ("parent", "t", "place", "kind"))
    is_living = kind == "living"
    title = f"Genealogy at {subject.moment(t[is_living].max())}"
    t = t * subject.pace
    shown = "deme" if by_deme else "type"
    type_number, types = pd.factorize(points[shown].to_numpy(object))
    colours = demes.colours_of(subject) if by_deme else subject.colours()
    shades = np.array([colours.get(x, style.POOLED_LINE) for x in types])[type_number]
    tips = place.max() + 1
    room = style.points(ax)[1] / tips
    for shade in dict.fromkeys([style.POOLED_LINE, *shades.tolist()]):
        # One broken line a colour is far quicker than a line a branch.
        rows = np.flatnonzero((shades[parent] == shade) & (parent >= 0))
        above = parent[rows]
        gap = np.full(len(rows), np.nan)
        x = np.c_[t[above], t[above], t[rows], gap]
        y = np.c_[place[above], place[rows], place[rows], gap]
        for start in range(0, len(rows), 2000):
            part = slice(start, start + 2000)
            ax.plot(x[part].ravel(), y[part].ravel(), color=shade, linewidth=np.clip(0.55 * room, 0.6, 2), **_BRANCHES)
    ends = is_living | (kind == "remembered")
    ax.scatter(t[ends], place[ends], np.clip(room, 2, 5) ** 2, shades[ends], marker="s", lw=0, zorder=3, gid="leaves")
    _frame(ax, t.min(), np.ptp(t) or subject.dt * subject.pace, tips)

    present = [x for x in colours if x in set(types)]
    key: list[Any] = demes.key(present, colours) if by_deme else subject.key(present, colours)
    is_shaded = by_deme and len(key) < len(present)
    has_classes = subject.class_width and not by_deme

    # Types that diffuse are known only at the tips, so they give no colours and no marks.
    has_types = not subject.model._diffuses
    changes = np.isin(kind, [*MARKERS]).sum() * has_types
    shows_forks = isinstance(subject.model.policy, Sweepstakes)
    are_marked = changes <= (_FEW_MARKS if by_deme or shows_forks else _MOST_MARKS)
    for name, marker in MARKERS.items():
        if changes and are_marked and (chosen := kind == name).any():
            look: dict[str, Any] = {"marker": marker, "edgecolors": style.INK, "linewidths": 0.5, "zorder": 4}
            ax.scatter(t[chosen], place[chosen], 18, shades[chosen], gid=name, **look)
            key.append(_marker_entry(name))
    if shows_forks and len(forks := np.flatnonzero(np.bincount(parent + 1)[1:] > 2)):
        children = pd.Series(place).groupby(parent)
        bars = t[forks], children.min()[forks], children.max()[forks]
        name = f"multiple fork, into at most {children.size()[forks].max()} lines"
        ax.vlines(*bars, color="black", linewidth=2.5, capstyle="round", zorder=5, gid="forks", label=name)

    notes = {
        f"A random {is_living.sum():,} of {everyone:,} individuals.": is_living.sum() < everyone,
        f"{(parent < 0).sum():,} founders.": (parent < 0).sum() > 1,
        "Grey: other types.": has_types and len(present) < len(types),
        demes.SHADED: is_shaded,
        style.CLASSES: has_classes,
        "Colours repeat.": len({colours[x] for x in present}) < len(present) and not (is_shaded or has_classes),
        f"{changes:,} changes of type are not marked.": not are_marked,
    }
    lines = f"lines, coloured by {shown}" if has_types or by_deme else "lines"
    return style.labelled(ax, title, subject.time_label, lines, notes, key)


def _draw_trait(ax: Axes, subject: Subject, genealogy: Genealogy, trait: str, most: int) -> Axes:
    """Draw the tree from its common ancestor on, in the colours of the traits at birth."""
    # A sample leaves out the remembered.
    sample = genealogy.sample(genealogy.indices) if genealogy.n <= most else _at_most(genealogy, most)
    arrays = sample.tree
    pedigree = sample._needed_pedigree("a tree that is coloured by a trait")
    entries = pedigree.entries_of(arrays).tolist()
    parents = pedigree.table["@entry"].tolist()
    born = (pedigree.table["@born"] * subject.pace).tolist()
    # The entry −1 is of the time before the founders, which has no traits.
    values = [*pedigree.table[trait].astype(float).tolist(), np.nan]
    times = arrays.time * subject.pace
    places = _places(arrays)
    root = sample.mrca()
    lines = []
    shades = []
    for node in np.flatnonzero(arrays.parent[: root or len(arrays)] >= 0).tolist():
        above = arrays.parent[node]
        entry = entries[node]
        end = times[node], places[node]
        while entry >= 0 and entry != entries[above] and born[entry] > times[above]:
            if values[parents[entry]] != values[entry]:
                lines.append([(born[entry], places[node]), end])
                shades.append(values[entry])
                end = born[entry], places[node]
            entry = parents[entry]
        lines.append([(times[above], places[above]), (times[above], places[node]), end])
        shades.append(values[entry])
    leaves = [values[entry] for entry in entries[: sample.n]]

    look, ticks = _colouring(np.array(shades + leaves), is_whole=pedigree.table[trait].dtype.kind != "f")
    width = float(np.clip(0.7 * style.points(ax)[1] / sample.n, 0.6, 2))
    branches = LineCollection(lines, array=np.ma.masked_invalid(shades), linewidths=width, gid="branches", **look)
    ax.add_collection(branches)
    ends = times[: sample.n], places[: sample.n]
    ax.scatter(*ends, (2.5 * width) ** 2, leaves, marker="s", linewidths=0, zorder=3, gid="leaves", **look)
    style.colour_bar(ax, branches, f"{trait} at birth", ticks=ticks)
    start = times[root] if root else times.min()
    _frame(ax, start, times[0] - start or subject.dt * subject.pace, sample.n)
    notes = {
        f"A random {sample.n:,} of {genealogy.n:,} individuals.": sample.n < genealogy.n,
        "Grey: before the founders, who are the first with traits.": start < 0,
    }
    return style.labelled(ax, f"Genealogy at {subject.moment(sample.t)}", subject.time_label, "lines", notes)


def _colouring(values: np.ndarray, is_whole: bool) -> tuple[dict[str, Any], np.ndarray | None]:
    """A map of these values to colours, and the ticks of its bar if a few whole numbers have a colour each."""
    low, high = style.finite_range(values)
    # The palest end of viridis would not show on white.
    colours = colormaps["viridis"](np.linspace(0, 0.93, 256))
    norm = Normalize(low, high) if low < high else Normalize(low - 0.5, high + 0.5)
    ticks = None
    if is_whole and high - low < len(style.COLOURS):
        ticks = np.arange(low, high + 1)
        colours = np.array(style.COLOURS[: len(ticks)])
        norm = BoundaryNorm(np.r_[ticks, high + 1] - 0.5, len(ticks))
    return {"cmap": ListedColormap(colours).with_extremes(bad=style.POOLED_LINE), "norm": norm}, ticks


def _frame(ax: Axes, start: float, span: float, tips: float) -> None:
    ax.set(xlim=(start - 0.02 * span, start + 1.02 * span), ylim=(-0.5 - 0.02 * tips, 1.02 * tips - 0.5), yticks=[])
    ax.spines["left"].set_visible(False)


def line_of_descent(source: Plottable, trait: str, *agents: Agent, ax: Axes | None = None) -> Axes:
    """Plot the trait with which each of an agent's ancestors was born, from its founder until now.

    Args:
        source: A population with `genealogy="ancestors"` or `"full"`.
        trait: The name of a `Trait` that is one number.
        *agents: Up to 100 agents or their indices. By default one is drawn, which depends on the seed alone.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    subject = Subject.of(source)
    population = subject.with_trait(trait)
    genealogy = subject.population("a plot of a line of descent", "ancestors").genealogy
    places = genealogy._nodes_of(*agents, least=0).tolist()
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


def look_down(source: Plottable, *, events: int = 40, ax: Axes | None = None) -> Axes:
    """Plot levels against time for a look-down population of up to 50. It needs `genealogy="full"`.

    Each individual is a line in its type's colour, thick if it has living descendants. An arrow leads from a parent
    to its child. Under insertion the lines above the child move up, and the top one leaves.

    Args:
        source: A population, or a run or its folder if that holds a checkpoint.
        events: How many of the last events to show, up to 1000.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.
    """
    subject = Subject.of(source)
    n = subject.model.n
    if not isinstance(subject.model.policy, LookDown):
        raise InputError(f"only LookDown() has levels; this policy is {type(subject.model.policy).__name__}")
    if n > MOST_LEVELS:
        raise InputError(f"the look-down diagram is for n up to {MOST_LEVELS}; got {n:,}. Use viz.tree")
    genealogy = subject.population("the look-down diagram", "full").genealogy
    table = genealogy.events.query("event != 'remembered'").fillna({"level": 0})
    shown = table.tail(checks.whole("events", events, least=1, most=MOST_EVENTS))
    # The shown events cut the time into stretches. These arrays have a row for each, and a column for each agent.
    levels, types = _replay(genealogy, table, len(shown))
    starts = np.r_[0, table["t"]][-len(levels) :] * subject.pace
    end = max(genealogy.t * subject.pace, starts[0] + 1e-3 * subject.dt * subject.pace)
    rows = [pd.Series(row, dtype=object).value_counts(normalize=True).to_dict() for row in types]
    colours = subject.colours(Paths(starts, rows, MOST_LEVELS + MOST_EVENTS))

    ax = style.prepared(ax)
    next_levels = np.r_[levels[1:], levels[-1:]].astype(float)
    is_thick = np.ones(levels.shape, bool)
    for after, event in reversed([*enumerate(shown.itertuples(), 1)]):
        before = after - 1
        place = starts[after], levels[after, event.agent]
        is_thick[before] = is_thick[after]
        if event.event == "birth":
            next_levels[before, event.agent] = levels[before, event.agent] + 0.6 * (event.level > 0)
            is_thick[before, event.agent] = False
            is_thick[before, event.parent] |= is_thick[after, event.agent]
            ink, width = (style.INK, 1.0) if is_thick[after, event.agent] else ("#888888", 0.5)
            arrow = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "mutation_scale": 8, "color": ink, "lw": width}
            ax.annotate("", place, (starts[after], levels[after, event.parent]), arrowprops=arrow, gid="birth")
        else:
            fill = colours[types[after, event.agent]]
            ax.plot(*place, MARKERS[event.event], color=fill, mec=style.INK, mew=0.7, ms=7, zorder=4, gid=event.event)
    ends = np.r_[starts[1:], end]
    # Lines bend just before the insertion that moves them.
    bends = ends - np.minimum(0.8 * (ends - starts), 0.012 * (end - starts[0]))
    x = np.c_[starts, bends, ends].repeat(n, axis=0)
    y = np.c_[levels.ravel(), levels.ravel(), next_levels.ravel()]
    widths = np.where(is_thick.ravel(), min(3.2, 60 / n), min(1.1, 20 / n))
    shades = [colours[of_type] for of_type in types.flat]
    ax.add_collection(LineCollection([*np.dstack([x, y])], colors=shades, lw=widths, capstyle="round", gid="levels"))

    ax.set(xlim=(starts[0], end + 0.01 * (end - starts[0])), ylim=(0.5, n + 0.7))
    ax.set_yticks([1, *range(5, n + 1, 5)] if n > 15 else range(1, n + 1))
    key = [*subject.key(colours, colours), *(_marker_entry(name) for name in MARKERS if name in set(shown["event"]))]
    notes = ["Arrows lead from parent to child. Thick lines have living descendants."]
    if len(shown) < len(table):
        notes.append(f"The last {len(shown):,} of {len(table):,} events.")
    return style.labelled(ax, "Look-down", subject.time_label, "level", notes, key)


def _replay(genealogy: Genealogy, table: pd.DataFrame, last: int) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's level and type before the last so many events, and after each of them."""
    assert genealogy.initial_levels is not None
    on_level = genealogy.initial_levels.argsort().tolist()
    types = _as_keys(genealogy.initial_types)
    states = [(on_level.copy(), types.copy())]
    events = zip(table["agent"].tolist(), table["level"].tolist(), _as_keys(table["type"].to_numpy()), strict=True)
    for row, (agent, level, new_type) in enumerate(events):
        types[agent] = new_type
        if level:
            on_level.insert(level - 1, on_level.pop())
        if row >= len(table) - last - 1:
            states.append((on_level.copy(), types.copy()))
    orders, rows = zip(*states[-last - 1 :], strict=True)
    return np.argsort(orders) + 1, np.array(rows)


def _marker_entry(kind: str) -> tuple[Line2D, str]:
    return Line2D([], [], color=style.INK, marker=MARKERS[kind], mfc="white", ms=4.5, linewidth=0), kind
