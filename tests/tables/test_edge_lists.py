"""Edge lists as people and programs write them, and those that must be refused."""

import re
import tomllib
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
from scipy.io import mmwrite

import fvagents as fv
from fvagents import InputError, OnGraph

EDGES = "source,target,weight\nnorth,mid land,1.125\nmid land,south,2\nsouth,north,0.5\nsouth,isle,1\n"
GRAPH = nx.Graph()
GRAPH.add_weighted_edges_from((x, y, float(w)) for x, y, w in (line.split(",") for line in EDGES.splitlines()[1:]))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, **settings):
    Path("edges.txt").write_text(text, encoding="utf-8")
    edges = OnGraph({"file": "edges.txt", **settings}).graph
    return edges.nodes, edges.matrix.toarray().tolist()


@pytest.mark.parametrize(
    "text",
    [
        EDGES,
        EDGES.partition("\n")[2],
        EDGES.replace(",", "\t").replace("\n", "\r\n\r\n"),
        "\ufeffFerry routes\n\n"
        + EDGES.replace(",", ";").replace("0.5", "0,5").replace("1.125", "1,1250").replace("source", "From"),
        EDGES.replace("source,target,weight", "a,b,boats"),
        "# routes\n" + EDGES.replace("mid land", '"mid land"').replace(",", "  "),
        EDGES + "isle,south,1\n",
        "Weight,Target,Type,Source\n" + "".join(f"{w},{y},Undirected,{x}\n" for x, y, w in GRAPH.edges(data="weight")),
    ],
)
def test_edge_lists_as_people_save_them(text):
    assert read(text) == (tuple(GRAPH), nx.to_numpy_array(GRAPH).tolist())


def test_numbered_nodes_are_sorted_and_networkx_files_are_read():
    graph = nx.DiGraph([(10, 2, {"weight": 3}), (2, 0), (0, 10), (2, 10)])
    assert read("\n".join(nx.generate_edgelist(graph)), directed=True) == (
        (0, 2, 10),
        [[0, 0, 1], [1, 0, 1], [0, 3, 0]],
    )
    assert read("u,v\n1,0\n") == read("0 1\n") == ((0, 1), [[0, 1], [1, 0]])


def edges_of(text, **settings):
    """The graph in words: 1-2 is an edge both ways, 1>2 goes one way, and a weight follows a colon."""
    nodes, matrix = read(text.replace("/", "\n"), **settings)
    return " ".join(
        f"{nodes[i]}{'-' if weight == matrix[j][i] else '>'}{nodes[j]}" + f":{weight:g}" * (weight != 1)
        for i, row in enumerate(matrix)
        for j, weight in enumerate(row)
        if weight and (i <= j or weight != matrix[j][i])
    )


TRIANGLE, CYCLE, NAMED = "1-2 1-3 2-3", "1>2 2>3 3>1", "Ada-Bo Ada-Cy Bo-Cy"
MATRIX = "%%MatrixMarket matrix coordinate "


