"""One set of counts in every layout, and the tables that must be refused."""

import pytest

from fvagents import InputError
from fvagents.inference import read_series

LONG = "locus,generation,count,size\nA,0,1,10\nA,10,4,12\nA,30,9,10\nB,0,5,10\nB,10,3,12\nB,30,0,10\n"
BY_TIME = "{},size,A,B\n{},10,1,5\n{},12,4,3\n{},10,9,0\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "counts.csv").write_text(text, encoding="utf-8")
        return read_series(tmp_path / "counts.csv", **options)

    return from_text


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (LONG, {}),
        ("Our counts, 2020\n\n" + LONG.upper().replace(",", ";") + "\nTotal;;22;64\nSource: us\n", {}),
        (LONG.replace("A,0,1,10", "A,0,1,4\nB,30,NA,7\nA,0,0,6"), {}),
        (
            LONG.replace("locus,generation,count,size", "who,when,hits,tries"),
            {"locus": "who", "time": "when", "count": "hits", "size": "tries"},
        ),
        ("SNP,Gen,ref,alt\nA,0,9,1\nB,0,5,5\nA,10,8,4\nB,10,9,3\nA,30,1,9\nB,30,10,0\n", {}),
        (BY_TIME.format("time", 0, 10, 30), {}),
        (BY_TIME.format("generations_ago", 30, 20, 0), {}),
        (BY_TIME.format("Years B.P.", 1750, 1500, 1000), {"generation_time": 25}),
        (BY_TIME.format("age (kya)", 1.75, 1.5, 1), {"generation_time": 25}),
        (BY_TIME.format("year", 1990, 1995, 2005), {"generation_time": 0.5}),
        (BY_TIME.format("generation", 30, 20, 0), {"ago": True}),
        ("generation,size,A,B\n30,10,9,0\n10,12,4,3\n0,10,1,5\n", {"ago": False}),
        ("generation,A_count,A_size,B_count,B_size\n0,1,10,5,10\n10,4,12,3,12\n30,9,10,0,10\n", {}),
        ("generation,A,B\n0,1/10,5/10\n10,4/12,3/12\n30,9/10,0/10\n", {}),
        ("locus,0,10,30\nA,1/10,4/12,9/10\nB,5/10,3/12,0/10\n", {}),
        ("id,F0,F10,F30\nsize,10,12,10\nA,1,4,9\nB,5,3,0\n", {}),
        ("years_bp,60,40,0\nA,1,4,9\nB,5,3,0\nsample size,10,12,10\n", {"generation_time": 2}),
        ("snp,count_0,size_0,count_10,size_10,count_30,size_30\nA,1,10,4,12,9,10\nB,5,10,3,12,0,10\n", {}),
        ("ID,d1,n1,d2,n2,d3,n3\nA,1,10,4,12,9,10\nB,5,10,3,12,0,10\n", {"times": [0, 10, 30]}),
    ],
)
def test_every_layout_gives_the_same_counts(read, text, options):
    series = read(text, **options)
    assert (series.generations - series.generations[0]).tolist() == pytest.approx([0, 10, 30])
    assert (series.loci, series.counts.tolist()) == (["A", "B"], [[1, 4, 9], [5, 3, 0]])
    assert series.sizes.tolist() == [[10, 12, 10]] * 2


def test_loci_may_be_named_by_several_columns_and_lack_samples(read):
    series = read("chr,pos,ref,gen0,gen5\n2L,100,A,3,\n2L,200,C,4,6\n", size=20)
    assert (series.loci, series.sizes.tolist()) == (["2L:100", "2L:200"], [[20, 0], [20, 20]])


def test_the_names_of_loci_are_kept(read):
    assert read("generation,size,HLA-B,D,x\n0,9,1,2,3\n5,9,4,5,6\n").loci == ["HLA-B", "D", "x"]


def test_rows_that_differ_in_another_column_are_pooled_only_on_request(read):
    text = LONG.replace("locus", "cage")
    with pytest.raises(InputError, match=r"'cage'.*--locus.*--replicate.*--pool"):
        read(text)
    assert read(text, pool=True).counts.tolist() == [[6, 7, 9]]
    assert read(text, locus="cage").loci == read(text, replicate="cage").replicates == ["A", "B"]
    assert read(LONG.replace("locus", "replicate"), pool=True).counts.tolist() == [[6, 7, 9]]


