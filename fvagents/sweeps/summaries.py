"""A sweep's summaries: statistics over the runs of each point, at their ends or at each time."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

import numpy as np
import pandas as pd
import pyarrow as pa

from fvagents.sweeps.folder import SweepTable, ends_a_run, in_lots
from fvagents.sweeps.record import Record

# Over time, about this many values are held at once besides the table's own column.
_BLOCK_VALUES = 2**22

#: Rows of a column, and for each the line of the summary that it counts in.
Block = tuple[np.ndarray | slice, np.ndarray]


def _numbers(table: SweepTable, name: str, ends: bool = False) -> np.ndarray:
    parts = (chunk[name].cast(pa.float64(), safe=False).to_numpy() for chunk in table.chunks([name], ends=ends))
    return np.concatenate([np.empty(0), *parts])


def _endings(table: SweepTable) -> pd.Categorical:
    """The `stopped_by` of each run. It is "none" if a factory took the steps itself."""
    if "stopped_by" not in table.kinds:
        return pd.Categorical.from_codes(np.full(table.runs, -1), pd.Index([], str))
    texts = (chunk["stopped_by"].cast(pa.string()) for chunk in table.chunks(["stopped_by"], ends=True))
    return pd.api.types.union_categoricals([text.fill_null("none").dictionary_encode().to_pandas() for text in texts])


def at_the_end(table: SweepTable, names: list[str], levels: list[float], points: int) -> pd.DataFrame:
    """A row for each point, indexed by its place: the counts of runs, and the statistics of the named columns."""
    places = table.place_of_each_run()
    counts = {"runs": np.bincount(places, minlength=points)}
    endings = _endings(table)
    for ending in sorted(endings.categories):
        counts[f"stopped_by_{ending}"] = np.bincount(places[endings == ending], minlength=points)
    for name in names:
        counts |= _statistics(name, _numbers(table, name, ends=True), levels, points, [(slice(None), places)])
    return pd.DataFrame(counts)


def at_each_time(
    table: SweepTable, names: list[str], levels: list[float], setting: Callable[[int, str], float | None]
) -> pd.DataFrame:
    """A row for each point and time, indexed by the point's place. A run that has stopped keeps its last values.

    The times are those at which every run of the point either has a row or has stopped. `setting(place, name)` gives
    a point's `dt` or `until`, where that is known.
    """
    t = _numbers(table, "t")
    is_last = ends_a_run(_numbers(table, "replicate"), table.spans)
    run = is_last.cumsum() - is_last
    place = table.place_of_each_run()[run]
    runs = np.bincount(place[is_last])
    first_run = runs.cumsum() - runs
    # A moment is a point and a time. A run may have two rows at one moment, and then the later counts.
    moment = pd.Series(t).groupby([place, t]).ngroup().to_numpy()
    first_rows = np.unique(moment, return_index=True)[1]
    places = place[first_rows]
    recorded = np.bincount(moment[is_last | (t != np.roll(t, -1))])
    ending = np.bincount(moment[is_last], minlength=len(places))
    ended = ending.cumsum() - ending - first_run[places]
    stopped_early = moment[is_last][~_endings(table).isin(["until", "none"])]
    running = recorded - np.bincount(stopped_early, minlength=len(places))
    kept = np.flatnonzero(recorded + ended == runs[places])
    places = places[kept]
    times = t[first_rows[kept]]
    order = run * len(t) + moment

    def blocks() -> Iterator[Block]:
        """In each line, each run of the point counts with its latest row up to that moment."""
        for lines in in_lots(range(len(kept)), runs[places].item, _BLOCK_VALUES):
            sizes = runs[places[lines]]
            line = np.repeat(lines, sizes)
            counted = first_run[places[line]] + np.arange(len(line)) - np.repeat(sizes.cumsum() - sizes, sizes)
            yield order.searchsorted(counted * len(t) + kept[line], side="right") - 1, line

    # The last run of a point may stop within a step, and is then shown at that step's end like the others.
    for line in np.flatnonzero(running[kept] == 0):
        earlier = times[max(line - 2, places.searchsorted(places[line])) : line]
        dt = earlier[1] - earlier[0] if len(earlier) == 2 else setting(places[line], "dt")
        if len(earlier) and dt:
            end = min(earlier[-1] + dt, setting(places[line], "until") or math.inf)
            times[line] = max(times[line], float(f"{end:.12g}"))
    counts = {"t": times, "runs": runs[places], "running": running[kept]}
    for name in names:
        counts |= _statistics(name, _numbers(table, name), levels, len(kept), blocks())
    return pd.DataFrame(counts, index=places)


def add_generations(summary: pd.DataFrame, table: SweepTable, points: int) -> None:
    """Give a summary over time the column `generation`, if the runs' own column is the time in generations."""
    ends = at_the_end(table, ["t", "generation"], [], points).loc[summary.index]
    scale = ends["generation_mean"] / ends["t_mean"]
    if ((scale - scale.round()).abs() < 1e-9 * scale).all() and (scale > 1).all():
        summary.insert(1, "generation", (summary["t"].to_numpy() * scale.round().to_numpy()).round(8))


def endings_in(summary: pd.DataFrame) -> list[str]:
    counts = takewhile(lambda name: name.startswith("stopped_by_"), summary.loc[:, "failed":].columns[1:])
    return [name.removeprefix("stopped_by_") for name in counts]


def has_stop_rule(record: Record) -> bool:
    return "stop" in record["fixed"] or "stop" in record["swept"]


def cut_short_note(record: Record, summary: pd.DataFrame) -> str | None:
    """A sentence on the runs that reached `until` before they met their stop rule, if there are any."""
    if "stop" in summary.loc[:, :"runs"]:
        summary = summary[summary["stop"] != "none"]
    endings = [name for name in endings_in(summary) if summary[f"stopped_by_{name}"].any()]
    if "until" not in endings or (endings == ["until"] and not has_stop_rule(record)):
        return None
    rule = str(record["fixed"].get("stop", {}).get("is"))
    goal = "fixation" if "fixation" in endings or rule == "fixation" else "stopping"
    if goal == "stopping" and ({"reached", "out_of_reach"} & {*endings} or rule.startswith("Reaches(")):
        goal = "the frequency"
    return (
        f"{summary['stopped_by_until'].sum():,} of {summary['runs'].sum():,} runs reached until before {goal}. "
        f"The means include them, so t understates the time to {goal}."
    )


def _statistics(name: str, values: np.ndarray, levels: list[float], lines: int, blocks: Iterable[Block]) -> dict:
    found: dict[str, np.ndarray] = {}
    for chosen, line_of_row in blocks:
        grouped = pd.Series(values[chosen], copy=False).groupby(line_of_row)
        parts = {"mean": grouped.mean(), "se": grouped.sem()}
        parts |= {f"q{100 * level:g}": grouped.quantile(level) for level in levels}
        for part, by_line in (parts | {"count": grouped.count()}).items():
            column = found.setdefault(f"{name}_{part}", np.full(lines, 0 if part == "count" else np.nan))
            column[by_line.index] = by_line
    return found
