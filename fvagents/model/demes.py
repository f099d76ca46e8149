"""The settings that go by deme: checking them, and their plain data."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import Value, register
from fvagents.forces.selection import Selection, SelectionByDeme
from fvagents.model import plain, units
from fvagents.model.structure import ANY_OTHER, NO_CHANGES, NO_SOURCES, Structure
from fvagents.model.units import Rate
from fvagents.policies.graph.families import Grid

if TYPE_CHECKING:
    import networkx as nx

Sizes: TypeAlias = int | Mapping[Any, int]
Migration: TypeAlias = "Rate | SteppingStones | Mapping[tuple[Any, Any], Rate] | nx.Graph | None"
Selections: TypeAlias = Selection | Mapping[Any, Selection | None] | None

MOST_INDIVIDUALS = 10**12
MOST_DEMES = 10**5
MOST_RATE = 1e15
#: In plain data, the key of a list of [name, value], for names that cannot be a table's keys.
_LISTED = "by_deme"


@register("migration", "stepping-stones")
@dataclass(frozen=True, eq=False)
class SteppingStones(Value):
    """Migration between neighbours only. The demes lie in the order in which `n` lists them.

    Args:
        rate: M = 2nm, or `per_generation(m)`, where m is the chance that a parent comes from one given neighbour.
        rows: The demes fill so many rows, one after the other. With one row they are a chain, and with more each
            has up to four neighbours.
        wrap: Whether opposite ends are neighbours, which makes a ring or a torus.

    Example:
        >>> stones = fv.SteppingStones(fv.per_generation(0.01))
        >>> fv.Population({"a": 50, "b": 50, "c": 50}, theta=1, migration=stones, rng=1).migration
        {('a', 'b'): 3.0, ('b', 'a'): 3.0, ('b', 'c'): 3.0, ('c', 'b'): 3.0}
    """

    rate: Rate
    rows: int = 1
    wrap: bool = False

    def __post_init__(self) -> None:
        self._settle(rate=units.checked_rate("the rate of migration", self.rate, least=0))
        self._settle(rows=checks.whole("rows", self.rows, least=1), wrap=checks.flag("wrap", self.wrap))

    def _routes(self, names: Sequence[Hashable]) -> dict[tuple[Hashable, Hashable], Rate]:
        """The rates by (source, dest), for these demes in order."""
        if len(names) % self.rows:
            raise InputError(f"{len(names)} demes do not fill {self.rows} rows of stepping stones")
        edges = Grid(self.rows, torus=self.wrap).build(len(names))
        pairs = zip(edges.sources.tolist(), edges.targets.tolist(), strict=True)
        return {(names[source], names[dest]): self.rate for pair in pairs for source, dest in (pair, pair[::-1])}


def number_of(name: Any, numbers: Mapping[Hashable, int], setting: str) -> int:
    """The number of the deme that a setting names."""
    if isinstance(name, Hashable) and name in numbers:
        return numbers[name]
    if not numbers:
        raise InputError(f"{setting} names the deme {name!r:.200}, but there are no demes; give n={{name: size}}")
    raise InputError(
        f"{setting} names the deme {name!r:.200}{checks.suggestion(name, numbers)}, but the demes are "
        f"{', '.join(map(repr, numbers)):.200}"
    )


def checked_sizes(n: Any) -> dict[Hashable, int]:
    sizes = {}
    for name, size in n.items():
        name = name.item() if isinstance(name, np.generic) else name
        if not plain.is_plain_type(name):
            raise InputError(f"a deme's name must be a string, a number or a tuple of them; got {name!r:.200}")
        sizes[name] = checks.whole(f"n[{name!r}]", size, least=1, most=MOST_INDIVIDUALS)
    checks.whole("the number of demes", len(sizes), least=1, most=MOST_DEMES)
    checks.whole("the total of n", sum(sizes.values()), least=2, most=MOST_INDIVIDUALS)
    return sizes


def new_sizes(n: Any, deme: Any, numbers: Mapping[Hashable, int]) -> dict[int, int]:
    """What a change of size says, by the demes' numbers. One population counts as deme 0."""
    if deme is not None and hasattr(n, "items"):
        raise InputError("give the size of one deme, or a mapping of demes to sizes without deme=")
    by_name = n if deme is None else {deme: n}
    if not hasattr(by_name, "items"):
        if len(numbers) > 1:
            raise InputError(f"with demes a new size needs its deme, as in {{{next(iter(numbers))!r}: {n!r:.50}}}")
        return {0: checks.whole("n", n, least=2, most=MOST_INDIVIDUALS)}
    least = 1 if len(numbers) > 1 else 2
    return {
        number_of(name, numbers, "n"): checks.whole(f"n[{name!r}]", size, least=least, most=MOST_INDIVIDUALS)
        for name, size in by_name.items()
    }


def listed_migration(migration: Any) -> Any:
    """None, one rate, stepping stones, or a dict of rates by (source, destination), in the units as given."""
    if migration is None or isinstance(migration, SteppingStones):
        return migration
    if hasattr(migration, "is_directed"):
        if migration.is_multigraph():
            raise InputError("migration needs a graph with one edge for each route; got a multigraph")
        edges = migration.to_directed(as_view=True).edges(data=True)
        migration = {(source, dest): data.get("migration", data.get("weight", 1.0)) for source, dest, data in edges}
    if not isinstance(migration, Mapping):
        if isinstance(migration, Sequence | np.ndarray) or hasattr(migration, "columns"):
            raise InputError(
                "migration must be one rate, SteppingStones(rate), a mapping such as {(source, destination): M}, "
                f"or a networkx graph; got {migration!r:.200}"
            )
        return units.checked_rate("migration", migration, least=0, most=MOST_RATE)
    for route in migration:
        if not (isinstance(route, tuple) and len(route) == 2 and route[0] != route[1]):
            raise InputError(f"a route of migration is two different demes, (source, destination); got {route!r:.200}")
    return {
        route: units.checked_rate(f"migration[{route[0]!r}, {route[1]!r}]", rate, least=0, most=MOST_RATE)
        for route, rate in migration.items()
    }


