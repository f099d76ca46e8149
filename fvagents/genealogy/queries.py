"""`population.genealogy`: what users ask of the ancestry."""

from collections.abc import Hashable, Mapping
from numbers import Number
from typing import TYPE_CHECKING, Literal

import networkx as nx
import numpy as np
import pandas as pd

from fvagents._support import checks
from fvagents._support.checks import Seed
from fvagents._support.errors import InputError
from fvagents._support.files import write_whole
from fvagents.engines.source import Source
from fvagents.forces import genome as genomes
from fvagents.forces.genome import Genome
from fvagents.genealogy import graphs, sequences, statistics, text, tree_sequences, unpruned
from fvagents.genealogy.text import Destination, checked_path, deliver
from fvagents.genealogy.tree import Tree
from fvagents.genealogy.view import Agent, Agents, AncestryView
from fvagents.model.units import Time
from fvagents.state.ancestry import Ancestry

if TYPE_CHECKING:
    import tskit

_GRAPH_BYTES_A_NODE = 1400
_TEXT_BYTES_A_NODE = 900


class Genealogy(AncestryView):
    """The ancestry of the living, or of a sample of them.

    `population.genealogy` follows its population; what `sample` and `pruned` return stays as it was taken.
    Wherever an agent is asked for, its index will do. Statistics are about the living (or the sample) alone,
    while the remembered are also in the graph, the tree and the exports. Times are in diffusion units.
    A replicate of `fv.sample` has no population; its indices are the columns of `samples.types`.

    Example:
        >>> population = fv.Population(100, 2, genealogy="tree", rng=1).run(until=1)
        >>> sample = population.genealogy.sample(5)
        >>> sample.n, sample.tmrca() <= population.genealogy.tmrca()
        (5, True)
    """

    #: Those of a sample that was drawn with a genome.
    _own_sequences: sequences.Sequences | None = None

    @property
    def graph(self) -> nx.DiGraph:
        """A frozen graph from parent to child, built when asked for; unpruned under `genealogy="full"`.

        Nodes 0 to n − 1 are the living, in the order of `indices`. The other numbers hold until the population changes.

        - Nodes have `time`, `type` and `kind`, which is `"living"`, `"remembered"`, `"birth"` (a fork) or `"founder"`.
        - The living and the remembered have their agent's `index`. In `population.genealogy`, but not in a sample,
          the living also have the `agent` itself.
        - Edges have `branch_length`, `mutations` (each change's `time`, `kind` and new `type`, oldest first) and
          `partner`, which is true for an edge from a recombinant's partner.
        - With demes, nodes have their `deme`, and edges their `migrations` (each one's `time`, `source` and `dest`,
          oldest first). Founding a deme and a pulse count too. Those above the whole population's common ancestor
          are not all kept.
        - With traits, the remembered have their `serial` and their traits then. Under `"full"`, each other node from
          time 0 on has the `serial`, and the traits at birth, of the individual on whose life it lies.

        Under `genealogy="ancestors"` the graph above is `pruned.graph`, with serials as under `"full"`. This one then
        has a node for each individual, named by its serial, with the `time`, `generation`, `type` and traits of its
        birth, and whether it is `alive`. The living have their `index` and `agent` as above.
        """
        return self._once("graph", self._build_graph)

    # Individuals

    def ancestors(self, agent: Agent) -> pd.DataFrame:
        """One individual's line of descent. It needs `genealogy="ancestors"` or `"full"`.

        Args:
            agent: An agent or its index, which is not its serial.

        Returns:
            A row for each individual from the founder to this one: its `serial`, and the `generation`, `type` and
            traits of its birth. A model without generations has the time `t` instead.

        Example:
            >>> population = fv.Population(3, 0, initial=["a", "b", "c"], genealogy="ancestors")
            >>> population.reproduce(2, 0)
            >>> population.genealogy.ancestors(0).to_dict("list")
            {'serial': [2, 3], 'generation': [0.0, 0.0], 'type': ['c', 'c']}
        """
        pedigree = self._needed_pedigree("ancestors")
        return pedigree.frame(pedigree.line(self._nodes_of([agent]).item()))

    def to_frame(self) -> pd.DataFrame:
        """Everyone who is kept, as a phylogeny of the ALife standard. It needs `genealogy="ancestors"` or `"full"`.

        Returns:
            A row for each individual, oldest first. `id` is its serial, `ancestor_list` its parent's as text such as
            `"[7]"` or `"[none]"`, and `origin_time` its birth in diffusion units. Then come the `generation`, `type`
            and traits of its birth, and whether it is among those `alive` in this genealogy.
        """
        pedigree = self._needed_pedigree("to_frame")
        return (pedigree if self._log() else pedigree.of_some(slice(None), remembered=True)).everyone()

    @property
    def remembered(self) -> pd.DataFrame:
        """A row for each one that `remember` kept: its `serial`, and the `generation`, `type` and traits then."""
        if (pedigree := self._pedigree) is None:
            raise InputError('serials are not kept here; give the agents a Trait, or use genealogy="ancestors"')
        return pedigree.frame(pedigree.remembered)

    # The shape of the tree

    def founders_left(self) -> int:
        """The number of founders with living descendants. The default start has one."""
        return self.n - len(self._fork_times)

    def tmrca(self, *agents: Agent | Agents) -> float | None:
        """The time back to the most recent common ancestor, in diffusion units; None if the founders differ.

        For individuals that were sampled at several times, it counts from the latest of those asked about.

        Args:
            *agents: Agents or their indices, singly or as one list. With none, all the individuals are meant.
        """
        if agents:
            nodes = self._nodes_of(*agents)
            ancestor = self.tree.common_ancestor(nodes)
            return None if ancestor is None else float(self.tree.time[nodes].max() - self.tree.time[ancestor])
        if self.founders_left() > 1:
            return None
        return self._latest_time - self._fork_times.item(0) if self.n > 1 else 0.0

    def total_length(self) -> float:
        """The sum of the branch lengths below the common ancestor, in diffusion units. The tree must be complete."""
        latest = self._latest_time
        early = 0.0 if self._ancestry.tip_time is None else (latest - self._ancestry.tip_time).sum()
        return self._height("total_length") + float((latest - self._fork_times).sum() - early)

    def mrca(self, *agents: Agent | Agents) -> int | None:
        """The node in `tree` and `pruned.graph` of the most recent common ancestor; None if the founders differ.

        Args:
            *agents: Agents or their indices, singly or as one list. With none, all the individuals are meant.
        """
        return self.tree.common_ancestor(self._nodes_of(*agents) if agents else np.arange(self.n))

    def lineage(self, agent: Agent) -> list[int]:
        """One individual's ancestors, as the nodes of the pruned tree from its own back to its founder's.

        Args:
            agent: An agent or its index.
        """
        parent = self.tree.parent
        nodes = self._nodes_of([agent]).tolist()
        while (node := parent.item(nodes[-1])) >= 0:
            nodes.append(node)
        return nodes

    def lineages_through_time(self) -> pd.Series:
        """The number of ancestors of the living, from each time in the index until the next."""
        return statistics.lineage_counts(self._ancestry, self._fork_times)

    # Mutations

    def lines_of_descent(self, since: Time = 0.0) -> int:
        """Count the individuals of an earlier time who have a living descendant with no change on the line between.

        A mutation ends a line even if it draws the old type.

        Args:
            since: That time, in diffusion units or as `generations(g)`.
        """
        ancestry = self._ancestry
        since = self._provenance.model._time("since", since, self.t, least=ancestry.time.item(0), most=ancestry.now)
        return statistics.lines_of_descent(ancestry, since)

    def site_frequency_spectrum(self, mode: Literal["site", "branch"] = "site") -> np.ndarray:
        """The unfolded spectrum, with each change of type read as hitting a new site. The tree must be complete.

        For a sample that was drawn with a genome it is that of the sequences, or the mean along them.

        Args:
            mode: `"site"` counts changes, and `"branch"` sums branch lengths in diffusion units.

        Returns:
            An array whose entry j is for the branches above exactly j of the n. Entries 0 and n are 0.
        """
        of_branches = checks.choice("mode", mode, ("site", "branch")) == "branch"
        if self._own_sequences is not None:
            return sequences.spectrum(self._own_sequences.trees, of_branches, self._provenance.model.scale)
        if self._provenance.model._diffuses and not of_branches:
            raise InputError('under Brownian there are no mutations to count; use mode="branch"')
        self._height("site_frequency_spectrum")
        return statistics.frequency_spectrum(self._ancestry, of_branches)

    def families(self) -> pd.DataFrame:
        """Group the living by the last change of type on their line, or by their founder if there is none.

        Returns:
            A row for each family, oldest first: its `type` and `size`, the origin's `cause` and time `t`, its `age`
            (NaN for a founder), and the `parent_type` that it replaced (None if that is not known).
        """
        return self._families.table()

    def family_labels(self) -> np.ndarray:
        """Each individual's row in `families()`, in the order of `indices`."""
        return self._families.membership()

    def allele_age(self, of_type: object) -> float | None:
        """The age of a type's oldest living family, in diffusion units; None for a founder's, whose past is not known.

        Args:
            of_type: The type.
        """
        return self._families.age(of_type)

    def origins(self, since: Time | None = None) -> dict[Hashable, Hashable]:
        """Say which type each living type came from, as a Muller plot needs.

        Args:
            since: A time, in diffusion units or as `generations(g)`. The type that an ancestor had then counts too,
                even if it has died out.

        Returns:
            For each living type, the nearest other living type that its oldest family descends from, or None.
            Types that are arrays become tuples.
        """
        then = self.t if since is None else self._provenance.model._time("since", since, self.t, most=self.t)
        return self._families.origins(then)

    # Samples

    def sample(
        self, k: int | Mapping[Hashable, int] | Agents, *, rng: Seed = None, remembered: bool = False
    ) -> "Genealogy":
        """The genealogy of some individuals, which stays as it is. Sampling does not change the population's path.

        Args:
            k: How many to choose uniformly, without replacement; a mapping of demes to such numbers, whose order
                the sample keeps; or a list of agents or their indices.
            rng: A seed or a NumPy generator. By default each call draws anew, reproducibly from the population's seed.
            remembered: Whether all the individuals kept by `remember` are in it too.
        """
        checks.flag("remembered", remembered)
        if isinstance(k, Number):
            size = checks.whole("k", k, least=1, most=self.n)
            nodes = self._generator(rng).choice(self.n, size, replace=False)
        elif isinstance(k, Mapping):
            nodes = statistics.sample_by_deme(self._ancestry, k, self._generator(rng))
        else:
            nodes = self._nodes_of(k)
            if len(pd.unique(nodes)) < len(nodes):
                raise InputError("a sample cannot hold an agent twice")
        indices = nodes if self._indices is None else self._indices[nodes]
        pedigree = self._pedigree and self._pedigree.of_some(nodes, remembered)
        sample = self._snapshot(statistics.restrict(self._ancestry, nodes, remembered), indices, pedigree)
        sample._own_sequences = self._own_sequences and sequences.of_some(self._own_sequences, nodes)
        return sample

    def remember(self, agents: Agent | Agents) -> None:
        """Keep individuals in the genealogy for good, as they are now, like ancient samples.

        Args:
            agents: An agent or its index, or a list of those.
        """
        if not isinstance(self._source, Source):
            raise InputError("a sample is a snapshot; call population.genealogy.remember(sample.indices)")
        self._source.remember(pd.unique(self._nodes_of(agents, least=0)).tolist())

    # Every event

    @property
    def pruned(self) -> "Genealogy":
        """A snapshot of the ancestry of the living and the remembered, whose graph is that of `genealogy="tree"`."""
        return self if self._own_sequences else self._once("pruned", self._prune)

    @property
    def events(self) -> pd.DataFrame:
        """A table with a row for each event. It needs `genealogy="full"`.

        - `t` and `event`: when, and which of `"birth"`, `"mutation"`, `"recombination"`, `"intervention"` and
          `"remembered"`. One who is removed by a change of size has a `"death"`.
        - `agent`: to whom it happened. At a birth, this agent dies and is reborn as the child of `parent`.
        - `partner`: the partner in a recombination.
        - `level`: where the look-down inserted the newborn, from 1.
        - `type`: the agent's type afterwards.
        - `deme` and `source`, with demes: the agent's deme, and that of a migrant's parent.
        """
        return unpruned.event_table(self._needed_log("events"))

    @property
    def initial_types(self) -> np.ndarray:
        """Every agent's type before the first of the `events`."""
        start = self._needed_log("initial_types").start
        return start.codebook.decode_all(unpruned.living_codes(start))

    @property
    def initial_levels(self) -> np.ndarray | None:
        """Every agent's look-down level, from 1, before the first of the `events`; None under other policies."""
        on_level = self._needed_log("initial_levels").start_levels
        return None if on_level is None else on_level.argsort() + 1

    # Exports

    def to_newick(self, path: Destination | None = None, *, labels: text.Labels = "index") -> str | None:
        """The pruned tree as Newick, in diffusion units, from its common ancestor or with one line for each founder.

        Args:
            path: A file to write, whole or not at all. Without one the text is returned.
            labels: The tips' labels: `"index"` (`index@time` for the remembered), `"type"`, or a
                `function(index, time, type)`.

        Example:
            >>> fv.Population(2, 0, initial=["a", "b"], genealogy="tree").genealogy.sample([0]).to_newick(labels="type")
            '(a:0.0);'
        """
        return deliver([text.to_newick(self.tree, labels)], path)

    def to_graphml(self, path: Destination | None = None) -> str | None:
        """`graph` as GraphML, without the agents, and with each edge's `mutations` as JSON.

        Args:
            path: A file to write, whole or not at all. Without one the text is returned.
        """
        if path is None:
            self._check_graph_fits("GraphML", _TEXT_BYTES_A_NODE, "give a path to write it to")
        if pedigree := self._pedigree_of_graph():
            return deliver(graphs.pedigree_to_graphml(pedigree, self.t, self.indices), path)
        return deliver(graphs.to_graphml(*self._graph_tree()), path)

    def to_tskit(
        self,
        path: Destination | None = None,
        ploidy: int = 1,
        *,
        genome: Genome | None = None,
        infinite_sites: bool | None = None,
        sequence_length: int | None = None,
        time_units: Literal["diffusion units", "generations"] | None = None,
    ) -> "tskit.TreeSequence":
        """The pruned tree as a tree sequence, which msprime can finish and mutate. It needs the `trees` extra.

        Nodes keep their numbers, and times count back from now. The living and the remembered are the samples.
        The model and the seed are in the provenance table.

        Args:
            path: A `.trees` file to write as well, whole or not at all.
            genome: A `Genome` without recombination; a sample that was drawn with a genome has its own. The result is
                then finished and mutated, in generations, and the last three options do not apply.
            ploidy: With a genome, how many consecutive genomes of one deme and time make an individual.
            infinite_sites: By default each mutation has its own site under `InfiniteAlleles`, `Effects` and
                `KernelMutation`. Every other difference of type is at a site in the middle, whose alleles are the
                types as text; past the nine alleles that tskit can write in a VCF, it goes on at the next sites. With
                True there are only the changes, each at its own site. With False there is exactly one site, which
                holds the types.
            sequence_length: The number of bases: by default 10,000, or the next power of ten that holds the sites.
                tskit divides statistics such as `diversity` by it, unless `span_normalise=False`.
            time_units: `"diffusion units"` by default, or `"generations"`, as msprime counts. A diffusion unit is n
                generations, for the n of the whole population.

        Returns:
            A `tskit.TreeSequence` with one tree, and a population for each deme that ever exists.

        Example:
            >>> genealogy = fv.Population(50, 5, genealogy="tree", rng=1).genealogy
            >>> sequence = genealogy.to_tskit()
            >>> sequence.num_sites == int(genealogy.site_frequency_spectrum().sum())
            True
        """
        target = None if path is None else checked_path(path)
        if genome is None and self._own_sequences is None:
            if checks.whole("ploidy", ploidy, least=1) != 1:
                raise InputError("ploidy needs a genome, as in to_tskit(genome=Genome(100_000), ploidy=2)")
            units = "diffusion units" if time_units is None else time_units
            sequence = tree_sequences.to_tskit(self.tree, self._provenance, infinite_sites, sequence_length, units)
        elif infinite_sites is None and sequence_length is None and time_units in (None, "generations"):
            sequence = sequences.with_ploidy(self._sequences(genome).trees, ploidy)
        else:
            raise InputError("a genome settles infinite_sites, sequence_length and time_units, so give none of them")
        if target is not None:
            with write_whole(target) as temporary:
                sequence.dump(temporary)
        return sequence

    def to_vcf(self, path: Destination | None = None, ploidy: int = 1, *, genome: Genome | None = None) -> str | None:
        """The variants of the sequences in `to_tskit`, as a phased VCF. Positions count from 1.

        Args:
            path: A file to write, whole or not at all. Without one the text is returned.
            ploidy: How many consecutive genomes of one deme and time make an individual.
            genome: A `Genome` without recombination. A sample that was drawn with a genome has its own.

        Example:
            >>> sample = fv.Population(1000, 0, genealogy="tree", rng=1).genealogy.sample(4)
            >>> text = sample.to_vcf(ploidy=2, genome=fv.Genome(10_000, mutation=1e-7))
            >>> text.partition("#CHROM")[2].split()[7:10]
            ['FORMAT', 'sample_i0', 'sample_i1']
        """
        target = None if path is None else checked_path(path)
        return sequences.to_vcf(self._sequences(genome), self.tree.deme_names, ploidy, target)

    def to_fasta(self, path: Destination | None = None, *, genome: Genome | None = None) -> str | None:
        """The sequences of `to_tskit` as aligned FASTA, with one record for each genome.

        Args:
            path: A file to write, whole or not at all. Without one the text is returned.
            genome: A `Genome` without recombination. A sample that was drawn with a genome has its own.
        """
        target = None if path is None else checked_path(path)
        return sequences.to_fasta(self._sequences(genome), self.tree.deme_names, target)

    def __repr__(self) -> str:
        height = self.tmrca()
        root = f"{self.founders_left():,} founders left" if height is None else f"tmrca {height:.4g}"
        return f"<Genealogy of {self.n:,} at t = {self.t:g}; {root}>"

    @property
    def _fork_times(self) -> np.ndarray:
        return self._once("forks", statistics.fork_times)

    @property
    def _families(self) -> statistics.Families:
        return self._once("families", statistics.Families)

    def _sequences(self, genome: Genome | None) -> sequences.Sequences:
        genome = genomes.checked(genome)
        own = self._own_sequences
        if own is not None:
            if genome not in (None, own.genome):
                raise InputError(f"this sample was drawn with {own.genome!r}, and has no other; leave genome out")
            return own
        if genome is None:
            raise InputError("sequences need a genome, as in genome=Genome(100_000, mutation=1e-8)")
        return sequences.of_tree(self.tree, self._provenance, genome)

    def _height(self, query: str) -> float:
        if (height := self.tmrca()) is None:
            raise InputError(
                f"{query} needs a complete tree, and {self.founders_left():,} founders still have descendants; "
                "run on to a later fixed time, or use the default start (alpha = 0), which brings its own past"
            )
        return height

    def _check_graph_fits(self, what: str, bytes_a_node: int, remedy: str) -> None:
        log = self._log()
        nodes = self.n + len(self._ancestry.parent) if log is None else unpruned.most_nodes(log)
        if pedigree := self._pedigree_of_graph():
            nodes = len(pedigree.table)
        checks.fits_in_memory(f"{what} of about {nodes:,} nodes", bytes_a_node * nodes, remedy)

    def _graph_tree(self) -> tuple[Tree, np.ndarray, pd.DataFrame]:
        """The tree, its nodes' names, and the serials and traits of some of them."""
        log = self._log()
        tree, names = (self.tree, np.arange(len(self.tree))) if log is None else unpruned.unpruned_tree(log, self.t)
        pedigree = self._pedigree
        if pedigree is None or not (pedigree.traits or self._population._engine.keeps == "ancestors"):
            return tree, names, pd.DataFrame()
        dead = None if log is None else pedigree.dead_in(tree, log, self._source.founders)  # type: ignore[union-attr]
        return tree, names, pedigree.on_nodes(tree, dead)

    def _build_graph(self, _: Ancestry) -> nx.DiGraph:
        alternatives = "the arrays of .tree" if self._log() is None else ".pruned.graph, .events"
        self._check_graph_fits("a graph", _GRAPH_BYTES_A_NODE, f"use {alternatives} or .sample(k).graph")
        agents = self._population.individuals if isinstance(self._source, Source) else ()
        if pedigree := self._pedigree_of_graph():
            return graphs.pedigree_to_networkx(pedigree, self.t, self.indices, agents)
        return graphs.to_networkx(*self._graph_tree(), agents)
