"""Recording ancestry as events happen.

A birth appends a node to the parent's line, and both parent and child go on from it. A change of type appends
a marked node. When the table is full, `prune` keeps the forks and marks that the living and the remembered
descend from, so memory follows n. A parent always comes before its children.
"""

from typing import Annotated

import numpy as np

from fvagents._support import checks, resources
from fvagents._support.compiled import inline, kernel, piece
from fvagents.state.alleles import code_of
from fvagents.state.demes import DemesState, deme_of, demes_at
from fvagents.state.kinds import DEATH_NODE, FOUNDER_NODE, MIGRATION_NODE, REDRAW_NODE, SAMPLE_NODE
from fvagents.state.machine import bisect, prefetch
from fvagents.state.record import NOBODY, CoreState, Part, state_at
from fvagents.state.struct import SHARED, Bytes, Codes, Indices, Reals, Stored, lay_out

NODE_COLUMNS = ("node_parent", "node_time")
MARK_COLUMNS = ("mark_node", "mark_kind", "mark_code", "mark_deme")
LOG_COLUMNS = ("time", "kind", "agent", "other", "level", "code")
LOG_BYTES = 29
#: In place of a level; see `join_to_last`.
WITH_LAST = -2
TREE_BYTES = 100

_AHEAD = 64


class LogState(Part):
    """The log of every event; see `EventLog`. It calls agents by their identities, and `homes` has the deme of each."""

    slot = "log"
    prefix = "log_"

    time: Annotated[Reals, Stored("size"), SHARED]
    kind: Annotated[Bytes, Stored("size"), SHARED]
    agent: Annotated[Indices, Stored("size", below="agents_ever"), SHARED]
    other: Annotated[Indices, Stored("size", least=NOBODY, below="agents_ever"), SHARED]
    level: Annotated[Indices, Stored("size"), SHARED]
    code: Annotated[Codes, Stored("size"), SHARED]
    homes: Annotated[Indices, Stored(), SHARED]
    size: int
    room: int

    def codes_in_use(self) -> np.ndarray:
        return self.code[: self.size]


log_at = lay_out(LogState)


def start_tree(s: CoreState, founder_codes: np.ndarray, tip: np.ndarray, demes: np.ndarray | int = 0) -> None:
    """Begin with these founders, in these demes, at the present time; `tip` gives each agent's."""
    founders = len(founder_codes)
    s.node_parent, s.node_time = np.full(founders, NOBODY, np.int32), np.full(founders, s.t)
    s.mark_node = np.arange(founders, dtype=np.int32)
    s.mark_kind = np.full(founders, FOUNDER_NODE, np.int8)
    s.mark_code = founder_codes
    s.mark_deme = np.full(founders, demes, np.int32)
    s.tip = tip
    s.has_tree = True
    s.nodes = s.marks = founders
    widen_tree(s)


def start_log(s: CoreState) -> None:
    log = s.part(LogState)
    log.time = np.zeros(1)
    log.kind = np.zeros(1, np.int8)
    log.code = np.zeros(1, np.int64)
    log.agent, log.other, log.level = np.zeros((3, 1), np.int32)
    if s.demes:
        d = s.part(DemesState)
        log.homes = np.repeat(np.arange(d.count, dtype=np.int32), np.diff(d.deme_first))


