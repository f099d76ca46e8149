"""How many lines and events a trace will have, from the equations of their means.

A deme's k lines branch at a rate of at most bk, and merge at ck(k − 1). That is concave in k, so the mean stays below
the solution of m′ = bm − cm(m − 1). Migration and the changes move means as they move lines.
"""

import math

import numpy as np

from fvagents._support.compiled import inline, jit, piece
from fvagents.engines.backward.trace import SETTINGS, Trace, go_to_end, migration_rate, setting_of, trace_at
from fvagents.engines.backward.tracing import ANYWHERE, SURPRISE, Tracer, bound_on_lines
from fvagents.engines.forward.deme_events import replaced_share
from fvagents.model import structure
from fvagents.policies.base import Scheduler
from fvagents.policies.sweepstakes import Sweepstakes
from fvagents.state.demes import DemesState, demes_at
from fvagents.state.kinds import among
from fvagents.state.record import CoreState, state_at

_STEPS_A_MOVE, _ROUGH_STEPS = 20, 32


def expected_size(tracer: Tracer, new_lines: np.ndarray) -> tuple[float, float]:
    """Roughly a trace's events and its most lines since time 0. `new_lines` are a candidate's, by set of forces."""
    if tracer.trace.end == 0:
        return 0.0, 0.0
    lines, _, events = _forecast(tracer.s.address, tracer.trace.address, new_lines, is_bound=False)
    return events, lines.max()


def most_lines(tracer: Tracer, new_lines: np.ndarray, sampled: int, policy: Scheduler) -> np.ndarray:
    """Numbers of lines, listed as by `_forecast`, that a trace exceeds with a chance below 10⁻¹⁵."""
    lines, growth, _ = _forecast(tracer.s.address, tracer.trace.address, new_lines, is_bound=True)
    margin = new_lines.max() * SURPRISE
    # Without merging, each line would have a geometric number of ancestors.
    unmerged = (sampled + math.sqrt(2 * margin * sampled) + margin) * np.exp(np.minimum(growth, 50))
    unmerged[growth == 0] = sampled
    if isinstance(policy, Sweepstakes):
        return np.minimum(unmerged, sampled + _most_under_sweepstakes(tracer.trace, new_lines, policy))
    lines = lines * (1.05 if tracer.s.part(DemesState).row_total.any() else 1)
    return np.minimum(unmerged, bound_on_lines(lines, new_lines.max()))


def _most_under_sweepstakes(tr: Trace, new_lines: np.ndarray, policy: Sweepstakes) -> float:
    """The lines are fewer than if each merger took just one, and that chain's tail is a product of ratios of rates."""
    branching = (tr.scale / 2 * (tr.g_high - tr.g_low) * new_lines + tr.rho).max()
    k, surprise = 2, 0.0
    while k < tr.scale and surprise < new_lines.max() * (SURPRISE + math.log(k)):
        stride = 1 + k // 32
        merging = policy._least_merging(k)
        surprise += stride * math.log(merging / branching) if merging > branching > 0 else 0
        k += stride
    return k


