"""A job of replicates as compiled code knows it, its calls to Python, and the recording of spectra and trees."""

from collections.abc import Hashable

import numpy as np

from fvagents._support.compiled import inline, piece
from fvagents.state import kinds
from fvagents.state.ancestry import Ancestry
from fvagents.state.codes import Codebook
from fvagents.state.machine import call_python
from fvagents.state.record import NOBODY
from fvagents.state.struct import Bytes, Codes, Hook, Indices, Reals, Struct, Words, lay_out

#: A reason to `ask`, besides those of `kinds` and of each sampler.
LACKS_ITEMS = 32
_WORK_BETWEEN_PAUSES = 2**21


class Job(Struct):
    """A *column* is an individual's place in a replicate's row. A *place* is its number in the trace."""

    # The addresses of the records, and of the Python function that serves `ask`.
    state: int
    trace: int
    python: int
    # The replicate at hand is number `first + row`.
    first: int
    row: int
    first_event: int
    # The work so far, in events; that at which Python gets a turn; and that after which a condition is given up.
    work: int
    next_pause: int
    patience: int
    tries: int
    #: What each replicate's random stream is made from.
    key: Words
    #: It may stand for `trace_back`.
    own_trace: Hook
    #: It is called before each event is played, and is told whether that is the first.
    before_event: Hook

    # The individuals sampled.
    size: int
    column_of: Indices
    is_latest: Bytes
    latest_time: float
    # The takes from all demes together, which have the first pools. Each has its size, the trace's changes from
    # `pooled_change` on, one for each class of its pool, and its columns at its places in `asked_column`.
    pooled_count: int
    pooled_size: Codes
    pooled_change: Codes
    asked_column: Indices
    drawn: Indices
    # The introductions that name no deme, which have the next pools.
    anywhere_count: int
    anywhere_change: Codes

    # Pools to draw from without replacement: of demes as above, and of the types in `initial`. A pool's classes begin
    # at `pool_first`, and a class's members at `class_first`.
    pool_first: Codes
    class_first: Codes
    class_code: Codes
    class_taken: Codes
    # The start: each deme's pool, which is the law of the root if there is a past, and each slot's type.
    has_past: int
    root_mutates: int
    root_chances: Reals
    root_width: int
    deme_pool: Codes
    founder_code: Codes

    # The condition, and the sources of its type; see `survival`.
    is_conditioned: int
    survivor: int
    source_count: int
    source_chances: Reals
    source_change: Codes
    source_deme: Codes
    source_class: Codes
    source_bound: Reals
    hits: int

    # Strengths that Python has given, by selection and two codes.
    memo_keys: Codes
    memo: Reals

    # The weights g found so far, by selection and the codes of victim, parent and partner, where those differ from
    # `first_code` by less than FEW_TYPES; and a uniform number for each event of the window that is being played.
    has_selection: int
    has_partners: int
    first_code: int
    weights: Reals
    uniforms: Reals
    window_end: int

    # The output, a row for each replicate. There are `demes` only with pooled takes.
    codes: Codes
    spectra: Codes
    demes: Indices
    heights: Reals
    lengths: Reals

    # By slot, on the way back through a played schedule: the number of the sampled below it, and its oldest item.
    below: Indices
    item_of: Indices
    # Of several demes, the joint spectrum. Each column adds its `step` to the `cell` of the slots above it. The output
    # has a row, a cell and a count for each branch with mutations, and a slot's `open_entry` is that of its branch.
    has_joint: int
    step: Indices
    cell: Indices
    open_entry: Indices
    joint: Indices
    joint_count: int
    # The tree, if it is kept. Its items are the columns, and then forks and marks from the youngest to the oldest.
    keeps_tree: int
    items: int
    item_room: int
    item_parent: Indices
    item_time: Reals
    item_kind: Bytes
    item_code: Codes
    item_deme: Indices

    def __init__(self) -> None:
        self.next_pause = _WORK_BETWEEN_PAUSES
        self.below, self.item_of, self.cell, self.open_entry = np.zeros((4, 1), np.int32)
        self.item_parent, self.item_deme = np.zeros((2, 1), np.int32)
        self.item_time, self.item_kind, self.item_code = (np.zeros(1, kind) for kind in (float, np.int8, np.int64))

    def widen_slots(self, room: int) -> None:
        self.grow(("below", "item_of", "cell", "open_entry"), room)

    def widen_items(self) -> None:
        self.grow(("item_parent", "item_deme", "item_time", "item_kind", "item_code"), 2 * self.items + 64)
        self.item_room = len(self.item_code)

    def ancestry(self, times: np.ndarray, codebook: Codebook, demes: tuple[Hashable, ...]) -> Ancestry:
        """The tree that was kept, whose individuals were sampled at these times."""
        nodes = slice(self.items - 1, self.size - 1, -1)
        parent = self.item_parent[: self.items]
        parent = np.where(parent == NOBODY, parent, self.items - 1 - parent)
        marks = np.flatnonzero(self.item_kind[nodes] != kinds.BIRTH_NODE).astype(np.int32)
        return Ancestry(
            self.latest_time,
            parent[nodes].copy(),
            self.item_time[nodes].copy(),
            parent[: self.size].copy(),
            marks,
            self.item_kind[nodes][marks],
            self.item_code[nodes][marks],
            codebook,
            self.item_deme[nodes][marks] if demes else None,
            demes,
            None if times.min() == self.latest_time else times,
        )


