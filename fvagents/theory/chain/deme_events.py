"""Migration and sudden changes in demes, whose joint states are the product of each deme's own."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np
from scipy import sparse
from scipy.special import gammaln, xlogy

from fvagents._support import checks
from fvagents.theory.chain import algebra
from fvagents.theory.chain.states import Space, State

Counts = tuple[int, ...]
Outcomes = Iterator[tuple[Counts, float]]
Rule = Callable[[Counts], Outcomes]


def all_counts(size: int, kinds: int) -> list[Counts]:
    """The states of one deme, in the order of its generator."""
    space = Space(size, kinds, infinite=False)
    return [space.state(key).counts for key in space.keys()]  # noqa: SIM118


def acting(demes: list[list[Counts]], factors: dict[int, sparse.sparray]) -> sparse.csr_array:
    """These matrices on their demes, while the other demes stay as they are."""
    parts = (factors.get(d, sparse.eye_array(len(states))) for d, states in enumerate(demes))
    return sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, format="csr"), parts))


def migration_rates(demes: list[list[Counts]], routes: dict[tuple[int, int], float]) -> sparse.csr_array:
    """The rates between joint states, given M for each pair of places, (source, destination)."""
    rates = sparse.csr_array((math.prod(map(len, demes)),) * 2)
    for x in range(len(demes[0][0])):
        arrivals = {d: _matrix(demes[d], demes[d], partial(_introduced, x)) for d in {d for _, d in routes}}
        for (e, d), rate in routes.items():
            shares = sparse.diags_array(_frequencies(demes[e])[:, x])
            rates += rate / 2 * sum(demes[d][0]) * acting(demes, {e: shares, d: arrivals[d]})
    return rates


class Joint:
    """`laws` has a law on the joint states of the demes in each row. Each method changes one deme."""

    def __init__(self, laws: np.ndarray, demes: list[list[Counts]]) -> None:
        self.laws, self._demes, self._kinds = laws, list(demes), len(demes[0][0])

    def resize(self, place: int, size: int) -> None:
        """Keep a uniform subset, or add copies of uniform members."""
        before = sum(self._demes[place][0])
        newcomers = np.array(all_counts(size - before, self._kinds)) if size > before else None
        self._apply(place, size, partial(_thinned, size) if newcomers is None else partial(_grown, newcomers))

    def introduce(self, place: int, new: int) -> None:
        """Give this type to a uniform individual."""
        self._apply(place, sum(self._demes[place][0]), partial(_introduced, new))

    def redraw(self, place: int, size: int, sources: dict[int, float]) -> None:
        """Fill the deme with so many copies, each from a deme that is drawn in proportion to these shares."""
        after, shape = self._states_of(place, size), [len(states) for states in self._demes]
        mixture = np.zeros(self._kinds)
        for d, share in sources.items():
            mixture = mixture + share * np.expand_dims(_frequencies(self._demes[d]), [*{*range(len(shape))} - {d}])
        checks.fits_in_memory("the newcomers' chances", 24.0 * mixture.size * len(after), "use smaller demes")
        chances = _multinomial(np.array(after), mixture / sum(sources.values()))
        axes, row, new = [*range(len(shape))], len(shape), len(shape) + 1
        kept = [row, *axes[:place], new, *axes[place + 1 :]]
        self._set(place, after, np.einsum(self.laws.reshape(-1, *shape), [row, *axes], chances, [*axes, new], kept))

    def pulse(self, place: int, sources: dict[int, float]) -> None:
        """Replace each individual, with these chances, by a copy from a source.

        While the sources stand still, that is migration for as long as leaves the right share unreplaced.
        """
        share = sum(sources.values())
        if share >= 1:
            self.redraw(place, sum(self._demes[place][0]), sources)
        elif place in sources:
            # A copy of the deme stands still in its place.
            own, copy = self._demes[place], len(self._demes)
            checks.fits_in_memory("a deme's pulse into itself", 400.0 * self.laws.size * len(own), "use smaller demes")
            self.laws = (self._around(place)[..., None] * np.eye(len(own))[:, None]).reshape(len(self.laws), -1)
            self._demes.append(own)
            self.pulse(place, {copy if d == place else d: p for d, p in sources.items()})
            self.end(copy)
        elif share:
            rates = migration_rates(self._demes, {(d, place): 2 * p / share for d, p in sources.items()})
            self.laws = algebra.evolved(algebra.generator_of(rates), self.laws, -math.log1p(-share))

    def end(self, place: int) -> None:
        """Remove the deme."""
        self.laws = self._around(place).sum(axis=1).reshape(len(self.laws), -1)
        del self._demes[place]

    def _around(self, place: int) -> np.ndarray:
        """The laws with three axes, of which the middle one is this deme's state."""
        return self.laws.reshape(-1, len(self._demes[place]), math.prod(map(len, self._demes[place + 1 :])))

    def _states_of(self, place: int, size: int) -> list[Counts]:
        """The deme's states at a new size, if the laws will then fit."""
        entries = self.laws.size / len(self._demes[place]) * Space(size, self._kinds, infinite=False).size()
        checks.fits_in_memory("the law during this change", 200.0 * entries, "use smaller demes")
        return all_counts(size, self._kinds)

    def _apply(self, place: int, size: int, rule: Rule) -> None:
        after, laws = self._states_of(place, size), self._around(place).swapaxes(0, 1)
        possible = np.flatnonzero(laws.any(axis=(1, 2)))
        matrix = _matrix([self._demes[place][i] for i in possible], after, rule)
        moved = matrix.T @ laws[possible].reshape(len(possible), -1)
        self._set(place, after, moved.reshape(-1, *laws.shape[1:]).swapaxes(0, 1))

    def _set(self, place: int, states: list[Counts], laws: np.ndarray) -> None:
        self.laws, self._demes[place] = laws.reshape(len(self.laws), -1), states


def _matrix(before: list[Counts], after: list[Counts], rule: Rule) -> sparse.csr_array:
    """The chances with which a rule leads from each of some states to each of others."""
    index, ends, targets, chances = {counts: i for i, counts in enumerate(after)}, [0], [], []
    for counts in before:
        for target, chance in rule(counts):
            targets.append(index[target])
            chances.append(chance)
        ends.append(len(targets))
    return sparse.csr_array((chances, targets, ends), shape=(len(before), len(after)))


def _introduced(new: int, counts: Counts) -> Outcomes:
    for old, count in enumerate(counts):
        if count:
            yield tuple(c - (x == old) + (x == new) for x, c in enumerate(counts)), count / sum(counts)


def _thinned(size: int, counts: Counts) -> Outcomes:
    return ((sample.counts, p) for sample, p in State(counts, tuple(range(len(counts)))).samples(size))


def _grown(newcomers: np.ndarray, counts: Counts) -> Outcomes:
    chances = _multinomial(newcomers, _frequencies([counts])[0])
    return zip(map(tuple, (newcomers + counts).tolist()), chances.tolist(), strict=True)


def _frequencies(states: list[Counts]) -> np.ndarray:
    return np.array(states) / sum(states[0])


def _multinomial(counts: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The chance of each row of counts, along a last axis that takes the place of the types' in `chances`."""
    ways = gammaln(counts[0].sum() + 1) - gammaln(counts + 1).sum(axis=1)
    return np.exp(ways + xlogy(counts, chances[..., None, :]).sum(axis=-1))
