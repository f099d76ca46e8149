"""The path of a selected allele through demes and changes, forward in time.

Time is in generations, and is 0 at the latest sample. Deme d has two *classes*: number 2d is those without the allele,
and 2d + 1 its carriers. While either is rare the deme makes every jump of the Moran process, and otherwise it takes
steps of the diffusion. All that happens is written to a log, through which `hitchhiking` goes back.

Most mutants are lost. So in a deme without immigrants, a try is *guided* up to a small frequency: it is neutral, and
given to get there (Doob's transform by the frequency, which no change of size disturbs). There it is kept with a chance
in proportion to its likelihood under selection. Among migrants, a `spine` guides the neutral phase of standing
variation.
"""

import math

import numpy as np

from fvagents._support.compiled import inline, piece
from fvagents.engines.samples import draws
from fvagents.engines.samples.job import Job, ask, spend
from fvagents.model import structure
from fvagents.state.machine import bisect
from fvagents.state.random import exponential, uniform
from fvagents.state.record import NOBODY, CoreState
from fvagents.state.struct import Bytes, Codes, Indices, Reals, Struct, lay_out

#: How `go_on` ends, and what it asks Python for.
GOES_ON, IS_LOST, HAS_ENDED, TIME_IS_UP, IS_AT_ONSET, LACKS_LOG_ROOM = range(40, 46)

# The kinds of entry in the log. Each has a class, and the size that it had before.
JUMP = 0  # a child of the class `source` joins it, and the other class of its deme loses one
MUTANT = 1  # one of the other class becomes a carrier
STEP = 2  # the diffusion, or a rounding, changes it at the cost of the other class
ARRIVALS = 3  # it grows by children of the class `source`
DEATHS = 4
STEPS_BEGIN, STEPS_END, SELECTION_BEGINS, SELECTION_ENDS = range(5, 9)
NEW_RATES = 9  # the deme's migration and births were those of row `source` of the tables

ENTRY_COLUMNS = ("log_time", "log_kind", "log_class", "log_source", "log_before", "log_frequency", "log_pace")
MOVE_COLUMNS = ("move_time", "move_change", "move_deme")

#: A deme jumps once a class has fewer than this, and begins to step when both have twice as many.
FEW = 8
# The most that selection and that drift move the rarer class in a step, as shares of it.
LONGEST_STRIDE = 0.12
_NOISE_A_STRIDE = 2.0


class AllelePath(Struct):
    """The demes' history, the try at hand, and its log."""

    demes: int
    change_count: int
    change_time: Reals
    change_kind: Bytes
    change_deme: Indices
    change_route: Indices
    # Row c of these tables has each deme after c changes: its size, its route, and the share of its own neutral births.
    size_table: Reals
    route_table: Indices
    births_table: Reals
    # By route and source, the chance that a parent comes from there; and the sums by route.
    route_chances: Reals
    route_total: Reals
    has_migration: int

    # The allele. By deme, its advantage g − 1 beside a partner without it, and beside a carrier.
    advantage_alone: Reals
    advantage_paired: Reals
    strongest: float
    mutation: float
    origin_deme: int
    end_deme: int
    start_frequency: float
    #: The frequency at which `go_on` stops, or infinity.
    end_frequency: float
    few: float
    stride: float

    # The try. It makes the changes from `change` up to `last_change`, and ends at `horizon` at the latest.
    now: float
    horizon: float
    change: int
    last_change: int
    may_be_lost: int
    awaits_selection: int
    is_selected: int
    selected_since: float
    stops_at_onset: int
    # Until selection begins it may be outside time, and see no change. So many entries are then laid back.
    is_outside_time: int
    neutral_entries: int
    # In one deme or NOBODY it is guided up to a level, with a bound on the logarithm of its likelihood ratio.
    guided_deme: int
    guided_level: float
    guided_bound: float
    log_ratio: float
    # The spine's moves, of which number `moves` is next and number 0 never comes. A migration has the change NOBODY.
    moves: int
    move_time: Reals
    move_change: Codes
    move_deme: Indices

    # By class: its size, and the rates at which it gains by all jumps and by its deme's own births.
    size: Reals
    gain: Reals
    own_gain: Reals
    # By deme.
    total: Reals
    inverse: Reals
    frequency: Reals
    route: Indices
    births: Reals
    #: The chance that a parent comes from elsewhere and is a carrier.
    inflow: Reals
    #: The number of carriers at which selection begins or ends.
    goal: Reals
    is_upstream: Bytes
    # A step over `span` generations is made in their middle. The deme is next `due` then, and again at their end.
    is_stepping: Bytes
    due: Reals
    span: Reals
    step_end: Reals

    entries: int
    log_room: int
    log_time: Reals
    log_kind: Bytes
    log_class: Indices
    log_source: Codes
    log_before: Reals
    #: After a change of size, the allele's frequency in the deme.
    log_frequency: Reals
    #: For an entry that has been laid back, the pace of drift before it, in place of `births`.
    log_pace: Reals


