"""What is read from an `Ancestry` by single passes: samples of it, its statistics, and its families."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fvagents._support import checks
from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.genealogy import tree
from fvagents.measure import as_key
from fvagents.model.demes import number_of
from fvagents.state.ancestry import Ancestry
from fvagents.state.codes import key_of
from fvagents.state.kinds import CHANGE_NODES, FOUNDER_NODE, REDRAW_NODE, SAMPLE_NODE, group, which_among


def restrict(ancestry: Ancestry, places: np.ndarray, remembered: bool) -> Ancestry:
    """The ancestry of the individuals at these places among the living, with or without the remembered."""
    tip = ancestry.tip[places]
    heirs = tree.heirs_with_remembered(ancestry, tip) if remembered else tree.count_heirs(ancestry.parent, tip)
    marks = (heirs[ancestry.mark_node] > 0) & (remembered | (ancestry.mark_kind != SAMPLE_NODE))
    keep = heirs > 1
    keep[ancestry.mark_node[marks]] = True
    nearest = tree.nearest_chosen(ancestry.parent, keep)
    kept = np.flatnonzero(keep)
    parent = ancestry.parent[kept]
    return replace(
        ancestry,
        parent=np.where(parent < 0, parent, nearest[parent]),
        time=ancestry.time[kept],
        tip=nearest[tip],
        mark_node=nearest[ancestry.mark_node[marks]],
        mark_kind=ancestry.mark_kind[marks],
        mark_code=ancestry.mark_code[marks],
        mark_deme=None if ancestry.mark_deme is None else ancestry.mark_deme[marks],
        tip_time=None if ancestry.tip_time is None else ancestry.tip_time[places],
    )


def sample_by_deme(ancestry: Ancestry, sizes: Mapping[Hashable, int], rng: np.random.Generator) -> np.ndarray:
    """The places among the living of a uniform sample from each of these demes, in the order given."""
    numbers = {name: number for number, name in enumerate(ancestry.demes)}
    homes = tree.node_demes(ancestry)[ancestry.tip]
    members = np.split(homes.argsort(kind="stable"), np.bincount(homes, minlength=len(numbers)).cumsum())
    places = []
    for name, size in sizes.items():
        own = members[number_of(name, numbers, "the sample")]
        if (size := checks.whole(f"the sample from {name!r}", size)) > len(own):
            raise InputError(f"the sample takes {size:,} from the deme {name!r}, which has {len(own):,} here")
        places += [rng.choice(own, size, replace=False)] if size else []
    if not places:
        raise InputError(f"a sample needs at least one individual; got {dict(sizes)!r:.200}")
    return np.concatenate(places)


def fork_times(ancestry: Ancestry) -> np.ndarray:
    """When the lines of the living split, oldest first: b − 1 times for a fork in b."""
    return ancestry.time[tree.count_heirs(ancestry.parent, ancestry.tip) > 1]


def lineage_counts(ancestry: Ancestry, forks: np.ndarray) -> pd.Series:
    """The number of lines from each distinct time on, from the founders' to now."""
    times = np.maximum.accumulate(np.concatenate([ancestry.time[:1], forks, [ancestry.now]]))
    counts = np.minimum(len(ancestry.tip) - len(forks) + np.arange(len(times)), len(ancestry.tip))
    if ancestry.tip_time is not None:
        ends = np.sort(ancestry.tip_time[ancestry.tip_time < ancestry.now])
        before = times
        times = np.union1d(before, ends)
        counts = counts[before.searchsorted(times, "right") - 1] - ends.searchsorted(times, "right")
    last_of_its_time = np.append(times[1:] > times[:-1], True)
    return pd.Series(counts[last_of_its_time], pd.Index(times[last_of_its_time], name="t"), name="lineages")


def frequency_spectrum(ancestry: Ancestry, of_branches: bool) -> np.ndarray:
    """The number of changes, or the length of branch, above exactly j of the n living, for 0 < j < n."""
    parent = ancestry.parent
    time = ancestry.time
    n = len(ancestry.tip)
    below = _count_descendants(parent, ancestry.tip, np.zeros(len(parent), bool))
    if of_branches:
        spectrum = np.bincount(below, np.where(parent < 0, 0, time - time[parent]), n + 1)
        spectrum[1] += (ancestry.tip_times - time[ancestry.tip]).sum()
    else:
        changes = ancestry.mark_node[which_among(ancestry.mark_kind, CHANGE_NODES)]
        spectrum = np.bincount(below[changes], minlength=n + 1)
    spectrum[[0, n]] = 0
    return spectrum


