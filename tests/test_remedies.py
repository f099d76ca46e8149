"""Every refusal that gives a remedy is met, and then the remedy is followed and must run.

A row of the table is the remedy's words, a line `-` that is refused with them, and a line `+` for each way of following
them. A row's lines share their variables and an empty folder.
"""

import ast
import copy
import dataclasses
import functools
import pickle
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import cloudpickle
import mesa
import msprime
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from mesa.discrete_space import CellAgent, Network, OrthogonalMooreGrid
from scipy import io, sparse, stats
from typer.testing import CliRunner

import fvagents as fv
from fvagents._support.resources import memory_share
from fvagents.cli import app
from fvagents.cli.startup import single_scenario
from fvagents.scenarios.files import read_entries, ready_scenarios

MODELS = """
so leave theta out
- run(mutation=RateMutation([[0, 1], [1, 0]]))
+ run(theta=None, mutation=RateMutation([[0, 1], [1, 0]]))
theta is needed: give θ = 2nu, or per_generation(u), or 0
- run(theta=None)
+ run(theta=2); run(theta=per_generation(0.01)); run(theta=0)
build the population with a FiniteAlleles or MatrixMutation
- pop().selection = Fitness([1, 2])
+ p = pop(mutation=TWO); p.selection = Fitness([1, 2]); p.run(1)
+ p = pop(mutation=MatrixMutation([[0, 1], [1, 0]])); p.selection = Fitness([1, 2]); p.run(1)
+ p = pop(); p.selection = Fitness(lambda x: 1 + x); p.run(1)
build the population with those types, as by initial=
- pop(theta=0).selection = Fitness([1, 2])
+ p = pop(theta=0, initial={0: 10}); p.selection = Fitness([1, 2]); p.run(1)
+ p = pop(theta=0); p.selection = Fitness(lambda x: 1 + x); p.run(1)
to turn selection off give Fitness(1)
- p = pop(mutation=Effects(0.1)); p.selection = None
+ p.selection = Fitness(1); p.run(1)
use that unit
- run(policy=Sweepstakes(alpha=1.5), dt=G(1))
+ run(policy=Sweepstakes(alpha=1.5), dt=0.1)
so give neither beside it
- run(demography=DEMES)
+ run(n=None, demography=DEMES)
use paired=False
- run(n=AB, migration=1, mutation=TWO, selection=Diploid([[0, 1], [1, 0]], paired=True))
+ run(n=AB, migration=1, mutation=TWO, selection=Diploid([[0, 1], [1, 0]], paired=False))
use Moran or Urn, or paired=False
- pairs = Diploid([[0, 1], [1, 0]], paired=True); run(policy=LookDown(), mutation=TWO, selection=pairs)
+ run(policy=Moran(), mutation=TWO, selection=pairs); run(policy=Urn(), mutation=TWO, selection=pairs)
+ run(policy=LookDown(), mutation=TWO, selection=Diploid([[0, 1], [1, 0]], paired=False))
give initial.to_dict() or initial.to_numpy()
- x = pd.Series([1, 1], [3, 5]); run(n=2, initial=x)
+ run(n=2, initial=x.to_dict()); run(n=2, initial=x.to_numpy())
If its values are the individuals' types, give initial.to_numpy()
- x = pd.Series([4, 5], ["a", "b"]); run(n=2, initial=x)
+ run(n=2, initial=x.to_numpy())
give theta, selection, migration, n or introduce
- At(0.1)
+ run(n=AB, migration=1, changes=[At(0.1, theta=0, selection=None, migration=2, n={"a": 3}, introduce="x")])
or a mapping of demes to selections without deme=
- At(0.1, selection={"a": None}, deme="a")
+ run(n=AB, migration=1, changes=[At(0.1, selection={"a": None}), At(0.2, selection=None, deme="a")])
so change it in an At that names no deme
- At(0.1, theta=2, deme="a")
+ run(n=AB, migration=1, changes=[At(0.1, theta=2)])
use a longer every
- run(changes=[At(0, theta=2, every=1e-12)])
+ run(changes=[At(0, theta=2, every=0.1)])
steps; use a longer dt
- run(dt=1e-12)
+ run(dt=0.1)
but there are no demes; give n={name: size}
- run(changes=[At(0, introduce="x", deme="a")])
+ run(n={"a": 10}, changes=[At(0, introduce="x", deme="a")])
or a mapping of demes to sizes without deme=
- run(n=AB, migration=1, changes=[At(0.1, n={"a": 3}, deme="a")])
+ run(n=AB, migration=1, changes=[At(0.1, n=3, deme="a"), At(0.2, n={"a": 4})])
with demes a new size needs its deme, as in {'a': 3}
- p = pop(n=AB, migration=1); p.resize(3)
+ p.resize({"a": 3}); p.run(1)
migration needs demes; give n={name: size}
- run(migration=1)
+ run(n=AB, migration=1); run(n=AB, migration=SteppingStones(1))
selection by deme needs demes; give n={name: size}
- run(selection={})
+ run(n={"a": 10}, selection={"a": None})
give initial, or more migration
- run(n=AB)
+ run(n=AB, initial={0: 10}); run(n=AB, migration=1)
use epochs of constant size
- run(n=None, demography=demes_file(", {end_time: 0, end_size: 20}", 10**9))
+ run(n=None, demography=demes_file(", {end_time: 0, start_size: 20}", 10**9), initial={0: 10})
not UTF-8 text; save it as UTF-8
- text = demes_file().read_text(); Path("d.yaml").write_text(text, "utf-16"); run(n=None, demography="d.yaml")
+ run(n=None, demography=write("d.yaml", text))
past mutations would need about
- with memory(1e6): pop(theta=1e5)
+ with memory(1e6): pop(theta=1e5, initial={0: 10})
this model's start was not recorded; give initial
- model = pop(n=1001, initial=[0] * 1001).model._brief(); Population(**model.arguments())
+ Population(**model.arguments() | {"initial": {0: 1001}}, rng=1).run(0.01)
start a new population with initial=population.types, or use the leap
- p = run(n=1000, theta=0, dt=1e12, until=1e12); p.run(events=1)
+ pop(n=1000, theta=0, initial=p.types).run(events=1); p.run(2e12)
"""

