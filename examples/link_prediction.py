"""Predict held-out citations on Cora, training against random negatives.

    python examples/link_prediction.py cora/

The folder has `x.npy`, and `edge_index.npy` with both directions of each citation.
"""

import argparse
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import SimpleConv

import graphspool
from graphspool.pyg import LinkNeighborLoader


class Model(nn.Module):
    """Averages each paper's words over two hops, and scores a pair by its cosine."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.encode = nn.Linear(features, 64, bias=False)
        self.conv = SimpleConv("mean", combine_root="self_loop")

    def forward(self, batch) -> torch.Tensor:
        x = self.conv(self.conv(self.encode(batch.x), batch.edge_index), batch.edge_index)
        src, dst = batch.edge_label_index
        return 8 * F.cosine_similarity(x[src], x[dst]) - 3


@torch.no_grad()
def auc(model: Model, loader: LinkNeighborLoader) -> float:
    """The chance that a true link scores above a negative."""
    loader.set_epoch(0)  # the same negatives every time
    scores, labels = map(torch.cat, zip(*((model(b), b.edge_label) for b in loader), strict=True))
    true, false = scores[labels == 1], scores[labels == 0].sort().values
    below = torch.searchsorted(false, true) + torch.searchsorted(false, true, right=True)
    return below.sum().item() / (2 * len(true) * len(false))


def run(graph: graphspool.Graph, epochs: int) -> float:
    """The test AUC at the epoch with the best validation AUC."""
    train, val, test = (
        LinkNeighborLoader(
            graph,
            [10, 10] if split == "train" else [-1, -1],
            edge_label_index=split,
            neg_sampling="binary",
            filter_negatives=True,
            exclude_targets=True,
            columns=["x"],
            batch_size=512,
            shuffle=split == "train",
        )
        for split in ("train", "val", "test")
    )
    model, results = Model(graph.column("x").shape[1]), []
    optimiser = torch.optim.Adam(model.parameters(), lr=0.005)
    for epoch in range(epochs):
        for batch in train:
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(model(batch), batch.edge_label).backward()
            optimiser.step()
        results.append((auc(model, val), auc(model, test)))
        print(f"epoch {epoch + 1}: validation AUC {results[-1][0]:.3f}")
    return max(results, key=lambda result: result[0])[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="Cora as an array folder")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "cora.gs"
        graphspool.import_graph(args.folder, store)
        # Both directions of a citation land in the same split.
        graph = graphspool.open(store).split_edges(val=0.05, test=0.1, seed=args.seed)
        print(f"test AUC {run(graph, args.epochs):.3f}")


if __name__ == "__main__":
    main()
