"""Typed graphs, time and hidden edges, against the plain reference in `shop_graph`."""

import pickle

import numpy as np
import pytest
import torch
from shop_graph import BUYS, EDGES, FOLLOWS, FORMS, NODES, SERVES, Shop

from graphspool import Loader
from graphspool.pyg import LinkNeighborLoader, NeighborLoader

pytestmark = pytest.mark.filterwarnings("ignore:no edge points into")


@pytest.fixture(scope="module", params=FORMS)
def shop(request, tmp_path_factory):
    return Shop(request.param, tmp_path_factory.mktemp("shop"))


def pyg_loader(graph, fanouts, nodes=None, edges=None, **arguments):
    if edges is None:
        return NeighborLoader(graph, fanouts, nodes, **arguments)
    return LinkNeighborLoader(graph, fanouts, edges, **arguments)


@pytest.fixture
def load(shop):
    """Half of the forms go through each kind of loader."""
    loader = pyg_loader if FORMS.index(shop.form) % 2 else Loader

    def make(graph, fanouts, **arguments):
        return loader(graph, fanouts, **{"seed": 1, "batch_size": 16, **arguments})

    return make


def targets(batch, relation):
    """The global ids of a batch's links."""
    src, dst = np.asarray(batch[relation]["edge_label_index"])
    ids = [np.asarray(batch[name]["n_id"]) for name in relation[::2]]
    return np.stack([ids[0][src], ids[1][dst]])


SHAPES = [{}, {"layers": True}, {"shared_fanout": True}, {"replace": True}]
SHAPES += [{"layers": True, "shared_fanout": True}]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shapes_with_seeds_of_several_types(shop, load, shape):
    seeds = {"user": np.array([3, 39, 3, 8, 20]), "shop": None, "item": []}
    loader = load(shop.graph, [3, 2], nodes=seeds, batch_size=4, shuffle=True, **shape)
    seen = {name: [] for name in seeds}
    for batch in loader:
        shop.check(batch, [3, 2], **shape)
        for name, ids in {**seeds, "shop": np.arange(6)}.items():
            own = batch[name]["input_id"].tolist()
            assert batch[name]["batch_size"] == batch[name]["num_sampled_nodes"][0] == len(own)
            assert batch[name]["n_id"][: len(own)].tolist() == [ids[at] for at in own]
            seen[name] += own
    assert len(loader) == 3
    assert [sorted(of) for of in seen.values()] == [[*range(5)], [*range(6)], []]


@pytest.mark.parametrize("layers", [False, True])
def test_blocks_compute_what_the_whole_graph_does(shop, layers):
    def convolve(x, edges, counts):
        out = {name: x[name][: counts[name]].astype(float) for name in x}
        for (src, _, dst), index in edges.items():
            np.add.at(out[dst], index[1], x[src][index[0]])
        return out

    whole = {name: of["x"] for name, of in shop.nodes.items()}
    edges = {r: np.array([e[:2] for e in of], int).reshape(-1, 2).T for r, of in shop.edges.items()}
    batch = next(iter(Loader(shop.graph, [-1] * 3, nodes=("item", [4, 1]), layers=layers)))
    x = {name: batch[name]["x"] for name in NODES}
    for block in batch.blocks():
        assert block.num_src == {name: len(of) for name, of in x.items()}
        x, whole = convolve(x, block.edge_index, block.num_dst), convolve(whole, edges, NODES)
    np.testing.assert_allclose(x["item"], whole["item"][[4, 1]], rtol=1e-6)


RULES = [
    ("time", {}),
    ("time", {"strict_time": True, "layers": True}),
    ("time", {"time_window": 3, "replace": True}),
    ("time", {"temporal_strategy": "last", "strict_time": True, "shared_fanout": True}),
    ("time", {"weight_attr": "weight", "time_window": 6.5}),
    ("seconds", {"strict_time": True, "time_window": 0.75}),
    ("seconds", {"temporal_strategy": "last", "exclude_targets": True}),
]


@pytest.mark.parametrize(("column", "rule"), RULES, ids=str)
def test_no_edge_from_the_future(shop, load, column, rule):
    rows, total = np.arange(0, 120, 7), 0
    for batch in load(shop.graph, [3, 2], edges=(BUYS, rows), time_attr=column, **rule):
        own = rows[np.asarray(batch[BUYS]["input_id"])]
        times = shop.links[BUYS][column][own]
        assert np.asarray(batch[BUYS]["edge_label_time"]).dtype == times.dtype
        assert np.array_equal(batch[BUYS]["edge_label_time"], times)

        def allowed(_, edge, now, own=own):
            time = shop.value(edge, column)
            return (
                (time < now if rule.get("strict_time") else time <= now)
                and time >= now - rule.get("time_window", np.inf)
                and ("weight_attr" not in rule or shop.value(edge, "weight") > 0)
                and ("exclude_targets" not in rule or edge.link not in shop.links_of(BUYS, own))
            )

        newest = column if "temporal_strategy" in rule else None
        total += shop.check(batch, [3, 2], allowed, times, newest, **rule)
    assert total > 20


