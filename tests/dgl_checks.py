"""Run in DGL's environment by test_frameworks.py: `dgl_checks.py STORE SOURCE WORK`.

STORE is the typed graph of `training.typed_arrays`, and SOURCE the folder that it came from.
"""

import sys
from pathlib import Path

import dgl
import numpy as np
import torch
from dgl.nn import HeteroGraphConv, SAGEConv

import graphspool
from graphspool.dgl import DataLoader

store, source, work = map(Path, sys.argv[1:])
graph = graphspool.open(store)
WRITES = ("author", "writes", "paper")
whole = dgl.heterograph(
    {r: tuple(torch.from_numpy(graph.edge_index(relation=r))) for r in graph.relations},
    {kind: graph.num_nodes(kind) for kind in graph.node_types},
)
features = {kind: torch.randn(whole.num_nodes(kind), 5) for kind in whole.ntypes}
layers = [HeteroGraphConv({r: SAGEConv(5, 5, "mean") for r in whole.etypes}) for _ in range(2)]
expected = layers[1](whole, layers[0](whole, features))["paper"]
x, y = (torch.from_numpy(np.load(source / f"paper/{name}.npy")) for name in "xy")


def check_nodes(batches):
    """With all neighbours, DGL's layers give on our blocks what they give on its whole graph."""
    seen = []
    for inputs, outputs, blocks in DataLoader(batches):
        rows = {kind: features[kind][ids] for kind, ids in inputs.items()}
        for layer, block in zip(layers, blocks, strict=True):
            rows = layer(block, rows)
            ends, own = block.edges(etype=WRITES), whole.edges(etype=WRITES)
            e_id = block.edges[WRITES].data[dgl.EID]
            assert block.srcnodes["author"].data[dgl.NID][ends[0]].equal(own[0][e_id])
            assert block.dstnodes["paper"].data[dgl.NID][ends[1]].equal(own[1][e_id])
        torch.testing.assert_close(rows["paper"], expected[outputs["paper"]], atol=1e-4, rtol=1e-4)
        assert blocks[0].srcnodes["paper"].data["x"].equal(x[inputs["paper"]])
        assert blocks[-1].dstnodes["paper"].data["y"].equal(y[outputs["paper"]])
        seen += outputs["paper"].tolist()
    assert seen == np.load(source / "paper/val_idx.npy").tolist()


for shape in (True, False):
    loader = graphspool.Loader(graph, [-1, -1], nodes=("paper", "val"), batch_size=64, layers=shape)
    check_nodes(loader)
    loader.spool(work / f"spool-{shape}")
    check_nodes(graphspool.Spool(work / f"spool-{shape}"))


def on_papers(batch):
    block = batch[2][0]
    rows = {kind: torch.zeros(block.num_src_nodes(kind), 5) for kind in block.srctypes}
    rows["paper"] = block.srcnodes["paper"].data["x"][:, :5].float()
    return layers[1](batch[2][1], layers[0](block, rows))["paper"]


options = {"nodes": ("paper", "val"), "columns": {"paper": ["x"]}, "layers": True, "fold": "mean"}
folded = DataLoader(graphspool.Loader(graph, [3, 4], **options))
assert next(iter(folded))[0]["paper"][-1] == -1 and folded.check_fold(on_papers) < 0.01

links = np.load(source / "author___writes___paper/edge_index.npy")[:, :20]
for mode in ("binary", "triplet"):
    negatives = {"mode": mode, "amount": 2}
    loader = graphspool.Loader(graph, [3], edges=(WRITES, links), neg_sampling=negatives)
    ((_, pairs, blocks),) = DataLoader(loader)
    ids = {kind: blocks[-1].dstnodes[kind].data[dgl.NID] for kind in WRITES[::2]}
    authors, papers = pairs.edges(etype=WRITES)
    assert pairs.num_nodes("paper") == len(ids["paper"])
    assert pairs.edges[WRITES].data["edge_label"].tolist() == [1] * 20 + [0] * 40
    assert [
        ids["author"][authors[:20]].tolist(),
        ids["paper"][papers[:20]].tolist(),
    ] == links.tolist()
    if mode == "triplet":
        assert authors[20:].equal(authors[:20].repeat_interleave(2))
try:
    next(iter(DataLoader(graphspool.Loader(graph, [1], nodes="paper", device="cpu"))))
except graphspool.Error as error:
    assert "Give device= to graphspool.dgl" in str(error)
    print("checked")
