"""Trains three folds, and is killed once, in the second. With `skip`, it skips those that it has begun before."""

import os
import signal
import sys
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self, fold):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.register_buffer("fold", torch.tensor(fold))
        self.steps = 0

    def training_step(self, batch, _):
        self.steps += 1
        if (os.environ["TRAINYARD_ATTEMPT"], fold, self.global_step) == ("1", 1, 6):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


for fold in range(3):
    begun = Path(f"begun-{fold}")
    if sys.argv[1] == "skip" and begun.exists():
        continue
    begun.touch()
    model = Model(fold)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, enable_progress_bar=False)
    trainer.fit(model, DataLoader(torch.ones(4, 1)))
    print(f"fold {fold} has made {model.steps} steps, on the weights of fold {model.fold.item()}")
