"""Traits, ages, steps, and births and mutations by hand."""

import copy

import mesa
import networkx as nx
import numpy as np
import pytest
from scipy import stats

import fvagents as fv

G = fv.generations


class Plant(fv.Individual):
    height = fv.Trait(1.0)
    genes = fv.Trait([0, 0])
    leaves = fv.Trait(0, inherited=False)

    def __init__(self, model):
        super().__init__(model)
        self.height = self.index

    def step(self):
        self.leaves += 1


def plants(n=6, agent_class=Plant, **settings):
    return fv.Population(n, 0, initial=range(n), agent_class=agent_class, rng=1, **settings)


def test_traits_follow_their_types_and_mesa_sees_them():
    pop = plants(30, collect_agents=["height"], changes=[fv.At(0.05, n=10), fv.At(0.1, n=40)]).run(0.2)
    assert pop.traits["height"].tolist() == pop.types.tolist() == pop.agents.sort("index", True).get("height")
    assert pop.agents.agg("height", max) == pop.types.max() and pop.measure_of("height") == pop.measure
    assert pop.agent_history.height.tolist()[:30] == list(range(30))
    pop.traits["height"][:] = 7
    pop.traits["genes"] = [1, 2]
    assert pop.individuals[3].height == 7 and pop.measure_of("genes").to_dict() == {(1, 2): 40}


def test_a_step_comes_each_generation_and_a_trait_that_is_not_inherited_starts_anew():
    pop = plants(50, dt=0.013).run(G(10))
    born = [10 - agent.age for agent in pop.individuals]
    assert pop.traits["leaves"].tolist() == [10 - int(round(generation, 9)) for generation in born]
    assert plants(agent_class=Plant.using(step_every=None)).run(G(10)).traits["leaves"].max() == 0


def test_the_agents_step_in_a_uniform_order():
    class Queueing(fv.Individual):
        def step(self):
            order.append(self.index)

    order = []
    plants(3, Queueing).run(G(1200))
    _, counts = np.unique(np.reshape(order, (1200, 3)), axis=0, return_counts=True)
    assert len(counts) == 6 and stats.chisquare(counts).pvalue > 1e-3


def test_a_population_with_its_own_step_calls_its_agents_itself():
    class Garden(fv.Population):
        def step(self):
            super().step()

    assert Garden(6, 0, agent_class=Plant, rng=1).run(2).traits["leaves"].max() == 0


def test_lives_are_exponential():
    class Mortal(fv.Individual):
        mark = fv.Trait(0)

        def on_death(self):
            ages.append(self.age)

    ages = []
    plants(4, Mortal).run(3000)
    assert stats.kstest(ages, stats.expon(scale=2 * 4 / 3).cdf).pvalue > 1e-3
    assert stats.kstest(ages, stats.expon(scale=2).cdf).pvalue < 1e-9


def test_serials_are_kept_only_where_they_are_asked_for():
    with pytest.raises(fv.InputError, match="kept only"):
        _ = plants(agent_class=fv.Individual).individuals[0].age
    pop = plants(agent_class=fv.Individual, genealogy="ancestors").run(1)
    assert max(pop.agents.get("serial")) == 5 + pop.births


@pytest.mark.parametrize("genealogy", ["ancestors", "full"])
def test_all_parents_are_read_before_any_victim_is_replaced(genealogy):
    class Heir(Plant):
        def __init__(self, model):
            super().__init__(model)
            self.names = [self.index]

        def on_birth(self, parent):
            births.append((self.index, parent.index, parent.type, parent.height, parent.serial, parent.names[:]))
            self.height += 10

    births = []
    pop = plants(4, Heir, genealogy=genealogy)
    pop.reproduce([1, 0, 0, 3], [0, 1, 2, 3])
    assert births == [(0, 1, 1, 1, 1, [1]), (1, 0, 0, 0, 0, [0]), (2, 0, 0, 0, 0, [0]), (3, 3, 3, 3, 3, [3])]
    assert pop.types.tolist() == [1, 0, 0, 3] and pop.traits["height"].tolist() == [11, 10, 10, 13]
    assert pop.agents.get("names") == [[1], [0], [0], [3]] and pop.agents.get("serial") == [4, 5, 6, 7]
    assert pop.genealogy.founders_left() == 3 and pop.measure.to_dict() == {0: 2, 1: 1, 3: 1}
    assert pop.genealogy.to_frame()["height"][-4:].tolist() == [11, 10, 10, 13]
    if genealogy == "full":
        graph = pop.genealogy.graph
        founders = [next(x for x in nx.ancestors(graph, leaf) if not graph.in_degree(x)) for leaf in range(4)]
        assert [graph.nodes[founder]["type"] for founder in founders] == [1, 0, 0, 3]


@pytest.mark.parametrize(
    ("parents", "victims", "words"),
    [([0, 1], [2, 2], "victims must differ"), (0, 6, "from 0 to 5"), (-1, 0, "from 0 to 5"), (0.5, 1, "takes indices")],
)
def test_bad_births_are_refused_and_nothing_is_lost(parents, victims, words):
    pop = plants()
    with pytest.raises(fv.InputError, match=words):
        pop.reproduce(parents, victims)
    assert pop.types.tolist() == list(range(6)) and pop.run(1).t == 1