path_at = lay_out(AllelePath)


@inline
def changes_by(p: AllelePath, time: float) -> int:
    """The number of changes up to this time, and at it."""
    return bisect(p.change_time, 0, p.change_count + 1, time)


@piece
def begin(p: AllelePath, change: int, now: float) -> None:
    """Set the demes up without the allele, as they are after so many changes."""
    p.change = change
    p.now = now
    p.may_be_lost = p.awaits_selection = p.is_selected = p.is_outside_time = False
    p.guided_deme = NOBODY
    p.moves = 0
    for deme in range(p.demes):
        p.size[2 * deme] = p.total[deme] = p.size_table[change * p.demes + deme]
        p.inverse[deme] = 1 / max(p.total[deme], 1.0)
        p.route[deme] = p.route_table[change * p.demes + deme]
        p.births[deme] = p.births_table[change * p.demes + deme]
        p.size[2 * deme + 1] = p.frequency[deme] = p.inflow[deme] = 0
        p.goal[deme] = np.inf
        p.is_stepping[deme] = False


@piece
def introduce(s: CoreState, p: AllelePath) -> int:
    """Begin a new log with the first mutant."""
    p.entries = p.neutral_entries = 0
    p.log_ratio = 0
    if p.is_outside_time:
        p.births[p.origin_deme] = 1
    p.awaits_selection = True
    _transfer(p, MUTANT, 2 * p.origin_deme + 1, 2 * p.origin_deme, 1.0)
    _set_goals(p)
    return look_at(s, p, p.origin_deme)


@piece
def end_selection(p: AllelePath) -> None:
    """Let the allele drift from now on."""
    _log(p, SELECTION_ENDS, 2 * p.end_deme + 1, 0)
    p.is_selected = p.may_be_lost = False
    p.goal[p.end_deme] = np.inf
    _plan_steps_again(p)


@inline
def _plan_steps_again(p: AllelePath) -> None:
    """A step is made in its middle, so cutting it short gains as much as it loses."""
    for deme in range(p.demes):
        p.due[deme], p.span[deme] = p.now, 0


@piece
def go_on(s: CoreState, p: AllelePath, job: Job) -> int:
    """Go on until the allele is lost, reaches `end_frequency` or has run out of time."""
    ending = GOES_ON
    next_look = 1024
    while ending == GOES_ON:
        if p.entries > next_look:
            next_look *= 2
            if p.horizon == np.inf and p.change == p.last_change and _is_cut_off(p):
                return IS_LOST
        if p.entries + 2 * p.demes + 8 > p.log_room:
            ask(job, LACKS_LOG_ROOM)
        spend(job, 3 + p.demes)
        due = _next_edge(p)
        stepper = NOBODY
        jumping = 0.0
        for deme in range(p.demes):
            if not p.is_stepping[deme]:
                jumping += _set_gains(p, deme)
            elif p.due[deme] < due:
                stepper, due = deme, p.due[deme]
        wait = exponential(s) / jumping if jumping > 0 else np.inf
        jumps = p.now + wait < due
        p.now = p.now + wait if jumps else due
        if jumps:
            ending = look_at(s, p, _jump(s, p, jumping))
        elif stepper == NOBODY and due == p.move_time[p.moves] < np.inf and p.move_change[p.moves] == NOBODY:
            ending = _migrate_spine(s, p)
        elif stepper == NOBODY:
            is_over = p.change == p.last_change or p.change_time[p.change] > due
            ending = TIME_IS_UP if is_over else _make_change(s, p)
        elif p.span[stepper]:
            _step(s, p, stepper)
        else:
            ending = _end_step(s, p, stepper)
    return ending


