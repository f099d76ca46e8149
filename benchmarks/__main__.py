"""Time the product: `python -m benchmarks [ratios | features] [MODULE ...]`. Both tables are Markdown."""

import argparse
import gc
import math
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Feature, Ratio, seconds

MODULES = sorted(
    {path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"costs", "harness", "peers"},
)


def ratio_row(ratio: Ratio) -> str:
    target = f"≥ {ratio.at_least:g}" if ratio.at_least else f"≤ {ratio.at_most:g}" if ratio.at_most else ""
    verdict = "peer missing" if math.isnan(ratio.value) else ("met" if ratio.met else "**missed**") * bool(target)
    figures = f"{figure(ratio.numerator)} / {figure(ratio.denominator)} {ratio.unit}"
    return f"| {ratio.name} | {figures} | {figure(ratio.value)} | {target} | {verdict} |"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def feature_row(feature: Feature) -> tuple[float, str]:
    """The row, and its rank: how many times dearer the large size is than the work should be."""
    times = []
    for size in feature.sizes:
        call = feature.prepare(size)
        # What earlier rows left behind would make one collection of garbage take longer than this job.
        gc.freeze()
        first = seconds(call, repeats=1, warm=size == feature.sizes[0])
        times.append(min(first, seconds(call, repeats=2, warm=False)) if first < 0.3 else first)
        gc.unfreeze()
    should = [feature.should_cost(size) for size in feature.sizes]
    gap, growth = times[1] / should[1], (times[1] / times[0]) / (should[1] / should[0])
    cells = [f"{size:,}: {figure(time * 1e3)} ms" for size, time in zip(feature.sizes, times, strict=True)]
    return gap, f"| {feature.name} | {' | '.join(cells)} | {gap:.1f} | {growth:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help=f"ratios or features, and any of: {', '.join(MODULES)}")
    words = parser.parse_args().words
    if unknown := set(words) - {"ratios", "features", *MODULES}:
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    modules = [import_module(f"benchmarks.{name}") for name in [word for word in words if word in MODULES] or MODULES]
    if "ratios" in words or "features" not in words:
        print("| Comparison | Figures | Ratio | Target | |\n|---|---|---|---|---|")
        for module in modules:
            for ratio in getattr(module, "ratios", list)():
                print(ratio_row(ratio), flush=True)
    if "features" in words or "ratios" not in words:
        rows = [feature_row(feature) for module in modules for feature in getattr(module, "features", list)()]
        print("\n| Feature | Small | Large | Cost / what it should cost | Growth / the job's |\n|---|---|---|---|---|")
        print(*(row for _, row in sorted(rows, reverse=True)), sep="\n")


if __name__ == "__main__":
    main()
