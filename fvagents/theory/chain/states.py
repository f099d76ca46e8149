"""The states of an exact chain: how they are listed, changed and shown.

Inside a chain a type is the integer `kind + kinds * label`. On finite alleles the kind is the allele and the
label is 0. On infinite alleles the kind is the class, and the label tells its alleles apart.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain, combinations, combinations_with_replacement, pairwise, product
from typing import Any, NamedTuple

from fvagents._support import checks

Key = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class State:
    """One state of an `ExactChain`.

    Attributes:
        counts: On finite alleles, the count of each type, zeros included. On infinite alleles, the counts of
            the types present, largest first.
        classes: The class of each entry of `counts`. A finite allele is its own class.
        arrangement: Each individual's type as an index into `counts`, from level 1 up or with mates side by
            side. It is empty unless the chain follows levels, pairs or the nodes of a graph.
        infinite: Whether the alleles are infinitely many.
    """

    counts: tuple[int, ...]
    classes: tuple[int, ...]
    arrangement: tuple[int, ...] = ()
    infinite: bool = field(default=False, repr=False, compare=False)

    @property
    def k(self) -> int:
        """The number of types present."""
        return len(self.counts) - self.counts.count(0)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The counts of the types present, largest first."""
        return tuple(sorted(filter(None, self.counts), reverse=True))

    @property
    def heterozygosity(self) -> float:
        """The chance that two different individuals differ in type."""
        n = sum(self.counts)
        return 1 - sum(count * (count - 1) for count in self.counts) / (n * (n - 1))

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """The types of each pair of mates, sorted."""
        return _sorted_pairs(self.arrangement)

    def in_class(self, index: int) -> int:
        """The number of individuals whose type lies in the class with this index, counted from 0."""
        return sum(count for count, kind in zip(self.counts, self.classes, strict=True) if kind == index)

    def samples(self, size: int) -> Iterator[tuple["State", float]]:
        """Each uniform sample of this size, without replacement, and its chance. A sample may come more than once."""
        for taken, chance in draws(self.counts, checks.whole("the size of a sample", size, most=sum(self.counts))):
            blocks = list(zip(taken, self.classes, strict=True))
            if self.infinite:
                blocks = sorted((block for block in blocks if block[0]), key=lambda block: (-block[0], block[1]))
            yield State(tuple(c for c, _ in blocks), tuple(kind for _, kind in blocks), (), self.infinite), chance


def draws(counts: tuple[int, ...], size: int) -> Iterator[tuple[tuple[int, ...], float]]:
    """Each of the `subsets`, and its chance in a draw without replacement."""
    ways = math.comb(sum(counts), size)
    return ((taken, math.prod(map(math.comb, counts, taken)) / ways) for taken in subsets(counts, size))


def subsets(counts: tuple[int, ...], size: int) -> Iterator[tuple[int, ...]]:
    """Each way to take so many individuals from these counts, as the number taken of each."""
    if not counts:
        yield ()
        return
    for first in range(max(0, size - sum(counts[1:])), min(size, counts[0]) + 1):
        yield from ((first, *rest) for rest in subsets(counts[1:], size - first))


class Victim(NamedTuple):
    """Individuals that the rules cannot tell apart, and the place of one of them."""

    type: int
    number: int
    place: int = -1
    mate: int = -1


@dataclass(frozen=True)
class StateSpace:
    """States in which only the counts matter. A key is a sorted tuple of (type, count)."""

    n: int
    kinds: int
    infinite: bool = False

    @cached_property
    def index(self) -> dict[Key, int]:
        """The row of each key in a generator."""
        return {key: row for row, key in enumerate(self.keys())}

    def size(self) -> float:
        """The number of states, or infinity where it is too large to be worth counting."""
        if not self.infinite:
            return _multisets(self.kinds, self.n)
        if self.n * self.kinds > 2000:
            return math.inf
        ways = [1] + [0] * self.n
        for block, _ in product(range(1, self.n + 1), range(self.kinds)):
            for total in range(block, self.n + 1):
                ways[total] += ways[total - block]
        return ways[-1]

    def keys(self) -> Iterator[Key]:
        if self.infinite:
            for blocks in _partitions(self.n, self.kinds, (self.n, self.kinds)):
                yield self.key_of_counts({self.kinds * i + kind: c for i, (c, kind) in enumerate(blocks)})
            return
        for k in range(1, min(self.n, self.kinds) + 1):
            for present in combinations(range(self.kinds), k):
                for cuts in combinations(range(1, self.n), k - 1):
                    yield tuple(zip(present, (b - a for a, b in pairwise((0, *cuts, self.n))), strict=True))

    def key_of_counts(self, counts: dict[int, int]) -> Key:
        if not self.infinite:
            return tuple(sorted(item for item in counts.items() if item[1]))
        blocks = sorted((-count, x % self.kinds) for x, count in counts.items() if count)
        return tuple((kind + self.kinds * label, -count) for label, (count, kind) in enumerate(blocks))

    def key_of(self, types: Iterable[int]) -> Key:
        return self.key_of_counts(Counter(types))

    def counts(self, key: Key) -> dict[int, int]:
        return dict(key)

    def alike(self, key: Key) -> list[Victim]:
        """The groups of individuals that are interchangeable in any event."""
        return [Victim(x, count) for x, count in key]

    def victims(self, key: Key) -> list[Victim]:
        """The groups that are interchangeable when one individual changes."""
        return self.alike(key)

    def replaced(self, key: Key, *changes: tuple[Victim, int]) -> Key:
        """The key after one of each of these victims takes its new type."""
        counts = dict(key)
        for victim, new in changes:
            counts[victim.type] -= 1
            counts[new] = counts.get(new, 0) + 1
        return self.key_of_counts(counts)

    def orderings(self, key: Key) -> int:
        """The chance of a key among those with its counts after a shuffle, up to a factor."""
        return 1

    def state(self, key: Key) -> State:
        """The state that users see for a key."""
        counts = self.counts(key)
        types = self._shown_types(counts)
        return State(tuple(counts.get(x, 0) for x in types), tuple(x % self.kinds for x in types), (), self.infinite)

    def _shown_types(self, counts: dict[int, int]) -> list[int]:
        if self.infinite:
            return sorted(counts, key=lambda x: (-counts[x], x % self.kinds, x))
        return list(range(self.kinds))


