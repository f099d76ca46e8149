"""A model under way: its engine, its steps and its record of ancestry. It knows nothing of Mesa."""

import dataclasses
import math
from bisect import bisect_right
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fvagents._support import checks, resources
from fvagents._support.errors import CannotLeap, InputError
from fvagents._support.interrupts import interrupts
from fvagents.engines import answers, readings
from fvagents.engines.answers import Listener
from fvagents.engines.backward import leap, start, tracing
from fvagents.engines.calls import Calls
from fvagents.engines.control import lone_mutant
from fvagents.engines.control.goal import Goal
from fvagents.engines.control.timeline import Timeline
from fvagents.engines.engine import Engine
from fvagents.engines.forward import demes, resizing
from fvagents.engines.saving import snapshot
from fvagents.engines.source import Source
from fvagents.forces import brownian
from fvagents.model.changes import ROUNDING
from fvagents.model.demes import Sizes
from fvagents.model.description import Model
from fvagents.model.initial import is_by_deme
from fvagents.model.structure import NO_CHANGES
from fvagents.model.units import Clock, Time
from fvagents.state import random, schedule

ENGINES = ("auto", "events", "leap")
GENEALOGIES = (None, "tree", "ancestors", "full")

_ATTRIBUTES_NEED = "the agents have attributes of their own, which are passed on at every birth"
# Near the end of a run, this many events pay for looking whether a leap has become safe again.
_EVENTS_BETWEEN_LOOKS = 2**17
# A step of more events than this is rolled back on Ctrl-C. A shorter one is finished.
_LONG_STEP = 2**23
# About a day's worth.
_MOST_EVENTS = 2e13
# Above this size a replicate's set-up counts for little, and a second copy of its arrays for more.
_MOST_KEPT = 2**14


