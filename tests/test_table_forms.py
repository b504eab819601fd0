"""One edge table and one node table, saved in the forms that people really use."""

import bz2
import csv
import datetime
import gzip
import io
import lzma

import numpy as np
import pytest
from stores import assert_arrays, named_edges, read_store

import graphspool

pa = pytest.importorskip("pyarrow", reason="needs the `tables` extra")

BIG = 2**53
IDS = ["007", "7", "José", str(BIG), str(BIG + 1)]
DAYS = [(2024, 1, 2), (2024, 1, 13), (2023, 12, 31), (2024, 3, 4), (2024, 11, 5)]
DAYS = [datetime.datetime(*day, tzinfo=datetime.timezone.utc) for day in DAYS]
AMOUNTS = [0.5, 1234.25, -3.5, None, 12000.125]
EDGES = list(zip(IDS, IDS[1:] + IDS[:1], strict=True))


def write(rows, delimiter=",", date="%Y-%m-%d", number=str, blank="", **dialect):
    def cell(value):
        if isinstance(value, datetime.datetime):
            return value.strftime(date)
        return blank if value is None else number(value) if isinstance(value, float) else value

    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n", **dialect)
    writer.writerows([cell(value) for value in row] for row in rows)
    return out.getvalue()


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def between(text, filler):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:3], filler, *lines[3:]])


