"""Timings of the Ewens-Pitman laws and samplers."""

import random
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from scipy.special import gammaln

from benchmarks.harness import Feature, Ratio, seconds
from fvagents import EwensPitman, Spectrum

HALF = EwensPitman(0.5, 1.0)
MODEL = EwensPitman(0.6, 7.0)
# Tomato flower tags (Lijoi, Mena and Prünster 2007).
TOMATO = Spectrum([*range(1, 15), 16, 23, 27], [1434, 253, 71, 33, 11, 6, 2, 3, 1, 2, 2, 1, 1, 1, 2, 1, 1])


def python_urn(n: int, alpha: float, theta: float) -> list[int]:
    """The block sizes of n items, by the urn in plain Python at a constant cost an item."""
    uniform = random.Random(1).random
    sizes, joiners = [1], []
    for i in range(1, n):
        k = len(sizes)
        u = uniform() * (theta + i)
        if u < i - k:
            block = joiners[int(u)]
        elif u < i - k * alpha:
            block = min(int((u - (i - k)) / (1 - alpha)), k - 1)
        else:
            sizes.append(1)
            continue
        sizes[block] += 1
        joiners.append(block)
    return sizes


@cache
def urn_seconds(n: int) -> float:
    """What the plain urn takes for n items at α = 0.5 and θ = 1."""
    return seconds(lambda: python_urn(n, 0.5, 1.0), repeats=1, warm=False)


def _moments(n: int) -> list[tuple[float, float]]:
    laws = HALF.blocks(n), HALF.blocks_of_size(n, 3), HALF.new_blocks(n, n=n, k=60)
    return [(law.mean(), law.var()) for law in laws]


def plain_log_eppf(alpha: np.ndarray, theta: np.ndarray, sample: Spectrum) -> np.ndarray:
    """The likelihood as differences of log gammas, which fail at α = 0 and lose digits at large θ/α."""
    opens = (sample.k - 1) * np.log(alpha) + gammaln(theta / alpha + sample.k) - gammaln(theta / alpha + 1)
    blocks = (gammaln(sample.sizes - alpha[..., None]) - gammaln(1 - alpha[..., None])) @ sample.multiplicities
    return opens + blocks - (gammaln(theta + sample.n) - gammaln(theta + 1))


def _grid_ratio(name: str, alpha: np.ndarray, theta: np.ndarray) -> Ratio:
    ours = seconds(lambda: EwensPitman(alpha, theta).log_eppf(TOMATO), repeats=10)
    plain = seconds(lambda: plain_log_eppf(alpha, theta, TOMATO), repeats=10)
    return Ratio(f"log_eppf on a 200 × 200 grid, {name}: ours over plain gammaln", ours, plain, "s", at_most=5)


def ratios() -> Iterator[Ratio]:
    huge, small = (seconds(lambda n=n: _moments(n), repeats=20) for n in (10**9, 1000))
    yield Ratio("means and variances: n = 1e9 over n = 1000", huge, small, "s", at_most=10)
    million, billion = (seconds(lambda n=n: [HALF.sample(n, seed) for seed in range(10)]) / 10 for n in (10**6, 10**9))
    yield Ratio("partition of 1e6: plain urn over ours", urn_seconds(10**6), million, "s", at_least=100)
    yield Ratio("partition of 1e9 over the plain urn's 1e7", billion, urn_seconds(10**7), "s", at_most=1)
    interval = seconds(lambda: EwensPitman(0.612, 741).new_blocks(10**6, n=2586, k=1825).interval(0.95))
    yield Ratio("exact interval at m = 1e6 over the plain urn's 1e7", interval, urn_seconds(10**7), "s", at_most=1)
    alpha, theta = np.linspace(0.005, 0.995, 200)[:, None], np.linspace(1, 3000, 200)
    yield _grid_ratio("from its two sides", alpha, theta)
    yield _grid_ratio("from a mesh", *np.meshgrid(alpha, theta))


def _feature(
    name: str, call: Callable[[int], object], small: int, cost: Callable[[int], float], *, growth: int = 10
) -> Feature:
    return Feature(f"EwensPitman {name}", lambda size: lambda: call(size), (small, growth * small), cost)


def _blocks(n: int) -> float:
    return MODEL.blocks(n).mean()


def _central(law, count: int) -> np.ndarray:
    return law.mean() + law.std() * np.linspace(-2, 4, count)


