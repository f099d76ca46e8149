import math
import random

import mesa
import numpy as np
import pytest
from mesa.discrete_space import CellAgent, OrthogonalMooreGrid
from mesa.experimental.continuous_space import ContinuousSpace, ContinuousSpaceAgent
from scipy import stats

import fvagents as fv

TWO = fv.FiniteAlleles([0.5, 0.5])
POLICIES = [fv.Moran(), fv.LookDown(), fv.LookDown(insert=False), fv.Urn(), fv.Urn(0.5, "semi-markov")]


@pytest.mark.parametrize("policy", POLICIES)
def test_hooks_see_every_event_in_order(policy):
    seen, shadow = [], []

    class Witness(fv.Individual):
        def on_death(self):
            assert self.model.types.tolist() == shadow
            seen.append(("death", self.model.t, self.index))

        def on_birth(self, parent):
            assert seen[-1] == ("death", self.model.t, self.index) and parent is not self
            shadow[self.index] = shadow[parent.index]
            assert self.model.types.tolist() == shadow
            seen.append(("birth", self.model.t, self.index))

        def on_mutation(self, old_type):
            assert old_type == shadow[self.index] != self.type
            shadow[self.index] = self.type
            seen.append(("mutation", self.model.t, self.index))

    pop = fv.Population(12, 4, policy=policy, agent_class=Witness, genealogy="full", rng=1)
    shadow += pop.types.tolist()
    pop.run(3)
    assert pop.types.tolist() == shadow
    assert [time for kind, time, _ in seen if kind != "death"] == pop.genealogy.events.t.tolist()
    assert sum(kind == "birth" for kind, *_ in seen) == pop.births > 50


class Badged(fv.Individual):
    """Its badge is its type, so the two must be passed on together."""

    def __init__(self, model):
        super().__init__(model)
        self.badge = self.type


class Rebadged(Badged):
    def on_mutation(self, old_type):
        assert all(agent.badge == agent.type for agent in self.model.agents if agent is not self)
        assert self.badge == old_type
        self.badge = self.type


class Mourned(Rebadged):
    def on_death(self):
        assert self.badge == self.type


@pytest.mark.parametrize(("agent_class", "theta"), [(Badged, 0), (Rebadged, 3), (Mourned, 3)])
@pytest.mark.parametrize("policy", POLICIES[:4])
def test_attributes_are_inherited(agent_class, theta, policy):
    pop = fv.Population(30, theta, policy=policy, agent_class=agent_class, initial=range(30), dt=0.1, rng=1)
    pop.individuals[3].pos = "here"
    pop.run(0.3)
    assert [agent.badge for agent in pop.agents] == pop.types.tolist()
    assert 1 < pop.k < 20
    assert len({id(vars(agent)) for agent in pop.agents}) == 30
    assert [agent.index for agent in pop.agents if getattr(agent, "pos", None)] == [3]


def test_an_attribute_given_later_spreads_and_is_lost_with_its_line():
    pop = fv.Population(30, 0, initial=[1] * 15 + [0] * 15, dt=0.1, rng=1)
    pop.agents.select(lambda agent: agent.type == 1).set("marked", True)
    pop.run(0.3)
    assert [hasattr(agent, "marked") for agent in pop.agents] == (pop.types == 1).tolist()


class Computed(fv.Individual):
    @property
    def badge(self):
        return self.type


@pytest.mark.parametrize("agent_class", [Badged, Computed])
@pytest.mark.parametrize("kind", [fv.Fertility, fv.Viability])
def test_fitness_by_attribute_is_fitness_by_that_value(agent_class, kind):
    settings = {"initial": np.linspace(0, 8, 20), "dt": 0.1, "engine": "events", "rng": 1}
    by_type = fv.Population(20, 0, selection=kind(float, bounds=(0, 8)), **settings).run(0.5)
    pop = fv.Population(20, 0, selection=kind("badge", bounds=(0, 8)), agent_class=agent_class, **settings).run(0.5)
    assert pop.types.tolist() == by_type.types.tolist()
    assert pop.agents.get("fitness") == by_type.agents.get("fitness")
    assert pop.history.to_numpy() == pytest.approx(by_type.history.to_numpy())


TABLE = np.array([[1.0, 4.0], [4.0, -1.0]])


