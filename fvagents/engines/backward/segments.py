"""What a sample inherits of a genome from each line, and the nodes and edges in which those segments meet.

This is Hudson's algorithm (1983). Each line holds a list of its segments, from left to right. Link b joins the bases
b − 1 and b, and has the rate of crossovers of base b.
"""

import math
from typing import NamedTuple

import numpy as np

from fvagents._support import checks
from fvagents._support.compiled import inline, piece
from fvagents._support.errors import InputError
from fvagents.forces.genome import Genome
from fvagents.model.description import Model
from fvagents.state.machine import bisect
from fvagents.state.record import NOBODY
from fvagents.state.struct import Codes, Indices, Reals, Struct, lay_out

LACKS_TABLE_ROOM = -1
MOST_CROSSOVERS = 10**5
_TABLE_BYTES = 60
#: This segment holds no bases. It stands before a list that is being cut or built.
_BEFORE = 0
_EDGE_COLUMNS = ("edge_left", "edge_right", "edge_parent", "edge_child")


class Descent(NamedTuple):
    """The nodes and edges of a tree sequence, in which every base has one root."""

    #: By node: the generations before the last sample, and the deme.
    age: np.ndarray
    deme: np.ndarray
    #: By edge: the child inherits the bases from `left` up to `right` from the parent.
    left: np.ndarray
    right: np.ndarray
    parent: np.ndarray
    child: np.ndarray


def check(model: Model, genome: Genome | None) -> None:
    """Refuse a model whose past cannot be finished, with this genome if there is one."""
    model._check_generations("a genome's rates")
    try:
        model._structure.check_lines_meet()
    except InputError:
        raise InputError(
            f"{'sequences' if genome else 'the samples of a sweep'} need a common ancestor, but migration does not "
            "join the demes in the past; give some migration, or a demography in which they split from one deme"
        ) from None
    if genome is not None and (rate := crossovers_in(model, genome)) > MOST_CROSSOVERS:
        raise InputError(
            f"the oldest size × recombination × length is {rate:.3g}, and the limit is {MOST_CROSSOVERS:,}; use a "
            f"genome of at most {int(genome.length * MOST_CROSSOVERS / rate):,} bases. Its rates are for one base"
        )


def crossovers_in(model: Model, genome: Genome) -> float:
    """The crossovers in a generation of the oldest population, whose square the cost follows."""
    position, rate = genome._steps("recombination")
    return int(model._structure.sizes.sum()) * float(np.diff(position) @ rate)


class Segments(Struct):
    """A genome, the lines' segments, and the nodes and edges so far. The samples are the first nodes."""

    length: int
    site: int
    # The rate of crossovers in a generation is constant on pieces. `mass` is that of all links before each position.
    pieces: int
    position: Reals
    rate: Reals
    mass: Reals
    samples: int
    #: In generations before the latest.
    sample_age: Reals

    #: The first segment of each slot.
    head: Indices
    # A segment is the bases from `left` up to `right` of a node, and so many samples inherit them.
    left: Codes
    right: Codes
    node: Indices
    heirs: Indices
    next: Indices
    live: int
    used: int
    spare: int
    segment_room: int

    edge_left: Codes
    edge_right: Codes
    edge_parent: Indices
    edge_child: Indices
    edges: int
    edge_room: int

    #: In generations before the end.
    node_age: Reals
    node_deme: Indices
    #: The latest edge above each node, which the next may lengthen.
    last_edge: Indices
    nodes: int
    node_room: int

    def __init__(self, genome: Genome, sample_age: np.ndarray) -> None:
        self.length, self.site = genome.length, genome.position
        self.position, self.rate = genome._steps("recombination")
        self.pieces = len(self.rate)
        self.mass = np.append(0, np.cumsum(np.diff(self.position) * self.rate))
        self.sample_age = self.node_age = sample_age
        self.samples = self.live = self.nodes = len(sample_age)
        self.left, self.right, self.edge_left, self.edge_right = np.zeros((4, 1), np.int64)
        self.head, self.node, self.heirs, self.next = np.zeros((4, 1), np.int32)
        self.edge_parent, self.edge_child, self.node_deme, self.last_edge = np.zeros((4, 1), np.int32)
        self.widen()

    def widen(self) -> None:
        """Double the room that is needed now."""
        most = 4 * self.live + 8
        rooms = 2 * (self.live + most), 2 * (self.edges + most), 2 * self.nodes + 64
        size = _TABLE_BYTES * sum(rooms) if max(rooms) < 2**31 else math.inf
        remedy = "use a shorter genome, less recombination, weaker selection, an earlier until or a smaller sample"
        checks.fits_in_memory("the genome's tree sequence", size, remedy)
        self.grow(("left", "right", "node", "heirs", "next"), rooms[0])
        self.grow(_EDGE_COLUMNS, rooms[1])
        self.grow(("node_age", "node_deme", "last_edge"), rooms[2])
        self.segment_room, self.edge_room, self.node_room = len(self.left), len(self.edge_left), len(self.node_age)

    def descent(self) -> Descent:
        """A copy of the finished nodes and edges."""
        nodes = (column[: self.nodes].copy() for column in (self.node_age, self.node_deme))
        return Descent(*nodes, *(getattr(self, name)[: self.edges].copy() for name in _EDGE_COLUMNS))


