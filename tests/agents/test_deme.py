"""Agents that live in demes, and come and go."""

import copy
import signal
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import fvagents as fv
from fvagents.agents.roster import Roster
from fvagents.forces.shapes import RareAdvantage
from fvagents.genealogy import unpruned
from fvagents.genealogy.tree import node_demes
from fvagents.state.kinds import MIGRATION_NODE
from fvagents.theory import DemeChain
from fvagents.verification.statistics import against_chances

TWO = {"n": {"A": 30, "B": 20}, "theta": 0, "initial": {"A": {"a": 30}, "B": {"b": 20}}, "rng": 1}
ADMIXTURE = fv.Demography(
    {
        "time_units": "generations",
        "demes": [
            {"name": "old", "epochs": [{"start_size": 10, "end_time": 12}]},
            {"name": "A", "ancestors": ["old"], "epochs": [{"start_size": 4, "end_size": 12}]},
            {"name": "B", "ancestors": ["old"], "epochs": [{"start_size": 9, "end_size": 3}]},
            {"name": "C", "ancestors": ["A", "B"], "proportions": [0.5, 0.5], "start_time": 6},
        ],
        "defaults": {"epoch": {"start_size": 5}},
        "migrations": [{"demes": ["A", "B"], "rate": 0.05, "end_time": 2}],
        "pulses": [{"sources": ["C"], "dest": "A", "proportions": [0.5], "time": 3}],
    },
    start=15,
)


class Witness(fv.Individual):
    """It carries its type as an attribute, and counts births less deaths by deme."""

    def __init__(self, model):
        super().__init__(model)
        self.line = [self.type]
        vars(model).setdefault("balance", Counter())[self.deme] += 1

    def on_birth(self, parent):
        assert self.line == parent.line and self.line is not parent.line and self.type == parent.type
        self.model.balance[self.deme] += 1

    def on_death(self):
        self.model.balance[self.deme] -= 1

    def on_mutation(self, old_type):
        self.line = [self.type]


def test_hooks_account_for_every_agent_of_a_demography():
    def check(pop):
        assert +pop.balance == Counter(pop.agents.get("deme")) == {name: d.n for name, d in pop.demes.items()}
        assert [(agent.index, *agent.line) for agent in pop.individuals] == [*enumerate(pop.types)]
        assert len(set(pop.agents.get("unique_id"))) == pop.n == len(pop.agents)

    pop = fv.Population(demography=ADMIXTURE, theta=3, agent_class=Witness, dt=0.1, rng=1).run(after_step=check)
    assert [*pop.demes] == ["A", "B", "C"] and pop.generation == 15


def test_attributes_without_hooks_pass_through_changes_of_size():
    pop = fv.Population(demography=ADMIXTURE, theta=0, initial=range(20), rng=1)
    for agent in pop.agents:
        agent.founder = agent.type
    assert [agent.founder for agent in pop.run().individuals] == pop.types.tolist()


@pytest.mark.parametrize("engine", ["events", "leap"])
def test_a_survivor_keeps_its_object_its_deme_and_its_id(engine):
    pop = fv.Population(**TWO, changes=[fv.At(0.3, n={"A": 5}), fv.At(0.6, n={"A": 40})], engine=engine)
    before = {agent: (agent.deme, agent.unique_id) for agent in pop.agents}
    after = {agent: (agent.deme, agent.unique_id) for agent in pop.run(1).agents}
    assert len(before.items() & after.items()) == 25 and len(after) == 60
    assert {unique_id for agent, (_, unique_id) in after.items() if agent not in before} == set(range(51, 86))
    assert pop.demes["B"].indices == range(40, 60) and set(pop.demes["B"].agents.get("type")) == {"b"}
    removed = next(agent for agent in before if agent not in after)
    with pytest.raises(fv.InputError, match="was removed"):
        removed.type = "b"


def test_mesas_table_of_agents_follows_their_ids():
    pop = fv.Population(10, 1, changes=[fv.At(0.5, n=4)], collect_agents=["unique_id"], rng=1).run(1)
    table = pop.datacollector.get_agent_vars_dataframe()
    assert table.index.get_level_values("AgentID").tolist() == table["unique_id"].tolist()
    assert pop.agent_history.groupby("t").size().tolist() == [10, 4]


def test_fitness_is_that_of_the_deme():
    start = {"A": {0: 3, 1: 1}, "B": {0: 1, 1: 1}, "C": {1: 4}}
    selection = {"A": fv.Diploid([[0, 10], [10, 0]]), "B": fv.Fertility(RareAdvantage(5))}
    pop = fv.Population({"A": 4, "B": 2, "C": 4}, 0, selection=selection, initial=start)
    assert pop.agents.get("fitness") == pytest.approx([1.5] * 3 + [2.5] + [1.5] * 2 + [1] * 4)
    assert pop.mean_fitness == pytest.approx(1.4) and pop.selection == selection


