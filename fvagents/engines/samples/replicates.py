"""The compiled loop over replicates: trace back, give the oldest lines their types, play forward, and look back.

A trace is played by the rules of the event loop, but no census is kept: each slot has its own row in the table of
types, so a birth copies one code. Afterwards a candidate that was accepted is a COPY, an event that came to nothing is
VOID, and a change has its new code in `event_detail`.
"""

import numpy as np
from numpy import uint64

from fvagents._support.compiled import inline, kernel, piece
from fvagents.engines.backward.trace import TRACED, Trace, slot_of, trace_at, trace_back
from fvagents.engines.forward.deme_events import use_selection
from fvagents.engines.samples.job import Job, ask, begin_branch, count_mutation, job_at, join_branches, mark, spend
from fvagents.forces.mutation import draw_mutant, is_redraw
from fvagents.forces.weights import selection_at, thin, weight
from fvagents.model.structure import INTRODUCE, INTRODUCE_ON_A_LINE
from fvagents.state import kinds, schedule
from fvagents.state.alleles import GOLDEN
from fvagents.state.demes import demes_at
from fvagents.state.machine import bisect, call, either, is_set, rarely, unaliased
from fvagents.state.random import LANES, below, draw_from_part, fill_words, to_uniform, uniform
from fvagents.state.record import NO_CODE, NOBODY, CoreState, state_at

#: In a schedule that has been played, the kinds of an event that did not happen and of a mutation to the old type.
VOID, REDRAW = -1, -2
#: The number of strengths that are remembered, so that a user's function is seldom asked twice.
MEMO_SIZE = 2**12
FEW_TYPES, WINDOW = 16, 256
_COPIES = kinds.group(kinds.COPY, kinds.CANDIDATE)
_WORK_OF_A_TRY = 16


@kernel
def draw(address: int, count: int) -> None:
    """Fill so many rows. A replicate whose trace lacks room begins again, from the same random numbers."""
    job = job_at(address)
    s = state_at(job.state)
    tr = trace_at(job.trace)
    job.row = 0
    while job.row < count:
        ending = _try_until_kept(s, tr, job)
        if ending == TRACED:
            _follow_back(s, tr, job)
            job.row += 1
            job.patience = 0
        else:
            ask(job, ending)


@piece
def start_stream(s: CoreState, job: Job) -> None:
    """Each word of the generators' state is the replicate's own output of a SplitMix64 generator."""
    step = uint64(job.first + job.row) * GOLDEN
    for i in range(3 * LANES):
        word = job.key[i] + step
        word = (word ^ (word >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> uint64(27))) * uint64(0x94D049BB133111EB)
        s.lanes[i] = word ^ (word >> uint64(31))
    s.rounds = s.words_left = s.exponentials_left = 0


@piece
def _try_until_kept(s: CoreState, tr: Trace, job: Job) -> int:
    """Draw traces and play them, until one meets the condition or lacks room. Returns how that trace ended."""
    start_stream(s, job)
    s.fresh_left = 0
    while True:
        if job.pooled_count or job.anywhere_count:
            _share_out(s, tr, job)
        source = draw_from_part(s, job.source_chances, 0, job.source_count) if job.source_count else NOBODY
        change = NOBODY if source == NOBODY else job.source_change[source]
        if change != NOBODY:
            tr.change_kind[change] = INTRODUCE_ON_A_LINE
            tr.change_deme[change] = job.source_deme[source]
        ending = call(job.own_trace) if is_set(job.own_trace) else trace_back(job.state, job.trace)
        if change != NOBODY:
            tr.change_kind[change] = INTRODUCE
        if ending != TRACED:
            return ending
        job.tries += 1
        spend(job, _WORK_OF_A_TRY + s.size - s.cursor + tr.change_count)

        job.hits = 0
        carrier = its_class = NOBODY
        if source != NOBODY:
            deme = job.source_deme[source]
            lines = tr.k[deme] if change == NOBODY else tr.lines_at_introduction
            if lines > job.source_bound[source]:
                raise RuntimeError("a trace had more lines than the bound that surviving relies on; please report this")
            if uniform(s) * job.source_bound[source] >= lines:
                continue
            if change == NOBODY:
                carrier = slot_of(tr, deme, below(s, lines))
                its_class = job.source_class[source]
        if job.has_past:
            _type_root(s, tr, job)
        else:
            _type_founders(s, tr, job, carrier, its_class)
        _play(s, job)
        if not job.is_conditioned or _is_kept(s, job):
            return TRACED


