"""Marks, spellings and layouts from other programs: each reads as the clean file does, or is refused by name."""

import json
import zipfile
from types import SimpleNamespace

import dendropy
import numpy as np
import openpyxl
import pandas as pd
import pytest
from cases import DATA
from click.testing import CliRunner

import jaxphylo as jp
from jaxphylo.cli import inputs
from jaxphylo.cli.main import main
from jaxphylo.data.observations import Observations
from jaxphylo.data.tree_files import parse_trees

CASES = DATA / "inputs"
SIX = jp.read_tree(CASES / "unknown-marks/tree.nwk")
EIGHT = jp.read_tree(CASES / "unknown-marks/eight.nwk")
NAMED = jp.read_tree(CASES / "node-names/tree.nwk")
NAN = np.nan


@pytest.fixture
def file(tmp_path):
    def write(text, name="file"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def column(file):
    """The cells, parted by "¦", as read from a table of the six tips."""

    def read(cells, delimiter=",", **options):
        rows = [f'{tip}{delimiter}"{cell}"' for tip, cell in zip(SIX.tips, cells.split("¦"), strict=True)]
        return jp.read_traits(file("\n".join([f"species{delimiter}x", *rows])), **options)["x"]

    return read


def discrete(values, states=None, kind="unordered", tree=SIX, unmatched="error"):
    return Observations(tree, unmatched, discrete=values).discrete(states, kind)


def continuous(values, error=None, tree=SIX):
    return Observations(tree, "error", continuous=values).continuous(error)


def allowed(trait):
    rows = ([str(state) for state, value in zip(trait.states, row, strict=True) if value] for row in trait.table)
    return "¦".join(map("&".join, rows))


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.fixture
def cli_data(monkeypatch):
    """What the command line would hand to a model."""
    seen = {}

    def run(_, given):
        (seen["tree"],) = inputs.trees(options := SimpleNamespace(**given))
        seen.update(inputs.columns(options, seen["tree"]))

    def read(*words):
        seen.clear()
        result = command("fit", *words)
        assert result.exit_code == 0, result.output or result.exception
        return dict(seen)

    monkeypatch.setattr("jaxphylo.cli.main._run", run)
    return read


@pytest.mark.parametrize(
    ("tree", "table", "name", "expected"),
    [
        ("unknown-marks/tree.nwk", "unknown-marks/traits.txt", "x", -3.2497493145),
        *(
            ("either-state-spellings/tree.nwk", "either-state-spellings/traits.csv", name, -5.0505680563)
            for name in ("curly", "round", "slash")
        ),
        ("headerless-table/tree.nwk", "headerless-table/traits.txt", "char1", -4.5253795689),
        ("several-individuals/tree.nwk", "several-individuals/traits.csv", "x", -4.5253795689),
        ("several-taxa-blocks/study.nex", "several-taxa-blocks/study.nex", "char1", -4.5253795689),
        ("simmap-tree/simmap_v1.nex", "simmap-tree/traits.csv", "x", -4.5253795689),
        ("simmap-tree/simmap_v1.tre", "simmap-tree/traits.csv", "x", -4.5253795689),
    ],
)
def test_cases(cli_data, tree, table, name, expected):
    data = cli_data(CASES / tree, CASES / table, "--discrete", name)
    assert float(jp.Mk(**data).loglik({"q": 0.5})) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("mark", ["-", "--", "—", ".", "??", "na", "N.A.", "n.d.", "ND", "NULL", "Unknown", "<NA>"])
def test_marks_for_unknown(column, mark):
    assert allowed(discrete(column(f"0¦{mark}¦1¦1¦0¦1"))) == "0¦0&1¦1¦1¦0¦1"
    assert allowed(discrete(dict(zip("abcdef", [0, mark, 1, 1, 0, 1], strict=True)))) == "0¦0&1¦1¦1¦0¦1"
    np.testing.assert_equal(column(f"1.5¦{mark}¦2¦3¦4¦5").to_numpy(), [1.5, NAN, 2, 3, 4, 5])


@pytest.mark.parametrize(
    "spelling", ["0&1", "0/1", "0+1", "0|1", "0;1", "0,1", "0 1", "1 or 0", "{0 1}", "(0,1)", "[01]"]
)
def test_spellings_of_either_state(column, spelling):
    assert allowed(discrete(column(f"0¦{spelling}¦1¦2¦0¦1"))) == "0¦0&1¦1¦2¦0¦1"


@pytest.mark.parametrize(
    ("cells", "states", "kind", "expected"),
    [
        ("+¦-¦+/-¦-¦?¦+", None, "unordered", "+¦-¦+&-¦-¦+&-¦+"),
        ("air¦land¦sea¦land/sea¦{air,sea}¦air", None, "unordered", "air¦land¦sea¦land&sea¦air&sea¦air"),
        ("0/0¦0/1¦1/1¦0/0¦0/1¦1/1", None, "unordered", "0/0¦0/1¦1/1¦0/0¦0/1¦1/1"),
        ("wood¦edge¦wood edge¦wood¦edge¦wood", None, "unordered", "wood¦edge¦wood edge¦wood¦edge¦wood"),
        ("0¦1¦0/1¦0¦1¦0", [0, 1, "0/1"], "unordered", "0¦1¦0/1¦0¦1¦0"),
        ("0¦1¦01¦2¦12¦0", [0, 1, 2], "unordered", "0¦1¦0&1¦2¦1&2¦0"),
        ("A¦B¦AB¦O¦A¦B", ["A", "B", "AB", "O"], "unordered", "A¦B¦AB¦O¦A¦B"),
        ("0¦1¦NA¦¦?¦0", [0, 1, "NA"], "unordered", "0¦1¦NA¦0&1&NA¦0&1&NA¦0"),
        ("0¦1¦99¦0¦1¦0", [0, 1, 99], "unordered", "0¦1¦99¦0¦1¦0"),
        ("08¦09¦10¦10¦09¦08", None, "ordered", "8¦9¦10¦10¦9¦8"),
        ("1¦2¦12¦10/11¦(12)¦2", None, "ordered", "1¦2¦12¦10&11¦12¦2"),
        ("0¦1¦2¦0&?¦0,1,2¦0,2", None, "unordered", "0¦1¦2¦0&1&2¦0&1&2¦0&2"),
    ],
)
def test_states_as_written(column, cells, states, kind, expected):
    assert allowed(discrete(column(cells), states, kind)) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        ("0¦1¦01¦0¦1¦0", ",", r"c \(01\).*run together"),
        ("A¦B¦AB¦A¦B¦A", ",", r"c \(AB\).*run together"),
        ("0¦1¦0-1¦0¦1¦0", ",", r"c \(0-1\).*a&b"),
        ("0¦1¦1?¦0¦1¦0", ",", r"c \(1\?\).*a&b"),
        ("air¦land¦land/sea¦air¦land¦air", ",", r"c \(land/sea\).*a&b"),
        ("air¦sea¦sea.¦air¦sea¦air", ",", r"punctuation \(sea, sea.\)"),
        ("air¦sea¦ｓｅａ¦air¦sea¦air", ",", "differ only in"),
        ("0¦1¦X¦0¦1¦0", ",", r"c \(X\).*unknown"),
        ("PY¦PD¦ND¦PY¦PD¦PY", ",", r"c \(ND\).*unknown"),
        ("0¦1¦-999¦0¦1¦0", ",", r"c \(-999\).*missing"),
        ("0¦1¦#REF!¦0¦1¦0", ",", r"c \(#REF!\).*error"),
        ("0¦1¦0,1¦0¦1¦0", ";", r"c \(0,1\).*decimal"),
    ],
)
def test_states_with_two_readings(column, cells, delimiter, message):
    with pytest.raises(jp.InputError, match=message):
        discrete(column(cells, delimiter))


