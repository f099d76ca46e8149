"""The base of all policies, and the interface for users' own."""

from typing import Any, NamedTuple

import numpy as np

from fvagents.engine.state import MUTATION, PROPOSAL, State
from fvagents.errors import InputError
from fvagents.forces.mutation import Mutation
from fvagents.forces.selection import Selection


class Schedule(NamedTuple):
    """What a policy asks of the engine. Events are weighted by thinning between `g_low` and `g_high`."""

    rates: dict[int, float]  # for one individual, by kind of event
    g_low: float
    g_high: float
    k_band: tuple[int, int] | None = None  # the numbers of types for which these rates hold
    pace: float | None = None  # events in unit time, where that is not the sum of the rates


class Policy:
    """Says who reproduces. To write your own, override `rate` and `choose`.

    Mutation, selection, recombination, hooks and the genealogy then work as under any other policy: a proposed
    replacement happens at its rate times its weight g.
    """

    alpha = 0.0

    def rate(self, population: Any) -> float:
        """The total rate of proposals now. It is read again after every event. The default is Moran's."""
        return population.n * (population.n - 1) / 2

    def choose(self, population: Any, rng: np.random.Generator) -> tuple[int, int] | None:
        """The indices `(parent, victim)` of one proposed replacement, or None to let it pass."""
        raise NotImplementedError

    # The rest is how the engine talks to a policy.

    @property
    def in_python(self) -> bool:
        return type(self).choose is not Policy.choose

    def check(self, n: int, theta: float, mutation: Mutation, selection: Selection | None) -> None:
        """Refuse what this policy leaves undefined."""
        if theta < 0:
            raise InputError(f"theta must be at least 0 (only Urn(alpha=...) allows less); got {theta:g}")

    def schedule(self, n: int, theta: float, g_low: float, g_high: float, k: int) -> Schedule:
        """The rates of events while there are about k types."""
        raise InputError(f"policy {type(self).__name__} must define choose(population, rng)")

    def install(self, s: State) -> None:
        """Tell compiled code the policy's settings."""

    def leap_obstacle(self, neutral: bool) -> str | None:
        """Why the leap cannot serve this policy, if it cannot."""
        return None


def proposal_schedule(rate: float, n: int, theta: float, g_low: float, g_high: float) -> Schedule:
    """The schedule of a policy written in Python, whose proposals come at this total rate."""
    return Schedule({PROPOSAL: rate / n * g_high, MUTATION: theta / 2}, g_low, g_high)
