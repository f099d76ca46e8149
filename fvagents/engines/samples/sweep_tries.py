"""The compiled loop over replicates of a selective sweep: try paths until one meets the condition, and go back.

A sweep that is given its end has an unknown age. Where the demes do not change meanwhile, any path that ends will do,
and is shifted in time. Otherwise ages are proposed in proportion to the deme's size, and a path is kept if it ends
within a narrow window. Some pilot paths, which are not kept, show which ages need proposing.

A size only sets the pace of a neutral allele's drift. So in a single deme, the neutral phase of standing variation is
drawn at the size N(τ) of the time τ at which selection begins, and is then *laid back* over the true history. Alleles
of one clock first reach their frequency at a rate in proportion to N(origin) / N(τ), which is a path's weight.
In other models the whole path is matched. A try is then dropped if that *onset* of selection comes too early.
"""

import math

import numpy as np

from fvagents._support.compiled import inline, kernel, piece
from fvagents.engines.samples import allele_path as path
from fvagents.engines.samples import hitchhiking, spine
from fvagents.engines.samples.allele_path import (
    GOES_ON,
    HAS_ENDED,
    IS_AT_ONSET,
    IS_LOST,
    TIME_IS_UP,
    AllelePath,
    changes_by,
    path_at,
)
from fvagents.engines.samples.job import Job, ask, job_at, spend
from fvagents.engines.samples.replicates import start_stream
from fvagents.state.random import uniform
from fvagents.state.record import NOBODY, CoreState, state_at
from fvagents.state.struct import Reals, Struct, lay_out

#: What Python is told of a condition that is hopeless.
GIVES_UP = 60
# How the age is found.
AGE_IS_GIVEN, SHIFTING, PILOTING, MATCHING = range(4)
#: The columns of `Tries.numbers`. The advantages of `AllelePath` follow, by deme.
NUMBERS = ("start_frequency", "mutation", "end_frequency_low", "end_frequency_high", "began_ago", "ended_ago")
START, RECURRENCE, LOW, HIGH, BEGAN, ENDED, ADVANTAGES = range(7)

# The first pilot paths only find the time of the others.
_ROUGH_PILOTS, _PILOTS = 8, 32
#: A neutral phase can be far longer than any pilot's, so none is kept until so many have shown how long.
_NEUTRAL_PILOTS = 256
#: How far the proposed ages reach beyond the lengths seen, as a share of their range.
_MARGIN = 0.75
_MOST_WIDENING = 1000
_WORK_OF_A_TRY = 8


class Tries(Struct):
    """The search for a path."""

    #: A row for each replicate, with NaN for a time that is not given; and its results.
    numbers: Reals
    ages: Reals
    frequencies: Reals
    has_sweep: int
    #: Whether the allele comes to its deme from nowhere else, and ends there.
    may_guide: int
    # When the allele's deme is founded, and when it ends.
    founded: float
    abandoned: float
    # Above this `start_frequency` the neutral phase is laid back, and the origin of a try is where that ends.
    least_standing: float
    lays_back: int
    #: By row, the largest size so far; and the most by which that exceeds the size.
    peaks: Reals
    deepest_fall: float
    #: A spine is used if it has this chance to stay in its deme from the first onset to the end.
    least_staying: float
    #: The `window`, as a share of the mean time under selection.
    window_share: float

    method: int
    low: float
    high: float
    end: float
    #: The number of changes before the end, and the time of the last.
    changes_before_end: int
    steady_since: float
    # The times between which the origin is proposed, and a bound on the weight of one.
    earliest: float
    latest: float
    heaviest: float
    window: float
    #: The time of the try's origin, and the number of changes before it.
    origin: float
    origin_row: int
    #: Selection that begins before this time would end too soon.
    first_onset: float
    has_spine: int

    # What the paths that ended have shown.
    ends: int
    shortest: float
    longest: float
    selected_time: float
    # The least and the most time under selection.
    quickest: float
    slowest: float
    has_been_early: int
    has_been_late: int
    #: Paths that are still late at this age show that the age has no law.
    most_age: float

    work_before: int
    sweep_entries: int


tries_at = lay_out(Tries)


