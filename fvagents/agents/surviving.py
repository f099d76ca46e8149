"""A run, given that a type is present at its end.

A try that fails goes back to the state at the call, which gives the conditional law exactly. Going back to a later
state would not, unless that state has no bearing on the chance.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from fvagents._support.errors import InputError
from fvagents._support.interrupts import Progress
from fvagents.agents.savepoint import Savepoint
from fvagents.engines.control.goal import Goal
from fvagents.engines.control.simulation import Simulation
from fvagents.model import plain, stops
from fvagents.model.changes import ROUNDING, At, time_of
from fvagents.state.codes import key_of

if TYPE_CHECKING:
    from fvagents.agents.population import Population

#: A condition is given up after this many tries, or so many for each individual if that is more.
MOST_TRIES, MOST_TRIES_EACH = 50_000, 50
# After this many, it is given up at once if all the others would very likely fail too.
_TRIES_BEFORE_BOUND = 1000

Watcher: TypeAlias = Callable[["Population"], object]
#: Takes steps until the run ends or its second argument is false, and calls its first argument after each.
Steps = Callable[[Callable[[], object] | None, Callable[[], bool] | None], None]


def check_possible(goal: Goal, genealogy: str | None) -> None:
    """Refuse a condition that no try can meet."""
    name = f"surviving={goal.surviving!r:.200}"
    reaches = goal.reaches
    can_come = goal.user_sets_types or goal.lookahead.can_arise(goal.survivor_code(), goal.engine.codes_present)
    if not goal.survivors() and (not can_come or goal.until == goal.engine.t or goal.ending()):
        raise InputError(
            f"{name} cannot be met: that type is absent, and nothing brings it about before the run ends. "
            f"Put it in initial, or add changes=[At(0, introduce={goal.surviving!r:.200})]"
        )
    if goal.engine.has_hidden_levels and genealogy == "full" and goal.engine.births:
        raise InputError(
            f'{name} draws the look-down\'s levels anew for each try, which genealogy="full" allows only at the start; '
            'use genealogy="tree", or Moran()'
        )
    ends_without_it = reaches is not None and reaches.frequency == 0 and reaches.deme is None and goal.follows_survivor
    if ends_without_it and goal.until == math.inf and not goal.lookahead.is_past(goal.lookahead.varies_until()):
        raise InputError(f"{name} cannot be met: the run ends only when that type is lost")


def run(population: "Population", steps: Steps, after_step: Watcher | None, save: Callable[[], Savepoint]) -> None:
    """Take steps until a try succeeds. `after_step` sees that try alone, which is made a second time for it."""
    simulation = population._simulation
    goal, engine = simulation.goal, simulation.engine
    assert goal is not None
    condition = {"type": plain.write(goal.surviving), "until": None if goal.until == math.inf else goal.until}
    condition["stop"] = plain.write(goal.stop) if goal.events is None else {"jumps": goal.last_jump}

    def watch() -> None:
        if after_step is not None:
            before = engine.model, engine.jumps, simulation.clock.dt
            after_step(population)
            if before != (engine.model, engine.jumps, simulation.clock.dt):
                raise InputError(
                    "with surviving, after_step sees only the try that is kept, so it cannot change the population; "
                    "use changes=[At(...)], or a subclass's step"
                )

    # A run that was left halfway through its kept try, as by a checkpoint, goes on with that try.
    kept, simulation.kept_try = simulation.kept_try, None
    if kept is not None and kept[0] == condition and kept[2] == (engine.t, engine.jumps):
        goal.lone_at = kept[1]
    else:
        steps(watch, lambda: _is_inert(simulation, goal))
        if not population.running:
            return
        _search(population, goal, steps, save, undone=after_step is not None)
        simulation.conditions.append(condition)
        if after_step is None:
            return

    def watch_kept_try() -> None:
        simulation.kept_try = condition, goal.lone_at, (engine.t, engine.jumps)
        watch()

    try:
        steps(watch_kept_try, None)
    finally:
        is_over = population.stopped_by is not None or engine.t >= goal.until
        simulation.kept_try = None if is_over else (condition, goal.lone_at, (engine.t, engine.jumps))
    if is_over and not goal.survivors():
        raise InputError(
            "the try in which the type survived took another path when it was made again for after_step. Your "
            "functions may draw random numbers of their own, or keep state outside the population"
        )


def _is_inert(simulation: Simulation, goal: Goal) -> bool:
    """Whether the next step has no bearing on the chance: there is one type, and nothing comes to change that."""
    engine = simulation.engine
    if engine.k > 1 or engine.model.theta or engine.model._alpha or engine.model._recombines or goal.user_sets_types:
        return False
    # Individuals of one type may still differ in attributes, which selection or a policy in Python may read.
    stages = simulation.timeline.model._stages
    if engine.model.policy._in_python or any(stage.selection and stage.selection._by_attribute for stage in stages):
        return False
    if callable(goal.stop) or goal.events is not None or not _introductions(goal):
        return False
    end, _ = simulation.clock.next_stop(engine.t)
    return not any(change.introduce is not None or change.theta for change in goal.timeline.timetable.pending(end))


def _search(population: "Population", goal: Goal, steps: Steps, save: Callable[[], Savepoint], undone: bool) -> None:
    """Try until the type survives. With `undone`, end at the start of that try."""
    goal.lone_at = _lone_at(goal)
    most = max(MOST_TRIES, MOST_TRIES_EACH * goal.engine.n)
    savepoint = save()
    tries = 0
    put_first_streams_back = put_streams_back = savepoint.mark_streams()

    def give_up(reason: str = "") -> InputError:
        return InputError(
            f"surviving={goal.surviving!r:.200} is hopeless: the type was lost in all of "
            f"{tries + goal.tries_spared:,.0f} tries{reason}. Start with more copies of it, or end the run sooner"
        )

    try:
        with Progress(None, f"tries have lost the type {goal.surviving!r:.30}") as report:
            chance = None
            while True:
                steps(None, None)
                if goal.survivors():
                    break
                tries += 1
                failures = tries + goal.tries_spared
                if failures >= most:
                    raise give_up()
                savepoint.go_back()
                if chance is None and failures >= _TRIES_BEFORE_BOUND:
                    chance = _greatest_chance(goal)
                    if chance * most < 0.01:
                        raise give_up(f", and its chance is below {max(chance, 1e-300):.0e}")
                report(round(failures))
                if undone:
                    put_streams_back = savepoint.mark_streams()
                savepoint.forget_draws()
        if undone:
            savepoint.go_back()
            put_streams_back()
            if tries:
                savepoint.forget_draws()
    except BaseException:
        # A try that is not known to succeed has no place in the population.
        savepoint.go_back()
        put_first_streams_back()
        raise
    finally:
        goal.engine.origin = None


def _introductions(goal: Goal) -> list[At]:
    """Those of the surviving type that are still to come in this run."""
    pending = goal.timeline.timetable.pending(goal.until)
    return [x for x in pending if x.introduce is not None and key_of(x.introduce) == key_of(goal.surviving)]


def _has_no_other_source(goal: Goal) -> bool:
    """Whether all later carriers descend from those present or introduced, and their count alone decides a try."""
    if goal.user_sets_types or not goal.follows_survivor:
        return False
    return goal.lookahead.is_past(goal.lookahead.arises_by_itself_until(goal.survivor_code()))


def _lone_at(goal: Goal) -> float | None:
    """When the type has exactly one carrier, from whom all later ones must descend, if there is such a time."""
    engine = goal.engine
    introductions = _introductions(goal)
    # The lines of a leap must merge in pairs, and start from a uniform sample.
    can_be_placed = engine.levels is None and not engine.has_multiple_births
    if not (_has_no_other_source(goal) and can_be_placed) or goal.survivors() + len(introductions) != 1:
        return None
    if not introductions:
        return engine.t
    (introduction,) = introductions
    if introduction.every or (introduction.deme is None and len(engine.model.demes) > 1):
        return None
    # A change of size at that instant might copy the mutant, or remove it.
    t = time_of(introduction, 0)
    for change in goal.timeline.timetable.pending(goal.until):
        may_coincide = change.every or math.isclose(time_of(change, 0), t, rel_tol=4 * ROUNDING)
        if change.n is not None and change is not introduction and may_coincide:
            return None
    return t


def _greatest_chance(goal: Goal) -> float:
    """A bound on the chance that a try succeeds."""
    engine = goal.engine
    is_resized = engine.sizes.tolist() != engine.model._structure.sizes.tolist()
    if not _has_no_other_source(goal) or is_resized or goal.events is not None:
        return 1.0
    level: float
    if goal.reaches is not None and goal.is_rising:
        size = engine.n if goal.deme is None else len(engine.members(goal.deme))
        level = goal.reaches._count_among(size, rising=True)
    elif goal.stop in (None, "fixation"):
        level = math.inf if goal.stop is None else engine.n
    else:
        return 1.0
    coming = [(t - engine.t, change) for t, change in goal.timeline.timetable.coming(goal.until)]
    present = map(engine.codebook.decode, engine.codes_present.tolist())
    span = goal.until - engine.t
    return stops.survival_bound(engine.model, coming, goal.surviving, goal.survivors(), present, span, level)
