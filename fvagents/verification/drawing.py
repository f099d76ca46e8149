"""A case's picture as SVG. The report holds hundreds, which matplotlib would take as long to draw as they to run."""

import math
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from fvagents.verification.case import Picture, Series

_WIDTH, _HEIGHT, _LEFT, _RIGHT = 400, 292, 54, 388
_TOP, _BOTTOM, _STRIP_TOP, _STRIP_BOTTOM = 26, 184, 198, 250
_BAND = 3
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_EXACT, _SIMULATED, _STAGES = "#56b4e9", "#222", ("#e69f00", "#009e73", "#0072b2")
_RIVAL = "#d55e00"
_LETTER_WIDTH = 6.2


@dataclass
class _Axis:
    low: float
    high: float
    start: float
    end: float
    log: bool = False

    @classmethod
    def around(cls, values: np.ndarray, start: float, end: float, log: bool, margin: float = 0.0) -> "_Axis":
        values = np.log10(values) if log else values
        margin = margin or 0.04 * np.ptp(values) or 0.5
        return cls(values.min() - margin, values.max() + margin, start, end, log)

    def __call__(self, values: Any) -> Any:
        share = ((np.log10(values) if self.log else np.asarray(values)) - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)

    def ticks(self, whole: bool = False) -> list[tuple[float, str]]:
        if self.log:
            steps = (1,) if self.high - self.low > 2.2 else (1, 2, 5)
            powers = range(math.floor(self.low), math.ceil(self.high))
            values = [m * 10.0**e for e in powers for m in steps if self.low <= e + math.log10(m) <= self.high]
        else:
            values = [*MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole).tick_values(self.low, self.high)]
            values = [value for value in values if self.low <= value <= self.high]
        return [(self(value), f"{round(value, 10) + 0.0:,g}") for value in values]


def svg(picture: Picture) -> str:
    xs, ys = (np.concatenate([getattr(series, name) for series in picture.series]).astype(float) for name in "xy")
    bars = next((series for series in picture.series if series.style == "bars"), None)
    gap = 0 if bars is None else np.diff(bars.x).min(initial=np.ptp(xs) or 1)
    x = _Axis.around(xs, _LEFT, _RIGHT, picture.log_x, 0.7 * gap)
    y = _Axis.around(ys if bars is None else np.append(ys, 0), _BOTTOM, _TOP, picture.log_y)
    parts = [_frame(picture, x, y, whole=bars is not None)]
    colours = _colours(picture.series)
    for series in picture.series:
        parts.append(_marks(series.style, x(series.x), y(series.y), colours[series.label], y))
    parts += [_strip(x, *picture.residuals), _legend(picture.series, colours)]
    label = escape(f"{picture.y_label} against {picture.x_label}")
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _colours(series: list[Series]) -> dict[str, str]:
    """A line and dots with one label are the exact law and the sample at one n, and share a colour."""
    labels, stages = [one.label for one in series], iter(_STAGES)
    colours = {one.label: {"dots": _SIMULATED, "dashed": _RIVAL}.get(one.style, _EXACT) for one in series}
    return {label: next(stages) if labels.count(label) > 1 else colour for label, colour in colours.items()}


def _text(x: float, y: float, text: str, anchor: str = "middle", turn: int = 0) -> str:
    turned = f' transform="rotate({turn} {x:.0f} {y:.0f})"' if turn else ""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{turned}>{escape(text)}</text>'


def _frame(picture: Picture, x: _Axis, y: _Axis, whole: bool) -> str:
    x_ticks, y_ticks = x.ticks(whole), y.ticks()
    if names := picture.names:
        # As many names as fit side by side.
        room = (_RIGHT - _LEFT) / (_LETTER_WIDTH * (max(map(len, names)) + 2.5))
        x_ticks = [(x(i), names[i]) for i in range(0, len(names), math.ceil(len(names) / room))]
    grid = "".join(f"M{_LEFT} {place:.0f}H{_RIGHT}" for place, _ in y_ticks)
    grid += "".join(
        f"M{place:.0f} {_TOP}V{_BOTTOM}M{place:.0f} {_STRIP_TOP}V{_STRIP_BOTTOM + 4}" for place, _ in x_ticks
    )
    return "".join(
        [
            f'<path class="grid" d="{grid}"/>',
            *(_text(_LEFT - 4, place + 4, text, "end") for place, text in y_ticks),
            *(_text(place, _STRIP_BOTTOM + 16, text) for place, text in x_ticks),
            _text((_LEFT + _RIGHT) / 2, _HEIGHT - 7, picture.x_label),
            _text(11, (_TOP + _BOTTOM) / 2, picture.y_label, turn=-90),
        ]
    )


def _marks(style: str, xs: Any, ys: Any, colour: str, y: _Axis | None = None) -> str:
    points = [f"{a:.1f} {b:.1f}" for a, b in zip(xs, ys, strict=True)]
    if style == "dots":
        path, width = "".join(f"M{point}h0" for point in points), 5 if len(points) < 70 else 3.2
    elif style == "bars" and y:
        path, width = "".join(f"M{point}V{y(0):.1f}" for point in points), 0.8 * np.diff(xs).min(initial=80)
    else:
        path, width = "M" + "L".join(points), 1.8
    return f'<path class="{style}" d="{path}" stroke="{colour}" stroke-width="{width:.1f}"/>'


def _strip(x: _Axis, places: Any, residuals: Any) -> str:
    reach = max(4.5, np.abs(residuals).max(initial=0) * 1.1)
    z = _Axis(-reach, reach, _STRIP_BOTTOM, _STRIP_TOP)
    top, height = z(_BAND), z(-_BAND) - z(_BAND)
    band = f'<rect class="band" x="{_LEFT}" y="{top:.1f}" width="{_RIGHT - _LEFT}" height="{height:.1f}"/>'
    tick = _BAND if reach < 10 else round(reach / 1.1)
    labels = "".join(_text(_LEFT - 4, z(value) + 4, f"{value:+}", "end") for value in (-tick, tick))
    zero = f'<path class="zero" d="M{_LEFT} {z(0):.0f}H{_RIGHT}"/>'
    return (
        band
        + zero
        + labels
        + _text(11, z(0), "residual", turn=-90)
        + _marks("dots", x(places), z(residuals), _SIMULATED)
    )


def _legend(series: list[Series], colours: dict[str, str]) -> str:
    parts, left = [], _LEFT - 24.0
    for label, colour in colours.items():
        for style in (one.style for one in series if one.label == label):
            if style == "bars":
                parts.append(f'<rect x="{left + 4:.0f}" y="6" width="12" height="10" fill="{colour}"/>')
            else:
                places = [left + 9] if style == "dots" else [left, left + 18]
                parts.append(_marks(style, places, [11] * len(places), colour))
        parts.append(_text(left + 22, 15, label, "start"))
        left += 32 + _LETTER_WIDTH * len(label)
    return "".join(parts)