FORMS = {
    "clean": write,
    "bom": lambda rows: "\ufeff" + write(rows),
    "crlf": lambda rows: write(rows).replace("\n", "\r\n"),
    "cr": lambda rows: write(rows).replace("\n", "\r"),
    "mixed line ends": lambda rows: write(rows).replace("\n", "\r\n", 2),
    "no last newline": lambda rows: write(rows).rstrip("\n"),
    "utf-16": lambda rows: write(rows, "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda rows: ("\ufeff" + write(rows)).encode("utf-16-be"),
    "windows-1252": lambda rows: write(rows).encode("cp1252"),
    "decimal commas": lambda rows: write(rows, ";", number=lambda n: str(n).replace(".", ",")),
    "german excel": lambda rows: write(rows, ";", "%d.%m.%Y", german).encode("cp1252"),
    "thousands": lambda rows: write(rows, number="{:,}".format),
    "tabs": lambda rows: write(rows, "\t"),
    "bars": lambda rows: write(rows, "|"),
    "spaces": lambda rows: write(rows, " ", blank="NA"),
    "aligned": lambda rows: write(rows, blank="nan").replace(",", " \t  ").replace("\n", " \n  "),
    "padded": lambda rows: write(rows).replace(",", " , "),
    "quoted": lambda rows: write(rows, quoting=csv.QUOTE_ALL),
    "quoted and padded": lambda rows: write(rows, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "comments": lambda rows: '# Made by "me, today\n#\n' + between(write(rows), "# a,b,c,d\n"),
    "header in a comment": lambda rows: "# Directed graph\n# " + write(rows, "\t"),
    "title": lambda rows: "Payments, first quarter\n\n" + write(rows),
    "padded title": lambda rows: "Payments,,,\n,,,\n" + write(rows),
    "sep line": lambda rows: "sep=;\n" + write(rows, ";"),
    "no header": lambda rows: write(rows[1:]),
    "title and no header": lambda rows: "Payments\n" + write(rows[1:]),
    "blank rows": lambda rows: "\n" + between(write(rows), "\n  \n,,,\n") + "\n\n",
    "header again": lambda rows: between(write(rows), write(rows[:1])),
    "upper case": lambda rows: write([[name.upper() for name in rows[0]], *rows[1:]]),
    "trailing delimiters": lambda rows: write(rows).replace("\n", ",\n"),
    "null": lambda rows: write(rows, blank="NULL"),
    **{
        f"dates {date}": lambda rows, date=date: write(rows, date=date)
        for date in (
            "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y %I:%M %p", "%d-%m-%Y %H:%M", "%Y/%m/%d", "%Y%m%d",
            "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 02:30:00 +0230",
            "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S +0000 %Y", "%Y-%m-%d %H:%M:%S.000 UTC",
        )
    },
}  # fmt: skip


def save(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load(source, **options):
    store = source.parent / f"store{len(list(source.parent.iterdir()))}"
    graphspool.import_graph(source, store, **options)
    return read_store(store)


@pytest.mark.parametrize("form", FORMS)
def test_an_edge_table_in_any_form(tmp_path, form):
    rows = [(*ends, amount, day) for ends, amount, day in zip(EDGES, AMOUNTS, DAYS, strict=True)]
    content = FORMS[form]([("source", "target", "amount", "day"), *rows])
    named = "no header" not in form
    store = load(save(tmp_path / "edges.csv", content), time="day" if named else 4)
    assert named_edges(store) == EDGES
    assert store.node.ids == ["7", "007", "José", str(BIG), str(BIG + 1)]
    times = np.array([day.timestamp() for day in DAYS], np.int64)
    amounts = np.array(AMOUNTS, np.float32)
    assert_arrays(store.edge.columns, {"amount" if named else "column3": amounts, "time": times})


@pytest.mark.parametrize("form", [form for form in FORMS if "dates" not in form])
def test_a_node_table_in_any_form(tmp_path, form):
    rows = zip(IDS, ["été", "b", "b", None, "a"], AMOUNTS, DAYS, strict=True)
    header = ("id", "kind", "amount", "day")
    save(tmp_path / "nodes.csv", FORMS[form]([header, *rows]))
    save(tmp_path / "edges.csv", write([("source", "target"), *EDGES]))
    key, kind, amount, day = (1, 2, 3, 4) if "no header" in form else map(repr, header)
    description = f"""
        nodes = {{file="nodes.csv", id={key}, label={kind}, features={amount}, time={day}}}
        edges = {{file = "edges.csv"}}
    """
    store = load(save(tmp_path / "graph.toml", description))
    assert (store.node.ids, named_edges(store), store.typed) == (IDS, EDGES, False)
    expected = {
        "x": np.array(AMOUNTS, np.float32)[:, None],
        "y": np.array([2, 1, 1, -1, 0]),
        "time": np.array([day.timestamp() for day in DAYS], np.int64),
    }
    assert_arrays(store.node.columns, expected)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress),
     ("zst", lambda data: pa.compress(data, "zstd", asbytes=True))],
)  # fmt: skip
def test_compressed_tables(tmp_path, suffix, pack):
    packed = pack(write([("source", "target"), *EDGES]).encode("utf-16"))
    assert named_edges(load(save(tmp_path / f"edges.csv.{suffix}", packed))) == EDGES
    with pytest.raises(graphspool.Error, match=rf"cut\.csv\.{suffix}: cannot unpack"):
        load(save(tmp_path / f"cut.csv.{suffix}", packed[:-9]))


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("1,2\n3,4\n", ("1", "2")),
        ("1 2\n", ("1", "2")),
        ("ann,bob\nbob,cy\n", ("ann", "bob")),
        ("u1,u2\nu3,u4\n", ("u1", "u2")),
        ("ann,bob,NA\ncy,dee,2\n", ("ann", "bob")),
        ("A1,5\n3,4\n6,7\n", ("A1", "5")),
        ("1;2;0,5\n3;4;1,5\n", ("1", "2")),
        ("1 2 0,5\n3 4 1,5\n", ("1", "2")),
        ("Ann Lee,Bo Yu\nBo Yu,Cy Ho\n", ("Ann Lee", "Bo Yu")),
        ("from,to\nann,bob\n", ("ann", "bob")),
        ("a,b\n1,2\n", ("1", "2")),
        ("target,source\n1,2\n", ("2", "1")),
        (",source,target\n0,5,6\n1,7,8\n", ("5", "6")),
        ('"from" "to"\n"1" 5 6\n"2" 7 8\n', ("5", "6")),
        ("% sym unweighted\n% 2 2 2\n1 2\n3 4\n", ("1", "2")),
        ("# Nodes: 4 Edges: 2\n# FromNodeId\tToNodeId\n1\t2\n3\t4\n", ("1", "2")),
        ("source,target\nNA,C#\nUS,NA\n", ("NA", "C#")),
        ("source,target\n1,2.0\n2,3.0\n", ("1", "2")),
        ('source,target,note\n1,2,"two\n# lines"\n3,4,5" disk\n', ("1", "2")),
    ],
)
def test_the_first_edge_is_never_lost_or_made_up(tmp_path, text, first):
    store = load(save(tmp_path / "edges.txt", text))
    assert named_edges(store)[0] == first
    assert not store.typed