FORCES = """
Brownian has no jumps for mutate() to draw; give it the new type
- p = pop(**MOVING); p.individuals[0].mutate()
+ p.individuals[0].mutate(1.5); p.run(1)
whose types have no parts; leave it out
- run(**MOVING, recombination=Recombination(1, lambda x, y, rng: x))
+ run(**MOVING)
needed; let it act at fixed times, with every
- Own = type("Own", (Policy,), {"choose": lambda *_: (0, 1)}); run(**MOVING, policy=Own())
+ Own.every = G(1); run(**MOVING, policy=Own())
attribute or pairs; give such a function, or use WrightFisher()
- w = Fertility(lambda x, m: 1, bounds=(0, 1), frequency_dependent=True); run(**MOVING, selection=w)
+ run(**MOVING, selection=Fitness(abs)); run(**MOVING, selection=w, policy=WrightFisher())
; use Moran()
- run(**MOVING, selection=Fitness(abs), policy=OnGraph("ring", "death-birth"))
+ run(**MOVING, selection=Fitness(abs), policy=Moran())
act in the agents' step, or use WrightFisher()
- Born = agents(on_birth=lambda self, parent: None); run(**MOVING, agent_class=Born)
+ run(**MOVING, agent_class=agents(step=lambda self: None)); run(**MOVING, agent_class=Born, policy=WrightFisher())
read it between steps, or use WrightFisher()
- p = pop(**MOVING); p.selection = w = Fitness(lambda x: p.k); p.run(1)
+ p = pop(**MOVING); k = p.k; p.selection = Fitness(lambda x: k); p.run(1)
+ p = pop(**MOVING, policy=WrightFisher()); p.selection = w; p.run(1)
so none can fix, spread or survive; give until, or a function
- pop(**MOVING).run(stop="fixation")
+ pop(**MOVING).run(until=1); pop(**MOVING).run(stop=lambda p: p.types.max() > 1)
and Brownian has no end of them; use "tree"
- run(**MOVING, genealogy="full")
+ run(**MOVING, genealogy="tree")
there are no mutations to count; use mode="branch"
- tree(**MOVING).site_frequency_spectrum()
+ tree(**MOVING).site_frequency_spectrum(mode="branch")
so a sample takes no surviving and no genome; leave it out
- draw(**MOVING, genome=GENOME)
+ draw(**MOVING)
depends on that; give initial, such as
- draw(**MOVING, selection=(w := Fertility(lambda x: x > 0, bounds=(0, 1))), until=1)
+ draw(**MOVING, selection=w, until=1, initial={0.0: 10})
To have only those types, give FiniteAlleles, or initial and theta=0
- w = Fitness({"a": 1, "b": 2}); run(theta=20, selection=w, initial={"a": 10})
+ run(selection=w, mutation=FiniteAlleles({"a": 0.5, "b": 0.5})); run(theta=0, selection=w, initial={"a": 10})
Give that type one, or have only those types by initial or FiniteAlleles
- w = Fitness({"a": 1, "b": 2}); run(theta=0, selection=w)
+ run(selection=w, mutation=FiniteAlleles({"a": 0.5, "b": 0.5})); run(theta=0, selection=w, initial={"a": 10})
To have only those types, build the population with FiniteAlleles, or with initial and theta=0.
- w = Fitness({"a": 1, "b": 2}); \
run(theta=20, selection=w, initial={"a": 10}, mutation=KernelMutation(lambda x, rng: "c"))
+ run(selection=w, mutation=FiniteAlleles({"a": 0.5, "b": 0.5})); run(theta=0, selection=w, initial={"a": 10})
+ run(theta=0, selection=Fitness({"aa": 1, "ab": 2, "bb": 1}, diploid=True), initial={"a": 5, "b": 5})
to select by an attribute, name it, as in Fitness("size")
- run(agent_class=Sized, selection=Fitness(lambda a: a.size))
+ run(agent_class=Sized, selection=Fitness("size"))
It is given a type, not an agent
- run(agent_class=Sized, theta=0, initial={"x": 10}, selection=Fertility(lambda a: a.size, bounds=(0, 2)))
+ run(agent_class=Sized, theta=0, initial={"x": 10}, selection=Fitness("size"))
for other types give initial
- kernel = KernelMutation(lambda x, rng: (x[0] + 1, x[1])); run(theta=20, mutation=kernel)
+ run(theta=20, mutation=kernel, initial={(0, 0): 10})
with theta=0 or a mutation model that makes only those
- crossing = Recombination(50, lambda x, y, rng: (x[0], y[1])); run(recombination=crossing)
+ run(theta=0, recombination=crossing, initial={(0, 0): 5, (1, 1): 5})
sigma failed on the type
- sigma = Fertility(lambda x: {"a": 0, "b": 1}[x], bounds=(0, 1)); run(selection=sigma)
+ run(selection=sigma, mutation=FiniteAlleles({"a": 0.5, "b": 0.5}), initial={"a": 10})
unless they are named, as in FiniteAlleles({"a": 0.5, "b": 0.5})
- w = Fitness(lambda x: {"a": 1, "b": 2}[x]); run(selection=w, mutation=FiniteAlleles([0.5, 0.5]))
+ run(selection=w, mutation=FiniteAlleles({"a": 0.5, "b": 0.5}))
Let it take that type
- run(selection=Fitness(lambda x: {0: 1}[x]), mutation=FiniteAlleles([0.5, 0.5]))
+ run(selection=Fitness(lambda x: {0: 1, 1: 2}[x]), mutation=FiniteAlleles([0.5, 0.5]))
must be a function(type, rng); got function(x)
- KernelMutation(lambda x: x + 1)
+ run(mutation=KernelMutation(lambda x, rng: x + 1))
must be a function(x, y, rng)
- Recombination(5, lambda x, y: x)
+ run(recombination=Recombination(5, lambda x, y, rng: x))
must be a function(rng, size)
- Effects(lambda rng: rng.random())
+ run(mutation=Effects(lambda rng, size: rng.random(size)))
without frequency_dependent=True, sigma must be a function(type)
- Fertility(lambda x, measure: 1, bounds=(0, 1))
+ run(selection=Fertility(lambda x, measure: 1, bounds=(0, 1), frequency_dependent=True))
or of two types with diploid=True
- Fitness(lambda x, y: 1)
+ run(selection=Fitness(lambda x, y: 1, diploid=True))
. For an asymmetric interaction use Game
- Fitness([[1, 2], [3, 4]])
+ run(mutation=TWO, selection=Game([[1, 2], [3, 4]]))
For an asymmetric interaction use Game
- Diploid([[1, 2], [3, 4]])
+ run(mutation=TWO, selection=Game([[1, 2], [3, 4]]))
for a discrete one use FiniteAlleles
- InfiniteAlleles(stats.bernoulli(0.5))
+ run(mutation=FiniteAlleles(stats.bernoulli(0.5).pmf([0, 1])))
For a list of chances use FiniteAlleles
- InfiniteAlleles([0.5, 0.5])
+ run(mutation=FiniteAlleles([0.5, 0.5]))
use FiniteAlleles or KernelMutation
- run(theta=20, mutation=InfiniteAlleles(lambda rng, size: rng.integers(2, size=size)))
+ run(theta=20, mutation=TWO); run(theta=20, mutation=KernelMutation(lambda x, rng: rng.integers(2)))
for chances that sum to 1 use MatrixMutation
- RateMutation([[0.9, 0.1], [0.5, 0.5]])
+ run(mutation=MatrixMutation([[0.9, 0.1], [0.5, 0.5]]))
goes by position, not by label; pass sigma.loc[types, types].to_numpy()
- types = ["a", "b"]; sigma = pd.DataFrame([[1, 2], [2, 4]], types, types); Diploid(sigma)
+ run(mutation=FiniteAlleles({"a": 0.5, "b": 0.5}), selection=Diploid(sigma.loc[types, types].to_numpy()))
so give bounds=(low, high)
- Fertility(lambda x: x)
+ run(selection=Fertility(lambda x: x, bounds=(0, 1)))
use it with diploid selection
- scenario(selection={"kind": "fertility", "sigma": {"shape": "heterozygote-advantage", "advantage": 1}}).run()
+ scenario(selection={"kind": "diploid", "sigma": {"shape": "heterozygote-advantage", "advantage": 1}}).run()
add an edge or a self-loop, or use update="death-birth"
- run(n=2, policy=OnGraph(nx.DiGraph([(0, 1)]), "birth-death"))
+ run(n=2, policy=OnGraph(nx.DiGraph([(0, 1), (1, 0)]), "birth-death"))
+ run(n=2, policy=OnGraph(nx.DiGraph([(0, 1), (1, 1)]), "birth-death"))
+ run(n=2, policy=OnGraph(nx.DiGraph([(0, 1)]), update="death-birth"))
its beta is the intensity; leave the game's out
- run(policy=Moran(Fermi(1)), mutation=TWO, selection=Game(np.eye(2), 0.5))
+ run(policy=Moran(Fermi(0.5)), mutation=TWO, selection=Game(np.eye(2)))
to compare; use a haploid Fitness or a Game
- run(policy=Moran(Fermi(1)), mutation=TWO, selection=Fertility([0, 1]))
+ for x in Fitness([1, 2]), Game(np.eye(2)): run(policy=Moran(Fermi(1)), mutation=TWO, selection=x)
needs finitely many types; give FiniteAlleles or theta=0
- game = Game(lambda x, others: others[x], players=3, bounds=(0, 2)); run(selection=game)
+ run(selection=game, mutation=TWO); run(selection=game, theta=0)
payoffs; use fewer types or fewer players
- game = Game(lambda x, others: 1, players=10, bounds=(1, 1)); run(n=20, theta=0, selection=game, initial=range(20))
+ run(n=20, theta=0, selection=game, initial=[0, 1] * 10)
for two players only; leave it out
- Game(max, payoffs="sum", players=3)
+ Game(max, players=3)
needs a well-mixed population; use Moran
- game = Game(lambda x, others: 1, players=3); run(policy=OnGraph("ring", Fermi(1)), mutation=TWO, selection=game)
+ run(policy=Moran(Fermi(1)), mutation=TWO, selection=game)
use a haploid Fitness, Fertility or a Game
- run(policy=OnGraph("ring"), mutation=TWO, selection=Viability([0, 1]))
+ for x in Fitness([1, 2]), Fertility([0, 1]), Game(np.eye(2)): run(policy=OnGraph("ring"), mutation=TWO, selection=x)
For a table of weights, pass networkx.DiGraph(table)
- table = np.ones((10, 10)); OnGraph(table)
+ run(policy=OnGraph(nx.DiGraph(table)))
Or give its width
- run(policy=OnGraph("grid"))
+ run(n=9, policy=OnGraph("grid")); run(policy=OnGraph({"kind": "grid", "width": 5}))
the urn needs parent-independent mutation
- run(policy=Urn(), mutation=Stepwise())
+ run(policy=Moran(), mutation=Stepwise()); run(policy=LookDown(), mutation=Stepwise())
is not defined in the urn; use Moran or LookDown
- run(policy=Urn(), mutation=TWO, selection=Fitness([1, 2]))
+ for x in Moran(), LookDown(): run(policy=x, mutation=TWO, selection=Fitness([1, 2]))
raise beta above -n/2
- run(policy=Urn(clock="semi-markov"), mutation=TWO, selection=Viability([-5, 0]))
+ run(policy=Urn(clock="semi-markov"), mutation=TWO, selection=Viability([-4.9, 0]))
"""

