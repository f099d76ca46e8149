"""sweep.json: what a folder's sweep is, so that another is not mixed in and any run can be made again."""

import json
import math
import time
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fvagents._support import files
from fvagents._support.errors import InputError
from fvagents._support.files import SWEEP_RECORD
from fvagents.model import changes, plain
from fvagents.model.changes import At
from fvagents.model.description import read_setting, write_setting
from fvagents.storage import format_1, tables
from fvagents.storage.labels import UNREADABLE, WITH_OBJECTS, Content, digest, label_of, text_of
from fvagents.storage.mended_laws import LAWS, predates_mends
from fvagents.sweeps.batches import PointRuns, Task, run_task
from fvagents.sweeps.design import Design, is_data
from fvagents.sweeps.folder import ERRORS, RESULTS, TABLES, Span, SweepTable
from fvagents.sweeps.planning import Point, SweepPlan, SweepWarning, column_of, key_of, run_seed

SWEEP_FORMAT = 2

Record = dict[str, Any]

_ENTRIES = {"seed": int, "record": str, "swept": dict, "fixed": dict, "values": dict, "points": list, "versions": dict}
# How much of a folder is made again, to see whether a model is the one that made it.
_MOST_SPANS = 8
_MOST_RUNS_A_SPAN = 16
_SECONDS = 5.0


def read_record(folder: Path) -> Record:
    path = folder / SWEEP_RECORD
    if not path.is_file():
        raise InputError(f"{folder} is not a sweep's folder: it has no {SWEEP_RECORD}")
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut short or damaged ({error}); restore it, or use another folder") from None
    version = record.get("format") if isinstance(record, dict) else None
    files.refuse_newer_format(path, version, SWEEP_FORMAT)
    if version not in (1, SWEEP_FORMAT) or not all(isinstance(record.get(key), kind) for key, kind in _ENTRIES.items()):
        raise InputError(f"{path} is not the record of a sweep: it needs a format, {', '.join(_ENTRIES)}")
    return record


def new_record(plan: SweepPlan) -> tuple[Record, set[str]]:
    """The record of this sweep alone, and the modules that the user's code in it comes from."""
    design, points, replicates, seed = plan
    modules: set[str] = set()

    def checksums(value: Any) -> dict[str, str | None]:
        content = Content(value)
        modules.update(content.modules)
        return {"code": content.checksum if content.modules else None, "content": content.beyond_label}

    values: dict[str, dict[str, Any]] = {setting: {} for setting in points[0].labels}
    known: dict[tuple[str, int], dict[str, str | None]] = {}
    for point in points:
        for setting, label in point.labels.items():
            if (value := point.values[setting]) is label:
                continue
            if (setting, id(value)) not in known:
                known[setting, id(value)] = checksums(design.meaning_so_far(setting, value))
            found = known[setting, id(value)]
            if (entry := values[setting].get(name := text_of(label))) is None:
                meaning = digest(text_of(design.meaning_so_far(setting, value)))
                values[setting][name] = {"is": meaning, **found, "stored": _stored(value)}
            elif entry["content"] != found["content"]:
                # Listed points may give one label to several values, as to two lambdas.
                both = entry["content"], found["content"]
                joint = UNREADABLE if UNREADABLE in both else WITH_OBJECTS + digest(f"{both}{point.key}")
                entry |= {"content": joint, "stored": None}
    fixed = {key: {"is": label_of(value), **checksums(value)} for key, value in design.chosen().items()}
    record = {
        "format": SWEEP_FORMAT,
        "seed": seed,
        "record": "steps" if design.every_step else "last",
        "swept": {setting: column_of(setting) for setting in values},
        "fixed": fixed,
        "versions": files.library_versions(),
        "laws": LAWS,
        "scenario": design.written,
        "samples": design.of_samples,
        "stored": None if design.factory else _stored(design.settings),
        "values": values,
        "points": [{"values": point.labels, "replicates": replicates} for point in points],
    }
    return record, modules


