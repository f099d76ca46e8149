"""The engine's random stream: 32 SFC64 generators side by side, so that the processor draws several at once.

Only integer and plain floating-point arithmetic is used, so a seed gives the same numbers on every machine.
"""

import hashlib
import math
from typing import Any

import numpy as np
from numpy import uint64

from fvagents._support.compiled import inline, piece
from fvagents.state.kinds import COPY, EVENT_KINDS, among
from fvagents.state.machine import bisect
from fvagents.state.record import CoreState
from fvagents.state.struct import Reals, Words

LANES = 32
WORD_BUFFER = 512
EXPONENTIAL_BUFFER = 128

_ONE_BITS = 0x3FF << 52
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_2 = 0.6931471805599453
_LOW_32 = uint64(2**32 - 1)


def derive(seed: int, key: object, size: int) -> bytes:
    """Bytes that seed the stream named `key`."""
    return hashlib.shake_128(f"{seed}/{key}".encode()).digest(size)


def generator(seed: int, key: object) -> np.random.Generator:
    """A NumPy generator for the stream named `key`."""
    return np.random.default_rng(int.from_bytes(derive(seed, key, 16)))


def start_stream(s: CoreState, seed: int) -> None:
    s.lanes = np.frombuffer(bytearray(derive(seed, "engine", 3 * 8 * LANES)), uint64)
    s.words = np.empty(WORD_BUFFER, uint64)
    s.exponentials = np.empty(EXPONENTIAL_BUFFER)
    s.rounds = s.words_left = s.exponentials_left = 0


class Position:
    """Where a state's stream is now, to go back to any number of times."""

    def __init__(self, s: CoreState) -> None:
        self._arrays = s.lanes.copy(), s.words.copy(), s.exponentials.copy()
        self._counts = s.rounds, s.words_left, s.exponentials_left

    def put_back(self, s: CoreState) -> None:
        s.lanes[:], s.words[:], s.exponentials[:] = self._arrays
        s.rounds, s.words_left, s.exponentials_left = self._counts


@piece
def fill_words(s: CoreState, count: int) -> Words:
    """Overwrite the start of the word buffer, in whole rounds of the lanes, and hand it over."""
    lanes, words, rounds = s.lanes, s.words, s.rounds
    # A width that the compiler cannot see keeps it from unrolling the loop before it vectorises it.
    width = min(count, LANES)
    for start in range(0, count, LANES):
        rounds += 1
        for lane in range(width):
            a, b, c = lanes[lane], lanes[LANES + lane], lanes[2 * LANES + lane]
            word = a + b + uint64(rounds)
            lanes[lane] = b ^ (b >> uint64(11))
            lanes[LANES + lane] = c + (c << uint64(3))
            lanes[2 * LANES + lane] = ((c << uint64(24)) | (c >> uint64(40))) + word
            words[start + lane] = word
    s.rounds, s.words_left = rounds, 0
    return words


@inline
def to_uniform(word: uint64) -> float:
    """The midpoint of one of 2⁵² equal parts of (0, 1)."""
    return float(uint64((word >> uint64(12)) | uint64(_ONE_BITS)).view(np.float64)) - (1 - 2.0**-53)


@inline
def minus_log(u: float) -> float:
    """−log u to a few units in the last place, in arithmetic that vectorises."""
    bits = np.float64(u).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    z = (mantissa - 1) / (mantissa + 1)
    # log m = 2 artanh z, and z² < 0.03.
    x = z * z
    y = x * x
    even = 1 + y * (1 / 5 + y * (1 / 9 + y * (1 / 13 + y * (1 / 17))))
    odd = 1 / 3 + y * (1 / 7 + y * (1 / 11 + y * (1 / 15 + y * (1 / 19))))
    return float(np.int32(exponent) * -_LOG_2 - 2 * z * (even + x * odd))


@piece
def fill_exponentials(s: CoreState, out: Reals, count: int) -> None:
    words = fill_words(s, count)
    for i in range(count):
        out[i] = minus_log(to_uniform(words[i]))


@inline
def next_word(s: CoreState) -> uint64:
    if s.words_left == 0:
        fill_words(s, 4 * LANES)
        s.words_left = 4 * LANES
    s.words_left -= 1
    return s.words[s.words_left]


@inline
def uniform(s: CoreState) -> float:
    return to_uniform(next_word(s))


@inline
def exponential(s: CoreState) -> float:
    if s.exponentials_left == 0:
        fill_exponentials(s, s.exponentials, EXPONENTIAL_BUFFER)
        s.exponentials_left = EXPONENTIAL_BUFFER
    s.exponentials_left -= 1
    return s.exponentials[s.exponentials_left]


@inline
def scale(bits: uint64, bound: int) -> tuple[Any, Any]:
    """Turn the low 32 bits into an index below `bound`, and a remainder that says whether it is fair."""
    product = (bits & _LOW_32) * (uint64(bound) & _LOW_32)
    return np.int64(product >> uint64(32)), np.int64(product & _LOW_32)


@inline
def unfair_below(bound: int) -> int:
    """Rejecting the remainders below this leaves the index exactly uniform (Lemire 2019)."""
    return 2**32 % bound


@inline
def below(s: CoreState, bound: int) -> int:
    while True:
        word = next_word(s)
        index, rest = scale(word, bound)
        if bound >= 2**32:
            # Only a sample's demes are this large. They take 62 bits, without the last and incomplete round.
            wide = np.int64(word >> uint64(2))
            if wide < 2**62 - 2**62 % bound:
                return int(wide % bound)
        elif rest >= bound or rest >= unfair_below(bound):
            return index


@inline
def other_than(s: CoreState, excluded: int, bound: int) -> int:
    index = below(s, bound - 1)
    return index + (index >= excluded)


@inline
def draw_kind(s: CoreState, kinds: int, their_rate: float) -> int:
    """One of a group of kinds of event, in proportion to their rates."""
    left = uniform(s) * their_rate
    chosen = COPY
    for kind in range(EVENT_KINDS):
        if among(kind, kinds) and s.rate[kind] > 0:
            chosen = kind
            left -= s.rate[kind]
            if left < 0:
                break
    return chosen


@piece
def draw_from_row(s: CoreState, cumulative: Reals, row: int, width: int) -> int:
    """An index drawn from one row of a flattened table of cumulative chances."""
    return draw_from_part(s, cumulative, row * width, width)


@inline
def draw_from_part(s: CoreState, cumulative: Reals, first: int, width: int) -> int:
    """An index drawn from so many cumulative chances, counted from the first."""
    return bisect(cumulative, first, width, uniform(s))


def cumulate(chances: np.ndarray) -> np.ndarray:
    """The table that `draw_from_row` reads."""
    sums = np.cumsum(chances, axis=-1)
    return (sums / sums[..., -1:]).ravel()
