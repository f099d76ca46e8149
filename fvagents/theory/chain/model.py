"""The plain values that describe an exact chain: their checks, and the weights that a selection gives."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.theory.chain.states import OrderedSpace, PairSpace, StateSpace, Victim, draws

Table = Any  # nested lists of floats, which are quicker to index than arrays

SELECTIONS = ("fitness", "fertility", "viability", "diploid", "game")
#: The settings that belong to a selection, with their defaults.
OF_SELECTION = {"intensity": 1.0, "payoffs": "mean", "players": 2, "homozygote": 0.0}
MOST_STATES = 200_000
MOST_WORK = 3e7  # about one step of Python for each type that each move touches
ROUNDING = 1e-12


def require(condition: Any, message: str) -> None:
    """Raise an `InputError` with this message unless the condition holds."""
    if not condition:
        raise InputError(message)


def one_of(**values: Any) -> tuple[str | None, Any]:
    """The name and value of the one argument that is given, if any is."""
    given = [(name, value) for name, value in values.items() if value is not None]
    require(len(given) < 2, f"give only one of {' and '.join(name for name, _ in given)}")
    return given[0] if given else (None, None)


def mutation_table(name: str | None, values: Any) -> Table:
    """The law of a mutant's kind, for each old kind."""
    if name == "matrix":
        return checks.chances(name, values, 2).tolist()
    law = checks.chances(name, values).tolist() if name else [1.0]
    return [law] * len(law)


def replaced(arguments: dict[str, Any], new: dict[str, Any], allowed: tuple[str, ...]) -> dict[str, Any]:
    """A chain's arguments after a change. Naming any selection takes the whole of the old one away."""
    for name in new:
        checks.choice("the name in a change", name, allowed)
    if new.keys() & SELECTIONS:
        neutral = dict.fromkeys(SELECTIONS) | OF_SELECTION
        arguments = {name: neutral.get(name, value) for name, value in arguments.items()}
    return arguments | new


def counts_of(initial: Any, n: int) -> dict[Any, int]:
    """The count of each type present in a mapping of type to count, or in a sequence of n types."""
    require(
        hasattr(initial, "items") or isinstance(initial, list | tuple | range | np.ndarray),
        f"initial must be a mapping of type to count, or a sequence of types; got {initial!r}",
    )
    counts = initial if hasattr(initial, "items") else Counter(initial)  # A Series is a mapping too.
    counts = {x: checks.whole(f"initial[{x!r}]", count) for x, count in counts.items() if count != 0}
    total = sum(counts.values())
    require(total == n, f"initial must hold n = {n} individuals; it holds {total}")
    return counts


def state_space(n: int, kinds: int, infinite: bool, by_level: bool = False, paired: bool = False) -> StateSpace:
    """The smallest space that holds the model, unless even that is too large."""
    present = min(n, (2 * n * kinds) ** 0.5 / 2 if infinite else kinds)
    if by_level or (paired and infinite):
        space: StateSpace = OrderedSpace(n, kinds, infinite)
        work_by_state = n * (n + kinds) * n / 8
    elif paired:
        space = PairSpace(n, kinds)
        work_by_state = present**2 * (present**2 + kinds) * n / 8
    else:
        space = StateSpace(n, kinds, infinite)
        work_by_state = present * (present + kinds) * present / 2
    size = space.size()
    if size > MOST_STATES or size * work_by_state > MOST_WORK:
        count = f"{int(size):,}" if size < 1e15 else "over 1e15"
        raise InputError(
            f"an exact chain with n = {n} would have {count} states, and the limit is {MOST_STATES:,}, "
            "or fewer where each has many moves; use a smaller n or fewer types, or simulate"
        )
    return space


def recombination_table(name: str | None, values: Any, space: StateSpace) -> Table:
    """The chance H[x][y][z] that type x, meeting y, becomes z; for two loci, the number of alleles at the second."""
    require(not space.infinite, "recombination needs finite alleles: give base or matrix")
    require(name, "rho needs a recombination table, or loci")
    kinds = space.kinds
    if name == "loci":
        require(np.shape(values) == (2,), f"loci must be the two numbers of alleles; got {values!r}")
        first, second = (checks.whole("loci", alleles, least=1) for alleles in values)
        require(first * second == kinds, f"loci {values!r} make {first * second} types, but there are {kinds}")
        return second
    checks.fits_in_memory("the recombination table", 50.0 * kinds**3, "use fewer types")
    kernel = checks.table("recombination", values, 3)
    require(len(kernel) == kinds, f"recombination must be a {kinds} × {kinds} × {kinds} table of chances")
    return [checks.chances(f"recombination[{x}]", rows, 2).tolist() for x, rows in enumerate(kernel)]


