"""An engine as plain numbers and arrays, from which it continues bit for bit. The records say which fields go in."""

import copyreg
from typing import Any

import numpy as np

from fvagents._support import resources
from fvagents._support.errors import InputError
from fvagents.engines import individuals
from fvagents.engines.engine import Engine
from fvagents.engines.forward import demes
from fvagents.engines.forward.lives import LifeState
from fvagents.model.changes import ROUNDING
from fvagents.model.description import Model
from fvagents.model.structure import SPARE
from fvagents.policies.graph.policy import OnGraph
from fvagents.state import alleles, recording, schedule
from fvagents.state.demes import DemesState
from fvagents.state.kinds import FOUNDER_NODE
from fvagents.state.record import CoreState
from fvagents.state.struct import Struct

Numbers = dict[str, Any]
Arrays = dict[str, np.ndarray]

#: Goes up when rates are mended. Under rates 1, migrants, growth and two loci added drift, and `Fitness` was weaker.
_RATES = 2


def take(engine: Engine) -> tuple[Numbers, Arrays, dict[int, Any]]:
    """The numbers (which JSON can hold), the arrays, and the types that are not numbers by their codes."""
    engine.check_whole()
    s = engine.s
    if s.has_tree:
        engine.prune()
    if engine.keeps is not None:
        individuals.note_founders(engine)
        individuals.prune(engine)
    numbers, arrays = {}, {}
    for record in s.records:
        for name, stored in record.stored.items():
            if name not in record.arrays:
                numbers[record.prefix + name] = getattr(record, name)
            elif record.has(name):
                first, end = (bound and _value_of(bound, record, s) for bound in (stored.first, stored.end))
                arrays[record.prefix + name] = getattr(record, name)[first:end]
    numbers |= {name: getattr(engine, name) for name in Engine.STORED} | {
        "seed": engine.seed,
        "rates": _RATES,
        "generators": {purpose: rng.bit_generator.state for purpose, rng in engine.generators.items()},
        "whole_floats": engine.codebook.whole_floats,
    }
    arrays["types"] = s.code[s.allele_of[: s.n]]
    if engine.codebook.names is not None:
        return numbers, arrays, {}
    engine.codebook.keep_only(engine.codes_in_use())
    return numbers, arrays, engine.codebook.boxed


def _value_of(name: str, record: Struct, s: CoreState) -> int:
    return getattr(record if hasattr(record, name) else s, name)


def restore(model: Model, numbers: Numbers, arrays: Arrays, boxed: dict[int, Any]) -> Engine:
    """The engine that `take` described."""
    # With the room that it needs to run, an engine is about three times its snapshot.
    resources.collect_before(3 * sum(array.nbytes for array in arrays.values()))
    engine = Engine(model, numbers["seed"])
    engine.fit_schedule()
    s = engine.s
    arrays = dict(arrays)
    if "tip" in arrays:
        arrays.setdefault("mark_deme", np.zeros(len(arrays["mark_node"]), np.int32))
    if "log_time" in arrays:
        s.part(recording.LogState)
    if "deme_first" in arrays:
        _restore_demes(engine, arrays.pop("deme_first"), len(arrays["types"]))
        s.agents_ever = numbers["agents_ever"]
    _restore_types(engine, arrays.pop("types"), boxed, numbers["whole_floats"])
    vars(engine).update({name: numbers[name] for name in Engine.STORED if name in numbers})
    if engine.layout is not None:
        s.part(LifeState)
    has_old_rates = numbers.get("rates", 1) < _RATES
    if has_old_rates:
        engine.demography_made = _count_with_spares(model, engine.demography_made, numbers["t"])
    # This makes every record that the model needs, so that they can be filled.
    engine.begin(engine.scheduled_k)
    if s.demes:
        # Pairs end for good before a size changes.
        arrays.pop("mate", None)
    numbers, arrays = _without_stale_agents(s, numbers, arrays)
    for record in s.records:
        _restore_record(record, s, numbers, arrays)
    _check_order(numbers, arrays)
    for purpose, generator_state in numbers["generators"].items():
        engine.generator(purpose).bit_generator.state = generator_state
    if has_old_rates and _draws_otherwise(engine):
        schedule.discard(s)
    if engine.layout is not None:
        individuals.take_up(engine)
    s.has_tree = s.has("tip")
    if s.has_tree:
        recording.widen_tree(s)
    if s.log:
        s.part(recording.LogState).room = len(arrays["log_time"])
    return engine


def _require(field: str, fits: Any) -> None:
    """Compiled code trusts its indices, so those that come from outside are checked."""
    if not fits:
        raise InputError(f"the stored population is damaged: {field} does not fit the rest")


