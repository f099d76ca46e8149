"""The simulator against the exact chain at small n, with both engines."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from fvagents.policies.lookdown import LookDown
from fvagents.policies.moran import Moran
from fvagents.policies.urn import Urn
from fvagents.verification.case import Case
from fvagents.verification.experiments import law_at, transitions
from fvagents.verification.models import Force, Model
from fvagents.verification.stock import (
    ALLELES,
    CROSSINGS,
    POLICIES,
    RUNNERS,
    SELECTIONS,
    TWO,
    UNIFORM,
    UnlikePairs,
    finite,
    force,
    two_loci,
)

_THREE, _CLASSES, _KERNEL = ALLELES["finite"], ALLELES["infinite"], ALLELES["kernel"]
_PITMAN = {
    "constant": (Urn(0.4), 1.0),
    "markov": (Urn(0.6, "markov"), 1.0),
    "negative-theta": (Urn(0.6), -0.4),
    "markov-negative-theta": (Urn(0.7, "markov"), -0.3),
}
_SEASONS = (
    Force("fertility", [-1, 4], "function"),
    Force("fertility", [4, -1], "function"),
    Force("viability", [0, 3], "function"),
    None,
)


def cases() -> Iterator[Case]:
    for models in (_combinations, _python_forms, _pitman, _pairs, _recombination):
        for name, model in models():
            yield from _with_each_engine(name, model)
    yield from _semi_markov()
    yield from _extremes()
    yield from _levels()
    yield from _interventions()
    yield from _starts()
    yield from _precise()


def _leaps(model: Model) -> bool:
    if isinstance(model.policy, LookDown):
        return model.policy.insert and not model.force and not model.crossing
    by_types = not model.force or (model.force.form in ("table", "function") and "paired" not in model.force.options)
    return model.policy in (Moran(), Urn()) and by_types


def _with_each_engine(name: str, model: Model, **options: int) -> Iterator[Case]:
    group, _, rest = name.partition("/")
    yield transitions(f"{group}/events/{rest}", model, **options)
    if _leaps(model):
        yield transitions(f"{group}/leap/{rest}", replace(model, engine="leap"), **options)


def _combinations() -> Iterator[tuple[str, Model]]:
    for (name, policy), (types, alleles), selection in product(
        POLICIES.items(), ALLELES.items(), ("neutral", *SELECTIONS)
    ):
        if name == "urn" and (selection == "game" or not alleles.mutation.parent_independent):
            continue
        # These two differ from their neighbours only in how types are stored and drawn.
        if types in ("named", "normal") and name not in ("moran", "urn"):
            continue
        yield f"chain/{name}/{types}/{selection}", Model(4, 2.0, alleles, policy, force(selection, alleles))


def _python_forms() -> Iterator[tuple[str, Model]]:
    for (name, policy), selection in product(POLICIES.items(), ("fertility", "viability")):
        for form, alleles in (("frequency", _CLASSES), ("attribute", _THREE), ("property", _KERNEL)):
            if (form == "frequency" or name != "urn") and (form != "property" or name == "moran"):
                yield (
                    f"forms/{name}/{selection}/{form}",
                    Model(4, 2.0, alleles, policy, force(selection, alleles, form)),
                )
    for selection in ("neutral", "fertility", "game"):
        yield f"forms/python-varying-rate/{selection}", Model(4, 2.0, _THREE, UnlikePairs(), force(selection, _THREE))


def _pitman() -> Iterator[tuple[str, Model]]:
    for name, (urn, theta) in _PITMAN.items():
        yield f"pitman/{name}/neutral", Model(7, theta, UNIFORM, urn)
        for selection in ("fertility", "viability", "diploid"):
            yield f"pitman/{name}/{selection}", Model(4, theta, _CLASSES, urn, force(selection, _CLASSES))
        yield f"pitman/{name}/frequency", Model(4, theta, _CLASSES, urn, force("fertility", _CLASSES, "frequency"))
    yield "pitman/zero-theta/normal", Model(4, 0.0, ALLELES["normal"], Urn(0.5))


def _semi_markov() -> Iterator[Case]:
    """The pending jump is hidden state, so the types alone are no Markov chain and these runs are independent."""
    neutral = Model(5, 0.5, UNIFORM, Urn(0.7, "semi-markov"), dt=0.3)
    yield law_at("pitman/events/semi-markov/one-step", neutral, [0, 0, 0, 1, 2], 1, 4000)
    yield law_at("pitman/events/semi-markov/short-steps", replace(neutral, dt=0.04), [0, 1, 2, 3, 4], 8, 3000)
    for name, alleles, alpha in (("viability", _CLASSES, 0.5), ("viability-table", _THREE, 0.0)):
        model = Model(4, 1.0, alleles, Urn(alpha, "semi-markov"), force("viability", alleles), dt=0.1)
        yield law_at(f"pitman/events/semi-markov/{name}", model, [0, 0, 1, 2], 3, 2500)


def _pairs() -> Iterator[tuple[str, Model]]:
    for name in ("moran", "urn"):
        for types, n, alleles, rate in (
            ("table", 4, _THREE, 2.0),
            ("three-pairs", 6, TWO, 1.0),
            ("function", 4, _CLASSES, 2.0),
            ("faithful", 4, TWO, 0.0),
            ("one-pair", 2, TWO, 1.0),
        ):
            paired = force("diploid", alleles, paired=True, pairing_rate=rate)
            yield f"pairs/{name}/{types}", Model(n, 2.0, alleles, POLICIES[name], paired)
    paired = force("diploid", _CLASSES, paired=True, pairing_rate=2.0)
    yield "pairs/pitman/function", Model(4, 1.0, _CLASSES, Urn(0.4, "markov"), paired)
    sterile = Force("diploid", [[-2, 3], [3, 0]], options={"paired": True, "pairing_rate": 3.0})
    yield "pairs/moran/zero-weight", Model(4, 2.0, TWO, force=sterile)


def _recombination() -> Iterator[tuple[str, Model]]:
    haplotypes = finite(0.4, 0.1, 0.1, 0.4)
    for name, policy in POLICIES.items():
        for kernel, crossing in CROSSINGS.items():
            yield f"recombination/{name}/{kernel}", Model(4, 1.0, _THREE, policy, crossing=crossing)
        epistasis = Force("fertility", [2, -1, 0, 3])
        yield f"recombination/{name}/two-loci", Model(3, 2.0, haplotypes, policy, epistasis, two_loci(3, (2, 2)))
    six = finite(0.3, 0.05, 0.1, 0.05, 0.3, 0.2)
    yield "recombination/moran/two-by-three", Model(2, 2.0, six, crossing=two_loci(3, (2, 3)))
    diploid = force("diploid", _THREE)
    yield "recombination/moran/diploid", Model(4, 1.0, _THREE, force=diploid, crossing=CROSSINGS["function"])


def _extremes() -> Iterator[Case]:
    strong = {
        "fertility": Force("fertility", [0, 30, 8]),
        "viability": Force("viability", [20, 2, 6]),
        "diploid": Force("diploid", [[0, 25, 3], [25, 2, 0], [3, 0, 15]]),
        "game": Force("game", [[0, 12, 1], [2, 0, 9], [10, 1, 0]]),
        "zero-fertility": Force("fertility", [-1.5, 4, 0]),
        "zero-viability": Force("viability", [-1.5, 4, 0]),
        "constant-weight": Force("fertility", [3, 3, 3]),
    }
    for (name, policy), (selection, table) in product(POLICIES.items(), strong.items()):
        if (name, selection) != ("urn", "game"):
            model = Model(3, 1.5, _THREE, policy, table, dt=0.1)
            yield from _with_each_engine(f"extremes/{name}/{selection}", model, size=3000, restart=3)
    for name, policy in POLICIES.items():
        brief = Model(4, 2.0, _THREE, policy, force("diploid", _THREE), dt=0.01)
        yield from _with_each_engine(f"extremes/{name}/short-steps", brief, size=10_000)
        yield from _with_each_engine(f"extremes/{name}/several-steps", replace(brief, dt=0.05), size=2000, stride=4)
        smallest = Model(2, 0.0, _THREE, policy, Force("fertility", [0, 2, -0.5]), dt=0.4)
        yield from _with_each_engine(f"extremes/{name}/two-individuals", smallest, size=2000, restart=1)


def _levels() -> Iterator[Case]:
    for name, insert in (("insert", True), ("replace", False)):
        policy = LookDown(insert, shuffle=False)
        for selection in ("neutral", *SELECTIONS):
            model = Model(4, 2.0, TWO, policy, force(selection, TWO), by_level=True)
            yield from _with_each_engine(f"levels/{name}/{selection}", model)
        for variant, model in {
            "all-weights-above-one": Model(4, 2.0, TWO, policy, Force("fertility", [2, 5])),
            "infinite": Model(4, 2.0, UNIFORM, policy),
            "matrix": Model(3, 2.0, ALLELES["matrix"], policy),
            "recombination": Model(3, 1.0, _THREE, policy, crossing=CROSSINGS["table"]),
        }.items():
            yield from _with_each_engine(f"levels/{name}/{variant}", replace(model, by_level=True))
    for engine, shuffle in product(("events", "leap"), (True, False)):
        model = Model(4, 1.0, TWO, LookDown(shuffle=shuffle), engine=engine, dt=0.15, by_level=True)
        yield law_at(
            f"levels/{engine}/insert/{'shuffled' if shuffle else 'ordered'}-start", model, [1, 0, 0, 1], 2, 800
        )


def _interventions() -> Iterator[Case]:
    for name, policy, engine in [*RUNNERS, ("events/python", POLICIES["python"], "events")]:
        calm = Model(4, 0.5, _THREE, policy, engine=engine)
        yield transitions(f"interventions/{name}/theta", calm, replace(calm, theta=5.0), size=2000)
        if name != "leap/lookdown-insert":
            models = [Model(3, 2.0, _CLASSES, policy, season, engine=engine) for season in _SEASONS]
            yield transitions(f"interventions/{name}/selection", *models, size=3000)
    for name, (urn, theta) in _PITMAN.items():
        model = Model(5, theta, UNIFORM, urn)
        yield transitions(f"interventions/events/{name}/theta", model, replace(model, theta=3.0), size=2000, restart=5)


def _starts() -> Iterator[Case]:
    for name, model in {
        "ewens": Model(6, 1.5, UNIFORM),
        "finite": Model(4, 2.0, _THREE),
        "normal": Model(3, 2.0, ALLELES["normal"]),
        "matrix": Model(3, 1.0, ALLELES["matrix"]),
        "no-mutation": Model(4, 0.0, _THREE),
        "pitman": Model(6, 1.0, UNIFORM, Urn(0.5)),
        "pitman-negative-theta": Model(4, -0.3, _CLASSES, Urn(0.5)),
        "levels": Model(4, 2.0, UNIFORM, LookDown(shuffle=False), by_level=True),
    }.items():
        yield law_at(f"start/{name}", model, None, 0, 600 if name == "normal" else 2000)
    for engine in ("events", "leap"):
        selected = Model(3, 2.0, _CLASSES, force=force("fertility", _CLASSES), engine=engine)
        yield law_at(f"start/{engine}/then-selection", selected, None, 1, 800)
        # A long path forgets a fault in the first types' fitness.
        for types in ("finite", "infinite", "kernel"):
            for selection in ("fertility", "diploid"):
                model = Model(4, 1.0, ALLELES[types], force=force(selection, ALLELES[types]), engine=engine, dt=0.15)
                yield law_at(f"start/{engine}/{types}/{selection}", model, [0, 0, 1, 2], 2, 600)
    paired = Model(4, 1.0, TWO, force=force("diploid", TWO, paired=True, pairing_rate=1.0), dt=0.05)
    yield law_at("start/events/random-mates", paired, [0, 0, 1, 1], 1, 800)


def _precise() -> Iterator[Case]:
    """Settings that bring out one rate each, with larger samples."""
    neutral = Model(6, 4.0, _THREE, dt=0.12)
    yield transitions("precise/events/moran", neutral, size=240_000)
    yield transitions("precise/leap/moran", replace(neutral, engine="leap"), size=70_000)
    yield transitions("precise/events/pitman", Model(8, 4.0, UNIFORM, Urn(0.3), dt=0.08), size=100_000)
    for name, model, size in (
        ("selection", Model(3, 1.0, _THREE, force=Force("fertility", [-1.5, 6, 2]), dt=0.2), 16_000),
        ("recombination", Model(3, 0.0, _THREE, crossing=CROSSINGS["table"], dt=0.2), 10_000),
        ("stepwise", Model(2, 3.0, ALLELES["stepwise"], dt=0.3), 16_000),
        (
            "pairing",
            Model(4, 0.0, _THREE, force=force("diploid", _THREE, paired=True, pairing_rate=4.0), dt=0.05),
            5000,
        ),
    ):
        yield from _with_each_engine(f"precise/{name}", model, size=size, restart=2)
    # Over a long step, a candidate's parent is often a line that is followed already.
    tangled = Model(4, 2.0, TWO, force=Force("fertility", [0, 6]), engine="leap", dt=1.0)
    yield transitions("precise/leap/shared-lines", tangled, size=20_000)
    fast = Model(
        3, 1.0, _THREE, LookDown(insert=False, shuffle=False), Force("fertility", [3, 3, 4]), dt=0.1, by_level=True
    )
    yield transitions("precise/events/look-down-rate", fast, size=5000, restart=1)
