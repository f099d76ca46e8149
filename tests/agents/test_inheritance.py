import dataclasses
import enum
import functools
import logging
import pickle
from collections import Counter, defaultdict, deque

import networkx as nx
import numpy as np
import pytest
from scipy import stats

import fvagents as fv


@dataclasses.dataclass
class Genome:
    sites: list


class Plain:
    def __init__(self):
        self.sites = []


class Slotted:
    __slots__ = ("sites", "unset")

    def __init__(self):
        self.sites = []


@dataclasses.dataclass(frozen=True)
class Pair:
    first: object


def within(wrap, unwrap):
    return lambda: wrap(Plain()), lambda held, x: unwrap(held).sites.append(x), lambda held: len(unwrap(held).sites)


KINDS = {
    "plain": within(lambda genome: genome, lambda held: held),
    "plain in a tuple": within(lambda genome: (genome, 1), lambda held: held[0]),
    "plain in a list": within(lambda genome: [genome], lambda held: held[0]),
    "plain in a set": within(lambda genome: {genome}, lambda held: next(iter(held))),
    "plain in a frozen dataclass": within(Pair, lambda held: held.first),
    "slots": (Slotted, lambda held, x: held.sites.append(x), lambda held: len(held.sites)),
    "graph": (nx.Graph, lambda held, x: held.add_node(x), lambda held: len(held.nodes)),
    "list": (list, list.append, len),
    "set": (set, set.add, len),
    "dict": (dict, lambda held, x: held.update({x: 1}), len),
    "deque": (deque, deque.append, len),
    "array": (lambda: np.zeros(1), lambda held, x: np.add(held, 1, out=held), lambda held: held[0]),
    "counter": (Counter, lambda held, x: held.update([x]), len),
    "nested": (lambda: defaultdict(list), lambda held, x: held["a"].append(x), lambda held: len(held["a"])),
    "tuple": (lambda: ([], 1), lambda held, x: held[0].append(x), lambda held: len(held[0])),
    "dataclass": (lambda: Genome([]), lambda held, x: held.sites.append(x), lambda held: len(held.sites)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hooks", [{}, {"on_birth": lambda self, parent: None}])
def test_each_line_of_descent_has_its_own_container(kind, hooks):
    empty, add, count = KINDS[kind]

    class Carrier(fv.Individual):
        def __init__(self, model):
            super().__init__(model)
            self.held = empty()

        def on_mutation(self, old_type):
            add(self.held, self.type)

    # A type counts the mutations on its line.
    counting = fv.KernelMutation(lambda x, rng: x + 1)
    agent_class = type("Carrier", (Carrier,), hooks)
    pop = fv.Population(20, 10, mutation=counting, initial={0: 20}, agent_class=agent_class, rng=1).run(2)
    assert [count(agent.held) for agent in pop.agents] == pop.types.tolist()
    assert pop.k > 2


def test_what_belongs_to_no_line_stays_one_object():
    class Member(fv.Individual):
        def __init__(self, model):
            super().__init__(model)
            self.log, self.table, self.marks = model.log, table, [token]

    class Club(fv.Population):
        def __init__(self):
            self.log = []
            super().__init__(10, 1, agent_class=Member, rng=1)

    token, table = object(), np.zeros(3)
    table.flags.writeable = False
    pop = Club().run(3)
    assert all(a.log is pop.log and a.table is table and a.marks == [token] for a in pop.agents)
    assert [(a.index, a.unique_id, a.model) for a in pop.agents] == [(i, i + 1, pop) for i in range(10)]


HAWK = Plain()
Colour = enum.Enum("Colour", "RED")


class Related(fv.Individual):
    habitat = Plain()

    def __init__(self, model):
        super().__init__(model)
        self.home, self.strategy, self.friend = self.habitat, HAWK, self
        self.clan = model.world["clans"][self.index % 2]
        self.services = [model.rng, logging.getLogger("beetles"), Colour.RED, len, Plain]
        self.species = None

    def on_mutation(self, old_type):
        self.species = Plain()
        self.model.species.append(self.species)


class World(fv.Population):
    def __init__(self):
        self.world, self.species = {"clans": [Plain(), Plain()]}, [None]
        super().__init__(20, 5, agent_class=Related, rng=1)


def test_an_object_that_the_population_or_the_class_holds_is_not_copied():
    pop, law = World(), stats.norm()
    pop.agents.set("law", law)
    for agent in pop.run(3).agents:
        assert agent.home is Related.habitat and agent.strategy is HAWK and agent.friend in pop.individuals
        assert agent.clan in pop.world["clans"] and agent.species in pop.species and agent.law is law
        assert agent.services == [pop.rng, logging.getLogger("beetles"), Colour.RED, len, Plain]
    assert len({*pop.agents.get("species")}) > 1
    assert pickle.loads(pickle.dumps(pop)).run(4).types.tolist() == pop.run(4).types.tolist()


def test_a_failed_try_leaves_what_the_class_holds_itself():
    class Hawk(fv.Individual):
        def __init__(self, model):
            super().__init__(model)
            self.strategy = HAWK

    pop = fv.Population(20, 0, initial={0: 19, 1: 1}, agent_class=Hawk, rng=1).run(stop="fixation", surviving=1)
    assert all(agent.strategy is HAWK for agent in pop.agents)


def test_a_pedigree_too_long_to_copy_is_refused_and_its_remedy_is_shared():
    def pedigrees(link):
        pop, chain = fv.Population(5, 0, rng=1), None
        for _ in range(2000):
            chain = link(chain)
        pop.agents.set("pedigree", chain)
        return pop.run(1).agents.get("pedigree"), chain

    with pytest.raises(fv.InputError, match=r"'pedigree'.*frozen dataclasses"):
        pedigrees(lambda older: type("Link", (), {"__init__": lambda self: setattr(self, "older", older)})())
    for link in (Pair, lambda older: (older,)):
        held, chain = pedigrees(link)
        assert all(pedigree is chain for pedigree in held)


@pytest.mark.parametrize("policy", [fv.Moran(), fv.WrightFisher()])
def test_a_newborn_does_not_get_what_its_parent_has_cached(policy):
    def sizes(kind):
        class Growing(fv.Individual):
            size = 1.0
            fitness = kind(lambda self: self.size)

            def on_birth(self, parent):
                self.size *= self.model.rng.lognormal(0, 0.1)

        return fv.Population(20, 0, policy=policy, agent_class=Growing, rng=1).run(1).agents.get("size")

    assert sizes(functools.cached_property) == sizes(property)
