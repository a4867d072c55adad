"""Trees and tables as people have them."""

import gzip

import dendropy
import ete3
import numpy as np
import pandas as pd
import pytest
from cases import SHARED, SIGMOID, awkward, bug_report, load

import jaxphylo as jp
from jaxphylo.data.tree_files import parse_trees

NEWICK = "((Aa_a:1,Bé_b:1):1,C_c:2);"
TABLE = "species,x,y\nAa_a,0,1.5\nBé_b,1,-2.25\nC_c,NA,3\n"
(TREE,) = parse_trees(NEWICK)


def saved(tmp_path, content):
    path = tmp_path / "file"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["deep-ladder"], -1126.23532928),
        (["invariant-trait"], -3.6015666590),
        (["missing-values"], -3.2497493145),
        (["order-invariance", "rotated.nwk", "shuffled.csv"], -4.5253795689),
        (["quoted-labels"], -4.5253795689),
        (["underflow-in-polytomy"], -1061.66013999),
        (["zero-length-branches"], -5.0761064164),
        (["zero-length-branches", "collapsed.nwk"], -5.0761064164),
    ],
)
def test_cases_from_bug_reports(files, expected):
    tree, traits = bug_report(*files)
    assert float(jp.Mk(tree, traits["x"], states=[0, 1]).loglik({"q": 0.5})) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("invariant-trait", "Only one state"),
        (
            "name-mismatch",
            r"Avis_alba \(did you mean the row avis_alba.*Avis_nigra \(did you mean the row Avis_niger",
        ),
        ("zero-distance-conflict", "a, b are at distance 0"),
    ],
)
def test_refusals_from_bug_reports(name, message):
    tree, traits = bug_report(name)
    with pytest.raises(jp.InputError, match=message):
        jp.Mk(tree, traits["x"])


NEXUS = "#nexus\nbegin taxa; dimensions ntax=2; taxlabels Aa_a Bé_b C_c; end;\n"
NEXUS += "begin trees; translate 1 Aa_a, 2 'Bé_b', 3 C_c;\n"


@pytest.mark.parametrize(
    "content",
    [
        NEWICK[:-1],
        gzip.compress(NEWICK.encode(), mtime=0),
        NEWICK.encode("utf-8-sig"),
        NEWICK.encode("utf-16"),
        NEWICK.replace(",", ",\r").encode("cp1252"),
        "3 1\n" + NEWICK,
        '[&R] ((Aa_a[&rate=1,r={1,2}]:1,Bé_b:[it\'s]1e0)0.98/100:1,"C_c" : 2)root:0.5;',
        NEXUS + "tree one [&lnP=-1] = [&U] ((1:1,2:1)[&h={1,2}]:1,3:2);\nend;",
        NEXUS + "UTREE * one = ((1:1,2:1):1,3:2);",
        f'#NEXUS\nbegin trees; tree t={NEWICK} end;\nbegin figtree; set a.b="c"; end;',
    ],
)
def test_tree_spellings(tmp_path, content):
    tree = jp.read_tree(saved(tmp_path, content))
    assert (tree.tips, list(tree.parent), list(tree.length[:-1])) == (
        ("Aa_a", "Bé_b", "C_c"),
        [3, 3, 4, 4, -1],
        [1, 1, 2, 1],
    )


def test_labels_stay_as_written():
    assert parse_trees("(a:1,A:1,Homo sapiens:1,001:1,x=y:1,O'Brien:1);")[0].tips == (
        "a",
        "A",
        "Homo sapiens",
        "001",
        "x=y",
        "O'Brien",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((a:1,b):1,c:1);", "missing above tip b"),
        ("((a:1,b:1):-1,c:1);", "negative above the ancestor of a and b"),
        ("((a:1,a:1):1,c:1);", "Duplicate tip names: a"),
        ("#NEXUS\nbegin trees; tree t = ((a:1,a:1):1,c:1); end;", "(?i)duplicate.*a"),
        ("((a,b),c);", "All branch lengths are missing"),
        ("((a:1,b:1):1,c:1", "Cannot parse"),
        ("(a:1,b:1);(a:1,b:2);", "2 trees"),
        (TABLE, "no Newick"),
    ],
)
def test_bad_trees(tmp_path, text, message):
    with pytest.raises(jp.InputError, match=message):
        jp.read_tree(saved(tmp_path, text))


