"""Tables that invite a wrong reading: each gives the right values, or stops and says why."""

import datetime
import decimal
import io

import numpy as np
import pytest
from stores import assert_arrays, named_edges, read_store

import graphspool
from graphspool._cli import main

pa = pytest.importorskip("pyarrow", reason="needs the `tables` extra")
pq = pytest.importorskip("pyarrow.parquet")

LONG = 2**53 + 1
ENDS = "source,target\n"


@pytest.fixture
def load(tmp_path_factory):
    """Imports one table, given as the content of each of its files. `toml` describes its edges."""

    def run(*files, toml=None, **options):
        folder = tmp_path_factory.mktemp("table")
        source = folder / "edges"
        source.mkdir()
        for number, content in enumerate(files, 1):
            if isinstance(content, dict):
                pq.write_table(pa.table(content), source / f"{number}.parquet")
            else:
                data = content.encode() if isinstance(content, str) else content
                (source / f"{number}.csv").write_bytes(data)
        if toml:
            source = folder / "graph.toml"
            source.write_text(f'[edges]\nfile = "edges"\n{toml}')
        notes = graphspool.import_graph(source, folder / "store", **options)
        store = read_store(folder / "store")
        store.notes, store.edges = "\n".join(notes), named_edges(store)
        return store

    return run


def with_column(*cells, delimiter=",", name="v"):
    rows = [("source", "target", name), *(("1", "2", str(cell)) for cell in cells)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("header", "counts"),
    [
        ("buyer,item", {"buyer": 2, "item": 2}),
        ("seller_id,product_id", {"seller": 2, "product": 2}),
        ("rater,movie", {"rater": 2, "movie": 2}),
        ("follower,page", {"follower": 2, "page": 2}),
        ("parent_company,brand", {"parent_company": 2, "brand": 2}),
        ("buyer,seller", {"node": 2}),
        ("BUYERID,SELLERID", {"node": 2}),
        ("buyer_account,seller_account", {"node": 2}),
        ("employee,manager", {"node": 2}),
        ("category,parent_id", {"node": 2}),
    ],
)
def test_a_role_alone_does_not_make_two_ends_one_type(load, header, counts):
    store = load(f"{header}\n1,1\n1,2\n2,1\n")
    assert {name: nodes.count for name, nodes in store.nodes.items()} == counts


@pytest.mark.parametrize("header", ["", "u,v\n", "node_a,node_b\n"])
@pytest.mark.parametrize("word", ["node", "id"])
def test_ids_that_hold_a_header_word(load, header, word):
    pairs = [("a3f9", "b7c1"), ("9e2d", "77aa"), ("c0de", "1b2f")]
    edges = [(f"{word}_{a}", f"{word}_{b}") for a, b in pairs]
    assert load(header + "".join(f"{a},{b}\n" for a, b in edges)).edges == edges


def test_names_that_are_like_the_ids_below(load):
    assert load(ENDS + "Open source,Linux\nUnix,BSD\nBSD,Mach\n").edges[0][0] == "Open source"
    for text in ("node1,node2\nnode_a3f9,node_b7c1\n", "node_ann,node_bob\nnode_cy,node_dee\n"):
        with pytest.raises(graphspool.Error, match="line 1: cannot tell"):
            load(text)


def test_a_title_as_wide_as_the_header(load):
    text = "Links,today\n" + ENDS + "ann,bob\n"
    with pytest.raises(graphspool.Error, match="line 1: cannot tell"):
        load(text)
    assert load(text, header=True).edges == [("ann", "bob")]


def test_a_header_in_a_later_file_is_no_edge(load):
    for later in (ENDS + "5,6\n", ENDS, "Links\n" + ENDS + "5,6\n"):
        with pytest.raises(graphspool.Error, match=r"2\.csv: 'source, target' looks like a header"):
            load("1,2\n3,4\n", later)
    assert load("u1,u2\nu3,u4\n", "u5,u6\n", "", "# a b\nu7,u8\n").edges[2:] == [
        ("u5", "u6"),
        ("u7", "u8"),
    ]
    assert load("1,2\n3,4\n", "a,b\n", header=False).edges[2] == ("a", "b")


