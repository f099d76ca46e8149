"""A pruned tree as Newick and as a tskit tree sequence."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fvagents import __version__, checks
from fvagents.compiled import jit
from fvagents.errors import InputError
from fvagents.genealogy.recording import MUTATION, SAMPLE
from fvagents.genealogy.text import printable, type_texts
from fvagents.genealogy.tree import Tree

Labels = str | Callable[[int, float, Any], Any]

_NEWICK_BYTES_A_NODE, _TSKIT_BYTES_A_NODE = 350, 250
# An underscore outside quotes would be read as a space.
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z0-9.@+-]+")
_NODE_SCHEMA = {"codec": "struct", "type": "object", "properties": {"index": {"type": "integer", "binaryFormat": "i"}}}


def to_newick(tree: Tree, labels: Labels) -> str:
    checks.fits_in_memory(f"Newick of {len(tree):,} nodes", _NEWICK_BYTES_A_NODE * len(tree), "export a sample(k)")
    size, parent = _without_stem(tree)
    enter, leave = (steps[:size] for steps in tree.tour())
    forks, follows_sibling = leave > enter + 1, (parent >= 0) & (enter > enter[parent] + 1)
    named = np.flatnonzero(tree.index >= 0)

    ends = np.full(size, ")", object)
    ends[named] = _labels(tree, named, labels)
    # Someone remembered who has descendants becomes a tip of length 0, as readers of sampled ancestors expect.
    ancestors = named[forks[named]]
    ends[ancestors] = [f",{label}:0)" for label in ends[ancestors]]
    lengths = np.array([f":{length!r}" for length in tree.branch_length[:size].tolist()], object)
    lengths[parent < 0] = ";\n"

    pieces = np.full(2 * len(tree), "", object)
    pieces[enter] = np.array(["", "(", ",", ",("], object)[forks + 2 * follows_sibling]
    pieces[leave] = ends + lengths
    # Some readers take a last line break for one more tree.
    return "".join(pieces.tolist()).rstrip()


def _labels(tree: Tree, nodes: np.ndarray, labels: Labels) -> list[str]:
    indices, times, numbers = tree.index[nodes].tolist(), tree.time[nodes].tolist(), tree.type_number[nodes].tolist()
    if callable(labels):
        types = tree.distinct_types.tolist()
        return [_quoted(str(labels(i, t, types[x]))) for i, t, x in zip(indices, times, numbers, strict=True)]
    if checks.choice("labels, unless it is a function,", labels, ("index", "type")) == "type":
        texts = [_quoted(text) for text in type_texts(tree.distinct_types)]
        return [texts[number] for number in numbers]
    remembered = zip(indices[tree.n :], times[tree.n :], strict=True)
    return [*map(str, indices[: tree.n]), *(f"{index}@{time!r}" for index, time in remembered)]


def _quoted(label: str) -> str:
    return label if _NEEDS_NO_QUOTES.fullmatch(label) else "'" + printable(label).replace("'", "''") + "'"


def _without_stem(tree: Tree) -> tuple[int, np.ndarray]:
    """The number of nodes and their parents, less a sole founder above the common ancestor.

    Readers take the root's age for the height of the tree.
    """
    founder, parent = len(tree) - 1, tree.parent
    has_stem = parent[founder - 1] == founder and np.count_nonzero(parent == founder) == 1
    if has_stem and founder > 1:
        return founder, np.where(parent == founder, -1, parent)[:founder]
    return len(tree), parent.copy()


def to_tskit(tree: Tree, infinite_sites: bool, seed: int) -> Any:
    try:
        import tskit
    except ImportError:
        raise InputError('to_tskit needs tskit; in a clone, run: pip install ".[trees]"') from None
    checks.fits_in_memory(f"tables of {len(tree):,} nodes", _TSKIT_BYTES_A_NODE * len(tree), "export a sample(k)")
    size, parent = _without_stem(tree)
    age = _strict_ages(parent, tree.now - tree.time[:size])
    tables = tskit.TableCollection(sequence_length=1.0)
    tables.time_units = "diffusion units"
    tables.metadata_schema = tskit.MetadataSchema.permissive_json()
    tables.metadata = {"software": f"fvagents {__version__}", "seed": seed, "t": tree.now}
    tables.nodes.metadata_schema = tskit.MetadataSchema(_NODE_SCHEMA)
    is_sample = (np.arange(size) < tree.n) | (tree.kind[:size] == SAMPLE)
    tables.nodes.set_columns(
        flags=is_sample.astype(np.uint32) * np.uint32(tskit.NODE_IS_SAMPLE),
        time=age,
        metadata=tree.index[:size].astype("<i4").view(np.int8),
        metadata_offset=4 * np.arange(size + 1, dtype=np.uint64),
    )
    child = np.flatnonzero(parent >= 0).astype(np.int32)
    child = child[np.lexsort((parent[child], age[parent[child]]))]
    tables.edges.set_columns(left=np.zeros(len(child)), right=np.ones(len(child)), parent=parent[child], child=child)

    changes = np.flatnonzero((parent[tree.change_node] >= 0) & ((tree.change_kind == MUTATION) | (not infinite_sites)))
    node = tree.change_node[changes]
    time = np.clip(tree.now - tree.change_time[changes], age[node], np.nextafter(age[parent[node]], 0))
    if infinite_sites:
        site, states = np.arange(len(node), dtype=np.int32), ["1"] * len(node)
        tables.sites.set_columns(site / max(len(site), 1), *tskit.pack_strings(["0"] * len(site)))
    else:
        # A site has one ancestral state, so a founder of another type gets a mutation above it.
        texts, root_number = type_texts(tree.distinct_types), tree.type_number[size - 1]
        others = np.flatnonzero((parent < 0) & (tree.type_number[:size] != root_number)).astype(np.int32)
        node, time = np.concatenate([others, node]), np.concatenate([age[others], time])
        numbers = np.concatenate([tree.type_number[others], tree.change_type_number[changes]])
        oldest_first = np.argsort(-time, kind="stable")
        node, time, states = node[oldest_first], time[oldest_first], [texts[x] for x in numbers[oldest_first].tolist()]
        site = np.zeros(len(node), np.int32)
        tables.sites.add_row(0.0, texts[root_number])
    state, offset = tskit.pack_strings(states)
    tables.mutations.set_columns(site=site, node=node, time=time, derived_state=state, derived_state_offset=offset)
    tables.build_index()
    tables.compute_mutation_parents()
    return tables.tree_sequence()


@jit
def _strict_ages(parent: np.ndarray, age: np.ndarray) -> np.ndarray:
    """tskit needs a parent to be older than its child, so a tie is broken by the least step that a float has."""
    for node in range(len(parent)):
        if parent[node] >= 0 and age[parent[node]] <= age[node]:
            age[parent[node]] = np.nextafter(age[node], np.inf)
    return age
