"""The updates of `Moran` and `OnGraph`: birth-death, death-birth and imitation.

Those that are linear in the payoff are played by `graph.events`. This file plays those that compare whole payoffs:
imitation, death-birth in a mixed population, and games in groups. They keep their place in the graph's record too.
A function that returns a weight returns NaN if Python must first be asked.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np

from fvagents._support import checks
from fvagents._support.compiled import inline, piece, plug_in
from fvagents._support.errors import InputError
from fvagents._support.values import Value, register
from fvagents.forces import weights
from fvagents.forces.fitness import Fitness
from fvagents.forces.games import Game, groups_at, weight_in_groups
from fvagents.forces.selection import Fertility, Selection
from fvagents.forces.weights import SelectionState, selection_at
from fvagents.policies.base import Scheduler, Streams
from fvagents.policies.graph import events, parents
from fvagents.policies.graph.links import BIRTH_DEATH, DEATH_BIRTH, UPDATES, nth_uniform
from fvagents.policies.graph.parents import ACCEPTANCE, NEXT_PARENT, GraphState, graph_at, uniform
from fvagents.state import schedule
from fvagents.state.alleles import code_of
from fvagents.state.changes import be_born
from fvagents.state.kinds import ASK_STRENGTH, BIRTH, COPY, MUTATION, NOTHING, POLICY_EVENT
from fvagents.state.machine import call, either, rarely, unaliased, unaliased_second
from fvagents.state.record import NOBODY, CoreState, Part, state_at
from fvagents.state.schedule import Rates
from fvagents.state.struct import SHARED, Codes, Hook, Reals, lay_out

if TYPE_CHECKING:
    from fvagents.model.description import Model

# Within this ratio of fitnesses, birth-death never needs many tries.
_WIDEST_FOR_TRIES = 8
# While the least weight is this share of the greatest, searches for a parent are too rare to need a loop of their own.
_WEAK = 0.85
_TRIES_FOR_EACH_TYPE = 4
_GREATEST_LOG = 700.0
_CELLS = 512
with np.errstate(divide="ignore"):
    _LOGITS = np.log(np.arange(_CELLS + 1) / np.arange(_CELLS, -1, -1))


@register("update", "fermi")
@dataclass(frozen=True, eq=False)
class Fermi(Value):
    """Imitation, an `update` of `Moran` or `OnGraph` (Szabó and Tőke 1998; Traulsen, Nowak and Pacheco 2006).

    Once in a generation, on average, an individual i looks at a random neighbour k, and copies it with the chance
    1/(1 + exp(−β(πₖ − πᵢ))). Here π is the payoff in a `Game`, which may be negative, or the fitness under `Fitness`.

    Args:
        beta: The intensity of selection β, at least 0, for a unit of payoff.

    Example:
        >>> policy, dilemma = fv.Moran(fv.Fermi(2)), fv.Game([[2, -1], [3, 0]])
        >>> fv.Population(100, 0, policy=policy, selection=dilemma, initial={0: 90, 1: 10}, rng=1).run(1).measure.k
        1
    """

    beta: float

    def __post_init__(self) -> None:
        self._settle(beta=checks.number("beta", self.beta, least=0))

    def __str__(self) -> str:
        return f"imitation (β = {self.beta:g})"


Update: TypeAlias = str | Fermi


class Updating(Scheduler):
    """A policy with an update. A subclass puts the edges, if it has any, in the graph's record."""

    update: Update | None
    #: How a message says where it acts.
    _where = "under an update"

    def _check_update(self) -> None:
        if not (isinstance(self.update, Fermi) or (isinstance(self.update, str) and self.update in UPDATES)):
            raise InputError(
                "update must be one of 'death-birth', 'birth-death' and Fermi(beta), which a scenario writes as "
                f'{{kind = "fermi", beta = 1}}; got {self.update!r:.200}{checks.suggestion(self.update, UPDATES)}'
            )

    def _check(self, model: "Model") -> None:
        super()._check(model)
        selection = model.selection
        if self.update is None:
            return
        is_served = isinstance(selection, Game | None) or (isinstance(selection, Fitness) and not selection.diploid)
        if isinstance(self.update, Fermi) and not is_served:
            raise InputError(f"{selection} has no payoffs for Fermi to compare; use a haploid Fitness or a Game")
        if not (is_served or isinstance(selection, Fertility)):
            raise InputError(
                f"{selection} is not defined {self._where}, where the parent alone is weighed; "
                "use a haploid Fitness, Fertility or a Game"
            )
        if model.recombination is not None:
            raise InputError(f"recombination is not defined {self._where}, where it has no rule for its partner")

    def _check_weights(self, selection: Selection, n: int, most_weight: float) -> None:
        if not isinstance(self.update, Fermi):
            super()._check_weights(selection, n, most_weight)
        elif isinstance(selection, Game) and selection.intensity != 1:
            raise InputError("Fermi compares plain payoffs, and its beta is the intensity; leave the game's out")

    def _rates(self, model: "Model", k: int) -> Rates:
        rule, low, high = self._sampler(model)
        pace = (model.n - 1) / 2 * (high if rule == parents.BY_THINNING else high > 0)
        # On a graph each direction of an imitation is an event of its own.
        if isinstance(self.update, Fermi) and model.selection is not None and not self._well_mixed:
            pace *= 2
        plain = low / high if high else 0.0
        return Rates({COPY: pace * plain, POLICY_EVENT: pace * (1 - plain), MUTATION: model.theta / 2}, low, high)

    def _weight_range(self, selection: Selection, n: int) -> tuple[float, float]:
        return selection._extremes if isinstance(selection, Fitness) else selection._weight_range(n)

    def _is_directed(self, n: int) -> bool:
        return False

    def _sampler(self, model: "Model") -> tuple[int, float, float]:
        """How a parent is found, and the bounds on its weight that are used for that."""
        selection = model.selection
        if selection is None:
            return parents.BY_THINNING if self.update == BIRTH_DEATH else parents.AMONG_NEIGHBOURS, 1.0, 1.0
        if isinstance(self.update, Fermi):
            return parents.AMONG_NEIGHBOURS, 0.0, math.inf
        low, high = self._weight_range(selection, model.n)
        is_relative = isinstance(selection, Fitness)
        # A try succeeds with the chance mean/max. On an undirected graph the fittest type soon spreads, unless fitter
        # ones keep coming; and each mutation costs a look at every type.
        climbs = selection._strengths is None and model._table is None and model.theta > 0
        has_few_types = (model._type_count or model.theta) * model.theta <= 20 * model.n
        if self.update == DEATH_BIRTH:
            is_unbounded = high == math.inf and (selection._strengths is None or not has_few_types)
            if self._well_mixed and (selection._by_attribute or is_unbounded):
                return parents.BY_TREE, 0.0, math.inf
            return parents.AMONG_NEIGHBOURS, 0.0 if has_groups(selection) else low, high
        if not is_relative:
            return parents.BY_THINNING, low, high
        settles = not (self._is_directed(model.n) or climbs or selection._by_attribute)
        if (settles or high / _WIDEST_FOR_TRIES <= low) and has_few_types:
            return parents.BY_TRIES, low, high
        return parents.BY_TREE, 0.0, math.inf

    def _install(self, s: CoreState, model: "Model", streams: Streams) -> None:
        selection = model.selection
        game = selection if isinstance(selection, Game) else None
        g = s.part(parents.GraphState)
        g.others = model.n - 1 if self._well_mixed else 0
        g.search, low, high = self._sampler(model)
        g.keeps_victim = self.update == DEATH_BIRTH
        g.by_type = selection is not None and selection._by_type_alone
        g.by_attribute = selection is not None and selection._by_attribute
        g.is_asking = g.is_local = False
        g.known_epoch = s.epoch - 1
        s.draw = events.draw.on(g)
        compares = isinstance(self.update, Fermi) or (self._well_mixed and g.search == parents.AMONG_NEIGHBOURS)
        if game is not None:
            parents.forget_payoffs(g, remembers=compares or not game._calls_user)
        if selection is not None and (compares or has_groups(selection)):
            _install_payoffs(s, g, self.update, game)
            return
        # Without selection or loops every event is a plain copy, and nothing more need be compiled.
        if selection is not None or g.has_loops:
            s.decide_by(events.decide.on(g), POLICY_EVENT)
        if g.search == parents.BY_TREE:
            g.sums = np.zeros(2 * model.n)
            s.part(SelectionState).attributes = np.zeros(model.n)
        elif g.by_type and low < _WEAK * high:
            s.play = events.play.on(g)


