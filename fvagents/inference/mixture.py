"""The Dirichlet process mixture of normals (Escobar and West 1995) and the Pitman-Yor one, by Gibbs sampling."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from fvagents._support import checks
from fvagents._support.compiled import inline, jit, kernel
from fvagents._support.errors import InputError
from fvagents.inference.clustering import central_partition
from fvagents.theory.measures.weights import dirichlet, sticks
from fvagents.theory.numerics.law import Seed, generator, numbers

_VISITS_A_CALL = 100_000  # Python hears Ctrl-C between calls
# At α > 0 the weights fall slowly. The many small ones after these are drawn as their mean.
_UNSEEN_ATOMS = 300


class _Prior(NamedTuple):
    """The base law, for data from which its mean has been taken and that are in units of √scale, and α."""

    kappa: float
    shape: float
    alpha: float


@dataclass(frozen=True)
class NormalMixture:
    """y_i ~ Normal(m_i, v_i), with the (m_i, v_i) drawn from a measure whose prior is Pitman-Yor(α, θ, ν).

    Under ν, v ~ InverseGamma(shape, scale) and m ~ Normal(mean, v/kappa). The defaults make ν spread new
    observations about as widely as the data.

    Args:
        theta: The concentration θ, above -α. A larger one favours more clusters.
        mean: The centre of the clusters' means, by default the mean of the data.
        kappa: How many observations that centre is worth.
        shape: The shape of the inverse gamma law of a cluster's variance.
        scale: Its scale, by default a tenth of the data's variance.
        theta_prior: The (shape, rate) of a gamma prior. With it θ is sampled too, starting at `theta`.
        alpha: The discount α, from 0 to below 1. At 0 the prior is the Dirichlet process; a larger α favours many
            small clusters beside the large ones.

    Example:
        >>> y = [-5.1, -4.9, -5.0, -5.2, 4.8, 5.0, 5.1, 5.3]
        >>> NormalMixture(alpha=0.25).fit(y, rng=1).clustering().tolist()
        [0, 0, 0, 0, 1, 1, 1, 1]
    """

    theta: float = 1.0
    mean: float | None = None
    kappa: float = 0.1
    shape: float = 2.0
    scale: float | None = None
    theta_prior: tuple[float, float] | None = None
    alpha: float = 0.0

    def __post_init__(self) -> None:
        alpha = checks.number("alpha", self.alpha, least=0, below=1)
        checks.number("theta", self.theta, above=-alpha if self.theta_prior is None else 0)
        for name in ("kappa", "shape", *(["scale"] if self.scale is not None else [])):
            checks.number(name, getattr(self, name), above=0)
        if self.mean is not None:
            checks.number("mean", self.mean)
        if self.theta_prior is not None:
            prior = checks.table("theta_prior", self.theta_prior)
            if len(prior) != 2 or prior.min() <= 0:
                raise InputError(f"theta_prior must be (shape, rate), both above 0; got {self.theta_prior!r}")

    def fit(
        self,
        y: ArrayLike,
        draws: int = 1000,
        *,
        burn_in: int = 500,
        thin: int = 1,
        rng: Seed = None,
    ) -> "MixturePosterior":
        """Sample partitions of the data: one every `thin` sweeps, after `burn_in` sweeps that are dropped.

        A sweep redraws each observation's cluster given all others, with the clusters' means and variances
        integrated out.

        Args:
            y: The observations, a list of numbers.
            draws: The number of partitions to keep.
            burn_in: The number of sweeps before the first draw.
            thin: The number of sweeps for each draw.
            rng: A seed or a NumPy Generator.

        Returns:
            A `MixturePosterior`, with `density`, `clustering` and the draws.
        """
        y, rng = checks.table("y", y), generator(rng)
        draws, thin = checks.whole("draws", draws, least=1), checks.whole("thin", thin, least=1)
        sweeps = checks.whole("burn_in", burn_in) + draws * thin
        checks.fits_in_memory("the clusters of every draw", 4.0 * draws * len(y), "use fewer draws and more thin")
        if self.scale is None and not (np.ptp(y) and y.var()):
            raise InputError("the values of y are all equal, so they suggest no scale; give one")
        mean, scale = float(y.mean()) if self.mean is None else self.mean, self.scale or float(y.var()) / 10
        z, prior = (y - mean) / math.sqrt(scale), _prior_of(self)
        if not np.abs(z).max() < 1e100:
            raise InputError("y is over 1e100 times √scale away from mean; rescale it")
        labels, thetas = np.empty((draws, len(y)), np.int32), np.empty(draws)
        current, theta = np.full(len(y), -1, np.int32), float(self.theta)
        theta_shape, theta_rate = map(float, (0, 0) if self.theta_prior is None else self.theta_prior)
        constants, step = _student_constants(prior, np.arange(len(y) + 1)), max(1, _VISITS_A_CALL // len(y))
        for first in range(draws * thin - sweeps, draws * thin, step):
            span = (first, min(first + step, draws * thin), thin)
            theta = _sweeps(z, prior, constants, current, theta, theta_shape, theta_rate, span, labels, thetas, rng)
        return MixturePosterior(replace(self, mean=mean, scale=scale), y, labels, thetas)


@dataclass(frozen=True, eq=False)
class MixturePosterior:
    """Draws from the posterior, in the sampler's order, so neighbours are correlated.

    `labels[d, i]` is the cluster of y_i in draw d, numbered from 0 by first member, and `theta[d]` that
    draw's θ. `model` has its defaults filled in.
    """

    model: NormalMixture
    y: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    theta: np.ndarray = field(repr=False)

    @property
    def k(self) -> np.ndarray:
        """The number of clusters in each draw."""
        return self.labels.max(axis=1) + 1

    def co_clustering(self) -> np.ndarray:
        """The share of draws in which each two observations are in one cluster."""
        checks.fits_in_memory("the table of all pairs", 9.0 * len(self.y) ** 2, "compare columns of labels")
        shared, by_observation = np.empty((len(self.y),) * 2), np.ascontiguousarray(self.labels.T)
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
        return central_partition(self.labels, loss)

    def density(self, x: ArrayLike) -> float | np.ndarray:
        """The density estimate at x: the posterior mean, which is the law of one more observation.

        Args:
            x: A value of the data, or an array of them.

        Returns:
            A number, or an array.
        """
        z, unit = self._standardised(x)
        prior = _prior_of(self.model)
        data, constants = self._standardised(self.y)[0], _student_constants(prior, np.arange(len(self.y) + 1))
        total = np.zeros(z.size)
        for labels, theta in zip(self.labels, self.theta, strict=True):
            _add_predictive(data, labels, prior, constants, theta, z.ravel(), total)
        return (total.reshape(z.shape) / len(self.labels) / unit)[()]

    def density_interval(
        self, x: ArrayLike, confidence: float = 0.95, rng: Seed = None
    ) -> tuple[float | np.ndarray, float | np.ndarray]:
        """Pointwise credible limits of the density, from one whole mixture drawn for each partition.

        Args:
            x: A value of the data, or an array of them.
            confidence: The posterior chance that the density at one x lies between the limits.
            rng: A seed or a NumPy Generator.

        Returns:
            The lower and the upper limit, each in the shape of `x`.
        """
        outside = (1 - checks.number("confidence", confidence, above=0, below=1)) / 2
        (z, unit), data, rng = self._standardised(x), self._standardised(self.y)[0], generator(rng)
        checks.fits_in_memory("the densities of every draw", 16.0 * len(self.labels) * z.size, "use fewer x")
        densities, prior = np.zeros((len(self.labels), z.size)), _prior_of(self.model)
        base, most = np.zeros(z.size), _UNSEEN_ATOMS if prior.alpha else 10**8
        _add_predictive(
            data[:0], self.labels[0, :0], prior, _student_constants(prior, np.zeros(1)), 1.0, z.ravel(), base
        )
        for labels, theta, density in zip(self.labels, self.theta, densities, strict=True):
            seen = _clusters(data, labels, labels.max() + 1)
            rest = theta + prior.alpha * len(seen)
            shares = dirichlet(np.append(seen[:, 0] - prior.alpha, rest), rng)
            unseen, left = sticks(prior.alpha, rest, most, 1e-9 / max(shares[-1], 1e-9), rng)
            density += shares[-1] * left * base
            counts, means, squares = np.vstack([seen, np.zeros((len(unseen), 3))]).T
            centres, kappas, shapes, scales = _updated(self.model.kappa, self.model.shape, counts, means, squares)
            roots = np.sqrt(np.maximum(rng.standard_gamma(shapes), 1e-300) / scales)
            centres = centres + rng.standard_normal(len(counts)) / np.sqrt(kappas) / roots
            heights = np.append(shares[:-1], shares[-1] * unseen) * roots / math.sqrt(2 * math.pi)
            _add_normals(heights, centres, roots, z.ravel(), density)
        low, high = np.quantile(densities, [outside, 1 - outside], axis=0) / unit
        return low.reshape(z.shape)[()], high.reshape(z.shape)[()]

    def _standardised(self, x: Any) -> tuple[np.ndarray, float]:
        unit = math.sqrt(self.model.scale or 1)
        return np.asarray((numbers("x", x) - (self.model.mean or 0)) / unit), unit


def _prior_of(model: NormalMixture) -> _Prior:
    return _Prior(float(model.kappa), float(model.shape), float(model.alpha))


def _student_constants(prior: _Prior, counts: np.ndarray) -> np.ndarray:
    shapes = prior.shape + counts / 2
    return gammaln(shapes + 0.5) - gammaln(shapes) - math.log(math.pi) / 2


@jit
def _updated(kappa: float, shape: float, count: Any, mean: Any, squares: Any) -> tuple[Any, Any, Any, Any]:
    """A cluster's posterior mean, kappa, shape and scale, from its count, mean and squared deviations."""
    share = count / (kappa + count)
    return share * mean, kappa + count, shape + count / 2, 1 + (squares + kappa * share * mean**2) / 2


