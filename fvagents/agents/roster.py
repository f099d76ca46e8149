"""A population's agents: making them, passing on their attributes and calling their hooks."""

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import mesa
import numpy as np

from fvagents._support import checks, resources
from fvagents._support.errors import InputError, NotKept
from fvagents._support.interrupts import interrupts
from fvagents._support.values import is_compiled
from fvagents.agents.fitness import OWN_FITNESS, Fitnesses, check_selection, computes_strength, has_own_fitness
from fvagents.agents.individual import FIXED_SIZE, Individual, Places
from fvagents.agents.inheritance import FIXED_ATTRIBUTES, Commons, estate_of, inherit
from fvagents.agents.mesa_versions import MesaModel, forget_numbering, is_spatial, join_space, leave_space, place_of
from fvagents.agents.traits import traits_of
from fvagents.engines import individuals
from fvagents.engines.calls import Calls
from fvagents.engines.control.simulation import Simulation
from fvagents.forces.fitness import Fitness
from fvagents.model.description import Model
from fvagents.policies.graph.policy import OnGraph

_AGENT_BYTES = 500
_KEEP_LIVES = ("ancestors", "full")


def hooks_of(agent_class: type[Individual], steps: bool) -> frozenset[str]:
    """The methods of the user's that the engine calls. `steps` says whether it may call `step`."""
    names = ["on_birth", "on_death", "on_mutation"] + ["step"] * steps
    return frozenset(name for name in names if getattr(agent_class, name) is not getattr(Individual, name))


def model_for(agent_class: type[Individual], model: Model) -> Model:
    """The model under which these agents live. A fitness of their own is its selection."""
    if agent_class is Individual:
        return model
    _check_class(agent_class)
    is_default = model.selection is None or (model.mutation._has_effects and model.selection == Fitness())
    return model.changed(selection=OWN_FITNESS) if is_default and has_own_fitness(agent_class) else model


def may_differ_by_place(agent_class: type[Individual], model: Model) -> bool:
    """Whether an agent's index may bear on its fate: it has a place in a space, or a fitness that it computes."""
    return agent_class is not Individual and (
        is_spatial(agent_class) or any(computes_strength(agent_class, stage) for stage in model._stages)
    )