class OrderedSpace(StateSpace):
    """States in which every place matters. A key is the tuple of types; mates sit at places 2i and 2i + 1."""

    def size(self) -> float:
        if self.n > 64:
            return math.inf
        if not self.infinite:
            return self.kinds**self.n
        ways = [1]  # by the number of types
        for _ in range(self.n):
            padded = [0, *ways, 0]
            ways = [k * same + self.kinds * fewer for k, (fewer, same) in enumerate(pairwise(padded))]
        return sum(ways)

    def keys(self) -> Iterator[Key]:
        keys: list[Key] = [()]
        for _ in range(self.n):
            keys = [(*key, x) for key in keys for x in self._next_types(key)]
        return iter(keys)

    def _next_types(self, key: Key) -> list[int]:
        seen = sorted(set(key)) if self.infinite else []
        return seen + [kind + self.kinds * len(seen) for kind in range(self.kinds)]

    def key_of(self, types: Iterable[int]) -> Key:
        if not self.infinite:
            return tuple(types)
        labels: dict[int, int] = {}
        return tuple(x % self.kinds + self.kinds * labels.setdefault(x, len(labels)) for x in types)

    def counts(self, key: Key) -> dict[int, int]:
        return Counter(key)

    def alike(self, key: Key) -> list[Victim]:
        return [Victim(x, 1, place, key[min(place ^ 1, self.n - 1)]) for place, x in enumerate(key)]

    def replaced(self, key: Key, *changes: tuple[Victim, int]) -> Key:
        types = list(key)
        for victim, new in changes:
            types[victim.place] = new
        return self.key_of(types)

    def couples(self, key: Key) -> Iterator[tuple[int, int, int]]:
        """The places of two distinct pairs, and the number of such choices that they stand for."""
        return ((i, j, 1) for i, j in combinations(range(0, self.n, 2), 2))

    def state(self, key: Key) -> State:
        index = {x: i for i, x in enumerate(self._shown_types(self.counts(key)))}
        counted = super().state(key)
        return State(counted.counts, counted.classes, tuple(index[x] for x in key), self.infinite)


class PairSpace(OrderedSpace):
    """Pairs of finite alleles, in no order. A key lists the sorted pairs end to end."""

    def size(self) -> float:
        return _multisets(self.kinds * (self.kinds + 1) // 2, self.n // 2)

    def keys(self) -> Iterator[Key]:
        genotypes = combinations_with_replacement(range(self.kinds), 2)
        return (tuple(chain(*pairs)) for pairs in combinations_with_replacement(genotypes, self.n // 2))

    def key_of(self, types: Iterable[int]) -> Key:
        return tuple(chain(*_sorted_pairs(tuple(types))))

    def victims(self, key: Key) -> list[Victim]:
        return [
            Victim(key[place + side], number, place + side, key[place + 1 - side])
            for place, number in self._runs(key)
            for side in (0, 1)
        ]

    def couples(self, key: Key) -> Iterator[tuple[int, int, int]]:
        # Two pairs of one genotype {a,b} can still become {a,a} and {b,b}.
        runs = self._runs(key)
        yield from ((i, i + 2, math.comb(number, 2)) for i, number in runs if number > 1)
        yield from ((i, j, first * second) for (i, first), (j, second) in combinations(runs, 2))

    def orderings(self, key: Key) -> int:
        ways = math.factorial(self.n // 2)
        for place, number in self._runs(key):
            ways = ways // math.factorial(number) * (1 if key[place] == key[place + 1] else 2**number)
        return ways

    def _runs(self, key: Key) -> list[tuple[int, int]]:
        """The first place of each genotype, and its number of pairs."""
        numbers = Counter(_sorted_pairs(key)).values()
        return list(zip(accumulate((2 * number for number in numbers), initial=0), numbers, strict=False))


def _sorted_pairs(types: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    return tuple(sorted((a, b) if a <= b else (b, a) for a, b in zip(types[::2], types[1::2], strict=True)))


def _multisets(kinds: int, size: int) -> float:
    return math.comb(size + kinds - 1, size) if min(size, kinds) < 64 else math.inf


def _partitions(n: int, kinds: int, largest: tuple[int, int]) -> Iterator[tuple[tuple[int, int], ...]]:
    """The multisets of blocks (size, kind), none above `largest`, whose sizes sum to n."""
    if not n:
        yield ()
    for block in product(range(1, min(n, largest[0]) + 1), range(kinds)):
        if block <= largest:
            yield from ((block, *rest) for rest in _partitions(n - block[0], kinds, block))
