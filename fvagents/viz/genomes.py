"""Diversity along a genome."""

import json
from collections.abc import Hashable, Iterable, Sized
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.forces.genome import Genome
from fvagents.genealogy import sequences
from fvagents.genealogy.queries import Genealogy
from fvagents.samples.results import Samples
from fvagents.viz import style

if TYPE_CHECKING:
    import tskit

_MOST_WINDOWS = 10_000


def diversity(
    source: "Samples | Genealogy | tskit.TreeSequence | Iterable[Genealogy | tskit.TreeSequence]",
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
        source: What `fv.sample` drew with a genome, one of its replicates or a tree sequence; or a list of those.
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
    is_one = isinstance(source, Genealogy | str) or not isinstance(source, Iterable)
    listed: Any = [source] if is_one else source
    rows = []
    genome = None
    for sequence in map(_tree_sequence, islice(listed, most)):
        if genome is None:
            genome = _genome_of(sequence)
            edges = np.linspace(0, genome.length, min(windows, genome.length) + 1).round()
            mode = mode or ("site" if genome.mutation else "branch")
        if sequence.sequence_length != genome.length:
            raise InputError(
                f"the sequences must have one length; got {genome.length:,} and {sequence.sequence_length:,.0f}"
            )
        size = len(nodes := _samples_in(sequence, deme))
        if size < 2:
            break
        rows.append(sequence.diversity(nodes, windows=edges, mode=mode))
    if genome is None or size < 2:
        raise InputError("a plot of diversity needs at least one sample, of at least two sequences")

    ax = style.prepared(ax)
    values = np.array(rows)
    unit, bases = ("Mb", 1e6) if genome.length >= 2e6 else ("kb", 1e3) if genome.length >= 2e3 else ("bases", 1)
    x = edges / bases
    entries = []
    line = ax.stairs(values.mean(axis=0), x, baseline=None, color=style.BLUE, linewidth=1.8, zorder=3, gid="diversity")
    if len(rows) > 1:
        low, high = np.quantile(values, [0.25, 0.75], axis=0)
        band = ax.stairs(high, x, baseline=low, fill=True, color=style.PALE_BLUE, alpha=0.7, linewidth=0, gid="band")
        entries += [(line, "mean"), (band, "middle half")]
    site = ax.axvline((genome.position + 0.5) / bases, color=style.INK, linestyle=":", linewidth=1.2, gid="site")
    ax.set(xlim=(0, x[-1]), ylim=(0, ax.get_ylim()[1]))
    style.key_above(ax, [*entries, (site, "selected site")])
    site.set_ydata([0, 1.03 * ax.dataLim.y1 / ax.get_ylim()[1]])
    style.in_full(ax.xaxis)
    style.in_full(ax.yaxis)
    if mode == "site":
        # Rates for one base have too many zeros for the margin.
        ax.yaxis.set_major_formatter(lambda per_base, _: f"{1000 * per_base:g}")
    counted = style.counted(len(rows), "sample")
    if isinstance(listed, Sized) and len(listed) > len(rows):
        counted = f"The first {len(rows):,} of {len(listed):,} samples"
    note = f"{counted} of {size:,}, in windows of {x[-1] / (len(x) - 1):.3g} {unit}."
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
