"""What `genealogy="full"` adds: the table of events, and the tree with the dead in it."""

import copy
import dataclasses

import numpy as np
import pandas as pd

from fvagents._support import checks
from fvagents._support.compiled import jit
from fvagents.genealogy import tree as trees
from fvagents.genealogy.tree import KIND_NAMES, Tree
from fvagents.state import kinds
from fvagents.state.ancestry import Ancestry, EventLog
from fvagents.state.codes import FIRST_BOXED
from fvagents.state.recording import WITH_LAST

_ROW_BYTES = 90
_NODE_BYTES = 120
_EVENT_NAMES = [name for kind, name in enumerate(KIND_NAMES) if kinds.LOGGED_NODES >> kind & 1]


def event_table(log: EventLog) -> pd.DataFrame:
    """The table that `Genealogy.events` describes."""
    rows = len(log.time)
    checks.fits_in_memory(f"a table of {rows:,} events", _ROW_BYTES * rows, "use a smaller n or a shorter run")
    type_number, codes = pd.factorize(log.code)
    names = _EVENT_NAMES if log.living is None else [*_EVENT_NAMES, "death"]
    kind = np.where(log.kind == kinds.REDRAW_NODE, kinds.MUTATION_NODE, log.kind)
    columns = {
        "t": log.time,
        "event": pd.Categorical.from_codes(kind, KIND_NAMES).set_categories(names),
        "agent": log.agent,
        "parent": pd.arrays.IntegerArray(log.other, log.kind != kinds.BIRTH_NODE),
        "partner": pd.arrays.IntegerArray(log.other, log.kind != kinds.RECOMBINATION_NODE),
        "level": pd.arrays.IntegerArray(log.level + 1, log.level < 0),
        "type": log.codebook.decode_all(codes)[type_number],
    }
    if log.start.demes and log.homes is not None:
        demes = pd.Index(log.start.demes, tupleize_cols=False)
        columns["deme"] = pd.Categorical.from_codes(log.homes[log.agent], demes)
        is_migrant = (log.kind == kinds.BIRTH_NODE) & (log.homes[log.other] != log.homes[log.agent])
        columns["source"] = pd.Categorical.from_codes(np.where(is_migrant, log.homes[log.other], -1), demes)
    return pd.DataFrame(columns, copy=True)


def living_codes(ancestry: Ancestry) -> np.ndarray:
    """The code of each living individual's type."""
    marks, last_mark = trees.type_marks(ancestry)
    return ancestry.mark_code[marks][last_mark[ancestry.tip]]


def most_nodes(log: EventLog) -> int:
    """A close upper bound on the nodes of the unpruned tree."""
    recombinations = np.count_nonzero(log.kind == kinds.RECOMBINATION_NODE)
    nodes_an_event = 3 if log.start.demes else 2
    return int(len(log.start.parent) + len(log.start.tip) + nodes_an_event * len(log.time) + recombinations)


def unpruned_tree(log: EventLog, now: float) -> tuple[Tree, np.ndarray]:
    """The tree of everyone who has lived, and its nodes' names, which agree with the pruned tree's numbers.

    A birth is a fork on the parent's line and a death at the end of the victim's. A recombination is a node on
    the individual's own line, and one on its partner's. Those two kinds of node come in the same order.
    """
    room = most_nodes(log)
    checks.fits_in_memory(f"the unpruned tree of {room:,} nodes", _NODE_BYTES * room, "use genealogy.pruned")
    ancestry = _replayed(log, now, room)
    tree = trees.tree_of(ancestry, np.arange(len(ancestry.tip)))
    heirs = trees.heirs_with_remembered(ancestry, ancestry.tip)
    survivors = np.flatnonzero((heirs > 1) | ((heirs > 0) & (ancestry.parent < 0)))
    # The pruned tree numbers a multiple fork by the first of its births that survives.
    shown = trees.nearest_chosen(ancestry.parent, trees.shown_nodes(ancestry))
    kept = pd.unique(len(tree) - 1 - shown[survivors])[::-1]
    names = np.full(len(tree), -1, np.int64)
    names[: tree.n] = np.arange(tree.n)
    names[kept] = tree.n + np.arange(len(kept))
    names[names < 0] = np.arange(tree.n + len(kept), len(tree))
    return tree, names


