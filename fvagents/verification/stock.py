"""The policies, mutation models and selection tables that the cases combine.

No table has a symmetry that could hide a swapped index.
"""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

import fvagents as fv
from fvagents.verification.experiments import Alleles, Trial


@dataclass(frozen=True)
class PythonMoran(fv.Policy):
    """Moran's rule as a user might write it. It lets a proposal pass if it names one individual twice."""

    def rate(self, population: Any) -> float:
        return population.n**2 / 2

    def choose(self, population: Any, rng: np.random.Generator) -> tuple[int, int] | None:
        parent, victim = divmod(int(rng.random() * population.n**2), population.n)
        return None if parent == victim else (parent, victim)


@dataclass(frozen=True)
class UnlikePairs(fv.Policy):
    """Moran's rule without the copies that change nothing, so that its rate varies and may be 0."""

    def rate(self, population: Any) -> float:
        return super().rate(population) * population.heterozygosity

    def choose(self, population: Any, rng: np.random.Generator) -> tuple[int, int]:
        types = population.types.tolist()
        pairs = [(i, j) for i, x in enumerate(types) for j, y in enumerate(types) if x != y]
        return pairs[int(rng.random() * len(pairs))]


POLICIES: dict[str, fv.Policy] = {
    "moran": fv.Moran(),
    "lookdown-insert": fv.LookDown(),
    "lookdown-replace": fv.LookDown(insert=False),
    "urn": fv.Urn(),
    "python": PythonMoran(),
}
SWEEPSTAKES = {
    "beta": fv.Sweepstakes(alpha=1.5),
    "bolthausen-sznitman": fv.Sweepstakes(alpha=1),
    "beta-kingman": fv.Sweepstakes(alpha=0.4, kingman=0.3),
    "dirac": fv.Sweepstakes(psi=0.6),
    "dirac-kingman": fv.Sweepstakes(psi=0.3, kingman=0.2),
}
#: Every compiled policy at α = 0 with every engine that serves it when it is neutral.
RUNNERS = [
    (f"{engine}/{name}", POLICIES[name], engine)
    for engine in ("events", "leap")
    for name in ("moran", "lookdown-insert", "lookdown-replace", "urn")
    if (engine, name) != ("leap", "lookdown-replace")
]
ALL_RUNNERS = [*RUNNERS, ("events/python", POLICIES["python"], "events")]


def finite(*base: float) -> Alleles:
    return Alleles(f"finite alleles {list(base)}", fv.FiniteAlleles(base), "base", base)


def listed(types: Sequence[Any], base: Sequence[float]) -> Alleles:
    """Finite alleles with these names."""
    mutation = fv.FiniteAlleles(dict(zip(types, base, strict=True)))
    return Alleles(f"the alleles {list(types)}", mutation, "base", base, types.index, types.__getitem__)


def by_matrix(matrix: Any) -> Alleles:
    return Alleles(f"mutation matrix {matrix}", fv.MatrixMutation(matrix), "matrix", matrix)


def by_kernel(types: Sequence[Any], matrix: Any) -> Alleles:
    """A mutation matrix over these types, behind a Python function."""
    bounds = np.cumsum(matrix, axis=1)[:, :-1].tolist()
    mutation = fv.KernelMutation(lambda old, rng: types[bisect(bounds[types.index(old)], rng.random())])
    return Alleles(f"a kernel on {list(types)}", mutation, "matrix", matrix, types.index, types.__getitem__)


_MATRIX = [[0.1, 0.7, 0.2], [0.0, 0.4, 0.6], [0.8, 0.2, 0.0]]
_WORDS = ("red", "green", "blue")
_BASE = (0.5, 0.3, 0.2)

TWO = finite(0.6, 0.4)
#: Two alleles for the cases with demes and changes; and the same types at θ = 0, where they need not be listed.
UNEVEN = finite(0.7, 0.3)
UNLISTED = replace(UNEVEN, text="two alleles", mutation=fv.InfiniteAlleles())
UNIFORM = Alleles("infinite alleles", fv.InfiniteAlleles(), "classes", [1.0], lambda _: 0, lambda code: code + 2.0)
ALLELES = {
    "finite": finite(*_BASE),
    "named": listed(_WORDS, _BASE),
    "matrix": by_matrix(_MATRIX),
    "stepwise": Alleles("stepwise, read modulo 3", fv.Stepwise(), "matrix", (1 - np.eye(3)) / 2, lambda x: x % 3),
    "kernel": by_kernel(_WORDS, _MATRIX),
    "infinite": Alleles(
        "infinite alleles, classed as below or above 0.6",
        fv.InfiniteAlleles(),
        "classes",
        [0.6, 0.4],
        lambda x: int(x > 0.6),
        lambda code: 0.1 + 0.6 * (code % 2) + code / 1000,
    ),
    "normal": Alleles(
        "infinite alleles from N(0.5, 1), classed by sign",
        fv.InfiniteAlleles(stats.norm(0.5)),
        "classes",
        [stats.norm.cdf(-0.5), stats.norm.cdf(0.5)],
        lambda x: int(x > 0),
        lambda code: (code + 1.0) * (1 if code % 2 else -1),
    ),
}
THREE = ALLELES["finite"]
CLASSES = ALLELES["infinite"]
WORDS = ALLELES["kernel"]

