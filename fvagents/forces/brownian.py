"""Types that diffuse: the model of Fleming and Viot (1979).

While events are played, each agent has a point: a position, and the time at which it was there. The point is brought up
to date when the agent is copied or weighed, and its type is then written to the agent's own row in the table of types.
Everyone's is before users' code or a reader can see them, so nothing is kept between steps.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from fvagents._support import checks
from fvagents._support.compiled import inline, kernel, piece, plug_in
from fvagents._support.errors import InputError
from fvagents._support.values import register
from fvagents.forces.mutation import KERNEL, Mutation
from fvagents.forces.weights import open_event
from fvagents.state import alleles, kinds, random, recording, schedule
from fvagents.state.ancestry import Ancestry
from fvagents.state.codes import FIRST_BOXED, Codebook, code_for, number_of
from fvagents.state.machine import call, is_set, prefetch, unaliased, unaliased_second
from fvagents.state.record import NOBODY, CoreState, Part, state_at
from fvagents.state.struct import SHARED, Hook, Reals, lay_out

if TYPE_CHECKING:
    from fvagents.model.description import Model

_NORMALS = 128
_ROWS_AT_ONCE = 1024
# The bits of NaN, which are free as no type is boxed.
_UNRECORDED = FIRST_BOXED
# Types must stay below 2⁵² in size.
_MOST_VARIANCE = 1e15


@register("mutation", "brownian")
@dataclass(frozen=True, eq=False)
class Brownian(Mutation):
    """Types are real numbers, and each individual's moves as a Brownian motion, independently of all others'.

    There are no jumps, so leave `theta` out. The default start is the neutral tree, with the type 0 at its root.

    Args:
        variance: The variance that a type gains in a unit of time.
        per_generation: Whether the variance is for one generation instead.

    Example:
        >>> pop = fv.Population(1000, mutation=fv.Brownian(0.01), initial={5.0: 1000}, rng=1).run(1)
        >>> pop.k, round(pop.types.mean())
        (1000, 5)
    """

    variance: float
    per_generation: bool = False
    _rule = KERNEL
    _types_recur = True
    _types_nest = False

    def __post_init__(self) -> None:
        self._settle(variance=checks.number("variance", self.variance, above=0, most=_MOST_VARIANCE))
        self._settle(per_generation=checks.flag("per_generation", self.per_generation))

    def _variance_in(self, scale: int) -> float:
        """The variance that a type gains in a unit of time, which is `scale` generations."""
        return self.variance * (scale if self.per_generation else 1)

    def _own_theta(self, scale: int) -> float:
        return 0.0

    def _kernel(self, old_type: Any, rng: np.random.Generator) -> Any:
        raise InputError("Brownian has no jumps for mutate() to draw; give it the new type")

    def _install(self, s: CoreState) -> None:
        super()._install(s)
        motion = s.part(Motion)
        motion.variance = self._variance_in(s.scale)
        motion.normals = np.empty(_NORMALS)

    def _check(self, model: "Model") -> None:
        """Refuse the rules that need more types at an event than those of its own individuals."""
        policy = model.policy
        if model.recombination is not None:
            raise InputError("recombination is not defined under Brownian, whose types have no parts; leave it out")
        if policy.every is not None:
            return
        if policy._in_python:
            raise InputError(
                f"{type(policy).__name__} could read any type at any event, and Brownian moves them only as they are "
                "needed; let it act at fixed times, with every"
            )
        for selection in model._selections:
            if selection._by_frequency or selection._by_attribute or selection._paired:
                raise InputError(
                    "under Brownian, selection must be a function of one type or two, without frequency_dependent, an "
                    "attribute or pairs; give such a function, or use WrightFisher()"
                )
            if model._scheduler._leap_obstacle(model):
                raise InputError(f"Brownian takes no selection under {model._scheduler._name}; use Moran()")


def check_hooks(model: "Model", hooks: frozenset[str]) -> None:
    if model.policy.every is None and hooks & {"on_birth", "on_death"}:
        raise InputError(
            "on_birth and on_death could read any type at any event, and Brownian moves them only as they are needed; "
            "act in the agents' step, or use WrightFisher()"
        )


class Positions(Codebook):
    """A codebook whose types are real numbers of ordinary size."""

    def __init__(self) -> None:
        super().__init__()
        self.whole_floats = True

    def decode(self, code: int) -> Any:
        return np.nan if code == _UNRECORDED else super().decode(code)

    def _box(self, value: Any) -> int:
        raise InputError(f"under Brownian a type is a real number below 10¹⁵ in size, such as 0.0; got {value!r:.200}")


class Motion(Part):
    variance: float
    #: Agent i was at entry 2i at the time in entry 2i + 1. Side by side, the two take one read from memory.
    points: Annotated[Reals, SHARED]
    agents: int
    normals: Annotated[Reals, SHARED]
    normals_left: int
    # The hooks that this record's own stand in for, and whether copies can be played without them.
    is_moving: int
    open: Hook
    on_birth: Hook
    play_watched: Hook
    has_plain_copies: int

    def make_room(self, agents: int) -> None:
        if agents != self.agents:
            self.points = np.empty(2 * agents)
            self.agents = agents


motion_at = lay_out(Motion)


def set_moving(s: CoreState) -> None:
    """Let the types move from now on, if they diffuse. Only the event loop may read them until `bring_up_to_date`."""
    if Motion not in s.parts:
        return
    motion = s.part(Motion)
    while s.allele_room <= s.n:
        alleles.widen_table(s)
    motion.make_room(s.n)
    _give_own_rows(motion.address)
    is_plain = s.leaping or s.demes or not s.open[0]
    motion.has_plain_copies = bool(is_plain and not (s.on_birth[0] or s.inheriting))
    motion.open = s.open
    motion.on_birth = s.on_birth
    motion.play_watched = s.play_watched
    s.open = _open.on(motion)
    s.on_birth = _follow_birth.on(motion)
    s.play_watched = _play.on(motion)
    motion.is_moving = True


def bring_up_to_date(s: CoreState) -> None:
    """Give everyone the type of the present time, if the types are moving."""
    if Motion not in s.parts or not (motion := s.part(Motion)).is_moving:
        return
    motion.is_moving = False
    s.open = motion.open
    s.on_birth = motion.on_birth
    s.play_watched = motion.play_watched
    _move_everyone(motion.address)
    if not alleles.link_distinct(s.address, *np.empty((2, _ROWS_AT_ONCE), np.int32)):
        alleles.link_all(s.address)


def with_tip_types(ancestry: Ancestry, codes: np.ndarray, demes: np.ndarray) -> Ancestry:
    """The tree with a mutation at each individual, to the type that it has. The types above those become NaN."""
    time = np.append(ancestry.time, ancestry.tip_times)
    order = time.argsort(kind="stable")
    renamed = order.argsort().astype(np.int32)
    parent = np.append(ancestry.parent, ancestry.tip)[order]
    tips = renamed[len(ancestry.time) :]
    marked = np.append(renamed[ancestry.mark_node], tips)
    in_order = marked.argsort()
    has_type = kinds.which_among(ancestry.mark_kind, kinds.CHANGE_NODES | kinds.group(kinds.FOUNDER_NODE))
    return replace(
        ancestry,
        parent=np.where(parent == NOBODY, parent, renamed[parent]),
        time=time[order],
        tip=tips,
        mark_node=marked[in_order],
        mark_kind=np.append(ancestry.mark_kind, np.full(len(tips), kinds.MUTATION_NODE, np.int8))[in_order],
        mark_code=np.append(np.where(has_type, _UNRECORDED, ancestry.mark_code), codes)[in_order],
        mark_deme=None if ancestry.mark_deme is None else np.append(ancestry.mark_deme, demes)[in_order],
    )


@kernel
def _give_own_rows(address: int) -> None:
    motion = motion_at(address)
    s = state_at(motion.state)
    # Old normals are dropped, as no checkpoint holds them.
    motion.normals_left = 0
    _start_points(s, motion)
    alleles.start_unlinked_rows(s, s.n)


@piece
def _start_points(s: CoreState, motion: Motion) -> None:
    unaliased(s)
    unaliased_second(motion)
    for agent in range(s.n):
        _put(motion, agent, number_of(alleles.code_of(s, agent)), s.t)
        s.allele_of[agent] = agent


@inline
def _put(motion: Motion, agent: int, position: float, t: float) -> None:
    motion.points[2 * agent] = position
    motion.points[2 * agent + 1] = t


@kernel
def _move_everyone(address: int) -> None:
    motion = motion_at(address)
    s = state_at(motion.state)
    for first in range(0, s.n, _NORMALS):
        _draw_normals(s, motion)
        _move_some(s, motion, first)
    s.alleles_version += 1


@piece
def _move_some(s: CoreState, motion: Motion, first: int) -> None:
    """The first loop vectorises."""
    unaliased(s)
    unaliased_second(motion)
    moved = motion.normals
    count = min(_NORMALS, s.n - first)
    for i in range(count):
        moved[i] = _moved(motion, first + i, s.t, moved[i])
    for i in range(count):
        s.code[first + i] = code_for(moved[i])
        s.strength[first + i] = np.nan


@piece
def _draw_normals(s: CoreState, motion: Motion) -> None:
    """Box and Muller's method, in arithmetic that vectorises. The angle is four times one below π/4 in size."""
    words = random.fill_words(s, _NORMALS)
    normals = motion.normals
    half = _NORMALS // 2
    for i in range(half):
        radius = np.sqrt(2 * random.minus_log(random.to_uniform(words[i])))
        angle = (random.to_uniform(words[half + i]) - 0.5) * (np.pi / 2)
        x = angle * angle
        rest = 1 - x * (1 / 72) * (1 - x * (1 / 110) * (1 - x * (1 / 156) * (1 - x * (1 / 210))))
        sine = angle * (1 - x * (1 / 6) * (1 - x * (1 / 20) * (1 - x * (1 / 42) * rest)))
        half_sine = 2 * sine * np.sqrt(1 - sine * sine)
        normals[i] = radius * 2 * half_sine * (1 - 2 * sine * sine)
        normals[half + i] = radius * (1 - 2 * half_sine * half_sine)
    motion.normals_left = _NORMALS