@dataclass
class SelectionRule:
    """The weight g of a replacement. `strengths` is a table, or a function from frequencies to one.

    Strengths are divided by `scale`, which differs from the size of `space` in a deme.
    """

    name: str
    strengths: Table | Callable[..., Any]
    space: StateSpace
    scale: int
    intensity: float = 1.0
    paired: bool = False
    homozygote: float = 0.0
    players: int = 2
    #: What a mean payoff is multiplied by.
    games: int = 1

    def __post_init__(self) -> None:
        if not callable(self.strengths):
            self.strengths = strength_table(self.name, self.strengths, self.space.kinds).tolist()

    def table(self, counts: dict[int, int]) -> Table:
        """The strengths in a population with these counts."""
        if self.players > 2:
            return [[self._among_groups(counts, x)] * self.space.kinds for x in range(self.space.kinds)]
        if not callable(self.strengths):
            return self.strengths
        kinds = [x % self.space.kinds for x in counts]
        frequencies = np.bincount(kinds, list(counts.values()), self.space.kinds) / self.space.n
        return strength_table(self.name, self.strengths(frequencies), self.space.kinds).tolist()

    def _among_groups(self, counts: dict[int, int], own: int) -> float:
        """The mean payoff over every set of partners. It is 1 for a type that is absent."""
        if own not in counts:
            return 1.0
        others = without(counts, own)
        mean = 0.0
        for taken, chance in draws(tuple(others.values()), self.players - 1):
            partners = +Counter(dict(zip(others, taken, strict=True)))
            mean += chance * checks.number("a payoff", self.strengths(own, partners))
        return mean

    def own_strength(self, table: Table, counts: dict[int, int], own: int) -> float:
        """A type's entry, or its mean over partners: all the others in a game, and otherwise everyone."""
        if not isinstance(table[0], list):
            return table[own % self.space.kinds]
        partners = without(counts, own) if self.name == "game" else counts
        return _mean(partners, partial(self._between, table, own))

    def fitness(self, strength: float) -> float:
        """An individual's own fitness, from its `own_strength`."""
        return strength if self.name == "fitness" else self.scaled(strength)

    def weight(self, table: Table, counts: dict[int, int], victim: Victim, parent: int) -> float:
        """The weight with which this parent's type replaces the victim."""
        if self.paired or self.name in ("fertility", "viability"):
            return self._beside(table, victim.type, parent, victim.mate)
        if self.name == "fitness":
            return _mean(counts, partial(self._beside, table, victim.type, parent))
        partners = without(counts, parent if self.name == "game" else victim.type)
        return self.scaled(_mean(partners, partial(self._between, table, parent)))

    def neutral_part(self, table: Table, counts: dict[int, int], victim: int, parent: int) -> float:
        """The mean of the lesser of g(parent → victim) and g(victim → parent), over the partners of `weight`."""
        partners = counts if self.name == "fitness" else without(counts, parent if self.name == "game" else victim)
        g = partial(self._beside, table)
        return _mean(partners, lambda x: min(g(victim, parent, x), g(parent, victim, x)))

    def advantage(self, table: Table, counts: dict[int, int], victim: int, parent: int) -> float:
        """The mean of the positive part of g(parent → victim) − g(victim → parent), over all partners."""
        g = partial(self._beside, table)
        return _mean(counts, lambda x: max(g(victim, parent, x) - g(parent, victim, x), 0.0))

    def _beside(self, table: Table, victim: int, parent: int, partner: int) -> float:
        """The weight of a replacement with one given partner."""
        kinds = self.space.kinds
        if self.name == "fitness":
            if isinstance(table[0], list):
                return _diploid_weight(self._between(table, parent, partner), self._between(table, victim, partner))
            return _haploid_weight(table[parent % kinds], table[victim % kinds])
        if self.name in ("diploid", "game"):
            return self.pair_weight(table, parent, partner)
        return self.scaled(table[(parent if self.name == "fertility" else victim) % kinds])

    def pair_weight(self, table: Table, x: int, y: int) -> float:
        return self.scaled(self._between(table, x, y))

    def scaled(self, strength: float) -> float:
        """The weight that a strength gives. A negative weight is refused."""
        weight = self._unchecked(strength)
        if weight < -ROUNDING:
            raise InputError(f"{self.name} value {strength:g} gives the weight {weight:g}; none may be below 0")
        return max(weight, 0.0)

    def least_weight(self) -> float:
        """The weight of the table's least entry, kept within 0 and 1; for fitnesses, against the greatest."""
        require(not callable(self.strengths), f"by_level with a frequency-dependent {self.name} needs least_weight")
        table = np.array(self.strengths)
        least = table.min()
        if self.name == "fitness":
            return (_diploid_weight if table.ndim == 2 else _haploid_weight)(least, table.max())
        if self.homozygote:
            own = table + self.homozygote * np.eye(len(table))
            least = min(least, own.min()) if self.space.infinite else own.min()
        return min(1.0, max(0.0, self._unchecked(least)))

    def _unchecked(self, strength: float) -> float:
        return 1 + (self.intensity * (self.games * strength - 1) if self.name == "game" else 2 * strength / self.scale)

    def _between(self, table: Table, x: int, y: int) -> float:
        return table[x % self.space.kinds][y % self.space.kinds] + self.homozygote * (x == y)


def strength_table(name: str, values: Any, kinds: int) -> np.ndarray:
    """A table of the named kind of selection, over so many types or classes."""
    genotypes = name == "fitness" and np.array(values, dtype=object).ndim == 2
    table = checks.table(name, values, 2 if genotypes or name in ("diploid", "game") else 1)
    if name == "fitness" and table.min() < 0:
        raise InputError(f"fitness must be at least 0; got {table.min():g}")
    if len(table) != kinds:
        raise InputError(f"{name} has {len(table)} entries a side, but the base law has {kinds} types or classes")
    if (genotypes or name == "diploid") and np.abs(table - table.T).max() > ROUNDING * np.abs(table).max():
        raise InputError(f"{name} must be symmetric; got {table.tolist()!r:.200}")
    return table


def _mean(counts: dict[int, int], of: Callable[[int], float]) -> float:
    return sum(count * of(x) for x, count in counts.items()) / sum(counts.values())


def _haploid_weight(parent: float, victim: float) -> float:
    if not parent or not victim:
        return 2.0 if parent else 0.0
    return 1 + min(1.0, max(-1.0, math.log(parent) - math.log(victim)))


def _diploid_weight(parent: float, victim: float) -> float:
    return 1 + (parent - victim) / max(parent, victim) if parent else 0.0


def without(counts: dict[int, int], leaving: int) -> dict[int, int]:
    """The counts less one individual of a type."""
    return {x: count - (x == leaving) for x, count in counts.items() if count > (x == leaving)}
