"""The data collector behind `population.history`."""

import copy
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import mesa
import numpy as np
import pandas as pd
from mesa.agent import AgentSet

from fvagents import checks, collectors
from fvagents.errors import InputError
from fvagents.individual import Individual
from fvagents.measure import Measure

STANDARD_COLUMNS = ("t", "k", "heterozygosity", "mean_fitness")
_AGENT_COLUMNS = ("t", "agent", "Step", "AgentID")
_IMMUTABLE = frozenset([int, float, bool, str, type(None), np.int64, np.float64, Measure])


class History(mesa.DataCollector):
    """A Mesa collector that takes any callable, calls it once a row, and adds a row whole or not at all."""

    def __init__(self, collect: Any, collect_agents: Any) -> None:
        super().__init__()
        self.model_reporters = _STANDARD_REPORTERS | _reporters("collect", collect, _ready_collector, STANDARD_COLUMNS)
        self.model_vars: dict[str, list[Any]] = {name: [] for name in self.model_reporters}
        self.agent_reporters = _reporters("collect_agents", collect_agents, attrgetter, _AGENT_COLUMNS)

    def collect(self, model: Any) -> None:
        row = _standard_row(model)
        if len(self.model_reporters) > len(row):
            own = [*self.model_reporters.values()][len(row) :]
            row += tuple([_kept(reporter(model), model) for reporter in own])
        step = len(self.model_vars["t"])
        if reporters := self.agent_reporters.values():
            agents = model.individuals
            columns = [[_kept(reporter(agent), model) for agent in agents] for reporter in reporters]
            identities = [agent.unique_id for agent in agents]
            self._agent_records[step] = list(zip([step] * len(agents), identities, *columns, strict=True))
        for column, value in zip(self.model_vars.values(), row, strict=True):
            column.append(value)
        # From Mesa 3.5, batch_run finds the rows by this list.
        getattr(self, "_collection_steps", []).append(step)

    def agent_table(self, n: int) -> pd.DataFrame:
        table, times = self.get_agent_vars_dataframe().reset_index(drop=True), self.model_vars["t"]
        table.insert(0, "agent", np.tile(np.arange(n), len(times)))
        table.insert(0, "t", np.repeat(times, n))
        return table


_standard_row = attrgetter(*STANDARD_COLUMNS)
_STANDARD_REPORTERS: dict[str, Callable[[Any], Any]] = {name: attrgetter(name) for name in STANDARD_COLUMNS}


def _kept(value: Any, model: Any) -> Any:
    """A value that later events cannot change. An agent is a view of the present, so its index is kept."""
    if type(value) in _IMMUTABLE:
        return value
    if isinstance(value, dict) and _IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    if isinstance(value, Individual):
        return value.index
    if type(value) is list or isinstance(value, AgentSet):
        return [_kept(item, model) for item in value]
    # A copy of the model would hold the history so far, which would then double at every row.
    return copy.deepcopy(value, {id(model): model})


def _ready_collector(name: str) -> Callable[[Any], Any]:
    return collectors.READY[checks.choice("a ready collector's name", name, collectors.READY)]


def _reporters(
    field: str, given: Any, by_name: Callable[[str], Any], taken: tuple[str, ...]
) -> dict[str, Callable[[Any], Any]]:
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
        if name in taken:
            raise InputError(f"{field} cannot use the name {name!r}, which its table has already")
        if not isinstance(name, str) or not (callable(reporter) or isinstance(reporter, str)):
            raise InputError(f"{field}[{name!r}] must be a function or a name; got {reporter!r:.200}")
    return {name: by_name(reporter) if isinstance(reporter, str) else reporter for name, reporter in given.items()}
