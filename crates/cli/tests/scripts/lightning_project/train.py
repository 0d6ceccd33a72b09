"""A training as people write it with Lightning and Hydra, which leaves both their default folders."""

import time
from pathlib import Path

import hydra
import lightning
import torch
from hydra.core.hydra_config import HydraConfig
from model import Regressor


class Crawl(lightning.Callback):
    def on_train_batch_start(self, trainer, *_):
        while trainer.current_epoch >= 2 and not trainer.received_sigterm:
            time.sleep(0.1)


@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg):
    lightning.seed_everything(0)
    inputs = torch.randn(40, 4)
    data = torch.utils.data.TensorDataset(inputs, inputs.sin().sum(1, keepdim=True))
    model = Regressor(cfg.lr, cfg.width, cfg.weight_decay)
    callbacks = [Crawl()] if cfg.crawl and not cfg.ckpt_path else []
    trainer = lightning.Trainer(max_epochs=cfg.epochs, accelerator="cpu", log_every_n_steps=1, callbacks=callbacks)
    trainer.fit(model, torch.utils.data.DataLoader(data, batch_size=8, num_workers=2), ckpt_path=cfg.ckpt_path)
    torch.save(model.state_dict(), Path(HydraConfig.get().runtime.output_dir) / "model.pt")


if __name__ == "__main__":
    main()