def test_other_libraries_trees():
    for tree in (
        ete3.Tree(NEWICK),
        dendropy.Tree.get(data=NEWICK, schema="newick", preserve_underscores=True),
    ):
        assert jp.as_tree(tree).newick() == TREE.newick()


@pytest.mark.parametrize(
    "content",
    [
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", "\t").encode("utf-16"),
        TABLE.replace(",", ";").replace(".", ",").encode("cp1252"),
        TABLE.encode("utf-8-sig"),
        "Table 1, lizards\n\n" + TABLE + "\n,,\nSource: a book\n",
        "Table 1,,\n" + TABLE.replace(",", " , ").replace("_", " "),
        "Lizards of the south\n" + TABLE.replace(",", "\t"),
        '"x" "y"\n"Aa_a" 0 1.5\n"Bé_b" 1 -2.25\n"C_c" NA 3\n',
        '"","species","x","y"\n"1","Aa_a",0,1.5\n"2","Bé_b",1.0,-2.25\n"3","C_c",?,3\n',
        'x,y,name,x\n0,"1,5",Aa_a,9\n1,"-2,25",Be\u0301_b,9\n,3,C_c,9\n',
        TABLE + "Aa_a,0.0,\nD_d,7,word\n",
    ],
)
def test_table_spellings(tmp_path, content):
    traits = jp.read_traits(saved(tmp_path, content))
    model = jp.ContinuousMk(TREE, traits["x"], traits["y"])
    assert model.discrete.table.tolist() == [[1, 0], [0, 1], [1, 1]]
    assert model.continuous.values.tolist() == [1.5, -2.25, 3]


def test_workbook_and_nexus_matrix(tmp_path):
    rows = [["My title", None, None], [None] * 3, ["taxon", "x", "y"], ["001", True, 1.5], ["002", False, None]]
    pd.DataFrame(rows).to_excel(tmp_path / "book.xlsx", header=False, index=False)
    traits = jp.read_traits(tmp_path / "book.xlsx")
    assert list(traits.index) == ["001", "002"] and traits["y"].iloc[0] == 1.5
    assert jp.Mk(parse_trees("(001:1,002:1);")[0], traits["x"]).states == ["FALSE", "TRUE"]
    matrix = '#NEXUS\nbegin data; dimensions ntax=3 nchar=2; format datatype=standard symbols="01" missing=?;\n'
    matrix += "matrix\nAa_a 01\nBé_b {01}0\nC_c ?1\n;end;"
    assert jp.Mk(TREE, jp.read_traits(saved(tmp_path, matrix))["char1"]).discrete.table.tolist() == [
        [1, 0],
        [1, 1],
        [1, 1],
    ]


def test_ambiguous_numbers_need_a_decimal_mark(tmp_path):
    path = saved(tmp_path, "species\tx\ty\nAa_a\tNone\t1,234\nBé_b\tSome\t950\nC_c\tNone\t2,500\n")
    with pytest.raises(jp.InputError, match=r"Aa_a \(1,234\).*decimal"):
        jp.BoundedBM(TREE, jp.read_traits(path)["y"])
    assert list(jp.read_traits(path, decimal=".")["y"]) == [1234, 950, 2500]
    assert list(jp.read_traits(path, decimal=",")["y"]) == [1.234, 950, 2.5]
    assert jp.Mk(TREE, jp.read_traits(path)["x"]).states == ["None", "Some"]


