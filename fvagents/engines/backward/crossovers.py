"""The backward trace with a genome: crossovers beside its other events.

Until the trace has been played, nobody knows which candidates are accepted. So each line has a *stretch*, which covers
all the bases that the sample may inherit from it. A crossover that cuts nothing off a stretch is passed over.

At a crossover, two individuals exchange their bases beyond its link, as seen from the site. Nothing is copied, so drift
is the same at every base. It is scheduled as the victim's copy of itself, with its partner and link beside it.

Once the trace has been played, the sample's own segments are followed back through it, and on into the past until every
base has one ancestor.
"""

import dataclasses
import math

import numpy as np

from fvagents._support.compiled import inline, kernel, piece, plug_in
from fvagents.engines.backward import segments, trace
from fvagents.engines.backward.segments import LACKS_TABLE_ROOM, Descent, Segments, link_at, mass_at, segments_at
from fvagents.engines.backward.trace import LACKS_EVENT_ROOM, LACKS_LINE_ROOM, TRACED, Trace, trace_at
from fvagents.engines.backward.tracing import DemeForces, Tracer
from fvagents.engines.forward import demes
from fvagents.forces.genome import Genome
from fvagents.model.description import Model
from fvagents.model.structure import TAKE, changes_of, in_order
from fvagents.state import kinds, random, schedule
from fvagents.state.demes import demes_at
from fvagents.state.random import below, exponential, other_than, uniform
from fvagents.state.record import NOBODY, CoreState, state_at
from fvagents.state.struct import Bytes, Codes, Indices, Struct, lay_out

Stretch = tuple[int, int]
#: The empty stretch, which adds nothing to another.
_NONE = (2**62, 0)
_STEPS_BETWEEN_PAUSES = 2**16


class Linkage(Struct):
    """Adds crossovers to a trace whose samples are all taken by changes. Call `trace_once`, play, and then `finish`."""

    # The addresses of the records.
    state: int
    trace: int
    segments: int
    #: The time from which the samples' ages count.
    latest_time: float
    #: Whether the types come from a common ancestor, and are not given at time 0.
    to_root: int

    # Where the trace is: the distance from its end, the changes still to be undone, and whether it is before time 0.
    age: float
    now: float
    changes_left: int
    in_past: int

    # By slot: the line's deme, its stretch from `low` up to `high`, and whether its type can matter to the sample.
    home: Indices
    low: Codes
    high: Codes
    is_typed: Bytes
    typed_count: int

    #: The node of each place in the trace's samples.
    node_of: Indices
    #: The segments are still to go through the events from `unread` − 1 down to `oldest`.
    unread: int
    oldest: int
    #: Whether they are past the events that were played.
    is_finishing: int

    def __init__(self, tracer: Tracer, m: Segments, latest_time: float, to_root: int) -> None:
        super().__init__(tracer.s.address, tracer.trace.address, m.address, latest_time, to_root)
        self.tracer, self._segments = tracer, m
        # The first base has no link before it.
        tracer.trace.crossing = tracer.s.scale * (m.mass[-1] - np.interp(1, m.position, m.mass))

    def follow_room(self) -> None:
        """Give what goes by slot as much room as the trace has."""
        room = self.tracer.trace.line_room
        self.low, self.high = np.zeros((2, room), np.int64)
        self.home, self._segments.head = np.zeros((2, room), np.int32)
        self.is_typed = np.zeros(room, np.int8)

    def finish(self, first_event: int, node_of: np.ndarray) -> Descent | None:
        """The ancestry of every base, whose first nodes are the samples.

        It is None if the trace lacked room. That has then been made, and all is to be drawn again from the same seed.
        """
        self.node_of = node_of
        self.oldest, self.unread = first_event, self.tracer.trace.event_room
        while (ending := _unwind(self.address)) != TRACED:
            if ending == LACKS_TABLE_ROOM:
                self._segments.widen()
            elif ending != kinds.PAUSED:
                self.tracer.make_room(ending)
                return None
        return self._segments.descent()


linkage_at = lay_out(Linkage)


def neutral_past(model: Model, genome: Genome, homes: np.ndarray, seed: int) -> Descent:
    """The past of some individuals of time 0, who are listed deme by deme. They are its first nodes."""
    s = CoreState()
    structure = model._structure
    s.scale = model.scale
    schedule.allocate(s, 1)
    demes.install_routes(s, structure)
    found, firsts, counts = np.unique(homes, return_index=True, return_counts=True)
    takes = changes_of((0.0, TAKE, *take) for take in zip(found, counts, firsts, strict=True))
    past = dataclasses.replace(structure, changes=in_order(structure.changes[: structure.made_before(0)], takes))
    tracer = Tracer(s, past, [DemeForces(0.0)], -math.inf, 0.0, lines=0)
    linkage = Linkage(tracer, Segments(genome, np.zeros(len(homes))), 0.0, to_root=False)
    while True:
        random.start_stream(s, seed)
        linkage.follow_room()
        if (ending := trace_once(linkage.address)) != TRACED:
            tracer.make_room(ending)
        elif descent := linkage.finish(s.cursor, np.arange(len(homes), dtype=np.int32)):
            return descent