@piece
def _is_cut_off(p: AllelePath) -> bool:
    """Whether the allele is left only in demes from which no migrants reach its end, where it might last for ever."""
    for deme in range(p.demes):
        p.is_upstream[deme] = deme == p.end_deme
    is_growing = True
    while is_growing:
        is_growing = False
        for deme in range(p.demes):
            if not p.is_upstream[deme]:
                continue
            if p.size[2 * deme + 1] > 0:
                return False
            for source in range(p.demes):
                if p.route_chances[p.route[deme] * p.demes + source] > 0 and not p.is_upstream[source]:
                    p.is_upstream[source] = is_growing = True
    return bool(p.is_selected) and p.mutation == 0


@inline
def _next_edge(p: AllelePath) -> float:
    if p.is_outside_time:
        return np.inf
    edge = min(p.horizon, p.move_time[p.moves])
    return min(edge, p.change_time[p.change]) if p.change < p.last_change else edge


@inline
def look_at(s: CoreState, p: AllelePath, deme: int) -> int:
    """Act on a deme's new number of carriers."""
    carriers = p.size[2 * deme + 1]
    if deme == p.guided_deme and p.frequency[deme] >= p.guided_level * (1 - 1e-9):
        p.guided_deme = NOBODY
        if uniform(s) * p.frequency[deme] > p.guided_level * math.exp(p.log_ratio - p.guided_bound):
            return IS_LOST
    if carriers >= p.goal[deme] and p.awaits_selection:
        _begin_selection(p)
        if p.stops_at_onset:
            return IS_AT_ONSET
        deme = p.end_deme if p.size[2 * p.end_deme + 1] >= p.goal[p.end_deme] else deme
    if p.size[2 * deme + 1] >= p.goal[deme]:
        return HAS_ENDED
    if carriers == 0 and p.may_be_lost:
        # With a set age, later mutants can take the place of a first that was lost.
        is_renewed = p.is_selected and p.mutation > 0 and p.end_frequency > 1
        return GOES_ON if is_renewed or all_carriers(p) > 0 else IS_LOST
    if min(carriers, p.size[2 * deme]) >= 2 * p.few and not p.is_stepping[deme]:
        _log(p, STEPS_BEGIN, 2 * deme + 1, 0)
        p.is_stepping[deme] = True
        p.due[deme], p.span[deme] = p.now, 0
    return GOES_ON


@piece
def _begin_selection(p: AllelePath) -> None:
    _log(p, SELECTION_BEGINS, 2 * p.origin_deme + 1, 0)
    if p.is_outside_time:
        p.is_outside_time = False
        p.neutral_entries = p.entries
        p.now = p.log_time[0]
        take_rates(p, p.origin_deme, p.change)
    p.awaits_selection, p.is_selected, p.selected_since = False, True, p.now
    _set_goals(p)
    _plan_steps_again(p)


@inline
def all_carriers(p: AllelePath) -> float:
    carriers = 0.0
    for deme in range(p.demes):
        carriers += p.size[2 * deme + 1]
    return carriers


@piece
def _set_goals(p: AllelePath) -> None:
    p.goal[p.origin_deme] = np.inf
    if p.awaits_selection or p.is_selected:
        deme = p.origin_deme if p.awaits_selection else p.end_deme
        frequency = p.start_frequency if p.awaits_selection else p.end_frequency
        p.goal[deme] = max(1.0, np.ceil(frequency * max(p.total[deme], 1.0) * (1 - 1e-15)))


# Sizes and rates


@inline
def _log(p: AllelePath, kind: int, of_class: int, source: int) -> None:
    j = p.entries
    p.entries = j + 1
    p.log_time[j] = p.now
    p.log_kind[j] = kind
    p.log_class[j] = of_class
    p.log_source[j] = source
    p.log_before[j] = p.size[of_class]


@inline
def _transfer(p: AllelePath, kind: int, of_class: int, source: int, size: float) -> None:
    _log(p, kind, of_class, source)
    share_out(p, of_class, size)
    p.log_frequency[p.entries - 1] = p.frequency[of_class >> 1]


@inline
def share_out(p: AllelePath, of_class: int, size: float) -> None:
    """Give a class this size, and the other class the rest of its deme."""
    p.size[of_class] = size
    p.size[of_class ^ 1] = p.total[of_class >> 1] - size
    _follow_frequency(p, of_class >> 1)


