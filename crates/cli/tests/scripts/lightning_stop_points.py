"""Stops each of several Lightning set-ups at each of its steps, and checks that it resumes to the same end.

It runs in a job with `--trainer lightning`, and plays the supervisor's part between attempts, to save their imports.
"""

import os
import signal
import tempfile
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateFinder
from torch.utils.data import DataLoader, DistributedSampler
from trainyard_trainers import ledger

FINDER_STEPS = 7
SETUPS = {
    "epochs": lambda: {"max_epochs": 3},
    "no validation": lambda: {"max_steps": 11, "limit_val_batches": 0},
    "both limits": lambda: {"max_steps": 99, "max_epochs": 3},
    "validation by steps": lambda: {"max_steps": 11, "val_check_interval": 3, "check_val_every_n_epoch": None},
    "early stopping": lambda: {"max_epochs": 9, "callbacks": [EarlyStopping("flat", patience=2)]},
    "finder": lambda: {
        "max_epochs": 3,
        "callbacks": [LearningRateFinder(num_training_steps=FINDER_STEPS, update_attr=False)],
    },
    "workers": lambda: {"max_epochs": 3},
}


class Model(lightning.LightningModule):
    def __init__(self, stop_at):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
        self.stop_at = stop_at

    def training_step(self, batch, _):
        if self.global_step == self.stop_at and self.trainer.max_steps != FINDER_STEPS:
            os.kill(os.getpid(), signal.SIGTERM)
        return (self.layer(batch) - batch.sum(1, keepdim=True).sin()).square().mean()

    def validation_step(self, *_):
        self.log("flat", 1.0)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
        schedulers = [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)]
        if self.trainer.limit_val_batches and self.trainer.check_val_every_n_epoch:
            on_plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
            schedulers.append({"scheduler": on_plateau, "monitor": "flat"})
        return [optimizer], schedulers


def attempt(setup, stop_at):
    os.environ["TRAINYARD_ATTEMPT_ID"] += "+"
    torch.manual_seed(0)
    model = Model(stop_at)
    data = torch.randn(8, 2)
    loader = DataLoader(data, 2, sampler=DistributedSampler(data, 1, 0), num_workers=int(setup == "workers"))
    trainer = lightning.Trainer(
        accelerator="cpu", enable_progress_bar=False, enable_model_summary=False, logger=False, **SETUPS[setup]()
    )
    trainer.fit(model, loader, DataLoader(data))
    return trainer.global_step, trainer.current_epoch, [parameter.tolist() for parameter in model.parameters()]


def job(setup, stop_at):
    folder = os.environ["TRAINYARD_OUTPUT_DIR"] = tempfile.mkdtemp(dir=".")
    ledger.LEDGER_FILE.unlink(missing_ok=True)
    ledger.CHECKPOINT_FILE.unlink(missing_ok=True)
    if stop_at is not None:
        try:
            attempt(setup, stop_at)
        except SystemExit:
            ledger.CHECKPOINT_FILE.write_text(str(next(Path(folder).glob("*/*.ckpt"))))
        assert ledger.CHECKPOINT_FILE.exists()
    return attempt(setup, None)


ledger.identify = lambda _: ledger.Place("the same", [], [], False)
for setup in SETUPS:
    undisturbed = job(setup, None)
    for step in range(undisturbed[0]):
        assert job(setup, step) == undisturbed, (setup, step)
print(f"checked {len(SETUPS)} set-ups")
