"""What a sweep runs: base settings or a user's factory, and how a point changes them."""

import copy
import dataclasses
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from fvagents._support import checks, values
from fvagents._support.errors import InputError
from fvagents._support.values import Parameterised, Quantity, Value
from fvagents.agents.history import History
from fvagents.agents.individual import Individual
from fvagents.agents.population import Population, imposing, roster_of, simulation_of, start
from fvagents.engines.control.simulation import Starter
from fvagents.engines.readings import asks_user
from fvagents.forces import genome
from fvagents.forces.fitness import Genotypes
from fvagents.forces.genome import Genome
from fvagents.model import demes, demography, plain, stops, units
from fvagents.model.description import RULES, SETTINGS, Model, read_setting, write_setting
from fvagents.model.plain import is_frozen_law, law_parameters
from fvagents.model.selective_sweep import SelectiveSweep
from fvagents.policies.graph.families import Space
from fvagents.samples import study
from fvagents.samples.results import with_default_theta
from fvagents.scenarios.files import with_settings
from fvagents.scenarios.scenario import Scenario, check_kind, read_collect
from fvagents.storage.labels import has_derived_bounds, text_of
from fvagents.storage.mended_laws import mended_rule, mended_rule_of_samples

_DEFAULTS = {name: given.default for name, given in inspect.signature(Population).parameters.items() if name != "rng"}
_BESIDE_THE_MODEL = {name: default for name, default in _DEFAULTS.items() if name not in SETTINGS}
_RUN_SETTINGS = ("until", "stop", "surviving")
_COLLECTORS = ("collect", "collect_agents")


