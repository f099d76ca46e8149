"""The report: one HTML page that needs no other file, no script and no network.

Its pictures are written as SVG by hand. It holds hundreds, which matplotlib would take as long to draw as they to run.
"""

import math
import platform
from dataclasses import dataclass
from html import escape
from importlib.metadata import version
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.ticker import Locator, LogLocator, MaxNLocator

from fvagents import __version__
from fvagents.verification.case import Case, Finding, Picture, Series
from fvagents.verification.catalogue import GROUPS, catalogue
from fvagents.verification.runner import FALSE_ALARM, Verification

_MOST_OPEN = 20
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 1320px; margin: 0 auto;
  padding: 16px 24px 48px }
h1 { font-size: 1.6em; margin-bottom: .4em }
h2 { display: inline; font-size: 1.15em }
a { color: #0072b2 }
.banner { font-size: 1.2em; padding: .6em 1em; border-radius: 6px }
.pass { background: #e0f3ec; color: #00573f }
.fail { background: #fde6d8; color: #8f3200 }
.overview { display: flex; flex-wrap: wrap; gap: 0 48px; align-items: start; margin-bottom: 24px }
.overview > * { flex: 1 1 420px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100% }
th, td { padding: 2px 8px; border-bottom: 1px solid #e6e6e6; text-align: right }
tr > :first-child { text-align: left; padding-left: 0 }
td + td, th { white-space: nowrap }
section > details > summary { padding: 10px 0; border-top: 1px solid #ccc }
summary { cursor: pointer }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)); gap: 16px;
  margin-bottom: 24px }
article { border: 1px solid #ddd; border-radius: 6px; padding: 10px 12px; font-size: 13px; overflow-wrap: anywhere }
article h3 { font: 600 13px ui-monospace, monospace; margin: 0 0 6px }
article p { margin: 6px 0 }
.verdict { padding: 1px 7px; border-radius: 4px; font-weight: 600 }
.fault { white-space: pre-wrap; padding: 4px 7px }
.quiet { color: #5f5f5f }
svg { display: block; width: 100%; font-size: 11px; fill: #444 }
svg path { fill: none }
.grid { stroke: #e8e8e8 } .zero { stroke: #999 } .band { fill: #56b4e9; opacity: .18 }
.dots { stroke-linecap: round; opacity: .85 } .dashed { stroke-dasharray: 5 3 }
"""


def headline(run: Verification) -> str:
    total = len(run.cases)
    finished = len(run.finished)
    failed = len(run.failed)
    if finished < total:
        return f"Interrupted after {finished} of {total} cases, of which {failed} failed."
    if failed:
        return f"{failed} of {total} {'cases' if total > 1 else 'case'} failed."
    return f"All {total} cases passed." if total > 1 else "The case passed."


def extent(run: Verification) -> str:
    """How much of the catalogue a run covers, so that a pass on a few cases is not taken for a pass on all."""
    finished = len(run.finished)
    known = len(catalogue())
    held = f"all {known}" if finished == known else f"{finished} of the {known}"
    return f"The report holds {held} cases that fvagents has."


def page(run: Verification, command: str) -> str:
    """`command` is the one that repeats this run."""
    groups = {group: [*cases] for group, cases in groupby(run.finished, lambda case: case.group)}
    rows = "".join(_row(run, group, cases) for group, cases in groups.items())
    sections = [_section(run, "failures", "Failures", run.failed, True)] if run.failed else []
    for group, cases in groups.items():
        sections.append(_section(run, group, GROUPS[group], cases, len(cases) <= _MOST_OPEN or len(groups) == 1))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", "mesa"))
    passed = len(run.finished) == len(run.cases) and not run.failed
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>fvagents: simulation against theory</title>
<style>{_STYLE}</style>
<h1>fvagents: simulation against theory</h1>
<p class="banner {"pass" if passed else "fail"}"><b>{headline(run)}</b> {extent(run)}</p>
<div class="overview">
<div>
<p>Each case draws a sample and tests it against a law that is known exactly. A case <b>fails</b> if its p-value is
below {run.threshold:.2g}, or if a claim that it computes (marked ✓ or ✗) is untrue. So a correct simulator fails any
case at all in at most about {FALSE_ALARM:.1%} of runs. Small p-values above the threshold are to be expected
among many cases.</p>
<p><b>The pictures.</b> Dots are simulated. Bars and solid lines are exact, and a dashed line is a limit or a rival
law. The strip below shows the residuals, simulated minus exact, in standard errors; all but a few should lie in the
shaded band of ±3.</p>
<p><b>The numbers.</b> Under each picture are a few expected and observed values, with the standard error of their
difference. The p-value tests the whole law, and not these values alone.</p>
<p><b>Transition matrices.</b> Where the dots follow a diagonal, each stands for a pair of states: how often a step led
from one to the other, against the exact chance of that. Steps 1 to 3 are those that are expected most often.</p>
<p><b>States</b> have a letter for each individual's type. On infinite alleles the letter is the type's class, and
plus signs or numbers tell the types apart: A+AA+B holds three types, two of them of class A.</p>
<p><b>p-values.</b> A case may hold several tests. Its p-value is the least of theirs times their number, so it is often
1.</p>
<p class="quiet">To repeat this run: <code>{escape(command)}</code><br>
fvagents {__version__}, Python {platform.python_version()}, {libraries}</p>
</div>
<div><table><tr><th>Group<th>Cases<th>Least p<th>Verdict</tr>{rows}</table></div>
</div>
{"".join(sections)}
</html>
"""


def _verdict(failed: bool) -> str:
    word = "fail" if failed else "pass"
    return f'<span class="verdict {word}">{word}</span>'


def _row(run: Verification, group: str, cases: list[Case]) -> str:
    results = [run.results[case.name] for case in cases]
    least = min((result.p_value for result in results if isinstance(result, Finding)), default=None)
    return (
        f'<tr><td><a href="#{group}">{group}</a> '
        f'<span class="quiet">{escape(GROUPS[group])}</span><td>{len(cases)}'
        f"<td>{'' if least is None else f'{least:.2g}'}<td>{_verdict(any(map(run.faults, cases)))}</tr>"
    )


def _section(run: Verification, anchor: str, title: str, cases: list[Case], is_open: bool) -> str:
    # A browser opens closed details when a link leads inside them.
    return (
        f"<section><details{' open' * is_open}><summary><h2>{escape(title)}</h2> "
        f'<span class="quiet">{len(cases)} {"cases" if len(cases) > 1 else "case"}</span></summary>'
        f'<div class="cards" id="{anchor}" style="scroll-margin-top: 56px">'
        f"{''.join(_card(run, case) for case in cases)}</div></details></section>\n"
    )


def _card(run: Verification, case: Case) -> str:
    result = run.results[case.name]
    faults = run.faults(case)
    figures = picture = readings = claims = tests = ""
    if isinstance(result, Finding):
        figures = f" p = {result.p_value:.2g}, sample of {result.sample:,}"
        picture = svg(result.picture)
        for name, expected, observed, error in result.readings:
            readings += f"<tr><td>{escape(name)}<td>{expected:.5g}<td>{observed:.5g}<td>{error:.2g}</tr>"
        readings = f"<table><tr><th><th>Expected<th>Observed<th>s.e.</tr>{readings}</table>"
        claims = "".join(f"<p>{'✓' if holds else '✗'} {escape(claim)}</p>" for claim, holds in result.claims.items())
        rows = "".join(f"<tr><td>{escape(name)}<td>{p:.2g}</tr>" for name, p in result.tests.items())
        tests = f'<details class="quiet"><summary>p-value of each test</summary><table>{rows}</table></details>'
    setting = escape(case.setting).replace(" = ", "&nbsp;=&nbsp;")
    reasons = "".join(f'<p class="fault fail">{escape(fault)}</p>' for fault in faults)
    return (
        f"<article><h3>{escape(case.name)}</h3><p>{_verdict(bool(faults))}{figures}</p>{picture}{readings}{reasons}"
        f'<p>{escape(case.law)}</p>{claims}<p class="quiet">{setting}</p>{tests}</article>\n'
    )


_WIDTH, _HEIGHT, _LEFT, _RIGHT = 400, 272, 54, 388
_TOP, _BOTTOM, _STRIP_TOP, _STRIP_BOTTOM = 6, 164, 178, 230
_BAND = 3
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_EXACT, _SIMULATED, _STAGES = "#56b4e9", "#222", ("#e69f00", "#009e73", "#0072b2")
_RIVAL = "#d55e00"
_SIGNS = {"dots": "●", "line": "━", "bars": "■", "dashed": "╍"}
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
        low, high = (10**self.low, 10**self.high) if self.log else (self.low, self.high)
        locator: Locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole)
        if self.log:
            locator = LogLocator(subs=(1,) if self.high - self.low > 2.2 else (1, 2, 5), numticks=99)
        return [(self(x), f"{round(x, 10) + 0.0:,g}") for x in locator.tick_values(low, high) if low <= x <= high]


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
    parts.append(_strip(x, *picture.residuals))
    label = escape(f"{picture.y_label} against {picture.x_label}")
    drawing = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
    return _legend(picture.series, colours) + drawing


def _colours(series: list[Series]) -> dict[str, str]:
    """A line and dots with one label are the exact law and the sample at one n, and share a colour."""
    labels = [one.label for one in series]
    stages = iter(_STAGES)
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
    parts = [f'<path class="grid" d="{grid}"/>']
    parts += [_text(_LEFT - 4, place + 4, text, "end") for place, text in y_ticks]
    parts += [_text(place, _STRIP_BOTTOM + 16, text) for place, text in x_ticks]
    parts.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 7, picture.x_label))
    parts.append(_text(11, (_TOP + _BOTTOM) / 2, picture.y_label, turn=-90))
    return "".join(parts)


def _marks(style: str, xs: Any, ys: Any, colour: str, y: _Axis | None = None) -> str:
    points = [f"{a:.1f} {b:.1f}" for a, b in zip(xs, ys, strict=True)]
    if style == "dots":
        path = "".join(f"M{point}h0" for point in points)
        width = 5 if len(points) < 70 else 3.2
    elif style == "bars" and y:
        path = "".join(f"M{point}V{y(0):.1f}" for point in points)
        width = 0.8 * np.diff(xs).min(initial=80)
    else:
        path = "M" + "L".join(points)
        width = 1.8
    return f'<path class="{style}" d="{path}" stroke="{colour}" stroke-width="{width:.1f}"/>'


def _strip(x: _Axis, places: Any, residuals: Any) -> str:
    reach = max(4.5, np.abs(residuals).max(initial=0) * 1.1)
    z = _Axis(-reach, reach, _STRIP_BOTTOM, _STRIP_TOP)
    top = z(_BAND)
    height = z(-_BAND) - z(_BAND)
    band = f'<rect class="band" x="{_LEFT}" y="{top:.1f}" width="{_RIGHT - _LEFT}" height="{height:.1f}"/>'
    tick = _BAND if reach < 10 else round(reach / 1.1)
    labels = "".join(_text(_LEFT - 4, z(value) + 4, f"{value:+}", "end") for value in (-tick, tick))
    zero = f'<path class="zero" d="M{_LEFT} {z(0):.0f}H{_RIGHT}"/>'
    labels += _text(11, z(0), "residual", turn=-90)
    return band + zero + labels + _marks("dots", x(places), z(residuals), _SIMULATED)


def _legend(series: list[Series], colours: dict[str, str]) -> str:
    entries = []
    for label, colour in colours.items():
        signs = "".join(_SIGNS[one.style] for one in series if one.label == label)
        entries.append(f'<span style="color: {colour}">{signs}</span>&nbsp;{escape(label)}')
    return f'<p class="quiet">{" &ensp;".join(entries)}</p>'
