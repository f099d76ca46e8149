"""Individuals' lives, as compiled code: their rows of traits, their ancestors, and what they do themselves.

A row is a few words about the individual, and then its traits, the inherited ones first. The n agents' rows are
followed by room for n *former* ones, the parents who were replaced in the event at hand. The table of ancestors has
rows of the same form, with the traits at birth, in the order of the births.
"""

from typing import Annotated

import numpy as np
from numba import uint64

from fvagents._support.compiled import inline, kernel, piece, plug_in
from fvagents.engines.forward import relative_fitness
from fvagents.forces import mutation, weights
from fvagents.policies.graph.links import nth_uniform
from fvagents.state import kinds, recording, schedule
from fvagents.state.alleles import code_of, release
from fvagents.state.changes import be_born, change_type
from fvagents.state.demes import deme_of
from fvagents.state.machine import call, call_for_real, is_set, prefetch, rarely
from fvagents.state.record import NO_CODE, NOBODY, CoreState, Part, StoredInt, state_at
from fvagents.state.struct import SHARED, Codes, Hook, Indices, Stored, lay_out

# ENTRY is an agent's own place in the table, an ancestor's parent's place, or a former agent's index. CODE is the type
# of an ancestor or a former agent.
SERIAL, PARENT_SERIAL, BORN, ENTRY, CODE, FIRST_TRAIT = range(6)
OBJECTS_EACH = 3
_ROWS_AHEAD = 128
MOST_IN_CACHE = schedule.FITS_IN_CACHE // 8


class LifeState(Part):
    prefix = "life_"
    pruned = ("table",)

    #: The number of words in a row, which is 0 if no rows are kept, and the first that is not inherited.
    width: int
    first_reset: int
    rows: Annotated[Codes, Stored("words")]
    words: int
    defaults: Annotated[Codes, Stored(), SHARED]
    next_serial: StoredInt

    # The ancestors, which have no room unless they are kept; and the rows of the remembered, with that time as BORN.
    table: Annotated[Codes, Stored("table_words"), SHARED]
    table_words: int
    entries: int
    room: int
    remembered: Annotated[Codes, Stored("remembered_words")]
    remembered_words: int

    #: The agents' own `on_birth`.
    on_birth: Hook
    # The agents' `step`, with room for their order and the key from which that is drawn.
    step: Hook
    order: Annotated[Indices, SHARED]
    order_key: int
    #: How many agents have begun their step in a round that is not over.
    stepped: int
    # Round r of the steps is at r times the period. The loop itself takes those from `round` up to `end_round`.
    period: float
    round: int
    end_round: int
    #: Where the agents' Python objects lie, `OBJECTS_EACH` for each, in words from this array. It may not be set.
    objects: Annotated[Codes, SHARED]
    has_objects: int
    #: Gives the code of an agent's mutant, or NO_CODE for Python to do so.
    kernel: Hook
    #: Has Python do what a reason of `kinds` says, for an agent.
    ask_python: Hook
    #: The range of the codes of valid types.
    least_code: int
    end_code: int
    # On a graph, each agent's edges outward.
    edge_first: Annotated[Codes, SHARED]
    edge_end: Annotated[Indices, SHARED]

    def codes_in_use(self) -> np.ndarray:
        if not self.room:
            return super().codes_in_use()
        words = np.concatenate([self.table[: self.table_words], self.remembered[: self.remembered_words]])
        return words[CODE :: self.width]


life_at = lay_out(LifeState)


# Births


@inline
def _inherit(s: CoreState, life: LifeState, child: int, parent: int) -> None:
    """The parent may be a former agent. If ancestors are kept, their table must have room."""
    rows = life.rows
    own, theirs = child * life.width, parent * life.width
    rows[own + PARENT_SERIAL] = rows[theirs + SERIAL]
    rows[own + SERIAL] = life.next_serial
    rows[own + BORN] = np.float64(s.t).view(np.int64)
    life.next_serial += 1
    _copy_words(rows, own + FIRST_TRAIT, rows, theirs + FIRST_TRAIT, life.first_reset - FIRST_TRAIT)
    _copy_words(rows, own + life.first_reset, life.defaults, life.first_reset, life.width - life.first_reset)
    if life.room:
        first = life.table_words
        prefetch(life.table, first + _ROWS_AHEAD)
        _copy_row(life.table, first, rows, own, life.width)
        life.table[first + ENTRY] = rows[theirs + ENTRY]
        life.table[first + CODE] = code_of(s, child)
        rows[own + ENTRY] = life.entries
        life.entries += 1
        life.table_words += life.width


