"""The shapes in which a table of counts can be read, and the counts that each gives."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from fvagents._support.errors import InputError
from fvagents.inference.counts.headings import MANY, TOTAL, role, series_role, style
from fvagents.inference.counts.layout import LARGE, CountLayout
from fvagents.tables import MISSING, NO_NUMBER, Doubt, lookalikes, quoted
from fvagents.theory.partitions.spectrum import Spectrum

SHAPES = ("counts", "labelled", "spectrum", "labels", "table")
_MOST_COLUMNS = 6  # of labels, and of counts, that are offered unasked
_VAGUE_HEADINGS = ("name", "names", "label", "code", "category", "block", "locus")
_NO_ALLELE = re.compile(MISSING.pattern + r"|0+|-9+|-1")
# NA, nan and none are left out, since they are also names and words.
_NO_LABEL = re.compile(r"(?i)-9+|[?.-]+|#?N/A|null|missing|unknown|unidentified")

Shape = tuple[str, list[int]]  # one of SHAPES, and the columns that it reads
Found = tuple[list[int] | np.ndarray | Spectrum, str]  # the counts, and how they were read


class CountTable(CountLayout):
    """`read` takes the shape that is plain from the headings and the cells, or else asks."""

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
        """The one likely shape, or the one that the options leave. Otherwise ask."""
        # A column that is given twice takes its later place.
        self._chosen = chosen = [*dict.fromkeys(map(self.column, reversed(self.options["column"])))][::-1]
        self._offered = chosen or self.used
        if asked and chosen and (asked == "labels" or len(chosen) == (1 if asked == "counts" else 2)):
            return asked, sorted(chosen, key=lambda c: asked == "labelled" and c in self.numeric)
        # Beside text, numbers under a plural such as "Clones" say how many, not which.
        for column in self.headed("type", among=self.numeric) if self.textual and not self.headed("count") else ():
            if self.names[column].lower() in MANY:
                is_open = self.headed("item", "site") or self._repeat_like_labels(column)
                self.roles[column] = "unknown" if is_open else "count"
        labels = [c for c in chosen if c in self.textual or self.roles[c] == "type"] or self._find_labels()
        numbers = [c for c in chosen if c not in labels] or self._find_numbers()
        if self.header is None and not self.textual and len(self.rows) == 1 and len(self._offered) > 2:  # a lone row
            likely = [("counts", self._offered)] + [("spectrum", self._offered)] * self._alternate(self._offered)
            possible: Iterable[Shape] = [("spectrum", self._offered)]
        else:
            likely = self._likely(labels, numbers)
            possible = self._possible(labels, numbers)
        likely = [shape for shape in likely if asked in (None, shape[0])]
        shapes = likely or [shape for shape in possible if asked in (None, shape[0])]
        if not shapes:
            raise InputError(f"--shape {asked} does not fit the {self.title(*self._offered)}")
        if len(shapes) == 1 and (likely or asked):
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
        return sorted(counts + [c for c in others if not (is_list and self.numbers_rows(c, LARGE))])

    def _possible(self, labels: list[int], numbers: list[int]) -> Iterator[Shape]:
        counts = (numbers or self.numeric or self._offered)[:_MOST_COLUMNS]
        pair = self._offered if len(self._offered) == 1 else self._two_numbers(numbers)
        pairs = [pair] if pair else [[counts[0], other] for other in counts[1:]]
        yield from (("spectrum", columns) for columns in pairs)
        for column in counts:
            yield "counts", [column]
            naming = [c for c in labels if c != column] or [c for c in self.used if c != column]
            yield from (("labelled", [c, column]) for c in naming[:_MOST_COLUMNS])
        yield from (("labels", [c]) for c in dict.fromkeys(labels[:_MOST_COLUMNS] + counts))
        if len(self.numeric) > 1:
            yield "table", []

    def _likely(self, labels: list[int], numbers: list[int]) -> list[Shape]:
        if genotypes := self._genotypes(labels, numbers):
            return [("labels", pair) for pair in genotypes] + [("table", [])] * (genotypes[0][0] in self.numeric)
        pair = self._two_numbers(numbers)
        if pair and self._is_headed_as_spectrum(*pair):
            return [("spectrum", pair)]
        if pair and not set(labels) & set(self.textual) and len(self.rows) > (self.header is not None):
            return self._of_two_numbers(labels, numbers, *pair)
        shapes = self._by_rows(labels[:_MOST_COLUMNS], numbers)
        if numbers and not (pair or labels or self._chosen) and self._rises(numbers[0]):
            shapes += [("spectrum", [numbers[0], other]) for other in numbers[1:_MOST_COLUMNS]]
        return shapes

    def _genotypes(self, labels: list[int], numbers: list[int]) -> list[list[int]]:
        """Neighbouring columns headed like `A_1, A_2`, or `A` and nothing: the two alleles of each locus."""
        pairs = []
        for left, right in pairwise(self._offered):
            first, second = self.names[left].lower(), self.names[right].lower()
            differ_at_end = first[:-1] == second[:-1] != "" and first[-1:] + second[-1:] in ("12", "21", "ab", "ba")
            are_alike = first and (differ_at_end or second in ("", first, f"{first}.1"))
            if are_alike and (left in labels) == (right in labels):
                pairs += [[left, right]] * ("allele" in first or series_role([first]) == "unknown")  # not site1, site2
        return pairs if set().union(*pairs).issuperset(numbers + self.headed("type", among=labels)) else []

    def _two_numbers(self, numbers: list[int]) -> list[int]:
        """Two columns of numbers that could be a spectrum, with the sizes first if the headings tell."""
        whole = [*filter(self.is_whole, self.numeric[:20])]
        pair = self._chosen or next((some for some in (self.used, numbers, whole) if len(some) == 2), [])
        if len(pair) != 2 or not set(self.headed("type", "site")) <= set(pair) <= {*self.numeric, *numbers}:
            return []
        first, second = (self.roles[column] for column in pair)
        is_reversed = first == "multiplicity" or (second == "size" and first != "size")
        return pair[::-1] if is_reversed and not self._chosen else pair

    def _is_headed_as_spectrum(self, left: int, right: int) -> bool:
        """Headings such as `j, n_j`; or `count, frequency` above sizes that rise."""
        are_sizes = self._rises(left) and not re.fullmatch(r"(?i)(n|no|num|number)\.?", self.names[left])
        second_roles = ("multiplicity", "count", "type") if are_sizes else ("multiplicity",)
        return self.roles[left] in ("size", "count") and self.roles[right] in second_roles

    def _of_two_numbers(self, labels: list[int], numbers: list[int], left: int, right: int) -> list[Shape]:
        """Two columns of numbers that no label explains may be a spectrum, labels with counts, or two sites."""
        shapes = [("spectrum", [left, right])] * self._may_be_sizes(left, right)
        if len(self.rows) > 2 and self._rises(right) and not self._chosen:
            shapes.append(("spectrum", [right, left]))
        if labels or numbers != [left, right]:
            by_rows = self._by_rows(labels, numbers)
            return shapes + by_rows if by_rows else []
        # Labels usually come first, but `uniq -c` writes the counts first.
        if self.header is None and not (self.options["shape"] or self.repeats(right) or self._rises(left)):
            shapes.append(("labelled", [right, left]))
        if self.header is not None and self.roles[left] == self.roles[right] == "unknown":
            shapes.append(("table", []))
        return shapes + self._by_rows([left], [right])

    def _may_be_sizes(self, left: int, right: int) -> bool:
        """Whether the left column may hold a spectrum's sizes. One that only numbers the rows does not."""
        first, second = self.roles[left], self.roles[right]
        values = self.values(left)
        if self.repeats(left) or second == "multiplicity" or first == "type":
            return second == "multiplicity"
        if first in ("unknown", "size", "count"):
            return second != "type" or bool((np.diff(values) > 0).all())
        is_index = self.names[left].lower() in ("id", "rank") or self.names[right] == "x" or not values[0]
        return bool(values.min() <= 3) and not (self.numbers_rows(left, 2) and (is_index or second == "type"))

    def _by_rows(self, labels: list[int], numbers: list[int]) -> list[Shape]:
        """Each row as part of a table, as one item, or as a type with its count."""
        repeated = [*filter(self.repeats, labels)]
        if not numbers:
            is_list = repeated and (repeated[0] in self.textual or self.headed("item", "site", "other"))
            return [("labels", [label]) for label in repeated or labels if is_list or not self.numeric]
        counts = self.headed("count", among=numbers)
        is_chosen = bool(set(numbers) & set(self._chosen))
        are_sites = self.headed("site", among=labels) and labels[0] not in self._chosen
        # A first column of unfamiliar, distinct names may name single items.
        keys = [c for c in self.used[:1] if c in self.textual and c not in labels and not self.repeats(c)]
        names_items = self.headed("item") or any(self.roles[c] == "unknown" or not self.names[c] for c in keys)
        if numbers[1:] and (is_chosen or not (counts or names_items or (repeated == labels != [] and not are_sites))):
            return [("table", [])]
        if are_sites or (len(self.used) == 1 and self.headed("size", "multiplicity")):
            return [("counts", numbers)] * is_chosen
        if len(numbers) == 1 and not (counts or is_chosen or repeated or self.options["shape"]):
            self.check_left_out([*labels, *numbers], "rows")
        is_table = len(numbers) > 1 and not self.headed("item") and all(map(self.is_whole, numbers))
        # Beside repeated labels, one column that is headed as counts is added up. Anything more may describe items.
        may_be_items = not is_chosen and (names_items or not counts or len(numbers) > 1)
        shapes: list[Shape] = [("table", [])] * is_table
        shapes += [("labels", [label]) for label in repeated if may_be_items]
        # Repeated labels may classify rows that are each a type, as a genus does.
        may_classify = repeated and (may_be_items or len(labels) > 1) and len(numbers) == 1 and not self._chosen
        for column in (counts if counts and self.options["shape"] else numbers)[:_MOST_COLUMNS]:
            shapes += [("labelled", [label, column]) for label in labels]
            if may_classify or not labels:
                shapes.append(("counts", [column]))
            if column not in counts and self._chosen in ([], [column]):
                if self.repeats(column) and (names_items or self._repeat_like_labels(column)):
                    shapes.append(("labels", [column]))
                if len(self.used) == 1 and self._alternate([column]):
                    shapes.append(("spectrum", [column]))
        return shapes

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
        # Rows that are numbered, or named under an unfamiliar heading, may be single items.
        are_numbered = any(re.search(r"\d", self.cells.texts[self.codes[0, c]]) for c in self.used[:3] if c != column)
        may_be_items = are_numbered or (self.header is not None and len(self.used) > 1 and not self.headed("type"))
        one_is_common = repeats.max() > max(1, rows / 10) and (may_be_items or (2 * len(values) <= rows and rows > 3))
        repeat_much = one_is_common or (values[0] >= LARGE and len(values) <= 0.75 * rows and rows > 7)
        is_unbroken = len(values) > 2 and values[0] <= 1 and values[-1] - values[0] == len(values) - 1
        return bool(repeat_much and (commonest >= LARGE or (is_unbroken and commonest > 1 and rows >= 8)))

    def _read_counts(self, columns: list[int]) -> Found:
        first, *rest = self.values(columns[0]).tolist()
        if 1900 <= first <= 2100 and len(rest) > 1 and first > LARGE * max(rest):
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
