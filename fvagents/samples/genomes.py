"""Samples with a genome: their tree sequences, their variants, and the statistics and the ms text of those."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy import uint64

from fvagents import __version__
from fvagents._support import checks
from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.engines.backward import segments
from fvagents.engines.samples import sweep_sampler, takes
from fvagents.engines.samples.sampler import Rows, Sampler
from fvagents.engines.samples.sweep_sampler import SweepSampler
from fvagents.forces.genome import Genome, checked
from fvagents.genealogy import sequences
from fvagents.genealogy.tree import Tree
from fvagents.model import units
from fvagents.model.description import Model
from fvagents.model.selective_sweep import SelectiveSweep
from fvagents.samples import columns
from fvagents.samples.columns import Drawn
from fvagents.state.alleles import GOLDEN

if TYPE_CHECKING:
    import tskit

#: Above this oldest size × recombination × length, a genome without types follows the coalescent throughout.
LONG_GENOME = 500
# Without a genome, ms's positions are those of a genome of this length.
_MS_LENGTH = 10**9
#: The statistics of a window.
WINDOW_COLUMNS = ("diversity", "segregating_sites", "tajimas_d", "fay_wu_h", "h12")
# The columns of `Tally.sums`: the alleles beyond one at each site; the chances that two differ, among all, within a
# deme and between two; Fay and Wu's estimate of θ; and H12.
_SITES, _DIVERSITY, _WITHIN, _BETWEEN, _THETA_H, _H12 = range(6)
_WHOLE = np.array([0, np.inf])


def sampler_of(
    model: Model, size: takes.Size, until: units.Time | None, surviving: Any, seed: int, genome: Any, sweep: Any
) -> Sampler:
    """The sampler for these arguments of `fv.sample`. Making it checks them all."""
    arguments = model, size, until, surviving, seed, checked(genome), checked_sweep(sweep)
    is_long = False
    if genome is not None:
        sequences.require_libraries()
        is_long = segments.crossovers_in(model, genome) > LONG_GENOME and not sweep_sampler.obstacle(model, surviving)
    return SweepSampler(*arguments) if is_long or sweep is not None else Sampler(*arguments)


def checked_sweep(sweep: Any) -> SelectiveSweep | None:
    if sweep is not None and not isinstance(sweep, SelectiveSweep):
        raise InputError(f"the sweep must be a SelectiveSweep, such as SelectiveSweep(s=0.05); got {sweep!r:.200}")
    return sweep


class Variants(NamedTuple):
    """A replicate's sequences in brief, with a row for each derived allele that it has."""

    position: np.ndarray
    #: Who carries each, as `np.packbits` has it.
    carriers: np.ndarray
    size: int
    length: int
    #: The means of the tree's height and length along the genome, in generations.
    tree_height: float = np.nan
    tree_length: float = np.nan

    @classmethod
    def of(cls, trees: "tskit.TreeSequence") -> "Variants":
        """Those of a finished tree sequence, whose first nodes are its samples."""
        tables, size = trees.tables, trees.num_samples
        edges = trees.edges_left, trees.edges_right, trees.edges_parent, trees.edges_child
        mutations = trees.mutations_site, trees.mutations_node, tables.mutations.derived_state
        sites = trees.sites_position, tables.sites.ancestral_state
        checks.fits_in_memory("the genotypes", trees.num_mutations * size / 4, "take fewer, or use less mutation")
        position, carriers = _find_carriers(size, trees.num_nodes, edges, sites, mutations)
        return cls(position, carriers, size, int(trees.sequence_length), *_mean_height_and_length(trees))

    @classmethod
    def on_tree(cls, tree: Tree, rng: np.random.Generator) -> "Variants":
        """The changes of type on one tree, each at a uniform site of its own."""
        enter, leave = tree.tour()
        nodes = rng.permutation(tree.change_node.copy())[:, None]
        is_below = (enter[nodes] <= enter[: tree.n]) & (enter[: tree.n] < leave[nodes])
        return cls(
            np.sort(rng.integers(_MS_LENGTH, size=len(nodes))), np.packbits(is_below, axis=1), tree.n, _MS_LENGTH
        )

    def tally(self, deme: np.ndarray, edges: np.ndarray = _WHOLE) -> "Tally":
        """Add them up between these positions. `deme` numbers the columns' demes from 0, and is −1 to leave one out."""
        return Tally(*_tally(self.position, self.carriers, deme, np.bincount(deme[deme >= 0]), edges))

    def ms_text(self) -> bytes:
        """The replicate in ms's format. A base with several derived alleles has a column for each."""
        genotypes = np.unpackbits(self.carriers, axis=1, count=self.size)
        is_segregating = ~genotypes.all(axis=1)
        position = self.position[is_segregating]
        if not len(position):
            return b"\n//\nsegsites: 0\n"
        first, last = position.searchsorted(position), position.searchsorted(position, "right")
        shares = (position + (np.arange(len(position)) - first + 0.5) / (last - first)) / self.length
        places = " ".join(map(f"{{:.{len(str(self.length)) + 1}f}}".format, shares.tolist()))
        rows = np.full((self.size, len(position) + 1), ord("\n"), np.uint8)
        rows[:, :-1] = genotypes[is_segregating].T + ord("0")
        return f"\n//\nsegsites: {len(position)}\npositions: {places}\n".encode() + rows.tobytes()


