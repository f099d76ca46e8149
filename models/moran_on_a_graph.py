"""The Moran process on a networkx graph: a policy of one's own. Agent i sits on node i."""

import networkx as nx

import fvagents as fv


class BirthDeath(fv.Policy):
    """Everyone reproduces at the same rate (times its weight), and the child replaces a random neighbour."""

    def __init__(self, graph):
        self.neighbours = [list(graph[node]) for node in range(len(graph))]

    def rate(self, population):
        return population.n * (population.n - 1) / 2

    def choose(self, population, rng):
        parent = int(rng.random() * population.n)
        nearby = self.neighbours[parent]
        return parent, nearby[int(rng.random() * len(nearby))]


def fixation_share(graph, sigma, replicates):
    """How often one mutant, on a random node, takes over."""
    n, policy, selection, fixed = len(graph), BirthDeath(graph), fv.Fertility([0, sigma]), 0
    for seed in range(replicates):
        population = fv.Population(n, 0, policy=policy, selection=selection, initial={0: n}, dt=100, rng=seed)
        population.random.choice(population.individuals).type = 1
        fixed += population.run(stop="fixation").measure.count(1) == n
    return fixed / replicates


if __name__ == "__main__":
    # A regular graph changes nothing, and a star amplifies selection (Lieberman, Hauert and Nowak 2005).
    n, sigma = 10, 2.5
    g = 1 + 2 * sigma / n
    print(f"well mixed, in theory: {(1 - 1 / g) / (1 - g**-n):.3f}")
    for name, graph in {"ring": nx.cycle_graph(n), "star": nx.star_graph(n - 1)}.items():
        print(f"{name}, 1000 runs: {fixation_share(graph, sigma, 1000):.3f}")
