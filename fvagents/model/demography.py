"""Demographies in the Demes format (Gower et al. 2022), read by the `demes` library."""

import copy
import json
import math
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import Value
from fvagents.model import plain, structure
from fvagents.model.demes import MOST_INDIVIDUALS
from fvagents.model.structure import ALL_BIRTHS, CHANGE, NO_SOURCES, PULSE, REROUTE, RESIZE, SPARE, Structure

if TYPE_CHECKING:
    import demes
    import msprime

DemesSource: TypeAlias = "str | PathLike[str] | demes.Graph | Mapping[str, Any] | msprime.Demography"

MOST_BYTES = 2**24
MOST_GENERATIONS = 10**7
#: The key of a graph's metadata that has, by deme, the generations ago at which msprime samples it by default.
_SAMPLING_TIMES = "default_sampling_times"
# A `coarse` demography pools the generations in which a deme of at least this size changes by less than this share.
_LEAST_POOLED = 1000
_GRAIN = 0.04


@dataclass(frozen=True, eq=False)
class Demography(Value):
    """The sizes, migration, splits, admixture and pulses of a demes file, for `Population(demography=...)`.

    A size function is followed generation by generation. The file's content is kept, and its path is not.

    Args:
        source: The path of a demes file, a `demes.Graph`, the dictionary that a graph's `asdict` gives, an
            `msprime.Demography`, or one of stdpopsim's demographic models.
        ploidy: The number of agents for each of the file's individuals.
        start: Time 0, in generations before the file's present. By default it is the oldest change. What is older
            shapes the past of the default start.

    Example:
        >>> epochs = [{"start_size": 500, "end_time": 100}, {"start_size": 50}]
        >>> crash = fv.Demography({"time_units": "generations", "demes": [{"name": "A", "epochs": epochs}]})
        >>> pop = fv.Population(demography=crash, theta=1, rng=1).run()
        >>> pop.model.n, pop.n, pop.t
        (1000, 100, 0.1)
    """

    source: DemesSource
    ploidy: int = 2
    start: float | None = None

    def __post_init__(self) -> None:
        graph = copy.copy(_graph_of(self.source))
        # Neither equality nor a seed's path depends on the order in which a file lists its routes.
        graph.migrations = sorted(graph.migrations, key=lambda route: (route.dest, route.source, route.start_time))
        self._settle(source=_content_of(graph), ploidy=checks.whole("ploidy", self.ploidy, least=1, most=1000))
        self._settle(_graph=graph.in_generations())
        if self.start is not None:
            self._settle(start=checks.number("start, in generations ago,", self.start, least=self._last))
        for deme in graph.demes:
            if any(epoch.selfing_rate or epoch.cloning_rate for epoch in deme.epochs):
                raise InputError(f"deme {deme.name!r} has a selfing or cloning rate, which haploid agents cannot have")
        varying = sum(e.time_span for d in self.graph.demes for e in d.epochs if e.size_function != "constant")
        if varying > MOST_GENERATIONS:
            raise InputError(
                f"the demography's sizes vary over {varying:.3g} generations in all, and the limit is "
                f"{MOST_GENERATIONS:,}; use epochs of constant size"
            )
        if (least := self._structure.totals().min()) < 2:
            raise InputError(f"the demography falls to {least} individual, and a population needs at least 2")

    @property
    def graph(self) -> "demes.Graph":
        """The `demes.Graph`, with its times in generations."""
        return vars(self)["_graph"]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of all the demes that ever exist."""
        return tuple(deme.name for deme in self.graph.demes)

    @property
    def present(self) -> float:
        """The time at which the demography ends, in diffusion units."""
        return (self._zero - self._last) / self.n

    @cached_property
    def n(self) -> int:
        """The total size at time 0, before any change made then. A unit of time is this many generations."""
        alive = [(d, deme) for d, deme in enumerate(self.graph.demes) if deme.start_time > self._zero >= deme.end_time]
        resizes = [self._sizes_of(deme, d, is_coarse=False) for d, deme in alive]
        return sum(int(steps["value"][steps["time"] < -self._zero][-1]) for steps in resizes)

    @cached_property
    def _structure(self) -> Structure:
        return self._follow(is_coarse=False)

    @cached_property
    def _coarse(self) -> Structure:
        """As `_structure`, but that a slow change of size takes steps of 4%, each of which has the same drift."""
        return self._follow(is_coarse=True)

    def _lifetime(self, number: int) -> tuple[float, float]:
        """When a deme is founded and when it ends, in diffusion units. Either may be infinite."""
        deme = self.graph.demes[number]
        end = deme.end_time if deme.end_time > self._last else -math.inf
        return (self._zero - deme.start_time) / self.n, (self._zero - end) / self.n

    def _sampling_time(self, name: Any) -> float:
        """When a deme is sampled by default, in diffusion units: now, but for the ancient demes of msprime's models."""
        ago = self.graph.metadata.get(_SAMPLING_TIMES, {}).get(name, self._last)
        return (self._zero - checks.number(f"the sampling time of {name!r}", ago, least=self._last)) / self.n

    def __repr__(self) -> str:
        return f"Demography(<demes {', '.join(self.names)}>, ploidy={self.ploidy}, start={self.start})"

    def _key(self) -> tuple[Any, ...]:
        return Demography, json.dumps(self.source, sort_keys=True), self.ploidy, self.start

    @property
    def _last(self) -> float:
        return min(deme.end_time for deme in self.graph.demes)

    @cached_property
    def _zero(self) -> float:
        graph = self.graph
        spans: list[Any] = [*graph.migrations, *(epoch for deme in graph.demes for epoch in deme.epochs)]
        times = [t for span in spans for t in (span.start_time, span.end_time)] + [p.time for p in graph.pulses]
        return max(filter(math.isfinite, times)) if self.start is None else self.start

    def _follow(self, is_coarse: bool) -> Structure:
        """All of the demography as arrays, from the remotest past, in diffusion units."""
        graph = self.graph
        number = {name: i for i, name in enumerate(self.names)}
        rows: list[Mapping[int, float]] = [{}]

        def row_of(sources: list[str], weights: list[float]) -> int:
            rows.append({number[name]: weight for name, weight in zip(sources, weights, strict=True) if weight})
            return len(rows) - 1

        # Times are generations ago, negated, until the end.
        founded, resized, pulsed, ended, rerouted, spared = [], [], [], [], [], []
        for d, deme in enumerate(graph.demes):
            steps = self._sizes_of(deme, d, is_coarse)
            steps["row"][0] = row_of(deme.ancestors, deme.proportions) if deme.ancestors else NO_SOURCES
            founded.append(steps[:1])
            resized.append(steps[1:])
            has_heirs = any(deme.name in heir.ancestors and heir.start_time == deme.end_time for heir in graph.demes)
            spared.append(_spared_before_growth(steps, -deme.end_time if has_heirs else None))
            if deme.end_time > self._last:
                ended.append((-deme.end_time, RESIZE, d, 0, NO_SOURCES))
            inward = [route for route in graph.migrations if route.dest == deme.name]
            for t in {t for route in inward for t in (route.start_time, route.end_time)} - {self._last}:
                open_now = [route for route in inward if route.start_time >= t > route.end_time]
                row = row_of([route.source for route in open_now], [2 * self.n * route.rate for route in open_now])
                rerouted.append((-t, REROUTE, d, row, NO_SOURCES))
        for pulse in graph.pulses:
            pulsed.append((-pulse.time, PULSE, number[pulse.dest], 0, row_of(pulse.sources, pulse.proportions)))
        changes = structure.in_order(*founded, *resized, *map(structure.changes_of, (pulsed, ended, rerouted)), *spared)
        changes["time"] = (changes["time"] + self._zero) / self.n
        nothing = Structure(np.zeros(len(number), np.int64), np.zeros(len(number), np.int64), tuple(rows), changes)
        return nothing.after(int(np.isinf(changes["time"]).sum()))

    def _sizes_of(self, deme: "demes.Deme", number: int, is_coarse: bool) -> np.ndarray:
        """The deme's first size, and each change of it."""
        epochs = [_generations_of(epoch) for epoch in deme.epochs]
        if is_coarse:
            epochs = [_pooled(*epoch, _LEAST_POOLED / self.ploidy) for epoch in epochs]
        times, sizes = (np.concatenate(column) for column in zip(*epochs, strict=True))
        agents = np.floor(self.ploidy * sizes + 0.5)
        if not 1 <= agents.min() <= agents.max() <= MOST_INDIVIDUALS:
            size = sizes.min() if agents.min() < 1 else sizes.max()
            raise InputError(
                f"deme {deme.name!r} reaches the size {size:g}, and at ploidy {self.ploidy} a deme must have from 1 to "
                f"{MOST_INDIVIDUALS:,} members"
            )
        differs = np.diff(agents, prepend=0) != 0
        return _changes(-times[differs], RESIZE, number, agents[differs])


