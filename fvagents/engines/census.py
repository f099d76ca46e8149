"""Reading the types present, and their fitness, off the arrays."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fvagents._support import checks
from fvagents._support.compiled import jit
from fvagents.forces.games import Game
from fvagents.measure import Measure, counts_by_deme, hudson_fst, sort_order
from fvagents.policies.graph.links import links_of
from fvagents.policies.graph.parents import GraphState
from fvagents.policies.graph.policy import OnGraph
from fvagents.state.demes import DemesState

if TYPE_CHECKING:
    from fvagents.engines.engine import Engine


class Census:
    """The types present in one deme, or for None in the whole population, in the measure's order."""

    def __init__(self, engine: "Engine", deme: int | None, moment: int, earlier: "Census | None") -> None:
        s = self._s = engine.s
        self.moment = moment
        number = 0 if deme is None else s.part(DemesState).selection_of.item(deme)
        self._selection: Any = engine.selections[number]
        self._table = engine.tables[number]
        self._is_only_selection = len(engine.selections) == 1
        #: In a deme, its members' alleles and the count of each allele. Otherwise the state has them.
        self._tally: tuple[np.ndarray, np.ndarray] | None = None
        if deme is None:
            alleles = s.alleles[: s.k].astype(np.intp)
        else:
            members = engine.members(deme)
            allele_of = s.allele_of[members.start : members.stop]
            self._tally = allele_of, np.bincount(allele_of)
            alleles = np.flatnonzero(self._tally[1])
        codes = s.code[alleles]
        types = engine.codebook.decode_all(codes)
        order = sort_order(types) if engine.codebook.names is None else codes.argsort()
        self.alleles, self.codes, self.types = alleles[order], codes[order], types[order]
        self.types.setflags(write=False)
        self._index: dict[Any, int] = {}
        self._fitness_at: tuple[int, int] | None = None
        # The codes for which a two-type function was last asked, and what it said.
        self._pair_strengths: tuple[np.ndarray, np.ndarray] | None = earlier._pair_strengths if earlier else None

    @property
    def _allele_of(self) -> np.ndarray:
        return self._s.allele_of[: self._s.n] if self._tally is None else self._tally[0]

    @property
    def _counts(self) -> np.ndarray:
        return (self._s.count if self._tally is None else self._tally[1])[self.alleles]

    def forget_fitness(self) -> None:
        self._fitness_at = self._pair_strengths = None

    def measure(self) -> Measure:
        return Measure._of_arrays(self.types, self._counts.astype(np.int64), len(self._allele_of), self._index)

    def fst(self, sizes: np.ndarray) -> float:
        return hudson_fst(self._allele_of, sizes)

    def by_deme(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each deme's number and each type present there, in the measure's order, with its count."""
        places = np.empty(self._s.allele_room, np.int64)
        places[self.alleles] = np.arange(len(self.alleles))
        demes, place, counts = counts_by_deme(places[self._allele_of], sizes)
        return demes, self.types[place], counts

    def by_agent(self, by_type: np.ndarray) -> np.ndarray:
        """A read-only array with each agent's entry of one that follows the measure's order."""
        by_allele = np.empty(self._s.allele_room, by_type.dtype)
        by_allele[self.alleles] = by_type
        values = by_allele.take(self._allele_of)
        values.setflags(write=False)
        return values

    def types_by_agent(self) -> np.ndarray:
        return self.by_agent(self.types)

    def fitness(self) -> np.ndarray:
        """The fitness of each type, under a selection that depends on types."""
        s, selection = self._s, self._selection
        now = (0, 0) if selection._by_type_alone else (s.births, s.changes)
        if self._fitness_at != now:
            self._fitness = selection._fitness(self._strengths(), self._counts, s.scale)
            self._fitness_by_allele: dict[int, float] = {}
            self._fitness_at = now
        return self._fitness

    def fitness_of(self, agent: int) -> float:
        fitness = self.fitness()
        if not self._fitness_by_allele:
            self._fitness_by_allele = dict(zip(self.alleles.tolist(), fitness.tolist(), strict=True))
        return self._fitness_by_allele[self._s.allele_of.item(agent)]

    def mean_fitness(self) -> float:
        return float((self.fitness() * self._counts).sum()) / len(self._allele_of)

    def _strengths(self) -> np.ndarray:
        selection, table = self._selection, self._table
        if table is not None:
            return table[self.codes] if table.ndim == 1 else table[self.codes[:, None], self.codes]
        if (strengths := selection._strengths_of(self.types)) is not None:
            return strengths
        if selection._arity == 2:
            return self._ask_pairs()
        if selection._by_frequency:
            measure = self.measure()
            return np.array([selection._evaluate(x, measure) for x in self.types.tolist()])
        # The table of types has room for what one function has said of each.
        known = self._s.strength if self._is_only_selection else np.full(self.alleles.max() + 1, np.nan)
        unknown = np.isnan(known[self.alleles])
        known[self.alleles[unknown]] = [selection._evaluate(x) for x in self.types[unknown].tolist()]
        return known[self.alleles]

    def _ask_pairs(self) -> np.ndarray:
        """Call the two-type function for the pairs that it has not been asked about."""
        k = len(self.codes)
        checks.fits_in_memory(f"fitness over all pairs of {k:,} types", 32.0 * k * k, "lower theta")
        strengths = np.full((k, k), np.nan)
        if self._pair_strengths is not None:
            old_codes, old = self._pair_strengths
            _, here, there = np.intersect1d(self.codes, old_codes, assume_unique=True, return_indices=True)
            strengths[here[:, None], here] = old[there[:, None], there]
        types = self.types.tolist()
        for x, row in zip(types, strengths, strict=True):
            unknown = np.flatnonzero(np.isnan(row))
            row[unknown] = [self._selection._evaluate(x, types[y]) for y in unknown.tolist()]
        self._pair_strengths = self.codes, strengths
        return strengths


def plays_neighbours(engine: "Engine") -> bool:
    """Whether the selection is a game that is played with neighbours."""
    return isinstance(engine.model._scheduler, OnGraph) and isinstance(engine.model.selection, Game)


@jit
def _mean_payoffs(
    code: np.ndarray,
    allele_of: np.ndarray,
    table: np.ndarray,
    first: np.ndarray,
    end: np.ndarray,
    share: np.ndarray,
    start: int,
) -> np.ndarray:
    means = np.zeros(len(first) - 1)
    for row in range(len(means)):
        own = code[allele_of[start + row]]
        total = 0.0
        for edge in range(first[row], first[row + 1]):
            total += share[edge] * table[own, code[allele_of[end[edge]]]]
        means[row] = total
    return means


def fitness_among_neighbours(engine: "Engine", start: int, stop: int) -> np.ndarray:
    """The weights of the agents from `start` up to `stop`. One with no opponent never reproduces, and has 0."""
    s, policy, game = engine.s, engine.model._scheduler, engine.model.selection
    assert isinstance(policy, OnGraph) and isinstance(game, Game)
    links = links_of(policy.edges(s.n))
    first = links.rows.first[links.outward + start : links.outward + stop + 1]
    edges = slice(first[0], first[-1])
    if (table := engine.tables[0]) is not None:
        means = _mean_payoffs(s.code, s.allele_of, table, first, links.rows.end, links.rows.share, start)
    else:
        own = np.repeat(s.allele_of[start:stop], np.diff(first))
        other = s.allele_of[links.rows.end[edges]]
        pairs, pair_of = np.unique(own.astype(np.int64) * s.allele_room + other, return_inverse=True)
        players = (engine.codebook.decode_all(s.code[alleles]).tolist() for alleles in np.divmod(pairs, s.allele_room))
        payoffs = np.array([*map(game._evaluate, *players)])[pair_of]
        means = np.add.reduceat(payoffs * links.rows.share[edges], first[:-1] - first[0])
    return np.where(links.is_sink[start:stop], 0.0, 1 - game.intensity + s.part(GraphState).scales[start:stop] * means)