@dataclasses.dataclass(frozen=True)
class Design:
    """Everything that the runs of a sweep share."""

    #: The arguments of `Population` or of the factory, with `until`, `stop` and `surviving`.
    settings: dict[str, Any]
    factory: Callable[..., Any] | None = None
    #: Whether the settings are in a scenario's words, in which all keys are text.
    written: bool = False
    every_step: bool = False
    #: Whether a run is one sample, drawn without its population.
    of_samples: bool = False
    #: Each setting's latest value with its meaning, so that what no point changes is read once.
    _latest: dict[str, tuple[Any, Any]] = dataclasses.field(default_factory=dict, init=False)

    def check_keys(self, keys: Collection[str]) -> None:
        names = {key.partition(".")[0] for key in [*self.settings, *keys]}
        if seeds := names & {"seed", "rng", "replicate"}:
            raise InputError(
                f"{min(seeds)} cannot be set or swept: each run's follows from seed=... and replicates=..."
            )
        if self.factory is not None:
            try:
                inspect.signature(self.factory).bind(**dict.fromkeys(names - {*_RUN_SETTINGS, *_COLLECTORS}), rng=0)
                return
            except TypeError as error:
                wanted = "must take rng and the fixed and swept settings by name"
                raise InputError(f"the factory {text_of(self.factory)} {wanted}: {error}") from None
        if "sweep" in names:
            raise InputError('here a SelectiveSweep is selective_sweep=..., and is varied as "selective_sweep.s"')
        swept = dict.fromkeys({key.partition(".")[0] for key in keys}, "swept")
        check_kind(self.settings | swept)
        own = study.KEYS if self.of_samples else ("sample",)
        for name in sorted(names):
            checks.choice("each setting of a sweep", name, dict.fromkeys([*_DEFAULTS, *_RUN_SETTINGS, *own]))
        # A matrix of rates stands for theta. Any other mutation asks for it when the model is checked.
        implied = {"theta"} if names & {"mutation", "selective_sweep", "genome"} else set()
        implied |= {"n"} if "demography" in names else set()
        if missing := [name for name in ("n", "theta") if name not in names | implied]:
            raise InputError(f"a sweep needs {' and '.join(missing)}, fixed or swept, as in n=100 and theta=2")
        if isinstance(sizes := self.settings.get("n"), Mapping) and not demes.is_listed(sizes):
            for key in keys:
                if key.startswith("n."):
                    demes.number_of(key[2:], dict.fromkeys(map(str, sizes), 0), key)

    def settled(self, key: str, value: Any) -> Any:
        """A value as the sweep keeps it: a demography by its content and not its path, and routes as plain data."""
        if self.factory is not None or value is None or (isinstance(value, str) and value == "none"):
            return value
        if key == "sample" and not is_data(value):
            return study.write_sample(value)
        if isinstance(value, Genome | SelectiveSweep):
            # A law of the user's own has no words.
            return value if plain.gaps(value._asdict()) else value._asdict()
        if key == "genome" and isinstance(value, dict) and any(map(genome.names_a_file, value.values())):
            return Genome._fromdict(value)._asdict()
        if key.startswith("selective_sweep.") and not is_data(value):
            return plain.write(value)
        if key in ("genome.recombination", "genome.mutation"):
            return genome.plain_rate(key.partition(".")[2], value)
        if key == "demography.source":
            return demography.Demography(value).source
        if key == "demography" and not (isinstance(value, dict) and value.keys() <= {"ploidy", "start"}):
            return demography.write(demography.read(key, value) if is_data(value) else demography.checked(value))
        if key == "migration" and not is_data(value) and not isinstance(value, Quantity):
            is_nested = isinstance(value, Mapping) and any(isinstance(x, Mapping) for x in value.values())
            return value if is_nested else write_setting(key, demes.listed_migration(value))
        return value

    def meaning(self, key: str, value: Any) -> Any:
        """The Python value of a setting that may be in a scenario's words."""
        if value is None or not is_data(value):
            return value
        if key in ("until", "stop") and isinstance(value, dict):
            return stops.read(key, value) if key == "stop" else plain.read(key, value)
        if key == "surviving":
            return plain.read_type(key, value)
        if self.factory is not None:
            return value
        if key == "sample":
            return study.read_sample(key, value)
        if value == "none" and key in (*RULES, "genealogy", "stop", "genome", "selective_sweep"):
            return None
        if key in ("genome", "selective_sweep"):
            return (Genome if key == "genome" else SelectiveSweep)._fromdict(value)
        if key in ("dt", "theta") and isinstance(value, dict):
            return plain.read(key, value)
        if key == "demography.source":
            return demography.Demography(value)
        if key in (*RULES, "changes", "migration", "demography") or (self.written and key in SETTINGS):
            return read_setting(key, value)
        is_in_words = self.written or (self.of_samples and isinstance(value, dict))
        return read_collect(key, value) if is_in_words and key == "collect" else value

    def meaning_so_far(self, key: str, value: Any) -> Any:
        """As `meaning`, for a value that nested settings may yet complete."""
        with suppress(InputError):
            return self.meaning(key, value)
        return value

    def chosen(self) -> dict[str, Any]:
        """The settings by their meaning, less those that are at their defaults."""
        meant = {key: self.meaning_so_far(key, value) for key, value in sorted(self.settings.items())}
        if self.factory is not None:
            return {"factory": self.factory} | meant
        unsaid = {key: ("none", "[]", text_of((_DEFAULTS | {"ploidy": 1}).get(key))) for key in meant}
        return {key: value for key, value in meant.items() if text_of(value) not in unsaid[key]}

    def study_at(self, point: Mapping[str, Any]) -> study.Study:
        """What draws the samples of one point. Objects of the user's that may remember something are copied."""
        meant = {}
        for key, value in changed(self.settings, point).items():
            if key not in self._latest or value is not self._latest[key][0]:
                self._latest[key] = value, self.meaning(key, value)
            meant[key] = self._latest[key][1]
        if meant.get("sample") is None:
            raise InputError("a sweep of samples needs sample at every point")
        meant = copy.deepcopy(meant) if self.may_hold_state(point) else meant
        settings = {key: x for key, x in meant.items() if key in SETTINGS and x is not None}
        settings = with_default_theta(settings, meant.get("selective_sweep") or meant.get("genome"))
        model, meant["until"] = Model._ending(meant.get("until"), settings)
        return study.Study(model, **{key: x for key, x in meant.items() if key in study.KEYS and x is not None})

    def may_hold_state(self, point: Mapping[str, Any]) -> bool:
        """Whether an object of the user's could carry something from one run of this point to the next."""
        return self._settings_may_hold_state or _may_hold_state([*point.values()])

    @cached_property
    def _settings_may_hold_state(self) -> bool:
        return _may_hold_state(self.settings)

    def at(self, point: Mapping[str, Any]) -> "Recipe":
        settings = changed(self.settings, point)
        if self.written and is_data(settings):
            scenario = Scenario.of(settings)
            return Recipe(scenario.arguments(), scenario.until, scenario.stop, scenario.surviving, None)
        until, stop, surviving = (self.meaning(key, settings.pop(key, None)) for key in _RUN_SETTINGS)
        if self.factory is None:
            meant = {key: self.meaning(key, value) for key, value in settings.items()}
            settings = {key: value for key, value in meant.items() if value is not None}
            if until is None and "demography" in settings:
                until = demography.checked(settings["demography"]).present  # type: ignore[union-attr]
        return Recipe(settings, until, stop, surviving, self.factory)

    def mended_at(self, point: Mapping[str, Any], seed: int) -> str | None:
        """What has been mended in the law of one point, if anything has."""
        if self.of_samples:
            return mended_rule_of_samples(self.study_at(point))
        population = self.at(point).fresh().build(seed)
        collect = population.datacollector.own_reporters()["collect"]
        return mended_rule(simulation_of(population).timeline.model, collect) or mended_rule(population.model)

    def replay(self, point: Mapping[str, Any], watchers: Mapping[str, Any], seed: int) -> Population:
        """One run with settings that only watch it. Those that a factory does not take reach its population anyway."""
        imposed = {name: value for name, value in watchers.items() if not _takes(self.factory, name)}
        if self.factory is not None and ((recipe := self.at(point)).until is not None or recipe.stop is not None):
            # The factory returns before the run, so collectors can be added to its own.
            imposed = {name: value for name, value in imposed.items() if name not in _COLLECTORS}
        passed = {name: value for name, value in watchers.items() if name not in imposed}
        with imposing(imposed):
            return self.at({**point, **passed}).run(seed)


