"""The agent, and its cell in a Mesa space."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, Self, TypeVar

import mesa

from fvagents._support.errors import InputError
from fvagents._support.values import Generations, Parameterised
from fvagents.engines.readings import STATE, note
from fvagents.model.units import Time
from fvagents.policies.graph.policy import OnGraph

FIXED_SIZE = (
    "a population's size n is fixed unless population.resize or At changes it, so single agents cannot be added or "
    "removed; each is reborn in place. To replace one, set agent.type; keep anything else that acts as an attribute "
    "of the population"
)
FITNESS_UNDECLARED = (
    "an agent's fitness follows from the population's selection, unless its class has a fitness of its own. Write "
    "fitness = 1.0 in the body of your class, or make fitness a property there, and leave selection out"
)

Result = TypeVar("Result")


class overridable(Generic[Result]):
    """As `property`, but setting it makes a plain attribute. The package itself never reads such a name."""

    def __init__(self, read: Callable[[Any], Result]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Result:
        return self if instance is None else self._read(instance)  # type: ignore[return-value]


class CellOfAgent:
    """`agent.cell` in a Mesa space. Under any other policy the name is left to the user's class, or to `CellAgent`."""

    def _next(self, agent: Any) -> Any:
        """What the name would mean without this."""
        bases = type(agent).__mro__
        later = bases[bases.index(Individual) + 1 :]
        return next((vars(base)["cell"] for base in later if "cell" in vars(base)), self)

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        if agent is None:
            return self
        if (places := _places_of(agent)) is not None:
            places.occupy(agent.model._roster.agents)
            return places.cells[agent.index]
        other = self._next(agent)
        if "cell" in vars(agent) and (other is self or not hasattr(other, "__set__")):
            return vars(agent)["cell"]
        if other is self:
            raise AttributeError("an agent has a cell only under OnGraph with a Mesa grid or network")
        return other.__get__(agent, owner) if hasattr(other, "__get__") else other

    def __set__(self, agent: Any, cell: Any) -> None:
        if _places_of(agent) is not None:
            raise InputError("under OnGraph an agent keeps its cell; to move a type, set agent.type")
        if (other := self._next(agent)) is not self and hasattr(other, "__set__"):
            other.__set__(agent, cell)
        else:
            vars(agent)["cell"] = cell

    def __delete__(self, agent: Any) -> None:
        del vars(agent)["cell"]


def _places_of(agent: Any) -> "Places | None":
    # A subclass may set its own `cell` before it has a model.
    model = vars(agent).get("model")
    return None if model is None else model._roster.places