def test_codes_and_na_as_a_state():
    def read(name, *arguments):
        return discrete(jp.read_traits(CASES / "unknown-marks" / name).iloc[:, 0], *arguments, tree=EIGHT)

    assert allowed(read("code.csv")) == "01¦1¦10¦001¦010¦1¦10¦100"
    assert allowed(read("poly_comma.csv")) == "0¦1¦0&1¦2¦1&2¦0¦1¦2"
    assert read("na_region.csv").census() == "region: AF (1 tip), EU (2), SA (2); 3 missing"
    assert read("na_region.csv", ["NA", "SA", "EU", "AF"]).census() == "region: NA (3 tips), SA (2), EU (2), AF (1)"


def test_na_as_a_state_is_saved_and_loaded(tmp_path):
    folder, saved = CASES / "unknown-marks", tmp_path / "fit.json"
    options = ["--discrete", "region", "--states", "NA,SA,EU,AF", "--json", "--save", saved]
    result = command("fit", folder / "eight.nwk", folder / "na_region.csv", *options)
    assert json.loads(result.stdout)["states"] == ["NA", "SA", "EU", "AF"]
    assert allowed(jp.load_fit(saved).model.discrete) == "NA¦NA¦SA¦SA¦EU¦EU¦NA¦AF"


def test_codes_among_measurements(cli_data):
    tree, path = CASES / "unknown-marks/eight.nwk", CASES / "unknown-marks/m999.csv"
    with pytest.raises(jp.InputError, match=r"Anolis_c \(-999\), Lio_f \(-999.00\).*missing=\[-999\]"):
        continuous(jp.read_traits(path)["x"], tree=EIGHT)
    marked = cli_data(tree, path, "--continuous", "x", "--missing=-999")["continuous"]
    assert continuous(marked, tree=EIGHT).census() == "x: 11 to 17 (6 tips); 2 missing"
    data = Observations(
        EIGHT, "error", continuous=cli_data(tree, path, "--continuous", "x", "--missing=")["continuous"]
    )
    assert data.continuous(None).span == (-999, 17) and "-999" in data.notes[0]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        ("850¦1,340¦12.5¦1,000,000¦2¦3", ",", [850, 1340, 12.5, 1e6, 2, 3]),
        ("850¦1.340¦12,5¦1.000.000¦2¦3", ";", [850, 1340, 12.5, 1e6, 2, 3]),
        ("850¦1 340¦1'200.5¦7¦2¦3", "\t", [850, 1340, 1200.5, 7, 2, 3]),
        ("0,125¦1,340¦2,250¦7¦2¦3", ";", [0.125, 1.34, 2.25, 7, 2, 3]),
        ("1.125¦1.340¦2.250¦7.000¦2.100¦3.001", ",", [1.125, 1.34, 2.25, 7, 2.1, 3.001]),
        ("99¦12¦140¦999¦420¦-9", ",", [99, 12, 140, 999, 420, -9]),
    ],
)
def test_a_column_shows_its_own_decimal_mark(column, cells, delimiter, expected):
    assert continuous(column(cells, delimiter)).values.tolist() == expected