@kernel
def draw(allele: int, lines: int, search: int, address: int, count: int) -> None:
    """Fill so many rows of the job."""
    p = path_at(allele)
    a = hitchhiking.ancestors_at(lines)
    q = tries_at(search)
    job = job_at(address)
    s = state_at(job.state)
    for row in range(count):
        job.row = row
        start_stream(s, job)
        p.entries = 0
        p.horizon, p.last_change = 0.0, p.change_count
        if q.has_sweep:
            _find_path(s, p, q, job)
        else:
            path.begin(p, 0, -np.inf)
        path.go_on(s, p, job)
        q.ages[row] = -q.origin
        q.frequencies[row] = _frequency(p)
        q.sweep_entries = p.entries
        hitchhiking.begin(s, p, a, job)
        if not hitchhiking.go_back(s, p, a, job, 0, not q.has_sweep):
            # The demes' past before the origin is logged only now that it is needed.
            path.begin(p, 0, -np.inf)
            p.last_change = q.origin_row
            path.go_on(s, p, job)
            hitchhiking.go_back(s, p, a, job, q.sweep_entries, True)


@piece
def _find_path(s: CoreState, p: AllelePath, q: Tries, job: Job) -> None:
    _begin_search(p, q, job)
    while not _is_hopeless(q, job):
        job.tries += 1
        spend(job, _WORK_OF_A_TRY)
        ending = _begin_try(s, p, q, job)
        while ending in (GOES_ON, IS_AT_ONSET):
            ending = path.go_on(s, p, job) if ending == GOES_ON else _pass_onset(s, p, q, job)
        if _is_kept(p, q, job, ending) and (not q.lays_back or _lay_back(s, p, q)):
            return
    ask(job, GIVES_UP)


@inline
def _is_hopeless(q: Tries, job: Job) -> bool:
    if q.longest > q.most_age:
        return True
    if not (q.has_been_early and q.has_been_late):
        return job.work - q.work_before > job.patience
    # Paths on both sides of the window show that one will hit it, unless they miss far more often than by chance.
    return job.work - q.work_before > 30 * job.patience and q.ends * q.window > 20 * (q.latest - q.earliest)


@piece
def _begin_search(p: AllelePath, q: Tries, job: Job) -> None:
    job.tries = q.ends = 0
    first = job.row * (ADVANTAGES + 2 * p.demes)
    p.strongest = 0
    for deme in range(p.demes):
        p.advantage_alone[deme] = q.numbers[first + ADVANTAGES + deme]
        p.advantage_paired[deme] = q.numbers[first + ADVANTAGES + p.demes + deme]
        p.strongest = max(p.strongest, abs(p.advantage_alone[deme]), abs(p.advantage_paired[deme]))
    p.start_frequency, p.mutation = q.numbers[first + START], q.numbers[first + RECURRENCE]
    q.low, q.high, q.end = q.numbers[first + LOW], q.numbers[first + HIGH], -q.numbers[first + ENDED]
    q.work_before = job.work
    q.has_been_early = q.has_been_late = q.lays_back = q.has_spine = p.stops_at_onset = False
    q.shortest, q.longest, q.most_age = np.inf, 0.0, np.inf
    if np.isnan(q.end):
        q.method, p.end_frequency = AGE_IS_GIVEN, np.inf
        _propose_between(p, q, -q.numbers[first + BEGAN], -q.numbers[first + BEGAN])
        return
    p.end_frequency = q.low
    q.changes_before_end = changes_by(p, np.nextafter(q.end, -np.inf))
    if q.changes_before_end:
        q.lays_back = p.start_frequency > q.least_standing
        p.stops_at_onset = p.start_frequency > 0 and not q.lays_back
        q.has_spine = p.stops_at_onset and not q.may_guide
        q.quickest, q.slowest, q.first_onset = np.inf, 0.0, -np.inf
        q.method, q.steady_since = PILOTING, p.change_time[q.changes_before_end - 1]
        _propose_ages(p, q, 0.0, 2 * (q.end - p.change_time[0]))
    else:
        q.method = SHIFTING
        q.steady_since = -np.inf
        _propose_between(p, q, q.end, q.end)


@inline
def _row_at(p: AllelePath, q: Tries, time: float) -> int:
    """The row of the tables in which a mutant of this time arises."""
    return changes_by(p, time) if q.method == AGE_IS_GIVEN else min(changes_by(p, time), q.changes_before_end)


@piece
def _propose_ages(p: AllelePath, q: Tries, least: float, most: float) -> None:
    """Propose origins so long before the end, as far as the deme lives then."""
    oldest = q.end - q.founded
    youngest = max(q.end - q.abandoned, 0.0)
    most = min(max(most, 2 * youngest), oldest)
    least = max(min(least, oldest / 2), youngest)
    _propose_between(p, q, q.end - most, q.end - least)