class Simulation:
    """Chooses how each step is taken. Get one from `start` or `restore`."""

    def __init__(self, engine: Engine, timeline: Timeline, dt: Time, engine_asked: str, genealogy: str | None) -> None:
        self.engine, self.timeline = engine, timeline
        self.clock = Clock(engine.model._time("dt", dt, above=0))
        self.engine_asked = checks.choice("engine", engine_asked, ENGINES)
        self.genealogy = genealogy
        self.source = None if genealogy is None else Source(engine)
        self.engines_used: set[str] = set()
        #: Why the agents' class needs every event, if it does.
        self.agents_need: str | None = None
        self.stepping = self.in_run = False
        #: Whether it has just been started, and not restored.
        self.is_new = False
        #: What the run under way waits for.
        self.goal: Goal | None = None
        #: As plain data, each condition that a run has been given.
        self.conditions: list[dict[str, Any]] = []
        #: Of an unfinished try that is known to succeed: its condition, its `lone_at`, and the time and jumps so far.
        self.kept_try: tuple[dict[str, Any], float | None, tuple[float, int]] | None = None

    @classmethod
    def start(cls, model: Model, seed: int, dt: Time, engine_asked: str, genealogy: str | None, scatters: bool) -> Self:
        """The model at time 0, before the changes of that time. `scatters` is that of `start.populate`."""
        checks.choice("genealogy", genealogy, GENEALOGIES)
        if genealogy == "full" and model._diffuses:
            raise InputError('genealogy="full" lists every change of type, and Brownian has no end of them; use "tree"')
        stages, peak = model._stages, model._peak_size
        what = "n =" if peak == model.n else "a peak size of"
        size = resizing.checked_bytes(what, peak, genealogy is not None, bool(model.demes) or model._size_varies)
        resources.collect_before(size)
        engine = Engine(model._brief(), seed)
        simulation = cls(engine, Timeline(engine.model), dt, engine_asked, genealogy)
        simulation.is_new = True
        for stage in stages:
            simulation.may_leap(stage)
        start.populate(engine, model.initial, genealogy is not None, scatters)
        engine.reads_state = None if readings.asks_user(model) else False
        simulation.timeline.check_types(engine, math.inf)
        engine.begin()
        if simulation.source is not None and genealogy == "full":
            simulation.source.start_log()
        return simulation

    @property
    def model(self) -> Model:
        return self.engine.model

    def change(self, **settings: Any) -> None:
        """Go on under the model with these settings changed."""
        model = self.model.changed(**settings)
        self.may_leap(model)
        self.engine.change_model(model)
        self.engine.intervened, self.kept_try = True, None
        self.timeline.note_by_hand(settings)

    def resize(self, n: Sizes, listener: Listener | None) -> None:
        """Change sizes by hand."""
        if self.stepping:
            raise InputError("the size cannot be changed within a step, as from a hook; use after_step, or At")
        engine, names = self.engine, self.model._deme_names
        engine.check_whole()
        for stage in (self.model, *self.timeline.model._stages):
            stage._check_size_may_vary()
        sizes = self.model._new_sizes(n)
        for deme in sizes if names else ():
            engine.living_deme(names[deme], "n")
        self.model._check_two_stay(sizes, engine.t)
        self.stepping = True
        try:
            resizing.resize(engine, sizes, listener)
        finally:
            self.stepping = False
        engine.intervened, self.kept_try = True, None

    def change_dt(self, dt: Time) -> None:
        if self.stepping:
            raise InputError("dt cannot be changed within a step")
        self.clock = Clock(self.model._time("dt", dt, above=0), self.engine.t, until=self.clock.until)
        self.kept_try = None

    def may_leap(self, model: Model, attributes_need: str | None = None) -> bool:
        """Whether a leap could serve. If it was asked for and cannot, this raises."""
        if self.engine_asked == "events":
            return False
        obstacle = (
            self.agents_need
            or (self.genealogy == "full" and 'genealogy="full" records every event')
            or (self.goal is not None and self.goal.events is not None and "events= counts every event")
            or model._leap_obstacle
            or attributes_need
        )
        if obstacle and self.engine_asked == "leap":
            raise CannotLeap(obstacle)
        return not obstacle

    def step(self, get_listener: Callable[[], Listener | None]) -> str | None:
        """Go on to the end of the step, or to the event that ends the run. Returns that ending, if there is one."""
        engine, goal, timeline = self.engine, self.goal, self.timeline
        listener = get_listener()
        selection = engine.model.selection
        if timeline.has_changes:
            timeline.make_due(engine, listener)
        end, on_grid = self.clock.next_stop(now := engine.t)
        timeline.timetable.check_span(end - now, engine.model._time_text)
        ending = None
        # An exception at the step's very end may have left a turn undone, and a checkpoint does not hold the calls.
        if now >= end and engine.calls is None and listener is not None:
            self._prepare(end, False, listener)
        while now < end or (engine.calls is not None and engine.calls.next_tick <= now * (1 + ROUNDING)):
            # What the agents must see depends on the selection, which a change may have replaced.
            if engine.model.selection is not selection:
                if listener is not None:
                    listener.settle()
                listener = get_listener()
                selection = engine.model.selection
            need = _ATTRIBUTES_NEED if listener is not None and listener.has_attributes else None
            may_leap = self.may_leap(engine.model, need)
            if may_leap and engine.reads_state is None and self._leaps(end - now):
                readings.probe(engine)
            if engine.reads_state:
                may_leap = self.may_leap(engine.model, readings.STATE_OBSTACLE)
            spanned, pause = self._next_stretch(end, may_leap, listener) if timeline.has_changes else (NO_CHANGES, end)
            if goal is not None and not len(spanned):
                self._go_towards(pause, goal, may_leap, listener)
            elif may_leap and self._leaps(pause - now):
                self._leap_to(pause, listener, spanned)
            else:
                self._play_to(pause, listener)
            if timeline.has_changes:
                timeline.make_due(engine, listener)
            now = engine.t
            ending = None if goal is None else goal.ending()
            if now >= end or ending:
                break
            interrupts.check()
        self.clock.tick(now, whole=on_grid and now >= end)
        return ending

    def _next_stretch(self, end: float, may_leap: bool, listener: Listener | None) -> tuple[np.ndarray, float]:
        """The changes of the demes that the next leap goes through, if any, and the time of the next pause."""
        engine, goal = self.engine, self.goal
        may_span = may_leap and engine.model._size_varies and not (goal is not None and goal.awaits_count)
        # A leap does not know the parents of newcomers, from whom they get their places.
        if may_span and self._leaps(end - engine.t) and not (listener is not None and listener.are_placed()):
            spanned, pause = self.timeline.within_a_leap(engine, end)
            if self._leaps(pause - engine.t):
                return spanned, pause
        return NO_CHANGES, self.timeline.next_pause(engine, end)

    def _leaps(self, span: float) -> bool:
        """Whether to leap over this span, given that a leap could serve."""
        if self.engine_asked == "leap":
            return True
        # A leap forgets which agent was which. That cannot be told if the step has been long enough by its end.
        plan = self.engine.leap_plan(span)
        now = self.engine.t
        if (so_far := now - self.clock.step_start) <= ROUNDING * now:
            return plan.pays
        return plan.is_cheaper and self.engine.leap_plan(so_far + span).pays

    def _go_towards(self, end: float, goal: Goal, may_leap: bool, listener: Listener | None) -> None:
        """Leap as far towards `end` as the goal surely is not, or else visit events for a while."""
        engine = self.engine
        span = end - engine.t
        if may_leap and (safe := goal.safe_span()) < span:
            generation = 1 / engine.model.scale
            if may_leap := safe >= generation and self._leaps(safe):
                end = engine.t + safe
            elif self.engine_asked == "leap" and goal.longest_safe_span() > 0:
                end = min(end, engine.t + 4 * generation)
            elif safe > 0 and engine.leap_plan(min(span, goal.longest_safe_span())).is_cheaper:
                end = min(end, engine.t + max(20 * generation, _EVENTS_BETWEEN_LOOKS * engine.s.mean_wait))
        elif may_leap:
            may_leap = self._leaps(span)
        if may_leap:
            self._leap_to(end, listener)
            return
        while True:
            with goal.guarding():
                self._play_to(end, listener)
            # The guard also stops at events that only may end the run.
            if engine.t >= end or goal.ending():
                return
            interrupts.check()

    def _prepare(self, end: float, leaping: bool, listener: Listener | None) -> None:
        engine = self.engine
        engine.check_whole()
        engine.check_log_fits(end - engine.t if self.goal is None else 0)
        answers.forget(engine, leaping, listener)
        if listener is not None and engine.model._diffuses:
            brownian.check_hooks(engine.model, listener.hooks)
        engine.calls = None
        if listener is not None or engine.model._has_compiled_functions:
            engine.calls = Calls(engine, listener)
            engine.calls.install()

    def _play_to(self, end: float, listener: Listener | None) -> None:
        engine, s = self.engine, self.engine.s
        self._prepare(end, False, listener)
        # Waits that are not well above the rounding of t would make the clock run slow.
        if 20 * math.ulp(min(end, s.t + _MOST_EVENTS * s.mean_wait)) > s.mean_wait:
            raise InputError(
                f"events come every {s.mean_wait:.2g} units, which is too fine for a time of "
                f"{self.model._time_text(end)} to resolve; "
                "start a new population with initial=population.types, or use the leap"
            )
        if s.size == 0:
            engine.fit_schedule()
        if s.demes:
            demes.prepare_events(s)
        engine.prepare_comparisons()
        with engine.stepping((end - s.t) / s.mean_wait * s.event_cost > _LONG_STEP, listener):
            engine.play(end, listener)
        self.engines_used.add("events")

    def _leap_to(self, end: float, listener: Listener | None, spanned: np.ndarray = NO_CHANGES) -> None:
        """Leap in as many pieces as the plan has, through the `spanned` changes of the demes."""
        engine, s = self.engine, self.engine.s
        if spans_changes := len(spanned) > 0:
            resizing.let_size_vary(engine)
        self._prepare(end, True, listener)
        span = end - s.t
        jumps = engine.jumps
        pieces = engine.leap_plan(span).pieces
        schedule.discard(s)
        with engine.stepping(pieces > 1 or s.n > 2 * _LONG_STEP, listener):
            try:
                for left in reversed(range(pieces)):
                    stop = end - span * left / pieces
                    count = bisect_right(spanned["time"], stop) if left else len(spanned)
                    self._leap_once(stop, spanned[:count])
                    spanned = spanned[count:]
                    if engine.backup is not None:
                        interrupts.check()
            except BaseException as error:
                if engine.backup is None and engine.jumps != jumps:
                    engine.damage = f"{type(error).__name__} ended a leap halfway"
                schedule.discard(s)
                raise
        if spans_changes:
            self.timeline.note_leap(engine)
        self.engines_used.add("leap")

    def _leap_once(self, end: float, spanned: np.ndarray) -> None:
        engine, goal = self.engine, self.goal
        if goal is not None and goal.lone_at is not None and abs(engine.t - goal.lone_at) <= ROUNDING * engine.t:
            lone_mutant.leap_with(goal, end, spanned)
        elif engine.s.demes:
            tracing.leap(engine, end, spanned)
        else:
            levels_rng = None if engine.levels is None else engine.generator("levels")
            leap.schedule_leap(engine.s, engine.t, end, engine.model._exchanges, levels_rng)
            engine.play_leap(end)

    # Storing

    def settings(self) -> dict[str, Any]:
        """The arguments that go with the model, as `restore` takes them."""
        return {"dt": self.clock.dt, "engine": self.engine_asked, "genealogy": self.genealogy}

    def snapshot(self) -> dict[str, Any]:
        """All else that is needed to go on, as plain values and arrays."""
        return {
            "snapshot": snapshot.take(self.engine),
            "progress": {"engines_used": self.engines_used},
            "surviving": (self.conditions, self.kept_try),
            "timeline": self.timeline.snapshot(),
            "clock": (self.clock.origin, self.clock.steps),
            **({} if self.source is None else self.source.snapshot()),
        }

    @classmethod
    def restore(cls, model: Model, settings: dict[str, Any], state: dict[str, Any]) -> Self:
        """Take up a snapshot. The model is that of its `timeline`."""
        timeline = Timeline(model, *state.get("timeline", ()))
        engine = snapshot.restore(timeline.model_in_force(), *state["snapshot"])
        simulation = cls(engine, timeline, settings["dt"], settings["engine"], settings["genealogy"])
        simulation.engines_used = state["progress"]["engines_used"]
        simulation.conditions, simulation.kept_try = state.get("surviving", ([], None))
        simulation.clock.origin, simulation.clock.steps = state["clock"]
        if simulation.source is not None:
            simulation.source.restore(state)
        return simulation

    def __getstate__(self) -> dict[str, Any]:
        # A copy taken during a run, say by a stop rule, is not itself running.
        idle = dataclasses.replace(self.clock, until=math.inf)
        return vars(self) | {"clock": idle, "goal": None, "stepping": False, "in_run": False}