class Individual(mesa.Agent, Parameterised):
    """A member of a population, as a Mesa agent. When it is replaced, the same object becomes the newborn.

    To add attributes and hooks, subclass it and pass your class to `Population` as `agent_class`. A newborn starts with
    its parent's attributes, and with its own copies of lists, arrays and other objects. Hooks are called in the order
    of events, with `model.t` and the population as of that event.

    If your class has a `fitness` of its own, as a property or as a number that agents may set, that is the
    population's selection: a relative fitness, as under `Fitness`.

    If it has a `step`, that is called on all agents, in random order, once in every `step_every`.

    Attributes:
        step_every: A time, by default one generation; or None for never. A population with a `step` of its own calls
            its agents' itself.

    Example:
        >>> class Counting(fv.Individual):
        ...     mutations = 0
        ...     def on_mutation(self, old_type):
        ...         self.mutations += 1
        >>> pop = fv.Population(20, theta=10, agent_class=Counting, rng=1).run(2)
        >>> min(pop.agents.get("mutations")) > 0
        True
    """

    step_every: Time | None = Generations(1)

    @overridable
    def _index(self) -> int:
        raise InputError("this agent was removed by a change of size, and is no longer in the population")

    @property
    def index(self) -> int:
        """Its place in `population.types` and `population.individuals`, from 0. A change of size may move it."""
        return self._index if self._former_index is None else self._former_index

    #: A parent that was replaced along with its children is a stand-in, whose `_index` is that of its former row.
    _former_index: int | None = None

    @overridable
    def serial(self) -> int:
        """The number of the individual that it is now. Founders have 0 to n − 1, and each birth takes the next."""
        return self.model._roster.column("serial")[self._index]

    @overridable
    def parent_serial(self) -> int:
        """The `serial` of its parent, or −1 for a founder."""
        return self.model._roster.column("parent_serial")[self._index]

    @overridable
    def age(self) -> float:
        """The generations since its birth, or for a founder since time 0."""
        model = self.model
        born = model._roster.column("born")[self._index]
        model._engine.model._check_generations("an age")
        return (model.t - born) * model._engine.model.scale

    @overridable
    def neighbours(self) -> tuple[Self, ...]:
        """The agents that its edges lead to, under `OnGraph`."""
        return self.model._roster.neighbours_of(self.index)

    def mutate(self, type: Any = None) -> None:
        """Mutate now. That is in the tree and the spectrum like any other mutation, and `on_mutation` is called.

        Args:
            type: The new type. By default it is drawn from the population's mutation model.
        """
        self.model._roster.mutate(self._index, type)

    @overridable
    def deme(self) -> Hashable:
        """The name of the deme in which it lives; None without demes."""
        engine = self.model._engine
        return engine.model._deme_names[engine.deme_of(self.index)] if engine.model.demes else None

    @property
    def type(self) -> Any:
        """Its type. Setting it is an intervention, which calls `on_mutation` if it changes the type."""
        note(engine := self.model._engine, STATE)
        return engine.type_of(self._index)

    @type.setter
    def type(self, new_type: Any) -> None:
        self.model._roster.set_type(self._index, new_type)

    @property
    def fitness(self) -> float:
        """Its fitness, which follows from the selection, unless your class has its own.

        Under `Fitness` it is w. Otherwise it is its weight as a parent, or under `Viability` the inverse of its weight
        as a victim.
        """
        return self.model._roster.fitnesses.of(self._index)

    @fitness.setter
    def fitness(self, _: float) -> None:
        raise InputError(FITNESS_UNDECLARED)

    @property
    def level(self) -> int | None:
        """Its look-down level, from 1 to n; None under other policies."""
        return self.model._engine.level_of(self._index)

    @property
    def mate(self) -> "Individual | None":
        """The other of its pair; None without `Diploid(paired=True)`."""
        mate = self.model._engine.mate_of(self._index)
        return None if mate is None else self.model.individuals[mate]

    @property
    def pair_weight(self) -> float | None:
        """1 + 2σ(its type, its mate's type)/n; None without pairs."""
        return self.model._engine.pair_weight_of(self._index)

    @overridable
    def node(self) -> Hashable | None:
        """The name of its node under `OnGraph`, or its cell's coordinate; None under other policies."""
        model = self.model._engine.model
        return model._scheduler.edges(model.n).nodes[self.index] if isinstance(model._scheduler, OnGraph) else None

    #: Its cell, under `OnGraph` with a Mesa grid or network. `cell.neighborhood.agents` are its neighbours.
    cell: Any = CellOfAgent()

    def on_birth(self, parent: "Individual") -> None:
        """Called on a newborn, once it has its parent's type and attributes.

        Args:
            parent: The agent that it is a copy of.
        """

    def on_death(self) -> None:
        """Called just before this agent is replaced, or is removed by a change of size."""

    def on_mutation(self, old_type: Any) -> None:
        """Called after each mutation (even to the same type), and after any other change of its type but a birth.

        Those are a recombination, an introduction, and the setting of `type` outside `__init__` and this hook.

        Args:
            old_type: Its type just before.
        """

    def remove(self) -> None:
        """Refused, because the population makes and removes its own agents."""
        raise InputError(FIXED_SIZE)

    def __repr__(self) -> str:
        if "_index" not in vars(self):
            return f"{type(self).__name__}(removed)"
        return f"{type(self).__name__}(index={self.index}, type={self.type!r})"


class Places:
    """The cells of a population's agents. A space may serve many populations, and holds the one that last used it."""

    def __init__(self, space: Any, n: int, agent_class: type[Individual]) -> None:
        self.space = space
        self.cells = list(space)
        if len(self.cells) != n:
            raise InputError("the space has gained or lost cells since OnGraph read it; make the policy again")
        if not isinstance(agent_class.cell, CellOfAgent):
            raise InputError(
                f"on a Mesa space each agent has its cell for good, but {agent_class.__name__} defines cell itself; "
                "subclass Individual alone, or name it first among the bases"
            )

    def occupy(self, agents: Sequence[Any]) -> None:
        """Put the agents in their cells, in place of any other population's."""
        if not agents or agents[-1] in self.cells[-1].agents:
            return
        for cell in self.cells:
            for earlier in [agent for agent in cell.agents if isinstance(agent, Individual)]:
                cell.remove_agent(earlier)
        for cell, agent in zip(self.cells, agents, strict=True):
            if cell.is_full:
                raise InputError(f"the cell {cell.coordinate!r} is full, and each cell needs room for one individual")
            cell.add_agent(agent)