class Tally(NamedTuple):
    #: By allele and deme, the carriers.
    counts: np.ndarray
    #: By window: a hash of each sequence, and the sums.
    haplotypes: np.ndarray
    sums: np.ndarray


def ms_header(size: int, count: int, seed: int) -> bytes:
    """Readers take the sample's size and the number of replicates from where ms's command has them."""
    return f"fvagents-{__version__} {size} {count}\n{seed}\n".encode()


def summaries(replicates: Iterable[tuple[np.ndarray, Rows, Variants]], shape: tuple[int, int], scale: int) -> Drawn:
    """What the sequences come to, from each replicate's types, row and variants. `shape` has their number and size."""
    count, size = shape
    checks.fits_in_memory(f"{count:,} samples of {size:,}", count * (1000 + 40 * size), "draw fewer at a time")
    haplotypes, spectra = np.zeros(shape, np.int64), np.zeros((count, size + 1), np.int64)
    heights, lengths, fst = np.full((3, count), np.nan)
    sums = np.zeros((count, _H12 + 1))
    types, rows = [], []
    for i, (own_types, row, variants) in enumerate(replicates):
        types.append(own_types)
        rows.append(row)
        _, deme, taken = np.unique(row.demes[0], return_inverse=True, return_counts=True)
        tally = variants.tally(deme)
        haplotypes[i] = tally.haplotypes[0].view(np.int64)
        sums[i] = tally.sums[0]
        spectra[i, :size] = np.bincount(tally.counts.sum(axis=1), minlength=size + 1)[:size]
        heights[i], lengths[i] = variants.tree_height / scale, variants.tree_length / scale
        if len(taken) > 1 and taken.min() > 1 and sums[i, _BETWEEN] > 0:
            fst[i] = 1 - sums[i, _WITHIN] / sums[i, _BETWEEN]
    table = columns.columns_of(Rows(haplotypes, spectra, heights, lengths, np.broadcast_to(np.int32(0), shape)))
    table |= {name: column for name, column in window_columns(sums, size).items() if name in table} | {"fst": fst}
    table |= {name: np.concatenate([row.of_sweep[name] for row in rows]) for name in rows[0].of_sweep}
    return Drawn(table, spectra, columns.joined(types).reshape(count, -1), np.vstack([row.demes for row in rows]))


def window_edges(genome: Genome | None, count: Any) -> np.ndarray:
    """The bases at which so many equal windows begin and end."""
    if genome is None:
        raise InputError("windows need a genome, as in genome=Genome(100_000, recombination=1e-8, mutation=1e-8)")
    count = checks.whole("the number of windows", count, least=1, most=min(genome.length, 10**6))
    return np.linspace(0, genome.length, count + 1).round()


def is_of_a_window(column: str) -> bool:
    """Whether a study's column is that of one window, such as `h12_3`."""
    statistic, _, window = column.rpartition("_")
    return statistic in WINDOW_COLUMNS and window.isdecimal()


