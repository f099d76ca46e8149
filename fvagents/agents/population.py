"""The Mesa model."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from html import escape
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import mesa
import numpy as np
import pandas as pd
from mesa.agent import AgentSet
from numpy.typing import ArrayLike

import fvagents
from fvagents._support.checks import Seed, seed_from
from fvagents._support.errors import InputError, NotStarted
from fvagents._support.interrupts import interrupts
from fvagents.agents import running
from fvagents.agents.deme import Deme, Demes
from fvagents.agents.fitness import check_selection
from fvagents.agents.history import Collect, History, agent_rows
from fvagents.agents.individual import FIXED_SIZE, Individual, overridable
from fvagents.agents.mesa_versions import MesaModel
from fvagents.agents.roster import Roster, may_differ_by_place, model_for
from fvagents.agents.savepoint import Savepoint
from fvagents.agents.traits import Traits
from fvagents.engines import individuals
from fvagents.engines.control import timeline
from fvagents.engines.control.goal import LOST, Goal
from fvagents.engines.control.simulation import Simulation
from fvagents.engines.engine import Engine
from fvagents.engines.readings import ASKER, STATE, TIME, note
from fvagents.forces.mutation import InfiniteAlleles, Mutation
from fvagents.forces.recombination import Recombination
from fvagents.forces.selection import Selection
from fvagents.measure import Measure
from fvagents.model import units
from fvagents.model.changes import At
from fvagents.model.demes import Migration, Selections, Sizes
from fvagents.model.demography import DemesSource, Demography
from fvagents.model.description import Model
from fvagents.model.initial import Initial
from fvagents.model.units import Generations, Rate, Time
from fvagents.policies.base import Policy
from fvagents.policies.moran import Moran
from fvagents.state import random

if TYPE_CHECKING:
    from mesa.discrete_space import DiscreteSpace

    from fvagents.genealogy.queries import Genealogy

_MORAN = Moran()
_INFINITE_ALLELES = InfiniteAlleles()
_IMPOSED: ContextVar[dict[str, Any]] = ContextVar("imposed")


class Population(MesaModel):
    """A Mesa model of n individuals that copy one another and mutate, in exact continuous time.

    Time is in diffusion units, of n generations each: any two individuals copy one another at total rate 1, and each
    mutates at rate θ/2.

    Args:
        n: The number of individuals, at least 2; or a mapping of the names of demes to their sizes.
        theta: The mutation parameter θ = 2nu, for a chance u of a mutation in a generation, or `per_generation(u)`.
        policy: Who is replaced by whom: `Moran`, `LookDown`, `Urn`, `Sweepstakes`, `OnGraph` or your own `Policy`.
        mutation: What a mutant becomes, such as `InfiniteAlleles`, `FiniteAlleles` or `Effects`.
        selection: `Fitness`, `Fertility`, `Viability`, `Diploid`, `Game` or None; or a mapping of demes to those.
        recombination: A `Recombination` or None.
        initial: None for a neutral equilibrium; a mapping of types to counts; or n types in the agents' order.
            With demes it may be a mapping of each to its own counts or types.
        changes: A list of `At`, the changes to be made at set times.
        migration: M = 2nm, for a chance m that a parent comes from another deme, or `per_generation(m)`. It is one
            rate for every ordered pair of demes, `SteppingStones`, a mapping `{(source, dest): M}` or a networkx graph.
        demography: A demes file, a `demes.Graph` or a `Demography`, in place of `n` and `migration`.
        dt: The length of a step, in diffusion units or as `generations(g)`. After each step the history gets a row.
        genealogy: None, `"tree"` for the ancestry of the living, `"ancestors"` for each individual in it with its
            traits too, or `"full"` for every event.
        collect: More columns for the history: a mapping of names to functions of the population, or a list of
            the names of ready collectors and attributes.
        collect_agents: Columns for `agent_history`: a mapping of names to functions of an agent, or a list of
            attribute names.
        agent_class: A subclass of `Individual`.
        engine: `"events"` visits every event, `"leap"` jumps each step exactly, and `"auto"` takes the cheaper.
        rng: A seed or a NumPy generator. Without one a seed is drawn, and kept as `seed`.

    Example:
        >>> pop = fv.Population(1000, theta=2, genealogy="tree", dt=0.5, rng=1).run(until=2)
        >>> pop.history.t.tolist()
        [0.0, 0.5, 1.0, 1.5, 2.0]
        >>> len(pop.agents), pop.genealogy.founders_left()
        (1000, 1)
    """

    #: What ended the last run: `"until"`, `"fixation"`, `"reached"`, `"out_of_reach"`, `"events"`, `"stop"`,
    #: `"running"` or `"interrupt"`.
    stopped_by: str | None

    def __init__(
        self,
        n: Sizes | None = None,
        theta: Rate | None = None,
        *,
        policy: Policy = _MORAN,
        mutation: Mutation = _INFINITE_ALLELES,
        selection: Selections = None,
        recombination: Recombination | None = None,
        initial: Initial = None,
        changes: Sequence[At] = (),
        migration: Migration = None,
        demography: "DemesSource | Demography | None" = None,
        dt: Time = 1.0,
        genealogy: Literal["tree", "ancestors", "full"] | None = None,
        collect: Collect = None,
        collect_agents: Collect = None,
        agent_class: type[Individual] = Individual,
        engine: Literal["auto", "events", "leap"] = "auto",
        rng: Seed = None,
    ) -> None:
        model = Model(
            n=n,
            theta=theta,
            policy=policy,
            mutation=mutation,
            selection=selection,
            recombination=recombination,
            initial=initial,
            changes=changes,
            migration=migration,
            demography=demography,
        )
        settings: dict[str, Any] = {
            "dt": dt,
            "genealogy": genealogy,
            "collect": collect,
            "collect_agents": collect_agents,
            "agent_class": agent_class,
            "engine": engine,
        }
        start(self, model, **settings | _IMPOSED.get({}), rng=rng)
        self._collect()

    def _assemble(self, simulation: Simulation, collector: mesa.DataCollector, agent_class: type[Individual]) -> None:
        """Everything around the simulation but Mesa's part, for a new population or a stored one."""
        self._simulation, self._engine = simulation, simulation.engine
        self._roster = Roster(self, simulation, agent_class, steps_agents=type(self).step is Population.step)
        self._genealogy: Genealogy | None = None
        self.stopped_by, self.datacollector = None, collector
        simulation.may_leap(simulation.model)

    def _read(self, what: int) -> Engine:
        """The engine, whose TIME or STATE is about to be read."""
        try:
            engine = self._engine
        except AttributeError:
            raise NotStarted(
                "the population is read before it has started: by a subclass before super().__init__, or by a "
                "mutation function in the past of the default start, which you can leave out by giving initial"
            ) from None
        if ASKER.get() is not None:
            note(engine, what)
        return engine

    # Settings

    @overridable
    def model(self) -> Model:
        """The description of the model in force."""
        return self._engine.model

    @property
    def n(self) -> int:
        """The number of individuals alive now."""
        engine = self._engine
        if engine.model._size_varies:
            note(engine, STATE)
        return engine.n

    def resize(self, n: Sizes) -> None:
        """Change the size now. A uniform part survives a shrinking, and each newcomer copies a uniform old member.

        Args:
            n: The new size, or a mapping of some of the demes to their new sizes.

        Example:
            >>> pop = fv.Population(1000, theta=2, rng=1)
            >>> pop.resize(50)
            >>> pop.n, len(pop.agents)
            (50, 50)
        """
        with interrupts:
            self._simulation.resize(n, self._roster.listener())

    @overridable
    def demes(self) -> Mapping[Hashable, Deme]:
        """The demes that exist now, by name. It is empty for one population."""
        self._read(STATE)
        return Demes(self._roster)

    @property
    def migration(self) -> Migration:
        """The migration in force: one rate M, or M by (source, dest). It can be changed between steps."""
        if "migration" in vars(self):
            return vars(self)["migration"]
        return self._engine.migration

    @migration.setter
    def migration(self, migration: Migration) -> None:
        # Without demes the name is free for a subclass's own use.
        if type(self) is not Population and not (hasattr(self, "_engine") and self._engine.model.demes):
            self.__dict__["migration"] = migration
        else:
            self._simulation.change(migration=migration)

    @property
    def theta(self) -> float:
        """The mutation parameter θ. It can be changed between steps."""
        return self._engine.model.theta

    @theta.setter
    def theta(self, theta: Rate) -> None:
        if units.rate("theta", theta, 2 * self._engine.model.scale) != self.theta:
            self._simulation.change(theta=theta)

    @property
    def selection(self) -> Selections:
        """The selection in force, which may be a mapping by deme. It can be changed between steps."""
        model = self._engine.model
        return dict(model._unconverted["selection"]) if "selection" in model._unconverted else model.selection

    @selection.setter
    def selection(self, selection: Selections) -> None:
        check_selection(self._roster.agent_class, selection)
        # The same function may answer differently now, so setting it again drops what it said before.
        known = selection is None or (isinstance(selection, Selection) and not selection._calls_user)
        if not (known and selection == self.selection):
            self._simulation.change(selection=selection)

    @property
    def policy(self) -> Policy:
        """The policy, which says who is replaced by whom."""
        return self._engine.model.policy

    @overridable
    def grid(self) -> "DiscreteSpace":
        """The Mesa space of an `OnGraph` policy, with the agents in their cells. Mesa's renderers look for it here."""
        if (places := self._roster.places) is None:
            raise AttributeError("a population has a grid only under OnGraph with a Mesa grid or network")
        places.occupy(self.individuals)
        return places.space

    @property
    def mutation(self) -> Mutation:
        """The mutation model."""
        return self._engine.model.mutation

    @property
    def recombination(self) -> Recombination | None:
        """The recombination, if there is any."""
        return self._engine.model.recombination

    @property
    def dt(self) -> float:
        """The length of a step, in diffusion units. It can be changed between steps."""
        return self._simulation.clock.dt

    @dt.setter
    def dt(self, dt: Time) -> None:
        self._simulation.change_dt(dt)
        self._report_in_units_of(dt)

    @property
    def seed(self) -> int:
        """The seed that gives this run again."""
        return self._engine.seed

    @property
    def engine(self) -> str:
        """Which engine has run: `"events"`, `"leap"` or `"events+leap"`. Before the first step, the one asked for."""
        return "+".join(sorted(self._simulation.engines_used)) or self._simulation.engine_asked

    @property
    def _intervened(self) -> bool:
        """Whether a type, `theta` or `selection` has ever been changed by hand."""
        return self._engine.intervened

    def stream(self, key: str | float) -> np.random.Generator:
        """A new random generator. Drawing from it leaves the population's path as it is.

        Args:
            key: A name for the stream. Its numbers depend only on this and the seed.
        """
        return random.generator(self.seed, f"stream/{key}")

    # The present

    @property
    def t(self) -> float:
        """The time, in diffusion units."""
        try:
            return self._read(TIME).t
        except NotStarted:
            return 0.0

    @overridable
    def generation(self) -> float:
        """The time, in generations."""
        if not hasattr(self, "_engine"):
            return 0.0
        self._engine.model._check_generations("the time")
        return units.generation_of(self.t, self._engine.model.scale)

    @property
    def k(self) -> int:
        """The number of types present."""
        return self._read(STATE).k

    @property
    def heterozygosity(self) -> float:
        """The chance that two different individuals differ in type."""
        return self._read(STATE).heterozygosity

    @property
    def mean_fitness(self) -> float:
        """The mean of the agents' `fitness`."""
        return self._roster.fitnesses.mean()

    @overridable
    def fitnesses(self) -> np.ndarray:
        """A snapshot of every agent's `fitness`."""
        return self._roster.fitnesses.of_everyone()

    @overridable
    def traits(self) -> Traits:
        """Each `Trait` of the agents as an array, by index. It may be written, and holds until the next step."""
        return self._traits

    @property
    def _traits(self) -> Traits:
        return Traits(self._read(STATE))

    def measure_of(self, name: str) -> Measure:
        """A snapshot of the empirical measure of a trait.

        Args:
            name: The name of a `Trait`. The values of an array become tuples.
        """
        return self._traits.measure(name)

    @property
    def births(self) -> int:
        """The number of replacements played so far. A leap plays only those that matter."""
        return self._read(STATE).births

    @property
    def types(self) -> np.ndarray:
        """A read-only snapshot of every agent's type."""
        return self._read(STATE).census.types_by_agent()

    @property
    def measure(self) -> Measure:
        """A snapshot of the empirical measure."""
        return self._read(STATE).census.measure()

    @property
    def genealogy(self) -> "Genealogy":
        """The ancestry of the living, which follows the population as it runs."""
        self._read(STATE)
        if self._genealogy is None:
            if self._simulation.source is None:
                raise InputError('this population keeps no genealogy; build it with genealogy="tree" or "full"')
            from fvagents.genealogy.queries import Genealogy

            self._genealogy = Genealogy(self._simulation.source, self)
        return self._genealogy

    @property
    def history(self) -> pd.DataFrame:
        """One row for time 0, and one for each step."""
        return self.datacollector.get_model_vars_dataframe()

    @property
    def agent_history(self) -> pd.DataFrame:
        """One row for each agent and step: `t`, `agent` (its index) and the columns of `collect_agents`."""
        collector = self.datacollector
        if not collector.agent_reporters:
            raise InputError("this population collects nothing from its agents; build it with collect_agents=[...]")
        if isinstance(collector, History):
            return pd.DataFrame(agent_rows(collector))
        return collector.get_agent_vars_dataframe()

    # Agents, which are made when first asked for

    @property
    def individuals(self) -> tuple[Individual, ...]:
        """The agents by index. Unlike `agents`, it takes no time to index."""
        self._read(STATE)
        return self._roster.caught_up()

    @property
    def agents(self) -> AgentSet:
        """The agents, as Mesa's `AgentSet`."""
        _ = self.individuals
        return super().agents

    @property
    def agents_by_type(self) -> dict[type, AgentSet]:
        """The agents by their class, as in Mesa. For their types, see `types` and `measure`."""
        _ = self.individuals
        return super().agents_by_type

    @property
    def agent_types(self) -> list[type]:
        """The one class of the agents, in a list as in Mesa."""
        return [self._roster.agent_class]

    def register_agent(self, agent: mesa.Agent) -> None:
        """Called by Mesa for each new agent. It refuses any that the population did not make.

        Args:
            agent: The agent that is being made.
        """
        self._roster.admit(agent)
        super().register_agent(agent)

    def remove_all_agents(self) -> None:
        """Refused, because the population makes and removes its own agents."""
        raise InputError(FIXED_SIZE)

    # Running

    def step(self) -> None:
        """Advance the time by `dt`, and add a row to the history."""
        simulation, roster = self._simulation, self._roster
        if simulation.stepping:
            raise InputError("a step cannot start within another, as from a hook or a collector")
        if isinstance(self.datacollector, History):
            self.datacollector.check_room(1)
        with interrupts:
            simulation.stepping = True
            try:
                try:
                    ending = simulation.step(roster.listener)
                finally:
                    roster.settle()
                if ending != LOST:
                    self._collect()
            finally:
                simulation.stepping = False

    def _collect(self) -> None:
        self.datacollector.collect(self)
        # Mesa's own collector keeps views of the traits that are arrays, so the run goes on in a copy of them.
        if not isinstance(self.datacollector, History) and self._engine.layout:
            individuals.rearrange(self._engine, slice(None))

    def run(
        self,
        until: Time | None = None,
        stop: running.Stop = None,
        *,
        surviving: Hashable | None = None,
        events: int | None = None,
        after_step: running.Watcher | None = None,
    ) -> Self:
        """Take steps until the time is exactly `until`, or `stop` is met.

        A stop makes `running` false, and a hook may do so too. `stopped_by` says what ended the run.

        Args:
            until: The time at which to end, in diffusion units or as `generations(g)`. A stop rule may stand for it.
                With a demography it is by default the present.
            stop: `"fixation"` ends the run at the very event that leaves one type, and `Reaches(type, frequency)` at
                the one that reaches the frequency. A `function(population)` ends it after the first step at which it
                is true.
            surviving: A type. The run then has its law given that this type is present at its end. A try in which it
                is lost goes back to the state at this call, and leaves no trace.
            events: End the run at the last of this many more jumps: replacements, mutations, recombinations and
                introductions, whether or not they change a type.
            after_step: A `function(population)` that is called after every step. With `surviving` it sees only the try
                that is kept, and must not change the population.

        Returns:
            The population itself.

        Example:
            >>> pop = fv.Population(100, theta=0, initial={"A": 99, "a": 1}, rng=1).run(stop="fixation", surviving="a")
            >>> pop.measure.to_dict(), pop.stopped_by
            ({'a': 100}, 'fixation')
        """
        goal = check_run(self, until, stop, surviving, events)
        self._report_in_units_of(until)
        running.run(self, goal, after_step, lambda: Savepoint(self, standard_attributes()))
        return self

    def introduce(self, type: Hashable, deme: Hashable | None = None) -> None:
        """Give a type to one individual, chosen uniformly. If it had another, its `on_mutation` is called.

        Args:
            type: The type.
            deme: The deme to choose from. By default it is the whole population.

        Example:
            >>> pop = fv.Population(100, theta=0, initial={"wild": 100}, rng=1)
            >>> pop.introduce("mutant")
            >>> pop.measure.to_dict()
            {'mutant': 1, 'wild': 99}
        """
        if type is None:
            raise InputError("introduce needs a type; got None")
        self._roster.set_type(timeline.carrier_for(self._engine, type, deme), type)

    def reproduce(self, parents: ArrayLike, victims: ArrayLike) -> None:
        """Make births now, all at once. Call it between steps, or from an agent's `step`.

        All parents are read before any victim is replaced, so a victim may be a parent, even its own.

        Args:
            parents: The index of one parent, or of one for each victim.
            victims: The index of one agent, or of several different ones.

        Example:
            >>> pop = fv.Population(3, theta=0, initial=["a", "b", "c"])
            >>> pop.reproduce([0, 1], [1, 0])
            >>> pop.types.tolist()
            ['b', 'a', 'c']
        """
        self._roster.reproduce(parents, victims)

    def _report_in_units_of(self, *times: object) -> None:
        """A run that is given in generations has them in its history, unless a subclass means another thing by them."""
        is_own = "generation" in vars(self) or not isinstance(type(self).generation, overridable)
        if Generations in map(type, times) and isinstance(self.datacollector, History) and not is_own:
            self.datacollector.count_generations(self._engine.model.scale)

    # Storing and showing

    def save(self, path: str | PathLike[str]) -> None:
        """Write a checkpoint, from which `fvagents.load` continues bit for bit.

        Args:
            path: The file to write. It is replaced whole or not at all.
        """
        fvagents.save(self, path)

    def _summary(self) -> dict[str, str]:
        return {
            "n": f"{self.n:,}",
            "theta": f"{self.theta:g}",
            "model": ", ".join(type(rule).__name__ for rule in self._engine.model._rules),
            "t": f"{self.t:g}",
            "types": f"{self.k:,}",
            "heterozygosity": f"{self.heterozygosity:.4f}",
            "engine": self.engine,
            "seed": str(self.seed),
        }

    def __repr__(self) -> str:
        words = "; ".join(f"{name} {text}" for name, text in self._summary().items())
        return f"<{type(self).__name__} {words}>"

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><th>{name}</th><td>{escape(text)}</td></tr>" for name, text in self._summary().items())
        return f"<p><b>{escape(type(self).__name__)}</b></p><table>{rows}</table>{self.measure._repr_html_()}"


