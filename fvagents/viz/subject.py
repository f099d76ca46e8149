"""One view of a live population and of a stored run for the plots to read, with its types' paths and colours."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from itertools import chain
from os import PathLike
from typing import Any, Union

import numpy as np
import pandas as pd

import fvagents
from fvagents import collectors
from fvagents._support.errors import InputError
from fvagents.agents.population import Population, simulation_of
from fvagents.engines.control.simulation import GENEALOGIES
from fvagents.forces.mutation import Effects, Stepwise
from fvagents.genealogy.queries import Genealogy
from fvagents.measure import Measure, as_key
from fvagents.model import units
from fvagents.model.changes import ROUNDING, At
from fvagents.model.demes import number_of
from fvagents.model.description import Model
from fvagents.storage.runs import CHECKPOINT, Run, read_run
from fvagents.viz import style

MOST_TYPES = 60
MOST_TIMES = 1000
#: What a plot of one run takes.
Plottable = Union[Population, Run, str, PathLike[str], "Subject"]


class Paths:
    """The frequencies over time of the types that were ever commonest, and of those that are commonest at the end.

    Args:
        times: The times, in diffusion units.
        rows: For each time, the frequency of each type present.
        most: How many types to keep in `types`.
        order: A sort key for `types`. By default they are in the order in which they appeared.
    """

    def __init__(
        self, times: np.ndarray, rows: list[dict[Any, float]], most: int, order: Callable[[Any], Any] | None = None
    ) -> None:
        self.times = times
        self._number, self.every_type = pd.factorize(np.fromiter(chain.from_iterable(rows), object))
        self._frequency = np.fromiter(chain.from_iterable(row.values() for row in rows), float)
        self._row = np.repeat(np.arange(len(rows)), [*map(len, rows)])
        peaks = np.zeros(len(self.every_type))
        np.maximum.at(peaks, self._number, self._frequency)
        last = slice(-len(rows[-1]), None)
        commonest_now = self._number[last][np.argsort(-self._frequency[last], kind="stable")]
        peaks[commonest_now[: min(len(style.COLOURS), most // 2)]] = np.inf
        shown = sorted(np.argsort(-peaks, kind="stable")[:most].tolist())
        if order is not None:
            shown.sort(key=lambda number: order(self.every_type[number]))
        self.types = self.every_type[shown].tolist()
        self._place = np.full(len(self.every_type), -1)
        self._place[shown] = np.arange(len(shown))
        #: A row for each of `types`, and a column for each time.
        self.frequencies = self._sums(self._place, len(shown))

    def pooled(self, pool: np.ndarray, pools: int) -> np.ndarray:
        """The frequencies of the other types, summed by the pool that is given for each of `every_type`."""
        return self._sums(np.where(self._place < 0, pool, -1), pools)

    def _sums(self, group: np.ndarray, groups: int) -> np.ndarray:
        width = len(self.times)
        cells = (group[self._number] + 1) * width + self._row
        return np.bincount(cells, self._frequency, (groups + 1) * width).reshape(-1, width)[1:]


def _add_colours(colours: dict[Any, str], frequencies: dict[Any, float]) -> None:
    """Give each of these types that has no colour the one that is rarest among them. Ties go to each colour in turn."""
    shares = dict.fromkeys(style.COLOURS, 0.0)
    for x in sorted(frequencies, key=lambda x: x not in colours):
        if x not in colours:
            turn = len(colours) % len(style.COLOURS)
            colours[x] = min(style.COLOURS[turn:] + style.COLOURS[:turn], key=shares.__getitem__)
        shares[colours[x]] += frequencies[x]


class Subject:
    """The model and history of a population or a run, as they are now.

    Plots that share one share its work.
    """

    def __init__(self, source: Population | Run) -> None:
        self.source = source
        self._paths: dict[tuple[int, Hashable], Paths] = {}
        self.intervened = was_resized = False
        described: Any = source.scenario if isinstance(source, Run) else simulation_of(source)
        self.model: Model = described.model
        self.genealogy: str | None = described.genealogy
        if isinstance(source, Run):
            self.dt = self.model._time("dt", described.dt)
            self.seed = described.seed
            self.is_conditioned = described.surviving is not None
            self.columns: dict[str, list[Any]] = {name: column.tolist() for name, column in source.history.items()}
            collect = described.collect
            self._reporters = dict(zip(collect, collect, strict=True)) if isinstance(collect, list) else collect
        else:
            self.dt = source.dt
            self.seed = source.seed
            self.is_conditioned = bool(described.conditions)
            self.columns = source.datacollector.model_vars
            self._reporters = source.datacollector.model_reporters
            self.intervened = source._intervened
            was_resized = described.engine.was_resized
        self.times = np.array(self.columns["t"], float)
        #: Whether the number alive may differ from `model.n`.
        self.size_varies = self.model._size_varies or was_resized
        has_changed = was_resized or any(_upsets(change, self.times[-1]) for change in self.model.changes)
        #: Whether the history has the law of the model from its first row on.
        self.is_steady = not (self.is_conditioned or has_changed)
        last = self.columns.get("generation", [None])[-1]
        in_generations = last == units.generation_of(self.times[-1], self.model.scale)
        #: What turns a time into a place on an axis.
        self.pace: int = self.model.scale if in_generations else 1

    @property
    def time_label(self) -> str:
        return style.TIME if self.pace == 1 else style.GENERATIONS

    def moment(self, t: float | None = None) -> str:
        """A time in words, in the run's own unit. By default it is the last."""
        t = self.times[-1] if t is None else t
        if self.pace == 1:
            return f"t = {t:g}"
        generation = t * self.pace
        return f"generation {round(generation, 1):,.10g}" if abs(generation) >= 100 else f"generation {generation:.4g}"

    @classmethod
    def of(cls, source: Plottable) -> "Subject":
        if isinstance(source, str | PathLike):
            source = read_run(source)
        if isinstance(source, Run) and source.scenario.sample is not None:
            raise InputError(f"this plot needs a population, and {source.folder} holds samples; see viz.overview")
        if isinstance(source, Population | Run):
            return cls(source)
        if not isinstance(source, Subject):
            raise InputError(f"this plot needs a Population, a run from read_run or a run folder; got {source!r:.200}")
        return source

    @cached_property
    def measure(self) -> Measure:
        """The empirical measure at the last time."""
        return self.source.measure

    @property
    def has_few_types(self) -> bool:
        """Whether there can only be so few types that each has a colour, and their spectrum says nothing more."""
        model = self.model
        count = model.mutation._type_count
        if count is None and not (model.theta or model._alpha or any(change.theta for change in model.changes)):
            count = max(self.columns["k"])
        return count is not None and count <= len(style.COLOURS)

    def holds(self, file: str) -> bool:
        """Whether this file of a run is at hand, or else the population itself."""
        return isinstance(self.source, Population) or (self.source.folder / file).is_file()

    def population(self, plot: str, genealogy: str = "tree") -> Population:
        """The live population, or that in a run's checkpoint, if it keeps at least this much of its genealogy."""
        lacking: dict[str, Any] = {}
        if GENEALOGIES.index(self.genealogy) < GENEALOGIES.index(genealogy):
            lacking["genealogy"] = genealogy
        if not self.holds(CHECKPOINT):
            lacking["export"] = ["checkpoint"]
        if lacking:
            raise self.refusal(plot, **lacking)
        if isinstance(self.source, Population):
            return self.source
        return fvagents.load(self.source.folder / CHECKPOINT, mutation=self.model.mutation)

    def with_trait(self, trait: str) -> Population:
        """The population, whose agents must have this trait as one number."""
        if not isinstance(self.source, Population):
            raise InputError(f"a scenario's agents have no traits, so {self.source.folder} has no {trait!r:.200}")
        if self.source._traits[trait].ndim > 1:
            raise InputError(
                f"the trait {trait} is an array; keep the number that you want to plot in a Trait of its own"
            )
        return self.source

    def refusal(self, plot: str, **settings: Any) -> InputError:
        """An error that names the settings which would give this plot its data."""
        texts = [f"{key}={value!r}".replace("'", '"') for key, value in settings.items()]
        if isinstance(self.source, Population):
            return InputError(f"{plot} needs a population built with {', '.join(texts)}")
        options = " ".join(f"--set '{text}'" for text in texts)
        return InputError(f"{self.source.folder} lacks the data for {plot}; run it again with {options}")

    def collector_of(self, column: str) -> str | None:
        """The name of the ready collector that fills this column, if one does."""
        reporter = self._reporters.get(column)
        return next((name for name, ready in collectors.READY.items() if reporter in (name, ready)), None)

    def collected(self, collector: str) -> list[Any] | None:
        """The column that this ready collector filled, under whatever name."""
        return next((rows for name, rows in self.columns.items() if self.collector_of(name) == collector), None)

    def rows(self, most: int = MOST_TIMES) -> list[int]:
        """Evenly spaced rows of the history, with the first and the last."""
        return np.linspace(0, len(self.times) - 1, min(most, len(self.times))).round().astype(int).tolist()

    def paths(self, most: int = MOST_TYPES, deme: Hashable | None = None) -> Paths:
        """The frequencies over time of up to `most` types, in all demes or in one."""
        if (most, deme) not in self._paths:
            rows, frequencies = self.frequency_rows(deme)
            self._paths[most, deme] = Paths(self.times[rows], frequencies, most, self._order)
        return self._paths[most, deme]

    def frequency_rows(self, deme: Hashable | None) -> tuple[list[int], list[dict[Any, float]]]:
        """The rows of the history to draw, and their frequencies. For a deme, those in which it exists."""
        # Bound the work, however many types a row holds.
        rows = self.rows(int(np.clip(2e6 // max(self.columns["k"]), 100, MOST_TIMES)))
        if deme is None:
            if (column := self.collected("frequencies")) is None:
                raise self.refusal("a plot of type frequencies", collect=["frequencies"])
            return rows, [column[row] for row in rows]
        number_of(deme, self.model.demes, "the plot")
        column = self.frequencies_by_deme()
        within = {row: {x: share for (name, x), share in column[row].items() if name == deme} for row in rows}
        if not (rows := [row for row in rows if within[row]]):
            raise InputError(f"the deme {deme!r} exists at none of the times in the history")
        return rows, [within[row] for row in rows]

    def frequencies_by_deme(self) -> list[dict[tuple[Hashable, Any], float]]:
        if not self.model.demes:
            raise InputError("a plot of frequencies by deme needs demes, and this model has none")
        if (column := self.collected("frequencies_by_deme")) is None:
            raise self.refusal("a plot of frequencies by deme", collect=["frequencies_by_deme"])
        return column

    def colours(self, paths: Paths | None = None) -> dict[Any, str]:
        """The colours of the types in these paths; by default, of the commonest. The others are grey."""
        if self.model._diffuses:
            return {}
        if paths is None and self.collected("frequencies") is None:
            now = {x: count / self.measure.n for x, count in self.measure.to_dict().items()}
            paths = Paths(self.times[-1:], [now], len(style.COLOURS), self._order)
        paths = paths or self.paths()
        if self._order is not None and (self.model.mutation._type_count or 0) <= len(style.COLOURS):
            # So that a type has one colour in all runs of its model.
            return {x: style.COLOURS[self._order(x) % len(style.COLOURS)] for x in paths.types}
        colours = dict(self._lasting_colours)
        for peak in np.unique(paths.frequencies.argmax(axis=1)):
            shares = zip(paths.types, paths.frequencies[:, peak].tolist(), strict=True)
            _add_colours(colours, {x: share for x, share in shares if share})
        return {x: colours[x] for x in paths.types}

    @cached_property
    def _lasting_colours(self) -> dict[Any, str]:
        """A type is coloured when it first becomes common.

        Nothing later has a say, so it has that colour in every picture of the run, whichever others were drawn.
        """
        colours: dict[Any, str] = {}
        column = self.collected("frequencies") or []
        row = 0
        while row < len(column):
            shares = column[row]
            commonest = sorted(shares, key=shares.get, reverse=True)[:MOST_TYPES]
            least = shares[commonest[0]] / 20
            _add_colours(colours, {x: shares[x] for x in commonest if shares[x] > least or x in colours})
            # Bound the work, however long the history is and however many types a row holds.
            row += 1 + row // 500 + len(shares) // 1000
        return colours

    def key(self, types: Iterable[Any], colours: dict[Any, str]) -> list[tuple[str, str]]:
        """Colours and names for a legend; nothing if the types are many, or are mere random numbers."""
        named = [x for x in types if x in colours]
        if self.class_width:
            classes: dict[str, list[str]] = {}
            for x in named:
                classes.setdefault(colours[x], []).append(str(self._order(x)))
            return [(colour, style.name_of(", ".join(numbers), 12)) for colour, numbers in classes.items()]
        if len({colours[x] for x in named}) < len(named) or any(isinstance(x, float) for x in named):
            return []
        return [(colours[x], style.name_of(x)) for x in named]

    @cached_property
    def class_width(self) -> float:
        """What each mutation adds to a type, if the types so fall into classes as in Muller's ratchet; or else 0."""
        model = self.model
        effects = model.mutation
        is_set = self.intervened or model.initial is not None or any(x.introduce is not None for x in model.changes)
        if is_set or not (isinstance(effects, Effects) and isinstance(effects.s, float)):
            return 0.0
        s = -effects.s if effects.harmful else effects.s
        return math.log1p(s) if s > -1 else 0.0

    @cached_property
    def _order(self) -> Any:
        """What numbers the types, where they have an order of their own."""
        if self.model.mutation._type_count is not None:
            return {x: place for place, x in enumerate(listed_types(self.model))}.get
        if self.class_width:
            return lambda x: round(x / self.class_width)
        return int if isinstance(self.model.mutation, Stepwise) else None


class SampleSubject(Subject):
    """As much of a subject as drawing the tree of one replicate of `fv.sample` needs."""

    def __init__(self, genealogy: Genealogy) -> None:
        provenance = genealogy._provenance
        self.model = provenance.model
        self.seed = provenance.seed
        self.genealogy = "tree"
        self.dt = 1.0
        self.intervened = False
        self.columns = {}
        self.times = np.array([genealogy.t])
        self.measure = Measure(Counter(map(as_key, genealogy.types.tolist())))
        self._call = provenance.sample or {}
        in_generations = self.model.demography is not None or isinstance(self._call["until"], dict)
        self.pace = self.model.scale if in_generations else 1

    def moment(self, t: float | None = None) -> str:
        return f"{super().moment(t)}, replicate {self._call['replicate']}"


def listed_types(model: Model) -> list[Hashable]:
    """The types in their order, where the mutation model has finitely many."""
    return [*(model.mutation._names or range(model.mutation._type_count or 0))]


def _upsets(change: At, end: float) -> bool:
    """Whether a change has been made by the end, and is more than a mutant that the first row already shows."""
    is_in_first_row = change.t == 0 and change._given.keys() <= {"t", "introduce", "deme"}
    return isinstance(change.t, float) and change.t <= end * (1 + ROUNDING) and not is_in_first_row