@inline
def _copy_words(target: Codes, start: int, source: Codes, origin: int, count: int) -> None:
    # Most rows are too short for a vector loop's preparations to pay.
    if count == 1:
        target[start] = source[origin]
    elif count:
        for word in range(count):
            target[start + word] = source[origin + word]


@inline
def _copy_row(target: Codes, start: int, source: Codes, origin: int, width: int) -> None:
    for word in range(FIRST_TRAIT):
        target[start + word] = source[origin + word]
    _copy_words(target, start + FIRST_TRAIT, source, origin + FIRST_TRAIT, width - FIRST_TRAIT)


@inline
def _record(s: CoreState, life: LifeState, agent: int) -> None:
    """Note an agent's type and traits as those of its birth."""
    own = agent * life.width
    first = life.rows[own + ENTRY] * life.width
    life.table[first + CODE] = code_of(s, agent)
    _copy_words(life.table, first + FIRST_TRAIT, life.rows, own + FIRST_TRAIT, life.width - FIRST_TRAIT)


@inline
def _follow_birth(s: CoreState, life: LifeState, child: int, parent: int) -> int:
    if rarely(life.entries == life.room) and life.room:
        call(life.ask_python, kinds.NEED_ROOM, child)
    if life.width:
        _inherit(s, life, child, parent)
    if not is_set(life.on_birth):
        return 0
    needs_python = call(life.on_birth, child, parent)
    if life.room:
        _record(s, life, child)
    return needs_python


@plug_in
def follow_birth(address: int, child: int, parent: int) -> int:
    life = life_at(address)
    s = state_at(life.state)
    if s.n > MOST_IN_CACHE and s.cursor < s.size:
        _fetch_ahead(s, life, s.cursor)
        if life.has_objects and s.cursor + 1 < s.size:
            _fetch_objects(life, s.victims[s.cursor + 1])
            _fetch_objects(life, s.parents[s.cursor + 1])
    return _follow_birth(s, life, child, parent)


@plug_in
def play(address: int) -> int:
    """Play copies and comparisons as the event loop would, while only compiled code watches the births."""
    life = life_at(address)
    s = state_at(life.state)
    w = weights.selection_at(s.selection)
    changes = s.changes
    j = s.cursor
    end = schedule.end_of_copies(s, s.has_tree)
    # A hook that changes a type may have used up the room, or dropped the schedule.
    while j < end and s.changes == changes and kinds.among(s.kind[j], kinds.PLAIN_EVENTS):
        victim, parent = s.victims[j], s.parents[j]
        t = s.last_event + s.wait[j] * s.mean_wait
        if t > s.until:
            break
        s.t = t
        if s.n > MOST_IN_CACHE:
            _fetch_ahead(s, life, j)
        if s.kind[j] == kinds.WEIGHED:
            parents, victims = _fitness(s, w, parent, j), _fitness(s, w, victim, j)
            winner = relative_fitness.winner_of(s.chance[j], parents, victims, w)
            if winner == relative_fitness.VICTIM:
                victim, parent = parent, victim
            elif winner != relative_fitness.PARENT:
                break
        j += 1
        schedule.note_played(s, j, t, 0)
        lost, dies_out = be_born(s, victim, parent, t, s.has_tree, s.inheriting)
        if dies_out:
            release(s, lost)
        _follow_birth(s, life, victim, parent)
        if dies_out:
            break
    return NOBODY


@inline
def _fetch_ahead(s: CoreState, life: LifeState, j: int) -> None:
    schedule.fetch_pair(s, j, s.has_tree)
    later = j + schedule.AHEAD // 4
    for agent in (s.victims[later], s.parents[later]):
        prefetch(life.rows, agent * life.width)
        prefetch(life.rows, (agent + 1) * life.width - 1)


@inline
def _fetch_objects(life: LifeState, agent: int) -> None:
    """In a large population, hooks in Python would otherwise spend a third of their time waiting for memory."""
    for place in range(OBJECTS_EACH * agent, OBJECTS_EACH * (agent + 1)):
        prefetch(life.objects, life.objects[place])