@inline
def _set_student(students: np.ndarray, clusters: np.ndarray, c: int, prior: _Prior, constants: np.ndarray) -> None:
    """Row c becomes log((count - α) × height), and the centre, sharpness and power of a Student law."""
    count = clusters[c, 0]
    centre, kappa, shape, scale = _updated(prior.kappa, prior.shape, count, clusters[c, 1], clusters[c, 2])
    sharpness = kappa / (2 * scale * (kappa + 1))
    students[c, 0] = constants[int(count)] + math.log((count - prior.alpha if count else 1.0) ** 2 * sharpness) / 2
    students[c, 1], students[c, 2], students[c, 3] = centre, sharpness, shape + 0.5


@inline
def _log_student(students: np.ndarray, c: int, z: float) -> float:
    return students[c, 0] - students[c, 3] * math.log(1 + students[c, 2] * (z - students[c, 1]) ** 2)


@inline
def _count(clusters: np.ndarray, c: int, z: float, change: int) -> None:
    """Add an observation to a cluster, or with a change of -1 remove it, by Welford's update."""
    clusters[c, 0] += change
    if clusters[c, 0]:
        gap = z - clusters[c, 1]
        clusters[c, 1] += change * gap / clusters[c, 0]
        clusters[c, 2] = max(0.0, clusters[c, 2] + change * gap * (z - clusters[c, 1]))
    else:
        clusters[c, 1] = clusters[c, 2] = 0.0


