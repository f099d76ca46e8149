"""The filter and the smoother by sequential Monte Carlo, where the exact mixture is too large.

Particles that lose lines blindly all die when many types must survive. But the chance of a path of vectors is a
product over the types, times a coupling that depends on the levels alone, and whose logarithm is nearly linear. With a
plane in its place the types are independent chains, which are sampled exactly, given all the data. The particles'
weights correct only for the coupling's curvature.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from fvagents._support import checks
from fvagents._support.compiled import jit
from fvagents.inference.series.dual import Components, Observations, advantage, death_table

ISLANDS = 20  # independent runs, whose spread gives the error
_NEGLIGIBLE = 100.0
_UNLIKELY = 1e-8  # a type needs room for more lines while its greatest number has this chance
_FADED = -40.0  # the log chance below which lines that no later sample needs are taken to have ended
# A step takes in a sample, and then waits, or meets the lines of the later samples. Those steps are taken in reverse.
_WAIT, _JOIN, _REVERSED = range(3)


class _Steps(NamedTuple):
    """Step s leads from state s, where type j has fewer than `sizes[s, j]` lines, to state s + 1.

    `known[s, j]` says that the type is in the samples that the step's lines stem from, and `shared[j]` that it is
    seen on both sides of the join. Under a proposal, each line in state s has the log weight `tilts[s]`, and
    `messages[starts[s, j] + lines]` is the log weight of all that follows so many lines.
    """

    theta: float
    masses: np.ndarray
    kinds: np.ndarray
    counts: np.ndarray
    known: np.ndarray
    shared: np.ndarray
    sizes: np.ndarray
    log_factorials: np.ndarray
    tilts: np.ndarray = np.empty(0)
    starts: np.ndarray = np.empty(0)
    messages: np.ndarray = np.empty(0)


def log_likelihood(data: Observations, particles: int, seed: int) -> tuple[float, float]:
    """The estimate and its standard error."""
    islands = logsumexp(sampled(data, len(data.times) - 1, particles, seed).log_weights.reshape(ISLANDS, -1), axis=1)
    total = float(logsumexp(islands))
    return total, float(np.exp(islands - total).std(ddof=1) * math.sqrt(ISLANDS))


def sampled(data: Observations, index: int, particles: int, seed: int) -> Components:
    """The mixture at the time of the sample with this index, given all the samples, island by island."""
    rng = np.random.default_rng(seed)
    chain, couplings, lines = _chain_through(data, index)
    slopes = _fit_proposal(chain, couplings, lines)
    chain = _proposal(chain, slopes)
    each = -(-particles // ISLANDS)
    types = len(data.masses)
    checks.fits_in_memory("the particles", 16.0 * ISLANDS * each * types, "use fewer particles")
    # `lines` has a row for each of the `alive` types only, which are few of all that a long series has seen.
    alive, lines = np.zeros(0, int), np.zeros((0, ISLANDS * each), np.int32)
    logs = np.full((ISLANDS, each), chain.messages[:types].sum() - math.log(ISLANDS * each))
    ancestors = np.arange(ISLANDS * each)
    at_index = np.zeros((types, ISLANDS * each), np.int32)
    for step, coupling in enumerate(couplings):
        parents = np.arange(ISLANDS * each)
        if step:
            parents, logs = _resampled(logs, rng)
        # Later samples' lines arise from nothing, as those steps are taken in reverse.
        arising = chain.counts[step] > 0 if step < index else chain.sizes[step + 1] > 1
        has_lines = lines.any(axis=1)
        survivors = alive[has_lines]
        inherited = lines[has_lines].take(parents, axis=1)
        alive = np.union1d(survivors, np.flatnonzero(arising))
        lines = np.zeros((len(alive), len(parents)), np.int32)
        lines[np.searchsorted(alive, survivors)] = inherited
        ancestors = ancestors[parents]
        if step == index:
            at_index[alive] = lines
            ancestors = np.arange(ISLANDS * each)
        before = lines.sum(axis=0)
        _draw(chain, step, alive, lines, rng)
        if step == index:
            at_index[alive] += lines
        after = lines.sum(axis=0)
        inside = (before < coupling.shape[0]) & (after < coupling.shape[1])
        gains = np.where(inside, coupling[before * inside, after * inside], -np.inf)
        logs = logs + (gains - slopes[step, 0] * before - slopes[step, 1] * after).reshape(logs.shape)
    for j in np.flatnonzero(chain.sizes[index : index + 2].max(axis=0) + data.counts[index] > 1):
        at_index[j] = at_index[j, ancestors] + data.counts[index, j]
    return Components(np.arange(types), at_index.T, logs.ravel())


def _resampled(logs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Systematic resampling within each island."""
    logs, each = np.maximum(logs, -1e100), logs.shape[1]
    totals = logsumexp(logs, axis=1, keepdims=True)
    sums = np.cumsum(np.exp(logs - logs.max(axis=1, keepdims=True)), axis=1)
    points = (np.arange(each) + rng.random((ISLANDS, 1))) / each * sums[:, -1:]
    parents = np.concatenate([np.searchsorted(sums[i], points[i]) + i * each for i in range(ISLANDS)])
    return parents, np.broadcast_to(totals - math.log(each), logs.shape)