@inline
def _fitness(s: CoreState, w: weights.SelectionState, agent: int, j: int) -> float:
    if w.by_agent:
        return call_for_real(w.ask, agent, 0, 0)
    return weights.agent_weight(s, agent, s.partners[j], 0)


@piece
def give_birth(s: CoreState, life: LifeState, parent: int, victim: int) -> None:
    """One birth now, with the hooks."""
    if is_set(s.on_death):
        call(s.on_death, victim, 0)
    if recording.is_full(s):
        call(life.ask_python, kinds.NEED_ROOM, victim)
    lost, dies_out = be_born(s, victim, parent, s.t, s.has_tree, s.inheriting)
    if dies_out:
        release(s, lost)
    _note_birth(s, victim, parent)
    if is_set(s.on_birth):
        call(s.on_birth, victim, parent)


@inline
def _note_birth(s: CoreState, child: int, parent: int) -> None:
    if s.has_tree and deme_of(s, parent) != deme_of(s, child):
        recording.record_mark(s, child, kinds.MIGRATION_NODE, deme_of(s, parent))
    if s.log:
        recording.log_event(s, kinds.BIRTH_NODE, child, parent)
    s.births += 1


@kernel
def are_valid(parents: np.ndarray, victims: np.ndarray, is_taken: np.ndarray) -> bool:
    """Whether all are indices of agents, and the victims differ. `is_taken` has a False for each agent."""
    n = len(is_taken)
    for i in range(len(victims)):
        if not (0 <= parents[i] < n and 0 <= victims[i] < n) or is_taken[victims[i]]:
            return False
        is_taken[victims[i]] = True
    return True


@kernel
def give_births(address: int, parents: np.ndarray, victims: np.ndarray, held: np.ndarray, heir: np.ndarray) -> bool:
    """Births at one instant, without the hooks. All parents are read first, into the two rows of `held`.

    There must be room for them all. `heir` has a 0 for each agent, and is left with more for the victims alone.
    Returns whether some parent is a victim too.
    """
    life = life_at(address)
    s = state_at(life.state)
    for victim in victims:
        heir[victim] = 1
    # The last child of a parent that is replaced takes over its line, and needs no fork.
    overlap = False
    for i in range(len(parents)):
        is_replaced = heir[parents[i]] > 0
        heir[parents[i]] = (i + 1) * is_replaced
        overlap |= is_replaced
    for i in range(len(parents)):
        held[0, i] = allele = s.allele_of[parents[i]]
        s.count[allele] += 1
        if s.has_tree:
            held[1, i] = recording.extend_line_if(s, parents[i], heir[parents[i]] != i + 1)
        if life.width and overlap:
            _copy_row(life.rows, (s.n + i) * life.width, life.rows, parents[i] * life.width, life.width)
    for i in range(len(parents)):
        victim = victims[i]
        lost = s.allele_of[victim]
        s.allele_of[victim] = held[0, i]
        s.count[lost] -= 1
        if s.count[lost] == 0:
            release(s, lost)
        if s.has_tree:
            s.tip[victim] = held[1, i]
        _note_birth(s, victim, parents[i])
        if s.log and overlap and i:
            recording.join_to_last(s)
        if life.width:
            _inherit(s, life, victim, s.n + i if overlap else parents[i])
        if life.width and overlap:
            life.rows[(s.n + i) * life.width + ENTRY] = parents[i]
            life.rows[(s.n + i) * life.width + CODE] = code_of(s, victim)
    return overlap


@kernel
def call_for_each(function: int, record: int, agents: np.ndarray, others: np.ndarray) -> None:
    for i in range(len(agents)):
        call((function, record), agents[i], others[i])


@kernel
def record_births(address: int, agents: np.ndarray) -> None:
    life = life_at(address)
    for agent in agents:
        _record(state_at(life.state), life, agent)


