"""Training and prediction with Lightning.

Its interface is these modules. Each is imported by itself, since a command must be able to check
its arguments before torch is loaded.
"""

__all__ = [
    "asked",
    "datamodule",
    "either_lightning",
    "estimate",
    "features",
    "fit",
    "model_spec",
    "outputs",
    "predict",
    "request",
    "requeue",
    "runs",
    "settings",
    "startup",
]
