"""The tables of a sweep's folder.

Batches are appended to a journal as they come. Now and then the journal becomes one Parquet file in each table,
and is removed. Doing that twice gives the same files, so a kill at any moment loses and doubles nothing.
"""

import json
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fvagents._support.errors import InputError
from fvagents._support.files import UNFINISHED, write_whole
from fvagents.storage import tables

RESULTS, AGENTS, ERRORS = "results", "agents", "errors"
# Results come last: a run counts as done once it is among them.
TABLES = (ERRORS, AGENTS, RESULTS)

_HEAD = struct.Struct("<IQQQ")  # a batch's checksum, and the sizes of its streams
_GROUP_BYTES = 2**21
_MOST_JOURNAL_BYTES = 2**30
_CHUNK_ROWS = 2**15
_FIRST_WAIT = 1.0
_SYNC_SECONDS = 10.0
_IF_DAMAGED = ". Move it out of the folder and run the sweep again, which makes its runs anew"


class Span(NamedTuple):
    """The rows of some consecutive replicates of one point."""

    place: int
    first: int
    stop: int
    rows: int
    part: Path
    offset: int


def with_spans(table: Any, spans: list[list[int]]) -> Any:
    """The table, saying which runs it holds: for each span in turn its point, first and stop replicate, and rows."""
    return table.replace_schema_metadata({"spans": json.dumps(spans, separators=(",", ":"))})


def _spans_in(schema: Any) -> list[list[int]]:
    return json.loads(schema.metadata[b"spans"])


def _parts(folder: Path, name: str) -> list[Path]:
    return sorted((folder / name).glob(f"part-{'[0-9]' * 6}.parquet"))


def in_lots(items: Iterable[Any], size_of: Callable[[Any], int], enough: int) -> Iterator[list[Any]]:
    """The items in order, in lists that end as soon as their sizes add up to `enough`."""
    lot = []
    size = 0
    for item in items:
        lot.append(item)
        size += size_of(item)
        if size >= enough:
            yield lot
            lot = []
            size = 0
    if lot:
        yield lot


class SweepTable:
    """One table of a folder, as it stands now. Its rows count in order of point and replicate."""

    def __init__(self, folder: Path, name: str) -> None:
        self.spans: list[Span] = []
        self.schemas: dict[Path, Any] = {}
        self.kinds: tables.Kinds = {}
        for part in _parts(folder, name):
            if name == AGENTS and not (folder / RESULTS / part.name).exists():
                continue
            with tables.opened(part, _IF_DAMAGED) as file:
                self.schemas[part] = file.schema_arrow
                offset = 0
                for place, first, stop, rows in _spans_in(file.schema_arrow):
                    self.spans.append(Span(place, first, stop, rows, part, offset))
                    offset += rows
                self.kinds = tables.widest([self.kinds, tables.kinds_of(file.schema_arrow)])
        self.spans.sort()
        self.places = {span.place for span in self.spans}
        self.runs = sum(span.stop - span.first for span in self.spans)
        self.rows = sum(span.rows for span in self.spans)

    def place_of_each_run(self) -> np.ndarray:
        places = np.array([span.place for span in self.spans], np.int32)
        return places.repeat([span.stop - span.first for span in self.spans])

    def chunks(self, names: Iterable[str] = (), spans: list[Span] | None = None, ends: bool = False) -> Iterator[Any]:
        """The named columns and `replicate`, or else all, for some runs at a time. With `ends`, each run's last row."""
        kinds = {name: self.kinds.get(name, "null") for name in ("replicate", *names)} if names else self.kinds

        @lru_cache(4)
        def group_starts(part: Path) -> np.ndarray:
            if part.exists():
                with tables.opened(part, _IF_DAMAGED) as file:
                    if file.schema_arrow.metadata[b"spans"] == self.schemas[part].metadata[b"spans"]:
                        sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
                        return np.cumsum([0, *sizes])
            raise InputError(f"{part} has changed since this sweep was opened; open it again with read_sweep")

        @lru_cache(4)
        def group(part: Path, number: int) -> Any:
            wanted = [name for name in self.schemas[part].names if name in kinds]
            with tables.opened(part, _IF_DAMAGED) as file:
                return tables.conformed(file.read_row_group(number, wanted, use_threads=False), kinds)

        for lot in in_lots(spans or self.spans, attrgetter("rows"), _CHUNK_ROWS):
            pieces = []
            unread = 0
            for span, following in zip_longest(lot, lot[1:]):
                unread += span.rows
                end = span.offset + span.rows
                # Spans that lie side by side in a file are read as one, since a sweep of many points has very many.
                while unread and not (following and following.part is span.part and following.offset == end):
                    starts = group_starts(span.part)
                    number = int(starts.searchsorted(end - unread, side="right")) - 1
                    pieces.append(group(span.part, number).slice(end - unread - starts[number], unread))
                    unread -= len(pieces[-1])
            chunk = pa.concat_tables(pieces).combine_chunks()
            yield chunk.filter(ends_a_run(chunk["replicate"], lot)) if ends and self.rows > self.runs else chunk