AGENTS = """
build it with genealogy="tree" or "full"
- pop().genealogy
+ run(genealogy="tree").genealogy; run(genealogy="full").genealogy
build it with collect_agents=[...]
- pop().agent_history
+ run(collect_agents=["type"]).agent_history
put collect and collect_agents in that
- Collecting(10, 1, collect=["births"])
+ Collecting(10, 1).run(1)
give the method itself, and not its name
- Counting(10, 1, collect=["count"])
+ Counting(10, 1, collect=[Counting.count]).run(1)
give a mapping of names to functions
- run(collect=[lambda p: 1, lambda p: 2])
+ run(collect={"a": lambda p: 1, "b": lambda p: 2})
collect['a'] must be a function(population)
- run(collect={"a": lambda: 1})
+ run(collect={"a": lambda population: 1})
stop must be a function(population)
- pop().run(stop=lambda: True)
+ pop().run(stop=lambda population: True)
needs demes; give n={name: size} or a demography
- run(collect=["fst"])
+ run(n=AB, migration=1, collect=["fst"]); run(n=None, demography=DEMES, collect=["fst"])
subclass Individual alone, or name it first among the bases
- run(n=9, policy=grid(), agent_class=agents(cell=None))
+ for bases in (Individual,), (Individual, CellAgent): run(n=9, policy=grid(), agent_class=type("Plant", bases, {}))
to move a type, set agent.type
- a, b, *_ = pop(n=9, policy=grid()).individuals; a.cell = b.cell
+ b.type = a.type; a.model.run(1)
reach the others from a hook or after construction
- run(agent_class=agents(__init__=lambda a, model: Individual.__init__(a, model) or model.individuals and None))
+ run(agent_class=agents(on_birth=lambda a, parent: a.model.individuals))
use plain attributes
- run(agent_class=agents(__slots__=("size",)))
+ run(agent_class=agents(size=1))
To replace one, set agent.type
- p = pop(); p.individuals[0].remove()
+ p.individuals[0].type = "new"; p.resize(9); p.run(1)
run a copy
- pop().run(1, after_step=lambda p: p.run(2))
+ pop().run(1, after_step=lambda p: copy.deepcopy(p).run(2))
give initial, or introduce a mutant
- p = pop(theta=0); p.run(stop="fixation")
+ pop(theta=0, initial={0: 5, 1: 5}).run(stop="fixation"); p.introduce("x"); p.run(stop="fixation")
give until as well
- p = pop(n=AB, theta=0, initial={"a": {0: 5}, "b": {1: 5}}); p.run(stop="fixation")
+ p.run(1, stop="fixation")
before the run ends. Put it in initial, or add changes=[At(0, introduce='x')]
- pop(theta=0).run(1, surviving="x")
+ pop(theta=0, initial={0: 9, "x": 1}).run(1, surviving="x")
+ pop(theta=0, changes=[At(0, introduce="x")]).run(1, surviving="x")
use genealogy="tree", or Moran()
- later = lambda **x: run(theta=0, initial={0: 5, 1: 5}, until=0.1, **x).run(0.2, surviving=1); \
later(policy=LookDown(), genealogy="full")
+ later(policy=LookDown(), genealogy="tree"); later(policy=Moran(), genealogy="full")
use changes=[At(...)], or a subclass's step
- pop(theta=0, initial={0: 5, 1: 5}, dt=0.1).run(1, surviving=1, after_step=lambda p: p.introduce(2))
+ pop(theta=0, initial={0: 5, 1: 5}, changes=[At(0.1, introduce=2, every=0.1)]).run(1, surviving=1)
+ Introducing(10, 0, initial={0: 5, 1: 5}, dt=0.1, rng=1).run(1, surviving=1)
change it from a hook or between steps
- p = pop(mutation=KernelMutation(lambda x, rng: p.introduce(7) or x), initial={0: 10}); p.run(5)
+ run(agent_class=agents(on_mutation=lambda a, old: setattr(a, "type", 7))).introduce(7)
use after_step, or At
- run(agent_class=agents(on_birth=lambda a, parent: a.model.resize(5)))
+ pop().run(1, after_step=lambda p: p.resize(5)); run(changes=[At(0.1, n=5)])
use engine="events" or "auto"
- run(engine="leap", genealogy="full")
+ run(engine="events", genealogy="full"); run(engine="auto", genealogy="full")
read population.types or population.measure
- with memory(1e6): (p := pop(n=3000, initial={0: 3000})).agents
+ with memory(1e6): p.types, p.measure
use genealogy="tree", a smaller n or a shorter run
- with memory(1e7): run(n=3000, genealogy="full")
+ with memory(1e7): run(n=3000, genealogy="tree"); run(genealogy="full"); run(n=3000, genealogy="full", until=1e-5)
make the policy again
- policy = OnGraph(space := Network(nx.cycle_graph(10))); space.remove_cell(space[0]); run(policy=policy)
+ run(n=9, policy=OnGraph(space))
Make its links tuples or frozen dataclasses
- chain = lambda link: functools.reduce(link, range(5000), None); \
run(agent_class=agents(on_mutation=lambda a, old: setattr(a, "past", chain(Link))), theta=20)
+ run(agent_class=agents(on_mutation=lambda a, old: setattr(a, "past", chain(lambda *link: link))), theta=2)
Give it another name, and pass selection=Fitness("that_name")
- run(agent_class=agents(fitness=property(lambda a: 1)), selection=Fitness(1))
+ run(agent_class=agents(vigour=property(lambda a: 1)), selection=Fitness("vigour"))
set agent.type, or give initial
- run(agent_class=agents(type=3))
+ run(initial={3: 10}).individuals[0].type = 4
put @property above it
- run(agent_class=agents(fitness=lambda a: 1))
+ run(agent_class=agents(fitness=property(lambda a: 1)))
which the agents do not have; set it in their class or their __init__
- run(changes=[At(0.1, selection=Fitness("size"))])
+ run(changes=[At(0.1, selection=Fitness("size"))], agent_class=Sized)
in the middle of a leap; give engine="events"
- w = Fertility(lambda x: p.k if x else 0, bounds=(0, 10)); \
p = pop(theta=20, initial={0: 10}, selection=w, engine="leap"); p.run(1)
+ p = pop(theta=20, initial={0: 10}, selection=w, engine="events"); p.run(1)
To change with the time, give changes=[At(...)]; to follow the types, give frequency_dependent=True
- p = pop(); draw(mutation=TWO, until=1, selection=Fertility(lambda x: x * p.t, bounds=(0, 9)))
+ draw(mutation=TWO, until=1, changes=[At(0.5, selection=Fitness([1, 2]))])
+ run(mutation=TWO, selection=Fertility(lambda x, measure: measure.k, bounds=(0, 2), frequency_dependent=True))
"""

TRAITS = """
pass the class as it was when they were saved
- run(agent_class=agents(size=Trait(1.0))).save("p.npz"); load("p.npz", agent_class=agents(size=Trait(1)))
+ load("p.npz", agent_class=agents(size=Trait(1.0))).run(1)
an agent has neighbours only on a graph; give policy=fv.OnGraph(...)
- pop().individuals[0].neighbours
+ assert len(pop(policy=OnGraph("ring")).individuals[0].neighbours) == 2
which has a meaning already; rename it
- run(agent_class=agents(age=Trait(1.0)))
+ run(agent_class=agents(years=Trait(1.0)))
Keep anything else in a plain attribute
- Trait("red")
+ run(agent_class=agents(colour="red"))
call super().__init__(model) first
- run(agent_class=agents(size=Trait(1.0), __init__=lambda self, model: setattr(self, "size", 2)))
+ run(agent_class=Grown)
For floats, give a default such as 0.0
- pop(agent_class=agents(size=Trait(0))).individuals[0].size = 0.5
+ pop(agent_class=agents(size=Trait(0.0))).individuals[0].size = 0.5
For types that are not whole, give initial as floats, such as {0.0: n}
- run(2, agent_class=Reading, mutation=KernelMutation(lambda x, rng: x + 0.5), initial={0: 10}, dt=2)
+ run(2, agent_class=Reading, mutation=KernelMutation(lambda x, rng: x + 0.5), initial={0.0: 10}, dt=2)
keep it of one kind, as by starting a float at 0.0
- p = pop(agent_class=Paying, mutation=KernelMutation(lambda x, rng: spend(p)), initial={0: 10}); p.cost = 0; p.run(3)
+ p = pop(agent_class=Paying, mutation=KernelMutation(lambda x, rng: spend(p)), initial={0: 10}); p.cost = 0.0; p.run(3)
make the base a float, as in 2.0 ** -k
- run(agent_class=Halving)
+ run(agent_class=Halving.using(base=2.0))
so the next generation has no parents; keep some above 0
- run(policy=WrightFisher(), theta=0, initial={0: 10}, selection=Fitness([0, 1]))
+ run(policy=WrightFisher(), theta=0, initial={0: 10}, selection=Fitness([0.1, 1]))
"""

GENEALOGIES = """
families() lists their types
- g = tree(); g.allele_age("x")
+ g.allele_age(g.families()["type"].iloc[0])
build a Population with genealogy="ancestors"
- tree().ancestors(0)
+ pop(genealogy="ancestors").genealogy.ancestors(0)
give the agents a Trait, or use genealogy="ancestors"
- tree().remembered
+ tree(agent_class=agents(x=Trait(0))).remembered; pop(genealogy="ancestors").genealogy.remembered
call population.genealogy.remember(sample.indices)
- g = tree(); s = g.sample(2); s.remember(0)
+ g.remember(s.indices); g.remember(0)
as in to_tskit(genome=Genome(100_000), ploidy=2)
- tree().to_tskit(ploidy=2)
+ tree().to_tskit(genome=Genome(100_000), ploidy=2)
so give none of them
- tree().to_tskit(genome=GENOME, sequence_length=100)
+ tree().to_tskit(genome=GENOME)
leave genome out
- s = draw(genome=GENOME)[0]; s.to_vcf(genome=Genome(5))
+ s.to_vcf()
sequences need a genome, as in genome=Genome(100_000, mutation=1e-8)
- tree().to_fasta()
+ tree().to_fasta(genome=Genome(100_000, mutation=1e-8))
run on to a later fixed time, or use the default start
- p = pop(genealogy="tree", initial={0: 10}); p.genealogy.total_length()
+ p.run(50).genealogy.total_length(); tree().total_length()
give Genome(..., recombination=0), or draw the sample with fvagents.sample(..., genome=...)
- tree().to_vcf(genome=Genome(100, 1e-4))
+ tree().to_vcf(genome=Genome(100, recombination=0)); draw(genome=Genome(100, 1e-4))[0].to_vcf()
give a list of agents or of their indices, such as sample(k).indices
- g = tree(); g.mrca(g.sample(2))
+ g.mrca(g.sample(2).indices)
give a path to write it to
- with memory(1e6): (g := tree(n=1000)).to_graphml()
+ with memory(1e6): g.to_graphml("tree.graphml")
export a sample(k)
- with memory(1e6): (g := tree(n=3000)).to_newick()
+ with memory(1e6): g.sample(10).to_newick()
"""

