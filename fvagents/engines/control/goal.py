"""What a run waits for: the event that ends it, and a type that must survive."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from fvagents._support.compiled import piece, plug_in
from fvagents.engines.control.timeline import Lookahead, Timeline, code_of_type
from fvagents.engines.engine import Engine
from fvagents.engines.forward import demes
from fvagents.model.demes import number_of
from fvagents.model.stops import Reaches
from fvagents.state import kinds, schedule
from fvagents.state.alleles import find
from fvagents.state.demes import demes_at
from fvagents.state.record import NO_CODE, NO_HOOK, NOBODY, CoreState, Part, state_at
from fvagents.state.struct import lay_out

#: The ending of a try whose type is lost for good.
LOST = "lost"
REACHED = "reached"
OUT_OF_REACH = "out_of_reach"
#: A leap passes over the event that should end a run with a chance below exp(−LOG_RISK) = 10⁻¹².
LOG_RISK = 12 * math.log(10)
# A count that is never met.
_NEVER = 2**62


class StopState(Part):
    """What the guards look at."""

    last_jump: int
    #: The survivor's code, if its loss is final.
    needed_code: int
    # The target's code, and its counts at which the run ends.
    target_code: int
    low: int
    high: int
    #: The number of types when the guard last looked, or 0 if extinctions do not matter.
    counted_k: int
    # For a frequency within one deme: its limits, and the counts there and in all when so many jumps had been made.
    deme: int
    deme_low: int
    deme_high: int
    deme_carriers: int
    all_carriers: int
    counted_at: int
    counted_epoch: int

    def codes_in_use(self) -> np.ndarray:
        return np.array([self.needed_code, self.target_code])


stop_at = lay_out(StopState)


@dataclass(eq=False)
class Goal:
    """Says when a run is over, has compiled code stop there, and says how far a leap may safely go.

    The *target* is the type of `Reaches`, and the *survivor* is that of `surviving`. Every answer follows from the
    present state alone, so that a run that is saved and loaded ends as an unbroken one does.
    """

    engine: Engine
    timeline: Timeline
    #: When the run ends at the latest.
    until: float
    #: None, `"fixation"`, a `Reaches` or a function.
    stop: Any
    #: The type that must be present at the end, or None.
    surviving: Any
    #: The number of further jumps after which the run ends.
    events: int | None
    #: Whether the user's code may set types during the run.
    user_sets_types: bool

    def __post_init__(self) -> None:
        self.last_jump = _NEVER if self.events is None else self.engine.jumps + self.events
        #: The time at which the survivor has one carrier and no other source, if that is known.
        self.lone_at: float | None = None
        #: How many plain tries the traces from a lone mutant have stood for.
        self.tries_spared = 0.0
        self.reaches: Reaches | None = self.stop if isinstance(self.stop, Reaches) else None
        #: The number of the deme in which `Reaches` counts, if it names one.
        self.deme: int | None = None
        #: Whether the target's frequency has to rise.
        self.is_rising = False
        if self.reaches is not None:
            if self.reaches.deme is not None:
                self.deme = number_of(self.reaches.deme, self.engine.model.demes, "Reaches")
            count, size = self._target_count(self.deme)
            self.is_rising = count < self.reaches._count_among(max(size, 1), rising=True)
        stops_at_event = self.stop is not None and not callable(self.stop)
        #: Whether anything but the time and the user's own function ends the run.
        self.watches_events = stops_at_event or self.surviving is not None or self.events is not None
        if self.watches_events:
            self._look_ahead()

    def _look_ahead(self) -> None:
        """Work out what the model can still bring about. Only a change by hand outdates that."""
        self._model_seen = self.timeline.model
        self.lookahead = lookahead = Lookahead(self.engine, self.timeline, self.until)
        self._target_arises_until = self._varies_until = self._survivor_arises_until = math.inf
        if self.reaches is not None:
            self._target_arises_until = lookahead.arises_until(self.target_code())
            self._varies_until = lookahead.varies_until(None if self.is_rising else self.target_code())
        if self.surviving is not None and not self.user_sets_types:
            self._survivor_arises_until = lookahead.arises_until(self.survivor_code())

    # Counting

    def target_code(self) -> int:
        assert self.reaches is not None
        return code_of_type(self.engine, self.reaches.type, "Reaches")

    def survivor_code(self) -> int:
        return code_of_type(self.engine, self.surviving, "surviving")

    def survivors(self) -> int:
        return self._count(self.survivor_code())

    def _count(self, code: int) -> int:
        s = self.engine.s
        present = s.alleles[: s.k]
        return sum(s.count[present[s.code[present] == code]].tolist())

    def _target_count(self, deme: int | None = None) -> tuple[int, int]:
        """The number of the target's carriers, and of all individuals, in one deme or in the whole population."""
        if deme is None:
            return self._count(self.target_code()), self.engine.n
        codes = self.engine.codes_in(deme)
        return int(np.count_nonzero(codes == self.target_code())), len(codes)

    # Endings

    def ending(self) -> str | None:
        """What ends the run now, as `stopped_by` says it, if anything does."""
        if self._model_seen is not self.timeline.model:
            self._look_ahead()
        if self.loss_is_final and not self.survivors():
            return LOST
        if self.deme is not None and (ending := self._ending_in_deme(self.deme)):
            return ending
        if self.reaches is not None and (ending := self._ending_in_population()):
            return ending
        if self.engine.k == 1 and self._ends_with_one_type:
            return "fixation" if self.reaches is None else OUT_OF_REACH
        if self.engine.jumps >= self.last_jump:
            return "events"
        waits_for_ever = self.until == math.inf and not callable(self.stop)
        return OUT_OF_REACH if waits_for_ever and self.lookahead.is_frozen() else None

    def _ending_in_population(self) -> str | None:
        count, _ = self._target_count()
        low, high = self._limits()
        if not low < count < high:
            is_reached = count >= high if self.is_rising else count <= low
            return REACHED if is_reached else OUT_OF_REACH
        is_absent = count == 0 and self.is_rising
        if is_absent and not self.lookahead.can_arise(self.target_code(), self.engine.codes_present):
            return OUT_OF_REACH
        return None

    def _ending_in_deme(self, deme: int) -> str | None:
        count, size = self._target_count(deme)
        low, high = self._limits_among(size)
        if not low < count < high:
            return REACHED
        if size == 0:
            assert self.engine.model.demography is not None
            _, end_of_deme = self.engine.model.demography._lifetime(deme)
            return OUT_OF_REACH if self.lookahead.is_past(end_of_deme) else None
        is_at_far_end = count == (0 if self.is_rising else size)
        return OUT_OF_REACH if is_at_far_end and not self._can_change_in(deme) else None

    def _can_change_in(self, deme: int) -> bool:
        """Whether a deme that lacks the target can get it; or, on the way down, one that has no other type can."""
        lookahead = self.lookahead
        target = self.target_code()
        if self.is_rising and lookahead.arises_from_any(target):
            return True
        if not self.is_rising and not lookahead.is_past(lookahead.altered_until(target)):
            return True
        routes = lookahead.routes_from_now()
        if routes is None:
            return True
        sources = routes.sources_of(deme)
        codes = np.concatenate([self.engine.codes_in(source) for source in sources])
        if self.is_rising:
            return lookahead.can_arise(target, codes, sources)
        return bool((codes != target).any() or lookahead.to_come(lookahead.introductions_besides(target), sources))

    @property
    def awaits_fixation(self) -> bool:
        """A run to fixation first waits for the mutants that are still to be introduced."""
        return self.stop == "fixation" and self.lookahead.is_past(self.lookahead.all_introduced_at)

    @property
    def loss_is_final(self) -> bool:
        """Whether the survivor cannot come back once it is lost."""
        return self.lookahead.is_past(self._survivor_arises_until)

    @property
    def _ends_with_one_type(self) -> bool:
        if self.reaches is None:
            return self.awaits_fixation
        # Recombination might still make the target, but not from one type alone.
        is_past = self.lookahead.is_past
        return self.is_rising and is_past(self._varies_until) and not is_past(self._target_arises_until)

    def _limits(self) -> tuple[int, int]:
        """The counts of the target in the whole population, below and above, at which the run ends."""
        low, high = self._limits_among(self.engine.n) if self.deme is None else (-_NEVER, _NEVER)
        if self.is_rising and self.lookahead.is_past(self._target_arises_until):
            low = 0
        if not self.is_rising and self.lookahead.is_past(self._varies_until):
            high = self.engine.n
        return low, high

    def _limits_among(self, size: int) -> tuple[int, int]:
        """The counts of the target among so many, below and above, at which the frequency is reached."""
        assert self.reaches is not None
        if size == 0:
            return -_NEVER, _NEVER
        level = self.reaches._count_among(size, self.is_rising)
        return (-_NEVER, level) if self.is_rising else (level, _NEVER)

    # Stopping the event loop

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Have the event loop return at an event that may end the run."""
        if self.reaches is not None or self.events is not None or self.loss_is_final:
            self._install_guard()
        self.engine.watch_k(until_fixation=self._ends_with_one_type)
        try:
            yield
        finally:
            self.engine.s.guard = NO_HOOK
            self.engine.watch_k(until_fixation=False)

    def _install_guard(self) -> None:
        s = self.engine.s
        stop = s.part(StopState)
        stop.last_jump = self.last_jump
        stop.needed_code = self.survivor_code() if self.loss_is_final else NO_CODE
        stop.target_code = NO_CODE
        stop.counted_k = 0
        if self.reaches is not None:
            stop.target_code = self.target_code()
            stop.low, stop.high = self._limits()
            if self.deme is not None:
                stop.deme = self.deme
                stop.deme_low, stop.deme_high = self._limits_among(len(self.engine.members(self.deme)))
                stop.counted_at = -_NEVER
            elif self._extinctions_matter():
                stop.counted_k = s.k
        s.guard = (_guard if self.deme is None else _guard_in_deme).on(stop)

    def _extinctions_matter(self) -> bool:
        """Whether the loss of a type may put the target out of reach, although the model can still make new ones."""
        lookahead = self.lookahead
        if not self.is_rising or lookahead.is_past(self._target_arises_until):
            return False
        # Under Effects some type dies out all the time, so only the target's own loss is worth a look.
        if self.engine.model.mutation._has_effects:
            return self._count(self.target_code()) > 0
        return not lookahead.arises_from_any(self.target_code())

    # Leaps

    @property
    def follows_survivor(self) -> bool:
        """Whether only the survivor's own count can end a try that succeeds."""
        return self.reaches is None or self.target_code() == self.survivor_code()

    @property
    def awaits_count(self) -> bool:
        """Whether some number of carriers ends the run, which a change of size can bring about at once."""
        return self.reaches is not None or self.awaits_fixation

    def safe_span(self) -> float:
        """How long the run all but surely goes on, unless it is a try that fails."""
        if not self.awaits_count:
            return math.inf
        return 0.0 if self.engine.has_multiple_births else min(self._safe_spans(), default=math.inf)

    def longest_safe_span(self) -> float:
        """A bound on `safe_span` that holds for as long as the model stays as it is."""
        return 0.0 if self.engine.has_multiple_births else span_before_fall(self.engine.n, 0, *self._rates())

    def _safe_spans(self) -> Iterator[float]:
        """For each way in which the run may end, a time for which it all but surely does not."""
        s, model, rates = self.engine.s, self.engine.model, self._rates()
        # A try in which the survivor is lost is dropped, so it does not matter when that happened.
        ignores_loss = self.loss_is_final and self.follows_survivor
        if self._ends_with_one_type and ignores_loss:
            yield span_before_fall(s.n - self.survivors(), 0, *rates)
        elif self._ends_with_one_type:
            commonest = int(s.count[s.alleles[: s.k]].max())
            # Any type might be the one that fixes, and so might a mutant that is still to come.
            candidates = s.k + s.n * (abs(model.theta) + model._recombines)
            yield span_before_fall(s.n - commonest, 0, *rates, LOG_RISK + math.log(candidates))
        if self.reaches is not None:
            count, n = self._target_count()
            low, high = self._limits()
            if low > 0 or (low == 0 and not ignores_loss):
                yield self._span_above(count, low, *rates, others_arise=True)
            if high <= n:
                arises = not self.lookahead.is_past(self.lookahead.arises_by_itself_until(self.target_code()))
                yield self._span_above(n - count, n - high, *rates, others_arise=arises)
        if self.deme is not None and self.engine.members(self.deme):
            count, size = self._target_count(self.deme)
            low, high = self._limits_among(size)
            falling, level = (size - count, size - high) if self.is_rising else (count, low)
            yield span_before_fall(falling, level, *rates)

    def _span_above(self, count: int, level: int, rate: float, bias: float, others_arise: bool) -> float:
        """A count's fall is the rise of the others' count, which gives the better bound while they are few."""
        n = self.engine.n
        # What mutation and the like add to the others is at most what so many more of them would add by copying.
        extra = n * (1 - self.engine.s.rate[kinds.CANDIDATE] / bias) if others_arise and bias else 0
        others = max(n - count + extra, 1)
        by_fall = span_before_fall(count, level, rate, bias)
        by_rise = span_before_rise(others, n - level + extra, rate, bias)
        return max(by_fall, by_rise)

    def _rates(self) -> tuple[float, float]:
        """The rate of all events that may change one individual, and of those that do not favour all types alike."""
        if self.engine.s.demes:
            return demes.greatest_rates(self.engine)
        rates = self.engine.s.rate.tolist()
        return sum(rates), schedule.total_rate(rates, kinds.SPECIAL_EVENTS)


