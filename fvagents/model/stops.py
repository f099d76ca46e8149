"""Rules that end a run at an event, and what a model's forces say about whether that event can come."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, ClassVar

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import Value, register
from fvagents.forces.fitness import Fitness
from fvagents.forces.mutation import Effects, FiniteAlleles, InfiniteAlleles, MatrixMutation, Mutation
from fvagents.forces.recombination import TwoLoci
from fvagents.model import plain
from fvagents.model.changes import MODEL_SETTINGS, At, after_all
from fvagents.model.description import Model
from fvagents.policies.moran import Moran
from fvagents.state.codes import key_of

# `survival_bound` takes memory for every count, and time for every three types.
_MOST_COUNTS_BOUNDED = 10**5
_MOST_TYPES_BOUNDED = 100


@register("stop", "reaches")
@dataclass(frozen=True, eq=False)
class Reaches(Value):
    """A rule for `run(stop=...)`: end at the very event at which a type reaches or passes a frequency.

    The frequency may lie above or below that at the start of the run. The run also ends when it gets out of reach
    for good, as when the type dies out and nothing can bring it back. `stopped_by` is then `"out_of_reach"`, and
    otherwise `"reached"`.

    Args:
        type: The type.
        frequency: From 0 to 1.
        deme: The deme in which the frequency is taken. By default it is the whole population.

    Example:
        >>> pop = fv.Population(100, theta=0, initial={"A": 10, "a": 90}, rng=1)
        >>> pop.run(stop=fv.Reaches("A", 0.5), surviving="A").measure.to_dict(), pop.stopped_by
        ({'A': 50, 'a': 50}, 'reached')
    """

    type: Hashable
    frequency: float
    deme: Hashable | None = None
    _reads: ClassVar = {"type": "type", "deme": "type"}

    def __post_init__(self) -> None:
        if self.type is None:
            raise InputError("Reaches needs a type; got None")
        self._settle(frequency=checks.number("frequency", self.frequency, least=0, most=1))

    def _count_among(self, n: int, rising: bool) -> int:
        """The first count among n, on the way up or down, that reaches or passes the frequency."""
        count = float(f"{self.frequency * n:.14g}")
        return math.ceil(count) if rising else math.floor(count)


def checked(stop: Any) -> Any:
    """None, `"fixation"`, a `Reaches` or a function."""
    if isinstance(stop, Reaches):
        return stop
    if callable(stop):
        return checks.function("stop", stop, "population")
    return checks.choice("stop, unless it is a Reaches or a function,", stop, (None, "fixation"))


def read(field: str, entry: Any) -> Any:
    """The stop rule of plain data, such as `{"kind": "reaches", "type": 1, "frequency": 0.5}`."""
    if isinstance(entry, dict):
        return plain.read_rule("stop", field, entry)
    name = f'{field}, unless it is a table with kind = "reaches",'
    return checks.choice(name, None if isinstance(entry, str) and entry == "none" else entry, (None, "fixation"))


# Which types can still arise. They go by their codes, and when in doubt they can.


def breeds_true(recombination: Any, code: int | None) -> bool:
    """Whether two individuals of this type, or else of any one type, are known to have no other recombinant."""
    kernel = recombination.kernel
    if isinstance(kernel, np.ndarray) and code is not None:
        return np.flatnonzero(kernel[code, code]).tolist() == [code]
    return isinstance(kernel, TwoLoci)


def all_mutate_towards(mutation: Mutation, code: int) -> bool:
    """Whether some chain of mutations leads from every type to this one."""
    if isinstance(mutation, MatrixMutation):
        from scipy.sparse.csgraph import breadth_first_order

        sources = breadth_first_order(np.asarray(mutation.matrix).T > 0, code, return_predecessors=False)
        return len(sources) == mutation._type_count
    if isinstance(mutation, Effects):
        is_continuous = hasattr(mutation.s, "pdf") and not hasattr(mutation.s, "pmf")
        return not (is_continuous or isinstance(mutation.s, float))
    return mutation._can_give(code)


def can_descend(model: Model, code: int, ancestors: np.ndarray, mutates: bool) -> bool:
    """Whether recombination, and mutation if there is any, can make a type from others, in any number of steps."""
    mutation = model.mutation
    if isinstance(mutation, Effects):
        return _effects_lead_to(mutation, *model._codebook().decode_all(np.append(code, ancestors)).tolist())
    if model._type_count is None:
        return True
    kernel = model.recombination.kernel if model.recombination and model._recombines else None
    is_possible = np.isin(np.arange(model._type_count), ancestors)
    while not is_possible[code]:
        before = is_possible.copy()
        if mutates and isinstance(mutation, FiniteAlleles):
            is_possible |= mutation._chances > 0
        if mutates and isinstance(mutation, MatrixMutation):
            is_possible |= mutation._chances[before].any(axis=0)
        if isinstance(kernel, TwoLoci):
            by_locus = before.reshape(kernel.alleles)
            is_possible |= np.outer(by_locus.any(axis=1), by_locus.any(axis=0)).ravel()
        if isinstance(kernel, np.ndarray):
            is_possible |= kernel[np.ix_(before, before)].any(axis=(0, 1))
        if np.array_equal(before, is_possible):
            return False
    return True


def _effects_lead_to(effects: Effects, log_fitness: float, *ancestors: float) -> bool:
    """Whether a fixed effect, or else one with a continuous law, can give exactly this log fitness."""
    if not isinstance(effects.s, float):
        return log_fitness == -math.inf
    step = effects._draw_effects(np.random.default_rng(0), 1).item()
    if step in (0, -math.inf) or log_fitness == -math.inf:
        return step == log_fitness == -math.inf
    counts = [(log_fitness - ancestor) / step for ancestor in ancestors if ancestor > -math.inf]
    return any(count > 0.5 and abs(count - round(count)) < 1e-4 for count in counts)


# How likely a type is to survive.


def survival_bound(
    model: Model,
    coming: Sequence[tuple[float, At]],
    of_type: Hashable,
    count: int,
    present: Iterable[Any],
    span: float,
    level: float = math.inf,
) -> float:
    """A bound on the chance that a type, which cannot arise anew, reaches a level or else lasts for a span.

    It is 1 unless the type has one source, and the model stays as it is once the type is there.

    Args:
        model: The model in force, whose sizes are those of the population.
        coming: The changes within the span, in order, each with the time from now until it is made.
        of_type: The type.
        count: Its number of carriers now.
        present: The types that are present now.
        span: A time, which may be infinite.
        level: A number of carriers.
    """
    introductions = [(t, change.introduce) for t, change in coming if change.introduce is not None]
    starts = [t for t, introduced in introductions if key_of(introduced) == key_of(of_type)] + [0.0] * (count > 0)
    if len(starts) != 1 or model._scheduler != Moran() or model.demography is not None:
        return 1.0
    if any(change.every or change.n is not None or t > starts[0] for t, change in coming):
        return 1.0
    mutates = model.theta or any(change.theta for _, change in coming)
    model = after_all(model, [(change, x) for _, change in coming for x in MODEL_SETTINGS if x in change._given])
    if mutates and model.selection is not None:
        if model.mutation._type_count is None:
            return 1.0
        present = model.mutation._names or range(model.mutation._type_count)
    g = _weights(model, chain([of_type], present, (introduced for _, introduced in introductions)))
    return 1.0 if g is None else _birth_death_bound(model, g, max(count, 1), level, span - starts[0])


def _birth_death_bound(model: Model, g: np.ndarray, count: int, level: float, span: float) -> float:
    """Compare the type's count with a birth-death chain, whose carriers always meet the weakest of the other types.

    Either that chain gets to some count, or it lasts below that count, where its mean decays.
    """
    structure = model._structure
    in_demes = len(structure.sizes) > 1
    size = int(structure.sizes.min())
    # With demes, all carriers might be in the smallest, and all migrants might be their offspring.
    emigration = (structure.sizes * structure.flat_rows[1][structure.routes]).sum() / 2 / size
    mutation = model.theta / 2 if isinstance(model.mutation, InfiniteAlleles) else 0.0
    # By its partner, who is another carrier or not: the weights with which a carrier replaces, and is replaced.
    gains = np.array([g[0, 1:, 0].max(), g[0, 1:, 1:].max()])
    losses = np.array([g[1:, 0, 0].min(), g[1:, 0, 1:].min()])
    if in_demes:
        gains[:] = gains.max()
        losses[:] = losses.min()
    counts = np.arange(1, min(level, size + (not in_demes), _MOST_COUNTS_BOUNDED))
    if count > len(counts) or ((gains >= losses).all() and (in_demes or not mutation)):
        return 1.0
    share = counts / size
    meetings = model.scale / 2 * (1 - share)
    births = meetings * (share * gains[0] + (1 - share) * gains[1]) + emigration
    deaths = meetings * (share * losses[0] + (1 - share) * losses[1]) + mutation
    log_ratios = np.log(np.maximum(deaths, 1e-100) / np.maximum(births, 1e-100))
    log_scale = np.logaddexp.accumulate(np.append(0, log_ratios.cumsum()))
    # There is an entry for each greater count, and no count exceeds the size.
    gets_there = np.exp(log_scale[count - 1] - log_scale[count:]) * (counts[count - 1 :] < size)
    if span == math.inf:
        return float(gets_there[-1])
    decay = np.minimum.accumulate(deaths - births)[count - 1 :]
    return float((gets_there + count * np.exp(-np.maximum(decay, 0) * span)).min())


def _weights(model: Model, possible: Iterable[Any]) -> np.ndarray | None:
    """The weight g of a replacement by the types of its parent, its victim and their partner, if these decide it."""
    if model.selection is None:
        return np.ones((2, 2, 2))
    types = [*{key_of(x): x for x in possible}.values()]
    selection, *others = {model._selection_in(deme) for deme in range(len(model._structure.sizes))}
    if selection is None or others or not 1 < len(types) <= _MOST_TYPES_BOUNDED:
        return None
    if selection._calls_user or selection._by_attribute or selection._by_frequency or selection._paired:
        return None
    if isinstance(selection._strengths, np.ndarray):
        codes = model._codebook().encode_all(types)
        strengths = selection._strengths[np.ix_(*[codes] * selection._arity)]
    else:
        strengths = np.array([selection._evaluate(*x) for x in product(types, repeat=selection._arity)])
    strengths = strengths.reshape(len(types), -1) * np.ones(len(types))
    parent, victim = np.broadcast_arrays(strengths[:, None], strengths[None])
    if not isinstance(selection, Fitness):
        offset, slope = selection._weight_line(model.scale)
        return offset + slope * (victim if selection._weighs_victim else parent)
    if selection.w is None:
        return 1 + np.clip(parent - victim, -1, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        advantage = (parent - victim) / np.maximum(parent, victim) if selection.diploid else np.log(parent / victim)
    return np.where(parent > 0, 1 + np.clip(advantage, -1, 1), 0)
