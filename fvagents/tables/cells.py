"""From a text file, a gzipped one or a workbook to rows of cells."""

import csv
import gzip
import json
import re
import statistics
import unicodedata
import warnings
import zipfile
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from fvagents._support.checks import choice
from fvagents._support.errors import InputError

MOST_BYTES, MOST_CELLS = 500_000_000, 200_000_000
GROUPED = re.compile(r"[1-9]\d{0,2}([ ',.])\d{3}(\1\d{3})*")  # digits in threes, as in 1,200

_TOO_LARGE = f"it holds more than the limit of {MOST_BYTES // 10**6} MB; tally it first, or split it"
_WORKBOOKS = (".xlsx", ".xlsm")
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_REMARKS = re.compile(r"(?i)read ?me|notes?|info|about|legend|metadata|key")
_NUMBER = re.compile(r"[-+−]?(\d+|\d{1,3}([ ',.]\d{3})+|(?=[.,]\d))([.,]\d*)?([eE][-+]?\d+)?%?")
_TALLY = re.compile(r"( +\d+|\d{4,}) (?! )")  # a line of `uniq -c`


class Doubt(InputError):
    """The file leaves something open. Each of the `choices` holds options that would settle it."""

    def __init__(self, reason: str, *choices: dict[str, Any]) -> None:
        super().__init__(reason)
        self.choices = choices

    def question(self, form: str) -> str:
        """The reason and the choices, with each option and its value written in a form such as `--{} {}`."""
        options = (form.format(key, json.dumps(value)) for choice in self.choices for key, value in choice.items())
        return f"{self}; give {' or '.join(options)}"


class Cells(NamedTuple):
    """A grid with a row for each row of the file. Each distinct cell is stored and parsed once."""

    codes: np.ndarray  # by row and column, an index into the next three; 0 is the blank cell
    texts: np.ndarray
    is_number: np.ndarray
    values: np.ndarray  # 0 for a blank; NaN for text, and for a number that reads in two ways, such as 1.200
    widths: np.ndarray  # the number of fields in each row
    form: str  # the separator or the sheet, in words

    def row(self, index: int) -> np.ndarray:
        return self.texts[self.codes[index]]

    def matching(self, codes: np.ndarray, test: Callable[[str], object]) -> np.ndarray:
        return np.isin(codes, [code for code in np.unique(codes).tolist() if test(self.texts[code])])


def read_text(path: Path) -> str:
    """A file's text, unpacked from .gz; a workbook has none. Bytes that are not UTF-8 stay distinct, as labels must."""
    if not path.exists():
        raise InputError("there is no such file or folder")
    if path.suffix.lower() in _WORKBOOKS:
        return ""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(MOST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"this is not a whole gzip file ({error})") from None
    if len(text) > MOST_BYTES:
        raise InputError(_TOO_LARGE)
    if "\0" in text:
        raise InputError("this is UTF-16, or not text at all; save it as CSV in UTF-8, or as xlsx")
    return text


def read_cells(path: Path, text: str, sheet: str | None, spaces: Literal["separate", "may separate", "stay"]) -> Cells:
    """The cells of a file's `text`, or of a workbook's `sheet`. `spaces` matters where nothing else separates."""
    if path.suffix.lower() in _WORKBOOKS:
        return _read_workbook(path, sheet)
    if sheet is not None:
        raise InputError("--sheet applies to xlsx workbooks only")
    lines = [line.replace('"', "") if line.startswith("# ") else line for line in text.split("\n")]
    sample = [*islice((line for line in lines if line.strip() and not line.startswith("# ")), 500)][-200:]
    if separator := _separator(sample):
        return _gather(_split(lines, separator), f"separated by {_SEPARATORS[separator]}", separator)
    if spaces == "separate":
        return _gather(_split_at_spaces(lines, sample), "separated by spaces")
    if spaces == "may separate" and (rows := _split_beside_numbers(lines, sample)):
        return _gather(rows, "separated by spaces")
    return _gather(_split(lines, "\0"), "", "\0") if ".csv" in path.name.lower() else _gather(zip(lines), "")


def _separator(sample: list[str]) -> str:
    """The separator that splits most lines; of several, the one that sets most numbers free."""
    bare = [re.sub(r'"([^"]*)"', lambda field: "0" if _NUMBER.fullmatch(field[1]) else "x", line) for line in sample]
    is_tally = all(map(_TALLY.match, sample))
    scores = {}
    for separator in _SEPARATORS:
        rows = [line.split(separator) for line in bare if separator in line]
        with_numbers = sum(any(_NUMBER.fullmatch(_tidy(field)) for field in row) for row in rows)
        if rows and 2 * (with_numbers if is_tally else len(rows)) >= len(sample):
            scores[separator] = (with_numbers, max(np.bincount([*map(len, rows)])))
    return max(scores, key=scores.__getitem__, default="")


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    rows = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in rows:
            # A field may hold a line break, but not what looks like whole rows.
            if rows.line_num > start and (len(row) == 1 or re.search(r"[,;\t|]\d+\n|\n\d+[,;\t|]", "".join(row))):
                raise csv.Error("it runs on over the next rows")
            start = rows.line_num + 1
            yield row
    except csv.Error as error:
        raise InputError(f'row {start} has a stray quotation mark ({error}); quote the label, and write ""') from None


