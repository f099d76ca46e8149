"""A population as it is between two steps, to go back to as often as is wanted."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents._support.values import Value
from fvagents.agents import mesa_versions
from fvagents.agents.history import History
from fvagents.agents.inheritance import FIXED_ATTRIBUTES, held_by
from fvagents.engines.control.timeline import Timeline
from fvagents.engines.saving.backup import Backup, mark_streams

if TYPE_CHECKING:
    from fvagents.agents.population import Population

_CONTAINERS = (list, dict, set, np.ndarray)


class Savepoint:
    """Holds the simulation, the history, and the attributes of the population, its agents and its policy.

    Going back leaves the random streams where they are, so that what follows is new.
    """

    def __init__(self, population: "Population", standard: frozenset[str]) -> None:
        if mesa_versions.has_scheduled_events(population):
            raise InputError("surviving cannot go back over events scheduled with Mesa; give them as changes=[At(...)]")
        simulation = self._simulation = population._simulation
        self._progress = {name: copy.copy(getattr(simulation, name)) for name in ("clock", "engines_used")}
        self._timeline = simulation.timeline.model, *simulation.timeline.snapshot()
        self._source = None if simulation.source is None else dict(vars(simulation.source))
        simulation.engine.origin = Backup(simulation.engine)
        self._population, self._roster = population, population._roster
        self._counters = mesa_versions.counters(population)
        self._rows = mesa_versions.collector_marks(population.datacollector)
        self._history_size = getattr(population.datacollector, "size", 0)
        self._standard = {name: vars(population)[name] for name in standard & vars(population).keys()}
        self._own = {name: value for name, value in vars(population).items() if name not in standard}
        self._policy = {} if isinstance(population.policy, Value) else getattr(population.policy, "__dict__", {})
        self._own_policy = dict(self._policy)
        self._agents = self._roster.agents
        agents = [vars(agent) for agent in self._agents] if self._agents_hold_data() else []
        self._saved = self._copied([self._own, self._own_policy, *agents])

    def _agents_hold_data(self) -> bool:
        return self._roster.hold_attributes() or self._roster.are_placed()

    def _copied(self, tables: list[dict[str, Any]], in_place: bool = False) -> list[dict[str, Any]]:
        """Deep copies, in which the population's own parts stay themselves."""
        if not any(tables):
            return [{} for _ in tables]
        places = self._roster.places
        cells = [] if places is None else [places.space, *places.cells]
        memo = {id(part): part for part in (self._population, *self._standard.values(), *self._agents, *cells)}
        memo |= {id(x): x for x in held_by(self._roster.agent_class) if type(x) not in _CONTAINERS}
        if in_place:
            # The caller, or a fitness function, may hold an object that is an attribute, so it must stay that object.
            pairs = [
                (original, saved[name])
                for originals, saved in zip((self._own, self._own_policy), tables, strict=False)
                for name, original in originals.items()
                if saved[name] is not original and _can_be_refilled(original)
            ]
            memo |= {id(saved): original for original, saved in pairs}
            for original, saved in pairs:
                _refill(original, copy.deepcopy(copy.copy(saved) if type(saved) in _CONTAINERS else vars(saved), memo))
        return [{name: _copy_of(value, memo) for name, value in table.items()} for table in tables]

    def _rewind_simulation(self) -> None:
        simulation, engine = self._simulation, self._simulation.engine
        put_streams_back = mark_streams(engine)
        assert engine.origin is not None
        engine.origin.put_back(engine)
        engine.origin = Backup(engine)
        put_streams_back()
        vars(simulation).update({name: copy.copy(value) for name, value in self._progress.items()})
        vars(simulation.timeline).update(vars(Timeline(*self._timeline)))
        if self._source is not None:
            vars(simulation.source).update(self._source)

    def go_back(self) -> None:
        population = self._population
        self._rewind_simulation()
        self._roster.go_back_to(self._agents)
        mesa_versions.set_counters(population, *self._counters)
        mesa_versions.cut_back(self._rows)
        if isinstance(population.datacollector, History):
            population.datacollector.size = self._history_size
        own, own_policy, *agents = self._copied(self._saved, in_place=True)
        attributes: Any = vars(population)
        for name in attributes.keys() - self._standard.keys():
            del attributes[name]
        attributes.update(own)
        population.running, population.stopped_by = True, None
        for space in filter(mesa_versions.is_continuous_space, own.values()):
            mesa_versions.reconnect_space(space)
        self._policy.clear()
        self._policy.update(own_policy)
        if agents:
            for agent, saved in zip(self._agents, agents, strict=True):
                agent.__dict__ = saved
        elif self._agents_hold_data():
            for agent in self._roster.agents:
                agent.__dict__ = {name: vars(agent)[name] for name in FIXED_ATTRIBUTES} | {"pos": None}

    def forget_draws(self) -> None:
        engine, source = self._simulation.engine, self._simulation.source
        engine.forget_draws()
        if engine.has_hidden_levels and source is not None and source.start_levels is not None:
            source.start_levels = np.array(engine.levels)

    def mark_streams(self) -> Callable[[], None]:
        """Returns a function that puts all the random streams back to where they are now."""
        population = self._population
        put_engines_back = mark_streams(population._engine)
        states = population.rng.bit_generator.state, population.random.getstate()

        def put_back() -> None:
            put_engines_back()
            population.rng.bit_generator.state = states[0]
            population.random.setstate(states[1])

        return put_back


def _copy_of(value: Any, memo: dict[int, Any]) -> Any:
    """What cannot be copied, such as an open file, is shared. So is a random generator, which must move on."""
    if not (inspect.ismodule(value) or isinstance(value, np.random.Generator) or hasattr(value, "getrandbits")):
        with suppress(TypeError, copy.Error):
            return copy.deepcopy(value, memo)
    return value


def _can_be_refilled(value: Any) -> bool:
    """Whether all that it holds is its items, or its `__dict__`."""
    kind = type(value)
    is_plain = kind.__reduce__ is object.__reduce__ and kind.__new__ is object.__new__ and hasattr(value, "__dict__")
    copies_itself = any(hasattr(kind, name) for name in ("__setstate__", "__deepcopy__", "__slots__"))
    if kind in _CONTAINERS or mesa_versions.is_continuous_space(value):
        return True
    return is_plain and not copies_itself and not isinstance(value, Value)


def _refill(container: Any, items: Any) -> None:
    container = container if type(container) in _CONTAINERS else vars(container)
    if isinstance(container, dict | set):
        container.clear()
        container.update(items)
    elif isinstance(container, list):
        container[:] = items
    elif container.flags.writeable:
        container[...] = items
