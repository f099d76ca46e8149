"""Which stored results follow a law that has been mended since, and so can be neither extended nor made again."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from fvagents.engines.samples.sweep_sampler import SweepSampler
from fvagents.forces.fitness import Fitness
from fvagents.forces.mutation import FiniteAlleles, MatrixMutation
from fvagents.forces.recombination import TwoLoci
from fvagents.model.description import Model
from fvagents.model.structure import RESIZE, Structure
from fvagents.policies.graph.policy import OnGraph
from fvagents.policies.sweepstakes import Sweepstakes
from fvagents.samples.study import Study
from fvagents.storage.labels import text_of

#: The edition of the laws, which the records of runs and sweeps keep under `laws`. Those of the first have no such key.
LAWS = 2


def predates_mends(record: Mapping[str, Any]) -> bool:
    return record.get("laws", 1) != LAWS


def mended_rule(model: Model, collect: Any = None) -> str | None:
    """What has changed in the law of a population's history, as a clause for a message; None if nothing has."""
    mended = _in_demes(model) or _after_time_zero(model)
    if re.search(r"\b(site_spectrum|origins)\b", text_of(collect)):
        return mended or _silent_mutations(model) or _other_changes(model)
    return mended


def mended_rule_of_samples(study: Study) -> str | None:
    """As `mended_rule`, for samples and their statistics."""
    model = study.model
    always = _in_demes(model)
    later = _after_time_zero(model)
    if study.genome is None:
        always = always or _silent_mutations(model)
        later = later or _other_changes(model)
    elif isinstance(study.sampler(0), SweepSampler):
        always = always or "a long neutral genome now follows the coalescent with recombination"
    elif study.genome._steps("recombination")[1].any():
        later = later or "a genome's crossovers no longer add to drift"
    # Samples of time 0 see only the neutral past.
    return always or (later if later and study.sampler(0).times.max() > 0 else None)


def _silent_mutations(model: Model) -> str | None:
    mutation = model.mutation
    has_diagonal = isinstance(mutation, MatrixMutation) and np.diagonal(mutation.matrix).any()
    if (has_diagonal or isinstance(mutation, FiniteAlleles)) and any(stage.theta for stage in model._stages):
        return "a mutation that gives the old type no longer counts as a site"
    return None


def _other_changes(model: Model) -> str | None:
    if model._recombines or any(change.introduce is not None for change in model.changes):
        return "an introduction or a recombination that changes the type now counts as a site"
    return None


def _in_demes(model: Model) -> str | None:
    if model.demography is None:
        has_migrants = any(any(row.values()) for stage in model._stages for row in stage._structure.rows)
    else:
        has_migrants = any(route.rate for route in model.demography.graph.migrations)
    if has_migrants and len(model.demes) > 1:
        return "migrants no longer add to drift"
    if model.demography is not None and _grows(model.demography.graph, model._structure):
        return "a growth or a split in a demes file no longer adds a generation of drift"
    return None


def _grows(graph: Any, structure: Structure) -> bool:
    """Whether a deme of the demography grows, or ends by founding others."""
    if any(graph[name].end_time == deme.start_time for deme in graph.demes for name in deme.ancestors):
        return True
    resizes = structure.changes[structure.changes["kind"] == RESIZE]
    for deme, first in enumerate(structure.sizes):
        sizes = np.append(first, resizes["value"][resizes["deme"] == deme])
        if (np.diff(sizes[sizes > 0]) > 0).any():
            return True
    return False


def _after_time_zero(model: Model) -> str | None:
    if model.recombination is not None and isinstance(model.recombination.kernel, TwoLoci) and model._recombines:
        return "the crossovers of two_locus no longer add to drift"
    if isinstance(model.policy, OnGraph):
        return None
    for selection in (selection for stage in model._stages for selection in stage._selections):
        if not isinstance(selection, Fitness):
            continue
        least, greatest = selection._extremes
        if not selection.diploid and least != greatest:
            return "haploid Fitness now compares the logarithms of fitnesses"
        # A function's range is not known, so whether it has lethals shows only by making its runs again.
        if least == 0 and greatest < np.inf and not isinstance(model.policy, Sweepstakes):
            return "one lethal no longer replaces another"
    return None