@piece
def _propose_between(p: AllelePath, q: Tries, earliest: float, latest: float) -> None:
    """Propose origins between these times, and guide each try as far as selection makes little difference."""
    q.earliest, q.latest = earliest, latest
    if q.has_spine:
        # A spine weights a try by 1/size, so all origins are proposed alike. It guides up to the onset, at any level.
        q.heaviest, p.guided_level = 1.0, np.inf
        return
    deme = p.origin_deme
    first = _row_at(p, q, earliest)
    last = _row_at(p, q, latest)
    peak = size = q.heaviest = p.size_table[first * p.demes + deme]
    falls = 0.0
    for row in range(first + 1, 1 + (q.changes_before_end if q.method == SHIFTING else p.change_count)):
        before, size = size, p.size_table[row * p.demes + deme]
        peak = max(peak, size)
        falls += max(before - size, 0.0)
        q.heaviest = peak if row <= last else q.heaviest
    # The likelihood ratio is at most exp(∫ N·advantage dx), and this bounds N there, by parts.
    alone = (peak + falls) * max(p.advantage_alone[deme], 0.0)
    bend = (peak + falls) * max(p.advantage_paired[deme] - p.advantage_alone[deme], 0.0)
    level = 0.0 if p.mutation else min(0.1, 0.7 / alone, math.sqrt(0.7 / bend))
    # A try that is kept must have passed the level, and no step doubles a frequency.
    p.guided_level = min(max(level, p.start_frequency), q.low / (2 if q.method == AGE_IS_GIVEN else 1)) * q.may_guide
    p.guided_bound = (alone + bend * p.guided_level / 2) * p.guided_level * (p.guided_level > p.start_frequency)
    q.heaviest = min(q.heaviest, math.exp(p.guided_bound) / p.guided_level)


@piece
def _begin_try(s: CoreState, p: AllelePath, q: Tries, job: Job) -> int:
    # A guided try stands for many plain ones, so it needs proposing no more often than in a deme of this size.
    guided_size = math.exp(p.guided_bound) / p.guided_level if p.guided_level else np.inf
    while True:
        q.origin = q.earliest + uniform(s) * (q.latest - q.earliest)
        q.origin_row = _row_at(p, q, q.origin)
        size = p.size_table[q.origin_row * p.demes + p.origin_deme]
        if q.lays_back and uniform(s) * q.deepest_fall * size > q.peaks[q.origin_row]:
            continue
        if size >= q.heaviest or uniform(s) * q.heaviest < size:
            break
    path.begin(p, q.origin_row, q.origin)
    p.may_be_lost = True
    p.guided_deme = p.origin_deme if size > guided_size else NOBODY
    p.is_outside_time = q.lays_back
    if q.method == MATCHING:
        p.horizon, p.last_change = min(q.end + q.window, 0.0), p.change_count
    elif q.method != AGE_IS_GIVEN:
        p.horizon, p.last_change = np.inf, q.changes_before_end
    if q.has_spine:
        end = p.horizon if q.method == MATCHING else q.end
        if not spine.draw(s, p, job, end, min(changes_by(p, end), p.last_change)):
            return IS_LOST
    return path.introduce(s, p)


@piece
def _pass_onset(s: CoreState, p: AllelePath, q: Tries, job: Job) -> int:
    """Stop a try whose selection begins too early. One with a spine goes on with a chance that undoes its weight."""
    if q.method == MATCHING and p.now < q.first_onset:
        _learn(p, q, job, p.now - q.origin + q.quickest, False)
        return IS_LOST
    if q.method == MATCHING and q.has_spine:
        # The spine must make no more moves, which favours late onsets. The chance of staying until now evens that out.
        chance = spine.chance_to_stay(p, q.first_onset, p.now) * p.start_frequency / p.frequency[p.origin_deme]
        if p.moves or uniform(s) > chance:
            return IS_LOST
    if q.has_spine:
        p.guided_deme, p.moves = NOBODY, 0
    return path.look_at(s, p, p.end_deme)


