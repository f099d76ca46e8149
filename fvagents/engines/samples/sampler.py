"""The Python side of sampling: it makes a job ready, answers the compiled loop, and makes room."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.engines import answers, readings
from fvagents.engines.backward import crossovers, segments, start
from fvagents.engines.backward.segments import Descent, Segments
from fvagents.engines.backward.tracing import ANYWHERE, Course, Tracer
from fvagents.engines.engine import Engine
from fvagents.engines.forward import demes
from fvagents.engines.samples import forecast, replicates, runs, survival, takes
from fvagents.engines.samples.job import LACKS_ITEMS, Job
from fvagents.engines.samples.replicates import FEW_TYPES, MEMO_SIZE, WINDOW
from fvagents.forces import brownian, weights
from fvagents.forces.fitness import Fitness
from fvagents.forces.genome import Genome
from fvagents.forces.mutation import MatrixMutation
from fvagents.forces.recombination import RecombinationState
from fvagents.model import units
from fvagents.model.changes import Timetable, check_types_listed
from fvagents.model.description import Model
from fvagents.model.selective_sweep import SelectiveSweep
from fvagents.model.structure import SET_FORCES, TAKE, Structure, changes_of, in_order
from fvagents.model.units import Time
from fvagents.policies.urn import Urn
from fvagents.state import kinds, random
from fvagents.state.ancestry import Ancestry
from fvagents.state.codes import FIRST_BOXED

_EMPTY_POOL = np.zeros(0, np.int64), np.zeros(0, np.int64)


class Rows(NamedTuple):
    """What is kept of some replicates, with a row for each."""

    codes: np.ndarray
    spectra: np.ndarray
    heights: np.ndarray
    lengths: np.ndarray
    #: The number of each individual's deme. Unless a take pools the demes, all rows are views of one.
    demes: np.ndarray
    #: Of set numbers from several demes, the joint spectra, as rows of a replicate, a cell and a number of mutations.
    joint: np.ndarray = np.zeros((0, 3), np.int32)
    #: The columns that a selective sweep adds to the table.
    of_sweep: Mapping[str, np.ndarray] = {}


class _Answerer(Engine):
    """An engine without agents. It holds the state and the codebook, and answers for one replicate at a time."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, 0)
        self.s.leaping = self.stands_alone = True
        # A type must be in every table that it may meet, since compiled code does not check.
        if counts := [stage._type_count for stage in model._stages if stage._type_count]:
            self.codebook.limits = (0, min(counts))
            self.codebook.whole = True

    def turn_to(self, seed: int) -> None:
        self.seed, self.generators, self.fresh_batch, self.effect_batches = seed, {}, 16, 0

    def forget_extinct_types(self) -> None:
        """Only the sampler knows which types are still needed."""