def _restore_demes(engine: Engine, first: np.ndarray, n: int) -> None:
    count = max(len(engine.model.demes), 1)
    _require("deme_first", first.shape == (count + 1,) and first[0] == 0 and (np.diff(first) >= 0).all())
    engine.s.n = first[-1]
    demes.divide(engine.s, np.diff(first))
    engine.s.part(DemesState).identity = np.zeros(n, np.int64)


def _restore_types(engine: Engine, types: np.ndarray, boxed: dict[int, Any], whole_floats: bool) -> None:
    _require("types", types.shape == (engine.n,))
    if engine.codebook.names is None:
        engine.codebook.hold(dict(boxed))
    engine.codebook.whole_floats = whole_floats
    codes, allele_of = np.unique(types, return_inverse=True)
    engine.codebook.check_codes(codes, "the stored population")
    alleles.start_table(engine.s, codes, allele_of.astype(np.int32))


def _restore_record(record: Struct, s: CoreState, numbers: Numbers, arrays: Arrays) -> None:
    """Fill a new record's stored fields. A number that was not stored keeps its value."""
    names = {record.prefix + name: name for name in record.stored}
    own_numbers = {names[key]: numbers[key] for key in names if key in numbers}
    own_arrays = {names[key]: arrays[key] for key in names if key in arrays}
    _check_fields(record, s, own_numbers, own_arrays)
    for name, number in own_numbers.items():
        setattr(record, name, number)
    for name, array in own_arrays.items():
        if not record.has(name):
            setattr(record, name, np.zeros(max(len(array), 1), array.dtype))
        getattr(record, name)[: len(array)] = array
        if (end := record.stored[name].end) not in (None, "n"):
            setattr(record, end, len(array))


def _check_fields(record: Struct, s: CoreState, numbers: Numbers, arrays: Arrays) -> None:
    """Refuse a stored field that does not fit into this new record."""
    lengths = {"n": s.n}
    for name, array in arrays.items():
        end = record.stored[name].end
        room = len(getattr(record, name)) if record.has(name) else len(array)
        length = lengths.setdefault(end, len(array)) if end else room
        _require(record.prefix + name, array.shape == (length,) and length <= room)
    for name, stored in record.stored.items():
        _require(record.prefix + name, name in arrays or stored.end == "n" or stored.end not in lengths)
        values = np.atleast_1d(arrays[name] if name in arrays else numbers.get(name, ()))
        below = stored.below
        if isinstance(below, str):
            below = lengths.get(below, _value_of(below, record, s))
        if below is not None and len(values):
            _require(record.prefix + name, stored.least <= values.min() <= values.max() < below)


def _count_with_spares(model: Model, made: int, t: float) -> int:
    """The number of the demography's changes that are made, from a count that left out those of the kind SPARE."""
    changes = model._structure.changes
    counted = np.append(np.flatnonzero(changes["kind"] != SPARE), len(changes))
    return int(min(counted[made], changes["time"].searchsorted(t * (1 + ROUNDING), "right")))


def _draws_otherwise(engine: Engine) -> bool:
    """Whether events that were drawn ahead under the rates 1 may have another law than they should."""
    s = engine.s
    d = s.part(DemesState) if s.demes else None
    has_routes = d is not None and demes.replaced_shares(s, d.route, d.spared).any()
    is_relative = any(w.relative for w in engine.weights)
    is_thinned = is_relative and not (engine.compares or isinstance(engine.model._scheduler, OnGraph))
    return bool(has_routes or is_thinned)


def _without_stale_agents(s: CoreState, numbers: Numbers, arrays: Arrays) -> tuple[Numbers, Arrays]:
    """Places that an event does not read may still name agents of a larger population, as of a try that was undone."""
    unread = ["partner"]
    # Where nobody has a neighbour, a schedule of events that never come may have been drawn without its pairs.
    if demes.sizes_of(s).max() < 2:
        unread += ["victim", "parent"]
    numbers = numbers | {name: 0 for name in unread if numbers[name] >= s.n}
    columns = [f"{name}s" for name in unread]
    return numbers, arrays | {name: np.where(arrays[name] < s.n, arrays[name], 0) for name in columns}


def _check_order(numbers: Numbers, arrays: Arrays) -> None:
    """Refuse what is wrong beyond the lengths and ranges of single fields."""
    _require("kind", len(arrays["kind"]) or not numbers["opened"])
    if "tip" in arrays:
        parent, marked = arrays["node_parent"], arrays["mark_node"]
        in_order = (parent < np.arange(len(parent))).all() and (np.diff(marked) > 0).all()
        founders = marked[arrays["mark_kind"] == FOUNDER_NODE]
        _require("node_parent", in_order and np.array_equal(np.flatnonzero(parent < 0), founders))


# An engine holds addresses, so pickle and deepcopy go through its snapshot.
copyreg.pickle(Engine, lambda engine: (restore, (engine.model, *take(engine))))