@pytest.mark.parametrize(
    ("text", "settings", "edges"),
    [
        ("bird1,bird2/Ada,Bo/Bo,Cy/Cy,Ada", {"header": 1}, NAMED),
        ("Ada,Bo/Bo,Cy/Cy,Ada", {}, NAMED),
        ("Who met whom in May/Ada Bo/Bo Cy/Cy Ada", {}, NAMED),
        ("start,end/end,mid", {}, "start-end end-mid"),
        ('"","V1","V2"/"1",1,2/"2",2,3/"3",3,1', {}, TRIANGLE),
        ('"from" "to" "weight"/"1" 1 2 1/"2" 2 3 1/"3" 3 1 1', {}, TRIANGLE),
        ('"","V1","V2","V3"/"1",1,2,5/"2",2,3,1', {}, "1-2:5 2-3"),
        (",0,1/0,1,2/1,2,3/2,3,1", {}, TRIANGLE),
        (",0,1/0,Ada,Bo/1,Bo,Cy/2,Cy,Ada", {}, NAMED),
        ("id,from,to/0,1,2/1,2,3/2,3,1", {}, TRIANGLE),
        ("id,friend,weight/1,2,3/1,3,4", {}, "1-2:3 1-3:4"),
        ("3/1 2/2 3/3 1", {"header": 1}, TRIANGLE),
        ("3 2/1 2 4/2 3 5", {"header": 1}, "1-2:4 2-3:5"),
        ("Source,Target,Type,Weight/a,b,Directed,1/b,c,Directed,1", {}, "a>b b>c"),
        ("Source,Target,Type/a,b,Directed/b,c,Undirected", {}, "a>b b-c"),
        ("Source,Target,Type/a,b,Directed/b,c,Directed", {"directed": False}, "a-b b-c"),
        ("% asym unweighted/% 3 3 3/1 2/2 3/3 1", {}, CYCLE),
        ("# Directed graph: a cycle/# Nodes: 3 Edges: 3/# FromNodeId\tToNodeId/1\t2/2\t3/3\t1", {}, CYCLE),
        ("# Undirected graph: a study directed by us/1 2/2 3/3 1", {}, TRIANGLE),
        ("% sym unweighted/1\t2/2\t3/% more/3\t1", {}, TRIANGLE),
        ('#routes/1 2/# 2 4/2 3/#the "last, one/3 1', {}, TRIANGLE),
        ("# Directed Gnutella P2P network/1 2 # the first/2 3/3 1", {}, CYCLE),
        ("# not a directed graph/1 2/2 3/3 1", {}, TRIANGLE),
        ("source,target,directed/a,b,True/b,c,False", {}, "a>b b-c"),
        ("% sym positive/1 2 1 5/2 3 1 6/3 1 1 7", {}, TRIANGLE),
        ("source,target/1,2/2,3/source,target/3,1", {}, TRIANGLE),
        ("src,dst,time/1,2,100/2,3,160/3,1,190/1,2,200", {}, TRIANGLE),
        ("u,v,Timestamp/1,2,100/2,3,160/3,1,190", {}, TRIANGLE),
        ("% sym positive/% 3 3 3/1 2 2 1700000000/2 3 1 1700000600/3 1 5 1700009000", {}, "1-2:2 1-3:5 2-3"),
        ("1 2 0.5/2 3 0.25/1 3 0.1/2 1 0.2", {"repeated": "add"}, "1-2:0.7 1-3:0.1 2-3:0.25"),
        ("km,b,a/4,1,2/5,2,3", {"columns": ["a", "b", "km"], "directed": True}, "2>1:4 3>2:5"),
        (MATRIX + "pattern symmetric/% a path/4 4 3/2 1/3 2/4 3", {}, "1-2 2-3 3-4"),
        (MATRIX + "real symmetric/4 4 3/2 1 0.5/3 2 1.5/4 3 2", {}, "1-2:0.5 2-3:1.5 3-4:2"),
        (MATRIX[1:] + "pattern general/3 3 3/1 2/2 3/3 1", {}, CYCLE),
    ],
)
def test_each_file_gives_the_graph_that_it_means(text, settings, edges):
    assert edges_of(text, **settings) == edges


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("4\t3/0\t1/1\t2/2\t3", ["0-1 1-2 2-3", "0-1 1-2 2-3 3-4"]),
        ("4 4 3/2 1 1/3 2 1/4 3 1", ["1-2 2-3 3-4", "1-2 2-3 3-4 4-4:3"]),
        ("bird,partner/Ada,Bo/Bo,Cy/Cy,Ada", [NAMED, f"bird-partner {NAMED}"]),
        ("0,1/Ada,Bo/Bo,Cy/Cy,Ada", [NAMED, f"0-1 {NAMED}"]),
        ("1 2 1700000000/2 3 1700000600", ["1-2 2-3", "1-2:1.7e+09 2-3:1.7e+09"]),
        ("1 2 2019/2 3 2020", ["1-2 2-3", "1-2:2019 2-3:2020"]),
        ("1700000000 1 2/1700000020 2 3", ["1-2 2-3", "1-1700000000:2 2-1700000020:3"]),
        ("from to/1 2 5/2 3 7", ["1-2:5 2-3:7", "2-5 3-7"]),
        ("from,to,km/a,b,12", ["a-b", "a-b:12"]),
        ("a b river/b c road", ["a-b b-c", "a-river b-road", "b-river c-road"]),
        ("X,V1,V2/1,1,2/2,2,3/3,3,1", [TRIANGLE, "1-1:2 2-2:3 3-3"]),
        ("3 4/0 1/1 2/2 3", ["0-1 1-2 2-3", "0-1 1-2 2-3 3-4"]),
        ("nodes 3/0 1/1 2", ["0-1 1-2", "nodes-3 0-1 1-2"]),
        ("a b 2 river/b c 3 road", ["a-b b-c", "a-b:2 b-c:3"]),
    ],
)
def test_each_answer_to_a_question_gives_its_graph(text, readings):
    with pytest.raises(InputError) as caught:
        edges_of(text)
    answers = re.findall(r"\w+ = (?:\[.*?\]|\d+)", str(caught.value))
    assert [edges_of(text, **tomllib.loads(answer)) for answer in answers] == readings


