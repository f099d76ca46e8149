"""A selective sweep started by one intervention, and the mark that it leaves on the genealogy."""

import numpy as np

import fvagents as fv


def sweep(n=1000, sigma=100.0, rng=None):
    """Place one favoured mutant, again each time that it is lost, until it fixes."""
    population = fv.Population(
        n,
        theta=0,
        mutation=fv.FiniteAlleles({"wild": 1, "favoured": 0}),
        selection=fv.Fertility({"wild": 0, "favoured": sigma}),
        genealogy="tree",  # the default start brings a neutral tree
        collect={"favoured": fv.collectors.frequency("favoured"), "height": "tree_height"},
        dt=0.02,
        rng=rng,
    )
    attempts = 0
    while population.measure.frequency("favoured") < 1:
        population.random.choice(population.individuals).type = "favoured"
        population.run(stop="fixation")
        attempts += 1
    return population, attempts


def fixation_probability(n, sigma):
    g = 1 + 2 * sigma / n
    return (1 - 1 / g) / (1 - g**-n)


if __name__ == "__main__":
    population, attempts = sweep(rng=1)
    print(population.history[["t", "favoured", "height"]].tail(10).to_string(index=False))
    mean = np.mean([sweep(rng=seed)[1] for seed in range(200)])
    print(f"\nThis took {attempts} attempts. 200 sweeps took {mean:.2f} on average; theory says", end=" ")
    print(f"{1 / fixation_probability(1000, 100):.2f}.")