@piece
def _is_kept(p: AllelePath, q: Tries, job: Job, ending: int) -> bool:
    """Whether the try meets the condition. If so, it is made ready to go on to the sample."""
    if q.method == AGE_IS_GIVEN:
        return ending == TIME_IS_UP and max(q.low * (1 - 1e-12), 1e-300) <= _frequency(p) <= q.high * (1 + 1e-12)
    length = p.now - q.origin
    is_learning = q.method == PILOTING or (p.stops_at_onset and q.ends < _NEUTRAL_PILOTS)
    if q.method == SHIFTING:
        if ending != HAS_ENDED or length >= q.end - q.steady_since:
            return False
        for j in range(p.entries):
            p.log_time[j] = q.end - (p.now - p.log_time[j])
        q.origin, p.now = p.log_time[0], q.end
    elif ending != HAS_ENDED or is_learning or p.now < q.end - q.window:
        # A path that time has cut short is at least so long.
        is_late = q.method == MATCHING and ending == TIME_IS_UP and p.frequency[p.end_deme] > 0
        if ending == HAS_ENDED or is_late:
            _learn_onset(p, q, is_late)
            _learn(p, q, job, length, is_late)
        return False
    path.end_selection(p)
    p.horizon, p.last_change = 0.0, p.change_count
    return True


@piece
def _lay_back(s: CoreState, p: AllelePath, q: Tries) -> bool:
    """Give a kept path's neutral entries their true times. Returns whether it stays, by the rest of its weight."""
    row = q.origin_row
    steady_size, peak = p.size_table[row], q.peaks[row]
    now = p.log_time[0]
    later = p.log_time[p.neutral_entries - 1]
    for j in range(p.neutral_entries - 1, -1, -1):
        steady_time = later - p.log_time[j]
        later = p.log_time[j]
        drift = steady_time / steady_size
        until = now
        while row and drift * p.size_table[row] > now - p.change_time[row - 1]:
            drift -= (now - p.change_time[row - 1]) / p.size_table[row]
            now = p.change_time[row - 1]
            row -= 1
        now -= drift * p.size_table[row]
        p.log_time[j] = now
        if j + 1 < p.neutral_entries:
            p.log_pace[j + 1] = steady_time / (until - now) if until > now else 1.0
    q.origin, q.origin_row = now, row
    return uniform(s) * peak < p.size_table[row]


@piece
def _learn_onset(p: AllelePath, q: Tries, is_late: bool) -> None:
    """Let selection begin earlier, if a path that is not kept asks for that."""
    if not (p.stops_at_onset and p.is_selected):
        return
    if is_late or q.method == PILOTING or p.origin_deme == p.end_deme:
        q.slowest = max(q.slowest, p.now - p.selected_since)
    if not is_late:
        q.quickest = min(q.quickest, p.now - p.selected_since)
    q.first_onset = max(q.end - q.slowest - _MARGIN * (q.slowest - q.quickest), q.founded)
    if q.has_spine and spine.chance_to_stay(p, q.first_onset, q.end) < q.least_staying:
        q.has_spine = False
        _propose_between(p, q, q.earliest, q.latest)


@piece
def _learn(p: AllelePath, q: Tries, job: Job, length: float, is_late: bool) -> None:
    """Widen the proposed ages, if a path that is not kept asks for that."""
    if q.method == PILOTING:
        if q.ends == _ROUGH_PILOTS:
            q.shortest, q.longest, q.selected_time = np.inf, 0.0, 0.0
        q.selected_time += p.now - p.selected_since
        q.work_before = job.work
    else:
        q.has_been_late |= is_late
        q.has_been_early |= not is_late
    q.ends += not is_late
    spread = q.longest - q.shortest
    # An early end in another deme may have waited for that deme, however old the allele was.
    if is_late or q.method == PILOTING or p.origin_deme == p.end_deme:
        q.longest = max(q.longest, length)
    if not is_late:
        q.shortest = min(q.shortest, length)
    if q.longest - q.shortest > spread if q.method == MATCHING else q.ends in (_ROUGH_PILOTS, _PILOTS):
        margin = _MARGIN * (q.longest - q.shortest)
        _propose_ages(p, q, q.shortest - margin, q.longest + margin)
    if q.method == PILOTING and q.ends == _PILOTS:
        q.method, q.window = MATCHING, q.window_share * q.selected_time / (_PILOTS - _ROUGH_PILOTS)
        q.most_age = _MOST_WIDENING * (q.longest + q.end - p.change_time[0])
        if q.earliest > q.steady_since:
            q.method, q.has_spine = SHIFTING, False
            _propose_between(p, q, q.end, q.end)


@inline
def _frequency(p: AllelePath) -> float:
    """The allele's frequency in the deme in which it ends, or in all together if that is gone."""
    if p.total[p.end_deme]:
        return p.size[2 * p.end_deme + 1] / p.total[p.end_deme]
    everyone = 0.0
    for deme in range(p.demes):
        everyone += p.total[deme]
    return path.all_carriers(p) / everyone