@pytest.mark.parametrize(
    "before",
    [
        [ENDS + "1,2\n2,3\n"],
        [ENDS + "1,2.0\n2,3.0\n"],
        [ENDS + "1,2\n2,3.0\n"],
        [ENDS, ENDS + "1,2\n2,3\n"],
        [{"source": [1, 2], "target": [2, 3]}],
    ],
)
def test_integer_ids_that_one_file_has_as_floats(load, before):
    store = load(*before, ENDS + "1,2.0\n2,3.0\n3,\n", unknown="drop")
    assert store.edges == [("1", "2"), ("2", "3")] * 2
    assert "without their '.0'" in store.notes


def test_ids_with_a_point_of_their_own(load):
    assert load(ENDS + "1,A1\n1,2\n", ENDS + "1,2.0\n").node.ids == ["1", "2", "A1"]
    assert load(ENDS + "1,2.5\n1,2\n", ENDS + "1,2.0\n", dst=2).node.ids == ["1", "2", "2.0", "2.5"]
    files = ENDS + "1,2\n", ENDS + "1,2.0\n1,2.5\n"
    with pytest.raises(graphspool.Error, match=r"2\.csv, line 3: '2\.5' .*--verbatim"):
        load(*files)
    assert load(*files, verbatim=True).node.ids == ["1", "2", "2.0", "2.5"]


@pytest.mark.parametrize("null", ["NULL", "null", "\\N", "NaN", "nan", "<NA>", "#N/A"])
def test_a_null_is_no_node(load, null):
    text = ENDS + f"ann,bob\nbob,{null}\n"
    with pytest.raises(graphspool.Error, match=r"line 3: .* is no id.*--verbatim"):
        load(text)
    assert load(text, unknown="drop").node.ids == ["ann", "bob"]
    assert load(text, toml="verbatim = true").edges[1] == ("bob", null)


def test_ids_that_may_be_nulls_are_counted(load):
    store = load(ENDS + "US,NA\nNan,None\n", ENDS + "DE,NA\n")
    assert store.edges == [("US", "NA"), ("Nan", "None"), ("DE", "NA")]
    assert "2 times 'NA' in 'target'" in store.notes and "1 times 'None'" in store.notes
    assert "1 times 'nan'" in load({"source": ["a", "b"], "target": ["nan", "c"]}).notes


@pytest.mark.parametrize("delimiter", ["\t", "|", ";"])
@pytest.mark.parametrize("order", [1, -1])
def test_one_column_shows_the_decimal_mark_of_another(load, delimiter, order):
    rows = [("qty", "price"), ("1.234", "0,5"), ("12", "1,25"), ("2.500", "3,75")]
    ends = [("source", "target"), *[("1", "2")] * 3]
    lines = (delimiter.join(a + b[::order]) + "\n" for a, b in zip(ends, rows, strict=True))
    expected = {"qty": np.array([1234, 12, 2500]), "price": np.float32([0.5, 1.25, 3.75])}
    assert_arrays(load("".join(lines)).edge.columns, expected)


@pytest.mark.parametrize("empty", ["", "1\t2\t\t1\n"])
def test_decimal_commas_that_show_late(load, empty):
    text = "source\ttarget\tqty\tprice\n" + "1\t2\t1.234\t1\n" * 300 + empty + "1\t2\t5\t0,5\n"
    with pytest.raises(graphspool.Error, match=r"line 2: '1\.234' .* may be 1\.234 or 1234"):
        load(text)
    assert load(text, decimal=",").edge.columns["qty"][0] == 1234


