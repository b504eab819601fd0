"""`graphspool.lightning.DataModule` under real Trainers."""

import importlib
import json
import subprocess
import sys

import datamodule_job
import pytest
import torch
from datamodule_job import Model, trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from training import arrays, store, typed_arrays

import graphspool
from graphspool.lightning import DataModule


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return store(tmp_path_factory.mktemp("plain"), arrays())


def flat(batches):
    return [seed for batch in batches for seed in batch]


def test_training_is_reshuffled_and_validation_is_not_resampled(path):
    model = Model()
    data = DataModule(graphspool.open(path), [2], batch_size=64, shuffle=True, drop_last=False)
    trainer(max_epochs=2).fit(model, data)
    first, second = flat(model.seen["train"][:5]), flat(model.seen["train"][5:])
    assert first != second and sorted(first) == sorted(second) == sorted(arrays()["train_idx"])
    assert model.seen["val"] == 2 * arrays()["val_idx"].tolist()
    loader = data.test_dataloader()
    assert [batch.n_id.tolist() for batch in loader] == [batch.n_id.tolist() for batch in loader]


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_either_package_trains_and_keeps_the_models_hooks(path, package):
    lightning, seen = importlib.import_module(package), []

    class Hooked(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            return batch.n_id[: batch.batch_size]

        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch.update({"n_id": -batch.n_id})

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return (-batch).tolist()

        def training_step(self, batch, index):
            seen.extend(batch)
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    data = DataModule(graphspool.open(path), [2], train="train", batch_size=64)
    lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet).fit(Hooked(), data)
    assert sorted(seen) == sorted(arrays()["train_idx"])


def test_a_fit_resumes_at_the_next_batch(path, tmp_path):
    def fit(checkpoint=None, **options):
        model = Model()
        data = DataModule(graphspool.open(path), [2], train="train", batch_size=64, seed=5)
        trainer(max_epochs=3, **options).fit(model, data, ckpt_path=checkpoint)
        return model.seen["train"]

    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = fit(callbacks=[saver], enable_checkpointing=True)
    for step in (2, 5, 7):
        assert fit(tmp_path / f"step={step}.ckpt") == whole[step:]


def test_a_link_task_on_a_typed_graph(tmp_path):
    files, writes = typed_arrays(), ("author", "writes", "paper")
    pairs = torch.from_numpy(files["author___writes___paper/edge_index"])
    graph = graphspool.open(store(tmp_path, files))
    data = DataModule(
        graph,
        [3],
        train={"edge_label_index": (writes, pairs[:, :100]), "neg_sampling_ratio": 1.0},
        predict={"edge_label_index": (writes, pairs[:, 100:170])},
        batch_size=32,
    )
    labels = []

    class Links(Model):
        def training_step(self, batch, index):
            labels.extend(batch[writes].edge_label.tolist())

        def predict_step(self, batch, index):
            authors, papers = batch[writes].edge_label_index
            return torch.stack([batch["author"].n_id[authors], batch["paper"].n_id[papers]])

    job = trainer(max_epochs=1)
    job.fit(Links(), data)
    assert sorted(labels) == [0] * 100 + [1] * 100
    assert torch.cat(job.predict(Links(), data), dim=1).equal(pairs[:, 100:170])
    assert len(DataModule(graph, [3], batch_size=100).train_dataloader()) == 4


def test_stages_that_are_missing_or_malformed(path):
    graph = graphspool.open(path)
    with pytest.raises(graphspool.Error, match="predict="):
        DataModule(graph, [2]).predict_dataloader()
    with pytest.raises(graphspool.Error, match="'input_nodes'"):
        DataModule(graph, [2], train={"paper": "train"})


def test_ranks_share_out_the_seeds_and_score_as_one_process(path, tmp_path):
    strategy, ranks = "ddp_spawn", 2
    job = [sys.executable, datamodule_job.__file__, path, tmp_path, strategy, str(ranks)]
    subprocess.run(job, check=True, timeout=300)
    seen = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(ranks)]
    assert {len(rank["train"]) for rank in seen} == {5}
    assert {seed for rank in seen for seed in flat(rank["train"])} == set(arrays()["train_idx"])

    alone = Model()
    alone.load_state_dict(torch.load(tmp_path / "weights.pt"))
    trainer().validate(alone, DataModule(graphspool.open(path), [-1], batch_size=50), verbose=False)
    shared = sorted(flat(zip(rank["val"], rank["scores"], strict=True) for rank in seen))
    single = sorted(zip(alone.seen["val"], alone.seen["scores"], strict=True))
    torch.testing.assert_close(torch.tensor(shared), torch.tensor(single))