def window_columns(sums: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """The `WINDOW_COLUMNS` of samples of this size, from rows of `Tally.sums`."""
    sites = sums[:, _SITES].astype(np.int64)
    diversity = sums[:, _DIVERSITY] if size > 1 else np.full(len(sums), np.nan)
    values = diversity, sites, columns.tajimas_d(diversity, sites, size), diversity - sums[:, _THETA_H], sums[:, _H12]
    return dict(zip(WINDOW_COLUMNS, values, strict=True))


def _mean_height_and_length(sequence: "tskit.TreeSequence") -> tuple[float, float]:
    """Along the genome, in generations. A node is the root wherever it has two children and no parent."""
    ages, parent = sequence.nodes_time, sequence.edges_parent
    share = (sequence.edges_right - sequence.edges_left) / sequence.sequence_length
    above, below = ages[parent], ages[sequence.edges_child]
    # A sample is in every tree, whatever children it has.
    of_nodes = ages[: sequence.num_samples].sum() + (share * (parent >= sequence.num_samples)) @ above / 2
    return of_nodes - share @ below, share @ (above - below)


@jit
def _find_carriers(size: int, nodes: int, edges: tuple, sites: tuple, mutations: tuple) -> tuple[np.ndarray, ...]:
    """tskit keeps a parent's edges together, and a site's mutations too, with the older first."""
    left, right, parent, child = edges
    site_position, ancestral = sites
    site, node, derived = mutations
    first_edge = np.full(nodes, len(parent))
    for edge in range(len(parent) - 1, -1, -1):
        first_edge[parent[edge]] = edge
    position = np.empty(len(site), np.int64)
    carriers = np.zeros((len(site), (size + 7) // 8), np.uint8)
    is_kept = np.zeros(len(site), np.bool_)
    waiting = np.empty(nodes, np.int64)
    first = 0
    for mutation in range(len(site)):
        first = first if site[first] == site[mutation] else mutation
        at = position[mutation] = site_position[site[mutation]]
        # An allele has the row of its first mutation at the site.
        row = first
        while derived[row] != derived[mutation]:
            row += 1
        is_kept[row] = derived[row] != ancestral[site[row]]
        waiting[0], count = node[mutation], 1
        while count:
            count -= 1
            heir = waiting[count]
            if heir < size:
                for earlier in range(first, mutation):
                    carriers[earlier, heir >> 3] &= ~(128 >> (heir & 7))
                carriers[row, heir >> 3] |= 128 >> (heir & 7)
            edge = first_edge[heir]
            while edge < len(parent) and parent[edge] == heir:
                if left[edge] <= at < right[edge]:
                    waiting[count] = child[edge]
                    count += 1
                edge += 1
    for row in range(len(site)):
        is_kept[row] &= carriers[row].any()
    return position[is_kept], carriers[is_kept]


@jit
def _tally(
    position: np.ndarray, carriers: np.ndarray, deme: np.ndarray, taken: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts = np.zeros((len(position), len(taken)), np.int64)
    haplotypes = np.zeros((len(edges) - 1, len(deme)), np.uint64)
    sums = np.zeros((len(edges) - 1, _H12 + 1))
    ancestral = taken.copy()
    window = first = 0
    for row in range(len(position)):
        while position[row] >= edges[window + 1]:
            window += 1
        key = uint64(row + 1) * GOLDEN
        for _ in range(2):
            key = (key ^ (key >> uint64(29))) * GOLDEN
        for byte in range(carriers.shape[1]):
            for column in range(8 * byte, 8 * byte + 8 * (carriers[row, byte] > 0)):
                if carriers[row, byte] & (128 >> (column & 7)) and deme[column] >= 0:
                    counts[row, deme[column]] += 1
                    haplotypes[window, column] += key
        if row + 1 == len(position) or position[row + 1] != position[row]:
            _add_site(counts, first, row + 1, ancestral, taken, sums[window])
            first = row + 1
    for window in range(len(sums)):
        sums[window, _H12] = _h12(np.sort(haplotypes[window][deme >= 0]))
    return counts, haplotypes, sums


@jit
def _add_site(
    counts: np.ndarray, first: int, last: int, ancestral: np.ndarray, taken: np.ndarray, sums: np.ndarray
) -> None:
    """The site's derived alleles have the rows from `first` up to `last`. `ancestral` is room for the other."""
    demes = len(taken)
    size = taken.sum()
    for d in range(demes):
        ancestral[d] = taken[d]
    alleles = overall = within = between = squares = 0.0
    for row in range(first, last + 1):
        total = shares = 0.0
        for d in range(demes):
            count = counts[row, d] if row < last else ancestral[d]
            ancestral[d] -= count
            within += count * (taken[d] - count) / (taken[d] * (taken[d] - 1)) / demes
            between += 2 * shares * count / taken[d]
            total += count
            shares += count / taken[d]
        alleles += total > 0
        overall += total * (size - total)
        squares += total**2 * (row < last)
    if alleles > 1:
        sums[_SITES] += alleles - 1
        sums[_DIVERSITY] += overall / (size * (size - 1))
        sums[_WITHIN] += within
        sums[_BETWEEN] += 1 - between / (demes * (demes - 1))
        sums[_THETA_H] += 2 * squares / (size * (size - 1))


@jit
def _h12(in_order: np.ndarray) -> float:
    """The chance that two drawn with replacement match, if the two commonest count as one (Garud et al. 2015)."""
    most = second = squares = run = 0
    for i in range(len(in_order)):
        run += 1
        if i + 1 == len(in_order) or in_order[i + 1] != in_order[i]:
            most, second = max(most, run), max(second, min(most, run))
            squares += run**2
            run = 0
    return (squares + 2 * most * second) / len(in_order) ** 2