@inline
def _moved(motion: Motion, agent: int, t: float, normal: float) -> float:
    # A leap's rounded times may be out of order in the last place.
    span = max(t - motion.points[2 * agent + 1], 0.0)
    return motion.points[2 * agent] + np.sqrt(motion.variance * span) * normal


@inline
def _move(s: CoreState, motion: Motion, agent: int, t: float) -> None:
    """Bring an agent's point up to the time t."""
    if motion.normals_left == 0:
        _draw_normals(s, motion)
    motion.normals_left -= 1
    _put(motion, agent, _moved(motion, agent, t, motion.normals[motion.normals_left]), t)


@inline
def _write_type(s: CoreState, motion: Motion, agent: int) -> None:
    code = code_for(motion.points[2 * agent])
    if code != s.code[agent]:
        s.code[agent] = code
        s.strength[agent] = np.nan


@plug_in
def _open(address: int) -> int:
    """Bring up to date the types that selection may weigh."""
    motion = motion_at(address)
    s = state_at(motion.state)
    if is_set(motion.open):
        reason = call(motion.open)
        if reason != kinds.READY:
            return reason
    else:
        open_event(s)
    t = s.last_event + s.wait[s.cursor] * s.mean_wait * s.stretch
    if t <= s.until and kinds.among(s.kind[s.cursor], kinds.THINNED_EVENTS):
        for agent in (s.victim, s.parent, s.partner):
            if agent != NOBODY:
                if motion.points[2 * agent + 1] < t:
                    _move(s, motion, agent, t)
                _write_type(s, motion, agent)
    return kinds.READY


