"""Plain loaders under a Trainer, for `test_ranks.py`: `lightning_job.py STRATEGY FOLDER STORE`.

Under `ddp`, every rank is killed in the second epoch, unless the run has resumed.
"""

import atexit
import os
import signal
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from rank_jobs import BATCH, TRAIN, VAL, digest, make_model, record, total_loss

import graphspool
from graphspool._loading.ranks import close_group
from graphspool.pyg import NeighborLoader

atexit.register(close_group)


class Module(lightning.LightningModule):
    def __init__(self, folder, dies):
        super().__init__()
        self.model, self.folder, self.dies = make_model(), folder, dies

    def training_step(self, batch, index):
        if self.dies and (self.current_epoch, index) == (1, 2):
            self.trainer.strategy.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        record(self.folder, "train", self.global_rank, digest(batch))
        return total_loss(self.model, batch)

    def on_validation_start(self):
        self.total = torch.zeros(2, dtype=torch.float64)

    def validation_step(self, batch, index):
        self.total += torch.tensor([total_loss(self.model, batch).item(), batch.batch_size])

    def on_train_end(self):
        torch.distributed.all_reduce(self.total)
        end = {"seed": self.trainer.train_dataloader.seed, "val": self.total.tolist()}
        record(self.folder, "end", self.global_rank, end)
        if self.global_rank == 0:
            torch.save(self.model.state_dict(), self.folder / "weights.pt")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)


def main(strategy, folder, store):
    graph, last = graphspool.open(store), folder / "step.ckpt"
    train = NeighborLoader(graph, [4, 3], TRAIN, batch_size=BATCH, shuffle=True, shard="even")
    val = NeighborLoader(graph, [4, 3], VAL, batch_size=BATCH, seed=0, shard="exact")
    saving = ModelCheckpoint(folder, "step", every_n_train_steps=1, enable_version_counter=False)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=strategy,
        max_epochs=2,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[saving],
    )
    module = Module(folder, dies=strategy == "ddp" and not last.exists())
    trainer.fit(module, train, val, ckpt_path=last if last.exists() else None)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