class _Unseen(Population):
    """A replicate that has no agents and is shown to no code of users', so that it can do without Mesa's part."""

    def _start_mesa(self, root_seed: int) -> None:
        pass


class Recipe:
    """How to make the runs of one point. Each run may take over the engine of the one before."""

    def __init__(
        self, arguments: dict[str, Any], until: Any, stop: Any, surviving: Any, factory: Callable[..., Any] | None
    ) -> None:
        self.until = None if until is None or until == math.inf else units.checked_time("until", until, least=0)
        self.stop = stops.checked(stop)
        self.surviving = surviving
        self.arguments = arguments
        self.factory = factory
        if (factory is None or surviving is not None) and self.until is None and stop is None:
            raise InputError('a sweep needs an end: give until, or stop="fixation"')
        self._added = {key: arguments.pop(key) for key in _COLLECTORS if key in arguments and not _takes(factory, key)}
        self._stateful = _may_hold_state([arguments, stop, self._added])
        self._model: Model | None = None
        self._starter = Starter()
        self._class = Population

    def build(self, seed: int, every_step: bool = True) -> Population:
        if self.factory is None:
            model = self._model or Model(**{name: value for name, value in self.arguments.items() if name in SETTINGS})
            settings = {name: self.arguments.get(name, default) for name, default in _BESIDE_THE_MODEL.items()}
            if self._model is not None:
                settings["simulate"] = self._starter.start
            # One model serves all the runs, unless it holds what a function of the user's has said.
            if not (self._model or any(x._calls_user for stage in model._stages for x in stage._selections)):
                self._model = model
            population = start(object.__new__(self._class), model, **settings, rng=seed)
            # A first row that is not kept matters only to users' code, a genealogy, and types that a change brings in.
            if every_step or self._class is Population or asks_user(model) or settings["genealogy"] or model.changes:
                population.datacollector.collect(population)
            simulation_of(population).engine.stands_alone = True
            return population
        population = self.factory(**self.arguments, rng=seed)
        if not isinstance(population, Population):
            raise InputError(f"the factory must return a Population; got {population!r:.200}")
        if self._added:
            _add_collectors(population, History(*map(self._added.get, _COLLECTORS)))
        return population

    def fresh(self) -> "Recipe":
        """A recipe for one run, so that what a user's object remembers cannot pass to the next."""
        return copy.deepcopy(self, {id(self.factory): self.factory}) if self._stateful else self

    def _needs_mesa(self, finished: Population) -> bool:
        """Whether runs like this one have agents, or are seen by code of the user's."""
        if self.factory is not None or self.surviving is not None or callable(self.stop):
            return True
        roster = roster_of(finished)
        if roster.agents or roster.agent_class is not Individual or finished.policy._in_python:
            return True
        return not all(hasattr(x, "_made_with") for x in finished.datacollector.own_reporters()["collect"].values())

    def run(self, seed: int, every_step: bool = True) -> Population:
        recipe = self.fresh()
        population = recipe.build(seed, every_step)
        if recipe.until is not None or recipe.stop is not None:
            population.run(recipe.until, recipe.stop, surviving=recipe.surviving)
        elif population.t == 0:
            raise InputError(
                'a sweep needs an end: give until or stop="fixation", or run the population in the factory'
            )
        if self._class is Population:
            self._class = Population if self._needs_mesa(population) else _Unseen
        elif not population.datacollector.model_vars["t"]:  # it took no step, so its first row is its last
            population.datacollector.collect(population)
        return population


