"""The rates of every particle model, written from their definitions and apart from the simulator."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import betaln, expit, gammaln, logsumexp, xlog1py, xlogy

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.theory.chain.algebra import generator_of, matrix_of
from fvagents.theory.chain.model import ROUNDING, SelectionRule, Table, require, without
from fvagents.theory.chain.states import Key, OrderedSpace, StateSpace, Victim, subsets

Move = tuple[Key, float]
Graph = ArrayLike | Iterable[Any]  # a table of weights, or a networkx graph
Edges = list[list[tuple[int, float]]]

UPDATES = ("death-birth", "birth-death", "fermi")
MOST_MERGERS = 2_000_000


@dataclass(frozen=True)
class Rules:
    """A model. Row x of `mutation` is the law of the kind to which kind x mutates."""

    space: StateSpace
    theta: float
    mutation: Table
    policy: str
    alpha: float = 0.0
    clock: str = "constant"
    selection: SelectionRule | None = None
    look_down_rate: float = 0.0  # 0 unless levels are followed
    insert: bool = True
    pairing_rate: float = 0.0
    rho: float = 0.0
    recombination: Table | int = None  # a kernel, or the number of alleles at the second of two loci
    pace: float = 1.0  # of copying: n/N in a deme of N
    displaced: float = 0.0  # the share of neutral births whose place migrants or a growth take

    def moves(self, key: Key) -> Iterator[Move]:
        """Every event of a Markov model, as the key that it leads to and its rate."""
        counts = self.space.counts(key)
        table = self.selection.table(counts) if self.selection else None
        for victim in self.space.victims(key):
            others = without(counts, victim.type)
            rates: dict[int, float] = defaultdict(float)
            if self.policy == "urn":
                n = self.space.n
                clock = (n - 1) / (n - 1 - self.alpha * len(others)) if self.clock == "markov" else 1
                for new, mass, _ in self._urn_draws(others):
                    rates[new] += clock / 2 * self._weight(table, counts, victim, new) * mass
            else:
                for parent, rate in self._copies(key, table, counts, victim):
                    rates[parent] += rate
                for new, chance in self._mutants(victim.type):
                    rates[new] += self.theta / 2 * chance
            if self.rho and isinstance(self.recombination, list):
                for partner, count in others.items():
                    for new, chance in enumerate(self.recombination[victim.type][partner]):
                        rates[new] += self.rho * count / (self.space.n - 1) * chance
            for new, rate in rates.items():
                if rate and new != victim.type:
                    yield self.space.replaced(key, (victim, new)), victim.number * rate
        if self.rho and isinstance(self.recombination, int):
            yield from self._exchanges(key, self.recombination)
        if self.look_down_rate:
            yield from self._look_downs(key)
        if self.pairing_rate:
            yield from self._re_pairings(key, table)

    def generator(self) -> sparse.csr_array:
        return generator_of(matrix_of(self.space.index, self.space.index, self.moves))

    def pending_jumps(self, key: Key) -> dict[Move, float]:
        """The semi-Markov urn's draws: the chance of each (next key, rate of the wait before it)."""
        n = self.space.n
        counts = self.space.counts(key)
        table = self.selection.table(counts) if self.selection else None
        victims = self.space.victims(key)
        weights = [victim.number * self._weight(table, counts, victim, victim.type) for victim in victims]
        require(sum(weights), "the semi-markov clock needs viability weights above 0, or it can draw nobody")
        total_rate = n * (self.theta + n - 1) / 2
        jumps: dict[Move, float] = defaultdict(float)
        for victim, weight in zip(victims, weights, strict=True):
            for new, mass, plain_mass in self._urn_draws(without(counts, victim.type)):
                if weight and mass:
                    jump = (self.space.replaced(key, (victim, new)), total_rate * (plain_mass / mass))
                    jumps[jump] += weight / sum(weights) * mass / (self.theta + n - 1)
        return jumps

    def _copies(self, key: Key, table: Table, counts: dict[int, int], victim: Victim) -> Iterator[tuple[int, float]]:
        """Each type that is copied onto this one victim alone, and the rate of that."""
        for parent, count in without(counts, victim.type).items():
            weight = self._weight(table, counts, victim, parent)
            if self.displaced:
                neutral = self.selection.neutral_part(table, counts, victim.type, parent) if self.selection else 1.0
                weight -= self.displaced * neutral
            if weight < self.look_down_rate - ROUNDING:
                raise InputError(f"least_weight is {self.look_down_rate:g}, but a weight of {weight:g} occurs")
            yield parent, self.pace * count * max(weight - self.look_down_rate, 0.0) / 2

    def _exchanges(self, key: Key, alleles: int) -> Iterator[Move]:
        """Each individual, at the rate ρ/2, exchanges its second locus with that of a uniform other one."""
        for one, other in combinations(self.space.alike(key), 2):
            if shift := other.type % alleles - one.type % alleles:
                after = self.space.replaced(key, (one, one.type + shift), (other, other.type - shift))
                yield after, one.number * other.number * self.rho / (self.space.n - 1)

    def _urn_draws(self, others: dict[int, int]) -> Iterator[tuple[int, float, float]]:
        """Each type that the urn can give, its mass, and the mass that it would have at alpha = 0."""
        for new, chance in self._mutants(0):
            yield new, (self.theta + self.alpha * len(others)) * chance, self.theta * chance
        for parent, count in others.items():
            yield parent, count - self.alpha, count

    def _mutants(self, old: int) -> Iterator[tuple[int, float]]:
        unused_label = self.space.kinds * self.space.n if self.space.infinite else 0
        return ((unused_label + kind, p) for kind, p in enumerate(self.mutation[old % self.space.kinds]) if p)

    def _weight(self, table: Table, counts: dict[int, int], victim: Victim, parent: int) -> float:
        return self.selection.weight(table, counts, victim, parent) if self.selection else 1.0

    def _look_downs(self, key: Key) -> Iterator[Move]:
        for upper in range(1, self.space.n):
            above = key[upper:-1] if self.insert else key[upper + 1 :]
            for parent in key[:upper]:
                yield self.space.key_of((*key[:upper], parent, *above)), self.look_down_rate

    def _re_pairings(self, key: Key, table: Table) -> Iterator[Move]:
        def weight_of_both(types: list[int] | Key, i: int, j: int) -> float:
            weight = cast(SelectionRule, self.selection).pair_weight
            return weight(table, types[i], types[i + 1]) * weight(table, types[j], types[j + 1])

        n = self.space.n
        choices = (n // 2) * (n // 2 - 1) / 2
        for i, j, number in cast(OrderedSpace, self.space).couples(key):
            old = weight_of_both(key, i, j)
            for swapped in (j, j + 1):
                types = list(key)
                types[i + 1], types[swapped] = types[swapped], types[i + 1]
                accepted = min(1.0, weight_of_both(types, i, j) / old) if old else 1.0
                yield self.space.key_of(types), n * self.pairing_rate * number / choices / 2 * accepted


def introduction(space: StateSpace, new: int) -> sparse.csr_array:
    """The chance of each next state, when one uniform individual takes the new type."""

    def moves(key: Key) -> Iterator[Move]:
        return ((space.replaced(key, (victim, new)), victim.number / space.n) for victim in space.victims(key))

    return matrix_of(space.index, space.index, moves)


@dataclass(frozen=True, kw_only=True)
class SweepstakesRules(Rules):
    """Each set of b individuals has one uniform member copied onto the others, at the rate λ(n, b)."""

    #: The log of the rate at which any of c carriers is copied onto one given set of v others, as [c][v].
    log_rates: Table

    def moves(self, key: Key) -> Iterator[Move]:
        yield from super().moves(key)
        counts = self.space.counts(key)
        for parent, carriers in counts.items():
            others = {x: count for x, count in counts.items() if x != parent}
            for lost in product(*(range(count + 1) for count in others.values())):
                if victims := sum(lost):
                    sets = math.prod(map(math.comb, others.values(), lost))
                    after = {x: count - gone for (x, count), gone in zip(others.items(), lost, strict=True)}
                    target = self.space.key_of_counts(after | {parent: carriers + victims})
                    yield target, math.exp(math.log(sets) + self.log_rates[carriers][victims])

    def _copies(self, key: Key, table: Table, counts: dict[int, int], victim: Victim) -> Iterator[tuple[int, float]]:
        if self.selection:
            for parent, count in counts.items():
                yield parent, count * self.selection.advantage(table, counts, victim.type, parent) / 2


def log_merger_rates(n: int, alpha: float, psi: float | None, kingman: float) -> np.ndarray:
    """The log of λ(n, b), for b from 2 to n."""
    kingman = checks.number("kingman", kingman, least=0, most=1)
    require(n <= 2000, f"an exact chain of sweepstakes takes n up to 2,000; got {n:,}")
    require(not (alpha and psi is not None), "give only one of alpha and psi")
    b = np.arange(2, n + 1)
    if psi is not None:
        psi = checks.number("psi", psi, above=0, most=1)
        logs = (b - 2) * math.log(psi) + xlog1py(n - b, -psi)
    elif alpha:
        alpha = checks.number("alpha", alpha, above=0, below=2)
        logs = betaln(b - alpha, n - b + alpha) - betaln(2 - alpha, alpha)
    else:
        require(kingman == 1, "sweepstakes need alpha or psi")
        logs = np.zeros(n - 1)
    with np.errstate(divide="ignore"):
        return np.logaddexp(np.log(kingman * (b == 2)), np.log1p(-kingman) + logs)


def with_sweepstakes(rules: Rules, log_mergers: np.ndarray) -> SweepstakesRules:
    """The same model with these multiple mergers in place of pairwise copying."""
    n = rules.space.n
    moves = 0
    for key in rules.space.index:
        ways = math.prod(count + 1 for _, count in key)
        moves += sum(ways // (count + 1) for _, count in key)
        require(moves <= MOST_MERGERS, f"n = {n} has over {MOST_MERGERS:,} mergers; use a smaller n or fewer types")
    log_rates = np.full((n + 1, n), -np.inf)
    for carriers in range(1, n):
        # A set holds the victims and m carriers, one of whom is the parent with chance m/b.
        m = np.arange(1, carriers + 1)
        b = m + np.arange(1, n - carriers + 1)[:, None]
        log_sets = gammaln(carriers + 1) - gammaln(m + 1) - gammaln(carriers - m + 1)
        log_rates[carriers, 1 : len(b) + 1] = logsumexp(log_sets + log_mergers[b - 2] + np.log(m / b), axis=1)
    return SweepstakesRules(**vars(rules), log_rates=log_rates.tolist())


@dataclass(frozen=True, kw_only=True)
class UpdateRules(Rules):
    """The `policy` is an update: in a mixed population, or on a graph whose node i is place i."""

    beta: float
    #: For each node, its edges inward as (parent, weight). Under birth-death a parent's weights sum to 1.
    inward: Edges | None = None
    #: For each node, (opponent, share in its payoff).
    opponents: Edges | None = None

    def _copies(self, key: Key, table: Table, counts: dict[int, int], victim: Victim) -> Iterator[tuple[int, float]]:
        n = self.space.n
        rule = self.selection
        if self.inward:
            parents = [(key[place], place, edge) for place, edge in self.inward[victim.place]]
        else:
            parents = [(x, 0, count / (n - 1)) for x, count in without(counts, victim.type).items()]
        weights = []
        for parent, place, weight in parents:
            if rule and self.policy == "fermi":
                own = self._strength(key, table, counts, victim.type, victim.place)
                weight *= 2 * expit(self.beta * rule.games * (self._strength(key, table, counts, parent, place) - own))
            elif rule:
                weight *= rule.fitness(self._strength(key, table, counts, parent, place))
            weights.append(weight)
        total = 1.0
        if self.policy == "fermi":
            total = sum(edge for _, _, edge in parents)
        elif self.policy == "death-birth":
            total = sum(weights)
        elif rule and rule.name == "fitness":
            total = sum(count * table[x % self.space.kinds] for x, count in counts.items()) / n
        if total:
            yield from ((x, (n - 1) / 2 * weight / total) for (x, _, _), weight in zip(parents, weights, strict=True))

    def _strength(self, key: Key, table: Table, counts: dict[int, int], own: int, place: int) -> float:
        rule = cast(SelectionRule, self.selection)
        require(rule.name == "game" or not isinstance(table[0], list), "an update takes haploid fitness only")
        if rule.name == "game" and self.opponents:
            payoffs = table[own % self.space.kinds]
            return sum(share * payoffs[key[j] % self.space.kinds] for j, share in self.opponents[place])
        return rule.own_strength(table, counts, own)


def with_update(rules: Rules, beta: float, graph: Graph | None, opponents: Graph | None, sums: bool) -> UpdateRules:
    """The same model under its update, perhaps with one individual on each node of a graph."""
    force = rules.selection.name if rules.selection else None
    require(force not in ("viability", "diploid"), f"an update takes fitness, fertility or a game, not {force}")
    require(force != "fertility" or rules.policy != "fermi", "the policy 'fermi' takes fitness or a game")
    if graph is None:
        return UpdateRules(**vars(rules), beta=beta)
    nodes, edges = _weights("graph", graph, rules.space.n)
    meetings = edges if opponents is None else _weights("opponents", opponents, rules.space.n)[1]
    for node, outward, met in zip(nodes, edges.sum(axis=1), meetings.sum(axis=1), strict=True):
        require(outward or rules.policy != "birth-death", f"birth-death needs an edge out of node {node!r}")
        require(met or not outward or force != "game", f"node {node!r} has no opponent in the game")
    if rules.policy == "birth-death":
        edges = edges / edges.sum(axis=1, keepdims=True)
    inward = [[(k, weight) for k, weight in enumerate(column) if weight] for column in edges.T.tolist()]
    shares = [[(j, a if sums else a / sum(row)) for j, a in enumerate(row) if a] for row in meetings.tolist()]
    return UpdateRules(**vars(rules), beta=beta, inward=inward, opponents=shares)


class GenerationRules(Rules):
    """Separate generations. Its `moves` are those between two of them."""

    def _copies(self, key: Key, table: Table, counts: dict[int, int], victim: Victim) -> Iterator[tuple[int, float]]:
        return iter(())

    def births(self) -> np.ndarray:
        """The chance of each next generation, whose parents are drawn by their fitness. Without any, it stays."""
        n = self.space.n
        index = self.space.index
        size = sum(math.comb(n + len(key) - 1, n) for key in index)
        require(size <= MOST_MERGERS, f"n = {n} has over {MOST_MERGERS:,} next generations; use a smaller n")
        chances = np.eye(len(index))
        for key, row in index.items():
            counts = self.space.counts(key)
            shares = np.array([*counts.values()], float)
            if rule := self.selection:
                table = rule.table(counts)
                shares *= [rule.fitness(rule.own_strength(table, counts, x)) for x in counts]
            if shares.any():
                children = np.array([*subsets((n,) * len(counts), n)])
                law = multinomial(children, shares / shares.sum())
                after = (self.space.key_of_counts(dict(zip(counts, born, strict=True))) for born in children.tolist())
                chances[row] = np.bincount([*map(index.__getitem__, after)], law, len(index))
        return chances


def multinomial(counts: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The chance of each row of counts, along a last axis that takes the place of the types' in `chances`."""
    ways = gammaln(counts[0].sum() + 1) - gammaln(counts + 1).sum(axis=1)
    return np.exp(ways + xlogy(counts, chances[..., None, :]).sum(axis=-1))


def _weights(name: str, graph: Graph, n: int) -> tuple[list[Any], np.ndarray]:
    """The names of a graph's nodes, and the table of its weights."""
    nodes = list(getattr(graph, "nodes", range(n)))
    if hasattr(graph, "nodes"):
        import networkx

        graph = networkx.to_numpy_array(graph)
    weights = checks.table(name, graph, 2)
    require(len(weights) == n, f"{name} has {len(weights)} nodes, but n = {n}")
    require(weights.min() >= 0, f"the weights of {name} must be at least 0; got {weights.min():g}")
    return nodes, weights
