"""The types on a graph or a grid."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from fvagents._support.errors import InputError
from fvagents.policies.graph.families import Edges, planar
from fvagents.policies.graph.policy import OnGraph
from fvagents.storage.runs import Run
from fvagents.viz import style
from fvagents.viz.subject import Plottable, Subject

MOST_EDGES = 5000
MOST_ARROWS = 150
MOST_NAMES = 30
_MOST_FOR_SPRINGS = 300
_PIVOTS = 30
_KEY_POINTS = 70


def on_graph(source: Plottable, *, ax: Axes | None = None) -> Axes:
    """Plot the type on each node, at the last time, of a population under `OnGraph`.

    A full grid of nodes (x, y) is drawn as an image. Other nodes stand at their `pos` if they have one, and are
    otherwise laid out by their distances in the graph. The commonest types have colours, and the rest are grey.

    Args:
        source: A population, or a run or its folder.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> pop = fv.Population(400, theta=5, policy=fv.OnGraph("grid"), rng=1).run(0.5)
        >>> fv.viz.on_graph(pop).images[0].get_array().shape
        (20, 20, 4)
    """
    subject = Subject.of(source)
    if not isinstance(policy := subject.model.policy, OnGraph):
        raise InputError(f"only OnGraph has a graph to draw; this policy is {type(policy).__name__}")
    edges = policy.edges(subject.model.n)
    colours = subject.colours()
    run = subject.source
    type_of, types = pd.factorize(run.nodes["type"].to_numpy() if isinstance(run, Run) else run.types)
    shades = to_rgba_array([colours.get(x, style.POOLED) for x in types.tolist()])[type_of]
    ax = style.prepared(ax)
    room = style.points(ax)[0]
    ax.set_anchor("NW")
    present = set(types.tolist())
    notes = ["Rarer types are grey."] * bool(present - colours.keys())
    if (cells := _cells(edges)) is not None:
        image = np.zeros((*(cells.max(axis=0)[::-1] + 1), 4))
        image[cells[:, 1], cells[:, 0]] = shades
        ax.imshow(image, origin="lower", interpolation="nearest", gid="types")
        ax.apply_aspect()
        ax.locator_params(integer=True)
    else:
        notes += _draw_network(ax, edges, shades)
    x, y = ("x", "y") if cells is not None else ("", "")
    style.labelled(ax, f"Types at {subject.moment()}", x, y, notes)
    key = [(Patch(color=colour), name) for colour, name in subject.key([x for x in colours if x in present], colours)]
    width, height = style.points(ax)
    if key and width < room - _KEY_POINTS:
        style.legend(ax, key, bbox_to_anchor=(1, 1))
    elif key:
        style.legend(ax, key, bbox_to_anchor=(0, -(4 if cells is None else 32) / height), borderaxespad=0, ncols=3)
    return ax


def _cells(edges: Edges) -> np.ndarray | None:
    """Each node's column and row, if the nodes fill a rectangle that is not a mere strip."""
    if not isinstance(edges.nodes[0], tuple) or (points := planar(edges.nodes)) is None or (points % 1).any():
        return None
    sides = np.ptp(points, axis=0) + 1
    is_image = sides.prod() == len(points) and sides.min() > 1 and points.min() == 0
    # Lattices of triangles or hexagons have such names too, and other places.
    return points.astype(int) if is_image and (edges.positions is None or (edges.positions == points).all()) else None


