"""The spine: the line of ancestors of one carrier, which guides a neutral allele through demes that exchange migrants.

Weighting an allele by its frequency in a deme is the same as picking a member there, and putting the mutation on that
member's line. The line is neutral, so it can be drawn first, backward. The path then follows its moves forward.
"""

import math

from fvagents._support.compiled import inline, piece
from fvagents.engines.samples.allele_path import LACKS_LOG_ROOM, AllelePath, changes_by
from fvagents.engines.samples.job import Job, ask, spend
from fvagents.model import structure
from fvagents.state.random import exponential, uniform
from fvagents.state.record import NOBODY, CoreState


@piece
def draw(s: CoreState, p: AllelePath, job: Job, now: float, row: int) -> bool:
    """Go back from this time and row to the path's start. Returns whether the line is in the origin's deme there."""
    deme = p.origin_deme
    hazard = exponential(s)
    spend(job, row - p.change)
    while True:
        edge = p.change_time[row - 1] if row > p.change else p.now
        rate = _immigration(p, deme, row)
        if hazard < rate * (now - edge):
            now -= hazard / rate
            hazard = exponential(s)
            deme = _move(s, p, job, deme, p.route_table[row * p.demes + deme], now, NOBODY)
            continue
        if row == p.change:
            return deme == p.origin_deme
        hazard -= rate * (now - edge)
        now = edge
        row -= 1
        share = _newcomers(p, deme, row)
        if share and uniform(s) < share:
            deme = _move(s, p, job, deme, p.change_route[row], now, row)


@piece
def chance_to_stay(p: AllelePath, since: float, until: float) -> float:
    """The chance that a line in the origin's deme makes no move between these times."""
    chance = 1.0
    row = changes_by(p, since)
    for change in range(row, changes_by(p, until)):
        chance *= math.exp(-_immigration(p, p.origin_deme, change) * (p.change_time[change] - since))
        chance *= 1 - _newcomers(p, p.origin_deme, change)
        since = p.change_time[change]
        row += 1
    return chance * math.exp(-_immigration(p, p.origin_deme, row) * (until - since))


@inline
def _immigration(p: AllelePath, deme: int, row: int) -> float:
    place = row * p.demes + deme
    return p.route_total[p.route_table[place]] if p.size_table[place] else 0.0


@inline
def _newcomers(p: AllelePath, deme: int, change: int) -> float:
    """The share of a deme that a change brings in along a route."""
    total = p.route_total[p.change_route[change]]
    if p.change_deme[change] != deme or total == 0:
        return 0.0
    if p.change_kind[change] == structure.PULSE:
        return total
    old = p.size_table[change * p.demes + deme]
    new = p.size_table[(change + 1) * p.demes + deme]
    return 1 - old / new if new > old else 0.0


@piece
def _move(s: CoreState, p: AllelePath, job: Job, deme: int, route: int, time: float, change: int) -> int:
    """Note that the line enters this deme along the route. Returns where it comes from."""
    spend(job, p.demes)
    if p.moves + 1 == p.log_room:
        ask(job, LACKS_LOG_ROOM)
    p.moves += 1
    p.move_time[p.moves] = time
    p.move_change[p.moves] = change
    p.move_deme[p.moves] = deme
    left = uniform(s) * p.route_total[route]
    for source in range(p.demes):
        chance = p.route_chances[route * p.demes + source]
        if chance > 0 and left >= 0:
            deme = source
            left -= chance
    return deme
