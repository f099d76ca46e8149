"""Changes that are made at set times."""

import copy
import dataclasses
import heapq
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final, Literal

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import Quantity, Value
from fvagents.forces.fitness import Fitness
from fvagents.forces.mutation import InfiniteAlleles
from fvagents.forces.selection import Lookup, Selection
from fvagents.model import demes, plain, units
from fvagents.model.units import MOST_STEPS, Rate, Time
from fvagents.state.codes import key_of

if TYPE_CHECKING:
    from fvagents.model.description import Model

UNCHANGED: Final = "unchanged"
#: The fields of `At` that replace the model's setting of the same name.
MODEL_SETTINGS = ("theta", "selection", "migration")
#: Times that differ by less than this share are one instant, which was rounded in two ways.
ROUNDING = 2e-14
#: Stands for the types that infinite alleles make, which no table can list.
NEW_TYPE = object()
_MOST_AHEAD = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class At(Value):
    """A change that is made at exactly the time `t`, whatever `dt` is, for `Population(changes=[...])`.

    Changes for one instant are made in the order listed, and the history's row for that instant comes after them.
    Within one `At` the settings change first, then the size, and then the mutant comes.

    Args:
        t: When, in diffusion units or as `generations(...)`.
        theta: The new θ, or `per_generation(u)`.
        selection: The new selection, or None for none. With demes it may be a mapping by deme.
        migration: The new migration between demes, in any form that `Population` takes.
        n: The new size, or a mapping of demes to their new sizes.
        introduce: A type that one individual, chosen uniformly, takes.
        deme: The deme to which `n`, `selection` and `introduce` apply.
        every: A period, after which the change is made again and again.

    Example:
        >>> changes = [fv.At(0.25, theta=0), fv.At(fv.generations(100), introduce="new")]
        >>> pop = fv.Population(100, theta=2, changes=changes, rng=1).run(1)
        >>> pop.theta, pop.measure.frequency("new")
        (0.0, 0.01)
    """

    t: Time
    _: KW_ONLY
    theta: Rate | None = None
    selection: Selection | Mapping[Any, Selection | None] | Literal["unchanged"] | None = UNCHANGED
    migration: demes.Migration = None
    n: demes.Sizes | None = None
    introduce: Hashable | None = None
    deme: Hashable | None = None
    every: Time | None = None

    def __post_init__(self) -> None:
        self._settle(t=units.checked_time("At's t", self.t, least=0))
        if self.every is not None:
            self._settle(every=units.checked_time("At's every", self.every, above=0))
        if self.theta is not None:
            self._settle(theta=units.checked_rate("At's theta", self.theta))
        self._settle(migration=demes.listed_migration(self.migration))
        if isinstance(self.n, Mapping):
            self._settle(n={deme: checks.whole(f"At's n[{deme!r}]", size) for deme, size in self.n.items()})
        elif self.n is not None:
            self._settle(n=checks.whole("At's n", self.n))
        given = self._given
        selections = self.selection.values() if isinstance(self.selection, Mapping) else [given.get("selection")]
        if not all(x is None or isinstance(x, Selection) for x in selections):
            raise InputError(
                f"At's selection must be one such as Fertility([0, 5]), or None; got {self.selection!r:.200}"
            )
        for name in ("introduce", "deme"):
            if not isinstance(given.get(name), Hashable):
                raise InputError(f"At's {name} must be a number, a string or a tuple; got {given[name]!r:.200}")
        if not given.keys() - {"t", "deme", "every"}:
            raise InputError(f"{self!r} changes nothing; give theta, selection, migration, n or introduce")
        if self.deme is not None and isinstance(self.selection, Mapping):
            raise InputError("give the selection of one deme, or a mapping of demes to selections without deme=")
        if self.deme is not None and (shared := given.keys() & {"theta", "migration"}):
            raise InputError(f"{min(shared)} holds for all demes, so change it in an At that names no deme")

    @cached_property
    def _given(self) -> dict[str, Any]:
        """The arguments that were given, by name."""
        given = {name: x for name, x in self._settings().items() if x is not None or name == "selection"}
        if isinstance(self.selection, str) and self.selection == UNCHANGED:
            del given["selection"]
        return given

    def __repr__(self) -> str:
        return f"At({', '.join(repr(x) if name == 't' else f'{name}={x!r}' for name, x in self._given.items())})"


def listed(changes: Any) -> tuple[At, ...]:
    if changes is None or isinstance(changes, At):
        return () if changes is None else (changes,)
    if not isinstance(changes, Sequence) or not all(isinstance(change, At) for change in changes):
        raise InputError(f"changes must be a list such as [At(0.5, theta=2)]; got {changes!r:.200}")
    return tuple(changes)


