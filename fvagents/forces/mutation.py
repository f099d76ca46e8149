"""Mutation: each individual mutates at rate θ/2, and these models say into what."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.compiled import inline, piece
from fvagents._support.errors import InputError
from fvagents._support.values import Value, register
from fvagents.state.alleles import code_of
from fvagents.state.codes import code_for, number_of
from fvagents.state.kinds import ASK_EFFECTS, ASK_FRESH_TYPES, ASK_MUTANT, MUTATED
from fvagents.state.random import below, cumulate, draw_from_row, uniform
from fvagents.state.record import NO_CODE, CoreState
from fvagents.theory.measures.atoms import can_be_drawn, draw_from

UNIFORM, BASE_LAW, FINITE, MATRIX, STEPWISE, KERNEL, EFFECTS = range(7)


class ScipyLaw(Protocol):
    def pdf(self, x: Any) -> Any: ...


BaseLaw: TypeAlias = ScipyLaw | Callable[[np.random.Generator, int], Any] | None
#: Numbers for the types 0..K−1, or by type.
ByType: TypeAlias = ArrayLike | Mapping[Any, float]


class Mutation(Value):
    """Base of the mutation models, which say what a mutant becomes."""

    #: How compiled code makes a mutant. Under KERNEL it asks `_kernel(old_type, rng)` for the type.
    _rule: int
    _kernel: Callable[[Any, np.random.Generator], Any]
    #: Whether the mutant's type has the same law whatever the old type is. Then `_sample(rng, size)` draws from that.
    _parent_independent = False
    _sample: Callable[[np.random.Generator, int], Any]
    #: Whether the types are integers.
    _whole_types = False
    #: Whether a type is a log fitness. Then `_draw_effects(rng, size)` gives what so many mutations add to it.
    _has_effects = False
    _draw_effects: Callable[[np.random.Generator, int], np.ndarray]
    #: Whether a mutant's type comes from Python, and not from compiled code.
    _calls_python = False
    #: Whether types are drawn ahead by a user's function, whose law may change between steps.
    _calls_user = False
    #: Whether mutation moves among a known set of types, so that it can give one type twice.
    _types_recur = False
    #: Whether no type is known to arise from its own descendants or from many others, as a Muller plot needs.
    _types_nest = True
    #: Where the types are finitely many: their number, and their names if these are not 0..K−1.
    _type_count: int | None = None
    _names: tuple[Hashable, ...] | None = None

    def _check_named(self, of_type: Hashable, source: str) -> None:
        """Refuse a type that is not one of the named ones, where types have names."""
        if self._names is not None and of_type not in self._names:
            raise InputError(
                f"{source} names the type {of_type!r:.200}{checks.suggestion(of_type, self._names)}, "
                f"but the types are {[*self._names]!r:.200}"
            )

    def _can_give(self, code: int) -> bool:
        """Whether a mutation may turn another type into the one with this code."""
        return True

    def _can_alter(self, code: int) -> bool:
        """Whether a mutation may turn the type with this code into another."""
        return True

    def _own_theta(self, scale: int) -> float | None:
        """The θ that the model sets by itself, if it does, when a unit of time is `scale` generations."""
        return None

    def _root(self, rng: np.random.Generator) -> int:
        """The type of the default start's common ancestor, unless mutation is parent independent."""
        return 0

    def _install(self, s: CoreState) -> None:
        s.mutation_rule = self._rule


class AmongFiniteTypes(Mutation):
    """Mutation by a table of chances: one row for all old types, or a row for each."""

    _chances: np.ndarray
    _cumulative: np.ndarray
    _type_count: int
    _types_recur = True
    _types_nest = False

    def _settle_chances(self, chances: np.ndarray) -> None:
        self._settle(_chances=chances, _cumulative=cumulate(chances), _type_count=len(chances))

    def _install(self, s: CoreState) -> None:
        super()._install(s)
        s.type_count = self._type_count
        s.mutation_table = self._cumulative