@pytest.mark.parametrize("names", [["", "", ""], ["rs1,", "rs2,", "rs3,"], ["LCT,", "TLR,", "HERC,"]])
@pytest.mark.parametrize("first", ["5,9,14,22", "22,14,9,5", "9,5,14,3"])
def test_a_table_without_a_header_keeps_its_first_locus(read, names, first):
    rows = [first, "40,31,25,18", "10,12,11,13"]
    text = "\n".join(map(str.__add__, names, rows))
    series = read(text, size=100, times=[0, 10, 20, 30])
    assert series.counts.tolist() == [[*map(int, row.split(","))] for row in rows]
    with pytest.raises(InputError, match="--times"):
        read(text, size=100)


def test_a_first_row_of_numbers_is_settled_by_the_others_or_asked_about(read):
    for text in ("0,10,200\n1,4,9\n", "0,10,200\n1/50,4/50,9/50\n", ",0,10,200\nA,1,4,9\n"):
        assert read(text, size=50).generations.tolist() == [0, 10, 200]
    for text, times in (("0,10,20\n1,4,9\n", None), ("0,10,20\n1,4,9\n", [0, 10, 20]), ("1,2,3\n1,4,9\n", [0, 5, 9])):
        with pytest.raises(InputError, match="--header 1"):
            read(text, size=50, times=times)
        assert read(text, size=50, times=times, header=1).counts.tolist() == [[1, 4, 9]]
    assert len(read("0,10,20\n1,4,9\n", size=50, times=[0, 10, 20], header=0).loci) == 2


def test_a_missing_header_is_named_and_columns_may_be_numbered(read):
    with pytest.raises(InputError, match="it has no header"):
        read("10\t1\n8\t2\n12\t6\n9\t7\n")
    series = read("0 1 10\n5 2 8\n", time="1", count="2", size="column 3")
    assert (series.counts.tolist(), series.sizes.tolist()) == ([[1, 2]], [[10, 8]])


GENOTYPES = "generation,{}\n0,81,18,1\n10,64,32,4\n20,49,42,9\n"


@pytest.mark.parametrize("size", [None, 100])
@pytest.mark.parametrize(
    "text",
    [
        *map(GENOTYPES.format, ["AA,Aa,aa", "CC,CT,TT", "A/A,A/G,G/G", "0/0,0/1,1/1", "A1A1,A1A2,A2A2"]),
        *map(GENOTYPES.format, ["n_AA,n_Aa,n_aa", "hom_ref,het,hom_alt", "LCT_GG,LCT_GA,LCT_AA"]),
        *map(GENOTYPES.format, ["+/+,+/-,-/-", "wt/wt,wt/mut,mut/mut"]),
        "generation,AA,AB,BB,AC,BC,CC\n0,70,10,1,9,9,1\n10,60,4,0,30,2,4\n20,40,4,5,40,2,9\n",
        "snp,generation,size,AA,aa,Aa\nx,0,100,81,1,18\nx,10,100,64,4,32\nx,20,100,49,9,42\n",
        "genotype,gen0,gen10,gen20\nAA,81,64,49\nAa,18,32,42\naa,1,4,9\n",
        "generation,genotype,count\n0,AA,81\n0,Aa,18\n0,aa,1\n10,AA,64\n10,Aa,32\n10,aa,4\n20,AA,49\n20,Aa,42\n20,aa,9",
    ],
)
def test_genotypes_are_one_locus(read, text, size):
    series = read(text, size=size, locus=["genotype"] * (",genotype," in text))
    assert (series.counts.tolist(), series.sizes.tolist()) == ([[20, 40, 60]], [[200] * 3])


