"""How long the answers of a user's function hold, which depends on what the function reads.

A function of the type is asked once in a step, and draws from a law are made ahead. But a population notes when its
time or its state is read. A function that reads either is asked at each event instead, and one that reads the state,
which a leap does not keep, needs every event.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents.forces import weights
from fvagents.forces.mutation import KernelMutation
from fvagents.forces.selection import Selection
from fvagents.model.description import Model
from fvagents.policies.graph.parents import GraphState
from fvagents.state import kinds

if TYPE_CHECKING:
    from fvagents.engines.engine import Engine

#: The bits of `Engine.read`: what has been read of the engine's own population, and of any other.
TIME, STATE, _OTHERS_TIME, _OTHERS_STATE = 1, 2, 4, 8
#: The engine for which users' functions are being called.
ASKER: ContextVar["Engine | None"] = ContextVar("asker", default=None)
STATE_OBSTACLE = "a function of yours reads the population, and so needs every event"
#: The questions of compiled code that a user's selection, mutation or recombination answers.
OF_FORCES = {kinds.ASK_STRENGTH, kinds.ASK_FRESH_TYPES, kinds.ASK_EFFECTS, kinds.ASK_MUTANT, kinds.ASK_RECOMBINANT}

_TYPES_PROBED = 8
_CONSTANT = (int, float, str, np.number, np.ufunc)
# A hook may change what a function reads. A larger table than this is too dear to fill again after each.
_MOST_ENTRIES_REFILLED = 16


def note(engine: "Engine", what: int) -> None:
    """Called when a population's TIME or STATE is read."""
    if (asker := ASKER.get()) is not None:
        asker.read |= what if asker is engine else what << 2


@contextmanager
def watching(engine: "Engine") -> Iterator[None]:
    """Collect in `engine.read` what is read within the block."""
    token = ASKER.set(engine)
    engine.read = 0
    try:
        yield
    finally:
        ASKER.reset(token)


def take_in(engine: "Engine") -> bool:
    """Learn from what a function has just read. Returns whether its answer holds for this instant only."""
    if engine.read & (_OTHERS_TIME | _OTHERS_STATE * engine.stands_alone):
        raise InputError(
            "a function of yours reads a population other than the one that it serves, and that one stands still "
            "meanwhile. If that is meant, read the value beforehand. To change with the time, give changes=[At(...)]; "
            "to follow the types, give frequency_dependent=True to a Population; or let a sweep's factory make both "
            "the population and the function"
        )
    if engine.read & STATE:
        if engine.model._diffuses and engine.model.policy.every is None:
            raise InputError(
                "a function of yours reads the population, and Brownian moves its types only as they are needed; "
                "read it between steps, or use WrightFisher()"
            )
        if engine.s.leaping:
            raise InputError(f'{STATE_OBSTACLE}, but this was seen only in the middle of a leap; give engine="events"')
        engine.reads_state = True
    return bool(engine.read & (TIME | STATE))


def follow(engine: "Engine", reason: int) -> None:
    """See that an answer to compiled code, for which a population was read, serves the event at hand and no other."""
    s = engine.s
    selection = engine.selection_at_hand if reason == kinds.ASK_STRENGTH else None
    # An attribute that is computed is read at each event anyway.
    if (selection is not None and selection._by_attribute) or not take_in(engine):
        return
    if reason == kinds.ASK_STRENGTH:
        # Comparisons and graphs need the strengths to stay in the table of types until the event is over.
        w = engine.weights[0]
        if w.form == weights.ONCE_A_TYPE and not (w.relative or GraphState in s.parts):
            w.form = weights.EACH_TIME
        engine.answers_expire = True
    elif reason in (kinds.ASK_FRESH_TYPES, kinds.ASK_EFFECTS):
        s.fresh_left, engine.fresh_batch = 1, 0


def fitness_from(engine: "Engine", compute: Callable[..., Any], *arguments: int) -> Any:
    """A fitness that users' code reads. What is asked for on the way is kept, so it too may have to expire."""
    if engine.model.selection is None or not engine.model.selection._calls_user:
        fitness = compute(*arguments)
    else:
        with watching(engine):
            fitness = compute(*arguments)
        engine.answers_expire |= bool(engine.read)
    note(engine, STATE)
    return fitness


def asks_user(model: Model) -> bool:
    """Whether a model has a function of the user's among its forces."""
    kernels = (getattr(model.mutation, "function", None), getattr(model.recombination, "kernel", None))
    in_selection = model.selection is not None and model.selection._calls_user
    return in_selection or model.mutation._calls_user or any(map(callable, kernels))


def outside_values(function: Any) -> list[Any]:
    """What a plain function names outside itself."""
    values = [*map(function.__globals__.get, function.__code__.co_names)]
    return values + [cell.cell_contents for cell in function.__closure__] if function.__closure__ else values


def constants_of(function: Any) -> list[Any] | None:
    """The `outside_values` of a function, if only giving one of those names another value could change its answers."""
    if not inspect.isfunction(function) or any(map(inspect.iscode, function.__code__.co_consts)):
        return None
    with suppress(ValueError):  # a name that has no value yet
        values = outside_values(function)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        if all(x is None or x is math or x is np or isinstance(x, _CONSTANT) for x in values + defaults):
            return values
    return None


def probe(engine: "Engine") -> None:
    """Find out before a leap whether a function reads the state. Giving up a leap halfway would bias the step."""
    model = engine.model
    engine.reads_state = False
    rng = np.random.default_rng(0)
    # A function that fails here may never be asked the same in the run.
    with engine.asking(), watching(engine), suppress(Exception):
        for x in engine.codebook.decode_all(engine.codes_present[:_TYPES_PROBED]).tolist():
            for selection in filter(lambda selection: selection._calls_user, model._selections):
                selection._evaluate(*[x] * selection._arity)
        if model.theta and isinstance(model.mutation, KernelMutation):
            model.mutation._kernel(engine.type_of(0), rng)
        elif model.theta and model.mutation._calls_user:
            (model.mutation._draw_effects if model.mutation._has_effects else model.mutation._sample)(rng, 1)
        if model._recombines and callable(kernel := model.recombination.kernel):  # type: ignore[union-attr]
            kernel(engine.type_of(0), engine.type_of(engine.n - 1), rng)
    take_in(engine)


def table_of(engine: "Engine", selection: Selection | None, table: np.ndarray | None) -> np.ndarray | None:
    """The engine's own copy of a selection's table, or None if its strengths are to be asked for singly."""
    is_dropped = engine.asks_singly and selection is not None and selection._calls_user
    return None if table is None or is_dropped else table.copy()


def refill_tables(engine: "Engine", has_hooks: bool) -> None:
    """Ask users' functions for their tables again, and give up the tables if they would not hold for a step."""
    for selection, table in zip(engine.selections, engine.tables, strict=True):
        if selection is not None and selection._calls_user and table is not None:
            with watching(engine):
                table[:] = engine.model._table_of(selection)
            if take_in(engine) or (has_hooks and table.size > _MOST_ENTRIES_REFILLED):
                engine.asks_singly = True
                engine.begin()
                return


def forget_strengths(engine: "Engine") -> None:
    """Drop what users' functions and attributes have said of types and agents."""
    s, selection = engine.s, engine.model.selection
    engine.answers_expire = False
    if selection is not None and (selection._calls_user or selection._by_attribute):
        s.epoch += 1
        if selection._calls_user:
            s.strength[:] = math.nan
            engine.forget_fitness()
        engine.prepare_comparisons()