def _is_function(name: str, law: Any) -> bool:
    """Whether a law is given as the user's `function(rng, size)`, whose arguments are then checked."""
    if is_function := callable(law) and not hasattr(law, "rvs"):
        checks.function(name, law, "rng", "size")
    return is_function


def _is_discrete(law: Any) -> bool:
    return hasattr(law, "pmf") and not hasattr(law, "pdf")


@register("mutation", "infinite-alleles")
@dataclass(frozen=True, eq=False)
class InfiniteAlleles(Mutation):
    """Every mutation gives a new type, drawn from a law without atoms.

    Args:
        base: A continuous scipy.stats law, or a `function(rng, size)`. The default is uniform on (0, 1).
    """

    base: BaseLaw = None
    _rule = UNIFORM
    _parent_independent = True
    _reads: ClassVar = {"base": "law"}

    def __post_init__(self) -> None:
        if _is_discrete(self.base):
            raise InputError("base must be a continuous law; for a discrete one use FiniteAlleles")
        if not can_be_drawn(self.base):
            raise InputError(
                f"base must be a scipy.stats law or a function(rng, size); got {self.base!r:.200}. "
                "For a list of chances use FiniteAlleles"
            )
        if self.base is not None:
            self._settle(_rule=BASE_LAW, _calls_python=True, _calls_user=_is_function("base", self.base))

    def _sample(self, rng: np.random.Generator, size: int) -> Any:
        return draw_from(self.base, rng, size)

    def _can_give(self, code: int) -> bool:
        return False


@register("mutation", "finite-alleles")
@dataclass(frozen=True, eq=False)
class FiniteAlleles(AmongFiniteTypes):
    """A mutant's type is drawn from `base`, and may equal the old one.

    Args:
        base: The chances of types 0..K−1, or a mapping or pandas Series of names to chances. They sum to 1.
    """

    base: ByType
    _rule = FINITE
    _parent_independent = True

    def __post_init__(self) -> None:
        base: Any = dict(self.base.items()) if hasattr(self.base, "items") else self.base
        if isinstance(base, dict) and base.keys() == set(range(len(base))):
            # In any other order, a table's entry i would not be type i's.
            base = [base[x] for x in range(len(base))]
        if isinstance(base, dict):
            self._settle_chances(checks.chances("base", [*base.values()]))
            self._settle(base=dict(zip(base, self._chances.tolist(), strict=True)), _names=tuple(base))
        else:
            self._settle_chances(checks.chances("base", base))
            self._settle(base=self._chances)

    def _can_give(self, code: int) -> bool:
        return bool(self._chances[code] > 0)

    def _can_alter(self, code: int) -> bool:
        return bool(np.delete(self._chances, code).any())

    def _sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        drawn = self._cumulative.searchsorted(rng.random(size), side="right")
        return drawn if self._names is None else np.fromiter(self._names, object)[drawn]


@register("mutation", "matrix")
@dataclass(frozen=True, eq=False)
class MatrixMutation(AmongFiniteTypes):
    """Mutation among the types 0..K−1, by a matrix of chances.

    Args:
        matrix: `matrix[x][y]` is the chance that a mutation turns x into y, so each row sums to 1. A large diagonal
            entry makes its type mutate less.
    """

    matrix: ArrayLike
    _rule = MATRIX

    def __post_init__(self) -> None:
        self._check_labels("matrix")
        self._settle_chances(checks.chances("matrix", self.matrix, dimensions=2))
        self._settle(matrix=self._chances)

    def _check_labels(self, name: str) -> None:
        table = getattr(self, name)
        if [*getattr(table, "columns", ())] != [*getattr(table, "axes", [()])[0]]:
            raise InputError(f"{name} goes by position, so its rows and columns must have the same labels in one order")

    def _can_give(self, code: int) -> bool:
        return bool(np.delete(self._chances[:, code], code).any())

    def _can_alter(self, code: int) -> bool:
        return bool(np.delete(self._chances[code], code).any())

    @cached_property
    def _equilibrium(self) -> np.ndarray:
        """The long-run law of a line that starts as type 0: the stationary law, if there is only one."""
        from scipy.sparse.csgraph import connected_components

        classes, class_of = connected_components(self._chances > 0, connection="strong")
        leaves_class = ((self._chances > 0) & (class_of[:, None] != class_of)).any(axis=1)
        passing = np.isin(class_of, class_of[leaves_class])
        flow = self._chances - np.diag(self._chances.diagonal())
        flow -= np.diag(flow.sum(axis=1))
        start = np.eye(1, self._type_count)[0]
        visits = np.linalg.solve(-flow[np.ix_(passing, passing)].T, start[passing])
        arrivals = start + visits @ flow[passing]
        law = np.zeros(self._type_count)
        for members in (class_of == label for label in range(classes)):
            if not passing[members].any():
                balance = flow[np.ix_(members, members)].T
                balance[0] = 1
                law[members] = np.linalg.solve(balance, np.eye(1, len(balance))[0] * arrivals[members].sum())
        return np.maximum(law, 0)

    def _root(self, rng: np.random.Generator) -> int:
        return int(rng.choice(self._type_count, p=self._equilibrium))


