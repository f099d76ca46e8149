"""A genealogy as columns, for drawing, exporting and users' own array code; and the passes that make it."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from fvagents._support.compiled import jit
from fvagents.state import kinds
from fvagents.state.ancestry import Ancestry
from fvagents.state.kinds import which_among

KIND_NAMES = tuple(name for _, name in sorted(kinds.NODE_NAMES.items()))


@dataclass(frozen=True, eq=False)
class Tree:
    """Read-only columns, with an entry for each node, for each change of type on a branch, or for each migration.

    Nodes 0..n−1 are the living. The others follow from the youngest to the oldest, so `parent[i] > i`, and a loop
    over the nodes meets children before their parents. Times are the population's: they grow toward `now`.
    Births from one parent at one instant are one node, which may so have any number of children.
    """

    #: The time of the living, in diffusion units.
    now: float
    #: The number of the living.
    n: int
    #: Each node's parent, or −1 for a founder.
    parent: np.ndarray
    #: Each node's time, in diffusion units.
    time: np.ndarray
    #: Each node's kind, as a place in `fvagents.genealogy.tree.KIND_NAMES`.
    kind: np.ndarray
    #: The agent's index for the living and the remembered, else −1.
    index: np.ndarray
    #: Each node's type, as a place in `distinct_types`.
    type_number: np.ndarray
    #: The node below the branch on which a change lies. Changes are listed oldest first.
    change_node: np.ndarray
    #: Each change's time.
    change_time: np.ndarray
    #: Each change's kind, as a place in `KIND_NAMES`.
    change_kind: np.ndarray
    #: The type after the change, as a place in `distinct_types`.
    change_type_number: np.ndarray
    #: The types that occur in the tree.
    distinct_types: np.ndarray
    #: Each node's deme, as a place in `deme_names`. Without demes it is 0.
    deme_number: np.ndarray
    #: The node below the branch on which a migration lies. Migrations are listed oldest first.
    migration_node: np.ndarray
    #: Each migration's time.
    migration_time: np.ndarray
    #: The deme of each migrant's parent, as a place in `deme_names`.
    migration_source: np.ndarray
    #: The deme of each migrant, as a place in `deme_names`.
    migration_dest: np.ndarray
    #: The names of all the demes that ever exist; none for one population.
    deme_names: tuple[Hashable, ...]

    def __post_init__(self) -> None:
        for column in vars(self).values():
            if isinstance(column, np.ndarray):
                column.setflags(write=False)

    def __len__(self) -> int:
        return len(self.parent)

    @property
    def types(self) -> np.ndarray:
        """Each node's type."""
        return self.distinct_types[self.type_number]

    @property
    def demes(self) -> np.ndarray:
        """The name of each node's deme; None without demes."""
        return np.fromiter(self.deme_names or [None], object)[self.deme_number]

    @property
    def branch_length(self) -> np.ndarray:
        """The time from each node's parent to it, in diffusion units; 0 for a founder."""
        return np.where(self.parent < 0, 0.0, np.maximum(self.time - self.time[self.parent], 0.0))

    def tour(self) -> tuple[np.ndarray, np.ndarray]:
        """Walk the tree depth first. Drawn in the order of entering, no two branches cross.

        Returns:
            The step at which the walk enters each node, and that at which it leaves. A leaf is left one step later.
        """
        return _tour(self.parent)

    def parents_without_stem(self) -> np.ndarray:
        """A copy of `parent` without a sole founder above the common ancestor, so that the root's age is the height."""
        founder = len(self) - 1
        parent = self.parent
        has_stem = parent[founder - 1] == founder and np.count_nonzero(parent == founder) == 1
        return np.where(parent == founder, -1, parent)[:founder] if has_stem and founder > 1 else parent.copy()

    def common_ancestor(self, nodes: np.ndarray) -> int | None:
        """The most recent common ancestor of some nodes.

        Args:
            nodes: An array of at least one node number.

        Returns:
            The youngest node at or above all of them, or None if they have different founders.
        """
        ancestor = _common_ancestor(self.parent, nodes.astype(np.int64))
        return None if ancestor < 0 else int(ancestor)


def tree_of(ancestry: Ancestry, indices: np.ndarray) -> Tree:
    """The tree of an ancestry whose individuals are the agents with these indices."""
    n = len(indices)
    kind = node_kinds(ancestry)
    shown = shown_nodes(ancestry)
    nodes = np.flatnonzero(shown)[::-1]
    size = n + len(nodes)
    renamed = size - 1 - nearest_chosen(ancestry.parent, shown)
    above = np.concatenate([ancestry.tip, ancestry.parent[nodes]])

    marks, last_mark = type_marks(ancestry)
    codes, number_of_mark = np.unique(ancestry.mark_code[marks], return_inverse=True)
    is_changing = which_among(ancestry.mark_kind[marks], kinds.CHANGE_NODES)
    changes = ancestry.mark_node[marks[is_changing]]
    on_branches = ancestry.mark_node[which_among(ancestry.mark_kind, kinds.BRANCH_NODES)]
    below = _nodes_below(on_branches, ancestry.parent, above)

    migrations = np.flatnonzero(ancestry.mark_kind == kinds.MIGRATION_NODE)
    deme_number = node_demes(ancestry)[np.concatenate([ancestry.tip, nodes])]

    index = np.full(size, -1, np.int32)
    names_agent = which_among(ancestry.mark_kind, kinds.AGENT_NODES)
    index[:n] = indices
    index[renamed[ancestry.mark_node[names_agent]]] = ancestry.mark_code[names_agent]
    return Tree(
        now=ancestry.now,
        n=n,
        parent=np.where(above < 0, above, renamed[above]),
        time=np.concatenate([ancestry.tip_times, ancestry.time[nodes]]),
        kind=np.concatenate([np.full(n, kinds.LIVING_NODE, np.int8), kind[nodes]]),
        index=index,
        type_number=number_of_mark[np.concatenate([last_mark[ancestry.tip], last_mark[nodes]])],
        change_node=below[which_among(kind[on_branches], kinds.CHANGE_NODES)],
        change_time=ancestry.time[changes],
        change_kind=kind[changes],
        change_type_number=number_of_mark[is_changing],
        distinct_types=ancestry.codebook.decode_all(codes),
        deme_number=deme_number,
        migration_node=below[kind[on_branches] == kinds.MIGRATION_NODE],
        migration_time=ancestry.time[ancestry.mark_node[migrations]],
        migration_source=ancestry.mark_code[migrations].astype(np.int32),
        migration_dest=deme_number[:0] if ancestry.mark_deme is None else ancestry.mark_deme[migrations],
        deme_names=ancestry.demes,
    )


