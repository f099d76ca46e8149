"""Reading a graph's edges from a table or a Matrix Market file."""

import io
import re
from collections.abc import Iterable
from decimal import Decimal
from itertools import combinations, compress, repeat
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.tables import NO_NUMBER, DataTable, as_names, lookalikes
from fvagents.tables.cells import Cells, Doubt, read_cells, read_text

MOST_EDGES = 10**6
OPTIONS = ("file", "directed", "header", "columns", "repeated", "sheet")

_TOO_MANY = f"is beyond the limit of {MOST_EDGES:,} edges; pass a networkx graph from Python"
_END = r"(?i)({})[ _.]?(node)?[ _.]?(id)?|(node|vertex|id)[ _.]?[{}]"
_SOURCE = re.compile(_END.format("source|src|from|parent|start|origin", "1a"))
_TARGET = re.compile(_END.format("target|dst|dest|destination|to|victim|child|end", "2b"))
_WEIGHT = re.compile(r"(?i)weights?|w|value|strength")
_IGNORED = re.compile(r"(?i)|(edge|row)[ _.]?(id)?|index|unnamed.*|time(stamp)?|date(time)?|year|day|when|frame|ts?")
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})(\.0+)?|\d(\.\d+)?[eE]\+0\d")
_SLIP = re.compile(NO_NUMBER.pattern + r"|#.*|0\.\d+|.* [\d.]+|\d+(?-i:[Ol])\d*")  # in place of a node's number
_OTHER_FORMAT = re.compile(r"(?im)^\s*(\*vertices|graph\s*\[|(di)?graph\b.*\{$|<\?xml|p (edge|sp) \d|nodedef>)")
# KONECT's first line, or SNAP's.
_SAYS_DIRECTED = re.compile(r"(?i)\W*(asym|directed)\b(?!\W*(by|false|no|0)\b)|(?!.*\bnot\b).*\bdirected (graph|net)")
_DIRECTIONS = re.compile(r"(?i)(un)?directed|mutual|true|false|yes|no|")
# networkx writes an edge's attributes as a Python dict, and a lattice's nodes as tuples.
_ATTRIBUTES = re.compile(r"""(?m)"?\{(?:.*'weight': (?:np\.\w+\()?([^,})]+))?.*\}"?[ \t]*$""")
_TUPLE = re.compile(r"(?<![^\s,;|])\(-?\d+(, -?\d+)+\)")

Edge = tuple[str, Any, Any, Any]  # where it is listed, its two ends, and its weight


def read_edge_list(file: str | PathLike[str], directed: bool | None = None, **options: Any) -> tuple[list, bool, str]:
    """Each edge once, as [source, target, weight]; whether they have directions; and how the file was read."""
    try:
        path = Path(file).expanduser()
        text = read_text(path)
        if other := _OTHER_FORMAT.search(text, 0, 2000):
            raise InputError(f"the format with {other[1]!r} is not read; pass the graph from networkx, in Python")
        if re.match(r"(?i)\s*%+MatrixMarket", text):
            edges, says_directed, how = _read_matrix(text)
        else:
            cells = read_cells(path, _as_plain_table(text), options.get("sheet"), "separate")
            edges, says_directed, how = _EdgeTable(cells, options).read(directed)
        directed = says_directed if directed is None else checks.flag("directed", directed)
        distinct = each_once(edges, directed, options.get("repeated"))
    except (InputError, OSError) as error:
        message = error.question("{} = {}") if isinstance(error, Doubt) else error
        raise InputError(f"cannot read the edge list {file}: {message}") from None
    nodes = {node for edge in distinct for node in edge[:2]}
    size = f"{len(nodes):,} nodes and {sum(edge[2] != 0 for edge in distinct):,} edges"
    if len(distinct) < len(edges):
        how += f" Pairs that come again were {'added up' if options.get('repeated') else 'counted once'}."
    return distinct, directed, f"{'a directed' if directed else 'an undirected'} graph of {size}, {how}"


