"""A leap, given that a lone mutant has a bearing on its end.

The mutant can leave descendants only if it is on one of the k lines that reach back to it, which has the chance k/n.
So a trace is kept with a chance in proportion to k, and the mutant is put on a uniform one of its lines. Each trace
then stands for about n/k tries, in all but one of which the mutant would have been lost.
"""

import math

import numpy as np

from fvagents._support.interrupts import interrupts
from fvagents.engines.backward import leap, tracing
from fvagents.engines.control.goal import Goal
from fvagents.engines.engine import Engine
from fvagents.engines.forward import demes
from fvagents.forces.weights import SelectionState
from fvagents.model.structure import REROUTE, SPARE
from fvagents.state import kinds, schedule
from fvagents.state.demes import DemesState
from fvagents.state.record import CoreState


def leap_with(goal: Goal, end: float, changes: np.ndarray) -> None:
    """Leap to `end`, through these changes of the demes, given that the surviving type's one carrier is on a line."""
    s = goal.engine.s
    (allele,) = s.alleles[: s.k][goal.engine.codes_present == goal.survivor_code()]
    mutant = int(np.argmax(s.allele_of[: s.n] == allele))
    if s.demes:
        _leap_in_demes(goal, mutant, end, changes)
    else:
        _trace(goal, mutant, end)
        goal.engine.play_leap(end)


def _leap_in_demes(goal: Goal, mutant: int, end: float, changes: np.ndarray) -> None:
    engine = goal.engine
    rng = goal.engine.generator("lone mutant")
    tracer = tracing.tracer_of_everyone(engine, end, changes)
    deme = engine.deme_of(mutant)
    size = len(engine.members(deme))
    most = min(size, most_lines_in_demes(engine, tracer))
    while True:
        tracer.draw()
        goal.tries_spared += size / most
        if rng.random() * most < len(slots := tracer.slots_in(deme)):
            break
        interrupts.check()
    ancestors = tracing.draw_ancestors(tracer)
    if mutant not in ancestors[slots]:
        ancestors[rng.choice(slots)] = mutant
    tracing.finish_leap(engine, tracer, ancestors)


def _trace(goal: Goal, mutant: int, end: float) -> None:
    s = goal.engine.s
    rng = goal.engine.generator("lone mutant")
    start = s.t
    most = most_lines(s, end - s.t)
    while True:
        ancestors = leap.schedule_leap(s, start, end, goal.engine.model._exchanges)
        goal.tries_spared += s.n / most
        if rng.random() * most < len(ancestors):
            break
        interrupts.check()
    if mutant not in ancestors:
        pair = [mutant, int(ancestors[rng.integers(len(ancestors))])]
        for column in (s.allele_of, s.tip) if s.has_tree else (s.allele_of,):
            column[pair] = column[pair[::-1]]


def most_lines(s: CoreState, span: float) -> float:
    """A number of lines that a trace over this span exceeds with a chance below 10⁻¹⁵."""
    rates = s.rate.tolist()
    at_once = 2 if s.part(SelectionState).partner_rule else 1
    branching = at_once * schedule.total_rate(rates, kinds.BRANCHING_EVENTS)
    merging = rates[kinds.COPY] / (s.n - 1)
    # The mean stays below the solution of k′ = bk − ck(k − 1), since the right side is concave.
    growth = branching + merging
    if not merging:
        return s.n
    mean = 1 / (math.exp(-growth * span) / s.n - merging / growth * math.expm1(-growth * span))
    return float(min(s.n, tracing.bound_on_lines(mean, at_once)))


def most_lines_in_demes(engine: Engine, tracer: tracing.Tracer) -> float:
    """As `most_lines`. With D demes and y = k − D, the mean stays below the solution of y′ = b(y + D) − cy²."""
    model = engine.model
    count = len(engine.sizes)
    g_low, g_high = demes.weight_bounds(engine).T
    at_once = 2 if model.selection is not None and model.selection._partner_rule else 1
    branching = at_once * (model.scale / 2 * (g_high - g_low).max() + model._rho)
    # By the time of each change, and of the end, at most so large a share of the births is replaced.
    d, changes = engine.s.part(DemesState), tracer.structure.changes
    routes = np.append(d.route, changes["value"][changes["kind"] == REROUTE])
    spared = np.maximum.accumulate(np.append(d.spared.max(), changes["value"] * (changes["kind"] == SPARE)))
    replaced = demes.replaced_shares(engine.s, routes[d.row_total[routes].argmax()], spared)
    merging = model.scale / 2 * g_low.min() * (1 - replaced) / tracer.structure.peaks().sum()
    # The lines may come down from any number at any of these times, so each gives a bound.
    spans = np.append(changes["time"], tracer.trace.end) - tracer.trace.start
    is_useful = (merging > 0) & (spans > 0)
    if not is_useful.any():
        return math.inf
    merging, spans = merging[is_useful], spans[is_useful]
    settled = (branching + np.sqrt(branching**2 + 4 * merging * branching * count)) / (2 * merging)
    return tracing.bound_on_lines(float((count + settled + 1 / (merging * spans)).min()), at_once)
