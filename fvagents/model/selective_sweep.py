"""A selective sweep, described by how it ends."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import Quantity, Value
from fvagents.forces.mutation import ScipyLaw
from fvagents.model import demes, plain
from fvagents.model.plain import is_frozen_law
from fvagents.state import random

Number: TypeAlias = float | Quantity | ScipyLaw

#: The numbers of so many replicates are drawn together.
BLOCK = 1024

_GENERATIONS = {"least": 0, "most": 1e10}
_LIMITS: dict[str, dict[str, float]] = {
    "s": {"above": -1, "most": 1000},
    "h": {},
    "start_frequency": {"least": 0, "below": 1},
    "end_frequency": {"above": 0, "most": 1},
    "end_frequency_low": {"least": 0, "most": 1},
    "end_frequency_high": {"above": 0, "most": 1},
    "ended_ago": _GENERATIONS,
    "began_ago": _GENERATIONS,
    "mutation": {"least": 0, "most": 0.1},
}
_UNITS = {"ended_ago": ("generations", "ago"), "began_ago": ("generations", "ago"), "mutation": ("per_generation",)}
_DEMES = ("deme", "end_deme")


@dataclass(frozen=True, eq=False)
class SelectiveSweep(Value):
    """One selected allele, given how its sweep ends, for `fv.sample(sweep=...)`. By default it has just fixed.

    The genotypes have the fitnesses 1, 1 + hs and 1 + s. The allele is type 1, and the others are type 0. Times are
    generations before the latest sample. Any number may be a scipy.stats law, which each replicate draws from once.

    Args:
        s: The homozygote's advantage, or a mapping of demes to that. It is 0 in the demes that are left out.
        h: The dominance.
        start_frequency: The allele is neutral until it first has this frequency in `deme`.
        end_frequency: With `ended_ago`, selection stops when the allele first has this frequency, which is 1 by
            default. With `began_ago` it is a range `(low, high)` for the frequency at the sample.
        ended_ago: When the allele reached `end_frequency`. It has drifted since.
        began_ago: In place of that, when it arose. It is then selected up to the sample, and given to be present.
        mutation: The rate at which further copies arise while it is selected, for one gene in one generation.
        deme: The deme in which it arises.
        end_deme: The deme in which `end_frequency` or its presence is asked for, if that is another.

    Example:
        >>> sweep = fv.SelectiveSweep(0.05, end_frequency=0.6)
        >>> fv.sample(20, n=10_000, sweep=sweep, replicates=3, rng=1).table["frequency"].tolist()
        [0.6, 0.6, 0.6]
    """

    s: Number | Mapping[Any, Number]
    h: Number = 0.5
    _: KW_ONLY
    start_frequency: Number = 0.0
    end_frequency: Number | tuple[Number, Number] | None = None
    ended_ago: Number | None = None
    began_ago: Number | None = None
    mutation: Number = 0.0
    deme: Hashable | None = None
    end_deme: Hashable | None = None

    def __post_init__(self) -> None:
        if self.ended_ago is not None and self.began_ago is not None:
            raise InputError("give a sweep's ended_ago or its began_ago; the other is then drawn")
        is_range = isinstance(self.end_frequency, list | tuple) and len(self.end_frequency) == 2
        if self.began_ago is None and is_range:
            raise InputError(
                "a range for end_frequency goes with began_ago; without that, give one frequency, "
                "or a law such as stats.uniform(0.2, 0.6)"
            )
        if self.began_ago is not None and self.end_frequency is not None and not is_range:
            raise InputError(
                f"with began_ago, end_frequency is a range such as (0.4, 0.6); got {self.end_frequency!r:.200}"
            )
        for name, value in self._settings().items():
            if name in _DEMES:
                if not isinstance(value, Hashable):
                    raise InputError(f"a sweep's {name} must be the name of one deme; got {value!r:.200}")
            elif name == "s" and isinstance(value, Mapping):
                self._settle(s={deme: _checked("s", s) for deme, s in value.items()})
            elif name == "end_frequency" and is_range:
                self._settle(end_frequency=(_checked(f"{name}_low", value[0]), _checked(f"{name}_high", value[1])))
            elif value is not None or name not in ("end_frequency", "ended_ago", "began_ago"):
                self._settle(**{name: _checked(name, value)})
        self._check_together({name: np.nan if is_frozen_law(x) else x for name, x in self._numbers().items()})

    @property
    def _drawn(self) -> list[str]:
        """The names of the numbers that are given as laws, which are columns of the samples' table."""
        return [name for name, number in self._numbers().items() if is_frozen_law(number)]

    def _numbers(self) -> dict[str, Any]:
        numbers = {f"s_{deme}": s for deme, s in self.s.items()} if isinstance(self.s, Mapping) else {"s": self.s}
        numbers |= {"h": self.h, "start_frequency": self.start_frequency, "mutation": self.mutation}
        if self.began_ago is None:
            end_frequency = 1.0 if self.end_frequency is None else self.end_frequency
            return numbers | {"end_frequency": end_frequency, "ended_ago": self.ended_ago or 0.0}
        low, high = self.end_frequency if isinstance(self.end_frequency, tuple) else (0.0, 1.0)
        return numbers | {"end_frequency_low": low, "end_frequency_high": high, "began_ago": self.began_ago}

    def _check_together(self, numbers: Mapping[str, Any]) -> None:
        """Each number may be an array of draws, or NaN where it is not known yet."""
        for name, s in numbers.items():
            if name.partition("_")[0] == "s" and np.min(1 + numbers["h"] * s) <= 0:
                raise InputError(f"the heterozygote's fitness 1 + hs must be above 0, and h × {name} reaches −1")
        if self.began_ago is not None:
            if np.any(numbers["end_frequency_low"] > numbers["end_frequency_high"]):
                raise InputError("a sweep's end_frequency is a range (low, high), so its first number is the lower")
        elif self.end_deme in (None, self.deme) and np.any(numbers["start_frequency"] >= numbers["end_frequency"]):
            raise InputError("a sweep's start_frequency must be below its end_frequency, in every draw")

    def _draw(self, seed: int, block: int) -> dict[str, np.ndarray]:
        """Every number of a block of replicates, by its name in the table."""
        numbers = {}
        for name, given in self._numbers().items():
            if is_frozen_law(given):
                generator = random.generator(seed, f"sweep/{name}/{block}")
                numbers[name] = np.asarray(given.rvs(size=BLOCK, random_state=generator), float)
                limits = _LIMITS.get(name, _LIMITS["s"])
                for extreme in (numbers[name].min(), numbers[name].max()):
                    checks.number(f"each draw of a sweep's {name}", float(extreme), **limits)
            else:
                numbers[name] = np.full(BLOCK, given)
        self._check_together(numbers)
        return numbers

    def _asdict(self) -> dict[str, Any]:
        """The settings, as data that JSON can hold."""
        given = {name: x for name, x in self._settings().items() if x is not None}
        entries = {name: (plain.write_type if name in _DEMES else plain.write)(x) for name, x in given.items()}
        return entries | {"s": demes.write_sizes(self.s)}

    @classmethod
    def _fromdict(cls, entries: Mapping[str, Any]) -> Self:
        """The sweep that `_asdict` wrote, or that a scenario's table describes."""
        if not isinstance(entries, Mapping):
            raise InputError(f"selective_sweep must be a table such as {{ s = 0.05 }}; got {entries!r:.200}")
        plain.completed("selective_sweep", "a selective sweep", dict(entries), plain.defaults_of(SelectiveSweep))
        settings = {}
        for name, entry in entries.items():
            field = f"selective_sweep.{name}"
            if name == "s" and isinstance(entry, dict) and not entry.keys() & {"law", "code"}:
                settings[name] = demes.read_sizes(field, entry, None)
            else:
                settings[name] = (plain.read_type if name in _DEMES else plain.read)(field, entry)
        return cls(**settings)


def _checked(name: str, value: Any) -> Any:
    """A number within its limits, or a law of one variable."""
    if isinstance(value, Quantity) and value.unit in _UNITS.get(name, ()):
        value = value.amount
    if is_frozen_law(value) and np.ndim(value.support()) == 1 and not np.isnan(value.support()).any():
        return value
    if hasattr(value, "rvs") or hasattr(value, "sample"):
        raise InputError(
            f"a sweep's {name} takes a scipy.stats law of one number with valid parameters, "
            "such as stats.uniform(0.01, 0.04) or stats.loguniform(0.01, 0.1)"
        )
    return checks.number(f"a sweep's {name}", value, **_LIMITS[name])
