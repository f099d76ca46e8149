"""The backward trace through demes and changes, from any lines, at a cost that does not depend on the sizes.

A line is an individual who matters to those traced. It is called by a *slot*, which is free again once the line has
merged. The events that hit the lines form a schedule, which the event loop plays forward with the slots for agents.
"""

import math

import numpy as np

from fvagents._support.compiled import inline, kernel, piece
from fvagents.engines.backward.leap import start_at, swap
from fvagents.engines.forward.deme_events import draw_source, replaced_share, use_selection
from fvagents.forces.weights import draw_partner
from fvagents.model import structure
from fvagents.state import kinds
from fvagents.state.demes import demes_at
from fvagents.state.machine import call, call_for_real, is_set
from fvagents.state.random import below, exponential, other_than, uniform
from fvagents.state.record import NOBODY, CoreState, state_at
from fvagents.state.struct import Bytes, Codes, Hook, Indices, Reals, Struct, lay_out

# How a trace ends. After a lack of room, it is made again from the same random numbers.
TRACED, LACKS_EVENT_ROOM, LACKS_LINE_ROOM = range(3)

#: The kinds of change that replace one of their deme's settings.
SETTINGS = kinds.group(structure.RESIZE, structure.REROUTE, structure.SPARE, structure.SET_FORCES)
SETTING_ROWS = SETTINGS.bit_length()
#: Those that only move lines.
_QUIET = kinds.group(structure.RESIZE, structure.REROUTE, structure.SPARE, structure.PULSE)


class Lines(Struct):
    """Deme d has k[d] lines, whose slots begin at `first_line[d]` in `lines`. So many `slots` have been used."""

    k: Codes
    first_line: Codes
    lines: Indices
    line_count: int
    line_room: int
    free_slots: Indices
    free_count: int
    slots: int


class Trace(Lines):
    """What is to be traced. `tracing.Tracer` fills it in."""

    demes: int
    scale: float
    start: float
    end: float
    #: Whether the schedule is left with times in place of waits.
    keeps_times: int
    #: Whether a mutation is an URN_DRAW, which selection may reject.
    weighs_mutants: int
    #: Whether a recombination changes both partners.
    exchanges: int
    #: The greatest rate at which a line brings in others by a genome's crossovers; see `crossovers`.
    crossing: float

    # The changes between the two, in order, each with the value that it replaced. Before the first `quiet_changes`
    # are over, all is neutral and nobody is sampled.
    change_count: int
    quiet_changes: int
    change_time: Reals
    change_kind: Bytes
    change_deme: Indices
    change_value: Codes
    change_row: Indices
    change_before: Codes

    # The sets of forces, by number.
    theta: Reals
    rho: Reals
    g_low: Reals
    g_high: Reals
    selection: Indices

    # Row r of `settings` has by deme what changes of kind r set, at the time that the trace has reached. The next four
    # are views of its rows.
    settings: Codes
    size: Codes
    route: Codes
    spared: Codes
    forces: Codes
    # The settings at the end, and each deme's number of lines then.
    last_settings: Codes
    last_lines: Codes

    # The rates of merging for an ordered pair, and of candidates and of all but merging for one line.
    pair_rate: Reals
    candidate_rate: Reals
    line_rate: Reals
    # A binary tree of sums, with its root at 1, and deme d's total rate at `leaves + d`.
    sums: Reals
    leaves: int

    # A hook may draw one deme's merges and candidates, up to the next other event or `edge_reach`.
    own_run: Hook
    reach: float
    hazard: float
    edge_reach: float

    event_room: int
    #: The number of lines in its deme at the last INTRODUCE_ON_A_LINE.
    lines_at_introduction: int


trace_at = lay_out(Trace)


@kernel
def look_ahead(address: int) -> None:
    """Take `last_settings` from the start to the end, and note what each change replaces."""
    tr = trace_at(address)
    tr.quiet_changes = tr.change_count
    for c in range(tr.change_count):
        if kinds.among(tr.change_kind[c], SETTINGS):
            tr.change_before[c] = tr.last_settings[setting_of(tr, c)]
            tr.last_settings[setting_of(tr, c)] = tr.change_value[c]
        if not kinds.among(tr.change_kind[c], _QUIET):
            tr.quiet_changes = min(tr.quiet_changes, c)


