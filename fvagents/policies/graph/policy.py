"""Life on a graph, after Lieberman, Hauert and Nowak (2005) and Ohtsuki et al. (2006)."""

import inspect
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from fvagents._support import checks, resources
from fvagents._support.errors import InputError
from fvagents._support.values import REGISTRY, register
from fvagents.forces.games import Game
from fvagents.forces.selection import Selection
from fvagents.policies.base import Streams
from fvagents.policies.graph import parents
from fvagents.policies.graph.families import Edges, Graph, Space, edge_list
from fvagents.policies.graph.links import BIRTH_DEATH, DEATH_BIRTH, links_of
from fvagents.policies.updates import Fermi, Update, Updating
from fvagents.state.record import CoreState
from fvagents.tables.edge_lists import OPTIONS, names_a_file

if TYPE_CHECKING:
    import networkx as nx
    from mesa.discrete_space import DiscreteSpace

    from fvagents.model.description import Model

GraphLike: TypeAlias = "nx.Graph | DiscreteSpace | str | PathLike[str] | Mapping[str, Any] | Graph"

FAMILIES = ("ring", "line", "star", "grid", "complete")


@register("policy", "on-graph")
@dataclass(frozen=True, eq=False)
class OnGraph(Updating):
    """Life on a graph: agent i sits on the i-th node, and an offspring replaces a neighbour of its parent.

    An edge from k to i lets k's offspring replace i, and an undirected edge goes both ways. Selection is `Fitness`,
    `Fertility` or a `Game`, which each individual plays with its neighbours. Without selection there are n(n − 1)/2
    replacements in a unit of time, as under `Moran`. Types that `initial` gives as counts are placed at random.

    Args:
        graph: A networkx graph, whose edges may have a `weight`; or a Mesa grid or network, which gives each agent
            a `cell`. Either is read once, so later changes to its edges have no effect. It may also be the name of a
            family that fits any n (`"ring"`, `"line"`, `"star"`, `"grid"` or `"complete"`), a family with settings, as
            in `{"kind": "grid", "neighbours": 8}`, or the path of an edge-list file.
        update: Under `"death-birth"` a random individual dies, and its neighbours compete for the place in proportion
            to their fitness. Under `"birth-death"` a parent is drawn in proportion to its fitness, and its offspring
            replaces a random neighbour. Under `Fermi(beta)` an individual imitates a random neighbour.

    Example:
        >>> import networkx as nx
        >>> policy = fv.OnGraph(nx.path_graph(["left", "middle", "right"]), "birth-death")
        >>> pop = fv.Population(3, 0, policy=policy, selection=fv.Fitness([0, 1]), initial=[1, 0, 0], rng=1)
        >>> {agent.node: agent.type for agent in pop.run(stop="fixation").agents}
        {'left': 1, 'middle': 1, 'right': 1}
    """

    graph: GraphLike
    update: Update = DEATH_BIRTH
    _name = "life on a graph"
    _where = "on a graph"
    _scatters_counts = True

    def __post_init__(self) -> None:
        self._check_update()
        with resources.collection_paused():
            self._settle(graph=_as_graph(self.graph))
        if isinstance(graph := getattr(self.graph, "edges", self.graph), Edges):
            self._check_graph(graph)

    def __str__(self) -> str:
        return f"{self.update} on a {self.graph}"

    @property
    def space(self) -> "DiscreteSpace | None":
        """The Mesa space in which the agents have their cells, if the graph is one."""
        return self.graph.space if isinstance(self.graph, Space) else None

    def edges(self, n: int) -> Edges:
        """The graph in full: its `nodes` in the agents' order, and the `matrix` of weights [parent, victim].

        Args:
            n: The number of individuals, which sets the size of a family's graph.
        """
        assert isinstance(self.graph, Graph)
        return self.graph.among(n)

    def _neighbours(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each agent's edges outward begin, and the agents that they lead to."""
        return links_of(self.edges(n)).neighbours

    def _check_graph(self, edges: Edges) -> None:
        if len(edges.nodes) < 2:
            raise InputError(f"a graph needs at least 2 nodes; it has {len(edges.nodes)}")
        if self.update == BIRTH_DEATH and (sinks := np.flatnonzero(np.diff(edges.matrix.indptr) == 0)).size:
            more = f", and {len(sinks) - 1:,} more have none" * (len(sinks) > 1)
            raise InputError(
                f"under birth-death an offspring needs somewhere to go, but node {edges.nodes[sinks[0]]!r} has no edge "
                f'outward{more}; add an edge or a self-loop, or use update="death-birth"'
            )

    def _check(self, model: "Model") -> None:
        super()._check(model)
        self.edges(model.n)
        if isinstance(model.selection, Game) and model.selection.players > 2:
            raise InputError("a game of more than two players needs a well-mixed population; use Moran")

    def _check_lines_meet(self, n: int, consequence: str) -> None:
        """Refuse a graph in which two nodes can have no common ancestor."""
        edges = self.edges(n)
        if len(roots := links_of(edges).roots) > 1:
            one, other = (edges.nodes[root[0]] for root in roots[:2])
            raise InputError(f"no node's offspring can reach both node {one!r} and node {other!r}, so {consequence}")

    def _check_can_fix(self, types: np.ndarray) -> None:
        roots = links_of(self.edges(len(types))).roots
        if len(roots) > 1 and len(set[Hashable](types[np.concatenate(roots)].tolist())) > 1:
            self._check_lines_meet(len(types), "the stop may never come; give until as well")

    def _is_directed(self, n: int) -> bool:
        return self.edges(n).directed

    def _scales(self, game: Game, n: int) -> np.ndarray:
        """By node, the game's intensity times the weight of all its games."""
        links = links_of(self.edges(n))
        return game.intensity * (links.totals if game.payoffs == "sum" else 1.0 - links.is_sink)

    def _weight_range(self, selection: Selection, n: int) -> tuple[float, float]:
        if not _is_summed(selection):
            return super()._weight_range(selection, n)
        weights = 1 - selection.intensity + np.outer(self._scales(selection, n), selection._extremes)
        return float(weights.min()), float(weights.max())

    def _check_weights(self, selection: Selection, n: int, most_weight: float) -> None:
        if isinstance(self.update, Fermi) or not _is_summed(selection):
            return super()._check_weights(selection, n, most_weight)
        selection._check_bounded()
        for weight in self._weight_range(selection, n):
            checks.number("each weight 1 − w + w·(the sum of the payoffs)", weight, least=0, most=most_weight)

    def _install(self, s: CoreState, model: "Model", streams: Streams) -> None:
        links = links_of(self.edges(model.n))
        g = s.part(parents.GraphState)
        g.first, g.end, g.share, g.cumulative, g.weighted = links.rows
        g.outward = links.outward
        g.common_degree = links.common_degree
        g.has_loops = links.has_loops
        g.games = links.games
        if isinstance(model.selection, Game):
            g.scales = self._scales(model.selection, model.n)
            g.scales_differ = bool(np.ptp(g.scales))
            g.weightless_at = np.full(model.n, -1, np.int64)
            g.paying_game = np.zeros(model.n, np.int32)
        super()._install(s, model, streams)


def _is_summed(selection: Selection) -> TypeGuard[Game]:
    return isinstance(selection, Game) and selection.payoffs == "sum"


def _as_graph(graph: Any) -> Graph:
    # A library that was never imported cannot have made the graph.
    nx, spaces = sys.modules.get("networkx"), sys.modules.get("mesa.discrete_space")
    if isinstance(graph, Graph):
        return graph
    if nx is not None and isinstance(graph, nx.Graph):
        return Edges.of_networkx(graph)
    if spaces is not None and isinstance(graph, spaces.DiscreteSpace):
        return Space.of(graph)
    if names_a_file(graph):
        return edge_list(graph)
    if not isinstance(graph, str | Mapping):
        raise InputError(
            f"graph must be a networkx graph, a space of mesa.discrete_space, a family such as 'ring', or an edge-list "
            f"file; got {graph!r:.200}. For a table of weights, pass networkx.DiGraph(table)"
        )
    settings = {"kind": graph} if isinstance(graph, str) else dict(graph)
    kind = settings.pop("kind", "edge-list" if settings.keys() & {"file", "edges"} else None)
    make = REGISTRY["graph"][checks.choice("the kind of graph", kind, (*FAMILIES, "edge-list"))]
    known = ("edges", *OPTIONS) if kind == "edge-list" else (*inspect.signature(make).parameters,)
    for key in settings.keys() - known:
        raise InputError(
            f"a {kind} takes {', '.join(known) or 'no settings'}; got {key!r}{checks.suggestion(key, known)}"
        )
    return make(**settings)
