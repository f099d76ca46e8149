"""Quick draws for the allele's path. Large counts are nearly normal, so no exact engine may use them."""

import math
from statistics import NormalDist

import numpy as np

from fvagents._support.compiled import inline, piece
from fvagents.state.random import below, exponential, uniform
from fvagents.state.record import CoreState

# A normal law cut off at 3.3, so that no step leaps over the end of its range.
_NORMALS = np.array([NormalDist().inv_cdf((i + 0.5) / 1024) for i in range(1024)])
_NORMALS /= _NORMALS.std()


@inline
def normal(s: CoreState) -> float:
    return _NORMALS[below(s, len(_NORMALS))]


@piece
def binomial(s: CoreState, count: float, chance: float) -> float:
    rarer = min(chance, 1 - chance)
    hits = 0.0
    if count * rarer > 30:
        hits = _nearly_normal(s, count * rarer, count * rarer * (1 - rarer))
    elif count * rarer > 0:
        rate = -math.log1p(-rarer)
        place = np.floor(exponential(s) / rate)
        while place < count:
            hits += 1
            place += 1 + np.floor(exponential(s) / rate)
    return hits if chance <= 0.5 else count - hits


@piece
def hypergeometric(s: CoreState, total: float, marked: float, drawn: float) -> float:
    """How many of the marked are among so many drawn."""
    few_marked, few_drawn = min(marked, total - marked), min(drawn, total - drawn)
    hits = 0.0
    if few_marked * few_drawn > 30 * total:
        mean = few_marked * few_drawn / total
        hits = _nearly_normal(s, mean, mean * (1 - few_marked / total) * (total - few_drawn) / (total - 1))
    else:
        for i in range(int(min(few_marked, few_drawn))):
            hits += uniform(s) * (total - i) < max(few_marked, few_drawn) - hits
    hits = hits if few_drawn == drawn else few_marked - hits
    return hits if few_marked == marked else drawn - hits


@inline
def _nearly_normal(s: CoreState, mean: float, variance: float) -> float:
    """Rounding adds the twelfth to the variance again."""
    return np.floor(mean + math.sqrt(variance - 1 / 12) * normal(s) + 0.5)