def _chain_through(data: Observations, index: int) -> tuple[_Steps, list[np.ndarray], np.ndarray]:
    """The chain, each step's log coupling by the levels before and after, and a first guess at each type's lines."""
    backward = len(data.times) - 1 - index
    left_sizes, left, left_lines = _side(data, index)
    right_sizes, right, right_lines = _side(data.reversed(), backward)
    theta = data.theta
    total = data.counts[index].sum()
    n, r = np.ogrid[: left[-1].shape[1] if left else 1, : right[-1].shape[1] if right else 1]
    join = gammaln(theta + n) - gammaln(theta + n + total + r) + gammaln(theta + r) - gammaln(theta)
    earlier = np.cumsum(data.counts, axis=0) - data.counts
    later = data.counts.sum(axis=0) - earlier - data.counts
    sizes = np.array(left_sizes + right_sizes[::-1])
    chain = _Steps(
        theta,
        data.masses,
        np.repeat([_WAIT, _JOIN, _REVERSED], [index, 1, backward]),
        data.counts,
        np.r_[earlier[: index + 1], later[index + 1 :]] > 0,
        data.counts[: index + 1].any(axis=0) & (later[index] > 0),
        sizes,
        gammaln(np.arange(sizes.max() + data.counts.max()) + 1),
    )
    return chain, [*left, join, *(table.T for table in right[::-1])], np.array(left_lines + right_lines[::-1])


def _side(data: Observations, waits: int) -> tuple[list[np.ndarray], ...]:
    """The sizes, the couplings and the likely lines of each type, over the first waits."""
    sizes = [np.ones(len(data.masses), np.int64)]
    lines = [np.zeros(len(data.masses))]
    couplings = []
    cap = level = 0
    seen = np.cumsum(data.counts, axis=0)
    lasting = np.zeros(len(data.masses))
    for i in range(waits):
        total = int(data.counts[i].sum())
        later = seen[-1] > seen[i]
        checks.fits_in_memory("the chances of the lines of descent", 32.0 * cap * (cap + total), "use smaller samples")
        table = death_table(data.theta, data.times[i + 1] - data.times[i], total, cap + total)
        forced = int(np.count_nonzero(later & (seen[i] > 0) & (data.masses == 0)))
        least = table[-1, forced:].max() - _NEGLIGIBLE - advantage(data.masses, later)
        cap = int(np.flatnonzero(table[-1] >= least)[-1])
        couplings.append(_coupling(table[:, : cap + 1], total, data.theta))
        before = max(level + total, 1)
        level = max(int(table[level].argmax()), forced)
        lines.append((lines[-1] + data.counts[i]) * level / before)
        # A line of a type that is not seen again lasts no better than one of this sample's would on their own.
        share = np.exp(table[0]) @ np.arange(table.shape[1]) / total if total else 1.0
        lasting = np.where(later, 0.0, lasting + math.log(max(share, 1e-300)))
        log_mean = np.minimum(lasting + np.log(np.maximum(seen[i], 1)), -1e-9)
        most = np.minimum(cap, _FADED / log_mean).astype(np.int64)
        sizes.append(np.minimum(sizes[-1] + data.counts[i], most + 1))
    return sizes, couplings, lines


