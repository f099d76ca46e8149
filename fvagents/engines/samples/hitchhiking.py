"""A sample's ancestry, given the path of the selected allele (Kaplan, Hudson and Langley 1989).

The lines go back through the path's log. Each is in a class, and moves as the births of that class say. Nothing here
is uncertain, so a line holds just the segments that the sample inherits from it, as in Hudson's algorithm (1983).
"""

import numpy as np

from fvagents._support.compiled import inline, piece
from fvagents.engines.backward import segments, trace
from fvagents.engines.backward.segments import LACKS_TABLE_ROOM, Segments, link_at, mass_at, segments_at
from fvagents.engines.backward.trace import Lines, draw_leaf, set_free, set_leaf, slot_of
from fvagents.engines.samples import allele_path as path
from fvagents.engines.samples.allele_path import AllelePath
from fvagents.engines.samples.job import Job, ask, begin_branch, count_mutation, join_branches, mark, spend
from fvagents.state import kinds
from fvagents.state.random import below, exponential, other_than, uniform
from fvagents.state.record import NOBODY, CoreState
from fvagents.state.struct import Codes, Indices, Reals, lay_out

#: What `go_back` asks Python for, besides room in the tables.
LACKS_SLOTS = 50
#: As a sample's deme: all of them together.
POOLED = -1

SLOT_COLUMNS = ("class_of", "place_of", "free_slots", "low", "high")


class Ancestors(Lines):
    """The lines at the time `now`, with classes for demes. The job has what each holds of the selected site's tree."""

    scale: float
    # The sampled, from the latest to the earliest.
    sample_time: Reals
    sample_deme: Indices
    sample_column: Indices
    sampled: int

    #: With a genome, the address of its segments.
    segments: int
    #: Whether a crossover may change a line's class, so that one between its segments and the site matters.
    classes_mix: int

    now: float
    hazard: float

    # By class: how many of its first lines have just been sampled, and the rates of all.
    taken: Codes
    merging: Reals
    leaving: Reals

    class_of: Indices
    place_of: Indices
    # Crossovers matter between the bases from `low` up to `high`. Their rates are the leaves of a tree of sums.
    low: Codes
    high: Codes
    sums: Reals


ancestors_at = lay_out(Ancestors)


@piece
def begin(s: CoreState, p: AllelePath, a: Ancestors, job: Job) -> None:
    """Make ready to go back from the latest sample."""
    a.now = 0.0
    a.hazard = exponential(s)
    a.sampled = a.line_count = a.slots = a.free_count = 0
    for of_class in range(2 * p.demes):
        a.k[of_class] = 0
    job.items = job.size
    if a.segments:
        segments.clear(segments_at(a.segments))


@piece
def go_back(s: CoreState, p: AllelePath, a: Ancestors, job: Job, oldest: int, is_whole: bool) -> bool:
    """Undo the log down to its entry `oldest`, and go on beyond if it `is_whole`. Returns whether all have met."""
    a.classes_mix = False
    for of_class in range(2 * p.demes):
        a.classes_mix |= p.size[of_class] > 0 and p.size[of_class ^ 1] > 0
    _weigh_all(a, job)
    unread = p.entries
    while a.line_count or a.sampled < job.size:
        if unread == oldest and not is_whole:
            return False
        spend(job, 3 + p.demes)
        _keep_room(a, job)
        entry_time = p.log_time[unread - 1] if unread > oldest else -np.inf
        edge = max(entry_time, a.sample_time[a.sampled])
        in_classes = _set_rates(p, a)
        total = in_classes + (a.sums[1] if a.segments else 0.0)
        if a.hazard < total * (a.now - edge):
            a.now = max(edge, a.now - a.hazard / total)
            a.hazard = exponential(s)
            left = uniform(s) * total
            if left < in_classes:
                _draw_in_classes(s, p, a, job, left)
            elif a.segments:
                _cross(s, p, a, job, segments_at(a.segments))
        else:
            a.hazard -= total * (a.now - edge)
            a.now = edge
            if a.sample_time[a.sampled] >= entry_time:
                _take(s, p, a, job)
            else:
                unread -= 1
                _undo(s, p, a, job, unread)
    return True


