"""Files that say what they are, those that an option explains, and Parquet from warehouses."""

import datetime
import decimal
import gzip
import io
import shutil
import uuid

import numpy as np
import pandas
import pytest
import scipy.io
import scipy.sparse
from stores import assert_arrays, named_edges, read_store

import graphspool
from graphspool._cli import main

pa = pytest.importorskip("pyarrow", reason="needs the `tables` extra")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def load(tmp_path):
    """Writes files, and imports `source`, which by default is the last of them."""

    def run(files, source=None, **options):
        for name, content in files.items():
            (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, dict):
                pq.write_table(pa.table(content), path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
        source = tmp_path / "in" / (source or list(files)[-1])
        notes = graphspool.import_graph(source, tmp_path / "store", **options)
        store = read_store(tmp_path / "store")
        store.notes = "\n".join(notes)
        return store

    return run


def by_relation(store):
    return {name: named_edges(store, name) for name in store.relations}


def matrix_of(store):
    """With an entry for each edge that passes a message."""
    (src, _, dst), edge = next(iter(store.relations)), store.edge
    shape = store.nodes[src].count, store.nodes[dst].count
    return scipy.sparse.coo_array((np.ones(edge.csc.shape[1]), edge.csc), shape).toarray()


def saved(save, *arguments, **options):
    save(out := io.BytesIO(), *arguments, **options)
    return out.getvalue()


@pytest.mark.parametrize("field", ["real", "integer", "pattern"])
@pytest.mark.parametrize("form", ["general", "symmetric", "oblong"])
def test_matrix_market_as_scipy_writes_it(load, field, form):
    dense = np.zeros((5, 7 if form == "oblong" else 5))
    dense[[0, 1, 3, 3], [0, 0, 1, 2]] = [1, 2, 1234, 4] if field == "integer" else [1, 2, 1.234, 4]
    dense = np.maximum(dense, dense.T) if form == "symmetric" else dense
    options = {
        "field": field,
        "symmetry": form.replace("oblong", "general"),
        "comment": "a b\n" * 300,
    }
    text = saved(scipy.io.mmwrite, scipy.sparse.coo_array(dense), **options)
    store = load({"m.mtx.gz": gzip.compress(text)})
    np.testing.assert_array_equal(matrix_of(store), dense != 0)
    assert store.node.ids == list("12345") and store.typed == (form == "oblong")
    weights = {"weight": dense[tuple(store.edge.edge_index)].astype(np.float32).tolist()}
    assert_arrays(store.edge.columns, {} if field == "pattern" else weights)


def test_matrix_market_is_held_to_its_size_line(load):
    top = "%%MatrixMarket matrix coordinate integer general\n"
    text = top + "3 3 3\n3 3 3\n1\t2  5\n2 1 7\n"
    assert named_edges(load({"m.txt": text})) == [("3", "3"), ("1", "2"), ("2", "1")]
    for start, size in [("\n" + top, "4 4 1"), (top.replace("integer", "pattern"), "% 4 4 1")]:
        files = {"m.txt": f"{start}{size}\n2 1{' 9' * (size[0] != '%')}\n"}
        store = load(files | {"g.toml": 'edges.file = "m.txt"'})
        assert named_edges(store) == [("2", "1")] and store.node.count == 4
    store = load({"m.txt": top + "2 4 1\n2 3 7\n"}, src=2, dst=1)
    assert matrix_of(store).tolist() == [[0, 0], [0, 0], [0, 1], [0, 0]]
    for damaged, message in [
        (text[:-6], "has 2 entries, and its Matrix Market size line says 3"),
        (text.replace("2 1 7", "4 1 7"), "line 5: '4' .* size line, 1 to 3"),
        (top + "1 2\n", "line 2: Matrix Market has the numbers of rows"),
        (text.replace("coordinate", "array"), "Matrix Market's 'matrix array integer general'"),
        (text.replace("general", "skew-symmetric"), "skew-symmetric.*mmread"),
    ]:
        with pytest.raises(graphspool.Error, match=message):
            load({"m.txt": damaged})


def test_konect(load, tmp_path):
    rows = "% 3 2 2\n1 2 \n1\t2\n2 2\n"
    assert matrix_of(load({"out.a": "% asym unweighted\n" + rows})).tolist() == [[0, 2], [0, 1]]
    assert matrix_of(load({"out.a": "% sym positive\n" + rows})).tolist() == [[0, 2], [2, 1]]
    assert matrix_of(load({}, "out.a", undirected=True)).tolist() == [[0, 1], [1, 1]]
    load(
        {"set/out.b": "% bip weighted\n% 2 2 1\n1 1 1.500 70\n2 1 3 80\n", "set/meta.b": ""}, "set"
    )
    store = load({}, shutil.make_archive(tmp_path / "b", "bztar", tmp_path / "in", "set"), time=4)
    assert {name: of.ids for name, of in store.nodes.items()} == {"src": ["1", "2"], "dst": ["1"]}
    assert_arrays(store.edge.columns, {"column3": [1.5, 3], "time": [70, 80]})


@pytest.mark.parametrize("text", ["% bip\n1 1\n1 2\n", "% bip unweighted\n1,1\n1,2\n"])
def test_two_id_spaces_stay_two(load, text):
    assert matrix_of(load({"out.a": text})).tolist() == [[1, 1]]
    with pytest.raises(graphspool.Error, match="KONECT lines say that the ends are two node types"):
        load({"g.toml": 'edges.file = "out.a"'})
    store = load({"g.toml": 'edges = {file = "out.a", relation = ["user", "has", "item"]}'})
    assert matrix_of(store).tolist() == [[1, 1]]


def test_a_description_takes_the_ids_that_a_bulk_header_declares(load):
    files = {
        "n.csv": "name,id:ID(P),age\nAnn,7,30\nBo,8,40\n",
        "e.csv": "role,:END_ID(P),:START_ID(P)\nx,7,8\n",
        "g.toml": 'nodes = {file = "n.csv", features = "age"}\nedges.file = "e.csv"',
    }
    store = load(files)
    assert named_edges(store) == [("8", "7")] and store.node.ids == ["7", "8"]


def test_neo4j(load):
    files = {
        "actors.csv": "name,id:ID(Person),born:int,zip:string,:LABEL\n"
        "Ann,1,1970,123,Actor\nBo,2,,456,Actor;Director\n",
        "critics.csv": ":ID(Person)\tfame:float\nNULL\t1.500\n",
        "films.csv": "id:ID(Film){label:Film},old:IGNORE,vec:float[]\n2,9,1;2\n1,9,3;4\n",
        "roles.csv": "role,:END_ID(Film),:TYPE,:START_ID(Person),pay:long\n"
        "x,1,ACTED_IN,1,10\ny,2,DIRECTED,2,20\nz,2,ACTED_IN,2,30\n",
        "votes.csv": ":START_ID(Person),:END_ID(Film),:TYPE\nNULL,1,RATED\n",
    }
    store = load(files, ".")
    assert by_relation(store) == {
        ("Person", "ACTED_IN", "Film"): [("1", "1"), ("2", "2")],
        ("Person", "DIRECTED", "Film"): [("2", "2")],
        ("Person", "RATED", "Film"): [("NULL", "1")],
    }
    assert_arrays(store.edge.columns, {"pay": [10, 30]})
    assert_arrays(store.nodes["Film"].columns, {"vec": [[1, 2], [3, 4]]})
    people = {"born": [1970, np.nan, np.nan], "fame": [np.nan, np.nan, 1.5]}
    assert_arrays(store.nodes["Person"].columns, people | {"label": [[1, 0], [1, 1], [0, 0]]})
    assert load({}, "roles.csv", time="pay").edge.columns["time"].tolist() == [10, 30]
    with pytest.raises(graphspool.Error, match=r"holds nodes\. Import the folder"):
        load({}, "actors.csv")
    with pytest.raises(graphspool.Error, match=r"part2\.csv: its header names neither"):
        load({"part2.csv": "a,b\nc,d\n"}, ".")


def test_neptune(load):
    files = {
        "e.csv": "~id,~label,~to,~from,w:Double\n7,knows,b,a,0.5\n8,made,c,a,1\n",
        "v.csv": "~id,name:String,age:Int(single),~label\nc,C,1,app\nb,B,2,person\na,A,3,person\n",
    }
    store = load(files, "*.csv")
    knows, made = (("node", name, "node") for name in ("knows", "made"))
    assert by_relation(store) == {knows: [("a", "b")], made: [("a", "c")]}
    assert_arrays(store.node.columns, {"age": [1, 2, 3], "label": [0, 1, 1]})
    assert_arrays(store.relations[made].columns, {"w": [1]})
    store = load({"plain.csv": "~id,~from,~to\nx,a,b\n"})
    assert named_edges(store) == [("a", "b")] and not store.typed


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_scipy_matrices(load, form):
    shape = (300, 300) if form == "csr" else (200, 400)
    matrix = scipy.sparse.random(*shape, 0.6, form, random_state=0)
    store = load({"m.npz": saved(scipy.sparse.save_npz, matrix, compressed=False)}, memory="32MiB")
    found = scipy.sparse.coo_array((store.edge.columns["weight"], store.edge.edge_index), shape)
    np.testing.assert_array_equal(found.toarray(), matrix.toarray())
    assert matrix_of(store).shape == shape and store.typed == (form != "csr")


def test_other_npz_files(load):
    store = load({"g.npz": saved(np.savez, edge_index=[[0], [2]], x=np.eye(3), name="g")})
    assert store.edge.edge_index.tolist() == [[0], [2]] and list(store.node.columns) == ["x"]
    wrong = {"format": b"csr", "shape": [2, 2], "data": [1], "indices": [0], "indptr": [0, 2, 1]}
    for content, message in [
        (saved(np.savez, a=[1]), "numpy arrays a, and no edge_index"),
        (saved(scipy.sparse.save_npz, scipy.sparse.eye(2)), "scipy's dia .*tocsr"),
        (saved(np.savez, **wrong), "disagree"),
    ]:
        with pytest.raises(graphspool.Error, match=message):
            load({"g.npz": content})


@pytest.mark.parametrize(
    "text",
    [
        "0 10 11 12\n1 10\n2\n3 11 12\n",
        "# made today\n0\t10\t11\t12\r\n1\t10 \r\n\r\n2\r\n3\t11\t12",
        "0: 10, 11, 12\n1: 10\n2:\n3: 11, 12\n",
        "0:10,11,12\n1:10\n2:\n3:11,12\n",
        "0: ['10', '11', '12']\n1: ['10']\n2: []\n3: ['11', '12']\n",
        '0,"[10, 11, 12]"\n1,[10]\n2,[]\n3,"11,12"\n',
        "0,10,11,12\n1,10,,\n2,,,\n3,11,12,\n",
    ],
)
def test_adjacency_lists(load, text):
    if text.startswith(("0 ", "#", "0: 1")):
        with pytest.raises(graphspool.Error, match="--adjacency"):
            load({"train.txt": text})
    store = load({"train.txt": text}, adjacency=True, bipartite=True)
    assert named_edges(store) == [
        ("0", "10"),
        ("0", "11"),
        ("0", "12"),
        ("1", "10"),
        ("3", "11"),
        ("3", "12"),
    ]
    assert store.node.ids == ["0", "1", "2", "3"]


def test_adjacency_lists_of_names_beside_a_node_table(load):
    files = {
        "n.csv": "id,age\nBo Yu,1\nAnn Lee,2\n",
        "e.txt": "who,friends\nAnn Lee\nBo Yu,Ann Lee,Bo Yu\n",
        "g.toml": 'nodes.file = "n.csv"\n[edges]\nfile = "e.txt"\n'
        "adjacency = true\nheader = true\n",
    }
    with pytest.raises(graphspool.Error, match=r"line 3: a space may part ids.*--delimiter ,"):
        load(files)
    files["g.toml"] += 'delimiter = ","'
    assert load(files).edge.edge_index.tolist() == [[0, 0], [1, 0]]
    with pytest.raises(graphspool.Error, match=r"line 4: 'Cy' .* not among the ids"):
        load({"e.txt": files["e.txt"] + "Ann Lee,Cy\n"}, "g.toml")


@pytest.mark.parametrize("mark", ["::", "||", "¦", "<SEP>"])
def test_delimiters_of_several_bytes(load, mark):
    rows = ["1::10::5", "1::20::3.5", "2::10::4"]
    with pytest.raises(graphspool.Error, match="--delimiter"):
        load({"r.dat": "\n".join(rows).replace("::", mark)})
    text = "\n".join(["user::item::stars", *rows, '"a::b"::c: d|e::1']).replace("::", mark)
    store = load({"r.dat": text}, delimiter=mark)
    assert named_edges(store) == [("1", "10"), ("1", "20"), ("2", "10"), (f"a{mark}b", "c: d|e")]
    assert store.edge.columns["stars"].tolist() == [5, 3.5, 4, 1] and mark in store.notes


@pytest.mark.parametrize("top", ["", "subject\tpredicate\tobject\n"])
@pytest.mark.parametrize("spelling", ["{:05}", "/m/0{}"])
def test_triples(load, top, spelling):
    rows = [
        (spelling.format(n), ["is_a", "NA"][n % 3 == 0], spelling.format(n + 50)) for n in range(9)
    ]
    files = {"train.txt": top + "".join("\t".join(row) + "\n" for row in rows)}
    with pytest.raises(graphspool.Error, match="--relation-column 2"):
        load(files)
    assert by_relation(load(files, relation_column=2)) == {
        ("node", name, "node"): [(h, t) for h, r, t in rows if r == name] for name in ("NA", "is_a")
    }
    store = load(files, dst=3)
    assert named_edges(store) == [(h, t) for h, _, t in rows] and "--relation-column" in store.notes


def test_relations_of_a_column_take_their_own_rows(load, tmp_path):
    files = {
        "e.csv": "a,b,kind,w,part\n1,2,up,5,test\n3,,up,6,train\n4,5,down,7,train\n"
        "6,7,up,8,train\n",
        "g.toml": '[edges]\nfile = "e.csv"\nrelation = ["drug", "*", "gene"]\nlabel = "w"\n'
        'relation_column = "kind"\nsplit = "part"\nunknown = "drop"',
    }
    store = load(files)
    up = store.relations["drug", "up", "gene"]
    assert named_edges(store, ("drug", "up", "gene")) == [("1", "2"), ("6", "7")]
    assert_arrays(up.columns | up.splits, {"edge_label": [5, 8], "test": [0], "train": [1]})
    with pytest.raises(graphspool.Error, match=r"line 4: an empty cell .* names no relation"):
        load({"e.csv": files["e.csv"].replace("down", "")}, "g.toml")
    (tmp_path / "e.csv").write_text("h,r,t\n1,up,2\n")
    assert (
        main(["import", str(tmp_path / "e.csv"), str(tmp_path / "s"), "--relation-column", "r"])
        == 0
    )
    assert graphspool.open(tmp_path / "s").relations == [("node", "up", "node")]


@pytest.mark.parametrize(
    ("top", "items", "last"),
    [
        ("", 7, lambda n: n % 3 + 1),
        ("", 2, lambda n: n % 5 + 1),
        ("", 7, lambda n: f"good {'abcdefghij'[n % 10]}"),
        ("u,i,r\n", 2, lambda n: 3 * n),
        ("node1,node2,number\n", 2, lambda n: 3 * n),
        ("user,genre,plays\n", 2, lambda n: 3 * n),
        ("buyer,product,seller\n", 2, lambda n: 3 * n),
    ],
)
def test_words_between_an_id_and_a_number_are_an_end(load, top, items, last):
    text = top + "".join(f"{n},item{n % items},{last(n)}\n" for n in range(60))
    assert named_edges(load({"e.csv": text})) == [(str(n), f"item{n % items}") for n in range(60)]


def test_triples_of_many_relations_are_refused(load):
    text = "".join(f"/m/0{n}\t/film/r{n % 45}\t/m/0{n + 99}\n" for n in range(60))
    with pytest.raises(graphspool.Error, match="--relation-column 2"):
        load({"train.txt": text})


@pytest.mark.parametrize(
    ("text", "keys", "edge"),
    [
        ("shop,day\na,2024-01-01\n", 'time = "day"', ("a", "2024-01-01")),
        ("a,b,w\n1.1,1.2,5\n", 'features = "w"', ("1.1", "1.2")),
        ("1,tea,2\n2,tea,3\n", "features = [3]", ("1", "tea")),
        ("Unnamed: 0.1,Unnamed: 0,a,b\n0,0,5,6\n", "", ("5", "6")),
        ("w,a,b\n7,1,2\n", 'features = "w"', None),
    ],
)
def test_a_description_is_refused_only_if_other_ends_are_possible(load, text, keys, edge):
    files = {"e.csv": text, "g.toml": f'[edges]\nfile = "e.csv"\n{keys}'}
    if edge:
        assert named_edges(load(files))[0] == edge
    else:
        with pytest.raises(graphspool.Error, match="'w' is stored as a feature"):
            load(files)


BUYS = 'relation = ["user", "buys", "item"]\n'


@pytest.mark.parametrize(
    ("top", "row", "keys"),
    [
        ("user,item,source,target", "1,10,web,0", BUYS),
        ("userId,item_id,origin,dest", "1,10,JFK,LAX", BUYS),
        ("a,b,source,target", "1,10,web,0", 'categories = "source"\ncolumns = "target"'),
        ("user,film,target", "1,10,0", 'src = "user"'),
        ("user,film,source", "1,10,web", 'dst = "film"'),
        ("user,item,n", "1,10,3", BUYS + 'label = "item"'),
        ("user,item,n", "1,tea,3", BUYS + 'categories = "item"'),
        ("user,item,n", "1,250.01,3", BUYS),
        ("shop,day,n", "a,2024-01-01,3", 'relation = ["shop", "opens", "days"]'),
        ("shop,day,n", "a,2024-01-01,3", 'relation = ["shop", "opens", "day"]\ntime = "day"'),
        ("a,b,n", "1.1,1.2,3", '[nodes]\nfile = "n.csv"'),
    ],
)
def test_a_description_keeps_the_first_two_columns_that_it_bears_out(load, top, row, keys):
    files = {"n.csv": "id\n1.1\n1.2\n", "e.csv": f"{top}\n{row}\n"}
    store = load(files | {"g.toml": f'[edges]\nfile = "e.csv"\n{keys}'})
    assert named_edges(store) == [tuple(row.split(",")[:2])]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("id,source,target\n7,1,2\n", BUYS),
        ("id,source,target\n7,1,2\n", 'dst = "target"'),
        ("source,w,target\n1,7,2\n", 'src = "source"'),
        ("day,user,item\n2024-01-01,1,2\n", BUYS + 'time = "day"'),
        (",user,item\n0,1,2\n", BUYS),
        (":END_ID(user),:START_ID(user)\n2,1\n", 'relation = ["user", "knows", "user"]'),
    ],
)
def test_a_description_passes_over_first_columns_that_are_no_ends(load, text, keys):
    store = load({"e.csv": text, "g.toml": f'[edges]\nfile = "e.csv"\n{keys}'})
    assert named_edges(store) == [("1", "2")]


