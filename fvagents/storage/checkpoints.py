"""Checkpoints, from which a population continues bit for bit.

One is a zip archive of `checkpoint.json` and NumPy arrays. Loading it runs no code from the file.
"""

import copy
import inspect
import io
import json
import logging
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import fvagents
from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.files import CHECKPOINT, refuse_newer_format, write_whole
from fvagents._support.packing import Packer, Unpacker, Unstorable
from fvagents._support.values import Value, variant_of, with_parameters
from fvagents.agents import mesa_versions
from fvagents.agents.history import Collect, History
from fvagents.agents.individual import Individual
from fvagents.agents.inheritance import own_attributes
from fvagents.agents.population import Population, around, roster_of, simulation_of, standard_attributes
from fvagents.engines.control.simulation import Simulation
from fvagents.forces.mutation import Mutation
from fvagents.forces.recombination import Recombination
from fvagents.measure import Measure
from fvagents.model import plain
from fvagents.model.changes import At, listed
from fvagents.model.demes import Selections
from fvagents.model.description import SETTINGS, Model, read_setting, write_setting
from fvagents.model.initial import UNRECORDED
from fvagents.policies.base import Policy
from fvagents.policies.graph.policy import OnGraph
from fvagents.storage import format_1
from fvagents.storage.labels import UNREADABLE, Content, is_users

FORMAT = 2

_CONTENTS = "checkpoint.json"
# These hold nothing that a path depends on, or are code, which may be mended between saving and loading.
_UNCHECKED = (io.IOBase, logging.Logger, type, partial)

Stored = dict[str, Any]


