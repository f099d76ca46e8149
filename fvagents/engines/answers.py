"""What Python does when compiled code returns to it: call a user's function, or make room."""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.engines import readings
from fvagents.forces.games import Game
from fvagents.state import alleles, kinds, random
from fvagents.state.demes import DemesState
from fvagents.state.record import NOBODY

if TYPE_CHECKING:
    from fvagents.agents.roster import Roster as Listener
    from fvagents.engines.engine import Engine
else:
    #: The agents' side of a step, which belongs to a later layer.
    Listener = Any


def answer(engine: "Engine", listener: Any, reason: int) -> None:
    engine.read = 0
    BY_REASON[reason](engine, listener)
    if engine.read and reason in readings.OF_FORCES:
        readings.follow(engine, reason)


def forget(engine: "Engine", leaping: bool, listener: Listener | None) -> None:
    """A user's function may read anything, so what it said holds for one step at most."""
    s, model = engine.s, engine.model
    engine.follows_hooks = listener is not None and bool(listener.hooks) and readings.asks_user(model)
    if model.selection is not None:
        if model.selection._calls_user:
            s.answers[:] = math.nan
            engine.constants = readings.constants_of(model.selection._strengths) if engine.follows_hooks else None
            readings.refill_tables(engine, has_hooks=engine.follows_hooks and engine.constants is None)
        readings.forget_strengths(engine)
    if model.mutation._calls_user and model.mutation._has_effects:
        _check_effects(engine)
    elif model.mutation._calls_user:
        # By events, types are drawn one at a time, so that where the steps end has no effect on the path.
        s.fresh_left = 0
        engine.fresh_batch = 4 * leaping


def after_hook(engine: "Engine") -> None:
    """A hook may have changed what users' functions read."""
    selection, mutation = engine.model.selection, engine.model.mutation
    if selection is not None and selection._calls_user:
        constants = engine.constants
        if constants is None or not all(map(operator.is_, constants, readings.outside_values(selection._strengths))):
            engine.constants = None
            readings.refill_tables(engine, has_hooks=True)
            engine.answers_expire = True
    if mutation._has_effects and mutation._calls_user:
        _check_effects(engine)


def draw_fresh_codes(engine: "Engine", count: int) -> np.ndarray:
    """New types from the base law."""
    while True:
        codes = engine.codebook.encode_all(engine.model.mutation._sample(engine.generator("types"), count))
        ordered = np.sort(codes)
        repeats = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(repeats) == 0:
            return codes
        # Doubles are finitely many, so a large enough batch from any law has a few repeats.
        if len(repeats) > count**2 / 2**44 + (count > 2**16):
            raise _atom_error(engine, repeats[0])


def _effects(engine: "Engine", batch: int) -> np.ndarray:
    """A batch of effects, as bit patterns. Each batch has its own stream, so it can be drawn again."""
    mutation = engine.model.mutation
    size = 1 << min(6 + 2 * batch, 12 if mutation._calls_user else 15) if engine.fresh_batch else 1
    return mutation._draw_effects(random.generator(engine.seed, f"effects/{batch}"), size).view(np.int64)


def _check_effects(engine: "Engine") -> None:
    """Drop the effects drawn ahead if the user's function has changed. If it has not, `dt` leaves the path alone."""
    left = engine.s.fresh_left
    if left and not np.array_equal(_effects(engine, engine.effect_batches)[:left], engine.s.fresh[:left]):
        engine.s.fresh_left = 0


def _fresh_effects(engine: "Engine", _: Listener) -> None:
    # If the user's function raises, the same batch is drawn next time.
    engine.s.fresh = _effects(engine, engine.effect_batches + 1)
    engine.effect_batches += 1
    engine.s.fresh_left = len(engine.s.fresh)


def _atom_error(engine: "Engine", code: int) -> InputError:
    return InputError(
        f"base gave the type {engine.codebook.decode(int(code))!r} twice, but InfiniteAlleles needs a law without "
        "atoms; use FiniteAlleles or KernelMutation"
    )


def _strength(engine: "Engine", listener: Listener) -> None:
    s, selection, decode = engine.s, engine.selection_at_hand, engine.codebook.decode
    assert selection is not None
    if selection._by_attribute and s.asked_agent == NOBODY:
        engine.weights[0].attributes[:] = listener.fitnesses.attributes()
        s.answers[s.asked] = 0.0
    elif isinstance(selection, Game) and s.asked_agent == NOBODY:
        count = engine.model._type_count
        codes = np.sort(engine.codes_present) if count is None else np.arange(count)
        selection._tabulate(s, codes, [*map(decode, codes.tolist())])
    elif selection._by_attribute:
        s.answers[s.asked] = listener.fitnesses.attribute(s.asked_agent)
    elif selection._arity == 2:
        s.answers[s.asked] = selection._evaluate(decode(s.asked_code), decode(s.asked_partner_code))
    elif selection._by_frequency:
        census = engine.census_of(s.part(DemesState).deme if s.demes else 0)
        s.answers[s.asked] = selection._evaluate(decode(s.asked_code), census.measure())
    else:
        s.answers[s.asked] = selection._evaluate(decode(s.asked_code))


def _fresh_types(engine: "Engine", _: Listener) -> None:
    engine.forget_extinct_types()
    engine.fresh_batch = min(4 * engine.fresh_batch, 4096)
    fresh = draw_fresh_codes(engine, max(engine.fresh_batch, 1))
    if len(fresh) == 1 and alleles.is_present(engine.s.address, fresh[0]):
        raise _atom_error(engine, fresh[0])
    engine.s.fresh = fresh
    engine.s.fresh_left = len(fresh)


def _mutant(engine: "Engine", _: Listener) -> None:
    engine.s.new_code = mutant_of(engine, engine.s.victim)


def mutant_of(engine: "Engine", agent: int) -> int:
    return _ask_kernel(engine, "mutation", engine.model.mutation._kernel, agent)


def _recombinant(engine: "Engine", _: Listener) -> None:
    assert engine.model.recombination is not None
    s = engine.s
    s.new_code = _ask_kernel(engine, "recombination", engine.model.recombination.kernel, s.victim, s.parent)


def _ask_kernel(engine: "Engine", force: str, kernel: Any, *agents: int) -> int:
    engine.forget_extinct_types()
    types = map(engine.type_of, agents)
    rng = engine.generator("types")
    new_type = checks.called_on_type(f"the {force} kernel", kernel, *types, rng, is_fitness=False)
    if new_type is None:
        raise InputError(f"the {force} kernel's result is None; the function must return the new type")
    return engine.codebook.encode_checked(new_type, f"the {force} kernel's result")


BY_REASON: dict[int, Callable[["Engine", Listener], None]] = {
    kinds.PAUSED: lambda engine, _: None,
    kinds.K_OUT_OF_BAND: lambda engine, _: engine.reschedule(engine.s.k),
    kinds.NEED_ROOM: lambda engine, _: engine.make_room(),
    kinds.ASK_STRENGTH: _strength,
    kinds.ASK_FRESH_TYPES: _fresh_types,
    kinds.ASK_EFFECTS: _fresh_effects,
    kinds.ASK_MUTANT: _mutant,
    kinds.ASK_RECOMBINANT: _recombinant,
}
