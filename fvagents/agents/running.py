"""Taking a population's steps until a time or a stop rule."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.interrupts import interrupts
from fvagents.agents import surviving
from fvagents.agents.history import History
from fvagents.agents.savepoint import Savepoint
from fvagents.agents.surviving import Watcher
from fvagents.engines.control.goal import Goal
from fvagents.engines.control.simulation import Simulation
from fvagents.forces.mutation import InfiniteAlleles
from fvagents.forces.selection import Selection
from fvagents.model import stops
from fvagents.model.changes import ROUNDING

if TYPE_CHECKING:
    from fvagents.agents.population import Population

Stop: TypeAlias = Literal["fixation"] | stops.Reaches | Watcher | None


def run(population: "Population", goal: Goal, after_step: Watcher | None, save: Callable[[], Savepoint]) -> None:
    """Do what `Population.run` says."""
    simulation = population._simulation
    if after_step is not None:
        checks.function("after_step", after_step, "population")
    elif not goal.user_sets_types and not callable(goal.stop):
        _check_attributes_ahead(population, goal)
    steps = partial(_take_steps, population, goal)
    try:
        with interrupts:
            simulation.clock.until, simulation.in_run = goal.until, True
            simulation.goal = goal if goal.watches_events else None
            population.running, population.stopped_by = True, None
            try:
                simulation.may_leap(simulation.model)
                if goal.surviving is None:
                    steps(None if after_step is None else partial(after_step, population), None)
                else:
                    surviving.run(population, steps, after_step, save)
            finally:
                simulation.clock.until, simulation.goal, simulation.in_run = math.inf, None, False
    except KeyboardInterrupt:
        population.stopped_by = population.stopped_by or "interrupt"
        raise
    population.stopped_by = population.stopped_by or ("until" if population.running else "running")


def _check_attributes_ahead(population: "Population", goal: Goal) -> None:
    """Refuse a later selection by an attribute that the agents lack. Call it only if no hook can set one."""
    for change in goal.timeline.timetable.pending(goal.until):
        selection = change._given.get("selection")
        if isinstance(selection, Selection) and selection._by_attribute and change.deme is None:
            agent = population.individuals[0]
            if selection._strengths not in vars(agent) and not hasattr(type(agent), selection._strengths):
                raise InputError(
                    f"a later selection names the attribute {selection._strengths!r}, which the agents do not have; "
                    "set it in their class or their __init__"
                )


def _take_steps(
    population: "Population", goal: Goal, after_step: Callable[[], object] | None, goes_on: Callable[[], bool] | None
) -> None:
    simulation = population._simulation
    engine, watches = simulation.engine, goal.watches_events
    while population.running and (goes_on is None or goes_on()):
        # The goal may be met at the start, or by what `after_step` did.
        if watches and (ending := goal.ending()):
            population.running, population.stopped_by = False, ending
            return
        before = engine.t
        was_within_a_step = simulation.clock.is_within_a_step(before)
        if before >= goal.until and not was_within_a_step:
            return
        population.step()
        if watches and (ending := goal.ending()):
            population.running, population.stopped_by = False, ending
        elif (
            population.running and engine.t == before and simulation.clock.is_within_a_step(before) == was_within_a_step
        ):
            raise InputError(f"{type(population).__name__}.step must call super().step(), or time stands still")
        elif callable(goal.stop) and goal.stop(population):
            population.running, population.stopped_by = False, "stop"
        if after_step is not None:
            after_step()
        interrupts.check()


def checked_goal(
    population: "Population",
    simulation: Simulation,
    until: Any,
    stop: Any,
    of_type: Any,
    events: Any,
    user_sets_types: bool,
) -> Goal:
    """What a run with these arguments waits for."""
    engine, model = simulation.engine, simulation.model
    stop = stops.checked(stop)
    if simulation.in_run or simulation.stepping:
        raise InputError("a run cannot start within a step or a run, as from a hook or after_step; run a copy")
    if model._diffuses and (of_type is not None or not (stop is None or callable(stop))):
        raise InputError("under Brownian no type lasts, so none can fix, spread or survive; give until, or a function")
    if events is not None:
        events = checks.whole("events", events, most=10**15)
        if engine.has_multiple_births:
            raise InputError(f"events= counts single births, and one event of {model._scheduler._name} has many")
        if model._size_varies:
            raise InputError("events= counts single births, and a change of size has many")
    ends_early = stop is not None or events is not None
    if until is None and model.demography and not (ends_early and engine.t >= model.demography.present):
        until = max(model.demography.present, engine.t)
    if until is None or until == math.inf:
        if not ends_early:
            raise InputError("run needs a finite until, or a stop rule")
        until = math.inf
    else:
        until = model._time("until", until, least=engine.t * (1 - ROUNDING))
        until = engine.t if until <= engine.t * (1 + ROUNDING) else until
    if not ends_early:
        simulation.clock.check_reaches(engine.t, until, model._time_text)
        simulation.timeline.timetable.check_span(until - engine.t, model._time_text)
        engine.check_log_fits(until - engine.t)
        if isinstance(population.datacollector, History):
            population.datacollector.check_room((until - engine.t) / simulation.clock.dt)
    else:
        simulation.timeline.timetable.check_span(min(until - engine.t, 1.0), model._time_text)
    if engine.intervened and until > engine.t:
        simulation.timeline.check_types(engine, until)
    goal = Goal(engine, simulation.timeline, until, stop, of_type, events, user_sets_types)
    if goal.awaits_fixation and engine.k == 1:
        raise InputError(
            'stop="fixation" needs at least two types, and there is one; give initial, or introduce a mutant'
        )
    counts_everyone = stop == "fixation" or (goal.reaches is not None and goal.deme is None)
    if counts_everyone and until == math.inf and events is None:
        if len(model.demes) > 1:
            _check_demes_joined(goal)
        elif not model._scheduler._well_mixed:
            _check_places_joined(goal)
    if of_type is not None:
        surviving.check_possible(goal, simulation.genealogy)
    return goal


def _check_demes_joined(goal: Goal) -> None:
    """Refuse to wait without end for a stop that the demes may keep from coming, once all changes have been made."""
    lookahead = goal.lookahead
    routes = lookahead.final_routes()
    rule = '"fixation"' if goal.reaches is None else goal.reaches
    if len(routes.closed_groups) > 1:
        raise InputError(f"stop={rule} may never come, since migration does not join the demes; give until as well")
    if goal.reaches is None:
        return
    # Recurring mutants keep a run going, even in demes from which they cannot spread far enough.
    target = goal.target_code()
    if goal.is_rising:
        arises_until = lookahead.arises_by_itself_until(target)
        introductions = [*lookahead.introductions_of(target).items()]
    else:
        arises_until = lookahead.altered_until(target)
        introductions = lookahead.introductions_besides(target)
    homes = {deme for deme, change in introductions if change.every}
    if arises_until < math.inf and homes and None not in homes:
        living = routes.sizes.nonzero()[0].tolist()
        reached = [deme for deme in living if not homes.isdisjoint(routes.sources_of(deme))]
        needed = goal.reaches.frequency if goal.is_rising else 1 - goal.reaches.frequency
        if routes.sizes[reached].sum() / routes.sizes.sum() < needed:
            raise InputError(
                f"stop={rule} may never come, since migration carries the mutants to too few demes; give until as well"
            )


def _check_places_joined(goal: Goal) -> None:
    """The same for the parts of a graph, which may come to hold different types for good."""
    model = goal.engine.model
    lookahead = goal.lookahead
    if lookahead.mutates_until == math.inf:
        # Under infinite alleles every type is lost in the end. Under any other mutation the parts can agree again.
        if goal.reaches is not None or not isinstance(model.mutation, InfiniteAlleles):
            return
    elif lookahead.is_past(lookahead.mutates_until) and not lookahead.introductions_besides(None):
        model._scheduler._check_can_fix(goal.engine.codes_in(0))
        return
    # Any place may yet get a type of its own.
    model._scheduler._check_can_fix(np.arange(goal.engine.n))
