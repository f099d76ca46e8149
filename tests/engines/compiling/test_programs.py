"""Compiled code gives the run that plain code gives, and says what it cannot do."""

import math
import pickle
import signal
from contextlib import suppress

import networkx as nx
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import fvagents as fv
from fvagents.engines import individuals
from fvagents.engines.compiling import bindings
from fvagents.policies.graph.parents import GraphState

G = fv.generations
OPTIMUM = 2.0
TABLE = np.array([[1.0, 2.0], [3.0, 4.0]])


def gaussian(x):
    return math.exp(-((x - OPTIMUM) ** 2) / 8)


class Beetle(fv.Individual):
    size = fv.Trait(1.0)
    genes = fv.Trait(np.zeros(3, bool))
    meals = fv.Trait(0, inherited=False)
    mutability = 0.2
    appetite = np.array([0.5, 1.0])

    def on_birth(self, parent):
        self.genes[self.model.rng.integers(3)] = parent.age > 1 and parent.serial == self.parent_serial
        if self.model.rng.random() < self.mutability:
            self.mutate()

    def on_mutation(self, old_type):
        self.size += self.model.rng.normal(0, 0.1) + 0.01 * (self.type - old_type)

    def step(self):
        self.meals += self.eats(self.appetite[self.type])
        other = self.model.individuals[self.model.rng.integers(self.model.n)]
        if (other is not self and self.meals > 2 + other.meals) or (other is self and self.age > 3):
            self.model.reproduce(self.index, other.index)

    def eats(self, chance, times=1):
        return times * (self.model.rng.random() < chance * self.model.measure.frequency(self.type))

    @property
    def fitness(self):
        return gaussian(self.size) + 0.1 * self.genes.sum()


@fv.compiled
class FastBeetle(Beetle):
    pass


class Imitation(fv.Policy):
    selects = True
    noise = 0.5
    broods = 0.0

    def choose(self, population, rng):
        if rng.random() < self.broods:
            victims = rng.integers(population.n - 2) + np.arange(3)
            if rng.random() < 0.5:
                return victims[1], victims
            chosen = (rng.integers(population.n, size=3), victims) if rng.random() < 0.9 else None
            return chosen
        one, other = population.individuals[rng.integers(population.n)], rng.integers(population.n)
        if rng.random() < self.noise * population.traits["size"][other] / (1 + one.fitness):
            return other, one.index
        return None


@fv.compiled
class FastImitation(Imitation):
    pass


def seen(pop):
    traits = {name: column.tolist() for name, column in pop.traits.items()}
    return pop.types.tolist(), traits, [x.serial for x in pop.individuals], pop.births, pop.history.to_dict("list")


def assert_alike(one, other):
    np.testing.assert_equal(np.round(one[1].pop("size"), 9), np.round(other[1].pop("size"), 9))
    np.testing.assert_allclose(one[4].pop("mean_fitness"), other[4].pop("mean_fitness"))
    assert one == other


RESIZING = [fv.At(0.2, n=5), fv.At(0.45, n=17)]
TIMED = [fv.At(0.1, introduce=1, every=0.3), fv.At(G(4), theta=5)]
#: Settings, or the parameters of `Imitation`.
STRUCTURES = [
    {},
    {"changes": RESIZING},
    {"policy": fv.Moran("birth-death")},
    {"policy": fv.Moran(fv.Fermi(2))},
    {"policy": fv.LookDown()},
    {"policy": fv.OnGraph("ring")},
    {"policy": fv.OnGraph("star", "birth-death")},
    {"policy": fv.OnGraph("line", fv.Fermi(1))},
    {"policy": fv.WrightFisher()},
    {"n": {"a": 7, "b": 5}, "migration": 4},
    {"n": {"a": 7, "b": 5}, "migration": 4, "changes": [fv.At(0.3, n={"a": 3}), fv.At(0.6, n={"b": 9})]},
    {"imitation": {}},
    {"imitation": {"broods": 0.3}},
    {"imitation": {"broods": 0.7, "every": G(0.5)}},
]