def has_groups(selection: Selection) -> bool:
    return isinstance(selection, Game) and selection.players > 2


class UpdateState(Part):
    #: The address of the graph's record, and its hook that draws events.
    graph: int
    draw: Hook
    imitates: int
    beta: float
    #: The address of the record of a game in groups, or 0.
    groups: int

    # A game with neighbours: each agent's payoff, which holds while its entry of `known_at` is the `stamp`.
    plays_neighbours: int
    payoffs: Reals
    known_at: Codes
    stamp: int
    known_births: int
    known_changes: int
    #: Whether the graph has no weights, directions or loops; and then, by agent, what each of its games is worth.
    is_plain: int
    worth: Annotated[Reals, SHARED]


_update_at = lay_out(UpdateState)


def _install_payoffs(s: CoreState, g: GraphState, update: object, game: Game | None) -> None:
    u = s.part(UpdateState)
    u.graph = g.address
    u.imitates = isinstance(update, Fermi)
    u.beta = getattr(update, "beta", 0.0)
    u.groups = game._install_groups(s) if game and game.players > 2 else 0
    u.plays_neighbours = game is not None and not g.others
    if u.plays_neighbours:
        u.payoffs = np.zeros(s.n)
        u.known_at = np.full(s.n, NOBODY, np.int64)
        u.is_plain = not (g.weighted or g.outward or g.has_loops)
        u.worth = g.scales / np.diff(g.first[: s.n + 1])
        u.draw = s.draw
        s.draw = _draw.on(u)
    s.decide_by(_decide.on(u), POLICY_EVENT)
    s.play = _play.on(u)


