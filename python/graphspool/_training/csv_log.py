"""Lightning's CSV log, in files that a full disk cannot leave half-written."""

import csv
import io
from pathlib import Path

import yaml
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities import rank_zero_only

from .._base import replacing


class AtomicCsvLogger(CSVLogger):
    @rank_zero_only
    def save(self) -> None:
        log = self.experiment
        if not (settings := Path(log.log_dir, log.NAME_HPARAMS_FILE)).exists():
            with replacing(settings) as file:
                file.write(yaml.dump(log.hparams).encode())
        if log.metrics:
            text = io.StringIO()
            writer = csv.DictWriter(text, sorted({name for row in log.metrics for name in row}))
            writer.writeheader()
            writer.writerows(log.metrics)
            with replacing(Path(log.metrics_file_path)) as file:
                file.write(text.getvalue().encode())
