"""Plots over many replicates: their statistics, their site-frequency spectrum, their diversity, and their overview."""

import json
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence, Sized
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.forces.genome import Genome
from fvagents.genealogy import sequences
from fvagents.genealogy.queries import Genealogy
from fvagents.samples.genomes import is_of_a_window
from fvagents.samples.results import Samples, genealogy_of
from fvagents.storage.runs import Run, read_run
from fvagents.viz import style, trees
from fvagents.viz.subject import Plottable, Subject

if TYPE_CHECKING:
    import tskit

    Sequenced: TypeAlias = Genealogy | tskit.TreeSequence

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
_MOST_WINDOWS = 10_000


class Replicates:
    """One view of `Samples` and of a stored run of samples."""

    def __init__(self, source: Samples | Run) -> None:
        self.source = source
        self.table = source.table
        self.numeric_columns = [*self.table.select_dtypes("number")]
        self.genome = source.genome if isinstance(source, Samples) else source.scenario.genome

    @classmethod
    def of(cls, source: object) -> "Replicates | None":
        """The view of samples, their run or its folder. Of anything else there is none."""
        source = read_run(source) if isinstance(source, str | PathLike) else source
        if isinstance(source, Samples) or (isinstance(source, Run) and source.scenario.sample is not None):
            return cls(source)
        return source if isinstance(source, Replicates) else None

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Genealogy]:
        if isinstance(self.source, Samples):
            return iter(self.source)
        if mended := self.source.mended:
            raise InputError(f"these samples' trees cannot be drawn again, since their law was mended: {mended}")
        return (genealogy_of(self._sampler, replicate)[0] for replicate in range(len(self)))

    def __str__(self) -> str:
        sampler = self._sampler
        return f"{style.counted(len(self), 'sample')} of {len(sampler.times):,} from {sampler}; seed {sampler.seed}"

    @cached_property
    def _sampler(self) -> Any:
        if isinstance(self.source, Samples):
            return self.source._sampler
        return self.source.scenario._study().sampler(checks.seed_from(self.source.scenario.seed))

    def named_panels(self) -> dict[str, Any]:
        """By its name in `fvagents plot --show`, each plot that these samples have the data for."""
        source: Any = self
        panels: dict[str, Any] = {}
        if self.genome is not None:
            panels["diversity-along-genome"] = partial(diversity, source, replicates=_MOST_SEQUENCES)
        panels["site-frequency-spectrum"] = partial(site_frequency_spectrum, source)
        panels["tree"] = lambda ax: trees.tree(next(iter(self)), ax=ax)
        return panels | {name: partial(distribution, source, name) for name in self.numeric_columns}

    def panels(self) -> list[style.Panel]:
        """Those of the overview: the user's own columns first, and none that is the same in all replicates."""
        has_trees = isinstance(self.source, Samples) or not self.source.mended
        suits = {"site-frequency-spectrum": self.table["segregating_sites"].any(), "tree": has_trees}
        for name in sorted(self.numeric_columns, key=place_of):
            suits[name] = self.table[name].nunique() > 1 and not is_of_a_window(name)
        named = self.named_panels()
        panels = [named[name] for name in suits if suits[name]]
        if self.genome is None or not has_trees or len(self._sampler.times) < 2:
            return panels
        # Pooling would hide a valley that only one deme has.
        demes = [*dict.fromkeys(take.deme for take in self._sampler.takes if take.size > 1)]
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

    ax = style.prepared(ax)
    ax.plot(x, shares, "o", color=style.BLUE, markersize=5, gid="spectrum", label=label)
    ax.plot(x, kingman, gid="kingman", label="Kingman's neutral mean", **style.THEORY)
    # This scale opens up both ends.
    ax.set(xscale="logit", xlim=(0.7 / n, 1 - 0.7 / n))
    tails = [10.0**-power for power in range(1, len(str(n)), 1 + len(str(n)) // 5)]
    ax.set_xticks([*tails[::-1], 0.5, *(1 - tail for tail in tails)] if tails else copies / n)
    ax.minorticks_off()
    ax.xaxis.set_major_formatter(lambda frequency, _: f"{frequency:.{9 if tails else 2}g}")
    ax.set_ylim(0.6 * np.nanmin([kingman, shares]), 1.6 * np.nanmax([kingman, shares]))
    style.logarithmic(ax, "y")
    of = "sites" if mode == "site" else "branch length"
    notes = {
        f"{n:,} individuals, {total:,.0f} sites." if of == "sites" else f"{n:,} individuals.": True,
        "Neighbouring j are averaged.": widths.max() > 1,
        f"{np.isnan(shares).sum()} of {len(shares)} points are at 0.": np.isnan(shares).any(),
    }
    return style.labelled(ax, "Site-frequency spectrum", "frequency of the mutation, j/n", f"share of {of}", notes)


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
        return replicates.source.site_frequency_spectrum().sum(axis=0), style.counted(len(replicates), "sample")
    subject = Subject.of(source)
    if mode == "site" and (rows := subject.collected("site_spectrum")):
        if subject.size_varies:
            raise InputError("spectra of a changing size cannot be pooled; give genealogy.sample(k)")
        spectrum = np.zeros(subject.model.n + 1)
        for row in filter(None, rows):
            spectrum[[*row]] += [*row.values()]
        return spectrum, f"pooled over {style.counted(sum(row is not None for row in rows), 'time')}"
    return _pooled(subject.population("a plot of the site-frequency spectrum").genealogy, mode)


def _class_starts(n: int) -> np.ndarray:
    """The least j of each class: every j of a few; else classes that widen from both ends toward n/2."""
    if n <= _MOST_POINTS:
        return np.arange(1, n)
    lower = np.unique(np.geomspace(1, n / 2, _MOST_POINTS // 2)[:-1].round().astype(np.int64))
    return np.concatenate([lower, [(n + 1) // 2], n + 1 - lower[:0:-1]])


def diversity(
    source: "Samples | Run | str | PathLike[str] | Sequenced | Iterable[Sequenced]",
    *,
    deme: Hashable | None = None,
    windows: int = 41,
    mode: Literal["site", "branch"] | None = None,
    replicates: int | None = 1000,
    ax: Axes | None = None,
) -> Axes:
    """Plot the diversity π of sequences in windows along their genome, with the selected site marked.

    Several replicates give their mean, in a band that holds the middle half of them.

    Args:
        source: What `fv.sample` drew with a genome, or a run of such samples or its folder; one replicate or a tree
            sequence; or a list of those.
        deme: The deme whose sequences are compared. By default all are.
        windows: The number of windows, which are equally wide.
        mode: `"site"` counts differences per base. `"branch"` measures the generations that separate two sequences,
            and is less noisy. It is the default for a genome without mutation.
        replicates: How many of the first replicates are used; None for all.
        ax: The axes to draw on, which are returned. By default a new pyplot figure is made.

    Example:
        >>> samples = fv.sample(10, n=10_000, theta=0, genome=fv.Genome(50_000, 1e-8, 1e-8), replicates=20, rng=1)
        >>> fv.viz.diversity(samples).get_title("left")
        'Diversity along the genome'
    """
    windows = checks.whole("windows", windows, least=1, most=_MOST_WINDOWS)
    mode = checks.choice("mode", mode, (None, "site", "branch"))
    most = None if replicates is None else checks.whole("replicates", replicates, least=1)
    is_file = isinstance(source, str | PathLike) and not os.path.isdir(source)
    listed: Any = source if is_file else Replicates.of(source) or source
    if isinstance(listed, str) or not isinstance(listed, Iterable):
        listed = [listed]
    rows = []
    genome = None
    for sequence in map(_tree_sequence, islice(listed, most)):
        genome = genome or _genome_of(sequence)
        if (length := int(sequence.sequence_length)) != genome.length:
            raise InputError(f"the sequences must have one length; got {genome.length:,} and {length:,}")
        if len(nodes := _samples_in(sequence, deme)) < 2:
            break
        edges = np.linspace(0, length, min(windows, length) + 1).round()
        mode = mode or ("site" if genome.mutation else "branch")
        rows.append(sequence.diversity(nodes, windows=edges, mode=mode))
    if genome is None or len(nodes) < 2:
        raise InputError("a plot of diversity needs at least one sample, of at least two sequences")

    ax = style.prepared(ax)
    unit, bases = ("Mb", 1e6) if length >= 2e6 else ("kb", 1e3) if length >= 2e3 else ("bases", 1)
    x = edges / bases
    line = ax.stairs(np.mean(rows, axis=0), x, baseline=None, color=style.BLUE, lw=1.8, zorder=3, gid="diversity")
    if len(rows) > 1:
        line.set_label("mean")
        low, high = np.quantile(rows, [0.25, 0.75], axis=0)
        ax.stairs(high, x, baseline=low, fill=True, fc=style.PALE_BLUE, alpha=0.7, gid="band", label="middle half")
    ax.set(xlim=(0, x[-1]), ylim=(0, ax.get_ylim()[1]))
    site = [(genome.position + 0.5) / bases] * 2
    ax.plot(site, [0, 1.03 * ax.dataLim.y1], ":", color=style.INK, linewidth=1.2, gid="site", label="selected site")
    style.in_full(ax.xaxis, ax.yaxis)
    if mode == "site":
        # Rates for one base have too many zeros for the margin.
        ax.yaxis.set_major_formatter(lambda per_base, _: f"{1000 * per_base:g}")
    counted = style.counted(len(rows), "sample")
    if isinstance(listed, Sized) and len(listed) > len(rows):
        counted = f"The first {len(rows):,} of {len(listed):,} samples"
    note = f"{counted} of {len(nodes):,}, in windows of {x[-1] / (len(x) - 1):.3g} {unit}."
    y = "differences per kb, π" if mode == "site" else "generations between two sequences"
    title = "Diversity along the genome" + ("" if deme is None else f", in {style.name_of(deme)}")
    return style.labelled(ax, title, f"position ({unit})", y, [note])


def _tree_sequence(item: Any) -> "tskit.TreeSequence":
    sequences.require_libraries()
    import tskit

    if isinstance(item, Genealogy) and item._own_sequences is not None:
        return item.to_tskit()
    if not isinstance(item, tskit.TreeSequence):
        raise InputError(
            "a plot of diversity needs sequences: those of fvagents.sample(..., genome=Genome(...)), "
            f"or of a genealogy's to_tskit(genome=...); got {item!r:.200}"
        )
    return item


def _samples_in(sequence: "tskit.TreeSequence", deme: Hashable | None) -> np.ndarray:
    if deme is None:
        return sequence.samples()
    names = [population.metadata["description"] for population in sequence.populations()]
    if names == [""]:
        raise InputError("deme needs demes, and this model has none")
    return sequence.samples(names.index(checks.choice("deme", str(deme), names)))


def _genome_of(sequence: "tskit.TreeSequence") -> Genome:
    for provenance in sequence.provenances():
        record = json.loads(provenance.record)
        if record.get("software", {}).get("name") == "fvagents" and "genome" in record["parameters"]:
            return Genome._fromdict(record["parameters"]["genome"])
    raise InputError("this tree sequence was not made with a Genome; give one to fvagents.sample or to to_tskit")
