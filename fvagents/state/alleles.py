"""The table of the types now present. A hash of the code finds a row, and an extinct type's row is reused."""

import numpy as np
from numpy import uint64

from fvagents._support.compiled import inline, kernel, piece
from fvagents.state.machine import either, prefetch, unaliased
from fvagents.state.record import NOBODY, CoreState, state_at

_COLUMNS = ("count", "code", "strength", "alleles", "place", "next_in_bucket")
_SPARE_COUNTS = 32
_AHEAD = 24
# In `next_in_bucket`, this marks a row that `find` does not know of yet.
_UNLINKED = -2
GOLDEN = uint64(0x9E3779B97F4A7C15)


def start_table(s: CoreState, codes: np.ndarray, allele_of: np.ndarray) -> None:
    """Fill the table with distinct codes, each carried by at least one agent."""
    k = len(codes)
    room = max(64, 1 << k.bit_length())
    s.code = np.empty(room, np.int64)
    s.strength = np.full(room, np.nan)
    s.allele_of = allele_of
    s.count, s.alleles, s.place, s.next_in_bucket = np.zeros((4, room + _SPARE_COUNTS), np.int32)
    s.code[:k] = codes
    s.k = k
    _index(s, room)
    recount(s.address)


def widen_table(s: CoreState) -> None:
    s.grow(_COLUMNS, 2 * s.allele_room + _SPARE_COUNTS)
    _index(s, 2 * s.allele_room)


def _index(s: CoreState, room: int) -> None:
    s.bucket = np.empty(room, np.int32)
    _rehash(s.address, room)


@kernel
def _rehash(address: int, room: int) -> None:
    s = state_at(address)
    for row in range(s.allele_room, room):
        s.alleles[row] = s.place[row] = row
        s.count[row] = 0
    for row in range(room, room + _SPARE_COUNTS):
        s.count[row] = 1
    s.allele_room = room
    for row in range(room):
        s.bucket[row] = NOBODY
    for i in range(s.k):
        if s.next_in_bucket[s.alleles[i]] != _UNLINKED:
            _link(s, s.alleles[i])


@kernel
def recount(address: int) -> None:
    """Count the carriers of each type anew, and let go of the types that have none."""
    s = state_at(address)
    for i in range(s.k):
        s.count[s.alleles[i]] = 0
    for agent in range(s.n):
        s.count[s.allele_of[agent]] += 1
    _release_extinct(s)


@inline
def _release_extinct(s: CoreState) -> None:
    for i in range(s.k - 1, -1, -1):
        if s.count[s.alleles[i]] == 0:
            release(s, s.alleles[i])


@inline
def _bucket_of(s: CoreState, code: int) -> int:
    return np.int64((uint64(code) * GOLDEN) >> uint64(32)) & (s.allele_room - 1)  # type: ignore[return-value]


@inline
def _link(s: CoreState, allele: int) -> None:
    bucket = _bucket_of(s, s.code[allele])
    s.next_in_bucket[allele] = s.bucket[bucket]
    s.bucket[bucket] = allele


@inline
def _unlink(s: CoreState, allele: int) -> None:
    bucket = _bucket_of(s, s.code[allele])
    before = s.bucket[bucket]
    if before == allele:
        s.bucket[bucket] = s.next_in_bucket[allele]
    else:
        while s.next_in_bucket[before] != allele:
            before = s.next_in_bucket[before]
        s.next_in_bucket[before] = s.next_in_bucket[allele]


@inline
def code_of(s: CoreState, agent: int) -> int:
    return s.code[s.allele_of[agent]]


@inline
def find(s: CoreState, code: int) -> int:
    """The row of a type, or NOBODY if it is not present."""
    allele = s.bucket[_bucket_of(s, code)]
    while allele != NOBODY and s.code[allele] != code:
        allele = s.next_in_bucket[allele]
    return allele


@kernel
def is_present(address: int, code: int) -> bool:
    return find(state_at(address), code) != NOBODY


@inline
def allele_for(s: CoreState, code: int) -> int:
    """The row of a type, which is added if it is not present."""
    allele = find(s, code)
    if allele == NOBODY:
        allele = unlinked_allele(s, code)
        _link(s, allele)
    return allele


