"""A genome's finished tree sequence: its individuals, the selected variant and neutral mutations; and its files."""

import io
import json
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import numpy as np

from fvagents import __version__
from fvagents._support import checks
from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.engines.backward import crossovers, segments
from fvagents.engines.backward.segments import Descent
from fvagents.forces.genome import Genome
from fvagents.genealogy import tree_sequences
from fvagents.genealogy.text import Destination, deliver, text_file, type_texts
from fvagents.genealogy.tree import Tree
from fvagents.genealogy.tree_sequences import BASES, Provenance, sampled_nodes
from fvagents.model import initial as initial_types
from fvagents.model.plain import as_type
from fvagents.state import random

if TYPE_CHECKING:
    import tskit

_BYTES_A_ROW = 400
_LINE_WIDTH = 60


class Sequences(NamedTuple):
    """A finished tree sequence, its genome, and the seed of the bases that never mutated."""

    trees: "tskit.TreeSequence"
    genome: Genome
    seed: int


def require_libraries() -> None:
    try:
        import msprime  # noqa: F401
        import tskit  # noqa: F401
    except ImportError:
        raise InputError('a genome needs msprime and tskit; in a clone, run: pip install ".[genomes]"') from None


def of_tree(tree: Tree, provenance: Provenance, genome: Genome) -> Sequences:
    """The sequences of a genealogy that has one tree. Nodes keep their numbers."""
    require_libraries()
    if genome._steps("recombination")[1].any():
        raise InputError(
            "this genealogy is one tree, so its genome cannot recombine; give Genome(..., recombination=0), "
            "or draw the sample with fvagents.sample(..., genome=...)"
        )
    model = provenance.model
    model._check_generations("a genome's rates")
    checks.fits_in_memory(f"tables of {len(tree):,} nodes", _BYTES_A_ROW * len(tree), "export a sample(k)")
    # Other individuals and other times get other mutations.
    seed = int.from_bytes(random.derive(provenance.seed, ("genome", tree.now, zlib.crc32(tree.index.tobytes())), 16))
    parent = tree.parents_without_stem()
    age = model.scale * (tree.now - tree.time[: len(parent)])
    deme = tree.deme_number[: len(parent)]
    founders = np.flatnonzero(parent < 0)
    if len(founders) > 1:
        segments.check(model, genome)
        founders = founders[deme[founders].argsort(kind="stable")]
        past = crossovers.neutral_past(model, genome, deme[founders], seed)
        count = len(founders)
        node = np.concatenate([founders, len(parent) + np.arange(len(past.age) - count)])
        parent = np.concatenate([parent, np.full(len(past.age) - count, -1, np.int32)])
        parent[node[past.child]] = node[past.parent]
        age = np.concatenate([age, model.scale * tree.now + past.age[count:]])
        deme = np.concatenate([deme, past.deme[count:]])
    descent = tree_sequences.one_tree(parent, tree_sequences.strict_ages(parent, age), deme, genome.length)
    return Finisher(provenance, genome).finish(descent, sampled_nodes(tree), tree, seed)