def features() -> Iterator[Feature]:
    # A law too large to tabulate needs a few hundred contour integrals, each with an mpmath factor.
    masses = 300 * 2e-4
    yield _feature("sample", lambda n: MODEL.sample(n, 1), 3 * 10**7, lambda n: 1e-7 * _blocks(n))
    yield _feature("sample_labels", lambda n: MODEL.sample_labels(n, 1), 300_000, lambda n: 2e-8 * n)
    yield _feature(
        "sample_discoveries", lambda n: MODEL.sample_discoveries(n, 1), 3 * 10**7, lambda n: 1e-7 * _blocks(n)
    )
    yield _feature(
        "sample_spectrum",
        lambda n: MODEL.sample_spectrum(n, 1),
        3 * 10**9,
        lambda n: 1e-6 * _blocks(n) ** 0.77,
    )
    for name in "log_eppf", "logpmf":
        call = getattr(MODEL, name)
        yield _feature(name, lambda k, call=call: call(np.arange(k) % 977 + 1), 70_000, lambda k: 3e-8 * k)
    yield _feature(
        "expected_spectrum",
        lambda j: MODEL.expected_spectrum(10**6, np.arange(1, j), given=range(1, 40)),
        700,
        lambda j: 40 * 3e-7 * j,
    )
    yield _feature("rarefaction", lambda m: TOMATO.rarefaction(np.arange(m)), 250, lambda m: 17 * 3e-7 * m)
    yield _feature(
        "blocks_of_size.interval given a sample",
        lambda m: EwensPitman(0.612, 741).blocks_of_size(m, 2, given=TOMATO).interval(0.9),
        70_000,
        lambda m: masses,
    )
    # Each of some 50 batches of chances sums 1000 terms, with a complex logarithm for each size up to j.
    sample = MODEL.sample_spectrum(10**7, 1)
    yield _feature(
        "blocks_of_size.interval given a sample, by j",
        lambda j: MODEL.blocks_of_size(10**7, j, given=sample).interval(0.9),
        20,
        lambda j: 50 * 1000 * j * 5e-8,
    )
    yield _feature(
        "rarefaction and its extension",
        lambda points: MODEL.rarefaction(np.linspace(0, 2 * sample.n, points).round(), sample),
        3000,
        lambda points: 1e-6 * points,  # Some 30 sizes are neither sure to be found nor to be missed.
    )
    yield _feature("discovery", lambda m: MODEL.discovery(np.arange(m), 500, 90), 700, lambda m: 3e-6 * m)
    yield _feature("curve of means", lambda n: MODEL.blocks(np.arange(n)).mean(), 700, lambda n: 5e-6 * n)
    yield _feature("rate", lambda x: MODEL.rate(np.linspace(0, 0.5, x), j=2), 70, lambda x: 2e-4 * x)
    yield _feature("log_mgf_limit", lambda x: MODEL.log_mgf_limit(np.linspace(0, 5, x), j=2), 70, lambda x: 1e-4 * x)
    for name, law in ("blocks", MODEL.blocks), ("blocks_of_size", lambda n: MODEL.blocks_of_size(n, 2)):
        yield _feature(f"{name}.interval", lambda n, law=law: law(n).interval(0.9), 70_000, lambda n: masses)
        yield _feature(f"{name}.log_mgf", lambda n, law=law: law(n).log_mgf(0.3), 70_000, lambda n: masses)
        yield _feature(
            f"{name}.logsf everywhere",
            lambda n, law=law: law(n).logsf(np.arange(n)),
            30_000,
            lambda n: 2 * masses + 2e-7 * n,
        )
        yield _feature(
            f"{name}.rvs",
            lambda count, law=law: law(10**8).rvs(count, 1),
            30_000,
            lambda c: masses + 3e-7 * c,
        )
        yield _feature(
            f"{name}.ppf",
            lambda count, law=law: law(10**8).ppf(np.linspace(0, 1, count)),
            300,
            lambda count: masses + 1e-4 * count,
        )
    yield _feature(
        "importance_tail",
        lambda draws: MODEL.blocks(3000).importance_tail(1500, draws, 1),
        30_000,
        lambda draws: masses + 3e-7 * draws,
    )
    limit = MODEL.diversity
    yield _feature("diversity.rvs", lambda count: limit().rvs(count, 1), 70_000, lambda count: 3e-7 * count)
    yield _feature("diversity.pdf", lambda x: limit().pdf(_central(limit(), x)), 3000, lambda x: 0.01 + 1e-6 * x)
    yield _feature("diversity.cdf", lambda x: limit().cdf(_central(limit(), x)), 3000, lambda x: 0.02 + 3e-6 * x)
    yield _feature("diversity.ppf", lambda q: limit().ppf(np.linspace(0, 1, q)), 300, lambda q: 0.05 + 3e-5 * q)
