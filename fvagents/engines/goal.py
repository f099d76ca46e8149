"""What a run waits for: the event that ends it, and a type that must survive."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fvagents._support.compiled import piece, plug_in
from fvagents.engines import demes, schedule, spans
from fvagents.engines.engine import Engine
from fvagents.engines.prospects import Prospects
from fvagents.engines.timeline import Timeline
from fvagents.model.demes import number_of
from fvagents.model.stops import Reaches
from fvagents.state import kinds
from fvagents.state.alleles import find
from fvagents.state.record import NO_CODE, NOBODY, State, state_at

#: The ending of a try whose type is lost for good.
LOST = "lost"
_FAR = 2**62


class Goal:
    """Says when a run is over, has compiled code stop there, and says how far a leap may safely go.

    Args:
        until: When the run ends at the latest.
        stop: None, `"fixation"` or a `Reaches`.
        surviving: The type that must be present at the end, or None.
        events: The number of further jumps after which the run ends, or None.
        meddled_with: Whether the user's code may set types during the run.
    """

    def __init__(
        self,
        engine: Engine,
        timeline: Timeline,
        until: float,
        stop: Any,
        surviving: Any = None,
        events: int | None = None,
        meddled_with: bool = False,
    ) -> None:
        self.engine, self._timeline, self.until = engine, timeline, until
        self.stop, self.surviving, self.events, self.meddled_with = stop, surviving, events, meddled_with
        self.reaches: Reaches | None = stop if isinstance(stop, Reaches) else None
        self.last_jump = _FAR if events is None else engine.jumps + events
        #: The time at which the surviving type has one carrier and no other source, if that is known.
        self.lone_at: float | None = None
        #: How many plain tries the traces from a lone mutant have stood for.
        self.tries_spared = 0.0
        #: The deme in which `Reaches` counts, if it names one.
        self._deme: int | None = None
        if self.reaches is not None:
            count, n = self._count(self._target_code()), engine.n
            if self.reaches.deme is not None:
                self._deme = number_of(self.reaches.deme, engine.model.demes, "Reaches")
                count, n = self._count_in([self._deme])
            self._rising = count < self.reaches.count_among(max(n, 1), rising=True)
        #: Whether anything but the time and the user's own function ends the run.
        self.watches_events = (stop is not None and not callable(stop)) or surviving is not None or events is not None
        if self.watches_events:
            self.look_ahead()

    def look_ahead(self) -> None:
        """Work out what the model can still bring about. Only a change by hand outdates that."""
        self._described = self._timeline.model
        self.prospects = prospects = Prospects(self.engine, self._timeline.timetable, self.until)
        self._varies_until = self._target_arises_until = self.survivor_arises_until = math.inf
        if self.reaches is not None:
            code = self._target_code()
            self._target_arises_until = prospects.arises_until(self.reaches.type, code)
            self._varies_until = prospects.varies_until(None if self._rising else code)
        if self.surviving is not None and not self.meddled_with:
            self.survivor_arises_until = prospects.arises_until(self.surviving, self.survivor_code())

    # Types

    def _code(self, of_type: Any, source: str) -> int:
        book = self.engine.book
        # Asking about 1.0 must not make a population of whole numbers show its types as floats.
        whole_floats = book.whole_floats
        try:
            return book.encode_checked(of_type, source)
        finally:
            book.whole_floats = whole_floats

    def _target_code(self) -> int:
        assert self.reaches is not None
        return self._code(self.reaches.type, "Reaches")

    def survivor_code(self) -> int:
        return self._code(self.surviving, "surviving")

    def _count(self, code: int) -> int:
        s = self.engine.s
        present = s.alleles[: s.k]
        return sum(s.count[present[s.code[present] == code]].tolist())

    def _count_in(self, numbers: list[int]) -> tuple[int, int]:
        """How many members of these demes carry the type of `Reaches`, and how many they have."""
        s, members = self.engine.s, [self.engine.members(deme) for deme in numbers]
        is_target = s.code[: s.allele_room] == self._target_code()
        return sum(int(is_target[s.allele_of[m.start : m.stop]].sum()) for m in members), sum(map(len, members))

    def survivors(self) -> int:
        return self._count(self.survivor_code())

    # Endings

    @property
    def awaits_fixation(self) -> bool:
        """A run to fixation first waits for the mutants that are still to be introduced."""
        return self.stop == "fixation" and self.prospects.is_past(self.prospects.last_newcomer)

    @property
    def loss_is_final(self) -> bool:
        return self.prospects.is_past(self.survivor_arises_until)

    def _band(self) -> tuple[int, int]:
        """The counts of the type of `Reaches`, below and above, at which the run ends."""
        assert self.reaches is not None
        is_past, n = self.prospects.is_past, self.engine.n
        level = self.reaches.count_among(n, self._rising) if self._deme is None else _FAR if self._rising else -_FAR
        if self._rising:
            return 0 if is_past(self._target_arises_until) else -_FAR, level
        return level, n if is_past(self._varies_until) else _FAR

    def _band_in_deme(self, size: int) -> tuple[int, int]:
        assert self.reaches is not None
        level = self.reaches.count_among(size, self._rising)
        return (-_FAR, _FAR) if size == 0 else (-_FAR, level) if self._rising else (level, _FAR)

    def _ending_in_deme(self, deme: int) -> str | None:
        engine, (count, size) = self.engine, self._count_in([deme])
        low, high = self._band_in_deme(size)
        if not low < count < high:
            return "reached"
        if size == 0:
            assert engine.model.demography is not None
            return "out_of_reach" if self.prospects.is_past(engine.model.demography.lifetime(deme)[1]) else None
        is_settled = self.prospects.is_past(self._target_arises_until if self._rising else self._varies_until)
        if is_settled and count == (0 if self._rising else size) and (routes := self.prospects.lasting_routes()):
            count, size = self._count_in(routes.sources_of(deme))
            return "out_of_reach" if count == (0 if self._rising else size) else None
        return None

    @property
    def _ends_with_one_type(self) -> bool:
        if self.reaches is None:
            return self.awaits_fixation
        # Recombination might still make the type, but not from one type alone.
        is_past = self.prospects.is_past
        return self._rising and is_past(self._varies_until) and not is_past(self._target_arises_until)

    def ending(self) -> str | None:
        """What ends the run now, as `stopped_by` says it, if anything does."""
        engine = self.engine
        if self._described is not self._timeline.model:
            self.look_ahead()
        if self.loss_is_final and not self.survivors():
            return LOST
        if self._deme is not None and (ending := self._ending_in_deme(self._deme)):
            return ending
        if self.reaches is not None:
            (low, high), count = self._band(), self._count(self._target_code())
            if not low < count < high:
                return "reached" if (count >= high if self._rising else count <= low) else "out_of_reach"
        if engine.k == 1 and self._ends_with_one_type:
            return "fixation" if self.reaches is None else "out_of_reach"
        return "events" if engine.jumps >= self.last_jump else None

    @contextmanager
    def guarding(self) -> Iterator[bool]:
        """Have the event loop return at an ending. Gives whether one type alone is an ending too."""
        s, loss_is_final = self.engine.s, self.loss_is_final
        if self.reaches is not None or self.events is not None or loss_is_final:
            s.last_jump, s.needed_code = self.last_jump, self.survivor_code() if loss_is_final else NO_CODE
            s.guarded_code = NO_CODE if self.reaches is None else self._target_code()
            s.guard_low, s.guard_high = (-_FAR, _FAR) if self.reaches is None else self._band()
            s.guard = _guard()
            if self._deme is not None:
                s.deme_low, s.deme_high = self._band_in_deme(len(self.engine.members(self._deme)))
                s.guard, s.guarded_deme, s.counted_at = _guard_in_deme(), self._deme, -_FAR
        try:
            yield self._ends_with_one_type
        finally:
            s.guard = 0

    # Leaps

    @property
    def follows_survivor(self) -> bool:
        """Whether all that can end a try that counts is a matter of the surviving type's own count."""
        return self.reaches is None or self._target_code() == self.survivor_code()

    @property
    def awaits_count(self) -> bool:
        """Whether some number of carriers ends the run, which a change of size can bring about at once."""
        return self.reaches is not None or self.awaits_fixation

    def safe_span(self) -> float:
        """How long the run all but surely goes on, unless it is a try that fails."""
        engine, span = self.engine, math.inf
        if not self.awaits_count:
            return span
        if engine.has_multiple_births:
            return 0.0
        n, rates = engine.n, self._rates()
        # A try in which the surviving type is lost is dropped, so it does not matter when that happened.
        spared = self.loss_is_final and self.follows_survivor
        if self._ends_with_one_type:
            s = engine.s
            most = self.survivors() if spared else int(s.count[s.alleles[: s.k]].max())
            # Any type might be the one that fixes, and so might a mutant that is still to come.
            rivals = 1 if spared else s.k + n * (abs(engine.model.theta) + engine.model.recombines)
            span = spans.before_fall(n - most, 0, *rates, spans.SURPRISE + math.log(rivals))
        if self.reaches is not None:
            (low, high), count = self._band(), self._count(self._target_code())
            arises = not self.prospects.is_past(self.prospects.arises_by_itself_until(self._target_code()))
            if low > 0 or (low == 0 and not spared):
                span = min(span, self._before_fall(count, low, n, inflow=True))
            if high <= n:
                span = min(span, self._before_fall(n - count, n - high, n, inflow=arises))
        if self._deme is not None:
            count, size = self._count_in([self._deme])
            low, high = self._band_in_deme(size)
            falling = (size - count, size - high) if self._rising else (count, low)
            span = min(span, spans.before_fall(*falling, *rates)) if size else span
        return span

    def longest_safe_span(self) -> float:
        """A bound on `safe_span` that holds for as long as the model stays as it is."""
        if self.engine.has_multiple_births:
            return 0.0
        turnover, pull = self._rates()
        return spans.before_fall(self.engine.n, 0, turnover, pull)

    def _rates(self) -> tuple[float, float]:
        """The rate of all events that may change one individual, and of those that do not favour all types alike."""
        if self.engine.s.deme_count:
            return demes.greatest_rates(self.engine)
        rates = self.engine.s.rate.tolist()
        return sum(rates), schedule.total_rate(rates, kinds.SPECIAL_EVENTS)

    def _before_fall(self, count: int, level: int, n: int, inflow: bool) -> float:
        """A count's fall is the rise of the others' count, which is the better bound while they are few."""
        turnover, pull = self._rates()
        span = spans.before_fall(count, level, turnover, pull)
        # Where others come from elsewhere than copying, that inflow is at most that of so many more of them.
        more = n * (1 - self.engine.s.rate[kinds.CANDIDATE] / pull) if inflow and pull else 0
        others = max(n - count + more, 1)
        return max(span, spans.before_rise(others, n - level + more, turnover, pull))


