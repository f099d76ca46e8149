"""The empirical measure of a population."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.state.codes import Codebook, as_array, key_of

if TYPE_CHECKING:
    from fvagents.theory.measures.random_measure import RandomMeasure
    from fvagents.theory.numerics.law import Seed


class Measure:
    """The empirical measure μ = (1/n) Σ δ(xᵢ): a read-only snapshot of the types present and their counts.

    Get one from `population.measure`, or make one to compare with.

    Args:
        counts: A mapping or Series of types to their numbers of individuals.

    Attributes:
        types: The types present, in increasing order. Named finite types come in the order in which they were given.
        counts: The number of individuals of each type.
        n: The number of individuals.

    Example:
        >>> measure = fv.Measure({"A": 3, "a": 1})
        >>> measure.frequency("A"), measure.heterozygosity
        (0.75, 0.5)
    """

    __slots__ = ("_index", "counts", "n", "types")

    def __init__(self, counts: Mapping[Any, int]) -> None:
        if not hasattr(counts, "items"):
            raise InputError(f"counts must map types to counts, as Counter(types) does; got {counts!r:.200}")
        present = {x: c for x, count in counts.items() if (c := checks.whole(f"the count of {x!r}", count))}
        if not present:
            raise InputError("a measure needs at least one individual")
        codebook = Codebook()
        types = codebook.decode_all(codebook.encode_all(present))
        order = sort_order(types)
        self.types = types[order]
        self.counts = np.array([*present.values()])[order]
        self.types.flags.writeable = self.counts.flags.writeable = False
        self.n = sum(present.values())
        self._index: dict[Any, int] = {}

    @classmethod
    def _of_arrays(cls, types: np.ndarray, counts: np.ndarray, n: int, index: dict[Any, int]) -> "Measure":
        """Wrap checked arrays. Measures over the same types share `index`, which is filled when first needed."""
        measure = cls.__new__(cls)
        counts.setflags(write=False)
        measure.types, measure.counts, measure.n, measure._index = types, counts, n, index
        return measure

    @property
    def k(self) -> int:
        """The number of types present."""
        return len(self.counts)

    @property
    def frequencies(self) -> np.ndarray:
        """The share of the individuals that carries each of the `types`."""
        return self.counts / self.n

    @property
    def spectrum(self) -> Counter[int]:
        """`spectrum[j]` is M_j, the number of types with exactly j copies."""
        sizes, numbers = np.unique(self.counts, return_counts=True)
        return Counter(dict(zip(sizes.tolist(), numbers.tolist(), strict=True)))

    @property
    def heterozygosity(self) -> float:
        """The chance that two different individuals differ in type."""
        return heterozygosity(int(self.counts @ (self.counts - 1)), self.n)

    def count(self, of_type: Hashable | np.ndarray) -> int:
        """The number of individuals that carry a type, which is 0 if it is absent.

        Args:
            of_type: The type.
        """
        if not self._index:
            types = self.types.tolist()
            if self.types.dtype == object:
                self._index.update(zip(map(as_key, types), range(self.k), strict=True))
                types = map(key_of, types)
            self._index.update(zip(types, range(self.k), strict=True))
        place = self._index.get(key_of(of_type))
        return 0 if place is None else self.counts.item(place)

    def frequency(self, of_type: Hashable | np.ndarray) -> float:
        """The share of the individuals that carry a type, which is 0 if it is absent.

        Args:
            of_type: The type.
        """
        return self.count(of_type) / self.n

    def to_dict(self) -> dict[Any, int]:
        """Counts by type. A type that is an array becomes a tuple."""
        return dict(zip(map(as_key, self.types.tolist()), self.counts.tolist(), strict=True))

    def integrate(self, f: Callable[[Any], Any]) -> Any:
        """The mean ⟨f, μ⟩ of a function over the individuals.

        Args:
            f: A function of a type. It is called once for each type present.
        """
        # Whole counts would overflow values that are small NumPy integers.
        counts = self.counts.astype(float).tolist()
        return sum([f(x) * count for x, count in zip(self.types.tolist(), counts, strict=True)]) / self.n

    def moment(self, f: Callable[[Any], float], m: int) -> float:
        """The exact mean of f(x₁)···f(xₘ) over all ways to choose m different individuals.

        It tends to ⟨f, μ⟩ᵐ as n grows, and obeys the diffusion's moment equations exactly at every n.

        Args:
            f: A function from a type to a number.
            m: The number of individuals, at most n and at most 1000.
        """
        from scipy.stats import hypergeom

        m = checks.whole("m", m, most=min(self.n, 1000))
        values, group = np.unique([float(f(x)) for x in self.types.tolist()], return_inverse=True)
        counts = np.bincount(group, self.counts)
        # means[g, r] is the answer for r individuals of group g. Groups are merged two by two.
        orders = np.arange(m + 1)
        means = np.where(orders <= counts[:, None], values[:, None] ** orders, 0.0)
        while len(counts) > 1:
            half = len(counts) // 2
            first, second = counts[:half, None], counts[half : 2 * half, None]
            merged = np.zeros((half, m + 1))
            sizes, of_size = np.unique(np.hstack([first, second]), axis=0, return_inverse=True)
            for r in orders:
                split = hypergeom.pmf(orders[: r + 1], sizes.sum(axis=1, keepdims=True), sizes[:, :1], r)
                both = means[:half, : r + 1] * means[half : 2 * half, r::-1]
                merged[:, r] = (np.nan_to_num(split)[of_size.ravel()] * both).sum(axis=1)
            means = np.vstack([merged, means[2 * half :]])
            counts = np.append(first + second, counts[2 * half :])
        return float(means[0, m])

    def cdf(self, x: ArrayLike) -> Any:
        """The share of the individuals whose type is at most x. The types must be real numbers.

        Args:
            x: A number, or an array of them, which gives an array of shares.
        """
        return self._as_law().cdf(x)

    def sample(self, n: int, rng: "Seed" = None) -> np.ndarray:
        """The types of individuals drawn with replacement.

        Args:
            n: The number of draws.
            rng: A seed, a NumPy Generator or None.
        """
        return self._as_law().sample(n, rng)

    def distance(
        self, other: "Measure | RandomMeasure | Mapping[Any, float]", metric: str = "total-variation"
    ) -> float:
        """The distance to another probability measure.

        Args:
            other: A population's measure, a `theory.RandomMeasure`, or a mapping of types to chances.
            metric: "total-variation" or, for real types, "wasserstein" or "prohorov".
        """
        return self._as_law().distance(other, metric)

    def _as_law(self) -> "RandomMeasure":
        # Imported here, so that the engine neither loads the theory nor is compiled again when it changes.
        from fvagents.theory.measures.random_measure import as_measure

        return as_measure("the measure", self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Measure) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        commonest = ", ".join(f"{x!r}: {count}" for x, count in self._commonest(5))
        return f"Measure(n={self.n}, k={self.k}, {{{commonest}{', ...' if self.k > 5 else ''}}})"

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{escape(f'{x:.6g}' if isinstance(x, float) else str(x))}</td>"
            f"<td>{count:,}</td><td>{count / self.n:.4g}</td></tr>"
            for x, count in self._commonest(10)
        )
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>Measure</b> of {self.n:,} individuals: {self.k:,} types, heterozygosity "
            f"{self.heterozygosity:.4f}{'; the ten commonest' if self.k > 10 else ''}</p>"
            f"<table><tr><th>type</th><th>count</th><th>frequency</th></tr>{rows}</table></div>"
        )

    def _commonest(self, most: int) -> list[tuple[Any, int]]:
        top = np.argsort(-self.counts, kind="stable")[:most]
        return list(zip(self.types[top].tolist(), self.counts[top].tolist(), strict=True))


def heterozygosity(matching_pairs: int, n: int) -> float:
    """From the number of ordered pairs of different individuals that have the same type."""
    return 1 - matching_pairs / (n * (n - 1)) if n > 1 else float("nan")


def counts_by_deme(labels: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each deme's number and each label present there, in order, with its count. Individuals go deme by deme."""
    width = int(labels.max()) + 1
    cell_of = np.repeat(width * np.arange(len(sizes)), sizes) + labels
    if width * len(sizes) > 4 * len(labels):
        cells, counts = np.unique(cell_of, return_counts=True)
    else:
        cells = np.flatnonzero(counts := np.bincount(cell_of))
        counts = counts[cells]
    return cells // width, cells % width, counts


