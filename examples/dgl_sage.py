"""Train an ordinary DGL model on blocks from graphspool.

    python examples/dgl_sage.py STORE

STORE has the columns `x` and `y` and the splits train, val and test. Run it where DGL is installed.
"""

import argparse

import torch
import torch.nn.functional as F
from dgl.nn import SAGEConv

import graphspool
import graphspool.dgl


class SAGE(torch.nn.Module):
    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.first = SAGEConv(features, hidden, "mean")
        self.second = SAGEConv(hidden, classes, "mean")

    def forward(self, blocks: list, x: torch.Tensor) -> torch.Tensor:
        x = F.dropout(self.first(blocks[0], x).relu(), 0.5, self.training)
        return self.second(blocks[1], x)


@torch.no_grad()
def accuracy(model: SAGE, loader: graphspool.dgl.DataLoader) -> float:
    model.eval()
    right = total = 0
    for _, output_nodes, blocks in loader:
        classes = model(blocks, blocks[0].srcdata["x"].float()).argmax(1)
        right += int((classes == blocks[-1].dstdata["y"]).sum())
        total += len(output_nodes)
    return right / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    torch.manual_seed(0)
    graph = graphspool.open(args.store)

    def loader(split: str, **options: object) -> graphspool.dgl.DataLoader:
        source = graphspool.Loader(graph, [15, 10], nodes=split, layers=True, seed=0, **options)
        return graphspool.dgl.DataLoader(source)

    train = loader("train", batch_size=64, shuffle=True)
    val, test = loader("val", batch_size=512), loader("test", batch_size=512)
    classes = int(graph.column("y")[graph.split("train")].max()) + 1
    model = SAGE(graph.column("x").shape[1], 64, classes)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-3)
    for epoch in range(1, args.epochs + 1):
        model.train()
        for _, _, blocks in train:
            logits = model(blocks, blocks[0].srcdata["x"].float())
            optimizer.zero_grad()
            F.cross_entropy(logits, blocks[-1].dstdata["y"].long()).backward()
            optimizer.step()
        print(f"epoch {epoch}: validation accuracy {accuracy(model, val):.4f}")
    print(f"test accuracy: {accuracy(model, test):.4f}")


if __name__ == "__main__":
    main()