@plug_in
def _guard(address: int) -> int:
    return _is_over(state_at(address))


@plug_in
def _guard_in_deme(address: int) -> int:
    """Events are played singly, so that a change in the type's total is known to be in the last victim's deme."""
    s = state_at(address)
    allele, jumps = find(s, s.guarded_code), s.births + s.changes
    first, end = s.deme_first[s.guarded_deme], s.deme_first[s.guarded_deme + 1]
    carriers = 0 if allele == NOBODY else int(s.count[allele])
    if jumps == s.counted_at + 1 and s.cursor > 0:
        s.deme_carriers += (carriers - s.all_carriers) * (first <= s.victims[s.cursor - 1] < end)
    elif jumps != s.counted_at:
        s.deme_carriers = 0
        for agent in range(first, end):
            s.deme_carriers += s.allele_of[agent] == allele
    s.all_carriers, s.counted_at = carriers, jumps
    is_over, s.most_copies = _is_over(s), 1
    return 0 if s.deme_low < s.deme_carriers < s.deme_high and not is_over else 1


@piece
def _is_over(s: State) -> int:
    """Whether the run is over. If not, say how many copies cannot end it, unless by an extinction."""
    room, s.most_copies = s.last_jump - s.births - s.changes, 1
    if s.needed_code != NO_CODE and find(s, s.needed_code) == NOBODY:
        return 1
    if s.guarded_code != NO_CODE:
        allele = find(s, s.guarded_code)
        count = 0 if allele == NOBODY else int(s.count[allele])
        if count <= s.guard_low or count >= s.guard_high:
            return 1
        if s.guard_low > 0:
            room = min(room, count - s.guard_low)
        if s.guard_high < s.n:
            room = min(room, s.guard_high - count)
    s.most_copies = max(room, 1)
    return int(room <= 0)