@dataclasses.dataclass(eq=False)
class Sampler:
    """Draws the replicates for these arguments of `fv.sample`. Replicate i depends only on the seed and i."""

    model: Model
    size: takes.Size
    until: Time | None
    surviving: Any
    seed: int
    genome: Genome | None = None
    sweep: SelectiveSweep | None = None

    def __post_init__(self) -> None:
        model = self.model
        self.takes = takes.listed(self.size)
        self._check_served()
        times = takes.times_of(self.takes, self.until, model)
        end = max(0.0, *times)
        self.engine = _Answerer(model)
        self.job = job = Job()
        structure = self._history(end)
        draws = takes.draws_of(self.takes, times, model, structure)
        job.state = self.engine.s.address
        job.size = sum(len(draw.columns) for draw in draws)
        checks.fits_in_memory(f"a sample of {job.size:,}", 200 * job.size, "take fewer")
        job.key = np.frombuffer(bytearray(random.derive(self.seed, "samples", 3 * 8 * random.LANES)), np.uint64)
        self._install_columns(draws)
        self._prepare(draws, structure, end)

    def __str__(self) -> str:
        return str(self.model)

    def _check_served(self) -> None:
        """Refuse a model whose sample does not follow from its own ancestors alone."""
        model = self.model
        if self.genome is not None and self.sweep is None:
            segments.check(model, self.genome)
        reason = next(filter(None, (stage._leap_obstacle for stage in model._stages)), None)
        if reason is None and model.initial is not None and not model._scheduler._exchangeable:
            reason = "with shuffle=False it matters who starts on which level"
        if reason is not None:
            raise InputError(
                f"this model cannot be sampled without its population: {reason}. "
                'Run a Population with genealogy="tree", and use its genealogy.sample'
            )
        if model._diffuses and (self.surviving is not None or self.genome is not None):
            raise InputError("under Brownian no type lasts, so a sample takes no surviving and no genome; leave it out")
        if model._diffuses and model.initial is None and any(stage._selections for stage in model._stages):
            raise InputError(
                "under Brownian a sample does not know how far its own root lies from the population's, and selection "
                f"depends on that; give initial, such as {{0.0: {model.n}}}"
            )
        if isinstance(model.initial, str):
            raise InputError("this model's start was not recorded; give initial")

    # Making the job ready

    def _history(self, end: float) -> Structure:
        """The demes up to the end. A genome's trace goes on before time 0, even if `initial` is given."""
        self._has_past = self.genome is not None or self.model.initial is None
        self._course = Course(self.engine, end, self._has_past)
        return self._course.structure

    def _install_columns(self, draws: list[takes.Draw]) -> None:
        job = self.job
        #: When each column is sampled, and from which deme unless that varies.
        self.times = np.empty(job.size)
        self.deme_of_column = np.zeros(job.size, np.int32)
        for draw in draws:
            self.times[draw.columns], self.deme_of_column[draw.columns] = draw.t, draw.demes[0]
        job.latest_time = self.times.max()
        job.pooled_count = sum(len(draw.demes) > 1 for draw in draws)
        #: Each column's axis in the joint spectrum, unless its deme varies.
        self.axis_of_column: np.ndarray | None = None
        if not job.pooled_count:
            _, first, deme = np.unique(self.deme_of_column, return_index=True, return_inverse=True)
            self.axis_of_column = axis = first.argsort().argsort()[deme]
            shape = (np.bincount(axis) + 1).tolist()
            if len(shape) > 1 and math.prod(shape) < 2**31:
                job.has_joint = self.genome is None
                job.step = np.cumprod([1, *shape[:0:-1]], dtype=np.int32)[::-1][axis]

    def _ages(self) -> np.ndarray:
        """For each column, the generations before the latest."""
        times, time_of = np.unique(self.times, return_inverse=True)
        return np.array([units.generation_of(self.job.latest_time - t, self.model.scale) for t in times])[time_of]

    def _prepare(self, draws: list[takes.Draw], structure: Structure, end: float) -> None:
        engine, job, model = self.engine, self.job, self.model
        self._install_trace(draws, structure, end)
        self._narrow_genotypes()
        starts = start.by_deme(model)
        if model.initial is None:
            self._install_root()
        self._install_pools(draws, starts)
        self._check_tables()
        check_types_listed(model, Timetable(model.changes).coming(end), lambda d: start.types_in(starts[d], model))
        if self.genome is not None:
            self._install_genome(self.genome)
        self._reserve_room()
        if self.surviving is not None:
            job.survivor = engine.codebook.encode_checked(self.surviving, "surviving")
            survival.install(job, model, self.tracer, self.surviving, self._new_lines)
        self._install_memos()
        if self.genome is None:
            runs.install(self.tracer)
        self._lasting_types = dict(engine.codebook.boxed)
        self._follow_room()

    def _install_trace(self, draws: list[takes.Draw], structure: Structure, end: float) -> None:
        engine, job, model, s = self.engine, self.job, self.model, self.engine.s
        firsts = accumulate((len(draw.columns) for draw in draws), initial=0)
        sampling = changes_of(
            (draw.t, TAKE, deme, len(draw.columns), first)
            for draw, first in zip(draws, firsts, strict=False)
            for deme in draw.demes
        )
        structure = dataclasses.replace(structure, changes=in_order(structure.changes, sampling))
        with readings.watching(engine):
            engine.install_changes_of_type()
            model._scheduler._install_mergers(s)
            demes.install_routes(s, structure)
            demes.install_selections(engine, [*self._course.selections])
        readings.take_in(engine)
        s.part(RecombinationState).has_both_halves = True
        self.tracer = Tracer(s, structure, [*self._course.forces], -math.inf if self._has_past else 0.0, end, lines=0)
        tr = self.tracer.trace
        job.trace = tr.address
        job.asked_column = np.concatenate([draw.columns for draw in draws])
        job.column_of, job.drawn = job.asked_column.copy(), np.empty(job.size, np.int32)
        job.is_latest = (self.times == job.latest_time).astype(np.int8)
        tr.keeps_times, tr.exchanges = True, model._exchanges
        if isinstance(model._scheduler, Urn) and len(engine.selections) > 1:
            # The urn offers new types at the greatest weight's rate, and selection thins them.
            tr.weighs_mutants, tr.theta = True, tr.theta * tr.g_high
        has_partners = [x is not None and x._partner_rule != weights.NO_PARTNER for x in engine.selections]
        #: How many lines a candidate may bring in, under each set of forces.
        self._new_lines = 1.0 + np.array(has_partners)[tr.selection]

    def _narrow_genotypes(self) -> None:
        """Parent and victim share their partner, so only fitnesses of one column are compared.

        Without dominance that halves the range of g, and so leaves a quarter of the events.
        """
        tr = self.tracer.trace
        for number, (selection, table) in enumerate(zip(self.engine.selections, self.engine.tables, strict=True)):
            if isinstance(selection, Fitness) and table is not None and table.ndim == 2 and table.any():
                columns = table[:, table.any(axis=0)]
                low = (columns.min(axis=0) / columns.max(axis=0)).min()
                w = self.engine.weights[number]
                w.low = tr.g_low[tr.selection == number] = low
                w.high = tr.g_high[tr.selection == number] = 2 - low

    def _install_root(self) -> None:
        job, model, mutation = self.job, self.model, self.model.mutation
        job.has_past, job.root_mutates = True, model._root_is_drawn
        chances = mutation._equilibrium if isinstance(mutation, MatrixMutation) and model.theta else np.ones(1)
        job.root_chances = random.cumulate(chances)
        job.root_width = len(chances)

    def _install_pools(self, draws: list[takes.Draw], starts: list[Any]) -> None:
        """Each pool has the codes of its classes, and their numbers of members."""
        job, tr = self.job, self.tracer.trace
        pooled = [draw for draw in draws if len(draw.demes) > 1]
        pools: list[tuple[Any, Any]] = [(draw.demes, draw.sizes) for draw in pooled]
        if pooled:
            job.pooled_size = np.array([len(draw.columns) for draw in pooled])
            # Such a take has the last changes of its instant.
            job.pooled_change = np.array([tr.change_time.searchsorted(x.t, "right") - len(x.demes) for x in pooled])

        unplaced = {c: x for c, x in survival.introductions(self.tracer.structure) if tr.change_deme[c] == ANYWHERE}
        if unplaced:
            job.anywhere_count = len(unplaced)
            job.anywhere_change = np.array([*unplaced])
            pools += [([*sizes], [*sizes.values()]) for sizes in unplaced.values()]

        if not job.has_past:
            # Counts that do not go by deme are one pool for all.
            own = starts[:1] if starts[0] is self.model.initial else starts
            job.deme_pool = np.full(len(starts), len(pools) + np.arange(len(own)))
            pools += [start.counts_of(self.engine, given) if len(given) else _EMPTY_POOL for given in own]

        job.pool_first = np.cumsum([0, *(len(codes) for codes, _ in pools)])
        job.class_first = np.concatenate([[0], *(counts for _, counts in pools)]).cumsum()
        job.class_code = np.concatenate([*(codes for codes, _ in pools), [0]])
        job.class_taken = np.zeros_like(job.class_code)

    def _install_genome(self, genome: Genome) -> None:
        job = self.job
        if job.has_past:
            # Measured: the events until the types have their root, in a population of constant size.
            events = segments.crossovers_in(self.model, genome) ** 2 / 2
            remedy = f"use a shorter genome, or give initial, such as {{0: {self.model.n}}}, which needs far less"
            checks.fits_in_memory("tracing this genome back to the default start's root", 50 * events, remedy)
        self._linkage = crossovers.Linkage(self.tracer, Segments(genome, self._ages()), job.latest_time, job.has_past)
        job.own_trace = crossovers.own_trace.on(self._linkage)

    def _install_memos(self) -> None:
        job, codebook = self.job, self.engine.codebook
        selections = len(self.engine.selections)
        # No key matches at first, since selection 0 is none.
        job.memo_keys = np.zeros(3 * MEMO_SIZE, np.int64)
        job.memo = np.empty(MEMO_SIZE)
        job.has_selection = selections > 1
        job.has_partners = bool(self._new_lines.max() > 1)
        job.first_code = FIRST_BOXED if codebook.boxed and codebook.names is None else 0
        job.weights = np.full(selections * FEW_TYPES**3, np.nan)
        job.uniforms = np.empty(WINDOW)
        job.weights[: FEW_TYPES**3] = np.inf

    def _check_tables(self) -> None:
        """Refuse a table over some types, if types outside it may be present when it is read."""
        model, tr = self.model, self.tracer.trace
        if model.mutation._type_count is not None or self.engine.codebook.limits is None:
            return
        if self.job.root_mutates:
            raise InputError(
                f"this model's types are the whole numbers 0 to {self.engine.codebook.limits[1] - 1}, but the default "
                f"start would give it others; give initial, such as {{0: {model.n}}}, or use FiniteAlleles"
            )
        has_mutated = False
        theta = model._past_theta
        since = -np.inf if self.job.has_past else 0.0
        changes = self.tracer.structure.changes
        for t, _, _, forces, _ in changes[changes["kind"] == SET_FORCES].tolist():
            has_mutated = has_mutated or (theta > 0 and t > since)
            theta = tr.theta[forces]
            since = t
            if has_mutated and self.engine.tables[tr.selection[forces]] is not None:
                raise InputError(
                    f"a change puts a table of strengths in force after {type(model.mutation).__name__} has made types "
                    "outside it; use FiniteAlleles or MatrixMutation, or give a function"
                )

    def _reserve_room(self) -> None:
        """Make room for a trace of the size that is to be expected, or refuse it before any is drawn."""
        job, model = self.job, self.model
        events, lines = forecast.expected_size(self.tracer, self._new_lines)
        events += 2 * job.size
        lines = max(lines, job.size)
        if job.has_past and job.size > 1:
            events += lines + model._past_theta / 2 * model._scheduler._tree_length(job.size)
        with self._refusing(events):
            self.tracer.reserve(int(min(1.3 * events, 2**31)) + 1024, int(min(1.3 * lines, 2**31)) + 512)

    @contextmanager
    def _refusing(self, events: float) -> Iterator[None]:
        """Say what would do, if a trace of about this size is too large."""
        try:
            yield
        except checks.TooLarge:
            remedies = ["use a shorter genome, since each crossover is an event"] if self.tracer.trace.crossing else []
            if any(self.engine.selections):
                remedies.append("weaken selection, which adds about 4σ²T events in a time T")
                remedies.append("end selection with At(t, selection=None)")
            remedies += ["take the sample sooner", "lower theta or migration"]
            raise checks.TooLarge(
                f"the trace of one sample would have about {events:.2g} events, which do not fit in the "
                f"{checks.memory_limit() / 1e9:.2g} GB that a job may take; {'; or '.join(remedies)}"
            ) from None

    def _follow_room(self) -> None:
        """Give what goes by slot or by event as much room as the trace has."""
        s, job, slots = self.engine.s, self.job, self.tracer.trace.line_room
        s.allele_of = np.arange(slots, dtype=np.int32)
        s.code, job.founder_code = np.zeros((2, slots), np.int64)
        job.widen_slots(slots + 1)
        if self.genome is not None:
            self._linkage.follow_room()
        if self.model._diffuses:
            s.part(brownian.Motion).make_room(slots)
            job.before_event = brownian.move_in_sample.on(s.part(brownian.Motion))

    # Drawing

    def rows(self, first: int, count: int, report: Callable[[int], None] | None = None) -> Rows:
        """Draw so many replicates from the first on. `report` is told now and then how many are done."""
        job, size = self.job, self.job.size
        needed = count * (16 * size + 24 + 4 * size * bool(job.pooled_count) + 24 * size * job.has_joint)
        checks.fits_in_memory(f"{count:,} samples of {size:,}", needed, "draw fewer at a time, with other seeds")
        codes = np.empty((count, size), np.int64)
        spectra = np.zeros((count, size + 1), np.int64)
        job.codes, job.spectra = codes.ravel(), spectra.ravel()
        job.heights, job.lengths = np.zeros((2, count))
        homes = np.broadcast_to(self.deme_of_column, (count, size))
        if job.pooled_count:
            homes = homes.copy()
            job.demes = homes.ravel()
        # A tree has under twice as many branches as tips.
        job.joint = np.empty(3 + 6 * count * size * job.has_joint, np.int32)
        job.joint_count = 0

        def serve(reason: int, _: int) -> None:
            if reason == LACKS_ITEMS:
                job.widen_items()
            else:
                self._serve(reason)
            if report is not None:
                report(job.row)

        job.first = first
        job.python = id(serve)
        self._draw(count)
        joint = job.joint[: 3 * job.joint_count].reshape(-1, 3).copy()
        job.joint = np.empty(3, np.int32)
        return Rows(codes, spectra, job.heights, job.lengths, homes, joint)

    def ancestry(self, replicate: int) -> tuple[Ancestry, Rows]:
        """Draw one replicate with its tree. Its played schedule stays in the engine's state until the next draw."""
        job = self.job
        job.keeps_tree = True
        try:
            row = self.rows(replicate, 1)
        finally:
            job.keeps_tree = False
        tree = job.ancestry(self.times, copy.copy(self.engine.codebook), self.model._deme_names)
        return brownian.with_tip_types(tree, row.codes[0], row.demes[0]) if self.model._diffuses else tree, row

    def descent(self, replicate: int) -> Descent:
        """With a genome, the ancestry of its bases in the replicate that `ancestry` has just drawn."""
        while (descent := self._linkage.finish(self.job.first_event, self.job.column_of)) is None:
            self._follow_room()
            self.ancestry(replicate)
        return descent

    def _draw(self, count: int) -> None:
        self.engine.s.answers[:] = np.nan
        self._answering: int | None = None
        if self.job.keeps_tree:
            self._keep_types({})
        replicates.draw(self.job.address, count)

    def _serve(self, reason: int) -> None:
        """Do what compiled code asks for."""
        engine, job = self.engine, self.job
        if reason == kinds.PAUSED:
            if 0 < job.patience < job.work:
                raise InputError(
                    f"surviving={self.surviving!r:.200} was not met in {job.tries:,} tries, so it is impossible or "
                    "very rare; take a larger or an earlier sample, or start with more of that type"
                )
        elif reason in answers.BY_REASON:
            if self._answering != job.row:
                self._answering = job.row
                engine.turn_to(int.from_bytes(random.derive(self.seed, f"samples/{job.first + job.row}", 16)))
                self._forget_types()
            token = readings.ASKER.set(engine)
            try:
                answers.BY_REASON[reason](engine, None)  # type: ignore[arg-type]
            finally:
                readings.ASKER.reset(token)
            if engine.read:
                readings.take_in(engine)
        else:
            with self._refusing(2 * self.tracer.trace.event_room):
                self.tracer.make_room(reason)
            self._follow_room()
            self._answering = None

    def _forget_types(self) -> None:
        """Drop the types that only the traces of finished replicates had, once they outnumber the others."""
        job, codebook = self.job, self.engine.codebook
        done = job.codes[: job.row * job.size]
        if codebook.names is None and len(codebook.boxed) > 4096 + 2 * (len(done) + len(self._lasting_types)):
            kept = np.unique(done[done >= FIRST_BOXED]).tolist()
            self._keep_types({code: codebook.boxed[code] for code in kept})

    def _keep_types(self, boxed: dict[int, Any]) -> None:
        self.engine.codebook.hold(self._lasting_types | boxed)
        # Weights are remembered by code, so the last code must not go to another type.
        self.engine.codebook.next_boxed += 1