@pytest.mark.parametrize(
    ("top", "rows"),
    [
        ("Source: ACME, March 2024", "1,2,0.5,7\n2,3,0.1,8\n"),
        ("Export time,2024-01-01 10:00", "1,2,0.5,7\n2,3,0.1,8\n"),
        ("Source: ACME", "1 2 0.5 7\n2 3 0.1 8\n"),
    ],
)
def test_a_title_may_have_the_words_of_a_header(load, top, rows):
    assert named_edges(load({"e.txt": f"{top}\n{rows}"})) == [("1", "2"), ("2", "3")]


@pytest.mark.parametrize("rest", ["list of features", "f1,..."])
def test_a_short_header_may_end_in_a_phrase(load, rest):
    with pytest.raises(graphspool.Error, match="line 1: the header has"):
        load({"e.csv": f"user,item,{rest}\n0,0,0.5,1,2,3\n1,0,1.5,3,4,5\n"})


@pytest.mark.parametrize("names", [["source", "target"], ["target", "source"], ["a", "b"], [0, 1]])
def test_one_rule_finds_the_ends(load, names):
    text = pandas.DataFrame([[3, 2], [2, 0], [0, 1]], columns=names).to_csv()
    nodes = pandas.DataFrame({"id": [3, 2, 1, 0], "f": 1}).to_csv()
    expected = [
        pair[:: -1 if names[0] == "target" else 1] for pair in map(tuple, ["32", "20", "01"])
    ]
    assert named_edges(load({"e.csv": text})) == expected
    store = load({"n.csv": nodes, "g.toml": 'nodes.file = "n.csv"\nedges.file = "e.csv"'})
    assert named_edges(store) == expected and store.node.ids == list("3210")


