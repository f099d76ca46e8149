"""Dirichlet process and Pitman-Yor mixtures, of normals (Escobar and West 1995) or of a user's own kernel."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincc, gammainccinv, gammaln

from fvagents._support import checks
from fvagents._support.compiled import kernel
from fvagents._support.errors import InputError
from fvagents._support.interrupts import Progress
from fvagents.inference import clustering
from fvagents.inference.clustering import MarginalClusters, NormalClusters, suited
from fvagents.theory.measures.atoms import as_atoms, joined
from fvagents.theory.measures.weights import dirichlet, sticks
from fvagents.theory.numerics.law import Seed, generator, numbers

_Learn = Callable[[NormalClusters, np.ndarray, np.random.Generator], NormalClusters] | None

_VISITS_A_CALL = 20_000  # Python hears Ctrl-C between calls
_CELLS_A_CALL = 50_000
_SWEEPS_BETWEEN_PRIORS = 5
# At α > 0 the weights fall slowly. The many small ones after these are drawn as their mean.
_UNSEEN_ATOMS = 300
# A kappa or scale that is learned has a gamma prior. The scale's mean is a share of the data's variance.
_PRIOR_SHAPE = 0.5
_MEAN_KAPPA = 0.1
_MEAN_SCALE = 0.1


@dataclass(frozen=True)
class NormalMixture:
    """y_i ~ Normal(m_i, v_i), with the (m_i, v_i) drawn from a measure whose prior is Pitman-Yor(α, θ, ν).

    Under ν, v ~ InverseGamma(shape, scale) and m ~ Normal(mean, v/kappa). For points of several dimensions v is an
    inverse Wishart matrix, each of whose variances has that inverse gamma law.

    Args:
        theta: The concentration θ, above -α. A larger one favours more clusters.
        mean: The centre of the clusters' means, or one for each dimension; by default the mean of the data.
        kappa: How many observations that centre is worth. By default it is learned, under a gamma prior of shape ½ and
            mean 0.1.
        shape: The shape of the inverse gamma law of a cluster's variance.
        scale: Its scale, or one for each dimension. By default it is learned, under a gamma prior of shape ½ whose
            mean is a tenth of the data's variance. It then stays wide enough not to take rounded values for peaks.
        theta_prior: The (shape, rate) of a gamma prior. With it θ is sampled too, starting at `theta`.
        alpha: The discount α, from 0 to below 1. At 0 the prior is the Dirichlet process; a larger α favours many
            small clusters beside the large ones.

    Example:
        >>> y = [-5.1, -4.9, -5.0, -5.2, 4.8, 5.0, 5.1, 5.3]
        >>> NormalMixture(alpha=0.25).fit(y, rng=1).clustering().tolist()
        [0, 0, 0, 0, 1, 1, 1, 1]
    """

    theta: float = 1.0
    mean: ArrayLike | None = None
    kappa: float | None = None
    shape: float = 2.0
    scale: ArrayLike | None = None
    theta_prior: tuple[float, float] | None = None
    alpha: float = 0.0

    def __post_init__(self) -> None:
        _check_urn(self)
        checks.number("shape", self.shape, above=0)
        if self.kappa is not None:
            checks.number("kappa", self.kappa, above=0)
        for name, above in (("mean", -math.inf), ("scale", 0)):
            if (given := getattr(self, name)) is not None:
                for value in checks.table(name, given).tolist() if np.ndim(given) else [given]:
                    checks.number(name, value, above=above)

    def fit(
        self, y: ArrayLike, draws: int = 1000, *, burn_in: int = 500, thin: int = 1, rng: Seed = None
    ) -> "MixturePosterior":
        """Sample partitions of the data: one every `thin` sweeps, after `burn_in` sweeps that are dropped.

        A sweep redraws each observation's cluster given all others, and then tries to split and merge whole clusters.
        The clusters' means and variances are integrated out.

        Args:
            y: The observations: a list of numbers, or a table with a row for each point.
            draws: The number of partitions to keep.
            burn_in: The number of sweeps before the first draw.
            thin: The number of sweeps for each draw.
            rng: A seed or a NumPy Generator.

        Returns:
            A `MixturePosterior`, with `density`, `clustering` and the draws.
        """
        y = numbers("y", y)
        if y.ndim not in (1, 2) or not y.size or not np.isfinite(y).all():
            raise InputError(f"y must hold finite numbers, in a list or with a row for each point; got {y!r:.200}")
        rows = y.reshape(len(y), -1)
        y = rows if rows.shape[1] > 1 else rows[:, 0]
        if self.scale is None and not (np.ptp(rows, axis=0).all() and rows.var(axis=0).all()):
            where = "a column of y" if y.ndim > 1 else "y"
            raise InputError(f"the values of {where} are all equal, so they suggest no scale; give one")
        mean = _by_column("mean", self.mean, rows.mean(axis=0))
        scale = _by_column("scale", self.scale, _MEAN_SCALE * rows.var(axis=0))
        points = (rows - mean) / np.sqrt(scale)
        if not np.abs(points).max() < 1e100:
            raise InputError("y is over 1e100 times √scale away from mean; rescale it")
        clusters = _normal_clusters(points, len(y), self.kappa or _MEAN_KAPPA, self.shape)
        least = _least_scale(points)
        if self.scale is None:
            # The sampler starts from narrow clusters, since it joins those more easily than it finds many peaks.
            narrowing = 0.01 ** (1 / len(scale))
            clusters = clusters._replace(scale=np.maximum(least, narrowing), kappa=float(self.kappa or narrowing / 10))
        learn = partial(self._with_prior_redrawn, least) if self.kappa is None or self.scale is None else None
        labels, thetas, bases = _draw_partitions(self, clusters, draws, burn_in, thin, rng, learn)
        kappas = np.array([base.kappa for base in bases])
        scales = np.array([base.scale for base in bases]) * scale
        typical = np.median(scales, axis=0)
        model = replace(self, mean=_plain(mean), kappa=float(np.median(kappas)), scale=_plain(typical))
        return MixturePosterior(model, y, labels, thetas, kappas, scales.reshape(-1, *y.shape[1:]))

    def _with_prior_redrawn(
        self, least: np.ndarray, clusters: NormalClusters, labels: np.ndarray, rng: np.random.Generator
    ) -> NormalClusters:
        """Given the clusters' means and variances, kappa and each scale have gamma laws."""
        roots, offsets, _ = _draw_normals(clusters, labels, labels.max() + 1, rng)
        k, dimensions = offsets.shape
        if self.kappa is None:
            rate = _PRIOR_SHAPE / _MEAN_KAPPA + (offsets**2).sum() / 2
            clusters = clusters._replace(kappa=float(rng.standard_gamma(_PRIOR_SHAPE + offsets.size / 2) / rate))
        if self.scale is None:
            shape = _PRIOR_SHAPE + k * (self.shape + (dimensions - 1) / 2)
            rates = _PRIOR_SHAPE + (roots**2).sum(axis=(0, 1))
            tails = gammaincc(shape, least * rates) * (1 - rng.random(dimensions))
            clusters = clusters._replace(scale=np.where(tails > 0, gammainccinv(shape, tails) / rates, least))
        return clusters


