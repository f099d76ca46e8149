"""A text file or a workbook as a grid of cells, each known to be blank, a number or text."""

import csv
import gzip
import io
import math
import re
import unicodedata
import warnings
import zipfile
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import numpy as np

from fvagents.checks import choice
from fvagents.errors import InputError

MOST_BYTES = 500_000_000
MOST_CELLS = 200_000_000
BLANK, NUMBER, TEXT = 0, 1, 2

_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_OTHER_FORMATS = {".xls", ".ods", ".json", ".biom", ".xml", ".html", ".fa", ".fasta", ".fastq", ".vcf", ".toml"}
_NO_SEPARATOR = "\x1f"
_REMARKS = re.compile(r"read ?me|notes?|info|about|legend|metadata|key", re.IGNORECASE)
_NUMBER = re.compile(r"[-+−]?(\d+|\d{1,3}([ ',.]\d{3})+|(?=[.,]\d))([.,]\d*)?([eE][-+]?\d+)?%?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([ ',.])\d{3}(\1\d{3})*")


@dataclass(frozen=True)
class Cells:
    """`codes[row, column]` is an index into `texts`, `kinds` and `values`; 0 is the blank cell.

    `values` is NaN for text, and for a number that can be read in two ways. `widths` counts each row's fields.
    """

    codes: np.ndarray
    widths: np.ndarray
    texts: list[str]
    kinds: np.ndarray
    values: np.ndarray
    form: str