# A count X moves by one at a time. Suppose that it falls at a rate of at most aX, and that this exceeds its rate of
# rising by at most rX; a is the `rate` and r the `bias`. Then (1 − z)^X is a supermartingale when z′ = az² + rz, and
# Doob's inequality bounds the chance of a fall to a level. For a rise, (1 + y)^X with y′ = −ay² − ry does the same.
# The exponents below are −log(1 − z) and log(1 + y), at the start and at the end of the span.


def span_before_fall(count: float, level: float, rate: float, bias: float, log_risk: float = LOG_RISK) -> float:
    """A time for which a count all but surely stays above the level."""
    if count <= level:
        return 0.0
    if level:
        # Any last exponent gives a bound, and this one is the best for large counts without bias.
        last_exponent = log_risk / (math.sqrt(count * level) - level)
        first_exponent = (log_risk + last_exponent * level) / count
    else:
        last_exponent = math.inf
        first_exponent = log_risk / count
    return _time_between(-1 / math.expm1(-last_exponent), -1 / math.expm1(-first_exponent), rate, bias)


def span_before_rise(count: float, level: float, rate: float, bias: float) -> float:
    """A time for which a count above 0 all but surely stays below the level."""
    if count >= level:
        return 0.0
    first_exponent = min(LOG_RISK / (math.sqrt(count * level) - count), 500)
    last_exponent = (LOG_RISK + first_exponent * count) / level
    return _time_between(1 / math.expm1(first_exponent), 1 / math.expm1(last_exponent), rate, bias)


