"""What all plots share: colours, and labels that stay plain text."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from fvagents._support.errors import InputError

# Paul Tol's "muted" scheme, whose colours colour-blind readers can tell apart.
COLOURS = ("#332288", "#CC6677", "#88CCEE", "#DDCC77", "#117733", "#882255", "#44AA99", "#999933", "#AA4499")
BLUE, PALE_BLUE, POOLED, POOLED_LINE, INK = "#0072B2", "#A6CFE8", "#DDDDDD", "#999999", "#222222"

TIME, GENERATIONS = "time t (diffusion units)", "generation"
CLASSES = "Numbers count the mutations carried."
THEORY: dict[str, Any] = {"color": INK, "linestyle": "--", "linewidth": 1.2}
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}

#: Draws on the axes that it is given as `ax=`.
Panel = Callable[..., object]
#: A legend's artists and their names. A colour stands for a line of that colour.
Entries = Sequence[tuple[Any, str]]
#: Sentences that say what was pooled or left out, or a mapping of such sentences to whether each holds.
Notes = Iterable[str] | Mapping[str, object]

_MOST_TICKS = 12
_NOTE_POINTS = 8.5
# In font sizes: a legend's row, a letter, and an entry's handle with the gaps around it.
_ROW = 1.4
_LETTER = 0.58
_HANDLE = 3.3


def prepared(ax: Axes | None) -> Axes:
    """The given axes, or those of a new pyplot figure, which a notebook shows."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7, 4.2), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, or None; got {ax!r:.200}")
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return ax


def points(ax: Axes) -> tuple[float, float]:
    """The width and height of the axes, in the unit of font sizes."""
    return ax.bbox.width * 72 / ax.figure.dpi, ax.bbox.height * 72 / ax.figure.dpi


def labelled(ax: Axes, title: str, x: str, y: str, notes: Notes = (), key: Entries = ()) -> Axes:
    """Finish a plot, once its y axis has its limits and its scale.

    The notes go under the title. The legend has the `key`, and then each artist that has a label.
    """
    artists, names = ax.get_legend_handles_labels()
    named = dict(zip(names, artists, strict=True))
    if entries := [*key, *((artist, name) for name, artist in named.items())]:
        _legend_above(ax, entries)
    notes = [note for note in notes if notes[note]] if isinstance(notes, Mapping) else notes
    lines = textwrap.wrap(" ".join(notes), max(int(points(ax)[0] / (0.53 * _NOTE_POINTS)), 20))
    if lines:
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "bottom"}
        ax.annotate("\n".join(lines), (0, 1), (0, 4), size=_NOTE_POINTS, color="#555555", gid="note", **place, **PLAIN)
    # A fixed y spares matplotlib a search for the title's place.
    pad = 7 + 1.35 * _NOTE_POINTS * max(len(lines), 1)
    ax.set_title(title, loc="left", y=1, pad=pad, size=11, weight="bold", **PLAIN)
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    return ax


def legend(ax: Axes, entries: Entries, title: str = "", **options: Any) -> None:
    options |= {"fontsize": _NOTE_POINTS, "frameon": False, "title_fontsize": 9, "loc": "upper left"}
    artists = [Line2D([], [], color=x, linewidth=2) if isinstance(x, str) else x for x, _ in entries]
    # The names are set afterwards, because matplotlib hides one that starts with an underscore.
    box = ax.legend(artists, ["-"] * len(entries), title=title, **options)
    box.get_title().set(**PLAIN)
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=name, **PLAIN)


def _legend_above(ax: Axes, entries: Entries) -> None:
    """A legend in a strip of its own above the data."""
    width, height = (side / _NOTE_POINTS for side in points(ax))

    def fits(columns: int) -> bool:
        parts = np.array_split([len(name) for _, name in entries], columns)
        return sum(_HANDLE + _LETTER * part.max() for part in parts) <= width

    columns = next((columns for columns in range(len(entries), 1, -1) if fits(columns)), 1)
    # Long names are cut rather than take over half of the plot.
    if columns < (fewest := math.ceil(len(entries) / max(int(0.5 * height / _ROW), 1))):
        columns = fewest
        letters = max(int((width / fewest - _HANDLE) / _LETTER), 4)
        entries = [(artist, name_of(name, letters)) for artist, name in entries]
    share = min((_ROW * math.ceil(len(entries) / columns) + 0.9) / height, 0.7)

    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array(ax.get_ylim()))
    ticks = ax.get_yticks()
    slack = 1e-9 * (high - low)
    ax.set_yticks(ticks[abs(scale.transform(ticks) - (low + high) / 2) <= (high - low) / 2 + slack])
    ends = scale.inverted().transform(np.array([low, high, low + (high - low) / (1 - share)]))
    ax.spines["left"].set_bounds(ends[0], ends[1])
    ax.set_ylim(ends[0], ends[2])
    gaps: dict[str, Any] = {"handlelength": 1.7, "handletextpad": 0.5, "columnspacing": 1.1, "labelspacing": 0.3}
    legend(ax, entries, ncols=columns, borderaxespad=0, **gaps)


def colour_bar(ax: Axes, drawn: Any, label: str, **options: Any) -> Any:
    bar = ax.figure.colorbar(drawn, ax=ax, pad=0.02, aspect=30, **options)
    bar.set_label(label, **PLAIN)
    bar.outline.set_visible(False)
    return bar


def finite_range(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)


def ink_on(fill: Any) -> str:
    """The colour in which text can be read on this one."""
    return "white" if np.dot(to_rgb(fill), (0.3, 0.6, 0.1)) < 0.55 else INK


def counted(number: int, noun: str) -> str:
    """A number of things, as in "1 sample" or "2,000 samples"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def name_of(value: Any, most: int = 32) -> str:
    """A user's type, column or setting as one short line."""
    text = " ".join((f"{value:.6g}" if isinstance(value, float) else str(value)).split())
    text = "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def name_ticks(axis: Any, values: Any) -> None:
    """Name the places 0, 1, ... on an axis by these values."""
    places = range(0, len(values), math.ceil(len(values) / _MOST_TICKS))
    shown = [values[place] for place in places]
    names = [f"{x:.3g}" if isinstance(x, float) else name_of(x, 48) for x in shown]
    if len(set(names)) < len(names):
        names = [name_of(x, 100) for x in shown]
    room = 64 // len(names) if axis.axis_name == "x" else 22
    is_crowded = max(len(word) for name in names for word in name.split() or [""]) > room and axis.axis_name == "x"
    slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    names = [textwrap.fill(name, 22 if is_crowded else room) for name in names]
    axis.set_ticks(places, names, size=9, **slant, **PLAIN)


def in_full(*axes: Axis) -> None:
    """Write ticks as plain numbers, with no offset and no mathtext, which is slow to load."""
    for axis in axes:
        axis.set_major_formatter(lambda value, _: _number(value))


def _number(value: float) -> str:
    digits, _, power = f"{value:.9e}".partition("e")
    digits = digits.rstrip("0").rstrip(".")
    if -5 < int(power) < 6 or len(digits) > 5:
        return f"{value + 0:,.10g}".replace("-", "−")
    raised = str(int(power)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"{digits.replace('-', '−')}×10{raised}".removeprefix("1×")


def logarithmic(ax: Axes, which: str) -> None:
    """Give the x or y axis a log scale with few ticks. Call it after drawing."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5), numticks=9))
    axis.set_minor_locator(NullLocator())
    in_full(axis)
