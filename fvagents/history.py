"""The data collector behind `population.history`."""

import copy
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import mesa

from fvagents import checks, collectors
from fvagents.errors import InputError
from fvagents.measure import Measure

STANDARD_COLUMNS = ("t", "k", "heterozygosity", "mean_fitness")
_IMMUTABLE = frozenset([int, float, bool, str, type(None), Measure])


class History(mesa.DataCollector):
    """A Mesa collector that takes any callable, calls it once a row, and adds a row whole or not at all."""

    def __init__(self, collect: Any, collect_agents: Any) -> None:
        own = _reporters("collect", collect, _ready_collector)
        if taken := own.keys() & STANDARD_COLUMNS:
            raise InputError(f"collect cannot use the name {min(taken)!r}, which every history has already")
        super().__init__()
        self.model_reporters = _STANDARD_REPORTERS | own
        self.model_vars: dict[str, list[Any]] = {name: [] for name in self.model_reporters}
        self.agent_reporters = _reporters("collect_agents", collect_agents, attrgetter)

    def collect(self, model: Any) -> None:
        row = _standard_row(model)
        if len(self.model_reporters) > len(row):
            row += tuple(_kept(reporter(model)) for reporter in [*self.model_reporters.values()][len(row) :])
        step = len(self.model_vars["t"])
        if reporters := self.agent_reporters.values():
            agents = model.individuals
            columns = [[_kept(value) for value in map(reporter, agents)] for reporter in reporters]
            identities = [agent.unique_id for agent in agents]
            self._agent_records[step] = list(zip([step] * len(agents), identities, *columns, strict=True))
        for column, value in zip(self.model_vars.values(), row, strict=True):
            column.append(value)
        # From Mesa 3.5, batch_run finds the rows by this list.
        getattr(self, "_collection_steps", []).append(step)


_standard_row = attrgetter(*STANDARD_COLUMNS)
_STANDARD_REPORTERS: dict[str, Callable[[Any], Any]] = {name: attrgetter(name) for name in STANDARD_COLUMNS}


def _kept(value: Any) -> Any:
    """A value that later events cannot change."""
    if type(value) in _IMMUTABLE:
        return value
    if isinstance(value, dict) and _IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    return copy.deepcopy(value)


def _ready_collector(name: str) -> Callable[[Any], Any]:
    return collectors.READY[checks.choice("a ready collector's name", name, collectors.READY)]


def _reporters(field: str, given: Any, by_name: Callable[[str], Any]) -> dict[str, Callable[[Any], Any]]:
    if given is None:
        return {}
    if isinstance(given, str):
        given = [given]
    if isinstance(given, list | tuple):
        names = [item if isinstance(item, str) else getattr(item, "__name__", "") for item in given]
        if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
            raise InputError(f"{field} needs a different name for each column; give a mapping of names to functions")
        given = dict(zip(names, given, strict=True))
    if not isinstance(given, Mapping):
        raise InputError(f"{field} must map column names to functions, or list names; got {given!r:.200}")
    for name, reporter in given.items():
        if not isinstance(name, str) or not (callable(reporter) or isinstance(reporter, str)):
            raise InputError(f"{field}[{name!r}] must be a function or a name; got {reporter!r:.200}")
    return {name: by_name(reporter) if isinstance(reporter, str) else reporter for name, reporter in given.items()}
