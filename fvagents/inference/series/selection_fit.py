"""The result of `fit_selection`."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.inference import report
from fvagents.inference.series.curves import equal_rows
from fvagents.inference.series.likelihood import TOLERANCE
from fvagents.inference.series.search import DOMINANCE, LARGEST_S, N, Profiles, S, coordinate_of_n
from fvagents.theory.numerics.law import numbers

Values = float | np.ndarray
Limits = tuple[Values, Values]
_ROWS_SHOWN = 20
_HARDLY_KNOWN = 10  # the ratio of the limits of n


@dataclass(eq=False, repr=False)
class SelectionFit:
    """Estimates of selection: numbers for one locus, and arrays with an entry for each of many.

    Tests and intervals rest on likelihood ratios, and allow for the uncertainty of an estimated n. An infinite value
    means that the counts set no limit on that side. A locus with no information has NaN, and its `note` says why.
    `fit[i]` or `fit[name]` is the fit of one locus alone.

    Attributes:
        table: A DataFrame with a row for each locus. Its `error` bounds the grid's error in the log likelihood.
        level: The level of the intervals.
        s: The selection coefficient, for a generation.
        s_interval: The lower and the upper limit of s.
        p_value: The likelihood-ratio test of s = 0. It is below 1 − `level` when the interval leaves out 0.
        fit_p_value: The test that one constant s and this n explain the counts; NaN if n comes from the locus alone.
        n: The gene copies in the population, as given or estimated. It is one number unless n was "each". Of a size
            that changes, it is the harmonic mean.
        n_interval: The limits of n, or None if n was given.
        dominance: h, as given or estimated; None for haploids.
        dominance_interval: The limits of h, or None if it was not estimated.
        log_likelihood: The log likelihood at the estimates, with the binomial coefficients. The default start has no
            finite mass, and is scaled to have the density 1 at x = ½.
        note: Why a locus has no estimate, only a bound, or a bad fit. It is empty for the others.
    """

    table: pd.DataFrame
    level: float
    _profiles: Profiles
    _points: np.ndarray  # the coordinates of each locus's estimates
    _loci: np.ndarray  # their places in the data
    _single: bool
    _shares_n: bool
    _n_source: str  # "given", "each", or the loci behind a shared n, in words

    def __post_init__(self) -> None:
        table = self.table
        found = table.iloc[0].to_dict() if self._single else {name: table[name].to_numpy() for name in table}
        if self._shares_n:
            found |= {name: float(np.fmax.reduce(found[name], None)) for name in ("n", "n_low", "n_high")}
        self.s: Values = found["s"]
        self.s_interval: Limits = found["s_low"], found["s_high"]
        self.p_value: Values = found["p_value"]
        self.fit_p_value: Values = found["fit_p_value"]
        self.n: Values = found["n"]
        self.n_interval: Limits | None = None if self._n_source == "given" else (found["n_low"], found["n_high"])
        self.dominance: Values | None = found.get("dominance", self._profiles.dominance)
        self.dominance_interval = (found["dominance_low"], found["dominance_high"]) if "dominance" in found else None
        self.log_likelihood: Values = found["log_likelihood"]
        self.note: str | np.ndarray = found["note"]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, locus: int | str) -> "SelectionFit":
        if isinstance(locus, str):
            if locus not in self.table.index:
                raise InputError(f"there is no locus {locus!r}{checks.suggestion(locus, self.table.index[:1000])}")
            locus = list(self.table.index).index(locus)
        row = [range(len(self))[locus]]
        return replace(self, table=self.table.iloc[row], _points=self._points[row], _loci=self._loci[row], _single=True)

    @property
    def samples(self) -> pd.DataFrame:
        """The data, with the columns locus, replicate if there are several, generation, count and size.

        Missing samples are left out.
        """
        data = self._profiles.data
        rows, replicates, times = np.nonzero(data.sizes[self._loci])
        cells = self._loci[rows], replicates, times
        columns = {"locus": self.table.index[rows]} | ({"replicate": replicates} if data.sizes.shape[1] > 1 else {})
        columns |= {"generation": data.generations[times], "count": data.counts[cells], "size": data.sizes[cells]}
        return pd.DataFrame(columns)

    def log_likelihood_at(self, s: ArrayLike) -> Values:
        """The log likelihood at other values of s, with n and h as given or estimated. Its error is below 0.01.

        Args:
            s: A selection coefficient, or an array of them.

        Returns:
            An array in the shape of `s`, after an axis of loci if there are many. A value too far out for the finest
            grid is NaN, with a warning.
        """
        values = numbers("s", s)
        if not (np.abs(values) <= LARGEST_S).all():
            raise InputError(f"s must lie between -{LARGEST_S:g} and {LARGEST_S:g}; got {s!r:.200}")
        profiles = self._profiles
        found = np.full((len(self), values.size), np.nan)
        points = self._points.copy()
        # A locus without an estimate still has a likelihood, if n and h are known.
        points[:, S], points[:, DOMINANCE] = 0, points[:, DOMINANCE] if DOMINANCE in profiles.free else 0
        if self._n_source != "each":
            points[:, N] = np.minimum(coordinate_of_n(self.n), profiles.ends[N][1])
        for point, rows in equal_rows(points):
            for column, value in enumerate([] if np.isnan(point).any() else values.ravel().tolist()):
                logs, errors = profiles.data.log_likelihood(self._loci[rows], profiles.forces(point)._replace(s=value))
                found[rows, column] = np.where(errors < TOLERANCE, logs, np.nan)
                if not (errors < TOLERANCE).all():
                    warnings.warn(f"the likelihood at s = {value:g} is too small to compute", RuntimeWarning, 2)
        profiles.data.forget()
        found = found.reshape(len(self), *values.shape)
        return found[0] if self._single else found

    @cached_property
    def trajectory(self) -> pd.DataFrame:
        """`trajectory_at` the generations of the samples."""
        return self.trajectory_at(self._profiles.data.generations)

    def trajectory_at(self, generations: ArrayLike) -> pd.DataFrame:
        """The allele's frequency in the population, given all the samples and the estimates.

        Each locus takes some milliseconds, so of very many pick those of interest with `fit[i]`.

        Args:
            generations: Times from the first sample on. Those after the last give a forecast.

        Returns:
            A DataFrame with the columns generation, mean, low and high, after locus and replicate if there are many.
            The limits take the estimates as known. A locus without an estimate has NaN.
        """
        profiles = self._profiles
        times = checks.table("generations", np.atleast_1d(generations))
        if times.min() < (start := profiles.data.generations[0]):
            raise InputError(f"the trajectory starts at generation {start:g}; got {times.min():g}")
        replicates = profiles.data.sizes.shape[1]
        found = np.full((len(self), replicates, len(times), 3), np.nan)
        for row in np.flatnonzero(~np.isnan(self._points[:, 0])):
            forces = profiles.forces(self._points[row])
            found[row] = profiles.data.smoothed(self._loci[row], forces, times, (1 - self.level) / 2)
        table = pd.DataFrame(found.reshape(-1, 3), columns=["mean", "low", "high"])
        table.insert(0, "generation", np.tile(times, len(self) * replicates))
        if replicates > 1:
            table.insert(0, "replicate", np.tile(np.arange(replicates).repeat(len(times)), len(self)))
        if not self._single:
            table.insert(0, "locus", self.table.index.repeat(replicates * len(times)))
        return table

    def __repr__(self) -> str:
        return report.as_text(self._report())

    def _repr_html_(self) -> str:
        return report.as_html(self._report())

    def _report(self) -> list[report.Part]:
        data = self._profiles.data
        h = self._profiles.dominance
        model = "haploid" if h is None else "diploid" if math.isnan(h) else f"diploid with h = {h:g}"
        subject = "one locus" if len(self) == 1 else f"{len(self):,} loci"
        times = f"{len(data.generations):,} times over {data.duration:,.6g} generations"
        times += f" in {data.sizes.shape[1]:,} replicates" * (data.sizes.shape[1] > 1)
        times += " with one start" * data.same_start + ", sequenced in pools" * bool(np.isfinite(data.pools).any())
        parts: list[report.Part] = [f"Selection at {subject}, from {times}; {model}."]
        sampled_first = data.sizes[..., 0].sum(axis=0) > 0
        if len(sampled_first) > 1 and sampled_first.sum() == 1 and not data.same_start and data.initial is None:
            parts.append(
                "Only one replicate has a sample at the first time. If all were founded from that population, say so "
                "(same_start=True, or --same-start)."
            )
        interval = f"{100 * self.level:g}% interval"
        if len(self) > 1:
            return [*parts, *self._report_of_many(interval), *self._about_n()]
        row = self.table.iloc[0]
        if row["note"]:
            parts.append(f"{row['note'][0].upper()}{row['note'][1:]}.")
        if math.isnan(row["s"]):
            return parts
        names = {"s": "s", "n": "n (gene copies)", "dominance": "h (dominance)"}
        table: list[tuple[str, ...]] = [("", "Estimate", interval)]
        table += [(label, *_estimate(row, name)) for name, label in names.items() if name in row]
        table.append(("log-likelihood", f"{row['log_likelihood']:,.2f}", ""))
        tests = [("s = 0", _chance(row["p_value"])), ("fit", _chance(row["fit_p_value"]))]
        verdicts = " ".join(f"Test of {name}: p {p if '<' in p else '= ' + p}." for name, p in tests if p)
        return [*parts, table, verdicts, *self._about_n()]

    def _about_n(self) -> list[report.Part]:
        if np.ptp(self._profiles.data.history.ratios):
            return ["n changes with time, and the one shown is its harmonic mean."]
        ratios = (self.table["n_high"] / self.table["n_low"]).dropna()
        if ratios.empty or (ratios < _HARDLY_KNOWN).mean() > 0.5:
            return []
        return [
            "These counts hardly tell n, so the test and the interval of s must allow for strong drift. If you know n, "
            "even roughly, give it (n=, or --n): p may then be far smaller."
        ]

    def _report_of_many(self, interval: str) -> list[report.Part]:
        parts: list[report.Part] = []
        source = self._n_source
        names = ["s"] + ["n"] * (source == "each") + ["dominance"] * ("dominance" in self.table)
        size, span = _estimate(self.table.iloc[0], "n")
        if source == "given":
            parts.append(f"n = {size} gene copies, as given.")
        elif source != "each":
            parts.append(f"n = {size} gene copies ({interval} {span}), estimated from {source}.")
        shown = self.table if len(self) <= _ROWS_SHOWN else self.table.nsmallest(_ROWS_SHOWN, "p_value")
        if shown is not self.table:
            parts.append(f"The {len(shown)} loci with the least p, which is not corrected for the number of tests:")
        lines = [("Locus", *(cell for name in names for cell in (name, interval)), "p")]
        for locus, row in shown.iterrows():
            cells = (cell for name in names for cell in _estimate(row, name))
            lines.append((f"{locus} {row.get('allele', '')}".rstrip(), *cells, _chance(row["p_value"])))
        parts.append(lines)
        if tested := self.table["fit_p_value"].count():
            failed = np.count_nonzero(self.table["fit_p_value"] < 0.05)
            parts.append(f"The test of fit rejects {failed:,} of {tested:,} loci at the 5% level.")
        for note, loci in self.table.groupby("note").groups.items():
            listed = ", ".join(map(str, loci[:5])) + (f" and {len(loci) - 5:,} more" if len(loci) > 5 else "")
            parts += [f"{listed}: {note}."] * bool(note)
        return parts


def _estimate(row: pd.Series, name: str) -> tuple[str, str]:
    value, low, high = (_figure(row[name + suffix]) for suffix in ("", "_low", "_high"))
    return value, f"{low} to {high}" if low else "given" * bool(value)


def _figure(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _chance(p: float) -> str:
    return "< 1e-20" if p < 1e-20 else _figure(p)
