"""The Wright-Fisher policy. It is written on the interface that users have."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fvagents._support.errors import InputError
from fvagents._support.values import Generations, Value, register
from fvagents.policies.base import Policy

if TYPE_CHECKING:
    from fvagents.agents.population import Population


@register("policy", "wright-fisher")
@dataclass(frozen=True, eq=False)
class WrightFisher(Policy, Value):
    """Separate generations: at each whole one, everyone is replaced at once.

    Each parent is drawn independently, with a chance in proportion to its fitness. Mutation and recombination go on
    between the generations, at their rates.

    Example:
        >>> pop = fv.Population(100, 0, policy=fv.WrightFisher(), rng=1).run(fv.generations(3))
        >>> pop.births
        300
    """

    every = Generations(1)
    selects = True

    def choose(self, population: "Population", rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        fitnesses = population.fitnesses
        n = len(fitnesses)
        least, best = fitnesses.min(), fitnesses.max()
        if not 0 < best < np.inf:
            raise InputError(f"the best fitness is {best:g}, so the next generation has no parents; keep some above 0")
        # The fitness that everyone has picks a uniform parent. Only the excess over it needs a search.
        parents = rng.integers(n, size=n)
        if least < best:
            sums = ((fitnesses - least) / best).cumsum()
            excess = sums[-1]
            count = rng.binomial(n, excess / (excess + n * (least / best)))
            children = rng.choice(n, count, replace=False, shuffle=False)
            draws = rng.random(count) * excess
            order = draws.argsort()  # The searches are several times faster in order.
            parents[children[order]] = sums.searchsorted(draws[order], side="right")
        return parents, np.arange(n)