@pytest.mark.parametrize(
    ("text", "message", "option", "first"),
    [
        ("ann,bob\ncy,dee\n", "line 1: cannot tell", {"header": False}, ("ann", "bob")),
        ("ann,bob\ncy,dee\n", "line 1: cannot tell", {"header": True}, ("cy", "dee")),
        ("from,to\n#a,#b\nc,d\n", "line 2: '#a,#b' may be", {"comments": False}, ("#a", "#b")),
        ("#1,2\n3,4\n", "line 1: '#1,2' may be", {"comments": True}, ("3", "4")),
        ("from,to\n1,\n2,3\n", "line 2: an empty cell in", {"unknown": "drop"}, ("2", "3")),
        ("from,to\n1,NA\n2,3\n", "line 2: 'NA' in column 'to'", {"unknown": "drop"}, ("2", "3")),
        ("day,a,b\n2024-01-02,1,2\n", "holds dates", {"src": "A", "dst": 3}, ("1", "2")),
    ],
)  # fmt: skip
def test_a_doubt_is_an_error_that_an_option_settles(tmp_path, text, message, option, first):
    path = save(tmp_path / "edges.csv", text)
    with pytest.raises(graphspool.Error, match=message):
        load(path)
    assert named_edges(load(path, **option))[0] == first


@pytest.mark.parametrize(
    ("cell", "message", "options"),
    [
        ("01/02/1970", "1 February 1970 or 2 January 1970", {"dmy": 31 * 86400, "mdy": 86400}),
        ('"1,234"', "1234 or 1.234", {".": 1234, ",": np.float32(1.234)}),
    ],
)
def test_an_ambiguous_value_is_never_guessed(tmp_path, cell, message, options):
    path = save(tmp_path / "edges.csv", f"source,target,v\n1,2,{cell}\n")
    with pytest.raises(graphspool.Error, match=f"line 2: .* may be {message}"):
        load(path)
    for choice, value in options.items():
        option = {"dates" if "/" in cell else "decimal": choice}
        assert load(path, **option).edge.columns["v"].tolist() == [value]


def test_a_later_file_settles_the_order_of_day_and_month(tmp_path):
    (tmp_path / "days").mkdir()
    save(tmp_path / "days/2.csv", "source,target,day\n1,2,02/01/1970\n")
    save(tmp_path / "days/3.csv", "source,target,day\n")
    save(tmp_path / "days/4.csv", "")
    save(tmp_path / "days/10.csv", "DAY;TARGET;SOURCE\n13/01/1970;4;3\n")
    store = load(tmp_path / "days")
    assert named_edges(store) == [("1", "2"), ("3", "4")]
    assert store.edge.columns["day"].tolist() == [86400, 12 * 86400]
    save(tmp_path / "days/11.csv", "source,target,day\n5,6,01/14/1970\n")
    with pytest.raises(graphspool.Error, match=r"11\.csv, line 2: '01/14/1970'.*day first"):
        load(tmp_path / "days")


def test_serial_dates_on_request(tmp_path):
    path = save(tmp_path / "edges.csv", "source,target,date\n1,2,45293.5\n")
    assert load(path, dates="excel").edge.columns["date"] == [DAYS[0].timestamp() + 43200]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target\n1,2\n1.23E+15,4\n", r"line 3: '1.23E\+15' .* rounded"),
        ("source,target\n1,2\n\n3\n4,5\n", "line 4: '3' has 1 cells"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1: '1,2' has 2 cells"),
        ('source,target,n\n1,2,"a\n3,4,b\n5,6,c\n', "line 2: .*quote"),
        ('source,target,n,w\n1,2,"a\nb",1\n# c\n3,4,d,2\n5,6,e,$3\n', r"line 6: '\$3' in"),
        ("source,target,t\n1,2,2024-01-31\n3,4,2024-02-30\n", "line 3: '2024-02-30' .* not a date"),
        ("source,target\n", "no rows"),
        ("", "empty"),
        ("id\n1\n2\n", "needs two columns"),
        ("PK\x03\x04", "Excel workbook"),
    ],
)  # fmt: skip
def test_a_damaged_table_is_refused_by_line_and_value(tmp_path, text, message):
    with pytest.raises(graphspool.Error, match=rf"edges\.csv.*{message}"):
        load(save(tmp_path / "edges.csv", text))
    assert [path.name for path in tmp_path.iterdir()] == ["edges.csv"]


def test_what_shows_only_late_in_a_file(tmp_path):
    rows = [f'{n},{n + 1},{n % 9},"a\nb"\n' for n in range(60_000)] + ["0é,007,0.5,c\n"]
    text = "source,target,w,note\n" + "".join(rows)
    store = load(save(tmp_path / "edges.csv", text.encode("cp1252")), memory="32MiB")
    assert named_edges(store) == [tuple(row.split(",")[:2]) for row in rows]
    assert store.edge.columns["w"].tolist() == [float(row.split(",")[2]) for row in rows]
    with pytest.raises(graphspool.Error, match="line 120003: 'x'"):
        load(save(tmp_path / "edges.csv", text + "1,2,x,d\n"), memory="32MiB")