@inline
def setting_of(tr: Trace, c: int) -> int:
    return tr.change_kind[c] * tr.demes + tr.change_deme[c]


@kernel
def trace_back(state: int, address: int) -> int:
    """Schedule the events from the start to the end, and set the time to the start. Returns how that ended.

    The lines of the end have the first slots, deme by deme. From a start of −∞ the events begin at the root.
    """
    s = state_at(state)
    tr = trace_at(address)
    begin(s, tr)
    # The time is kept as a distance from the end, so that the first, short waits are not lost in rounding.
    reach, now = 0.0, tr.end
    hazard = exponential(s)
    c = tr.change_count
    while tr.line_count > 1 or tr.start > -np.inf or c > tr.quiet_changes:
        edge = tr.change_time[c - 1] if c else tr.start
        if is_set(tr.own_run):
            tr.reach, tr.hazard, tr.edge_reach = reach, hazard, tr.end - edge
            ending = call(tr.own_run)
            if ending != TRACED:
                return ending
            reach, hazard = tr.reach, tr.hazard
        total = tr.sums[1]
        to_edge = total * (tr.end - edge - reach)
        if hazard < to_edge:
            if s.cursor <= (tr.line_count if is_set(s.merger_size) else 1):
                return LACKS_EVENT_ROOM
            if tr.line_count + 2 > tr.line_room:
                return LACKS_LINE_ROOM
            reach += hazard / total
            now = max(edge, min(now, tr.end - reach))
            hazard = exponential(s)
            draw_event(s, tr, now)
        elif c:
            c -= 1
            hazard -= to_edge
            reach = tr.end - edge
            now = edge
            ending = undo(s, tr, c)
            # The changes of one instant leave no time for events.
            while ending == TRACED and c and tr.change_time[c - 1] == edge and tr.line_count > 1:
                c -= 1
                ending = undo(s, tr, c)
            if ending != TRACED:
                return ending
        else:
            break
    s.t = now if tr.start == -np.inf else tr.start
    if not tr.keeps_times:
        start_at(s, s.t)
    return TRACED


@piece
def begin(s: CoreState, tr: Trace) -> None:
    s.cursor = s.size = tr.event_room
    go_to_end(tr)
    slot = 0
    for deme in range(tr.demes):
        tr.k[deme] = tr.last_lines[deme]
        for line in range(tr.k[deme]):
            tr.lines[tr.first_line[deme] + line] = slot + line
        slot += tr.k[deme]
        _set_rates(s, tr, deme)
    tr.slots = tr.line_count = slot
    tr.free_count = tr.lines_at_introduction = 0


@inline
def go_to_end(tr: Trace) -> None:
    for setting in range(SETTING_ROWS * tr.demes):
        tr.settings[setting] = tr.last_settings[setting]


# Rates


@inline
def _set_rates(s: CoreState, tr: Trace, deme: int) -> None:
    size, forces = tr.size[deme], tr.forces[deme]
    pace = tr.scale / (2 * max(size, 1))
    tr.pair_rate[deme] = pace * tr.g_low[forces] * (1 - replaced_share(s, tr.route[deme], tr.spared[deme]))
    _set_line_rate(s, tr, deme, pace * max(size - 1, 0) * (tr.g_high[forces] - tr.g_low[forces]))


@inline
def give_up_selection(s: CoreState, tr: Trace, deme: int) -> None:
    """Leave the deme's merges and candidates to `own_run`, until its next change."""
    tr.pair_rate[deme] = 0
    _set_line_rate(s, tr, deme, 0.0)


@inline
def _set_line_rate(s: CoreState, tr: Trace, deme: int, candidates: float) -> None:
    size, forces = tr.size[deme], tr.forces[deme]
    tr.candidate_rate[deme] = candidates
    tr.line_rate[deme] = candidates + tr.rho[forces] * (size > 1) + tr.theta[forces] / 2 + migration_rate(s, tr, deme)
    add_up(s, tr, deme)