def test_three_digits_after_a_mark(load):
    for cell in ("1,234", "1.234"):
        with pytest.raises(graphspool.Error, match=r"line 2: .* may be .*--decimal"):
            load(with_column(cell, 5, delimiter=";"))
    for delimiter in ",\t":
        store = load(with_column("1.125", 5, delimiter=delimiter))
        assert store.edge.columns["v"].tolist() == [1.125, 5]


@pytest.mark.parametrize("mark", "/.-")
def test_a_short_year_may_come_first(load, mark):
    text = with_column("24/01/15", "24/01/16", "24/02/03").replace("/", mark)
    with pytest.raises(graphspool.Error, match="24 January 2015 or 15 January 2024"):
        load(text)
    days = [datetime.date(2024, *day) for day in ((1, 15), (1, 16), (2, 3))]
    seconds = [(day - datetime.date(1970, 1, 1)).days * 86400 for day in days]
    assert load(text, dates="ymd").edge.columns["v"].tolist() == seconds
    assert load(with_column(f"13{mark}01{mark}70")).edge.columns["v"].tolist() == [12 * 86400]


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2.3", "1.10.0", "2.0.1"],
        ["1.10.12", "10.2.13", "2.0.11"],
        ["123-45-6789", "987-65-4321"],
        ["20-00-00", "40-47-84"],
        ["marker-12", "octane 95"],
    ],
)
def test_codes_are_not_dates(load, cells):
    store = load(with_column(*cells))
    assert not store.edge.columns and "left out 'v'" in store.notes
    assert load(ENDS + f"{cells[0]},{cells[1]}\n").edges == [tuple(cells[:2])]


def test_a_stray_byte_splits_no_id(load):
    rows = "José,a\n".encode() * 50_000
    text = ENDS.encode() + rows + b"Jos\xe9,Ren\xe9e\n" + rows
    for memory in ("32MiB", "1GiB"):
        store = load(text, memory=memory)
        assert store.node.ids == ["a", "José", "Renée"]
        assert "UTF-8 mixed with Windows-1252" in store.notes


@pytest.mark.parametrize("files", [1, 2])
def test_a_column_that_starts_empty(load, files):
    def table(*cells):
        empty = [""] * 250
        return (
            [with_column(*empty, *cells)]
            if files == 1
            else [with_column(*empty), with_column(*cells)]
        )

    labels = load(*table("ok", "fraud"), toml='label = "v"').edge.columns["edge_label"]
    assert labels.tolist() == [-1] * 250 + [1, 0]
    features = load(*table("1 2", "3 4"), toml='features = "v"\nfill = 0').edge.columns["edge_attr"]
    assert features.tolist() == [[0, 0]] * 250 + [[1, 2], [3, 4]]
    assert load(*table("1970-01-02")).edge.columns["v"][-1] == 86400
    assert "left out 'v'" in load(*table("")).notes


def test_a_parquet_column_that_starts_empty(load):
    table = {
        "a": [1] * 251,
        "b": [2] * 251,
        "v": [None] * 250 + [[1, 2]],
        "w": [None] * 250 + ["x"],
    }
    columns = load(table, toml='features = "v"\nlabel = "w"').edge.columns
    assert (columns["edge_attr"][-1].tolist(), columns["edge_label"][-2:].tolist()) == (
        [1, 2],
        [-1, 0],
    )


@pytest.mark.parametrize(
    "text",
    [
        "10,20,1;0\n11,21,0;1\n",
        "10, 20, 1;0\n11, 21, 0;1\n",
        "10,20,1|0\n11,21,0|1\n",
        "10,20,1 0\n11,21,0 1\n",
        "10;20;1,0,1\n11;21;0,1,1\n",
        "10;20;a,b\n11;21;c,d\n",
    ],
)
def test_a_list_does_not_set_the_delimiter(load, text):
    assert load(text).edges == [("10", "20"), ("11", "21")]