@settings(max_examples=80, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(
    structure=st.sampled_from(STRUCTURES),
    options=st.fixed_dictionaries(
        {
            "theta": st.sampled_from([1, 0, 8]),
            "genealogy": st.sampled_from([None, "tree", "ancestors", "full"]),
            "dt": st.sampled_from([0.07, 0.5]),
            "rng": st.integers(0, 10**6),
        }
    ),
    changes=st.sampled_from([[], TIMED]),
    parameters=st.fixed_dictionaries(
        {"mutability": st.floats(0, 1), "step_every": st.sampled_from([G(1), 0.03, None])}
    ),
    stop=st.sampled_from([None, None, "fixation", fv.Reaches(1, 0.8)]),
    surviving=st.sampled_from([None, 1]),
)
def test_compiled_and_plain_runs_agree(structure, options, changes, parameters, stop, surviving):
    def run(agent_class, policy_class):
        model = {"n": 12, "mutation": fv.FiniteAlleles([0.5, 0.5]), "initial": [0, 1] * 6} | structure | options
        model["changes"] = model.get("changes", []) + changes
        if "imitation" in model:
            model["policy"] = policy_class.using(**model.pop("imitation"))()
        pop = fv.Population(**model, agent_class=agent_class.using(**parameters)).run(1, stop, surviving=surviving)
        return pop, options["genealogy"] and pop.genealogy.to_newick()

    (plain, plain_tree), (fast, fast_tree) = run(Beetle, Imitation), run(FastBeetle, FastImitation)
    assert (plain.t, plain.stopped_by, plain_tree) == (fast.t, fast.stopped_by, fast_tree)
    assert_alike(seen(plain), seen(fast))


def beetles(agent_class=FastBeetle, n=12, **settings):
    return fv.Population(n, 1, mutation=fv.FiniteAlleles([0.5, 0.5]), agent_class=agent_class, rng=1, **settings)


def programs():
    return sum(map(len, bindings._PROGRAMS.values()))


def test_other_parameters_compile_nothing_and_dt_leaves_the_run_alone():
    whole = beetles().run(1)
    before = programs()
    assert beetles(dt=0.013).run(1).traits["size"].tolist() == whole.traits["size"].tolist()
    for mutability in (0, 0.5):
        variant = FastBeetle.using(mutability=mutability, appetite=[0, 0], size=3)
        pop = beetles(variant).run(1)
        assert pop.traits["meals"].max() == 0 and pop.traits["size"].min() > 2
    assert programs() == before


def test_a_compiled_population_is_pickled_and_saved(tmp_path):
    pop = beetles(FastBeetle.using(mutability=0.4), genealogy="ancestors", dt=0.25).run(0.5)
    pop.save(tmp_path / "half.npz")
    copies = pickle.loads(pickle.dumps(pop)), fv.load(tmp_path / "half.npz", agent_class=pop.agent_types[0])
    expected = seen(pop.run(1))
    assert [seen(copy.run(1)) for copy in copies] == [expected] * 2


def test_a_changed_global_or_attribute_is_never_stale(monkeypatch):
    @fv.compiled
    class Counting(fv.Individual):
        last = fv.Trait(0.0)
        bonus = 0.0

        def step(self):
            self.model.steps_taken += 1
            self.last = OPTIMUM + self.bonus + self.model.weather[0]

    pop = fv.Population(10, 0, agent_class=Counting, dt=G(1), rng=1)
    pop.steps_taken, pop.weather = 0, np.zeros(1)
    assert pop.run(G(2)).traits["last"].tolist() == [2] * 10 and pop.steps_taken == 20
    Counting.bonus, pop.weather, pop.steps_taken = 10.0, np.array([100.0]), 0
    monkeypatch.setitem(globals(), "OPTIMUM", 5.0)
    assert pop.run(G(3)).traits["last"].tolist() == [115] * 10 and pop.steps_taken == 10


def test_separate_generations_bind_a_class_once_in_a_step_and_make_no_stand_ins(monkeypatch):
    pop = beetles(policy=fv.WrightFisher(), dt=G(20))
    assert len(pop.individuals) == 12
    made = []
    monkeypatch.setattr(bindings, "Setting", lambda *x, plain=bindings.Setting: made.append(x) or plain(*x))
    monkeypatch.setattr(type(pop._roster), "_former", None)
    pop.step()
    assert pop.births >= 240 and len(made) <= 2


def test_parameters_that_python_changes_within_a_step_reach_compiled_code(monkeypatch):
    def meddling(*arguments, plain=individuals.checked_births):
        agent_class.mutability = 1 - agent_class.mutability
        agent_class.appetite = agent_class.appetite[::-1].copy()
        return plain(*arguments)

    monkeypatch.setattr(individuals, "checked_births", meddling)
    runs = []
    for agent_class in (Beetle.using(mutability=0.1), FastBeetle.using(mutability=0.1)):
        runs.append(seen(beetles(agent_class, policy=fv.WrightFisher()).run(G(10))))
    assert_alike(*runs)


def test_a_compiled_fitness_is_read_in_demes_without_making_agents():
    pop = beetles(n={"a": 7, "b": 5}, migration=4).run(0.5)
    fitnesses = pop.fitnesses
    assert pop.mean_fitness == pytest.approx(fitnesses.mean()) and not pop._roster.agents
    assert fitnesses == pytest.approx([agent.fitness for agent in pop.individuals])


class Loner(fv.Individual):
    size = fv.Trait(1.0)

    def on_birth(self, parent):
        self.size += self.model.rng.normal(0, 0.5)
        parent.size -= 0.3

    def on_mutation(self, old_type):
        self.size += 1

    def score(self):
        return self.size + self.type

    @property
    def fitness(self):
        return gaussian(self.score()) * (self.size > -1)


@fv.compiled
class FastLoner(Loner):
    pass


@pytest.mark.parametrize("update", ["birth-death", "death-birth"])
def test_fitnesses_that_are_kept_over_a_birth_give_the_plain_run(update):
    runs = []
    for agent_class in (Loner, FastLoner):
        pop = beetles(agent_class, policy=fv.Moran(update)).run(1)
        pop.traits["size"][::2] = 2.5
        runs.append(seen(pop.run(3)))
    assert pop._engine.s.part(GraphState).is_local
    assert_alike(*runs)


@pytest.mark.parametrize(
    "methods",
    [
        {"score": lambda self: self.age},
        {"score": lambda self: self.model.t},
        {"score": lambda self: self.climate[0], "climate": np.zeros(1)},
        {"on_birth": lambda self, parent: self.model.individuals[0].mutate()},
    ],
)
def test_a_fitness_that_may_change_without_a_birth_of_its_own_is_not_kept(methods):
    pop = beetles(agent_class := type("Other", (Loner,), methods))
    assert not bindings.Bindings(pop._engine, {"agent": agent_class, "model": pop}).is_local("fitness")


def test_a_fitness_reads_the_neighbours():
    class Player(fv.Individual):
        @property
        def fitness(self):
            helpers = 0
            for neighbour in self.neighbours:
                helpers += neighbour.type
            return 1 + helpers / len(self.neighbours) - 0.1 * self.type + 0.01 * self.neighbours[-1].index

    def run(agent_class):
        policy = fv.OnGraph(nx.barabasi_albert_graph(30, 2, seed=1))
        pop = fv.Population(30, 0, policy=policy, initial={0: 15, 1: 15}, agent_class=agent_class, rng=1).run(0.2)
        return pop.types.tolist(), pop.births

    assert run(Player) == run(fv.compiled(type("FastPlayer", (Player,), {})))


@pytest.mark.parametrize("engine", ["events", "leap"])
def test_compiled_functions_give_the_plain_run_and_are_not_called_in_python(engine):
    def run(mark):
        @mark
        def payoff(x, y):
            return 1 + math.sin(x * y)

        @mark
        def kernel(x, rng):
            return x + rng.normal(0, 0.3)

        selection, mutation = fv.Game(payoff, 0.1, bounds=(0, 2)), fv.KernelMutation(kernel)
        pop = fv.Population(30, 9, selection=selection, mutation=mutation, initial={0.5: 30}, engine=engine, rng=1)
        return pop.run(1).types

    np.testing.assert_allclose(run(fv.compiled), run(lambda function: function))


def test_an_exception_is_an_ordinary_one_and_the_population_goes_on():
    @fv.compiled
    class Clumsy(fv.Individual):
        genes = fv.Trait(np.zeros(2))
        reach = 2

        def on_birth(self, parent):
            while self.reach < 0:
                self.genes[0] += 1
            if self.reach == 9:
                raise RuntimeError("too far")
            self.genes[self.reach] = self.model.individuals[self.reach * 5].index

    pop = fv.Population(5, 1, agent_class=Clumsy, genealogy="ancestors", rng=1)
    for Clumsy.reach, error in ((2, IndexError), (1, IndexError), (9, RuntimeError), (-1, TimeoutError)):

        def time_out(*_):
            raise TimeoutError

        before = signal.signal(signal.SIGALRM, time_out)
        signal.setitimer(signal.ITIMER_REAL, 0.05 * (error is TimeoutError))
        try:
            with pytest.raises(error):
                pop.run(1)
        finally:
            signal.signal(signal.SIGALRM, before)
    Clumsy.reach = 0
    assert pop.run(1).measure.n == 5 and len(set(pop.agents.get("serial"))) == 5
    assert max(pop.agents.get("serial")) == 4 + pop.births


class Clumsy(fv.Individual):
    steps = fv.Trait(0)
    luck = fv.Trait(0.0)

    def step(self):
        self.steps += 1
        self.luck += self.model.rng.random()
        if self.model.rng.random() < self.model.risk:
            raise ValueError("dropped")


@pytest.mark.parametrize("agent_class", [Clumsy, fv.compiled(type("Clumsy", (Clumsy,), {}))])
@pytest.mark.parametrize(("end", "is_saved"), [(10, False), (10, True), (10.5, True)])
def test_a_round_of_steps_is_finished_after_an_exception(agent_class, end, is_saved, tmp_path):
    calm, pop = (fv.Population(8, 0, agent_class=agent_class, dt=G(end / 2), rng=1) for _ in range(2))
    calm.risk = 0.0
    pop.risk = 0.3
    for _ in range(80):
        with suppress(ValueError):
            pop.run(G(end))
            break
        if is_saved:
            pop.save(tmp_path / "pop.npz")
            pop = fv.load(tmp_path / "pop.npz", agent_class=agent_class)
            pop.risk = 0.3
    assert pop.traits["steps"].tolist() == [10] * 8
    assert pop.traits["luck"].tolist() == calm.run(G(end)).traits["luck"].tolist()
    assert pop.history.equals(calm.history)


def test_ctrl_c_in_a_compiled_step_is_an_ordinary_one():
    pop = beetles(n=2000, genealogy="ancestors", dt=10**4).run(G(1))
    before = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            pop.run(10**4)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert pop.t < 100
    whole = beetles(n=2000, genealogy="ancestors", dt=10**4).run(end := pop.t + 0.002)
    assert seen(pop.run(end))[:4] == seen(whole)[:4]


class Careless(fv.Policy):
    parents = victims = np.arange(2)
    is_pair = False

    def choose(self, population, rng):
        if self.is_pair:
            return self.parents[0], self.victims[0]
        return self.parents, self.victims


@pytest.mark.parametrize("policy_class", [Careless, fv.compiled(type("Careless", (Careless,), {}))])
@pytest.mark.parametrize("every", [None, G(1)])
@pytest.mark.parametrize(
    ("parents", "victims", "words"),
    [
        ([0, 1], [2, 2], "victims must differ"),
        ([0] * 6, [0, 1, 2, 3, 4, 0], "victims must differ"),
        ([0, 5], [1, 2], "from 0 to 4"),
        ([0, 1], [-1, 2], "from 0 to 4"),
        ([0], [5], "from 0 to 4"),
        ([-1], [0], "from 0 to 4"),
        ([0, 1], [2, 3, 4], "as many parents as victims"),
    ],
)
def test_a_policy_s_bad_choice_is_refused_and_the_population_goes_on(policy_class, every, parents, victims, words):
    policy = policy_class.using(every=every)()
    vars(policy).update(parents=np.array(parents), victims=np.array(victims), is_pair=len(victims) == 1)
    pop = fv.Population(5, 0, policy=policy, initial=range(5), genealogy="ancestors", rng=1)
    with pytest.raises(fv.InputError, match=words):
        pop.run(1)
    assert pop.types.tolist() == [0, 1, 2, 3, 4] and pop.births == 0
    vars(policy).update(parents=np.array([3]), victims=np.arange(5), is_pair=False)
    assert pop.run(1).types.tolist() == [3] * 5 and pop.genealogy.founders_left() == 1


def test_choice_and_clip_give_numpy_s_own_numbers():
    class Drawing(fv.Individual):
        drawn = fv.Trait(np.zeros(6))

        def step(self):
            rng = self.model.rng
            one, other = rng.choice(5, 2, replace=False)
            self.drawn[0] = one + 5 * other
            self.drawn[1] = rng.choice(20_000, 500, replace=False)[7]
            self.drawn[2] = rng.choice(3, p=[0.2, 0.5, 0.3])
            self.drawn[3] = rng.choice(9, size=3)[2]
            self.drawn[4] = rng.choice(self.model.individuals).index
            self.drawn[5] = np.clip(rng.normal(), -0.5, 0.5)

    def drawn(agent_class):
        return fv.Population(30, 0, agent_class=agent_class, rng=1).run(G(1)).traits["drawn"].tolist()

    assert drawn(Drawing) == drawn(fv.compiled(type("FastDrawing", (Drawing,), {})))


def test_a_negative_power_of_an_int_is_never_taken_for_zero():
    @fv.compiled
    class Mutator(fv.Individual):
        rates = fv.Trait(np.zeros(2))
        base = 10
        exponent = 2

        def step(self):
            self.rates[:] = self.base**self.exponent * TABLE[:, 0] ** 2

    def rates(**parameters):
        return fv.Population(2, 0, agent_class=Mutator.using(**parameters), rng=1).run(G(1)).traits["rates"][0]

    assert rates().tolist() == [100, 900]
    with pytest.raises(ValueError, match="make the base a float"):
        rates(exponent=-2)
    assert rates(base=10.0, exponent=-2) == pytest.approx([0.01, 0.09])


def test_a_fitness_may_be_a_bool():
    class Adult(fv.Individual):
        fitness = property(lambda self: self.age > 0.5 or self.serial < 10)

    classes = Adult, fv.compiled(type("FastAdult", (Adult,), {}))
    plain, fast = (fv.Population(10, 0, agent_class=x, genealogy="ancestors", rng=1).run(1) for x in classes)
    assert fast.agents.get("serial") == plain.agents.get("serial")


def test_an_age_is_refused_where_there_are_no_generations():
    with pytest.raises(fv.InputError, match=r"it reads age, but under Sweepstakes.*model.t"):
        beetles(FastBeetle.using(step_every=None), policy=fv.Sweepstakes(alpha=1.5)).run(1)


def logs(self):
    self.model.log.append(self.index)


def forgets_the_trait(self):
    self.energy = 1.0


def rounds_off(self):
    self.count += 0.5


def takes_a_column(self):
    self.pair = TABLE[:, 0]


def fills_an_array(self):
    self.pair = 0.5


def draws_in_python(self):
    self.count += self.random.randint(0, 1)


def sums_a_generator(self):
    self.count = sum(agent.count for agent in self.model.individuals)


def draws_without_a_seed(self):
    self.count += np.random.randint(2)


def prints_a_frame(self):
    self.count = len(nx.Graph())


@pytest.mark.parametrize(
    ("step", "line", "remedy"),
    [
        (logs, "self.model.log.append", "numbers and arrays"),
        (forgets_the_trait, "self.energy = 1.0", r"energy = fv.Trait\(0.0\)"),
        (rounds_off, r"self.count \+= 0.5", "start that as a float"),
        (takes_a_column, "self.pair = TABLE", r"as in pair\[:\] = values"),
        (fills_an_array, "self.pair = 0.5", r"as in pair\[:\] = values"),
        (draws_in_python, "self.random.randint", "draw from model.rng"),
        (draws_without_a_seed, "np.random.randint", "draw from model.rng"),
        (sums_a_generator, "sum.agent.count", "write a for loop"),
        (prints_a_frame, "nx.Graph", "math and NumPy"),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_its_line_and_a_remedy(step, line, remedy):
    members = {"count": fv.Trait(0), "pair": fv.Trait(np.zeros(2)), "step": step}
    agent_class = fv.compiled(type("Odd", (fv.Individual,), members))
    pop = fv.Population(5, 0, agent_class=agent_class)
    pop.log = ["start"]
    with pytest.raises(
        fv.InputError, match=f"{step.__name__}, at line .* of test_programs.py.*{line}.*{remedy}"
    ) as caught:
        pop.run(1)
    assert "nopython" not in str(caught.value) and caught.value.__cause__ is None