@jit
def _forecast(state: int, address: int, new_lines: np.ndarray, is_bound: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """Means, or bounds on them: of the lines, of the integral of the greatest rate of branching, and of all events.

    The first two have an entry for each change, in its deme, and then one for each deme at time 0.
    """
    s = state_at(state)
    tr = trace_at(address)
    lines, growth = np.zeros((2, tr.change_count + tr.demes))
    means, moved = np.zeros(tr.demes), np.zeros(tr.demes)
    go_to_end(tr)
    now, events, grown = tr.end, 0.0, 0.0
    for c in range(tr.change_count - 1, -2, -1):
        edge = max(tr.change_time[c], 0.0) if c >= 0 else 0.0
        moving = branching = 0.0
        for deme in range(tr.demes):
            moving = max(moving, migration_rate(s, tr, deme))
            branching = max(branching, _branching(tr, deme, new_lines, is_bound))
        steps = 1 + int(_STEPS_A_MOVE * (now - edge) * (moving + branching * (moving > 0 or not is_bound)))
        steps = (steps if is_bound else min(steps, _ROUGH_STEPS)) * (now > edge)
        for _ in range(steps):
            events += _step(s, tr, (now - edge) / steps, is_bound, new_lines, means, moved)
        grown += branching * (now - edge)
        now = edge
        if c < 0 or tr.change_time[c] < 0:
            break
        growth[c] = grown
        lines[c] = means.max() if tr.change_deme[c] == ANYWHERE else means[tr.change_deme[c]]
        _undo(s, tr, c, means, moved)
    for deme in range(tr.demes):
        lines[tr.change_count + deme], growth[tr.change_count + deme] = means[deme], grown
    return lines, growth, events


@inline
def _branching(tr: Trace, deme: int, new_lines: np.ndarray, is_bound: bool) -> float:
    """Most of a genome's crossovers bring in nobody, so they count in a bound only."""
    forces = tr.forces[deme]
    candidates = tr.scale / 2 * (tr.g_high[forces] - tr.g_low[forces]) * new_lines[forces]
    urn_partners = tr.weighs_mutants * tr.theta[forces] / 2 * (new_lines[forces] - 1)
    return (candidates + tr.rho[forces] + urn_partners + is_bound * tr.crossing) * (tr.size[deme] > 1)


@piece
def _step(
    s: CoreState, tr: Trace, span: float, is_bound: bool, new_lines: np.ndarray, means: np.ndarray, moved: np.ndarray
) -> float:
    """Let the lines branch and merge, and then migrate. Returns the number of events."""
    events = to_all = 0.0
    for deme in range(tr.demes):
        size, forces, mean = tr.size[deme], tr.forces[deme], means[deme]
        branching = _branching(tr, deme, new_lines, is_bound)
        merging = tr.scale / (2 * max(size, 1)) * tr.g_low[forces]
        if is_bound:
            # The births that replace these merge lines too, but a bound cannot count on them.
            merging *= 1 - replaced_share(s, tr.route[deme], tr.spared[deme])
        rate = branching + merging
        if is_bound and branching > 0:
            # Below their equilibrium the lines would multiply freely, and their count would be looser.
            mean = max(mean, rate / merging)
        if mean > 0 and rate > 0:
            grown = 1 / (math.exp(-rate * span) / mean - merging / rate * math.expm1(-rate * span))
            mean = min(size, grown if mean > 1 or branching > 0 else mean)
        moving = migration_rate(s, tr, deme)
        events += mean * span * (branching * (1 + 1 / new_lines[forces]) + tr.theta[forces] / 2 + moving)
        leaving = -mean * math.expm1(-moving * span)
        means[deme] = mean - leaving
        to_all += _send(s, deme, tr.route[deme], leaving, moved)
    _arrive(to_all, means, moved)
    return events


@piece
def _send(s: CoreState, deme: int, row: int, leaving: float, moved: np.ndarray) -> float:
    """Share lines among a row's sources. Returns what every deme is to get besides."""
    d = demes_at(s.demes)
    to_all = before = 0.0
    for entry in range(d.row_first[row], d.row_first[row + 1]):
        share = leaving * (d.row_chances[entry] - before)
        before = d.row_chances[entry]
        if d.row_source[entry] == structure.ANY_OTHER:
            to_all += share / (d.count - 1)
            moved[deme] -= share / (d.count - 1)
        else:
            moved[d.row_source[entry]] += share
    return to_all


@piece
def _arrive(to_all: float, means: np.ndarray, moved: np.ndarray) -> None:
    for deme in range(len(means)):
        means[deme] = max(means[deme] + moved[deme] + to_all, 0.0)
        moved[deme] = 0.0


@piece
def _undo(s: CoreState, tr: Trace, c: int, means: np.ndarray, moved: np.ndarray) -> None:
    kind, deme, row = tr.change_kind[c], tr.change_deme[c], tr.change_row[c]
    share = demes_at(s.demes).row_total[row] if kind == structure.PULSE else 0.0
    if kind == structure.RESIZE and tr.size[deme] and row != structure.NO_SOURCES:
        share = max(0, 1 - tr.change_before[c] / tr.size[deme])
    elif kind == structure.TAKE:
        means[deme] += tr.change_value[c]
    if among(kind, SETTINGS):
        tr.settings[setting_of(tr, c)] = tr.change_before[c]
    if share:
        leaving = share * means[deme]
        means[deme] -= leaving
        _arrive(_send(s, deme, row, leaving, moved), means, moved)
