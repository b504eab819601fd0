"""graphspool's batches as DGL's blocks."""

from ._torch.dgl import DataLoader, to_blocks

__all__ = ["DataLoader", "to_blocks"]