@plug_in
def _draw(address: int) -> None:
    """A mutation at the end of a block is taken in first, or else every payoff would be forgotten."""
    u = _update_at(address)
    _catch_up(state_at(u.state), u, graph_at(u.graph))
    call(u.draw)


@plug_in
def _decide(address: int) -> int:
    u = _update_at(address)
    s = state_at(u.state)
    g = graph_at(u.graph)
    if not g.is_asking or np.isnan(s.answers[0]):
        parents.begin_search(s, g)
    _catch_up(s, u, g)
    outcome = _outcome(s, u, g)
    g.is_asking = outcome == ASK_STRENGTH
    return outcome


@plug_in
def _play(address: int) -> int:
    u = _update_at(address)
    return _play_events(state_at(u.state), u, graph_at(u.graph))


@piece
def _play_known_looks(s: CoreState, u: UpdateState, g: GraphState, end: int) -> None:
    """Play looks at a neighbour while both payoffs are known, and can be kept so."""
    unaliased(s)
    unaliased_second(u)
    j = s.cursor
    t = s.last_event
    births = 0
    adjusts = _can_adjust(s, u)
    while j < end and s.kind[j] == POLICY_EVENT:
        victim, parent = s.victims[j], s.parents[j]
        then = t + s.wait[j] * s.mean_wait
        if (then > s.until) | (victim == parent) | (u.known_at[victim] != u.stamp) | (u.known_at[parent] != u.stamp):
            break
        level = nth_uniform(np.float64(s.chance[j]).view(np.uint64), ACCEPTANCE + 1)
        copies = _copies(level, u.beta * (u.payoffs[parent] - u.payoffs[victim]))
        # A rejected victim copies itself, which spares a branch that cannot be predicted.
        parent = either(copies, parent, victim)
        if rarely(s.allele_of[victim] != s.allele_of[parent]):
            if not adjusts or s.count[s.allele_of[victim]] == 1:
                break
            _adjust_payoffs(s, u, g, victim, code_of(s, victim), code_of(s, parent))
            be_born(s, victim, parent, then, s.has_tree, s.inheriting)
        elif s.has_tree | s.inheriting:
            be_born(s, victim, parent, then, s.has_tree, s.inheriting)
        births += copies
        j += 1
        t = then
    u.known_births += births
    schedule.note_played(s, j, t, j - s.cursor - births)


@inline
def _can_adjust(s: CoreState, u: UpdateState) -> bool:
    return u.is_plain != 0 and selection_at(s.selection).form == weights.TABLE


