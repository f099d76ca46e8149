"""A run, given that a type is present at its end.

A try that fails goes back to the state at the call, which gives the conditional law exactly. Going back to a later
state would not, unless that state has no bearing on the chance.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fvagents._support.errors import InputError
from fvagents.agents.savepoint import Savepoint
from fvagents.engines import lone_mutant
from fvagents.engines.goal import Goal
from fvagents.engines.rewind import has_hidden_levels
from fvagents.engines.simulation import Simulation
from fvagents.model import plain

if TYPE_CHECKING:
    from fvagents.agents.population import Population

#: A condition is given up after this many tries, or so many for each individual if that is more.
MOST_TRIES, MOST_TRIES_EACH = 50_000, 50

#: Takes steps until the run ends or its second argument is false, and calls its first argument after each.
Steps = Callable[[Callable[[], object] | None, Callable[[], bool] | None], None]


def check_possible(goal: Goal) -> None:
    """Refuse a condition that no try can meet."""
    name, reaches = f"surviving={goal.surviving!r:.200}", goal.reaches
    if not goal.survivors() and (goal.loss_is_final or goal.until == goal.engine.t or goal.ending()):
        raise InputError(
            f"{name} cannot be met: that type is absent, and nothing brings it about before the run ends. "
            f"Put it in initial, or add changes=[At(0, introduce={goal.surviving!r:.200})]"
        )
    if has_hidden_levels(goal.engine) and goal.engine.logs_events and goal.engine.births:
        raise InputError(
            f'{name} draws the look-down\'s levels anew for each try, which genealogy="full" allows only at the start; '
            'use genealogy="tree", or Moran()'
        )
    ends_without_it = reaches is not None and reaches.frequency == 0 and reaches.deme is None and goal.follows_survivor
    if ends_without_it and goal.until == math.inf and not goal.prospects.is_past(goal.prospects.varies_until()):
        raise InputError(f"{name} cannot be met: the run ends only when that type is lost")


def run(
    population: "Population",
    simulation: Simulation,
    steps: Steps,
    after_step: Callable[["Population"], object] | None,
    save: Callable[[], Savepoint],
) -> None:
    """Take steps until a try succeeds. `after_step` sees that try alone, which is made a second time for it."""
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
    if engine.k > 1 or engine.model.theta or engine.model.alpha or engine.model.recombines or goal.meddled_with:
        return False
    # Individuals of one type may still differ in attributes, which selection or a policy in Python may read.
    stages = simulation.timeline.model.stages
    if engine.model.policy.in_python or any(stage.selection and stage.selection.by_attribute for stage in stages):
        return False
    if callable(goal.stop) or goal.events is not None or not goal.prospects.introductions_of(goal.surviving):
        return False
    end, _ = simulation.clock.next_stop(engine.t)
    return not any(
        change.introduce is not None or change.theta for change in simulation.timeline.timetable.pending(end)
    )


def _search(
    population: "Population",
    goal: Goal,
    steps: Steps,
    save: Callable[[], Savepoint],
    undone: bool,
) -> None:
    """Try until the type survives. With `undone`, end at the start of that try."""
    goal.lone_at = _lone_at(goal)
    most = max(MOST_TRIES, MOST_TRIES_EACH * goal.engine.n)
    savepoint, tries = save(), 0
    first = streams = savepoint.streams()

    def go_back(to_streams: tuple[Any, ...] | None) -> None:
        savepoint.go_back()
        population.running, population.stopped_by = True, None
        if to_streams is not None:
            savepoint.set_streams(to_streams)

    try:
        while True:
            steps(None, None)
            if goal.survivors():
                break
            tries += 1
            if tries + goal.tries_spared >= most:
                raise InputError(
                    f"surviving={goal.surviving!r:.200} is hopeless: the type was lost in all of "
                    f"{tries + goal.tries_spared:,.0f} tries. Start with more copies of it, or end the run sooner"
                )
            go_back(None)
            streams = savepoint.streams() if undone else first
            savepoint.rewind.forget_draws()
        if undone:
            go_back(streams)
            if tries:
                savepoint.rewind.forget_draws()
    except BaseException:
        # A try that is not known to succeed has no place in the population.
        go_back(first)
        raise
    finally:
        savepoint.rewind.release()


def _lone_at(goal: Goal) -> float | None:
    """When the type has exactly one carrier, from whom all later ones must descend, if there is such a time."""
    prospects, engine = goal.prospects, goal.engine
    if goal.meddled_with or not goal.follows_survivor or not lone_mutant.serves(engine):
        return None
    if not prospects.is_past(prospects.arises_by_itself_until(goal.survivor_code())):
        return None
    introductions = prospects.introductions_of(goal.surviving)
    if goal.survivors() + len(introductions) != 1 or goal.survivor_arises_until == math.inf:
        return None
    return max(engine.t, goal.survivor_arises_until) if all(map(prospects.gives_one_carrier, introductions)) else None
