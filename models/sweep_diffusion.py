"""E X², for the frequency X of one allele at time 0.5, beside its exact value at each n and the diffusion's."""

import pandas as pd

import fvagents as fv
from fvagents.theory import diffusion_moment

T, THETA, BASE, START = 0.5, 4, 0.5, 0.25


def exact(n: int) -> float:
    """Two draws with replacement are one individual with chance 1/n, and two different ones otherwise."""
    one, two = diffusion_moment([1, 2], T, theta=THETA, p=BASE, x=START, n=n)
    return one / n + two * (1 - 1 / n)


def compare(**options: object) -> pd.DataFrame:
    results = fv.sweep("sweep-diffusion", until=T, theta=THETA, **options).results
    table = (results["x"] ** 2).groupby(results["n"]).agg(simulated="mean", se="sem").reset_index()
    return table.assign(exact=table["n"].map(exact), diffusion=diffusion_moment(2, T, theta=THETA, p=BASE, x=START))


if __name__ == "__main__":
    print(compare(out="runs/sweep-diffusion").round(4).to_string(index=False))
