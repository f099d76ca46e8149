"""The genealogy, coloured by type, deme or trait; and the look-down diagram of levels against time."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.agents.population import Population
from fvagents.genealogy.queries import Genealogy
from fvagents.genealogy.tree import KIND_NAMES, Tree
from fvagents.measure import as_key
from fvagents.policies.lookdown import LookDown
from fvagents.policies.sweepstakes import Sweepstakes
from fvagents.state.kinds import MIGRATION_NODE
from fvagents.storage.runs import TREE_SAMPLE, Run
from fvagents.viz import demes, style, traits
from fvagents.viz.subject import Paths, Plottable, SampleSubject, Subject

LEAVES = 80
MOST_LEAVES = 10**5
_MOST_MARKS = 1000
# More would hide the changes of deme, or the forks.
_FEW_MARKS = 40
MARKERS = {"mutation": "o", "recombination": "D", "intervention": "s"}
_BRANCHES: dict[str, Any] = {"solid_capstyle": "butt", "snap": False, "gid": "branches"}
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
    replicate = given if given is not None and given._population is None else None
    if replicate is not None:
        types = hashable(replicate.tree.distinct_types)[replicate.tree.type_number[: replicate.n]]
        subject: Subject = SampleSubject(replicate, types)
    else:
        subject = Subject.of(source._population if isinstance(source, Genealogy) else source)
    run = subject.source if replicate is None else None
    names = [*run._traits] if isinstance(run, Population) else []
    colour = checks.choice("colour", colour, (None, "type", "deme", *names))
    if colour not in (None, "type", "deme"):
        return _draw_trait(ax, subject, given, colour, most)
    if colour == "deme" and not subject.model.demes:
        raise InputError('colour="deme" needs demes, and this model has none')
    by_deme = len(subject.model.demes) > 1 if colour is None else colour == "deme"
    if not subject.has_genealogy:
        raise InputError(subject.advice("a plot of the tree", genealogy="tree"))
    if isinstance(run, Run) and most == LEAVES and (run.folder / TREE_SAMPLE).is_file():
        return _draw(style.prepared(ax), subject, run.tree_sample, subject.measure.n, by_deme)
    if replicate is not None:
        points = _points(replicate if replicate.n <= most else replicate.sample(most, rng=subject.seed))
    else:
        points = tree_sample(subject.population("this plot of the tree"), given, most)
    return _draw(style.prepared(ax), subject, points, subject.measure.n if given is None else given.n, by_deme)


def tree_sample(population: Population, genealogy: Genealogy | None = None, most: int = LEAVES) -> pd.DataFrame:
    """A sample's tree from its common ancestor on, as a table that can be stored and drawn.

    Args:
        population: The population, whose seed decides the sample.
        genealogy: What to sample from; by default the whole population's.
        most: The most individuals to take.

    Returns:
        A row for each node and each change of type: its `kind` and time `t`, the `parent` row before it on the line
        (or −1), the `type` that holds from there on, and its `place` on the drawing's vertical axis.
        With demes there is a row for each migration too, and the `deme` that holds from each row on.
    """
    genealogy = population.genealogy if genealogy is None else genealogy
    if genealogy.n > most:
        genealogy = genealogy.sample(most, rng=population.stream("plot"))
    return _points(genealogy)


def _points(genealogy: Genealogy) -> pd.DataFrame:
    arrays = genealogy.tree
    # Changes and migrations become rows after the nodes, each branch's together and oldest first.
    moves = len(arrays.migration_node)
    changes = len(arrays.change_node)
    below = np.r_[arrays.migration_node, arrays.change_node]
    times = np.r_[arrays.migration_time, arrays.change_time]
    order = np.lexsort((times, below))
    below = below[order]
    rows = len(arrays) + np.arange(len(order))
    parent = np.append(arrays.parent, np.where(np.diff(below, prepend=-1) != 0, arrays.parent[below], rows - 1))
    is_last = np.diff(below, append=-1) != 0
    parent[below[is_last]] = rows[is_last]

    node = np.append(np.arange(len(arrays)), below)
    kept = np.ones(len(parent), bool)
    root = arrays.common_ancestor(np.flatnonzero(arrays.index >= 0))
    if root is not None and root >= arrays.n:
        kept = (node < root) | (np.arange(len(node)) == root)
        parent[root] = -1

    def column(of_nodes: np.ndarray, of_moves: np.ndarray | int, of_changes: np.ndarray | int) -> np.ndarray:
        """A value of −1 gives way to that of the row before it on the line."""
        on_branches = np.r_[np.broadcast_to(of_moves, moves), np.broadcast_to(of_changes, changes)]
        values = np.r_[of_nodes, on_branches[order]]
        for row in np.flatnonzero(values < 0).tolist():
            values[row] = values[parent[row]]
        return values

    columns = {
        "parent": np.where(parent < 0, -1, kept.cumsum()[parent] - 1),
        "t": np.append(arrays.time, times[order]),
        "place": _places(arrays)[node],
        "kind": np.array(KIND_NAMES, object)[column(arrays.kind, MIGRATION_NODE, arrays.change_kind)],
        "type": hashable(arrays.distinct_types)[column(arrays.type_number, -1, arrays.change_type_number)],
    }
    if arrays.deme_names:
        columns["deme"] = np.fromiter(arrays.deme_names, object)[column(arrays.deme_number, arrays.migration_dest, -1)]
    return pd.DataFrame({name: pd.Series(values[kept], dtype=values.dtype) for name, values in columns.items()})


def hashable(types: np.ndarray) -> np.ndarray:
    """The types as the keys of `measure.to_dict()`, in which an array is a tuple."""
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
    now = t[kind == "living"].max()
    t = t * subject.pace
    shown = "deme" if by_deme else "type"
    type_number, types = pd.factorize(points[shown].to_numpy(object))
    colours = demes.colours_of(subject) if by_deme else subject.colours()
    shades = np.array([colours.get(x, style.POOLED_LINE) for x in types])[type_number]
    is_living = kind == "living"
    # Types that diffuse are known only at the tips, so they give no colours and no marks.
    has_types = not subject.model._diffuses
    is_change = np.isin(kind, [*MARKERS]) & has_types
    tips = place.max() + 1
    room = style.points(ax)[1] / tips
    width = float(np.clip(0.55 * room, 0.6, 2))
    shows_forks = isinstance(subject.model.policy, Sweepstakes)
    marked = is_change.sum() <= (_FEW_MARKS if by_deme or shows_forks else _MOST_MARKS)
    for shade in dict.fromkeys([style.POOLED_LINE, *shades.tolist()]):
        # One broken line a colour is far quicker than a line a branch.
        rows = np.flatnonzero((shades[parent] == shade) & (parent >= 0))
        above = parent[rows]
        gap = np.full(len(rows), np.nan)
        x = np.c_[t[above], t[above], t[rows], gap]
        y = np.c_[place[above], place[rows], place[rows], gap]
        for start in range(0, len(rows), 2000):
            part = slice(start, start + 2000)
            ax.plot(x[part].ravel(), y[part].ravel(), color=shade, linewidth=width, **_BRANCHES)
    ends = is_living | (kind == "remembered")
    size = float(np.clip(room, 2, 5))
    ax.scatter(t[ends], place[ends], size**2, shades[ends], marker="s", linewidths=0, zorder=3, gid="leaves")
    present = [x for x in colours if x in set(types)]
    key = demes.key(present, colours) if by_deme else subject.key(present, colours)
    entries = [(Line2D([], [], color=colour, linewidth=2), name) for colour, name in key]
    for name, marker in MARKERS.items():
        if marked and (chosen := is_change & (kind == name)).any():
            look: dict[str, Any] = {"marker": marker, "edgecolors": style.INK, "linewidths": 0.5, "zorder": 4}
            ax.scatter(t[chosen], place[chosen], 18, shades[chosen], gid=name, **look)
            entries.append((Line2D([], [], color=style.INK, marker=marker, mfc="white", ms=4.5, linewidth=0), name))
    if shows_forks and len(forks := np.flatnonzero(np.bincount(parent + 1)[1:] > 2)):
        children = pd.Series(place).groupby(parent)
        bars = t[forks], children.min()[forks], children.max()[forks]
        ax.vlines(*bars, color="black", linewidth=2.5, capstyle="round", zorder=5, gid="forks")
        name = f"multiple fork, into at most {children.size()[forks].max()} lines"
        entries.append((Line2D([], [], color="black", linewidth=2.5), name))

    _frame(ax, t.min(), np.ptp(t) or subject.dt * subject.pace, tips)
    style.key_above(ax, entries)
    living = int(is_living.sum())
    roots = int((parent < 0).sum())
    notes = []
    if living < everyone:
        notes.append(f"A random {living:,} of {everyone:,} individuals.")
    if roots > 1:
        notes.append(f"{roots:,} founders.")
    if has_types and (shades == style.POOLED_LINE).any():
        notes.append("Grey: other types.")
    if len(key) < len(present) and by_deme:
        notes.append(demes.SHADED)
    elif subject.class_width and not by_deme:
        notes.append(style.CLASSES)
    elif len(coloured := [colours[x] for x in types if x in colours]) > len(set(coloured)):
        notes.append("Colours repeat.")
    if not marked:
        notes.append(f"{is_change.sum():,} changes of type are not marked.")
    lines = f"lines, coloured by {shown}" if has_types or by_deme else "lines"
    return style.labelled(ax, f"Genealogy at {subject.moment(now)}", subject.time_label, lines, notes)


def _draw_trait(ax: Axes | None, subject: Subject, genealogy: Genealogy | None, trait: str, most: int) -> Axes:
    traits.population_with(subject, trait)
    population = subject.population("a tree that is coloured by a trait", "ancestors")
    genealogy = population.genealogy if genealogy is None else genealogy
    everyone = genealogy.n
    sample = genealogy.sample(most if everyone > most else genealogy.indices, rng=population.stream("plot"))
    ax = style.prepared(ax)
    width = float(np.clip(0.7 * style.points(ax)[1] / sample.n, 0.6, 2))
    start = traits.paint_branches(ax, sample, trait, _places(sample.tree), subject.pace, width)
    _frame(ax, start * subject.pace, (sample.t - start or subject.dt) * subject.pace, sample.n)
    notes = [f"A random {sample.n:,} of {everyone:,} individuals."] if sample.n < everyone else []
    if start < 0:
        notes.append("Grey: before the founders, who are the first with traits.")
    return style.labelled(ax, f"Genealogy at {subject.moment(sample.t)}", subject.time_label, "lines", notes)


def _frame(ax: Axes, start: float, span: float, tips: float) -> None:
    ax.set(xlim=(start - 0.02 * span, start + 1.02 * span), ylim=(-0.5 - 0.02 * tips, 1.02 * tips - 0.5), yticks=[])
    ax.spines["left"].set_visible(False)


class _Moment(NamedTuple):
    """Each agent's level and type just after an event."""

    t: float
    event: str
    agent: int
    parent: int
    inserted: bool
    levels: np.ndarray
    types: np.ndarray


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
    if not isinstance(subject.model.policy, LookDown):
        raise InputError(f"only LookDown() has levels; this policy is {type(subject.model.policy).__name__}")
    if subject.model.n > MOST_LEVELS:
        raise InputError(f"the look-down diagram is for n up to {MOST_LEVELS}; got {subject.model.n:,}. Use viz.tree")
    population = subject.population("the look-down diagram", "full")
    states, total = _replay(population.genealogy, checks.whole("events", events, least=1, most=MOST_EVENTS))
    states = [state._replace(t=state.t * subject.pace) for state in states]
    start = states[0].t
    end = max(population.t * subject.pace, states[0].t + 1e-3 * subject.dt * subject.pace)
    rows = [pd.Series(state.types, dtype=object).value_counts(normalize=True).to_dict() for state in states]
    colours = subject.colours(Paths(np.array([state.t for state in states]), rows, MOST_LEVELS + MOST_EVENTS))

    ax = style.prepared(ax)
    lines = []
    shades = []
    is_thick = []
    ancestors = set(range(subject.model.n))
    following = states[-1]._replace(t=end, event="", inserted=False)
    for state in reversed(states):
        # Lines bend just before the insertion that moves them.
        bend = following.t - min(0.8 * (following.t - state.t), 0.012 * (end - start))
        for agent, (level, after) in enumerate(zip(state.levels.tolist(), following.levels.tolist(), strict=True)):
            if following.event == "birth" and agent == following.agent:
                after = level + 0.6 * following.inserted
            lines.append([(state.t, level), (bend, level), (following.t, after)])
            shades.append(colours[state.types[agent]])
            is_thick.append(agent in ancestors)
        _mark(ax, state, colours, state.agent in ancestors)
        if state.event == "birth" and state.agent in ancestors:
            ancestors = ancestors - {state.agent} | {state.parent}
        following = state
    widths = np.where(is_thick, min(3.2, 60 / subject.model.n), min(1.1, 20 / subject.model.n))
    ax.add_collection(LineCollection(lines, colors=shades, linewidths=widths, capstyle="round", gid="levels"))

    entries = [(Line2D([], [], color=colour, linewidth=3), name) for colour, name in subject.key(colours, colours)]
    for name in (name for name in MARKERS if any(state.event == name for state in states)):
        entries.append((Line2D([], [], color=style.INK, marker=MARKERS[name], mfc="white", linewidth=0), name))
    ax.set(xlim=(start, end + 0.01 * (end - start)), ylim=(0.5, subject.model.n + 0.7))
    ax.set_yticks([1, *range(5, subject.model.n + 1, 5)] if subject.model.n > 15 else range(1, subject.model.n + 1))
    style.key_above(ax, entries)
    notes = ["Arrows lead from parent to child. Thick lines have living descendants."]
    if total >= len(states):
        notes.append(f"The last {len(states) - 1:,} of {total:,} events.")
    return style.labelled(ax, "Look-down", subject.time_label, "level", notes)