@pytest.mark.parametrize(
    "top", ["user_id,item_id,features", "user,item,features", "User,Item,Features"]
)
def test_a_short_header_is_no_title(load, top):
    files = {"e.csv": top + "\n0,0,0.5,1,2\n1,0,1.5,3,4\n"}
    with pytest.raises(graphspool.Error, match=r"line 1: the header has 3 names.*--header"):
        load(files)
    store = load(files, header=True)
    assert {name: of.count for name, of in store.nodes.items()} == {"user": 2, "item": 1}
    expected = {"features": [0.5, 1.5], "features_2": [1, 3], "features_3": [2, 4]}
    assert_arrays(store.edge.columns, expected)


@pytest.mark.parametrize("top", ["source,target", "From,To,weight", "src_id,dst_id"])
def test_a_short_header_that_changes_no_end_is_skipped(load, top):
    rows = "0,1,0.5,1,2\n1,2,1.5,3,4\n"
    store, plain = load({"e.csv": f"{top}\n{rows}"}), load({"e.csv": rows})
    assert named_edges(store) == [("0", "1"), ("1", "2")] and top in store.notes
    assert_arrays(store.edge.columns, {key: of.tolist() for key, of in plain.edge.columns.items()})
    with pytest.raises(graphspool.Error, match="line 1: the header has 2 names"):
        load({"e.csv": f"target,source\n{rows}"})