@pytest.mark.parametrize(
    ("selection", "fitness"),
    [
        (None, [1, 1]),
        (fv.Fertility([-1, 4]), [0.5, 3]),
        (fv.Viability([-1, 4]), [2, 1 / 3]),
        (fv.Fertility(lambda x, mu: mu.count(x), bounds=(0, 4), frequency_dependent=True), [2.5, 1.5]),
        (fv.Diploid(TABLE), [1 + (3 * 1 + 4) / 8, 1 + (3 * 4 - 1) / 8]),
        (fv.Diploid(lambda x, y: TABLE[x, y], bounds=(-1, 4)), [1 + 7 / 8, 1 + 11 / 8]),
        (fv.Game([[2, 1], [3, 0]], 0.5), [0.5 + 0.5 * 5 / 3, 0.5 + 0.5 * 3]),
    ],
)
def test_fitness(selection, fitness):
    pop = fv.Population(4, 0, selection=selection, initial=[0, 0, 1, 1])
    assert pop.individuals[2].fitness
    pop.individuals[2].type = 0
    assert pop.agents.get("fitness") == pytest.approx([fitness[0]] * 3 + [fitness[1]])
    assert pop.mean_fitness == pytest.approx(0.75 * fitness[0] + 0.25 * fitness[1])


def test_two_type_fitness_stays_right_as_types_come_and_go():
    pop = fv.Population(20, 5, selection=fv.Diploid(lambda x, y: abs(x - y), bounds=(0, 1)), dt=0.1, rng=1)
    for _ in range(20):
        pop.step()
        assert pop.mean_fitness == pytest.approx(1 + abs(pop.types - pop.types[:, None]).mean() / 10)


def test_mates():
    pop = fv.Population(10, 2, mutation=TWO, rng=1)
    assert (pop.individuals[0].mate, pop.individuals[0].pair_weight, pop.individuals[0].level) == (None, None, None)
    pop.selection = fv.Diploid(TABLE, paired=True, pairing_rate=0)
    mates = pop.agents.get("mate")
    assert pop.run(2).agents.get("mate") == mates
    pop.selection = fv.Diploid(TABLE, paired=True)
    assert pop.run(4).agents.get("mate") != mates
    for agent in pop.agents:
        assert agent.mate.mate is agent is not agent.mate
        assert agent.pair_weight == pytest.approx(1 + TABLE[agent.type, agent.mate.type] / 5)


@pytest.mark.parametrize(("insert", "engine"), [(True, "events"), (True, "leap"), (False, "events")])
def test_everyone_ends_up_descended_from_level_one(insert, engine):
    pop = fv.Population(30, 0, policy=fv.LookDown(insert), initial=range(30), engine=engine, rng=1)
    levels = pop.agents.get("level")
    assert sorted(levels) == list(range(1, 31)) != levels
    assert set(pop.run(40).types) == {levels.index(1)}
    assert pop.individuals[levels.index(1)].level == 1
    assert (pop.agents.get("level") != levels) == insert
    assert fv.Population(3, 1, policy=fv.LookDown(shuffle=False)).agents.get("level") == [1, 2, 3]


def test_a_hook_can_intervene_but_not_step():
    class Reverting(fv.Individual):
        def on_mutation(self, old_type):
            self.type = old_type

    class Impatient(fv.Individual):
        def on_death(self):
            self.model.step()

    assert fv.Population(10, 50, initial={0: 10}, agent_class=Reverting, rng=1).run(2).k == 1
    with pytest.raises(fv.InputError, match="within another"):
        fv.Population(10, 1, agent_class=Impatient, rng=1).step()


class Fixed(fv.Policy):
    def __init__(self, pair, total=10):
        self.pair, self.total = pair, total
        # Names that the built-in policies use mean nothing here.
        self.alpha, self.schedule = 0.9, None

    def rate(self, population):
        return self.total

    def choose(self, population, rng):
        return self.pair


def test_an_own_policy_decides_who_replaces_whom():
    policy = Fixed((0, 2), total=0)
    pop = fv.Population(4, 0, policy=policy, initial=range(4), rng=1)
    assert pop.run(5).births == 0
    policy.total = 100
    assert pop.run(105).types.tolist() == [0, 1, 0, 3]
    assert pop.births == pytest.approx(10_000, abs=400)
    assert fv.Population(50, 0, policy=policy).k == 1


@pytest.mark.parametrize("policy", [Fixed((0, 4)), Fixed((-1, 0)), Fixed(3), Fixed((0, 1), total=-1)])
def test_a_bad_policy_is_named(policy):
    with pytest.raises(fv.InputError, match=r"choose must return|rate must be"):
        fv.Population(4, 0, policy=policy, rng=1).run(5)


def test_fitness_by_attribute_can_be_set_before_there_are_agents():
    sized = type("Sized", (fv.Individual,), {"size": 5})
    pop = fv.Population(10, 1, agent_class=sized, rng=1)
    pop.selection = fv.Fertility("size", bounds=(0, 10))
    assert pop.run(1).history.mean_fitness.tolist() == [1, 2]