def _fit_proposal(chain: _Steps, couplings: list[np.ndarray], lines: np.ndarray) -> np.ndarray:
    """For each step, the plane that fits its coupling where the chains under those planes spend their time.

    It also cuts the chain's sizes down to the numbers of lines that have any chance, which saves most of the work.
    """

    def planes(levels: np.ndarray) -> np.ndarray:
        return np.array([_plane(coupling, *levels[s : s + 2]) for s, coupling in enumerate(couplings)])

    possible = chain.sizes.copy()
    chain.sizes[:] = np.minimum(possible, lines + 8 * np.sqrt(lines) + 12)
    slopes = planes(lines.sum(axis=1))
    pace = 0.4
    last = np.zeros(len(lines))
    for _ in range(60):
        levels, at_edge = _mean_levels(_proposal(chain, slopes))
        while (cramped := (at_edge > _UNLIKELY) & (chain.sizes < possible)).any():
            chain.sizes[cramped] = np.minimum(possible, 3 * chain.sizes // 2)[cramped]
            levels, at_edge = _mean_levels(_proposal(chain, slopes))
        wanted = planes(levels)
        # In units of the level's spread, so that this is about the distance from the best proposal.
        miss = _tilts(wanted - slopes) * np.sqrt(levels)
        if np.abs(miss).max() < 0.1:
            break
        pace = pace * 0.6 if miss @ last < 0 else min(pace * 1.1, 0.6)
        last = miss
        slopes += pace * np.clip(wanted - slopes, -3, 3)
    return slopes


def _proposal(chain: _Steps, slopes: np.ndarray) -> _Steps:
    """The chain with these planes in place of its couplings."""
    starts = np.cumsum(chain.sizes).reshape(chain.sizes.shape) - chain.sizes
    chain = chain._replace(tilts=_tilts(slopes), starts=starts, messages=np.zeros(chain.sizes.sum()))
    _pass_messages(chain)
    return chain


def _tilts(slopes: np.ndarray) -> np.ndarray:
    return np.r_[slopes[:, 0], 0] + np.r_[0, slopes[:, 1]]


def _plane(table: np.ndarray, row: float, column: float) -> np.ndarray:
    """The two slopes of a table near a point, by weighted least squares."""
    centre = np.minimum([row, column], np.array(table.shape) - 1)
    spread = np.sqrt(centre / 4 + 0.25)
    low = np.maximum(centre - 3 * spread - 1, 0).astype(int)
    high = (centre + 3 * spread + 2).astype(int)
    window = table[low[0] : high[0], low[1] : high[1]]
    if not np.isfinite(window).any():
        low = np.zeros(2, int)
        window = table
    places = np.argwhere(np.isfinite(window))
    distances = (((places + low - centre) / spread) ** 2).sum(axis=1)
    weights = np.exp((distances.min() - distances) / 2)
    offsets = places - np.average(places, axis=0, weights=weights)
    values = window[tuple(places.T)]
    weighted = offsets.T * weights
    return np.linalg.solve(weighted @ offsets + 1e-9 * np.eye(2), weighted @ (values - values[0]))


def _coupling(deaths: np.ndarray, total: int, theta: float) -> np.ndarray:
    """The log factor that n lines and a sample of `total` share, when a wait leaves each number of them."""
    log_factorials = gammaln(np.arange(len(deaths) + total) + 1)
    n, left = np.ogrid[: len(deaths), : deaths.shape[1]]
    shared = gammaln(theta + n) - gammaln(theta + n + total) - log_factorials[n + total]
    # Where more lines would be left than there were, the index is below 0, and `deaths` is -inf.
    return log_factorials[n + total - left] + log_factorials[left] + shared + deaths


@jit
def _potential(chain: _Steps, step: int, j: int) -> np.ndarray:
    """Type j's log factor for a step, by its lines before and after."""
    kind, mass, count = chain.kinds[step], chain.masses[j], chain.counts[step, j]
    rows, columns = chain.sizes[step, j], chain.sizes[step + 1, j]
    if kind == _REVERSED:
        rows, columns = columns, rows
    table = np.full((rows, columns), -np.inf)
    log_factorials = chain.log_factorials
    joins = kind == _JOIN and (mass > 0 or chain.shared[j])
    for lines in range(rows):
        shape = mass + lines
        factor = 0.0
        if not shape and (chain.known[step, j] if count else joins):
            continue
        if count:
            factor = math.lgamma(shape + count) + (-math.lgamma(shape) if shape else math.log(chain.theta))
        if joins:
            factor += (math.lgamma(mass) if mass else 0) - math.lgamma(shape + count)
            for after in range(columns):
                table[lines, after] = factor + math.lgamma(shape + count + after) - math.lgamma(mass + after)
        elif kind == _JOIN:
            table[lines] = factor
        else:
            factor += log_factorials[lines + count]
            for after in range(min(columns, lines + count + 1)):
                table[lines, after] = factor - log_factorials[after] - log_factorials[lines + count - after]
    return table.T.copy() if kind == _REVERSED else table


@jit
def _onward(chain: _Steps, step: int, j: int) -> np.ndarray:
    """Type j's chances for a step, given all that follows. Each row's log total is stored as the message before it."""
    table = _potential(chain, step, j)
    tilt = chain.tilts[step + 1]
    message = chain.messages[chain.starts[step + 1, j] :]
    for lines, row in enumerate(table):
        top = -np.inf
        total = 0.0
        for after in range(len(row)):
            row[after] += tilt * after + message[after]
            top = max(top, row[after])
        for after in range(len(row)):
            row[after] = math.exp(row[after] - top) if row[after] > top - 36 else 0.0
            total += row[after]
        for after in range(len(row) if total else 0):
            row[after] /= total
        chain.messages[chain.starts[step, j] + lines] = top + math.log(total) if total else -np.inf
    return table


@jit
def _pass_messages(chain: _Steps) -> None:
    for step in range(len(chain.kinds) - 1, -1, -1):
        for j in range(len(chain.masses)):
            if chain.sizes[step, j] == chain.sizes[step + 1, j] == 1 and not chain.counts[step, j]:
                chain.messages[chain.starts[step, j]] = chain.messages[chain.starts[step + 1, j]]
            else:
                _onward(chain, step, j)


@jit
def _mean_levels(chain: _Steps) -> tuple[np.ndarray, np.ndarray]:
    """The mean level in each state, and each type's chance there of as many lines as it has room for."""
    levels = np.zeros(len(chain.sizes))
    at_edge = np.zeros(chain.sizes.shape)
    for j in range(len(chain.masses)):
        chances = np.ones(1)
        for step in range(len(chain.kinds)):
            if chain.sizes[step, j] == chain.sizes[step + 1, j] == 1:
                continue
            chances = np.dot(chances, _onward(chain, step, j))
            for lines in range(len(chances)):
                levels[step + 1] += lines * chances[lines]
            at_edge[step + 1, j] = chances[-1]
    return levels, at_edge


@jit
def _draw(chain: _Steps, step: int, alive: np.ndarray, lines: np.ndarray, rng: np.random.Generator) -> None:
    """Take every particle through a step."""
    for place, j in enumerate(alive):
        table = _onward(chain, step, j)
        for before in range(len(table)):
            for after in range(1, table.shape[1]):
                table[before, after] += table[before, after - 1]
        own = lines[place]
        stays_empty = table[0, 0] == table[0, -1]
        for particle in range(len(own)):
            if own[particle] or not stays_empty:
                row = table[own[particle]]
                own[particle] = np.searchsorted(row, (1 - rng.random()) * row[-1])