@inline
def migration_rate(s: CoreState, tr: Trace, deme: int) -> float:
    return demes_at(s.demes).row_total[tr.route[deme]] / 2


@inline
def _merging_rate(s: CoreState, tr: Trace, deme: int) -> float:
    k = tr.k[deme]
    return call_for_real(s.merger_rate, k) if is_set(s.merger_rate) and k > 1 else k * (k - 1) * tr.pair_rate[deme]


@inline
def add_up(s: CoreState, tr: Trace, deme: int) -> None:
    """Follow a change in a deme's number of lines."""
    set_leaf(tr.sums, tr.leaves + deme, _merging_rate(s, tr, deme) + tr.k[deme] * tr.line_rate[deme])


@inline
def set_leaf(sums: Reals, node: int, rate: float) -> None:
    sums[node] = rate
    while node > 1:
        rate += sums[node ^ 1]
        node >>= 1
        sums[node] = rate


@inline
def draw_leaf(s: CoreState, sums: Reals, leaves: int) -> tuple[int, float]:
    """A leaf of a tree of sums, in proportion to its rate; and a uniform number below that rate."""
    left = uniform(s) * sums[1]
    node = 1
    while node < leaves:
        first = sums[2 * node]
        is_second = (left >= first) & (sums[2 * node + 1] > 0)
        left -= first * is_second
        node = 2 * node + is_second
    return node - leaves, left


# Lines


@inline
def slot_of(tr: Lines, deme: int, line: int) -> int:
    return tr.lines[tr.first_line[deme] + line]


@inline
def swap_lines(tr: Lines, deme: int, one: int, other: int) -> None:
    swap(tr.lines, tr.first_line[deme] + one, tr.first_line[deme] + other)


@inline
def lift(tr: Lines, deme: int, line: int) -> int:
    """Take a line out of its deme, whose last line takes its place. Returns its slot."""
    tr.k[deme] -= 1
    swap_lines(tr, deme, line, tr.k[deme])
    return slot_of(tr, deme, tr.k[deme])


@inline
def put(tr: Lines, deme: int, slot: int) -> None:
    tr.lines[tr.first_line[deme] + tr.k[deme]] = slot
    tr.k[deme] += 1


@inline
def set_free(tr: Lines, slot: int) -> None:
    """End a line that has been lifted."""
    tr.free_slots[tr.free_count] = slot
    tr.free_count += 1
    tr.line_count -= 1


@piece
def line_of(tr: Lines, deme: int, member: int) -> int:
    """The line of a member of the deme, of whom the first k are lines already. Any other becomes one."""
    if member < tr.k[deme]:
        return member
    if tr.free_count:
        tr.free_count -= 1
        put(tr, deme, tr.free_slots[tr.free_count])
    else:
        put(tr, deme, tr.slots)
        tr.slots += 1
    tr.line_count += 1
    return tr.k[deme] - 1


# Events


@inline
def _write(s: CoreState, t: float, kind: int, victim: int, parent: int) -> None:
    """Schedule an event before all the others. Until the trace is over, `wait` holds times."""
    s.cursor = j = s.cursor - 1
    s.wait[j], s.kind[j], s.victims[j], s.parents[j] = t, kind, victim, parent


@inline
def write_in(s: CoreState, deme: int, detail: int, t: float, kind: int, victim: int, parent: int) -> None:
    _write(s, t, kind, victim, parent)
    demes_at(s.demes).event_deme[s.cursor] = deme
    demes_at(s.demes).event_detail[s.cursor] = detail


@inline
def draw_event(s: CoreState, tr: Trace, t: float) -> None:
    deme, left = draw_leaf(s, tr.sums, tr.leaves)
    k = tr.k[deme]
    victim = below(s, k)
    if left >= _merging_rate(s, tr, deme) and tr.line_rate[deme] > 0:
        _draw_special(s, tr, deme, victim, t)
    elif is_set(s.merger_size):
        _merge_many(s, tr, deme, victim, t)
    else:
        parent = slot_of(tr, deme, other_than(s, victim, k))
        slot = lift(tr, deme, victim)
        _write(s, t, kinds.COPY, slot, parent)
        set_free(tr, slot)
    add_up(s, tr, deme)


