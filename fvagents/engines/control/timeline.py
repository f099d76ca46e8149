"""A model's changes: making them when their times come, and looking ahead at what they can still bring about."""

import dataclasses
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents._support.interrupts import interrupts
from fvagents.engines.answers import Listener
from fvagents.engines.engine import Engine
from fvagents.engines.forward import resizing
from fvagents.model import stops
from fvagents.model.changes import (
    MODEL_SETTINGS,
    ROUNDING,
    At,
    Timetable,
    after_all,
    check_types_listed,
    time_of,
    times_made_by,
)
from fvagents.model.description import Model
from fvagents.model.structure import NO_SOURCES, RESIZE, Structure, changes_of, in_order
from fvagents.state.codes import key_of
from fvagents.state.demes import DemesState


class Timeline:
    """The model as it was described, and how far its changes have got. The engine has the model in force."""

    def __init__(
        self, model: Model, made: Sequence[int] | None = None, in_force: Sequence[tuple[int, str]] = ()
    ) -> None:
        #: The model of time 0, but for what has been set by hand since.
        self.model = model
        self.timetable = Timetable(model.changes, made)
        #: The settings that changes have replaced, each with the index of its change, the latest last.
        self._in_force = dict.fromkeys(in_force)
        #: Most models never change, and their short steps should not pay for looking.
        self.has_changes = bool(model.changes) or model.demography is not None

    def snapshot(self) -> tuple[list[int], list[tuple[int, str]]]:
        """The arguments after the model with which an equal timeline is made."""
        return [*self.timetable.made], [*self._in_force]

    def model_in_force(self) -> Model:
        return after_all(self.model, [(self.model.changes[index], name) for index, name in self._in_force])

    def note_by_hand(self, settings: Mapping[str, Any]) -> None:
        try:
            self.model = self.model.changed(**settings)
        except InputError:
            # These settings go only with what the changes have put in force, so that stands for time 0 too.
            self.model = self.model_in_force().changed(**settings)
            self._in_force = {}
        self._in_force = {key: None for key in self._in_force if key[1] not in settings}

    def check_types(self, engine: Engine, until: float) -> None:
        """Refuse to go on if a type may meet a selection that has no entry for it."""

        def types_in(deme: int) -> list[Any]:
            return [*map(engine.codebook.decode, np.unique(engine.codes_in(deme)).tolist())]

        coming = [(t - engine.t, change) for t, change in self.timetable.coming(until)]
        check_types_listed(engine.model, coming, types_in)

    def next_pause(self, engine: Engine, end: float) -> float:
        """The time of the next change, if that comes before `end`, and else `end`."""
        t = min(self.timetable.next_time, _next_in_demography(engine))
        return t if t < end * (1 - ROUNDING) else end

    def within_a_leap(self, engine: Engine, end: float) -> tuple[np.ndarray, float]:
        """The changes of the demes that a leap toward `end` can go through, and the time at which it must stop."""
        resizes, end = self.timetable.resizes_ahead(end)
        structure = self.model._structure
        own = changes_of(
            (t, RESIZE, deme, size, NO_SOURCES)
            for t, change in resizes
            for deme, size in self.model._new_sizes(change.n, change.deme).items()  # type: ignore[arg-type]
        )
        due = structure.changes[engine.demography_made : structure.made_before(end * (1 - ROUNDING))]
        return in_order(due, own), end

    def note_leap(self, engine: Engine) -> None:
        """Count as made the changes that a leap has gone through."""
        before = engine.t * (1 - ROUNDING)
        engine.demography_made = max(engine.demography_made, self.model._structure.made_before(before))
        while self.timetable.next_time < before:
            self.timetable.make_due(self.timetable.next_time, lambda _: None)

    def make_due(self, engine: Engine, listener: Listener | None = None) -> None:
        """Make the changes whose time has come: first the demography's, and then those listed."""
        while _next_in_demography(engine) <= engine.t * (1 + ROUNDING):
            with interrupts:
                resizing.make_next_change(engine, listener)
        if self.timetable.is_due(engine.t):
            with interrupts:
                self.timetable.make_due(engine.t, partial(self._make, engine, listener))

    def _make(self, engine: Engine, listener: Listener | None, batch: list[int]) -> None:
        changes = self.model.changes
        settings = [(index, name) for index in batch for name in MODEL_SETTINGS if name in changes[index]._given]
        if settings:
            engine.change_model(after_all(engine.model, [(changes[index], name) for index, name in settings]))
        for key in settings:
            self._in_force[key] = self._in_force.pop(key, None)
        change = changes[batch[-1]]
        if change.n is not None:
            resizing.resize(engine, self.model._new_sizes(change.n, change.deme), listener)
        if change.introduce is not None:
            engine.change_type(carrier_for(engine, change.introduce, change.deme), change.introduce, False, listener)