def _draw_network(ax: Axes, edges: Edges, shades: np.ndarray) -> list[str]:
    """Returns notes on what was left out."""
    n = len(edges.nodes)
    places = _places(edges)
    weights = np.ones(len(edges.sources)) if edges.weights is None else edges.weights
    shown = np.flatnonzero((weights > 0) & (edges.sources != edges.targets))
    notes = [f"{MOST_EDGES:,} of {len(shown):,} edges."] * (len(shown) > MOST_EDGES)
    if notes:
        shown = np.random.default_rng(0).choice(shown, MOST_EDGES, replace=False)
    ends = np.stack([places[edges.sources[shown]], places[edges.targets[shown]]], axis=1)
    size = _frame(ax, places)
    strengths = weights[shown] / (weights.max(initial=0) or 1)
    widths = np.clip(12 / max(len(shown), 1) ** 0.5, 0.2, 1.2) * (0.3 + 1.2 * strengths)
    if edges.directed and len(shown) <= MOST_ARROWS:
        for (start, end), width in zip(ends, widths, strict=True):
            arrow = {"arrowstyle": "-|>", "color": style.POOLED_LINE, "lw": width, "connectionstyle": "arc3,rad=0.1"}
            ax.annotate("", end, start, arrowprops=arrow | {"shrinkA": size / 2, "shrinkB": size / 2}, zorder=1)
    else:
        ax.add_collection(LineCollection([*ends], colors=style.POOLED_LINE, linewidths=widths, zorder=1, gid="edges"))
        if edges.directed:
            notes.append("Directions are not shown.")
    x, y = places.T
    ax.scatter(x, y, size**2, shades, linewidths=0, zorder=2, gid="types", rasterized=n > MOST_EDGES)
    for node, place, shade in zip(edges.nodes if n <= MOST_NAMES and size > 10 else (), places, shades, strict=False):
        ink = style.ink_on(shade)
        ax.text(place[0], place[1], style.name_of(node, 5), color=ink, size=7, ha="center", va="center", **style.PLAIN)
    return notes


def _frame(ax: Axes, places: np.ndarray) -> float:
    """Fit the axes to the places. Returns a node's diameter in points, at which few nodes touch."""
    from scipy.spatial import KDTree

    sides = np.ptp(places, axis=0)
    middle = places.min(axis=0) + sides / 2
    reach = np.maximum(sides, 0.3 * sides.max() or 1) * 0.57
    xlim, ylim = np.c_[middle - reach, middle + reach]
    ax.set(xlim=xlim, ylim=ylim, aspect="equal", xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    ax.apply_aspect()
    gap = np.quantile(KDTree(places).query(places, 2)[0][:, 1], 0.2)
    return float(np.clip(0.8 * gap * style.points(ax)[0] / (2 * reach[0]), 2.5, 20))


def _places(edges: Edges) -> np.ndarray:
    """Where the nodes are drawn. It is worked out once, so that they stand still from one picture to the next."""
    if edges.positions is not None:
        return edges.positions
    if "_places" not in vars(edges):
        named = planar(edges.nodes) if isinstance(edges.nodes[0], tuple) else None
        edges._settle(_places=_laid_out(edges) if named is None else named)
    return vars(edges)["_places"]


def _laid_out(edges: Edges) -> np.ndarray:
    """By springs if the graph is small, and otherwise by scaling the distances from a few far-apart nodes."""
    import networkx as nx
    from scipy.sparse.csgraph import shortest_path

    n = len(edges.nodes)
    if n <= _MOST_FOR_SPRINGS:
        graph = nx.from_scipy_sparse_array(edges.matrix)
        lay_out = nx.kamada_kawai_layout if nx.is_connected(graph) else partial(nx.spring_layout, seed=0)
        places = np.array([*lay_out(graph, weight=None).values()])
        return places @ np.linalg.eigh(np.cov(places.T))[1][:, ::-1]
    columns = []
    nearest = np.full(n, np.inf)
    for _ in range(_PIVOTS):
        steps = shortest_path(edges.matrix, directed=False, unweighted=True, indices=int(nearest.argmax()))
        nearest = np.minimum(nearest, steps)
        columns.append(np.minimum(steps, steps[np.isfinite(steps)].max() + 2) ** 2)
    squares = np.array(columns).T
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    places = squares @ np.linalg.eigh(squares.T @ squares)[1][:, :-3:-1]
    # Nodes at the same distances, such as a hub's leaves, would hide one another.
    _, spot, crowd = np.unique(places.round(6), axis=0, return_inverse=True, return_counts=True)
    spread = (np.ptp(places) or 1) * 0.3 * np.sqrt((crowd[spot.ravel()] - 1) / n)
    return places + spread[:, None] * np.random.default_rng(0).normal(size=(n, 2))
