"""Recombination: at rate ρ each individual picks another, and takes a type drawn from the two of theirs.

At two loci both partners change, so that nothing is copied and no drift is added. That is played as two events with
no wait between them: the one who picked takes its partner's second allele, and then the partner takes the one owed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.compiled import plug_in
from fvagents._support.errors import InputError
from fvagents._support.values import Quantity, Value, register
from fvagents.state.alleles import code_of
from fvagents.state.kinds import ASK_RECOMBINANT, NOTHING, RECOMBINATION, RECOMBINED
from fvagents.state.random import cumulate, draw_from_row
from fvagents.state.record import NO_CODE, CoreState, Part, StoredInt, state_at
from fvagents.state.schedule import repeat_reversed
from fvagents.state.struct import SHARED, Reals, lay_out

KERNEL_FUNCTION, KERNEL_TABLE, TWO_LOCUS = range(3)


class RecombinationState(Part):
    rule: int
    table: Annotated[Reals, SHARED]
    width: int
    #: Between the two halves of an exchange, 1 + the allele that is owed.
    owed_allele: StoredInt
    #: Whether the second half of an exchange has its own place in the schedule, as in a sample.
    has_both_halves: int


recombination_at = lay_out(RecombinationState)


@dataclass(frozen=True)
class TwoLoci:
    """The kernel by which (a, b) and (a′, b′) become (a, b′) and (a′, b)."""

    alleles: tuple[int, int]


@register("recombination", "table")
@dataclass(frozen=True, eq=False)
class Recombination(Value):
    """At rate ρ an individual of type x meets a uniform other one, of type y, and takes a type drawn from the two.

    Args:
        rho: The rate ρ = nr, for a chance r of a recombination in a generation, or `per_generation(r)`.
        kernel: A `function(x, y, rng)` that returns the new type, or over finite types a table whose `[x][y][z]` is
            the chance of becoming z.
    """

    rho: float | Quantity
    kernel: ArrayLike | Callable[..., object] | TwoLoci
    #: The number of types that the kernel covers, unless it is a function.
    _type_count: ClassVar[int | None] = None
    _cumulative: ClassVar[np.ndarray]

    def __post_init__(self) -> None:
        if not isinstance(self.rho, Quantity):
            self._settle(rho=checks.number("rho", self.rho, least=0))
        if callable(self.kernel):
            checks.function("kernel", self.kernel, "x", "y", "rng")
        elif isinstance(self.kernel, TwoLoci):
            self._settle(_type_count=math.prod(self.kernel.alleles))
        elif not isinstance(self.kernel, list | tuple | np.ndarray) or len(self.kernel) == 0:
            raise InputError(f"kernel must be a function(x, y, rng) or a K×K×K table; got {self.kernel!r:.200}")
        else:
            planes = [checks.chances(f"kernel[{x}]", plane, dimensions=2) for x, plane in enumerate(self.kernel)]
            if any(len(plane) != len(planes) for plane in planes):
                raise InputError(f"kernel has {len(planes)} tables, so each must be {len(planes)}×{len(planes)}")
            table = np.array(planes)
            table.flags.writeable = False
            self._settle(kernel=table, _type_count=len(table), _cumulative=cumulate(table))

    @classmethod
    def two_locus(cls, rho: float | Quantity, alleles: tuple[int, int] = (2, 2)) -> "Recombination":
        """Recombination between two loci, by which (a, b) and (a′, b′) become (a, b′) and (a′, b).

        Each individual takes part in such an exchange at rate ρ.

        Args:
            rho: The rate ρ = nr, or `per_generation(r)`.
            alleles: The numbers of alleles at the two loci. Type (a, b) has the index `a * alleles[1] + b`.
        """
        if not isinstance(alleles, list | tuple | np.ndarray) or len(alleles) != 2:
            raise InputError(f"alleles must be two numbers, one for each locus; got {alleles!r}")
        first, second = (checks.whole("alleles", count, least=1) for count in alleles)
        return cls(rho, TwoLoci((first, second)))

    @property
    def _made_with(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        if isinstance(self.kernel, TwoLoci):
            return Recombination.two_locus, {"rho": self.rho, "alleles": self.kernel.alleles}
        return super()._made_with

    def __str__(self) -> str:
        rate = self.rho if isinstance(self.rho, Quantity) else f"ρ = {self.rho:g}"
        return f"recombination at {rate}"

    def _rates(self, n: int) -> dict[int, float]:
        assert not isinstance(self.rho, Quantity), "a model converts it"
        return {RECOMBINATION: self.rho}

    def _install(self, s: CoreState) -> None:
        r = s.part(RecombinationState)
        s.decide_by(_decide.on(r), RECOMBINATION)
        if isinstance(self.kernel, TwoLoci):
            r.rule = TWO_LOCUS
            r.width = self.kernel.alleles[1]
        elif callable(self.kernel):
            r.rule = KERNEL_FUNCTION
        else:
            r.rule = KERNEL_TABLE
            r.width = len(np.asarray(self.kernel))
            r.table = self._cumulative


register("recombination", "two-locus")(Recombination.two_locus)


@plug_in
def _decide(address: int) -> int:
    """Put the type that the victim gets by meeting `parent` in `new_code`, or ask Python for it."""
    r = recombination_at(address)
    s = state_at(r.state)
    own, other = code_of(s, s.victim), code_of(s, s.parent)
    if r.owed_allele:
        s.new_code = own - own % r.width + r.owed_allele - 1
        r.owed_allele = 0
    elif r.rule == TWO_LOCUS:
        # Either of a pair may pick the other, so one order is passed over. A backward trace has done that already.
        if s.victim == s.parent or (s.victim < s.parent and not s.leaping):
            return NOTHING
        s.new_code = own - own % r.width + other % r.width
        r.owed_allele = own % r.width + 1
        if not r.has_both_halves:
            repeat_reversed(s)
    elif r.rule == KERNEL_TABLE:
        s.new_code = draw_from_row(s, r.table, own * r.width + other, r.width)
    return ASK_RECOMBINANT if s.new_code == NO_CODE else RECOMBINED