def test_na_is_a_class_on_request(load):
    description = 'edges = {file = "e.csv", label = "a", categories = "b"}\n'
    files = {"e.csv": "src,dst,a,b\n1,2,NA,NA\n1,2,EU,\n1,2,,US\n", "g.toml": description}
    store = load(files)
    assert store.edge.columns["edge_label"].tolist() == [-1, 0, -1] and "--verbatim" in store.notes
    expected = {"edge_label": [1, 0, -1], "edge_attr": [[1, 0], [0, 0], [0, 1]]}
    assert_arrays(load({"g.toml": description + "verbatim = true"}).edge.columns, expected)


def test_ids_that_differ_by_a_no_break_space_are_pointed_out(load):
    text = "source,target\nNew York,San\xa0José\n"
    assert "no-break" not in load({"e.csv": text}).notes
    store = load({"e.csv": text + "Rome,New\xa0York\n"})
    assert "1 ids differ from another only by a no-break space" in store.notes
    assert r"'New York' and 'New\xa0York'" in store.notes and store.node.count == 4


def test_hive_partitions_and_the_files_beside_them(load):
    files = {
        "t/day=1970-01-03/shop=a%2Fb/000000_0": {"src": [1], "dst": [2]},
        "t/day=1970-01-11/shop=__HIVE_DEFAULT_PARTITION__/part-0.c000": {"src": [3], "dst": [4]},
        "t/day=1970-01-11/_SUCCESS": '{"committer": "magic"}',
        "t/_temporary/0/part.parquet": {"src": [9], "dst": [9]},
        "t/_SUCCESS": "done\n",
    }
    for source in ("t", "t/**/*", "t/day=1970-*"):
        store = load(files, source, time="day", columns=["shop"])
        assert named_edges(store) == [("1", "2"), ("3", "4")]
        assert_arrays(store.edge.columns, {"time": [2 * 86400, 10 * 86400], "shop": [0, -1]})
        assert store.attributes["names"]["node___to___node"] == {"shop": ["a/b"]}
    store = load({"c/n=5/hex=9/a.csv": "1,2\n", "c/n=6/hex=a/a.csv": "3,4\n"}, "c")
    assert named_edges(store) == [("1", "2"), ("3", "4")]
    assert_arrays(store.edge.columns, {"n": [5, 6]})
    assert load({}, "c", columns=["hex"]).edge.columns["hex"].tolist() == [0, 1]