def names_a_file(graph: Any) -> bool:
    """Whether a graph is given as the path of a file, and not as the name of a family."""
    return isinstance(graph, PathLike) or (isinstance(graph, str) and re.search(r"[./\\]", graph) is not None)


def each_once(edges: Iterable[Edge], directed: bool, repeated: str | None) -> list[list[Any]]:
    """A pair may be listed again if its weight is the same, or if `repeated` is "add"."""
    checks.choice("repeated", repeated, ("add", None))
    weights: dict[tuple[Any, Any], Any] = {}
    for where, source, target, weight in edges:
        ends = (target, source) if not directed and (target, source) in weights else (source, target)
        if ends not in weights:
            weights[ends] = weight
        elif repeated and all(isinstance(x, int | float) and x >= 0 for x in (weight, weights[ends])):
            weights[ends] += weight
        elif weights[ends] != weight:
            edge = f"the edge from {source!r} to {target!r} the weight {weight!r}, but it already has {weights[ends]!r}"
            remedy = "list it once" if ends == (source, target) else "if edges have directions, directed = true"
            raise InputError(f'{where} gives {edge}; say repeated = "add" to add them up, or {remedy}')
    if not weights:
        raise InputError("it lists no edges")
    return [[*ends, weight] for ends, weight in weights.items()]


def _read_matrix(text: str) -> tuple[list[Edge], bool, str]:
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array, tril

    # The Network Repository begins its files with one percent sign, where the format has two.
    content = ("%%" + text.lstrip().lstrip("%") + "\n").encode(errors="replace")
    try:
        rows, columns, entries, _, field, symmetry = mminfo(io.BytesIO(content))
        if max(entries, rows) > MOST_EDGES:
            raise ValueError(f"it {_TOO_MANY}")
        if rows != columns or field == "complex":
            raise ValueError(f"its {rows} × {columns} {field} entries are not a square of weights")
        matrix = (tril if symmetry == "symmetric" else coo_array)(mmread(io.BytesIO(content)))
    except (ValueError, OverflowError) as error:
        raise InputError(f"this Matrix Market file cannot be used: {error}") from None
    edges = [*zip(repeat("an entry"), (matrix.row + 1).tolist(), (matrix.col + 1).tolist(), matrix.data.tolist())]
    # A loop of weight 0 keeps a node that has no edges.
    edges += [("", node + 1, node + 1, 0) for node in np.setdiff1d(range(rows), [matrix.row, matrix.col]).tolist()]
    return edges, symmetry != "symmetric", f"from a {symmetry} Matrix Market matrix."


def _as_plain_table(text: str) -> str:
    """The text with one mark for comments, and with what networkx writes as plain cells."""
    text = re.sub(r"(?m)^ *(%+|//|#(?![^\s,;]*[,;\t])) *", "# ", text)
    text = re.sub(r"(?m)^([\d. \t]+[ \t])# .*", r"\1", text)
    return _TUPLE.sub(r'"\g<0>"', _ATTRIBUTES.sub(lambda found: found[1] or "1", text))