# What the package's later layers use. These are functions so that they take no name from a user's subclass.

AnyPopulation = TypeVar("AnyPopulation", bound=Population)


def start(
    population: AnyPopulation,
    model: Model,
    dt: Time,
    genealogy: str | None,
    collect: Collect,
    collect_agents: Collect,
    agent_class: type[Individual],
    engine: str,
    rng: Seed,
    simulate: Callable[..., Simulation] = Simulation.start,
) -> AnyPopulation:
    """Bring a blank population to time 0, but for its first row. Replicates that come this way can share one model."""
    history = History(collect, collect_agents)
    if "datacollector" in vars(population) and (collect or collect_agents):
        raise InputError("this population has a datacollector of its own; put collect and collect_agents in that")
    model = model_for(agent_class, model)
    scatters = may_differ_by_place(agent_class, model)
    simulation = simulate(model, seed_from(rng), dt, engine, genealogy, scatters)
    # A mutant of time 0 must be made as the founder that it was, for its hook to change it.
    has_mutant = any(change.t == 0 and change.introduce is not None for change in model.changes)
    if not (founders_first := has_mutant and agent_class.on_mutation is not Individual.on_mutation):
        simulation.timeline.make_due(simulation.engine)
    population._assemble(simulation, vars(population).get("datacollector", history), agent_class)
    population._start_mesa(simulation.engine.seed)
    if simulation.source is not None:
        simulation.source.founders = simulation.engine.identities
    if population._roster.wanted_at_once:
        population._roster.everyone()
    if founders_first:
        simulation.timeline.make_due(simulation.engine, population._roster.listener())
    timed = model._unconverted.get("changes", ())
    if model.demography is not None:
        population._report_in_units_of(units.generations(1))
    population._report_in_units_of(dt, *(time for change in timed for time in (change.t, change.every)))
    return population