SAMPLES = """
so leave out theta
- draw(sweep=SelectiveSweep(0.5))
+ draw(theta=None, sweep=SelectiveSweep(0.5))
say in which deme the sweep's allele arises, as in deme='b'
- x = dict(n=AB, migration=1, theta=0); draw(**x, sweep=SelectiveSweep(0.5))
+ draw(**x, sweep=SelectiveSweep(0.5, deme="b"))
Give a time within that, or another deme
- x = dict(n=None, demography=DEMES, theta=0); draw(**x, sweep=SelectiveSweep(0.5, began_ago=12, deme="a"))
+ draw(**x, sweep=SelectiveSweep(0.5, began_ago=8, deme="a"))
+ draw(**x, sweep=SelectiveSweep(0.5, began_ago=12, deme="old", end_deme="a"))
give one frequency, or a law such as stats.uniform(0.2, 0.6)
- SelectiveSweep(0.5, end_frequency=(0.2, 0.8))
+ draw(theta=0, sweep=SelectiveSweep(0.5, end_frequency=stats.uniform(0.2, 0.6)))
so give size as a mapping by deme
- draw(n=AB, migration=1).site_frequency_spectrum(by_deme=True)
+ draw({"a": 2, "b": 2}, n=AB, migration=1).site_frequency_spectrum(by_deme=True)
so give until, which is ago(0)
- x = [At(ago(5), n=8), At(0, n=9)]; draw(changes=x)
+ draw(changes=x, until=G(20))
give that length, or take a part of a map: by its slice(left, right, trim=True)
- x = msprime.RateMap.uniform(500, 1e-4); Genome(100, x)
+ draw(genome=Genome(500, x)); draw(genome=Genome(100, x.slice(200, 300, trim=True)))
give a later until
- draw([Take(2, t=G(30))], until=G(10))
+ draw([Take(2, t=G(30))], until=G(30))
with Take(..., t=)
- draw({"old": 2}, n=None, demography=DEMES)
+ draw([Take(2, "old", t=G(-1))], n=None, demography=DEMES)
take at most that many, or make it larger
- draw(11)
+ draw(10); draw(11, n=11)
would give it others; give initial, such as {0: 10}, or use FiniteAlleles
- later = [At(0.1, selection=Fitness([1, 2]))]; draw(theta=0, changes=later, until=1)
+ draw(theta=0, changes=later, until=1, initial={0: 10}); draw(theta=0, changes=later, until=1, mutation=TWO)
outside it; use FiniteAlleles or MatrixMutation, or give a function
- later = lambda w, **x: draw(changes=[At(0.5, theta=0, selection=w)], until=1, initial={0: 10}, **x); \
later(Fertility([0, 1]))
+ later(Fertility([0, 1]), mutation=TWO); later(Fertility([0, 1]), mutation=MatrixMutation([[0, 1], [1, 0]]))
+ later(Fertility(lambda x: x, bounds=(0, 1)))
Run a Population with genealogy="tree", and use its genealogy.sample
- draw(selection=Fitness(lambda x: 1 + x), until=1)
+ run(selection=Fitness(lambda x: 1 + x), genealogy="tree").genealogy.sample(4)
is taken. Put it in initial, or add changes=[At(0, introduce='x')]
- draw(theta=0, until=1, surviving="x")
+ draw(theta=0, until=1, surviving="x", initial={0: 9, "x": 1})
+ draw(theta=0, until=1, surviving="x", changes=[At(0, introduce="x")])
in a time T; or end selection with At(t, selection=None); or take the sample sooner
- with memory(1e8): draw(**(x := dict(n=10**6, mutation=TWO)), selection=(w := Fertility([0, 1000])), until=10)
+ with memory(1e8): draw(**x, selection=Fertility([0, 10]), until=10); draw(**x, selection=w, until=0.001)
+ with memory(1e8): draw(**x, selection=w, until=10, changes=[At(0.001, selection=None)])
may take; use a shorter genome, since each crossover is an event; or take the sample sooner
- with memory(1e7): draw(n=10**4, theta=0, initial={0: 10**4}, until=10, genome=Genome(10**8, 1e-8))
+ with memory(1e7): draw(n=10**4, theta=0, initial={0: 10**4}, until=10, genome=Genome(10**4, 1e-8))
give some migration, or a demography in which they split from one deme
- draw(n=AB, initial={0: 10}, genome=GENOME)
+ draw(n=AB, initial={0: 10}, migration=1, genome=GENOME); draw(n=None, demography=DEMES, genome=GENOME)
which samples have as a column; rename it
- scenario(sample=4, collect={"k": "spectrum"}).samples()
+ scenario(sample=4, collect={"kinds": "spectrum"}).samples()
so with ploidy give sample as a table by deme
- x = dict(n=AB, migration=1, genome={"length": 100}, export="vcf", ploidy=2); scenario(sample=4, **x)
+ scenario(sample={"a": 2, "b": 2}, **x).samples().table
. Leave it out, as by --set dt=none
- fvagents("run s.toml --set sample=4 --set dt=0.1")
+ fvagents("run s.toml --set sample=4 --set dt=0.1 --set dt=none")
use a genome of at most
- draw(n=10**6, theta=0, initial={0: 10**6}, genome=Genome(10**9, 1e-8))
+ draw(n=10**6, theta=0, initial={0: 10**6}, genome=Genome(10**3, 1e-8))
so give until, which is ago(0)
- changes = [At(0, theta=2), At(ago(5), theta=0)]; draw(changes=changes)
+ draw(changes=changes, until=1)
so give size as a mapping by deme
- draw(n=AB, migration=1).site_frequency_spectrum(by_deme=True)
+ draw({"a": 2, "b": 2}, n=AB, migration=1).site_frequency_spectrum(by_deme=True)
Give a time within that, or another deme
- x = dict(n=None, theta=None, demography=DEMES); draw({"a": 2}, sweep=SelectiveSweep(0.5, deme="a", ended_ago=50), **x)
+ draw({"a": 2}, sweep=SelectiveSweep(0.5, deme="old", ended_ago=50), **x)
give that length, or take a part of a map: by its slice(left, right, trim=True)
- rates = msprime.RateMap(position=[0, 200], rate=[1e-4]); Genome(100, rates)
+ draw(genome=Genome(200, rates)); draw(genome=Genome(100, rates.slice(50, 150, trim=True)))
to 100; give a later start
- write("map.txt", "chr position rate cM\\n1 200 1 0\\n1 400 0 0.0002\\n"); Genome(100, {"file": "map.txt", "start": 0})
+ draw(genome=Genome(100, {"file": "map.txt", "start": 200}))
"""

