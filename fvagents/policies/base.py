"""The base of all policies, and the interface for users' own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.compiled import inline, plug_in
from fvagents._support.errors import InputError
from fvagents._support.values import Parameterised, Quantity, Value, names_used_by
from fvagents.forces import weights
from fvagents.state import kinds, random, schedule
from fvagents.state.kinds import CANDIDATE, COPY, MUTATION, PROPOSAL
from fvagents.state.machine import call
from fvagents.state.record import NOBODY, CoreState, Part, state_at
from fvagents.state.schedule import Rates
from fvagents.state.struct import Hook, lay_out

if TYPE_CHECKING:
    from fvagents.agents.population import Population
    from fvagents.forces.selection import Selection
    from fvagents.model.description import Model

#: Gives the random stream for a named purpose.
Streams = Callable[[str], np.random.Generator]


class Policy(Parameterised):
    """Says who reproduces. To write your own, override `rate` and `choose`.

    Mutation, selection, recombination, hooks and the genealogy then work as under any other policy: a proposed
    replacement happens at its rate times its weight g.

    Attributes:
        every: A time, such as `generations(1)`. If it is set, `choose` is called at its multiples, and not at random.
        selects: True if `choose` itself weighs by the agents' fitness, so that the engine does not. A policy that
            reads a fitness must say so either way.

    Example:
        >>> class Ring(fv.Policy):
        ...     def choose(self, population, rng):
        ...         parent = rng.integers(population.n)
        ...         return parent, (parent + 1) % population.n
        >>> fv.Population(10, theta=0, policy=Ring(), initial=range(10), rng=1).run(stop="fixation").k
        1
    """

    every: float | Quantity | None = None
    selects: bool | None = None

    def rate(self, population: "Population") -> float:
        """The total rate of proposals now, for a unit of time. The default is Moran's, n(n − 1)/2.

        Args:
            population: The population, after the last event. The rate may depend on its types, but not on its time.
        """
        return population.n * (population.n - 1) / 2

    def choose(self, population: "Population", rng: np.random.Generator) -> tuple[ArrayLike, ArrayLike] | None:
        """Propose one replacement, or several at once.

        Args:
            population: The population, which must not be changed here.
            rng: The generator to draw from, so that a seed repeats the run.

        Returns:
            The indices `(parent, victim)`. None, or one index twice, lets the proposal pass. Two arrays are
            several births at once, as in `Population.reproduce`.
        """
        raise NotImplementedError

    @property
    def _in_python(self) -> bool:
        """Whether the engine asks `choose` for each event."""
        return type(self).choose is not Policy.choose


class Scheduler(Policy, Value):
    """A policy whose events the engine draws itself. Its traits claim nothing until a subclass says otherwise."""

    #: The urn's settings, as they are in effect under any other policy.
    _discount = 0.0
    _clock = "constant"
    #: Whether, without selection, the types and the tree have the laws of the Ewens-Pitman theory.
    _well_mixed = False
    #: Whether it makes no difference which agent starts with which type.
    _exchangeable = False
    #: Whether types that `initial` gives as counts are placed at random, and not in their order.
    _scatters_counts = False
    #: Whether mates are defined under it.
    _takes_pairs = False
    #: Whether the two weights of a pair take one partner, who is uniform among all.
    _shares_partner = False
    #: How often a step must replace each agent before it cannot be told that a leap forgets which was which.
    _replacements_for_a_leap = 50
    #: Why a unit of time is not n generations under it, if it is not.
    _generations_obstacle: str | None = None

    def _check(self, model: "Model") -> None:
        """Refuse what this policy leaves undefined."""
        if model.theta < 0 and self._discount == 0:
            raise InputError(f"theta must be at least 0 (only Urn(alpha=...) allows less); got {model.theta:g}")
        if model.selection is not None and model.selection._paired and not self._takes_pairs:
            raise InputError(f"pairs are not defined under {self._name}; use Moran or Urn, or paired=False")

    def _check_weights(self, selection: "Selection", n: int, most_weight: float) -> None:
        """Refuse weights that cannot be, as this policy uses them."""
        selection._check(n, most_weight)

    @property
    def _name(self) -> str:
        """What a message calls it."""
        return type(self).__name__

    def _rates(self, model: "Model", k: int) -> Rates:
        """The rates of its events, mutation included, while there are about k types."""
        raise NotImplementedError

    def _install(self, s: CoreState, model: "Model", streams: Streams) -> None:
        """Fill in the policy's record, and set the hooks that it needs."""

    def _install_mergers(self, s: CoreState) -> None:
        """Tell the backward trace how lines merge, if that is not in pairs. The default start needs this alone."""

    def _tree_length(self, n: int) -> float:
        """Roughly the mean length of a neutral tree of n, by which too long a past is refused before it is drawn."""
        return 2 * math.log(n)

    def _most_births(self, n: int) -> int:
        """The most births that one event has. All but its first are scheduled with a wait of 0."""
        return 1

    def _check_can_fix(self, types: np.ndarray) -> None:
        """Refuse to wait without end for a fixation that these types may never reach."""

    def _leap_obstacle(self, model: "Model") -> str | None:
        """Why the leap cannot serve this policy, or None if it can."""
        return f"{self._name} needs every event"