@inline
def _adjust_payoffs(s: CoreState, u: UpdateState, g: GraphState, agent: int, old_code: int, code: int) -> None:
    """For a change of an agent's type. A hub's payoff then need not be summed again."""
    w = selection_at(s.selection)
    total = 0.0
    for edge in range(g.first[agent], g.first[agent + 1]):
        other = g.end[edge]
        theirs = code_of(s, other)
        total += w.table[code * w.width + theirs]
        u.payoffs[other] += u.worth[other] * (w.table[theirs * w.width + code] - w.table[theirs * w.width + old_code])
    u.payoffs[agent] = u.worth[agent] * total


@inline
def _copies(level: float, lead: float) -> bool:
    """Whether a uniform number is below 1/(1 + exp(−lead)). A table spares nearly all the exponentials."""
    cell = np.uint32(level * _CELLS)
    is_sure = lead > _LOGITS[cell + np.uint32(1)]
    if rarely(is_sure != (lead >= _LOGITS[cell])):
        return level * (1 + np.exp(-lead)) < 1
    return is_sure


@inline
def _play_events(s: CoreState, u: UpdateState, g: GraphState) -> int:
    """Stops before a mutation or a question to Python, and after a birth that makes an allele extinct."""
    unaliased(s)
    _catch_up(s, u, g)
    end = schedule.end_of_copies(s, s.has_tree)
    while True:
        if u.imitates & u.plays_neighbours:
            _play_known_looks(s, u, g, end)
        if s.cursor >= end or s.kind[s.cursor] == MUTATION:
            break
        t = s.last_event + s.wait[s.cursor] * s.mean_wait
        if t > s.until:
            break
        s.victim = s.victims[s.cursor]
        s.parent = s.parents[s.cursor]
        parents.begin_search(s, g)
        outcome = BIRTH if s.kind[s.cursor] == COPY else _outcome(s, u, g)
        if outcome == ASK_STRENGTH:
            break
        s.cursor += 1
        s.last_event = t
        s.births += outcome == BIRTH
        # A rejected victim copies itself, which spares a branch that cannot be predicted.
        lost, dies_out = be_born(s, s.victim, either(outcome == BIRTH, s.parent, s.victim), t, s.has_tree, s.inheriting)
        if dies_out:
            return lost
    return NOBODY


@inline
def _outcome(s: CoreState, u: UpdateState, g: GraphState) -> int:
    return _imitate(s, u, g) if u.imitates else _by_weight(s, u, g)


# The rules


@inline
def _imitate(s: CoreState, u: UpdateState, g: GraphState) -> int:
    victim, parent = s.victim, s.parent
    if victim == parent:
        return NOTHING
    differ = s.allele_of[victim] != s.allele_of[parent]
    copies = uniform(s, 0, ACCEPTANCE) < 0.5
    if differ | u.plays_neighbours | g.by_attribute:
        if g.tries == 0:
            g.top_weight = _payoff(s, u, g, parent)
            if np.isnan(g.top_weight):
                return ASK_STRENGTH
            g.tries = 1
        own = _payoff(s, u, g, victim)
        if np.isnan(own):
            return ASK_STRENGTH
        gain = g.top_weight - own
        if selection_at(s.selection).relative == weights.BY_LOG:
            gain = -np.sign(gain) * np.expm1(-abs(gain)) * np.exp(min(max(g.top_weight, own), _GREATEST_LOG))
        copies = _copies(uniform(s, 0, ACCEPTANCE), u.beta * gain)
    if g.others:
        # The chances of the two directions sum to 1, so one event serves for both.
        s.victim = either(copies, victim, parent)
        s.parent = either(copies, parent, victim)
        return BIRTH
    u.known_births += copies
    if copies & differ & u.plays_neighbours:
        _forget_payoffs(u, g, victim)
    return either(copies, BIRTH, NOTHING)