@jit
def _clusters(z: np.ndarray, labels: np.ndarray, rows: int) -> np.ndarray:
    """Each cluster's count, mean and sum of squared deviations. A label of -1 is in none."""
    clusters = np.zeros((np.int64(rows), 3))
    for i in range(len(z)):
        if labels[i] >= 0:
            _count(clusters, labels[i], z[i], 1)
    return clusters


@jit
def _sweep(
    z: np.ndarray,
    prior: _Prior,
    constants: np.ndarray,
    labels: np.ndarray,
    theta: float,
    rng: np.random.Generator,
) -> int:
    """Redraw every label, renumber them by first member, and give the number of clusters."""
    n, k = len(z), labels.max() + 1
    clusters, students, weights = _clusters(z, labels, n + 1), np.empty((n + 1, 4)), np.empty(n + 1)
    # The first k rows in `active` are in use, and the next is an empty one, which stands for a new cluster.
    active = np.arange(n + 1)
    for c in range(k + 1):
        _set_student(students, clusters, c, prior, constants)
    for i in range(n):
        old = labels[i]
        if old >= 0:
            _count(clusters, old, z[i], -1)
            _set_student(students, clusters, old, prior, constants)
            if not clusters[old, 0]:
                k -= 1
                for place in range(k):
                    if active[place] == old:
                        active[place], active[k] = active[k], old
        top, log_new = -np.inf, math.log(theta + k * prior.alpha) if k else 0.0
        for place in range(k + 1):
            weights[place] = _log_student(students, active[place], z[i]) + (log_new if place == k else 0.0)
            top = max(top, weights[place])
        total = 0.0
        for place in range(k + 1):
            total += math.exp(weights[place] - top)
            weights[place] = total
        u, chosen = rng.random() * total, 0
        while chosen < k and weights[chosen] <= u:
            chosen += 1
        labels[i] = new = active[chosen]
        _count(clusters, new, z[i], 1)
        _set_student(students, clusters, new, prior, constants)
        if chosen == k:
            k += 1
            _set_student(students, clusters, active[k], prior, constants)
    names, named = np.full(n + 1, -1), 0
    for i in range(n):
        if names[labels[i]] < 0:
            names[labels[i]] = named
            named += 1
        labels[i] = names[labels[i]]
    return k