FILES = """
use after_step
- run(collect={"saved": lambda p: p.t and p.save("c.npz")})
+ pop().run(1, after_step=lambda p: p.save("c.npz"))
for anything else use pickle
- p = pop(); p.home = Path("."); p.save("c.npz")
+ pickle.loads(pickle.dumps(p)).run(1)
use collect=..., or pickle
- p = Collecting(10, 1); p.save("c.npz")
+ run(collect={"types": "k"}).save("c.npz"); pickle.loads(pickle.dumps(p)).run(1)
keep its unique_id instead
- p = pop(); p.all = [*p.individuals]; p.resize(2); p.save("c.npz")
+ p.all = [agent.unique_id for agent in p.all]; p.save("c.npz")
pass it to load again: agent_class=
- run(agent_class=Sized).save("c.npz"); load("c.npz")
+ load("c.npz", agent_class=Sized).run(1)
leave agent_class out
- run().save("c.npz"); load("c.npz", agent_class=Sized)
+ load("c.npz").run(1)
or leave it out if it has no code of yours; theta and selection can be changed after loading
- run(mutation=TWO).save("c.npz"); load("c.npz", selection=Fitness([1, 2]))
+ p = load("c.npz"); p.selection = Fitness([1, 2]); p.run(1)
name a file to write
- run().save(".")
+ run().save("c.npz")
name a folder for the
- fvagents("run s.toml --out s.toml")
+ fvagents("run s.toml --out s")
use another folder for the
- sweep(out="o"); fvagents("run s.toml --out o")
+ fvagents("run s.toml --out p")
give only one
- fvagents("run s.toml --overwrite --resume")
+ fvagents("run s.toml --overwrite"); fvagents("run s.toml --resume")
as in `fvagents run neutral`, or give its entries with --set
- fvagents("run")
+ fvagents("run neutral"); fvagents("run --set n=10 --set theta=1 --set until=1")
in its file or as by --set theta=2
- demes_file(); fvagents("run d.yaml")
+ fvagents("run d.yaml --set theta=2"); explore("d.yaml", "theta=2")
as in --set until=10, or stop = "fixation"
- fvagents("run s.toml --set until=none")
+ fvagents("run s.toml --set until=10")
holds a run already; use --overwrite to replace it, or --out DIR for another folder
- fvagents("run s.toml"); fvagents("run s.toml")
+ fvagents("run s.toml --overwrite"); fvagents("run s.toml --out other")
move it, or use another --out
- Path("o").mkdir(); write("o/history.parquet", ""); fvagents("run s.toml --out o")
+ fvagents("run s.toml --out p"); shutil.move("o/history.parquet", "."); fvagents("run s.toml --out o")
continue it with `fvagents run o --resume`, or use another --out
- fvagents("run s.toml --out o"); fvagents("run s.toml --out o --resume --set n=5")
+ fvagents("run o --resume"); fvagents("run s.toml --out p --resume --set n=5")
for a new seed use --set seed=...
- fvagents("run s.toml --out o"); edit("o/run.json", '"seed": 1,', '"seed": 2,'); fvagents("run o")
+ edit("o/run.json", '"seed": 2,', '"seed": 1,'); fvagents("run o --set seed=2")
see its history and measure
- fvagents("run s.toml --out o"); r = read_run("o"); r.table
+ r.history, r.measure
see their table and types
- fvagents("run s.toml --out o --set sample=4"); r = read_run("o"); r.history
+ r.table, r.types
`fvagents models` lists the ready ones
- fvagents("run neutrall")
+ fvagents("models")
Write lists as [0, 5] or ["spectrum"], and tables as {kind="urn", alpha=0.5}
- fvagents("run s.toml --set collect=[spectrum]")
+ fvagents('''run s.toml --set 'collect=["spectrum"]' --set 'policy={kind="urn", alpha=0.5}' ''')
write a type with a decimal point in quotes
- Scenario.read(write("t.toml", "n = 10\\ntheta = 1\\ninitial = { 0.5 = 10 }"), ["initial.0.5=[1]"]).run()
+ Scenario.read(write("t.toml", 'n = 10\\ntheta = 1\\nuntil = 1\\ninitial = { "0.5" = 10 }')).run()
for a list of chances use kind = "finite-alleles"
- scenario(mutation={"kind": "infinite-alleles", "base": [0.5, 0.5]})
+ scenario(mutation={"kind": "finite-alleles", "base": [0.5, 0.5]}).run()
give it from Python
- model = pop(selection=Fitness(lambda x: 1 + x)).model; Model.fromdict(model.asdict())
+ run(selection=Fitness(lambda x: 1 + x))
use its samples(), or drop them, as by --set sample=none --set replicates=none --set genome=none
- Scenario.read("valley").run()
+ Scenario.read("valley", ["n=200", "replicates=2"]).samples().table
+ Scenario.read("valley", ["n=200", "sample=none", "replicates=none", "genome=none"]).run()
or watch its population by adding --set sample=none --set replicates=none --set genome=none
- explore("valley")
+ explore("valley", "n=200", "sample=none", "replicates=none", "genome=none")
give it one, as in sample = 50
- scenario(n=100).samples()
+ scenario(n=100, sample=50).samples().table
needs sample and genome, as in sample = 50
- scenario(n=100, export="vcf")
+ scenario(n=100, export="vcf", sample=50, genome={"length": 100}).samples().table
needs sample, as in sample = 50
- fvagents("run s.toml --set replicates=2")
+ fvagents("run s.toml --set replicates=2 --set sample=5"); fvagents("sweep s.toml --replicates 2 --workers 1")
add --neutrality
- fvagents("fit tomato --draws 100")
+ write("c.txt", "5\\n3\\n1\\n1"); fvagents("fit c.txt --draws 100 --neutrality")
give both, as in --show k --x theta
- sweep(out="o", grid={"theta": [1, 2]}); fvagents("plot o --x theta")
+ fvagents("plot o --show k --x theta")
which is a part of Mesa; use pickle
- p = pop(agent_class=type("Plant", (Individual, CellAgent), {})); p.individuals[0].cell = grid().space[0, 0]; \
p.save("c.npz")
+ pickle.loads(cloudpickle.dumps(p)).run(1)
keep that state in plain attributes
- policy = Copying(); policy.state = iter(x for x in [1]); run(policy=policy).save("c.npz")
+ policy.state = [1]; run(policy=policy).save("c.npz")
Pass an object that is as it was then, or use pickle
- policy = Copying(); policy.home = Path("a"); (p := run(policy=policy)).save("c.npz"); load("c.npz", policy=Copying())
+ load("c.npz", policy=policy).run(1); pickle.loads(cloudpickle.dumps(p)).run(1)
belongs to another run; move it away
- unfinished_run("o"); run(rng=2).save("o/checkpoint.npz"); fvagents("run o --resume")
+ shutil.move("o/checkpoint.npz", "."); fvagents("run o --resume")
Without that file, --resume starts the same run again from time 0
- unfinished_run("o"); write("o/checkpoint.npz", "?"); fvagents("run o --resume")
+ shutil.move("o/checkpoint.npz", "."); fvagents("run o --resume")
which would change the run; put them back as in initial_order
- fvagents("run s.toml --out o --set initial={b=5,a=5}"); \
edit("o/run.json", r'("b": 5),(\\s*)("a": 5)', r"\\3,\\2\\1"); \
fvagents("run o")
+ edit("o/run.json", r'("a": 5),(\\s*)("b": 5)', r"\\3,\\2\\1"); fvagents("run o")
name a file in a folder that exists
- fvagents("fit-series three-loci --csv o/s.csv")
+ write("c.csv", SERIES); Path("o").mkdir(); fvagents("fit-series c.csv --n 50 --csv o/s.csv")
; name another file
- write("c.csv", SERIES); fvagents("fit-series c.csv --csv c.csv")
+ fvagents("fit-series c.csv --n 50 --csv s.csv")
"""

SWEEPS = """
as in n=100 and theta=2
- fv.sweep(until=1)
+ sweep(n=100, theta=2)
a sweep needs an end: give until, or stop="fixation"
- sweep(until=None)
+ sweep(until=1); sweep(until=None, stop="fixation", initial={0: 5, 1: 5})
or run the population in the factory
- failure(fv.sweep(lambda rng: pop(rng=rng), workers=1))
+ assert fv.sweep(lambda rng: pop(rng=rng), workers=1, until=1).finished
+ assert fv.sweep(lambda rng: run(rng=rng), workers=1).finished
so it must pass on collect and collect_agents
- fv.sweep(lambda rng: run(rng=rng), collect=["spectrum"], workers=1)
+ assert fv.sweep(lambda rng, **more: run(rng=rng, **more), collect=["spectrum"], workers=1).finished
as in Population(..., rng=rng)
- fv.sweep(lambda rng: pop(), until=1, workers=1)
+ assert fv.sweep(lambda rng: pop(rng=rng), until=1, workers=1).finished
make a subclass for each value, and sweep over those, as in grid={"kind": [Slow, Fast]}
- make = lambda kind, rng: run(theta=kind.size, rng=rng); fv.sweep(make, kind=Link, grid={"kind.size": [1, 2]})
+ assert fv.sweep(make, grid={"kind": [type(f"Of{x}", (Link,), {"size": x}) for x in (1, 2)]}, workers=1).finished
pass it to the constructor, and not to using
- P = dataclasses.make_dataclass("P", [("parent", int, 1)], bases=(Copying,)); P.using(parent=2)
+ run(policy=P(parent=2))
make it a functools.partial, which has the setting as a keyword
- w = lambda x, s=0: 1 + s * x; sweep(selection=Fitness(w), grid={"selection.w.s": [1, 2]})
+ sweep(selection=Fitness(functools.partial(w, s=0)), grid={"selection.w.s": [1, 2]})
make its class a dataclass, which has the setting as a field
- c = Copying(); c.parent = 3; sweep(policy=c, grid={"policy.parent": [1, 2]})
+ sweep(policy=dataclasses.make_dataclass("A", [("parent", int)], bases=(Copying,))(1), grid={"policy.parent": [1, 2]})
give it a list of values, with --set 'sweep.theta=[...]' or in grid=
- write("t.toml", "n = 10\\nuntil = 1\\nsweep.theta = [1]"); fvagents("sweep t.toml --set theta=2")
+ fvagents("sweep t.toml --set 'sweep.theta=[2]' --workers 1"); fv.sweep("t.toml", grid={"theta": [2]}, workers=1)
give it in one of them
- sweep(grid={"n": [5]}, points=[{"n": 6}])
+ sweep(grid={"n": [5]}); sweep(points=[{"n": 6}])
values that only look alike need names
- weak, strong = Fitness(lambda x: 1 + x), Fitness(lambda x: 1 + 2 * x); sweep(grid={"selection": [weak, strong]})
+ sweep(grid={"selection": {"weak": weak, "strong": strong}})
which is a column of the sweep; rename it
- sweep(collect={"seed": lambda p: 1})
+ sweep(collect={"one": lambda p: 1})
give only one of the two
- sweep(scheduler="cluster")
+ sweep()
beside it; use another folder
- Path("o/results").mkdir(parents=True); sweep(out="o")
+ sweep(out="p")
can be added to it. Use another folder, or remove this one
- sweep(out="o"); sweep(out="o", n=5)
+ sweep(out="p", n=5); shutil.rmtree("o"); sweep(out="o", n=5)
pass allow_changed_code=True if the finished runs are still right
- sweep(out="o", collect={"x": lambda p: 1}); sweep(out="o", collect={"x": lambda p: 2})
+ sweep(out="o", collect={"x": lambda p: 2}, allow_changed_code=True)
restore it, or use another folder
- sweep(out="o"); kept = Path("o/sweep.json").read_text(); write("o/sweep.json", "{"); sweep(out="o")
+ sweep(out="p"); write("o/sweep.json", kept); sweep(out="o")
Move it out of the folder and run the sweep again
- sweep(out="o"); part = write("o/results/part-000001.parquet", "?"); sweep(out="o")
+ shutil.move(part, "."); assert sweep(out="o").new_runs == 1
open it again with read_sweep
- s = sweep(out="o"); Path("o/results/part-000001.parquet").unlink(); s.results
+ read_sweep("o").results
replay one to get its genealogy
- s = sweep(sample=4); s.agents
+ s.replay().types
run one with collect_agents=[...]
- sweep().agents
+ sweep(collect_agents=["type"]).agents
sweep over until
- sweep(sample=4).summary(over_time=True)
+ sweep(sample=4, grid={"until": [1, 2]}).summary()
call fvagents.sweep again as before
- again = lambda: sweep(out="o", agent_class=Sized); again(); read_sweep("o").replay()
+ again().replay()
for such replays, sweep with engine="events"
- sweep(engine="leap").replay(genealogy="full")
+ sweep(engine="events").replay(genealogy="full")
to resume, repeat the command that began it
- fvagents(command := "sweep s.toml --replicates 2 --workers 1 --out o"); fvagents("sweep o")
+ fvagents(command)
as in `fvagents sweep sweep-fixation`, or give its entries with --set
- fvagents("sweep")
+ fvagents("sweep --set n=10 --set theta=1 --set until=1 --replicates 2 --workers 1")
add one, or use --set 'sweep.theta=[1, 2]' or --replicates
- fvagents("sweep s.toml")
+ fvagents("sweep s.toml --set 'sweep.theta=[1, 2]' --workers 1"); fvagents("sweep s.toml --replicates 2 --out o")
use a coarser grid
- sweep(grid={"n": range(2, 2000), "theta": range(1000)})
+ sweep(grid={"n": [2, 4], "theta": [0, 1]})
make that object within your function, or use workers=1
- numbers = (x for x in [1]); sweep(collect={"x": lambda p: bool(numbers)}, workers=2)
+ sweep(collect={"x": lambda p: bool(numbers)}, workers=1)
"""

