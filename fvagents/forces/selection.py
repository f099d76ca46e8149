"""Selection: the weight g of a replacement, and the fitness that goes with it.

A *strength* is σ, β or a payoff. It is a table over finite types, or a function with stated bounds.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import Value, register
from fvagents.forces import weights
from fvagents.forces.mutation import ByType
from fvagents.forces.weights import SelectionState
from fvagents.state.kinds import REPAIRING

Bounds: TypeAlias = tuple[float, float]
#: A table, a function, or the name of an agent's attribute.
Strengths: TypeAlias = ByType | Callable[..., float] | str
PairStrengths: TypeAlias = ArrayLike | Callable[[Any, Any], float]

UNBOUNDED = (-1e100, 1e100)


class Selection(Value):
    """Base of the kinds of selection, which give each replacement its weight g."""

    #: The name of the field that holds the strengths, and how many types each depends on.
    _symbol: ClassVar[str]
    _arity = 1
    _partner_rule = weights.NO_PARTNER
    _weighs_victim = False
    _is_symmetric = False
    #: Whether a strength also takes the population's measure, and whether its second type is that of a mate.
    _by_frequency = False
    _paired = False
    #: Whether strengths that are not in a table come from Python.
    _calls_python = True
    #: The least and the greatest strength: a table's, or else the stated bounds.
    _extremes: Bounds
    #: The range that a strength is held to, and how a message says so.
    _limits = UNBOUNDED
    _wanted = "it must be a finite number, at most 1e+100 in size"
    _reads: ClassVar = dict.fromkeys(("sigma", "beta", "payoff"), "shape")

    def __post_init__(self) -> None:
        name = self._symbol
        strengths = self._strengths
        values = None
        if hasattr(strengths, "items") and self._arity == 1:
            strengths = Lookup.of(name, strengths)
            values = np.array([*strengths.values()])
        elif not (callable(strengths) or (self._by_attribute and self._arity == 1)):
            if has_labels(strengths):
                raise InputError(f"{name} goes by position, not by label; pass {name}.loc[types, types].to_numpy()")
            values = strengths = checks.table(name, strengths, self._arity)
        if self._arity == 2:
            check_not_by_frequency(strengths)
        elif getattr(strengths, "_by_frequency", False):
            self._settle(frequency_dependent=True)
        if checks.flag("frequency_dependent", vars(self).get("frequency_dependent", False)):
            if values is not None or self._by_attribute:
                raise InputError(f"frequency_dependent=True needs {name} to be a function(type, measure)")
            checks.function(f"with frequency_dependent=True, {name}", strengths, "type", "measure")
            self._settle(_by_frequency=True)
        elif callable(strengths) and self._arity == 2:
            checks.function(name, strengths, "type", "other_type")
        elif callable(strengths):
            checks.function(f"without frequency_dependent=True, {name}", strengths, "type")
        self._settle(**{name: strengths})
        self._settle_bounds(values)

    def _settle_bounds(self, values: np.ndarray | None) -> None:
        """Settle the bounds, which may be a shape's, and the extremes. The values are a table's, if there is one."""
        bounds = vars(self)["bounds"]
        if bounds is None:
            bounds = getattr(self._strengths, "_bounds", None)
        if bounds is not None:
            bounds = checked_range("bounds", "the lower bound", "the upper bound", bounds)
            self._settle(bounds=bounds, _limits=bounds, _extremes=bounds)
            self._settle(_wanted=f"it must be a number within bounds={bounds}")
        if values is not None:
            low, high = (self._checked(float(x), "an entry of the table") for x in (values.min(), values.max()))
            self._settle(_extremes=(low, high))
        elif bounds is None:
            raise InputError(f"{self._symbol} is not a table, so give bounds=(low, high) that its values never leave")

    def __str__(self) -> str:
        return f"{type(self).__name__} selection"

    @property
    def _made_with(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        settings = self._settings()
        # What follows from a shape is left out, so that it follows again when the shape is changed.
        if getattr(self._strengths, "_bounds", None) == settings["bounds"]:
            settings["bounds"] = None
        if not (self._calls_user and self._by_frequency):
            settings.pop("frequency_dependent", None)
        return type(self), settings

    @property
    def _strengths(self) -> Any:
        """The table, function or attribute name."""
        return getattr(self, self._symbol)

    @cached_property
    def _by_attribute(self) -> bool:
        return isinstance(self._strengths, str)

    @cached_property
    def _calls_user(self) -> bool:
        """Whether the strengths come from a user's function, and not from a table or a ready shape."""
        return callable(self._strengths) and not isinstance(self._strengths, Lookup | Value)

    @cached_property
    def _by_type_alone(self) -> bool:
        """Whether a strength depends on one type and nothing else, so that it need be asked for only once."""
        return self._arity == 1 and not self._by_frequency and not self._by_attribute

    @cached_property
    def _leap_obstacle(self) -> str | None:
        """Why the leap cannot serve this selection, or None if it can."""
        if self._by_frequency:
            return "frequency-dependent selection needs the whole population at every event"
        if self._by_attribute:
            return "fitness by attribute needs every event"
        return "pairs need every event" if self._paired else None

    def _weight_range(self, n: int) -> Bounds:
        """The least and the greatest weight g among n individuals."""
        offset, scale = self._weight_line(n)
        return offset + scale * self._extremes[0], offset + scale * self._extremes[1]

    def _check(self, n: int, most_weight: float) -> None:
        """Refuse weights that cannot be, among n individuals."""
        low, high = self._extremes
        g_low, g_high = self._weight_range(n)
        if self._paired and n % 2:
            raise InputError(f"pairs need an even n; got n = {n}")
        if g_low < 0:
            offset, scale = self._weight_line(n)
            raise InputError(
                f"{self._symbol} = {low:g} gives the negative weight {g_low:g}; "
                f"it must be at least {-offset / scale + 0:g} here"
            )
        if g_high > most_weight:
            raise InputError(f"{self._symbol} = {high:g} gives a weight above the limit of {most_weight:g}")

    def _rates(self, n: int) -> dict[int, float]:
        """The rates of its own events, for one individual."""
        return {}

    def _install(self, w: SelectionState, table: np.ndarray | None, n: int) -> None:
        """Fill in its record, with the `table` of strengths if there is one. The rates have the scale n."""
        w.weighs_victim = self._weighs_victim
        w.partner_rule = self._partner_rule
        w.offset, w.scale = self._weight_line(n)
        if table is None:
            w.form = weights.ONCE_A_TYPE if self._by_type_alone else weights.EACH_TIME
        else:
            w.form = weights.TABLE
            w.table = table.ravel()
            w.width = len(table)

    def _weight_line(self, n: int) -> tuple[float, float]:
        """The offset and scale that turn a strength into a weight g."""
        return 1.0, 2 / n

    def _fitness(self, strengths: np.ndarray, counts: np.ndarray, n: int) -> np.ndarray:
        """The fitness of each type present, from their strengths (a matrix, for two types) and the scale n."""
        offset, scale = self._weight_line(n)
        return offset + scale * strengths

    def _strengths_of(self, types: np.ndarray) -> np.ndarray | None:
        """The strengths of all these types at once, or None where they are to be asked for singly."""
        return None

    def _evaluate(self, *arguments: Any) -> float:
        """Call the strength function, and hold its result to the limits."""
        types = arguments[: self._arity]
        value = self._checked(checks.called_on_type(self._symbol, self._strengths, *arguments), types)
        if self._is_symmetric and (mirrored := self._strengths(*types[::-1])) != value:
            x, y = types
            check_symmetry(self._symbol, x, y, value, self._checked(mirrored, (y, x)))
        return value

    def _checked(self, value: Any, of: object) -> float:
        """A strength within its limits. It is `of` a tuple of types, or of something that words describe."""
        low, high = self._limits
        try:
            if low <= value <= high:
                return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
        arguments = f"({', '.join(map(repr, of))})" if isinstance(of, tuple) else f" ({of})"
        raise InputError(f"{self._symbol}{arguments} is {value!r:.200}; {self._wanted}")

    def _table(self, types: Sequence[Hashable] | None) -> np.ndarray | None:
        """The strengths of all these types, in their order, or None where they are to be asked for singly."""
        strengths = self._strengths
        if isinstance(strengths, np.ndarray):
            return strengths
        if types is None or self._by_attribute or self._by_frequency:
            return None
        if isinstance(strengths, Lookup) and set(named := strengths.types()) != set(types):
            raise InputError(f"{self._symbol} must name exactly the types {list(types)!r:.200}; got {named!r:.200}")
        if self._arity == 1:
            return np.array([self._evaluate(x) for x in types])
        return np.array([[self._evaluate(x, y) for y in types] for x in types]) if len(types) <= 100 else None