def _split_beside_numbers(lines: list[str], sample: list[str]) -> Iterator[list[str]] | None:
    """The lines split at spaces, if most hold a number and something else. A label beside one count stays whole."""
    are_numbers = [[bool(_NUMBER.fullmatch(word.strip('"'))) for word in line.split()] for line in sample]
    data = [row for row in are_numbers if any(row)]
    if 2 * sum(len(row) > 1 for row in data) < max(len(data) + 1, len(sample) - 3):
        return None
    for place, split in ((-1, str.rsplit), (0, str.split)):
        if 2 * sum(row[place] and sum(row) == 1 for row in data) > len(data):
            return (split(line, maxsplit=1) for line in lines)
    return _split_at_spaces(lines, sample)


def _split_at_spaces(lines: list[str], sample: list[str]) -> Iterator[list[str]]:
    """The words of each line. A title stays whole: it is wider than the data, and does not end in numbers."""
    width = statistics.mode([len(re.findall(r'"[^"]*"|\S+', line)) for line in reversed(sample)] or [1])
    for row in _split(map(_tidy, lines), " "):
        if row[:1] == ["#"]:
            row[:2] = [" ".join(row[:2]) if row[1:] else ""]
        is_title = len(row) > width and not all(map(_NUMBER.fullmatch, row[-max(width - 1, 2) :]))
        yield [" ".join(row)] if is_title else row


def _read_workbook(path: Path, sheet: str | None) -> Cells:
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(_TOO_LARGE)
            # A program that cannot calculate stores 0 for each formula, and asks for a recalculation.
            is_stale = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
            written, stored = (load_workbook(file, read_only=True, data_only=only) for only in (False, True))
            for page in written.worksheets + stored.worksheets:
                page.reset_dimensions()  # Some programs record a wrong extent, which would cut rows off.
            filled = [page.title for page in written.worksheets if any(map(any, page.values))] or written.sheetnames[:1]
            filled = [name for name in filled if not _REMARKS.fullmatch(name)] or filled
            if sheet is None and len(filled) > 1:
                raise Doubt(f"it has the sheets {filled}", *({"sheet": name} for name in filled))
            name = filled[0] if sheet is None else choice("--sheet", sheet, [page.title for page in written.worksheets])
            return _gather(_sheet_rows(written[name], stored[name], is_stale), f"sheet {name!r}", "\0")
    except (zipfile.BadZipFile, KeyError, SyntaxError, zlib.error) as error:
        raise InputError(f"this is not a whole xlsx workbook ({error})") from None


def _sheet_rows(written: Any, stored: Any, is_stale: bool) -> Iterator[list[str]]:
    """A sheet's rows, with each formula's stored result. Those are parsed only as far as there are formulas."""
    results = enumerate(stored.rows)
    for index, row in enumerate(written.rows):
        if formulas := [cell.column - 1 for cell in row if cell.data_type == "f"]:
            row = next(cells for other, cells in results if other == index)
        for result in (row[column] for column in formulas):
            if (result.value is None and result.data_type != "str") or (is_stale and result.value == 0):
                cell = f"cell {result.coordinate} of sheet {written.title!r}"
                raise InputError(f"{cell} is a formula with no stored value; recalculate the workbook, and save it")
        # The exponent keeps a stored 1.125 from looking like 1125 with a thousands point.
        values = ("" if cell.value is None else cell.value for cell in row)
        yield [f"{x}e0" if isinstance(x, float) and GROUPED.fullmatch(str(x)) else str(x) for x in values]


def _gather(rows: Iterator[Sequence[str]], form: str, separator: str = "") -> Cells:
    """Number the distinct fields, and parse each. With no `separator`, the fields may still be in quotes."""
    raw: dict[str, int] = defaultdict(count().__next__)
    flat, lengths = array("i"), array("i")
    widest = 1
    while batch := list(islice(rows, 256)):
        lengths.extend(map(len, batch))
        widest = max(widest, max(lengths[-256:]))
        if len(lengths) * widest > MOST_CELLS:
            raise InputError(f"it has more than the limit of {MOST_CELLS:,} cells; keep only the columns to fit")
        flat.extend([raw[field] for row in batch for field in row])
    fields = list(map(_tidy, raw))
    if not separator and any(field[:1] == '"' for field in fields):
        present = {"", *fields}  # Where `cat` occurs beside `"cat"`, the marks are part of a label.
        fields = [f[1:-1] if f[:1] == f[-1:] == '"' and f[1:-1] not in present else f for f in fields]
    tidied: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
    recode = np.array([tidied[field] for field in fields], dtype=np.int32)
    widths = np.asarray(lengths)
    codes = np.zeros((len(widths), widest), dtype=np.int32)
    codes[np.arange(widest) < widths[:, None]] = recode[np.asarray(flat)]
    is_number = np.array([_NUMBER.fullmatch(text) is not None for text in tidied])
    values = np.r_[0, np.full(len(tidied) - 1, np.nan)]
    values[is_number] = [_value(text, separator) for text in compress(tidied, is_number)]
    return Cells(codes, np.array([*tidied], object), is_number, values, widths, form)


def _tidy(field: str) -> str:
    return " ".join((field if field.isascii() else unicodedata.normalize("NFC", field.replace("\ufeff", ""))).split())


def _value(text: str, separator: str) -> float:
    if not text.isdecimal() and (grouped := GROUPED.fullmatch(text)):
        # Where commas separate the fields they are not decimal marks.
        is_plain = grouped[1] in " '" or grouped[2] or grouped[1] == separator
        return float(text.replace(grouped[1], "")) if is_plain else np.nan
    text = text.replace(min(".,", key=text.index), "") if "." in text and "," in text else text
    try:
        return float(text.replace(",", ".").replace("−", "-").replace(" ", ""))
    except ValueError:
        return np.nan
