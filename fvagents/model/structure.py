"""Demes through time, as arrays that compiled code can read. Demes go by their numbers here."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import networkx as nx
import numpy as np

from fvagents._support.errors import InputError

# What a change does to its deme, given the change's `value` and its `row` of sources.
RESIZE = 0  # to `value` members; newcomers come from the row, or from the deme itself if the row is empty
PULSE = 1  # each member is replaced from a source of the row, with that source's weight as its chance
REROUTE = 2  # migrants now come from row `value`, whose weights are rates M
SET_FORCES = 3  # mutation, recombination and selection are now those numbered `value`
INTRODUCE = 4  # a uniform member takes the type whose code is `value`
INTRODUCE_ON_A_LINE = 5  # the same, given that the member is an ancestor of those traced
TAKE = 6  # `value` uniform members are sampled
SPARE = 7  # a share `value`/ALL_BIRTHS of the deme's neutral births is now left out, since a growth will stand for them

ALL_BIRTHS = 2**40

CHANGE = np.dtype([("time", float), ("kind", np.int8), ("deme", np.int32), ("value", np.int64), ("row", np.int32)])
NO_CHANGES = np.empty(0, CHANGE)
#: The row without sources.
NO_SOURCES = 0
#: As a source: a uniform one of the other demes.
ANY_OTHER = -1


def changes_of(rows: Iterable[tuple[float, int, int, int, int]]) -> np.ndarray:
    """An array of changes, from the time, kind, deme, value and row of each."""
    return np.array([*rows], CHANGE)


def in_order(*parts: np.ndarray) -> np.ndarray:
    """These changes by time. Those of one instant stay in the order given."""
    changes = np.concatenate(parts, dtype=CHANGE)
    return changes[changes["time"].argsort(kind="stable")]


@dataclass(frozen=True, eq=False)
class Structure:
    """The demes as they are at some time, and the changes that follow."""

    #: By deme: its size, which is 0 while it does not exist, and its row of sources of migrants.
    sizes: np.ndarray
    routes: np.ndarray
    #: Each row maps sources to weights.
    rows: tuple[Mapping[int, float], ...]
    changes: np.ndarray
    #: By deme, the value of its last SPARE.
    spared: np.ndarray | int = 0

    def after(self, count: int) -> Self:
        """What is left once this many changes are made."""
        if count == 0:
            return self
        made = self.changes[:count]
        sizes = self.sizes.copy()
        routes = self.routes.copy()
        spared = np.full(len(sizes), self.spared, np.int64)
        for kind, column in ((RESIZE, sizes), (REROUTE, routes), (SPARE, spared)):
            latest_first = made[made["kind"] == kind][::-1]
            demes, places = np.unique(latest_first["deme"], return_index=True)
            column[demes] = latest_first["value"][places]
        return replace(self, sizes=sizes, routes=routes, changes=self.changes[count:], spared=spared)

    def at(self, t: float) -> Self:
        """What is left at this time, before any change made then."""
        return self.after(self.made_before(t))

    def peaks(self) -> np.ndarray:
        """The greatest size of each deme."""
        peaks = self.sizes.copy()
        resizes = self.changes[self.changes["kind"] == RESIZE]
        np.maximum.at(peaks, resizes["deme"], resizes["value"])
        return peaks

    def made_before(self, t: float) -> int:
        """The number of changes that come before this time."""
        return bisect_left(self.changes["time"], t)

    def totals(self) -> np.ndarray:
        """The number alive at first, and after each instant at which a size changes."""
        resizes = self.changes[self.changes["kind"] == RESIZE]
        steps = np.empty(len(resizes), np.int64)
        for deme in np.unique(resizes["deme"]):
            own = resizes["deme"] == deme
            steps[own] = np.diff(resizes["value"][own], prepend=self.sizes[deme])
        ends_instant = np.diff(resizes["time"], append=np.inf) > 0
        return self.sizes.sum() + np.append(0, steps.cumsum()[ends_instant])

    @cached_property
    def flat_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Where each row begins, and its total weight; then every source, and its cumulative chance in its row."""
        sums = [np.array([*row.values()], float).cumsum() for row in self.rows]
        first = np.array([0, *map(len, self.rows)]).cumsum(dtype=np.int32)
        sources = np.array([*(source for row in self.rows for source in row), 0], np.int32)
        totals = np.array([row[-1] if len(row) else 0.0 for row in sums])
        return first, totals, sources, np.concatenate([*(row / row[-1:] for row in sums), [1.0]])

    def _backward(self) -> nx.DiGraph:
        """From each deme, as they are at first, to the sources of its migrants. ANY_OTHER stands between all."""
        demes = np.flatnonzero(self.sizes).tolist()
        backward = nx.DiGraph()
        backward.add_nodes_from(demes)
        backward.add_edges_from((deme, source) for deme in demes for source in self.rows[self.routes[deme]])
        backward.add_edges_from((ANY_OTHER, deme) for deme in demes if ANY_OTHER in backward)
        return backward

    def sources_of(self, deme: int) -> list[int]:
        """The demes from which a type can reach this one, itself included."""
        return [*nx.descendants(self._backward(), deme) - {ANY_OTHER} | {deme}]

    @cached_property
    def closed_groups(self) -> list[set[int]]:
        """The groups of demes that exchange migrants, and get none from outside."""
        return [group - {ANY_OTHER} for group in nx.attracting_components(self._backward())]

    def check_lines_meet(self) -> None:
        """Refuse demes whose lines, followed back for ever, need not come to one ancestor."""
        is_joined = np.count_nonzero(self.sizes) == 1 or ANY_OTHER in self.rows[-1]
        if not is_joined and len(self.closed_groups) > 1:
            raise InputError(
                "the default start needs a common ancestor, but migration does not join the demes in the past; "
                "give initial, or more migration"
            )