class Lookup(dict[Any, Any]):
    """A mapping of types to strengths, used as a function."""

    @classmethod
    def of(cls, name: str, given: Any) -> "Lookup":
        by_type = dict(given.items())
        return cls(zip(by_type, checks.table(name, [*by_type.values()]).tolist(), strict=True))

    def types(self) -> list[Hashable]:
        return [*self]

    def __call__(self, of_type: Hashable) -> float:
        if of_type not in self:
            raise InputError(
                f"the selection has no entry for the type {of_type!r:.200}; it has {[*self]!r:.200}. "
                "To have only those types, build the population with FiniteAlleles, or with initial and theta=0."
            )
        return self[of_type]


def has_labels(table: Any) -> bool:
    """Whether this is a DataFrame whose columns are not 0..K−1."""
    columns = [*getattr(table, "columns", ())]
    return columns != [*range(len(columns))]


def checked_range(name: str, lower: str, upper: str, ends: Any) -> Bounds:
    if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
        raise InputError(f"{name} must be (low, high); got {ends!r:.200}")
    low = checks.number(lower, ends[0])
    return low, checks.number(upper, ends[1], least=low)


def check_not_by_frequency(strengths: Any) -> None:
    if getattr(strengths, "_by_frequency", False):
        raise InputError(f"{type(strengths).__name__} goes with fertility or viability selection only")


