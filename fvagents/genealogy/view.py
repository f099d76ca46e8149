"""Which individuals a genealogy is about, and the answers that it keeps until something happens."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Number
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import mesa
import numpy as np
import pandas as pd

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.engines import individuals
from fvagents.engines.source import Source
from fvagents.genealogy.pedigree import Pedigree
from fvagents.genealogy.tree import Tree, tree_of
from fvagents.genealogy.tree_sequences import Provenance
from fvagents.state.ancestry import Ancestry, EventLog
from fvagents.state.random import generator

if TYPE_CHECKING:
    from fvagents.agents.population import Population
    from fvagents.engines.samples.sweep_sampler import Trajectory

Result = TypeVar("Result")
#: An agent, or its index.
Agent: TypeAlias = mesa.Agent | int | np.integer
Agents = Iterable[Agent]


class AncestryView:
    """A population's ancestry as it goes on, or a snapshot of some of it. `Genealogy` adds the queries."""

    #: That of a sample that was drawn with a selective sweep.
    _trajectory: "Trajectory | None" = None
    _pedigree_then: Pedigree | None = None

    def __init__(
        self,
        source: Source | Ancestry,
        population: "Population | None",
        indices: np.ndarray | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        self._provenance_then = provenance
        self._source = source
        self._indices = indices
        #: None for a sample that was drawn without one.
        self._population: Any = population
        self._draws = 0
        #: For a snapshot: the population's size and its agents' lasting numbers then, as a resizing moves indices.
        self._agents_then: tuple[int, np.ndarray | None] | None = None
        if population is not None and isinstance(source, Ancestry):
            self._agents_then = population.n, population._engine.identities
        self._known_for: Ancestry | None = None
        self._known: dict[str, Any] = {}

    @property
    def n(self) -> int:
        """The number of living individuals in it."""
        return len(self._source.tip) if isinstance(self._source, Ancestry) else self._population.n

    @property
    def t(self) -> float:
        """The time at which they live, in diffusion units."""
        return self._source.now if isinstance(self._source, Ancestry) else self._population.t

    @property
    def indices(self) -> np.ndarray:
        """Their agents' indices. Node i is the agent `indices[i]`."""
        return np.arange(self.n) if self._indices is None else self._indices.copy()

    @property
    def types(self) -> np.ndarray:
        """Their types, in the order of `indices`."""
        return self.tree.distinct_types[self.tree.type_number[: self.n]]

    @property
    def demes(self) -> np.ndarray:
        """The names of their demes, in the order of `indices`; None for each without demes."""
        return self.tree.demes[: self.n]

    @property
    def tree(self) -> Tree:
        """The pruned genealogy as arrays. Its nodes are numbered as in `graph`."""
        return self._once("tree", lambda ancestry: tree_of(ancestry, self.indices))

    @property
    def trajectory(self) -> pd.DataFrame:
        """The path of the allele, for a sample that was drawn with a `SelectiveSweep`.

        The index is `generations_ago`, from the origin down to 0. Each deme has a column of frequencies, which hold
        until the next row and are NaN while it does not exist. Without demes the one column is `frequency`.
        """
        if self._trajectory is None:
            raise InputError("only a replicate of fvagents.sample(..., sweep=SelectiveSweep(...)) has a trajectory")
        return self._trajectory.table()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known_for": None, "_known": {}}

    @property
    def _ancestry(self) -> Ancestry:
        return self._source if isinstance(self._source, Ancestry) else self._source.ancestry()

    @property
    def _provenance(self) -> Provenance:
        if not isinstance(self._source, Source):
            assert self._provenance_then is not None
            return self._provenance_then
        population = self._population
        simulation = population._simulation
        facts = population.seed, population.dt, population.engine, population._intervened
        return Provenance(simulation.timeline.model, *facts, [*simulation.conditions])

    @property
    def _pedigree(self) -> Pedigree | None:
        """The individuals' rows, if any are kept. A population's own hold only until its next event."""
        if not isinstance(self._source, Source) or (engine := self._source.engine).layout is None:
            return self._pedigree_then
        table, living, remembered = individuals.rows_kept(engine)
        scale = None if engine.model._scheduler._generations_obstacle else engine.model.scale
        is_by_serial = engine.keeps == "ancestors"
        return Pedigree(table, living["@entry"], remembered, copy.copy(engine.codebook), scale, is_by_serial)

    def _needed_pedigree(self, query: str) -> Pedigree:
        if (pedigree := self._pedigree) is None or not len(pedigree.table):
            raise InputError(f'{query} needs each ancestor; build a Population with genealogy="ancestors"')
        return pedigree

    def _snapshot(self, ancestry: Ancestry, indices: np.ndarray | None, pedigree: Pedigree | None) -> Self:
        """A view of these individuals that stays as it is."""
        snapshot = type(self)(ancestry, self._population, indices, self._provenance)
        snapshot._agents_then = self._agents_then or snapshot._agents_then
        snapshot._trajectory = self._trajectory
        snapshot._pedigree_then = pedigree
        return snapshot

    @property
    def _latest_time(self) -> float:
        """When the last of the individuals was sampled. For a part of a sample, that may be before `t`."""
        tip_time = self._ancestry.tip_time
        return self.t if tip_time is None else float(tip_time.max())

    def _log(self) -> EventLog | None:
        return self._source.log() if isinstance(self._source, Source) else None

    def _needed_log(self, query: str) -> EventLog:
        if (log := self._log()) is None:
            raise InputError(f'{query} needs the genealogy of a whole population built with genealogy="full"')
        return log

    def _prune(self, ancestry: Ancestry) -> Self:
        pedigree = self._pedigree and replace(self._pedigree.of_some(slice(None), remembered=True), is_by_serial=False)
        return self._snapshot(ancestry, self._indices, pedigree)

    def _pedigree_of_graph(self) -> Pedigree | None:
        pedigree = self._pedigree
        return pedigree.of_some(slice(None), remembered=True) if pedigree and pedigree.is_by_serial else None

    def _once(self, name: str, compute: Callable[[Ancestry], Result]) -> Result:
        """A result that is kept until something happens."""
        ancestry = self._ancestry
        if ancestry is not self._known_for:
            self._known_for = ancestry
            self._known = {}
        if name not in self._known:
            self._known[name] = compute(ancestry)
        return self._known[name]

    def _generator(self, rng: Any) -> np.random.Generator:
        if isinstance(rng, np.random.Generator | np.random.BitGenerator | np.random.SeedSequence):
            return np.random.default_rng(rng)
        if rng is not None:
            return np.random.default_rng(checks.whole("rng, unless it is a NumPy generator,", rng))
        if self._population is None:
            self._draws += 1
            return generator(self._provenance.seed, f"sample/{self._provenance.sample}/{self._draws}")
        if not isinstance(self._source, Source):
            return self._population.genealogy._generator(None)
        return self._population.stream(f"sample/{self._source.next_draw()}")

    def _nodes_of(self, *given: Any, least: int = 1) -> np.ndarray:
        """The nodes of these agents or indices, which come singly or as one list."""
        agents = given[0] if len(given) == 1 and not isinstance(given[0], mesa.Agent | Number) else given
        if not isinstance(agents, Iterable) or isinstance(agents, str | bytes) or getattr(agents, "ndim", 1) != 1:
            raise InputError(
                f"give a list of agents or of their indices, such as sample(k).indices; got {agents!r:.200}"
            )
        if not (isinstance(agents, np.ndarray) and agents.dtype.kind in "iu"):
            agents = np.fromiter(map(self._index_of, agents), np.int64)
        if len(agents) < least:
            raise InputError("give at least one agent")
        for extreme in (agents.min(initial=0), agents.max(initial=0)):
            self._index_of(int(extreme))
        if self._indices is None:
            return agents.astype(np.int64)
        nodes = self._once("nodes", lambda _: pd.Index(self._indices)).get_indexer(agents)
        if (nodes < 0).any():
            raise InputError(f"agent {agents[nodes.argmin()]} is not in this sample; its indices lists those that are")
        return nodes

    def _index_of(self, agent: Any) -> int:
        if not isinstance(agent, mesa.Agent):
            last = math.inf if self._population is None else (self._agents_then[0] if self._agents_then else self.n) - 1
            return checks.whole("an agent's index", agent, most=last)
        if agent.model is not self._population:
            raise InputError(f"{agent!r:.200} belongs to another population")
        if self._agents_then is None or self._agents_then[1] is self._population._engine.identities:
            return agent.index
        n, identities = self._agents_then
        then = self._once("identities", lambda _: pd.RangeIndex(n) if identities is None else pd.Index(identities))
        if agent.unique_id - 1 not in then:
            raise InputError(f"{agent!r:.200} was not in the population when this snapshot was taken")
        return then.get_loc(agent.unique_id - 1)
