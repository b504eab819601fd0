"""Classify ACM's papers, from the data set's raw tables.

    python examples/acm.py ACM_FOLDER

Authors and subjects have no features, so each gets the mean of its papers'.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from torch_geometric.nn import HeteroConv, SAGEConv

import graphspool
from graphspool.pyg import NeighborLoader

TABLES = """
[nodes.paper]
file = "nodes/paper.parquet"
id = "paper_id"
features = ["feat"]
label = "label"
split = { file = "splits/split_60.csv" }

[nodes.author]
file = "nodes/author.csv"

[nodes.subject]
file = "nodes/subject.csv"

[[edges]]
relation = ["paper", "by", "author"]
file = "edges/paper_author.csv"

[[edges]]
relation = ["paper", "about", "subject"]
file = "edges/paper_subject.csv"
"""


def make_store(source: Path, work: Path) -> Path:
    description, store = work / "acm.toml", work / "acm.gs"
    description.write_text(f"root = {json.dumps(str(source.absolute()))}\n{TABLES}")
    graphspool.import_graph(description, store, undirected=True)
    graphspool.derive(store, "mean", "x", of="author", over="by")
    graphspool.derive(store, "mean", "x", of="subject", over="about")
    return store


class Model(torch.nn.Module):
    def __init__(self, relations: list, width: int, classes: int, hidden: int = 64) -> None:
        super().__init__()
        self.project = torch.nn.Linear(width, hidden)
        self.convs = torch.nn.ModuleList(
            HeteroConv({relation: SAGEConv(hidden, hidden) for relation in relations}, "mean")
            for _ in range(2)
        )
        self.dropout = torch.nn.Dropout(0.5)
        self.classify = torch.nn.Linear(hidden, classes)

    def forward(self, batch) -> torch.Tensor:
        unit = torch.nn.functional.normalize
        h = {name: self.project(unit(x)) for name, x in batch.x_dict.items()}
        for conv in self.convs:
            h = conv({name: self.dropout(x) for name, x in h.items()}, batch.edge_index_dict)
            h = {name: torch.nn.functional.elu(x) for name, x in h.items()}
        return self.classify(h["paper"][: batch["paper"].batch_size])


def labels(batch) -> torch.Tensor:
    return batch["paper"].y[: batch["paper"].batch_size]


@torch.no_grad()
def accuracy(model: Model, loader: NeighborLoader) -> float:
    model.eval()
    return torch.cat([model(b).argmax(1) == labels(b) for b in loader]).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    with tempfile.TemporaryDirectory() as work:
        graph = graphspool.open(make_store(args.source, Path(work)))
        train, val, test = (
            NeighborLoader(
                graph,
                [10, 10],
                input_nodes=("paper", graph.split(name, "paper")),
                batch_size=64 if name == "train" else 1024,
                shuffle=name == "train",
            )
            for name in ("train", "val", "test")
        )
        classes = int(graph.column("y", "paper")[:].max()) + 1
        model = Model(next(iter(train)).edge_types, graph.column("x", "paper").shape[1], classes)
        optimizer = torch.optim.Adam(model.parameters(), 0.005, weight_decay=5e-4)
        best = {"val_acc": 0.0}
        for _ in range(args.epochs):
            model.train()
            for batch in train:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(batch), labels(batch)).backward()
                optimizer.step()
            if (score := accuracy(model, val)) > best["val_acc"]:
                best = {"val_acc": score, "test_acc": accuracy(model, test)}
    print(json.dumps(best))


if __name__ == "__main__":
    main()