def ends_a_run(replicates: Any, spans: list[Span]) -> np.ndarray:
    """For each row of these spans, whether it is the last of its run."""
    is_last = np.diff(replicates, append=-1) != 0
    is_last[np.cumsum([span.rows for span in spans], dtype=int) - 1] = True
    return is_last


class Writer:
    """Adds batches to a folder whose lock is held. `kinds` are those of the swept columns."""

    def __init__(self, folder: Path, kinds: tables.Kinds, check_still_held: Callable[[], None]) -> None:
        self._folder = folder
        self._kinds = kinds
        self._check_still_held = check_still_held
        self._started = self._synced = time.monotonic()
        self._due = self._started + _FIRST_WAIT
        self._number = 1 + max((int(part.stem[5:]) for name in TABLES for part in _parts(folder, name)), default=0)
        (folder / RESULTS).mkdir(exist_ok=True)

    def add(self, streams: list[bytes]) -> None:
        self._check_still_held()
        body = b"".join(streams)
        now = time.monotonic()
        try:
            with (self._folder / f".journal-{self._number:06}").open("ab") as file:
                file.write(_HEAD.pack(zlib.crc32(body), *map(len, streams)) + body)
                size = file.tell()
                if now > self._synced + _SYNC_SECONDS:
                    file.flush()
                    os.fsync(file.fileno())
                    self._synced = now
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._folder)) from error
        if now >= self._due or size > _MOST_JOURNAL_BYTES:
            self.publish()
            # Ever longer waits keep the files few, however long the sweep.
            self._due = now + 2 * (now - self._started)

    def publish(self) -> None:
        self._check_still_held()
        for name in journal_names(self._folder):
            _publish(self._folder / name, self._kinds)
        self._number += 1


def journal_names(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob(".journal-*"))


def recover(folder: Path) -> None:
    """Finish what a killed sweep left half done."""
    for pattern in (f".sweep.json.*{UNFINISHED}", *(f"{name}/.part-*{UNFINISHED}" for name in TABLES)):
        for leftover in folder.glob(pattern):
            leftover.unlink()
    for name in journal_names(folder):
        _publish(folder / name, {})


def forget_unfinished_runs(folder: Path) -> None:
    """Remove the errors of runs that will be tried again, and the agents of results that were moved away."""
    orphans = [part for part in _parts(folder, AGENTS) if not (folder / RESULTS / part.name).exists()]
    for part in [*_parts(folder, ERRORS), *orphans]:
        part.unlink()


def _journalled(journal: Path, name: str) -> Iterator[Any]:
    """One table's part of each batch, up to the first that was cut short."""
    index = TABLES.index(name)
    left = journal.stat().st_size
    with journal.open("rb") as file:
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            checksum, *sizes = _HEAD.unpack(head)
            left -= _HEAD.size + sum(sizes)
            if left < 0 or zlib.crc32(body := file.read(sum(sizes))) != checksum:
                return
            if sizes[index]:
                yield pa.ipc.open_stream(pa.py_buffer(body).slice(sum(sizes[:index]), sizes[index])).read_all()


def _publish(journal: Path, swept: tables.Kinds) -> None:
    for name in TABLES:
        kinds = swept
        spans = []
        for batch in _journalled(journal, name):
            kinds = tables.widest([kinds, tables.kinds_of(batch.schema)])
            spans += _spans_in(batch.schema)
        if spans:
            earlier = SweepTable(journal.parent, name)
            kinds = tables.widest([earlier.kinds, kinds])
            # Readers cast all files to the first one's schema, so the files are widened in order.
            for part, schema in earlier.schemas.items():
                if tables.kinds_of(schema) != kinds:
                    _write(part, _row_groups(part), kinds, _spans_in(schema))
            (journal.parent / name).mkdir(exist_ok=True)
            part = journal.parent / name / f"part-{journal.name.rpartition('-')[2]}.parquet"
            _write(part, _journalled(journal, name), kinds, spans)
    journal.unlink()


def _row_groups(part: Path) -> Iterator[Any]:
    with tables.opened(part, _IF_DAMAGED) as file:
        for number in range(file.num_row_groups):
            yield file.read_row_group(number, use_threads=False)


def _write(part: Path, batches: Iterable[Any], kinds: tables.Kinds, spans: list[list[int]]) -> None:
    schema = with_spans(tables.schema_of(kinds).empty_table(), spans).schema
    with (
        write_whole(part) as temporary,
        temporary.open("wb") as file,
        pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        for lot in in_lots(batches, attrgetter("nbytes"), _GROUP_BYTES):
            writer.write_table(pa.concat_tables(tables.conformed(table, kinds) for table in lot))