class Roster:
    """The agents' side of a step, which the engine knows as its listener."""

    def __init__(self, population: Any, simulation: Simulation, agent_class: Any, steps_agents: bool) -> None:
        if agent_class is not Individual:
            _check_class(agent_class)
            for stage in simulation.timeline.model._stages if has_own_fitness(agent_class) else ():
                check_selection(agent_class, stage.selection)
        self.population = population
        self.engine = simulation.engine
        self.agent_class = agent_class
        self._simulation = simulation
        self.fitnesses = Fitnesses(self)
        policy = simulation.model._scheduler
        space = policy.space if isinstance(policy, OnGraph) else None
        self.places = None if space is None else Places(space, simulation.model.n, agent_class)
        self.hooks = hooks_of(agent_class, steps_agents and agent_class.step_every is not None)
        self.agents: tuple[Any, ...] = ()
        #: Whether users' code acts within a step, which then cannot be undone; whether the agents may have attributes
        #: besides their traits; and whether their strength is computed from those.
        self.acts = self.has_attributes = self.computes_strength = False
        #: The number of births when the agents last got their attributes.
        self._settled_at: int | None = None
        self._places_in_memory: tuple[object, np.ndarray] = (None, np.empty(0))
        self._neighbours: dict[int, tuple[Any, ...]] = {}
        if agent_class is not Individual or simulation.genealogy in _KEEP_LIVES:
            self._take_up_lives(simulation)
        #: While agents are being made, those that have been so far, and the index and `unique_id` of the next.
        self._made: list[Individual] | None = None
        self._next = (0, 1)
        #: The agents whose `on_mutation` is running.
        self._mutating: set[int] = set()
        #: The engine's `identities` when the agents last agreed with them.
        self._identities: np.ndarray | None = None

    def _take_up_lives(self, simulation: Simulation) -> None:
        engine, name = self.engine, self.agent_class.__name__
        traits = traits_of(self.agent_class)
        layout = [(name, trait._kind, trait.default.shape, trait.inherited) for name, trait in traits.items()]
        keeps = simulation.genealogy if simulation.genealogy in _KEEP_LIVES else None
        if simulation.is_new and (layout or keeps):
            individuals.start(engine, layout, {name: trait.default for name, trait in traits.items()}, keeps)
        elif layout != (stored := [(*x[:2], tuple(x[2]), x[3]) for x in engine.layout or ()]):
            raise InputError(
                f"the stored agents' traits are {[x[0] for x in stored]}, and those of {name} differ in name, kind or "
                "shape; pass the class as it was when they were saved"
            )
        if self.hooks or layout:
            simulation.agents_need = f"{name} has {'hooks' if self.hooks else 'traits'}, which need every event"
        elif engine.layout is not None:
            simulation.agents_need = f'genealogy="{keeps}" keeps individuals, which need every event'

    # Making agents

    @property
    def wanted_at_once(self) -> bool:
        """Whether agents may hold something that the arrays do not."""
        in_python = self.hooks and not is_compiled(self.agent_class)
        return bool(in_python or self.places) or self.agent_class.__init__ is not Individual.__init__

    def everyone(self, blank: bool = False) -> tuple[Individual, ...]:
        """The agents. Blank ones, which a checkpoint fills in, are made without the user's `__init__`."""
        if not self.agents or self._identities is not self.engine.identities:
            if self._made is not None:
                raise InputError("the agents are still being made; reach the others from a hook or after construction")
            n = self.engine.n
            checks.fits_in_memory(f"{n:,} agents", _AGENT_BYTES * n, "read population.types or population.measure")
            with interrupts, resources.collection_paused():
                self._renew(self._blank if blank or self.agents else self.agent_class)
            if self.places is not None:
                self.places.occupy(self.agents)
        return self.agents

    def _blank(self, population: Any) -> Individual:
        agent = object.__new__(self.agent_class)
        mesa.Agent.__init__(agent, population)
        return agent

    def _renew(self, make: Callable[[Any], Individual]) -> None:
        """Make the agents that the engine has and the roster lacks, and remove those that it no longer has."""
        known = range(len(self.agents)) if self._identities is None else self._identities.tolist()
        wanted = range(self.engine.n) if self.engine.identities is None else self.engine.identities.tolist()
        old = dict(zip(known, self.agents, strict=True))
        lacking = ((index, identity + 1) for index, identity in enumerate(wanted) if identity not in old)
        new = iter(self._make_agents(make, lacking))
        self._become(tuple([old.pop(identity) if identity in old else next(new) for identity in wanted]), old.values())
        for agent in old.values():
            leave_space(agent)

    def _become(self, agents: tuple[Individual, ...], removed: Iterable[Individual]) -> None:
        self.agents, self._identities = agents, self.engine.identities
        for index, agent in enumerate(agents):
            agent.__dict__["_index"] = index
        for agent in removed:
            self.population.deregister_agent(agent)
            del agent.__dict__["_index"]

    def go_back_to(self, agents: tuple[Individual, ...]) -> None:
        """Have the agents of an earlier time again, to which the engine has gone back."""
        if agents and agents is not self.agents:
            self._become((), self.agents)
            for agent in agents:
                MesaModel.register_agent(self.population, agent)
            self._become(agents, ())
        elif self.agents:
            self.everyone()

    def _make_agents(self, make: Callable[[Any], Individual], lacking: Iterable[tuple[int, int]]) -> list[Individual]:
        """Make an agent for each pair of an index and a `unique_id`, or else none at all."""
        made = self._made = list[Individual]()
        try:
            for count, numbers in enumerate(lacking, start=1):
                self._next = numbers
                if make(self.population) is not (made[-1] if len(made) == count else None):
                    raise InputError(
                        f"{self.agent_class.__name__}.__init__ must call super().__init__(model), once, and make no "
                        "other agent"
                    )
                # The newcomers of a change of size have yet to get their attributes.
                if not self.agents:
                    interrupts.check()
            return made
        except BaseException:
            for agent in set(made):
                self.population.deregister_agent(agent)
            raise
        finally:
            self._made = None
            forget_numbering(self.population)

    def admit(self, agent: mesa.Agent) -> None:
        """Give its numbers to an agent that is being made. No other agent may join."""
        if self._made is None or not isinstance(agent, Individual):
            raise InputError(FIXED_SIZE)
        index, unique_id = self._next
        agent.__dict__.update(FIXED_ATTRIBUTES | agent.__dict__, _index=index, unique_id=unique_id)
        self._made.append(agent)

    # What agents read

    def caught_up(self) -> tuple[Individual, ...]:
        """The agents, for users' code. Within an event that may be a function, which may read their attributes."""
        if self.has_attributes and self.engine.is_asking and self.engine.carriers is not None:
            self.settle()
            self.engine.keep_step()
        return self.everyone()

    def column(self, name: str) -> Any:
        """One of the columns that every row of traits has."""
        if self.engine.layout is None:
            raise NotKept(
                'serials and ages are kept only for a class with a Trait, or under genealogy="ancestors" or "full"'
            )
        return self.engine.columns[f"@{name}"]

    def neighbours_of(self, agent: int) -> tuple[Any, ...]:
        if agent not in self._neighbours:
            if not isinstance(policy := self.engine.model._scheduler, OnGraph):
                raise NotKept("an agent has neighbours only on a graph; give policy=fv.OnGraph(...)")
            first, end = policy._neighbours(self.engine.n)
            everyone = self.everyone()
            others = end[first[agent] : first[agent + 1]].tolist()
            self._neighbours[agent] = tuple([everyone[other] for other in others])
        if self.engine.is_asking:
            self.population.individuals  # noqa: B018  (it brings their attributes up to date)
        return self._neighbours[agent]

    # Steps

    def listener(self) -> "Roster | None":
        """This roster, ready for a step; or None if the step concerns no agent."""
        model = self.engine.model
        is_plain = not is_compiled(self.agent_class)
        by_attribute = model.selection is not None and model.selection._by_attribute
        self.computes_strength = by_attribute and computes_strength(self.agent_class, model)
        if by_attribute and (is_plain or not self.computes_strength):
            self.everyone()
        self.acts = bool(self.hooks) or model.policy._in_python or self.computes_strength
        if not (self.agents or self.acts or self.engine.layout is not None):
            return None
        if self.places is not None:
            self.places.occupy(self.agents)
        self.has_attributes = (is_plain and bool(self.hooks)) or self.hold_attributes()
        self._settled_at = None
        vars(self).pop("_commons", None)
        return self

    @cached_property
    def _commons(self) -> Commons:
        return Commons(self.population, self.engine.model.policy, self.agent_class)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_commons"}

    def hold_attributes(self) -> bool:
        """Whether any agent has an attribute of the user's."""
        return max(map(len, map(vars, self.agents)), default=0) > len(FIXED_ATTRIBUTES)

    def check_none_has(self, parameters: set[str]) -> None:
        """Refuse agents that have their own value of what compiled code reads from their class."""
        for name in parameters if self.has_attributes else ():
            if any(name in vars(agent) for agent in self.agents):
                raise InputError(
                    f"some agents have a {name} of their own, but compiled code reads that of the class; "
                    f"declare it there as {name} = fv.Trait(...)"
                )

    def are_placed(self) -> bool:
        """Whether any agent has a place in one of Mesa's spaces."""
        may_have_cells = self.agent_class is not Individual
        return any(agent.pos is not None or (may_have_cells and place_of(agent)) for agent in self.agents)

    def settle(self) -> None:
        """Give each agent the attributes that it has inherited since the last call."""
        agents, carriers = self.agents and self.everyone(), self.engine.carriers
        if agents and carriers is not None and self._settled_at != self.engine.births:
            heirs = np.flatnonzero(carriers != np.arange(len(carriers), dtype=np.int32))
            self._pass_on(carriers[heirs].tolist(), heirs.tolist())
            carriers[heirs] = heirs
            self._settled_at = self.engine.births

    def _pass_on(self, parents: list[int], heirs: list[int]) -> None:
        # A parent may be an heir too, so all are read before any is changed.
        estates = [estate_of(self.agents[parent].__dict__, self._commons) for parent in parents]
        for heir, estate in zip(heirs, estates, strict=True):
            inherit(self.agents[heir].__dict__, estate)

    def birth_hook(self) -> Callable[[int, int], bool]:
        """What the event loop calls if Python is to see each birth. It returns whether a signal is waiting."""
        calls_hook = "on_birth" in self.hooks
        agents: Any = self.everyone() if calls_hook else self.agents
        fixed = len(FIXED_ATTRIBUTES)
        signals = interrupts.pending

        def born(child: int, parent: int) -> bool:
            newborn, its_parent = agents[child], agents[parent]
            if len(its_parent.__dict__) > fixed or len(newborn.__dict__) > fixed:
                inherit(newborn.__dict__, estate_of(its_parent.__dict__, self._commons))
            if calls_hook:
                newborn.on_birth(its_parent)
            return bool(signals)

        return born if agents else lambda child, parent: False

    def places_in_memory(self) -> np.ndarray:
        """For `LifeState.objects`. They are only hints, so no harm is done if they are out of date."""
        if self._places_in_memory[0] is not (agents := self.everyone()):
            places = np.array([(id(x), id(vars(x)), id(x._index)) for x in agents]).ravel()
            places[:] = (places - places.ctypes.data) // 8
            self._places_in_memory = agents, places
        return self._places_in_memory[1]

    def give_births(self, parents: np.ndarray, victims: np.ndarray) -> None:
        """Births now, all at once, with the agents' hooks."""
        self.all_dying(victims)
        with interrupts:
            rows = individuals.give_births(self.engine, parents, victims)
        self.all_born(victims, parents, rows)

    def all_dying(self, agents: np.ndarray) -> None:
        """Before a change of size, a pulse or several births."""
        self.settle()
        if hook := self._compiled_hook("on_death"):
            self.engine.calls.call_for_each(hook, agents, agents)  # type: ignore[union-attr]
        elif "on_death" in self.hooks:
            for agent in map(self.everyone().__getitem__, agents.tolist()):
                agent.on_death()

    def all_born(self, children: np.ndarray, parents: np.ndarray, rows: np.ndarray) -> None:
        """After those. `rows` are the parents', which differ from their indices if they were replaced too."""
        are_new = bool(self.agents) and self._identities is not self.engine.identities
        hook = self._compiled_hook("on_birth")
        in_python = "on_birth" in self.hooks and hook is None
        agents: Any = self.everyone() if in_python or self.agents else ()
        pairs = zip(parents.tolist(), rows.tolist(), strict=True) if in_python else ()
        formers = {row: self._former(agents[parent], row) for parent, row in pairs if row != parent}
        if agents and (self.has_attributes or are_new or not self._simulation.stepping):
            self._pass_on(parents.tolist(), children.tolist())
        if are_new:
            for child, parent in zip(children.tolist(), parents.tolist(), strict=True):
                join_space(agents[child], agents[parent])
        if hook:
            self.engine.calls.call_for_each(hook, children, rows)  # type: ignore[union-attr]
        elif in_python:
            for child, row in zip(children.tolist(), rows.tolist(), strict=True):
                agents[child].on_birth(formers.get(row) or agents[row])
        if "on_birth" in self.hooks:
            individuals.record_births(self.engine, children)

    def _former(self, parent: Individual, row: int) -> Individual:
        """A stand-in for a parent that was replaced, as it was just before."""
        former = object.__new__(self.agent_class)
        vars(former).update(vars(parent), _index=row, _former_index=parent.index)
        return former

    def _compiled_hook(self, name: str) -> Any:
        """Outside a step, Python's own method serves as well."""
        is_ready = self.engine.calls is not None and self.engine.is_stepping
        return self.engine.calls.own_hook(name) if is_ready else None  # type: ignore[union-attr]

    def mutated(self, agent: int, old_type: Any) -> None:
        self.settle()
        self._mutating.add(agent)
        try:
            self.everyone()[agent].on_mutation(old_type)
        finally:
            self._mutating.discard(agent)

    def set_type(self, agent: int, new_type: Any) -> None:
        """Change a type by hand. A founder's `__init__` and the hook itself need not be told of what they do."""
        is_told = "on_mutation" in self.hooks and self._made is None and agent not in self._mutating
        self.engine.change_type(agent, new_type, listener=self if is_told else None)

    def mutate(self, agent: int, new_type: Any) -> None:
        engine = self.engine
        engine.check_between_events()
        if agent >= engine.n:
            raise InputError("a parent that was replaced in the same event cannot mutate")
        code = None if new_type is None else engine.codebook.encode_checked(new_type, "mutate")
        old_type = engine.type_of(agent)
        engine.intervened |= not self._simulation.stepping
        (engine.calls if engine.is_stepping and engine.calls else Calls(engine, None)).mutate(agent, code)
        if "on_mutation" in self.hooks and self._made is None:
            self.mutated(agent, old_type)

    def reproduce(self, parents: Any, victims: Any) -> None:
        engine = self.engine
        engine.check_between_events()
        if engine.is_playing:
            raise InputError("reproduce is for an agent's step, or for between steps, and not for a hook")
        births = individuals.checked_births(parents, victims, engine.n, "reproduce")
        engine.intervened |= not self._simulation.stepping
        individuals.note_founders(engine)
        self.give_births(*births)


def _check_class(agent_class: Any) -> None:
    if not (isinstance(agent_class, type) and issubclass(agent_class, Individual)):
        raise InputError(f"agent_class must be a subclass of Individual; got {agent_class!r:.200}")
    ancestors = [ancestor for ancestor in agent_class.__mro__ if not ancestor.__module__.startswith("mesa.")]
    name = agent_class.__name__
    if any(vars(ancestor).get("__slots__") for ancestor in ancestors):
        raise InputError(f"{name} has __slots__, which would not be inherited; use plain attributes")
    if agent_class.type is not Individual.type:
        raise InputError(f"{name} overrides type, which the population would ignore; set agent.type, or give initial")
    if inspect.isroutine(agent_class.fitness) and callable(agent_class.fitness):
        raise InputError(f"{name}.fitness is a method; put @property above it, and it is the population's selection")