@jit
def _sweeps(
    z: np.ndarray,
    prior: _Prior,
    constants: np.ndarray,
    current: np.ndarray,
    theta: float,
    theta_shape: float,
    theta_rate: float,
    span: tuple[int, int, int],
    labels: np.ndarray,
    thetas: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Run the sweeps numbered from span[0] up to span[1], where those of the burn-in are negative."""
    first, last, thin = span
    for sweep in range(first, last):
        k = _sweep(z, prior, constants, current, theta, rng)
        if theta_shape:
            # Given a beta variable, θ is a mixture of two gammas.
            rate = theta_rate - math.log(rng.beta(theta + 1, len(z)))
            shape = theta_shape + k - 1
            # Of each factor θ + iα in the partition's chance, one term is picked.
            for i in range(1, k if prior.alpha else 0):
                shape -= rng.random() * (theta + i * prior.alpha) > theta
            theta = max(rng.standard_gamma(shape + (rng.random() * (shape + len(z) * rate) < shape)) / rate, 1e-300)
        if sweep >= 0 and sweep % thin == thin - 1:
            for i in range(len(z)):
                labels[sweep // thin, i] = current[i]
            thetas[sweep // thin] = theta
    return theta


@jit
def _add_predictive(
    z: np.ndarray,
    labels: np.ndarray,
    prior: _Prior,
    constants: np.ndarray,
    theta: float,
    points: np.ndarray,
    total: np.ndarray,
) -> None:
    k = labels.max() + 1 if len(labels) else 0
    clusters, students = _clusters(z, labels, k + 1), np.empty((k + 1, 4))
    for c in range(k + 1):
        _set_student(students, clusters, c, prior, constants)
        share = (theta + k * prior.alpha if c == k else 1.0) / (theta + len(z))
        for j in range(len(points)):
            total[j] += share * math.exp(_log_student(students, c, points[j]))


@kernel
def _set_shares(labels: np.ndarray, i: int, shared: np.ndarray) -> None:
    """The share of draws in which observation i is with each earlier one. `labels` has a column for each draw."""
    for j in range(i + 1):
        together = 0
        for draw in range(labels.shape[1]):
            together += labels[i, draw] == labels[j, draw]
        shared[i, j] = shared[j, i] = together / labels.shape[1]


@kernel
def _add_normals(
    heights: np.ndarray, centres: np.ndarray, roots: np.ndarray, points: np.ndarray, total: np.ndarray
) -> None:
    for c in range(len(heights)):
        for j in range(len(points)):
            total[j] += heights[c] * math.exp(-(((points[j] - centres[c]) * roots[c]) ** 2) / 2)