def test_a_decimal_zero_is_the_id_0(load):
    ids = pa.array(map(decimal.Decimal, (0, 10)), pa.decimal128(38, 10))
    assert named_edges(load({"e.parquet": {"src": ids, "dst": [1, 0]}})) == [
        ("0", "1"),
        ("10", "0"),
    ]


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="writing UUIDs needs pyarrow 18")
def test_the_types_of_warehouses(load, tmp_path):
    keys, end = (
        [uuid.UUID(int=n * 0x1234567890ABCDEF**2) for n in (1, 2)],
        datetime.datetime(9999, 12, 31),
    )
    tensors = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    table = {
        "src": pa.array(map(decimal.Decimal, (0, 10**20)), pa.decimal128(38, 10)),
        "dst": pa.array([key.bytes for key in keys], pa.uuid()),
        "until": pa.array([end, datetime.datetime(1970, 1, 2)], pa.timestamp("us")),
        "v": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
    }
    int96 = saved(
        lambda out: pq.write_table(pa.table(table), out, use_deprecated_int96_timestamps=True)
    )
    store = load({"e.parquet": int96})
    assert named_edges(store) == [("0", str(keys[0])), (str(10**20), str(keys[1]))]
    seconds = (end - datetime.datetime(1970, 1, 1)).days * 86400
    assert_arrays(store.edge.columns, {"until": [seconds, 86400], "v": tensors.reshape(2, 4)})


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
def test_tables_with_a_log_are_refused_by_name(load, log, name):
    files = {f"t/{log}": "{}", "t/data/k=1/a.parquet": {"src": [1], "dst": [2]}}
    load(files | {"g.toml": 'edges.file = "t"'}, "t/data/k=1/a.parquet")
    for source in ("t", ".", "t/data", "t/data/k=1/*.parquet", "g.toml"):
        with pytest.raises(graphspool.Error, match=f"in/t: is a table of {name}"):
            load({}, source)
