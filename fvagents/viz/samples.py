"""Plots over many replicates: the laws of their statistics, their site-frequency spectrum, and their overview."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.genealogy.queries import Genealogy
from fvagents.samples.genomes import is_of_a_window
from fvagents.samples.results import Samples, genealogy_of
from fvagents.storage.runs import Run, read_run
from fvagents.viz import genomes, style, trees
from fvagents.viz.subject import Plottable, Subject

_MOST_BARS = 40
_MOST_DEMES = 3
# Sequences are drawn again for the picture, which should cost less than a long run did.
_MOST_SEQUENCES = 200
_WORDS = {
    "fst": ("Differentiation", "Hudson's F_ST"),
    "diversity": ("Diversity", "differences between two, π"),
    "tajimas_d": ("Tajima's D", "D"),
    "tree_height": ("Height of the tree", "height (diffusion units)"),
    "k": ("Number of types", "types in the sample, K"),
    "segregating_sites": ("Segregating sites", "sites, S"),
    "tree_length": ("Length of the tree", "length (diffusion units)"),
    "age": ("Age of the allele", "generations"),
    "heterozygosity": ("Heterozygosity", "chance that two differ"),
}
_MOST_POINTS = 30
_MOST_TREES = 1000


class Replicates:
    """One view of `Samples` and of a stored run of samples."""

    def __init__(self, source: Samples | Run) -> None:
        self._source = source
        self.table = source.table
        self.spectra = source.site_frequency_spectrum
        described: Any = source if isinstance(source, Samples) else source.scenario
        self.model = described.model
        self.genome = described.genome
        self.seed = described.seed
        self._mended = None if isinstance(source, Samples) else source.mended

    @classmethod
    def of(cls, source: object) -> "Replicates | None":
        """The view of samples, their run or its folder. Of anything else there is none."""
        source = read_run(source) if isinstance(source, str | PathLike) else source
        if isinstance(source, Samples) or (isinstance(source, Run) and source.scenario.sample is not None):
            return cls(source)
        return source if isinstance(source, Replicates) else None

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, replicate: int) -> Genealogy:
        if self._mended:
            raise InputError(f"these samples' trees cannot be drawn again, since their law was mended: {self._mended}")
        source = self._source
        return source[replicate] if isinstance(source, Samples) else genealogy_of(self._sampler, replicate)[0]

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __str__(self) -> str:
        size = len(self._sampler.times)
        return f"{style.counted(len(self), 'sample')} of {size:,} from {self._sampler}; seed {self.seed}"

    @cached_property
    def _sampler(self) -> Any:
        source = self._source
        return source._sampler if isinstance(source, Samples) else source.scenario._study().sampler(self.seed)

    @property
    def numeric_columns(self) -> list[str]:
        """The names of the table's columns of numbers."""
        return [*self.table.select_dtypes("number")]

    def named_panels(self) -> dict[str, Any]:
        """By its name in `fvagents plot --show`, each plot that these samples have the data for."""
        panels: dict[str, Any] = {}
        source: Any = self
        if self.genome is not None:
            panels["diversity-along-genome"] = partial(genomes.diversity, self, replicates=_MOST_SEQUENCES)
        panels["site-frequency-spectrum"] = partial(site_frequency_spectrum, source)
        panels["tree"] = lambda ax: trees.tree(self[0], ax=ax)
        return panels | {name: partial(distribution, source, name) for name in self.numeric_columns}

    def panels(self) -> list[Any]:
        """Those of the overview: the user's own columns first, and none that is the same in all replicates."""
        varying = [name for name in sorted(self.numeric_columns, key=place_of) if self.table[name].nunique() > 1]
        varying = [name for name in varying if not is_of_a_window(name)]
        names = ["site-frequency-spectrum"] * bool(self.table["segregating_sites"].any())
        named = self.named_panels()
        takes = self._sampler.takes
        panels = [named[name] for name in (*names, *["tree"] * (not self._mended), *varying)]
        if self.genome is None or self._mended or len(self._sampler.times) < 2:
            return panels
        # Pooling would hide a valley that only one deme has.
        demes = [*dict.fromkeys(take.deme for take in takes if take.size > 1)]
        demes = demes if 1 < len(demes) <= _MOST_DEMES else [None]
        return [*(partial(named["diversity-along-genome"], deme=deme) for deme in demes), *panels]