@inline
def _type_root(s: CoreState, tr: Trace, job: Job) -> None:
    s.new_code = NO_CODE if job.root_mutates else draw_from_part(s, job.root_chances, 0, job.root_width)
    while s.new_code == NO_CODE:
        question = draw_mutant(s)
        if question != kinds.MUTATED:
            ask(job, question)
    for deme in range(tr.demes):
        for line in range(tr.k[deme]):
            s.code[slot_of(tr, deme, line)] = job.founder_code[slot_of(tr, deme, line)] = s.new_code


@inline
def _is_kept(s: CoreState, job: Job) -> bool:
    """A trace with several carriers on its lines could have been drawn for any of them, so it is thinned."""
    if job.source_count and job.hits > 1 and below(s, job.hits):
        return False
    for column in range(job.size):
        if job.codes[job.row * job.size + column] == job.survivor and job.is_latest[column]:
            return True
    return False


# Pools, which are drawn from without replacement, at a cost that does not depend on how large they are


@piece
def _take_member(s: CoreState, job: Job, pool: int) -> int:
    """The class of a uniform member of the pool who is not taken yet. The first of each class count as the taken."""
    first, last = job.pool_first[pool], job.pool_first[pool + 1]
    while True:
        member = job.class_first[first] + below(s, job.class_first[last] - job.class_first[first])
        its_class = first + bisect(job.class_first, first + 1, last - first, member)
        if member - job.class_first[its_class] >= job.class_taken[its_class]:
            job.class_taken[its_class] += 1
            return its_class


@piece
def _share_out(s: CoreState, tr: Trace, job: Job) -> None:
    """Draw how many of each pooled take come from each deme, in which columns, and where each mutant comes."""
    for i in range(job.anywhere_count):
        part = _take_member(s, job, job.pooled_count + i)
        tr.change_deme[job.anywhere_change[i]], job.class_taken[part] = job.class_code[part], 0
    for pool in range(job.pooled_count):
        first_place = tr.change_row[job.pooled_change[pool]]
        size = job.pooled_size[pool]
        for i in range(size):
            job.drawn[i] = _take_member(s, job, pool)
        place = first_place
        to_change = job.pooled_change[pool] - job.pool_first[pool]
        for part in range(job.pool_first[pool], job.pool_first[pool + 1]):
            tr.change_value[part + to_change] = job.class_taken[part]
            tr.change_row[part + to_change] = place
            place += job.class_taken[part]
        for i in range(size):
            part, column = job.drawn[i], job.asked_column[first_place + i]
            job.class_taken[part] -= 1
            job.column_of[tr.change_row[part + to_change] + job.class_taken[part]] = column
            job.demes[job.row * job.size + column] = job.class_code[part]


@inline
def _type_founders(s: CoreState, tr: Trace, job: Job, carrier: int, its_class: int) -> None:
    """Give the lines of time 0 the types of a uniform sample, in which the slot `carrier`, if any, is of this class."""
    if carrier != NOBODY:
        job.class_taken[its_class] += 1
    for deme in range(tr.demes):
        for line in range(tr.k[deme]):
            slot = slot_of(tr, deme, line)
            job.founder_code[slot] = its_class if slot == carrier else _take_member(s, job, job.deme_pool[deme])
    for deme in range(tr.demes):
        for line in range(tr.k[deme]):
            slot = slot_of(tr, deme, line)
            job.class_taken[job.founder_code[slot]] = 0
            s.code[slot] = job.founder_code[slot] = job.class_code[job.founder_code[slot]]
            job.hits += s.code[slot] == job.survivor


# Playing forward


