"""Samples that carry a type, without paying for the tries in which it is lost.

Where the type cannot arise by itself, it has *sources*: its carriers in each deme at time 0, and its introductions. A
carrier matters only if it is on one of the k lines there, which has the chance k/N. So a try picks a source, in
proportion to its carriers times κ/N, where κ bounds k. It keeps its trace with the chance k/κ, and puts a carrier on a
uniform line. A trace with h carriers on its lines is then h times too likely, and is kept with the chance 1/h.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents.engines.backward.tracing import ANYWHERE, Tracer
from fvagents.engines.samples import forecast
from fvagents.engines.samples.job import Job
from fvagents.model.changes import Timetable
from fvagents.model.description import Model
from fvagents.model.initial import is_by_deme
from fvagents.model.stops import survival_bound
from fvagents.model.structure import INTRODUCE, RESIZE, Structure
from fvagents.state.random import cumulate
from fvagents.state.record import NOBODY

#: A condition that has never been met is given up after this many events.
PATIENCE = 10**9


def install(job: Job, model: Model, tracer: Tracer, of_type: object, new_lines: np.ndarray) -> None:
    """Tell a job that has its start and its `survivor` how to come by samples that carry that type."""
    job.is_conditioned, job.patience, code = True, PATIENCE, job.survivor
    if _arises_by_itself(job, model, tracer):
        return
    changes, sources = tracer.structure.changes, []
    for deme, size in enumerate([] if job.has_past else model._at_start.sizes.tolist()):
        first, last = job.pool_first[job.deme_pool[deme] :][:2]
        for its_class in first + np.flatnonzero(job.class_code[first:last] == code) if size else ():
            share = np.diff(job.class_first[its_class:][:2]).item() / (job.class_first[last] - job.class_first[first])
            sources.append((NOBODY, deme, its_class, size, share))
    for c, demes in introductions(tracer.structure):
        if changes["value"][c] == code and changes["time"][c] <= job.latest_time:
            total = sum(demes.values())
            sources += [(c, deme, NOBODY, size, 1 / total) for deme, size in demes.items()]
    if not sources:
        raise InputError(
            f"surviving={of_type!r:.200} cannot be met: that type is absent, and nothing brings it about before the "
            f"sample is taken. Put it in initial, or add changes=[At(0, introduce={of_type!r:.200})]"
        )
    made_at, homes, classes, sizes, shares = map(np.array, zip(*sources, strict=True))
    _check_hope(job, model, of_type, round((sizes * shares)[made_at == NOBODY].sum()))
    most_lines = forecast.most_lines(tracer, new_lines, job.size, model._scheduler)
    bounds = np.minimum(sizes, most_lines[np.where(made_at == NOBODY, len(changes) + homes, made_at)])
    # A try then stands for the inverse of this sum in plain ones.
    if (bounds * shares).sum() < 1:
        job.source_count = len(sources)
        job.source_chances = cumulate(bounds * shares)
        job.source_bound = bounds
        job.source_change, job.source_deme, job.source_class = made_at, homes, classes


def introductions(structure: Structure) -> Iterator[tuple[int, dict[int, int]]]:
    """The number of each change that introduces a type, and the sizes then of the demes in which it may come."""
    sizes = structure.sizes.tolist()
    changes = structure.changes
    if INTRODUCE not in changes["kind"]:
        return
    for c, (_, kind, deme, value, _) in enumerate(changes.tolist()):
        if kind == RESIZE:
            sizes[deme] = value
        elif kind == INTRODUCE:
            yield c, {x: sizes[x] for x in (range(len(sizes)) if deme == ANYWHERE else [deme]) if sizes[x]}


def _check_hope(job: Job, model: Model, of_type: Any, carriers: int) -> None:
    """Refuse a type so unlikely to be left in the population that patience would surely run out."""
    if job.root_mutates or not any(stage.selection or stage.theta for stage in model._stages):
        return
    initial: Any = model.initial
    if initial is None:
        present = [*map(model._codebook().decode, range(job.root_width))]
    else:
        starts = initial.values() if model.demes and is_by_deme(initial) else [initial]
        present = [x for start in starts for x in start if not isinstance(start, Mapping) or start[x]]
    coming = Timetable(model.changes).coming(job.latest_time)
    chance = survival_bound(model, coming, of_type, carriers, present, job.latest_time)
    # One try stands for at most n plain ones, and takes at least one event.
    if chance * model.n * PATIENCE < 1:
        raise InputError(
            f"surviving={of_type!r:.200} is hopeless: the chance that the type lasts until the sample is below "
            f"{max(chance, 1e-300):.0e}. Take an earlier sample, or start with more of that type"
        )


def _arises_by_itself(job: Job, model: Model, tracer: Tracer) -> bool:
    """Whether mutation, recombination or the default start may give the type. When in doubt, they may."""
    code, tr = job.survivor, tracer.trace
    if tr.rho.any() or (tr.theta.any() and model.mutation._can_give(code)):
        return True
    if job.root_mutates:
        return model.mutation._can_give(code)
    return 0 <= code < job.root_width and np.diff(job.root_chances, prepend=0)[code] > 0