# Stretches


@kernel
def trace_once(address: int) -> int:
    """As `trace.trace_back`, but it may stop short of the genome's roots."""
    g = linkage_at(address)
    s = state_at(g.state)
    tr = trace_at(g.trace)
    m = segments_at(g.segments)
    trace.begin(s, tr)
    segments.clear(m)
    g.age, g.now, g.changes_left = 0.0, tr.end, tr.change_count
    g.in_past = g.is_finishing = g.typed_count = 0
    for slot in range(tr.line_room):
        g.low[slot], g.high[slot] = _NONE
        g.is_typed[slot] = False
        m.head[slot] = NOBODY
    while not g.in_past or g.changes_left > tr.quiet_changes or (g.to_root and g.typed_count > 1):
        ending = _step(s, tr, g, m)
        if ending != TRACED:
            return ending
    s.t = g.now
    return TRACED


@plug_in
def own_trace(address: int) -> int:
    return trace_once(address)


@inline
def _step(s: CoreState, tr: Trace, g: Linkage, m: Segments) -> int:
    """Go back through one event or change, or into the past."""
    most_lines = tr.line_count + 2 + m.samples
    if most_lines > min(s.cursor, tr.line_room):
        return LACKS_EVENT_ROOM if most_lines > s.cursor else LACKS_LINE_ROOM
    newest = s.cursor
    edge = tr.change_time[g.changes_left - 1] if g.changes_left else -np.inf
    enters_past = edge < 0 and not g.in_past
    edge = 0.0 if enters_past else edge
    crossing = tr.crossing * tr.line_count
    total = tr.sums[1] + crossing
    age = g.age + exponential(s) / total
    if age < tr.end - edge:
        g.age, g.now = age, max(edge, min(g.now, tr.end - age))
        if uniform(s) * total < crossing:
            _cross(s, tr, g, m)
            return TRACED
        trace.draw_event(s, tr, g.now)
    else:
        g.age = tr.end - edge
        g.now = edge
        if enters_past:
            g.in_past = True
        else:
            g.changes_left -= 1
            trace.undo(s, tr, g.changes_left)
    for j in range(newest - 1, s.cursor - 1, -1):
        _pass_stretch(s, g, m, j)
    return TRACED


@inline
def _pass_stretch(s: CoreState, g: Linkage, m: Segments, j: int) -> None:
    """Pass on what the victim of an event may inherit."""
    d = demes_at(s.demes)
    kind, victim, parent = s.kind[j], s.victims[j], s.parents[j]
    stretch, is_typed = (g.low[victim], g.high[victim]), g.is_typed[victim]
    if kind == kinds.COPY or kind == kinds.MIGRATION:
        if kind == kinds.COPY:
            d.event_deme[j] = d.event_detail[j] = g.home[victim]
        if victim != parent:
            _hold(g, victim, _NONE, False)
        _add(g, parent, d.event_detail[j], stretch, is_typed)
    elif kinds.among(kind, kinds.THINNED_EVENTS):
        if kind != kinds.URN_DRAW:
            is_typed = is_typed or stretch != _NONE
            _add(g, victim, d.event_deme[j], stretch, is_typed)
            _add(g, parent, d.event_deme[j], stretch, is_typed)
        if s.partners[j] != NOBODY:
            _add(g, s.partners[j], d.event_deme[j], _NONE, is_typed)
    elif kind == kinds.RECOMBINATION:
        _add(g, parent, d.event_deme[j], _NONE, is_typed)
    elif kind == kinds.SAMPLING:
        _add(g, victim, d.event_deme[j], (0, m.length), True)