@piece
def resize(p: AllelePath, of_class: int, size: float) -> None:
    """Give a class this size, and leave the other as it is."""
    deme = of_class >> 1
    p.size[of_class] = size
    p.total[deme] = size + p.size[of_class ^ 1]
    p.inverse[deme] = 1 / max(p.total[deme], 1.0)
    _follow_frequency(p, deme)


@inline
def _follow_frequency(p: AllelePath, deme: int) -> None:
    frequency = p.size[2 * deme + 1] * p.inverse[deme]
    if p.has_migration:
        for other in range(p.demes):
            p.inflow[other] += p.route_chances[p.route[other] * p.demes + deme] * (frequency - p.frequency[deme])
    p.frequency[deme] = frequency


@piece
def take_rates(p: AllelePath, deme: int, change: int) -> None:
    """Give a deme the migration and the births that it has after so many changes."""
    p.route[deme] = p.route_table[change * p.demes + deme]
    p.births[deme] = p.births_table[change * p.demes + deme]
    p.inflow[deme] = 0
    for source in range(p.demes):
        p.inflow[deme] += p.route_chances[p.route[deme] * p.demes + source] * p.frequency[source]


@inline
def immigration(p: AllelePath, of_class: int) -> float:
    """The chance that a parent comes from elsewhere, and has the class's allele."""
    deme = of_class >> 1
    return max(0.0, p.inflow[deme] if of_class & 1 else p.route_total[p.route[deme]] - p.inflow[deme])


@piece
def draw_source(s: CoreState, p: AllelePath, of_class: int) -> int:
    """The class of such a parent. It is NOBODY if the chance was only an error of rounding."""
    row = p.route[of_class >> 1] * p.demes
    chosen, total = NOBODY, 0.0
    for deme in range(p.demes):
        source = 2 * deme + (of_class & 1)
        weight = p.route_chances[row + deme] * p.size[source] * p.inverse[deme]
        total += weight
        if weight > 0 and (weight == total or uniform(s) * total < weight):
            chosen = source
    return chosen


@inline
def _advantage(p: AllelePath, deme: int, frequency: float) -> float:
    return p.is_selected * ((1 - frequency) * p.advantage_alone[deme] + frequency * p.advantage_paired[deme])


@inline
def weights(p: AllelePath, deme: int, frequency: float) -> tuple[float, float]:
    """The mean of the weights with which the two classes replace each other, and how far the carriers' exceeds it."""
    if deme == p.guided_deme:
        return p.births[deme], 0.0
    gap = (1 - frequency) * abs(p.advantage_alone[deme]) + frequency * abs(p.advantage_paired[deme])
    return p.births[deme] + (1 - p.births[deme]) * gap * p.is_selected, _advantage(p, deme, frequency)


# Jumps


@inline
def _set_gains(p: AllelePath, deme: int) -> float:
    others, carriers = p.size[2 * deme], p.size[2 * deme + 1]
    mean, advantage = weights(p, deme, p.frequency[deme])
    pairs = others * p.frequency[deme] / 2
    down, up = pairs * (mean - advantage), pairs * (mean + advantage)
    if deme == p.guided_deme:
        each = mean * others * p.inverse[deme] / 2
        down, up = each * (carriers - 1), each * (carriers + 1)
    p.own_gain[2 * deme], p.own_gain[2 * deme + 1] = down, up
    if p.has_migration:
        down += (carriers - (deme == p.guided_deme)) * immigration(p, 2 * deme)
        up += others * immigration(p, 2 * deme + 1)
    up += others * p.mutation * p.is_selected
    p.gain[2 * deme], p.gain[2 * deme + 1] = down, up
    return down + up