@pytest.mark.parametrize("form", ["frequency", "attribute"])
def test_selection_that_asks_python_sees_the_deme(form):
    # The mean of a symmetric table against the deme is the diploid's own rule, if the victim is left out of neither.
    start, sizes = {"A": {0: 2, 1: 2}, "B": {0: 1, 1: 2}}, {"A": 4, "B": 3}
    if form == "frequency":
        rare = fv.Fertility(
            lambda x, measure: 3 * (measure.n - measure.count(x)), bounds=(0, 9), frequency_dependent=True
        )
        game = {name: [[1, 1 + 6 * (size - 1) / 7], [1 + 6 * (size - 1) / 7, 1]] for name, size in sizes.items()}
        settings, chain = {"selection": rare}, DemeChain(sizes, 0, base=[0.5, 0.5], migration=1, game=game)
    else:
        traits = {"up": property(lambda self: 9 * self.type), "down": property(lambda self: 9 - 9 * self.type)}
        selection = {"A": fv.Fertility("up", bounds=(0, 9)), "B": fv.Fertility("down", bounds=(0, 9))}
        settings = {"selection": selection, "agent_class": type("Trait", (fv.Individual,), traits)}
        chain = DemeChain(sizes, 0, base=[0.5, 0.5], migration=1, fertility={"A": [0, 9], "B": [9, 0]})
    runs = (fv.Population(sizes, 0, migration=1, initial=start, **settings, rng=seed).run(0.3) for seed in range(500))
    seen = [tuple(deme.measure.count(1) for deme in pop.demes.values()) for pop in runs]
    law = chain.at(0.3, start).of(lambda state: (state.counts[0][1], state.counts[1][1]))
    assert against_chances(seen, law, "").p_value > 1e-3


def test_migration_can_be_set_and_read():
    pop = fv.Population(**TWO).run(1)
    assert pop.migration is None and pop.demes["B"].measure.to_dict() == {"b": 20}
    pop.migration = nx.DiGraph([("A", "B", {"migration": fv.per_generation(0.5)})])
    assert pop.migration == {("A", "B"): 50} and pop.run(2).measure.to_dict() == {"a": 50} and pop._intervened


def test_counts_for_the_whole_population_are_dealt_out_at_random():
    pop = fv.Population({"A": 500, "B": 500}, 0, initial={0: 500, 1: 500}, rng=1)
    assert 200 < pop.demes["A"].measure.count(0) < 300


def test_a_subclass_keeps_its_own_names():
    class Own(fv.Population):
        def __init__(self):
            self.migration = "early"
            super().__init__(10, 1)
            self.demes, self.individuals[0].deme = "own", 3

    pop = Own()
    assert (pop.migration, pop.demes, pop.individuals[0].deme, pop.individuals[1].deme) == ("early", "own", 3, None)


@pytest.mark.parametrize("engine", ["events", "leap"])
def test_the_tree_knows_where_each_line_is(engine):
    settings = {"demography": ADMIXTURE, "theta": 2, "engine": engine, "rng": 3}
    pop = fv.Population(**settings, genealogy="tree").run()
    assert pop.types.tolist() == pop.genealogy.types.tolist() == fv.Population(**settings).run().types.tolist()
    check_demes(pop.genealogy._ancestry, [agent.deme for agent in pop.individuals])
    sample = pop.genealogy.sample(7)
    check_demes(sample._ancestry, [pop.individuals[index].deme for index in sample.indices])


def check_demes(ancestry, homes):
    deme = node_demes(ancestry)
    assert [ancestry.demes[number] for number in deme[ancestry.tip]] == homes
    moves = ancestry.mark_kind == MIGRATION_NODE
    nodes = ancestry.mark_node[moves]
    assert len(nodes) > 2 and (ancestry.mark_code[moves] != deme[nodes]).all()
    # Above the common ancestor, only the last mark is kept.
    assert (ancestry.mark_code[moves] == deme[ancestry.parent[nodes]])[nodes > 2].all()
    stayed = np.setdiff1d(np.arange(3, len(deme)), nodes)
    assert (deme[stayed] == deme[ancestry.parent[stayed]]).all()
    for number, time in zip(deme.tolist(), ancestry.time.tolist(), strict=True):
        first, last = ADMIXTURE._lifetime(number)
        assert first - 1e-12 <= time <= last + 1e-12


def test_the_log_of_events_replays_to_the_same_population_and_tree():
    pop = fv.Population(demography=ADMIXTURE, theta=2, genealogy="full", rng=3).run()
    types = dict(enumerate(pop.genealogy.initial_types))
    for event in pop.genealogy.events.itertuples():
        assert event.event != "birth" or event.type == types[event.parent]
        types[event.agent] = event.type
        if event.event == "death":
            del types[event.agent]
    assert types == {agent.unique_id - 1: agent.type for agent in pop.agents}
    log = pop.genealogy._log()
    check_demes(unpruned._replayed(log, pop.t, unpruned.most_nodes(log)), [a.deme for a in pop.individuals])
    graph, pruned = pop.genealogy.graph, pop.genealogy.pruned.graph
    assert all(nx.has_path(graph, *edge) for edge in pruned.edges)