@piece
def _play(s: CoreState, job: Job) -> None:
    job.first_event = job.window_end = s.cursor
    while s.cursor < s.size:
        if job.has_selection and s.cursor == job.window_end:
            _open_window(s, job)
        j = s.cursor
        kind, victim = s.kind[j], s.victims[j]
        if is_set(job.before_event):
            call(job.before_event, j == job.first_event)
        elif job.has_selection and kinds.among(kind, _COPIES) and _play_copies(s, job):
            continue
        if kind == kinds.COPY or kind == kinds.MIGRATION:
            s.code[victim] = s.code[s.parents[j]]
        elif kind == kinds.SAMPLING:
            job.codes[job.row * job.size + job.column_of[demes_at(s.demes).event_detail[j]]] = s.code[victim]
        elif kind == kinds.INTRODUCTION:
            job.hits += demes_at(s.demes).event_detail[j] == job.survivor
            _change(s, j, demes_at(s.demes).event_detail[j])
        else:
            _play_special(s, job, j, kind)
        s.cursor = j + 1


@piece
def _open_window(s: CoreState, job: Job) -> None:
    """Each event has its own number, so that the path does not depend on which weights are known already."""
    words = fill_words(s, WINDOW)
    uniforms = job.uniforms
    for i in range(WINDOW):
        uniforms[i] = to_uniform(words[i])
    job.window_end += WINDOW


@piece
def _play_copies(s: CoreState, job: Job) -> bool:
    """Play copies, and candidates whose weights are known, for as long as they come. Returns whether there was one."""
    start = s.cursor
    s.cursor = _copy_loop(s, job, True) if job.has_partners else _copy_loop(s, job, False)
    return s.cursor > start


@inline
def _copy_loop(s: CoreState, job: Job, has_partners: bool) -> int:
    unaliased(s)
    weights = job.weights
    uniforms = job.uniforms
    first_code = job.first_code
    window = job.window_end - WINDOW
    selections, details = demes_at(s.demes).selections, demes_at(s.demes).event_detail
    j = s.cursor
    end = min(s.size, job.window_end)
    while j < end and kinds.among(s.kind[j], _COPIES):
        # A copy is taken for a candidate under selection 0, which is none, and accepts all.
        is_copy = s.kind[j] == kinds.COPY
        victim = s.victims[j]
        selection = either(is_copy, 0, details[j])
        own, other = s.code[victim], s.code[s.parents[j]]
        third = s.code[either(is_copy | (s.partners[j] == NOBODY), victim, s.partners[j])] if has_partners else own
        place, is_listed = _place_of(selection, own ^ first_code, other ^ first_code, third ^ first_code)
        if not is_listed or np.isnan(weights[place]):
            break
        w = selection_at(selections[selection])
        accepts = w.low + uniforms[j - window] * (w.high - w.low) < weights[place]
        s.code[victim] = either(accepts, other, own)
        s.kind[j] = either(accepts, kinds.COPY, VOID)
        j += 1
    return j


@inline
def _place_of(selection: int, victim: int, parent: int, partner: int) -> tuple[int, bool]:
    place = ((selection * FEW_TYPES + victim) * FEW_TYPES + parent) * FEW_TYPES + partner
    return place, uint64(victim | parent | partner) < uint64(FEW_TYPES)  # type: ignore[return-value]


@inline
def _note_weight(s: CoreState, job: Job) -> None:
    own, other = s.code[s.victim] ^ job.first_code, s.code[s.parent] ^ job.first_code
    third = own if s.partner == NOBODY else s.code[s.partner] ^ job.first_code
    place, is_listed = _place_of(selection_at(s.selection).number, own, other, third)
    if is_listed:
        job.weights[place] = weight(s, s.victim, s.parent, s.partner, 0)


@piece
def _play_special(s: CoreState, job: Job, j: int, kind: int) -> None:
    schedule.begin_event(s)
    if kinds.among(kind, kinds.THINNED_EVENTS):
        use_selection(s, demes_at(s.demes).event_detail[j])
        w = selection_at(s.selection)
        floor = w.low if kind == kinds.CANDIDATE else 0.0
        s.threshold = floor + job.uniforms[j - job.window_end + WINDOW] * (w.high - floor)
        s.partner = s.partners[j]
    outcome = _decide(s, kind)
    while not kinds.among(outcome, kinds.OUTCOMES):
        if outcome == kinds.ASK_STRENGTH:
            _recall(s, job)
        else:
            ask(job, outcome)
        outcome = _decide(s, kind)
    if kind == kinds.CANDIDATE:
        _note_weight(s, job)

    if outcome == kinds.BIRTH:
        s.kind[j], s.code[s.victim] = kinds.COPY, s.code[s.parent]
    elif outcome == kinds.MUTATED:
        s.kind[j] = REDRAW if is_redraw(s, s.code[s.victim]) else kinds.MUTATION
        s.code[s.victim] = demes_at(s.demes).event_detail[j] = s.new_code
    elif outcome == kinds.RECOMBINED:
        _change(s, j, s.new_code)
    else:
        s.kind[j] = VOID
    schedule.close_event(s)


