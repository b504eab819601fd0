"""Training and prediction with Lightning.

Its interface is these modules. Each is imported by itself, since a command must be able to check
its arguments before torch is loaded.
"""

__all__ = [
    "datamodule",
    "estimate",
    "features",
    "fit",
    "outputs",
    "predict",
    "request",
    "runs",
    "settings",
    "startup",
]
