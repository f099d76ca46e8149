"""One partition that stands for many: the least expected loss, by greedy search (Rastelli and Friel 2018).

Both losses are Σ f(size of a cluster) - 2 Σ f(size of its overlap with a cluster of the draw), plus a constant. For the
variation of information f(x) = x log x, and for Binder's count of wrong pairs f(x) = x².
"""

import numpy as np
from scipy.special import xlogy

from fvagents._support import checks
from fvagents._support.compiled import jit

_MOST_DRAWS, _STARTS = 1000, 5


def central_partition(labels: np.ndarray, loss: str) -> np.ndarray:
    """The labels, numbered by first member, with the least mean loss against the rows of `labels`."""
    checks.choice("loss", loss, ["variation of information", "binder"])
    draws, sizes = _evenly(labels, _MOST_DRAWS), np.arange(labels.shape[1] + 2.0)
    costs, counts = sizes**2 if loss == "binder" else xlogy(sizes, sizes), draws.max(axis=1) + 1
    # Every cluster of every draw gets its own number.
    members = np.ascontiguousarray((draws + (np.cumsum(counts) - counts)[:, None]).T)
    room = min(labels.shape[1], 2 * int(counts.max()) + 20)
    checks.fits_in_memory("the clusters' overlaps", 4.0 * counts.sum() * room, "fit fewer draws")
    starts = [*_evenly(draws, _STARTS).astype(np.int64), np.zeros(labels.shape[1], np.int64)]
    best = starts[int(np.argmin([_improve(start, members, costs, room) for start in starts]))]
    _, firsts, places = np.unique(best, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[places]


def _evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]


@jit
def _improve(labels: np.ndarray, members: np.ndarray, costs: np.ndarray, room: int) -> float:
    """Move single observations and merge clusters while that lowers the loss, and give the loss."""
    share, steps = 2 / members.shape[1], costs[1:] - costs[:-1]
    sizes, overlaps = np.zeros(room, np.int64), np.zeros((members.max() + 1, room), np.int32)
    for i in range(len(labels)):
        _count(sizes, overlaps, members[i], labels[i], 1)
    changed, changes = True, np.empty(room)
    while changed:
        changed = False
        for i in range(len(labels)):
            own = labels[i]
            # Only the clusters in use, and one empty one, need trying.
            used = room
            while used > own + 1 and not sizes[used - 1] and sizes[used - 2] == (used - 2 == own):
                used -= 1
            for c in range(used):
                changes[c] = steps[sizes[c]]
            staying = steps[sizes[own] - 1]
            for other in members[i]:
                staying -= share * steps[overlaps[other, own] - 1]
                row = overlaps[other]
                for c in range(used):
                    changes[c] -= share * steps[np.uint32(row[c])]
            changes[own] = staying
            best = int(changes[:used].argmin())
            if changes[best] < staying - 1e-9:
                _count(sizes, overlaps, members[i], own, -1)
                _count(sizes, overlaps, members[i], best, 1)
                labels[i], changed = best, True
        changed = changed or _merge(labels, sizes, overlaps, costs, share)
    loss = 0.0
    for c in range(room):
        loss += costs[sizes[c]]
        for other in range(len(overlaps)):
            loss -= share * costs[overlaps[other, c]]
    return loss


@jit
def _count(sizes: np.ndarray, overlaps: np.ndarray, others: np.ndarray, cluster: int, change: int) -> None:
    sizes[cluster] += change
    for other in others:
        overlaps[other, cluster] += change


@jit
def _merge(labels: np.ndarray, sizes: np.ndarray, overlaps: np.ndarray, costs: np.ndarray, share: float) -> bool:
    """Merge each cluster into an earlier one, if that lowers the loss."""
    merged = False
    for a in np.flatnonzero(sizes):
        # The draws' clusters that miss this one add nothing, and for a small one they are nearly all.
        meeting = np.flatnonzero(overlaps[:, a])
        for b in range(a + 1, len(sizes)):
            if sizes[a] and sizes[b]:
                change = costs[sizes[a] + sizes[b]] - costs[sizes[a]] - costs[sizes[b]]
                for other in meeting:
                    first, second = overlaps[other, a], overlaps[other, b]
                    change -= share * (costs[first + second] - costs[first] - costs[second])
                if change < -1e-9:
                    for row in overlaps:
                        row[a], row[b] = row[a] + row[b], 0
                    for i in range(len(labels)):
                        labels[i] = a if labels[i] == b else labels[i]
                    sizes[a], sizes[b], merged = sizes[a] + sizes[b], 0, True
                    meeting = np.flatnonzero(overlaps[:, a])
    return merged
