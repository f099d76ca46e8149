"""Several plots in one figure, and writing it to a file. Nothing here loads pyplot."""

import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from fvagents._support.errors import InputError
from fvagents._support.files import OVERVIEW, RUN_RECORD, SWEEP_RECORD, write_whole
from fvagents.viz import predictions, style
from fvagents.viz.style import Panel

if TYPE_CHECKING:
    from fvagents.inference.fitting import Fit
    from fvagents.samples.results import Samples
    from fvagents.scenarios.scenario import Scenario
    from fvagents.storage.runs import Run
    from fvagents.sweeps.results import Sweep
    from fvagents.viz.subject import Plottable, Subject

FORMATS = ("png", "pdf", "svg")
_MOST_PANELS = 6
# In inches: a panel with its margins, and those margins.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 5.6, 3.75, 0.85, 0.25, 0.62, 0.68


class _Sheet(Figure):
    """A figure that a notebook shows even if pyplot was never loaded."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def overview(source: "Plottable | Samples | Fit | Sweep") -> Figure:
    """Make one figure of up to six plots that suit the source. It does not use pyplot.

    Args:
        source: A population, samples, a run, a fit, a sweep, or the folder of a run or a sweep.

    Returns:
        A matplotlib figure, which a notebook shows and `savefig` writes.

    Example:
        >>> figure = fv.viz.overview(fv.Population(50, 2, dt=0.1, genealogy="tree", rng=1).run(until=1))
        >>> [ax.get_title("left") for ax in figure.axes]
        ['Genealogy at t = 1', 'Heterozygosity', 'Spectrum', 'Number of types']
    """
    shown: Any = read_folder(Path(source)) if isinstance(source, str | PathLike) else source
    # Classes are compared by name, so that drawing one kind does not import the slow libraries of the others.
    if type(shown).__name__ == "Fit":
        return of_fit(shown)
    if type(shown).__name__ == "Sweep":
        from fvagents.viz.sweeps import panels_of

        return fitted_sheet(panels_of(shown)[:_MOST_PANELS])
    from fvagents.viz.panels import of_overview
    from fvagents.viz.samples import Replicates
    from fvagents.viz.subject import Subject

    if (replicates := Replicates.of(shown)) is not None:
        return sheet(replicates.panels()[:_MOST_PANELS], str(replicates))
    subject = Subject.of(shown)
    return sheet(of_overview(subject)[:_MOST_PANELS], describe(subject))


def read_folder(folder: Path) -> "Run | Sweep":
    """The run or the sweep that a folder holds."""
    from fvagents.storage.runs import read_run
    from fvagents.sweeps.results import read_sweep

    for record, read in ((RUN_RECORD, read_run), (SWEEP_RECORD, read_sweep)):
        if (folder / record).is_file() or folder.name == record:
            return read(folder)
    raise InputError(f"{folder} is not the folder of a run or a sweep: it has no {RUN_RECORD} or {SWEEP_RECORD}")


def of_fit(fit: "Fit", m: int | None = None) -> Figure:
    """A fit's frequency counts, and its discovery curve over m more draws."""
    return sheet([partial(predictions.fit_counts, fit), partial(predictions.discovery, fit, m)])


def sheet(panels: Sequence[Panel], heading: str = "") -> Figure:
    """The panels in rows of two, within fixed margins."""
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / 2)
    lines = textwrap.wrap(heading, 56 * columns)
    width, height = _WIDTH * columns, _HEIGHT * rows + 0.2 * len(lines) + 0.12 * bool(lines)
    figure = _Sheet((width, height), dpi=100)
    figure.set_layout_engine("none")
    FigureCanvasAgg(figure)
    if lines:
        figure.text(_LEFT / width, 1 - 0.12 / height, "\n".join(lines), size=11, va="top", **style.PLAIN)
    extent = (_WIDTH - _LEFT - _RIGHT) / width, (_HEIGHT - _TOP - _BOTTOM) / height
    for place, panel in enumerate(panels):
        row, column = divmod(place, 2)
        left, bottom = column * _WIDTH + _LEFT, (rows - 1 - row) * _HEIGHT + _BOTTOM
        panel(ax=figure.add_axes((left / width, bottom / height, *extent)))
    return figure


def tile(panel: Panel) -> Figure:
    """One panel alone, as small as the explorer shows it."""
    figure = Figure((5.0, 3.2), dpi=125)
    figure.set_layout_engine("none")
    panel(ax=figure.add_axes((0.164, 0.175, 0.796, 0.6375)))
    return figure


def fitted_sheet(panels: Sequence[Panel]) -> Figure:
    """As `sheet`, with the slower layout that makes room for long names, outer legends and colour bars."""
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / 2)
    figure = _Sheet((6.8 * columns, 4 * rows), dpi=100, layout=ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.12))
    FigureCanvasAgg(figure)
    for panel, part in zip(panels, figure.subfigures(rows, columns, squeeze=False).flat, strict=False):
        panel(ax=part.subplots())
    return figure


def checked_format(path: Path) -> str:
    """The format that a picture's name asks for."""
    if path.suffix.lower()[1:] not in FORMATS:
        raise InputError(f"a picture's name must end in {', '.join(f'.{kind}' for kind in FORMATS)}; got {path}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    return path.suffix.lower()[1:]


def save(figure: Figure, path: Path) -> None:
    """Write the figure whole or not at all."""
    kind = checked_format(path)
    with write_whole(path) as temporary:
        if kind == "png":
            temporary.write_bytes(as_png(figure))
        else:
            figure.savefig(temporary, format=kind)


def as_png(figure: Figure) -> bytes:
    """The figure as the bytes of a PNG file, compressed lightly for speed."""
    file = BytesIO()
    FigureCanvasAgg(figure).print_png(file, pil_kwargs={"compress_level": 3})
    return file.getvalue()


def describe(subject: "Subject") -> str:
    """The model in one line."""
    parts = [str(subject.model)]
    if subject.model.changes:
        parts.append(style.counted(len(subject.model.changes), "timed change"))
    if subject.is_conditioned:
        parts.append("conditioned on survival")
    return "; ".join([*parts, f"seed {subject.seed}"])


def pictures_of(scenario: "Scenario") -> dict[str, Callable[[Any, Path], None]]:
    """By file name, what writes the pictures of `fvagents run`. A sample's tree is kept, to draw the run again."""
    from fvagents.storage.runs import TREE_SAMPLE
    from fvagents.storage.tables import write_table
    from fvagents.viz.trees import tree_sample

    if scenario.sample is not None or not scenario.genealogy:
        return {OVERVIEW: _write_overview}
    return {TREE_SAMPLE: lambda population, path: write_table(tree_sample(population), path), OVERVIEW: _write_overview}


def _write_overview(source: "Plottable", path: Path) -> None:
    try:
        save(overview(source), path)
    except (ValueError, ArithmeticError, RuntimeError, MemoryError) as error:
        # As an InputError it becomes a warning, and the run is finished without its picture.
        raise InputError(f"it could not be drawn ({error})") from error