@pytest.mark.parametrize(
    "text",
    [
        ENDS + "1,2 # checked\n3,4\n",
        ENDS + "1,2 #checked\n3,4\n",
        ENDS + "1,2 # checked, twice\n3,4\n",
        "1,2 # checked\n3,4 # not yet\n",
        "1 2  # checked\n3 4\n3 4\n",
        "1\t2\t# checked\n3\t4\n3\t4\n",
    ],
)
def test_a_comment_at_the_end_of_a_row(load, text):
    with pytest.raises(graphspool.Error, match=r"line [12]: '# ?checked.*' may be a comment"):
        load(text)
    assert load(text, comments=True).edges[:2] == [("1", "2"), ("3", "4")]


def test_a_number_sign_that_starts_no_comment(load):
    text = ENDS + 'Apt # 4,Store #12\nb,"Apt # 5"\nc, #tag\n'
    assert load(text).edges == [("Apt # 4", "Store #12"), ("b", "Apt # 5"), ("c", "#tag")]
    assert load(ENDS + "a,Apt # 4\n", comments=False).edges == [("a", "Apt # 4")]
    assert load(with_column("see # 4")).edges == [("1", "2")]


@pytest.mark.parametrize(
    "files",
    [
        [with_column(LONG, "")],
        [with_column(-LONG, "NaN")],
        [with_column(LONG, 0.5)],
        [with_column(f'"{LONG:,}"', "")],
        [with_column(f"{LONG} 1", "")],
        [with_column(2**64 - 1)],
        [with_column(LONG), with_column("")],
        [with_column(0.5), with_column(LONG)],
        [{"a": [1, 1], "b": [2, 2], "v": [LONG, None]}],
        [{"a": [1], "b": [2], "v": pa.array([2**64 - 1], pa.uint64())}],
    ],
)
def test_no_whole_number_loses_digits(load, files):
    with pytest.raises(graphspool.Error, match=r"(line 2|row 1): .* would lose digits"):
        load(*files)


def test_long_numbers_that_can_be_kept(load):
    for v in ([LONG], pa.array([LONG], pa.uint64()), [decimal.Decimal(LONG)]):
        assert load({"a": [1], "b": [2], "v": v}).edge.columns["v"].tolist() == [LONG]
    store = load(with_column(LONG, ""), toml='time = "v"\nfill = 0')
    assert store.edge.columns["time"].tolist() == [LONG, 0]
    assert load(with_column("1.5e300", "")).edge.columns["v"][0] == 1.5e300


def test_ids_are_not_normalised(load):
    store = load(ENDS + "\xe9,e\u0301\n")
    assert store.node.ids == ["\xe9", "e\u0301"]
    assert "'target' have combining accents" in store.notes and "'source' have" not in store.notes


def test_the_summary_prints_in_any_encoding(tmp_path, monkeypatch):
    (tmp_path / "e.csv").write_bytes("source,target,größe\n1,2,3\n".encode())
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(out := io.BytesIO(), "ascii"))
    assert main(["import", str(tmp_path / "e.csv"), str(tmp_path / "store")]) == 0
    print(flush=True)
    assert rb"gr\xf6\xdfe" in out.getvalue()


def test_amounts_are_no_ends(load):
    with pytest.raises(graphspool.Error, match="'amount' holds dates or fractions"):
        load("who,amount\na,0.5\nb,1234.25\n")
    assert load("a,b\n0704.0001,1501.00001\n").edges == [("0704.0001", "1501.00001")]


def test_spellings_of_a_split(load):
    store = load(with_column("train", "Train.", "\uff54rain", "valid"), toml='split = "v"')
    assert_arrays(store.edge.splits, {"train": [0, 1, 2], "val": [3]})


def test_a_day_may_be_a_serial_number(load):
    text = with_column(25570, name="day")
    assert "--dates excel" in load(text).notes
    assert load(text, dates="excel").edge.columns["day"].tolist() == [86400]