def column(*values):
    return dict(zip(TREE.tips, values, strict=False))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jp.Mk(TREE, [0, 1, 0]), "never matched by position"),
        (lambda: jp.Mk(TREE, pd.Series([0, 1, 0, 1], [*TREE.tips, "C c"])), r"disagree.*C_c \(0 and 1\)"),
        (lambda: jp.Mk(TREE, column("yes", "Yes", "no")), "differ only in case"),
        (lambda: jp.ContinuousMk(TREE, column(0, 1, 2), column(1, 2, 3)), r"two states.*C_c \(2\)"),
        (lambda: jp.ContinuousMk(TREE, column(0, 1, 1), column(1, "big", 3)), r"Bé_b \(big\)"),
        (lambda: jp.ContinuousMk(TREE, column(0, 1, 1), column(2, 2, 2)), "constant"),
        (lambda: jp.OrderedMk(TREE, column(0, 1.5, 2)), r"whole numbers.*Bé_b \(1.5\)"),
        (lambda: jp.OrderedMk(TREE, column(0, 1, 1_000_000)), r"limit.*C_c \(1000000\)"),
        (lambda: jp.OrderedMk(TREE, column("low", "high", "mid")), "Give their order"),
        (lambda: jp.Mk(TREE, column(0, 1, 1), root={0: 0.5, 1: 0.6}), "sum to 1"),
        (lambda: awkward(levs=10**6), "limit"),
        (lambda: jp.BoundedBM(parse_trees("((Aa_a:0,Bé_b:0):1,C_c:1);")[0], column(1, 2, 3)), "distance 0"),
    ],
)
def test_bad_values(build, message):
    with pytest.raises(jp.InputError, match=message):
        build()


def test_states_and_probability_tables():
    assert jp.OrderedMk(TREE, column(11, "9", 8.0)).states == [8, 9, 10, 11]
    table = pd.DataFrame([[0.3, 0.7], [0, 1], [1, 0]], TREE.tips, ["low", "high"])
    model = jp.Mk(TREE, table)
    parts = [np.exp(float(jp.Mk(TREE, column(first, "high", "low")).loglik({"q": 1}))) for first in model.states]
    assert np.exp(float(model.loglik({"q": 1}))) == pytest.approx(0.3 * parts[0] + 0.7 * parts[1])


def test_pruning_equals_treating_as_missing():
    tree, traits = load("awkward")
    kept = traits.drop(list(tree.tips[3:30:4]))
    pruned, missing = (jp.Mk(tree, kept["z"], unmatched=choice) for choice in ("prune", "missing"))
    assert pruned.tree.n_tips == len(kept)
    assert float(pruned.loglik({"q": 0.4})) == pytest.approx(float(missing.loglik({"q": 0.4})))


@pytest.mark.parametrize("seed", range(5))
def test_row_order_rotation_and_zero_length_resolution_change_nothing(seed):
    tree, traits = load("awkward")
    rng = np.random.default_rng(seed)

    def text(node):
        parts = list(rng.permutation([text(child) for child in tree.children[node]]))
        while len(parts) > 2 and rng.random() < 0.8:
            parts.append(f"({parts.pop()},{parts.pop()}):0")
        return (f"({','.join(parts)})" if parts else tree.tips[node]) + f":{tree.length[node]}"

    shuffled = traits.sample(frac=1, random_state=seed)
    model = jp.ContinuousMk(parse_trees(text(tree.n_nodes - 1))[0], shuffled["x"], shuffled["y"])
    assert float(model.loglik(SIGMOID)) == pytest.approx(float(awkward().loglik(SIGMOID)), abs=1e-9)


@pytest.mark.skipif(not (SHARED / "real").exists(), reason="third parties' files are not shipped")
@pytest.mark.parametrize(
    ("folder", "tree", "table", "matched"),
    [
        ("carnivora-chromosomes", "carnivora.nex", "carn_rs_discrete.csv", 110),
        ("haemulidae-annotated", "haemulidae.nex", "haemulidae_trophic_traits.nex", 49),
        ("haemulidae-annotated", "haemulidae.nex", "haemulidae_habitat.nex", 49),
        ("liolaemidae", "Liolaemidae.MCC.nex", "Liolaemidae.data.csv", 258),
        ("squamate-digits", "squamate.tre", "brandley_table.csv", 258),
        ("squamate-vertebrae", "Species_level_supertree.tre", "Vert_numbers.csv", 1375),
        ("zanne-plants", "Vascular_Plants_rooted.dated.tre", "GlobalWoodinessDatabase.csv", 23_501),
        ("zanne-plants", "Vascular_Plants_rooted.dated.tre", "GlobalVessel_A_data.txt", 1041),
    ],
)
def test_published_files(folder, tree, table, matched):
    tips = jp.read_trees(SHARED / "real" / folder / tree)[0].tips
    assert len(set(tips) & set(jp.read_traits(SHARED / "real" / folder / table).index.str.replace(" ", "_"))) == matched