@inline
def _jump(s: CoreState, p: AllelePath, jumping: float) -> int:
    """Make one jump. Returns its deme."""
    left = uniform(s) * jumping
    deme, rest = 0, left
    for other in range(p.demes):
        rate = 0.0 if p.is_stepping[other] else p.gain[2 * other] + p.gain[2 * other + 1]
        if rate > 0 and rest >= 0:
            deme = other
            left = rest
            rest = rest - rate
    of_class = 2 * deme + ((left >= p.gain[2 * deme]) & (p.gain[2 * deme + 1] > 0))
    kind, source = JUMP, of_class
    if p.gain[of_class] > p.own_gain[of_class]:
        left = uniform(s) * p.gain[of_class] - p.own_gain[of_class]
        if 0 <= left < (of_class & 1) * p.size[2 * deme] * p.mutation * p.is_selected:
            kind = MUTANT
            source = 2 * deme
        elif left >= 0:
            source = draw_source(s, p, of_class)
    if source != NOBODY:
        if deme == p.guided_deme and p.is_selected:
            p.log_ratio += math.log1p((2 * (of_class & 1) - 1) * _advantage(p, deme, p.frequency[deme]))
        _transfer(p, kind, of_class, source, p.size[of_class] + 1)
    return deme


@piece
def _migrate_spine(s: CoreState, p: AllelePath) -> int:
    """A child of the spine replaces a uniform member of another deme, and is the spine from then on."""
    deme = p.move_deme[p.moves]
    if uniform(s) * p.total[deme] < p.size[2 * deme]:
        carriers = min(p.size[2 * deme + 1] + 1, p.total[deme])
        _transfer(p, STEP if p.is_stepping[deme] else JUMP, 2 * deme + 1, 2 * p.guided_deme + 1, carriers)
    p.guided_deme = deme
    p.moves -= 1
    return look_at(s, p, deme)


# Steps


@inline
def _moments(p: AllelePath, deme: int, carriers: float) -> tuple[float, float]:
    """The mean and the variance of a generation's change in the number of carriers."""
    others = p.total[deme] - carriers
    frequency = carriers * p.inverse[deme]
    mean, advantage = weights(p, deme, frequency)
    is_guided = deme == p.guided_deme
    gained = others * (immigration(p, 2 * deme + 1) + p.mutation * p.is_selected)
    lost = (carriers - is_guided) * immigration(p, 2 * deme)
    push = mean * (1 - frequency) if is_guided else advantage * others * frequency
    return push + gained - lost, max(0.0, mean * others * frequency + gained + lost)


@inline
def _end_step(s: CoreState, p: AllelePath, deme: int) -> int:
    """Go over to jumps, or plan the next step."""
    carriers = p.size[2 * deme + 1]
    rarer = min(carriers, p.size[2 * deme])
    if rarer < p.few:
        _stop_stepping(s, p, deme)
    ending = look_at(s, p, deme)
    if rarer < p.few or ending != GOES_ON:
        return ending
    # Steps shorten toward a goal, which they would otherwise pass unseen.
    leeway = p.stride * min(rarer, max(1.3 * (p.goal[deme] - carriers), 0.01 * rarer))
    drift, variance = _moments(p, deme, carriers)
    frequency = p.frequency[deme]
    bend = abs(p.advantage_paired[deme] - p.advantage_alone[deme]) * frequency * (1 - frequency)
    pace = p.route_total[p.route[deme]] + p.is_selected * (bend + p.mutation)
    if p.demes > 1 and p.is_selected:
        # The allele may sweep another deme meanwhile.
        pace += p.strongest
    elif p.guided_deme != NOBODY:
        pace += abs(_advantage(p, deme, frequency))
    span = 1 / max(variance / (_NOISE_A_STRIDE * leeway) ** 2, abs(drift) / leeway, pace / p.stride, 1e-30)
    p.step_end[deme] = min(p.now + span, _next_edge(p))
    p.span[deme] = p.step_end[deme] - p.now
    p.due[deme] = p.now + p.span[deme] / 2
    return GOES_ON


@inline
def _step(s: CoreState, p: AllelePath, deme: int) -> None:
    """Platen's explicit scheme of weak order 2 (Kloeden and Platen 1992, section 15.1)."""
    before, span = p.size[2 * deme + 1], p.span[deme]
    normal = draws.normal(s)
    drift, variance = _moments(p, deme, before)
    middle = before + drift * span
    spread = math.sqrt(variance * span)
    higher = math.sqrt(_moments(p, deme, middle + spread)[1] * span)
    lower = math.sqrt(_moments(p, deme, middle - spread)[1] * span)
    change = (drift + _moments(p, deme, middle + spread * normal)[0]) * span / 2
    change += ((higher + lower + 2 * spread) * normal + (higher - lower) * (normal**2 - 1)) / 4
    if deme == p.guided_deme and p.is_selected:
        # Girsanov's formula, by the trapezoid rule and with Itô's correction.
        slope = (p.advantage_paired[deme] - p.advantage_alone[deme]) * p.inverse[deme]
        for carriers in (before, before + change):
            advantage = _advantage(p, deme, carriers * p.inverse[deme])
            p.log_ratio += (advantage * change - (advantage**2 + slope) * _moments(p, deme, carriers)[1] * span / 2) / 2
    _transfer(p, STEP, 2 * deme + 1, 0, min(max(before + change, 0.0), p.total[deme], p.goal[deme]))
    p.due[deme], p.span[deme] = p.step_end[deme], 0


