"""The simulator against closed formulas that hold exactly at finite n."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any

import numpy as np
from scipy import stats
from scipy.sparse import csr_array
from scipy.sparse.linalg import expm_multiply

import fvagents as fv
from fvagents.theory import State, diffusion_moment
from fvagents.theory.chain.states import StateSpace
from fvagents.verification import statistics
from fvagents.verification.case import Case, Finding, Series, joined
from fvagents.verification.experiments import Populations, Trial, disequilibrium, sample
from fvagents.verification.statistics import against_cdf, against_chances, against_means, against_pmf
from fvagents.verification.stock import ALL_RUNNERS, RUNNERS, THREE, TWO, UNIFORM, finite, force


def cases() -> Iterator[Case]:
    for family in (_stationary_laws, _semi_markov, _means, _fixation):
        yield from family()
    for way in ("events", "leap", "sample"):
        yield from _brownian(way)


def _sampling_formula(trial: Trial, over_time: bool = False) -> dict[str, float]:
    """Pitman's formula; with `over_time`, weighted by the semi-Markov clock's mean wait."""
    alpha = trial.model._alpha
    theta = trial.model.theta

    def wait(sizes: tuple[int, ...]) -> float:
        total = 0.0
        for place, size in enumerate(sizes):
            others = [count for i, c in enumerate(sizes) if (count := c - (i == place))]
            total += size * ((theta + alpha * len(others)) ** 2 / theta + sum((c - alpha) ** 2 / c for c in others))
        return total

    formula = fv.EwensPitman(alpha, theta)
    space = StateSpace(trial.model.n, 1, infinite=True)
    law = {}
    for state in map(space.state, space.keys()):
        law[trial.state_in_chain(state)] = formula.pmf(state.sizes) * (wait(state.sizes) if over_time else 1)
    return _normalised(law)


def _weighted_urn(trial: Trial) -> dict[str, float]:
    """The chance of n draws from the Blackwell-MacQueen urn on finite alleles, times the weights of selection."""
    n = trial.model.n
    kinds = trial.alleles.kinds
    selection = trial.model.selection
    g = 1 + 2 * selection._strengths / n if selection else np.ones(kinds)
    if isinstance(selection, fv.Viability):
        g = 1 / g
    masses = trial.model.theta * np.array(trial.alleles.chances)
    law: dict[str, float] = defaultdict(float)
    for x in product(range(kinds), repeat=n):
        chance = math.prod(masses[kind] + x[:i].count(kind) for i, kind in enumerate(x))
        weight = g[x[::2], x[1::2]].prod() if g.ndim == 2 else g[list(x)].prod()
        law[trial.state_in_chain(State((), tuple(range(kinds)), x))] += chance * weight
    return _normalised(law)


def _normalised(weights: dict[Any, float]) -> dict[Any, float]:
    total = sum(weights.values())
    return {state: weight / total for state, weight in weights.items()}


def _long_run(name: str, law: str, trial: Trial, exact: Callable[[Trial], dict[str, float]], size: int = 4000) -> Case:
    """Well-spaced readings, against a stationary law over the names of states."""

    def test(trial: Trial, populations: Populations) -> Finding:
        finding = against_chances(map(trial.state_of, populations), exact(trial), "state")
        slowest = np.sort(np.linalg.eigvals(trial.chain().generator.toarray()).real)[-2]
        finding.claims["one reading's correlation with the next is below 0.001"] = np.exp(slowest * trial.dt) < 1e-3
        return finding

    return trial.changed(steps=None).case(name, law, size, test)


def _stationary_laws() -> Iterator[Case]:
    for name, policy, engine in ALL_RUNNERS:
        size = 800 if policy._in_python else 4000
        trial = Trial.of(6, 1.5, UNIFORM, policy, engine=engine, dt=3)
        law = "Ewens's sampling formula is stationary."
        yield _long_run(f"stationary/{name}/ewens", law, trial, _sampling_formula, size)
        trial = Trial.of(4, 3.0, THREE, policy, engine=engine, dt=5)
        law = "The Dirichlet-multinomial law is stationary."
        yield _long_run(f"stationary/{name}/dirichlet-multinomial", law, trial, _weighted_urn, size)
    for clock, theta in product(("constant", "markov"), (1.0, -0.3)):
        trial = Trial.of(7, theta, UNIFORM, fv.Urn(0.5, clock), dt=12)
        name = f"stationary/events/urn/pitman-{clock}{'-negative-theta' * (theta < 0)}"
        yield _long_run(name, "Pitman's sampling formula is stationary.", trial, _sampling_formula)
    factors = {"fertility": "× ∏ (1 + 2σ", "viability": "/ ∏ (1 + 2β"}
    for engine, (selection, sign) in product(("events", "leap"), factors.items()):
        trial = Trial.of(4, 3.0, THREE, fv.Urn(), force(selection, THREE), engine=engine, dt=8)
        law = f"The stationary law is proportional to the urn's {sign}(xᵢ)/n)."
        yield _long_run(f"stationary/{engine}/urn/{selection}", law, trial, _weighted_urn)
    for rate in (0.0, 5.0):
        trial = Trial.of(6, 3.0, TWO, fv.Urn(), force("diploid", TWO, paired=True, pairing_rate=rate), dt=8)
        law = "The stationary law is proportional to the urn's × ∏ over pairs (1 + 2σ(x, y)/n), at any pairing rate."
        yield _long_run(f"stationary/events/urn/pairing-rate-{rate:g}", law, trial, _weighted_urn)


def _waits(trial: Trial, size: int, rng: np.random.Generator) -> Finding:
    alpha = trial.model._alpha
    theta = trial.model.theta
    last = 0.0
    waits: dict[str, list[float]] = {"before a new type": [], "before a copy": []}

    def record(kind: str, now: float, factor: float) -> None:
        nonlocal last
        waits[kind].append((now - last) * factor * trial.model.n * (theta + trial.model.n - 1) / 2)
        last = now

    def born(agent: fv.Individual, _: Any) -> None:
        others = agent.model.measure.count(agent.type) - 1
        record("before a copy", agent.model.t, others / (others - alpha))

    def mutated(agent: fv.Individual, _: Any) -> None:
        record("before a new type", agent.model.t, theta / (theta + alpha * (agent.model.k - 1)))

    watcher = type("Watcher", (fv.Individual,), {"on_birth": born, "on_mutation": mutated})
    trial.changed(agent_class=watcher).population(rng).run(stop=lambda _: min(map(len, waits.values())) >= size)
    return joined({kind: against_cdf(w[:size], stats.expon.cdf, "wait × its rate") for kind, w in waits.items()})


def _partition_at_jumps(trial: Trial, populations: Populations) -> Finding:
    return against_chances(map(trial.state_of, populations), _sampling_formula(trial), "state")


def _types_present(trial: Trial, populations: Populations) -> Finding:
    over_time = not trial.run
    laws = [_sampling_formula(trial, weighted) for weighted in (over_time, not over_time)]
    right, wrong = (np.bincount([len(name.split("+")) for name in law], [*law.values()]) for law in laws)
    values = [population.k for population in populations]
    finding = against_pmf(values, right, "number of types K")
    k = np.arange(len(wrong))
    rival = "Pitman's formula" if over_time else "the law over time"
    finding.picture.series.append(Series(rival, k[1:], wrong[1:], "dashed"))
    if over_time:
        claim = f"the same sample rejects Pitman's formula, whose mean K is {k @ wrong:.3f} and not {k @ right:.3f}"
        finding.claims[claim] = against_pmf(values, wrong, "").p_value < 1e-9
    return finding


def _semi_markov() -> Iterator[Case]:
    small = Trial.of(5, 1.0, UNIFORM, fv.Urn(0.5, "semi-markov"), dt=4, steps=None)
    # The readings are as many jumps apart as a step holds at α = 0.
    law = "Just after a jump, Pitman's formula holds."
    yield small.changed(n=20, run={"events": 800}).case("semi-markov/at-jumps/types", law, 600, _types_present)
    yield small.changed(run={"events": 50}).case("semi-markov/at-jumps/partition", law, 3000, _partition_at_jumps)
    trial = small.changed(n=8, theta=0.3, policy=fv.Urn(0.7, "semi-markov"), dt=1, run={"events": 400})
    law = "After a set number of jumps, the number of types has Pitman's law."
    yield trial.case("semi-markov/events/run-by-jumps", law, 2000, _types_present)
    law = "At fixed times Pitman's formula does not hold: each state is weighted by its mean wait."
    yield small.changed(n=20, dt=8).case("semi-markov/over-time/types", law, 8000, _types_present)
    formula = partial(_sampling_formula, over_time=True)
    yield _long_run("semi-markov/over-time/partition", law, small.changed(dt=12), formula)
    law = "The wait is exponential, at rate λc/(c − α) before a copy and λθ/(θ + αk) before a new type."
    yield Case("semi-markov/waits", law, str(small), 10_000, partial(_waits, small))


def _mean_path(name: str, law: str, trial: Trial, read: Any, mean: Callable[[Any], Any]) -> Case:
    """The last part of the name says what is read."""

    def test(trial: Trial, populations: Populations) -> Finding:
        times = trial.dt * np.arange(1, 5)
        paths = [[read(population.run(t)) for t in times.tolist()] for population in populations]
        return against_means(paths, times, mean, name.rpartition("/")[2].replace("-", " "))

    return trial.case(name, law, 1000, test)


def _mean_heterozygosity(alpha: float, theta: float, t: Any) -> Any:
    settled = (theta + alpha) / (1 + theta)
    return settled + (1 - settled) * np.exp(-(1 + theta) * t)


def _means() -> Iterator[Case]:
    law = "E h(t) = h∞ + (h(0) − h∞) exp(−(1 + θ)t), where h∞ = (θ + α)/(1 + θ)."
    for name, policy, engine in [*RUNNERS, ("events/pitman", fv.Urn(0.5), "events")]:
        trial = Trial.of(30, 1.0, UNIFORM, policy, engine=engine, dt=0.2, codes=range(30))
        mean = partial(_mean_heterozygosity, trial.model._alpha, 1.0)
        yield _mean_path(f"means/{name}/heterozygosity", law, trial, attrgetter("heterozygosity"), mean)
    crossing = fv.Recombination.two_locus(3)
    for engine in ("events", "leap"):
        name = f"means/{engine}/moran"
        law = "E D(t) = D(0) exp(−(1 + ρn/(n − 1))t), for the linkage disequilibrium D of two loci."
        trial = Trial.of(6, 0, finite(*[0.25] * 4), recombination=crossing, engine=engine, dt=0.08, codes=[0, 3] * 3)
        yield _mean_path(f"{name}/disequilibrium", law, trial, disequilibrium, lambda t: np.exp(-4.6 * t) / 4)
        law = "The chance that three different individuals all have type A obeys the diffusion's moment equations."
        trial = Trial.of(20, 2.0, TWO, engine=engine, dt=0.2, codes=[0] * 18 + [1] * 2)
        mean = partial(diffusion_moment, 3, theta=2.0, p=0.6, x=0.9, n=20)
        yield _mean_path(f"{name}/third-moment", law, trial, _three_alike, mean)


def _three_alike(population: fv.Population) -> float:
    return math.comb(population.measure.count(0), 3) / math.comb(population.n, 3)


def _invasion(name: str, law: str, trial: Trial, chance: float) -> Case:
    """One agent of a population of type 1 is given type 0."""

    def fate(population: fv.Population) -> str:
        population.individuals[0].type = 0
        population.run(stop="fixation" if trial.engine == "events" else lambda now: now.k == 1)
        return "lost" if population.types[0] else "fixed"

    exact = {"fixed": chance, "lost": 1 - chance}
    trial = trial.changed(codes=[1] * trial.model.n, dt=5)
    return trial.case(name, law, 1200, lambda _, populations: against_chances(map(fate, populations), exact, "fate"))


def _fixation(n: int = 5, g: float = 1.8) -> Iterator[Case]:
    law = "A mutant of weight g, placed by setting agent.type, fixes with chance (1 − 1/g)/(1 − g⁻ⁿ)."
    for name, policy, engine in ALL_RUNNERS:
        trial = Trial.of(n, 0.0, TWO, policy, engine=engine)
        if name == "leap/lookdown-insert":
            yield _invasion(f"fixation/{name}/neutral", "A neutral mutant fixes with chance 1/n.", trial, 1 / n)
        else:
            trial = trial.changed(selection=fv.Fertility([n * (g - 1) / 2, 0]))
            yield _invasion(f"fixation/{name}/fertility", law, trial, (1 - 1 / g) / (1 - g**-n))
    for size, wins, games in ((2, 1, 4), (3, 2, 11), (4, 5, 31)):
        trial = Trial.of(size, 0.0, TWO, selection=fv.Game([[2, 1], [3, 0]]))
        law = f"One player of the first strategy takes over with chance {wins}/{games}."
        yield _invasion(f"fixation/events/moran/game-of-{size}", law, trial, wins / games)


def _brownian(way: Any) -> Iterator[Case]:
    def last_types(size: int, rng: np.random.Generator, n: int, until: float, **model: Any) -> np.ndarray:
        model |= {"n": n, "mutation": fv.Brownian(2)}
        if way == "sample":
            return sample(n, size, rng, until=until, **model).types
        populations = (fv.Population(dt=until / 2, engine=way, rng=rng, **model) for _ in range(size))
        return np.array([population.run(until).types for population in populations])

    def neutral(size: int, rng: np.random.Generator) -> Finding:
        types = last_types(size, rng, 20, 1.5, initial={0.0: 20})
        values = np.c_[types.var(axis=1, ddof=1), (types**2).mean(axis=1)]
        finding = against_cdf(types[:, 0], stats.norm(0, math.sqrt(3)).cdf, "type")
        p_values = statistics.two_sided(statistics.mean_residual(values, np.array([-2 * math.expm1(-1.5), 3])))
        finding.tests |= dict(zip(("half the square difference", "square"), p_values.tolist(), strict=True))
        return finding

    def selected(size: int, rng: np.random.Generator) -> Finding:
        selection = fv.Fertility(lambda x: 10 * (1 + math.cos(x)), bounds=(0, 20))
        types = last_types(size, rng, 2, 1.0, initial={1.5: 2}, selection=selection)
        return against_means(np.cos(types).mean(axis=1)[:, None], np.ones(1), _mean_cosine, "mean of cos x")

    law = "From one point, a type is normal with variance vt, and (xᵢ − xⱼ)²/2 has the mean v(1 − exp(−t))"
    yield Case(f"means/{way}/brownian", law, "n = 20, Brownian with v = 2, until 1.5", 2000, neutral)
    law = "Under a periodic selection, the Fourier moments of two diffusing types solve linear equations"
    setting = "n = 2, Brownian with v = 2, σ(x) = 10(1 + cos x), from 1.5"
    yield Case(f"means/{way}/brownian-selected", law, setting, 2000, selected)


def _mean_cosine(times: np.ndarray) -> np.ndarray:
    """E cos x in that setting, from the equations for E exp(i(jx + ky)). Waves beyond 8 move it by under 10⁻⁴."""
    waves = {pair: place for place, pair in enumerate(product(range(-8, 9), repeat=2))}
    flow = np.diag([-float(j * j + k * k) for j, k in waves])
    for (j, k), row in waves.items():
        # A parent's weight is 11 + 5·exp(ix) + 5·exp(−ix).
        for shift, weight in ((0, 11), (1, 5), (-1, 5)):
            gains = ((j + k + shift, 0), (0, j + k + shift))
            losses = ((j + shift, k), (j, k + shift))
            for wave, sign in zip(gains + losses, (1, 1, -1, -1), strict=True):
                if wave in waves:
                    flow[row, waves[wave]] += sign * weight / 2
    start = np.cos([1.5 * (j + k) for j, k in waves])
    return np.array([expm_multiply(csr_array(flow * t), start)[waves[1, 0]] for t in times])
