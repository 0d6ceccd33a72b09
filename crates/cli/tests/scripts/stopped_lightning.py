"""Lightning with two ranks that it starts itself, and loader workers. It saves when it is stopped."""

import subprocess
import sys
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import OnExceptionCheckpoint
from torch.utils.data import DataLoader

out = sys.argv[1]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, index):
        # Lightning's handler has a collective of its own, so the ranks must not be between two others.
        if index == 3:
            # Such a child, as a tracker starts, has the LOCAL_RANK that the first rank itself started without.
            subprocess.Popen(["sleep", "1000"])
            self.trainer.strategy.barrier()
            Path(out, "training").touch()
            while not self.trainer.received_sigterm:
                time.sleep(0.1)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", logger=False, callbacks=[OnExceptionCheckpoint(out, "saved")]
)
trainer.fit(Model(), DataLoader(torch.ones(10**5, 1), num_workers=2))