@inline
def _keep_room(a: Ancestors, job: Job) -> None:
    """Make sure of the room for one event."""
    if a.line_count == a.line_room:
        ask(job, LACKS_SLOTS)
        _weigh_all(a, job)
    if a.segments and segments.lacks_room(segments_at(a.segments)):
        ask(job, LACKS_TABLE_ROOM)


@inline
def _set_rates(p: AllelePath, a: Ancestors) -> float:
    """The log has the births that change a jumping deme's classes. All others come at these rates."""
    total = 0.0
    for of_class in range(2 * p.demes):
        k = a.k[of_class]
        if k == 0:
            a.merging[of_class] = a.leaving[of_class] = 0
            continue
        deme = of_class >> 1
        pair = p.births[deme] * p.inverse[deme]
        leaving = path.immigration(p, of_class) if p.has_migration else 0.0
        if p.is_stepping[deme]:
            mean, advantage = path.weights(p, deme, p.frequency[deme])
            odds = p.size[of_class ^ 1] / max(p.size[of_class], 1.0)
            pair += odds * (mean + (2 * (of_class & 1) - 1) * advantage) * p.inverse[deme]
            leaving += odds * (leaving + (of_class & 1) * p.mutation * p.is_selected)
        a.merging[of_class] = k * (k - 1) / 2 * pair
        a.leaving[of_class] = k * leaving
        total += a.merging[of_class] + a.leaving[of_class]
    return total


@inline
def _draw_in_classes(s: CoreState, p: AllelePath, a: Ancestors, job: Job, left: float) -> None:
    of_class, rest = 0, left
    for other in range(2 * p.demes):
        rate = a.merging[other] + a.leaving[other]
        if rate > 0 and rest >= 0:
            of_class = other
            left = rest
            rest = rest - rate
    k = a.k[of_class]
    place = below(s, k)
    slot = slot_of(a, of_class, place)
    if left < a.merging[of_class] or a.leaving[of_class] == 0:
        parent = slot_of(a, of_class, other_than(s, place, k))
        _lift(a, slot)
        _merge(a, job, slot, parent, NOBODY)
        _close(a, job, parent)
        return
    deme = of_class >> 1
    mutants = p.is_stepping[deme] * (of_class & 1) * p.is_selected * p.mutation * p.size[of_class ^ 1]
    is_mutant = mutants > 0 and uniform(s) * (mutants + p.total[deme] * path.immigration(p, of_class)) < mutants
    parents = 2 * deme if is_mutant else path.draw_source(s, p, of_class)
    if parents != NOBODY:
        _lift(a, slot)
        _land(s, p, a, job, slot, path.MUTANT if is_mutant else path.JUMP, parents)


@inline
def _undo(s: CoreState, p: AllelePath, a: Ancestors, job: Job, j: int) -> None:
    """Go back through one entry of the log."""
    kind, of_class, before = p.log_kind[j], p.log_class[j], p.log_before[j]
    k, size = a.k[of_class], p.size[of_class]
    if kind <= path.STEP:
        left = k - uniform(s) * size if k and kind != path.STEP else 0.0
        if left > 0:
            # Steps can leave a class with more lines than members, and then several are the one newborn.
            for _ in range(min(k, int(np.ceil(left / size)))):
                _lift(a, slot_of(a, of_class, below(s, a.k[of_class])))
        path.share_out(p, of_class, before)
    elif kind <= path.DEATHS:
        if kind == path.ARRIVALS:
            _lift_arrivals(s, a, of_class, size, size - before)
        path.resize(p, of_class, before)
    elif kind == path.NEW_RATES:
        path.take_rates(p, of_class >> 1, p.log_source[j])
    elif kind <= path.STEPS_END:
        p.is_stepping[of_class >> 1] = kind == path.STEPS_END
    else:
        p.is_selected = kind == path.SELECTION_ENDS
    if 0 < j < p.neutral_entries:
        p.births[p.origin_deme] = p.log_pace[j]
    if not a.classes_mix and p.size[of_class] > 0 and p.size[of_class ^ 1] > 0:
        a.classes_mix = True
        _weigh_all(a, job)

    # The lifted wait just past the class's lines, and none that comes back overtakes them.
    for place in range(a.k[of_class], k):
        _keep_room(a, job)
        if kind == path.ARRIVALS or place == k - 1:
            _land(s, p, a, job, slot_of(a, of_class, place), kind, p.log_source[j])
        else:
            _merge(a, job, slot_of(a, of_class, place), slot_of(a, of_class, k - 1), NOBODY)


