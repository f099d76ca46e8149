"""A pruned tree as a tskit tree sequence, which msprime can finish and mutate and tskit can write as a VCF."""

import json
import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

from fvagents import __version__
from fvagents._support import checks
from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.engines.backward.segments import Descent
from fvagents.genealogy.text import type_texts
from fvagents.genealogy.tree import Tree
from fvagents.model.description import Model
from fvagents.state.kinds import MUTATION_NODE, SAMPLE_NODE

if TYPE_CHECKING:
    import tskit

TIME_UNITS = ("diffusion units", "generations")
SEQUENCE_LENGTH = 10_000

_BYTES_A_NODE = 250
# tskit writes no VCF of a site with more than nine alleles.
_MOST_DERIVED_ALLELES = 8
BASES = "ACGT"
_IS_SAMPLE = 1  # tskit.NODE_IS_SAMPLE
# A row of an array of mutations. Its new allele is a place in a list of texts.
_MUTATION = np.dtype([("site", np.int32), ("node", np.int32), ("age", float), ("allele", np.int64)])
_NODE_SCHEMA = {"codec": "struct", "type": "object", "properties": {"index": {"type": "integer", "binaryFormat": "i"}}}


@dataclass(frozen=True)
class Provenance:
    """A model and the facts of its run, as they were when a genealogy was taken."""

    model: Model
    seed: int
    #: None for a sample that was drawn without its population.
    dt: float | None
    engine: str
    #: Whether anything was changed by hand, in which case the model and the seed alone do not give the run again.
    intervened: bool
    #: For each run that was given that a type survives: that `type`, and the run's `until` and `stop`.
    surviving: list[dict[str, Any]]
    #: For a replicate of `fv.sample`: the call's `size` and `until`, and its number as `replicate`.
    sample: dict[str, Any] | None = None

    def asdict(self) -> dict[str, Any]:
        """The model's settings and the facts of the run, as data that JSON can hold."""
        facts = {name: value for name, value in vars(self).items() if name != "model" and value is not None}
        return self.model.asdict() | facts


def to_tskit(
    tree: Tree, provenance: Provenance, infinite_sites: bool | None, sequence_length: int | None, time_units: str
) -> "tskit.TreeSequence":
    """The tree sequence that `Genealogy.to_tskit` describes."""
    try:
        import tskit
    except ImportError:
        raise InputError('to_tskit needs tskit; in a clone, run: pip install ".[trees]"') from None
    if infinite_sites is not None:
        infinite_sites = checks.flag("infinite_sites", infinite_sites)
    if sequence_length is not None:
        sequence_length = checks.whole("sequence_length", sequence_length, least=2, most=2**40)
    scale = 1
    if checks.choice("time_units", time_units, TIME_UNITS) == "generations":
        provenance.model._check_generations("a tree sequence's time")
        scale = provenance.model.scale
    size = _BYTES_A_NODE * (len(tree) + len(tree.change_node))
    checks.fits_in_memory(f"tables of {len(tree):,} nodes", size, "export a sample(k)")

    parent = tree.parents_without_stem()
    age = strict_ages(parent, scale * (tree.now - tree.time[: len(parent)]))
    mutation = provenance.model.mutation
    # Two mutations with one effect give one type, and yet hit different sites.
    own_sites = (mutation._has_effects or not mutation._types_recur) if infinite_sites is None else infinite_sites
    node = tree.change_node
    ages = np.clip(scale * (tree.now - tree.change_time), age[node], np.nextafter(age[parent[node]], 0))
    changes = _mutations(node, ages, tree.change_type_number)
    below_root = parent[node] >= 0
    has_own_site = below_root & ((tree.change_kind == MUTATION_NODE) | bool(infinite_sites)) & own_sites
    # A site has one ancestral state, so there is a mutation above each founder whose type is not the last root's.
    number = tree.type_number[: len(parent)]
    others = np.flatnonzero((parent < 0) & (number != number[-1]))
    typed = _in_order(_mutations(others, age[others], number[others]), changes[below_root & ~has_own_site])
    if infinite_sites is None:
        typed = _split_by_allele(typed, parent, number[-1])
    elif infinite_sites:
        typed = typed[:0]
    type_sites = int(typed["site"].max(initial=-1 if own_sites else 0)) + 1

    # Position 0 stays free, since a VCF counts from 1.
    sites = np.count_nonzero(has_own_site) + type_sites
    if sequence_length is not None and sequence_length <= sites:
        raise InputError(f"sequence_length must be above the number of sites, {sites:,}; got {sequence_length:,}")
    tables = tskit.TableCollection(sequence_length or max(SEQUENCE_LENGTH, 10 ** len(str(sites))))
    tables.time_units = time_units
    add_populations(tables, tree.deme_names)
    tables.nodes.metadata_schema = tskit.MetadataSchema(_NODE_SCHEMA)
    descent = one_tree(parent, age, tree.deme_number[: len(age)], tables.sequence_length)
    indices = tree.index[: len(age)].astype("<i4").view(np.int8)
    offsets = 4 * np.arange(len(age) + 1, dtype=np.uint64)
    add_descent(tables, descent, sampled_nodes(tree), metadata=indices, metadata_offset=offsets)
    texts = [*map(_allele_text, type_texts(tree.distinct_types))] if type_sites else []
    _add_sites(tables, changes[has_own_site], typed, type_sites, texts, number[-1], provenance.seed)
    options = {"infinite_sites": infinite_sites, "sequence_length": sequence_length, "time_units": time_units}
    add_provenance(tables, provenance.asdict() | {"t": tree.now, "export": options})
    tables.compute_mutation_parents()
    return tables.tree_sequence()