@piece
def _by_weight(s: CoreState, u: UpdateState, g: GraphState) -> int:
    """Birth-death thins the parent. Death-birth tries against the bound for a while, and then against the fittest."""
    w = selection_at(s.selection)
    if g.search == parents.BY_THINNING:
        weight = _type_weight(s, u, g, s.allele_of[s.parent])
        if np.isnan(weight):
            return ASK_STRENGTH
        return BIRTH if w.low + uniform(s, 0, ACCEPTANCE) * (w.high - w.low) < weight else NOTHING
    while g.tries < _TRIES_FOR_EACH_TYPE * s.k and w.high < np.inf and not u.groups:
        parent = parents.far_end(g, s.victim, uniform(s, g.tries, NEXT_PARENT)) if g.tries else s.parents[s.cursor]
        outcome = parents.try_parent(s, g, parent, w.high)
        if outcome != NOTHING:
            return outcome
        g.tries += 1
    if g.place == NOBODY:
        g.place = 0
        g.top_weight = 0.0
    while g.place < s.k:
        allele = s.alleles[g.place]
        weight = _type_weight(s, u, g, allele) if _among_others(s, allele, s.allele_of[s.victim]) else 0.0
        if np.isnan(weight):
            return ASK_STRENGTH
        g.top_weight = max(g.top_weight, weight)
        g.place += 1
    while g.top_weight > 0:
        s.parent = parents.far_end(g, s.victim, uniform(s, g.tries, NEXT_PARENT))
        weight = _type_weight(s, u, g, s.allele_of[s.parent])
        if np.isnan(weight):
            return ASK_STRENGTH
        if uniform(s, g.tries, ACCEPTANCE) < weight / g.top_weight:
            return BIRTH
        g.tries += 1
    return NOTHING


# Payoffs


@inline
def _payoff(s: CoreState, u: UpdateState, g: GraphState, agent: int) -> float:
    if u.plays_neighbours:
        return u.payoffs[agent] if u.known_at[agent] == u.stamp else _play_neighbours(s, u, g, agent)
    return parents.own_weight(s, g, agent, NOBODY) if g.by_attribute else _type_weight(s, u, g, s.allele_of[agent])


@inline
def _among_others(s: CoreState, allele: int, own: int) -> int:
    """How many carry an allele, besides one carrier of `own`."""
    return s.count[allele] - (allele == own)


@inline
def _type_weight(s: CoreState, u: UpdateState, g: GraphState, allele: int) -> float:
    """The weight of an allele's carriers in a mixed population."""
    w = selection_at(s.selection)
    if g.by_type:
        return parents.allele_weight(s, allele)
    if u.groups:
        return weight_in_groups(s, groups_at(u.groups), allele)
    if w.partner_rule == weights.NO_PARTNER:
        return w.offset + w.scale * parents.answer_for(s, s.code[allele], 0)
    total = g.total_weight if g.item else 0.0
    for item in range(g.item, s.k):
        other = s.alleles[item]
        payoff = parents.pair_payoff(s, g, allele, other)
        if np.isnan(payoff):
            g.item = item
            g.total_weight = total
            return payoff
        total += _among_others(s, other, allele) * (w.offset + w.scale * payoff)
    g.item = 0
    return total / g.others


@piece
def _play_neighbours(s: CoreState, u: UpdateState, g: GraphState, agent: int) -> float:
    first = g.first[g.outward + agent]
    total = g.total_weight if g.item else 0.0
    for edge in range(first + g.item, g.first[g.outward + agent + 1]):
        payoff = parents.pair_payoff(s, g, s.allele_of[agent], s.allele_of[g.end[edge]])
        if np.isnan(payoff):
            g.item = edge - first
            g.total_weight = total
            return payoff
        total += g.share[edge] * payoff
    g.item = 0
    u.payoffs[agent] = g.scales[agent] * total
    u.known_at[agent] = u.stamp
    return u.payoffs[agent]


@inline
def _forget_payoffs(u: UpdateState, g: GraphState, agent: int) -> None:
    """An agent's type bears on its own payoff, and on those of all who play against it."""
    u.known_at[agent] = NOBODY
    for edge in range(g.first[agent], g.first[agent + 1]):
        u.known_at[g.end[edge]] = NOBODY


@piece
def _catch_up(s: CoreState, u: UpdateState, g: GraphState) -> None:
    """Take in the mutations just before this event. After any other change, forget every payoff."""
    if not u.plays_neighbours:
        return
    event = s.cursor - 1
    while u.known_changes < s.changes and event >= 0 and s.kind[event] == MUTATION:
        mutant = s.victims[event]
        # Only the last change has left its old type behind.
        if event == s.cursor - 1 and u.known_changes + 1 == s.changes and _can_adjust(s, u):
            _adjust_payoffs(s, u, g, mutant, s.old_code, code_of(s, mutant))
        else:
            _forget_payoffs(u, g, mutant)
        u.known_changes += 1
        event -= 1
    u.stamp += u.known_changes != s.changes or u.known_births != s.births + s.epoch
    u.known_changes = s.changes
    u.known_births = s.births + s.epoch
