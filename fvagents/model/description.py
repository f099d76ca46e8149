"""The one description of a model."""

import dataclasses
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError, NotStarted
from fvagents._support.values import Value, is_compiled
from fvagents.forces.brownian import Brownian, Positions
from fvagents.forces.fitness import Fitness
from fvagents.forces.games import Game
from fvagents.forces.mutation import InfiniteAlleles, Mutation, RateMutation
from fvagents.forces.recombination import Recombination, TwoLoci
from fvagents.forces.selection import Selection, SelectionByDeme
from fvagents.model import changes as timed
from fvagents.model import demes as by_deme
from fvagents.model import demography as demographies
from fvagents.model import initial as initial_types
from fvagents.model import plain, units
from fvagents.model.changes import At
from fvagents.model.demes import MOST_INDIVIDUALS, MOST_RATE, Migration, SteppingStones
from fvagents.model.demography import Demography
from fvagents.model.initial import UNRECORDED, Initial
from fvagents.model.structure import Structure
from fvagents.policies.base import Policy, Proposals, Scheduler
from fvagents.policies.moran import Moran
from fvagents.state.codes import Codebook

_LONGEST_INITIAL_KEPT = 1000
_MISSING: Any = None
#: The settings that hold a policy or a force, each with its base class and the words for it.
RULES = {
    "policy": (Policy, "Moran(), another of the policies, or your own Policy"),
    "mutation": (Mutation, "a mutation model, such as FiniteAlleles([0.5, 0.5])"),
    "selection": (Selection, "a selection, such as Fertility([0, 5]), or None"),
    "recombination": (Recombination, "Recombination(rho, kernel) or None"),
}