@pytest.mark.parametrize("name", ["us_thous_list.csv", "us_thous_semi.csv"])
@pytest.mark.parametrize(("thousands", "decimal"), [",.", ".,"])
def test_thousands_are_never_guessed(file, name, thousands, decimal):
    text = (CASES / "thousands" / name).read_text()
    for digits in ("340", "150", "400", "020"):
        text = text.replace(f",{digits}", thousands + digits)
    with pytest.raises(jp.InputError, match=r"Anolis_b \(1.340\).*thousands.*decimal="):
        continuous(jp.read_traits(file(text))["mass"], tree=EIGHT)
    assert list(jp.read_traits(file(text), decimal=decimal)["mass"]) == [850, 1340, 920, 2150, 12400, 640, 700, 1020]


@pytest.mark.parametrize(("cell", "message"), [("#DIV/0!", "C3.*error"), ("=B3*2", "C3.*formula")])
def test_workbook_cells_without_a_value(tmp_path, cell, message):
    book = openpyxl.Workbook()
    book.active.append(["species", "x", "y", "z"])
    for tip in SIX.tips:
        book.active.append([tip, {"a": 1.234, "b": "#N/A"}.get(tip, 850), cell if tip == "b" else 1, '=""'])
    book.save(tmp_path / "unsaved.xlsx")
    with zipfile.ZipFile(tmp_path / "unsaved.xlsx") as source, zipfile.ZipFile(tmp_path / "book.xlsx", "w") as target:
        for name in source.namelist():  # as a spreadsheet stores a formula whose result is empty text
            target.writestr(name, source.read(name).replace(b'><f>""', b' t="str"><f>""'))
    for decimal in (None, ","):
        traits = jp.read_traits(tmp_path / "book.xlsx", decimal=decimal)
        np.testing.assert_equal(continuous(traits["x"]).values, [1.234, NAN, 850, 850, 850, 850])
    assert traits["z"].isna().all()
    with pytest.raises(jp.InputError, match=message):
        continuous(traits["y"])