def converted(change: At, scale: int, present: float | None) -> At:
    """The change with its times and rates in diffusion units. `ago` counts from the present."""
    given = change._given
    times = given.keys() & {"t", "every"}
    new: dict[str, Any] = {x: units.time(f"At's {x}", given[x], scale, present, least=0) for x in times}
    new |= {name: units.rates(given[name], 2 * scale) for name in given.keys() & {"theta", "migration"}}
    is_same = all(value is given[name] for name, value in new.items())
    return change if is_same else dataclasses.replace(change, **new)


def time_of(change: At, made: int) -> float:
    """When a change in diffusion units is next made, after it has been made so often; infinite if it never is."""
    assert isinstance(change.t, float) and not isinstance(change.every, Quantity)
    if not made or change.every is None:
        return math.inf if made else change.t
    # As for steps, fifteen digits make the third period of 0.1 end at 0.3.
    return float(f"{change.t + made * change.every:.15g}")


def times_made_by(change: At, t: float) -> int:
    """How often a change in diffusion units is made up to and at the time t."""
    first = time_of(change, 0)
    end = t * (1 + ROUNDING)
    if first > end or not isinstance(change.every, float):
        return int(first <= end)
    # The quotient may be out by one, through rounding.
    count = int(min((end - first) / change.every, 2**62))
    return count + sum(time_of(change, made) <= end for made in (count, count + 1))


def after_all(model: "Model", settings: Iterable[tuple[At, str]]) -> "Model":
    """The model once these settings of changes are in force, in order. The models in between are not made."""
    new: dict[str, Any] = {}
    by_deme: dict[Hashable, Any] = {}
    for change, name in settings:
        if change.deme is not None:
            by_deme[change.deme] = change.selection
            continue
        new[name] = change._given[name]
        if name == "selection":
            by_deme = {}
    if by_deme:
        before = new.get("selection", model._unconverted.get("selection", model.selection))
        if not isinstance(before, Mapping):
            before = dict.fromkeys(model.demes, before)
        new["selection"] = {**before, **by_deme}
    return model.changed(**new) if new else model


def batches(changes: Sequence[At], indices: Iterable[int]) -> list[list[int]]:
    """The indices in order, with neighbours joined that only give different demes their selections.

    Each new model costs time for every deme, so a batch is put in force as one.
    """
    joined: list[list[int]] = []
    demes: set[Hashable] = set()
    for index in indices:
        change = changes[index]
        can_join = change.deme is not None and change.n is None and change.introduce is None
        if not (can_join and demes and change.deme not in demes):
            joined.append([])
            demes = set()
        joined[-1].append(index)
        if can_join:
            demes.add(change.deme)
    return joined


def stages_of(model: "Model") -> list["Model"]:
    """A model, and the others that its changes put in force. Each change is checked on the way."""
    changes = model.changes
    as_given = model._unconverted.get("changes", changes)
    in_order = sorted(range(len(changes)), key=lambda index: time_of(changes[index], 0))
    stages = [model]
    for batch in batches(changes, in_order):
        joined = _after_batch(stages[-1], [changes[index] for index in batch]) if len(batch) > 1 else None
        for index in batch:
            change = changes[index]
            try:
                _check_demes(change, model)
                if (stage := joined or stages[-1]._after(change)) is not stages[-1]:
                    stages.append(stage)
                if change.introduce is not None:
                    stage._codebook().encode_checked(change.introduce, "introduce")
            except InputError as error:
                raise InputError(f"{as_given[index]!r:.200}: {error}") from None
            # The cause may be a later change than this one.
            if model._size_varies:
                stage._check_size_may_vary()
    return stages


def _after_batch(stage: "Model", batch: list[At]) -> "Model | None":
    """The stage after several demes get their selections. It is None if these are to be checked one by one."""
    try:
        joined = after_all(stage, [(change, "selection") for change in batch])
    except InputError:
        return None
    # Tables of different sizes would meet on the way.
    return joined if stage._type_count in (None, joined._type_count) else None


def _check_demes(change: At, model: "Model") -> None:
    sizes = {} if change.n is None else model._new_sizes(change.n, change.deme)
    must_exist = [*sizes]
    if change.deme is not None:
        number = demes.number_of(change.deme, model.demes, "deme")
        must_exist += [number] if change.introduce is not None else []
    if model.demography is None:
        return
    t = time_of(change, 0)
    for number in must_exist:
        first, last = model.demography._lifetime(number)
        if not first <= t * (1 + ROUNDING) < last or (change.every and last < math.inf):
            lifetime = f"from t = {model._time_text(max(first, 0))} until t = {model._time_text(last)}"
            raise InputError(f"the deme {model._deme_names[number]!r} exists only {lifetime}")
    model._check_two_stay(sizes, t, recurs=change.every is not None)


