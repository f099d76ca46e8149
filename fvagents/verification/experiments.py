"""Ways to sample a model so that a test of the sample is valid."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from scipy.linalg import expm

from fvagents.agents.population import Population
from fvagents.theory.chain.exact import ExactChain
from fvagents.verification import statistics
from fvagents.verification.case import Case, Finding
from fvagents.verification.models import Model

# A population's history grows with each step, so long samples come from several populations.
_STEPS_A_POPULATION = 4000
_NUDGE = 0.01
_SCORE_LIMIT = 5


def replicates(
    model: Model, codes: Sequence[int] | None, steps: int, size: int, rng: np.random.Generator, **options: Any
) -> Iterator[Population]:
    """Independent populations, each after so many steps."""
    for _ in range(size):
        population = model.population(codes, rng, **options)
        for _ in range(steps):
            population.step()
        yield population


def spaced(model: Model, size: int, rng: np.random.Generator, **options: Any) -> Iterator[Population]:
    """A stationary population after each step. Its `dt` must be long enough to forget the step before."""

    def endless() -> Iterator[Population]:
        for population in replicates(model, None, 3, size, rng, **options):
            for _ in range(_STEPS_A_POPULATION):
                population.step()
                yield population

    return islice(endless(), size)


def law_at(name: str, model: Model, codes: Sequence[int] | None, steps: int, size: int = 1500) -> Case:
    """Independent runs from one start, against the chain's law at their end."""

    def experiment(size: int, rng: np.random.Generator) -> Finding:
        start = model.chain_start(codes)
        if codes is None and model.alleles.keyword == "matrix":
            start = replace(model, force=None).chain().stationary()
        exact = model.chain().at(steps * model.dt, start)
        states = map(model.state_of, replicates(model, codes, steps, size, rng))
        return statistics.against_chances(states, exact.of(model.state_in_chain), "state")

    start = "the default start" if codes is None else model.state_of_codes(codes)
    return Case(name, f"The exact chain's law at t = {steps * model.dt:g}, from {start}.", str(model), size, experiment)


def long_run(name: str, law: str, model: Model, exact: Callable[[], dict[str, float]], size: int = 4000) -> Case:
    """Well-spaced readings, against a stationary law over the names of states."""

    def experiment(size: int, rng: np.random.Generator) -> Finding:
        finding = statistics.against_chances(map(model.state_of, spaced(model, size, rng)), exact(), "state")
        slowest = np.sort(np.linalg.eigvals(model.chain().generator.toarray()).real)[-2]
        finding.claims["one reading's correlation with the next is below 0.001"] = np.exp(slowest * model.dt) < 1e-3
        return finding

    return Case(name, law, str(model), size, experiment)


def transitions(name: str, *models: Model, size: int = 4000, stride: int = 1, restart: int = 0) -> Case:
    """Readings of a running population after every `stride` steps, against the chain's transition matrix.

    With several models, θ and the selection switch to the next one's before each reading. With `restart`, every
    agent is given a random type after so many readings, which keeps the path out of traps.
    """

    def experiment(size: int, rng: np.random.Generator) -> Finding:
        chains = [model.chain() for model in models]
        names = [models[0].state_in_chain(state) for state in chains[0].states]
        index = {state: i for i, state in enumerate(dict.fromkeys(names))}
        lumps = np.eye(len(index))[[index[state] for state in names]]

        def matrix(chains: list[ExactChain], pace: float = 1.0) -> np.ndarray:
            span, rows = pace * stride * models[0].dt, lumps.argmax(axis=0)
            return np.vstack([expm(span * chain.generator.toarray())[rows] @ lumps for chain in chains]).clip(0)

        def score(nearby: np.ndarray) -> np.ndarray:
            """How each log chance changes with the log of a parameter."""
            ratios = np.maximum(chances, statistics.IMPOSSIBLE) / np.maximum(nearby, statistics.IMPOSSIBLE)
            return (np.log(ratios) / _NUDGE).clip(-_SCORE_LIMIT, _SCORE_LIMIT)

        chances = matrix(chains)
        scores = {
            parameter: score(matrix([model.chain(parameter, 1 - _NUDGE) for model in models]))
            for parameter in dict.fromkeys(parameter for model in models for parameter in model.parameters)
        }
        # What is left of a change of pace, once the other rates are held fixed.
        others = sum(values for parameter, values in scores.items() if parameter != "alpha")
        scores["copy rate"] = score(matrix(chains, 1 - _NUDGE)) - others
        counts = np.zeros((len(models), len(index), len(index)))
        for done in range(0, size, _STEPS_A_POPULATION):
            path = _path(models, index, min(_STEPS_A_POPULATION, size - done), stride, restart, rng)
            np.add.at(counts, tuple(np.array([*path]).T), 1)
        return statistics.against_transitions(counts.reshape(chances.shape), chances, scores)

    law = f"The exact chain's transition matrix over {'one step' if stride == 1 else f'{stride} steps'}"
    law += ", level by level" * models[0].by_level + ", after setting agent.type" * bool(restart)
    return Case(name, f"{law}.", " ⇄ ".join(map(str, models)), size, experiment)


def _path(
    models: Sequence[Model], index: dict[str, int], size: int, stride: int, restart: int, rng: np.random.Generator
) -> Iterator[tuple[int, int, int]]:
    """For each reading: which model was in force, the state before, and the state after."""
    first, alleles = models[0], models[0].alleles
    # Independent types are exchangeable, as the look-down needs if its counts are to be Moran's.
    count = 1 + len(range(0, size, restart or size))
    starts = rng.integers(alleles.kinds * (1 + alleles.infinite), size=(count, first.n)).tolist()
    population = first.population(starts.pop(), rng)
    state = index[first.state_of(population)]
    for reading in range(size):
        turn = reading % len(models)
        if len(models) > 1:
            population.theta, population.selection = models[turn].theta, models[turn].selection
        if restart and reading % restart == 0:
            for agent, code in zip(population.individuals, starts.pop(), strict=True):
                agent.type = alleles.type_of(code)
            state = index[first.state_of(population)]
        for _ in range(stride):
            population.step()
        before, state = state, index[first.state_of(population)]
        yield turn, before, state