def sampled_nodes(tree: Tree) -> np.ndarray:
    """The living and the remembered."""
    return np.flatnonzero((np.arange(len(tree)) < tree.n) | (tree.kind == SAMPLE_NODE))


def one_tree(parent: np.ndarray, age: np.ndarray, deme: np.ndarray, length: float) -> Descent:
    child = np.flatnonzero(parent >= 0).astype(np.int32)
    return Descent(age, deme, np.zeros(len(child)), np.full(len(child), length), parent[child], child)


def add_descent(tables: "tskit.TableCollection", descent: Descent, samples: np.ndarray, **node_columns: Any) -> None:
    """Fill the tables of nodes and edges. Those between one parent and one child must be from left to right."""
    age, deme, left, right, parent, child = descent
    flags = np.zeros(len(age), np.uint32)
    flags[samples] = _IS_SAMPLE
    tables.nodes.set_columns(flags, age, deme, **node_columns)
    rank = np.empty(len(age), np.int64)
    rank[age.argsort(kind="stable")] = np.arange(len(age))
    order = (rank[parent] * len(age) + child).argsort(kind="stable")
    tables.edges.set_columns(left[order], right[order], parent[order], child[order])
    tables.build_index()


def _mutations(node: np.ndarray, age: np.ndarray, allele: np.ndarray) -> np.ndarray:
    """Mutations at the site 0."""
    return np.rec.fromarrays([np.zeros(len(node)), node, age, allele], _MUTATION)


def _in_order(*parts: np.ndarray) -> np.ndarray:
    """All these mutations, by site and then oldest first. Ties keep their order."""
    mutations = np.concatenate(parts)
    return mutations[np.lexsort((-mutations["age"], mutations["site"]))]


