"""What only a GPU can run, against the same work on the CPU. `test_device.py` has the loaders."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch_geometric import nn
from training import arrays, refusal, result, store, typed_arrays

import graphspool
from graphspool._training.module import Learner
from graphspool.inference import layerwise
from graphspool.pyg import NeighborLoader

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA device")

QUICK = ["--hidden", 16, "--epochs", 4, "--lr", 0.02, "--batch-size", 32, "--accelerator", "gpu"]
NCCL_JOB = """
import json, sys, torch, torch.distributed as dist
from graphspool.pyg import NeighborLoader
loader = NeighborLoader(
    sys.argv[1], [4], batch_size=32, shard="even", device="cuda", dtype=torch.float32
)
dist.init_process_group("nccl")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).cuda())
for batch in loader:
    model(batch.x[: batch.batch_size]).sum().backward()
print(json.dumps(model.module.weight.grad[0].tolist()))
dist.destroy_process_group()
"""


@pytest.fixture(autouse=True)
def files_go_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return store(tmp_path_factory.mktemp("plain"), arrays())


@pytest.mark.parametrize("model", ["sage", "gat", "rsage", "rgat"])
@pytest.mark.parametrize("preset", [[], ["--preset", "mag240m"]], ids=["plain", "preset"])
def test_a_model_learns_there_and_predicts_as_on_the_cpu(tmp_path, model, preset):
    path = store(tmp_path, typed_arrays())
    scores = result("train", path, *preset, *QUICK, "--eval-fanout", "all,all", "--model", model)
    assert scores["test_acc"] > 0.7
    embed = ["--output", "embeddings", "--overwrite"]
    result("predict", path, "cpu.npy", *embed, "--device", "cpu")
    for way in [[]] if preset else [[], ["--exact"]]:
        result("predict", path, "gpu.npy", *embed, "--device", "cuda", *way)
        np.testing.assert_allclose(np.load("gpu.npy"), np.load("cpu.npy"), atol=1e-4)


def test_a_resumed_run_sees_the_same_batches(plain, monkeypatch):
    seen, step = [], Learner.training_step

    def record(self, batch, index):
        if self.global_step == 14 and "stop" not in seen:
            seen.append("stop")
            raise KeyboardInterrupt
        assert batch.x.is_cuda
        seen.append(batch.n_id.tolist())
        return step(self, batch, index)

    monkeypatch.setattr(Learner, "training_step", record)
    arguments = ["train", plain, *QUICK, "--checkpoint-every", 2]
    assert "--resume" in refusal(*arguments)
    resumed, whole = result("train", plain, "--resume"), result(*arguments)
    assert seen.pop(14) == "stop" and len(seen) == 80 and seen[:40] == seen[40:]
    assert resumed["val_acc"] == pytest.approx(whole["val_acc"], abs=0.03)


def test_running_out_of_device_memory_is_explained(plain, monkeypatch):
    monkeypatch.setattr(Learner, "training_step", lambda *_: torch.empty(2**45, device="cuda"))
    assert "Lower --hidden" in refusal("train", plain, *QUICK)


def test_layerwise_inference_equals_the_forward_pass(plain, tmp_path):
    files, graph = arrays(), graphspool.open(store(tmp_path, arrays(), undirected=False))
    x, edges = torch.tensor(files["x"]).float(), torch.tensor(files["edge_index"])
    first, second = nn.GCNConv(8, 6), nn.SAGEConv(6, 3)
    expected = second(first(x, edges).relu(), edges).detach()
    layers = [first.cuda(), torch.relu, second.cuda()]
    out = layerwise(graph, layers, tmp_path / "out", device="cuda")
    np.testing.assert_allclose(out[:], expected, atol=1e-4)


def test_pin_memory(plain):
    batch = next(iter(NeighborLoader(plain, [3], batch_size=32, pin_memory=True)))
    assert batch.x.is_pinned() and batch.edge_index.is_pinned()
    assert np.array_equal(batch.x, arrays()["x"][batch.n_id])


def test_a_rank_under_nccl(plain, tmp_path):
    (tmp_path / "job.py").write_text(NCCL_JOB)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1"]
    done = subprocess.run([*torchrun, "job.py", plain], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    gradient = json.loads(done.stdout.splitlines()[-1])
    np.testing.assert_allclose(gradient, arrays()["x"].astype(float).sum(0), atol=1e-2)
