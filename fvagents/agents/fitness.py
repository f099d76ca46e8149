"""The fitness of agents, whether the selection gives it or they have their own."""

import operator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from fvagents._support.errors import InputError
from fvagents._support.values import is_compiled
from fvagents.agents.individual import FITNESS_UNDECLARED, Individual
from fvagents.engines import census, readings
from fvagents.engines.calls import Calls
from fvagents.forces.fitness import Fitness
from fvagents.forces.selection import SelectionByDeme
from fvagents.model.description import Model

if TYPE_CHECKING:
    from fvagents.agents.roster import Roster

OWN_FITNESS = Fitness("fitness")


def has_own_fitness(agent_class: type[Individual]) -> bool:
    return agent_class.fitness is not Individual.fitness


def check_selection(agent_class: type[Individual], selection: object) -> None:
    """Refuse what would overrule a fitness of the agents' own."""
    if has_own_fitness(agent_class) and selection != OWN_FITNESS:
        raise InputError(
            f"{agent_class.__name__}.fitness is the population's selection, so it goes with no other. "
            'Give it another name, and pass selection=Fitness("that_name") wherever it should act'
        )


def computes_strength(agent_class: type[Individual], model: Model) -> bool:
    names = [selection._strengths for selection in model._selections if selection._by_attribute]
    return any(hasattr(getattr(agent_class, name, None), "__get__") for name in names)


class Fitnesses:
    """Reads the fitnesses of a roster's agents, and the attributes that a selection goes by."""

    def __init__(self, roster: "Roster") -> None:
        self._roster = roster
        self.engine = roster.engine
        self.agent_class = roster.agent_class

    def of_everyone(self) -> np.ndarray:
        return readings.fitness_from(self.engine, self._of_everyone)

    def of(self, agent: int) -> float:
        if has_own_fitness(self.agent_class):
            raise InputError(f"{self.agent_class.__name__}.fitness is the selection, so it cannot use super().fitness")
        return readings.fitness_from(self.engine, self._of, agent)

    def mean(self) -> float:
        return 1.0 if self.engine.model.selection is None else readings.fitness_from(self.engine, self._mean)

    def _of_everyone(self) -> np.ndarray:
        engine = self.engine
        if (selection := engine.model.selection) is None:
            return np.ones(engine.n)
        if selection._by_attribute and not isinstance(selection, SelectionByDeme):
            return selection._fitness(self.attributes(), np.ones(engine.n), engine.model.scale)
        if census.plays_neighbours(engine):
            return census.fitness_among_neighbours(engine, 0, engine.n)
        if len(engine.model.demes) > 1 or isinstance(selection, SelectionByDeme):
            return np.fromiter(map(self._of, range(engine.n)), float, engine.n)
        return engine.census.by_agent(engine.census.fitness())

    def _of(self, agent: int) -> float:
        engine = self.engine
        if (selection := engine.model._selection_in(deme := engine.deme_of(agent))) is None:
            return 1.0
        if selection._by_attribute:
            return float(selection._fitness(np.float64(self.attribute(agent)), None, engine.model.scale))  # type: ignore[arg-type]
        if census.plays_neighbours(engine):
            return census.fitness_among_neighbours(engine, agent, agent + 1).item()
        return engine.census_of(deme).fitness_of(agent)

    def _mean(self) -> float:
        engine, selection = self.engine, self.engine.model.selection
        assert selection is not None
        if (selection._by_attribute and not isinstance(selection, SelectionByDeme)) or census.plays_neighbours(engine):
            return float(self._of_everyone().mean())
        if selection._by_type_alone or not engine.model.demes:
            return engine.census.mean_fitness()
        return sum(size * self._mean_in(deme) for deme, size in enumerate(engine.sizes.tolist()) if size) / engine.n

    def _mean_in(self, deme: int) -> float:
        engine = self.engine
        if (selection := engine.model._selection_in(deme)) is None:
            return 1.0
        if not selection._by_attribute:
            return engine.census_of(deme).mean_fitness()
        strengths = np.fromiter(map(self.attribute, engine.members(deme)), float)
        return float(selection._fitness(strengths, np.ones(len(strengths)), engine.model.scale).mean())

    def attribute(self, agent: int) -> float:
        selection = self.engine.model._selection_in(self.engine.deme_of(agent))
        assert selection is not None
        carriers = self.engine.carriers
        carrier = self._roster.everyone()[agent if carriers is None else carriers.item(agent)]
        name = selection._strengths
        if name == "fitness" and not has_own_fitness(self.agent_class):
            raise InputError(FITNESS_UNDECLARED)
        if name not in carrier.__dict__ and not hasattr(self.agent_class, name):
            raise InputError(f"{selection._symbol} names the attribute {name!r}, which agent {agent} does not have")
        return selection._checked(getattr(carrier, name), name)

    def attributes(self) -> np.ndarray:
        """Everyone's `attribute`. Plain numbers are read at once, and checked by their extremes."""
        selection, n = self.engine.model.selection, self.engine.n
        assert selection is not None
        if is_compiled(self.agent_class):
            # Binding a class anew costs as much as thousands of births, so a step keeps to its own calls.
            calls = self.engine.calls if self.engine.is_stepping else None
            if (values := (calls or Calls(self.engine, self._roster)).strengths(selection)) is not None:
                return values
        if selection._strengths != "fitness" or has_own_fitness(self.agent_class):
            with suppress(AttributeError, ValueError):
                values = np.array([*map(operator.attrgetter(selection._strengths), self._roster.everyone())])
                if values.dtype.kind in "iuf" and values.shape == (n,):
                    values = values if self.engine.carriers is None else values[self.engine.carriers]
                    for extreme in (values.min(), values.max()):
                        selection._checked(extreme.item(), selection._strengths)
                    return values.astype(float)
        return np.fromiter(map(self.attribute, range(n)), float, n)
