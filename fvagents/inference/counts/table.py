"""Reading a table of counts: which rows and columns hold them, in which shape, and what they come to."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, pairwise
from typing import Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents.inference.counts.headings import MANY, SUMMARY, TOTAL, Role, role, series_role, style
from fvagents.tables import MISSING, NO_NUMBER, Cells, DataTable, Doubt, lookalikes, quoted
from fvagents.theory.partitions.spectrum import Spectrum

#: The shapes, and how many columns each reads.
SHAPES = {"counts": [1], "labelled": [2], "spectrum": [1, 2], "labels": [1], "table": []}
_LARGE = 10  # The count of a site's rarest type is below this, and so is the commonest of many counts.
_MOST_COLUMNS = 6  # of labels, and of counts, that are offered unasked
_VAGUE_HEADINGS = ("name", "names", "label", "code", "category", "block", "locus")
_NO_ALLELE = re.compile(MISSING.pattern + r"|0+|-9+|-1")
# NA, nan and none are left out, since they are also names and words.
_NO_LABEL = re.compile(r"(?i)-9+|[?.-]+|#?N/A|null|missing|unknown|unidentified")

Options = dict[str, Any]  # those of `read_counts`; one that takes names is a list
Shape = tuple[str, list[int]]  # one of SHAPES, and the columns that it reads
Found = tuple[np.ndarray | Spectrum, str]  # the counts, and how they were read


class CountTable(DataTable):
    """The rows and columns that the options leave. `read` takes the shape that is plain from them, or else asks."""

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

    def may_head(self, row: int) -> bool:
        corner, *rest = self.cells.row(row)[self.used]
        is_cornered = (len(self.numeric) > 1 and self.used[0] in self.textual) or role(corner) in ("type", "site")
        return bool(is_cornered and self.numeric and rest and all(rest)) and len(set(rest)) == len(rest)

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
            are_distinct = values.all() and len(np.unique(values)) == len(values) >= _LARGE
            is_key = (is_first and self.roles[column] == "site") or self.numbers_rows(column, 2 if is_first else 4)
            if (values < (_LARGE if types == "rows" else 1)).any() and not (is_key or are_distinct):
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
        is_large = (lows >= _LARGE**2 * max(lows.min(), 1)) & (is_year_or_place | (types == "rows"))
        large = [c for c in compress(numbers, is_large) if types == "rows" or not re.search(r"\d", self.names[c])]
        self._doubt_columns(large, "may hold identifiers, years or coordinates")
        self._doubt_columns([c for c in numbers if self.numbers_rows(c, _LARGE)], "may number the rows")
        return numbers

    def _standing_apart(self, numbers: list[int], has_zero: np.ndarray) -> Iterable[int]:
        """Counts lie side by side, are headed alike and have zeros. These columns are unlike the rest."""
        runs = np.cumsum(~np.isin(self.used, numbers))[np.searchsorted(self.used, numbers)]
        is_cut_off = runs != Counter(runs[::-1].tolist()).most_common(1)[0][0]
        styles = np.array([style(self.names[column]) for column in numbers])
        usual, alike = Counter(styles.tolist()).most_common(1)[0]
        # Words vary in style, and in a few rows a common type has no zeros either.
        is_series = alike >= max(3, 0.6 * len(numbers)) and ("9" in usual or len(self.rows) >= _LARGE)
        return compress(numbers, is_cut_off | ((styles != usual) & ~has_zero & is_series & has_zero.any()))

    def read(self) -> Found:
        asked = self.options["shape"]
        self._is_mothur = bool(re.fullmatch(r"(?i)label,[^,]*,num[a-z]+s", ",".join(self.names[:3])))
        named = [*map(self.find, self.options["column"])]
        stacks = ["label"] if self._is_mothur else ["locus", "marker"] * ("allele" in "".join(self.names).lower())
        for column in (c for c in self.used if self.names[c].lower() in stacks and c not in named):
            if len(levels := self.labels(column)) > 1:
                choices = ({"where": [f"{self.options_for([column])[0]}={level}"]} for level in levels)
                raise Doubt(f"the {len(levels)} values of {self.title(column)} cannot be pooled", *choices)
        if asked == "table" or self.options["types"] or (not asked and (self._is_mothur or None in named)):
            return self._read_table([])
        shape, columns = self._find_shape(asked)
        return getattr(self, f"_read_{shape}")(columns)

    def _find_shape(self, asked: str | None) -> Shape:
        # A column that is given twice takes its later place.
        self._chosen = chosen = [*dict.fromkeys(map(self.column, reversed(self.options["column"])))][::-1]
        columns = chosen or self.used
        # Beside text, numbers under a plural such as "Clones" say how many, not which.
        for column in self.headed("type", among=self.numeric) if self.textual and not self.headed("count") else ():
            if self.names[column].lower() in MANY:
                self.roles[column] = "unknown" if self._repeat_like_labels(column) else "count"
        labels = [c for c in chosen if c in self.textual or self.roles[c] == "type"] or self._find_labels()
        numbers = [c for c in chosen if c not in labels] or self._find_numbers()
        shapes = self._by_headings(labels, numbers, asked) or [*self._by_cells(labels[:_MOST_COLUMNS], numbers)]
        shapes = [shape for shape in shapes if asked in (None, shape[0])]
        if asked and (chosen or len(shapes) != 1) and (len(columns) in SHAPES[asked] or (chosen and asked == "labels")):
            return asked, sorted(columns, key=lambda c: asked == "labelled" and c in self.numeric)
        if asked == "labelled" and not shapes:
            shapes = [(asked, [label, c]) for c in numbers for label in labels or self.used[:2] if label != c]
        elif asked in ("counts", "labels") and not shapes:
            shapes = [(asked, [c]) for c in (labels if asked == "labels" else numbers or self.numeric)]
        if not shapes:
            raise InputError(f"--shape {asked} does not fit the {self.title(*columns)}; pick some with --column")
        if len(shapes) == 1:
            return shapes[0]
        names = [name for name, _ in shapes]
        choices = ({"shape": name, "column": self.options_for(c) * (names.count(name) > 1)} for name, c in shapes)
        raise Doubt("it can be read in more than one way", *choices)

    def _find_labels(self) -> list[int]:
        if types := self.headed("type"):
            # If the first tells all rows apart, the others only classify them.
            has_counts = self.headed("count", "unknown", among=self.numeric) and not self.headed("item")
            return types[:1] if has_counts and not self.repeats(types[0]) else types
        sites = [column for column in self.headed("site") if len(self.numeric) > 2 and not self.repeats(column)]
        named = (self.headed(kind, among=self.textual) for kind in ("unknown", "item", "site"))
        identifiers = [column for column in self.textual if re.fullmatch(r"(?i)|#|.*id", self.names[column])]
        return sites or next(filter(None, named), identifiers)

    def _find_numbers(self) -> list[int]:
        others = self.headed("size", "total", "unknown", among=self.numeric)
        # An empty or spoilt column of counts is reported, and not passed over.
        counts = self.headed("count", "multiplicity", among=self.numeric if others[1:] else range(len(self.names)))
        if counts:
            # Beside counts, fractions are shares or measurements; so is a "frequency" of at most 1.
            counts = [c for c in counts if self.is_whole(c) or self.values(c).max() > 1] or counts
            others = [c for c in others if self.is_whole(c) or self.roles[c] == "size"]
        is_list = any(map(self.repeats, self._chosen or self.headed("type")))
        return sorted(counts + [c for c in others if not (is_list and self.numbers_rows(c, _LARGE))])

    def _by_headings(self, labels: list[int], numbers: list[int], asked: str | None) -> list[Shape]:
        """A spectrum under `j, n_j`, one row of numbers under nothing, or genotypes under `A_1, A_2`."""
        pair = sorted({*numbers, *self.headed("type", "site")}, key=lambda c: (self.roles[c] == "multiplicity", c))
        roles = " ".join(self.roles[c] for c in pair if c not in self.textual)
        is_rising = roles == "size count" and self._rises(pair[0])
        if len(pair) == 2 and (is_rising or roles in ("size multiplicity", "count multiplicity")):
            return [("spectrum", pair)]
        if self.header is None and len(self.rows) == 1 and len(numbers) > 2 and not labels:
            return [("counts", numbers)] + [("spectrum", numbers)] * (bool(asked) or self._alternate(numbers))
        pairs = []
        for left, right in pairwise(self._chosen or self.used):
            first, second = self.names[left].lower(), self.names[right].lower()
            differ_at_end = first[:-1] == second[:-1] != "" and first[-1:] + second[-1:] in ("12", "21", "ab", "ba")
            are_alike = first and (differ_at_end or second in ("", first, f"{first}.1"))
            if are_alike and (left in labels) == (right in labels):
                pairs += [[left, right]] * ("allele" in first or series_role([first]) == "unknown")  # not site1, site2
        if pairs and set().union(*pairs).issuperset(numbers + self.headed("type", among=labels)):
            return [("labels", pair) for pair in pairs] + [("table", [])] * (pairs[0][0] in self.numeric)
        return []

    def _by_cells(self, labels: list[int], numbers: list[int]) -> Iterator[Shape]:
        """Each row as part of a spectrum or of a table, as one item, or as a type with its count."""
        repeated = [*filter(self.repeats, labels)]
        are_counts = self.headed("count", among=numbers)
        is_chosen = set(numbers) & set(self._chosen)
        are_sites = self.headed("site", among=labels) and labels[0] not in self._chosen
        # A first column of unfamiliar, distinct names may name single items.
        keys = [c for c in self.used[:1] if c in self.textual and c not in labels and not self.repeats(c)]
        names_items = self.headed("item") or any(self.roles[c] == "unknown" or not self.names[c] for c in keys)
        has_items = self.textual and self.headed("item", "site", "other")
        if labels and not numbers and (not self.numeric or (repeated and (repeated[0] in self.textual or has_items))):
            yield from (("labels", [c]) for c in repeated or labels)
            return
        yield from (("spectrum", pair) for pair in self._spectra(labels, numbers))
        is_list = not is_chosen and (are_counts or names_items or (repeated == labels != [] and not are_sites))
        if len(numbers) > 1 and not (is_list and self.headed("item")) and (self.header is not None or self.used[2:]):
            yield "table", []
            if not is_list and (labels or len(numbers) > 2):
                return
        if len(numbers) == 1 and not (are_counts or is_chosen or repeated or are_sites or self.options["shape"]):
            self.check_left_out([*labels, *numbers], "rows")
        # Beside repeated labels, one column that is headed as counts is added up. Anything more may describe items.
        may_be_items = not is_chosen and (names_items or not are_counts or len(numbers) > 1)
        yield from (("labels", [c]) for c in labels if (may_be_items and c in repeated) or are_sites or not numbers)
        # Repeated labels may classify rows that are each a type, as a genus does.
        may_classify = repeated and (may_be_items or len(labels) > 1) and not self._chosen
        for column in (numbers or self.numeric or self.used)[:_MOST_COLUMNS]:
            # Labels usually come first, but `uniq -c` writes the counts first.
            naming = labels or [c for c in numbers[:2] if c < column or not self.repeats(c)]
            yield from (("labelled", [c, column]) for c in naming if c != column)
            if len(numbers) < 2 and (labels in ([], [column]) or may_classify or are_sites):
                yield "counts", [column]
            may_label = self.repeats(column) and (names_items or are_sites or self._repeat_like_labels(column))
            is_unlike_counts = not (labels or is_chosen) and self.roles[column] not in ("unknown", "total")
            if (may_label or is_unlike_counts) and column not in are_counts + labels and self._chosen in ([], [column]):
                yield "labels", [column]

    def _spectra(self, labels: list[int], numbers: list[int]) -> list[list[int]]:
        """The columns that may be a spectrum's. A first column that only numbers the rows holds no sizes."""
        first, *others = self._chosen or self.numeric[:_MOST_COLUMNS] or self.used[:1]
        values = self.values(first)
        if not others or not set(labels) <= {first, others[0]}:
            return [[first]] * (self.used == [first] and self.roles[first] != "count" and self._alternate([first]))
        is_index = self.names[first].lower() in ("id", "rank") or self.names[others[0]] == "x" or not values[0]
        is_small = values.min() <= 3 and not (is_index and self.numbers_rows(first, 2))
        may_be_sizes = (first in numbers or is_small) and not (labels and (first in labels or self.repeats(first)))
        pairs = [[first, c] for c in others if may_be_sizes and (len(others) == 1 or self._rises(first))]
        return pairs + [[others[0], first]] * (len(others) == 1 < len(values) and self._rises(others[0]))

    def _rises(self, column: int) -> bool:
        """Whether the numbers rise from 0 or 1, as a spectrum's sizes do."""
        return bool(self.values(column)[0] <= 1 and (np.diff(self.values(column)) > 0).all())

    def _alternate(self, columns: list[int]) -> bool:
        """Whether a list may hold sizes and their numbers of types in turn, as SpadeR writes them."""
        values = self.values(columns).ravel()
        sizes = values[::2]
        starts_low = len(sizes) > 4 or sizes[:2].tolist() == [1, 2] or (len(sizes) > 2 and sizes[0] <= 2)
        return bool(len(values) % 2 == 0 and starts_low and (np.diff(sizes) > 0).all() and (np.diff(values) < 0).any())

    def _repeat_like_labels(self, column: int) -> bool:
        """Whether numbers repeat as allele lengths or cluster numbers do. Among counts, the commonest is small."""
        values, repeats = np.unique(self.values(column), return_counts=True)
        commonest = values[repeats.argmax()]
        rows = len(self.rows)
        repeat_much = repeats.max() > max(1, rows / 10) or (values[0] >= _LARGE and len(values) <= 0.75 * rows)
        is_unbroken = len(values) > 2 and values[0] <= 1 and values[-1] - values[0] == len(values) - 1
        return bool(repeat_much and (commonest >= _LARGE or (is_unbroken and commonest > 1 and rows >= 8)))

    def _read_counts(self, columns: list[int]) -> Found:
        first, *rest = self.values(columns[0]).tolist()
        if 1900 <= first <= 2100 and len(rest) > 1 and first > _LARGE * max(rest):
            self.doubt_header()  # It may be a year.
        how = "one row of counts" if columns[1:] else f"one count a line, in {self.title(*columns)}"
        return self.counts(columns).ravel(), self.account(how, columns)

    def _read_labelled(self, columns: list[int]) -> Found:
        how = f"labels in {self.title(columns[0])} with counts in {self.title(columns[1])}"
        return self._by_label(columns[:1], self.counts(columns[1:])[:, 0]), self.account(how, columns)

    def _read_spectrum(self, columns: list[int]) -> Found:
        numbers = self.numbers(columns, counts=True).astype(np.int64)
        if numbers.size % 2:
            raise InputError(f"sizes and numbers of types come in pairs, and here are {numbers.size} numbers")
        sizes, multiplicities = numbers.reshape(-1, 2).T
        again = np.setdiff1d(range(len(sizes)), np.unique(sizes, return_index=True)[1])
        self.refuse_cell(columns, np.isin(range(numbers.size), 2 * again), "comes a second time as a spectrum's size")
        self.notes += [f"Left out {unseen:,} types of size 0." for unseen in multiplicities[sizes == 0].tolist()]
        how = f"a spectrum, with sizes and then their numbers of types in {self.title(*columns)}"
        return Spectrum(sizes, multiplicities), self.account(how, columns)

    def _read_labels(self, columns: list[int]) -> Found:
        labels = self.labels(columns)
        first, last = self.cells.texts[self.codes[[0, -1], columns[0]]]
        is_numeric = columns[0] in self.numeric
        # The first label is no heading if it comes again, or is a code like the others.
        others = [label for label in labels[:2000] if label != first]
        is_code = re.search(r"\d", first) or all(len(other) == len(first) for other in others)
        is_odd = not (is_code and style(first) in map(style, others)) and not (is_numeric and first.isdecimal())
        comes_again = (self.codes[:, columns] == self.codes[0, columns[0]]).sum() > 1
        if others and (role(first) == "type" if comes_again else is_odd) and not NO_NUMBER.fullmatch(first):
            self.doubt_header()
        if TOTAL.fullmatch(last) and str(len(self.rows) - 1) in last:
            self.doubt_rows([-1])
        mark = _NO_ALLELE if len(columns) > 1 else NO_NUMBER if is_numeric else _NO_LABEL
        marks = [*filter(mark.fullmatch, labels)] if self.header is not None or mark is not _NO_LABEL else []
        # NA is a label, unless the file also writes it for missing numbers.
        if "NA" in labels and self.matching(self.numeric, "NA".__eq__).any():
            marks.append("NA")
        if marks := sorted(set(marks).difference(self.options["missing"], self.options["keep"])):
            raise Doubt(f"{marks[0]!r} may be a label or mark a missing one", {"missing": marks}, {"keep": marks})
        self.notes += ["'NA' was counted as a label."] * ("NA" in labels and "NA" not in self.options["missing"])
        how = f"one item a {'row' if len(columns) == 1 else 'cell'}, with labels in {self.title(*columns)}"
        return self._by_label(columns, None), self.account(how, columns)

    def _read_table(self, _: list[int]) -> Found:
        """Each type's count over the sites that --column names, or over all of them."""
        chosen = [column for column in map(self.find, self.options["column"]) if column in self.textual]
        headed = self.headed("type") + self.headed("site")
        headed.sort(key=lambda column: self.names[column].lower() in _VAGUE_HEADINGS and column in self.numeric)
        naming = chosen + headed + self.textual + self.headed("other", "item", among=self.used[:1])
        names = 1 if self._is_mothur else next(iter(naming), None)
        numbers = self.headed("unknown", "count", "size", "total", among=self.numeric)
        numbers = [c for c in numbers if c != names and not (self._is_mothur and c < 3)]
        row_names = set() if names is None else set(self.labels(names))
        sites = [name for name in self.options["column"] if name in row_names or self.column(name) != names]
        types = self.options["types"] or self._types_lie_in(numbers, names, sites, row_names)
        if sites and types == "rows":
            numbers = sorted(set(map(self.column, sites)))
        elif not numbers:
            raise InputError(f"a table needs counts, and there are none in {self.title(*self.used)}")
        elif not self._is_mothur:
            self.check_left_out([names, *numbers], types)
            numbers = self.without_total(numbers, types) if numbers[1:] else numbers
        if sites and types == "columns":
            if (unknown := [name for name in sites if name not in row_names]) or names is None:
                raise InputError(f"the types are the columns, so --column names rows, and none is {quoted(unknown[0])}")
            self.select(self.matching(names, set(sites).__contains__))
        totals = self.counts(numbers, may_lack="").sum(axis=0 if types == "columns" else 1)
        how = f"types in rows, summed over the {self.title(*numbers)}"
        if types == "columns":
            how = f"types in the {self.title(*numbers)}, summed over {', '.join(map(quoted, sites)) or 'all rows'}"
        elif names is not None and self.roles[names] == "type":
            if self.used[0] in self.textual and self.repeats(names) and not self.repeats(self.used[0]):
                skips = ({"skip": self.options_for([column])} for column in (names, self.used[0]))
                raise Doubt(f"the types may be the rows, or the labels in {self.title(names)}", *skips)
            totals = self._by_label([names], totals)
        return totals, self.account(f"a table with {how}", [*numbers, names])

    def _types_lie_in(self, numbers: list[int], names: int | None, sites: list[str], row_names: set[str]) -> str:
        """The sites lie where their names are found. Otherwise the headings and the rows' names must agree."""
        if (are_rows := row_names.issuperset(sites)) != (None not in map(self.find, sites)) or self._is_mothur:
            return "columns" if are_rows else "rows"
        across = series_role([self.names[column] for column in self.headed("unknown", among=numbers)])
        is_headed = names is not None and self.names[names].lower() not in _VAGUE_HEADINGS
        down = [] if names is None else [series_role(self.labels(names)[:100]), is_headed and self.roles[names]]
        in_rows = "type" in down or across == "site"
        if in_rows == ("site" in down or across == "type" or (len(self.rows) == 1 and not in_rows)):
            raise Doubt("this table's types may be its rows or its columns", {"types": "rows"}, {"types": "columns"})
        return "rows" if in_rows else "columns"

    def _by_label(self, columns: list[int], weights: np.ndarray | None) -> np.ndarray:
        """The sum of each label's weights, or its number of cells. Blanks and marks like PyPop's `****` have none."""
        if weights is not None:
            self.refuse((self.codes[:, columns[0]] == 0) & (weights > 0), "has a count but no label")
            self.notes += ["Rows with the same label were added up."] * self.repeats(columns[0])
        # Case tells alleles and words apart, but not the names of species.
        if re.search(r"(?i)species|taxon|taxa|scientific", self.names[columns[0]]):
            settled = {*self.options["keep"], *self.options["missing"]}
            if pairs := [pair for pair in lookalikes(self.labels(columns)) if pair[0][2:] and not settled & {*pair}]:
                reason = f"{quoted(pairs[0][0])} and {quoted(pairs[0][1])} may be one species; if so, spell them alike"
                raise Doubt(reason, {"keep": [other for _, other in pairs]})
        counts = np.bincount(self.codes[:, columns].ravel(), weights)
        marks = ({"", "***", "****"} - set(self.options["keep"])).union(self.options["missing"])
        for code in np.flatnonzero(np.isin(self.cells.texts[: len(counts)], [*marks]) & (counts > 0)):
            label = f"the label {self.cells.texts[code]!r}, as missing" if code else "no label"
            self.notes.append(f"Left out {counts[code]:,.0f} item(s) with {label}.")
            counts[code] = 0
        return counts