PLOTS = """
as under InfiniteAlleles; use viz.frequencies
- p = run(mutation=TWO, collect=["frequencies"]); viz.muller(p, ax=axes())
+ viz.frequencies(p, ax=axes())
give collect=[fv.collectors.measure_of("x")]
- A = agents(x=Trait(0)); viz.trait_distribution(run(agent_class=A), "x")
+ viz.trait_distribution(run(agent_class=A, collect=[fv.collectors.measure_of("x")]), "x", ax=axes())
needs a population built with genealogy="ancestors"
- A = agents(x=Trait(0)); viz.tree(run(agent_class=A, genealogy="tree"), colour="x")
+ viz.tree(run(agent_class=A, genealogy="ancestors"), colour="x", ax=axes())
keep the number that you want to plot in a Trait of its own
- viz.line_of_descent(run(agent_class=agents(x=Trait([0, 1])), genealogy="ancestors"), "x")
+ viz.line_of_descent(run(agent_class=agents(x=Trait([0, 1]), y=Trait(1)), genealogy="ancestors"), "y", ax=axes())
needs a population built with genealogy="tree", collect=["frequencies", "origins"]
- viz.muller(run(), ax=axes())
+ viz.muller(run(genealogy="tree", collect=["frequencies", "origins"]), ax=axes())
run it again with --set 'collect=["frequencies"]'
- fvagents("run s.toml --out o"); viz.frequencies("o", ax=axes())
+ fvagents('''run o --out p --set 'collect=["frequencies"]' '''); viz.frequencies("p", ax=axes())
run it again with --set 'genealogy="full"' --set 'export=["checkpoint"]'
- fvagents("run s.toml --out o --set policy=look-down"); viz.look_down("o", ax=axes())
+ fvagents('''run o --out p --set 'genealogy="full"' --set 'export=["checkpoint"]' '''); viz.look_down("p", ax=axes())
Use viz.tree
- p = run(n=60, policy=LookDown(), genealogy="full", until=0.01); viz.look_down(p, ax=axes())
+ viz.tree(p, ax=axes())
give genealogy.sample(k)
- p = run(genealogy="tree", collect=["site_spectrum"], changes=[At(0.1, n=5)]); viz.site_frequency_spectrum(p)
+ viz.site_frequency_spectrum(p.genealogy.sample(4), ax=axes())
holds samples; see viz.overview
- fvagents("run s.toml --out o --set sample=4"); viz.statistic("o")
+ viz.overview("o")
give one to fvagents.sample or to to_tskit
- viz.diversity(tree().to_tskit())
+ viz.diversity(draw(genome=GENOME), ax=axes()); viz.diversity(tree().to_tskit(genome=GENOME), ax=axes())
use sweep_lines
- s = sweep(grid={"n": [5, 6]}); viz.sweep_heat_map(s)
+ viz.sweep_lines(s, ax=axes())
sweep with record="steps"
- viz.sweep_lines(sweep(), x="t")
+ viz.sweep_lines(sweep(record="steps"), x="t", ax=axes())
"""

THEORY = """
use theta > 0, or ask for at(t, initial) or fixation(initial)
- chain = ExactChain(4, 0, base=[0.5, 0.5]); chain.stationary()
+ ExactChain(4, 1, base=[0.5, 0.5]).stationary(); chain.at(1, {0: 2, 1: 2}); chain.fixation({0: 2, 1: 2})
use a smaller n or fewer types, or simulate
- ExactChain(500, 1, base=[0.1] * 10).stationary()
+ ExactChain(2, 1, base=[0.1] * 10).stationary(); ExactChain(500, 1, base=[0.5] * 2).stationary()
give one target: new_types or coverage
- fit = inference.fit([5, 3, 1, 1]); fit.draws_needed()
+ fit.draws_needed(new_types=0); fit.draws_needed(coverage=0.5)
use method='monte-carlo'
- inference.neutrality_tests([100] * 30, method="exact")
+ inference.neutrality_tests([100] * 30, method="monte-carlo", draws=100, rng=1)
so they suggest no scale; give one
- inference.NormalMixture().fit([1, 1, 1], draws=5)
+ inference.NormalMixture(scale=1).fit([1, 1, 1], draws=5)
to read the file 'c.txt', call read_counts
- write("c.txt", "5\\n3\\n1\\n1"); inference.fit("c.txt")
+ inference.fit(inference.read_counts("c.txt"))
count a sample: list(Counter(measure.sample(n)).values())
- measure = theory.DirichletProcess(2).draw(rng=1); inference.fit(measure)
+ inference.fit(list(Counter(measure.sample(50, rng=1)).values()))
give measure.sample(n)
- prior = theory.DirichletProcess(2); measure = prior.draw(rng=1); prior.posterior(measure)
+ prior.posterior(measure.sample(5, rng=1))
or fvagents.Spectrum(mapping) for the second
- mapping = {1: 4, 2: 2, 5: 1}; inference.fit(mapping)
+ inference.fit(list(mapping.values())); inference.fit(Spectrum(mapping))
pick one sample, or sum over them
- counts = np.array([[5, 3, 1], [1, 2, 1]]); inference.fit(counts)
+ inference.fit(counts[0]); inference.fit(counts.sum(axis=0))
pass series.to_numpy() for the first, or series.to_dict() for the second
- series = pd.Series([3, 2], [0.5, 0.7]); prior = theory.DirichletProcess(2); prior.posterior(series)
+ prior.posterior(series.to_numpy()); prior.posterior(series.to_dict())
data holds NaN; drop the missing values
- theory.DirichletProcess(2).posterior([0.5, np.nan])
+ theory.DirichletProcess(2).posterior([0.5])
atoms; give max_atoms
- theory.PitmanYorProcess(0.5, 1e9).draw(rng=1)
+ theory.PitmanYorProcess(0.5, 1e9).draw(rng=1, max_atoms=10)
give the sample as given=counts, without n and k
- EwensPitman(0.5, 1).discovery(10, 5, 2, j=1)
+ EwensPitman(0.5, 1).discovery(10, j=1, given=[3, 2])
the moments still work, and diversity() gives the limit law
- law = EwensPitman(0.5, 1).blocks(10**17); law.pmf(10**8)
+ law.mean(); EwensPitman(0.5, 1).diversity().mean()
The laws blocks(n) and blocks_of_size(n, j) can be drawn from beyond that
- EwensPitman(0.5, 1).sample_spectrum(10**15, rng=1)
+ EwensPitman(0.5, 1).blocks(10**15).rvs(random_state=1)
leave size out
- theory.wright_fisher_paths(1, [0.5, 0.5], [0, 1], initial=[[0.5, 0.5]] * 2, size=3)
+ theory.wright_fisher_paths(1, [0.5, 0.5], [0, 1], initial=[[0.5, 0.5]] * 2)
so there is nothing to fit; use filter
- inference.FlemingViot.fit([0, 1], [[0, 1], [0, 0]], base=[0.5, 0.5], theta=1, pace=1)
+ inference.FlemingViot(1, [0.5, 0.5]).filter([0, 1], [[0, 1], [0, 0]])
give pace=1 to fit theta alone
- inference.FlemingViot.fit([0], [[0, 1, 0, 0]], base=[0.5, 0.5])
+ inference.FlemingViot.fit([0], [[0, 1, 0, 0]], base=[0.5, 0.5], pace=1)
For an earlier time use smoothed or filtered
- found = inference.FlemingViot(1, [0.5, 0.5]).filter([0, 1], [[0, 1], [0, 0]]); found.predict(0)
+ found.smoothed, found.filtered
give counts as a mapping, such as {0: 3, 1: 5}
- inference.FlemingViot(1, [0.5, 0.5]).filter([0], [[3, 5]])
+ inference.FlemingViot(1, [0.5, 0.5]).filter([0], [{0: 3, 1: 5}])
give one sample for each time
- inference.FlemingViot(1, [0.5, 0.5]).filter([0, 1], [[0]])
+ inference.FlemingViot(1, [0.5, 0.5]).filter([0, 1], [[0], [1]])
holds NaN or None; drop the missing values
- inference.FlemingViot(1).filter([0], [[0.5, None]])
+ inference.FlemingViot(1).filter([0], [[0.5]])
If they are generations ago, negate them; if the latest sample comes first, reverse the order
- inference.fit_selection([10, 0], [3, 5], 10, n=50)
+ inference.fit_selection([-10, 0], [3, 5], 10, n=50); inference.fit_selection([0, 10], [5, 3], 10, n=50)
of many, pick one with fit[i]
- fit = inference.fit_selection([0, 10], [[5, 3], [2, 4]], 10, n=50); viz.trajectory(fit)
+ viz.trajectory(fit[0], ax=axes())
away from mean; rescale it
- inference.NormalMixture(mean=0, scale=1).fit([1e200, 2e200], draws=5)
+ inference.NormalMixture(mean=0, scale=1).fit([1, 2], draws=5)
too far apart to draw from; scale them down
- theory.stationary_frequencies(1, [0.5, 0.5], fertility=[0, 1e12], rng=1)
+ theory.stationary_frequencies(1, [0.5, 0.5], fertility=[0, 10], rng=1)
for others use integrate, or the 'total-variation' distance
- measure = theory.DirichletProcess(1, {"a": 0.5, "b": 0.5}).draw(1); measure.cdf(0)
+ measure.integrate(lambda x: x == "a"); measure.distance(measure, "total-variation")
take more, or use logsf(k - 1)
- law = EwensPitman(0.5, 1).blocks(100); [law.importance_tail(50, draws=2, rng=seed) for seed in range(50)]
+ law.importance_tail(50, draws=100, rng=1); law.logsf(49)
give a larger tolerance
- theory.DirichletProcess(1e7).draw(rng=1)
+ theory.DirichletProcess(1e7).draw(rng=1, tolerance=0.999)
which log_marginal cannot draw; use density
- fit = inference.Mixture(lambda y: -np.var(y) - len(y)).fit([1, 2, 3], draws=5); fit.density_interval(1)
+ fit.density(1)
"""