@piece
def _cross(s: CoreState, tr: Trace, g: Linkage, m: Segments) -> None:
    line = below(s, tr.line_count)
    link = link_at(m, mass_at(m, 1) + uniform(s) * tr.crossing / tr.scale, 0, m.length)
    deme = 0
    while line >= tr.k[deme]:
        line -= tr.k[deme]
        deme += 1
    victim = trace.slot_of(tr, deme, line)
    k, size = tr.k[deme], tr.size[deme]
    near, far = _parts(g, victim, link, m.site)
    if far == _NONE or size == 1:
        return
    # The past is the coalescent, in which a partner is never a line already.
    member = k if g.in_past and k < size else other_than(s, line, size)
    if member >= k and near == _NONE and not g.is_typed[victim]:
        # The line goes on as its partner, who is like any other.
        return
    partner = trace.slot_of(tr, deme, trace.line_of(tr, deme, member))
    partner_near, partner_far = _parts(g, partner, link, m.site)
    if partner_far != _NONE and uniform(s) < 0.5:
        # The partner draws this same exchange too.
        return
    trace.add_up(s, tr, deme)
    _hold(g, victim, near, g.is_typed[victim])
    _hold(g, partner, partner_near, g.is_typed[partner])
    _add(g, victim, deme, partner_far, False)
    _add(g, partner, deme, far, False)
    trace.write_in(s, deme, link, g.now, kinds.COPY, victim, victim)
    s.partners[s.cursor] = partner


@inline
def _parts(g: Linkage, slot: int, link: int, site: int) -> tuple[Stretch, Stretch]:
    """A line's stretch on the site's side of a link, and beyond it."""
    before = _stretch(g.low[slot], min(g.high[slot], link))
    after = _stretch(max(g.low[slot], link), g.high[slot])
    return (before, after) if link > site else (after, before)


@inline
def _stretch(low: int, high: int) -> Stretch:
    return (low, high) if low < high else _NONE


@inline
def _add(g: Linkage, slot: int, deme: int, stretch: Stretch, is_typed: int) -> None:
    g.home[slot], g.low[slot], g.high[slot] = deme, min(g.low[slot], stretch[0]), max(g.high[slot], stretch[1])
    g.typed_count += is_typed > g.is_typed[slot]
    g.is_typed[slot] |= is_typed


@inline
def _hold(g: Linkage, slot: int, stretch: Stretch, is_typed: int) -> None:
    g.low[slot], g.high[slot] = stretch
    g.typed_count += is_typed - g.is_typed[slot]
    g.is_typed[slot] = is_typed


# Segments


@kernel
def _unwind(address: int) -> int:
    """Follow the schedule backward, and then draw and follow older events for as long as they matter."""
    g = linkage_at(address)
    s = state_at(g.state)
    tr = trace_at(g.trace)
    m = segments_at(g.segments)
    for _ in range(_STEPS_BETWEEN_PAUSES):
        if g.unread > g.oldest:
            if segments.lacks_room(m):
                return LACKS_TABLE_ROOM
            g.unread -= 1
            _pass_segments(s, g, m, g.unread)
        elif m.live == 0:
            return TRACED
        else:
            if not g.is_finishing:
                g.is_finishing = True
                for slot in range(tr.slots):
                    _narrow(g, m, slot)
            s.cursor = s.size = g.unread = tr.event_room
            ending = _step(s, tr, g, m)
            g.oldest = s.cursor
            if ending != TRACED:
                return ending
    return kinds.PAUSED


@inline
def _pass_segments(s: CoreState, g: Linkage, m: Segments, j: int) -> None:
    kind, victim, parent = s.kind[j], s.victims[j], s.parents[j]
    if kind != kinds.COPY and kind != kinds.MIGRATION and kind != kinds.SAMPLING:
        return
    deme, detail = demes_at(s.demes).event_deme[j], demes_at(s.demes).event_detail[j]
    age = (g.latest_time - s.wait[j]) * s.scale
    if kind == kinds.SAMPLING:
        sample = g.node_of[detail]
        m.node_deme[sample] = deme
        m.head[victim] = segments.join(m, m.head[victim], segments.whole(m, sample), sample, age, deme)
    elif kind == kinds.COPY and victim == parent:
        parent = s.partners[j]
        _exchange(m, victim, parent, detail)
    elif victim != parent and m.head[victim] != NOBODY:
        deme = detail if kind == kinds.MIGRATION else deme
        m.head[parent] = segments.join(m, m.head[victim], m.head[parent], NOBODY, age, deme)
        m.head[victim] = NOBODY
    if g.is_finishing:
        _narrow(g, m, victim)
        _narrow(g, m, parent)


@inline
def _exchange(m: Segments, one: int, other: int, link: int) -> None:
    """Two lines swap their bases beyond the link. The parts that are joined have no base in common, so none meet."""
    before, after = segments.split(m, m.head[one], link)
    other_before, other_after = segments.split(m, m.head[other], link)
    if link <= m.site:
        one, other = other, one
    m.head[one] = segments.join(m, before, other_after, NOBODY, 0.0, 0)
    m.head[other] = segments.join(m, other_before, after, NOBODY, 0.0, 0)


@piece
def _narrow(g: Linkage, m: Segments, slot: int) -> None:
    """Narrow a line's stretch to its segments."""
    _hold(g, slot, _stretch(*segments.extent(m, slot)), False)