def test_tables_without_a_header(file):
    path = CASES / "headerless-table/traits.txt"
    with pytest.raises(jp.InputError, match="no header.*header=False"):
        jp.read_traits(path)
    assert list(jp.read_traits(path, header=False)["char1"]) == [0, 0, 1, 1, 0, 1]
    words = file("a,air\nb,sea\nc,sea\nd,land\ne,land\nf,sea\n")
    with pytest.raises(jp.InputError, match="no header"):
        discrete(jp.read_traits(words).iloc[:, 0], unmatched="prune")
    assert jp.read_traits(words, tree=SIX)["char1"]["a"] == "air"
    assert list(jp.read_traits(file("name,0,1\na,0.2,0.8\nb,1,0\n"))) == ["0", "1"]


def test_short_rows(file):
    with pytest.raises(jp.InputError, match=r"4 \(Anolis_c\) has 3 cells"):
        jp.read_traits(CASES / "short-row/short.csv")
    with pytest.raises(jp.InputError, match=r"2 \(a\) has 2 cells"):
        jp.read_traits(file("species,x,y\na,1\nb,2\nc,3,4\n"))
    table = "species,x,y\n" + "".join(f"{tip},{number},1\n" for number, tip in enumerate(SIX.tips))
    assert continuous(jp.read_traits(file(table + "Source: a book, 2001\n"))["x"]).values.tolist() == [0, 1, 2, 3, 4, 5]


def test_specimens():
    values = jp.read_traits(CASES / "several-individuals/traits.csv")["y"]
    data = Observations(SIX, "error", continuous=values)
    trait = data.continuous(None)
    assert trait.values == pytest.approx([1.1, 1.5, 0.5, 1.9, 1.5, 1.0])
    assert trait.error**2 == pytest.approx((0.02 + 0.02 + 0.08 + 0.02) / 4 / np.array([2, 2, 1, 2, 1, 2]))
    assert data.has_specimens and "10 specimens of 6 species" in data.notes[0] and "pooled" in data.notes[0]
    assert not continuous(values, "estimate").error.any()
    assert continuous(values, 0.3).error.tolist() == [0.3] * 6


def test_the_species_column_among_many_specimens(file):
    rows = "".join(f"m{tip}{number},{tip},{number}\n" for tip in SIX.tips for number in range(5))
    assert set(jp.read_traits(file("voucher,species,y\n" + rows)).index) == set(SIX.tips)


def test_logs_convert_errors(cli_data, file):
    tree = file("(a_a:1,b:1,c:1);", "tree")
    table = file("species,y\na_a,2\na_a,8\nb,10\nc,20\n")
    errors = file("species,se\nc,1\nb,1\na a,0.5\n", "errors")

    def read(*options):
        data = cli_data(tree, table, errors, "--continuous", "y", "--log", *options)
        error = data.get("error")
        given = error if isinstance(error, pd.Series) else None
        return Observations(data["tree"], "error", continuous=data["continuous"], error=given).continuous(error)

    assert read().values == pytest.approx(np.log([4, 10, 20]))
    assert read().error[1] == pytest.approx(np.std(np.log([2, 8]), ddof=1))
    assert read("--error", "SE").error == pytest.approx([0.1, 0.1, 0.05])
    assert read("--error", "2").error == pytest.approx([0.4, 0.2, 0.1])
    for word, passed in {"auto": "auto", "estimate": "estimate", "none": None}.items():
        assert cli_data(tree, table, "--continuous", "y", "--log", "--error", word)["error"] == passed


def test_chromosome_counts(file):
    model = jp.OrderedMk(SIX, jp.read_traits(CASES / "chromosome-counts/counts.txt")["count"], rate="constant")
    assert model.states == [9, 10, 11, 12]
    assert float(model.loglik(dict.fromkeys(model.names, 0.5))) == pytest.approx(-6.6369511370, abs=1e-7)
    assert allowed(model.discrete) == "9¦10¦9¦12¦9&10&11&12¦11"
    counts = jp.read_traits(file(">a\n9=0.7_10=0.3\n>b\n10\n\n>c\nx\n"))["count"]
    trait = discrete(counts, kind="ordered", unmatched="prune")
    assert trait.table.tolist() == [[0.7, 0.3], [0, 1], [1, 1]]


def test_census_of_many_states():
    trait = discrete(dict(zip("abcdef", [14, 293, 30, 30, "31&32", None], strict=True)), kind="ordered")
    assert trait.census() == (
        "discrete: 280 states from 14 to 293, 3 seen, most often 30 (2 tips), 14 (1), 293 (1); 1 missing, 1 ambiguous"
    )


