"""The Python side of sampling after a selective sweep: the checks, the demes as tables, room, and the allele's path."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.engines.backward import segments
from fvagents.engines.backward.segments import LACKS_TABLE_ROOM, Descent, Segments
from fvagents.engines.samples import allele_path, hitchhiking, sweep_tries, takes
from fvagents.engines.samples.sampler import Rows, Sampler
from fvagents.forces.mutation import InfiniteAlleles
from fvagents.model import structure as ops
from fvagents.model.demes import number_of
from fvagents.model.description import Model
from fvagents.model.selective_sweep import BLOCK, SelectiveSweep
from fvagents.model.structure import Structure
from fvagents.policies.moran import Moran
from fvagents.state.record import NOBODY

MOST_DEMES = 256
#: The work after which a replicate's condition is given up, which takes a few seconds.
MOST_WORK = 4 * 10**8
_MOST_ENTRIES = 2**23
#: The drift that laying a neutral phase back gets wrong may be this share of the whole phase's, at worst.
_MOST_ERROR = 0.01
#: After a deeper fall in size, its weights would refuse too many paths.
_MOST_FALL = 30
#: A spine that is less likely to stay in its deme costs more than it saves.
_LEAST_STAYING = 0.1
#: How far a path's end may be from the time given, as a share of the mean time under selection.
_WINDOW = 0.006


def obstacle(model: Model, surviving: Any) -> str | None:
    """What keeps this model from being only a history of demes, in which a sweep can be placed."""
    changed = {name for change in model.changes for name in change._given}
    given = {
        "theta": model.theta or "theta" in changed,
        "selection": model.selection is not None or "selection" in changed,
        "initial": model.initial is not None,
        "mutation": model.mutation != InfiniteAlleles(),
        "recombination": model.recombination is not None,
        "policy": type(model.policy) is not Moran,
        "introduce": "introduce" in changed,
        "surviving": surviving is not None,
    }
    if names := [name for name, is_given in given.items() if is_given]:
        return f"a SelectiveSweep says all that happens at the selected site, so leave out {' and '.join(names)}"
    if len(model.demes) > MOST_DEMES:
        return f"a SelectiveSweep takes at most {MOST_DEMES} demes, and this model has {len(model.demes):,}"
    return None


class Trajectory(NamedTuple):
    """The entries of a log that changed a frequency, from the origin on."""

    time: np.ndarray
    deme: np.ndarray
    frequency: np.ndarray
    #: By deme, whether it exists at the origin.
    exists: np.ndarray
    names: tuple[Hashable, ...]

    def table(self) -> pd.DataFrame:
        """What `Genealogy.trajectory` describes."""
        times = np.unique(np.append(self.time, 0.0))
        checks.fits_in_memory("the trajectory", 16 * len(times) * len(self.exists), "use fewer demes")
        columns = np.empty((len(times), len(self.exists)))
        for deme, exists in enumerate(self.exists):
            frequencies = np.append(0.0 if exists else np.nan, self.frequency[self.deme == deme])
            columns[:, deme] = frequencies[self.time[self.deme == deme].searchsorted(times, "right")]
        names = pd.Index(self.names or ["frequency"], tupleize_cols=False)
        # The frequencies are products with 1/N, so one that is whole may be a rounding short of it.
        return pd.DataFrame(columns.round(15), pd.Index(np.abs(times), name="generations_ago"), names)


class SweepSampler(Sampler):
    """Draws the allele's path, and then the ancestry. Without a sweep that is the coalescent with recombination."""

    def __str__(self) -> str:
        model = self.model
        demes = f" in {len(model.demes):,} demes" if len(model.demes) > 1 else ""
        return f"n = {model.n:,}{demes}, with a selective sweep" if self.sweep else str(model)

    def _history(self, end: float) -> Structure:
        if reason := obstacle(self.model, self.surviving):
            raise InputError(reason)
        segments.check(self.model, self.genome)
        demography = None if self.model.changes else self.model.demography
        return super()._history(end) if demography is None else demography._coarse

    def _prepare(self, draws: list[takes.Draw], structure: Structure, end: float) -> None:
        self._path = allele_path.AllelePath()
        self._lines = hitchhiking.Ancestors()
        self._tries = sweep_tries.Tries()
        self._install_demes(structure)
        self._install_samples(draws)
        if self.genome is not None:
            self._segments = Segments(self.genome, self._ages())
            self._lines.segments = self._segments.address
        if self.sweep is not None:
            self._install_sweep(self.sweep)
        self._widen_log()
        self._widen_slots(1 << (self.job.size + 8).bit_length())

    def _generations(self, t: Any) -> Any:
        """A time of the model, in generations since the latest sample."""
        return (t - self.job.latest_time) * self.model.scale

    def _install_demes(self, structure: Structure) -> None:
        p, scale = self._path, self.model.scale
        changes = structure.changes[: structure.made_before(math.nextafter(self.job.latest_time, math.inf))]
        p.demes = count = len(structure.sizes)
        p.change_count = len(changes)
        checks.fits_in_memory("the demes' history", 64 * count * len(changes), "use fewer demes or changes")
        padded = np.append(changes, np.zeros(1, ops.CHANGE))
        p.change_time = self._generations(padded["time"])
        p.change_kind, p.change_deme = padded["kind"].copy(), padded["deme"].copy()

        def table(kind: int, first: Any) -> np.ndarray:
            latest = np.zeros((len(changes) + 1, count), np.int64)
            made = np.flatnonzero(changes["kind"] == kind)
            latest[made + 1, changes["deme"][made]] = made + 1
            np.maximum.accumulate(latest, out=latest)
            return np.where(latest > 0, padded["value"][latest - 1], first)

        # A route is a row of sources as one deme sees it.
        rows = np.append(table(ops.REROUTE, structure.routes) * count + np.arange(count), padded["row"] * count)
        known, routes = np.unique(rows, return_inverse=True)
        chances = np.zeros((len(known), count))
        for route, (row, deme) in enumerate(zip(*np.divmod(known, count), strict=True)):
            for source, weight in structure.rows[row].items():
                if source == ops.ANY_OTHER:
                    chances[route, np.arange(count) != deme] += weight / (count - 1)
                else:
                    chances[route, source] += weight
        p.route_table, p.change_route = np.split(routes.astype(np.int32), [-len(padded)])
        migrations = np.unique(p.route_table)
        chances[migrations] /= 2 * scale
        p.route_chances = chances.ravel()
        p.route_total = chances.sum(axis=1)
        p.has_migration = bool(p.route_total[migrations].any())
        p.size_table = table(ops.RESIZE, structure.sizes).ravel().astype(float)
        spared = table(ops.SPARE, structure.spared).ravel() / ops.ALL_BIRTHS
        p.births_table = np.maximum(1 - 2 * p.route_total[p.route_table] - spared, 0)

        p.size, p.gain, p.own_gain = np.zeros((3, 2 * count))
        p.total, p.inverse, p.frequency, p.births, p.inflow, p.goal = np.zeros((6, count))
        p.due, p.span, p.step_end, p.advantage_alone, p.advantage_paired = np.zeros((5, count))
        p.route = np.zeros(count, np.int32)
        p.is_stepping, p.is_upstream = np.zeros((2, count), np.int8)
        p.log_time, p.log_before, p.log_frequency, p.log_pace = np.zeros((4, 1))
        p.log_kind, p.log_class, p.log_source = (np.zeros(1, kind) for kind in (np.int8, np.int32, np.int64))
        p.move_time, p.move_change, p.move_deme = np.full(1, np.inf), np.full(1, NOBODY), np.zeros(1, np.int32)

    def _install_samples(self, draws: list[takes.Draw]) -> None:
        a = self._lines
        job = self.job
        classes = 2 * self._path.demes
        deme_of = np.empty(job.size, np.int32)
        for draw in draws:
            deme_of[draw.columns] = hitchhiking.POOLED if len(draw.demes) > 1 else draw.demes[0]
        a.sample_column = (-self.times).argsort(kind="stable").astype(np.int32)
        a.sample_time = np.append(self._generations(self.times[a.sample_column]), -np.inf)
        a.sample_deme, a.scale = deme_of[a.sample_column], self.model.scale
        a.k, a.taken = np.zeros((2, classes), np.int64)
        a.merging, a.leaving = np.zeros((2, classes))
        a.class_of, a.place_of, a.free_slots = np.zeros((3, 1), np.int32)
        a.low, a.high = np.zeros((2, 1), np.int64)
        self._path.few = allele_path.FEW
        # An earlier sample sees the path between the ends of a step, so the steps are kept short.
        self._path.stride = allele_path.LONGEST_STRIDE / (4 if a.sample_time[job.size - 1] else 1)

    def _install_sweep(self, sweep: SelectiveSweep) -> None:
        p, q, model = self._path, self._tries, self.model
        if sweep.deme is None and len(model.demes) > 1:
            raise InputError(
                f"say in which deme the sweep's allele arises, as in deme={model._deme_names[-1]!r}; "
                f"the demes are {', '.join(map(repr, model.demes)):.200}"
            )
        origin = 0 if sweep.deme is None else number_of(sweep.deme, model.demes, "the sweep's deme")
        end = origin if sweep.end_deme is None else number_of(sweep.end_deme, model.demes, "the sweep's end_deme")
        for name in sweep.s if isinstance(sweep.s, Mapping) else ():
            number_of(name, model.demes, "the sweep's s")
        self._sweep = sweep
        p.origin_deme, p.end_deme = origin, end
        q.has_sweep, self.job.patience = True, MOST_WORK
        q.founded, q.abandoned = self._lifetime(origin)
        is_pulsed = (p.change_deme[p.change_kind == ops.PULSE] == origin).any()
        is_isolated = not is_pulsed and not p.route_total[p.route_table[origin :: p.demes]].any()
        q.may_guide = is_isolated and origin == end and q.abandoned > 0
        q.least_standing = self._least_standing() if q.may_guide and p.demes == 1 else np.inf
        q.least_staying = _LEAST_STAYING
        q.window_share = _WINDOW
        self._block: tuple[int, dict[str, np.ndarray]] | None = None
        self.numbers(0, 1)

    def _least_standing(self) -> float:
        """The `start_frequency` above which the neutral phase may be laid back.

        The phase's drift is about that frequency, and is wrong by the difference of two first copies' frequencies.
        """
        q, sizes = self._tries, self._path.size_table
        if sizes.min() < self.job.size:
            return np.inf
        q.peaks = np.maximum.accumulate(sizes)
        q.deepest_fall = (q.peaks / sizes).max()
        # Each change by `At` adds drift of its own.
        error = np.abs(np.diff(1 / sizes)).sum() if self.model.changes else np.ptp(1 / sizes)
        return error / _MOST_ERROR if q.deepest_fall <= _MOST_FALL else np.inf

    def _lifetime(self, deme: int) -> tuple[float, float]:
        p = self._path
        rows = np.flatnonzero(p.size_table[deme :: p.demes])
        edges = np.concatenate([[-np.inf], p.change_time[:-1], [np.inf]])
        return (edges[rows[0]], edges[rows[-1] + 1]) if len(rows) else (np.inf, np.inf)

    # The numbers of each replicate

    def numbers(self, first: int, count: int) -> dict[str, np.ndarray]:
        """The sweep's numbers for so many replicates from the first on, checked against the demes."""
        parts = []
        for block in range(first // BLOCK, (first + count - 1) // BLOCK + 1):
            if self._block is None or (self._block[0] != block and self._sweep._drawn):
                numbers = self._sweep._draw(self.seed, block)
                self._check_times(numbers)
                self._block = block, numbers
            parts.append(self._block[1])
        return {name: np.concatenate([x[name] for x in parts])[first % BLOCK :][:count] for name in parts[0]}

    def _check_times(self, numbers: dict[str, np.ndarray]) -> None:
        p, q = self._path, self._tries
        if "began_ago" in numbers:
            for ago in (numbers["began_ago"].max(), numbers["began_ago"].min()):
                if not q.founded <= -ago < q.abandoned:
                    self._refuse_deme(p.origin_deme, f"began_ago = {ago:,.7g}")
            if self._sweep.end_deme is not None and not p.size_table[p.change_count * p.demes + p.end_deme]:
                self._refuse_deme(p.end_deme, "the sample")
            return
        founded, abandoned = self._lifetime(p.end_deme)
        for ago in (numbers["ended_ago"].max(), numbers["ended_ago"].min()):
            if not max(founded, q.founded) < -ago <= abandoned:
                self._refuse_deme(p.origin_deme if -ago <= q.founded else p.end_deme, f"ended_ago = {ago:,.7g}")

    def _refuse_deme(self, deme: int, when: str) -> None:
        founded, abandoned = self._lifetime(deme)
        life = f" from {-founded:,.10g} generations ago" if founded > -np.inf else ""
        life += f" until {abs(abandoned):,.10g} generations ago" if abandoned < np.inf else ""
        raise InputError(
            f"the sweep's deme {self.model._deme_names[deme]!r} does not exist at {when}; it lives"
            f"{life if founded < np.inf else ' only after the sample'}. Give a time within that, or another deme. "
            "An allele that arises in one deme and ends in another takes both deme and end_deme"
        )

    def _install_numbers(self, numbers: dict[str, np.ndarray], count: int) -> None:
        names = self.model._deme_names or [None]
        unset = np.full(count, np.nan)
        # A set end_frequency is the low end of its range.
        given = {"end_frequency_low": numbers.get("end_frequency", unset)} | numbers
        columns = [given.get(name, unset) for name in sweep_tries.NUMBERS]
        s = np.column_stack([numbers.get("s", numbers.get(f"s_{name}", np.zeros(count))) for name in names])
        # Beside a partner without the allele, and beside a carrier, as `Fitness` compares genotypes.
        heterozygote = 1 + numbers["h"][:, None] * s
        own, other = np.hstack([heterozygote, 1 + s]), np.hstack([np.ones_like(s), heterozygote])
        self._tries.numbers = np.column_stack([*columns, (own - other) / np.maximum(own, other)]).ravel()

    # Drawing

    def rows(self, first: int, count: int, report: Callable[[int], None] | None = None) -> Rows:
        q = self._tries
        checks.fits_in_memory(f"{count:,} samples", count * (200 + 64 * self._path.demes), "draw fewer at a time")
        q.ages, q.frequencies = np.empty((2, count))
        if self.sweep is None:
            return super().rows(first, count, report)
        numbers = self.numbers(first, count)
        self._install_numbers(numbers, count)
        facts = {name: numbers[name] for name in self.sweep._drawn} | {"age": q.ages, "frequency": q.frequencies}
        return super().rows(first, count, report)._replace(of_sweep=facts)

    def _draw(self, count: int) -> None:
        sweep_tries.draw(self._path.address, self._lines.address, self._tries.address, self.job.address, count)
        # The condition has been met, so a long search is now more likely bad luck.
        self.job.patience = 4 * MOST_WORK

    def _serve(self, reason: int) -> None:
        if reason == sweep_tries.GIVES_UP:
            raise InputError(self._why_given_up(is_stalled=False))
        if reason == allele_path.LACKS_LOG_ROOM:
            self._widen_log()
        elif reason == hitchhiking.LACKS_SLOTS:
            self._widen_slots(2 * self._lines.line_room)
        elif reason == LACKS_TABLE_ROOM:
            self._segments.widen()

    def descent(self, replicate: int) -> Descent:
        return self._segments.descent()

    def trajectory(self) -> Trajectory:
        """The allele's path in the replicate that was drawn last."""
        p, q = self._path, self._tries
        entries = np.flatnonzero(p.log_kind[: q.sweep_entries] <= allele_path.DEATHS)
        exists = p.size_table[q.origin_row * p.demes :][: p.demes] > 0
        columns = p.log_time[entries], p.log_class[entries] >> 1, p.log_frequency[entries]
        return Trajectory(*columns, exists, self.model._deme_names)

    def _why_given_up(self, is_stalled: bool) -> str:
        q, job = self._tries, self.job
        replicate = job.first + job.row
        numbers = {name: x.item() for name, x in self.numbers(replicate, 1).items()}
        unused = [name for name in ("start_frequency", "mutation") if not numbers[name]]
        given = ", ".join(f"{name} = {x:g}" for name, x in numbers.items() if name not in unused)
        sweep = f"the sweep{f' of replicate {replicate}' if self._sweep._drawn else ''} ({given})"
        if is_stalled and q.method == sweep_tries.AGE_IS_GIVEN:
            return f"the path of {sweep} has over {_MOST_ENTRIES:,} steps; give a smaller began_ago, or fewer demes"
        if is_stalled:
            return (
                f"{sweep} was still at a frequency of {self._path.frequency[self._path.end_deme]:.3g} after "
                f"{self._path.now - q.origin:,.0f} generations, so dominance or migration all but forbids its end; "
                "give a lower end_frequency, or began_ago in place of ended_ago"
            )
        if q.longest > q.most_age:
            return (
                f"{sweep} has no definite age, since an allele of any age can wait in the demes until then; "
                "give began_ago in place of ended_ago"
            )
        if q.method == sweep_tries.MATCHING and not q.has_been_early and q.founded > -np.inf:
            return (
                f"{sweep} does not fit into the life of its deme, which is founded {-q.founded:,.10g} generations ago: "
                f"the quickest of {job.tries:,} tries took {q.shortest:,.0f} generations. Give a larger s or a "
                "lower end_frequency, or let the allele arise in an older deme and name this one as end_deme"
            )
        remedy = "another began_ago or a wider" if q.method == sweep_tries.AGE_IS_GIVEN else "a lower"
        return (
            f"{sweep} did not end as asked in {job.tries:,} tries, so selection or the demography all but forbids "
            f"that; give a larger s, or {remedy} end_frequency"
        )

    # Room

    def _widen_log(self) -> None:
        p = self._path
        if p.log_room >= _MOST_ENTRIES + 8 * p.change_count:
            raise InputError(self._why_given_up(is_stalled=True))
        room = max(2 * p.log_room, 4096)
        checks.fits_in_memory("the allele's path", 90 * room, "use fewer demes, or a shorter sweep")
        p.grow(allele_path.ENTRY_COLUMNS + allele_path.MOVE_COLUMNS, room)
        p.log_room = room

    def _widen_slots(self, room: int) -> None:
        a = self._lines
        classes = 2 * self._path.demes
        checks.fits_in_memory("the sample's ancestors", room * (100 + 8 * classes), "take fewer, or a shorter genome")
        lines = np.zeros((classes, room), np.int32)
        if a.line_room:
            lines[:, : a.line_room] = a.lines.reshape(classes, -1)
        a.grow(hitchhiking.SLOT_COLUMNS, room)
        self.job.widen_slots(room)
        if self.genome is not None:
            self._segments.grow(("head",), room)
        a.lines, a.first_line = lines.ravel(), room * np.arange(classes)
        a.sums = np.zeros(2 * room)
        a.line_room = room