class _EdgeTable(DataTable):
    def __init__(self, cells: Cells, options: dict[str, Any]) -> None:
        self._given = as_names(options.get("columns"))
        if options.get("columns") is not None and len(self._given) not in (2, 3):
            raise InputError(f"columns must list the source, the target and perhaps the weight; got {self._given}")
        # A weight is no count, so 1.125 has a decimal point, unless the file shows signs of decimal commas.
        if "semicolons" not in cells.form and not any(re.fullmatch(r"[\d.]+,\d+", text) for text in cells.texts):
            for code in np.flatnonzero(np.isnan(cells.values) & cells.is_number):
                cells.values[code] = cells.texts[code] if re.fullmatch(r"\d+\.\d+", cells.texts[code]) else np.nan
        super().__init__(cells, options.get("header"), self._given)
        self.refuse(np.arange(len(self.rows)) >= MOST_EDGES, _TOO_MANY)

    def is_header(self, texts: list[str]) -> bool:
        return sum(any(map(kind.fullmatch, texts)) for kind in (_SOURCE, _TARGET, _WEIGHT)) > 1

    def heads_the_rest(self, row: int) -> bool:
        """It may be unfamiliar, or count the nodes and edges. A graph may have lone nodes, or list edges both ways."""
        first = self.cells.row(row)[self.used].tolist()
        rest = self.cells.codes[self.rows[self.rows > row]]
        nodes = {name.casefold() for name in self.cells.texts[np.unique(rest[:, self.used[:2]])]}
        sizes = [int(text) for text in first if text.isdecimal() and len(text) < 10]
        counts_edges = len(rest) > 1 and len(set(sizes[:-1])) == 1 and sizes[0] >= len(nodes) and sizes[-1] == len(rest)
        counts_both = len(rest) > 2 and sizes in ([len(rest), len(nodes)], [len(nodes), len(rest) / 2])
        is_like_nodes = self.numeric and first[0].isdecimal() in map(str.isdecimal, nodes)
        is_new = not is_like_nodes and nodes.isdisjoint(map(str.casefold, first[:2]))
        if counts_edges or counts_both or is_new or (sizes and not all(first)):
            raise self.header_doubt(row)
        return False

    def read(self, directed: bool | None) -> tuple[list[Edge], bool, str]:
        """The edges, whether the file says that they are directed, and how it was read."""
        remarks = [" ".join(self.cells.row(row)).strip() for row in self.titles]
        if any(re.match(r"# bip\b", remark) for remark in remarks):
            raise InputError("it is bipartite, and numbers both sides from 1; give each node a name of its own")
        columns = [*map(self.column, self._given)] or self._find_columns(any(re.match(r"# a?sym ", x) for x in remarks))
        wanted = "a source, a target and a weight" if columns[2:] else "a source and a target"
        self.refuse(~self.codes[:, columns].all(axis=1), f"needs {wanted}, in {self.title(*columns)}")
        weights = self.numbers(columns[2:], counts=False)[:, 0] if columns[2:] else np.ones(len(self.rows))
        self.refuse_cell(columns[2:], weights < 0, "is a negative weight")
        nodes = self._nodes(columns[:2])
        for row, remark in zip(self.titles, remarks, strict=True):
            if len(remark.split()) < 4 and remark[0] != "#" and set(remark.split()[:2]) & set(nodes.values()):
                raise InputError(f"row {row + 1} names a node, but is unlike the other rows; mend it, or add a #")
        listed = zip(self.rows.tolist(), self.codes[:, columns[:2]].tolist(), weights.tolist(), strict=True)
        edges = [(f"row {row + 1}", nodes[ends[0]], nodes[ends[1]], weight) for row, ends, weight in listed]
        says_directed = any(map(_SAYS_DIRECTED.match, remarks))
        for column in set(self.textual).difference(columns) if directed is not False else ():
            # Gephi gives each edge's direction.
            one_way = re.compile("(?i)true|yes" if self.names[column].lower() == "directed" else "(?i)directed")
            if (is_directed := self.matching(column, one_way.fullmatch)).any():
                self.refuse_cell([column], ~self.matching(column, _DIRECTIONS.fullmatch), "is not a direction")
                says_directed = True
                edges += [(where, y, x, weight) for where, x, y, weight in compress(edges, ~is_directed)]
        weighted = f"weights in {self.title(columns[2])}" if columns[2:] else "no weights"
        return edges, says_directed, self.account(f"with ends in {self.title(*columns[:2])} and {weighted}", columns)

    def _find_columns(self, is_konect: bool) -> list[int]:
        if self.header is not None and self.cells.row(self.header)[0].isdecimal():
            self.names = [""] * len(self.names)  # It counts the nodes and edges, or numbers the columns.
        elif self.header is not None:
            self.check_width()
            if self.cells.widths[self.header] == 2 < len(self.used):
                reason = "the header names two columns of three, so the last may hold weights, or the first row names"
                raise Doubt(reason, {"columns": [1, 2, 3]}, {"columns": [2, 3]})
        if len(self.rows) == len(self.numeric) > 2 and not self.values(self.numeric).diagonal().any():
            raise InputError("it looks like a matrix, not a list of edges; save it as Matrix Market, or use networkx")
        headed = ([c for c in self.used if x.fullmatch(self.names[c])] for x in (_SOURCE, _TARGET, _WEIGHT, _IGNORED))
        source, target, weight, ignored = headed
        others = [c for c in self.used if c not in weight[:1] + ignored * any(self.names)]
        ends = source[:1] + target[:1] if source and target else (others if weight or others[1:] else self.used)[:2]
        if len(ends) < 2:
            raise InputError(f"it names {'a weight and ' * bool(weight)}one end; an edge needs a source and a target")
        others = [c for c in others if c not in ends]
        if source and target:
            others = [c for c in others if c in self.numeric and self.names[c].lower() != "id"]
        elif len(others) == 2 and not any(self.names) and (is_konect or self._holds_times(others[1])):
            others.pop()  # KONECT lists an edge's time after its weight.
        if others and not weight:
            self._check_weights(ends, others, are_named=bool(source and target))
        return ends + (weight[:1] or others)

    def _check_weights(self, ends: list[int], others: list[int], are_named: bool) -> None:
        """Ask, unless the one column beside the ends plainly holds weights."""
        three = [column + 1 for column in ends + others[:1]]
        pairs = [{"columns": [*pair]} for pair in combinations(three, 2)]
        if others[0] in self.textual:
            raise Doubt(f"{self.title(others[0])} holds no weights", *pairs)
        starts, finishes, weights = self.values(ends + others[:1]).T
        numbers_rows = len(starts) > 2 and (np.diff(starts) == 1).all() and not (weights % 1).any()
        is_odd_path = numbers_rows and not are_named and (any(self.names) or (starts == finishes).any())
        if is_odd_path or (self._holds_times(ends[0]) and not self._holds_times(ends[1])):
            raise Doubt(f"{self.title(ends[0])} may hold the rows' numbers or times", pairs[2], {"columns": three})
        if are_named or len(others) > 1 or self._holds_times(others[0]):
            raise Doubt(f"{self.title(*others)} may hold weights, or times or the like", pairs[0], {"columns": three})

    def _holds_times(self, column: int) -> bool:
        """Whether a column looks like years, or like dates or seconds written as one number."""
        are_dates = (self.values(column) > 1e7).all() or np.isin(self.values(column), range(1900, 2100)).all()
        return bool(are_dates or re.search("(?i)time|date", self.names[column]))

    def _nodes(self, ends: list[int]) -> dict[int, Any]:
        """The node of each cell's code. A slip in a name would make a new node, so likely slips are refused."""
        codes, firsts = np.unique(self.codes[:, ends], return_index=True)
        names = dict(zip(codes.tolist(), self.cells.texts[codes], strict=True))
        row_of = dict(zip(names.values(), (self.rows[firsts // 2] + 1).tolist(), strict=True))
        words = [name for name in row_of if not _WHOLE.fullmatch(name) or Decimal(name) % 1]
        if not words:
            return {code: int(Decimal(name)) for code, name in names.items()}
        if len(words) < len(names) and all(map(_SLIP.fullmatch, words)):
            self.refuse_cell(ends, self.matching(ends, set(words).__contains__), "stands in place of a node's number")
        for one, other in lookalikes(row_of):
            both = f"{one!r} (row {row_of[one]}) and {other!r} (row {row_of[other]})"
            raise InputError(f"are {both} one node? Spell them alike, or make them differ more")
        return names