@inline
def _decide(s: CoreState, kind: int) -> int:
    """The outcome of the open event, or a question. Called again after the answer, it draws nothing twice."""
    if kind == kinds.RECOMBINATION or kind == kinds.NET_CANDIDATE:
        return schedule.ask_decider(s, kind)
    if kind == kinds.CANDIDATE:
        return thin(s, s.parent, s.threshold, kinds.BIRTH)
    drawn = draw_mutant(s)
    return thin(s, NOBODY, s.threshold, drawn) if kind == kinds.URN_DRAW and drawn == kinds.MUTATED else drawn


@inline
def _change(s: CoreState, j: int, code: int) -> None:
    """A recombination or an introduction counts only if it gives another type."""
    if s.code[s.victims[j]] == code:
        s.kind[j] = VOID
    s.code[s.victims[j]] = demes_at(s.demes).event_detail[j] = code


@piece
def _recall(s: CoreState, job: Job) -> None:
    """Answer the question for a strength from memory, or else remember Python's answer."""
    key = s.asked_code, s.asked_partner_code, selection_at(s.selection).number
    mixed = (uint64(key[0]) * GOLDEN + uint64(key[1])) * GOLDEN + uint64(key[2])
    place = np.int64(((mixed ^ (mixed >> uint64(32))) * GOLDEN) >> uint64(40)) & (MEMO_SIZE - 1)
    keys = job.memo_keys
    first = 3 * place
    if (keys[first], keys[first + 1], keys[first + 2]) != key:
        ask(job, kinds.ASK_STRENGTH)
        keys[first], keys[first + 1], keys[first + 2] = key
        job.memo[place] = s.answers[s.asked]
    s.answers[s.asked] = job.memo[place]


# The sample's own lines, followed back through a schedule that has been played


@piece
def _follow_back(s: CoreState, tr: Trace, job: Job) -> None:
    """Fill in the replicate's spectrum, height and length, and its tree if that is kept."""
    unaliased(s)
    d = demes_at(s.demes)
    sampled_below = job.below
    for slot in range(tr.slots):
        sampled_below[slot] = 0
    job.items = job.size
    forks, age, length = 0, 0.0, 0.0
    for j in range(s.size - 1, job.first_event - 1, -1):
        kind, slot = s.kind[j], s.victims[j]
        if not rarely(sampled_below[slot] + (kind == kinds.SAMPLING) != 0):
            continue
        if kind == kinds.SAMPLING:
            # The sampled individual comes in by a spare slot, as a child of its line.
            slot = tr.slots
            begin_branch(job, slot, job.column_of[d.event_detail[j]])
            length -= job.latest_time - s.wait[j]
        elif kind == VOID:
            continue
        elif kind != kinds.COPY:
            if job.keeps_tree:
                mark(job, slot, s.wait[j], _node_kind(kind), d.event_detail[j], d.event_deme[j])
            if kind != kinds.MIGRATION:
                if kind != REDRAW:
                    count_mutation(job, slot)
                continue
        if slot != s.parents[j] and join_branches(job, slot, s.parents[j], s.wait[j]):
            forks += 1
            age = job.latest_time - s.wait[j]
            length += age
    job.heights[job.row], job.lengths[job.row] = (age, length + age) if forks == job.size - 1 else (np.nan, np.nan)
    if job.keeps_tree:
        for deme in range(tr.demes):
            for line in range(tr.k[deme]):
                slot = slot_of(tr, deme, line)
                if job.below[slot]:
                    mark(job, slot, s.t, kinds.FOUNDER_NODE, job.founder_code[slot], deme)


@inline
def _node_kind(event: int) -> int:
    if event == kinds.MUTATION:
        return kinds.MUTATION_NODE
    if event == REDRAW:
        return kinds.REDRAW_NODE
    if event == kinds.MIGRATION:
        return kinds.MIGRATION_NODE
    return kinds.RECOMBINATION_NODE if event == kinds.RECOMBINATION else kinds.INTERVENTION_NODE
