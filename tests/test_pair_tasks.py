"""Links and recommendations."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from events import BUYS, ITEMS, QUICK, USERS, predicted, purchases, tastes, thirds
from ogb.linkproppred import Evaluator
from sklearn.metrics import roc_auc_score
from torch_geometric.nn import LightGCN
from training import arrays, command, refusal, result, store

import graphspool
from graphspool._training import runs
from graphspool._training.tasks import top
from graphspool._training.tasks.making import for_prediction

RELATION = ("user", "buys", "item")
SPLIT = tastes() | thirds(BUYS, 500)
ENDS = SPLIT[f"{BUYS}/edge_index"]
pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(scope="module")
def liked(tmp_path_factory):
    return store(tmp_path_factory.mktemp("liked"), SPLIT)


@pytest.fixture(scope="module")
def recommender(liked):
    line = ["--task", "recommend", "--top", 5, "--epochs", 8, "--out", liked.parent / "run"]
    return result("train", liked, *QUICK, *line)


def pairs_of(split):
    return {*map(tuple, ENDS[:, SPLIT[f"{BUYS}/{split}_idx"]].T.tolist())}


def scores_of(path, run, sources, destinations):
    """Through `--pairs`."""
    pairs = np.stack(np.broadcast_arrays(sources, destinations), -1)
    np.savetxt("pairs.csv", pairs.reshape(-1, 2), "%d", ",", header="src,dst", comments="")
    table, _ = predicted(path, run, "--pairs", "pairs.csv")
    assert np.array_equal(np.stack([table["src"], table["dst"]], 1), pairs.reshape(-1, 2))
    return table["score"].reshape(pairs.shape[:-1])


def ranking(links, negatives):
    """OGB's MRR, and scikit-learn's AUC."""
    given = {
        "y_pred_pos": torch.tensor(links),
        "y_pred_neg": torch.tensor(np.broadcast_to(negatives, (len(links), negatives.shape[-1]))),
    }
    truth = np.arange(links.size + negatives.size) < links.size
    return {
        "auc": roc_auc_score(truth, np.concatenate([links, negatives.reshape(-1)])),
        "mrr": Evaluator("ogbl-citation2").eval(given)["mrr_list"].mean().item(),
    }


def test_a_link_is_ranked_among_a_hundred_free_destinations_of_its_source(liked):
    run = result("train", liked, *QUICK, "--task", "link", "--epochs", 8)
    saved = runs.load(Path(run["run"]), runs.BEST)
    assert saved.settings.model == "lightgcn", "the default where there is nothing but links"
    task = for_prediction(graphspool.open(liked), saved.spec, saved.settings, is_split=True)
    sources, rows = map(np.concatenate, zip(*task.candidates(RELATION, "test"), strict=True))
    assert np.array_equal([sources, rows[:, 0]], ENDS[:, SPLIT[f"{BUYS}/test_idx"]])
    negatives = {(s, d) for s, row in zip(sources, rows[:, 1:], strict=True) for d in row}
    assert rows.shape[1] == 101 and not negatives & {*map(tuple, ENDS.T)}

    found = scores_of(liked, run, sources[:, None], rows)
    assert run["test"] == pytest.approx(ranking(found[:, 0], found[:, 1:]), abs=1e-5)
    np.testing.assert_allclose(predicted(liked, run, "--split", "test")[0]["score"], found[:, 0])
    of_users, of_items = (
        np.bincount(of, minlength=USERS) for of in ENDS[:, SPLIT[f"{BUYS}/train_idx"]]
    )
    found = 1.0 * of_users[sources, None] * of_items[rows]
    assert run["baseline"] == pytest.approx(ranking(found[:, 0], found[:, 1:]), abs=1e-5)
    assert run["test"]["auc"] > run["baseline"]["auc"] + 0.1


@pytest.mark.parametrize("are_shared", [True, False], ids=["as ddi", "as citation2"])
def test_a_store_brings_its_own_pairs_and_negatives(tmp_path, are_shared):
    rng, edges = np.random.default_rng(0), arrays(100)["edge_index"].T
    (tmp_path / "set/raw").mkdir(parents=True)
    (tmp_path / "set/split/time").mkdir(parents=True)
    for name, rows in {"edge": edges[:500], "num-node-list": [100], "num-edge-list": [500]}.items():
        with gzip.open(f"set/raw/{name}.csv.gz", "wt") as file:
            np.savetxt(file, rows, "%d", ",")
    for name, links in (("valid", edges[500:550]), ("test", edges[550:])):
        negatives = rng.integers(100, size=(70, 2) if are_shared else (50, 7))
        own = {"source_node": links[:, 0], "target_node": links[:, 1], "target_node_neg": negatives}
        torch.save(
            {"edge": links, "edge_neg": negatives} if are_shared else own,
            f"set/split/time/{name}.pt",
        )
    graphspool.import_graph("set", "set.gs", undirected=True)
    run = result("train", "set.gs", *QUICK, "--task", "link")
    table, _ = predicted("set.gs", run, "--split", "test")
    assert np.array_equal([table["src"], table["dst"]], links.T)
    against = scores_of("set.gs", run, *(negatives.T if are_shared else (links[:, :1], negatives)))
    assert run["test"] == pytest.approx(ranking(table["score"], against), abs=1e-5)


def recall_and_ndcg(lists, split):
    known = set().union(*(pairs_of(of) for of in ("train", "val", "test") if of != split))
    recalls, gains = [], []
    for user, items in lists.items():
        assert not known & {(user, item) for item in items}
        if wanted := {item for of, item in pairs_of(split) - known if of == user}:
            recalls.append(len(wanted.intersection(items)) / len(wanted))
            gain = sum(1 / np.log2(at + 2) for at, item in enumerate(items) if item in wanted)
            gains.append(gain / sum(1 / np.log2(at + 2) for at in range(min(len(wanted), 5))))
    return {"recall": np.mean(recalls), "ndcg": np.mean(gains)}


@pytest.mark.parametrize("split", ["val", "test"])
def test_recall_is_that_of_what_predict_writes(liked, recommender, split):
    table, _ = predicted(liked, recommender, "--split", split)
    assert list(table) == ["src", "rank", "dst", "score"]
    assert np.array_equal(table["rank"], np.tile([1, 2, 3, 4, 5], USERS))
    lists = {user: table["dst"][table["src"] == user].tolist() for user in range(USERS)}
    assert recommender[split] == pytest.approx(recall_and_ndcg(lists, split))


def test_the_baseline_is_popularity_and_is_beaten(recommender):
    counts = np.bincount(ENDS[1, SPLIT[f"{BUYS}/train_idx"]], minlength=ITEMS)
    order, known = np.argsort(-counts, kind="stable").tolist(), pairs_of("train") | pairs_of("val")
    lists = {user: [of for of in order if (user, of) not in known][:5] for user in range(USERS)}
    assert recommender["baseline"] == pytest.approx(recall_and_ndcg(lists, "test"))
    assert recommender["test"]["recall"] > 1.5 * recommender["baseline"]["recall"]


def test_with_no_split_every_new_destination_is_ranked_by_pygs_lightgcn(liked, recommender):
    table, _ = predicted(liked, recommender, "--top", 1000, "--exact")
    every = {(user, item) for user in range(USERS) for item in range(ITEMS)}
    assert sorted(zip(table["src"], table["dst"], strict=True)) == sorted(
        every - {*map(tuple, ENDS.T)}
    )
    weights = runs.load(Path(recommender["run"]), runs.BEST).best["weights"]
    kinds = list(runs.load(Path(recommender["run"]), runs.BEST).spec.learnt_rows)
    model = LightGCN(USERS + ITEMS, 16, 2)
    model.embedding.weight.data = torch.cat(
        [weights[f"encoder.rows.{kinds.index(of)}.weight"] for of in ("user", "item")]
    )
    edges = torch.tensor(np.add(ENDS, [[0], [USERS]]))
    rows = model.get_embedding(torch.cat([edges, edges.flip(0)], 1)).detach()
    cosines = torch.cosine_similarity(rows[table["src"]], rows[table["dst"] + USERS])
    assert np.corrcoef(cosines, torch.logit(torch.tensor(table["score"])))[0, 1] > 1 - 1e-8


@pytest.mark.parametrize("seed", range(4))
def test_the_top_is_exact_whatever_the_blocks(tmp_path, monkeypatch, seed):
    rng, is_within = np.random.default_rng(seed), seed % 2
    relation = ("user", "buys", "user" if is_within else "item")
    ends = np.hstack([rng.integers(150, size=(2, 1500)), [[7] * 1200, np.arange(1200) % 148]])
    files = {f"{'___'.join(relation)}/edge_index": ends, **thirds("___".join(relation), 2700)}
    graph = graphspool.open(store(tmp_path, files, undirected=seed == 3))
    monkeypatch.setattr(top, "_USEFUL_BYTES", 1 << 10)
    rows, is_known = rng.standard_normal((2, 150, 30)), np.eye(150, dtype=bool) * bool(is_within)
    is_known[tuple(np.delete(ends, graph.split("test", relation), 1))] = True
    is_known |= is_known.T & (seed == 3)
    scores = np.where(is_known, -np.inf, rows[0] @ rows[1].T)
    expected = np.where(np.sort(-scores)[:, :9] < np.inf, np.argsort(-scores)[:, :9], -1)
    found = []
    for block in top.blocks(graph, relation, "test", 9, 30):
        assert block.step < 150 > block.stop - block.start
        found.append(
            block.best(rows, np.arange(block.stop - block.start), 9, torch.device("cpu"))[0]
        )
    assert np.array_equal(np.concatenate(found), expected)


def test_pairs_as_people_save_them(tmp_path):
    files = purchases()
    rows = zip(
        *files[f"{BUYS}/edge_index"],
        *(files[f"{BUYS}/{of}"].ravel() for of in ("edge_attr", "edge_label")),
        strict=True,
    )
    Path("sales.csv").write_text(
        "userId,itemId,Price,amount\n" + "".join(f"zoë{u},i{i},{a},{y}\n" for u, i, a, y in rows)
    )
    graphspool.import_graph("sales.csv", "sales.gs", undirected=True)
    run = result("train", "sales.gs", *QUICK, "--epochs", 4, "--label", "amount")

    def values(text, encoding="utf-8"):
        Path("pairs.csv").write_bytes(text.encode(encoding))
        table, _ = predicted("sales.gs", run, "--pairs", "pairs.csv")
        assert (*table["src"], *table["dst"]) == ("zoë9", "zoë1", "zoë9", "i3", "i20", "i3")
        return table["value"]

    clean = values("src,dst,price\nzoë9,i3,29000\nzoë1,i20,30000\nzoë9,i3,31000\n")
    assert clean[2] - clean[0] > 50
    excel = "itemId;userId;PRICE\r\ni3;zoë9;29000\r\ni20; zoë1 ;30000\r\ni3;zoë9;31000\r\n\r\n"
    assert np.array_equal(values(excel, "utf-8-sig"), clean)
    line = ["predict", "sales.gs", "other.parquet", "--pairs", "pairs.csv"]
    Path("pairs.csv").write_text("src,dst\nzoë9,i3\n")
    assert "has no price" in command(*line)[2]
    Path("pairs.csv").write_text("src,dst\nzoë9,i3\nzoë9,i77\n")
    assert "pairs.csv: pair 2 names the item 'i77'" in refusal(*line, "--overwrite")
    assert "not found" in refusal(*line[:-1], "none.csv", "--overwrite")
    assert ".parquet" in refusal("predict", "sales.gs", "other.npy")