def _takes(factory: Callable[..., Any] | None, name: str) -> bool:
    if factory is None:
        return True
    parameters = inspect.signature(factory).parameters
    return name in parameters or any(given.kind is given.VAR_KEYWORD for given in parameters.values())


def _add_collectors(population: Population, added: History) -> None:
    history = population.datacollector
    if population.t > 0:
        raise InputError("the factory has run the population already, so it must pass on collect and collect_agents")
    added.model_reporters = history.model_reporters | added.model_reporters
    added.agent_reporters = history.agent_reporters | added.agent_reporters
    added.model_vars = {name: [] for name in added.model_reporters}
    population.datacollector = added
    added.collect(population)


def _may_hold_state(value: Any) -> bool:
    """Whether the user has put an array or a Mesa space here, or an object that can be called or be a policy."""
    if isinstance(value, np.ndarray | Space):
        return True
    if isinstance(value, dict | list | tuple):
        return any(map(_may_hold_state, value.values() if isinstance(value, dict) else value))
    if type(value).__module__.startswith("fvagents."):
        # A rule's own tables never change.
        parts = vars(value).values() if dataclasses.is_dataclass(value) else ()
        return any(_may_hold_state(part) for part in parts if not isinstance(part, np.ndarray))
    if inspect.ismethod(value) or hasattr(value, "choose"):
        return True
    return callable(value) and not (hasattr(value, "__name__") or isinstance(value, partial))


def is_data(value: Any) -> bool:
    """Whether a scenario could hold this value."""
    if type(value) is dict:
        return all(type(key) is str and is_data(item) for key, item in value.items())
    return all(map(is_data, value)) if type(value) is list else value is None or type(value) in (bool, int, float, str)


