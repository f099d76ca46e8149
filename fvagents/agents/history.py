"""The data collector behind `population.history`."""

import copy
import inspect
from collections.abc import Callable, Collection, ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, TypeAlias

import mesa
import numpy as np
import pandas as pd
from mesa.agent import AgentSet

from fvagents import collectors
from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.agents.individual import Individual
from fvagents.agents.mesa_versions import MesaCollector, agent_columns
from fvagents.measure import Measure
from fvagents.model import units

Collect: TypeAlias = Mapping[str, str | Callable[..., object]] | Sequence[str | Callable[..., object]] | str | None
Reporter: TypeAlias = Callable[[Any], Any]

STANDARD_COLUMNS = ("t", "k", "heterozygosity", "mean_fitness")
_AGENT_COLUMNS = ("t", "agent", "Step", "AgentID")
_SCALARS = frozenset([int, float, bool, str, type(None), np.int64, np.float64])
# A Python number with its place in a list, and the tuple that holds an agent's row.
_CELL_BYTES, _AGENT_ROW_BYTES = 32, 72


class History(MesaCollector):
    """A Mesa collector that takes any callable, calls it once a row, and adds a row whole or not at all."""

    def __init__(self, collect: Collect, collect_agents: Collect) -> None:
        super().__init__()
        self.model_reporters = _STANDARD_REPORTERS | _reporters("collect", collect, STANDARD_COLUMNS)
        self.model_vars: dict[str, list[Any]] = {name: [] for name in self.model_reporters}
        self.agent_reporters = _reporters("collect_agents", collect_agents, _AGENT_COLUMNS)
        #: The memory that the rows hold, and the least that each further row will add, in bytes.
        self.size = self.row_size = 0

    def collect(self, model: Any) -> None:
        row = _standard_row(model)
        step = len(self.model_vars["t"])
        size = certain = _CELL_BYTES * len(self.model_reporters)
        if len(self.model_reporters) > len(row):
            if step == 0:
                self._look_up_names(model)
            values = [_kept(reporter(model), model) for reporter in [*self.model_reporters.values()][len(row) :]]
            row += tuple(values)
            size += sum(map(_size_of, values))
            certain += sum(_size_of(value) for value in values if _has_n_items(value, model.n))
        if self.agent_reporters:
            agents = model.individuals
            columns = [[_kept(report(agent), model) for agent in agents] for report in self.agent_reporters.values()]
            cells = len(agents) * (_AGENT_ROW_BYTES + _CELL_BYTES * len(columns))
            size += cells + len(agents) * sum(_size_of(column[0]) for column in columns)
            certain += cells
            self.add_step(step, columns, [agent.unique_id for agent in agents])
        else:
            self.add_step(step, ())
        self.size += size
        self.row_size = certain
        for column, value in zip(self.model_vars.values(), row, strict=True):
            column.append(value)

    def _look_up_names(self, model: Any) -> None:
        for column, reporter in self.own_reporters()["collect"].items():
            # A subclass that has its own `fst` or `sizes` collects that.
            if reporter in (collectors.fst, collectors.sizes) and hasattr(model, reporter.__name__):
                self.model_reporters[column] = reporter = attrgetter(reporter.__name__)
            if isinstance(reporter, attrgetter):
                for name in reporter.__reduce__()[1]:
                    _check_attribute(name, model)

    def check_room(self, steps: float) -> None:
        """Refuse this many more steps if their rows would not fit in memory."""
        size = self.size + steps * self.row_size
        if size > 2**24:
            what = f"a history of {len(self.model_vars['t']) + steps:,.0f} steps"
            checks.fits_in_memory(what, size, "use a longer dt, or collect less")

    def count_generations(self, scale: int) -> None:
        """Add the column `generation`, to the rows so far too, unless that name is taken."""
        if "generation" not in self.model_reporters:
            self.model_reporters["generation"] = collectors.generation
            self.model_vars["generation"] = [units.generation_of(t, scale) for t in self.model_vars["t"]]

    def own_reporters(self) -> dict[str, dict[str, Reporter]]:
        """The reporters that were given as `collect`, and those given as `collect_agents`."""
        own = {name: reporter for name, reporter in self.model_reporters.items() if name not in STANDARD_COLUMNS}
        return {"collect": own, "collect_agents": dict(self.agent_reporters)}


def agent_rows(collector: mesa.DataCollector, last_steps: int = 0) -> dict[str, Any]:
    """The columns of the agents' table, for the last steps or else for all."""
    counts, columns = agent_columns(collector, last_steps)
    times = np.repeat(collector.model_vars["t"][-len(counts) :], counts)
    return {"t": times.tolist(), "agent": [index for count in counts for index in range(count)]} | columns


_standard_row = attrgetter(*STANDARD_COLUMNS)
_STANDARD_REPORTERS: dict[str, Reporter] = {name: attrgetter(name) for name in STANDARD_COLUMNS}


