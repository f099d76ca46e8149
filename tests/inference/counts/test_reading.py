import gzip
import re
import shlex
import zipfile
from collections import Counter

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fvagents import InputError
from fvagents.inference import AmbiguousFile
from fvagents.inference.counts import SHAPES, read_counts
from fvagents.tables import cells

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counts")

    def read(content, name="counts.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_counts(folder / name, **options)

    return read


# Each holds the counts 7, 3, 1, 1; a slash is a line end.
SAME_COUNTS = [
    ("7/3/1/1", {}),
    ("7/0/3//1/1//", {}),
    ("count/7/3/1/1", {}),
    ("Birds of the marsh//count/7/3/1/1", {}),
    ("Birds of the marsh/count/7/3/1/1", {}),
    ("# seen in 2020/7.000000e+00/3.0/1/1/# the end", {}),
    ("7 3 1 1", {}),
    ("7,3,1,1", {}),
    ("species/7/3/1/1", {"shape": "counts"}),
    ("oak,7/ash,3/NA,1/elm,1", {}),
    ("\ufeffspecies;count\r/oak;7\r/ash;3,0\r/NA;1\r/elm;1\r/;\r/", {}),
    ("Trees, north plot//Art;Anzahl/oak;7/ash;3/fir;1/elm;1/Gesamt;12", {}),
    ("Trees,/species,count/oak,7/ash,3/fir,1/elm,1/,12", {}),
    ("Exported,2024-05-01/Rows,4//species,count/oak,7/ash,3/fir,1/elm,1", {}),
    ("count,species/7,oak/3,ash/1,fir/1,elm", {}),
    ("dqa1\tcount/01:01\t7/01:02\t3/02:01\t1/03:01\t1", {}),
    ("   7 the/   3 of/   1 total/   1 1984", {}),
    ("Quercus alba 7/Acer rubrum 3/Ulmus sp. 2 1/Pinus 1", {}),
    ('"a, b",7/"c ""d""",3/#e,1/f,1', {}),
    ("k__A;p__B,7/k__A;p__C,3/k__D;p__E,1/k__D;p__F,1", {}),
    ("allele,count/120,7/122,3/124,1/130,1", {}),
    ("allele,allele count/1,7/2,3/3,1/4,1", {}),
    ("1,7/2,3/3,1/4,1", {"shape": "labelled"}),
    ("7,1/3,2/1,3/1,4", {"shape": "labelled", "column": 1}),
    (",0/0,7/1,3/2,1/3,1", {}),
    ('"","x"/"1",7/"2",3/"3",1/"4",1', {}),
    ('"species" "n"/"1" "red oak" 7/"2" "ash" 3/"3" "fir" 1/"4" "elm" 1', {}),
    ("id,species,count,share/1,oak,7,0.58/2,ash,3,0.25/3,fir,1,0.08/4,elm,1,0.08", {}),
    ("site,species,count/A,oak,4/B,oak,3/A,ash,3/B,fir,1/B,elm,1", {}),
    ("site,species,count/A,oak,4/B,oak,3/A,ash,3/B,fir,1/B,elm,1", {"column": "species"}),
    ("plot,species,count/1,10,4/2,10,3/1,11,3/2,12,1/2,13,1", {"column": "count"}),
    ("genus,species,n/Q,alba,7/Q,rubra,3/A,alba,1/A,negundo,1", {"shape": "counts", "column": "n"}),
    ("word,7/the,3/of,1/and,1", {"header": 0}),
    ("species,2020/oak,7/ash,3/fir,1/elm,1", {"header": 1}),
    ("1,2/3,1/7,1", {"shape": "spectrum"}),
    ("0\t9/1\t2/2\t0/3\t1/7\t1", {"shape": "spectrum"}),
    ("j n_j/1 2/3 1/7 1", {}),
    ("J,N_J/1,2/3,1/7,1", {}),
    ("# size count/1 2/3 1/7 1", {}),
    ("Moths in a light trap/j n_j/1 2/3 1/7 1", {}),
    ("frequency,number of species/7,1/3,1/1,2/Total,4", {}),
    ("number of species,frequency/2,1/1,3/1,7", {}),
    ("count,frequency/1,2/3,1/7,1", {}),
    ("a,b/2,1/1,3/1,7", {"shape": "spectrum", "column": ["b", "a"]}),
    ("/".join("aaaaaaabbbcd"), {}),
    ("Species name/" + "Quercus alba/" * 7 + "NA/" * 3 + "Acer rubrum/ash", {}),
    ("A survey of trees/species/" + "/".join("aaaaaaabbbcd"), {}),
    ("Baum/" + "/".join("aaaaaaabbbcd"), {"header": 1}),
    ("Baum/" + "/".join("aaaaaaabbbcd"), {"column": "Baum"}),
    ("OTU 1/" * 7 + "OTU 2/" * 3 + "OTU 3/OTU 4", {"shape": "labels"}),
    ("allele/" + "/".join("111111122234"), {"shape": "labels"}),
    ("id,species_id,weight/" + "".join(f"{i},{s},{i}/" for i, s in enumerate([*"aaaaaaabbbcd", ""])), {}),
    ("id,kind,foot/" + "".join(f"{i},{s},{i}/" for i, s in enumerate("aaaaaaabbbcd")), {"column": "kind"}),
    ("species,north,south/oak,4,3/ash,,3/fir,1,0/elm,0,1", {}),
    ("species,north,south,Total/oak,4,3,7/ash,0,3,3/fir,1,0,1/elm,0,1,1/Total,5,7,12", {}),
    ("species,2019,2020/oak,4,3/ash,0,3/fir,1,0/elm,0,1", {}),
    ("species,north,south/oak,7,3/ash,3,3/fir,1,0/elm,1,1/yew,0,5", {"column": "north"}),
    ("# a title/#OTU ID\tA\tB\tlineage/11\t4\t3\tk;p/12\t0\t3\tk;p/13\t1\t0\tk;q/14\t0\t1\tk;q", {}),
    ("site,year,oak,ash,fir,elm/north,2020,4,0,1,0/south,2021,3,3,0,1", {}),
    ("plot,oak,ash,fir,elm/1,4,0,1,0/2,3,3,0,1", {}),
    ("site,oak,ash,fir,elm/north,7,3,1,1/south,3,3,0,1", {"column": "north"}),
    (",oak,ash,fir,elm/site 1,4,0,1,0/site 2,3,3,0,1", {}),
    (",oak,ash,fir,elm/north,4,0,1,0/south,3,3,0,1", {"types": "columns"}),
    (",north,south/oak,4,3/ash,0,3/fir,1,0/elm,0,1", {"types": "rows"}),
    ("oak,ash,fir,elm/7,3,1,1", {}),
    ("ash,3/elm,1/oak,7/Total,12/yew,1", {}),
    ("haplotype,n,frequency/H1,7,0.58/H2,3,0.25/H3,1,0.08/H4,1,0.08", {}),
    ("Trees of the marsh//" + "/".join("aaaaaaabbbcd"), {}),
    ("id,a1,a2/1,90,90/2,90,92/3,90,92/4,90,90/5,90,92/6,94,96", {"shape": "labels", "column": ["a1", "a2"]}),
    ("site,oak,ash,fir,elm,who/north,4,0,1,0,me/south,3,3,0,1,me", {}),
    ("label,Group,numOtus,Otu1,Otu2,Otu3,Otu4/0.03,A,4,4,0,1,0/0.03,B,4,3,3,0,1", {"types": "columns"}),
    ("sep=,/species/" + "/".join("aaaaaaabbbcd"), {}),
    ("OTU9/" + "OTU10/" * 7 + "OTU2/" * 3 + "OTU3", {}),
    ("trees,/oak,7/ash,3/fir,1/elm,1", {"header": 0}),
    ("species,/oak,7/ash,3/fir,1/elm,1", {}),
    ("Tree survey,/oak,7/ash,3/fir,1/elm,1", {}),
    ("birch/" + "oak/" * 7 + "ash/" * 3 + "fir", {"shape": "labels", "header": 0}),
    ("scientificName,year,individualCount/oak,2001,4/oak,2002,3/ash,2001,3/fir,2001,1/elm,2002,1", {}),
    ("site,x,y,Depth (m),slope,oak,ash,fir,elm/A,12,5,3,9,4,0,1,0/B,30,6,2,8,3,3,0,1", {}),
    ("site,block,oak,ash,fir,elm/A,1,4,0,1,0/B,2,3,3,0,1", {}),
    ("species,taxonomy_id,north,south/oak,38942,4,3/ash,38873,0,3/fir,45372,1,0/elm,24735,0,1", {}),
    ("id,species,north,south/3,oak,4,3/1,ash,0,3/4,fir,1,0/2,elm,0,1", {}),
    (",Quercus alba,Acer rubrum,Abies alba,Ulmus sp./A,4,0,1,0/B,3,3,0,1", {"shape": "table"}),
    (",North plot,South plot/oak,4,3/ash,0,3/fir,1,0/elm,0,1", {}),
    (",2019,2020/oak,4,3/ash,0,3/fir,1,0/elm,0,1", {}),
    ("Haplotypes,name/7,H1/3,H2/1,H3/1,H4", {"shape": "counts"}),
    ("Words,Wort/7,der/3,die/1,das/1,und", {}),
    ("alleles,count/120,7/122,3/124,1/130,1", {}),
    ("count,Remarks/7,checked/3,checked/1,checked/1,checked", {}),
    ("rank,abundance/1,7/2,3/3,1/4,1", {}),
    ("OTU,genus,count/o1,A,7/o2,A,3/o3,B,1/o4,B,1", {}),
    ("allele,count/01:01,7/01:02,3/****,9/02:01,1/03:01,1", {}),
    ("id,A_1,A_2/1,a,a/2,a,b/3,a,b/4,a,a/5,a,b/6,c,d/7,****,****", {}),
    ("      7 one, two/      3 one, three/      1 two, one/      1 a, b", {}),
    ("label,Group,numOtus,Otu1,Otu2,Otu3,Otu4/0.03,A,4,4,0,1,0/0.03,B,4,3,3,0,1", {}),
    ("label,Group,numASVs,ASV1,ASV2,ASV3,ASV4/asv,A,4,4,0,1,0/asv,B,4,3,3,0,1", {}),
    ("oak 4 3/# 9 9/ash 0 3/fir 1 0/elm 0 1", {"header": 0, "types": "rows"}),
    ("species,count/oak,7/ash,3/species,count/fir,1/elm,1", {}),
    ("site,species,count/A,oak,7/A,ash,3/A,fir,1/A,elm,1/B,oak,5", {"where": "site=A"}),
    # Options overrule any heading.
    ("species,year/oak,7/ash,3/fir,1/elm,1", {"column": "year"}),
    ("site,oak,ash/a,7,2/b,3,4/c,1,0/d,1,0", {"column": "oak"}),
    ("site,oak,ash/a,7,0/b,3,0/c,1,0/d,0,1", {"types": "rows"}),
    ("number of species,frequency/1,2/3,1/7,1", {"shape": "spectrum", "column": [1, 2]}),
    ("count,species/1,7/2,3/3,1/4,1", {"shape": "labelled", "column": [1, 2]}),
    ("count/" + "/".join("111111122234"), {"shape": "labels"}),
]


@pytest.mark.parametrize(("text", "options"), SAME_COUNTS)
def test_counts_as_people_keep_them(read, text, options):
    assert read(text.replace("/", "\n"), **options).counts.tolist() == [7, 3, 1, 1]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        ("species,count", {}, "no rows of data"),
        ("0/0", {}, "all zero"),
        ("Exported,2024-05-01/Rows,4//oak,7/ash,3/fir,1/elm,1", {}, "rows up to 2 may be details of an export"),
        ("7/-3/1", {}, "row 2, column 1: '-3' is negative"),
        ("species,count/oak,7//ash,0.5", {}, "row 4, column 'count': '0.5' is not a whole number"),
        ("species,count/oak,70%/ash,30%", {}, "row 2, column 'count': '70%' is not a whole number; .* not shares"),
        ("species;count/oak;1.000/ash;5", {}, "row 2.*decimal mark or a thousands separator"),
        ("species,count/oak,1,200/ash,5/elm,2", {}, "row 2 has more than the 2 fields"),
        ("species,count/oak,/ash,5/elm,2", {}, "row 2.*blank"),
        ("oak,NA/ash,5/elm,2", {}, "row 1.*'NA' is not a count"),
        ("oak,1O/ash,5/elm,2", {}, "row 1.*'1O' is not a count"),
        ("oak,about 17/ash,5/elm,2", {}, "row 1.*'about 17' is not a count"),
        ("oak,c. 17/ash,5/elm,2", {}, "row 1.*'c. 17' is not a count"),
        ("oak,/ash,5/elm,2", {}, "(?s)row 1 may be a title, or a label whose count.*--header 0"),
        ("species,count/oak,about 9/ash,5/elm,2", {}, "row 2.*'about 9' is not a count"),
        ("Art,Anzahl/oak,about 9/ash,5/elm,2", {}, "row 2.*'about 9' is not a count"),
        ("species,count/oak,9/,5/elm,2", {}, "row 3 has a count but no label"),
        ("species,count/oak,9/ash,5/Total,15", {}, "row 4 .* may sum up"),
        ("species,count/oak,1e13", {}, "above the limit"),
        ("1,2/1,3", {"shape": "spectrum"}, "row 2.*second time"),
        ("j,n_j/1,9/2,4/3,2/4+,1", {}, "row 5.*'4\\+' is not a count"),
        ("species,a,b/oak,1,NA/fir,2,2/ash,3,NA", {}, "row 2, column 'b'"),
        ("species,a,b,total/oak,1,2,3/ash,3,4,8", {}, "'total' may be a total"),
        ("site,oak,ash/a,1,2/b,3,4", {"types": "columns", "column": "oak"}, "names rows, and none is 'oak'"),
        ("species,count/oak,7", {"column": "cuont"}, "no column 'cuont'.*'species', 'count'"),
        ('"a\t3/b\t2/c"\t1/d\t1/e\t5', {}, "row 1 has a stray quotation"),
        ('a,3/"b,2/c,1', {}, "row 2 has a stray quotation mark"),
        ('a/"b/c"/d', {}, "row 2 has a stray quotation"),
        ("size,number of types/1,/2,/3,", {}, "'number of types': a blank"),
        ("species,count/oak,7", {"skip": "okk"}, "no column or row is called 'okk'"),
        ("site,Total/a,0/b,0", {"types": "columns"}, "all zero"),
        ("7,3,1,1", {"shape": "labels"}, "does not fit"),
        ("red oak,7/white ash,3/fir,no count/elm,1", {}, "row 3.*'no count' is not a count"),
        ("7/3", {"shape": "list"}, "shape must be one of"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text.replace("/", "\n"), **options)


TREES = "oak,4,3/ash,0,3/fir,1,0/elm,0,1"
LISTED = "species,count/oak,7/ash,3/fir,1/elm,1"


def one_a_row(header, line, labels="aaaaaaabbbcd"):
    return "/".join([header, *(line.format(i=i + 1, x=x, odd=i % 2 + 1) for i, x in enumerate(labels))])


def follow_advice(read, content, name="counts.csv", **given):
    """The counts of each reading that the message shows, found by typing its options as a user would."""
    with pytest.raises(AmbiguousFile) as caught:
        read(content, name, **given)
    shown = re.findall(r"n = ([\d,]+), k = ([\d,]+) as .*\n +(--.*)", str(caught.value))
    assert len(shown) == len(caught.value.readings) > 0
    found = []
    for (n, k, flags), reading in zip(shown, caught.value.readings, strict=True):
        words, options = shlex.split(flags), {}
        for flag, value in zip(words[::2], words[1::2], strict=True):
            if flag[2:] in ("column", "skip", "keep", "where", "missing"):
                options.setdefault(flag[2:], []).append(value)
            else:
                options[flag[2:]] = int(value) if flag == "--header" else value
        added = {key: [*np.ravel(given[key]), *x] for key, x in options.items() if key in given and type(x) is list}
        for way in (options, options | added, reading.options):
            counts = read(content, name, **way)
            assert (f"{counts.n:,}", f"{counts.k:,}") == (n, k)
        found.append(counts)
    return found


# Each may hold the counts 7, 3, 1, 1, or others.
DOUBTFUL = [
    "Baum/" + "oak/" * 7 + "ash/" * 3 + "fir/elm",
    "time/" + "the/" * 7 + "of/" * 3 + "and",
    "Trees of the marsh//Baum/" + "oak/" * 7 + "ash/" * 3 + "fir/elm",
    "120/" * 7 + "122/" * 3 + "124/130",
    "/".join("333333322214"),
    "allele/7/3/1/1",
    "n_j/7/3/1/1",
    "2019/7/3/1/1",
    "1,2,3,1,7,1",
    "1/2/3/1/7/1",
    "1,2/3,1/7,1",
    "2,1/1,3/1,7",
    "x,y/1,2/3,1/7,1",
    "      7 120/      3 122/      1 124/      1 130",
    "a,b/7,1/3,1/1,2",
    one_a_row("strain,MLST", "s{i},{x}", [131] * 7 + [73] * 3 + [10, 95]),
    one_a_row("id,MLST", "{i},{x}", [131] * 7 + [73] * 3 + [10, 95]),
    one_a_row("isolate,ST", "i{i},{x}", [*"111111122234", "NaN"]),
    "id,count/1,2/3,1/7,1",
    "year,id/7,1/3,2/1,3/1,4",
    ",count/1,2/3,1/7,1",
    "index,frequency,percent/1,2,50.5/3,1,24.5/7,1,25",
    "No.,abundance/1,7/2,3/3,1/4,1",
    "j,n_j,site/1,2,3/3,1,3/7,1,3",
    "frequency,north,south/1,2,5/3,1,0/7,1,1",
    "oak,4/oak,3/ash,3/fir,1/elm,1",
    "species,2020/oak,7/ash,3/fir,1/elm,1",
    "species,day/oak,7/ash,3/fir,1/elm,1",
    "site,count/A,7/B,3/C,1/D,1",
    f"Art,1,2/{TREES}",
    f"Survey//Art,1,2/{TREES}",
    f",a,b/{TREES}",
    f",North fringes,South fringes/{TREES}",
    f"species,N,S/{TREES}",
    "sample,A,B/OTU1,4,3/OTU2,0,3/OTU3,1,0/OTU4,0,1",
    "name,oak,ash,fir,elm/north,4,0,1,0/south,3,3,0,1",
    "genus,species,n/Q,alba,7/Q,rubra,3/A,alba,1/A,negundo,1",
    "locus,allele,count/A,x,7/A,y,3/A,z,1/A,w,1/B,x,3",
    "sample,allele1,allele2/a,90,90/b,90,92/c,90,92/d,90,90/e,90,92/f,94,96",
    "sample,D5_a,D5_b/a,90,90/b,90,92/c,90,92/d,90,90/e,90,92/f,94,96/g,0,0",
    "id,A_1,A_2,B_1,B_2/1,a,a,x,x/2,a,b,x,x/3,a,b,y,y/4,a,a,x,y/5,a,b,x,y/6,c,d,x,x",
    one_a_row("isolate,CC", "i{i},{x}", "111111122234"),
    one_a_row("sample,cluster", "s{i},{x}", "111111122234"),
    one_a_row("Stamm,Gruppe", "s{i},{x}", [131] * 7 + [73] * 3 + [10, 95]),
    one_a_row("s0,131", "s{i},{x}", [131] * 6 + [73] * 3 + [10, 95]),
    one_a_row("barcode,clonotype,reads", "c{i},{x},{i}00"),
    one_a_row("species,Anzahl", "{x},{odd}"),
    one_a_row("id,species", "{i},{x}", "aaaaaaabbbcd??"),
    one_a_row("species,weight", "{x},NA", [*"aaaaaaabbbcd"]) + "/NA,12",
    "species/" + "/".join("aaaaaaabbbcd") + "/Total: 12",
    "7/3/1/1/12",
    "species,count/oak,7/ash,3/fir,1/Fir.,1",
    one_a_row("id,species", "{i},{x}", ["oak"] * 7 + ["ash"] * 3 + ["fir", "OAK"]),
    f"{LISTED}/All,12",
    f"{LISTED}/Total,12/Mean,3",
    f"{LISTED}/__no_feature,500",
    "species,count/oak,7/ash,3/fir,1/Richness,1",
    f"species,north,south/{TREES}/All,5,7",
    f"species,north,south/year,2019,2020/{TREES}",
    "species,a,b,All/oak,4,3,7/ash,0,3,3/fir,1,0,1/elm,0,1,1",
    f"species,day,night/{TREES}",
    "document,the,of,time,and/d1,4,0,1,0/d2,3,3,0,1",
    "site,Jahr,oak,ash,fir,elm/A,2019,4,0,1,0/B,2020,3,3,0,1",
    "site,Hang,sp1,sp2,sp3,sp4/A,12,4,0,1,0/B,30,3,3,0,1",
    "site,fence,who,oak,ash,fir,elm/A,1,me,4,0,1,0/B,2,me,3,3,0,1",
    "species,AOU,a,b/oak,3894,4,3/ash,3887,0,3/fir,4537,1,0/elm,2473,0,1",
    ",count,genus/ASV1,7,A/ASV2,3,A/ASV3,1,B/ASV4,1,B",
    ",s1,s2,genus/ASV1,4,3,A/ASV2,0,3,A/ASV3,1,0,B/ASV4,0,1,B",
    ">a;size=4/ACGT/>b;size=3/ACGT/>c;size=3/ACGA/>d;size=1/ACGC/>e;size=1/ACGG",
]


@pytest.mark.parametrize("text", DOUBTFUL)
def test_a_doubt_shows_the_right_reading_among_others(read, text):
    assert [7, 3, 1, 1] in [counts.counts.tolist() for counts in follow_advice(read, text.replace("/", "\n"))]


SHARED = "label Group numOtus Otu1 Otu2 Otu3/unique A 3 4 1 0/unique B 3 2 0 1/0.03 A 2 5 0/0.03 B 2 2 1"
GENEPOP = "Two loci/A, B/POP/a b , 001001 01/x, 001002/00/Pop/x, 000000 02/y, 003000 02"


@pytest.mark.parametrize(
    ("text", "options", "size"),
    [
        ("Clones\tCDR3.aa/9\tCASSA/4\tCASSB/1\tCASSC/1\tCASSD/1\tCASSE", {}, (16, 5)),
        ("isolate,ST/i1,131/i2,131/i3,73/i4,10/i5,131/i6,95", {}, (6, 4)),
        (">s1/ACGT/>s2/ACGT/>s3/ACGA/>s4/ACGT", {}, (4, 2)),
        ("; aligned//> s1, 2020/AC/GT//>s2/acgt\r/>s3/AC-T", {}, (3, 2)),
        ("Demo/locA/Pop/i1, 0101/i2, 0102/i3, 0203/i4, 0101", {}, (8, 3)),
        ("/locA/Pop/i1, 0101/i2, 0000/Pop", {}, (2, 1)),
        (GENEPOP, {"column": "A", "where": "pop=1"}, (4, 2)),
        (SHARED.replace(" ", "\t"), {"where": "label=unique", "column": "B"}, (3, 2)),
        ('      5 cat/      2 "cat"/      1 dog', {}, (8, 3)),
        ('      5 cat/      2 "cat"/      1 dog', {"shape": "labelled"}, (8, 3)),
        ('cat/cat/"cat"', {}, (3, 2)),
        ("populat\tid\ta_1\ta_2/P\t1\t01:01\t****/P\t2\t01:01\t02:01", {"shape": "labels", "column": [3, 4]}, (3, 2)),
    ],
)
def test_files_of_other_programs(read, text, options, size):
    counts = read(text.replace("/", "\n"), "data.txt", **options)
    assert (counts.n, counts.k) == size


@pytest.mark.parametrize(
    ("text", "options", "sizes"),
    [
        ("index,frequency/1,20/2,7/3,3/5,2/9,1", {}, {(62, 33), (33, 5)}),
        (
            "cell,clonotype,reads,umis/c1,t1,900,4/c2,t1,700,3/c3,t2,850,6/c4,t3,400,2",
            {"column": "clonotype"},
            {(4, 3), (2850, 3), (15, 3)},
        ),
        (SHARED.replace(" ", "\t"), {}, {(8, 3), (8, 2)}),
        (SHARED.replace(" ", "\t"), {"shape": "table", "types": "columns"}, {(8, 3), (8, 2)}),
        (GENEPOP, {}, {(5, 3), (3, 2)}),
        ("cell,clonotype,depth2/c1,t1,90/c2,t1,90/c3,t2,5", {"column": "clonotype"}, {(3, 2), (185, 2)}),
        ("1/20/2/7/3/3/5/2", {}, {(43, 8), (53, 32)}),
        ("allele/120/122/124", {}, {(366, 3), (3, 3)}),
    ],
)
def test_every_reading_is_shown(read, text, options, sizes):
    assert {(x.n, x.k) for x in follow_advice(read, text.replace("/", "\n"), "data.txt", **options)} == sizes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@r1/ACGT/+/IIII", "not read"),
        ("#NEXUS/begin data;", "not read"),
        ("2 10/a ACGTACGTAC/b ACGTACGTAC", "not read"),
        (">a/ACGT/>b/>c/ACGT", "'b' is empty"),
        ("Title/A/B/Pop/x, 0101", "'x' needs a genotype .* 2 loci"),
    ],
)
def test_other_formats_and_broken_ones_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text.replace("/", "\n"), "data.txt")