def save(population: Population, path: str | PathLike[str]) -> None:
    """Write a checkpoint, as `population.save(path)` does.

    Args:
        population: The population, between two steps.
        path: The file to write. It is replaced whole or not at all.
    """
    simulation = simulation_of(population)
    history = population.datacollector
    if simulation.stepping:
        raise InputError("a population cannot be saved within a step, as from a hook or a collector; use after_step")
    if mesa_versions.has_scheduled_events(population):
        raise Unstorable("a checkpoint cannot hold events scheduled with Mesa, which are functions; use pickle")
    if not isinstance(history, History):
        raise Unstorable("a checkpoint cannot hold a datacollector of your own; use collect=..., or pickle")
    model = simulation.timeline.model.asdict()
    settings = simulation.settings()
    if plain.gaps(model["initial"]):
        model["initial"] = UNRECORDED
    for field, own in {"agent_class": population.agent_types[0], "population_class": type(population)}.items():
        settings[field] = None if own in (Individual, Population) else {"code": own.__name__}
    for field, own in {"agent_class": population.agent_types[0], "policy": type(population.policy)}.items():
        for name, value in variant_of(own)[1].items():
            entry = plain.packed(value) if np.ndim(value) else plain.write(value)
            settings.setdefault("using", {}).setdefault(field, {})[name] = entry
    for field, reporters in history.own_reporters().items():
        settings[field] = {name: plain.write(reporter) for name, reporter in reporters.items()}
    arrays: list[np.ndarray] = []
    packer = Packer(arrays)
    state = simulation.snapshot()
    state["progress"] |= {"stopped_by": population.stopped_by, "running": population.running}
    stored: Stored = {"format": FORMAT, "fvagents": fvagents.__version__, "model": model, "settings": settings}
    stored["engine"] = {key: packer.pack(part, "the population's types") for key, part in state.items()}
    stored["mesa"] = _pack_mesa(population, arrays)
    stored["checksums"] = _checksums(simulation.timeline.model, stored["mesa"]["policy"])
    stored["arrays"] = len(arrays)
    with write_whole(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(_CONTENTS, json.dumps(stored, separators=(",", ":"), allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(
    path: str | PathLike[str],
    *,
    policy: Policy | None = None,
    mutation: Mutation | None = None,
    selection: Selections = None,
    recombination: Recombination | None = None,
    changes: Sequence[At] | None = None,
    collect: Collect = None,
    collect_agents: Collect = None,
    agent_class: type[Individual] | None = None,
    population_class: type[Population] | None = None,
) -> Population:
    """Read a checkpoint.

    A checkpoint holds no code. Pass again whichever of these held a function or class of your own; the error
    names any that is missing. The `__init__` of your classes is not called: their attributes are restored. So are the
    parameters that `using` gave them, except those that you give anew in that way.

    Args:
        path: The file that `population.save` wrote, or a run's folder that holds a checkpoint.
        policy: The policy, if it is your own. It is copied, and the copy gets the stored attributes.
        mutation: The mutation model, if it holds a function.
        selection: The selection, if it holds a function.
        recombination: The recombination, if it holds a function.
        changes: The changes, if a selection in them holds a function.
        collect: The columns of the history that are your own functions.
        collect_agents: The columns of the agents' history that are your own functions.
        agent_class: Your subclass of `Individual`.
        population_class: Your subclass of `Population`.

    Returns:
        The population, which goes on exactly as the saved one would.

    Example:
        >>> pop = fv.Population(100, theta=2, rng=1).run(1)
        >>> pop.save("halfway.npz")
        >>> fv.load("halfway.npz").run(2).measure == pop.run(2).measure
        True
    """
    path = Path(path, CHECKPOINT) if Path(path).is_dir() else Path(path)
    given: dict[str, Any] = {"policy": policy, "mutation": mutation, "selection": selection}
    given |= {"recombination": recombination, "changes": None if changes is None else listed(changes)}
    classes: dict[str, Any] = {"agent_class": agent_class, "population_class": population_class}
    columns = History(collect, collect_agents).own_reporters()
    with _damage_reported(path):
        stored, arrays = _read(path)
        settings = stored["settings"]
        _check_given(path, stored["model"] | settings, given | classes, columns)
        for field, entries in settings.get("using", {}).items():
            passed = classes if field in classes else given
            passed[field] = _as_parameterised(passed[field], entries)
        arguments = {name: _read_setting(name, entry, given.get(name)) for name, entry in stored["model"].items()}
        for field, own in columns.items():
            columns[field] = {name: own.get(name) or plain.read(field, x) for name, x in settings[field].items()}
        arguments = _as_saved(arguments, stored["checksums"], stored["mesa"]["policy"])
    # This may call the user's functions, whose errors are not the file's.
    model = Model(**arguments)
    with _damage_reported(path):
        unpacker = Unpacker(arrays)
        state = {key: unpacker.unpack(part) for key, part in stored["engine"].items()}
        simulation = Simulation.restore(model, settings, state)
        history = History(**columns)
        population = around(simulation, history, classes["agent_class"] or Individual, population_class or Population)
        population.stopped_by = state["progress"]["stopped_by"]
        population.running = state["progress"]["running"]
        _unpack_mesa(population, stored["mesa"], arrays)
    return population


def _as_parameterised(passed: Any, entries: Stored) -> Any:
    """An agents' class or a policy with the stored parameters, besides any that it was given anew."""
    if not hasattr(passed, "using"):
        return passed
    own = variant_of(passed if isinstance(passed, type) else type(passed))[1]
    return with_parameters(passed, {name: plain.read(name, x) for name, x in entries.items() if name not in own})


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, EOFError, LookupError, ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise InputError(f"{path} is cut short or damaged, or is not a checkpoint ({error!s:.200})") from error


def _read(path: Path) -> tuple[Stored, list[np.ndarray]]:
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED or member.header_offset < 0 for member in members):
            raise ValueError("its table of contents is not a checkpoint's")
        checks.fits_in_memory(str(path), 2 * path.stat().st_size, "load it on a larger machine")
        if (damaged := archive.testzip()) is not None:
            raise ValueError(f"{damaged} fails its checksum")
        stored = json.loads(archive.read(_CONTENTS))
        refuse_newer_format(path, int(stored["format"]), FORMAT)
        arrays = [np.load(archive.open(f"{number}.npy"), allow_pickle=False) for number in range(stored["arrays"])]
    return format_1.upgraded_checkpoint(stored) if stored["format"] == 1 else stored, arrays


def _check_given(path: Path, entries: Stored, given: dict[str, Any], columns: dict[str, dict[str, Any]]) -> None:
    missing = [
        f"{field}= (with {', '.join(gaps)})"
        for field in [*SETTINGS, "agent_class", "population_class"]
        if given.get(field) is None and (gaps := plain.gaps(entries.get(field)))
    ]
    for field, reporters in columns.items():
        if extra := reporters.keys() - entries[field].keys():
            raise InputError(f"{field} has {min(extra)!r}, but the stored history has only {[*entries[field]]}")
        absent = [name for name, entry in entries[field].items() if plain.gaps(entry) and name not in reporters]
        missing += [f"{field}= (with a function for {', '.join(map(repr, absent))})"] if absent else []
    if missing:
        raise InputError(f"{path} was saved with code of your own; pass it to load again: {'; '.join(missing)}")
    if given["agent_class"] not in (None, Individual) and not entries["agent_class"]:
        raise InputError(f"{path} was saved with plain Individuals; leave agent_class out")
    own_class = given["population_class"] or Population
    if not (isinstance(own_class, type) and issubclass(own_class, Population)):
        raise InputError(f"population_class must be a subclass of Population; got {own_class!r:.200}")


def _read_setting(name: str, entry: Any, given: Any) -> Any:
    """The stored setting, with its gaps filled from the one that was passed, whose other parts must agree with it."""
    try:
        value = read_setting(name, entry, given)
    except InputError as error:
        if given is None:
            raise ValueError(error) from None
        value = None
    if given is None:
        return value
    passed = write_setting(name, given)
    stored = None if value is None else write_setting(name, value)
    if len(plain.gaps(entry)) != len(plain.gaps(passed)) or json.dumps(passed) != json.dumps(stored):
        raise InputError(
            f"{name}={given!r:.200} is not what the checkpoint was saved with. Pass the same {name}, or leave it "
            "out if it has no code of yours; theta and selection can be changed after loading"
        )
    # The agents are to live in the very space that was passed.
    return given if isinstance(given, OnGraph) else value


# The state of a user's policy and callable objects, which a checkpoint must restore or else check


def _checksums(model: Model, restored: Collection[str]) -> dict[str, str]:
    """A checksum of each attribute of the user's objects, except the policy's that are `restored`."""
    found = {name: Content(value).checksum for name, value in _state(model.arguments(), restored).items()}
    for name in [name for name, checksum in found.items() if checksum == UNREADABLE]:
        raise Unstorable(f"a checkpoint can neither hold nor check {name}; keep that state in plain attributes")
    return found


def _as_saved(arguments: dict[str, Any], stored: dict[str, str] | None, restored: Collection[str]) -> dict[str, Any]:
    """The model's arguments, with copies of the user's objects, which may be serving another population too."""
    state = _state(arguments, restored)
    for name, checksum in (stored or {}).items():
        if name not in state or Content(state[name]).checksum != checksum:
            raise InputError(
                f"{name} is not what it was when the checkpoint was saved, and a checkpoint cannot hold it. Pass an "
                "object that is as it was then, or use pickle"
            )
    copies = dict(arguments)
    if plain.gaps(plain.write(arguments["policy"])) and not isinstance(arguments["policy"], Value):
        policy = copies["policy"] = copy.copy(arguments["policy"])
        for name in [name for name in _attributes_of(policy) if f"policy.{name}" in state]:
            if stored is None or f"policy.{name}" in stored:
                object.__setattr__(policy, name, copy.deepcopy(state[f"policy.{name}"]))
            else:
                object.__delattr__(policy, name)
    # A fitness function may follow an environment that the caller changes, but a kernel's state is the population's.
    for field in {name.partition(".")[0] for name in state} - {"policy", "selection", "changes"}:
        copies[field] = copy.deepcopy(arguments[field])
    return copies


def _state(arguments: dict[str, Any], restored: Collection[str]) -> dict[str, Any]:
    """The attributes of the policy, and of the user's objects that the rules call, by their dotted names."""
    timed = {f"changes.{i}.selection": change.selection for i, change in enumerate(arguments.get("changes") or ())}
    rules = arguments | timed
    for field in ("selection", *timed):
        if isinstance(rules[field], dict):
            rules |= {f"{field}.{deme}": rule for deme, rule in rules[field].items()}
    holders: dict[str, Any] = {}
    for field, rule in rules.items():
        if isinstance(rule, Value):
            parts = {key: getattr(part, "__self__", part) for key, part in rule._made_with[1].items() if callable(part)}
            holders |= {f"{field}.{key}": part for key, part in parts.items() if _is_own_object(part)}
        elif field == "policy":
            holders[field] = rule
    return {
        f"{where}.{name}": value
        for where, holder in holders.items()
        for name, value in _attributes_of(holder).items()
        if not (where == "policy" and name in restored)
        and not (inspect.isroutine(value) or isinstance(value, _UNCHECKED))
    }


def _is_own_object(part: Any) -> bool:
    is_code = inspect.isroutine(part) or inspect.ismodule(part) or isinstance(part, _UNCHECKED)
    return not is_code and not hasattr(part, "datacollector") and is_users(type(part).__module__)


# Mesa's side: random streams, counters, agents, users' attributes and the history


class _PopulationPacker(Packer):
    """An agent of a population that is among the `known` objects is packed as its index."""

    def pack(self, value: Any, what: str) -> Any:
        if isinstance(value, Individual) and id(value.model) in self._seen:
            if "_index" not in vars(value):
                raise Unstorable(f"{what} holds an agent that a change of size has removed; keep its unique_id instead")
            return ["agent", value.index]
        if type(value) is Measure:
            return ["measure", self.pack(value.types, what), self.array(value.counts)]
        return super().pack(value, what)


class _PopulationUnpacker(Unpacker):
    agents: Sequence[Individual] = ()

    def unpack(self, packed: Any) -> Any:
        match packed:
            case ["agent", index]:
                return self.agents[index]
            case ["measure", types, counts]:
                counts = self.array(counts)
                return Measure._of_arrays(self.unpack(types), counts, int(counts.sum()), {})
        return super().unpack(packed)


def _pack_mesa(population: Population, arrays: list[np.ndarray]) -> Stored:
    """JSON data, which refers to the large arrays that it adds to `arrays`."""
    packer = _PopulationPacker(arrays, _streams_and_self(population))
    history = population.datacollector
    steps, time = mesa_versions.counters(population)
    own = {name: value for name, value in _attributes_of(population).items() if name not in standard_attributes()}
    agent_counts, agent_columns = mesa_versions.agent_columns(history)
    return {
        "steps": steps,
        "time": time,
        "streams": packer.pack((population.rng.bit_generator.state, population.random.getstate()), "population.rng"),
        "agents": _pack_agents(population, packer) if roster_of(population).agents else None,
        "attributes": {name: packer.pack(value, f"the attribute {name!r}") for name, value in own.items()},
        "policy": _pack_policy(population, packer),
        "history": {name: packer.rows(rows, f"the column {name!r}") for name, rows in history.model_vars.items()},
        "agent_history": {name: packer.column(x, f"the agents' column {name!r}") for name, x in agent_columns.items()},
        "agent_counts": packer.column(agent_counts, ""),
        "agent_ids": packer.column(mesa_versions.agent_ids(history), ""),
        "tables": packer.pack(history.tables, "the datacollector's tables"),
    }


def _unpack_mesa(population: Population, stored: Stored, arrays: Sequence[np.ndarray]) -> None:
    """Give a new population what `_pack_mesa` stored."""
    unpacker = _PopulationUnpacker(arrays, _streams_and_self(population))
    history = population.datacollector
    mesa_versions.set_counters(population, stored["steps"], stored["time"])
    population.rng.bit_generator.state, random_state = unpacker.unpack(stored["streams"])
    population.random.setstate(random_state)
    if stored["agents"] is not None:
        _unpack_agents(population, stored["agents"], unpacker)
    for holder, key in ((population, "attributes"), (population.policy, "policy")):
        for name, value in stored[key].items():
            # No code of the holder's class is run.
            if inspect.ismemberdescriptor(getattr(type(holder), name, None)):
                object.__setattr__(holder, name, unpacker.unpack(value))
            else:
                vars(holder)[name] = unpacker.unpack(value)
    history.model_vars = {name: unpacker.column(rows) for name, rows in stored["history"].items()}
    columns = [unpacker.column(column) for column in stored["agent_history"].values()]
    rows = len(history.model_vars["t"])
    counts = unpacker.column(stored.get("agent_counts", [])) or [population.n * bool(columns)] * rows
    ids = unpacker.column(stored.get("agent_ids", []))
    for step, (count, end) in enumerate(zip(counts, np.cumsum(counts).tolist(), strict=True)):
        history.add_step(step, [column[end - count : end] for column in columns], ids[end - count : end])
    history.tables = unpacker.unpack(stored["tables"])


def _attributes_of(holder: object) -> dict[str, Any]:
    """An object's attributes, those in slots included."""
    slots = [name for kind in type(holder).__mro__ for name, x in vars(kind).items() if inspect.ismemberdescriptor(x)]
    return {name: getattr(holder, name) for name in slots if hasattr(holder, name)} | getattr(holder, "__dict__", {})


def _streams_and_self(population: Population) -> list[Any]:
    """What an attribute may refer to without holding it."""
    places = roster_of(population).places
    return [population, population.rng, population.random, *([places.space, *places.cells] if places else [])]


def _pack_policy(population: Population, packer: Packer) -> Stored:
    """The data that a user's policy holds. What cannot be stored, such as a graph, comes with the policy again."""
    stored = {}
    for name, value in ({} if isinstance(population.policy, Value) else _attributes_of(population.policy)).items():
        with suppress(Unstorable):
            _PopulationPacker([], _streams_and_self(population)).pack(value, name)
            stored[name] = packer.pack(value, name)
    return stored


def _pack_agents(population: Population, packer: Packer) -> Stored:
    agents = population.individuals
    by_name: dict[str, tuple[list[int], list[Any]]] = {}
    for index, agent in enumerate(agents):
        if place := mesa_versions.place_of(agent):
            raise Unstorable(f"a checkpoint cannot hold the agents' {place!r}, which is a part of Mesa; use pickle")
        for name, value in own_attributes(agent).items():
            holders, values = by_name.setdefault(name, ([], []))
            holders.append(index)
            values.append(value)
    return {
        "attributes": {
            name: [packer.column(part, f"the agents' attribute {name!r}") for part in parts]
            for name, parts in by_name.items()
        },
        "pos": packer.column([agent.pos for agent in agents], "the agents' pos"),
        # A set that was shuffled in place keeps its order.
        "orders": [packer.column([agent.index for agent in group], "") for group in _agent_sets(population)],
    }


def _unpack_agents(population: Population, stored: Stored, unpacker: _PopulationUnpacker) -> None:
    agents = unpacker.agents = roster_of(population).everyone(blank=True)
    for name, parts in stored["attributes"].items():
        for index, value in zip(*map(unpacker.column, parts), strict=True):
            vars(agents[index])[name] = value
    for agent, pos in zip(agents, unpacker.column(stored["pos"]), strict=True):
        agent.pos = pos
    for group, packed in zip(_agent_sets(population), stored["orders"], strict=True):
        if (order := unpacker.column(packed)) != sorted(order):
            place = dict(zip(order, range(len(order)), strict=True))
            group.sort(lambda agent, place=place: place[agent.index], ascending=True, inplace=True)


def _agent_sets(population: Population) -> list[Any]:
    return [population.agents, *population.agents_by_type.values()]
