"""A user's Lightning script: `datamodule_job.py STORE OUT STRATEGY RANKS`."""

import atexit
import json
import sys
from pathlib import Path

import torch
from lightning.pytorch import LightningModule, Trainer
from torch_geometric.nn import SAGEConv

import graphspool
from graphspool._loading.ranks import close_group
from graphspool.lightning import DataModule

atexit.register(close_group)


class Model(LightningModule):
    """It writes down the seeds of each step, and the score of each seed that it validates."""

    def __init__(self, out=None):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm = SAGEConv(8, 4), torch.nn.BatchNorm1d(4)
        self.out, self.seen = out, {"train": [], "val": [], "scores": []}

    def forward(self, batch):
        return self.norm(self.conv(batch.x.float(), batch.edge_index))[: batch.batch_size]

    def training_step(self, batch, index):
        self.seen["train"].append(batch.n_id[: batch.batch_size].tolist())
        return torch.nn.functional.cross_entropy(self(batch), batch.y[: batch.batch_size])

    def validation_step(self, batch, index):
        self.seen["val"] += batch.n_id[: batch.batch_size].tolist()
        self.seen["scores"] += self(batch)[:, 0].tolist()

    def on_train_end(self):
        if self.out is not None:
            (self.out / f"rank{self.global_rank}.json").write_text(json.dumps(self.seen))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual = {"accelerator": "cpu", "num_sanity_val_steps": 0, "enable_checkpointing": False}
    return Trainer(**quiet | usual | options)


if __name__ == "__main__":
    store, out, strategy, ranks = sys.argv[1:]
    graph, model = graphspool.open(store), Model(Path(out))
    # One batch would hold all of val, and leave the other ranks with none.
    val = {"input_nodes": "val", "batch_size": 1000}
    data = DataModule(graph, [-1], train="train", val=val, batch_size=32)
    job = trainer(strategy=strategy, devices=int(ranks), max_epochs=1, default_root_dir=out)
    job.fit(model, data)
    if job.is_global_zero:
        torch.save(model.state_dict(), Path(out) / "weights.pt")