@piece
def _lift_arrivals(s: CoreState, a: Ancestors, of_class: int, size: float, arrivals: float) -> None:
    k = a.k[of_class]
    for place in range(k - 1, -1, -1):
        # Lines are different individuals, as far as the class has room for them.
        chance = (arrivals - (k - a.k[of_class])) / (size - (k - 1 - place)) if k <= size else arrivals / size
        if uniform(s) < chance:
            _lift(a, slot_of(a, of_class, place))


@piece
def _land(s: CoreState, p: AllelePath, a: Ancestors, job: Job, slot: int, kind: int, parents: int) -> None:
    """A line that was lifted is the child of a uniform member of the class `parents`, by this kind of entry."""
    deme, source = a.class_of[slot] >> 1, parents >> 1
    if job.below[slot] and kind == path.MUTANT:
        _mark(a, job, slot, kinds.MUTATION_NODE, 1, deme)
        count_mutation(job, slot)
    elif job.below[slot] and source != deme:
        _mark(a, job, slot, kinds.MIGRATION_NODE, source, deme)
    k = a.k[parents]
    member = k if kind == path.MUTANT else int(uniform(s) * max(p.size[parents], k))
    if member < k:
        _merge(a, job, slot, slot_of(a, parents, member), NOBODY)
    else:
        a.class_of[slot], a.place_of[slot] = parents, k
        trace.put(a, parents, slot)
    _close(a, job, slot_of(a, parents, min(member, k)))


@piece
def _take(s: CoreState, p: AllelePath, a: Ancestors, job: Job) -> None:
    """Sample one individual, who may be a line already."""
    deme, column = a.sample_deme[a.sampled], a.sample_column[a.sampled]
    if a.sampled == 0 or a.sample_time[a.sampled - 1] != a.now:
        for of_class in range(2 * p.demes):
            a.taken[of_class] = 0
    a.sampled += 1
    chosen, total = 0, 0.0
    for of_class in range(0 if deme == POOLED else 2 * deme, 2 * p.demes if deme == POOLED else 2 * deme + 2):
        weight = p.size[of_class] - a.taken[of_class]
        if weight > 0:
            total += weight
            chosen = of_class if weight == total or uniform(s) * total < weight else chosen
    job.codes[job.row * job.size + column] = chosen & 1
    if job.pooled_count:
        job.demes[job.row * job.size + column] = chosen >> 1
    job.lengths[job.row] += a.now / a.scale

    slot = _new_line(a, job, chosen)
    begin_branch(job, slot, column)
    if a.segments:
        m = segments_at(a.segments)
        m.head[slot] = segments.whole(m, column)
        m.node_deme[column] = chosen >> 1
    taken = a.taken[chosen]
    k = a.k[chosen] - 1
    place = k if k == taken else min(k, taken + int(uniform(s) * (max(p.size[chosen], k) - taken)))
    if place < k:
        _lift(a, slot)
        _merge(a, job, slot, slot_of(a, chosen, place), column)
    slot, other = slot_of(a, chosen, place), slot_of(a, chosen, taken)
    trace.swap_lines(a, chosen, place, taken)
    a.place_of[slot], a.place_of[other] = taken, place
    a.taken[chosen] += 1
    _close(a, job, slot)


