"""From a user's file to rows under their headings, for the readers of counts, of time series and of edge lists."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fvagents._support.checks import whole
from fvagents._support.errors import InputError
from fvagents.tables.cells import GROUPED, Cells, Doubt

MISSING = re.compile(r"(?i)#?n/?a|n\.[ad]\.|nan|null|none|[-–—?.]+|\./\.")
#: What stands where a number should: a mark for a missing one, a spreadsheet's error, or a bound such as <5.
NO_NUMBER = re.compile(MISSING.pattern + r"|[-+]?inf(inity)?|#[a-z/0]+[!?]|([<>~≥≤]|about|approx\.?|ca?\.) ?\d+")
_COMMENT = re.compile(r"#+ |##|```|sep=.?$")
_DETAIL = re.compile(r"(?i)(rows|records|entries|edges|nodes|version|(exported|created|generated)( \w+)?):?")


class DataTable:
    """A file's rows of data. Each reader has a subclass, which says what its headers look like.

    Attributes:
        rows, codes: The places of the rows of data in the file, from 0, and their cells.
        header, titles: The place of the header or None, and those of the titles and comments.
        names: Each column's heading, which may be empty.
        used, numeric, textual: The columns that hold anything, mostly numbers, and mostly text.
        notes: What the reader assumed or left out, in words.
    """

    def __init__(self, cells: Cells, header: int | None, asked: Iterable[str]) -> None:
        """`header` is the header's row, from 1; 0 for none; or None to find out. Options name the `asked` columns."""
        self.cells = cells
        self._asked = {name for name in asked if not (name.isdecimal() and int(name[:9]) <= cells.codes.shape[1])}
        self.notes: list[str] = []
        self._filled = np.count_nonzero(cells.codes, axis=1)
        self._is_comment = cells.matching(cells.codes[:, 0], _COMMENT.match)
        written = np.flatnonzero(self._filled)
        self.rows = written[~self._is_comment[written]]
        header = None if header is None else whole("header", header)
        if not len(self.rows) or (header and header - 1 not in written):
            raise InputError(f"the header is given as row {header}, which is empty" if header else "it is empty")
        # Titles would blur the picture, so the lower half shows what data look like.
        self._classify_columns(cells.codes[self.rows[len(self.rows) // 2 :]])
        is_lone = (self._filled == 1) & (cells.codes[:, self.used[0]] > 0) & (len(self.used) > 1)  # as a title is
        top = [r for r in written[written <= self.rows[:100][-1]].tolist() if not is_lone[r] or self._has_number(r)]
        first = next(filter(self._is_data, top), len(cells.codes)) if header is None else min(top, default=0)
        given = header - 1 if header else None
        self.header = self._find_header(top, first) if header is None else given
        start = first if self.header is None else self.header + 1
        self.titles = [row for row in written[(written < start) | self._is_comment[written]] if row != self.header]
        is_data = self.rows >= start
        if self.header is not None and len(self.used) > 1 and not cells.is_number[cells.codes[self.header]].any():
            # Files that were joined end to end repeat their header.
            is_data &= (cells.codes[self.rows] != cells.codes[self.header]).any(axis=1)
        self.select(is_data)
        self._name_columns()

    def is_header(self, texts: list[str]) -> bool:
        """Whether a row's words are familiar as headings."""
        raise NotImplementedError

    def heads_the_rest(self, row: int) -> bool:
        """Whether a first row that looks like the data is a header all the same. If it may be, this raises a doubt."""
        raise NotImplementedError

    def header_doubt(self, row: int, **as_data: Any) -> Doubt:
        return Doubt(f"row {row + 1} may be a header, or data", {"header": row + 1}, {"header": 0, **as_data})

    def _find_header(self, top: list[int], first: int) -> int | None:
        """The header among the top rows, given the first of them that looks like data."""
        familiar = [*filter(self._is_familiar, top)]
        above = [row for row in top if row < first and (row in familiar or (self.numeric and row in self.rows))]
        # Details of an export, such as "Rows, 120", look like data, and so does any row above a table of text.
        below = [row for row in familiar if first <= row < first + 20 and self._stands_apart(row)]
        # Of rows that are as likely, the first after a gap: a faulty row of data below it is then refused, not lost.
        gap = max((row for row in above if row - 1 not in above), default=0)
        ranks = {row: (min(self._filled[row], len(self.used)), row in familiar, row >= gap) for row in above + below}
        header = max(ranks, key=ranks.__getitem__, default=None)
        if (header is None or self._filled[header] < len(self.used) - 1) and first < self.rows[-1]:
            # Sites and times are often numbers, and a program leaves the corner above them blank.
            corner, *rest = self.cells.row(first)[self.used]
            is_cornered = self.is_header([corner]) if corner else self.used[0] in self.textual or rest[:1] == ["0"]
            is_named = self._asked.intersection(rest) or (is_cornered and (len(rest) > 1 or not corner))
            if (is_named and self.numeric and all(rest) and len(set(rest)) == len(rest)) or self.heads_the_rest(first):
                return first
        ends = self.rows[np.flatnonzero(np.diff(self.rows[:10]) > 1)]
        for row in ends[ends >= first][:1] if header not in familiar and len(self.used) > 1 else ():
            if self.cells.matching(self.cells.codes[: row + 1, self.used[0]], _DETAIL.fullmatch).any():
                raise InputError(f"the rows up to {row + 1} may be details of an export; remove them, or the gap below")
        return header

    def _is_data(self, row: int) -> bool:
        """Whether a row has a number where the others have, or is like them except for a spoilt one."""
        if self._is_comment[row] or self._has_number(row):
            return not self._is_comment[row]
        if not self.numeric:
            # A phrase above a list of single words is a title.
            spaces = [self.cells.row(other)[self.used[0]].count(" ") for other in self.rows[self.rows >= row][:100]]
            return len(self.used) > 1 or len(spaces) <= 5 or spaces[0] < 2 or any(spaces[1:])
        if not 1 < self._filled[row] <= len(self.used) or len(self.numeric) > 1 or self._is_familiar(row):
            return False
        return bool(re.fullmatch(r"\d\S{0,7}", self.cells.row(row)[self.numeric[0]])) or self._comes_again(row)

    def _has_number(self, row: int) -> bool:
        codes = self.cells.codes[row, self.numeric]
        return bool(self.cells.is_number[codes].any() or self.cells.matching(codes, NO_NUMBER.fullmatch).any())

    def _is_familiar(self, row: int) -> bool:
        texts = [text.lstrip("# ") or text for text in self.cells.row(row) if text]
        is_remark = self._is_comment[row] and len(texts) < len(self.used)
        return not is_remark and (bool(self._asked.intersection(texts)) or self.is_header(texts))

    def _stands_apart(self, row: int) -> bool:
        """Whether a full row without numbers follows a gap, narrower rows or a phrase, and has labels of its own."""
        if self._has_number(row) or (self.numeric and (self._filled[row] < len(self.used) or row == self.rows[-1])):
            return False
        follows_phrase = row < 3 and not self.numeric and " " in self.cells.row(row - 1)[self.used[0]]
        is_apart = row - 1 not in self.rows or follows_phrase or self._filled[row] > self._filled[:row].max()
        return is_apart and not self._comes_again(row)

    def _comes_again(self, row: int) -> bool:
        """Whether one of a row's labels is in a later row, copies of a whole header aside."""
        labels = self.cells.codes[row, self.textual]
        later = self.cells.codes[self.rows[self.rows > row]]
        later = later[(later != self.cells.codes[row]).any(axis=1) | (len(self.used) == 1)]
        return bool(np.isin(later[:, self.textual], labels[labels > 0]).any())

    def _name_columns(self) -> None:
        widths = self.cells.widths[self.rows]
        self._width = int(np.bincount(widths).argmax())
        self.names = [""] * self.codes.shape[1]
        if self.header is not None:
            self.names = [name.lstrip("# ") or name for name in self.cells.row(self.header)]
            is_one_short = self.cells.widths[self.header] + 1 == widths.min() == self._width
            if is_one_short and self.codes[:, self._width - 1].all():
                self.names = ["", *self.names[:-1]]  # R writes no heading above its row names.
            else:
                self._width = self.cells.widths[self.header]

    def _classify_columns(self, codes: np.ndarray) -> None:
        numbers = self.cells.is_number[codes].sum(axis=0)
        words = np.count_nonzero(codes, axis=0) - numbers
        for column in np.flatnonzero((numbers > 0) & (words > numbers)):
            # A column of numbers stays one however many of them are missing.
            if self.cells.matching(codes[:, column], NO_NUMBER.fullmatch).sum() == words[column]:
                words[column] = 0
        self.used = np.flatnonzero(numbers + words).tolist()
        self.numeric = [column for column in self.used if numbers[column] >= words[column]]
        self.textual = [column for column in self.used if numbers[column] < words[column]]

    def select(self, is_kept: np.ndarray) -> None:
        self.rows = self.rows[is_kept]
        if not len(self.rows):
            raise InputError("no rows of data are left below the header")
        self.codes = self.cells.codes[self.rows]
        self._classify_columns(self.codes)

    def refuse(self, is_wrong: np.ndarray, fault: str) -> None:
        if is_wrong.any():
            raise InputError(f"row {self.rows[is_wrong.argmax()] + 1} {fault}")

    def refuse_cell(self, columns: Sequence[int], is_wrong: np.ndarray, fault: str) -> None:
        if is_wrong.any():
            index, place = divmod(int(is_wrong.argmax()), len(columns))
            text = self.cells.texts[self.codes[index, columns[place]]]
            cell = quoted(text) if text else "a blank"
            raise InputError(f"row {self.rows[index] + 1}, {self.title(columns[place])}: {cell} {fault}")

    def check_width(self) -> None:
        """Refuse a row with more fields than the header, or than most rows."""
        fault = f"has more than the {self._width} fields that are expected; quote any that holds the separator"
        self.refuse(self.codes[:, self._width :].any(axis=1), fault)

    def account(self, how: str, read: Sequence[int | None]) -> str:
        """Sentences on `how` the columns that were `read` were understood, and on all that was left out."""
        sentences = [f"{how} ({self.cells.form})." if self.cells.form else f"{how}."]
        if self.titles:
            first = quoted(" ".join(filter(None, self.cells.row(self.titles[0]))))
            sentences.append(f"Skipped {len(self.titles):,} row(s) of title or comment, from {first}.")
        if self.header is not None:
            sentences.append(f"Row {self.header + 1} is the header.")
        unused = sorted(set(self.used).difference(read))
        return " ".join(sentences + self.notes + [f"Not used: {self.title(*unused)}."] * bool(unused))

    def find(self, name: str) -> int | None:
        """The column with this heading, or else with this number, from 1, as `3` or `column 3`."""
        bare = name.lstrip("# ") or name
        for form in (str, str.casefold) if name else ():
            found = [column for column, heading in enumerate(self.names) if form(heading) == form(bare)]
            if len(found) > 1:
                raise InputError(f"{len(found)} columns are called {name!r}; give the number of one")
            if found:
                return found[0]
        number = re.fullmatch(r"(?:column )?(\d{1,9})", name)
        return int(number[1]) - 1 if number and 1 <= int(number[1]) <= len(self.names) else None

    def column(self, name: str) -> int:
        if (column := self.find(name)) is None:
            raise InputError(f"there is no column {quoted(name)} among the {self.title(*range(len(self.names)))}")
        return column

    def title(self, *columns: int) -> str:
        names = [quoted(self.names[column]) if self.names[column] else str(column + 1) for column in columns]
        listed = ", ".join(names if len(names) <= 10 else [*names[:7], "...", *names[-2:]])
        return f"column {listed}" if len(names) == 1 else f"columns {listed}"

    def labels(self, columns: int | Sequence[int]) -> list[str]:
        return self.cells.texts[np.setdiff1d(self.codes[:, columns], 0)].tolist()

    def matching(self, columns: int | Sequence[int], test: Callable[[str], object]) -> np.ndarray:
        return self.cells.matching(self.codes[:, columns], test)

    def repeats(self, column: int) -> bool:
        return bool(np.count_nonzero(self.codes[:, column]) > np.count_nonzero(np.unique(self.codes[:, column])))

    def values(self, columns: int | Sequence[int]) -> np.ndarray:
        return self.cells.values[self.codes[:, columns]]

    def is_whole(self, column: int) -> bool:
        """Whether no number in the column is fractional or negative."""
        return not (np.floor(self.values(column)) < abs(self.values(column))).any()

    def numbers(self, columns: Sequence[int], *, counts: bool, may_lack: str | None = None) -> np.ndarray:
        """Columns as numbers, or as counts. A cell that matches `may_lack` is NaN, and any other fault is an error."""
        codes = self.codes[:, columns]
        values = np.where(codes, self.values(columns), np.nan)
        unread = ~np.isfinite(values)
        if may_lack is not None:
            unread[unread] = ~self.cells.matching(codes[unread], re.compile(may_lack).fullmatch)
        if unread.any():
            fault = "reads in two ways, with a decimal mark or a thousands separator; drop the mark, or add a decimal"
            self.refuse_cell(columns, unread & self.matching(columns, GROUPED.fullmatch), fault)
            fault = "is not a count; write a whole number, or remove the row" if counts else "is not a number"
            if self.header is None and unread[0].any():
                fault += f"; if the row is a header, set the option header to {self.rows[0] + 1}"
            self.refuse_cell(columns, unread & ~(self.cells.is_number[codes] & counts), fault)
        if counts:
            self.refuse_cell(columns, values < 0, "is negative")
            self.refuse_cell(columns, values > 1e12, "is above the limit of 1e+12 items")
            fault = "is not a whole number; the model needs raw counts, not shares or scaled values"
            self.refuse_cell(columns, unread | (np.floor(values) < values), fault)
        return values


def as_names(option: Any) -> list[str]:
    """An option that holds nothing, a name or several, as a list. A column's number is a name too."""
    return [str(name).strip() for name in np.array(() if option is None else option, dtype=object).ravel()]


def lookalikes(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pairs of names that differ only in letter case, in the form of their letters, or by a final point."""
    first: dict[str, str] = {}
    for name in names:
        other = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            yield other, name


def quoted(text: str) -> str:
    return repr(re.sub("[\udc80-\udcff]", "?", text if len(text) <= 40 else text[:37] + "..."))
