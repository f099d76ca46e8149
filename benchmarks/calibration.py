"""Size, power and coverage of `fit_selection`: `python -m benchmarks.calibration [--scale X] [WORD ...]`.

The counts come from plain Wright-Fisher populations, which share no code with the fit. The table is Markdown.
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fvagents.inference import fit_selection

Starts = Callable[[np.random.Generator, int, int], np.ndarray]
TENS = tuple(range(0, 61, 10))


def between(low: float, high: float) -> Starts:
    return lambda rng, loci, _: rng.uniform(low, high, loci)


def spectrum(rng: np.random.Generator, loci: int, n: int) -> np.ndarray:
    """The frequencies of derived alleles in a neutral population."""
    copies = np.arange(1, n)
    return rng.choice(copies, loci, p=(1 / copies) / (1 / copies).sum()) / n


COMMON = between(0.1, 0.9)
RARE = between(0.03, 0.03)


@dataclass(frozen=True)
class Design:
    """A study. `s` is the selection at which power is measured, and `options` are given to the fit."""

    name: str
    n: int | Mapping[int, int]
    s: float
    starts: Starts = COMMON
    generations: tuple[int, ...] = TENS
    size: int = 100
    replicates: int = 1
    pool: int | None = None
    dominance: float | None = None
    #: Loci are kept if the minor allele is seen, and is at least this part of all the samples together.
    least_minor: float = 0.0
    #: If given, the allele begins as one copy in a generation from this range, and is kept if the last sample has it.
    arises: tuple[int, int] | None = None
    loci: int = 20_000
    options: dict[str, Any] = field(default_factory=dict)

    def counts(self, s: float, loci: int, rng: np.random.Generator) -> np.ndarray:
        """The counts at so many loci that pass the filter, as loci × replicates × times."""
        found = np.empty((0, self.replicates, len(self.generations)), int)
        while len(found) < loci:
            drawn = self._drawn(s, 50 * loci if self.arises else loci, rng)
            share = drawn.mean(axis=(1, 2)) / self.size
            minor = np.minimum(share, 1 - share)
            found = np.concatenate([found, drawn[(minor > 0) & (minor >= self.least_minor)]])
        return found[:loci]

    def _drawn(self, s: float, loci: int, rng: np.random.Generator) -> np.ndarray:
        sizes = self.n if isinstance(self.n, Mapping) else {0: self.n}
        n = sizes[0]
        x = np.repeat(self.starts(rng, loci, n)[:, None], self.replicates, axis=1)
        births = rng.integers(*self.arises, loci) if self.arises else np.full(loci, -1)
        x[births >= 0] = 0
        counts = np.zeros((loci, self.replicates, len(self.generations)), int)
        for generation in range(self.generations[-1] + 1):
            n = sizes.get(generation, n)
            x[births == generation] = 1 / n
            if generation in self.generations:
                sequenced = rng.binomial(self.pool, x) / self.pool if self.pool else x
                counts[..., self.generations.index(generation)] = rng.binomial(self.size, sequenced)
            alive = x > 0
            x[alive] = rng.binomial(n, self._selected(x[alive], s)) / n
        return counts[counts[..., -1].any(axis=1)] if self.arises else counts

    def _selected(self, x: np.ndarray, s: float) -> np.ndarray:
        """The frequency among the offspring. s is the logarithm of a relative fitness, as in the diffusion."""
        if self.dominance is None:
            own, other = np.exp(s), 1.0
        else:
            mixed = np.exp(self.dominance * s)
            own, other = x * np.exp(s) + (1 - x) * mixed, x * mixed + 1 - x
        return x * own / (x * own + (1 - x) * other)

    def fit(self, s: float, loci: int, seed: int, **options: Any) -> Any:
        """The fit to so many loci. It is told n unless the options say otherwise."""
        counts = self.counts(s, loci, np.random.default_rng(seed))
        settings = {"n": self.n, "dominance": self.dominance, "pool": self.pool} | self.options | options
        return fit_selection(self.generations, counts, self.size, **settings)


ANCIENT = {"generations": tuple(range(0, 160, 2)), "size": 2, "loci": 5000}
MUTANTS = {"generations": (0, 2000, 3000, 3100, 3200, 3300), "arises": (2700, 3000), "loci": 500}
POOLED = {"replicates": 10, "pool": 100, "size": 60, "loci": 5000}
DESIGNS = (
    Design("common alleles, n = 1000", 1000, 0.025),
    Design("n = 100", 100, 0.08, between(0, 1)),
    Design("n = 50, starts of ½", 50, 0.15, between(0.5, 0.5)),
    Design("n = 100, starts of 10%", 100, 0.1, between(0.1, 0.1)),
    Design("n = 30, samples of 20", 30, 0.2, generations=(0, 4, 8, 12, 16, 20), size=20),
    Design("starts of 3%, n = 600", 600, 0.05, RARE),
    Design("neutral spectrum, n = 600", 600, 0.05, spectrum),
    Design("neutral spectrum, n = 10⁴", 10_000, 0.03, spectrum),
    Design("neutral spectrum, n = 600, minor allele ≥ 5%", 600, 0.05, spectrum, least_minor=0.05),
    Design("two times, n = 300", 300, 0.06, between(0, 1), generations=(0, 30)),
    Design("one ancient individual at each of 80 dates", 10_000, 0.02, spectrum, **ANCIENT),
    Design("new mutants, n = 10⁴", 10_000, 0.02, **MUTANTS),
    Design("ten replicates in pools, n = 300", 300, 0.015, spectrum, **POOLED),
    Design("ten replicates from 3%, n = 300", 300, 0.02, RARE, **POOLED),
    Design("ten replicates with one start, n = 300", 300, 0.015, spectrum, **POOLED, options={"same_start": True}),
    Design("three replicates, n = 100", 100, 0.05, between(0, 1), replicates=3, loci=10_000),
    Design("a bottleneck from 2000 to 100", {0: 2000, 25: 100, 35: 2000}, 0.04),
    Design("recessive, n = 1000", 1000, 0.06, dominance=0, loci=10_000),
    Design("dominance estimated, n = 1000", 1000, 0.06, dominance=0.5, loci=3000, options={"dominance": "fit"}),
    Design("n = 1000 estimated at each locus", 1000, 0.03, loci=600, options={"n": "each"}),
)
FITTED_H: dict[str, Any] = {"loci": 1000, "options": {"dominance": "fit"}}
DOMINANCES = (
    Design("recessive", 1000, 0.1, dominance=0, **FITTED_H),
    Design("additive, weak", 1000, 0.03, dominance=0.5, **FITTED_H),
    Design("additive, strong", 1000, 0.2, between(0.05, 0.3), dominance=0.5, **FITTED_H),
    Design("dominant, from 3%", 1000, 0.1, RARE, dominance=1, **FITTED_H),
    Design("additive, ten replicates in pools, n = 300", 300, 0.1, spectrum, dominance=0.5, **POOLED | FITTED_H),
    Design("recessive, n = 100", 100, 0.2, dominance=0, **FITTED_H),
)
SHARED_N = (
    Design("common alleles, n = 1000", 1000, 0.02),
    Design("starts of ½, n = 1000", 1000, 0.02, between(0.5, 0.5)),
    Design("n = 100", 100, 0.05, between(0, 1)),
    Design("starts of 3%, n = 600", 600, 0.02, RARE),
    Design("neutral spectrum, n = 600", 600, 0.02, spectrum),
    Design("neutral spectrum, n = 600, minor allele ≥ 5%", 600, 0.02, spectrum, least_minor=0.05),
    Design("neutral spectrum, n = 600, two times", 600, 0, spectrum, generations=(0, 30), least_minor=0.05),
    Design("ancient, n = 600, minor allele ≥ 5%", 600, 0.01, spectrum, least_minor=0.05, **ANCIENT),
    Design("ten replicates in pools, n = 300", 300, 0.02, spectrum, **POOLED),
)


class Rates(NamedTuple):
    """Of the loci that have an estimate, the parts in which each thing happens."""

    at_5_percent: float
    at_1_in_1000: float
    covered: float
    misfit: float


def rates(design: Design, s: float, loci: int, seed: int = 1) -> Rates:
    table = design.fit(s, loci, seed).table.dropna(subset="p_value")
    covered = (table["s_low"] <= s) & (s <= table["s_high"])
    misfit = (table["fit_p_value"].dropna() < 0.05).mean()
    return Rates((table["p_value"] < 0.05).mean(), (table["p_value"] < 0.001).mean(), covered.mean(), misfit)


def row_of_s(design: Design, scale: float) -> list[str]:
    """New mutants have no row under s = 0: few neutral ones last until they are seen."""
    loci = max(round(scale * design.loci), 10)
    selected = rates(design, design.s, loci if design.arises else loci // 2, seed=2)
    neutral = Rates(*[np.nan] * 4) if design.arises else rates(design, 0, loci)
    cells = [_percent(neutral.at_5_percent), _percent(neutral.at_1_in_1000, 2), f"{design.s:g}"]
    cells += map(_percent, (selected.at_5_percent, selected.covered, np.fmax(neutral.misfit, selected.misfit)))
    return [design.name, f"{loci:,}", *cells]


def row_of_h(design: Design, scale: float) -> list[str]:
    loci = max(round(scale * design.loci), 10)
    table = design.fit(design.s, loci, seed=3).table.dropna(subset="dominance_low")
    covered = (table["dominance_low"] <= design.dominance) & (design.dominance <= table["dominance_high"])
    return [design.name, f"{len(table):,}", f"{design.s:g}", _percent(covered.mean())]


def shared_n(design: Design, loci: int, seed: int) -> tuple[Any, ...]:
    """The estimate of n and its limits, where a tenth of the loci are selected."""
    rng = np.random.default_rng(seed)
    counts = np.concatenate([design.counts(0, loci - loci // 10, rng), design.counts(design.s, loci // 10, rng)])
    fit = fit_selection(design.generations, rng.permutation(counts), design.size, pool=design.pool)
    return fit.n, *(fit.n_interval or ())


def row_of_n(design: Design, scale: float) -> list[str]:
    cells = [design.name]
    for loci, studies in ((100, 20), (2000, 6)):
        n, low, high = np.transpose([shared_n(design, loci, 1000 + i) for i in range(max(round(scale * studies), 1))])
        cells += [f"{np.median(n):,.0f}", f"{np.count_nonzero((low <= design.n) & (design.n <= high))} of {len(n)}"]
    return cells


def _percent(part: float, digits: int = 1) -> str:
    return "" if np.isnan(part) else f"{100 * part:.{digits}f}%"


def _print(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="keep the designs whose names hold one of these")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the loci for s and h, and the studies for n")
    parser.add_argument("--only", choices=["s", "h", "n"], help="one of the three tables")
    asked = parser.parse_args()

    def wanted(designs: tuple[Design, ...]) -> list[Design]:
        return [design for design in designs if any(word in design.name for word in asked.words or [""])]

    if asked.only in (None, "s"):
        _print(["Design", "Loci", "p < 0.05", "p < 0.001", "s", "Power", "s covered", "Fit rejected"])
        print("|---" * 8 + "|")
        for design in wanted(DESIGNS):
            _print(row_of_s(design, asked.scale))
    if asked.only in (None, "h"):
        print()
        _print(["Design", "Loci", "s", "h covered"])
        print("|---" * 4 + "|")
        for design in wanted(DOMINANCES):
            _print(row_of_h(design, asked.scale))
    if asked.only in (None, "n"):
        print()
        _print(["Design", "100 loci: median n", "Covered", "2000 loci: median n", "Covered"])
        print("|---" * 5 + "|")
        for design in wanted(SHARED_N):
            _print(row_of_n(design, asked.scale))


if __name__ == "__main__":
    main()
