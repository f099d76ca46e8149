"""The event loop's copies under relative fitness, where they need no bounds and none is wasted.

The weights of k replacing i and of i replacing k sum to 2. So pairs meet at the neutral rate, and each meeting is a
pairwise *comparison*: the copy goes as scheduled, unless the parent is the less fit, when it is reversed with chance
1 − g. Nothing that is drawn ahead depends on the fitnesses, which may therefore take any range at any time.

Comparisons are the WEIGHED events of the schedule. There is one loop for each source of fitnesses.
"""

import math
from typing import Annotated

import numpy as np
from numpy import uint64

from fvagents._support.compiled import PlugIn, inline, piece, plug_in, specialised
from fvagents.forces import mutation, weights
from fvagents.forces.weights import NO_PARTNER, SelectionState, selection_at
from fvagents.state import kinds, random, recording, schedule
from fvagents.state.alleles import GOLDEN, allele_for, code_of, release, unlinked_allele
from fvagents.state.changes import be_born, change_allele
from fvagents.state.demes import DemesState, deme_of, demes_at, size_of
from fvagents.state.machine import call, is_set, prefetch, rarely, unaliased, unaliased_second
from fvagents.state.record import NOBODY, CoreState, Part, state_at
from fvagents.state.struct import SHARED, Codes, Indices, Reals, lay_out

# Where a loop finds a fitness: in the table of genotypes, or where an earlier comparison has kept it.
_GENOTYPE_TABLE, _BY_ALLELE, _LOG_BY_ALLELE, _BY_GENOTYPE, _BY_AGENT, _BY_ROWS, _LOG_BY_DEME = range(7)
PARENT, VICTIM, NEITHER = range(3)
# While a diploid has no more than this many types, their genotypes are copied out by their alleles' rows.
_FEW_ROWS = 8
_MOST_GENOTYPES_KNOWN = 2**20
# So many alleles outgrow the cache, and most of them die young. They enter the hash only when the step ends.
_CROWD = 4 * schedule.BLOCK


class Comparisons(Part):
    """The fitnesses that Python has given, by agent or in a hash table of genotypes for each selection."""

    has_partners: int
    known: Annotated[Reals, SHARED]
    known_genotypes: Annotated[Codes, SHARED]
    known_room: int
    known_version: int
    # The alleles of a crowd that have died out.
    extinct: Annotated[Indices, SHARED]
    extinct_count: int


comparisons_at = lay_out(Comparisons)


