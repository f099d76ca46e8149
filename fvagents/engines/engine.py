"""The Python side of the engine: it owns the arrays, calls the compiled loop, and says what the arrays hold."""

import copy
import math
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents._support.interrupts import interrupts
from fvagents.engines import answers, individuals, readings
from fvagents.engines.answers import Listener
from fvagents.engines.backward import leap
from fvagents.engines.calls import Calls
from fvagents.engines.census import Census
from fvagents.engines.forward import demes, events, relative_fitness
from fvagents.engines.saving.backup import Backup
from fvagents.forces import brownian, weights
from fvagents.forces.fitness import Fitness
from fvagents.forces.selection import Selection, SelectionByDeme
from fvagents.forces.weights import SelectionState
from fvagents.measure import heterozygosity
from fvagents.model.changes import ROUNDING
from fvagents.model.demes import number_of
from fvagents.model.description import Model
from fvagents.policies.base import Proposals
from fvagents.policies.lookdown import LookDownState
from fvagents.state import alleles, changes, kinds, random, recording, schedule
from fvagents.state.demes import DemesState
from fvagents.state.record import NO_HOOK, CoreState

# Under relative fitness, comparisons pay once candidates are this share of the copies.
_WORTH_COMPARING = 0.02


def _view_of(path: str) -> Any:
    return property(attrgetter(path))