@piece
def _stop_stepping(s: CoreState, p: AllelePath, deme: int) -> None:
    _transfer(p, STEP, 2 * deme + 1, 0, min(np.floor(p.size[2 * deme + 1] + uniform(s)), p.total[deme]))
    _log(p, STEPS_END, 2 * deme + 1, 0)
    p.is_stepping[deme] = False


# Changes


@piece
def _make_change(s: CoreState, p: AllelePath) -> int:
    change = p.change
    kind, deme, route = p.change_kind[change], p.change_deme[change], p.change_route[change]
    p.change += 1
    if kind != structure.RESIZE and kind != structure.PULSE:
        _log(p, NEW_RATES, 2 * deme + 1, change)
        take_rates(p, deme, p.change)
        return GOES_ON
    if p.is_stepping[deme]:
        _stop_stepping(s, p, deme)
    old, new = p.total[deme], p.size_table[p.change * p.demes + deme]
    carriers = p.size[2 * deme + 1]
    # A guided try is weighted by its frequency, which is to have one carrier more than chance would give.
    guide = 1.0 if deme == p.guided_deme else 0.0
    if guide > new:
        return IS_LOST
    brings_spine = p.move_change[p.moves] == change
    if kind == structure.PULSE:
        # The spine is spared, and one that arrives takes the place of a uniform member.
        doomed = 2 * deme + (uniform(s) * (old - guide) < carriers - guide) if brings_spine else NOBODY
        for of_class in range(2 * deme, 2 * deme + 2):
            spared = guide * (of_class & 1)
            at_risk = p.size[of_class] - spared - (of_class == doomed)
            _set_size(p, DEATHS, of_class, 0, spared + draws.binomial(s, at_risk, 1 - p.route_total[route]))
    elif new < old:
        left = guide + draws.hypergeometric(s, old - guide, carriers - guide, new - guide)
        _set_size(p, DEATHS, 2 * deme + 1, 0, left)
        _set_size(p, DEATHS, 2 * deme, 0, new - left)
    if brings_spine:
        _arrive(s, p, deme, p.guided_deme, 1.0, 1.0)
        p.guided_deme = deme
        p.moves -= 1
    newcomers = new - p.total[deme]
    rest = p.route_total[route]
    if rest == 0:
        _arrive(s, p, deme, deme, newcomers, guide if guide and uniform(s) * new < newcomers else 0.0)
    for source in range(p.demes):
        chance = p.route_chances[route * p.demes + source]
        if chance > 0:
            part = newcomers if chance > rest * (1 - 1e-9) else draws.binomial(s, newcomers, chance / rest)
            _arrive(s, p, deme, source, part, 0.0)
            newcomers -= part
            rest -= chance
    _set_goals(p)
    return look_at(s, p, deme)


@piece
def _arrive(s: CoreState, p: AllelePath, deme: int, source: int, count: float, sure_carriers: float) -> None:
    frequency = p.size[2 * source + 1] / max(p.total[source], 1.0)
    carriers = sure_carriers + draws.binomial(s, count - sure_carriers, frequency)
    _set_size(p, ARRIVALS, 2 * deme + 1, 2 * source + 1, p.size[2 * deme + 1] + carriers)
    _set_size(p, ARRIVALS, 2 * deme, 2 * source, p.size[2 * deme] + count - carriers)


@piece
def _set_size(p: AllelePath, kind: int, of_class: int, source: int, size: float) -> None:
    if size != p.size[of_class]:
        _log(p, kind, of_class, source)
        resize(p, of_class, size)
        p.log_frequency[p.entries - 1] = p.frequency[of_class >> 1] if p.total[of_class >> 1] else np.nan