class Timetable:
    """A model's changes that are still to come, in order, given how often each has been `made`."""

    def __init__(self, changes: Sequence[At], made: Sequence[int] | None = None) -> None:
        self.changes = changes
        self.made = [0] * len(changes) if made is None else [*made]
        self._recurring = [change for change in changes if change.every is not None]
        self._coming = sorted((self._next_time_of(index), index) for index in range(len(changes)))

    def _next_time_of(self, index: int) -> float:
        return time_of(self.changes[index], self.made[index])

    @property
    def next_time(self) -> float:
        """When the next change is made; infinite if there is none."""
        return self._coming[0][0] if self._coming else math.inf

    def is_pending(self, index: int, until: float) -> bool:
        """Whether a change will be made again by this time."""
        t = self._next_time_of(index)
        return t < math.inf and t <= until * (1 + ROUNDING)

    def coming(self, until: float) -> list[tuple[float, At]]:
        """The changes that will be made again by this time, in the order in which they are next made, with when."""
        coming = [(t, index) for t, index in self._coming if t < math.inf and t <= until * (1 + ROUNDING)]
        return [(t, self.changes[index]) for t, index in sorted(coming)]

    def pending(self, until: float = math.inf) -> list[At]:
        """The same without their times."""
        return [change for _, change in self.coming(until)]

    def resizes_ahead(self, end: float) -> tuple[list[tuple[float, At]], float]:
        """The coming changes that do nothing but resize, with their times; and when another comes, or else `end`."""
        resizes: list[tuple[float, At]] = []
        ahead = copy.copy(self)
        ahead.made = [*self.made]
        ahead._coming = [*self._coming]
        while (t := ahead.next_time) < end * (1 - ROUNDING):
            due: list[int] = []
            ahead.make_due(t, due.extend)
            changes = [self.changes[index] for index in due]
            if len(resizes) >= _MOST_AHEAD or any(x._given.keys() - {"t", "n", "deme", "every"} for x in changes):
                return resizes, t
            resizes += [(t, change) for change in changes]
        return resizes, end

    def check_span(self, span: float, time_text: Callable[[float], str]) -> None:
        """Refuse to go on for this long if a change would recur more often than a run may take steps."""
        for change in self._recurring:
            if span / change.every > MOST_STEPS:  # type: ignore[operator]
                raise InputError(
                    f"a change with every={time_text(change.every)} recurs over {MOST_STEPS:,} times in "  # type: ignore[arg-type]
                    f"{time_text(span)}; use a longer every"
                )

    def is_due(self, now: float) -> bool:
        return self.next_time <= now * (1 + ROUNDING)

    def make_due(self, now: float, make: Callable[[list[int]], None]) -> None:
        """Call `make` with each of the `batches` of changes that are due, in order. One that raises stays due."""
        due = []
        while self.is_due(now):
            due.append(heapq.heappop(self._coming)[1])
        try:
            for batch in batches(self.changes, sorted(due)):
                make(batch)
                for index in batch:
                    self.made[index] += 1
        finally:
            for index in due:
                heapq.heappush(self._coming, (self._next_time_of(index), index))