def _changes(times: np.ndarray, kind: int, deme: int, values: np.ndarray) -> np.ndarray:
    return np.rec.fromarrays(np.broadcast_arrays(times, kind, deme, values, NO_SOURCES), CHANGE)


def _spared_before_growth(steps: np.ndarray, handover: float | None) -> np.ndarray:
    """A growth is a round of births, so it takes the place of a share of those in the generation before it.

    So does the `handover`, the time at which a deme ends by founding others. It takes the place of them all.
    """
    old, new = steps["value"][:-1].astype(float), steps["value"][1:].astype(float)
    grows = new > old
    times = steps["time"][1:][grows]
    shares = 1 - (old * (old - 1))[grows] / (new * (new - 1))[grows]
    if handover is not None:
        times, shares = np.append(times, handover), np.append(shares, 1.0)
    # Whole numbers add up to 0 again when the last share ends.
    parts = np.rint(shares * ALL_BIRTHS)
    instants, places = np.unique(np.concatenate([times - 1, times]), return_inverse=True)
    rises = np.bincount(places, np.concatenate([parts, -parts]))
    return _changes(instants, SPARE, steps["deme"][0], rises.cumsum())


def _generations_of(epoch: "demes.Epoch") -> tuple[np.ndarray, np.ndarray]:
    """When each generation of the epoch starts, and the size in its middle."""
    if epoch.size_function == "constant":
        return np.array([epoch.start_time], float), np.array([epoch.start_size], float)
    whole = np.arange(math.ceil(epoch.start_time) - 1, math.floor(epoch.end_time), -1)
    edges = np.concatenate([[epoch.start_time], whole, [epoch.end_time]])
    part = (epoch.start_time - (edges[:-1] + edges[1:]) / 2) / epoch.time_span
    first, last = epoch.start_size, epoch.end_size
    if epoch.size_function == "linear":
        return edges[:-1], first + (last - first) * part
    return edges[:-1], first * (last / first) ** part


