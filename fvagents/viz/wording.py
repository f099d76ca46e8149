"""What the explorer says: the chosen model in plain words, and why some choices cannot run."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from fvagents._support.values import Quantity
from fvagents.forces.rates import RateMutation
from fvagents.forces.selection import Game
from fvagents.model.stops import Reaches
from fvagents.policies.graph import OnGraph
from fvagents.policies.sweepstakes import Sweepstakes
from fvagents.scenarios.scenario import Scenario
from fvagents.viz.choices import AS_GIVEN, NEUTRAL, Choices, counts_generations, has_chance, ranking
from fvagents.viz.style import counted, name_of

# The library's names, as the page says them.
_WORDS = {
    "InfiniteAlleles": "infinite alleles",
    "FiniteAlleles": "finite alleles",
    "MatrixMutation": "mutation by a matrix",
    "RateMutation": "mutation at rates by type",
    "KernelMutation": "mutation by a kernel",
    "Stepwise": "stepwise mutation",
    "Effects": "mutations that change fitness",
    "Fitness": "relative fitness",
    "LookDown": "the look-down",
    "OnGraph": "a graph",
    "under life on a graph": "on a graph",
    "under Urn": "in the urn",
    "the shape Step": "this selection",
    "semi-markov": "semi-Markov",
    "theta": "θ",
    "alpha": "α",
    "sigma": "σ",
    "beta": "β",
    "dt": "the scenario's step",
    "until": "the end",
    'stop="fixation"': "a run to fixation",
    'engine="leap"': "the leap engine",
}
# Quoted text is the user's, and is matched to leave it alone.
_WORD = re.compile(rf"(?<!\w)(?:'[^']*'|{'|'.join(_WORDS)})(?!\w)")
_POLICIES = {
    "Moran": "Moran reproduction",
    "Look-down, insertion": "the look-down with insertion",
    "Look-down, replacement": "the look-down with replacement",
}


def labels(base: Scenario) -> dict[str, str]:
    """What each control is called, by field of `Choices`."""
    return {
        "policy": "Policy",
        "selection": "Selection",
        "n": "n",
        "theta": "u" if has_chance(base) else "θ",
        "alpha": "α",
        "strength": "strength",
        "factor": "strength",
        "until": "Last generation" if counts_generations(base) else "End time",
        "engine": "Engine",
        "seed": "Seed",
        "pace": "Play lasts",
    }


def shown(name: str, value: Any) -> str:
    """A control's value as the page writes it."""
    if isinstance(value, str) or value is None:
        return "blank" if value is None else f"“{value}”"
    return str(value) if name == "seed" else f"{value:,.10g}{'×' * (name == 'factor')}"


def moves(base: Scenario, choices: Choices) -> str:
    """The controls that make this another model than the scenario's, with their values."""
    names, moved = labels(base), choices.differences(Choices.of(base))
    acting = [name for name in moved if choices.uses(name) and name not in ("seed", "pace")]
    return ", ".join(f"{names[name]} = {shown(name, moved[name])}" for name in acting)


def summary(scenario: Scenario, base: Scenario, choices: Choices) -> str:
    """All that decides the run, in a few sentences."""
    model, given = scenario.model, scenario.model.arguments()
    people = f"{model.n:,} individuals{' at first' * model.size_varies}"
    if len(model.demes) > 1:
        people += f", in {len(model.demes):,} demes{' with migration' * bool(given['migration'])}"
    mutation, theta = _WORDS.get(type(model.mutation).__name__, "mutation"), f"θ = {model.theta:,.6g}"
    if isinstance(given["theta"], Quantity):
        theta = f"u = {given['theta'].amount:g} a generation ({theta})"
    parts = [people, _policy(scenario, choices)]
    parts.append(mutation if isinstance(model.mutation, RateMutation) else f"{mutation}, {theta}")
    parts.append(_selection(scenario, base, choices))
    parts += [str(model.recombination)] * (model.recombination is not None)
    parts += [counted(len(model.changes), "timed change")] * bool(model.changes)
    return f"{'; '.join(parts)}. {_ending(scenario, base, choices)} Seed {choices.seed}, engine “{choices.engine}”."


def _policy(scenario: Scenario, choices: Choices) -> str:
    policy = scenario.model.policy
    if isinstance(policy, OnGraph | Sweepstakes):
        return str(policy).replace("Sweepstakes", "sweepstakes reproduction")
    clock = choices.policy.partition(", ")[2] or "constant clock"
    return _POLICIES.get(choices.policy) or f"the urn with α = {scenario.model.alpha:g}, on the {clock}"


def _selection(scenario: Scenario, base: Scenario, choices: Choices) -> str:
    if choices.selection == NEUTRAL:
        return "no selection"
    if choices.selection != AS_GIVEN:
        favoured = "heterozygotes" if choices.selection == "Diploid" else ranking(base.model)[1]
        return f"{choices.selection.lower()} selection of strength {choices.strength:g} for {favoured}"
    given = scenario.model.arguments()["selection"]
    if given is None or isinstance(given, Mapping):
        kind = "timed selection" if given is None else "selection by deme"
    else:
        kind = f"game, of intensity {given.intensity:g}" if isinstance(given, Game) else given.name.lower()
    if choices.factor == 1:
        return f"the scenario's {kind}"
    return f"the scenario's {kind}, made {choices.factor:g} times as strong"


def _ending(scenario: Scenario, base: Scenario, choices: Choices) -> str:
    ends, stop = [], scenario.stop
    if choices.until is not None:
        ends.append(f"{'generation' if counts_generations(base) else 't ='} {choices.until:,.10g}")
    elif scenario.until is not None:
        ends.append("the present")
    if isinstance(stop, Reaches):
        where = "" if stop.deme is None else f" in “{name_of(stop.deme)}”"
        ends.append(f"“{name_of(stop.type)}” reaches the frequency {stop.frequency:g}{where}")
    elif stop is not None:
        ends.append("one type is fixed")
    condition = "" if scenario.surviving is None else f", given that “{name_of(scenario.surviving)}” survives"
    return f"It runs until {', or until '.join(ends)}{condition}."


def reason(error: Exception) -> str:
    """The cause that an error names, without its remedy, which is meant for Python or a scenario's file."""
    cause = re.match(r"(?:(?<!\w)'[^']*'|(?!; |\. ).)*", re.sub(r"^(At\(.*?\)|mutation|selection): ", "", str(error)))
    return _WORD.sub(lambda word: _WORDS.get(word[0], word[0]), cause[0] if cause else str(error))


def refusal(error: Exception, base: Scenario, choices: Choices, can_run: Callable[[Choices], bool]) -> str:
    """Why these choices cannot run, and each move of one control that has been tried and mends that."""
    if not (moved := moves(base, choices)):
        return str(error)
    first, names = Choices.of(base), labels(base)
    back = [(name, value) for name, value in first.differences(choices).items() if name not in ("seed", "pace")]
    tries = dict.fromkeys([*back, ("selection", NEUTRAL), ("engine", "auto")])
    remedies = [
        f"{names[name]} to {shown(name, value)}"
        for name, value in tries
        if choices.uses(name) and getattr(choices, name) != value and can_run(choices.changed(**{name: value}))
    ]
    advice = f"Set {', or '.join(remedies)}" if remedies else f"Try other values than {moved}, or press “Undo changes”"
    return f"{reason(error)}. {advice}"
