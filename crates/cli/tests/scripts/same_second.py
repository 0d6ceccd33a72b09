"""Asks Hydra and Lightning for their default folders at the same moment as its two siblings, and writes to each."""

import datetime
import os
import time
from pathlib import Path

import hydra
import hydra.core.utils
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.loggers import CSVLogger

JOB = os.environ["TRAINYARD_JOB_ID"]


class OneSecond(datetime.datetime):
    """Three imports of Lightning do not end within a second of each other on every machine."""

    @classmethod
    def now(cls, tz=None):
        return cls(2026, 1, 2, 3, 4, 5)


@hydra.main(version_base=None)
def main(_):
    version = Path(CSVLogger(".").log_dir)
    Path(f"../met-{JOB}").touch()
    while len(list(Path("..").glob("met-*"))) < 3:
        time.sleep(0.02)
    version.mkdir(parents=True, exist_ok=True)
    for folder in (version, Path(HydraConfig.get().runtime.output_dir)):
        (folder / "job.txt").write_text(JOB)


hydra.core.utils.datetime = OneSecond
main()