def _replay(genealogy: Genealogy, most: int) -> tuple[list[_Moment], int]:
    """The state before the last events and after each of them, and the number of all events."""
    table = genealogy.events.query("event != 'remembered'")
    assert genealogy.initial_levels is not None
    on_level = genealogy.initial_levels.argsort().tolist()
    types = hashable(genealogy.initial_types)
    columns = [table["t"], table["event"], table["agent"], table["parent"].fillna(-1), table["level"].fillna(0)]
    rows = zip(*(column.tolist() for column in columns), hashable(table["type"].to_numpy()), strict=True)
    states = [_Moment(0.0, "", -1, -1, False, np.argsort(on_level) + 1, types.copy())]
    for row, (t, event, agent, parent, level, new_type) in enumerate(rows):
        types[agent] = new_type
        if level:
            on_level.insert(level - 1, on_level.pop())
        if row >= len(table) - most - 1:
            states.append(_Moment(t, event, agent, parent, level > 0, np.argsort(on_level) + 1, types.copy()))
    first, *later = states[-most - 1 :]
    return [first._replace(event=""), *later], len(table)


def _mark(ax: Axes, state: _Moment, colours: dict[Any, str], is_ancestor: bool) -> None:
    if not state.event:
        return
    place = state.t, state.levels[state.agent]
    if state.event == "birth":
        ink, width = (style.INK, 1.0) if is_ancestor else ("#888888", 0.5)
        arrow = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "mutation_scale": 8, "color": ink, "lw": width}
        ax.annotate("", place, (state.t, state.levels[state.parent]), arrowprops=arrow, gid="birth")
    else:
        fill = colours[state.types[state.agent]]
        ax.plot(*place, MARKERS[state.event], color=fill, mec=style.INK, mew=0.7, ms=7, zorder=4, gid=state.event)
