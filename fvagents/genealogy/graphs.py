"""A tree or a pedigree as a networkx graph and as GraphML. Node i of a tree is called `names[i]`."""

import json
from collections.abc import Hashable, Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from fvagents._support.resources import collection_paused
from fvagents.genealogy.pedigree import Pedigree
from fvagents.genealogy.text import printable, type_texts
from fvagents.genealogy.tree import KIND_NAMES, Tree
from fvagents.state.kinds import PARTNER_NODE, RECOMBINANT_NODE

_ROWS_AT_ONCE = 2**14
_GRAPHML_KINDS = {"b": "boolean", "i": "long", "f": "double"}


class Change(NamedTuple):
    """A `"mutation"`, `"recombination"` or `"intervention"` on a branch, with the type that it gave."""

    time: float
    kind: str
    type: Any


class Move(NamedTuple):
    """A migration on a branch: the birth, in the deme `dest`, of a child of a member of `source`."""

    time: float
    source: Hashable
    dest: Hashable


@collection_paused()
def to_networkx(tree: Tree, names: np.ndarray, traits: pd.DataFrame, agents: Sequence[Any]) -> nx.DiGraph:
    """The frozen graph of a tree whose nodes have these `names`. `agents` are those of the first nodes."""
    types = tree.distinct_types.tolist()
    graph = nx.DiGraph(t=tree.now)
    for node, time, number, kind, index in rows_of(names, tree.time, tree.type_number, tree.kind, tree.index):
        graph.add_node(node, time=time, type=types[number], kind=KIND_NAMES[kind])
        if index >= 0:
            graph.nodes[node]["index"] = index
    graph.add_nodes_from(zip(names[traits.index].tolist(), traits.to_dict("records"), strict=True))
    nx.set_node_attributes(graph, dict(enumerate(agents)), "agent")
    if tree.deme_names:
        nx.set_node_attributes(graph, dict(rows_of(names, tree.demes)), "deme")
    for parent, child, length, partner, changes, moves in _edges(tree, names, types):
        moved = {"migrations": moves} if tree.deme_names else {}
        graph.add_edge(parent, child, branch_length=length, mutations=changes, partner=partner, **moved)
    return nx.freeze(graph)


@collection_paused()
def pedigree_to_networkx(pedigree: Pedigree, now: float, indices: np.ndarray, agents: Sequence[Any]) -> nx.DiGraph:
    """The frozen graph of individuals by serial. `indices` and `agents` are those of the living."""
    serials = pedigree.table["@serial"]
    graph = nx.DiGraph(t=now)
    graph.add_nodes_from(zip(serials.tolist(), _births(pedigree).to_dict("records"), strict=True))
    nx.set_node_attributes(graph, dict(rows_of(serials[pedigree.living], indices)), "index")
    nx.set_node_attributes(graph, dict(zip(serials[pedigree.living].tolist(), agents, strict=False)), "agent")
    graph.add_weighted_edges_from(_descents(pedigree), "branch_length")
    return nx.freeze(graph)


def pedigree_to_graphml(pedigree: Pedigree, now: float, indices: np.ndarray) -> Iterator[str]:
    kinds, texts = _as_data(_births(pedigree))
    for entry, index in rows_of(pedigree.living, indices):
        texts[entry] += f'<data key="index">{index}</data>'
    yield from _head({"node": kinds | {"index": "long"}, "edge": {"branch_length": "double"}}, now)
    for (serial,), text in zip(rows_of(pedigree.table["@serial"]), texts.values(), strict=True):
        yield f'<node id="{serial}">{text}</node>\n'
    for parent, child, length in _descents(pedigree):
        yield f'<edge source="{parent}" target="{child}"><data key="branch_length">{length!r}</data></edge>\n'
    yield "</graph>\n</graphml>\n"


def _births(pedigree: Pedigree) -> pd.DataFrame:
    return pedigree.everyone().drop(columns=["id", "ancestor_list"]).rename(columns={"origin_time": "time"})


def _descents(pedigree: Pedigree) -> Iterator[tuple[Any, ...]]:
    """Parent, child, and the time between their births."""
    children = pedigree.table[pedigree.table["@entry"] >= 0]
    lengths = children["@born"] - pedigree.table["@born"][children["@entry"]]
    return rows_of(children["@parent_serial"], children["@serial"], lengths)