def prepare(s: CoreState, by_deme: bool, has_partners: bool) -> None:
    """Set the hooks that the selection needs, and forget what Python has said about agents and genotypes."""
    c = s.part(Comparisons)
    source = _LOG_BY_DEME if by_deme else _source(s, s.part(SelectionState))
    c.has_partners = has_partners
    s.draw = (_draw_in_demes if s.demes else _draw_block).on(c)
    s.play = _LOOPS[source].on(c)
    s.decide_by((_decide_by_deme if by_deme else _decide).on(c), kinds.WEIGHED, kinds.NET_CANDIDATE)
    if not c.has("extinct"):
        c.extinct = np.zeros(schedule.BLOCK + 1, np.int32)
    if source == _BY_AGENT:
        c.known = np.full(len(s.allele_of), math.nan)
    elif source == _BY_ROWS:
        c.known = np.empty(_FEW_ROWS**2)
        c.known_version = -1
    elif source in (_BY_GENOTYPE, _LOG_BY_DEME):
        tables = len(s.part(DemesState).selections) if by_deme else 1
        c.known_room = 1 << min(4 * (s.k + 8) ** 2, max(_MOST_GENOTYPES_KNOWN // tables, 64) - 1).bit_length()
        c.known = np.full(tables * c.known_room, math.nan)
        c.known_genotypes = np.empty(2 * len(c.known), np.int64)


def _source(s: CoreState, w: SelectionState) -> int:
    if w.form == weights.EACH_TIME:
        return _BY_AGENT if w.partner_rule == NO_PARTNER else _BY_GENOTYPE
    if w.partner_rule == NO_PARTNER:
        return _LOG_BY_ALLELE if w.relative == weights.BY_LOG else _BY_ALLELE
    has_few_rows = w.width <= _FEW_ROWS and s.alleles[:_FEW_ROWS].max() < _FEW_ROWS
    return _BY_ROWS if has_few_rows else _GENOTYPE_TABLE


# Drawing


@plug_in
def _draw_block(address: int) -> None:
    """Mutations may be as common as comparisons, so one uniform number tells them apart and is the chance too."""
    c = comparisons_at(address)
    s = state_at(c.state)
    schedule.start_block(s)
    schedule.draw_pairs(s)
    if c.has_partners:
        _draw_partners(s)
    words = random.fill_words(s, s.size)
    kind, chance = s.kind, s.chance
    share_of_others = s.scattered_rate * s.n * s.mean_wait
    stretch = 1 / (1 - share_of_others)
    for j in range(s.size):
        beyond = random.to_uniform(words[j]) - share_of_others
        kind[j] = kinds.MUTATION if beyond < 0 else kinds.WEIGHED
        chance[j] = beyond * stretch
    if s.scattered_rate > s.rate[kinds.MUTATION]:
        for j in range(s.size):
            if kind[j] == kinds.MUTATION:
                kind[j] = random.draw_kind(s, s.scattered_kinds, s.scattered_rate)


@plug_in
def _draw_in_demes(address: int) -> None:
    """Schedule the events of neutral demes, and make comparisons of their copies."""
    c = comparisons_at(address)
    s = state_at(c.state)
    d = demes_at(s.demes)
    call(d.draw)
    schedule.draw_chances(s)
    kind = s.kind
    for j in range(s.size):
        kind[j] = kinds.WEIGHED if kind[j] == kinds.COPY else kind[j]
    if c.has_partners:
        for j in range(s.size):
            deme = deme_of(s, s.victims[j])
            s.partners[j] = d.deme_first[deme] + random.below(s, size_of(d, deme))


@piece
def _draw_partners(s: CoreState) -> None:
    """Uniform agents, two from each random word."""
    half = s.size // 2
    words = random.fill_words(s, half)
    partners = s.partners
    n = s.n
    cut = random.unfair_below(n)
    redraws = 0
    for part in range(2):
        for j in range(half):
            partner, rest = random.scale(words[j] >> uint64(32 * part), n)
            partners[part * half + j] = NOBODY if rest < cut else partner
            redraws += rest < cut
    if redraws:
        for j in range(s.size):
            if partners[j] == NOBODY:
                partners[j] = random.below(s, n)


# The rule


@inline
def _surely_stands(chance: float, parents: float, victims: float, in_logs: bool) -> bool:
    """A quick test that nearly every comparison passes. It fails if a fitness is NaN, or if the parent is lethal."""
    return victims < parents + (1 - chance) if in_logs else victims < parents * (2 - chance)


@inline
def _winner(chance: float, parents: float, victims: float, in_logs: bool, diploid: bool) -> int:
    """Who has a child: the parent as scheduled, the victim, or neither if both are lethal."""
    if max(parents, victims) <= (weights.LETHAL if in_logs else 0.0):
        return NEITHER
    if diploid:
        g = np.exp(parents - victims) if in_logs else parents / victims
    else:
        g = 1 + (parents - victims if in_logs else np.log(parents / victims))
    return VICTIM if chance > g else PARENT


@inline
def winner_of(chance: float, parents: float, victims: float, w: SelectionState) -> int:
    """The same for two weights of one selection. It is NOBODY if either is not known."""
    in_logs = w.relative == weights.BY_LOG
    if not rarely(not _surely_stands(chance, parents, victims, in_logs)):
        return PARENT
    if np.isnan(parents + victims):
        return NOBODY
    return _winner(chance, parents, victims, in_logs, w.partner_rule != NO_PARTNER)


# One at a time


@plug_in
def _decide(address: int) -> int:
    c = comparisons_at(address)
    s = state_at(c.state)
    w = selection_at(s.selection)
    if s.leaping:
        return weights.net_outcome(s)
    if w.form == weights.EACH_TIME and not is_set(s.on_birth):
        _recall(s, c, s.parent, 0)
        _recall(s, c, s.victim, 1)
    parents = weights.agent_weight(s, s.parent, s.partner, 0)
    victims = weights.agent_weight(s, s.victim, s.partner, 1)
    if np.isnan(parents) or np.isnan(victims):
        return kinds.ASK_STRENGTH
    _keep(s, c, s.parent, parents)
    _keep(s, c, s.victim, victims)
    return _outcome(s, parents, victims, w.relative == weights.BY_LOG)


@plug_in
def _decide_by_deme(address: int) -> int:
    """The demes' selections may differ in their form too, so all are compared as logs."""
    c = comparisons_at(address)
    s = state_at(c.state)
    if s.leaping:
        return weights.net_outcome(s)
    d = demes_at(s.demes)
    selection = d.selection_of[d.deme]
    s.selection = d.selections[selection]
    parents = _log_fitness(s, c, s.parent, 0)
    victims = _log_fitness(s, c, s.victim, 1)
    if np.isnan(parents) or np.isnan(victims):
        return kinds.ASK_STRENGTH
    partners_code = _partners_code(s, c, s.partner)
    _keep_genotype(c, selection, code_of(s, s.parent), partners_code, parents)
    _keep_genotype(c, selection, code_of(s, s.victim), partners_code, victims)
    return _outcome(s, parents, victims, True)


@inline
def _outcome(s: CoreState, parents: float, victims: float, in_logs: bool) -> int:
    diploid = selection_at(s.selection).partner_rule != NO_PARTNER
    if s.kind[s.cursor] == kinds.NET_CANDIDATE:
        # As g + g′ = 2, the advantage g − g′ exceeds a margin where the reverse copy would lose at 1 − margin/2.
        reverse_loses = _winner(1 - weights.net_margin(s) / 2, victims, parents, in_logs, diploid) == VICTIM
        return kinds.BIRTH if reverse_loses else kinds.NOTHING
    winner = _winner(s.chance[s.cursor], parents, victims, in_logs, diploid)
    if winner == VICTIM:
        s.victim, s.parent = s.parent, s.victim
    return kinds.NOTHING if winner == NEITHER else kinds.BIRTH


@piece
def _log_fitness(s: CoreState, c: Comparisons, agent: int, question: int) -> float:
    w = selection_at(s.selection)
    if w.form == weights.NEUTRAL:
        return 0.0
    known = _known_genotype(c, w.number, code_of(s, agent), _partners_code(s, c, s.partner))
    if not (np.isnan(known) or is_set(s.on_birth)):
        return known
    own = weights.agent_weight(s, agent, s.partner, question)
    if w.relative == weights.BY_LOG:
        return own
    return weights.LETHAL if own == 0 else np.log(own)


# What is known


@inline
def _partners_code(s: CoreState, c: Comparisons, partner: int) -> int:
    return code_of(s, partner) if c.has_partners else 0


@inline
def _carrier(s: CoreState, agent: int) -> int:
    return s.heir_of[agent] if s.inheriting else agent


@inline
def _slot(c: Comparisons, selection: int, one: int, other: int) -> int:
    mixed = ((uint64(one) * GOLDEN >> uint64(29)) + uint64(one) + uint64(other)) * GOLDEN
    return selection * c.known_room + (np.int64(mixed >> uint64(40)) & (c.known_room - 1))  # type: ignore[return-value]


@inline
def _keep_genotype(c: Comparisons, selection: int, one: int, other: int, fitness: float) -> None:
    slot = _slot(c, selection, one, other)
    c.known[slot] = fitness
    c.known_genotypes[2 * slot], c.known_genotypes[2 * slot + 1] = one, other


@inline
def _known_genotype(c: Comparisons, selection: int, one: int, other: int) -> float:
    slot = _slot(c, selection, one, other)
    is_known = c.known_genotypes[2 * slot] == one and c.known_genotypes[2 * slot + 1] == other
    return c.known[slot] if is_known else np.nan


@piece
def _keep(s: CoreState, c: Comparisons, agent: int, fitness: float) -> None:
    if selection_at(s.selection).form != weights.EACH_TIME:
        if not c.has_partners:
            s.strength[s.allele_of[agent]] = fitness
    elif c.has_partners:
        _keep_genotype(c, 0, code_of(s, agent), code_of(s, s.partner), fitness)
    else:
        c.known[_carrier(s, agent)] = fitness


@inline
def _recall(s: CoreState, c: Comparisons, agent: int, question: int) -> None:
    """Answer a question by what an earlier comparison has kept, if it can be."""
    if np.isnan(s.answers[question]) and c.has_partners:
        s.answers[question] = _known_genotype(c, 0, code_of(s, agent), code_of(s, s.partner))
    elif np.isnan(s.answers[question]):
        s.answers[question] = c.known[_carrier(s, agent)]


@specialised
def _fitness(s: CoreState, c: Comparisons, agent: int, partner: int, selection: int, source: int) -> float:
    """An agent's fitness or its log, or NaN if that is not at hand."""
    if source == _LOG_BY_DEME:
        return _known_genotype(c, selection, code_of(s, agent), _partners_code(s, c, partner))
    if source == _BY_AGENT:
        return c.known[_carrier(s, agent)]
    if source in (_BY_ALLELE, _LOG_BY_ALLELE):
        return s.strength[s.allele_of[agent]]
    if source == _BY_ROWS:
        return c.known[s.allele_of[partner] * _FEW_ROWS + s.allele_of[agent]]
    if source == _GENOTYPE_TABLE:
        w = selection_at(s.selection)
        return w.table[code_of(s, partner) * w.width + code_of(s, agent)]
    return _known_genotype(c, 0, code_of(s, agent), code_of(s, partner))


@inline
def _copy_out_rows(s: CoreState, c: Comparisons) -> None:
    w = selection_at(s.selection)
    c.known_version = s.alleles_version
    for i in range(s.k):
        for j in range(s.k):
            one, other = s.alleles[i], s.alleles[j]
            c.known[one * _FEW_ROWS + other] = w.table[s.code[one] * w.width + s.code[other]]


# Many at a time


@specialised
def _play(s: CoreState, c: Comparisons, source: int, has_tree: bool) -> None:
    """Play events for as long as they need nothing from Python."""
    if source == _BY_ROWS and c.known_version != s.alleles_version:
        _copy_out_rows(s, c)
    has_effects = source == _LOG_BY_ALLELE and s.mutation_rule == mutation.EFFECTS and not is_set(s.on_change)
    # Where nothing looks at the types before the step ends, a crowd of them need not be kept in order.
    if has_effects and s.k > _CROWD and not (is_set(s.guard) or s.least_k) and s.rate[kinds.RECOMBINATION] == 0:
        s.has_unlinked = True
        c.extinct_count = 0
        while _compare(s, c, source, has_tree, True) == NOBODY and _mutate(s, True):
            pass
        for i in range(c.extinct_count):
            release(s, c.extinct[i])
    while s.least_k <= s.k <= s.most_k:
        extinct = _compare(s, c, source, has_tree, False)
        if extinct != NOBODY:
            release(s, extinct)
        if is_set(s.guard) or (extinct == NOBODY and not (has_effects and _mutate(s, False))):
            break


@specialised
def _compare(s: CoreState, c: Comparisons, source: int, has_tree: bool, crowded: bool) -> int:
    """Stops before any other kind of event, and after one that makes an allele extinct, which it returns.

    Among `crowded` alleles it lists the extinct ones in `extinct` instead, and goes on.
    """
    unaliased(s)
    unaliased_second(c)
    j = s.cursor
    end = schedule.end_of_copies(s, has_tree)
    t = s.last_event
    extinct = NOBODY
    rejected = 0
    diploid = source in (_GENOTYPE_TABLE, _BY_GENOTYPE, _BY_ROWS)
    in_logs = source in (_LOG_BY_ALLELE, _LOG_BY_DEME)
    while j < end and s.kind[j] == kinds.WEIGHED:
        victim, parent = s.victims[j], s.parents[j]
        then = t + s.wait[j] * s.mean_wait
        if s.n > schedule.FITS_IN_CACHE:
            schedule.fetch_pair(s, j, has_tree)
            if diploid:
                prefetch(s.allele_of, s.partners[j + schedule.AHEAD])
        selection = demes_at(s.demes).selection_of[deme_of(s, victim)] if source == _LOG_BY_DEME else 0
        parents = _fitness(s, c, parent, s.partners[j], selection, source)
        victims = _fitness(s, c, victim, s.partners[j], selection, source)
        if then > s.until:
            break
        winner = PARENT
        if rarely(not _surely_stands(s.chance[j], parents, victims, in_logs)):
            if np.isnan(parents + victims):
                break
            is_diploid = diploid
            if source == _LOG_BY_DEME:
                is_diploid = selection_at(demes_at(s.demes).selections[selection]).partner_rule != NO_PARTNER
            winner = _winner(s.chance[j], parents, victims, in_logs, is_diploid)
            if winner == VICTIM:
                victim, parent = parent, victim
        j += 1
        t = then
        if winner == NEITHER:
            rejected += 1
            continue
        lost, dies_out = be_born(s, victim, parent, t, has_tree, s.inheriting)
        if crowded:
            c.extinct[c.extinct_count] = lost
            c.extinct_count += dies_out
        elif dies_out:
            extinct = lost
            break
    schedule.note_played(s, j, t, rejected)
    return extinct


@inline
def _mutate(s: CoreState, crowded: bool) -> bool:
    """Under `Effects` mutations are common, so one at the cursor is played here. Returns whether it was."""
    j = s.cursor
    if j == s.size or s.kind[j] != kinds.MUTATION or s.fresh_left == 0 or s.k == s.allele_room or recording.is_full(s):
        return False
    t = s.last_event + s.wait[j] * s.mean_wait
    if t > s.until:
        return False
    s.cursor = j + 1
    s.t = s.last_event = t
    code = mutation.add_effect(s, s.victims[j])
    allele = unlinked_allele(s, code) if crowded else allele_for(s, code)
    s.strength[allele] = weights.own_log_fitness(code)
    change_allele(s, s.victims[j], allele, kinds.MUTATION_NODE, NOBODY)
    return True


def _loop_for(source: int) -> PlugIn:
    def loop(address: int) -> int:
        c = comparisons_at(address)
        s = state_at(c.state)
        if s.has_tree:
            _play(s, c, source, True)
        else:
            _play(s, c, source, False)
        return NOBODY

    return plug_in(loop)


_LOOPS = [_loop_for(source) for source in range(7)]
