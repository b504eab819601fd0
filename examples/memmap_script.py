"""The smallest change to a script of your own: `graphspool.Array` in place of `np.memmap`.

    python examples/memmap_script.py FOLDER --width 768

This is the usual shape of a MAG240M script: PyG's older `NeighborSampler` (it needs torch-sparse)
samples and gathers rows in forked workers. FOLDER holds `full_feat.npy`, which is float16 with no
header, and `edge_index.npy`, `y.npy`, `train_idx.npy` and `test_idx.npy`. Nothing is imported.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.loader import NeighborSampler
from torch_geometric.nn import SAGEConv

import graphspool

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", type=Path)
parser.add_argument("--width", type=int, default=768, help="features in a row")
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

torch.manual_seed(0)
y = torch.from_numpy(np.load(args.folder / "y.npy")).long()
edge_index = torch.from_numpy(np.load(args.folder / "edge_index.npy"))
path, shape = args.folder / "full_feat.npy", (len(y), args.width)

# The change. This line was: x = np.memmap(path, dtype=np.float16, mode="r", shape=shape)
x = graphspool.Array(path, dtype=np.float16, shape=shape)


def gather(batch_size: int, n_id: torch.Tensor, adjs: list) -> tuple:
    return torch.from_numpy(x[n_id.numpy()]).float(), adjs, y[n_id[:batch_size]]


def sampler(split: str, **options: object) -> NeighborSampler:
    seeds = torch.from_numpy(np.load(args.folder / f"{split}_idx.npy"))
    return NeighborSampler(
        edge_index, [25, 15], seeds, len(y), transform=gather, num_workers=2, **options
    )


class SAGE(torch.nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.first = SAGEConv(args.width, hidden)
        self.second = SAGEConv(hidden, int(y.max()) + 1)

    def forward(self, rows: torch.Tensor, adjs: list) -> torch.Tensor:
        outer, inner = adjs
        rows = self.first((rows, rows[: outer.size[1]]), outer.edge_index).relu()
        rows = F.dropout(rows, 0.5, self.training)
        return self.second((rows, rows[: inner.size[1]]), inner.edge_index)


model = SAGE(64)
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-3)
train = sampler("train", batch_size=64, shuffle=True)
for epoch in range(1, args.epochs + 1):
    for rows, adjs, labels in train:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(rows, adjs), labels)
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.4f}")

model.eval()
with torch.no_grad():
    test = sampler("test", batch_size=512)
    right = torch.cat([model(rows, adjs).argmax(1) == labels for rows, adjs, labels in test])
print(f"test accuracy: {right.float().mean():.4f}")