def test_questions_that_lead_back_to_each_other_come_to_an_end(read):
    text = "Clones,allele,ST\n1,120,122\n8,120,122\n42,122,120\n23,124,120"
    assert (4, 3) in [(counts.n, counts.k) for counts in follow_advice(read, text, column=2)]


def test_an_abundant_type_is_no_identifier(read):
    assert read("site,oak,sp2,ash\nA,5000,2000,0\nB,5100,2010,1\n").counts.tolist() == [10100, 4010, 1]


def test_the_source_says_what_was_assumed(read):
    source = read("Survey\nid,species\n1,NA\n2,\n3,NA\n4,oak\n").source
    for part in (
        "one item a row",
        "'species'",
        "'Survey'",
        "Row 2 is the header",
        "1 item(s) with no",
        "'NA' was",
    ):
        assert part in source
    assert "Skipped 'row 5', as asked" in read("7\n3\n1\n1\n12\n", skip="row 5").source


@pytest.mark.parametrize("text", ['oak,"1,200"', "oak;1\xa0200", "oak;1'200", "oak,1.2e3", "oak,１２００"])
def test_spellings_of_a_number(read, text):
    assert read(text).n == 1200


def test_gzip_and_encodings(read):
    text = "species,count\nérable,7\nèrable,3\n"
    assert read(gzip.compress(text.encode()), "counts.CSV.GZ").to_dict() == {3: 1, 7: 1}
    assert read("é\ne\u0301\n é \n").to_dict() == {3: 1}
    counts = read("espèce;nombre\r\nchêne;12\r\nchène;4\r\nfrêne;1\r\nérable;1\r\n".encode("cp1252"))
    assert (counts.n, counts.k) == (18, 4) and counts.source.encode()
    for content in (text.encode("utf-16"), "7\n3\n".encode("utf-16-le")):
        with pytest.raises(InputError, match="UTF-8"):
            read(content)
    with pytest.raises(InputError, match="gzip"):
        read(gzip.compress(text.encode())[:-9], "counts.gz")


