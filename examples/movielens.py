"""Predict MovieLens ratings from earlier ones, from the data set's raw tables.

    python examples/movielens.py ML_LATEST_SMALL_FOLDER

The model trains on the ratings before 2016, and is tested on those from mid-2017 on. Each
prediction sees only the ratings that were given before it.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from torch_geometric.utils import scatter

import graphspool
from graphspool.pyg import LinkNeighborLoader

RATES, RATED_BY = ("user", "rates", "movie"), ("movie", "rev_rates", "user")
TABLES = """
[nodes.movie]
file = "movies.csv"
id = "movieId"
categories = ["genres"]
separator = "|"

[[edges]]
relation = ["user", "rates", "movie"]
file = "ratings.csv"
src = "userId"
dst = "movieId"
columns = ["rating"]
time = "timestamp"
split = { by = "time", val = 2016-01-01, test = 2017-07-01 }
"""
MIDDLE = 3.5


def make_store(source: Path, work: Path) -> Path:
    description, store = work / "movielens.toml", work / "movielens.gs"
    description.write_text(f"root = {json.dumps(str(source.absolute()))}\n{TABLES}")
    graphspool.import_graph(description, store, undirected=True)
    return store


class Model(torch.nn.Module):
    """Each end is what its latest ratings say. There is no embedding, since most users are new."""

    def __init__(self, genres: int, hidden: int = 16) -> None:
        super().__init__()
        self.predict = torch.nn.Sequential(
            torch.nn.Linear(4 + genres, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 1)
        )

    def forward(self, batch) -> torch.Tensor:
        users, movies = batch[RATES].edge_label_index
        parts = [batch["movie"].x[movies]]
        for relation, ends in ((RATED_BY, users), (RATES, movies)):
            edges, count = batch[relation], len(batch[relation[2]].n_id)
            messages = torch.stack([edges.rating - MIDDLE, torch.ones_like(edges.rating)], 1)
            total, degree = scatter(messages, edges.edge_index[1], 0, count)[ends].T
            parts.append(torch.stack([total / (degree + 2), degree.log1p() / 4], 1))
        return self.predict(torch.cat(parts, 1))[:, 0] + MIDDLE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    with tempfile.TemporaryDirectory() as work:
        graph = graphspool.open(make_store(args.source, Path(work)))
        train, test = (
            LinkNeighborLoader(
                graph,
                [30],
                edge_label_index=(RATES, name),
                edge_label="rating",
                edge_label_time="time",
                time_attr="time",
                temporal_strategy="last",
                strict_time=True,
                held_out=[],
                batch_size=512,
                shuffle=name == "train",
            )
            for name in ("train", "test")
        )
        model = Model(graph.column("x", "movie").shape[1])
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(args.epochs):
            for batch in train:
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(batch), batch[RATES].edge_label).backward()
                optimizer.step()
        with torch.no_grad():
            errors = torch.cat([model(batch) - batch[RATES].edge_label for batch in test])
        ratings = graph.column("rating", RATES)
        known, later = (ratings[graph.split(name, RATES)] for name in ("train", "test"))
    baseline = float(((later - known.mean()) ** 2).mean() ** 0.5)
    print(json.dumps({"test_rmse": errors.square().mean().sqrt().item(), "mean_rmse": baseline}))


if __name__ == "__main__":
    main()
