"""A table of counts as the options leave it: its header, its totals, and the rows and columns that are in doubt."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents.inference.counts.headings import SUMMARY, TOTAL, Role, role, style
from fvagents.tables import Cells, DataTable, Doubt, quoted

LARGE = 10  # The count of a site's rarest type is below this, and so is the commonest of many counts.

Options = dict[str, Any]  # those of `read_counts`; one that takes names is a list


class CountLayout(DataTable):
    """The rows and columns that the options leave, and the `roles` that the headings give the columns."""

    def __init__(self, cells: Cells, options: Options) -> None:
        self.options = options
        super().__init__(cells, options["header"], options["column"])
        # What --keep names is counted, however it looks.
        self._kept_columns, self._kept_rows = self._called("keep")
        self.roles: list[Role] = ["unknown" if self.header is None else role(name) for name in self.names]
        coordinates = [column for column, name in enumerate(self.names) if name.lower() in ("x", "y")]
        for column in self._leave_out() + (coordinates if len(coordinates) == 2 and len(self.names) > 3 else []):
            self.roles[column] = "other"
        for column in self._kept_columns:
            self.roles[column] = "unknown"
        self.check_width()
        self._drop_total()

    def is_header(self, texts: list[str]) -> bool:
        if len(texts) == 1 and (self.used[1:] or self.textual):  # A lone word must name the rows, or it may be a label.
            return role(texts[0]) in (("type", "site", "item", "other") if self.numeric else ("type",))
        return any(role(text) not in ("unknown", "total") for text in texts)

    def heads_the_rest(self, row: int) -> bool:
        corner, *rest = self.cells.row(row)[self.used]
        is_cornered = (len(self.numeric) > 1 and self.used[0] in self.textual) or role(corner) in ("type", "site")
        if is_cornered and self.numeric and rest and all(rest) and len(set(rest)) == len(rest):
            raise self.header_doubt(row)
        above = self.cells.row(row - 1)[0] if self.numeric and row - 1 in self.rows else ""
        if style(above) == style(corner) != "" and role(above) == "unknown":
            raise Doubt(f"row {row} may be a title, or a label whose count must be filled in", {"header": 0})
        return False

    def doubt_header(self) -> None:
        """Ask whether the first row is a header, unless that is settled. Titles stay titles either way."""
        if self.header is None and self.options["header"] is None:
            raise self.header_doubt(int(self.rows[0]), skip=[f"row {r + 1}" for r in self.titles if r < self.rows[0]])

    def _called(self, option: str) -> tuple[list[int], list[int]]:
        """The columns that an option names, and the rows that it names by a label or as `row 5`."""
        columns, rows = [], []
        for name in self.options[option]:
            codes = np.flatnonzero(self.cells.texts == name)
            if (column := self.find(name)) is not None:
                columns.append(column)
            elif (numbered := re.fullmatch(r"row (\d{1,9})", name)) and int(numbered[1]) <= len(self.cells.codes):
                rows.append(int(numbered[1]) - 1)
            elif codes.any() and not (self.cells.is_number[codes[0]] and option == "skip"):
                rows += self.rows[(self.codes == codes[0]).any(axis=1)].tolist()
            else:
                raise InputError(f"no column or row is called {quoted(name)}; give a heading, a label, or 'row 5'")
        return columns, rows

    def _leave_out(self) -> list[int]:
        """Apply --where and --skip. Returns their columns, which are emptied."""
        wanted: dict[int, set[str]] = {}
        for name, _, value in (condition.partition("=") for condition in self.options["where"]):
            wanted.setdefault(self.column(name.strip()), set()).add(value.strip())
        columns, rows = self._called("skip")
        is_left = ~np.isin(self.rows, rows)
        for column, values in wanted.items():
            if absent := values.difference(self.labels(column)):
                raise InputError(f"--where takes NAME=VALUE, and no row has {absent.pop()!r} in {self.title(column)}")
            is_left &= self.matching(column, values.__contains__)
        if emptied := [*columns, *wanted]:
            self.cells = self.cells._replace(codes=self.cells.codes * ~np.isin(range(len(self.names)), emptied))
        self.select(is_left & self.cells.codes[self.rows].any(axis=1))
        asked = {"Skipped": self.options["skip"], "Kept the rows where": self.options["where"]}
        self.notes += [f"{verb} {', '.join(map(quoted, names))}, as asked." for verb, names in asked.items() if names]
        return emptied

    def _drop_total(self) -> None:
        """Leave out a row that is called a total, or nothing, and adds up the others."""
        values = np.nan_to_num(self.values(self.numeric), posinf=0, neginf=0)
        # Sorting moves a total away from the ends, but it stays the largest.
        for index in (-1, 0, int(values[:, -1:].sum(axis=1).argmax())):
            words = self._words(index)
            is_called_so = any(map(TOTAL.fullmatch, words)) or not (words or self.codes[index, self.used[0]])
            adds_up = ((values[index] > 0) & np.isclose(2 * values[index], values.sum(axis=0), rtol=1e-13)).any()
            if is_called_so and adds_up and self.rows[index] not in self._kept_rows:
                self.notes.append(f"Skipped the totals in row {self.rows[index] + 1}.")
                return self.select(self.rows != self.rows[index])

    def _words(self, index: int) -> list[str]:
        return [self.cells.texts[code] for code in self.codes[index] if code and not self.cells.is_number[code]]

    def counts(self, columns: Sequence[int], may_lack: str | None = None) -> np.ndarray:
        """The columns as whole numbers, once no row is in doubt of summing up or describing the others."""
        counts = np.nan_to_num(self.numbers(columns, counts=True, may_lack=may_lack), copy=False).astype(np.int64)
        last = len(counts) - 1
        adds_up = (2 * counts == counts.cumsum(axis=0)).all(axis=1) & counts.any(axis=1)
        sums = {*np.flatnonzero(adds_up).tolist(), int(counts.sum(axis=1).argmax())}
        doubtful = {index for index in sums if any(map(TOTAL.fullmatch, self._words(index)))}
        doubtful |= {i for i in (0, *range(last + 1)[-11:]) if any(map(SUMMARY.fullmatch, self._words(i)))}
        # A last row that adds up is a total, unless it is named in a series such as OTU7.
        if adds_up[last] and np.count_nonzero(counts[:-1]) > 2 and not re.search(r"\d", "".join(self._words(last)[:1])):
            doubtful.add(last)
        # A first row named like "year" or "depth" describes the columns.
        if len(columns) > 1 and counts[0].all() and "other" in map(role, self._words(0)[:1]):
            doubtful.add(0)
        self.doubt_rows(sorted(doubtful))
        return counts

    def doubt_rows(self, indices: Sequence[int]) -> None:
        if indices := [index for index in indices if self.rows[index] not in self._kept_rows]:
            names = [f"row {self.rows[index] + 1}" for index in indices]
            label = "".join(f" ({quoted(word)})" for word in self._words(indices[0])[:1])
            raise Doubt(f"{names[0]}{label} may sum up or describe the other rows", {"skip": names}, {"keep": names})

    def _doubt_columns(self, columns: Iterable[int], cause: str) -> None:
        """Ask whether these columns hold counts: all at once if there are many, and else one by one."""
        if doubtful := [column for column in columns if column not in self._kept_columns]:
            names = self.options_for(doubtful if len(doubtful) > 3 else doubtful[:1])
            raise Doubt(f"{self.title(doubtful[0])} {cause}", {"skip": names}, {"keep": names})

    def options_for(self, columns: Sequence[int]) -> list[str]:
        """Names by which options find these columns, and which any terminal can show."""
        uses = Counter(self.names)
        usable = {name for name in uses if uses[name] == 1 and re.fullmatch(r"(?a)\w[ -<>-~]*", name)}
        return [self.names[column] if self.names[column] in usable else f"column {column + 1}" for column in columns]

    def headed(self, *roles: Role, among: Iterable[int] | None = None) -> list[int]:
        return [column for column in (self.used if among is None else among) if self.roles[column] in roles]

    def numbers_rows(self, column: int, fewest: int) -> bool:
        """Whether the column counts up from 0 or 1, in some order, over at least so many rows."""
        values = np.sort(self.values(column))
        return len(values) >= fewest and values[0] in (0, 1) and bool((np.diff(values) == 1).all())

    def check_left_out(self, read: list[int | None], types: str) -> None:
        """Ask about columns that their headings alone would leave out, while their cells look like counts."""
        for column in filter(self.is_whole, sorted(set(self.numeric).difference(read))):
            values = self.values(column)[self.codes[:, column] > 0]
            is_first = column == self.used[0]
            are_distinct = values.all() and len(np.unique(values)) == len(values) >= LARGE
            is_key = (is_first and self.roles[column] == "site") or self.numbers_rows(column, 2 if is_first else 4)
            if (values < (LARGE if types == "rows" else 1)).any() and not (is_key or are_distinct):
                self._doubt_columns([column], "is not headed like counts, but its cells look like them")

    def without_total(self, numbers: list[int], types: str) -> list[int]:
        """The columns, less a plain total. Those that look like sums, measurements or identifiers are asked about."""
        values = np.nan_to_num(self.values(numbers), posinf=0, neginf=0)
        sums = [*compress(numbers, (2 * values == values.sum(axis=1, keepdims=True)).all(axis=0))]
        if (total := self.headed("total", "count", among=sums)) and numbers[1:]:
            return self.without_total([column for column in numbers if column != total[0]], types)
        self._doubt_columns(self.headed("total", among=numbers) + sums * (min(values.shape) > 2), "may be a total")
        lows = values.min(axis=0)
        highs = values.max(axis=0)
        self._doubt_columns(self._standing_apart(numbers, lows == 0), "stands apart from the other columns of counts")
        is_year_or_place = ((lows >= 1900) & (highs <= 2100)) | ((lows >= 1e5) & (highs < 1.1 * lows))
        # A type may well be abundant, and the more so one of a series such as OTU7.
        is_large = (lows >= LARGE**2 * max(lows.min(), 1)) & (is_year_or_place | (types == "rows"))
        large = [c for c in compress(numbers, is_large) if types == "rows" or not re.search(r"\d", self.names[c])]
        self._doubt_columns(large, "may hold identifiers, years or coordinates")
        self._doubt_columns([c for c in numbers if self.numbers_rows(c, LARGE)], "may number the rows")
        return numbers

    def _standing_apart(self, numbers: list[int], has_zero: np.ndarray) -> Iterable[int]:
        """Counts lie side by side, are headed alike and have zeros. These columns are unlike the rest."""
        runs = np.cumsum(~np.isin(self.used, numbers))[np.searchsorted(self.used, numbers)]
        is_cut_off = runs != Counter(runs[::-1].tolist()).most_common(1)[0][0]
        styles = np.array([style(self.names[column]) for column in numbers])
        usual, alike = Counter(styles.tolist()).most_common(1)[0]
        # Words vary in style, and in a few rows a common type has no zeros either.
        is_series = alike >= max(3, 0.6 * len(numbers)) and ("9" in usual or len(self.rows) >= LARGE)
        return compress(numbers, is_cut_off | ((styles != usual) & ~has_zero & is_series & has_zero.any()))