def changed(holder: Any, settings: Mapping[str, Any], where: str = "") -> Any:
    """A copy with new values at dotted keys, within tables, lists, policies, forces, laws and partial functions."""
    if where and (holder is None or isinstance(holder, str | int | float)):
        name = where.rpartition(".")[2]
        return with_settings({name: holder}, {f"{name}.{key}": value for key, value in settings.items()})[name]
    current, remake = _taken_apart(holder, where, settings)
    by_name = {str(key): key for key in current}
    new: dict[Any, Any] = {}
    nested: dict[Any, dict[str, Any]] = {}
    for key, value in settings.items():
        name, dot, rest = key.partition(".")
        if name not in by_name and not isinstance(holder, Mapping | partial):
            checks.choice(f"each setting within {where}", name, by_name)
        if dot:
            nested.setdefault(by_name.get(name, name), {})[rest] = value
        else:
            new[by_name.get(name, name)] = value
    for key, within in nested.items():
        new[key] = changed(new.get(key, current.get(key)), within, f"{where}.{key}".lstrip("."))
    return remake(current | new)


def _varied(holder: Any, parameters: dict[str, Any], new: dict[str, Any]) -> Any:
    return values.with_parameters(holder, {name: new[name] for name in parameters if new[name] is not parameters[name]})


def _names_in_init(owner: type) -> set[str]:
    """The attributes that `__init__` names, also through the class's other methods."""
    functions = values.own_functions(owner)
    names = {"__init__"}
    while found := names & functions.keys():
        names.update(*(values.names_in(values.function_of(functions.pop(name)).__code__) for name in found))
    return names


def _taken_apart(
    holder: Any, where: str, keys: Collection[str]
) -> tuple[dict[Any, Any], Callable[[dict[Any, Any]], Any]]:
    """An object's settings, and what makes one like it from them. `keys` are those that will be changed."""
    if isinstance(holder, Genotypes):
        return {}, holder.changed
    if isinstance(holder, Mapping):
        return dict(holder), dict
    if isinstance(holder, list | tuple | np.ndarray):
        kind = tuple if isinstance(holder, tuple) else list
        items = holder.tolist() if isinstance(holder, np.ndarray) else holder
        return dict(enumerate(items)), lambda new: kind(new.values())
    if isinstance(holder, Quantity):
        return {holder.unit: holder.amount}, lambda new: units.MAKERS[holder.unit](new[holder.unit])
    if isinstance(holder, partial):
        return dict(holder.keywords), lambda new: partial(holder, **new)
    if is_frozen_law(holder):
        return {"loc": 0, "scale": 1} | law_parameters(holder), lambda new: holder.dist(**new)
    owner = holder if isinstance(holder, type) else type(holder)
    parameters = (
        values.parameters_of(owner) if issubclass(owner, Parameterised) and not issubclass(owner, Value) else {}
    )
    if dataclasses.is_dataclass(holder) and not isinstance(holder, type):
        fields = {field.name: getattr(holder, field.name) for field in dataclasses.fields(holder) if field.init}
        if "bounds" in fields and has_derived_bounds(holder):
            fields["bounds"] = None
        parameters = {name: x for name, x in parameters.items() if name not in fields}
        return parameters | fields, lambda new: _varied(owner, parameters, new)(**{name: new[name] for name in fields})
    if parameters and holder is not owner:
        # The object is copied and not made again, so what its `__init__` has set or read cannot change.
        made_with = _names_in_init(owner) | vars(holder).keys()
        if any(key.partition(".")[0] in made_with for key in keys):
            parameters = {}
    if parameters:
        return parameters, partial(_varied, holder, parameters)
    if isinstance(holder, type):
        remedy = f'make a subclass for each value, and sweep over those, as in grid={{"{where}": [Slow, Fast]}}'
    elif inspect.isroutine(holder):
        remedy = "make it a functools.partial, which has the setting as a keyword"
    else:
        remedy = "make its class a dataclass, which has the setting as a field"
    raise InputError(f"cannot set anything within {where}, which is {text_of(holder):.200}; {remedy}")