def test_migrations_do_not_pile_up_in_the_tree():
    pop = fv.Population({"A": 5, "B": 5}, 0, migration=4, genealogy="tree", dt=100, rng=1).run(2000)
    assert len(pop.genealogy._ancestry.parent) < 100


def test_the_tree_takes_no_more_room_as_leaps_go_by():
    pop = fv.Population({"A": 100, "B": 100}, 0, migration=1, genealogy="tree", engine="leap", rng=1)
    assert pop.run(600)._engine.s.node_room < 300 * pop.n


def test_a_growth_is_a_true_multiple_fork():
    pop = fv.Population(2, 0, initial=[0, 1], genealogy="tree", rng=1)
    pop.resize(50)
    assert len(pop.genealogy.tree) == 52


@pytest.mark.parametrize("engine", ["events", "leap"])
def test_checkpoints_go_on_alike_from_within_a_demography(engine, tmp_path):
    selection, mutation = {"A": fv.Fitness([1, 1.2]), "C": fv.Game([[1, 2], [3, 1]])}, fv.FiniteAlleles([0.5, 0.5])
    pop = fv.Population(
        demography=ADMIXTURE, theta=2, mutation=mutation, selection=selection, genealogy="tree", engine=engine, dt=0.07
    )
    copies = []
    while pop.t < 0.7:
        pop.save(tmp_path / "saved.npz")
        copies += [fv.load(tmp_path / "saved.npz"), copy.deepcopy(pop)]
        pop.step()
    ends = {(p.run().genealogy.to_newick(labels="type"), *sorted(p.agents.get("unique_id"))) for p in [pop, *copies]}
    assert len(ends) == 1


def test_copies_stay_within_demes_so_large_that_some_pairs_are_drawn_again():
    sizes = {"A": 1_500_000, "B": 1, "C": 700_000}
    start = {name: {name: size} for name, size in sizes.items()}
    pop = fv.Population(sizes, 0, initial=start, engine="events", rng=1).run(2e-6)
    assert pop.measure.to_dict() == sizes and pop.births == pytest.approx(2e-6 * pop.n**2 / 2, rel=2e-3)


@pytest.mark.parametrize("until", [0.25, 0.5, 1])
def test_a_hook_that_raises_in_a_change_at_a_steps_end_loses_no_row(until):
    class Touchy(fv.Individual):
        def on_birth(self, parent):
            if self.model.t == t and self.model.troubles:
                raise self.model.troubles.pop()

    t = min(until, 0.5)
    broken, whole = (fv.Population(5, 2, agent_class=Touchy, changes=[fv.At(t, n=9)], dt=0.5, rng=1) for _ in "ab")
    broken.troubles, whole.troubles = [ValueError()], []
    with pytest.raises(ValueError):
        broken.run(until)
    assert broken.run(until).history.equals(whole.run(until).history)
    assert broken.run(2).history.equals(whole.run(2).history)


def test_ctrl_c_while_newcomers_are_made_leaves_them_their_attributes(monkeypatch):
    class Marked(fv.Individual):
        def __init__(self, model):
            super().__init__(model)
            self.mark = self.type

    population = fv.Population(5, 0, agent_class=Marked, initial=range(5), changes=[fv.At(0.5, n=9)], dt=0.5, rng=1)
    blank, signals = Roster._blank, [signal.SIGINT]

    def interrupted(roster, model):
        if signals:
            signal.raise_signal(signals.pop())
        return blank(roster, model)

    monkeypatch.setattr(Roster, "_blank", interrupted)
    with pytest.raises(KeyboardInterrupt):
        population.run(1)
    assert population.run(1).agents.get("mark") == population.types.tolist()
    assert population.history.t.tolist() == [0, 0.5, 1]


class Sized(fv.Individual):
    def __init__(self, model):
        super().__init__(model)
        self.size = self.index / 10


@pytest.mark.parametrize(
    "selection",
    [
        fv.Diploid([[0, 1], [1, 3]]),
        {"a": fv.Fertility([0, 3])},
        {"a": fv.Fertility(lambda x: x, bounds=(0, 1)), "b": fv.Fertility(lambda x: 2 - x, bounds=(0, 2))},
        {"a": fv.Fertility("size", bounds=(0, 3)), "b": fv.Viability([0, 2])},
    ],
)
def test_all_the_fitnesses_in_demes_and_their_mean_are_those_of_the_agents(selection):
    initial = {"a": {0: 8, 1: 4}, "b": {0: 2, 1: 6}}
    pop = fv.Population({"a": 12, "b": 8}, 0, selection=selection, initial=initial, agent_class=Sized, rng=1).run(0.05)
    fitnesses = pop.agents.get("fitness")
    assert len(set(fitnesses)) > 1 and pop.fitnesses.tolist() == fitnesses
    assert pop.mean_fitness == pytest.approx(sum(fitnesses) / 20, rel=1e-14)