def widen_tree(s: CoreState, least: int = 0) -> None:
    # Pruning costs about n log(room/n), so a small tree gets many times the room that it needs.
    spare = max(s.nodes, 2 * s.n, min(256 * s.n, 2**18), 2 * least)
    if s.node_room - s.nodes < spare // 2:
        room = checks.whole("the number of nodes in the tree", max(s.nodes, s.n) + spare, most=2**31 - 1)
        s.grow(NODE_COLUMNS, room)
        s.node_scratch = np.zeros(room, np.int32)
        s.node_room = room
    # Marks may fill their table only after enough events to pay for a pruning.
    spare = max(s.marks, s.n // 2, 1024, 2 * least * bool(s.demes))
    if s.mark_room - s.marks < spare // 2:
        s.grow(MARK_COLUMNS, s.marks + spare)
        s.mark_room = s.marks + spare


def check_log_fits(s: CoreState, more: float, row_bytes: int = 0) -> None:
    """`row_bytes` is what else is kept of each birth."""
    events = s.part(LogState).size + more
    what = f'genealogy="full", with about {events:.2g} events,'
    checks.fits_in_memory(
        what, (2.5 * LOG_BYTES + 2 * row_bytes) * events, 'use genealogy="tree", a smaller n or a shorter run'
    )


def reserve_log(s: CoreState, events: int) -> None:
    """See that there is room for so many more events."""
    log = s.part(LogState)
    if log.room - log.size < events:
        check_log_fits(s, 0)
        more = max(events, 1024, log.size // 2)
        resources.collect_before(LOG_BYTES * more)
        log.grow(LOG_COLUMNS, log.size + more)
        log.room = log.size + more


def log_departures(s: CoreState, agents: np.ndarray) -> None:
    """Log the deaths of agents that are not reborn."""
    reserve_log(s, len(agents))
    log = s.part(LogState)
    rows = slice(log.size, log.size + len(agents))
    log.time[rows] = s.t
    log.kind[rows] = DEATH_NODE
    log.code[rows] = s.code[s.allele_of[agents]]
    log.agent[rows] = s.part(DemesState).identity[agents]
    log.other[rows] = log.level[rows] = NOBODY
    log.size += len(agents)


def tree_is_full(s: CoreState) -> bool:
    # A migrant's birth takes two nodes.
    return s.has_tree != 0 and (s.nodes + (s.demes != 0) >= s.node_room or s.marks == s.mark_room)


_tree_is_full = inline(tree_is_full)


@inline
def is_full(s: CoreState) -> bool:
    return _tree_is_full(s) or (s.log != 0 and log_at(s.log).size == log_at(s.log).room)


@inline
def extend_line(s: CoreState, agent: int, t: float) -> int:
    node = s.nodes
    s.node_parent[node], s.node_time[node] = s.tip[agent], t
    s.tip[agent] = node
    s.nodes = node + 1
    return node


@inline
def extend_line_if(s: CoreState, agent: int, is_needed: bool) -> int:
    """The agent's tip afterwards. A node is written in either case, since the need is too erratic for a branch."""
    old = s.tip[agent]
    new = extend_line(s, agent, s.t)
    s.nodes = new + is_needed
    s.tip[agent] = tip = old + (new - old) * is_needed
    return tip


@inline
def record_fork(s: CoreState, parent: int, child: int, t: float) -> None:
    s.tip[child] = extend_line(s, parent, t)


@piece
def record_mark(s: CoreState, agent: int, kind: int, code: int) -> None:
    s.mark_node[s.marks] = extend_line(s, agent, s.t)
    s.mark_kind[s.marks], s.mark_code[s.marks], s.mark_deme[s.marks] = kind, code, deme_of(s, agent)
    s.marks += 1


@piece
def log_event(s: CoreState, kind: int, agent: int, other: int) -> None:
    log = log_at(s.log)
    row = log.size
    log.time[row] = s.t
    log.kind[row] = kind
    log.code[row] = code_of(s, agent)
    log.agent[row] = _identity_of(s, agent)
    log.other[row] = _identity_of(s, other)
    log.level[row] = NOBODY
    log.size += 1


@inline
def join_to_last(s: CoreState) -> None:
    """Mark the birth just logged as being at one instant with the one before it, whose parents are all read first."""
    log = log_at(s.log)
    log.level[log.size - 1] = WITH_LAST


@inline
def _identity_of(s: CoreState, agent: int) -> int:
    return demes_at(s.demes).identity[agent] if s.demes and agent != NOBODY else agent


@kernel
def record_sample(address: int, agent: int) -> None:
    """Remember an agent as it is now, unless that has been done."""
    s = state_at(address)
    tip = s.tip[agent]
    mark = bisect(s.mark_node, 0, s.marks, tip - 1)
    is_own_sample = s.mark_node[mark] == tip and s.mark_kind[mark] == SAMPLE_NODE and s.mark_code[mark] == agent
    if not (is_own_sample and s.node_time[tip] == s.t):
        record_mark(s, agent, SAMPLE_NODE, agent)
        if s.log:
            log_event(s, SAMPLE_NODE, agent, NOBODY)


@kernel
def prune(address: int) -> None:
    """Drop the lines that have died out, and the unmarked nodes that no longer fork."""
    s = state_at(address)
    _count_heirs(s)
    first_change, first_redraw, first_move = _superseded_marks(s)
    _compact(s, first_change, first_redraw, first_move)


@piece
def _count_heirs(s: CoreState) -> None:
    """Count in `node_scratch` each node's children that lead to the living or the remembered."""
    heirs, parent_of = s.node_scratch, s.node_parent
    for agent in range(s.n):
        prefetch(heirs, s.tip[min(agent + _AHEAD, s.n - 1)])
        heirs[s.tip[agent]] += 1
    for mark in range(s.marks):
        if s.mark_kind[mark] == SAMPLE_NODE:
            heirs[s.mark_node[mark]] += 2
    for node in range(s.nodes - 1, -1, -1):
        if heirs[node] and parent_of[node] != NOBODY:
            prefetch(heirs, parent_of[max(node - _AHEAD, 0)])
            heirs[parent_of[node]] += 1


@piece
def _superseded_marks(s: CoreState) -> tuple[int, int, int]:
    """Of the marks that everyone inherits: the last change, the last change or redraw, and the last of all.

    They are given as nodes, or as 0. Earlier ones would pile up.
    """
    heirs, founders = s.node_scratch, 0
    for mark in range(s.marks):
        founders += s.mark_kind[mark] == FOUNDER_NODE and heirs[s.mark_node[mark]] > 0
    if founders > 1:
        return 0, 0, 0
    first_fork = last_change = last_draw = last = 0
    while first_fork < s.nodes and heirs[first_fork] < 2:
        first_fork += 1
    for mark in range(s.marks):
        if s.mark_node[mark] < first_fork and heirs[s.mark_node[mark]]:
            last = s.mark_node[mark]
            if s.mark_kind[mark] != MIGRATION_NODE:
                last_draw = last
                last_change = last_change if s.mark_kind[mark] == REDRAW_NODE else last
    return last_change, last_draw, last


@piece
def _compact(s: CoreState, first_change: int, first_redraw: int, first_move: int) -> None:
    # Each visited node's count is replaced by the new index of the nearest kept node at or above it.
    heirs, parent_of, time_of, nodes = s.node_scratch, s.node_parent, s.node_time, s.nodes
    kept = marks_kept = node = 0
    for mark in range(s.marks + 1):
        marked = s.mark_node[mark] if mark < s.marks else nodes
        while node < marked:
            if heirs[node]:
                prefetch(heirs, parent_of[min(node + _AHEAD, nodes - 1)])
                above = heirs[parent_of[node]]
                forks = heirs[node] > 1
                parent_of[kept], time_of[kept] = above, time_of[node]
                heirs[node] = kept if forks else above
                kept += forks
            node += 1
        if node < nodes and heirs[node]:
            kind = s.mark_kind[mark]
            is_founder = kind == FOUNDER_NODE
            first_kept = first_move if kind == MIGRATION_NODE else first_redraw if kind == REDRAW_NODE else first_change
            heirs[node] = above = NOBODY if is_founder else heirs[parent_of[node]]
            if is_founder or node >= first_kept:
                parent_of[kept], time_of[kept], heirs[node] = above, time_of[node], kept
                s.mark_node[marks_kept], s.mark_deme[marks_kept] = kept, s.mark_deme[mark]
                s.mark_kind[marks_kept], s.mark_code[marks_kept] = s.mark_kind[mark], s.mark_code[mark]
                kept += 1
                marks_kept += 1
        node += 1
    for agent in range(s.n):
        prefetch(heirs, s.tip[min(agent + _AHEAD, s.n - 1)])
        s.tip[agent] = heirs[s.tip[agent]]
    for node in range(nodes):
        heirs[node] = 0
    s.nodes, s.marks = kept, marks_kept