# Single passes over an `Ancestry`, in which a parent comes before its children


def shown_nodes(ancestry: Ancestry) -> np.ndarray:
    """Which nodes of an ancestry are nodes of its tree.

    Changes and migrations are not, since they lie on branches. Nor is a fork at the very time of the fork or founder
    above it: the two are shown as one node, so births from one parent at one instant are one multiple fork.
    """
    kind = node_kinds(ancestry)
    time = ancestry.time
    shown = ~which_among(kind, kinds.BRANCH_NODES)
    tied = 1 + np.flatnonzero((time[1:] == time[:-1]) & (kind[1:] == kinds.BIRTH_NODE))
    above = ancestry.parent[tied]
    joins = which_among(kind[above], kinds.group(kinds.BIRTH_NODE, kinds.FOUNDER_NODE)) & (time[above] == time[tied])
    shown[tied] = ~joins
    return shown


def node_kinds(ancestry: Ancestry) -> np.ndarray:
    """Each node's kind of mark; BIRTH_NODE for a fork."""
    kind = np.full(len(ancestry.parent), kinds.BIRTH_NODE, np.int8)
    kind[ancestry.mark_node] = ancestry.mark_kind
    return kind


def type_marks(ancestry: Ancestry) -> tuple[np.ndarray, np.ndarray]:
    """The marks that set a type, and for each node the place among them of the last one at or above it."""
    marks = np.flatnonzero(which_among(ancestry.mark_kind, kinds.CHANGE_NODES | kinds.group(kinds.FOUNDER_NODE)))
    return marks, _nearest_among(ancestry, ancestry.mark_node[marks])


def node_demes(ancestry: Ancestry) -> np.ndarray:
    """Each node's deme, as a place in `ancestry.demes`. Without demes it is 0."""
    if ancestry.mark_deme is None:
        return np.zeros(len(ancestry.parent), np.int32)
    return ancestry.mark_deme[_nearest_among(ancestry, ancestry.mark_node)]


def _nearest_among(ancestry: Ancestry, nodes: np.ndarray) -> np.ndarray:
    chosen = np.zeros(len(ancestry.parent), bool)
    chosen[nodes] = True
    return nearest_chosen(ancestry.parent, chosen)


def heirs_with_remembered(ancestry: Ancestry, tip: np.ndarray) -> np.ndarray:
    """As `count_heirs`, with the remembered as heirs too. They count twice, so as to be kept as forks are."""
    remembered = ancestry.mark_node[ancestry.mark_kind == kinds.SAMPLE_NODE]
    return count_heirs(ancestry.parent, np.concatenate([tip, remembered, remembered]))


@jit
def count_heirs(parent: np.ndarray, tip: np.ndarray) -> np.ndarray:
    """For each node, how many of its children lead to an individual that hangs from one of these tips."""
    heirs = np.zeros(len(parent), np.int8)
    for node in tip:
        heirs[node] += 1
    for node in range(len(parent) - 1, -1, -1):
        if heirs[node] and parent[node] >= 0:
            heirs[parent[node]] += 1
    return heirs


@jit
def nearest_chosen(parent: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each node the nearest chosen one at or above it, by its place among the chosen; −1 if there is none."""
    nearest = np.empty(len(parent), np.int32)
    count = 0
    for node in range(len(parent)):
        if chosen[node]:
            nearest[node] = count
            count += 1
        else:
            nearest[node] = nearest[parent[node]] if parent[node] >= 0 else -1
    return nearest


@jit
def _nodes_below(changes: np.ndarray, parent: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The tree's node below each change. `above` is the node of the ancestry from which each of the tree's hangs."""
    below = np.empty(len(parent), np.int32)
    for node in range(len(above)):
        if above[node] >= 0:
            below[above[node]] = node
    result = np.empty(len(changes), np.int32)
    for i in range(len(changes) - 1, -1, -1):
        result[i] = below[parent[changes[i]]] = below[changes[i]]
    return result


@jit
def _tour(parent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # The entries past the last node, which a parent of −1 reaches, stand for a root above all founders.
    nodes = len(parent)
    enter = np.empty(nodes + 1, np.int64)
    steps = np.ones(nodes + 1, np.int64)
    for node in range(nodes):
        enter[node] = steps[parent[node]]
        steps[parent[node]] += steps[node] + 1
    enter[nodes] = -1
    for node in range(nodes - 1, -1, -1):
        enter[node] += enter[parent[node]]
        steps[node] += enter[node]
    return enter[:nodes], steps[:nodes]


@jit
def _common_ancestor(parent: np.ndarray, nodes: np.ndarray) -> int:
    ancestor = nodes[0]
    for node in nodes:
        while node != ancestor:
            node, ancestor = parent[min(node, ancestor)], max(node, ancestor)
            if node < 0:
                return -1
    return ancestor
