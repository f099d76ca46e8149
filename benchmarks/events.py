"""The event engine beside its peers, and beside itself: n = 1000 and θ = 1 unless said otherwise."""

import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import fvagents as fv
from benchmarks import peers
from benchmarks.harness import Ratio

TWO = fv.FiniteAlleles([0.5, 0.5])


def per_birth(n: int = 1000, theta: float = 1.0, events: float = 1e7, **settings: Any) -> float:
    """Seconds for each replacement that happens. Rejected candidates and mutations count as overhead."""
    population = fv.Population(n, theta, engine="events", dt=2 * events / n**2, rng=1, **settings)
    costs = []
    for _ in range(5):
        births, start = population.births, time.perf_counter()
        population.step()
        costs.append((time.perf_counter() - start) / (population.births - births))
    return float(np.median(costs[1:]))


def peak_bytes(n: int, until: float, dt: float, engine: str = "events", more: str = "") -> tuple[float, float]:
    """A fresh process's peak memory before and after a run."""
    program = f"""
import re, fvagents as fv
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
fv.Population(10, 1, {more}).run(1)
before = peak()
fv.Population({n}, 1, dt={dt}, engine="{engine}", rng=1, {more}).run({until})
print(before, peak())"""
    before, after = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split()
    return float(before), float(after)


class Counting(fv.Individual):
    def __init__(self, model: fv.Population) -> None:
        super().__init__(model)
        self.generation = 0

    def on_birth(self, parent: Any) -> None:
        self.generation = parent.generation + 1


def faster(name: str, theirs: float, ours: float, at_least: float) -> Ratio:
    return Ratio(name, theirs * 1e9, ours * 1e9, "ns", at_least=at_least)


def dearer(name: str, cost: float, plain: float, at_most: float) -> Ratio:
    return Ratio(name, cost * 1e9, plain * 1e9, "ns", at_most=at_most)


def ratios() -> Iterator[Ratio]:
    yield from _policies()
    yield from _selection()
    yield from _memory()


def _policies() -> Iterator[Ratio]:
    mesa = peers.mesa_event()
    policies = {"Moran": fv.Moran(), "urn": fv.Urn(), "look-down replacement": fv.LookDown(insert=False)}
    for name, policy in policies.items():
        small = per_birth(policy=policy)
        yield faster(f"Mesa / {name}", mesa, small, 100)
        yield dearer(f"{name}: n = 10⁶ / n = 1000", per_birth(10**6, policy=policy), small, 2)
    yield faster("Mesa / look-down insertion", mesa, per_birth(policy=fv.LookDown(), events=2e6), 15)
    neutral, tree = per_birth(), per_birth(genealogy="tree")
    yield Ratio("SLiM / Moran, a unit of time", peers.slim_unit_of_time(1000) * 1e3, neutral * 499_500e3, "ms", 4)
    yield dearer("with the tree / without", tree, neutral, 2)
    yield faster("tskit loop / with the tree", peers.tskit_event(), tree, 100)
    hooked = per_birth(agent_class=Counting, events=1e5)
    yield faster("Mesa making agents / on_birth hook", peers.mesa_event_with_new_agents(), hooked, 2)


def _selection() -> Iterator[Ratio]:
    neutral, mesa = per_birth(), peers.mesa_event()
    many, spread = fv.FiniteAlleles(np.full(1000, 0.001)), np.linspace(0, 10, 1000)
    overdominant = [[0, 10], [10, 0]]
    cases: dict[str, tuple[float, dict[str, Any]]] = {
        "fertility table": (1.5, {"mutation": TWO, "selection": fv.Fertility([0, 10])}),
        "fertility table, 1000 types": (1.5, {"mutation": many, "selection": fv.Fertility(spread)}),
        "viability table": (1.5, {"mutation": TWO, "selection": fv.Viability([0, 10])}),
        "diploid table": (1.5, {"mutation": TWO, "selection": fv.Diploid(overdominant)}),
        "diploid table, 1000 types": (1.5, {"mutation": many, "selection": fv.Diploid(abs(spread - spread[:, None]))}),
        "function of one type": (2, {"selection": fv.Fertility(lambda x: 10 * x, bounds=(0, 10))}),
        "paired diploids": (3, {"mutation": TWO, "selection": fv.Diploid(overdominant, paired=True)}),
    }
    for clock in ("constant", "markov", "semi-markov"):
        cases[f"α = 0.5 urn, {clock}"] = (3, {"policy": fv.Urn(0.5, clock)})
    for name, (limit, settings) in cases.items():
        yield dearer(f"{name} / neutral", per_birth(**settings), neutral, limit)
    two_types = fv.Diploid(lambda x, y: 10 * abs(x - y), bounds=(0, 10))
    yield faster("Mesa / function of two types", mesa, per_birth(selection=two_types, events=2e6), 3)
    rare = fv.Fertility(lambda x, mu: 10 * (1 - mu.frequency(x)), bounds=(0, 10), frequency_dependent=True)
    yield faster("Mesa / frequency-dependent function", mesa, per_birth(selection=rare, events=2e6), 3)
    game = per_birth(mutation=TWO, selection=fv.Game([[1, 3], [2, 1]]), events=2e6)
    yield faster("EGTtools / 2×2 game", peers.egttools_event(), game, 30)


def _memory() -> Iterator[Ratio]:
    short, long = peak_bytes(1000, 20, 2)[1], peak_bytes(1000, 20_000, 2000)[1]
    yield Ratio("peak memory: 10¹⁰ events / 10⁷", long / 1e6, short / 1e6, "MB", at_most=1.05)
    before, after = peak_bytes(10**7, 2e-7, 2e-7)
    yield Ratio("bytes an individual at n = 10⁷ / 100", (after - before) / 1e7, 100, "B", at_most=1)
