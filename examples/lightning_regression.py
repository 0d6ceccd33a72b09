"""Fits a small network to a noisy function with Lightning, in a few seconds on a CPU."""

import argparse
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

Batch = tuple[torch.Tensor, torch.Tensor]


class Regression(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.lr = lr
        self.network = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))

    def loss(self, batch: Batch) -> torch.Tensor:
        inputs, targets = batch
        return torch.nn.functional.mse_loss(self.network(inputs), targets)

    def training_step(self, batch: Batch) -> torch.Tensor:
        loss = self.loss(batch)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Batch) -> None:
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.lr)


def samples(count: int) -> TensorDataset:
    inputs = torch.randn(count, 8)
    return TensorDataset(inputs, inputs.sin().sum(dim=1, keepdim=True) + 0.1 * torch.randn(count, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=1e-2)
    parser.add_argument("--bs", type=int, default=32)
    parser.add_argument("--out", type=Path, default=Path("out"))
    arguments = parser.parse_args()

    lightning.seed_everything(0)
    training = DataLoader(samples(4096), batch_size=arguments.bs, shuffle=True)
    validation = DataLoader(samples(512), batch_size=512)
    trainer = lightning.Trainer(max_epochs=20, accelerator="cpu", default_root_dir=arguments.out)
    trainer.fit(Regression(arguments.lr), training, validation)
    trainer.save_checkpoint(arguments.out / "model.ckpt")


if __name__ == "__main__":
    main()
