"""A Lightning training with no line for stopping or resuming. Its first epoch has the best validation loss."""

import os
from pathlib import Path

import lightning
import mishaps
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, _):
        return (self.layer(batch) - batch.sum(1, keepdim=True).sin()).square().mean()

    def on_before_optimizer_step(self, _):
        mishaps.after_step()

    def validation_step(self, *_):
        self.log("val_loss", float(self.current_epoch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)]


ranks = int(os.environ.get("RANKS", "1"))
torch.manual_seed(0)
model = Model()
data = torch.randn(40 * ranks, 4)
best = ModelCheckpoint(monitor="val_loss", filename="best-{epoch}")
trainer = lightning.Trainer(
    accelerator="cpu", devices=ranks, max_epochs=12, accumulate_grad_batches=2, callbacks=[best, ModelCheckpoint()]
)
trainer.fit(model, DataLoader(data, batch_size=2), DataLoader(data[:4]))
assert Path(best.best_model_path).name == "best-epoch=0.ckpt", best.best_model_path
if trainer.is_global_zero:
    mishaps.finish(trainer.global_step, model)
