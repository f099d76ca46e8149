"""The population at time 0."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fvagents._support import checks
from fvagents._support.compiled import kernel
from fvagents._support.errors import InputError
from fvagents.engines.answers import draw_fresh_codes
from fvagents.engines.backward import graph_start, leap, tracing
from fvagents.engines.engine import Engine
from fvagents.engines.forward import demes, events
from fvagents.forces.mutation import InfiniteAlleles, draw_mutant
from fvagents.model.changes import NEW_TYPE
from fvagents.model.description import Model
from fvagents.model.initial import is_by_deme
from fvagents.policies.base import moran_rates
from fvagents.policies.graph.policy import OnGraph
from fvagents.state import alleles, recording
from fvagents.state.demes import DemesState
from fvagents.state.kinds import MUTATED
from fvagents.state.record import NO_CODE, state_at


def populate(engine: Engine, initial: Any, tree: bool, scatters: bool = False) -> None:
    """Give the agents their first types and, if a tree is kept, their founders.

    Counts say nothing of who has which type, so they are placed at random wherever that may matter. `scatters` says
    that it may, for a reason that the model does not know.
    """
    s, model = engine.s, engine.model
    if isinstance(initial, str):
        raise InputError("this model's start was not recorded; give initial")
    if initial is None and model._alpha == 0:
        _grow_from_root(engine, tree)
        return
    if initial is None:
        codes, allele_of = _from_urn(engine)
    elif s.demes and is_by_deme(initial):
        parts = [_as_given(engine, start, scatters) for start in initial.values()]
        codes = np.unique(np.concatenate([own for own, _ in parts]))
        allele_of = np.concatenate([codes.searchsorted(own)[allele_of] for own, allele_of in parts])
    else:
        scatters = scatters or model._scheduler._scatters_counts or len(model.demes) > 1
        codes, allele_of = _as_given(engine, initial, scatters)
    engine.codebook.check_codes(codes, "initial")
    alleles.start_table(s, codes, allele_of.astype(np.int32))
    if tree:
        homes = np.repeat(np.arange(len(engine.sizes)), engine.sizes) if s.demes else 0
        recording.start_tree(s, codes[allele_of], np.arange(s.n, dtype=np.int32), homes)


def counts_of(engine: Engine, initial: Any) -> tuple[np.ndarray, np.ndarray]:
    """The codes of the types in counts or in a sequence, and how many have each. Counts cost nothing for each agent."""
    if isinstance(initial, Mapping):
        codes = engine.codebook.encode_all(initial)
        counts = np.array([*initial.values()])
    else:
        codes, allele_of = _as_given(engine, initial, scatters=False)
        counts = np.bincount(allele_of)
    engine.codebook.check_codes(codes, "initial")
    return codes[counts > 0], counts[counts > 0]


def by_deme(model: Model) -> list[Any]:
    """What `initial` gives each deme: counts, its own types, or None. Counts of the whole go to every deme."""
    initial: Any = model.initial
    sizes = model._structure.sizes if initial is None else model._at_start.sizes
    if model.demes and is_by_deme(initial):
        return [initial.get(name, ()) for name in model.demes]
    if initial is None or isinstance(initial, Mapping):
        return [initial] * len(sizes)
    return [initial[last - size : last] for size, last in zip(sizes, sizes.cumsum(), strict=True)]


def types_in(given: Any, model: Model) -> Iterable[Any]:
    """The types that a deme with this start is known to have, or may."""
    if given is None:
        is_new = model._root_is_drawn and isinstance(model.mutation, InfiniteAlleles) and not model.mutation._calls_user
        return [NEW_TYPE] if is_new else []
    if isinstance(given, Mapping):
        return [of_type for of_type, count in given.items() if count]
    return given.tolist() if getattr(given, "ndim", 0) == 1 else given


def _as_given(engine: Engine, initial: Any, scatters: bool) -> tuple[np.ndarray, np.ndarray]:
    """The codes of the types in counts or in a sequence, and each agent's place among them."""
    if isinstance(initial, Mapping):
        codes, counts = counts_of(engine, initial)
        allele_of = np.repeat(np.arange(len(codes), dtype=np.int32), counts)
        if scatters:
            engine.generator("start").shuffle(allele_of)
        return codes, allele_of
    is_uniform = isinstance(initial, tuple) and set(map(type, initial)) in ({int}, {float})
    if is_uniform and (numbers := np.array(initial)).tolist() == list(initial):
        initial = numbers
    return np.unique(engine.codebook.encode_all(initial), return_inverse=True)


def _from_urn(engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    from fvagents.theory.partitions.ewens_pitman import EwensPitman

    model = engine.model
    rng = engine.generator("start")
    sizes = EwensPitman(model._alpha, model.theta).sample(model.n, rng)
    allele_of = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    rng.shuffle(allele_of)
    return draw_fresh_codes(engine, len(sizes)), allele_of


def _grow_from_root(engine: Engine, tree: bool) -> None:
    """A neutral equilibrium with its past: a neutral leap from the common ancestor to time 0."""
    s, model = engine.s, engine.model
    is_on_graph = isinstance(model._scheduler, OnGraph)
    model.mutation._install(s)
    code = graph_start.schedule_past(engine, tree or model._diffuses) if is_on_graph else None
    root = np.array([_root_code(engine) if code is None else code])
    engine.codebook.check_codes(root, "the default start (give initial)")
    alleles.start_table(s, root, np.zeros(engine.n, np.int32))
    home = 0 if is_on_graph else _trace_to_root(engine)
    if tree:
        recording.start_tree(s, root, np.zeros(s.n, np.int32), home)
    engine.play_leap(0.0)
    s.births = s.changes = 0
    if tree and is_on_graph:
        # Rounding in the sum of the waits must not carry a node past time 0.
        np.minimum(s.node_time[: s.nodes], 0.0, out=s.node_time[: s.nodes])


def _trace_to_root(engine: Engine) -> int:
    """Schedule the neutral past. Returns the deme of the common ancestor."""
    s, model = engine.s, engine.model
    mutations = model._past_theta and model._past_theta / 2 * model._scheduler._tree_length(s.n)
    checks.fits_in_memory(f"a start with {mutations:.2g} past mutations", 100 * mutations, "give initial")
    if not s.demes:
        events.set_rates(s, moran_rates(s.n, model._past_theta, 1.0, 1.0))
        model._scheduler._install_mergers(s)
        leap.schedule_leap(s, -math.inf, 0.0)
        return 0
    structure = model._structure
    structure.check_lines_meet()
    demes.install_routes(s, structure)
    demes.install_hooks(s)
    moves = s.part(DemesState).row_total[structure.routes[structure.sizes > 0]].min() * structure.sizes.sum() / s.scale
    checks.fits_in_memory(f"a start with over {moves:.2g} past migrations", 100 * moves, "give initial")
    past = dataclasses.replace(structure, changes=structure.changes[: engine.demography_made])
    tracer = tracing.Tracer(s, past, [tracing.DemeForces(model._past_theta)], -math.inf, 0.0)
    tracer.draw()
    return int(tracer.trace.k.argmax())


def _root_code(engine: Engine) -> int:
    mutation = engine.model.mutation
    if not engine.model._root_is_drawn:
        return mutation._root(engine.generator("start")) if engine.model.theta > 0 else 0
    return engine.s.new_code if _draw_from_base(engine.s.address) else int(draw_fresh_codes(engine, 1)[0])


@kernel
def _draw_from_base(address: int) -> bool:
    s = state_at(address)
    s.new_code = NO_CODE
    return draw_mutant(s) == MUTATED
