"""Predict both labels of a transaction from what happened before it.

    python benchmarks/make_graph.py trade trade --scale 0.1
    graphspool import trade trade.gs --undirected
    python examples/transactions.py trade.gs

Row i of customer-to-product and row i of depot-to-customer describe the same transaction. The
model trains on the earlier months and is tested on the later ones, once with neighbours and once
without.
"""

import argparse
import copy
from itertools import islice

import torch
from torch import nn
from torch_geometric.nn import GeneralConv, HeteroConv

import graphspool
from graphspool.pyg import LinkNeighborLoader

TARGETS = [("customer", "to", "product"), ("depot", "to", "customer")]
WIDTH = 32


class Standardise(nn.Module):
    """By the mean and the spread of some training rows."""

    def __init__(self, graph: graphspool.Graph, relation: tuple[str, str, str]) -> None:
        super().__init__()
        ids = graph.split("train", relation)[:10_000]
        rows = torch.from_numpy(graph.column("edge_attr", relation)[ids])
        self.register_buffer("mean", rows.mean(0))
        self.register_buffer("std", rows.std(0))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows - self.mean) / self.std


class Model(nn.Module):
    def __init__(self, graph: graphspool.Graph) -> None:
        super().__init__()
        self.relations = graph.relations
        widths = {of: graph.column("edge_attr", of).shape[1] for of in graph.relations}
        self.scale = nn.ModuleList(Standardise(graph, of) for of in graph.relations)
        self.encode = nn.ModuleDict(
            {of: nn.Linear(graph.column("x", of).shape[1], WIDTH) for of in graph.node_types}
        )
        self.conv = HeteroConv(
            {of: GeneralConv(WIDTH, WIDTH, width, aggr="mean") for of, width in widths.items()}
        )
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * WIDTH + widths[of], WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
            for of in TARGETS
        )

    def forward(self, batch) -> torch.Tensor:
        """A column of predictions for each target relation."""
        scale = dict(zip(self.relations, self.scale, strict=True))
        x = {of: encode(batch[of].x) for of, encode in self.encode.items()}
        attr = {of: scale[of](batch[of].edge_attr) for of in self.relations}
        x = self.conv(x, batch.edge_index_dict, edge_attr_dict=attr)
        columns = []
        for of, head in zip(TARGETS, self.heads, strict=True):
            src, dst = batch[of].edge_label_index
            own = scale[of](batch[of].edge_label_attr)
            columns.append(head(torch.cat([x[of[0]][src], x[of[2]][dst], own], dim=1)))
        return torch.cat(columns, dim=1)


def errors(model: Model, batch) -> torch.Tensor:
    return model(batch) - torch.cat([batch[of].edge_label for of in TARGETS], dim=1)


@torch.no_grad()
def rmse(model: Model, loader: LinkNeighborLoader, most: int) -> list[float]:
    loader.set_epoch(0)  # the same batches every time
    found = torch.cat([errors(model, batch) for batch in islice(loader, most)])
    return found.square().mean(0).sqrt().tolist()


def run(graph: graphspool.Graph, fanout: int, args: argparse.Namespace) -> list[float]:
    """The test RMSE of each label, at the epoch that was best on the validation months."""
    torch.manual_seed(args.seed)
    train, val, test = (
        LinkNeighborLoader(
            graph,
            [fanout],
            edge_label_index=dict.fromkeys(TARGETS, split),
            edge_label="edge_label",
            aligned=True,
            time_attr="time",
            strict_time=True,  # a transaction sees neither itself nor the future
            columns=["x", "edge_attr"],
            batch_size=512,
            shuffle=True,
        )
        for split in ("train", "val", "test")
    )
    model, best = Model(graph), (float("inf"), {})
    steps = min(len(train), args.batches)
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.005, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, args.epochs * steps)
    for epoch in range(args.epochs):
        for batch in islice(train, steps):
            optimiser.zero_grad()
            errors(model, batch).square().mean().backward()
            optimiser.step()
            schedule.step()
        score = sum(rmse(model, val, 1 + args.batches // 10)) / len(TARGETS)
        print(f"fan-out {fanout}, epoch {epoch + 1}: validation RMSE {score:.3f}")
        if score < best[0]:
            best = (score, copy.deepcopy(model.state_dict()))
    model.load_state_dict(best[1])
    return rmse(model, test, 1 + args.batches // 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", help="the trade graph, imported with --undirected")
    parser.add_argument("--fanout", type=int, default=30)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batches", type=int, default=200, help="at most, in an epoch")
    parser.add_argument("--memory", help="such as 4GiB")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    graph = graphspool.open(args.store, memory=args.memory)
    graph = graph.split_edges(TARGETS, val=1 / 12, test=2 / 12, time_attr="time", aligned=True)
    alone, helped = (run(graph, fanout, args) for fanout in (0, args.fanout))
    for (src, _, dst), before, after in zip(TARGETS, alone, helped, strict=True):
        print(
            f"{src} to {dst}: test RMSE {after:.3f} with neighbours, {before:.3f} without "
            f"({after / before - 1:+.0%})"
        )


if __name__ == "__main__":
    main()