class Finisher:
    """Makes tree sequences of one model and genome, and keeps what they all share."""

    def __init__(self, provenance: Provenance, genome: Genome) -> None:
        import msprime
        import tskit

        model = provenance.model
        self._genome = genome
        self._scale = model.scale
        self._commonest = _commonest(model.initial)
        self._record = provenance.asdict() | {"genome": genome._asdict()}
        self._blank = tables = tskit.TableCollection(genome.length)
        tables.time_units = "generations"
        tables.sites.metadata_schema = tables.mutations.metadata_schema = tree_sequences.json_schema()
        tree_sequences.add_populations(tables, model._deme_names)
        # The selected site has no neutral mutations.
        position, rate = genome._steps("mutation")
        edges = np.unique([*position, genome.position, genome.position + 1])
        rate = rate[position.searchsorted(edges[:-1], "right") - 1] * (np.floor(edges[:-1]) != genome.position)
        self._rates = msprime.RateMap(position=edges, rate=rate)
        self._jukes_cantor = msprime.JC69()

    def finish(self, descent: Descent, samples: np.ndarray, tree: Tree, seed: int, **facts: object) -> Sequences:
        """The mutated tree sequence, with an individual for each sample, and with more `facts` in its provenance.

        `tree` is the genealogy at the selected site. `samples` has the descent's node for each of its `sampled_nodes`.
        """
        import msprime

        parent, child, age = descent.parent, descent.child, descent.age
        mutations = self._rates.mean_rate * float((descent.right - descent.left) @ (age[parent] - age[child]))
        remedy = "use a shorter genome or less mutation; its rates are for one base"
        checks.fits_in_memory(f"a genome with {mutations:.2g} mutations", _BYTES_A_ROW * mutations, remedy)

        tables = self._blank.copy()
        individual = np.full(len(age), -1, np.int32)
        individual[samples] = np.arange(len(samples))
        tables.individuals.set_columns(np.zeros(len(samples), np.uint32))
        tree_sequences.add_descent(tables, descent, samples, individual=individual)
        self._add_selected_site(tables, descent, samples, tree)
        tree_sequences.add_provenance(tables, self._record | facts | {"t": tree.now}, msprime)
        trees = tables.tree_sequence()
        if mutations:
            options = {"model": self._jukes_cantor, "random_seed": 1 + seed % (2**32 - 1), "record_provenance": False}
            trees = msprime.sim_mutations(trees, self._rates, **options)
        return Sequences(trees, self._genome, seed)

    def _add_selected_site(
        self, tables: "tskit.TableCollection", descent: Descent, samples: np.ndarray, tree: Tree
    ) -> None:
        """Add a mutation for each change of type, and for each founder who is not of the ancestral type."""
        import tskit

        at = self._genome.position
        founders = np.flatnonzero(tree.parent < 0)
        types, ancestral = _with_ancestral(tree.distinct_types, self._commonest, tree.type_number[founders])
        founders = founders[tree.type_number[founders] != ancestral]
        number = np.concatenate([tree.type_number[founders], tree.change_type_number])
        if (number == ancestral).all():
            return
        age = descent.age
        parent = np.full(len(descent.age), -1, np.int32)
        covers = (descent.left <= at) & (at < descent.right)
        parent[descent.child[covers]] = descent.parent[covers]
        leaves = sampled_nodes(tree)
        same = np.full(len(tree), -1, np.int32)
        same[leaves] = samples
        node = _fill_same_nodes(same, tree.parent, parent, age)[np.append(founders, tree.change_node)]
        ages = self._scale * (tree.now - np.append(tree.time[founders], tree.change_time))
        ages = np.clip(ages, age[node], np.where(parent[node] < 0, np.inf, np.nextafter(age[parent[node]], 0)))
        order = (-ages).argsort(kind="stable")

        # There are three bases for derived types, and those that the sample carries have the first claim.
        carried = {*tree.type_number[leaves].tolist()} - {ancestral}
        texts = type_texts(types)
        ranked = [*sorted(carried), *sorted({*range(len(types))} - carried - {ancestral})]
        base = np.zeros(len(types), np.int64)
        meanings = {BASES[0]: [texts[ancestral]]}
        base[ranked] = 1 + np.arange(len(ranked)) % 3
        for derived in sorted(carried):
            meanings.setdefault(BASES[base[derived]], []).append(texts[derived])
        tables.sites.add_row(at, BASES[0], {"types": meanings})
        states = tskit.pack_strings(np.array([*BASES])[base[number[order]]])
        tables.mutations.set_columns(np.zeros(len(node), np.int32), node[order], ages[order], *states)
        notes = np.array([json.dumps({"type": text}).encode() for text in texts], object)
        tables.mutations.packset_metadata(notes[number[order]])
        if len(node) > 1:
            tables.compute_mutation_parents()


def with_ploidy(sequence: "tskit.TreeSequence", ploidy: int) -> "tskit.TreeSequence":
    """Make an individual of every so many consecutive samples of one deme and time."""
    if checks.whole("ploidy", ploidy, least=1) == 1:
        return sequence
    samples = sequence.samples()
    # The times of one sample may have been parted by a rounding's worth.
    keys = np.column_stack([sequence.nodes_population[samples], sequence.nodes_time[samples].round(6)])
    _, group, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    if (sizes % ploidy).any():
        raise InputError(
            f"ploidy={ploidy} needs a multiple of {ploidy} genomes from each deme and time, and one has "
            f"{sizes[(sizes % ploidy).argmax()]:,}; a sample's size counts genomes"
        )
    members = samples[group.ravel().argsort(kind="stable")].reshape(-1, ploidy)
    return _with_individuals(sequence.dump_tables(), members[members[:, 0].argsort()])


def of_some(whole: Sequences, nodes: np.ndarray) -> Sequences:
    """The sequences of some of the samples, in this order. All sites stay, so the bases are the same."""
    tables = whole.trees.dump_tables()
    tables.simplify(nodes, filter_populations=False, filter_sites=False, record_provenance=False)
    return whole._replace(trees=_with_individuals(tables, np.arange(len(nodes))[:, None]))


def _with_individuals(tables: "tskit.TableCollection", members: np.ndarray) -> "tskit.TreeSequence":
    """`members` has a row of nodes for each."""
    individual = np.full(len(tables.nodes), -1, np.int32)
    individual[members] = np.arange(len(members))[:, None]
    tables.individuals.truncate(len(members))
    tables.nodes.individual = individual
    return tables.tree_sequence()


def spectrum(sequence: "tskit.TreeSequence", of_branches: bool, scale: int) -> np.ndarray:
    """The numbers of derived alleles by their carriers; or the mean branch lengths, in diffusion units."""
    mode = "branch" if of_branches else "site"
    counts = sequence.allele_frequency_spectrum(mode=mode, polarised=True, span_normalise=of_branches)
    counts[[0, -1]] = 0
    return counts / scale if of_branches else counts.astype(np.int64)


# The selected site


