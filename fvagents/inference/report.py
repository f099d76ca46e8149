"""A fit as people read it, in text or in HTML."""

import html
import math
import sys
import textwrap
from typing import TYPE_CHECKING

from fvagents.inference.prediction import figure, span

if TYPE_CHECKING:
    from fvagents.inference.fitting import Fit, Pool

# A paragraph, or a table whose first row is its header.
Part = str | list[tuple[str, ...]]


def of_fit(fit: "Fit") -> list[Part]:
    """The data, the estimates, the test of alpha = 0 and the frequency counts."""
    test = fit.ewens_test
    if fit.pool:
        verdict = _of_pool(fit, fit.pool)
    elif not test.statistic:
        verdict = f"The estimate of alpha is 0, so the Ewens model fits as well ({_p(test.p_value)})."
    else:
        verdict = (
            f"Test of alpha = 0 (the Ewens model, theta = {figure(test.theta)}): "
            f"likelihood-ratio statistic {figure(test.statistic)}; given n and k, {_p(test.p_value)}."
        )
    expected_heading = "Expected" if fit.predictor is fit.model else "Expected from the pool"
    classes: list[tuple[str, ...]] = [("Times seen", "Types observed", expected_heading)]
    for least, most, observed, expected in fit.size_classes():
        name = str(least) if least == most else f"{least} or more" if most == fit.n else f"{least} to {most}"
        classes.append((name, figure(observed), f"{expected:,.1f}"))
    return [
        f"Ewens-Pitman fit to n = {fit.n:,} items of k = {fit.k:,} types",
        *([f"Read as {fit.spectrum.source}"] if fit.spectrum.source else []),
        [
            ("", "Estimate", f"{100 * fit.level:g}% profile interval"),
            ("alpha (discount)", figure(fit.alpha), span(*fit.alpha_interval)),
            ("theta (concentration)", figure(fit.theta), span(*fit.theta_interval)),
            ("log-likelihood", f"{fit.log_likelihood:,.4f}", ""),
        ],
        verdict,
        classes,
    ]


def _of_pool(fit: "Fit", pool: "Pool") -> str:
    low, high = pool.size_interval
    sizes = f"{low:,} or more" if high == math.inf else span(low, high)
    found = (
        f"pool of {pool.size:,} types ({100 * fit.level:g}% interval {sizes}), with log-likelihood "
        f"{pool.log_likelihood:,.4f} at alpha = {figure(pool.model.alpha)}"
    )
    if fit.predictor is pool.model:
        return (
            f"The counts are too even for the Ewens model above ({_p(pool.p_value)}). They fit a finite {found}. "
            "Predictions are made under it, and their intervals allow for both."
        )
    return (
        f"The counts give no clear sign that the types can run out ({_p(pool.p_value)}), so predictions keep to the "
        f"model above. Their intervals also allow for finite pools, of which the likeliest is a {found}."
    )


def _p(p_value: float) -> str:
    return f"p = {p_value:.3g}" if p_value > 1e-300 else "p < 1e-300"


def as_text(parts: list[Part]) -> str:
    """Wrapped paragraphs and aligned tables, which any console can print."""
    blocks = []
    for part in parts:
        if isinstance(part, str):
            blocks.append(textwrap.fill(part, 100, break_on_hyphens=False))
        else:
            first, *others = (max(map(len, column)) for column in zip(*part, strict=True))
            lines = ("   ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in part)
            blocks.append("\n".join(line.rstrip() for line in lines))
    # Only a file's own headings can be other than ASCII.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return "\n\n".join(blocks).encode(encoding, "backslashreplace").decode(encoding)


def as_html(parts: list[Part]) -> str:
    """The same for a notebook, with all text escaped."""

    def line(row: tuple[str, ...], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    blocks = [
        f"<p>{html.escape(part)}</p>"
        if isinstance(part, str)
        else f"<table>{line(part[0], 'th')}{''.join(line(row, 'td') for row in part[1:])}</table>"
        for part in parts
    ]
    # The classes keep notebooks from typesetting a heading that holds dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'
