"""Hop features, label propagation and Correct & Smooth, against PyG on random graphs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from products import SHAPES, shaped
from torch_geometric.data import Data
from torch_geometric.nn import CorrectAndSmooth, LabelPropagation
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.transforms import SIGN
from training import store

import graphspool
from graphspool._jobs import NodeSet, Propagator
from graphspool._training.classifier_spec import describe
from graphspool._training.labels import Labelled
from graphspool._training.settings import choose
from graphspool._training.unsampled import kept
from graphspool._training.unsampled.spreading import Known, Spreading

CLASSES = 19


class Case:
    """Sparse enough for hops to matter, with repeats, loops, a hub and lone nodes."""

    def __init__(self, folder, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.count = count = int(rng.integers(150, 400))
        ends = rng.integers(count - 10, size=(2, 3 * count // 2))
        ends[1, :30], ends[0, 30:40], ends[:, 40:50] = 0, ends[1, 30:40], ends[:, 50:60]
        if seed % 2:
            ends = np.concatenate([ends, ends[::-1]], axis=1)
        self.edges, self.y = torch.from_numpy(ends), rng.integers(CLASSES, size=count)
        self.x = rng.standard_normal((count, 21)).astype(np.float32)
        files = {"x": self.x[:, :18].reshape(count, 6, 3), "more": self.x[:, 18:], "y": self.y}
        self.path = store(folder, files | {"edge_index": ends}, undirected=False)
        self.train = rng.permutation(count)[: count // 8]
        self.wanted = rng.permutation(count)[: count if seed % 3 == 0 else 12]

    def open(self, model, **given):
        graph = graphspool.open(self.path)
        job = describe(graph, model, graph.node_types[0], "y", CLASSES, ["x", "more"])
        return graph, job, choose(None, 0, {"model": model, **given})

    def spreading(self, model, **given):
        graph, job, settings = self.open(model, **given)
        train = np.concatenate([self.train, self.train[:3]])
        known = Known.of(graph, job, {"train": Labelled(train, self.y[train])})
        return Spreading(graph, job, settings, known, NodeSet.of(self.wanted, self.count), None)

    def looped(self):
        return gcn_norm(self.edges, num_nodes=self.count, add_self_loops=True)


@pytest.fixture(scope="module", params=["planned", *SHAPES])
def case(request, tmp_path_factory):
    """Another graph under each shape of the product."""
    with shaped(request.param):
        yield Case(tmp_path_factory.mktemp("case"), request.param_index)


def test_label_propagation_is_pygs(case):
    hops, alpha = int(case.rng.integers(1, 5)), float(case.rng.uniform(0.3, 1))
    one_hot = torch.eye(CLASSES)[case.y]
    expected = LabelPropagation(hops, alpha)(one_hot, case.edges, torch.from_numpy(case.train))
    ours = case.spreading("label-prop", hops=hops, alpha=alpha).propagate_labels()
    assert expected[case.wanted].any()
    np.testing.assert_allclose(ours.take(case.wanted), expected[case.wanted], atol=1e-6)


def test_correct_and_smooth_is_pygs(case):
    hops, correct_hops = case.rng.integers(1, 4, size=2).tolist()
    alpha, correct_alpha = case.rng.choice([0.5, 0.8, 1.0], size=2).tolist()
    soft = torch.from_numpy(3 * case.x[:, :CLASSES]).softmax(1)
    train, (edges, weights) = torch.from_numpy(case.train), case.looped()
    theirs = CorrectAndSmooth(correct_hops, correct_alpha, hops, alpha)
    expected = theirs(soft, torch.from_numpy(case.y)[train], train, edges, weights)
    given = {"hops": hops, "alpha": alpha, "correct_hops": correct_hops}
    spreading = case.spreading("mlp-cs", **given, correct_alpha=correct_alpha)
    ours = spreading.correct_and_smooth(lambda ids: soft.numpy()[ids])
    np.testing.assert_allclose(ours.take(case.wanted), expected[case.wanted], atol=1e-5)


def test_hop_features_are_pygs_whether_kept_or_not(case, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    # SIGN adds no loops itself.
    edges = torch.cat(
        [case.edges[:, case.edges[0] != case.edges[1]], torch.arange(case.count).repeat(2, 1)], 1
    )
    data = SIGN(3)(Data(x=torch.from_numpy(case.x), edge_index=edges))
    expected = torch.cat([data.x, data.x1, data.x2, data.x3], 1)[case.wanted]
    graph, job, settings = case.open("sign", hops=3)
    nodes = NodeSet.of(case.wanted, case.count)
    made = kept.reader(graph, job, settings, nodes, None)(case.wanted)
    np.testing.assert_allclose(made, expected, atol=1e-5)
    assert kept.obtain(graph, job, 3, nodes).graph.column("hop3").shape == (len(nodes), 21)
    found = kept.reader(graph, job, replace(settings, model="sgc"), nodes, None)(case.wanted)
    np.testing.assert_array_equal(found, made[:, -21:])


def line(folder, **more):
    """A path of 100 nodes."""
    ends = np.stack([np.arange(99), np.arange(1, 100)])
    files = {"edge_index": ends, "x": np.ones((100, 2)), "y": np.zeros(100, int), **more}
    graph = graphspool.open(store(folder, files))
    return graph, describe(graph, "sgc", graph.node_types[0], "y", 1, None)


def test_rows_that_cannot_matter_are_skipped(tmp_path, monkeypatch):
    rows, multiply = [], Propagator.multiply

    def record(self, x, **options):
        rows.append(options["only"].ids().tolist())
        return multiply(self, x, **options)

    monkeypatch.setattr(Propagator, "multiply", record)
    (graph, job), wanted = line(tmp_path), NodeSet.of(np.array([50]), 100)
    kept.obtain(graph, job, 3, wanted)
    assert rows == [[48, 49, 50, 51, 52], [49, 50, 51], [50]]
    rows.clear()
    known = Known(NodeSet.of(np.array([5, 47]), 100), np.zeros(2, int))
    settings = choose("mag240m", 2, {"model": "label-prop"})
    assert Spreading(graph, job, settings, known, wanted, None).propagate_labels().take([50]) > 0
    assert rows == [[48], [49], [50]]
    far = NodeSet.of(np.array([90]), 100)
    assert Spreading(graph, job, settings, known, far, None).propagate_labels().take([90]) == 0


def dense(ends, sources, targets):
    matrix = np.zeros((targets, sources))
    np.add.at(matrix, (ends[1], ends[0]), 1)
    return matrix


@pytest.mark.parametrize("within", [True, False], ids=["two relations", "through two types"])
def test_several_routes_are_averaged(tmp_path, within):
    rng, files, hop = np.random.default_rng(0), {}, 0
    for name, count in {"a": 60 if within else 70, "b": 60 if within else 9}.items():
        ends = rng.integers([[count], [60]], size=(2, 80))
        ends[0, 0] = count - 1
        files[f"{'n' if within else name}___{name}___n/edge_index"] = ends
        matrix = dense(ends, count, 60)
        if within:
            scale = np.divide(1, np.sqrt(matrix.sum(1)), where=matrix.any(1), out=np.zeros(60))
            hop += scale[:, None] * matrix * scale / 2
        else:
            back, out = (of / np.maximum(of.sum(1, keepdims=True), 1) for of in (matrix, matrix.T))
            hop += back @ out / 2
    y, train, wanted = rng.integers(3, size=60), np.arange(0, 60, 4), np.arange(1, 60, 9)
    graph = graphspool.open(store(tmp_path, files | {"n/y": y}, undirected=not within))
    expected = start = np.eye(3)[y] * np.isin(np.arange(60), train)[:, None]
    for _ in range(3):
        expected = np.clip(0.9 * hop @ expected + 0.1 * start, 0, 1)
    job = describe(graph, "label-prop", "n", "y", 3, None)
    settings = choose("mag240m", 0, {"model": "label-prop"})
    known = Known(NodeSet.of(train, 60), y[train])
    ours = Spreading(graph, job, settings, known, NodeSet.of(wanted, 60), None).propagate_labels()
    np.testing.assert_allclose(ours.take(wanted), expected[wanted], atol=1e-6)


def test_held_out_edges_carry_nothing_unless_asked(tmp_path):
    files = {"n___to___n/edge_index": np.array([[0, 1], [1, 2]]), "n___to___n/test_idx": [1]}
    files |= {"n/x": np.array([[1.0], [0], [0]]), "n/y": [0, 0, 0]}
    graph = graphspool.open(store(tmp_path, files))
    job, settings = describe(graph, "sgc", "n", "y", 1, None), choose(None, 0, {"model": "sgc"})
    nodes = NodeSet.of(ids := np.array([1, 2]), 3)
    kept.obtain(graph, job, settings.hops, nodes)
    hidden, shown = (kept.reader(graph, job, settings, nodes, of)(ids) for of in (None, []))
    assert hidden[0] > 0 == hidden[1] and shown[1] > 0
