"""The mean number of types in the urn, beside that of Pitman's sampling formula."""

import pandas as pd

import fvagents as fv

N = 50


def compare(**options: object) -> pd.DataFrame:
    summary = fv.sweep("sweep-types", n=N, **options).summary()
    table = summary[["theta", "policy.alpha", "k_mean", "k_se"]].set_axis(["theta", "alpha", "simulated", "se"], axis=1)
    return table.assign(exact=[fv.EwensPitman(row.alpha, row.theta).blocks(N).mean() for row in table.itertuples()])


if __name__ == "__main__":
    print(compare(out="runs/sweep-types").round(3).to_string(index=False))