def _replayed(log: EventLog, now: float, room: int) -> Ancestry:
    start = _with_codes_of(log)
    nodes = len(start.parent)
    columns = start.parent, start.time, trees.node_kinds(start), trees.node_demes(start)
    parent, time, kind, deme = (np.pad(column, (0, room - nodes)) for column in columns)
    code = np.empty(room, np.int64)
    code[start.mark_node] = start.mark_code
    homes = np.zeros(len(start.tip), np.int32) if log.homes is None else log.homes.copy()
    unborn = (0, len(homes) - len(start.tip))
    tip = np.pad(start.tip, unborn, constant_values=-1)
    events = (log.time, log.kind, log.agent, log.other, log.code, log.level == WITH_LAST)
    nodes = _replay(events, (parent, time, kind, code, deme), nodes, tip, np.pad(living_codes(start), unborn), homes)
    marked = np.flatnonzero(kind[:nodes] != kinds.BIRTH_NODE).astype(np.int32)
    tip = tip if log.living is None else tip[log.living]
    marks = marked, kind[marked], code[marked]
    mark_deme = deme[marked] if start.demes else None
    return Ancestry(now, parent[:nodes], time[:nodes], tip, *marks, start.codebook, mark_deme, start.demes)


def _with_codes_of(log: EventLog) -> Ancestry:
    """The tree at time 0 in the log's codes. The log's own codebook may have forgotten types that died out early."""
    start = log.start
    codebook = copy.copy(log.codebook)
    codebook.hold(dict(codebook.boxed))
    codes = start.mark_code.copy()
    boxed = start.mark_code >= FIRST_BOXED
    codes[boxed] = [codebook.encode(start.codebook.decode(code)) for code in codes[boxed].tolist()]
    return dataclasses.replace(start, mark_code=codes, codebook=codebook)


@jit
def _replay(
    events: tuple[np.ndarray, ...],
    columns: tuple[np.ndarray, ...],
    nodes: int,
    tip: np.ndarray,
    code_of: np.ndarray,
    homes: np.ndarray,
) -> int:
    """Append each event's nodes to the columns, and return their new length."""
    times, logged, agents, others, codes, is_with_last = events
    parent, time, kind, code, deme = columns

    def extend(node: int, agent: int, t: float, node_kind: int, node_code: int) -> int:
        parent[node] = tip[agent]
        time[node] = t
        kind[node] = node_kind
        code[node] = node_code
        tip[agent] = node
        deme[node] = homes[agent]
        return node + 1

    second_half = -1
    forks = np.empty(len(tip), np.int32)
    first_birth = 0
    for row in range(len(times)):
        t = times[row]
        event = logged[row]
        agent = agents[row]
        other = others[row]
        if event == kinds.RECOMBINATION_NODE and row != second_half:
            nodes = extend(nodes, other, t, kinds.PARTNER_NODE, other)
            # In an exchange each gives what it had before, so both give before either takes.
            for later in range(row + 1, len(times)):
                if times[later] != t:
                    break
                if logged[later] == kinds.RECOMBINATION_NODE and agents[later] == other and others[later] == agent:
                    nodes = extend(nodes, agent, t, kinds.PARTNER_NODE, agent)
                    second_half = later
                    break
        if event == kinds.BIRTH_NODE:
            if not is_with_last[row]:
                # At one instant, all parents fork before any of them dies.
                first_birth = last = row
                while last + 1 < len(times) and is_with_last[last + 1]:
                    last += 1
                for birth in range(row, last + 1):
                    nodes = extend(nodes, others[birth], t, kinds.BIRTH_NODE, others[birth])
                    forks[birth - row] = nodes - 1
            if tip[agent] >= 0:
                nodes = extend(nodes, agent, t, kinds.DEATH_NODE, agent)
            tip[agent] = forks[row - first_birth]
            if homes[agent] != homes[other]:
                nodes = extend(nodes, agent, t, kinds.MIGRATION_NODE, homes[other])
        elif event != kinds.RECOMBINATION_NODE or codes[row] != code_of[agent]:
            names_agent = event in (kinds.SAMPLE_NODE, kinds.DEATH_NODE)
            nodes = extend(nodes, agent, t, event, agent if names_agent else codes[row])
        if event == kinds.RECOMBINATION_NODE:
            nodes = extend(nodes, agent, t, kinds.RECOMBINANT_NODE, agent)
        code_of[agent] = codes[row]
    return nodes