@piece
def _merge_many(s: CoreState, tr: Trace, deme: int, parent: int, t: float) -> None:
    """A merger under a policy that has its own law for them."""
    swap_lines(tr, deme, 0, parent)
    for _ in range(call(s.merger_size, tr.k[deme]) - 1):
        slot = lift(tr, deme, 1 + below(s, tr.k[deme] - 1))
        _write(s, t, kinds.COPY, slot, slot_of(tr, deme, 0))
        set_free(tr, slot)


@piece
def _draw_special(s: CoreState, tr: Trace, deme: int, victim: int, t: float) -> None:
    """Draw an event as the event engine would. Whoever it involves becomes a line."""
    size = tr.size[deme]
    forces = tr.forces[deme]
    slot = slot_of(tr, deme, victim)
    # These are the sums by which `line_rate` was made, so a kind whose rate is 0 is never drawn.
    branching = tr.candidate_rate[deme] + tr.rho[forces] * (size > 1)
    left = uniform(s) * tr.line_rate[deme]
    if left < branching:
        kind = candidate_kind(s, tr, deme) if left < tr.candidate_rate[deme] else kinds.RECOMBINATION
        member = other_than(s, victim, size)
        is_exchange = kind == kinds.RECOMBINATION and tr.exchanges
        if is_exchange and victim < member < tr.k[deme]:
            # An exchange between two lines is drawn from either, so one order comes to nothing.
            return
        parent = line_of(tr, deme, member)
        if is_exchange and tr.keeps_times:
            # The event loop schedules the partner's half itself, but a sample keeps each change in its own place.
            write_in(s, deme, 0, t, kind, slot_of(tr, deme, parent), slot)
        write_in(s, deme, tr.selection[forces], t, kind, slot, slot_of(tr, deme, parent))
        if kind != kinds.RECOMBINATION:
            _draw_partner(s, tr, deme, victim, parent)
    elif left < branching + tr.theta[forces] / 2 or migration_rate(s, tr, deme) == 0:
        write_in(s, deme, tr.selection[forces], t, kinds.URN_DRAW if tr.weighs_mutants else kinds.MUTATION, slot, slot)
        if tr.weighs_mutants:
            _draw_partner(s, tr, deme, victim, victim)
    else:
        _land(s, tr, lift(tr, deme, victim), deme, draw_source(s, tr.route[deme], deme), t)


@inline
def candidate_kind(s: CoreState, tr: Trace, deme: int) -> int:
    """Where neutral births are replaced, only the parent's advantage is left of a weight."""
    share = replaced_share(s, tr.route[deme], tr.spared[deme])
    return kinds.NET_CANDIDATE if is_set(s.merger_size) or (share > 0 and uniform(s) < share) else kinds.CANDIDATE


@piece
def _draw_partner(s: CoreState, tr: Trace, deme: int, victim: int, parent: int) -> None:
    """Give the event just written the partner that its selection needs."""
    use_selection(s, tr.selection[tr.forces[deme]])
    partner = draw_partner(s, victim, parent, tr.size[deme])
    s.partners[s.cursor] = NOBODY if partner == NOBODY else slot_of(tr, deme, line_of(tr, deme, partner))


@piece
def _land(s: CoreState, tr: Trace, slot: int, deme: int, source: int, t: float) -> None:
    """A line that was lifted from a deme is the child of a uniform member of the source."""
    member = below(s, tr.size[source])
    parent = slot
    if member < tr.k[source]:
        parent = slot_of(tr, source, member)
        set_free(tr, slot)
    else:
        put(tr, source, slot)
    if source != deme or parent != slot:
        write_in(s, deme, source, t, kinds.COPY if source == deme else kinds.MIGRATION, slot, parent)
    add_up(s, tr, source)


# Changes