def _as_data(table: pd.DataFrame) -> tuple[dict[str, str], dict[int, str]]:
    """The GraphML type of each column, and the elements of each row by its label."""
    kinds = {}
    columns = []
    for name, column in table.items():
        kinds[key := escape(printable(str(name)))] = _GRAPHML_KINDS.get(column.dtype.kind, "string")
        values = column.to_numpy()
        texts = [str(x).lower() for x in values.tolist()] if kinds[key] == "boolean" else type_texts(values)
        columns.append([f'<data key="{key}">{escape(printable(text))}</data>' for text in texts])
    return kinds, dict(zip(table.index, map("".join, zip(*columns, strict=True)), strict=True))


def _head(keys: dict[str, dict[str, str]], now: float) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    for owner, kinds in ({"graph": {"t": "double"}} | keys).items():
        for key, kind in kinds.items():
            yield f'<key id="{key}" for="{owner}" attr.name="{key}" attr.type="{kind}"/>\n'
    yield f'<graph edgedefault="directed">\n<data key="t">{now!r}</data>\n'


def to_graphml(tree: Tree, names: np.ndarray, traits: pd.DataFrame) -> Iterator[str]:
    """The file, line by line: networkx's writer would hold the graph and its XML in memory."""
    type_kind = {"i": "long", "f": "double"}.get(tree.distinct_types.dtype.kind, "string")
    texts = type_texts(tree.distinct_types)
    edges = _edges(tree, names, texts if type_kind == "string" else tree.distinct_types.tolist())
    texts = [escape(printable(text)) for text in texts]
    trait_kinds, trait_texts = _as_data(traits.set_index(names[traits.index]))
    keys = {
        "node": {"time": "double", "type": type_kind, "kind": "string", "index": "long"} | trait_kinds,
        "edge": {"branch_length": "double", "mutations": "string", "partner": "boolean"},
    }
    homes = [""]
    if tree.deme_names:
        keys["node"]["deme"] = "long" if {*map(type, tree.deme_names)} == {int} else "string"
        keys["edge"]["migrations"] = "string"
        homes = [f'<data key="deme">{escape(printable(str(name)))}</data>' for name in tree.deme_names]
    yield from _head(keys, tree.now)
    columns = names, tree.time, tree.type_number, tree.kind, tree.index, tree.deme_number
    for node, time, number, kind, index, deme in rows_of(*columns):
        agent = f'<data key="index">{index}</data>' if index >= 0 else ""
        yield (
            f'<node id="{node}"><data key="time">{time!r}</data><data key="type">{texts[number]}</data>'
            f'<data key="kind">{KIND_NAMES[kind]}</data>{agent}{homes[deme]}{trait_texts.get(node, "")}</node>\n'
        )
    for parent, child, length, partner, changes, moves in edges:
        moved = f'<data key="migrations">{_as_json(moves)}</data>' if tree.deme_names else ""
        yield (
            f'<edge source="{parent}" target="{child}">'
            f'<data key="branch_length">{length!r}</data><data key="mutations">{_as_json(changes)}</data>'
            f'<data key="partner">{"true" if partner else "false"}</data>{moved}</edge>\n'
        )
    yield "</graph>\n</graphml>\n"


def _as_json(on_branch: Sequence[Change | Move]) -> str:
    return escape(json.dumps([event._asdict() for event in on_branch]), quote=False) if on_branch else "[]"


def rows_of(*columns: np.ndarray) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(columns[0]), _ROWS_AT_ONCE):
        yield from zip(*(column[start : start + _ROWS_AT_ONCE].tolist() for column in columns), strict=True)


def _edges(tree: Tree, names: np.ndarray, types: list[Any]) -> Iterator[tuple[Any, ...]]:
    """Parent, child, length, whether the parent is a recombinant's partner, and the branch's changes and moves."""
    changes: dict[int, list[Change]] = {}
    columns = tree.change_node, tree.change_time, tree.change_kind, tree.change_type_number
    for node, time, kind, number in rows_of(*columns):
        changes.setdefault(node, []).append(Change(time, KIND_NAMES[kind], types[number]))
    moves: dict[int, list[Move]] = {}
    columns = tree.migration_node, tree.migration_time, tree.migration_source, tree.migration_dest
    for node, time, source, dest in rows_of(*columns):
        moves.setdefault(node, []).append(Move(time, tree.deme_names[source], tree.deme_names[dest]))
    nodes = np.flatnonzero(tree.parent >= 0)
    branches = nodes, names[tree.parent[nodes]], names[nodes], tree.branch_length[nodes]
    for node, parent, child, length in rows_of(*branches):
        yield parent, child, length, False, tuple(changes.get(node, ())), tuple(moves.get(node, ()))
    for partner, child in rows_of(names[tree.kind == PARTNER_NODE], names[tree.kind == RECOMBINANT_NODE]):
        yield partner, child, 0.0, True, (), ()