@register("mutation", "rates")
@dataclass(frozen=True, eq=False)
class RateMutation(MatrixMutation):
    """Mutation among the types 0..K−1, at a rate for each pair. The rates stand for `theta`, so leave that out.

    The population's θ is then twice the largest total rate at which a type mutates.

    Args:
        rates: `rates[x][y]` is the rate at which an individual of type x turns into y, in a unit of time. The diagonal
            is 0, or else makes each row sum to 0, as in a generator.
        per_generation: Whether the rates are for one generation instead.

    Example:
        >>> mutation = fv.RateMutation([[0, 1e-3], [2e-4, 0]], per_generation=True)
        >>> fv.Population(1000, mutation=mutation, rng=1).theta
        2.0
    """

    matrix: ArrayLike = field(init=False, repr=False)
    rates: ArrayLike
    per_generation: bool = False

    def __post_init__(self) -> None:
        self._check_labels("rates")
        rates = checks.table("rates", self.rates, 2)
        flows = rates - np.diag(rates.diagonal())
        leaving = flows.sum(axis=1)
        if flows.min() < 0:
            raise InputError(f"rates must be at least 0 off the diagonal; got {flows.min():g}")
        if rates.diagonal().any() and not np.allclose(rates.diagonal(), -leaving, rtol=1e-6, atol=0):
            raise InputError(
                "the diagonal of rates must be 0, or make each row sum to 0; for chances that sum to 1 use "
                "MatrixMutation"
            )
        fastest = leaving.max() or 1.0
        self._settle_chances(flows / fastest + np.diag(1 - leaving / fastest))
        self._settle(rates=rates, matrix=self._chances, _fastest=leaving.max())
        self._settle(per_generation=checks.flag("per_generation", self.per_generation))

    def _own_theta(self, scale: int) -> float:
        return float(f"{2 * vars(self)['_fastest'] * (scale if self.per_generation else 1):.15g}")


@register("mutation", "stepwise")
@dataclass(frozen=True, eq=False)
class Stepwise(Mutation):
    """Types are integers, and x mutates into x − 1 or x + 1 with chance ½ each."""

    _rule = STEPWISE
    _whole_types = _types_recur = True
    _types_nest = False


@register("mutation", "kernel")
@dataclass(frozen=True, eq=False)
class KernelMutation(Mutation):
    """Mutation by a function of your own. Types are hashable values or NumPy arrays.

    Args:
        function: `function(old_type, rng)` returns the mutant's type, and draws from `rng`.
    """

    function: Callable[[Any, np.random.Generator], Any]
    _rule = KERNEL
    _calls_python = True

    def __post_init__(self) -> None:
        self._settle(_kernel=checks.function("function", self.function, "type", "rng"))