@pytest.mark.parametrize("bases", [(fv.Individual, CellAgent), (CellAgent, fv.Individual)])
def test_an_agent_keeps_its_cell(bases):
    pop = fv.Population(9, 1, agent_class=type("Plant", bases, {}), rng=1)
    cells = list(OrthogonalMooreGrid((3, 3), random=pop.random).all_cells)
    for agent, cell in zip(pop.agents, cells, strict=True):
        agent.cell = cell
    assert pop.run(2).agents.get("cell") == cells


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"type": "prey"}, "overrides type"),
        ({"fitness": lambda self: 2}, "put @property"),
        ({"fitness": property(lambda self: 2 * fv.Individual.fitness.fget(self))}, "cannot use super"),
        ({"on_birth": lambda self, parent: setattr(self, "fitness", 2)}, "fitness = 1.0 in the body"),
        ({"__init__": lambda self, model: None}, "must call super"),
    ],
)
def test_a_subclass_that_the_engine_would_ignore_is_refused(body, message):
    with pytest.raises(fv.InputError, match=message):
        fv.Population(10, 1, agent_class=type("Mine", (fv.Individual,), body), rng=1).run(1)


@pytest.mark.parametrize("engine", ["events", "leap"])
def test_a_kernel_cannot_intervene(engine):
    def kernel(old, rng):
        pop.theta += 1
        return old

    pop = fv.Population(50, 5, mutation=fv.KernelMutation(kernel), initial=range(50), engine=engine, rng=1)
    with pytest.raises(fv.InputError, match="middle of an event"):
        pop.step()
    assert (pop.t, pop.theta, pop.k) == (0, 5, 50)


def test_a_policy_cannot_intervene_while_it_chooses():
    class Meddling(fv.Policy):
        def choose(self, population, rng):
            population.individuals[2].type = rng.random()
            return 0, 1

    pop = fv.Population(4, 0, policy=Meddling(), rng=1)
    with pytest.raises(fv.InputError, match="middle of an event"):
        pop.run(5)
    pop.individuals[2].type = 7
    assert pop.types[2] == 7


def test_one_index_twice_lets_the_proposal_pass():
    pop = fv.Population(4, 0, policy=Fixed((1, 1)), initial=range(4), genealogy="tree", rng=1).run(5)
    assert (pop.births, pop.genealogy.founders_left()) == (0, 4)


@pytest.mark.parametrize("bases", [(fv.Individual, ContinuousSpaceAgent), (ContinuousSpaceAgent, fv.Individual)])
def test_an_agent_keeps_its_place_in_a_continuous_space(bases, tmp_path):
    space = ContinuousSpace([[0, 9], [0, 1]], random=random.Random(1))

    class Boid(*bases):
        def __init__(self, model):
            super().__init__(space, model)
            self.position, self.founder = [self.index, 0], self.index

    pop = fv.Population(9, 0, initial=range(9), agent_class=Boid, rng=1).run(1)
    assert [agent.position[0] for agent in pop.agents] == [*range(9)] != pop.types.tolist() == pop.agents.get("founder")
    assert {agent.index for agent in pop.individuals[4].get_neighbors_in_radius(1)[0]} == {3, 5}
    with pytest.raises(fv.InputError, match="agents' 'space'"):
        pop.save(tmp_path / "boids.npz")


def test_no_other_agent_can_join():
    pop = fv.Population(3, 1, rng=1)
    for _ in range(2):
        with pytest.raises(fv.InputError, match="cannot be added"):
            mesa.Agent(pop)
        assert pop.agents.get("unique_id") == [1, 2, 3]


def test_a_leap_moves_agents_between_levels_as_events_do():
    def unchanged(engine):
        pop = fv.Population(200, 1, policy=fv.LookDown(), collect_agents=["level"], engine=engine, rng=1).run(400)
        levels = pop.agent_history.level.to_numpy().reshape(-1, 200)
        return (levels[1:] == levels[:-1]).sum(axis=1)

    # Level j keeps its agent with chance exp(−j(j − 1)/2), and about one more is back on its level by chance.
    expected = sum(math.exp(-j * (j - 1) / 2) for j in range(1, 9)) + 1
    for engine in ("auto", "leap"):
        assert stats.ttest_1samp(unchanged(engine), expected).pvalue > 1e-3
    assert [fv.Population(n, 1, policy=fv.LookDown()).run(1).engine for n in (200, 5000)] == ["events", "leap"]


class Computed(fv.Individual):
    @property
    def w(self):
        return 1 + self.type


@pytest.mark.parametrize("has_agents", [False, True])
def test_a_change_within_a_step_may_start_selection_by_a_property(has_agents):
    def final_types(dt):
        changes = [fv.At(0.01, selection=fv.Fitness("w"))]
        pop = fv.Population(200, 0, initial={0: 150, 1: 50}, agent_class=Computed, changes=changes, dt=dt, rng=1)
        assert not has_agents or pop.agents
        return pop.run(0.04).types.tolist()

    assert final_types(0.04) == final_types(0.01)