class StoredSweep:
    """The sweep in a folder that holds results, against which a new plan is checked."""

    def __init__(self, folder: Path, record: Record, plan: SweepPlan, allow_changed_code: bool) -> None:
        self.folder = folder
        self.record = record
        self.plan = plan
        self.allow_changed_code = allow_changed_code
        self.tables = {name: SweepTable(folder, name) for name in TABLES}
        self.asked = {point.key: point for point in plan.points}

    def merged(self, new: Record) -> Record:
        """The record of both sweeps, if they differ only in their points and replicates."""
        earlier = self.record
        _renew_checksums(earlier)
        self._check_same("swept settings", sorted(earlier["swept"]), sorted(new["swept"]))
        for key in ("seed", "record"):
            self._check_same(key, earlier[key], new[key])
        for key in earlier["fixed"] | new["fixed"]:
            was, now = (record["fixed"].get(key, {"is": "its default"}) for record in (earlier, new))
            self._check_same(key, was["is"], now["is"])
            self._check_content(key, was, now, {})
        for setting, by_name in new["values"].items():
            for name, now in by_name.items():
                if was := earlier["values"][setting].get(name):
                    self._check_same(f"the checksum of the {setting} called {name}", was["is"], now["is"])
                    self._check_content(f"{setting} = {name}", was, now, {setting: name})
        points = {key_of(point["values"]): point for point in earlier["points"]}
        # A point at which every run failed, as after a mistyped number, is given up once it is no longer asked for.
        for place in self.tables[ERRORS].places - self.tables[RESULTS].places:
            if (key := key_of(earlier["points"][place]["values"])) not in self.asked:
                points[key] = points[key] | {"replicates": 0}
        for point in new["points"]:
            old = points.get(key := key_of(point["values"]), point)
            points[key] = old | {"replicates": max(old["replicates"], point["replicates"])}
        for note in files.version_notes(earlier["versions"]):
            warnings.warn(note, SweepWarning, stacklevel=5)
        values = {setting: earlier["values"][setting] | by_name for setting, by_name in new["values"].items()}
        # An earlier release may have been unable to store these settings.
        earlier["stored"] = earlier["stored"] or new["stored"]
        return earlier | {"format": SWEEP_FORMAT, "fixed": new["fixed"], "values": values, "points": [*points.values()]}

    def _check_same(self, what: str, was: Any, now: Any) -> None:
        if text_of(was) != text_of(now):
            raise InputError(
                f"{self.folder} holds another sweep, with {what} = {was} and not {now}; only points and replicates can "
                "be added to it. Use another folder, or remove this one"
            )

    def _check_content(self, what: str, was: dict[str, Any], now: dict[str, Any], labels: dict[str, str]) -> None:
        """Version 0.1.0 did not record the content of code and objects, so these are judged by their runs."""
        if "content" not in was:
            if self.allow_changed_code or not (was.get("code") or now.get("content")) or self._is_reproduced(labels):
                return
            fault = (
                f"may hold another sweep: it does not record what is inside {what}, and the model as given now does "
                "not make its runs again"
            )
        elif UNREADABLE in (was["content"], now.get("content")):
            fault = f"may hold another sweep: {what} has a part that cannot be compared, such as an open file or a lock"
        elif was["content"] == now.get("content"):
            return
        elif was.get("code") or now.get("code"):
            fault = (
                f"holds a sweep with other code in {what}: your function, something that it uses, or Python "
                f"(then {self.record['versions'].get('python')}) has changed"
            )
        else:
            fault = f"holds another sweep: something inside {what} has changed"
            # The inside of an object can also change with its library's version, which may be harmless.
            if self.record["versions"] == files.library_versions():
                raise InputError(f"{self.folder} {fault}. Use another folder, or remove this one")
        if not self.allow_changed_code:
            raise InputError(
                f"{self.folder} {fault}. Use another folder, or pass allow_changed_code=True "
                "if the finished runs are still right"
            )

    def under_present_laws(self, record: Record) -> Record:
        """The merged record of a sweep that is about to be extended. One whose law has been mended is refused."""
        if not predates_mends(record):
            return record
        advice = "Adding to them would mix two models. Use another folder; fv.read_sweep still opens this one"
        for place, replicate in {span.place: span.first for span in self.tables[RESULTS].spans}.items():
            key = key_of(labels := record["points"][place]["values"])
            values = self.asked[key].values if key in self.asked else stored_values(record, labels)
            seed = run_seed(record["seed"], key, replicate)
            if values is not None and (mended := self.plan.design.mended_at(values, seed)):
                raise InputError(f"{self.folder} holds runs whose law has since been mended: {mended}. {advice}")
        # What the user's code makes of a population shows only by running it.
        entries = [*record["fixed"].values(), *(x for by_name in record["values"].values() for x in by_name.values())]
        if any(entry.get("code") for entry in entries) and not self.allow_changed_code and not self._is_reproduced({}):
            raise InputError(
                f"{self.folder} holds runs of an earlier release, which your code no longer makes again, so their law "
                f"may have been mended; the changelog says whose was. {advice}. If they are right, pass "
                "allow_changed_code=True"
            )
        return record | {"laws": LAWS}

    def _is_reproduced(self, labels: dict[str, str]) -> bool:
        """Whether the plan gives the stored rows for some runs at the points with these labels."""
        points = {
            place: self._point_for(point["values"])
            for place, point in enumerate(self.record["points"])
            if all(text_of(point["values"][setting]) == name for setting, name in labels.items())
        }
        spans = [span for span in self.tables[RESULTS].spans if span.place in points]
        usable = [(span, point) for span in spans if (point := points[span.place])]
        deadline = time.monotonic() + _SECONDS
        for span, point in usable[:: max(1, len(usable) // _MOST_SPANS)]:
            runs = PointRuns(span.place, point, range(span.first, span.stop)[:_MOST_RUNS_A_SPAN])
            batch = run_task(self.plan.design, Task([runs], self.record["seed"], _SECONDS / 2))
            streams = {name: stream for name, stream in zip(TABLES, batch.streams, strict=True) if stream}
            if batch.failed or not all(_is_stored(streams[name], self.tables[name], span) for name in streams):
                return False
            if time.monotonic() > deadline:
                break
        return bool(usable) or not spans

    def _point_for(self, labels: dict[str, Any]) -> Point | None:
        """The plan's point with these labels. One that it lacks can be made if the labels that differ are values."""
        if point := self.asked.get(key_of(labels)):
            return point
        values = {key: labels[key] for key, by_name in self.record["values"].items() if not by_name}
        for point in self.plan.points:
            if all(point.labels[key] == labels[key] for key in labels if key not in values):
                return Point(point.values | values, labels, key_of(labels))
        return None


def _is_stored(stream: bytes, table: SweepTable, span: Span) -> bool:
    """Whether these rows begin the table's rows of the span's runs."""
    made = pa.ipc.open_stream(stream).read_all()
    own = [x for x in table.spans if (x.place, x.first) == (span.place, span.first)]
    if not own:
        return False
    stored = tables.to_frame(next(table.chunks((), own)).slice(0, len(made)))
    again = tables.to_frame(tables.conformed(made, tables.widest([table.kinds, tables.kinds_of(made.schema)])))
    return stored.shape == again.shape and all(map(_same, stored.to_numpy().flat, again.to_numpy().flat))


def _same(one: object, other: object) -> bool:
    if isinstance(one, float) and isinstance(other, float) and math.isclose(one, other, rel_tol=1e-12):
        return True
    return repr(one) == repr(other)


def _renew_checksums(record: Record) -> None:
    """Work out again those of the values that are stored whole, which so hold across libraries' versions."""
    design = stored_design(record)
    for key, value in design.chosen().items() if design else ():
        if key in record["fixed"]:
            record["fixed"][key]["content"] = Content(value).beyond_label
    design = design or Design({}, written=record["scenario"])
    # A factory gives its own meaning to the values.
    for setting, by_name in record["values"].items() if "factory" not in record["fixed"] else ():
        for entry in by_name.values():
            if entry["stored"]:
                entry["content"] = Content(design.meaning_so_far(setting, _rebuilt(entry["stored"]))).beyond_label


def stored_design(record: Record) -> Design | None:
    """The model, unless it has code of the user's."""
    stored = record["stored"]
    return stored and Design(_rebuilt(stored), written=record["scenario"], of_samples=record.get("samples", False))


def stored_values(record: Record, labels: dict[str, Any]) -> dict[str, Any] | None:
    """The values that a point's labels stand for, unless they have code of the user's."""
    forms = {
        setting: record["values"][setting].get(text_of(label), {"stored": {"data": label}})["stored"]
        for setting, label in labels.items()
    }
    return {setting: _rebuilt(form) for setting, form in forms.items()} if all(forms.values()) else None


def _stored(value: Any) -> dict[str, Any] | None:
    if is_data(value):
        return {"data": value}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        forms = {key: _stored(item) for key, item in value.items()}
        return {"table": forms} if all(forms.values()) else None
    if isinstance(value, At) or (isinstance(value, list | tuple) and {*map(type, value)} == {At}):
        entry = write_setting("changes", changes.listed(value))
        return None if plain.gaps(entry) else {"changes": entry, "as": type(value).__name__}
    # Packing keeps tuples and arrays as they are, but knows nothing of rules.
    if entries := [entry for entry in (plain.packed(value), plain.write(value)) if not plain.gaps(entry)]:
        return {"plain": entries[0]}
    if isinstance(value, dict):
        return _stored_by_parts("dict", [*value, *value.values()])
    if isinstance(value, range | pd.RangeIndex):
        return _stored_by_parts("range", [value.start, value.stop, value.step])
    if isinstance(value, pd.Series):
        index = value.index if isinstance(value.index, pd.RangeIndex) else value.index.tolist()
        return _stored_by_parts("series", [value.tolist(), index, value.name])
    return None


def _stored_by_parts(kind: str, parts: list[Any]) -> dict[str, Any] | None:
    """A container that cannot be stored whole, such as a mapping of tuples to rules."""
    forms = [_stored(part) for part in parts]
    return {"parts": forms, "as": kind} if all(forms) else None


def _rebuilt(form: dict[str, Any]) -> Any:
    if "table" in form:
        return {key: _rebuilt(item) for key, item in form["table"].items()}
    if "changes" in form:
        listed = read_setting("changes", form["changes"])
        return listed[0] if form["as"] == "At" else listed
    if "parts" in form:
        parts = [_rebuilt(part) for part in form["parts"]]
        if form["as"] == "dict":
            count = len(parts) // 2
            return dict(zip(parts[:count], parts[count:], strict=True))
        return range(*parts) if form["as"] == "range" else pd.Series(parts[0], parts[1], name=parts[2])
    if "data" in form:
        return form["data"]
    return plain.read("a stored setting", form["plain"] if "plain" in form else format_1.plain_rule(form["rule"]))