@inline
def undo(s: CoreState, tr: Trace, c: int) -> int:
    """Go back through one change."""
    kind, deme = tr.change_kind[c], tr.change_deme[c]
    if not kinds.among(kind, SETTINGS):
        return _undo_act(s, tr, c)
    size = tr.size[deme]
    tr.settings[setting_of(tr, c)] = tr.change_before[c]
    if kind == structure.SPARE and _changes_again(tr, c):
        return TRACED
    if size > tr.size[deme]:
        newborn = _overlap(s, tr.k[deme], size - tr.size[deme], size)
        if newborn > s.cursor:
            return LACKS_EVENT_ROOM
        if newborn:
            _follow_to_parents(s, tr, c, newborn)
    _set_rates(s, tr, deme)
    return TRACED


@inline
def _changes_again(tr: Trace, c: int) -> bool:
    """Whether one of the next few changes back is of the same deme and instant, and so will set its rates."""
    for earlier in range(c - 1, max(c - 5, -1), -1):
        if tr.change_deme[earlier] == tr.change_deme[c]:
            return tr.change_time[earlier] == tr.change_time[c]
    return False


@piece
def _undo_act(s: CoreState, tr: Trace, c: int) -> int:
    """Go back through a pulse, an introduction or a sample."""
    kind = tr.change_kind[c]
    deme = tr.change_deme[c]
    value = tr.change_value[c]
    t = tr.change_time[c]
    k = tr.k[deme]
    size = tr.size[deme]
    taken = value * (kind == structure.TAKE)
    if k + taken > s.cursor or tr.line_count + taken > tr.line_room:
        return LACKS_EVENT_ROOM if k + taken > s.cursor else LACKS_LINE_ROOM
    if kind == structure.PULSE:
        replaced = 0
        for _ in range(k):
            replaced += uniform(s) < demes_at(s.demes).row_total[tr.change_row[c]]
        _follow_to_parents(s, tr, c, replaced)
    elif kind == structure.TAKE:
        for i in range(taken):
            swap_lines(tr, deme, i, line_of(tr, deme, i + below(s, size - i)))
            write_in(s, deme, tr.change_row[c] + i, t, kinds.SAMPLING, slot_of(tr, deme, i), slot_of(tr, deme, i))
    else:
        if kind == structure.INTRODUCE_ON_A_LINE:
            size = tr.lines_at_introduction = k
        member = below(s, size) if k else 0
        if member < k:
            write_in(s, deme, value, t, kinds.INTRODUCTION, slot_of(tr, deme, member), slot_of(tr, deme, member))
    _set_rates(s, tr, deme)
    return TRACED


@piece
def _follow_to_parents(s: CoreState, tr: Trace, c: int, newborn: int) -> None:
    """So many of the deme's lines, chosen uniformly, were born at this change."""
    deme, row = tr.change_deme[c], tr.change_row[c]
    for _ in range(newborn):
        lift(tr, deme, below(s, tr.k[deme]))
    # The lifted wait just past the deme's lines, and none that comes back overtakes them.
    for line in range(tr.k[deme], tr.k[deme] + newborn):
        source = deme if row == structure.NO_SOURCES else draw_source(s, row, deme)
        _land(s, tr, slot_of(tr, deme, line), deme, source, tr.change_time[c])


@inline
def _overlap(s: CoreState, one: int, other: int, size: int) -> int:
    """How many members two uniform parts of a deme have in common. That is usually none, which takes one draw."""
    draws = min(one, other)
    marked = max(one, other)
    if draws == 0:
        return 0
    first = exponential(s) * (size - draws + 1 - marked)
    return _count_overlap(s, draws, marked, size, first / marked) if first < draws * marked else 0


@piece
def _count_overlap(s: CoreState, draws: int, marked: int, size: int, place: float) -> int:
    """Each draw hits with a chance below 1 − exp(−rate). So only those with a point of a Poisson process are tried."""
    unmarked = size - draws + 1 - marked
    common = 0
    rate = marked / unmarked if unmarked > 0 else np.inf
    tried = -math.expm1(-rate)
    place = max(place, 0.0)
    while place < draws:
        draw = int(place)
        common += uniform(s) * tried * (size - draw) < marked - common
        place = draw + 1 + exponential(s) / rate
    return common