def _time_between(start: float, end: float, rate: float, bias: float) -> float:
    """The time that u′ = a + ru takes from one value to another. Here u is 1/z or 1/y."""
    at_first_speed = max(end - start, 0) / (rate + bias * start) if rate else math.inf
    return math.log1p(bias * at_first_speed) / bias if bias else at_first_speed


# The event loop calls one of these guards between events; see `CoreState.guard`.


@plug_in
def _guard(address: int) -> int:
    stop = stop_at(address)
    s = state_at(stop.state)
    if stop.counted_k:
        # When a type has died out and the target is absent, Python must see whether it can still arise.
        if s.k < stop.counted_k and find(s, stop.target_code) == NOBODY:
            return 0
        stop.counted_k = s.k
    return _safe_copies(s, stop)


@plug_in
def _guard_in_deme(address: int) -> int:
    """Events are played singly, so that a change in the target's total is known to be in the last victim's deme."""
    stop = stop_at(address)
    s = state_at(stop.state)
    allele = find(s, stop.target_code)
    carriers = 0 if allele == NOBODY else int(s.count[allele])
    jumps = s.births + s.changes
    first = demes_at(s.demes).deme_first[stop.deme]
    end = demes_at(s.demes).deme_first[stop.deme + 1]
    # The second half of an exchange has taken the place of the first.
    last = s.cursor if schedule.within_event(s) else s.cursor - 1
    if jumps == stop.counted_at + 1 and last >= 0 and s.epoch == stop.counted_epoch:
        if first <= s.victims[last] < end:
            stop.deme_carriers += carriers - stop.all_carriers
    elif jumps != stop.counted_at:
        stop.deme_carriers = 0
        for agent in range(first, end):
            stop.deme_carriers += s.allele_of[agent] == allele
    stop.all_carriers = carriers
    stop.counted_at = jumps
    stop.counted_epoch = s.epoch
    return min(_safe_copies(s, stop), 1) if stop.deme_low < stop.deme_carriers < stop.deme_high else 0


@piece
def _safe_copies(s: CoreState, stop: StopState) -> int:
    if stop.needed_code != NO_CODE and find(s, stop.needed_code) == NOBODY:
        return 0
    safe_copies = max(stop.last_jump - s.births - s.changes, 0)
    if stop.target_code != NO_CODE:
        allele = find(s, stop.target_code)
        count = 0 if allele == NOBODY else int(s.count[allele])
        if count <= stop.low or count >= stop.high:
            return 0
        if stop.low > 0:
            safe_copies = min(safe_copies, count - stop.low)
        if stop.high < s.n:
            safe_copies = min(safe_copies, stop.high - count)
    return safe_copies