@kernel
def prune(address: int, marks: np.ndarray) -> None:
    """Keep only the ancestors of the living and the remembered. `marks` has a 0 for each entry, and one more."""
    life = life_at(address)
    table, width = life.table, life.width
    n = state_at(life.state).n
    # Entry i has place i + 1, which leaves a place for NOBODY. Which entries are kept is too erratic for a branch.
    for agent in range(n):
        marks[life.rows[agent * width + ENTRY] + 1] = 1
    for first in range(0, life.remembered_words, width):
        marks[life.remembered[first + ENTRY] + 1] = 1
    for entry in range(life.entries - 1, -1, -1):
        prefetch(table, (entry - _ROWS_AHEAD) * width)
        marks[uint64(table[entry * width + ENTRY] + 1)] |= marks[uint64(entry + 1)]
    new_entry = marks
    new_entry[0] = NOBODY
    kept = 0
    for entry in range(life.entries):
        is_kept = marks[uint64(entry + 1)]
        prefetch(table, (entry + _ROWS_AHEAD) * width)
        parent = new_entry[uint64(table[entry * width + ENTRY] + 1)]
        _copy_row(table, kept * width, table, entry * width, width)
        table[kept * width + ENTRY] = parent
        new_entry[uint64(entry + 1)] = kept
        kept += is_kept
    for agent in range(n):
        life.rows[agent * width + ENTRY] = new_entry[life.rows[agent * width + ENTRY] + 1]
    for first in range(0, life.remembered_words, width):
        life.remembered[first + ENTRY] = new_entry[life.remembered[first + ENTRY] + 1]
    life.entries = kept
    life.table_words = kept * width


# Mutations


@piece
def mutate(s: CoreState, life: LifeState, agent: int, code: int) -> None:
    """A mutation now, without its hook: to this code, or with NO_CODE to a draw from the mutation model."""
    if code == NO_CODE:
        code = _draw_mutant(s, life, agent)
    if not life.least_code <= code < life.end_code:
        call(life.ask_python, kinds.REFUSE_TYPE, code)
    if s.k == s.allele_room or recording.is_full(s):
        call(life.ask_python, kinds.NEED_ROOM, code)
    is_redraw = code == code_of(s, agent) and s.mutation_rule != mutation.EFFECTS
    change_type(s, agent, code, kinds.REDRAW_NODE if is_redraw else kinds.MUTATION_NODE, NOBODY)


@inline
def _draw_mutant(s: CoreState, life: LifeState, agent: int) -> int:
    if s.mutation_rule == mutation.KERNEL:
        code = call(life.kernel, agent, 0) if is_set(life.kernel) else NO_CODE
        return call(life.ask_python, kinds.ASK_MUTANT, agent) if code == NO_CODE else code
    while True:
        # The event at the cursor may be open, and must stay as it is.
        victim, new_code = s.victim, s.new_code
        s.victim, s.new_code = agent, NO_CODE
        reason = mutation.draw_mutant(s)
        code = s.new_code
        s.victim, s.new_code = victim, new_code
        if reason == kinds.MUTATED:
            return code
        call(life.ask_python, reason, agent)


@kernel
def mutate_now(address: int, agent: int, code: int) -> None:
    life = life_at(address)
    mutate(state_at(life.state), life, agent, code)


@plug_in
def decide_by_kernel(address: int) -> int:
    """A mutation whose kernel is compiled."""
    life = life_at(address)
    s = state_at(life.state)
    if s.new_code == NO_CODE:
        s.new_code = call(life.kernel, s.victim, 0)
    return kinds.ASK_MUTANT if s.new_code == NO_CODE else kinds.MUTATED


# Steps and fitnesses


@kernel
def step_all(address: int, t: float) -> None:
    """Have every agent take its step, in an order that follows from the key and the time alone."""
    life = life_at(address)
    order = life.order
    n = state_at(life.state).n
    seed = np.float64(nth_uniform(uint64(life.order_key), int(np.float64(t).view(np.int64)))).view(np.uint64)
    for i in range(n):
        other = int(nth_uniform(seed, i) * (i + 1))
        order[i] = order[other]
        order[other] = i
    for i in range(life.stepped, n):
        life.stepped = i + 1
        call(life.step, order[i], 0)
    life.stepped = 0


@plug_in
def take_round(address: int) -> int:
    """A round of steps that needs nothing of Python, if one is left."""
    life = life_at(address)
    s = state_at(life.state)
    if life.round >= life.end_round:
        return False
    s.t = life.round * life.period
    life.round += 1
    s.until = life.round * life.period
    step_all(address, s.t)
    s.epoch += 1
    return True


@kernel
def ask_everyone(function: int, record: int, strengths: np.ndarray) -> None:
    for agent in range(len(strengths)):
        strengths[agent] = call_for_real((function, record), agent, 0, 0)