def check_symmetry(symbol: str, x: Any, y: Any, value: float, mirrored: float) -> None:
    # Only the ratios of fitnesses matter, so no fitness is too small to count.
    size = abs(value) if symbol == "w" else max(abs(value), 1)
    if abs(value - mirrored) > 1e-9 * size:
        raise InputError(
            f"a diploid {symbol} must be symmetric; {symbol}({x!r}, {y!r}) is {value} but {symbol}({y!r}, {x!r}) is "
            f"{mirrored}. For an asymmetric interaction use Game"
        )


def check_symmetric_table(symbol: str, table: np.ndarray) -> None:
    x, y = divmod(int(np.abs(table - table.T).argmax()), len(table))
    check_symmetry(symbol, x, y, table.item(x, y), table.item(y, x))


@register("selection", "fertility")
@dataclass(frozen=True, eq=False)
class Fertility(Selection):
    """Fertility selection: a parent of type x is copied with weight 1 + 2σ(x)/n.

    Args:
        sigma: The strengths σ = ns, for an advantage s in a generation. They are a list over finite types, a mapping
            by type, a function of the type, or the name of an agent's attribute.
        bounds: The least and the greatest strength, which a function or an attribute needs.
        frequency_dependent: Whether `sigma` is a `function(type, measure)`.

    Example:
        >>> selection = fv.Fertility({"wild": 0, "fitter": 50})
        >>> pop = fv.Population(1000, 0, selection=selection, initial={"wild": 500, "fitter": 500}, rng=1)
        >>> pop.run(1).measure.to_dict()
        {'fitter': 1000}
    """

    sigma: Strengths
    _: KW_ONLY
    bounds: Bounds | None = None
    frequency_dependent: bool = False
    _symbol = "sigma"