class Starter:
    """Starts one model under many seeds, one at a time. Set-up costs more than a small run, so they share an engine."""

    _engine: Engine | None = None

    def start(self, model: Model, seed: int, dt: Time, asked: str, genealogy: str | None, scatters: bool) -> Simulation:
        if (engine := self._engine) is None:
            simulation = Simulation.start(model, seed, dt, asked, genealogy, scatters)
            # All that the seed may have done is to shuffle everyone's types or levels, from increasing order.
            shuffles = {"levels"} if is_by_deme(model.initial) else {"levels", "start"}
            only_shuffles = model.initial is not None and simulation.engine.generators.keys() <= shuffles
            if only_shuffles and genealogy is None and model._peak_size <= _MOST_KEPT:
                self._keep(simulation.engine)
            return simulation
        self._rewind(engine, seed)
        simulation = Simulation(engine, Timeline(engine.model), dt, asked, genealogy)
        simulation.is_new = True
        if model.demes:
            # The shuffle may have brought a type to a deme whose selection does not list it.
            simulation.timeline.check_types(engine, math.inf)
        return simulation

    def _keep(self, engine: Engine) -> None:
        records = [*engine.s.records, *engine.weights]
        tables = [vars(holder) for holder in (engine, engine.codebook, *records)]
        tables += [value for table in tables for value in table.values() if type(value) is dict]
        arrays = [vars(x)[name] for x in records for name in x.arrays - x.shared if x.has(name)]
        self._tables = [(table, table.copy()) for table in tables]
        self._memory = [(memoryview(block).cast("B"), bytes(block)) for block in records + arrays]
        self._engine = engine

    def _rewind(self, engine: Engine, seed: int) -> None:
        """Unlike a `Backup` it writes in place, which is several times faster and can be done again."""
        for table, saved in self._tables:
            table.clear()
            table.update(saved)
        for block, content in self._memory:
            block[:] = content
        engine.seed = seed
        random.start_stream(engine.s, seed)
        for purpose in [*engine.generators]:
            del engine.generators[purpose]
            order: Any = engine.s.allele_of if purpose == "start" else engine.levels
            order.sort()
            engine.generator(purpose).shuffle(order)