def matrix(file, commands, rows):
    taxa = "begin taxa; dimensions ntax=3; taxlabels a 'b b' c; end;"
    return jp.read_traits(
        file(f"#NEXUS\n{taxa}\nbegin characters; dimensions nchar=2; {commands} matrix\n{rows}\n;end;")
    )


@pytest.mark.parametrize(
    ("commands", "rows"),
    [
        ("", "a 01\n'b b' {01}?\nc 1 1"),
        ("[one; two [nested] it's] format missing=N gap=*; [x]", "a 01 [c;]\n'b b' (0,1)n\nc 11"),
        ('format symbols="0~2 9" missing=9;', "a 01 'b b' (0 1)9 c 11"),
        ("format interleave matchchar=.;", "a 0\n'b b' {01}\nc 1\n\na 1\n'b b' -\nc ."),
        ('format equate="P={01}";', "1 01\n2 P?\n3 11"),
        ("format nolabels;", "01\n{01}?\n11"),
        ("format transpose;", "1 0{01}1\n2 1?1"),
    ],
)
def test_matrix_spellings(file, commands, rows):
    traits = matrix(file, commands, rows)
    assert list(traits.index) == ["a", "b b", "c"] and list(traits["char1"]) == ["0", "0&1", "1"]
    np.testing.assert_equal(traits["char2"].to_numpy(), [1, NAN, 1])


@pytest.mark.parametrize(
    "commands",
    [
        "charstatelabels 1 'leaf form' / flat 'rolled up', 2 size;",
        "charlabels 'leaf form' size; statelabels 1 flat 'rolled up';",
    ],
)
def test_matrix_labels(file, commands):
    traits = matrix(file, commands, "a 01\n'b b' {01}0\nc 11")
    assert list(traits) == ["leaf form", "size", "char1", "char2"]
    assert list(traits["leaf form"]) == ["flat", "flat&rolled up", "rolled up"]
    assert list(traits["size"]) == list(traits["char2"]) == [1, 0, 1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a 0\nc 11", "'c' as value 2 of a"),
        ("a 011\nc 11", "a has more than 2"),
        ("a 01\nc 1", "c of the matrix lacks"),
    ],
)
def test_bad_matrices(file, rows, message):
    with pytest.raises(jp.InputError, match=message):
        matrix(file, "", rows)


def test_continuous_matrices(file):
    traits = jp.read_traits(CASES / "nexus-continuous-missing/missing.nex")
    np.testing.assert_equal(traits.to_numpy().T, [[1.2, 0.8, NAN, 2.1, 1.7, 1.9], [10, 11, 12, 13, -14, 0.0015]])
    traits = matrix(file, "format datatype=continuous missing=-1;", "a 1.340 -1.0\n'b b' 850 -\nc 2 -2")
    np.testing.assert_equal(traits.to_numpy().T, [[1.34, 850, 2], [NAN, NAN, -2]])


@pytest.mark.parametrize(
    ("taxa", "commands", "tips"),
    [
        ("", "tree t = ((3:1,1:1):1,2:2);", "3,1,2"),
        ("2 3 1", "tree t = ((3:1,1:1):1,2:2);", "3,1,2"),
        ("a b c", "tree t = ((3:1,1:1):1,2:2);", "c,a,b"),
        ("", "translate 1 2, 2 30, 3 1; tree t = ((3:1,1:1):1,2:2);", "1,2,30"),
        (
            "",
            """[a] translate [b;] 1 "a, b", 2 'it''s', 3 c=d,; [it's] tree[x] t=((3:1,1:1):1,2:2); [end;]""",
            "c=d,a, b,it's",
        ),
        ("", "tree one = (x:1,y:1); tree *'a = (b);' = ((a:1,b:1):1,c:2);", "a,b,c"),
        ("", "tree* my tree = ((a:1,b:1):1,c:2); tree two = (x:1,y:1);", "a,b,c"),
    ],
)
def test_nexus_tips(file, taxa, commands, tips):
    block = f"begin taxa; taxlabels {taxa}; end;" if taxa else ""
    assert ",".join(jp.read_tree(file(f"#NEXUS\n{block}begin trees; {commands} end;")).tips) == tips


