"""Edge lists, from a file or from the rows of a scenario."""

import math
import re
import shlex
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import register
from fvagents.policies.graph_families import Edges

MOST_EDGES = 10**6

_SOURCE = re.compile(r"(source|src|from|parent|start|origin)([ _.]?(node|id))?|(node|vertex|id)[ _.]?[1a]", re.I)
_TARGET = re.compile(
    r"(target|dst|dest|destination|to|victim|child|end)([ _.]?(node|id))?|(node|vertex|id)[ _.]?[2b]", re.I
)
_WEIGHT = re.compile(r"weights?|w|value|strength", re.I)
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})(\.0+)?|\d(\.\d+)?[eE]\+0\d")
_MISSING = re.compile(r"-+|\?|n/?a|nan|null|none|-?inf|#.*", re.I)
# networkx writes each edge's attributes as a Python dict.
_ATTRIBUTES = re.compile(r"\s*\{(?:.*'weight': (?:np\.\w+\()?([^,})]+))?.*\}$")

#: Where an edge is listed, its two ends, and its weight.
Row = tuple[str, Hashable, Hashable, Any]


@register("graph", "edge-list")
def edge_list(
    file: str | PathLike[str] | None = None, edges: Sequence[Sequence[Any]] | None = None, directed: bool = False
) -> Edges:
    """The graph of a list of edges. Nodes that are all whole numbers are sorted, and others keep their order.

    Args:
        file: A table with a row for each edge: its source, its target and perhaps its weight.
        edges: The same rows as lists, in place of a file.
        directed: Whether an edge goes from its source to its target only.
    """
    directed = checks.flag("directed", directed)
    if edges is not None and file is None:
        return _graph(_listed(edges), directed)
    if edges is not None or not isinstance(file, str | PathLike):
        raise InputError('an edge list needs either file = "edges.csv" or edges = [["a", "b"], ...]')
    return _from_file(file, directed)[0]


def edges_in(file: str | PathLike[str], directed: bool) -> list[list[Any]]:
    """A file's rows, checked, as `edge_list` takes them for its `edges`."""
    return [[source, target] + [weight] * (weight != 1) for _, source, target, weight in _from_file(file, directed)[1]]


def _from_file(file: str | PathLike[str], directed: bool) -> tuple[Edges, list[Row]]:
    try:
        rows = [*_read(Path(file).expanduser())]
        return _graph(rows, directed), rows
    except OSError as error:
        raise InputError(f"cannot read the edge list {file}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"the edge list {file}: {error}") from None


def names_a_file(graph: Any) -> bool:
    """Whether a graph is given as the path of a file, and not as the name of a family."""
    return isinstance(graph, str) and re.search(r"[./\\]", graph) is not None


def _listed(edges: Any) -> Iterator[Row]:
    for number, edge in enumerate(edges if isinstance(edges, list | tuple) else [edges], 1):
        if not (isinstance(edge, list | tuple) and len(edge) in (2, 3) and {*map(type, edge[:2])} <= {int, str}):
            raise InputError(f"each of edges must be [source, target] or [source, target, weight]; got {edge!r:.200}")
        yield f"edge {number}", edge[0], edge[1], edge[2] if len(edge) == 3 else 1


def _graph(rows: Iterable[Row], directed: bool) -> Edges:
    """An edge may be listed again, or in both directions, if its weight is the same."""
    found: dict[tuple[Hashable, Hashable], Any] = {}
    for where, source, target, weight in rows:
        ends = (target, source) if not directed and (target, source) in found else (source, target)
        if found.setdefault(ends, weight) is not weight and found[ends] != weight:
            remedy = "list it once" if ends == (source, target) else "if edges have directions, say directed = true"
            raise InputError(
                f"{where} gives the edge from {source!r} to {target!r} the weight {weight!r}, but it already has "
                f"{found[ends]!r}; {remedy}"
            )
    if not found:
        raise InputError("it lists no edges")
    nodes: list[Any] = [*dict.fromkeys(node for ends in found for node in ends)]
    if {*map(type, nodes)} == {int}:
        nodes.sort()
    return Edges.of(nodes, ((*ends, weight) for ends, weight in found.items()), directed)


def _read(path: Path) -> Iterator[Row]:
    rows, values = _table(path)
    columns = _columns(rows, values)
    if columns is not None:
        del rows[0]
    elif wide := next(((number, row) for number, row in rows if len(row) > 3), None):
        raise InputError(f"row {wide[0]} has {len(wide[1])} cells; name the columns source, target and weight")
    source, target, weight = columns or (0, 1, 2 if any(len(row) > 2 for _, row in rows) else None)
    needed = [source, target] + [weight] * (weight is not None)
    for number, row in rows:
        if not all(column is not None and column < len(row) and row[column] for column in needed):
            wanted = "a source and a target" if weight is None else "a source, a target and a weight"
            raise InputError(f"row {number} needs {wanted}; it has {row!r:.200}")
    names = _nodes({row[end]: number for number, row in rows for end in (source, target)})
    for number, row in rows:
        value = 1.0 if weight is None else values.get(row[weight], math.nan)
        if weight is not None and math.isnan(value):
            raise InputError(f"row {number} has the weight {row[weight]!r:.50}, which is not plainly a number")
        yield f"row {number}", names[row[source]], names[row[target]], value


def _nodes(row_of: dict[str, int]) -> dict[str, Any]:
    """The node that each name stands for. A slip in a name would make a new node, so likely slips are refused."""
    words = [name for name in row_of if not _WHOLE.fullmatch(name) or Decimal(name) % 1]
    if not words:
        return {name: int(Decimal(name)) for name in row_of}
    if len(words) < len(row_of) and all(map(_MISSING.fullmatch, words)):
        raise InputError(f"row {row_of[words[0]]} has {words[0]!r} in place of a node's number")
    spellings: dict[str, str] = {}
    for name in row_of:
        if (other := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)) != name:
            raise InputError(
                f"are {other!r} (row {row_of[other]}) and {name!r} (row {row_of[name]}) one node? Spell them alike, "
                "or make them differ by more than the form of their letters"
            )
    return {name: name for name in row_of}


