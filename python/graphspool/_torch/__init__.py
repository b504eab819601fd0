"""What needs torch and not PyG: tensors, sparse layers, DGL's blocks, and exact inference.

Its interface is these modules. Each is imported by itself, since it needs libraries of its own.
"""

__all__ = ["dgl", "inference", "sparse", "tensors"]
