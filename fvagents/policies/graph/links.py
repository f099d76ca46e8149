"""A graph's edges as the flat tables that compiled code draws from."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy import uint64

from fvagents._support.compiled import inline
from fvagents.policies.graph.families import Edges
from fvagents.state.machine import bisect
from fvagents.state.random import to_uniform
from fvagents.state.struct import Codes, Reals

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DEATH_BIRTH, BIRTH_DEATH = UPDATES = ("death-birth", "birth-death")


class EdgeRows(NamedTuple):
    """Row r holds the edges from `first[r]` up to `first[r + 1]`, each with its far end and its share of the row."""

    first: np.ndarray
    end: np.ndarray
    share: np.ndarray
    cumulative: np.ndarray
    #: Whether the shares within some row differ.
    weighted: bool

    @classmethod
    def of(cls, matrix: "csr_array") -> "EdgeRows":
        """The rows of a table of weights, none of which is empty."""
        first = matrix.indptr.astype(np.int64)
        sizes = np.diff(matrix.indptr)
        share = matrix.data / np.repeat(np.add.reduceat(matrix.data, first[:-1]), sizes)
        weighted = bool((share != np.repeat(share[first[:-1]], sizes)).any())
        row = np.repeat(np.arange(len(sizes)), sizes)
        cumulative = np.array(pd.Series(share).groupby(row).cumsum()) if weighted else share
        return cls(first, matrix.indices.astype(np.int32), share, cumulative, weighted)


class Links:
    """What the engine needs of one graph. A node with no edge inward, or none outward, gets a loop there."""

    def __init__(self, edges: Edges) -> None:
        from scipy.sparse import vstack

        self.matrix = edges.matrix
        self.n = len(edges.nodes)
        #: The nodes that have no edge outward.
        self.is_sink = np.diff(self.matrix.indptr) == 0
        #: For each node, the total weight of its edges outward.
        self.totals = self.matrix.sum(axis=1)
        inward, outward = _filled(self.matrix.T.tocsr()), _filled(self.matrix)
        #: Row i holds the edges into node i, and row `outward + k` those out of node k.
        self.rows = EdgeRows.of(vstack([inward, outward], "csr") if edges.directed else inward)
        self.outward = self.n * edges.directed
        degrees = np.diff(self.rows.first)
        #: The length of every row, if all are alike and have equal shares; or else 0.
        self.common_degree = int(degrees[0]) * bool((degrees == degrees[0]).all() and not self.rows.weighted)
        self.has_loops = bool(inward.diagonal().any() or outward.diagonal().any())
        #: For each node, the number of games that decide who replaces it.
        self.games = np.add.reduceat(np.diff(outward.indptr).astype(np.int64)[inward.indices], inward.indptr[:-1])

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the edges outward, as they were given."""
        matrix = self.matrix.sorted_indices()
        return matrix.indptr.astype(np.int64), np.append(matrix.indices, 0).astype(np.int32)

    def backward(self, update: object) -> tuple[EdgeRows, np.ndarray]:
        """Without selection: where each node's next parent sits, and how often one comes, in units of (n − 1)/2."""
        return self._offers if update == BIRTH_DEATH else (self.rows, np.ones(self.n))

    @cached_property
    def _offers(self) -> tuple[EdgeRows, np.ndarray]:
        offers = _filled(self.matrix.multiply(1 / self.matrix.sum(axis=1).reshape(-1, 1)).T.tocsr())
        return EdgeRows.of(offers), np.add.reduceat(offers.data, offers.indptr[:-1])

    @cached_property
    def roots(self) -> list[np.ndarray]:
        """The least groups of nodes that no offspring enters from outside. With one, all lines meet in it."""
        from scipy.sparse.csgraph import connected_components

        count, group = connected_components(self.matrix, connection="strong")
        sources, targets = (group[ends] for ends in self.matrix.nonzero())
        is_root = np.ones(count, bool)
        is_root[targets[sources != targets]] = False
        members = np.flatnonzero(is_root[group])
        members = members[group[members].argsort(kind="stable")]
        return sorted(np.split(members, np.flatnonzero(np.diff(group[members])) + 1), key=lambda nodes: nodes[0])


def links_of(edges: Edges) -> Links:
    """Made once for each graph, so that replicates share them."""
    if "_links" not in vars(edges):
        edges._settle(_links=Links(edges))
    return vars(edges)["_links"]


def _filled(matrix: "csr_array") -> "csr_array":
    from scipy.sparse import csr_array

    empty = np.flatnonzero(np.diff(matrix.indptr) == 0)
    filled = matrix + csr_array((np.ones(len(empty)), (empty, empty)), shape=matrix.shape) if len(empty) else matrix
    filled.sort_indices()
    return filled


@inline
def pick(first: Codes, cumulative: Reals, weighted: int, row: int, u: float) -> int:
    """The edge of a row that a uniform number chooses."""
    degree = first[row + 1] - first[row]
    return first[row] + (bisect(cumulative, first[row], degree, u) if weighted else int(u * degree))


@inline
def nth_uniform(seed: uint64, place: int) -> float:
    """A number of the SplitMix64 stream of this seed (Steele, Lea and Flood 2014), which can be read in any order."""
    word = seed + uint64(place) * uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> uint64(27))) * uint64(0x94D049BB133111EB)
    return to_uniform(word ^ (word >> uint64(31)))
