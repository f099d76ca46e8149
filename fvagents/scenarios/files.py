"""Finding and reading scenarios, and changing their entries. Nothing here checks a model, or imports one."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

from fvagents._support.errors import InputError
from fvagents._support.files import RUN_RECORD, SWEEP_RECORD, refuse_newer_format

RUN_FORMAT = 2
MOST_BYTES = 2**26

_DEMES_SUFFIXES = (".yaml", ".yml")
_PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder within the package, and a checkout beside it.
MODELS = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"

# The entry that says what a table stands for, where that is not `kind`.
_TAGS = {"base": "law", "sigma": "shape", "beta": "shape", "payoff": "shape", "demography": "source"}
# Setting one of these within a number gives that number anew, in this unit.
_UNITS = ("generations", "per_generation")

# TOML wants digits on both sides of a decimal point, and people write .5 or 2. too. Quoted text is matched to skip it.
_LOOSE_DECIMAL = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|(?<![\w.])(?:(\.\d+)|(\d+\.)(?=[eE][-+]?\d|[^\w.]|$))""")

# The dotted keys whose text is the path of a demes file or a map.
_PATH_KEY = re.compile(r"(\.sweep(\.points)?)?\.(demography(\.source)?|genome\.(recombination|mutation)(\.file)?)")

Source = str | PathLike[str]


def ready_scenarios() -> dict[str, Path]:
    """The scenarios that come with the package, by name."""
    return dict(sorted((path.stem, path) for path in MODELS.glob("*.toml")))


def find_scenario(source: Source) -> Path:
    """The file meant by a path, a run folder or the name of a ready scenario, tried in that order."""
    path = Path(source).expanduser()
    ready = ready_scenarios()
    if (path / RUN_RECORD).is_file():
        return path / RUN_RECORD
    if path.name == SWEEP_RECORD or (str(source) not in ready and (path / SWEEP_RECORD).is_file()):
        raise InputError(f"{source} is a sweep's output, not a scenario; to resume, repeat the command that began it")
    if path.exists() and not path.is_dir():
        return path
    if str(source) in ready:
        return ready[str(source)]
    near = get_close_matches(str(source), ready, n=1)
    hint = f" (did you mean {near[0]!r}?)" if near else ""
    raise InputError(
        f"{str(source)!r} is not a scenario file, a folder with a {RUN_RECORD} or a ready scenario{hint}; "
        "`fvagents models` lists the ready ones"
    )


def read_entries(
    source: Source | None, settings: Iterable[str] = (), report: Callable[[str], object] = str
) -> dict[str, Any]:
    """A scenario's entries, unchecked, after each `key=value` setting in turn.

    Those of a run's record have its seed and engine pinned. An edge list's rows take the place of its path, so
    that a run never needs the file again, and `report` is told how it was read.
    """
    entries: dict[str, Any] = {}
    is_demes = False
    if source is not None:
        path = find_scenario(source)
        is_demes = path.suffix.lower() in _DEMES_SUFFIXES
        entries = {"demography": {"source": path.name}} if is_demes else _parse(path)
        entries = _with_files_in(path.parent, entries)
        if "format" in entries and path.suffix.lower() == ".json":
            record = read_record(path, entries)
            pinned = {"engine": record["engine"]} if record.get("engine") in ("events", "leap") else {}
            entries = record["scenario"] | pinned
        entries = _at_edge_lists(
            entries, lambda graph: graph | {"file": str(path.parent / Path(graph["file"]).expanduser())}
        )
    for setting in settings:
        entries = with_settings(entries, dict([parse_setting(setting)]))
    swept = entries["sweep"] if isinstance(entries.get("sweep"), dict) else {}
    if is_demes and entries.get("sample") is None and not any(key.partition(".")[0] == "sample" for key in swept):
        entries.setdefault("collect", ["sizes", "fst"])
    elif is_demes and "mutation" not in entries:
        # The trees and a genome's mutations need no types.
        entries.setdefault("theta", 0)
    return _at_edge_lists(entries, lambda graph: _with_edges(graph, report))


def _with_edges(graph: dict[str, Any], report: Callable[[str], object]) -> dict[str, Any]:
    from fvagents.tables.edge_lists import OPTIONS, read_edge_list

    edges, directed, source = read_edge_list(**{key: value for key, value in graph.items() if key in OPTIONS})
    report(f"Read {graph['file']} as {source}")
    others = {key: value for key, value in graph.items() if key not in OPTIONS}
    edges = [edge[:2] if edge[2] == 1 else edge for edge in edges]
    return others | ({"directed": True} if directed else {}) | {"edges": edges}


def _at_edge_lists(entry: Any, change: Callable[[dict[str, Any]], dict[str, Any]], key: str = "") -> Any:
    """Change each graph that names a file, in the policy or among the values that are swept."""
    if key.startswith(".sweep") and key.endswith(".policy.graph.file"):
        raise InputError('to sweep over files, list them as "policy.graph" = ["one.csv", "other.csv"]')
    if isinstance(entry, list) and key.startswith(".sweep"):
        return [_at_edge_lists(item, change, key) for item in entry]
    if key.endswith(".policy.graph"):
        from fvagents.tables.edge_lists import names_a_file

        graph = dict(entry) if isinstance(entry, dict) else {"kind": entry}
        if names_a_file(graph.get("kind")):
            graph["file"] = graph.pop("kind")
        if isinstance(graph.get("file"), str) and "edges" not in graph:
            return change(graph)
    if isinstance(entry, dict) and (not key or key.startswith((".policy", ".sweep"))):
        return {name: _at_edge_lists(item, change, f"{key}.{name}") for name, item in entry.items()}
    return entry