@dataclass(frozen=True, eq=False)
class Model(Value):
    """All that decides the law of a population, checked as a whole. It cannot be changed.

    A `Population` makes one from its arguments, which have the same names and meanings, and keeps it as `model`.
    Its fields are in diffusion units; `arguments` and `asdict` give times and rates in the units they were given in.

    Args:
        n: The number of individuals, at least 2, or a mapping of demes to their sizes. The field is the total at time
            0, and a unit of time is that many generations.
        theta: The mutation parameter θ = 2nu, or `per_generation(u)`.
        policy: Who is replaced by whom.
        mutation: What a mutant becomes.
        selection: The weights of replacements, or None; or a mapping of demes to those.
        recombination: A `Recombination`, or None.
        initial: The types at time 0, or None for a neutral equilibrium; or a mapping of demes to their types.
        changes: A list of `At`, the changes to be made at set times.
        migration: One rate M for every ordered pair of demes, `SteppingStones`, a mapping `{(source, dest): M}`, or a
            networkx graph.
        demography: A demes file, a `demes.Graph` or a `Demography`, in place of `n` and `migration`.

    Attributes:
        demes: The number of each deme that ever exists, by name. It is empty for one population.

    Example:
        >>> model = fv.Model(100, 2, policy=fv.Urn(alpha=0.5))
        >>> model.asdict()["policy"]
        {'kind': 'urn', 'alpha': 0.5, 'clock': 'constant'}
        >>> fv.Model.fromdict(model.asdict()) == model
        True
    """

    n: int = _MISSING
    theta: float = _MISSING
    _: KW_ONLY
    policy: Policy = field(default=Moran())
    mutation: Mutation = field(default=InfiniteAlleles())
    selection: Selection | None = None
    recombination: Recombination | None = None
    initial: Initial = None
    changes: Sequence[At] = ()
    migration: Migration = None
    demography: Demography | None = None

    demes: dict[Hashable, int] = field(init=False, repr=False)
    #: The settings that were given in generations or by deme, as they were given.
    _unconverted: dict[str, Any] = field(init=False, repr=False, default_factory=dict)
    _deme_names: ClassVar[tuple[Hashable, ...]]
    #: The policy, or what stands for it if it is written in Python.
    _scheduler: ClassVar[Scheduler]
    #: The selection, or the different ones of the demes.
    _selections: ClassVar[Sequence[Selection]] = ()
    #: The least and the greatest weight g.
    _g_low = _g_high = 1.0
    #: The strengths of all types, where they can be listed.
    _table: ClassVar[np.ndarray | None] = None
    #: Where something is a table over types 0..K−1, that K.
    _type_count: ClassVar[int | None]
    _rho = 0.0
    #: Whether there is recombination, and whether it changes both partners.
    _recombines = _exchanges = False
    #: Whether events may call a function written in Python.
    _calls_python = False

    if TYPE_CHECKING:
        # The fields hold what the arguments come to, so the arguments take more forms than they do.
        def __init__(
            self,
            n: by_deme.Sizes | None = None,
            theta: units.Rate | None = None,
            *,
            policy: Policy = ...,
            mutation: Mutation = ...,
            selection: by_deme.Selections = None,
            recombination: Recombination | None = None,
            initial: Initial = None,
            changes: Sequence[At] = (),
            migration: Migration = None,
            demography: "demographies.DemesSource | Demography | None" = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        self._settle_demes()
        self._settle_forces()
        self._scheduler._check(self)
        if isinstance(self.mutation, Brownian):
            self.mutation._check(self)
        self._settle_tables()
        if self.demes:
            self._check_size_may_vary()
        if self.demes and initial_types.is_by_deme(self.initial):
            self._settle(initial=initial_types.checked_by_deme(self.initial, self.demes, self._at_start.sizes))
        else:
            self._settle(initial=initial_types.checked(self.initial, self.n))
        self._settle(changes=timed.listed(self.changes))
        self._convert("changes", tuple([timed.converted(change, self.n, self._present()) for change in self.changes]))
        for name, given in self._unconverted.items():
            if given is not None or getattr(self.mutation, "per_generation", False):
                self._check_generations(name)

    def _convert(self, name: str, value: Any) -> None:
        """Store a setting in diffusion units, and keep it as it was given if that differs."""
        if (given := getattr(self, name)) != value:
            self._unconverted[name] = given
        self._settle(**{name: value})

    def _settle_demes(self) -> None:
        """Check the sizes, and all that names demes. The given `n` makes way for the total."""
        n: Any = self.n
        self._settle(demography=demographies.checked(self.demography))
        self._settle(migration=by_deme.listed_migration(self.migration))
        names: tuple[Hashable, ...] = ()
        if self.demography is not None:
            if n is not None or self.migration is not None:
                raise InputError("a demography stands for n and migration, so give neither beside it")
            names, total = self.demography.names, self.demography.n
        elif hasattr(n, "items"):
            self._settle(n=(sizes := by_deme.checked_sizes(n)))
            names = (*sizes,)
            total = sum(sizes.values())
        else:
            self._settle(n=(total := checks.whole("n", n, least=2, most=MOST_INDIVIDUALS)))
        self._settle(demes={name: number for number, name in enumerate(names)}, _deme_names=names)
        self._convert("n", total)
        if self.migration is not None:
            if not names and not isinstance(self.migration, Mapping):
                raise InputError("migration needs demes; give n={name: size}")
            routes = self.migration._routes(names) if isinstance(self.migration, SteppingStones) else self.migration
            self._convert("migration", units.rates(routes, 2 * total))
            self._structure  # noqa: B018  (making it checks the routes)
        if isinstance(self.selection, Mapping):
            self._settle(selection=dict(self.selection))
            self._convert("selection", by_deme.checked_selection(self.selection, self.demes))

    def _settle_forces(self) -> None:
        own_theta = self.mutation._own_theta(self.n) if isinstance(self.mutation, Mutation) else None
        if own_theta is not None and self.theta is not None:
            raise InputError(f"{type(self.mutation).__name__} has its own rates, so leave theta out")
        if own_theta is None and self.theta is None:
            raise InputError("theta is needed: give θ = 2nu, or per_generation(u), or 0 if the types do not mutate")
        self._convert("theta", units.rate("theta", self.theta, 2 * self.n) if own_theta is None else own_theta)
        if self.theta > MOST_RATE:
            raise InputError(f"theta must be at most {MOST_RATE:g}; got {self.theta:g}")
        for name, (kind, wanted) in RULES.items():
            if (rule := getattr(self, name)) is not SETTINGS[name].default and not isinstance(rule, kind):
                raise InputError(f"{name} must be {wanted}; got {rule!r:.200}")
        scheduler = Proposals() if self.policy._in_python else self.policy
        if not isinstance(scheduler, Scheduler) or type(scheduler).rate is not Policy.rate:
            raise InputError(f"policy {type(scheduler).__name__} must define choose(population, rng)")
        self._settle(_scheduler=scheduler, _type_count=self.mutation._type_count)
        if (recombination := self.recombination) is not None:
            rho = units.rate("rho", recombination.rho, self.n)
            if rho != recombination.rho:
                self._convert("recombination", dataclasses.replace(recombination, rho=rho))
            self._settle(_rho=rho, _recombines=rho != 0, _exchanges=isinstance(recombination.kernel, TwoLoci))
        if self.selection is None and self.mutation._has_effects:
            self._settle(selection=Fitness())
        if (selection := self.selection) is not None:
            g_low, g_high = selection._weight_range(self.n)
            self._settle(_g_low=g_low, _g_high=g_high)
            self._settle(_selections=selection.parts if isinstance(selection, SelectionByDeme) else [selection])

    def _settle_tables(self) -> None:
        calls_python = self.mutation._calls_python
        for selection in self._selections:
            table = self._table_of(selection)
            self._cover(selection._symbol, None if table is None else len(table))
            if selection is self.selection:
                self._settle(_table=table)
            if isinstance(selection, Game):
                selection._check_groups(self.n, bool(self.theta) and isinstance(self.mutation, InfiniteAlleles))
            self._scheduler._check_weights(selection, self.n, MOST_RATE)
            calls_python |= table is None and selection._calls_python
        if self.recombination is not None:
            self._cover("the recombination kernel", self.recombination._type_count)
            calls_python |= callable(self.recombination.kernel)
        self._settle(_calls_python=calls_python)

    def _key(self) -> tuple[Any, ...]:
        return *super()._key(), *self.demes, *(self._unconverted.get("n") or {}).values()

    def _cover(self, name: str, size: int | None) -> None:
        """Hold the types to those of a table of this size, if there is one."""
        if size is None:
            return
        mutates = self.theta != 0 or self._alpha > 0 or self.mutation._has_effects or self._diffuses
        if self.mutation._type_count is None and mutates:
            raise InputError(
                f"{name} is a table over {size} types, but {type(self.mutation).__name__} makes others; "
                f"build the population with a FiniteAlleles or MatrixMutation of {size} types, or give a function"
            )
        if self._type_count not in (None, size):
            raise InputError(f"{name} covers {size} types, but the model has {self._type_count}")
        self._settle(_type_count=size)

    # Plain data

    def asdict(self) -> dict[str, Any]:
        """The model as data that JSON can hold, in a scenario's words, with every default filled in.

        A function or class of your own is written as `{"code": its name}`.
        """
        return {name: write_setting(name, value) for name, value in self.arguments().items()}

    @classmethod
    def fromdict(cls, entries: Mapping[str, Any]) -> Self:
        """The model that `asdict` wrote, or that a scenario's entries describe.

        Args:
            entries: Settings by name. One that is None or left out has its default.
        """
        return cls(**cls._read(entries))

    @staticmethod
    def _read(entries: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that plain data stands for."""
        for name in entries:
            checks.choice("each key of a model", name, SETTINGS)
        read = {name: read_setting(name, entry) for name, entry in entries.items()}
        is_implied = {"n": read.get("demography"), "theta": isinstance(read.get("mutation"), RateMutation | Brownian)}
        if missing := [name for name in is_implied if read.get(name) is None and not is_implied[name]]:
            options = " ".join({"n": "--set n=1000", "theta": "--set theta=2"}[name] for name in missing)
            raise InputError(f"a scenario needs {' and '.join(missing)}, in its file or as by {options}")
        return {name: value for name, value in read.items() if value is not None}

    def arguments(self) -> dict[str, Any]:
        """The settings by name, as `Population` takes them."""
        return {name: getattr(self, name) for name in SETTINGS} | self._unconverted

    def changed(self, **settings: Any) -> Self:
        """The model with some settings replaced. Those given in generations stay so, if n changes.

        Args:
            settings: New values by name.
        """
        if self.mutation._has_effects and "mutation" not in settings and settings.get("selection", True) is None:
            raise InputError("under Effects the default selection is Fitness(); to turn selection off give Fitness(1)")
        if not (self.changes and settings.keys() <= {*timed.MODEL_SETTINGS}):
            return type(self)(**self.arguments() | settings)
        # Each of a long list of changes comes this way, so the list is not checked and converted again.
        arguments: dict[str, Any] = self.arguments() | settings | {"changes": ()}
        model = type(self)(**arguments)
        model._settle(changes=self.changes, _size_varies=self._size_varies)
        model._unconverted.update({name: x for name, x in self._unconverted.items() if name == "changes"})
        return model

    def _after(self, change: At, names: Collection[str] = timed.MODEL_SETTINGS) -> "Model":
        """The model once these settings of a change are in force."""
        return timed.after_all(self, [(change, name) for name in change._given if name in names])

    @cached_property
    def _stages(self) -> list["Model"]:
        return timed.stages_of(self)

    def _brief(self) -> Self:
        """The model without a long list of initial types, which is of no use once a population has them."""
        is_long = initial_types.length_of(self.initial) > _LONGEST_INITIAL_KEPT
        return self.changed(initial=UNRECORDED) if is_long else self

    @property
    def _rules(self) -> list[Any]:
        return [rule for name in RULES if (rule := getattr(self, name)) is not None]

    def __str__(self) -> str:
        words = [*map(plain.words_for, self._rules)] + ["no selection"] * (self.selection is None)
        demes = f" in {len(self.demes):,} demes" if len(self.demes) > 1 else ""
        return f"n = {self.n:,}{demes}, θ = {self.theta:g}: {', '.join(words)}"

    # Traits

    @property
    def scale(self) -> int:
        """The number of generations in a unit of time: the total size at time 0, whatever happens later."""
        return self.n

    def _check_generations(self, name: str) -> None:
        """Refuse what is counted in generations, if this model has none."""
        if obstacle := self._scheduler._generations_obstacle:
            raise InputError(f"{name} cannot be counted in generations: {obstacle}; use that unit")

    def _time(self, name: str, value: units.Time, present: float | None = None, **limits: float) -> float:
        """A time in diffusion units, within limits in those. `ago` counts from `present`, or else a demography's."""
        if isinstance(value, units.Generations | units.Ago):
            self._check_generations(name)
        return units.time(name, value, self.scale, self._present() if present is None else present, **limits)

    def _present(self, until: units.Time | None = None) -> float | None:
        """The time from which `ago` counts, if any: the `until` of a run or a sample, or else a demography's end."""
        if until is not None and not isinstance(until, units.Ago):
            return self._time("until", until, least=0)
        return None if self.demography is None else self.demography.present

    @classmethod
    def _ending(cls, until: units.Time | None, settings: Mapping[str, Any]) -> tuple[Self, units.Time | None]:
        """The model whose changes may count back from `until`; and `until`, which by default follows from them."""
        changes = timed.listed(settings.get("changes"))
        counts = [change.t.amount for change in changes if isinstance(change.t, units.Ago)]
        if counts and until is None and settings.get("demography") is None:
            if len(counts) < len(changes):
                raise InputError("some changes count from time 0 and others by ago, so give until, which is ago(0)")
            until = units.generations(max(counts))
        if not counts or until is None or isinstance(until, units.Ago):
            return cls(**settings), until
        model = cls(**{**settings, "changes": ()})

        def from_zero(change: At) -> At:
            t = model._time("At's t", change.t, model._present(until), least=0)
            return dataclasses.replace(change, t=units.generations(units.generation_of(t, model.scale)))

        return model.changed(changes=[from_zero(x) if isinstance(x.t, units.Ago) else x for x in changes]), until

    @property
    def _past_theta(self) -> float:
        """The θ of the default start's past. That past is neutral, so it has no mutations that affect fitness."""
        return 0.0 if self.mutation._has_effects else self.theta

    @property
    def _alpha(self) -> float:
        """The urn's discount α, and 0 under any other policy."""
        return self._scheduler._discount

    @property
    def _diffuses(self) -> bool:
        return isinstance(self.mutation, Brownian)

    @property
    def _neutral(self) -> bool:
        """Whether this is known to be the neutral, well-mixed model of the Ewens-Pitman theory."""
        is_one_deme = len(self.demes) < 2 and not self._size_varies
        return is_one_deme and self._scheduler._well_mixed and self._g_low == self._g_high == 1 and not self._recombines

    @property
    def _exchangeable(self) -> bool:
        """Whether it is known to make no difference which agent starts with which type."""
        return self._scheduler._exchangeable and len(self.demes) < 2

    @property
    def _root_is_drawn(self) -> bool:
        """Whether the default start's root is a draw from the base law. A table of types 0..K−1 has no such type."""
        return self.mutation._parent_independent and self._type_count == self.mutation._type_count

    @property
    def _types_nest(self) -> bool:
        """Whether each type can be drawn within the one that it came from, as in a Muller plot."""
        return self.mutation._types_nest and self.recombination is None

    @cached_property
    def _has_compiled_functions(self) -> bool:
        """Whether a function of the user's that events may call is compiled."""
        functions = [getattr(self.mutation, "function", None), *(x._strengths for x in self._selections)]
        return self._calls_python and any(map(is_compiled, functions))

    @cached_property
    def _leap_obstacle(self) -> str | None:
        """Why the leap cannot serve this model, or None if it can."""
        return (self.selection and self.selection._leap_obstacle) or self._scheduler._leap_obstacle(self)

    # Demes

    def _check_size_may_vary(self) -> None:
        """Refuse demes and changes of size where they are not defined."""
        what = "demes" if self.demes else "changes of size"
        if self._scheduler != Moran():
            name, obstacle = self._scheduler._name, self._scheduler._generations_obstacle
            reason = f". Their rates are set by the generation, but {obstacle}" if obstacle else ""
            raise InputError(f"{what} are defined under the Moran policy only, and not under {name}{reason}")
        if self.selection is not None and self.selection._paired:
            raise InputError(f"pairs are not defined with {what}; use paired=False")
        if any(isinstance(game, Game) and (game.players > 2 or game.payoffs == "sum") for game in self._selections):
            raise InputError(f"with {what}, a game is defined for two players and mean payoffs only")

    def _check_two_stay(self, sizes: Mapping[int, int], t: float, recurs: bool = False) -> None:
        """Refuse to resize a deme to 1 if the demography would then leave that individual alone."""
        if self.demography is None or 1 not in sizes.values():
            return
        ahead = self._structure.at(math.nextafter(t * (1 + timed.ROUNDING), math.inf))
        new_sizes = ahead.sizes.copy()
        new_sizes[[*sizes]] = [*sizes.values()]
        changes = ahead.changes[~np.isin(ahead.changes["deme"], [*sizes])] if recurs else ahead.changes
        if dataclasses.replace(ahead, sizes=new_sizes, changes=changes).totals().min() < 2:
            name = next(self._deme_names[number] for number, size in sizes.items() if size == 1)
            raise InputError(f"n[{name!r}] must be at least 2, since the demography leaves no other deme; got 1")

    def _time_text(self, t: float) -> str:
        """A time as a message gives it, which is in both units, since the user may have given either."""
        if self._scheduler._generations_obstacle or not 0 < abs(t) < math.inf:
            return f"{t:g}"
        return f"{t:g} ({t * self.n:.10g} generations)"

    def _new_sizes(self, n: by_deme.Sizes, deme: Hashable = None) -> dict[int, int]:
        return by_deme.new_sizes(n, deme, self.demes)

    @cached_property
    def _structure(self) -> Structure:
        """The demes from the remotest past on, with the demography's changes. One population counts as one deme."""
        if self.demography is not None:
            return self.demography._structure
        sizes = [*self._unconverted["n"].values()] if self.demes else [self.n]
        return by_deme.structure_of(sizes, self.migration, self.demes)

    @cached_property
    def _at_start(self) -> Structure:
        return self._structure.at(0)

    @cached_property
    def _size_varies(self) -> bool:
        return self.demography is not None or any(change.n is not None for change in self.changes)

    @property
    def _peak_size(self) -> int:
        """A bound on the number alive from time 0 on."""
        if not self._size_varies:
            return self.n
        peaks = self._at_start.peaks()
        for change in self.changes:
            for deme, size in ({} if change.n is None else self._new_sizes(change.n, change.deme)).items():
                peaks[deme] = max(peaks[deme], size)
        return int(self._at_start.totals().max() + (peaks - self._at_start.peaks()).sum())

    def _selection_in(self, deme: int) -> Selection | None:
        selection = self.selection
        return selection.by_deme.get(self._deme_names[deme]) if isinstance(selection, SelectionByDeme) else selection

    # For the engines

    def _table_of(self, selection: Selection | None) -> np.ndarray | None:
        """The strengths of all types under any selection, where they can be listed."""
        finite = self.mutation._type_count
        types = None if finite is None else self.mutation._names or range(finite)
        try:
            return None if selection is None else selection._table(types)
        except NotStarted:
            return None

    def _codebook(self) -> Codebook:
        """An empty translation between this model's types and codes."""
        if self._diffuses:
            return Positions()
        codebook = Codebook(self.mutation._names, self._type_count, self.mutation._whole_types)
        codebook.log_fitnesses = codebook.whole_floats = self.mutation._has_effects
        return codebook


#: The fields that are arguments.
SETTINGS = {setting.name: setting for setting in dataclasses.fields(Model) if setting.init}


def read_setting(name: str, entry: Any, own: Any = None) -> Any:
    """The value of one setting's plain data. Gaps for the user's code are filled from `own`, a value like it."""
    # TOML cannot write None.
    is_none = isinstance(entry, str) and entry == "none" and name in SETTINGS and SETTINGS[name].default is None
    return None if entry is None or is_none else _FORMATS.get(name, _PLAIN)[0](name, entry, own)


def write_setting(name: str, value: Any) -> Any:
    return _FORMATS.get(name, _PLAIN)[1](value)


# How a setting is read from plain data, and written to it.
_PLAIN = (plain.read, plain.write)
_FORMATS: dict[str, Any] = {name: (partial(plain.read_rule, name), plain.write) for name in RULES} | {
    "n": (by_deme.read_sizes, by_deme.write_sizes),
    "selection": (by_deme.read_selection, by_deme.write_selection),
    "initial": (initial_types.read, initial_types.write),
    "changes": (partial(timed.read, read_setting=read_setting), partial(timed.write, write_setting=write_setting)),
    "migration": (by_deme.read_migration, by_deme.write_migration),
    "demography": (demographies.read, demographies.write),
}