def test_a_change_within_a_step_may_end_selection_by_a_property():
    settings = {"selection": fv.Fitness("w"), "changes": [fv.At(0.001, selection=None)], "agent_class": Computed}
    assert fv.Population(200, 0, initial={0: 150, 1: 50}, dt=5, rng=1, **settings).run(5).engine == "events+leap"


def test_counts_are_placed_at_random_under_an_own_policy():
    def first_types(initial):
        return [fv.Population(4, 0, policy=Fixed(None), initial=initial, rng=seed).types[0] for seed in range(400)]

    assert stats.binomtest(sum(first_types({0: 3, 1: 1})), 400, 0.25).pvalue > 1e-3
    assert sum(first_types([0, 0, 0, 1])) == 0


class ByProperty(fv.Individual):
    @property
    def fitness(self):
        return 1 + 0.1 * self.type


class ByNumber(fv.Individual):
    fitness = 1.0

    def __init__(self, model):
        super().__init__(model)
        self.fitness = 1 + 0.1 * self.type


@pytest.mark.parametrize("agent_class", [ByProperty, ByNumber])
def test_a_fitness_of_the_class_is_the_selection(agent_class, tmp_path):
    settings = {"initial": [0, 1] * 50, "engine": "events", "dt": 0.1, "rng": 1}
    by_type = fv.Population(100, 0, selection=fv.Fitness(lambda x: 1 + 0.1 * x), **settings).run(0.3)
    fv.Population(100, 0, agent_class=agent_class, **settings).run(0.1).save(tmp_path / "beetles.npz")
    pop = fv.load(tmp_path / "beetles.npz", agent_class=agent_class).run(0.3)
    assert pop.types.tolist() == by_type.types.tolist() and pop.types.mean() > 0.8
    assert pop.history.mean_fitness.tolist() == pytest.approx(by_type.history.mean_fitness.tolist())
    other = fv.Fitness([1, 2])
    for beside in ({"selection": other}, {"changes": [fv.At(1, selection=other)]}):
        with pytest.raises(fv.InputError, match="another name"):
            fv.Population(100, 0, agent_class=agent_class, **settings, **beside)
    with pytest.raises(fv.InputError, match="another name"):
        pop.selection = None


@pytest.mark.parametrize("agent_class", [ByProperty, type("Plant", (fv.Individual, CellAgent), {})])
@pytest.mark.parametrize(("n", "initial"), [(4, {0: 3, 1: 1}), ({"a": 4}, {"a": {0: 3, 1: 1}})])
def test_counts_are_placed_at_random_where_an_agents_place_may_matter(agent_class, n, initial):
    first = [fv.Population(n, 0, initial=initial, agent_class=agent_class, rng=seed).types[0] for seed in range(100)]
    assert stats.binomtest(sum(first), 100, 0.25).pvalue > 1e-3


class Doubling(fv.Individual):
    def __init__(self, model):
        super().__init__(model)
        self.w = 1 + self.type

    def on_mutation(self, old_type):
        self.w *= 2 ** (self.type - old_type)


@pytest.mark.parametrize("way", ["introduce", "type", 0, 0.05])
def test_a_mutant_gets_its_hook_however_it_comes(way):
    changes = [] if isinstance(way, str) else [fv.At(way, introduce=1)]
    pop = fv.Population(50, 0, initial={0: 50}, selection=fv.Fitness("w"), agent_class=Doubling, changes=changes, rng=1)
    if way == "introduce":
        pop.introduce(1)
    elif way == "type":
        pop.individuals[7].type = 1
    assert pop.run(0.1, surviving=1).agents.get("w") == (1 + pop.types).tolist()


def test_a_type_that_another_hook_sets_is_a_mutation_but_a_founders_is_not():
    class Erring(Doubling):
        def __init__(self, model):
            super().__init__(model)
            self.type, self.w = 1, 2

        def on_birth(self, parent):
            self.type += self.model.rng.random() < 0.1

    pop = fv.Population(10, 0, initial={0: 10}, agent_class=Erring, rng=1).run(3)
    assert pop.agents.get("w") == (2**pop.types).tolist() and pop.types.max() > 1


def test_an_agent_that_calls_mesas_constructor_twice_is_told_so():
    class Twice(fv.Individual):
        def __init__(self, model):
            super().__init__(model)
            super().__init__(model)

    with pytest.raises(fv.InputError, match=r"must call super\(\).__init__\(model\), once"):
        fv.Population(4, 1, agent_class=Twice)