def place_of(column: str) -> int:
    """Sorts the columns of samples for an overview, with the user's own first."""
    return [*_WORDS].index(column) if column in _WORDS else -1


def distribution(source: Samples | Run | str | PathLike[str], column: str, *, ax: Axes | None = None) -> Axes:
    """Plot the histogram of one statistic over the replicates, with its mean.

    Args:
        source: What `fv.sample` drew, a run of samples from `read_run`, or that run's folder.
        column: A numeric column of its `table`. Replicates in which it is undefined are left out.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> samples = fv.sample(20, n=10_000, theta=5, replicates=500, rng=1)
        >>> fv.viz.distribution(samples, "tajimas_d").get_title("left")
        "Tajima's D"
    """
    replicates = Replicates.of(source)
    if replicates is None:
        raise InputError(f"this plot needs what fvagents.sample returns, or a run of samples; got {source!r:.200}")
    values = replicates.table[checks.choice("column", column, replicates.numeric_columns)].astype(float)
    if (values := values[np.isfinite(values)]).empty:
        raise InputError(f"{column} is undefined in every one of these samples")
    counts, edges = np.histogram(values, _edges(values))
    ax = style.prepared(ax)
    ax.stairs(counts / len(values), edges, fill=True, color=style.PALE_BLUE, gid="bars")
    ax.axvline(values.mean(), color=style.BLUE, linewidth=1.8, gid="mean")
    style.in_full(ax.xaxis)
    error = f" ± {values.sem():.2g}" if len(values) > 1 else ""
    notes = [f"The line is the mean of {len(values):,}: {values.mean():.4g}{error}."]
    if len(values) < len(replicates):
        notes.append(f"It is undefined in {len(replicates) - len(values):,} more.")
    title, x = _WORDS.get(column, (style.name_of(column), style.name_of(column)))
    if column == "k" and replicates.genome is not None:
        title, x = "Number of haplotypes", "haplotypes in the sample"
    return style.labelled(ax, title, x, "share of samples", notes)


def _edges(values: pd.Series) -> np.ndarray:
    """Counts and frequencies lie on a lattice, and each bar must hold equally many of its points."""
    distinct = np.unique(values)
    bars = int(np.clip(2 * len(values) ** (1 / 3), 8, _MOST_BARS))
    step = np.diff(distinct).min() if len(distinct) > 1 else 1.0
    places = (distinct - distinct[0]) / step
    if places[-1] > 1e6 or not np.allclose(places, places.round(), rtol=0, atol=1e-6):
        return np.linspace(distinct[0], distinct[-1], bars + 1)
    width = np.ceil((places[-1].round() + 1) / max(bars, 21))
    return distinct[0] + step * (np.arange(0, places[-1].round() + width + 1, width) - 0.5)


def site_frequency_spectrum(
    source: Plottable | Samples | Genealogy | Sequence[Genealogy],
    *,
    mode: Literal["site", "branch"] = "site",
    ax: Axes | None = None,
) -> Axes:
    """Plot the share of the segregating sites whose mutation has j carriers, beside Kingman's neutral mean.

    Kingman's is proportional to 1/j. It is the baseline from which sweepstakes, selection and growth depart, and
    is drawn whatever the model. One tree is far from its mean, so give many, or collect `"site_spectrum"`.

    Args:
        source: A genealogy; what `fv.sample` drew, or a list of genealogies of one size, which are pooled; or a
            population, a run from `read_run` or a run's folder, whose history is pooled if it has `"site_spectrum"`.
        mode: `"site"` counts mutations. `"branch"` measures the branches on which they would fall, and is less noisy.
            Of `Samples` it takes the first 1,000, and with a genome the trees at the selected site.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> policy = fv.Sweepstakes(alpha=1.3)
        >>> trees = [fv.Population(20, 10, policy=policy, genealogy="tree", rng=seed).genealogy for seed in range(100)]
        >>> fv.viz.site_frequency_spectrum(trees).get_title("left")
        'Site-frequency spectrum'
    """
    spectrum, label = _pooled(source, checks.choice("mode", mode, ("site", "branch")))
    return _draw_spectrum(style.prepared(ax), spectrum, label, "sites" if mode == "site" else "branch length")