@plug_in
def move_in_sample(address: int, is_first: int) -> None:
    """Bring up to date the types that the event at the cursor of a sample's trace reads. Its waits are times."""
    motion = motion_at(address)
    s = state_at(motion.state)
    if is_first:
        motion.normals_left = 0
        for line in range(motion.agents):
            motion.points[2 * line + 1] = s.t
    j = s.cursor
    if s.kind[j] == kinds.COPY or s.kind[j] == kinds.MIGRATION:
        _move_line(s, motion, s.parents[j])
        motion.points[2 * s.victims[j] + 1] = s.wait[j]
        return
    _move_line(s, motion, s.victims[j])
    if kinds.among(s.kind[j], kinds.THINNED_EVENTS):
        _move_line(s, motion, s.parents[j])
        if s.partners[j] != NOBODY:
            _move_line(s, motion, s.partners[j])


@inline
def _move_line(s: CoreState, motion: Motion, line: int) -> None:
    """A sample's own loop copies and sets the codes, so they hold its positions."""
    motion.points[2 * line] = number_of(s.code[line])
    _move(s, motion, line, s.wait[s.cursor])
    s.code[line] = code_for(motion.points[2 * line])


@plug_in
def _follow_birth(address: int, child: int, parent: int) -> int:
    """The child shares its parent's row. It gets its own back, which is the one that was released last."""
    motion = motion_at(address)
    s = state_at(motion.state)
    _move(s, motion, parent, s.t)
    _write_type(s, motion, parent)
    if child != parent:
        alleles.carry(s, child, alleles.unlinked_allele(s, s.code[parent]))
        _put(motion, child, motion.points[2 * parent], s.t)
    return call(motion.on_birth, child, parent) if is_set(motion.on_birth) else 0


@plug_in
def _play(address: int) -> int:
    """Play copies for as long as they come."""
    motion = motion_at(address)
    s = state_at(motion.state)
    while motion.has_plain_copies:
        if motion.normals_left == 0:
            _draw_normals(s, motion)
        if s.has_tree or s.n > schedule.FITS_IN_CACHE:
            _copy_loop(s, motion, s.has_tree, True)
        else:
            _copy_loop(s, motion, False, False)
        if motion.normals_left or is_set(s.guard):
            break
    return NOBODY


@inline
def _copy_loop(s: CoreState, motion: Motion, has_tree: int, looks_ahead: bool) -> None:
    unaliased(s)
    unaliased_second(motion)
    j = s.cursor
    left = motion.normals_left
    end = min(schedule.end_of_copies(s, has_tree), j + left)
    t = s.last_event
    while j < end and s.kind[j] == kinds.COPY:
        victim, parent = s.victims[j], s.parents[j]
        if looks_ahead:
            for agent in (s.victims[j + schedule.AHEAD], s.parents[j + schedule.AHEAD]):
                prefetch(motion.points, 2 * agent)
                if has_tree:
                    prefetch(s.tip, agent)
        then = t + s.wait[j] * s.mean_wait
        if then > s.until:
            break
        j += 1
        t = then
        left -= 1
        position = _moved(motion, parent, t, motion.normals[left])
        _put(motion, parent, position, t)
        _put(motion, victim, position, t)
        if has_tree:
            recording.record_fork(s, parent, victim, t)
    motion.normals_left = left
    schedule.note_played(s, j, t, 0)