@register("mutation", "effects")
@dataclass(frozen=True, eq=False)
class Effects(Mutation):
    """Each mutation multiplies its carrier's fitness by 1 + s, and the descendants inherit that.

    A type is a log fitness. The default start has no mutations in its past, so everyone has type 0. The selection is
    `Fitness()` unless you give another: `Fitness(1)` lets the mutations pile up without acting.

    Args:
        s: The effect of a mutation: one number for all, a scipy.stats law, or a `function(rng, size)` that returns
            so many effects. A draw of −1 or less is lethal, and gives the type −∞.
        harmful: Whether `s` is the size of a harm, so that fitness is multiplied by 1 − s.

    Example:
        >>> harms = fv.Effects(0.1, harmful=True)
        >>> pop = fv.Population(10_000, fv.per_generation(0.1), mutation=harms, rng=1).run(fv.generations(200))
        >>> round(pop.mean_fitness, 1)
        0.9
    """

    s: float | BaseLaw
    harmful: bool = False
    _reads: ClassVar = {"s": "number or law"}
    _rule = EFFECTS
    _has_effects = _types_recur = True

    def __post_init__(self) -> None:
        self._settle(harmful=checks.flag("harmful", self.harmful))
        if isinstance(self.s, Real):
            limits = {"least": 0, "most": 1} if self.harmful else {"least": -1}
            self._settle(s=checks.number("the size s of a harm" if self.harmful else "s", self.s, **limits))
        elif self.s is None or not can_be_drawn(self.s):
            raise InputError(f"s must be a number, a scipy.stats law or a function(rng, size); got {self.s!r:.200}")
        else:
            self._settle(_calls_python=True, _calls_user=_is_function("s", self.s))
            self._settle(_types_nest=not _is_discrete(self.s))

    def _draw_effects(self, rng: np.random.Generator, size: int) -> np.ndarray:
        s: Any = self.s
        if isinstance(s, float):
            drawn = np.full(size, s)
        else:
            drawn = s(rng, size) if self._calls_user else draw_from(s, rng, size)
        effects = np.asarray(drawn)
        if effects.shape != (size,) or effects.dtype.kind not in "iuf" or not np.isfinite(effects).all():
            raise InputError(f"s must give one finite number for each mutation; got {drawn!r:.200}")
        effects = np.multiply(effects, -1 if self.harmful else 1, dtype=float)
        with np.errstate(divide="ignore"):
            return np.log1p(np.maximum(effects, -1, out=effects), out=effects)


@inline
def add_effect(s: CoreState, agent: int) -> int:
    """The code of an agent's type plus the next of the effects drawn ahead."""
    s.fresh_left -= 1
    return code_for(number_of(code_of(s, agent)) + np.int64(s.fresh[s.fresh_left]).view(np.float64))


@inline
def is_redraw(s: CoreState, old_code: int) -> bool:
    """Whether the mutation at hand changes nothing. Under `Effects` one without an effect still hits a site."""
    return s.new_code == old_code and s.mutation_rule != EFFECTS


@piece
def draw_mutant(s: CoreState) -> int:
    """Put the victim's next type in `new_code`, unless it is there already or Python has to be asked."""
    if s.new_code != NO_CODE:
        return MUTATED
    if s.mutation_rule == UNIFORM:
        s.new_code = np.float64(uniform(s)).view(np.int64)  # type: ignore[assignment]
    elif s.mutation_rule == BASE_LAW:
        if s.fresh_left == 0:
            return ASK_FRESH_TYPES
        s.fresh_left -= 1
        s.new_code = s.fresh[s.fresh_left]
    elif s.mutation_rule == EFFECTS:
        if s.fresh_left == 0:
            return ASK_EFFECTS
        s.new_code = add_effect(s, s.victim)
    elif s.mutation_rule == STEPWISE:
        s.new_code = code_of(s, s.victim) + 2 * below(s, 2) - 1
    elif s.mutation_rule == KERNEL:
        return ASK_MUTANT
    else:
        row = code_of(s, s.victim) if s.mutation_rule == MATRIX else 0
        s.new_code = draw_from_row(s, s.mutation_table, row, s.type_count)
    return MUTATED