#: Each kind of absolute weight, with its table over three kinds.
_TABLES: dict[str, tuple[Any, Any]] = {
    "fertility": (fv.Fertility, [-1, 3, 0.5]),
    "viability": (fv.Viability, [2.5, -1, 0.5]),
    "diploid": (fv.Diploid, [[-1, 4, 0], [4, 0.5, -1.5], [0, -1.5, 3]]),
    "game": (partial(fv.Game, intensity=0.8), [[0, 3, 1], [0.5, 0.2, 4], [3.5, 0, 1.5]]),
}
SELECTIONS = ("neutral", *_TABLES)


def force(name: str, alleles: Alleles, **options: Any) -> Any:
    """Selection of this kind: a table where the types are 0..K−1, and otherwise a function."""
    if name == "neutral":
        return None
    make, table = _TABLES[name]
    selection = make(np.array(table)[(slice(alleles.kinds),) * np.ndim(table)], **options)
    is_numbered = alleles.mutation._type_count and not alleles.mutation._names
    return selection if is_numbered else as_function(selection, alleles)


def as_function(selection: fv.Selection, alleles: Alleles) -> fv.Selection:
    """The same selection, with its table over kinds behind a function of the types."""
    table = selection._strengths.tolist()
    kind_of = alleles.kind_of
    if selection._arity == 2:
        return _with_strengths(selection, lambda x, y: table[kind_of(x)][kind_of(y)])
    return _with_strengths(selection, lambda x: table[kind_of(x)])


def by_frequency(name: str, alleles: Alleles) -> fv.Selection:
    """Fertility or viability, with each strength multiplied by 1 − (the frequency of its kind)."""
    make, table = _TABLES[name]
    table = table[: alleles.kinds]

    def strength(x: Any, measure: fv.Measure) -> float:
        kind = alleles.kind_of(x)
        return table[kind] * measure.integrate(lambda y: alleles.kind_of(y) != kind)

    return make(strength, bounds=(min(table), max(table)), frequency_dependent=True)


def in_form(form: str, trial: Trial) -> Trial:
    """The trial as it is, unless the form of its selection is named "attribute" or "property"."""
    return by_attribute(trial, inherited=form == "attribute") if form in ("attribute", "property") else trial


def by_attribute(trial: Trial, inherited: bool = True) -> Trial:
    """The same trial, in which selection reads an agent's inherited attribute, or else its property."""
    selection: Any = trial.model.selection
    name = type(selection).__name__.lower()
    table = trial.keywords[name]

    def strength(agent: fv.Individual) -> float:
        return table[trial.alleles.kind_of(agent.type)]

    class Heir(fv.Individual):
        """Its strength follows its type only if births pass attributes on as they should."""

        def __init__(self, model: Any) -> None:
            super().__init__(model)
            self.on_mutation(None)

        def on_mutation(self, old_type: Any) -> None:
            self.strength = strength(self)

    kind = Heir if inherited else type("Reader", (fv.Individual,), {"strength": property(strength)})
    exact = trial.exact | {name: table}
    return trial.changed(selection=_with_strengths(selection, "strength"), agent_class=kind, exact=exact)


def on_graph(graph: Any, update: Any, alleles: Alleles, selection: fv.Selection | None, theta: float = 2) -> Trial:
    """The states list the types node by node, and the chain is given the networkx graph itself."""
    exact = {"graph": graph}
    return Trial.of(len(graph), theta, alleles, fv.OnGraph(graph, update), selection, by_level=True, exact=exact)


def _with_strengths(selection: Any, strengths: Any) -> fv.Selection:
    bounds = {} if isinstance(selection, fv.Fitness) else {"bounds": selection._extremes}
    return replace(selection, **{selection._symbol: strengths}, **bounds)


def _recombinant(x: int, y: int, rng: np.random.Generator) -> int:
    return (x + 2 * y + 1) % 3 if rng.random() < 0.7 else y


_KERNEL = np.array([[0.7 * np.eye(3)[(x + 2 * y + 1) % 3] + 0.3 * np.eye(3)[y] for y in range(3)] for x in range(3)])
#: The settings of a trial with recombination, by the form of its kernel.
CROSSINGS: dict[str, Any] = {
    "table": {"recombination": fv.Recombination(1.5, _KERNEL)},
    "function": {"recombination": fv.Recombination(1.5, _recombinant), "exact": {"recombination": _KERNEL}},
}
