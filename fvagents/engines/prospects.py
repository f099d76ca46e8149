"""Until when a run's model can bring a type about, or take one from its carriers. When in doubt, it can."""

import dataclasses
import math
from operator import itemgetter

from fvagents.engines.engine import Engine
from fvagents.forces.recombination import TwoLoci
from fvagents.model.changes import ROUNDING, At, Timetable
from fvagents.model.structure import Structure
from fvagents.state.codes import key_of


class Prospects:
    """Looks ahead from the present to `until`."""

    def __init__(self, engine: Engine, timetable: Timetable, until: float) -> None:
        self._engine, pending = engine, timetable.pending(until)
        self._pending = pending
        self._introductions = [change for change in pending if change.introduce is not None]
        #: When the last of the introductions is made for the first time.
        self.last_newcomer = max((_time(change) for change in self._introductions), default=-math.inf)
        self._mutates_until = math.inf if engine.model.theta or engine.model.alpha else -math.inf
        for t, change in _changes_of_theta(timetable, until):
            if change.theta or engine.model.alpha:
                self._mutates_until = math.inf
                if change.every is not None:
                    break
            else:
                self._mutates_until = min(self._mutates_until, t)

    def is_past(self, t: float) -> bool:
        return t <= self._engine.t * (1 + ROUNDING)

    def lasting_routes(self) -> Structure | None:
        """The demes and their migration as they are now, if neither will change."""
        engine = self._engine
        structure, rerouting = engine.model.structure, [x for x in self._pending if x.migration is not None]
        if engine.demography_made < len(structure.changes) or not self.is_past(_last(rerouting)):
            return None
        return dataclasses.replace(structure, sizes=engine.sizes, routes=engine.s.deme_route)

    def gives_one_carrier(self, introduction: At) -> bool:
        """Whether its deme is known, and no change of size at that instant may copy or remove the mutant."""
        others = [change for change in self._pending if change.n is not None and change is not introduction]
        coincides = any(x.every or math.isclose(_time(x), _time(introduction), rel_tol=4 * ROUNDING) for x in others)
        return not coincides and (introduction.deme is not None or len(self._engine.model.demes) < 2)

    def introductions_of(self, of_type: object) -> list[At]:
        return [change for change in self._introductions if key_of(change.introduce) == key_of(of_type)]

    def arises_by_itself_until(self, code: int) -> float:
        """Until when mutation or recombination can give this type to one who lacks it."""
        model = self._engine.model
        return math.inf if model.recombines else self._mutates_until if model.mutation.can_give(code) else -math.inf

    def arises_until(self, of_type: object, code: int) -> float:
        return max(self.arises_by_itself_until(code), _last(self.introductions_of(of_type)))

    def varies_until(self, code: int | None = None) -> float:
        """Until when a population of this type alone, or else of any one type, can get another."""
        model = self._engine.model
        if model.recombines and not isinstance(getattr(model.recombination, "kernel", None), TwoLoci):
            return math.inf
        is_altered = code is None or model.mutation.can_alter(code)
        return max(self._mutates_until if is_altered else -math.inf, _last(self._introductions))


def _changes_of_theta(timetable: Timetable, until: float) -> list[tuple[float, At]]:
    """Those still to come, in the order in which they are next made, each with that time."""
    coming = [
        (float(f"{_time(change) + made * (change.every or 0):.15g}"), change)  # type: ignore[operator]
        for change, made in zip(timetable.changes, timetable.made, strict=True)
        if change.theta is not None and (change.every or not made)
    ]
    return sorted((pair for pair in coming if pair[0] <= until * (1 + ROUNDING)), key=itemgetter(0))


def _time(change: At) -> float:
    assert isinstance(change.t, float)
    return change.t


def _last(changes: list[At]) -> float:
    return max((_time(change) if change.every is None else math.inf for change in changes), default=-math.inf)