def _with_files_in(folder: Path, entry: Any, key: str = "") -> Any:
    """A scenario names its demes files and maps, swept ones too, from its own folder."""
    if isinstance(entry, dict) and (not key or key.startswith((".demography", ".genome", ".sweep"))):
        return {name: _with_files_in(folder, item, f"{key}.{name}") for name, item in entry.items()}
    if isinstance(entry, list) and key.startswith(".sweep"):
        return [_with_files_in(folder, item, key) for item in entry]
    is_path = isinstance(entry, str) and entry != "none" and _PATH_KEY.fullmatch(key)
    return str(folder / Path(entry).expanduser()) if is_path else entry


def read_record(path: Path, parsed: dict[str, Any] | None = None) -> dict[str, Any]:
    """What a run.json holds, checked. The file is not read again if it has been `parsed`."""
    record = parsed or _parse(path)
    version = record.get("format")
    refuse_newer_format(path, version, RUN_FORMAT)
    if version not in (1, RUN_FORMAT) or not isinstance(record.get("scenario"), dict):
        raise InputError(f"{path} is not the record of a run: it needs a format and a scenario")
    if record.get("seed") != record["scenario"].get("seed"):
        raise InputError(f"{path} has one seed and its scenario another; for a new seed use --set seed=...")
    for key, now in type_orders(record["scenario"]).items():
        then = record.get(key, now)
        if isinstance(then, list) and then != now and sorted(map(str, then)) == sorted(now):
            raise InputError(f"{path} has had its keys sorted, which would change the run; put them back as in {key}")
    return record


def type_orders(entries: Mapping[str, Any]) -> dict[str, list[str]]:
    """The keys of the tables whose order matters, which tools for JSON need not keep."""
    mutation = entries.get("mutation")
    base = mutation.get("base") if isinstance(mutation, dict) and mutation.get("kind") == "finite-alleles" else None
    tables = {"base_order": base, "initial_order": entries.get("initial"), "deme_order": entries.get("n")}
    tables["sample_order"] = entries.get("sample")
    return {key: list(table) for key, table in tables.items() if isinstance(table, dict)}


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES // 2**20} MiB, the limit for a scenario")
    language = "JSON" if path.suffix.lower() == ".json" else "TOML"
    try:
        text = path.read_text(encoding="utf-8-sig")
        entries = json.loads(text, object_pairs_hook=_no_repeats) if language == "JSON" else tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        # Quoting the line shows what cannot be seen, such as a no-break space.
        place = re.search(r"line (\d+)", str(error))
        line = f". That line is {text.split(chr(10))[int(place[1]) - 1]!r:.200}" if place else ""
        raise InputError(f"{path} is not valid {language}: {error}{line}") from None
    if not isinstance(entries, dict):
        raise InputError(f"{path} must hold keys and their values, such as n and theta")
    return entries


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} comes twice")
    return table


def as_toml(entries: Mapping[str, Any]) -> str:
    """A scenario's entries as the text of its file. Those that are None are left out, and so have their defaults."""
    import tomli_w

    def given(entry: Any) -> Any:
        if isinstance(entry, Mapping):
            return {key: given(item) for key, item in entry.items() if item is not None}
        return [*map(given, entry)] if isinstance(entry, list) else entry

    try:
        return tomli_w.dumps(given(entries))
    except TypeError:
        raise InputError("this scenario holds None as a type or within a list, which TOML cannot write") from None


def parse_setting(setting: str) -> tuple[str, Any]:
    """The key and value of `key=value`. The value is TOML; a bare word is text, and `none` is no value."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not (key and equals and text):
        raise InputError(f"--set needs key=value, such as theta=2 or policy.alpha=0.5; got {setting!r:.200}")
    if text.lower() == "none":
        return key, None
    strict = _LOOSE_DECIMAL.sub(lambda found: "0" * bool(found[1]) + found[0] + "0" * bool(found[2]), text)
    try:
        (value,) = tomllib.loads(f"value = {strict}").values()
    except (ValueError, RecursionError):
        if text[0] in "[{\"'":
            raise InputError(
                f'--set {key}: {text:.200} is not a TOML value. Write lists as [0, 5] or ["spectrum"], and '
                'tables as {kind="urn", alpha=0.5}, all within the shell\'s single quotes'
            ) from None
        return key, text
    return key, value


def with_settings(entries: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with new values at dotted keys, such as `selection.sigma` or, within a list, `selection.sigma.1`."""
    changed = dict(entries)
    for key, value in settings.items():
        # As in TOML, quotes keep a dot within one name. The keys within [sweep] are themselves dotted.
        path = [name.strip('"') for name in re.split(r'\.(?=(?:[^"]*"[^"]*")*[^"]*$)', key)]
        changed = _replaced(changed, ["sweep", ".".join(path[1:])] if key.startswith("sweep.") else path, 0, value)
    return changed


def _replaced(holder: Any, path: list[str], depth: int, value: Any) -> Any:
    if depth == len(path):
        return value
    key = path[depth]
    where = ".".join(path[:depth])
    if isinstance(holder, list):
        if not (key.isdecimal() and int(key) < len(holder)):
            raise InputError(f"cannot set {'.'.join(path)}: {where} is a list of {len(holder)} items, numbered from 0")
        place = int(key)
        return [*holder[:place], _replaced(holder[place], path, depth + 1, value), *holder[place + 1 :]]
    if holder is None or (key in _UNITS and type(holder) in (int, float)):
        holder = {}
    elif isinstance(holder, str):
        holder = {_TAGS.get(path[depth - 1], "kind"): holder}
    elif not isinstance(holder, Mapping):
        raise InputError(f"cannot set {'.'.join(path)}: {where} is {holder!r:.200}, not a table")
    return {**holder, key: _replaced(holder.get(key), path, depth + 1, value)}
