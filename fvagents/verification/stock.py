"""The policies, mutation models and selection tables that the cases combine.

No table has a symmetry that could hide a swapped index.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from fvagents.forces.mutation import FiniteAlleles, InfiniteAlleles, KernelMutation, MatrixMutation, Stepwise
from fvagents.forces.recombination import Recombination
from fvagents.policies.base import Policy
from fvagents.policies.lookdown import LookDown
from fvagents.policies.moran import Moran
from fvagents.policies.urn import Urn
from fvagents.verification.models import Alleles, Crossing, Force


@dataclass(frozen=True)
class PythonMoran(Policy):
    """Moran's rule as a user might write it. It lets a proposal pass if it names one individual twice."""

    def rate(self, population: Any) -> float:
        return population.n**2 / 2

    def choose(self, population: Any, rng: np.random.Generator) -> tuple[int, int] | None:
        parent, victim = divmod(int(rng.random() * population.n**2), population.n)
        return None if parent == victim else (parent, victim)


@dataclass(frozen=True)
class UnlikePairs(Policy):
    """Moran's rule without the copies that change nothing, so that its rate varies and may be 0."""

    def rate(self, population: Any) -> float:
        return super().rate(population) * population.heterozygosity

    def choose(self, population: Any, rng: np.random.Generator) -> tuple[int, int]:
        types = population.types.tolist()
        pairs = [(i, j) for i, x in enumerate(types) for j, y in enumerate(types) if x != y]
        return pairs[int(rng.random() * len(pairs))]


POLICIES: dict[str, Policy] = {
    "moran": Moran(),
    "lookdown-insert": LookDown(),
    "lookdown-replace": LookDown(insert=False),
    "urn": Urn(),
    "python": PythonMoran(),
}
#: Every compiled policy at α = 0 with every engine that serves it when it is neutral.
RUNNERS = [
    (f"{engine}/{name}", POLICIES[name], engine)
    for engine in ("events", "leap")
    for name in ("moran", "lookdown-insert", "lookdown-replace", "urn")
    if (engine, name) != ("leap", "lookdown-replace")
]


def finite(*base: float) -> Alleles:
    return Alleles(f"finite alleles {list(base)}", FiniteAlleles(base), "base", base)


def _next_word(word: str, rng: np.random.Generator) -> str:
    row, chance = _MATRIX[_WORDS.index(word)], rng.random()
    return _WORDS[(chance > row[0]) + (chance > row[0] + row[1])]


_MATRIX = [[0.1, 0.7, 0.2], [0.0, 0.4, 0.6], [0.8, 0.2, 0.0]]
_WORDS = ("red", "green", "blue")
_BASE = (0.5, 0.3, 0.2)

TWO = finite(0.6, 0.4)
UNIFORM = Alleles("infinite alleles", InfiniteAlleles(), "classes", [1.0], lambda _: 0, lambda code: code + 2.0)
ALLELES = {
    "finite": finite(*_BASE),
    "named": Alleles(
        f"named alleles {list(_BASE)}",
        FiniteAlleles(dict(zip(_WORDS, _BASE, strict=True))),
        "base",
        _BASE,
        _WORDS.index,
        _WORDS.__getitem__,
    ),
    "matrix": Alleles(f"mutation matrix {_MATRIX}", MatrixMutation(_MATRIX), "matrix", _MATRIX),
    "stepwise": Alleles("stepwise, read modulo 3", Stepwise(), "matrix", (1 - np.eye(3)) / 2, lambda x: x % 3),
    "kernel": Alleles(
        "a Python kernel on three words",
        KernelMutation(_next_word),
        "matrix",
        _MATRIX,
        _WORDS.index,
        _WORDS.__getitem__,
    ),
    "infinite": Alleles(
        "infinite alleles, classed as below or above 0.6",
        InfiniteAlleles(),
        "classes",
        [0.6, 0.4],
        lambda x: int(x > 0.6),
        lambda code: 0.1 + 0.6 * (code % 2) + code / 1000,
    ),
    "normal": Alleles(
        "infinite alleles from N(0.5, 1), classed by sign",
        InfiniteAlleles(stats.norm(0.5)),
        "classes",
        [stats.norm.cdf(-0.5), stats.norm.cdf(0.5)],
        lambda x: int(x > 0),
        lambda code: (code + 1.0) * (1 if code % 2 else -1),
    ),
}

SELECTIONS = ("fertility", "viability", "diploid", "game")
_TABLES = {
    "fertility": [-1, 3, 0.5],
    "viability": [2.5, -1, 0.5],
    "diploid": [[-1, 4, 0], [4, 0.5, -1.5], [0, -1.5, 3]],
    "game": [[0, 3, 1], [0.5, 0.2, 4], [3.5, 0, 1.5]],
}


def force(name: Any, alleles: Alleles, form: Any = None, **options: Any) -> Force | None:
    """Selection of this kind; by default a table where the types are 0..K−1, and otherwise a function."""
    if name == "neutral":
        return None
    table = np.array(_TABLES[name], dtype=object)
    table = table[(slice(alleles.kinds),) * table.ndim]
    numbered = alleles.mutation.type_count and not alleles.mutation.names
    options |= {"intensity": 0.8} if name == "game" else {}
    return Force(name, table.tolist(), form or ("table" if numbered else "function"), options)


def _recombinant(x: int, y: int, rng: np.random.Generator) -> int:
    return (x + 2 * y + 1) % 3 if rng.random() < 0.7 else y


_KERNEL = np.array([[0.7 * np.eye(3)[(x + 2 * y + 1) % 3] + 0.3 * np.eye(3)[y] for y in range(3)] for x in range(3)])
CROSSINGS = {
    "table": Crossing("recombination by a table, ρ = 1.5", Recombination(1.5, _KERNEL), {"recombination": _KERNEL}),
    "function": Crossing(
        "recombination by a function, ρ = 1.5", Recombination(1.5, _recombinant), {"recombination": _KERNEL}
    ),
}


def two_loci(rho: float, alleles: tuple[int, int]) -> Crossing:
    text = f"two loci of {alleles[0]} and {alleles[1]} alleles, ρ = {rho:g}"
    return Crossing(text, Recombination.two_locus(rho, alleles), {"loci": alleles})