class ProposalState(Part):
    #: Gives the policy's choice, as `kinds` describes it.
    choose: Hook
    choice: int
    selects: int


proposals_at = lay_out(ProposalState)


@dataclass(frozen=True, eq=False)
class Proposals(Scheduler):
    """What the engine sees of a policy that users write: proposals at this total rate."""

    total_rate: float = 0.0
    _name = "WrightFisher or a policy of your own"
    _scatters_counts = True

    def _check(self, model: "Model") -> None:
        super()._check(model)
        policy = model.policy
        name = type(policy).__name__
        if policy.selects is not None:
            checks.flag(f"{name}.selects", policy.selects)
        if policy.every is not None:
            model._time(f"{name}.every", policy.every, above=0)  # type: ignore[arg-type]
        if model.selection is None or policy.selects:
            return
        if policy.selects is None and {"fitness", "fitnesses"} & names_used_by(type(policy)):
            raise InputError(
                f"{name} reads a fitness, and the engine would weigh its choice by fitness again. In the class write "
                "selects = True if choose does the selection, or else selects = False"
            )
        if policy.every is not None:
            raise InputError(
                f"{name} acts at fixed times, so it has no rate for selection to change. Let choose weigh by "
                "agent.fitness, and write selects = True in the class"
            )

    def _rates(self, model: "Model", k: int) -> Rates:
        g_low, g_high = (1.0, 1.0) if model.policy.selects else (model._g_low, model._g_high)
        return Rates({PROPOSAL: self.total_rate / model.n * g_high, MUTATION: model.theta / 2}, g_low, g_high)

    def _install(self, s: CoreState, model: "Model", streams: Streams) -> None:
        proposals = s.part(ProposalState)
        proposals.selects = bool(model.policy.selects)
        s.decide_by(_decide.on(proposals), PROPOSAL)
        # Other policies draw as they always have, so that stored seeds give their runs.
        if proposals.selects:
            s.draw = _draw.on(proposals)
            s.open = _open.on(proposals)


@plug_in
def _decide(address: int) -> int:
    proposals = proposals_at(address)
    s = state_at(proposals.state)
    if s.parent == NOBODY:
        choice = call(proposals.choose, 0, 0)
        while choice == kinds.NO_BIRTH and _opens_next_proposal(s, proposals.selects):
            choice = call(proposals.choose, 0, 0)
        proposals.choice = choice
        if choice <= kinds.SEVERAL_BIRTHS:
            s.last_event = s.t
            schedule.close_event(s)
            return kinds.MANY_BIRTHS
        parent, victim = choice >> 32, choice & (2**32 - 1)
        if choice == kinds.NO_BIRTH or parent == victim:
            return kinds.NOTHING
        s.parent, s.victim = parent, victim
        s.partner = weights.draw_partner(s, victim, parent, s.n)
    return kinds.BIRTH if proposals.selects else weights.thin(s, s.parent, s.threshold, kinds.BIRTH)


@inline
def _opens_next_proposal(s: CoreState, selects: int) -> bool:
    """Go on from a proposal that passed as the event loop would, if the next event is one too and is due."""
    j = s.cursor + 1
    if j == s.size or s.kind[j] != PROPOSAL or s.t + s.wait[j] * s.mean_wait > s.until:
        return False
    s.last_event = s.t
    s.t += s.wait[j] * s.mean_wait
    if selects:
        s.cursor = j
    else:
        schedule.close_event(s)
        weights.open_event(s)
    return True


@plug_in
def _open(address: int) -> int:
    """A proposal that is not thinned needs no threshold."""
    s = state_at(proposals_at(address).state)
    if s.kind[s.cursor] != PROPOSAL:
        weights.open_event(s)
    elif not s.opened:
        schedule.begin_event(s)
        s.parent = NOBODY
    return kinds.READY


@plug_in
def _draw(address: int) -> None:
    """Nearly all events are proposals, so the others are scattered among them."""
    s = state_at(proposals_at(address).state)
    schedule.start_block(s)
    schedule.fill_kinds(s, PROPOSAL)
    others = s.special_rate - s.rate[PROPOSAL]
    if others <= 0:
        return
    hazard = -np.log1p(-others / s.special_rate)
    j = int(min(random.exponential(s) / hazard, s.size))
    while j < s.size:
        s.kind[j] = random.draw_kind(s, kinds.SPECIAL_EVENTS & ~(1 << PROPOSAL), others)
        schedule.draw_pair(s, j)
        j += 1 + int(min(random.exponential(s) / hazard, s.size))


def moran_rates(n: int, theta: float, g_low: float, g_high: float) -> Rates:
    return Rates(copying_rates(n, g_low, g_high) | {MUTATION: theta / 2}, g_low, g_high, plain_pairs=True)


def copying_rates(n: int, g_low: float, g_high: float) -> dict[int, float]:
    """The part g_low of every weight needs no fitness. Candidates cover the rest, and are thinned."""
    return {COPY: (n - 1) * g_low / 2, CANDIDATE: (n - 1) * (g_high - g_low) / 2}
