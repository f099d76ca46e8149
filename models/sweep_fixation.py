"""The chance that one mutant fixes, beside Moran's exact formula and Kimura's diffusion limit."""

import math

import pandas as pd

import fvagents as fv


def compare(**options: object) -> pd.DataFrame:
    summary, n = fv.sweep("sweep-fixation", **options).summary(), fv.Scenario.read("sweep-fixation").n
    sigmas = summary["selection.sigma.mutant"]
    return pd.DataFrame(
        {
            "sigma": sigmas,
            "simulated": summary["fixed_mean"],
            "se": summary["fixed_se"],
            "exact": [1 / sum((1 + 2 * sigma / n) ** -j for j in range(n)) for sigma in sigmas],
            "diffusion": [math.expm1(-2 * sigma / n) / math.expm1(-2 * sigma) if sigma else 1 / n for sigma in sigmas],
        }
    )


if __name__ == "__main__":
    print(compare(out="runs/sweep-fixation").round(4).to_string(index=False))