def _commonest(initial: Any) -> list[Any]:
    """The commonest type of time 0, or nothing if that was not given or not recorded."""
    if initial is None or isinstance(initial, str):
        return []
    counts: Counter[Any] = Counter()
    for start in initial.values() if initial_types.is_by_deme(initial) else [initial]:
        counts.update(start if isinstance(start, Mapping) else map(hashable, start))
    return [hashable(counts.most_common(1)[0][0])]


def _with_ancestral(types: np.ndarray, commonest: list[Any], of_founders: np.ndarray) -> tuple[np.ndarray, int]:
    """The types, with the ancestral one among them, and its place. Failing a record, the founders say which it is."""
    if not commonest:
        return types, int(np.bincount(of_founders).argmax())
    keys = [*map(hashable, types)]
    if commonest[0] in keys:
        return types, keys.index(commonest[0])
    return np.fromiter([*types.tolist(), *commonest], object), len(types)


def hashable(of_type: Any) -> Any:
    """A type as plain data holds it, in which an array is a tuple."""
    return as_type(of_type.tolist() if isinstance(of_type, np.ndarray | np.generic) else of_type)


@jit
def _fill_same_nodes(same: np.ndarray, parent: np.ndarray, other_parent: np.ndarray, age: np.ndarray) -> np.ndarray:
    """Given the samples' nodes in another form of a tree, find there the common ancestor of those below each node."""
    for node in range(len(parent)):
        if parent[node] >= 0:
            one, other = same[node], same[parent[node]]
            while other >= 0 and one != other:
                one, other = (other_parent[one], other) if age[one] < age[other] else (one, other_parent[other])
            same[parent[node]] = one
    return same


# VCF and FASTA


def to_vcf(sequences: Sequences, demes: tuple[Hashable, ...], ploidy: int, path: Destination | None) -> str | None:
    """Positions count from 1, as the format asks, so they are the columns of the FASTA."""
    sequence = with_ploidy(sequences.trees, ploidy)
    at = sequences.genome.position
    header = f"##source=fvagents {__version__}\n"
    if at in sequence.sites_position:
        meanings = sequence.site(position=at).metadata["types"]
        listed = "".join(f",{base}={'|'.join(map(_plain, types))}" for base, types in meanings.items())
        header += f"##selected_site=<ID=types,POS={at + 1}{listed}>\n"
    if path is None:
        _check_text_fits(2 * sequence.num_samples * sequence.num_sites)

    def write(text: str) -> None:
        """Our header comes after tskit's first line, which must name the format."""
        nonlocal header
        if header and "\n" in text:
            text = text.replace("\n", "\n" + header, 1)
            header = ""
        file.write(text)

    with io.StringIO() if path is None else text_file(path) as file:
        sequence.write_vcf(
            SimpleNamespace(write=write),
            individual_names=_names(sequence.individuals_population, demes),
            # tskit transforms the contig's length too.
            position_transform=lambda x: np.minimum(np.asarray(x) + 1, sequence.sequence_length).astype(np.int64),
            isolated_as_missing=False,
        )
        return file.getvalue() if isinstance(file, io.StringIO) else None


def to_fasta(sequences: Sequences, demes: tuple[Hashable, ...], path: Destination | None) -> str | None:
    """Bases that never mutated are uniform, and the same in every sequence."""
    sequence, genome, seed = sequences
    length = genome.length
    samples = sequence.samples()
    size = 8 * length + sequence.num_samples * sequence.num_sites
    checks.fits_in_memory(f"sequences of {length:,} bases", size, "use to_vcf, or a shorter genome")
    if path is None:
        _check_text_fits(length * len(samples))
    bases = np.frombuffer(BASES.encode(), np.uint8)[np.random.default_rng(seed).integers(4, size=length, dtype=np.int8)]
    bases[genome.position] = ord(BASES[0])
    alignments = sequence.alignments(reference_sequence=bases.tobytes().decode(), isolated_as_missing=False)

    def records() -> Iterator[str]:
        for name, text in zip(_names(sequence.nodes_population[samples], demes), alignments, strict=True):
            yield "\n".join([f">{name}", *(text[i : i + _LINE_WIDTH] for i in range(0, length, _LINE_WIDTH)), ""])

    return deliver(records(), path)


def _check_text_fits(characters: int) -> None:
    checks.fits_in_memory("the text", 3 * characters, "give a path to write it to")


def _names(homes: np.ndarray, demes: tuple[Hashable, ...]) -> list[str]:
    """The deme's name and a count within it, such as north_i0.

    PLINK parts a name at its underscore into a family and an individual. It refuses a second one, and the individual 0.
    """
    families = [_plain(str(name)).replace("_", "-") for name in demes or ["sample"]]
    counts: Counter[str] = Counter()
    names = []
    for deme in homes.tolist():
        names.append(f"{families[deme]}_i{counts[families[deme]]}")
        counts[families[deme]] += 1
    return names


def _plain(text: str) -> str:
    """The text, percent-encoded but for letters, digits and marks that mean nothing in these formats."""
    return "".join(c if c.isalnum() else quote(c, safe="", errors="surrogatepass") for c in text)