@pytest.mark.parametrize(("lists", "message"), [(["a b c", "c b a"], "LINK"), (["3 a b"], "name or its position")])
def test_numbers_with_two_readings(lists, message):
    taxa = "".join(f"begin taxa; title t{number}; taxlabels {names}; end;" for number, names in enumerate(lists))
    with pytest.raises(jp.InputError, match=message):
        parse_trees(f"#NEXUS\n{taxa}begin trees; tree t = ((3:1,1:1):1,2:2); end;")


def test_too_many_tips_are_refused_unparsed(monkeypatch):
    monkeypatch.delattr(dendropy.Tree, "_parse_and_create_from_stream")
    with pytest.raises(jp.InputError, match="this one has 1,000,001"):
        parse_trees("('a,b'[c,d]:1" + ",t:1" * 1_000_000 + ");")


def test_marks_for_unrooted(cli_data, tmp_path):
    path, table = CASES / "unrooted/tree.nwk", CASES / "unrooted/traits.csv"
    tree = jp.read_tree(path)
    jp.write_tree(tree, tmp_path / "copy")
    (utree,) = parse_trees("#NEXUS\nbegin trees; utree t = (a:1,b:1,c:1); end;")
    marked = [tree, tree.scaled(2), tree.keep(tree.tips[2:]), jp.read_tree(tmp_path / "copy"), utree]
    assert all(one.unrooted for one in [*marked, jp.as_tree(dendropy.Tree.get(path=path, schema="newick"))])
    assert not jp.read_tree(path, rooted=True).unrooted
    assert not cli_data(path, table, "--discrete", "habitat", "--rooted")["tree"].unrooted
    assert not jp.as_tree(dendropy.Tree.get(data="(a:1,b:1,c:1);", schema="newick")).unrooted
    assert [one.unrooted for one in parse_trees("[&u](a:1,b:1);[&R](a:1,b:1);(a:1,b:1);")] == [True, False, False]


def test_node_names(tmp_path):
    names = ("n_ab", "n_abc", "n_ef", "n_def", "n_root")
    assert NAMED.node_names == NAMED.scaled(2).node_names == names
    assert NAMED.keep("abef").node_names == ("n_ab", "n_ef", "n_root")
    states = pd.DataFrame({"label": NAMED.labels, "mean": 1.0})
    jp.write_tree(NAMED, tmp_path / "newick")
    jp.write_nexus(NAMED, states, tmp_path / "nexus")
    for copy in (jp.read_tree(tmp_path / "newick"), jp.read_tree(tmp_path / "nexus"), jp.as_tree(jp.to_ete3(NAMED))):
        assert copy.labels == [*"abcdef", *names]
    (tree,) = parse_trees("((((a:1,b:1)0.98:1,c:1)95/100:1,d:1)Clade one:1,(e:1,f:1)1e-3:1)NA;")
    assert tree.labels[6:] == ["a|b", "a|c", "Clade one", "e|f", "a|f"]


def constraints(values, tree=NAMED, unmatched="error"):
    data = Observations(tree, unmatched, discrete=values)
    trait = data.discrete(None, "unordered")
    return {data.tree.labels[node]: row.tolist() for node, row in trait.at_nodes.items()}, trait, data


def test_known_node_states():
    values = jp.read_traits(CASES / "known-node-states/traits.csv")["x"]
    known = {"n_ab": [0, 1], "n_ef": [1, 0]}
    found, trait, data = constraints(values)
    assert found == known and data.notes == ["Inner nodes constrained by a row of x: 2 (n_ab, n_ef)."]
    assert constraints(trait.frame_with_nodes(NAMED))[0] == known
    for dropped, tips in (("a", "bcdef"), ("ab", "acdef"), ("def", "abce")):
        found, _, data = constraints(values.drop(list(dropped)), unmatched="prune")
        assert found == known and data.tree.tips == tuple(tips)
        assert [data.tree.depth[data.tree.labels.index(name)] for name in known] == [2, 2.5]


def test_rows_for_nodes_that_cannot_be_used():
    values = {"a": 0, "b": 1, "c": 1, "n": 1}
    with pytest.raises(jp.InputError, match="a, n are at distance 0"):
        constraints(values, parse_trees("((a:0,b:1)n:1,c:1);")[0])
    with pytest.raises(jp.InputError, match="Several inner nodes are named n"):
        constraints(values, parse_trees("((a:1,b:1)n:1,c:1)n;")[0])
    data = Observations(parse_trees("((a:1,b:1)n:1,c:1);")[0], "error", continuous=values)
    data.continuous(None)
    assert "inner nodes are not used (n)" in data.notes[0]
