"""Mutation from a matrix of rates."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import register
from fvagents.forces.mutation import MatrixMutation


@register("mutation", "rates")
@dataclass(frozen=True, eq=False)
class RateMutation(MatrixMutation):
    """Mutation among the types 0..K−1, at a rate for each pair. The rates stand for `theta`, so leave that out.

    The population's θ is then twice the largest total rate at which a type mutates.

    Args:
        rates: `rates[x][y]` is the rate at which an individual of type x turns into y, in a unit of time. The diagonal
            is 0, or else makes each row sum to 0, as in a generator.
        per_generation: Whether the rates are for one generation instead.

    Example:
        >>> mutation = fv.RateMutation([[0, 1e-3], [2e-4, 0]], per_generation=True)
        >>> fv.Population(1000, mutation=mutation, rng=1).theta
        2.0
    """

    matrix: ArrayLike = field(init=False, repr=False)
    rates: ArrayLike
    per_generation: bool = False

    def __post_init__(self) -> None:
        self._check_labels("rates")
        rates = checks.table("rates", self.rates, 2)
        flows = rates - np.diag(rates.diagonal())
        leaving = flows.sum(axis=1)
        if flows.min() < 0:
            raise InputError(f"rates must be at least 0 off the diagonal; got {flows.min():g}")
        if rates.diagonal().any() and not np.allclose(rates.diagonal(), -leaving, rtol=1e-6, atol=0):
            raise InputError(
                "the diagonal of rates must be 0, or make each row sum to 0; for chances that sum to 1 use "
                "MatrixMutation"
            )
        fastest = leaving.max() or 1.0
        self._settle(rates=rates, matrix=flows / fastest + np.diag(1 - leaving / fastest), _fastest=leaving.max())
        self._settle(per_generation=checks.flag("per_generation", self.per_generation))

    def own_theta(self, scale: int) -> float:
        return float(f"{2 * vars(self)['_fastest'] * (scale if self.per_generation else 1):.15g}")
