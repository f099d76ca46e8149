"""Making a model's changes when their times come."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fvagents._support.interrupts import interrupts
from fvagents.engines import resizing
from fvagents.engines.answers import Listener
from fvagents.engines.engine import Engine
from fvagents.model.changes import MODEL_SETTINGS, ROUNDING, Timetable
from fvagents.model.description import Model
from fvagents.model.structure import NO_SOURCES, RESIZE, changes_of, in_order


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

    def __copy__(self) -> "Timeline":
        return Timeline(self.model, *self.snapshot())

    def snapshot(self) -> tuple[list[int], list[tuple[int, str]]]:
        """The arguments after the model with which an equal timeline is made."""
        return [*self.timetable.made], [*self._in_force]

    def model_in_force(self) -> Model:
        model = self.model
        for index, name in self._in_force:
            model = model.after(self.model.changes[index], [name])
        return model

    def note_by_hand(self, settings: Mapping[str, Any]) -> None:
        self.model = self.model.changed(**settings)
        self._in_force = {key: None for key in self._in_force if key[1] not in settings}

    def next_pause(self, engine: Engine, end: float) -> float:
        """The time of the next change, if that comes before `end`, and else `end`."""
        t = min(self.timetable.next_time, _next_in_demography(engine))
        return t if t < end * (1 - ROUNDING) else end

    def within_a_leap(self, engine: Engine, end: float) -> tuple[np.ndarray, float]:
        """The changes of the demes that a leap toward `end` can go through, and the time at which it must stop."""
        resizes, end = self.timetable.resizes_ahead(end)
        structure = self.model.structure
        own = changes_of(
            (t, RESIZE, deme, size, NO_SOURCES)
            for t, change in resizes
            for deme, size in self.model.new_sizes(change.n, change.deme).items()  # type: ignore[arg-type]
        )
        due = structure.changes[engine.demography_made : structure.made_before(end * (1 - ROUNDING))]
        return in_order(due, own), end

    def note_leap(self, engine: Engine) -> None:
        """Count as made the changes that a leap has gone through."""
        before = engine.t * (1 - ROUNDING)
        engine.demography_made = max(engine.demography_made, self.model.structure.made_before(before))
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

    def _make(self, engine: Engine, listener: Listener | None, index: int) -> None:
        change = self.model.changes[index]
        if (model := engine.model.after(change)) is not engine.model:
            engine.change_model(model)
            for key in [(index, name) for name in MODEL_SETTINGS if name in change.given]:
                self._in_force[key] = self._in_force.pop(key, None)
        if change.n is not None:
            resizing.resize(engine, self.model.new_sizes(change.n, change.deme), listener)
        if change.introduce is not None:
            introduce(engine, change.introduce, by_hand=False, deme=change.deme)


def _next_in_demography(engine: Engine) -> float:
    if engine.model.demography is None:
        return math.inf
    times = engine.model.structure.changes["time"]
    return times.item(engine.demography_made) if engine.demography_made < len(times) else math.inf


def introduce(engine: Engine, new_type: Any, by_hand: bool, deme: Hashable = None) -> int:
    """Give the type to a uniform agent of the deme, and return that agent."""
    engine.book.encode_checked(new_type, "the type introduced")
    members = range(engine.n) if deme is None else engine.members(engine.living_deme(deme, "introduce"))
    agent = members[engine.generator("introductions").integers(len(members))]
    engine.change_type(agent, new_type, by_hand)
    return agent