# Lines


@inline
def _lift(a: Ancestors, slot: int) -> None:
    of_class, place = a.class_of[slot], a.place_of[slot]
    trace.lift(a, of_class, place)
    a.place_of[slot_of(a, of_class, place)] = place


@inline
def _new_line(a: Ancestors, job: Job, of_class: int) -> int:
    place = trace.line_of(a, of_class, a.k[of_class])
    slot = slot_of(a, of_class, place)
    a.class_of[slot], a.place_of[slot] = of_class, place
    job.below[slot] = 0
    return slot


@inline
def _mark(a: Ancestors, job: Job, slot: int, kind: int, code: int, deme: int) -> None:
    if job.keeps_tree:
        mark(job, slot, job.latest_time + a.now / a.scale, kind, code, deme)


@piece
def _merge(a: Ancestors, job: Job, slot: int, parent: int, node: int) -> None:
    """End a line that has been lifted, in another. Their bases meet in the node, or else in a new one."""
    if job.below[slot] and join_branches(job, slot, parent, job.latest_time + a.now / a.scale):
        job.heights[job.row] = abs(a.now) / a.scale
        job.lengths[job.row] += job.heights[job.row] * (1 + (job.below[parent] == job.size))
    if a.segments:
        m = segments_at(a.segments)
        m.head[parent] = segments.join(m, m.head[slot], m.head[parent], node, -a.now, a.class_of[parent] >> 1)
        m.head[slot] = NOBODY
        set_leaf(a.sums, a.line_room + slot, 0.0)
    set_free(a, slot)


@piece
def _close(a: Ancestors, job: Job, slot: int) -> None:
    """After a change in what a line holds, found the site's tree if it is whole, and end the line if it is empty."""
    if job.below[slot] == job.size and not a.class_of[slot] & 1:
        _mark(a, job, slot, kinds.FOUNDER_NODE, 0, a.class_of[slot] >> 1)
        job.below[slot] = 0
    if a.segments:
        set_leaf(a.sums, a.line_room + slot, _crossing(a, job, slot))
        if segments_at(a.segments).head[slot] != NOBODY:
            return
    if not job.below[slot]:
        _lift(a, slot)
        set_free(a, slot)


# Crossovers


@piece
def _crossing(a: Ancestors, job: Job, slot: int) -> float:
    """Find where a line's crossovers matter. Returns their rate."""
    m = segments_at(a.segments)
    low, high = segments.extent(m, slot)
    if low == high:
        return 0.0
    if a.classes_mix or job.below[slot]:
        low = min(low, m.site)
        high = max(high, m.site + 1)
    a.low[slot], a.high[slot] = low, high
    return max(0.0, mass_at(m, high) - mass_at(m, low + 1))


@piece
def _weigh_all(a: Ancestors, job: Job) -> None:
    if a.segments:
        for slot in range(a.line_room):
            set_leaf(a.sums, a.line_room + slot, _crossing(a, job, slot) if slot < a.slots else 0.0)


@inline
def _cross(s: CoreState, p: AllelePath, a: Ancestors, job: Job, m: Segments) -> None:
    """The bases beyond a link, as seen from the site, come from a uniform other member of the deme."""
    slot, left = draw_leaf(s, a.sums, a.line_room)
    deme = a.class_of[slot] >> 1
    if p.total[deme] < 2:
        return
    link = link_at(m, mass_at(m, a.low[slot] + 1) + left, a.low[slot], a.high[slot])
    is_carrier = uniform(s) * (p.total[deme] - 1) < p.size[2 * deme + 1] - (a.class_of[slot] & 1)
    before, after = segments.split(m, m.head[slot], link)
    partner = _new_line(a, job, 2 * deme + is_carrier)
    m.head[slot], m.head[partner] = (before, after) if link > m.site else (after, before)
    _close(a, job, slot)
    _close(a, job, partner)