@contextmanager
def imposing(settings: dict[str, Any]) -> Iterator[None]:
    """Have populations built with these settings in place of their own, as by a factory that does not take them."""
    # This builds a population once, which must be a plain one.
    standard_attributes()
    token = _IMPOSED.set(settings)
    try:
        yield
    finally:
        _IMPOSED.reset(token)


def simulation_of(population: Population) -> Simulation:
    return population._simulation


def roster_of(population: Population) -> Roster:
    return population._roster


def check_run(population: Population, until: object, stop: object, surviving: object, events: object = None) -> Goal:
    """Refuse a run that cannot be made, and else say what it waits for."""
    may_set_types = bool(population._roster.hooks) or type(population).step is not Population.step
    return running.checked_goal(population, population._simulation, until, stop, surviving, events, may_set_types)


def around(
    simulation: Simulation, history: History, agent_class: type[Individual], population_class: type[AnyPopulation]
) -> AnyPopulation:
    """A population around a simulation that is under way, made without calling its class's `__init__`."""
    population = object.__new__(population_class)
    population._assemble(simulation, history, agent_class)
    population._start_mesa(simulation.engine.seed)
    return population


@cache
def standard_attributes() -> frozenset[str]:
    """The attributes that every population has under this version of Mesa. Any others are the user's."""
    return frozenset(vars(Population(2, 0, initial=[0, 0], rng=0)))