@register("selection", "viability")
@dataclass(frozen=True, eq=False)
class Viability(Selection):
    """Viability selection: type x is replaced with weight 1 + 2β(x)/n, so a larger β dies sooner.

    Args:
        beta: The strengths β, in the units and the forms of fertility's `sigma`.
        bounds: The least and the greatest strength, which a function or an attribute needs.
        frequency_dependent: Whether `beta` is a `function(type, measure)`.
    """

    beta: Strengths
    _: KW_ONLY
    bounds: Bounds | None = None
    frequency_dependent: bool = False
    _symbol = "beta"
    _weighs_victim = True

    def _fitness(self, strengths: np.ndarray, counts: np.ndarray, n: int) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return 1 / super()._fitness(strengths, counts, n)


@register("selection", "diploid")
@dataclass(frozen=True, eq=False)
class Diploid(Selection):
    """Diploid selection: a parent of type x is copied with weight 1 + 2σ(x, y)/n, where y is a partner's type.

    Args:
        sigma: The strengths σ = ns of the genotypes, as a symmetric table or a function of two types.
        paired: If true, the partner is the victim's mate. If false, the weight is the mean over all but the victim.
        pairing_rate: With pairs, the rate at which each individual proposes an exchange of mates.
        bounds: The least and the greatest strength, which a function needs.
    """

    sigma: PairStrengths
    paired: bool = False
    pairing_rate: float = 1.0
    _: KW_ONLY
    bounds: Bounds | None = None
    _symbol = "sigma"
    _arity = 2
    _is_symmetric = True

    def __post_init__(self) -> None:
        self._settle(paired=checks.flag("paired", self.paired))
        self._settle(pairing_rate=checks.number("pairing_rate", self.pairing_rate, least=0))
        self._settle(_paired=self.paired, _partner_rule=weights.VICTIMS_MATE if self.paired else weights.ANY_BUT_VICTIM)
        super().__post_init__()
        if isinstance(self.sigma, np.ndarray):
            check_symmetric_table("sigma", self.sigma)

    def _rates(self, n: int) -> dict[int, float]:
        return {REPAIRING: self.pairing_rate} if self.paired and n > 2 else {}

    def _fitness(self, strengths: np.ndarray, counts: np.ndarray, n: int) -> np.ndarray:
        return super()._fitness((strengths * counts).sum(axis=1) / counts.sum(), counts, n)


@dataclass(frozen=True, eq=False)
class SelectionByDeme(Selection):
    """What a model makes of a mapping of demes to selections. It has a trait if any of them has.

    A deme that is left out is neutral. The engine puts each of the `parts` in force as its events come.
    """

    by_deme: Mapping[Hashable, Selection | None]
    _symbol = "by_deme"
    _by_type_alone = False

    def __post_init__(self) -> None:
        for trait in ("_paired", "_by_attribute", "_calls_user"):
            self._settle(**{trait: any(getattr(part, trait) for part in self.parts)})
        self._settle(_partner_rule=max((part._partner_rule for part in self.parts), default=weights.NO_PARTNER))
        self._settle(_leap_obstacle=next(filter(None, (part._leap_obstacle for part in self.parts)), None))

    def __str__(self) -> str:
        return "selection by deme"

    @cached_property
    def parts(self) -> list[Selection]:
        """The selections that differ."""
        return [*dict.fromkeys(part for part in self.by_deme.values() if part is not None)]

    def _weight_range(self, n: int) -> Bounds:
        bounds = [1.0, *(bound for part in self.parts for bound in part._weight_range(n))]
        return min(bounds), max(bounds)

    def _install(self, w: SelectionState, table: np.ndarray | None, n: int) -> None:
        """The parts have records of their own."""