def _split_by_allele(mutations: np.ndarray, parent: np.ndarray, ancestral: int) -> np.ndarray:
    """Spread one site's alleles over as many sites as a VCF needs. A line is derived at one of them at most."""
    allele = mutations["allele"].copy()
    derived = np.setdiff1d(allele, [ancestral])
    if len(derived) <= _MOST_DERIVED_ALLELES:
        return mutations
    before = _alleles_before(parent, mutations["node"].copy(), allele, ancestral)
    alleles = np.c_[allele, before]
    pairs = np.c_[mutations, mutations]
    pairs["site"] = np.where(alleles == ancestral, 0, derived.searchsorted(alleles) // _MOST_DERIVED_ALLELES)
    # One that leaves a site's alleles goes back to the ancestral state there. At each site a change comes once.
    pairs["allele"][:, 1] = ancestral
    leaves = (before != ancestral) & (pairs["site"][:, 0] != pairs["site"][:, 1])
    return _in_order(pairs[np.c_[np.ones(len(leaves), bool), leaves]])


def _add_sites(
    tables: Any, points: np.ndarray, typed: np.ndarray, type_sites: int, texts: list[str], root_type: int, seed: int
) -> None:
    """Give each of `points` a random site and bases, and put the sites of `typed` in the middle. It alters both."""
    import tskit

    rng = np.random.default_rng(seed)
    count = len(points)
    length = int(tables.sequence_length)
    middle = (length - type_sites + 1) // 2
    position = 1 + rng.choice(length - 1 - type_sites, count, replace=False)
    position += type_sites * (position >= middle)
    # msprime mutates whole positions, and would refuse to mutate an allele that is a type. A VCF rounds these.
    position = np.concatenate([position, middle + 0.25 + np.arange(type_sites)])
    base = rng.integers(4, size=count)
    ancestral = np.concatenate([base, np.full(type_sites, len(BASES) + root_type)])

    order = position.argsort()
    site_of = order.argsort()
    points["site"] = site_of[:count]
    points["allele"] = (base + rng.integers(1, 4, size=count)) % 4
    typed["site"] = site_of[count + typed["site"]]
    typed["allele"] += len(BASES)
    rows = _in_order(points, typed)
    alleles = np.array([*BASES, *texts], object)
    tables.sites.set_columns(position[order], *tskit.pack_strings(alleles[ancestral[order]]))
    tables.mutations.set_columns(rows["site"], rows["node"], rows["age"], *tskit.pack_strings(alleles[rows["allele"]]))


def _allele_text(text: str) -> str:
    """The text, percent-encoded where it would break a line of a VCF or stand for a missing value."""
    if text in ("", "."):
        return "%2E" if text else "%"
    return "".join(c if c.isprintable() and c not in ",%" else quote(c, errors="surrogatepass") for c in text)


@cache
def json_schema() -> "tskit.MetadataSchema":
    """tskit checks a schema whenever one is made, which takes longer than a small export."""
    import tskit

    # pyslim needs the type, which tskit's own permissive schema leaves out.
    return tskit.MetadataSchema({"codec": "json", "type": "object"})


def add_populations(tables: "tskit.TableCollection", demes: tuple[Hashable, ...]) -> None:
    """A population for each deme, or one for all. msprime needs their names to be Python identifiers."""
    names = [x if isinstance(x, str) and x.isidentifier() else _as_identifier(x) for x in demes or (0,)]
    if len({*names}) < len(names):
        names = [f"pop_{number}" for number in range(len(names))]
    tables.populations.metadata_schema = json_schema()
    for name, deme in zip(names, demes or ("",), strict=True):
        tables.populations.add_row({"name": name, "description": str(deme)})


def _as_identifier(name: Hashable) -> str:
    return "_".join(["pop", *re.findall(r"[A-Za-z0-9]+", str(name))])


def add_provenance(tables: "tskit.TableCollection", parameters: dict[str, object], *libraries: ModuleType) -> None:
    import tskit

    tables.metadata_schema = json_schema()
    tables.metadata = {"software": f"fvagents {__version__}", "seed": parameters["seed"], "t": parameters["t"]}
    record = {
        "schema_version": "1.0.0",
        "software": {"name": "fvagents", "version": __version__},
        "parameters": parameters,
        "environment": {"libraries": {x.__name__: {"version": x.__version__} for x in (np, tskit, *libraries)}},
    }
    tables.provenances.add_row(json.dumps(record))


@jit
def _alleles_before(parent: np.ndarray, node: np.ndarray, allele: np.ndarray, ancestral: int) -> np.ndarray:
    """The allele that each mutation of one site replaces."""
    at_node = np.full(len(parent), -1, np.int64)
    before = np.empty(len(node), np.int64)
    for i in range(len(node)):
        before[i] = at_node[node[i]]
        at_node[node[i]] = allele[i]
    above = np.empty(len(parent), np.int64)
    for child in range(len(parent) - 1, -1, -1):
        above[child] = ancestral if parent[child] < 0 else at_node[parent[child]]
        if at_node[child] < 0:
            at_node[child] = above[child]
    for i in range(len(node)):
        if before[i] < 0:
            before[i] = above[node[i]]
    return before


@jit
def strict_ages(parent: np.ndarray, age: np.ndarray) -> np.ndarray:
    """tskit needs a parent to be older than its child, so a tie is broken by the least step that a float has."""
    for node in range(len(parent)):
        if parent[node] >= 0 and age[parent[node]] <= age[node]:
            age[parent[node]] = np.nextafter(age[node], np.inf)
    return age