def test_a_mutation_by_hand_is_in_the_tree_and_calls_the_hook():
    class Noting(fv.Individual):
        def on_mutation(self, old_type):
            self.came_from = old_type

    pop = fv.Population(4, 0, mutation=fv.Stepwise(), agent_class=Noting, genealogy="tree", rng=1)
    pop.individuals[0].mutate()
    pop.individuals[1].mutate(7)
    assert abs(pop.types[0]) == 1 and pop.types[1] == 7 and pop.individuals[1].came_from == 0
    assert pop.genealogy.site_frequency_spectrum()[1] == 2
    table = fv.Population(4, 0, selection=fv.Fitness([1, 2]), initial={0: 4}, rng=1)
    with pytest.raises(fv.InputError):
        table.individuals[0].mutate()


def test_a_failed_try_leaves_no_trace_in_traits_or_ancestors():
    pop = plants(20, genealogy="ancestors", dt=0.3)
    pop.run(stop="fixation", surviving=3)
    table = pop.genealogy.to_frame()
    assert set(pop.traits["height"]) == set(table["height"]) == {3} and table["id"].max() == 19 + pop.births
    assert copy.deepcopy(pop).run(pop.t + 1).traits["leaves"].tolist() == pop.run(pop.t + 1).traits["leaves"].tolist()


def test_neighbours_are_those_that_the_edges_lead_to():
    pop = plants(3, policy=fv.OnGraph(nx.DiGraph([(0, 1), (0, 2), (1, 2)])))
    assert [[other.index for other in agent.neighbours] for agent in pop.individuals] == [[1, 2], [2], []]


@pytest.mark.parametrize("dt", [G(1), 1])
def test_an_exception_in_a_fitness_loses_no_generation(dt):
    def fitness(x):
        return 1 / working + x

    working = True
    pop = plants(agent_class=fv.Individual, policy=fv.WrightFisher(), selection=fv.Fitness(fitness), dt=dt).run(G(2))
    working = False
    with pytest.raises((ZeroDivisionError, fv.InputError)):
        pop.run(G(3))
    working = True
    assert pop.run(G(3)).births == 3 * 6 and pop.run(G(4)).births == 4 * 6


def test_wright_fisher_draws_a_binomial_generation():
    def carriers(seed):
        model = {"selection": fv.Fitness([1, 3]), "initial": {0: 6, 1: 2}, "policy": fv.WrightFisher()}
        return fv.Population(8, 0, **model, rng=seed).run(G(1)).measure.count(1)

    counts = np.array([carriers(seed) for seed in range(1500)])
    observed = np.bincount(counts, minlength=9)
    assert stats.chisquare(observed, 1500 * stats.binom(8, 0.5).pmf(range(9))).pvalue > 1e-3
    assert stats.chisquare(observed, 1500 * stats.binom(8, 0.45).pmf(range(9))).pvalue < 1e-6


def test_a_class_that_is_edited_after_a_run_is_read_anew():
    class Seed(fv.Individual):
        mass = fv.Trait(1.0)
        spare = fv.Trait(1.0)

    plants(agent_class=Seed).run(G(1))
    Seed.spare = 2.0
    Seed.step = lambda self: setattr(self, "mass", self.mass + self.spare)
    pop = plants(agent_class=Seed).run(G(1))
    assert {name: column.tolist() for name, column in pop.traits.items()} == {"mass": [3.0] * 6}


def test_a_trait_under_two_names_or_with_a_default_of_another_shape_is_refused():
    class Twin(fv.Individual):
        x = y = fv.Trait(0.0)

    with pytest.raises(fv.InputError, match="x needs a Trait of its own"):
        plants(agent_class=Twin)
    with pytest.raises(fv.InputError, match=r"genes has the shape \(2,\)"):
        Plant.using(genes=[1, 2, 3])


def test_wright_fisher_is_named_where_it_is_refused():
    with pytest.raises(fv.InputError, match="not under WrightFisher"):
        fv.Population({"a": 5, "b": 5}, 0, migration=1, policy=fv.WrightFisher())


@pytest.mark.parametrize("wrap", [lambda agent_class: agent_class, fv.compiled])
def test_mesas_own_collector_keeps_each_steps_value_of_an_array(wrap):
    @wrap
    class Counter(fv.Individual):
        counts = fv.Trait(np.zeros(2))

        def step(self):
            self.counts[0] += 1

    class Counted(fv.Population):
        def __init__(self):
            self.datacollector = mesa.DataCollector(agent_reporters={"counts": "counts"})
            super().__init__(4, 0, agent_class=Counter, dt=G(1), genealogy="ancestors", rng=1)

    table = Counted().run(G(3)).datacollector.get_agent_vars_dataframe()
    assert [counts[0] for counts in table["counts"]] == np.repeat([0, 1, 2, 3], 4).tolist()