@pytest.mark.parametrize("given", [None, np.linspace(-0.5, 9.5, 40)], ids=["own", "given"])
def test_no_node_from_the_future(shop, load, given):
    def allowed(relation, edge, now):
        return shop.nodes[relation[0]]["born"][edge.src] < now

    times = shop.nodes["user"]["born"] if given is None else given
    arguments = {"time_attr": "born", "input_time": given, "strict_time": True}
    for batch in load(shop.graph, [2, 2], nodes="user", **arguments):
        assert shop.check(batch, [2, 2], allowed, times[np.asarray(batch["user"]["input_id"])])


@pytest.mark.parametrize("relation", [BUYS, FOLLOWS], ids=["between types", "within a type"])
@pytest.mark.parametrize("as_pairs", [False, True], ids=["rows", "pairs"])
@pytest.mark.parametrize("fanouts", [[-1, -1], [2, 2]], ids=str)
def test_no_excluded_target(shop, load, relation, as_pairs, fanouts):
    rows = np.arange(0, 90, 3)
    pairs = shop.links[relation]["edge_index"][:, rows]
    seeds = (relation, pairs if as_pairs else rows)
    for batch in load(shop.graph, fanouts, edges=seeds, exclude_targets=True, shuffle=True):
        at = np.asarray(batch[relation]["input_id"])
        hidden = shop.links_of(relation, rows[at])
        assert shop.check(batch, fanouts, lambda _, edge, __, of=hidden: edge.link not in of)
        assert np.array_equal(targets(batch, relation), pairs[:, at])
        if not as_pairs:
            attr = shop.links[relation]["edge_attr"][rows[at]]
            assert np.array_equal(batch[relation]["edge_label_attr"], attr)


@pytest.mark.parametrize("kind", ["induced", "bidirectional"])
@pytest.mark.filterwarnings("ignore:.*no one reverse")
def test_other_subgraph_types_hide_as_much(shop, kind):
    graph = shop.graph.split_edges([BUYS, FOLLOWS], val=0.2, test=0.2)
    seeds = {BUYS: "train", FOLLOWS: "train"}
    arguments = {"exclude_targets": True, "subgraph_type": kind, "shuffle": True, "seed": 0}
    for batch in Loader(graph, [-1, -1], edges=seeds, batch_size=32, **arguments):
        hidden = set()
        for of in seeds:
            own = graph.split("train", of)[batch[of]["input_id"]]
            hidden |= {
                *shop.links_of(of, [*own, *graph.split("val", of), *graph.split("test", of)])
            }
        total = 0
        for of, edges in shop.edges.items():
            src, dst = batch[of]["edge_index"]
            ends = (batch[of[0]]["n_id"][src], batch[of[2]]["n_id"][dst])
            banned = {edge[:2] for edge in edges if edge.link in hidden}
            banned |= {pair[::-1] for pair in banned if of == FOLLOWS}
            assert not banned & set(zip(*ends, strict=True))
            total += len(src)
        assert total


@pytest.mark.parametrize("seeded", [[BUYS, SERVES], [BUYS], [SERVES]], ids=["both", "one", "other"])
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_aligned_rows_and_held_out_edges(shop, load, seeded, split):
    graph = shop.graph.split_edges([BUYS, SERVES], time_attr="time", at=(12, 16), aligned=True)
    part = np.searchsorted([12, 16], shop.links[BUYS]["time"], side="right")
    rows = np.flatnonzero(part == ["train", "val", "test"].index(split))
    held_out = np.flatnonzero(part >= (2 if split == "test" else 1))
    arguments = {"edge_label": "edge_label", "exclude_targets": True, "shuffle": True}
    seeds = dict.fromkeys(seeded, split)
    loader = load(graph, [-1, 3], edges=seeds, aligned=len(seeded) > 1, **arguments)
    seen = []
    for batch in pickle.loads(pickle.dumps(loader)) if split == "val" else loader:
        own = rows[np.asarray(batch[seeded[0]]["input_id"])]
        hidden = {(of, row) for of in (BUYS, SERVES) for row in [*own, *held_out]}
        assert shop.check(batch, [-1, 3], lambda _, edge, __, of=hidden: edge.link not in of)
        for of in seeded:
            assert np.array_equal(targets(batch, of), shop.links[of]["edge_index"][:, own])
            assert np.array_equal(batch[of]["edge_label"], shop.links[of]["edge_label"][own])
            assert np.array_equal(batch[of]["edge_label_attr"], shop.links[of]["edge_attr"][own])
        seen += own.tolist()
    assert sorted(seen) == rows.tolist()