@inline
def unlinked_allele(s: CoreState, code: int) -> int:
    """A new row, without the cost of the hash. Its type may have another row, until `link_all` is called."""
    allele = s.alleles[s.k]
    s.code[allele], s.strength[allele], s.next_in_bucket[allele] = code, np.nan, _UNLINKED
    s.k += 1
    s.alleles_version += 1
    return allele


@piece
def start_unlinked_rows(s: CoreState, k: int) -> None:
    """Empty the hash, and have only the first k rows in use, each with one carrier."""
    unaliased(s)
    for row in range(s.allele_room):
        s.alleles[row] = s.place[row] = row
        s.count[row] = row < k
        s.bucket[row] = NOBODY
    for row in range(k):
        s.strength[row] = np.nan
        s.next_in_bucket[row] = _UNLINKED
    s.k = k
    s.alleles_version += 1


@kernel
def link_distinct(address: int, rows: np.ndarray, others: np.ndarray) -> bool:
    """After `start_unlinked_rows`, do as `link_all` would, unless two rows have one type. Returns whether it did.

    The length of a chain cannot be predicted. So the rows that share a bucket are listed without a branch, and all
    their chains are then walked together.
    """
    return _link_distinct(state_at(address), rows, others)


@inline
def _link_distinct(s: CoreState, rows: np.ndarray, others: np.ndarray) -> bool:
    unaliased(s)
    for first in range(0, s.k, len(rows)):
        pairs = 0
        for row in range(first, min(first + len(rows), s.k)):
            prefetch(s.bucket, _bucket_of(s, s.code[min(row + 4 * _AHEAD, s.k - 1)]))
            _link(s, row)
            rows[pairs] = row
            others[pairs] = other = s.next_in_bucket[row]
            prefetch(s.code, other)
            prefetch(s.next_in_bucket, other)
            pairs += other != NOBODY
        while pairs:
            listed, pairs = pairs, 0
            for i in range(listed):
                if s.code[rows[i]] == s.code[others[i]]:
                    start_unlinked_rows(s, s.k)
                    return False
                rows[pairs] = rows[i]
                others[pairs] = other = s.next_in_bucket[others[i]]
                pairs += other != NOBODY
    return True


@kernel
def link_all(address: int) -> None:
    """Make the unlinked rows known to `find`, and merge those of one type."""
    s = state_at(address)
    has_twins = False
    for i in range(s.k):
        allele = s.alleles[i]
        prefetch(s.bucket, _bucket_of(s, s.code[s.alleles[min(i + _AHEAD, s.k - 1)]]))
        if s.next_in_bucket[allele] == _UNLINKED:
            twin = find(s, s.code[allele])
            if twin == NOBODY:
                _link(s, allele)
            else:
                s.count[twin] += s.count[allele]
                s.count[allele], has_twins = 0, True
    if has_twins:
        for agent in range(s.n):
            if s.count[s.allele_of[agent]] == 0:
                s.allele_of[agent] = find(s, code_of(s, agent))
        _release_extinct(s)
    s.has_unlinked = False


@inline
def carry(s: CoreState, agent: int, allele: int) -> tuple[int, bool]:
    """Give an agent an allele. Returns its old one, and whether that has died out and needs `release`."""
    old = s.allele_of[agent]
    s.allele_of[agent] = allele
    # Most copies change nothing. Counting those in spare cells keeps events from queueing for the commonest count.
    spare = s.allele_room + (agent & (_SPARE_COUNTS - 1))
    gains, loses = either(old == allele, spare, allele), either(old == allele, spare, old)
    s.count[gains] += 1
    left = s.count[loses] - 1
    s.count[loses] = left
    return old, left == 0


@piece
def release(s: CoreState, allele: int) -> None:
    if s.next_in_bucket[allele] != _UNLINKED:
        _unlink(s, allele)
    s.k -= 1
    last, hole = s.alleles[s.k], s.place[allele]
    s.alleles[hole], s.place[last] = last, hole
    s.alleles[s.k], s.place[allele] = allele, s.k
    s.alleles_version += 1


@kernel
def matching_pairs(address: int) -> int:
    """The number of ordered pairs of different agents with the same type."""
    s = state_at(address)
    if s.k == s.n:
        return 0
    total = 0
    for i in range(s.k):
        count = np.int64(s.count[s.alleles[i]])
        total += count * (count - 1)  # type: ignore[assignment]
    return total