READERS = """
is not read; save it as CSV, xlsx, FASTA or Genepop
- counts_in("#NEXUS|begin data;")
+ assert counts_in(">a|ACGT|>b|ACGT|>c|ACGA").k == 2
with whole counts; name a file of counts, or a finished run
- Path("empty").mkdir(); inference.read_counts("empty")
+ fvagents("run s.toml --out done"); assert inference.read_counts("done").n == 10
; give a heading, a label, or 'row 5'
- text = "species,count,mass|oak,7,1|ash,3,2|fir,1,3"; counts_in(text, skip="okk")
+ assert [counts_in(text, skip=x).n for x in ("mass", "oak", "row 3")] == [11, 4, 8]
may be details of an export; remove them, or the gap below
- counts_in("Records,3|Version,2||oak,7|ash,3|fir,1")
+ assert counts_in("oak,7|ash,3|fir,1").n == 11 and counts_in("Records,3|Version,2|oak,7|ash,3|fir,1").n == 16
; give the number of one
- text = "species,n,n|oak,7,1|ash,3,1"; counts_in(text, column="n")
+ assert counts_in(text, column=2).n == 10
this is UTF-16, or not text at all; save it as CSV in UTF-8, or as xlsx
- Path("c.csv").write_text("oak,7", "utf-16"); inference.read_counts("c.csv")
+ pd.DataFrame({"species": ["oak"], "count": [7]}).to_excel("c.xlsx", index=False); inference.read_counts("c.xlsx")
cells; keep only the columns to fit
- counts_in("species,count" + "," * 10**5 + "|oak,1" * 3000)
+ assert counts_in("species,count" + "|oak,1" * 3000).n == 3000
quote any that holds the separator
- counts_in("species,count|ash,3|oak, red,7|fir,1")
+ assert counts_in('species,count|ash,3|"oak, red",7|fir,1').n == 11
drop the mark, or add a decimal
- counts_in("species;count|oak;1.200|ash;3")
+ assert counts_in("species;count|oak;1200|ash;3").n == counts_in("species;count|oak;1.200,0|ash;3").n == 1203
write a whole number, or remove the row
- counts_in("species,count|oak,about 9|ash,5|elm,2")
+ assert counts_in("species,count|oak,9|ash,5|elm,2").n == 16 and counts_in("species,count|ash,5|elm,2").n == 7
give the years in a generation with --generation-time
- text = "year,count,size|0,3,10|50,5,10"; series_in(text)
+ assert series_in(text, generation_time=5).generations.tolist() == [0, 10]
are generations already; drop --generation-time
- series_in(SERIES, generation_time=5)
+ series_in(SERIES)
give --ago if the largest is the oldest, or --forward if it is the latest
- text = "generation,count,size|10,3,10|0,5,10"; series_in(text)
+ assert [series_in(text, ago=x).counts.tolist() for x in (True, False)] == [[[3, 5]], [[5, 3]]]
could each be the time; pick one with --time
- text = "day,year,count,size|1,0,3,10|2,10,5,10"; series_in(text)
+ assert series_in(text, time="year", generation_time=1).generations.tolist() == [0, 10]
has the counts? Pick it with --count
- text = "locus,generation,a,b,size|x,0,3,1,10|x,10,5,2,10"; series_in(text)
+ assert series_in(text, count="b").counts.tolist() == [[1, 2]]
name one allele with --count, or head genotypes AA, Aa and aa; or give each locus with --count
- text = "generation,size,p,q,r|0,10,3,3,4|10,10,5,4,1"; series_in(text)
+ assert [len(series_in(text, count=x).loci) for x in ("p", ["p", "q", "r"])] == [1, 3]
+ assert series_in(text.replace("p,q,r", "AA,Aa,aa")).counts.tolist() == [[11, 6]]
give it with --locus if it tells loci apart, or with --replicate; or add them up with --pool
- text = "generation,cage,count,size|0,a,3,10|0,b,1,10|9,a,5,10|9,b,2,10"; series_in(text)
+ assert series_in(text, locus="cage").loci == series_in(text, replicate="cage").replicates == ["a", "b"]
+ assert series_in(text, pool=True).counts.tolist() == [[4, 7]]
part them with --locus
- text = "snp,cage,gen0,gen9|x,a,3/10,5/10|x,b,1/10,2/10"; series_in(text)
+ assert series_in(text, locus=["snp", "cage"]).loci == ["x:a", "x:b"]
If rows are samples, name their columns with --time, --count and --size. If they are loci, list each column's time
- text = "0,3,10|9,5,10"; series_in(text, size=20)
+ assert series_in(text, time="1", count="2", size="column 3").counts.tolist() == [[3, 5]]
+ assert len(series_in(text, times=[0, 5, 20], size=20).loci) == 2
+ assert series_in(text, header=1, size=20).generations.tolist() == [0, 3, 10]
give one for each, and name any column that holds no counts with --locus
- text = "900,3,5|70,1,2"; series_in(text, times=[0, 9], size=10)
+ assert series_in(text, times=[0, 9], size=10, locus="1").loci == ["900", "70"]
seem to number the samples; list their times with --times
- text = "snp,sample1,sample2|x,3,5"; series_in(text, size=10)
+ assert series_in(text, size=10, times=[0, 9]).generations.tolist() == [0, 9]
name the replicate of each of the
- text = "2L,5,A,7:3:0:0:0:0,6:4:0:0:0:0,5:5:0:0:0:0"; series_in(text, times=[0, 9, 9])
+ assert series_in(text, times=[0, 9, 9], replicates=["a", "a", "b"]).counts.tolist() == [[[3, 4], [0, 5]]]
give their column, or one number of gene copies, with --size
- text = "generation,count,typed|0,3,10|9,5,12"; series_in(text)
+ assert [series_in(text, size=x).sizes.tolist() for x in ("typed", 20)] == [[[10, 12]], [[20, 20]]]
list all three genotypes of each locus
- series_in("generation,AA,Aa,aa,B|0,3,3,4,1|9,5,4,1,1", count=["AA", "Aa", "aa", "B"])
+ assert series_in("generation,x_AA,x_Aa,x_aa,y_BB,y_Bb,y_bb|0,3,3,4,1,1,1|9,5,4,1,1,1,1").loci == ["x", "y"]
may be of several loci; put a locus's name before each, as in x_AA
- text = "generation,AA,Aa,aa,BB,Bb,bb|0,3,3,4,1,1,1|9,5,4,1,1,1,2"; series_in(text)
+ assert series_in(text.replace("AA,Aa,aa,BB,Bb,bb", "x_AA,x_Aa,x_aa,y_BB,y_Bb,y_bb")).counts[1].tolist() == [3, 5]
+ assert series_in(text.replace("AA,Aa,aa,BB,Bb,bb", "x_AA,x_AB,x_BB,x_AC,x_BC,x_CC")).counts.tolist() == [[4, 6]]
write 0, or leave out all of that sample's
- text = "generation,AA,Aa,aa|0,3,3,4|5,2,NA,1|9,5,4,1"; series_in(text)
+ assert [series_in(text.replace("2,NA,1", x)).sizes[0, 1] for x in ("2,0,1", "NA,NA,NA")] == [6, 0]
look like one locus; spell them alike, or rename one
- text = "locus,generation,count,size|lct,0,3,10|LCT,9,5,10"; series_in(text)
+ assert [len(series_in(text.replace("lct", x)).loci) for x in ("LCT", "MCM6")] == [1, 2]
is not read; pass the graph from networkx, in Python
- nx.write_gml(nx.cycle_graph(10), "g.gml"); OnGraph("g.gml")
+ run(policy=OnGraph(nx.read_gml("g.gml")))
it is bipartite, and numbers both sides from 1; give each node a name of its own
- graph_in("% bip unweighted|1 1|1 2|2 1")
+ assert len(graph_in("a1 b1|a1 b2|a2 b1").nodes) == 4
not a list of edges; save it as Matrix Market, or use networkx
- graph_in("0,1,1|1,0,1|1,1,0")
+ matrix = 1 - np.eye(3); io.mmwrite("m.mtx", sparse.coo_array(matrix)); run(n=3, policy=OnGraph("m.mtx"))
+ run(n=3, policy=OnGraph(nx.Graph(matrix)))
one node? Spell them alike, or make them differ more
- text = "source,target|Ada,Bo|bo,Cy"; graph_in(text)
+ assert [len(graph_in(text.replace("bo", x)).nodes) for x in ("Bo", "Bo2")] == [3, 4]
names a node, but is unlike the other rows; mend it, or add a #
- text = "Ada|Ada,Bo|Bo,Cy|Cy,Ada"; graph_in(text)
+ assert [len(graph_in(text.replace("Ada|", x, 1)).nodes) for x in ("Ada,Di|", "# Ada|")] == [4, 3]
say repeated = "add" to add them up, or if edges have directions, directed = true
- text = "source,target,weight|a,b,1|b,a,2"; graph_in(text)
+ assert graph_in(text, repeated="add").weights.tolist() == [3] and graph_in(text, directed=True).directed
give header = 1 or header = 0
- text = "bird,mate|Ada,Bo|Bo,Cy"; graph_in(text)
+ assert [len(graph_in(text, header=row).nodes) for row in (1, 0)] == [3, 5]
"""

