"""Changes of size, foundings and pulses, made to the agents at one instant."""

from typing import TYPE_CHECKING

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.interrupts import interrupts
from fvagents.engines import individuals
from fvagents.engines.answers import Listener
from fvagents.engines.forward import demes
from fvagents.model.structure import NO_SOURCES, PULSE, REROUTE, RESIZE, SPARE
from fvagents.state import alleles, kinds, recording, schedule
from fvagents.state.demes import DemesState
from fvagents.state.record import CoreState
from fvagents.state.recording import LogState

if TYPE_CHECKING:
    from fvagents.engines.engine import Engine

_BYTES_AN_INDIVIDUAL, _MORE_IN_DEMES = 60, 60
_MOST_AGENTS = 2 * 10**9  # Their indices have 32 bits.
_NONE = np.empty(0, np.int64)


def checked_bytes(what: str, n: int, has_tree: bool, in_demes: bool) -> int:
    """About the memory that an engine takes for n individuals, if it can hold them. `what` names n in the refusal."""
    remedy = "use a smaller n, or draw samples with fv.sample, which needs no population"
    if n > _MOST_AGENTS:
        raise InputError(f"{what} {n:,} is above a population's limit of {_MOST_AGENTS:,} agents; {remedy}")
    size = n * (_BYTES_AN_INDIVIDUAL + has_tree * recording.TREE_BYTES + in_demes * _MORE_IN_DEMES)
    checks.fits_in_memory(f"{what} {n:,}", size, remedy)
    return size


def let_size_vary(engine: "Engine") -> None:
    """Treat one population as a deme from now on."""
    if not engine.s.demes:
        demes.divide(engine.s, np.array([engine.n]))
        if engine.s.log:
            engine.s.part(LogState).homes = np.zeros(engine.n, np.int32)
        demes.install(engine)
        engine.reschedule(engine.k)


def resize(engine: "Engine", sizes: dict[int, int], listener: Listener | None) -> None:
    """Give these demes their new sizes."""
    total = engine.n + sum(size - engine.sizes.item(deme) for deme, size in sizes.items())
    checked_bytes("n =", total, bool(engine.s.has_tree), True)
    for deme, size in sizes.items():
        if size != engine.sizes[deme]:
            let_size_vary(engine)
            children, parents = _resize(engine, deme, size, NO_SOURCES, listener)
            if listener is not None:
                listener.all_born(children, parents, parents)


def make_next_change(engine: "Engine", listener: Listener | None) -> None:
    """Make the demography's next change, and those of rates that follow it at once, so that rates are set only once."""
    changes = engine.model._structure.changes
    t, kind, deme, value, row = changes.item(engine.demography_made)
    made = _change_rates(engine, t, engine.demography_made + (kind in (RESIZE, PULSE)))
    children = parents = _NONE
    if kind == RESIZE:
        children, parents = _resize(engine, deme, value, row, listener)
    elif kind == PULSE:
        children, parents = _pulse(engine, deme, row, listener)
    else:
        engine.reschedule(engine.k)
    engine.demography_made = made
    if listener is not None:
        listener.all_born(children, parents, parents)


def _change_rates(engine: "Engine", t: float, first: int) -> int:
    """Make the changes from `first` on while they are of rates, and at the time t. Returns the next."""
    changes = engine.model._structure.changes
    d = engine.s.part(DemesState)
    for index in range(first, len(changes)):
        time, kind, deme, value, _ = changes.item(index)
        if time != t or kind not in (REROUTE, SPARE):
            return index
        (d.route if kind == REROUTE else d.spared)[deme] = value
    return len(changes)


def _resize(engine: "Engine", deme: int, size: int, row: int, listener: Listener | None) -> tuple[np.ndarray, ...]:
    """Returns the newborn and their parents."""
    s = engine.s
    rng = engine.generator("sizes")
    sizes = engine.sizes
    d = s.part(DemesState)
    first, end = d.deme_first[deme : deme + 2].tolist()
    gain = size - sizes.item(deme)
    dying = first + np.sort(rng.choice(end - first, -gain, replace=False)) if gain < 0 else _NONE
    parents = _draw_parents(engine, deme, row, gain) if gain > 0 else _NONE
    if listener is not None:
        listener.all_dying(dying)
    with interrupts:
        sizes[deme] = size
        if s.log:
            recording.log_departures(s, dying)
            log = s.part(LogState)
            log.homes = np.append(log.homes, np.full(len(parents), deme, np.int32))
        if gain <= 0:
            rearrange(engine, np.delete(np.arange(s.n), dying))
            d.identity = np.delete(d.identity, dying)
        else:
            rearrange(engine, np.concatenate([np.arange(end), parents, np.arange(end, s.n)]))
            d.identity = np.concatenate([d.identity[:end], new_identities(s, gain), d.identity[end:]])
        demes.divide(s, sizes)
        children, parents = end + np.arange(len(parents)), parents + gain * (parents >= end)
        start_afresh(engine)
        individuals.give_births(engine, parents, children)
    return children, parents


def _pulse(engine: "Engine", deme: int, row: int, listener: Listener | None) -> tuple[np.ndarray, ...]:
    d = engine.s.part(DemesState)
    first, end = d.deme_first[deme : deme + 2].tolist()
    children = first + np.flatnonzero(engine.generator("sizes").random(end - first) < d.row_total[row])
    parents = _draw_parents(engine, deme, row, len(children)) if len(children) else _NONE
    if listener is not None:
        listener.all_dying(children)
    with interrupts:
        start_afresh(engine)
        individuals.give_births(engine, parents, children)
    return children, parents


def _draw_parents(engine: "Engine", deme: int, row: int, count: int) -> np.ndarray:
    """Uniform members of the row's sources, or else of the deme itself."""
    rng = engine.generator("sizes")
    first = engine.s.part(DemesState).deme_first
    sources = engine.model._structure.rows[row]
    if not sources:
        return rng.integers(first[deme], first[deme + 1], count)
    chances = np.array([*sources.values()], float)
    drawn = rng.choice([*sources], count, p=chances / chances.sum())
    return rng.integers(first[drawn], first[drawn + 1])


def new_identities(s: CoreState, count: int) -> np.ndarray:
    s.agents_ever += count
    return np.arange(s.agents_ever - count, s.agents_ever)


def rearrange(engine: "Engine", sources: np.ndarray) -> None:
    """Let agent i be a copy of the old agent `sources[i]`, with its type, its traits and its place in the tree."""
    s = engine.s
    # Memory may run out, so nothing is changed until the new arrays are made.
    allele_of = s.allele_of.take(sources)
    tip = s.tip.take(sources) if s.has_tree else None
    if engine.layout is not None:
        individuals.rearrange(engine, sources)
    s.n = len(sources)
    s.allele_of = allele_of
    s.changes += 1
    alleles.recount(s.address)
    if tip is not None:
        s.tip = tip


def start_afresh(engine: "Engine") -> None:
    """Drop all that names agents by their old indices, and set the rates for the new sizes."""
    s = engine.s
    s.outcome = kinds.NOTHING
    s.part(DemesState).migrating = False
    s.victim = s.parent = s.partner = 0
    if len(s.kind) == schedule.BLOCK:
        s.victims[:] = s.parents[:] = s.partners[:] = 0
    if s.has("heir_of"):
        s.heir_of = np.arange(s.n, dtype=np.int32)
    engine.reschedule(s.k)