@dataclass(frozen=True)
class Mixture:
    """A Dirichlet process or Pitman-Yor mixture of any kernel whose parameter can be integrated out.

    Args:
        log_marginal: A function from an array of one cluster's observations to the log of their joint chance or
            density, with the cluster's parameter integrated over the base law. It may be -inf for two or more.
        theta: The concentration θ, above -α.
        theta_prior: The (shape, rate) of a gamma prior. With it θ is sampled too, starting at `theta`.
        alpha: The discount α, from 0 to below 1.

    Example:
        >>> from scipy.special import gammaln
        >>> def poisson(y):  # its mean is exponential, with the rate 0.05
        ...     shape = 1 + y.sum()
        ...     return np.log(0.05) + gammaln(shape) - shape * np.log(0.05 + len(y)) - gammaln(1 + y).sum()
        >>> Mixture(poisson).fit([1, 0, 2, 41, 38, 45], 200, rng=1).clustering().tolist()
        [0, 0, 0, 1, 1, 1]
    """

    log_marginal: Callable[[np.ndarray], float]
    theta: float = 1.0
    theta_prior: tuple[float, float] | None = None
    alpha: float = 0.0

    def __post_init__(self) -> None:
        if not callable(self.log_marginal):
            raise InputError(f"log_marginal must be a function of a cluster's observations; got {self.log_marginal!r}")
        _check_urn(self)

    def fit(
        self, y: Iterable[Any], draws: int = 1000, *, burn_in: int = 500, thin: int = 1, rng: Seed = None
    ) -> "MixturePosterior":
        """Sample partitions of the data. The other arguments and the result are those of `NormalMixture.fit`.

        Args:
            y: The observations: a list of any values, or a table with a row for each.
        """
        points = as_atoms(y).copy()
        if not len(points):
            raise InputError("y is empty; a mixture needs at least one observation")
        clusters = MarginalClusters(points, self.log_marginal)
        labels, thetas, _ = _draw_partitions(self, clusters, draws, burn_in, thin, rng)
        return MixturePosterior(self, points, labels, thetas)


