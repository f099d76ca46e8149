"""Newick and tskit, as other programs read them."""

import itertools
import sys

import numpy as np
import pytest

import fvagents as fv
from tests.genealogy.cases import MODELS, eventful_run


@pytest.mark.parametrize("model", MODELS)
def test_tskit_reports_the_same_heights_and_types(model):
    tskit = pytest.importorskip("tskit")
    for population in eventful_run(model, "tree"):
        for genealogy in (population.genealogy, population.genealogy.sample(4, remembered=True)):
            sequence, n, tree = genealogy.to_tskit(), genealogy.n, genealogy.tree
            theirs, variant, samples = sequence.first(), next(sequence.variants()), sequence.samples()
            assert variant.states().tolist() == [str(x) for x in tree.types[samples].tolist()]
            assert variant.states()[:n].tolist() == [str(x) for x in population.types[genealogy.indices].tolist()]
            assert [sequence.node(node).metadata["index"] for node in samples[:n]] == genealogy.indices.tolist()
            for a, b in itertools.combinations(range(n), 2):
                node = genealogy.mrca(genealogy.indices[[a, b]])
                assert theirs.mrca(a, b) == (tskit.NULL if node is None else node)
            assert sequence.nodes_time == pytest.approx(population.t - tree.time[: sequence.num_nodes], abs=1e-12)
            if genealogy.tmrca() is not None and len(samples) == n:
                assert theirs.time(theirs.root) == genealogy.tmrca()
                assert theirs.total_branch_length == pytest.approx(genealogy.total_length())


def test_tskit_finds_the_same_spectra_in_the_file(tmp_path):
    tskit = pytest.importorskip("tskit")
    genealogy = fv.Population(30, 10, mutation=fv.Stepwise(), genealogy="tree", rng=1).run(10).genealogy
    genealogy.to_tskit(tmp_path / "a.trees", infinite_sites=True)
    sequence = tskit.load(tmp_path / "a.trees")
    assert (sequence.time_units, sequence.metadata["t"], sequence.metadata["seed"]) == ("diffusion units", 10, 1)
    for mode in ("site", "branch"):
        theirs = sequence.allele_frequency_spectrum(mode=mode, polarised=True, span_normalise=False)
        assert theirs == pytest.approx(genealogy.site_frequency_spectrum(mode))
    assert sequence.num_sites > 30
    assert sequence.mutations_time == pytest.approx(10 - genealogy.tree.change_time[-sequence.num_sites :])


def test_tskit_takes_times_that_tie():
    pytest.importorskip("tskit")
    population = fv.Population(4, 0, initial=[0, 0, 1, 2], genealogy="tree", rng=1)
    for new_type in (5, 6):
        population.genealogy.remember([0])
        population.individuals[0].type = new_type
    assert next(population.genealogy.to_tskit().variants()).states().tolist() == list("601250")

    # So late, the many forks near the tips share a few dozen floats.
    late = fv.Population(3000, 0, genealogy="tree", dt=1e13, rng=1)
    late.step()
    assert len(late.genealogy.lineages_through_time()) < 1000
    tree = late.genealogy.to_tskit().first()
    assert tree.time(tree.root) == pytest.approx(late.genealogy.tmrca())


def test_a_missing_tskit_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tskit", None)
    with pytest.raises(fv.InputError, match=r"\.\[trees\]"):
        fv.Population(4, 1, genealogy="tree").genealogy.to_tskit()


def newick_by_recursion(graph, node):
    data, children = graph.nodes[node], sorted(graph.successors(node))
    parts = [f"{newick_by_recursion(graph, c)}:{graph.edges[node, c]['branch_length']!r}" for c in children]
    if data["kind"] == "living":
        return str(data["index"])
    if data["kind"] == "remembered":
        label = f"{data['index']}@{data['time']!r}"
        return f"({parts[0]},{label}:0)" if parts else label
    return f"({','.join(parts)})"


@pytest.mark.parametrize("initial", [None, range(8)])
@pytest.mark.parametrize("seed", range(5))
def test_newick_is_the_graph_from_its_roots(initial, seed):
    for population in eventful_run({"initial": initial}, "tree", seed):
        for genealogy in (population.genealogy, population.genealogy.sample(3)):
            graph = genealogy.graph
            roots = [node for node, parents in graph.in_degree if parents == 0]
            if len(roots) == 1 and graph.out_degree(roots[0]) == 1:
                roots = list(graph.successors(roots[0]))
            assert genealogy.to_newick() == "\n".join(f"{newick_by_recursion(graph, root)};" for root in roots)


def test_another_program_reads_the_newick(tmp_path):
    newick = pytest.importorskip("newick")
    names = ["a,b):1;", "it's", "under_score", "[note]", "plain"]
    population = fv.Population(5, 0, genealogy="tree", rng=1)
    for agent, name in zip(population.individuals, names, strict=True):
        agent.type = name
    population.genealogy.to_newick(tmp_path / "a.nwk", labels=lambda index, time, name: name)
    (root,) = newick.read(tmp_path / "a.nwk")
    assert sorted(leaf.unquoted_name for leaf in root.get_leaves()) == sorted(names)
    assert sum(node.length for node in root.walk()) == pytest.approx(population.genealogy.total_length())


@pytest.mark.parametrize(
    ("initial", "labels"),
    [
        (["a_b", "it's\n"], ["'a_b'", r"'it''s\n'"]),
        ([(1, 2), (3,)], ["'(1, 2)'", "'(3,)'"]),
        (np.eye(2), ["'[1.0, 0.0]'", "'[0.0, 1.0]'"]),
        ([1, "1"], ["1", "'''1'''"]),
    ],
)
def test_types_of_any_kind_label_the_tips(initial, labels):
    genealogy = fv.Population(2, 0, initial=initial, genealogy="tree").genealogy
    assert sorted(genealogy.to_newick(labels="type").splitlines()) == sorted(f"({label}:0.0);" for label in labels)


def test_a_very_deep_tree_needs_no_recursion():
    population = fv.Population(2, 0, initial=[0, 0], genealogy="tree")
    for _ in range(20_000):
        population.genealogy.remember([0])
    assert population.genealogy.to_newick().count("(") == 20_002
    assert len(population.genealogy.lineage(0)) == 20_002


def test_a_failed_export_leaves_the_old_file(tmp_path):
    genealogy = fv.Population(4, 1, genealogy="tree").genealogy
    (tmp_path / "a").write_text("old")
    with pytest.raises(fv.InputError, match="labels"):
        genealogy.to_newick(tmp_path / "a", labels="name")
    for export in (genealogy.to_newick, genealogy.to_graphml, genealogy.to_tskit):
        for path in (tmp_path, tmp_path / "missing" / "a", 3):
            with pytest.raises(fv.InputError, match="path must"):
                export(path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
