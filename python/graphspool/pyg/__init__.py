"""PyG's loaders, from disk. They need torch and PyG, and neither pyg-lib nor torch-sparse."""

try:
    __import__("torch_geometric")
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"graphspool.pyg needs {error.name}. Install it with: pip install 'graphspool[pyg]'",
        name=error.name,
    ) from error

from ._inference import admit_loaders as _admit_loaders
from ._loaders import LinkNeighborLoader, NeighborLoader, SpoolLoader
from ._others import pygs_own as __getattr__  # noqa: F401
from ._sparse import sparse_layers

__all__ = ["LinkNeighborLoader", "NeighborLoader", "SpoolLoader", "sparse_layers"]

_admit_loaders()