segments_at = lay_out(Segments)


@inline
def mass_at(m: Segments, link: int) -> float:
    """The rate of all links before this one."""
    i = bisect(m.position, 1, m.pieces, link)
    return m.mass[i] + (link - m.position[i]) * m.rate[i]


@inline
def link_at(m: Segments, mass: float, low: int, high: int) -> int:
    """The inverse of `mass_at`, kept among the links from `low` up to `high` whatever the rounding."""
    i = bisect(m.mass, 1, m.pieces, mass)
    link = m.position[i] + (mass - m.mass[i]) / max(m.rate[i], 1e-300)
    return int(min(max(link, low + 1), high - 1))


@inline
def clear(m: Segments) -> None:
    """Leave nothing but the samples' nodes. Their ages move by a rounding where one is the parent of another."""
    m.live = m.edges = 0
    m.used = _BEFORE + 1
    m.spare = NOBODY
    m.nodes = m.samples
    for node in range(m.samples):
        m.node_age[node], m.last_edge[node] = m.sample_age[node], NOBODY


@inline
def lacks_room(m: Segments) -> bool:
    """Whether one event could overfill the tables."""
    most = 4 * m.live + 8
    return m.live + most > m.segment_room or m.edges + most > m.edge_room or m.nodes == m.node_room


@inline
def extent(m: Segments, slot: int) -> tuple[int, int]:
    """From a line's first base up to the end of its last segment; or (0, 0) if it has none."""
    first = last = m.head[slot]
    if first == NOBODY:
        return 0, 0
    while m.next[last] != NOBODY:
        last = m.next[last]
    return m.left[first], m.right[last]


@piece
def split(m: Segments, first: int, link: int) -> tuple[int, int]:
    """The lists of the bases before a link, and after it."""
    m.next[_BEFORE] = after = first
    last = _BEFORE
    while after != NOBODY and m.right[after] <= link:
        last, after = after, m.next[after]
    if after != NOBODY and m.left[after] < link:
        last = after
        after = _new(m, link, m.right[after], m.node[after], m.heirs[after])
        m.right[last], m.next[after] = link, m.next[last]
    m.next[last] = NOBODY
    return m.next[_BEFORE], after


@piece
def join(m: Segments, one: int, other: int, node: int, age: float, deme: int) -> int:
    """Merge two lists. Where both hold a base they meet in the node, which is made if none is given."""
    last = _BEFORE
    while one != NOBODY and other != NOBODY:
        if m.left[other] < m.left[one]:
            one, other = other, one
        left = m.left[one]
        right = min(m.right[one], m.left[other])
        if right == m.right[one]:
            part, one = one, m.next[one]
        elif left < right:
            part = _new(m, left, right, m.node[one], m.heirs[one])
            m.left[one] = right
        else:
            if node == NOBODY:
                node = m.nodes
                m.nodes += 1
                m.node_age[node], m.node_deme[node], m.last_edge[node] = age, deme, NOBODY
            right = min(m.right[one], m.right[other])
            heirs = m.heirs[one] + m.heirs[other]
            one, other = _hang(m, one, node, right), _hang(m, other, node, right)
            if heirs == m.samples:
                continue
            if m.right[last] == left and m.node[last] == node and m.heirs[last] == heirs:
                m.right[last] = right
                continue
            part = _new(m, left, right, node, heirs)
        m.next[last] = part
        last = part
    m.next[last] = other if one == NOBODY else one
    return m.next[_BEFORE]


@inline
def _hang(m: Segments, segment: int, parent: int, right: int) -> int:
    """Make the segment's bases up to `right` an edge. Returns what is left of its list."""
    child, edge = m.node[segment], m.last_edge[m.node[segment]]
    if edge != NOBODY and m.edge_parent[edge] == parent and m.edge_right[edge] == m.left[segment]:
        m.edge_right[edge] = right
    elif child != parent:
        m.last_edge[child] = edge = m.edges
        m.edges += 1
        m.edge_left[edge], m.edge_right[edge] = m.left[segment], right
        m.edge_parent[edge], m.edge_child[edge] = parent, child
        # tskit needs a parent to be older than its child.
        if m.node_age[parent] <= m.node_age[child]:
            m.node_age[parent] = np.nextafter(m.node_age[child], np.inf)
    if right < m.right[segment]:
        m.left[segment] = right
        return segment
    rest, m.next[segment] = m.next[segment], m.spare
    m.spare = segment
    m.live -= 1
    return rest


@inline
def whole(m: Segments, sample: int) -> int:
    """A sample's own genome. That of a sample of one has its common ancestor already."""
    return _new(m, 0, m.length, sample, 1) if m.samples > 1 else NOBODY


@inline
def _new(m: Segments, left: int, right: int, node: int, heirs: int) -> int:
    segment = m.spare
    if segment == NOBODY:
        segment = m.used
        m.used += 1
    else:
        m.spare = m.next[segment]
    m.left[segment] = left
    m.right[segment] = right
    m.node[segment] = node
    m.heirs[segment] = heirs
    m.next[segment] = NOBODY
    m.live += 1
    return segment