@dataclass(frozen=True, eq=False)
class MixturePosterior:
    """Draws from the posterior, in the sampler's order, so neighbours are correlated.

    `labels[d, i]` is the cluster of y_i in draw d, numbered from 0 by first member, and `theta[d]` that draw's θ. For a
    `NormalMixture`, `kappa` and `scale` hold the draws of those, and `model` has their medians and the `mean`.
    """

    model: NormalMixture | Mixture
    y: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    theta: np.ndarray = field(repr=False)
    kappa: Any = field(default=None, repr=False)
    scale: Any = field(default=None, repr=False)

    @property
    def k(self) -> np.ndarray:
        """The number of clusters in each draw."""
        return self.labels.max(axis=1) + 1

    def co_clustering(self) -> np.ndarray:
        """The share of draws in which each two observations are in one cluster."""
        checks.fits_in_memory("the table of all pairs", 9.0 * len(self.y) ** 2, "compare columns of labels")
        shared = np.empty((len(self.y),) * 2)
        by_observation = np.ascontiguousarray(self.labels.T)
        for i in range(len(self.y)):
            _set_shares(by_observation, i, shared)
        return shared

    def clustering(
        self, loss: Literal["variation of information", "binder"] = "variation of information"
    ) -> np.ndarray:
        """A point estimate of the partition: each observation's cluster, numbered from 0 by first member.

        It is found by a greedy search for the least posterior mean loss, over at most 1000 of the draws.

        Args:
            loss: The variation of information, or "binder" for the number of pairs wrongly joined or parted, which
                tends to leave doubtful observations in small clusters of their own.
        """
        return clustering.central_partition(self.labels, loss)

    def density(self, x: ArrayLike) -> float | np.ndarray:
        """The density estimate at x: the posterior mean, which is the law of one more observation.

        Args:
            x: A value of the data, or an array of them. Points of several dimensions lie along the last axis.

        Returns:
            A number, or an array.
        """
        clusters, shape, unit = self._clusters_and(x)
        total = np.zeros(math.prod(shape))
        add = suited(clustering.add_density, clusters)
        with Progress(len(self.labels), "draws") as report:
            for draw, labels in enumerate(self.labels):
                add(self._in_draw(clusters, draw), labels, float(self.model.alpha), self.theta[draw], total)
                report(draw + 1)
        return (total.reshape(shape) / len(self.labels) / unit)[()]

    def density_interval(
        self, x: ArrayLike, confidence: float = 0.95, rng: Seed = None
    ) -> tuple[float | np.ndarray, float | np.ndarray]:
        """Pointwise credible limits of a `NormalMixture`'s density, from one whole mixture drawn for each partition.

        Args:
            x: A value of the data, or an array of them, as for `density`.
            confidence: The posterior chance that the density at one x lies between the limits.
            rng: A seed or a NumPy Generator.

        Returns:
            The lower and the upper limit, each with a value for each point of `x`.
        """
        if isinstance(self.model, Mixture):
            raise InputError("limits need the clusters' parameters, which log_marginal cannot draw; use density")
        outside = (1 - checks.number("confidence", confidence, above=0, below=1)) / 2
        rng = generator(rng)
        alpha = float(self.model.alpha)
        most = _UNSEEN_ATOMS if alpha else 10**8
        clusters, shape, unit = self._clusters_and(x)
        checks.fits_in_memory("the densities of every draw", 16.0 * len(self.labels) * math.prod(shape), "use fewer x")
        asked = clusters.points[len(self.y) :]
        densities = np.zeros((len(self.labels), math.prod(shape)))
        with Progress(len(self.labels), "draws") as report:
            for draw, (labels, density) in enumerate(zip(self.labels, densities, strict=True)):
                sizes = np.bincount(labels)
                rest = self.theta[draw] + alpha * len(sizes)
                shares = dirichlet(np.append(sizes - alpha, rest), rng)
                unseen, left = sticks(alpha, rest, most, 1e-9 / max(shares[-1], 1e-9), rng)
                drawn = self._in_draw(clusters, draw)
                clustering.add_density(drawn, labels[:0], 0.0, 1.0, density)
                density *= shares[-1] * left
                weights = np.append(shares[:-1], shares[-1] * unseen)
                roots, offsets, heights = _draw_normals(drawn, labels, len(weights), rng)
                for part in np.array_split(np.arange(len(weights)), 1 + len(weights) * asked.size // _CELLS_A_CALL):
                    with np.errstate(over="ignore", invalid="ignore"):  # x may be infinite
                        gaps = roots[part] @ asked.T - offsets[part, :, None]
                    density += (weights * heights)[part] @ np.exp(-np.einsum("cax,cax->cx", gaps, gaps) / 2)
                report(draw + 1)
        low, high = np.quantile(densities, [outside, 1 - outside], axis=0) / unit
        return low.reshape(shape)[()], high.reshape(shape)[()]

    def _clusters_and(self, x: Any) -> tuple[Any, tuple[int, ...], float]:
        """Clusters whose points are the data and then x, the shape of an answer, and the points' unit of volume."""
        if isinstance(self.model, NormalMixture):
            asked = numbers("x", x)
        elif self.y.dtype == object:
            asked = as_atoms(x) if isinstance(x, list | np.ndarray) else as_atoms([x]).reshape(())
        else:
            asked = np.asarray(x)
        shape = asked.shape[: asked.ndim + 1 - self.y.ndim]
        if asked.shape[len(shape) :] != self.y.shape[1:]:
            raise InputError(f"x must end in the shape of one point, {self.y.shape[1:]}; its shape is {asked.shape}")
        points = joined([self.y, asked.reshape(-1, *self.y.shape[1:])])
        if isinstance(self.model, Mixture):
            return MarginalClusters(points, self.model.log_marginal), shape, 1.0
        units = np.sqrt(numbers("scale", self.model.scale))
        points = (points.reshape(len(points), -1) - numbers("mean", self.model.mean)) / units
        return _normal_clusters(points, len(self.y), 1.0, self.model.shape), shape, float(units.prod())

    def _in_draw(self, clusters: Any, draw: int) -> Any:
        """The clusters under one draw's base law."""
        if isinstance(self.model, Mixture):
            return clusters
        return clusters._replace(kappa=self.kappa[draw], scale=np.atleast_1d(self.scale[draw] / self.model.scale))


def _draw_partitions(
    model: NormalMixture | Mixture, clusters: Any, draws: int, burn_in: int, thin: int, rng: Seed, learn: _Learn = None
) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """Each draw's labels, θ and base law. `learn(clusters, labels, rng)` redraws that law after every few sweeps."""
    n = len(clusters.points)
    draws = checks.whole("draws", draws, least=1)
    thin = checks.whole("thin", thin, least=1)
    burn_in = checks.whole("burn_in", burn_in)
    sweeps = burn_in + draws * thin
    checks.fits_in_memory("the clusters of every draw", 4.0 * draws * n + 8.0 * sweeps, "use fewer draws")
    rng = generator(rng)
    rows = np.full(sweeps, -1)  # the draw that each sweep gives, if any
    rows[burn_in + thin - 1 :: thin] = np.arange(draws)
    drawn = np.empty((draws, n), np.int32)
    thetas = np.empty(draws)
    bases = []
    labels = np.full(n, -1, np.int32)
    theta = float(model.theta)
    prior = tuple(map(float, (0, 0) if model.theta_prior is None else model.theta_prior))
    attempts = 1
    most = _SWEEPS_BETWEEN_PRIORS if learn else 100
    at_once = 1 if isinstance(model, Mixture) else min(most, 1 + _VISITS_A_CALL // n)
    run = suited(clustering.run_sweeps, clusters)
    with Progress(sweeps, "sweeps") as report:
        for begin in range(0, sweeps, at_once):
            part = rows[begin : begin + at_once]
            theta = run(clusters, labels, float(model.alpha), theta, prior, attempts, part, drawn, thetas, rng)
            bases += [clusters] * np.count_nonzero(part >= 0)
            # Many clusters need many attempts. After the burn-in their number is fixed, or it would bias the draws.
            if begin + len(part) <= burn_in:
                shares = np.bincount(labels) / n
                attempts = math.ceil(0.25 / (shares @ shares))
            if learn:
                clusters = learn(clusters, labels, rng)
            report(begin + len(part))
    return drawn, thetas, bases


def _check_urn(model: NormalMixture | Mixture) -> None:
    alpha = checks.number("alpha", model.alpha, least=0, below=1)
    checks.number("theta", model.theta, above=-alpha if model.theta_prior is None else 0)
    if model.theta_prior is not None:
        prior = checks.table("theta_prior", model.theta_prior)
        if len(prior) != 2 or prior.min() <= 0:
            raise InputError(f"theta_prior must be (shape, rate), both above 0; got {model.theta_prior!r}")


def _by_column(name: str, given: ArrayLike | None, default: np.ndarray) -> np.ndarray:
    values = default if given is None else numbers(name, given)
    if values.size not in (1, len(default)):
        raise InputError(f"{name} must be one number, or one for each of y's {len(default)} columns; got {given!r}")
    return np.broadcast_to(values, default.shape)


def _plain(values: np.ndarray) -> Any:
    return values.item() if len(values) == 1 else tuple(values.tolist())


def _least_scale(points: np.ndarray) -> np.ndarray:
    """For each column, the scale at which a cluster of its most repeated value would be half a usual gap wide."""
    least = []
    for column in points.T:
        values, repeats = np.unique(column, return_counts=True)
        # A handful of values show no grid that they were rounded to.
        least.append(np.median(np.diff(values)) ** 2 * (repeats.max() - 1) / 8 if len(values) > 4 else 1.0)
    return np.maximum(least, 1e-30)


def _normal_clusters(points: np.ndarray, n: int, kappa: float, shape: float) -> NormalClusters:
    """Room for the clusters of the first n points, which are in units that make each scale 1."""
    dimensions = points.shape[1]
    room = n + 3
    checks.fits_in_memory("the clusters' matrices", 16.0 * room * dimensions**2, "use fewer points or dimensions")
    shapes = shape + np.arange(n + 1) / 2
    return NormalClusters(
        np.ascontiguousarray(points),
        float(kappa),
        float(shape),
        scale=np.ones(dimensions),
        log_gammas=gammaln(shapes + dimensions / 2) - gammaln(shapes) - dimensions / 2 * math.log(math.pi),
        sizes=np.zeros(room, np.int64),
        centres=np.zeros((room, dimensions)),
        squares=np.zeros((room, dimensions, dimensions)),
        factors=np.zeros((room, dimensions, dimensions)),
        heights=np.zeros(room),
        gap=np.zeros(dimensions),
    )


def _draw_normals(
    clusters: NormalClusters, labels: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A normal law for each cluster, and then for empty ones up to `count`, by Bartlett's decomposition.

    The density at x is height × exp(-|root x - offset|²/2). This gives the roots, the offsets and the heights.
    """
    k = int(labels.max()) + 1
    clustering.fill_normal(clusters, labels, k + 1)
    rows = np.minimum(np.arange(count), k)
    sizes = clusters.sizes[rows, None]
    factors = clusters.factors[rows]
    axes = np.arange(len(clusters.scale))
    chis = np.sqrt(2 * np.maximum(rng.standard_gamma(clusters.shape + (sizes + axes[::-1]) / 2), 1e-300))
    bartlett = np.triu(rng.standard_normal(factors.shape), 1)
    bartlett[:, axes, axes] = chis
    inverse_pivots = np.sqrt(factors[:, axes, axes])
    factors[:, axes, axes] = 1
    roots = bartlett * inverse_pivots[:, None] @ np.linalg.inv(factors)
    offsets = (roots * clusters.centres[rows, None]).sum(axis=2)
    offsets += rng.standard_normal(offsets.shape) / np.sqrt(clusters.kappa + sizes)
    return roots, offsets, (chis * inverse_pivots / math.sqrt(2 * math.pi)).prod(axis=1)


@kernel
def _set_shares(labels: np.ndarray, i: int, shared: np.ndarray) -> None:
    """The share of draws in which observation i is with each earlier one. `labels` has a column for each draw."""
    for j in range(i + 1):
        together = 0
        for draw in range(labels.shape[1]):
            together += labels[i, draw] == labels[j, draw]
        shared[i, j] = shared[j, i] = together / labels.shape[1]