def read_cells(path: Path, sheet: str | None, split_at_spaces: bool) -> Cells:
    """The cells of a file. Spaces separate columns only where nothing else does."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{suffix} files are not read; save the counts as CSV, TSV or xlsx")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_workbook(path, sheet)
    if sheet is not None:
        raise InputError("--sheet applies to xlsx workbooks only")
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            data = b"" if path.stat().st_size > MOST_BYTES else file.read(MOST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"this is not a whole gzip file ({error})") from None
    _check_size(max(len(data), path.stat().st_size))
    try:
        return _read_text(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"), suffix, split_at_spaces)
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text; save it as CSV in UTF-8, or as xlsx") from None


def _read_text(lines: io.TextIOWrapper, suffix: str, split_at_spaces: bool) -> Cells:
    sample = [line for line in islice(lines, 500) if line.strip()]
    sample = [line for line in sample if not line.startswith("# ")][-200:]
    lines.seek(0)
    if separator := _separator(sample):
        return _gather(_split(lines, separator), f"separated by {_SEPARATORS[separator]}", separator)
    if split_at_spaces and (rows := _split_at_spaces(lines, sample)):
        return _gather(rows, "separated by spaces")
    return _gather(_split(lines, _NO_SEPARATOR) if suffix == ".csv" else ([line.rstrip()] for line in lines), "")


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"it holds more than the limit of {MOST_BYTES // 10**6} MB; tally it into one count a line first"
        )


def _separator(sample: list[str]) -> str:
    """The separator that splits most lines; of several, the one that sets most numbers free."""
    scores = {}
    for separator in _SEPARATORS:
        rows = [re.sub(r'"[^"]*"', _unquoted_number, line).split(separator) for line in sample]
        rows = [row for row in rows if len(row) > 1]
        if rows and 2 * len(rows) >= len(sample):
            with_numbers = sum(any(_NUMBER.fullmatch(_tidy(field)) for field in row) for row in rows)
            scores[separator] = (with_numbers, Counter(map(len, rows)).most_common(1)[0][1])
    return max(scores, key=scores.__getitem__, default="")


def _unquoted_number(field: re.Match[str]) -> str:
    return "0" if _NUMBER.fullmatch(field[0][1:-1]) else "text"


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    done = 0
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            done += 1
            yield row
    except csv.Error as error:
        raise InputError(
            f"row {done + 1} has a stray quotation mark or an overlong field ({error}); "
            'put a label that holds a " in quotes, and double the mark'
        ) from None


def _split_at_spaces(lines: Iterable[str], sample: list[str]) -> Iterator[list[str]] | None:
    numbers = [[bool(_NUMBER.fullmatch(word.strip('"'))) for word in line.split()] for line in sample]
    data = [row for row in numbers if any(row)]
    if not data or 2 * sum(len(row) > 1 for row in data) < max(len(data) + 1, len(numbers) - 3):
        return None
    # A label beside one count may hold spaces itself.
    if 2 * sum(row[-1] and sum(row) == 1 for row in data) > len(data):
        return (line.rsplit(maxsplit=1) for line in lines)
    if 2 * sum(row[0] and sum(row) == 1 for row in data) > len(data):
        return (line.split(maxsplit=1) for line in lines)
    width = Counter(map(len, data)).most_common(1)[0][0]

    def fields(row: list[str]) -> list[str]:
        names = row[1:] if row[:1] == ["#"] else row
        is_title = len(names) > width and not all(_NUMBER.fullmatch(word) for word in row[1:])
        return [" ".join(row)] if is_title else names

    return map(fields, _split((" ".join(line.split()) for line in lines), " "))


def _read_workbook(path: Path, sheet: str | None) -> Cells:
    from xml.etree.ElementTree import ParseError

    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_size(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            pages = {page.title: page for page in openpyxl.load_workbook(file, True, data_only=True)}
            for page in pages.values():
                page.reset_dimensions()  # Some programs record a wrong extent, which would cut rows off.
            filled = [name for name, page in pages.items() if any(map(any, page.values))] or list(pages)[:1]
            filled = [name for name in filled if not _REMARKS.fullmatch(name)] or filled
            if sheet is None and len(filled) != 1:
                raise InputError(f"it has the sheets {', '.join(map(repr, filled))}; pick one with --sheet")
            name = filled[0] if sheet is None else choice("--sheet", sheet, list(pages))
            rows = (["" if cell is None else _written(cell) for cell in row] for row in pages[name].values)
            return _gather(rows, f"sheet {name!r}")
    except (zipfile.BadZipFile, KeyError, ParseError, zlib.error) as error:
        raise InputError(f"this is not a whole xlsx workbook ({error})") from None


def _written(cell: object) -> str:
    # The exponent keeps a stored 1.125 from looking like 1125 with a thousands point.
    is_fraction = isinstance(cell, float) and not cell.is_integer()
    return f"{cell}e0" if is_fraction and _GROUPED.fullmatch(str(cell)) else str(cell)


def _gather(rows: Iterable[Sequence[str]], form: str, separator: str = "") -> Cells:
    """Number the distinct fields, so that each is tidied and parsed once however often it occurs."""
    raw: dict[str, int] = defaultdict(count().__next__)
    flat, lengths, code = array("i"), array("i"), raw.__getitem__
    rows, widest = iter(rows), 1
    while batch := list(islice(rows, 256)):
        lengths.extend(map(len, batch))
        widest = max(widest, max(lengths[-256:]))
        if len(lengths) * widest > MOST_CELLS:
            raise InputError(f"it has more than the limit of {MOST_CELLS:,} cells; keep only the columns to fit")
        flat.extend([code(field) for row in batch for field in row])
    tidied: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
    recode = np.array([tidied[_tidy(field)] for field in raw], dtype=np.int32)
    widths = np.asarray(lengths)
    codes = np.zeros((len(widths), widest), dtype=np.int32)
    codes[np.arange(widest) < widths[:, None]] = recode[np.asarray(flat)]
    # A line break in a field is a fault if the field holds what looks like whole rows.
    mark = re.escape(separator)
    swallowed = re.compile(rf"{mark}\d+\n|\n\d+{mark}" if widest > 1 else "\n")
    for field in raw if separator or not form else ():
        if "\n" in field and swallowed.search(field):
            row = np.argwhere(codes == tidied[_tidy(field)])[0, 0] + 1
            raise InputError(f"a quotation mark in row {row} runs on over the next rows; close or remove it")
    texts = list(tidied)
    is_number = np.array([_NUMBER.fullmatch(text) is not None for text in texts])
    kinds = np.where(is_number, NUMBER, TEXT).astype(np.int8)
    values = np.full(len(texts), np.nan)
    values[is_number] = [_value(texts[index], separator) for index in np.flatnonzero(is_number).tolist()]
    kinds[0], values[0] = BLANK, 0
    return Cells(codes, widths, texts, kinds, values, form)


def _tidy(field: str) -> str:
    if "\0" in field:
        raise InputError("a cell holds a NUL byte; save the counts as CSV in UTF-8, or as xlsx")
    if not field.isascii():
        field = unicodedata.normalize("NFC", field.replace("\ufeff", ""))
    field = " ".join(field.split())
    return field[1:-1].strip() if len(field) > 1 and field[0] == field[-1] == '"' else field


def _value(text: str, separator: str) -> float:
    if not text.isdecimal() and (grouped := _GROUPED.fullmatch(text)):
        mark = grouped[1]
        # Where commas separate the fields they are not decimal marks.
        is_plain = mark in " '" or grouped[2] or mark == separator
        return float(text.replace(mark, "")) if is_plain else math.nan
    if "." in text and "," in text:
        text = text.replace(min(".,", key=text.index), "")
    try:
        return float(text.replace(",", ".").replace("−", "-").replace(" ", ""))
    except ValueError:
        return math.nan