job_at = lay_out(Job)


@inline
def ask(job: Job, reason: int) -> None:
    """Have Python answer a question or make room. Arrays may move meanwhile, and an exception ends the job."""
    call_python(job.python, reason, 0)


@inline
def spend(job: Job, work: int) -> None:
    """Count some work. Now and then Python gets a turn, for Ctrl-C and progress."""
    job.work += work
    if job.work > job.next_pause:
        job.next_pause = job.work + _WORK_BETWEEN_PAUSES
        ask(job, kinds.PAUSED)


@inline
def begin_branch(job: Job, slot: int, column: int) -> None:
    """Give a slot without any of the sampled this one."""
    job.below[slot], job.item_of[slot] = 1, column
    if job.has_joint:
        job.cell[slot], job.open_entry[slot] = job.step[column], NOBODY


@inline
def join_branches(job: Job, slot: int, parent: int, t: float) -> bool:
    """Pass the sampled below a slot on to its parent. Returns whether their tree forks there."""
    forks = job.below[parent] > 0
    if job.has_joint:
        job.cell[parent] = job.cell[slot] + forks * job.cell[parent]
        job.open_entry[parent] = NOBODY if forks else job.open_entry[slot]
    if not forks:
        job.item_of[parent] = job.item_of[slot]
    elif job.keeps_tree:
        mark(job, parent, t, kinds.BIRTH_NODE, 0, 0)
        job.item_parent[job.item_of[slot]] = job.item_of[parent]
    job.below[parent] += job.below[slot]
    job.below[slot] = 0
    return forks


@inline
def count_mutation(job: Job, slot: int) -> None:
    """Count one in the spectra, unless the whole sample carries it."""
    if job.below[slot] < job.size:
        job.spectra[job.row * (job.size + 1) + job.below[slot]] += 1
        if job.has_joint:
            if job.open_entry[slot] == NOBODY:
                job.open_entry[slot] = entry = job.joint_count
                job.joint[3 * entry], job.joint[3 * entry + 1], job.joint[3 * entry + 2] = job.row, job.cell[slot], 0
                job.joint_count += 1
            job.joint[3 * job.open_entry[slot] + 2] += 1


@piece
def mark(job: Job, slot: int, t: float, kind: int, code: int, deme: int) -> None:
    """Put a new item above the slot's oldest."""
    item = job.items
    if item >= job.item_room:
        ask(job, LACKS_ITEMS)
    job.item_parent[job.item_of[slot]], job.item_parent[item] = item, NOBODY
    job.item_time[item] = t
    job.item_kind[item] = kind
    job.item_code[item] = code
    job.item_deme[item] = deme
    job.item_of[slot] = item
    job.items += 1