def _kept(value: Any, model: Any) -> Any:
    """A value that later events cannot change. An agent is kept as its index, and a cell as its coordinate."""
    kind = type(value)
    if kind in _SCALARS or kind is Measure:
        return value
    if isinstance(value, Individual):
        return vars(value).get("_index")  # None for one that a change of size has removed
    if isinstance(value, dict):
        kept = copy.copy(value)
        if not (_are_plain(value) and _are_plain(value.values())):
            kept.clear()
            for key, item in value.items():
                kept[_kept(key, model)] = _kept(item, model)
        return kept
    if kind in (list, tuple, set, frozenset):
        return kind([_kept(item, model) for item in value])
    if isinstance(value, AgentSet | Iterator | KeysView | ValuesView | ItemsView):
        return [_kept(item, model) for item in value]
    if hasattr(kind, "pruned"):
        return value.pruned
    if kind.__module__.startswith("mesa.") and hasattr(value, "coordinate"):
        return value.coordinate
    if value is model:
        # With the history so far in it, the history would double at every row.
        return copy.deepcopy(model, {id(model.datacollector): History(None, None)})
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.copy()
    return _deep_copy(value, model)


def _are_plain(values: Collection[Any]) -> bool:
    """Whether all are scalars, or all are tuples of scalars."""
    kinds = set(map(type, values))
    return _SCALARS.issuperset(map(type, chain.from_iterable(values)) if kinds == {tuple} else kinds)


def _deep_copy(value: Any, model: Any) -> Any:
    """A copy of any object, in which the population's live parts are kept as `_kept` keeps them."""
    memo: dict[int, Any] = {id(model): model}
    kept = copy.deepcopy(value, memo)
    # The memo lists all that was copied under its own id.
    live = [part for part in memo.get(id(memo), ()) if isinstance(part, Individual) or hasattr(type(part), "pruned")]
    if not live:
        return kept
    return copy.deepcopy(value, {id(model): model} | {id(part): _kept(part, model) for part in live})


def _size_of(value: Any) -> int:
    """About how many bytes a collected value holds."""
    if type(value) in _SCALARS:
        return 0
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, Measure):
        return 16 * value.k
    if isinstance(value, pd.DataFrame):
        return 8 * value.size
    # A mapping has keys and a hash table too, and a genealogy or a population several numbers for each individual.
    items = len(value) if hasattr(value, "__len__") else getattr(value, "n", 0)
    return items * _CELL_BYTES * (1 if isinstance(value, list | tuple | pd.Series) else 3)


def _has_n_items(value: Any, n: int) -> bool:
    """Whether this value has something for each individual, so that it will be as large at every step."""
    if isinstance(value, np.ndarray):
        return value.size >= n
    return len(value) == n if isinstance(value, list | tuple) else hasattr(type(value), "pruned")


def _check_attribute(name: str, model: Any) -> None:
    if not hasattr(model, name.partition(".")[0]):
        raise InputError(
            f"collect names {name!r}, which is neither a ready collector ({', '.join(collectors.READY)}) nor an "
            f"attribute of the population{checks.suggestion(name, [*collectors.READY, *dir(model)])}. "
            "A subclass sets its attributes before it calls super().__init__"
        )
    if inspect.ismethod(attrgetter(name)(model)):
        raise InputError(f"collect names {name!r}, which is a method; give the method itself, and not its name")


def _as_function(reporter: Any) -> Reporter:
    """Mesa also takes a method without arguments, and a list of a function and its arguments."""
    if isinstance(reporter, list):
        return partial(_called, reporter[0], *reporter[1])
    if not hasattr(reporter, "__self__") or checks.takes(reporter, 1):
        return reporter
    # Unbound, a model's method serves its copies too.
    return reporter.__func__ if isinstance(reporter.__self__, mesa.Model) else partial(_called, reporter)


def _called(function: Callable[..., Any], *arguments_and_model: Any) -> Any:
    return function(*arguments_and_model[:-1])


def _reporters(field: str, given: Any, taken: tuple[str, ...]) -> dict[str, Reporter]:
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
    subject, ready = ("population", collectors.READY) if field == "collect" else ("agent", {})
    reporters = {}
    for name, reporter in given.items():
        if name in taken:
            raise InputError(f"{field} cannot use the name {name!r}, which its table has already")
        is_call = field == "collect" and isinstance(reporter, list) and len(reporter) == 2 and callable(reporter[0])
        if not isinstance(name, str) or not (callable(reporter) or isinstance(reporter, str) or is_call):
            raise InputError(f"{field}[{name!r}] must be a function or a name; got {reporter!r:.200}")
        if isinstance(reporter, str):
            reporters[name] = ready.get(reporter) or attrgetter(reporter)
        else:
            reporters[name] = checks.function(f"{field}[{name!r}]", _as_function(reporter), subject)
    return reporters