@pytest.mark.parametrize("delimiter", " ,\t;")
@pytest.mark.parametrize("attributes", [{}, {"kind": "river, slow"}, {"weight": 2.5, "kind": "river"}])
@pytest.mark.parametrize("graph", [nx.path_graph(4), nx.path_graph("abcd"), nx.grid_2d_graph(2, 3)])
def test_all_that_networkx_writes_is_read(graph, attributes, delimiter):
    graph = nx.Graph([(*edge, attributes) for edge in graph.edges])
    nodes, matrix = read("\n".join(nx.generate_edgelist(graph, delimiter)))
    assert ([*map(str, nodes)], matrix) == ([*map(str, graph)], nx.to_numpy_array(graph).tolist())


def test_a_matrix_keeps_its_lone_nodes_in_a_scenario_too():
    graph = nx.empty_graph(4, nx.DiGraph)
    graph.add_weighted_edges_from([(0, 1, 2.0), (3, 0, 0.5)])
    mmwrite("graph.mtx", nx.to_scipy_sparse_array(graph))
    scenario = fv.Scenario.read(None, ["n=4", "theta=0", "until=1", "policy=on-graph", "policy.graph=graph.mtx"])
    for policy in (scenario.model.policy, OnGraph("graph.mtx")):
        assert policy.graph.matrix.toarray().tolist() == nx.to_numpy_array(graph).tolist()


def test_a_workbook_s_sheets_are_asked_about():
    with pd.ExcelWriter("edges.xlsx") as codebook:
        for name, weight in (("May", 1.125), ("June", 3)):
            pd.DataFrame({"from": [1], "to": [2], "weight": [weight]}).to_excel(codebook, sheet_name=name)
    with pytest.raises(InputError, match='sheet = "May" or sheet = "June"'):
        OnGraph("edges.xlsx")
    assert OnGraph({"file": "edges.xlsx", "sheet": "May"}).graph.weights.tolist() == [1.125]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("bird1,bird2/Ada,Bo/Bo,Cy/Cy,Ada", "header = 1"),
        ("3/1 2/2 3/3 1", "header = 1"),
        ("3 2/1 2 4/2 3 5", "header = 1"),
        ("a,b,1/b,a,2", "row 2 .* directed = true"),
        ("1 2 0.5/2 3 0.25/1 2 0.2", 'row 3 .* repeated = "add"'),
        ("a,b,1/b,c,", "row 2 needs a source, a target and a weight"),
        ("a,b,1/b,c,NA", "row 2, column 3: 'NA' is not a number"),
        ("a,b,NA/b,c,1/c,d,2", "row 1, column 3: 'NA' is not a number"),
        ("a,b,1O/b,c,1/c,d,2", "row 1, column 3: '1O' is not a number"),
        ("x,y,1O/b,c,1/c,d,2", "row 1, column 3: '1O' is not a number"),
        ("a,b,heavy/b,c,1/c,d,2", "row 1, column 3: 'heavy' is not a number"),
        ("a,b/b,c,1/c,d,2", "row 1 needs a source, a target and a weight"),
        ("a b 2/b c/c d", "row 1 names a node"),
        ("a;b;1/b;c;1,200", "reads in two ways"),
        ("a;b;0,5/b;c;1.200", "reads in two ways"),
        ("north,south/South,isle", "are 'south' .row 1. and 'South' .row 2. one node"),
        ("1,2/NA,3", "row 2, column 1: 'NA' stands in place of a node's number"),
        ("1 2\t3/2 3\t1", "row 1, column 1: '1 2' stands in place of a node's number"),
        ("north,south/south.,north", "are 'south' .* and 'south.' .* one node"),
        ("1,2/2,1O/3,1", "row 2, column 2: '1O' stands in place of a node's number"),
        ("from,to,type/a,b,Directed/b,c,Directd", "row 3, column 'type': 'Directd' is not a direction"),
        ("a,b,-1", "row 1, column 3: '-1' is a negative weight"),
        ("Exported,2024-05-01/Rows,4//u,v/1,2/2,3/3,4/4,1", "rows up to 2 may be details of an export"),
        ("source,weight/1,2/2,3", "names a weight and one end"),
        ("0,1,1,0/1,0,0,1/1,0,0,1/0,1,1,0", "looks like a matrix"),
        (",a,b,c/a,0,1,1/b,1,0,1/c,1,1,0", "looks like a matrix"),
        ("% bip unweighted/1 1/1 2", "bipartite"),
        ("*Vertices 2/1 a/2 b/*Edges/1 2", "not read"),
        (MATRIX + "pattern general/2 3 1/1 3", "not a square"),
        (MATRIX + "pattern general/3 3 2/1 3", "Matrix Market"),
        (MATRIX + "pattern general/3000000000 3000000000 1/1 3", "limit of 1,000,000"),
    ],
)
def test_unclear_edge_lists_are_refused(text, message):
    with pytest.raises(InputError, match=f"edges.txt: .*{message}"):
        edges_of(text)