def lines_of_descent(ancestry: Ancestry, since: float) -> int:
    """How many individuals of the time `since` have a living descendant with no change or redraw in between."""
    parent = ancestry.parent
    early = ancestry.time <= since
    changed = which_among(tree.node_kinds(ancestry), CHANGE_NODES | group(REDRAW_NODE))
    unchanged_below = _count_descendants(parent, ancestry.tip, changed)
    crossing = ~early & early[parent] & ~changed & (unchanged_below > 0)
    return int(np.count_nonzero(crossing) + np.count_nonzero(early[ancestry.tip] & (ancestry.tip_times >= since)))


@jit
def _count_descendants(parent: np.ndarray, tip: np.ndarray, blocked: np.ndarray) -> np.ndarray:
    """For each node, how many individuals hang below it by a line that passes no other blocked node."""
    below = np.zeros(len(parent), np.int32)
    for node in tip:
        below[node] += 1
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] >= 0 and not blocked[node]:
            below[parent[node]] += below[node]
    return below


class Families:
    """An *origin* is a founder or a change. Its family is the living who descend from it with no later change."""

    def __init__(self, ancestry: Ancestry) -> None:
        marks, last_origin = tree.type_marks(ancestry)
        nodes = ancestry.mark_node[marks]
        self._now = ancestry.now
        # One entry an origin, oldest first.
        self._time = ancestry.time[nodes]
        self._kind = ancestry.mark_kind[marks]
        self._code = ancestry.mark_code[marks]
        self._types = ancestry.codebook.decode_all(self._code)
        self._previous = np.where(self._kind == FOUNDER_NODE, -1, last_origin[ancestry.parent[nodes]])
        if len(nodes) > 1 and nodes[1] == 1:
            # Of the changes that everyone inherits only the last is kept, so what it replaced is not known.
            self._previous[1] = -1
        self._origin_of_living = last_origin[ancestry.tip]
        self._size = np.bincount(self._origin_of_living, minlength=len(nodes))
        self._alive = np.flatnonzero(self._size)

    def table(self) -> pd.DataFrame:
        """The table that `Genealogy.families` describes."""
        alive = self._alive
        previous = self._previous[alive]
        columns = {
            "type": self._types[alive],
            "size": self._size[alive],
            "cause": pd.Categorical.from_codes(self._kind[alive], tree.KIND_NAMES).remove_unused_categories(),
            "t": self._time[alive],
            "age": np.where(self._kind[alive] == FOUNDER_NODE, np.nan, self._now - self._time[alive]),
            "parent_type": pd.Series(np.where(previous < 0, np.array(None), self._types[previous]), dtype=object),
        }
        return pd.DataFrame(columns).rename_axis("family")

    def membership(self) -> np.ndarray:
        """Each living individual's row in the table."""
        return (np.cumsum(self._size > 0) - 1)[self._origin_of_living]

    def age(self, of_type: Any) -> float | None:
        """The age of a type's oldest family, or None if that goes back to a founder."""
        origin = self._oldest_by_type.get(key_of(of_type))
        if origin is None:
            raise InputError(f"none of these individuals has the type {of_type!r:.200}; families() lists their types")
        return None if self._kind[origin] == FOUNDER_NODE else self._now - self._time.item(origin)

    def origins(self, since: float) -> dict[Any, Any]:
        """The mapping that `Genealogy.origins` describes."""
        present = np.isin(self._code, self._code[self._oldest])
        sources = _nearest_seen(self._oldest, self._previous, self._code, self._time, present, since)
        pairs = zip(self._types[self._oldest].tolist(), self._types[sources].tolist(), sources.tolist(), strict=True)
        return {as_key(x): None if origin < 0 else as_key(source) for x, source, origin in pairs}

    @cached_property
    def _oldest(self) -> np.ndarray:
        """The origin of each living type's oldest family."""
        return np.sort(self._alive[np.unique(self._code[self._alive], return_index=True)[1]])

    @cached_property
    def _oldest_by_type(self) -> dict[Hashable, int]:
        return dict(zip(map(key_of, self._types[self._oldest].tolist()), self._oldest.tolist(), strict=True))


@jit
def _nearest_seen(
    starts: np.ndarray, previous: np.ndarray, code: np.ndarray, time: np.ndarray, present: np.ndarray, since: float
) -> np.ndarray:
    """Above each start, the nearest origin of another type that is present now or was the line's at `since`."""
    seen = np.empty(len(previous), np.int64)
    for origin in range(len(previous)):
        above = previous[origin]
        is_seen = above < 0 or present[above] or time[above] <= since < time[origin]
        seen[origin] = above if is_seen else seen[above]
    sources = seen[starts]
    for i in range(len(starts)):
        while sources[i] >= 0 and code[sources[i]] == code[starts[i]]:
            sources[i] = seen[sources[i]]
    return sources
