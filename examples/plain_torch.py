"""GraphSAGE in plain torch, with no graph library.

    python examples/plain_torch.py STORE

STORE is an untyped graph with the columns `x` and `y` and the splits train and test.
"""

import argparse

import torch
import torch.nn.functional as F

import graphspool


class Layer(torch.nn.Module):
    """A node's own row and the mean of its neighbours', each through a linear map."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = torch.nn.Linear(inputs, outputs)
        self.neighbours = torch.nn.Linear(inputs, outputs, bias=False)

    def forward(self, x: torch.Tensor, block: graphspool.Block) -> torch.Tensor:
        # A block has an entry for each type and relation. Its destinations are the first rows.
        (edge_index,), (count,) = block.edge_index.values(), block.num_dst.values()
        sources, destinations = torch.from_numpy(edge_index)
        sums = x.new_zeros(count, x.shape[1]).index_add(0, destinations, x[sources])
        degrees = torch.bincount(destinations, minlength=count).clamp(min=1)
        return self.own(x[:count]) + self.neighbours(sums / degrees[:, None])


class SAGE(torch.nn.Module):
    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = Layer(features, hidden), Layer(hidden, classes)

    def forward(self, batch: graphspool.Batch) -> torch.Tensor:
        outer, inner = batch.blocks()
        x = self.first(torch.from_numpy(batch.x).float(), outer).relu()
        return self.second(F.dropout(x, 0.5, self.training), inner)


def labels(batch: graphspool.Batch) -> torch.Tensor:
    return torch.from_numpy(batch.y[: batch.batch_size]).long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    torch.manual_seed(0)
    graph = graphspool.open(args.store)
    train = graphspool.Loader(graph, [15, 10], nodes="train", batch_size=64, shuffle=True, seed=0)
    classes = int(graph.column("y")[graph.split("train")].max()) + 1
    model = SAGE(graph.column("x").shape[1], 64, classes)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-3)
    for epoch in range(1, args.epochs + 1):
        for batch in train:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(batch), labels(batch))
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")

    model.eval()
    with torch.no_grad():
        test = graphspool.Loader(graph, [30, 30], nodes="test", batch_size=256, seed=0)
        right = torch.cat([model(batch).argmax(1) == labels(batch) for batch in test])
    print(f"test accuracy: {right.float().mean():.4f}")


if __name__ == "__main__":
    main()
