"""Which plots suit a run: in its overview, and in the explorer."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from fvagents.agents.history import STANDARD_COLUMNS
from fvagents.agents.population import Population
from fvagents.policies.graph.policy import OnGraph
from fvagents.storage.runs import CHECKPOINT, NODES, TREE_SAMPLE
from fvagents.viz import bands, curves, demes, graphs, samples, style, trees
from fvagents.viz.style import Panel
from fvagents.viz.subject import Subject


def of_overview(subject: Subject) -> list[Panel]:
    """All that say something, the most telling first."""
    # Types that diffuse all differ, so their counts say nothing.
    has_counts = not subject.model._diffuses
    by_deme = subject.collected("frequencies_by_deme") and has_counts
    suits: dict[Panel, object] = {
        graphs.on_graph: isinstance(subject.model.policy, OnGraph) and subject.holds(NODES),
        demes.cline: by_deme and demes.is_chain(subject),
        demes.frequency_by_deme: by_deme,
        demes.sizes: subject.size_varies and demes.knows_sizes(subject),
        _bands_for(subject): subject.collected("frequencies"),
        trees.tree: subject.genealogy and (subject.holds(TREE_SAMPLE) or subject.holds(CHECKPOINT)),
        samples.site_frequency_spectrum: subject.collected("site_spectrum") and not subject.size_varies,
    }
    panels: list[Panel] = [partial(plot, subject) for plot in suits if suits[plot]]
    ready = {name: subject.collector_of(name) for name in curves.numeric_columns(subject)}
    fst = [name for name in ready if ready[name] == "fst" and len(subject.model.demes) > 1]
    if has_counts or not panels:
        panels += [partial(curves.statistic, subject, name) for name in [*fst[:1], "heterozygosity"]]
    if has_counts and not subject.has_few_types:
        panels.append(partial(curves.spectrum, subject))
    own = [name for name in ready if name not in STANDARD_COLUMNS and ready[name] not in ("fst", "sizes")]
    if subject.model.selection is not None and "mean_log_fitness" not in ready.values():
        own.append("mean_fitness")
    panels += [partial(curves.statistic, subject, name) for name in own]
    # The number of types fills an empty place, unless they are few and none comes or goes.
    is_flat = subject.has_few_types and len(set(subject.columns["k"])) == 1
    if has_counts and not is_flat and (len(panels) % 2 or (not subject.has_few_types and len(panels) < 4)):
        panels.append(partial(curves.statistic, subject, "k"))
    return panels


def of_scenario(subject: Subject, neutral: Population | None) -> list[Panel]:
    """The explorer's four. Under selection `neutral` is the same population without it, to be run as far as needed."""
    panels: list[Panel] = [partial(_bands_for(subject), subject), partial(trees.tree, subject)]
    if subject.model._diffuses:
        return [*panels, _curve_of(subject, "mean_type"), _curve_of(subject, "type_variance")]
    last = partial(curves.statistic, subject) if neutral is None else partial(_beside_neutral, subject, neutral)
    return [*panels, _third(subject, neutral), last]


def of_own_agents(subject: Subject, trait: str | None) -> list[Panel]:
    """The explorer's four for a model made in Python. They have no theory, which the agents' methods may upset."""
    curve = partial(curves.statistic, subject, theory=False)
    own = [name for name in curves.numeric_columns(subject) if name not in STANDARD_COLUMNS]
    # The traits' means, which the explorer added, come last.
    own = [name for name in own if not name.startswith("mean ")]
    others: list[Panel] = [partial(curve, name) for name in own[:2]]
    types: Panel = partial(_bands_for(subject), subject)
    have_types = max(subject.columns["k"]) > 1 or subject.model.theta
    if isinstance(subject.model.policy, OnGraph) and have_types:
        others.insert(0, partial(graphs.on_graph, subject))
    if trait is None:
        panels: list[Panel] = [types, partial(trees.tree, subject), *others]
    else:
        panels = [partial(bands.trait_distribution, subject, trait), partial(trees.tree, subject, colour=trait)]
        panels += [*others, partial(trees.line_of_descent, subject, trait)]
        panels.append(types if have_types else partial(curve, f"mean {trait}"))
    panels += [partial(curve, "mean_fitness"), partial(curve, "heterozygosity")]
    return panels[:4]


def _bands_for(subject: Subject) -> Panel:
    return bands.muller if subject.collected("origins") and subject.model._types_nest else bands.frequencies


def _curve_of(subject: Subject, collector: str) -> Panel:
    column = next(name for name in subject.columns if subject.collector_of(name) == collector)
    return partial(curves.statistic, subject, column)


def _third(subject: Subject, neutral: Population | None) -> Panel:
    model = subject.model
    if isinstance(subject.model.policy, OnGraph):
        return partial(graphs.on_graph, subject)
    if demes.is_chain(subject):
        return partial(demes.cline, subject)
    if model._size_varies or len(model.demes) > 1:
        return partial(demes.sizes if model._size_varies else demes.frequency_by_deme, subject)
    if model.mutation._has_effects:
        return _curve_of(subject, "mean_log_fitness")
    if any(subject.collected("site_spectrum") or ()):
        return partial(samples.site_frequency_spectrum, subject)
    if subject.has_few_types and neutral is not None:
        return partial(curves.statistic, subject, "mean_fitness")
    law = None if neutral is None or neutral.model.changes else curves.partition_law(Subject(neutral))
    return partial(curves.spectrum, subject, model=law)


def _beside_neutral(subject: Subject, neutral: Population, ax: Axes) -> None:
    """The heterozygosity beside the exact neutral mean, or beside one neutral run where no such mean is known."""
    mean = curves.Mean() if neutral.model.changes else curves.mean_of(Subject(neutral), "heterozygosity")
    times = (subject.times[-1] or subject.dt) * np.linspace(0, 1, 60) ** 3
    if mean.over_time is not None:
        values = mean.over_time(times)
        name = "neutral mean, given the start"
    elif mean.at_equilibrium is not None:
        values = np.full(len(times), mean.at_equilibrium)
        name = "neutral mean at equilibrium"
    else:
        other = Subject(neutral.run(until=subject.times[-1]))
        rows = other.rows()
        name = "one neutral run from the same start"
        times = other.times[rows]
        values = np.array(other.columns["heterozygosity"])[rows]
    ax.plot(times * subject.pace, values, gid="neutral", label=name, zorder=3, **style.THEORY)
    curves.statistic(subject, theory=False, ax=ax)