@pytest.mark.parametrize("time_attr", [None, "seconds"])
@pytest.mark.parametrize("held_out", [None, ["test"], []], ids=str)
def test_no_held_out_edge_around_nodes(shop, load, time_attr, held_out):
    graph = shop.graph.split_edges([BUYS, FOLLOWS], val=0.2, test=0.3, time_attr=time_attr, seed=3)
    parts = {
        name: {link for of in (BUYS, FOLLOWS) for link in shop.links_of(of, graph.split(name, of))}
        for name in ("train", "val", "test")
    }
    # Every link is in one part, with both its directions.
    assert sum(map(len, parts.values())) == len(set().union(*parts.values())) == 210
    assert [len(of) / 210 for of in parts.values()] == pytest.approx([0.5, 0.2, 0.3], abs=0.1)
    if time_attr:
        train, val, test = ([shop.links[r]["time"][at] for r, at in of] for of in parts.values())
        assert max(train) < min(val) <= max(val) < min(test)
    hidden = set().union(*(parts[of] for of in (["val", "test"] if held_out is None else held_out)))
    for batch in load(graph, [-1, 2], nodes={"item": None, "user": None}, held_out=held_out):
        assert shop.check(batch, [-1, 2], lambda _, edge, __: edge.link not in hidden)


@pytest.mark.parametrize("relation", [BUYS, SERVES, FOLLOWS], ids=lambda of: of[1])
@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_filtered_negatives_are_no_edges_even_held_out_ones(shop, relation, mode):
    graph, true = shop.graph.split_edges(relation), {edge[:2] for edge in shop.edges[relation]}

    def drawn(**arguments):
        arguments.update(neg_sampling={"mode": mode, "amount": 8}, batch_size=256, seed=0)
        (batch,) = Loader(graph, [1], edges=(relation, "train"), **arguments)
        of, count = batch[relation], len(batch[relation]["input_id"])
        if mode == "binary":
            assert of["edge_label"].tolist() == [1] * count + [0] * 8 * count
            return set(zip(*targets(batch, relation)[:, count:], strict=True))
        src = batch[relation[0]]["n_id"][of["src_index"]].repeat(8)
        return set(zip(src, batch[relation[2]]["n_id"][of["dst_neg_index"]].ravel(), strict=True))

    assert drawn() & true
    assert not drawn(filter_negatives=True) & true


def test_negatives_existed_at_the_seeds_time(shop):
    times = np.arange(EDGES[BUYS]) % 6 + 4
    arguments = {"time_attr": "born", "edge_label_time": times, "neg_sampling": ("binary", 1.5)}
    for batch in Loader(shop.graph, [1], edges=BUYS, batch_size=50, seed=0, **arguments):
        count = len(batch[BUYS]["input_id"])
        for name, ids in zip(BUYS[::2], targets(batch, BUYS), strict=True):
            assert (shop.nodes[name]["born"][ids] <= batch[BUYS]["edge_label_time"])[count:].all()


def test_links_of_several_relations_unaligned(shop, load):
    seeds = {BUYS: np.arange(10), FOLLOWS: shop.links[FOLLOWS]["edge_index"][:, :7], SERVES: []}
    labels = {BUYS: "time", FOLLOWS: torch.arange(7)}
    seen = {BUYS: [], FOLLOWS: []}
    for batch in load(shop.graph, [2], edges=seeds, edge_label=labels, batch_size=5, shuffle=True):
        shop.check(batch, [2])
        assert batch[SERVES]["edge_label_index"].shape == (2, 0)
        for of, expected in ((BUYS, shop.links[BUYS]["time"]), (FOLLOWS, np.arange(7))):
            at = np.asarray(batch[of]["input_id"])
            assert np.array_equal(targets(batch, of), shop.links[of]["edge_index"][:, at])
            assert np.array_equal(batch[of]["edge_label"], expected[at])
            seen[of] += at.tolist()
    assert [sorted(of) for of in seen.values()] == [[*range(10)], [*range(7)]]


def test_a_pickled_loader_goes_on_with_the_same_batches(shop, load):
    graph = shop.graph.split_edges(BUYS)
    arguments = {"neg_sampling": "binary", "time_attr": "time", "exclude_targets": True}
    loader = load(graph, [2, 2], edges="train", shuffle=True, **arguments)
    first = [batch["user"]["n_id"].tolist() for batch in loader]
    copy = pickle.loads(pickle.dumps(loader))
    second, copied = ([batch["user"]["n_id"].tolist() for batch in of] for of in (loader, copy))
    assert first != second == copied
