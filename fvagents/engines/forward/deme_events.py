"""The compiled rules of demes: drawing their events ahead, and playing those that one fixed deme does not have."""

from numpy import uint64

from fvagents._support.compiled import inline, piece, plug_in
from fvagents.forces.weights import draw_partner, open_event
from fvagents.model.structure import ALL_BIRTHS, ANY_OTHER
from fvagents.state import kinds, random, recording, schedule
from fvagents.state.changes import change_type
from fvagents.state.demes import DemesState, deme_of, demes_at, size_of
from fvagents.state.kinds import CANDIDATE, COPY, MIGRATION, MUTATION, NET_CANDIDATE, RECOMBINATION
from fvagents.state.record import NOBODY, CoreState, state_at

#: The columns of `DemesState.rates`, which has a row for each deme.
SCATTERED = (COPY, CANDIDATE, MUTATION, RECOMBINATION, MIGRATION, NET_CANDIDATE)
_LOW_HALF = 2**32 - 1
_FAIR, _UNFAIR_VICTIM, _UNFAIR_DEME = range(3)


@inline
def use_selection(s: CoreState, number: int) -> None:
    """Put one of the selections in force."""
    s.selection = demes_at(s.demes).selections[number]


@inline
def replaced_share(s: CoreState, route: int, spared: int) -> float:
    """The share c of a deme's neutral births whose place is taken by migrants, or by a growth that is to come."""
    return min(demes_at(s.demes).row_total[route] / s.scale + spared / ALL_BIRTHS, 1.0)


@piece
def draw_source(s: CoreState, row: int, deme: int) -> int:
    """One of a row's sources for this deme, in proportion to their weights."""
    d = demes_at(s.demes)
    first = d.row_first[row]
    width = d.row_first[row + 1] - first
    source = d.row_source[first + random.draw_from_part(s, d.row_chances, first, width)]
    return random.other_than(s, deme, d.count) if source == ANY_OTHER else source


@plug_in
def draw_block(address: int) -> None:
    """Schedule copies at the rate that all demes share, with all other events scattered among them."""
    d = demes_at(address)
    s = state_at(d.state)
    schedule.start_block(s)
    if d.pair_count and _draw_pairs(s, d):
        _redraw_unfair(s, d)
    schedule.fill_kinds(s, COPY)
    j = schedule.next_scattered(s, -1)
    while j < s.size:
        _draw_scattered(s, d, j)
        j = schedule.next_scattered(s, j)


@piece
def _draw_pairs(s: CoreState, d: DemesState) -> int:
    """A deme's copies come at a rate that follows N − 1, so one draw picks both the deme and the parent's place.

    Only the middle loop looks anything up, so that the others vectorise. Returns whether a draw may be unfair.
    """
    words = random.fill_words(s, s.size)
    victims, parents, size = s.victims, s.parents, s.size
    count = d.pair_count
    pair_deme = d.pair_deme
    pair_ranges = d.pair_ranges
    ranges = d.ranges
    cut = random.unfair_below(count)
    doubts = 0
    for j in range(size):
        parents[j], rest = random.scale(words[j], count)
        doubts += rest < cut
    for j in range(size):
        deme = pair_deme[parents[j]]
        parents[j] += deme
        pair_ranges[j] = ranges[deme]
    for j in range(size):
        members = pair_ranges[j] >> 32
        member, rest = random.scale(words[j] >> uint64(32), members)
        victims[j] = victim = member + (pair_ranges[j] & _LOW_HALF)
        parents[j] += parents[j] >= victim
        doubts += rest < members
    return doubts


@piece
def _redraw_unfair(s: CoreState, d: DemesState) -> None:
    # Drawing overwrites the words, so the faults are noted first.
    cut = random.unfair_below(d.pair_count)
    for j in range(s.size):
        members = d.pair_ranges[j] >> 32
        rest = random.scale(s.words[j] >> uint64(32), members)[1]
        s.kind[j] = _UNFAIR_VICTIM if rest < members and rest < random.unfair_below(members) else _FAIR
        if random.scale(s.words[j], d.pair_count)[1] < cut:
            s.kind[j] = _UNFAIR_DEME
    for j in range(s.size):
        # The chance that the victim is at fault differs by deme, so then the deme stays.
        if s.kind[j] == _UNFAIR_DEME:
            d.pair_ranges[j] = d.ranges[d.pair_deme[random.below(s, d.pair_count)]]
        if s.kind[j] != _FAIR:
            first = d.pair_ranges[j] & _LOW_HALF
            members = d.pair_ranges[j] >> 32
            victim = random.below(s, members)
            s.victims[j] = first + victim
            s.parents[j] = first + random.other_than(s, victim, members)


@piece
def _draw_scattered(s: CoreState, d: DemesState, j: int) -> None:
    deme, column = divmod(random.draw_from_part(s, d.rates, 0, len(SCATTERED) * d.count), len(SCATTERED))
    s.kind[j] = kind = SCATTERED[column]
    first = d.deme_first[deme]
    size = size_of(d, deme)
    victim = parent = random.below(s, size)
    if kind == MIGRATION:
        source = draw_source(s, d.route[deme], deme)
        parent = d.deme_first[source] + random.below(s, size_of(d, source)) - first
    elif kind != MUTATION:
        parent = random.other_than(s, victim, size)
    s.victims[j], s.parents[j] = first + victim, first + parent
    if kinds.among(kind, kinds.THINNED_EVENTS):
        use_selection(s, d.selection_of[deme])
        partner = draw_partner(s, victim, parent, size)
        s.partners[j] = NOBODY if partner == NOBODY else first + partner


@plug_in
def open_in_deme(address: int) -> int:
    """Note the deme of the event at the cursor, and put its selection in force."""
    d = demes_at(address)
    s = state_at(d.state)
    j = s.cursor
    d.deme = d.event_deme[j] if s.leaping else deme_of(s, s.victims[j])
    if kinds.among(s.kind[j], kinds.THINNED_EVENTS):
        use_selection(s, d.event_detail[j] if s.leaping else d.selection_of[d.deme])
    open_event(s)
    return kinds.READY


@plug_in
def decide(address: int) -> int:
    """What a migration comes to; or in a leap, an introduction."""
    d = demes_at(address)
    s = state_at(d.state)
    kind = s.kind[s.cursor]
    detail = d.event_detail[s.cursor] if s.leaping else deme_of(s, s.parent)
    if kind == MIGRATION:
        if s.victim != s.parent:
            d.migrating = True
            d.source_deme = detail
            return kinds.BIRTH
        # In a leap, a line whose parent matters to no other line simply moves.
        if s.has_tree:
            recording.record_mark(s, s.victim, kinds.MIGRATION_NODE, detail)
    else:
        change_type(s, s.victim, detail, kinds.INTERVENTION_NODE, NOBODY)
    return kinds.NOTHING


@plug_in
def mark_migrant(address: int) -> None:
    d = demes_at(address)
    s = state_at(d.state)
    if d.migrating and s.has_tree:
        recording.record_mark(s, s.victim, kinds.MIGRATION_NODE, d.source_deme)
    d.migrating = False
