"""Times in generations, rates for one generation, and the times at which steps end.

A unit of time is n generations, where n is the model's `scale`: its total size at time 0, whatever happens later.
Then θ = 2nu, M = 2nm and ρ = nr.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import Generations, Quantity

MOST_STEPS = 10**8


@dataclass(frozen=True, repr=False)
class Ago(Quantity):
    """A time that `ago` made."""

    unit: ClassVar[str] = "ago"


@dataclass(frozen=True, repr=False)
class PerGeneration(Quantity):
    """A rate that `per_generation` made."""

    unit: ClassVar[str] = "per_generation"


Time: TypeAlias = float | Generations | Ago
Rate: TypeAlias = float | PerGeneration


def generations(count: float) -> Generations:
    """A time in generations, for `dt`, `until`, `At`, or wherever else a time is taken.

    A unit of time is n generations, where n is the total size at time 0. A scenario says `{ generations = 500 }`.

    Args:
        count: The number of generations, which need not be whole.

    Example:
        >>> pop = fv.Population(1000, theta=2, dt=fv.generations(100), rng=1).run(fv.generations(500))
        >>> pop.generation, pop.t
        (500.0, 0.5)
    """
    return Generations(checks.number("a number of generations", count))


def ago(count: float) -> Ago:
    """A time counted back from the present, for `At`, `Take`, or wherever else a time is taken.

    The present is the `until` of `fv.sample` or of a scenario, or else a demography's present. With neither, time 0 is
    the oldest change. A scenario says `{ ago = 500 }`.

    Args:
        count: The number of generations before the present.

    Example:
        >>> takes = [fv.Take(1, t=fv.ago(100)), fv.Take(1)]
        >>> fv.sample(takes, n=1000, theta=0, changes=[fv.At(fv.ago(400), n=50)], rng=1).times.tolist()
        [0.3, 0.4]
    """
    return Ago(checks.number("a number of generations ago", count, least=0))


def per_generation(rate: float) -> PerGeneration:
    """A rate of mutation u, recombination r or migration m, for one individual in one generation.

    It stands for θ = 2nu, ρ = nr or M = 2nm, where n is the total size at time 0. A scenario says
    `{ per_generation = 1e-3 }`.

    Args:
        rate: The mean number of such events for an individual in a generation.

    Example:
        >>> fv.Population(1000, theta=fv.per_generation(1e-3), rng=1).theta
        2.0
    """
    return PerGeneration(checks.number("a rate per generation", rate, least=0))


#: What makes a quantity, by the key that stands for its unit in plain data.
MAKERS = {Generations.unit: generations, Ago.unit: ago, PerGeneration.unit: per_generation}


def checked_time(name: str, value: Any, **limits: float) -> Time:
    """A number, `generations` or `ago`, as it was given. The limits must hold in either unit, as 0 does.

    One that must be `above` a limit is a length of time, which `ago` is not.
    """
    if not isinstance(value, Quantity):
        return checks.number(name, value, **limits)
    if isinstance(value, Generations):
        checks.number(f"{name}, in generations,", value.amount, **limits)
    elif not isinstance(value, Ago) or "above" in limits:
        what = "a length of time" if isinstance(value, Ago) else "a time"
        raise InputError(f"{name} is {what}, so it takes a number or generations(...); got {value!r}")
    return value


def checked_rate(name: str, value: Any, **limits: float) -> Rate:
    """A number or `per_generation`, as it was given."""
    if isinstance(value, PerGeneration):
        return value
    if isinstance(value, Quantity):
        raise InputError(f"{name} is a rate, so it takes a number or per_generation(...); got {value!r}")
    return checks.number(name, value, **limits)


def time(name: str, value: Any, scale: int, present: float | None = None, **limits: float) -> float:
    """A time in diffusion units, of `scale` generations each, within limits in those units."""
    if not isinstance(value, Quantity):
        return checks.number(name, value, **limits)
    scaled = {word: limit * scale for word, limit in limits.items()}
    if isinstance(value, Generations):
        try:
            return checks.number(name, value.amount / scale, **limits)
        except InputError:
            checked_time(name, value, **scaled)
            raise
    checked_time(name, value, **limits)
    if present is None:
        raise InputError(
            f"{name} is {value!r}, but there is no present to count back from. That is a demography's, or the "
            "until of fvagents.sample or of a scenario. Without one, count from time 0 with generations(...)"
        )
    now = generation_of(present, scale)
    name = f"{name}, which is {value!r} with the present at generation {now:,.10g},"
    return checks.number(name, now - value.amount, **scaled) / scale


def rate(name: str, value: Any, factor: float, **limits: float) -> float:
    """A rate in diffusion units. `factor` is twice the scale for θ and M, and the scale for ρ."""
    return checks.number(name, rates(checked_rate(name, value), factor), **limits)


def rates(value: Any, factor: float) -> Any:
    """The value with a rate per generation, or any such values of a mapping, in diffusion units. Nothing is checked."""
    if isinstance(value, Mapping) and any(isinstance(item, PerGeneration) for item in value.values()):
        return {key: rates(item, factor) for key, item in value.items()}
    return float(f"{value.amount * factor:.15g}") if isinstance(value, PerGeneration) else value


def generation_of(t: float, scale: int) -> float:
    """A time in generations, rounded so that a whole number of them comes back whole."""
    return float(f"{t * scale:.13g}")


@dataclass
class Clock:
    """Steps end at `origin + k * dt`, so that rounding does not add up, but never after `until`."""

    dt: float
    origin: float = 0.0
    steps: int = 0
    until: float = math.inf

    @property
    def step_start(self) -> float:
        return self.origin + self.steps * self.dt

    def is_within_a_step(self, now: float) -> bool:
        """Whether a step was broken off, and has not been counted. It may be at its very end."""
        return now > self.step_start + max(2e-9 * self.dt, 2e-14 * now)

    def next_stop(self, now: float) -> tuple[float, bool]:
        """When the next step ends, and whether it is a whole one."""
        # Fifteen digits make the third step of 0.1 end at 0.3.
        end = float(f"{self.origin + (self.steps + 1) * self.dt:.15g}")
        if end <= now and not self.is_within_a_step(now):
            raise InputError(f"dt={self.dt:g} is too small to move the time on from t={now:g}")
        slack = max(1e-9 * self.dt, 1e-14 * end)
        return (end, True) if end < self.until - slack else (self.until, end <= self.until + slack)

    def tick(self, now: float, whole: bool) -> None:
        """Count a step. After one that was cut short, the grid starts again."""
        self.origin, self.steps = (self.origin, self.steps + 1) if whole else (now, 0)

    def check_reaches(self, now: float, until: float, time_text: Callable[[float], str]) -> None:
        if (until - now) / self.dt > MOST_STEPS:
            raise InputError(
                f"until={time_text(until)} with dt={time_text(self.dt)} is over {MOST_STEPS:,} steps; use a longer dt"
            )
