"""A view of one deme."""

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
from mesa.agent import AgentSet

from fvagents._support.errors import InputError
from fvagents.agents.roster import Roster
from fvagents.agents.traits import NoSuchName
from fvagents.engines.census import Census
from fvagents.engines.readings import STATE, note
from fvagents.measure import Measure


class Deme:
    """One deme of a population, which follows it as it runs. Get one as `population.demes[name]`.

    Example:
        >>> pop = fv.Population({"north": 30, "south": 20}, 0, initial={"north": {"a": 30}, "south": {"b": 20}})
        >>> south = pop.demes["south"]
        >>> south.n, south.measure.to_dict(), south.agents[0].deme
        (20, {'b': 20}, 'south')
    """

    def __init__(self, roster: Roster, name: Hashable) -> None:
        #: Its name.
        self.name = name
        self._roster, self._number = roster, roster.engine.model.demes[name]

    @property
    def indices(self) -> range:
        """Its agents' indices now. A change of any deme's size may move them."""
        note(self._roster.engine, STATE)
        return self._roster.engine.members(self._number)

    @property
    def n(self) -> int:
        """The number of its members now, which is 0 once it has ended."""
        return len(self.indices)

    @property
    def types(self) -> np.ndarray:
        """A read-only snapshot of its members' types."""
        return self._census.types_by_agent()

    @property
    def measure(self) -> Measure:
        """A snapshot of its empirical measure."""
        return self._census.measure()

    @property
    def agents(self) -> AgentSet:
        """Its present members, as Mesa's `AgentSet`."""
        members = self.indices
        return AgentSet(self._roster.caught_up()[members.start : members.stop], self._roster.population.random)

    @property
    def _census(self) -> Census:
        if not self.n:
            raise NoSuchName(f"the deme {self.name!r} has ended")
        return self._roster.engine.census_of(self._number)

    def __repr__(self) -> str:
        return f"<Deme {self.name!r} of {self.n:,}>"


class Demes(Mapping[Hashable, Deme]):
    """The demes that exist now, by name."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    def __getitem__(self, name: Hashable) -> Deme:
        try:
            self._roster.engine.living_deme(name, "demes[...]")
        except InputError as error:
            raise NoSuchName(str(error)) from None
        return Deme(self._roster, name)

    def __iter__(self) -> Iterator[Hashable]:
        engine = self._roster.engine
        return iter([name for name, number in engine.model.demes.items() if engine.members(number)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))