def check_types_listed(
    model: "Model", changes: Sequence[tuple[float, At]], types_in: Callable[[int], Iterable[Any]]
) -> None:
    """Refuse a course in which a type may meet a table or a mapping of strengths that has no entry for it.

    Args:
        model: The model in force.
        changes: Those still to come, in order, each with the time from now until it is made.
        types_in: Gives the types that are now in the deme of this number.
    """
    if model.mutation._type_count is not None:
        return
    parts = [part for _, change in changes for part in _selections_of(change, model).values()]
    if all(_listed_types(selection) is None for selection in [*model._selections, *parts]):
        return
    everywhere = range(len(model._structure.sizes))
    in_force = {deme: model._selection_in(deme) for deme in everywhere}
    homes: dict[Hashable, set[int]] = {}
    for deme in everywhere:
        for of_type in types_in(deme):
            homes.setdefault(key_of(of_type), set()).add(deme)
    rerouting: list[tuple[At, str]] = []

    def check(types: Collection[Hashable], demes: Iterable[int], cause: str) -> None:
        for deme in demes:
            listed = _listed_types(in_force[deme])
            missing = [] if listed is None else [of_type for of_type in types if of_type not in listed]
            if missing:
                routes = after_all(model, rerouting)._at_start
                sources = routes.sources_of(deme) if routes.sizes[deme] else [deme]
                for of_type in missing:
                    if not homes[of_type].isdisjoint(sources):
                        raise InputError(cause + _no_entry(in_force[deme], of_type))

    def let_time_pass(theta: Any, cause: str) -> None:
        makes_new_types = isinstance(model.mutation, InfiniteAlleles) and not model.mutation._calls_user
        if makes_new_types and (theta or model._alpha) and NEW_TYPE not in homes:
            homes[NEW_TYPE] = {*everywhere}
            check([NEW_TYPE], everywhere, cause)

    check(homes, everywhere, "")
    as_given = dict(zip(map(id, model.changes), model._unconverted.get("changes", ()), strict=False))
    theta = model.theta
    now = 0.0
    cause = ""
    # A change that recurs also meets the types that come after its first time.
    for t, change in [*changes, *((math.inf, change) for _, change in changes if change.every)]:
        if t > now:
            let_time_pass(theta, cause)
        now = t
        cause = f"{as_given.get(id(change), change)!r:.200}: "
        theta = change._given.get("theta", theta)
        selections = _selections_of(change, model)
        in_force |= selections
        if change.migration is not None:
            rerouting = [(change, "migration")]
        check(homes, selections if change.migration is None else everywhere, cause)
        if change.introduce is not None:
            demes = everywhere if change.deme is None else [model.demes[change.deme]]
            homes.setdefault(key_of(change.introduce), set()).update(demes)
            check([key_of(change.introduce)], everywhere, cause)
    let_time_pass(theta, cause)


def _selections_of(change: At, model: "Model") -> dict[int, Any]:
    """The selections that a change puts in force, by the numbers of their demes."""
    if "selection" not in change._given:
        return {}
    if change.deme is not None:
        return {model.demes[change.deme]: change.selection}
    if isinstance(change.selection, Mapping):
        return {number: change.selection.get(name) for name, number in model.demes.items()}
    return dict.fromkeys(range(len(model._structure.sizes)), change.selection)


def _listed_types(selection: Selection | None) -> Collection[Hashable] | None:
    """The types that a selection has entries for; None if it serves any."""
    strengths = None if selection is None else selection._strengths
    if isinstance(strengths, np.ndarray):
        return range(len(strengths))
    return dict.fromkeys(strengths.types()) if isinstance(strengths, Lookup) else None


def _no_entry(selection: Any, of_type: Hashable) -> str:
    entries = f"it has {[*(_listed_types(selection) or ())]!r:.200}"
    if of_type is NEW_TYPE:
        return (
            f"{selection._symbol} has no entry for the new types that InfiniteAlleles makes; {entries}. "
            "To have only those types, give FiniteAlleles, or initial and theta=0"
        )
    advice = "Give that type one, or have only those types by initial or FiniteAlleles"
    if isinstance(selection, Fitness) and not selection.diploid:
        advice += ". For genotypes, give diploid=True"
    return f"{selection._symbol} has no entry for the type {of_type!r:.200}; {entries}. {advice}"


# Plain data. A field that is also a setting of the model is read and written as that setting is.

_KEYS = [field.name for field in dataclasses.fields(At)]
_TYPES = ("introduce", "deme")


def write(changes: Any, write_setting: Callable[[str, Any], Any]) -> list[dict[str, Any]]:
    def entry(name: str, value: Any) -> Any:
        if name in _TYPES:
            return plain.write_type(value)
        return "none" if value is None else write_setting(name, value)

    return [{name: entry(name, value) for name, value in change._given.items()} for change in changes]


def read(field: str, entry: Any, own: Any, read_setting: Callable[[str, Any, Any], Any]) -> list[At]:
    entries = [entry] if isinstance(entry, dict) else entry
    if not isinstance(entries, list) or not all(isinstance(x, dict) and "t" in x for x in entries):
        raise InputError(f"{field} must be a list of tables, each with a t, as in [{{ t = 0.5, theta = 2 }}]")
    owns = own if isinstance(own, Sequence) and len(own) == len(entries) else [None] * len(entries)
    changes = []
    for index, (table, mine) in enumerate(zip(entries, owns, strict=True)):
        given = {}
        with plain.within(f"{field}.{index}"):
            for name, x in table.items():
                is_type = checks.choice("each key", name, _KEYS) in _TYPES and x is not None
                given[name] = plain.read_type(name, x) if is_type else read_setting(name, x, getattr(mine, name, None))
            changes.append(At(**given))
    return changes