def _pooled(source: Any, mode: Any) -> tuple[np.ndarray, str]:
    """The sum of the source's spectra, with entries 0..n, and its name in the legend."""
    if isinstance(source, Genealogy):
        return source.site_frequency_spectrum(mode), f"at t = {source.t:g}"
    if isinstance(source, Sequence) and not isinstance(source, str):
        if not source or not all(isinstance(tree, Genealogy) and tree.n == source[0].n for tree in source):
            raise InputError(f"give a list of genealogies that all have one size; got {source!r:.200}")
        return np.sum([tree.site_frequency_spectrum(mode) for tree in source], axis=0), f"{len(source):,} trees"
    if (replicates := Replicates.of(source)) is not None:
        if mode == "branch":
            return _pooled([*islice(replicates, _MOST_TREES)], mode)
        return replicates.spectra().sum(axis=0), style.counted(len(replicates), "sample")
    subject = Subject.of(source)
    if mode == "site" and (rows := subject.collected("site_spectrum")):
        if subject.size_varies:
            raise InputError("spectra of a changing size cannot be pooled; give genealogy.sample(k)")
        spectrum = np.zeros(subject.model.n + 1)
        for row in filter(None, rows):
            spectrum[[*row]] += [*row.values()]
        return spectrum, f"pooled over {style.counted(sum(row is not None for row in rows), 'time')}"
    return _pooled(subject.population("a plot of the site-frequency spectrum").genealogy, mode)


def _draw_spectrum(ax: Axes, spectrum: np.ndarray, label: str, of: str) -> Axes:
    """Draw a spectrum with entries 0..n as shares of its total, on a scale that opens up both ends."""
    n = len(spectrum) - 1
    if n < 2:
        raise InputError("a site-frequency spectrum needs at least two individuals")
    copies = np.arange(1, n)
    starts = _class_starts(n) - 1
    widths = np.diff(starts, append=n - 1)
    total = spectrum[1:n].sum()
    x, kingman, seen = (np.add.reduceat(v, starts) / widths for v in (copies / n, 1 / copies, spectrum[1:n]))
    kingman = kingman / (1 / copies).sum()
    shares = np.where(seen > 0, seen / (total or 1), np.nan)
    (dots,) = ax.plot(x, shares, "o", color=style.BLUE, markersize=5, gid="spectrum")
    (line,) = ax.plot(x, kingman, gid="kingman", **style.THEORY)
    ax.set_xscale("logit")
    ax.set_xlim(0.7 / n, 1 - 0.7 / n)
    tails = [10.0**-power for power in range(1, len(str(n)), 1 + len(str(n)) // 5)]
    ax.set_xticks([*tails[::-1], 0.5, *(1 - tail for tail in tails)] if tails else copies / n)
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(lambda frequency, _: f"{frequency:.{9 if tails else 2}g}")
    ax.set_ylim(0.6 * np.nanmin([kingman, shares]), 1.6 * np.nanmax([kingman, shares]))
    style.logarithmic(ax, "y")
    style.key_above(ax, [(dots, label), (line, "Kingman's neutral mean")])
    notes = [f"{n:,} individuals, {total:,.0f} sites." if of == "sites" else f"{n:,} individuals."]
    if widths.max() > 1:
        notes.append("Neighbouring j are averaged.")
    if empty := int(np.isnan(shares).sum()):
        notes.append(f"{empty} of {len(shares)} points are at 0.")
    return style.labelled(ax, "Site-frequency spectrum", "frequency of the mutation, j/n", f"share of {of}", notes)


def _class_starts(n: int) -> np.ndarray:
    """The least j of each class: every j of a few; else classes that widen from both ends toward n/2."""
    if n <= _MOST_POINTS:
        return np.arange(1, n)
    lower = np.unique(np.geomspace(1, n / 2, _MOST_POINTS // 2)[:-1].round().astype(np.int64))
    return np.concatenate([lower, [(n + 1) // 2], n + 1 - lower[:0:-1]])
