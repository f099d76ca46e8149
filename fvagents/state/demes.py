"""The record of the demes. One population has none until its size changes."""

from typing import Annotated

from fvagents._support.compiled import inline, piece
from fvagents.state.machine import bisect
from fvagents.state.record import CoreState, Part, StoredInt
from fvagents.state.struct import SHARED, Codes, Hook, Indices, Reals, Stored, lay_out


class DemesState(Part):
    """The agents of deme d have the indices from `deme_first[d]` up to `deme_first[d + 1]`."""

    slot = "demes"

    count: int
    deme_first: Annotated[Indices, Stored()]
    # An agent's identity outlasts its index.
    identity: Annotated[Codes, Stored("n", below="agents_ever"), SHARED]

    # Each deme's row of sources of migrants and its share of spared births, and all rows; see `Structure`.
    route: Indices
    spared: Codes
    row_first: Annotated[Indices, SHARED]
    row_total: Annotated[Reals, SHARED]
    row_source: Annotated[Indices, SHARED]
    row_chances: Annotated[Reals, SHARED]

    # The addresses of the selections' records, and each deme's number among them.
    selections: Annotated[Codes, SHARED]
    selection_of: Annotated[Indices, SHARED]

    # What the event engine draws from; see `prepare_events`. The hook is not set while the tables are out of date.
    draw: Hook
    rates: Annotated[Reals, SHARED]
    pair_count: int
    pair_deme: Annotated[Indices, SHARED]
    ranges: Annotated[Codes, SHARED]
    pair_ranges: Annotated[Codes, SHARED]

    # The event at the cursor.
    deme: int
    migrating: StoredInt
    source_deme: StoredInt
    # In a leap, every special event. Its detail is a candidate's selection, a migrant's source or the code introduced.
    event_deme: Annotated[Indices, SHARED]
    event_detail: Annotated[Codes, SHARED]


demes_at = lay_out(DemesState)


@piece
def deme_of(s: CoreState, agent: int) -> int:
    """An agent's deme. In a leap the indices stand for lines, which move, so it is that of the event at hand."""
    if not s.demes:
        return 0
    d = demes_at(s.demes)
    return d.deme if s.leaping else bisect(d.deme_first, 1, d.count, agent)


@inline
def size_of(d: DemesState, deme: int) -> int:
    return d.deme_first[deme + 1] - d.deme_first[deme]
