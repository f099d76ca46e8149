"""A heritable trait under selection: body size is passed on, mutates in small steps, and raises fertility."""

import numpy as np

import fvagents as fv

LARGEST = 10.0


class Beetle(fv.Individual):
    def __init__(self, model):
        super().__init__(model)
        self.size = 0.0  # a newborn starts with its parent's

    def on_mutation(self, old_type):
        self.size = float(np.clip(self.size + self.model.rng.normal(0, 0.5), -LARGEST, LARGEST))


def mean_size(population):
    return np.mean(population.agents.get("size"))


def build(n=200, theta=2.0, selected=True, rng=None):
    return fv.Population(
        n,
        theta,
        agent_class=Beetle,
        selection=fv.Fertility("size", bounds=(-LARGEST, LARGEST)) if selected else None,
        collect={"mean_size": mean_size},
        dt=2,
        rng=rng,
    )


if __name__ == "__main__":
    for selected in (True, False):
        history = build(selected=selected, rng=1).run(until=20).history
        print(f"\nWith{'' if selected else 'out'} selection")
        print(history[["t", "k", "mean_size"]].to_string(index=False))