def hudson_fst(labels: np.ndarray, sizes: np.ndarray) -> float:
    """Hudson's F_ST of individuals listed deme by deme, from whole numbers that tell their types apart.

    It is NaN where it is not defined. A deme of one has no heterozygosity, and counts only between demes.
    """
    sizes = sizes[sizes > 0].astype(np.int64)
    demes = len(sizes)
    if demes < 2 or sizes.max() < 2 or labels.min() == labels.max():
        return float("nan")
    deme, label, counts = counts_by_deme(labels, sizes)
    shares = counts / sizes[deme]
    pairs = sizes * (sizes - 1)
    within = 1 - (np.bincount(deme, counts * (counts - 1))[pairs > 0] / pairs[pairs > 0]).mean()
    totals = np.bincount(label, shares)
    # Exact sums do not depend on the labels' order, which a checkpoint does not keep.
    between = 1 - (math.fsum(totals**2) - math.fsum(shares**2)) / (demes * (demes - 1))
    return float(1 - within / between)


def as_key(of_type: Any) -> Any:
    """A type as a key of `Measure.to_dict()`, in which an array is a tuple."""
    return tuple(of_type.ravel().tolist()) if isinstance(of_type, np.ndarray) else of_type


def sort_order(types: np.ndarray) -> np.ndarray:
    """The order of distinct types: increasing, and by their text where they cannot be compared."""
    if types.dtype != object:
        return types.argsort()
    if not all(isinstance(x, str | int) for x in types) or len(set(map(type, types))) > 1:
        types = as_array([_sort_key(x) for x in types])
    return types.argsort(kind="stable")


def _sort_key(value: Any) -> tuple[Any, ...]:
    if isinstance(value, int | float):
        return 0, value
    if isinstance(value, tuple | np.ndarray):
        return 1, [_sort_key(item) for item in (value if isinstance(value, tuple) else value.ravel().tolist())]
    return 2, value if isinstance(value, str) else repr(value)
