"""Fabric with two ranks that it starts itself. Each needs the signal, since they save together."""

import signal
import sys
import time
from pathlib import Path

import lightning
import torch

out = Path(sys.argv[1])
received = []
signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
model = fabric.setup(torch.nn.Linear(1, 1))
fabric.barrier()
(out / "training").touch()
while not received:
    time.sleep(0.1)
fabric.save(out / "saved.ckpt", {"model": model})