def _pooled(times: np.ndarray, sizes: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Runs of an epoch's generations, each with the harmonic mean of its sizes. The last stays as it is."""
    if len(times) < 3:
        return times, sizes
    level = np.floor(np.log(sizes[:-1]) / _GRAIN)
    firsts = np.flatnonzero((np.diff(level, prepend=np.inf) != 0) | (sizes[:-1] < least))
    spans = -np.diff(times)
    means = np.add.reduceat(spans, firsts) / np.add.reduceat(spans / sizes[:-1], firsts)
    return np.append(times[firsts], times[-1]), np.append(means, sizes[-1])


def _graph_of_msprime(demography: "msprime.Demography") -> "demes.Graph":
    try:
        with warnings.catch_warnings():
            # The library warns of pulses at one instant, whose order msprime has settled.
            warnings.filterwarnings("ignore", "Multiple pulses")
            graph = demography.to_demes()
    except (ValueError, KeyError, AssertionError, NotImplementedError) as error:
        raise InputError(f"msprime cannot write this demography as demes: {error!s:.400}") from None
    times = {deme.name: deme.default_sampling_time or 0 for deme in demography.populations}
    graph.metadata = {_SAMPLING_TIMES: {name: t for name, t in times.items() if t > graph[name].end_time}}
    return graph


def _graph_of(source: Any) -> "demes.Graph":
    import demes

    if isinstance(source, demes.Graph):
        return source
    # One of stdpopsim's models holds one of msprime's.
    inner = getattr(source, "model", source)
    if "msprime" in sys.modules and isinstance(inner, sys.modules["msprime"].Demography):
        return _graph_of_msprime(inner)
    if not isinstance(source, str | PathLike | Mapping):
        raise InputError(
            "a demography is the path of a demes file, a demes.Graph, an msprime.Demography or a demographic model "
            f"of stdpopsim; got {source!r:.200}"
        )
    what = "the demography" if isinstance(source, Mapping) else str(source)
    try:
        if isinstance(source, Mapping):
            return demes.loads(json.dumps(dict(source)), format="json")
        if (path := Path(source).expanduser()).stat().st_size > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES // 2**20} MiB")
        return demes.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the demes file {what:.200}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{what} is not UTF-8 text; save it as UTF-8") from None
    # The library and its YAML parser report a bad model by errors of many classes.
    except Exception as error:
        reason = "it must hold time_units and demes" if isinstance(error, AttributeError) else str(error)
        raise InputError(f"{what} is not a valid demes model: {' '.join(reason.split()):.400}") from None


def _content_of(graph: "demes.Graph") -> dict[str, Any]:
    """The graph as data that JSON can hold."""
    # To simplify migrations, the library tries every subset of the demes. So they are kept as it resolved them.
    isolated = copy.copy(graph)
    isolated.migrations = []
    content = {key: entry for key, entry in isolated.asdict_simplified().items() if key != "metadata"}
    if graph.migrations:
        content["migrations"] = graph.asdict()["migrations"]
    if graph.metadata.get(_SAMPLING_TIMES):
        content["metadata"] = {_SAMPLING_TIMES: graph.metadata[_SAMPLING_TIMES]}
    return json.loads(json.dumps(content, default=float), parse_constant=str)


def checked(demography: Any) -> Demography | None:
    return demography if demography is None or isinstance(demography, Demography) else Demography(demography)


def read(field: str, entry: Any, own: Any = None) -> Demography:
    """A path, the content of a demes file, or a table of `Demography`'s arguments."""
    if not isinstance(entry, dict) or "demes" in entry:
        return Demography(entry)
    return Demography(**plain.completed(field, "Demography", entry, plain.defaults_of(Demography)))


def write(demography: Demography | None) -> dict[str, Any] | None:
    return None if demography is None else json.loads(json.dumps(demography._made_with[1]))
