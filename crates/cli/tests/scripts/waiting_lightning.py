"""Lightning with its default bar, and the logger that is named. It waits for `train.go` before its third epoch."""

import sys
import time
from pathlib import Path

import lightning
import rich
import torch
from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, index):
        while self.current_epoch == 2 and not Path("train.go").exists():
            time.sleep(0.05)
        if sys.argv[1] == "default":
            self.logger.experiment.add_image("noise", torch.rand(3, 200, 200), self.global_step)
        self.log("train_loss", 100.0 - self.global_step, prog_bar=True)
        self.log("unshown", 1.0)
        return self.layer(batch).sum()

    def validation_step(self, batch, index):
        self.log("val_loss", 0.5 / (self.current_epoch + 1), prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


logger = {"default": True, "csv": CSVLogger("."), "none": False}[sys.argv[1]]
trainer = lightning.Trainer(max_epochs=3, logger=logger, log_every_n_steps=5, enable_checkpointing=False)
assert isinstance(trainer.progress_bar_callback, RichProgressBar)
trainer.fit(Model(), DataLoader(torch.ones(10, 1)), DataLoader(torch.ones(4, 1)))
print("rich sees", "a" if rich.get_console().is_terminal else "no", "terminal")
