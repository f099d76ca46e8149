"""What work should cost, in seconds, from its count of elementary steps. The survey of features compares with these."""

import math
from collections.abc import Callable
from typing import Any

import fvagents as fv

#: A birth by events, an event of a trace, a mutation, a call of Python, an item of a dict, and a row of history.
EVENT, LINE, NEW_TYPE, CALL, ITEM, STEP = 3e-9, 10e-9, 30e-9, 500e-9, 60e-9, 10e-6
#: A few dozen lines of Python, as in checking one setting.
CHECK = 20e-6


def by_events(n: float, generations: float) -> float:
    return n * generations / 2 * EVENT


def by_leaps(n: float, generations: float, s: float = 0.0, m: float = 0.0, steps: float = 1) -> float:
    """The cheaper of visiting the events, and of tracing each step's lines as they merge, branch and migrate."""
    span = generations / steps
    line_generations = 2 * n * (math.log1p(span / 2) + s * span)
    return steps * (STEP + min(by_events(n, span), LINE * (n + line_generations * (2 * s + m))))


def whole_run(
    generations: float | None = None, stop: Any = None, surviving: Any = None, seeds: int = 1, **settings: Any
) -> Callable[[], object]:
    """A call that builds so many populations and runs them."""
    until = None if generations is None else fv.generations(generations)
    return lambda: [fv.Population(**settings, rng=seed).run(until, stop, surviving=surviving) for seed in range(seeds)]
