"""Trains with `hf` or `lightning` and says which rate and batch size it has really used."""

import sys

import torch

framework, folder, steps, rate, batch_size = sys.argv[1:]
seen = []


def loss_of(layer, batch, optimizer):
    seen.append((optimizer.param_groups[0]["lr"], len(batch)))
    return layer(batch).square().mean()


def with_transformers():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": loss_of(super().forward, x, trainer.optimizer)}

    arguments = TrainingArguments(
        folder,
        max_steps=int(steps),
        learning_rate=float(rate),
        per_device_train_batch_size=int(batch_size),
        lr_scheduler_type="constant",
        save_steps=2,
        save_total_limit=1,
        logging_steps=1,
        use_cpu=True,
        report_to=[],
    )
    trainer = Trainer(model=Model(1, 1), args=arguments, train_dataset=[{"x": torch.ones(1)}] * 8)
    trainer.train()


def with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            return loss_of(self.layer, batch, self.trainer.optimizers[0])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=float(rate))

    trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, max_epochs=int(steps) // 2)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2 * int(batch_size), 1), batch_size=int(batch_size)))


with_transformers() if framework == "hf" else with_lightning()
print(f"\nmade {len(seen)} steps with {sorted({(round(used, 6), size) for used, size in seen})}")
