"""From what a user asks for to a checked plan of a sweep: its points, and the seeds of their runs."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import product
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.agents.history import STANDARD_COLUMNS
from fvagents.model.description import RULES
from fvagents.samples.study import UNUSED
from fvagents.scenarios.files import read_entries
from fvagents.scenarios.scenario import Scenario, check_kind
from fvagents.state.random import derive
from fvagents.storage.labels import Label, label_of, text_of
from fvagents.sweeps.design import Design, changed

MOST_RUNS = 10**10
MOST_POINTS = 10**6
RUN_COLUMNS: tuple[str, ...] = ("replicate", "seed", "engine", "stopped_by")
_TAKEN = frozenset([*RUN_COLUMNS, *STANDARD_COLUMNS, "agent", "error", "traceback", "runs", "failed"])
_derive_once = lru_cache(1)(derive)


class SweepWarning(UserWarning):
    """Some runs failed, or the results may not be all that was meant."""


class Point(NamedTuple):
    """One value for each swept setting, and what stands for each in the tables. Both are by setting."""

    values: dict[str, Any]
    labels: dict[str, Label]
    key: str


def key_of(labels: Mapping[str, Any]) -> str:
    """What identifies a point, whatever the order of its settings."""
    return ", ".join(f"{name} = {text_of(labels[name])}" for name in sorted(labels))


def column_of(setting: str) -> str:
    """The column of a swept setting, which gives way to a column that every sweep has."""
    return f"swept_{setting}" if setting in _TAKEN else setting


def run_seed(root: int, key: str, replicate: int = 0) -> int:
    """53 bits, so that a seed survives a pass through floats. All samples of a point have that of replicate 0."""
    stem = int.from_bytes(_derive_once(root, f"point/{key}", 16))
    return int.from_bytes(derive(stem, replicate, 7)) >> 3


class SweepPlan(NamedTuple):
    design: Design
    points: list[Point]
    replicates: int
    seed: int | None


def make_plan(
    source: Any,
    settings: Mapping[str, Any],
    grid: Any = None,
    points: Any = None,
    replicates: Any = None,
    record: Any = None,
    seed: Any = None,
    written: bool = False,
) -> SweepPlan:
    """Check a request. A scenario's [sweep] table and seed stand in for what is None."""
    if isinstance(source, Scenario | str | PathLike):
        source = source.entries() if isinstance(source, Scenario) else read_entries(source)
        written = True
    if not (source is None or callable(source) or isinstance(source, Mapping)):
        raise InputError(f"model must be a scenario, a mapping of settings or a factory; got {source!r:.200}")
    base = dict(source) if isinstance(source, Mapping) else {}
    written = written or "sweep" in base
    table = _sweep_table(base.pop("sweep", None) or {})
    base_replicates = base.pop("replicates", None)
    replicates = _first_given(replicates, table.pop("replicates", None), base_replicates, 1)
    seed = _first_given(seed, base.pop("seed", None))
    record = checks.choice("record", _first_given(record, table.pop("record", None), "last"), ("last", "steps"))
    if uses_table := written and grid is None and points is None:
        points = _dotted_points(table.pop("points", None))
        grid = {key: values for key, values in table.items() if values is not None}
    if written:
        base = {key: value for key, value in base.items() if key != "description" and value is not None}
    rows = _rows(points)
    grid = {} if grid is None else grid
    if not isinstance(grid, Mapping):
        raise InputError(f'grid must map settings to their values, as in {{"theta": [1, 2]}}; got {grid!r:.200}')
    named = [*(key for key, value in {**base, **settings}.items() if value is not None), *grid, *rows[0]]
    of_samples = not callable(source) and any(str(key).partition(".")[0] == "sample" for key in named)
    if of_samples and record == "steps":
        raise InputError(f'record="steps" has no meaning with sample, since {UNUSED["dt"][1]}')
    if not of_samples:
        check_kind({"replicates": base_replicates})
        if written and base.pop("export", None):
            warnings.warn("a sweep exports nothing; replay a run to get its tree", SweepWarning, stacklevel=3)
    factory = source if callable(source) else None
    design = Design(changed(base, settings), factory, written, record == "steps", of_samples)
    design = replace(design, settings={key: design.settled(key, value) for key, value in design.settings.items()})
    made = _make_points(design, grid, rows)
    if uses_table:
        refuse_swept(settings, made)
    fixed = {key: value for key, value in design.settings.items() if key not in made[0].values}
    replicates = checks.whole("replicates", replicates, least=1, most=MOST_RUNS // len(made))
    seed = None if seed is None else checks.whole("seed", seed)
    return SweepPlan(replace(design, settings=fixed), made, replicates, seed)


def _first_given(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def refuse_swept(keys: Iterable[str], points: list[Point]) -> None:
    """Refuse changes to a scenario that its [sweep] table would undo."""
    for key, swept in product(keys, points[0].values):
        if f"{key}.".startswith(f"{swept}."):
            raise InputError(
                f"{swept} is swept, so setting {key} would do nothing; give it a list of values, "
                f"with --set 'sweep.{key}=[...]' or in grid="
            )


def _sweep_table(table: Any, prefix: str = "") -> dict[str, Any]:
    """TOML reads a dotted key without quotes as a table within a table."""
    if not isinstance(table, Mapping):
        raise InputError(f"sweep must be a table, as in [sweep] and then theta = [1, 2]; got {table!r:.200}")
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _sweep_table(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _dotted_points(listed: Any) -> Any:
    """In a point, a table is a whole value, unless it is of a policy or force and names no kind."""
    if not isinstance(listed, list) or not all(isinstance(point, dict) for point in listed):
        return listed

    def flat(key: str, value: Any) -> dict[str, Any]:
        is_part = key in RULES and isinstance(value, dict) and "kind" not in value
        return {f"{key}.{inner}": item for inner, item in value.items()} if is_part else {key: value}

    return [{name: x for key, value in point.items() for name, x in flat(key, value).items()} for point in listed]


def _rows(listed: Any) -> list[Mapping[str, Any]]:
    """What `points=` gives, as mappings that all have the same keys."""
    if listed is None:
        return [{}]
    if hasattr(listed, "columns"):
        listed = listed.to_dict("records")
    rows = list(listed) if isinstance(listed, Iterable) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f'points must list mappings, as in [{{"n": 10, "theta": 1}}, ...]; got {listed!r:.200}')
    for row in rows:
        if row.keys() != rows[0].keys():
            raise InputError(f"all points must give the same settings; one has {[*rows[0]]} and another {[*row]}")
    return rows


def _make_points(design: Design, grid: Mapping[str, Any], rows: list[Mapping[str, Any]]) -> list[Point]:
    keys = [*rows[0], *grid]
    for key in keys:
        if not isinstance(key, str) or not all(key.split(".")):
            raise InputError(f'a swept setting needs a name such as "theta" or "selection.sigma"; got {key!r:.200}')
    if both := grid.keys() & rows[0].keys():
        raise InputError(f"{min(both)} is both in the grid and in the points; give it in one of them")
    design.check_keys(keys)
    axes = {key: _axis(key, values) for key, values in grid.items()}
    if (count := len(rows) * math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"a sweep may have {MOST_POINTS:,} points, and this one has {count:,}; use a coarser grid")
    choices = [[*_choices(design, key, axis)] for key, axis in axes.items()]
    points: dict[str, Point] = {}
    for row in rows:
        for combination in product(*(_choices(design, key, [row[key]]) for key in rows[0]), *choices):
            labels = {key: label for key, _, label in combination}
            point = Point({key: value for key, value, _ in combination}, labels, key_of(labels))
            if points.setdefault(point.key, point) is not point:
                raise InputError(
                    f"the point {point.key:.300} comes twice. Give each once; values that only look alike need names, "
                    'as in grid={"selection": {"weak": ..., "strong": ...}}'
                )
    # A misspelt policy or force is refused now, unless a nested setting may yet complete it.
    for key in set(RULES) & set(keys) - {key.partition(".")[0] for key in keys if "." in key}:
        for value in {id(point.values[key]): point.values[key] for point in points.values()}.values():
            design.meaning(key, value)
    return [*points.values()]


def _axis(key: str, values: Any) -> Any:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes) and getattr(values, "ndim", 1) > 0
    axis = values if not is_list or hasattr(values, "__len__") else list(values)
    if not is_list or not len(axis):
        raise InputError(f"the swept setting {key} needs a list of one value or more; got {values!r:.200}")
    return axis


def _choices(design: Design, key: str, axis: Any) -> Iterator[tuple[str, Any, Label]]:
    """The key with each value and its label. A policy has one label, whether it is an object, a table or a name."""
    if isinstance(axis, Mapping):
        yield from ((key, design.settled(key, value), label_of(name)) for name, value in axis.items())
        return
    for value in axis:
        if isinstance(value, np.generic) or (design.written and isinstance(value, np.ndarray)):
            value = value.tolist()
        value = design.settled(key, value)
        yield key, value, label_of(design.meaning_so_far(key, value))