def _next_in_demography(engine: Engine) -> float:
    if engine.model.demography is None:
        return math.inf
    times = engine.model._structure.changes["time"]
    return times.item(engine.demography_made) if engine.demography_made < len(times) else math.inf


def carrier_for(engine: Engine, new_type: Any, deme: Hashable) -> int:
    """A uniform agent of the deme, to be given a type that is introduced."""
    engine.codebook.encode_checked(new_type, "the type introduced")
    members = range(engine.n) if deme is None else engine.members(engine.living_deme(deme, "introduce"))
    return members[engine.generator("introductions").integers(len(members))]


def code_of_type(engine: Engine, of_type: Any, source: str) -> int:
    """The code of a type that `source` asks about."""
    # Asking about 1.0 must not make a population of whole numbers show its types as floats.
    whole_floats = engine.codebook.whole_floats
    try:
        return engine.codebook.encode_checked(of_type, source)
    finally:
        engine.codebook.whole_floats = whole_floats


class Lookahead:
    """What the model can still bring about by the time `until`. When in doubt, it can.

    It keeps the last time at which each thing can happen. So its answers stay right while the changes are made, and
    are those that a new one would give.
    """

    def __init__(self, engine: Engine, timeline: Timeline, until: float) -> None:
        self._engine = engine
        self._until = until
        pending = timeline.timetable.pending(until)
        self._last_change = max(map(self._last_time, pending), default=-math.inf)
        self._reroutings = [change for change in pending if change.migration is not None]
        self._last_rerouting = max((time_of(x, 0) for x in self._reroutings if x.every is None), default=-math.inf)
        introductions = [change for change in pending if change.introduce is not None]
        #: When the last of the introductions is made for the first time.
        self.all_introduced_at = max((time_of(change, 0) for change in introductions), default=-math.inf)
        #: By type, and then by deme or None for anywhere, the introduction that is made last.
        self._introductions: dict[Hashable, dict[int | None, At]] = {}
        for change in sorted(introductions, key=self._last_time):
            deme = engine.model.demes.get(change.deme)
            self._introductions.setdefault(key_of(change.introduce), {})[deme] = change
        #: When mutation ends for good.
        self.mutates_until = self._end_of_mutation(timeline.timetable)
        self._from_any: dict[int, bool] = {}

    def is_past(self, t: float) -> bool:
        return t <= self._engine.t * (1 + ROUNDING)

    def _last_time(self, change: At) -> float:
        if change.every is None:
            return time_of(change, 0)
        return math.inf if self._until == math.inf else time_of(change, times_made_by(change, self._until) - 1)

    def _end_of_mutation(self, timetable: Timetable) -> float:
        model = self._engine.model
        if model._alpha:
            return math.inf
        # Changes of one instant are made in the order listed, so a time goes with its change's place in the list.
        coming = [(place, x) for place, x in enumerate(timetable.changes) if x.theta is not None]
        coming = [(place, x) for place, x in coming if timetable.is_pending(place, self._until)]
        last_starts = [(self._last_time(change), place) for place, change in coming if change.theta]
        if not last_starts and not model.theta:
            return -math.inf
        start, starter = max(last_starts, default=(-math.inf, 0))
        end = math.inf
        for place, change in coming:
            if not change.theta and start < math.inf:
                overridden = times_made_by(change, start if place < starter else start * (1 - 3 * ROUNDING))
                end = min(end, time_of(change, max(overridden, timetable.made[place])))
        return end

    def is_frozen(self) -> bool:
        """Whether nothing at all can happen any more."""
        engine = self._engine
        has_events = engine.s.mean_wait < math.inf or engine.model.policy._in_python
        return not has_events and self.is_past(self._last_change) and _next_in_demography(engine) == math.inf

    # Types

    def introductions_of(self, code: int) -> dict[int | None, At]:
        """The last introduction of this type into each deme, or under None into any. It may have been made."""
        return self._introductions.get(key_of(self._engine.codebook.decode(code)), {})

    def introductions_besides(self, code: int | None) -> list[tuple[int | None, At]]:
        """The same for all other types, each with its deme."""
        own = None if code is None else self.introductions_of(code)
        return [pair for by_deme in self._introductions.values() if by_deme is not own for pair in by_deme.items()]

    def to_come(self, introductions: Iterable[tuple[int | None, At]], demes: Collection[int] | None) -> list[At]:
        """Those of the introductions that are still to be made into these demes, or for None into any."""
        there = [change for deme, change in introductions if deme is None or demes is None or deme in demes]
        return [change for change in there if not self.is_past(self._last_time(change))]

    def arises_by_itself_until(self, code: int) -> float:
        """Until when mutation or recombination can give this type to one who lacks it."""
        model = self._engine.model
        if model._recombines:
            return math.inf
        return self.mutates_until if model.mutation._can_give(code) else -math.inf

    def arises_until(self, code: int) -> float:
        """The same, with introductions."""
        return max([self.arises_by_itself_until(code), *map(self._last_time, self.introductions_of(code).values())])

    def altered_until(self, code: int | None) -> float:
        """Until when mutation or recombination can alter a population of this type alone, or else of any one type."""
        model = self._engine.model
        if model._recombines and not stops.breeds_true(model.recombination, code):
            return math.inf
        return self.mutates_until if code is None or model.mutation._can_alter(code) else -math.inf

    def varies_until(self, code: int | None = None) -> float:
        """The same, with introductions."""
        return max([self.altered_until(code), *(self._last_time(x) for _, x in self.introductions_besides(code))])

    def arises_from_any(self, code: int) -> bool:
        """Whether mutation or recombination can still make this type, whichever types are left."""
        model = self._engine.model
        if model._recombines and callable(model.recombination.kernel):  # type: ignore[union-attr]
            return True
        if self.is_past(self.mutates_until):
            return False
        if code not in self._from_any:
            self._from_any[code] = stops.all_mutate_towards(model.mutation, code)
        return self._from_any[code]

    def can_arise(self, code: int, codes: np.ndarray, demes: Collection[int] | None = None) -> bool:
        """Whether this type is among those `codes`, or can come of them and of what is introduced into the demes."""
        if code in codes or self.arises_from_any(code) or self.to_come(self.introductions_of(code).items(), demes):
            return True
        if self.is_past(self.arises_by_itself_until(code)):
            return False
        others = [change.introduce for change in self.to_come(self.introductions_besides(code), demes)]
        introduced = np.array([code_of_type(self._engine, other, "introduce") for other in others], np.int64)
        mutates = not self.is_past(self.mutates_until)
        return stops.can_descend(self._engine.model, code, np.union1d(codes, introduced), mutates)

    # Migration

    def routes_from_now(self) -> Structure | None:
        """The demes with every route that is open now or will be. It is None until only recurring changes are left."""
        engine = self._engine
        if _next_in_demography(engine) < math.inf or not self.is_past(self._last_rerouting):
            return None
        now = dataclasses.replace(engine.model._structure, sizes=engine.sizes, routes=engine.s.part(DemesState).route)
        return _with_all_routes([now, *(routes for last, routes in self._recurring_routes if not self.is_past(last))])

    def final_routes(self) -> Structure:
        """The demes that last for ever, with the routes that are open again and again. `until` must be infinite."""
        model = self._engine.model
        if self._recurring_routes:
            return _with_all_routes([routes for _, routes in self._recurring_routes])
        if self._reroutings:
            return model._after(self._reroutings[-1], ["migration"])._structure
        return model._structure.after(len(model._structure.changes))

    @cached_property
    def _recurring_routes(self) -> list[tuple[float, Structure]]:
        """For each recurring change of migration, when it is last made and what it puts in force."""
        model = self._engine.model
        return [(self._last_time(x), model._after(x, ["migration"])._structure) for x in self._reroutings if x.every]


def _with_all_routes(structures: list[Structure]) -> Structure:
    """The demes of the first, with the routes of them all."""
    if len(structures) == 1:
        return structures[0]
    demes = np.arange(len(structures[0].sizes))
    rows = tuple({source: 1.0 for one in structures for source in one.rows[one.routes[deme]]} for deme in demes)
    return dataclasses.replace(structures[0], routes=demes, rows=rows)