def _table(path: Path) -> tuple[list[tuple[int, list[str]]], dict[str, float]]:
    """The numbered rows without comments and titles, and the value of each cell that is a number."""
    from fvagents.inference.counts.cells import NUMBER, read_cells

    cells = read_cells(path, at_spaces=False)
    body = cells.body()
    if len(body) > MOST_EDGES + 1:
        raise InputError(f"it has more than the limit of {MOST_EDGES:,} edges; pass a networkx graph from Python")
    filled = cells.codes[body][:, cells.codes[body].any(axis=0)]
    texts = [[cells.texts[code] for code in row] for row in filled.tolist()]
    # A weight is no count, so 1.125 has a decimal point, unless the file shows signs of decimal commas.
    has_points = "semicolons" not in cells.form and not any(re.fullmatch(r"[\d.]+,\d+", text) for text in cells.texts)
    values = {
        text: float(text) if has_points and re.fullmatch(r"\d+\.\d+", text) else value
        for text, kind, value in zip(cells.texts, cells.kinds.tolist(), cells.values.tolist(), strict=True)
        if kind == NUMBER
    }
    if filled.shape[1] == 1:
        texts = [_words(row[0]) for row in texts]
        values = {word: float(word) for word in {word for row in texts for word in row} if _is_number(word)}
    for row in texts:
        while row and not row[-1]:
            row.pop()
    return [(index + 1, row) for index, row in zip(body.tolist(), texts, strict=True) if row], values


def _words(line: str) -> list[str]:
    if line.startswith(("#", "%")):
        return []
    line = _ATTRIBUTES.sub(lambda found: f" {found[1] or 1}", line)
    try:
        return shlex.split(line) if '"' in line else line.split()
    except ValueError:
        raise InputError(f"the line {line!r:.200} has a stray quotation mark") from None


def _is_number(word: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", word) is not None


def _columns(rows: list[tuple[int, list[str]]], values: dict[str, float]) -> tuple[int, int, int | None] | None:
    """The places of the source, the target and the weight, if the first row is a header. Titles are dropped."""
    for place, (_, row) in enumerate(rows[:5]):
        source, target, weight = (
            next((column for column, name in enumerate(row) if pattern.fullmatch(name)), None)
            for pattern in (_SOURCE, _TARGET, _WEIGHT)
        )
        # Nodes may have such names too, but then they come again, or stand beside a number.
        is_heading = not any(name in values for name in row) and not any({*row} & {*x} for _, x in rows[place + 1 :])
        if is_heading and len(row) == 2 and weight is not None and (source, target) != (None, None):
            raise InputError(f"the header {row!r} names a weight and one end; an edge needs a source and a target")
        if source is not None and target is not None and is_heading:
            del rows[:place]
            others = [c for c in range(len(row)) if c not in (source, target) and row[c] and row[c].lower() != "id"]
            if (
                weight is None
                and rows[1:]
                and (numeric := [c for c in others if rows[1][1][c : c + 1] and rows[1][1][c] in values])
            ):
                raise InputError(f"is the column {row[numeric[0]]!r} the weight? Name it weight, or remove it")
            return source, target, weight
    if len(rows) < 2 or len(first := rows[0][1]) > 3 or any(name in values for name in first):
        return None
    if len(first) == 3 or all(name in values for _, row in rows[1:] for name in row):
        return 0, 1, 2 if len(first) == 3 else None
    return None