TABLE = MODELS + FORCES + AGENTS + TRAITS + GENEALOGIES + SAMPLES + FILES + SWEEPS + PLOTS + THEORY + READERS
ROWS = re.findall(r"^(.+)\n- (.+)\n((?:\+ .+\n)+)", TABLE, re.M)
assert len(ROWS) == TABLE.count("\n- ")

# The words of remedies that no row follows, by the reason.
NOT_FOLLOWED = {
    "it takes another installation, a cluster or a socket": [
        "; upgrade fvagents",
        "a checkpoint cannot hold events scheduled with Mesa",
        "cannot go back over events scheduled with Mesa",
        "try --port 0 or another --host",
        "which a notebook cannot hold; call it from a script",
        "give the address that `dask scheduler` prints",
        "the scheduler dropped the sweep; run it again to resume",
        "a worker could not start; see its error above",
    ],
    "the refusal comes only after long work, or at sizes whose remedy takes long": [
        "Start with more copies of it, or end the run sooner",
        "take a larger or an earlier sample, or start with more of that type",
        "mutations; give initial",
        "too rough to sum in reasonable time; use logpmf or the moments",
        "func is not smooth enough to integrate",
        "too large for its skewness and kurtosis",
        "take a smaller n, or draw from blocks(n)",
        "; ask for fewer",
        "; use expect",
        "exists; give another --out, or add --overwrite",
        "Load a checkpoint, or build it again",
        "average over rvs instead",
        "is too large to draw from; use at most 250",
    ],
    "it names a cause, and asks for nothing": ["Your functions may draw random numbers of their own"],
    "it takes a folder of the first release; see the tests of storage and sweeps": [
        "Adding to them would mix two models",
        "Sweep into another folder, and replay from that",
    ],
    "only the package's own calls can meet it": ["cannot hold an array of … here; use pickle"],
}


def pop(**settings):
    return fv.Population(**{"n": 10, "theta": 1, "rng": 1} | settings)


def run(until=0.5, **settings):
    return pop(**settings).run(until)


def tree(**settings):
    return pop(genealogy="tree", **settings).genealogy


def draw(size=4, **settings):
    samples = fv.sample(size, **{"n": 10, "theta": 1, "rng": 1} | settings)
    assert len(samples.table) == 1
    return samples


def sweep(**settings):
    done = fv.sweep(**{"n": 10, "theta": 1, "until": 0.5, "seed": 1, "workers": 1} | settings)
    assert done.finished
    return done


def failure(done):
    raise fv.InputError(done._failure_note())


def scenario(**entries):
    return fv.Scenario.of({"n": 10, "theta": 1, "until": 0.5, "seed": 1} | entries)


def fvagents(command):
    words = shlex.split(command)
    assert CliRunner().invoke(app, words + ["--no-plot"] * (words[0] == "run"), catch_exceptions=False).exit_code == 0


def explore(source, *settings):
    """All that `fvagents explore` does with a scenario before it draws and serves the page."""
    from tests.viz.drawn import explored

    exploration = explored(single_scenario(read_entries(source, settings), settings))
    exploration.step()
    assert not exploration.problem


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def counts_in(rows, **options):
    return fv.inference.read_counts(write("t.csv", rows.replace("|", "\n")), **options)


def series_in(rows, **options):
    return fv.inference.read_series(write("t.csv", rows.replace("|", "\n")), **options)


def graph_in(rows, **options):
    return fv.OnGraph({"file": write("t.csv", rows.replace("|", "\n")), **options}).graph


def edit(name, old, new):
    write(name, re.sub(old, new, Path(name).read_text(encoding="utf-8"), count=1))


def unfinished_run(folder):
    fvagents(f"run s.toml --out {folder}")
    edit(f"{folder}/run.json", '"finished": true', '"finished": false')


def demes_file(later_epochs=", {start_size: 20}", end=10):
    epochs = f"{{start_size: 5, end_time: {end}}}{later_epochs}"
    return write("d.yaml", f"time_units: generations\ndemes:\n- {{name: a, epochs: [{epochs}]}}\n")


def agents(**members):
    return type("Agent", (fv.Individual,), members)


def grid():
    return fv.OnGraph(OrthogonalMooreGrid((3, 3), torus=True, random=pop().random))


def axes():
    return Figure().add_subplot()


class Link:
    def __init__(self, earlier, number):
        self.earlier = earlier


class Sized(fv.Individual):
    size = 1.0


class Grown(fv.Individual):
    size = fv.Trait(1.0)

    def __init__(self, model):
        super().__init__(model)
        self.size = 2


@fv.compiled
class Reading(fv.Individual):
    seen = fv.Trait(0.0)

    def step(self):
        self.seen = self.type


@fv.compiled
class Paying(fv.Individual):
    paid = fv.Trait(0.0)

    def step(self):
        self.paid += self.model.cost


@fv.compiled
class Halving(fv.Individual):
    share = fv.Trait(1.0)
    base = 2

    def step(self):
        self.share = self.base**-self.index


def spend(population):
    population.cost += 0.5
    return 0


class Copying(fv.Policy):
    parent = 1

    def choose(self, population, rng):
        return self.parent, 0


class Collecting(fv.Population):
    def __init__(self, *arguments, **settings):
        self.datacollector = mesa.DataCollector({"k": "k"})
        super().__init__(*arguments, **settings)


class Counting(fv.Population):
    def count(self):
        return self.k


class Introducing(fv.Population):
    def step(self):
        super().step()
        self.introduce(2)


SERIES = "generation,count,size\n0,3,10\n10,5,10\n"
SPLIT = """
time_units: generations
demes:
- {name: old, epochs: [{start_size: 5, end_time: 10}]}
- {name: a, ancestors: [old], epochs: [{start_size: 5}]}
- {name: b, ancestors: [old], epochs: [{start_size: 5}]}
"""
NAMES = {name: getattr(fv, name) for name in fv.__all__} | {
    "G": fv.generations,
    "AB": {"a": 5, "b": 5},
    "TWO": fv.FiniteAlleles([0.5, 0.5]),
    "MOVING": {"theta": None, "mutation": fv.Brownian(1)},
    "GENOME": fv.Genome(100, mutation=1e-3),
    "DEMES": "split.yaml",
    "memory": memory_share,
    **{
        x.__name__: x
        for x in (cloudpickle, copy, dataclasses, functools, msprime, pickle, shutil, Counter, CellAgent, Network)
    },
    **{"nx": nx, "np": np, "pd": pd, "stats": stats, "io": io, "sparse": sparse},
}


@pytest.mark.filterwarnings("ignore:.*runs failed")
@pytest.mark.parametrize(("words", "refused", "followed"), ROWS, ids=[row[0][:60] for row in ROWS])
def test_following_the_remedy_gives_a_run(words, refused, followed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("s.toml", "n = 10\ntheta = 1\nuntil = 0.5\nseed = 1")
    write("split.yaml", SPLIT)
    names = NAMES | globals()
    with pytest.raises(fv.InputError, match=re.escape(words)):
        exec(refused, names)
    for line in followed.splitlines():
        exec(line.removeprefix("+ "), names)


@pytest.mark.parametrize("name", [name for name in ready_scenarios() if name.startswith("sweep-")])
def test_a_sweeps_scenario_gives_a_single_run(name):
    assert single_scenario(read_entries(name), ()).population().t == 0


def test_a_value_that_was_set_is_not_replaced_by_the_sweeps_first():
    settings = ["theta=-1"]
    with pytest.raises(fv.InputError, match="theta must be at least 0"):
        single_scenario(read_entries("sweep-types", settings), settings)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda g: pop().run(g(40)).run(g(10)), "until, in generations, must be a finite number, at least 40; got 10"),
        (lambda g: pop(dt=g(2)).run(g(1e10)), "dt=0.2 (2 generations)"),
        (lambda g: run(changes=[fv.At(g(3), theta=-2)]), "At(generations(3), theta"),
        (lambda g: draw([fv.Take(2, t=g(30))], until=g(10)), "(30 generations) comes after until = 1 (10 generations)"),
    ],
)
def test_a_time_that_was_given_in_generations_is_reported_in_them(call, words):
    with pytest.raises(fv.InputError, match=re.escape(words)):
        call(fv.generations)


def test_a_fault_within_a_users_function_is_left_as_it_is():
    with pytest.raises(AttributeError):
        run(selection=fv.Fertility(lambda x: None.size, bounds=(0, 1)))


VERBS = (
    "use give add pass leave build run call take make put drop name set move start keep change sweep ask try pick "
    "write save rename raise lower draw export continue see load subclass scale average replay open restore remove "
    "reach define negate rescale count weaken repeat upgrade"
)
REMEDY = re.compile(rf"(?:[;.:] |, so |, or )(?:(?:for|to|if) [^;.]*? )?(?:{VERBS.replace(' ', '|')})\b", re.I)


def remedies_in_the_source():
    """The place and the fixed pieces of text of each `raise` that tells the user to do something."""
    package = Path(fv.__file__).parent
    for path in sorted(package.rglob("*.py")):
        name = path.relative_to(package).as_posix()
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for node in (node for node in nodes if isinstance(node, ast.Raise)):
            texts = [x.value for x in ast.walk(node) if isinstance(x, ast.Constant) and isinstance(x.value, str)]
            if pieces := [text for text in texts if REMEDY.search(text)]:
                yield f"{name}:{node.lineno}", pieces


def test_every_remedy_in_the_source_has_a_row():
    known = [row[0] for row in ROWS] + [words for listed in NOT_FOLLOWED.values() for words in listed]

    def overlap(words, piece):
        """Whether the words lie in this piece of a message, or begin or end in it."""
        piece = piece.strip(" ;.")
        return piece in words or words[:20] in piece or words[-20:] in piece

    assert not [
        f"{place} {pieces}"
        for place, pieces in remedies_in_the_source()
        if not any(overlap(words, piece) for words in known for piece in pieces)
    ]