def structure_of(sizes: Sequence[int], migration: Any, numbers: Mapping[Hashable, int]) -> Structure:
    """Demes that stay as they are, with one rate of migration M, or a dict of such by route."""
    rows: list[dict[int, float]] = [{}]
    routes = np.full(len(sizes), NO_SOURCES)
    if isinstance(migration, Mapping):
        # In order of number, so that a seed's path does not depend on the order in which routes are listed.
        numbered = {tuple(number_of(x, numbers, "migration") for x in route): m for route, m in migration.items()}
        for (source, dest), rate in sorted(numbered.items()):
            if checks.number("migration", rate, most=MOST_RATE) and routes[dest] == NO_SOURCES:
                routes[dest] = len(rows)
                rows.append({})
            if rate:
                rows[routes[dest]][source] = rate
    elif migration and len(sizes) > 1:
        routes[:] = len(rows)
        rows.append({ANY_OTHER: checks.number("migration", migration, most=MOST_RATE) * (len(sizes) - 1)})
    return Structure(np.array(sizes), routes, tuple(rows), NO_CHANGES)


def checked_selection(selection: Mapping[Any, Any], numbers: Mapping[Hashable, int]) -> SelectionByDeme:
    for name, part in selection.items():
        if not (part is None or isinstance(part, Selection)) or isinstance(part, SelectionByDeme):
            raise InputError(
                "selection must be one such as Fertility([0, 5]), or a mapping of demes to such; "
                f"got {dict(selection)!r:.200}"
            )
        number_of(name, numbers, "selection")
    if not numbers:
        raise InputError("selection by deme needs demes; give n={name: size}")
    return SelectionByDeme(dict(selection))


# Plain data


def write_by_deme(values: Mapping[Hashable, Any], write: Callable[[Any], Any], listed: bool = False) -> dict[str, Any]:
    """A table by deme, or a list of them if that is asked for or a name cannot be a key."""
    if not listed and _LISTED not in values and all(map(plain.is_plain_key, values)):
        return {str(name): write(value) for name, value in values.items()}
    return {_LISTED: [[plain.write(name), write(value)] for name, value in values.items()]}


def read_by_deme(field: str, entry: dict[str, Any], own: Any, read: Callable[[str, Any, Any], Any]) -> dict[Any, Any]:
    """What `write_by_deme` wrote. A key that spells a number is that number."""
    listed = entry[_LISTED] if is_listed(entry) else [[plain.type_of_key(key), value] for key, value in entry.items()]
    owns = own if isinstance(own, Mapping) else {}
    values = {}
    for pair in listed:
        if not (isinstance(pair, list) and len(pair) == 2 and plain.is_plain_type(name := plain.as_type(pair[0]))):
            raise InputError(f"{field}.{_LISTED} must be a list of [name, value]; got {listed!r:.200}")
        values[name] = read(f"{field}.{name}", pair[1], owns.get(name))
    return values


def is_listed(entry: Any) -> bool:
    return isinstance(entry, dict) and len(entry) == 1 and isinstance(entry.get(_LISTED), list)


def write_sizes(n: Any) -> Any:
    return write_by_deme(n, plain.write) if isinstance(n, Mapping) else plain.write(n)


def read_sizes(field: str, entry: Any, own: Any) -> Any:
    return read_by_deme(field, entry, own, plain.read) if isinstance(entry, dict) else entry


def write_migration(migration: Any) -> Any:
    """One rate, or a table by source of tables by destination."""
    if not isinstance(migration, Mapping):
        return plain.write(migration)
    by_source: dict[Hashable, dict[Hashable, Any]] = {}
    for (source, dest), rate in migration.items():
        by_source.setdefault(source, {})[dest] = rate
    return write_by_deme(by_source, lambda by_dest: write_by_deme(by_dest, plain.write))


def read_migration(field: str, entry: Any, own: Any) -> Any:
    if not isinstance(entry, dict) or units.MAKERS.keys() & entry.keys():
        return plain.read(field, entry)
    if isinstance(entry.get("kind"), str):
        return plain.read_rule("migration", field, entry)

    def read_routes(field: str, by_dest: Any, own: Any) -> dict[Any, Any]:
        if not isinstance(by_dest, dict):
            raise InputError(f"{field} must be a table of rates by destination, as in {field}.south = 2")
        return read_by_deme(field, by_dest, own, plain.read)

    by_source = read_by_deme(field, entry, None, read_routes)
    return {(source, dest): rate for source, by_dest in by_source.items() for dest, rate in by_dest.items()}


def write_selection(selection: Any) -> Any:
    if isinstance(selection, Mapping):
        return write_by_deme(selection, lambda part: "none" if part is None else plain.write(part))
    return plain.write(selection)


def read_selection(field: str, entry: Any, own: Any) -> Any:
    """A selection, or a table of them by deme."""
    is_table = isinstance(entry, dict) and entry and not entry.keys() & {"kind", "code"}
    if is_listed(entry) or (is_table and all(x in (None, "none") or isinstance(x, dict) for x in entry.values())):
        return read_by_deme(field, entry, own, read_selection)
    return None if entry in (None, "none") else plain.read_rule("selection", field, entry, own)