def test_workbooks(read, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "counts.xlsx"
    for row in (["Trees"], [], [None, "species", "count"], [None, "NA", 7], [None, "ash", 3.0]):
        book.active.append(row)
    other = book.create_sheet("south")
    book.create_sheet("Read me", 0).append(["Counted in 2020"])
    book.save(path)
    assert read_counts(path).to_dict() == {3: 1, 7: 1}
    other.append(["oak", 1.125])
    book.save(path)
    with pytest.raises(InputError, match=r"(?s)n = 10, k = 2.*--sheet Sheet.*Another reading fails"):
        read_counts(path)
    with pytest.raises(InputError, match=r"row 1, column 2.*not a whole number"):
        read_counts(path, sheet="south")
    with pytest.raises(InputError, match="not a whole xlsx"):
        read(path.read_bytes()[:500], "cut.xlsx")


@pytest.mark.parametrize(("stored", "n"), [(b"", None), (b"0", None), (b"40", 43)])
def test_a_formula_counts_by_its_stored_value(read, tmp_path, stored, n):
    book = openpyxl.Workbook()
    for row in (["species", "north", "south"], ["oak", "=25+15", 1], ["ash", 0, 2]):
        book.active.append(row)
    book.save(tmp_path / "bare.xlsx")
    with zipfile.ZipFile(tmp_path / "bare.xlsx") as bare, zipfile.ZipFile(tmp_path / "book.xlsx", "w") as saved:
        for name in bare.namelist():
            saved.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%s</v>" % stored, bare.read(name)))
    if n:
        assert read_counts(tmp_path / "book.xlsx").n == n
    else:
        with pytest.raises(InputError, match=r"cell B2 .* no stored value"):
            read_counts(tmp_path / "book.xlsx")


def test_run_folders(tmp_path):
    with pytest.raises(InputError, match=r"no measure\.parquet"):
        read_counts(tmp_path)
    pd.DataFrame({"type": [0.1, 0.7, 0.9], "count": [5, 0, 2]}).to_parquet(tmp_path / "measure.parquet")
    assert read_counts(tmp_path).to_dict() == {2: 1, 5: 1}


def test_limits(read, monkeypatch):
    monkeypatch.setattr(cells, "MOST_BYTES", 2000)
    monkeypatch.setattr(cells, "MOST_CELLS", 500)
    with pytest.raises(InputError, match=r"limit of .* MB"):
        read(gzip.compress(b"1\n" * 2000), "counts.gz")
    with pytest.raises(InputError, match="limit of 500 cells"):
        read("1,2\n" * 300)


@st.composite
def count_files(draw):
    """Counts, a file that holds them, and the options that settle its shape."""
    counts = draw(st.lists(st.integers(1, 40), min_size=2, max_size=12))
    label = st.text("abzé ;,'-", min_size=1, max_size=6).map(lambda text: f"x{text}x") | st.just("NA")
    names = draw(st.lists(label, min_size=len(counts), max_size=len(counts), unique_by=lambda t: tuple(t.split())))
    north = [draw(st.integers(0, count)) for count in counts]
    south = [count - part for count, part in zip(counts, north, strict=True)]
    shape, header, rows = draw(
        st.sampled_from(
            [
                ("counts", ["count"], [[count] for count in [*counts, 0]]),
                ("labelled", ["species", "count"], list(zip(names, counts, strict=True))),
                ("labelled", ["Reads", "OTU"], list(zip(counts, names, strict=True))),
                ("spectrum", ["frequency", "number of species"], list(Counter(counts).items())),
                ("labels", ["species"], [[x] for x, c in zip(names, counts, strict=True) for _ in range(c)]),
                ("table", ["species", "north", "south"], list(zip(names, north, south, strict=True))),
                ("table", ["site", *names], [["north", *north], ["south", *south]]),
            ]
        )
    )
    rows = list(draw(st.permutations(rows)))
    rows.insert(draw(st.integers(0, len(rows))), [])
    if shape == "table" or draw(st.booleans()):
        rows = [*draw(st.sampled_from([[], [["Survey of 2020"]], [["Survey"], []]])), header, *rows]
    separator, end = draw(st.sampled_from(",;\t")), draw(st.sampled_from(["\n", "\r\n", "\r"]))
    lines = [separator.join(f'"{x}"' if re.search("[,;]", str(x)) else str(x) for x in row) for row in rows]
    return counts, draw(st.sampled_from(["", "\ufeff"])) + end.join(lines), shape


@SEEDED
@given(count_files())
def test_a_file_is_read_rightly_or_its_reading_is_shown(read, file):
    counts, text, shape = file
    for options in ({"shape": shape}, {}):
        try:
            found = [read(text, **options)]
        except AmbiguousFile:
            found = follow_advice(read, text, **options)
        assert Counter(counts) in [one.to_dict() for one in found]


@SEEDED
@given(count_files(), st.sampled_from(["-2", "2.5", "NaN", "#REF!", "1e99"]), st.data())
def test_a_spoilt_count_is_never_passed_over(read, file, spoilt, data):
    _, text, shape = file
    if numbers := [found for found in re.finditer(r"\d+", text) if found[0] != "2020"]:
        found = data.draw(st.sampled_from(numbers))
        with pytest.raises(InputError):
            read(text[: found.start()] + spoilt + text[found.end() :], shape=shape)


PIECES = [
    *',;\t \n\n\n"#',
    "1",
    "2",
    "30",
    "0",
    "-1",
    ".5",
    "1e999",
    "a",
    "NA",
    "species",
    "site",
    "count",
    "Total",
]


HEADINGS = ["", "a", "A_1", "A_2", "2", "id", "year", "species", "site", "count", "j", "n_j", "Clones", "locus", "it's"]
CELLS = [["0", "1", "2", "3", "5"], ["1", "1", "131", "2020"], ["oak", "a b", "NA", "Total", "?", "", "****"]]


@st.composite
def grids(draw):
    rows = draw(st.integers(1, 6))
    column = st.sampled_from(CELLS).flatmap(lambda pool: st.lists(st.sampled_from(pool), min_size=rows, max_size=rows))
    columns = draw(st.lists(column, min_size=1, max_size=4))
    header = [[draw(st.sampled_from(HEADINGS)) for _ in columns]] * draw(st.integers(0, 1))
    return "\n".join(map(",".join, [*header, *zip(*columns, strict=True)]))


@settings(SEEDED, max_examples=600)
@given(
    grids() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join),
    st.just({})
    | st.fixed_dictionaries(
        {},
        optional={
            "shape": st.sampled_from([*SHAPES]),
            "column": st.lists(st.sampled_from([1, 2, 3, "a", "count", "species"]), max_size=2),
            "header": st.integers(0, 2),
            "skip": st.sampled_from([1, 2, "a", "row 2"]),
            "keep": st.sampled_from([1, "a", "species"]),
        },
    ),
)
def test_all_advice_gives_what_it_promised(read, text, options):
    try:
        spectrum = read(text, **options)
    except AmbiguousFile:
        follow_advice(read, text, **options)
    except InputError as error:
        assert "counts.csv: " in str(error) and "\n" not in str(error)
    else:
        assert spectrum.n >= spectrum.k >= 1 and spectrum.source