def test_a_column_of_genotypes_beside_single_individuals_is_not_counted(read):
    series = read("generation,genotype,count\n0,AA,0\n5,Aa,1\n9,aa,2\n", size=2)
    assert (series.counts.tolist(), series.sizes.tolist()) == ([[0, 1, 2]], [[2, 2, 2]])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("replicate,generation,count,size\nR1,0,1,10\nR2,0,2,10\nR1,10,4,12\nR2,10,5,11\n", {}),
        ("snp,F0_R1,F0_R2,F10_R1,F10_R2\nA,1/10,2/10,4/12,5/11\n", {}),
        ("snp,Dsim.R1.F0,Dsim.R1.F10,Dsim.R2.F0,Dsim.r02.F10\nA,1/10,4/12,2/10,5/11\n", {}),
        ("snp,rep,gen0,gen10\nA,R1,1/10,4/12\nA,R2,2/10,5/11\n", {}),
        ("snp,a,b,c,d\nA,1/10,2/10,4/12,5/11\n", {"times": [0, 0, 10, 10], "replicates": ["R1", "R2"] * 2}),
        ("2L\t7\tA\t9:1:0:0:0:0\t8:2:0:0:0:0\t8:4:1:0:0:0\t6:5:0:0:3:2\n", {"times": [0, 0, 10, 10]}),
        ("F0_R1 F0_R2 ref chr pos F10_R1 F10_R2\n9:1:0:0:0:0 8:2:0:0:0:0 A X 7 8:4:0:0:0:0 6:5:0:0:0:0\n", {}),
        ("2 7 a 9:1:0:0:0:0 8:4:1:0:0:0 8:2:0:0:0:0 6:5:0:0:3:2\n", {"times": [0, 10, 0, 10]}),
        (
            "#chr\tpos\tref\tT0_R1\tT0_R2\tT10_R1\tT10_R2\nX\t7\tA\t9:1:0:0:0:0\t8:2:0:0:0:0\t8:4:0:0:0:0\t6:5:0:0:0:0",
            {},
        ),
    ],
)
def test_replicates_have_an_axis_of_their_own(read, text, options):
    series = read(text, **options)
    assert (series.replicates, series.generations.tolist()) == (["R1", "R2"], [0, 10])
    assert (series.counts.tolist(), series.sizes.tolist()) == ([[[1, 4], [2, 5]]], [[[10, 12], [10, 11]]])


SYNC = """chr pos ref F0 F10
2L 10 A 70:0:10:0:0:0 55:1:25:0:0:0
2L 25 T 0:6:0:20:0:0 0:0:0:0:0:0
2L 31 N 0:0:9:3:0:0 .:.:.:.:.:.
3R 1e+01 G 0:0:0:9:0:0 0:0:0:8:1:0
3R 12 G 5:0:0:0:0:0 7:0:0:0:0:0
"""


def test_a_sync_file_counts_the_base_that_is_not_the_reference(read):
    series = read(SYNC.replace(" ", "\t"))
    assert (series.loci, series.alleles) == (["2L:10", "2L:25", "2L:31", "3R:10", "3R:12"], [*"CGGNA"])
    assert series.counts.tolist() == [[10, 25], [20, 0], [3, 0], [0, 0], [5, 7]]
    assert series.sizes.tolist() == [[80, 80], [26, 0], [12, 0], [9, 8], [5, 7]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("generation,count,size\n", "no rows"),
        (BY_TIME.format("years_bce", 30, 20, 0), "--generation-time"),
        (BY_TIME.format("generation", 30, 20, 0), "--ago.*--forward"),
        (BY_TIME.format("generations ago", -30, -20, 0), "negative"),
        (BY_TIME.format("generation", 0, "1.200", 3000), "row 3.*two ways"),
        (BY_TIME.format("generation", 0, "", 3), "row 3 has counts but no time"),
        (BY_TIME.format("when", 0, 1, 3), "--time"),
        (LONG.replace("4,12", "14,12"), "row 3, column 'count': '14' is above the sample's size"),
        (LONG.replace("4,12", "0.4,12"), "row 3.*whole number"),
        (LONG.replace("4,12", "four,12"), "row 3, column 'count': 'four'"),
        (LONG.replace("4,12", "4,"), "no size"),
        (LONG.replace("A,10", "a,10"), "look like one locus"),
        ("generation,count\n0,1\n5,2\n", "--size"),
        ("ID,d1,n1,d2,n2\nA,1,10,4,12\n", "--times"),
        (SYNC.partition("\n")[2], "no headings.*--times"),
        (GENOTYPES.format("AA,Aa,aa").replace("32", "NA"), "row 3 lacks the count of one genotype"),
        (SYNC.replace("F10", "F10_R1"), "--replicates"),
        (SYNC.replace("55:1:25:0:0:0", "55:1"), "row 2, column 'F10': '55:1' is not six counts"),
        ("generation,size,A,a\n0,10,9,1\n5,12,6,6\n", "add up to the sample.*--count"),
        ("locus,0,10\nA,1/2,1/2\nA,1/2,1/2\n", "several rows"),
    ],
)
def test_unclear_tables_are_refused_with_the_remedy(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