class Engine:
    """A population without agents. `start.populate` and then `begin` make it ready."""

    #: The attributes that a snapshot holds, besides the state's fields.
    STORED = (
        *("scheduled_k", "proposal_rate", "fresh_batch", "effect_batches", "intervened", "demography_made"),
        *("reads_state", "asks_singly", "layout", "keeps", "last_ticks"),
    )

    n: int = _view_of("s.n")
    t: float = _view_of("s.t")
    k: int = _view_of("s.k")
    births: int = _view_of("s.births")

    def __init__(self, model: Model, seed: int) -> None:
        self.model, self.seed = model, seed
        self.codebook = model._codebook()
        self.generators: dict[str, np.random.Generator] = {}
        #: The selection, or the different ones of the demes, each with its record and any table of its strengths.
        self.selections: Sequence[Selection | None] = ()
        self.tables: list[np.ndarray | None] = []
        self.weights: list[SelectionState] = []
        #: Whether copies are pairwise comparisons; see `relative_fitness`.
        self.compares = False
        #: How many of the demography's changes have been made, those of its past included.
        self.demography_made = 0 if model.demography is None else model._structure.made_before(0)
        #: What left the state unfit to go on from, if anything has.
        self.damage: str | None = None
        #: The number of types, and the rate of a Python policy's proposals, for which the rates were set.
        self.scheduled_k, self.proposal_rate = 0, 0.0
        #: How many new types were last drawn ahead; 0 if they are drawn one at a time.
        self.fresh_batch = 16
        #: How many batches of the effects of mutations have been drawn ahead.
        self.effect_batches = 0
        #: What the user's function at hand has read, as bits of `readings`, and whether one has ever read the state.
        #: That is None until they have been probed.
        self.read = 0
        self.reads_state: bool | None = False
        #: Whether users' functions get no tables, and whether their answers hold only until the next event.
        self.asks_singly = self.answers_expire = False
        #: Whether no other population can have a part in the model, as in a sample.
        self.stands_alone = False
        self.is_probed = False
        #: Whether a hook may change what users' functions read, and the selection's `readings.constants_of`.
        self.follows_hooks = False
        self.constants: list[Any] | None = None
        self.intervened = False
        #: The traits, if rows of them are kept; the rows, and their columns by name; and whose rows outlast them.
        self.layout: individuals.Layout | None = None
        self.rows = np.empty(0)
        self.columns: dict[str, Any] = {}
        self.keeps: str | None = None
        #: What the hooks call, and when the agents last took their steps and a policy its turn.
        self.calls: Calls | None = None
        self.last_ticks: dict[str, float] = {}
        self._k_band = (0, model.n)
        self._until_fixation = False
        #: Whether events are being played, as when a hook is called, and unlike when the agents take their steps.
        self.is_playing = False
        self.is_stepping = False
        self._boxed_limit = 4096
        self._census: Census | None = None
        self._deme_census: dict[int, Census] = {}
        #: The state at the start of the step, if that can be undone.
        self.backup: Backup | None = None
        #: The state that a failed try goes back to.
        self.origin: Backup | None = None
        self._levels: tuple[object, np.ndarray] = (None, np.empty(0, int))
        self.s: CoreState = CoreState()
        s = self.s
        s.part(SelectionState)
        s.n = s.scale = s.most_k = s.agents_ever = model.n
        s.mean_wait = 1.0
        s.block = random.LANES if model.policy._in_python else schedule.BLOCK
        s.rate = np.zeros(kinds.EVENT_KINDS)
        s.answers = np.array([math.nan] * schedule.ANSWERS)
        s.chance = np.zeros(schedule.BLOCK)
        schedule.allocate(s, schedule.BLOCK)
        random.start_stream(s, seed)
        if model.demes:
            demes.divide(s, model._at_start.sizes)

    def begin(self, k: int | None = None) -> None:
        """Tell compiled code the model, and set the rates for k types, or for those present."""
        s, model = self.s, self.model
        table = readings.table_of(self, model.selection, model._table)
        s.draw = s.play = s.play_watched = NO_HOOK
        s.deciders[:] = 0
        self.install_changes_of_type()
        w = s.part(SelectionState)
        s.selection = w.address
        self.install_selection(w, model.selection, table)
        self.selections, self.tables, self.weights = [model.selection], [table], [w]
        self._census, self._deme_census = None, {}
        if w.partner_rule == weights.VICTIMS_MATE:
            s.decide_by(weights.decide_repairing.on(s), kinds.REPAIRING)
            if not w.has("mate"):
                pairs = self.generator("pairs").permutation(s.n).reshape(-1, 2)
                w.mate = np.empty(s.n, np.int32)
                w.mate[pairs] = pairs[:, ::-1]
        model._scheduler._install(s, model, self.generator)
        if s.demes:
            demes.install(self)
        self.reschedule(s.k if k is None else k)

    def install_changes_of_type(self) -> None:
        self.model.mutation._install(self.s)
        if self.model.recombination is not None:
            self.model.recombination._install(self.s)

    def install_selection(self, w: SelectionState, selection: Selection | None, table: np.ndarray | None) -> None:
        w.form = weights.NEUTRAL
        w.partner_rule = weights.NO_PARTNER
        w.relative = weights.ABSOLUTE
        w.low = w.high = w.greatest = 1.0
        w.ask = NO_HOOK
        w.by_agent = False
        if selection is not None:
            selection._install(w, table, self.s.scale)
            w.low, w.high = selection._weight_range(self.s.scale)
            w.greatest = w.high
        if self.model._scheduler._shares_partner and w.partner_rule != weights.NO_PARTNER:
            w.partner_rule = weights.ANYONE

    def generator(self, purpose: str) -> np.random.Generator:
        if purpose not in self.generators:
            self.generators[purpose] = random.generator(self.seed, purpose)
        return self.generators[purpose]

    # What the arrays hold

    @property
    def has_multiple_births(self) -> bool:
        """Whether one event may replace several agents."""
        return self.model._scheduler._most_births(self.n) > 1

    @property
    def jumps(self) -> int:
        return self.s.births + self.s.changes

    @property
    def heterozygosity(self) -> float:
        return heterozygosity(alleles.matching_pairs(self.s.address), self.s.n)

    @property
    def codes_present(self) -> np.ndarray:
        return self.s.code[self.s.alleles[: self.s.k]]

    def codes_in(self, deme: int) -> np.ndarray:
        """The code of each of a deme's members."""
        members = self.members(deme)
        return self.s.code[self.s.allele_of[members.start : members.stop]]

    @property
    def census(self) -> Census:
        """That of everyone, which holds until a type appears or dies out."""
        if self._census is None or self._census.moment != self.s.alleles_version:
            self._census = Census(self, None, self.s.alleles_version, earlier=self._census)
        return self._census

    def census_of(self, deme: int) -> Census:
        """That of one deme, which holds until the next event."""
        if len(self.model.demes) < 2 and len(self.selections) == 1:
            return self.census
        census = self._deme_census.get(deme)
        if census is None or census.moment != self.jumps:
            census = self._deme_census[deme] = Census(self, deme, self.jumps, earlier=census)
        return census

    @property
    def sizes(self) -> np.ndarray:
        """The size of every deme that ever exists, or of the one population."""
        return demes.sizes_of(self.s)

    @property
    def was_resized(self) -> bool:
        """Whether anyone has been added or removed since time 0."""
        return bool(self.s.demes) and not self.n == self.s.agents_ever == self.model.n

    @property
    def identities(self) -> np.ndarray | None:
        """The agents' lasting numbers, where they may differ from their indices. A change makes a new array."""
        return self.s.part(DemesState).identity if self.s.demes else None

    @property
    def migration(self) -> Any:
        """The model's migration, or the routes of a demography that are open now."""
        model, names = self.model, self.model._deme_names
        if model.demography is None:
            return copy.copy(model.migration)
        rows = [model._structure.rows[row] for row in self.s.part(DemesState).route]
        return {(names[source], names[dest]): rate for dest, row in enumerate(rows) for source, rate in row.items()}

    def members(self, deme: int) -> range:
        return range(*self.s.part(DemesState).deme_first[deme : deme + 2].tolist()) if self.s.demes else range(self.s.n)

    def deme_of(self, agent: int) -> int:
        return bisect_right(self.s.part(DemesState).deme_first, agent) - 1 if self.s.demes else 0

    def living_deme(self, name: Hashable, setting: str) -> int:
        """The number of the deme that a setting names, which must exist now."""
        if not self.members(number := number_of(name, self.model.demes, setting)):
            raise InputError(f"the deme {name!r} does not exist at t = {self.model._time_text(self.t)}")
        return number

    @property
    def selection_at_hand(self) -> Selection | None:
        """That of the event that is being decided."""
        if len(self.selections) == 1:
            return self.selections[0]
        return self.selections[SelectionState.from_address(self.s.selection).number]

    @property
    def levels(self) -> np.ndarray | None:
        """Under a look-down, the agents from the lowest level up."""
        return self.s.part(LookDownState).on_level if LookDownState in self.s.parts else None

    def type_of(self, agent: int) -> Any:
        return self.codebook.decode(self.code_of(agent))

    def code_of(self, agent: int) -> int:
        try:
            return self.s.code.item(self.s.allele_of.item(agent))
        except IndexError:
            # It is a former agent; see `lives`.
            return self.columns["@code"][agent]

    def level_of(self, agent: int) -> int | None:
        if self.levels is None:
            return None
        # A leap moves agents between levels even when it plays no birth.
        if self._levels[0] != (now := (self.births, self.t)):
            levels = np.empty(self.n, int)
            levels[self.levels] = np.arange(1, self.n + 1)
            self._levels = now, levels
        return self._levels[1].item(agent)

    @property
    def has_hidden_levels(self) -> bool:
        """Whether the types sit on the look-down's levels in random order, which foretells their fate as draws do."""
        return self.levels is not None and self.model._exchangeable and self.k > 1

    def mate_of(self, agent: int) -> int | None:
        w = self.weights[0]
        return w.mate.item(agent) if w.partner_rule == weights.VICTIMS_MATE else None

    def pair_weight_of(self, agent: int) -> float | None:
        w, table, selection = self.weights[0], self.tables[0], self.model.selection
        if selection is None or (mate := self.mate_of(agent)) is None:
            return None
        if table is None:
            return w.offset + w.scale * selection._evaluate(self.type_of(agent), self.type_of(mate))
        return w.offset + w.scale * table.item(self.code_of(agent), self.code_of(mate))

    @property
    def carriers(self) -> np.ndarray | None:
        """If Python passes on attributes only when it needs them, the agent that still holds those of each."""
        return self.s.heir_of if self.s.inheriting else None

    # Interventions

    def change_model(self, model: Model) -> None:
        self.check_between_events()
        codebook = model._codebook()
        if self.s.demes:
            model._check_size_may_vary()
        codebook.hold(self.codebook.boxed)
        try:
            codebook.check_codes(self.codes_present, "the population")
        except InputError as error:
            remedy = f"build the population with those types, as by initial={{0: {model.n}}}, or give a function"
            raise InputError(f"{error}; {remedy}") from None
        with interrupts:
            if model.selection is not self.model.selection and any(map(readings.asks_user, (model, self.model))):
                self.reads_state, self.asks_singly = None, False
                self.follows_hooks, self.constants = True, None
            self.model, self.codebook.limits = model, codebook.limits
            self.s.strength[:] = math.nan
            self.begin()

    def change_type(self, agent: int, new_type: Any, by_hand: bool = True, listener: Listener | None = None) -> None:
        """Give an agent a type, and tell the listener if that is a change."""
        self.check_between_events()
        self.forget_extinct_types()
        s, selection = self.s, self.model.selection
        code = self.codebook.encode_checked(new_type, "agent.type")
        if code == self.code_of(agent):
            # A timed introduction is a jump even so.
            s.changes += not by_hand
            return
        if selection is not None and self.weights[0].form == weights.ONCE_A_TYPE:
            selection._evaluate(self.codebook.decode(code))
        self.make_room()
        self.intervened |= by_hand
        schedule.discard(s)
        old_type = self.type_of(agent)
        changes.intervene(s.address, agent, code)
        if self.answers_expire and not self.is_playing:
            readings.forget_strengths(self)
        if listener is not None and "on_mutation" in listener.hooks:
            listener.mutated(agent, old_type)

    @property
    def is_asking(self) -> bool:
        """Whether an event is open, and waits for Python's answer."""
        return self.is_playing and bool(self.s.opened)

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Within the block, users' code is asked something, and must not change the population."""
        was_probed, self.is_probed = self.is_probed, True
        try:
            yield
        finally:
            self.is_probed = was_probed

    def check_between_events(self) -> None:
        if self.is_asking or self.is_probed:
            raise InputError(
                "the population cannot be changed from a kernel, a fitness function or a policy's choose, which are "
                "asked in the middle of an event; change it from a hook or between steps"
            )

    def reschedule(self, k: int) -> None:
        """Set the rates that hold while there are about k types, and drop what was drawn under the old ones."""
        s, model = self.s, self.model
        scheduler = Proposals(self.proposal_rate) if model.policy._in_python else model._scheduler
        rates = scheduler._rates(model, k)
        for force in (model.selection, model.recombination):
            if force is not None:
                rates.by_kind.update(force._rates(model.n))
        self.compares = rates.plain_pairs and self._is_worth_comparing(rates.by_kind)
        events.set_rates(s, rates, self.compares)
        self.prepare_comparisons()
        if s.demes:
            demes.set_rates(self)
        schedule.discard(s)
        self.scheduled_k = k
        self._k_band = rates.k_band or (0, s.n)
        self.watch_k(self._until_fixation)

    def _is_worth_comparing(self, rates: dict[int, float]) -> bool:
        if rates[kinds.CANDIDATE] <= _WORTH_COMPARING * rates[kinds.COPY] or self.model._diffuses:
            return False
        if isinstance(selection := self.model.selection, SelectionByDeme):
            return all(isinstance(part, Fitness) and not part._by_attribute for part in selection.parts)
        return isinstance(selection, Fitness)

    def prepare_comparisons(self) -> None:
        if self.compares and (selection := self.model.selection) is not None:
            has_partners = selection._partner_rule != weights.NO_PARTNER
            relative_fitness.prepare(self.s, isinstance(selection, SelectionByDeme), has_partners)

    def watch_k(self, until_fixation: bool) -> None:
        """Have the loop return when the number of types leaves the band of the rates, or perhaps when it is 1."""
        self._until_fixation = until_fixation
        self.s.least_k = max(self._k_band[0], 2 * until_fixation)
        self.s.most_k = self._k_band[1]

    # Room

    def make_room(self) -> None:
        """See that one more type and one more event can be stored."""
        s = self.s
        if s.k < s.allele_room and not (s.log or self.keeps or recording.tree_is_full(s)):
            return
        with interrupts:
            if self.keeps:
                individuals.make_room(self, 1)
            if s.k == s.allele_room:
                alleles.widen_table(s)
            if recording.tree_is_full(s):
                self.prune()
                # Beside the ancestors' rows, the room that makes pruning rarer is next to nothing.
                recording.widen_tree(s, 4 * s.n if self.keeps else 0)
            if s.log:
                recording.reserve_log(s, 1)

    def fit_schedule(self) -> None:
        """Give the empty schedule the room for a block of events, of which the last may have many births."""
        s = self.s
        room = schedule.BLOCK + self.model._scheduler._most_births(self.model.n) - 1
        if len(s.chance) != room:
            s.chance = np.zeros(room)
        if len(s.kind) != room:
            schedule.allocate(s, room)

    def detach_backups(self) -> None:
        for backup in filter(None, (self.backup, self.origin)):
            backup.detach()

    def prune(self) -> None:
        self.detach_backups()
        recording.prune(self.s.address)

    def check_log_fits(self, span: float) -> None:
        """Refuse to go on for this long if the log of events would outgrow the memory."""
        if self.s.log:
            recording.check_log_fits(self.s, span / self.s.mean_wait, self.rows.itemsize * (self.keeps == "full"))

    def codes_in_use(self) -> np.ndarray:
        s = self.s
        in_use = [self.codes_present, np.array([s.new_code, s.old_code])]
        in_use += [part.codes_in_use() for part in s.parts.values()]
        in_use += [s.fresh[: s.fresh_left]] if s.fresh_left else []
        in_use += [s.mark_code[: s.marks]] if s.has_tree else []
        return np.concatenate(in_use)

    def forget_extinct_types(self) -> None:
        if len(self.codebook.boxed) > self._boxed_limit and self.codebook.names is None:
            in_use = self.codes_in_use()
            self.codebook.keep_only(in_use)
            self._boxed_limit = 4096 + 2 * len(in_use)

    # Steps

    def leap_plan(self, span: float) -> leap.LeapPlan:
        s, replacements = self.s, self.model._scheduler._replacements_for_a_leap
        has_partners = self.model.selection is not None and self.model.selection._partner_rule != weights.NO_PARTNER
        return leap.plan(s.n, tuple(s.rate.tolist()), has_partners, span, replacements)

    def check_whole(self) -> None:
        if self.damage is not None:
            raise InputError(f"this population cannot go on: {self.damage}. Load a checkpoint, or build it again")

    def forget_fitness(self) -> None:
        if self._census is not None:
            self._census.forget_fitness()
        self._deme_census = {}

    def forget_draws(self) -> None:
        """Drop what was drawn ahead, which every try would otherwise share."""
        s = self.s
        s.fresh_left = 0
        if self.model._scheduler._clock == "semi-markov" and s.opened:
            # The pending jump is a part of the state, but the rest of its wait has no memory.
            s.size, s.last_event = s.cursor + 1, s.t
            s.wait[s.cursor] = self.generator("waits").exponential()
        else:
            schedule.discard(s)
        if self.has_hidden_levels:
            self.generator("levels").shuffle(s.part(LookDownState).on_level)
            self._levels = None, self._levels[1]

    def keep_step(self) -> None:
        """Give up undoing the step under way, since the agents have changed with it."""
        self.backup = None
        self.prepare_comparisons()

    @contextmanager
    def stepping(self, is_long: bool, listener: Listener | None) -> Iterator[None]:
        """If the block raises, the step is undone; or, where users' code acts, stands just after a whole event."""
        may_fail = is_long or self.model._calls_python or self.asks_singly
        self.backup = Backup(self) if may_fail and not (listener is not None and listener.acts) else None
        self.is_playing = self.is_stepping = True
        try:
            yield
        except BaseException:
            if self.backup is not None:
                self.backup.put_back(self)
            raise
        finally:
            if self.s.has_unlinked:
                alleles.link_all(self.s.address)
            self.backup = None
            self.is_playing = self.is_stepping = False

    def play_leap(self, end: float) -> None:
        s = self.s
        mean_wait = s.mean_wait
        s.mean_wait = 1.0
        s.leaping = True
        try:
            self.play(end, None)
        finally:
            s.mean_wait = mean_wait
            s.leaping = False
        schedule.discard(s)

    def play(self, end: float, listener: Listener | None) -> None:
        """Play the schedule up to the time `end`, or to an event at which the guard or a fixation may end the run."""
        s, calls = self.s, self.calls
        stoppable = self.backup is not None or (listener is not None and listener.acts)
        # Rounding may carry the last events of a leap past its end.
        until = math.inf if s.leaping else end
        token = readings.ASKER.set(self)
        try:
            brownian.set_moving(s)
            while True:
                # An answer that holds for one instant serves to finish the event at hand, and is then forgotten.
                expires = self.answers_expire and not s.leaping
                limit = s.t if expires else until
                reason = events.advance(s.address, limit) if calls is None else calls.advance(limit)
                ends = reason == kinds.RUN_ENDS or (reason == kinds.K_OUT_OF_BAND and self._until_fixation and s.k == 1)
                if expires and (ends or reason == kinds.DONE):
                    readings.forget_strengths(self)
                if ends:
                    return
                if reason != kinds.DONE:
                    answers.answer(self, listener, reason)
                elif not expires:
                    if calls is None or calls.next_tick > until * (1 + ROUNDING) or until == math.inf:
                        break
                    s.t = min(until, calls.next_tick)
                    if self.model._diffuses and s.t >= until * (1 - ROUNDING):
                        # In the time of a rounding error, the types of siblings would part.
                        s.t = until
                    self.is_playing = False
                    self._bring_up_to_date()
                    try:
                        calls.tick()
                    finally:
                        self.is_playing = True
                    brownian.set_moving(s)
                if interrupts.pending and stoppable and s.outcome == kinds.NOTHING and not schedule.births_left(s):
                    interrupts.check()
            s.t = end
        finally:
            readings.ASKER.reset(token)
            self._bring_up_to_date()

    def _bring_up_to_date(self) -> None:
        if self.model._diffuses:
            brownian.bring_up_to_date(self.s)
            self.forget_fitness()
